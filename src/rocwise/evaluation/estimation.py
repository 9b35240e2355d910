"""One model's metrics with their confidence intervals, and the diagnostics that qualify them."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, partial
from itertools import groupby
from weakref import WeakKeyDictionary

import numpy as np

from rocwise.core import limits
from rocwise.core.arrays import Floats, Ints
from rocwise.core.config import GateConfig, RocConfig
from rocwise.core.diagnostics import Diagnostic, create_note, create_warning, sort_diagnostics
from rocwise.core.errors import InputError, quote_value, suggest_name
from rocwise.core.predictions import INVALID_INDEX, Predictions
from rocwise.core.scores import ScoreSource
from rocwise.core.targets import Targets
from rocwise.evaluation.score_scale import convert_curve_statistics
from rocwise.io.labels import to_class_name
from rocwise.metrics.curves import Curve, iter_downsampled_curves
from rocwise.metrics.engine import (
    Measurement,
    MetricRequest,
    estimate_memory_bytes,
    measure_metrics,
)
from rocwise.metrics.registry import ALL_METRICS, METRICS
from rocwise.metrics.sample import ScoredSample
from rocwise.stats.estimates import Estimate, MetricKey, MetricKeys, MetricMapping
from rocwise.stats.hypothesis_tests import MIN_NORMAL_TEST_DF
from rocwise.stats.intervals import (
    ZERO_SE_TOLERANCE,
    combine_class_intervals,
    compute_critical_value,
    compute_estimate,
)

MAX_CALIBRATION_ERROR = 0.05  # a significantly larger error is a finding
CHANCE_TOLERANCE = 1e-9  # sums of weights can put a constant score's AUC just below 0.5

_SAMPLES: WeakKeyDictionary[Predictions, ScoredSample] = WeakKeyDictionary()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Estimates(MetricMapping[Estimate]):
    """An Estimate for each measured metric. With several runs, the values are their means."""

    curve_statistics: Mapping[str, Floats] = field(default_factory=dict)
    """A (K, K) array for each of CURVE_STATISTICS, if they were requested."""
    pooled_auc_count: int = 0  # AUCs that had to be ranked across folds
    distinct_run_ranges: Mapping[str, tuple[float, float]] = field(default_factory=dict)
    """The lowest and highest run, for each metric of the whole model in which the runs differ."""

    def merge(self, other: Estimates) -> Estimates:
        """Return these estimates with those of `other`, which is of the same predictions."""
        records = {**self, **other}
        return replace(
            self,
            records={name: records[name] for name in METRICS if name in records},
            curve_statistics=self.curve_statistics or other.curve_statistics,
            pooled_auc_count=(other if "auc" in other else self).pooled_auc_count,
            distinct_run_ranges={**self.distinct_run_ranges, **other.distinct_run_ranges},
        )

    def get_auc_fields(self) -> dict[str, Floats]:
        """Return every (K, K) array, under its documented name."""
        return to_auc_fields(self["auc"]) | dict(self.curve_statistics)

    @property
    def is_miscalibrated(self) -> bool:
        """Whether the calibration error was measured, and significantly exceeds its limit."""
        error = self.get("calibration_error")
        return error is not None and bool(error.low > MAX_CALIBRATION_ERROR)

    def sort_classes(self) -> MetricKeys:
        """Return the keys of the defined one-vs-rest AUCs, lowest first."""
        indices = np.arange(len(self.class_names))
        return self._sort_aucs(np.column_stack([indices, indices]))

    def sort_recalls(self) -> MetricKeys:
        """Return the keys of the defined recalls, lowest first."""
        return self.list_keys(["recall"])[_argsort_defined(self["recall"].value)]

    def sort_pairs(self) -> MetricKeys:
        """Return the keys of the defined one-vs-one AUCs, lowest first."""
        return self._sort_aucs(np.argwhere(~np.eye(len(self.class_names), dtype=bool)))

    def sort_unordered_pairs(self) -> MetricKeys:
        """Like `sort_pairs`, with only the lower direction of each two classes."""
        keys, aucs = self.sort_pairs(), self["auc"].value
        first, second = keys.class_indices.T
        forward, reverse = aucs[first, second], aucs[second, first]
        return keys[(forward < reverse) | ((forward == reverse) & (first < second))]

    def find_tied_with_lowest(
        self, predictions: Predictions, sorted_keys: MetricKeys
    ) -> MetricKeys:
        """Return the AUCs of `predictions` at `sorted_keys` not significantly above the first.

        The facing half-widths of two intervals combine like standard errors (Zou and Donner
        2008). Identifying the minimum needs no correction for the number of comparisons (Hung
        and Fithian 2019). Near 1, an interval mostly allows for errors that the sample may lack.
        A test needs less: an AUC that equalled the lowest would have the same variance per row.
        """
        entries = self.take_entries(sorted_keys)
        lowest = entries[0]
        sizes = METRICS["auc"].compute_sizes(get_sample(predictions))[*sorted_keys.class_indices.T]
        variances = METRICS["auc"].interval_method.compute_model_variance(lowest.value, sizes)
        half_widths = entries.value - entries.low
        if lowest.se > ZERO_SE_TOLERANCE and sizes.df[0] >= MIN_NORMAL_TEST_DF:
            null_se = np.maximum(entries.se, lowest.se * np.sqrt(variances / variances[0]))
            half_widths = np.minimum(half_widths, compute_critical_value(self.roc.level) * null_se)
        margins_of_error = np.hypot(half_widths, lowest.high - lowest.value)
        is_higher = entries.value - lowest.value > margins_of_error
        return sorted_keys[1:][~is_higher[1:]]

    def _sort_aucs(self, class_indices: Ints) -> MetricKeys:
        order = _argsort_defined(self["auc"].value[*class_indices.T])
        return MetricKeys(("auc",), np.zeros(len(order), np.int8), class_indices[order])


def _argsort_defined(values: Floats) -> Ints:
    """Return the indices of the `values` that are not NaN, in ascending order of value."""
    return np.argsort(values, kind="stable")[: np.count_nonzero(~np.isnan(values))]


def estimate_metrics(
    predictions: Predictions,
    roc: RocConfig,
    metrics: Collection[str] = ALL_METRICS,
    *,
    include_curve_statistics: bool = False,
) -> Estimates:
    """Measure `metrics` on `predictions`, with intervals at the level that `roc` gives.

    `include_curve_statistics` also reads the areas and operating points off every curve.
    """
    sample, run_count = get_sample(predictions), len(predictions.runs)
    names = [name for name in METRICS if name in metrics]
    components = [METRICS[name].mean_of for name in names if METRICS[name].mean_of]
    contrasts = create_run_contrasts(run_count)
    request = MetricRequest([*names, *components], contrasts, roc, include_curve_statistics)
    measurement = _measure_runs(predictions, request)

    def estimate_metric(name: str) -> Estimate:
        metric, values = METRICS[name], measurement.values[name]
        variance, run_variances = measurement.variances[name][0], measurement.variances[name][1:]
        if run_count > 1:
            variance = variance + compute_excess_run_variance(values, run_variances)
        estimate = compute_estimate(
            values.mean(axis=0),
            variance,
            metric.compute_sizes(sample),
            metric.interval_method,
            roc.level,
            use_student_t=not sample.targets.is_iid,
        )
        if metric.mean_of:
            return combine_class_intervals(estimate, estimate_metric(metric.mean_of))
        return estimate

    return Estimates(
        records={name: estimate_metric(name) for name in names},
        class_names=predictions.class_names,
        roc=roc,
        curve_statistics=convert_curve_statistics(predictions, measurement.curve_statistics),
        pooled_auc_count=measurement.pooled_auc_count,
        distinct_run_ranges={
            name: (float(values.min()), float(values.max()))
            for name, values in measurement.values.items()
            if run_count > 1
            and values.ndim == 1
            and _has_distinct_runs(values, measurement.variances[name][1:], roc.level)
        },
    )


def measure_values(
    predictions: Predictions, roc: RocConfig, metrics: Collection[str]
) -> dict[str, Floats]:
    """Return only the values of `estimate_metrics` for `predictions`, `roc` and `metrics`."""
    request = MetricRequest(metrics, np.empty((0, len(predictions.runs))), roc)
    measurement = _measure_runs(predictions, request)
    return {name: values.mean(axis=0) for name, values in measurement.values.items()}


def _measure_runs(predictions: Predictions, request: MetricRequest) -> Measurement:
    if predictions.has_scores:
        check_ranking_memory(predictions.source_name, predictions.targets)
    sample = get_sample(predictions)
    samples = [sample, *(replace(sample, run=run) for run in predictions.runs[1:])]
    return measure_metrics(samples, request, predictions.fold_indices)


def compute_excess_run_variance(values: Floats, deviation_variances: Floats) -> Floats:
    """Return the variance of the mean of the runs' `values` that the rows do not explain.

    `deviation_variances` has the sampling variance of each run's deviation from the mean.
    """
    explained = deviation_variances.sum(axis=0) / (len(values) - 1)
    return np.asarray(np.maximum(values.var(axis=0, ddof=1) - explained, 0) / len(values))


def _has_distinct_runs(values: Floats, deviation_variances: Floats, level: float) -> bool:
    """Return whether a run is significantly further from the mean than the default margin."""
    critical_value = compute_critical_value(1 - (1 - level) / len(values))
    bounds = np.abs(values - values.mean()) - critical_value * np.sqrt(deviation_variances)
    return bool((bounds > GateConfig().margin).any())


def extend_estimates(
    predictions: Predictions, estimates: Estimates, metrics: Collection[str]
) -> Estimates:
    """Return the `estimates` of `predictions` with any of `metrics` that they lack."""
    if not (missing_metrics := [name for name in metrics if name not in estimates]):
        return estimates
    return estimates.merge(estimate_metrics(predictions, estimates.roc, missing_metrics))


def get_sample(predictions: Predictions) -> ScoredSample:
    """Return the first run of `predictions`. It is shared, so its decisions are computed once."""
    if predictions not in _SAMPLES:
        _SAMPLES[predictions] = ScoredSample.from_predictions(predictions)
    return _SAMPLES[predictions]


def create_run_contrasts(run_count: int) -> Floats:
    """Return the contrast for the mean of `run_count` runs, then each run's deviation from it."""
    mean = np.full((1, run_count), 1 / run_count)
    return mean if run_count == 1 else np.vstack([mean, np.eye(run_count) - mean])


def check_ranking_memory(source_name: str, *targets: Targets) -> None:
    """Raise an InputError about `source_name` if ranking all `targets` would exceed memory."""
    limits.check_memory(
        sum(map(estimate_memory_bytes, targets)),
        f"{source_name}: ranking {sum(map(len, targets)):,} rows",
        "Use a machine with more, or a sample of the rows.",
    )


def compute_downsampled_curves(
    predictions: Predictions, keys: MetricKeys, tolerance: float
) -> dict[MetricKey, Curve]:
    """Return the curves of `predictions` for defined AUC `keys`, each within `tolerance`."""
    if not keys:
        return {}
    scores, targets = predictions.scores, predictions.targets
    compute_column = partial(_compute_column_curves, scores, targets, tolerance)
    columns = scores.get_executor(targets).map(compute_column, group_by_positive(keys))
    return {key: curve for column in columns for key, curve in column.items()}


def group_by_positive(keys: MetricKeys) -> list[tuple[int, list[int]]]:
    """Group AUC `keys` by the score column that they need: (positive, [negative, ...])."""
    groups = groupby(sorted(keys.class_indices.tolist()), lambda pair: pair[0])
    return [(positive, [negative for _, negative in pairs]) for positive, pairs in groups]


def _compute_column_curves(
    scores: ScoreSource, targets: Targets, tolerance: float, group: tuple[int, list[int]]
) -> dict[MetricKey, Curve]:
    positive, negatives = group
    column = scores.read_column(positive)
    curves = iter_downsampled_curves(column, targets, positive, negatives, tolerance)
    return {MetricKey("auc", (positive, negative)): curve for negative, curve in curves}


def collect_diagnostics(predictions: Predictions, estimates: Estimates) -> tuple[Diagnostic, ...]:
    """Return all diagnostics of `predictions` and their `estimates`, warnings first."""
    diagnostics = [
        *predictions.diagnostics,
        *_diagnose_scores(predictions, estimates),
        *diagnose_invalid_answers(predictions),
        *diagnose_undefined_aucs(predictions),
    ]
    if len(predictions.runs) > 1:
        diagnostics.append(create_note("mean_over_runs", run_count=len(predictions.runs)))
        diagnostics += _diagnose_distinct_runs(predictions, estimates)
    if (fold_count := predictions.fold_count) > 1 and predictions.has_scores:
        diagnostics.append(create_note("mean_over_folds", fold_count=fold_count))
    if estimates.pooled_auc_count:
        diagnostics.append(create_note("pooled_folds", auc_count=estimates.pooled_auc_count))
    return sort_diagnostics(diagnostics)


def get_default_metric(*models: Predictions) -> str:
    """Return the name of the metric that summarises each of `models` in one number."""
    return "ovr_macro" if all(model.has_scores for model in models) else "macro_f1"


def _diagnose_distinct_runs(predictions: Predictions, estimates: Estimates) -> Iterator[Diagnostic]:
    """Runs that rocwise stored in one file are known to be of one recipe. Others may not be."""
    name, schema = get_default_metric(predictions), predictions.schema
    if name in estimates.distinct_run_ranges and not (schema and schema.additional_run_columns):
        low, high = estimates.distinct_run_ranges[name]
        yield create_note("distinct_runs", metric=name, low=low, high=high)


def diagnose_invalid_answers(predictions: Predictions) -> Iterator[Diagnostic]:
    """Yield the number of answers that are no class, over the runs of `predictions`."""
    weights = predictions.targets.weights
    is_active = True if weights is None else weights > 0
    runs = [run.predicted for run in predictions.runs if run.predicted]
    if count := sum(np.count_nonzero((run.indices == INVALID_INDEX) & is_active) for run in runs):
        total = len(runs) * predictions.targets.active_row_count
        yield create_note("invalid_answers", answer_count=int(count), total_count=total)


def diagnose_undefined_aucs(predictions: Predictions) -> Iterator[Diagnostic]:
    """Yield the reason for each undefined AUC or AUC interval of `predictions`."""
    targets, names = predictions.targets, np.array(predictions.class_names, object)
    if len(absent_classes := names[targets.class_weights == 0]):
        yield create_note("absent_classes", classes=absent_classes)
    is_constant = targets.active_row_counts == targets.active_row_count
    if predictions.is_multilabel and is_constant.any():
        yield create_note("constant_labels", labels=names[is_constant])
    counts = get_sample(predictions).clusters.cluster_counts
    is_singleton = targets.is_scorable & (np.minimum(counts.per_class, counts.rest) < 2)
    if is_singleton.any():
        is_grouped = targets.group_indices is not None
        yield create_note("singleton_classes", classes=names[is_singleton], is_grouped=is_grouped)


def has_hard_scores(predictions: Predictions) -> bool:
    """Return whether every score of `predictions` is 0 or 1, or there is none."""
    if not predictions.has_scores:
        return True
    columns = map(predictions.scores.read_column, range(len(predictions.class_names)))
    return all(((column == 0) | (column == 1)).all() for column in columns)


def _diagnose_scores(predictions: Predictions, estimates: Estimates) -> Iterator[Diagnostic]:
    if not predictions.has_scores:
        yield create_note("no_scores")
    elif predictions.is_raw_binary_score and not predictions.is_multilabel:
        yield create_note("raw_binary_score")
    elif has_hard_scores(predictions):
        yield create_warning("hard_scores")
    aucs = estimates["auc"]
    if auc_count := int(np.count_nonzero(aucs.value < 0.5 - CHANCE_TOLERANCE)):
        keys = [*estimates.sort_classes()[:3], *estimates.sort_pairs()[:3]]
        if (index := predictions.positive_index) is not None:  # one score has one AUC
            auc_count, keys = 1, [MetricKey("auc", (index, 1 - index))]
        examples = [
            format_metric_key(key, estimates.class_names)
            for key in keys
            if estimates.get_entry(key).value < 0.5 - CHANCE_TOLERANCE
        ]
        text = ", ".join(examples[:3]) + ", …" * bool(auc_count > 3)
        if predictions.positive_index is not None and not predictions.provenance.is_lower_positive:
            yield create_note("lower_may_be_positive")
        if (aucs.high.diagonal() < 0.5).any():
            yield create_warning("inverted_scores", auc_count=auc_count, examples=text)
        else:
            yield create_note("below_chance", auc_count=auc_count, examples=text)


def to_auc_fields(estimate: Estimate) -> dict[str, Floats]:
    """Return the arrays of `estimate`, with the value under its documented name, "auc"."""
    return {"auc": estimate.value, "se": estimate.se, "low": estimate.low, "high": estimate.high}


def find_class_index(predictions: Predictions, label: object) -> int:
    """Return the index of the class that `label` names in `predictions`."""
    if to_class_name(label) not in predictions.class_names:
        hint = suggest_name(str(label), predictions.class_names)
        raise InputError(f"{predictions.source_name} has no class {quote_value(label)}. {hint}")
    return predictions.class_names.index(to_class_name(label))


def format_metric_key(key: MetricKey, class_names: Sequence[str]) -> str:
    """Name `key` with `class_names`, as in "accuracy", "recall of A", "A vs rest" or "A vs B"."""
    title = METRICS[key.metric].title
    match [class_names[index] for index in key.class_indices]:
        case [name]:
            return f"{title} of {name}"
        case [positive, _] if key.class_indices[0] == key.class_indices[1]:
            return format_pair_name(positive)
        case [positive, negative]:
            return format_pair_name(positive, negative) + " (the class)" * (negative == "rest")
    return title


def format_pair_name(positive: str, negative: str | None = None) -> str:
    """Return "`positive` vs `negative`", or "… vs rest". No two pairs get the same name."""
    negative_name = "rest" if negative is None else _quote_if_ambiguous(negative)
    return f"{_quote_if_ambiguous(positive)} vs {negative_name}"


@cache
def _quote_if_ambiguous(name: str) -> str:
    is_ambiguous = " vs " in f" {name} " or name.startswith('"')
    return '"' + name.replace('"', '""') + '"' if is_ambiguous else name
