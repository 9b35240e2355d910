"""AUC-mu, and other sets of two-class AUCs that are ranked as one batch of columns.

AUC-mu (Kleiman and Page 2019) is the mean over unordered pairs of classes of the AUC of pᵢ - pⱼ.
"""

from collections.abc import Iterator
from functools import partial, reduce
from itertools import combinations_with_replacement
from operator import iadd
from typing import NamedTuple

import numpy as np

from rocwise.core.arrays import (
    Array,
    Bools,
    Floats,
    Ints,
    compute_reciprocal,
    concatenate_ranges,
    iter_chunks,
    repeat_runs,
)
from rocwise.core.executors import track_progress
from rocwise.core.sorting import sort_descending
from rocwise.core.targets import Targets
from rocwise.metrics.metric import Metric
from rocwise.metrics.micro_auc import read_true_class_scores
from rocwise.metrics.ranking import split_into_batches
from rocwise.metrics.sample import ScoredSample
from rocwise.stats.effective_size import Clusters, compute_average_sizes
from rocwise.stats.hypothesis_tests import MIN_NORMAL_TEST_DF
from rocwise.stats.influence import Influence, InfluenceTerm, compute_variances
from rocwise.stats.intervals import AreaInterval

TILE_SCORE_COUNT = 2**23  # the scores that one task holds, or one for each row if that is more
MIN_TILED_SCORE_COUNT = 2**19  # fewer scores are one task
BATCH_CELL_COUNT = 2**16  # the margins of the pairs that are ranked together

_RUN_SIGNS = np.array([1, -1, 0], np.int8)  # of a pair's positives, negatives and padding

type _Tile = tuple[Ints, Ints]
"""Two blocks of classes, which stand for all pairs with one class from each."""

AUC_MU = Metric(
    name="auc_mu",
    title="AUC-mu",
    scope="model",
    family="other",
    interval_method=AreaInterval(),
    compute_sizes=lambda sample: compute_average_sizes(sample.clusters),
)


def compute_auc_mu_influence(sample: ScoredSample) -> Influence:
    """Return the influence of the rows of `sample` on AUC-mu, in class order."""
    targets, tiles = sample.targets, _split_into_tiles(sample.targets)
    class_count, row_counts = targets.is_scorable.sum(), targets.row_counts
    executor = sample.scores.get_executor(targets, 1 + BATCH_CELL_COUNT // len(targets))
    results = executor.map(
        partial(_compute_tile_discordances, sample, read_true_class_scores(sample)), tiles
    )
    values = reduce(iadd, track_progress(results, "AUC-mu", len(tiles)))

    ordered, inverse_weights = targets.sorted_by_class, compute_reciprocal(targets.class_weights)
    weighted = values if ordered.weights is None else values * ordered.weights
    means = np.bincount(ordered.class_indices, weighted, targets.class_count) * inverse_weights
    pair_count = class_count * (class_count - 1) / 2
    scales = -sample.clusters.bessel_factors.per_class * inverse_weights / pair_count
    values -= means.repeat(row_counts)
    values *= scales.repeat(row_counts)
    auc_mu = np.clip(1 - means.sum() / (2 * pair_count), 0, 1)
    return Influence(np.array([auc_mu]), [InfluenceTerm(values[None])])


class PairedAucs(NamedTuple):
    auc: Floats
    difference: Floats  # each AUC minus the first
    difference_se: Floats
    df: float


def compute_paired_aucs(
    columns: Floats, is_positive: Bools, weights: Floats | None = None, groups: Ints | None = None
) -> PairedAucs:
    """Return the AUCs of `columns`, which has the shape (scores, rows), and their differences.

    `is_positive`, `weights` and `groups` are by row. Positives and negatives must both have weight.
    """
    group_indices = None if groups is None else np.unique(groups, return_inverse=True)[1]
    unordered = Targets((~is_positive).astype(np.uint8), 2, weights, group_indices)
    targets, auc_count = unordered.sorted_by_class, len(columns)
    spans = positives, _ = targets.get_class_span(0, 1), targets.get_class_span(1, 2)
    signs = np.tile(_RUN_SIGNS.take(targets.class_indices), (auc_count, 1))
    weights = None if targets.weights is None else np.tile(targets.weights, auc_count)
    scores = columns.take(unordered.class_order, axis=1)
    values = _compute_discordances(scores, signs, weights, targets.class_weights[:, None])
    positive_discordances, negative_discordances = (values[:, span] for span in spans)

    means = np.average(positive_discordances, axis=1, weights=targets.get_weights(positives))
    difference, clusters = means[0] - means, Clusters.from_targets(targets)
    scales = clusters.bessel_factors.per_class / targets.class_weights
    discordances = positive_discordances, negative_discordances
    terms = [
        InfluenceTerm((values[0] - values - difference[:, None]) * scale, span)
        for values, span, scale in zip(discordances, spans, scales, strict=True)
    ]
    (variance,) = compute_variances([Influence(difference, terms)], [targets], np.ones((1, 1)))
    df = max(float(clusters.effective_counts.per_class.min()) - 1, 1)
    df = df if df < MIN_NORMAL_TEST_DF else np.inf
    return PairedAucs(1 - means, difference, np.sqrt(variance), df)


def _compute_discordances(
    scores: Floats, signs: Ints, weights: Floats | None, total_weights: Floats
) -> Floats:
    """Return 1 - placement for each of `scores`, which have the shape (AUCs, rows).

    Each score has an element of `signs`, as in _RUN_SIGNS, and of `weights`. `total_weights` has
    the positives' weight for each AUC, and then the negatives'.
    """
    order = sort_descending(scores)
    indices = order.get_rows().reshape(scores.shape)
    signs = signs.take(indices)
    is_positive, is_negative = signs > 0, signs < 0
    positive_weights: Array = is_positive
    negative_weights: Array = is_negative
    if weights is not None:
        weights = weights.take(indices)
        positive_weights, negative_weights = is_positive * weights, is_negative * weights
    negative_above = order.compute_midranks(negative_weights)
    positive_above = order.compute_midranks(positive_weights)
    positive_below = positive_weights.sum(axis=1, keepdims=True) - positive_above
    positive_scales, negative_scales = 1 / total_weights[..., None]
    values = negative_above * is_positive * negative_scales
    values += positive_below * is_negative * positive_scales
    return order.to_row_order([(slice(None), values.ravel())], float).reshape(scores.shape)


def _split_into_tiles(targets: Targets) -> list[_Tile]:
    """Cover the pairs of scorable classes with pairs of blocks of consecutive classes.

    A pair needs two columns, so tiles bound both the memory and how often a column is read.
    """
    class_indices = np.flatnonzero(targets.is_scorable)
    row_count, class_count = len(targets), len(class_indices)
    if row_count * class_count < MIN_TILED_SCORE_COUNT:
        return [(class_indices, class_indices)]
    max_score_count = max(TILE_SCORE_COUNT, row_count)
    block_count = max(2.0, np.sqrt(2 * row_count * class_count / max_score_count))
    loads = np.maximum(targets.row_counts[class_indices] / row_count, 1 / class_count) * block_count
    block_indices = np.floor(loads.cumsum() - loads)
    blocks = np.split(class_indices, np.flatnonzero(np.diff(block_indices)) + 1)
    tiles = combinations_with_replacement(blocks, 2)
    return [(first, second) for first, second in tiles if first[0] < second[-1]]


class _Margins(NamedTuple):
    """The true class's score minus other classes' scores, for the rows of a block of classes."""

    values: Floats  # shape (other classes, rows)
    rows: Ints  # those with weight, as indices into the class order
    row_counts: Ints  # for each class
    minima: Floats  # shape (other classes, classes); infinite for a class against itself

    @classmethod
    def from_sample(
        cls, sample: ScoredSample, true_class_scores: Floats, tile: _Tile, out: Floats
    ) -> _Margins:
        """Write the margins of the first block of `tile` over the second to the flat `out`."""
        (block, other_block), targets = tile, sample.targets
        span = targets.get_class_span(block[0], block[-1] + 1)
        rows = np.arange(span.start, span.stop, dtype=np.min_scalar_type(-len(targets)))
        if (weights := targets.sorted_by_class.get_weights(span)) is not None:
            rows = rows[weights > 0]
        true_scores, source_rows = true_class_scores[rows], targets.class_order[rows]
        values, row_counts = out.reshape(len(other_block), -1), targets.active_row_counts[block]
        with np.errstate(over="ignore", invalid="ignore"):
            for margins, index in zip(values, other_block.tolist(), strict=True):
                scores = sample.scores.read_column(index).take(source_rows)
                np.subtract(true_scores, scores, out=margins)
        if np.isinf(true_scores).any():
            values[np.isnan(values)] = 0  # equal infinities tie
        minima = np.minimum.reduceat(values, row_counts.cumsum() - row_counts, axis=1)
        minima[other_block[:, None] == block] = np.inf
        return cls(values, rows, row_counts, minima)

    def iter_overlap(self, other: _Margins) -> Iterator[tuple[Floats, Ints, Ints]]:
        """Yield chunks of the margins that are discordant or tied with a margin in `other`.

        Each has the values, their rows, and their count for each (other class, class). The other
        margins, which for a good model are the majority, add no discordance and need no ranking.
        """
        column_count = min(max(BATCH_CELL_COUNT // len(self.rows), 1), len(self.values))
        rows = np.tile(self.rows, column_count)
        run_bounds = np.append(0, np.tile(self.row_counts, column_count).cumsum())
        for chunk in iter_chunks(len(self.values), column_count):
            values, bounds = self.values[chunk], -other.minima.T[chunk]
            indices = np.flatnonzero(values <= repeat_runs(bounds, self.row_counts))
            counts = np.diff(indices.searchsorted(run_bounds[: bounds.size + 1]))
            yield values.take(indices), rows.take(indices), counts


class _Overlap(NamedTuple):
    """The margins of a tile that need ranking, with a run for each class against each other."""

    margins: Floats
    rows: Ints
    starts: Ints  # of the runs; shape (first block, second block, positives and negatives)
    counts: Ints

    @classmethod
    def from_tile(cls, sample: ScoredSample, true_class_scores: Floats, tile: _Tile) -> _Overlap:
        """Read all margins of `tile` into one buffer, and move the overlap to its start."""
        row_counts, (first, second) = sample.targets.active_row_counts, tile
        # A tile on the diagonal has both orders of each pair already.
        tiles = [tile] if first[0] == second[0] else [tile, (second, first)]
        sizes = [row_counts[block].sum() * len(other_block) for block, other_block in tiles]
        buffer = np.empty(sum(sizes))
        margins = [
            _Margins.from_sample(sample, true_class_scores, blocks, out)
            for blocks, out in zip(tiles, np.split(buffer, sizes[:-1]), strict=True)
        ]
        rows, length, run_counts = np.empty(len(buffer), margins[0].rows.dtype), 0, []
        for block_margins, opposite_margins in zip(margins, reversed(margins), strict=True):
            for values, value_rows, counts in block_margins.iter_overlap(opposite_margins):
                span = slice(length, length + len(values))
                buffer[span], rows[span], length = values, value_rows, span.stop
                run_counts.append(counts)

        def to_pairs(runs: Ints) -> Ints:
            pair_count = len(first) * len(second)
            positives = runs[:pair_count].reshape(len(second), -1).T
            return np.dstack([positives, runs[-pair_count:].reshape(len(first), -1)])

        counts = np.concatenate(run_counts)
        return cls(buffer, rows, to_pairs(counts.cumsum() - counts), to_pairs(counts))


def _compute_tile_discordances(
    sample: ScoredSample, true_class_scores: Floats, tile: _Tile
) -> Floats:
    """Return each row's sum of 1 - placement over the pairs in `tile`, in class order.

    A pair is ranked as a column: its positives from the first block, its negatives, and padding.
    """
    targets, (first_block, second_block) = sample.targets.sorted_by_class, tile
    overlap = _Overlap.from_tile(sample, true_class_scores, tile)
    pairs = np.argwhere((first_block[:, None] < second_block) & overlap.counts.all(axis=-1))
    lengths, sums = overlap.counts[*pairs.T].sum(axis=1), np.zeros(len(targets))
    for batch in split_into_batches(lengths, BATCH_CELL_COUNT):
        (i, j), shape = pairs[batch].T, (len(batch), lengths[batch[0]])
        starts = np.column_stack([overlap.starts[i, j], np.zeros(len(batch), int)]).ravel()
        counts = np.column_stack([overlap.counts[i, j], shape[1] - lengths[batch]]).ravel()
        indices = concatenate_ranges(starts, counts)
        signs = np.tile(_RUN_SIGNS, len(batch)).repeat(counts)
        # A negative's margin is pⱼ - pᵢ, so it is negated. Padding copies other margins unchanged.
        scores = (overlap.margins[indices] * (signs | 1)).reshape(shape)
        rows = overlap.rows[indices]
        weights = targets.get_weights(rows)
        class_weights = targets.class_weights[[first_block[i], second_block[j]]]
        np.add.at(sums, rows, _compute_discordances(scores, signs, weights, class_weights).ravel())
    return sums
