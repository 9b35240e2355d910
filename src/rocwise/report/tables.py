"""Typed tables and summaries. They hold unescaped values, which each renderer escapes."""

import math
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from rocwise.core.arrays import Array, Floats
from rocwise.core.diagnostics import Diagnostic
from rocwise.report import formatting
from rocwise.report.messages import format_diagnostic
from rocwise.stats.estimates import Difference, Estimate

type ColumnType = Literal[
    "text",
    "verdict",
    "count",
    "number",
    "difference",
    "rate",
    "percent",
    "p_value",
    "threshold",
    "general",
]

_FORMATTERS: dict[ColumnType, Callable[[Any], str]] = {
    "text": str,
    "verdict": str,
    "count": "{:,.0f}".format,
    "number": formatting.format_number,
    "difference": formatting.format_difference,
    "rate": formatting.format_rate,
    "percent": formatting.format_proportion,
    "p_value": formatting.format_p_value,
    "threshold": formatting.format_threshold,
    "general": "{:.6g}".format,
}


@dataclass(frozen=True, eq=False)
class Column:
    """A column's raw values. Their formatting, alignment and sort order follow from `type`."""

    title: str
    type: ColumnType
    values: Sequence[Any] | Array
    bounds: tuple[Floats, Floats] | None = None  # of each value's confidence interval
    interval_title: str = ""
    """If set, plain text gives the intervals a column. Otherwise they are in parentheses."""
    undefined_text: str = formatting.UNDEFINED_TEXT  # for NaN
    annotations: Sequence[str] = ()  # a word after each value
    prefixes: Sequence[str] = ()  # before each defined value

    @classmethod
    def from_estimate(cls, title: str, estimate: Estimate, interval_title: str = "") -> Column:
        """Return the column `title` for a one-dimensional `estimate`, with `interval_title`."""
        return cls(title, "number", estimate.value, (estimate.low, estimate.high), interval_title)

    @classmethod
    def from_difference(
        cls, title: str, difference: Difference, interval_title: str = ""
    ) -> Column:
        """Return the column `title` for a one-dimensional `difference`, with `interval_title`."""
        bounds = difference.low, difference.high
        return cls(title, "difference", difference.diff, bounds, interval_title)

    @property
    def is_numeric(self) -> bool:
        return self.type not in ("text", "verdict")

    def format_values(self) -> list[str]:
        """Return the text of each value, without its interval."""
        texts = [*map(self._format_value, self.values)]
        for row, prefix in enumerate(self.prefixes):
            if not math.isnan(self.values[row]):
                texts[row] = f"{prefix} {texts[row]}"
        for row, annotation in enumerate(self.annotations):
            texts[row] = f"{texts[row]} {annotation}".rstrip()
        return texts

    def format_intervals(self) -> list[str]:
        """Return the text of each value's interval, or an empty list if there are no `bounds`."""
        if self.bounds is None:
            return []
        format_bound = _FORMATTERS[self.type]
        return [
            formatting.UNDEFINED_TEXT
            if math.isnan(low)
            else f"{format_bound(low)} to {format_bound(high)}"
            for low, high in zip(*self.bounds, strict=True)
        ]

    def format_sort_keys(self) -> list[str]:
        """Return each value as JavaScript's `Number` parses it, or an empty list for text."""
        if not self.is_numeric:
            return []
        spec = "" if self.type == "threshold" else ".9g"
        return [f"{value:{spec}}".replace("inf", "Infinity") for value in self.values]

    def _format_value(self, value: Any) -> str:
        is_undefined = self.is_numeric and math.isnan(value)
        return self.undefined_text if is_undefined else _FORMATTERS[self.type](value)


class Whiskers(NamedTuple):
    """Intervals that a page draws beside a table's rows, as percentages of the axis."""

    axis_labels: tuple[str, str]
    rows: Sequence[tuple[float, float, float] | None]  # low, value and high, or None if undefined
    reference: float

    @classmethod
    def from_column(cls, column: Column, reference: float) -> Whiskers:
        """Return whiskers for the intervals of `column`, with a vertical line at `reference`."""
        center = np.asarray(column.values)
        low, high = column.bounds or (center, center)
        values = np.column_stack([np.fmin(low, center), center, np.fmax(high, center)])
        values[~np.isfinite(values).all(axis=1)] = np.nan
        start = float(np.floor(np.nanmin(values, initial=reference) * 100 - 1e-9)) / 100
        end = max(float(np.ceil(np.nanmax(values, initial=reference) * 100)) / 100, start + 0.01)
        values = np.vstack([values, np.full(3, reference)])
        *offsets, (line_offset, _, _) = np.round(100 * (values - start) / (end - start), 1).tolist()
        rows = [None if math.isnan(row[1]) else tuple(row) for row in offsets]
        return cls((f"{start:z.2f}", f"{end:z.2f}"), rows, line_offset)


@dataclass(frozen=True, eq=False)
class ReportTable:
    """A table for the terminal, Markdown and HTML. Its first column names the rows."""

    title: str
    columns: Sequence[Column]
    has_row_ids: bool = False  # ids may be personal data, so Markdown omits the table

    # Only a page displays the remaining fields.
    caption: str = ""
    heatmap_cells: Sequence[tuple[int, int] | None] = ()  # the cell that each row's name selects
    whiskers: Whiskers | None = None
    sections: Sequence[tuple[str, Sequence[ReportTable]]] = ()  # a heading and tables for each row
    open_sections: Collection[int] = ()  # the rows whose sections are displayed and printed at once

    @property
    def row_count(self) -> int:
        return len(self.columns[0].values)


@dataclass(frozen=True, eq=False)
class Summary:
    """A result in sentences and small tables."""

    headline: str
    sentences: Sequence[str] = ()
    tables: Sequence[ReportTable] = ()
    diagnostics: Sequence[Diagnostic] = ()
    detail_tables: Sequence[ReportTable] = ()  # for text only: a page has the complete tables
    redacted_headline: str = ""  # for Markdown, if `headline` quotes a row id

    @property
    def warnings(self) -> list[str]:
        """The text of the diagnostics that undermine the result, and belong above it."""
        return [format_diagnostic(item) for item in self.diagnostics if item.is_warning]

    @property
    def notes(self) -> list[str]:
        """The text of the other diagnostics."""
        return [format_diagnostic(item) for item in self.diagnostics if not item.is_warning]
