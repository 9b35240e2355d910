"""Confidence intervals for areas, proportions, correlations and losses. None has zero width."""

from abc import ABC, abstractmethod
from statistics import NormalDist
from typing import override

import numpy as np
lazy from scipy.special import stdtrit

from rocwise.core.arrays import Floats
from rocwise.stats.effective_size import EffectiveSizes
from rocwise.stats.estimates import Estimate

ZERO_SE_TOLERANCE = 1e-13  # a smaller standard error is rounding error
MIN_NORMAL_DF = 9  # with fewer degrees of freedom, even independent rows use Student's t

type Bounds = tuple[Floats, Floats]


class IntervalMethod(ABC):
    """How one kind of metric gets its confidence interval."""

    min_value, max_value = 0.0, 1.0

    @property
    def max_difference(self) -> float:
        return self.max_value - self.min_value

    @abstractmethod
    def compute_bounds(
        self, value: Floats, se: Floats, critical_value: Floats, sizes: EffectiveSizes, level: float
    ) -> Bounds:
        """Return the lower and upper bounds around each `value`, given its `se` and `sizes`.

        `critical_value` is the number of standard errors for `level`. All arrays are 1-D.
        """

    @abstractmethod
    def compute_model_variance(self, value: Floats, sizes: EffectiveSizes) -> Floats:
        """Return the typical variance of `value` at `sizes`, for when the sample's is too small."""

    def compute_variance_correction(self, diff: Floats, sizes: EffectiveSizes) -> Floats | float:
        """Return what the test of the difference `diff` adds to its variance at `sizes`."""
        return 0


class AreaInterval(IntervalMethod):
    """For the area under a curve: a Wald interval on the logit scale."""

    @override
    def compute_bounds(
        self, value: Floats, se: Floats, critical_value: Floats, sizes: EffectiveSizes, level: float
    ) -> Bounds:
        low, high = np.empty((2, len(value)))
        has_variance = (se > ZERO_SE_TOLERANCE) & (value > 0) & (value < 1)
        low[has_variance], high[has_variance] = _compute_logit_bounds(
            value[has_variance], (critical_value * se)[has_variance], sizes.df[has_variance] + 1
        )
        if (is_degenerate := ~has_variance).any():
            arrays = value, critical_value, sizes.positive_count, sizes.negative_count
            degenerate = [array[is_degenerate] for array in arrays]
            low[is_degenerate] = _find_score_bound(0, *degenerate)
            high[is_degenerate] = _find_score_bound(1, *degenerate)

        # A small class can by chance lack a kind of row, such as mislabelled ones. By the rule of
        # three, n rows may have missed a fraction of 3 / n, which would rank at random.
        unseen_fraction = np.minimum(-np.log(1 - level) / sizes.row_count, 1)
        diluted = value + unseen_fraction * (0.5 - value)
        low, high = np.minimum(low, diluted), np.maximum(high, diluted)

        # One discordant pair must not raise the lower bound above that of a perfect ranking.
        z = compute_critical_value(level)
        for bound, extreme in ((low, 1), (high, 0)):
            variance = _compute_newcombe_variance(bound, sizes.row_count, sizes.row_count)
            if (is_too_close := (bound - extreme) ** 2 < z**2 * variance).any():
                counts, indices = np.unique(sizes.row_count[is_too_close], return_inverse=True)
                extremes = np.full(len(counts), float(extreme))
                limits = _find_score_bound(1 - extreme, extremes, z, counts, counts)
                bound[is_too_close] = limits[indices]
        return low, high

    @override
    def compute_model_variance(self, value: Floats, sizes: EffectiveSizes) -> Floats:
        return _compute_newcombe_variance(value, sizes.positive_count, sizes.negative_count)


class ProportionInterval(IntervalMethod):
    """For a proportion of rows: Wilson's interval, at the sample size that its variance implies."""

    @override
    def compute_bounds(
        self, value: Floats, se: Floats, critical_value: Floats, sizes: EffectiveSizes, level: float
    ) -> Bounds:
        unit_variance = value * (1 - value)
        has_variance = (se > ZERO_SE_TOLERANCE) & (unit_variance > 0)
        inverse_size = 1 / sizes.positive_count
        np.divide(se**2, unit_variance, out=inverse_size, where=has_variance)
        shrinkage = critical_value**2 * inverse_size
        center = value + shrinkage / 2
        half_width = np.sqrt(shrinkage * (unit_variance + shrinkage / 4))
        low, high = (center - half_width) / (1 + shrinkage), (center + half_width) / (1 + shrinkage)
        return low.clip(0, value), high.clip(value, 1)

    @override
    def compute_model_variance(self, value: Floats, sizes: EffectiveSizes) -> Floats:
        return value * (1 - value) / sizes.positive_count

    @override
    def compute_variance_correction(self, diff: Floats, sizes: EffectiveSizes) -> Floats:
        # A few discordant rows that all have one sign give too small a sample variance. So the
        # variance is McNemar's, which assumes no difference, with half a row added in each
        # direction (Agresti and Min 2005).
        return diff**2 / sizes.row_count + 1 / sizes.row_count**2


class CorrelationInterval(ProportionInterval):
    """For a coefficient between -1 and 1: the interval of the proportion (1 + value) / 2."""

    min_value = -1.0

    @override
    def compute_bounds(
        self, value: Floats, se: Floats, critical_value: Floats, sizes: EffectiveSizes, level: float
    ) -> Bounds:
        proportion = ((1 + value) / 2).clip(0, 1)
        low, high = super().compute_bounds(proportion, se / 2, critical_value, sizes, level)
        return np.minimum(2 * low - 1, value), np.maximum(2 * high - 1, value)

    @override
    def compute_model_variance(self, value: Floats, sizes: EffectiveSizes) -> Floats:
        return np.maximum(1 - value**2, 0) / sizes.positive_count

    @override
    def compute_variance_correction(self, diff: Floats, sizes: EffectiveSizes) -> Floats:
        return 4 * super().compute_variance_correction(diff / 2, sizes)


class LossInterval(IntervalMethod):
    """For a mean of losses, whose distribution is right-skewed: an interval on the log scale."""

    max_value = np.inf

    @override
    def compute_bounds(
        self, value: Floats, se: Floats, critical_value: Floats, sizes: EffectiveSizes, level: float
    ) -> Bounds:
        log_margin = np.divide(
            critical_value * se, value, out=np.zeros(len(value)), where=value > 0
        )
        factor = np.exp(np.minimum(log_margin, 100))
        # A sample can by chance lack the few rows that have a large loss.
        unseen_loss = critical_value**2 / sizes.row_count
        return value / factor, value + np.hypot(value * (factor - 1), unseen_loss)

    @override
    def compute_model_variance(self, value: Floats, sizes: EffectiveSizes) -> Floats:
        return value**2 / sizes.positive_count


class WaldInterval(IntervalMethod):
    """For an unbounded coefficient: a multiple of the standard error on each side."""

    min_value, max_value = -np.inf, np.inf

    @override
    def compute_bounds(
        self, value: Floats, se: Floats, critical_value: Floats, sizes: EffectiveSizes, level: float
    ) -> Bounds:
        return value - critical_value * se, value + critical_value * se

    @override
    def compute_model_variance(self, value: Floats, sizes: EffectiveSizes) -> Floats:
        return 1 / sizes.positive_count


class NormInterval(IntervalMethod):
    """For the debiased root mean square of several means: a score interval for its square θ.

    The square is a shifted noncentral χ², with the variance 4θs² + 2ks⁴ for k means. Near θ = 0,
    where the second term matters, the given standard error exceeds s, so the term is halved.
    """

    def __init__(self, mean_count: int) -> None:
        self._mean_count = mean_count

    @override
    def compute_bounds(
        self, value: Floats, se: Floats, critical_value: Floats, sizes: EffectiveSizes, level: float
    ) -> Bounds:
        margin = critical_value * se
        center = value**2 + 2 * margin**2
        half_width = margin * np.sqrt(4 * (value**2 + margin**2) + self._mean_count * se**2)
        # A sample can by chance lack the few rows that are confidently wrong.
        high = np.hypot(np.sqrt(center + half_width), critical_value**2 / sizes.row_count)
        squared_low = np.maximum(center - half_width, 0)
        return np.sqrt(squared_low), np.minimum(high, 1)

    @override
    def compute_model_variance(self, value: Floats, sizes: EffectiveSizes) -> Floats:
        return 1 / (4 * sizes.positive_count)


def compute_critical_value(level: float, df: Floats | float = np.inf) -> Floats:
    """Return the two-sided quantile for `level` of Student's t with `df` degrees of freedom."""
    tail = (1 - level) / 2
    if np.isinf(df).all():  # the usual case: the normal distribution, which needs no SciPy
        return np.full(np.shape(df), -NormalDist().inv_cdf(tail))
    distinct_dfs, indices = np.unique(np.round(df, 1), return_inverse=True)
    return np.asarray(-stdtrit(distinct_dfs, tail)[indices])


def compute_estimate(
    value: Floats,
    variance: Floats,
    sizes: EffectiveSizes,
    method: IntervalMethod,
    level: float,
    *,
    use_student_t: bool,
) -> Estimate:
    """Return `value` with its standard error, and its interval at `level` by `method`.

    `value`, `variance` and `sizes` have one shape. `use_student_t` applies Student's t at any
    sample size, as weights and groups require.
    """
    se = np.where(np.isnan(value), np.nan, np.sqrt(variance))
    is_defined = ~np.isnan(se)
    needs_student_t = use_student_t | ((sizes.df < MIN_NORMAL_DF) & (se > ZERO_SE_TOLERANCE))
    df = np.where(needs_student_t, sizes.df, np.inf)[is_defined]
    low, high = np.full(se.shape, np.nan), np.full(se.shape, np.nan)
    low[is_defined], high[is_defined] = method.compute_bounds(
        np.asarray(value)[is_defined],
        se[is_defined],
        compute_critical_value(level, df),
        sizes[is_defined],
        level,
    )
    return Estimate(value, se, low, high)


def combine_class_intervals(mean: Estimate, classes: Estimate) -> Estimate:
    """Return `mean`, of the defined values in `classes`, with an interval built from theirs.

    A rare class without errors has no sample variance, but its own interval has width. The
    half-widths add in quadrature (Zou and Donner 2008), scaled by any correlation of the classes.
    """
    if np.isnan(mean.se):
        return mean
    classes = classes[~np.isnan(classes.value)]
    independent_se = np.linalg.norm(classes.se) / len(classes.se)
    scale = mean.se / independent_se if independent_se > ZERO_SE_TOLERANCE else 1
    lower_width, upper_width = (
        scale * np.linalg.norm(bound - classes.value) / len(bound)
        for bound in (classes.low, classes.high)
    )
    low, high = np.maximum(mean.value - lower_width, 0), np.minimum(mean.value + upper_width, 1)
    return Estimate(mean.value, mean.se, low, high)


def _compute_logit_bounds(auc: Floats, margin: Floats, cluster_count: Floats) -> Bounds:
    """Return `auc` ± `margin`, transformed to the logit scale and back.

    Near 1, the variance comes from a few badly ranked rows. A sample that lacks them has both too
    high an AUC and too small a variance. So the margin towards 0.5 is up to a third wider while
    few such rows are expected in `cluster_count`. benchmarks/simulation.py measures the coverage.
    """
    outer = np.minimum(margin / (auc * (1 - auc)), 100)  # at 100 the bounds are 0 and 1
    inner = outer * (1 + np.abs(2 * auc - 1) / (3 + 3 * cluster_count * np.minimum(auc, 1 - auc)))
    lower, upper = np.where(auc > 0.5, inner, outer), np.where(auc < 0.5, inner, outer)
    return auc / (auc + (1 - auc) * np.exp(lower)), auc / (auc + (1 - auc) * np.exp(-upper))


def _find_score_bound(
    limit: float,
    auc: Floats,
    critical_value: Floats,
    positive_count: Floats,
    negative_count: Floats,
) -> Floats:
    """Bisect for the AUC towards `limit` that is `critical_value` of its own SEs from `auc`."""
    bound, step = np.full(len(auc), float(limit)), auc - limit
    for _ in range(32 if step.any() else 0):
        step = step / 2
        midpoint = bound + step
        variance = _compute_newcombe_variance(midpoint, positive_count, negative_count)
        bound += step * ((midpoint - auc) ** 2 > critical_value**2 * variance)
    return bound


def _compute_newcombe_variance(
    auc: Floats, positive_count: Floats, negative_count: Floats
) -> Floats:
    """Return the typical variance of `auc` at these counts (Newcombe 2006, method 5)."""
    correlation = (1 - auc) / (2 - auc) + auc / (1 + auc)
    inflation = 1 + ((positive_count + negative_count) / 2 - 1) * correlation
    return auc * (1 - auc) * inflation / (positive_count * negative_count)
