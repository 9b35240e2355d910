"""Any scikit-learn estimator as the pipeline's learner and, once it is fitted, as its scorer."""

import warnings
from collections.abc import Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
import scipy.sparse
from sklearn.base import clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import get_tags
from sklearn.utils.validation import has_fit_parameter

from rocwise.core import limits
from rocwise.core.arrays import Floats, Ints, sample_rows_by_class
from rocwise.core.config import TrainConfig
from rocwise.core.diagnostics import Diagnostic, create_note, create_warning
from rocwise.core.errors import (
    InputError,
    format_cause,
    quote_value,
    suggest_name,
)
from rocwise.io.labels import match_labels, to_class_name
from rocwise.training.estimators import catalog
from rocwise.training.estimators.persistence import dump_estimators, load_estimators
from rocwise.training.estimators.sklearn_api import (
    OneVsAll,
    ScoreFunction,
    normalize_rows,
    predict_margins,
    predict_probabilities,
    stack_positive_scores,
)
from rocwise.training.solver.blocks import Block, SparseArray
from rocwise.training.solver.logistic import ABSENT_CLASS_LOG_ODDS

TABLE_COPY_COUNT = 3  # approximately, while an estimator is being fitted
TRIAL_ROW_COUNT = 20  # for each class, to test whether an estimator can be stored
MAX_WARNING_COUNT = 3  # distinct warnings of an estimator that are reported
_FIT_ERRORS = ValueError, TypeError, NotImplementedError


@dataclass(frozen=True, eq=False)
class EstimatorScorer:
    """One multiclass estimator, or else a binary estimator for each of `class_indices`."""

    estimators: list[Any]
    class_indices: Ints  # the classes that had training rows
    class_count: int

    @classmethod
    def from_file(
        cls, path: Path, class_count: int, model_name: str, stored_version: str | None = None
    ) -> EstimatorScorer:
        """Load the scorer of `class_count` classes at `path`.

        `model_name` and `stored_version` are as for `load_estimators`.
        """
        return cls(*load_estimators(path, model_name, stored_version), class_count)

    def to_bytes(self, model_name: str) -> bytes:
        """Return a skops archive that `from_file` loads, given the same `model_name`."""
        return dump_estimators(self.estimators, self.class_indices, model_name)

    def compute_scores(self, dense: Floats, sparse: SparseArray | None, normalize: bool) -> Floats:
        """Return probabilities, or else margins, for the `dense` and `sparse` columns.

        If `normalize`, one-vs-all probabilities are scaled to sum to 1 in each row.
        """
        if not hasattr(self.estimators[0], "predict_proba"):
            return self.compute_margins(dense, sparse)
        scores = self._apply_estimators(predict_probabilities, _join_columns(dense, sparse))
        if normalize and len(self.estimators) > 1:
            scores = normalize_rows(scores)
        return self._fill_absent_classes(scores, 0)

    def compute_margins(self, dense: Floats, sparse: SparseArray | None) -> Floats:
        """Return scores for `dense` and `sparse` that are 0 on each class's decision boundary."""
        if hasattr(self.estimators[0], "predict_proba"):
            return self.compute_scores(dense, sparse, normalize=False) - 0.5
        margins = self._apply_estimators(predict_margins, _join_columns(dense, sparse))
        return self._fill_absent_classes(margins, ABSENT_CLASS_LOG_ODDS)

    def _apply_estimators(self, predict: ScoreFunction, features: Any) -> Floats:
        if len(self.estimators) == 1:
            return predict(self.estimators[0], features)
        return stack_positive_scores(self.estimators, predict, features)

    def _fill_absent_classes(self, scores: Floats, fill_value: float) -> Floats:
        result = np.full((len(scores), self.class_count), float(fill_value))
        result[:, self.class_indices] = scores
        return result


@dataclass(frozen=True)
class EstimatorLearner:
    """Fits `estimator`, which needs all training rows in memory at once."""

    config: TrainConfig
    estimator: Any
    class_count: int
    class_weights: Floats | None

    dtype = np.float64

    @classmethod
    def from_config(
        cls, config: TrainConfig, seed: int, class_names: tuple[str, ...], is_weighted: bool
    ) -> EstimatorLearner:
        """Create the learner for `config` and `seed`, and for rows with `class_names`.

        If `is_weighted`, the estimator must accept sample weights.
        """
        estimator, class_weights = catalog.create_estimator(config, seed), None
        if isinstance(weights_by_label := estimator.get_params().get("class_weight"), dict):
            # The estimator's labels are class indices, or 0 and 1, so it cannot match names.
            class_weights = _parse_class_weights(weights_by_label, class_names)
            estimator.set_params(class_weight=None)
        if is_weighted and not has_fit_parameter(estimator, "sample_weight"):
            raise InputError(
                f"train.model: {config.model} takes no sample weights. Choose another model, or "
                "unset data.weight."
            )
        return cls(config, estimator, len(class_names), class_weights)

    @property
    def supports_sparse(self) -> bool:
        has_tags = hasattr(self.estimator, "__sklearn_tags__")
        return has_tags and bool(get_tags(self.estimator).input_tags.sparse)

    @property
    def uses_seed(self) -> bool:
        """Whether the fitted model depends on the seed."""
        return catalog.uses_seed(self.config)

    def check_memory(self, row_count: int, dense_column_count: int, category_count: int) -> None:
        """Raise an InputError if `row_count` rows of `dense_column_count` columns exceed memory.

        Sparse columns take little memory, so `category_count` is unused.
        """
        limits.check_memory(
            8 * TABLE_COPY_COUNT * row_count * dense_column_count,
            f"Training {self.config.model} on {row_count:,} rows",
            "Use fewer rows, or the one-vs-all logistic model, which works block by block.",
        )

    def fit(
        self, blocks: Iterable[Block], total_bytes: int
    ) -> tuple[EstimatorScorer, list[Diagnostic]]:
        """Fit the estimator to `blocks`, which are loaded into memory whatever `total_bytes` is."""
        model_name, block = self.config.model, _concatenate_blocks(list(blocks))
        if self.class_weights is not None:
            row_weights = 1 if block.weights is None else block.weights
            block = replace(block, weights=row_weights * self.class_weights[block.class_indices])
        with warnings.catch_warnings(record=True, action="always") as caught_warnings:
            if model_name not in catalog.NAMED_MODELS:
                self._check_storable(block)
                caught_warnings.clear()
            try:
                scorer = self._fit_block(block)
                first_row = block[np.arange(1)]  # some invalid options fail only in prediction
                scorer.compute_scores(first_row.dense, first_row.sparse, normalize=False)
            except _FIT_ERRORS as error:
                cause = format_cause(error, 400).rstrip(".")
                raise InputError(
                    f"{model_name} could not be trained: {cause}. Check train.options."
                ) from error
        diagnostics: list[Diagnostic] = []
        for diagnostic in map(self._convert_warning, caught_warnings):
            if len(diagnostics) < MAX_WARNING_COUNT and diagnostic not in diagnostics:
                diagnostics.append(diagnostic)
        has_custom_c = self.config.C != TrainConfig().C
        if has_custom_c and catalog.get_penalty_parameter(self.estimator) is None:
            diagnostics.append(create_warning("unused_c", model=model_name))
        return scorer, diagnostics

    def _fit_block(self, block: Block) -> EstimatorScorer:
        present_indices, labels = np.unique(block.class_indices, return_inverse=True)
        params = {} if block.weights is None else {"sample_weight": block.weights}
        is_native = catalog.is_native(self.config) or len(present_indices) == 2
        model = clone(self.estimator) if is_native else OneVsAll(self.estimator)
        model.fit(_join_columns(block.dense, block.sparse), labels, **params)
        estimators = [model] if is_native else getattr(model, "estimators_", [model])
        for estimator in estimators:
            if getattr(estimator, "n_jobs", None) == -1:
                estimator.n_jobs = 1  # threads would sum a forest's votes in arbitrary order
            if hasattr(estimator, "decision_function_shape"):
                estimator.decision_function_shape = "ovr"  # a score for each class, not each pair
        return EstimatorScorer(estimators, present_indices, self.class_count)

    def _check_storable(self, block: Block) -> None:
        """Serialise a fit to a sample of `block`, so that a failure precedes the real training."""
        is_candidate, rng = np.ones(len(block), bool), np.random.default_rng(0)
        rows = sample_rows_by_class(block.class_indices, is_candidate, TRIAL_ROW_COUNT, rng)
        try:
            scorer = self._fit_block(block[rows])
        except _FIT_ERRORS:
            return  # it needs more rows, or will fail in the same way on all of them
        scorer.to_bytes(self.config.model)

    def _convert_warning(self, warning: warnings.WarningMessage) -> Diagnostic:
        model_name = self.config.model
        if not issubclass(warning.category, ConvergenceWarning):
            message = format_cause(warning.message, 300)
            return create_note("estimator_warning", model=model_name, message=message)
        setting = "train.iterations" if model_name in catalog.NAMED_MODELS else "train.options"
        return create_warning("estimator_not_converged", setting=setting)


def _parse_class_weights(weights_by_label: dict[Any, Any], class_names: tuple[str, ...]) -> Floats:
    weights, key = np.ones(len(class_names)), "train.options.class_weight"
    # YAML may have parsed a label as a number or a boolean.
    names = match_labels(map(to_class_name, weights_by_label), class_names)
    for name, (label, weight) in zip(names, weights_by_label.items(), strict=True):
        if name not in class_names:
            hint = suggest_name(str(label), class_names)
            raise InputError(f"{key}: {quote_value(label)} is not a class. {hint}")
        if not isinstance(weight, int | float) or not 0 < weight < np.inf:
            raise InputError(
                f"{key}: {quote_value(label)} has {quote_value(weight)}. Give a number above 0."
            )
        weights[class_names.index(name)] = weight
    return weights


def _concatenate_blocks(blocks: list[Block]) -> Block:
    sparse = [block.sparse for block in blocks if block.sparse is not None]
    weights = [block.weights for block in blocks if block.weights is not None]
    return Block(
        np.vstack([block.dense for block in blocks]),
        np.hstack([block.class_indices for block in blocks]),
        np.hstack(weights) if weights else None,
        scipy.sparse.vstack(sparse, format="csr") if sparse else None,
    )


def _join_columns(dense: Floats, sparse: SparseArray | None) -> Any:
    if sparse is None:
        return dense
    return scipy.sparse.hstack([scipy.sparse.csr_array(dense), sparse], format="csr")
