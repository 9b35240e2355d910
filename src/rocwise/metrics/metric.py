"""The definition of a metric. Intervals, tests and reports are written once, for all metrics.

To add a metric, instantiate the subclass for its input and list the instance in `registry`.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Literal, NamedTuple

import numpy as np

from rocwise.core.arrays import Floats, Ints, take_chunked
from rocwise.core.predictions import INVALID_INDEX
from rocwise.metrics.ranking import CumulativeCounts, RankedColumns, ScoreBins
from rocwise.metrics.sample import MetricInput, ScoredSample
from rocwise.stats.effective_size import (
    Clusters,
    EffectiveSizes,
    compute_class_sizes,
    compute_total_sizes,
)
from rocwise.stats.influence import Influence, InfluenceTerm
from rocwise.stats.intervals import IntervalMethod
lazy from rocwise.core.config import RocConfig

type Scope = Literal["model", "class", "pair"]
"""Whether a metric has one value, one for each class, or one for each ordered pair of classes."""

type Family = Literal["ranking", "decisions", "other"]
"""P-values are adjusted for the number of tests within a family. The first two get a verdict."""

type LabelWeighting = Literal["macro", "weighted", "micro"]

type SizeFunction = Callable[[ScoredSample], EffectiveSizes]


def compute_model_sizes(sample: ScoredSample) -> EffectiveSizes:
    """Return the sizes of a mean over all rows of `sample`."""
    return compute_total_sizes(sample.clusters)


def compute_ovr_sizes(sample: ScoredSample) -> EffectiveSizes:
    """Return the sizes of each class of `sample` against the rest."""
    return compute_class_sizes(sample.clusters)


class LabelForm(NamedTuple):
    """A metric's form for multilabel data: a value for each label, or an average of those."""

    reads: MetricInput
    averaged_metric: str = ""
    weighting: LabelWeighting = "macro"


@dataclass(frozen=True, kw_only=True)
class Metric:
    """The base class. Its direct instances are the AUCs, which `engine` computes together."""

    name: str
    title: str
    scope: Scope
    family: Family
    interval_method: IntervalMethod
    compute_sizes: SizeFunction  # the sample sizes for its interval
    reads: MetricInput = "scores"
    label_form: LabelForm | None = None  # None if it is undefined for multilabel data
    higher_is_better: bool = True
    ideal_value: float | None = None  # if set, closer to it is better
    affects_verdict: bool = True  # of its family
    is_pooled: bool = False  # whether it is measured on all folds together, not averaged over them
    mean_of: str = ""  # a metric of each class, whose intervals combine to give this one's

    def is_applicable(self, *samples: ScoredSample) -> bool:
        """Return whether all `samples` have what the metric reads. Otherwise it is undefined."""
        inputs = {self.reads, (self.label_form or self).reads}
        return all(inputs & sample.inputs for sample in samples)

    def compute_improvement(self, base: Floats, new: Floats) -> Floats:
        """Return how much better the values `new` are than `base`."""
        if self.ideal_value is not None:
            return np.abs(base - self.ideal_value) - np.abs(new - self.ideal_value)
        return new - base if self.higher_is_better else base - new

    def get_shape(self, class_count: int) -> tuple[int, ...]:
        """Return the shape of the metric's values for `class_count` classes."""
        return (class_count,) * ("model", "class", "pair").index(self.scope)


class MatrixGradient(NamedTuple):
    """One value, and its derivative by each entry of the extended confusion matrix."""

    value: float
    gradient: Floats


class ClassGradients(NamedTuple):
    """A value for each class, and its derivatives by the class's TP, FN and FP; each shape (K,).

    This is a sparse form of a K × K × K gradient. The value of class k has the derivative
    `true_positive[k]` at the entry [k, k] of the confusion matrix, `false_negative[k]` in the rest
    of row k, `false_positive[k]` in the rest of column k, and zero elsewhere.
    """

    values: Floats
    true_positive: Floats
    false_negative: Floats
    false_positive: Floats | None = None  # None if the metric does not depend on it

    def compute_average(self, weights: Floats) -> MatrixGradient:
        """Return the mean of the values under the constant `weights`, with its gradient."""

        def weight_terms(terms: Floats | float) -> Floats:
            return np.asarray(np.where(weights > 0, terms * weights, 0) / weights.sum())

        false_positive = weight_terms(0 if self.false_positive is None else self.false_positive)
        gradient = np.add.outer(weight_terms(self.false_negative), np.append(false_positive, 0))
        np.fill_diagonal(gradient, weight_terms(self.true_positive))
        value = np.average(self.values[weights > 0], weights=weights[weights > 0])
        return MatrixGradient(float(value), gradient)


@dataclass(frozen=True, kw_only=True)
class ConfusionMetric(Metric):
    """A function of the confusion matrix. A row's influence is the gradient at its entry.

    `compute_gradient` takes `Decisions.extended_matrix`, and the classes' positions if the metric
    reads "ordinal". Its value must not change if the matrix is scaled, which makes the rows'
    contributions sum to zero.
    """

    compute_gradient: Callable[..., MatrixGradient | ClassGradients]  # according to `scope`
    is_stratified: bool = False
    """Whether the value is also independent of the class prevalences, as recall is.

    Each true class is then a separate sample, with its own Bessel factor.
    """
    family: Family = "decisions"
    compute_sizes: SizeFunction = compute_model_sizes
    reads: MetricInput = "classes"
    is_pooled: bool = True

    def compute_influence(self, sample: ScoredSample) -> Influence | None:
        """Return the influence of the rows of `sample`, or None if it predicts no class."""
        if sample.decisions is None:
            return None
        true_indices, factors = sample.targets.class_indices, sample.clusters.bessel_factors
        predicted_indices, confusion_matrix = sample.decisions
        positions = [sample.class_positions] if self.reads == "ordinal" else []
        result = self.compute_gradient(confusion_matrix, *positions)
        if isinstance(result, MatrixGradient):
            values: Floats = np.array([result.value])
            terms = [InfluenceTerm(result.gradient[true_indices, predicted_indices][None])]
        else:
            values, terms = result.values, _gather_terms(result, true_indices, predicted_indices)
        for derivatives, rows, *_ in terms:
            derivatives *= (
                take_chunked(factors.per_class, true_indices[rows])
                if self.is_stratified
                else factors.total
            )
        return Influence(values, terms)


@dataclass(frozen=True, kw_only=True)
class RowMetric(Metric):
    """The weighted mean of a function of each row's scores."""

    compute_row_values: Callable[[ScoredSample], Floats | None]
    """Returns a new array, or None if the metric is undefined for these scores."""
    scope: Scope = "model"
    family: Family = "decisions"
    compute_sizes: SizeFunction = compute_model_sizes
    is_pooled: bool = True

    def compute_influence(self, sample: ScoredSample) -> Influence | None:
        """Return the influence of the rows of `sample`, or None if the metric is undefined."""
        if (values := self.compute_row_values(sample)) is None:
            return None
        mean = np.average(values, weights=sample.targets.weights)
        values -= mean
        values *= sample.clusters.bessel_factors.total / sample.targets.class_weights.sum()
        return Influence(np.array([mean]), [InfluenceTerm(values[None])])


type InfluenceBlock = tuple[tuple[Ints, ...], Influence]
"""An index into a metric's values, and the influence on those entries."""


@dataclass(frozen=True, kw_only=True)
class ProbabilityMetric(Metric):
    """Any other function of probabilities. Blocks of classes bound the influences' memory."""

    iter_influences: Callable[[ScoredSample, Ints], Iterator[InfluenceBlock]]
    """Takes the ascending classes that all models score, which alone determine the blocks."""
    family: Family = "other"
    is_pooled: bool = True


class CurveGradient(NamedTuple):
    """The first axis of each array is a batch of columns."""

    positives: Floats  # the derivative by a positive's weight, at each threshold
    negatives: Floats  # the derivative by a negative's weight, in each bin


type CurveFunction = Callable[[ScoreBins, CumulativeCounts, RocConfig, Floats], CurveGradient]
"""The last argument is the effective number of negatives, with shape (columns, 1)."""


@dataclass(frozen=True, kw_only=True)
class CurveMetric(Metric):
    """A function of each class's one-vs-rest curve."""

    compute_values: Callable[[CumulativeCounts, RocConfig], Floats]
    compute_gradient: CurveFunction
    scope: Scope = "class"
    family: Family = "other"
    compute_sizes: SizeFunction = compute_ovr_sizes
    label_form: LabelForm | None = LabelForm("labels")  # noqa: RUF009 - it is immutable

    def compute_influence(
        self, columns: RankedColumns, rest: CumulativeCounts, clusters: Clusters, roc: RocConfig
    ) -> Influence:
        """Return the influence of the rows of `columns`, whose one-vs-rest counts are `rest`.

        `clusters` has the Bessel factors, and `roc` the parameters of the metric.
        """
        ranking, indices = columns.ranking, columns.positives.class_indices[:, None]
        negative_counts = clusters.effective_counts.rest[indices]
        (values,) = self.compute_values(rest, roc)
        positives, negatives = self.compute_gradient(ranking.bins, rest, roc, negative_counts)
        negatives *= clusters.bessel_factors.rest[indices]
        positives *= clusters.bessel_factors.per_class[indices]
        derivatives = take_chunked(negatives.ravel(), ranking.bin_indices.ravel())
        derivatives[np.flatnonzero(columns.positives.mask)] = ranking.take_positives(positives)
        return Influence(values, [InfluenceTerm(derivatives.reshape(len(indices), -1))])


def _gather_terms(
    gradients: ClassGradients, true_indices: Ints, predicted_indices: Ints
) -> list[InfluenceTerm]:
    """Return each row's influence on its true class and, if that differs, its predicted class."""
    error_rows = np.flatnonzero(predicted_indices != true_indices)
    values = gradients.true_positive[true_indices]
    values[error_rows] = gradients.false_negative[true_indices[error_rows]]
    terms = [InfluenceTerm(values, estimate_indices=true_indices)]
    if gradients.false_positive is not None:
        error_rows = error_rows[predicted_indices[error_rows] != INVALID_INDEX]
        indices = predicted_indices[error_rows]
        terms.append(InfluenceTerm(gradients.false_positive[indices], error_rows, indices))
    return terms
