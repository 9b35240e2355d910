"""Approximate Hessians, which precondition L-BFGS.

`PooledHessian` comes from one covariance matrix for all classes. If convergence is slow with it,
`HessianSampler` estimates each model's Hessian from the rows near its decision boundary.
"""

from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from rocwise.core.arrays import Floats, Ints, compute_reciprocal
from rocwise.core.executors import ThreadExecutor
from rocwise.training.solver.blocks import Shard
from rocwise.training.solver.column_stats import MAX_HESSIAN_COLUMN_COUNT, ColumnStats
from rocwise.training.solver.objective import Objective, compute_sigmoids, iter_log_odds

EIGENVALUE_TOLERANCE = 1e-13  # relative to the largest; smaller eigenvalues are rounding error
MAX_AXIS_COUNT = 96  # principal axes, for a table with more than MAX_HESSIAN_COLUMN_COUNT columns
GOLDEN_RATIO = (5**0.5 - 1) / 2  # its multiples, modulo 1, are equidistributed and aperiodic


@dataclass(frozen=True)
class PooledHessian:
    """The Hessian if p(1 − p) were equal in every row: curvature × covariance + penalty.

    In units of `scale`, the covariance has `eigenvalues` along the principal `axes` of the dense
    columns. Orthogonal to those axes, and for the sparse columns, it is `diagonal`.
    """

    mean: Floats
    scale: Floats
    axes: Floats  # shape (axis_count, dense_column_count)
    eigenvalues: Floats
    diagonal: Floats
    penalty: Floats
    axis_diagonal: Floats  # `diagonal` and `penalty`, projected on each axis
    axis_penalty: Floats

    @classmethod
    def from_stats(cls, stats: ColumnStats, penalty: float) -> PooledHessian:
        """Estimate the covariance from `stats`, in units that balance it against `penalty`."""
        dense_count, variance = stats.dense_column_count, stats.moments.variance
        scale = np.where(variance == 0, 1, np.sqrt(variance + penalty / stats.curvature))
        diagonal = np.where(variance == 0, 1, variance / scale**2)
        sample = _rescale_sample(stats, diagonal[:dense_count])
        if dense_count > MAX_HESSIAN_COLUMN_COUNT and len(sample) > MAX_AXIS_COUNT:
            # A randomised range finder (Halko, Martinsson and Tropp 2011) keeps the leading axes.
            # The others get the least of their eigenvalues (Frangella, Tropp and Udell 2023).
            basis = np.linalg.qr(sample @ sample[:MAX_AXIS_COUNT].T).Q
            eigenvalues, axes = _compute_principal_axes(basis.T @ sample)
            diagonal[:dense_count] *= eigenvalues[0] if len(eigenvalues) == MAX_AXIS_COUNT else 1
        else:
            eigenvalues, axes = _compute_principal_axes(sample)
        mean, penalties = stats.moments.mean.copy(), penalty / scale**2
        mean[:dense_count] -= stats.center
        projections = axes**2 @ diagonal[:dense_count], axes**2 @ penalties[:dense_count]
        return cls(mean, scale, axes, eigenvalues, diagonal, penalties, *projections)

    def solve(self, vectors: Floats, curvature: Floats) -> Floats:
        """Multiply each of `vectors` by the inverse Hessian of a model with that `curvature`."""
        curvature, dense = curvature[:, None], slice(self.axes.shape[1])
        unit = self.scale * np.sqrt(curvature * self.diagonal + self.penalty)
        coef = (vectors[:, 1:] - vectors[:, :1] * self.mean) / unit
        # The diagonal is exact orthogonal to the axes. Along them, it is wrong by this factor.
        factor = curvature * self.axis_diagonal + self.axis_penalty
        factor /= curvature * self.eigenvalues + self.axis_penalty
        coef[:, dense] += (coef[:, dense] @ self.axes.T * (factor - 1)) @ self.axes
        coef /= unit
        return np.hstack([vectors[:, :1] / curvature - (coef @ self.mean)[:, None], coef])

    def compute_min_eigenvalue(self, curvature: float) -> float:
        """Return the least eigenvalue at `curvature`, relative to a column's diagonal element."""
        return float((self.eigenvalues + self.axis_penalty / curvature).min(initial=1))


def _rescale_sample(stats: ColumnStats, variance: Floats) -> Floats:
    """Return rows whose Gram matrix has the correlations of the sample, and `variance`."""
    fractions = stats.sample_weights / stats.sample_weights.sum()
    sample: Floats = np.vstack(stats.samples, dtype=np.float64)
    sample -= sample[0].copy()  # a constant column is then exactly zero
    sample -= fractions @ sample
    sample *= np.sqrt(fractions)[:, None]
    norms = np.sqrt(np.einsum("ij,ij->j", sample, sample))
    sample *= np.sqrt(variance) * compute_reciprocal(norms)
    return sample


def _compute_principal_axes(sample: Floats) -> tuple[Floats, Floats]:
    """Return the Gram matrix's nonzero eigenvalues, in ascending order, and their eigenvectors."""
    is_wide = len(sample) < sample.shape[1]
    values, vectors = np.linalg.eigh(sample @ sample.T if is_wide else sample.T @ sample)
    is_nonzero = values > (1e-8 if is_wide else EIGENVALUE_TOLERANCE) * values.max(initial=0)
    values, vectors = values[is_nonzero], vectors[:, is_nonzero]
    return values, (vectors / np.sqrt(values)).T @ sample if is_wide else vectors.T


class ModelHessians(NamedTuple):
    """For each model: a full matrix for the intercept and dense columns, and a sparse diagonal."""

    inverse_roots: Floats
    sparse_means: Floats  # subtracted, since each sparse column is correlated with the intercept
    sparse_diagonal: Floats

    def solve(self, vectors: Floats) -> Floats:
        """Multiply each of `vectors` by the inverse Hessian of its model."""
        roots, size = self.inverse_roots, self.inverse_roots.shape[1]
        dense = (roots.mT @ (roots @ vectors[:, :size, None]))[..., 0]
        sparse = (vectors[:, size:] - vectors[:, :1] * self.sparse_means) / self.sparse_diagonal
        dense[:, 0] -= np.vecdot(sparse, self.sparse_means)
        return np.hstack([dense, sparse], dtype=vectors.dtype)


class HessianSampler:
    """Estimates ModelHessians on a sample of the rows.

    `cost` is in passes over the rows. It is infinite if the table has too many dense columns.
    """

    def __init__(self, objective: Objective, dense_variance: Floats) -> None:
        self._objective, self._inverse_variance = objective, 1 / _fill_zeros(dense_variance)
        size = 1 + len(dense_variance)
        pass_cost = objective.row_count * (4 * size + 300)  # multiplications for one model
        # Each Hessian gets the rows that cost half a pass, but 12 to 200 for each column.
        self._sample_size = min(max(pass_cost / 2 / (size**2 + 3_000), 12 * size), 200 * size)
        hessian_cost = min(self._sample_size, objective.row_count) * size**2 + 8 * size**3
        overhead = 4e6  # the interpreter's, which even a pass over a few rows has
        is_too_wide = len(dense_variance) > MAX_HESSIAN_COLUMN_COUNT
        self.cost = np.inf if is_too_wide else 1 + hessian_cost / (pass_cost + overhead)

    def estimate_hessians(
        self, models: Floats, class_indices: Ints, curvature: Floats, damping: Floats
    ) -> ModelHessians:
        """Estimate the Hessians at `models`, one for each of `class_indices`.

        `curvature` is each model's mean p(1 − p). `damping` times a row's absolute residual is
        added to that row's curvature.
        """
        objective, size = self._objective, 1 + len(self._inverse_variance)
        row_fraction = self._sample_size / objective.row_count
        task = _HessianTask(
            models, class_indices, curvature, damping, row_fraction, self._inverse_variance
        )
        dense = np.zeros((len(models), size, size))
        sparse_moments = np.zeros((2, len(models), models.shape[1] - size), models.dtype)
        for shard_grams, shard_moments in objective.executor.map(task, objective.shards):
            dense += shard_grams
            sparse_moments += shard_moments
        dense /= objective.row_count
        dense[:, range(1, size), range(1, size)] += objective.penalty
        sums, squares = sparse_moments / objective.row_count
        means = sums / _fill_zeros(dense[:, :1, 0]).astype(sums.dtype)
        diagonal = np.maximum(squares - sums * means, squares / 100) + objective.penalty

        ridge = max(objective.rounding_error, EIGENVALUE_TOLERANCE)
        batches = np.array_split(dense, min(len(dense), 1 + dense.size // 2**17))
        roots = ThreadExecutor(len(batches)).map(partial(_compute_inverse_roots, ridge), batches)
        return ModelHessians(np.concatenate(list(roots)), means, _fill_zeros(diagonal))


@dataclass(frozen=True)
class _HessianTask:
    """Sums the Hessians over one shard's most influential rows, by priority sampling.

    A row's importance to a model is its curvature times its squared norm. Above a threshold it is
    always sampled. Below, it is sampled at random, with an inverse probability weight.
    """

    models: Floats
    class_indices: Ints
    curvature: Floats  # each model's mean
    damping: Floats
    row_fraction: float  # to sample for each model
    inverse_variance: Floats  # of each dense column, from its robust variance

    def __call__(self, shard: Shard) -> tuple[Floats, Floats]:
        """Return the term of `shard` in each dense Hessian, and its sparse columns' two moments."""
        block = shard.load()
        size, dtype = 1 + block.dense.shape[1], block.dense.dtype
        grams = np.zeros((len(self.models), size, size), dtype)
        moments = np.zeros((2, len(self.models), block.sparse_column_count), dtype)
        chunk_samples, start, damping = [], 0, self.damping.astype(dtype)
        chunks = iter_log_odds(block, self.models, self.class_indices)
        for chunk, log_odds, positive_indices in chunks:
            curvature = _compute_damped_curvature(log_odds, positive_indices, damping)
            if chunk.weights is not None:
                curvature *= chunk.weights
            if chunk.sparse is not None:
                moments[0] += curvature @ chunk.sparse
                moments[1] += curvature @ chunk.sparse.power(2)
            chunk_samples.append(self._draw_sample(chunk.dense, curvature, start))
            start += len(chunk)
        for gram, *samples in zip(grams, *chunk_samples, strict=True) if chunk_samples else ():
            rows, root_weights = map(np.concatenate, zip(*samples, strict=True))
            scaled = np.empty((len(rows), size), dtype)
            scaled[:, 0] = root_weights
            np.multiply(block.dense.take(rows, axis=0), root_weights[:, None], out=scaled[:, 1:])
            np.dot(scaled.T, scaled, out=gram)
        return grams, moments

    def _draw_sample(
        self, dense: Floats, curvature: Floats, start: int
    ) -> list[tuple[Ints, Floats]]:
        """Return each model's row indices, offset by `start`, and their weights' square roots."""
        row_count, dtype = len(dense), dense.dtype
        squares = np.dot(np.square(dense), self.inverse_variance.astype(dtype))
        norms = (1 + squares / (1 + len(self.inverse_variance))) / 2
        draws = np.arange(start + 1, start + 1 + row_count) * GOLDEN_RATIO
        priority = curvature * (norms / (draws - np.floor(draws)).astype(dtype))
        thresholds = self._compute_thresholds(priority)
        flat_indices = np.flatnonzero(priority > thresholds[:, None])
        model_indices, rows = np.divmod(flat_indices, row_count)
        root_weights = np.sqrt(
            np.maximum(curvature.take(flat_indices), thresholds[model_indices] / norms[rows])
        )
        rows += start
        offsets = np.searchsorted(model_indices, np.arange(len(thresholds) + 1)).tolist()
        return [(rows[low:high], root_weights[low:high]) for low, high in pairwise(offsets)]

    def _compute_thresholds(self, priority: Floats) -> Floats:
        """Admit `row_fraction` of a chunk's rows, and more if its curvature is above the mean."""
        if self.row_fraction >= 1:
            return np.zeros(len(priority), priority.dtype)
        subsample = priority[:, :: 1 + int(self.row_fraction * priority.shape[1] / 64)]
        rank = int((1 - self.row_fraction) * subsample.shape[1])
        quantiles = np.partition(subsample, rank)[:, rank]
        max_thresholds = self.curvature / self.row_fraction
        thresholds: Floats = np.minimum(quantiles, max_thresholds, dtype=priority.dtype)
        return thresholds


def _compute_damped_curvature(log_odds: Floats, positive_indices: Ints, damping: Floats) -> Floats:
    """Return p(1 − p), plus `damping` times each row's absolute residual.

    A badly misclassified row has a gradient but no curvature, so a Newton step would overshoot.
    """
    p, q = compute_sigmoids(log_odds)
    positive_damping = damping[positive_indices // p.shape[1]]
    positive_curvature = q.take(positive_indices) * (p.take(positive_indices) + positive_damping)
    q += damping[:, None]
    p *= q
    p.ravel()[positive_indices] = positive_curvature
    return p


def _compute_inverse_roots(ridge: float, hessians: Floats) -> Floats:
    """Return R with RᵀR = H⁻¹ for each H, increasing `ridge` until all are positive definite."""
    scale = np.sqrt(_fill_zeros(hessians.diagonal(axis1=1, axis2=2)))[:, None, :]
    normalized = hessians / scale / scale.mT
    while True:
        normalized[:, range(hessians.shape[1]), range(hessians.shape[1])] = 1 + ridge
        try:
            return np.linalg.inv(np.linalg.cholesky(normalized)) / scale
        except np.linalg.LinAlgError:
            if ridge > 1:
                raise
            ridge *= 10


def _fill_zeros(diagonal: Floats) -> Floats:
    """Replace zeros in the divisor `diagonal` with 1. Their columns have no gradient either."""
    return np.where(diagonal > 0, diagonal, 1)
