"""`Table`, the interface to every file format. It is read a column or a batch at a time."""

import unicodedata
from abc import ABC, abstractmethod
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa

from rocwise.core.arrays import Bools, Ints
from rocwise.core.errors import InputError, format_count, format_names, quote_value, suggest_name
from rocwise.core.limits import MAX_COLUMN_COUNT
from rocwise.core.schema import ReadOptions
from rocwise.io.arrow import ArrowArray, from_numpy, is_scalar_type

BATCH_VALUE_COUNT = 2**22  # rows × columns
HEAD_VALUE_COUNT = 2**18
RECORD_KEY = b"rocwise"  # the metadata key of the record in a file that rocwise stores


class Table(ABC):
    """Named columns, and the means to locate a row in an error message.

    Attributes:
        source_name: The table's name in messages.
        column_names: The result of `clean_column_names`. Every method takes these names.
        format_row: Formats a row index as the user would look for it, such as "line 7".
        read_line_numbers: Returns each row's line as a spreadsheet numbers it. It is None for
            formats that a spreadsheet does not open.
        path: The underlying file, if the table is read on demand.
        has_localized_numbers: Whether numbers in text columns are in the user's format. A
            workbook's are in Python's.
    """

    path: Path | None = None
    has_localized_numbers = True

    def __init__(
        self, source_name: str, schema: pa.Schema, row_count: int, options: ReadOptions
    ) -> None:
        self.source_name, self.row_count, self.options = source_name, row_count, options
        self.metadata: dict[bytes, bytes] = schema.metadata or {}
        if RECORD_KEY not in self.metadata:  # a stored file has columns besides the user's
            check_column_count(source_name, len(schema))
        self.column_names = clean_column_names(source_name, schema.names)
        self.column_types = dict(zip(self.column_names, schema.types, strict=True))
        self.format_row: Callable[[int], str] = _format_row_number
        self.read_line_numbers: Callable[[], Ints] | None = None
        self._stored_names = dict(zip(self.column_names, schema.names, strict=True))

    @abstractmethod
    def _iter_stored_batches(
        self, stored_names: list[str], max_row_count: int
    ) -> Iterator[pa.RecordBatch]:
        """Yield the columns that the schema names `stored_names`, `max_row_count` at a time."""

    def iter_batches(
        self, column_names: Sequence[str], max_row_count: int | None = None
    ) -> Iterator[pa.RecordBatch]:
        """Yield the columns `column_names` in nonempty batches of up to `max_row_count` rows."""
        max_row_count = max_row_count or max(1, min(2**20, BATCH_VALUE_COUNT // len(column_names)))
        stored_names = [self._stored_names[name] for name in column_names]
        for batch in self._iter_stored_batches(stored_names, max_row_count):
            if len(batch):
                yield batch.select(stored_names).rename_columns(list(column_names))

    def iter_column_chunks(self, column_name: str) -> Iterator[ArrowArray]:
        """Yield the column `column_name` in chunks."""
        return (batch[0] for batch in self.iter_batches([column_name]))

    def iter_categorical_chunks(self, column_name: str) -> Iterator[ArrowArray]:
        """Yield the low-cardinality column `column_name`, dictionary-encoded if that is faster."""
        return self.iter_column_chunks(column_name)

    def read_column(self, column_name: str) -> pa.ChunkedArray:
        """Return the entire column `column_name`."""
        chunks = list(self.iter_column_chunks(column_name))
        return pa.chunked_array(chunks, self.column_types[column_name])

    @property
    def head_row_count(self) -> int:
        """The number of rows in `head`."""
        return min(self.row_count, max(50, min(1000, HEAD_VALUE_COUNT // len(self.column_names))))

    @cached_property
    def head(self) -> dict[str, ArrowArray]:
        """The first rows of every column."""
        row_count = self.head_row_count
        batches: list[pa.RecordBatch] = []
        for batch in self.iter_batches(self.column_names, row_count):
            batches.append(batch)
            if sum(map(len, batches)) >= row_count:
                break
        head = batches[0] if len(batches) == 1 else pa.concat_batches(batches)[:row_count]
        return dict(zip(self.column_names, head.columns, strict=True))

    def format_location(self, row: int) -> str:
        """Return the location of the row index `row`, such as "scores.csv, line 7"."""
        return f"{self.source_name}, {self.format_row(row)}"

    def find_column(self, name: str) -> str | None:
        """Return the column named `name`, or else its only case-insensitive match, or None."""
        if name in self.column_types:
            return name
        matches = self._columns_by_normalized_name.get(normalize_column_name(name), [])
        if len(matches) > 1:
            raise InputError(
                f"{self.source_name}: {quote_value(name)} could be {format_names(matches)}. "
                "Give the column's exact name."
            )
        return matches[0] if matches else None

    def require_column(self, name: str, option_name: str) -> str:
        """Return `find_column(name)`, or raise an InputError that cites `option_name`."""
        if (column_name := self.find_column(name)) is None:
            raise InputError(
                f"{self.source_name} has no column {quote_value(name)} for {option_name}. "
                + suggest_name(name, self.column_names)
            )
        return column_name

    def require_scalar_column(self, column_name: str) -> str:
        """Return `column_name`, or raise an InputError if its type is nested or binary."""
        if not is_scalar_type(data_type := self.column_types[column_name]):
            raise InputError(
                f"{self.source_name}: the column {quote_value(column_name)} holds {data_type}. "
                "Save it as text or numbers."
            )
        return column_name

    @cached_property
    def _columns_by_normalized_name(self) -> dict[str, list[str]]:
        columns: dict[str, list[str]] = {}
        for name in self.column_names:
            columns.setdefault(normalize_column_name(name), []).append(name)
        return columns


class MemoryTable(Table):
    """An Arrow table in memory."""

    def __init__(self, source_name: str, arrow_table: pa.Table, options: ReadOptions) -> None:
        super().__init__(source_name, arrow_table.schema, len(arrow_table), options)
        self._arrow_table = arrow_table

    def _iter_stored_batches(
        self, stored_names: list[str], max_row_count: int
    ) -> Iterator[pa.RecordBatch]:
        yield from self._arrow_table.select(stored_names).to_batches(max_row_count)


class RowSubset(Table):
    """The rows of `table` where `keep_mask` is true. Errors locate a row in the original table."""

    def __init__(self, table: Table, keep_mask: Bools) -> None:
        schema = pa.schema(table.column_types.items())
        super().__init__(table.source_name, schema, int(keep_mask.sum()), table.options)
        self._table, self._keep_mask = table, keep_mask
        self.has_localized_numbers = table.has_localized_numbers
        self.format_row = lambda row: table.format_row(int(np.flatnonzero(keep_mask)[row]))
        if read_line_numbers := table.read_line_numbers:
            self.read_line_numbers = lambda: read_line_numbers()[keep_mask]

    def _iter_stored_batches(
        self, stored_names: list[str], max_row_count: int
    ) -> Iterator[pa.RecordBatch]:
        for rows, batch in iter_with_slices(self._table.iter_batches(stored_names, max_row_count)):
            yield batch.filter(from_numpy(self._keep_mask[rows]))


class FlattenedTable(Table):
    """The columns of `table`, with a column such as `scores.cat` for each field of a struct."""

    def __init__(self, table: Table) -> None:
        fields_by_column = {
            name: _flatten_field(pa.field(name, data_type))
            for name, data_type in table.column_types.items()
        }
        self._table = table
        self._parents = {
            field.name: name for name, fields in fields_by_column.items() for field in fields
        }
        schema = pa.schema(chain.from_iterable(fields_by_column.values()), table.metadata)
        super().__init__(table.source_name, schema, table.row_count, table.options)
        self.path, self.format_row = table.path, table.format_row

    def _iter_stored_batches(
        self, stored_names: list[str], max_row_count: int
    ) -> Iterator[pa.RecordBatch]:
        parents = [*dict.fromkeys(self._parents[name] for name in stored_names)]
        for batch in self._table.iter_batches(parents, max_row_count):
            columns: dict[str, ArrowArray] = {}
            pending = [*zip(batch.schema, batch.columns, strict=True)]
            for field, array in pending:
                if is_record_type(field.type):
                    pending += zip(field.flatten(), array.flatten(), strict=True)
                else:
                    columns[field.name] = array
            yield pa.record_batch(columns)


def is_record_type(data_type: pa.DataType) -> bool:
    """Return whether `data_type` is a struct, other than one of Spark's vectors."""
    return pa.types.is_struct(data_type) and "values" not in data_type.names


def _flatten_field(field: pa.Field) -> list[pa.Field]:
    if not is_record_type(field.type):
        return [field]
    return [leaf for child in field.flatten() for leaf in _flatten_field(child)]


def iter_with_slices(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[slice, pa.RecordBatch]]:
    """Yield each of the consecutive `batches` after the slice of rows that it holds."""
    start = 0
    for batch in batches:
        yield slice(start, start := start + len(batch)), batch


def iter_overlaid_batches(
    table: Table, arrays: Mapping[str, ArrowArray], column_names: Sequence[str], max_row_count: int
) -> Iterator[pa.RecordBatch]:
    """Yield `column_names`, from `arrays` or else `table`, `max_row_count` at a time."""
    arrays = {name: arrays[name] for name in column_names if name in arrays}
    if not (other_names := [name for name in column_names if name not in arrays]):
        yield from pa.table(arrays).to_batches(max_row_count)
        return
    for rows, batch in iter_with_slices(table.iter_batches(other_names, max_row_count)):
        columns = dict(zip(other_names, batch.columns, strict=True))
        yield pa.record_batch(columns | {name: array[rows] for name, array in arrays.items()})


def clean_name(name: str) -> str:
    """Return `name` without surrounding whitespace, in Unicode normal form C."""
    return unicodedata.normalize("NFC", name.strip())


def normalize_column_name(name: str) -> str:
    """Return the case-insensitive key by which `name` is compared if it has no exact match."""
    return clean_name(name).casefold()


def clean_column_names(source_name: str, header: Sequence[str]) -> list[str]:
    """Clean the names in `header`. An empty one becomes "Unnamed: " and its index.

    Raises:
        InputError: The table `source_name` has duplicate names.
    """
    names = [clean_name(name) or f"Unnamed: {index}" for index, name in enumerate(header)]
    if duplicates := [name for name, count in Counter(names).items() if count > 1]:
        raise InputError(
            f"{source_name} has more than one column called {format_names(duplicates)}. "
            "Rename or remove one."
        )
    return names


def check_column_count(source_name: str, column_count: int) -> None:
    """Raise an InputError about the table `source_name` if `column_count` exceeds the limit."""
    if column_count > MAX_COLUMN_COUNT:
        raise InputError(
            f"{source_name} has {format_count(column_count, 'column')}, and the limit is "
            f"{MAX_COLUMN_COUNT:,}. Remove some, and check that the table has a row for each "
            "example."
        )


def _format_row_number(row: int) -> str:
    return f"row {row + 1:,}"
