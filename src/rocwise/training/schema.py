"""The type and format of a feature column: inferring them, and parsing values accordingly."""

import re
from collections import Counter
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field, structs

from rocwise.core.arrays import Bools, Floats, Ints
from rocwise.core.errors import InputError, format_names, quote_value
from rocwise.io.arrow import (
    ArrowArray,
    decode_dictionary,
    factorize_text,
    from_numpy,
    from_text,
    has_match,
    is_date_type,
    is_numeric_type,
    is_text_type,
    set_null,
    to_numpy,
    to_text,
)
from rocwise.io.dates import (
    DATE_ORDERS,
    SERIAL_DATE_RANGE,
    DateFormat,
    create_ambiguous_date_error,
    infer_date_format,
    parse_times,
)
from rocwise.io.names import IDENTIFIER_CLASSES, classify_column, classify_name
from rocwise.io.numbers import (
    NumberFormat,
    ParsedNumbers,
    create_number_error,
    guess_number_format,
    infer_number_format,
    strip_unit,
    to_nullable_text,
)
from rocwise.io.table import Table

MAX_ABSOLUTE_VALUE = 1e100  # the variance of larger values may overflow
MAX_SAMPLE_SIZE = 500  # values of each batch from which the column's kind is inferred
MAX_LOW_CARDINALITY = 20  # a column with so few distinct values loses nothing as a category

type FeatureKind = Literal["number", "flag", "date", "time", "category", "text"]

_FLAG_LITERALS = from_text(["false", "true", "no", "yes", "0", "1"])
_UNIT_PATTERN = r"(?:(?:sq|cu|fl)\.? )?[\pL°][\pL°/²³]{0,11}[23.]?"
_AMOUNT_PATTERN = r"[-+−(]?\d[\d.,'’\pZ]*"
_CURRENCY_PATTERN = (
    r"[a-z]{0,3}\p{Sc}|kr\.?|rs\.?|rp|usd|eur|gbp|chf|jpy|cny|rmb|inr|cad|aud|nzd|sek|nok|dkk|pln"
    r"|czk|huf|brl|mxn|zar|sgd|hkd|krw|aed"
)
_QUANTITY_PATTERN = (
    rf"^{_AMOUNT_PATTERN}(?P<suffix>{_UNIT_PATTERN}|\p{{Sc}})$"
    rf"|^-?(?P<currency>{_CURRENCY_PATTERN})\pZ?{_AMOUNT_PATTERN}$"
    rf"|^(?P<prefix>[\pL$.]{{1,4}})\pZ{_AMOUNT_PATTERN}[.,]\d+$"
)
_SYMBOL_PATTERN = "[%$€£¥]"
_MULTIPLIERS = ("k", "m", "mn", "b", "bn")  # in 1.5k and 900, k is not a unit that 900 omits
_WORD_BREAK_PATTERN = r"\s\pL|[\p{Han}\p{Hiragana}\p{Katakana}]{4}"  # these scripts use no spaces
_INVALID_VALUE_CAUSES = {
    "number": "too large to train on",
    "flag": "neither true nor false",
    "date": "not a date in the column's format",
    "time": "not a time in the column's format",
}


class Feature(Struct, frozen=True, omit_defaults=True):
    """A column's kind, and its format in the training table. Data sets and models store it."""

    name: str = field(name="name")
    kind: FeatureKind = field(name="kind")
    is_case_insensitive: bool = field(name="caseless", default=False)
    """Whether categories that are equal under `normalize_label` are one value."""
    number_format: NumberFormat | None = field(name="notation", default=None)
    unit: str = field(name="unit", default="")
    date_format: DateFormat | None = field(name="dates", default=None)
    missing_markers: tuple[str, ...] = field(name="missing", default=())
    """The value of data.missing."""

    @property
    def is_numeric(self) -> bool:
        """Whether values are parsed as floats: numbers, flags, dates and times."""
        return self.kind not in ("category", "text")


class ColumnParser(NamedTuple):
    """Parses the column `column_name` of `table` as the numeric `feature`.

    `trained_feature` is the model's version of the feature, if `table` appears to have another
    format. A value that the two formats parse differently is then an error.
    """

    table: Table
    column_name: str
    feature: Feature
    trained_feature: Feature | None = None

    @classmethod
    def from_trained_feature(
        cls, table: Table, column_name: str, trained_feature: Feature, date_order: str | None
    ) -> ColumnParser:
        """Parse `column_name` as `trained_feature`, unless `table` has evidence of another format.

        `date_order` is the value of data.dates.
        """
        trained_dates, trained_numbers = trained_feature.date_format, trained_feature.number_format
        missing_markers = (*trained_feature.missing_markers, *table.options.missing)
        feature = structs.replace(trained_feature, missing_markers=missing_markers)
        is_format_certain = True
        if feature.kind == "date":
            date_format = infer_date_format(table, column_name, date_order, trained_dates)
            feature = structs.replace(feature, date_format=date_format)
            is_format_certain = bool(date_order) or not (trained_dates and trained_dates.order)
        elif feature.kind == "number":
            inferred = infer_number_format(table, column_name, feature.unit)
            number_format = (
                inferred or trained_numbers or guess_number_format(table, column_name, feature.unit)
            )
            if inferred and trained_numbers == structs.replace(inferred, has_thousands_mark=True):
                number_format = trained_numbers
            feature = structs.replace(feature, number_format=number_format)
            is_format_certain = bool(table.options.decimal) or not (
                table.has_localized_numbers and trained_numbers
            )
        is_same = (feature.number_format, feature.date_format) == (trained_numbers, trained_dates)
        return cls(
            table, column_name, feature, None if is_format_certain or is_same else trained_feature
        )

    def parse(self, array: ArrowArray, start_row: int, hint: str = "Correct it.") -> Floats:
        """Parse `array`, which begins at the row index `start_row`. A missing value becomes NaN.

        Raises:
            InputError: A value is invalid. The message ends with `hint`.
        """
        values, is_invalid = parse_numeric_feature(array, self.feature)
        if self.trained_feature is not None:
            self._check_formats_agree(array, start_row, values, self.trained_feature)
        max_magnitude = max(float(np.fmax.reduce(values)), -float(np.fmin.reduce(values)))
        if max_magnitude > MAX_ABSOLUTE_VALUE:
            is_invalid = np.abs(values, dtype=float) > MAX_ABSOLUTE_VALUE
        if not is_invalid.any():
            return values
        index, feature = int(is_invalid.argmax()), self.feature
        row, value = start_row + index, array[index].as_py()
        if feature.kind == "number" and np.isnan(values[index]):
            if feature.unit:
                hint = f"The column's unit is {quote_value(feature.unit)}. {hint}"
            raise create_number_error(self.table, self.column_name, row, value, hint)
        raise InputError(
            f"{self.table.format_location(row)}: the column {quote_value(self.column_name)} has "
            f"{quote_value(value)}, which is {_INVALID_VALUE_CAUSES[feature.kind]}. {hint}"
        )

    def _check_formats_agree(
        self, array: ArrowArray, start_row: int, values: Floats, trained_feature: Feature
    ) -> None:
        is_different = np.abs(values - parse_numeric_feature(array, trained_feature).values) > 0
        if not is_different.any():
            return
        index = int(is_different.argmax())
        row = start_row + index
        if trained_feature.kind == "number":
            raise create_number_error(self.table, self.column_name, row, array[index].as_py())
        date_formats = self.feature.date_format, trained_feature.date_format
        orders = [str(date_format.order) for date_format in date_formats if date_format]
        raise create_ambiguous_date_error(self.table, self.column_name, row, array[index], orders)


def infer_feature(
    table: Table, column_name: str, date_order: str | None, *, prefer_number: bool = False
) -> Feature:
    """Infer the kind and format of the column `column_name` in `table`.

    `date_order` is the value of data.dates. With `prefer_number`, a column of digits is never
    interpreted as dates or codes.
    """
    kind, unit = _infer_kind_and_unit(table, column_name, prefer_number)
    feature = Feature(column_name, kind, unit=unit, missing_markers=table.options.missing)
    if kind == "date":
        date_format = infer_date_format(table, column_name, date_order)
        return structs.replace(feature, date_format=date_format)
    if kind == "number":
        head = table.head[column_name]
        if is_text_type(head.type) and has_match(head, rf"{_SYMBOL_PATTERN}|,|\.[1-9]0$"):
            _check_single_symbol(table, column_name)
            if not prefer_number:
                _check_not_codes(table, column_name)
        number_format = infer_number_format(table, column_name, unit) or guess_number_format(
            table, column_name, unit
        )
        return structs.replace(feature, number_format=number_format)
    return feature


def parse_numeric_feature(array: ArrowArray, feature: Feature) -> ParsedNumbers:
    """Convert `array` to floats, in the format of the numeric `feature`."""
    array = nullify_missing(array, feature.missing_markers)
    if feature.kind == "date":
        return (feature.date_format or DateFormat()).parse(array)
    if feature.kind != "number":
        dictionary, codes = factorize_text(array)
        values, is_invalid = (_parse_flags if feature.kind == "flag" else parse_times)(dictionary)
        return ParsedNumbers(
            np.append(values, np.nan).take(codes), np.append(is_invalid, False).take(codes)
        )
    if pa.types.is_duration(array.type):
        microseconds = array.cast(pa.duration("us"), safe=False).cast(pa.int64())
        seconds = NumberFormat().parse(microseconds).values / 1e6
        return ParsedNumbers(seconds, np.zeros(len(array), bool))
    number_format = feature.number_format or NumberFormat()
    values, is_invalid = number_format.parse(strip_unit(array, feature.unit))
    if feature.missing_markers:  # -999 also matches -999.00
        sentinels = NumberFormat().parse(from_text(feature.missing_markers)).values
        values = np.where(np.isin(values, sentinels.astype(values.dtype)), np.nan, values)
    return ParsedNumbers(values, is_invalid)


def factorize_feature(array: ArrowArray, feature: Feature) -> tuple[ArrowArray, Ints]:
    """Dictionary-encode `array`, of a category or text `feature`. A missing value has code -1."""
    dictionary, codes = factorize_text(array)
    normalized = pc.utf8_normalize(nullify_missing(dictionary, feature.missing_markers), "NFKC")
    dictionary, code_map = factorize_text(normalized)
    return dictionary, np.append(code_map, code_map.dtype.type(-1)).take(codes)


def nullify_missing(array: ArrowArray, missing_markers: tuple[str, ...]) -> ArrowArray:
    """Return `array` with nulls for the values whose text is one of `missing_markers`."""
    if not missing_markers:
        return array
    variants = from_text([*missing_markers, *(f"{text}.0" for text in missing_markers)])
    return set_null(decode_dictionary(array), pc.is_in(to_text(array), variants))


def _infer_kind_and_unit(
    table: Table, column_name: str, prefer_number: bool
) -> tuple[FeatureKind, str]:
    """Return the kind and unit of most values. The others become errors, instead of categories."""
    head = decode_dictionary(table.head[column_name])
    if is_date_type(head.type):
        return "date", ""
    if pa.types.is_boolean(head.type):
        return "flag", ""
    if pa.types.is_duration(head.type):
        return "number", ""
    if not prefer_number and classify_column(table, column_name) in (*IDENTIFIER_CLASSES, "code"):
        return "category", ""
    values, is_invalid = NumberFormat().parse(head)
    if is_numeric_type(head.type) or not (is_invalid.any() or np.isnan(values).all()):
        return "number" if prefer_number else _infer_digits_kind(table, column_name, head), ""

    chunks = table.iter_column_chunks(column_name)
    sample = pa.concat_arrays([_sample_values(chunk, table.options.missing) for chunk in chunks])
    number_formats = [NumberFormat(decimal_mark, has_thousands_mark=True) for decimal_mark in ".,"]
    number_parsers = [number_format.parse for number_format in number_formats]
    if _is_mostly_valid(sample, *number_parsers):
        if prefer_number:
            return "number", ""
        is_invalid = np.all([parse(sample).is_invalid for parse in number_parsers], axis=0)
        if _are_codes(sample, is_invalid):
            return "category", ""
        return _infer_digits_kind(table, column_name, sample), ""
    if len(sample) and not _parse_flags(sample).is_invalid.any():
        return "flag", ""
    if _is_mostly_valid(sample, *(DateFormat(order).parse for order in DATE_ORDERS)):
        return "date", ""
    if _is_mostly_valid(sample, parse_times):
        return "time", ""
    is_lettered = to_numpy(pc.match_substring_regex(to_text(head), r"^\d+[A-Z]$").drop_null())
    is_code = len(is_lettered) and is_lettered.all() and not prefer_number  # such as 28B
    if not is_code and (unit := _infer_unit(sample)) is not None:
        return "number", unit
    word_break_count = to_numpy(pc.count_substring_regex(sample, _WORD_BREAK_PATTERN)).sum()
    is_multiword = word_break_count >= max(1, len(sample))
    is_text = is_multiword and _has_open_vocabulary(_count_values(table, column_name))
    return "text" if is_text else "category", ""


def _infer_digits_kind(table: Table, column_name: str, sample: ArrowArray) -> FeatureKind:
    """Distinguish numbers from dates (20240131, or a spreadsheet's 45322) and codes (02521)."""
    values = NumberFormat().parse(sample).values
    minimum, maximum = np.fmin.reduce(values), np.fmax.reduce(values)
    is_in_serial_range = SERIAL_DATE_RANGE[0] <= minimum <= maximum <= SERIAL_DATE_RANGE[1]
    is_serial_date = is_in_serial_range and classify_name(column_name) == "date"
    is_compact_date = 19e6 < minimum <= maximum < 21e6
    if (is_serial_date or is_compact_date) and not DateFormat().parse(sample).is_invalid.any():
        return "date"
    if not (is_text_type(sample.type) and has_match(sample, r"^\s*0\d+\s*$")):
        return "number"
    value_counts = _count_values(table, column_name)
    is_code = has_low_cardinality(value_counts) or len(value_counts) <= value_counts.sum() / 3
    return "category" if is_code else "number"


def _are_codes(sample: ArrowArray, is_invalid: Bools) -> bool:
    """Return whether `sample` has codes, such as 82705 and PC 49550, and not damaged numbers.

    `is_invalid` marks the values that are not numbers. A marker such as "unknown" may be frequent
    but is one value, typing errors are varied but rare, and measurements have fractions or units.
    """
    invalid_values = sample.filter(from_numpy(is_invalid))
    distinct_fraction = len(pc.unique(invalid_values)) / len(pc.unique(sample))
    measurement_pattern = rf"^[-+]?\d+\.\d+$|^{_AMOUNT_PATTERN}\pZ{_UNIT_PATTERN}$"
    return bool(
        is_invalid.mean() > 0.05
        and distinct_fraction > 0.1
        and not has_match(sample, measurement_pattern)
    )


def _infer_unit(sample: ArrowArray) -> str | None:
    """Return the most frequent unit, if `sample` is mostly varied quantities such as 61.5 kg."""
    if len(pc.unique(sample)) <= min(MAX_LOW_CARDINALITY, len(sample) / 2):
        return None
    matches = pc.extract_regex(sample, _QUANTITY_PATTERN).drop_null().to_pylist()
    units = ("".join(match.values()) for match in matches)
    unit_counts = Counter(unit.removesuffix("s") if len(unit) > 3 else unit for unit in units)
    # Seats such as 12A are not quantities in several units, but 61.5 kg and 135 lb are.
    unambiguous_pattern = (
        rf"^{_AMOUNT_PATTERN}([.,]\d+|\pZ){_UNIT_PATTERN}$|^({_CURRENCY_PATTERN})\pZ?\d"
    )
    unambiguous_count = to_numpy(pc.match_substring_regex(sample, unambiguous_pattern)).sum()
    if not matches or max(unambiguous_count, *unit_counts.values()) <= len(sample) / 2:
        return None
    unit: str = unit_counts.most_common(1)[0][0]
    return "" if unit in _MULTIPLIERS and len(matches) < len(sample) else unit


def _count_values(table: Table, column_name: str) -> Ints:
    """Return the frequency of each distinct value among the first 2**18 or so non-null values."""
    chunks = []
    for batch in table.iter_batches([column_name], 2**16):
        chunks.append(to_text(batch[0]).drop_null())
        if sum(map(len, chunks)) >= 2**18:
            break
    return to_numpy(pc.value_counts(pa.chunked_array(chunks)).field("counts"))


def _has_open_vocabulary(value_counts: Ints) -> bool:
    """Return whether over a tenth of new rows would have an unseen value (Good 1953)."""
    singleton_count = (value_counts == 1).sum()
    return not has_low_cardinality(value_counts) and bool(singleton_count > value_counts.sum() / 10)


def has_low_cardinality(value_counts: Ints) -> bool:
    """Return whether a column whose values have the frequencies `value_counts` has few values."""
    return bool(len(value_counts) <= min(MAX_LOW_CARDINALITY, value_counts.sum() / 2))


def _check_single_symbol(table: Table, column_name: str) -> None:
    """Reject $5 with ¥5, or 41% with 39, which are misread once their symbols are stripped."""
    texts = to_nullable_text(table.head[column_name]).drop_null().to_pylist()
    example_by_symbol = {"".join(re.findall(_SYMBOL_PATTERN, text)): text for text in texts}
    examples = [text for symbol, text in example_by_symbol.items() if symbol]
    if "%" in example_by_symbol:
        percentage_pattern = r"[-+]?([2-9]|[1-9]\d+)([.,]\d*)?"  # 2 or more, so no fraction
        examples += [text for text in texts if re.fullmatch(percentage_pattern, text)][:1]
    if len(examples) > 1:
        raise InputError(
            f"{table.source_name}: the column {quote_value(column_name)} has "
            f"{format_names(examples)}, which may be in different units. Convert them to one unit, "
            "or list the column in data.drop."
        )


def _check_not_codes(table: Table, column_name: str) -> None:
    """Reject numbers that may be versions (1.1 and 1.10) or lists of answers (2 and 1,3)."""
    head = table.head[column_name]
    if has_match(head, r"[.,]0\d"):
        return
    texts = set(pc.unique(to_nullable_text(head)).drop_null().to_pylist())
    versions = [text for text in texts if f"{text}0" in texts and re.fullmatch(r"\d+\.[1-9]", text)]
    lists = [text for text in texts if "," in text and not table.options.decimal]
    if versions:
        examples = format_names([min(versions), f"{min(versions)}0"])
        cause = f"{examples}, which are equal as numbers but not as versions"
    elif lists and all(re.fullmatch("1?,?2?,?3?,?4?,?5?,?6?,?7?,?8?,?9?", text) for text in texts):
        cause = f"{quote_value(min(lists))}, which may be a number or a list of answers"
    else:
        return
    raise InputError(
        f"{table.source_name}: the column {quote_value(column_name)} has {cause}. List it in "
        "data.keep if it holds numbers, or in data.categorical if not."
    )


def _is_mostly_valid(sample: ArrowArray, *parsers: Callable[[ArrowArray], ParsedNumbers]) -> bool:
    """Return whether over half of `sample` is valid for at least one of `parsers`."""
    is_valid = np.any([~parser(sample).is_invalid for parser in parsers], axis=0)
    return bool(is_valid.sum() > len(sample) / 2)


def _sample_values(array: ArrowArray, missing_markers: tuple[str, ...]) -> ArrowArray:
    """Return up to MAX_SAMPLE_SIZE evenly spaced non-missing values of `array`, as text."""
    text = to_nullable_text(nullify_missing(array, missing_markers)).drop_null()
    return text.take(from_numpy(np.arange(0, len(text), len(text) // MAX_SAMPLE_SIZE + 1)))


def _parse_flags(array: ArrowArray) -> ParsedNumbers:
    text = to_nullable_text(array)
    indices = to_numpy(pc.index_in(text, _FLAG_LITERALS), -1)
    is_invalid = (indices < 0) & to_numpy(text.is_valid())
    return ParsedNumbers(np.where(indices < 0, np.nan, indices % 2), is_invalid)
