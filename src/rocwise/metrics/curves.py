"""ROC and precision-recall curves as points, exact or downsampled, and ROC confidence bands."""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rocwise.core.arrays import Bools, Floats, Ints, iter_chunks
from rocwise.core.executors import limit_blas_threads
from rocwise.core.sorting import sort_descending
from rocwise.core.targets import Targets
from rocwise.metrics.ranking import CumulativeCounts, RankedColumns
from rocwise.stats.effective_size import Clusters

DOWNSAMPLED_POINT_COUNT = 2**15  # about this many points of short curves are processed together

BAND_REPLICATE_COUNT = 1_000
BAND_SEGMENT_COUNT = 200  # the curve is resampled at the ends of this many segments
MAX_BAND_CLUSTER_COUNT = 1_000  # more are merged at random, so that the bootstrap's cost is bounded
DISCRETE_MAXIMUM_CORRECTION = 0.5826
"""A random walk's maximum is this many step sizes below the continuous one (Siegmund 1979)."""


class Curve(NamedTuple):
    """Points from (0, 0) to (1, 1). A row is predicted positive if its score ≥ `threshold`."""

    fpr: Floats
    tpr: Floats
    precision: Floats
    threshold: Floats


class RocBand(NamedTuple):
    """The area between two copies of a curve, shifted to the top left and the bottom right."""

    fpr_margin: float
    tpr_margin: float

    def compute_bounds(self, fpr: Floats, tpr: Floats, at_fpr: Floats) -> tuple[Floats, Floats]:
        """Return the lowest and highest tpr at `at_fpr`, around the curve (`fpr`, `tpr`)."""
        low = np.interp(at_fpr - self.fpr_margin, fpr, tpr, left=0) - self.tpr_margin
        high = np.interp(at_fpr + self.fpr_margin, fpr, tpr) + self.tpr_margin
        return low.clip(0, 1), high.clip(0, 1)


def select_curve_rows(targets: Targets, positive_index: int, negative_index: int) -> Ints:
    """Return the rows with weight in `targets` of two classes. Equal indices mean the rest."""
    rows: Ints = np.arange(len(targets))
    if negative_index != positive_index:
        rows = np.sort(np.append(*map(targets.get_class_rows, (positive_index, negative_index))))
    return rows if targets.weights is None else rows[targets.weights[rows] > 0]


def compute_roc_band(
    scores_column: Floats, targets: Targets, positive_index: int, negative_index: int, level: float
) -> RocBand:
    """Return the fixed-width band that contains the whole true ROC curve (Campbell 1994).

    Its width is a quantile of the greatest distance between the curve and a seeded Bayesian
    bootstrap of its clusters, in the direction of the two rates' standard errors.

    Args:
        scores_column: Each row's score for the positive class.
        targets: The rows' classes, weights and groups.
        positive_index: The positive class.
        negative_index: The other class, or `positive_index` for the rest.
        level: The confidence level.
    """
    targets = targets.to_multiclass(positive_index)
    rows = select_curve_rows(targets, positive_index, negative_index)
    order = sort_descending(scores_column[rows])
    ranked, rng = targets.select_rows(rows[order.get_rows()]), np.random.default_rng(0)
    labels = (ranked.class_indices == positive_index).astype(np.intp)
    binary = Targets(labels, 2, ranked.weights, ranked.group_indices)
    counts = Clusters.from_targets(binary).effective_counts.per_class
    direction = float(np.sqrt(counts[1] / counts[0]))  # the fpr margin for a unit tpr margin

    # Segments have equal length in fpr + direction × tpr, which a shift of the band preserves.
    fractions = (1 if binary.weights is None else binary.weights) / binary.class_weights[labels]
    lengths = fractions * np.array([1, direction])[labels] / (1 + direction)
    starts = np.maximum.accumulate((lengths.cumsum() - lengths) * order.is_new_value[:-1])
    segments = np.minimum((starts * BAND_SEGMENT_COUNT).astype(np.intp), BAND_SEGMENT_COUNT - 1)
    segments = np.cumsum(np.diff(segments, prepend=0) > 0)

    clusters = rng.permutation(binary.group_count or len(binary)) % MAX_BAND_CLUSTER_COUNT
    clusters = clusters if binary.group_indices is None else clusters[binary.group_indices]
    shape = 2, int(clusters.max()) + 1, int(segments[-1]) + 2
    keys = np.ravel_multi_index((labels, clusters, segments + 1), shape)
    rates = np.bincount(keys, fractions, math.prod(shape)).reshape(shape).cumsum(axis=-1)
    fpr, tpr = rates.sum(axis=1)
    with limit_blas_threads():
        replicates = rng.standard_exponential((BAND_REPLICATE_COUNT, shape[1])) @ rates
    fprs, tprs = replicates / replicates[..., -1:]
    distances = tprs - np.interp(fprs + direction * tprs, fpr + direction * tpr, tpr)
    margin = np.quantile(np.abs(distances).max(axis=1), level)
    margin += DISCRETE_MAXIMUM_CORRECTION * np.diff(distances).std()
    # By the rule of three, n rows may have missed a fraction of 3 / n of their class.
    margin = max(margin, -np.log(1 - level) / min(counts[1], direction * counts[0]))
    return RocBand(float(direction * margin), float(margin))


def compute_curve(scores: Floats, is_positive: Bools, weights: Floats | None) -> Curve:
    """Return the point (0, 0) at infinity, then a point for each distinct value of `scores`.

    `is_positive` and `weights` have an element for each score.
    """
    order = sort_descending(scores)
    rows, points = order.get_rows(), slice(None) if order.is_new_value.all() else order.is_new_value
    tps, fps, thresholds = np.zeros((3, len(rows) + 1))  # before each row, and after the last
    is_positive, weights = is_positive.take(rows), None if weights is None else weights.take(rows)
    for mask, sums in ((is_positive, tps), (~is_positive, fps)):
        sums[1:] = mask.cumsum() if weights is None else (mask * weights).cumsum()
    thresholds[0], thresholds[1:] = np.inf, scores.take(rows)
    return _create_curve(fps[points], tps[points], thresholds[points], fps[-1:])


def iter_downsampled_curves(
    scores_column: Floats,
    targets: Targets,
    positive_index: int,
    negative_indices: Sequence[int],
    tolerance: float,
) -> Iterator[tuple[int, Curve]]:
    """Yield (negative class index, curve) for one row of the table of AUCs, from one ranking.

    Args:
        scores_column: Each row's score for the positive class.
        targets: The rows' classes and weights.
        positive_index: The positive class.
        negative_indices: Classes that have weight. `positive_index` itself means the rest.
        tolerance: The maximum distance of any point of the exact ROC curve from the downsampled
            one. The threshold is NaN at the end of a horizontal segment.
    """
    targets = targets.to_multiclass(positive_index)
    column = RankedColumns.from_column(scores_column, targets, positive_index)
    for negative_range, counts in column.iter_cumulative_counts():
        batch = column.positives.locate_curves(negative_range)[1].ravel()
        offsets = np.flatnonzero(np.isin(batch, negative_indices))
        for chunk in iter_chunks(len(offsets), 1 + DOWNSAMPLED_POINT_COUNT // counts.tps.size):
            curves = _iter_batch_curves(counts, offsets[chunk], tolerance)
            yield from zip(batch[offsets[chunk]].tolist(), curves, strict=True)


def mark_retained_points(fpr: Floats, tpr: Floats, tolerance: float) -> Bools:
    """Mark the first and last point of each short segment of the curves (`fpr`, `tpr`).

    Curves lie along the last axis. Segments have equal length in √fpr - √(1 - tpr), so they are
    finest at the top left, where good classifiers differ. A segment of length s spans at most 2s in
    fpr + tpr, and a monotone curve stays within s / √2 of its chord. So the marked points stay
    within `tolerance` of the curve, and there are at most √8 / `tolerance` + 4 of them.
    """
    segments = np.sqrt(fpr) - np.sqrt(1 - tpr)
    segments = np.floor(segments / (tolerance * np.sqrt(2)), out=segments)
    is_boundary = np.ones((*segments.shape[:-1], segments.shape[-1] + 1), bool)
    np.not_equal(segments[..., 1:], segments[..., :-1], out=is_boundary[..., 1:-1])
    return is_boundary[..., 1:] | is_boundary[..., :-1]


def _iter_batch_curves(
    counts: CumulativeCounts, offsets: Ints, tolerance: float
) -> Iterator[Curve]:
    """Yield the curves at `offsets` in `counts`, which are of one column."""
    point_count = 2 * counts.thresholds.size + 2
    fps, tps = np.zeros((len(offsets), point_count)), np.zeros(point_count)
    fps[:, 1:-1:2], fps[:, 2:-1:2] = counts.fps_above[offsets, 0], counts.fps[offsets, 0]
    fps[:, -1] = np.maximum(counts.negative_weights[offsets, 0], fps[:, -2])
    tps[2::2] = tps[3::2] = counts.tps[0]
    thresholds = np.full(point_count, np.nan)
    thresholds[2::2] = counts.thresholds[0]
    is_retained = mark_retained_points(fps / fps[:, -1:], tps / tps[-1], tolerance)
    curve_indices, points = np.divmod(np.flatnonzero(is_retained), point_count)
    corner_indices = _find_corners(fps[curve_indices, points], tps[points])
    curve_indices, points = curve_indices[corner_indices], points[corner_indices]
    concatenated = _create_curve(
        fps[curve_indices, points], tps[points], thresholds[points], fps[curve_indices, -1]
    )
    for start, stop in pairwise(curve_indices.searchsorted(np.arange(len(offsets) + 1)).tolist()):
        yield Curve(*(field[start:stop] for field in concatenated))


def _find_corners(x: Floats, y: Floats) -> Ints:
    """Return the points that are neither duplicates nor inside a horizontal or vertical segment."""
    indices = np.flatnonzero(np.append(True, np.diff(x + y) != 0))
    is_horizontal, is_vertical = np.diff(y[indices]) == 0, np.diff(x[indices]) == 0
    is_interior = (is_horizontal[1:] & is_horizontal[:-1]) | (is_vertical[1:] & is_vertical[:-1])
    return indices[np.concatenate(([True], ~is_interior, [True]))]


def _create_curve(fps: Floats, tps: Floats, thresholds: Floats, negative_weights: Floats) -> Curve:
    predicted_weights = fps + tps
    precision = np.divide(
        tps, predicted_weights, out=np.ones(len(tps)), where=predicted_weights > 0
    )
    return Curve(fps / negative_weights, tps / tps[-1], precision, thresholds)
