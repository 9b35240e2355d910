"""Reports as self-contained HTML files. The same input gives the same bytes.

A Content Security Policy allows only the page's embedded style, script and images.
"""

import base64
import hashlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache, partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from markupsafe import Markup

from rocwise import __version__
from rocwise.core.errors import escape_unprintable, format_count
from rocwise.core.predictions import Predictions
from rocwise.evaluation.abstention import Abstention, get_confidence_scale
from rocwise.evaluation.alignment import Alignment
from rocwise.evaluation.comparison import Differences
from rocwise.evaluation.estimation import Estimates, get_sample
from rocwise.evaluation.model_ranking import ModelRanking, measure_class_values
from rocwise.evaluation.thresholds import ThresholdRates, measure_threshold_rates
from rocwise.metrics.registry import AUC_METRICS, METRICS, find_metrics
from rocwise.report import charts, heatmaps, marks, page_tables, ranking_summary, svg
from rocwise.report.charts import TrendPoint
from rocwise.report.comparison_summary import create_detail_tables
from rocwise.report.evaluation_summary import (
    SlicesByColumn,
    create_decision_table,
    create_feature_table,
    create_slice_table,
    summarize_evaluation,
)
from rocwise.report.explorer import build_comparison_explorer, build_evaluation_explorer
from rocwise.report.failures import Failure, VerdictLabels
from rocwise.report.formatting import (
    format_interval,
    format_number,
    format_percent,
    get_class_noun,
    shorten_labels,
    split_commands,
)
from rocwise.report.messages import describe_schema
from rocwise.report.operating_points import OperatingPoints
from rocwise.report.pair_details import (
    EvaluationDetails,
    Pair,
    compute_comparison_curves,
    compute_evaluation_details,
    get_heatmap_cell,
)
from rocwise.report.scatter import create_scatter_panel
from rocwise.report.subset_curves import SubsetCurves, compute_subset_curves
from rocwise.report.tables import Summary
from rocwise.report.threshold_summary import (
    create_rates_table,
    format_command,
    format_thresholds_hint,
)
from rocwise.training.feature_findings import FeatureFindings, FeatureMap

PACKAGE_DIRECTORY = Path(__file__).parent
STYLESHEETS = "page.css", "tables.css", "charts.css", "print.css"
SCRIPTS = ("tables.js",)
EXPLORER_SCRIPTS = "charts.js", "explorer.js"
MAX_CONFUSION_CLASS_COUNT = 100  # with more, only the table of misclassifications is displayed

DROP_TITLE = "Features that this model does not need"
DROP_HINT = (
    "This experiment trains without them. DVC starts one from a git commit, so in a new project, "
    "commit first."
)


class MetricTile(NamedTuple):
    title: str
    value: str
    interval: str


def render_evaluation_page(
    predictions: Predictions,
    estimates: Estimates,
    slices: SlicesByColumn,
    *,
    rates: ThresholdRates | None = None,
    abstention: Abstention | None = None,
    features: FeatureFindings | None = None,
    feature_map: FeatureMap | None = None,
    parameters: Mapping[str, str] | None = None,
    details: EvaluationDetails | None = None,
) -> str:
    """Return the page for one model.

    Args:
        predictions: The model's scores.
        estimates: Their metrics.
        slices: The results for each value of each slice column.
        rates: The rates at fixed thresholds, with which the page then leads.
        abstention: Likewise, the result at a threshold on the confidence.
        features: The features that matter for the pairs with the lowest AUC.
        feature_map: The rows in two dimensions.
        parameters: The settings to list under the provenance.
        details: If the caller has them already, they save a pass over the scores.
    """
    summary = summarize_evaluation(
        predictions, estimates, slices, features, rates=rates, abstention=abstention
    )
    level = estimates.roc.level
    source_name = predictions.provenance.data_path or predictions.source_name
    render_template = partial(
        _render_page,
        title=f"{'ROC report' if predictions.has_scores else 'Report'} on {source_name}",
        level=format_percent(level),
        tiles=[*_iter_tiles(predictions, estimates)],
        models={"predictions": predictions},
        parameters=parameters,
    )
    if not predictions.has_scores:
        tables = [create_decision_table(predictions, estimates)]
        tables += [create_slice_table(*column) for column in slices.items()]
        return render_template(
            "decisions.html",
            summary=replace(summary, tables=[]),
            tables=[*map(page_tables.to_page_table, tables)],
            **_build_decision_context(predictions, estimates),
        )
    details = details or compute_evaluation_details(predictions, estimates, rates)
    points = details.operating_points
    rates = rates or _measure_youden_rates(predictions, estimates, points)
    summary_tables = [] if rates is None else [create_rates_table(predictions, rates, level)]
    # The page of a raw score has none of the values that this note explains.
    diagnostics = [item for item in summary.diagnostics if item.code != "raw_binary_score"]
    is_binary = len(predictions.class_names) == 2
    class_tables = [
        page_tables.create_class_table(predictions, estimates, points),
        page_tables.create_separate_class_table(predictions, estimates),
    ]
    galleries = charts.create_evaluation_galleries(predictions, estimates, details)
    slice_tables = [
        page_tables.create_slice_page_table(estimates, *column) for column in slices.items()
    ]
    if predictions.is_multilabel:
        return render_template(
            "labels.html",
            summary=replace(summary, tables=summary_tables),
            tables=class_tables + slice_tables,
            gallery=galleries[0],
        )
    if not is_binary:
        class_tables.append(page_tables.create_average_page_table(estimates))
    return render_template(
        "evaluation.html",
        summary=replace(summary, tables=summary_tables, diagnostics=diagnostics),
        predictions=predictions,
        specificity=estimates.curve_statistics and format_percent(estimates.roc.specificity),
        operating_points=points,
        thresholds_hint=format_thresholds_hint(predictions, estimates.roc.specificity),
        rows_command=format_command(predictions, "evaluate", "--rows", "rows.csv"),
        heatmap=None if is_binary else heatmaps.create_auc_heatmap(estimates),
        explorer=build_evaluation_explorer(predictions, estimates, details),
        galleries=galleries,
        class_tables=class_tables,
        pair_table=page_tables.create_pair_table(estimates, points),
        slice_tables=slice_tables,
        features=features,
        feature_table=features and page_tables.to_page_table(create_feature_table(features)),
        drop_title=DROP_TITLE,
        drop_hint=DROP_HINT,
        scatter_panel=feature_map and create_scatter_panel(estimates, feature_map),
        **_build_decision_context(predictions, estimates),
    )


def render_comparison_page(
    alignment: Alignment,
    differences: Differences,
    summary: Summary,
    *,
    failures: Sequence[Failure] | None = None,
    trend: Sequence[TrendPoint] = (),
) -> str:
    """Return the page for two models.

    Args:
        alignment: Both models' predictions.
        differences: The tests between them.
        summary: The verdict and tables at the top of the page.
        failures: On the gate's page, what fails it. The explorer starts at the first, or else at
            the worst difference.
        trend: The nightly results, oldest first.
    """
    base, new = alignment.base.predictions, alignment.new.predictions
    title = f"{new.source_name} (new) against {base.source_name} (base)"
    if new.provenance.data_path not in ("", new.source_name):
        title = f"{new.provenance.data_path}: {title}"
    render_template = partial(
        _render_page,
        title=title,
        summary=summary,
        trend=trend,
        level=format_percent(differences.roc.level),
        models={"base": base, "new": new},
    )
    if not alignment.has_scores:
        tables = [*map(page_tables.to_page_table, create_detail_tables(differences)[::-1])]
        return render_template("decisions.html", tables=tables)
    labels, noun = VerdictLabels(differences, failures), get_class_noun(new)
    curves = compute_comparison_curves(alignment, differences, labels)
    galleries = charts.create_comparison_galleries(alignment.class_names, curves, noun)
    overall_table = page_tables.create_overall_difference_table(differences, labels)
    class_tables = page_tables.create_class_difference_tables(differences, labels, noun)
    if alignment.is_multilabel:
        tables = [overall_table, *class_tables]
        return render_template("labels.html", tables=tables, gallery=galleries[0])
    subsets = compute_subset_curves(failures or ())
    initial_selection = _find_initial_selection(differences, failures or (), subsets)
    class_labels = shorten_labels(alignment.class_names)
    is_binary = len(alignment.class_names) == 2
    return render_template(
        "comparison.html",
        auc_test_count=differences.auc_test_count,
        heatmap=None
        if is_binary
        else heatmaps.create_difference_heatmap(differences, labels.list_failing_pairs()),
        explorer=build_comparison_explorer(differences, curves, subsets, *initial_selection),
        subset_sections=[
            (
                page_tables.create_regression_table(title, regressions),
                charts.create_comparison_gallery(f"Curves {title}", class_labels, pairs),
            )
            for title, regressions, pairs in subsets
        ],
        galleries=galleries,
        difference_tables=[
            overall_table,
            page_tables.create_significant_difference_table(differences, labels),
        ],
        class_tables=class_tables,
        pair_table=page_tables.create_pair_difference_table(differences, labels),
    )


def render_ranking_page(ranking: ModelRanking) -> str:
    """Return the page for the models in `ranking`."""
    summary = ranking_summary.summarize_ranking(ranking)
    class_values = measure_class_values(ranking)
    return _render_page(
        "ranking.html",
        f"Ranking of {format_count(len(ranking.names), 'model')}",
        replace(summary, tables=()),
        level=format_percent(ranking.level),
        ranked_models=ranking.models,
        class_heading=get_class_noun(ranking.models[0].predictions).heading,
        ranking_table=page_tables.to_page_table(summary.tables[0]),
        interval_gallery=ranking_summary.create_interval_gallery(ranking),
        class_table=page_tables.to_page_table(
            ranking_summary.create_model_class_table(ranking, class_values)
        ),
        curve_gallery=ranking_summary.create_curve_gallery(ranking, class_values),
    )


def render_summary_page(title: str, summary: Summary, *, trend: Sequence[TrendPoint] = ()) -> str:
    """Return a page with only a `title`, a `summary` and the nightly `trend`, oldest first."""
    return _render_page("base.html", title, summary, trend)


def render_history_page(summary: Summary, trend: Sequence[TrendPoint]) -> str:
    """Return a page with the charts of `trend`, oldest first, and then the tables of `summary`."""
    tables = [*map(page_tables.to_page_table, summary.tables)]
    header = replace(summary, tables=())
    return _render_page("history.html", "history", header, trend, history_tables=tables)


def _measure_youden_rates(
    predictions: Predictions, estimates: Estimates, points: Mapping[str, OperatingPoints]
) -> ThresholdRates | None:
    """Return the rates at Youden's threshold, if `predictions` have one score and it has one."""
    if (index := predictions.positive_index) is None or "youden" not in points:
        return None
    if np.isnan(threshold := points["youden"].thresholds[index, index]):
        return None
    thresholds = {predictions.class_names[index]: threshold}
    rates = measure_threshold_rates(predictions, thresholds, estimates.roc.level)
    return rates._replace(is_in_sample=True)


def _find_initial_selection(
    differences: Differences, failures: Sequence[Failure], subsets: Sequence[SubsetCurves]
) -> tuple[Pair, int | None]:
    """Return the pair that a comparison opens on, and its index in `subsets` or None."""
    if failures and failures[0].subset and subsets[0].pairs:
        return next(iter(subsets[0].pairs)), 0
    keys = chain(*(item.keys for item in failures if not item.subset), differences.sort_keys())
    return next(filter(None, map(get_heatmap_cell, keys))), None


def _iter_tiles(predictions: Predictions, estimates: Estimates) -> Iterator[MetricTile]:
    """Yield the macro AUCs, and every other overall metric that is defined."""
    if predictions.is_raw_binary_score:  # the headline has its AUC
        return
    titles = {"ovr_macro": "One-vs-rest AUC", "ovo_macro": "One-vs-one AUC"}
    if predictions.is_multilabel:
        titles = {"ovr_macro": "Macro AUC", "ovr_weighted": "Weighted AUC"}
    elif len(estimates.class_names) == 2:
        titles = {"ovr_macro": "AUC"}
    other_names = (name for name in find_metrics(scope="model") if name not in AUC_METRICS)
    titles |= {name: METRICS[name].title for name in other_names}
    for name in estimates.get_defined_metrics(titles):
        value, low, high = estimates[name].value, estimates[name].low, estimates[name].high
        interval = "no interval" if np.isnan(low) else format_interval(low, high)
        yield MetricTile(titles[name], format_number(value), interval)


def _build_decision_context(predictions: Predictions, estimates: Estimates) -> dict[str, Any]:
    table = heatmap = gallery = None
    sample = get_sample(predictions)
    if sample.decisions is not None:
        confusion_matrix = sample.decisions.confusion_matrix
        table = page_tables.create_misclassification_table(predictions, confusion_matrix)
        if len(confusion_matrix) <= MAX_CONFUSION_CLASS_COUNT:
            heatmap = heatmaps.create_confusion_heatmap(predictions, confusion_matrix)
    if sample.probabilities is not None:
        gallery = charts.create_calibration_gallery(predictions, estimates)
    return {
        "misclassification_table": table,
        "confusion_heatmap": heatmap,
        "calibration_gallery": gallery,
        "abstention_gallery": get_confidence_scale(predictions)
        and charts.create_abstention_gallery(predictions, estimates.roc.level),
    }


def _render_page(
    template_name: str,
    title: str,
    summary: Summary,
    trend: Sequence[TrendPoint] = (),
    **context: Any,
) -> str:
    style = _read_assets(STYLESHEETS)
    script = _read_assets(SCRIPTS + EXPLORER_SCRIPTS if "explorer" in context else SCRIPTS)
    policy = (
        f"default-src 'none'; img-src data:; style-src {_format_hash_source(style)}; "
        f"script-src {_format_hash_source(script)}; base-uri 'none'; form-action 'none'"
    )
    template = _get_environment().get_template(template_name)
    return template.render(
        {"tiles": None, "models": None, "parameters": None} | context,
        title=title,
        summary=summary,
        summary_tables=[*map(page_tables.to_page_table, summary.tables)],
        trend_galleries=charts.create_trend_galleries(trend),
        trend_legend=charts.TREND_LEGEND,
        style=style,
        script=script,
        policy=policy,
        version=__version__,
    )


@cache
def _get_environment() -> Environment:
    environment = Environment(
        loader=FileSystemLoader(PACKAGE_DIRECTORY / "templates"),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
        optimized=False,  # constant folding takes longer than rendering once
    )
    environment.globals.update(svg=svg, marks=marks, describe_schema=describe_schema)
    environment.filters.update(escape_unprintable=escape_unprintable, mark_code=_render_code_spans)
    return environment


def _render_code_spans(text: str) -> Markup:
    """Escape `text`, and put each command that it quotes with backticks in a code element."""
    return Markup().join(
        Markup("<code>{}</code>").format(part) if is_code else part
        for part, is_code in split_commands(escape_unprintable(text))
    )


def _read_assets(names: Sequence[str]) -> Markup:
    directory = PACKAGE_DIRECTORY / "assets"
    return Markup("\n".join((directory / name).read_text("utf-8") for name in names))


def _format_hash_source(content: str) -> str:
    """Return the Content Security Policy expression that allows the inline `content`."""
    return f"'sha256-{base64.b64encode(hashlib.sha256(content.encode()).digest()).decode()}'"
