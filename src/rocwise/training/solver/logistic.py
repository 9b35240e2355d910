"""One-vs-all logistic regression, which fits all K models in the same passes over the rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Literal

import numpy as np

from rocwise.core.arrays import Bools, Floats, Ints, iter_chunks
from rocwise.core.executors import Executor, limit_blas_threads
from rocwise.training.solver.blocks import Shard, SparseArray
from rocwise.training.solver.column_stats import (
    MAX_HESSIAN_COLUMN_COUNT,
    ColumnStats,
    Moments,
    compute_column_stats,
)
from rocwise.training.solver.hessians import PooledHessian
from rocwise.training.solver.lbfgs import HISTORY_SIZE, Solution, StoppingRule, minimize_objective
from rocwise.training.solver.objective import FloatType, Objective

ABSENT_CLASS_LOG_ODDS = -1e4  # for a class with no training rows, whose probability is exactly 0
LOG_ODDS_TOLERANCE = 5e-5  # see StoppingRule
MAX_REFINEMENT_COST = 2**18  # rows × columns² up to which a problem is solved to rounding error

# Classes are fitted in batches, which bounds the solver's state and the arrays of a pass.
MAX_BATCH_CLASS_COUNT = 128
MAX_STATE_ELEMENT_COUNT = 2**25


@dataclass(frozen=True)
class LogisticFit:
    """K binary models, one in each row, and their convergence status."""

    coef: Floats
    intercept: Floats
    iteration_counts: Ints
    is_converged: Bools
    has_diverged: bool  # whether gradient descent increased the loss of some model


def fit_logistic(
    shards: Sequence[Shard],
    class_count: int,
    *,
    C: float | None,
    solver: Literal["lbfgs", "gd"],
    learning_rate: float,
    max_iteration_count: int,
    executor: Executor,
) -> LogisticFit:
    """Fit one model for each class against the rest.

    Each minimises the weighted sum of log losses plus |coef|² / 2C, as in scikit-learn.

    Args:
        shards: The training rows. The result depends on how they are split, by rounding.
        class_count: The number of classes, including any without rows.
        C: The inverse of the penalty, or None for no penalty.
        solver: Preconditioned L-BFGS, or full-batch gradient descent.
        learning_rate: The step size of gradient descent.
        max_iteration_count: The limit for each class. Gradient descent always reaches it.
        executor: Runs each pass over the shards. The result does not depend on it.
    """
    stats = compute_column_stats(shards, class_count, executor)
    problem = _Problem(shards, executor, stats, 0 if C is None else 1 / C / stats.total_weight)
    solve = partial(_run_gradient_descent, learning_rate) if solver == "gd" else _run_lbfgs

    models = np.zeros((class_count, stats.parameter_count))
    models[:, 0] = np.where(stats.class_weights > 0, -1, 1) * ABSENT_CLASS_LOG_ODDS
    iteration_counts, is_converged = np.zeros(class_count, int), np.ones(class_count, bool)
    present_indices = np.flatnonzero(stats.class_weights)
    # With two classes, the first model is the negation of the second.
    fitted_indices = present_indices if len(present_indices) > 2 else present_indices[1:]
    batches = _split_classes(fitted_indices, stats)
    with limit_blas_threads():
        for batch in batches:
            solution = solve(problem, batch, max_iteration_count)
            _, models[batch], iteration_counts[batch], is_converged[batch] = solution
    if len(present_indices) == 2:
        first, second = present_indices
        models[first] = -models[second]
        iteration_counts[first] = iteration_counts[second]
        is_converged[first] = is_converged[second]
    has_diverged = solver == "gd" and any(
        _has_diverged(problem, batch, models[batch]) for batch in batches
    )
    coef, intercept = models[:, 1:].copy(), models[:, 0].copy()
    return LogisticFit(coef, intercept, iteration_counts, is_converged, has_diverged)


def compute_log_odds(
    dense: Floats, sparse: SparseArray | None, coef: Floats, intercept: Floats
) -> Floats:
    """Apply `coef` and `intercept` to the `dense` and `sparse` columns of some rows.

    The result is float64, with shape (row_count, K).
    """
    dense_count = dense.shape[1]
    log_odds: Floats = dense.astype(np.float64, copy=False) @ coef[:, :dense_count].T
    if sparse is not None:
        log_odds += sparse @ coef[:, dense_count:].T
    log_odds += intercept
    return log_odds


def compute_probabilities(log_odds: Floats, *, normalize: bool) -> Floats:
    """Return the sigmoid of `log_odds`. If `normalize`, each row is scaled to sum to 1.

    The scaling is done in log space, so a row whose sigmoids all underflow is not 0/0.
    """
    log_numerators = np.minimum(log_odds, 0, dtype=np.float64)
    if normalize:
        log_numerators -= log_numerators.max(axis=1, keepdims=True)
    probabilities: Floats = np.exp(log_numerators, out=log_numerators)
    probabilities /= 1 + np.exp(-np.abs(log_odds, dtype=np.float64))
    if normalize:
        probabilities /= probabilities.sum(axis=1, keepdims=True)
    return probabilities


@dataclass(frozen=True)
class _Problem:
    """A training table and its penalty. It caches what all batches of classes have in common."""

    shards: Sequence[Shard]
    executor: Executor
    stats: ColumnStats
    penalty: float  # the coefficient of |coef|² / 2, which is added to the mean log loss

    @cached_property
    def rule(self) -> StoppingRule:
        stats = self.stats
        floor = 0 if self.penalty else 1e-3 * stats.curvature
        return StoppingRule(
            LOG_ODDS_TOLERANCE, floor, self.penalty, stats.robust_variance, stats.dense_column_count
        )

    @cached_property
    def pooled_hessian(self) -> PooledHessian:
        return PooledHessian.from_stats(self.stats, self.penalty)

    @cached_property
    def float32_objective(self) -> Objective:
        return self.create_objective(np.float32)

    @cached_property
    def float64_objective(self) -> Objective:
        return self.create_objective(np.float64)

    @cached_property
    def dense_problem(self) -> _Problem:
        """The same rows, with statistics that omit the sparse columns."""
        moments = Moments(*(field[: self.stats.dense_column_count] for field in self.stats.moments))
        return replace(self, stats=replace(self.stats, moments=moments))

    @cached_property
    def is_float32_sufficient(self) -> bool:
        """Whether float32 can distinguish the columns, and can represent their squares."""
        variance = self.stats.moments.variance[self.stats.moments.variance > 0]
        return (
            bool((np.abs(np.log10(variance)) < 16).all())
            and not self.stats.has_outliers
            and self.pooled_hessian.compute_min_eigenvalue(self.stats.curvature) > 1e-6
        )

    def create_objective(self, dtype: FloatType, *, is_centered: bool = True) -> Objective:
        """Return the objective in `dtype`, on centred columns if `is_centered`."""
        return Objective.from_shards(
            self.shards, self.executor, self.stats, self.penalty, dtype, is_centered=is_centered
        )

    def minimize(
        self,
        objective: Objective,
        start: Solution,
        max_iteration_count: int,
        *,
        is_warm_start: bool = True,
        tolerance: float = LOG_ODDS_TOLERANCE,
    ) -> Solution:
        """Run L-BFGS on `objective` from `start`, until `tolerance` or `max_iteration_count`.

        `is_warm_start` states that `start` is near the minimum.
        """
        rule, hessian = replace(self.rule, tolerance=tolerance), self.pooled_hessian
        return minimize_objective(
            objective, hessian, rule, start, max_iteration_count, is_warm_start=is_warm_start
        )


def _split_classes(class_indices: Ints, stats: ColumnStats) -> list[Ints]:
    elements_per_class = 3 * HISTORY_SIZE * stats.parameter_count
    if stats.dense_column_count <= MAX_HESSIAN_COLUMN_COUNT:
        elements_per_class += 3 * stats.dense_column_count**2
    batch_size = min(max(1, MAX_STATE_ELEMENT_COUNT // elements_per_class), MAX_BATCH_CLASS_COUNT)
    return [class_indices[batch] for batch in iter_chunks(len(class_indices), batch_size)]


def _run_lbfgs(problem: _Problem, class_indices: Ints, max_iteration_count: int) -> Solution:
    """Run L-BFGS in stages of increasing cost: on a subsample, in float32, and in float64."""
    stats = problem.stats
    priors = (stats.class_weights[class_indices] / stats.total_weight).clip(1e-15, 1 - 1e-15)
    models = np.zeros((len(class_indices), stats.parameter_count))
    models[:, 0] = np.log(priors / (1 - priors))
    solution = Solution.from_models(class_indices, models)
    warm_start = _fit_subsample(problem, solution, priors)
    solution, is_warm_start = warm_start or solution, warm_start is not None
    if problem.is_float32_sufficient:
        float32_limit = min(max_iteration_count, 200)
        solution = problem.minimize(
            problem.float32_objective, solution, float32_limit, is_warm_start=is_warm_start
        )
        is_warm_start = True
        # Log odds that are a sum of large terms lose too many of float32's digits to cancellation.
        is_accurate = problem.rule.compute_norm(solution.models) < 100
        solution = solution._replace(is_converged=solution.is_converged & is_accurate)
    solution = problem.minimize(
        problem.float64_objective, solution, max_iteration_count, is_warm_start=is_warm_start
    )
    if stats.row_count * stats.parameter_count**2 <= MAX_REFINEMENT_COST and problem.penalty:
        solution = _refine_solution(problem, solution, max_iteration_count)
    return solution._replace(models=_shift_intercepts(solution.models, stats.center))


def _fit_subsample(problem: _Problem, start: Solution, priors: Floats) -> Solution | None:
    """Fit a tall table's subsample, without the sparse columns if it has too few rows for them."""
    for subproblem in problem, problem.dense_problem:
        if factor := _choose_subsampling_factor(subproblem.stats, priors):
            is_float32 = problem.is_float32_sufficient
            objective = problem.float32_objective if is_float32 else problem.float64_objective
            objective = objective.subsample_rows(factor, keep_sparse=subproblem is problem)
            models = start.models.copy()
            submodels = models[:, : subproblem.stats.parameter_count]
            submodels[:] = subproblem.minimize(
                objective, start._replace(models=submodels), 15, is_warm_start=False, tolerance=0.15
            ).models
            return start._replace(models=models)
    return None


def _choose_subsampling_factor(stats: ColumnStats, priors: Floats) -> int:
    """Return n such that one row in n fits in memory and gives a useful warm start, or else 0."""
    minority_row_count = np.minimum(priors, 1 - priors).min() * stats.row_count
    max_factor = min(minority_row_count / (10 * stats.parameter_count), stats.row_count / 2_000)
    min_factor = stats.row_count * (stats.dense_column_count + 8) / 2**24
    if stats.has_outliers or max_factor < max(min_factor, 4):
        return 0
    return int(min(max_factor, max(min_factor, 10)))


def _refine_solution(problem: _Problem, solution: Solution, max_iteration_count: int) -> Solution:
    """Refine the converged models to rounding error, so that equal problems get equal models."""
    limit = min(max_iteration_count, int(solution.iteration_counts.max()) + 10)
    start = solution._replace(is_converged=~solution.is_converged)
    refined = problem.minimize(problem.float64_objective, start, limit, tolerance=1e-9)
    return refined._replace(is_converged=solution.is_converged)


def _run_gradient_descent(
    learning_rate: float, problem: _Problem, class_indices: Ints, iteration_count: int
) -> Solution:
    """Take exactly `iteration_count` steps from zero, on the uncentred columns."""
    objective = problem.create_objective(np.float64, is_centered=False)
    models = np.zeros((len(class_indices), problem.stats.parameter_count))
    with np.errstate(over="ignore", invalid="ignore"):
        for _ in range(iteration_count):
            derivatives = objective.compute_derivatives(models, class_indices, with_value=False)
            updated = models - learning_rate * derivatives.gradient
            # A model that diverges stops before it overflows.
            np.copyto(models, updated, where=np.abs(updated).max(axis=1, keepdims=True) < 1e100)
        # With no iterations, L-BFGS only applies the stopping rule.
        end = Solution.from_models(class_indices, _shift_intercepts(models, -problem.stats.center))
        is_converged = problem.minimize(problem.float64_objective, end, 0).is_converged
    return Solution(class_indices, models, np.full(len(models), iteration_count), is_converged)


def _has_diverged(problem: _Problem, class_indices: Ints, models: Floats) -> bool:
    """Return whether the loss of any of `models` exceeds log 2, that of zero coefficients."""
    with np.errstate(over="ignore", invalid="ignore"):
        centered_models = _shift_intercepts(models, -problem.stats.center)
        loss = problem.float64_objective.compute_derivatives(centered_models, class_indices).value
    return not (loss <= np.log(2) + 1e-9).all()


def _shift_intercepts(models: Floats, center: Floats) -> Floats:
    """Convert `models` of the dense columns minus `center` to models of the original columns."""
    shifted = models.copy()
    shifted[:, 0] -= models[:, 1 : 1 + len(center)] @ center
    return shifted
