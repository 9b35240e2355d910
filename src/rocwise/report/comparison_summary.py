"""The Summary of two models."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import fields
from itertools import groupby

import numpy as np

from rocwise.core.config import GateConfig
from rocwise.core.errors import format_count, format_names, quote_value
from rocwise.evaluation.alignment import Alignment
from rocwise.evaluation.comparison import Differences, diagnose_comparison
from rocwise.evaluation.estimation import format_metric_key
from rocwise.evaluation.slices import SliceComparison
from rocwise.metrics.metric import Family
from rocwise.metrics.registry import METRICS, find_metrics
from rocwise.report.formatting import (
    format_difference,
    format_interval,
    format_number,
    format_percent,
    format_proportion,
    format_truncation,
    get_class_noun,
)
from rocwise.report.tables import Column, ReportTable, Summary
from rocwise.stats.estimates import Difference, MetricKey, MetricKeys

type ChangedParameters = Mapping[str, tuple[str, str]]  # the base and new value, by dotted key

MAX_TABLE_ROW_COUNT = 15
NOT_SIGNIFICANT = "not significant"

_DETAIL_TITLES: dict[Family, str] = {
    "ranking": "Classes and pairs",
    "decisions": "Decisions by class",
}
_UNDEFINED_DIFFERENCE = Difference(*np.full(len(fields(Difference)), np.nan))


def summarize_comparison(
    alignment: Alignment,
    differences: Differences,
    changed_parameters: ChangedParameters | None = None,
    margin: float = GateConfig().margin,
    slices: Sequence[SliceComparison] = (),
) -> Summary:
    """Summarise the `differences` of `alignment`, with its `slices` and `changed_parameters`.

    If no difference is significant, the summary gives the sample size that would detect `margin`.
    """
    family = differences.headline_family
    verdict, noun = differences.get_verdict(family), "AUC" if differences.has_aucs else "metric"
    detail = _describe_family(alignment, differences, family)
    if verdict == "not tested":
        detail = "there are too few rows"
    headline = f"{verdict.capitalize()}: {detail or f'no {noun} changed significantly'}."
    sentences = []
    decision_verdict = differences.get_verdict("decisions")
    if differences.has_aucs and decision_verdict != "not tested":
        detail = _describe_family(alignment, differences, "decisions")
        sentences.append(
            f"On the decisions, {decision_verdict}: {detail or 'no metric changed significantly'}."
        )
    sentences.append(describe_headline_metric(differences))
    if verdict == "cannot tell" and differences.has_aucs:
        sentences += _describe_power(alignment, differences, margin)
    sentences += [*_describe_slices(slices), *describe_alignment(alignment)]
    tables = [*create_slice_tables(slices, alignment.class_names)]
    tables += [create_parameter_table(changed_parameters)] if changed_parameters else []
    detail_tables = create_detail_tables(differences)
    diagnostics = [*diagnose_comparison(alignment, differences)]
    return Summary(headline, sentences, tables, diagnostics, detail_tables)


def describe_changes(alignment: Alignment, keys: MetricKeys, first: Difference) -> str:
    """State the `first` change of `keys` in `alignment`, and count all. They have one direction."""
    key, verb = keys.first, "decreased" if first.diff < 0 else "increased"
    index = alignment.new.predictions.positive_index
    if index is not None and MetricKey("auc", (index, index)) in keys:
        key = MetricKey("auc", (index, index))  # a single score is about this class
    name = format_metric_key(key, alignment.class_names)
    text = f"{name} {verb} from {format_number(first.base)} to {format_number(first.new)}"
    if len(keys) == 1:
        return text
    if METRICS[key.metric].family != "ranking":
        return f"{text} (and {len(keys) - 1:,} more)"
    if alignment.is_binary:  # all its AUCs are the same number
        return text
    average_count, pair_count = int(keys.is_overall.sum()), int(keys.is_pair.sum())
    class_count = len(keys) - average_count - pair_count
    counts = (
        (class_count, *get_class_noun(alignment.new.predictions)),
        (pair_count, "pair", None),
        (average_count, "average", None),
    )
    return f"{text} (in total: {', '.join(format_count(*count) for count in counts if count[0])})"


def describe_headline_metric(differences: Differences) -> str:
    """Return a sentence on the macro AUC in `differences` or, without scores, on macro F1."""
    macro, title = differences[differences.headline_metric], differences.headline_title
    detail = format_difference(macro.diff)
    if not np.isnan(macro.se):
        interval = format_interval(macro.low, macro.high, is_signed=True)
        detail += f", {format_percent(differences.roc.level)} interval {interval}"
    base, new = format_number(macro.base), format_number(macro.new)
    return f"{title[0].upper()}{title[1:]} changed from {base} to {new} ({detail})."


def describe_alignment(alignment: Alignment) -> Iterator[str]:
    """Yield sentences on the rows, labels, runs and class fractions that `alignment` compares."""
    (base_count, new_count), shared_count = alignment.row_counts, len(alignment.shared_rows)
    key = alignment.row_match.column_name or alignment.row_match.method
    has_unshared_classes = bool(alignment.removed_classes or alignment.added_classes)
    scope = " in the classes that both models have" * has_unshared_classes
    if alignment.row_match.method == "none":
        yield (
            f"No id pairs the {base_count:,} and {new_count:,} rows, so they are compared as "
            "independent samples. With ids (--id, or data.id) the test has far more power."
        )
    elif alignment.overlap == "shared":
        yield f"All {shared_count:,} rows{scope} are shared, matched by {key}."
    elif alignment.overlap == "overlapping":
        yield (
            f"The rows{scope} are overlapping: {shared_count:,} shared, "
            f"{new_count - shared_count:,} added and {base_count - shared_count:,} removed, "
            f"matched by {key}."
        )
    else:
        counts = f"{base_count:,} and {new_count:,}"
        yield f"The rows{scope} are disjoint: {counts}, with no id in common."
    if alignment.corrected_label_count:
        labels = format_count(alignment.corrected_label_count, "label was", "labels were")
        yield f"{labels} corrected, and both models are scored on the new labels."
    run_counts = [len(model.predictions.runs) for model in (alignment.base, alignment.new)]
    if max(run_counts) > 1:
        base_runs, new_runs = (format_count(count, "run") for count in run_counts)
        yield (
            f"The base has {base_runs} and the new model {new_runs}. A difference must be "
            "significant over both rows and runs."
        )
    if (new := alignment.original_fractions) is not None:
        base = alignment.base.class_fractions
        index = abs(new - base).argmax()
        yield (
            f"The class fractions changed, most for {quote_value(alignment.class_names[index])}: "
            f"from {format_proportion(base[index])} to {format_proportion(new[index])}. The new "
            "model's metrics are reweighted to the base's fractions."
        )


def get_entry_verdicts(differences: Differences, keys: MetricKeys) -> list[str]:
    """Return "worse", "better", NOT_SIGNIFICANT or "not tested" for `keys` in `differences`."""
    signs = keys.take_values(differences.significant_signs)
    is_untested = np.isnan(keys.take_values(differences.get_field("p_adjusted")))
    conditions, verdicts = [is_untested, signs < 0, signs > 0], ["not tested", "worse", "better"]
    return [*map(str, np.select(conditions, verdicts, NOT_SIGNIFICANT))]


def create_difference_table(title: str, differences: Differences, keys: MetricKeys) -> ReportTable:
    """Return the table `title` of the `differences` at `keys`, each with its verdict."""
    values = differences.take_entries(keys)
    interval_title = f"{format_percent(differences.roc.level)} interval"
    columns = [
        Column("metric", "text", [format_metric_key(key, differences.class_names) for key in keys]),
        Column("base", "number", values.base),
        Column("new", "number", values.new),
        Column.from_difference("difference", values, interval_title),
        Column("p", "p_value", values.p),
        Column("adjusted p", "p_value", values.p_adjusted),
        Column("verdict", "verdict", get_entry_verdicts(differences, keys)),
    ]
    return ReportTable(title, columns)


def list_overall_keys(differences: Differences) -> MetricKeys:
    """Return the keys of the defined, distinct metrics of the whole model in `differences`."""
    metrics = differences.get_defined_metrics(find_metrics(scope="model"), "diff")
    return differences.drop_duplicate_aucs(differences.list_keys(metrics))


def create_overall_table(differences: Differences) -> ReportTable:
    """Tabulate the `differences` in the metrics of the whole model."""
    return create_difference_table("Overall", differences, list_overall_keys(differences))


def create_detail_tables(differences: Differences) -> list[ReportTable]:
    """Tabulate the worst classes and pairs in `differences`, and then the overall metrics."""
    tables = []
    for family, title in _DETAIL_TITLES.items():
        keys = differences.drop_duplicate_aucs(differences.sort_keys(family))
        if keys := keys[~keys.is_overall]:
            title += ", worst first" + format_truncation(MAX_TABLE_ROW_COUNT, len(keys))
            tables.append(create_difference_table(title, differences, keys[:MAX_TABLE_ROW_COUNT]))
    return [*tables, create_overall_table(differences)]


def create_parameter_table(changed_parameters: ChangedParameters) -> ReportTable:
    """Tabulate the base and new value of each of `changed_parameters`."""
    columns = [
        Column("parameter", "text", [*changed_parameters]),
        Column("base", "text", [base for base, _ in changed_parameters.values()]),
        Column("new", "text", [new for _, new in changed_parameters.values()]),
    ]
    return ReportTable("Parameters that differ", columns)


def create_slice_tables(
    slices: Sequence[SliceComparison], class_names: Sequence[str]
) -> Iterator[ReportTable]:
    """Yield a table of the worst `slices` of each column. `class_names` name their regressions."""
    name, title = "macro_f1", "macro F1"
    if not all(np.isnan(_get_overall(subset, "ovr_macro").diff) for subset in slices):
        name, title = "ovr_macro", "macro AUC"
    for column_name, group in groupby(slices, lambda subset: subset.column):
        ordered = sorted(
            group,
            key=lambda subset: (
                subset.worst_key is None,
                np.nan_to_num(_get_overall(subset, name).diff),
            ),
        )
        displayed = ordered[:MAX_TABLE_ROW_COUNT]
        macro, accuracy = (
            Difference.stack_records(_get_overall(subset, metric) for subset in displayed)
            for metric in (name, "accuracy")
        )
        worst_names = [
            format_metric_key(subset.worst_key, class_names) if subset.worst_key else ""
            for subset in displayed
        ]
        accuracy_columns = [
            Column("accuracy", "number", accuracy.new),
            Column("difference", "difference", accuracy.diff),
        ]
        columns = [
            Column(column_name, "text", [subset.value for subset in displayed]),
            Column("rows", "count", [subset.row_counts[1] for subset in displayed]),
            Column(title, "number", macro.new),
            Column.from_difference("difference", macro, "interval"),
            *([] if np.isnan(accuracy.new).all() else accuracy_columns),
            Column("ranking", "verdict", [subset.verdict for subset in displayed]),
            Column("decisions", "verdict", [subset.decision_verdict for subset in displayed]),
            Column("worst", "text", worst_names),
        ]
        truncation = format_truncation(MAX_TABLE_ROW_COUNT, len(ordered))
        yield ReportTable(f"By {column_name}, worst first{truncation}", columns)


def _get_overall(subset: SliceComparison, metric: str) -> Difference:
    return subset.overall.get(metric, _UNDEFINED_DIFFERENCE)


def _describe_family(alignment: Alignment, differences: Differences, family: Family) -> str:
    """Describe the significant regressions of `family`, and then its significant improvements."""
    sorted_keys = differences.sort_keys(family)
    signs = sorted_keys.take_values(differences.significant_signs)
    return "; ".join(
        describe_changes(alignment, keys, differences.get_entry(keys.first))
        for keys in (sorted_keys[signs < 0], sorted_keys[signs > 0])
        if keys
    )


def _describe_power(alignment: Alignment, differences: Differences, margin: float) -> Iterator[str]:
    names = find_metrics(family="ranking", affects_verdict=True)
    if not any(np.nan_to_num(differences[name].diff).any() for name in names):
        yield "Every AUC is the same for both models."
    macro = differences["ovr_macro"]
    if macro.low < 0 < macro.high:
        yield (
            f"The interval excludes a macro AUC decrease of more than {-macro.low:.2g}, and an "
            f"increase of more than {macro.high:.2g}."
        )
    row_count = max(alignment.row_counts)
    required_count = differences.estimate_required_row_count(row_count, margin)
    if differences.needs_more_runs(margin):
        yield f"Detecting a difference of {margin:g} would need more runs."
    elif required_count and required_count > row_count:
        yield f"Detecting a difference of {margin:g} would need about {required_count:,} rows."


def _describe_slices(slices: Sequence[SliceComparison]) -> Iterator[str]:
    for column_name, group in groupby(slices, lambda subset: subset.column):
        if values := [subset.value for subset in group if subset.worst_key]:
            location = f"where {quote_value(column_name)} is {format_names(values)}"
            yield f"A metric is significantly worse {location}."
