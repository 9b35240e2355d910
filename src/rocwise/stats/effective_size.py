"""Effective sample sizes. A *cluster* is an independent unit: a group, or else a single row."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from rocwise.core.arrays import Array, Bools, Floats, Ints, compute_reciprocal
from rocwise.core.sorting import sort_integers
from rocwise.core.targets import Targets
from rocwise.stats.estimates import ArrayRecord


class ClassCounts(NamedTuple):
    """A count for each class, for the complement of each class, and for the whole sample."""

    per_class: Floats
    rest: Floats
    total: float

    @classmethod
    def from_additive(cls, per_class: Array) -> ClassCounts:
        """Return the counts of a quantity whose total is the sum of `per_class`."""
        per_class = per_class.astype(float)
        return cls(per_class, per_class.sum() - per_class, float(per_class.sum()))

    def to_pair_counts(self) -> tuple[Floats, Floats]:
        """Return the positives' counts, shape (K, 1), and the negatives', shape (K, K)."""
        negative_counts = np.tile(self.per_class, (len(self.per_class), 1))
        np.fill_diagonal(negative_counts, self.rest)
        return self.per_class[:, None], negative_counts


class Clusters(NamedTuple):
    """The numbers of rows and clusters that have nonzero weight."""

    is_scorable: Bools  # for each class, as in `Targets`
    row_counts: ClassCounts
    cluster_counts: ClassCounts
    effective_counts: ClassCounts
    """Kish's effective sample size: the equivalent number of clusters of equal weight."""
    variance_counts: ClassCounts
    """The number of equal terms that a variance is worth, at most `effective_counts`.

    Its terms have the squared weights, so this is (Σw²)² / Σw⁴ (Satterthwaite 1946).
    """
    bessel_factors: ClassCounts
    """√(m / (m - 1)) for each cluster count m, which makes a sum of squares an unbiased variance.

    One cluster has no variance. Its factor is NaN, which propagates to the standard error.
    """
    memberships: tuple[Ints, Ints] | None
    """With groups, the class and group index of each distinct pair with weight, in class order."""

    @classmethod
    def from_targets(cls, targets: Targets) -> Clusters:
        """Count the clusters of `targets`."""
        if targets.is_multilabel and not targets.is_iid:
            return cls._from_labels(targets)
        per_class, total = targets.active_row_counts.astype(float), float(targets.active_row_count)
        row_counts = ClassCounts(per_class, total - per_class, total)
        cluster_counts, effective_counts, memberships = row_counts, row_counts, None
        if targets.group_indices is not None:
            cluster_counts, effective_counts, memberships = _count_groups(
                targets, targets.group_indices
            )
        variance_counts = effective_counts
        if targets.weights is not None:
            squares, fourth_powers = (
                ClassCounts.from_additive(np.bincount(targets.class_indices, x, len(per_class)))
                for x in (targets.weights**2, (targets.weights**2) ** 2)
            )
            if targets.group_indices is None:
                effective_counts = _compute_kish_counts(targets.class_weights, squares)
            limits = _compute_kish_counts(squares.per_class, fourth_powers)
            variance_counts = ClassCounts(
                np.minimum(effective_counts.per_class, limits.per_class),
                np.minimum(effective_counts.rest, limits.rest),
                min(effective_counts.total, limits.total),
            )
        factors = ClassCounts(
            _compute_bessel_factor(cluster_counts.per_class),
            _compute_bessel_factor(cluster_counts.rest),
            float(_compute_bessel_factor(cluster_counts.total)),
        )
        counts = row_counts, cluster_counts, effective_counts, variance_counts
        return cls(targets.is_scorable, *counts, factors, memberships)

    @classmethod
    def _from_labels(cls, targets: Targets) -> Clusters:
        """Count each label of the multilabel `targets` as a binary problem."""
        label_counts, memberships = [], None
        for mask in targets.labels.T:
            binary = replace(targets, labels=mask.view(np.uint8), class_count=2)
            _, *counts, memberships = cls.from_targets(binary)
            label_counts.append([(item.per_class[1], item.rest[1], item.total) for item in counts])
        stacked = (
            ClassCounts(per_class, rest, float(totals[0]))
            for per_class, rest, totals in np.transpose(label_counts, (1, 2, 0))
        )
        # Without pairs, `memberships` only shows whether there are groups.
        return cls._make((targets.is_scorable, *stacked, memberships))

    def compute_covariance_factors(
        self, positive_indices: Ints, negative_indices: range | None
    ) -> Floats | float:
        """Return the `Influence.covariance_factor` of `negative_indices` × `positive_indices`.

        The positives' and the negatives' variances each have the Bessel factor of their own groups,
        but their covariance needs that of the union. No `negative_indices` means the rest.
        """
        if self.memberships is None:
            return 1
        factors, (class_indices, group_indices) = self.bessel_factors, self.memberships

        def find_span(start: int, stop: int) -> slice:
            return slice(*class_indices.searchsorted(np.array([start, stop], class_indices.dtype)))

        def count_unions(index: int, start: int, stop: int) -> Floats:
            positives, negatives = find_span(index, index + 1), find_span(start, stop)
            is_unshared = ~np.isin(group_indices[negatives], group_indices[positives], kind="table")
            unshared_counts = np.bincount(class_indices[negatives], is_unshared, stop)[start:]
            return np.asarray(self.cluster_counts.per_class[index] + unshared_counts)

        if negative_indices is None:
            union_counts = np.array(self.cluster_counts.total)
            negative_factors = factors.rest[positive_indices]
        else:
            start, stop = negative_indices.start, negative_indices.stop
            union_counts = np.transpose([count_unions(i, start, stop) for i in positive_indices])
            negative_factors = factors.per_class[start:stop, None]
        applied = factors.per_class[positive_indices] * negative_factors
        return np.ravel(_compute_bessel_factor(union_counts) ** 2 * compute_reciprocal(applied))


@dataclass(frozen=True, eq=False)
class EffectiveSizes(ArrayRecord):
    """The effective numbers of clusters behind an estimate. Every field is at least 1.

    A mean has no negatives, so both of its counts are the size of its sample.
    """

    positive_count: Floats
    negative_count: Floats
    df: Floats  # the degrees of freedom of the variance
    row_count: (
        Floats  # the smaller of the positives' and the negatives', ignoring weights and groups
    )


def compute_pair_sizes(clusters: Clusters) -> EffectiveSizes:
    """Return the sizes in `clusters` of each ordered pair, with one-vs-rest on the diagonal."""
    return _create_sizes(
        clusters.effective_counts.to_pair_counts(), clusters.row_counts.to_pair_counts()
    )


def compute_class_sizes(clusters: Clusters) -> EffectiveSizes:
    """Return the sizes in `clusters` of each class against the rest."""
    return _create_sizes(clusters.effective_counts[:2], clusters.row_counts[:2])


def compute_mean_sizes(
    effective_count: Floats | float, row_count: Floats | float
) -> EffectiveSizes:
    """Return the sizes of a mean over `row_count` rows, worth `effective_count` clusters."""
    return _create_sizes((effective_count, effective_count), (row_count, row_count))


def compute_total_sizes(clusters: Clusters) -> EffectiveSizes:
    """Return the sizes of a mean over all rows of `clusters`."""
    sizes = compute_mean_sizes(clusters.effective_counts.total, clusters.row_counts.total)
    return replace(sizes, df=np.array(max(clusters.variance_counts.total - 1, 1)))


def compute_balanced_sizes(clusters: Clusters) -> EffectiveSizes:
    """Return the sizes in `clusters` of an unweighted mean of a proportion for each class."""
    has_rows = clusters.effective_counts.per_class > 0
    if not has_rows.any():
        return compute_mean_sizes(0, 0)

    def count_balanced(counts: ClassCounts) -> float:
        """As if every class had the harmonic mean of the classes' sizes."""
        return min(
            float(has_rows.sum() ** 2 / (1 / counts.per_class[has_rows]).sum()), counts.total
        )

    sizes = compute_mean_sizes(
        *map(count_balanced, (clusters.effective_counts, clusters.row_counts))
    )
    class_dfs = np.maximum(clusters.variance_counts.per_class[has_rows], 1)
    df = _compute_average_df(clusters.effective_counts.per_class[has_rows], class_dfs)
    return replace(sizes, df=np.minimum(sizes.df, df))


def _compute_average_df(class_sizes: Floats, class_dfs: Floats) -> float:
    """Return the degrees of freedom of an unweighted mean over `class_sizes` with `class_dfs`.

    The smallest classes account for most of its variance (Satterthwaite 1946).
    """
    variances = 1 / class_sizes
    return float(variances.sum() ** 2 / (variances**2 / class_dfs).sum())


def compute_average_sizes(clusters: Clusters, *, is_weighted: bool = False) -> EffectiveSizes:
    """Return the sizes in `clusters` of an average over classes or pairs.

    `is_weighted` is whether each class counts in proportion to its weight.
    """
    (*effective_counts, cluster_count), (*row_counts, _) = (
        _compute_average_counts(counts, clusters.is_scorable, is_weighted)
        for counts in (clusters.effective_counts, clusters.row_counts)
    )
    sizes = _create_sizes(effective_counts, row_counts)
    return replace(sizes, df=np.array(max(cluster_count - 1, 1)))


def _compute_average_counts(
    counts: ClassCounts, is_scorable: Bools, is_weighted: bool
) -> tuple[float, float, float]:
    """Return the counts of the positives, the negatives and the clusters behind the variance."""
    per_class = counts.per_class[is_scorable]
    if not len(per_class):
        return 0, 0, 0
    if len(per_class) == 2:  # the average equals the one pair
        return float(per_class[0]), float(per_class[1]), float(per_class.min())
    if is_weighted:
        return float(per_class.sum()) / 2, float(per_class.sum()) / 2, counts.total
    df = _compute_average_df(per_class, np.maximum(per_class - 1, 1))
    count = float(len(per_class) ** 2 / (1 / per_class).sum() / 2)
    return count, count, min(df + 1, counts.total)


def _create_sizes(
    effective_counts: Sequence[Floats | float], row_counts: Sequence[Floats | float]
) -> EffectiveSizes:
    """Each argument has the count of the positives and that of the negatives."""
    df = np.minimum(effective_counts[0], effective_counts[1]) - 1
    fields = *effective_counts, df, np.minimum(row_counts[0], row_counts[1])
    return EffectiveSizes(*np.broadcast_arrays(*(np.maximum(field, 1) for field in fields)))


def _compute_bessel_factor(count: Floats | float) -> Floats:
    return np.where(count == 1, np.nan, np.sqrt(count * compute_reciprocal(np.asarray(count) - 1)))


def _count_groups(
    targets: Targets, row_group_indices: Ints
) -> tuple[ClassCounts, ClassCounts, tuple[Ints, Ints]]:
    """Return the `cluster_counts`, `effective_counts` and `memberships` of grouped `targets`."""
    keys = targets.class_indices.astype(np.int64) * targets.group_count + row_group_indices
    order = sort_integers(keys)
    weights = np.bincount(order.compute_dense_ranks(), targets.weights).astype(float, copy=False)
    distinct_keys = keys[order.get_rows(np.flatnonzero(order.is_new_value[:-1]))]
    class_indices, group_indices = np.divmod(distinct_keys[weights > 0], targets.group_count)
    weights = weights[weights > 0]

    def compute_class_sums(values: Array | None) -> Floats:
        return np.bincount(class_indices, values, targets.class_count).astype(float)

    # A group is in the rest of a class unless it has no other class.
    classes_per_group = np.bincount(group_indices)
    group_count = float(np.count_nonzero(classes_per_group))
    exclusive_counts = compute_class_sums(classes_per_group[group_indices] == 1)
    counts = ClassCounts(compute_class_sums(None), group_count - exclusive_counts, group_count)

    group_weights = np.bincount(group_indices, weights)
    total_squares = float((group_weights**2).sum())
    removed_squares = compute_class_sums(weights * (2 * group_weights[group_indices] - weights))
    squares = ClassCounts(
        compute_class_sums(weights**2), total_squares - removed_squares, total_squares
    )
    memberships = class_indices.astype(np.int16), group_indices
    return counts, _compute_kish_counts(targets.class_weights, squares), memberships


def _compute_kish_counts(weights: Floats, squares: ClassCounts) -> ClassCounts:
    """Return (Σw)² / Σw², from each class's sum of `weights` and the sums of their `squares`."""
    total = float(weights.sum())
    return ClassCounts(
        weights**2 * compute_reciprocal(squares.per_class),
        (total - weights) ** 2 * compute_reciprocal(squares.rest),
        total**2 / squares.total if total else 0.0,
    )
