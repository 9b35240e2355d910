"""Which rows of two or more sets of predictions are the same."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from rocwise.core.arrays import Bools, Ints, mix_bits
from rocwise.core.errors import InputError, RowIdError, quote_value
from rocwise.core.predictions import Predictions
from rocwise.core.sorting import join_keys, make_keys_unique, rank_integers
from rocwise.io.redaction import find_common_candidate_ids

# Label changes count as corrections up to this fraction of the changes under a random pairing.
MAX_CORRECTED_FRACTION = 0.1
MIN_MATCHED_FRACTION = 0.05  # of the base's rows, for a candidate id column to pair them


class RowMatch(NamedTuple):
    """What paired the rows. With the method "column", it is the candidate id `column_name`."""

    method: Literal["id", "position", "column", "none"]
    column_name: str = ""


class RowUnion(NamedTuple):
    """The union of models' rows. For two, it is in key order, so that file order is ignored."""

    row_count: int
    indices: tuple[Ints | slice, ...]  # in the union, of each model's rows
    corrected_label_count: int


def match_rows(base: Predictions, new: Predictions) -> tuple[RowMatch, RowUnion | None]:
    """Pair the rows of `base` and `new`. Without a shared row or group, there is no union."""
    row_match, base_keys, new_keys = _select_row_keys(base, new)
    join = join_keys(base_keys, new_keys)
    if join.row_count == len(base_keys) + len(new_keys) and not _has_shared_group(base, new):
        return row_match, None
    for model, indices in (base, join.left_indices), (new, join.right_indices):
        if np.bincount(indices).max() > 1:
            check_unique_ids(model)
    corrected_count = _count_corrected_labels(base, new, *join.find_matches())
    identity, join_indices = np.arange(join.row_count), (join.left_indices, join.right_indices)
    is_identity = all(np.array_equal(rows, identity) for rows in join_indices)
    union_indices = (slice(None), slice(None)) if is_identity else join_indices
    return row_match, RowUnion(join.row_count, union_indices, corrected_count)


def match_to_last(models: Sequence[Predictions]) -> tuple[list[int], RowUnion]:
    """Return the indices of the `models` that `match_rows` pairs with the last, and their union.

    Rows that the last model lacks are paired with each other only by id.
    """
    reference, row_count = models[-1], len(models[-1].targets)
    model_rows: dict[int, Ints] = {}  # the row of `reference` for each row, or -1
    added_keys, corrected_count = [np.arange(0)], 0
    for index, model in enumerate(models[:-1]):
        row_match, union = match_rows(model, reference)
        if union is None:
            continue
        reference_rows = np.full(union.row_count, -1)
        reference_rows[union.indices[1]] = np.arange(row_count)
        model_rows[index] = rows = reference_rows[union.indices[0]]
        corrected_count = max(corrected_count, union.corrected_label_count)
        if len(added_rows := np.flatnonzero(rows < 0)):
            ids = model.ids if row_match.method == "id" else None
            unique_keys = np.iinfo(np.int64).min + (index << 40) + added_rows
            added_keys.append(np.asarray(ids.compute_keys()[added_rows] if ids else unique_keys))
    model_rows[len(models) - 1] = identity = np.arange(row_count)
    if all(np.array_equal(rows, identity) for rows in model_rows.values()):
        return [*model_rows], RowUnion(row_count, (slice(None),) * len(model_rows), corrected_count)
    if len(added_keys) > 1:
        added_indices = row_count + rank_integers(np.concatenate(added_keys)).astype(np.intp)
        row_count = int(added_indices.max()) + 1
        for rows in model_rows.values():
            is_added = rows < 0
            rows[is_added], added_indices = np.split(added_indices, [is_added.sum()])
    return [*model_rows], RowUnion(row_count, (*model_rows.values(),), corrected_count)


def check_unique_ids(predictions: Predictions) -> None:
    """Raise a RowIdError if several rows of `predictions` have the same id."""
    if predictions.ids is None:
        return
    keys = predictions.ids.compute_keys()
    _, first_rows, counts = np.unique(keys, return_index=True, return_counts=True)
    if counts.max() > 1:
        (row_name,) = predictions.get_row_names(first_rows[[counts.argmax()]])
        raise RowIdError.from_row_id(
            f"{predictions.source_name}: the id",
            row_name,
            f"is on {counts.max():,} rows. Give --id a column that is unique to each row; one "
            "that rows share belongs in --group.",
        )


def map_class_indices(predictions: Predictions, class_names: Sequence[str]) -> Ints:
    """Return the index in `class_names` of each class of `predictions`, or -1."""
    indices = {name: index for index, name in enumerate(class_names)}
    return np.array([indices.get(name, -1) for name in predictions.class_names], np.int16)


def has_equal_labels(base: Predictions, new: Predictions) -> bool:
    """Return whether `base` and `new` have the same label at every position."""
    return np.array_equal(*_encode_labels(base, new))


def _encode_labels(base: Predictions, new: Predictions) -> tuple[Ints, Ints]:
    """Return a code for each row of `base` and of `new`: its class in `new`, or its set of labels.

    A set has only the labels that both have.
    """
    indices = map_class_indices(base, new.class_names)
    if not new.is_multilabel:
        return indices.take(base.targets.class_indices), new.targets.class_indices
    keys = np.zeros(len(base.targets) + len(new.targets), np.int64)
    label_keys = mix_bits(np.arange(1, len(indices) + 1)).view(np.int64)
    for index in np.flatnonzero(indices >= 0):
        masks = base.targets.labels[:, index], new.targets.labels[:, indices[index]]
        keys += np.concatenate(masks) * label_keys[index]
    codes = rank_integers(keys)
    return codes[: len(base.targets)], codes[len(base.targets) :]


def _select_row_keys(base: Predictions, new: Predictions) -> tuple[RowMatch, Ints, Ints]:
    """Return what pairs the rows, and the keys of both models' rows.

    Without the user's ids, rows pair by number, unless a candidate id column shows that they have
    moved. If nothing pairs them, all keys are distinct.
    """
    base_keys: Ints = np.arange(len(base.targets))
    new_keys: Ints = np.arange(len(new.targets))
    default_match = RowMatch("position")
    if base.ids is not None and new.ids is not None:
        base_keys, new_keys = base.ids.compute_keys(), new.ids.compute_keys()
        default_match = RowMatch("id")
        if not (base.candidate_ids or new.candidate_ids or base.provenance.schema_digest):
            return default_match, base_keys, new_keys
    base_rows, new_rows = join_keys(base_keys, new_keys).find_matches()
    is_consistent = default_match.method == "id" or len(base_keys) == len(new_keys)
    is_consistent = is_consistent and _compare_labels(base, new, base_rows, new_rows)[1]

    agreeing_columns = set()
    for name, *columns in find_common_candidate_ids(base, new):
        if name in agreeing_columns:  # under another hash key, which gives the same pairs
            continue
        base_values, new_values = (column.compute_keys() for column in columns)
        # In files that are sorted by class, the labels agree even if rows have moved.
        is_equal = base_values[base_rows] == new_values[new_rows]
        agreeing_count = np.count_nonzero(is_equal) if is_consistent else 0
        if agreeing_count:
            agreeing_columns.add(name)
        if agreeing_count == len(base_rows):
            continue
        base_values, new_values = make_keys_unique(base_values), make_keys_unique(new_values)
        matches = join_keys(base_values, new_values).find_matches()
        min_count = max(1.01 * float(agreeing_count), MIN_MATCHED_FRACTION * len(base.targets))
        if len(matches[0]) > min_count and _compare_labels(base, new, *matches)[1]:
            if is_consistent and default_match.method == "position":
                raise InputError(
                    f"{base.source_name} and {new.source_name} have no ids, and their column "
                    f"{quote_value(name)} has the same rows in a different order. Match the rows "
                    "by it: name it with --id."
                )
            return RowMatch("column", name), base_values, new_values

    # With equal feature names and no equal hash, the rows were edited or have moved.
    digest = base.provenance.schema_digest
    is_changed = not agreeing_columns and bool(digest) and digest == new.provenance.schema_digest
    if is_consistent and not (is_changed and _is_sorted_by_class(base)):
        return default_match, base_keys, new_keys
    return RowMatch("none"), np.arange(len(base.targets)), ~np.arange(len(new.targets))


def _is_sorted_by_class(predictions: Predictions) -> bool:
    """Return whether adjacent labels differ under half as often as in a random order."""
    labels = _encode_labels(predictions, predictions)[1]
    return bool(np.count_nonzero(labels[1:] != labels[:-1]) < _count_chance_mismatches(labels) / 2)


def _count_chance_mismatches(labels: Ints) -> float:
    """Return how many of `labels` a random permutation is expected to change."""
    class_sizes = np.bincount(labels).astype(float)
    return float(len(labels) - class_sizes @ class_sizes / len(labels))


def _count_corrected_labels(
    base: Predictions, new: Predictions, base_rows: Ints, new_rows: Ints
) -> int:
    mismatches, is_correction = _compare_labels(base, new, base_rows, new_rows)
    if is_correction:
        return len(mismatches)
    base_label = quote_value(base.format_label(base_rows.item(mismatches[0])))
    new_label = quote_value(new.format_label(new_rows.item(mismatches[0])))
    (row_name,) = base.get_row_names(base_rows[mismatches[:1]])
    raise RowIdError.from_row_id(
        f"{base.source_name} and {new.source_name} disagree on the label of {len(mismatches):,} "
        f"of the ids that they share, which corrections do not explain: {base.row_name_type}",
        row_name,
        f"is {base_label} in one and {new_label} in the other. Use ids that name the same row in "
        "both (--id, or data.id), and the same labels.",
    )


def _compare_labels(
    base: Predictions, new: Predictions, base_rows: Ints, new_rows: Ints
) -> tuple[Ints, bool]:
    """Return the pairs of `base_rows` and `new_rows` whose labels differ, and if that is plausible.

    The differences are not corrections if there are many, or if the scores change with the labels,
    as they do when a deleted row has shifted the others.
    """
    base_codes, new_codes = _encode_labels(base, new)
    base_labels, new_labels = base_codes[base_rows], new_codes[new_rows]
    mismatches = np.flatnonzero(base_labels != new_labels)
    if (count := len(mismatches)) < 2:
        return mismatches, True
    if count > MAX_CORRECTED_FRACTION * _count_chance_mismatches(new_labels):
        return mismatches, False
    if new.is_multilabel:
        return mismatches, True
    new_labels_in_base = map_class_indices(new, base.class_names)[new_labels[mismatches]]
    follows_label = _is_label_score_higher(base, base_rows[mismatches], new_labels_in_base)
    follows_label &= _is_label_score_higher(new, new_rows[mismatches], base_labels[mismatches])
    # On one row, two models disagree in that way with a probability of at most about a quarter.
    return mismatches, bool(follows_label.sum() < count / 2 + np.sqrt(count))


def _is_label_score_higher(model: Predictions, rows: Ints, other_classes: Ints) -> Bools:
    """Mark the `rows` that score their label above their entry of `other_classes`, unless -1."""
    class_indices = np.array([model.targets.class_indices[rows], other_classes])
    if (predicted := model.runs[0].predicted) and not model.has_scores:
        return np.asarray(predicted.indices[rows] == class_indices[0])
    scores = np.full(class_indices.shape, np.nan)
    for index in np.unique(class_indices[class_indices >= 0]).tolist():
        np.copyto(scores, model.scores.read_column(index)[rows], where=class_indices == index)
    return np.asarray(scores[0] > scores[1])


def _has_shared_group(base: Predictions, new: Predictions) -> bool:
    if base.groups is None or new.groups is None:
        return False
    join = join_keys(base.groups.compute_keys(), new.groups.compute_keys())
    return bool((join.find_right_rows() >= 0).any())
