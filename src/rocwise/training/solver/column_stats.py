"""The first pass over the training rows: class weights, column moments and a random sample."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property, partial, reduce
from typing import NamedTuple

import numpy as np

from rocwise.core.arrays import Floats, compute_reciprocal, iter_chunks
from rocwise.core.errors import InputError
from rocwise.core.executors import Executor
from rocwise.training.solver.blocks import Block, Shard

MAX_HESSIAN_COLUMN_COUNT = 1_024  # with more dense columns, a square matrix of them is too slow


class Moments(NamedTuple):
    """Weighted moments, one element for each column. A constant column's variance is exactly 0."""

    weight: Floats  # of the rows that have a value
    mean: Floats
    variance: Floats

    @classmethod
    def from_values(cls, values: Floats, weights: Floats, *, skip_missing: bool = False) -> Moments:
        """Summarise `values`, of shape (row_count, column_count), with the row `weights`.

        NaN propagates to its column's moments, unless `skip_missing` is set.
        """
        weight, sums, squares = np.zeros((3, values.shape[1]))
        if not weights.any():
            return cls(weight, sums, squares)
        # Summing offsets from one real row avoids cancellation in the variance if a mean is large.
        origin = values[weights.argmax()].astype(np.float64)
        if skip_missing and (is_missing := np.isnan(origin)).any():
            maxima = np.fmax.reduce(values[:, is_missing][weights > 0])
            origin[is_missing] = np.nan_to_num(maxima)
        for rows in iter_chunks(len(values), max(64, 2**16 // (1 + len(origin)))):
            offsets = values[rows] - origin
            if skip_missing and (is_missing := np.isnan(offsets)).any():
                offsets[is_missing] = 0
                weight += np.dot(weights[rows], ~is_missing)
            else:
                weight += weights[rows].sum()
            sums += np.dot(weights[rows], offsets)
            squares += np.dot(weights[rows], np.square(offsets, out=offsets))
        inverse_weight = compute_reciprocal(weight)
        shift = sums * inverse_weight
        return cls(weight, origin + shift, np.maximum(squares * inverse_weight - shift**2, 0))

    def merge(self, other: Moments) -> Moments:
        """Return the moments of these rows and those of `other` together, by Chan's update."""
        weight, delta = self.weight + other.weight, other.mean - self.mean
        fraction = other.weight / np.where(weight > 0, weight, 1)
        variance = (1 - fraction) * (self.variance + fraction * delta * delta)
        return Moments(weight, self.mean + fraction * delta, variance + fraction * other.variance)


@dataclass(frozen=True)
class ColumnStats:
    """The statistics that the solvers need before their first step."""

    row_count: int
    class_weights: Floats
    moments: Moments  # of the dense columns, and then of the sparse columns
    samples: tuple[Floats, ...]  # random rows of each shard's dense columns
    sample_weights: Floats

    @property
    def total_weight(self) -> float:
        return float(self.class_weights.sum())

    @property
    def dense_column_count(self) -> int:
        return int(self.samples[0].shape[1])

    @property
    def parameter_count(self) -> int:
        """The length of a model: an intercept, and a coefficient for each column."""
        return 1 + len(self.moments.mean)

    @cached_property
    def curvature(self) -> float:
        """The median over the classes of p(1 − p), for a model with only an intercept."""
        priors = self.class_weights[self.class_weights > 0] / self.total_weight
        return max(float(np.sort(priors * (1 - priors))[len(priors) // 2]), 1e-15)

    @cached_property
    def center(self) -> Floats:
        """The value to subtract from each dense column: its median if that is far from 0."""
        is_off_center = self._median**2 > 4 * self.robust_variance[: self.dense_column_count]
        return np.where(is_off_center, self._median, 0)

    @cached_property
    def robust_variance(self) -> Floats:
        """Each column's variance, capped by a quartile so that outliers do not inflate it."""
        variance = self.moments.variance
        deviations = self._subsample - self._median
        squares = np.sort(deviations**2, axis=0)
        cap = np.concatenate([squares[len(squares) * 3 // 4], variance[self.dense_column_count :]])
        return np.where(cap > 0, np.minimum(cap, variance), variance)

    @property
    def has_outliers(self) -> bool:
        """Whether some column has values so extreme that a few rows can dominate all others."""
        return bool((self.moments.variance > 1e5 * self.robust_variance).any())

    @cached_property
    def _median(self) -> Floats:
        median: Floats = np.sort(self._subsample, axis=0)[len(self._subsample) // 2]
        return median

    @property
    def _subsample(self) -> Floats:
        step = 1 + len(self.sample_weights) // 128
        subsamples = [sample[::step] for sample in self.samples]
        return np.vstack(subsamples, dtype=np.float64)

    def merge(self, other: ColumnStats) -> ColumnStats:
        """Return the statistics of these rows and those of `other` together."""
        return ColumnStats(
            self.row_count + other.row_count,
            self.class_weights + other.class_weights,
            self.moments.merge(other.moments),
            self.samples + other.samples,
            np.hstack([self.sample_weights, other.sample_weights]),
        )


def compute_column_stats(
    shards: Sequence[Shard], class_count: int, executor: Executor
) -> ColumnStats:
    """Summarise `shards`, whose rows have `class_count` classes, on `executor`.

    Raises:
        InputError: If a feature is not finite, or no row has weight.
    """
    summarize = partial(_summarize_shard, class_count, len(shards))
    stats = reduce(ColumnStats.merge, executor.map(summarize, shards))
    if not stats.total_weight:
        raise InputError("There is nothing to train on: no row has a weight above zero.")
    return stats


def _summarize_shard(class_count: int, shard_count: int, shard: Shard) -> ColumnStats:
    block = shard.load()
    weights = np.ones(len(block)) if block.weights is None else block.weights.astype(np.float64)
    class_weights = np.bincount(block.class_indices, weights, class_count).astype(np.float64)
    with np.errstate(over="ignore", invalid="ignore"):
        dense_moments = Moments.from_values(block.dense, weights)
        moments = Moments(*np.hstack((dense_moments, _compute_sparse_moments(block, weights))))
        if not np.isfinite(moments.mean**2 + moments.variance).all():
            raise InputError("The features contain NaN, infinity or a value above 1e150.")

    column_count = block.dense.shape[1]
    sample_size = -(-(512 + min(24 * column_count, 2**23 // (1 + column_count))) // shard_count)
    rows = np.flatnonzero(weights)
    expansion_factor = max(1, len(rows) / sample_size)
    if expansion_factor > 1:
        rows = np.random.default_rng(0).choice(rows, sample_size, replace=False)
    samples = (block.dense if len(rows) == len(block) else block.dense[rows],)
    sample_weights = weights[rows] * expansion_factor
    return ColumnStats(len(block), class_weights, moments, samples, sample_weights)


def _compute_sparse_moments(block: Block, weights: Floats) -> Moments:
    if block.sparse is None:
        return Moments(*np.zeros((3, 0)))
    sparse, fractions = block.sparse.astype(np.float64, copy=False), weights / (weights.sum() or 1)
    mean, mean_square = fractions @ sparse, fractions @ sparse.power(2)
    variance = np.maximum(mean_square - mean**2, 1e-9 * mean_square)  # allows for cancellation
    return Moments(np.full(len(mean), weights.sum()), mean, variance)
