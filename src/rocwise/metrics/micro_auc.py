"""The micro average: each row's score for its true class, against all other scores pooled."""

from functools import partial
from typing import NamedTuple

import numpy as np

from rocwise.core.arrays import Array, Bools, Floats, Ints, iter_chunks
from rocwise.core.sorting import (
    CHUNK_LENGTH,
    SortedScores,
    compute_sort_keys,
    search_scores,
    sort_descending,
)
from rocwise.metrics.metric import Metric
from rocwise.metrics.ranking import SortedColumns
from rocwise.metrics.sample import ScoredSample
from rocwise.stats.effective_size import compute_average_sizes
from rocwise.stats.influence import Influence, InfluenceTerm
from rocwise.stats.intervals import AreaInterval

OVR_MICRO = Metric(
    name="ovr_micro",
    title="one-vs-rest micro",
    scope="model",
    family="ranking",
    interval_method=AreaInterval(),
    compute_sizes=lambda sample: compute_average_sizes(sample.clusters, is_weighted=True),
    affects_verdict=False,  # it compares scores across classes, so a shifted intercept changes it
)


def read_true_class_scores(sample: ScoredSample) -> Floats:
    """Return each row's score for its true class in `sample`, in class order."""
    targets, scores = sample.targets, np.zeros(len(sample.targets))
    class_indices = np.flatnonzero(targets.class_weights).tolist()
    results = sample.get_executor().map(partial(_read_positive_scores, sample), class_indices)
    for index, positive_scores in zip(class_indices, results, strict=True):
        scores[targets.get_class_span(index, index + 1)] = positive_scores
    return scores


class MicroCounts(NamedTuple):
    """The ranks of negative scores. Weights are doubled, so that half ties remain integers."""

    negative_histogram: Array  # the weight just above each threshold, and below the last
    positive_weight_below: Array  # for each row, summed over its negative scores; may be empty


class _Locations(NamedTuple):
    """Where the scores in a chunk of sorted positions are, among the thresholds."""

    bin_indices: Ints  # for each position, or for each run of ties if there are `run_lengths`
    tie_indices: Ints  # of the `bin_indices` whose score equals the bin's threshold
    run_lengths: Ints | None = None


class MicroThresholds(NamedTuple):
    """The distinct scores that rows have for their true class, in descending order."""

    keys: Ints  # from `compute_sort_keys`
    cumulative_weights: Array  # of the rows at or below each threshold, followed by zero

    def count_negatives(self, columns: SortedColumns, *, needs_rows: bool) -> MicroCounts:
        """Rank the negative scores of `columns`. `needs_rows` adds the weight below each row."""
        order, histogram = columns.order, np.zeros_like(self.cumulative_weights)
        weight_below = np.empty(len(order.keys) * needs_rows, histogram.dtype)
        for chunk in order.iter_chunks():
            is_negative = ~columns.is_sorted_positive[chunk]
            weights = is_negative.astype(histogram.dtype)
            if columns.weights is not None:
                weights *= columns.weights.take(order.get_rows(chunk))
            locations = self._locate_scores(order, chunk, is_negative)
            _add_to_histogram(histogram, locations, weights)
            if needs_rows:
                weight_below[order.get_rows(chunk)] = self._take_weights(locations) * is_negative
        if len(weight_below) > order.column_length:
            weight_below = weight_below.reshape(-1, order.column_length).sum(0, histogram.dtype)
        return MicroCounts(histogram, weight_below)

    def _locate_scores(self, order: SortedScores, chunk: slice, is_negative: Bools) -> _Locations:
        is_new_value = order.is_new_value[chunk]
        if np.count_nonzero(is_new_value) > len(is_new_value) // 2:
            return _Locations(*order.search_sorted_keys(self.keys, chunk, is_negative))
        starts = np.flatnonzero(np.append(True, is_new_value[1:]))  # most rows tie
        scores = order.scores[order.get_rows(chunk.start + starts)]
        run_lengths = np.diff(starts, append=len(is_new_value))
        return _Locations(*search_scores(self.keys, scores), run_lengths)

    def _take_weights(self, locations: _Locations) -> Array:
        """Return the doubled weight of the positives below each position at `locations`."""
        cumulative, (bin_indices, tie_indices, run_lengths) = self.cumulative_weights, locations
        weight_below, tie_bins = 2 * cumulative.take(bin_indices), bin_indices[tie_indices]
        weight_below[tie_indices] = cumulative.take(tie_bins) + cumulative.take(tie_bins + 1)
        return weight_below if run_lengths is None else weight_below.repeat(run_lengths)


def _add_to_histogram(histogram: Array, locations: _Locations, weights: Array) -> None:
    """Add the doubled `weights` at `locations`. A tie is half above its threshold, half below."""
    bin_indices, tie_indices, run_lengths = locations
    if run_lengths is not None:
        weights = np.add.reduceat(weights, run_lengths.cumsum() - run_lengths, dtype=weights.dtype)
    doubled_weights = 2 * weights
    doubled_weights[tie_indices] = weights[tie_indices]
    np.add.at(histogram, bin_indices[tie_indices] + 1, weights[tie_indices])
    np.add.at(histogram, bin_indices, doubled_weights)


class MicroAccumulator:
    """Accumulates the `MicroCounts` of `column_count` columns, whose rows are in class order."""

    def __init__(self, sample: ScoredSample, column_count: int) -> None:
        weights = sample.targets.sorted_by_class.weights
        self._bessel_factor = sample.clusters.bessel_factors.total
        self._column_count, row_count = column_count, len(sample.targets)
        order = sort_descending(read_true_class_scores(sample))
        self._threshold_indices = order.compute_dense_ranks()
        starts = np.flatnonzero(order.is_new_value)

        def allocate_weights(length: int, max_count: int) -> Array:
            dtype = np.int32 if max_count < 2**30 else np.int64  # a batch of short columns fits too
            return np.zeros(length, dtype if weights is None else float)

        cumulative = allocate_weights(len(starts), row_count)
        if weights is None:
            np.subtract(row_count, starts, out=cumulative)
        else:
            np.bincount(self._threshold_indices, weights)[::-1].cumsum(out=cumulative[-2::-1])
        keys = compute_sort_keys(order.scores[order.get_rows(starts[:-1])])
        self.thresholds = MicroThresholds(keys, cumulative)
        self._histogram = allocate_weights(len(starts), row_count * column_count)
        self._weight_below = allocate_weights(row_count, row_count * column_count)

    def add_columns(self, counts: MicroCounts) -> None:
        """Add the `counts` of a batch of columns."""
        self._histogram += counts.negative_histogram
        if len(counts.positive_weight_below):
            self._weight_below += counts.positive_weight_below

    def compute_influence(self, *, needs_rows: bool) -> Influence:
        """Return the micro average, with terms if `needs_rows`. This overwrites the sums."""
        cumulative = self.thresholds.cumulative_weights
        total_weight = float(cumulative[0])
        pair_weight = 2 * total_weight * (self._column_count - 1)  # per unit of a row's weight
        discordant_weight = float(np.einsum("i,i", self._histogram, cumulative, dtype=float))
        mean_weight = discordant_weight / total_weight
        auc = np.array([max(1 - mean_weight / pair_weight, 0)])
        if not needs_rows:
            return Influence(auc)
        values = self._weight_below.astype(float, copy=False)
        weight_above = self._histogram.cumsum(out=self._histogram)
        for rows in iter_chunks(len(values), CHUNK_LENGTH):
            values[rows] += weight_above.take(self._threshold_indices[rows])
        values -= 2 * mean_weight
        values *= -self._bessel_factor / (pair_weight * total_weight)
        return Influence(auc, [InfluenceTerm(values[None])])


def _read_positive_scores(sample: ScoredSample, class_index: int) -> Floats:
    return sample.scores.read_column(class_index)[sample.targets.get_class_rows(class_index)]
