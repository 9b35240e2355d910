"""Writing of text, JSON and tables: atomically, in UTF-8, and never over an input."""

import errno
import io
import os
import shutil
import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import chain
from operator import call
from pathlib import Path
from typing import Any

import msgspec
lazy import psutil
lazy import pyarrow as pa
lazy import pyarrow.compute as pc
lazy import pyarrow.csv as arrow_csv

from rocwise.core.errors import InputError
lazy from rocwise.io.arrow import ArrowArray, decode_dictionary, from_text, is_text_type
lazy from rocwise.io.parquet import PARQUET_SUFFIXES, write_parquet

DELIMITER_BY_SUFFIX = {".csv": ",", ".tsv": "\t"}

_FORMULA_PATTERN = r"^[-+=@\t\r]"
_DECIMAL_PATTERN = r"^[-+]?\d*\.?\d+$"


@contextmanager
def replace_atomically(path: Path) -> Iterator[Path]:
    """Yield a temporary path for a new file or directory, and rename it to `path` on success."""
    # Without `resolve`, creating `new` in `new/../old` would expose a file that was checked as
    # absent.
    path.parent.resolve().mkdir(parents=True, exist_ok=True)
    for candidate_path in path.parent.glob(".*.partial"):
        name, _, process_id = candidate_path.stem.rpartition(".")
        if name == f".{path.name}" and has_process_exited(process_id):
            _remove_path(candidate_path)
    temporary_path = path.with_name(f".{path.name}.{os.getpid()}.partial")
    try:
        yield temporary_path
        if temporary_path.is_dir():
            _remove_path(path)
        temporary_path.replace(path)
    except OSError as error:
        if error.filename and not str(error.filename).startswith(str(temporary_path)):
            raise
        cause = os.strerror(error.errno) if error.errno else str(error)
        is_disk_full = error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
        hint = "Free some space and run again." if is_disk_full else "Choose another path."
        raise InputError(f"{path} could not be written: {cause}. {hint}") from error
    finally:
        _remove_path(temporary_path)


def write_text(path: Path, text: str) -> None:
    """Write `text` to `path`, with LF line endings."""
    with replace_atomically(path) as temporary_path:
        temporary_path.write_text(text, encoding="utf-8", newline="\n")


def encode_json(value: Any, indent: int = 2) -> bytes:
    """Encode `value` as strict JSON with `indent` spaces to a level, and a final newline.

    NaN and infinities become null. A callable is replaced with its result.
    """
    return msgspec.json.format(msgspec.json.encode(value, enc_hook=call), indent=indent) + b"\n"


def format_json(value: Any, indent: int = 2) -> str:
    """Return `encode_json` of `value` and `indent` as text."""
    return encode_json(value, indent).decode()


def write_json(path: Path, value: Any, indent: int = 2) -> None:
    """Write `encode_json` of `value` and `indent` to `path`."""
    write_text(path, format_json(value, indent))


def write_table(path: Path, batches: Iterable[pa.RecordBatch]) -> None:
    """Write one or more `batches` as CSV, TSV or Parquet, according to the suffix of `path`.

    The suffix is validated before the first batch is requested.
    """
    suffix = path.suffix.lower()
    if suffix in PARQUET_SUFFIXES:
        write_parquet(path, batches)
        return
    if suffix not in DELIMITER_BY_SUFFIX:
        raise InputError(f"{path} cannot hold a table. Name a .csv, .tsv or .parquet file.")
    escaped_batches = (
        pa.record_batch(
            [_escape_formulas(decode_dictionary(column)) for column in batch.columns],
            _escape_formulas(from_text(batch.schema.names)).to_pylist(),
        )
        for batch in batches
    )
    first_batch = next(escaped_batches)
    options = arrow_csv.WriteOptions(delimiter=DELIMITER_BY_SUFFIX[suffix])
    with (
        replace_atomically(path) as temporary_path,
        arrow_csv.CSVWriter(temporary_path, first_batch.schema, write_options=options) as writer,
    ):
        for batch in chain([first_batch], escaped_batches):
            writer.write_batch(batch)


def configure_standard_streams() -> None:
    """Write UTF-8 to files and pipes in any locale, and escape what a terminal cannot encode."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            encoding = stream.encoding if stream.isatty() else "utf-8"
            stream.reconfigure(encoding=encoding, errors="backslashreplace")


def check_output_path(output_path: Path, protected_paths: Iterable[Path]) -> None:
    """Raise an InputError if `output_path` is, links to or is inside one of `protected_paths`."""
    resolved_path = output_path.resolve()
    for path in protected_paths:
        is_same_file = resolved_path.exists() and path.exists() and resolved_path.samefile(path)
        if is_same_file or resolved_path.is_relative_to(path.resolve()):
            raise InputError(f"{output_path} would overwrite {path}. Choose another name.")


def validate_report_path(path: Path) -> Path:
    """Return `path`, or raise an InputError if it exists and is not an HTML file."""
    if path.is_dir() or (path.exists() and path.suffix.lower() not in (".html", ".htm")):
        raise InputError(
            f"{path} exists and is not a page. Give the report a name ending in .html."
        )
    return path


def has_process_exited(process_id: str) -> bool:
    """Return whether `process_id`, from a temporary path's name, is that of an exited process."""
    if not process_id.isdecimal():
        return False
    try:
        return psutil.Process(int(process_id)).status() == psutil.STATUS_ZOMBIE
    except psutil.Error as error:
        return isinstance(error, psutil.NoSuchProcess)


def _escape_formulas(array: ArrowArray) -> ArrowArray:
    """Prefix an apostrophe to each string in `array` that a spreadsheet would evaluate."""
    if not is_text_type(array.type):
        return array
    escaped = pc.replace_substring_regex(array, _FORMULA_PATTERN, r"'\0")
    return pc.if_else(pc.match_substring_regex(array, _DECIMAL_PATTERN), array, escaped)


def _remove_path(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)
