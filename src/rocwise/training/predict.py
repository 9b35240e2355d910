"""Scoring with a trained model: held-out rows for the predict stage, or a table of new rows."""

from collections.abc import Iterator, Sequence
from hashlib import sha256
from itertools import takewhile
from pathlib import Path
from typing import NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rocwise.core.arrays import Floats, Ints
from rocwise.core.config import Config, PredictConfig
from rocwise.core.diagnostics import Diagnostic, create_note, sort_diagnostics
from rocwise.core.errors import InputError, format_count, format_names, quote_value
from rocwise.core.executors import ThreadExecutor, track_progress
from rocwise.core.predictions import Provenance
from rocwise.io.arrow import ArrowArray, factorize_text, from_numpy, from_text, to_numpy, to_text
from rocwise.io.formats import open_table
from rocwise.io.ids import compute_row_hashes
from rocwise.io.labels import encode_slice_column, match_labels, to_categorical
from rocwise.io.output import check_output_path, write_table
from rocwise.io.redaction import derive_hash_keys
from rocwise.io.storage import (
    PredictionBatch,
    find_unused_prefix,
    read_thresholds,
    to_score_columns,
    write_predictions,
)
from rocwise.io.table import Table, iter_with_slices, normalize_column_name
from rocwise.training.dataset import ID_COLUMN, Dataset, SplitAssignment, read_split_assignment
from rocwise.training.encoding import FeatureRows
from rocwise.training.model import FeatureReader, Model
from rocwise.training.roles import to_identifier_array
from rocwise.training.schema import nullify_missing
from rocwise.training.storage import load_model

FOLD_COLUMN = "fold"


def predict_held_out(
    model: Model,
    dataset_path: Path,
    labels_path: Path,
    output_path: Path,
    config: PredictConfig,
    slice_column_names: Sequence[str],
) -> tuple[Diagnostic, ...]:
    """Score each held-out row with every run of `model`, and write a predictions file.

    Args:
        dataset_path: The output of make_data.
        labels_path: The output of split_labels.
        output_path: The predictions file. It also records the earlier stages' diagnostics.
        config: The `predict` section of params.yaml.
        slice_column_names: report.by, the columns to store for slicing.

    Returns:
        The diagnostics of scoring alone.
    """
    dataset = Dataset(dataset_path)
    assignment = read_split_assignment(labels_path, dataset)
    features = dataset.select_features(assignment.time_column)
    if (model.class_names, model.features) != (dataset.record.class_names, features):
        raise InputError("The model was trained on another data set. Run `dvc repro`.")
    reader = FeatureReader.from_dataset(dataset, model.features, model.vocabularies)
    scorer = _TableScorer(model, reader, config.normalize, assignment.partition.fold_indices)
    builder = _HeldOutBatchBuilder(dataset, assignment, slice_column_names)
    diagnostics: list[Diagnostic] = []  # `write_predictions` reads it after the last batch

    def iter_batches() -> Iterator[PredictionBatch]:
        yield from map(builder.build_batch, scorer.iter_batches(builder.column_names))
        earlier = *model.diagnostics, *assignment.diagnostics, *dataset.diagnostics
        diagnostics.extend(sort_diagnostics([*earlier, *scorer.get_diagnostics()]))

    provenance = _create_provenance(dataset, model)
    write_predictions(
        output_path,
        iter_batches(),
        model.class_names,
        diagnostics,
        top_k=dataset.record.top_k,
        class_positions=dataset.record.class_positions,
        provenance=provenance,
    )
    return scorer.get_diagnostics()


def predict_table(
    table_path: Path,
    output_path: Path,
    model_directory: Path,
    config: Config,
    thresholds_path: Path | None = None,
) -> tuple[Diagnostic, ...]:
    """Write each new row's id, label (if it has one), predicted class and scores.

    Args:
        table_path: The new rows.
        output_path: A CSV, TSV or Parquet file, which `rocwise evaluate` can read.
        model_directory: The output of train_ova.
        config: The project's parameters.
        thresholds_path: If given, a class is predicted only at or above its threshold there.
    """
    check_output_path(output_path, [table_path, model_directory, Path(config.data.path)])
    model, diagnostics = load_model(model_directory, config.train.model)
    class_names, thresholds = model.class_names, np.full(len(model.class_names), -np.inf)
    if thresholds_path is not None:
        thresholds, threshold_diagnostics = _load_thresholds(thresholds_path, class_names)
        diagnostics += threshold_diagnostics

    feature_names = [feature.name for feature in model.features]
    options = config.data.to_read_options()._replace(
        label=model.label_column, option_template="--{}"
    )
    table = open_table(table_path, options, feature_names)
    column_names = _find_feature_columns(table, feature_names)
    reader = FeatureReader(
        table, model.features, column_names, model.vocabularies, config.data.dates
    )
    scorer = _TableScorer(model, reader, config.predict.normalize)
    id_column, label_column = _find_id_column(table, model), table.find_column(model.label_column)
    extra_columns = [
        table.require_scalar_column(name) for name in (id_column, label_column) if name is not None
    ]
    missing_markers = (*model.features[0].missing_markers, *config.data.missing)
    prefix = find_unused_prefix(class_names, ("id", "label", "predicted"), "score_")

    def build_batch(batch: _ScoredBatch) -> pa.RecordBatch:
        rows, arrays, (scores,) = batch
        ids = from_numpy(rows) if id_column is None else to_identifier_array(arrays[id_column])
        columns = {"id": ids}
        if label_column is not None:
            labels = nullify_missing(arrays[label_column], missing_markers)
            categories, codes = to_categorical(*factorize_text(labels))
            columns["label"] = _decode_names(match_labels(categories, class_names), codes)
        columns["predicted"] = _decode_names(class_names, _predict_classes(scores, thresholds))
        columns |= to_score_columns(class_names, prefix, scores)
        return pa.record_batch(list(columns.values()), list(columns))

    write_table(output_path, map(build_batch, scorer.iter_batches(extra_columns)))
    return diagnostics + scorer.get_diagnostics()


class _ScoredBatch(NamedTuple):
    rows: Ints  # indices in the table
    arrays: pa.RecordBatch  # the extra columns, for those rows
    run_scores: Floats  # shape (run_count, row_count, class_count)


class _TableScorer:
    """The one scoring loop. It also counts missing, out-of-range and unseen feature values."""

    def __init__(
        self, model: Model, reader: FeatureReader, normalize: bool, fold_indices: Ints | None = None
    ) -> None:
        """Score the held-out rows of `fold_indices` by every run, or else all rows by the first."""
        self._model, self._reader, self._normalize = model, reader, normalize
        self._fold_indices = fold_indices
        self._run_count = 1 if fold_indices is None else model.run_count
        self._row_count = 0
        self._irregular_counts = np.zeros((3, len(model.features)), int)

    def iter_batches(self, extra_columns: Sequence[str]) -> Iterator[_ScoredBatch]:
        """Yield the scores in table order, with the `extra_columns` of the scored rows."""
        model, reader, all_folds = self._model, self._reader, self._fold_indices
        extra_names = list(dict.fromkeys(extra_columns))

        def score_batch(item: tuple[slice, pa.RecordBatch]) -> tuple[_ScoredBatch, Ints]:
            span, batch = item
            indices, fold_indices = np.arange(len(batch)), None
            if all_folds is not None:
                indices = np.flatnonzero(all_folds[span] >= 0)
                fold_indices = all_folds[span][indices]
            rows = reader.parse_batch(span, batch, indices)
            scores = model.compute_run_scores(rows, fold_indices, self._normalize, self._run_count)
            arrays = batch.select(extra_names).take(from_numpy(indices))
            counts = self._count_irregular_values(rows, fold_indices)
            return _ScoredBatch(span.start + indices, arrays, scores), counts

        score_count = self._run_count * len(model.class_names)
        items = (
            (span, batch)
            for span, batch in track_progress(
                reader.iter_batches(extra_columns, score_count), "Scoring"
            )
            if all_folds is None or all_folds[span].max() >= 0
        )
        for scored_batch, counts in ThreadExecutor(4).map(score_batch, items):
            self._row_count += len(scored_batch.rows)
            self._irregular_counts += counts
            yield scored_batch

    def get_diagnostics(self) -> tuple[Diagnostic, ...]:
        """Return notes on the irregular values in the rows that were scored."""
        missing, out_of_range, unseen = self._irregular_counts.copy()
        if self._fold_indices is not None:
            missing[:] = 0  # make_data has reported them
            out_of_range[out_of_range <= self._row_count / 10] = 0  # a few outliers are usual
        features = self._model.features
        return tuple(
            create_note(code, counts={features[i].name: counts[i] for i in np.flatnonzero(counts)})
            for code, counts in (
                ("imputed_new_values", missing),
                ("out_of_range_values", out_of_range),
                ("unseen_categories", unseen),
            )
            if counts.any()
        )

    def _count_irregular_values(self, rows: FeatureRows, fold_indices: Ints | None) -> Ints:
        """Count missing, out-of-range and unseen values, with shape (3, feature_count)."""
        counts = np.zeros_like(self._irregular_counts)
        numeric_count, category_codes = len(rows.numbers), rows.category_codes
        missing, out_of_range = counts[:2, :numeric_count]
        unseen = counts[2, numeric_count : numeric_count + len(category_codes)]
        missing += np.isnan(rows.numbers).sum(axis=1)
        for fit, indices in self._model.assign_fits(fold_indices):
            out_of_range += fit.encoding.count_out_of_range(rows.numbers[:, indices])
            columns = fit.encoding.get_category_columns(category_codes[:, indices])
            unseen += (columns < 0).sum(axis=1)
        return counts


class _HeldOutBatchBuilder:
    """Adds the other columns of the predictions file to the scores of held-out rows."""

    def __init__(
        self, dataset: Dataset, assignment: SplitAssignment, slice_names: Sequence[str]
    ) -> None:
        record = self._record = dataset.record
        self._assignment, self._weights = assignment, dataset.read_weights()
        self._group_column = self._original_ids = None
        if record.group_column is not None:
            self._group_column = dataset.get_stored_name(record.group_column)
        elif assignment.original_rows is not None:  # duplicates form groups
            self._original_ids = dataset.read_column(ID_COLUMN).combine_chunks()

        has_folds = assignment.partition.fold_count > 1
        if has_folds and dataset.find_column(FOLD_COLUMN) is None:
            slice_names = [
                name for name in slice_names if normalize_column_name(name) != FOLD_COLUMN
            ]
        slice_names = [dataset.resolve_column_name(name, "report.by") for name in slice_names]
        self._slice_columns = {name: dataset.get_stored_name(name) for name in slice_names}
        self._fold_slice_name = None
        if has_folds:
            prefix = find_unused_prefix([FOLD_COLUMN], slice_names, "split_")
            self._fold_slice_name = prefix + FOLD_COLUMN
        for name, stored_name in self._slice_columns.items():
            mask = from_numpy(assignment.partition.evaluation_mask)
            location = f"{dataset.source_name}: the column {quote_value(name)} in report.by"
            # This raises an InputError if the column has too many distinct values.
            encode_slice_column(dataset.read_column(stored_name).filter(mask), location)

        # Without data.id, only its features and label can identify a row that moves.
        # These hashes are unkeyed: `redact_features` replaces them in a baseline.
        self._hashed_columns = []
        if record.id_column is None:
            names = [*(feature.name for feature in record.features), record.label_column]
            self._hashed_columns = [*map(dataset.get_stored_name, names)]
        self.column_names = [
            ID_COLUMN,
            *filter(None, [self._group_column, record.line_column]),
            *self._slice_columns.values(),
            *self._hashed_columns,
        ]

    def build_batch(self, batch: _ScoredBatch) -> PredictionBatch:
        """Return the rows of the predictions file for a `batch` that has `column_names`."""
        rows, arrays, (scores, *additional_runs) = batch
        record, assignment = self._record, self._assignment
        groups = None if self._group_column is None else arrays[self._group_column]
        if self._original_ids is not None and assignment.original_rows is not None:
            groups = self._original_ids.take(from_numpy(assignment.original_rows[rows]))
        slices = {
            name: _format_slice_values(arrays[stored_name])
            for name, stored_name in self._slice_columns.items()
        }
        fold_indices = None
        if self._fold_slice_name is not None:
            fold_indices = assignment.partition.fold_indices[rows]
            slices[self._fold_slice_name] = from_numpy(fold_indices + 1)
        candidate_keys = {}
        if self._hashed_columns:
            columns = [arrays[name] for name in self._hashed_columns]
            candidate_keys["features"] = _hash_rows(columns, record.missing_markers)
        return PredictionBatch(
            arrays[ID_COLUMN],
            assignment.class_indices[rows],
            scores,
            None if self._weights is None else self._weights[rows],
            groups,
            slices,
            additional_runs,
            fold_indices,
            None if record.line_column is None else to_numpy(arrays[record.line_column]),
            candidate_keys,
        )


def _create_provenance(dataset: Dataset, model: Model) -> Provenance:
    record = dataset.record
    role_columns = {
        "label": record.label_column,
        "id": record.id_column,
        "weight": record.weight_column,
        "group": record.group_column,
    }
    provenance = Provenance(
        data_path=record.test_source_name or record.source_name,
        role_columns={role: name for role, name in role_columns.items() if name is not None},
        is_deterministic=model.is_deterministic,
    )
    if record.id_column is not None:
        return provenance
    feature_names = [feature.name for feature in record.features]
    return msgspec.structs.replace(
        provenance,
        schema_digest=sha256(msgspec.json.encode(feature_names)).hexdigest(),
        hash_keys=derive_hash_keys(_hash_source_rows(dataset, feature_names)),
    )


def _hash_source_rows(dataset: Dataset, feature_names: Sequence[str]) -> Ints:
    """Return an unkeyed hash of the features of each row of data.test, or else of data.path."""
    row_count = dataset.record.test_row_count or dataset.row_count
    batches = iter_with_slices(dataset.iter_batches([*map(dataset.get_stored_name, feature_names)]))
    hashes = ThreadExecutor(4).map(
        lambda item: _hash_rows(item[1].columns, dataset.record.missing_markers),
        takewhile(lambda item: item[0].start < row_count, batches),
    )
    return np.concatenate([*hashes])[:row_count]


def _hash_rows(columns: Sequence[ArrowArray], missing_markers: tuple[str, ...]) -> Ints:
    arrays = (nullify_missing(column, missing_markers) for column in columns)
    return compute_row_hashes(arrays, len(columns[0]))


def _format_slice_values(array: ArrowArray) -> ArrowArray:
    """Return `array` as text. A timestamp at midnight is formatted as a date."""
    if not pa.types.is_timestamp(array.type):
        return to_text(array)
    return pc.replace_substring_regex(to_text(array), r"( 00:00:00)?\.0+$", "")


def _load_thresholds(
    path: Path, class_names: Sequence[str]
) -> tuple[Floats, tuple[Diagnostic, ...]]:
    """Return each class's threshold. A class without one gets NaN, which no score reaches."""
    file = read_thresholds(path)
    if file.scale in ("logit", "confidence") or file.is_lower_positive:
        raise InputError(
            f"{path} has thresholds for a {file.scale} score that this model does not produce. "
            "Choose thresholds on this model's scores."
        )
    if file.is_abstention:
        return np.full(len(class_names), file.confidence_threshold), ()
    stored = file.values
    by_class = dict(zip(match_labels(stored, class_names), stored.values(), strict=True))
    if unknown_names := [name for name in by_class if name not in class_names]:
        raise InputError(
            f"{path} has thresholds for {format_names(unknown_names)}, but the model's classes are "
            f"{format_names(class_names)}. Choose thresholds on this model's scores."
        )
    thresholds = np.array([by_class.get(name, np.nan) for name in class_names])
    if absent_names := [name for name in class_names if name not in by_class]:
        return thresholds, (create_note("no_threshold", path=str(path), classes=absent_names),)
    return thresholds, ()


def _predict_classes(scores: Floats, thresholds: Floats) -> Ints:
    """Return each row's highest-scoring class among those that reach their threshold, or -1."""
    is_eligible = scores >= thresholds
    best_indices = np.where(is_eligible, scores, -np.inf).argmax(axis=1)
    return np.where(is_eligible.any(axis=1), best_indices, -1)


def _decode_names(names: Sequence[str], codes: Ints) -> ArrowArray:
    """Return `names[code]` for each of `codes`, and null for -1."""
    return from_text(names).take(from_numpy(codes, is_null=codes < 0))


def _find_feature_columns(table: Table, feature_names: Sequence[str]) -> list[str]:
    matches = {name: table.find_column(name) for name in feature_names}
    if missing_names := [name for name, column in matches.items() if column is None]:
        other_names = [name for name in table.column_names if name not in matches.values()]
        pronoun = "it" if len(missing_names) == 1 else "them"
        hint = f", or rename one of {format_names(other_names)}" if other_names else ""
        raise InputError(
            f"{table.source_name} lacks {format_count(len(missing_names), 'column')} that the "
            f"model needs: {format_names(missing_names)}. Add {pronoun}{hint}."
        )
    return [table.require_scalar_column(name) for name in matches.values() if name is not None]


def _find_id_column(table: Table, model: Model) -> str | None:
    """Return the column of data.id, or else a column named id that has no other role."""
    used_names = [model.label_column, *(feature.name for feature in model.features)]
    explicit_column = table.find_column(model.id_column) if model.id_column else None
    default_column = table.find_column("id")
    is_used = default_column in map(table.find_column, used_names)
    return explicit_column or (None if is_used else default_column)
