"""Measures any metrics of any models on the same rows, with the variances of their contrasts."""

from collections.abc import Callable, Collection, Iterable, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from rocwise.core.arrays import Bools, Floats, Ints, compute_reciprocal
from rocwise.core.config import RocConfig
from rocwise.core.executors import create_thread_executor, limit_blas_threads, track_progress
from rocwise.core.targets import Targets
from rocwise.metrics.auc import (
    CLASS_AVERAGE_METRICS,
    AverageAccumulator,
    ColumnDiscordance,
    average_aucs,
    compute_auc_influence,
    compute_curve_aucs,
)
from rocwise.metrics.auc_mu import compute_auc_mu_influence
from rocwise.metrics.curve_metrics import (
    AREA_STATISTICS,
    CURVE_STATISTICS,
    compute_curve_statistics,
)
from rocwise.metrics.metric import (
    ConfusionMetric,
    CurveMetric,
    LabelForm,
    ProbabilityMetric,
    RowMetric,
)
from rocwise.metrics.micro_auc import MicroAccumulator, MicroCounts, MicroThresholds
from rocwise.metrics.multilabel import (
    LabelAverageAccumulator,
    LabelBatch,
    measure_label_curves,
    measure_label_decisions,
)
from rocwise.metrics.ranking import Positives, RankedColumns, Ranking, SortedColumns, batch_columns
from rocwise.metrics.registry import METRICS
from rocwise.metrics.sample import ScoredSample
from rocwise.stats.influence import (
    Influence,
    compute_covariances,
    compute_fold_variance_factor,
    compute_variances,
)

MAX_SINGLE_PASS_ROW_COUNT = 12_000_000
"""With more rows, the micro average sorts the columns in a second pass, which takes less memory."""

MIN_WITHIN_FOLD_FRACTION = 0.5
"""A value is pooled over folds if the folds that define it have less of its effective size."""

type _LabelFunction = Callable[[ScoredSample, Ints, Collection[str], RocConfig], LabelBatch]


class MetricRequest(NamedTuple):
    metric_names: Collection[str]
    contrasts: Floats = np.ones((1, 1))
    """Shape (contrasts, models): [[1]] for one model, and [[-1, 1]] for a difference.

    Without any, only the values are measured, which is faster.
    """
    roc: RocConfig = RocConfig()
    include_curve_statistics: bool = False  # of the first model
    micro_class_indices: Sequence[int] = ()  # by default, the classes that every model scores
    covariance_metric: str = ""
    """A metric of the whole model, whose variances are to be the models' covariance matrix.

    `contrasts` must then be the identity matrix.
    """

    @property
    def needs_variances(self) -> bool:
        return len(self.contrasts) > 0


class Measurement(NamedTuple):
    """Arrays by name. NaN means undefined."""

    values: dict[str, Floats]  # shape (models, *the metric's shape)
    variances: dict[str, Floats]  # shape (contrasts, *the metric's shape)
    curve_statistics: dict[str, Floats]  # shape (K, K); empty unless requested
    pooled_auc_count: int = 0  # the AUCs that had to be ranked across folds


def measure_metrics(
    samples: Sequence[ScoredSample], request: MetricRequest, fold_indices: Ints | None = None
) -> Measurement:
    """Measure the metrics in `request`.

    Args:
        samples: One for each model. They share their rows, groups and classes, and each gives zero
            weight to the rows that its model lacks.
        request: The metrics, and the contrasts between the models whose variances are needed.
        fold_indices: For out-of-fold predictions, each row's fold. Each fold has its own model, and
            ranking the scores of different models together is biased (Parker, Günter and Bedo
            2007). Rows are therefore ranked within each fold, and the folds' results averaged.
    """
    names = list(request.metric_names)
    if request.include_curve_statistics or _has_class_average(names):
        names.append("auc")
    if "macro_ap" in names and samples[0].targets.is_multilabel:
        names.append("ap")
    full_request = request._replace(metric_names=tuple(dict.fromkeys(names)))
    if fold_indices is not None and not request.needs_variances:
        # The means omit each fold whose variance is undefined, so the values depend on it.
        full_request = full_request._replace(contrasts=np.ones((1, len(samples))))
    result, pooled_auc_count = _measure_pooled(samples, full_request), 0
    if fold_indices is not None and (fold_count := len(np.unique(fold_indices))) > 1:
        pooled_auc_count = _apply_fold_means(samples, full_request, fold_indices, result)
        for variances in result.variances.values():
            variances *= compute_fold_variance_factor(fold_count)
    return Measurement(
        {name: result.values[name] for name in request.metric_names},
        {name: result.variances[name] for name in request.metric_names},
        result.curve_statistics,
        pooled_auc_count,
    )


def estimate_memory_bytes(targets: Targets) -> int:
    """Estimate the memory to measure one model on `targets`: accumulators and active columns."""
    row_count, column_bytes = len(targets), targets.column_memory_bytes
    accumulator_bytes = (65 if row_count <= MAX_SINGLE_PASS_ROW_COUNT else 45) * row_count
    thread_count = create_thread_executor(row_count, column_bytes).thread_count
    return accumulator_bytes + thread_count * column_bytes


class _MetricBlock(NamedTuple):
    """The results for the entries of one metric at `class_indices`."""

    metric_name: str
    class_indices: tuple[Ints, ...]
    values: Floats  # shape (models, entries)
    variances: Floats  # shape (contrasts, entries)

    @classmethod
    def from_influences(
        cls,
        metric_name: str,
        influences: Sequence[Influence],
        samples: Sequence[ScoredSample],
        request: MetricRequest,
        class_indices: tuple[Ints, ...] = (),
    ) -> _MetricBlock:
        """Return the entries of `metric_name` at `class_indices`, for the contrasts in `request`.

        `influences` has one element for each of `samples`, with the same order of rows.
        """
        values = np.array([influence.values for influence in influences])
        model_targets = [sample.targets for sample in samples]
        if metric_name == request.covariance_metric:
            variances = compute_covariances(influences, model_targets)
        else:
            variances = compute_variances(influences, model_targets, request.contrasts)
        return cls(metric_name, class_indices, values, variances)

    def write_to(self, result: Measurement) -> None:
        """Copy the block into the arrays of `result`."""
        for arrays, source in ((result.values, self.values), (result.variances, self.variances)):
            index: Any = slice(None), *self.class_indices
            arrays[self.metric_name][index] = source.reshape(arrays[self.metric_name][index].shape)


class _BatchTask(NamedTuple):
    class_indices: Ints  # of the columns
    needs_curves: bool
    needs_micro_counts: bool


class _BatchResult(NamedTuple):
    """The last two lists have an element for each model, or none if they were not needed."""

    blocks: list[_MetricBlock]
    curve_statistics: Floats  # shape (statistics, columns, K)
    discordances: list[ColumnDiscordance]
    micro_counts: list[MicroCounts]


def _measure_pooled(samples: Sequence[ScoredSample], request: MetricRequest) -> Measurement:
    """Measure `request` on all rows together."""
    result = _allocate_measurement(samples, request, np.nan)
    if not all(sample.targets.class_weights.any() for sample in samples):
        return result
    with limit_blas_threads():
        names = [name for name in request.metric_names if METRICS[name].is_applicable(*samples)]
        measure = _measure_labels if samples[0].targets.is_multilabel else _measure_classes
        measure(samples, request._replace(metric_names=names), result)
    for name, values in result.values.items():
        if (is_undefined := np.isnan(values)).any():
            result.variances[name][np.tensordot(request.contrasts != 0, is_undefined, 1)] = np.nan
    return result


def _measure_classes(
    samples: Sequence[ScoredSample], request: MetricRequest, result: Measurement
) -> None:
    """Write the metrics of `samples` that have one class in each row to `result`."""
    _measure_ranking_metrics(samples, request, result)
    # Reading `probabilities` caches arrays by row, so it follows the ranking's peak memory.
    for name in request.metric_names:
        if isinstance(metric := METRICS[name], ConfusionMetric | RowMetric):
            can_merge_rows = isinstance(metric, ConfusionMetric) and len(samples) == 1
            inputs = [samples[0].cells] if can_merge_rows else samples
            influences = [*filter(None, map(metric.compute_influence, inputs))]
            if len(influences) == len(samples):
                _MetricBlock.from_influences(name, influences, inputs, request).write_to(result)
        elif isinstance(metric, ProbabilityMetric) and all(s.probabilities for s in samples):
            shared_indices = np.array(_find_shared_classes(samples), np.intp)
            iterators = (metric.iter_influences(sample, shared_indices) for sample in samples)
            for blocks in zip(*iterators, strict=True):
                influences, indices = [influence for _, influence in blocks], blocks[0][0]
                block = _MetricBlock.from_influences(name, influences, samples, request, indices)
                block.write_to(result)


def _measure_labels(
    samples: Sequence[ScoredSample], request: MetricRequest, result: Measurement
) -> None:
    """Write the metrics of the multilabel `samples` to `result`."""
    indices = np.arange(samples[0].targets.class_count)
    is_scored = np.all([np.isin(indices, s.scored_class_indices) for s in samples], axis=0)
    is_scorable = np.all([is_scored, *(sample.targets.is_scorable for sample in samples)], axis=0)
    for reads, measure, is_measured in (
        ("labels", measure_label_curves, is_scorable),
        ("predicted_labels", measure_label_decisions, is_scored),
    ):
        forms = {
            name: form
            for name in request.metric_names
            if (form := METRICS[name].label_form) and form.reads == reads
        }
        if forms:
            _scan_labels(samples, request, result, forms, measure, is_measured)


def _measure_label_batch(
    measure: _LabelFunction,
    samples: Sequence[ScoredSample],
    metric_names: Collection[str],
    roc: RocConfig,
    label_indices: Ints,
) -> list[LabelBatch]:
    return [measure(sample, label_indices, metric_names, roc) for sample in samples]


def _scan_labels(
    samples: Sequence[ScoredSample],
    request: MetricRequest,
    result: Measurement,
    forms: dict[str, LabelForm],
    measure: _LabelFunction,
    is_measured: Bools,
) -> None:
    """Write the metrics in `forms` to `result`, by calling `measure` on batches of labels."""
    targets = samples[0].targets
    label_metrics = [*dict.fromkeys(form.averaged_metric or name for name, form in forms.items())]
    averages = {
        name: [LabelAverageAccumulator(sample, form.weighting, is_measured) for sample in samples]
        for name, form in forms.items()
        if form.averaged_metric
    }
    tasks = batch_columns(targets, np.flatnonzero(is_measured))
    executor = samples[0].scores.get_executor(targets, max(map(len, tasks), default=1))
    batches = executor.map(
        partial(_measure_label_batch, measure, samples, label_metrics, request.roc), tasks
    )
    for indices, models in zip(track_progress(tasks, "Ranking", len(tasks)), batches, strict=True):
        for name, accumulators in averages.items():
            for accumulator, model in zip(accumulators, models, strict=True):
                accumulator.add_labels(indices, model.influences[forms[name].averaged_metric])
        for name in forms.keys() - averages.keys():
            entries = (indices,) * (result.values[name].ndim - 1)
            influences = [model.influences[name] for model in models]
            block = _MetricBlock.from_influences(name, influences, samples, request, entries)
            block.write_to(result)
        if request.include_curve_statistics and (counts := models[0].counts):
            statistics = compute_curve_statistics(counts, request.roc)
            for name, (values,) in zip(CURVE_STATISTICS, statistics, strict=True):
                result.curve_statistics[name][indices, indices] = values
    for name, accumulators in averages.items():
        influences = [*filter(None, (item.compute_influence() for item in accumulators))]
        if len(influences) == len(samples):
            _MetricBlock.from_influences(name, influences, samples, request).write_to(result)


def _allocate_measurement(
    samples: Sequence[ScoredSample], request: MetricRequest, fill_value: float
) -> Measurement:
    class_count = samples[0].targets.class_count
    values, variances = (
        {
            name: np.full((length, *METRICS[name].get_shape(class_count)), fill_value)
            for name in request.metric_names
        }
        for length in (len(samples), len(request.contrasts))
    )
    if request.covariance_metric in variances:
        variances[request.covariance_metric] = np.full(request.contrasts.shape, fill_value)
    names = CURVE_STATISTICS if request.include_curve_statistics else ()
    statistics = {name: np.full((class_count, class_count), fill_value) for name in names}
    return Measurement(values, variances, statistics)


def _find_shared_classes(samples: Sequence[ScoredSample]) -> list[int]:
    return sorted(set.intersection(*({*sample.scored_class_indices} for sample in samples)))


def _has_class_average(metric_names: Collection[str]) -> bool:
    return any(name in metric_names for name in CLASS_AVERAGE_METRICS)


def _measure_ranking_metrics(
    samples: Sequence[ScoredSample], request: MetricRequest, result: Measurement
) -> None:
    """Write the metrics that need sorted scores to `result`."""
    names = request.metric_names
    is_scorable = all(sample.targets.is_scorable.any() for sample in samples)
    needs_curves = is_scorable and any(
        name == "auc" or isinstance(METRICS[name], CurveMetric) for name in names
    )
    micro_indices: Sequence[int] = ()
    if "ovr_micro" in names and not any(sample.is_raw_binary_score for sample in samples):
        micro_indices = request.micro_class_indices or _find_shared_classes(samples)
    if len(samples[0].targets) > MAX_SINGLE_PASS_ROW_COUNT:
        _scan_columns(samples, request, result, needs_curves, ())
        needs_curves = False
    _scan_columns(samples, request, result, needs_curves, micro_indices)
    if is_scorable and "auc_mu" in names:
        influences = [compute_auc_mu_influence(sample) for sample in samples]
        ordered = [sample.sort_by_class() for sample in samples]
        _MetricBlock.from_influences("auc_mu", influences, ordered, request).write_to(result)


def _scan_columns(
    samples: Sequence[ScoredSample],
    request: MetricRequest,
    result: Measurement,
    needs_curves: bool,
    micro_indices: Sequence[int],
) -> None:
    """Sort each column once, for its curves and for the micro average over `micro_indices`.

    Batches of columns are accumulated in a fixed order, so every executor gives the same numbers.
    """
    if not (needs_curves or micro_indices):
        return
    micro_sums = [
        MicroAccumulator(sample, len(micro_indices)) for sample in samples if micro_indices
    ]
    ordered = [sample.sort_by_class() for sample in samples]
    needs_averages = needs_curves and _has_class_average(request.metric_names)
    average_sums = [
        AverageAccumulator(sample)
        for sample in ordered
        if needs_averages and request.needs_variances
    ]
    has_curves = np.all([sample.targets.is_scorable for sample in samples], axis=0) & needs_curves
    is_micro = np.isin(np.arange(len(has_curves)), micro_indices)
    targets = ordered[0].targets
    tasks = [
        _BatchTask(batch, *needs)
        for needs in ((True, True), (True, False), (False, True))
        for batch in batch_columns(
            targets, np.flatnonzero((has_curves == needs[0]) & (is_micro == needs[1]))
        )
    ]

    def add_batch(class_indices: Ints, batch: _BatchResult) -> None:
        for block in batch.blocks:
            block.write_to(result)
        for name, values in zip(CURVE_STATISTICS, batch.curve_statistics, strict=False):
            result.curve_statistics[name][class_indices] = values
        for average_sum, discordance in zip(average_sums, batch.discordances, strict=False):
            average_sum.add_columns(discordance)
        for micro_sum, counts in zip(micro_sums, batch.micro_counts, strict=False):
            micro_sum.add_columns(counts)

    # A batch's result is large, so no variable refers to it while the next one is computed.
    thresholds = [micro_sum.thresholds for micro_sum in micro_sums]
    column_count = max((len(task.class_indices) for task in tasks), default=1)
    executor = samples[0].scores.get_executor(targets, column_count)
    batches = executor.map(partial(_measure_batch, ordered, request, thresholds), tasks)
    for task in track_progress(tasks, "Ranking", len(tasks)):
        add_batch(task.class_indices, next(batches))
    next(batches, None)  # ends the generator, which releases its threads

    if average_sums:
        iterators = map(
            AverageAccumulator.iter_influences, average_sums, result.values["auc"], strict=True
        )
        for name, *influences in zip(CLASS_AVERAGE_METRICS, *iterators, strict=True):
            if name in request.metric_names:
                _MetricBlock.from_influences(name, influences, ordered, request).write_to(result)
    elif needs_averages:
        _write_average_values(samples, result)
    if micro_sums:
        needs_rows = request.needs_variances
        influences = [sums.compute_influence(needs_rows=needs_rows) for sums in micro_sums]
        _MetricBlock.from_influences("ovr_micro", influences, ordered, request).write_to(result)


def _write_average_values(samples: Sequence[ScoredSample], result: Measurement) -> None:
    """Set those of CLASS_AVERAGE_METRICS that `result` has, from its tables of AUCs."""
    for index, (sample, table) in enumerate(zip(samples, result.values["auc"], strict=True)):
        for name, value in average_aucs(table, sample.targets).items():
            if name in result.values:
                result.values[name][index] = value


def _measure_batch(
    samples: Sequence[ScoredSample],
    request: MetricRequest,
    micro_thresholds: Sequence[MicroThresholds],
    task: _BatchTask,
) -> _BatchResult:
    """Sort the columns of `task` in each of `samples`, and measure their curves."""
    positives = Positives.from_classes(samples[0].targets, task.class_indices)
    model_columns, micro_counts = [], []
    for model_index, sample in enumerate(samples):
        scores = sample.scores.read_columns(task.class_indices.tolist())
        # The list passes on the only reference, so that `from_sorted` can free the sorted scores.
        columns = [SortedColumns.from_scores(scores, positives.mask, sample.targets.weights)]
        del scores
        if task.needs_micro_counts:
            thresholds, needs_rows = micro_thresholds[model_index], request.needs_variances
            micro_counts.append(thresholds.count_negatives(columns[0], needs_rows=needs_rows))
        if task.needs_curves:
            ranking = Ranking.from_sorted(columns.pop())
            model_columns.append(RankedColumns(sample.targets, positives, ranking))
        columns.clear()
    if not task.needs_curves:
        return _BatchResult([], np.empty(0), [], micro_counts)
    return _BatchResult(*_measure_curves(samples, request, model_columns), micro_counts)


def _measure_curves(
    samples: Sequence[ScoredSample], request: MetricRequest, model_columns: Sequence[RankedColumns]
) -> tuple[list[_MetricBlock], Floats, list[ColumnDiscordance]]:
    """Measure a batch of rows of the table of AUCs, and the curve metrics of their classes."""
    positives, class_count = model_columns[0].positives, samples[0].targets.class_count
    blocks = []
    column_indices = np.arange(len(positives.class_indices))
    statistic_count = len(CURVE_STATISTICS) * request.include_curve_statistics
    statistics = np.empty((statistic_count, len(column_indices), class_count))
    needs_discordances = request.needs_variances and _has_class_average(request.metric_names)
    fraction_sums = [np.zeros(columns.ranking.thresholds.shape) for columns in model_columns]

    def add_block(name: str, influences: Iterable[Influence], indices: tuple[Ints, ...]) -> None:
        blocks.append(_MetricBlock.from_influences(name, [*influences], samples, request, indices))

    # One-vs-rest is last, so it overwrites each column's curve against its own class.
    for items in zip(*(columns.iter_cumulative_counts() for columns in model_columns), strict=True):
        negative_indices, model_counts = items[0][0], [counts for _, counts in items]
        models = [*zip(samples, model_columns, model_counts, strict=True)]
        entries = positives.locate_curves(negative_indices)
        if "auc" in request.metric_names:
            influences = (
                compute_auc_influence(columns, sample.clusters, negative_indices, counts)
                if request.needs_variances
                else Influence(compute_curve_aucs(counts).ravel())
                for sample, columns, counts in models
            )
            add_block("auc", influences, entries)
        if request.include_curve_statistics:
            values = compute_curve_statistics(model_counts[0], request.roc)
            statistics[:, column_indices, entries[1]] = values
        if negative_indices is not None and needs_discordances:
            for sums, counts in zip(fraction_sums, model_counts, strict=True):
                scales = compute_reciprocal(counts.negative_weights[:, 0])
                fps = counts.fps_midrank.reshape(len(scales), -1)
                sums += np.dot(scales, fps).reshape(sums.shape)

    for name in request.metric_names:  # `models` and `model_counts` are now one-vs-rest
        if isinstance(metric := METRICS[name], CurveMetric):
            influences = (
                metric.compute_influence(columns, counts, sample.clusters, request.roc)
                if request.needs_variances
                else Influence(metric.compute_values(counts, request.roc).ravel())
                for sample, columns, counts in models
            )
            add_block(name, influences, (positives.class_indices,))
    discordances = map(
        ColumnDiscordance.from_columns, model_columns, model_counts, fraction_sums, strict=True
    )
    return blocks, statistics, list(discordances) if needs_discordances else []


def _apply_fold_means(
    samples: Sequence[ScoredSample], request: MetricRequest, fold_indices: Ints, result: Measurement
) -> int:
    """Replace the pooled ranking metrics in `result` by their means over folds, where possible.

    Returns:
        The number of AUCs that remain pooled.
    """
    names = [
        name
        for name in request.metric_names
        if METRICS[name].is_applicable(*samples) and not METRICS[name].is_pooled
    ]
    is_pooled = ~np.isnan(result.variances["auc"][0]) if "auc" in names else np.array(False)
    if _has_small_folds(fold_indices) or _has_group_across_folds(samples[0].targets, fold_indices):
        return int(is_pooled.sum())

    request = request._replace(metric_names=names)
    sums, weight_sums = _accumulate_folds(samples, request, fold_indices)
    for name in names:
        min_weights = MIN_WITHIN_FOLD_FRACTION * _compute_min_size(samples, name)
        is_averaged, scale = weight_sums[name] >= min_weights, compute_reciprocal(weight_sums[name])
        np.copyto(result.values[name], sums.values[name] * scale, where=is_averaged)
        np.copyto(result.variances[name], sums.variances[name] * scale**2, where=is_averaged)
        if name == "auc":
            is_pooled &= ~is_averaged
            for statistic in result.curve_statistics.keys() & AREA_STATISTICS:
                means = sums.curve_statistics[statistic] * scale
                np.copyto(result.curve_statistics[statistic], means, where=is_averaged)

    # A fold's average omits the classes that it lacks, so the averages are recomputed.
    if _has_class_average(names):
        _write_average_values(samples, result)
    if "macro_ap" in names and samples[0].targets.is_multilabel:
        means = np.ma.masked_invalid(result.values["ap"]).mean(axis=1)
        result.values["macro_ap"][:] = means.filled(np.nan)
    return int(is_pooled.sum())


def _accumulate_folds(
    samples: Sequence[ScoredSample], request: MetricRequest, fold_indices: Ints
) -> tuple[Measurement, dict[str, Floats]]:
    """Return the weighted sum of the folds' measurements, and the sum of the weights.

    A fold's weight is its effective size, or zero where a value or the variance is undefined in it.
    """
    sums = _allocate_measurement(samples, request, 0.0)
    weight_sums = {name: np.zeros_like(values[0]) for name, values in sums.values.items()}
    for fold_index in np.unique(fold_indices):
        rows = np.flatnonzero(fold_indices == fold_index)
        fold_samples = [sample.select_rows(rows) for sample in samples]
        fold = _measure_pooled(fold_samples, request)
        for name in request.metric_names:
            is_defined = ~np.isnan(fold.values[name] + fold.variances[name][0]).any(axis=0)
            weights = _compute_min_size(fold_samples, name) * is_defined
            weight_sums[name] += weights
            sums.values[name] += weights * np.nan_to_num(fold.values[name])
            sums.variances[name] += weights**2 * np.nan_to_num(fold.variances[name])
            if name == "auc":
                for statistic in fold.curve_statistics.keys() & AREA_STATISTICS:
                    areas = np.nan_to_num(fold.curve_statistics[statistic])
                    sums.curve_statistics[statistic] += weights * areas
    return sums, weight_sums


def _compute_min_size(samples: Sequence[ScoredSample], metric_name: str) -> Floats:
    """Return the smaller effective count, of positives or negatives, in any of `samples`."""
    model_sizes = map(METRICS[metric_name].compute_sizes, samples)
    counts = [(sizes.positive_count, sizes.negative_count) for sizes in model_sizes]
    return np.asarray(np.min(counts, axis=(0, 1)))


def _has_small_folds(fold_indices: Ints) -> bool:
    """Return whether most rows are in folds too small for two rows of each of two classes."""
    return bool(np.median(np.bincount(fold_indices)[fold_indices]) < 4)


def _has_group_across_folds(targets: Targets, fold_indices: Ints) -> bool:
    """Folds that share a group are not independent, so their variances cannot be summed."""
    if targets.group_indices is None:
        return False
    group_folds = np.zeros(targets.group_count, fold_indices.dtype)
    group_folds[targets.group_indices] = fold_indices
    return bool((group_folds[targets.group_indices] != fold_indices).any())
