"""Predicted classes, alone or beside scores, from the metrics to the gate and stored files."""

import numpy as np
import pytest
from pytest import approx
from sklearn import metrics

import rocwise
from rocwise.core.errors import InputError
from rocwise.io.loading import load_stored_predictions
from rocwise.io.storage import save_predictions

NEW_METRICS = "macro_f1", "weighted_f1", "mcc", "kappa", "quadratic_kappa", "mean_absolute_error"
LABELS = np.random.default_rng(0).choice(4, 1200, p=[0.4, 0.3, 0.2, 0.1])
SITES = np.array(["east", "west", "north"])[np.arange(len(LABELS)) % 3]


def predict(error_rate, seed=1, invalid_rate=0.0):
    rng = np.random.default_rng(seed)
    guesses = rng.integers(4, size=len(LABELS))
    predicted = np.where(rng.random(len(LABELS)) < error_rate, guesses, LABELS)
    return np.where(rng.random(len(LABELS)) < invalid_rate, -1, predicted)


def evaluate(predicted, **options):
    return rocwise.evaluate(LABELS, predicted=predicted, **options)


def compute_expected(labels, predicted, weights):
    arguments, options = (labels, predicted), {"sample_weight": weights}
    return {
        "macro_f1": metrics.f1_score(*arguments, labels=range(4), average="macro", **options),
        "weighted_f1": metrics.f1_score(*arguments, average="weighted", **options),
        "mcc": metrics.matthews_corrcoef(*arguments, **options),
        "kappa": metrics.cohen_kappa_score(*arguments, **options),
        "quadratic_kappa": metrics.cohen_kappa_score(*arguments, weights="quadratic", **options),
        "mean_absolute_error": metrics.mean_absolute_error(*arguments, **options),
    }


@pytest.mark.parametrize("invalid_rate", [0, 0.1])
def test_values_equal_scikit_learn(invalid_rate):
    predicted, weights = predict(0.4, 1, invalid_rate), np.random.default_rng(2).random(1200)
    actual = evaluate(predicted, weights=weights, ordinal=True).metrics()
    expected = compute_expected(LABELS, predicted, weights)
    for name in NEW_METRICS[: 4 if invalid_rate else None]:
        assert actual[name] == approx(expected[name], abs=1e-12)


def test_standard_errors_equal_numerical_derivatives():
    labels, predicted = LABELS[:40], predict(0.5, invalid_rate=0.1)[:40]
    weights = np.random.default_rng(2).uniform(1, 2, 40)

    def measure(weights, groups=None):
        options = {"weights": weights, "groups": groups, "ordinal": True}
        table = rocwise.evaluate(labels, predicted=predicted, **options).table
        return table.set_index("metric").loc[[*NEW_METRICS]]

    table = measure(weights)
    steps = [measure(weights * (1 + 1e-6 * unit)).value - table.value for unit in np.eye(40)]
    expected = np.sqrt((np.square(steps) * 1e12).sum(axis=0) * 40 / 39)
    assert table.se.tolist() == approx(expected, rel=1e-4)
    assert measure(weights, np.arange(40)).se.tolist() == approx(expected, rel=1e-4)


def test_top_k_accuracy_equals_scikit_learn_with_ties_and_from_ranks():
    scores = np.random.default_rng(3).integers(5, size=(1200, 4)) / 4
    expected = metrics.top_k_accuracy_score(LABELS, scores, k=2)
    assert rocwise.evaluate(LABELS, scores, top_k=2).metrics()["top_k_accuracy"] == approx(expected)
    ranks = np.argsort(scores, kind="stable")[:, :0:-1]
    assert evaluate(ranks, top_k=2).metrics()["top_k_accuracy"] == approx(expected)
    with pytest.raises(InputError, match="only 3 predicted classes"):
        evaluate(ranks, top_k=4)


def test_ordinal_text_classes_need_an_order():
    names, predicted = np.array(["low", "mid", "high", "top"]), predict(0.4)
    options = {"predicted": names[predicted], "ordinal": True}
    actual = rocwise.evaluate(names[LABELS], classes=names, **options).metrics()
    assert actual["mean_absolute_error"] == approx(np.abs(LABELS - predicted).mean())
    with pytest.raises(InputError, match="needs the order"):
        rocwise.evaluate(names[LABELS], **options)


def test_invalid_answers_are_wrong_and_make_no_class():
    result = rocwise.evaluate([*"aabbb"], predicted=["A", "I cannot say", "b", None, ""])
    document = result.to_dict()
    assert document["classes"] == ["a", "b"] and document["accuracy"] == 0.4
    assert document["invalid_answers"] == [1, 2] and document["ovr"]["macro"]["auc"] is None
    assert "3 of 5 answers" in repr(result) and "lowest recall is b" in repr(result)
    assert result.rows().misranked.tolist() == [1, 1, 1, 0, 0]
    with pytest.raises(InputError, match="predicted classes only"):
        result.curve("a")


def test_refusals_make_a_comparison_worse():
    base, new = evaluate(predict(0.2)), evaluate(predict(0.2, invalid_rate=0.12))
    comparison = rocwise.compare(base, new)
    assert comparison.verdict == comparison.to_dict()["verdict"] == "worse"
    assert "Macro F1 changed" in repr(comparison) and "macro F1" in comparison.render_page()


def test_own_decisions_drive_the_gate_beside_scores():
    scores = np.eye(4)[predict(0.2)] * 0.6 + 0.1
    predicted = np.where(predict(0.2) == 3, 0, predict(0.2))
    base, new = (rocwise.evaluate(LABELS, scores, predicted=p) for p in (predict(0.2), predicted))
    assert new.metrics()["recall/3"] == 0
    assert rocwise.check(base, new).status == 1
    assert rocwise.check(base, evaluate(predict(0.2))).status == 2


def test_gate_without_scores_uses_macro_f1():
    base, equal, worse = (evaluate(predict(*p)) for p in ((0.2, 1), (0.2, 2), (0.4, 2)))
    passed, failed = rocwise.check(base, equal), rocwise.check(base, worse, metrics={})
    assert passed and "AUC" not in passed.summarize().headline
    assert "macro F1" in failed.reasons[0] and failed.to_dict()["fallen"] == ["macro F1"]
    assert "FAIL" in failed.render_page()
    assert rocwise.check(worse, base, require="better")
    assert not rocwise.check(base, equal, require="better")
    small = [rocwise.evaluate(LABELS[:30], predicted=predict(0.4, s)[:30]) for s in (2, 1)]
    assert rocwise.check(*small).status == 2
    base_runs, worse_runs = ([evaluate(predict(r, s)) for s in range(4)] for r in (0.2, 0.4))
    assert rocwise.check(base_runs, worse_runs).status == 1


def test_slices_are_flagged_by_recall():
    predicted = np.where(SITES == "west", predict(0.7), predict(0.2))
    result = evaluate(predicted, by={"site": SITES})
    slices = result.to_dict()["slices"]["site"]
    assert [name for name in slices if slices[name]["flagged"]] == ["west"]
    assert "Where site is west" in result.render_page() and len(result.slices)
    base = evaluate(predict(0.2), by={"site": SITES})
    assert "west" in repr(rocwise.check(base, result))


def test_stored_file_keeps_decisions_and_settings(tmp_path):
    ranks = np.column_stack([predict(0.3, invalid_rate=0.1), predict(0.9)])
    result, path = evaluate(ranks, top_k=2, ordinal=True), tmp_path / "stored.parquet"
    run = result.predictions.runs[0]
    predicted = run.predicted._replace(confidences=np.linspace(0, 1, 1200))
    runs = (run._replace(predicted=predicted),) * 2
    save_predictions(path, result.predictions.__replace__(runs=runs), "baseline")
    assert rocwise.load(path).metrics() == approx(result.metrics())
    stored = load_stored_predictions(path).runs[1].predicted
    assert np.array_equal(stored.ranked_indices, ranks.T)
    assert np.array_equal(stored.confidences, predicted.confidences)


@pytest.mark.parametrize("flag", ["--specificity", "--max-fpr"])
def test_curve_flag_without_scores_is_an_error(run_command, tmp_path, flag):
    (tmp_path / "answers.csv").write_text("label,predicted\n" + "a,a\nb,b\na,b\n" * 5)
    result = run_command("evaluate", "answers.csv", flag, 0.8, "--report", "page.html")
    assert result.status == 2 and f"{flag} needs scores" in result.stderr
    assert not (tmp_path / "page.html").exists()
