"""Abstention: a row is answered only if the confidence in its predicted class ≥ a threshold.

*Coverage* is the fraction of rows that are answered. With several runs, all is of the first.
"""

import math
from typing import NamedTuple

import numpy as np

from rocwise.core.arrays import Floats, Ints
from rocwise.core.errors import InputError
from rocwise.core.predictions import Predictions
from rocwise.core.sorting import sort_descending
from rocwise.core.targets import Targets
from rocwise.evaluation.estimation import get_sample
from rocwise.evaluation.thresholds import (
    compute_fingerprint,
    compute_fold_se_factor,
    correct_constraint,
    correct_level,
    correct_standard_error,
    shorten_threshold,
)
from rocwise.io.storage import ThresholdsFile
from rocwise.metrics.thresholds import ThresholdConstraint, estimate_accuracies, search_precision
from rocwise.stats.effective_size import compute_mean_sizes
from rocwise.stats.estimates import Estimate
from rocwise.stats.intervals import ProportionInterval, compute_estimate


class RiskCoverageCurve(NamedTuple):
    """A point for each distinct confidence, in descending order."""

    threshold: Floats
    coverage: Floats
    accuracy: Floats  # of the answered rows
    effective_counts: Floats  # of the answered rows, as if a group's rows were equal

    def select_points(self, indices: Ints) -> RiskCoverageCurve:
        """Return the points at `indices`."""
        return RiskCoverageCurve(*(values[indices] for values in self))

    def estimate_accuracy(self, level: float) -> Estimate:
        """Return `accuracy` with Wilson's interval at `level`, for each point separately."""
        sizes = compute_mean_sizes(self.effective_counts, self.effective_counts)
        variance = np.zeros(len(self.accuracy))  # so that the interval uses `sizes`
        return compute_estimate(
            self.accuracy, variance, sizes, ProportionInterval(), level, use_student_t=False
        )


class Abstention(NamedTuple):
    """The result at one threshold. NaN answers no row."""

    threshold: float
    short_threshold: float  # for display. It answers the same rows
    coverage: Estimate
    accuracy: Estimate
    is_in_sample: bool  # whether the threshold was selected on these rows


def get_confidence_scale(predictions: Predictions) -> str | None:
    """Return the name of the scale of the confidences of `predictions`, or None without any."""
    predicted = predictions.runs[0].predicted
    if predicted and predicted.confidences is not None:
        return "confidence"
    if not predictions.has_scores or predictions.is_raw_binary_score or predictions.is_multilabel:
        return None
    return "raw" if get_sample(predictions).probabilities is None else "probability"


def require_confidence_scale(predictions: Predictions) -> str:
    """Return `get_confidence_scale`, or raise an InputError if `predictions` have none."""
    if (scale := get_confidence_scale(predictions)) is None:
        raise InputError(
            f"{predictions.source_name} has no confidence in a predicted class. Abstention needs "
            "one class for each row, with a score for each class or a confidence column."
        )
    return scale


def compute_risk_coverage(predictions: Predictions) -> RiskCoverageCurve:
    """Return the accuracy of `predictions` at every coverage."""
    require_confidence_scale(predictions)
    is_correct, confidences = get_sample(predictions).compute_confidences()
    rows, targets = sort_descending(confidences).get_rows(), predictions.targets
    if targets.weights is not None:
        rows = rows[targets.weights[rows] > 0]
    ranked, thresholds = targets.select_rows(rows), confidences[rows]
    weights = np.ones(len(rows)) if ranked.weights is None else ranked.weights
    totals = weights.cumsum()
    accuracy = np.minimum((weights * is_correct[rows]).cumsum() / totals, 1)
    counts = totals**2 / _accumulate_squared_weights(ranked, weights)
    is_point = np.append(thresholds[1:] != thresholds[:-1], True) & (thresholds > -np.inf)
    curve = RiskCoverageCurve(thresholds, totals / totals[-1], accuracy, counts)
    return curve.select_points(np.flatnonzero(is_point))


def find_min_confidence(predictions: Predictions, constraint: ThresholdConstraint) -> float:
    """Return the lowest threshold for `predictions` that meets `constraint`, or NaN."""
    curve = compute_risk_coverage(predictions)
    sample_size = get_sample(predictions).clusters.effective_counts.total
    constraint = correct_constraint(predictions, constraint)
    return search_precision(
        curve.threshold, curve.accuracy, curve.effective_counts, sample_size, constraint
    )


def measure_abstention(
    predictions: Predictions, stored: ThresholdsFile, level: float
) -> Abstention:
    """Estimate the result on `predictions` of the `stored` confidence, at `level`."""
    scale = require_confidence_scale(predictions)
    if stored.scale not in (None, scale):
        raise InputError(
            f"min_confidence is on the {stored.scale} scale, and {predictions.source_name} is read "
            f"on the {scale} scale. Give the columns and --scale with which it was selected."
        )
    is_correct, confidences = get_sample(predictions).compute_confidences()
    threshold, targets = stored.confidence_threshold, predictions.targets
    is_answered = confidences >= threshold
    low = float(confidences.max(where=~is_answered, initial=-math.inf))
    high = float(confidences.min(where=is_answered, initial=math.inf))
    level = correct_level(predictions, level)
    coverage = estimate_accuracies(is_answered, np.ones(len(targets), bool), targets, level)[0]
    accuracy = estimate_accuracies(is_correct, is_answered, targets, level)[0]
    if compute_fold_se_factor(predictions) > 1:
        # Coverage depends on the scale of a model's confidences, which differs between the folds'
        # models and the final one. Even the corrected interval can miss a quarter of the time.
        coverage = Estimate(coverage.value, *np.full(3, np.nan))
    return Abstention(
        threshold,
        shorten_threshold(threshold, low, high) if stored.chosen_on else threshold,
        coverage,
        correct_standard_error(predictions, accuracy),
        stored.chosen_on == compute_fingerprint(predictions),
    )


def _accumulate_squared_weights(targets: Targets, weights: Floats) -> Floats:
    """Return the sum of the clusters' squared `weights`, for each prefix of `targets`."""
    if targets.group_indices is None:
        return np.cumsum(weights**2)
    order = np.argsort(targets.group_indices, kind="stable")
    groups, sums = targets.group_indices[order], weights[order].cumsum() - weights[order]
    preceding = np.empty(len(weights))  # the weight of the earlier rows of the same group
    preceding[order] = sums - sums[groups.searchsorted(groups)]
    return np.cumsum(weights * (weights + 2 * preceding))
