"""The split_labels stage: assigns each row to the training set, the test set or a fold.

The rows of a group are never separated. A group is a value of data.group or else a single row,
merged with the groups of its duplicates.

No test can tell a copy from a coincidence, so every such row counts as a duplicate.
"""

from collections.abc import Iterable, Iterator
from itertools import chain
from pathlib import Path
from typing import NamedTuple

import numpy as np
lazy from scipy.sparse import coo_array
lazy from scipy.sparse.csgraph import connected_components

from rocwise.core.arrays import Array, Bools, Floats, Ints, mix_bits, split_indices_by_code
from rocwise.core.config import SplitConfig
from rocwise.core.diagnostics import Diagnostic, create_note, create_warning, sort_diagnostics
from rocwise.core.errors import InputError, format_names, quote_value
from rocwise.io.table import iter_with_slices
from rocwise.training.dataset import (
    ID_COLUMN,
    TRAIN_FOLD,
    UNUSED_FOLD,
    Dataset,
    Partition,
    SplitAssignment,
    read_category_codes,
    write_split_assignment,
)
from rocwise.training.schema import ColumnParser, infer_feature

TEST_FRACTION_TOLERANCE = 0.1  # a larger deviation from split.test_size is reported
MIN_GROUP_COUNT = 50  # if duplicates leave fewer groups, the test set is unrepresentative


def find_original_rows(columns: Iterable[Array], row_count: int) -> Ints | None:
    """Return the index of the first row that equals each row, or None if all rows are distinct.

    `columns` each have `row_count` numbers. They are consumed only while some rows are equal.
    """
    rows = np.arange(row_count)
    row_hashes: Array = np.zeros(row_count, np.uint64)
    for column_count, column in enumerate(columns, start=1):
        row_hashes = mix_bits(row_hashes + _to_bits(column[rows]) + np.uint64(1))
        if column_count.bit_count() == 1:
            mask = _is_repeated(row_hashes)
            rows, row_hashes = rows[mask], row_hashes[mask]
            if not len(rows):
                return None
    _, first_indices, inverse = np.unique(row_hashes, return_index=True, return_inverse=True)
    original_rows = np.arange(row_count)
    original_rows[rows] = rows[first_indices][inverse]
    return original_rows if len(first_indices) < len(rows) else None


def _is_repeated(hashes: Array) -> Bools:
    sorted_hashes = np.sort(hashes)
    repeats = sorted_hashes[1:][sorted_hashes[1:] == sorted_hashes[:-1]]
    if not len(repeats):
        return np.zeros(len(hashes), bool)
    is_repeated: Bools = repeats.take(repeats.searchsorted(hashes), mode="clip") == hashes
    return is_repeated


def _to_bits(values: Array) -> Array:
    """Convert `values` to unsigned 64-bit integers, with one representation of zero and of NaN."""
    if values.dtype.kind != "f":
        return values.astype(np.uint64)
    canonical = np.add(values, 0.0, dtype=np.float64)  # -0.0 becomes 0.0
    canonical[np.isnan(canonical)] = np.nan
    return canonical.view(np.uint64)


def split_dataset(
    dataset_path: Path, output_path: Path, config: SplitConfig
) -> tuple[Diagnostic, ...]:
    """Split the data set at `dataset_path` by `config`, and write the result to `output_path`.

    Returns:
        The diagnostics, which the file also stores.
    """
    dataset = Dataset(dataset_path)
    record = dataset.record
    has_test_table = bool(record.test_source_name)
    _check_config(config, has_test_table)
    label_column = dataset.get_stored_name(record.label_column)
    class_indices = read_category_codes(dataset, label_column, record.class_names)
    time_column = None
    if config.time is not None:
        time_column = dataset.resolve_column_name(config.time, "split.time")
    features = dataset.select_features(time_column)
    diagnostics = []
    if len(features) < len(record.features):
        diagnostics.append(create_note("time_column_excluded", column=time_column))

    original_rows = None
    if config.test_size or config.folds or has_test_table:
        if config.duplicates != "independent":
            columns = dataset.iter_feature_columns(features)
            original_rows = find_original_rows(columns, dataset.row_count)
        group_keys = _compute_group_keys(dataset, original_rows, config)
        if has_test_table:
            test_mask = np.arange(dataset.row_count) < record.test_row_count
            partition = split_by_mask(test_mask, group_keys)
        elif time_column is not None:
            times = _read_times(dataset, time_column)
            partition = split_by_time(times, group_keys, config.test_size)
        elif config.folds:
            partition = split_into_folds(class_indices, group_keys, config.folds, config.seed)
        else:
            partition = split_stratified(class_indices, group_keys, config.test_size, config.seed)
        if original_rows is not None:
            _exclude_test_duplicates(partition, original_rows)
            diagnostics.append(_report_duplicates(dataset, original_rows, partition, config))
    else:
        partition = Partition(np.zeros(dataset.row_count, np.int8), fold_count=0)
        diagnostics.append(create_warning("evaluated_on_training_rows"))
    _check_partition(dataset, class_indices, partition, config)
    diagnostics += _iter_partition_diagnostics(dataset, class_indices, partition, config)
    assignment = SplitAssignment(
        class_indices,
        partition,
        original_rows,
        time_column,
        sort_diagnostics(diagnostics),
    )
    write_split_assignment(output_path, assignment, dataset)
    return assignment.diagnostics


def split_stratified(
    class_indices: Ints, group_keys: Ints, test_fraction: float, seed: int
) -> Partition:
    """Hold out about `test_fraction` of each class in `class_indices`: its lowest-hashed groups.

    A group's hash depends only on its key in `group_keys` and on `seed`, so new rows rarely change
    the assignment of existing ones.
    """
    groups = _StratifiedGroups.from_keys(class_indices, group_keys, seed)
    fold_indices = np.empty(len(groups.sizes), np.int8)
    for stratum in groups.strata:
        is_training = _assign_bins(groups.sizes[stratum], np.array([test_fraction]))
        fold_indices[stratum] = np.where(is_training, TRAIN_FOLD, 0)
    return Partition(fold_indices[groups.group_indices], 1)


def split_into_folds(
    class_indices: Ints, group_keys: Ints, fold_count: int, seed: int
) -> Partition:
    """Assign the groups in `group_keys` to `fold_count` folds, stratified by `class_indices`.

    `seed` determines the order of the groups. A group that is an entire class is never held out,
    because that class could then not be learned.
    """
    groups = _StratifiedGroups.from_keys(class_indices, group_keys, seed)
    fold_indices, offset = np.empty(len(groups.sizes), np.int8), 0
    for stratum in groups.strata:
        if len(stratum) >= fold_count:
            boundaries = np.arange(1, fold_count) / fold_count
            fold_indices[stratum] = _assign_bins(groups.sizes[stratum], boundaries)
        elif len(stratum) == 1 and groups.is_entire_class[stratum[0]]:
            fold_indices[stratum] = TRAIN_FOLD
        else:
            fold_indices[stratum] = np.arange(offset, offset := offset + len(stratum)) % fold_count
    return Partition(fold_indices[groups.group_indices], fold_count)


def split_by_time(times: Array, group_keys: Ints, test_fraction: float) -> Partition:
    """Hold out about the latest `test_fraction` of the rows, without separating equal `times`.

    `group_keys` are as in `split_by_mask`.
    """
    sorted_times = np.sort(times)
    boundaries = np.flatnonzero(sorted_times[1:] != sorted_times[:-1]) + 1
    if not len(boundaries):
        return Partition(np.full(len(times), TRAIN_FOLD, np.int8), 1)
    boundary = boundaries[np.abs(boundaries - (1 - test_fraction) * len(times)).argmin()]
    return split_by_mask(times >= sorted_times[boundary], group_keys)


def split_by_mask(test_mask: Bools, group_keys: Ints) -> Partition:
    """Hold out the rows in `test_mask`. Other rows with their `group_keys` are not trained on."""
    is_test_group = np.isin(group_keys, group_keys[test_mask])
    fold_indices = np.select([test_mask, is_test_group], [0, UNUSED_FOLD], TRAIN_FOLD)
    return Partition(fold_indices.astype(np.int8), 1)


def merge_groups(group_keys: Ints, original_rows: Ints) -> Ints:
    """Merge the group of each row with that of its row index in `original_rows`.

    Returns:
        For each row, the lowest of `group_keys` in its connected component.
    """
    distinct_keys, group_indices = np.unique(group_keys, return_inverse=True)
    edges = group_indices, group_indices[original_rows]
    graph = coo_array((np.ones(len(group_keys), bool), edges), shape=(len(distinct_keys),) * 2)
    component_indices = connected_components(graph, directed=False)[1]
    first_indices = np.unique(component_indices, return_index=True)[1]
    merged_keys: Ints = distinct_keys[first_indices][component_indices][group_indices]
    return merged_keys


def has_too_few_groups(group_keys: Ints, merged_keys: Ints) -> bool:
    """Return whether `merged_keys` has under MIN_GROUP_COUNT groups, and a tenth of `group_keys`.

    Counts are effective sample sizes (Kish 1965), so a few large groups outweigh many small ones.
    """

    def count_groups(keys: Ints) -> float:
        return len(keys) ** 2 / float((np.unique(keys, return_counts=True)[1] ** 2).sum())

    merged_count = count_groups(merged_keys)
    return merged_count < MIN_GROUP_COUNT and merged_count < count_groups(group_keys) / 10


class _StratifiedGroups(NamedTuple):
    """Groups, numbered in the order of their hashes. A group's stratum is its rarest class."""

    group_indices: Ints  # of each row
    sizes: Ints
    is_entire_class: Bools  # whether a group has all rows of one class, and no others
    strata: list[Ints]  # the groups of each nonempty stratum

    @classmethod
    def from_keys(cls, class_indices: Ints, group_keys: Ints, seed: int) -> _StratifiedGroups:
        """Hash `group_keys` with `seed`, and stratify the groups by `class_indices`."""
        hashes = mix_bits(mix_bits(group_keys) ^ mix_bits(np.array([seed + 1])))
        order = np.argsort(hashes)
        hashes = hashes[order]
        is_group_start = np.append(True, hashes[1:] != hashes[:-1])
        group_indices = np.empty(len(group_keys), np.intp)
        group_indices[order] = is_group_start.cumsum() - 1
        starts = np.flatnonzero(is_group_start)
        sizes = np.diff(starts, append=len(group_keys))

        class_sizes = np.bincount(class_indices)
        classes_by_size = np.argsort(class_sizes, kind="stable")
        size_ranks = np.argsort(classes_by_size).astype(np.int16)[class_indices[order]]
        min_ranks = np.minimum.reduceat(size_ranks, starts)
        max_ranks = np.maximum.reduceat(size_ranks, starts)
        rarest_classes = classes_by_size.astype(np.int16)[min_ranks]
        is_entire_class = (min_ranks == max_ranks) & (sizes == class_sizes[rarest_classes])
        strata = split_indices_by_code(rarest_classes, len(class_sizes))
        return cls(group_indices, sizes, is_entire_class, list(filter(len, strata)))


def _assign_bins(sizes: Ints, boundaries: Array) -> Ints:
    """Divide consecutive groups of `sizes` into bins, at the fractions of rows in `boundaries`.

    No bin is empty, unless there are too few groups. Then the first bins are.
    """
    midpoints = (sizes.cumsum() - sizes / 2) / sizes.sum()
    ranks = np.arange(len(sizes))
    offsets = np.minimum(boundaries.searchsorted(midpoints) - ranks, 0)
    consecutive_bins = ranks + np.minimum.accumulate(offsets)
    bin_indices: Ints = np.maximum(consecutive_bins, len(boundaries) - ranks[::-1])
    return bin_indices


def _compute_group_keys(dataset: Dataset, original_rows: Ints | None, config: SplitConfig) -> Ints:
    """Return a key for each row, which is equal for rows that must not be separated."""
    group_keys = dataset.compute_group_keys()
    keys = dataset.compute_keys(ID_COLUMN) if group_keys is None else group_keys
    if original_rows is None:
        return keys
    merged_keys = keys[original_rows] if group_keys is None else merge_groups(keys, original_rows)
    if not has_too_few_groups(keys, merged_keys):
        return merged_keys
    if group_keys is not None and not config.folds:
        return group_keys  # `_exclude_test_duplicates` prevents leakage without chaining groups
    if config.duplicates is None:
        raise _create_duplicates_error(dataset, original_rows)
    return merged_keys


def _exclude_test_duplicates(partition: Partition, original_rows: Ints) -> None:
    """Mark the training rows of `partition` that equal a test row as unused, in place."""
    is_tested = np.isin(original_rows, original_rows[partition.evaluation_mask])
    partition.fold_indices[is_tested & ~partition.evaluation_mask] = UNUSED_FOLD


def _count_duplicates(original_rows: Ints) -> int:
    return int(np.count_nonzero(original_rows != np.arange(len(original_rows))))


def _create_duplicates_error(dataset: Dataset, original_rows: Ints) -> InputError:
    return InputError(
        f"{dataset.source_name}: {_count_duplicates(original_rows):,} of {len(original_rows):,} "
        "rows have the same features as an earlier row, too many for a representative split. Set "
        "split.duplicates to independent if they are separate observations, or to together if "
        "some may be copies, as after oversampling."
    )


def _report_duplicates(
    dataset: Dataset, original_rows: Ints, partition: Partition, config: SplitConfig
) -> Diagnostic:
    """Count the duplicates. By default, it is an error if they displace most training rows."""
    row_count = _count_duplicates(original_rows)
    if config.duplicates is not None:
        return create_note("duplicate_rows", row_count=row_count)
    unused_mask = partition.fold_indices == UNUSED_FOLD
    is_displaced = np.isin(original_rows[unused_mask], original_rows[partition.evaluation_mask])
    if is_displaced.sum() > partition.final_training_mask.sum():
        raise _create_duplicates_error(dataset, original_rows)
    if row_count > dataset.row_count / 2:
        return create_warning("mostly_duplicate_rows", row_count=row_count)
    return create_note("duplicate_rows", row_count=row_count)


def _read_times(dataset: Dataset, time_column: str) -> Floats:
    stored_name = dataset.get_stored_name(time_column)
    feature = infer_feature(dataset, stored_name, dataset.record.date_order, prefer_number=True)
    if feature.kind not in ("number", "date"):
        raise InputError(
            f"{dataset.source_name}: the column {quote_value(time_column)} for split.time holds "
            "neither dates nor numbers. Write its dates like 2024-01-31."
        )
    parser = ColumnParser(dataset, stored_name, feature)
    batches = iter_with_slices(dataset.iter_batches([stored_name]))
    times = np.concatenate([parser.parse(batch[0], rows.start) for rows, batch in batches])
    if np.isnan(times).any():
        raise InputError(
            f"{dataset.format_location(int(np.isnan(times).argmax()))}: the column "
            f"{quote_value(time_column)} for split.time is empty here. Fill it in, or remove the "
            "row."
        )
    return times


def _check_config(config: SplitConfig, has_test_table: bool) -> None:
    if has_test_table and (config.folds or config.time):
        key = "split.folds" if config.folds else "split.time"
        raise InputError(f"data.test and {key} both choose the test rows. Unset one.")
    if config.time is not None and config.folds:
        raise InputError(
            "split.time and split.folds contradict each other: folds would train on later rows "
            "than they test. Unset one."
        )
    if config.time is not None and not config.test_size:
        raise InputError(
            "split.time holds out the latest rows, but split.test_size is 0. Change one."
        )


def _check_partition(
    dataset: Dataset, class_indices: Ints, partition: Partition, config: SplitConfig
) -> None:
    """Require rows in every fold, and two classes in the test set and in every training set."""
    record, fold_count = dataset.record, partition.fold_count
    grouped = "groups and duplicates" if record.group_column else "duplicates"
    fold_sizes = np.bincount(partition.fold_indices[partition.evaluation_mask])
    if np.count_nonzero(fold_sizes) < fold_count > 1:
        raise InputError(
            f"{dataset.source_name} has too few rows or groups to fill {fold_count} folds. "
            f"Lower split.folds. Note that {grouped} stay in one fold."
        )
    hint = "Add rows, or change split.test_size."
    if record.test_source_name:
        hint = f"Check data.test. Note that its rows' {grouped} are excluded from training."
    elif config.time is not None:
        hint = f"Change split.test_size, or check split.time. Note that {grouped} are never split."
    elif record.group_column:
        hint = f"Add groups, or use smaller ones: {grouped} are never split."
    training_sets = (("training", mask) for mask in partition.iter_training_masks())
    for subset_name, mask in chain([("test", partition.evaluation_mask)], training_sets):
        present_indices = np.flatnonzero(np.bincount(class_indices[mask]))
        if len(present_indices) < 2:
            names = format_names([record.class_names[index] for index in present_indices])
            cause = f"only {names} among the" if names else "no"
            raise InputError(
                f"{dataset.source_name}: the split leaves {cause} {subset_name} rows. {hint}"
            )


def _iter_partition_diagnostics(
    dataset: Dataset, class_indices: Ints, partition: Partition, config: SplitConfig
) -> Iterator[Diagnostic]:
    """Report classes without test rows or training rows, unused rows, and the test fraction."""
    class_names = np.array(dataset.record.class_names, object)
    has_test_table = bool(dataset.record.test_source_name)

    def count_classes(rows: Bools | slice) -> Ints:
        return np.bincount(class_indices[rows], minlength=len(class_names))

    is_untested = count_classes(partition.evaluation_mask) == 0
    is_singleton = count_classes(slice(None)) == 1
    if names := list(class_names[is_untested & is_singleton]):
        yield create_note("no_test_rows_singleton", classes=names)
    if names := list(class_names[is_untested & ~is_singleton]):
        if has_test_table:
            yield create_note("no_test_rows_in_table", classes=names)
        elif config.time is not None:
            yield create_note("no_test_rows_by_time", classes=names)
        else:
            yield create_note("no_test_rows_by_group", classes=names)
    training_masks = partition.iter_training_masks()
    is_untrained = np.any([count_classes(mask) == 0 for mask in training_masks], axis=0)
    if names := list(class_names[is_untrained & ~is_untested]):
        yield create_warning("no_training_rows", classes=names, in_fold=partition.fold_count > 1)
    if unused_count := (partition.fold_indices == UNUSED_FOLD).sum():
        yield create_note("unused_rows", row_count=unused_count)
    test_fraction = partition.evaluation_mask.mean()
    is_inexact = abs(test_fraction - config.test_size) > TEST_FRACTION_TOLERANCE
    if partition.fold_count == 1 and not has_test_table and is_inexact:
        yield create_note("inexact_test_size", actual=test_fraction, requested=config.test_size)
