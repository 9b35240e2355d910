"""The scale on which users see scores and thresholds: that of their file, if it has one column.

Metrics are computed on `Predictions.scores`, which may be a softmax or a negation of the input.
"""

from typing import Literal, NamedTuple

import numpy as np

from rocwise.core.arrays import Floats
from rocwise.core.predictions import Predictions

type ScaleName = Literal["probability", "logit", "raw"]


class ScoreScale(NamedTuple):
    name: ScaleName
    labels: list[str]  # of each class's score, such as "probability" or the name of a column
    operator: str  # how a score that predicts its class compares with a threshold

    @classmethod
    def from_name(cls, predictions: Predictions, name: ScaleName) -> ScoreScale:
        """Return the scale `name` of `predictions`."""
        class_indices, positive = range(len(predictions.class_names)), predictions.positive_index
        label: str = "score" if name == "raw" else name
        if name == "probability" or positive is None:
            return cls(name, [label for _ in class_indices], "≥")
        label = predictions.provenance.role_columns.get("score", label)
        labels = [label if index == positive else f"−{label}" for index in class_indices]
        return cls(name, labels, predictions.threshold_operator)

    def format_condition(self, class_index: int) -> str:
        """Return what precedes the threshold of `class_index` in a rule, such as "logit ≥"."""
        return f"{self.labels[class_index]} {self.operator}"


def read_input_scores(predictions: Predictions, class_index: int) -> Floats:
    """Return the first run's scores for `class_index`, on the scale of the input."""
    if (logits := predictions.binary_logits) is not None:
        return logits if class_index == predictions.positive_index else -logits
    scores = predictions.scores.read_column(class_index)
    return scores if predictions.score_signs[class_index] > 0 else -scores


def to_input_thresholds(predictions: Predictions, class_index: int, thresholds: Floats) -> Floats:
    """Convert `thresholds` for `class_index` from `predictions.scores` to the input's scale.

    They select the same rows.
    """
    if predictions.binary_logits is None:
        return np.asarray(predictions.score_signs[class_index] * thresholds)
    logits = np.append(np.sort(read_input_scores(predictions, class_index)), np.inf)
    indices = np.sort(predictions.scores.read_column(class_index)).searchsorted(thresholds)
    return np.asarray(np.where(np.isnan(thresholds), np.nan, logits[indices]))


def convert_curve_statistics(
    predictions: Predictions, statistics: dict[str, Floats]
) -> dict[str, Floats]:
    """Return the curve `statistics` of `predictions`, with thresholds on the input's scale."""
    return statistics | {
        name: np.array([to_input_thresholds(predictions, *row) for row in enumerate(values)])
        for name, values in statistics.items()
        if name.endswith("threshold") and predictions.positive_index is not None
    }
