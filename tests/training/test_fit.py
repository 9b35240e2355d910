"""Selecting and training a model."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.svm import SVC, LinearSVC

from rocwise.core import limits, paths
from rocwise.core.errors import InputError
from rocwise.io.loading import load_stored_predictions
from rocwise.training import model as model_module
from rocwise.training.fit import train_model
from rocwise.training.predict import predict_held_out
from rocwise.training.storage import load_model

SMALL_FOREST = {"n_estimators": 5}
CUSTOM_ESTIMATORS = """
import os
from sklearn.naive_bayes import GaussianNB

class Storable(GaussianNB):
    pass

class Unstorable(GaussianNB):
    def fit(self, X, y):
        assert len(X) < 100, "the storage check must precede the full fit"
        self.hook_ = os.getcwd
        return super().fit(X, y)
"""


def read_outputs():
    files = [*Path("data").iterdir(), *paths.MODEL.iterdir()]
    return {path: path.read_bytes() for path in files}


@pytest.mark.parametrize(
    ("train", "reference_estimator"),
    [
        ({"model": "softmax", "C": 0.1}, LogisticRegression(alpha=10)),
        ({"strategy": "native", "C": None}, LogisticRegression(alpha=0)),
        ({"model": "svm", "C": 0.1}, LinearSVC(C=0.1)),
        ({"model": "svm", "options": {"kernel": "rbf"}}, OneVsRestClassifier(SVC())),
        (
            {"model": "random_forest", "strategy": "native", "options": SMALL_FOREST},
            RandomForestClassifier(random_state=3, **SMALL_FOREST),
        ),
        (
            {"model": "random_forest", "options": SMALL_FOREST},
            OneVsRestClassifier(RandomForestClassifier(random_state=3, **SMALL_FOREST)),
        ),
        (
            {"model": "gradient_boosting", "strategy": "native", "options": {"max_iter": 3}},
            HistGradientBoostingClassifier(max_iter=3),
        ),
        (
            {"model": "gradient_boosting", "options": {"max_iter": 3}},
            OneVsRestClassifier(HistGradientBoostingClassifier(max_iter=3)),
        ),
        ({"model": "sklearn.naive_bayes.GaussianNB"}, OneVsRestClassifier(GaussianNB())),
    ],
)
def test_stored_model_scores_match_sklearn(project, make_table, train, reference_estimator):
    table = make_table()
    project.run(table, train=train, split={"seed": 3})
    is_training = (project.labels.part == "train").to_numpy()
    points = table[["x1", "x2"]].to_numpy()
    points = (points - points[is_training].mean(axis=0)) / points[is_training].std(axis=0)
    reference_estimator.fit(points[is_training], table.label[is_training])
    expected = (
        getattr(reference_estimator, "predict_proba", None) or reference_estimator.decision_function
    )
    expected = expected(points[~is_training])
    is_defined = expected.any(axis=1) & ~np.isnan(expected).any(axis=1)
    assert project.scores[is_defined] == approx(expected[is_defined], abs=1e-4)


@pytest.mark.parametrize("train", [{}, {"model": "random_forest", "options": SMALL_FOREST}])
def test_normalize_false_returns_unnormalized_scores(project, make_table, train):
    raw = project.run(make_table(), train=train, predict={"normalize": False}).scores
    assert np.ptp(raw.sum(axis=1)) > 0.1
    has_score = raw.any(axis=1)
    expected = raw[has_score] / raw[has_score].sum(axis=1, keepdims=True)
    assert project.run(make_table(), train=train).scores[has_score] == approx(expected)


@pytest.mark.parametrize("model", ["logistic", "softmax"])
def test_integer_weights_equal_repeated_rows(project, make_table, model):
    table = make_table(w=np.arange(240) % 4, soil=["a", "b", "c"] * 80)
    table.loc[::7, "x1"], table.loc[0, "soil"] = np.nan, "weightless"
    settings = {"split": {"test_size": 0}, "train": {"model": model}}
    weighted = project.run(table, data={"weight": "w"}, **settings).scores
    auc = project.macro_auc
    project.run(table.loc[table.index.repeat(table.w)], data={"drop": "w"}, **settings)
    assert project.scores == approx(weighted.repeat(table.w, axis=0), abs=1e-3)
    assert project.macro_auc == approx(auc, abs=1e-4)


@pytest.mark.parametrize("model", ["logistic", "softmax", "gradient_boosting"])
def test_high_cardinality_category_is_learned(project, model):
    rng = np.random.default_rng(0)
    shops = rng.zipf(1.3, 3000) % 300
    labels = np.where(rng.random(3000) < 0.9, shops % 2, 1 - shops % 2)
    table = pd.DataFrame({"shop": [f"s{shop}" for shop in shops], "label": labels})
    train = {"model": model, "options": {"max_iter": 30} if "_" in model else {}}
    project.run(table, split={"duplicates": "independent"}, train=train)
    assert project.macro_auc > 0.8
    assert project.model.final_fit.encoding.is_sparse.all() == (
        "most frequent" not in project.messages
    )
    assert project.inspect_features()[0].pairs[0].important_features[0][0] == "shop"


def test_date_periodicity_is_learned(project):
    days = pd.date_range("2020-01-01", periods=900)
    table = pd.DataFrame({"day": days, "label": np.where(days.day_of_week < 5, "work", "rest")})
    assert project.run(table).macro_auc > 0.99


def test_non_convergence_is_a_warning(project, make_table):
    for train in ({"iterations": 1}, {"model": "softmax", "iterations": 1}):
        assert project.run(make_table(), train=train).messages.startswith(
            "Warning: training did not conv"
        )


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ({"model": "randomforest"}, 'Did you mean "random_forest"'),
        ({"model": "sklearn.svm.Nothing"}, "cannot be imported"),
        ({"model": "sklearn.linear_model.Ridge"}, "neither predict_proba nor decision_function"),
        ({"model": "svm", "C": None}, "needs a penalty"),
        ({"model": "random_forest", "options": {"n_estimator": 5}}, 'mean "n_estimators"'),
        ({"model": "random_forest", "options": {"n_estimators": -5}}, "'n_estimators' parameter"),
        ({"options": {"tol": 1}}, "takes no options"),
        ({"model": "sklearn.neighbors.KNeighborsClassifier"}, "takes no sample weights"),
    ],
)
def test_invalid_model_error_names_the_cause(project, make_table, train, message):
    with pytest.raises(InputError, match=message):
        project.run(make_table(w=2), data={"weight": "w"}, train=train)


def test_custom_estimator_is_trusted_only_if_config_names_it(project, make_table):
    Path("custom_models.py").write_text(CUSTOM_ESTIMATORS)
    assert project.run(make_table(), train={"model": "custom_models.Storable"}).macro_auc > 0.8
    with pytest.raises(InputError, match=r"custom_models\.Storable.* no reason to trust"):
        load_model(paths.MODEL, trusted_model_name="random_forest")
    with pytest.raises(InputError, match=r"cannot be stored without pickle.*getcwd"):
        project.run(make_table(), train={"model": "custom_models.Unstorable"})


def test_repeated_run_writes_identical_bytes(project, make_table):
    table = make_table(soil=["a", "b", ""] * 80)
    project.run(table, split={"folds": 2})
    first = read_outputs()
    project.run(table, split={"folds": 2})
    assert read_outputs() == first


def test_disk_shards_give_same_scores_as_memory(project, make_table, monkeypatch):
    table = make_table(1200, w=np.arange(1200) % 3, shop=[f"s{n % 100}" for n in range(1200)])
    table.to_parquet(path := Path("table.parquet").absolute())
    settings = {"data": {"weight": "w"}, "split": {"folds": 2}}
    single_batch = project.run(path, **settings).scores
    monkeypatch.setattr(model_module, "BATCH_VALUE_COUNT", 20_000)
    in_memory = project.run(path, **settings).scores

    orphaned_directory = paths.SCRATCH / f"train-{2**31 - 1}"
    orphaned_directory.mkdir(parents=True)
    monkeypatch.setattr(limits, "MAX_IN_MEMORY_BYTES", 0)
    assert (project.run(path, **settings).scores == in_memory).all()
    assert in_memory == approx(single_batch, abs=2e-3)
    assert not paths.SCRATCH.exists()


def test_estimator_that_exceeds_memory_is_rejected(project, make_table, monkeypatch):
    monkeypatch.setattr("rocwise.training.estimators.adapters.TABLE_COPY_COUNT", 10**12)
    with pytest.raises(InputError, match=r"Training svm on 180 rows needs about .* GB"):
        project.run(make_table(), train={"model": "svm"})


@pytest.mark.parametrize("suffix", ["csv", "parquet"])
def test_default_path_imports_no_slow_library(project, make_table, suffix):
    days = pd.date_range("2024-01-01", periods=600)  # under 30 test rows a class need Student's t
    table = make_table(
        600, soil=["a", "b", None] * 200, day=days.strftime("%d %b %Y"), wet=[True, False] * 300
    )
    table = pd.concat([table, table[:9], table[:1].assign(label=None)], ignore_index=True)
    getattr(table, f"to_{suffix}")(f"table.{suffix}")
    paths.PARAMS.write_text(f"data: {{path: table.{suffix}}}\nreport: {{by: [soil, day]}}")
    script = f"""
import runpy, sys
from pathlib import Path
sys.path.insert(0, stages := {str(project.root / "stages")!r})
for stage in {project.stage_names}:
    runpy.run_path(f"{{stages}}/{{stage}}.py", run_name="__main__")
from rocwise.core import paths
from rocwise.core.config import load_config
from rocwise.training.importance import inspect_features
from rocwise.training.predict import predict_table
predict_table(Path("table.{suffix}"), Path("out.csv"), paths.MODEL, load_config())
pairs = [("birch", "cedar")]
inspect_features(paths.DATASET, paths.LABELS, paths.MODEL, pairs, load_config())
print(*{{"pandas", "sklearn", "scipy", "matplotlib"}} & set(sys.modules))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout.strip()) == (0, ""), result.stderr


@pytest.mark.parametrize("settings", [{"learning_rate": 1e6}, {"C": 1e-4}])
def test_diverged_gradient_descent_writes_no_model(project, make_table, settings):
    with pytest.raises(InputError, match=r"diverged.*Lower train\.learning_rate"):
        project.run(make_table(), train={"solver": "gd", **settings})
    assert not paths.MODEL.exists()


def test_class_without_training_rows_scores_zero(project, make_table):
    table = make_table(day=np.arange(240))
    table.loc[220:, "label"] = "rowan"
    scores = project.run(table, split={"time": "day"}).predictions.rowan
    assert (scores == 0).all()


@pytest.mark.parametrize("strategy", ["native", "ova"])
def test_class_weights_are_matched_by_class_name(project, make_table, strategy):
    table = make_table().replace({"birch": "1", "cedar": "2", "maple": "3"})
    train = {"model": "sklearn.linear_model.LogisticRegression", "strategy": strategy}
    weighted = table.assign(w=np.where(table.label == "1", 9, 1))
    expected = project.run(weighted, train=train, data={"weight": "w"}).scores
    project.run(table, train=train | {"options": {"class_weight": {1: 9}}})
    assert project.scores == approx(expected, abs=0.02)
    with pytest.raises(InputError, match='"0" is not a class'):
        project.run(table, train=train | {"options": {"class_weight": {0: 9}}})


@pytest.mark.parametrize(
    ("train", "message"),
    [
        ({"model": "builtins.dict"}, "does not make a scikit-learn estimator"),
        (
            {"model": "sklearn.neighbors.KNeighborsClassifier", "options": {"n_neighbors": 500}},
            "n_neighbors = 500.*Check train.options",
        ),
    ],
)
def test_estimator_that_cannot_score_is_rejected_in_training(project, make_table, train, message):
    with pytest.raises(InputError, match=message):
        project.run(make_table(), "train_ova", train=train)


@pytest.mark.parametrize("folds", [None, 2])
def test_each_run_uses_the_next_seed_on_the_same_split(project, make_table, folds):
    train = {"model": "random_forest", "strategy": "native", "options": SMALL_FOREST}
    split = {"seed": 4, "folds": folds}
    project.run(make_table(), train=train | {"runs": 3}, split=split)
    stored = load_stored_predictions(paths.PREDICTIONS)
    runs = [run.scores.read_column(0) for run in stored.runs]
    assert len(runs) == 3 and not stored.provenance.is_deterministic
    assert folds is None or list(stored.fold_indices) == list(project.labels.fold - 1)
    for seed, scores in enumerate(runs, start=4):
        project.run(
            make_table(),
            train=train | {"options": SMALL_FOREST | {"random_state": seed}},
            split=split,
        )
        assert list(project.scores[:, 0]) == list(scores)
        assert project.provenance["deterministic"]


def test_deterministic_model_is_trained_once(project, make_table):
    project.run(make_table(), train={"runs": 3})
    assert project.provenance["deterministic"]
    assert project.model.run_count == 1
    assert "trained once" in project.messages


def test_training_and_scoring_use_only_the_given_paths(project, make_table, monkeypatch, capfd):
    expected = project.run(make_table(), train={"runs": 2}).predictions
    input_paths, config = (paths.DATASET.absolute(), paths.LABELS.absolute()), project.config
    Path("other").mkdir()
    monkeypatch.chdir("other")
    capfd.readouterr()
    output_path, scratch_directory = Path("scores.parquet"), Path("scratch")
    with monkeypatch.context() as patch:
        patch.setattr(limits, "MAX_IN_MEMORY_BYTES", 0)
        model = train_model(*input_paths, config.train, 1, scratch_directory=scratch_directory)
    assert predict_held_out(model, *input_paths, output_path, config.predict, ()) == ()
    assert list(Path().iterdir()) == [output_path]
    pd.testing.assert_frame_equal(pd.read_parquet(output_path), expected)
    assert [diagnostic.code for diagnostic in model.diagnostics] == ["deterministic_runs"]
    assert capfd.readouterr() == ("", "")
