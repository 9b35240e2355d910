"""The two files that training reads: the typed data set, and each row's split assignment."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import Struct, field

from rocwise.core.arrays import Array, Bools, Floats, Ints
from rocwise.core.diagnostics import Diagnostic
from rocwise.core.errors import InputError, quote_value, suggest_name
from rocwise.core.schema import ReadOptions
from rocwise.io.arrow import ArrowArray, from_codes, from_numpy, from_text, to_numpy
from rocwise.io.ids import compute_id_keys
from rocwise.io.labels import normalize_label
from rocwise.io.migrations import migrate_notes
from rocwise.io.parquet import ParquetTable, read_record, write_parquet
from rocwise.io.storage import find_unused_prefix
from rocwise.io.table import BATCH_VALUE_COUNT, iter_with_slices, normalize_column_name
from rocwise.training.schema import Feature, factorize_feature, parse_numeric_feature

ID_COLUMN = "id"
TRAIN_FOLD = -1  # the fold index of a row that is never held out
UNUSED_FOLD = -2  # and of a row that is excluded, because it would leak a test row

_ASSIGNMENT_COLUMNS = (ID_COLUMN, "label", "part", "fold", "first_copy")
_SUBSET_NAMES = ("neither", "train", "test")  # for the fold indices UNUSED_FOLD, TRAIN_FOLD and 0


class DatasetRecord(Struct, frozen=True, kw_only=True):
    """The metadata of a data set. Column names are the user's, unless stated otherwise."""

    source_name: str = field(name="source")
    class_names: tuple[str, ...] = field(name="classes")
    features: tuple[Feature, ...] = field(name="features")
    """Numeric features, then categories, then texts."""
    label_column: str = field(name="label")
    id_column: str | None = field(name="id")
    weight_column: str | None = field(name="weight")
    group_column: str | None = field(name="group")
    stored_names: dict[str, str] = field(name="renamed")
    """The name in the file of each column that was renamed."""
    line_column: str | None = field(name="line", default=None)
    """The stored name of the column of line numbers, if the table has no ids."""
    decimal_mark: str | None = field(name="decimal")
    date_order: str | None = field(name="dates")
    missing_markers: tuple[str, ...] = field(name="missing", default=())
    test_source_name: str | None = field(name="test", default=None)
    """The table that data.test names."""
    test_row_count: int = field(name="test_rows", default=0)
    """The rows from that table, which come first."""
    top_k: int | None = field(name="top_k", default=None)
    class_positions: dict[str, float] | None = field(name="positions", default=None)
    """This and `top_k` are for the fields of `Predictions`, which the predict stage stores."""
    notes: tuple[str | Diagnostic, ...] = field(name="notes")
    """Text in formats 1 and 2. `Dataset.diagnostics` has them migrated."""


class Dataset(ParquetTable):
    """The output of make_data: the labelled rows of the user's table, with typed features."""

    def __init__(self, path: Path) -> None:
        """Open the data set at `path`."""
        super().__init__(path)
        record = read_record(self, DatasetRecord)
        if record is None:
            raise InputError(f"{path} was not written by make_data. Run `dvc repro`.")
        self.record, self.diagnostics = record, migrate_notes(record.notes)
        # A dropped column is stored unparsed, so its format and errors are those of the source.
        self.options = ReadOptions(
            decimal=record.decimal_mark, missing=record.missing_markers, option_template="data.{}"
        )
        self.source_name, self.format_row = record.source_name, self._format_row_id

    def get_stored_name(self, column_name: str) -> str:
        """Return the name in this file of the user's column `column_name`."""
        return self.record.stored_names.get(column_name, column_name)

    def resolve_column_name(self, name: str, option_name: str) -> str:
        """Return the user's column that matches `name`, the value of the option `option_name`."""
        original_names = {stored: original for original, stored in self.record.stored_names.items()}
        added_names = {ID_COLUMN, self.record.line_column} - original_names.keys()
        valid_names = [
            original_names.get(stored, stored)
            for stored in self.column_names
            if stored not in added_names
        ]
        key = normalize_column_name(name)
        matches = [name]
        if name not in valid_names:
            matches = [valid for valid in valid_names if normalize_column_name(valid) == key]
        if len(matches) != 1:
            raise InputError(
                f"{self.source_name} has no column {quote_value(name)} for {option_name}. "
                + suggest_name(name, valid_names)
            )
        self.require_scalar_column(self.get_stored_name(matches[0]))
        return matches[0]

    def select_features(self, time_column: str | None) -> tuple[Feature, ...]:
        """Return the features except `time_column`, whose test values are all out of range."""
        features = tuple(feature for feature in self.record.features if feature.name != time_column)
        if not features:
            raise InputError(
                f"{self.source_name} has no feature but split.time. Add one, or unset split.time."
            )
        return features

    def compute_keys(self, stored_name: str) -> Ints:
        """Return a key for each row of the id or group column `stored_name`."""
        return np.concatenate([*map(compute_id_keys, self.iter_column_chunks(stored_name))])

    def compute_group_keys(self) -> Ints | None:
        """Return a key for each row's group, or None without data.group."""
        name = self.record.group_column
        return None if name is None else self.compute_keys(self.get_stored_name(name))

    def read_weights(self) -> Floats | None:
        """Return each row's weight, or None without data.weight."""
        name = self.record.weight_column
        return None if name is None else to_numpy(self.read_column(self.get_stored_name(name)))

    def iter_feature_columns(self, features: Sequence[Feature]) -> Iterator[Array]:
        """Yield the column of each of `features`: floats if it is numeric, and otherwise hashes.

        Each read takes twice as many columns as the last, because callers often stop early.
        """
        start, max_column_count = 0, BATCH_VALUE_COUNT // self.row_count + 1
        while subset := features[start : start + min(start + 1, max_column_count)]:
            start += len(subset)
            stored_names = [self.get_stored_name(feature.name) for feature in subset]
            batches = list(self.iter_batches(stored_names))
            for index, feature in enumerate(subset):
                yield np.concatenate([_to_comparable(batch[index], feature) for batch in batches])

    def _format_row_id(self, row: int) -> str:
        return f"the row with id {quote_value(self.read_column(ID_COLUMN)[row].as_py())}"


class Partition(NamedTuple):
    """The fold in which each row is held out. A single test set is fold 0 of 1.

    If `fold_count` is 0, every row is used for both training and evaluation.
    """

    fold_indices: Ints
    fold_count: int

    @property
    def evaluation_mask(self) -> Bools:
        return self.fold_indices >= 0

    @property
    def final_training_mask(self) -> Bools:
        """The training rows of the model that is saved for new data."""
        if self.fold_count == 1:
            return np.equal(self.fold_indices, TRAIN_FOLD)
        return self.fold_indices >= TRAIN_FOLD

    def iter_training_masks(self) -> Iterator[Bools]:
        """Yield the training rows of the final model and, in cross-validation, of each fold."""
        yield self.final_training_mask
        if self.fold_count > 1:
            yield from (self.fold_indices != index for index in range(self.fold_count))


@dataclass(frozen=True, eq=False)
class SplitAssignment:
    """The output of split_labels: the label and the fold of each row of a data set."""

    class_indices: Ints
    partition: Partition
    original_rows: Ints | None
    """If there are duplicates, the index of each row's first occurrence."""
    time_column: str | None
    diagnostics: tuple[Diagnostic, ...]


class _SplitRecord(Struct, frozen=True):
    fold_count: int = field(name="folds")
    time_column: str | None = field(name="time")
    notes: tuple[str | Diagnostic, ...] = field(name="notes")


def write_split_assignment(path: Path, assignment: SplitAssignment, dataset: Dataset) -> None:
    """Write `assignment` to `path`, with the ids of `dataset` and a binary target per class."""
    class_names, fold_count = dataset.record.class_names, assignment.partition.fold_count
    prefix = find_unused_prefix(class_names, _ASSIGNMENT_COLUMNS, "is_")
    class_dictionary = from_text(class_names)

    def create_batch(rows: slice, ids: ArrowArray) -> pa.RecordBatch:
        class_indices = assignment.class_indices[rows]
        fold_indices = assignment.partition.fold_indices[rows]
        columns = {ID_COLUMN: ids, "label": from_codes(class_dictionary, class_indices)}
        if fold_count > 1:
            columns["fold"] = from_numpy(fold_indices + 1, fold_indices < 0)
        elif fold_count:
            columns["part"] = from_codes(from_text(_SUBSET_NAMES), fold_indices - UNUSED_FOLD)
        else:
            columns["part"] = from_codes(from_text(["both"]), fold_indices)
        if assignment.original_rows is not None:
            columns["first_copy"] = from_numpy(assignment.original_rows[rows])
        for index, name in enumerate(class_names):
            columns[prefix + name] = from_numpy(class_indices == index)
        return pa.record_batch(list(columns.values()), list(columns))

    id_batches = dataset.iter_batches([ID_COLUMN], min(2**20, 2**28 // len(class_names)))
    batches = (create_batch(rows, batch[0]) for rows, batch in iter_with_slices(id_batches))
    record = _SplitRecord(fold_count, assignment.time_column, assignment.diagnostics)
    write_parquet(path, batches, record)


def read_split_assignment(path: Path, dataset: Dataset) -> SplitAssignment:
    """Read the split assignment of `dataset` from `path`."""
    table = ParquetTable(path)
    record = read_record(table, _SplitRecord)
    if record is None or table.row_count != dataset.row_count:
        raise InputError(f"{path} does not belong to this data set. Run `dvc repro`.")
    if record.fold_count > 1:
        fold_indices = to_numpy(table.read_column("fold")) - 1
    elif record.fold_count:
        fold_indices = read_category_codes(table, "part", _SUBSET_NAMES) + UNUSED_FOLD
    else:
        fold_indices = np.zeros(table.row_count)
    return SplitAssignment(
        read_category_codes(table, "label", dataset.record.class_names),
        Partition(fold_indices.astype(np.int8), record.fold_count),
        to_numpy(table.read_column("first_copy")) if "first_copy" in table.column_types else None,
        record.time_column,
        migrate_notes(record.notes),
    )


def read_category_codes(table: ParquetTable, column_name: str, categories: Sequence[str]) -> Ints:
    """Return the index in `categories` of each value of `column_name` in `table`, or -1."""
    category_array, chunks = from_text(categories), []
    for array in table.iter_categorical_chunks(column_name):
        code_map = to_numpy(pc.index_in(array.dictionary, category_array), -1).astype(np.int16)
        chunks.append(np.append(code_map, np.int16(-1)).take(to_numpy(array.indices, -1)))
    return np.concatenate(chunks)


def _to_comparable(array: ArrowArray, feature: Feature) -> Array:
    """Convert `array` to numbers that are equal where the values of `feature` are."""
    if feature.is_numeric:
        return parse_numeric_feature(array, feature).values
    values, codes = factorize_feature(array, feature)
    # Free text is lowercased when it is encoded.
    normalize = str.lower if feature.kind == "text" else str
    keys = map(normalize_label if feature.is_case_insensitive else normalize, values.to_pylist())
    return np.array([*map(hash, keys), 0]).take(codes)
