"""Feature importance and the feature map, on data with known structure."""

import re
import shlex

import numpy as np
import pandas as pd
import pytest
from dvc.utils.hydra import apply_overrides
from pytest import approx
from sklearn.metrics import roc_auc_score

from rocwise.core.config import load_config
from rocwise.report.evaluation_summary import _describe_features, create_feature_table
from rocwise.report.html import DROP_HINT
from rocwise.report.messages import format_diagnostic
from rocwise.training import importance

FOREST = {"model": "random_forest", "strategy": "native", "options": {"n_estimators": 20}}


def make_pair_table(seed, row_count=900):
    """`coarse` separates c from the rest, `fine` separates a from b, and `random` is irrelevant."""
    rng = np.random.default_rng(seed)
    class_indices = np.arange(row_count) % 3
    direction = np.where(class_indices == 2, rng.integers(2, size=row_count), class_indices)
    columns = rng.normal(size=(3, row_count)) + np.array(
        [8 * (class_indices == 2), 2.5 * direction, 0 * direction]
    )
    frame = pd.DataFrame(columns.T, columns=["coarse", "fine", "random"])
    return frame.assign(label=np.array(list("abc"))[class_indices])


def get_top_features(findings):
    return {
        pair.positive_name + pair.negative_name: pair.important_features[0][0]
        for pair in findings.pairs
    }


def format_findings(findings):
    return "\n".join(_describe_features(findings))


def format_table_rows(findings):
    columns = create_feature_table(findings).columns
    return list(zip(*(column.format_values() for column in columns), strict=True))


def test_pair_specific_feature_is_important_and_random_feature_is_droppable(project):
    findings, _ = project.run(make_pair_table(0, 3000), "train_ova").inspect_features()
    top_features = get_top_features(findings)
    assert top_features.pop("ab") == top_features.pop("ba") == "fine"
    assert set(top_features.values()) == {"coarse"}
    assert findings.droppable_features == ("random",)
    assert findings.drop_command == """dvc exp run -S 'data.drop=["random"]'"""
    assert 'For this model, data.drop could list "random"' in format_findings(findings)


@pytest.mark.parametrize("settings", [{"train": FOREST}, {"split": {"folds": 3}}])
def test_importance_is_found_with_forest_or_folds(project, settings):
    (pair,) = project.run(make_pair_table(0), **settings).inspect_features([("a", "b")])[0].pairs
    assert [name for name, _ in pair.important_features] == ["fine"]


def test_drop_command_retains_previously_dropped_columns(project):
    table = make_pair_table(0, 3000).assign(old=1.5 * np.arange(3000) % 7)
    findings, _ = project.run(table, "train_ova", data={"drop": ["old"]}).inspect_features([])
    assert findings.drop_command.endswith("""["old","random"]'""")
    assert "commit first" in DROP_HINT


def test_inseparable_pair_has_no_important_feature(project):
    findings, _ = project.run(make_pair_table(0), data={"drop": ["fine"]}).inspect_features(
        [("a", "b")]
    )
    assert format_table_rows(findings) == [("a vs b", "none is significant", "")]


def test_pair_with_few_rows_is_not_tested(project):
    findings, _ = project.run(make_pair_table(0, 48)).inspect_features([("a", "b")])
    assert format_table_rows(findings) == [("a vs b", "not tested: too few rows", "")]
    assert format_findings(findings) == ""


def test_category_or_date_is_permuted_as_one_feature(project):
    table = make_pair_table(0)
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta((table.pop("coarse") * 30).round(), "D")
    grades = "g" + table.pop("fine").round().astype(int).astype(str)
    findings, _ = project.run(table.assign(day=days, grade=grades)).inspect_features(
        [("a", "b"), ("c", "a")]
    )
    assert get_top_features(findings) == {"ab": "grade", "ca": "day"}


def test_better_single_feature_auc_uses_all_test_rows(project, monkeypatch):
    monkeypatch.setattr(importance, "MAX_CLASS_SAMPLE_SIZE", 100)
    rng, class_indices = np.random.default_rng(0), np.arange(2400) % 3
    table = pd.DataFrame({"size": rng.normal(-2 * class_indices), "w": rng.integers(4, size=2400)})
    table = table.assign(random=rng.normal(size=2400), label=np.array(list("abc"))[class_indices])
    project.run(table, data={"weight": "w"}, predict={"normalize": False})
    findings, _ = project.inspect_features([("b", "a"), ("a", "b")])
    rows = table.loc[project.predictions.id].query("label != 'c'")
    auc = roc_auc_score(rows.label == "b", -rows["size"], sample_weight=rows.w)
    assert [pair.better_single_feature for pair in findings.pairs] == [
        ("size", approx(1 - auc)),
        None,
    ]
    assert f"size (AUC {auc:.3f}, with low values for b)" in format_findings(findings)


def test_grouped_folds_report_no_better_single_feature(project):
    rng, site = np.random.default_rng(0), np.arange(4000) % 2
    is_positive = rng.random(4000) < np.array([0.1, 0.6])[site]
    table = pd.DataFrame(
        {"x": rng.normal(is_positive), "site": site, "label": np.where(is_positive, "a", "b")}
    )
    findings, _ = project.run(table, data={"group": "site"}, split={"folds": 2}).inspect_features()
    assert [pair.better_single_feature for pair in findings.pairs] == [None, None]


def test_text_is_permuted_as_one_feature(project):
    rng, table = np.random.default_rng(0), make_pair_table(0).drop(columns="fine")
    words = rng.choice([f"word{number}" for number in range(200)], (len(table), 8))
    table["note"] = [" ".join(row) for row in words] + table.label.map(" topic{}".format)
    assert get_top_features(project.run(table).inspect_features([("a", "b")])[0]) == {"ab": "note"}


def test_findings_for_weak_model_are_attributed_to_the_model(project, get_reference_path):
    """A forest raises the AUC of this pair from 0.52 to 0.84 on the same columns."""
    table = pd.read_csv(get_reference_path("hpc_data.csv"))
    findings, _ = project.run(table, data={"label": "class"}).inspect_features(
        [("M", "F"), ("F", "M")]
    )
    sentences = format_findings(findings).splitlines()
    assert sentences
    assert all("model" in sentence and "needed" not in sentence for sentence in sentences)


def test_single_feature_auc_matches_sklearn_on_letters(project, get_reference_path):
    table = pd.read_csv(get_reference_path("letter_recognition.csv"))[:8000]
    project.run(table, data={"label": "lettr"}, predict={"normalize": False})
    findings, _ = project.inspect_features(
        [("H", "O"), ("O", "H"), ("G", "C"), ("O", "Q"), ("S", "Z")]
    )
    tested = table.loc[project.predictions.id]
    entries = [(title, text) for title, _, text in format_table_rows(findings) if text]
    assert entries
    for title, text in entries:
        name, auc, direction, letter = re.match(
            r"(.+) \(AUC (.+), with (.+) values for (.)", text
        ).groups()
        rows = tested[tested.lettr.isin(title.split(" vs "))]
        values = rows[name] if direction == "high" else -rows[name]
        assert auc == f"{roc_auc_score(rows.lettr == letter, values):.3f}"


def test_300_letter_rows_give_no_droppable_feature(project, get_reference_path):
    table = pd.read_csv(get_reference_path("letter_recognition.csv"))
    table["label"] = np.where(table.pop("lettr") < "N", "early", "late")
    for seed in range(5):
        findings, _ = project.run(
            table.sample(300, random_state=seed), "train_ova"
        ).inspect_features()
        assert findings.droppable_features == ()


@pytest.mark.parametrize("train", [{}, FOREST])
def test_interacting_features_are_not_droppable(project, train):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(1500, 3)), columns=[*"xyz"])
    table["label"] = np.where(table.x * table.y > 0, "same", "differ")
    findings, _ = project.run(table, "train_ova", train=train).inspect_features([])
    assert not {"x", "y"} & set(findings.droppable_features)


def test_jointly_important_weak_features_are_not_droppable(project):
    rng, class_indices = np.random.default_rng(0), np.arange(8000) % 2
    table = pd.DataFrame(rng.normal(np.outer(class_indices, [1.5] + [0.1] * 60))).add_prefix("x")
    findings, _ = project.run(table.assign(label=class_indices), "train_ova").inspect_features([])
    assert findings.droppable_features == ()


def test_only_predictor_of_one_class_is_not_droppable(project):
    rng, class_indices = np.random.default_rng(0), np.arange(6000) % 30
    table = pd.DataFrame(rng.normal(np.eye(30)[class_indices] * 4)).add_prefix("x")
    table = table.assign(random=rng.normal(size=6000), label=class_indices)
    assert set(project.run(table, "train_ova").inspect_features([])[0].droppable_features) == {
        "random"
    }


def test_wide_table_is_screened_before_testing(project):
    random = np.random.default_rng(1).normal(size=(900, 40))
    table = pd.DataFrame(random).add_prefix("n").join(make_pair_table(0))
    findings, feature_map = project.run(table).inspect_features([("a", "b")])
    assert get_top_features(findings) == {"ab": "fine"}
    assert "only the 32 features" in format_diagnostic(findings.diagnostics[0])
    assert feature_map.is_projected
    assert feature_map.points.shape == (225, 2)


@pytest.mark.parametrize(
    "name", ["it's", 'a "b"', "a,b]", "back\\", "$HOME", "a:b=c", "猫", "7", "${x}", "a\\${x}"]
)
def test_drop_command_round_trips_through_shell_and_dvc(name, tmp_path):
    (path := tmp_path / "params.yaml").write_text("data: {drop: []}")
    apply_overrides(path, shlex.split(importance.format_drop_command(["x", name]))[-1:])
    assert load_config(path).data.drop == ("x", name)


@pytest.mark.parametrize("train", [{}, FOREST, {"model": "svm"}])
def test_two_feature_map_shows_decision_regions(project, make_table, train):
    table = make_table()
    _, feature_map = project.run(table, train=train).inspect_features([])
    assert (feature_map.axis_labels, feature_map.is_projected, feature_map.total_row_count) == (
        ("x1", "x2"),
        False,
        60,
    )
    assert feature_map.points == approx(table.loc[project.predictions.id, ["x1", "x2"]].to_numpy())
    assert list(feature_map.is_misclassified) == list(
        project.scores.argmax(axis=1) != feature_map.class_indices
    )
    left, right, bottom, top = feature_map.extent
    corners = project.score_table(f"x1,x2\n{right},{bottom}\n{left},{top}\n").predicted
    assert list(corners) == ["cedar", "maple"]
    assert (feature_map.predicted_indices[0, -1], feature_map.predicted_indices[-1, 0]) == (1, 2)
    assert feature_map.margins[1, 0, -1] > 0 > feature_map.margins[1, -1, 0]


def test_map_has_a_row_of_every_class(project, make_table, monkeypatch):
    monkeypatch.setattr(importance, "MAP_POINT_COUNT", 20)
    table = make_table(480).assign(label=np.arange(480) % 40)
    assert len(set(project.run(table).inspect_features([])[1].class_indices)) == 40


@pytest.mark.parametrize("shape", [(200, 2), (200, 30), (50, 400)])
def test_principal_plane_matches_svd(shape):
    matrix = np.random.default_rng(0).normal(3, size=shape)
    matrix[:, :2] *= [40, 20]
    left_vectors, singular_values, _ = np.linalg.svd(matrix - matrix.mean(axis=0))
    expected = left_vectors[:, :2] * singular_values[:2]
    actual = importance.compute_principal_projection(matrix)
    assert actual * np.sign((actual * expected).sum(axis=0)) == approx(expected, abs=1e-6)
