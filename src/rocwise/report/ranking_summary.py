"""A ranking of models as a Summary, and as the tables and charts of its page."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np

from rocwise.core.arrays import Floats, Ints
from rocwise.core.diagnostics import Diagnostic
from rocwise.core.errors import format_count, format_names, quote_value
from rocwise.evaluation.comparison import Differences
from rocwise.evaluation.estimation import format_metric_key, format_pair_name
from rocwise.evaluation.model_ranking import ClassValues, ModelRanking
from rocwise.metrics.registry import find_metrics
from rocwise.report import marks
from rocwise.report.comparison_summary import ChangedParameters
from rocwise.report.formatting import (
    format_interval,
    format_number,
    format_percent,
    format_truncation,
    get_class_noun,
    shorten_labels,
)
from rocwise.report.marks import Axis, Chart, Gallery, LegendEntry, Line, Mark, Panel, Points, Tick
from rocwise.report.tables import Column, ReportTable, Summary
from rocwise.stats.estimates import Difference
lazy from rocwise.report.charts import choose_zoom_size, create_roc_chart
lazy from rocwise.report.pair_details import compute_class_curves

MAX_CLASS_COLUMN_COUNT = 50
MAX_CURVE_PANEL_COUNT = 12
MAX_RANK_TICK_COUNT = 8

_STATUS_LEGEND = (
    LegendEntry("may be the best", marks.BLUE, marks.CIRCLE),
    LegendEntry("worse", marks.VERMILION, marks.TRIANGLE),
)


def summarize_ranking(ranking: ModelRanking) -> Summary:
    """Summarise `ranking`. Its only table has a row for each model."""
    level, differences = format_percent(ranking.level), ranking.differences
    columns = [
        Column("model", "text", ranking.names),
        *_create_parameter_columns(ranking.varied_parameters),
        Column("rank", "count", range(1, len(ranking.names) + 1)),
        Column.from_estimate(_get_title(ranking), ranking.estimates, f"{level} interval"),
        Column.from_difference("difference", differences, "corrected interval"),
        Column("adjusted p", "p_value", differences.p_adjusted),
        Column("verdict", "verdict", [*_iter_verdicts(ranking)]),
    ]
    caption = (
        "Differences are from the first model. The adjusted p-value tests whether any other model "
        "is better, and both allow for the number of models."
    )
    table = ReportTable("Models, best first", columns, caption=caption)
    sentences = [*_describe_best(ranking), *_describe_sample(ranking)]
    return Summary(_describe_ties(ranking), sentences, [table], ranking.diagnostics)


def summarize_experiments(
    base_name: str,
    ranking: ModelRanking,
    differences: Mapping[str, Differences],
    parameters: Mapping[str, ChangedParameters],
    diagnostics: Sequence[Diagnostic],
) -> Summary:
    """Summarise the experiments in `ranking` against `base_name`, with `diagnostics`.

    `differences` and `parameters` have each experiment's changes from the base, by name.
    """
    ranked = [differences[name] for name in ranking.names]
    verdicts = [item.get_verdict(item.headline_family) for item in ranked]
    key_names, p_values = zip(*map(_find_most_significant, ranked), strict=True)
    overall = Difference.stack_records(item[ranking.metric.name] for item in ranked)
    settings = [{key: new for key, (_, new) in parameters[name].items()} for name in ranking.names]
    columns = [
        Column("experiment", "text", ranking.names),
        *_create_parameter_columns(settings),
        Column(_get_title(ranking), "number", ranking.estimates.value),
        Column("ranking", "verdict", [*_iter_verdicts(ranking)]),
        Column.from_difference(f"difference from {base_name}", overall, "interval"),
        Column("most significant change", "text", key_names),
        Column("adjusted p", "p_value", p_values),
        Column("verdict", "verdict", verdicts),
    ]
    if better_count := verdicts.count("better"):
        headline = f"Better than {base_name}: {better_count} of {len(ranked)}."
    else:
        count = format_count(len(ranked), "experiment")
        headline = f"None of {count} is significantly better than {base_name}."
    sentences = [_describe_ties(ranking), *_describe_best(ranking)] if len(ranked) > 1 else []
    scope = "class and pair" if all(item.has_aucs for item in ranked) else "class and metric"
    sentences.append(
        f"Verdicts and adjusted p-values cover every {scope}, and the number of experiments."
    )
    return Summary(
        headline, sentences, [ReportTable("Experiments, best first", columns)], diagnostics
    )


def create_interval_gallery(ranking: ModelRanking) -> Gallery:
    """Plot the interval of each value in `ranking`, and of each difference from the best."""
    values, differences = ranking.estimates, ranking.differences
    level, title = format_percent(ranking.level), _get_title(ranking)
    value_chart = _create_interval_chart(ranking, values.value, values.low, values.high)
    difference_chart = _create_interval_chart(
        ranking, differences.diff, differences.low, differences.high
    )
    panels = [
        Panel(title, f"{level} intervals", _STATUS_LEGEND, [value_chart]),
        Panel(
            "difference from the first", "corrected intervals", _STATUS_LEGEND, [difference_chart]
        ),
    ]
    caption = (
        "On shared rows, two models can differ significantly although their intervals overlap."
    )
    return Gallery("Intervals", caption, panels)


def create_model_class_table(ranking: ModelRanking, class_values: ClassValues) -> ReportTable:
    """Tabulate the `class_values` of the models in `ranking`, and mark each class's highest."""
    indices = _sort_classes(class_values)
    values = class_values.values[:, indices]
    is_highest = values == np.nanmax(values, axis=0)
    labels = shorten_labels(ranking.class_names)
    singular, plural = get_class_noun(ranking.models[0].predictions)
    columns = [
        Column("model", "text", ranking.names),
        Column(f"{plural} won", "count", is_highest.sum(axis=1)),
    ]
    for offset, index in enumerate(indices[:MAX_CLASS_COLUMN_COUNT]):
        annotations = ["best" if flag else "" for flag in is_highest[:, offset]]
        columns.append(Column(labels[index], "number", values[:, offset], annotations=annotations))
    title = f"{class_values.metric.title} by model and {singular}"
    caption = (
        f"The {plural} on which the models differ most come first. The highest value of each is "
        f"marked, without a test: rocwise compare tests two models on every {singular}."
    )
    truncation = format_truncation(MAX_CLASS_COLUMN_COUNT, len(indices))
    return ReportTable(title + truncation, columns, caption=caption)


def create_curve_gallery(ranking: ModelRanking, class_values: ClassValues) -> Gallery:
    """Overlay the first models of `ranking` that have scores, where `class_values` differ most."""
    ranks = [rank for rank, model in enumerate(ranking.models) if model.predictions.has_scores]
    displayed_ranks, indices = ranks[: len(marks.CLASS_COLORS)], _sort_classes(class_values)
    if (positive_index := ranking.models[0].predictions.positive_index) is not None:
        indices = np.array([ranking.models[0].class_indices[positive_index]])
    displayed_indices = indices[:MAX_CURVE_PANEL_COUNT].tolist()
    model_labels = shorten_labels(ranking.names, 24)
    class_labels = shorten_labels(ranking.class_names)
    legend = [
        LegendEntry(model_labels[rank], color, is_dashed=bool(offset % 2))
        for offset, (rank, color) in enumerate(
            zip(displayed_ranks, marks.CLASS_COLORS, strict=False)
        )
    ]
    model_curves = [
        compute_class_curves(ranking.models[rank], displayed_indices) for rank in displayed_ranks
    ]
    panels = []
    for index, curves in zip(displayed_indices, zip(*model_curves, strict=True), strict=False):
        lines = [
            Line(curve.fpr, curve.tpr, entry.color, 1.5, entry.is_dashed)
            for curve, entry in zip(curves, legend, strict=True)
        ]
        chart = create_roc_chart(lines[::-1], None, choose_zoom_size(curves))
        panels.append(Panel(format_pair_name(class_labels[index]), "", legend, [chart]))
    caption = f"The best models{format_truncation(len(displayed_ranks), len(ranks))}."
    if any(len(ranking.models[rank].samples) > 1 for rank in displayed_ranks):
        caption += " A curve is the mean over the model's runs."
    return Gallery("ROC curves" + format_truncation(len(panels), len(indices)), caption, panels)


def _get_title(ranking: ModelRanking) -> str:
    metric = ranking.metric
    if metric.name == "ovr_macro":
        return "macro AUC"
    return f"{metric.title} AUC" if metric.family == "ranking" else metric.title


def _iter_verdicts(ranking: ModelRanking) -> Iterator[str]:
    for rank, (is_tied, comparator) in enumerate(
        zip(ranking.is_tied, ranking.comparator_indices, strict=True)
    ):
        if np.isnan(ranking.differences.p_adjusted[rank]):
            yield "not tested"
        elif is_tied:
            yield "tied" if rank else "best"
        else:
            yield f"worse than {ranking.names[comparator]}" if comparator else "worse"


def _create_parameter_columns(parameters: Sequence[Mapping[str, str]]) -> list[Column]:
    """Return a column with each model's `parameters`, unless there are none."""
    texts = [", ".join(f"{key}={value}" for key, value in item.items()) for item in parameters]
    return [Column("parameters", "text", texts)] if any(texts) else []


def _describe_ties(ranking: ModelRanking) -> str:
    title, tied_names, count = _get_title(ranking), ranking.tied_names, len(ranking.names)
    if np.isnan(ranking.differences.p_adjusted).all():
        return f"Not tested: there are too few rows to rank by {title}."
    if len(tied_names) == 1:
        return (
            f"{quote_value(tied_names[0])} has the best {title} of {format_count(count, 'model')}."
        )
    return (
        f"{len(tied_names)} of {count} models are tied for the best {title}: "
        f"{format_names(tied_names, 4)}."
    )


def _describe_best(ranking: ModelRanking) -> Iterator[str]:
    best = ranking.estimates[0]
    if np.isnan(ranking.corrected_value):
        return
    yield (
        f"{quote_value(ranking.names[0])} has {format_number(best.value)} "
        f"({format_interval(best.low, best.high)}). Corrected for its selection on these rows, "
        f"expect {format_number(ranking.corrected_value)} on new rows."
    )
    if len(ranking.tied_names) > 1:
        yield (
            f"With {format_percent(ranking.level)} confidence, the tied models include the true "
            "best. They need not be equal: these rows cannot separate them."
        )


def _describe_sample(ranking: ModelRanking) -> Iterator[str]:
    if all(item.code != "unshared_rows" for item in ranking.diagnostics):
        yield f"All {ranking.models[0].targets.active_row_count:,} rows are shared."
    run_counts = [len(model.predictions.runs) for model in ranking.models]
    if min(run_counts) > 1:
        yield "Values are means over runs, and the tests include the variance between runs."
    elif max(run_counts) > 1:
        yield "The tests include the variance between runs only for models with several runs."
    else:
        yield "Each model has one run, so the tests do not cover the variance between seeds."


def _find_most_significant(differences: Differences) -> tuple[str, float]:
    """Return the name and adjusted p-value that decide the verdict in `differences`."""
    metrics = find_metrics(family=differences.headline_family, affects_verdict=True)
    keys = differences.list_keys(metrics)
    entries = differences.take_entries(keys)
    index = np.lexsort((entries.p, entries.p_adjusted))[0]  # NaN sorts last
    p_adjusted = float(entries.p_adjusted[index])
    name = format_metric_key(keys[index : index + 1].first, differences.class_names)
    return name if p_adjusted < 1 else "none", p_adjusted


def _sort_classes(class_values: ClassValues) -> Ints:
    """Return the classes that have a value, by decreasing range over the models."""
    ranges = np.fmax.reduce(class_values.values) - np.fmin.reduce(class_values.values)
    return np.argsort(-ranges, kind="stable")[: np.count_nonzero(~np.isnan(ranges))]


def _create_interval_chart(
    ranking: ModelRanking, values: Floats, low: Floats, high: Floats
) -> Chart:
    """Plot `values` by rank in `ranking`, with bars from `low` to `high`."""
    ranks, bounds = np.arange(1.0, len(values) + 1), np.array([low, values, high])
    step = marks.round_up_to_step(max(len(ranks) / MAX_RANK_TICK_COUNT, 1))
    ticks = [Tick(rank, f"{rank:.0f}") for rank in ranks if rank == 1 or rank % step == 0]
    x_axis = Axis("rank", ticks, 0.5, len(ranks) + 0.5)
    y_axis = marks.create_linear_axis("", *marks.compute_padded_range(bounds[np.isfinite(bounds)]))
    layers: list[Mark] = [
        Line(np.array([x_axis.low, x_axis.high]), values[[0, 0]], marks.GRAY, 1, is_dashed=True)
    ]
    for entry, mask in zip(_STATUS_LEGEND, (ranking.is_tied, ~ranking.is_tied), strict=True):
        layers += [
            Line(ranks[[index, index]], bounds[::2, index], entry.color, 1.5)
            for index in np.flatnonzero(mask & np.isfinite(low + high))
        ]
        shape = entry.shape or marks.CIRCLE
        layers.append(Points(ranks[mask], values[mask], entry.color, 0.011, shape))
    return Chart(x_axis, y_axis, layers, 1.3)
