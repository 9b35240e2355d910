"""The stored model: damaged files, and other versions of rocwise and scikit-learn.

projects-2.zip holds projects that rocwise 0.3.0 stored under scikit-learn 1.9.1. It never changes.
"""

import json
import os
import shutil
from pathlib import Path
from zipfile import ZipFile

import pandas as pd
import pytest
import sklearn
import skops.io
from pandas.testing import assert_frame_equal
from sklearn.ensemble import RandomForestClassifier
from sklearn.tree import DecisionTreeClassifier

from rocwise.core import paths
from rocwise.core.config import Config
from rocwise.core.diagnostics import create_note, create_warning
from rocwise.core.errors import InputError
from rocwise.training.predict import predict_table
from rocwise.training.storage import MODEL_FORMAT, load_model

ARCHIVE = Path(__file__).parents[1] / "cases/formats/projects-2.zip"
COMMITTED_KINDS = ["forest", "logistic", "sk_l1"]
SHARED_KINDS = [*COMMITTED_KINDS, "boosting", "calibrated", "mlp", "softmax", "svc_prob", "svm"]
MANIFEST = Path("models/ova/model.json")


def extract_project(kind, directory, monkeypatch):
    with ZipFile(ARCHIVE) as archive:
        archive.extractall(directory)
    monkeypatch.chdir(directory / kind)


def read_model_files():
    return {path: path.read_bytes() for path in MANIFEST.parent.iterdir()}


def assert_project_opens(run_command):
    model_files = read_model_files()
    result = run_command("predict", "../rows.csv", "--out", "actual.csv")
    assert result.status == 0, result.stderr
    actual, expected = pd.read_csv("actual.csv"), pd.read_csv("expected.csv")
    assert_frame_equal(actual, expected, rtol=0, atol=1e-9)
    assert "Warning" not in result.stderr
    assert read_model_files() == model_files
    has_estimator = Path("models/ova/final.skops") in model_files
    assert (f"scikit-learn 1.9.1, and {sklearn.__version__}" in result.stderr) == has_estimator

    result = run_command("check", "baseline/predictions.parquet", "data/predictions.parquet")
    assert result.status == 0, result.stderr
    result = run_command("history")
    assert result.status == 0, result.stderr
    assert result.stdout


@pytest.mark.parametrize("kind", COMMITTED_KINDS)
def test_committed_project_opens(kind, run_command, tmp_path, monkeypatch):
    extract_project(kind, tmp_path, monkeypatch)
    assert_project_opens(run_command)


@pytest.mark.parametrize("kind", SHARED_KINDS)
def test_shared_project_opens(kind, get_shared_path, run_command, tmp_path, monkeypatch):
    shutil.copyfile(get_shared_path("stored") / "rows.csv", tmp_path / "rows.csv")
    shutil.copytree(get_shared_path("stored") / kind, tmp_path / kind)
    (tmp_path / kind).chmod(0o755)  # the source may be read-only
    monkeypatch.chdir(tmp_path / kind)
    assert_project_opens(run_command)


@pytest.mark.parametrize(
    ("model", "expected"),
    [("logistic", None), ("svm", sklearn.__version__)],
    ids=["built_in", "svm"],
)
def test_new_model_records_sklearn_version(model, expected, project, make_table):
    project.run(make_table(), last_stage="train_ova", train={"model": model})
    assert json.loads(MANIFEST.read_bytes())["sklearn_version"] == expected


@pytest.mark.parametrize(
    ("estimator_class", "method"),
    [(DecisionTreeClassifier, "__setstate__"), (RandomForestClassifier, "predict_proba")],
)
def test_incompatible_sklearn_error_names_both_versions(
    estimator_class, method, run_command, tmp_path, monkeypatch
):
    def raise_attribute_error(self, argument):
        raise AttributeError("no attribute 'added_later_'")

    extract_project("forest", tmp_path, monkeypatch)
    monkeypatch.setattr(sklearn, "__version__", "9.0.0")
    monkeypatch.setattr(estimator_class, method, raise_attribute_error)
    result = run_command("predict", "../rows.csv", "--out", "actual.csv")
    assert result.status == 2
    assert "written by scikit-learn 1.9.1" in result.stderr
    assert "installed scikit-learn 9.0.0" in result.stderr
    assert "`dvc repro -f train_ova`, or install scikit-learn==1.9.1" in result.stderr
    assert not Path("actual.csv").exists()


def test_model_file_cannot_authorize_its_own_types(project, make_table):
    project.run(make_table(), train={"model": "svm"})
    skops.io.dump({"estimators": [os.getcwd], "present": [0]}, paths.MODEL / "final.skops")
    with pytest.raises(InputError, match="no reason to trust"):
        project.score_table(make_table())


@pytest.mark.parametrize("name", ["model.json", "final.npz", "final.skops"])
def test_truncated_model_file_raises_input_error(project, make_table, name):
    project.run(make_table(), train={"model": "svm"})
    file = paths.MODEL / name
    file.write_bytes(file.read_bytes()[:100])
    with pytest.raises(InputError, match="damaged"):
        project.score_table(make_table())


def test_newer_format_is_rejected(project, make_table):
    project.run(make_table())
    (paths.MODEL / "model.json").write_text(json.dumps({"format": MODEL_FORMAT + 1}))
    with pytest.raises(InputError, match="newer rocwise"):
        project.score_table(make_table())


def test_format_1_model_reproduces_its_scores(project):
    directory = project.root / "tests/cases/training/format_1"
    predict_table(directory / "rows.csv", Path("scored.csv"), directory / "model", Config())
    pd.testing.assert_frame_equal(
        pd.read_csv("scored.csv"), pd.read_csv(directory / "scored.csv"), rtol=1e-9
    )


def test_manifest_keeps_its_serialized_names(project, make_table):
    project.run(make_table(), "train_ova", train={"iterations": 1}, split={"folds": 2})
    manifest = json.loads(MANIFEST.read_bytes())
    assert list(manifest) == [
        *("format", "model", "classes", "label", "id", "folds", "notes", "features"),
        *("vocabularies", "runs", "deterministic", "sklearn_version"),
    ]
    assert (manifest["format"], manifest["folds"]) == (3, 2)
    assert [note["code"] for note in manifest["notes"]] == ["not_converged"]


def test_sentences_in_format_2_are_migrated_to_diagnostics(tmp_path, monkeypatch):
    extract_project("logistic", tmp_path, monkeypatch)
    sentences = [
        'Warning: training did not converge for "a", "b". '
        "Raise train.iterations, or lower train.C.",
        'This model sees only the 64 commonest values of "shop".',
    ]
    MANIFEST.write_text(json.dumps(json.loads(MANIFEST.read_bytes()) | {"notes": sentences}))
    model, _ = load_model(paths.MODEL, "logistic")
    assert model.diagnostics == (
        create_warning("not_converged", classes=["a", "b"], setting="train.C"),
        create_note("text", text=sentences[1]),
    )
