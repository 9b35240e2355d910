"""Pages and Markdown contain no absolute path, and Markdown contains no row id."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from report.support import decompress_page

import rocwise
from rocwise.cli.gate_commands import summarize_error
from rocwise.core.errors import InputError
from rocwise.report.text import render_markdown

EMAIL_ADDRESS = re.compile(r"user\d+\\?@example")


def make_predictions(signal, class_count=3, row_count=600):
    rng = np.random.default_rng(0)
    labels = rng.permutation(row_count) % class_count
    scores = np.exp(
        rng.normal(size=(row_count, class_count)) + signal * np.eye(class_count)[labels]
    )
    table = pd.DataFrame(scores / scores.sum(axis=1, keepdims=True)).add_prefix("class")
    ids = [f"user{index}@example.com" for index in range(row_count)]
    return table.assign(id=ids, label=table.columns[labels])


def evaluate_table(table):
    return rocwise.evaluate(table.label, table.filter(like="class"), ids=table.id)


def count_ids(path):
    return len(set(EMAIL_ADDRESS.findall(decompress_page(Path(path).read_text(encoding="utf-8")))))


def test_markdown_of_a_failed_check_contains_no_row_id():
    result = rocwise.check(*(evaluate_table(make_predictions(signal)) for signal in (2, 1)))
    assert len(EMAIL_ADDRESS.findall(repr(result))) == 10
    assert "FAIL" in result._repr_markdown_()
    assert not EMAIL_ADDRESS.search(result._repr_markdown_())


def test_markdown_of_an_error_contains_no_row_id():
    table = make_predictions(2)
    with pytest.raises(InputError, match=EMAIL_ADDRESS) as raised:
        rocwise.check(evaluate_table(table), evaluate_table(table.assign(id=table.id.values[::-1])))
    markdown = render_markdown("check", summarize_error(raised.value))
    assert "disagree on the label" in markdown
    assert not EMAIL_ADDRESS.search(markdown)


@pytest.mark.parametrize("class_count", [2, 3, 6])
def test_pages_contain_at_most_the_documented_number_of_ids(tmp_path, class_count):
    base, new = (evaluate_table(make_predictions(signal, class_count)) for signal in (2, 1))
    new.report(tmp_path / "evaluation.html")
    rocwise.check(base, new).report(tmp_path / "check.html")
    rocwise.compare(base, new).report(tmp_path / "comparison.html")
    assert 0 < count_ids(tmp_path / "evaluation.html") <= 5 * class_count**2
    assert count_ids(tmp_path / "check.html") == 10
    assert count_ids(tmp_path / "comparison.html") == 0


@pytest.mark.parametrize(
    "arguments",
    [
        ["evaluate", "base.csv"],
        ["evaluate", "new.csv", "--truth", "truth.csv"],
        ["compare", "base.csv", "new.csv"],
        ["check", "base.csv", "new.csv"],
        ["check", "base.csv", "missing.csv"],
        ["check", "base.csv", "truth.csv"],
    ],
    ids=" ".join,
)
def test_pages_contain_no_absolute_path(run_command, tmp_path_factory, arguments):
    directory = tmp_path_factory.mktemp("private directory")
    make_predictions(2).to_csv(directory / "base.csv", index=False)
    make_predictions(1)[5:].to_csv(directory / "new.csv", index=False)
    make_predictions(1)[["id", "label"]].to_csv(directory / "truth.csv", index=False)
    absolute = [directory / name if name.endswith(".csv") else name for name in arguments]
    run_command(*absolute, "--report", "page.html")
    page = Path("page.html").read_text(encoding="utf-8")
    assert arguments[-1] in page
    page = decompress_page(page)
    assert directory.name not in page
    assert directory.parent.name not in page
