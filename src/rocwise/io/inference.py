"""All inference about a table or arrays of predictions. It ends in one `InputSchema`.

The steps are the same for every source: the columns' roles, the score layout with the classes,
the checks that raise a question, and the score type. Where a second interpretation is plausible and
would change the result, an InputError names the option that decides. docs/files.md has the rules.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from itertools import chain, filterfalse, islice, pairwise
from typing import NoReturn

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rocwise.core.arrays import Floats, Ints
from rocwise.core.diagnostics import create_note, create_warning
from rocwise.core.errors import InputError, MissingOptionsError, format_names, quote_value
from rocwise.core.predictions import Categorical
from rocwise.core.schema import InputSchema, ScoreLayout
from rocwise.io import conventions
from rocwise.io.arrays import check_length
from rocwise.io.arrow import factorize_text, is_text_type
from rocwise.io.column_matching import (
    CandidateColumns,
    ColumnMatch,
    ErrorHints,
    UnmatchedLabelError,
    match_columns,
)
from rocwise.io.conventions import Convention
from rocwise.io.evidence import (
    MIN_ASSOCIATION,
    MIN_EVIDENCE_ROW_COUNT,
    are_equivalent,
    bin_scores,
    compute_agreement,
    compute_association,
    estimate_softmax_effect,
    find_thresholded_class,
    has_categories,
    is_decision,
    is_permuted,
    pair_by_agreement,
    read_head_labels,
    read_numeric_head,
)
from rocwise.io.ids import find_duplicate_id, to_id_array
from rocwise.io.labels import (
    check_class_count,
    match_labels,
    merge_labels,
    normalize_label,
    strip_zero_fraction,
    to_categorical,
)
from rocwise.io.multilabel import check_multilabel_options, read_label_sets
from rocwise.io.row_checks import check_rows
from rocwise.io.score_types import (
    is_probability_column,
    is_probability_matrix,
    is_unbounded,
    to_confidence_probabilities,
)
from rocwise.io.sources import (
    ArraySource,
    PredictionSource,
    TableSource,
    encode_answers,
    encode_predicted,
    read_nullable_scores,
    resolve_column,
)
from rocwise.io.storage import PredictionsRecord
from rocwise.io.stored_schema import apply_record, match_stored_scores
from rocwise.io.table import Table, normalize_column_name
from rocwise.io.vectors import (
    format_classes_option,
    get_entry_type,
    is_vector_column,
    parse_classes_option,
    read_head_name_counts,
    read_head_vectors,
    read_vector_length,
    read_vectors,
)

ROLES = ("label", "id", "weight", "group", "fold", "run")
MAX_CANDIDATE_ID_COUNT = 4  # columns, of a table without ids
MAX_SOFTMAX_AUC_CHANGE = 0.005  # up to this, whether scores are logits needs no question

_ARRAY_HINTS = ErrorHints("`classes`, and only their columns,", "`classes`")


def infer_table_schema(source: TableSource, record: PredictionsRecord | None = None) -> InputSchema:
    """Return the schema of `source`. `record` is the table's metadata, if rocwise stored it."""
    table = source.table
    label_sets = read_label_sets(table, record)
    role_columns = _find_role_columns(table, ROLES[1:] if label_sets else ROLES)
    slice_columns = _find_slice_columns(table, record.slice_columns if record else {})
    used_names = {*role_columns.values(), *slice_columns.values()}
    if label_sets:
        labels = label_sets.to_categorical()
        used_names.update(label_sets.column_names)
        if label_sets.is_one_hot and not (record or table.options.multilabel):
            role_columns["label"] = label_sets.column_names[0]
            source.set_label_column(role_columns["label"], labels)
        else:
            source.label_sets = label_sets
    else:
        labels = source.read_label_column(role_columns["label"])
    unused_names = [name for name in table.column_names if name not in used_names]

    stored_schema = record and match_stored_scores(record, labels, unused_names)
    schema = stored_schema or _OutputFinder.from_source(source, labels, unused_names).find_outputs()
    unused_names = [name for name in unused_names if name not in schema.output_columns]
    needs_default_id = "id" not in role_columns and not (record and record.has_generated_ids)
    id_column = table.find_column("id") if needs_default_id else None
    if id_column in unused_names:  # and not the score column of a class named "id"
        role_columns["id"] = resolve_column(table, id_column, "id")
    schema = replace(
        schema,
        role_columns=role_columns,
        slice_columns=slice_columns,
        label_set_columns=source.label_sets.column_names if source.label_sets else (),
        id_range=None if "id" in role_columns else _find_pandas_id_range(table),
    )
    if record and stored_schema:
        return apply_record(source, schema, record)

    check_rows(table, schema, labels, unused_names)
    if "id" not in role_columns and not schema.id_range:
        names = islice(_iter_candidate_id_columns(table, unused_names), MAX_CANDIDATE_ID_COUNT)
        schema = replace(schema, candidate_id_columns={name: name for name in names})
    return _infer_score_type(source, schema)


def infer_array_schema(source: ArraySource, class_names: Sequence[str] | None) -> InputSchema:
    """Return the schema of `source`. `class_names` is the argument `classes`, if it was given."""
    if source.scores is None:
        names = tuple(dict.fromkeys(class_names or source.labels.categories))
        _check_labels_are_classes(source.labels.categories, names)
        schema = _create_schema(names, _match_by_position(names, names, ()), "none")
    elif _has_class_columns(source, class_names):
        schema = _match_frame_columns(source, class_names)
    else:
        schema = _match_array_positions(source, class_names)
    source.read_runs(schema)  # invalid scores are reported before the other arguments
    ids, groups = (source.read_identifiers(schema, role) for role in ("id", "group"))
    if ids and not groups and (duplicate_id := find_duplicate_id(to_id_array(ids))) is not None:
        raise InputError(
            f"ids such as {quote_value(duplicate_id)} are on several rows, which are then not "
            "independent. If such rows belong together, give `groups`. If they are runs, "
            "evaluate each separately."
        )
    return _infer_score_type(source, schema)


def _create_schema(
    labels: Sequence[str], match: ColumnMatch, layout: ScoreLayout = "columns"
) -> InputSchema:
    """Return the schema for `match`, whose `class_indices` are those of the distinct `labels`."""
    return InputSchema(
        class_names=match.class_names,
        class_index_by_label=dict(zip(labels, match.class_indices, strict=True)),
        score_layout=layout,
        score_columns=match.column_names,
    )


def _match_by_position(
    labels: Iterable[str], class_names: Sequence[str], column_names: Iterable[str]
) -> ColumnMatch:
    index_by_name = {name: index for index, name in enumerate(class_names)}
    indices = [index_by_name[label] for label in labels]
    return ColumnMatch(tuple(class_names), tuple(column_names), indices)


# Column roles


def find_label_column(table: Table) -> str:
    """Return the column of `table` with the true class: the option `label`, or by convention."""
    options = table.options
    if options.is_label_explicit or options.label != "label":
        return table.require_column(options.label, options.format_option("label"))
    return _find_conventional_label(table)


def _find_conventional_label(table: Table) -> str:
    options, default_name = table.options, table.find_column("label")
    other_roles = options.score, options.predicted, options.id, options.group, options.weight
    taken_names = {table.find_column(name) for name in other_roles if name} - {default_name}
    names = [name for name in table.column_names if name not in taken_names]
    output_names = {*conventions.match_any_tier(conventions.PREDICTED, names)} - {default_name}
    subjects = {*map(conventions.get_predicted_subject, names)} - {""}
    input_names = [name for name in names if name not in output_names]
    truth_names = [*filterfalse(conventions.is_outcome_name, names)]
    tiers = [
        *(conventions.match_names([tier], truth_names) for tier in conventions.TRUTH),
        [
            name
            for name in names
            if conventions.get_subject(name) in subjects
            and not conventions.get_predicted_subject(name)
        ],
        *(conventions.match_names([tier], names) for tier in conventions.GENERIC_TRUTH),
        _list_scored_columns(table, input_names),
    ]
    named = dict.fromkeys(chain.from_iterable(tiers))
    heads = {name: read_head_labels(table, name) for name in named if has_categories(table, name)}
    if default_name and default_name not in heads:  # it has lists or fractions
        return next((name for name in tiers[0] if name in heads), default_name)
    if default_name:  # another column competes only if it could have the same classes
        classes = {*heads[default_name]}
        heads = {
            name: head
            for name, head in heads.items()
            if name in tiers[0]
            or len({*head}) == len(classes)
            or (len({*head}) > 1 and {*head} <= classes)
        }
        tiers[1] += tiers[2]
    # A name such as "original_class" does not outrank "y", unless that has more values.
    if name := next(filter(heads.__contains__, tiers[2]), None):
        tiers[2] += [
            other
            for other in chain.from_iterable(tiers[3:])
            if other in heads
            and other not in (*tiers[2], *output_names)
            and 1 < len({*heads[other]}) <= len({*heads[name]})
        ]
    matches = next(filter(None, ([name for name in tier if name in heads] for tier in tiers)), [])
    if matches and all(are_equivalent(heads[name], heads[matches[0]]) for name in matches):
        # Of a class's number and its name, take the one that the outputs use.
        equivalents = (
            name
            for name in (*matches, *tiers[1])
            if name in heads and are_equivalent(heads[name], heads[matches[0]])
        )
        if len(names := [*dict.fromkeys(equivalents)]) == 1:
            return names[0]
        return max(names, key=lambda name: _match_output_classes(table, {*heads[name]}))
    if not matches and (lists := tiers[0] + tiers[1]):
        return lists[0]
    predicted_names = conventions.match_names(conventions.NAMED_PREDICTED, table.column_names)
    if not matches and (name := _find_counterpart(table, predicted_names[:1], input_names)):
        return name
    names = _sort_label_candidates(table, matches or names or table.column_names)
    raise MissingOptionsError(
        f"{table.source_name}: {'several columns are' if matches else 'no column is'} named as the "
        f"true class. Give {options.format_option('label')}, likeliest first: "
        f"{format_names(names)}.",
        label=names[0],
    )


def _list_scored_columns(table: Table, names: Sequence[str]) -> list[str]:
    """Return those of `names` with two classes that are like "x" beside "x_prob".

    If the score decides the class, or is never below 0.5, both could be the model's outputs.
    If another column is named as the score, both could be features.
    """
    score_names = conventions.match_names(conventions.SCORE, names) or names
    score_columns = {conventions.get_scored_subject(name): name for name in score_names}
    return [
        name
        for name in names
        if (score_column := score_columns.get(conventions.get_subject(name)))
        and has_categories(table, name)
        and (scores := read_numeric_head(table, score_column)) is not None
        and len({*(head := read_head_labels(table, name))}) == 2
        and (scores < 0.5).any()
        and not is_decision(head, scores[None])
    ]


def _find_counterpart(table: Table, columns: Sequence[str], names: Iterable[str]) -> str | None:
    """Return the one of `names` that is clearly the truth of, or predicts, any one of `columns`.

    It agrees on most rows and beyond chance, and no other has those classes or as many.
    Two numbers or booleans prove nothing, since many a feature has them too.
    """
    if not (columns and has_categories(table, columns[0])):
        return None
    head = read_head_labels(table, columns[0])
    if len(values := {*head} - {""}) <= 2 and conventions.has_generic_classes(values):
        return None
    heads = {
        name: read_head_labels(table, name)
        for name in names
        if name not in columns
        and not conventions.is_outcome_name(name)
        and has_categories(table, name)
    }
    classes = {*head}
    matches = [
        name
        for name, other in heads.items()
        if len({*other}) == len(classes)
        or (len({*other}) > 1 and sum(map(classes.__contains__, other)) > len(other) / 2)
    ]
    if len(matches) != 1 or compute_agreement(head, heads[matches[0]]) <= 0.5:
        return None
    is_associated = compute_association(head, heads[matches[0]]) > MIN_ASSOCIATION
    return matches[0] if is_associated and len(head) >= MIN_EVIDENCE_ROW_COUNT else None


def _match_output_classes(table: Table, classes: set[str]) -> tuple[bool, bool, bool]:
    """Return whether the header of `table` has all `classes`, its answers do, and a list could."""
    header = _join_header(table)
    answers = (
        read_head_labels(table, name)
        for name in conventions.match_names(conventions.NAMED_PREDICTED, table.column_names)
        if has_categories(table, name)
    )
    is_answered = classes <= {*chain.from_iterable(answers)}
    return all(map(header.__contains__, classes)), is_answered, "".join(classes).isdecimal()


def _join_header(table: Table) -> str:
    return " ".join(
        map(normalize_label, filterfalse(conventions.is_index_name, table.column_names))
    )


def _sort_label_candidates(table: Table, names: Sequence[str]) -> list[str]:
    """Sort the columns `names`, first those with which the model's outputs are most associated."""
    heads = {
        name: head
        for name in names
        if has_categories(table, name)
        and 1 < len({*(head := read_head_labels(table, name))}) <= max(len(head) // 2, 2)
    }
    predicted_names = conventions.match_names(conventions.PREDICTED, table.column_names)
    outputs = [
        read_head_labels(table, name) for name in predicted_names if has_categories(table, name)
    ]
    score_names = filter(conventions.is_output_name, table.column_names)
    score_heads = (read_numeric_head(table, n) for n in score_names if not has_categories(table, n))
    scores = np.array([values for values in score_heads if values is not None])
    output = outputs[0] if outputs else bin_scores(scores) if len(scores) else None
    header = _join_header(table)
    # A script appends its predictions after the truth.
    copy_names = {b for a, b in pairwise(heads) if compute_agreement(heads[a], heads[b]) > 0.5}

    def compute_priority(name: str) -> tuple[float, ...]:
        if (head := heads.get(name)) is None:
            return (False,)
        return (
            True,
            not conventions.is_outcome_name(name),
            name not in predicted_names and not conventions.has_score_word(name),
            not is_decision(head, scores),
            all(map(header.__contains__, {*head})),
            compute_association(head, output) if output else name not in copy_names,
        )

    return sorted(names, key=compute_priority)[::-1]  # of equals, the label is usually the last


def _find_role_columns(table: Table, roles: Iterable[str]) -> dict[str, str]:
    names = {role: getattr(table.options, role) for role in roles}
    return {role: resolve_column(table, name, role) for role, name in names.items() if name}


def _find_slice_columns(table: Table, stored_columns: Mapping[str, str]) -> dict[str, str]:
    """Return each requested slice's column. A stored file has renamed those in `stored_columns`."""
    options = table.options
    renames = {normalize_column_name(name): column for name, column in stored_columns.items()}
    columns = {
        name: renames.get(normalize_column_name(name), name)
        for name in (*options.by, *options.by_if_present)
    }
    return {
        name: resolve_column(table, column, "by")
        for name, column in columns.items()
        if name in options.by or table.find_column(column)
    }


def _find_pandas_id_range(table: Table) -> range | None:
    """Return a RangeIndex named "id", which pandas stores in Parquet metadata and not a column."""
    for index in msgspec.json.decode(table.metadata.get(b"pandas", b"{}")).get("index_columns", ()):
        if isinstance(index, dict) and str(index["name"]).lower() == "id":
            ids = range(index["start"], index["stop"], index["step"])
            return ids if len(ids) == table.row_count else None
    return None


def _iter_candidate_id_columns(table: Table, column_names: Iterable[str]) -> Iterator[str]:
    """Yield the columns of text or integers whose first rows are distinct, such as file names."""
    for name in column_names:
        data_type = table.column_types[name]
        if not (is_text_type(data_type) or pa.types.is_integer(data_type)):
            continue
        if len(pc.unique(table.head[name])) == table.head_row_count:
            head = read_numeric_head(table, name)
            if head is None or (head == head.round()).all():
                yield name


# The outputs of a table: scores, predicted classes and confidences


@dataclass(frozen=True)
class _OutputFinder:
    """The search of a table's unused columns for a model's outputs, with a method per layout."""

    source: TableSource
    labels: Categorical  # as the table writes them
    candidates: CandidateColumns
    classes: dict[str, str]  # the option `classes`: each class's name by its number

    @classmethod
    def from_source(
        cls, source: TableSource, labels: Categorical, unused_names: Sequence[str]
    ) -> _OutputFinder:
        """Search the columns `unused_names` of `source` for the predictions of `labels`."""
        candidates = CandidateColumns(
            [name for name in unused_names if not conventions.is_index_name(name)],
            cache(partial(read_numeric_head, source.table)),
            labels.codes[: source.head_row_count],
        )
        return cls(source, labels, candidates, parse_classes_option(source.options))

    @property
    def table(self) -> Table:
        return self.source.table

    @property
    def hints(self) -> ErrorHints:
        format_option = self.source.options.format_option
        return ErrorHints(
            format_option("prefix"),
            format_option("classes"),
            f" If it means that there is no label, give it as {format_option('missing')}.",
        )

    @property
    def fractional_names(self) -> list[str]:
        return [*filter(self.candidates.has_fractions, self.candidates.names)]

    @cached_property
    def label_names(self) -> list[str]:
        """The class of each distinct label. With `classes`, a label is a name or a number."""
        labels, class_names = self.labels.categories, {*self.classes.values()}
        if not class_names:
            return labels
        by_name = match_labels(labels, class_names)
        by_number = [self.classes.get(strip_zero_fraction(label), label) for label in labels]
        names = max(by_name, by_number, key=lambda names: len(class_names.intersection(names)))
        for code, name in enumerate(names):
            if name not in class_names:
                raise InputError(
                    f"{self._locate_label(code)}: the label {quote_value(name)} is neither a name "
                    f"nor a number in {self.hints.classes_option}."
                    + self.hints.missing_label_sentence
                )
        return names

    def find_outputs(self) -> InputSchema:
        """Return a schema with the classes, and the columns of scores and of predicted classes."""
        options, label_names = self.source.options, self.label_names
        column = options.score and self.table.require_column(
            options.score, options.format_option("score")
        )
        if column and column == self.table.find_column(options.label):
            raise InputError(
                f"{self.table.source_name}: {quote_value(column)} cannot be both the label and the "
                "score."
            )
        try:
            if self.source.label_sets:
                return self._find_label_scores(column)
            schema = self._find_class_scores(column) or self._find_single_output(column)
        except UnmatchedLabelError as error:
            location = self._locate_label(label_names.index(error.label))
            raise InputError(f"{location}: {error}") from None
        if schema.score_layout in ("columns", "vectors", "ranked") and not schema.predicted_column:
            schema = replace(schema, predicted_column=self._find_predicted_column(schema))
        self._check_aliases(schema)
        self._check_label_is_not_prediction(schema)
        return schema

    def _locate_label(self, code: int) -> str:
        return self.table.format_location(int((self.labels.codes == code).argmax()))

    def _encode_head(self, schema: InputSchema, column: str | None = None) -> Ints:
        """Return the classes in the first rows of `column`, or by default those of the labels."""
        if column:
            return encode_predicted(self.table.head[column], schema)
        return encode_answers(self.labels._replace(codes=self.candidates.head_label_codes), schema)

    def _create_question(self, message: str, **suggestions: str) -> MissingOptionsError:
        return MissingOptionsError(f"{self.table.source_name}: {message}", **suggestions)

    def _create_schema(
        self, class_names: Sequence[str], columns: Iterable[str], layout: ScoreLayout
    ) -> InputSchema:
        label_names = match_labels(self.label_names, class_names)
        match = _match_by_position(label_names, class_names, columns)
        return self._add_aliases(_create_schema(self.labels.categories, match, layout))

    def _create_schema_without_scores(self) -> InputSchema:
        class_names = [*self.classes.values()] or merge_labels(self.labels)[0].categories
        return self._create_schema(class_names, (), "none")

    def _add_aliases(self, schema: InputSchema) -> InputSchema:
        aliases = conventions.list_class_aliases(schema.class_names, self.classes)
        return replace(schema, class_index_by_alias=aliases)

    def _check_aliases(self, schema: InputSchema) -> None:
        """Ask if the labels contradict the conventional reading of answers such as "yes" or "A"."""
        if not (column := schema.predicted_column) or self.classes:
            return
        indices = self._encode_head(schema, column)
        literal_indices = self._encode_head(replace(schema, class_index_by_alias={}), column)
        if (indices != literal_indices).any() and is_permuted(self._encode_head(schema), indices):
            self._ask_for_class_names(column)

    # A score for each class

    def _find_class_scores(self, score_column: str | None) -> InputSchema | None:
        """Return the schema of scores in named columns, in lists or in ranks, if there are any."""
        options = self.source.options
        if score_column or options.positive is not None:
            return self._match_lists([score_column]) if score_column else None
        if options.prefix is not None:
            return self._match_named_columns()
        ranks = self._find_rank_columns()
        rank_names = {*chain.from_iterable(ranks)}
        names = [name for name in self.candidates.names if name not in rank_names]
        finder = replace(self, candidates=replace(self.candidates, names=names))
        try:
            schema, is_certain = finder._match_conventional_columns()
        except UnmatchedLabelError:
            schema, is_certain = None, False
        if is_certain:
            return schema
        return (self._match_ranks(ranks) if ranks else self._match_lists(names)) or schema

    def _find_label_scores(self, score_column: str | None) -> InputSchema:
        """Return the schema of multilabel scores, in `score_column` if it is given."""
        check_multilabel_options(self.source.options)
        if score_column:
            return self._match_lists([score_column]) or self._create_schema_without_scores()
        return self._match_lists(self.candidates.names) or self._match_named_columns()

    def _match_conventional_columns(self) -> tuple[InputSchema | None, bool]:
        """Return any columns named by class, and whether their names or sums show they are scores.

        Otherwise, columns such as x0 and x1 could be features, and 0/1 columns a one-hot encoding.
        They yield to any column that is named as a score.
        """
        schema = self._match_named_columns()
        columns, head = schema.score_columns, self.candidates.stack_heads(schema.score_columns)
        is_one_hot = np.isin(head, (0, 1)).all()
        pairs = zip(columns, schema.class_names, strict=True)
        if all(conventions.is_output_name(column, name) for column, name in pairs):
            return schema, True
        if is_probability_matrix(head) and not is_one_hot:
            return schema, True
        if not (is_one_hot or all(name.isdecimal() for name in schema.class_names)):
            return schema, False
        score_names = filter(conventions.has_score_word, self.fractional_names)
        if {*self._list_score_names(), *score_names} - {*columns}:
            return None, False
        if column := self._find_predicted_column(schema):
            predicted_indices = self._encode_head(schema, column)
            return (schema if (predicted_indices == head.argmax(axis=0)).all() else None), False
        return schema, False

    def _match_named_columns(self) -> InputSchema:
        source_name, class_names = self.source.source_name, [*self.classes.values()]
        try:
            match = self._match_columns(class_names or self.label_names)
        except UnmatchedLabelError as error:
            # The columns may have the classes' numbers, or another spelling of false and true.
            spellings = conventions.list_boolean_spellings(self.label_names)
            for names in [[*self.classes]] if class_names else spellings:
                with suppress(UnmatchedLabelError):
                    match = self._match_columns(names)
                    if class_names or self._has_boolean_scores(match):
                        class_names = class_names or self.label_names
                        break
            else:
                label = error.label if error.label in self.label_names else self.label_names[0]
                raise UnmatchedLabelError(label, str(error)) from None
        check_class_count(len(match.class_names), f"{source_name}: the set of score columns")
        if not class_names:
            self._check_all_logits_matched(match)
            return self._add_aliases(_create_schema(self.labels.categories, match))
        columns = [match.column_names[index] for index in match.class_indices]
        return self._create_schema(class_names, columns, "columns")

    def _has_boolean_scores(self, match: ColumnMatch) -> bool:
        """Return whether `match`, for another spelling of the two labels, is their scores.

        Columns such as smoker_no and smoker_yes are not, nor two of a model's three classes.
        """
        columns = [match.column_names[index] for index in match.class_indices]
        head = self.candidates.stack_heads(columns)
        is_score = (
            self.source.options.prefix is not None
            or conventions.is_output_name(match.affix)
            or (is_probability_matrix(head) and self.candidates.has_fractions(columns[0]))
        )
        is_reversed = is_permuted(self.candidates.head_label_codes, head.argmax(axis=0))
        return is_score and len(match.column_names) == 2 and not is_reversed

    def _match_columns(self, names: Sequence[str]) -> ColumnMatch:
        prefix, label_sets = self.source.options.prefix, self.source.label_sets
        is_complete = bool(self.classes or (label_sets and label_sets.has_all_labels))
        try:
            return match_columns(
                names, self.candidates, prefix, self.hints, is_class_list_complete=is_complete
            )
        except MissingOptionsError as error:
            raise self._create_question(str(error), **error.suggestions) from None

    def _check_all_logits_matched(self, match: ColumnMatch) -> None:
        """A class without rows counts in a softmax, and only a prefix would identify its column."""
        if self.source.options.scale != "logits" or match.affix or self.source.label_sets:
            return
        if columns := [name for name in self.fractional_names if name not in match.column_names]:
            raise self._create_question(
                f"{format_names(columns, 3)} could hold the logits of a class without rows, which "
                f"would count in the softmax. List the classes with {self.hints.classes_option}.",
                classes=format_classes_option(match.class_names),
            )

    def _match_lists(self, names: Sequence[str]) -> InputSchema | None:
        """Return the schema of the column among `names` that has a list of scores in each row."""
        table, options = self.table, self.source.options
        output_names = [name for name in names if options.score or conventions.has_list_name(name)]
        columns = [name for name in output_names if get_entry_type(table, name) == "record"] or [
            name
            for name in output_names
            if is_vector_column(table, name) and (options.score or conventions.is_output_name(name))
        ]
        if not (columns := conventions.match_names(conventions.SCORE, columns) or columns):
            return None
        if len(columns) > 1:
            raise self._create_question(
                f"the lists in {format_names(columns)} could each be the scores. Choose with "
                f"{options.format_option('score')}.",
                score=columns[0],
            )
        (column,) = columns
        if name_column := self._find_name_lists(column):
            return self._match_ranks([(name_column, column)])
        return self._match_vectors(column) if read_vector_length(table, column) > 1 else None

    def _find_name_lists(self, score_column: str) -> str | None:
        """Return the column whose lists say which class each score in `score_column` is for."""
        table = self.table
        if get_entry_type(table, score_column) == "record":
            return score_column
        vectors = read_head_vectors(table, score_column)
        is_sorted = all((np.diff(vector) <= 0).all() for vector in vectors)
        for name in self.candidates.names:
            if name == score_column or conventions.has_score_word(name):
                continue
            is_eligible = is_sorted or conventions.has_list_name(name)
            if is_eligible and read_head_name_counts(table, name) == [*map(len, vectors)]:
                return name
        return None

    def _match_vectors(self, column: str) -> InputSchema:
        length, hints = read_vector_length(self.table, column), self.hints
        class_names = [*self.classes.values()] or [*map(str, range(length))]
        if len(class_names) != length:
            raise InputError(
                f"{self.source.source_name}: {quote_value(column)} has {length:,} scores in a row, "
                f"and {hints.classes_option} names {len(class_names):,} classes. Name one for each."
            )
        label_names = match_labels(self.label_names, class_names)
        if not (unknown_labels := [label for label in label_names if label not in class_names]):
            return self._create_schema(class_names, [column], "vectors")
        message = (
            f"the label {quote_value(unknown_labels[0])} is not a position in "
            f"{quote_value(column)}, 0 to {length - 1}. Give the classes in the order of the "
            f"scores with {hints.classes_option}."
        )
        if length != len(label_names) or self.source.label_sets:
            raise UnmatchedLabelError(unknown_labels[0], message + hints.missing_label_sentence)
        head = read_vectors(self.table, column)[:, : self.table.head_row_count]
        return self._order_classes(head, message)

    def _order_classes(
        self, head: Floats, question: str, row_names: Sequence[str] = ()
    ) -> InputSchema:
        """Pair the rows of `head` with labels if the predicted classes prove it, or ask `question`.

        The labels name the classes, unless they are numbers and `row_names` has the names.
        """
        schema, positions = self._create_schema_without_scores(), head.argmax(axis=0)
        column = self._find_predicted_column(schema)
        indices = self._encode_head(schema, column)
        order = pair_by_agreement(positions, indices, len(schema.class_names))
        class_names = (
            [row_names[position] for position in np.argsort(order).tolist()]
            if row_names
            else [schema.class_names[index] for index in order]
        )
        is_proven = len({*positions.tolist()}) >= len(order) - 1
        if column and is_proven and (np.take(order, positions) == indices).all():
            classes = {str(number): name for number, name in enumerate(class_names)}
            return replace(self, classes=classes).find_outputs()
        raise self._create_question(
            f"{question} Check the order below, which is the one that fits best.",
            classes=format_classes_option(class_names),
        )

    # Scores in rank order, beside their classes

    def _find_rank_columns(self) -> list[tuple[str, str]]:
        """Return each rank's class column and score column, if any, as in top1_class and prob_1."""
        name_groups, score_groups = [], []
        for columns in conventions.group_numbered_names(self.candidates.names):
            if any(map(self.candidates.has_fractions, columns)):
                is_sorted = not (np.diff(self.candidates.stack_heads(columns), axis=0) > 0).any()
                score_groups += [columns] * (is_sorted and conventions.has_score_word(columns[0]))
            elif conventions.match_names(conventions.RANKED, columns):
                name_groups.append(columns)
        for columns in name_groups:
            for score_columns in score_groups:
                if len(score_columns) == len(columns):
                    return [*zip(columns, score_columns, strict=True)]
            if conventions.match_names(conventions.RANKED[:1], columns):
                return [(column, "") for column in columns]
        return []

    def _match_ranks(self, ranks: Sequence[tuple[str, str]]) -> InputSchema:
        """Return the schema of `ranks`: all scores if each row has every class, or else the top."""
        schema = replace(self._create_schema_without_scores(), rank_columns=tuple(ranks))
        rows, answers, _ = self.source.read_ranks(schema)
        indices = encode_answers(answers._replace(codes=np.arange(len(answers.categories))), schema)
        if indices.max(initial=-1) < 0:
            first_codes = answers.codes[np.unique(rows, return_index=True)[1]]
            self._ask_for_class_names(ranks[0][0], Categorical(answers.categories, first_codes))
        new_names = [answers.categories[code] for code in np.flatnonzero(indices < 0)]
        class_names = (*schema.class_names, *new_names)
        is_complete = (np.bincount(rows, minlength=self.table.row_count) == len(class_names)).all()
        if not (is_complete and ranks[0][1] and {*indices} >= {*range(len(schema.class_names))}):
            return self._convert_binary_confidence(schema)
        check_class_count(len(class_names), f"{self.table.source_name}: {quote_value(ranks[0][0])}")
        columns = tuple(column for _, column in ranks)
        return replace(
            schema, class_names=class_names, score_layout="ranked", score_columns=columns
        )

    # Predicted classes, and one score or confidence

    def _find_predicted_column(
        self, schema: InputSchema, convention: Convention = conventions.NAMED_PREDICTED
    ) -> str | None:
        """Return the option `predicted`, or the column of `convention` that holds classes."""
        table, options = self.table, self.source.options
        if options.predicted is not None:
            option = options.format_option("predicted")
            return table.require_column(options.predicted, option) if options.predicted else None
        indices_by_column = {
            name: indices
            for name in self._list_answer_names(convention)
            if name not in (*schema.score_columns, *chain.from_iterable(schema.rank_columns))
            and (indices := self._encode_head(schema, name)).max() >= 0
        }
        names = [name for name, indices in indices_by_column.items() if (indices >= 0).mean() > 0.5]
        names = names or [*indices_by_column] * (schema.score_layout == "none")
        names = conventions.match_names(convention, names)
        if len({indices_by_column[name].tobytes() for name in names}) > 1:
            raise self._create_question(
                f"{format_names(names)} could each be the predicted class. Choose with "
                f"{options.format_option('predicted')}, or set it to '' for none.",
                predicted=names[0],
            )
        if names or convention is not conventions.PREDICTED or self._may_label_be_prediction():
            return names[0] if names else None
        return self._counterpart

    @cached_property
    def _counterpart(self) -> str | None:
        """The only other column with the class names, unless a third could be the output.

        Numbers or booleans could be a feature.
        """
        table, names = self.table, self.table.column_names
        label = table.find_column(self.source.options.label)
        if not label or conventions.has_generic_classes(self.label_names):
            return None
        if not (name := _find_counterpart(table, [label], self.candidates.names)):
            return None
        if self._has_default_label() and names.index(name) < names.index(label):
            return None  # "label" could be the prediction
        labels, score_names = read_head_labels(table, label), self._list_score_names()
        has_unnamed_score = any(
            compute_association(bin_scores(self.candidates.stack_heads([other])), labels)
            > MIN_ASSOCIATION
            for other in self.fractional_names
            if other not in score_names
        )
        has_answers = self._list_answer_names(conventions.NAMED_PREDICTED)
        return None if has_unnamed_score or has_answers else name

    def _list_answer_names(self, convention: Convention) -> list[str]:
        """Return the columns of any tier of `convention` that could hold predicted classes."""
        names = conventions.match_any_tier(convention, self.candidates.names)
        return [n for n in names if conventions.is_class_name(n) and has_categories(self.table, n)]

    def _list_score_names(self) -> list[str]:
        """Return the numeric columns that are named as scores, including for one of the classes."""
        ignored_names = conventions.match_names(conventions.LABEL_SCORE[:1], self.candidates.names)
        names = [n for n in self.candidates.names if n not in ignored_names and self._has_scores(n)]
        class_scores = [
            name for name in names if conventions.find_named_class(name, self.label_names[:50])
        ]
        label_scores = conventions.match_names(conventions.LABEL_SCORE, names)
        names = [name for name in names if name not in label_scores]
        options = self.source.options
        subjects = {*map(conventions.get_subject, filter(None, (options.label, options.predicted)))}
        subject_scores = (n for n in names if conventions.get_scored_subject(n) in subjects)
        return class_scores or [
            *dict.fromkeys([*conventions.match_names(conventions.SCORE, names), *subject_scores])
        ]

    def _has_scores(self, name: str) -> bool:
        if is_vector_column(self.table, name):
            return conventions.is_output_name(name) and read_vector_length(self.table, name) == 1
        has_numbers = (
            conventions.has_score_word(name) and self.candidates.read_head(name) is not None
        )
        return has_numbers or self.candidates.has_fractions(name)

    def _find_single_output(self, column: str | None) -> InputSchema:
        """Return the schema of a predicted class, one score in `column` or by name, or both."""
        options, schema = self.source.options, self._create_schema_without_scores()
        is_binary = len(schema.class_names) == 2
        if not column and (renamed_schema := self._match_renamed_columns()):
            return renamed_schema
        column = column or self._find_score_column(schema)
        if column and options.predicted and column == self.table.find_column(options.predicted):
            column = None
        if column and is_binary and not self._is_confidence(schema, column):
            return self._match_single_score(schema, column)

        if not (predicted_column := self._find_predicted_column(schema, conventions.PREDICTED)):
            return self._find_unmatched_predictions(schema, column)
        if get_entry_type(self.table, predicted_column):
            return self._match_ranks([(predicted_column, "")])
        schema = replace(schema, predicted_column=predicted_column, confidence_column=column)
        if self._encode_head(schema, predicted_column).max() < 0:
            self._ask_for_class_names(predicted_column)
        return self._convert_binary_confidence(schema)

    def _find_score_column(self, schema: InputSchema) -> str | None:
        """Return the one column that is named as a score, if any."""
        names = self._list_score_names()
        if len(schema.class_names) == 2 and len(names) != 1:
            names = self._list_thresholded_names(schema, names or self.fractional_names) or names
        if len(schema.class_names) > 2 and names:
            is_class_score = conventions.find_named_class(names[0], schema.class_names)
            if len(names) > 1 or is_class_score:
                names = conventions.match_names(conventions.CONFIDENCE, names)
            if not names:
                self._match_named_columns()  # its error names a class without a column
        if len(names) > 1:
            raise self._create_question(
                f"{format_names(names)} could each be the score. Choose with "
                f"{self.source.options.format_option('score')}.",
                score=names[0],
            )
        return names[0] if names else None

    def _list_thresholded_names(self, schema: InputSchema, names: Sequence[str]) -> list[str]:
        """Return those of the columns `names` on which a threshold gives the predicted classes.

        A score varies within both, unlike a sparse feature or an amount that the decision sets.
        """
        column = self._find_predicted_column(schema, conventions.PREDICTED)
        indices = self._encode_head(schema, column)
        counts = [np.count_nonzero(indices == index) for index in range(2)]
        if not column or min(counts) < MIN_EVIDENCE_ROW_COUNT // 4:
            return []
        return [
            name
            for name, head in zip(names, self.candidates.stack_heads(names), strict=True)
            if self.candidates.has_fractions(name)
            and find_thresholded_class(head, indices) is not None
            and all(np.ptp(head[indices == index]) for index in range(2))
        ]

    def _match_renamed_columns(self) -> InputSchema | None:
        """Handle one score column for each class, where only they or the labels are numbered."""
        numbers = [*map(str, range(len(self.label_names)))]
        stems = conventions.find_class_stems(self.fractional_names, len(numbers))
        if self.classes or not stems:
            return None
        question = f"Give the classes in order with {self.hints.classes_option}."
        if [*stems.values()] == numbers:
            question = f"{format_names(stems, 3)} are numbered, unlike the labels. {question}"
            return self._order_classes(self.candidates.stack_heads(stems), question)
        if [*map(strip_zero_fraction, self.label_names)] != numbers:
            return None
        question = f"the labels are numbers, and {format_names(stems, 3)} have names. {question}"
        return self._order_classes(self.candidates.stack_heads(stems), question, [*stems.values()])

    def _find_unmatched_predictions(
        self, schema: InputSchema, score_column: str | None
    ) -> InputSchema:
        """Read a list of predicted classes, or else ask for the columns that have other names."""
        table, format_option = self.table, self.source.options.format_option
        entry_types = {name: get_entry_type(table, name) for name in self.candidates.names}
        if len(names := [name for name in entry_types if entry_types[name] == "record"]) == 1:
            return self._match_ranks([(names[0], names[0])])
        names = [name for name in entry_types if entry_types[name] == "name"]
        if names := conventions.match_names(
            conventions.NAMED_PREDICTED + conventions.RANKED, names
        ):
            return self._match_ranks([(names[0], "")])
        if names := self._list_answer_names(conventions.NAMED_PREDICTED):
            self._ask_for_class_names(names[0])
        fractional_names, is_binary = self.fractional_names, len(schema.class_names) == 2
        if not score_column and any(
            conventions.find_named_class(name, schema.class_names) for name in fractional_names
        ):
            self._match_named_columns()  # its error names a class without a column
        class_columns = self._find_class_columns(schema)
        self._check_label_is_not_pipeline_output(class_columns)
        heads = {name: self._encode_head(schema, name).tolist() for name in class_columns}
        for name in fractional_names if is_binary and not score_column else ():
            heads[name] = bin_scores(self.candidates.stack_heads([name]))
        labels = self._encode_head(schema).tolist()
        names = sorted(heads, key=lambda name: -compute_association(heads[name], labels))
        cause = (
            f"one score such as {quote_value(score_column)} needs exactly two classes, and the "
            f"labels are {format_names(schema.class_names)}"
            if score_column
            else "no column is named as a score or as the predicted class"
        )
        column_list = format_names(dict.fromkeys([*names, *self.candidates.names])) or "none"
        raise self._create_question(
            f"{cause}. Give {format_option('predicted')}, {format_option('score')} for a list or "
            f"one binary score, or name a column after each class, with any "
            f"{format_option('prefix')} (found: {column_list}).",
            **{"predicted" if name in class_columns else "score": name for name in names[:1]},
        )

    def _ask_for_class_names(self, column: str, answers: Categorical | None = None) -> NoReturn:
        """Raise the error for a `column` whose `answers` for the first rows are never a class."""
        names, codes = answers or to_categorical(*factorize_text(self.table.head[column]))
        label_codes, suggestions = self.candidates.head_label_codes, {}
        if len(names) == len(self.label_names) and not self.classes:
            order = pair_by_agreement(label_codes, codes[: len(label_codes)], len(names))
            pairs = [*zip(self.label_names, np.take(names, order).tolist(), strict=True)]
            for mapping in dict(pairs), {answer: label for label, answer in pairs}:
                if "".join(mapping).isdecimal():
                    suggestions["classes"] = msgspec.json.encode(mapping).decode()
        raise self._create_question(
            f"{quote_value(column)} has {format_names(names, 3)}, and the labels are "
            f"{format_names(self.label_names, 3)}. Spell them alike or, if one has numbers, name "
            f"those with {self.hints.classes_option}.",
            **suggestions,
        )

    def _read_single_score(self, schema: InputSchema, column: str) -> Floats:
        schema = replace(schema, score_layout="single", score_columns=(column,))
        return self.source.read_runs(schema)[0].read_column(0)

    def _is_confidence(self, schema: InputSchema, column: str) -> bool:
        """Return whether `column` scores the predicted one of two classes, and not a fixed one."""
        options = self.source.options
        if options.scale or options.lower_is_positive:
            return False
        scores = read_nullable_scores(self.table, column)
        is_above_half = not ((scores < 0.5) | (scores > 1)).any()
        if not (is_above_half or conventions.match_names(conventions.CONFIDENCE, [column])):
            return False
        if predicted_column := self._find_predicted_column(schema, conventions.PREDICTED):
            indices = encode_predicted(self.table.read_column(predicted_column), schema)
            return find_thresholded_class(scores, indices) is None
        if not is_above_half or len(scores) < MIN_EVIDENCE_ROW_COUNT or options.predicted == "":
            return False
        if names := self._find_class_columns(schema):
            self._check_label_is_not_pipeline_output(names)
            raise self._create_question(
                f"{quote_value(column)} is never below 0.5, so it may be the confidence in a "
                f"predicted class: see {format_names(names)}. If so, give that column as "
                f"{options.format_option('predicted')}. If not, set "
                f"{options.format_option('scale')} to probability.",
                predicted=names[0],
            )
        if names := self._list_answer_names(conventions.NAMED_PREDICTED):
            self._ask_for_class_names(names[0])
        return False

    def _convert_binary_confidence(self, schema: InputSchema) -> InputSchema:
        """For two classes, the probability of the predicted one determines both scores."""
        if len(schema.class_names) != 2:
            return schema
        (predicted,) = self.source.read_predicted(schema)
        if (
            predicted.indices.min() < 0
            or to_confidence_probabilities(predicted.confidences) is None
        ):
            return schema
        predicted_column, column = next(
            iter(schema.rank_columns), (schema.predicted_column, schema.confidence_column or "")
        )
        positive_class = self._find_positive_class(schema, "") or schema.class_names[1]
        note = create_note(
            "confidence_score",
            column=column,
            predicted_column=predicted_column,
            positive_class=positive_class,
        )
        return replace(
            self._create_binary_schema(schema, column, positive_class),
            predicted_column=schema.predicted_column,
            confidence_column=schema.confidence_column,
            rank_columns=schema.rank_columns,
            is_score_from_confidence=True,
            diagnostics=(note,),
        )

    def _match_single_score(self, schema: InputSchema, column: str) -> InputSchema:
        options, scores = self.source.options, self._read_single_score(schema, column)
        format_option = options.format_option
        if not options.scale and {*scores[: 2**16].tolist()} == {-1, 0, 1}:
            raise self._create_question(
                f"{quote_value(column)} holds 0, 1 and -1, which may mean no answer. If they are "
                f"classes, give the column as {format_option('predicted')}. To rank them, set "
                f"{format_option('scale')} to raw.",
                predicted=column,
            )
        predicted_column = self._find_predicted_column(
            replace(schema, score_layout="single", score_columns=(column,))
        )
        positive_class = self._find_positive_class(schema, column)
        is_stated = options.positive or conventions.find_named_class(column, schema.class_names)
        if predicted_column and not (options.lower_is_positive or (positive_class and is_stated)):
            indices = encode_predicted(self.table.read_column(predicted_column), schema)
            if (index := find_thresholded_class(scores, indices)) is not None:
                positive_class = schema.class_names[index]
        if positive_class is None:
            indices = encode_answers(self.labels, schema)
            is_high = (scores > np.median(scores)) != options.lower_is_positive
            is_second = is_high[indices == 1].mean() > is_high.mean()
            raise self._create_question(
                f"which of {format_names(schema.class_names)} is {quote_value(column)} the score "
                f"of? Choose with {format_option('positive')}.",
                positive=schema.class_names[int(is_second)],
            )
        schema = self._create_binary_schema(schema, column, positive_class)
        return replace(schema, predicted_column=predicted_column)

    def _find_positive_class(self, schema: InputSchema, column: str) -> str | None:
        options, class_names = self.source.options, schema.class_names
        if options.positive is None:
            return conventions.find_positive_class(column, class_names)
        (positive_class,) = match_labels([options.positive.strip()], class_names)
        if positive_class not in class_names:
            raise InputError(
                f"{self.table.source_name} has no label {quote_value(options.positive)} for "
                f"{options.format_option('positive')}. Choose from {format_names(class_names)}."
            )
        return positive_class

    def _create_binary_schema(
        self, schema: InputSchema, column: str, positive_class: str
    ) -> InputSchema:
        class_names = sorted(schema.class_names, key=lambda name: name != positive_class)
        return replace(self._create_schema(class_names, [column], "single"), positive_index=0)

    def _check_label_is_not_prediction(self, schema: InputSchema) -> None:
        """A column named label may hold the predicted class, with the true one in another."""
        table = self.table
        if not self._has_default_label() or table.row_count < MIN_EVIDENCE_ROW_COUNT:
            return
        if schema.score_layout == "none":
            return
        head = self.source.read_head_scores(schema)
        head = np.vstack([head, 1 - head]) if schema.score_layout == "single" else head
        indices = self._encode_head(schema)
        if not (head[indices, np.arange(len(indices))] == head.max(axis=0)).all():
            return
        if names := [
            name
            for name in self._find_class_columns(schema)
            if name != schema.predicted_column
            and (self._encode_head(schema, name) != indices).any()
        ]:
            self._ask_for_label("always has the highest score", names)

    def _check_label_is_not_pipeline_output(self, class_columns: Sequence[str]) -> None:
        """A Hugging Face pipeline predicts "label", so the truth is in one of `class_columns`."""
        if class_columns and self._may_label_be_prediction():
            self._ask_for_label('is followed by "score"', class_columns)

    def _may_label_be_prediction(self) -> bool:
        is_pipeline_output = conventions.PIPELINE_COLUMNS in pairwise(self.table.column_names)
        return is_pipeline_output and self._has_default_label()

    def _has_default_label(self) -> bool:
        options = self.source.options
        return options.label.lower() == "label" and not (options.is_label_explicit or options.truth)

    def _ask_for_label(self, evidence: str, class_columns: Sequence[str]) -> NoReturn:
        raise self._create_question(
            f"{quote_value(self.source.label_column)} {evidence}, so it may be the prediction, "
            f"with the true class in {format_names(class_columns)}. Name the true class with "
            f"{self.source.options.format_option('label')}.",
            label=class_columns[0],
        )

    def _find_class_columns(self, schema: InputSchema) -> list[str]:
        """Return the unused columns whose first rows are mostly classes of `schema`, and vary."""
        return [
            name
            for name in self.candidates.names
            if name not in schema.score_columns
            and not conventions.is_outcome_name(name)
            and has_categories(self.table, name)
            and ((indices := self._encode_head(schema, name)) >= 0).mean() > 0.5
            and np.ptp(indices)
        ]


# The score layout of arrays


def _has_class_columns(source: ArraySource, class_names: Sequence[str] | None) -> bool:
    """Return whether the scores have a named column for each class that `classes` keeps."""
    column_names = list(source.score_keys)
    if len(column_names) < 2 or class_names is None or len(class_names) != len(column_names):
        return len(column_names) > 1
    with suppress(InputError):
        names_only = CandidateColumns(column_names, lambda _: None, np.zeros(1, int))
        match_columns(class_names, names_only, None, _ARRAY_HINTS)
        return True
    for column_name, class_name in zip(column_names, class_names, strict=True):
        if column_name != class_name and column_name in class_names:
            raise InputError(
                f"`classes` would rename the column {quote_value(column_name)}, which is a class's "
                "name. Name every column for its class, or give `classes` in the order of the "
                "columns."
            )
    return False


def _match_frame_columns(source: ArraySource, class_names: Sequence[str] | None) -> InputSchema:
    frame, keys, labels = source.scores, source.score_keys, source.labels
    check_length(frame[next(iter(keys.values()))], source.row_count, "scores")

    def read_head(column_name: str) -> Floats | None:
        head = np.asarray(frame[keys[column_name]])[: source.head_row_count]
        return head.astype(float) if head.dtype.kind in "iuf" else None

    candidates = CandidateColumns(list(keys), read_head, labels.codes[: source.head_row_count])
    names, is_complete = class_names or labels.categories, bool(class_names or source.label_sets)
    match = match_columns(names, candidates, None, _ARRAY_HINTS, is_class_list_complete=is_complete)
    _check_labels_are_classes(labels.categories, names)
    return _create_schema(names, match)


def _match_array_positions(source: ArraySource, class_names: Sequence[str] | None) -> InputSchema:
    array, names = source.score_array, tuple(class_names or source.labels.categories)
    is_single = array.size == source.row_count
    if len(set(names)) != len(names) or len(names) != (2 if is_single else array.shape[1]):
        raise InputError(
            f"scores has shape {array.shape} for the classes {format_names(names)}. "
            "Give `classes`, with one distinct class for each column."
        )
    _check_labels_are_classes(source.labels.categories, names)
    if not is_single:
        return _create_schema(names, _match_by_position(names, names, names), "vectors")
    # A single score is the second class's, as in scikit-learn, unless it is named after the first.
    column = next(map(str, source.score_keys.values()), "")
    schema = _create_schema(names, _match_by_position(names, names, [column]), "single")
    return replace(schema, positive_index=int(list(source.score_keys) != [names[0]]))


def _check_labels_are_classes(labels: Iterable[str], class_names: Sequence[str]) -> None:
    valid_names = set(class_names)
    if unknown_labels := [label for label in labels if label not in valid_names]:
        raise InputError(
            f"`labels` contains {format_names(unknown_labels)}, which `classes` lacks "
            f"({format_names(class_names)}). Add a score column for each, and list it in `classes`."
        )


# The score type


def _infer_score_type(source: PredictionSource, schema: InputSchema) -> InputSchema:
    """Take the score type from the option `scale`, or else from the columns' names and values."""
    options = source.options
    if options.lower_is_positive and (
        schema.score_layout != "single" or options.scale not in (None, "raw")
    ):
        raise InputError(
            f"{options.format_option('lower_is_positive')} applies to a single raw score for two "
            "classes. For a probability or a logit, make the other class the positive one."
        )
    if source.label_sets:
        source.label_sets.check_scores(schema, source.source_name)
    if schema.score_layout == "none" or schema.is_score_from_confidence:
        return schema
    head, score_type = source.read_head_scores(schema), options.scale
    score_type = "raw" if options.lower_is_positive else score_type
    label_column = schema.role_columns.get("label")
    has_logit_names = conventions.has_logit_names(schema.score_columns, label_column)
    if score_type is None and has_logit_names and (head.min() < 0 or is_unbounded(head)):
        score_type = "logits"
    schema = replace(schema, score_type=score_type)
    if source.label_sets:
        return _infer_label_score_type(source, schema)
    if schema.score_layout == "single":
        return _infer_single_score_type(source, schema)
    if score_type is None and is_unbounded(head):
        auc_change = estimate_softmax_effect(
            source.read_runs(schema)[0], source.read_targets(schema)
        )
        if auc_change > MAX_SOFTMAX_AUC_CHANGE:
            raise MissingOptionsError(
                f"{source.source_name} has scores outside 0 to 1, and a softmax would change an "
                f"AUC by about {auc_change:.3f}. Set {source.options.format_option('scale')} to "
                "logits if they are a network's outputs, or to raw to rank them as they are, like "
                "an SVM's margins.",
                scale="logits",
            )
    return replace(schema, needs_softmax=score_type == "logits" and not is_probability_matrix(head))


def _infer_label_score_type(source: PredictionSource, schema: InputSchema) -> InputSchema:
    """A sigmoid changes no AUC, so unknown scores need no question. They only lack decisions."""
    if source.label_sets and source.label_sets.is_one_hot and not source.options.multilabel:
        schema = replace(schema, diagnostics=(create_warning("one_label_per_row"),))
    if schema.score_type == "logits":
        return replace(schema, needs_softmax=True)
    scores = source.read_runs(schema)[0]
    columns = map(scores.read_column, range(scores.class_count))
    if schema.score_type != "raw" and all(map(is_probability_column, columns)):
        return schema
    note = create_note("raw_label_scores", option=source.options.format_option("scale"))
    return replace(schema, is_raw_binary_score=True, diagnostics=(*schema.diagnostics, note))


def _infer_single_score_type(source: PredictionSource, schema: InputSchema) -> InputSchema:
    if schema.score_type == "logits":
        return replace(schema, needs_softmax=True)
    scores, (column,) = source.read_runs(schema)[0].read_column(0), schema.score_columns
    if schema.score_type == "raw" or not is_probability_column(scores):
        is_reversed = source.options.lower_is_positive
        return replace(schema, is_raw_binary_score=True, is_lower_positive=is_reversed)
    is_named = conventions.is_output_name(column) or conventions.find_named_class(
        column, schema.class_names
    )
    if schema.score_type or not column or is_named:
        return schema
    option = source.options.format_option("scale")
    note = create_note("assumed_raw_score", column=column, option=option)
    return replace(schema, is_raw_binary_score=True, diagnostics=(*schema.diagnostics, note))
