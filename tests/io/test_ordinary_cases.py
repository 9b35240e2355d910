"""Predictions in the commonest layouts, each with its metrics or the text of its error."""

import json
from pathlib import Path

import pytest
from pytest import approx

CASE_DIRECTORY = Path(__file__).parents[1] / "cases" / "ordinary_predictions"
EXPECTED = json.loads((CASE_DIRECTORY / "expected.json").read_text())
METRIC_PATHS = {
    "macro_auc": ("ovr", "macro", "auc"),
    "accuracy": ("accuracy",),
    "macro_f1": ("macro_f1",),
}


@pytest.mark.parametrize("case", EXPECTED.values(), ids=EXPECTED)
def test_file_has_expected_metrics_or_error(run_command, case):
    result = run_command("evaluate", CASE_DIRECTORY / case["file"], *case.get("args", ()), "--json")
    metrics = case.keys() & METRIC_PATHS
    if "or_error_contains" in case and (result.status or not metrics):
        assert (result.status, result.stdout) == (2, "")
        assert "Traceback" not in result.stderr
        assert all(text in result.stderr for text in case["or_error_contains"])
        return
    for metric in metrics:
        value = result.json
        for key in METRIC_PATHS[metric]:
            value = value[key]
        assert case[metric][0] <= value <= case[metric][1]
    assert sorted(result.json["classes"]) == sorted(case.get("classes", result.json["classes"]))
    assert all(text in result.stderr for text in case.get("output_contains", ()))
    if expected_log_loss := case.get("reference", {}).get("log_loss"):
        assert result.json["log_loss"] == approx(expected_log_loss)
