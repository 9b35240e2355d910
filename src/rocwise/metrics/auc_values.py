"""AUCs without standard errors.

These need no row indices, so there are two algorithms to count discordant pairs. *Ranking* sorts
a whole column with each row's index. *Searching* sorts only each class's scores, which is faster,
but then needs a binary search for each distinct positive in every other class.
"""

from functools import partial

import numpy as np

from rocwise.core.arrays import Bools, Floats, Ints
from rocwise.core.executors import Executor, ThreadExecutor
from rocwise.core.scores import ScoreSource
from rocwise.core.sorting import sort_descending
from rocwise.core.targets import Targets
from rocwise.metrics.auc import compute_auc
from rocwise.metrics.curve_metrics import compute_partial_auc, standardize_partial_auc
from rocwise.metrics.ranking import RankedColumns, ScoreBins
from rocwise.metrics.sample import ScoredSample
lazy from rocwise.metrics.engine import MetricRequest, measure_metrics

CALL_OVERHEAD_SEARCH_COUNT = 200  # binary searches that take as long as one class's NumPy calls
RANKING_OVERHEAD_SEARCH_COUNT = 800  # the same for the calls that rank a column
SAMPLED_POSITIVE_COUNT = 1000  # from which the fraction of distinct scores is estimated
MIN_THREADED_SORT_LENGTH = 100_000  # from which positives and negatives are sorted concurrently


def compute_auc_table(
    scores: ScoreSource,
    targets: Targets,
    executor: Executor | None = None,
    max_fpr: float | None = None,
) -> Floats:
    """Return the K × K table of AUCs of `scores` for `targets`.

    With `max_fpr`, they are standardised partial AUCs. `executor` overrides that of `scores`.
    """
    compute_row = partial(compute_column_aucs, scores, targets, max_fpr)
    executor = executor or scores.get_executor(targets)
    return np.array(list(executor.map(compute_row, range(targets.class_count))))


def compute_column_aucs(
    scores: ScoreSource, targets: Targets, max_fpr: float | None, positive_index: int
) -> Floats:
    """Return row `positive_index` of the table for `scores`, `targets` and `max_fpr`."""
    aucs = np.full(targets.class_count, np.nan)
    if not targets.is_scorable[positive_index]:
        return aucs
    column = scores.read_column(positive_index)
    if max_fpr is not None:
        ranked = RankedColumns.from_column(column, targets, positive_index)
        for negative_indices, counts in ranked.iter_cumulative_counts():
            _, indices = ranked.positives.locate_curves(negative_indices)
            aucs[indices] = standardize_partial_auc(compute_partial_auc(counts, max_fpr), max_fpr)
        return np.where(targets.is_scorable, aucs, np.nan)
    if _is_searching_faster(column, targets, positive_index):
        discordant_weights = _count_by_searching(column, targets, positive_index)
    else:
        discordant_weights = _count_by_ranking(column, targets, positive_index)
    discordant_weights[positive_index] = 0
    discordant_weights[positive_index] = discordant_weights.sum()
    negative_weights = targets.compute_negative_weights(positive_index)
    return compute_auc(discordant_weights, targets.class_weights[positive_index] * negative_weights)


def compute_binary_auc(is_positive: Bools, scores: Floats) -> float:
    """Return the AUC of `scores` for `is_positive`, or NaN if there is only one class.

    With two classes, searching is always the faster algorithm.
    """
    map_masks = map if len(scores) < MIN_THREADED_SORT_LENGTH else ThreadExecutor().map
    positives, negatives = map_masks(
        lambda mask: _sort_in_place(scores.compress(mask)), (is_positive, ~is_positive)
    )
    if not (doubled_pair_count := 2 * len(positives) * len(negatives)):
        return np.nan
    if len(positives) <= len(negatives):
        return float(_count_below_doubled(negatives, positives).sum()) / doubled_pair_count
    discordant_count = float(_count_below_doubled(positives, negatives).sum())
    return (doubled_pair_count - discordant_count) / doubled_pair_count


def compute_micro_auc(scores: ScoreSource, targets: Targets) -> float:
    """Return the one-vs-rest micro average of `scores` for `targets`."""
    request = MetricRequest(["ovr_micro"], contrasts=np.empty((0, 1)))
    measurement = measure_metrics([ScoredSample.from_scores(scores, targets)], request)
    return float(measurement.values["ovr_micro"][0])


def _is_searching_faster(scores: Floats, targets: Targets, positive_index: int) -> bool:
    """Compare the costs in binary searches. Ranking takes as long as one for every two rows."""
    ranking_cost = len(targets) / 2 + RANKING_OVERHEAD_SEARCH_COUNT
    max_search_count = ranking_cost / (targets.class_count - 1) - CALL_OVERHEAD_SEARCH_COUNT
    if targets.weights is not None or max_search_count < 0:
        return False
    positive_count = int(targets.row_counts[positive_index])
    step = 1 + positive_count // SAMPLED_POSITIVE_COUNT
    sampled_rows = np.flatnonzero(targets.class_indices[::step] == positive_index)
    sampled = np.sort(scores[::step][sampled_rows])
    distinct_fraction = (1 + np.count_nonzero(sampled[1:] != sampled[:-1])) / max(len(sampled), 1)
    return bool(distinct_fraction * positive_count <= max_search_count)


def _count_by_searching(scores: Floats, targets: Targets, positive_index: int) -> Floats:
    """Return the same as `_count_by_ranking`, for unweighted `targets`."""
    scores = np.ascontiguousarray(scores)  # every class gathers rows from the whole column
    positives = _sort_in_place(scores[targets.get_class_rows(positive_index)])
    starts = np.flatnonzero(np.append(True, positives[1:] != positives[:-1]))
    tie_counts = np.diff(starts, append=len(positives))
    discordant_counts = np.zeros(targets.class_count)
    for index in np.flatnonzero(targets.row_counts).tolist():
        if index != positive_index:
            negatives = _sort_in_place(scores[targets.get_class_rows(index)])
            counts_above = len(negatives) - _count_below_doubled(negatives, positives[starts]) / 2
            discordant_counts[index] = counts_above @ tie_counts
    return discordant_counts


def _count_by_ranking(scores: Floats, targets: Targets, positive_index: int) -> Floats:
    """Return, for each class, the weight of its discordant pairs with the positives."""
    order = sort_descending(scores)
    chunks = order.iter_chunks()
    labels = np.concatenate([targets.class_indices.take(order.get_rows(chunk)) for chunk in chunks])
    positions = np.flatnonzero(labels == positive_index)
    bins = ScoreBins.from_positions(order, positions, targets.weights)
    weights_below = bins.compute_sums_below(bins.tp_increments)
    discordant_weights = np.zeros(targets.class_count)
    for chunk, weights in bins.iter_position_values(weights_below, order):
        if targets.weights is not None:
            weights *= targets.weights.take(order.get_rows(chunk))
        discordant_weights += np.bincount(labels[chunk], weights, targets.class_count)
    return discordant_weights


def _sort_in_place(scores: Floats) -> Floats:
    """Sort and return `scores`. NaN raises FloatingPointError, as in `sort_descending`."""
    scores.sort()
    if len(scores) and scores[-1] != scores[-1]:
        raise FloatingPointError("NaN has no rank")
    return scores


def _count_below_doubled(sorted_values: Floats, queries: Floats) -> Ints:
    """Return twice the number of `sorted_values` below each of `queries`, plus the number tied."""
    counts = sorted_values.searchsorted(queries)
    is_long = len(queries) > CALL_OVERHEAD_SEARCH_COUNT
    if is_long and not (sorted_values.take(counts, mode="clip") == queries).any():
        return 2 * counts
    return counts + sorted_values.searchsorted(queries, "right")
