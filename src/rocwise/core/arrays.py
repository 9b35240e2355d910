"""Array type aliases, and small NumPy utilities."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray

type Array = NDArray[Any]
type Bools = NDArray[np.bool_]
type Floats = NDArray[np.floating[Any]]
type Ints = NDArray[np.integer[Any]]


def iter_chunks(length: int, chunk_length: int = 2**15) -> Iterator[slice]:
    """Yield slices that cover `range(length)`, `chunk_length` elements at a time.

    The default keeps the temporary arrays of one chunk in the CPU cache.
    """
    return (slice(start, start + chunk_length) for start in range(0, length, chunk_length))


def take_chunked(values: Array, indices: Ints) -> Array:
    """Return `values[indices]`, without a 64-bit copy of all `indices`."""
    values, result = np.ascontiguousarray(values), np.empty(len(indices), values.dtype)
    for chunk in iter_chunks(len(indices)):
        values.take(indices[chunk], out=result[chunk], mode="wrap")  # "raise" buffers `out`
    return result


def repeat_runs(values: Array, run_lengths: Ints) -> Array:
    """Repeat `values` by `run_lengths` along the last axis. A single run is left to broadcast."""
    return values if len(run_lengths) == 1 else values.repeat(run_lengths, axis=-1)


def concatenate_ranges(starts: Ints, lengths: Ints) -> Ints | slice:
    """Return an index of the ranges with `starts` and `lengths`: a slice if they are adjacent."""
    stops = lengths.cumsum()
    offsets = starts - (stops - lengths)
    if (offsets == offsets[0]).all():
        return slice(int(offsets[0]), int(offsets[0] + stops[-1]))
    return np.asarray(np.arange(stops[-1]) + offsets.repeat(lengths))


def compute_reciprocal(values: Floats) -> Floats:
    """Return 1 / `values`, or 0 where a value is not positive."""
    return np.divide(1, values, out=np.zeros(np.shape(values)), where=values > 0)


def split_indices_by_code(codes: Ints, group_count: int) -> list[Ints]:
    """Return, for each value in `range(group_count)`, the indices at which `codes` has it.

    An element whose code is -1 belongs to no group.
    """
    stops = np.bincount(codes.astype(np.intp) + 1, minlength=group_count + 1).cumsum()
    return [*np.split(np.argsort(codes, kind="stable"), stops[:-1])[1:]]


def sample_rows_by_class(
    class_indices: Ints, is_candidate: Bools, max_row_count: int, rng: np.random.Generator
) -> Ints:
    """Draw up to `max_row_count` rows of each class in `class_indices` with `rng`.

    Returns ascending indices of rows where `is_candidate`.
    """
    rows = np.flatnonzero(is_candidate)
    codes = class_indices[rows]
    samples = [
        rng.choice(rows[indices], min(max_row_count, len(indices)), replace=False)
        for indices in split_indices_by_code(codes, int(codes.max(initial=0)) + 1)
    ]
    return np.sort(np.concatenate(samples))


def mix_bits(values: Array) -> Ints:
    """Apply SplitMix64's finaliser to the 64-bit integers in `values`.

    It is a bijection that maps 0 to 0. Stored files depend on it, so it must never change.
    """
    mixed = values.astype(np.uint64)
    for shift, multiplier in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB)):
        mixed ^= mixed >> np.uint64(shift)
        mixed *= np.uint64(multiplier)
    mixed ^= mixed >> np.uint64(31)
    return mixed
