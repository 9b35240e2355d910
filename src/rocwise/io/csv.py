"""CSV and TSV, plain or compressed. Values are read as text, and parsed by their consumer."""

import codecs
import importlib.util
import io
import re
import shutil
import tempfile
import weakref
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, partial
from itertools import chain, islice
from pathlib import Path
from types import ModuleType

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from rocwise.core import limits
from rocwise.core.arrays import Ints
from rocwise.core.errors import InputError, format_cause, format_count, quote_value
from rocwise.core.executors import track_progress
from rocwise.core.schema import ReadOptions
from rocwise.io.arrow import from_numpy, from_text, to_numpy
from rocwise.io.header import (
    HEADER_SEARCH_ROW_COUNT,
    check_no_totals_row,
    find_header,
    has_content,
    is_numeric_text,
    parse_header,
)
from rocwise.io.parquet import ParquetTable, write_parquet
from rocwise.io.table import MemoryTable, Table, iter_with_slices, normalize_column_name

BLOCK_BYTES = 2**22  # also the maximum length of a row

_DELIMITERS = ",;\t|"
_UNAMBIGUOUS_FLOAT_PATTERN = re.compile(r"-?(0|\d+\.\d{4,}|0\.\d+|\d\.\d+e[-+]?\d+|1\.0|1)")
_ESCAPED_FORMULA_PATTERN = r"^'([-+=@\t\r])"  # as `output.write_table` writes it
_EMPTY_STRING = from_text([""])[0]
_R_ROW_NAMES_HINT = " From R, write it with row.names = FALSE."


def _create_csv_parser() -> ModuleType:
    """Return a private instance of the `_csv` module, which has its own `field_size_limit`."""
    spec = importlib.util.find_spec("_csv")
    assert spec is not None and spec.loader is not None
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    module.field_size_limit(BLOCK_BYTES)
    return module


_csv = _create_csv_parser()


def read_csv(path: Path, options: ReadOptions, expected_columns: Collection[str]) -> Table:
    """Read `path` with `options`. Its header is the row that names the most `expected_columns`.

    Arrow reads a normalized copy of a file that is not regular UTF-8. It could transcode and skip
    rows itself, but only through Python callbacks. Its threads may release those during
    interpreter shutdown, and the process then never exits.
    """
    try:
        is_utf8 = codecs.lookup(options.encoding).name == "utf-8"
        file = _CsvFile.from_path(path, options.encoding, expected_columns)
        if is_utf8:
            with suppress(pa.ArrowInvalid):
                return _parse_table(file, options)
        with tempfile.TemporaryDirectory(prefix="rocwise-") as directory:
            return _parse_table(file.write_normalized_copy(Path(directory, "rows.csv")), options)
    except (LookupError, UnicodeError) as error:
        raise InputError(
            f"{path} cannot be read as {quote_value(options.encoding)} text. Save it as UTF-8, or "
            f"name its encoding with {options.format_option('encoding')}, such as cp1252 or "
            "utf-16. If it is not text, save it as .csv, .csv.gz, .parquet or .xlsx."
        ) from error
    except (_csv.Error, pa.ArrowInvalid, OSError) as error:
        if getattr(error, "errno", None):
            raise
        cause = format_cause(error)
        raise InputError(
            f"{path} is truncated, damaged or not a table ({cause}). "
            "Look for an unclosed quote, or save it again."
        ) from error


def open_stream(path: Path) -> pa.NativeFile:
    """Open `path` for reading bytes, decompressed according to its suffix."""
    return pa.input_stream(path, compression="gzip" if path.suffix.lower() == ".gz" else "detect")


def iter_lines(path: Path, encoding: str) -> Iterator[str]:
    """Yield the lines of `path` in `encoding`. An overlong line is rejected before it is read."""
    with io.TextIOWrapper(open_stream(path), encoding=encoding, newline="") as file:
        for line_number, line in enumerate(iter(partial(file.readline, BLOCK_BYTES), ""), 1):
            if len(line) == BLOCK_BYTES:
                raise InputError(
                    f"{path}, line {line_number:,} is longer than the limit of "
                    f"{BLOCK_BYTES >> 20} MB. Check that the file is a table, with a line for "
                    "each row."
                )
            yield line


@dataclass(frozen=True)
class _CsvFile:
    """A file with its dialect and header."""

    path: Path
    encoding: str
    delimiter: str
    header_line_count: int  # the header and all lines above it
    column_names: list[str]
    is_text_quoted: bool  # as R and Arrow write it
    float_columns: frozenset[str] = frozenset()
    normalized_path: Path | None = None  # a copy of the data rows, which Arrow reads instead

    @classmethod
    def from_path(cls, path: Path, encoding: str, expected_columns: Collection[str]) -> _CsvFile:
        """Detect the dialect of `path` in `encoding` that best matches `expected_columns`."""
        lines, char_count = [], 0
        for line in islice(iter_lines(path, encoding), HEADER_SEARCH_ROW_COUNT):
            lines.append(line.removeprefix("\ufeff"))
            if (char_count := char_count + len(line)) > BLOCK_BYTES // 4 and len(lines) > 3:
                break
        if not has_content(lines):
            raise InputError(f"{path} is empty. It needs a header and rows.")
        candidates = []
        for delimiter in _DELIMITERS:
            line_numbers, rows = zip(*_iter_records(lines, delimiter), strict=True)
            header_score, header_index = find_header(rows, expected_columns)
            line_count = (*line_numbers, len(lines) + 1)[header_index + 1] - 1
            candidates.append((header_score, delimiter, line_count, rows, header_index))
        _, delimiter, line_count, rows, header_index = max(candidates, key=lambda item: item[0])
        names = parse_header(str(path), rows, header_index, expected_columns)
        is_header_quoted = lines[line_count - 1].count('"') >= 2 * len(names)
        is_text_quoted = is_header_quoted and '"' in "".join(lines[line_count:])
        if is_text_quoted:
            names = [re.sub(_ESCAPED_FORMULA_PATTERN, r"\1", name) for name in names]
        return cls(path, encoding, delimiter, line_count, names, is_text_quoted)

    def detect_float_columns(self, text_columns: Collection[str]) -> _CsvFile:
        """Return a copy that parses columns like 0.123 as floats, except for `text_columns`."""
        rows = [record for _, record in islice(self._iter_data_records(), 20)]
        text_names = set(map(normalize_column_name, text_columns))
        float_columns = (
            name
            for name, *values in zip(self.column_names, *rows, strict=False)
            if normalize_column_name(name) not in text_names
            and all(map(_UNAMBIGUOUS_FLOAT_PATTERN.fullmatch, values))
            and "." in "".join(values)
        )
        return replace(self, float_columns=frozenset(float_columns))

    def iter_batches(self) -> Iterator[pa.RecordBatch]:
        """Yield the nonempty data rows."""
        column_types = {
            name: pa.float64() if name in self.float_columns else pa.string()
            for name in self.column_names
        }
        options = (
            pyarrow.csv.ReadOptions(
                column_names=self.column_names,
                skip_rows=0 if self.normalized_path else self.header_line_count,
                block_size=BLOCK_BYTES,
            ),
            pyarrow.csv.ParseOptions(delimiter=self.delimiter, newlines_in_values=True),
            pyarrow.csv.ConvertOptions(
                column_types=column_types,
                null_values=["NA"] if self.is_text_quoted else [],  # R's unquoted missing value
                strings_can_be_null=True,
                quoted_strings_can_be_null=False,
            ),
        )
        with open_stream(self.normalized_path or self.path) as stream:
            # Reading an entire file uses every core, and streaming it only one.
            if stream.seekable() and 2 * stream.size() <= limits.MAX_IN_MEMORY_BYTES:
                batches = pyarrow.csv.read_csv(stream, *options).to_batches()
            else:
                batches = pyarrow.csv.open_csv(stream, *options)
            batches = filter(len, batches if self.float_columns else map(_drop_empty_rows, batches))
            yield from map(_unescape_batch, batches) if self.is_text_quoted else batches

    def format_row(self, row: int) -> str:
        """Return the line of the row index `row`. It rereads the file, so it is only for errors."""
        return f"line {next(islice(self._iter_data_records(), row, None))[0]:,}"

    def read_line_numbers(self, row_count: int) -> Ints:
        """Number all `row_count` rows as a spreadsheet does, by counting records, not lines."""
        lines = partial(iter_lines, self.path, self.encoding)
        if self.header_line_count == 1 and sum(1 for _ in lines()) == 1 + row_count:
            return np.arange(2, 2 + row_count)
        records = enumerate(_iter_records(lines(), self.delimiter), 1)
        numbers = [number for number, (_, record) in records if has_content(record)]
        return np.array(numbers[-row_count:])

    def write_normalized_copy(self, copy_path: Path) -> _CsvFile:
        """Copy the nonempty data rows to `copy_path` as UTF-8, and return a reader of the copy.

        Raises:
            InputError: A row has too few or too many cells.
        """
        record_lines: list[str] = []

        def iter_recorded_lines() -> Iterator[str]:
            for line in iter_lines(self.path, self.encoding):
                record_lines.append(line)
                yield line

        is_first_row = True
        with copy_path.open("w", encoding="utf-8", newline="") as copy:
            copy.write("\n")  # Arrow rejects a file of zero bytes
            for line_number, record in _iter_records(iter_recorded_lines(), self.delimiter):
                if line_number > self.header_line_count and has_content(record):
                    if len(record) != len(self.column_names):
                        raise self._create_cell_count_error(line_number, record, is_first_row)
                    copy.writelines(record_lines)
                    is_first_row = False
                record_lines.clear()
        return replace(self, normalized_path=copy_path)

    def _iter_data_records(self) -> Iterator[tuple[int, list[str]]]:
        lines = iter_lines(self.path, self.encoding)
        for line_number, record in _iter_records(lines, self.delimiter):
            if line_number > self.header_line_count and has_content(record):
                yield line_number, record

    def _create_cell_count_error(
        self, line_number: int, record: list[str], is_first_row: bool
    ) -> InputError:
        column_count = len(self.column_names)
        return InputError(
            f"{self.path}, line {line_number:,}: {quote_value(self.delimiter.join(record))} has "
            f"{format_count(len(record), 'cell')} where the header has {column_count}. "
            f"Remove or complete it, and quote cells that contain {quote_value(self.delimiter)}."
            + (_R_ROW_NAMES_HINT if is_first_row and len(record) == column_count + 1 else "")
        )


def _parse_table(file: _CsvFile, options: ReadOptions) -> Table:
    if options.is_predictions_table and options.decimal != ",":
        # Arrow parses floats faster. If it rejects a value, every column is read as text.
        with suppress(pa.ArrowInvalid):
            return _collect_batches(file.detect_float_columns(options.text_columns), options)
    return _collect_batches(file, options)


def _collect_batches(file: _CsvFile, options: ReadOptions) -> Table:
    """Keep a small `file` in memory, and stream a large one into a temporary Parquet file."""
    source_name, buffered_batches, byte_count = str(file.path), [], 0
    batches = track_progress(_iter_validated_batches(file), "Reading")
    for batch in batches:
        buffered_batches.append(batch)
        if (byte_count := byte_count + batch.nbytes) > limits.MAX_IN_MEMORY_BYTES:
            break
    if not buffered_batches:
        raise InputError(f"{source_name} has a header and no rows. Check how it was saved.")

    table: Table
    if byte_count <= limits.MAX_IN_MEMORY_BYTES:
        table = MemoryTable(source_name, pa.Table.from_batches(buffered_batches), options)
    else:
        directory = Path(tempfile.mkdtemp(prefix="rocwise-"))
        weakref.finalize(file, shutil.rmtree, directory, ignore_errors=True)
        write_parquet(directory / "table.parquet", _iter_row_groups(buffered_batches, batches))
        table = ParquetTable(directory / "table.parquet", options, source_name)
    table.format_row = file.format_row
    table.read_line_numbers = cache(partial(file.read_line_numbers, table.row_count))
    check_no_totals_row(table, [str(column[-1].as_py()) for column in buffered_batches[-1].columns])
    return table


def _iter_validated_batches(file: _CsvFile) -> Iterator[pa.RecordBatch]:
    for rows, batch in iter_with_slices(file.iter_batches()):
        if (row := _find_unclosed_quote(batch, file.delimiter)) is not None:
            raise InputError(
                f"{file.path}, {file.format_row(rows.start + row)}: a quote opens here and never "
                "closes on this line, so the rows below it are read as one cell. Remove it, or "
                "quote the entire cell."
            )
        yield batch


def _iter_row_groups(
    buffered_batches: list[pa.RecordBatch], remaining_batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    """Concatenate all batches into row groups, and leave only the last in `buffered_batches`."""
    drained_batches = (buffered_batches.pop(0) for _ in range(len(buffered_batches)))
    batches = chain(drained_batches, remaining_batches)
    while group := list(islice(batches, 16)):
        yield pa.concat_batches(group)
        last_batch = group[-1]
    buffered_batches.append(last_batch)


def _find_unclosed_quote(batch: pa.RecordBatch, delimiter: str) -> int | None:
    """Return the index of a row in `batch` where an unclosed quote has absorbed later rows.

    A valid cell may span lines too, but its lines do not have numbers in exactly the columns
    where its row has them.
    """
    min_length = batch.nbytes / len(batch) / 2 - 2 * batch.num_columns  # half a row's text
    for column in batch.columns:
        if column.type != pa.string() or pc.max(pc.binary_length(column)).as_py() < min_length:
            continue
        for row in np.flatnonzero(to_numpy(pc.match_substring(column, "\n"))).tolist():
            is_numeric = [is_numeric_text(str(other[row].as_py())) for other in batch.columns]
            records = [line.split(delimiter) for line in column[row].as_py().splitlines()[1:]]
            match_count = sum([*map(is_numeric_text, record)] == is_numeric for record in records)
            min_match_count = 1 if any(is_numeric) else max(3, len(records) - 1)
            if match_count >= min_match_count and batch.num_columns > 1:
                return int(row)
    return None


def _drop_empty_rows(batch: pa.RecordBatch) -> pa.RecordBatch:
    empty_rows = np.arange(len(batch))
    for column in batch.columns:
        text = column if len(empty_rows) == len(batch) else column.take(from_numpy(empty_rows))
        lengths = to_numpy(pc.binary_length(pc.utf8_trim_whitespace(text)), fill_value=1)
        if not len(empty_rows := empty_rows[lengths == 0]):
            return batch
    return batch.take(from_numpy(np.delete(np.arange(len(batch)), empty_rows)))


def _unescape_batch(batch: pa.RecordBatch) -> pa.RecordBatch:
    """Replace nulls in `batch` with empty strings, and remove apostrophes that escape formulas."""
    columns = batch.columns
    for index, column in enumerate(columns):
        if column.type == pa.string():
            if pc.any(pc.starts_with(column, "'")).as_py():
                column = pc.replace_substring_regex(column, _ESCAPED_FORMULA_PATTERN, r"\1")
            columns[index] = pc.coalesce(column, _EMPTY_STRING) if column.null_count else column
    return pa.record_batch(columns, batch.schema.names)


def _iter_records(lines: Iterable[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    """Yield the one-based line number at which each record in `lines` starts, and its cells."""
    reader, line_number = _csv.reader(lines, delimiter=delimiter), 1
    for record in reader:
        yield line_number, record
        line_number = reader.line_num + 1
