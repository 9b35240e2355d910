"""The Summary of the gate. It formats each RuleOutcome, and decides nothing."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import groupby

import numpy as np

from rocwise.core.arrays import Floats, compute_reciprocal
from rocwise.core.config import Margin
from rocwise.core.diagnostics import Diagnostic
from rocwise.core.errors import format_count, format_names, quote_value
from rocwise.evaluation.alignment import AlignedModel, Alignment
from rocwise.evaluation.comparison import diagnose_comparison
from rocwise.evaluation.gate import (
    GateEvidence,
    MetricRegressions,
    RowSubset,
    RuleOutcome,
    Status,
    get_gate_status,
)
from rocwise.evaluation.row_scores import RowComparison
from rocwise.metrics.registry import METRICS
from rocwise.report.comparison_summary import (
    MAX_TABLE_ROW_COUNT,
    ChangedParameters,
    create_difference_table,
    create_overall_table,
    create_parameter_table,
    create_slice_tables,
    describe_alignment,
    describe_changes,
    describe_headline_metric,
)
from rocwise.report.formatting import (
    format_difference,
    format_number,
    format_percent,
    format_proportion,
    format_truncation,
)
from rocwise.report.messages import format_diagnostic
from rocwise.report.tables import Column, ReportTable, Summary

STATUS_NAMES = {Status.PASS: "PASS", Status.FAIL: "FAIL", Status.INCONCLUSIVE: "CANNOT JUDGE"}
MAX_WORST_ROW_COUNT = 10
MAX_CLASS_COUNT = 8

_ACCEPT_HINT = "or accept a new baseline with `rocwise check --accept --force`"


def summarize_gate(
    evidence: GateEvidence,
    outcomes: Sequence[RuleOutcome],
    changed_parameters: ChangedParameters | None = None,
) -> Summary:
    """Summarise the `outcomes` of the rules on `evidence`, with the `changed_parameters`."""
    alignment, differences = evidence.alignment, evidence.differences
    status = get_gate_status(outcomes)
    first_reason, *other_reasons = format_reasons(evidence, outcomes) or [_describe_pass(evidence)]
    sentences = [
        *(f"Also: {reason}" for reason in other_reasons),
        *_describe_confusion(evidence),
        *_describe_seed_variance(evidence),
        describe_headline_metric(differences),
        *(_describe_pass_limits(evidence) if status == Status.PASS else ()),
        *describe_alignment(alignment),
        *_describe_added_classes(evidence),
        *_describe_untested(evidence),
        *_describe_commits(alignment),
    ]
    tables = [create_parameter_table(changed_parameters)] if changed_parameters else []
    if status != Status.PASS:
        tables = [
            *_create_regression_table(evidence),
            *create_slice_tables(evidence.slices, alignment.class_names),
            *tables,
            *_create_missing_row_table(evidence),
            *_create_worst_row_table(alignment),
        ]
    return Summary(
        f"{STATUS_NAMES[status]}: {first_reason}",
        sentences,
        tables,
        [*diagnose_comparison(alignment, differences)],
        [] if status == Status.PASS else [create_overall_table(differences)],
    )


def format_reasons(evidence: GateEvidence, outcomes: Sequence[RuleOutcome]) -> list[str]:
    """Return the messages of the `outcomes` on `evidence` that prevent a pass."""
    return [
        reason
        for outcome in outcomes
        if outcome.status != Status.PASS
        for reason in _RULE_FORMATTERS[outcome.rule](evidence, **outcome.evidence)
    ]


def format_subset(subset: RowSubset | None) -> str:
    """Return a phrase for `subset`, which is empty for the full test set."""
    if subset is None:
        return ""
    if subset.column is None:
        return "on the shared rows"
    return f"where {quote_value(subset.column)} is {quote_value(subset.value)}"


def _format_regressions(
    evidence: GateEvidence, regressions: Sequence[MetricRegressions], setting: str
) -> Iterator[str]:
    """Yield one message on the worst of the `regressions` that exceed the margin `setting`."""
    worst = sort_regressions(regressions)[0]
    text = f"{_describe_regressions(evidence, worst)}, by more than {setting}."
    other_subsets = (item.subset for item in regressions if item is not worst)
    slices = [subset for subset in other_subsets if subset and subset.column]
    for column_name, group in groupby(slices, lambda subset: str(subset.column)):
        values = format_names([subset.value for subset in group])
        text += f" It also fails where {quote_value(column_name)} is {values}."
    yield text


def sort_regressions(regressions: Sequence[MetricRegressions]) -> list[MetricRegressions]:
    """Put the `regressions` on the full test set first, and then the most significant subsets."""
    return sorted(
        regressions, key=lambda item: (item.subset is not None, item.differences.p_adjusted.min())
    )


def _describe_regressions(evidence: GateEvidence, regressions: MetricRegressions) -> str:
    changes = describe_changes(evidence.alignment, regressions.keys, regressions.differences[0])
    return ", ".join(filter(None, (format_subset(regressions.subset), changes)))


def _format_min_auc(_: GateEvidence, aucs: Mapping[str, float], min_auc: float) -> Iterator[str]:
    lowest = format_number(min(aucs.values()))
    yield f"The AUC of {format_names(aucs)} is below check.min_auc={min_auc:g} (lowest: {lowest})."


def _format_removed_classes(evidence: GateEvidence, classes: Sequence[str]) -> Iterator[str]:
    row_count = sum(evidence.missing_rows.counts.get(name, 0) for name in classes)
    suffix = f": {format_count(row_count, 'row is', 'rows are')} missing" if row_count else ""
    names = format_names(classes)
    yield f"The new predictions have no rows of {names}, and the baseline does{suffix}."


def _format_requirement(
    evidence: GateEvidence, requirement: str, threshold: float, lower_bound: float
) -> Iterator[str]:
    level = format_percent(evidence.differences.roc.level)
    actual = "is undefined" if np.isnan(lower_bound) else f"is {format_difference(lower_bound)}"
    yield (
        f"check.require={requirement} needs the {level} interval of the "
        f"{evidence.differences.headline_title} difference to be above {threshold:zg}, but its "
        f"lower bound {actual}."
    )


def _format_sample_size(
    evidence: GateEvidence, classes: Sequence[str], lower_bound: float, required_bound: float
) -> Iterator[str]:
    base, new = evidence.alignment.base.predictions, evidence.alignment.new.predictions
    if classes:
        yield (
            f"{new.source_name} has too few rows to test {format_names(classes)} against "
            f"{base.source_name}. A test needs two rows, or groups, of each class."
        )
    else:
        yield (
            "Insufficient sample size: the lower confidence bound of the "
            f"{evidence.differences.headline_title} difference is "
            f"{lower_bound:.2g}, and a pass requires at least {required_bound:g}. "
            f"Test on more rows{', or more runs' if evidence.differences.run_errors else ''}."
        )


def _format_missing_rows(evidence: GateEvidence) -> Iterator[str]:
    missing = evidence.missing_rows
    fraction = format_proportion(missing.unreplaced_count / missing.base_row_count)
    yield (
        f"The new predictions lack {_describe_missing_rows(evidence)}, and have "
        f"{fraction} fewer than the baseline's "
        f"{missing.base_row_count:,}, above check.max_lost={evidence.config.max_lost:g}. "
        f"Score the missing rows, {_ACCEPT_HINT}."
    )


def _describe_missing_rows(evidence: GateEvidence) -> str:
    counts = evidence.missing_rows.counts
    texts = [f"{count:,} of {quote_value(name)}" for name, count in counts.items()]
    if len(texts) > MAX_CLASS_COUNT:
        texts[MAX_CLASS_COUNT:] = [
            f"{sum([*counts.values()][MAX_CLASS_COUNT:]):,} of other classes"
        ]
    rows = format_count(evidence.missing_rows.row_count, "row")
    return f"{rows} ({', '.join(texts)})" if texts else rows


def _format_added_classes(
    evidence: GateEvidence, classes: Sequence[str], margin: Margin
) -> Iterator[str]:
    lowest = next(added for added in evidence.added_classes if added.name in classes)
    yield (
        f"The F1 of the added {format_names(classes)} (lowest: "
        f"{format_number(lowest.f1)}) is below that of the baseline's weakest class, "
        f"{quote_value(lowest.weakest_name)} ({format_number(lowest.weakest_f1)}), by more than "
        f"check.metrics.recall={margin}. Improve it, {_ACCEPT_HINT}."
    )


def _format_new_warnings(_: GateEvidence, warnings: Sequence[Diagnostic]) -> Iterator[str]:
    for warning in warnings:
        yield (
            "The new predictions have a warning that the baseline does not: "
            f"{format_diagnostic(warning, with_severity=False)} Fix the cause, {_ACCEPT_HINT}."
        )


def _format_score_type(_: GateEvidence) -> Iterator[str]:
    yield (
        "The new score is not a probability, unlike the baseline's, so check.metrics cannot be "
        f"tested. Pass its --scale, {_ACCEPT_HINT}."
    )


def _format_hard_scores(evidence: GateEvidence) -> Iterator[str]:
    if not evidence.alignment.new.predictions.has_scores:
        yield f"The new predictions have no scores, unlike the baseline. Save them, {_ACCEPT_HINT}."
        return
    yield (
        "Every new score is 0 or 1, unlike the baseline's: these are hard predictions, or the "
        f"labels themselves. Save probabilities, {_ACCEPT_HINT}."
    )


# By the rule's name. Each takes the GateEvidence, and the outcome's evidence as keyword arguments.
_RULE_FORMATTERS: dict[str, Callable[..., Iterator[str]]] = {
    "regression": _format_regressions,
    "min_auc": _format_min_auc,
    "removed_classes": _format_removed_classes,
    "requirement": _format_requirement,
    "sample_size": _format_sample_size,
    "missing_rows": _format_missing_rows,
    "added_classes": _format_added_classes,
    "new_warnings": _format_new_warnings,
    "score_type": _format_score_type,
    "hard_scores": _format_hard_scores,
}


def _describe_pass(evidence: GateEvidence) -> str:
    config = evidence.config
    differences, clauses = evidence.differences, []
    if config.require != "not-worse":
        clauses.append(f"the new model is {config.require} in {differences.headline_title}")
    if differences.has_aucs:
        clauses.append(
            f"no AUC decreased significantly by more than check.margin={config.margin:g}"
        )
    if tested_metrics := [name for name in config.metrics if name not in evidence.untested_metrics]:
        titles = ", ".join(METRICS[name].title for name in tested_metrics)
        subject = (
            "other metric worsened" if differences.has_aucs else "metric worsened significantly"
        )
        clauses.append(f"no {subject} by more than its margin ({titles})")
    return f"{', and '.join(clauses)}."


def _describe_confusion(evidence: GateEvidence) -> Iterator[str]:
    """Name the error that increased most, among those of the classes that regressed most."""
    if not evidence.regressions:
        return
    worst = sort_regressions(evidence.regressions)[0]
    base, new = map(_compute_error_rates, (worst.alignment.base, worst.alignment.new))
    if base is None or new is None:
        return
    increases, class_keys = new - base, worst.keys[~worst.keys.is_overall]
    if class_keys:
        increases[~np.isin(np.arange(len(new)), class_keys.first.class_indices)] = 0
    cell = np.unravel_index(increases.argmax(), increases.shape)
    if increases[cell] > 0:
        actual, predicted = (quote_value(worst.alignment.class_names[index]) for index in cell)
        rows = f"its rows {format_subset(worst.subset)}".strip()
        yield (
            f"{actual} is now mistaken for {predicted} in {format_proportion(new[cell])} of "
            f"{rows}, up from {format_proportion(base[cell])}."
        )


def _compute_error_rates(model: AlignedModel) -> Floats | None:
    """Return the fraction of each class that `model` predicts as each other, over all its runs."""
    matrices = [sample.decisions.confusion_matrix for sample in model.samples if sample.decisions]
    if not matrices:
        return None
    matrix = np.sum(matrices, axis=0)
    rates: Floats = matrix * compute_reciprocal(matrix.sum(axis=1, keepdims=True))
    np.fill_diagonal(rates, 0)
    return rates


def _describe_seed_variance(evidence: GateEvidence) -> Iterator[str]:
    is_deterministic = evidence.alignment.new.predictions.provenance.is_deterministic
    if evidence.regressions:
        if not evidence.differences.run_errors and not is_deterministic:
            yield (
                "This trained model is worse. One run per model cannot show whether another seed "
                "would be: store several runs with `rocwise check --accept 'runs/*.csv'`."
            )
    elif evidence.within_seed_variance:
        regression = _describe_regressions(evidence, evidence.within_seed_variance[0])
        yield (
            f"Significant over rows, but within the variance between runs: {regression}. That may "
            "be the seed or a regression. To tell which, check more runs: "
            "`rocwise check BASELINE 'runs/*.csv'`, or raise check.runs in a pipeline."
        )


def _describe_pass_limits(evidence: GateEvidence) -> Iterator[str]:
    if (lower_bound := evidence.macro_auc_lower_bound) < 0:
        location = " on the shared rows" * evidence.is_bound_on_shared_rows
        title = evidence.differences.headline_title
        yield f"The test{location} excludes a {title} decrease of more than {-lower_bound:.2g}."
    for column_name, group in groupby(evidence.slices, lambda subset: subset.column):
        if count := sum(subset.is_tested for subset in group):
            values = f"{format_count(count, 'value')} of {quote_value(column_name)}"
            yield f"Also tested, and passed: {values}."
    differences = evidence.differences
    is_worse = any(
        (differences.significant_signs[name] < 0).any() for name in evidence.gated_metrics
    )
    slices = [RowSubset(item.column, item.value) for item in evidence.slices if item.worst_key]
    if locations := ["on all rows"] * is_worse + [*map(format_subset, slices[:1])]:
        suffix = f", and in {format_count(len(slices) - 1, 'more slice')}" if slices[1:] else ""
        yield f"Significantly worse, but within the margins: {' and '.join(locations)}{suffix}."
    if evidence.missing_rows.row_count:
        yield f"Not tested: the new predictions lack {_describe_missing_rows(evidence)}."
    if classes := evidence.differences.untested_classes:
        yield f"Not tested, for too few rows: {format_names(classes)}, and the averages."


def _describe_added_classes(evidence: GateEvidence) -> Iterator[str]:
    for added in evidence.added_classes[:MAX_CLASS_COUNT]:
        values = {"recall": added.recall, "precision": added.precision, "AUC": added.auc}
        values = {name: value for name, value in values.items() if not np.isnan(value)}
        text = ", ".join(f"{title} {format_number(value)}" for title, value in values.items())
        yield f"Added class {quote_value(added.name)}: {text}."
    if omitted := evidence.added_classes[MAX_CLASS_COUNT:]:
        yield f"Added, with a higher F1: {format_names([added.name for added in omitted])}."
    if evidence.alignment.new.excluded_indices and not evidence.alignment.is_multilabel:
        yield "The other classes are tested on their own scores, renormalised if probabilities."


def _describe_untested(evidence: GateEvidence) -> Iterator[str]:
    if titles := ", ".join(METRICS[name].title for name in evidence.untested_metrics):
        yield f"Not tested, because one model's scores or rows do not allow it: {titles}."
    for column_name, group in groupby(evidence.slices, lambda subset: subset.column):
        if values := [subset.value for subset in group if not subset.is_tested]:
            location = f"where {quote_value(column_name)} is {format_names(values)}"
            yield f"Not tested, for too few rows: {location}."


def _describe_commits(alignment: Alignment) -> Iterator[str]:
    base, new = (model.predictions.provenance.commit for model in (alignment.base, alignment.new))
    if base and new and base != new:
        yield f"The baseline is from commit {base[:12]}, and the new model from {new[:12]}."


def _create_regression_table(evidence: GateEvidence) -> Iterator[ReportTable]:
    """Yield the regressions on the full test set, or else those of the most significant subset."""
    if not evidence.regressions:
        return
    worst = sort_regressions(evidence.regressions)[0]
    title = f"Regressions {format_subset(worst.subset)}".strip()
    yield create_difference_table(
        title + format_truncation(MAX_TABLE_ROW_COUNT, len(worst.keys)),
        worst.all_differences,
        worst.keys[:MAX_TABLE_ROW_COUNT],
    )


def _create_missing_row_table(evidence: GateEvidence) -> Iterator[ReportTable]:
    base, rows = evidence.alignment.base.predictions, evidence.missing_rows.base_rows
    if not len(rows):
        return
    title = "Missing rows" + format_truncation(MAX_WORST_ROW_COUNT, len(rows))
    rows = rows[:MAX_WORST_ROW_COUNT]
    columns = [
        Column(base.row_name_type, "text", base.get_row_names(rows)),
        Column("label", "text", [*map(base.format_label, rows.tolist())]),
    ]
    yield ReportTable(title, columns, has_row_ids=base.row_name_type == "id")


def _create_worst_row_table(alignment: Alignment) -> Iterator[ReportTable]:
    comparison, name_type = RowComparison(alignment), alignment.new.predictions.row_name_type
    if not len(rows := comparison.find_worst_rows(MAX_WORST_ROW_COUNT)):
        return
    columns = [
        Column(name_type, "text", comparison.get_row_names(rows)),
        Column("label", "text", comparison.format_labels(rows)),
        Column("base", "number", comparison.base_scores[rows]),
        Column("new", "number", comparison.new_scores[rows]),
    ]
    title = f"Rows with the largest decrease in the {comparison.score_name} of their label"
    yield ReportTable(title, columns, has_row_ids=name_type == "id")
