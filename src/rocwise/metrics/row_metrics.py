"""Log loss, the Brier score and top-k accuracy, as scikit-learn defines them."""

from functools import partial

import numpy as np

from rocwise.core.arrays import Floats
from rocwise.metrics.metric import RowMetric
from rocwise.metrics.sample import ScoredSample
from rocwise.stats.intervals import LossInterval, ProportionInterval

EPSILON = np.finfo(float).eps


def compute_log_losses(sample: ScoredSample) -> Floats | None:
    """Return the negative log probability of the true class, for each row of `sample`."""
    if sample.probabilities is None:
        return None
    return np.asarray(-np.log(sample.probabilities.true_class.clip(EPSILON, 1 - EPSILON)))


def compute_squared_errors(sample: ScoredSample) -> Floats | None:
    """Return each row's squared error in `sample`, summed over classes; halved for two classes."""
    if sample.probabilities is None:
        return None
    true_class, sum_of_squares = sample.probabilities
    errors: Floats = np.maximum(sum_of_squares + 1 - 2 * true_class, 0)
    return errors / 2 if len(sample.scored_class_indices) == 2 else errors


def compute_top_k_hits(sample: ScoredSample) -> Floats | None:
    """Return 1 for each row of `sample` whose class is among its `top_k` best, and otherwise 0.

    The run's own ranks apply if it has enough. Of tied scores, the later column is the better.
    """
    (scores, predicted), targets, top_k = sample.run, sample.targets, sample.top_k or 0
    if predicted and len(predicted.ranked_indices) >= top_k:
        is_hit = (predicted.ranked_indices[:top_k] == targets.class_indices).any(axis=0)
        return np.asarray(is_hit, float)
    if scores is None or sample.is_raw_binary_score:
        return None
    true_scores, is_later = np.zeros(len(targets)), np.zeros(len(targets), bool)
    for index in sample.scored_class_indices:
        rows = targets.get_class_rows(index)
        true_scores[rows] = scores.read_column(index)[rows]
    better_counts = np.zeros(len(targets), np.int32)
    for index in sample.scored_class_indices:
        column = scores.read_column(index)
        better_counts += (column > true_scores) | (is_later & (column == true_scores))
        is_later[targets.get_class_rows(index)] = True
    return (better_counts < top_k).astype(float)


TOP_K_ACCURACY = RowMetric(
    name="top_k_accuracy",
    title="top-k accuracy",
    reads="top_k",
    interval_method=ProportionInterval(),
    compute_row_values=compute_top_k_hits,
)
_define_loss = partial(RowMetric, interval_method=LossInterval(), higher_is_better=False)
LOG_LOSS = _define_loss(name="log_loss", title="log loss", compute_row_values=compute_log_losses)
BRIER = _define_loss(name="brier", title="Brier score", compute_row_values=compute_squared_errors)
