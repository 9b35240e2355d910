"""The batched solvers, against scikit-learn and against the definitions."""

import pickle
import subprocess
import sys
import tracemalloc
import weakref
from dataclasses import astuple, dataclass

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy.special import expit, softmax
from sklearn.datasets import make_classification
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits

from rocwise.core.errors import InputError
from rocwise.core.executors import ThreadExecutor
from rocwise.training.solver import logistic
from rocwise.training.solver.blocks import Block, split_into_shards


@pytest.fixture(scope="module", autouse=True)
def single_blas_thread():
    """The reference fits are small, and spinning BLAS threads slow them on a busy machine."""
    with threadpool_limits(1):
        yield


def fit_models(shards, class_count=None, *, executor=None, iterations=1000, **settings):
    if isinstance(shards, Block):
        class_count = class_count or shards.class_indices.max() + 1
        shards = list(shards.split_rows(len(shards) // 3 + 1))
    settings = {"C": 1.0, "solver": "lbfgs", "learning_rate": 0.1} | settings
    return logistic.fit_logistic(
        shards,
        class_count,
        max_iteration_count=iterations,
        executor=executor or ThreadExecutor(),
        **settings,
    )


def make_table(row_count=1_500, feature_count=8, class_count=3, separation=2.0, seed=0):
    rng = np.random.default_rng(seed)
    y = rng.permutation(row_count) % class_count
    centers = rng.normal(size=(class_count, feature_count)) * separation / np.sqrt(feature_count)
    mixing = np.eye(feature_count) + rng.normal(size=(feature_count, feature_count)) / np.sqrt(
        feature_count
    )
    return scale((centers[y] + rng.normal(size=(row_count, feature_count))) @ mixing), y


def compute_objective(X, is_positive, weights, C, coef, intercept):
    losses = np.logaddexp(0, np.where(is_positive, -1, 1) * (X @ coef + intercept))
    return (losses * (1 if weights is None else weights)).sum() + coef @ coef / (2 * (C or np.inf))


def assert_optimal(block, C=1.0, *, class_slice=slice(None), solver="newton-cholesky"):
    """Check the fit against a tightly converged scikit-learn, fitted on centred columns."""
    actual = fit_models(block, C=C)
    assert actual.is_converged.all()
    center = np.median(block.dense.astype(float), axis=0)
    X = block.dense - center
    if block.sparse is not None:
        X = scipy.sparse.hstack([scipy.sparse.csr_array(X), block.sparse], format="csr")
    for k in np.arange(len(actual.coef))[class_slice]:
        is_positive = block.class_indices == k
        reference_model = LogisticRegression(
            alpha=1 / C if C else 0, solver=solver, tol=1e-11, max_iter=500
        )
        reference_model.fit(X, is_positive, block.weights)
        coef, intercept = (
            actual.coef[k],
            actual.intercept[k] + actual.coef[k, : len(center)] @ center,
        )
        minimum = compute_objective(
            X,
            is_positive,
            block.weights,
            C,
            reference_model.coef_[0],
            reference_model.intercept_[0],
        )
        assert compute_objective(X, is_positive, block.weights, C, coef, intercept) <= minimum * (
            1 + 1e-7
        )
        assert_allclose(
            expit(X @ coef + intercept), reference_model.predict_proba(X)[:, 1], atol=1e-4, rtol=0
        )


@given(
    row_count=st.integers(8, 200),
    feature_count=st.integers(1, 12),
    class_count=st.integers(2, 4),
    C=st.sampled_from([1e-5, 0.03, 1.0, 100.0]),
    is_weighted=st.booleans(),
    seed=st.integers(0, 1_000),
)
def test_small_tables_reach_the_optimum(
    row_count, feature_count, class_count, C, is_weighted, seed
):
    X, y = make_table(row_count, feature_count, class_count, seed=seed)
    weights = np.random.default_rng(seed).lognormal(size=row_count) if is_weighted else None
    assert_optimal(Block(X, y, weights), C)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("C", [None, 1e-5, 1.0, 1e6])
def test_optimum_for_any_penalty_and_dtype(C, dtype):
    X, y = make_table(4_000, 12)
    assert_optimal(Block(X.astype(dtype), y), C)


ILL_CONDITIONED_TRANSFORMS = {
    "unscaled": lambda X: X * np.geomspace(1e-4, 1e4, X.shape[1]),
    "large offset": lambda X: X + 1e7,
    "large offset in float32": lambda X: (X + 1e4).astype(np.float32),
    "collinear": lambda X: np.hstack([X, X[:, :3], X[:, :1] - X[:, 1:2]]),
    "constant columns": lambda X: np.hstack([X, np.full((len(X), 2), [0.0, 0.1])]),
    "heavy tails": lambda X: np.exp(1.5 * X),
    "rare categories": lambda X: np.hstack([X, X[:, :1].round(1) == np.arange(20, 40) / 10]),
    "Fortran order": np.asfortranarray,
}


@pytest.mark.parametrize(
    "transform", ILL_CONDITIONED_TRANSFORMS.values(), ids=ILL_CONDITIONED_TRANSFORMS
)
def test_optimum_for_ill_conditioned_columns(transform):
    X, y = make_table(6_000)
    assert_optimal(Block(transform(X), y))


def test_signal_below_float32_precision_is_fitted():
    X, y = make_table(6_000)
    collinear = np.column_stack([X[:, 0], X[:, 0] + 1e-5 * X[:, 1], X[:, 2:]])
    expected, actual = fit_models(Block(X, y), C=None), fit_models(Block(collinear, y), C=None)
    assert actual.is_converged.all()
    assert_allclose(collinear @ actual.coef.T, X @ expected.coef.T, atol=1e-3)


@pytest.mark.parametrize("scale_factor", [1e-30, 1e30])
def test_unpenalized_fit_is_scale_equivariant(scale_factor):
    X, y = make_table()
    expected, actual = (
        fit_models(Block(X, y), C=None),
        fit_models(Block(X * scale_factor, y), C=None),
    )
    assert_allclose(actual.coef * scale_factor, expected.coef, atol=1e-4)


def test_correctly_classified_outlier_does_not_change_coefficients():
    X, y = make_table(6_000, class_count=2)
    expected = fit_models(Block(X, y))
    outlier = np.eye(1, 8) * np.sign(expected.coef[1, 0]) * 1e9
    actual = fit_models(Block(np.vstack([X, outlier]), np.append(y, 1)))
    assert actual.is_converged.all()
    assert_allclose(actual.coef, expected.coef, atol=1e-4)


@pytest.mark.parametrize("C", [1.0, 1e6])
def test_optimum_for_separable_classes(C):
    assert_optimal(Block(*make_table(3_000, 10, separation=12)), C)


def test_unpenalized_separable_classes_converge_to_saturated_probabilities():
    X, y = make_table(3_000, 10, separation=12)
    actual = fit_models(Block(X, y), C=None)
    assert actual.is_converged.all()
    assert_allclose(expit(X @ actual.coef.T + actual.intercept), np.eye(3)[y], atol=1e-6)


def test_optimum_for_tall_table_sorted_by_class():
    X, y = make_table(60_000, 6, 4)
    order = y.argsort()
    assert_optimal(Block(X[order], y[order]))


def test_optimum_for_one_positive_in_a_thousand():
    X, y = make_table(40_000, class_count=1_000)
    assert_optimal(Block(X, (y == 0).astype(int)))


def test_optimum_for_a_thousand_classes():
    assert_optimal(Block(*make_table(4_000, 5, 1_000)), class_slice=slice(None, None, 200))


@pytest.mark.parametrize(("row_count", "feature_count"), [(40, 150), (520, 5_000)])
def test_optimum_for_more_features_than_rows(row_count, feature_count):
    X, y = make_table(row_count, 20)
    rng = np.random.default_rng(1)
    X = scale(
        X @ rng.normal(size=(20, feature_count)) + 5 * rng.normal(size=(row_count, feature_count))
    )
    assert_optimal(Block(X, y), class_slice=slice(1), solver="newton-cg")


@pytest.mark.parametrize("dense_count", [0, 3])
def test_optimum_for_high_cardinality_feature(dense_count):
    X, y = make_table(10_000)
    codes = np.random.default_rng(0).zipf(1.2, len(y)) * (1 + (X[:, 0] > 0)) % 100_000
    one_hot = scipy.sparse.csr_array(
        (np.ones(len(y)), (np.arange(len(y)), codes)), (len(y), 100_000)
    )
    assert_optimal(
        Block(X[:, :dense_count], y, sparse=one_hot), class_slice=slice(1), solver="newton-cg"
    )


def test_optimum_when_subsample_drops_sparse_columns():
    X, y = make_table(12_000, 3)
    codes = np.random.default_rng(0).integers(2_000, size=len(y)) * (1 + y)
    one_hot = scipy.sparse.csr_array((np.ones(len(y)), (np.arange(len(y)), codes)), (len(y), 6_000))
    assert_optimal(Block(X, y, sparse=one_hot), class_slice=slice(1), solver="newton-cg")


def test_optimum_for_tf_idf_columns():
    rng, y = np.random.default_rng(0), np.arange(3_000) % 3
    terms = rng.zipf(1.3, (len(y), 20)) * (1 + y[:, None] * (np.arange(20) < 2)) % 2_000
    indices = np.arange(len(y)).repeat(20), terms.ravel()
    counts = scipy.sparse.csr_array((np.ones(terms.size), indices))
    tf_idf = scipy.sparse.csr_array(TfidfTransformer().fit_transform(counts))
    assert_optimal(Block(np.empty((len(y), 0)), y, sparse=tf_idf), solver="newton-cg")


def test_optimum_for_letter_recognition(get_reference_path):
    frame = pd.read_csv(get_reference_path("letter_recognition.csv"))
    y = pd.factorize(frame.select_dtypes(exclude="number").iloc[:, 0])[0]
    assert_optimal(Block(scale(frame.select_dtypes("number")), y))


def test_intercept_only_model_predicts_class_priors():
    actual = fit_models(Block(np.empty((10, 0)), np.repeat([0, 1, 2], [5, 3, 2])))
    assert_allclose(expit(actual.intercept), [0.5, 0.3, 0.2])


@pytest.mark.parametrize("solver", ["lbfgs", "gd"])
def test_weights_equal_repeated_rows(solver):
    X, y = make_table(300)
    counts = np.random.default_rng(0).integers(4, size=len(y))
    X[counts == 0] = 1e60
    weighted = fit_models(Block(X, y, counts.astype(float)), solver=solver, iterations=30)
    repeated = fit_models(
        Block(X.repeat(counts, axis=0), y.repeat(counts)), solver=solver, iterations=30
    )
    assert_allclose(weighted.coef, repeated.coef, atol=1e-8)


@pytest.mark.parametrize("solver", ["lbfgs", "gd"])
def test_class_without_rows_or_weight_is_never_predicted(solver):
    X, y = make_table(300, class_count=4)
    settings = {"solver": solver, "iterations": 30}
    actual = fit_models(Block(X, y, (y != 1).astype(float)), 5, **settings)
    expected = fit_models(Block(X[y != 1], np.searchsorted([0, 2, 3], y[y != 1])), **settings)
    assert_allclose(actual.coef[[0, 2, 3]], expected.coef, atol=1e-8)
    assert (expit(X @ actual.coef[[1, 4]].T + actual.intercept[[1, 4]]) < 1e-15).all()


def test_the_only_class_with_rows_is_always_predicted():
    actual = fit_models(Block(np.eye(3), np.ones(3, int)), 3)
    assert_allclose(expit(actual.intercept), [0, 1, 0], atol=1e-15)


def test_empty_and_zero_weight_shards_have_no_effect():
    X, y = make_table(300)
    block, zero_weight_block = Block(X, y), Block(X, y, np.zeros(len(y)))
    assert_allclose(
        fit_models([block[:0], zero_weight_block, block], 3).coef, fit_models(block).coef, atol=1e-8
    )


@pytest.mark.parametrize("value", [np.nan, np.inf, 1e200])
def test_non_finite_features_raise_input_error(value):
    X, y = make_table(50)
    X[7, 2] = value
    with pytest.raises(InputError, match="NaN, infinity"):
        fit_models(Block(X, y))


def test_zero_total_weight_raises_input_error():
    with pytest.raises(InputError, match="nothing to train on"):
        fit_models(Block(*make_table(50), np.zeros(50)))


def test_lbfgs_reports_non_convergence_at_iteration_limit():
    actual = fit_models(Block(*make_table(separation=5)), iterations=2)
    assert_array_equal(actual.iteration_counts, 2)
    assert not actual.is_converged.any()


def test_gradient_descent_reproduces_frozen_coefficients():
    X, y = make_classification(
        500, 2, n_redundant=0, n_informative=2, n_clusters_per_class=1, n_classes=3, random_state=42
    )
    actual = fit_models([Block(scale(X), y)], 3, C=None, solver="gd")
    expected_coef = [[1.173508, -0.937542], [0.901997, 3.094926], [-3.550849, -2.540740]]
    assert_array_equal(actual.coef.round(6), expected_coef)
    assert_array_equal(actual.intercept.round(6), [-0.902357, -1.520189, -2.427393])
    assert np.mean((scale(X) @ actual.coef.T + actual.intercept).argmax(axis=1) == y) == 0.852
    assert_array_equal(actual.iteration_counts, 1000)
    assert not actual.is_converged.any()


@pytest.mark.parametrize("class_count", [2, 3])
def test_gradient_descent_matches_definition_on_uncentered_columns(class_count):
    X, y = make_table(200, class_count=class_count)
    X += 3
    coef, intercept = np.zeros((class_count, 8)), np.zeros(class_count)
    for _ in range(25):
        residuals = expit(X @ coef.T + intercept) - np.eye(class_count)[y]
        coef -= 0.02 * (residuals.T @ X + coef / 0.5) / len(y)
        intercept -= 0.02 * residuals.mean(axis=0)
    actual = fit_models(Block(X, y), C=0.5, solver="gd", learning_rate=0.02, iterations=25)
    assert_allclose(actual.coef, coef, atol=1e-12)
    assert_allclose(actual.intercept, intercept, atol=1e-12)


@pytest.mark.parametrize(
    ("scale_factor", "C", "learning_rate", "should_converge"),
    [(1, 0.01, 1, True), (1, None, 500, False), (1, 1e-5, 1e3, False), (1e-7, None, 1, False)],
    ids=["converges", "oscillates", "diverges", "too slow"],
)
def test_gradient_descent_reports_convergence(scale_factor, C, learning_rate, should_converge):
    X, y = make_table(200)
    actual = fit_models(
        [Block(X * scale_factor, y)],
        3,
        C=C,
        solver="gd",
        learning_rate=learning_rate,
        iterations=300,
    )
    assert np.isfinite(actual.coef).all()
    assert_array_equal(actual.is_converged, should_converge)
    assert (
        np.allclose(actual.coef, fit_models(Block(X * scale_factor, y), C=C).coef, atol=1e-4)
        == should_converge
    )


class PicklingExecutor:
    """A fake cluster, which pickles every function, item and result."""

    is_remote = True

    def map(self, function, items):
        for item in items:
            task, argument = pickle.loads(pickle.dumps((function, item)))
            yield pickle.loads(pickle.dumps(task(argument)))


LIVE_ARRAYS = weakref.WeakValueDictionary()


@dataclass(frozen=True)
class GeneratedShard:
    """A shard that is generated on every load, like one that is read from a file."""

    seed: int

    def load(self):
        assert len(LIVE_ARRAYS) <= 2
        X, y = make_table(4_000)
        perturbation = np.random.default_rng(self.seed).normal(size=X.shape)
        LIVE_ARRAYS[self.seed] = dense = (X + perturbation + 5).astype(np.float32)
        return Block(dense, y)


def test_result_is_identical_for_every_executor_and_shard_type():
    shards = [GeneratedShard(seed) for seed in range(6)]
    blocks = [pickle.loads(pickle.dumps(shard.load())) for shard in shards]
    fits = [
        fit_models(shards, 3, executor=executor)
        for executor in (ThreadExecutor(1), PicklingExecutor())
    ] + [fit_models(blocks, 3)]
    assert len({pickle.dumps(astuple(result)) for result in fits}) == 1


def test_memory_does_not_grow_with_rows_times_classes():
    block = Block(*make_table(40_000, 2, 200))
    tracemalloc.start()
    fit_models([block], 200, iterations=3)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 40_000 * 200 * 4 / 2


def test_class_batch_size_does_not_change_coefficients(monkeypatch):
    block = Block(*make_table(300, class_count=5))
    expected = fit_models(block)
    monkeypatch.setattr(logistic, "MAX_STATE_ELEMENT_COUNT", 1_000)
    assert_allclose(fit_models(block).coef, expected.coef, atol=1e-8)


@given(row_count=st.integers(1, 100_000), class_count=st.integers(2, 500))
def test_split_into_shards_preserves_row_order(row_count, class_count):
    block = Block(np.empty((row_count, 3)), np.arange(row_count))
    assert_array_equal(
        np.hstack([shard.class_indices for shard in split_into_shards(block, class_count)]),
        block.class_indices,
    )


def test_categories_in_sparse_columns_take_few_passes():
    X, y = make_table(row_count=20_000)
    codes = np.random.default_rng(0).integers(0, 200, (3, len(y))) + np.array([[0], [200], [400]])
    rows = np.tile(np.arange(len(y)), 3)
    one_hot = scipy.sparse.csr_array((np.ones(codes.size), (rows, codes.ravel())))
    block = Block(X, y, sparse=one_hot)
    assert_optimal(block, class_slice=slice(1))
    assert fit_models(block).iteration_counts.max() <= 30


def test_log_odds_use_sparse_columns_after_dense_columns():
    rng = np.random.default_rng(0)
    X, coef, intercept = rng.normal(size=(9, 5)), rng.normal(size=(3, 5)), np.arange(3.0)
    actual = logistic.compute_log_odds(X[:, :2], scipy.sparse.csr_array(X[:, 2:]), coef, intercept)
    assert_allclose(actual, X @ coef.T + intercept)


@given(st.lists(st.floats(-500, 500), min_size=2, max_size=6))
def test_probabilities_are_sigmoids_scaled_to_sum_to_one(row):
    sigmoids = expit([row])
    assert_allclose(logistic.compute_probabilities(np.array([row]), normalize=False), sigmoids)
    normalized = logistic.compute_probabilities(np.array([row]), normalize=True)
    assert_allclose(normalized, sigmoids / sigmoids.sum())


def test_normalization_survives_underflow_of_all_sigmoids():
    log_odds = np.array([[-5_000.0, -5_001.0, -9_000.0]])
    assert_allclose(
        logistic.compute_probabilities(log_odds, normalize=True), softmax(log_odds, axis=1)
    )


def test_solver_imports_neither_sklearn_scipy_nor_pandas():
    code = "import sys, rocwise.training.solver.logistic; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sklearn", "scipy", "pandas"} & set(modules)
