"""Marks as SVG elements. A plot is GRID_SIZE units wide, and its y axis points down."""

import base64
import io
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from markupsafe import Markup
from PIL import Image
from rich.cells import cell_len

from rocwise.core.arrays import Array, Floats
from rocwise.report.heatmaps import Heatmap
from rocwise.report.marks import Area, Axis, Chart, LegendEntry, Line, Mark, Points, Raster, Shape
from rocwise.report.pair_details import GRID_SIZE, Pair

MAX_HEATMAP_SIZE = 480  # of the matrix without its labels, in the heatmap's user units
CHARACTER_WIDTH = 7  # on average, in the same units
MAX_LABEL_COUNT = 34  # along one axis of a heatmap
MIN_IMAGE_WIDTH = 300  # in pixels, since PDF viewers blur a smaller image


class HeatmapLayout(NamedTuple):
    """A heatmap's geometry. Its matrix covers the square from the origin to (`size`, `size`)."""

    size: float
    cell_size: float
    left_margin: float
    top_margin: float
    labels: list[tuple[float, str]]  # the offset and text of each class label
    has_rotated_labels: bool
    font_size: float


def render_mark(mark: Mark, chart: Chart) -> Markup:
    """Return the element for `mark`, in the coordinates of `chart`."""
    height = compute_height(chart)
    if isinstance(mark, Raster):
        return render_image(mark.pixels, GRID_SIZE, height)
    x = chart.x.normalize_values(mark.x) * GRID_SIZE
    y = (1 - chart.y.normalize_values(mark.y)) * height
    match mark:
        case Line():
            data = _format_polyline(x, y)
            style = _create_stroke(mark.color, mark.width, mark.is_dashed)
        case Area():
            data, style = _format_polyline(x, y), {"fill": mark.color}
        case Points():
            data = _format_shapes(x, y, mark.shape, mark.radius * GRID_SIZE)
            style = _create_stroke(mark.color, 0.8) if mark.is_hollow else {"fill": mark.color}
    return _render_path(data, style | ({"data-slot": mark.slot} if mark.slot else {}))


def render_legend_symbol(entry: LegendEntry) -> Markup:
    """Return the line or shape of `entry`, in a square from -100 to 100."""
    if entry.shape is None:
        return _render_path("M-100 0H100", _create_stroke(entry.color, 2, entry.is_dashed))
    data = _format_shapes(np.zeros(1), np.zeros(1), entry.shape, 60)
    return _render_path(
        data, _create_stroke(entry.color, 1) if entry.is_hollow else {"fill": entry.color}
    )


def compute_height(chart: Chart) -> int:
    """Return the height of the plot of `chart`, in user units."""
    return round(GRID_SIZE / chart.aspect_ratio)


def format_ticks(axis: Axis, is_vertical: bool = False) -> list[tuple[str, str]]:
    """Return the offset and text of each tick of `axis`.

    An offset is a percentage from the left, or from the top if `is_vertical`.
    """
    fractions = (float(axis.normalize_values(tick.value)) for tick in axis.ticks)
    return [
        (f"{100 * (1 - fraction if is_vertical else fraction):z.1f}%", tick.text)
        for fraction, tick in zip(fractions, axis.ticks, strict=True)
    ]


def render_image(pixels: Array, width: float, height: float) -> Markup:
    """Return RGB `pixels` as an inline PNG that is stretched to `width` and `height`."""
    scale = -(-MIN_IMAGE_WIDTH // pixels.shape[1])
    buffer = io.BytesIO()
    Image.fromarray(pixels.repeat(scale, 0).repeat(scale, 1)).save(buffer, "png")
    return Markup(
        '<image width="{}" height="{}" preserveAspectRatio="none" href="data:image/png;base64,{}"/>'
    ).format(width, height, base64.b64encode(buffer.getvalue()).decode())


def compute_heatmap_layout(heatmap: Heatmap) -> HeatmapLayout:
    """Return the geometry that fits the labels and annotations of `heatmap`."""
    class_count, labels = len(heatmap.class_names), heatmap.select_labels(MAX_LABEL_COUNT)
    size = min(MAX_HEATMAP_SIZE, 150 * class_count)
    cell_size = size / class_count
    label_width = CHARACTER_WIDTH * max(cell_len(text) for _, text in labels)
    is_rotated = label_width > size / len(labels) - 2
    text_length = max((len(annotation.text) for annotation in heatmap.annotations), default=1)
    return HeatmapLayout(
        size=size,
        cell_size=cell_size,
        left_margin=label_width + 34,
        top_margin=28 + (label_width if is_rotated else 12),
        labels=[(round((index + 0.5) * cell_size, 1), text) for index, text in labels],
        has_rotated_labels=is_rotated,
        font_size=round(min(15, cell_size / 2, 1.4 * cell_size / text_length), 1),
    )


def format_cell_borders(pairs: Sequence[Pair], cell_size: float) -> str:
    """Return path data for a square around each of `pairs`, in a heatmap with `cell_size`."""
    size = round(cell_size + 2, 1)
    return "".join(
        f"M{column * cell_size - 1:.1f} {row * cell_size - 1:.1f}h{size}v{size}h-{size}z"
        for row, column in pairs
    )


def _render_path(data: str, attributes: dict[str, object]) -> Markup:
    rendered = (Markup('{}="{}"').format(*attribute) for attribute in attributes.items())
    return Markup('<path {} d="{}"/>').format(Markup(" ").join(rendered), data)


def _create_stroke(color: str, width: float, is_dashed: bool = False) -> dict[str, object]:
    dashes = {"stroke-dasharray": "5 3.5"} if is_dashed else {}
    return {"fill": "none", "stroke": color, "stroke-width": width, **dashes}


def _format_coordinates(x: Floats, y: Floats) -> list[str]:
    columns, rows = (np.rint(values).astype(int).tolist() for values in (x, y))
    return [f"{column} {row}" for column, row in zip(columns, rows, strict=True)]


def _format_polyline(x: Floats, y: Floats) -> str:
    return "M" + " ".join(_format_coordinates(x, y)) if len(x) else ""


def _format_shapes(x: Floats, y: Floats, shape: Shape, radius: float) -> str:
    if shape.vertex_count:
        vertices = np.rint(shape.compute_vertices() * [radius, -radius])
        start = vertices[0]
        commands = "l" + " ".join(_format_coordinates(*np.diff(vertices, axis=0).T)) + "z"
    else:
        r = round(radius)
        start, commands = (-r, 0), f"a{r} {r} 0 1 0 {2 * r} 0 {r} {r} 0 1 0-{2 * r} 0"
    starts = _format_coordinates(x + start[0], y + start[1])
    return "".join(f"M{coordinates}{commands}" for coordinates in starts)
