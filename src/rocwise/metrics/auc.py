"""The table of AUCs, and its averages over the classes and over the ordered pairs.

An AUC is the fraction of (positive, negative) pairs that are concordant, where a tie counts one
half. A row's *placement* is that fraction among its own pairs, and its influence is (placement -
AUC) / the total weight of the positives, or of the negatives if it is one. The weighted averages
are scikit-learn's: by the class's weight, or by the pair's.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from rocwise.core.arrays import Floats, Ints, compute_reciprocal, iter_chunks, repeat_runs
from rocwise.core.targets import Targets
from rocwise.metrics.metric import LabelForm, Metric
from rocwise.metrics.ranking import CumulativeCounts, RankedColumns
from rocwise.metrics.sample import ScoredSample
from rocwise.stats.effective_size import Clusters, compute_average_sizes, compute_pair_sizes
from rocwise.stats.influence import Influence, InfluenceTerm
from rocwise.stats.intervals import AreaInterval


def _define_average(
    name: str, title: str, label_form: LabelForm | None = None, *, is_weighted: bool = False
) -> Metric:
    return Metric(
        name=name,
        title=title,
        scope="model",
        label_form=label_form,
        family="ranking",
        interval_method=AreaInterval(),
        compute_sizes=lambda sample: compute_average_sizes(
            sample.clusters, is_weighted=is_weighted
        ),
    )


AUC = Metric(
    name="auc",
    title="AUC",
    scope="pair",
    label_form=LabelForm("labels"),
    family="ranking",
    interval_method=AreaInterval(),
    compute_sizes=lambda sample: compute_pair_sizes(sample.clusters),
)
OVR_MACRO = _define_average("ovr_macro", "one-vs-rest macro", LabelForm("labels", "auc"))
OVR_WEIGHTED = _define_average(
    "ovr_weighted", "one-vs-rest weighted", LabelForm("labels", "auc", "weighted"), is_weighted=True
)
OVO_MACRO = _define_average("ovo_macro", "one-vs-one macro")
# A small class is paired with each large one, so it still accounts for most of the variance.
OVO_WEIGHTED = _define_average("ovo_weighted", "one-vs-one weighted")

CLASS_AVERAGE_METRICS = tuple(
    metric.name for metric in (OVR_MACRO, OVR_WEIGHTED, OVO_MACRO, OVO_WEIGHTED)
)


def compute_auc(discordant_weight: Floats, total_pair_weight: Floats) -> Floats:
    """Return 1 - `discordant_weight` / `total_pair_weight`, or NaN where the total is 0."""
    concordant_weight = np.maximum(total_pair_weight - discordant_weight, 0)
    auc = np.full(np.shape(total_pair_weight), np.nan)
    np.divide(concordant_weight, total_pair_weight, out=auc, where=total_pair_weight > 0)
    return auc


def compute_curve_aucs(counts: CumulativeCounts) -> Floats:
    """Return the AUC of each curve in `counts`."""
    discordant_weights = np.vecdot(counts.fps_midrank, counts.tp_increments)
    return compute_auc(discordant_weights, counts.positive_weights * counts.negative_weights)


def compute_auc_influence(
    columns: RankedColumns,
    clusters: Clusters,
    negative_indices: range | None,
    counts: CumulativeCounts,
) -> Influence:
    """Return the influence of the rows of `columns` on the AUCs of the curves in `counts`.

    `negative_indices` and `counts` are from `columns.iter_cumulative_counts`, and `clusters` has
    the Bessel factors.
    """
    targets, positives, ranking = columns
    factors, weights = clusters.bessel_factors, targets.class_weights[positives.class_indices]
    inverse_weights = compute_reciprocal(weights * counts.negative_weights)
    discordances = np.vecdot(counts.fps_midrank, counts.tp_increments) * inverse_weights
    estimate_indices = np.arange(discordances.size).reshape(discordances.shape)

    values = ranking.take_positives(counts.fps_midrank)
    values -= repeat_runs(discordances * counts.negative_weights, positives.counts)
    scales = -factors.per_class[positives.class_indices] * inverse_weights
    values *= repeat_runs(scales, positives.counts)
    positive_term = InfluenceTerm(values, positives.rows, estimate_indices, positives.counts)

    run_lengths: Ints
    if negative_indices is None:
        rows, run_lengths = slice(None), np.array([len(targets)])
        negative_factors = factors.rest[positives.class_indices]
    else:
        start, stop = negative_indices.start, negative_indices.stop
        rows, run_lengths = targets.get_class_span(start, stop), targets.row_counts[start:stop]
        negative_factors = factors.per_class[start:stop, None]
    means = repeat_runs((discordances * weights).T, run_lengths)
    values = means - ranking.positive_weight_below[:, rows]
    values *= repeat_runs((negative_factors * inverse_weights).T, run_lengths)
    if negative_indices is None:
        values[positives.mask] = 0
    negative_term = InfluenceTerm(values, rows, estimate_indices.T, run_lengths)

    return Influence(
        compute_curve_aucs(counts).ravel(),
        (positive_term, negative_term),
        clusters.compute_covariance_factors(positives.class_indices, negative_indices),
    )


def average_aucs(table: Floats, targets: Targets) -> dict[str, float]:
    """Return each of CLASS_AVERAGE_METRICS of `table`, over the scorable classes of `targets`."""
    if not (class_count := targets.is_scorable.sum()):
        return dict.fromkeys(CLASS_AVERAGE_METRICS, np.nan)
    if targets.is_multilabel:
        aucs = np.ma.masked_invalid(table.diagonal())
        macro, weighted = (np.ma.average(aucs, weights=w) for w in (None, targets.class_weights))
        averages = {"ovr_macro": macro, "ovr_weighted": weighted} if aucs.count() else {}
        return {name: float(averages.get(name, np.nan)) for name in CLASS_AVERAGE_METRICS}
    ovr, ovo = _compute_discordances(table)
    ovo_sums = ovo.sum(axis=0) + ovo.sum(axis=1)
    prevalences = targets.class_weights / targets.class_weights.sum()
    pairs_per_class = 2 * (class_count - 1)
    means = (
        ovr.sum() / class_count,
        prevalences @ ovr,
        ovo_sums.sum() / class_count / pairs_per_class,
        prevalences @ ovo_sums / pairs_per_class,
    )
    return {
        name: float(np.maximum(1 - mean, 0))
        for name, mean in zip(CLASS_AVERAGE_METRICS, means, strict=True)
    }


class ColumnDiscordance(NamedTuple):
    """The discordant pairs of each row in a batch of columns."""

    class_indices: Ints  # of the columns
    positive_rows: Ints | slice
    positive_weight_below: Floats  # for each cell
    negative_weight_above: Floats  # for each positive
    class_fractions_above: Floats  # for each positive, summed over the negative classes

    @classmethod
    def from_columns(
        cls, columns: RankedColumns, rest: CumulativeCounts, class_fractions_above: Floats
    ) -> ColumnDiscordance:
        """`rest` and `class_fractions_above` are indexed by the thresholds of `columns`."""
        _, positives, ranking = columns
        return cls(
            positives.class_indices,
            positives.rows,
            ranking.positive_weight_below,
            ranking.take_positives(rest.fps_midrank[0]),
            ranking.take_positives(class_fractions_above),
        )


class AverageAccumulator:
    """Accumulates each row's influence on CLASS_AVERAGE_METRICS, a batch of columns at a time.

    Rows are in class order. Terms that depend only on a row's class are applied at the end, so a
    column only adds a multiple of its discordant weights to each sum.
    """

    def __init__(self, sample: ScoredSample) -> None:
        self._targets, factors = sample.targets, sample.clusters.bessel_factors
        weights = self._targets.class_weights
        self._prevalences = weights / weights.sum()
        self._class_scales = factors.per_class * compute_reciprocal(weights)
        rest_factors = np.where(weights > 0, factors.rest, 0)
        self._rest_scales = rest_factors * compute_reciprocal(weights.sum() - weights)
        self._sums = np.zeros((len(CLASS_AVERAGE_METRICS), len(self._targets)))

    def add_columns(self, discordance: ColumnDiscordance) -> None:
        """Add the `discordance` of a batch of columns."""
        indices, total = discordance.class_indices, self._targets.class_weights.sum()
        weights, prevalences = self._targets.class_weights[indices], self._prevalences[indices]
        scales = self._rest_scales[indices]
        coefficients = np.array([scales, scales * prevalences, np.ones(len(indices)), prevalences])
        coefficients /= weights
        multiply = np.multiply if len(indices) == 1 else np.matmul  # BLAS is slow on one column
        for rows in iter_chunks(len(self._targets), 2**14):
            weight_below = discordance.positive_weight_below[:, rows].astype(float, copy=False)
            self._sums[:, rows] += multiply(coefficients, weight_below)

        counts, weight_above = self._targets.row_counts[indices], discordance.negative_weight_above
        ovr = weight_above * repeat_runs(self._class_scales[indices] / (total - weights), counts)
        weighted_ovr = ovr * repeat_runs(prevalences, counts)
        terms = ovr, weighted_ovr, discordance.class_fractions_above, weight_above / total
        for sums, term in zip(self._sums, terms, strict=True):
            sums[discordance.positive_rows] += term

    def iter_influences(self, table: Floats) -> Iterator[Influence]:
        """Yield the influences on the averages of `table`. This overwrites the sums."""
        targets, prevalences = self._targets, self._prevalences
        values = np.array([*average_aucs(table, targets).values()])
        ovr, ovo = _compute_discordances(table)
        ovo_sums = ovo.sum(axis=0) + ovo.sum(axis=1)

        def compute_ovr_centers(coefficients: Floats | float) -> Floats:
            """Return the sum that each class's rows would have if placements equalled AUCs."""
            as_negative = coefficients * self._rest_scales * ovr
            as_positive = coefficients * self._class_scales * ovr
            return np.asarray(as_negative.sum() - as_negative + as_positive)

        ovr_centers = compute_ovr_centers(1), compute_ovr_centers(prevalences)
        centers = np.array([*ovr_centers, ovo_sums, (ovo + ovo.T) @ prevalences])
        # A row also changes the weighted averages through its class's prevalence.
        class_count = targets.is_scorable.sum()
        pairs_per_class, pair_count = 2 * (class_count - 1), class_count * (class_count - 1)
        shifts = 1 - values[1::2, None] - [ovr, ovo_sums / pairs_per_class]
        shifts /= targets.class_weights.sum()
        for index, scale in enumerate(self._class_scales):
            sums = self._sums[:, targets.get_class_span(index, index + 1)]
            np.subtract(centers[:, index, None], sums, out=sums)
            sums[3] += prevalences[index] * sums[2]
            sums *= [[1 / class_count], [1], [scale / pair_count], [scale / pairs_per_class]]
            sums[1::2] += shifts[:, index, None]
        for value, row_values in zip(values, self._sums, strict=True):
            yield Influence(np.array([value]), [InfluenceTerm(row_values[None])])


def _compute_discordances(table: Floats) -> tuple[Floats, Floats]:
    """Return 1 - AUC for one-vs-rest, shape (K,), and one-vs-one, shape (K, K); 0 if undefined.

    Averaging these instead of the AUCs makes the average of perfect AUCs exactly 1.
    """
    ovo = np.nan_to_num(1 - table)
    ovr = ovo.diagonal().copy()
    np.fill_diagonal(ovo, 0)
    return ovr, ovo
