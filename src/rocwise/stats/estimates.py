"""Results as named, shaped arrays. NaN means undefined.

A metric's arrays have the shape () for the whole model, (K,) for each class, or (K, K) for each
ordered pair. Entry [A, B] of the AUCs is "A vs B", and the diagonal entry [A, A] is "A vs rest".
"""

import math
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np

from rocwise.core.arrays import Bools, Floats, Ints
from rocwise.core.config import RocConfig


class MetricKey(NamedTuple):
    """Identifies one value: ("accuracy", ()), ("recall", (2,)) or ("auc", (0, 1))."""

    metric: str
    class_indices: tuple[int, ...] = ()


@dataclass(frozen=True, eq=False)
class ArrayRecord:
    """Read-only float arrays of one shape. Indexing a record indexes every field."""

    def __post_init__(self) -> None:
        for name, values in self.to_dict().items():
            view = np.asarray(values, float).view()
            view.flags.writeable = False
            object.__setattr__(self, name, view if view.ndim else view[()])

    def __getitem__(self, index: Any) -> Self:
        return type(self)(*(values[index] for values in self.to_dict().values()))

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(getattr(self, next(iter(self.__dataclass_fields__))).shape)

    def to_dict(self) -> dict[str, Floats]:
        """Return the arrays by field name."""
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @classmethod
    def stack_records(cls, records: Iterable[Self], axis: int = 0) -> Self:
        """Stack `records` of one shape along a new `axis`."""
        columns = zip(*(record.to_dict().values() for record in records), strict=True)
        return cls(*(np.stack(arrays, axis) for arrays in columns))


@dataclass(frozen=True, eq=False)
class Estimate(ArrayRecord):
    """A value with its standard error and confidence interval."""

    value: Floats
    se: Floats
    low: Floats
    high: Floats


@dataclass(frozen=True, eq=False)
class Difference(ArrayRecord):
    """`diff` is `new` minus `base`. `p` is two-sided, and `p_adjusted` has Holm's correction."""

    base: Floats
    new: Floats
    diff: Floats
    se: Floats
    low: Floats
    high: Floats
    p: Floats
    p_adjusted: Floats


@dataclass(frozen=True, eq=False)
class MetricKeys:
    """A sequence of MetricKey in columnar form, for sorting and filtering millions of them.

    `class_indices` has shape (length, 2), with -1 for each axis that a key's metric lacks.
    """

    metric_names: tuple[str, ...]
    metric_indices: Ints  # into `metric_names`
    class_indices: Ints

    @classmethod
    def from_shapes(cls, shapes: Mapping[str, tuple[int, ...]]) -> MetricKeys:
        """Return every key of the metrics in `shapes`, in row-major order."""
        sizes = [math.prod(shape) for shape in shapes.values()]
        class_indices = np.full((sum(sizes), 2), -1, np.int32)
        blocks = np.split(class_indices, np.cumsum(sizes[:-1], dtype=int))
        for block, shape in zip(blocks, shapes.values(), strict=False):
            for axis, indices in enumerate(np.indices(shape, np.int32)):
                block[:, axis] = indices.ravel()
        metric_indices = np.arange(len(shapes), dtype=np.int8).repeat(sizes)
        return cls(tuple(shapes), metric_indices, class_indices)

    def __len__(self) -> int:
        return len(self.metric_indices)

    def __iter__(self) -> Iterator[MetricKey]:
        for metric_index, indices in zip(self.metric_indices, self.class_indices, strict=True):
            yield MetricKey(self.metric_names[metric_index], (*indices[indices >= 0].tolist(),))

    def __getitem__(self, selection: slice | Ints | Bools) -> MetricKeys:
        metric_indices = self.metric_indices[selection]
        return MetricKeys(self.metric_names, metric_indices, self.class_indices[selection])

    @property
    def first(self) -> MetricKey:
        return next(iter(self))

    @property
    def is_overall(self) -> Bools:
        """Marks the keys of metrics with one value for the whole model."""
        return self.class_indices[:, 0] < 0

    @property
    def is_pair(self) -> Bools:
        """Marks the keys of two distinct classes."""
        positive_indices, negative_indices = self.class_indices.T
        return np.asarray((negative_indices >= 0) & (negative_indices != positive_indices))

    def is_metric(self, *metrics: str) -> Bools:
        """Mark the keys that belong to one of `metrics`."""
        is_selected = np.array([name in metrics for name in self.metric_names], bool)
        return np.asarray(is_selected[self.metric_indices])

    def take_values(self, arrays: Mapping[str, Floats]) -> Floats:
        """Return the value at each key, given `arrays` by metric name."""
        values = np.empty(len(self))
        for metric_index, name in enumerate(self.metric_names):
            mask = self.metric_indices == metric_index
            axes = self.class_indices.T[: np.ndim(arrays[name])]
            values[mask] = np.asarray(arrays[name])[tuple(indices[mask] for indices in axes)]
        return values


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class MetricMapping[Record: ArrayRecord](Mapping[str, Record]):
    """A record for each metric that was measured, by the metric's name."""

    records: Mapping[str, Record]
    class_names: Sequence[str]
    roc: RocConfig

    def __getitem__(self, metric: str) -> Record:
        return self.records[metric]

    def __iter__(self) -> Iterator[str]:
        return iter(self.records)

    def __len__(self) -> int:
        return len(self.records)

    def select_metrics(self, metrics: Collection[str]) -> Self:
        """Return a copy with only those of `metrics` that were measured."""
        return replace(self, records={name: self[name] for name in self if name in metrics})

    def get_field(self, field_name: str) -> dict[str, Floats]:
        """Return the array `field_name` of every metric."""
        return {name: getattr(record, field_name) for name, record in self.items()}

    def get_defined_metrics(self, metrics: Collection[str], field_name: str = "value") -> list[str]:
        """Return those of `metrics` that were measured, and whose `field_name` is not all NaN."""
        arrays = self.get_field(field_name)
        return [name for name in self if name in metrics and not np.isnan(arrays[name]).all()]

    def get_entry(self, key: MetricKey) -> Record:
        """Return the scalar record at `key`."""
        return self[key.metric][key.class_indices]

    def list_keys(self, metrics: Collection[str]) -> MetricKeys:
        """Return every key of those of `metrics` that were measured."""
        return MetricKeys.from_shapes({name: self[name].shape for name in self if name in metrics})

    def take_entries(self, keys: MetricKeys) -> Record:
        """Return the one-dimensional record of the values at `keys`."""
        example = next(iter(self.values()))
        return type(example)(
            *(keys.take_values(self.get_field(name)) for name in example.to_dict())
        )
