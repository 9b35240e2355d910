"""Decision thresholds for one class. A row is predicted positive if its score ≥ the threshold.

The best threshold on a sample misses its target on new rows about half the time. So the search
starts at the most conservative threshold, and continues while an exact binomial test shows that the
target is met. This fixed-sequence procedure needs no correction for the number of tests. For
sensitivity and specificity it finds the order statistic of Tong, Feng and Li (2018).
"""

from typing import NamedTuple

import numpy as np

from rocwise.core.arrays import Bools, Floats, compute_reciprocal
from rocwise.core.targets import Targets
from rocwise.metrics.curves import compute_curve
from rocwise.metrics.sample import ScoredSample
from rocwise.stats.effective_size import Clusters, compute_mean_sizes
from rocwise.stats.estimates import Estimate
from rocwise.stats.hypothesis_tests import compute_binomial_tail
from rocwise.stats.influence import Influence, InfluenceTerm, compute_variances
from rocwise.stats.intervals import ProportionInterval, compute_estimate

RATE_NAMES = "sensitivity", "specificity", "ppv", "npv"

PRECISION_SEQUENCES = (0.2, 0.6), (0.06, 0.2), (0.02, 0.2)
"""Where each search for precision starts, and its fraction of the error rate.

The start is the number of predicted positives, as a fraction of the class's size. At the highest
scores, one false positive would end a search. A high target may be met only there, though, so there
are three searches.
"""


class ThresholdConstraint(NamedTuple):
    """The requirement that `rate` is at least `target` on new rows, with confidence `level`."""

    rate: str  # sensitivity, specificity, precision or accuracy
    target: float
    level: float

    @property
    def min_row_count(self) -> int:
        """The number of rows, all classified correctly, needed to show that the target is met."""
        return int(np.ceil(np.log(1 - self.level) / np.log(self.target)))


def find_threshold(
    sample: ScoredSample, constraint: ThresholdConstraint, class_index: int
) -> float:
    """Return the least conservative threshold for `class_index` that meets `constraint`, or NaN.

    Weights and groups in `sample` count by their effective size, as if a group's rows were equal.
    """
    targets, counts = sample.targets.to_multiclass(class_index), sample.clusters.effective_counts
    if not targets.is_scorable[class_index]:
        return np.nan
    is_positive = targets.class_indices == class_index
    curve = compute_curve(sample.scores.read_column(class_index), is_positive, targets.weights)
    fpr, tpr, precision, thresholds = (field[1:] for field in curve)
    positive_count, negative_count = counts.per_class[class_index], counts.rest[class_index]
    if constraint.rate == "specificity":
        trial_counts = np.broadcast_to(negative_count, fpr.shape)
        return _search_sequence(thresholds, 1 - fpr, trial_counts, constraint)
    if constraint.rate == "sensitivity":
        indices = np.flatnonzero(np.diff(curve.tpr))[::-1]
        trial_counts = np.full(len(indices), positive_count)
        return _search_sequence(thresholds[indices], tpr[indices], trial_counts, constraint)
    trial_counts = np.minimum(tpr * positive_count + fpr * negative_count, counts.total)
    return search_precision(thresholds, precision, trial_counts, positive_count, constraint)


def search_precision(
    thresholds: Floats,
    precision: Floats,
    trial_counts: Floats,
    sample_size: float,
    constraint: ThresholdConstraint,
) -> float:
    """Return the lowest of the descending `thresholds` shown to meet `constraint`, or NaN.

    Each selects `trial_counts` rows, of which the fraction `precision` is correct. The searches
    start at the fractions of `sample_size` in PRECISION_SEQUENCES.
    """
    candidates = []
    for start_fraction, alpha_fraction in PRECISION_SEQUENCES:
        adjusted = constraint._replace(level=1 - alpha_fraction * (1 - constraint.level))
        min_count = max(start_fraction * sample_size, adjusted.min_row_count)
        span = slice(np.append(trial_counts >= min_count, True).argmax(), None)
        candidates.append(
            _search_sequence(thresholds[span], precision[span], trial_counts[span], adjusted)
        )
    return float(np.fmin.reduce(candidates))


def estimate_rates(
    targets: Targets, class_index: int, is_predicted: Bools, level: float
) -> Estimate:
    """Return RATE_NAMES of `is_predicted` for `class_index` of `targets`, at `level`."""
    is_positive = targets.class_indices == class_index
    estimates = [
        estimate_accuracies(is_positive == is_predicted, mask, targets, level)
        for mask in (is_positive, is_predicted)
    ]
    return Estimate.stack_records(estimate[index] for estimate in estimates for index in (0, 1))


def adjust_for_prevalence(rates: Estimate, prevalence: float) -> Estimate:
    """Replace the predictive values in `rates` by those at `prevalence`, by Bayes' rule."""
    sensitivity, specificity = rates[0], rates[1]
    ppv = _estimate_predictive_value(sensitivity, specificity, prevalence)
    npv = _estimate_predictive_value(specificity, sensitivity, 1 - prevalence)
    return Estimate.stack_records([sensitivity, specificity, ppv, npv])


def _search_sequence(
    thresholds: Floats, rates: Floats, trial_counts: Floats, constraint: ThresholdConstraint
) -> float:
    """Return the last of `thresholds` before the first whose test fails, or NaN."""
    span = slice(np.append(rates < constraint.target, True).argmax())
    counts = trial_counts[span]
    p = compute_binomial_tail(rates[span] * counts, counts, constraint.target)
    passed_count = np.append(p > 1 - constraint.level, True).argmax()
    threshold = thresholds[passed_count - 1] if passed_count else np.nan
    return float(np.clip(threshold, -np.finfo(float).max, np.finfo(float).max))  # JSON has no inf


def estimate_accuracies(is_correct: Bools, mask: Bools, targets: Targets, level: float) -> Estimate:
    """Return the fraction of rows that `is_correct` inside `mask`, and outside it."""
    indices = (~mask).astype(np.uint8)
    strata = Targets(indices, 2, targets.weights, targets.group_indices)
    clusters, scale = Clusters.from_targets(strata), compute_reciprocal(strata.class_weights)
    correct_weights = np.bincount(indices[is_correct], strata.get_weights(is_correct), 2)
    rates = np.minimum(correct_weights * scale, 1)
    value = np.where(strata.class_weights > 0, rates, np.nan)
    row_scales = (clusters.bessel_factors.per_class * scale)[indices]
    row_values = (is_correct - value[indices]) * row_scales
    influence = Influence(value, [InfluenceTerm(row_values, estimate_indices=indices)])
    (variance,) = compute_variances([influence], [strata], np.ones((1, 1)))
    sizes = compute_mean_sizes(clusters.effective_counts.per_class, clusters.row_counts.per_class)
    return compute_estimate(
        value, variance, sizes, ProportionInterval(), level, use_student_t=not strata.is_iid
    )


def _estimate_predictive_value(recall: Estimate, other: Estimate, prevalence: float) -> Estimate:
    """Return a class's precision from its `recall` and `prevalence`, and the `other` recall."""
    tp, tp_low, tp_high = (prevalence * rate for rate in (recall.value, recall.low, recall.high))
    fp, fp_low, fp_high = (
        (1 - prevalence) * (1 - rate) for rate in (other.value, other.high, other.low)
    )
    total = np.where(tp + fp > 0, tp + fp, np.nan)
    se = np.hypot(fp * prevalence * recall.se, tp * (1 - prevalence) * other.se) / total**2
    low = _compute_lower_fraction(tp, tp_low, fp, fp_high)
    high = 1 - _compute_lower_fraction(fp, fp_low, tp, tp_high)
    return Estimate(tp / total, se, *np.where(np.isnan(se), np.nan, [low, high]))


def _compute_lower_fraction(a: Floats, a_low: Floats, b: Floats, b_high: Floats) -> Floats:
    """Return the lower bound of `a` / (`a` + `b`), from that of the ratio (Donner and Zou 2012)."""
    numerator = a_low * (2 * a - a_low)
    discriminant = (a * b) ** 2 - numerator * b_high * (2 * b - b_high)
    denominator = a * b + np.sqrt(np.maximum(discriminant, 0))
    return np.asarray(numerator * compute_reciprocal(numerator + denominator))
