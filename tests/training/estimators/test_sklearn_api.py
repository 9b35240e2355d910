"""The two estimators, against scikit-learn's own checks and its one-vs-rest classifier."""

import doctest
import pickle

import numpy as np
import pandas as pd
import pytest
import scipy.sparse
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import config_context, linear_model
from sklearn.datasets import load_wine
from sklearn.exceptions import ConvergenceWarning, UnsetMetadataPassedError
from sklearn.model_selection import GridSearchCV
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, scale
from sklearn.svm import SVC, LinearSVC
from sklearn.tree import DecisionTreeClassifier
from sklearn.utils.estimator_checks import parametrize_with_checks

from rocwise import InputError, LogisticRegression, OneVsAll
from rocwise.training.estimators import sklearn_api

X, CLASS_INDICES = load_wine(return_X_y=True)  # unscaled: the columns run from 0.1 to 1,680
Y = np.array(["barolo", "grignolino", "barbera"])[CLASS_INDICES]
WEIGHTS = np.random.default_rng(0).lognormal(size=len(Y))


def create_reference_model():
    return linear_model.LogisticRegression(solver="newton-cholesky", tol=1e-12)


@parametrize_with_checks(
    [LogisticRegression(), OneVsAll(), OneVsAll(DecisionTreeClassifier(random_state=0))]
)
def test_sklearn_estimator_checks(estimator, check):
    check(estimator)


@pytest.mark.parametrize("y", [Y, Y == "barolo"], ids=["three classes", "two classes"])
@pytest.mark.parametrize(
    "model", [LogisticRegression(), OneVsAll(), OneVsAll(create_reference_model())], ids=repr
)
def test_predictions_match_sklearn_one_vs_rest(model, y):
    model, expected = model.fit(X, y), OneVsRestClassifier(create_reference_model()).fit(X, y)
    assert_array_equal(model.classes_, expected.classes_)
    assert_array_equal(model.predict(X), expected.predict(X))
    assert_allclose(model.predict_proba(X), expected.predict_proba(X), atol=1e-7)
    assert_allclose(model.decision_function(X), expected.decision_function(X), atol=1e-6)


@pytest.mark.parametrize("y", [Y, Y == "barolo"], ids=["three classes", "two classes"])
@pytest.mark.parametrize("base", [None, create_reference_model()], ids=["batched", "one by one"])
def test_linear_base_has_weighted_coefficients_for_every_class(base, y):
    model = OneVsAll(base).fit(X, y, sample_weight=WEIGHTS)
    references = [create_reference_model().fit(X, y == name, WEIGHTS) for name in np.unique(y)]
    assert_allclose(
        model.coef_, np.vstack([reference.coef_ for reference in references]), atol=1e-6
    )
    assert_allclose(
        model.intercept_, np.hstack([reference.intercept_ for reference in references]), atol=1e-6
    )


def test_binary_model_has_one_row_of_coefficients():
    model = LogisticRegression().fit(X, Y == "barolo")
    assert_allclose(
        model.coef_, create_reference_model().fit(X, Y == "barolo").coef_, atol=1e-6, strict=True
    )


def test_sparse_input_preserves_column_order():
    rng = np.random.default_rng(0)
    codes, amount = rng.integers(400, size=(4_000, 1)), rng.normal(500, 30, (4_000, 1))
    y = (codes % 2 + amount / 30 + rng.normal(size=amount.shape)).ravel() > 17
    features = scipy.sparse.hstack([OneHotEncoder().fit_transform(codes), amount], format="csc")
    model, expected = (
        LogisticRegression().fit(features, y),
        create_reference_model().fit(features, y),
    )
    assert_allclose(model.predict_proba(features), expected.predict_proba(features), atol=1e-4)


@pytest.mark.parametrize("base", [GaussianNB(), KNeighborsClassifier(), SVC()], ids=repr)
def test_wrapper_exposes_only_score_methods_of_base(base):
    model, expected = OneVsAll(base).fit(X, Y), OneVsRestClassifier(base).fit(X, Y)
    assert len(model.estimators_) == 3
    assert not hasattr(model, "coef_")
    for method in ("predict_proba", "decision_function"):
        assert hasattr(model, method) == hasattr(base, method)
        if hasattr(base, method):
            assert_allclose(getattr(model, method)(X), getattr(expected, method)(X))


def test_base_receives_data_frame_unchanged():
    frame = pd.DataFrame({"grape": Y, "cellar": [None, "north"] * (len(Y) // 2)})
    base = make_pipeline(OneHotEncoder(), LogisticRegression())
    assert_array_equal(OneVsAll(base).fit(frame, Y).predict(frame), Y)


def test_all_zero_probabilities_become_uniform():
    model = OneVsAll(KNeighborsClassifier(3)).fit([[0], [1], [2]], [0, 1, 2])
    for estimator in model.estimators_:
        estimator.predict_proba = lambda X: np.array([[1.0, 0.0]])
    assert_allclose(model.predict_proba([[1]]), [[1 / 3] * 3])


def test_liblinear_is_reproducible_in_parallel(monkeypatch):
    monkeypatch.setattr(sklearn_api, "MIN_MULTIPROCESS_COST", 0)
    base = LinearSVC(dual=True, random_state=0, tol=0.1)
    expected = [base.fit(scale(X), name == Y).coef_ for name in np.unique(Y)]
    assert_array_equal(OneVsAll(base).fit(scale(X), Y).coef_, np.vstack(expected))


def test_grid_search_sets_parameters_of_default_base():
    search = GridSearchCV(OneVsAll(), {"estimator__C": [1e-6, 0.5]}).fit(X, Y)
    assert search.best_params_ == {"estimator__C": 0.5}
    assert_allclose(search.best_estimator_.coef_, LogisticRegression(C=0.5).fit(X, Y).coef_)


@config_context(enable_metadata_routing=True)
@pytest.mark.parametrize("name", [None, "sample_weight", "importance"])
def test_weights_are_routed_to_a_base_that_requests_them(name):
    base = name and create_reference_model().set_fit_request(sample_weight=name)
    grid = {"estimator__alpha" if name else "estimator__C": [1.0]}
    search = GridSearchCV(OneVsAll(base).set_score_request(sample_weight=False), grid, cv=2)
    search.fit(X, Y, **{name or "sample_weight": WEIGHTS})
    references = [
        create_reference_model().fit(X, label == Y, WEIGHTS).coef_ for label in np.unique(Y)
    ]
    assert_allclose(search.best_estimator_.coef_, np.vstack(references), atol=1e-6)


@config_context(enable_metadata_routing=True)
def test_weights_are_routed_to_a_base_that_requests_them_automatically():
    model = OneVsAll(GaussianNB()).fit(X, Y, sample_weight=WEIGHTS)
    expected = GaussianNB().fit(X, model.classes_[0] == Y, sample_weight=WEIGHTS)
    assert_allclose(model.estimators_[0].theta_, expected.theta_)


@config_context(enable_metadata_routing=True, enable_metadata_auto_requests=False)
def test_routing_rejects_unrequested_weights():
    with pytest.raises(UnsetMetadataPassedError, match="GaussianNB"):
        OneVsAll(GaussianNB()).fit(X, Y, sample_weight=WEIGHTS)


@config_context(enable_metadata_routing=True)
def test_weights_are_routed_through_a_pipeline_in_any_thread():
    base = make_pipeline(GaussianNB().set_fit_request(sample_weight=True))
    model, expected = (
        OneVsAll(base).fit(X, Y, WEIGHTS),
        GaussianNB().fit(X, Y == "barbera", WEIGHTS),
    )
    assert_allclose(model.estimators_[0][-1].theta_, expected.theta_)


def test_refit_with_new_base_discards_previous_fit():
    model = OneVsAll().fit(X, Y).set_params(estimator=GaussianNB()).fit(X, Y)
    assert_allclose(model.predict_proba(X), OneVsAll(GaussianNB()).fit(X, Y).predict_proba(X))


@pytest.mark.parametrize("solver", ["lbfgs", "gd"])
def test_iteration_limit_raises_convergence_warning(solver):
    with pytest.warns(ConvergenceWarning, match=f'{solver} did not converge for "barbera"'):
        OneVsAll(LogisticRegression(solver=solver, iterations=2)).fit(X, Y)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("C", value) for value in (0, -1, np.nan, "1")],
        ("solver", "sgd"),
        *[("learning_rate", value) for value in (0, np.inf, None)],
        *[("iterations", value) for value in (0, 2.5, True)],
    ],
)
def test_invalid_parameter_error_has_name_and_value(name, value):
    with pytest.raises(InputError, match=f"^{name} must be .*, not {value!r}"):
        LogisticRegression(**{name: value}).fit(X, Y)


@pytest.mark.parametrize(
    ("estimator", "y", "weights", "message"),
    [
        (OneVsAll(linear_model.Ridge()), Y, None, "predict_proba or decision_function"),
        (OneVsAll(), np.zeros(len(Y)), None, "1 class"),
        (OneVsAll(), X[:, 0], None, "continuous"),
        (OneVsAll(), [None, *Y[1:]], None, "missing labels"),
        (OneVsAll(), Y, -WEIGHTS, r"sample_weight\[0\] is -1.13.*not negative"),
        (OneVsAll(), Y, WEIGHTS[1:], "sample_weight has shape"),
    ],
)
def test_invalid_input_error_names_cause(estimator, y, weights, message):
    with pytest.raises(ValueError, match=message):
        estimator.fit(X, y, sample_weight=weights)


@pytest.mark.parametrize("estimator_class", [LogisticRegression, OneVsAll])
def test_pickle_names_class_by_public_path(estimator_class):
    model = estimator_class().fit(X, Y)
    data = pickle.dumps(model)
    assert b"rocwise.training" not in data
    assert_array_equal(pickle.loads(data).predict_proba(X), model.predict_proba(X))


@pytest.mark.parametrize("estimator_class", [LogisticRegression, OneVsAll])
def test_docstring_example(estimator_class):
    """`--doctest-modules` skips these classes, because their `__module__` is the public one."""
    name = estimator_class.__name__
    test = doctest.DocTestParser().get_doctest(
        estimator_class.__doc__, {name: estimator_class}, name, None, None
    )
    result = doctest.DocTestRunner().run(test)
    assert (result.failed, result.attempted) == (0, 2)
