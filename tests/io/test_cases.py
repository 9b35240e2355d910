"""Edge-case prediction files, each with exact results or the words that its error must contain."""

import json
from pathlib import Path

import pytest
from pytest import approx

CASE_DIRECTORY = Path(__file__).parents[1] / "cases" / "predictions"
EXPECTED = json.loads((CASE_DIRECTORY / "expected.json").read_text(encoding="utf-8"))


def assert_aucs_match(document, expected, get_value):
    classes, pairs = document["ovr"]["classes"], document["ovo"]["pairs"]
    assert {name: get_value(entry) for name, entry in classes.items()} == approx(
        expected["ovr"], abs=1e-12
    )
    for name, row in expected["ovo"].items():
        assert {other: get_value(entry) for other, entry in pairs[name].items()} == approx(
            row, abs=1e-12
        )


@pytest.mark.parametrize("case", EXPECTED.values(), ids=EXPECTED)
def test_file_has_expected_aucs_or_error(run_command, case):
    if case["file"] == "infinite_scores.csv":  # a softmax would change its AUCs
        case = case | {"args": ["--scale", "raw"]}
    result = run_command("evaluate", CASE_DIRECTORY / case["file"], *case["args"], "--json")
    if "error_names" in case:
        assert (result.status, result.stdout) == (2, "")
        assert all(word in result.stderr for word in (case["file"], *case["error_names"]))
        return
    assert_aucs_match(result.json, case, lambda entry: entry["auc"])
    if "variance" in case:
        assert_aucs_match(
            result.json, case["variance"], lambda entry: entry["se"] and entry["se"] ** 2
        )
    text = run_command("evaluate", CASE_DIRECTORY / case["file"], *case["args"])
    assert f"Macro AUC {result.json['ovr']['macro']['auc']:.4f}" in text.stdout


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("hard_predictions", "every score is 0 or 1"),
        ("worse_than_chance", "below 0.5"),
        ("class_absent", 'No rows of "larch"'),
        ("single_row_class", '"cedar" or the rest has only one row'),
        ("prefixed_columns", 'scores "prob_birch", "prob_cedar", "prob_maple"'),
    ],
)
def test_unusual_file_prints_note(run_command, name, words):
    assert words in run_command("evaluate", CASE_DIRECTORY / f"{name}.csv").stderr
