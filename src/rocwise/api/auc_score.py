"""AUCs without intervals: a replacement for scikit-learn's `roc_auc_score`, and the whole table."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any, Literal

import numpy as np
from numpy.typing import ArrayLike
lazy from sklearn.exceptions import UndefinedMetricWarning

from rocwise.core.arrays import Array, Bools, Floats
from rocwise.core.errors import InputError, format_names
from rocwise.core.executors import create_thread_executor, transpose_array
from rocwise.core.limits import MAX_IN_MEMORY_BYTES
from rocwise.core.scores import ArrayScores
from rocwise.core.targets import Targets, compress_indices
from rocwise.io.arrays import (
    check_aligned_indexes,
    check_length,
    encode_labels,
    get_column_names,
    to_floats,
    to_label_array,
    to_list,
    to_weights,
    validate_scores,
)
from rocwise.io.labels import to_class_name
from rocwise.metrics.auc import average_aucs
from rocwise.metrics.auc_values import (
    compute_auc_table,
    compute_binary_auc,
    compute_column_aucs,
    compute_micro_auc,
)

type Average = Literal["micro", "macro", "samples", "weighted"] | None


def roc_auc_score(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    average: Average = "macro",
    sample_weight: ArrayLike | None = None,
    max_fpr: float | None = None,
    multi_class: Literal["raise", "ovr", "ovo"] = "raise",
    labels: ArrayLike | None = None,
) -> Any:
    """Compute the exact area under the ROC curve, for binary, multiclass or multilabel targets.

    The arguments and values are scikit-learn's, with the extensions below.

    Args:
        y_true: Each row's class, or an indicator matrix of rows × labels.
        y_score: Each row's score, or rows × classes. They need not sum to 1 or be finite. A
            DataFrame whose columns are named exactly for the classes is matched by name, and a
            pandas index that would pair the rows otherwise than by position is an error.
        average: How to average over classes or labels. With "ovo", None returns the K × K matrix
            in which [i, j] is class i against class j, scored by column i, and the diagonal is NaN.
        sample_weight: Each row's weight. It also works with "ovo".
        max_fpr: Return the standardised partial AUC up to this false positive rate. It also works
            with more than two classes.
        multi_class: "ovr" for one-vs-rest or "ovo" for one-vs-one, with a column for each class.
        labels: The class of each column of `y_score`, in any order.

    Raises:
        InputError: A ValueError that names the invalid argument.

    Example:
        >>> roc_auc_score([0, 0, 1, 1], [0.1, 0.4, 0.35, 0.8])
        0.75
    """
    _check_choice("average", average, ("micro", "macro", "samples", "weighted", None))
    _check_choice("multi_class", multi_class, ("raise", "ovr", "ovo"))
    if sample_weight is None and max_fpr is None and (auc := _try_fast_path(y_true, y_score)) >= 0:
        return auc
    if max_fpr is not None and not 0 < max_fpr <= 1:
        raise InputError(f"max_fpr is {max_fpr}. It must be above 0 and at most 1.")
    max_fpr = None if max_fpr == 1 else max_fpr
    y_true = y_true if hasattr(y_true, "shape") else to_label_array(y_true)
    scores, weights = _validate_arrays(y_true, y_score, sample_weight)

    with _report_nan_scores(scores):
        if np.ndim(y_true) == 2 and np.shape(y_true)[1] > 1:
            scores = _reorder_by_name(scores, y_score, get_column_names(y_true))
            indicators = _to_indicators(y_true, scores)
            result = _score_multilabel(indicators, scores, weights, average, max_fpr)
        elif scores.ndim == 1 or scores.shape[1] == 1:
            classes, class_indices = encode_labels(y_true, "y_true")
            if len(classes) > 2:
                raise InputError(
                    f"y_true has {len(classes)} classes, so y_score needs a column for each."
                )
            result = _score_binary(class_indices, scores.ravel(), weights, max_fpr)
        else:
            targets, scores = _encode_targets(y_true, labels, y_score, scores, weights)
            result = _score_multiclass(targets, scores, multi_class, average, max_fpr)
    if np.isnan(result).sum() > (len(result) if np.ndim(result) == 2 else 0):
        # This is scikit-learn's message, since programs filter its warning by the text.
        message = "Only one class is present in y_true. ROC AUC score is not defined in that case."
        warnings.warn(message, UndefinedMetricWarning, stacklevel=2)
    return float(result) if np.ndim(result) == 0 else result


def roc_auc_table(
    y_true: ArrayLike,
    y_score: ArrayLike,
    *,
    sample_weight: ArrayLike | None = None,
    labels: ArrayLike | None = None,
) -> Floats:
    """Compute every one-vs-one and one-vs-rest AUC in one pass.

    Args:
        y_true: Each row's class.
        y_score: Rows × classes, as for `roc_auc_score`.
        sample_weight: Each row's weight.
        labels: The class of each column of `y_score`. By default, the sorted classes.

    Returns:
        A K × K array. [i, j] is class i against class j, scored by column i, and [i, i] is class i
        against the rest. An entry is NaN if one of its classes has no rows.
    """
    scores, weights = _validate_arrays(y_true, y_score, sample_weight)
    scores = scores.reshape(len(scores), -1)
    targets, scores = _encode_targets(y_true, labels, y_score, scores, weights)
    with _report_nan_scores(scores):
        return _compute_table(targets, scores)


def _try_fast_path(y_true: ArrayLike, y_score: ArrayLike) -> float:
    """Return the AUC of two arrays with labels 0 and 1, or NaN for any other input.

    On a few thousand rows, the general validation would take longer than the AUC.
    """
    if type(y_true) is np.ndarray and type(y_score) is np.ndarray:
        is_numeric = y_true.dtype.kind in "biuf" and y_score.dtype.kind == "f"
        if is_numeric and y_true.ndim == 1 and y_true.shape == y_score.shape:
            is_positive = y_true == 1
            if np.count_nonzero(is_positive) == np.count_nonzero(y_true):
                with suppress(FloatingPointError):
                    return compute_binary_auc(is_positive, y_score)
    return np.nan


def _validate_arrays(
    y_true: ArrayLike, y_score: ArrayLike, sample_weight: ArrayLike | None
) -> tuple[Floats, Floats | None]:
    check_aligned_indexes(y_true=y_true, y_score=y_score, sample_weight=sample_weight)
    scores, shape = to_floats(y_score, "y_score", allow_ranks=True), np.shape(y_true)
    check_length(scores, shape[0] if shape else 0, "y_score", max_ndim=2)
    weights = to_weights(sample_weight, len(scores), "sample_weight")
    if weights is not None and np.isnan(scores[weights == 0]).any():  # those rows are ignored
        scores = np.where(weights > 0, scores.T, 0).T
    return scores, weights


def _compute_table(targets: Targets, scores: Floats, max_fpr: float | None = None) -> Floats:
    executor = create_thread_executor(len(targets), task_count=targets.class_count)
    return compute_auc_table(ArrayScores(scores.T), targets, executor, max_fpr)


def _to_columns(array: Array) -> Array:
    """Transpose `array`. A strided column is slow to read, so it is copied if it fits in memory."""
    needs_no_copy = array.flags.f_contiguous or array.nbytes > MAX_IN_MEMORY_BYTES
    return array.T if needs_no_copy else transpose_array(array)


def _score_binary(
    class_indices: Array, scores: Floats, weights: Floats | None, max_fpr: float | None
) -> Any:
    if weights is None and max_fpr is None:
        return compute_binary_auc(class_indices == 1, scores)
    targets = Targets(class_indices.astype(np.uint8), 2, weights)
    return compute_column_aucs(ArrayScores([scores, scores]), targets, max_fpr, 1)[1]


def _to_indicators(y_true: ArrayLike, scores: Floats) -> Bools:
    values = np.asarray(y_true)
    is_positive = values == 1
    is_binary = any((is_positive | (values == negative)).all() for negative in (0, -1))
    if is_binary and values.shape == scores.shape and not np.ma.is_masked(y_true):
        return np.asarray(is_positive)
    raise InputError("A two-dimensional y_true must hold 1, or else 0 or -1, for each score.")


def _score_multilabel(
    indicators: Array,
    scores: Floats,
    weights: Floats | None,
    average: Average,
    max_fpr: float | None,
) -> Any:
    if average == "micro":
        flat_weights = None if weights is None else weights.repeat(indicators.shape[1])
        return _score_binary(indicators.ravel(), scores.ravel(), flat_weights, max_fpr)
    if average == "samples":
        rows = zip(indicators, scores, strict=True)
        return _average_values(
            np.array([_score_binary(*row, None, max_fpr) for row in rows]), weights
        )
    columns = zip(_to_columns(indicators), _to_columns(scores), strict=True)
    executor = create_thread_executor(len(indicators))
    aucs = np.array([*executor.map(lambda pair: _score_binary(*pair, weights, max_fpr), columns)])
    if average != "weighted":
        return aucs if average is None else aucs.mean()
    return _average_values(
        aucs, indicators.sum(axis=0) if weights is None else weights @ indicators
    )


def _score_multiclass(
    targets: Targets, scores: Floats, multi_class: str, average: Average, max_fpr: float | None
) -> Any:
    if multi_class == "raise":
        raise InputError(
            "y_score has a column for each class, so set multi_class to 'ovr' or 'ovo'."
        )
    choices = ("macro", "weighted", None, *(["micro"] if multi_class == "ovr" else []))
    _check_choice(f"average, with multi_class={multi_class!r},", average, choices)
    if average == "micro" and max_fpr is None and targets.class_weights.any():
        return compute_micro_auc(ArrayScores(scores.T), targets)
    if average == "micro":
        indicators = targets.class_indices[:, None] == np.arange(targets.class_count)
        return _score_multilabel(indicators, scores, targets.weights, average, max_fpr)

    table = _compute_table(targets, scores, max_fpr)
    if multi_class == "ovr":
        aucs, weights = table.diagonal().copy(), targets.class_weights
        if average is None:
            return aucs
        return _average_values(aucs, weights if average == "weighted" else None)
    if average is not None:
        return average_aucs(table, targets)[f"ovo_{average}"]
    np.fill_diagonal(table, np.nan)
    return table


@contextmanager
def _report_nan_scores(scores: Floats) -> Iterator[None]:
    """Sorting detects NaN at no cost, whereas a check beforehand would take a pass."""
    try:
        yield
    except FloatingPointError:
        validate_scores(scores, "y_score")
        raise


def _encode_targets(
    y_true: ArrayLike,
    labels: ArrayLike | None,
    y_score: Any,
    scores: Floats,
    weights: Floats | None,
) -> tuple[Targets, Floats]:
    """Return the targets and the scores, with each row's class index equal to its column."""
    distinct_labels, class_indices = encode_labels(y_true, "y_true")
    classes, column_count = distinct_labels.tolist(), scores.shape[1]
    if labels is not None:
        order = to_list(labels)
        scores = _reorder_by_name(scores, y_score, order)
    else:
        by_name = {to_class_name(label): label for label in classes}
        names = [to_class_name(name) for name in get_column_names(y_score)]
        order = [by_name[name] for name in names] if set(names) == set(by_name) else classes
    if len(set(order)) != len(order) or len(order) != column_count:
        raise InputError(
            f"y_score has {column_count} columns for the classes {format_names(order)}. "
            "Give `labels`, with one distinct label for each column."
        )
    column_indices = {label: index for index, label in enumerate(order)}
    if unknown_labels := [label for label in classes if label not in column_indices]:
        raise InputError(f"y_true has {format_names(unknown_labels)}, which `labels` lacks.")
    if order != classes:
        class_indices = np.array([column_indices[label] for label in classes]).take(class_indices)
    return Targets(compress_indices(class_indices, column_count), column_count, weights), scores


def _reorder_by_name(scores: Floats, y_score: Any, order: list[Any]) -> Floats:
    """Put the columns of `scores` in `order`, if the frame `y_score` has exactly those names."""
    names, expected = (
        [*map(to_class_name, values)] for values in (get_column_names(y_score), order)
    )
    if names == expected or sorted(names) != sorted(expected) or len(set(names)) < len(names):
        return scores
    return scores[:, [names.index(name) for name in expected]]


def _average_values(aucs: Floats, weights: Array | None) -> Any:
    """An undefined value makes the mean undefined, unless its weight is zero."""
    if weights is None:
        return aucs.mean()
    return np.average(aucs[weights > 0], weights=weights[weights > 0]) if weights.any() else np.nan


def _check_choice(name: str, value: object, choices: tuple[str | None, ...]) -> None:
    if value not in choices:
        raise InputError(f"{name} must be one of {choices}, not {value!r}.")
