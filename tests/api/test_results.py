"""`evaluate` and `load`, and the methods of their result."""

import json
import pickle
import re
from uuid import UUID

import numpy as np
import pandas as pd
import pytest
from factories import make_scores
from matplotlib.figure import Figure
from pytest import approx
from sklearn.metrics import average_precision_score

import rocwise

CLASS_INDICES, SCORES = make_scores(120, 3)
CLASS_NAMES = ["cat", "ant", "bee"]
LABELS = np.array(CLASS_NAMES)[CLASS_INDICES]
FRAME = pd.DataFrame(SCORES, columns=CLASS_NAMES)


@pytest.fixture(scope="module")
def result():
    return rocwise.evaluate(LABELS, SCORES, classes=CLASS_NAMES)


@pytest.mark.parametrize(
    ("labels", "scores", "classes"),
    [
        (list(LABELS), FRAME, None),
        (pd.Series(LABELS, dtype="category"), FRAME.add_prefix("p_").assign(note="x"), None),
        (LABELS, FRAME, ["ant", "bee", "cat"]),
        (LABELS, FRAME.set_axis(["x", "y", "z"], axis=1), CLASS_NAMES),
        (LABELS, pd.DataFrame(SCORES), CLASS_NAMES),
        (LABELS, np.asfortranarray(SCORES).tolist(), CLASS_NAMES),
    ],
)
def test_arrays_and_frames_give_equal_results(result, labels, scores, classes):
    assert rocwise.evaluate(labels, scores, classes=classes).to_dict() == result.to_dict()


def test_command_json_equals_to_dict(result, run_command):
    FRAME.assign(label=LABELS).to_csv("scores.csv")
    expected = json.loads(json.dumps(result.to_dict()))
    assert run_command("evaluate", "scores.csv", "--json").json == expected


@pytest.mark.parametrize("attribute", ["ovr", "ovo", "averages"])
def test_integer_weights_equal_repeated_rows(attribute):
    weights = np.arange(120) % 4
    rows = np.repeat(np.arange(120), weights)
    weighted = rocwise.evaluate(CLASS_INDICES, SCORES, weights=weights)
    repeated = rocwise.evaluate(CLASS_INDICES[rows], SCORES[rows])
    actual, expected = (
        getattr(evaluation, attribute).drop(columns=["se", "low", "high"]).to_numpy()
        for evaluation in (weighted, repeated)
    )
    assert actual == approx(expected, abs=1e-12)


def test_apply_computes_binary_metric_for_each_class_and_pair(result):
    applied = result.apply(average_precision_score)
    assert applied.ovr.to_dict() == approx(result.ovr.ap.to_dict())
    assert applied.ovo.to_dict() == approx(result.ovo.ap.to_dict())
    weighted = rocwise.evaluate(CLASS_INDICES, SCORES, weights=np.arange(120) % 5)
    assert weighted.apply(average_precision_score).ovo.tolist() == approx(weighted.ovo.ap.tolist())


def test_evaluate_copies_scores(result):
    scores = np.asfortranarray(SCORES.copy())
    evaluation = rocwise.evaluate(LABELS, scores, classes=CLASS_NAMES)
    scores[:] = 0
    assert evaluation.to_dict() == result.to_dict()


def test_result_renders_text_markdown_plot_and_html(result, tmp_path):
    assert f"Macro AUC {result.averages.auc['ovr_macro']:.4f}" in repr(result)
    assert "| cat |" in result._repr_markdown_()
    assert result.plot("cat", "bee").axes
    rocwise.evaluate(LABELS, FRAME, auc_only=True).report(tmp_path / "page.html")
    assert "bee" in (tmp_path / "page.html").read_text(encoding="utf-8")


def test_auc_only_omits_other_metrics():
    evaluation = rocwise.evaluate(CLASS_INDICES, SCORES, auc_only=True)
    assert list(evaluation.ovo) == ["auc", "se", "low", "high"]


@pytest.mark.parametrize(
    ("labels", "scores", "options", "pattern"),
    [
        (CLASS_INDICES % 2, SCORES, {}, "Give `classes`"),
        (LABELS, SCORES, {"classes": ["cat", "ant", "fly"]}, '"bee"'),
        (LABELS, FRAME[["cat", "ant"]], {}, '"bee" has no score column'),
        (LABELS, FRAME.mask(FRAME > 0.9), {}, "is NaN in row"),
        (LABELS, SCORES, {"weights": [1, 2]}, "weights has shape"),
        (LABELS, SCORES, {"groups": [None] * 120}, r"groups\[0\]"),
        (LABELS, SCORES, {"level": 95}, "level"),
        ([*LABELS[1:], np.nan], FRAME, {}, r"labels\[119\] is missing"),
        ([0, 1], [2**60, 2**60 + 1], {}, "too large"),
        (["cat"] * 120, FRAME, {}, "two classes"),
    ],
)
def test_error_names_invalid_argument(labels, scores, options, pattern):
    with pytest.raises(rocwise.InputError, match=pattern):
        rocwise.evaluate(labels, scores, **options)


def test_error_suggests_name_for_unknown_class(result):
    with pytest.raises(rocwise.InputError, match='Did you mean "bee"'):
        result.curve("cat", "bees")


def test_integer_and_string_column_names_are_matched_to_classes():
    expected = rocwise.evaluate(CLASS_INDICES, SCORES).ovr.auc.to_dict()
    reversed_frame = pd.DataFrame(SCORES)[[2, 1, 0]]
    for frame in (reversed_frame, reversed_frame.rename(columns=str)):
        assert rocwise.evaluate(CLASS_INDICES, frame).ovr.auc.to_dict() == expected
        aucs = rocwise.roc_auc_table(CLASS_INDICES, frame).diagonal()
        assert aucs.tolist() == [*expected.values()][::-1]
    with pytest.raises(rocwise.InputError, match='rename the column "cat"'):
        rocwise.evaluate(LABELS, FRAME.set_axis(["x", "ant", "cat"], axis=1), classes=CLASS_NAMES)


def test_single_column_name_selects_positive_class(result):
    mask = LABELS != "bee"
    for scores in (FRAME.ant[mask], FRAME.loc[mask, ["ant"]]):
        assert rocwise.evaluate(LABELS[mask], scores).ovr.auc["ant"] == result.ovo.auc["ant", "cat"]


def test_ids_groups_and_classes_accept_any_type():
    ids, groups = [UUID(int=row) for row in range(120)], pd.cut(np.arange(120), 40)
    actual = rocwise.evaluate(
        LABELS, SCORES, classes=dict.fromkeys(CLASS_NAMES).keys(), ids=ids, groups=groups
    )
    expected = rocwise.evaluate(LABELS, FRAME, groups=np.arange(120) // 3)
    assert actual.ovr.se.tolist() == approx(expected.ovr.se.tolist())
    assert rocwise.compare(actual, actual).shared_rows == 120


@pytest.mark.parametrize("scale", [1e-200, 1e200])
def test_results_are_invariant_to_weight_scale(result, scale):
    weighted = rocwise.evaluate(LABELS, FRAME, weights=np.full(120, scale))
    assert weighted.ovr[["auc", "se"]].to_numpy() == approx(result.ovr[["auc", "se"]].to_numpy())


def test_report_does_not_overwrite_non_html_file(result, tmp_path):
    path = tmp_path / "data.csv"
    path.write_text("data")
    with pytest.raises(rocwise.InputError, match="not a page"):
        result.report(path)
    assert path.read_text() == "data"


def test_rows_are_sorted_by_misranking_and_name_predicted_class(run_command):
    mislabeled_row = SCORES[:, 0].argmax()
    labels = np.where(np.arange(120) == mislabeled_row, "bee", LABELS)
    rows = rocwise.evaluate(labels, FRAME, ids=[f"=r{row}" for row in range(120)]).rows()
    assert rows.iloc[0, :3].tolist() == [f"=r{mislabeled_row}", "bee", "cat"]
    assert len(rows) == 120 and rows.misranked.is_monotonic_decreasing

    row, label = 7, labels[7]
    negatives_above = np.mean(FRAME[label][labels != label] > FRAME[label][row])
    positives_below = max(
        np.mean(FRAME[name][labels == name] < FRAME[name][row]) for name in {*CLASS_NAMES} - {label}
    )
    expected = np.sqrt(negatives_above * positives_below)
    assert rows.set_index("id").misranked["=r7"] == approx(expected)

    FRAME.assign(label=labels).to_csv("scores.csv", index=False)
    assert run_command("evaluate", "scores.csv", "--rows", "rows.csv").status == 0
    assert pd.read_csv("rows.csv").line[0] == mislabeled_row + 2


def test_metrics_keys_are_valid_for_experiment_trackers():
    class_names = ["a/../b (x)", "a/../b [x]", "mu"]
    result = rocwise.evaluate(np.array(class_names)[CLASS_INDICES], SCORES, classes=class_names)
    metrics = result.metrics()
    assert all(re.fullmatch(r"[\w-]+(/[\w -]+)?", key) for key in metrics)
    assert all(type(value) is float for value in metrics.values())
    assert len(metrics) == result.table.negative.isna().sum()
    assert metrics["recall/mu"] == result.ovr.recall["mu"]


def test_plot_draws_several_models_on_same_axes(result):
    ax = Figure().subplots()
    for label in ("old", "new"):
        assert result.plot("cat", ax=ax, label=label) is ax.figure
    assert [text.get_text()[:3] for text in ax.get_legend().get_texts()] == ["old", "new"]


def test_json_is_limited_to_lowest_pairs_without_all_pairs(run_command, monkeypatch):
    def get_pair_aucs(*flags):
        pairs = run_command("evaluate", "scores.csv", "--json", *flags).json["ovo"]["pairs"]
        return sorted(entry["auc"] for entries in pairs.values() for entry in entries.values())

    monkeypatch.setattr("rocwise.report.json.MAX_PAIR_COUNT", 2)
    FRAME.assign(label=LABELS).to_csv("scores.csv", index=False)
    all_aucs = get_pair_aucs("--all-pairs")
    assert len(all_aucs) == 6 and get_pair_aucs() == all_aucs[:2]


@pytest.mark.parametrize("file_name", ["scores.csv", "scores.parquet"])
@pytest.mark.parametrize("id_column", ["id", "file"])
def test_loaded_result_works_after_file_is_deleted(tmp_path, file_name, id_column):
    rng, path = np.random.default_rng(0), tmp_path / file_name
    frame = pd.DataFrame(rng.dirichlet([1, 1], 60), columns=["a", "b"]).assign(
        label=["a", "b", "none"] * 20, **{id_column: [f"row {row}" for row in range(60)]}
    )
    frame.to_csv(path, index=False) if path.suffix == ".csv" else frame.to_parquet(path)
    expected_rows = rocwise.load(path, missing="none").rows()
    result = rocwise.load(path, missing="none")
    path.unlink()
    copy = pickle.loads(pickle.dumps(result))
    assert copy.rows().equals(expected_rows) and rocwise.compare(copy, result).shared_rows == 40
