"""Checks that a table's rows are independent examples, which one model predicted."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from rocwise.core.arrays import Ints
from rocwise.core.errors import InputError, quote_value
from rocwise.core.limits import MAX_RUN_COUNT
from rocwise.core.predictions import Categorical
from rocwise.core.schema import InputSchema
from rocwise.io import conventions
from rocwise.io.arrow import factorize_text, is_scalar_type
from rocwise.io.evidence import MIN_EVIDENCE_ROW_COUNT, has_categories
from rocwise.io.ids import compute_row_hashes, find_duplicate_id
from rocwise.io.names import IDENTIFIER_CLASSES, classify_name
from rocwise.io.table import Table


class StackedModelsError(InputError):
    """The rows of `table` are the predictions of several models, which `column_name` names."""

    def __init__(self, table: Table, column_name: str) -> None:
        format_option = table.options.format_option
        super().__init__(
            f"{table.source_name}: {quote_value(column_name)} distinguishes several models, and "
            "their pooled rows would measure none of them. If they are runs of one recipe, give it "
            f"as {format_option('run')}; if it describes the examples, as {format_option('by')}. "
            "Otherwise rank the models."
        )
        self.column_name = column_name


def check_rows(
    table: Table, schema: InputSchema, labels: Categorical, unused_names: Sequence[str]
) -> None:
    """Raise an InputError if `table`, read with `schema`, repeats its header or its examples.

    `labels` are its true classes, and `unused_names` the columns that have no role.
    """
    _check_no_repeated_header(table, schema, labels)
    _check_one_model(table, schema, labels, unused_names)
    _check_independent_rows(table, schema.role_columns, labels, unused_names)


def _check_no_repeated_header(table: Table, schema: InputSchema, labels: Categorical) -> None:
    """Without scores, no invalid number reveals a header among the rows."""
    label_column = schema.role_columns.get("label", "")
    if schema.score_layout != "none" or label_column not in labels.categories:
        return
    row = int((labels.codes == labels.categories.index(label_column)).argmax())
    if table.read_column(column := schema.output_columns[0])[row].as_py() == column:
        raise InputError(f"{table.format_location(row)}: the header is repeated. Remove it.")


def _check_one_model(
    table: Table, schema: InputSchema, labels: Categorical, unused_names: Sequence[str]
) -> None:
    """Raise an InputError if `table` stacks several models, or is appended to itself."""
    has_ids = "id" in schema.role_columns
    for name in conventions.match_names(conventions.MODEL, unused_names):
        if not is_scalar_type(table.column_types[name]):
            continue
        values, codes = factorize_text(table.read_column(name))
        if not 1 < len(values) <= MAX_RUN_COUNT:
            continue
        if (
            np.ptp(np.bincount(codes[codes >= 0])) == 0
            or not has_ids
            or _has_duplicate_ids(table, schema)
        ):
            raise StackedModelsError(table, name)

    if has_ids or "group" in schema.role_columns:
        return
    if (period := _find_period(labels.codes)) == table.row_count:
        return
    # Sorted or alternating labels also repeat in stratified folds, so then the scores must too.
    change_count = np.count_nonzero(np.diff(labels.codes[:period]))
    if change_count < len(labels.categories) + MIN_EVIDENCE_ROW_COUNT // 2:
        names = [name for name in schema.output_columns if is_scalar_type(table.column_types[name])]
        period = _find_period(compute_row_hashes(map(table.read_column, names), table.row_count))
        if not MIN_EVIDENCE_ROW_COUNT <= period < table.row_count:
            return
    for name in filter(
        partial(has_categories, table), (*schema.slice_columns.values(), *unused_names)
    ):
        blocks = factorize_text(table.read_column(name))[1].reshape(-1, period)
        if np.ptp(blocks) and not np.ptp(blocks, axis=1).any():
            if name not in unused_names:
                return
            raise StackedModelsError(table, name)
    format_option = table.options.format_option
    raise InputError(
        f"{table.format_location(period)}: the labels of the first {period:,} rows repeat from "
        "here, as in a file that was appended to, so the rows are not independent. Remove the "
        f"repeats, or add a column that distinguishes them and give it as {format_option('run')}. "
        f"If they are different examples, give {format_option('id')} a column that is unique."
    )


def _has_duplicate_ids(table: Table, schema: InputSchema) -> bool:
    return find_duplicate_id(table.read_column(schema.role_columns["id"])) is not None


def _find_period(values: Ints) -> int:
    """Return the length of the shortest block that makes up `values`, compared by low bytes."""
    data = values.astype(np.uint8).tobytes()
    return (data + data).find(data, 1)


def _check_independent_rows(
    table: Table, role_columns: Mapping[str, str], labels: Categorical, unused_names: Iterable[str]
) -> None:
    """Raise an InputError if ids repeat and no group column accounts for it."""
    if "group" in role_columns:
        return
    stacked_columns = (name for name in unused_names if _is_stacked_id_column(table, name, labels))
    for name in [role_columns["id"]] if "id" in role_columns else stacked_columns:
        if (duplicate_id := find_duplicate_id(table.read_column(name))) is not None:
            format_option = table.options.format_option
            raise InputError(
                f"{table.source_name}: ids such as {quote_value(duplicate_id)} are on several "
                "rows, which are then not independent. If a column distinguishes runs of the "
                f"model, give it as {format_option('run')}. If such rows belong together, give "
                f"{quote_value(name)} as {format_option('group')}. Otherwise give "
                f"{format_option('id')} a column that is unique to each row."
            )


def _is_stacked_id_column(table: Table, name: str, labels: Categorical) -> bool:
    """Return whether a column named like an id has every value equally often, with one label."""
    if classify_name(name) not in (*IDENTIFIER_CLASSES, "file"):
        return False
    if not is_scalar_type(table.column_types[name]):
        return False
    if find_duplicate_id(array := table.read_column(name)) is None:
        return False
    values, codes = factorize_text(array)
    if codes.min() < 0 or len(values) <= 10 * len(labels.categories) or np.ptp(np.bincount(codes)):
        return False
    label_codes = np.empty(len(values), labels.codes.dtype)
    label_codes[codes] = labels.codes
    return np.array_equal(label_codes[codes], labels.codes)
