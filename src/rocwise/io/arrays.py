"""Validation and conversion of the labels, scores and weights that a Python caller passes."""

from itertools import combinations
from typing import Any

import numpy as np
from numpy.typing import ArrayLike
lazy import pandas as pd

from rocwise.core.arrays import Array, Floats, Ints
from rocwise.core.errors import InputError
from rocwise.core.targets import rescale_weights, validate_weights


def encode_labels(labels: ArrayLike, argument_name: str) -> tuple[Array, Ints]:
    """Return the sorted distinct `labels`, and each row's index in them.

    An error calls the labels `argument_name`.
    """
    if np.ma.is_masked(labels):
        row = np.argwhere(np.ma.getmask(labels))[0, 0]
        raise InputError(f"{argument_name}[{row}] is masked. Remove such rows from every argument.")
    classes, codes = factorize_labels(labels, argument_name)
    if codes.min() < 0:
        raise InputError(
            f"{argument_name}[{codes.argmin()}] is missing. Fill it in, or remove the row."
        )
    return classes, codes


def factorize_labels(labels: ArrayLike, argument_name: str) -> tuple[Array, Ints]:
    """Like `encode_labels`, but a missing value in `labels` has the index -1."""
    is_categorical_or_text = getattr(getattr(labels, "dtype", None), "kind", None) == "O"
    values: Any = labels if is_categorical_or_text else to_label_array(labels)
    if values.ndim == 2 and values.shape[1] == 1:
        values = np.ravel(values)
    if values.ndim != 1 or not len(values):
        raise InputError(
            f"{argument_name} must hold one label for each row, but has shape {values.shape}."
        )
    if values.dtype.kind in "iu" and values.min() >= 0 and values.max() < 2**16:
        is_present = np.bincount(values.astype(np.intp, copy=False)) > 0
        codes = values if is_present.all() else (is_present.cumsum() - 1).take(values)
        return np.flatnonzero(is_present).astype(values.dtype), codes
    if values.dtype.kind in "biuf":
        classes = np.unique(values)
        codes = np.where(values == values, classes.searchsorted(values), -1)
        return classes[classes == classes], codes
    codes, distinct_values = pd.factorize(values)
    classes = np.asarray(distinct_values, dtype=object)
    has_mixed_types = len({isinstance(value, str) for value in classes}) > 1
    order = np.argsort(classes.astype(str) if has_mixed_types else classes)
    return classes[order], np.append(np.argsort(order), -1).take(codes)


def to_label_array(labels: ArrayLike) -> Array:
    """Convert `labels`. A list of text keeps its objects, or a NaN in it would become "nan"."""
    values = np.asarray(labels)
    is_text_list = values.dtype.kind == "U" and isinstance(labels, list | tuple)
    return np.array(labels, object) if is_text_list else values


def to_list(values: Any) -> list[Any]:
    """Return the iterable `values` as a list. An array's elements become Python scalars."""
    return list(values.tolist() if isinstance(values, np.ndarray) else values)


def get_column_names(frame: Any) -> list[Any]:
    """Return the names in `frame`, a data frame or series, unless they are the default 0, 1, …"""
    if (name := getattr(frame, "name", None)) is not None and np.ndim(frame) == 1:
        return [name] if isinstance(name, str) else []
    names = list(getattr(frame, "column_names", getattr(frame, "columns", ())))
    return [] if names == list(range(len(names))) else names


def to_weights(weights: ArrayLike | None, row_count: int, argument_name: str) -> Floats | None:
    """Validate and copy `row_count` sampling `weights`, passed as `argument_name`."""
    if weights is None:
        return None
    values = to_floats(weights, argument_name).astype(float)
    values = values[:, 0] if values.shape[1:] == (1,) else values
    check_length(values, row_count, argument_name)
    return rescale_weights(validate_weights(values, f"{argument_name}[{{}}]".format))


def to_floats(values: ArrayLike, argument_name: str, *, allow_ranks: bool = False) -> Floats:
    """Convert `values`, passed as `argument_name`, without copying floats. Masked ones are NaN.

    Distinct integers that are equal as floats are an error or, with `allow_ranks`, become ranks.
    """
    try:
        array = np.asarray(values)
        floats = array if array.dtype in (np.float32, np.float64) else array.astype(float)
    except (TypeError, ValueError) as error:
        raise InputError(f"{argument_name} must hold numbers only ({error}).") from error
    if array.dtype.kind in "iu" and array.size and np.abs(floats).max() > 2**53:
        if allow_ranks:
            floats = np.unique(array, return_inverse=True)[1].astype(float)
        elif len(np.unique(floats)) < len(np.unique(array)):
            raise InputError(
                f"{argument_name} has integers too large for floats. Subtract the minimum."
            )
    return np.where(np.ma.getmask(values), np.nan, floats) if np.ma.is_masked(values) else floats


def validate_scores(scores: Floats, description: str) -> Floats:
    """Return `scores`, or raise an InputError that starts with `description` if one is NaN."""
    if np.isnan(scores.min()):
        row = np.argwhere(np.isnan(scores))[0, 0]
        raise InputError(
            f"{description} is NaN in row {row}, or masked. Give every row a score, or remove "
            "the row."
        )
    return scores


def check_aligned_indexes(**arguments: Any) -> None:
    """Raise an InputError if pandas indexes pair the rows of `arguments` other than by position."""
    indexes = [(name, value.index) for name, value in arguments.items() if hasattr(value, "iloc")]
    for (first_name, first), (second_name, second) in combinations(indexes, 2):
        if len(first) != len(second) or first.nlevels != second.nlevels or first.equals(second):
            continue
        # A default index, 0 to n - 1, may overlap another by coincidence.
        is_shared = second.isin(first)
        has_default = any(np.array_equal(index, np.arange(len(index))) for index in (first, second))
        if (is_shared.all() and first.isin(second).all()) or (is_shared.any() and not has_default):
            raise InputError(
                f"{first_name} and {second_name} have different indexes. Pass "
                f"{second_name}.loc[{first_name}.index] to pair the rows by index, or "
                f"{second_name}.to_numpy() to pair them by position."
            )


def check_length(values: Any, row_count: int, argument_name: str, max_ndim: int = 1) -> None:
    """Raise an InputError unless `values` has `row_count` rows and at most `max_ndim` dimensions.

    The message calls them `argument_name`.
    """
    shape = np.shape(values)
    if not 1 <= len(shape) <= max_ndim or shape[0] != row_count:
        raise InputError(f"{argument_name} has shape {shape}, but there are {row_count:,} labels.")
