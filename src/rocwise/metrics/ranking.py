"""Score columns, each ranked once for its class against every other class.

A ROC curve rises only at a positive's score. So the positives' distinct scores, the *thresholds*,
divide a column's ranking into *bins*, and a row affects the curve only through its bin.

Short columns are ranked in batches, so that they share each NumPy call; a long column is a batch
of one. A *cell* is an element of a batch's scores, whose shape is (columns, rows). Every column is
padded to the same number of thresholds with ones that have no weight, below all of its scores.
"""

from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from rocwise.core.arrays import (
    Array,
    Bools,
    Floats,
    Ints,
    concatenate_ranges,
    repeat_runs,
    take_chunked,
)
from rocwise.core.sorting import SortedScores, sort_descending
from rocwise.core.targets import Targets
from rocwise.metrics.sample import ScoredSample

BATCH_CELL_COUNT = 2**17  # the scores of the columns that are ranked together
BATCH_POINT_COUNT = 2**17  # the points of the curves that are counted together


class Positives(NamedTuple):
    """The positives of a batch of columns. They are listed by column, and then by row."""

    class_indices: Ints  # of the columns
    counts: Ints  # for each column
    rows: Ints | slice
    mask: Bools  # for each cell

    @classmethod
    def from_classes(cls, targets: Targets, class_indices: Ints) -> Positives:
        """Return the rows of each of `class_indices` in `targets`, which must be in class order."""
        counts = targets.row_counts[class_indices]
        rows = concatenate_ranges(targets.row_counts.cumsum()[class_indices] - counts, counts)
        labels = targets.class_indices
        mask = labels == class_indices[:, None].astype(labels.dtype)
        return cls(class_indices, counts, rows, mask)

    @classmethod
    def from_labels(cls, targets: Targets, label_indices: Ints) -> Positives:
        """Return the rows that have each of `label_indices` in the multilabel `targets`."""
        mask = targets.labels.T[label_indices]
        rows = np.concatenate([*map(np.flatnonzero, mask)])
        return cls(label_indices, targets.row_counts[label_indices], rows, mask)

    def locate_curves(self, negative_indices: range | None) -> tuple[Ints, Ints]:
        """Return the entries of the table of AUCs against `negative_indices`, or else the rest."""
        if negative_indices is None:
            return self.class_indices, self.class_indices[None]
        return self.class_indices, np.arange(negative_indices.start, negative_indices.stop)[:, None]


class SortedColumns(NamedTuple):
    order: SortedScores
    is_positive: Bools  # for each cell
    is_sorted_positive: Bools  # for each position in `order`
    weights: Floats | None  # for each cell, flattened

    @classmethod
    def from_scores(
        cls, scores: Floats, is_positive: Bools, weights: Floats | None
    ) -> SortedColumns:
        """Sort each column of `scores`. `is_positive` is by cell, and `weights` by row or cell."""
        order = sort_descending(scores)
        masks = [is_positive.take(order.get_rows(chunk)) for chunk in order.iter_chunks()]
        weights = None if weights is None else np.broadcast_to(weights, scores.shape).ravel()
        return cls(order, is_positive, np.concatenate(masks), weights)


class ScoreBins(NamedTuple):
    """The bins between thresholds. If `has_ties`, each threshold also has a bin for its ties."""

    tp_increments: Floats  # the positives' weight at each threshold; shape (columns, thresholds)
    stops: Ints  # the sorted position at which each bin ends; shape (columns, bins)
    has_ties: bool  # whether any threshold is the score of several rows

    @classmethod
    def from_positions(
        cls, order: SortedScores, positions: Ints, weights: Floats | None
    ) -> ScoreBins:
        """Return the bins of the positives at `positions` in `order`. `weights` are by cell."""
        increments: Floats = np.ones(len(positions))
        if weights is not None:
            increments = weights.take(order.get_rows(positions))
            positions, increments = positions[increments > 0], increments[increments > 0]
        edges, tie_stops = _find_tie_runs(order, positions)
        if tie_stops is not None:
            first_indices = np.flatnonzero(np.append(True, edges[1:] != edges[:-1]))
            edges, tie_stops = edges[first_indices], tie_stops[first_indices]
            increments = np.add.reduceat(increments, first_indices)

        column_bounds = np.arange(0, len(order.keys) + 1, order.column_length)
        counts = np.diff(edges.searchsorted(column_bounds))
        is_threshold = np.arange(counts.max()) < counts[:, None]
        tp_increments = np.zeros(is_threshold.shape)
        tp_increments[is_threshold] = increments
        step = 1 if tie_stops is None else 2
        stops = column_bounds[1:, None].repeat(step * is_threshold.shape[1] + 1, axis=1)
        stops[:, :-1:step][is_threshold] = edges
        if tie_stops is not None:
            stops[:, 1::2][is_threshold] = tie_stops
        return cls(tp_increments, stops, tie_stops is not None)

    def find_threshold_indices(self) -> Ints:
        """Return, for each bin, the flat index of the threshold of the positives in it.

        A positive with zero weight has no threshold, so it gets a nearby one.
        """
        indices = np.maximum(np.arange(self.stops.shape[1]) - 1, 0) // (1 + self.has_ties)
        offsets = np.arange(0, self.tp_increments.size, self.tp_increments.shape[1])
        return np.add.outer(offsets, indices)

    def compute_sums_below(self, values: Floats, tie_values: Floats | None = None) -> Floats:
        """Return, for each bin, the sum of `values` over its column's thresholds below it.

        A threshold that ties with the bin contributes `tie_values`, by default half of `values`.
        """
        sums = np.zeros(self.stops.shape)
        between_sums = sums[:, :: 1 + self.has_ties]
        values[:, ::-1].cumsum(axis=1, out=between_sums[:, -2::-1])
        if self.has_ties:
            tie_values = values / 2 if tie_values is None else tie_values
            np.add(between_sums[:, 1:], tie_values, out=sums[:, 1::2])
        return sums

    def compute_sums_above(self, histograms: Array) -> tuple[Floats, Floats, Floats]:
        """Return the sums of `histograms` above each threshold, at or above it, and their mean.

        The last two axes of `histograms` are the columns and the bins.
        """
        sums = histograms[..., :-1].cumsum(axis=-1)
        if not self.has_ties:
            sums = sums.astype(float, copy=False)
            return sums, sums, sums
        above, at_or_above = sums[..., ::2].astype(float), sums[..., 1::2].astype(float)
        return above, at_or_above, (above + at_or_above) / 2

    def iter_position_values(
        self, bin_values: Array, order: SortedScores
    ) -> Iterator[tuple[slice, Array]]:
        """Yield chunks of the positions in `order`, with `bin_values` at their bins."""
        stops = self.stops.ravel()
        for chunk in order.iter_chunks():
            first, last = stops.searchsorted((chunk.start, chunk.stop))
            bounds = np.concatenate(([chunk.start], stops[first:last], [chunk.stop]))
            yield chunk, bin_values.ravel()[first : last + 1].repeat(bounds[1:] - bounds[:-1])


@dataclass(frozen=True, eq=False)
class Ranking:
    """Each cell's bin or threshold. The indices are into the flattened arrays of all columns."""

    thresholds: Floats  # shape (columns, thresholds), in descending order
    bins: ScoreBins
    bin_indices: Ints  # for each cell; a positive has the last bin, which no curve counts
    threshold_indices: Ints  # for each positive
    is_weighted: bool

    @classmethod
    def from_sorted(cls, columns: SortedColumns) -> Ranking:
        """Rank the cells of `columns`, each of which must have a positive with weight."""
        order, is_positive = columns.order, columns.is_positive
        bins = ScoreBins.from_positions(
            order, np.flatnonzero(columns.is_sorted_positive), columns.weights
        )
        indices = np.arange(bins.stops.size, dtype=np.int32 if is_positive.size < 2**30 else int)
        bin_indices = order.to_row_order(bins.iter_position_values(indices, order), indices.dtype)
        positions = np.minimum(bins.stops[:, : -1 : 1 + bins.has_ties], is_positive.size - 1)
        thresholds = order.scores[order.get_rows(positions)].astype(float)
        is_weighted = columns.weights is not None
        del columns, order, positions  # most of a column's memory

        positive_cells = np.flatnonzero(is_positive)  # much faster than a scattered mask
        threshold_indices = bins.find_threshold_indices().take(bin_indices[positive_cells])
        bin_indices[positive_cells] = indices[-1]
        bin_indices = bin_indices.reshape(is_positive.shape)
        return cls(thresholds, bins, bin_indices, threshold_indices, is_weighted)

    @cached_property
    def positive_weight_below(self) -> Floats:
        """For each cell, with ties counting one half; 0 for a positive."""
        sums = self.bins.compute_sums_below(self.bins.tp_increments)
        if not self.is_weighted and sums[:, 0].max() < 2**23:  # multiples of 0.5 are then exact
            sums = sums.astype(np.float32)
        return take_chunked(sums.ravel(), self.bin_indices.ravel()).reshape(self.bin_indices.shape)

    def take_positives(self, values: Floats) -> Floats:
        """Return `values` for each positive. Their last two axes are columns and thresholds."""
        flat_values = values.reshape(*values.shape[:-2], -1)
        return flat_values.take(self.threshold_indices, axis=-1, mode="wrap")


class CumulativeCounts(NamedTuple):
    """The ROC curves of a batch of columns against several sets of negatives, as weights.

    The arrays that start with "fps" have the shape (sets of negatives, columns, thresholds), and
    those before them (columns, thresholds).
    """

    thresholds: Floats
    tp_increments: Floats
    tps: Floats  # the positives' weight at or above each threshold
    fps_above: Floats  # the negatives' weight strictly above each threshold
    fps: Floats  # the negatives' weight at or above each threshold
    fps_midrank: Floats  # the mean of those two, since a tie counts one half
    negative_weights: Floats  # each curve's total; broadcasts to (sets of negatives, columns)

    @property
    def positive_weights(self) -> Floats:
        return self.tps[:, -1]


class RankedColumns(NamedTuple):
    """A batch of columns whose negatives are the other classes."""

    targets: Targets  # in class order, unless only `count_rest` is used
    positives: Positives
    ranking: Ranking

    @classmethod
    def from_column(cls, scores: Floats, targets: Targets, positive_index: int) -> RankedColumns:
        """Rank the class at `positive_index` by `scores`, for `targets` in any order."""
        ordered = targets.sorted_by_class
        positives = Positives.from_classes(ordered, np.array([positive_index]))
        ranking = Ranking.from_sorted(
            SortedColumns.from_scores(
                scores.take(targets.class_order)[None], positives.mask, ordered.weights
            )
        )
        return cls(ordered, positives, ranking)

    def iter_cumulative_counts(self) -> Iterator[tuple[range | None, CumulativeCounts]]:
        """Yield ranges of negative classes with their counts, and last None with the rest's.

        Among several columns, each also has a meaningless curve against its own class. The ranges
        depend only on the rows' classes, so they are the same for all models of the same rows.
        """
        targets, bins, class_indices = self.targets, self.ranking.bins, self.positives.class_indices
        make_counts = self._bind_positive_counts()
        rest = np.zeros((1, *bins.stops.shape), int if targets.weights is None else float)
        for negative_indices in self._iter_negative_ranges():
            histograms = self._compute_histograms(negative_indices)
            rest += histograms if len(histograms) == 1 else histograms.sum(axis=0)
            weights = targets.class_weights[negative_indices.start : negative_indices.stop, None]
            yield negative_indices, make_counts(*bins.compute_sums_above(histograms), weights)
        rest_weights = [targets.compute_negative_weights(index)[index] for index in class_indices]
        yield None, make_counts(*bins.compute_sums_above(rest), np.array([rest_weights]))

    def count_rest(self) -> CumulativeCounts:
        """Return each column's counts against all rows that are not its positives."""
        targets, bins, bin_indices = self.targets, self.ranking.bins, self.ranking.bin_indices
        weights, mask = targets.weights, self.positives.mask
        if weights is None:
            rest_weights = len(targets) - self.positives.counts.astype(float)
        else:
            rest_weights, weights = ~mask @ weights, np.tile(weights, len(mask))
        histograms = np.bincount(bin_indices.ravel(), weights, bins.stops.size)
        sums = bins.compute_sums_above(histograms.reshape(1, *bins.stops.shape))
        return self._bind_positive_counts()(*sums, rest_weights[None])

    def _bind_positive_counts(self) -> partial[CumulativeCounts]:
        thresholds, increments = self.ranking.thresholds, self.ranking.bins.tp_increments
        return partial(CumulativeCounts, thresholds, increments, increments.cumsum(axis=1))

    def _iter_negative_ranges(self) -> Iterator[range]:
        class_count = self.targets.class_count
        index, *other_indices = self.positives.class_indices
        point_count = len(self.positives.counts) * int(self.positives.counts.max())
        length = max(1, BATCH_POINT_COUNT // point_count)
        spans = [(0, class_count)] if other_indices else [(0, index), (index + 1, class_count)]
        for start, stop in spans:
            for first in range(start, stop, length):
                yield range(first, min(first + length, stop))

    def _compute_histograms(self, class_indices: range) -> Array:
        """Return the weight of each of `class_indices` in each bin of each column."""
        targets, stops = self.targets, self.ranking.bins.stops
        rows = targets.get_class_span(class_indices.start, class_indices.stop)
        offsets = np.arange(len(class_indices)) * stops.size
        row_counts = targets.row_counts[class_indices.start : class_indices.stop]
        keys = self.ranking.bin_indices[:, rows] + repeat_runs(offsets, row_counts)
        weights = targets.get_weights(rows)
        weights = None if weights is None else np.broadcast_to(weights, keys.shape).ravel()
        histograms = np.bincount(keys.ravel(), weights, len(class_indices) * stops.size)
        return histograms.reshape(-1, *stops.shape)


def split_into_batches(lengths: Ints, max_cell_count: int) -> list[Ints]:
    """Group the indices of similar `lengths`, so that each padded group fits `max_cell_count`.

    A length that does not fit has a group of its own.
    """
    batches: list[Ints] = []
    order, start = np.argsort(-lengths, kind="stable"), 0
    while start < len(order):
        stop = start + max(1, max_cell_count // int(lengths[order[start]]))
        batches.append(order[start:stop])
        start = stop
    return batches


def batch_columns(targets: Targets, class_indices: Ints) -> list[Ints]:
    """Split `class_indices` into batches whose cells, and curves' points, fit BATCH_CELL_COUNT."""
    curve_count = 1 if targets.is_multilabel else targets.class_count
    point_counts = curve_count * targets.row_counts[class_indices]
    batches = split_into_batches(np.maximum(point_counts, len(targets)), BATCH_CELL_COUNT)
    return [np.sort(class_indices[batch]) for batch in batches]


def compute_misranking(sample: ScoredSample) -> Floats:
    """Return how badly each row of `sample` is ranked, from 0 to 1. A mislabelled row is near 1.

    It is the geometric mean of two fractions: of the other classes' rows that outrank the row in
    its true class's column, and of the rows of another class that it outranks in that class's
    column, for the class where this fraction is greatest.
    """
    targets = sample.targets
    as_positive, as_negative = np.zeros((2, len(targets)))
    class_indices = np.flatnonzero(targets.is_scorable).tolist()
    results = sample.get_executor().map(partial(_compute_discordance, sample), class_indices)
    for index, (positive_fractions, negative_fractions) in zip(class_indices, results, strict=True):
        as_positive[targets.get_class_span(index, index + 1)] = positive_fractions
        np.maximum(as_negative, negative_fractions, out=as_negative)
    misranking = np.empty(len(targets))
    misranking[targets.class_order] = np.sqrt(as_positive * as_negative)
    return misranking


def _compute_discordance(sample: ScoredSample, class_index: int) -> tuple[Floats, Floats]:
    """Return the fraction of negatives above each positive, and of positives below each row."""
    targets = sample.targets
    column = RankedColumns.from_column(sample.scores.read_column(class_index), targets, class_index)
    ((_, rest),) = deque(column.iter_cumulative_counts(), maxlen=1)
    return (
        column.ranking.take_positives(rest.fps_midrank[0]) / rest.negative_weights[0],
        column.ranking.positive_weight_below[0] / targets.class_weights[class_index],
    )


def _find_tie_runs(order: SortedScores, positions: Ints) -> tuple[Ints, Ints | None]:
    """Return the start and stop of the ties around each of `positions`; no stops without ties."""
    is_new_value = order.is_new_value
    if is_new_value.all():
        return positions, None
    tied_indices = np.flatnonzero(~(is_new_value[positions] & is_new_value[positions + 1]))
    if not len(tied_indices):
        return positions, None
    firsts, lasts = order.find_ties()
    run_indices = lasts.searchsorted(positions[tied_indices])
    starts, stops = positions.copy(), positions + 1
    starts[tied_indices], stops[tied_indices] = firsts[run_indices], lasts[run_indices] + 1
    return starts, stops
