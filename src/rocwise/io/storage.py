"""The files that rocwise stores for later runs: predictions, and decision thresholds."""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from itertools import chain, starmap
from pathlib import Path
from typing import Literal, NamedTuple

import msgspec
import numpy as np
import pyarrow as pa
from msgspec import Struct, field, structs

from rocwise.core.arrays import Floats, Ints
from rocwise.core.diagnostics import Diagnostic
from rocwise.core.errors import InputError, escape_unprintable
from rocwise.core.predictions import (
    UNKNOWN_PROVENANCE,
    Identifiers,
    PredictedClasses,
    Predictions,
    Provenance,
)
from rocwise.io.arrow import ArrowArray, from_codes, from_numpy, from_text, to_text
from rocwise.io.output import write_json
from rocwise.io.parquet import FORMAT, ParquetTable, read_record, write_parquet
from rocwise.io.table import BATCH_VALUE_COUNT, normalize_column_name
lazy from rocwise.io.ids import TextIdentifiers, to_id_array
lazy from rocwise.io.redaction import redact_features

type Origin = Literal["trained", "loaded", "baseline"]

ROLE_COLUMNS = ("id", "label", "weight", "group")  # each is named after its role


class PredictedColumns(Struct, frozen=True):
    """The columns of one run's own decisions. An invalid answer is null."""

    ranks: tuple[str, ...] = field(name="ranks")
    confidence: str | None = field(name="confidence", default=None)


class PredictionsRecord(Struct, frozen=True, kw_only=True):
    """The metadata of a predictions file. A class's scores are in `score_prefix` + its name.

    `io.migrations.migrate_record` converts a record of an earlier format.
    """

    format: int = field(name="format", default=FORMAT)
    class_names: tuple[str, ...] = field(name="classes")
    score_prefix: str = field(name="prefix")
    has_scores: bool = field(name="scored", default=True)
    predicted_columns: tuple[PredictedColumns, ...] = field(name="predicted", default=())  # by run
    is_multilabel: bool = field(name="multilabel", default=False)
    """Whether the column `label` has a list in each row, with 0 or 1 for each class."""
    top_k: int | None = field(name="top_k", default=None)
    class_positions: Mapping[str, float] | None = field(name="positions", default=None)
    has_weights: bool = field(name="weighted", default=False)
    has_groups: bool = field(name="grouped", default=False)
    has_generated_ids: bool = field(name="numbered", default=False)
    """Whether the column `id` only numbers the rows of a table that had no ids."""
    is_raw_binary_score: bool = field(name="marker", default=False)
    positive_index: int | None = field(name="positive", default=None)
    origin: Origin = field(name="origin", default="loaded")
    slice_columns: dict[str, str] = field(name="slices", default_factory=dict)
    notes: tuple[str | Diagnostic, ...] = field(name="notes", default=())
    """Sentences in formats 1 and 2."""
    additional_run_prefixes: tuple[str, ...] = field(name="reruns", default=())
    fold_column: str | None = field(name="fold", default=None)  # one-based
    line_column: str | None = field(name="line", default=None)  # lines of the user's table
    candidate_id_columns: dict[str, str] = field(name="tags", default_factory=dict)  # 64-bit keys
    provenance: Provenance = field(name="provenance", default=UNKNOWN_PROVENANCE)


class PredictionBatch(NamedTuple):
    """Consecutive rows of a predictions file. Scores have shape (row_count, class_count)."""

    ids: ArrowArray
    class_indices: Ints  # or the indicators of multilabel data, as in `Targets.labels`
    scores: Floats | None
    weights: Floats | None = None
    groups: ArrowArray | None = None
    slice_columns: Mapping[str, ArrowArray] = {}
    additional_runs: Sequence[Floats] = ()
    fold_indices: Ints | None = None  # zero-based
    line_numbers: Ints | None = None  # if the user's table has no ids
    candidate_id_keys: Mapping[str, Ints] = {}
    predicted: Sequence[PredictedClasses] = ()  # by run


def write_predictions(
    path: Path,
    batches: Iterable[PredictionBatch],
    class_names: Sequence[str],
    diagnostics: Sequence[Diagnostic] = (),
    *,
    has_generated_ids: bool = False,
    is_raw_binary_score: bool = False,
    positive_index: int | None = None,
    top_k: int | None = None,
    class_positions: Mapping[str, float] | None = None,
    origin: Origin = "trained",
    provenance: Provenance = UNKNOWN_PROVENANCE,
) -> None:
    """Write one or more `batches`, whose classes are `class_names`, to `path`.

    `diagnostics` is read after the last batch, so the caller may append to it until then.
    `has_generated_ids`, `is_raw_binary_score`, `positive_index`, `top_k`, `class_positions`,
    `origin` and `provenance` are stored as the fields of PredictionsRecord.
    """
    batches = iter(batches)
    first_batch = next(batches)
    used_names = [*ROLE_COLUMNS]

    def allocate_prefix(names: Sequence[str], padding: str, stem: str = "") -> str:
        prefix = find_unused_prefix([stem + name for name in names], used_names, padding) + stem
        used_names.extend(prefix + name for name in names)
        return prefix

    def allocate_column(name: str, padding: str, stem: str = "") -> str:
        return allocate_prefix([name], padding, stem) + name

    def allocate_predicted(run_index: int, predicted: PredictedClasses) -> PredictedColumns:
        stem = f"run{run_index + 1}_" if run_index else ""
        names = ["predicted", *(f"rank{i + 1}" for i in range(1, len(predicted.ranked_indices)))]
        ranks = tuple(allocate_column(name, "_", stem) for name in names)
        if predicted.confidences is None:
            return PredictedColumns(ranks)
        return PredictedColumns(ranks, allocate_column("confidence", "_", stem))

    record = PredictionsRecord(
        slice_columns={name: allocate_column(name, "slice_") for name in first_batch.slice_columns},
        class_names=tuple(class_names),
        score_prefix=allocate_prefix(class_names, "score_"),
        has_scores=first_batch.scores is not None,
        predicted_columns=tuple(starmap(allocate_predicted, enumerate(first_batch.predicted))),
        is_multilabel=first_batch.class_indices.ndim == 2,
        top_k=top_k,
        class_positions=class_positions,
        has_weights=first_batch.weights is not None,
        has_groups=first_batch.groups is not None,
        has_generated_ids=has_generated_ids,
        is_raw_binary_score=is_raw_binary_score,
        positive_index=positive_index,
        origin=origin,
        additional_run_prefixes=tuple(
            allocate_prefix(class_names, "_", f"run{2 + index}_")
            for index in range(len(first_batch.additional_runs))
        ),
        fold_column=None if first_batch.fold_indices is None else allocate_column("fold", "split_"),
        line_column=None if first_batch.line_numbers is None else allocate_column("line", "table_"),
        candidate_id_columns={
            name: allocate_column(name, "_", "key_") for name in first_batch.candidate_id_keys
        },
        provenance=provenance.shorten_paths(),
    )
    labels = from_text(class_names)
    write_parquet(
        path,
        (_to_record_batch(batch, record, labels) for batch in chain([first_batch], batches)),
        lambda: structs.replace(record, notes=tuple(diagnostics)),
    )


def save_predictions(path: Path, predictions: Predictions, origin: Origin = "loaded") -> None:
    """Write `predictions` to `path`. With the `origin` "baseline", features are redacted."""
    if origin == "baseline":
        predictions = redact_features(predictions)
    write_predictions(
        path,
        _iter_batches(predictions),
        predictions.class_names,
        predictions.diagnostics,
        has_generated_ids=predictions.ids is None,
        is_raw_binary_score=predictions.is_raw_binary_score,
        positive_index=predictions.positive_index,
        top_k=predictions.top_k,
        class_positions=predictions.class_positions,
        origin=origin,
        provenance=predictions.provenance,
    )


def read_origin(path: Path) -> Origin | None:
    """Return what wrote the predictions file at `path`, or None for any other file."""
    try:
        record = read_record(ParquetTable(path), PredictionsRecord)
    except InputError, FileNotFoundError:
        return None
    return None if record is None else record.origin


def find_unused_prefix(names: Collection[str], used_names: Collection[str], padding: str) -> str:
    """Return the shortest repetition of `padding` that makes `names` differ from `used_names`."""
    prefix, used_keys = "", {normalize_column_name(name) for name in used_names}
    while any(normalize_column_name(prefix + name) in used_keys for name in names):
        prefix += padding
    return prefix


def to_score_columns(
    class_names: Sequence[str], prefix: str, scores: Floats
) -> dict[str, ArrowArray]:
    """Return each column of `scores` under `prefix` + its name in `class_names`."""
    columns = np.ascontiguousarray(scores.T, dtype=np.float64)
    return {
        prefix + name: from_numpy(column) for name, column in zip(class_names, columns, strict=True)
    }


def _iter_batches(predictions: Predictions) -> Iterator[PredictionBatch]:
    targets, fold_indices = predictions.targets, predictions.fold_indices
    ids, groups = _to_stored_ids(predictions.ids), _to_stored_ids(predictions.groups)
    line_numbers = predictions.read_line_numbers() if predictions.read_line_numbers else None
    keys = {name: column.compute_keys() for name, column in predictions.candidate_ids.items()}
    max_row_count = max(1, BATCH_VALUE_COUNT // (targets.class_count * len(predictions.runs)))
    runs = [run.scores.iter_batches(max_row_count) for run in predictions.runs if run.scores]
    start = 0
    while start < len(targets):
        scores = [next(run) for run in runs]
        stop = start + len(scores[0]) if scores else min(start + max_row_count, len(targets))
        rows = slice(start, start := stop)
        yield PredictionBatch(
            ids=from_numpy(np.arange(rows.start, rows.stop)) if ids is None else ids[rows],
            class_indices=targets.labels[rows],
            scores=scores[0] if scores else None,
            weights=targets.get_weights(rows),
            groups=None if groups is None else groups[rows],
            slice_columns={
                name: from_codes(from_text(categories), codes[rows])
                for name, (categories, codes) in predictions.slice_columns.items()
            },
            additional_runs=scores[1:],
            fold_indices=None if fold_indices is None else fold_indices[rows],
            line_numbers=None if line_numbers is None else line_numbers[rows],
            candidate_id_keys={name: values[rows] for name, values in keys.items()},
            predicted=[
                run.predicted.select_rows(rows) for run in predictions.runs if run.predicted
            ],
        )


def _to_stored_ids(identifiers: Identifiers | None) -> ArrowArray | None:
    if identifiers is None:
        return None
    ids = to_id_array(identifiers)
    return to_text(ids) if isinstance(identifiers, TextIdentifiers) else ids


def _to_record_batch(
    batch: PredictionBatch, record: PredictionsRecord, labels: ArrowArray
) -> pa.RecordBatch:
    columns = {"id": batch.ids}
    if record.is_multilabel:
        indicators = from_numpy(batch.class_indices.astype(np.uint8).ravel())
        columns["label"] = pa.FixedSizeListArray.from_arrays(indicators, len(labels))
    else:
        columns["label"] = from_codes(labels, batch.class_indices)
    if batch.scores is not None:
        columns |= to_score_columns(record.class_names, record.score_prefix, batch.scores)
    for names, predicted in zip(record.predicted_columns, batch.predicted, strict=True):
        for name, indices in zip(names.ranks, predicted.ranked_indices, strict=True):
            columns[name] = from_codes(labels, indices)
        if names.confidence and predicted.confidences is not None:
            columns[names.confidence] = from_numpy(predicted.confidences)
    if batch.weights is not None:
        columns["weight"] = from_numpy(batch.weights)
    if batch.groups is not None:
        columns["group"] = batch.groups
    columns |= {record.slice_columns[name]: array for name, array in batch.slice_columns.items()}
    for prefix, scores in zip(record.additional_run_prefixes, batch.additional_runs, strict=True):
        columns |= to_score_columns(record.class_names, prefix, scores)
    if record.fold_column and batch.fold_indices is not None:
        columns[record.fold_column] = from_numpy(batch.fold_indices.astype(np.int32) + 1)
    if record.line_column and batch.line_numbers is not None:
        columns[record.line_column] = from_numpy(batch.line_numbers)
    for name, keys in batch.candidate_id_keys.items():
        columns[record.candidate_id_columns[name]] = from_numpy(keys)
    return pa.record_batch(list(columns.values()), list(columns))


class ThresholdsFile(Struct):
    """A row is positive for a class if its score reaches that class's threshold."""

    thresholds: dict[str, float | None] = field(name="thresholds")
    chosen_on: str = field(name="chosen_on", default="")  # a fingerprint of the rows
    scale: Literal["probability", "logit", "raw", "confidence"] | None = field(
        name="scale", default=None
    )
    """None, as in formats 1 and 2, means the scores after any softmax."""
    is_lower_positive: bool | None = field(name="lower_is_positive", default=None)
    min_confidence: float | msgspec.UnsetType | None = field(
        name="min_confidence", default=msgspec.UNSET
    )
    """If set, it replaces `thresholds`: a row with a lower confidence gets no class."""

    @property
    def is_abstention(self) -> bool:
        return self.min_confidence is not msgspec.UNSET

    @property
    def confidence_threshold(self) -> float:
        """`min_confidence`, or NaN, which no confidence reaches."""
        return self.min_confidence if isinstance(self.min_confidence, float) else math.nan

    @property
    def values(self) -> dict[str, float]:
        """`thresholds`, with NaN, which no score reaches, for a class that has none."""
        return {
            name: math.nan if threshold is None else threshold
            for name, threshold in self.thresholds.items()
        }


def write_thresholds(
    path: Path, thresholds: Mapping[str, float], chosen_on: str, **metadata: object
) -> None:
    """Write `thresholds` and the row fingerprint `chosen_on` to `path`.

    `metadata` has the other keys of ThresholdsFile, and records how they were chosen.
    """
    write_json(path, {"thresholds": dict(thresholds), **metadata, "chosen_on": chosen_on})


def read_thresholds(path: Path) -> ThresholdsFile:
    """Read the JSON file at `path`, which `write_thresholds` or the user wrote."""
    try:
        return msgspec.json.decode(path.read_text(encoding="utf-8-sig"), type=ThresholdsFile)
    except (msgspec.MsgspecError, UnicodeDecodeError) as error:
        raise InputError(
            f"{path} does not hold thresholds ({escape_unprintable(str(error))}). Write it with "
            '`rocwise thresholds`, or as JSON such as {"thresholds": {"cat": 0.4, "dog": 0.7}}.'
        ) from error
