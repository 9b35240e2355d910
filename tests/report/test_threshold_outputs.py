"""Every displayed or stored rule gives its stated rates when it is applied to the user's file."""

import json
import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from factories import make_frame
from hypothesis import given
from hypothesis import strategies as st
from report.browser import click_cell, get_text
from scipy.special import expit, softmax
from sklearn.metrics import confusion_matrix, roc_auc_score, roc_curve

import rocwise
from rocwise.evaluation.thresholds import shorten_threshold

IS_FAST = np.arange(600) % 3 == 0
LOGITS = np.random.default_rng(0).normal(3 * IS_FAST - 1, 1.5)
FLAGS = "--label", "speed", "--score", "logit", "--positive", "fast"
COUNT_NAMES = "tp", "fp", "fn", "tn"


def write_single_score(scores=LOGITS):
    frame = pd.DataFrame({"speed": np.where(IS_FAST, "fast", "slow"), "logit": scores})
    frame.to_csv("my scores.csv", index=False)
    return "my scores.csv"


def count_outcomes(is_positive, is_selected, weights=None):
    tn, fp, fn, tp = confusion_matrix(is_positive, is_selected, sample_weight=weights).ravel()
    return [tp, fp, fn, tn]


def read_rates_row(page, name):
    row = page.locator("header tbody tr").filter(has=page.get_by_text(name, exact=True))
    return [text.split("\n")[0] for text in row.locator("td").all_inner_texts()]


@given(st.lists(st.floats(-1e3, 1e3), min_size=2, max_size=2, unique=True).map(sorted))
def test_shortened_threshold_is_in_its_interval(bounds):
    low, high = bounds
    assert low < shorten_threshold(high, low, high) <= high


def test_shortened_threshold_has_the_fewest_digits():
    grid = np.arange(1000, 10_000) / 10_000
    for low, high in np.sort(np.random.default_rng(0).uniform(0.1, 0.11, (200, 2))).tolist():
        if lengths := [len(repr(value)) for value in grid[(grid > low) & (grid <= high)].tolist()]:
            assert len(repr(shorten_threshold(high, low, high))) == min(lengths)


def test_rule_for_a_logit_column_is_in_logits(run_command, open_page):
    path = write_single_score()
    text = run_command("evaluate", path, *FLAGS, "--report", "page.html").stdout
    threshold = re.search(r"fast if logit ≥ (\S+),", text)[1]
    fpr, tpr, thresholds = roc_curve(IS_FAST, LOGITS)
    index = (tpr - fpr).argmax()
    assert len(threshold) <= 6
    assert np.array_equal(float(threshold) <= LOGITS, thresholds[index] <= LOGITS)
    assert f"sensitivity of {tpr[index]:.1%} and a specificity of {1 - fpr[index]:.1%}" in text
    assert f"{roc_auc_score(IS_FAST, LOGITS):.1%} of pairs" in text

    page = open_page(Path("page.html").read_text("utf-8"))
    assert get_text(page, ".decision-rule").split() == ["fast", "if", "logit", "≥", threshold]
    assert get_text(page, ".histogram .x-title") == "logit"
    counts = count_outcomes(IS_FAST, float(threshold) <= LOGITS)
    assert read_rates_row(page, "fast")[:5] == [f"logit ≥ {threshold}", *map(str, counts)]
    document = run_command("evaluate", path, *FLAGS, "--json").json
    assert document["threshold_scale"] == "logit"
    assert document["ovr"]["classes"]["fast"]["youden_threshold"] == thresholds[index]


def test_hints_run_as_typed_and_store_logits(run_command, open_page):
    run_command("evaluate", write_single_score(), *FLAGS, "--top-k", "1", "--report", "page.html")
    page = open_page(Path("page.html").read_text("utf-8"))
    assert "`" not in page.locator("body").inner_text()
    commands = set(page.locator("code").all_inner_texts())
    assert len(commands) == 2
    for command in commands:
        assert run_command(*shlex.split(command)[1:]).status == 0
    stored = json.loads(Path("thresholds.json").read_text())
    assert stored["scale"] == "logit" and stored["thresholds"]["fast"] in LOGITS
    is_selected = stored["thresholds"]["fast"] <= LOGITS
    assert 0.9 < 1 - is_selected[~IS_FAST].mean() < 0.95
    flags = "--thresholds", "thresholds.json", "--json"
    rates = run_command("evaluate", "my scores.csv", *FLAGS, *flags).json["thresholds"]["fast"]
    assert [rates[name] for name in COUNT_NAMES] == count_outcomes(IS_FAST, is_selected)

    write_single_score(expit(LOGITS))
    result = run_command("evaluate", "my scores.csv", *FLAGS, "--scale", "probability", *flags)
    assert result.status == 2 and "on the logit scale" in result.stderr


def test_thresholds_file_without_a_scale_holds_probabilities(run_command):
    Path("old.json").write_text('{"thresholds": {"fast": 0.6}}')
    text = run_command("evaluate", write_single_score(), *FLAGS, "--thresholds", "old.json").stdout
    counts = count_outcomes(IS_FAST, expit(LOGITS) >= 0.6)
    assert "(fast if probability ≥ 0.6)" in text.splitlines()[0]
    assert "TP {}, FP {}, FN {}, TN {}".format(*counts) in text


def test_rule_for_several_logit_columns_names_the_probability(open_page):
    labels = np.arange(300) % 3
    logits = np.random.default_rng(0).normal(2 * np.eye(3)[labels])
    page = open_page(rocwise.evaluate(labels, logits, scale="logits").render_page())
    click_cell(page, 1, 1, class_count=3)
    *words, threshold = get_text(page, ".decision-rule").split()
    assert words == ["1", "if", "probability", "≥"]
    sensitivity = (softmax(logits, axis=1)[labels == 1, 1] >= float(threshold)).mean()
    assert get_text(page, '[data-stat="youden_sensitivity"]') == f"{sensitivity:.3f}"


def test_inverted_marker_has_no_rule_until_its_direction_is_given(run_command, open_page):
    flags = write_single_score(-LOGITS), *FLAGS, "--scale", "raw", "--report", "page.html"
    run_command("evaluate", *flags)
    page = open_page(Path("page.html").read_text("utf-8"))
    text = page.locator("body").inner_text()
    assert "1 AUC is below 0.5" in text and "--lower-is-positive" in text and "≥" not in text
    assert f"AUC {roc_auc_score(IS_FAST, -LOGITS):.4f}" in text and "rocwise thresholds" not in text

    run_command("evaluate", *flags, "--lower-is-positive")
    page = open_page(Path("page.html").read_text("utf-8"))
    rule, *counts = read_rates_row(page, "fast")[:5]
    is_selected = float(rule.removeprefix("logit ≤ ")) >= -LOGITS
    assert counts == [*map(str, count_outcomes(IS_FAST, is_selected))] and int(counts[0]) > 150


def test_page_leads_with_the_given_thresholds(run_command, open_page):
    frame, thresholds = make_frame(), {"a": 0.5, "b": 0.05, "c": 1e-3}
    frame.to_csv("scores.csv", index=False)
    Path("t.json").write_text(json.dumps({"thresholds": thresholds}))
    run_command("evaluate", "scores.csv", "--thresholds", "t.json", "--report", "page.html")
    page = open_page(Path("page.html").read_text("utf-8"))
    assert "a if probability ≥ 0.5" in page.locator("h1").inner_text()
    assert "Youden" not in page.locator("body").inner_text()
    for name, threshold in thresholds.items():
        counts = count_outcomes(frame.label == name, frame[name] >= threshold)
        assert read_rates_row(page, name)[1:5] == [*map(str, counts)]
    page.locator("header .sort-button", has_text="threshold").click()
    assert page.locator("header tbody th").all_inner_texts() == [*"cba"]

    click_cell(page, 1, 2, class_count=4)
    tpr, fpr = ((frame.b[frame.label == name] >= 0.05).mean() for name in "bc")
    assert get_text(page, '[data-stat="given_specificity"]') == f"{1 - fpr:.3f}"
    path = page.locator('#selection .roc [data-slot="point"]').first.get_attribute("d")
    x, y = map(float, path[1:].partition("m")[0].split())
    assert (x / 1e4, 1 - y / 1e4) == pytest.approx((fpr, tpr), abs=1e-4)


def test_weighted_counts_are_sums_of_weights():
    weights = np.arange(600) % 4 / 2
    result = rocwise.evaluate(IS_FAST, LOGITS, weights=weights, scale="logits")
    counts = result.at({True: 0.5}).loc[0, [*COUNT_NAMES]].tolist()
    assert counts == pytest.approx(count_outcomes(IS_FAST, LOGITS >= 0.5, weights))
