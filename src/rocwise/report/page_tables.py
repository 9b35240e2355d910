"""The tables of the HTML pages, which extend those of the summaries with every metric."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from rocwise.core.arrays import Floats, Ints
from rocwise.core.predictions import Predictions
from rocwise.evaluation.comparison import Differences
from rocwise.evaluation.estimation import Estimates, get_sample
from rocwise.evaluation.gate import MetricRegressions
from rocwise.evaluation.slices import Slice
from rocwise.evaluation.thresholds import get_thresholded_classes
from rocwise.metrics.curve_metrics import AREA_STATISTICS
from rocwise.metrics.registry import METRICS, find_metrics
from rocwise.metrics.sample import LABEL_THRESHOLD
from rocwise.report.comparison_summary import (
    NOT_SIGNIFICANT,
    create_difference_table,
    list_overall_keys,
)
from rocwise.report.evaluation_summary import (
    create_average_table,
    create_class_auc_table,
    create_class_column,
    create_pair_auc_table,
    create_slice_table,
)
from rocwise.report.failures import Failure, VerdictLabels
from rocwise.report.formatting import (
    ClassNoun,
    format_percent,
    format_truncation,
    get_class_noun,
    shorten_labels,
    shorten_text,
)
from rocwise.report.operating_points import OperatingPoints
from rocwise.report.pair_details import get_heatmap_cell, to_auc_keys, to_pairs
from rocwise.report.tables import Column, ReportTable, Whiskers
from rocwise.stats.estimates import MetricKeys, MetricMapping

SEPARATE_METRICS = "sensitivity", "calibration_slope"  # which do not fit in a printed class table
MAX_PAIR_COUNT = 1_000  # up to this many pairs are all listed
TRUNCATED_PAIR_COUNT = 200  # and otherwise this many
MAX_DIFFERENCE_COUNT = 2_000
MAX_SLICE_ROW_COUNT = 2_000  # in the class tables of all slices of one column
MAX_SLICE_CLASS_COUNT = 30
MAX_SLICE_PAIR_COUNT = 12
MAX_MISCLASSIFICATION_COUNT = 12
MAX_TEXT_LENGTH = 200


def to_page_table(table: ReportTable) -> ReportTable:
    """Shorten the text in `table`, and move its verdicts to where a narrow screen shows them."""
    columns = [
        replace(
            column,
            title=shorten_text(column.title),
            values=column.values
            if column.is_numeric
            else [shorten_text(text, MAX_TEXT_LENGTH) for text in column.format_values()],
        )
        for column in table.columns
    ]
    numeric_indices = [index for index, column in enumerate(columns) if column.is_numeric]
    if len(numeric_indices) > 1:
        stop = numeric_indices[-1] + 1
        columns = [columns[0], *columns[stop:], *columns[1:stop]]
    return replace(table, title=shorten_text(table.title, MAX_TEXT_LENGTH), columns=columns)


def create_class_table(
    predictions: Predictions, estimates: Estimates, points: Mapping[str, OperatingPoints]
) -> ReportTable:
    """Tabulate the `estimates` and operating `points` of each class of `predictions`."""
    estimates, aucs = _shorten_class_names(estimates), estimates["auc"].value
    indices = np.array(get_thresholded_classes(predictions))
    indices = indices[np.argsort(aucs[indices, indices], kind="stable")]
    table = create_class_auc_table(predictions, estimates, indices.tolist(), len(indices))
    columns = [*table.columns]
    for name in estimates.get_defined_metrics({*find_metrics(scope="class")} - {*SEPARATE_METRICS}):
        columns.append(Column.from_estimate(METRICS[name].title, estimates[name][indices]))
    caption = f"Under each value is its {format_percent(estimates.roc.level)} interval. "
    if get_sample(predictions).decisions is not None and not predictions.runs[0].predicted:
        caption += "A row's predicted class is the one with its highest score. "
    if "predicted_labels" in get_sample(predictions).inputs:
        caption += f"A label is predicted if its probability is above {LABEL_THRESHOLD}. "
    pair_indices = np.column_stack([indices, indices])
    if estimates.curve_statistics:
        columns += _create_operating_point_columns(estimates, points, pair_indices)
        caption += _describe_curve_statistics(estimates, points)
    return ReportTable(
        f"Each {get_class_noun(predictions).singular} against the rest",
        columns,
        caption=caption,
        heatmap_cells=to_pairs(pair_indices),
    )


def create_separate_class_table(predictions: Predictions, estimates: Estimates) -> ReportTable:
    """Tabulate the SEPARATE_METRICS in `estimates`, for each class of `predictions`."""
    estimates, indices = _shorten_class_names(estimates), get_thresholded_classes(predictions)
    specificity = format_percent(estimates.roc.specificity)
    titles = {"sensitivity": f"sensitivity at {specificity} specificity"}
    columns = [create_class_column(predictions, estimates, indices)]
    columns += [
        Column.from_estimate(titles.get(name, METRICS[name].title), estimates[name][indices])
        for name in estimates.get_defined_metrics(SEPARATE_METRICS)
    ]
    title, caption = "Sensitivity", ""
    if estimates.get_defined_metrics(["calibration_slope"]):
        title += " and calibration"
        caption = "A slope below 1 is overconfident, and one above 1 underconfident."
    return ReportTable(title, columns, caption=caption)


def create_pair_table(estimates: Estimates, points: Mapping[str, OperatingPoints]) -> ReportTable:
    """Tabulate the `estimates` and operating `points` of the pairs with the lowest AUCs."""
    keys = estimates.list_keys(["auc"])
    keys = keys[keys.is_pair]
    order = np.argsort(estimates["auc"].value[*keys.class_indices.T], kind="stable")
    displayed_keys = _truncate_pairs(keys[order])
    table = create_pair_auc_table(_shorten_class_names(estimates), displayed_keys, len(keys))
    columns, pair_indices = [*table.columns], displayed_keys.class_indices
    caption = '"A vs B" takes the rows of A and B, and ranks them by the score for A. '
    if estimates.curve_statistics:
        for name in AREA_STATISTICS:
            title = METRICS[name].title if name in METRICS else "raw partial AUC"
            columns.append(Column(title, "rate", estimates.curve_statistics[name][*pair_indices.T]))
        columns += _create_operating_point_columns(estimates, points, pair_indices)
        caption += _describe_curve_statistics(estimates, points)
    return replace(table, columns=columns, caption=caption, heatmap_cells=to_pairs(pair_indices))


def create_average_page_table(estimates: Estimates) -> ReportTable:
    """Tabulate the AUC averages in `estimates`, with whiskers."""
    table, macro_auc = create_average_table(estimates), float(estimates["ovr_macro"].value)
    return replace(table, whiskers=Whiskers.from_column(table.columns[1], macro_auc))


def create_misclassification_table(
    predictions: Predictions, confusion_matrix: Floats
) -> ReportTable:
    """Tabulate the largest off-diagonal entries of the `confusion_matrix` of `predictions`."""
    labels, errors = shorten_labels(predictions.class_names), confusion_matrix.copy()
    np.fill_diagonal(errors, 0)
    error_indices = np.argwhere(errors)
    pair_indices = error_indices[
        np.argsort(-errors[*error_indices.T], kind="stable")[:MAX_MISCLASSIFICATION_COUNT]
    ]
    (true_indices, predicted_indices), weights = pair_indices.T, errors[*pair_indices.T]
    columns = [
        Column("true class", "text", [labels[index] for index in true_indices]),
        Column("predicted class", "text", [labels[index] for index in predicted_indices]),
        Column("rows", "count", weights)
        if predictions.targets.weights is None
        else Column("weight", "general", weights),
        Column(
            "of the class", "percent", weights / predictions.targets.class_weights[true_indices]
        ),
    ]
    title = "Most frequent errors" + format_truncation(len(pair_indices), len(error_indices))
    return ReportTable(title, columns, heatmap_cells=to_pairs(pair_indices))


def create_slice_page_table(
    estimates: Estimates, column_name: str, slices: Sequence[Slice]
) -> ReportTable:
    """Tabulate the `slices` of `column_name`, with whiskers against the overall `estimates`."""
    table = create_slice_table(column_name, slices)
    max_count = max(MAX_SLICE_ROW_COUNT // len(slices), 3)
    sections = [
        (
            f"Where {shorten_text(column_name)} is {shorten_text(subset.value)}",
            _create_slice_details(subset, max_count),
        )
        for subset in slices
    ]
    return replace(
        to_page_table(table),
        caption="Significance is corrected for the number of tests. Whiskers show each value's "
        "macro AUC, and the vertical line that of all rows. Select a value for its AUCs.",
        whiskers=Whiskers.from_column(table.columns[2], float(estimates["ovr_macro"].value)),
        sections=sections,
        open_sections=[index for index, subset in enumerate(slices) if subset.is_flagged],
    )


def create_overall_difference_table(differences: Differences, labels: VerdictLabels) -> ReportTable:
    """Tabulate the `differences` in the metrics of the whole model, with their `labels`."""
    keys = list_overall_keys(differences)
    caption = f"Under each difference is its {format_percent(differences.roc.level)} interval."
    for name in keys.metric_names:
        if not METRICS[name].affects_verdict:
            caption += f" The {METRICS[name].title} affects no verdict."
    return replace(_create_difference_table("Overall", differences, labels, keys), caption=caption)


def create_significant_difference_table(
    differences: Differences, labels: VerdictLabels
) -> ReportTable:
    """Tabulate the significant `differences` with their `labels`, regressions first."""
    keys = differences.list_keys(find_metrics(affects_verdict=True))
    keys = keys[keys.take_values(differences.significant_signs) != 0]
    signs, diffs = map(keys.take_values, (differences.significant_signs, differences.improvements))
    keys = keys[np.lexsort((-np.abs(diffs), keys.metric_indices, signs))]
    keys = differences.drop_duplicate_aucs(keys)
    truncation = format_truncation(MAX_DIFFERENCE_COUNT, len(keys))
    title = f"Significant differences, regressions first{truncation}"
    table = _create_difference_table(title, differences, labels, keys[:MAX_DIFFERENCE_COUNT])
    caption = "Each class lists all its pairs beside the heatmap." if truncation else ""
    return replace(table, caption=caption, whiskers=None)


def create_class_difference_tables(
    differences: Differences, labels: VerdictLabels, noun: ClassNoun
) -> list[ReportTable]:
    """Tabulate each `noun`'s `differences` with their `labels`: in AUC, then in other metrics."""
    keys = _sort_auc_keys(differences, is_pair=False)
    auc_table = _create_difference_table(
        "AUC against the rest, worst first", differences, labels, keys
    )
    names, indices = shorten_labels(differences.class_names), keys.class_indices[:, 0]
    columns = [Column(noun.singular, "text", [names[index] for index in indices])]
    for name in differences.get_defined_metrics(find_metrics(scope="class"), "diff"):
        verdicts = labels.get_verdicts(differences.list_keys([name])[indices])
        column = Column.from_difference(METRICS[name].title, differences[name][indices])
        annotations = ["" if verdict == NOT_SIGNIFICANT else verdict for verdict in verdicts]
        columns.append(replace(column, annotations=annotations))
    other_table = ReportTable(
        "Differences in the other metrics",
        columns,
        caption="New minus base. A difference without a verdict is not significant.",
        heatmap_cells=auc_table.heatmap_cells,
    )
    return [auc_table, other_table] if len(columns) > 1 else [auc_table]


def create_pair_difference_table(differences: Differences, labels: VerdictLabels) -> ReportTable:
    """Tabulate the `differences` in the AUCs of the worst pairs, with their `labels`."""
    keys = _sort_auc_keys(differences, is_pair=True)
    displayed_keys = _truncate_pairs(keys)
    title = "Ordered pairs, worst first" + format_truncation(len(displayed_keys), len(keys))
    return _create_difference_table(title, differences, labels, displayed_keys)


def create_regression_table(location: str, regressions: MetricRegressions) -> ReportTable:
    """Tabulate the worst `regressions` on the subset that `location` describes."""
    keys, differences = regressions.keys, _shorten_class_names(regressions.all_differences)
    title = f"Regressions {location}" + format_truncation(MAX_SLICE_PAIR_COUNT, len(keys))
    labels = VerdictLabels(differences, [Failure(keys)])
    table = _create_difference_table(title, differences, labels, keys[:MAX_SLICE_PAIR_COUNT])
    return replace(table, heatmap_cells=())


def _create_slice_details(subset: Slice, max_count: int) -> list[ReportTable]:
    estimates, tables = _shorten_class_names(subset.estimates), []
    if class_keys := estimates.sort_classes():
        indices = class_keys.class_indices[: min(max_count, MAX_SLICE_CLASS_COUNT), 0].tolist()
        tables.append(
            create_class_auc_table(subset.predictions, estimates, indices, len(class_keys))
        )
    if len(class_keys) > 2 and (pair_keys := estimates.sort_pairs()):
        displayed_keys = pair_keys[: min(max_count, MAX_SLICE_PAIR_COUNT)]
        tables.append(create_pair_auc_table(estimates, displayed_keys, len(pair_keys)))
    return tables


def _create_operating_point_columns(
    estimates: Estimates, operating_points: Mapping[str, OperatingPoints], pair_indices: Ints
) -> Iterator[Column]:
    specificity, index = format_percent(estimates.roc.specificity), (*pair_indices.T,)
    for name, points in operating_points.items():
        prefix = {"specificity": f"{specificity}\xa0spec.", "youden": "Youden"}.get(name, name)
        conditions = [shorten_text(points.scale.format_condition(row)) for row in index[0]]
        yield Column(
            f"{prefix} threshold", "threshold", points.thresholds[index], prefixes=conditions
        )
        yield Column("its sens.", "rate", points.sensitivity[index])
        if name != "specificity":
            yield Column("its spec.", "rate", points.specificity[index])


def _describe_curve_statistics(estimates: Estimates, points: Mapping[str, OperatingPoints]) -> str:
    return (
        f"Partial AUC covers false positive rates up to {estimates.roc.max_fpr:g}, rescaled so "
        "that chance is 0.5 (McClish)."
    ) + (
        " Youden's threshold maximises sensitivity plus specificity. Both thresholds were selected "
        "on these rows, so their rates are optimistic. An AUC below 0.5 gets neither."
    ) * ("youden" in points)


def _create_difference_table(
    title: str, differences: Differences, labels: VerdictLabels, keys: MetricKeys
) -> ReportTable:
    """Put the verdict and the difference first, where a narrow screen shows them."""
    table = create_difference_table(title, _shorten_class_names(differences), keys)
    name, base, new, difference, p, adjusted_p, verdict = table.columns
    verdict = replace(verdict, values=labels.get_verdicts(keys))
    return replace(
        table,
        columns=[name, verdict, difference, base, new, p, adjusted_p],
        heatmap_cells=[*map(get_heatmap_cell, keys)],
        whiskers=Whiskers.from_column(difference, 0),
    )


def _sort_auc_keys(differences: Differences, *, is_pair: bool) -> MetricKeys:
    """Return the keys of the pairs or of the classes, worst first and undefined last."""
    keys = differences.select_metrics(["auc"]).sort_keys()
    undefined_indices = np.argwhere(np.isnan(differences["auc"].diff))
    keys = to_auc_keys(np.concatenate([keys.class_indices, undefined_indices]))
    return keys[keys.is_pair == is_pair]


def _truncate_pairs(keys: MetricKeys) -> MetricKeys:
    return keys if len(keys) <= MAX_PAIR_COUNT else keys[:TRUNCATED_PAIR_COUNT]


def _shorten_class_names[Results: MetricMapping[Any]](results: Results) -> Results:
    return replace(results, class_names=shorten_labels(results.class_names))
