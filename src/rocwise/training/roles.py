"""The columns to which params.yaml assigns a role, and the validation of labels and ids."""

import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from rocwise.core.arrays import Ints
from rocwise.core.config import DataConfig
from rocwise.core.errors import InputError, format_count, format_names, quote_value
from rocwise.core.predictions import Categorical
from rocwise.io.arrow import ArrowArray, factorize_text, to_text
from rocwise.io.ids import TextIdentifiers
from rocwise.io.labels import (
    check_class_count,
    merge_labels,
    normalize_label,
    to_categorical,
    to_visible_text,
)
from rocwise.io.table import Table
from rocwise.training.schema import nullify_missing

MAX_FRACTIONAL_CLASS_COUNT = 20  # so few distinct fractions are classes, such as half stars
MAX_TYPO_FRACTION = 0.05  # of the rows of the class whose name a label resembles

_NULL_LITERALS = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "null", "NULL", "?")


class ColumnRoles(NamedTuple):
    """The table's exact column names for the keys of data, and for split.time."""

    label: str
    id: str | None
    weight: str | None
    group: str | None
    time: str | None
    drop: frozenset[str]
    keep: frozenset[str]
    categorical: frozenset[str]

    @classmethod
    def from_config(cls, table: Table, config: DataConfig, time_column: str | None) -> ColumnRoles:
        """Find the columns of `table` that `config` and `time_column` name."""

        def require_column(name: str, key: str) -> str:
            return table.require_scalar_column(table.require_column(name, f"data.{key}"))

        roles = cls(
            require_column(config.label, "label"),
            None if config.id is None else require_column(config.id, "id"),
            None if config.weight is None else require_column(config.weight, "weight"),
            None if config.group is None else require_column(config.group, "group"),
            None if time_column is None else table.find_column(time_column),
            frozenset(table.require_column(name, "data.drop") for name in config.drop),
            frozenset(require_column(name, "keep") for name in config.keep),
            frozenset(require_column(name, "categorical") for name in config.categorical),
        )
        for key in ("id", "weight", "group"):
            if getattr(roles, key) == roles.label:
                raise InputError(
                    f"data.label and data.{key} both name {quote_value(roles.label)}. Change one."
                )
        if conflicts := sorted(roles.keep & roles.drop):
            raise InputError(
                f"data.keep and data.drop both list {format_names(conflicts)}. Change one."
            )
        return roles

    def list_candidate_features(self, table: Table) -> list[str]:
        """Return the columns of `table` that have no other role and are not in data.drop."""
        reserved_names = {self.label, self.id, self.weight, self.group, *self.drop}
        return [name for name in table.column_names if name not in reserved_names]

    def check_identifiers(self, table: Table) -> None:
        """Raise an InputError unless every row of `table` has a group and a unique id, if set."""
        if self.group is not None:
            compute_column_keys(table, self.group, "group")
        if self.id is None:
            return
        keys = compute_column_keys(table, self.id, "id")
        sorted_keys = np.sort(keys)
        if len(duplicate_keys := sorted_keys[1:][np.diff(sorted_keys) == 0]):
            first_row, second_row = np.flatnonzero(keys == duplicate_keys[0])[:2].tolist()
            duplicate_id = table.read_column(self.id)[second_row].as_py()
            raise InputError(
                f"{table.format_location(second_row)}: the id {quote_value(duplicate_id)} is a "
                f"duplicate of that in {table.format_row(first_row)}. Make the ids unique, or name "
                f"{quote_value(self.id)} as data.group instead of data.id."
            )


def read_labels(table: Table, roles: ColumnRoles, config: DataConfig) -> Categorical:
    """Read the label column in `roles` from `table`, with the case and missing keys of `config`.

    Returns:
        The class names and each row's class index, which is -1 for an unlabelled row.
    """
    location = f"{table.source_name}: the label column {quote_value(roles.label)}"
    values, codes = factorize_text(nullify_missing(table.read_column(roles.label), config.missing))
    _check_discrete(location, values, int(np.count_nonzero(codes >= 0)))
    check_class_count(len(values), location)
    raw_labels = to_categorical(values, codes)

    def find_first_row(name: str) -> int:
        return int(np.argmax(raw_labels.codes == raw_labels.categories.index(name)))

    def locate_label(name: str) -> str:
        return table.format_location(find_first_row(name))

    if roles.label in raw_labels.categories and _is_header_row(table, find_first_row(roles.label)):
        raise InputError(f"{locate_label(roles.label)}: this row repeats the header. Remove it.")
    normalize = to_visible_text if config.case == "keep" else normalize_label
    labels, variant_groups = merge_labels(raw_labels, normalize)
    if variant_groups and config.case is None:
        raise InputError(
            f"{locate_label(variant_groups[0][-1])}: the labels {format_names(variant_groups[0])} "
            "differ only in letter case or spelling. Set data.case to merge if they are one class, "
            "or to keep if they are not."
        )
    class_names = labels.categories
    # Among two-letter codes such as EU and AS, NA is a region.
    are_region_codes = all(re.fullmatch(r"[A-Z]{2}", name) for name in class_names)
    for name in () if are_region_codes or roles.label in roles.keep else _NULL_LITERALS:
        if name in class_names:
            raise InputError(
                f"{locate_label(name)}: the label {quote_value(name)} may denote a missing label. "
                f"Add it to data.missing if so, or list {quote_value(roles.label)} in data.keep if "
                "it is a class."
            )
    if roles.label not in roles.keep and (typo := _find_typo(labels)):
        raise InputError(
            f"{locate_label(typo[0])}: the rare label {quote_value(typo[0])} may be a misspelling "
            f"of {quote_value(typo[1])}. Correct it, or list {quote_value(roles.label)} in "
            "data.keep if it is a class."
        )
    if len(class_names) < 2:
        cause = f"has only the class {format_names(class_names)}" if class_names else "is empty"
        raise InputError(
            f"{location} {cause}. Set data.label to a column with at least two classes."
        )
    return labels


def find_joined_label(class_names: Sequence[str]) -> str | None:
    """Return one of `class_names` that joins several of the others, such as "moss|rot", or None."""
    tokens_by_name = {
        name: {token.strip(" []()'\"") for token in re.split(r"[|;,+]", name)}
        for name in class_names
    }
    single_names = set().union(*(tokens for tokens in tokens_by_name.values() if len(tokens) == 1))
    joined_names = (
        name for name, tokens in tokens_by_name.items() if len(tokens & single_names) > 1
    )
    return next(joined_names, None)


def to_identifier_array(array: ArrowArray) -> ArrowArray:
    """Convert the ids or groups in `array` to their storage type: integers, or else text."""
    return array if pa.types.is_integer(array.type) else to_text(array)


def compute_column_keys(table: Table, column_name: str, role: str) -> Ints:
    """Return a key for each row of `column_name` in `table`. `role` is "id" or "group"."""
    description = f"{role} ({quote_value(column_name)})"
    return TextIdentifiers(
        lambda: table.read_column(column_name), description, table.format_location
    ).compute_keys()


def _is_header_row(table: Table, row: int) -> bool:
    """Return whether the first cells of the row index `row` equal their columns' names."""
    names = [name for name in table.column_names if not name.startswith("Unnamed: ")][:2]
    return all(str(table.read_column(name)[row].as_py()).strip("\ufeff ") == name for name in names)


def _find_typo(labels: Categorical) -> tuple[str, str] | None:
    """Return a rare class of `labels` and a frequent class that is one edit from it, or None.

    Names are one edit apart if deleting at most one letter from each makes them equal. Digits and
    words of one or two letters are never deleted, because they distinguish "type A" from "type B".
    """
    row_counts = np.bincount(labels.codes + 1)[1:]
    most_frequent_by_key: dict[str, int] = {}
    for code in np.argsort(-row_counts, kind="stable").tolist():
        name = labels.categories[code]
        words = re.finditer(r"[^\W\d_]{3,}", name[:100])
        indices = (index for word in words for index in range(*word.span()))
        for key in name, *(name[:index] + name[index + 1 :] for index in indices):
            other_code = most_frequent_by_key.setdefault(key, code)
            if row_counts[code] <= MAX_TYPO_FRACTION * row_counts[other_code]:
                return name, labels.categories[other_code]
    return None


def _check_discrete(location: str, distinct_labels: ArrowArray, row_count: int) -> None:
    if len(distinct_labels) <= MAX_FRACTIONAL_CLASS_COUNT:
        return
    sample = distinct_labels[:5000].to_pylist()
    fractions = [label for label in sample if re.fullmatch(r"[-+]?\d*[.,]\d*[1-9]\d*", label)]
    is_numeric = all(re.fullmatch(r"[-+\d.,eE]+|NA|NaN|nan", label) for label in sample)
    is_continuous = is_numeric and len(fractions) > MAX_FRACTIONAL_CLASS_COUNT / 2
    if is_continuous or len(distinct_labels) > 0.8 * row_count:
        raise InputError(
            f"{location} looks continuous, or like ids: it has "
            f"{format_count(len(distinct_labels), 'distinct value')} in "
            f"{format_count(row_count, 'row')}, such as {format_names((fractions or sample)[:2])}. "
            "Bin it into classes (as words, if they are codes), or set data.label to another "
            "column."
        )
