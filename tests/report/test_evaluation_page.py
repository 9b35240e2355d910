"""The statements of the one-model page, against independent calculations."""

import numpy as np
import pytest
from factories import make_scores
from report.browser import click_cell, get_list, get_text, get_title
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

import rocwise
from rocwise.report.formatting import shorten_labels

LABELS, SCORES = make_scores(900, 3, signal=2)
SITES = np.array([*"ABC"]).repeat(300)
IS_CORRECT = SCORES.argmax(axis=1) == LABELS


def test_site_with_shifted_scores_is_flagged_and_printed(open_page):
    scores = SCORES * np.where((SITES == "B")[:, None], [1e4, 1, 1], 1)
    scores /= scores.sum(axis=1, keepdims=True)
    page = open_page(rocwise.evaluate(LABELS, scores, by={"site": SITES}).render_page())
    is_correct = scores.argmax(axis=1) == LABELS
    accuracy, others = is_correct[SITES == "B"].mean(), is_correct[SITES != "B"].mean()
    findings = page.locator(".findings").inner_text()
    assert findings.count("shifted") == 1 and "No value" not in findings
    assert f"Accuracy is {accuracy:.1%}, against {others:.1%}." in findings
    row = page.locator("#slices tr", has_text="shifted scores").inner_text()
    assert row.startswith("B") and f"{accuracy:.1%}\t{others:.1%}" in row
    page.emulate_media(media="print")
    assert page.locator("#slices details:visible summary").all_inner_texts() == ["Where site is B"]
    assert page.locator("#slices details table:visible").count() == 2
    page.emulate_media(media="screen")


def test_site_with_a_marker_in_other_units_is_flagged():
    is_sick = LABELS == 0
    marker = np.exp(np.random.default_rng(0).normal(is_sick)) * np.where(SITES == "C", 18, 1)
    document = rocwise.evaluate(is_sick, marker, scale="raw", by={"site": SITES}).to_dict()
    slices = document["slices"]["site"]
    assert [name for name in slices if slices[name]["flagged"]] == ["C"]
    shift = slices["C"]["score_shift"]
    is_class = is_sick == (shift["class"] == document["classes"][1])
    for name, rows in ("median", SITES == "C"), ("other_median", SITES != "C"):
        assert shift[name] == pytest.approx(np.median(marker[is_class & rows]), rel=0.05)


def test_weighted_accuracy_is_called_a_fraction_of_weight(open_page):
    weights = np.where(IS_CORRECT, 1.0, 5.0)
    page = open_page(rocwise.evaluate(LABELS, SCORES, weights=weights).render_page())
    accuracy = np.average(IS_CORRECT, weights=weights)
    assert f"{accuracy:.1%} of the total weight" in page.locator(".findings").inner_text()
    assert "of its weight" in page.locator("#selection").inner_text()


def test_new_positive_class_stays_against_the_rest(open_page):
    page = open_page(rocwise.evaluate(LABELS, SCORES).render_page())
    click_cell(page, 0, 0, class_count=3)
    page.locator("#positive").select_option("2")
    assert get_title(page) == "2 vs the rest"
    expected = roc_auc_score(LABELS == 2, SCORES[:, 2])
    assert get_text(page, '[data-text="value"]') == f"{expected:.4f}"


def test_long_names_keep_their_distinguishing_part():
    names = [
        f"{'Pastry department ' * 3}item #{index} {'of the bakery ' * 4}" for index in range(100)
    ]
    for max_length in (18, 48):
        labels = shorten_labels(names, max_length)
        assert len(set(labels)) == 100 and max(map(len, labels)) <= max_length
        assert all(f"#{index} " in label for index, label in enumerate(labels))


def test_search_ignores_accents_and_word_order(open_page):
    names = [f"{'pastry ' * 9}{name}{' baked' * 9}" for name in ("Éclair #42", "Tart #4", "Bun #7")]
    page = open_page(rocwise.evaluate(np.array(names)[LABELS], SCORES, classes=names).render_page())
    auc = f"{roc_auc_score(LABELS == 0, SCORES[:, 0]):.4f}"
    for query in ("eclair", "#42", "baked ECLAIR pastry"):
        page.locator("#search").fill(query)
        assert get_list(page, "matches") == [(names[0], auc)]
    row = page.locator("#classes tbody th", has_text="Éclair #42").first
    assert row.get_attribute("title") == f"{names[0]} vs the rest"


def test_weakest_of_many_strong_classes_is_named_alone():
    labels, signals = np.arange(26 * 150) % 26, np.append(2.0, np.full(25, 4.5))
    logits = np.random.default_rng(0).normal(np.diag(signals)[labels])
    scores = softmax(logits, axis=1)
    result = rocwise.evaluate(labels, scores)
    aucs = [roc_auc_score(labels == index, scores[:, index]) for index in range(26)]
    assert np.argmin(aucs) == 0 and (result.ovr.low.iloc[1:] < result.ovr.high.iloc[0]).all(), aucs
    sentence = result.summarize().sentences[0]
    assert f"lowest AUC is 0: {aucs[0]:.4f}" in sentence and "not significantly" not in sentence


def test_page_names_the_fold_average_and_the_interval_method(open_page):
    page = open_page(rocwise.evaluate(LABELS, SCORES, folds=SITES).render_page())
    aucs = [
        roc_auc_score(LABELS[site == SITES], SCORES[site == SITES], multi_class="ovr")
        for site in "ABC"
    ]
    header = page.locator("header").inner_text()
    assert f"Macro AUC {np.mean(aucs):.4f}" in header and "averages over 3 folds" in header
    assert "DeLong" in page.locator("#interval-method").inner_text()


def test_focused_row_is_clear_of_the_sticky_heading(open_page):
    page = open_page(rocwise.evaluate(*make_scores(240, 6)).render_page())
    page.locator("#pairs tbody button").first.press("End")
    for _ in range(24):
        page.keyboard.press("ArrowUp")
    headings = (page.locator(selector).bounding_box() for selector in ("#pairs thead", "nav"))
    top = page.locator(":focus").bounding_box()["y"]
    assert all(top >= box["y"] + box["height"] for box in headings)
