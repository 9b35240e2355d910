"""The stages' outputs, without DVC."""

import csv
import html
import json
import re
from pathlib import Path

import numpy as np
import pytest
from factories import make_predictions, make_scores
from markdown_it import MarkdownIt
from projects import EVALUATION_STAGE_NAMES, ROOT, STAGE_NAMES, Project, run_stages
from sklearn.metrics import cohen_kappa_score, roc_auc_score, top_k_accuracy_score

from rocwise import InputError
from rocwise.core import paths
from rocwise.core.config import RocConfig
from rocwise.io.storage import save_predictions
from rocwise.pipeline.roc_stages import MAX_PLOT_POINT_COUNT, load_stage_results, write_ovr_results

SPECIAL_NAMES = (
    "</script><b>",
    "a|b",
    "$x_$",
    "../up",
    "=1+1",
    "_hidden",
    "猫",
    "long " * 60 + "end",
)


@pytest.fixture(autouse=True)
def enter_empty_directory(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)


def write_input(name, header, rows):
    """Write `header` and `rows` to the file `name`, and make it data.path."""
    with Path(name).open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([header, *rows])
    paths.PARAMS.write_text(f"data: {{path: {name}}}")


def write_training_table():
    """`size` separates c from the rest, only `tone` separates a from b, and `noise` is useless."""
    class_indices = np.arange(1800) % 3
    features = np.random.default_rng(0).normal(size=(1800, 3))
    features += np.array([[0, -2, 0], [0, 2, 0], [8, 0, 0]])[class_indices]
    rows = [["abc"[index], *row] for index, row in zip(class_indices, features, strict=True)]
    write_input("table.csv", ["label", "size", "tone", "noise"], rows)


def read_report_files():
    files = filter(Path.is_file, Path("reports").rglob("*"))
    return {path.relative_to("reports").as_posix(): path.read_bytes() for path in files}


def test_dvc_plot_has_an_accurate_curve_for_each_of_100_classes():
    class_indices, scores = make_scores(30_000, 100, signal=1, is_graded=True)
    save_predictions(paths.PREDICTIONS, make_predictions(class_indices, scores))
    write_ovr_results(RocConfig(), None)
    points = json.loads(paths.OVR_PLOT.read_text())
    assert len(points) <= MAX_PLOT_POINT_COUNT + 4 * 100
    for index in range(100):
        curve = [(p["tpr"], p["fpr"]) for p in points if p["class"] == f"class {index}"]
        expected = roc_auc_score(class_indices == index, scores[:, index])
        assert np.trapezoid(*np.array(curve).T) == pytest.approx(expected, abs=0.005)


def test_report_escapes_class_names_and_is_reproducible(capfd, tmp_path):
    class_indices, scores = make_scores(160, len(SPECIAL_NAMES), signal=2.0, is_graded=True)
    rows = [[SPECIAL_NAMES[index], *row] for index, row in zip(class_indices, scores, strict=True)]
    write_input("table.csv", ["label", *SPECIAL_NAMES], rows)
    run_stages("load_predictions", *EVALUATION_STAGE_NAMES)
    files = read_report_files()
    figures = ["figures/classes.png", "figures/pairs.png", "figures/heatmap.png"]
    assert files.keys() == {"index.html", "summary.md", *figures}
    assert "</script><b> vs a|b" in capfd.readouterr().out

    rendered = MarkdownIt("commonmark").enable("table").render(files["summary.md"].decode())
    assert set(SPECIAL_NAMES) <= set(map(html.unescape, re.findall("<td>([^<]*)</td>", rendered)))
    assert re.findall('<img src="(.*?)"', rendered) == figures

    Path("reports/figures/stale.png").touch()
    Project(tmp_path).run(f"python -W error {ROOT}/stages/report.py")  # with another hash seed
    assert read_report_files() == files


def test_report_describes_features_only_if_the_model_made_the_predictions(capfd, tmp_path):
    write_training_table()
    run_stages(*STAGE_NAMES)
    stdout = capfd.readouterr().out
    assert 'data.drop could list "noise":' in stdout
    assert 'most important feature is "tone"' in stdout
    assert "Try another" not in stdout

    files = read_report_files()
    summary, page = files["summary.md"].decode(), files["index.html"].decode()
    assert re.search(r"\| a vs b \| tone \([\d.]+\) \|", summary)
    assert re.search(r"^    dvc exp run .*data\.drop.*noise", summary, re.MULTILINE)
    assert "figures/rows.png" in files
    assert "in a projection" in page
    assert str(tmp_path) not in page + summary

    rows = [["x", 0.8, 0.2], ["x", 0.4, 0.6], ["y", 0.3, 0.7], ["y", 0.5, 0.5]]
    write_input("scores.csv", ["label", "x", "y"], rows)
    run_stages("load_predictions", *EVALUATION_STAGE_NAMES)
    assert "figures/rows.png" not in read_report_files(), "the report used the earlier model"


def test_sklearn_pin_applies_only_to_sklearn_estimators():
    write_training_table()
    Path("constraints.txt").write_text("numpy==1.0\nscikit-learn==1.9.1\n")
    run_stages("make_data", "split_labels", "train_ova")
    assert paths.MODEL.is_dir()
    paths.PARAMS.write_text("{data: {path: table.csv}, train: {model: svm}}")
    with pytest.raises(InputError, match=r"constraints\.txt pins scikit-learn 1\.9\.1, but"):
        run_stages("train_ova")


def test_stages_evaluate_multilabel_predictions():
    generator = np.random.default_rng(0)
    labels = generator.integers(2, size=(100, 3))
    scores = (labels + 2 * generator.random(labels.shape)) / 3
    header = [f"{role}_{name}" for role in ("true", "prob") for name in "abc"]
    write_input("table.csv", header, np.hstack([labels, scores]).tolist())
    run_stages("load_predictions", *EVALUATION_STAGE_NAMES)
    expected = roc_auc_score(labels, scores)
    assert json.loads(paths.OVR_METRICS.read_text())["ovr_macro"] == pytest.approx(expected)
    files = read_report_files()
    assert files.keys() == {"index.html", "summary.md", "figures/classes.png"}
    assert f"Macro AUC {expected:.4f}" in files["summary.md"].decode()


def test_report_without_scores_has_the_confusion_matrix():
    write_input("table.csv", ["label", "predicted"], ["aa", "ab", "bb", "bb", "cc", "ca"] * 10)
    run_stages("load_predictions", *EVALUATION_STAGE_NAMES)
    files = read_report_files()
    assert files.keys() == {"index.html", "summary.md", "figures/confusion.png"}
    assert b"![Confusion matrix](figures/confusion.png)" in files["summary.md"]


def test_training_applies_top_k_and_ordinal():
    write_training_table()
    paths.PARAMS.write_text("data: {path: table.csv, ordinal: true}")
    with pytest.raises(InputError, match=r"data\.ordinal needs the order .* in data\.classes"):
        run_stages("make_data")

    paths.PARAMS.write_text("data: {path: table.csv, top_k: 2, ordinal: true, classes: [a, c, b]}")
    run_stages(*STAGE_NAMES[:-1])
    predictions, estimates = load_stage_results(RocConfig())
    labels, scores = predictions.targets.class_indices, predictions.scores.read_columns([0, 1, 2]).T
    kappa = cohen_kappa_score(labels, scores.argmax(axis=1), labels=[0, 2, 1], weights="quadratic")
    assert estimates["quadratic_kappa"].value == pytest.approx(kappa)
    assert estimates["top_k_accuracy"].value == pytest.approx(top_k_accuracy_score(labels, scores))
