"""Imputation, scaling and one-hot encoding, against NumPy on the full table."""

from dataclasses import fields

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from scipy.sparse import csr_array

from rocwise.training.encoding import (
    HASH_BUCKET_COUNT,
    MAX_DENSE_CATEGORY_COUNT,
    Encoding,
    FeatureRows,
    FeatureShape,
    FeatureStats,
)

EMPTY = np.zeros(0, int)


def create_numeric_rows(numbers):
    return FeatureRows(np.asarray(numbers), np.zeros((0, len(numbers[0])), int))


def fit_encoding(rows, shape, weights=None, split_indices=(), **options):
    batch_stats = (
        FeatureStats.from_rows(rows[batch], None if weights is None else weights[batch], shape)
        for batch in np.split(np.arange(len(rows)), split_indices)
    )
    return Encoding.fit(batch_stats, shape, **options)


@given(st.integers(0, 999), st.sets(st.integers(1, 49), max_size=4), st.booleans())
def test_batches_give_weighted_moments_of_full_table(seed, split_indices, is_weighted):
    rng = np.random.default_rng(seed)
    numbers = rng.normal(size=(3, 50)) * [[1e-7], [1], [1e3]] + [[0], [0], [1e9]]
    numbers[1, 10:][rng.random(40) < 0.5] = np.nan
    numbers[1, :2] = np.nan
    weights = np.append(np.ones(5), rng.integers(3, size=45)) if is_weighted else None
    rows = create_numeric_rows(numbers)
    encoding = fit_encoding(rows, FeatureShape(EMPTY, EMPTY), weights, sorted(split_indices))
    dense, _ = encoding.encode_rows(rows)

    repeated = numbers if weights is None else numbers.repeat(weights.astype(int), axis=1)
    expected = (numbers.T - np.nanmean(repeated, axis=1)) / np.nanstd(repeated, axis=1)
    assert dense == approx(np.c_[np.nan_to_num(expected), np.isnan(numbers[1])], abs=1e-8)


def test_feature_constant_or_missing_in_training_encodes_as_zero():
    training_rows = create_numeric_rows([[0.1] * 30, [np.nan] * 30])
    encoding = fit_encoding(training_rows, FeatureShape(EMPTY, EMPTY), split_indices=[7, 8])
    dense, _ = encoding.encode_rows(create_numeric_rows([[5.0], [5.0]]))
    assert dense.tolist() == [[0, 0]]


def test_only_categories_seen_in_training_get_columns():
    count = MAX_DENSE_CATEGORY_COUNT + 6
    codes = np.array([np.arange(200) % count, np.arange(200) % 2 * 2])
    rows, shape = FeatureRows(np.zeros((0, 200)), codes), FeatureShape(EMPTY, np.r_[count + 1, 3])
    encoding = fit_encoding(rows, shape)
    new_rows = FeatureRows(np.zeros((0, 3)), np.array([[4, count, -1], [2, 1, 0]]))
    dense, sparse = encoding.encode_rows(new_rows)
    assert dense.tolist() == [[0, 1], [0, 0], [1, 0]]
    assert sparse.toarray().tolist() == [np.eye(count)[4].tolist(), [0] * count, [0] * count]
    assert encoding.feature_indices.tolist() == [1, 1] + [0] * count
    assert fit_encoding(rows, shape, allow_sparse=False).dense_column_count == 66


def test_date_features_have_weekly_period():
    rows = create_numeric_rows(86_400.0 * np.arange(19_000, 19_015)[None])
    encoding = fit_encoding(rows, FeatureShape(np.array([0]), EMPTY))
    dense, _ = encoding.encode_rows(rows)
    assert not dense[:, 1:3].any()  # every date is at midnight
    assert (dense[:8, 3:5] == dense[7:, 3:5]).all()
    assert len(np.unique(dense[:, 3:5], axis=0)) == 7
    assert encoding.feature_indices.tolist() == [0] * 7


def test_dense_and_sparse_term_columns_are_equal():
    rng = np.random.default_rng(0)
    indices = [(rng.integers(50, size=300), 999 * rng.integers(40, size=300)) for _ in range(2)]
    term_counts = tuple(
        csr_array((np.ones(300), pair), shape=(50, HASH_BUCKET_COUNT)) for pair in indices
    )
    rows = FeatureRows(rng.normal(size=(2, 50)), np.arange(50) % [[3], [50], [50]], term_counts)
    shape = FeatureShape(EMPTY, np.array([3]))
    dense, sparse = fit_encoding(rows, shape, split_indices=[20]).encode_rows(rows)
    actual, _ = fit_encoding(rows, shape, allow_sparse=False).encode_rows(rows)
    assert actual == approx(np.c_[dense, sparse.toarray()])


def test_fields_are_stored_under_released_array_names():
    field_names = [field.name for field in fields(Encoding)]
    arrays = Encoding(*field_names).to_arrays()
    assert arrays == {
        "dates": "date_indices",
        "levels": "category_counts",
        "mean": "mean",
        "gain": "inverse_scale",
        "gaps": "missing_indicator_indices",
        "slots": "category_columns",
        "sparse": "is_sparse",
        "low": "minimum",
        "high": "maximum",
        "terms": "term_keys",
        "idf": "idf",
    }
    assert list(vars(Encoding.from_arrays(arrays | {"coef": None})).values()) == field_names
