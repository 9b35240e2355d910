"""The exception for invalid input, and the formatting of values in messages."""

import difflib
import sys
from collections.abc import Collection, Iterator
from contextlib import contextmanager
from itertools import islice


class InputError(ValueError):
    """Invalid input. The message names the location, the cause and the remedy."""


class MissingOptionsError(InputError):
    """An input with several readings. `suggestions` are the option values of the likeliest."""

    def __init__(self, message: str, **suggestions: str) -> None:
        super().__init__(message)
        self.suggestions = suggestions


class RowIdError(InputError):
    """An InputError that quotes a row's id. `redacted_message` omits the id, for Markdown."""

    def __init__(self, message: str, redacted_message: str = "") -> None:
        super().__init__(message)
        self.redacted_message = redacted_message

    @classmethod
    def from_row_id(cls, prefix: str, row_id: str, suffix: str) -> RowIdError:
        """Return the error whose message has `row_id` between `prefix` and `suffix`."""
        return cls(f"{prefix} {quote_value(row_id)} {suffix}", f"{prefix} (see the log) {suffix}")


def escape_unprintable(text: str) -> str:
    """Escape the characters in `text` that a terminal would interpret instead of display."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def quote_value(value: object, max_length: int = 60) -> str:
    """Escape and quote a user's `value` for a message, truncated to `max_length` characters."""
    text = escape_unprintable(str(value))
    return f'"{text}"' if len(text) <= max_length else f'"{text[:max_length]}…"'


def format_cause(error: object, max_length: int = 200) -> str:
    """Return a library's `error` as one escaped line of at most `max_length` characters."""
    return escape_unprintable(" ".join(str(error).split()))[:max_length]


def format_names(names: Collection[object], max_count: int = 8) -> str:
    """Quote and join the first `max_count` of `names`, and count the remainder."""
    text = ", ".join(quote_value(name) for name in islice(names, max_count))
    return text if len(names) <= max_count else f"{text} and {len(names) - max_count:,} more"


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Return `count` with `noun`, as in "1 row" or "1,234 rows". `plural` overrides the "s"."""
    return f"{count:,} {noun if count == 1 else plural or noun + 's'}"


def suggest_name(name: str, valid_names: Collection[str]) -> str:
    """Return a sentence with the closest of `valid_names` to `name`, or else with all of them."""
    if matches := difflib.get_close_matches(name, list(valid_names), n=1):
        return f"Did you mean {quote_value(matches[0])}?"
    return f"Choose from {format_names(valid_names, 12)}."


def print_message(message: str) -> None:
    """Print `message` to standard error. Standard output is reserved for results."""
    print("\n".join(map(escape_unprintable, message.split("\n"))), file=sys.stderr)


@contextmanager
def exit_on_error() -> Iterator[None]:
    """Exit with a short message and status 2 on an InputError, OSError or MemoryError."""
    try:
        yield
    except InputError as error:
        message = str(error)
    except OSError as error:
        message = f"{error.filename}: {error.strerror}." if error.filename else str(error)
    except MemoryError as error:
        message = f"out of memory. {error}"
    except KeyboardInterrupt:
        sys.exit(130)
    else:
        return
    print_message(f"error: {message}")
    sys.exit(2)
