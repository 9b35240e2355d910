"""The bounds of a table in a CSV file or a worksheet: its header below titles, and a totals row."""

import re
from collections.abc import Collection, Sequence
from itertools import pairwise

import numpy as np
import pyarrow.compute as pc

from rocwise.core.errors import InputError, format_count, format_names, quote_value
from rocwise.io.arrow import to_text
from rocwise.io.numbers import resolve_number_format
from rocwise.io.table import Table, check_column_count, clean_column_names, normalize_column_name

HEADER_SEARCH_ROW_COUNT = 100

_TOTAL_PATTERN = re.compile(
    r"((grand |sub-?)?total(s|e)?|sum(me)?|gesamt|totaal|average|mean)\W*", re.I
)


def find_header(
    rows: Sequence[Sequence[str]], expected_columns: Collection[str]
) -> tuple[int, int]:
    """Return the score and the index of the most likely header in `rows`. Higher is more likely.

    The header is the row that names the most `expected_columns`. If none does, it is the first
    complete row, so that an error can list the available columns. A row with numbers where the
    next one has them comes last, such as a list of scores that is split at its own commas.
    """
    expected_names = {normalize_column_name(name) for name in expected_columns}
    nonempty_rows = [(index, row) for index, row in enumerate(rows) if has_content(row)]
    best = 0, 0
    for (index, row), (_, next_row) in pairwise([*nonempty_rows, *nonempty_rows[-1:]]):
        names = [normalize_column_name(cell) for cell in row if cell.strip()]
        match_count = len(expected_names.intersection(names))
        names += [""] * (len(names) > 1 and not row[0].strip())  # pandas' unnamed index
        has_equal_width = len(row) == len(next_row)
        if match_count and len(names) > 1:
            header_score = 10**6 * (2 * match_count + has_equal_width) + len(names)
        else:
            types = _classify_row(row)
            is_like_data = "number" in types and types == _classify_row(next_row)
            is_plausible = len(names) > 1 and not is_like_data
            header_score = (10**5 * is_plausible + len(names) + match_count) * has_equal_width
        best = max(best, (header_score, -index))
    return best[0], -best[1]


def parse_header(
    source_name: str,
    rows: Sequence[Sequence[str]],
    header_index: int,
    expected_columns: Collection[str],
) -> list[str]:
    """Return the column names in `rows[header_index]`, for the table `source_name`.

    Raises:
        InputError: Data would be lost. The header looks like data and does not name
            `expected_columns`, or there is data above it.
    """
    header = rows[header_index]
    check_column_count(source_name, len(header))
    row_types = [_classify_row(row) for row in rows]
    data_types = {
        types for types in row_types[header_index + 1 :] if len(types) == len(header) and any(types)
    }
    expected_names = {*map(normalize_column_name, expected_columns)}
    matches = expected_names.intersection(map(normalize_column_name, header))
    # A single expected name such as "4" also matches a value in a row of data.
    if len(matches) <= 1 and all(map(is_numeric_text, matches)):
        numbers = [cell.strip() for cell in header if is_numeric_text(cell)]
        ranges = [*map(str, range(len(numbers)))], [*map(str, range(1, len(header) + 1))]
        is_range_index = len(numbers) > 1 and numbers in ranges
        header_types = row_types[header_index]
        if header_types in data_types and "number" in header_types and not is_range_index:
            raise InputError(
                f"{source_name} seems to have no header: {quote_value(', '.join(header))} looks "
                "like the rows below it. Add a first line that names the columns, including "
                f"{format_names(expected_columns, 3)}."
            )
    types_above = [types for types in row_types[:header_index] if types in data_types]
    if len(types_above) > 2 or any("number" in types for types in types_above):
        raise InputError(
            f"{source_name}, line {header_index + 1}: this is the header, but the table seems to "
            f"have {format_count(len(types_above), 'row')} above it. Move the header to the top, "
            "or remove them."
        )
    return clean_column_names(source_name, header)


def check_no_totals_row(table: Table, last_row: Sequence[str]) -> None:
    """Raise an InputError if `last_row` of `table` is labelled as a total, or holds column sums."""
    total_labels = (
        cell.strip()
        for name, cell in zip(table.column_names, last_row, strict=True)
        if _TOTAL_PATTERN.fullmatch(cell.strip()) and _is_last_value_unique(table, name)
    )
    if total_label := next(total_labels, None):
        cause = f"it contains {quote_value(total_label)}"
    elif (
        (label_column := table.find_column(table.options.label)) is not None
        and _is_last_value_unique(table, label_column)
        and _is_last_row_sum(table)
    ):
        cause = "its numbers are the sums of those above"
    else:
        return
    raise InputError(
        f"{table.format_location(table.row_count - 1)}: this looks like a totals row, as {cause}. "
        "Remove it or, if it is a real example, move it up."
    )


def has_content(row: Sequence[str]) -> bool:
    """Return whether any cell of `row` has a character other than whitespace."""
    return any(map(str.strip, row))


def is_numeric_text(cell: str) -> bool:
    """Return whether `cell` looks like a number, with either decimal mark."""
    return re.fullmatch(r"\s*[-+]?\d[\d.,]*(e[-+]?\d+)?\s*", cell, re.I) is not None


def _classify_row(row: Sequence[str]) -> tuple[str, ...]:
    """Return the type of each cell in `row`: "number", "text", or "" if it is empty."""
    return tuple(cell.strip() and ("number" if is_numeric_text(cell) else "text") for cell in row)


def _is_last_value_unique(table: Table, column_name: str) -> bool:
    """Return whether the last value of `column_name` is empty or occurs only once."""
    text = to_text(table.read_column(column_name))
    return (pc.sum(pc.equal(text, text[-1])).as_py() or 1) == 1


def _is_last_row_sum(table: Table) -> bool:
    """Return whether every numeric column of `table`, and at least two, ends with its sum."""
    sum_count = 0
    for name in table.column_names:
        number_format = resolve_number_format(table, name)
        if number_format.parse(table.head[name]).is_invalid.mean() > 0.5:
            continue
        values = number_format.parse(table.read_column(name)).values
        if np.isfinite(values[-1]) and values[-1] and np.isfinite(values[:-1]).sum() > 2:
            if not np.isclose(np.nansum(values[:-1]), values[-1], rtol=1e-3, atol=0):
                return False
            sum_count += 1
    return sum_count > 1
