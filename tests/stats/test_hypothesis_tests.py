"""Tests of differences over rows and over runs, against SciPy and known models."""

from itertools import combinations

import numpy as np
import pytest
from pytest import approx
from scipy import stats

from rocwise.stats.effective_size import compute_mean_sizes
from rocwise.stats.hypothesis_tests import (
    DifferenceError,
    adjust_holm,
    combine_tests,
    compute_binomial_tail,
    compute_difference,
    compute_two_sided_p,
    estimate_difference_error,
    estimate_run_error,
)
from rocwise.stats.intervals import LossInterval, ProportionInterval, WaldInterval


@pytest.mark.parametrize("shape", [(), (3,), (3, 3)])
def test_difference_of_mean_losses_is_a_paired_t_test(shape):
    base, new = np.random.default_rng(0).uniform(size=(2, 12, *shape))
    sizes, method = compute_mean_sizes(np.full(shape, 12), np.full(shape, 12)), LossInterval()
    means, variance = (base.mean(axis=0), new.mean(axis=0)), (new - base).var(axis=0, ddof=1) / 12
    error = estimate_difference_error(*means, variance, (sizes, sizes), method, use_student_t=True)
    difference, expected = (
        compute_difference(*means, error, method, 0.9),
        stats.ttest_rel(new, base),
    )
    assert difference.p.shape == shape
    assert difference.p == approx(expected.pvalue)
    assert np.array([difference.low, difference.high]) == approx(
        np.array(expected.confidence_interval(0.9))
    )


def test_tail_probabilities_match_scipy():
    expected = 2 * stats.t.sf(2, 5), 2 * stats.norm.sf(2)
    assert compute_two_sided_p(np.array([-2, 2]), np.array([5, np.inf])) == approx(expected)
    assert compute_binomial_tail(8, 10, 0.6) == approx(stats.binom.sf(7, 10, 0.6))


def test_adjust_holm_is_monotone_and_skips_nan():
    adjusted = adjust_holm(np.array([0.04, np.nan, 0.01, 0.03, 0.9]))
    assert adjusted == approx([0.09, np.nan, 0.04, 0.09, 0.9], nan_ok=True)


@pytest.mark.parametrize("seed", range(10))
def test_weighted_holm_equals_the_closed_weighted_bonferroni_test(seed):
    p, weights = np.random.default_rng(seed).uniform(0.01, 1, (2, 6)) ** 3
    subsets = [[*subset] for size in range(1, 7) for subset in combinations(range(6), size)]
    subset_p = [(p[subset] / weights[subset]).min() * weights[subset].sum() for subset in subsets]
    expected = [max(x for x, s in zip(subset_p, subsets, strict=True) if i in s) for i in range(6)]
    assert adjust_holm(p, weights) == approx(np.minimum(expected, 1))


def run_t_test(base, new, method, row_count=100):
    """Return the p-values and degrees of freedom of the test over the runs `base` and `new`."""
    row_counts = np.broadcast_to(row_count, base.shape[1:])
    error = estimate_run_error(base, new, compute_mean_sizes(row_counts, row_counts), method)
    return compute_difference(base.mean(axis=0), new.mean(axis=0), error, method, 0.95).p, error.df


@pytest.mark.parametrize("run_counts", [(2, 1), (5, 1), (3, 4)])
@pytest.mark.parametrize("shape", [(), (2,), (2, 2)])
def test_two_classes_and_constant_variance_give_the_two_sample_t_test(run_counts, shape):
    rng = np.random.default_rng(0)
    base, new = (rng.normal(size=(count, *shape)) for count in run_counts)
    assert run_t_test(base, new, WaldInterval())[0] == approx(stats.ttest_ind(new, base).pvalue)


@pytest.mark.parametrize("prior_df", [3, 10, 40])
def test_prior_df_is_recovered_from_the_runs(prior_df):
    rng, class_count = np.random.default_rng(0), 100_000
    variances = rng.chisquare(prior_df, class_count)
    runs = rng.normal(size=(6, class_count)) * np.sqrt(variances)
    assert run_t_test(runs[:5], runs[5:], WaldInterval())[1] - 4 == approx(prior_df, rel=0.15)


@pytest.mark.parametrize("new_run_count", [1, 5])
@pytest.mark.parametrize("log_variance_sd", [0, 0.5, 1])
def test_moderated_t_test_keeps_its_level_if_variances_differ(log_variance_sd, new_run_count):
    rng, p_values = np.random.default_rng(0), []
    for _ in range(1000):
        row_counts = rng.integers(10, 1000, 20)
        variances = rng.lognormal(0, log_variance_sd, 20) / row_counts
        runs = rng.normal(size=(5 + new_run_count, 20)) * np.sqrt(variances)
        p_values.append(run_t_test(runs[:5], runs[5:], WaldInterval(), row_counts)[0])
    assert 0.004 < np.mean(np.array(p_values) < 0.01) < 0.013


def test_one_erratic_class_does_not_remove_the_prior():
    runs = np.random.default_rng(0).normal(size=(10, 10))
    runs[5:, 0] = 10 * runs[5:, 0] - 30
    p, df = run_t_test(runs[:5], runs[5:], WaldInterval())
    assert df[0] == 8 + 4  # of the ten runs, and of the prior
    assert p[0] < stats.ttest_ind(runs[:5, 0], runs[5:, 0]).pvalue


def test_proportions_near_one_do_not_lower_the_variance_of_the_others():
    rng, recalls = np.random.default_rng(0), np.repeat([0.99, 0.5], [18_000, 2000])
    runs = rng.binomial(2000, recalls, (6, len(recalls))) / 2000
    p, _ = run_t_test(runs[:5], runs[5:], ProportionInterval())
    assert np.mean(p[recalls == 0.5] < 0.01) < 0.016


def test_classes_that_vary_more_than_their_pairs_keep_the_level():
    rng, p_values = np.random.default_rng(0), []
    for _ in range(500):
        runs = rng.normal(size=(10, 20, 20)) * np.sqrt(1 + np.eye(20))
        p_values.append(run_t_test(runs[:5], runs[5:], WaldInterval())[0].diagonal())
    assert np.mean(np.array(p_values) < 0.01) < 0.014


def test_undefined_and_constant_values_do_not_affect_the_others():
    runs = np.random.default_rng(0).uniform(0.6, 0.9, (6, 5))
    padded = np.hstack([runs, np.tile([np.nan, 1], (6, 1))])
    p, expected = (run_t_test(x[:3], x[3:], ProportionInterval())[0] for x in (padded, runs))
    assert p == approx([*expected, np.nan, 1], nan_ok=True)


def test_both_tests_must_reject_unless_the_runs_are_identical():
    def create_difference(se):
        error = DifferenceError(np.array(se), np.array(se), np.inf)
        return compute_difference(np.zeros(3), np.ones(3), error, LossInterval(), 0.95)

    combined = combine_tests(create_difference([0.2, 1, 0.5]), create_difference([1, 0.2, 0]))
    assert combined.p == approx(2 * stats.norm.sf([1, 1, 2]))
    assert combined.low == approx(1 - stats.norm.isf(0.025) * np.hypot([0.2, 1, 0.5], [1, 0.2, 0]))


def test_combined_interval_covers_with_equal_variance_over_rows_and_runs():
    rng, trial_count, run_count = np.random.default_rng(0), 4000, 5
    row_se = np.full(trial_count, np.sqrt(2 / run_count))
    base_runs, new_runs = rng.normal(size=(2, run_count, trial_count))
    new_runs += rng.normal(0, row_se)
    errors = (
        DifferenceError(row_se, row_se, np.inf),
        estimate_run_error(base_runs, new_runs, compute_mean_sizes(1, 1), WaldInterval()),
    )
    means = base_runs.mean(axis=0), new_runs.mean(axis=0)
    combined = combine_tests(*(compute_difference(*means, e, LossInterval(), 0.95) for e in errors))
    assert 0.94 < np.mean((combined.low < 0) & (combined.high > 0)) < 0.97
