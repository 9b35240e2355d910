"""L-BFGS for many convex problems in lockstep, so that one pass over the rows serves them all."""

from copy import deepcopy
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from rocwise.core.arrays import Bools, Floats, Ints
from rocwise.training.solver.hessians import HessianSampler, ModelHessians, PooledHessian
from rocwise.training.solver.objective import Derivatives, Objective

HISTORY_SIZE = 10  # correction pairs
MIN_DAMPING = 0.002  # of a Hessian; it increases as a model's step size decreases
MIN_STEP_SIZE = 1e-15  # below it, the line search has failed


class Solution(NamedTuple):
    """A model for each of `class_indices`, and the solver's progress on it."""

    class_indices: Ints
    models: Floats
    iteration_counts: Ints
    is_converged: Bools

    @classmethod
    def from_models(cls, class_indices: Ints, models: Floats) -> Solution:
        """Return `models`, one for each of `class_indices`, as a starting point."""
        return cls(class_indices, models, np.zeros(len(models), int), np.zeros(len(models), bool))


@dataclass(frozen=True)
class StoppingRule:
    """A model has converged when the next step would change the log odds by under `tolerance`.

    The change is a root mean square, with each row weighted by its p(1 − p).
    """

    tolerance: float
    curvature_floor: float  # since the curvature tends to 0 for separable classes with no penalty
    penalty: float
    robust_variance: Floats
    dense_column_count: int

    def compute_distance(self, derivatives: Derivatives, direction: Floats) -> Floats:
        """Return the squared change for a step along `direction` from `derivatives`.

        It is in units of the squared tolerance, so it is at most 1 for a converged model.
        """
        newton_decrement = np.abs(np.vecdot(derivatives.gradient, direction))
        # One outlier can inflate a column's curvature until every step along it is negligible. So
        # each dense column's gradient must also be small relative to its robust curvature.
        variance = self.robust_variance[: self.dense_column_count]
        robust_curvature = 100 * (derivatives.curvature[:, None] * variance + self.penalty)
        gradient = derivatives.gradient[:, 1 : 1 + self.dense_column_count]
        column_decrements = gradient**2 / np.where(variance > 0, robust_curvature, np.inf)
        decrement: Floats = np.maximum(newton_decrement, column_decrements.max(axis=1, initial=0))
        return decrement / (derivatives.curvature + self.curvature_floor) / self.tolerance**2

    def compute_norm(self, models: Floats) -> Floats:
        """Return, for each of `models`, the norm of the terms of a typical row's log odds."""
        variance = self.robust_variance.astype(models.dtype)
        norm: Floats = np.sqrt(models[:, 0] ** 2 + models[:, 1:] ** 2 @ variance)
        return norm


def minimize_objective(
    objective: Objective,
    pooled_hessian: PooledHessian,
    rule: StoppingRule,
    start: Solution,
    max_iteration_count: int,
    *,
    is_warm_start: bool,
) -> Solution:
    """Minimise `objective` from `start`, preconditioned at first by `pooled_hessian`.

    A model stops when it satisfies `rule`, its line search fails, or it reaches
    `max_iteration_count`. If `is_warm_start`, it is close enough to the minimum for its own
    Hessian to be estimated at once.
    """
    if start.is_converged.all():
        return start
    result = deepcopy(start)
    active = np.flatnonzero(~start.is_converged)
    state = _SearchState(
        objective, pooled_hessian, rule, start.models[active], start.class_indices[active]
    )
    if is_warm_start:
        state.refresh_hessians()
    while True:
        is_converged = state.distance <= 1
        has_iterations_left = result.iteration_counts[active] < max_iteration_count
        is_active = ~is_converged & has_iterations_left & (state.step_size > MIN_STEP_SIZE)
        if not is_active.all():
            # The last step is taken without a pass to verify it, but only if it is short: where
            # the loss is almost flat, a step that barely lowers it can be very long.
            step_norms = np.linalg.norm(state.direction[:, 1:] * pooled_hessian.scale, axis=1)
            has_last_step = is_converged & (step_norms < 0.01)
            result.models[active] = state.models
            result.models[active[has_last_step]] += state.direction[has_last_step]
            result.is_converged[active] = is_converged
            if not is_active.any():
                return result
            active = active[is_active]
            state.keep_models(is_active)
        if state.should_refresh_hessians():
            state.refresh_hessians()
        else:
            state.try_step()
            result.iteration_counts[active] += 1


class _CorrectionPair(NamedTuple):
    """A step, the change in the gradient over it, and rho = 1 / their product (0 if unusable)."""

    step: Floats
    gradient_change: Floats
    rho: Floats

    @classmethod
    def from_step(
        cls, step: Floats, gradient_change: Floats, is_accepted: Bools
    ) -> _CorrectionPair:
        """Pair `step` with `gradient_change`. Only rows where `is_accepted` have an effect."""
        product = np.vecdot(step, gradient_change)
        is_usable = is_accepted & (product > 0)
        return cls(step, gradient_change, is_usable / np.where(is_usable, product, 1))


class _SearchState:
    """The models that have not stopped. Each array has a row for each of them."""

    direction: Floats
    step_size: Floats  # the multiple of `direction` to try next
    distance: Floats  # from convergence, by the stopping rule
    restart_distance: Floats  # at the last restart
    history: list[_CorrectionPair]
    pass_count: int  # since the last restart

    def __init__(
        self,
        objective: Objective,
        pooled_hessian: PooledHessian,
        rule: StoppingRule,
        models: Floats,
        class_indices: Ints,
    ) -> None:
        self.objective, self.pooled_hessian, self.rule = objective, pooled_hessian, rule
        self.class_indices = class_indices
        self.models = models.astype(objective.dtype)  # long models are far faster in float32
        self.hessians: ModelHessians | None = None
        self.sampler = HessianSampler(objective, rule.robust_variance[: rule.dense_column_count])
        self.refresh_count = 0
        self.derivatives = objective.compute_derivatives(self.models, class_indices)
        self.step_size = np.ones(len(models))
        self._restart_history()

    def keep_models(self, mask: Bools) -> None:
        """Drop the models outside `mask`."""
        self.models, self.class_indices = self.models[mask], self.class_indices[mask]
        self.direction, self.step_size = self.direction[mask], self.step_size[mask]
        self.distance, self.restart_distance = self.distance[mask], self.restart_distance[mask]
        self.derivatives = Derivatives(*(field[mask] for field in self.derivatives))
        self.history = [_CorrectionPair(*(field[mask] for field in pair)) for pair in self.history]
        if self.hessians is not None:
            self.hessians = ModelHessians(*(field[mask] for field in self.hessians))

    def should_refresh_hessians(self) -> bool:
        """Return whether new Hessians would save more passes than they cost.

        With them, log(distance) decreases by about 4 in each pass.
        """
        # A refresh clears the history, which is the only correction for the Hessians' errors. So
        # the delay grows, and faster with sparse columns, whose correlations the Hessians omit.
        has_sparse = len(self.rule.robust_variance) > self.rule.dense_column_count
        delay = 2**self.refresh_count - 1 if has_sparse else self.refresh_count / 4
        if self.pass_count < self.sampler.cost + delay:
            return False
        remaining = float(np.log(self.distance).mean())
        rate = max(float(np.log(self.restart_distance).mean()) - remaining, 1e-9) / self.pass_count
        return remaining / rate - remaining / 4 > self.sampler.cost

    def refresh_hessians(self) -> None:
        """Estimate each model's Hessian and restart from it, unless the table is too wide."""
        if self.sampler.cost < np.inf:
            damping = np.minimum(MIN_DAMPING / self.step_size, 1)
            self.hessians = self.sampler.estimate_hessians(
                self.models, self.class_indices, self.derivatives.curvature, damping
            )
            self.refresh_count += 1
            self._restart_history()

    def try_step(self) -> None:
        """Try a step for every model, in one pass. A rejected step is shorter the next time."""
        rule, current = self.rule, self.derivatives
        max_step_norm = 100 + 10 * rule.compute_norm(self.models)
        clipping = np.minimum(max_step_norm / (1 + rule.compute_norm(self.direction)), 1)
        step = (self.step_size * clipping).astype(self.models.dtype)[:, None] * self.direction
        is_far_from_minimum = bool(self.distance.max() * rule.tolerance**2 > 0.01)
        models = self.models + step
        trial = self.objective.compute_derivatives(
            models, self.class_indices, with_value=is_far_from_minimum
        )
        is_accepted, backtracking = _check_step(current, trial, step, self.objective.rounding_error)

        pair = _CorrectionPair.from_step(step, trial.gradient - current.gradient, is_accepted)
        self.history = [*self.history, pair][-HISTORY_SIZE:]
        for new, old in zip((models, *trial), (self.models, *current), strict=True):
            new[~is_accepted] = old[~is_accepted]
        self.models, self.derivatives = models, trial
        self.step_size = np.where(
            is_accepted, np.minimum(4 * self.step_size, 1), self.step_size * backtracking
        )
        self.pass_count += 1
        self._update_direction()

    def _restart_history(self) -> None:
        self.history = []
        self.pass_count = 0
        self._update_direction()
        self.restart_distance = self.distance

    def _update_direction(self) -> None:
        """Compute the quasi-Newton direction, by Nocedal's two-loop recursion."""
        direction = -self.derivatives.gradient
        alphas = []
        for step, gradient_change, rho in reversed(self.history):
            alphas.append(rho * np.vecdot(step, direction))
            direction -= alphas[-1][:, None] * gradient_change
        direction = self._precondition(direction).astype(direction.dtype, copy=False)
        for step, gradient_change, rho in self.history:
            beta = rho * np.vecdot(gradient_change, direction)
            direction += (alphas.pop() - beta)[:, None] * step
        self.direction = direction
        self.distance = self.rule.compute_distance(self.derivatives, direction)

    def _precondition(self, vectors: Floats) -> Floats:
        """Apply the inverse Hessians. On a wide table, scale the pooled one by the last pair."""
        curvature = self.derivatives.curvature
        if self.hessians is not None:
            return self.hessians.solve(vectors)
        if self.sampler.cost < np.inf or not self.history:
            return self.pooled_hessian.solve(vectors, curvature)
        _, gradient_change, rho = self.history[-1]
        stacked = np.vstack([vectors, gradient_change])
        solved = self.pooled_hessian.solve(stacked, np.tile(curvature, 2))
        scale = rho * np.vecdot(gradient_change, solved[len(vectors) :])
        scaled: Floats = solved[: len(vectors)] / np.where(scale > 0, scale, 1)[:, None]
        return scaled


def _check_step(
    current: Derivatives, trial: Derivatives, step: Floats, rounding_error: float
) -> tuple[Bools, Floats]:
    """Return which steps satisfy Armijo's condition, and a backtracking factor for the others.

    Near the minimum, the change in the objective is below `rounding_error` or is not computed. It
    is then estimated from the slopes at the two ends of `step`, which remain accurate.
    """
    start_slope, end_slope = np.vecdot(current.gradient, step), np.vecdot(trial.gradient, step)
    change = trial.value - current.value
    is_reliable = np.abs(change) > rounding_error * (1 + current.value)
    change = np.where(is_reliable, change, (start_slope + end_slope) / 2)
    with np.errstate(divide="ignore", invalid="ignore"):
        parabola_minimum = start_slope / (start_slope - change) / 2
    return change < start_slope / 100, np.fmin(np.fmax(parabola_minimum, 0.05), 0.5)
