"""The three types of scores (probabilities, logits and raw scores), and conversions between them.

A `head` is the first rows of a score matrix, with shape (class_count, row_count).
"""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from msgspec import structs

from rocwise.core import limits
from rocwise.core.arrays import Floats
from rocwise.core.diagnostics import create_note
from rocwise.core.predictions import Predictions
from rocwise.core.scores import PROBABILITY_TOLERANCE, ArrayScores, ScoreSource, get_sum_tolerance

HEAD_ROW_COUNT = 1000

_MAX_LOGIT = 1e300  # replaces an infinite logit, so that differences are defined
_SATURATION_LOG_ODDS = 15  # above this, float64 is too coarse to keep probabilities distinct
_UNDERFLOW_LOG_PROBABILITY = -600  # safely above the logarithm of the smallest float64


def is_in_unit_interval(values: Floats) -> bool:
    """Return whether all `values` are between 0 and 1."""
    return bool(((values >= 0) & (values <= 1)).all())


def is_probability_matrix(head: Floats) -> bool:
    """Return whether every row's scores in `head` are probabilities that sum to about 1."""
    if not is_in_unit_interval(head):
        return False
    return bool(np.abs(head.sum(axis=0) - 1).max() <= get_sum_tolerance(len(head)))


def is_unbounded(head: Floats) -> bool:
    """Return whether `head` could hold logits, as opposed to probabilities in any form."""
    minimum, maximum = head.min(), head.max()
    if (minimum >= -1e-3 and maximum <= 1 + 1e-3) or maximum == np.inf:
        return False
    if minimum < 0:
        return not (maximum <= 0 and is_probability_matrix(np.exp(head)))  # log-probabilities
    total = np.median(head.sum(axis=0)).clip(1)
    return len(head) == 1 or not is_probability_matrix(head / total)  # percentages, or votes


def is_probability_column(scores: Floats) -> bool:
    """Return whether `scores` are between 0 and 1, up to the rounding of float32 arithmetic."""
    return bool(max(-scores.min(), scores.max() - 1) <= PROBABILITY_TOLERANCE)


def to_confidence_probabilities(confidences: Floats | None) -> Floats | None:
    """Convert `confidences` in the likelier of two classes, also percentages or logarithms."""
    if confidences is None or is_in_unit_interval(confidences):
        return confidences
    candidates = confidences / 100, np.exp(np.minimum(confidences, 1))
    return next((values for values in candidates if ((values >= 0.5) & (values <= 1)).all()), None)


def compute_complement(probabilities: Floats) -> Floats:
    """Return 1 - `probabilities`, lowered by a few floats wherever rounding would create a tie."""
    complements = 1 - probabilities
    is_small = probabilities < 0.5  # the complements of the others are exact
    if not np.diff(1 - np.unique(probabilities[is_small])).all():
        distinct_values, indices = np.unique(-probabilities[is_small], return_inverse=True)
        complements[is_small] = _break_ties(1 + distinct_values)[indices]
    return complements


def pair_binary_scores(
    negative_scores: Floats, positive_scores: Floats, positive_index: int
) -> list[Floats]:
    """Return `positive_scores` at `positive_index`, and `negative_scores` at the other index."""
    columns = [positive_scores, negative_scores]
    return columns[::-1] if positive_index else columns


def harmonize_score_types(base: Predictions, new: Predictions) -> tuple[Predictions, Predictions]:
    """Read whichever of `base` and `new` has no stated score type as the other was read."""
    if not (base.has_scores and new.has_scores):
        return base, new
    # A baseline in format 1 holds logits as they were given.
    is_base_unknown = base.provenance.score_type is None and not base.is_raw_binary_score
    if new.provenance.score_type == "logits" and is_base_unknown:
        head = [base.scores.read_column(i)[:HEAD_ROW_COUNT] for i in range(len(base.class_names))]
        base = apply_softmax(base) if is_unbounded(np.array(head)) else base
    is_new_unknown = new.provenance.score_type is None and new.is_raw_binary_score
    if is_new_unknown and not base.is_raw_binary_score:
        diagnostics = (note for note in new.diagnostics if note.code != "assumed_raw_score")
        new = _to_binary_probabilities(replace(new, diagnostics=tuple(diagnostics)))
    return base, new


def apply_softmax(predictions: Predictions) -> Predictions:
    """Convert the logits in `predictions` to probabilities, which stay in memory if they fit."""
    if predictions.is_multilabel:
        return _apply_sigmoid(predictions)
    sources = [SoftmaxScores(run.scores) for run in predictions.runs if run.scores]
    is_single_score = predictions.positive_index is not None
    notes = [create_note("sigmoid_applied" if is_single_score else "softmax_applied")]
    if any(len(scores.saturated_rows) for scores in sources):
        notes.append(create_note("saturated_softmax"))
    byte_count = 8 * sum(scores.row_count * scores.class_count for scores in sources)
    is_small, index = byte_count <= limits.MAX_IN_MEMORY_BYTES, predictions.positive_index
    return replace(
        predictions,
        runs=tuple(
            run._replace(scores=scores.load() if is_small else scores)
            for run, scores in zip(predictions.runs, sources, strict=True)
        ),
        binary_logits=None if index is None else predictions.scores.read_column(index),
        diagnostics=(*predictions.diagnostics, *notes),
        provenance=structs.replace(predictions.provenance, score_type="logits"),
    )


def _apply_sigmoid(predictions: Predictions) -> Predictions:
    """Convert each label's logits by themselves. A sigmoid is the softmax of 0 and the logit."""

    def convert_logits(logits: ScoreSource) -> ScoreSource:
        zeros, indices = np.zeros(logits.row_count), range(logits.class_count)
        pairs = (ArrayScores([zeros, logits.read_column(index)]) for index in indices)
        return ArrayScores([SoftmaxScores(pair).read_column(1) for pair in pairs], logits.cluster)

    byte_count = 8 * predictions.targets.labels.size * len(predictions.runs)
    limits.check_memory(byte_count, "Converting the logits", "Give probabilities, or fewer rows.")
    return replace(
        predictions,
        runs=tuple(
            run._replace(scores=run.scores and convert_logits(run.scores))
            for run in predictions.runs
        ),
        diagnostics=(*predictions.diagnostics, create_note("sigmoid_applied")),
        provenance=structs.replace(predictions.provenance, score_type="logits"),
    )


class SoftmaxScores(ScoreSource):
    """The softmax of `logits`. Each class's probabilities have exactly the order of its log-odds.

    In float64, every probability above 1 - 1e-16 rounds to 1 and every one below 1e-324 to 0, and
    such ties would change an AUC. Here they stay distinct, with an error of 1e-16 for each tie.

    Attributes:
        saturated_rows: The rows whose highest probability is too close to 1 to rank by.
    """

    def __init__(self, logits: ScoreSource) -> None:
        super().__init__(logits.row_count, logits.class_count, logits.cluster)
        highest = _clip_logits(logits.read_column(0))
        second_highest = np.full(self.row_count, -_MAX_LOGIT)
        for class_index in range(1, self.class_count):
            column = _clip_logits(logits.read_column(class_index))
            second_highest = np.maximum(second_highest, np.minimum(highest, column))
            highest = np.maximum(highest, column)
        # Relative to the second highest logit, the sum over the other classes cannot underflow.
        other_sums = np.full(self.row_count, -1.0)
        for class_index in range(self.class_count):
            column = _clip_logits(logits.read_column(class_index))
            differences: Floats = np.minimum(column - second_highest, 0)
            other_sums += np.exp(differences)
        log_odds = highest - second_highest - np.log(other_sums)
        self.saturated_rows = np.flatnonzero(log_odds > _SATURATION_LOG_ODDS)
        self._logits, self._highest_logits = logits, highest
        self._log_sums = np.log1p(np.exp(-log_odds))  # of exp(logit - highest) over the classes
        self._saturated_probabilities = _compute_strict_sigmoid(log_odds[self.saturated_rows])

    def read_column(self, class_index: int) -> Floats:
        """Return every row's probability for the class at `class_index`."""
        return self._to_probabilities(self._logits.read_column(class_index), 0)

    def iter_batches(self, max_row_count: int) -> Iterator[Floats]:
        """Yield the probabilities of up to `max_row_count` rows, reading the logits once."""
        start = 0
        for logits in self._logits.iter_batches(max_row_count):
            yield np.array([self._to_probabilities(column, start) for column in logits.T]).T
            start += len(logits)

    def _to_probabilities(self, logits: Floats, start: int) -> Floats:
        """Convert one class's `logits` for consecutive rows from the row index `start`."""
        rows = slice(start, start + len(logits))
        logs = _clip_logits(logits) - self._highest_logits[rows] - self._log_sums[rows]
        probabilities: Floats = np.exp(logs)
        tiny_rows = np.flatnonzero(logs < _UNDERFLOW_LOG_PROBABILITY)
        probabilities[tiny_rows] = np.exp(_UNDERFLOW_LOG_PROBABILITY) / (
            1 + _UNDERFLOW_LOG_PROBABILITY - logs[tiny_rows]
        )
        span = slice(*self.saturated_rows.searchsorted([rows.start, rows.stop]))
        saturated_rows = self.saturated_rows[span] - start
        values = probabilities[saturated_rows]
        probabilities[saturated_rows] = np.where(
            values > 0.5, self._saturated_probabilities[span], values
        )
        return probabilities


def _clip_logits(logits: Floats) -> Floats:
    return np.asarray(logits, float).clip(-_MAX_LOGIT, _MAX_LOGIT)


def _compute_strict_sigmoid(log_odds: Floats) -> Floats:
    """Return probabilities, each at least one float below that of the next higher `log_odds`."""
    distinct_values, indices = np.unique(log_odds, return_inverse=True)
    return np.asarray(_break_ties(1 / (1 + np.exp(-distinct_values)))[indices])


def _break_ties(sorted_values: Floats) -> Floats:
    """Lower the positive `sorted_values` by as few floats as makes them strictly ascending."""
    ranks = np.arange(len(sorted_values))
    bits = sorted_values.view(np.int64)  # adjacent floats differ by 1 here
    return np.asarray((np.minimum.accumulate((bits - ranks)[::-1])[::-1] + ranks).view(float))


def _to_binary_probabilities(predictions: Predictions) -> Predictions:
    """Score the other class by the complement of a raw score, if every run is a probability."""
    if (positive_index := predictions.positive_index) is None:
        return predictions
    columns = [run.scores.read_column(positive_index) for run in predictions.runs if run.scores]
    if not all(map(is_probability_column, columns)):
        return predictions
    cluster = predictions.scores.cluster
    runs = tuple(
        run._replace(
            scores=ArrayScores(
                pair_binary_scores(compute_complement(column), column, positive_index), cluster
            )
        )
        for run, column in zip(predictions.runs, columns, strict=True)
    )
    return replace(predictions, runs=runs, is_raw_binary_score=False)
