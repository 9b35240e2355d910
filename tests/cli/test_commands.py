"""What the commands print and record, apart from their results."""

from pathlib import Path

import pytest
from projects import ROOT

import rocwise
from rocwise.cli import comparison_commands
from rocwise.cli.gate_commands import run_check
from rocwise.cli.parser import build_parser
from rocwise.pipeline.history import read_history

SCORES_PATH = str(ROOT / "tests/cases/predictions/baseline.csv")


def test_closed_pipe_keeps_the_recorded_verdict_and_page(monkeypatch, tmp_path):
    def raise_broken_pipe(_):
        raise BrokenPipeError

    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(comparison_commands, "print_document", raise_broken_pipe)
    flags = "--json", "--history", "history.jsonl", "--report", "page.html"
    with pytest.raises(BrokenPipeError):
        run_check(build_parser().parse_args(["check", SCORES_PATH, SCORES_PATH, *flags]))
    assert [record.status for record in read_history(Path("history.jsonl"))] == [0]
    assert "<h1>PASS" in Path("page.html").read_text("utf-8")


def test_comparison_to_dict_equals_the_printed_json(run_command):
    result = rocwise.load(SCORES_PATH)
    printed = run_command("compare", SCORES_PATH, SCORES_PATH, "--json", "--all-pairs").json
    assert rocwise.compare(result, result).to_dict() == printed
    assert rocwise.check(result, result).to_dict()["parameters"] == {}


def test_repeated_flag_is_named_as_typed(run_command):
    result = run_command("evaluate", SCORES_PATH, "--top-k", 2, "--top-k", 3)
    assert result.status == 2 and "--top-k is given twice" in result.stderr
