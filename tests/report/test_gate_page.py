"""The gate's page in Chromium, against its JSON and against scikit-learn."""

from dataclasses import replace

import numpy as np
import pytest
from factories import make_scores
from pytest import approx
from report.browser import click_cell, get_text, get_title, measure_area, reload_page
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

import rocwise
from rocwise.core.diagnostics import create_warning
from rocwise.evaluation.gate import RULES
from rocwise.report.formatting import format_p_value

LABELS, SCORES = make_scores(6000, 3, signal=2)
SITES = np.array([*"ABCDEFGHIJ"]).repeat(600)
IDS = np.arange(len(LABELS))


def evaluate_sites(scores):
    return rocwise.evaluate(LABELS, scores, ids=IDS, by={"site": SITES})


def compute_site_auc(scores, site, positive, negative):
    rows = (site == SITES) & (np.isin(LABELS, [positive, negative]) | (positive == negative))
    return roc_auc_score(LABELS[rows] == positive, scores[rows, positive])


@pytest.fixture(scope="module")
def site_regression():
    """Sites C and G confuse classes 0 and 1, which the other sites rank slightly better."""
    scores = SCORES.copy()
    for site, step in (("C", 3), ("G", 5)):
        rows = (site == SITES) & (LABELS < 2) & (IDS // 3 % step == 0)
        scores[rows, :2] = scores[rows, 1::-1]
    is_improved = ~np.isin(SITES, ["C", "G"]) & (LABELS < 2)
    scores[is_improved, LABELS[is_improved]] *= 2.6
    scores /= scores.sum(axis=1, keepdims=True)
    return scores, rocwise.check(evaluate_sites(SCORES), evaluate_sites(scores), metrics={})


def test_page_opens_on_the_pair_of_the_failing_site(open_page, site_regression):
    scores, result = site_regression
    assert all("site" in name for name in result.to_dict()["fallen"])
    page = open_page(result.render_page())
    diffs = {
        pair: compute_site_auc(scores, "C", *pair) - compute_site_auc(SCORES, "C", *pair)
        for pair in np.ndindex(3, 3)
    }
    positive, negative = pair = min(diffs, key=diffs.get)
    assert get_title(page) == f'{positive} vs {negative} where "site" is "C"'
    assert get_text(page, '[data-stat="verdict"]') == "fails"
    assert get_text(page, '[data-text="value"]') == f"{diffs[pair]:.4f}"
    assert measure_area(page, "primary") == approx(compute_site_auc(scores, "C", *pair), abs=2e-4)
    assert measure_area(page, "secondary") == approx(compute_site_auc(SCORES, "C", *pair), abs=2e-4)

    page.locator("#subset").select_option('where "site" is "G"')
    reload_page(page)
    assert measure_area(page, "primary") == approx(compute_site_auc(scores, "G", *pair), abs=2e-4)
    click_cell(page, *pair, class_count=3)
    assert get_text(page, '[data-stat="verdict"]') == 'fails where "site" is "C"'


def test_each_failing_site_has_its_values_and_curves(open_page, site_regression):
    scores, result = site_regression
    page = open_page(result.render_page())
    for index, site in enumerate("CG"):
        section = page.locator(f'#failures [data-subset="{index}"]')
        base, new = (f"{compute_site_auc(values, site, 0, 1):.4f}" for values in (SCORES, scores))
        assert f"{base}\t{new}" in section.locator("tr", has_text="0 vs 1").inner_text()
        section.locator("figure button", has_text="0 vs 1").click()
        assert get_title(page) == f'0 vs 1 where "site" is "{site}"'
        assert get_text(page, '[data-stat="new"]') == new


def test_failing_pair_is_never_labeled_not_significant(open_page, site_regression):
    _, result = site_regression
    document, page = result.to_dict(), open_page(result.render_page())
    assert document["ovo"]["pairs"]["0"]["1"]["diff"] > -0.01  # within the margin on all rows
    for name in ("0 vs 1", "1 vs 0"):
        texts = page.locator("#pairs :is(tr, figure)", has_text=name).all_inner_texts()
        assert len(texts) == 2 and all('fails where "site" is "C"' in text for text in texts)


def test_curves_of_several_runs_have_the_mean_auc(open_page):
    runs = [make_scores(600, 3, seed, signal)[1] for seed, signal in enumerate((0.3, 1.5, 2.5))]
    labels, is_pair = LABELS[:600], LABELS[:600] < 2
    aucs = [roc_auc_score(labels[is_pair] == 0, scores[is_pair, 0]) for scores in runs]
    results = [rocwise.evaluate(labels, scores) for scores in runs]
    comparison = rocwise.compare(results, results[1:])
    page = open_page(comparison.render_page())
    click_cell(page, 0, 1, class_count=3)
    for slot, name, expected in ("secondary", "base", aucs), ("primary", "new", aucs[1:]):
        assert get_text(page, f'[data-stat="{name}"]') == f"{np.mean(expected):.4f}"
        assert measure_area(page, slot) == approx(np.mean(expected), abs=5e-4)

    model = type(results[0])(comparison.alignment.base.predictions, results[0].roc)
    page = open_page(model.render_page())
    click_cell(page, 0, 1, class_count=3)
    assert get_text(page, '[data-text="value"]') == f"{np.mean(aucs):.4f}"
    assert measure_area(page, "primary") == approx(np.mean(aucs), abs=5e-4)


def make_rule_cases():
    """Return the base, the new model and the options that violate each rule."""
    labels, scores, ids = LABELS[:900], SCORES[:900], IDS[:900]

    def evaluate_rows(rows=slice(None), scores=scores, **options):
        return rocwise.evaluate(labels[rows], scores[rows], ids=ids[rows], **options)

    base, noisy, first = evaluate_rows(), make_scores(900, 3, 1, 0.5)[1], scores[:, 0]
    two_columns = scores[:, :2] / scores[:, :2].sum(axis=1, keepdims=True)
    warned = evaluate_rows()
    warned.predictions = replace(
        warned.predictions, diagnostics=(create_warning("unused_weights"),)
    )
    return {
        "pass": (base, base, {}),
        "regression": (base, evaluate_rows(scores=noisy), {}),
        "min_auc": (base, base, {"min_auc": 0.999}),
        "removed_classes": (base, evaluate_rows(labels < 2, classes=range(3)), {}),
        "requirement": (base, base, {"require": "better"}),
        "sample_size": (evaluate_rows(slice(12)), evaluate_rows(slice(12), noisy), {}),
        "missing_rows": (base, evaluate_rows(slice(600)), {}),
        "added_classes": (
            evaluate_rows(labels < 2, two_columns),
            evaluate_rows(scores=softmax(np.log(scores) - [0, 0, 4], axis=1)),
            {},
        ),
        "new_warnings": (base, warned, {}),
        "score_type": (
            rocwise.evaluate(labels == 0, first, scale="probability"),
            rocwise.evaluate(labels == 0, 10 * first, scale="raw"),
            {},
        ),
        "hard_scores": (base, evaluate_rows(scores=np.eye(3)[labels]), {}),
    }


@pytest.fixture(scope="module")
def rule_cases():
    return make_rule_cases()


@pytest.mark.parametrize(
    "rule", ["pass", "regression", *(rule.__name__.removeprefix("check_") for rule in RULES)]
)
def test_page_agrees_with_the_json_for_every_rule(open_page, rule_cases, rule):
    base, new, options = rule_cases[rule]
    result = rocwise.check(base, new, **options)
    violated = {outcome.rule for outcome in result.outcomes if outcome.status}
    assert rule in violated or (rule == "pass" and not violated)
    document, page = result.to_dict(), open_page(result.render_page())
    status_name = ("PASS", "FAIL", "CANNOT JUDGE")[document["status"]]
    assert page.locator("h1").inner_text().startswith(status_name)
    header = page.locator("header").inner_text()
    assert all(reason.replace("`", "") in header for reason in document["reasons"])

    macro = document["ovr"]["macro"]
    row = page.locator("#changes tbody tr").first.inner_text()
    assert f"{macro['base']:.4f}\t{macro['new']:.4f}" in row

    positive, negative = get_title(page).split(" vs ")
    entry = document["ovr"]["classes"][positive]
    if negative != "the rest":
        entry = document["ovo"]["pairs"][positive][negative]
    for slot, name in ("secondary", "base"), ("primary", "new"):
        assert get_text(page, f'[data-stat="{name}"]') == f"{entry[name]:.4f}"
        assert measure_area(page, slot) == approx(entry[name], abs=5e-4)
    assert get_text(page, '[data-stat="p_adjusted"]') == format_p_value(entry["p_adjusted"])
    verdict = get_text(page, '[data-stat="verdict"]')
    if rule == "regression":
        assert verdict == "fails"
        assert get_title(page).replace("the rest", "rest") == document["fallen"][0]
    elif rule == "min_auc":
        assert (positive, verdict) == (next(iter(document["below_min_auc"])), "fails check.min_auc")
    elif not document["fallen"]:
        assert "fails" not in verdict
