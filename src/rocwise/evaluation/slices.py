"""Results for each value of a column: one model against its other slices, or two models.

Each slice is measured once, by itself. "The others" are the mean of the other slices' estimates,
weighted by their sizes, so no row is ranked against a row of another slice.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Literal, NamedTuple

import numpy as np

from rocwise.core import limits
from rocwise.core.arrays import Floats, Ints, compute_reciprocal, split_indices_by_code
from rocwise.core.config import RocConfig
from rocwise.core.errors import InputError, quote_value
from rocwise.core.executors import track_progress
from rocwise.core.predictions import Categorical, Predictions
from rocwise.evaluation.alignment import Alignment
from rocwise.evaluation.comparison import Correction, Differences, Verdict, compare_models
from rocwise.evaluation.estimation import Estimates, estimate_metrics, get_sample
from rocwise.evaluation.score_shift import ScoreShift, find_score_shifts
from rocwise.metrics.auc import average_aucs
from rocwise.metrics.registry import AUC_METRICS, METRICS, find_applicable_metrics, find_metrics
from rocwise.stats.effective_size import EffectiveSizes
from rocwise.stats.estimates import Difference, MetricKey, MetricMapping
from rocwise.stats.hypothesis_tests import (
    adjust_holm,
    compute_difference,
    estimate_difference_error,
)

EMPTY_VALUE = "(empty)"
MAX_ROUND_COUNT = 8  # of excluding one slice. The last round flags all that still differ
SHIFT_ALPHA_FRACTION = 0.2  # of the error rate, spent on shifted scores. The metrics get the rest
_STORED_ARRAY_COUNT = 30  # arrays of each metric's shape that a slice needs


class SliceMetrics(NamedTuple):
    """The metrics that can flag a slice. Unlike most, they do not depend on its class fractions."""

    average: str
    detail: str


def get_slice_metrics(predictions: Predictions) -> SliceMetrics:
    """Return the AUCs of the pairs or labels or, if `predictions` has no scores, the recalls."""
    if predictions.is_multilabel:
        return SliceMetrics("ovr_macro", "auc")
    if predictions.has_scores:
        return SliceMetrics("ovo_macro", "auc")
    return SliceMetrics("balanced_accuracy", "recall")


type UntestedReason = Literal["one_class", "one_cluster", "too_few_clusters", "no_comparable_slice"]


@dataclass(frozen=True)
class Slice:
    """One model on the rows that have `value` in a column."""

    value: str
    predictions: Predictions
    estimates: Estimates
    differences: MetricMapping[Difference]
    """`new` is the slice, and `base` the others that were not flagged before it.

    Only the tests that can flag the slice have `p_adjusted`.
    """
    flagged_key: MetricKey | None = None  # the most significant difference, if there is one
    score_shift: ScoreShift | None = None  # if its scores are significantly shifted or rescaled

    @property
    def is_flagged(self) -> bool:
        return self.flagged_key is not None or self.score_shift is not None

    @property
    def summary_key(self) -> MetricKey:
        """The key that best summarises how the slice differs."""
        return self.flagged_key or MetricKey(get_slice_metrics(self.predictions).average)

    @property
    def untested_reason(self) -> UntestedReason | None:
        """Why the slice could not be tested. A cluster is a group, or else a row."""
        if not all(np.isnan(p).all() for p in self.differences.get_field("p_adjusted").values()):
            return None
        if not self.predictions.targets.is_scorable.any():
            return "one_class"
        counts = get_sample(self.predictions).clusters.cluster_counts
        if np.count_nonzero(counts.per_class > 1) < 2:
            return "one_cluster" if counts.total == 1 else "too_few_clusters"
        return "no_comparable_slice"


def evaluate_slices(
    predictions: Predictions, estimates: Estimates, metrics: Collection[str] = AUC_METRICS
) -> dict[str, list[Slice]]:
    """Measure `metrics` on each slice of `predictions`, with the settings of their `estimates`."""
    metrics = {*metrics, *AUC_METRICS, "accuracy"}
    if not predictions.has_scores:
        metrics |= {*find_applicable_metrics(get_sample(predictions))}
    return {
        name: _evaluate_column(predictions, estimates, column, metrics)
        for name, column in predictions.slice_columns.items()
    }


def _evaluate_column(
    predictions: Predictions, estimates: Estimates, column: Categorical, metrics: Collection[str]
) -> list[Slice]:
    values = EMPTY_VALUE, *column.categories
    subsets = zip(values, split_indices_by_code(column.codes + 1, len(values)), strict=True)
    slice_rows = [(value, rows) for value, rows in subsets if len(rows)]
    slices = _flag_slices([*_iter_slices(predictions, estimates, slice_rows, metrics)])
    if "scores" not in get_sample(predictions).inputs:
        return slices

    def get_tie_key(index: int) -> tuple[bool, float, int]:
        subset = slices[index]
        accuracy = float(np.nan_to_num(subset.estimates["accuracy"].value))
        return not subset.is_flagged, accuracy, len(subset.predictions.targets)

    shifts = find_score_shifts(
        predictions,
        [rows for _, rows in slice_rows],
        sorted(range(len(slices)), key=get_tie_key),
        SHIFT_ALPHA_FRACTION * (1 - estimates.roc.level),
    )
    return [replace(subset, score_shift=shifts.get(index)) for index, subset in enumerate(slices)]


def _iter_slices(
    predictions: Predictions,
    estimates: Estimates,
    slice_rows: Sequence[tuple[str, Ints]],
    metrics: Collection[str],
) -> Iterator[Slice]:
    limits.check_memory(
        _STORED_ARRAY_COUNT * len(slice_rows) * estimates["auc"].value.nbytes,
        f"Evaluating {len(slice_rows):,} slices",
        "Slice by a coarser column.",
    )
    untested = MetricMapping[Difference](
        records={}, class_names=estimates.class_names, roc=estimates.roc
    )
    for value, rows in track_progress(slice_rows, "Slicing", len(slice_rows)):
        subset = predictions.select_rows(rows)
        subset_estimates = estimate_metrics(
            subset,
            estimates.roc,
            metrics,
            include_curve_statistics=bool(estimates.curve_statistics),
        )
        yield Slice(value, subset, subset_estimates, untested)


class _WeightedSums(NamedTuple):
    """The terms that slices add to the mean of one metric. A NaN `se` adds no variance."""

    weight: Floats
    value: Floats
    tested_weight: Floats
    variance: Floats
    sizes: Floats  # the fields of EffectiveSizes, stacked

    @classmethod
    def from_slice(cls, subset: Slice, metric: str) -> _WeightedSums:
        value, se = subset.estimates[metric].value, subset.estimates[metric].se
        fields = METRICS[metric].compute_sizes(get_sample(subset.predictions)).to_dict()
        sizes = np.nan_to_num([*fields.values()]) * ~np.isnan(value)
        weight = EffectiveSizes(*sizes).row_count
        variance = np.nan_to_num(weight * se) ** 2
        return cls(weight, weight * np.nan_to_num(value), weight * ~np.isnan(se), variance, sizes)

    def add_sums(self, other: _WeightedSums, sign: int = 1) -> _WeightedSums:
        return _WeightedSums(
            *(left + sign * right for left, right in zip(self, other, strict=True))
        )


def _flag_slices(slices: list[Slice]) -> list[Slice]:
    """Test each of `slices` against the others.

    One outlier shifts the others of every normal slice, which would then be flagged too. So each
    round flags only the most significant slice, and excludes it from the next round.
    """
    totals = {name: _WeightedSums.from_slice(slices[0], name) for name in slices[0].estimates}

    def update_totals(subset: Slice, sign: int) -> None:
        for name, total in totals.items():
            totals[name] = total.add_sums(_WeightedSums.from_slice(subset, name), sign)

    for subset in slices[1:]:
        update_totals(subset, 1)
    remaining = list(range(len(slices)))
    for round_index in range(MAX_ROUND_COUNT):
        for index in remaining:
            differences = _compare_with_others(slices[index], totals, len(slices))
            slices[index] = replace(slices[index], differences=differences)
        keys = {index: key for index in remaining if (key := _find_significant_key(slices[index]))}
        if not keys:
            break
        entries = {index: slices[index].differences.get_entry(key) for index, key in keys.items()}
        if len(remaining) == 2:  # the two differences are opposite, and the lower is flagged
            flagged = [min(entries, key=lambda index: float(entries[index].diff))]
        elif round_index < MAX_ROUND_COUNT - 1:
            flagged = [max(entries, key=lambda index: float(_standardize_diff(entries[index])))]
        else:
            flagged = list(keys)
        for index in flagged:
            slices[index] = replace(slices[index], flagged_key=keys[index])
            update_totals(slices[index], -1)
            remaining.remove(index)
        if len(remaining) < 2:
            break
    return slices


def _standardize_diff(difference: Difference) -> Floats:
    """Return |diff| in widths of its interval. Unlike a p-value, this never underflows."""
    return np.abs(difference.diff) * compute_reciprocal(difference.high - difference.low)


def _find_significant_key(subset: Slice) -> MetricKey | None:
    differences = subset.differences
    keys = differences.list_keys(get_slice_metrics(subset.predictions))
    p = keys.take_values(differences.get_field("p_adjusted"))
    if not (p < 1 - differences.roc.level).any():
        return None
    keys = keys[p == np.nanmin(p)]
    return keys[_standardize_diff(differences.take_entries(keys)).argmax(keepdims=True)].first


def _compare_with_others(
    subset: Slice, totals: Mapping[str, _WeightedSums], slice_count: int
) -> MetricMapping[Difference]:
    """Compare `subset` with the other slices in `totals`, which include it."""
    estimates, targets = subset.estimates, subset.predictions.targets
    sums = {name: _WeightedSums.from_slice(subset, name) for name in totals}
    others = {name: totals[name].add_sums(sums[name], -1) for name in totals}
    means = {name: other.value / _mask_zero(other.weight) for name, other in others.items()}

    # The others' averages are taken over the slice's pairs, since it may lack some classes.
    aucs = estimates["auc"].value
    is_unmatched = np.isnan(means["auc"] - aucs)
    for name, average in average_aucs(np.where(is_unmatched, aucs, means["auc"]), targets).items():
        means[name] = np.asarray(np.nan if is_unmatched.all() else average)
    if (
        "balanced_accuracy" in means
        and "recall" in means
        and (has_recall := ~np.isnan(estimates["recall"].value)).any()
    ):
        recalls = np.where(np.isnan(means["recall"]), estimates["recall"].value, means["recall"])
        means["balanced_accuracy"] = np.asarray(recalls[has_recall].mean())

    records = {}
    for name, other in others.items():
        method, estimate = METRICS[name].interval_method, estimates[name]
        base = np.clip(means[name], method.min_value, method.max_value)
        weights = _mask_zero(other.tested_weight) * _mask_zero(other.weight)
        base_sizes, new_sizes = (
            EffectiveSizes(*np.maximum(s.sizes, 1)) for s in (other, sums[name])
        )
        error = estimate_difference_error(
            base,
            estimate.value,
            np.maximum(other.variance, 0) / weights + estimate.se**2,
            (base_sizes, new_sizes),
            method,
            use_student_t=targets.group_indices is not None,
        )
        difference = compute_difference(base, estimate.value, error, method, estimates.roc.level)
        records[name] = replace(difference, p_adjusted=np.full(difference.shape, np.nan))

    average_name, detail_name = get_slice_metrics(subset.predictions)
    macro_p, detail_p = records[average_name].p, records[detail_name].p.copy()
    if METRICS[detail_name].scope == "pair" and not targets.is_multilabel:
        np.fill_diagonal(detail_p, np.nan)
        if targets.is_scorable.sum() == 2 and not np.isnan(macro_p):
            detail_p[:] = np.nan  # the one pair is the average
    tests_shifts = "scores" in get_sample(subset.predictions).inputs
    factor = slice_count / (1 - SHIFT_ALPHA_FRACTION * tests_shifts)
    adjusted = np.minimum(adjust_holm(np.append(macro_p, detail_p)) * factor, 1)
    for name, p in (average_name, adjusted[0]), (detail_name, adjusted[1:].reshape(detail_p.shape)):
        records[name] = replace(records[name], p_adjusted=p)
    return replace(subset.differences, records=records)


def _mask_zero(weights: Floats) -> Floats:
    """Replace the `weights` that are zero, up to the rounding of their sums, with NaN."""
    return np.where(weights > 0.5, weights, np.nan)


@dataclass(frozen=True)
class SliceComparison:
    """A summary of two models on the rows that have `value` in `column`."""

    column: str
    value: str
    row_counts: tuple[int, int] = (0, 0)  # of the base and the new model
    verdict: Verdict = "not tested"
    decision_verdict: Verdict = "not tested"
    overall: Mapping[str, Difference] = field(default_factory=dict)  # metrics of the whole model
    worst_key: MetricKey | None = None  # the largest significant regression

    @property
    def is_tested(self) -> bool:
        return {self.verdict, self.decision_verdict} != {"not tested"}


def compare_slices(
    alignment: Alignment,
    columns: Sequence[str],
    roc: RocConfig,
    metrics: Collection[str],
    correction: Correction | None = None,
) -> Iterator[tuple[SliceComparison, Alignment, Differences | None]]:
    """Test `metrics` on each value of `columns` in `alignment`, with `roc` and `correction`.

    The new model is reweighted to the base's class fractions in the slice, and the tests are
    corrected for the number of slices. A slice that one model lacks has no Differences.
    """
    subsets = [(name, *subset) for name in columns for subset in _split_alignment(alignment, name)]
    for column, value, base_rows, new_rows in track_progress(subsets, "Slicing", len(subsets)):
        subset = alignment.select_rows(base_rows, new_rows).keep_common_classes()
        if not min(subset.row_counts):
            yield SliceComparison(column, value), subset, None
            continue
        subset = subset.reweight_to_base()
        differences = compare_models(
            subset, roc, metrics, comparison_count=len(subsets), correction=correction
        )
        regressions = (
            keys[keys.take_values(differences.significant_signs) < 0]
            for keys in (differences.sort_keys("ranking"), differences.sort_keys("decisions"))
        )
        summary = SliceComparison(
            column,
            value,
            subset.row_counts,
            differences.get_verdict("ranking"),
            differences.get_verdict("decisions"),
            differences.select_metrics(find_metrics(scope="model")).records,
            next((keys.first for keys in regressions if len(keys)), None),
        )
        yield summary, subset, differences


def _split_alignment(alignment: Alignment, column: str) -> Iterator[tuple[str, Ints, Ints]]:
    """Yield each value of `column` with both models' rows. A shared row has the new value."""
    models, value_codes = (alignment.base, alignment.new), dict[str, int]()
    if not any(column in model.predictions.slice_columns for model in models):
        base_name, new_name = (model.predictions.source_name for model in models)
        raise InputError(
            f"Neither {base_name} nor {new_name} has the column {quote_value(column)} to slice "
            "by. Check its name. A pipeline stores only the columns of report.by with its "
            "predictions, and Python those of evaluate(by=)."
        )
    row_codes = [np.full(len(model.targets), -1, np.int32) for model in models]
    row_codes = row_codes[:1] * 2 if alignment.is_paired else row_codes
    for model, codes in zip(models, row_codes, strict=True):
        if categorical := model.predictions.slice_columns.get(column):
            values = *categorical.categories, EMPTY_VALUE
            recoding = np.array([value_codes.setdefault(name, len(value_codes)) for name in values])
            rows = np.flatnonzero(model.is_active)
            codes[rows] = recoding[categorical.codes[model.get_source_rows(rows)]]
    base_rows, new_rows = (split_indices_by_code(codes, len(value_codes)) for codes in row_codes)
    for value, code in sorted(value_codes.items()):
        if len(base_rows[code]) or len(new_rows[code]):
            yield value, base_rows[code], new_rows[code]
