"""The pages in Chromium. Every test also fails on a console message or a network request."""

import csv
import re
from collections import Counter

import numpy as np
import pytest
from factories import make_predictions
from report import support
from report.browser import click_cell, get_list, get_text, get_title, measure_area, reload_page
from report.support import SPECIAL_NAMES, compare_predictions, evaluate_scores, make_scores
from sklearn.metrics import average_precision_score, roc_auc_score, roc_curve

import rocwise
from rocwise.core.predictions import Categorical
from rocwise.core.schema import ReadOptions
from rocwise.evaluation.estimation import format_metric_key
from rocwise.io.loading import load_predictions
from rocwise.report import page_tables, pair_details
from rocwise.report.failures import Failure
from rocwise.report.formatting import shorten_labels

PHONE_VIEWPORT = {"width": 360, "height": 700}
LABELS, SCORES = make_scores(480, len(SPECIAL_NAMES))

SELECT_EVERY_PAIR = """() => {
  const [positive, negative] = document.querySelectorAll("select");
  const snapshots = [];
  for (const a of positive.options) for (const b of negative.options) {
    a.selected = b.selected = true;
    negative.dispatchEvent(new Event("change"));
    snapshots.push(document.querySelector("#selection").innerHTML);
  }
  return snapshots.join("") + document.querySelector("main").innerHTML;
}"""


@pytest.fixture(scope="module")
def html():
    ids = support.StubIdentifiers([f"<i>{row}" for row in range(len(LABELS))])
    features, feature_map = support.make_features(SPECIAL_NAMES)
    model = evaluate_scores(LABELS, SCORES, SPECIAL_NAMES, ids=ids)
    return model.render_page(features=features, feature_map=feature_map)


@pytest.fixture(scope="module")
def new_scores():
    """Class 5's scores become random, and class 2's become perfect."""
    scores = SCORES.copy()
    scores[:, 5], scores[:, 2] = np.random.default_rng(1).random(len(LABELS)), LABELS == 2
    return scores


@pytest.fixture(scope="module")
def comparison(new_scores):
    """In the base, class 2's scores are random, so that many of its pairs improve significantly."""
    base = SCORES.copy()
    base[:, 2] = np.random.default_rng(2).random(len(LABELS))
    models = (make_predictions(LABELS, scores, SPECIAL_NAMES) for scores in (base, new_scores))
    return compare_predictions(*models)


def select_pair(positive, negative, scores=SCORES):
    rows = np.isin(LABELS, [positive, negative])
    return LABELS[rows] == positive, scores[rows, positive]


def compute_auc(positive, negative, scores=SCORES):
    return roc_auc_score(*select_pair(positive, negative, scores))


@pytest.mark.parametrize("viewport", [PHONE_VIEWPORT, {"width": 1280, "height": 800}])
def test_ranking_page_of_thirty_models_fits_and_shows_every_model(open_page, viewport):
    names = [*SPECIAL_NAMES, *(f"model {index}" for index in range(22))]
    scores = [make_scores(480, 8, seed, signal=2 - seed / 30)[1] for seed in range(30)]
    models = [rocwise.evaluate(LABELS, values, auc_only=True) for values in scores]
    ranking = rocwise.rank_models(dict(zip(names, models, strict=True)))
    page = open_page(ranking.render_page(), viewport=viewport)
    assert page.evaluate("document.documentElement.scrollWidth") <= viewport["width"]
    assert page.locator("#ranking .chart").count() == 2

    aucs = np.array([roc_auc_score(np.eye(8)[LABELS], values, average=None) for values in scores])
    order = np.argsort(-aucs.mean(axis=1))
    row_names = page.locator("#ranking tbody th").all_inner_texts()
    assert [name[:20] for name in row_names] == [names[index][:20] for index in order]
    verdict_box = page.locator("#ranking tbody td").first.bounding_box()
    assert verdict_box["x"] + verdict_box["width"] <= viewport["width"]
    best_counts = [row.count("best") for row in page.locator("#classes tbody tr").all_inner_texts()]
    assert best_counts == np.bincount(aucs.argmax(axis=0), minlength=30)[order].tolist()

    panel = page.locator("#classes figure").first
    class_index = np.ptp(aucs, axis=0).argmax()
    assert panel.locator("b").inner_text() == f"{class_index} vs rest"
    path = panel.locator(".plot > .marks > path").last.get_attribute("d")
    x, y = np.array(path[1:].split(), float).reshape(-1, 2).T / 10_000
    assert np.trapezoid(1 - y, x) == pytest.approx(aucs[order[0], class_index], abs=0.002)


def test_selected_pair_shows_its_statistics_curves_and_rows(open_page, html):
    page, pair = open_page(html), select_pair(2, 0)
    click_cell(page, 2, 0)
    assert get_title(page) == "$x_$ vs </script><b>"
    assert get_text(page, '[data-text="value"]') == f"{compute_auc(2, 0):.4f}"
    assert all(page.locator("[data-stat]").all_inner_texts())
    assert get_text(page, '[data-stat="ap"]') == f"{average_precision_score(*pair):.3f}"
    fpr, tpr, thresholds = roc_curve(*pair, drop_intermediate=False)
    expected_threshold = thresholds[(tpr - fpr).round(9).argmax()]
    threshold = float(get_text(page, '[data-stat="youden_threshold"]'))
    assert np.array_equal(pair[1] >= threshold, pair[1] >= expected_threshold)
    assert measure_area(page, "primary") == pytest.approx(compute_auc(2, 0), abs=2e-4)
    assert measure_area(page, "secondary") == pytest.approx(compute_auc(0, 2), abs=2e-4)
    assert get_text(page, "#lowest th") == f"<i>{np.where(LABELS == 2, SCORES[:, 2], 1).argmin()}"
    assert get_text(page, "#highest th") == f"<i>{np.where(LABELS == 0, SCORES[:, 2], 0).argmax()}"


def test_keyboard_selects_pairs_and_sorts_tables(open_page, html):
    page = open_page(html)
    page.locator("#classes tbody button", has_text="a|b").press("Enter")
    assert get_title(page) == "a|b vs the rest"
    for key in ("ArrowUp", "ArrowUp", "ArrowRight"):
        page.locator("#explorer .matrix").press(key)
    assert get_title(page) == "</script><b> vs $x_$"
    page.locator("#swap").press("Space")
    assert get_title(page) == "$x_$ vs </script><b>"
    page.locator("#classes .sort-button").first.press("Enter")
    assert page.locator('#classes [aria-sort="ascending"]').inner_text() == "class"


def test_tables_sort_numerically_with_undefined_values_last(open_page):
    labels = np.repeat([0, 1, 2], [90, 1200, 200])
    page = open_page(evaluate_scores(labels, make_scores(1490, 4)[1]).render_page())
    table = page.locator("#classes table").first

    def sort_column(column_index):
        table.locator("thead button").nth(column_index).click()
        texts = table.locator(f"tbody tr > :nth-child({column_index + 1})").all_inner_texts()
        return [text.split()[0] for text in texts]

    assert sort_column(1) == ["0", "90", "200", "1,200"]
    assert sort_column(1) == ["1,200", "200", "90", "0"]
    ascending, descending = sort_column(2), sort_column(2)
    assert ascending == [*sorted(ascending[:3]), "undefined"]
    assert descending == [*ascending[2::-1], "undefined"]
    click_cell(page, 0, 3, class_count=4)
    assert get_text(page, '[data-text="value"]') == "undefined"
    assert page.locator("#selection .roc").is_hidden()


def test_pair_with_omitted_curves_shows_its_auc(open_page, monkeypatch):
    monkeypatch.setattr(pair_details, "MAX_PAIR_COUNT", 20)
    monkeypatch.setattr(pair_details, "TOP_PAIR_COUNT", 12)
    page = open_page(evaluate_scores(LABELS, SCORES).render_page())
    click_cell(page, 7, 3)
    assert get_text(page, '[data-text="value"]') == f"{compute_auc(7, 3):.4f}"
    assert page.locator("#selection .when-omitted").is_visible()


def test_class_lists_its_lowest_pairs_and_misclassifications(open_page):
    page = open_page(evaluate_scores(LABELS, SCORES).render_page())
    page.locator("#positive").select_option("class 4")
    aucs = sorted(
        min((compute_auc(*pair), pair) for pair in ((4, index), (index, 4)))
        for index in range(8)
        if index != 4
    )
    expected = [(f"class {a} vs class {b}", f"{auc:.4f}") for auc, (a, b) in aucs[:5]]
    assert {a == 4 for _, (a, _) in aucs[:5]} == {True, False}
    assert get_list(page, "ranked-negatives") == expected
    counts = Counter(SCORES[LABELS == 4].argmax(axis=1).tolist())
    del counts[4]
    indices = sorted(counts, key=lambda index: (-counts[index], index))[:5]
    expected = [(f"class {index}", f"{counts[index] / 60:.1%}") for index in indices]
    assert get_list(page, "misclassifications") == expected
    page.locator("#ranked-negatives button").nth(1).click()
    assert get_title(page) == "class {} vs class {}".format(*aucs[1][1])


def test_search_matches_text_that_labels_elide(open_page):
    names = [f"{'x' * 60} {middle} {'y' * 60}" for middle in ("Beagle", "Collie", "Border collie")]
    page = open_page(evaluate_scores(*make_scores(60, 3), names).render_page())
    page.locator("#search").fill("collie")
    assert [name for name, _ in get_list(page, "matches")] == names[1:]
    page.locator("#search").press("Enter")
    assert get_title(page) == f"{names[1]} vs the rest"
    page.locator("#search").fill("poodle")
    assert page.locator("#matches button").count() == 0


def test_url_fragment_restores_the_selected_pair(open_page, html):
    page = open_page(html)
    initial_title = get_title(page)
    click_cell(page, 6, 4)
    page.locator("nav a", has_text="Classes").click()
    reload_page(page)
    assert get_title(page) == "猫 vs =1+1"
    page.goto(page.url.partition("#")[0] + "#positive=a%7Cb")
    page.locator('[data-text="full-title"]', has_text="a|b vs the rest").wait_for()
    page.goto(page.url.partition("#")[0] + "#positive=unknown")
    reload_page(page)
    assert get_title(page) == initial_title


def test_table_is_one_tab_stop_with_arrow_key_navigation(open_page, html):
    page = open_page(html)
    buttons = page.locator("#pairs tbody button")
    buttons.first.press("ArrowDown")
    assert page.locator(":focus").inner_text() == buttons.nth(1).inner_text()
    page.keyboard.press("End")
    assert page.locator(":focus").inner_text() == buttons.nth(55).inner_text()
    page.keyboard.press("Home")
    page.keyboard.press("Tab")
    assert page.locator("#pairs :focus").count() == 0


def test_slice_expands_to_its_classes_and_pairs(open_page):
    sites = np.arange(len(LABELS)) // 160
    slice_columns = {"site": Categorical(["north", "south", "west"], sites)}
    page = open_page(evaluate_scores(LABELS, SCORES, slice_columns=slice_columns).render_page())
    assert page.locator("#slices details:visible").count() == 0
    page.locator("#slices tbody button", has_text="south").click()
    section = page.locator("#slices details:visible")
    assert section.locator("summary").inner_text() == "Where site is south"
    labels, scores = LABELS[sites == 1], SCORES[sites == 1]
    aucs = {
        (a, b): roc_auc_score(labels[rows] == a, scores[rows, a])
        for a, b in np.ndindex(8, 8)
        for rows in [np.isin(labels, [a, b]) | (a == b)]
    }
    first_rows = section.locator("tbody tr:first-child").all_inner_texts()
    class_row, pair_row = (" ".join(row.split()) for row in first_rows)
    auc, a = min((auc, a) for (a, b), auc in aucs.items() if a == b)
    assert class_row.startswith(f"class {a} 20 {auc:.4f}")
    auc, a, b = min((auc, a, b) for (a, b), auc in aucs.items() if a != b)
    assert pair_row.startswith(f"class {a} vs class {b} {auc:.4f}")


def test_raw_binary_score_has_one_curve_and_a_decision_rule(open_page, get_reference_path):
    path = get_reference_path("aSAH.csv")
    options = ReadOptions(label="outcome", score="s100b", positive="Poor")
    model = support.EvaluatedModel.from_predictions(load_predictions(path, options))
    page = open_page(model.render_page())
    assert get_title(page) == "Poor vs Good"
    assert get_text(page, ".decision-rule").split() == ["Poor", "if", "s100b", "≥", "0.2"]
    assert "selected on these rows" in get_text(page, ".thresholds")
    assert page.locator('[aria-label^="sensitivity against"]').count() == 1
    assert page.locator(".matrix, select:visible").count() == 0
    assert page.locator("#classes tbody th").all_inner_texts() == ["Poor"] * 2
    assert "Lines of Poor" in page.locator("#selection").inner_text()
    line_number, score = get_list(page, "lowest")[0]
    record = list(csv.DictReader(path.read_text().splitlines()))[int(line_number) - 2]
    assert (record["outcome"], record["s100b"]) == ("Poor", score)


def test_raw_binary_score_from_python_is_shown_for_its_positive_class(open_page, tmp_path):
    is_positive, scores = select_pair(2, 0)
    result = rocwise.evaluate(np.where(is_positive, "sick", "healthy"), 100 * scores, scale="raw")
    result.report(tmp_path / "page.html")
    page = open_page((tmp_path / "page.html").read_text("utf-8"))
    assert get_title(page) == "sick vs healthy"
    is_selected = 100 * scores >= float(get_text(page, '[data-stat="youden_threshold"]'))
    sensitivity = is_selected[is_positive].mean()
    assert get_text(page, '[data-stat="youden_sensitivity"]') == f"{sensitivity:.3f}"


def test_comparison_draws_both_models(open_page, comparison, new_scores):
    page = open_page(comparison.render_page())
    click_cell(page, 5, 1)
    assert get_text(page, '[data-stat="verdict"]') == "worse"
    assert measure_area(page, "secondary") == pytest.approx(compute_auc(5, 1), abs=2e-4)
    assert measure_area(page, "primary") == pytest.approx(compute_auc(5, 1, new_scores), abs=2e-4)


def test_every_significant_difference_is_listed(open_page, comparison, monkeypatch):
    differences, labels = comparison.differences, shorten_labels(SPECIAL_NAMES)
    keys = differences.list_keys(differences)
    significant_keys = keys[keys.take_values(differences.significant_signs) != 0]
    expected_titles = {format_metric_key(key, labels) for key in significant_keys}
    page = open_page(comparison.render_page())
    assert expected_titles <= set(page.locator("#changes tbody th").all_inner_texts())

    monkeypatch.setattr(page_tables, "MAX_DIFFERENCE_COUNT", 3)
    page = open_page(comparison.render_page())
    assert "(3 of " in page.locator("#changes h3").last.inner_text()
    for positive, sign in ((5, "-"), (2, "+")):
        page.locator("#positive").select_option(index=positive)
        entries = get_list(page, "ranked-negatives")
        negatives = set(np.flatnonzero(differences.significant_signs["auc"][positive])) - {positive}
        assert len(negatives) >= 3
        expected_names = {f"{labels[positive]} vs {labels[negative]}" for negative in negatives}
        assert {name for name, _ in entries} == expected_names
        assert all(diff.startswith(sign) for _, diff in entries)


def test_comparison_initially_selects_the_pair_in_its_headline(open_page):
    labels, scores = make_scores(600, 3)
    worse_scores = scores.copy()
    worse_scores[:, 0] = np.random.default_rng(1).random(len(labels))
    comparison = compare_predictions(*(make_predictions(labels, s) for s in (scores, worse_scores)))
    page = open_page(comparison.render_page())
    assert get_title(page).replace("the rest", "rest") in page.locator("h1").inner_text()
    keys = comparison.differences.list_keys(["accuracy", "recall"])[np.array([0, 3])]
    page = open_page(comparison.render_page(failures=[Failure(keys)]))
    assert get_title(page) == "class 2 vs the rest"


def test_phone_viewport_shows_the_tapped_pair_and_all_verdicts(open_page, comparison):
    page = open_page(comparison.render_page(), viewport=PHONE_VIEWPORT, has_touch=True)
    hit_area = page.locator("#explorer .hit-area")
    hit_area.evaluate("element => element.scrollIntoView({block: 'end'})")
    hit_area.tap(position={"x": 5, "y": 5})
    assert get_title(page) == "</script><b> vs the rest"
    assert 40 < page.locator("#selection .lead").last.bounding_box()["y"] < 350
    get_right_edge = "cells => Math.max(...cells.map(cell => cell.getBoundingClientRect().right))"
    assert 0 < page.locator("td.worse, td.better").evaluate_all(get_right_edge) <= 360
    assert page.evaluate("document.documentElement.scrollWidth") == 360


def test_multilabel_pages_fit_a_phone_and_draw_each_label(open_page):
    labels = np.eye(8, dtype=bool)[LABELS] | (np.random.default_rng(0).random(SCORES.shape) < 0.1)
    base, new = (
        rocwise.evaluate(labels, scores, classes=SPECIAL_NAMES, by={"site": np.arange(480) % 2})
        for scores in (SCORES, np.fliplr(SCORES))
    )
    ranking = rocwise.rank_models({"base": base, "new": new})
    for result in rocwise.check(base, new), ranking, base:
        page = open_page(result.render_page(), viewport=PHONE_VIEWPORT)
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        assert not re.search(r"\bnan\b|one-vs-one", page.locator("body").inner_text(), re.I)
    expected = np.sort(roc_auc_score(labels, SCORES, average=None))
    assert f"{expected.mean():.4f}" in page.locator(".tiles").inner_text()
    panels = page.locator("#classes figure").all_inner_texts()
    assert [re.search(r"AUC ([\d.]+)", text)[1] for text in panels] == [
        f"{x:.4f}" for x in expected
    ]


def test_content_security_policy_blocks_an_added_script(loader, html):
    script = "<script>document.title = 'executed'</script>"
    page = loader.open_page(html.replace("</body>", f"{script}</body>"))
    assert page.title() != "executed"
    assert "Content Security Policy" in loader.errors[-1]


def test_tables_and_figures_are_visible_without_javascript(open_page, html):
    page = open_page(html, java_script_enabled=False)
    for selector in ("#explorer .matrix", "#classes table", "#pairs .plot", "#features .plot"):
        assert page.locator(selector).first.is_visible()
    assert page.locator("#selection").count() == 1
    assert page.locator("#selection").is_hidden()


def test_page_does_not_overflow_on_a_phone_or_in_print(open_page, html):
    page = open_page(html, viewport=PHONE_VIEWPORT)
    assert page.evaluate("document.documentElement.scrollWidth") == 360
    page.set_viewport_size({"width": 703, "height": 1000})  # A4 without its margins
    page.emulate_media(media="print")
    count_overflows = (
        "nodes => nodes.filter(node => node.scrollWidth > node.clientWidth + 1).length"
    )
    assert page.locator(".scroll, .gallery").evaluate_all(count_overflows) == 0


@pytest.mark.parametrize("case_name", support.make_edge_cases())
def test_every_pair_of_an_edge_case_renders_without_nan(open_page, case_name):
    model = support.evaluate_edge_case(case_name)
    for result in model, compare_predictions(model.predictions, model.predictions):
        html = open_page(result.render_page()).evaluate(SELECT_EVERY_PAIR)
        html = re.sub(r' data-sort="[^"]*"', "", html)  # sort keys are raw values
        assert not re.search(r"\bnan\b|NaN|Infinity|null", html)
