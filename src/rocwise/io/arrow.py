"""Conversions between Arrow arrays, NumPy arrays and text, without pandas.

`pa.array`, `pa.scalar` and `Array.to_numpy` import pandas, which would double the time of a small
stage. So does passing a Python value as data to a `pyarrow.compute` function.
"""

from collections.abc import Iterable
from contextlib import suppress
from typing import Any

import numpy as np
import pyarrow as pa
lazy import pyarrow.compute as pc

from rocwise.core.arrays import Array, Bools, Ints

type ArrowArray = Any  # pa.Array or pa.ChunkedArray

_NUMPY_DTYPES = {pa.from_numpy_dtype(np.dtype(code)): np.dtype(code) for code in "bhiqBHIQefd"}


def from_numpy(values: Array, is_null: Bools | None = None) -> ArrowArray:
    """Wrap one-dimensional numeric or boolean `values`, with nulls where `is_null`."""
    values = np.ascontiguousarray(values)
    validity = None if is_null is None else _pack_bitmap(~is_null)
    data = _pack_bitmap(values) if values.dtype == bool else pa.py_buffer(values)
    return pa.Array.from_buffers(pa.from_numpy_dtype(values.dtype), len(values), [validity, data])


def from_text(texts: Iterable[str]) -> ArrowArray:
    """Return a string array of `texts`."""
    encoded = [text.encode() for text in texts]
    offsets = np.cumsum([0, *map(len, encoded)], dtype=np.int32)
    return pa.StringArray.from_buffers(
        len(encoded), pa.py_buffer(offsets), pa.py_buffer(b"".join(encoded))
    )


def from_codes(dictionary: ArrowArray, codes: Array) -> ArrowArray:
    """Return a dictionary array whose `codes` index `dictionary`. The code -1 is null."""
    indices = from_numpy(codes.astype(np.int32), codes < 0)
    return pa.DictionaryArray.from_arrays(indices, dictionary)


def to_numpy(array: ArrowArray, fill_value: float = 0) -> Array:
    """Convert a numeric or boolean `array`, with `fill_value` for nulls. It may be read-only."""
    if isinstance(array, pa.ChunkedArray):
        chunks = [to_numpy(c, fill_value) for c in array.chunks or [pa.nulls(0, array.type)]]
        return chunks[0] if len(chunks) == 1 else np.concatenate(chunks)
    validity, data = array.buffers()
    if pa.types.is_boolean(array.type):
        values = _unpack_bitmap(data, array)
    else:
        dtype = _NUMPY_DTYPES[array.type]
        values = np.frombuffer(data or b"", dtype, len(array), array.offset * dtype.itemsize)
    if not array.null_count:
        return values
    return np.where(_unpack_bitmap(validity, array), values, values.dtype.type(fill_value))


def to_text(array: ArrowArray) -> ArrowArray:
    """Convert `array` to trimmed strings, with null for an empty one. The float 1.0 becomes "1"."""
    array = decode_dictionary(array)
    if is_opaque_type(array.type):
        return pa.array([format_scalar(value) for value in array.to_pylist()], pa.string())
    if pa.types.is_floating(array.type):
        with suppress(pa.ArrowInvalid):  # as integers, large values get no exponent
            array = set_null(array, pc.is_nan(array)).cast(pa.int64())
    text = array.cast(pa.string())
    if pa.types.is_boolean(array.type):
        return pc.ascii_capitalize(text)
    if pa.types.is_floating(array.type):
        return set_null(text, pc.is_nan(array))
    return set_empty_to_null(pc.utf8_trim_whitespace(text))


def format_scalar(value: object) -> str | None:
    """Return a Python `value` as text. Bytes become hexadecimal, and None stays None."""
    return None if value is None else value.hex() if isinstance(value, bytes) else str(value)


def to_contiguous(array: ArrowArray) -> ArrowArray:
    """Return `array` as a single chunk."""
    return array.combine_chunks() if isinstance(array, pa.ChunkedArray) else array


def decode_dictionary(array: ArrowArray) -> ArrowArray:
    """Expand `array` into its values if it is dictionary-encoded."""
    return array.cast(array.type.value_type) if pa.types.is_dictionary(array.type) else array


def set_null(array: ArrowArray, mask: ArrowArray) -> ArrowArray:
    """Return `array` with nulls where `mask` is true."""
    return pc.if_else(mask, pa.nulls(1, array.type)[0], array) if pc.any(mask).as_py() else array


def set_empty_to_null(text: ArrowArray) -> ArrowArray:
    """Return `text` with nulls for its strings of length zero."""
    return set_null(text, pc.invert(pc.binary_length(text).cast(pa.bool_())))


def has_match(text: ArrowArray, pattern: str) -> bool:
    """Return whether any string in `text` contains a match of the regular expression `pattern`."""
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())


def factorize_text(array: ArrowArray) -> tuple[ArrowArray, Ints]:
    """Dictionary-encode `to_text(array)`, converting only the distinct values of `array`.

    Returns:
        The distinct strings in order of appearance, and each element's index in them, or -1 if
        the element is empty.
    """
    if pa.types.is_dictionary(array.type):
        array = to_contiguous(array)
        used_indices, raw_codes = _encode_dictionary(array.indices)
        raw_values = array.dictionary.take(used_indices)
    else:
        raw_values, raw_codes = _encode_dictionary(array)
    values, code_map = _encode_dictionary(to_text(raw_values))
    return values, np.append(code_map, code_map.dtype.type(-1)).take(raw_codes)


def is_text_type(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is one of Arrow's string types."""
    return data_type in (pa.string(), pa.large_string(), pa.string_view())


def is_numeric_type(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is an integer, floating-point or decimal type."""
    predicates = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal
    return any(predicate(data_type) for predicate in predicates)


def is_date_type(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is a date or timestamp type."""
    return bool(pa.types.is_timestamp(data_type) or pa.types.is_date(data_type))


def is_scalar_type(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is neither nested nor binary, so a value has one text form."""
    return not (pa.types.is_nested(data_type) or "binary" in str(data_type))


def is_opaque_type(data_type: pa.DataType) -> bool:
    """Return whether Arrow cannot cast `data_type` to strings, as with UUIDs and bytes."""
    return isinstance(data_type, pa.BaseExtensionType) or "binary" in str(data_type)


def release_unused_memory() -> None:
    """Return the memory that Arrow's pool retains to the system, before NumPy needs it."""
    pa.default_memory_pool().release_unused()


def _encode_dictionary(array: ArrowArray) -> tuple[ArrowArray, Ints]:
    data_type = array.type
    if pa.types.is_null(data_type) or data_type == pa.string_view() or is_opaque_type(data_type):
        array = to_text(array)
    encoded = pc.dictionary_encode(array)
    chunks = encoded.chunks if isinstance(encoded, pa.ChunkedArray) else [encoded]
    codes = to_numpy(pa.chunked_array([chunk.indices for chunk in chunks], pa.int32()), -1)
    return chunks[-1].dictionary if chunks else pa.nulls(0, array.type), codes


def _pack_bitmap(flags: Bools) -> pa.Buffer:
    return pa.py_buffer(np.packbits(flags, bitorder="little"))


def _unpack_bitmap(bitmap: pa.Buffer | None, array: ArrowArray) -> Array:
    bits = np.unpackbits(np.frombuffer(bitmap or b"", np.uint8), bitorder="little")
    return bits[array.offset : array.offset + len(array)].view(bool)
