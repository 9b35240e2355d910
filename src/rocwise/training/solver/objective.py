"""The penalised mean log loss of many binary models, and its derivatives, in one pass.

A model is one row of parameters: the intercept, the dense columns' coefficients and the sparse
columns' coefficients. Arrays over models and rows have the models first, which gives NumPy long
inner loops. Products use np.dot, because `@` holds the GIL when its result is small.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial, reduce
from operator import iadd
from typing import Any, NamedTuple

import numpy as np

from rocwise.core.arrays import Floats, Ints
from rocwise.core.executors import Executor, ThreadExecutor
from rocwise.training.solver.blocks import Block, Shard
from rocwise.training.solver.column_stats import ColumnStats

CHUNK_ELEMENT_COUNT = 2**18  # keeps the arrays of one chunk of a pass in the CPU cache
MAX_LOG_ODDS = 60  # avoids float32's overflow, and its slow subnormal numbers

type FloatType = type[np.floating[Any]]


class Derivatives(NamedTuple):
    """The objective at one point for each model. `curvature` is the mean of p(1 − p)."""

    value: Floats
    gradient: Floats
    curvature: Floats


@dataclass(frozen=True)
class Objective:
    """The objective over shards that load centred, as `dtype`, and with weights of mean 1."""

    shards: Sequence[Shard]
    executor: Executor
    row_count: int
    penalty: float
    dtype: FloatType

    @classmethod
    def from_shards(
        cls,
        shards: Sequence[Shard],
        executor: Executor,
        stats: ColumnStats,
        penalty: float,
        dtype: FloatType,
        *,
        is_centered: bool = True,
    ) -> Objective:
        """Return the objective of `shards` with the L2 `penalty`, run on `executor` in `dtype`.

        If `is_centered`, the center in `stats` is subtracted from the dense columns.
        """
        center, mean_weight = stats.center * is_centered, stats.total_weight / stats.row_count
        converted: list[Shard] = [
            _ConvertedShard(shard, center, mean_weight, dtype) for shard in shards
        ]
        # Rows that are already in memory are converted once, not on every pass.
        is_in_memory = not executor.is_remote and all(isinstance(shard, Block) for shard in shards)
        if dtype is np.float32 and is_in_memory:
            converted = list(executor.map(lambda shard: shard.load(), converted))
        return cls(converted, executor, stats.row_count, penalty, dtype)

    @property
    def rounding_error(self) -> float:
        """The expected relative rounding error of a sum over the rows."""
        return 4 * float(np.finfo(self.dtype).eps)

    def compute_derivatives(
        self, models: Floats, class_indices: Ints, *, with_value: bool = True
    ) -> Derivatives:
        """Evaluate `models`, each of which separates its entry of `class_indices` from the rest.

        The values cost a logarithm for each row and model, so they are NaN unless `with_value`.
        """
        sum_shard = partial(_accumulate_derivatives, models, class_indices, with_value)
        dense_sums, sparse_sums = reduce(
            lambda totals, sums: tuple(map(iadd, totals, sums, strict=True)),
            self.executor.map(sum_shard, self.shards),
        )
        loss, curvature = dense_sums.T[:2] / self.row_count
        gradient = np.hstack([dense_sums[:, 2:], sparse_sums], dtype=models.dtype)
        gradient /= self.row_count
        shrinkage = self.penalty * models[:, 1:]
        gradient[:, 1:] += shrinkage
        return Derivatives(loss + np.vecdot(shrinkage, models[:, 1:]) / 2, gradient, curvature)

    def subsample_rows(self, factor: int, *, keep_sparse: bool) -> Objective:
        """Return the objective on a random one in `factor` of the rows, loaded into memory.

        The sparse columns are dropped unless `keep_sparse`.
        """
        subsample = partial(_subsample_shard, factor, keep_sparse)
        blocks = list(self.executor.map(subsample, self.shards))
        executor = ThreadExecutor() if self.executor.is_remote else self.executor
        return Objective(blocks, executor, sum(map(len, blocks)), self.penalty * factor, self.dtype)


@dataclass(frozen=True)
class _ConvertedShard:
    shard: Shard
    center: Floats
    mean_weight: float
    dtype: FloatType

    def load(self) -> Block:
        block = self.shard.load()
        if block.weights is not None and not block.weights.all():
            block = block[np.flatnonzero(block.weights)]
        weights, sparse = block.weights, block.sparse
        if weights is not None or self.mean_weight != 1:
            weights = np.ones(len(block)) if weights is None else weights
            weights = (weights / np.float64(self.mean_weight)).astype(self.dtype)
        if sparse is not None:
            sparse = sparse.astype(self.dtype, copy=False)
        if self.center.any():
            dense = np.subtract(block.dense, self.center, np.empty(block.dense.shape, self.dtype))
        else:
            dense = np.ascontiguousarray(block.dense, self.dtype)
        return Block(dense, block.class_indices, weights, sparse)


def iter_log_odds(
    block: Block, models: Floats, class_indices: Ints
) -> Iterator[tuple[Block, Floats, Ints]]:
    """Apply `models`, one for each of `class_indices`, to cache-sized chunks of `block`.

    Yields:
        A chunk; its log odds, of shape (model_count, row_count); and the flat indices into them
        at which the row belongs to the model's class.
    """
    model_by_class = np.full(1 + max(class_indices.max(), block.class_indices.max(initial=0)), -1)
    model_by_class[class_indices] = np.arange(len(class_indices))
    dense_count, dtype = block.dense.shape[1], block.dense.dtype
    intercepts = models[:, :1].astype(dtype)
    dense_coef = models[:, 1 : 1 + dense_count].astype(dtype)
    sparse_coef = np.ascontiguousarray(models[:, 1 + dense_count :].T, dtype)
    max_row_count = max(256, CHUNK_ELEMENT_COUNT // (len(models) + dense_count // 8))
    if block.sparse is not None:
        # Slicing sparse rows copies them, and each chunk's gradient has every sparse column.
        max_row_count = max(8 * max_row_count, block.sparse_column_count)
    for chunk in block.split_rows(max_row_count):
        log_odds = np.dot(dense_coef, chunk.dense.T)
        log_odds += intercepts
        if chunk.sparse is not None:
            log_odds += (chunk.sparse @ sparse_coef).T
        model_indices = model_by_class.take(chunk.class_indices)
        positive_rows = np.flatnonzero(model_indices >= 0)
        yield chunk, log_odds, model_indices.take(positive_rows) * len(chunk) + positive_rows


def compute_sigmoids(log_odds: Floats) -> tuple[Floats, Floats]:
    """Return p and q = 1 − p for `log_odds`, each with full relative precision however small."""
    odds = log_odds.clip(-MAX_LOG_ODDS, MAX_LOG_ODDS)
    np.exp(odds, out=odds)
    q = odds + 1
    np.divide(1, q, out=q)
    return np.multiply(odds, q, out=odds), q


def _accumulate_derivatives(
    models: Floats, class_indices: Ints, with_value: bool, shard: Shard
) -> tuple[Floats, ...]:
    """Sum over `shard` each model's loss, curvature and dense gradient, and its sparse gradient."""
    block = shard.load()
    dense_sums = np.zeros((len(models), 3 + block.dense.shape[1]))
    (loss, curvature, intercept_gradient), dense_gradient = dense_sums.T[:3], dense_sums[:, 3:]
    sparse_gradient = np.zeros((len(models), block.sparse_column_count), block.dense.dtype)
    for chunk, log_odds, positive_indices in iter_log_odds(block, models, class_indices):
        ones = np.ones(len(chunk), log_odds.dtype)
        weights = ones if chunk.weights is None else chunk.weights
        residuals, q = compute_sigmoids(log_odds)
        if chunk.weights is not None:
            residuals *= weights
        if with_value:
            loss += np.dot(_compute_losses(log_odds, q, positive_indices), weights)
        else:
            loss += np.nan
        curvature += np.vecdot(residuals, q)

        # The residual is p for a negative row, and p − 1 for a positive row.
        positive_weights = weights.take(positive_indices % len(chunk))
        residuals.ravel()[positive_indices] = -q.take(positive_indices) * positive_weights
        intercept_gradient += np.dot(residuals, ones)
        dense_gradient += np.dot(residuals, chunk.dense)
        if chunk.sparse is not None:
            sparse_gradient += residuals @ chunk.sparse
    return dense_sums, sparse_gradient


def _compute_losses(log_odds: Floats, q: Floats, positive_indices: Ints) -> Floats:
    losses: Floats = np.log(q)
    np.negative(losses, out=losses)
    np.maximum(losses, log_odds, out=losses)  # undoes the clipping at MAX_LOG_ODDS
    losses.ravel()[positive_indices] -= log_odds.take(positive_indices)
    return losses


def _subsample_shard(factor: int, keep_sparse: bool, shard: Shard) -> Block:
    block = shard.load() if keep_sparse else replace(shard.load(), sparse=None)
    starts = np.arange(0, len(block), factor)
    jitter = np.random.default_rng(0).integers(factor, size=len(starts))
    return block[np.minimum(starts + jitter, len(block) - 1)]
