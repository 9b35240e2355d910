"""Tests of the differences between two aligned models."""

from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np
from msgspec import structs

from rocwise.core.arrays import Floats
from rocwise.core.config import RocConfig
from rocwise.core.diagnostics import Diagnostic, create_note, create_warning
from rocwise.core.paths import shorten_parameter_paths
from rocwise.evaluation.alignment import Alignment
from rocwise.evaluation.estimation import (
    check_ranking_memory,
    create_run_contrasts,
    diagnose_invalid_answers,
)
from rocwise.evaluation.row_matching import has_equal_labels
from rocwise.io.output import format_json
from rocwise.metrics.engine import MetricRequest, measure_metrics
from rocwise.metrics.metric import Family
from rocwise.metrics.registry import ALL_METRICS, AUC_METRICS, METRICS, find_metrics
from rocwise.stats.estimates import Difference, MetricKeys, MetricMapping
from rocwise.stats.hypothesis_tests import (
    DifferenceError,
    adjust_holm,
    combine_tests,
    compute_difference,
    estimate_difference_error,
    estimate_run_error,
)
from rocwise.stats.intervals import ZERO_SE_TOLERANCE, compute_critical_value

type Verdict = Literal["better", "worse", "mixed", "cannot tell", "not tested"]
type MetricArrays = Mapping[str, Floats]

POWER = 0.8  # at which a difference counts as detectable


class Correction(NamedTuple):
    """Holm's correction within each family of metrics, and then Bonferroni's by a factor."""

    alpha: float  # an adjusted p-value below it is significant
    factor: int = 1  # for the metrics outside `families`, which form those of the registry
    families: Sequence[tuple[Collection[str], int]] = ()  # each family's metrics and factor

    def group_metrics(self, metrics: Collection[str]) -> list[tuple[list[str], int]]:
        """Partition `metrics` into families, and return each with its factor."""
        groups: dict[int | Family, tuple[list[str], int]] = {}
        for name in metrics:
            matches = (
                (i, factor) for i, (names, factor) in enumerate(self.families) if name in names
            )
            key, factor = next(matches, (METRICS[name].family, self.factor))
            groups.setdefault(key, ([], factor))[0].append(name)
        return [*groups.values()]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Differences(MetricMapping[Difference]):
    """A Difference for each measured metric. With several runs, the values are their means."""

    errors: Mapping[str, DifferenceError]  # of the test over rows
    run_errors: Mapping[str, DifferenceError]  # of the test over runs; empty with one run per model
    is_binary: bool
    correction: Correction
    comparison_count: int  # how many such comparisons the correction covers
    auc_test_count: int = 0  # how many tests the correction of the AUCs covers, in all of them
    macro_auc_factor: float = 1  # the most by which it multiplies the macro AUC's p-value

    @cached_property
    def improvements(self) -> dict[str, Floats]:
        """Each difference, with a positive sign where the new model is better."""
        return {
            name: METRICS[name].compute_improvement(difference.base, difference.new)
            for name, difference in self.items()
        }

    @cached_property
    def significant_signs(self) -> dict[str, Floats]:
        """After correction: -1 where the new model is worse, 1 where it is better, otherwise 0."""
        alpha = self.correction.alpha
        return {
            name: np.where(self[name].p_adjusted < alpha, np.sign(improvement), 0)
            for name, improvement in self.improvements.items()
        }

    @property
    def has_aucs(self) -> bool:
        """Whether the AUCs lead. Without scores, macro F1 and the recalls take their role."""
        return "macro_f1" not in self or not np.isnan(self["ovr_macro"].diff)

    @property
    def headline_metric(self) -> str:
        return "ovr_macro" if self.has_aucs else "macro_f1"

    @property
    def headline_family(self) -> Family:
        return METRICS[self.headline_metric].family

    @property
    def headline_title(self) -> str:
        return "macro AUC" if self.has_aucs else "macro F1"

    @property
    def class_differences(self) -> Difference:
        """Each class's one-vs-rest AUC or, without scores, its recall."""
        indices = np.diag_indices(len(self.class_names))
        return self["auc"][indices] if self.has_aucs else self["recall"]

    @cached_property
    def untested_classes(self) -> list[str]:
        """The classes whose difference is defined, but has too few rows for a test."""
        is_untested = np.isnan(self.class_differences.se) & ~np.isnan(self.class_differences.diff)
        return [self.class_names[index] for index in np.flatnonzero(is_untested).tolist()]

    def get_verdict(self, family: Family = "ranking") -> Verdict:
        """Return the verdict on the metrics of `family`."""
        names = [name for name in find_metrics(family=family, affects_verdict=True) if name in self]
        if all(np.isnan(self[name].p).all() for name in names):
            return "not tested"
        is_worse, is_better = (
            any((self.significant_signs[name] == sign).any() for name in names) for sign in (-1, 1)
        )
        if is_worse:
            return "mixed" if is_better else "worse"
        return "better" if is_better else "cannot tell"

    def sort_keys(self, family: Family = "ranking") -> MetricKeys:
        """Return the defined keys that decide the verdict of `family`.

        Significant regressions come first, then significant improvements, then the remainder.
        Each group is sorted by size, and an overall metric follows the keys that equal it.
        """
        keys = self.list_keys(find_metrics(family=family, affects_verdict=True))
        improvements, signs = map(keys.take_values, (self.improvements, self.significant_signs))
        sizes = np.where(signs > 0, -improvements, improvements)
        order = np.lexsort((keys.is_overall, sizes, signs, signs == 0))
        return keys[order[~np.isnan(improvements[order])]]

    def drop_duplicate_aucs(self, keys: MetricKeys) -> MetricKeys:
        """Remove from `keys` the AUCs of two classes that only repeat the macro average."""
        if not self.is_binary:
            return keys
        entries, macro = self.take_entries(keys), self["ovr_macro"]
        is_equal = np.maximum(abs(entries.base - macro.base), abs(entries.new - macro.new)) <= 1e-12
        is_duplicate = is_equal & keys.is_metric(*AUC_METRICS, "auc_mu")
        return keys[~is_duplicate | keys.is_metric("ovr_macro")]

    def run_tests(self, run_errors: Mapping[str, DifferenceError]) -> Differences:
        """Test again with `run_errors`. If that is empty, the test over rows alone decides."""
        values = {name: (record.base, record.new) for name, record in self.items()}
        return replace(self, run_errors=run_errors)._test_values(values)

    def compute_detectable_difference(self) -> float:
        """Return the macro AUC difference that the corrected tests each detect with POWER.

        It assumes the observed standard errors, and is NaN if they are zero.
        """
        difference = np.maximum(*self._compute_detectable_differences())
        return float(difference) if difference > ZERO_SE_TOLERANCE else np.nan

    def needs_more_runs(self, effect_size: float) -> bool:
        """Return whether the test over runs cannot detect a macro AUC change of `effect_size`."""
        return self._compute_detectable_differences()[1] > effect_size

    def estimate_required_row_count(self, row_count: int, effect_size: float) -> int | None:
        """Scale `row_count` to where a macro AUC difference of `effect_size` is detectable.

        Returns None if the runs differ at all, since more rows do not reduce the seed's variance.
        """
        over_rows, over_runs = self._compute_detectable_differences()
        if not (effect_size and over_rows > ZERO_SE_TOLERANCE >= over_runs):
            return None
        return int(float(f"{row_count * (over_rows / effect_size) ** 2:.2g}"))

    def _compute_detectable_differences(self) -> tuple[float, float]:
        """Return the detectable macro AUC difference of the tests over rows and over runs."""
        alpha = max(self.correction.alpha / self.macro_auc_factor, 1e-15)

        def scale_error(se: Floats, df: Floats | float = np.inf) -> float:
            levels = 1 - alpha, 2 * POWER - 1
            is_zero = se <= ZERO_SE_TOLERANCE
            return 0 if is_zero else float(se * sum(compute_critical_value(x, df) for x in levels))

        rows, runs = self.errors["ovr_macro"], self.run_errors.get("ovr_macro")
        return scale_error(rows.se), scale_error(runs.se, runs.df) if runs else 0

    def _test_values(self, values: Mapping[str, tuple[Floats, Floats]]) -> Differences:
        """Return a copy whose records are the corrected tests of the base and new `values`."""
        records, auc_test_count, macro_auc_factor = {}, 0, 1.0
        for name, (base, new) in values.items():
            method, level = METRICS[name].interval_method, self.roc.level
            records[name] = compute_difference(base, new, self.errors[name], method, level)
            if run_error := self.run_errors.get(name):
                over_runs = compute_difference(base, new, run_error, method, level)
                records[name] = combine_tests(records[name], over_runs)
        for names, family_factor in self.correction.group_metrics(records):
            family = {name: records[name] for name in names}
            factor = family_factor * self.comparison_count
            adjusted, weights = _adjust_p_values(family, is_binary=self.is_binary)
            for name, p in adjusted.items():
                records[name] = replace(records[name], p_adjusted=np.minimum(p * factor, 1))
            if "auc" in names:
                auc_test_count = factor * len(weights)
                macro_auc_factor = max(factor * float(weights.sum()), 1)
        return replace(
            self, records=records, auc_test_count=auc_test_count, macro_auc_factor=macro_auc_factor
        )


def compare_models(
    alignment: Alignment,
    roc: RocConfig,
    metrics: Collection[str] = ALL_METRICS,
    *,
    comparison_count: int = 1,
    correction: Correction | None = None,
) -> Differences:
    """Test every value of `metrics` between the models of `alignment`, with intervals as in `roc`.

    The p-values get `correction`, by default at the level in `roc`, and then Bonferroni's for
    `comparison_count` such comparisons.
    """
    names, models = [name for name in METRICS if name in metrics], (alignment.base, alignment.new)
    runs, variances = _measure_differences(alignment, MetricRequest(names, roc=roc))
    is_grouped = any(model.predictions.groups is not None for model in models)
    values, errors, run_errors = {}, {}, {}
    for name in names:
        metric, (base_runs, new_runs) = METRICS[name], runs[name]
        base_sizes, new_sizes = (metric.compute_sizes(model.samples[0]) for model in models)
        values[name] = base_runs.mean(axis=0), new_runs.mean(axis=0)
        errors[name] = estimate_difference_error(
            *values[name],
            variances[name],
            (base_sizes, new_sizes),
            metric.interval_method,
            use_student_t=is_grouped,
        )
        if len(base_runs) + len(new_runs) > 2:
            run_errors[name] = estimate_run_error(*runs[name], base_sizes, metric.interval_method)
    return Differences(
        records={},
        class_names=alignment.class_names,
        roc=roc,
        errors=errors,
        run_errors=run_errors,
        is_binary=alignment.is_binary,
        correction=correction or Correction(1 - roc.level),
        comparison_count=comparison_count,
    )._test_values(values)


def extend_differences(
    alignment: Alignment, differences: Differences, metrics: Collection[str]
) -> Differences:
    """Return the `differences` of `alignment` with any of `metrics` that they lack.

    A family that gains a metric is corrected again, since its correction covers all its members.
    """
    if not (names := [name for name in metrics if name not in differences]):
        return differences
    added = compare_models(alignment, differences.roc, names)
    records = {**differences, **added}
    return replace(
        differences,
        records={name: records[name] for name in METRICS if name in records},
        errors={**differences.errors, **added.errors},
    ).run_tests({**differences.run_errors, **added.run_errors})


def _adjust_p_values(
    family: Mapping[str, Difference], *, is_binary: bool
) -> tuple[MetricArrays, Floats]:
    """Apply Holm's weighted correction jointly to the `p` of every metric in `family`.

    If `is_binary`, equal differences are one test: most AUCs of two classes are the same number.

    Returns:
        The adjusted p-values by metric, and the weight of each distinct test.
    """
    p = np.concatenate([np.ravel(difference.p) for difference in family.values()])
    if is_binary:
        diffs = np.concatenate([np.ravel(difference.diff) for difference in family.values()])
        distinct_diffs, test_indices = np.unique(diffs.round(12), return_inverse=True)
        distinct_p, weights = np.full(len(distinct_diffs), np.nan), np.ones(len(distinct_diffs))
        np.fmax.at(distinct_p, test_indices, p)
    else:
        distinct_p, test_indices = p, np.arange(len(p))
        weights = np.concatenate([_create_test_weights(record.shape) for record in family.values()])
    stops = np.cumsum([np.size(difference.p) for difference in family.values()])
    blocks = np.split(adjust_holm(distinct_p, weights)[test_indices], stops[:-1])
    adjusted = {name: p.reshape(family[name].shape) for name, p in zip(family, blocks, strict=True)}
    return adjusted, weights[~np.isnan(distinct_p)]


def _create_test_weights(shape: tuple[int, ...]) -> Floats:
    """Return the flat weights of a metric with `shape`. A class's pairs together have weight 1.

    With equal weights, the K (K - 1) pairs would leave little power for classes and averages.
    """
    if len(shape) < 2:
        return np.ones(shape).ravel()
    return np.where(np.identity(shape[0], bool), 1, 1 / max(shape[0] - 1, 1)).ravel()


def _measure_differences(
    alignment: Alignment, request: MetricRequest
) -> tuple[dict[str, tuple[Floats, Floats]], MetricArrays]:
    """Return both models' values in each run, and the row variance of their means' difference."""
    base, new = alignment.base, alignment.new
    samples = [*base.samples, *new.samples]
    check_ranking_memory(new.predictions.source_name, *(sample.targets for sample in samples))
    base_mean, new_mean = (create_run_contrasts(len(model.samples))[:1] for model in (base, new))
    if alignment.is_paired:
        request = request._replace(contrasts=np.hstack([-base_mean, new_mean]))
        measurements = [measure_metrics(samples, request, base.fold_indices)]
    else:  # samples that share no row and no group are independent, so their variances add up
        common_indices = sorted({*base.class_indices} & {*new.class_indices})
        request = request._replace(micro_class_indices=common_indices)
        measurements = [
            measure_metrics(model.samples, request._replace(contrasts=mean), model.fold_indices)
            for model, mean in ((base, base_mean), (new, new_mean))
        ]

    runs, variances = {}, {}
    for name in request.metric_names:
        values = np.concatenate([measurement.values[name] for measurement in measurements])
        runs[name] = values[: len(base.samples)], values[len(base.samples) :]
        variances[name] = np.sum([item.variances[name][0] for item in measurements], axis=0)
    return runs, variances


def diagnose_comparison(alignment: Alignment, differences: Differences) -> Iterator[Diagnostic]:
    """Yield the diagnostics that qualify the `differences` of `alignment`."""
    base, new = alignment.base.predictions, alignment.new.predictions
    for model, context in (base, "base"), (new, "new"):
        warnings = (diagnostic for diagnostic in model.diagnostics if diagnostic.is_warning)
        yield from (structs.replace(warning, context=context) for warning in warnings)
        yield from (
            structs.replace(note, context=context) for note in diagnose_invalid_answers(model)
        )
        if not model.has_scores and (base.has_scores or new.has_scores):
            yield structs.replace(create_note("no_scores"), context=context)
    for names, model_name in (alignment.removed_classes, "base"), (alignment.added_classes, "new"):
        if names:
            yield create_note("unshared_classes", model=model_name, classes=names)
    scorable_names = {*base.scorable_class_names, *new.scorable_class_names}
    if absent_names := [name for name in alignment.class_names if name not in scorable_names]:
        yield create_note("classes_absent_in_both", classes=absent_names)
    if differences.untested_classes:
        yield create_note("untested_classes", classes=differences.untested_classes)
    if (base.targets.weights is None) != (new.targets.weights is None):
        yield create_warning("one_model_weighted")
    is_disjoint_by_id = alignment.row_match.method == "id" and not len(alignment.shared_rows)
    if is_disjoint_by_id and has_equal_labels(base, new):
        yield create_warning("disjoint_ids_equal_labels")
    if base.is_raw_binary_score or new.is_raw_binary_score:
        yield create_note("undefined_micro_average")


def find_changed_parameters(
    base: Mapping[str, Any], new: Mapping[str, Any]
) -> dict[str, tuple[str, str]]:
    """Return the text of both values of each parameter that differs between `base` and `new`."""
    base, new = shorten_parameter_paths(base), shorten_parameter_paths(new)
    return {
        key: (format_parameter(base.get(key)), format_parameter(new.get(key)))
        for key in (*base, *new)
        if base.get(key) != new.get(key)
    }


def format_parameter(value: Any) -> str:
    """Return a parameter's `value` as it is if it is text, and otherwise as JSON."""
    return value if isinstance(value, str) else format_json(value, indent=0).strip()
