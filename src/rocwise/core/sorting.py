"""An exact argsort of floats that costs little more than a sort, and a join built on it."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from rocwise.core.arrays import (
    Array,
    Bools,
    Floats,
    Ints,
    concatenate_ranges,
    iter_chunks,
    mix_bits,
)

CHUNK_LENGTH = 2**16  # elements that are processed at a time, which bounds temporary arrays
_MAGNITUDE_MASK = np.int64(2**63 - 1)

type Positions = Ints | slice
"""Indices into the sorted order, as opposed to row indices."""


@dataclass(frozen=True, eq=False)
class SortedScores:
    """Columns of scores, each in descending order. All arrays concatenate the columns.

    `scores` is indexed by row, and the others by position. Both continue from column to column.
    """

    scores: Floats
    column_length: int
    keys: Ints  # the high bits of `compute_sort_keys`, with the row index in `index_mask`
    index_mask: int
    is_new_value: Bools
    """False where a position ties with the previous one. An extra True follows the last."""

    def get_rows(self, positions: Positions = slice(None)) -> Ints:
        """Return the row index at each of `positions`."""
        return self.keys[positions] & self.index_mask

    def iter_chunks(self) -> Iterator[slice]:
        """Yield slices of up to CHUNK_LENGTH positions: whole columns, or parts of one column."""
        group_length = max(1, CHUNK_LENGTH // self.column_length) * self.column_length
        for group_start in range(0, len(self.keys), group_length):
            group_stop = min(group_start + group_length, len(self.keys))
            for start in range(group_start, group_stop, CHUNK_LENGTH):
                yield slice(start, min(start + CHUNK_LENGTH, group_stop))

    def to_row_order(self, chunks: Iterable[tuple[slice, Array]], dtype: DTypeLike) -> Array:
        """Scatter `chunks` of (positions, values) into an array of `dtype`, indexed by row."""
        result = np.empty(len(self.keys), dtype)
        for positions, values in chunks:
            result[self.get_rows(positions)] = values
        return result

    def compute_dense_ranks(self) -> Ints:
        """Return, for each row, the number of distinct scores that precede its score."""
        dtype = np.min_scalar_type(-len(self.is_new_value))
        ranks = self.is_new_value[:-1].cumsum(dtype=dtype)
        chunks = ((chunk, ranks[chunk] - 1) for chunk in iter_chunks(len(ranks), CHUNK_LENGTH))
        return self.to_row_order(chunks, dtype)

    def find_ties(self) -> tuple[Ints, Ints]:
        """Return the first and the last position of each run of two or more equal scores."""
        bounds = np.flatnonzero(self.is_new_value[1:] != self.is_new_value[:-1])
        return bounds[::2], bounds[1::2]

    def compute_midranks(self, weights: Array) -> Array:
        """Return the sum of `weights` above each position in its column. Ties count one half.

        `weights` are by position, with the shape (columns, rows). The result is valid only where
        the weight is zero, as it is for the other class of two.
        """
        sums: Array = weights.cumsum(axis=1)
        firsts, lasts = self.find_ties()
        if len(firsts):
            means = (sums.take(firsts) - weights.take(firsts) + sums.take(lasts)) / 2
            sums, lengths = sums.astype(float, copy=False), lasts + 1 - firsts
            sums.ravel()[concatenate_ranges(firsts, lengths)] = means.repeat(lengths)
        return sums

    def search_sorted_keys(
        self, sorted_keys: Ints, chunk: slice, is_required: Bools
    ) -> tuple[Ints, Ints]:
        """Return `search_scores` for the positions in `chunk`, which is from `iter_chunks`.

        It merges instead of searching. The result is exact only where `is_required`.
        """
        keys = self.keys[chunk]
        prefixes = (keys & ~self.index_mask).reshape(-1, min(len(keys), self.column_length))
        start, stop = sorted_keys.searchsorted(
            [prefixes[:, 0].min(), prefixes[:, -1].max() | self.index_mask]
        )
        counts = _count_smaller(sorted_keys[start:stop], prefixes)
        counts += start
        next_keys = sorted_keys.take(counts, mode="clip")
        collisions = np.flatnonzero(
            _has_equal_prefix(next_keys, keys, self.index_mask) & is_required
        )
        counts[collisions], tie_indices = search_scores(
            sorted_keys, self.scores[keys[collisions] & self.index_mask]
        )
        return counts, collisions[tie_indices]


def search_scores(sorted_keys: Ints, scores: Floats) -> tuple[Ints, Ints]:
    """Locate `scores` among `sorted_keys`, which are `compute_sort_keys` of distinct scores.

    Returns:
        For each of `scores`, the number of greater ones in `sorted_keys`; and the indices into
        `scores` of those that tie with the next one.
    """
    keys = compute_sort_keys(scores)
    start, stop = sorted_keys.searchsorted([keys.min(), keys.max()]) if len(keys) else (0, 0)
    counts = sorted_keys[start:stop].searchsorted(keys) + start
    return counts, np.flatnonzero(sorted_keys.take(counts, mode="clip") == keys)


def sort_descending(scores: Array) -> SortedScores:
    """Sort `scores` in descending order along the last axis. NaN raises FloatingPointError.

    NumPy sorts values three times as fast as indices. So each row index replaces the low bits of
    its score, and only rows whose remaining bits collide are compared again.
    """
    shape, scores = scores.shape, scores.reshape(-1)
    column_length, index_mask = max(shape[-1], 1), (1 << len(scores).bit_length()) - 1
    keys, is_lossless = np.empty(len(scores), np.int64), True
    for rows in iter_chunks(len(keys), CHUNK_LENGTH):
        bits = _to_ordered_integers(scores[rows], keys[rows])
        is_lossless = is_lossless and _has_zero_low_bits(bits, index_mask)
        bits |= index_mask
        bits ^= np.arange(~rows.start, ~rows.start - len(bits), -1)
    keys.reshape(shape).sort()
    is_new_value = np.ones(len(keys) + 1, bool)
    for chunk in iter_chunks(len(keys) - 1, CHUNK_LENGTH):
        is_collision = _has_equal_prefix(keys[1:][chunk], keys[:-1][chunk], index_mask)
        np.invert(is_collision, out=is_new_value[1:-1][chunk])
    is_new_value[::column_length] = True
    order = SortedScores(scores, column_length, keys, index_mask, is_new_value)
    if not (is_lossless or is_new_value.all()):
        _resolve_key_collisions(order)
    return order


def sort_integers(values: Ints) -> SortedScores:
    """Sort 64-bit integer `values`, such as row indices or id keys, in ascending order."""
    unused_bit_count = 63 - max(int(values.max()), ~int(values.min())).bit_length()
    return sort_descending(~values << unused_bit_count)


def rank_integers(values: Ints) -> Ints:
    """Return the index of each of the 64-bit `values` among the sorted distinct values."""
    return sort_integers(values).compute_dense_ranks()


def compute_sort_keys(scores: Floats) -> Ints:
    """Return integers whose ascending order is the descending order of `scores`."""
    keys = _to_ordered_integers(scores, np.empty(len(scores), np.int64))
    return np.invert(keys, out=keys)


class KeyJoin(NamedTuple):
    """The outer join of two arrays of keys. Its rows are the distinct keys, in ascending order."""

    row_count: int
    left_indices: Ints  # the joined row of each left key
    right_indices: Ints

    def find_right_rows(self) -> Ints:
        """Return, for each left key, the index of an equal right key, or -1."""
        right_rows = np.full(self.row_count, -1)
        right_rows[self.right_indices] = np.arange(len(self.right_indices))
        return np.asarray(right_rows[self.left_indices])

    def find_matches(self) -> tuple[Ints, Ints]:
        """Return the left indices and the right indices of the keys that both arrays have."""
        right_rows = self.find_right_rows()
        left_rows = np.flatnonzero(right_rows >= 0)
        return left_rows, right_rows[left_rows]


def join_keys(left_keys: Ints, right_keys: Ints) -> KeyJoin:
    """Join `left_keys` with `right_keys`. Every match of rows by id goes through this function."""
    is_equal = np.array_equal(left_keys, right_keys)
    indices: Ints
    if is_equal and (left_keys[1:] > left_keys[:-1]).all():
        indices = np.arange(len(left_keys))
    else:
        keys = left_keys if is_equal else np.concatenate([left_keys, right_keys])
        indices = rank_integers(keys).astype(np.intp)
    return KeyJoin(int(indices.max()) + 1, indices[: len(left_keys)], indices[-len(right_keys) :])


def make_keys_unique(keys: Ints) -> Ints:
    """Offset the repeats in `keys` by a hash of their occurrence number, so they join in order."""
    order = np.argsort(keys, kind="stable")
    occurrences = np.empty(len(keys), np.int64)
    occurrences[order] = np.arange(len(keys)) - keys[order].searchsorted(keys[order])
    return keys + mix_bits(occurrences).view(np.int64)


def _to_ordered_integers(scores: Array, out: Ints) -> Ints:
    """Write integers to `out` that have the order of `scores`."""
    if scores.dtype.kind == "i":
        out[:] = scores
        return out
    minimum = np.add(scores, 0.0, out=out.view(float)).min(initial=0)  # -0.0 becomes 0.0
    if np.isnan(minimum):
        raise FloatingPointError("NaN has no rank")
    if minimum < 0:  # floats are sign and magnitude, and integers two's complement
        signs = out >> 63
        out ^= signs & _MAGNITUDE_MASK
        out -= signs
    return out


def _has_zero_low_bits(bits: Ints, index_mask: int) -> bool:
    """Return whether all `bits` are zero in `index_mask`, as for integers and float32."""
    return not (bits[0] & index_mask or np.bitwise_or.reduce(bits) & index_mask)


def _count_smaller(values: Ints, even_queries: Ints) -> Ints:
    """Return the number of sorted `values` below `even_queries`, each row of which is sorted.

    The result is flat. If one side is much shorter, it is searched for in the other.
    """
    column_count, query_count = even_queries.shape
    if len(values) > 6 * query_count:
        return values.searchsorted(even_queries.ravel())
    if 6 * len(values) < query_count:
        stops = [queries.searchsorted(values, side="right") for queries in even_queries]
        run_lengths = np.diff(stops, prepend=0, append=query_count)
        return np.tile(np.arange(len(values) + 1), column_count).repeat(run_lengths.ravel())
    merged = np.empty((column_count, query_count + len(values)), np.int64)
    merged[:, :query_count], merged[:, query_count:] = even_queries, values | 1
    merged.sort(kind="stable")  # a linear merge of the two sorted runs
    counts = np.flatnonzero((merged.astype(np.uint8) & 1) == 0).reshape(even_queries.shape)
    counts -= np.arange(query_count)
    counts -= np.arange(0, merged.size, merged.shape[1])[:, None]
    return counts.ravel()


def _has_equal_prefix(first_keys: Ints, second_keys: Ints, index_mask: int) -> Bools:
    return (first_keys ^ second_keys).view(np.uint64) <= index_mask


def _resolve_key_collisions(order: SortedScores) -> None:
    """Re-sort the keys of `order` that have equal prefixes by their exact scores, in place.

    Also corrects `is_new_value`, so that it is False only where adjacent scores are equal.
    """
    scores, column_length, keys = order.scores, order.column_length, order.keys
    index_mask, is_new_value = order.index_mask, order.is_new_value
    # If most keys collide, reading every score is faster than selecting the collisions.
    is_dense = np.count_nonzero(is_new_value) < len(is_new_value) // 2
    scores = np.ascontiguousarray(scores) if is_dense else scores

    def find_collisions(start: int, stop: int) -> tuple[Positions, Positions, Floats]:
        """Return the colliding positions in a range, all but the first, and their scores."""
        if is_dense:
            return slice(start, stop), slice(start + 1, stop), scores[keys[start:stop] & index_mask]
        differs = is_new_value[start + 1 : stop]
        positions = start + np.flatnonzero(~(np.append(differs, True) & np.append(True, differs)))
        return positions, positions[1:], scores[keys[positions] & index_mask]

    def find_run(position: int) -> Ints:
        """Return the start and stop of the keys in its column that collide with `position`."""
        offset, prefix = position - position % column_length, keys[position] & ~index_mask
        column = keys[offset : offset + column_length]
        return offset + column.searchsorted([prefix, prefix | index_mask])

    for start in range(0, len(keys) - 1, CHUNK_LENGTH):
        stop = min(start + CHUNK_LENGTH + 1, len(keys))
        positions, later_positions, values = find_collisions(start, stop)
        if ((values[1:] > values[:-1]) & ~is_new_value[later_positions]).any():
            run_start, run_stop = find_run(start)[0], find_run(stop - 1)[1]
            if (run_start, run_stop) != (start, stop):  # a run of equal prefixes exceeds the chunk
                run = keys[run_start:run_stop]
                is_collision = _has_equal_prefix(run[1:], run[:-1], index_mask)
                is_new_value[run_start + 1 : run_stop] = ~is_collision
                positions, later_positions, values = find_collisions(run_start, run_stop)
            indices = np.argsort(values)[::-1]
            if column_length < len(keys):
                columns = order.get_rows(positions)[indices] // column_length
                columns = columns.astype(np.min_scalar_type(columns.max()))  # for a radix sort
                indices = indices[np.argsort(columns, kind="stable")]
            keys[positions], values = keys[positions][indices], values[indices]
        is_new_value[later_positions] |= values[1:] != values[:-1]
    is_new_value[::column_length] = True
