"""Thresholds that meet a constraint, and the rates at fixed thresholds."""

import json
from pathlib import Path

import fold_thresholds
import numpy as np
import pandas as pd
import pytest
from factories import make_scores
from pytest import approx
from scipy import stats

import rocwise

LABELS, SCORES = make_scores(900, 3, signal=2)


def test_thresholds_are_the_binomial_order_statistics():
    result = rocwise.evaluate(LABELS, SCORES)
    positives, negatives = np.sort(SCORES[LABELS == 1, 1]), np.sort(SCORES[LABELS != 1, 1])

    def count_allowed_errors(row_count):
        return np.flatnonzero(stats.binom.cdf(np.arange(row_count), row_count, 0.1) <= 0.05)[-1]

    assert result.thresholds(sensitivity=0.9)["1"] == positives[count_allowed_errors(300)]
    highest_true_negative = negatives[::-1][count_allowed_errors(600)]
    expected = SCORES[SCORES[:, 1] > highest_true_negative, 1].min()
    assert result.thresholds(specificity=0.9)["1"] == expected
    is_correct = LABELS[SCORES[:, 1] >= result.thresholds(precision=0.8)["1"]] == 1
    assert stats.binomtest(int(is_correct.sum()), len(is_correct), 0.8, "greater").pvalue <= 0.05


def test_small_sample_has_no_threshold_and_states_the_required_size(run_command):
    pd.DataFrame(SCORES[:60]).assign(label=LABELS[:60]).to_csv("small.csv", index=False)
    text = run_command("thresholds", "small.csv", "--sensitivity", "0.9", "--out", "t.json").stdout
    assert "Too few rows" in text and "29 independent positive rows" in text
    assert json.loads(Path("t.json").read_text())["thresholds"] == dict.fromkeys("012")


@pytest.mark.parametrize("rate", ["sensitivity", "specificity", "precision"])
def test_duplicates_within_a_group_count_as_one_row(rate):
    rows = np.arange(900).repeat(3)
    actual = rocwise.evaluate(LABELS[rows], SCORES[rows], groups=rows).thresholds(**{rate: 0.8})
    assert actual.tolist() == rocwise.evaluate(LABELS, SCORES).thresholds(**{rate: 0.8}).tolist()


@pytest.mark.parametrize("weights", [None, np.arange(900) % 4])
def test_rates_equal_the_confusion_matrix_proportions(weights):
    rates = rocwise.evaluate(LABELS, SCORES, weights=weights).at({2: 0.3}).set_index("metric")
    is_positive, is_predicted = LABELS == 2, SCORES[:, 2] >= 0.3
    row_weights = np.ones(900) if weights is None else weights
    masks = is_positive, ~is_positive, is_predicted, ~is_predicted
    for name, mask in zip(rates.index, masks, strict=True):
        is_correct = (is_positive == is_predicted)[mask]
        assert rates.value[name] == approx(np.average(is_correct, weights=row_weights[mask]))
        if weights is None:
            binomial_test = stats.binomtest(int(is_correct.sum()), len(is_correct))
            expected = binomial_test.proportion_ci(method="wilson")
            assert rates.loc[name, ["low", "high"]].tolist() == approx(expected, abs=3e-4)


def test_predictive_values_at_a_prevalence_follow_bayes_rule():
    rates = rocwise.evaluate(LABELS, SCORES).at({2: 0.3}, prevalence=0.01).set_index("metric")
    sensitivity, specificity = rates.value[:2]
    ppv = 0.01 * sensitivity / (0.01 * sensitivity + 0.99 * (1 - specificity))
    npv = 0.99 * specificity / (0.99 * specificity + 0.01 * (1 - sensitivity))
    assert rates.value[2:].tolist() == approx([ppv, npv])
    assert (rates.high - rates.low)[2:].tolist() == approx(2 * 1.96 * rates.se[2:], rel=0.05)


def test_only_in_sample_rates_are_marked_as_optimistic(run_command):
    for seed, name in enumerate(("validation", "test")):
        labels, scores = make_scores(900, 3, seed, signal=2)
        pd.DataFrame(scores).rename(columns=str).assign(label=labels).to_parquet(f"{name}.parquet")
    phrase = "on the rows that selected them"
    result = run_command(
        "thresholds", "validation.parquet", "--specificity", 0.9, "--out", "t.json"
    )
    assert phrase in result.stdout
    flags = "--thresholds", "t.json", "--prevalence", "1=0.02"
    assert phrase in run_command("evaluate", "validation.parquet", *flags).stdout
    text = run_command("evaluate", "test.parquet", *flags).stdout
    assert "Rates at the thresholds" in text and phrase not in text

    validation = rocwise.load("validation.parquet")
    thresholds = validation.thresholds(specificity=0.9)
    document = run_command("evaluate", "test.parquet", *flags, "--json").json["thresholds"]
    rates = rocwise.load("test.parquet").at(thresholds, {1: 0.02})
    assert len(rates) == 12
    for row in rates.itertuples():
        expected = {"value": row.value, "se": row.se, "low": row.low, "high": row.high}
        assert document[row.positive][row.metric] == expected
    with pytest.warns(UserWarning, match="selected on these same rows"):
        validation.at(thresholds)


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("class,threshold", (), "does not hold thresholds"),
        ('{"thresholds": {"7": 0.5}}', (), 'no class "7"'),
        ('{"thresholds": {"1": 0.5}}', ("--prevalence", "2%"), "--prevalence is"),
        ('{"thresholds": {"1": 0.5}}', ("--prevalence", "2"), "above 0 and below 1"),
    ],
)
def test_invalid_thresholds_or_prevalence_are_rejected(run_command, content, flags, message):
    pd.DataFrame(SCORES).assign(label=LABELS).to_csv("scores.csv", index=False)
    Path("t.json").write_text(content)
    result = run_command("evaluate", "scores.csv", "--thresholds", "t.json", *flags)
    assert result.status == 2 and message in result.stderr


def test_raw_binary_score_has_one_auc_and_one_threshold(run_command, get_reference_path):
    path = get_reference_path("aSAH.csv")
    flags = "--label", "outcome", "--score", "s100b", "--positive", "Poor"
    text = run_command("evaluate", path, *flags).stdout
    assert text.startswith("AUC 0.7314") and "Poor if s100b ≥ 0.2," in text and "Macro" not in text
    run_command("thresholds", path, *flags, "--specificity", "0.8", "--out", "t.json")
    assert [*json.loads(Path("t.json").read_text())["thresholds"]] == ["Poor"]


def test_precision_reached_only_at_the_highest_scores_has_a_threshold():
    rng = np.random.default_rng(0)
    labels = rng.random(30_000) < 1 / 3
    scores = rng.normal(1.45 * labels)
    result = rocwise.evaluate(labels, scores)
    (threshold,) = result.thresholds(precision=0.9)
    assert labels[scores >= threshold].mean() > 0.9 and 200 < (scores >= threshold).sum() < 2000
    assert result.at({True: None}).value.isna().all()


def test_folds_widen_intervals_by_the_nadeau_bengio_factor(run_command):
    folds, factor = np.arange(900) % 5, np.sqrt(1 + 5 / 4)
    pooled, folded = (rocwise.evaluate(LABELS, SCORES, folds=value) for value in (None, folds))
    level = 1 - 2 * stats.norm.sf(factor * stats.norm.isf(0.025))
    assert folded.at({0: 0.4}).se.to_numpy() == approx(factor * pooled.at({0: 0.4}).se.to_numpy())
    count = np.count_nonzero(SCORES.argmax(axis=1) == LABELS)
    expected = stats.binomtest(count, 900).proportion_ci(level, "wilson")
    assert folded.compute_risk_coverage().iloc[-1][["low", "high"]].tolist() == approx(expected)
    assert folded.compute_roc_band(0).high.mean() > pooled.compute_roc_band(0).high.mean()
    assert folded.thresholds(accuracy=0.9) > pooled.thresholds(accuracy=0.9)

    frame = pd.DataFrame(SCORES, columns=["p0", "p1", "p2"]).assign(label=LABELS, fold=folds)
    frame.to_csv("scores.csv", index=False)
    Path("t.json").write_text('{"thresholds": {}, "min_confidence": 0}')
    document = run_command("evaluate", "scores.csv", "--fold=fold", "--thresholds=t.json", "--json")
    coverage, accuracy = map(document.json["abstention"].get, ("coverage", "accuracy"))
    assert [accuracy["low"], accuracy["high"]] == approx(expected, abs=1e-3)
    assert coverage == {"value": 1, "se": None, "low": None, "high": None}


def test_out_of_fold_claims_hold_for_the_final_model():
    rates = fold_thresholds.simulate_claims("logistic", 1, 300, 50, 5, trial_count=40)
    assert min(rates.values()) >= 0.93, rates
