"""A Summary as terminal text or Markdown. Users' text is displayed, never interpreted."""

import html
import io
import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

lazy from rich.console import Console
lazy from rich.table import Table
lazy from rich.text import Text

from rocwise.core.errors import escape_unprintable
from rocwise.report.formatting import UNDEFINED_TEXT, split_commands
from rocwise.report.messages import print_diagnostics
from rocwise.report.tables import ReportTable, Summary

UNWRAPPED_WIDTH = 10_000

_MARKDOWN_SYNTAX = re.compile(r"[\\`*_\[\]|$~#!@]|:(?=\S)|(?<=www)\.")


class _TextColumn(NamedTuple):
    title: str
    texts: Sequence[str]
    is_numeric: bool


def print_summary(summary: Summary, *, tables_first: bool = False) -> None:
    """Print `summary`, with `tables_first` or last, and its diagnostics to standard error."""
    print_diagnostics(summary.diagnostics)
    width = shutil.get_terminal_size().columns if sys.stdout.isatty() else UNWRAPPED_WIDTH
    print(render_text(summary, width, tables_first=tables_first))


def render_text(
    summary: Summary, width: int = UNWRAPPED_WIDTH, *, tables_first: bool = False
) -> str:
    """Return `summary` without its diagnostics, with `tables_first` or last, wrapped to `width`."""
    findings = "\n".join(map(escape_unprintable, (summary.headline, *summary.sentences)))
    tables = [
        f"{escape_unprintable(table.title)}\n{_render_text_table(table, width)}"
        for table in (*summary.tables, *summary.detail_tables)
    ]
    return "\n\n".join([*tables, findings] if tables_first else [findings, *tables])


def render_markdown(title: str, summary: Summary, appendix: Iterable[str] = ()) -> str:
    """Return `summary` under `title`, without row ids. `appendix` holds blocks of Markdown."""
    blocks = [
        f"# {escape_markdown(title)}",
        *(f"> {_render_markdown_sentence(warning)}" for warning in summary.warnings),
        f"**{_render_markdown_sentence(summary.redacted_headline or summary.headline)}**",
        _render_markdown_list(summary.sentences),
    ]
    blocks += [
        f"## {escape_markdown(table.title)}\n\n{_render_markdown_table(table)}"
        for table in (*summary.tables, *summary.detail_tables)
        if not table.has_row_ids
    ]
    if summary.notes:
        blocks.append(f"## Notes\n\n{_render_markdown_list(summary.notes)}")
    return "\n\n".join(filter(None, (*blocks, *appendix))) + "\n"


def escape_markdown(text: str) -> str:
    """Escape `text` so that it has no markup, link, mention or emoji."""
    return _MARKDOWN_SYNTAX.sub(r"\\\g<0>", html.escape(escape_unprintable(text), quote=False))


def format_code_block(text: str) -> str:
    """Return `text` as an indented block. Unlike a fenced block, no content can close it."""
    return "\n".join(f"    {escape_unprintable(line)}" for line in text.splitlines())


def _iter_text_columns(table: ReportTable) -> Iterator[_TextColumn]:
    for column in table.columns:
        texts, intervals = column.format_values(), column.format_intervals()
        if intervals and not column.interval_title:
            texts = [
                text if interval == UNDEFINED_TEXT else f"{text} ({interval})"
                for text, interval in zip(texts, intervals, strict=True)
            ]
        yield _TextColumn(column.title, texts, column.is_numeric)
        if column.interval_title:
            yield _TextColumn(column.interval_title, intervals, is_numeric=True)


def _render_text_table(table: ReportTable, width: int) -> str:
    columns, rich_table = [*_iter_text_columns(table)], Table(box=None, padding=(0, 0, 0, 2))
    for title, _, is_numeric in columns:
        heading = Text(escape_unprintable(title))
        rich_table.add_column(heading, justify="right" if is_numeric else "left", overflow="fold")
    for row in zip(*(column.texts for column in columns), strict=True):
        rich_table.add_row(*(Text(escape_unprintable(text)) for text in row))
    buffer = io.StringIO()
    Console(file=buffer, width=width, color_system=None, force_jupyter=False).print(rich_table)
    return "\n".join(line.rstrip() for line in buffer.getvalue().splitlines())


def _render_markdown_sentence(text: str) -> str:
    return "".join(
        f"`{escape_unprintable(part)}`" if is_code else escape_markdown(part)
        for part, is_code in split_commands(text)
    )


def _render_markdown_list(items: Sequence[str]) -> str:
    return "\n".join(f"- {_render_markdown_sentence(item)}" for item in items)


def _render_markdown_table(table: ReportTable) -> str:
    columns = [*_iter_text_columns(table)]
    header, *rows = (
        "| " + " | ".join(map(escape_markdown, row)) + " |"
        for row in zip(*((column.title, *column.texts) for column in columns), strict=True)
    )
    alignments = "".join(" ---: |" if column.is_numeric else " --- |" for column in columns)
    return "\n".join((header, f"|{alignments}", *rows))
