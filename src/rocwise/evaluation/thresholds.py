"""Thresholds that meet a target on new rows, and the rates at fixed thresholds."""

import hashlib
import math
from collections.abc import Mapping
from dataclasses import replace
from decimal import ROUND_CEILING, ROUND_FLOOR, ROUND_HALF_EVEN, Context, Decimal
from functools import partial
from statistics import NormalDist
from typing import Any, NamedTuple

import numpy as np

from rocwise.core.arrays import Floats, compute_reciprocal
from rocwise.core.errors import InputError, format_names, quote_value
from rocwise.core.predictions import Predictions
from rocwise.evaluation.estimation import find_class_index, get_sample
from rocwise.evaluation.score_scale import (
    ScaleName,
    ScoreScale,
    read_input_scores,
    to_input_thresholds,
)
from rocwise.io.labels import match_labels, to_class_name
from rocwise.io.score_types import is_in_unit_interval
from rocwise.io.storage import ThresholdsFile
from rocwise.metrics.thresholds import (
    RATE_NAMES,
    ThresholdConstraint,
    adjust_for_prevalence,
    estimate_rates,
    find_threshold,
)
from rocwise.stats.estimates import Estimate
from rocwise.stats.influence import compute_fold_variance_factor

COUNT_NAMES = "tp", "fp", "fn", "tn"
MIN_ALPHA = 1e-14  # a level must stay below 1 in float64

# A decimal with n digits is in an interval around a value only if one of these roundings is.
_ROUNDING_CONTEXTS = [
    Context(prec=digit_count, rounding=rounding)
    for digit_count in range(1, 17)
    for rounding in (ROUND_HALF_EVEN, ROUND_FLOOR, ROUND_CEILING)
]


class ThresholdRates(NamedTuple):
    """The results at fixed thresholds. The last axis of each array has the classes."""

    class_names: list[str]
    class_indices: list[int]
    scale: ScoreScale
    thresholds: Floats
    short_thresholds: Floats  # for display. They select the same rows
    prevalences: Floats  # as stated for each class, or NaN
    rates: Estimate  # with a row for each of RATE_NAMES
    counts: Floats  # with a row for each of COUNT_NAMES
    selected_fractions: list[Floats]  # for each threshold, of every class
    is_weighted: bool  # whether `counts` are sums of weights
    is_in_sample: bool  # whether the thresholds were selected on these rows, which biases the rates


class _ClassResult(NamedTuple):
    rates: Estimate
    counts: Floats
    selected_fractions: Floats
    short_threshold: float


def parse_constraint(level: float, **targets: float | None) -> ThresholdConstraint:
    """Return the constraint for the one rate in `targets` that is not None, at `level`."""
    provided = {name: value for name, value in targets.items() if value is not None}
    if len(provided) != 1:
        raise InputError(f"Give exactly one target, of {format_names(targets)}.")
    ((rate, target),) = provided.items()
    return ThresholdConstraint(rate, _validate_fraction(rate, target), level)


def compute_fold_se_factor(predictions: Predictions) -> float:
    """Return the factor by which the folds of `predictions` multiply a standard error, or 1."""
    return math.sqrt(compute_fold_variance_factor(predictions.fold_count))


def correct_level(predictions: Predictions, level: float, tail_count: int = 2) -> float:
    """Return the level for independent rows that gives `level` on the folds of `predictions`.

    Its normal quantile is larger by `compute_fold_se_factor`. A test has a `tail_count` of 1.
    """
    if (factor := compute_fold_se_factor(predictions)) == 1:
        return level
    normal = NormalDist()
    alpha = tail_count * normal.cdf(factor * normal.inv_cdf((1 - level) / tail_count))
    return max(level, 1 - max(alpha, MIN_ALPHA))


def correct_constraint(
    predictions: Predictions, constraint: ThresholdConstraint
) -> ThresholdConstraint:
    """Return `constraint` at the level that its one-sided tests need on `predictions`."""
    return constraint._replace(level=correct_level(predictions, constraint.level, tail_count=1))


def correct_standard_error(predictions: Predictions, estimate: Estimate) -> Estimate:
    """Return `estimate`, whose interval is at `correct_level`, with the `se` for `predictions`."""
    return replace(estimate, se=estimate.se * compute_fold_se_factor(predictions))


def find_thresholds(predictions: Predictions, constraint: ThresholdConstraint) -> dict[str, float]:
    """Return each class's threshold in `predictions`, or NaN if none meets `constraint`."""
    class_indices = get_thresholded_classes(predictions)
    constraint = correct_constraint(predictions, constraint)
    thresholds = predictions.scores.get_executor(predictions.targets).map(
        partial(find_threshold, get_sample(predictions), constraint), class_indices
    )
    return {
        predictions.class_names[index]: float(
            to_input_thresholds(predictions, index, np.array(value))
        )
        for index, value in zip(class_indices, thresholds, strict=True)
    }


def get_score_scale(predictions: Predictions) -> ScoreScale:
    """Return the scale of every threshold that is computed from `predictions`."""
    sample = get_sample(predictions)
    is_probability = sample.probabilities or "predicted_labels" in sample.inputs
    name: ScaleName = "probability" if is_probability else "raw"
    return ScoreScale.from_name(predictions, name if predictions.binary_logits is None else "logit")


def resolve_stored_scale(predictions: Predictions, stored: ThresholdsFile) -> ScoreScale:
    """Return the scale of `predictions` to which the `stored` thresholds apply."""
    scale, provenance = get_score_scale(predictions), predictions.provenance
    if stored.scale and bool(stored.is_lower_positive) != provenance.is_lower_positive:
        remedy = "Add" if stored.is_lower_positive else "Remove"
        raise InputError(f"The thresholds have the other direction. {remedy} --lower-is-positive.")
    if stored.scale in (None, "probability") and scale.name == "logit":
        return ScoreScale.from_name(predictions, "probability")
    match stored.scale, scale.name:
        case "probability", "raw":
            is_compatible = is_in_unit_interval(
                read_input_scores(predictions, predictions.positive_index or 0)
            )
        case "raw", "probability":
            is_compatible = provenance.score_type != "logits"
        case "logit", _:
            is_compatible = scale.name != "probability" and predictions.positive_index is not None
        case _:
            is_compatible = True
    if not is_compatible:
        raise InputError(
            f"The thresholds are on the {stored.scale} scale, and {predictions.source_name} is "
            f"read on the {scale.name} scale. Give the --scale with which they were selected."
        )
    return scale


def shorten_threshold(threshold: float, low: float, high: float) -> float:
    """Round `threshold` to the fewest digits that leave it above `low`, and at most `high`."""
    if not math.isfinite(threshold):
        return threshold
    decimal = Decimal(repr(threshold))
    for context in _ROUNDING_CONTEXTS:
        if low < (rounded := float(context.plus(decimal))) <= high:
            return rounded
    return threshold


def get_thresholded_classes(predictions: Predictions) -> list[int]:
    """Return the classes of `predictions` that get a threshold: all but a raw score's negation."""
    if predictions.is_raw_binary_score and predictions.positive_index is not None:
        return [predictions.positive_index]
    return list(range(len(predictions.class_names)))


def measure_threshold_rates(
    predictions: Predictions,
    thresholds: Mapping[Any, float | None],
    level: float,
    prevalence: float | Mapping[Any, float] | None = None,
    selection_fingerprint: str = "",
    scale: ScoreScale | None = None,
) -> ThresholdRates:
    """Estimate each class's rates on `predictions`.

    Args:
        predictions: The rows to measure on.
        thresholds: By class. A row is positive if its score reaches the threshold.
        level: Of the confidence intervals.
        prevalence: For the predictive values: one fraction for all classes, or one for each.
        selection_fingerprint: `compute_fingerprint` of the rows that selected the thresholds.
            Without it they are the user's own, and are displayed as given.
        scale: Of the thresholds. By default, `get_score_scale`.
    """
    by_index, names = _index_by_class(predictions, thresholds), predictions.class_names
    if not isinstance(prevalence, Mapping):
        prevalence = {} if prevalence is None else {names[i]: prevalence for i in by_index}
    prevalences = {
        index: _validate_fraction("prevalence", value)
        for index, value in _index_by_class(predictions, prevalence).items()
    }
    scale, values = scale or get_score_scale(predictions), np.array([*by_index.values()])
    level = correct_level(predictions, level)
    results = [
        _measure_class(predictions, scale, index, threshold, prevalences.get(index), level)
        for index, threshold in by_index.items()
    ]
    rates = [result.rates for result in results]
    return ThresholdRates(
        class_names=[names[index] for index in by_index],
        class_indices=[*by_index],
        scale=scale,
        thresholds=values,
        short_thresholds=np.array([result.short_threshold for result in results])
        if selection_fingerprint
        else values,
        prevalences=np.array([prevalences.get(index, np.nan) for index in by_index]),
        rates=correct_standard_error(predictions, Estimate.stack_records(rates, 1))
        if rates
        else Estimate(*np.empty((4, len(RATE_NAMES), 0))),
        counts=np.reshape([result.counts for result in results], (-1, len(COUNT_NAMES))).T,
        selected_fractions=[result.selected_fractions for result in results],
        is_weighted=predictions.targets.weights is not None,
        is_in_sample=bool(selection_fingerprint)
        and selection_fingerprint == compute_fingerprint(predictions),
    )


def compute_fingerprint(predictions: Predictions) -> str:
    """Return a hash that identifies the rows of `predictions`, in any order."""
    if predictions.has_scores:
        class_index = predictions.class_names.index(min(predictions.class_names))
        scores = predictions.scores.read_column(class_index)
    else:
        _, scores = get_sample(predictions).compute_confidences()
    return hashlib.sha256(np.sort(scores).astype("<f4").tobytes()).hexdigest()[:16]


def _measure_class(
    predictions: Predictions,
    scale: ScoreScale,
    class_index: int,
    threshold: float,
    prevalence: float | None,
    level: float,
) -> _ClassResult:
    targets = predictions.targets.to_multiclass(class_index)
    sign = predictions.score_signs[class_index]
    if math.isnan(threshold):
        rates = Estimate(*np.full((4, len(RATE_NAMES)), np.nan))
        counts, fractions = np.full(len(COUNT_NAMES), np.nan), np.full(targets.class_count, np.nan)
        return _ClassResult(rates, counts, fractions, threshold)
    if scale.name == "probability":
        scores = predictions.scores.read_column(class_index).astype(float, copy=False)
    else:
        scores = sign * read_input_scores(predictions, class_index)
    is_selected = scores >= sign * threshold
    rates = estimate_rates(targets, class_index, is_selected, level)
    cells = 2 * ~is_selected + (targets.class_indices != class_index)  # in the order of COUNT_NAMES
    selected_weights = np.bincount(
        targets.class_indices[is_selected], targets.get_weights(is_selected), targets.class_count
    )
    low = float(scores.max(where=~is_selected, initial=-np.inf))
    high = float(scores.min(where=is_selected, initial=np.inf))
    return _ClassResult(
        rates if prevalence is None else adjust_for_prevalence(rates, prevalence),
        np.bincount(cells, targets.weights, len(COUNT_NAMES)).astype(float),
        selected_weights * compute_reciprocal(targets.class_weights),
        sign * shorten_threshold(float(sign * threshold), low, high),
    )


def _index_by_class(
    predictions: Predictions, values: Mapping[Any, float | None]
) -> dict[int, float]:
    names = match_labels(map(to_class_name, values.keys()), predictions.class_names)
    numbers = np.array(list(values.values()), float).tolist()  # None becomes NaN
    return dict(zip(map(partial(find_class_index, predictions), names), numbers, strict=True))


def _validate_fraction(name: str, value: float) -> float:
    if not 0 < value < 1:
        raise InputError(f"The {name} is {quote_value(value)}. It must be above 0 and below 1.")
    return float(value)
