"""Cells that wrap their values: `tensor(1)`, a list of one element, or an LLM's JSON response."""

import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from itertools import chain
from typing import Any

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rocwise.io import conventions
from rocwise.io.arrow import (
    ArrowArray,
    factorize_text,
    from_numpy,
    from_text,
    has_match,
    is_scalar_type,
    is_text_type,
    to_contiguous,
    to_numpy,
)
from rocwise.io.table import RECORD_KEY, Table, is_record_type, iter_overlaid_batches
from rocwise.io.vectors import get_entry_type

# What Python prints for a tensor, an array or a list with one element.
_WRAPPED_SCALAR_PATTERN = (
    r"^\s*(?:(?:tensor|array|np\.\w+)\(|\[)\[* *([-+]?\d[\d.e+-]*?|True|False)\.? *"
    r"(?:\]*(?:, \w+=[^\[\]]*)?\)|\]+)\s*$"
)

_SAMPLE_ROW_COUNT = 20  # the first rows may be failed requests

type Columns = dict[str, ArrowArray]


class UnwrappedTable(Table):
    """`table`, with each column that is a key of `replacements` replaced by those in its value."""

    def __init__(self, table: Table, replacements: Mapping[str, Columns]) -> None:
        self._table = table
        self._columns = dict(chain.from_iterable(map(dict.items, replacements.values())))
        fields = (
            [(key, array.type) for key, array in replacements[name].items()]
            if name in replacements
            else [(name, data_type)]
            for name, data_type in table.column_types.items()
        )
        schema = pa.schema(chain.from_iterable(fields), table.metadata)
        super().__init__(table.source_name, schema, table.row_count, table.options)
        self.path, self.has_localized_numbers = table.path, table.has_localized_numbers
        self.format_row, self.read_line_numbers = table.format_row, table.read_line_numbers

    def _iter_stored_batches(
        self, stored_names: list[str], max_row_count: int
    ) -> Iterator[pa.RecordBatch]:
        return iter_overlaid_batches(self._table, self._columns, stored_names, max_row_count)


def unwrap_table(table: Table) -> Table:
    """Return `table` with the values that its cells wrap. An object's become columns like `a.b`.

    A response is opened only if no other column has the predicted class, parsed from it.
    """
    options, replacements = table.options, {}
    if RECORD_KEY in table.metadata or options.multilabel:
        return table
    predicted_names = {*conventions.match_names(conventions.NAMED_PREDICTED, table.column_names)}
    given_names = {table.find_column(name) for name in (options.score, options.predicted) if name}
    for name, data_type in table.column_types.items():
        if is_scalar_type(data_type) and not is_text_type(data_type):
            continue
        is_response = predicted_names <= {name} or (options.predicted or "").startswith(f"{name}.")
        is_response &= name not in given_names
        head = table.head[name][:_SAMPLE_ROW_COUNT]
        if _unwrap_column(name, head, is_response) is None:
            continue
        if str(head[0].as_py()) in " ".join(table.column_names):  # a class with its score column
            continue
        if not is_scalar_type(data_type) and get_entry_type(table, name) == "record":
            continue
        if columns := _unwrap_column(name, to_contiguous(table.read_column(name)), is_response):
            replacements[name] = columns
    return UnwrappedTable(table, replacements) if replacements else table


def _unwrap_column(name: str, array: ArrowArray, is_response: bool) -> Columns | None:
    """Return the innermost columns of `array`, or None if it wraps nothing."""
    columns: Columns = {}
    if is_text_type(array.type):
        if re.match(_WRAPPED_SCALAR_PATTERN, array[0].as_py() or ""):
            text = pc.replace_substring_regex(
                array.cast(pa.string()), _WRAPPED_SCALAR_PATTERN, r"\1"
            )
            return None if has_match(text, r"\[") else {name: text}  # lists of other lengths
        if is_response and conventions.match_names(conventions.PREDICTED, [name]):
            return _expand_json_objects(name, array)
    elif is_record_type(array.type):
        keys = (f"{name}.{key}" for key in array.type.names)
        columns = dict(zip(keys, array.flatten(), strict=True))
    elif hasattr(array.type, "value_field") and not pa.types.is_map(array.type):
        lengths = to_numpy(pc.list_value_length(array), 1)
        is_eligible = is_response or not pa.types.is_struct(array.type.value_type)
        if is_eligible and (lengths == 1).all() and array.null_count < len(array):
            is_null = to_numpy(array.is_null())
            indices = from_numpy(np.cumsum(~is_null) - 1, is_null)
            columns = {name: pc.list_flatten(array).take(indices)}
    inner_columns = (
        _unwrap_column(key, column, is_response) or {key: column} for key, column in columns.items()
    )
    return dict(chain.from_iterable(map(dict.items, inner_columns))) or None


def _expand_json_objects(name: str, array: ArrowArray) -> Columns | None:
    """Return a text column for each key, if most rows have an object. The others are empty."""
    head = [_parse_json_object(text or "") for text in array[:_SAMPLE_ROW_COUNT].to_pylist()]
    fields = dict(chain.from_iterable(map(dict.items, head)))
    has_text = any(isinstance(value, str) for value in fields.values())  # not only scores
    if not has_text or sum(map(bool, head)) <= len(head) / 2:
        return None
    texts, codes = factorize_text(array)
    objects, indices = [*map(_parse_json_object, texts.to_pylist())], from_numpy(codes, codes < 0)
    return {
        f"{name}.{key}": from_text(
            "" if (value := item.get(key)) is None else str(value) for item in objects
        ).take(indices)
        for key in fields
    }


def _parse_json_object(text: str) -> dict[str, Any]:
    """Return the object in `text`, which may be inside prose or a code fence, or else {}."""
    with suppress(msgspec.MsgspecError, RecursionError):
        return msgspec.json.decode(text[text.find("{") : text.rfind("}") + 1], type=dict[str, Any])
    return {}
