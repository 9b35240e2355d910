"""Parquet files and directories, which are read on demand and written a batch at a time."""

import platform
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import chain
from pathlib import Path
from typing import Any

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
lazy import pyarrow.dataset as ds

from rocwise.core.errors import InputError, escape_unprintable, format_cause, quote_value
from rocwise.core.schema import ReadOptions
from rocwise.io.arrow import is_scalar_type, is_text_type
from rocwise.io.labels import compute_natural_sort_key
from rocwise.io.output import replace_atomically
from rocwise.io.table import RECORD_KEY, Table, clean_column_names

FORMAT = 3
"""The version of the record in the Parquet files that rocwise stores."""
PARQUET_SUFFIXES = (".parquet", ".parq", ".pq")

_MAX_REOPENED_COLUMN_COUNT = 64  # opening a file visits every column, so a wider one stays open
_TABLE_FORMAT_BY_LOG_PATTERN = {
    "_delta_log": "a Delta",
    ".hoodie": "a Hudi",
    "metadata/*.json": "an Iceberg",
}
_DICTIONARY_ENCODED_TYPES = pa.string(), pa.dictionary(pa.int32(), pa.string())


class _RecordHeader(msgspec.Struct):
    format: int = msgspec.field(name="format", default=0)


class _FileVersions:
    """The size and modification time of each of `paths`, by which a later write is detected."""

    def __init__(self, paths: Iterable[Path]) -> None:
        self._hostname = platform.node()
        self._version_by_path = {path: _read_file_version(path) for path in paths}

    def check_unchanged(self, source_name: str) -> None:
        """Raise an InputError about `source_name` if a file has been changed or deleted."""
        if platform.node() != self._hostname:  # a Dask worker's mount or copy has its own times
            return
        if any(_read_file_version(path) != old for path, old in self._version_by_path.items()):
            raise InputError(f"{source_name} changed after it was opened. Load it again.")


def _read_file_version(path: Path) -> tuple[int, int] | None:
    try:
        status = path.stat()
    except FileNotFoundError:
        return None
    return status.st_size, status.st_mtime_ns


class ParquetTable(Table):
    """A Parquet file. It pickles as its absolute path and footer, so a worker reads it directly."""

    def __init__(
        self, path: Path, options: ReadOptions | None = None, source_name: str | None = None
    ) -> None:
        self.path = path.absolute()
        source_name = source_name or str(path)
        with _translate_read_errors(source_name), path.open("rb") as file:
            self._versions, self._footer = _FileVersions([self.path]), pq.read_metadata(file)
            schema = self._footer.schema.to_arrow_schema()
        super().__init__(source_name, schema, self._footer.num_rows, options or ReadOptions())
        self._idle_files: list[pq.ParquetFile] = []

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_idle_files": []}

    def _iter_stored_batches(
        self, stored_names: list[str], max_row_count: int
    ) -> Iterator[pa.RecordBatch]:
        self._versions.check_unchanged(self.source_name)
        with _translate_read_errors(self.source_name):
            try:
                file = self._idle_files.pop()
            except IndexError:
                file = self._open_file()
            use_threads = len(stored_names) > 1
            yield from file.iter_batches(
                max_row_count, columns=stored_names, use_threads=use_threads
            )
        if len(self.column_names) > _MAX_REOPENED_COLUMN_COUNT:
            self._idle_files.append(file)
        else:
            file.close()

    def iter_categorical_chunks(self, column_name: str) -> Iterator[pa.DictionaryArray]:
        """Yield the text column `column_name` in the file's dictionary encoding."""
        self._versions.check_unchanged(self.source_name)
        stored_names = [self._stored_names[column_name]]
        with (
            _translate_read_errors(self.source_name),
            self._open_file(read_dictionary=stored_names) as file,
        ):
            yield from (batch[0] for batch in file.iter_batches(2**20, columns=stored_names))

    def _open_file(self, **options: Any) -> pq.ParquetFile:
        options |= {"metadata": self._footer, "pre_buffer": False, "buffer_size": 2**18}
        return pq.ParquetFile(self.path, page_checksum_verification=True, **options)


class ParquetDirectoryTable(Table):
    """A directory as Spark, Dask and polars write it, with optional `key=value` partitions."""

    def __init__(self, path: Path, options: ReadOptions) -> None:
        self.path = path.absolute()
        for log_pattern, table_format in _TABLE_FORMAT_BY_LOG_PATTERN.items():
            if any(path.glob(log_pattern)):
                raise InputError(
                    f"{path} is {table_format} table, whose directory also keeps overwritten rows. "
                    "Read it with its own library, and save the rows as plain Parquet."
                )
        with _translate_read_errors(str(path)):
            self._dataset = _open_dataset(path)
            self._versions = _FileVersions(map(Path, self._dataset.files))
            super().__init__(str(path), self._dataset.schema, self._dataset.count_rows(), options)

    def _iter_stored_batches(
        self, stored_names: list[str], max_row_count: int
    ) -> Iterator[pa.RecordBatch]:
        self._versions.check_unchanged(self.source_name)
        with _translate_read_errors(self.source_name):
            yield from self._dataset.to_batches(
                columns=stored_names,
                batch_size=max_row_count,
                batch_readahead=1,
                fragment_readahead=1,
            )


def write_parquet(path: Path, batches: Iterable[pa.RecordBatch], record: Any = None) -> None:
    """Write one or more `batches` to `path`, each as a row group, and `record` as metadata.

    A callable `record` is called after the last batch, so it may hold counts of the batches.
    """
    batches = iter(batches)
    first_batch = next(batches)
    schema = first_batch.schema
    # Floats neither repeat nor compress, and the attempt would take most of the time.
    compressed_names = [field.name for field in schema if not pa.types.is_floating(field.type)]
    options = {
        "use_dictionary": [
            field.name for field in schema if field.type in _DICTIONARY_ENCODED_TYPES
        ],
        "compression": dict.fromkeys(compressed_names, "snappy") or "none",
        "write_statistics": False,
        "write_page_checksum": True,
        "store_schema": False,
        "write_batch_size": 2**14,  # the default makes writing much slower
    }
    with (
        replace_atomically(path) as temporary_path,
        pq.ParquetWriter(temporary_path, schema, **options) as writer,
    ):
        for batch in chain([first_batch], batches):
            writer.write_batch(batch)
        if record is not None:
            fields = msgspec.to_builtins(record() if callable(record) else record)
            writer.add_key_value_metadata(
                {RECORD_KEY: msgspec.json.encode({"format": FORMAT, **fields})}
            )


def read_record[Record: msgspec.Struct](table: Table, record_type: type[Record]) -> Record | None:
    """Return the record in the metadata of `table`, or None if it has none of `record_type`.

    Records have no type tag. One that fails validation belongs to another stage's file if most of
    its fields are not fields of `record_type`. Otherwise it is corrupt, and InputError is raised.
    """
    if RECORD_KEY not in table.metadata:
        return None
    try:
        if msgspec.json.decode(table.metadata[RECORD_KEY], type=_RecordHeader).format > FORMAT:
            raise InputError(
                f"{table.source_name} was written by a newer rocwise. Upgrade to read it."
            )
        fields = msgspec.json.decode(table.metadata[RECORD_KEY])
        try:
            return msgspec.convert(fields, record_type)
        except msgspec.ValidationError:
            field_names = fields.keys() - {"format"}
            unknown_names = field_names.difference(record_type.__struct_encode_fields__)
            if 2 * len(unknown_names) > len(field_names):
                return None
            raise
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        cause = format_cause(error)
        raise InputError(
            f"{table.source_name} has invalid rocwise metadata ({cause}). "
            "Restore the file from git or DVC, or delete it and write it again."
        ) from error


def _open_dataset(directory: Path) -> ds.Dataset:
    """Open the nonempty files in `directory`, in natural order and with a common schema."""
    root = directory.absolute()
    file_format = ds.ParquetFileFormat(page_checksum_verification=True)
    fragments = sorted(
        ds.dataset(root, pa.schema([]), file_format).get_fragments(),
        key=lambda fragment: [*map(compute_natural_sort_key, Path(fragment.path).parts)],
    )
    # The column types of a file without rows are its writer's guess.
    fragments = [fragment for fragment in fragments if fragment.metadata.num_rows]
    schemas = {
        Path(fragment.path).relative_to(root): fragment.physical_schema for fragment in fragments
    }
    schema = _unify_schemas(directory, schemas)
    # polars also stores a partition key in the files, with a type that the path lacks.
    partition_fields = [
        (key, pa.string())
        for component in next(iter(schemas), Path()).parent.parts
        if "=" in component and (key := component.partition("=")[0]) not in schema.names
    ]
    return ds.dataset(
        [fragment.path for fragment in fragments],
        pa.schema([*schema, *partition_fields], schema.metadata),
        file_format,
        partitioning=ds.partitioning(pa.schema(partition_fields), flavor="hive"),
        partition_base_dir=root.as_posix(),
    )


def _unify_schemas(directory: Path, schemas: Mapping[Path, pa.Schema]) -> pa.Schema:
    """Return a schema that holds every column of `schemas`, which are keyed by relative path."""
    example_paths: dict[str, dict[pa.DataType, Path]] = {}
    for path, schema in schemas.items():
        clean_column_names(str(directory / path), schema.names)  # raises on duplicates
        for name, data_type in zip(schema.names, schema.types, strict=True):
            example_paths.setdefault(name, {}).setdefault(data_type, path)
    types = {name: _promote_types(directory, name, paths) for name, paths in example_paths.items()}
    return pa.schema(types, next((schema.metadata for schema in schemas.values()), None))


def _promote_types(directory: Path, name: str, paths: Mapping[pa.DataType, Path]) -> pa.DataType:
    """Return the common type of column `name`. `paths` gives a file that has each of its types."""
    if len(paths) == 1:
        return next(iter(paths))
    types = [key.value_type if pa.types.is_dictionary(key) else key for key in paths]
    if any(map(is_text_type, types)) and all(map(is_scalar_type, types)):
        return pa.string()
    try:
        schemas = [pa.schema({name: data_type}) for data_type in types]
        return pa.unify_schemas(schemas, promote_options="permissive").types[0]
    except (pa.ArrowTypeError, pa.ArrowInvalid) as error:
        conflict = ", ".join(f"{data_type} in {path}" for data_type, path in paths.items())
        raise InputError(
            f"{directory}: the column {quote_value(name)} has incompatible types "
            f"({escape_unprintable(conflict)}). Write every file with the same schema."
        ) from error


@contextmanager
def _translate_read_errors(source_name: str) -> Iterator[None]:
    """Convert Arrow's errors about a corrupt file to an InputError about `source_name`."""
    try:
        yield
    except FileNotFoundError, PermissionError, MemoryError:
        raise
    except (pa.ArrowException, OSError) as error:
        cause = escape_unprintable(str(error).strip().rstrip("."))[-200:]
        raise InputError(
            f"{source_name} is truncated, damaged or not Parquet ({cause}). Write or copy it again."
        ) from error
