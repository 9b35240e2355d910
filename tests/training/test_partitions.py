"""The split functions, on arrays."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rocwise.training.dataset import TRAIN_FOLD
from rocwise.training.split import merge_groups, split_by_time, split_into_folds, split_stratified

class_sizes = st.lists(st.integers(1, 60), min_size=2, max_size=6)
seeds = st.integers(0, 2**32 - 1)


@given(class_sizes, st.floats(0.05, 0.95), seeds)
def test_every_class_has_the_test_fraction_and_a_training_row(sizes, test_fraction, seed):
    class_indices = np.repeat(range(len(sizes)), sizes)
    partition = split_stratified(class_indices, np.arange(sum(sizes)), test_fraction, seed)
    test_counts = np.bincount(class_indices, partition.evaluation_mask)
    for size, test_count in zip(sizes, test_counts, strict=True):
        expected = np.clip(test_fraction * size, min(1, size - 1), size - 1)
        assert abs(test_count - expected) <= 0.5 + 1e-9


@given(class_sizes, st.integers(2, 7), seeds)
def test_folds_are_balanced_per_class_and_singletons_train(sizes, fold_count, seed):
    class_indices = np.repeat(range(len(sizes)), sizes)
    partition = split_into_folds(class_indices, np.arange(sum(sizes)), fold_count, seed)
    for class_index, size in enumerate(sizes):
        fold_indices = partition.fold_indices[class_indices == class_index]
        if size == 1:
            assert list(fold_indices) == [TRAIN_FOLD]
        else:
            assert np.ptp(np.bincount(fold_indices, minlength=fold_count)) <= 1


@given(seeds)
def test_new_row_reassigns_at_most_one_existing_row(seed):
    class_indices = np.random.default_rng(seed).integers(4, size=301)
    before = split_stratified(class_indices[:-1], np.arange(300), 0.25, seed).fold_indices
    after = split_stratified(class_indices, np.arange(301), 0.25, seed).fold_indices
    assert (after[:-1] != before).sum() <= 1


def test_every_row_is_equally_likely_to_be_held_out():
    rows = np.arange(40)
    masks = [split_stratified(rows % 2, rows, 0.25, seed).evaluation_mask for seed in range(800)]
    assert np.abs(np.mean(masks, axis=0) - 0.25).max() < 0.06


@given(seeds)
def test_groups_are_unsplit_and_approximately_stratified(seed):
    rng = np.random.default_rng(seed)
    groups = rng.integers(400, size=2000)
    labels = np.where(rng.random(2000) < 0.9, rng.choice(3, 400, p=[0.6, 0.3, 0.1])[groups], 0)
    for fold_indices, _ in (
        split_stratified(labels, groups, 0.25, seed),
        split_into_folds(labels, groups, 4, seed),
    ):
        assert len(set(zip(groups, fold_indices, strict=True))) == len(set(groups))
        test_fractions = np.bincount(labels, fold_indices == 0) / np.bincount(labels)
        assert np.abs(test_fractions - 0.25).max() < 0.07


@given(st.lists(st.integers(2, 200), min_size=5, max_size=8), seeds)
def test_unequal_groups_leave_no_fold_empty(sizes, seed):
    groups = np.repeat(range(len(sizes)), sizes)
    partition = split_into_folds(np.arange(len(groups)) % 2, groups, 5, seed)
    assert set(partition.fold_indices) == set(range(5))


@given(seeds)
def test_training_rows_precede_test_rows_and_have_other_groups(seed):
    times, groups = np.random.default_rng(seed).integers([[20], [150]], size=(2, 200))
    partition = split_by_time(times, groups, 0.25)
    training_mask, test_mask = partition.final_training_mask, partition.evaluation_mask
    assert times[training_mask].max() < times[test_mask].min()
    assert not set(groups[training_mask]) & set(groups[test_mask])


@given(seeds)
def test_merge_groups_matches_sequential_relabelling(seed):
    rng = np.random.default_rng(seed)
    group_keys = rng.integers(-30, 30, size=70)
    original_rows = np.where(rng.random(70) < 0.4, rng.integers(70, size=70), np.arange(70))
    expected = group_keys.copy()
    for row, original_row in enumerate(original_rows):
        linked_keys = expected[[row, original_row]]
        expected[np.isin(expected, linked_keys)] = linked_keys.min()
    assert list(merge_groups(group_keys, original_rows)) == list(expected)
