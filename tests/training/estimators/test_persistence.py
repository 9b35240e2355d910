"""Stored estimators load unchanged, and a tree with an invalid index is rejected before use.

estimators.zip holds rocwise's own estimators as the releases with formats 1 and 2 stored them,
each with its scores for the iris data. It never changes.
"""

import json
from pathlib import Path
from zipfile import ZipFile

import numpy as np
import pytest
import skops.io
from numpy.testing import assert_allclose, assert_array_equal
from sklearn import ensemble
from sklearn.datasets import load_iris
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import PolynomialFeatures
from sklearn.tree import DecisionTreeClassifier

from rocwise import InputError, LogisticRegression, OneVsAll
from rocwise.training.estimators.adapters import EstimatorScorer

RELEASED_ARCHIVE = Path(__file__).parents[2] / "cases/formats/estimators.zip"
X, Y = load_iris(return_X_y=True)


def save_and_load(estimator, directory):
    path = directory / "final.skops"
    skops.io.dump({"estimators": [estimator], "present": np.arange(3)}, path)
    return EstimatorScorer.from_file(path, 3, "sklearn.tree.DecisionTreeClassifier")


def create_polynomial_tree():
    return make_pipeline(PolynomialFeatures(), DecisionTreeClassifier(max_leaf_nodes=6))


@pytest.mark.parametrize(
    "estimator",
    [
        DecisionTreeClassifier(ccp_alpha=0.01),
        ensemble.RandomForestClassifier(2),
        ensemble.GradientBoostingClassifier(n_estimators=2),
        ensemble.HistGradientBoostingClassifier(max_iter=2),
        ensemble.BaggingClassifier(create_polynomial_tree(), 2, max_features=2),
    ],
    ids=lambda estimator: type(estimator).__name__,
)
def test_valid_trees_load(estimator, tmp_path):
    scores = save_and_load(estimator.fit(X, Y), tmp_path).compute_scores(X, None, normalize=True)
    assert_array_equal(scores, estimator.predict_proba(X))


@pytest.mark.parametrize(
    ("field", "value"),
    [
        ("left_child", 0),
        ("right_child", 10**6),
        ("right_child", -1),
        ("feature", 4),
        ("feature", -2),
    ],
)
def test_forest_with_invalid_index_is_rejected(field, value, tmp_path):
    forest = ensemble.RandomForestClassifier(2).fit(X, Y)
    tree = forest.estimators_[1].tree_
    state = tree.__getstate__()
    state["nodes"][field][0] = value
    tree.__setstate__(state)
    with pytest.raises(InputError, match=r"final\.skops is corrupt.*Train the model again"):
        save_and_load(forest, tmp_path)


@pytest.mark.parametrize(
    ("field", "value"), [("left", 0), ("right", 10**6), ("feature_idx", 4), ("is_categorical", 1)]
)
def test_boosted_tree_with_invalid_index_is_rejected(field, value, tmp_path):
    boosted = ensemble.HistGradientBoostingClassifier(max_iter=2).fit(X, Y)
    boosted._predictors[1][2].nodes[field][0] = value
    with pytest.raises(InputError, match="is corrupt"):
        save_and_load(boosted, tmp_path)


@pytest.mark.parametrize("format_version", [1, 2])
@pytest.mark.parametrize(
    ("strategy", "expected_class"), [("ova", OneVsAll), ("native", LogisticRegression)]
)
def test_released_rocwise_estimator_loads(format_version, strategy, expected_class, tmp_path):
    stem = f"{strategy}-{format_version}"
    with ZipFile(RELEASED_ARCHIVE) as archive:
        path = Path(archive.extract(f"{stem}.skops", tmp_path))
        expected = json.loads(archive.read(f"{stem}.json"))
    scorer = EstimatorScorer.from_file(path, 3, "rocwise.LogisticRegression")
    assert [type(estimator) for estimator in scorer.estimators] == [expected_class]
    assert scorer.estimators[0].coef_.shape == (3, 4)
    assert_allclose(scorer.compute_scores(X, None, normalize=True), expected, rtol=0, atol=1e-12)


def test_new_archive_names_rocwise_estimators_by_public_path(tmp_path):
    model, path = OneVsAll(LogisticRegression()).fit(X, Y), tmp_path / "final.skops"
    model_name = "rocwise.LogisticRegression"
    path.write_bytes(EstimatorScorer([model], np.arange(3), 3).to_bytes(model_name))
    type_names = skops.io.get_untrusted_types(file=path)
    assert type_names == ["rocwise.LogisticRegression", "rocwise.OneVsAll"]
    scores = EstimatorScorer.from_file(path, 3, model_name).compute_scores(X, None, normalize=True)
    assert_array_equal(scores, model.predict_proba(X))
