"""Metrics of multilabel targets. Each label is a binary problem on the same rows.

A row's influence on an average is the average of its influences on the labels. It is squared only
after that, so the variance allows for correlated labels.
"""

from collections.abc import Collection, Iterator
from typing import NamedTuple

import numpy as np

from rocwise.core.arrays import Bools, Ints
from rocwise.metrics.auc import compute_auc_influence
from rocwise.metrics.metric import ClassGradients, ConfusionMetric, CurveMetric, LabelWeighting
from rocwise.metrics.ranking import (
    CumulativeCounts,
    Positives,
    RankedColumns,
    Ranking,
    SortedColumns,
)
from rocwise.metrics.registry import METRICS
from rocwise.metrics.sample import ScoredSample
from rocwise.stats.influence import Influence, InfluenceTerm
lazy from rocwise.core.config import RocConfig


class LabelBatch(NamedTuple):
    """One model's results for a batch of labels."""

    influences: dict[str, Influence]  # by metric
    counts: CumulativeCounts | None = None  # if the labels were ranked


def measure_label_curves(
    sample: ScoredSample, label_indices: Ints, metric_names: Collection[str], roc: RocConfig
) -> LabelBatch:
    """Rank the `label_indices` of `sample`, for the curve metrics in `metric_names` under `roc`."""
    targets, positives = sample.targets, Positives.from_labels(sample.targets, label_indices)
    scores = sample.scores.read_columns(label_indices.tolist())
    ranking = Ranking.from_sorted(
        SortedColumns.from_scores(scores, positives.mask, targets.weights)
    )
    columns = RankedColumns(targets, positives, ranking)
    counts = columns.count_rest()
    influences = {
        name: metric.compute_influence(columns, counts, sample.clusters, roc)
        if isinstance(metric := METRICS[name], CurveMetric)
        else compute_auc_influence(columns, sample.clusters, None, counts)
        for name in metric_names
    }
    return LabelBatch(influences, counts)


def measure_label_decisions(
    sample: ScoredSample, label_indices: Ints, metric_names: Collection[str], _: RocConfig
) -> LabelBatch:
    """Measure the confusion metrics in `metric_names`, for the `label_indices` of `sample`."""
    targets, factors = sample.targets, sample.clusters.bessel_factors
    is_positive = targets.labels.T[label_indices]
    # A cell is an entry of a label's extended confusion matrix, whose shape is (2, 3).
    cells = np.uint8(3) * is_positive + sample.predicted_labels[label_indices]
    matrices = [np.bincount(row, targets.weights, 6).reshape(2, 3).astype(float) for row in cells]
    influences = {}
    for name in metric_names:
        metric = METRICS[name]
        assert isinstance(metric, ConfusionMetric)
        values, derivatives = np.empty(len(cells)), np.empty(cells.shape)
        for offset, index in enumerate(label_indices):
            gradients = metric.compute_gradient(matrices[offset])
            assert isinstance(gradients, ClassGradients)
            factor = factors.per_class[index] if metric.is_stratified else factors.total
            defined = ClassGradients(*[np.nan_to_num(x) for x in gradients if x is not None])
            gradient = factor * defined.compute_average(np.array([0.0, 1])).gradient
            values[offset], derivatives[offset] = gradients.values[1], gradient.take(cells[offset])
        influences[name] = Influence(values, [InfluenceTerm(derivatives)])
    return LabelBatch(influences)


class LabelAverageAccumulator:
    """Accumulates each row's influence on an average, a batch of labels at a time.

    As in scikit-learn, the precision of a label that is never predicted counts as 0.
    """

    def __init__(self, sample: ScoredSample, weighting: LabelWeighting, is_measured: Bools) -> None:
        """Average over the labels of `sample` that `is_measured` marks, with `weighting`."""
        self._sample, self._weighting = sample, weighting
        weights = sample.targets.class_weights
        if weighting == "macro":
            weights = 1.0 * (weights > 0)
        elif weighting == "micro":  # F1's denominators, which makes the average that of all cells
            weights = weights + sample.predicted_weights
        self._weights = weights * is_measured
        self._values, self._sums = np.zeros(len(weights)), np.zeros(len(sample.targets))

    def add_labels(self, label_indices: Ints, influence: Influence) -> None:
        """Add the `influence` of the rows on the labels at `label_indices`."""
        self._values[label_indices] = np.nan_to_num(influence.values)
        weights = self._weights[label_indices]
        for values, rows, _, run_lengths in influence.terms:
            if isinstance(rows, slice):
                self._sums += np.dot(weights, values)
            elif run_lengths is not None:  # the positives of each label
                np.add.at(self._sums, rows, values.ravel() * weights.repeat(run_lengths))

    def compute_influence(self) -> Influence | None:
        """Return the influence on the average, if it has any label. This overwrites the sums."""
        if not (total := self._weights.sum()):
            return None
        average = np.average(self._values, weights=self._weights)
        # A row also changes the average through the weights of its labels.
        for index in np.flatnonzero(self._weights).tolist():
            for mask in self._iter_weight_masks(index):
                self._sums += mask * (self._values[index] - average)
        self._sums /= total
        return Influence(np.array([average]), [InfluenceTerm(self._sums[None])])

    def _iter_weight_masks(self, label_index: int) -> Iterator[Bools]:
        if self._weighting != "macro":
            yield self._sample.targets.labels[:, label_index]
        if self._weighting == "micro":
            yield self._sample.predicted_labels[label_index]
