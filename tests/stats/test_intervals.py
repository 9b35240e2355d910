"""Intervals and effective sizes, against SciPy and their definitions."""

import numpy as np
import oracle
import pytest
from hypothesis import given
from pytest import approx
from scipy import stats

import rocwise
from rocwise.core.targets import Targets
from rocwise.stats.effective_size import (
    Clusters,
    compute_balanced_sizes,
    compute_mean_sizes,
    compute_pair_sizes,
    compute_total_sizes,
)
from rocwise.stats.intervals import (
    AreaInterval,
    LossInterval,
    ProportionInterval,
    compute_critical_value,
    compute_estimate,
)


@pytest.mark.parametrize("df", [np.inf, 4, np.array([[3, np.inf], [7.5, 3]])])
def test_critical_value_matches_scipy(df):
    assert compute_critical_value(0.9, df) == approx(stats.t.ppf(0.95, df))


@pytest.mark.parametrize("success_count", [0, 7, 40])
def test_proportion_interval_is_wilsons(success_count):
    value = success_count / 40
    arguments = value * (1 - value) / 40, compute_mean_sizes(40, 40), ProportionInterval(), 0.95
    estimate = compute_estimate(value, *arguments, use_student_t=False)
    expected = stats.binomtest(success_count, 40).proportion_ci(method="wilson")
    assert (estimate.low, estimate.high) == approx(tuple(expected))


@pytest.mark.parametrize("method", [AreaInterval(), ProportionInterval(), LossInterval()])
def test_estimate_of_a_table_equals_the_estimates_of_its_entries(method):
    values, variances = np.array([[0.7, np.nan], [1, 0.2]]), np.array([[0.01, 0.01], [0, 0.002]])
    sizes = compute_mean_sizes(*[np.array([[5, 9], [30, 200]])] * 2)
    table, *entries = (
        compute_estimate(values[i], variances[i], sizes[i], method, 0.95, use_student_t=False)
        for i in (..., *np.ndindex(2, 2))
    )
    assert np.isnan(table.low).tolist() == [[False, True], [False, False]]
    for name, array in table.to_dict().items():
        assert array.ravel() == approx([getattr(entry, name) for entry in entries], nan_ok=True)


@given(oracle.generate_cases(allow_groups=True))
def test_pair_sizes_are_kishs_effective_counts(case):
    targets = Targets(case.labels, case.class_count, case.weights, case.groups)
    sizes = compute_pair_sizes(Clusters.from_targets(targets))
    for pair in case.list_pairs():
        masks, actual = case.get_masks(*pair), sizes[pair]
        sums = [np.bincount(case.cluster_indices, case.row_weights * mask) for mask in masks]
        expected = [weights.sum() ** 2 / (weights**2).sum() for weights in sums]
        assert [actual.positive_count, actual.negative_count] == approx(expected)
        assert actual.row_count == min(np.count_nonzero(case.row_weights[mask]) for mask in masks)


def test_degrees_of_freedom_match_the_spread_of_simulated_variances():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [300, 80, 20])
    weights = rng.lognormal(0, 0.7, len(labels))
    clusters = Clusters.from_targets(Targets(labels, 3, weights, None))
    squares = rng.chisquare(1, (5000, len(labels)))
    for sizes, coefficients in (
        (compute_total_sizes(clusters), weights),
        (compute_balanced_sizes(clusters), weights / np.bincount(labels, weights)[labels]),
    ):
        variances = squares @ coefficients**2
        assert sizes.df == approx(2 * variances.mean() ** 2 / variances.var(), rel=0.1)


def estimate_balanced_accuracy(row_counts, correct_counts):
    labels = np.repeat([0, 1], row_counts)
    is_correct = np.concatenate(
        [np.arange(n) < k for n, k in zip(row_counts, correct_counts, strict=True)]
    )
    table = rocwise.evaluate(labels, predicted=np.where(is_correct, labels, 1 - labels)).table
    return table.set_index("metric").loc["balanced_accuracy"]


def test_balanced_accuracy_combines_the_wilson_intervals_of_the_classes():
    row_counts, correct_counts = np.array([400, 900]), np.array([390, 700])
    recalls = correct_counts / row_counts
    intervals = [
        stats.binomtest(k, n).proportion_ci(method="wilson")
        for k, n in zip(correct_counts, row_counts, strict=True)
    ]
    lower_width, upper_width = np.hypot(*(intervals - recalls[:, None])) / 2
    actual = estimate_balanced_accuracy(row_counts, correct_counts)
    expected = [recalls.mean() - lower_width, recalls.mean() + upper_width]
    assert [actual.low, actual.high] == approx(expected, abs=1e-4)


def test_balanced_accuracy_covers_with_a_rare_class_that_often_has_no_errors():
    row_counts, recall = (15, 285), 0.95
    samples = np.random.default_rng(0).binomial(row_counts, recall, (200, 2))
    estimates = [estimate_balanced_accuracy(row_counts, counts) for counts in samples]
    assert np.mean([item.low <= recall <= item.high for item in estimates]) >= 0.93
