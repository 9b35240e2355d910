"""Functions of a curve's counts: average precision, partial AUC and two operating points.

The two areas and the sensitivity are metrics, with intervals, for each class against the rest. The
*curve statistics* have no intervals, and are computed for every entry of the table of AUCs.
"""

from functools import partial

import numpy as np

from rocwise.core.arrays import Bools, Floats, compute_reciprocal
from rocwise.metrics.metric import CurveGradient, CurveMetric, LabelForm, Metric
from rocwise.metrics.ranking import CumulativeCounts, ScoreBins
from rocwise.stats.effective_size import compute_average_sizes
from rocwise.stats.intervals import AreaInterval, ProportionInterval
lazy from rocwise.core.config import RocConfig

AREA_STATISTICS = "ap", "pauc", "pauc_raw"
CURVE_STATISTICS = (
    *AREA_STATISTICS,
    "sensitivity",
    "threshold",
    "youden_threshold",
    "youden_sensitivity",
    "youden_specificity",
)

# 1 - 0.9 is slightly less than 0.1, yet one false positive in ten has a specificity of 0.9.
_SPECIFICITY_TOLERANCE = 1e-12


def compute_average_precision(counts: CumulativeCounts) -> Floats:
    """Return the mean precision at the positives of each curve in `counts`, not interpolated."""
    predicted_weights = counts.fps + counts.tps
    precision = np.divide(counts.tps, predicted_weights, out=predicted_weights)
    means = np.vecdot(precision, counts.tp_increments) / counts.positive_weights
    return np.asarray(np.minimum(means, 1))


def compute_partial_auc(counts: CumulativeCounts, max_fpr: float) -> Floats:
    """Return the area under each ROC curve in `counts` up to `max_fpr`, not standardised."""
    widths, _ = _compute_strips(counts, max_fpr)
    scale = compute_reciprocal(counts.negative_weights)
    return np.asarray(np.vecdot(widths, counts.tp_increments) * scale / counts.positive_weights)


def standardize_partial_auc(area: Floats, max_fpr: float) -> Floats:
    """Rescale the `area` up to `max_fpr` so that chance is 0.5 and the maximum 1 (McClish 1989)."""
    chance_area = max_fpr**2 / 2
    return np.asarray(np.minimum((1 + (area - chance_area) / (max_fpr - chance_area)) / 2, 1))


def compute_curve_statistics(counts: CumulativeCounts, roc: RocConfig) -> Floats:
    """Return CURVE_STATISTICS × the curves in `counts`, with the parameters in `roc`."""
    area = compute_partial_auc(counts, roc.max_fpr)
    statistics = (
        compute_average_precision(counts),
        standardize_partial_auc(area, roc.max_fpr),
        area,
        *_find_specificity_point(counts, roc.specificity),
        *_find_youden_point(counts),
    )
    return np.where(counts.negative_weights > 0, np.array(statistics), np.nan)


def _compute_strips(counts: CumulativeCounts, max_fpr: float) -> tuple[Floats, Floats | Bools]:
    """Divide the partial area into a horizontal strip for each threshold.

    Returns:
        Each strip's mean width, and the fraction of its height that the curve reaches by `max_fpr`.
        The fraction is 0 or 1, except where a tie makes the curve slope across `max_fpr`.
    """
    widths = max_fpr * counts.negative_weights[..., None] - counts.fps_above
    np.maximum(widths, 0, out=widths)
    if counts.fps is counts.fps_above:
        return widths, widths > 0
    tied_weights = counts.fps - counts.fps_above
    fractions = (widths > 0).astype(float)
    np.divide(widths, tied_weights, out=fractions, where=widths < tied_weights)
    return fractions * (widths - fractions * tied_weights / 2), fractions


def _find_specificity_point(counts: CumulativeCounts, specificity: float) -> tuple[Floats, Floats]:
    """Return the greatest sensitivity at `specificity`, and the highest threshold that gives it."""
    max_fps = (1 - specificity + _SPECIFICITY_TOLERANCE) * counts.negative_weights
    is_specific = (counts.fps <= max_fps[..., None]) & (counts.tp_increments > 0)
    indices = np.where(is_specific[..., -1], is_specific.shape[-1], is_specific.argmin(axis=-1)) - 1
    points = np.arange(len(counts.tps)), indices
    sensitivity = counts.tps[points] / counts.positive_weights
    return sensitivity * (indices >= 0), np.where(indices >= 0, counts.thresholds[points], np.nan)


def _find_youden_point(counts: CumulativeCounts) -> tuple[Floats, Floats, Floats]:
    """Return the threshold that maximises sensitivity + specificity, and those two rates."""
    scaled_youden = counts.negative_weights[..., None] * counts.tps
    scaled_youden -= counts.fps * counts.positive_weights[:, None]
    points = np.arange(len(counts.tps)), scaled_youden.argmax(axis=-1)
    fps = counts.fps[np.arange(len(counts.fps))[:, None], *points]
    specificity = np.maximum(1 - fps * compute_reciprocal(counts.negative_weights), 0)
    return counts.thresholds[points], counts.tps[points] / counts.positive_weights, specificity


def _compute_average_precision_gradient(
    bins: ScoreBins, counts: CumulativeCounts, *_: object
) -> CurveGradient:
    """A row changes the precision at every threshold that its score reaches."""
    (values,), tps, (fps,) = compute_average_precision(counts), counts.tps, counts.fps
    positive_weights = counts.positive_weights[:, None]
    slope = counts.tp_increments / positive_weights / (tps + fps) ** 2
    direct_effect = (tps / (tps + fps) - values[:, None]) / positive_weights
    tp_effect, fp_effect = (slope * fps)[:, ::-1].cumsum(axis=1)[:, ::-1], -slope * tps
    negatives = bins.compute_sums_below(fp_effect, tie_values=fp_effect)
    return CurveGradient(direct_effect + tp_effect, negatives)


def _compute_partial_auc_gradient(
    bins: ScoreBins, counts: CumulativeCounts, roc: RocConfig, _: Floats
) -> CurveGradient:
    """A negative narrows the strip of every threshold below its score."""
    positive_weights, negative_weights = counts.positive_weights[:, None], counts.negative_weights.T
    (widths,), (fractions,) = _compute_strips(counts, roc.max_fpr)
    dot = partial(np.vecdot, keepdims=True)
    areas = dot(widths, counts.tp_increments) / positive_weights / negative_weights

    heights = counts.tp_increments * fractions / positive_weights
    tie_heights = heights * fractions / 2
    (fps_above,), (tied_weights,) = counts.fps_above, counts.fps - counts.fps_above
    mean_heights = (dot(heights, fps_above) + dot(tie_heights, tied_weights)) / negative_weights
    slope = 1 / (2 * roc.max_fpr - roc.max_fpr**2)  # of `standardize_partial_auc`
    return CurveGradient(
        (widths / negative_weights - areas) * (slope / positive_weights),
        (mean_heights - bins.compute_sums_below(heights, tie_heights)) * (slope / negative_weights),
    )


def _compute_sensitivity_gradient(
    bins: ScoreBins, counts: CumulativeCounts, roc: RocConfig, negative_counts: Floats
) -> CurveGradient:
    """A negative moves the threshold, so its influence is proportional to the curve's slope.

    The slope is the mean over two standard errors of the specificity each way (Woodruff 1952).
    """
    (values,), (thresholds,) = _find_specificity_point(counts, roc.specificity)
    positive_weights, negative_weights = counts.positive_weights[:, None], counts.negative_weights.T
    positives = ((counts.thresholds >= thresholds[:, None]) - values[:, None]) / positive_weights

    variance = (roc.specificity * (1 - roc.specificity) + 1 / negative_counts) / negative_counts
    low, high = (np.clip(1 - roc.specificity + z * np.sqrt(variance), 0, 1) for z in (-2, 2))
    fpr = counts.fps_midrank[0] / negative_weights
    is_near = (fpr > low + _SPECIFICITY_TOLERANCE) & (fpr <= high + _SPECIFICITY_TOLERANCE)
    slopes = counts.tp_increments * is_near / (positive_weights * (high - low))
    negatives = np.vecdot(slopes, fpr, keepdims=True) - bins.compute_sums_below(slopes)
    return CurveGradient(positives, negatives / negative_weights)


AVERAGE_PRECISION = CurveMetric(
    name="ap",
    title="average precision",
    interval_method=AreaInterval(),
    compute_values=lambda counts, _: compute_average_precision(counts),
    compute_gradient=_compute_average_precision_gradient,
)
PARTIAL_AUC = CurveMetric(
    name="pauc",
    title="partial AUC",
    interval_method=AreaInterval(),
    compute_values=lambda counts, roc: standardize_partial_auc(
        compute_partial_auc(counts, roc.max_fpr), roc.max_fpr
    ),
    compute_gradient=_compute_partial_auc_gradient,
)
MACRO_AVERAGE_PRECISION = Metric(
    name="macro_ap",
    title="macro average precision",
    scope="model",
    family="other",
    reads="labels",
    label_form=LabelForm("labels", "ap"),
    interval_method=AreaInterval(),
    compute_sizes=lambda sample: compute_average_sizes(sample.clusters),
)
SENSITIVITY = CurveMetric(
    name="sensitivity",
    title="sensitivity at fixed specificity",
    interval_method=ProportionInterval(),
    compute_values=lambda counts, roc: _find_specificity_point(counts, roc.specificity)[0],
    compute_gradient=_compute_sensitivity_gradient,
    is_pooled=True,  # it belongs to one threshold
)
