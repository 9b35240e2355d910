"""The choice of a learner, and the built-in one, whose training rows may exceed memory."""

import os
import shutil
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import numpy as np
lazy from scipy.sparse import csr_array

from rocwise.core import limits
from rocwise.core.config import TrainConfig
from rocwise.core.diagnostics import Diagnostic, create_warning
from rocwise.core.errors import InputError, format_names
from rocwise.core.executors import Executor
from rocwise.io.output import has_process_exited
from rocwise.training.model import LinearScorer, Scorer
from rocwise.training.solver.blocks import Block, Shard, split_into_shards
from rocwise.training.solver.logistic import LogisticFit, fit_logistic
lazy from rocwise.training.estimators.adapters import EstimatorLearner


class Learner(Protocol):
    """A training algorithm: the built-in logistic regression, or a scikit-learn estimator."""

    @property
    def dtype(self) -> type[np.floating[Any]]:
        """The required dtype of the dense columns."""

    @property
    def supports_sparse(self) -> bool: ...

    @property
    def uses_seed(self) -> bool:
        """Whether the fitted model may depend on the seed."""

    def check_memory(self, row_count: int, dense_column_count: int, category_count: int) -> None:
        """Raise an InputError for too large a `row_count`, `dense_column_count` or
        `category_count`."""

    def fit(self, blocks: Iterable[Block], total_bytes: int) -> tuple[Scorer, list[Diagnostic]]:
        """Fit a scorer to `blocks`, whose total size is about `total_bytes`."""


def uses_sklearn(config: TrainConfig) -> bool:
    """Return whether `config` selects a scikit-learn estimator instead of the built-in learner."""
    return (config.model, config.strategy) != ("logistic", "ova")


def create_learner(
    config: TrainConfig,
    seed: int,
    class_names: tuple[str, ...],
    *,
    is_weighted: bool,
    executor: Executor,
    scratch_directory: Path,
) -> Learner:
    """Return the learner that `config` selects, for rows with `class_names`.

    Only an estimator uses `seed` and `is_weighted`. Only the built-in learner uses `executor` and
    `scratch_directory`.
    """
    if uses_sklearn(config):
        return EstimatorLearner.from_config(config, seed, class_names, is_weighted)
    if config.options:
        raise InputError(
            f"train.options has {format_names(config.options)}, but the logistic model takes no "
            "options. Use train.C, train.solver and train.iterations, or choose another "
            "train.model."
        )
    return LogisticLearner(config, class_names, executor, scratch_directory)


@dataclass(frozen=True)
class LogisticLearner:
    """The built-in one-vs-all logistic regression."""

    config: TrainConfig
    class_names: tuple[str, ...]
    executor: Executor
    scratch_directory: Path

    supports_sparse = True
    uses_seed = False

    @property
    def dtype(self) -> type[np.floating[Any]]:
        """Without a penalty, float32 rounding would give collinear columns huge coefficients."""
        return np.float64 if self.config.solver == "gd" or self.config.C is None else np.float32

    def check_memory(self, row_count: int, dense_column_count: int, category_count: int) -> None:
        """Raise an InputError if the coefficients exceed memory.

        Each class has `dense_column_count` + `category_count`. Any `row_count` fits on disk.
        """
        limits.check_memory(
            32 * (dense_column_count + category_count) * len(self.class_names),
            "This model",
            "List a column with many values in data.drop, or merge classes.",
        )

    def fit(self, blocks: Iterable[Block], total_bytes: int) -> tuple[Scorer, list[Diagnostic]]:
        """Fit `blocks`, from disk if `total_bytes` is large or the executor is remote."""
        config, class_count = self.config, len(self.class_names)
        split_blocks = (
            shard for block in blocks for shard in split_into_shards(block, class_count)
        )
        with _reserve_process_directory(self.scratch_directory) as directory:
            shards: list[Shard]
            if total_bytes <= limits.MAX_IN_MEMORY_BYTES and not self.executor.is_remote:
                shards = list(split_blocks)
            else:
                directory.mkdir(parents=True, exist_ok=True)
                shards = [
                    DiskShard.write_block(directory / f"{index}.bin", block)
                    for index, block in enumerate(split_blocks)
                ]
                self.executor.check_readable(directory / "0.bin")
            fit = fit_logistic(
                shards,
                class_count,
                C=config.C,
                solver=config.solver,
                learning_rate=config.learning_rate,
                max_iteration_count=config.iterations,
                executor=self.executor,
            )
        if fit.has_diverged:
            raise InputError(
                f"Training diverged: with train.learning_rate={config.learning_rate:g}, the loss "
                "increased. Lower train.learning_rate, raise train.C, or use the lbfgs solver."
            )
        return LinearScorer(fit.coef, fit.intercept), self._diagnose_convergence(fit)

    def _diagnose_convergence(self, fit: LogisticFit) -> list[Diagnostic]:
        if fit.is_converged.all():
            return []
        names = [self.class_names[index] for index in np.flatnonzero(~fit.is_converged)]
        setting = "train.learning_rate" if self.config.solver == "gd" else "train.C"
        return [create_warning("not_converged", classes=names, setting=setting)]


@dataclass(frozen=True)
class DiskShard:
    """A block that is read again on every pass. A memory map would count as resident memory."""

    path: Path
    is_weighted: bool
    sparse_column_count: int

    @classmethod
    def write_block(cls, path: Path, block: Block) -> DiskShard:
        """Write `block` to `path`, and return the shard that loads it."""
        arrays = [block.dense, block.class_indices]
        if block.weights is not None:
            arrays.append(block.weights)
        if block.sparse is not None:
            arrays += [block.sparse.data, block.sparse.indices, block.sparse.indptr]
        try:
            with path.open("wb") as file:
                for array in arrays:
                    np.save(file, array, allow_pickle=False)
        except OSError as error:
            raise InputError(
                f"{path} could not be written ({error}). Training stores a large table's rows "
                "there: free some disk space and run again."
            ) from error
        return cls(path.absolute(), block.weights is not None, block.sparse_column_count)

    def load(self) -> Block:
        with self.path.open("rb") as file:
            dense, class_indices = np.load(file), np.load(file)
            weights = np.load(file) if self.is_weighted else None
            if not self.sparse_column_count:
                return Block(dense, class_indices, weights)
            csr_arrays = tuple(np.load(file) for _ in range(3))
        sparse = csr_array(csr_arrays, (len(class_indices), self.sparse_column_count))
        return Block(dense, class_indices, weights, sparse)


@contextmanager
def _reserve_process_directory(parent: Path) -> Iterator[Path]:
    """Yield this process's path in `parent`, and then remove it. Remove those of dead processes."""
    for other_directory in parent.glob("train-*"):
        if has_process_exited(other_directory.name.removeprefix("train-")):
            shutil.rmtree(other_directory, ignore_errors=True)
    directory = parent / f"train-{os.getpid()}"
    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)
        if parent.is_dir() and not any(parent.iterdir()):
            parent.rmdir()
