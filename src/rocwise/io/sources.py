"""`PredictionSource`: a table or arrays, from which an `InputSchema` selects values.

A source infers nothing. It caches the labels and scores, which both `io.inference` and
`io.loading` need, so that they are read once.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import ArrayLike

from rocwise.core import limits
from rocwise.core.arrays import Array, Floats, Ints
from rocwise.core.errors import InputError, quote_value
from rocwise.core.executors import Executor, ThreadExecutor, transpose_array
from rocwise.core.predictions import (
    INVALID_INDEX,
    Categorical,
    Identifiers,
    IntegerIdentifiers,
    PredictedClasses,
    create_index_map,
)
from rocwise.core.schema import InputSchema, ReadOptions
from rocwise.core.scores import ArrayScores, ScoreSource
from rocwise.core.sorting import rank_integers
from rocwise.core.targets import Targets, compress_indices, rescale_weights
from rocwise.io.arrays import (
    check_aligned_indexes,
    check_length,
    encode_labels,
    factorize_labels,
    get_column_names,
    to_floats,
    to_label_array,
    to_weights,
    validate_scores,
)
from rocwise.io.arrow import (
    ArrowArray,
    factorize_text,
    from_text,
    is_opaque_type,
    to_contiguous,
    to_numpy,
    to_text,
)
from rocwise.io.ids import TextIdentifiers, convert_values_to_text
from rocwise.io.labels import (
    check_class_count,
    check_no_missing,
    encode_slice_column,
    normalize_label,
    to_categorical,
    to_class_name,
)
from rocwise.io.multilabel import LabelSets, convert_indicator_matrix
from rocwise.io.numbers import read_numbers, read_weights, resolve_number_format
from rocwise.io.score_types import HEAD_ROW_COUNT, to_confidence_probabilities
from rocwise.io.storage import PredictionsRecord
from rocwise.io.table import Table
from rocwise.io.vectors import (
    RankedScores,
    get_entry_type,
    is_vector_column,
    read_ranked_lists,
    read_vectors,
)


class PredictionSource(ABC):
    """The values of one run, or of all runs of a stored file.

    Attributes:
        source_name: The source's name in messages.
        options: What the user stated.
        head_row_count: The number of first rows that inference takes as evidence.
        label_sets: For multilabel data, each row's labels.
    """

    def __init__(self, source_name: str, options: ReadOptions, head_row_count: int) -> None:
        self.source_name, self.options, self.head_row_count = source_name, options, head_row_count
        self.label_sets: LabelSets | None = None
        self._targets: Targets | None = None

    @abstractmethod
    def read_labels(self, schema: InputSchema) -> Categorical:
        """Return the labels that `schema` selects, as the source writes them."""

    @abstractmethod
    def read_runs(self, schema: InputSchema) -> tuple[ScoreSource, ...]:
        """Return the scores that `schema` selects, before any softmax. A single one is float64."""

    @abstractmethod
    def read_identifiers(self, schema: InputSchema, role: str) -> Identifiers | None:
        """Return the identifiers that `schema` selects for `role`, "id" or "group"."""

    @abstractmethod
    def read_weights(self, schema: InputSchema) -> Floats | None:
        """Return the validated weights that `schema` selects."""

    @abstractmethod
    def read_fold_indices(self, schema: InputSchema) -> Ints | None:
        """Return the zero-based folds that `schema` selects."""

    @abstractmethod
    def read_slice_columns(self, schema: InputSchema) -> dict[str, Categorical]:
        """Return the slice columns that `schema` selects."""

    def read_predicted(self, schema: InputSchema) -> tuple[PredictedClasses, ...]:
        """Return each run's own decisions, if `schema` selects any."""
        return ()

    def read_candidate_ids(self, schema: InputSchema) -> dict[str, Identifiers]:
        """Return the candidate id columns that `schema` selects."""
        return {}

    def get_line_reader(self, schema: InputSchema) -> Callable[[], Ints] | None:
        """Return a function that reads each row's line number, if `schema` names rows by it."""
        return None

    def read_head_scores(self, schema: InputSchema) -> Floats:
        """Return the first run under `schema`, with shape (column_count, head_row_count)."""
        scores = self.read_runs(schema)[0]
        if isinstance(scores, FileScores):
            return scores.read_head()
        columns = map(scores.read_column, range(scores.class_count))
        heads = [column[: self.head_row_count] for column in columns]
        return np.array(heads, float)

    def read_targets(self, schema: InputSchema) -> Targets:
        """Return the classes, weights and groups that `schema` selects. They are read once."""
        if self._targets is None:
            class_count = len(schema.class_names)
            weights, groups = self.read_weights(schema), self.read_identifiers(schema, "group")
            group_indices = None if groups is None else rank_integers(groups.compute_keys())
            self._targets = Targets(
                self._encode_labels(schema), class_count, weights, group_indices
            )
        return self._targets

    def _encode_labels(self, schema: InputSchema) -> Array:
        if self.label_sets:
            return self.label_sets.to_indicators(schema)
        labels = self.read_labels(schema)
        code_map = np.array([schema.class_index_by_label[name] for name in labels.categories])
        return compress_indices(code_map, len(schema.class_names)).take(labels.codes)


class FileScores(ScoreSource):
    """Scores that stay in the columns `column_names` of `table`, and are read on demand."""

    def __init__(
        self, table: Table, column_names: Sequence[str], cluster: Executor | None = None
    ) -> None:
        super().__init__(table.row_count, len(column_names), cluster)
        self._table = table
        self._column_names = [table.require_scalar_column(name) for name in column_names]

    def read_column(self, class_index: int) -> Floats:
        """Read and validate every row's score for the class at `class_index`."""
        return read_numbers(self._table, self._column_names[class_index])

    def read_head(self) -> Floats:
        """Return the table's first rows, with shape (class_count, head_row_count)."""
        columns = [parse_head(self._table, name) for name in self._column_names]
        return np.array(columns, float)

    def iter_batches(self, max_row_count: int) -> Iterator[Floats]:
        """Yield all classes' scores, reading up to `max_row_count` rows of the file at a time."""
        for class_index in range(self.class_count):
            self.read_column(class_index)  # raises an InputError that locates an invalid value
        formats = [resolve_number_format(self._table, name) for name in self._column_names]
        for batch in self._table.iter_batches(self._column_names, max_row_count):
            pairs = zip(formats, batch.columns, strict=True)
            yield np.array([number_format.parse(array).values for number_format, array in pairs]).T


class TableSource(PredictionSource):
    """The columns of `table`. With a remote `cluster`, workers read the scores from its file."""

    def __init__(self, table: Table, cluster: Executor | None = None) -> None:
        super().__init__(table.source_name, table.options, table.head_row_count)
        self.table, self._cluster = table, cluster
        self._labels_by_column: dict[str, Categorical] = {}
        self._scores_by_columns: dict[tuple[str, ...], ScoreSource] = {}
        self._ranks_by_columns: dict[tuple[tuple[str, str], ...], RankedScores] = {}

    @property
    def label_column(self) -> str:
        """The column that the option `label` names."""
        return self.table.require_column(self.options.label, self.options.format_option("label"))

    def read_label_column(self, column_name: str) -> Categorical:
        """Return the column `column_name` as labels."""
        if column_name not in self._labels_by_column:
            self._labels_by_column[column_name] = read_categorical(self.table, column_name, "label")
        return self._labels_by_column[column_name]

    def set_label_column(self, column_name: str, labels: Categorical) -> None:
        """Use `labels`, which were decoded from it, for the column `column_name`."""
        self._labels_by_column[column_name] = labels

    def read_labels(self, schema: InputSchema) -> Categorical:
        """Return the label column of `schema`."""
        return self.read_label_column(schema.role_columns["label"])

    def read_runs(self, schema: InputSchema) -> tuple[ScoreSource, ...]:
        """Return the score columns of each run in `schema`."""
        if schema.is_score_from_confidence:
            (predicted,) = self.read_predicted(schema)
            is_positive = predicted.indices == schema.positive_index
            confidences = to_confidence_probabilities(predicted.confidences)
            assert confidences is not None
            scores = np.where(is_positive, confidences, 1 - confidences)
            return (ArrayScores([scores], self._cluster),)
        runs = schema.score_columns, *schema.additional_run_columns
        for column_names in runs:
            if column_names not in self._scores_by_columns:
                self._scores_by_columns[column_names] = self._open_scores(schema, column_names)
        return tuple(self._scores_by_columns[column_names] for column_names in runs)

    def read_ranks(self, schema: InputSchema) -> RankedScores:
        """Return the entries in the rank columns of `schema`."""
        if (columns := schema.rank_columns) not in self._ranks_by_columns:
            table, (name_column, score_column) = self.table, columns[0]
            is_list = is_vector_column(table, name_column) or get_entry_type(table, name_column)
            self._ranks_by_columns[columns] = (
                read_ranked_lists(table, name_column, score_column)
                if is_list
                else self._read_rank_columns(columns)
            )
        return self._ranks_by_columns[columns]

    def read_predicted(self, schema: InputSchema) -> tuple[PredictedClasses, ...]:
        """Return the predicted classes of `schema`. An invalid answer needs no confidence."""
        if not (column := schema.predicted_column):
            has_ranks = schema.rank_columns and schema.score_layout != "ranked"
            return (self._read_top_ranks(schema),) if has_ranks else ()
        chunks = self.table.iter_categorical_chunks(self.table.require_scalar_column(column))
        indices, confidences = encode_predicted(pa.chunked_array(chunks), schema), None
        if schema.confidence_column:
            confidences = read_nullable_scores(self.table, schema.confidence_column)
            self._check_has_scores(
                np.flatnonzero(np.isnan(confidences) & (indices >= 0)), schema.confidence_column
            )
            confidences = np.fmax(confidences, -np.inf)
        return (PredictedClasses(indices[None], confidences),)

    def read_identifiers(self, schema: InputSchema, role: str) -> Identifiers | None:
        """Return the column for `role` in `schema`, which is read on demand."""
        if role in schema.role_columns:
            read_array = partial(self.table.read_column, schema.role_columns[role])
            return TextIdentifiers(read_array, role, self.table.format_location)
        if role == "id" and (ids := schema.id_range):
            return IntegerIdentifiers(np.arange(ids.start, ids.stop, ids.step))
        return None

    def read_weights(self, schema: InputSchema) -> Floats | None:
        """Return the weight column of `schema`."""
        name = schema.role_columns.get("weight")
        return None if name is None else rescale_weights(read_weights(self.table, name))

    def read_fold_indices(self, schema: InputSchema) -> Ints | None:
        """Return the codes of the fold column of `schema`."""
        name = schema.role_columns.get("fold")
        return None if name is None else read_categorical(self.table, name, "fold").codes

    def read_slice_columns(self, schema: InputSchema) -> dict[str, Categorical]:
        """Return the slice columns of `schema`."""
        return {
            name: encode_slice_column(
                self.table.read_column(column_name),
                f"{self.source_name}: the column {quote_value(column_name)}",
            )
            for name, column_name in schema.slice_columns.items()
        }

    def read_candidate_ids(self, schema: InputSchema) -> dict[str, Identifiers]:
        """Return the candidate id columns of `schema`, which are read on demand."""
        table = self.table
        return {
            name: TextIdentifiers(
                partial(_read_non_null, table, column), name, table.format_location
            )
            for name, column in schema.candidate_id_columns.items()
        }

    def get_line_reader(self, schema: InputSchema) -> Callable[[], Ints] | None:
        """Return a reader of the line column of `schema`, or of the lines of rows without ids."""
        if schema.line_column:
            return partial(_read_integers, self.table, schema.line_column)
        has_ids = "id" in schema.role_columns or schema.id_range
        return None if has_ids else self.table.read_line_numbers

    def _open_scores(self, schema: InputSchema, column_names: Sequence[str]) -> ScoreSource:
        """Load the scores if they are small. Otherwise a column is read whenever it is needed."""
        table, cluster = self.table, self._cluster
        if schema.score_layout == "ranked":
            return ArrayScores(self._convert_ranks_to_columns(schema), cluster)
        if schema.score_layout != "columns" and is_vector_column(table, column_names[0]):
            return ArrayScores(read_vectors(table, column_names[0]), cluster)
        scores = FileScores(table, column_names, cluster)
        if schema.score_layout == "single":
            return ArrayScores([scores.read_column(0).astype(float, copy=False)], cluster)
        byte_count = 8 * table.row_count * len(column_names)
        run_count = 1 + len(schema.additional_run_columns)
        if table.path is not None and cluster is not None and cluster.is_remote:
            cluster.check_readable(table.path)
        elif table.path is None or byte_count * run_count <= limits.MAX_IN_MEMORY_BYTES:
            limits.check_memory(byte_count, f"Reading {table.source_name}", "Give fewer rows.")
            columns = ThreadExecutor().map(scores.read_column, range(len(column_names)))
            return ArrayScores(list(columns), cluster)
        return scores

    def _read_rank_columns(self, columns: Sequence[tuple[str, str]]) -> RankedScores:
        table = self.table
        texts = [to_contiguous(to_text(table.read_column(name))) for name, _ in columns]
        names, codes = to_categorical(*factorize_text(pa.chunked_array(texts)))
        scores = [
            read_nullable_scores(table, name) if name else np.zeros(table.row_count)
            for _, name in columns
        ]
        rows = np.repeat(np.arange(table.row_count), len(columns))
        codes = codes.reshape(len(columns), -1).T.ravel()
        return RankedScores(rows, Categorical(names, codes), np.transpose(scores).ravel())

    def _convert_ranks_to_columns(self, schema: InputSchema) -> Floats:
        """Return the ranked scores of `schema`, with shape (class_count, row_count)."""
        rows, names, values = self.read_ranks(schema)
        scores = np.full((len(schema.class_names) + 1, self.table.row_count), np.nan)
        scores[encode_answers(names, schema), rows] = values
        invalid_rows = np.flatnonzero(np.isnan(scores[:-1]).any(axis=0))
        self._check_has_scores(invalid_rows, schema.score_columns[0])
        return scores[:-1]

    def _check_has_scores(self, invalid_rows: Ints, column_name: str) -> None:
        if len(invalid_rows):
            raise InputError(
                f"{self.table.format_location(int(invalid_rows[0]))}: a score such as "
                f"{quote_value(column_name)} is missing or not a number here. Correct it, or "
                "remove the row."
            )

    def _read_top_ranks(self, schema: InputSchema) -> PredictedClasses:
        """Return the classes of the ranks in `schema`, in descending order of score."""
        rows, names, scores = self.read_ranks(schema)
        self._check_has_scores(
            rows[np.isnan(scores) & (names.codes >= 0)], schema.rank_columns[0][1]
        )
        order = np.lexsort((-scores, rows))
        ranks, row_count = np.arange(len(rows)) - rows.searchsorted(rows), self.table.row_count
        answers = encode_answers(names, schema)[order]
        rank_count = min(int(ranks.max()) + 1, len(schema.class_names))
        indices = np.full((rank_count, row_count), INVALID_INDEX, answers.dtype)
        is_in_range = ranks < rank_count
        indices[ranks[is_in_range], rows[is_in_range]] = answers[is_in_range]
        confidences = np.full(row_count, -np.inf)
        np.fmax.at(confidences, rows, scores)
        return PredictedClasses(indices, confidences if schema.rank_columns[0][1] else None)


class StoredSource(TableSource):
    """A `table` that rocwise wrote, whose metadata is `record`. `cluster` is as in TableSource."""

    def __init__(self, table: Table, record: PredictionsRecord, cluster: Executor | None) -> None:
        super().__init__(table, cluster)
        self._record = record

    def read_predicted(self, schema: InputSchema) -> tuple[PredictedClasses, ...]:
        """Return the recorded decisions, unless `schema` shows that the table was edited."""
        if not (schema.is_stored and self._record.predicted_columns):
            return super().read_predicted(schema)

        def read_rank(name: str) -> Ints:
            return encode_predicted(self.table.read_column(name), schema)

        return tuple(
            PredictedClasses(
                np.array([*map(read_rank, columns.ranks)]),
                to_numpy(self.table.read_column(columns.confidence))
                if columns.confidence
                else None,
            )
            for columns in self._record.predicted_columns
        )


class ArraySource(PredictionSource):
    """The arguments of a Python call. They are copied, so that the caller may reuse its arrays.

    Attributes:
        labels: The distinct labels as text, in the order of their values, and each row's index.
        score_keys: If `scores` is a data frame, the key of each of its columns, by name.
    """

    def __init__(
        self,
        labels: ArrayLike,
        scores: Any,
        arguments: Mapping[str, Any],
        by: Any,
        options: ReadOptions,
    ) -> None:
        """`arguments` holds "predicted", "weights", "groups", "ids" and "folds"; `by`, slices."""
        super().__init__("the evaluation", options, HEAD_ROW_COUNT)
        self.scores, self._arguments, self._slice_values = scores, arguments, _to_named_columns(by)
        check_aligned_indexes(
            labels=labels,
            scores=scores,
            **arguments,
            **{f"by[{quote_value(name)}]": values for name, values in self._slice_values.items()},
        )
        keys = get_column_names(scores)
        self.label_sets = convert_indicator_matrix(labels, options.classes or keys)
        if self.label_sets:
            self.labels = self.label_sets.to_categorical()
        else:
            classes, codes = encode_labels(labels, "labels")
            check_class_count(len(classes), "labels")
            self.labels = Categorical([to_class_name(label) for label in classes], codes)
        if "" in self.labels.categories:
            raise InputError("labels has an empty label. Fill it in, or remove the row.")
        self.row_count = len(self.labels.codes)
        self.score_keys = {to_class_name(key): key for key in keys}
        if len(self.score_keys) < len(keys):
            raise InputError("scores has two columns with the same name. Rename or remove one.")
        self._runs: tuple[ScoreSource, ...] = ()
        self._identifiers: dict[str, Identifiers] = {}

    @cached_property
    def score_array(self) -> Floats:
        """`scores` without column names, with one or two dimensions. It is not a copy."""
        array = to_floats(self.scores, "scores")
        check_length(array, self.row_count, "scores", max_ndim=2)
        return array

    def read_labels(self, schema: InputSchema) -> Categorical:
        """Return `labels`, which do not depend on `schema`."""
        return self.labels

    def read_runs(self, schema: InputSchema) -> tuple[ScoreSource, ...]:
        """Return a copy of the scores, in the layout of `schema`."""
        if self.scores is not None and not self._runs:
            self._runs = (ArrayScores(self._copy_score_columns(schema)),)
        return self._runs

    def read_predicted(self, schema: InputSchema) -> tuple[PredictedClasses, ...]:
        """Return the argument "predicted": for each row, a class, or classes in rank order."""
        if (predicted := self._arguments["predicted"]) is None:
            return ()
        values = predicted if hasattr(predicted, "dtype") else to_label_array(predicted)
        check_length(values, self.row_count, "predicted", max_ndim=2)
        ranks = []
        for column in values.T if values.ndim == 2 else [values]:
            answers, codes = factorize_labels(column, "predicted")
            names = [to_class_name(answer) for answer in answers]
            ranks.append(encode_answers(Categorical(names, codes), schema))
        return (PredictedClasses(np.array(ranks)),)

    def read_identifiers(self, schema: InputSchema, role: str) -> Identifiers | None:
        """Return the argument for `role`, which does not depend on `schema`."""
        if (values := self._arguments[f"{role}s"]) is not None and role not in self._identifiers:
            self._identifiers[role] = _to_identifiers(values, self.row_count, f"{role}s")
        return self._identifiers.get(role)

    def read_weights(self, schema: InputSchema) -> Floats | None:
        """Return the argument "weights", which does not depend on `schema`."""
        return to_weights(self._arguments["weights"], self.row_count, "weights")

    def read_fold_indices(self, schema: InputSchema) -> Ints | None:
        """Return the codes of the argument "folds", which does not depend on `schema`."""
        if (folds := self._arguments["folds"]) is None:
            return None
        check_length(folds, self.row_count, "folds")
        return encode_labels(folds, "folds")[1].astype(np.int32)

    def read_slice_columns(self, schema: InputSchema) -> dict[str, Categorical]:
        """Return the columns of `by`, which do not depend on `schema`."""
        columns = {}
        for name, values in self._slice_values.items():
            argument_name = f"by[{quote_value(name)}]"
            check_length(values, self.row_count, argument_name)
            columns[name] = encode_slice_column(convert_values_to_text(values), argument_name)
        return columns

    def _copy_score_columns(self, schema: InputSchema) -> list[Floats]:
        if schema.score_layout == "single":
            return [validate_scores(self.score_array.astype(float).ravel(), "scores")]
        if schema.score_layout == "vectors":
            columns = list(transpose_array(self.score_array))
        else:
            columns = [
                to_floats(self.scores[self.score_keys[name]], quote_value(name)).copy()
                for name in schema.score_columns
            ]
        return [
            validate_scores(column, f"The score for {quote_value(name)}")
            for name, column in zip(schema.class_names, columns, strict=True)
        ]


def resolve_column(table: Table, name: str, role: str) -> str:
    """Return the column of `table` that the user calls `name`, in the option for `role`."""
    column_name = table.require_column(name, table.options.format_option(role))
    if is_opaque_type(table.column_types[column_name]):
        return column_name
    return table.require_scalar_column(column_name)


def read_categorical(table: Table, column_name: str, role: str) -> Categorical:
    """Read the column `column_name` of `table`, whose `role` is label, fold, run or model."""
    values, codes = factorize_text(pa.chunked_array(table.iter_categorical_chunks(column_name)))
    check_no_missing(table, column_name, codes, role)
    location = f"{table.source_name}: the {role} column {quote_value(column_name)}"
    if role == "label":
        check_class_count(len(values), location)
    if role in ("run", "model") and len(values) > limits.MAX_RUN_COUNT:
        raise InputError(
            f"{location} has {len(values):,} values, and the limit is {limits.MAX_RUN_COUNT}."
        )
    return to_categorical(values, codes)


def parse_head(table: Table, column_name: str) -> Floats:
    """Return the first rows of the column `column_name` in `table`, NaN where not numeric."""
    return resolve_number_format(table, column_name).parse(table.head[column_name]).values


def read_nullable_scores(table: Table, column_name: str) -> Floats:
    """Return the column `column_name` of `table` as float64, with NaN where it has no number."""
    if is_vector_column(table, column_name):
        return np.asarray(read_vectors(table, column_name)[0])
    number_format = resolve_number_format(table, table.require_scalar_column(column_name))
    return number_format.parse(table.read_column(column_name)).values.astype(float, copy=False)


def encode_answers(answers: Categorical, schema: InputSchema) -> Ints:
    """Return the class in `schema` of each of `answers`, or INVALID_INDEX if not just one fits."""
    index_by_name = {
        **schema.class_index_by_alias,
        **{name: index for index, name in enumerate(schema.class_names)},
        **schema.class_index_by_label,
    }
    index_by_key: dict[str, int] = {}
    for name, index in index_by_name.items():
        key = normalize_label(name)
        index_by_key[key] = index if index_by_key.get(key, index) == index else INVALID_INDEX
    indices = [
        index_by_name[name]
        if name in index_by_name
        else index_by_key.get(normalize_label(_strip_markup(name)), INVALID_INDEX)
        for name in answers.categories
    ]
    return create_index_map(indices).take(answers.codes)


def encode_predicted(array: ArrowArray, schema: InputSchema) -> Ints:
    """Return `encode_answers` of the values in `array`, for `schema`."""
    values, codes = factorize_text(array)
    return encode_answers(Categorical(values.to_pylist(), codes), schema)


def _strip_markup(answer: str) -> str:
    """Remove the quotes or Markdown emphasis around an LLM's `answer`."""
    match = re.fullmatch(r"""(\*\*|[*`'"])(.+)\1\.?""", answer)
    return match[2] if match else answer


def _read_non_null(table: Table, column_name: str) -> ArrowArray:
    array = table.read_column(column_name)
    if pa.types.is_integer(array.type) and not array.null_count:
        return array
    return pc.coalesce(to_text(array), from_text(["(empty)"])[0])


def _read_integers(table: Table, column_name: str) -> Ints:
    return to_numpy(table.read_column(column_name))


def _to_named_columns(by: Any) -> dict[str, Any]:
    """Convert `by`, which is a mapping, a data frame or a named series."""
    if by is None or isinstance(by, Mapping):
        return {str(name): values for name, values in (by or {}).items()}
    if np.ndim(by) == 1 and getattr(by, "name", None) is not None:
        return {str(by.name): by}
    if not (names := get_column_names(by)):
        raise InputError('by must be named columns, such as {"site": sites} or frame[["site"]].')
    return {str(name): by[name] for name in names}


def _to_identifiers(values: ArrayLike, row_count: int, argument_name: str) -> Identifiers:
    check_length(values, row_count, argument_name)
    if np.ma.is_masked(values):
        raise InputError(
            f"{argument_name} has masked values. Remove such rows from every argument."
        )
    dtype_kind = getattr(getattr(values, "dtype", None), "kind", "")
    if isinstance(values, range) or dtype_kind in ("i", "u"):
        integers = np.array(values)
        if integers.dtype.kind in "iu":  # pandas' nullable integers may have missing values
            return IntegerIdentifiers(integers)
    return TextIdentifiers.from_values(values, argument_name)
