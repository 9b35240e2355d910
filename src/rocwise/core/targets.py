"""Each row's true class or labels, sampling weight and group."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from rocwise.core.arrays import Array, Bools, Floats, Ints
from rocwise.core.errors import InputError


@dataclass(frozen=True, eq=False)
class Targets:
    """The arrays have one element for each row. A row with zero weight counts as absent."""

    labels: Array
    """Class indices or, for multilabel data, booleans with shape (row_count, class_count)."""
    class_count: int
    weights: Floats | None = None
    group_indices: Ints | None = None

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def is_multilabel(self) -> bool:
        return self.labels.ndim == 2

    @property
    def class_indices(self) -> Ints:
        """Each row's one class. Whatever needs it is an InputError for multilabel data."""
        if self.is_multilabel:
            raise InputError(
                "This result needs one class in each row, and the predictions are multilabel. "
                "Omit it, or evaluate one label by itself."
            )
        return self.labels

    @property
    def active_row_count(self) -> int:
        """The number of rows with nonzero weight."""
        return len(self) if self.weights is None else int(np.count_nonzero(self.weights))

    @property
    def is_iid(self) -> bool:
        """Whether every row is an independent observation with the same weight."""
        return self.weights is None and self.group_indices is None

    @cached_property
    def row_counts(self) -> Ints:
        """The number of rows in each class, including those with zero weight."""
        return self.sum_by_class(None)

    @cached_property
    def active_row_counts(self) -> Ints:
        """The number of rows with nonzero weight in each class."""
        if self.weights is None:
            return self.row_counts
        return self.sum_by_class(self.weights > 0).astype(int)

    @cached_property
    def class_weights(self) -> Floats:
        """The total weight of each class."""
        if self.weights is None:
            return self.row_counts.astype(float)
        return self.sum_by_class(self.weights).astype(float)

    @cached_property
    def total_weight(self) -> float:
        """The total weight of the rows."""
        if not self.is_multilabel:
            return float(self.class_weights.sum())
        return float(len(self) if self.weights is None else self.weights.sum())

    @cached_property
    def group_count(self) -> int:
        """One more than the greatest group index. Some groups may have no rows."""
        return 0 if self.group_indices is None else int(self.group_indices.max()) + 1

    @cached_property
    def is_scorable(self) -> Bools:
        """For each class, whether it has an AUC: it has weight, and so have other rows."""
        counts = self.active_row_counts
        return np.asarray((counts > 0) & (counts < self.active_row_count))

    @property
    def column_memory_bytes(self) -> int:
        """The approximate memory that ranking one score column takes."""
        row_bytes = 23 + 14 * (self.weights is not None) + 14 * (self.group_indices is not None)
        return row_bytes * len(self) + 120 * int(self.row_counts.max())

    @cached_property
    def class_order(self) -> Ints:
        """The row indices, stably sorted by class."""
        order = np.argsort(self.class_indices, kind="stable")
        return order.astype(np.int32) if 2**22 < len(self) < 2**31 else order

    @cached_property
    def sorted_by_class(self) -> Targets:
        """The rows in `class_order`, so that each class is a slice."""
        return self.select_rows(self.class_order)

    @cached_property
    def _class_offsets(self) -> list[int]:
        return [0, *self.row_counts.cumsum().tolist()]

    def sum_by_class(self, values: Array | None) -> Array:
        """Return the sum of `values` over each class's rows, or without `values` their count."""
        if not self.is_multilabel:
            return np.bincount(self.labels, values, self.class_count)
        return np.array(
            [
                np.count_nonzero(mask) if values is None else values[mask].sum()
                for mask in self.labels.T
            ]
        )

    def to_multiclass(self, class_index: int) -> Targets:
        """Return targets with one class in each row, and the same curve for `class_index` vs rest.

        Of multilabel data, the rows that lack that label get the class of one other label.
        """
        if not self.is_multilabel:
            return self
        indices = compress_indices(np.array([class_index == 0, class_index]), self.class_count)
        labels = indices.take(self.labels[:, class_index].view(np.uint8))
        return Targets(labels, self.class_count, self.weights, self.group_indices)

    def compute_negative_weights(self, positive_index: int) -> Floats:
        """Return each class's total weight, shape (class_count,).

        The entry at `positive_index` is the total of all other classes, for one-vs-rest.
        """
        weights = self.class_weights.copy()
        weights[positive_index] = 0
        weights[positive_index] = weights.sum()
        return weights

    def get_weights(self, rows: Ints | Bools | slice) -> Floats | None:
        """Return the weights of `rows`, or None if the rows are unweighted."""
        return None if self.weights is None else self.weights[rows]

    def get_class_rows(self, class_index: int) -> Ints:
        """Return the ascending indices of the rows whose class is `class_index`."""
        return self.class_order[self.get_class_span(class_index, class_index + 1)]

    def get_class_span(self, start: int, stop: int) -> slice:
        """Return the slice of `class_order` that holds the classes in `range(start, stop)`."""
        return slice(self._class_offsets[start], self._class_offsets[stop])

    def select_rows(self, rows: Ints) -> Targets:
        """Return the targets of the row indices in `rows`."""
        groups = None if self.group_indices is None else self.group_indices[rows]
        labels = self.labels.T.take(rows, axis=-1).T  # each label's column stays contiguous
        return Targets(labels, self.class_count, self.get_weights(rows), groups)


def compress_indices(class_indices: Ints, class_count: int) -> Ints:
    """Cast `class_indices` to the smallest dtype for `class_count`, which speeds up gathers."""
    return class_indices.astype(np.min_scalar_type(class_count), copy=False)


def validate_weights(weights: Floats, format_location: Callable[[int], str]) -> Floats:
    """Return `weights` if all are finite and non-negative. `format_location` names a row's."""
    if len(invalid_rows := np.flatnonzero(~np.isfinite(weights) | (weights < 0))):
        row = int(invalid_rows[0])
        raise InputError(
            f"{format_location(row)} is {weights[row]:g}. Weights must be finite and not "
            "negative: correct it, or remove the row."
        )
    return weights


def rescale_weights(weights: Floats) -> Floats:
    """Scale extreme `weights` by a power of two, so that products cannot overflow or underflow."""
    exponent = int(np.frexp(weights.max())[1])
    return weights if abs(exponent) < 100 else np.ldexp(weights, -exponent)
