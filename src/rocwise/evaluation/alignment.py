"""Sets of predictions on common classes and, if they share rows or groups, common rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from rocwise.core.arrays import Array, Bools, Floats, Ints, compute_reciprocal
from rocwise.core.errors import InputError, format_names
from rocwise.core.predictions import Predictions
from rocwise.core.sorting import rank_integers
from rocwise.core.targets import Targets, compress_indices
from rocwise.evaluation.estimation import get_sample
from rocwise.evaluation.row_matching import (
    RowMatch,
    RowUnion,
    map_class_indices,
    match_rows,
    match_to_last,
)
from rocwise.io.labels import match_labels
from rocwise.io.score_types import harmonize_score_types
from rocwise.metrics.sample import ScoredSample
from rocwise.stats.effective_size import Clusters


@dataclass(frozen=True, eq=False)
class AlignedModel:
    """One model's predictions on the aligned rows. Rows that it lacks have zero weight."""

    predictions: Predictions
    class_indices: list[int]  # of its classes, among the aligned classes
    targets: Targets
    source_rows: Ints | None  # its row for each aligned row, or None if they are the same
    fold_indices: Ints | None
    class_positions: Floats | None = None  # of the aligned classes, if they are ordinal
    excluded_indices: frozenset[int] = frozenset()  # aligned classes whose scores are not used

    @cached_property
    def samples(self) -> list[ScoredSample]:
        """Each run, on the aligned rows and classes."""
        targets, predictions = self.targets, self.predictions
        runs = [
            run.map_classes(self.class_indices, targets.class_count) for run in predictions.runs
        ]
        indices = (self.class_indices[index] for index in predictions.tie_order)
        scored_indices = [i for i in indices if i not in self.excluded_indices]
        if self.excluded_indices and get_sample(predictions).probabilities:
            runs = [run.normalize_classes(scored_indices) for run in runs]
        if self.source_rows is not None:
            runs = [run.select_rows(self.source_rows) for run in runs]
        clusters, is_raw = Clusters.from_targets(targets), predictions.is_raw_binary_score
        settings = is_raw, predictions.top_k, self.class_positions
        return [ScoredSample(run, targets, clusters, scored_indices, *settings) for run in runs]

    @property
    def is_active(self) -> Bools:
        """Marks the aligned rows that have weight for this model."""
        weights = self.targets.weights
        return np.full(len(self.targets), True) if weights is None else weights > 0

    @property
    def class_fractions(self) -> Floats:
        """Each class's fraction of the total weight."""
        return self.targets.class_weights / float(self.targets.class_weights.sum())

    def get_source_rows(self, rows: Ints) -> Ints:
        """Return the index in `predictions` of each of the aligned `rows`."""
        return rows if self.source_rows is None else self.source_rows[rows]

    def select_rows(self, rows: Ints) -> AlignedModel:
        """Return the model on the aligned row indices in `rows`."""
        return replace(
            self,
            targets=self.targets.select_rows(rows),
            source_rows=self.get_source_rows(rows),
            fold_indices=None if self.fold_indices is None else self.fold_indices[rows],
        )

    def keep_classes(self, class_mask: Bools) -> AlignedModel:
        """Drop the rows of the classes outside `class_mask` or, if they are labels, the scores."""
        if not self.targets.is_multilabel:
            return self.reweight_classes(1.0 * class_mask)
        indices = self.excluded_indices.union(np.flatnonzero(~class_mask).tolist())
        return replace(self, excluded_indices=indices)

    def reweight_classes(self, factors: Floats) -> AlignedModel:
        """Multiply the weights of each class by its entry in `factors`."""
        targets = self.targets
        if np.allclose(factors[targets.class_weights > 0], 1, rtol=1e-12, atol=0):
            return self
        weights = factors[targets.class_indices]
        weights = weights if targets.weights is None else weights * targets.weights
        return replace(self, targets=replace(targets, weights=weights))


@dataclass(frozen=True, eq=False)
class Alignment:
    """If `is_paired`, both models are on the union of their rows. Otherwise each keeps its rows."""

    class_names: tuple[str, ...]
    base: AlignedModel
    new: AlignedModel
    is_paired: bool
    row_match: RowMatch
    corrected_label_count: int = 0  # shared rows whose label the new predictions changed
    original_fractions: Floats | None = None  # the new model's class fractions, if reweighted

    @cached_property
    def shared_rows(self) -> Ints:
        """The indices of the aligned rows that have weight for both models."""
        if not self.is_paired:
            return np.arange(0)
        return np.flatnonzero(self.base.is_active & self.new.is_active)

    @property
    def row_counts(self) -> tuple[int, int]:
        """The number of compared rows of the base and of the new model."""
        return self.base.targets.active_row_count, self.new.targets.active_row_count

    @property
    def overlap(self) -> Literal["shared", "overlapping", "disjoint"]:
        if len(self.shared_rows) == max(self.row_counts):
            return "shared"
        return "overlapping" if len(self.shared_rows) else "disjoint"

    @property
    def has_scores(self) -> bool:
        return self.base.predictions.has_scores and self.new.predictions.has_scores

    @property
    def is_binary(self) -> bool:
        return int(self.new.targets.is_scorable.sum()) == 2 and not self.is_multilabel

    @property
    def is_multilabel(self) -> bool:
        return self.new.targets.is_multilabel

    @cached_property
    def removed_classes(self) -> list[str]:
        """The classes that have an AUC in the base predictions only."""
        return _subtract_classes(self.base.predictions, self.new.predictions)

    @cached_property
    def added_classes(self) -> list[str]:
        """The classes that have an AUC in the new predictions only."""
        return _subtract_classes(self.new.predictions, self.base.predictions)

    def select_rows(self, base_rows: Ints, new_rows: Ints) -> Alignment:
        """Return `base_rows` and `new_rows`, which must be equal if the models are paired."""
        base, new = self.base.select_rows(base_rows), self.new.select_rows(new_rows)
        return replace(self, base=base, new=new)

    def keep_common_classes(self, class_mask: Bools | bool = True) -> Alignment:
        """Keep the classes in `class_mask` that both models have, so "the rest" is the same."""
        has_weight = (self.base.targets.class_weights > 0) & (self.new.targets.class_weights > 0)
        if self.is_multilabel:
            has_weight = self.base.targets.is_scorable & self.new.targets.is_scorable
        base, new = (model.keep_classes(class_mask & has_weight) for model in (self.base, self.new))
        return replace(self, base=base, new=new)

    def reweight_to_base(self) -> Alignment:
        """Give the new model the base's class fractions, on which most metrics depend."""
        if self.is_multilabel:  # one weight for each row cannot match every label's fraction
            return self
        factors = self.base.class_fractions * compute_reciprocal(self.new.class_fractions)
        if (new := self.new.reweight_classes(factors)) is self.new:
            return self
        return replace(self, new=new, original_fractions=self.new.class_fractions)

    def exclude_added_classes(self) -> Alignment:
        """Drop the scores of the added classes that the base cannot predict, and renormalise."""
        indices = {*map(self.class_names.index, self.added_classes)} - {*self.base.class_indices}
        excluded_indices = self.new.excluded_indices | indices
        return replace(self, new=replace(self.new, excluded_indices=excluded_indices))


def align_predictions(base: Predictions, new: Predictions) -> Alignment:
    """Align `base` with `new`. Where a row's labels differ, both are scored on the new one."""
    base, new = harmonize_score_types(_match_class_names(base, new), new)
    base, new = _merge_settings((base, new))
    class_names, is_common = _merge_classes((base, new))
    row_match, union = match_rows(base, new)
    if union is None:
        base_model, new_model = (_align_classes(model, class_names) for model in (base, new))
    else:
        base_model, new_model = _align_on_union((base, new), class_names, union)
    is_paired, corrected_count = union is not None, union.corrected_label_count if union else 0
    alignment = Alignment(class_names, base_model, new_model, is_paired, row_match, corrected_count)
    return alignment.keep_common_classes(is_common)


class ModelAlignment(NamedTuple):
    """Any number of models, on the classes that all of them have rows of."""

    class_names: tuple[str, ...]
    models: list[AlignedModel]
    blocks: list[list[int]]
    """The indices of models that are on the union of their rows. Blocks are independent samples."""
    corrected_label_count: int


def align_models(models: Sequence[Predictions]) -> ModelAlignment:
    """Align each of `models` with the last, as `align_predictions` aligns a base with it.

    Those that share no row or group with the last are aligned with each other in the same way.
    """
    # The model whose score type is known best resolves the others' unknown types.
    anchor = max(
        models, key=lambda m: (m.provenance.score_type == "logits", not m.is_raw_binary_score)
    )
    models = [_match_class_names(model, models[-1]) for model in models]
    models = [harmonize_score_types(anchor, harmonize_score_types(m, anchor)[0])[1] for m in models]
    models = _merge_settings(models)
    class_names, is_common = _merge_classes(models)
    aligned: dict[int, AlignedModel] = {}
    blocks, corrected_count = [], 0
    while remaining := [index for index in range(len(models)) if index not in aligned]:
        offsets, union = match_to_last([models[index] for index in remaining])
        blocks.append(block := [remaining[offset] for offset in offsets])
        block_models = _align_on_union([models[index] for index in block], class_names, union)
        aligned |= zip(block, block_models, strict=True)
        corrected_count += union.corrected_label_count
    ordered = [aligned[index].keep_classes(is_common) for index in range(len(models))]
    return ModelAlignment(class_names, ordered, blocks, corrected_count)


def _merge_classes(models: Sequence[Predictions]) -> tuple[tuple[str, ...], Bools]:
    """Return the classes of `models`, the last one's first, and mark those that all can score."""
    common_names = set(models[-1].scorable_class_names)
    for model in models[:-1]:
        if model.is_multilabel != models[-1].is_multilabel:
            raise InputError(
                f"Only one of {model.source_name} and {models[-1].source_name} is multilabel. "
                "Compare predictions of the same task."
            )
        common_names.intersection_update(model.scorable_class_names)
        if len(common_names) < 2:
            raise InputError(
                f"{model.source_name} has rows of {format_names(model.scorable_class_names)}, and "
                f"{models[-1].source_name} of {format_names(models[-1].scorable_class_names)}. A "
                "comparison needs two classes that every model has."
            )
    names = tuple(dict.fromkeys(name for model in models[::-1] for name in model.class_names))
    return names, np.array([name in common_names for name in names])


def _map_labels(model: Predictions, class_names: tuple[str, ...]) -> Array:
    """Return the labels of `model`, as in `Targets`, for the classes `class_names`."""
    if model.is_multilabel:
        indicators = np.zeros((len(model.targets), len(class_names)), bool, order="F")
        indicators[:, map_class_indices(model, class_names)] = model.targets.labels
        return indicators
    indices = compress_indices(map_class_indices(model, class_names), len(class_names))
    return indices.take(model.targets.class_indices)


def _align_classes(model: Predictions, class_names: tuple[str, ...]) -> AlignedModel:
    """Put `model` on the classes `class_names`, with its own rows."""
    labels, groups = _map_labels(model, class_names), model.targets.group_indices
    targets = Targets(labels, len(class_names), None, groups)
    return _align_model(model, class_names, targets, model.fold_indices)


def _align_on_union(
    models: Sequence[Predictions], class_names: tuple[str, ...], union: RowUnion
) -> list[AlignedModel]:
    """Put `models` on the rows of `union`. A row has its label from the last model that has it."""
    model_indices = [*zip(models, union.indices, strict=True)]
    labels = [(indices, _map_labels(model, class_names)) for model, indices in model_indices]
    groups, fold_indices = _merge_groups(union, models), _merge_folds(union, models)
    targets = Targets(_merge_values(union, labels), len(class_names), None, groups)
    return [
        _align_model(model, class_names, targets, fold_indices, indices)
        for model, indices in model_indices
    ]


def _match_class_names(base: Predictions, new: Predictions) -> Predictions:
    """Rename the classes of `base` that `new` only writes differently, such as TRUE and True."""
    class_names = tuple(match_labels(base.class_names, new.class_names))
    is_distinct = len(set(class_names)) == len(class_names)
    return replace(base, class_names=class_names) if is_distinct else base


def _merge_settings(models: Sequence[Predictions]) -> Sequence[Predictions]:
    """Give `models` one `top_k` and one ordinal scale. The last one's take precedence."""
    top_k = next((model.top_k for model in reversed(models) if model.top_k), None)
    positions = dict(item for model in models for item in (model.class_positions or {}).items())
    if not (top_k or positions):
        return models
    return [replace(model, top_k=top_k, class_positions=positions or None) for model in models]


def _subtract_classes(first: Predictions, second: Predictions) -> list[str]:
    other_names = set(second.scorable_class_names)
    return [name for name in first.scorable_class_names if name not in other_names]


def _merge_values(union: RowUnion, columns: Sequence[tuple[Ints | slice, Array]]) -> Array:
    """Scatter `columns` of (indices, values) over `union`. Later values overwrite earlier ones."""
    merged = np.zeros((union.row_count, *columns[0][1].shape[1:]), columns[0][1].dtype, order="F")
    for indices, values in columns:
        merged[indices] = values
    return merged


def _merge_groups(union: RowUnion, models: Sequence[Predictions]) -> Ints | None:
    """Number the groups of `union`. A row of a model without groups is a group by itself."""
    columns = [
        (indices, model.groups.compute_keys())
        for indices, model in zip(union.indices, models, strict=True)
        if model.groups is not None
    ]
    if not columns:
        return None
    has_group = _merge_values(union, [(indices, np.array(True)) for indices, _ in columns])
    groups = np.empty(union.row_count, np.intp)
    groups[has_group] = rank_integers(_merge_values(union, columns)[has_group])
    groups[~has_group] = groups[has_group].max() + 1 + np.arange(np.count_nonzero(~has_group))
    return groups


def _merge_folds(union: RowUnion, models: Sequence[Predictions]) -> Ints | None:
    """Number the folds of `union`. Two rows share a fold unless some model separates them."""
    columns = [
        (indices, model.fold_indices + 1)
        for indices, model in zip(union.indices, models, strict=True)
        if model.fold_indices is not None
    ]
    if not columns:
        return None
    default, merged = (slice(None), _merge_values(union, columns)), np.zeros(union.row_count, int)
    for column in columns:
        folds = _merge_values(union, [default, column])
        merged = rank_integers(merged.astype(np.int64) * (int(folds.max()) + 1) + folds)
    return merged


def _align_model(
    model: Predictions,
    class_names: tuple[str, ...],
    targets: Targets,
    fold_indices: Ints | None,
    indices: Ints | slice = slice(None),
) -> AlignedModel:
    """Put the rows of `model` at `indices` of the unweighted, aligned `targets`."""
    source_weights, source_rows = model.targets.weights, None
    if source_weights is not None or len(model.targets) < len(targets):
        weights = np.zeros(len(targets))
        weights[indices] = 1 if source_weights is None else source_weights
        targets = replace(targets, weights=weights)
    if not isinstance(indices, slice):
        source_rows = np.zeros(len(targets), np.intp)
        source_rows[indices] = np.arange(len(indices))
    class_indices = map_class_indices(model, class_names).tolist()
    positions = model.get_class_positions(class_names)
    return AlignedModel(model, class_indices, targets, source_rows, fold_indices, positions)
