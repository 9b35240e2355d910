"""Users' files, stored files and arrays as `Predictions`, through one builder."""

import shlex
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from itertools import zip_longest
from pathlib import Path
from typing import Any

import numpy as np
from msgspec import structs
from numpy.typing import ArrayLike

from rocwise.core.arrays import Bools, Ints
from rocwise.core.config import parse_read_options
from rocwise.core.diagnostics import Diagnostic, create_note, sort_diagnostics
from rocwise.core.errors import (
    InputError,
    MissingOptionsError,
    format_count,
    format_names,
    quote_value,
)
from rocwise.core.executors import Executor
from rocwise.core.limits import check_memory
from rocwise.core.paths import shorten_path
from rocwise.core.predictions import Identifiers, Predictions, Provenance, Run
from rocwise.core.schema import InputSchema, ReadOptions
from rocwise.core.scores import ArrayScores, ScoreSource
from rocwise.core.sorting import join_keys, make_keys_unique
from rocwise.io.arrays import to_list
from rocwise.io.arrow import factorize_text, release_unused_memory, to_contiguous
from rocwise.io.conventions import HEADER_NAMES
from rocwise.io.ids import TextIdentifiers
from rocwise.io.inference import find_label_column, infer_array_schema, infer_table_schema
from rocwise.io.labels import (
    match_labels,
    merge_labels,
    normalize_label,
    to_categorical,
    to_class_name,
)
from rocwise.io.migrations import migrate_record
from rocwise.io.multilabel import check_multilabel_options, find_indicator_columns
from rocwise.io.ordinal import find_class_positions
from rocwise.io.parquet import ParquetTable, read_record
from rocwise.io.row_checks import StackedModelsError
from rocwise.io.score_types import (
    apply_softmax,
    compute_complement,
    harmonize_score_types,
    pair_binary_scores,
)
from rocwise.io.sources import (
    ArraySource,
    PredictionSource,
    StoredSource,
    TableSource,
    read_categorical,
    resolve_column,
)
from rocwise.io.storage import PredictionsRecord
from rocwise.io.stored_schema import resolve_stored_options
from rocwise.io.table import FlattenedTable, RowSubset, Table, is_record_type
from rocwise.io.unwrapping import unwrap_table
lazy from rocwise.io.formats import expand_pattern, open_table
lazy from rocwise.io.truth import TruthJoinTable


def build_predictions(
    source: PredictionSource, schema: InputSchema, provenance: Provenance
) -> Predictions:
    """Read `source` exactly as `schema` says. The result has `provenance`, with the score type."""
    score_sources = () if schema.score_layout == "none" else source.read_runs(schema)
    if schema.score_layout == "single":
        score_sources = tuple(_add_negative_class(scores, schema) for scores in score_sources)
    runs = tuple(
        Run(*fields) for fields in zip_longest(score_sources, source.read_predicted(schema))
    )
    targets, slice_columns = source.read_targets(schema), source.read_slice_columns(schema)
    notes = []
    for name in () if schema.is_stored else slice_columns:
        slice_columns[name], variants = merge_labels(slice_columns[name])
        if variants:
            notes.append(create_note("merged_slice_variants", column=name, variants=variants[0]))
    predictions = Predictions(
        source_name=source.source_name,
        class_names=schema.class_names,
        targets=targets,
        runs=runs,
        ids=source.read_identifiers(schema, "id"),
        groups=source.read_identifiers(schema, "group"),
        slice_columns=slice_columns,
        fold_indices=source.read_fold_indices(schema),
        positive_index=schema.positive_index,
        is_raw_binary_score=schema.is_raw_binary_score,
        read_line_numbers=source.get_line_reader(schema),
        candidate_ids=source.read_candidate_ids(schema),
        schema=schema,
        provenance=structs.replace(provenance, score_type=schema.score_type),
        diagnostics=(*notes, *schema.diagnostics),
    )
    predictions.check_scorable()
    predictions = apply_metric_options(predictions, source.options)
    return apply_softmax(predictions) if schema.needs_softmax else predictions


def apply_metric_options(predictions: Predictions, options: ReadOptions) -> Predictions:
    """Return `predictions` with the `top_k` and the ordinal classes that `options` state."""
    if predictions.is_multilabel:
        check_multilabel_options(options, predictions.runs[0].predicted is not None)
    if top_k := options.top_k:
        rank_count = (
            len(predicted.ranked_indices) if (predicted := predictions.runs[0].predicted) else 0
        )
        if top_k > rank_count and not predictions.has_scores:
            raise InputError(
                f"{options.format_option('top_k')} is {top_k}, but {predictions.source_name} has "
                f"only {format_count(rank_count, 'predicted class', 'predicted classes')} for "
                "each row. Lower it, or give scores."
            )
        predictions = replace(predictions, top_k=top_k)
    if options.ordinal:
        positions = find_class_positions(predictions.class_names, options)
        predictions = replace(predictions, class_positions=positions)
    return predictions


def load_predictions(
    path: Path, options: ReadOptions, cluster: Executor | None = None, *, as_recorded: bool = False
) -> Predictions:
    """Read the file at `path` with `options`. The files that a pattern matches are runs.

    Args:
        path: A file, a directory of Parquet files or a glob pattern.
        options: What the user stated about the table.
        cluster: The Dask cluster on which the scores will be ranked, if any.
        as_recorded: Read a file that rocwise stored with its own weights and slices.
    """

    def load(options: ReadOptions) -> Predictions:
        tables = _iter_tables(path, options)
        runs = [run for table in tables for run in _iter_runs(table, cluster, as_recorded)]
        return _combine_runs(runs, shorten_path(path))

    return _load_or_ask(load, path, options)


def load_models(path: Path, options: ReadOptions, model_column: str) -> dict[str, Predictions]:
    """Read the file at `path` with `options`, as one model for each value of `model_column`.

    The models are in order of appearance. Each may have runs, as in `load_predictions`.
    """
    return _load_or_ask(partial(_load_models, path, model_column), path, options)


def _load_or_ask[Result](
    load: Callable[[ReadOptions], Result], path: Path, options: ReadOptions
) -> Result:
    """Return `load(options)`, or raise one error for every option that the file at `path` needs.

    Each question's suggestion is tried in turn, so the suggestions in the error are known to work.
    """
    messages: list[str] = []
    suggestions: dict[str, str] = {}
    while True:
        try:
            result = load(_apply_suggestions(options, suggestions))
        except StackedModelsError as error:
            flags = _apply_suggestions(options, suggestions).to_flags()
            command = shlex.join(
                ["rocwise", "rank", str(path), "--model-column", error.column_name, *flags]
            )
            raise InputError("\n".join([*messages, f"{error}\n\n  {command}"])) from None
        except InputError as error:
            new_suggestions = error.suggestions if isinstance(error, MissingOptionsError) else {}
            if not (messages or new_suggestions):
                raise
            is_new = all(
                getattr(options, key) == ReadOptions._field_defaults[key] for key in new_suggestions
            )
            if not new_suggestions or not is_new or new_suggestions.keys() & suggestions.keys():
                context = f"With {options.format_settings(suggestions)}: " if suggestions else ""
                raise InputError("\n".join([*messages, f"{context}{error}"])) from None
            messages.append(str(error))
            suggestions |= new_suggestions
        else:
            if not messages:
                return result
            if options.option_template.startswith("--"):  # the command line ends the message
                raise MissingOptionsError("\n".join(messages), **suggestions)
            raise InputError(
                "\n".join([*messages, f"For example: {options.format_settings(suggestions)}"])
            )


def _apply_suggestions(options: ReadOptions, suggestions: Mapping[str, str]) -> ReadOptions:
    parsed = parse_read_options(suggestions, options.option_template)
    options = options._replace(**{key: getattr(parsed, key) for key in suggestions})
    return options._replace(is_label_explicit=options.is_label_explicit or "label" in suggestions)


def _load_models(path: Path, model_column: str, options: ReadOptions) -> dict[str, Predictions]:
    runs_by_model: dict[str, list[Predictions]] = {}
    for table in _iter_tables(path, options):
        column_name = table.require_column(model_column, options.format_option("model_column"))
        names, codes = read_categorical(table, table.require_scalar_column(column_name), "model")
        for code in np.argsort(np.unique(codes, return_index=True)[1]).tolist():
            subset = RowSubset(table, codes == code)
            subset.source_name += f", model {quote_value(names[code])}"
            runs_by_model.setdefault(names[code], []).extend(_iter_runs(subset, None, False))
    return {
        name: _combine_runs(runs, f"{shorten_path(path)}, model {quote_value(name)}")
        for name, runs in runs_by_model.items()
    }


def load_stored_predictions(
    path: Path, cluster: Executor | None = None, source_name: str | None = None
) -> Predictions:
    """Read the file that rocwise stored at `path`, with its own weights and slices.

    The scores will be ranked on `cluster`, if any. Messages call the file `source_name`.
    """
    return next(_iter_runs(ParquetTable(path, source_name=source_name), cluster, as_recorded=True))


def convert_arrays(
    labels: ArrayLike,
    scores: Any = None,
    *,
    predicted: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    ids: ArrayLike | None = None,
    scale: str | None = None,
    lower_is_positive: bool = False,
    folds: ArrayLike | None = None,
    by: Any = None,
    top_k: int | None = None,
    ordinal: bool = False,
) -> Predictions:
    """Copy `labels`, with `scores`, `predicted` or both, into Predictions.

    The keyword arguments are as in `rocwise.evaluate`.
    """
    options = ReadOptions(option_template="`{}`", ordinal=bool(ordinal))
    if scale or top_k is not None:
        top_k = int(top_k) if isinstance(top_k, np.integer) else top_k
        settings = {"scale": scale, "top_k": top_k, "ordinal": options.ordinal}
        options = parse_read_options(settings, options.option_template)
    if scores is None and predicted is None:
        raise InputError("Give `scores`, `predicted` or both.")
    arguments = {
        "predicted": predicted,
        "weights": weights,
        "groups": groups,
        "ids": ids,
        "folds": folds,
    }
    class_names = None if classes is None else [to_class_name(name) for name in to_list(classes)]
    options = options._replace(
        lower_is_positive=lower_is_positive, classes=tuple(class_names or ())
    )
    source = ArraySource(labels, scores, arguments, by, options)
    schema = infer_array_schema(source, class_names)
    return build_predictions(source, schema, _create_provenance(schema))


def detach_from_file(predictions: Predictions) -> Predictions:
    """Load the ids and line numbers of `predictions`, so that their file may be overwritten."""
    read_line_numbers = predictions.read_line_numbers
    return replace(
        predictions,
        ids=predictions.ids and _load_identifiers(predictions.ids),
        groups=predictions.groups and _load_identifiers(predictions.groups),
        candidate_ids={
            name: _load_identifiers(column) for name, column in predictions.candidate_ids.items()
        },
        read_line_numbers=read_line_numbers and partial(np.asarray, read_line_numbers()),
    )


def stack_runs(runs: Sequence[Predictions]) -> Predictions:
    """Return the first of `runs`, with the output of all of them in its row and class order."""
    first = runs[0]
    if len(runs) == 1:
        return first
    value_count = len(first.targets) * len(first.class_names) * sum(len(run.runs) for run in runs)
    check_memory(8 * value_count, "Holding the runs", "Give fewer runs.")
    stacked_runs = []
    for run in runs:
        _, run = harmonize_score_types(first, run)
        class_indices, rows = _match_run_classes(first, run), _match_run_rows(first, run)
        _check_equal_targets(first, run, class_indices, rows)
        stacked_runs += [_reorder_run(output, class_indices, rows) for output in run.runs]
    diagnostics = sort_diagnostics(diagnostic for run in runs for diagnostic in run.diagnostics)
    return replace(first, runs=tuple(stacked_runs), diagnostics=diagnostics)


def _reorder_run(run: Run, class_indices: list[int], rows: Ints | slice) -> Run:
    """Return the classes `class_indices` and the `rows` of `run`, in that order and in memory."""
    scores, predicted = run
    return Run(
        scores
        and ArrayScores([scores.read_column(i)[rows] for i in class_indices], scores.cluster),
        predicted and predicted.select_rows(rows).map_classes(np.argsort(class_indices).tolist()),
    )


def _add_negative_class(single_score: ScoreSource, schema: InputSchema) -> ScoreSource:
    scores = single_score.read_column(0)
    scores = -scores if schema.is_lower_positive else scores
    if schema.needs_softmax:  # the softmax of 0 and a logit is its sigmoid
        negative_scores = np.zeros_like(scores)
    else:
        negative_scores = -scores if schema.is_raw_binary_score else compute_complement(scores)
    columns = pair_binary_scores(negative_scores, scores, schema.positive_index or 0)
    return ArrayScores(columns, single_score.cluster)


def _create_provenance(schema: InputSchema, data_path: str = "") -> Provenance:
    role_columns = dict(schema.role_columns)
    if schema.score_layout == "single" and schema.score_columns[0]:
        role_columns["score"] = schema.score_columns[0]
    return Provenance(
        data_path=data_path, role_columns=role_columns, is_lower_positive=schema.is_lower_positive
    )


def _iter_tables(path: Path, options: ReadOptions) -> Iterator[Table]:
    expected_columns = [options.id or "id"] if options.truth else []
    if not (options.truth or options.is_label_explicit):
        expected_columns = [options.label, *HEADER_NAMES]
    options = options._replace(is_predictions_table=True)
    for file in expand_pattern(path) or [path]:
        table = open_table(file, options, expected_columns)
        has_structs = any(map(is_record_type, table.column_types.values()))
        yield unwrap_table(FlattenedTable(table) if has_structs else table)


def _combine_runs(runs: Sequence[Predictions], source_name: str) -> Predictions:
    if len(runs) == 1:
        return runs[0]
    provenance = structs.replace(runs[0].provenance, data_path=source_name, is_deterministic=False)
    return replace(stack_runs(runs), source_name=source_name, provenance=provenance)


def _iter_runs(table: Table, cluster: Executor | None, as_recorded: bool) -> Iterator[Predictions]:
    """Yield the labelled rows of `table`, separately for each value of its run column."""
    if (record := read_record(table, PredictionsRecord)) is not None:
        record = migrate_record(record, table)
        table.options = resolve_stored_options(table, record, as_recorded=as_recorded)
    elif not (table.options.truth or find_indicator_columns(table)):
        table.options = table.options._replace(label=find_label_column(table))
    table, notes = _select_labeled_rows(table)
    for source_name, run_table in _split_runs(table):
        source = (
            StoredSource(run_table, record, cluster) if record else TableSource(run_table, cluster)
        )
        schema = infer_table_schema(source, record)
        if record and schema.is_stored:
            provenance = record.provenance
        else:
            provenance = _create_provenance(schema, table.source_name)
        predictions = build_predictions(source, schema, provenance.shorten_paths())
        if record and schema.is_stored:
            top_k, positions = predictions.top_k or record.top_k, predictions.class_positions
            predictions = replace(
                predictions, top_k=top_k, class_positions=positions or record.class_positions
            )
        del source  # it caches the labels, and logits that have been converted
        release_unused_memory()
        diagnostics = (*predictions.diagnostics, *notes)
        yield replace(
            predictions,
            source_name=source_name,
            read_options=table.options,
            diagnostics=diagnostics,
        )


def _select_labeled_rows(table: Table) -> tuple[Table, list[Diagnostic]]:
    """Apply the options `truth` and `missing` to `table`."""
    options, notes = table.options, []
    if options.truth:
        table = TruthJoinTable(table, Path(options.truth))
        if row_count := table.unscored_row_count:
            path = shorten_path(options.truth)
            notes.append(create_note("unscored_truth_rows", path=path, row_count=row_count))
    if options.missing and not (has_label := _compute_label_mask(table)).all():
        table = RowSubset(table, has_label)
        notes.append(create_note("unlabeled_predictions", row_count=np.count_nonzero(~has_label)))
    return table, notes


def _compute_label_mask(table: Table) -> Bools:
    options = table.options
    array = table.read_column(resolve_column(table, options.label, "label"))
    labels, codes = to_categorical(*factorize_text(array))
    missing_keys = {*map(normalize_label, options.missing)}
    is_class = np.array([normalize_label(label) not in missing_keys for label in (*labels, "")])
    if not (has_label := is_class[codes]).any():
        raise InputError(
            f"{table.source_name} has no label besides {options.format_option('missing')}."
        )
    return has_label


def _split_runs(table: Table) -> Iterator[tuple[str, Table]]:
    """Yield the name in messages, and the rows, of each run in `table`."""
    source_name = shorten_path(table.source_name)
    if not table.options.run:
        yield source_name, table
        return
    names, codes = read_categorical(table, resolve_column(table, table.options.run, "run"), "run")
    for code, name in enumerate(names):
        suffix = f", run {quote_value(name)}" if len(names) > 1 else ""
        yield source_name + suffix, RowSubset(table, codes == code)


def _load_identifiers(identifiers: Identifiers) -> Identifiers:
    if not isinstance(identifiers, TextIdentifiers):
        return identifiers
    read_array = partial(to_contiguous, identifiers.read_array())
    return TextIdentifiers(read_array, identifiers.role, "position {}".format)


def _match_run_classes(first: Predictions, run: Predictions) -> list[int]:
    """Return the index in `run` of each class of `first`."""
    names = match_labels(run.class_names, first.class_names)
    if sorted(names) != sorted(first.class_names):
        unshared_names = sorted({*names} ^ {*first.class_names})
        raise _create_run_error(first, run, f"the classes {format_names(unshared_names)}")
    return [names.index(name) for name in first.class_names]


def _match_run_rows(first: Predictions, run: Predictions) -> Ints | slice:
    """Return the index in `run` of each row of `first`: by id, by candidate id or by position."""
    if len(first.targets) != len(run.targets):
        row_counts = f"{len(first.targets):,} and {len(run.targets):,}"
        raise _create_run_error(first, run, f"their rows: {row_counts}")
    column_pairs = [
        (column, run.candidate_ids[name])
        for name, column in first.candidate_ids.items()
        if name in run.candidate_ids
    ]
    if first.ids and run.ids:
        column_pairs = [(first.ids, run.ids)]
    for first_column, run_column in column_pairs:
        first_keys, run_keys = first_column.compute_keys(), run_column.compute_keys()
        if np.array_equal(first_keys, run_keys):
            continue
        rows = join_keys(make_keys_unique(first_keys), make_keys_unique(run_keys)).find_right_rows()
        if rows.min() >= 0:
            return rows
        if first.ids and run.ids:
            raise _create_run_error(first, run, "their ids")
    return slice(None)


def _check_equal_targets(
    first: Predictions, run: Predictions, class_indices: list[int], rows: Ints | slice
) -> None:
    if first.has_scores != run.has_scores:
        raise _create_run_error(first, run, "their output: only one has scores")
    if first.provenance.is_lower_positive != run.provenance.is_lower_positive:
        raise _create_run_error(first, run, "the direction of their score")
    if (first.runs[0].predicted is None) != (run.runs[0].predicted is None):
        raise _create_run_error(first, run, "their output: only one has predicted classes")
    if first.is_raw_binary_score != run.is_raw_binary_score:
        raise _create_run_error(first, run, "their scale: only one holds probabilities")
    if first.is_multilabel != run.is_multilabel:
        raise _create_run_error(first, run, "their labels: only one is multilabel")
    labels = first.targets.labels
    labels = (
        labels[:, np.argsort(class_indices)]
        if first.is_multilabel
        else np.take(class_indices, labels)
    )
    for name, expected, actual in (
        ("labels", labels, run.targets.labels),
        ("weights", first.targets.weights, run.targets.weights),
        ("folds", first.fold_indices, run.fold_indices),
    ):
        if not np.array_equal(expected, None if actual is None else actual[rows]):  # type: ignore[arg-type]
            raise _create_run_error(first, run, f"their rows' {name}")


def _create_run_error(first: Predictions, run: Predictions, difference: str) -> InputError:
    return InputError(
        f"{first.source_name} and {run.source_name} differ in {difference}. Runs must score the "
        "same rows in the same way: name the rows with ids if their order differs, or evaluate "
        "them separately."
    )
