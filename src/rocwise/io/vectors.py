"""Columns with a list in each row, and the `classes` option, which names a list's positions."""

import ast
import re
from collections.abc import Collection
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rocwise.core.arrays import Floats, Ints
from rocwise.core.errors import InputError, format_cause, quote_value
from rocwise.core.limits import check_memory
from rocwise.core.predictions import Categorical
from rocwise.core.schema import ReadOptions
from rocwise.io.arrow import (
    ArrowArray,
    factorize_text,
    from_numpy,
    is_scalar_type,
    is_text_type,
    to_contiguous,
    to_numpy,
)
from rocwise.io.conventions import has_score_word, is_subject_name
from rocwise.io.labels import (
    check_class_count,
    compute_natural_sort_key,
    to_categorical,
    to_class_name,
)
from rocwise.io.numbers import NumberFormat
from rocwise.io.table import Table, clean_name, iter_with_slices

_SCALAR_WRAPPER_PATTERN = r"(?:np\.\w+|tensor)\(([^()\[\]]*)\)"  # np.float64(0.5)
_VECTOR_TEXT_PATTERN = re.compile(r"[\w(]*\[\s*(np\.(?!str)|tensor|[-+]?(\.?\d|inf|nan))")
_NAMED_TEXT_PATTERN = re.compile(r"[\[({]+\s*(['\"]|np\.str)")


class RankedScores(NamedTuple):
    """Consecutive entries for each row, each with a class's name and its score."""

    rows: Ints
    names: Categorical
    scores: Floats


def is_vector_column(table: Table, column_name: str) -> bool:
    """Return whether `column_name` in `table` holds lists of numbers, also as text like "[0,1]"."""
    array = table.head[column_name]
    if is_text_type(array.type):
        return _VECTOR_TEXT_PATTERN.match((array[0].as_py() or "").strip()) is not None
    if pa.types.is_struct(array.type):  # Spark's vector
        return "values" in array.type.names
    return hasattr(array.type, "value_field") and not _has_names(array.type.value_type)


def get_entry_type(table: Table, column_name: str) -> str | None:
    """Return "name" or "record" if each row of `column_name` in `table` has a list of those.

    A record has a class's name and its score. A mapping from names to scores is a list of them.
    """
    try:
        lists = _parse_named_lists(table.head[column_name][:1])
    except ValueError:
        return None
    if not hasattr(lists.type, "value_field") or not _has_names(lists.type.value_type):
        return None
    if is_text_type(lists.type.value_type):
        return "name"
    return "record" if _find_record_fields(lists.type.value_type) else None


def read_head_vectors(table: Table, column_name: str) -> list[Floats]:
    """Return the vectors in the first rows of the column `column_name` of `table`."""
    lists = _to_list_array(table.head[column_name])
    values = NumberFormat().parse(pc.list_flatten(lists)).values
    return np.split(values, np.cumsum(to_numpy(pc.list_value_length(lists)))[:-1])


def read_head_name_counts(table: Table, column_name: str) -> list[int]:
    """Return the first rows' lengths, if `column_name` in `table` lists names or integers."""
    if is_vector_column(table, column_name):
        vectors = read_head_vectors(table, column_name)
        is_valid = all(len({*vector.round()} & {*vector}) == len(vector) for vector in vectors)
        return [*map(len, vectors)] if is_valid else []
    if get_entry_type(table, column_name) != "name":
        return []
    lists = _read_named_lists(table, column_name, table.head[column_name])
    return [*to_numpy(pc.list_value_length(lists)).tolist()]


def read_ranked_lists(table: Table, name_column: str, score_column: str) -> RankedScores:
    """Read the lists `name_column` and `score_column` of `table`. They are equal for records.

    If `score_column` is "", every score is 0.
    """
    lists = _read_named_lists(table, name_column, to_contiguous(table.read_column(name_column)))
    names, lengths = pc.list_flatten(lists), to_numpy(pc.list_value_length(lists))
    scores = from_numpy(np.zeros(len(names)))
    if pa.types.is_struct(names.type):
        names, scores = map(names.field, _find_record_fields(names.type))
    elif score_column:
        score_lists = _to_list_array(to_contiguous(table.read_column(score_column)))
        scores = pc.list_flatten(score_lists)
        if (is_invalid := to_numpy(pc.list_value_length(score_lists)) != lengths).any():
            raise InputError(
                f"{table.format_location(int(is_invalid.argmax()))}: {quote_value(name_column)} "
                f"and {quote_value(score_column)} differ in length. Give each class one score."
            )
    return RankedScores(
        np.repeat(np.arange(table.row_count), lengths),
        to_categorical(*factorize_text(names)),
        NumberFormat().parse(scores).values,
    )


def read_vector_length(table: Table, column_name: str) -> int:
    """Return the length of the first vector in the column `column_name` of `table`."""
    lists = _to_list_array(table.head[column_name][:1])
    if not (length := len(lists[0].as_py() or ())) or not is_scalar_type(lists.type.value_type):
        raise InputError(
            f"{table.format_location(0)}: the column {quote_value(column_name)} holds no list of "
            "numbers here. Save one flat list in each row, or a column for each class."
        )
    check_class_count(length, f"{table.source_name}: each list in {quote_value(column_name)}")
    return length


def read_vectors(table: Table, column_name: str) -> Floats:
    """Return the column `column_name` of `table`, with shape (vector_length, row_count)."""
    length = read_vector_length(table, column_name)
    check_memory(
        8 * length * table.row_count,
        f"{table.source_name}: the column of lists",
        "Save a column for each class instead.",
    )
    scores = np.empty((length, table.row_count))
    for rows, batch in iter_with_slices(table.iter_batches([column_name], 2**17 // length)):
        lists = _to_list_array(batch[0])
        is_invalid = to_numpy(pc.list_value_length(lists)) != length
        if not is_invalid.any():
            values = NumberFormat().parse(pc.list_flatten(lists)).values
            scores[:, rows] = values.reshape(len(batch), length).T
            is_invalid = np.isnan(scores[:, rows]).any(axis=0)
        if is_invalid.any():
            raise InputError(
                f"{table.format_location(rows.start + int(is_invalid.argmax()))}: the column "
                f"{quote_value(column_name)} does not hold {length} numbers here, as in the first "
                "row. Correct it, or remove the row."
            )
    return scores


def parse_classes_option(options: ReadOptions) -> dict[str, str]:
    """Return the class names in `options` by their numbers, in ascending order of number."""
    if not options.classes:
        return {}
    option_name = options.format_option("classes")
    classes: Any = options.classes
    if len(classes) == 1:
        classes = _parse_classes_text(classes[0], option_name)
    if not isinstance(classes, dict):
        classes = dict(enumerate(classes))
    elif isinstance(classes.get("id2label"), dict):  # a Hugging Face model's config.json
        classes = classes["id2label"]
    elif not "".join(classes).isdecimal():
        classes = {number: name for name, number in classes.items() if isinstance(number, int)}
    names = {str(number): clean_name(to_class_name(name)) for number, name in classes.items()}
    if not 2 <= len({*names.values()} - {""}) == len(names):
        raise InputError(
            f"{option_name} must name two or more classes, each once: a,b,c, or a JSON list, or a "
            'map such as {"0": "a", "1": "b"}.'
        )
    return {number: names[number] for number in sorted(names, key=compute_natural_sort_key)}


def format_classes_option(class_names: Collection[str]) -> str:
    """Return the value of the option `classes` that lists `class_names`."""
    is_comma_separable = not re.search(r"[,\[{]|\.json$", "".join(class_names), re.I)
    return (
        ",".join(class_names)
        if is_comma_separable
        else msgspec.json.encode([*class_names]).decode()
    )


def _parse_classes_text(text: str, option_name: str) -> Any:
    is_inline_json = text.startswith(("[", "{"))
    if not (is_inline_json or text.lower().endswith(".json")):
        return text.split(",")
    try:
        document = text if is_inline_json else Path(text).read_text("utf-8-sig")
        return msgspec.json.decode(document, type=list | dict)
    except (OSError, ValueError, msgspec.MsgspecError) as error:
        raise InputError(
            f"{option_name} {quote_value(text)} cannot be read as a JSON list or map ({error}). "
            "Correct it."
        ) from error


def _to_list_array(array: ArrowArray) -> ArrowArray:
    if is_text_type(array.type):
        text = pc.replace_substring_regex(array.cast(pa.string()), _SCALAR_WRAPPER_PATTERN, r"\1")
        elements = pc.replace_substring_regex(text, r"(?s)^.*\[\s*|\s*\].*$", "")
        return pc.split_pattern_regex(elements, r"[,\s]+")
    return array.field("values") if pa.types.is_struct(array.type) else array


def _has_names(entry_type: pa.DataType) -> bool:
    return is_text_type(entry_type) or pa.types.is_struct(entry_type)


def _find_record_fields(record_type: pa.StructType) -> list[str]:
    """Return the field of `record_type` with the class and that with the score, or none."""
    types = {field.name: field.type for field in record_type}
    score_names = [
        name
        for name in types
        if (has_score_word(name) or name == "value")
        and not pa.types.is_null(types[name])
        and is_scalar_type(types[name])
    ]
    class_names = sorted(
        (name for name in types if name not in score_names),
        key=lambda name: (not is_text_type(types[name]), not is_subject_name(name)),
    )
    return [class_names[0], *score_names] if class_names and len(score_names) == 1 else []


def _read_named_lists(table: Table, column_name: str, array: ArrowArray) -> ArrowArray:
    if is_vector_column(table, column_name):
        return _to_list_array(array)
    try:
        return _parse_named_lists(array)
    except ValueError as error:
        raise InputError(
            f"{table.source_name}: not every row of {quote_value(column_name)} holds a list like "
            f"the first ({format_cause(error)}). Correct it."
        ) from error


def _parse_named_lists(array: ArrowArray) -> ArrowArray:
    """Convert a map, or text that Python or JSON wrote, in `array` to lists of names or records."""
    if pa.types.is_map(array.type):
        return array.cast(pa.list_(pa.struct([array.type.key_field, array.type.item_field])))
    if not is_text_type(array.type) or not _NAMED_TEXT_PATTERN.match(array[0].as_py() or ""):
        return array
    texts = pc.replace_substring_regex(array.cast(pa.string()), _SCALAR_WRAPPER_PATTERN, r"\1")
    try:
        return pa.array([_to_entries(ast.literal_eval(text or "[]")) for text in texts.to_pylist()])
    except (SyntaxError, TypeError, OverflowError, MemoryError, RecursionError) as error:
        raise ValueError(error) from error


def _to_entries(value: Any) -> Any:
    if not isinstance(value, dict):
        return value
    if any(isinstance(item, str) for item in value.values()):  # one record
        return [value]
    return [{"key": key, "value": score} for key, score in value.items()]
