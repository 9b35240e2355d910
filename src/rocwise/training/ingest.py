"""The make_data stage: converts the user's table to a data set, in one pass over the features."""

from collections.abc import Collection, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import starmap
from pathlib import Path

import numpy as np
import pyarrow as pa

from rocwise.core.config import DataConfig
from rocwise.core.diagnostics import Diagnostic, create_note
from rocwise.core.errors import InputError, format_names
from rocwise.core.executors import track_progress
from rocwise.io.arrow import from_codes, from_numpy, from_text, is_scalar_type, to_text
from rocwise.io.formats import open_table
from rocwise.io.numbers import read_weights
from rocwise.io.ordinal import find_class_positions
from rocwise.io.output import check_output_path
from rocwise.io.parquet import write_parquet
from rocwise.io.storage import find_unused_prefix
from rocwise.io.table import (
    BATCH_VALUE_COUNT,
    RowSubset,
    Table,
    iter_with_slices,
    normalize_column_name,
)
from rocwise.training.dataset import ID_COLUMN, DatasetRecord
from rocwise.training.roles import ColumnRoles, find_joined_label, read_labels, to_identifier_array
from rocwise.training.selection import FeatureSelector
lazy from rocwise.training.examples import create_example_table

MIN_ROW_GROUP_SIZE = 4096  # unless a table is too wide; each group has metadata for every column


def create_dataset(
    output_path: Path, config: DataConfig, time_column: str | None
) -> tuple[Diagnostic, ...]:
    """Write the labelled rows of the table that `config` describes to `output_path`.

    `time_column` is the value of split.time.

    Returns:
        The diagnostics, which the file also stores. They say which columns are not features.
    """
    table = _open_input(config, output_path)
    roles = ColumnRoles.from_config(table, config, time_column)
    class_names, class_indices = read_labels(table, roles, config)
    positions = (
        find_class_positions(class_names, config.to_read_options()) if config.ordinal else None
    )
    source_rows = np.flatnonzero(class_indices >= 0)
    test_table = table.test_table if isinstance(table, _TrainTestTable) else None
    diagnostics = []
    if joined_label := find_joined_label(class_names):
        diagnostics.append(create_note("joined_labels", example=joined_label))
    if unlabelled_count := table.row_count - len(source_rows):
        diagnostics.append(create_note("unlabelled_dataset_rows", row_count=unlabelled_count))
        table, class_indices = RowSubset(table, class_indices >= 0), class_indices[source_rows]
    roles.check_identifiers(table)
    weights = None if roles.weight is None else read_weights(table, roles.weight)
    selector = FeatureSelector(table, roles, class_indices, config)
    stored_names = _choose_stored_names(table, roles)
    class_dictionary = from_text(class_names)
    line_numbers = None
    if roles.id is None and table.read_line_numbers:
        line_numbers = table.read_line_numbers()
    line_column = find_unused_prefix(["line"], table.column_names, "table_") + "line"

    def convert_batch(rows: slice, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = dict(zip(table.column_names, batch.columns, strict=True))
        columns |= selector.convert_batch(columns, rows.start)
        for name in filter(None, (roles.id, roles.group)):
            columns[name] = to_identifier_array(columns[name])
        columns[roles.label] = from_codes(class_dictionary, class_indices[rows])
        if roles.weight is not None and weights is not None:
            columns[roles.weight] = from_numpy(weights[rows])
        stored_columns = {ID_COLUMN: from_numpy(source_rows[rows])}
        stored_columns |= {stored_names.get(name, name): array for name, array in columns.items()}
        if line_numbers is not None:
            stored_columns[line_column] = from_numpy(line_numbers[rows])
        return pa.record_batch(list(stored_columns.values()), list(stored_columns))

    def create_record() -> DatasetRecord:
        features, selection_diagnostics = selector.select_features()
        diagnostics.extend(selection_diagnostics)
        return DatasetRecord(
            source_name=table.source_name,
            class_names=tuple(class_names),
            features=features,
            label_column=roles.label,
            id_column=roles.id,
            weight_column=roles.weight,
            group_column=roles.group,
            stored_names=stored_names,
            line_column=None if line_numbers is None else line_column,
            decimal_mark=table.options.decimal,
            date_order=config.dates,
            missing_markers=config.missing,
            test_source_name=test_table.source_name if test_table else None,
            test_row_count=int((source_rows < test_table.row_count).sum()) if test_table else 0,
            top_k=config.top_k,
            class_positions=positions,
            notes=tuple(diagnostics),
        )

    batches = track_progress(iter_with_slices(_iter_row_groups(table)), "Typing columns")
    write_parquet(output_path, _iter_prefetched(starmap(convert_batch, batches)), create_record)
    return tuple(diagnostics)


class _TrainTestTable(Table):
    """The rows of data.test and then of data.path, so that new training rows change no test id.

    A column whose type differs between the two tables becomes text.
    """

    def __init__(
        self, training_table: Table, test_table: Table, optional_columns: Collection[str]
    ) -> None:
        """Concatenate `test_table`, which may lack `optional_columns`, and `training_table`."""
        self.test_table, self._training_table = test_table, training_table
        types = {
            name: data_type
            for name, data_type in training_table.column_types.items()
            if is_scalar_type(data_type)
        }
        self._test_names = {name: test_table.find_column(name) for name in types}
        if missing_names := [
            name for name in types if not self._test_names[name] and name not in optional_columns
        ]:
            raise InputError(
                f"{test_table.source_name}, which is data.test, lacks "
                f"{format_names(missing_names)}. Add what is missing, or list it in data.drop. "
                "Rows with no labels are for `rocwise predict`."
            )
        for name, test_name in self._test_names.items():
            if test_name is None or test_table.column_types[test_name] != types[name]:
                types[name] = pa.string()
        super().__init__(
            f"{training_table.source_name} and {test_table.source_name}",
            pa.schema(types.items()),
            training_table.row_count + test_table.row_count,
            training_table.options,
        )
        self.has_localized_numbers = (
            training_table.has_localized_numbers or test_table.has_localized_numbers
        )
        self.format_row = self._format_source_row
        if read_lines := test_table.read_line_numbers:  # only test rows are reported by line
            self.read_line_numbers = lambda: np.pad(read_lines(), (0, training_table.row_count))

    def _iter_stored_batches(
        self, stored_names: list[str], max_row_count: int
    ) -> Iterator[pa.RecordBatch]:
        test_names = [self._test_names[name] for name in stored_names]
        for table, names in (self.test_table, test_names), (self._training_table, stored_names):
            present_names = [name for name in names if name] or table.column_names[:1]
            for batch in table.iter_batches(present_names, max_row_count):
                arrays = (batch[name] if name else pa.nulls(len(batch)) for name in names)
                columns = [
                    array if array.type == self.column_types[name] else to_text(array)
                    for name, array in zip(stored_names, arrays, strict=True)
                ]
                yield pa.record_batch(columns, stored_names)

    def _format_source_row(self, row: int) -> str:
        table = self.test_table
        if row >= table.row_count:
            table, row = self._training_table, row - table.row_count
        return f"{table.format_row(row)} of {table.source_name}"


def _open_input(config: DataConfig, output_path: Path) -> Table:
    """Open data.path, together with data.test if it is set. Neither may be `output_path`."""
    paths = [Path(name) for name in (config.path, config.test) if name is not None]
    check_output_path(output_path, paths)
    table, *test_tables = (_open_table_or_recipe(path, config) for path in paths)
    if not test_tables:
        return table
    dropped_names = [table.require_column(name, "data.drop") for name in config.drop]
    return _TrainTestTable(table, test_tables[0], dropped_names)


def _open_table_or_recipe(path: Path, config: DataConfig) -> Table:
    if path.suffix.lower() in (".yaml", ".yml") and path.is_file():
        return create_example_table(path, config.to_read_options())
    return open_table(path, config.to_read_options())


def _choose_stored_names(table: Table, roles: ColumnRoles) -> dict[str, str]:
    """Rename the id column to ID_COLUMN, and prefix any other column that has that name."""
    conflicts = [
        name
        for name in table.column_names
        if normalize_column_name(name) == ID_COLUMN and name != roles.id
    ]
    prefix = find_unused_prefix(conflicts, [ID_COLUMN, *table.column_names], "column_")
    return {name: prefix + name for name in conflicts} | ({roles.id: ID_COLUMN} if roles.id else {})


def _iter_row_groups(table: Table) -> Iterator[pa.RecordBatch]:
    """Concatenate the batches of `table`, which may be tiny, into efficient row groups."""
    default_size = min(2**20, BATCH_VALUE_COUNT // len(table.column_names))
    group_size = max(default_size, min(MIN_ROW_GROUP_SIZE, 4 * default_size))
    buffered_batches = []
    for rows, batch in iter_with_slices(table.iter_batches(table.column_names, group_size)):
        buffered_batches.append(batch)
        if 2 * sum(map(len, buffered_batches)) > group_size or rows.stop == table.row_count:
            yield pa.concat_batches(buffered_batches) if len(buffered_batches) > 1 else batch
            buffered_batches = []


def _iter_prefetched(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """Yield `batches`, computing the next on another thread while the caller writes one."""
    with ThreadPoolExecutor(1) as executor:
        future = executor.submit(next, batches, None)
        while (batch := future.result()) is not None:
            future = executor.submit(next, batches, None)
            yield batch
