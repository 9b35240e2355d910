"""Multilabel truth: 0/1 columns, a 0/1 matrix, or labels that are listed or joined in a cell."""

import re
from collections.abc import Sequence
from itertools import chain
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rocwise.core.arrays import Bools, Ints, iter_chunks
from rocwise.core.errors import InputError, format_names, quote_value
from rocwise.core.limits import check_memory
from rocwise.core.predictions import Categorical
from rocwise.core.schema import InputSchema, ReadOptions
from rocwise.io import conventions
from rocwise.io.arrays import get_column_names, to_label_array
from rocwise.io.arrow import (
    ArrowArray,
    decode_dictionary,
    factorize_text,
    from_numpy,
    from_text,
    is_scalar_type,
    is_text_type,
    to_contiguous,
    to_numpy,
)
from rocwise.io.labels import check_class_count, normalize_label, to_categorical, to_class_name
from rocwise.io.storage import PredictionsRecord
from rocwise.io.table import Table

SEPARATORS = "|;,"  # of joined labels. The first that a column contains applies

_INDICATOR_VALUES = {"0": False, "1": True, "false": False, "true": True}
_LIST_PATTERN = re.compile(  # a list or array, or a tuple of text
    r"""(\w+\()?\[\s*(['"\d]|np\.|true|false|(?=\])).*\]\)?|\((['"].*)?\)""", re.I | re.S
)
_ELEMENT_PATTERN = re.compile(r"""'([^']*)'|"([^"]*)"|[\w.]+\(|([^\s,\[\](){}'"]+)""")


class LabelSets(NamedTuple):
    """Each row's labels, as the source writes them."""

    names: list[str]
    indicators: Bools  # shape (labels, rows)
    column_names: tuple[str, ...] = ()
    has_all_labels: bool = True  # otherwise a label without rows is missing from `names`

    @property
    def is_one_hot(self) -> bool:
        """Whether every row has exactly one label."""
        row_count = self.indicators.shape[1]
        return np.count_nonzero(self.indicators) == row_count and bool(self.indicators.any(0).all())

    def to_categorical(self) -> Categorical:
        """Return each row's rarest label, by which inference tells rows apart and locates one."""
        codes = np.zeros(self.indicators.shape[1], np.int16)
        for code in np.argsort([-np.count_nonzero(mask) for mask in self.indicators]).tolist():
            codes += self.indicators[code] * (code - codes)
        return Categorical(self.names, codes)

    def check_scores(self, schema: InputSchema, source_name: str) -> None:
        """Raise an InputError about `source_name` unless `schema` has a score for each label."""
        has_extra_scores = self.has_all_labels and len(schema.class_names) > len(self.names)
        if has_extra_scores or schema.score_layout in ("none", "single"):
            raise InputError(
                f"{source_name} is multilabel, so each row needs exactly one score for each label: "
                f"{format_names(self.names)}. Give them as columns, or as one list."
            )

    def to_indicators(self, schema: InputSchema) -> Bools:
        """Return the matrix of rows by the classes of `schema`."""
        indicators = np.zeros((len(schema.class_names), self.indicators.shape[1]), bool)
        for name, mask in zip(self.names, self.indicators, strict=True):
            indicators[schema.class_index_by_label[name]] |= mask
        return indicators.T


def check_multilabel_options(options: ReadOptions, has_predicted: bool = False) -> None:
    """Raise an InputError if `options`, or `has_predicted`, need one class in each row."""
    names = [
        name for name in ("predicted", "positive", "top_k", "ordinal") if getattr(options, name)
    ]
    for name in names + ["predicted"] * has_predicted:
        raise InputError(f"{options.format_option(name)} does not apply to multilabel data.")


def convert_indicator_matrix(labels: Any, default_names: Sequence[Any]) -> LabelSets | None:
    """Return the argument `labels` if it is a matrix. Its columns may take `default_names`."""
    if hasattr(labels, "toarray"):  # a sparse matrix
        labels = labels.toarray()
    try:
        shape = labels.shape if hasattr(labels, "shape") else to_label_array(labels).shape
    except ValueError:
        raise InputError(
            "labels has rows of different lengths. Give multilabel data as a 0/1 matrix, such as "
            "scikit-learn's MultiLabelBinarizer returns."
        ) from None
    if len(shape) != 2 or shape[1] < 2 or not shape[0]:
        return None
    check_class_count(shape[1], "each row of labels")
    matrix, indicators = np.asarray(labels), np.empty(shape[::-1], bool)
    if matrix.dtype == object:  # pandas' missing value cannot be compared
        matrix = np.vectorize(lambda value: _parse_indicator(str(value)), otypes=[float])(matrix)
    for rows in iter_chunks(len(matrix), 2**17 // shape[1]):
        is_positive = matrix[rows] == 1
        is_valid = is_positive | (matrix[rows] == 0)
        if np.ma.isMaskedArray(labels):
            is_valid &= ~np.ma.getmaskarray(labels[rows])
        if not is_valid.all():
            row, column = np.argwhere(~is_valid)[0]
            raise InputError(
                f"labels[{rows.start + row}, {column}] is neither 0 nor 1. Give one label for each "
                "row or, for multilabel data, a matrix of 0 and 1."
            )
        indicators[:, rows] = is_positive.T
    keys = get_column_names(labels) or (default_names if len(default_names) == shape[1] else ())
    names = [to_class_name(key) for key in keys or range(shape[1])]
    if len({*names}) < len(names):
        raise InputError("Two columns of labels have the same name. Rename or remove one.")
    return LabelSets(names, indicators)


def find_indicator_columns(table: Table) -> dict[str, str]:
    """Return each label's 0/1 column in `table`, if it has such columns as true_x beside prob_x.

    With the option `multilabel`, a column may also be named x alone.
    """
    options = table.options
    if options.score or table.find_column("label"):
        return {}
    names = conventions.find_indicator_names(table.column_names)
    if options.multilabel and not names:
        output_names = [*filter(conventions.is_output_name, table.column_names)]
        stems = [name for name in table.column_names if name not in output_names]
        names = [*filter(None, (conventions.find_named_class(n, stems) for n in output_names))]
    names = [name for name in dict.fromkeys(names) if _has_indicators(table, name)]
    if len(names) < 2 or options.label not in ("label", *names):
        return {}
    if options.label in names:
        raise InputError(
            f"{table.source_name}: {format_names(names, 3)} are multilabel truth. To evaluate one "
            f"label, also give its {options.format_option('score')}. For all of them, omit "
            f"{options.format_option('label')}."
        )
    affix = conventions.split_truth_name(names[0])[0]
    candidates = (
        (name, *conventions.split_truth_name(name))
        for name in (names if affix == "*" else table.column_names)
    )
    # A label without a score, or with an invalid value, is included so that it is reported.
    return {
        label: name
        for name, name_affix, label in candidates
        if name_affix == affix and not conventions.is_output_name(name)
    }


def read_label_sets(table: Table, record: PredictionsRecord | None) -> LabelSets | None:
    """Return the truth of `table` if it is multilabel. `record` is its metadata, if it has any."""
    options = table.options
    if record and not record.is_multilabel:
        return None
    if not record and (columns := find_indicator_columns(table)):
        check_class_count(len(columns), f"{table.source_name}: the set of label columns")
        indicators = np.array([_read_indicators(table, name) for name in columns.values()])
        label_sets = LabelSets([*columns], indicators, (*columns.values(),))
    else:
        column_name = table.require_column(options.label, options.format_option("label"))
        if not (options.multilabel or _has_label_lists(table, column_name)):
            return None
        label_sets = _read_label_lists(table, column_name)
    if record:
        is_unedited = len(label_sets.names) == len(record.class_names)
        return label_sets._replace(names=[*record.class_names]) if is_unedited else label_sets
    if len(label_sets.names) < 2:
        raise InputError(f"{table.source_name}: multilabel data need at least two labels.")
    return label_sets


def _parse_indicator(text: str) -> float:
    return _INDICATOR_VALUES.get(normalize_label(text).removesuffix("."), np.nan)


def _parse_indicators(values: Sequence[str], codes: Ints) -> Any:
    """Return 0, 1 or NaN for each of `codes`, which index `values`. The code -1 is NaN."""
    return np.array([*map(_parse_indicator, values), np.nan], np.float32).take(codes)


def _has_indicators(table: Table, column_name: str) -> bool:
    if not is_scalar_type(table.column_types[column_name]):
        return False
    values = factorize_text(table.head[column_name])[0].to_pylist()
    return not np.isnan([*map(_parse_indicator, values)]).any()


def _read_indicators(table: Table, column_name: str) -> Bools:
    values, codes = factorize_text(table.read_column(table.require_scalar_column(column_name)))
    indicators = _parse_indicators(values.to_pylist(), codes)
    if (is_invalid := np.isnan(indicators)).any():
        raise InputError(
            f"{table.format_location(int(is_invalid.argmax()))}: the label column "
            f"{quote_value(column_name)} is neither 0 nor 1 here. Correct it, or remove the row."
        )
    return np.asarray(indicators == 1)


def _has_label_lists(table: Table, column_name: str) -> bool:
    """Return whether the column `column_name` has lists, or joins labels that also occur alone."""
    head = decode_dictionary(table.head[column_name])
    if not is_text_type(head.type):
        return hasattr(head.type, "value_field") and is_scalar_type(head.type.value_type)
    texts = factorize_text(head)[0].to_pylist()
    header = " ".join(table.column_names).casefold()
    labels = {*map(normalize_label, texts)}
    unnamed_labels = [label for label in labels if label not in header]
    if unnamed_labels and all(map(_LIST_PATTERN.fullmatch, texts)):
        return True
    return not table.options.classes and any(
        len(parts := re.split(rf"\s*[{SEPARATORS}]\s*", label)) > 1 and labels.issuperset(parts)
        for label in unnamed_labels
    )


def _read_label_lists(table: Table, column_name: str) -> LabelSets:
    """Read lists of 0 and 1, or else lists of labels. An empty cell has no label."""
    array = to_contiguous(table.read_column(column_name))
    list_indices: Ints
    if hasattr(array.type, "value_field"):
        if array.null_count:
            raise InputError(
                f"{table.format_location(int(to_numpy(array.is_null()).argmax()))}: the labels in "
                f"{quote_value(column_name)} are missing. Give a list, or remove the row."
            )
        lists, list_indices = array, np.arange(len(array))
    else:
        table.require_scalar_column(column_name)
        texts, list_indices = factorize_text(array)
        lists = _split_texts([*texts.to_pylist(), ""])  # the index -1 is an empty cell
    lengths = to_numpy(pc.list_value_length(lists))
    names, codes = to_categorical(*factorize_text(pc.list_flatten(lists)))
    offsets, row_lengths = np.repeat(np.arange(len(lists)), lengths), lengths[list_indices]
    location = f"{table.source_name}: the label column {quote_value(column_name)}"
    # Lists of distinct labels from 0 and 1 have at most two elements, and vary in length.
    length = int(np.median(row_lengths))
    is_binary = ~np.isnan(values := _parse_indicators(names, codes))
    is_matrix = is_binary.sum() > 0.99 * len(codes) and (
        length > 2 or (length == 2 and (row_lengths == 2).all())
    )
    if not is_matrix:
        check_class_count(len(names), location)
        check_memory(3 * len(names) * table.row_count, location, "Give fewer rows.")
        indicators = np.zeros((len(names), len(lists)), bool)
        indicators[codes[codes >= 0], offsets[codes >= 0]] = True
        return LabelSets(names, indicators.take(list_indices, axis=1), (column_name,), False)

    check_class_count(length, f"{location}: each list")
    is_invalid = (lengths != length) | (np.bincount(offsets[~is_binary], None, len(lists)) > 0)
    if is_invalid[list_indices].any():
        raise InputError(
            f"{table.format_location(int(is_invalid[list_indices].argmax()))}: the column "
            f"{quote_value(column_name)} does not hold {length} values of 0 or 1 here, as in most "
            "rows. Correct it, or remove the row."
        )
    indicators = (values == 1).reshape(-1, length).T.take(list_indices, axis=1)
    return LabelSets([*map(str, range(length))], indicators, (column_name,))


def _split_texts(texts: Sequence[str]) -> ArrowArray:
    """Return the labels in each of `texts`: "a|b", or a list as Python or JSON writes it."""
    if all(_LIST_PATTERN.fullmatch(text) for text in texts if text):
        lists = [[*filter(None, map("".join, _ELEMENT_PATTERN.findall(text)))] for text in texts]
    else:
        separator = next((item for item in SEPARATORS if any(item in text for text in texts)), "|")
        lists = [text.split(separator) if text else [] for text in texts]
    offsets = from_numpy(np.cumsum([0, *map(len, lists)]))
    return pa.LargeListArray.from_arrays(offsets, from_text(chain.from_iterable(lists)))
