"""The join by id of a table of scores with the table of labels that the `truth` option names."""

from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa

from rocwise.core.arrays import Ints
from rocwise.core.errors import InputError, quote_value
from rocwise.core.paths import shorten_path
from rocwise.core.sorting import join_keys
from rocwise.io.arrow import factorize_text, from_numpy, to_contiguous
from rocwise.io.formats import open_table
from rocwise.io.ids import TextIdentifiers
from rocwise.io.inference import find_label_column
from rocwise.io.labels import check_no_missing
from rocwise.io.table import Table, iter_overlaid_batches


class TruthJoinTable(Table):
    """The rows of `table`, with the label from the table at `truth_path`.

    That table also supplies any other column that an option names and `table` lacks.

    Attributes:
        unscored_row_count: The number of rows in the truth table that `table` lacks.
    """

    def __init__(self, table: Table, truth_path: Path) -> None:
        options = table.options
        truth = open_table(truth_path, options._replace(is_predictions_table=False))
        truth_rows = _find_truth_rows(table, truth)
        is_scored = np.bincount(truth_rows, minlength=truth.row_count) > 0
        label_column = find_label_column(truth)
        options = options._replace(label=label_column)
        if "" not in options.missing:
            codes = factorize_text(truth.read_column(label_column))[1]
            check_no_missing(truth, label_column, np.where(is_scored, codes, 0), "label")

        requested_names = filter(None, (*options.text_columns, options.weight))
        absent_names = (name for name in requested_names if not table.find_column(name))
        truth_columns = label_column, *filter(None, map(truth.find_column, absent_names))
        joined_names = {name: name for name in truth_columns}
        shadowed_column = table.find_column(options.label)
        output_names = filter(None, (options.score, options.predicted))
        if shadowed_column and shadowed_column in map(table.find_column, output_names):
            # Kaggle's submission and solution files use one name for the score and the label.
            options = options._replace(label=f"{label_column} in {shorten_path(truth_path)}")
            joined_names[label_column], shadowed_column = options.label, None
        self._table = table
        self._joined_columns = {
            name: to_contiguous(truth.read_column(column_name).take(from_numpy(truth_rows)))
            for column_name, name in joined_names.items()
        }
        self.unscored_row_count = int(np.count_nonzero(~is_scored))

        types = table.column_types | {
            name: array.type for name, array in self._joined_columns.items()
        }
        if shadowed_column not in (None, label_column):
            del types[shadowed_column]
        super().__init__(table.source_name, pa.schema(types.items()), table.row_count, options)
        self.path, self.format_row = table.path, table.format_row
        self.has_localized_numbers = table.has_localized_numbers

    def _iter_stored_batches(
        self, stored_names: list[str], max_row_count: int
    ) -> Iterator[pa.RecordBatch]:
        return iter_overlaid_batches(self._table, self._joined_columns, stored_names, max_row_count)


def _find_truth_rows(table: Table, truth: Table) -> Ints:
    """Return, for each row of `table`, the index of the only row of `truth` with its id."""
    ids, truth_ids = _open_id_column(table), _open_id_column(truth)
    join = join_keys(ids.compute_keys(), truth_ids.compute_keys())
    if (is_duplicate := np.bincount(join.right_indices) > 1).any():
        rows = np.flatnonzero(join.right_indices == is_duplicate.argmax())[1:2]
        raise InputError(
            f"{truth.format_location(int(rows[0]))}: the id "
            f"{quote_value(truth_ids.read_text(rows)[0])} is also on another row. "
            "Give each id one label."
        )
    truth_rows = join.find_right_rows()
    if len(unmatched_rows := np.flatnonzero(truth_rows < 0)):
        raise InputError(
            f"{table.format_location(int(unmatched_rows[0]))}: the id "
            f"{quote_value(ids.read_text(unmatched_rows[:1])[0])} is not in {truth.source_name}, "
            f"which lacks {len(unmatched_rows):,} in all. Add their labels, or remove them."
        )
    return truth_rows


def _open_id_column(table: Table) -> TextIdentifiers:
    name = table.require_column(table.options.id or "id", table.options.format_option("id"))
    return TextIdentifiers(partial(table.read_column, name), "id", table.format_location)
