"""The history of builds, as a sentence and tables."""

from collections.abc import Iterator, Sequence

import numpy as np

from rocwise.core.errors import format_count
from rocwise.report.charts import (
    MAX_TREND_CLASS_COUNT,
    TrendPoint,
    TrendValues,
    select_trend_classes,
)
from rocwise.report.formatting import format_truncation
from rocwise.report.tables import Column, ReportTable, Summary

MAX_BUILD_COUNT = 14  # in a table on the terminal
INTERVAL_COLUMN_COUNT = 3  # that fit on a terminal


def summarize_history(trend: Sequence[TrendPoint], *, is_complete: bool = False) -> Summary:
    """Summarise the latest builds in `trend`. With `is_complete`, list every build's verdict."""
    points = trend[-MAX_BUILD_COUNT:]
    displayed = trend if is_complete else points
    stopped = [point for point in trend if point.status]
    displayed_stopped = stopped if is_complete else stopped[-MAX_BUILD_COUNT:]
    dates = Column("date", "text", [point.date for point in points])
    overall, classes = [p.overall_metrics for p in points], [p.class_aucs for p in points]
    failed_classes, weakest_classes = select_trend_classes(points)
    class_names = [*failed_classes[:MAX_TREND_CLASS_COUNT], *weakest_classes]
    tables = [
        _create_verdict_table("Builds" + format_truncation(len(displayed), len(trend)), displayed),
        _create_cause_table(
            "Builds that did not pass" + format_truncation(len(displayed_stopped), len(stopped)),
            displayed_stopped,
        ),
        *_iter_tables("Averages", list({**values for values in overall}), dates, overall),
        *_iter_tables("AUC of the failed and the weakest classes", class_names, dates, classes),
    ]
    passed, failed, errors = (sum(p.status == status for p in trend) for status in range(3))
    headline = (
        f"{format_count(len(trend), 'build')}: {passed:,} passed, {failed:,} failed, "
        f"{errors:,} had no verdict."
    )
    return Summary(headline, tables=[table for table in tables if table.row_count])


def _create_verdict_table(title: str, points: Sequence[TrendPoint]) -> ReportTable:
    columns = [
        *_create_build_columns(points),
        Column("baseline", "text", ["new" * point.is_new_baseline for point in points]),
        Column("verdict", "text", [point.headline for point in points]),
    ]
    return ReportTable(title, columns)


def _create_cause_table(title: str, points: Sequence[TrendPoint]) -> ReportTable:
    def describe_parameters(point: TrendPoint) -> str:
        changes = point.changed_parameters.items()
        return ", ".join(f"{key} from {base} to {new}" for key, (base, new) in changes)

    def describe_inputs(point: TrendPoint) -> str:
        names = point.changed_inputs
        return "not recorded" if names is None else ", ".join(names) or "none"

    columns = [
        *_create_build_columns(points),
        Column("rules", "text", [", ".join(point.rules) for point in points]),
        Column("changed parameters", "text", [*map(describe_parameters, points)]),
        Column("changed inputs", "text", [*map(describe_inputs, points)]),
    ]
    return ReportTable(title, columns)


def _create_build_columns(points: Sequence[TrendPoint]) -> list[Column]:
    return [
        Column("date", "text", [point.date for point in points]),
        Column("commit", "text", [point.commit[:7] for point in points]),
    ]


def _iter_tables(
    title: str, names: Sequence[str], dates: Column, builds: Sequence[TrendValues]
) -> Iterator[ReportTable]:
    def create_column(name: str) -> Column:
        values, low, high = np.array([build.get(name, [np.nan] * 3) for build in builds]).T
        return Column(name, "number", values, (low, high))

    for start in range(0, len(names), INTERVAL_COLUMN_COUNT):
        columns = map(create_column, names[start : start + INTERVAL_COLUMN_COUNT])
        yield ReportTable(f"{title}, continued" if start else title, [dates, *columns])
