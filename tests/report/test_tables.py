"""Typed tables in the terminal and in Markdown."""

import numpy as np

import rocwise
from rocwise.report.page_tables import to_page_table
from rocwise.report.tables import Column, ReportTable, Summary
from rocwise.report.text import render_markdown, render_text

BOUNDS = np.array([0.25, np.nan]), np.array([0.75, np.nan])
TABLE = ReportTable(
    "Title",
    [
        Column("name", "text", ["a|b", "c"]),
        Column("rows", "count", [1200, 3]),
        Column("AUC", "number", [0.5, np.nan], BOUNDS, "interval"),
        Column("recall", "rate", [0.5, 1], BOUNDS),
        Column("code", "text", ["1", "1000"]),
    ],
)


def test_column_type_determines_format_and_alignment():
    assert render_text(Summary("Headline", tables=[TABLE])).splitlines()[3:] == [
        "  name   rows     AUC          interval                  recall  code",
        "  a|b   1,200  0.5000  0.2500 to 0.7500  0.500 (0.250 to 0.750)  1",
        "  c         3       –                 –                   1.000  1000",
    ]
    assert render_markdown("", Summary("Headline", tables=[TABLE])).splitlines()[-3:-1] == [
        "| --- | ---: | ---: | ---: | ---: | --- |",
        r"| a\|b | 1,200 | 0.5000 | 0.2500 to 0.7500 | 0.500 (0.250 to 0.750) | 1 |",
    ]


def test_sort_keys_come_from_the_raw_values():
    column = Column("p", "p_value", [1e-30, 2e-5, np.nan, -np.inf])
    assert column.format_values()[:2] == ["<0.0001", "<0.0001"]
    assert column.format_sort_keys() == ["1e-30", "2e-05", "nan", "-Infinity"]
    assert Column("code", "text", ["1"]).format_sort_keys() == []


def test_page_table_has_its_text_columns_first():
    titles = [column.title for column in to_page_table(TABLE).columns]
    assert titles == ["name", "code", "rows", "AUC", "recall"]


def test_markdown_omits_row_ids():
    table = ReportTable("Rows", [Column("id", "text", ["patient7"])], has_row_ids=True)
    summary = Summary("id patient7", tables=[table], redacted_headline="an id")
    assert render_text(summary).count("patient7") == 2
    assert render_markdown("Title", summary) == "# Title\n\n**an id**\n"


def test_percentage_reads_as_0_or_100_only_if_it_is_exact():
    column = Column("accuracy", "percent", [0, 0.0002, 0.5, 0.9996, 1])
    assert column.format_values() == ["0.0%", "0.02%", "50.0%", "99.96%", "100.0%"]
    labels = np.arange(5000) % 2
    result = rocwise.evaluate(labels, predicted=np.append(1, labels[1:]))
    assert "correct for 99.98% of rows" in repr(result)
