"""Whether probabilities match observed frequencies: reliability bins, the error and the slopes."""

from collections.abc import Iterable, Iterator
from functools import partial
from typing import NamedTuple

import numpy as np

from rocwise.core.arrays import Bools, Floats, Ints, compute_reciprocal, iter_chunks
from rocwise.core.executors import create_thread_executor
from rocwise.core.scores import ScoreSource
from rocwise.core.targets import Targets
from rocwise.metrics.metric import (
    InfluenceBlock,
    ProbabilityMetric,
    compute_model_sizes,
    compute_ovr_sizes,
)
from rocwise.metrics.ranking import BATCH_CELL_COUNT
from rocwise.metrics.row_metrics import EPSILON
from rocwise.metrics.sample import ScoredSample
from rocwise.stats.influence import Influence, InfluenceTerm
from rocwise.stats.intervals import NormInterval, WaldInterval

BIN_COUNT = 10

MAX_ITERATION_COUNT = 60
STEP_TOLERANCE = 2e-3
"""A fit ends after a Newton step that changes the log odds by less. Its error is the square."""

# The leading bits of a float are a piecewise linear logarithm. These give 8 bins for each doubling.
_ODDS_SHIFT = 49
_MIN_ODDS_KEY = int(EPSILON.view(np.int64)) >> _ODDS_SHIFT
_ODDS_BIN_COUNT = (int((1 / EPSILON).view(np.int64)) >> _ODDS_SHIFT) - _MIN_ODDS_KEY + 1


class CalibrationBins(NamedTuple):
    """Equal-width bins of one class's probability. An empty bin has zero weight and NaN means."""

    predicted: Floats
    observed: Floats
    weight: Floats


def compute_calibration_bins(
    scores: ScoreSource, targets: Targets, class_indices: Iterable[int]
) -> list[CalibrationBins]:
    """Return the bins of each of `class_indices`, for the probabilities `scores` and `targets`."""
    executor = create_thread_executor(len(targets))
    return list(executor.map(partial(_compute_column_bins, scores, targets), class_indices))


def _compute_column_bins(
    scores: ScoreSource, targets: Targets, class_index: int
) -> CalibrationBins:
    column, sums = scores.read_column(class_index), np.zeros((3, BIN_COUNT))
    for rows in iter_chunks(len(targets), 2**17):
        indices = _find_bin_indices(column[rows])
        weights = np.ones(len(indices)) if targets.weights is None else targets.weights[rows]
        is_positive = targets.class_indices[rows] == class_index
        terms = column[rows] * weights, is_positive * weights, weights
        sums += [np.bincount(indices, term, BIN_COUNT) for term in terms]
    denominators = np.where(sums[2] > 0, sums[2], np.nan)
    return CalibrationBins(sums[0] / denominators, sums[1] / denominators, sums[2])


def _find_bin_indices(probabilities: Floats) -> Ints:
    return np.minimum((probabilities * np.float64(BIN_COUNT)).astype(np.intp), BIN_COUNT - 1)


def _iter_error_influences(sample: ScoredSample, _: Ints) -> Iterator[InfluenceBlock]:
    """Yield the root mean square, over bins of the top probability, of accuracy minus confidence.

    A bin's squared mean is too high by its variance (Kumar, Liang and Ma 2019). The mean product
    of the residuals of distinct clusters has no such bias.
    """
    targets, argmax, maxima = sample.targets, sample.row_summary.argmax, sample.row_summary.maxima
    indices, residuals = _find_bin_indices(maxima), (argmax == targets.class_indices) - maxima
    weights = np.ones(len(targets)) if targets.weights is None else targets.weights

    def sum_pairs(values: Floats) -> tuple[Floats, Floats]:
        """Return each bin's sum of `values`, and of their products over distinct clusters."""
        sums, cluster_bins = np.bincount(indices, values, BIN_COUNT), indices
        if targets.group_indices is not None:
            values = np.bincount(targets.group_indices * np.intp(BIN_COUNT) + indices, values)
            cluster_bins = np.arange(len(values)) % BIN_COUNT
        return sums, sums**2 - np.bincount(cluster_bins, values**2, BIN_COUNT)

    (sums, products), (bin_weights, pair_weights) = map(sum_pairs, (residuals * weights, weights))
    means, fractions = sums * compute_reciprocal(bin_weights), bin_weights / bin_weights.sum()
    square = max(fractions @ (products * compute_reciprocal(pair_weights)), 0)
    biased_square = fractions @ means**2

    # The derivative of the root is unbounded at 0, so it is taken midway between the two squares.
    scale = compute_reciprocal(np.sqrt(2 * (square + biased_square)) * bin_weights.sum())
    derivatives = 2 * means[indices] * residuals - (means**2 + biased_square)[indices]
    derivatives *= scale * sample.clusters.bessel_factors.total
    yield (), Influence(np.sqrt([square]), [InfluenceTerm(derivatives[None])])


class _Regressions(NamedTuple):
    """A batch of logistic regressions on one variable, as arrays of shape (classes, rows)."""

    logits: Floats
    is_positive: Bools
    weights: Floats | None

    def select_classes(self, mask: Bools) -> _Regressions:
        if mask.all():
            return self
        weights = None if self.weights is None else self.weights[mask]
        return _Regressions(self.logits[mask], self.is_positive[mask], weights)

    def compute_null_fits(self) -> Floats:
        """Return the (intercept, slope) at slope 0, or NaN where the classes do not overlap.

        The likelihood then has no maximum.
        """
        weights = np.ones(self.logits.shape) if self.weights is None else self.weights
        masks = np.array([self.is_positive, ~self.is_positive]) & (weights > 0)
        logits = np.broadcast_to(self.logits, masks.shape)
        lows = logits.min(axis=-1, where=masks, initial=np.inf)
        highs = logits.max(axis=-1, where=masks, initial=-np.inf)
        totals = np.where((lows < highs[::-1]).all(axis=0), np.vecdot(masks, weights), np.nan)
        intercepts = np.log(totals[0] / totals[1])
        return np.column_stack([intercepts, 0 * intercepts])

    def fit_coefficients(self, initial: Floats) -> tuple[Floats, Floats]:
        """Return each class's (intercept, slope) from `initial`, and the rows' influence on slopes.

        The coefficients are NaN if `initial` is, or if Newton's method does not converge.
        """
        coefficients, is_active = initial.copy(), ~np.isnan(initial[:, 1])
        influences: Floats = np.zeros(self.logits.shape)
        for _ in range(MAX_ITERATION_COUNT):
            if not is_active.any():
                break
            active = self.select_classes(is_active)
            steps, sizes, active_influences = active.compute_steps(coefficients[is_active])
            if active is self:  # which saves a copy
                influences = active_influences
            else:
                influences[is_active] = active_influences
            coefficients[is_active] += steps / np.maximum(sizes, 1)[:, None]
            is_active[is_active] = sizes > STEP_TOLERANCE
        coefficients[is_active] = np.nan
        return coefficients, influences

    @np.errstate(all="ignore")  # an overflow gives a probability of 0, and a singular fit NaN
    def compute_steps(self, coefficients: Floats) -> tuple[Floats, Floats, Floats]:
        """Return Newton's steps from `coefficients`, their RMS in log odds, and the influences."""
        logits, dot = self.logits, partial(np.vecdot, keepdims=True)
        fitted = logits * -coefficients[:, 1:]
        fitted -= coefficients[:, :1]
        np.exp(fitted, out=fitted)
        fitted += 1
        np.reciprocal(fitted, out=fitted)
        curvatures = 1 - fitted
        curvatures *= fitted
        residuals = np.subtract(self.is_positive, fitted, out=fitted)
        if self.weights is not None:
            curvatures *= self.weights
            residuals *= self.weights > 0

        def sum_rows(values: Floats) -> Floats:
            if self.weights is None:
                return values.sum(axis=1, keepdims=True)
            return np.asarray(dot(values, self.weights))

        total = curvatures.sum(axis=1, keepdims=True)
        center = dot(curvatures, logits) / total
        influences = logits - center
        information = dot(np.multiply(curvatures, influences, out=curvatures), influences)
        influences *= residuals
        influences *= 1 / information
        center_step, slope_step = sum_rows(residuals) / total, sum_rows(influences)
        sizes = np.sqrt(center_step**2 + slope_step**2 * information / total)
        return np.hstack([center_step - center * slope_step, slope_step]), sizes[:, 0], influences


def _iter_slope_influences(sample: ScoredSample, class_indices: Ints) -> Iterator[InfluenceBlock]:
    """Yield the slope of the logistic regression of each class on its log odds (Cox 1958).

    There are two passes over the scores. The first makes histograms, on which all classes are
    fitted together. From that start, the second usually needs one Newton step.
    """
    column_count = max(BATCH_CELL_COUNT // len(sample.targets), 1)
    batches = [class_indices[chunk] for chunk in iter_chunks(len(class_indices), column_count)]
    cell_count = column_count * len(sample.targets)
    executor = create_thread_executor(cell_count, 48 * cell_count)
    histograms = executor.map(partial(_compute_odds_histograms, sample), batches)
    weights, odds_sums = np.concatenate([*histograms], axis=1)
    bins = np.flatnonzero(weights.any(axis=0))
    weights, odds_sums = weights[:, bins], odds_sums[:, bins]
    mean_odds = np.divide(odds_sums, weights, out=np.ones(weights.shape), where=odds_sums > 0)
    is_positive = np.broadcast_to(bins >= _ODDS_BIN_COUNT, weights.shape)
    binned = _Regressions(np.log(mean_odds), is_positive, weights)
    starts, _ = binned.fit_coefficients(binned.compute_null_fits())

    def fit_batch(batch: Ints) -> InfluenceBlock:
        odds, is_positive, weights = _read_odds(sample, batch)
        exact = _Regressions(np.log(odds, out=odds), is_positive, weights)
        initial = starts[class_indices.searchsorted(batch)]
        if (is_unfitted := np.isnan(initial[:, 1])).any():  # they may overlap within one bin
            initial[is_unfitted] = exact.select_classes(is_unfitted).compute_null_fits()
        coefficients, influences = exact.fit_coefficients(initial)
        influences *= sample.clusters.bessel_factors.per_class[batch, None]
        return (batch,), Influence(coefficients[:, 1], [InfluenceTerm(influences)])

    yield from executor.map(fit_batch, batches)


def _read_odds(sample: ScoredSample, class_indices: Ints) -> tuple[Floats, Bools, Floats | None]:
    """Return the odds, labels and weights. A probability of 0 or 1 has no log odds, so weight 0."""
    targets, weights = sample.targets, sample.targets.weights
    probabilities = sample.scores.read_columns(class_indices.tolist()).astype(float, copy=False)
    if probabilities.min() <= EPSILON or probabilities.max() >= 1 - EPSILON:
        is_interior = (probabilities > EPSILON) & (probabilities < 1 - EPSILON)
        weights = is_interior * (1.0 if weights is None else weights)
        probabilities = np.where(is_interior, probabilities, 0.5)
    odds, labels = 1 - probabilities, targets.class_indices
    return (
        np.divide(probabilities, odds, out=odds),
        labels == class_indices[:, None].astype(labels.dtype),
        None if weights is None else np.broadcast_to(weights, odds.shape),
    )


def _compute_odds_histograms(sample: ScoredSample, class_indices: Ints) -> Floats:
    """Return the weight and weighted sum of odds, by class and bin. Positives' bins are last."""
    odds, is_positive, weights = _read_odds(sample, class_indices)
    keys, size = odds.view(np.int64) >> _ODDS_SHIFT, 2 * _ODDS_BIN_COUNT * len(odds)
    keys += np.arange(0, size, 2 * _ODDS_BIN_COUNT)[:, None] - _MIN_ODDS_KEY
    keys.ravel()[np.flatnonzero(is_positive)] += _ODDS_BIN_COUNT
    terms = (None, odds.ravel()) if weights is None else (weights.ravel(), np.ravel(odds * weights))
    return np.reshape([np.bincount(keys.ravel(), term, size) for term in terms], (2, len(odds), -1))


CALIBRATION_ERROR = ProbabilityMetric(
    name="calibration_error",
    title="calibration error",
    scope="model",
    interval_method=NormInterval(BIN_COUNT),
    compute_sizes=compute_model_sizes,
    iter_influences=_iter_error_influences,
    higher_is_better=False,
)
CALIBRATION_SLOPE = ProbabilityMetric(
    name="calibration_slope",
    title="calibration slope",
    scope="class",
    interval_method=WaldInterval(),
    compute_sizes=compute_ovr_sizes,
    iter_influences=_iter_slope_influences,
    ideal_value=1,
)
