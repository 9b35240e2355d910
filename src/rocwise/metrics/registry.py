"""Every metric, in the order in which results list them."""

from rocwise.metrics import (
    auc,
    auc_mu,
    calibration,
    confusion_metrics,
    curve_metrics,
    micro_auc,
    row_metrics,
)
from rocwise.metrics.metric import CurveMetric, Metric, ProbabilityMetric
from rocwise.metrics.sample import ScoredSample

METRICS: dict[str, Metric] = {
    metric.name: metric
    for metric in (
        auc.OVR_MACRO,
        auc.OVR_WEIGHTED,
        micro_auc.OVR_MICRO,
        auc.OVO_MACRO,
        auc.OVO_WEIGHTED,
        auc.AUC,
        auc_mu.AUC_MU,
        curve_metrics.AVERAGE_PRECISION,
        curve_metrics.PARTIAL_AUC,
        curve_metrics.MACRO_AVERAGE_PRECISION,
        curve_metrics.SENSITIVITY,
        confusion_metrics.ACCURACY,
        confusion_metrics.BALANCED_ACCURACY,
        confusion_metrics.MACRO_F1,
        confusion_metrics.WEIGHTED_F1,
        confusion_metrics.MICRO_F1,
        confusion_metrics.MACRO_PRECISION,
        confusion_metrics.MACRO_RECALL,
        confusion_metrics.MCC,
        confusion_metrics.KAPPA,
        confusion_metrics.QUADRATIC_KAPPA,
        confusion_metrics.MEAN_ABSOLUTE_ERROR,
        row_metrics.TOP_K_ACCURACY,
        row_metrics.LOG_LOSS,
        row_metrics.BRIER,
        calibration.CALIBRATION_ERROR,
        confusion_metrics.RECALL,
        confusion_metrics.PRECISION,
        confusion_metrics.F1,
        calibration.CALIBRATION_SLOPE,
    )
}


def find_metrics(**properties: object) -> tuple[str, ...]:
    """Return the names of the metrics that have all `properties`, such as `scope="class"`."""
    return tuple(
        name
        for name, metric in METRICS.items()
        if all(getattr(metric, key) == value for key, value in properties.items())
    )


def find_applicable_metrics(*samples: ScoredSample) -> tuple[str, ...]:
    """Return the names of the metrics whose input all `samples` have."""
    has_probabilities = all(sample.probabilities for sample in samples)
    return tuple(
        name
        for name, metric in METRICS.items()
        if metric.is_applicable(*samples)
        and (has_probabilities or not isinstance(metric, ProbabilityMetric))
    )


ALL_METRICS = tuple(METRICS)
AUC_METRICS = find_metrics(family="ranking")
AUC_AVERAGE_METRICS = find_metrics(family="ranking", scope="model")
CURVE_METRICS = tuple(name for name, metric in METRICS.items() if isinstance(metric, CurveMetric))
VERDICT_METRICS = *AUC_METRICS, *find_metrics(family="decisions")  # for a comparison's two verdicts
