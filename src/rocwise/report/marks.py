"""The description of a chart: marks, axes and colors. `svg` and `plots` render it.

Marks are in the data coordinates of their chart. The colors remain distinct under every common
color vision deficiency, and in grayscale.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rocwise.core.arrays import Array, Bools, Floats

INSET_BOUNDS = 0.40, 0.13, 0.53  # left, bottom and size, as fractions of the parent chart
TITLE_LINE_LENGTH = 26  # characters that fit above a panel of a figure
MAX_PANEL_LABEL_LENGTH = TITLE_LINE_LENGTH - len(" vs ")
MAX_TICK_LABEL_LENGTH = 8  # if a label is longer, only the middle tick is kept
CHARACTERS_PER_TICK = 6  # fit between two ticks of an axis with `max_interval_count` intervals

BLACK = "#1c2430"
DARK_GRAY = "#5a6472"
GRAY = "#a3abb6"
LIGHT_GRAY = "#cfd3d9"
WHITE = "#ffffff"
BLUE = "#0072b2"
LIGHT_BLUE = "#d3e7f4"
ORANGE = "#e69f00"
VERMILION = "#d55e00"


class Tick(NamedTuple):
    value: float
    text: str


class Axis(NamedTuple):
    title: str = ""
    ticks: Sequence[Tick] = ()
    low: float = 0
    high: float = 1

    def normalize_values(self, values: Floats | float) -> Floats:
        """Map `values` linearly, so that `low` becomes 0 and `high` becomes 1."""
        fractions: Floats = (np.asarray(values, float) - self.low) / (self.high - self.low)
        return fractions


class Line(NamedTuple):
    x: Floats
    y: Floats
    color: str
    width: float = 2  # in pixels
    is_dashed: bool = False
    slot: str = ""  # the name by which the page's script selects and redraws the mark


class Area(NamedTuple):
    """A filled polygon."""

    x: Floats
    y: Floats
    color: str
    slot: str = ""


class Shape(NamedTuple):
    """A regular polygon with a vertex at the top before rotation, or a circle if it has none."""

    vertex_count: int = 0
    rotation_degrees: float = 0

    def compute_vertices(self) -> Floats:
        """Return vertices around the origin that enclose the same area as the unit circle."""
        count = self.vertex_count or 24
        angles = np.radians(self.rotation_degrees) + np.arange(count) * 2 * np.pi / count
        radius = np.sqrt(2 * np.pi / (count * np.sin(2 * np.pi / count)))
        vertices: Floats = radius * np.column_stack([np.sin(angles), np.cos(angles)])
        return vertices


CIRCLE, SQUARE, TRIANGLE = Shape(), Shape(4, 45), Shape(3, 180)

# From Okabe and Ito's palette. Seven colors and five shapes give 35 distinct combinations.
CLASS_COLORS = BLUE, ORANGE, "#009e73", "#cc79a7", "#56b4e9", VERMILION, "#3b3b3b"
CLASS_SHAPES = CIRCLE, Shape(3), SQUARE, Shape(4), TRIANGLE


class Points(NamedTuple):
    x: Floats
    y: Floats
    color: str
    radius: float  # as a fraction of the chart's width
    shape: Shape = CIRCLE
    is_hollow: bool = False
    slot: str = ""


class Raster(NamedTuple):
    """An image that covers the chart, with shape (height, width, 3) and the top row first."""

    pixels: Array


type Mark = Line | Area | Points | Raster


class Chart(NamedTuple):
    x: Axis
    y: Axis
    marks: Sequence[Mark]
    aspect_ratio: float = 1  # width / height
    inset: Chart | None = None


class LegendEntry(NamedTuple):
    """Its symbol is a line if `shape` is None."""

    text: str
    color: str
    shape: Shape | None = None
    is_dashed: bool = False
    is_hollow: bool = False


class Panel(NamedTuple):
    """Vertically stacked charts under a heading."""

    title: str
    subtitle: str
    legend: Sequence[LegendEntry]
    charts: Sequence[Chart]
    pair: tuple[int, int] | None = None  # the classes that the title selects in the explorer


class Gallery(NamedTuple):
    title: str
    caption: str
    panels: Sequence[Panel]


class Colormap(NamedTuple):
    """A piecewise linear map from values to colors. A colorbar spaces the `stops` evenly."""

    stops: Sequence[float]
    colors: Sequence[str]
    labels: Sequence[str]

    def map_values(self, values: Floats) -> Array:
        """Return the RGB bytes for `values`, along a new last axis. NaN is gray."""
        channels = np.array([to_rgb(color) for color in self.colors]).T
        pixels = np.stack([np.interp(values, self.stops, channel) for channel in channels], axis=-1)
        pixels[np.isnan(values)] = to_rgb(LIGHT_GRAY)
        return pixels.round().astype(np.uint8)

    def render_colorbar(self, width: int = 240) -> Array:
        """Return all colors as an image of one row and `width` pixels."""
        positions = np.linspace(0, len(self.stops) - 1, width)
        return self.map_values(np.interp(positions, np.arange(len(self.stops)), self.stops))[None]


_AUC_STOPS = 0, 0.5, 0.7, 0.8, 0.9, 0.95, 0.99, 1
AUC_COLORMAP = Colormap(
    _AUC_STOPS,
    ("#120a24", "#46185f", "#8c2a6b", "#c9485b", "#f08650", "#fbbb6c", "#fde9b8", "#fffcf2"),
    [f"{stop:g}" for stop in _AUC_STOPS],
)

_FRACTION_STOPS = 0, 0.02, 0.1, 0.25, 0.5, 1
FRACTION_COLORMAP = Colormap(
    _FRACTION_STOPS,
    ("#f9fbfd", "#dfecf6", "#b3d4ea", "#74b0d8", "#2f7fb9", "#0b3d6b"),
    [f"{stop:.0%}" for stop in _FRACTION_STOPS],
)


def create_diverging_colormap(limit: float) -> Colormap:
    """Map negative values to orange and positive ones to blue, saturating at ±`limit`.

    Only an exact zero is neutral. It stands for a difference that is not significant.
    """
    epsilon = 1e-12
    colors = "#e2711d", "#fadcc0", "#fbfbfb", "#c9e2f3", "#4497d0"
    labels = f"−{limit:g}", "", "not significant", "", f"+{limit:g}"
    return Colormap((-limit, -epsilon, 0, epsilon, limit), colors, labels)


def get_class_style(rank: int) -> tuple[str, Shape]:
    """Return the color and shape of the class at the zero-based `rank` in a legend."""
    return CLASS_COLORS[rank % len(CLASS_COLORS)], CLASS_SHAPES[rank % len(CLASS_SHAPES)]


def to_rgb(color: str) -> tuple[int, ...]:
    """Convert a `color` of the form "#rrggbb" to three bytes."""
    return tuple(bytes.fromhex(color[1:]))


def is_dark(pixels: Array) -> Bools:
    """Mark the RGB `pixels` on which white text has more contrast than black."""
    return np.asarray((pixels / 255) ** 2.2 @ [0.2126, 0.7152, 0.0722] < 0.22)


def create_rate_axis(title: str) -> Axis:
    """Return an axis from 0 to 1 with `title`."""
    return Axis(title, [Tick(step / 4, "" if step % 2 else f"{step / 4:g}") for step in range(5)])


def create_linear_axis(title: str, low: float, high: float, max_interval_count: int = 5) -> Axis:
    """Return an axis with `title` from `low` to `high`, in up to `max_interval_count` steps."""
    values = _compute_tick_values(low, high, max_interval_count)
    precision = next((digits for digits in range(6, 17) if _has_enough_digits(values, digits)), 17)
    ticks = [Tick(value, f"{value:z.{precision}g}".replace("-", "−")) for value in values]
    label_length = max(len(tick.text) for tick in ticks)
    if label_length > MAX_TICK_LABEL_LENGTH:
        ticks = [ticks[len(ticks) // 2]]
    elif label_length * len(ticks) > CHARACTERS_PER_TICK * max_interval_count:
        ticks = ticks[::2]
    return Axis(title, ticks, low, high)


def create_log_axis(title: str, low: float, high: float) -> Axis:
    """Return an axis with `title` whose coordinates are base-10 exponents from `low` to `high`."""
    ticks = [
        Tick(exponent, f"1e{exponent:.0f}".replace("-", "−") if exponent else "1")
        for exponent in _compute_tick_values(low, high, 4)
        if exponent % 1 == 0
    ]
    return Axis(title, ticks, low, high)


def compute_padded_range(values: Floats) -> tuple[float, float]:
    """Return the minimum and maximum of `values`, extended by 5% of their range."""
    low, high = float(values.min()), float(values.max())
    padding = 0.05 * (high - low or abs(low) or 1)
    return low - padding, high + padding


def round_up_to_step(value: float) -> float:
    """Return the smallest 1, 2 or 5 times a power of ten that is at least `value`."""
    power = 10.0 ** math.floor(math.log10(value))
    return next(power * step for step in (1, 2, 5, 10) if power * step >= value * (1 - 1e-9))


def _compute_tick_values(low: float, high: float, max_interval_count: int) -> list[float]:
    step = round_up_to_step(max((high - low) / max_interval_count, 1e-300))
    multiples = range(math.ceil(low / step - 1e-9), math.floor(high / step + 1e-9) + 1)
    return sorted({min(max(multiple * step, low), high) for multiple in multiples}) or [low]


def _has_enough_digits(values: list[float], digit_count: int) -> bool:
    """Return whether rounding to `digit_count` digits moves `values` by at most 1% of the range."""
    tolerance = (values[-1] - values[0] or abs(values[0])) / 100
    return all(abs(float(f"{value:.{digit_count}g}") - value) <= tolerance for value in values)
