"""A test for slices whose scores are shifted or rescaled, which no AUC within a slice can show.

Each row's score for its true class is ranked among the rows of that class, so a slice's class
fractions cannot affect its mean rank. That mean is tested for each class, as by Wilcoxon, and over
all classes, as by van Elteren. The variance is the sum of squares under the null hypothesis, which
keeps a slice with few rows or groups from being significant.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rocwise.core.arrays import Bools, Floats, Ints, compute_reciprocal
from rocwise.core.predictions import Predictions
from rocwise.core.targets import Targets
from rocwise.evaluation.score_scale import read_input_scores
from rocwise.stats.intervals import compute_critical_value


class ScoreShift(NamedTuple):
    """The medians of a class's score on its own rows, on the scale of the input."""

    class_index: int  # of the class that differs most
    median: float
    other_median: float  # in the slices that have no shift


def find_score_shifts(
    predictions: Predictions, slice_rows: Sequence[Ints], tie_order: Sequence[int], alpha: float
) -> dict[int, ScoreShift]:
    """Find the slices whose scores differ from the others', by their index in `slice_rows`.

    One shifted slice moves the ranks of all others, so the most significant is flagged and
    excluded, and the rest are tested again.

    Args:
        predictions: The first run is tested.
        slice_rows: The row indices of each slice. Every row is in one.
        tie_order: Every slice's index. Two slices differ equally, and the first here is flagged.
        alpha: The probability of flagging any slice, if none differs.
    """
    targets, slice_count = predictions.targets, len(slice_rows)
    scores, slice_indices = np.empty(len(targets)), np.empty(len(targets), np.intp)
    for index, rows in enumerate(slice_rows):
        slice_indices[rows] = index
    for index in range(targets.class_count):
        rows = targets.get_class_rows(index)
        scores[rows] = read_input_scores(predictions, get_score_index(predictions, index))[rows]
    ranker = _ClassRanker(scores, targets.class_indices)
    weights = np.ones(len(targets)) if targets.weights is None else targets.weights
    test_count = slice_count * (targets.class_count + 1)
    critical_value = compute_critical_value(1 - alpha / test_count)

    is_remaining, class_indices = np.full(slice_count, True), {}
    while is_remaining.sum() > 1:
        remaining_weights = weights * is_remaining[slice_indices]
        contributions = remaining_weights * ranker.compute_centered_ranks(remaining_weights)
        by_class, overall = (
            _compute_z_scores(contributions, remaining_weights, slice_indices, strata, targets)
            for strata in (targets.class_indices, np.zeros_like(targets.class_indices))
        )
        z_scores = np.maximum(by_class.max(axis=1), overall[:, 0])
        if z_scores.max() <= critical_value:
            break
        index = next(i for i in tie_order if np.isclose(z_scores[i], z_scores.max()))
        is_remaining[index], class_indices[index] = False, int(by_class[index].argmax())

    def compute_median(mask: Bools, class_index: int) -> float:
        mask = mask & (targets.class_indices == class_index) & (weights > 0)
        if not mask.any():
            return np.nan
        return float(np.quantile(scores[mask], 0.5, weights=weights[mask], method="inverted_cdf"))

    is_other = is_remaining[slice_indices]
    return {
        index: ScoreShift(k, compute_median(slice_indices == index, k), compute_median(is_other, k))
        for index, k in class_indices.items()
    }


def get_score_index(predictions: Predictions, class_index: int) -> int:
    """Return the score that is tested on the rows of `class_index`: its own, or the only one."""
    return class_index if predictions.positive_index is None else predictions.positive_index


class _ClassRanker:
    """Sorts `scores` within their classes once, to rank them under any weights."""

    def __init__(self, scores: Floats, class_indices: Ints) -> None:
        order = np.lexsort((scores, class_indices))
        scores, class_indices = scores[order], class_indices[order]
        is_different = (scores[1:] != scores[:-1]) | (class_indices[1:] != class_indices[:-1])
        is_new = np.append(True, is_different)
        self._tie_indices = np.empty(len(order), np.intp)
        self._tie_indices[order] = is_new.cumsum() - 1
        self._tie_classes = class_indices[is_new]

    def compute_centered_ranks(self, weights: Floats) -> Floats:
        """Return the fraction of its class's `weights` below each row, minus ½. Ties count half."""
        tie_weights = np.bincount(self._tie_indices, weights)
        class_weights = np.bincount(self._tie_classes, tie_weights)
        centers = class_weights.cumsum() - class_weights / 2
        offsets = tie_weights.cumsum() - tie_weights / 2 - centers[self._tie_classes]
        ranks = offsets * compute_reciprocal(class_weights)[self._tie_classes]
        # Rounding must not give a nonzero rank to a class whose scores are all equal.
        return np.asarray(ranks.round(9)[self._tie_indices])


def _compute_z_scores(
    contributions: Floats, weights: Floats, slice_indices: Ints, strata: Ints, targets: Targets
) -> Floats:
    """Return |z| for each slice and stratum. The `contributions` of a stratum sum to zero."""
    shape = int(slice_indices.max()) + 1, int(strata.max()) + 1
    cells, cell_count = slice_indices * shape[1] + strata, shape[0] * shape[1]
    cell_weights = np.bincount(cells, weights, cell_count).reshape(shape)
    if targets.group_indices is not None:
        keys = cells * targets.group_count + targets.group_indices
        keys, cluster_indices = np.unique(keys, return_inverse=True)
        cells = keys // targets.group_count
        contributions = np.bincount(cluster_indices, contributions)
    sums, squares = (
        np.bincount(cells, values, cell_count).reshape(shape)
        for values in (contributions, contributions**2)
    )
    # With f as the slice's fraction, its sum is (1 - f) times itself minus f times the others'.
    fractions = cell_weights * compute_reciprocal(cell_weights.sum(axis=0))
    variances = (1 - fractions) ** 2 * squares + fractions**2 * (squares.sum(axis=0) - squares)
    is_testable = (fractions < 1) & (variances > 0)
    return np.asarray(np.abs(sums) / np.sqrt(np.where(is_testable, variances, np.inf)))
