"""How the train settings become a scikit-learn estimator, and the diagnostics of fitting it."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from sklearn.calibration import CalibratedClassifierCV
from sklearn.metrics import roc_auc_score
from sklearn.svm import SVC

from rocwise import InputError
from rocwise.core.config import TrainConfig
from rocwise.core.diagnostics import create_warning
from rocwise.report.messages import format_diagnostic
from rocwise.training.estimators import catalog
from rocwise.training.estimators.adapters import EstimatorLearner, EstimatorScorer
from rocwise.training.solver.blocks import Block

CALIBRATED_MODEL = "sklearn.calibration.CalibratedClassifierCV"
NAIVE_BAYES_MODEL = "sklearn.naive_bayes.GaussianNB"
Y = np.arange(240) % 3
X = np.random.default_rng(0).normal(size=(240, 2)) + np.array([[0, 0], [2, 0], [0, 2]])[Y]


def fit_learner(config):
    learner = EstimatorLearner.from_config(config, 0, ("birch", "cedar", "maple"), False)
    return learner.fit([Block(X, Y)], X.nbytes)


def predict_with_stored_model(config, directory):
    path = directory / "final.skops"
    path.write_bytes(fit_learner(config)[0].to_bytes(config.model))
    return EstimatorScorer.from_file(path, 3, config.model).compute_scores(X, None, normalize=True)


def compute_macro_auc(scores):
    return roc_auc_score(np.eye(3)[Y], scores)


@pytest.mark.parametrize(
    ("C", "options", "expected"),
    [
        (0.25, {}, {"alpha": 4, "C": "deprecated"}),
        (None, {}, {"alpha": 0, "C": "deprecated"}),
        (0.25, {"alpha": 7}, {"alpha": 7, "C": "deprecated"}),
        (0.25, {"C": 7}, {"alpha": 1, "C": 7}),
    ],
)
def test_c_sets_alpha_of_logistic_regression(C, options, expected):
    estimator = catalog.create_estimator(TrainConfig("softmax", C=C, options=options), 0)
    assert {"alpha": estimator.alpha, "C": estimator.C} == expected


def test_unused_c_emits_warning():
    _, diagnostics = fit_learner(TrainConfig(NAIVE_BAYES_MODEL, C=0.1))
    assert diagnostics == [create_warning("unused_c", model=NAIVE_BAYES_MODEL)]
    assert "train.C has no effect" in format_diagnostic(diagnostics[0])
    assert fit_learner(TrainConfig(NAIVE_BAYES_MODEL))[1] == []


@pytest.mark.parametrize(
    ("config", "setting"),
    [
        (TrainConfig("svm", iterations=1), "train.iterations"),
        (
            TrainConfig("sklearn.linear_model.SGDClassifier", options={"max_iter": 1}),
            "train.options",
        ),
    ],
)
def test_non_convergence_emits_one_warning_with_its_setting(config, setting):
    _, diagnostics = fit_learner(config)
    assert diagnostics == [create_warning("estimator_not_converged", setting=setting)]
    assert setting in format_diagnostic(diagnostics[0])


def test_other_estimator_warning_becomes_note():
    options = {"n_estimators": 2, "oob_score": True}
    _, [diagnostic] = fit_learner(TrainConfig("random_forest", "native", options=options))
    assert not diagnostic.is_warning
    assert "random_forest warned: Some inputs do not have OOB" in format_diagnostic(diagnostic)


@pytest.mark.parametrize(
    "config",
    [
        TrainConfig("softmax"),
        TrainConfig("svm"),
        TrainConfig(NAIVE_BAYES_MODEL),
        TrainConfig("random_forest", options={"n_estimators": 3}),
        TrainConfig("random_forest", options={"n_estimators": 3, "random_state": 5}),
    ],
    ids=lambda config: config.model,
)
def test_uses_seed_matches_whether_scores_depend_on_seed(config):
    models = [catalog.create_estimator(config, seed).fit(X, Y) for seed in (3, 4)]
    first, second = (
        (getattr(model, "predict_proba", None) or model.decision_function)(X) for model in models
    )
    assert catalog.uses_seed(config) == (not np.allclose(first, second))


def test_nested_estimator_matches_sklearn(tmp_path):
    nested = {"model": "sklearn.svm.SVC", "options": {"C": 3}}
    options = {"estimator": nested, "ensemble": False, "n_jobs": 1}
    config = TrainConfig(CALIBRATED_MODEL, "native", options=options)
    expected = CalibratedClassifierCV(SVC(C=3), ensemble=False).fit(X, Y).predict_proba(X)
    assert_allclose(predict_with_stored_model(config, tmp_path), expected, atol=1e-6)


@pytest.mark.parametrize("classifier", ["svm", "rocwise.LogisticRegression"])
def test_nested_estimators_in_a_list(classifier, tmp_path):
    steps = [["expand", {"model": "sklearn.preprocessing.PolynomialFeatures"}]]
    steps.append(["classify", {"model": classifier}])
    config = TrainConfig("sklearn.pipeline.Pipeline", options={"steps": steps})
    assert compute_macro_auc(predict_with_stored_model(config, tmp_path)) > 0.8


@pytest.mark.parametrize(
    ("nested", "expected"),
    [
        ({"model": "sklearn.svm.Missing"}, r"estimator\.model: .* cannot be imported"),
        ({"model": "svm", "C": 2}, r"estimator\.C is not a setting"),
        ({"model": "svm", "options": {"toll": 1}}, r'estimator\.options: .* mean "tol"'),
        ({"model": "svm", "options": {"class_weight": {1: 5}}}, "only class indices"),
    ],
)
def test_invalid_nested_estimator_error_names_its_key(nested, expected):
    with pytest.raises(InputError, match=expected):
        fit_learner(TrainConfig(CALIBRATED_MODEL, options={"estimator": nested}))


@pytest.mark.parametrize("model", ["softmax", "sklearn.linear_model.LogisticRegression"])
def test_penalty_error_names_a_working_replacement(model, tmp_path):
    with pytest.raises(InputError, match=r"removed it.*`l1_ratio: 1` for l1"):
        fit_learner(TrainConfig(model, options={"penalty": "l1"}))
    config = TrainConfig(model, options={"l1_ratio": 1, "solver": "saga"})
    assert compute_macro_auc(predict_with_stored_model(config, tmp_path)) > 0.8
