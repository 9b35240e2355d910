"""Column moments, against NumPy's masked averages."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from rocwise.training.solver.column_stats import Moments


@given(seed=st.integers(0, 1_000), split_index=st.integers(0, 60))
def test_merged_moments_equal_moments_of_non_missing_values(seed, split_index):
    rng = np.random.default_rng(seed)
    values = rng.normal([0, 1e9, 0.1], [1e-7, 1, 0], (60, 3))
    values[rng.random(values.shape) < 0.3] = np.nan
    weights = rng.integers(3, size=60) * rng.random(60)
    first, second = (
        Moments.from_values(values[rows], weights[rows], skip_missing=True)
        for rows in (slice(split_index), slice(split_index, None))
    )
    actual, masked = first.merge(second), np.ma.masked_invalid(values)
    mean, weight = np.ma.average(masked, 0, weights, returned=True)
    assert_allclose(actual.weight, weight)
    assert_allclose(actual.mean, mean)
    assert_allclose(actual.variance[:2], np.ma.average((masked - mean) ** 2, 0, weights)[:2], 1e-5)
    assert actual.variance[2] == 0


def test_all_missing_column_has_zero_weight():
    moments = Moments.from_values(np.full((4, 1), np.nan), np.ones(4), skip_missing=True)
    assert_array_equal(moments, 0)
