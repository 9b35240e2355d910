"""Tests of differences over rows and over runs, and the correction for multiple tests.

Two runs of one training recipe do differ, and with enough rows a test over rows detects that. So
where there are several runs, a t-test over them must reject too. benchmarks/gate.py and
benchmarks/retraining.py measure the error rates.
"""

from dataclasses import dataclass, replace

import numpy as np
lazy from scipy.special import betainc, ndtr, stdtr

from rocwise.core.arrays import Floats, compute_reciprocal
from rocwise.stats.effective_size import EffectiveSizes
from rocwise.stats.estimates import ArrayRecord, Difference
from rocwise.stats.intervals import ZERO_SE_TOLERANCE, IntervalMethod, compute_critical_value

MIN_NORMAL_TEST_DF = 30  # higher than for an interval, since a test uses more extreme quantiles


@dataclass(frozen=True, eq=False)
class DifferenceError(ArrayRecord):
    """The sampling error of a difference."""

    se: Floats
    test_se: Floats  # for the test and the interval: `se`, or more where `se` may be too small
    df: Floats


def estimate_difference_error(
    base: Floats,
    new: Floats,
    variance: Floats,
    sizes: tuple[EffectiveSizes, EffectiveSizes],
    method: IntervalMethod,
    *,
    use_student_t: bool,
) -> DifferenceError:
    """Return the sampling error of `new` - `base`, whose sample variance is `variance`.

    `sizes` are the base's and the new model's, and `method` gives the small-sample corrections.
    `use_student_t` applies Student's t at any sample size.
    """
    base_sizes, new_sizes = sizes
    min_sizes = EffectiveSizes(
        *map(np.minimum, base_sizes.to_dict().values(), new_sizes.to_dict().values(), strict=True)
    )
    diff = new - base
    se = np.where(np.isnan(diff), np.nan, np.sqrt(variance))

    # A difference that is equal in every row has no sample variance, yet is not certain. It gets
    # the variance of two independent estimates at the midpoint of the two values.
    is_degenerate = (se <= ZERO_SE_TOLERANCE) & (np.abs(diff) > ZERO_SE_TOLERANCE)
    midpoint_variance = method.compute_model_variance((base + new) / 2, min_sizes)
    se = np.where(is_degenerate, np.sqrt(2 * midpoint_variance), se)

    # A small sample that is near perfect by chance also has too small a variance, and would be
    # significant too often. So its excess variance is evaluated at the larger sample's value.
    def compute_excess_variance(value: Floats) -> Floats:
        base_variance = method.compute_model_variance(value, base_sizes)
        return base_variance - method.compute_model_variance(value, new_sizes)

    missing_variance = np.maximum(compute_excess_variance(new) - compute_excess_variance(base), 0)
    correction = method.compute_variance_correction(diff, min_sizes)
    df = np.where(use_student_t | (min_sizes.df < MIN_NORMAL_TEST_DF), min_sizes.df, np.inf)
    return DifferenceError(se, np.sqrt(se**2 + missing_variance + correction), df)


def compute_difference(
    base: Floats, new: Floats, error: DifferenceError, method: IntervalMethod, level: float
) -> Difference:
    """Test each element of `new` - `base` separately, so that `p_adjusted` equals `p`.

    The interval at `level` is clipped to the range of `method`. If `error` is zero, `p` is 1.
    """
    diff, margin = new - base, compute_critical_value(level, error.df) * error.test_se
    low = np.maximum(diff - margin, -method.max_difference)
    high = np.minimum(diff + margin, method.max_difference)
    statistic = diff / np.maximum(error.test_se, ZERO_SE_TOLERANCE)
    p = compute_two_sided_p(np.where(error.test_se <= ZERO_SE_TOLERANCE, 0, statistic), error.df)
    return Difference(base, new, diff, error.se, low, high, p, p)


def compute_two_sided_p(statistic: Floats | float, df: Floats | float) -> Floats:
    """Return the p-value of `statistic` under Student's t with `df`, which may be infinite."""
    lower, df = np.broadcast_arrays(-np.abs(statistic), df)
    tail, is_finite = np.asarray(ndtr(lower)), np.isfinite(df)
    tail[is_finite] = stdtr(df[is_finite], lower[is_finite])
    return np.asarray(2 * tail)


def compute_binomial_tail(success_count: Floats, trial_count: Floats, probability: float) -> Floats:
    """Return P(at least `success_count` successes in `trial_count` trials with `probability`).

    The counts need not be integers.
    """
    return np.asarray(betainc(success_count, trial_count - success_count + 1, probability))


def adjust_holm(p: Floats, weights: Floats | float = 1) -> Floats:
    """Adjust the 1-D `p` to control the family-wise error rate (Holm 1979). NaN is not a test.

    The tests share the error rate in proportion to their positive `weights`.
    """
    weights, tested_indices = np.broadcast_to(weights, p.shape), np.flatnonzero(~np.isnan(p))
    ratios = p / weights
    order = tested_indices[np.argsort(ratios[tested_indices])]
    remaining_weights = np.cumsum(weights[order][::-1])[::-1]
    adjusted = np.full(len(p), np.nan)
    adjusted[order] = np.maximum.accumulate(ratios[order] * remaining_weights)
    return np.asarray(np.minimum(adjusted, 1))


def estimate_run_error(
    base_runs: Floats, new_runs: Floats, sizes: EffectiveSizes, method: IntervalMethod
) -> DifferenceError:
    """Return the error of the moderated t-test (Smyth 2004) between `base_runs` and `new_runs`.

    Runs vary less near a metric's limit, and in a large class. So, as in a quasi-likelihood test,
    their variance is a *dispersion* times the model variance of `method` at `sizes`. A few runs
    leave too few degrees of freedom for a test of many classes, so each dispersion is shrunk
    towards the mean over the metric's classes or pairs.

    Both arrays have the shape (runs, *the metric's shape), and together at least three runs.
    """
    midpoint = (base_runs.mean(axis=0) + new_runs.mean(axis=0)) / 2
    unit_variance = method.compute_model_variance(midpoint, sizes)

    def sum_squares(runs: Floats) -> Floats:
        scale = compute_reciprocal(method.compute_model_variance(runs.mean(axis=0), sizes))
        return np.where(unit_variance > 0, len(runs) * runs.var(axis=0) * scale, np.nan)

    base_df, df = len(base_runs) - 1, len(base_runs) + len(new_runs) - 2
    base_sums = sum_squares(base_runs)
    dispersions = (base_sums + sum_squares(new_runs)) / df
    prior, prior_df = _estimate_prior(dispersions, df)
    if base_df:  # a defect that makes one class erratic must not make the classes look dissimilar
        _, base_prior_df = _estimate_prior(base_sums / base_df, base_df)
        prior_df = max(prior_df, min(base_prior_df, base_df))
    dispersions = (df * np.nan_to_num(dispersions) + prior_df * prior) / (df + prior_df)
    se = np.sqrt(dispersions * unit_variance * (1 / len(base_runs) + 1 / len(new_runs)))
    return DifferenceError(se, se, np.full(np.shape(se), df + prior_df))


def _estimate_prior(dispersions: Floats, df: int) -> tuple[Floats | float, float]:
    """Return the prior of `dispersions`, which each have `df`, and its degrees of freedom.

    An estimate with d degrees of freedom has the relative variance 2 / d. The prior's has two
    parts: how much the true dispersions differ, by the method of moments, and the error of their
    mean. K classes and their pairs count as K - 1 independent values, so each has K - 2 others.
    """
    is_defined = ~np.isnan(np.atleast_1d(dispersions))
    other_count = int(is_defined.reshape(len(is_defined), -1).any(axis=1).sum()) - 2
    if other_count < 1 or not (mean := float(np.nanmean(dispersions))):
        return 0, 0
    relative_variance = float(np.nanvar(dispersions / mean, ddof=1))
    heterogeneity = max((1 + relative_variance) / (1 + 2 / df) - 1, 0)
    prior = np.full(dispersions.shape, mean)
    if prior.ndim == 2 and is_defined.diagonal().any():
        # The pairs dominate `mean`, which is too low for the classes if those vary more.
        np.fill_diagonal(prior, max(mean, np.nanmean(dispersions.diagonal())))
    return prior, 2 / (heterogeneity + 2 / (df * other_count))


def combine_tests(over_rows: Difference, over_runs: Difference) -> Difference:
    """Return the test that rejects where both `over_rows` and `over_runs` do (Berger 1982).

    It has the larger p-value. Where all runs agree, the rows decide. The interval must cover both
    sources of error, so its half-widths add in quadrature (Zou and Donner 2008).
    """
    runs_p = np.where(over_runs.se > ZERO_SE_TOLERANCE, over_runs.p, 0)
    p, diff = np.maximum(over_rows.p, runs_p), over_rows.diff
    lower_width = np.hypot(diff - over_rows.low, diff - over_runs.low)
    upper_width = np.hypot(over_rows.high - diff, over_runs.high - diff)
    return replace(
        over_rows,
        se=np.hypot(over_rows.se, over_runs.se),
        low=diff - lower_width,
        high=diff + upper_width,
        p=p,
        p_adjusted=p,
    )
