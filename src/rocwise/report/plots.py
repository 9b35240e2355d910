"""Charts on matplotlib Axes, for `Evaluation.plot` and for the report's PNG files.

The PNG figures are laid out in inches, have no insets and label only their outer ROC charts: each
Axes and each tick takes milliseconds, and a layout engine would double that.
"""

import io
import math
import textwrap
from collections.abc import Sequence
from functools import cache
from typing import Any, cast, override

import matplotlib as mpl
import numpy as np
from matplotlib import font_manager
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.figure import Figure
from matplotlib.ft2font import FT2Font
from matplotlib.lines import Line2D
from matplotlib.patches import Polygon, Rectangle
from rich.cells import cell_len

from rocwise.core.errors import escape_unprintable
from rocwise.core.predictions import Predictions
from rocwise.evaluation.estimation import Estimates
from rocwise.report.charts import (
    HISTOGRAM_ASPECT_RATIO,
    ZOOM_BOX_SLOT,
    create_band_areas,
    create_pair_panel,
    create_score_axis,
)
from rocwise.report.formatting import shorten_labels, shorten_text
from rocwise.report.heatmaps import Heatmap
from rocwise.report.marks import (
    BLACK,
    DARK_GRAY,
    GRAY,
    INSET_BOUNDS,
    MAX_PANEL_LABEL_LENGTH,
    TITLE_LINE_LENGTH,
    Area,
    Axis,
    Chart,
    Gallery,
    LegendEntry,
    Line,
    Mark,
    Panel,
    Points,
    Raster,
    Shape,
)
from rocwise.report.operating_points import find_operating_points
from rocwise.report.pair_details import (
    HIGH_RESOLUTION,
    BinRange,
    PairDetail,
    add_band,
    compute_pair_details,
)

DEFAULT_FAMILY = "DejaVu Sans"  # bundled with matplotlib
PLACEHOLDER_FONT_NAME = "lastresort"  # such fonts have a box for every character

type Bounds = tuple[float, float, float, float]  # left, bottom, width and height, from 0 to 1

RC_PARAMS: dict[Any, Any] = {
    "font.size": 8,
    "text.color": BLACK,
    "text.hinting": "no_hinting",
    "axes.edgecolor": GRAY,
    "axes.labelcolor": DARK_GRAY,
    "axes.titley": 1,  # otherwise matplotlib measures every tick to position the title
    "legend.frameon": False,
    "xtick.labelcolor": DARK_GRAY,
    "ytick.labelcolor": DARK_GRAY,
    "xtick.major.size": 0,
    "ytick.major.size": 0,
}
DPI = 100
POINTS_PER_PIXEL = 0.75
MAX_LABEL_COUNT = 100  # along one axis of a heatmap
UNIT_SCORE_AXIS = create_score_axis(BinRange(0, 1), score_name="")

# In inches.
MARGIN = 0.25
CHARACTER_WIDTH = 0.072  # on average
CHART_WIDTH = 2.0  # in a gallery
PADDING = 0.5  # around a chart, for its labels


def escape_missing_glyphs(text: str) -> str:
    """Escape each character of `text` that no installed font has."""
    return "".join(
        char if char.isascii() or _find_family(char) else ascii(char)[1:-1] for char in text
    )


def create_text_properties(text: str, is_bold: bool = False) -> dict[str, Any]:
    """Return the properties of a matplotlib Text that renders `text` literally, "$" included.

    `is_bold` applies only if the default family has every glyph: a fallback family may have no
    bold face, or lack the glyph in it.
    """
    fallbacks = (_find_family(char) for char in text if not char.isascii())
    families = list(dict.fromkeys([DEFAULT_FAMILY, *filter(None, fallbacks)]))
    return {
        "text": escape_missing_glyphs(text),
        "family": families,
        "weight": "bold" if is_bold and families == [DEFAULT_FAMILY] else "normal",
        "parse_math": False,
        "usetex": False,
    }


@cache
def _find_family(char: str) -> str | None:
    for family in (DEFAULT_FAMILY, *_list_fallback_families()):
        if (face := _load_face(family)) and face.get_char_index(ord(char)):
            return family
    return None


@cache
def _list_fallback_families() -> list[str]:
    """Return the families that have an upright, regular face, sans-serif ones first."""
    names = {
        font.name
        for font in font_manager.fontManager.ttflist
        if font.style == "normal"
        and font.weight in (400, "normal")
        and PLACEHOLDER_FONT_NAME not in font.name.replace(" ", "").lower()
    }
    return sorted(names, key=lambda name: ("Sans" not in name, "Mono" in name, name))


@cache
def _load_face(family: str) -> FT2Font | None:
    properties = font_manager.FontProperties(family=[family], style="normal", weight="normal")
    try:
        return font_manager.get_font(font_manager.findfont(properties, fallback_to_default=False))
    except OSError, RuntimeError, ValueError:  # removed since it was cached, or unreadable
        return None


class NotebookFigure(Figure):
    """A Figure that a notebook displays even if pyplot has not been imported."""

    def _repr_png_(self) -> bytes:
        buffer = io.BytesIO()
        self.savefig(buffer, format="png")
        return buffer.getvalue()


def plot_pair(
    predictions: Predictions,
    estimates: Estimates,
    positive_index: int,
    negative_index: int,
    ax: Axes | None = None,
    label: str | None = None,
) -> Figure:
    """Draw two score histograms above the ROC curve of a pair whose AUC is defined.

    Args:
        predictions: The scores to draw.
        estimates: Of `predictions`, for the AUC and Youden's threshold.
        positive_index: The class whose score is used.
        negative_index: The other class, or `positive_index` for the rest.
        ax: If given, only the curve and its band are added to it, in the next color.
        label: Replaces the pair's name.
    """
    pair = positive_index, negative_index
    detail = compute_pair_details(predictions, {pair: HIGH_RESOLUTION})[pair]
    detail = add_band(predictions, pair, detail, estimates.roc.level)
    class_labels = shorten_labels(predictions.class_names, MAX_PANEL_LABEL_LENGTH)
    points = find_operating_points(predictions, estimates, [pair])
    panel = create_pair_panel(predictions, estimates, class_labels, pair, detail, points)
    if label:
        panel = panel._replace(title=escape_unprintable(label))
    if ax is not None:
        return _add_curve(ax, detail, panel)

    with mpl.rc_context(RC_PARAMS):
        figure = NotebookFigure(figsize=(4.4, 6.4), layout="constrained")
        heights = [1 / chart.aspect_ratio for chart in panel.charts]
        column = figure.subplots(len(heights), height_ratios=heights)
        _draw_panel(column, panel)
        _draw_legend(column[0], panel.legend, loc="lower right", bbox_to_anchor=(1, 1), borderpad=0)
    return figure


def render_png(drawing: Gallery | Heatmap | Panel) -> bytes:
    """Return `drawing` as a PNG file. The bytes do not depend on the user's matplotlibrc."""
    with mpl.rc_context():
        mpl.rcdefaults()
        mpl.rcParams.update(RC_PARAMS)
        match drawing:
            case Gallery():
                figure = _create_gallery_figure(drawing)
            case Heatmap():
                figure = _create_heatmap_figure(drawing)
            case Panel():
                figure = _create_scatter_figure(drawing)
        buffer = io.BytesIO()
        figure.savefig(buffer, format="png", dpi=DPI, pil_kwargs={"compress_level": 1})
    return buffer.getvalue()


def _add_curve(axes: Axes, detail: PairDetail, panel: Panel) -> Figure:
    roc, curve = panel.charts[-1], detail.curve
    if not axes.lines:
        axes.plot([0, 1], [0, 1], color=GRAY, linestyle="--", linewidth=0.75)
        axes.set(xlabel=roc.x.title, ylabel=roc.y.title, aspect="equal")
    label = escape_missing_glyphs(f"{panel.title}: {panel.subtitle}").replace("$", r"\$")
    # A legend omits a label that starts with an underscore.
    (line,) = axes.plot(curve.fpr, curve.tpr, label=f" {label}" if label.startswith("_") else label)
    for area in create_band_areas(detail):
        axes.fill(area.x, area.y, color=line.get_color(), alpha=0.15, linewidth=0)
    for text in axes.legend(loc="lower right").get_texts():
        if not text.get_text().isascii():
            text.set_fontfamily(create_text_properties(text.get_text())["family"])
    return cast(Figure, axes.get_figure(root=True))


def _create_gallery_figure(gallery: Gallery) -> Figure:
    panel_count, (x, y) = len(gallery.panels), _choose_roc_axes(gallery)
    caption = (
        f"In A vs B, the scores of A are above the axis and those of B below. {gallery.caption}"
    )
    if x.high < 1:
        caption += " Only their top left corner is shown."
    score_axes = (panel.charts[0].x._replace(title="") for panel in gallery.panels)
    has_score_ticks = any(axis != UNIT_SCORE_AXIS for axis in score_axes)
    if not has_score_ticks:
        caption += " Histograms cover scores from 0 to 1."
    column_count = _choose_column_count(panel_count)
    histogram_height = CHART_WIDTH / HISTOGRAM_ASPECT_RATIO
    roc_offset = histogram_height + (PADDING if has_score_ticks else PADDING / 5)
    panel_width, panel_height = CHART_WIDTH + PADDING / 2, roc_offset + CHART_WIDTH + 1.5 * PADDING
    figure, content_top = _create_titled_figure(
        gallery.title,
        caption,
        PADDING + column_count * panel_width,
        math.ceil(panel_count / column_count) * panel_height + PADDING / 4,
    )
    cells = []
    for index, panel in enumerate(gallery.panels):
        row, column = divmod(index, column_count)
        left = MARGIN + PADDING + column * panel_width
        top = content_top + row * panel_height + PADDING
        bounds = (
            _to_bounds(figure, left, top, CHART_WIDTH, histogram_height),
            _to_bounds(figure, left, top + roc_offset, CHART_WIDTH, CHART_WIDTH),
        )
        histogram, roc = panel.charts
        score_axis = histogram.x if has_score_ticks else _remove_labels(histogram.x)
        histogram = Chart(score_axis, _remove_labels(histogram.y), histogram.marks)
        roc = Chart(
            x if index + column_count >= panel_count else _remove_labels(x),
            _remove_labels(y) if column else y,
            [mark for mark in roc.marks if getattr(mark, "slot", "") != ZOOM_BOX_SLOT],
        )
        cells.append((panel._replace(charts=(histogram, roc)), bounds))
    figure.add_artist(_PanelGrid(figure, cells))
    return figure


class _PanelGrid(Artist):
    """Panels of two charts, drawn in turn by the same two Axes, which are slow to create."""

    def __init__(self, figure: Figure, cells: Sequence[tuple[Panel, Sequence[Bounds]]]) -> None:
        """`cells` has each panel, with the bounds of its charts in `figure`."""
        super().__init__()
        self.cells, self._column = cells, [Axes(figure, (0, 0, 1, 1)) for _ in range(2)]

    @override
    def draw(self, renderer: RendererBase) -> None:
        for panel, chart_bounds in self.cells:
            for axes, bounds in zip(self._column, chart_bounds, strict=True):
                axes.set_position(bounds)
            _draw_panel(self._column, panel)
            for axes in self._column:
                axes.draw(renderer)
                for artist in (*axes.lines, *axes.patches, *axes.images, *axes.texts):
                    artist.remove()


def _choose_roc_axes(gallery: Gallery) -> tuple[Axis, Axis]:
    """Return the axes of the widest inset in `gallery`, which all its ROC charts then share."""
    charts = [panel.charts[-1] for panel in gallery.panels]
    widest = max((chart.inset or chart for chart in charts), key=lambda chart: chart.x.high)
    return widest.x._replace(title=charts[0].x.title), widest.y._replace(title=charts[0].y.title)


def _create_scatter_figure(panel: Panel) -> Figure:
    (chart,), width = panel.charts, 7.5
    indent = PADDING + CHARACTER_WIDTH * max(len(tick.text) for tick in chart.y.ticks)
    height = width / chart.aspect_ratio
    figure, top = _create_titled_figure(
        panel.title, panel.subtitle, indent + width + 2.2, height + PADDING
    )
    axes = _add_axes(figure, MARGIN + indent, top, width, height)
    _draw_chart(axes, chart)
    _draw_legend(axes, panel.legend, loc="upper left", bbox_to_anchor=(1, 1), labelspacing=0.4)
    return figure


def _create_heatmap_figure(heatmap: Heatmap) -> Figure:
    class_indices, labels = zip(*heatmap.select_labels(MAX_LABEL_COUNT), strict=True)
    escaped_labels = [escape_missing_glyphs(label) for label in labels]
    size = float(np.interp(len(heatmap.class_names), [3, 7, 20, 30, 100], [3.5, 5.5, 6, 8.5, 12]))
    label_width = CHARACTER_WIDTH * max(map(cell_len, escaped_labels))
    is_rotated = label_width > size / len(labels) - CHARACTER_WIDTH
    indent, header_height = PADDING + label_width, PADDING + label_width * is_rotated
    figure, top = _create_titled_figure(
        heatmap.title, heatmap.caption, indent + size, header_height + size + PADDING
    )
    axes = _add_axes(figure, MARGIN + indent, top + header_height, size, size)
    axes.imshow(heatmap.pixels, interpolation="nearest")
    axes.xaxis.set(ticks_position="top", label_position="top")
    for axis, title in zip((axes.yaxis, axes.xaxis), heatmap.axis_titles, strict=True):
        axis.set_ticks(class_indices, escaped_labels)
        axis.set_label_text(title)
        for tick, label in zip(axis.get_major_ticks(), labels, strict=True):
            tick.label1.set(**create_text_properties(label))
            tick.label2.set(**create_text_properties(label), rotation=90 * is_rotated)
    for row, column, text, color in heatmap.annotations:
        axes.text(column, row, text, color=color, ha="center", va="center")
    for row, column in heatmap.highlighted_pairs:
        axes.add_artist(Rectangle((column - 0.5, row - 0.5), 1, 1, fill=False, color=BLACK))

    colormap = heatmap.colormap
    colorbar = _add_axes(figure, MARGIN + indent, top + header_height + size + 0.2, 3.5, 0.1)
    colorbar.imshow(colormap.render_colorbar(), aspect="auto", extent=(0, 1, 0, 1))
    colorbar.set_xticks(np.linspace(0, 1, len(colormap.labels)), colormap.labels)
    colorbar.yaxis.set_visible(False)
    return figure


def _create_titled_figure(
    title: str, caption: str, width: float, height: float
) -> tuple[Figure, float]:
    """Return a figure with `width` by `height` inches below its heading, and that area's top."""
    lines = textwrap.wrap(caption, int(width / CHARACTER_WIDTH))
    top = MARGIN + 0.45 + 0.16 * len(lines)
    figure = Figure(figsize=(width + 2 * MARGIN, top + height + MARGIN))
    anchor: dict[str, Any] = {"transform": figure.dpi_scale_trans, "va": "top"}
    title_y = figure.get_figheight() - MARGIN
    figure.text(MARGIN, title_y, title, size=12, weight="bold", **anchor)
    figure.text(MARGIN, title_y - 0.3, "\n".join(lines), size=9, color=DARK_GRAY, **anchor)
    return figure, top


def _add_axes(figure: Figure, left: float, top: float, width: float, height: float) -> Axes:
    return figure.add_axes(_to_bounds(figure, left, top, width, height))


def _to_bounds(figure: Figure, left: float, top: float, width: float, height: float) -> Bounds:
    total_width, total_height = figure.get_size_inches()
    bottom = 1 - (top + height) / total_height
    return left / total_width, bottom, width / total_width, height / total_height


def _choose_column_count(panel_count: int) -> int:
    """Return the column count that best fills the last row of `panel_count` panels."""
    if panel_count <= 5:
        return max(panel_count, 2)
    return min((5, 4, 3) if panel_count <= 12 else (6, 5), key=lambda count: -panel_count % count)


def _remove_labels(axis: Axis) -> Axis:
    return axis._replace(title="", ticks=())


def _draw_panel(column: Sequence[Axes], panel: Panel) -> None:
    for axes, chart in zip(column, panel.charts, strict=True):
        _draw_chart(axes, chart)
    title = escape_missing_glyphs(panel.title)
    line_length = TITLE_LINE_LENGTH * len(title) // max(cell_len(title), len(title))
    title = "\n".join(textwrap.wrap(title, line_length, max_lines=3, placeholder="…"))
    properties = create_text_properties(title, is_bold=True)
    column[0].set_title("", loc="left", size=9, pad=16).set(**properties)
    column[0].text(0, 1.06, panel.subtitle, transform=column[0].transAxes)


def _draw_chart(axes: Axes, chart: Chart) -> None:
    axes.axis((*_compute_limits(chart.x), *_compute_limits(chart.y)))
    for mark in chart.marks:
        _draw_mark(axes, mark, chart)
    for artist, axis in ((axes.xaxis, chart.x), (axes.yaxis, chart.y)):
        ticks = [tick for tick in axis.ticks if tick.text]
        artist.set_visible(bool(axis.ticks))
        if axis.ticks:
            artist.set_ticks([tick.value for tick in ticks], [tick.text for tick in ticks])
            artist.label.set(**create_text_properties(axis.title))
    if chart.inset is not None:
        left, bottom, size = INSET_BOUNDS
        _draw_chart(axes.inset_axes((left, bottom, size, size)), chart.inset)


def _compute_limits(axis: Axis) -> tuple[float, float]:
    padding = 0.015 * (axis.high - axis.low)  # so that a line along an edge is not clipped
    return axis.low - padding, axis.high + padding


def _draw_mark(axes: Axes, mark: Mark, chart: Chart) -> None:
    match mark:
        case Line(x, y, color, width, is_dashed):
            style = "--" if is_dashed else "-"
            axes.plot(x, y, color=color, linewidth=width * POINTS_PER_PIXEL, linestyle=style)
        case Area(x, y, color):
            axes.add_artist(Polygon(np.column_stack([x, y]), color=color, linewidth=0))
        case Points(x, y, color, radius, shape, is_hollow):
            diameter = 2 * radius * axes.bbox.width * 72 / axes.figure.dpi
            axes.plot(x, y, markersize=diameter, **_create_point_style(shape, color, is_hollow))
        case Raster(pixels):
            extent = chart.x.low, chart.x.high, chart.y.low, chart.y.high
            axes.imshow(pixels, aspect="auto", extent=extent, interpolation="nearest")


def _draw_legend(axes: Axes, entries: Sequence[LegendEntry], **options: Any) -> None:
    handles = [
        Line2D([], [], **_create_point_style(entry.shape, entry.color, entry.is_hollow))
        if entry.shape is not None
        else Line2D([], [], color=entry.color, linestyle="--" if entry.is_dashed else "-")
        for entry in entries
    ]
    legend = axes.legend(handles, ["placeholder"] * len(entries), **options)
    for text, entry in zip(legend.get_texts(), entries, strict=True):
        label = shorten_text(escape_missing_glyphs(entry.text), TITLE_LINE_LENGTH)
        text.set(**create_text_properties(label))


def _create_point_style(shape: Shape, color: str, is_hollow: bool) -> dict[str, Any]:
    return {
        "marker": (shape.vertex_count, 0, shape.rotation_degrees) if shape.vertex_count else "o",
        "color": color,
        "fillstyle": "none" if is_hollow else "full",
        "markeredgewidth": 0.6,
        "linestyle": "none",
    }
