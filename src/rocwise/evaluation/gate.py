"""The rules that decide whether a build stops. docs/gate.md gives their reasons.

`measure_evidence` does all the computation, and each function in RULES turns it into a RuleOutcome.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from enum import IntEnum
from operator import itemgetter
from typing import Any

import numpy as np
from msgspec import structs

from rocwise.core.arrays import Floats
from rocwise.core.config import GateConfig, Margin, RocConfig
from rocwise.core.errors import InputError, quote_value, suggest_name
from rocwise.core.predictions import Predictions
from rocwise.evaluation.alignment import Alignment, align_predictions
from rocwise.evaluation.comparison import Correction, Differences, compare_models
from rocwise.evaluation.data_changes import AddedClass, MissingRows, measure_added_classes
from rocwise.evaluation.estimation import get_sample, has_hard_scores
from rocwise.evaluation.slices import SliceComparison, compare_slices
from rocwise.metrics.registry import METRICS, find_metrics
from rocwise.stats.estimates import Difference, MetricKeys

GATED_AUC_METRICS = find_metrics(family="ranking", affects_verdict=True)
LARGE_AUC_REGRESSION = 0.1  # in macro AUC, which a pass must rule out


class Status(IntEnum):
    """The exit status of `rocwise check`."""

    PASS = 0
    FAIL = 1
    INCONCLUSIVE = 2


@dataclass(frozen=True)
class RuleOutcome:
    """The result of one rule. `evidence` has the values that its message states.

    Its key `classes`, if present, has the names of the classes that violate the rule.
    """

    rule: str
    status: Status
    evidence: Mapping[str, Any] = field(default_factory=dict)
    parameter: str | None = None  # that configures the rule, such as check.margin


@dataclass(frozen=True)
class RowSubset:
    """The rows with `value` in `column`, or without a `column` the rows that both models have."""

    column: str | None = None
    value: str = ""


@dataclass(frozen=True, eq=False)
class MetricRegressions:
    """The values that worsened significantly, and by more than their margin, on one subset."""

    subset: RowSubset | None  # None for the full test set
    keys: MetricKeys  # the AUCs first, and within a metric the largest regression first
    differences: Difference  # at `keys`
    alignment: Alignment  # on the subset's rows
    all_differences: Differences  # every test on them, with the gate's correction


@dataclass(frozen=True, eq=False)
class GateEvidence:
    """The input of every rule."""

    config: GateConfig
    alignment: Alignment  # with the new model on the base's classes, at their fractions
    differences: Differences  # on all rows
    regressions: list[MetricRegressions]
    within_seed_variance: list[MetricRegressions]  # significant over rows, but not over runs
    macro_auc_lower_bound: float  # of the interval for its difference, or for macro F1's
    is_bound_on_shared_rows: bool
    missing_rows: MissingRows
    added_classes: list[AddedClass]
    slices: list[SliceComparison]

    @property
    def fails_row_test(self) -> bool:
        """Whether a value regressed by the test over rows, whatever the test over runs says."""
        return bool(self.regressions or self.within_seed_variance)

    @property
    def gated_metrics(self) -> list[str]:
        """The metrics that have a margin, and that both models allow a test of."""
        return self.differences.get_defined_metrics((*GATED_AUC_METRICS, *self.config.metrics), "p")

    @property
    def untested_metrics(self) -> list[str]:
        """Those of check.metrics that one model's scores or rows do not allow."""
        return [name for name in self.config.metrics if name not in self.gated_metrics]


def check_margins(evidence: GateEvidence) -> Iterator[RuleOutcome]:
    """For each margin, fail if `evidence` has a significant regression beyond it, on any subset."""
    config = evidence.config
    rules: list[tuple[str, Margin, Sequence[str]]] = [
        ("check.margin", config.margin, GATED_AUC_METRICS),
        *((f"check.metrics.{name}", margin, [name]) for name, margin in config.metrics.items()),
    ]
    for parameter, margin, metrics in rules:
        regressions = [
            replace(item, keys=item.keys[mask], differences=item.differences[mask])
            for item in evidence.regressions
            if (mask := item.keys.is_metric(*metrics)).any()
        ]
        yield _create_outcome(
            "regression",
            Status.FAIL,
            bool(regressions),
            parameter,
            regressions=regressions,
            setting=f"{parameter}={margin}",
        )


def check_min_auc(evidence: GateEvidence) -> RuleOutcome:
    """Fail if a class in `evidence` has an AUC below check.min_auc."""
    differences, min_auc = evidence.differences, evidence.config.min_auc or 0
    values = differences["auc"].new.diagonal().tolist()
    aucs = dict(zip(differences.class_names, values, strict=True))
    aucs |= {added.name: added.auc for added in evidence.added_classes}
    aucs = dict(sorted((item for item in aucs.items() if item[1] < min_auc), key=itemgetter(1)))
    return _create_outcome(
        "min_auc", Status.FAIL, bool(aucs), "check.min_auc", aucs=aucs, min_auc=min_auc
    )


def check_removed_classes(evidence: GateEvidence) -> RuleOutcome:
    """Fail if a class of the base in `evidence` has no AUC in the new predictions."""
    classes = evidence.alignment.removed_classes
    return _create_outcome("removed_classes", Status.FAIL, bool(classes), classes=classes)


def check_requirement(evidence: GateEvidence) -> RuleOutcome:
    """Fail unless the macro AUC's interval in `evidence` clears the bound of check.require."""
    requirement, lower_bound = evidence.config.require, evidence.macro_auc_lower_bound
    threshold = 0 if requirement == "better" else -evidence.config.margin
    is_met = lower_bound > threshold if requirement == "better" else lower_bound >= threshold
    return _create_outcome(
        "requirement",
        Status.FAIL,
        requirement != "not-worse" and not is_met,
        "check.require",
        requirement=requirement,
        threshold=threshold,
        lower_bound=lower_bound,
    )


def check_sample_size(evidence: GateEvidence) -> RuleOutcome:
    """Be inconclusive if `evidence` has too few rows to test, or to exclude a large regression."""
    differences, margin = evidence.differences, evidence.config.margin
    by_class, classes = differences.class_differences, differences.untested_classes
    if classes and not np.isnan(by_class.p).all():
        # A class that was too small in the baseline too does not prevent a pass.
        base = evidence.alignment.base.predictions
        cluster_counts = get_sample(base).clusters.cluster_counts.per_class
        base_counts = dict(zip(base.class_names, cluster_counts, strict=True))
        diffs = dict(zip(differences.class_names, by_class.diff, strict=True))
        classes = [name for name in classes if diffs[name] < -margin and base_counts[name] > 1]
    lower_bound, required_bound = evidence.macro_auc_lower_bound, -max(LARGE_AUC_REGRESSION, margin)
    return _create_outcome(
        "sample_size",
        Status.INCONCLUSIVE,
        bool(classes) or (lower_bound < required_bound and not evidence.regressions),
        classes=classes,
        lower_bound=lower_bound,
        required_bound=required_bound,
    )


def check_missing_rows(evidence: GateEvidence) -> RuleOutcome:
    """Be inconclusive if `evidence` has lost more of the base's rows than check.max_lost allows."""
    missing = evidence.missing_rows
    max_count = evidence.config.max_lost * missing.base_row_count + missing.chance_count
    is_violated = missing.unreplaced_count > max_count
    return _create_outcome("missing_rows", Status.INCONCLUSIVE, is_violated, "check.max_lost")


def check_added_classes(evidence: GateEvidence) -> RuleOutcome:
    """Be inconclusive if an added class in `evidence` has a lower F1 than any class of the base.

    The difference must be significant, and exceed the margin of recall. Without one, it passes.
    """
    margin = evidence.config.metrics.get("recall", np.inf)
    classes = [
        added.name
        for added in evidence.added_classes
        if added.is_significantly_weaker
        and added.weakest_f1 - added.f1 > _resolve_margin(margin, added.weakest_f1)
    ]
    return _create_outcome(
        "added_classes",
        Status.INCONCLUSIVE,
        bool(classes),
        "check.metrics.recall",
        classes=classes,
        margin=margin,
    )


def check_new_warnings(evidence: GateEvidence) -> RuleOutcome:
    """Be inconclusive if the new predictions in `evidence` have a warning that the base lacks."""
    base, new = evidence.alignment.base.predictions, evidence.alignment.new.predictions
    accepted = {diagnostic.identity for diagnostic in base.diagnostics}
    warnings = [d for d in new.diagnostics if d.is_warning and d.identity not in accepted]
    return _create_outcome("new_warnings", Status.INCONCLUSIVE, bool(warnings), warnings=warnings)


def check_score_type(evidence: GateEvidence) -> RuleOutcome:
    """Be inconclusive if only the new score in `evidence` is raw, which disables check.metrics."""
    base, new = evidence.alignment.base.predictions, evidence.alignment.new.predictions
    is_changed = new.is_raw_binary_score and not base.is_raw_binary_score
    is_violated = is_changed and bool(evidence.config.metrics)
    return _create_outcome("score_type", Status.INCONCLUSIVE, is_violated)


def check_hard_scores(evidence: GateEvidence) -> RuleOutcome:
    """Be inconclusive if only the new scores in `evidence` are all 0 or 1, or absent."""
    base, new = evidence.alignment.base.predictions, evidence.alignment.new.predictions
    is_violated = has_hard_scores(new) and not has_hard_scores(base)
    return _create_outcome("hard_scores", Status.INCONCLUSIVE, is_violated)


RULES: tuple[Callable[[GateEvidence], RuleOutcome], ...] = (
    check_min_auc,
    check_removed_classes,
    check_requirement,
    check_sample_size,
    check_missing_rows,
    check_added_classes,
    check_new_warnings,
    check_score_type,
    check_hard_scores,
)


def apply_rules(evidence: GateEvidence) -> list[RuleOutcome]:
    """Return the outcome of each margin, and then of each of RULES, on `evidence`."""
    return [*check_margins(evidence), *(rule(evidence) for rule in RULES)]


def get_gate_status(outcomes: Iterable[RuleOutcome]) -> Status:
    """Combine `outcomes`: any failure fails, and any inconclusive rule prevents a pass."""
    statuses = {outcome.status for outcome in outcomes}
    return Status.FAIL if Status.FAIL in statuses else max(statuses)


def _create_outcome(
    rule: str, status: Status, is_violated: bool, parameter: str | None = None, **evidence: Any
) -> RuleOutcome:
    return RuleOutcome(rule, status if is_violated else Status.PASS, evidence, parameter)


def validate_gate_metrics(metrics: Collection[str]) -> None:
    """Raise an InputError unless check.metrics may hold each of `metrics`."""
    valid_names = [name for name, metric in METRICS.items() if metric.family != "ranking"]
    for name in metrics:
        if name not in valid_names:
            raise InputError(
                f"check.metrics cannot hold {quote_value(name)}. "
                f"{suggest_name(name, valid_names)} The AUCs' margin is check.margin."
            )


def measure_evidence(
    base: Predictions,
    new: Predictions,
    config: GateConfig,
    roc: RocConfig,
    extra_metrics: Collection[str] = (),
) -> GateEvidence:
    """Run the tests of `config` on `base` and `new`, with intervals at the level in `roc`.

    `extra_metrics` are measured for display, and decide nothing. Only regressions fail, so the
    two-sided tests of the AUCs on all rows spend half of alpha. The other metrics get a quarter.
    The last quarter is reserved for the shared rows and the slices, so that these change no
    p-value on all rows.
    """
    validate_gate_metrics(config.metrics)
    original = align_predictions(base, new).exclude_added_classes()
    if config.min_auc is not None and not new.has_scores:
        raise InputError(f"check.min_auc needs scores, and {new.source_name} has none. Remove it.")
    if not original.has_scores:  # macro F1 and the recalls take the role of the AUCs
        config = structs.replace(config, metrics={"macro_f1": config.margin, **config.metrics})
        extra_metrics = {*extra_metrics, "recall"}
    alignment, metrics = original.reweight_to_base(), (*GATED_AUC_METRICS, *config.metrics)
    is_overlapping = alignment.overlap == "overlapping"
    regressions, within_seed_variance = [], []

    def create_correction(auc_factor: int, factor: int) -> Correction:
        families = (GATED_AUC_METRICS, auc_factor), (config.metrics, factor)
        return Correction(config.alpha, factor, families)

    def collect_regressions(subset: RowSubset | None, rows: Alignment, tests: Differences) -> None:
        if subset_regressions := _find_regressions(subset, rows, tests, config):
            regressions.append(subset_regressions)
        elif tests.run_errors and (
            subset_regressions := _find_regressions(subset, rows, tests.run_tests({}), config)
        ):
            within_seed_variance.append(subset_regressions)

    correction = create_correction(1, 2 if original.has_scores else 1)
    differences = compare_models(alignment, roc, {*metrics, *extra_metrics}, correction=correction)
    collect_regressions(None, alignment, differences)

    subset_factor = 4 * (is_overlapping + bool(config.by))
    correction = create_correction(subset_factor, subset_factor)
    macro = differences[differences.headline_metric]
    is_mostly_shared = is_overlapping and 2 * len(alignment.shared_rows) >= alignment.row_counts[1]
    if is_overlapping:
        shared = original.select_rows(original.shared_rows, original.shared_rows)
        shared_differences = compare_models(shared, roc, metrics, correction=correction)
        collect_regressions(RowSubset(), shared, shared_differences)
        macro = shared_differences[differences.headline_metric] if is_mostly_shared else macro

    slices = []
    for summary, rows, tests in compare_slices(
        alignment, config.by or (), roc, metrics, correction
    ):
        slices.append(summary)
        if tests is not None:
            collect_regressions(RowSubset(summary.column, summary.value), rows, tests)

    return GateEvidence(
        config=config,
        alignment=alignment,
        differences=differences,
        regressions=regressions,
        within_seed_variance=within_seed_variance,
        macro_auc_lower_bound=float(macro.low),
        is_bound_on_shared_rows=is_mostly_shared,
        missing_rows=MissingRows.from_alignment(alignment, config.alpha),
        added_classes=measure_added_classes(alignment, roc, config.alpha),
        slices=slices,
    )


def _find_regressions(
    subset: RowSubset | None, alignment: Alignment, differences: Differences, config: GateConfig
) -> MetricRegressions | None:
    """Return the `differences` on `subset` that are significantly worse, beyond their margins."""
    margins = {**dict.fromkeys(GATED_AUC_METRICS, config.margin), **config.metrics}
    losses = {}
    for name in differences.get_defined_metrics(margins, "p"):
        loss = -differences.improvements[name]
        exceeds_margin = loss > _resolve_margin(margins[name], differences[name].base)
        losses[name] = np.where(exceeds_margin & (differences.significant_signs[name] < 0), loss, 0)
    if not any(loss.any() for loss in losses.values()):
        return None
    keys = differences.list_keys(losses)
    keys = keys[keys.take_values(losses) > 0][::-1]
    keys = keys[np.lexsort((-keys.take_values(losses), *map(keys.is_metric, config.metrics)))]
    return MetricRegressions(subset, keys, differences.take_entries(keys), alignment, differences)


def _resolve_margin(margin: Margin, base: Floats | float) -> Floats | float:
    """Return `margin` in the units of the metric, whose value in the baseline is `base`."""
    if isinstance(margin, str):
        return np.asarray(np.abs(base) * float(margin.removesuffix("%")) / 100)
    return margin
