"""`check --history` and `history`, without git or DVC."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest
from factories import make_frame

RELEASED_HISTORY = Path(__file__).parents[1] / "cases/formats/history-2.jsonl"
CLASS_NAMES = [f"class{index}" for index in range(8)]
BASE_TABLE = make_frame(1600, class_names=CLASS_NAMES)


@pytest.fixture
def record_build(run_command):
    def run_check(table):
        table.to_csv("new.csv", index=False)
        return run_command("check", "base.csv", "new.csv", "--history", "history.jsonl").status

    BASE_TABLE.to_csv("base.csv", index=False)
    return run_check


def test_old_failure_keeps_its_date_rules_and_class(record_build, run_command):
    assert record_build(BASE_TABLE) == 0
    passed = json.loads(Path("history.jsonl").read_text())
    strongest = max(passed["classes"], key=passed["classes"].get)
    permuted = np.random.default_rng(0).permutation(BASE_TABLE[strongest])
    assert record_build(BASE_TABLE.assign(**{strongest: permuted})) == 1
    assert record_build(BASE_TABLE.drop(columns="label")) == 2
    _, failed, error = map(json.loads, Path("history.jsonl").read_text().splitlines())
    assert "check.margin" in failed["rules"] and failed["failed_classes"][0] == strongest
    assert error["status"] == 2 and error["headline"].startswith("ERROR")

    records = [failed | {"time": "2026-03-04T03:17:00Z"}, *[passed] * 20]
    Path("history.jsonl").write_text("\n".join(map(json.dumps, records)))
    stdout = run_command("history", "history.jsonl", "--report", "trend.html").stdout
    assert "2026-03-04" in stdout and "check.margin" in stdout
    charts, tables = Path("trend.html").read_text(encoding="utf-8").split('id="builds"')
    assert "<table" not in charts
    assert strongest in charts.partition("classes that failed")[2].partition("Other classes")[0]
    assert "2026-03-04" in tables and "FAIL: " in tables and "check.margin" in tables


def test_weak_added_class_is_recorded_by_name(record_build, run_command):
    *shared_names, added_name = CLASS_NAMES
    base = BASE_TABLE[BASE_TABLE.label != added_name].drop(columns=added_name)
    base[shared_names] = base[shared_names].div(base[shared_names].sum(axis=1), axis=0)
    base.to_csv("base.csv", index=False)
    assert record_build(BASE_TABLE.assign(**{added_name: BASE_TABLE[added_name] / 1e4})) == 2
    assert json.loads(Path("history.jsonl").read_text())["failed_classes"] == [added_name]
    assert run_command("history", "history.jsonl").status == 0


def test_released_history_is_read_completely_and_only_appended_to(record_build, run_command):
    shutil.copy(RELEASED_HISTORY, "history.jsonl")
    assert record_build(BASE_TABLE) == 0
    assert Path("history.jsonl").read_bytes().startswith(RELEASED_HISTORY.read_bytes())
    stdout = run_command("history", "history.jsonl").stdout
    assert stdout.startswith("4 builds: 2 passed, 1 failed, 1 had no verdict.")
    for record in map(json.loads, RELEASED_HISTORY.read_text().splitlines()):
        assert record["headline"] in stdout
        for value, low, high in record["averages"].values():
            assert f"{value:.4f} ({low:.4f} to {high:.4f})" in stdout


def test_unrelated_file_is_not_used_as_a_history(record_build):
    Path("history.jsonl").write_text('{"label": "a"}\n')
    assert record_build(BASE_TABLE) == 2
    assert Path("history.jsonl").read_text() == '{"label": "a"}\n'
