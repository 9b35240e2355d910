"""Parsing of numbers in any common locale. An ambiguous number is an error."""

import re
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field

from rocwise.core.arrays import Bools, Floats
from rocwise.core.errors import InputError, quote_value
from rocwise.core.targets import validate_weights
from rocwise.io.arrow import (
    ArrowArray,
    decode_dictionary,
    from_text,
    has_match,
    is_numeric_type,
    is_text_type,
    set_null,
    to_numpy,
    to_text,
)
from rocwise.io.table import Table, iter_with_slices

_NULL_TOKENS = from_text(
    ["", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "?", "-", "–", "."]
)
_FLOAT_PATTERN = r"^[-+]?((\d+\.?\d*|\.\d+)(e[-+]?\d+)?|inf|infinity)$"
_AMBIGUOUS_PATTERN = r"^\D*[1-9]\d{0,2}[.,]\d{3}\D*$"  # such as 1,234
_FLOAT_TYPES = pa.float64(), pa.float32()
_OTHER_MARK = {".": ",", ",": "."}
_MAX_SAMPLE_SIZE = 5000  # values of one chunk from which a format is inferred


class ParsedNumbers(NamedTuple):
    """`values` is NaN where the input is missing, and where it is present but `is_invalid`."""

    values: Floats
    is_invalid: Bools


class NumberFormat(Struct, frozen=True):
    """A decimal mark, and whether the other of "." and "," separates thousands. It is stored."""

    decimal_mark: str = field(name="mark", default=".")
    has_thousands_mark: bool = field(name="thousands", default=False)

    def parse(self, array: ArrowArray) -> ParsedNumbers:
        """Convert the numbers, booleans or text in `array` to floats."""
        array = decode_dictionary(array)
        if is_numeric_type(array.type) or pa.types.is_boolean(array.type):
            return _cast_to_floats(array)
        if self.decimal_mark == "." and is_text_type(array.type):
            with suppress(pa.ArrowInvalid):
                return _cast_to_floats(array)

        text = to_nullable_text(array)
        if self.decimal_mark == "." or not has_match(text, r"\."):
            with suppress(pa.ArrowInvalid):
                return _cast_to_floats(pc.replace_substring(text, self.decimal_mark, "."))

        is_percentage = to_numpy(pc.match_substring(text, "%"))
        literals = self._to_float_literals(text)
        is_invalid = pc.invert(pc.match_substring_regex(literals, _FLOAT_PATTERN))
        values = _cast_to_floats(set_null(literals, is_invalid)).values
        return ParsedNumbers(np.where(is_percentage, values / 100, values), to_numpy(is_invalid))

    def _to_float_literals(self, text: ArrowArray) -> ArrowArray:
        """Rewrite `text` in Python's syntax. A mark that does not fit this format becomes "?"."""
        text = _strip_symbols(text)
        mark, other_mark = self.decimal_mark, _OTHER_MARK[self.decimal_mark]
        separator = f"[ '’\u00a0\u202f{other_mark if self.has_thousands_mark else ''}]"
        grouped_pattern = rf"^[-+]?[1-9]\d{{0,2}}({separator}\d{{3}})+([{mark}]\d*)?$"
        ungrouped_text = pc.replace_substring_regex(text, separator, "")
        text = pc.if_else(pc.match_substring_regex(text, grouped_pattern), ungrouped_text, text)
        return pc.replace_substring(pc.replace_substring(text, other_mark, "?"), mark, ".")


def resolve_number_format(table: Table, column_name: str) -> NumberFormat:
    """Return the inferred, guessed or default format of the column `column_name` in `table`."""
    return (
        infer_number_format(table, column_name)
        or guess_number_format(table, column_name)
        or NumberFormat()
    )


def infer_number_format(table: Table, column_name: str, unit: str = "") -> NumberFormat | None:
    """Return the format of the column `column_name`, whose values may have `unit`, if certain.

    The `decimal` option of `table` decides first, then the column's unambiguous values, and then
    those of the other columns.
    """
    if table.options.decimal:
        return NumberFormat(table.options.decimal, has_thousands_mark=True)
    if not is_text_type(table.column_types[column_name]):
        return None
    head = table.head[column_name]
    if _has_proper_fraction(head):
        return NumberFormat()
    chunks = chain([head], table.iter_column_chunks(column_name))
    return _infer_format(strip_unit(chunk, unit) for chunk in chunks) or _infer_table_format(table)


def guess_number_format(table: Table, column_name: str, unit: str = "") -> NumberFormat | None:
    """Choose a format for the column `column_name` in `table`, whose values may have `unit`.

    This is the fallback of `infer_number_format`. It returns None if no value has a point. The
    point is the decimal mark, except in a column like (727, 1.858), where it looks like a
    thousands separator. There the comma is chosen, so that 1.858 is reported as ambiguous.
    """
    if not is_text_type(table.column_types[column_name]):
        return None
    chunks = table.iter_column_chunks(column_name)
    if not any(pc.any(pc.match_substring(chunk, ".")).as_py() for chunk in chunks):
        return None
    has_short_integer = has_four_digits = False
    for chunk in table.iter_column_chunks(column_name):
        text = _strip_symbols(to_text(strip_unit(chunk, unit)))
        has_short_integer |= has_match(text, r"^[-+]?[1-9]\d{0,2}$")
        has_four_digits |= has_match(text, r"\d{4}")
    return NumberFormat("," if has_short_integer and not has_four_digits else ".")


def to_nullable_text(array: ArrowArray) -> ArrowArray:
    """Convert `array` to lower-case text, with null for tokens such as "NA", "?" and "-"."""
    text = pc.utf8_lower(to_text(array))
    return set_null(text, pc.is_in(text, _NULL_TOKENS))


def strip_unit(array: ArrowArray, unit: str) -> ArrowArray:
    """Remove the lower-case `unit`, or its plural, before or after each number in `array`."""
    if not unit:
        return array
    pattern = "".join(rf"\x{{{ord(char):x}}}" for char in unit) + "s?" * (len(unit) > 2)
    text = to_nullable_text(array)
    return pc.replace_substring_regex(text, rf"^(-?){pattern}\pZ*|\pZ*{pattern}$", r"\1")


def read_numbers(table: Table, column_name: str) -> Floats:
    """Read the column `column_name` of `table`. A missing or invalid value raises InputError."""
    number_format = resolve_number_format(table, column_name)
    is_float32 = table.column_types[column_name] == pa.float32()
    result: Floats = np.empty(table.row_count, np.float32 if is_float32 else np.float64)
    for rows, batch in iter_with_slices(table.iter_batches([column_name], 2**18)):
        values = result[rows] = number_format.parse(batch[0]).values
        if np.isnan(values.min()):
            row = int(np.isnan(values).argmax())
            raise create_number_error(table, column_name, rows.start + row, batch[0][row].as_py())
    return result


def read_weights(table: Table, column_name: str) -> Floats:
    """Read and validate the column `column_name` of `table` as sampling weights."""
    return validate_weights(
        read_numbers(table, column_name).astype(float, copy=False),
        lambda row: f"{table.format_location(row)}: the weight in {quote_value(column_name)}",
    )


def create_number_error(
    table: Table,
    column_name: str,
    row: int,
    value: object,
    hint: str = "Correct it, or remove the row.",
) -> InputError:
    """Return the error for an unparsable `value` at index `row` of `column_name` in `table`.

    The message ends with `hint`, unless the `decimal` option is the remedy.
    """
    text = "" if value is None else str(value).strip()
    location = f"{table.format_location(row)}: the column {quote_value(column_name)}"
    if re.search(_AMBIGUOUS_PATTERN, text):
        return InputError(
            f"{location} has {quote_value(text)}, which is ambiguous: it has either a decimal mark "
            f'or a thousands separator. Set {table.options.format_option("decimal")} to "." or '
            '",", whichever is the decimal mark in this file.'
        )
    cause = f"has {quote_value(text)}, which is not a number" if text else "is empty here"
    return InputError(f"{location} {cause}. {hint}")


def _has_proper_fraction(text: ArrowArray) -> bool:
    """Return whether `text` is all float literals, with one like 0.5. This is a fast path."""
    with suppress(pa.ArrowInvalid):
        magnitudes = np.abs(_cast_to_floats(text).values)
        return bool(((magnitudes > 0) & (magnitudes < 1)).any())
    return False


@lru_cache(maxsize=1)
def _infer_table_format(table: Table) -> NumberFormat | None:
    """Return the decimal mark that the first rows of all text columns in `table` determine."""
    if not table.has_localized_numbers:
        return NumberFormat()
    columns = [column for column in table.head.values() if column.type == pa.string()]
    number_format = _infer_format([pa.chunked_array(columns, pa.string())])
    return number_format and NumberFormat(number_format.decimal_mark)


def _infer_format(chunks: Iterable[ArrowArray]) -> NumberFormat | None:
    """Return the majority format in the first of `chunks` that has unambiguous values."""
    for chunk in chunks:
        text = chunk.cast(pa.string())
        sample = text.filter(pc.match_substring_regex(text, r"[.,]\d"))[:_MAX_SAMPLE_SIZE]
        if not len(sample):
            continue
        sample = _strip_symbols(to_text(sample))
        vote_counts = {}
        for mark, other in _OTHER_MARK.items():
            decimal = rf"^[-+]?[\d '’\x{{a0}}\x{{202f}}]*[{mark}]\d+([eE][-+]?\d+)?$"
            ambiguous = rf"^[-+]?[1-9]\d{{0,2}}[{mark}]\d{{3}}$"
            grouped = rf"^[-+]?[1-9]\d{{0,2}}([{other}]\d{{3}})+([{other}]\d{{3}}|[{mark}]\d+)$"
            grouped_count = _count_matches(sample, grouped)
            decimal_count = _count_matches(sample, decimal) - _count_matches(sample, ambiguous)
            vote_counts[NumberFormat(mark, grouped_count > 0)] = decimal_count + grouped_count
        if any(vote_counts.values()):
            return max(vote_counts, key=vote_counts.__getitem__)
    return None


def _strip_symbols(text: ArrowArray) -> ArrowArray:
    """Remove percent and currency signs from `text`, and rewrite −5, (5) and 5- as -5."""
    text = pc.replace_substring_regex(text, r"^\((.*\d.*)\)$|^(.*\d)-$", r"-\1\2")
    symbol_pattern = r"[\s\x{a0}\x{202f}]*[%$€£¥]$|^([-+]?)[$€£¥][\s\x{a0}]*"
    return pc.replace_substring_regex(pc.replace_substring(text, "−", "-"), symbol_pattern, r"\1")


def _count_matches(text: ArrowArray, pattern: str) -> int:
    return int(pc.sum(pc.match_substring_regex(text, pattern)).as_py() or 0)


def _cast_to_floats(array: ArrowArray) -> ParsedNumbers:
    floats = array if array.type in _FLOAT_TYPES else array.cast(pa.float64(), safe=False)
    return ParsedNumbers(to_numpy(floats, np.nan), np.zeros(len(array), bool))
