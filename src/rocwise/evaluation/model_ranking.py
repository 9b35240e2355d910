"""Many models in the order of one metric: which are tied with the best, and the best's bias.

Everything follows from the models' values and their covariance matrix. docs/rank.md describes the
methods, and benchmarks/ranking.py measures their error rates.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec import structs

from rocwise.core import limits
from rocwise.core.arrays import Bools, Floats, Ints, compute_reciprocal
from rocwise.core.config import RocConfig
from rocwise.core.diagnostics import Diagnostic, create_note, create_warning, sort_diagnostics
from rocwise.core.errors import InputError, format_names, quote_value, suggest_name
from rocwise.core.paths import shorten_parameter_paths
from rocwise.core.predictions import Predictions
from rocwise.evaluation.alignment import AlignedModel, ModelAlignment, align_models
from rocwise.evaluation.comparison import format_parameter
from rocwise.evaluation.estimation import (
    compute_excess_run_variance,
    create_run_contrasts,
    get_default_metric,
)
from rocwise.metrics.engine import MetricRequest, estimate_memory_bytes, measure_metrics
from rocwise.metrics.metric import ConfusionMetric, Metric
from rocwise.metrics.registry import METRICS, find_metrics
from rocwise.stats.effective_size import EffectiveSizes
from rocwise.stats.estimates import Difference, Estimate
from rocwise.stats.hypothesis_tests import compute_difference, estimate_difference_error
from rocwise.stats.intervals import compute_estimate

DRAW_COUNT = 10_000  # for the optimism, whose simulation error is then about 1% of a standard error


@dataclass(frozen=True, eq=False, kw_only=True)
class ModelRanking:
    """The sequences and arrays have an element for each model, best first."""

    metric_name: str  # a Metric holds lambdas, which cannot be pickled
    level: float
    names: Sequence[str]
    models: Sequence[AlignedModel]
    class_names: Sequence[str]
    estimates: Estimate
    differences: Difference
    """From the best model. `p_adjusted` is for the hypothesis that no other model is better."""
    comparator_indices: Ints  # the model that gives each `p_adjusted`
    corrected_value: float  # the best value, less its optimism
    diagnostics: Sequence[Diagnostic]

    @property
    def metric(self) -> Metric:
        return METRICS[self.metric_name]

    @property
    def is_tied(self) -> Bools:
        """Marks the models that may be the best, including those that could not be tested."""
        return ~(self.differences.p_adjusted < 1 - self.level)

    @property
    def tied_names(self) -> list[str]:
        """The models that may be the best, starting with the first."""
        return [self.names[index] for index in np.flatnonzero(self.is_tied).tolist()]

    @cached_property
    def varied_parameters(self) -> list[dict[str, str]]:
        """Each model's recorded parameters, of those that differ between the models."""
        records = [
            shorten_parameter_paths(model.predictions.provenance.parameters)
            for model in self.models
        ]
        nonempty = [*filter(None, records)]
        keys = dict.fromkeys(key for record in nonempty for key in record)
        varied = [key for key in keys if any(r.get(key) != nonempty[0].get(key) for r in nonempty)]
        return [
            {key: format_parameter(record[key]) for key in varied if key in record}
            for record in records
        ]


class ClassValues(NamedTuple):
    """A metric's value for each model and class, with shape (models, K)."""

    metric: Metric
    values: Floats


class _ModelMeans(NamedTuple):
    """Each model's mean value over its runs."""

    values: Floats
    row_covariances: Floats
    excess_variances: Floats  # from the variance between runs that the rows do not explain
    df_terms: Floats  # the variance between runs of each mean, squared, over its degrees of freedom

    @property
    def covariances(self) -> Floats:
        return self.row_covariances + np.diag(self.excess_variances)


def check_model_count(model_count: int) -> None:
    """Raise an InputError if `model_count` is past the limit of a ranking."""
    if model_count > limits.MAX_MODEL_COUNT:
        raise InputError(
            f"There are {model_count:,} models, and a ranking takes at most "
            f"{limits.MAX_MODEL_COUNT}. Select fewer, or give the seeds of one recipe as its runs."
        )


def validate_metric(name: str | None) -> None:
    """Raise an InputError unless `name` is None or a metric of the whole model."""
    if name is not None and name not in (valid_names := find_metrics(scope="model")):
        raise InputError(
            f"{quote_value(name)} is not a metric of the whole model, so it cannot rank models. "
            + suggest_name(str(name), valid_names)
        )


def measure_ranking(
    models: Mapping[str, Predictions], roc: RocConfig, metric_name: str | None = None
) -> ModelRanking:
    """Rank `models` by `metric_name`, with intervals and tests at the level in `roc`.

    The default metric is the macro AUC, or macro F1 if a model has no scores.
    """
    check_model_count(len(models))
    validate_metric(metric_name)
    metric = METRICS[metric_name or get_default_metric(*models.values())]
    names, alignment = [*models], align_models([*models.values()])
    means = _measure_means(alignment, metric, roc)
    if np.isnan(means.values).any():
        raise _create_undefined_error(names, alignment.models, metric, roc)

    sign = 1 if metric.higher_is_better else -1
    order = np.argsort(-sign * means.values, kind="stable")
    means = _ModelMeans(
        means.values[order],
        means.row_covariances[np.ix_(order, order)],
        means.excess_variances[order],
        means.df_terms[order],
    )
    ranked = [alignment.models[index] for index in order]
    sizes = EffectiveSizes.stack_records(metric.compute_sizes(m.samples[0]) for m in ranked)
    is_grouped = any(model.predictions.groups is not None for model in ranked)
    differences, comparator_indices = _test_models(means, sizes, metric, roc.level, is_grouped)
    optimism = estimate_optimism(sign * means.values, means.row_covariances, means.excess_variances)
    return ModelRanking(
        metric_name=metric.name,
        level=roc.level,
        names=[names[index] for index in order],
        models=ranked,
        class_names=alignment.class_names,
        estimates=compute_estimate(
            means.values,
            means.covariances.diagonal(),
            sizes,
            metric.interval_method,
            roc.level,
            use_student_t=not all(model.predictions.targets.is_iid for model in ranked),
        ),
        differences=differences,
        comparator_indices=comparator_indices,
        corrected_value=float(means.values[0] - sign * optimism),
        diagnostics=sort_diagnostics(_diagnose_alignment(names, alignment)),
    )


def estimate_optimism(
    values: Floats, covariances: Floats, run_variances: Floats | float = 0
) -> float:
    """Return the bias of the maximum of `values` as an estimate for the model that has it.

    This is a parametric bootstrap: errors are drawn with the rows' `covariances` plus independent
    `run_variances`, and the result is the mean error of the model that they make the best. It is
    NaN if a covariance is undefined.
    """
    if np.isnan(covariances).any():
        return np.nan
    # A model that lost with a larger variance, as one confident mistake gives a log loss, would
    # often win with a huge error. That is no bias of the observed best, whose variance is the cap.
    variances, best_index = covariances.diagonal(), values.argmax()
    scales = np.sqrt(np.minimum(variances[best_index] * compute_reciprocal(variances), 1))
    total = covariances * np.outer(scales, scales) + np.eye(len(values)) * run_variances
    errors = np.random.default_rng(0).multivariate_normal(
        np.zeros(len(values)), total, DRAW_COUNT, check_valid="ignore", method="eigh"
    )
    selected_errors = errors[np.arange(DRAW_COUNT), (values + errors).argmax(axis=1)]
    # The observed best's errors have mean zero. Subtracting them leaves a clear winner unchanged.
    return float(np.mean(selected_errors - errors[:, best_index]))


def measure_class_values(ranking: ModelRanking) -> ClassValues:
    """Return each model's F1 by class if `ranking` is by decisions, or else its one-vs-rest AUC."""
    metric = METRICS["f1" if isinstance(ranking.metric, ConfusionMetric) else "auc"]
    tables = (_measure_value(model, metric, RocConfig()) for model in ranking.models)
    values = [table if table.ndim == 1 else table.diagonal().copy() for table in tables]
    return ClassValues(metric, np.array(values))


def _measure_value(model: AlignedModel, metric: Metric, roc: RocConfig) -> Floats:
    """Return the mean of `metric` over the runs of `model`."""
    request = MetricRequest([metric.name], np.empty((0, len(model.samples))), roc)
    values = measure_metrics(model.samples, request, model.fold_indices).values[metric.name]
    return np.asarray(values.mean(axis=0))


def _measure_means(alignment: ModelAlignment, metric: Metric, roc: RocConfig) -> _ModelMeans:
    """Measure `metric` for all runs of the models in each block of `alignment`, in one pass."""
    model_count = len(alignment.models)
    means = _ModelMeans(
        np.zeros(model_count), np.zeros((model_count,) * 2), *np.zeros((2, model_count))
    )
    common_indices = set.intersection(*({*model.class_indices} for model in alignment.models))
    for block in alignment.blocks:
        models = [alignment.models[index] for index in block]
        samples = [sample for model in models for sample in model.samples]
        table_bytes = 16 * len(alignment.class_names) ** 2  # the AUCs and their variances
        limits.check_memory(
            sum(estimate_memory_bytes(sample.targets) + table_bytes for sample in samples),
            f"Ranking {len(samples):,} runs of {len(samples[0].targets):,} rows",
            "Give fewer models, or a sample of the rows.",
        )
        request = MetricRequest(
            [metric.name],
            np.eye(len(samples)),
            roc,
            micro_class_indices=sorted(common_indices),
            covariance_metric=metric.name,
        )
        measurement = measure_metrics(samples, request, models[0].fold_indices)
        values, covariances = measurement.values[metric.name], measurement.variances[metric.name]
        run_counts = np.array([len(model.samples) for model in models])
        starts = run_counts.cumsum() - run_counts
        sums = np.add.reduceat(np.add.reduceat(covariances, starts), starts, axis=1)
        means.values[block] = np.add.reduceat(values, starts) / run_counts
        means.row_covariances[np.ix_(block, block)] = sums / np.outer(run_counts, run_counts)
        for index, start, run_count in zip(block, starts, run_counts.tolist(), strict=True):
            if run_count > 1:
                runs = slice(start, start + run_count)
                deviations = create_run_contrasts(run_count)[1:]
                variances = np.vecdot(deviations @ covariances[runs, runs], deviations)
                means.excess_variances[index] = compute_excess_run_variance(values[runs], variances)
                mean_variance = values[runs].var(ddof=1) / run_count
                means.df_terms[index] = mean_variance**2 / (run_count - 1)
    return means


def _test_models(
    means: _ModelMeans, sizes: EffectiveSizes, metric: Metric, level: float, is_grouped: bool
) -> tuple[Difference, Ints]:
    """Return each model's difference from the first in `means`, and a better model.

    A model is excluded if any other is better in a one-sided test, with Bonferroni's correction
    for the other N - 1 (Gupta 1965). Two models get the two-sided test of `compare`.
    """
    model_variances, method = means.covariances.diagonal(), metric.interval_method
    variance_sums = np.add.outer(model_variances, model_variances)
    variances = np.maximum(variance_sums - 2 * means.covariances, 0)
    comparators, values = np.broadcast_arrays(means.values[:, None], means.values)
    comparator_sizes, model_sizes = (sizes[indices] for indices in np.indices(variances.shape))
    error = estimate_difference_error(
        comparators,
        values,
        variances,
        (comparator_sizes, model_sizes),
        method,
        use_student_t=is_grouped,
    )
    # Satterthwaite's degrees of freedom, for the part of the variance that runs estimate.
    df_terms = np.add.outer(means.df_terms, means.df_terms)
    run_df = np.maximum(variances**2 * compute_reciprocal(df_terms), 1)
    error = replace(error, df=np.minimum(error.df, np.where(df_terms > 0, run_df, np.inf)))
    factor = max(len(variances) - 1, 2) / 2  # from a two-sided p-value to an adjusted one
    pairs = compute_difference(comparators, values, error, method, 1 - (1 - level) / factor)
    is_comparator_better = np.triu(comparators != values)
    p = np.where(is_comparator_better, np.minimum(pairs.p * factor, 1), 1)
    # The first model is preferred as the comparator, since results give the difference from it.
    comparator_indices = np.where(p[0] < 1 - level, 0, p.argmin(axis=0))
    p_adjusted = np.where(np.isnan(model_variances), np.nan, p.min(axis=0))
    is_first = np.arange(len(p)) == 0
    low, high = (np.where(is_first, np.nan, bounds[0]) for bounds in (pairs.low, pairs.high))
    return replace(pairs[0], low=low, high=high, p_adjusted=p_adjusted), comparator_indices


def _create_undefined_error(
    names: Sequence[str], models: Sequence[AlignedModel], metric: Metric, roc: RocConfig
) -> InputError:
    undefined_names = [
        name
        for name, model in zip(names, models, strict=True)
        if np.isnan(_measure_value(model, metric, roc))
    ]
    return InputError(
        f"{metric.name} is undefined for {format_names(undefined_names)}. AUCs need scores, losses "
        "need probabilities, one raw score predicts no class, and multilabel data have their own "
        "averages. Rank by another metric."
    )


def _diagnose_alignment(names: Sequence[str], alignment: ModelAlignment) -> Iterator[Diagnostic]:
    models, (first_block, *other_blocks) = alignment.models, alignment.blocks
    for name, model in zip(names, models, strict=True):
        warnings = (item for item in model.predictions.diagnostics if item.is_warning)
        yield from (structs.replace(warning, context=name) for warning in warnings)
    row_counts = [model.targets.active_row_count for model in models]
    shared_count = 0 if other_blocks else np.all([m.is_active for m in models], axis=0).sum()
    if shared_count < max(row_counts):
        yield create_warning(
            "unshared_rows",
            shared_count=shared_count,
            name=names[int(np.argmin(row_counts))],
            min_count=min(row_counts),
            max_count=max(row_counts),
        )
    if other_blocks:
        unpaired_names = [name for index, name in enumerate(names) if index not in first_block]
        yield create_note("unpaired_models", names=unpaired_names, reference=names[-1])
    if alignment.corrected_label_count:
        yield create_note("corrected_labels", label_count=alignment.corrected_label_count)
    class_sets = [{*model.predictions.scorable_class_names} for model in models]
    if unshared_classes := set.union(*class_sets) - set.intersection(*class_sets):
        yield create_note("classes_not_in_every_model", classes=sorted(unshared_classes))
    if len({model.predictions.targets.weights is None for model in models}) > 1:
        yield create_warning("some_models_weighted")
