"""The thresholds that a report displays for each pair, with the fewest digits that keep a rule."""

import math
from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

from rocwise.core.arrays import Floats
from rocwise.core.predictions import Predictions
from rocwise.evaluation.estimation import Estimates
from rocwise.evaluation.score_scale import ScoreScale, read_input_scores, to_input_thresholds
from rocwise.evaluation.thresholds import ThresholdRates, get_score_scale, shorten_threshold


class OperatingPoints(NamedTuple):
    """One point on each curve. The arrays are laid out like the AUCs, with NaN for no point."""

    scale: ScoreScale
    thresholds: Floats  # on `scale`
    input_thresholds: Floats  # on the scale of the histograms
    sensitivity: Floats
    specificity: Floats

    def get_point(self, pair: tuple[int, int]) -> tuple[float, float, float] | None:
        """Return the input threshold, sensitivity and specificity of `pair`, if it has them."""
        point = self.input_thresholds[pair], self.sensitivity[pair], self.specificity[pair]
        return None if any(map(math.isnan, point)) else point


def find_operating_points(
    predictions: Predictions,
    estimates: Estimates,
    pairs: Iterable[tuple[int, int]],
    rates: ThresholdRates | None = None,
) -> dict[str, OperatingPoints]:
    """Return the points on the curves of `predictions` by name. Charts mark the first.

    With `rates`, that is "given". Otherwise they are "youden" and "specificity", if `estimates`
    have curve statistics. Of those, only the thresholds of `pairs` are shortened.
    """
    if rates is not None:
        return {"given": _expand_rates(predictions, rates)}
    if not (statistics := estimates.curve_statistics):
        return {}
    # Below 0.5, the better rule has the opposite direction.
    mask = np.where(estimates["auc"].value < 0.5, np.nan, 1)
    thresholds = mask * np.array([statistics["youden_threshold"], statistics["threshold"]])
    negatives = defaultdict(list)
    for positive, negative in pairs:
        negatives[positive].append(negative)
    for positive, indices in negatives.items():
        _shorten_thresholds(predictions, positive, indices, thresholds[:, positive])
    scale, (youden, specific) = get_score_scale(predictions), thresholds
    youden_rates = (mask * statistics[f"youden_{name}"] for name in ("sensitivity", "specificity"))
    return {
        "youden": OperatingPoints(scale, youden, youden, *youden_rates),
        "specificity": OperatingPoints(
            scale, specific, specific, mask * statistics["sensitivity"], np.full_like(mask, np.nan)
        ),
    }


def _shorten_thresholds(
    predictions: Predictions, positive: int, negatives: list[int], threshold_rows: Floats
) -> None:
    """Shorten the observed scores at `negatives` in each of `threshold_rows`, in place."""
    sign, targets = predictions.score_signs[positive], predictions.targets.to_multiclass(positive)
    scores, classes = sign * read_input_scores(predictions, positive), targets.class_indices
    sorted_positives = np.append(-np.inf, np.sort(scores[classes == positive]))
    for thresholds in threshold_rows:
        limits = sign * thresholds
        # For each pair, the highest score among its rows that its threshold does not select.
        lows = sorted_positives[np.maximum(sorted_positives.searchsorted(limits) - 1, 0)]
        np.maximum.at(lows, classes, np.where(scores < limits[classes], scores, -np.inf))
        lows[positive] = scores.max(where=scores < limits[positive], initial=-np.inf)
        bounds = zip(lows[negatives].tolist(), limits[negatives].tolist(), strict=True)
        shortened = [shorten_threshold(high, low, high) for low, high in bounds]
        thresholds[negatives] = sign * np.array(shortened)


def _expand_rates(predictions: Predictions, rates: ThresholdRates) -> OperatingPoints:
    class_count = len(predictions.class_names)
    arrays = np.full((4, class_count, class_count), np.nan)
    thresholds, input_thresholds, sensitivity, specificity = arrays
    is_input_scale = rates.scale.name == get_score_scale(predictions).name
    for row, index in enumerate(rates.class_indices):
        threshold = rates.short_thresholds[row]
        thresholds[index] = threshold
        input_thresholds[index] = (
            threshold if is_input_scale else to_input_thresholds(predictions, index, threshold)
        )
        sensitivity[index] = rates.rates.value[0, row]
        specificity[index] = 1 - rates.selected_fractions[row]
        specificity[index, index] = rates.rates.value[1, row]
    return OperatingPoints(rates.scale, *arrays)
