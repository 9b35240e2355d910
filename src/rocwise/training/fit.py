"""The train_ova stage: for each set of training rows, fit an encoding and then a scorer."""

from collections.abc import Callable, Iterator, Sequence
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from rocwise.core import limits, paths
from rocwise.core.arrays import Array, Bools, Floats, Ints, sample_rows_by_class
from rocwise.core.config import TrainConfig
from rocwise.core.diagnostics import Diagnostic, create_note, create_warning, sort_diagnostics
from rocwise.core.errors import InputError
from rocwise.core.executors import Executor, ThreadExecutor, track_progress
from rocwise.io.arrow import from_text, release_unused_memory
from rocwise.io.labels import normalize_label, to_visible_text
from rocwise.training.dataset import Dataset, SplitAssignment, read_split_assignment
from rocwise.training.encoding import (
    MAX_DENSE_CATEGORY_COUNT,
    MAX_DENSE_TERM_COUNT,
    Encoding,
    FeatureRows,
    FeatureStats,
)
from rocwise.training.learners import Learner, create_learner
from rocwise.training.model import FeatureReader, Fit, Model, Vocabulary
from rocwise.training.schema import Feature, factorize_feature
from rocwise.training.solver.blocks import Block

MAX_ERROR_FRACTION = 0.03  # of the label changes that are expected by chance
MIN_EXPECTED_CHANGE_COUNT = 12  # with fewer, the sample is too small to flag a feature

LEAKAGE_SAMPLE_VALUE_COUNT = 2**17  # rows times features


def detect_target_leakage(features: Array, class_indices: Ints, *, is_ordinal: bool) -> Bools:
    """Flag each row of `features` that almost determines `class_indices`.

    A feature is flagged if sorting by it leaves at most MAX_ERROR_FRACTION of the label changes
    between adjacent samples that are expected by chance. Samples must be in random order. They
    are compared where their values are equal and, if `is_ordinal`, also where either is unique.
    """
    values = np.nan_to_num(features, nan=np.inf)
    order = np.argsort(values, axis=1, kind="stable")
    values, labels = np.take_along_axis(values, order, axis=1), class_indices[order]
    is_compared = is_tied = values[:, 1:] == values[:, :-1]
    is_change = labels[:, 1:] != labels[:, :-1]
    priors = np.bincount(class_indices) / len(class_indices)
    boundary_counts = np.zeros(len(features))  # the changes that even a perfect feature has
    if is_ordinal:
        padded_ties = np.pad(is_tied, ((0, 0), (1, 1)))
        is_compared = is_tied | ~(padded_ties[:, :-2] & padded_ties[:, 2:])
        untied_change_counts = (is_change & is_compared & ~is_tied).sum(axis=1)
        boundary_counts = np.minimum(untied_change_counts, np.count_nonzero(priors) - 1)
    comparison_counts = is_compared.sum(axis=1)
    expected_counts = comparison_counts * (1 - priors @ priors) - boundary_counts
    error_counts = (is_change & is_compared).sum(axis=1) - boundary_counts
    is_leaking: Bools = (
        (comparison_counts >= len(class_indices) / 3)
        & (expected_counts >= MIN_EXPECTED_CHANGE_COUNT)
        & (error_counts <= MAX_ERROR_FRACTION * expected_counts)
    )
    return is_leaking


def find_one_hot_leakage(features: Floats, class_indices: Ints) -> Ints:
    """Return the indices of the binary `features` that each indicate one class.

    The result is empty unless together they almost determine `class_indices`.
    """
    is_set = features == features.max(axis=1, keepdims=True)
    is_binary = (is_set | (features == features.min(axis=1, keepdims=True))).all(axis=1)
    priors, indicator_indices = np.bincount(class_indices) / len(class_indices), []
    for feature_index in np.flatnonzero(is_binary):
        counts = np.bincount(class_indices[is_set[feature_index]])
        is_pure = counts.max() >= (1 - MAX_ERROR_FRACTION) * counts.sum()
        if is_pure and priors[counts.argmax()] ** counts.max() < 0.01 / is_binary.sum():
            indicator_indices.append(feature_index)
    # Each sample's category is its first indicator that is set, if it has one.
    codes = np.vstack([is_set[indicator_indices], np.ones(len(class_indices), bool)]).argmax(axis=0)
    is_leaking = detect_target_leakage(codes[None], class_indices, is_ordinal=False)[0]
    return np.array(indicator_indices if is_leaking else [], int)


def train_model(
    dataset_path: Path,
    labels_path: Path,
    config: TrainConfig,
    seed: int,
    executor: Executor | None = None,
    *,
    scratch_directory: Path = paths.SCRATCH,
) -> Model:
    """Train on all training rows and, with cross-validation, on those of each fold.

    Args:
        dataset_path: The output of make_data.
        labels_path: The output of split_labels.
        config: The `train` section of params.yaml.
        seed: The seed of the first run. Each further run uses the next integer.
        executor: A cluster for the built-in learner, or None for local threads.
        scratch_directory: Temporarily holds rows that exceed memory or that a cluster reads.
    """
    dataset = Dataset(dataset_path)
    record, assignment = dataset.record, read_split_assignment(labels_path, dataset)
    weights, partition = dataset.read_weights(), assignment.partition
    learners = [
        create_learner(
            config,
            run_seed % 2**32,
            record.class_names,
            is_weighted=weights is not None,
            executor=executor or ThreadExecutor(),
            scratch_directory=scratch_directory,
        )
        for run_seed in range(seed, seed + config.runs)
    ]
    learner, diagnostics = learners[0], []
    if config.runs > 1 and not learner.uses_seed:
        learners = [learner]
        diagnostics.append(create_note("deterministic_runs"))

    features = dataset.select_features(assignment.time_column)
    vocabularies = tuple(
        _read_vocabulary(dataset, feature) for feature in features if feature.kind == "category"
    )
    reader = FeatureReader.from_dataset(dataset, features, vocabularies)
    learner.check_memory(
        int(partition.final_training_mask.sum()),
        _estimate_dense_column_count(reader),
        int(reader.shape.category_counts.sum()),
    )

    rows = _TrainingRows(reader, assignment.class_indices, weights, partition.final_training_mask)
    masks = track_progress(partition.iter_training_masks(), "Training")
    fits, fit_diagnostics = zip(*(_fit_runs(rows, mask, learners) for mask in masks), strict=True)
    diagnostics += next(filter(None, fit_diagnostics), [])  # the other fits would repeat them
    diagnostics += _diagnose_leakage(rows, dataset, assignment)
    if not learner.supports_sparse:
        diagnostics += _diagnose_truncation(features, vocabularies)
    return Model(
        name=config.model,
        class_names=record.class_names,
        features=features,
        vocabularies=vocabularies,
        label_column=record.label_column,
        id_column=record.id_column,
        final_fit=fits[0],
        fold_fits=fits[1:],
        diagnostics=sort_diagnostics(diagnostics),
        is_deterministic=not learner.uses_seed,
    )


class _TrainingRows:
    """The rows that any fit uses: cached in memory if they fit, or else read on each pass."""

    def __init__(
        self, reader: FeatureReader, class_indices: Ints, weights: Floats | None, mask: Bools
    ) -> None:
        self.reader, self.class_indices, self._weights = reader, class_indices, weights
        self.is_used = mask if weights is None else mask & (weights > 0)
        self._executor = ThreadExecutor(4)
        self._cache: list[tuple[Ints, FeatureRows]] | None = None
        if 8 * self.is_used.sum() * reader.row_value_count <= limits.MAX_IN_MEMORY_BYTES:
            self._cache = list(self.map_batches(lambda *batch: batch, self.is_used))
            release_unused_memory()

    def map_batches[Result](
        self, function: Callable[[Ints, FeatureRows], Result], mask: Bools
    ) -> Iterator[Result]:
        """Apply `function` to the table indices and features of each batch's rows in `mask`."""

        def apply_to_cached(item: tuple[Ints, FeatureRows]) -> Result:
            indices, rows = item
            keep_mask = mask[indices]
            return function(indices[keep_mask], rows.filter_rows(keep_mask))

        def apply_to_stored(item: tuple[slice, pa.RecordBatch]) -> Result:
            span, batch = item
            indices = np.flatnonzero(mask[span])
            return function(indices + span.start, self.reader.parse_batch(span, batch, indices))

        if self._cache is not None:
            cached_items = (item for item in self._cache if mask[item[0]].any())
            return self._executor.map(apply_to_cached, cached_items)
        column_count = _estimate_dense_column_count(self.reader)
        items = track_progress(self.reader.iter_batches((), column_count), "Reading")
        return self._executor.map(apply_to_stored, (item for item in items if mask[item[0]].any()))

    def get_weights(self, indices: Ints) -> Floats | None:
        """Return the weights at the table's `indices`, or None if the rows are unweighted."""
        return None if self._weights is None else self._weights[indices]


def _read_vocabulary(dataset: Dataset, feature: Feature) -> Vocabulary:
    """Return the values of `feature` in all rows. An encoding uses those of its training rows."""
    distinct_values = from_text([""])
    for batch in dataset.iter_batches([dataset.get_stored_name(feature.name)]):
        batch_values, _ = factorize_feature(batch[0], feature)
        distinct_values = pc.unique(pa.concat_arrays([distinct_values, batch_values]))
    values = sorted(set(map(to_visible_text, distinct_values.to_pylist())))
    if feature.is_case_insensitive:
        values = sorted({normalize_label(value): value for value in values}.values())
    return tuple(values)


def _estimate_dense_column_count(reader: FeatureReader) -> int:
    """Return an approximate upper bound on the number of values in an encoded row."""
    one_hot_counts = np.minimum(reader.shape.category_counts, MAX_DENSE_CATEGORY_COUNT)
    return reader.row_value_count + int(one_hot_counts.sum())


def _fit_runs(
    source: _TrainingRows, mask: Bools, learners: Sequence[Learner]
) -> tuple[Fit, list[Diagnostic]]:
    """Fit one encoding to the rows in `mask`, and then a scorer with each of `learners`."""
    mask, reader, dtype = mask & source.is_used, source.reader, learners[0].dtype
    if np.count_nonzero(np.bincount(source.class_indices[mask])) < 2:
        raise InputError(
            "Fewer than two classes have training rows with a weight above 0. Check data.weight."
        )

    def compute_stats(indices: Ints, rows: FeatureRows) -> FeatureStats:
        return FeatureStats.from_rows(rows, source.get_weights(indices), reader.shape)

    batch_stats = source.map_batches(compute_stats, mask)
    encoding = Encoding.fit(batch_stats, reader.shape, allow_sparse=learners[0].supports_sparse)

    def encode_block(indices: Ints, rows: FeatureRows) -> Block:
        dense, sparse = encoding.encode_rows(rows, dtype)
        return Block(dense, source.class_indices[indices], source.get_weights(indices), sparse)

    nonzero_count = encoding.is_sparse.sum() + reader.row_value_count - len(reader.features)
    row_bytes = np.dtype(dtype).itemsize * (encoding.dense_column_count + 3 * nonzero_count)
    total_bytes = int(row_bytes * mask.sum())
    scorers, run_diagnostics = zip(
        *(learner.fit(source.map_batches(encode_block, mask), total_bytes) for learner in learners),
        strict=True,
    )
    return Fit(encoding, scorers), list(chain(*run_diagnostics))


def _diagnose_truncation(
    features: Sequence[Feature], vocabularies: Sequence[Vocabulary]
) -> Iterator[Diagnostic]:
    """Report the features that are truncated for a learner without sparse input."""
    categorical_names = (feature.name for feature in features if feature.kind == "category")
    if names := [
        name
        for name, vocabulary in zip(categorical_names, vocabularies, strict=True)
        if len(vocabulary) > MAX_DENSE_CATEGORY_COUNT + 1
    ]:
        yield create_note("truncated_categories", columns=names, limit=MAX_DENSE_CATEGORY_COUNT)
    if names := [feature.name for feature in features if feature.kind == "text"]:
        yield create_note("truncated_terms", columns=names, limit=MAX_DENSE_TERM_COUNT)


def _diagnose_leakage(
    source: _TrainingRows, dataset: Dataset, assignment: SplitAssignment
) -> Iterator[Diagnostic]:
    """Test a sample for target leakage.

    Duplicates and the rows of a group agree without any leakage, so the sample has one of each.
    """
    features, rng = source.reader.features, np.random.default_rng(0)
    is_candidate = source.is_used.copy()
    if assignment.original_rows is not None:
        is_candidate &= assignment.original_rows == np.arange(len(is_candidate))
    sample_size = min(20_000, max(300, LEAKAGE_SAMPLE_VALUE_COUNT // len(features)))
    class_size = max(4, sample_size // len(dataset.record.class_names))
    indices = sample_rows_by_class(source.class_indices, is_candidate, class_size, rng)
    if (group_keys := dataset.compute_group_keys()) is not None:
        keys = np.column_stack([group_keys[indices], source.class_indices[indices]])
        indices = np.sort(indices[np.unique(keys, axis=0, return_index=True)[1]])
    if not len(indices):
        return

    mask = np.zeros(len(is_candidate), bool)
    mask[indices] = True
    order = rng.permutation(len(indices))
    rows = FeatureRows.concatenate(list(source.map_batches(lambda _, rows: rows, mask)))[order]
    class_indices = source.class_indices[indices[order]]
    names = np.array([feature.name for feature in features], object)
    is_leaking = np.append(
        detect_target_leakage(rows.numbers, class_indices, is_ordinal=True),
        detect_target_leakage(rows.category_codes, class_indices, is_ordinal=False),
    )
    if columns := list(names[np.flatnonzero(is_leaking)]):
        yield create_warning("target_leakage", columns=columns)
    elif columns := list(names[find_one_hot_leakage(rows.numbers, class_indices)]):
        yield create_warning("joint_target_leakage", columns=columns)
