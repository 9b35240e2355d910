"""The public scikit-learn classifiers, `rocwise.LogisticRegression` and `rocwise.OneVsAll`.

Stored models hold their parameters and fitted attributes by name, so those names never change.
"""

import warnings
from collections.abc import Callable
from functools import partial
from numbers import Integral, Real
from typing import Any, ClassVar, Literal, Self

import numpy as np
import scipy.sparse
from sklearn import config_context, get_config
from sklearn.base import BaseEstimator, ClassifierMixin, MetaEstimatorMixin, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.utils import get_tags
from sklearn.utils.metadata_routing import UNUSED, MetadataRouter, MethodMapping, process_routing
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.parallel import Parallel, delayed
from sklearn.utils.validation import (
    assert_all_finite,
    check_consistent_length,
    check_is_fitted,
    column_or_1d,
    validate_data,
)
from threadpoolctl import ThreadpoolController
lazy import pandas as pd

from rocwise.core.arrays import Array, Floats, Ints
from rocwise.core.errors import InputError, format_count, format_names
from rocwise.core.executors import CPU_COUNT, ThreadExecutor
from rocwise.core.targets import validate_weights
from rocwise.training.solver.blocks import Block, split_into_shards
from rocwise.training.solver.column_stats import MAX_HESSIAN_COLUMN_COUNT
from rocwise.training.solver.logistic import compute_log_odds, compute_probabilities, fit_logistic

MIN_MULTIPROCESS_COST = 50_000  # rows × classes; below it, starting processes takes longer
_VALIDATION_OPTIONS = {"accept_sparse": "csr", "dtype": [np.float64, np.float32]}

type ScoreFunction = Callable[[Any, Any], Floats]
"""Maps an estimator and `X` to scores of shape (row_count, the estimator's class_count)."""


class LogisticRegression(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Logistic regression: one model for two classes, and one-vs-all for more.

    Parameters
    ----------
    C : float or None
        The inverse strength of the L2 penalty, as in scikit-learn. None means no penalty.
    solver : "lbfgs" or "gd"
        "gd" is full-batch gradient descent from zero coefficients.
    learning_rate : float
        The step size of "gd".
    iterations : int
        The number of steps for "gd", and the maximum number for "lbfgs".

    Attributes
    ----------
    classes_ : array of shape (K,)
    coef_ : array of shape (K, d), or (1, d) for two classes
    intercept_, n_iter_, converged_ : arrays with an element for each row of `coef_`

    Examples
    --------
    >>> model = LogisticRegression().fit([[0], [1], [4], [5]], ["low", "low", "high", "high"])
    >>> model.predict([[6]])
    array(['high'], dtype='<U4')
    """

    def __init__(
        self,
        C: float | None = 1.0,
        solver: Literal["lbfgs", "gd"] = "lbfgs",
        learning_rate: float = 0.1,
        iterations: int = 1000,
    ) -> None:
        self.C = C
        self.solver = solver
        self.learning_rate = learning_rate
        self.iterations = iterations

    def fit(self, X: Any, y: Any, sample_weight: Any = None) -> Self:
        """Fit all models to the features `X` and the labels `y`, weighted by `sample_weight`.

        Issues a ConvergenceWarning if any model did not converge.
        """
        self._check_parameters()
        # The solver's first pass detects non-finite values, which saves a pass here.
        X = validate_data(self, X, ensure_all_finite=False, **_VALIDATION_OPTIONS)
        classes, class_indices = _encode_labels(y)
        check_consistent_length(X, class_indices)
        weights = _validate_sample_weight(sample_weight, len(class_indices))
        block, column_indices = _create_block(X, class_indices, weights)
        shards = split_into_shards(block, len(classes))
        result = fit_logistic(
            shards,
            len(classes),
            C=self.C,
            solver=self.solver,
            learning_rate=self.learning_rate,
            max_iteration_count=self.iterations,
            executor=ThreadExecutor(len(shards)),
        )

        models = slice(1 if len(classes) == 2 else 0, None)
        self.classes_ = classes
        self.coef_ = result.coef[models].take(np.argsort(column_indices), axis=1)
        self.intercept_ = result.intercept[models]
        self.n_iter_, self.converged_ = result.iteration_counts[models], result.is_converged[models]
        if not self.converged_.all():
            hint = "change learning_rate" if self.solver == "gd" else "decrease C"
            message = (
                f"{self.solver} did not converge for {format_names(classes[~result.is_converged])} "
                f"with iterations={self.iterations}. Increase iterations, or {hint}."
            )
            warnings.warn(message, ConvergenceWarning, stacklevel=2)
        return self

    def decision_function(self, X: Any) -> Floats:
        """Return each class's log odds for `X`, or only the second's if there are two classes."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, **_VALIDATION_OPTIONS)
        dense, sparse = (np.empty((X.shape[0], 0)), X) if scipy.sparse.issparse(X) else (X, None)
        log_odds = compute_log_odds(dense, sparse, self.coef_, self.intercept_)
        return log_odds[:, 0] if len(self.classes_) == 2 else log_odds

    def predict_proba(self, X: Any) -> Floats:
        """Return each class's probability for `X`, scaled so that every row sums to 1."""
        return compute_probabilities(predict_margins(self, X), normalize=True)

    def predict(self, X: Any) -> Array:
        """Return the class with the highest score, for each row of `X`."""
        class_indices: Ints = predict_margins(self, X).argmax(axis=1)
        return self.classes_[class_indices]

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        return tags

    def _check_parameters(self) -> None:
        rate = self.learning_rate
        for name, is_valid, expected in [
            ("C", self.C is None or _is_positive(self.C, Real), "a number above 0, or None"),
            ("solver", self.solver in ("lbfgs", "gd"), '"lbfgs" or "gd"'),
            ("learning_rate", _is_positive(rate, Real) and rate < np.inf, "a number above 0"),
            ("iterations", _is_positive(self.iterations, Integral), "an integer above 0"),
        ]:
            if not is_valid:
                raise InputError(f"{name} must be {expected}, not {getattr(self, name)!r}.")


def _has_base_method(method_name: str) -> Callable[[OneVsAll], bool]:
    return lambda self: hasattr(self._base_estimator, method_name)


class OneVsAll(MetaEstimatorMixin, ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Fit a clone of a binary classifier for each class against the rest, on all CPUs.

    Parameters
    ----------
    estimator : classifier or None
        It needs `predict_proba` or `decision_function`, and receives `X` unchanged. The default
        is `rocwise.LogisticRegression()`, which fits all classes in the same passes.

    Attributes
    ----------
    classes_ : array of shape (K,)
    estimators_ : the K fitted clones, unless `estimator` is `rocwise.LogisticRegression`
    estimator_ : the one fitted clone, if it is
    coef_, intercept_ : arrays of shapes (K, d) and (K,), if `estimator` is linear

    Examples
    --------
    >>> from sklearn.svm import LinearSVC
    >>> OneVsAll(LinearSVC()).fit([[0, 0], [0, 3], [3, 0]], ["a", "b", "c"]).coef_.shape
    (3, 2)
    """

    # The base estimator requests the weights, not this wrapper.
    __metadata_request__fit: ClassVar = {"sample_weight": UNUSED}

    def __init__(self, estimator: Any = None) -> None:
        self.estimator = estimator

    def fit(self, X: Any, y: Any, sample_weight: Any = None, **params: Any) -> Self:
        """Fit the clones to the features `X` and the labels `y`.

        Each receives `sample_weight` and `params` or, with metadata routing, those it requests.
        """
        base = self._base_estimator
        if not has_score_method(base):
            raise InputError(
                f"estimator must have predict_proba or decision_function, and {base!r} has neither."
            )
        for name in ("estimator_", "estimators_"):
            self.__dict__.pop(name, None)
        classes, class_indices = _encode_labels(y)
        if sample_weight is not None:
            params["sample_weight"] = _validate_sample_weight(sample_weight, len(class_indices))
        if get_config()["enable_metadata_routing"]:
            params = process_routing(self, "fit", **params)["estimator"]["fit"]
        if type(base) is LogisticRegression:
            self.estimator_ = clone(base).fit(X, y, **params)
        else:
            self.estimators_ = _fit_clones(base, X, class_indices, len(classes), params)
        self.classes_ = classes
        validate_data(self, X, skip_check_array=True)
        return self

    @available_if(_has_base_method("decision_function"))  # type: ignore[untyped-decorator]
    def decision_function(self, X: Any) -> Floats:
        """Return each class's score for `X`. For two classes, return half their difference."""
        check_is_fitted(self)
        if hasattr(self, "estimator_"):
            return np.asarray(self.estimator_.decision_function(X))
        scores = stack_positive_scores(self.estimators_, predict_margins, X)
        return (scores[:, 1] - scores[:, 0]) / 2 if len(self.classes_) == 2 else scores

    @available_if(_has_base_method("predict_proba"))  # type: ignore[untyped-decorator]
    def predict_proba(self, X: Any) -> Floats:
        """Return each class's probability for `X`, scaled so that every row sums to 1."""
        check_is_fitted(self)
        if hasattr(self, "estimator_"):
            return np.asarray(self.estimator_.predict_proba(X))
        return normalize_rows(stack_positive_scores(self.estimators_, predict_probabilities, X))

    def predict(self, X: Any) -> Array:
        """Return the class with the highest score, for each row of `X`."""
        scores = (getattr(self, "decision_function", None) or self.predict_proba)(X)
        class_indices = (scores > 0).astype(int) if scores.ndim == 1 else scores.argmax(axis=1)
        return np.asarray(self.classes_[class_indices])

    @property
    def coef_(self) -> Floats:
        return self._stack_attribute("coef_")

    @property
    def intercept_(self) -> Floats:
        return self._stack_attribute("intercept_").ravel()

    def set_params(self, **params: Any) -> Self:
        """Set `params`, including those of the default base estimator, such as `estimator__C`."""
        if self.estimator is None and any(key.startswith("estimator__") for key in params):
            self.estimator = self._base_estimator
        super().set_params(**params)
        return self

    def get_metadata_routing(self) -> Any:
        """Route to the base estimator's `fit` the metadata that it requests."""
        mapping = MethodMapping().add(caller="fit", callee="fit")
        router = MetadataRouter(owner=type(self).__name__).add_self_request(self)
        return router.add(estimator=self._base_estimator, method_mapping=mapping)

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        if hasattr(self._base_estimator, "__sklearn_tags__"):
            tags.input_tags = get_tags(self._base_estimator).input_tags
        return tags

    @property
    def _base_estimator(self) -> Any:
        if self.estimator is not None:
            return self.estimator
        with config_context(enable_metadata_routing=True):
            return LogisticRegression().set_fit_request(sample_weight=True)

    def _stack_attribute(self, name: str) -> Floats:
        check_is_fitted(self)
        if hasattr(self, "estimators_"):
            rows = [getattr(estimator, name) for estimator in self.estimators_]
            return np.vstack([row.toarray() if hasattr(row, "toarray") else row for row in rows])
        values: Floats = getattr(self.estimator_, name)
        return np.concatenate([-values, values]) if len(self.classes_) == 2 else values


# skops and pickle store a class by its module. The public path is the one that never changes.
LogisticRegression.__module__ = OneVsAll.__module__ = "rocwise"


def has_score_method(estimator: Any) -> bool:
    """Return whether `estimator` has `predict_proba` or `decision_function`."""
    return hasattr(estimator, "predict_proba") or hasattr(estimator, "decision_function")


def predict_probabilities(estimator: Any, X: Any) -> Floats:
    """Return the probabilities of `estimator` for `X`, as float64."""
    return np.asarray(estimator.predict_proba(X), dtype=np.float64)


def predict_margins(estimator: Any, X: Any) -> Floats:
    """Return the decision function of `estimator` for `X`, with two columns for two classes."""
    margins = np.asarray(estimator.decision_function(X), dtype=np.float64)
    return np.column_stack([-margins, margins]) if margins.ndim == 1 else margins


def stack_positive_scores(estimators: list[Any], predict: ScoreFunction, X: Any) -> Floats:
    """Return a column for each of the binary `estimators`: `predict`'s positive score for `X`."""
    columns = ThreadExecutor().map(lambda estimator: predict(estimator, X)[:, 1], estimators)
    return np.column_stack(list(columns))


def normalize_rows(scores: Floats) -> Floats:
    """Scale each row of `scores` to sum to 1, in place. A row of zeros becomes uniform."""
    scores[~scores.any(axis=1)] = 1
    scores /= scores.sum(axis=1, keepdims=True)
    return scores


def _encode_labels(y: Any) -> tuple[Array, Ints]:
    """Return the sorted classes of `y`, and each row's index among them."""
    labels = column_or_1d(y, warn=True)
    assert_all_finite(labels, input_name="y")
    class_indices, distinct_labels = pd.factorize(labels, sort=True)
    if (class_indices < 0).any():
        raise InputError("y has missing labels. Drop those rows.")
    classes = np.asarray(distinct_labels, dtype=labels.dtype)
    # Two copies of each class represent `y`, which scikit-learn would sort again.
    check_classification_targets(np.repeat(classes, 2))
    if len(classes) < 2:
        raise InputError(f"y has {format_count(len(classes), 'class', 'classes')}; 2 are needed.")
    return classes, class_indices


def _validate_sample_weight(sample_weight: Any, row_count: int) -> Floats | None:
    """Return `sample_weight` as `row_count` finite, non-negative weights, or None."""
    if sample_weight is None:
        return None
    weights = np.asarray(sample_weight, np.float64)
    if weights.shape not in ((), (row_count,)):
        raise InputError(
            f"sample_weight has shape {weights.shape} for {format_count(row_count, 'row')}."
        )
    if not weights.any():
        raise InputError("sample_weight is zero for every row. At least one must be positive.")
    return validate_weights(np.full(row_count, weights), "sample_weight[{}]".format)


def _is_positive(value: Any, number_type: Any) -> bool:
    return isinstance(value, number_type) and not isinstance(value, bool) and bool(value > 0)


def _create_block(X: Any, class_indices: Ints, weights: Floats | None) -> tuple[Block, Ints]:
    """Return the rows as a Block, and the index in `X` of each of its columns.

    If `X` is sparse, its columns with many nonzeros become dense, as do all if it is small. The
    solver can then centre them and precondition for their correlations.
    """
    if not scipy.sparse.issparse(X):
        return Block(X, class_indices, weights), np.arange(X.shape[1])
    X = scipy.sparse.csr_array(X)
    row_count, column_count = X.shape
    is_small = row_count * column_count <= 2**20 and column_count <= MAX_HESSIAN_COLUMN_COUNT
    is_dense = is_small | (np.bincount(X.indices, minlength=column_count) >= row_count / 16)
    dense_indices, sparse_indices = np.flatnonzero(is_dense), np.flatnonzero(~is_dense)
    sparse = X[:, sparse_indices] if len(sparse_indices) else None
    block = Block(X[:, dense_indices].toarray(), class_indices, weights, sparse)
    return block, np.concatenate([dense_indices, sparse_indices])


def _fit_clones(
    base: Any, X: Any, class_indices: Ints, class_count: int, params: dict[str, Any]
) -> list[Any]:
    fit_class = partial(_fit_clone, base, X, class_indices, params)
    if _uses_global_rng(base):
        job_count = CPU_COUNT if len(class_indices) * class_count >= MIN_MULTIPROCESS_COST else 1
        return list(Parallel(n_jobs=job_count)(map(delayed(fit_class), range(class_count))))

    openmp_libraries = ThreadpoolController().select(user_api="openmp")
    openmp_thread_count = max(1, CPU_COUNT // class_count)
    config = get_config()  # it is thread-local

    def fit_in_thread(positive_index: int) -> Any:
        with config_context(**config), openmp_libraries.limit(limits=openmp_thread_count):
            return fit_class(positive_index)

    return list(ThreadExecutor().map(fit_in_thread, range(class_count)))


def _fit_clone(
    base: Any, X: Any, class_indices: Ints, params: dict[str, Any], positive_index: int
) -> Any:
    estimator = clone(base, safe=False)
    estimator.fit(X, (class_indices == positive_index).astype(int), **params)
    return estimator


def _uses_global_rng(base: Any) -> bool:
    """Return whether `base` uses libsvm or liblinear, which are not reproducible in threads."""
    components = [base, *(base.get_params().values() if hasattr(base, "get_params") else [])]
    return any(
        type(component).__module__.startswith("sklearn.svm")
        or getattr(component, "solver", None) == "liblinear"
        for component in components
    )
