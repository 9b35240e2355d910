"""`open_table`, which opens every supported format, and the readers that load an entire file.

Those are the readers of JSON, NumPy's .npz and workbooks.
"""

import glob
import json
import re
import zlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path
from typing import Any
lazy from zipfile import BadZipFile, ZipFile

import msgspec
import numpy as np
import pyarrow as pa
lazy import pyarrow.json as arrow_json
lazy from python_calamine import CalamineError, CalamineWorkbook

from rocwise.core.arrays import Array
from rocwise.core.errors import InputError, format_cause, format_names, quote_value, suggest_name
from rocwise.core.limits import check_memory
from rocwise.core.schema import ReadOptions
from rocwise.io.arrow import ArrowArray, from_numpy, from_text
from rocwise.io.labels import compute_natural_sort_key
from rocwise.io.output import DELIMITER_BY_SUFFIX
from rocwise.io.parquet import PARQUET_SUFFIXES, ParquetDirectoryTable, ParquetTable
from rocwise.io.table import MemoryTable, Table, normalize_column_name
lazy from rocwise.io.conventions import is_output_name
lazy from rocwise.io.csv import BLOCK_BYTES, iter_lines, open_stream, read_csv
lazy from rocwise.io.header import (
    HEADER_SEARCH_ROW_COUNT,
    check_no_totals_row,
    find_header,
    has_content,
    parse_header,
)

_WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xls", ".ods")
_JSON_SUFFIXES = (".jsonl", ".ndjson", ".json")
_UNSUPPORTED_FORMATS = {
    (".zip", ".tar", ".tgz", ".7z", ".rar"): "an archive. Unpack it, and name the table inside",
    (".arff",): "an ARFF file. Save it as CSV: scipy.io.arff.loadarff and Weka both read it",
    (".npy",): "a single array. Save the labels beside it: np.savez(path, label=y, scores=p)",
    (".pkl", ".pickle", ".joblib", ".pt", ".pth"): "a pickle, which could run code. Save it as "
    "CSV, Parquet or .npz",
}
_MEMORY_HINT = "Save it as Parquet, which is read a column at a time."
_NONEMPTY_CELL_PATTERN = re.compile(rb'<(?:\w+:)?c (?:[^>]* )?r="([A-Z]+)(\d+)"[^>]*(?<!/)>')
_MAX_EMPTY_CELL_COUNT = 2**22  # in a sheet that is almost entirely empty


def open_table(path: Path, options: ReadOptions, expected_columns: Collection[str] = ()) -> Table:
    """Open `path` with `options`, in the format that its suffix indicates.

    The header is the row that names `expected_columns`, which default to the label column.
    """
    expected_columns = expected_columns or [options.label]
    suffixes = {suffix.lower() for suffix in path.suffixes[-2:]}
    suffix = (path.with_suffix("") if ".gz" in suffixes else path).suffix.lower()
    _check_supported_path(path, suffix)
    table: Table
    if path.is_dir():
        table = ParquetDirectoryTable(path, options)
    elif suffix == ".npz":
        table = read_npz(path, options, expected_columns)
    elif suffix in _JSON_SUFFIXES:
        table = read_json(path, options)
    elif suffixes.intersection(PARQUET_SUFFIXES) and suffix not in DELIMITER_BY_SUFFIX:
        table = ParquetTable(path, options)
    elif suffix in _WORKBOOK_SUFFIXES:
        table = read_workbook(path, options, expected_columns)
    else:
        table = read_csv(path, options, expected_columns)
    if not table.row_count:
        raise InputError(f"{path} has no rows. Check how it was saved.")
    return table


def expand_pattern(pattern: Path) -> list[Path]:
    """Return `pattern` if it exists, or else the paths that it matches, in natural order."""
    if pattern.exists():
        return [pattern]
    matches = glob.glob(str(pattern))  # noqa: PTH207 - Path.glob takes no absolute pattern
    return [Path(name) for name in sorted(matches, key=compute_natural_sort_key)]


def _check_supported_path(path: Path, suffix: str) -> None:
    if not path.exists():
        if re.match(r"[a-z][a-z0-9+]+:[/\\]", str(path)):
            url = str(path).replace(":/", "://", 1)
            raise InputError(f"{url} is a URL. Download it first, such as with `dvc import-url`.")
        raise InputError(f"{path} does not exist. Check the path.")
    if path.is_dir():
        return
    if not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Save the table to a file first.")
    for suffixes, description in _UNSUPPORTED_FORMATS.items():
        if suffix in suffixes:
            raise InputError(f"{path} is {description}.")


def read_json(path: Path, options: ReadOptions) -> Table:
    """Read JSON or JSON Lines from `path` with `options`. Objects become columns such as `a.b`."""
    try:
        is_compressed = path.suffix.lower() == ".gz"
        with open_stream(path) as stream:
            is_document = stream.read(1) == b"[" or ".json" in map(str.lower, path.suffixes[-2:])
        size = _measure_decompressed_size(path) if is_compressed else path.stat().st_size
        check_memory((10 if is_document else 2) * size, f"Reading {path}", _MEMORY_HINT)
        lines = _convert_json_to_lines(path) if is_document else None
        with open_stream(path) if lines is None else pa.BufferReader(lines) as stream:
            table = arrow_json.read_json(stream, arrow_json.ReadOptions(block_size=BLOCK_BYTES))
    except (pa.ArrowException, OSError) as error:
        if getattr(error, "errno", None):
            raise
        raise _create_json_error(path, error) from error
    return MemoryTable(str(path), table.flatten(), options)


def _measure_decompressed_size(path: Path) -> int:
    with open_stream(path) as stream:
        return sum(map(len, iter(lambda: stream.read(BLOCK_BYTES), b"")))


def _convert_json_to_lines(path: Path) -> pa.Buffer | None:
    """Return the rows of the JSON document at `path` as JSON Lines, or None if it has several."""
    try:
        with open_stream(path) as stream:
            rows = _to_json_rows(json.loads(stream.read()))
        text = msgspec.json.Encoder().encode_lines(rows)
    except (ValueError, RecursionError) as error:
        if getattr(error, "msg", "") == "Extra data":
            return None
        raise InputError(f"{path} is not valid JSON ({error}). Correct it.") from error
    if not rows or not all(isinstance(row, dict) for row in rows):
        raise InputError(
            f"{path} holds no table. Save an array with an object for each row, or an object with "
            "a list for each column."
        )
    buffer = pa.BufferOutputStream()  # Arrow's threads must not hold memory that Python owns
    buffer.write(text)
    return buffer.getvalue()


def _to_json_rows(document: Any) -> list[Any]:
    """Return the rows of `document`. Beside an object's longest lists, its values are metadata."""
    match document:
        case list():
            return document
        case {"columns": [*names], "data": [*rows]} if all(isinstance(row, list) for row in rows):
            return [dict(zip(map(str, names), row, strict=True)) for row in rows]  # pandas' "split"
        case dict() if document and all(isinstance(value, dict) for value in document.values()):
            keys = [*next(iter(document.values()))]
            if "".join(keys).isdecimal():  # pandas' default: by column, and then by index
                return [
                    {name: values.get(key) for name, values in document.items()} for key in keys
                ]
            return [{"id": key} | row for key, row in document.items()]
        case dict():
            lists = {name: value for name, value in document.items() if isinstance(value, list)}
            length = max(map(len, lists.values()), default=0)
            columns = {name: values for name, values in lists.items() if len(values) == length}
            if len(columns) == 1:
                return columns.popitem()[1]
            records = zip(*columns.values(), strict=True)
            return [dict(zip(columns, values, strict=True)) for values in records]
    return []


def _create_json_error(path: Path, arrow_error: Exception) -> InputError:
    """Locate the invalid line in `path`, as `arrow_error` counts rows from the start of a block."""
    location, cause = str(path), re.sub(r"JSON parse error: |\.? in row \d+", "", str(arrow_error))
    with suppress(OSError, UnicodeError):
        is_type_conflict = "changed from" in cause  # the syntax is valid
        lines = () if is_type_conflict else iter_lines(path, "utf-8-sig")
        for line_number, line in enumerate(lines, 1):
            try:
                msgspec.json.decode(line.strip() or "{}", type=dict)
            except msgspec.MsgspecError as line_error:
                location, cause = f"{path}, line {line_number:,}", str(line_error)
                break
    return InputError(
        f"{location}: this is not JSON with one schema ({format_cause(cause)}). Give "
        "each key one type, and in JSON Lines write one object a line, with null in place of NaN."
    )


def read_npz(path: Path, options: ReadOptions, expected_columns: Collection[str]) -> Table:
    """Read `path` with `options`. Its columns are the arrays as long as `expected_columns`."""
    expected_names = {normalize_column_name(name) for name in expected_columns}
    arrays = _load_arrays(path, {*expected_names, normalize_column_name(options.score or "")})
    expected_lengths = [
        len(array)
        for name, array in arrays.items()
        if normalize_column_name(name) in expected_names
    ]
    row_count = max(expected_lengths or map(len, arrays.values()), default=0)
    columns = {}
    for name, array in arrays.items():
        is_transposed = array.shape[1:] == (row_count,) and is_output_name(name)
        if len(array) == row_count and array.ndim <= 2:
            columns[name] = _to_column(array)
        elif name == options.score if options.score else is_transposed:
            raise InputError(
                f"{path}: the array {quote_value(name)} has shape {array.shape}, and "
                f"{format_names(expected_columns)} has {row_count:,} rows. Save the scores as "
                "rows × classes."
            )
    return MemoryTable(str(path), pa.table(columns), options)


def _load_arrays(path: Path, required_names: Collection[str]) -> dict[str, Array]:
    """Load the nonempty arrays. A pickled one is skipped, or if in `required_names`, rejected."""
    arrays = {}
    try:
        with ZipFile(path) as archive:
            size = sum(member.file_size for member in archive.infolist())
        check_memory(2 * size, f"Reading {path}", _MEMORY_HINT)
        with np.load(path, allow_pickle=False) as file:
            for name in file:
                try:
                    arrays[name] = np.asarray(file[name])
                except ValueError as error:
                    if normalize_column_name(name) in required_names:
                        raise InputError(
                            f"{path}: the array {quote_value(name)} is pickled or damaged. Save it "
                            "as numbers, or as text with .astype(str)."
                        ) from error
    except (BadZipFile, EOFError, zlib.error) as error:
        raise InputError(f"{path} is damaged or not an .npz ({error}). Save it again.") from error
    return {name: array for name, array in arrays.items() if array.ndim and array.size}


def _to_column(array: Array) -> ArrowArray:
    """Convert `array` to Arrow. A matrix with several columns becomes a column of lists."""
    values = array.ravel()
    if values.dtype.kind in "biuf":
        needs_float64 = values.dtype.kind == "f" and values.dtype != np.float32
        dtype = np.dtype(float) if needs_float64 else values.dtype.newbyteorder("=")
        column = from_numpy(values.astype(dtype, copy=False))
    elif values.dtype.kind == "S":
        column = from_text(value.decode(errors="replace") for value in values.tolist())
    else:
        column = from_text(map(str, values.tolist()))
    list_size = array.size // len(array)
    return column if list_size == 1 else pa.FixedSizeListArray.from_arrays(column, list_size)


def read_workbook(path: Path, options: ReadOptions, expected_columns: Collection[str]) -> Table:
    """Read the sheet of `path` that `options` names, or else the one with `expected_columns`.

    Values become text, so that they are parsed exactly as those of a CSV file are.
    """
    try:
        workbook = CalamineWorkbook.from_path(path)
        if path.suffix.lower() in (".xlsx", ".xlsm"):
            _check_sheet_density(path)
        rows = _read_sheet(workbook, _select_sheet(path, workbook, options, expected_columns))
    except (CalamineError, BadZipFile, zlib.error) as error:
        raise InputError(
            f"{path} is damaged or not a workbook ({error}). Save it again."
        ) from error

    first_rows = rows[:HEADER_SEARCH_ROW_COUNT]
    _, header_index = find_header(first_rows, expected_columns)
    data_indices = [i for i in range(header_index + 1, len(rows)) if has_content(rows[i])]
    if not data_indices:
        raise InputError(f"{path} has no rows below a header. Check the sheet.")
    columns = [from_text(values) for values in zip(*(rows[i] for i in data_indices), strict=True)]
    column_names = parse_header(str(path), first_rows, header_index, expected_columns)
    table = MemoryTable(str(path), pa.table(columns, column_names), options._replace(decimal=None))
    table.has_localized_numbers = False
    table.format_row = lambda row: f"row {data_indices[row] + 1:,}"
    table.read_line_numbers = lambda: np.array(data_indices) + 1
    check_no_totals_row(table, rows[data_indices[-1]])
    return table


def _check_sheet_density(path: Path) -> None:
    """Reject a sparse sheet. Calamine allocates its bounding box, which can take gigabytes."""
    with ZipFile(path) as archive:
        for name in filter(re.compile(r"xl/worksheets/[^/]+\.xml").fullmatch, archive.namelist()):
            nonempty_count, column_letters, height = 0, {b"A"}, 0
            with archive.open(name) as sheet:
                while block := sheet.read(2**22):
                    if references := _NONEMPTY_CELL_PATTERN.findall(block):
                        nonempty_count += len(references)
                        height = int(references[-1][1])
                        column_letters.update(letters for letters, _ in references)
            last_column = max(column_letters, key=lambda letters: (len(letters), letters))
            width = sum((code - 64) * 26**power for power, code in enumerate(last_column[::-1]))
            if width * height > _MAX_EMPTY_CELL_COUNT + 10 * nonempty_count:
                raise InputError(
                    f"{path}: a sheet has only {nonempty_count:,} nonempty cells, but extends to "
                    f"{last_column.decode()}{height}. Delete the stray cells outside the table "
                    "(Ctrl+End goes to the farthest), or save the table as CSV."
                )


def _select_sheet(
    path: Path, workbook: CalamineWorkbook, options: ReadOptions, expected_columns: Collection[str]
) -> str:
    sheet_names = workbook.sheet_names
    if options.sheet is not None:
        if options.sheet not in sheet_names:
            hint = suggest_name(options.sheet, sheet_names)
            raise InputError(f"{path} has no sheet {quote_value(options.sheet)}. {hint}")
        return options.sheet
    expected_names = {normalize_column_name(name) for name in expected_columns}
    matching_names = [
        sheet_name
        for sheet_name in (sheet_names if len(sheet_names) > 1 else ())
        if any(
            normalize_column_name(cell) in expected_names
            for row in _read_sheet(workbook, sheet_name, HEADER_SEARCH_ROW_COUNT)
            for cell in row
        )
    ]
    if len(matching_names) > 1:
        raise InputError(
            f"{path}: the sheets {format_names(matching_names)} could each be the table. "
            f"Choose one with {options.format_option('sheet')}."
        )
    return (matching_names or sheet_names)[0]


def _read_sheet(
    workbook: CalamineWorkbook, sheet_name: str, max_row_count: int | None = None
) -> list[list[str]]:
    sheet = workbook.get_sheet_by_name(sheet_name, load_merged_cells=False)
    rows = sheet.to_python(skip_empty_area=False, nrows=max_row_count)
    return [[_format_cell(cell) for cell in row] for row in rows]


def _format_cell(cell: object) -> str:
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)
