"""A scatter plot of the rows by class, with decision boundaries if the model has two features."""

from collections.abc import Iterator, Mapping, Sequence

import numpy as np
lazy from contourpy import contour_generator

from rocwise.core.arrays import Floats, Ints
from rocwise.core.errors import format_count
from rocwise.evaluation.estimation import Estimates
from rocwise.report import marks
from rocwise.report.formatting import shorten_labels, shorten_text
from rocwise.report.marks import Axis, Chart, LegendEntry, Line, Mark, Panel, Points, Raster, Shape
from rocwise.report.pair_details import MAX_CLASS_PANEL_COUNT
from rocwise.training.feature_findings import FeatureMap

type ClassStyles = Mapping[int, tuple[str, Shape]]  # a color and a shape, by class index

ASPECT_RATIO = 1.35
REGION_OPACITY = 0.13
HIGHLIGHTED_CLASS_COUNT = 7  # get a style if there are more than MAX_CLASS_PANEL_COUNT classes


def create_scatter_panel(estimates: Estimates, feature_map: FeatureMap) -> Panel:
    """Plot `feature_map`. Of many classes, only those lowest in `estimates` get a style."""
    labels = shorten_labels(estimates.class_names)
    class_indices: Sequence[int] = range(len(labels))
    if len(labels) > MAX_CLASS_PANEL_COUNT:
        class_indices = estimates.sort_classes().class_indices[:HIGHLIGHTED_CLASS_COUNT, 0].tolist()
    styles = {index: marks.get_class_style(rank) for rank, index in enumerate(class_indices)}
    x_range, y_range = map(marks.compute_padded_range, feature_map.points.T)
    left, right, bottom, top = feature_map.extent or (*x_range, *y_range)
    x = marks.create_linear_axis(shorten_text(feature_map.axis_labels[0]), left, right, 8)
    y = marks.create_linear_axis(shorten_text(feature_map.axis_labels[1]), bottom, top, 8)

    layers: list[Mark] = [*_iter_points(feature_map, styles)]
    legend = [LegendEntry(labels[index], *style) for index, style in styles.items()]
    if len(styles) < len(labels):
        legend.append(LegendEntry("other classes", marks.GRAY, marks.CIRCLE))
    legend.append(LegendEntry("misclassified", marks.BLACK, marks.CIRCLE, is_hollow=True))
    if feature_map.predicted_indices is not None:
        layers.insert(0, _render_regions(feature_map.predicted_indices, styles, len(labels)))
    if feature_map.margins is not None:
        layers += _iter_boundaries(feature_map.margins, styles, x, y)
        legend.append(LegendEntry("one-vs-rest boundary", marks.DARK_GRAY, is_dashed=True))
    title = "Rows by class" + ", in a projection" * feature_map.is_projected
    subtitle = _describe_plot(feature_map, len(styles), len(labels))
    return Panel(title, subtitle, legend, [Chart(x, y, layers, ASPECT_RATIO)])


def _describe_plot(feature_map: FeatureMap, styled_count: int, class_count: int) -> str:
    point_count, total_count = len(feature_map.points), feature_map.total_row_count
    rows = format_count(point_count, "evaluated row")
    is_sample = point_count < total_count
    sentences = [f"A sample of {rows} out of {total_count:,}." if is_sample else f"All {rows}."]
    if feature_map.is_projected:
        sentences.append("Classes that overlap here may be separable in other dimensions.")
    if feature_map.predicted_indices is not None:
        sentences.append("Shading shows the predicted class.")
    if styled_count < class_count:
        sentences.append(
            f"Only the {styled_count} of {class_count:,} classes with the lowest AUC are marked."
        )
    return " ".join(sentences)


def _iter_points(feature_map: FeatureMap, styles: ClassStyles) -> Iterator[Points]:
    x, y = feature_map.points.T
    radius = float(np.clip(0.09 / np.sqrt(len(x)), 0.003, 0.006))
    has_style = np.isin(feature_map.class_indices, list(styles))
    yield Points(x[~has_style], y[~has_style], marks.GRAY, 0.6 * radius)
    for class_index, (color, shape) in styles.items():
        mask = feature_map.class_indices == class_index
        yield Points(x[mask], y[mask], color, radius, shape)
    mask = feature_map.is_misclassified & has_style
    yield Points(x[mask], y[mask], marks.BLACK, 2 * radius, is_hollow=True)


def _render_regions(predicted_indices: Ints, styles: ClassStyles, class_count: int) -> Raster:
    colors = np.full((class_count, 3), 255)
    for class_index, (color, _) in styles.items():
        colors[class_index] = marks.to_rgb(color)
    pixels = (255 - REGION_OPACITY * (255 - colors)).astype(np.uint8)[predicted_indices]
    if len(styles) > len(marks.CLASS_COLORS):  # adjacent regions may have the same color
        pixels[1:][predicted_indices[1:] != predicted_indices[:-1]] = 255
        pixels[:, 1:][predicted_indices[:, 1:] != predicted_indices[:, :-1]] = 255
    return Raster(pixels[::-1])


def _iter_boundaries(margins: Floats, styles: ClassStyles, x: Axis, y: Axis) -> Iterator[Line]:
    _, height, width = margins.shape
    grid = np.linspace(x.low, x.high, width), np.linspace(y.low, y.high, height)
    for class_index, (color, _) in styles.items():
        generator = contour_generator(*grid, margins[class_index], line_type="Separate")
        for contour in generator.lines(0):
            contour_x, contour_y = np.asarray(contour).T
            yield Line(contour_x, contour_y, color, 1.6, is_dashed=True)
