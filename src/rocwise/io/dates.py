"""Cells as moments in time, however they were spelled. 01/02/2024 is never guessed."""

from collections.abc import Iterable
from contextlib import suppress

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct

from rocwise.common.arrays import Array, Floats
from rocwise.common.errors import InputError, quoted
from rocwise.io.arrow import Cells, decoded, from_numpy, from_text, is_text, to_numpy
from rocwise.io.numbers import Notation, Numbers, filled_texts
from rocwise.io.table import Table, spans
from rocwise.io.text import blank

ORDERS = {"day-first": r"\3-\2-\1", "month-first": r"\3-\1-\2", "year-first": r"\1-\2-\3"}
SERIALS = 10_000, 80_000  # a spreadsheet's numbers for the days from 1927 to 2119

_STAMP = pa.timestamp("us")
_NAMES = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"]
_MONTHS = from_text([*_NAMES, *(f"{m:0{width}}" for width in (1, 2) for m in range(1, 13))])
_WEEKDAY = r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*,? +"
_DAY, _MONTH, _YEAR = r"(\d\d?)(?:st|nd|rd|th)?", r"([a-z]{3})[a-z]*", r"(\d{4}|\d\d)\b"
_NUMERIC = rf"^(\d\d?)[-/.](\d\d?)[-/.]{_YEAR}"
_SPELLED = {
    rf"^{_DAY}[-/. ]+{_MONTH}[-/., ]+{_YEAR}": ORDERS["day-first"],
    rf"^{_MONTH}[-/. ]+{_DAY}[-/, ]+{_YEAR}": ORDERS["month-first"],
    r"^((?:19|20)\d\d)(\d\d)(\d\d)\b": ORDERS["year-first"],
}
_CLOCK = (
    r"(?P<hour>\d{1,4}):(?P<minute>\d\d)(?::(?P<second>\d\d(?:\.\d+)?))?"
    r"[ \x{202f}]?(?P<half>[ap]m)? ?(?:z|utc|gmt)?"
    r"(?:(?P<sign>[-+])(?P<zone_hour>\d\d):?(?P<zone_minute>\d\d)?)?"
)
_YEAR_FIRST = (
    r"^(?P<year>\d{4}|\d\d)[-/.](?P<month>\d\d?|[a-z]{3})[-/.](?P<day>\d\d?)"
    rf"(?:[t, ]+{_CLOCK})?$"
)
_SERIAL_1970 = 25_569


def is_date(kind: pa.DataType) -> bool:
    return bool(pa.types.is_timestamp(kind) or pa.types.is_date(kind))


class DateStyle(Struct, frozen=True):
    """How a column spells dates. `order` is None if none of its cells needs one."""

    order: str | None = None
    first_year: int = 1969  # of the hundred that a two-digit year may be; POSIX's by default

    @classmethod
    def of(
        cls, table: Table, name: str, setting: str | None, trained: DateStyle | None = None
    ) -> DateStyle:
        """Go by the setting, else by the cells. What they leave open, a `trained` style settles."""
        days = _distinct_days(table, name)
        orders = [setting] if setting else _plausible_orders(days)
        if trained and trained.order in orders:
            return trained
        if len(orders) > 1:
            _refuse_doubt(table, name, orders)
        order = orders[0] if orders else None
        return cls(order, trained.first_year if trained else _first_year(table, name, order, days))

    def parse(self, cells: Cells) -> Numbers:
        """Return seconds since 1970. A time with no zone is taken as UTC."""
        cells = decoded(cells)
        if is_date(cells.type) or is_text(cells.type):
            with suppress(pa.ArrowInvalid):
                stamps = cells.cast(_STAMP, safe=False).cast(pa.int64())
                seconds = to_numpy(stamps.cast(pa.float64(), safe=False), np.nan) / 1e6
                return Numbers(seconds, np.zeros(len(cells), bool))

        text = pc.replace_substring_regex(filled_texts(cells), _WEEKDAY, "")
        for pattern, year_first in {
            _NUMERIC: ORDERS[self.order or "day-first"],
            **_SPELLED,
        }.items():
            text = pc.replace_substring_regex(text, pattern, year_first)
        parts = pc.extract_regex(text, _YEAR_FIRST)
        seconds = 86_400 * _days(parts, self.first_year) + _clock(parts, last_hour=24)
        if (np.isnan(seconds) & to_numpy(text.is_valid())).any():
            serial = Notation().parse(pc.replace_substring(text, ",", ".")).values
            fits = (serial >= SERIALS[0]) & (serial <= SERIALS[1])
            seconds[fits] = np.rint(86_400 * (serial[fits] - _SERIAL_1970))
        return Numbers(seconds, np.isnan(seconds) & to_numpy(text.is_valid()))


def parse_times(cells: Cells) -> Numbers:
    """Return the seconds in times of day, or in lengths of time such as 1 day, 12:15:00."""
    text = filled_texts(cells)
    parts = pc.extract_regex(text, rf"^(?:(?P<days>\d+) days?,? )?{_CLOCK}$")
    # Beside 1:02:03, a cell such as 59:10 could be minutes and seconds.
    exact = to_numpy(pc.binary_length(pc.struct_field(parts, "second"))) > 0
    seconds = _clock(parts, last_hour=np.where(exact.any() & ~exact, 24, np.inf))
    seconds += 86_400 * _field(parts, "days")
    seconds[~to_numpy(parts.is_valid())] = np.nan
    return Numbers(seconds, np.isnan(seconds) & to_numpy(text.is_valid()))


def timestamps(seconds: Floats) -> Cells:
    microseconds = np.rint(np.nan_to_num(seconds) * 1e6).astype(np.int64)
    return from_numpy(microseconds, np.isnan(seconds)).cast(_STAMP)


def _distinct_days(table: Table, name: str) -> Cells:
    """A column's dates without their times. Typed ones leave no doubt, so a few are enough."""
    typed = is_date(table.types[name])
    parts = [table.head[name]] if typed else (batch[0] for batch in table.batches([name]))
    days = from_text([])
    for cells in parts:
        text = pc.replace_substring_regex(filled_texts(cells), r"[t, ]+\d\d?:.*", "")
        days = pc.unique(pa.concat_arrays([days, text.drop_null()]))
    return pc.replace_substring_regex(days, _WEEKDAY, "")


def _plausible_orders(days: Cells) -> list[str]:
    """The orders in which most of the all-numeric dates are real ones."""
    numeric = days.filter(pc.match_substring_regex(days, _NUMERIC))
    if not len(numeric):
        return []
    readings = {order: DateStyle(order).parse(numeric) for order in ORDERS}
    fewest = min(reading.dirty.sum() for reading in readings.values())
    orders = [order for order, reading in readings.items() if reading.dirty.sum() == fewest]
    # With slashes or points the year seldom comes first, so that needs the fewer years to count.
    years = {order: len(_years(readings[order].values)) for order in orders}
    dashed = pc.any(pc.match_substring(numeric, "-")).as_py()
    if not dashed and years.get("year-first", 0) > min(years.values()):
        orders.remove("year-first")
    return orders


def _refuse_doubt(table: Table, name: str, orders: list[str]) -> None:
    """Raise at the first cell that the orders read differently."""
    for span, batch in spans(table.batches([name])):
        readings = [DateStyle(order).parse(batch[0]).values for order in orders]
        if len(rows := np.flatnonzero(np.ptp(readings, axis=0) > 0)):
            raise ambiguous_date(table, name, span.start + int(rows[0]), batch[0][rows[0]], orders)


def ambiguous_date(
    table: Table, name: str, row: int, cell: object, orders: Iterable[str]
) -> InputError:
    return InputError(
        f"{table.place(row)}: the column {quoted(name)} has {quoted(cell)}, which is ambiguous. "
        f"Set {table.layout.setting('dates')} to {' or '.join(orders)}."
    )


def _first_year(table: Table, name: str, order: str | None, days: Cells) -> int:
    """Centre the hundred years on the column's own: two-digit ones are taken to be one run."""
    early, late = (DateStyle(order, year).parse(days).values for year in (1900, 2000))
    years = _years(early[early < late])
    if not len(years):
        years = _years(early)
        return int(years[0] + years[-1]) // 2 - 50 if len(years) else DateStyle().first_year
    gaps = np.diff(years, append=years[0] + 100)
    if (1.5 * gaps > gaps.max()).sum() > 1:
        raise InputError(
            f"{table.source}: the two-digit years in {quoted(name)} leave their century in doubt. "
            "Write them with four digits, or list the column in data.drop."
        )
    last = int(years[gaps.argmax()])
    return last + 100 * (last <= 1950) + int(gaps.max()) // 2 - 99


def _years(seconds: Floats) -> Array:
    known = seconds[~np.isnan(seconds)].astype(np.int64).astype("datetime64[s]")
    return np.unique(known.astype("datetime64[Y]").astype(int) + 1970)


def _days(parts: Cells, first_year: int) -> Array:
    """Days since 1970, or NaN for a day that the calendar does not have."""
    year, day = _field(parts, "year"), _field(parts, "day")
    year = np.where(year < 100, first_year + (year - first_year) % 100, year)
    month = to_numpy(pc.index_in(pc.struct_field(parts, "month"), _MONTHS), missing=-1)
    months = (12 * (year - 1970) + month % 12).astype(int).astype("datetime64[M]")
    next_months = months + np.timedelta64(1, "M")
    first, following = (m.astype("datetime64[D]").astype(int) for m in (months, next_months))
    real = (month >= 0) & (day >= 1) & (day <= following - first)
    days: Array = np.where(real, first + day - 1, np.nan)
    return days


def _clock(parts: Cells, last_hour: float | Array) -> Array:
    hour, minute, second = (_field(parts, name) for name in ("hour", "minute", "second"))
    real = (hour <= last_hour) & (minute < 60) & (second < 61)
    hour = np.where(_has(parts, "half", "m"), hour % 12 + 12 * _has(parts, "half", "p"), hour)
    zone = 60 * _field(parts, "zone_hour") + _field(parts, "zone_minute")
    minute = minute + np.where(_has(parts, "sign", "-"), zone, -zone)
    seconds: Array = np.where(real, 3600 * hour + 60 * minute + second, np.nan)
    return seconds


def _field(parts: Cells, name: str) -> Array:
    digits = pc.struct_field(parts, name)
    absent = pc.invert(pc.binary_length(digits).cast(pa.bool_()))
    return to_numpy(blank(digits, absent).cast(pa.float64()))


def _has(parts: Cells, name: str, text: str) -> Array:
    return to_numpy(pc.match_substring(pc.struct_field(parts, name), text))
