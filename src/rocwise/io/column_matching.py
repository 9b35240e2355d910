"""Matching of each class to its score column, by name and never by position."""

import re
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from rocwise.core.arrays import Floats, Ints
from rocwise.core.errors import InputError, MissingOptionsError, format_names, quote_value
from rocwise.core.scores import get_sum_tolerance
from rocwise.io.conventions import is_output_name
from rocwise.io.labels import normalize_label, strip_zero_fraction, to_visible_text
from rocwise.io.score_types import is_in_unit_interval, is_probability_matrix
from rocwise.io.vectors import format_classes_option

_SUMMARY_NAME_PATTERN = re.compile(
    r"(.*_)?(max|min|mean|sum|std|var|top|best|pred|true|label|entropy|value)"
)
_MAX_ARGMAX_FRACTION = 0.01  # a column that is the highest on more rows would change the accuracy
_MAX_AFFIX_COUNT = 20


class ColumnMatch(NamedTuple):
    """Classes and their score columns, and the index among them of each label that was matched."""

    class_names: tuple[str, ...]
    column_names: tuple[str, ...]
    class_indices: list[int]
    affix: str = ""


class ErrorHints(NamedTuple):
    """The remedies for a failed match, as the user of one interface would write them."""

    prefix_option: str
    classes_option: str
    missing_label_sentence: str = ""


class UnmatchedLabelError(InputError):
    """`label` has no score column. The caller adds the location of its first row."""

    def __init__(self, label: str, message: str) -> None:
        super().__init__(message)
        self.label = label


class Affix(NamedTuple):
    """The text around a class in its column's name. Users write it as `p_` or `*_prob`."""

    prefix: str
    suffix: str = ""

    def __str__(self) -> str:
        return f"{self.prefix}*{self.suffix}" if self.suffix else self.prefix

    def extract_class_name(self, column_name: str) -> str:
        """Return `column_name` without this affix, or "" if it lacks the affix."""
        start, stop = len(self.prefix), len(column_name) - len(self.suffix)
        outer_text = column_name[:start] + column_name[stop:]
        is_match = outer_text.lower() == (self.prefix + self.suffix).lower()
        return column_name[start:stop] if is_match else ""

    @property
    def is_score_name(self) -> bool:
        return is_output_name(str(self))


@dataclass(frozen=True)
class CandidateColumns:
    """The columns that could hold scores, with their first rows as evidence."""

    names: Sequence[str]
    read_head: Callable[[str], Floats | None]  # None if the column is not numeric
    head_label_codes: Ints

    def stack_heads(self, column_names: Iterable[str]) -> Floats:
        """Return a row of first values for each of `column_names`, NaN if it is not numeric."""
        missing = np.full(len(self.head_label_codes), np.nan)
        heads = map(self.read_head, column_names)
        return np.array([missing if head is None else head for head in heads], float)

    def has_fractions(self, column_name: str) -> bool:
        """Return whether the column `column_name` has numbers that are not integers."""
        head = self.read_head(column_name)
        return head is not None and bool((head > np.floor(head)).any())

    def is_one_hot_label(self, column_names: Iterable[str]) -> bool:
        """Return whether the columns `column_names` are a one-hot encoding of the label."""
        heads, codes = self.stack_heads(column_names), self.head_label_codes.tolist()
        pairs = set(zip(heads.argmax(axis=0).tolist(), codes, strict=True))
        is_bijection = len(pairs) == len(set(codes)) == len(dict(pairs))
        return bool(is_bijection and np.isin(heads, (0, 1)).all() and is_probability_matrix(heads))


def match_columns(
    labels: Sequence[str],
    candidates: CandidateColumns,
    prefix: str | None,
    hints: ErrorHints,
    *,
    is_class_list_complete: bool = False,
) -> ColumnMatch:
    """Find the score column of each of `labels` among `candidates`, in the table's order.

    `prefix` is the user's affix, if any. Unless `is_class_list_complete`, the result includes
    classes that have a column but no rows. An InputError ends with one of `hints`.
    """
    affixes = (
        _rank_affixes(labels, candidates) if prefix is None else [Affix(*prefix.split("*", 1))]
    )
    matches = {affix: _match_with_affix(affix, labels, candidates.names) for affix in affixes}
    affix = _select_affix(matches, len(labels), candidates, hints)
    column_by_label = matches[affix]
    _check_all_matched(column_by_label, labels, candidates.names, hints)

    class_by_column: dict[str, str] = {}
    for label, column in column_by_label.items():
        stem = affix.extract_class_name(column)
        is_float_label = strip_zero_fraction(label) == strip_zero_fraction(stem) != label
        class_name = stem if is_float_label else label
        previous_name = class_by_column.setdefault(column, class_name)
        if to_visible_text(previous_name) != to_visible_text(class_name):
            raise UnmatchedLabelError(
                label,
                f"the labels {format_names([previous_name, label])} differ only in letter case or "
                "spelling, and share one score column. Make them equal, or give each a column.",
            )
    if not is_class_list_complete:
        absent_columns = _find_absent_class_columns(affix, class_by_column, candidates, hints)
        class_by_column |= {column: affix.extract_class_name(column) for column in absent_columns}

    columns = tuple(column for column in candidates.names if column in class_by_column)
    index_by_column = {column: index for index, column in enumerate(columns)}
    return ColumnMatch(
        tuple(class_by_column[column] for column in columns),
        columns,
        [index_by_column[column_by_label[label]] for label in labels],
        str(affix),
    )


@lru_cache(2**15)
def normalize_class_name(name: str) -> str:
    """Return a key for `name` that is invariant to how R and other tools rewrite column names."""
    return re.sub(r"(?<=.)[ ./-]", "_", normalize_label(name))


def _rank_affixes(labels: Sequence[str], candidates: CandidateColumns) -> list[Affix]:
    """Return the affixes around a sample of `labels` in column names, the most frequent first."""
    counts: Counter[Affix] = Counter()
    for label in labels[:: max(1, len(labels) // 8)]:
        text = strip_zero_fraction(label)
        words = re.escape(text[:1]) + "[ ./_-]".join(map(re.escape, re.split("[ ./_-]", text[1:])))
        expression = rf"(?<!\d){words}([.,]0+)?" if text[-1:].isdecimal() else words
        pattern = re.compile(expression + r"(?![^\W_])", re.I)
        for column in map(str.lower, candidates.names):
            counts.update(
                Affix(column[: match.start()], column[match.end() :])
                for match in pattern.finditer(column)
            )
    affixes = sorted(
        counts, key=lambda affix: (-counts[affix], not affix.is_score_name, len(str(affix)))
    )
    return list(dict.fromkeys([*affixes[:_MAX_AFFIX_COUNT], Affix("")]))


def _match_with_affix(
    affix: Affix, labels: Sequence[str], column_names: Sequence[str]
) -> dict[str, str]:
    """Return the column of each of `labels` that has exactly one with `affix`."""
    exact_matches: dict[str, list[str]] = defaultdict(list)
    normalized_matches: dict[str, list[str]] = defaultdict(list)
    for column in column_names:
        if stem := affix.extract_class_name(column):
            exact_matches[stem].append(column)
            normalized_matches[normalize_class_name(stem)].append(column)
    matches = {
        label: exact_matches[label] or normalized_matches[normalize_class_name(label)]
        for label in labels
    }
    return {label: columns[0] for label, columns in matches.items() if len(columns) == 1}


def _select_affix(
    matches: dict[Affix, dict[str, str]],
    label_count: int,
    candidates: CandidateColumns,
    hints: ErrorHints,
) -> Affix:
    """Return the only affix with scores for every label, or else the one with the most matches."""
    columns = {
        affix: [*match.values()] for affix, match in matches.items() if len(match) == label_count
    }

    def compute_priority(affix: Affix) -> tuple[bool, ...]:
        is_one_hot = candidates.is_one_hot_label(columns[affix]) and not affix.is_score_name
        is_probability = is_probability_matrix(candidates.stack_heads(columns[affix]))
        is_numeric = all(candidates.read_head(column) is not None for column in columns[affix])
        is_statistic = bool(affix.suffix) and not (is_output_name(affix.suffix) or is_probability)
        is_logit = "logit" in str(affix)  # its probabilities say the same
        is_score = affix.is_score_name or is_probability
        return is_numeric, not is_one_hot, not is_statistic, is_score, not is_logit

    priorities = {affix: compute_priority(affix) for affix in columns}
    affixes = [affix for affix in columns if priorities[affix] == max(priorities.values())]
    if len(affixes) > 1:
        raise MissingOptionsError(
            "more than one set of columns could hold the scores "
            f"({format_names([columns[affix][0] for affix in affixes])}). "
            f"Choose with {hints.prefix_option}, from {format_names(affixes)}.",
            prefix=str(affixes[0]),
        )
    return affixes[0] if affixes else max(matches, key=lambda affix: len(matches[affix]))


def _check_all_matched(
    matched_labels: Collection[str],
    labels: Sequence[str],
    column_names: Sequence[str],
    hints: ErrorHints,
) -> None:
    if not (unmatched_labels := [label for label in labels if label not in matched_labels]):
        return
    is_single = len(unmatched_labels) == 1
    names = format_names(unmatched_labels)
    raise UnmatchedLabelError(
        unmatched_labels[0],
        (f"the label {names} has" if is_single else f"the labels {names} have")
        + f" no score column (found: {format_names(column_names) or 'none'}). Name a column after "
        f"each class, or give {hints.prefix_option} if they share a prefix."
        + (hints.missing_label_sentence if is_single else ""),
    )


def _is_integer_text(name: str) -> bool:
    return name.lstrip("-").isdecimal()


def _find_absent_class_columns(
    affix: Affix, class_by_column: dict[str, str], candidates: CandidateColumns, hints: ErrorHints
) -> list[str]:
    """Return the other columns with `affix` that hold the scores of classes without rows."""
    other_heads = {
        column: head
        for column in candidates.names
        if column not in class_by_column
        and affix.extract_class_name(column)
        and (head := candidates.read_head(column)) is not None
    }
    if not other_heads:
        return []
    matched_heads = candidates.stack_heads(class_by_column)
    is_numbered = all(map(_is_integer_text, class_by_column.values()))
    remainder_columns = _find_remainder_columns(other_heads, matched_heads)
    # The names p_bird and p7 denote classes, but "price" does not, nor a name without an affix.
    is_delimited = affix.suffix or (
        affix.prefix and (is_numbered or not affix.prefix[-1].isalnum())
    )
    stems = {column: affix.extract_class_name(column) for column in other_heads}
    named_columns = [
        column
        for column, stem in stems.items()
        if is_delimited
        and column not in remainder_columns
        and not _SUMMARY_NAME_PATTERN.fullmatch(normalize_class_name(stem))
        and (not is_numbered or _is_integer_text(stem))
    ]
    if remainder_columns or is_probability_matrix(matched_heads):
        tolerance = get_sum_tolerance(len(class_by_column) + 1)
        return remainder_columns + [
            column for column in named_columns if np.abs(other_heads[column]).max() <= tolerance
        ]
    max_argmax_count = max(_MAX_ARGMAX_FRACTION * matched_heads.shape[1], 1)
    for column in () if is_numbered else named_columns:
        if (other_heads[column] > matched_heads.max(axis=0)).sum() > max_argmax_count:
            raise MissingOptionsError(
                f"{quote_value(column)} could be a class without rows, or not a class, and is the "
                f"highest score in some rows. List the classes with {hints.classes_option}.",
                classes=format_classes_option(class_by_column.values()),
            )
    return named_columns


def _find_remainder_columns(other_heads: dict[str, Floats], matched_heads: Floats) -> list[str]:
    """Return the columns of `other_heads` that complete each row of `matched_heads` to sum to 1."""
    if not is_in_unit_interval(matched_heads):
        return []
    remainder, columns = 1 - matched_heads.sum(axis=0), []
    tolerance, initial_error = get_sum_tolerance(len(matched_heads) + 1), np.abs(remainder).mean()
    for column in sorted(other_heads, key=lambda column: -other_heads[column].mean()):
        head = other_heads[column]
        is_within_remainder = ((head >= 0) & (head <= remainder + tolerance)).all()
        if is_within_remainder and np.abs(remainder - head).mean() < np.abs(remainder).mean():
            remainder -= head
            columns.append(column)
    is_complete = np.abs(remainder).max() <= get_sum_tolerance(len(matched_heads) + len(columns))
    return columns if is_complete and np.abs(remainder).mean() < 0.75 * initial_error else []
