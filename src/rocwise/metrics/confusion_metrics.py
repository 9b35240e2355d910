"""Metrics of the confusion matrix, as scikit-learn defines them.

Each is a function that returns its value and gradient. `ConfusionMetric` derives the influences.
A `confusion_matrix` here has shape (K, K + 1): its last column holds the invalid answers.
"""

from functools import partial

import numpy as np

from rocwise.core.arrays import Floats, compute_reciprocal
from rocwise.metrics.metric import ClassGradients, ConfusionMetric, LabelForm, MatrixGradient
from rocwise.metrics.sample import ScoredSample
from rocwise.stats.effective_size import (
    ClassCounts,
    EffectiveSizes,
    compute_balanced_sizes,
    compute_mean_sizes,
)
from rocwise.stats.intervals import (
    CorrelationInterval,
    LossInterval,
    ProportionInterval,
)


def compute_accuracy(confusion_matrix: Floats) -> MatrixGradient:
    """Return the fraction of the weight of `confusion_matrix` that is on its diagonal."""
    total = confusion_matrix.sum(axis=1).sum()  # in this order, a perfect accuracy is exactly 1
    value = float(confusion_matrix.diagonal().sum() / total)
    gradient = np.full(confusion_matrix.shape, -value / total)
    np.fill_diagonal(gradient, (1 - value) / total)
    return MatrixGradient(value, gradient)


def compute_f_measure(confusion_matrix: Floats, recall_weight: float) -> ClassGradients:
    """Return TP / (TP + w FN + (1 - w) FP) for each class of `confusion_matrix`.

    `recall_weight` is w: 1 for recall, 0 for precision and 0.5 for F1 (van Rijsbergen 1979).
    """
    denominators = _compute_denominators(confusion_matrix, recall_weight)
    values = np.full(len(denominators), np.nan)
    np.divide(confusion_matrix.diagonal(), denominators, out=values, where=denominators > 0)
    scale = compute_reciprocal(denominators)
    return ClassGradients(
        values,
        true_positive=(1 - values) * scale,
        false_negative=-recall_weight * values * scale,
        false_positive=(recall_weight - 1) * values * scale if recall_weight < 1 else None,
    )


def compute_balanced_accuracy(confusion_matrix: Floats) -> MatrixGradient:
    """Return the mean recall of the classes that have weight in `confusion_matrix`."""
    return _compute_macro_average(confusion_matrix, recall_weight=1)


def compute_macro_f1(confusion_matrix: Floats) -> MatrixGradient:
    """Return the mean F1 of the classes that have weight in `confusion_matrix`."""
    return _compute_macro_average(confusion_matrix, recall_weight=0.5)


def compute_weighted_f1(confusion_matrix: Floats) -> MatrixGradient:
    """Return the mean F1, with each class weighted by its total in `confusion_matrix`."""
    f1, class_weights = compute_f_measure(confusion_matrix, 0.5), confusion_matrix.sum(axis=1)
    value, gradient = f1.compute_average(class_weights)
    weight_gradient = (np.nan_to_num(f1.values) - value) / class_weights.sum()
    return MatrixGradient(value, gradient + weight_gradient[:, None])


def compute_mcc(confusion_matrix: Floats) -> MatrixGradient:
    """Return Matthews' correlation (Gorodkin 2004), or 0 if `confusion_matrix` has no variance."""
    total = confusion_matrix.sum()
    true, predicted = (confusion_matrix.sum(axis=axis) / total for axis in (1, 0))
    if min(np.count_nonzero(true), np.count_nonzero(predicted)) < 2:
        return MatrixGradient(0, np.zeros(confusion_matrix.shape))
    true_variance, predicted_variance = 1 - true @ true, 1 - predicted @ predicted
    scale = 1 / np.sqrt(true_variance * predicted_variance)
    value = np.clip(scale * (confusion_matrix.trace() / total - true @ predicted[:-1]), -1, 1)
    gradient = scale * np.eye(*confusion_matrix.shape) + np.add.outer(
        value * true / true_variance - scale * predicted[:-1],
        value * predicted / predicted_variance - scale * np.append(true, 0),
    )
    return _center_gradient(float(value), gradient, confusion_matrix)


def compute_kappa(confusion_matrix: Floats, costs: Floats | None = None) -> MatrixGradient:
    """Return Cohen's kappa. Each entry of `confusion_matrix` has `costs`, by default 1 or 0."""
    costs = 1 - np.eye(*confusion_matrix.shape) if costs is None else costs
    total = confusion_matrix.sum()
    true, predicted = (confusion_matrix.sum(axis=axis) / total for axis in (1, 0))
    chance_cost = true @ costs @ predicted or np.nan
    ratio = np.vdot(costs, confusion_matrix) / total / chance_cost
    gradient = (ratio * np.add.outer(costs @ predicted, true @ costs) - costs) / chance_cost
    return _center_gradient(float(1 - ratio), gradient, confusion_matrix)


def compute_quadratic_kappa(confusion_matrix: Floats, positions: Floats) -> MatrixGradient:
    """Return the kappa of `confusion_matrix` whose cost is the squared steps along `positions`."""
    ranks = positions.argsort().argsort().astype(float)
    return compute_kappa(confusion_matrix, _compute_distances(ranks) ** 2)


def compute_mean_absolute_error(confusion_matrix: Floats, positions: Floats) -> MatrixGradient:
    """Return the mean distance in `confusion_matrix` between true and predicted `positions`."""
    distances = _compute_distances(positions)
    value = np.vdot(distances, confusion_matrix) / confusion_matrix.sum()
    return _center_gradient(float(value), distances, confusion_matrix)


def _compute_distances(positions: Floats) -> Floats:
    """An invalid answer is as far from the true class as any of `positions` is."""
    distances = np.abs(np.subtract.outer(positions, positions))
    return np.column_stack([distances, distances.max(axis=1)])


def _center_gradient(value: float, gradient: Floats, confusion_matrix: Floats) -> MatrixGradient:
    """Convert a `gradient` by the proportions of `confusion_matrix` to one by its weights."""
    total = confusion_matrix.sum()
    return MatrixGradient(value, (gradient - np.vdot(gradient, confusion_matrix) / total) / total)


def _compute_macro_average(confusion_matrix: Floats, recall_weight: float) -> MatrixGradient:
    has_weight = confusion_matrix.any(axis=1).astype(float)
    return compute_f_measure(confusion_matrix, recall_weight).compute_average(has_weight)


def _compute_denominators(confusion_matrix: Floats, recall_weight: float) -> Floats:
    true_weights = confusion_matrix.sum(axis=1)
    predicted_weights = confusion_matrix.sum(axis=0)[:-1]
    return np.asarray(recall_weight * true_weights + (1 - recall_weight) * predicted_weights)


def _compute_f_measure_sizes(sample: ScoredSample, recall_weight: float) -> EffectiveSizes:
    """Assume that the rows predicted as a class have the mean weight of the class's true rows."""
    weights, total_weight = sample.targets.class_weights, sample.targets.total_weight
    denominators = recall_weight * weights + (1 - recall_weight) * sample.predicted_weights

    def count_denominators(counts: ClassCounts) -> Floats:
        class_rates = counts.per_class * compute_reciprocal(weights)
        counts_per_weight = np.where(
            weights > 0, class_rates, counts.total / (total_weight or np.nan)
        )
        return np.asarray(np.minimum(denominators * counts_per_weight, counts.total))

    clusters = sample.clusters
    return compute_mean_sizes(
        count_denominators(clusters.effective_counts), count_denominators(clusters.row_counts)
    )


def _compute_balanced_sizes(sample: ScoredSample) -> EffectiveSizes:
    return compute_balanced_sizes(sample.clusters)


def _define_f_measure(name: str, title: str, recall_weight: float) -> ConfusionMetric:
    return ConfusionMetric(
        name=name,
        title=title,
        scope="class",
        label_form=LabelForm("predicted_labels"),
        interval_method=ProportionInterval(),
        compute_sizes=partial(_compute_f_measure_sizes, recall_weight=recall_weight),
        compute_gradient=partial(compute_f_measure, recall_weight=recall_weight),
        is_stratified=recall_weight == 1,
    )


_define_overall = partial(ConfusionMetric, scope="model", interval_method=ProportionInterval())
_define_correlation = partial(_define_overall, interval_method=CorrelationInterval())

ACCURACY = _define_overall(name="accuracy", title="accuracy", compute_gradient=compute_accuracy)
BALANCED_ACCURACY = _define_overall(
    name="balanced_accuracy",
    title="balanced accuracy",
    compute_sizes=_compute_balanced_sizes,
    compute_gradient=compute_balanced_accuracy,
    mean_of="recall",
    is_stratified=True,
)
MACRO_F1 = _define_overall(
    name="macro_f1",
    title="macro F1",
    compute_sizes=_compute_balanced_sizes,
    compute_gradient=compute_macro_f1,
    label_form=LabelForm("predicted_labels", "f1"),
)
WEIGHTED_F1 = _define_overall(
    name="weighted_f1",
    title="weighted F1",
    compute_gradient=compute_weighted_f1,
    label_form=LabelForm("predicted_labels", "f1", "weighted"),
)
# With one class in each row, micro F1 is the accuracy and macro recall the balanced accuracy.
MICRO_F1 = _define_overall(
    name="micro_f1",
    title="micro F1",
    reads="predicted_labels",
    compute_gradient=compute_accuracy,
    label_form=LabelForm("predicted_labels", "f1", "micro"),
)
MACRO_PRECISION, MACRO_RECALL = (
    _define_overall(
        name=f"macro_{name}",
        title=f"macro {name}",
        reads="predicted_labels",
        compute_sizes=_compute_balanced_sizes,
        compute_gradient=partial(_compute_macro_average, recall_weight=recall_weight),
        label_form=LabelForm("predicted_labels", name),
    )
    for name, recall_weight in (("precision", 0), ("recall", 1))
)
MCC = _define_correlation(name="mcc", title="MCC", compute_gradient=compute_mcc)
KAPPA = _define_correlation(name="kappa", title="kappa", compute_gradient=compute_kappa)
QUADRATIC_KAPPA = _define_correlation(
    name="quadratic_kappa",
    title="quadratic kappa",
    reads="ordinal",
    compute_gradient=compute_quadratic_kappa,
)
MEAN_ABSOLUTE_ERROR = _define_overall(
    name="mean_absolute_error",
    title="mean absolute error",
    reads="ordinal",
    interval_method=LossInterval(),
    compute_gradient=compute_mean_absolute_error,
    higher_is_better=False,
)
RECALL = _define_f_measure("recall", "recall", recall_weight=1)
PRECISION = _define_f_measure("precision", "precision", recall_weight=0)
F1 = _define_f_measure("f1", "F1", recall_weight=0.5)
