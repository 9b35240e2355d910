"""Numbers and names as text. No number is rounded to a misleading value, such as a perfect 1."""

import math
import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from itertools import cycle, pairwise, zip_longest
from typing import Any, NamedTuple

from rocwise.core.errors import escape_unprintable
from rocwise.core.predictions import Predictions

type Scalar = Any  # a float, or a field of a scalar Estimate or Difference

UNDEFINED_TEXT = "–"
MAX_LABEL_LENGTH = 48

# Whitespace must precede it, so that a user's backtick or backslash cannot alter the delimiter.
_QUOTED_COMMAND = re.compile(r"(?<!\S)`((?:rocwise |dvc |git |--)[^`]*)`(?!`)")


class ClassNoun(NamedTuple):
    singular: str
    plural: str

    @property
    def heading(self) -> str:
        return self.plural.capitalize()


def get_class_noun(predictions: Predictions) -> ClassNoun:
    """Return the word for the classes of `predictions`. Multilabel data have labels instead."""
    if predictions.is_multilabel:
        return ClassNoun("label", "labels")
    return ClassNoun("class", "classes")


def format_number(value: Scalar, *, is_signed: bool = False) -> str:
    """Format `value` with four decimals, or up to seven if fewer would read as exactly 0 or 1.

    With `is_signed`, a positive value has a plus sign.
    """
    if math.isnan(value):
        return UNDEFINED_TEXT
    sign = "+" if is_signed else ""
    for digit_count in range(4, 8):
        text = f"{value:{sign}z.{digit_count}f}"
        if float(text) not in (0, 1):
            return text
    return f"{value:{sign}z.4f}"


def format_difference(value: Scalar) -> str:
    """Format `value` like `format_number`, with its sign."""
    return format_number(value, is_signed=True)


def format_interval(low: Scalar, high: Scalar, *, is_signed: bool = False) -> str:
    """Format the interval from `low` to `high`. With `is_signed`, both bounds have a sign."""
    if math.isnan(low):
        return UNDEFINED_TEXT
    return " to ".join([format_number(bound, is_signed=is_signed) for bound in (low, high)])


def format_p_value(p: Scalar) -> str:
    """Format `p` with two significant digits."""
    return UNDEFINED_TEXT if math.isnan(p) else "<0.0001" if p < 1e-4 else f"{p:.2g}"


def format_percent(fraction: float) -> str:
    """Format a setting's `fraction` without rounding it, as in "95%" or "99.9%"."""
    return f"{100 * fraction:g}%"


def format_proportion(fraction: Scalar) -> str:
    """Format `fraction` as a percentage: one decimal, or more if that would read as 0 or 100."""
    if math.isnan(fraction):
        return UNDEFINED_TEXT
    texts = [f"{100 * fraction:z.{digit_count}f}" for digit_count in range(1, 6)]
    return next((text for text in texts if float(text) not in (0, 100)), texts[0]) + "%"


def format_score(score: Scalar) -> str:
    """Format `score` with four significant digits, or more if four would read as exactly 1."""
    if math.isnan(score):
        return UNDEFINED_TEXT
    digit_count = 4
    while (text := f"{score:z.{digit_count}g}") == "1" and score != 1:
        digit_count += 1
    return text


def format_threshold(threshold: Scalar) -> str:
    """Format `threshold` exactly, since rounding it could change the class of a row."""
    return f"{float(threshold):z}".removesuffix(".0")


def format_rate(value: Scalar) -> str:
    """Format `value` with three decimals, or more if three would read as exactly 0 or 1."""
    text = f"{value:.3f}"
    is_accurate = text not in ("nan", "0.000", "1.000") or value in (0, 1)
    return text if is_accurate else format_number(value)


def format_truncation(displayed_count: int, total_count: int) -> str:
    """Return a title's suffix, " (12 of 90)", if `displayed_count` is below `total_count`."""
    return f" ({displayed_count} of {total_count:,})" if displayed_count < total_count else ""


def shorten_text(text: str, max_length: int = MAX_LABEL_LENGTH) -> str:
    """Escape `text` and elide its middle to fit `max_length`. Similar names differ at an end."""
    text = text if text.isprintable() else escape_unprintable(text)
    if len(text) <= max_length:
        return text
    tail_length = (max_length - 1) // 2
    return f"{text[: max_length - 1 - tail_length]}…{text[len(text) - tail_length :]}"


def shorten_labels(names: Sequence[str], max_length: int = MAX_LABEL_LENGTH) -> list[str]:
    """Shorten `names` to `max_length`, and keep them distinct.

    Names that would become equal keep the part at which each differs from the most similar one.
    Any that are still equal get their one-based index.
    """
    labels = [shorten_text(name, max_length) for name in names]
    groups: dict[str, list[int]] = defaultdict(list)
    for index, label in enumerate(labels):
        groups[label].append(index)
    for indices in (indices for indices in groups.values() if len(indices) > 1):
        ordered = sorted((escape_unprintable(names[index]), index) for index in indices)
        offsets = [0, *(_find_difference(a, b) for (a, _), (b, _) in pairwise(ordered)), 0]
        for (text, index), neighbor_offsets in zip(ordered, pairwise(offsets), strict=True):
            labels[index] = _shorten_around(text, max(neighbor_offsets), max_length)
    counts = Counter(labels)
    return [
        label if counts[label] == 1 else f"{label} #{number}"
        for number, label in enumerate(labels, 1)
    ]


def split_commands(text: str) -> Iterator[tuple[str, bool]]:
    """Yield the parts of `text`, and whether each is a command that was quoted with backticks."""
    return zip(_QUOTED_COMMAND.split(text), cycle((False, True)))


def _find_difference(first: str, second: str) -> int:
    """Return the first index at which `first` and `second` differ, or 0 if they are equal."""
    return next((i for i, (a, b) in enumerate(zip_longest(first, second)) if a != b), 0)


def _shorten_around(text: str, offset: int, max_length: int) -> str:
    """Keep the start of `text` and the characters around `offset`, within `max_length`."""
    if len(text) <= max_length:
        return text
    head_length = max_length // 4
    width = max_length - head_length - 2
    start = max(min(offset - width // 2, len(text) - width), head_length)
    head, window = text[:head_length], text[start : start + width]
    return head + "…" * (start > head_length) + window + "…" * (start + width < len(text))
