"""Multilabel predictions, against scikit-learn, binary evaluations and the jackknife."""

import json
import re

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn import metrics

import rocwise
from rocwise.cli.main import main
from rocwise.core.config import RocConfig
from rocwise.core.errors import InputError
from rocwise.core.limits import MAX_CLASS_COUNT
from rocwise.evaluation.estimation import estimate_metrics
from rocwise.io.loading import convert_arrays

NAMES = ["knot", "moss", "rot", "split"]


def make_multilabel(row_count=400, separation=1.5, seed=0):
    """Return correlated labels, and logits whose errors are correlated too."""
    generator = np.random.default_rng(seed)
    latent, errors = generator.normal(size=(2, row_count, 1)) + generator.normal(
        size=(2, row_count, len(NAMES))
    )
    labels = (latent > np.linspace(0, 1.5, len(NAMES))).astype(int)
    return labels, (separation * labels + errors / 1.4 - 1).round(2)


def to_probabilities(logits):
    return 1 / (1 + np.exp(-logits))


def compute_reference(labels, scores, weights=None):
    """Return scikit-learn's value of each average."""
    options, predicted = {"sample_weight": weights}, scores > 0.5
    decisions = {**options, "zero_division": 0}
    return {
        "ovr_macro": metrics.roc_auc_score(labels, scores, **options),
        "ovr_weighted": metrics.roc_auc_score(labels, scores, average="weighted", **options),
        "macro_ap": metrics.average_precision_score(labels, scores, **options),
        "macro_precision": metrics.precision_score(labels, predicted, average="macro", **decisions),
        "macro_recall": metrics.recall_score(labels, predicted, average="macro", **decisions),
    } | {
        f"{average}_f1": metrics.f1_score(labels, predicted, average=average, **decisions)
        for average in ("macro", "weighted", "micro")
    }


def get_overall(result):
    table = result.table
    return table[table.positive.isna()].dropna(subset=["se"]).set_index("metric")


def write_paired(path, labels, scores, **columns):
    frame = pd.DataFrame(labels, columns=[f"true_{name}" for name in NAMES])
    frame[[f"prob_{name}" for name in NAMES]] = scores
    frame.assign(**columns).to_csv(path, index=False)
    return str(path)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_averages_equal_scikit_learn(is_weighted):
    labels, logits = make_multilabel()
    logits[:, 3] -= 10  # a label that is never predicted
    weights = np.random.default_rng(1).integers(0, 4, len(labels)) if is_weighted else None
    result = rocwise.evaluate(labels, logits, scale="logits", weights=weights)
    expected = compute_reference(labels, to_probabilities(logits), weights)
    assert get_overall(result).value.to_dict() == approx(expected, abs=1e-12)


@pytest.mark.parametrize("role", [None, "weights", "groups", "folds"])
def test_each_label_equals_its_binary_evaluation(role):
    labels, logits = make_multilabel()
    options = {role: 1 + np.arange(len(labels)) % (3 if role == "folds" else 40)} if role else {}
    scores, fields = to_probabilities(logits), ["value", "se", "low", "high"]
    table = rocwise.evaluate(labels, scores, classes=NAMES, **options).table
    for index, name in enumerate(NAMES):
        binary = rocwise.evaluate(labels[:, index], scores[:, index], **options).table
        actual, expected = (
            frame[(frame.positive == positive) & frame.negative.isna()].set_index("metric")[fields]
            for frame, positive in ((table, name), (binary, "1"))
        )
        assert {*actual.index} == {"auc", "ap", "pauc", "sensitivity", "precision", "recall", "f1"}
        assert actual.to_numpy() == approx(expected.loc[actual.index].to_numpy(), abs=1e-10)


def test_standard_errors_of_averages_match_the_jackknife():
    labels, logits = make_multilabel(300)
    scores = to_probabilities(logits)
    actual = get_overall(rocwise.evaluate(labels, scores))
    values = pd.DataFrame(
        rocwise.evaluate(np.delete(labels, row, 0), np.delete(scores, row, 0)).metrics()
        for row in range(len(labels))
    )[actual.index]
    expected = np.sqrt((len(labels) - 1) * values.var(ddof=0))
    assert actual.se.to_numpy() == approx(expected.to_numpy(), rel=0.04)


def test_copies_of_one_label_do_not_narrow_the_interval():
    labels, logits = make_multilabel()
    result = rocwise.evaluate(labels[:, [0] * 5], logits[:, [0] * 5])
    assert result.averages.loc["ovr_macro", "se"] == approx(result.ovr.se.iloc[0])


def test_constant_labels_are_omitted_from_the_aucs():
    labels, logits = make_multilabel()
    labels[:, 2], labels[:, 3], scores = 0, 1, to_probabilities(logits)
    document = rocwise.evaluate(labels, scores).to_dict()
    expected = metrics.roc_auc_score(labels[:, :2], scores[:, :2])
    assert document["ovr"]["macro"]["auc"] == approx(expected)
    assert document["micro_f1"] == approx(metrics.f1_score(labels, scores > 0.5, average="micro"))
    assert not any(document["ovo"]["pairs"].values())
    assert 'Every row has "3"' in " ".join(document["notes"])


def test_raw_scores_have_no_decisions():
    result = rocwise.evaluate(*make_multilabel())
    assert {*get_overall(result).index} == {"ovr_macro", "ovr_weighted", "macro_ap"}
    assert "`scale` to logits" in repr(result)


@pytest.mark.parametrize(
    "layout", ["paired", "bare", "matrix", "matrix_text", "array", "names", "names_text", "joined"]
)
def test_every_layout_gives_the_same_result(tmp_path, layout):
    labels, logits = make_multilabel()
    labels[0], scores = 0, to_probabilities(logits)
    names = [[name for name, value in zip(NAMES, row, strict=True) if value] for row in labels]
    frame = pd.DataFrame(scores, columns=[f"prob_{name}" for name in NAMES]).iloc[:, ::-1]
    options = {}
    match layout.removesuffix("_text"):
        case "paired":
            frame[[f"y_true_{name}" for name in NAMES]] = labels.astype(bool)
        case "bare":
            frame[NAMES], options = labels, {"multilabel": True}
        case "matrix":
            frame = pd.DataFrame({"labels": labels.tolist(), "logits": logits.tolist()})
            options = {"classes": NAMES}
        case "array":
            frame["labels"], options = (
                [str(row) for row in labels.astype(float)],
                {"classes": NAMES},
            )
        case "names":
            frame["labels"] = names
        case "joined":
            frame["label"] = ["; ".join(row) for row in names]
    path = tmp_path / ("scores.parquet" if layout in ("matrix", "names") else "scores.csv")
    (frame.to_parquet if path.suffix == ".parquet" else frame.to_csv)(path, index=False)
    result = rocwise.load(path, **options)
    assert get_overall(result).value.to_dict() == approx(compute_reference(labels, scores))
    expected = metrics.roc_auc_score(labels, scores, average=None)
    assert result.ovr.auc[NAMES].to_numpy() == approx(expected)


@pytest.mark.parametrize(
    ("text", "options", "message"),
    [
        ("true_a,true_b,prob_a,prob_b\n1,1,.9,.1\n0,,.2,.8\n", {}, "line 3.*neither 0 nor 1"),
        ("true_a,true_b,true_c,prob_a,prob_b\n1,1,0,.9,.1\n0,0,1,.2,.8\n", {}, '"c"'),
        ("true_a,true_b,prob_a,prob_b\n1,1,.9,.1\n0,0,.2,.8\n", {"top_k": 1}, "does not apply"),
        ("label,pred\nx,x\nz,x\nx|z,z\n", {}, "score"),
        ('label,probs\n"[1,0,1]","[.1,.2]"\n"[0,1,1]","[.3,.2]"\n', {}, "position"),
        ('label,probs\n"[1,0]","[.1,.2,.3]"\n"[1,1]","[.3,.2,.1]"\n', {}, "one score for each"),
        ('label,probs\nx|z,"[.1,.2]"\nx,"[.3,.2]"\nz,"[.5,.1]"\n', {}, "`classes`"),
    ],
)
def test_invalid_file_is_an_error(tmp_path, text, options, message):
    (path := tmp_path / "scores.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        rocwise.load(path, **options)


def test_invalid_arguments_are_errors():
    labels, logits = make_multilabel()
    result, wide = rocwise.evaluate(labels, logits), np.zeros((2, MAX_CLASS_COUNT + 1))
    for call, message in (
        (lambda: rocwise.evaluate(2 * labels, logits), "neither 0 nor 1"),
        (lambda: rocwise.evaluate(labels[:, :2], logits[:, 0]), "one score for each label"),
        (lambda: rocwise.evaluate(labels, logits[:, :3]), "shape"),
        (lambda: rocwise.evaluate([[0], [0, 1]], logits[:2]), "different lengths"),
        (lambda: rocwise.evaluate(wide, wide), "limit"),
        (
            lambda: rocwise.compare(
                result, rocwise.evaluate(labels.argmax(1), logits, scale="raw")
            ),
            "Only one",
        ),
        (lambda: result.curve(0, 1), "no pairs"),
        (result.rows, "one class in each row"),
    ):
        with pytest.raises(InputError, match=message):
            call()


def test_comparison_matches_rows_and_labels_by_name():
    (labels, base), (_, new) = make_multilabel(), make_multilabel(separation=1)
    ids = np.arange(len(labels))
    comparison = rocwise.compare(
        rocwise.evaluate(labels, base, classes=NAMES, ids=ids),
        rocwise.evaluate(
            labels[::-1, :0:-1], new[::-1, :0:-1], classes=NAMES[:0:-1], ids=ids[::-1]
        ),
    )
    assert comparison.verdict == "worse"
    expected = [metrics.roc_auc_score(labels[:, 1:], scores[:, 1:]) for scores in (base, new)]
    assert [*comparison.averages.loc["ovr_macro", ["base", "new"]]] == approx(expected)
    binary = rocwise.compare(*(rocwise.evaluate(labels[:, 1], s[:, 1]) for s in (base, new)))
    assert comparison.ovr.loc["moss", "se"] == approx(binary.ovr.loc["1", "se"])


def test_ranking_has_the_differences_of_a_comparison():
    models = {str(x): rocwise.evaluate(*make_multilabel(separation=x)) for x in (1.5, 0.5)}
    ranking = rocwise.rank_models(models)
    assert ranking.tied == ["1.5"]
    expected = rocwise.compare(*models.values()).averages.loc["ovr_macro", "diff"]
    assert ranking.table["diff"].iloc[1] == approx(expected)


def test_thresholds_equal_those_of_binary_evaluations():
    labels, logits = make_multilabel()
    scores = to_probabilities(logits)
    thresholds = rocwise.evaluate(labels, scores).thresholds(sensitivity=0.8)
    binary = map(rocwise.evaluate, labels.T, scores.T, strict=True)
    assert [*thresholds] == [result.thresholds(sensitivity=0.8)["1"] for result in binary]
    rates = rocwise.evaluate(labels, scores).at(thresholds.to_dict())
    expected = metrics.recall_score(labels, scores >= thresholds.to_numpy(), average=None)
    assert rates[rates.metric == "sensitivity"].value.to_numpy() == approx(expected)


def test_slice_with_a_broken_label_is_flagged():
    labels, logits = make_multilabel(1200)
    sites = np.arange(len(labels)) % 3
    logits[sites == 1, 0] *= -1
    result = rocwise.evaluate(labels, logits, classes=NAMES, by={"site": sites})
    slices = result.to_dict()["slices"]["site"]
    assert [name for name in slices if slices[name]["flagged"]] == ["1"]
    assert slices["1"]["difference"]["in"] == "knot vs rest"


def test_text_and_pages_call_the_classes_labels(run_command, tmp_path):
    for name, separation in ("good.csv", 1.5), ("bad.csv", 0.7):
        labels, logits = make_multilabel(separation=separation)
        write_paired(name, labels, to_probabilities(logits), site=np.arange(len(labels)) % 2)
    text = run_command("thresholds", "good.csv", "--specificity=0.9", "--out=t.json").stdout
    text += run_command("evaluate", "good.csv", "--specificity=0.8", "--thresholds=t.json").stdout
    assert "4 of 4 labels" in text and "Labels, lowest AUC first" in text
    for arguments in (
        ("evaluate", "good.csv", "--by=site", "--thresholds=t.json"),
        ("rank", "good.csv", "bad.csv"),
        ("compare", "good.csv", "good.csv"),
    ):
        assert run_command(*arguments, "--report=page.html").status == 0
        text += re.sub(
            r"(?s)<(style|script).*?</\1>|<.*?>", " ", (tmp_path / "page.html").read_text("utf-8")
        )
    assert re.findall(r"(?i).{0,20}\bclass.{0,20}", text) == []


def test_gate_reads_its_stored_baseline(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    (labels, good), (_, bad) = make_multilabel(), make_multilabel(separation=0.7)
    good_path = write_paired("good.csv", labels, to_probabilities(good))
    bad_path = write_paired("bad.csv", labels, to_probabilities(bad))
    assert main(["check", "--accept", good_path]) == 0
    assert main(["check", "baseline/predictions.parquet", good_path]) == 0
    capsys.readouterr()
    assert main(["check", "baseline/predictions.parquet", bad_path, "--json"]) == 1
    document = json.loads(capsys.readouterr().out)
    assert document["ovr"]["macro"]["base"] == approx(metrics.roc_auc_score(labels, good))
    assert "knot vs rest" in document["fallen"]


def test_macro_auc_interval_covers_with_correlated_labels():
    labels, logits = make_multilabel(60_000)
    population_auc = metrics.roc_auc_score(labels, logits)
    samples = zip(np.split(labels, 300), np.split(logits, 300), strict=True)
    estimates = (
        estimate_metrics(convert_arrays(*sample), RocConfig(), ["ovr_macro"])["ovr_macro"]
        for sample in samples
    )
    assert 0.92 <= np.mean([item.low <= population_auc <= item.high for item in estimates]) <= 0.98
