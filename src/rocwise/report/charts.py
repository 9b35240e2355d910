"""Line charts and their galleries: ROC, precision-recall, histograms, calibration and trends."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

from rocwise.core.arrays import Floats
from rocwise.core.predictions import Predictions
from rocwise.evaluation.abstention import compute_risk_coverage
from rocwise.evaluation.estimation import Estimates, format_metric_key
from rocwise.evaluation.thresholds import correct_level, get_score_scale, get_thresholded_classes
from rocwise.metrics.calibration import CalibrationBins, compute_calibration_bins
from rocwise.report import marks
from rocwise.report.formatting import (
    MAX_LABEL_LENGTH,
    ClassNoun,
    Scalar,
    format_difference,
    format_interval,
    format_number,
    format_percent,
    format_truncation,
    get_class_noun,
    shorten_labels,
    shorten_text,
)
from rocwise.report.marks import (
    BLACK,
    BLUE,
    GRAY,
    ORANGE,
    SQUARE,
    VERMILION,
    Area,
    Axis,
    Chart,
    Gallery,
    LegendEntry,
    Line,
    Mark,
    Panel,
    Points,
    Tick,
    create_rate_axis,
)
from rocwise.report.operating_points import OperatingPoints
from rocwise.report.pair_details import (
    MAX_PAIR_PANEL_COUNT,
    BinRange,
    ComparedPair,
    ComparisonCurves,
    DisplayCurve,
    EvaluationDetails,
    Pair,
    PairDetail,
)
from rocwise.stats.estimates import MetricKey

type TrendValues = Mapping[str, tuple[float, float, float]]  # (value, low, high) by title

ZOOM_SIZES = 0.02, 0.05, 0.1, 0.2, 0.3  # of the top left square that an inset may magnify
ZOOM_BOX_SLOT = "zoom-box"
MIN_BAR_HEIGHT = 0.04  # keeps a bin with one row visible
HISTOGRAM_ASPECT_RATIO = 2.6
POINT_RADIUS = 0.016
MAX_TREND_CLASS_COUNT = 6
MAX_SCORE_NAME_LENGTH = 30
BAND_POINT_COUNT = 100

STATUS_LEGEND = (  # indexed by the gate's exit status
    LegendEntry("passed", BLUE, marks.CIRCLE),
    LegendEntry("failed", VERMILION, marks.TRIANGLE),
    LegendEntry("no verdict", BLACK, SQUARE, is_hollow=True),
)
TREND_LEGEND = *STATUS_LEGEND, LegendEntry("a baseline was accepted", BLACK, is_dashed=True)

_DIAGONAL = Line(np.array([0.0, 1]), np.array([0.0, 1]), GRAY, 1, is_dashed=True)


class TrendPoint(NamedTuple):
    """The result of one nightly build."""

    date: str
    status: int  # the gate's exit status
    is_new_baseline: bool  # whether a baseline was accepted since the previous build
    overall_metrics: TrendValues
    class_aucs: TrendValues  # one-vs-rest
    commit: str = ""
    headline: str = ""
    rules: Sequence[str] = ()  # that prevented a pass
    failed_classes: Sequence[str] = ()
    changed_parameters: Mapping[str, tuple[str, str]] = {}  # since the baseline
    changed_inputs: Sequence[str] | None = None  # likewise. None if they were not recorded


def create_evaluation_galleries(
    predictions: Predictions,
    estimates: Estimates,
    details: EvaluationDetails,
    max_label_length: int = MAX_LABEL_LENGTH,
) -> tuple[Gallery, Gallery]:
    """Return a gallery of the classes and one of the pairs that `details` selects.

    `estimates` are those of `predictions`. Class names are shortened to `max_label_length`.
    """
    labels = shorten_labels(predictions.class_names, max_label_length)
    class_count, points = len(get_thresholded_classes(predictions)), details.operating_points
    threshold_name = "Youden's threshold, which was selected on these rows"
    if "given" in points:
        threshold_name = "the given threshold"

    def create_gallery(title: str, pairs: list[Pair], total_count: int) -> Gallery:
        panels = [
            create_pair_panel(predictions, estimates, labels, pair, details.pairs[pair], points)
            for pair in pairs
        ]
        caption = (
            "Each histogram is scaled to its tallest bar. The dashed line and the dot mark "
            f"{threshold_name}. "
        ) + _describe_error(details.pairs[pair].curve for pair in pairs)
        if band_count := sum(details.pairs[pair].band is not None for pair in pairs):
            caption += (
                f" Shading{f', on the first {band_count},' * (band_count < len(pairs))} contains "
                f"the whole true curve with {format_percent(estimates.roc.level)} confidence."
            )
        return Gallery(title + format_truncation(len(panels), total_count), caption, panels)

    ovr_pairs, ovo_pairs, *_ = details.selection
    heading = get_class_noun(predictions).heading
    return (
        create_gallery(f"{heading} against the rest, lowest AUC first", ovr_pairs, class_count),
        create_gallery("Pairs, lowest AUC first", ovo_pairs, class_count * (class_count - 1)),
    )


def create_pair_panel(
    predictions: Predictions,
    estimates: Estimates,
    class_labels: Sequence[str],
    pair: Pair,
    detail: PairDetail,
    operating_points: Mapping[str, OperatingPoints],
) -> Panel:
    """Return two score histograms above the ROC curve.

    Args:
        predictions: For the name of the score.
        estimates: For the AUC.
        class_labels: The display name of each class.
        pair: The positive and the negative class.
        detail: The curve and histograms of `pair`.
        operating_points: The first is marked.
    """
    auc, marked = estimates["auc"][pair], [*operating_points.values()][:1]
    threshold, sensitivity, specificity = np.reshape(
        [point for points in marked if (point := points.get_point(pair))], (-1, 3)
    ).T
    histograms = detail.positive_histogram, detail.negative_histogram
    score_name = get_score_scale(predictions).labels[pair[0]]
    charts = [
        create_histogram_chart(detail.bin_range, *histograms, threshold, score_name),
        create_roc_chart(
            [Line(detail.curve.fpr, detail.curve.tpr, BLUE)],
            create_operating_point(sensitivity, specificity),
            choose_zoom_size([detail.curve]),
            create_band_areas(detail),
        ),
    ]
    positive, negative = pair
    if len(class_labels) == 2 and not predictions.is_multilabel:
        negative = 1 - positive  # the rest is one class, which has a name
    legend = (
        LegendEntry(class_labels[positive], BLUE, SQUARE),
        LegendEntry("the rest" if negative == positive else class_labels[negative], ORANGE, SQUARE),
    )
    title = format_metric_key(MetricKey("auc", (positive, negative)), class_labels)
    subtitle = f"AUC {_format_estimate(auc.value, auc.low, auc.high)}"
    return Panel(title, subtitle, legend, charts, pair)


def create_band_areas(detail: PairDetail) -> list[Area]:
    """Return the confidence band of the curve in `detail`, if it has one."""
    if detail.band is None:
        return []
    fpr = np.linspace(0, 1, BAND_POINT_COUNT) ** 2  # finest where the curve is steepest
    return [_create_area(fpr, *detail.band.compute_bounds(detail.curve.fpr, detail.curve.tpr, fpr))]


def create_abstention_gallery(predictions: Predictions, level: float) -> Gallery | None:
    """Chart the accuracy of `predictions` by coverage, with intervals at `level`, if it varies."""
    curve = compute_risk_coverage(predictions)
    if len(curve.coverage) < 2:
        return None
    indices = curve.coverage[:-1].searchsorted(np.linspace(0, 1, BAND_POINT_COUNT + 1)[1:])
    curve = curve.select_points(np.unique(indices))
    accuracy = curve.estimate_accuracy(correct_level(predictions, level))
    y_range = max(min(accuracy.value.min(), np.median(accuracy.low)) - 0.05, 0), 1
    layers: list[Mark] = [
        _create_area(curve.coverage, *np.clip([accuracy.low, accuracy.high], *y_range)),
        Line(curve.coverage, curve.accuracy, BLUE),
    ]
    chart = Chart(
        create_rate_axis("coverage"), marks.create_linear_axis("accuracy", *y_range), layers
    )
    caption = (
        "Accuracy if only the most confident rows are answered. Coverage is their fraction. "
        f"Shading is each point's {format_percent(level)} interval. For a threshold that meets a "
        "target on new rows, use rocwise thresholds --accuracy."
    )
    return Gallery("Abstention", caption, [Panel("Accuracy by coverage", "", (), [chart])])


def create_comparison_galleries(
    class_names: Sequence[str], curves: ComparisonCurves, noun: ClassNoun
) -> tuple[Gallery, Gallery]:
    """Return both models' `curves`, for each `noun` in `class_names` and for their pairs."""
    labels = shorten_labels(class_names)

    def create_gallery(title: str, pairs: list[Pair], total_count: int) -> Gallery:
        title += format_truncation(len(pairs), total_count)
        caption = "Statistically significant decreases come first, then significant increases. "
        displayed = {pair: curves.pairs[pair] for pair in pairs}
        return create_comparison_gallery(title, labels, displayed, caption)

    ovr_pairs, ovo_pairs, *_ = curves.selection
    return (
        create_gallery(f"{noun.heading} against the rest", ovr_pairs, len(labels)),
        create_gallery("Pairs, worst first", ovo_pairs, len(labels) * (len(labels) - 1)),
    )


def create_comparison_gallery(
    title: str, class_labels: Sequence[str], pairs: Mapping[Pair, ComparedPair], caption: str = ""
) -> Gallery:
    """Return the gallery `title` of `pairs`, named with `class_labels`, under `caption`."""

    def create_panel(pair: Pair) -> Panel:
        base, new, auc, verdict, _ = pairs[pair]
        lines = Line(base.fpr, base.tpr, VERMILION, is_dashed=True), Line(new.fpr, new.tpr, BLUE)
        legend = (
            LegendEntry(f"base {format_number(auc.base)}", VERMILION, is_dashed=True),
            LegendEntry(f"new {format_number(auc.new)}", BLUE),
        )
        chart = create_roc_chart(lines, None, choose_zoom_size([base, new]))
        name = format_metric_key(MetricKey("auc", pair), class_labels)
        return Panel(name, f"{format_difference(auc.diff)}, {verdict}", legend, [chart], pair)

    caption += _describe_error(curve for item in pairs.values() for curve in (item.base, item.new))
    return Gallery(title, caption, [*map(create_panel, pairs)])


def create_calibration_gallery(predictions: Predictions, estimates: Estimates) -> Gallery:
    """Return reliability diagrams of `predictions`, for the classes lowest in `estimates`."""
    labels = shorten_labels(predictions.class_names)
    indices = estimates.sort_classes().class_indices[:MAX_PAIR_PANEL_COUNT, 0].tolist()
    class_bins = compute_calibration_bins(predictions.scores, predictions.targets, indices)
    panels = [
        Panel(labels[index], "", (), [_create_calibration_chart(bins)])
        for index, bins in zip(indices, class_bins, strict=True)
    ]
    caption = (
        "Rows in ten equal-width bins of the class's probability. Below the diagonal, the "
        "predicted probability exceeds the observed frequency. Larger points have more rows."
    )
    title = "Calibration, lowest AUC first" + format_truncation(len(panels), len(labels))
    return Gallery(title, caption, panels)


def select_trend_classes(points: Sequence[TrendPoint]) -> tuple[list[str], list[str]]:
    """Return the classes that failed at any of `points`, latest first, and the weakest others.

    The weakest are selected by the latest build that has class AUCs.
    """
    failed = dict.fromkeys(name for point in reversed(points) for name in point.failed_classes)
    latest_aucs: TrendValues = next((p.class_aucs for p in reversed(points) if p.class_aucs), {})
    defined = {name: auc for name, (auc, _, _) in latest_aucs.items() if not np.isnan(auc)}
    weakest = sorted(defined, key=defined.__getitem__)[:MAX_TREND_CLASS_COUNT]
    return [*failed], [name for name in weakest if name not in failed]


def create_trend_galleries(points: Sequence[TrendPoint]) -> list[Gallery]:
    """Chart `points`, oldest first: each overall metric, and the failed and weakest classes."""
    metrics = [point.overall_metrics for point in points]
    aucs = [point.class_aucs for point in points]
    titles = dict.fromkeys(title for values in metrics for title in values)
    failed_classes, weakest_classes = select_trend_classes(points)

    def create_panels(names: Iterable[str], series: Sequence[TrendValues]) -> list[Panel]:
        return [*filter(None, (_create_trend_panel(name, points, series) for name in names))]

    caption = (
        "Each build on all its rows and classes, without the verdict's reweighting to the "
        "baseline's class fractions. Shading is its interval. A build without a value is on the "
        "lower edge."
    )
    weakest_title = f"{'Other classes' if failed_classes else 'Classes'} with the lowest AUC"
    galleries = (
        Gallery("Averages, not reweighted", caption, create_panels(titles, metrics)),
        Gallery("AUC of the classes that failed", "", create_panels(failed_classes, aucs)),
        Gallery(weakest_title, "", create_panels(weakest_classes, aucs)),
    )
    return [gallery for gallery in galleries if gallery.panels]


def create_score_axis(bin_range: BinRange, score_name: str = "score") -> Axis:
    """Return the axis for `bin_range`, with `score_name` as its title."""
    low, high, is_log, is_clipped = bin_range
    qualifiers = ["log scale"] * is_log + ["outliers clipped"] * is_clipped
    title = shorten_text(score_name, MAX_SCORE_NAME_LENGTH)
    title += f" ({', '.join(qualifiers)})" if qualifiers else ""
    return (marks.create_log_axis if is_log else marks.create_linear_axis)(title, low, high)


def create_histogram_chart(
    bin_range: BinRange,
    positive_weights: Floats,
    negative_weights: Floats,
    thresholds: Floats,
    score_name: str = "score",
) -> Chart:
    """Return `positive_weights` above the axis and `negative_weights` below it.

    The axis covers `bin_range` and has the title `score_name`. `thresholds` has at most one value.
    """
    low, high, *_ = bin_range
    x = np.linspace(low, high, len(positive_weights) + 1).repeat(2)
    positive_y, negative_y = (
        np.pad(compute_bar_heights(weights).repeat(2), 1)
        for weights in (positive_weights, negative_weights)
    )
    threshold_x = (low + bin_range.normalize_scores(thresholds) * (high - low)).repeat(2)
    threshold_y = np.tile([-1.1, 1.1], len(thresholds))
    layers: list[Mark] = [
        Area(x, positive_y, BLUE, "positives"),
        Area(x, -negative_y, ORANGE, "negatives"),
        Line(threshold_x, threshold_y, BLACK, 1, is_dashed=True, slot="threshold"),
    ]
    y_axis = Axis("rows", [Tick(0, "")], -1.1, 1.1)
    return Chart(create_score_axis(bin_range, score_name), y_axis, layers, HISTOGRAM_ASPECT_RATIO)


def compute_bar_heights(weights: Floats) -> Floats:
    """Scale `weights` to each row's maximum, so that a rare class is as visible as a common one."""
    maxima = weights.max(axis=-1, keepdims=True)
    heights = weights / np.where(maxima > 0, maxima, 1)
    return np.where(weights > 0, np.maximum(heights, MIN_BAR_HEIGHT), 0)


def create_roc_chart(
    lines: Sequence[Line], point: Points | None, zoom_size: float, areas: Sequence[Area] = ()
) -> Chart:
    """Return a chart of `lines` and the operating `point`, above `areas`.

    An inset magnifies the top left square of `zoom_size`, unless that is 0.
    """
    layers: list[Mark] = [*lines] if point is None else [*lines, point]
    x, y = create_rate_axis("false positive rate"), create_rate_axis("true positive rate")
    if not zoom_size:
        return Chart(x, y, [*areas, _DIAGONAL, *layers])
    box_x, box_y = np.array([[0, zoom_size, zoom_size], [1 - zoom_size, 1 - zoom_size, 1]])
    inset_points = [] if point is None else [point._replace(radius=1.7 * point.radius)]
    inset = Chart(*create_inset_axes(zoom_size), [*areas, *lines, *inset_points])
    zoom_box = Line(box_x, box_y, GRAY, 1, slot=ZOOM_BOX_SLOT)
    return Chart(x, y, [*areas, _DIAGONAL, zoom_box, *layers], inset=inset)


def create_inset_axes(zoom_size: float) -> tuple[Axis, Axis]:
    """Return the axes of the top left square of `zoom_size` in ROC space."""
    bottom = 1 - zoom_size
    x = Axis("", [Tick(0, "0"), Tick(zoom_size, f"{zoom_size:g}")], 0, zoom_size)
    return x, Axis("", [Tick(bottom, f"{bottom:g}"), Tick(1, "1")], bottom, 1)


def choose_zoom_size(curves: Iterable[DisplayCurve]) -> float:
    """Return the smallest inset that shows the knee of all `curves`, or 0 if none is needed."""
    equal_error_rate = max(curve.equal_error_rate for curve in curves)
    return next((size for size in ZOOM_SIZES if equal_error_rate <= size / 2.5), 0)


def create_operating_point(sensitivity: Floats, specificity: Floats) -> Points:
    """Return the point in ROC space with `sensitivity` and `specificity`, which may be empty."""
    return Points(1 - specificity, sensitivity, BLACK, POINT_RADIUS, slot="point")


def _create_area(x: Floats, low: Floats, high: Floats) -> Area:
    return Area(np.append(x, x[::-1]), np.append(low, high[::-1]), marks.LIGHT_BLUE)


def _create_calibration_chart(bins: CalibrationBins) -> Chart:
    is_nonempty = bins.weight > 0
    x, y = bins.predicted[is_nonempty], bins.observed[is_nonempty]
    radii = 0.012 + 0.025 * np.sqrt(bins.weight[is_nonempty] / bins.weight.max())
    points = [Points(x[[index]], y[[index]], BLUE, radius) for index, radius in enumerate(radii)]
    axes = create_rate_axis("predicted probability"), create_rate_axis("observed frequency")
    return Chart(*axes, [_DIAGONAL, Line(x, y, BLUE, 1.5), *points])


def _create_trend_panel(
    title: str, points: Sequence[TrendPoint], series: Sequence[TrendValues]
) -> Panel | None:
    """Chart the entry `title` of `series`. Returns None if it is undefined at all `points`."""
    table = np.array([values.get(title, (np.nan,) * 3) for values in series], float)
    table[~np.isfinite(table)] = np.nan
    value, low, high = table.T
    is_defined, has_interval = ~np.isnan(value), ~np.isnan(low + high)
    if not is_defined.any():
        return None
    x, last_index = np.arange(len(points), dtype=float), len(points) - 1
    ticks = [Tick(index, shorten_text(points[index].date, 10)) for index in sorted({0, last_index})]
    x_axis = Axis("", ticks, -0.5 - last_index / 8, last_index + 0.5 + last_index / 8)
    y_axis = marks.create_linear_axis("", *marks.compute_padded_range(table[~np.isnan(table)]), 4)

    # Each interval is a bar of unit width, so that a single build has a visible one.
    edges = (x[has_interval, None] + [-0.5, 0.5]).ravel()
    layers: list[Mark] = [
        _create_area(edges, low[has_interval].repeat(2), high[has_interval].repeat(2))
    ]
    layers += [
        Line(np.full(2, position), np.array([y_axis.low, y_axis.high]), BLACK, 1, is_dashed=True)
        for position in x[[point.is_new_baseline for point in points]]
    ]
    layers.append(Line(x[is_defined], value[is_defined], BLUE, 1))
    statuses, y = np.array([point.status for point in points]), np.fmax(value, y_axis.low)
    for status, entry in enumerate(STATUS_LEGEND):
        mask, radius = statuses == status, 0.016 if status else 0.009
        shape = entry.shape or marks.CIRCLE
        layers.append(Points(x[mask], y[mask], entry.color, radius, shape, entry.is_hollow))
    subtitle = f"latest {_format_estimate(*table[is_defined][-1])}"
    return Panel(shorten_text(title), subtitle, (), [Chart(x_axis, y_axis, layers, 1.7)])


def _format_estimate(value: Scalar, low: Scalar, high: Scalar) -> str:
    interval = "" if np.isnan(low + high) else f" ({format_interval(low, high)})"
    return format_number(value) + interval


def _describe_error(curves: Iterable[DisplayCurve]) -> str:
    max_error = max((curve.max_error for curve in curves), default=0)
    return f"Curves are drawn to within {max_error:g}; AUCs are exact."
