"""Every kind of predictions through every method: the right numbers, or an InputError."""

import json
import pickle
from functools import cache
from typing import NamedTuple

import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from pytest import approx
from scipy.special import expit, softmax
from sklearn.metrics import accuracy_score, roc_auc_score

import rocwise
from rocwise import InputError

ROW_COUNT = 180
SITES = np.repeat(["north", "south"], ROW_COUNT // 2)


class Case(NamedTuple):
    """An evaluation, and its input in a form that scikit-learn can measure."""

    result: rocwise.Evaluation
    is_positive: np.ndarray  # whether each row is of class 1
    scores: np.ndarray | None  # of class 1, as thresholds apply to them
    weights: np.ndarray | None
    accuracy: float | None
    sign: int  # -1 if a lower score means class 1


@cache
def create_case(kind, signal=2.0):
    """Evaluate a model of `kind`, whose suffixes add options. Models share labels and noise."""
    name, *suffixes = kind.split("+")
    rng = np.random.default_rng(0)
    class_count = 2 if name.startswith("one_") else 3
    labels = rng.integers(class_count, size=ROW_COUNT)
    truth = labels[:, None] == np.arange(class_count)
    if name.startswith("multilabel"):
        labels = truth = rng.random(truth.shape) < 0.4
    logits = rng.normal(size=truth.shape) + signal * (truth - 0.5)
    probabilities, log_odds = softmax(logits, axis=1), logits[:, 1] - logits[:, 0]
    argmax, biased = logits.argmax(axis=1), (logits + np.arange(class_count)).argmax(axis=1)
    invalid = np.where(np.arange(ROW_COUNT) % 9, argmax, -1)
    marker = 50 + 10 * log_odds
    arguments, scores, decisions = {
        "probabilities": ({"scores": probabilities}, probabilities[:, 1], argmax),
        "logits": ({"scores": logits, "scale": "logits"}, probabilities[:, 1], argmax),
        "raw_scores": ({"scores": logits, "scale": "raw"}, logits[:, 1], argmax),
        "one_probability": ({"scores": expit(log_odds)}, expit(log_odds), argmax),
        "one_logit": ({"scores": log_odds, "scale": "logits"}, log_odds, argmax),
        "one_raw_score": ({"scores": marker}, marker, None),
        "one_low_score": ({"scores": -marker, "lower_is_positive": True}, -marker, None),
        "one_raw_score_and_predicted": ({"scores": marker, "predicted": biased}, marker, biased),
        "predicted": ({"predicted": argmax}, None, argmax),
        "invalid_answers": ({"predicted": invalid}, None, invalid),
        "scores_and_predicted": (
            {"scores": probabilities, "predicted": biased},
            probabilities[:, 1],
            biased,
        ),
        "multilabel": ({"scores": expit(logits)}, expit(logits[:, 1]), None),
        "multilabel_raw": ({"scores": logits, "scale": "raw"}, logits[:, 1], None),
    }[name]
    options = {
        "weights": rng.uniform(0.5, 2, ROW_COUNT),
        "groups": np.arange(ROW_COUNT) // 2,
        "folds": np.arange(ROW_COUNT) // 2 % 3,
        "by": {"site": SITES},
    }
    arguments |= {suffix: options[suffix] for suffix in suffixes}
    weights = arguments.get("weights")
    accuracy = (
        None if decisions is None else accuracy_score(labels, decisions, sample_weight=weights)
    )
    sign = -1 if "lower_is_positive" in arguments else 1
    return Case(rocwise.evaluate(labels, **arguments), truth[:, 1], scores, weights, accuracy, sign)


KINDS = [
    "probabilities+folds+by",
    "logits+weights+groups",
    "raw_scores",
    "one_probability+weights",
    "one_logit+by",
    "one_raw_score+folds",
    "one_low_score+weights+by",
    "one_raw_score_and_predicted",
    "predicted+weights+groups+folds+by",
    "invalid_answers",
    "scores_and_predicted",
    "multilabel+weights+groups+by",
    "multilabel_raw+folds",
]


def compute_expected_auc(case, kind):
    """Return scikit-learn's AUC of class 1, or None if it is undefined or a mean over folds."""
    if case.scores is None or "folds" in kind:
        return None
    return roc_auc_score(case.is_positive, case.sign * case.scores, sample_weight=case.weights)


def assert_outputs_are_valid(result, path):
    assert "nan" not in repr(result).split()
    assert repr(pickle.loads(pickle.dumps(result))) == repr(result)
    json.dumps(result.to_dict(), allow_nan=False)
    result.report(path)
    assert "</html>" in path.read_text()


@pytest.mark.parametrize("kind", KINDS)
def test_evaluation_matches_sklearn(kind, tmp_path):
    case = create_case(kind)
    result, metrics = case.result, case.result.metrics()
    assert_outputs_are_valid(result, tmp_path / "report.html")
    assert metrics.get("accuracy") == approx(case.accuracy)
    assert ("auc/1" in metrics) == (case.scores is not None)
    if (expected := compute_expected_auc(case, kind)) is not None:
        assert metrics["auc/1"] == result.ovr.loc["1", "auc"] == approx(expected)
    has_pairs = case.scores is not None and "multilabel" not in kind
    assert result.ovo["auc"].notna().any() == has_pairs
    assert np.isfinite(result.averages.loc["ovo_macro", "auc"]) == has_pairs
    assert np.isfinite(result.averages.loc["ovr_macro", "auc"]) == (case.scores is not None)
    table = result.table.dropna(subset="value")
    assert table["value"].between(table["low"] - 1e-12, table["high"] + 1e-12).all()
    if "by" in kind:
        assert set(result.slices["slice"]) == set(SITES)
    if "multilabel" in kind:
        with pytest.raises(InputError, match="multilabel"):
            result.rows()
    else:
        assert sorted(result.rows()["id"].astype(int)) == list(range(ROW_COUNT))


@pytest.mark.parametrize("kind", KINDS)
def test_thresholds_and_curves_are_on_the_documented_scale(kind):
    result, is_positive, scores, weights, _, sign = create_case(kind)
    if scores is None:
        for method in (result.curve, result.compute_roc_band, result.plot):
            with pytest.raises(InputError, match="predicted classes only"):
                method(1)
        with pytest.raises(InputError, match="predicted classes only"):
            result.thresholds(sensitivity=0.8)
        with pytest.raises(InputError, match="predicted classes only"):
            result.at({1: 0.5})
        return

    def compute_sensitivity(threshold):
        is_selected = sign * scores >= sign * threshold - 1e-12
        return np.average(is_selected, weights=is_positive * (1 if weights is None else weights))

    threshold = result.thresholds(sensitivity=0.8)["1"]
    sensitivity = result.at({1: threshold}).set_index("metric").loc["sensitivity", "value"]
    assert 0.8 < sensitivity == approx(compute_sensitivity(threshold))
    curve, band = result.curve(1), result.compute_roc_band(1)
    assert curve["tpr"].tolist() == approx([*map(compute_sensitivity, curve["threshold"])])
    assert band["tpr"].between(band["low"], band["high"]).all()
    axes = Figure().subplots()
    assert result.plot(1, ax=axes) is axes.figure


@pytest.mark.parametrize("kind", KINDS)
def test_risk_coverage_ends_at_the_accuracy_or_requires_confidences(kind):
    case = create_case(kind)
    if case.scores is None or kind.startswith(("one_raw", "one_low", "multilabel")):
        with pytest.raises(InputError, match="no confidence"):
            case.result.compute_risk_coverage()
    else:
        last_point = case.result.compute_risk_coverage().iloc[-1]
        assert [last_point["coverage"], last_point["accuracy"]] == approx([1, case.accuracy])


@pytest.mark.parametrize("kind", KINDS)
def test_weaker_model_is_worse_fails_the_gate_and_ranks_last(kind, tmp_path):
    base, new = create_case(kind).result, create_case(kind, 0.5).result
    comparison, gate = rocwise.compare(base, new), rocwise.check(base, [new, new, new])
    ranking = rocwise.rank_models({"weak": [new, new], "strong": base})
    assert (comparison.verdict, gate.status, ranking.tied) == ("worse", 1, ["strong"])
    expected = [result.metrics()[ranking.metric] for result in (base, new)]
    assert ranking.table["value"].tolist() == approx(expected)
    table = comparison.table.set_index("metric")
    assert table.loc[ranking.metric, ["base", "new"]].tolist() == approx(expected)
    for index, result in enumerate((gate, ranking)):
        assert_outputs_are_valid(result, tmp_path / f"{index}.html")


@pytest.mark.parametrize(
    ("base_kind", "new_kind"),
    [
        ("probabilities", "logits"),
        ("probabilities", "predicted"),
        ("predicted+folds", "logits+folds"),
        ("one_low_score", "one_probability"),
        ("one_logit", "one_raw_score"),
        ("multilabel", "multilabel_raw"),
    ],
)
def test_two_kinds_of_output_of_one_model_do_not_differ(base_kind, new_kind, tmp_path):
    base, new = create_case(base_kind).result, create_case(new_kind).result
    comparison = rocwise.compare(base, new)
    assert comparison.verdict == "cannot tell"
    assert comparison.table["diff"].abs().max() == approx(0, abs=1e-9)
    assert not (comparison.averages["diff"].abs() > 1e-9).any()
    assert_outputs_are_valid(comparison, tmp_path / "report.html")
    assert rocwise.check(base, new).status != 1
    assert len(rocwise.rank_models({"base": base, "new": new}).tied) == 2


def test_multilabel_predictions_cannot_be_compared_with_multiclass_ones():
    with pytest.raises(InputError, match=r"Only one of .* is multilabel"):
        rocwise.compare(create_case("multilabel").result, create_case("predicted").result)


@pytest.mark.parametrize("run_count", [1, 2])
def test_predicted_classes_with_confidences_in_a_file(run_count, tmp_path):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame({"id": range(ROW_COUNT), "label": rng.choice([*"abc"], ROW_COUNT)})
    accuracies = []
    for run_index in range(run_count):
        confidences = rng.uniform(0.5, 1, ROW_COUNT)
        is_correct = rng.random(ROW_COUNT) < confidences
        predicted = frame["label"].where(is_correct, np.where(frame["label"] == "a", "b", "a"))
        run = frame.assign(predicted=predicted, confidence=confidences)
        run.to_csv(tmp_path / f"run{run_index}.csv", index=False)
        accuracies.append(is_correct.mean())
    result = rocwise.load(tmp_path / "run*.csv")
    assert_outputs_are_valid(result, tmp_path / "report.html")
    assert result.metrics()["accuracy"] == approx(np.mean(accuracies))
    assert result.compute_risk_coverage()["accuracy"].iloc[-1] == approx(accuracies[0])
    assert 0.5 <= result.thresholds(accuracy=0.7) <= 1
    assert rocwise.check(result, result).status != 1
