"""Warnings and notes as data. `report.messages` has the text for each code."""

import re
from collections.abc import Iterable
from typing import Any, Literal

import msgspec
from msgspec import Struct, field

from rocwise.core.errors import format_names


class Diagnostic(Struct, frozen=True, omit_defaults=True):
    """A fact that a reader of the results must know. A warning undermines the results.

    Stored files hold diagnostics, so a released code and its parameter names never change.
    """

    code: str = field(name="code")
    severity: Literal["warning", "note"] = field(name="severity")
    parameters: dict[str, Any] = field(name="parameters", default_factory=dict)  # JSON values
    context: str = field(name="context", default="")  # such as "base", in a comparison

    @property
    def is_warning(self) -> bool:
        return self.severity == "warning"

    @property
    def identity(self) -> bytes:
        """A key that is equal for diagnostics whose texts differ only in numbers.

        A list counts as far as `format_names` shows it, which is all that formats 1 and 2 stored.
        """
        names = {
            name: _format_without_count(value) if isinstance(value, list) else value
            for name, value in self.parameters.items()
            if not isinstance(value, int | float)
        }
        return msgspec.json.encode((self.code, names), order="sorted")


def create_warning(code: str, /, **parameters: Any) -> Diagnostic:
    """Return a warning with `code`. `parameters` are JSON values, or NumPy arrays or scalars."""
    return Diagnostic(code, "warning", _to_json_values(parameters))


def create_note(code: str, /, **parameters: Any) -> Diagnostic:
    """Return a note with `code`. `parameters` are JSON values, or NumPy arrays or scalars."""
    return Diagnostic(code, "note", _to_json_values(parameters))


def sort_diagnostics(diagnostics: Iterable[Diagnostic]) -> tuple[Diagnostic, ...]:
    """Return the distinct `diagnostics` in their order, with warnings before notes."""
    distinct = {msgspec.json.encode(diagnostic): diagnostic for diagnostic in diagnostics}
    return tuple(sorted(distinct.values(), key=lambda diagnostic: not diagnostic.is_warning))


def _format_without_count(names: list[Any]) -> str:
    return re.sub(r"[\d,]+ more$", "more", format_names(names))


def _to_json_values(parameters: dict[str, Any]) -> dict[str, Any]:
    """Round-trip `parameters` through JSON, so that a diagnostic equals its stored copy."""
    encoded = msgspec.json.encode(parameters, enc_hook=lambda array: array.tolist())
    return msgspec.json.decode(encoded, type=dict[str, Any])
