"""Row ids and group ids as 64-bit keys, which do not depend on a column's storage type."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rocwise.core.arrays import Floats, Ints, iter_chunks, mix_bits
from rocwise.core.errors import InputError
from rocwise.core.predictions import Identifiers
from rocwise.io.arrow import (
    ArrowArray,
    decode_dictionary,
    factorize_text,
    format_scalar,
    from_numpy,
    is_numeric_type,
    to_contiguous,
    to_numpy,
    to_text,
)

_INTEGER_PATTERN = r"^(0|-?[1-9]\d{0,19})(\.0)?$"
_HASH_CHUNK_BYTES = 2**24
_DUPLICATE_SAMPLE_SIZE = 2000
_MAX_DUPLICATE_FRACTION = 0.01  # duplicate rows narrow an interval by about their fraction


@dataclass(frozen=True)
class TextIdentifiers:
    """The `Identifiers` of an Arrow column of any scalar type, which is read on demand."""

    read_array: Callable[[], ArrowArray]
    role: str  # for messages, such as "id" or "group"
    format_location: Callable[[int], str]

    @classmethod
    def from_values(cls, values: Any, argument_name: str) -> TextIdentifiers:
        """Wrap the Python `values` that the user passed as `argument_name`."""
        read_array = partial(to_contiguous, convert_values_to_text(values))
        return cls(read_array, "value", f"{argument_name}[{{}}]".format)

    def compute_keys(self) -> Ints:
        """Return each row's key. An empty id, or an imprecise float, raises InputError."""
        ids = self.read_array()
        if pa.types.is_floating(ids.type) and len(rows := _find_imprecise_floats(to_numpy(ids))):
            raise InputError(
                f"{self.format_location(int(rows[0]))}: the {self.role} is stored as a float, "
                "which has lost its last digits. Save the column as text or as integers."
            )
        ids = ids if pa.types.is_integer(ids.type) else to_text(ids)
        if ids.null_count:
            row = int(to_numpy(ids.is_null()).argmax())
            raise InputError(f"{self.format_location(row)}: the {self.role} is empty. Fill it in.")
        return compute_id_keys(ids)

    def read_text(self, rows: Ints) -> list[str]:
        """Return the ids of the row indices in `rows`."""
        ids = to_text(self.read_array().take(from_numpy(rows)))
        return [text or "" for text in ids.to_pylist()]


def to_id_array(identifiers: Identifiers, rows: Ints | None = None) -> ArrowArray:
    """Return `identifiers` in their storage type, at the row indices in `rows` (default: all)."""
    if isinstance(identifiers, TextIdentifiers):
        ids = identifiers.read_array()
    else:
        ids = from_numpy(identifiers.compute_keys())
    return to_contiguous(ids if rows is None else ids.take(from_numpy(rows)))


def convert_values_to_text(values: Any) -> ArrowArray:
    """Convert a Python sequence of `values`, of any or mixed types, to an Arrow string array."""
    try:
        return to_text(pa.array(values, from_pandas=True))
    except pa.ArrowException, OverflowError:
        return pa.array(map(format_scalar, values), pa.string())


def compute_id_keys(ids: ArrowArray) -> Ints:
    """Return a 64-bit key for each of the nonempty `ids`. 7, "7" and "7.0" have the key 7."""
    if pa.types.is_integer(ids.type):
        return to_numpy(ids).astype(np.int64)
    text = to_text(ids)
    is_integer = to_numpy(pc.match_substring_regex(text, _INTEGER_PATTERN))
    keys = np.empty(len(text), np.int64)
    digits = text.filter(from_numpy(is_integer))
    if pc.any(pc.ends_with(digits, ".0")).as_py():
        digits = pc.replace_substring(digits, ".0", "")
    try:
        keys[is_integer] = to_numpy(digits.cast(pa.int64()))
    except pa.ArrowInvalid:  # keep the low 64 bits, as the cast of a uint64 above does
        decimals = to_contiguous(digits.cast(pa.decimal128(20)))
        keys[is_integer] = np.frombuffer(decimals.buffers()[1], "<i8", 2 * len(decimals))[::2]
    keys[~is_integer] = _hash_text(text.filter(from_numpy(~is_integer)))
    return keys


def compute_row_hashes(columns: Iterable[ArrowArray], row_count: int) -> Ints:
    """Hash the values in `columns` of each of `row_count` rows, independently of row order."""
    hashes: Ints = np.zeros(row_count, np.uint64)
    for column in columns:
        if is_numeric_type(column.type):
            keys = to_numpy(column.cast(pa.float64(), safe=False), np.nan).view(np.int64)
        else:
            values, codes = factorize_text(column)
            keys = np.append(compute_id_keys(values), 0).take(codes)
        hashes = mix_bits(hashes + keys.view(np.uint64))
    return hashes.view(np.int64)


def find_duplicate_id(ids: ArrowArray) -> str | None:
    """Return a duplicate in `ids`, if there are so many that intervals would be too narrow.

    Counting the occurrences of a sample is several times faster than sorting all `ids`.
    """
    ids = decode_dictionary(ids)
    ids = ids if ids.type in (pa.int64(), pa.string()) else to_text(ids)
    sample_size = min(len(ids), _DUPLICATE_SAMPLE_SIZE)
    rows = np.random.default_rng(0).choice(len(ids), sample_size, replace=False)
    sample = pc.unique(ids.take(from_numpy(np.sort(rows))))
    sample = sample.filter(to_text(sample).is_valid())
    counts = np.bincount(to_numpy(pc.index_in(ids, sample).drop_null()), minlength=1)
    duplicate_count = (counts - 1).clip(0).sum()
    if duplicate_count > _MAX_DUPLICATE_FRACTION * counts.sum():
        return str(sample[counts.argmax()].as_py())
    return None


def _find_imprecise_floats(values: Floats) -> Ints:
    """Return the indices of `values` too large for their dtype to represent every integer."""
    return np.flatnonzero(np.abs(values) > 2.0 ** (np.finfo(values.dtype).nmant + 1))


def _hash_text(text: ArrowArray) -> Ints:
    """Zero-pad `text` to 64-bit words, and sum the words after mixing each with its position."""
    word_count = ((pc.max(pc.binary_length(text)).as_py() or 0) + 7) // 8 or 1
    multipliers = mix_bits(np.arange(1, word_count + 1)) | np.uint64(1)
    hashes = np.zeros(len(text), np.uint64)
    for rows in iter_chunks(len(text), max(1, _HASH_CHUNK_BYTES // (8 * word_count))):
        padded = pc.ascii_rpad(text[rows], width=8 * word_count, padding="\0")
        words = np.frombuffer(to_contiguous(padded).buffers()[2], "<u8", len(padded) * word_count)
        for word, multiplier in zip(words.reshape(-1, word_count).T, multipliers, strict=True):
            hashes[rows] += mix_bits(word * multiplier)
    return hashes.view(np.int64)
