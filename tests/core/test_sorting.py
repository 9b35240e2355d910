from itertools import pairwise

import numpy as np
import pytest
from chunking import use_small_chunks
from hypothesis import given
from hypothesis import strategies as st

from rocwise.core.sorting import (
    compute_sort_keys,
    join_keys,
    make_keys_unique,
    rank_integers,
    sort_descending,
)

FLOATS = st.lists(st.floats(allow_nan=False), min_size=1).map(np.array)
KEYS = st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(-3, 3), min_size=1)


@st.composite
def generate_colliding_scores(draw):
    """Scores that tie, or differ only in the bits that a row's index displaces."""
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    centers = rng.choice(rng.normal(size=draw(st.sampled_from([2, 100]))).round(2), 60)
    spread = draw(st.sampled_from([1, 3, 200]))
    return centers + rng.integers(-spread, spread, 60) * np.spacing(centers)


def assert_sorts(scores):
    result = sort_descending(scores)
    assert sorted(result.get_rows()) == list(range(len(scores)))
    ranked = sorted(scores.tolist(), reverse=True)
    assert scores[result.get_rows()].tolist() == ranked
    assert result.is_new_value.tolist() == [True, *(a > b for a, b in pairwise(ranked)), True]
    assert (
        result.compute_dense_ranks().tolist() == np.unique(-scores, return_inverse=True)[1].tolist()
    )


@given(FLOATS | generate_colliding_scores(), st.booleans())
def test_any_floats_sort_exactly(scores, is_chunked):
    with use_small_chunks(is_chunked):
        assert_sorts(scores)


@given(st.lists(st.floats(allow_nan=False, width=32), min_size=1))
def test_float32_sorts_exactly(values):
    assert_sorts(np.array(values, np.float32))


@pytest.mark.parametrize("center", [-1.0, 0.0, 0.11, 1.0])
def test_adjacent_doubles_sort_exactly(center):
    steps = np.random.default_rng(0).integers(-20_000, 20_000, 5_000)
    assert_sorts(center + steps * np.spacing(abs(center)))


def test_sparse_key_collisions_are_resolved():
    scores = np.random.default_rng(0).normal(size=300_000)
    scores[:3000] = np.nextafter(scores[-3000:], scores[-3000:] + np.arange(3000) % 3 - 1)
    assert_sorts(scores)


@given(FLOATS | generate_colliding_scores(), st.sampled_from([2, 12]))
def test_search_sorted_keys_counts_greater_and_tied_scores(values, step):
    scores, thresholds = values[::step], np.unique(values[len(values) // 3 :])[::-1]
    ranked = np.sort(scores)[::-1, None]
    counts_above, ties = sort_descending(scores).search_sorted_keys(
        compute_sort_keys(thresholds), slice(0, len(scores)), np.full(len(scores), True)
    )
    assert counts_above.tolist() == (thresholds > ranked).sum(axis=1).tolist()
    assert ties.tolist() == np.flatnonzero((thresholds == ranked).any(axis=1)).tolist()


@given(FLOATS | generate_colliding_scores(), st.integers(2, 5), st.booleans(), st.randoms())
def test_each_column_of_a_batch_is_sorted_separately(values, column_count, is_chunked, random):
    scores = np.array([random.choices(values, k=len(values)) for _ in range(column_count)])
    with use_small_chunks(is_chunked):
        result = sort_descending(scores)
    rows, expected = result.get_rows().reshape(scores.shape), -np.sort(-scores)
    assert np.sort(rows).ravel().tolist() == list(range(scores.size))
    assert scores.take(rows).tolist() == expected.tolist()
    is_new_value = np.insert(expected[:, 1:] != expected[:, :-1], 0, True, axis=1)
    assert result.is_new_value.tolist() == [*is_new_value.ravel(), True]


@given(KEYS, st.booleans())
def test_any_integers_are_ranked_exactly(values, is_chunked):
    with use_small_chunks(is_chunked):
        ranks = rank_integers(np.array(values, np.int64))
    assert ranks.tolist() == [sorted(set(values)).index(value) for value in values]


def test_sort_does_not_modify_its_input():
    scores = np.array([0.3, -0.0, 0.7])
    scores.flags.writeable = False
    assert sort_descending(scores).get_rows().tolist() == [2, 0, 1]


@given(KEYS, KEYS | st.sampled_from(["equal", "sorted"]))
def test_join_keys_equals_a_brute_force_outer_join(left, right):
    if right == "sorted":
        left = sorted(set(left))
    if isinstance(right, str):  # equal arrays have their own code paths
        right = left
    join, union = join_keys(np.array(left), np.array(right)), sorted({*left, *right})
    assert join.row_count == len(union)
    assert [union[index] for index in join.left_indices] == left
    assert [union[index] for index in join.right_indices] == right
    assert [None if row < 0 else right[row] for row in join.find_right_rows()] == [
        key if key in right else None for key in left
    ]
    left_rows, right_rows = join.find_matches()
    assert left_rows.tolist() == [row for row, key in enumerate(left) if key in right]
    assert [left[row] for row in left_rows] == [right[row] for row in right_rows]


def test_repeated_keys_join_in_order_of_occurrence():
    left, right = np.array([7, 8, 7, 7, 9]), np.array([8, 7, 8, 7])
    join = join_keys(make_keys_unique(left), make_keys_unique(right))
    assert join.find_right_rows().tolist() == [1, 0, 3, -1, -1]
    assert join.row_count == 6
