"""The conventional names of ids, codes, dates and files. `conventions` has those of predictions."""

import re
from typing import Literal

from rocwise.io.arrow import has_match, is_scalar_type, to_text
from rocwise.io.table import Table

type NameClass = Literal["id", "entity", "code", "date", "file"]
"""An "id" is a surrogate key. An "entity", such as `patient`, may hold a name or a real number."""

IDENTIFIER_CLASSES = ("id", "entity")

_ENTITY = "patient|participant|respondent|customer|client|user|employee"
_RECORD = "subject|account|row|serial|sample|record|case|order|invoice|ticket"
_NUMBER = "no|nr|num|number|#"
_ROW_NUMBER_PATTERN = rf"id|index|idx|{_NUMBER}"  # also the names of measurements, such as NO
_FRACTION_PATTERN = r"^[-+]?\d*[.,]\d*[1-9]\d*$"
_PATTERNS: dict[NameClass, str] = {
    "id": rf"(.* )?(id|uid|uuid|guid|key|rowid)|id .*|(({_RECORD}) ?)?(id|index|idx)",
    "entity": (
        rf"(.* )?(ean|isbn)|serial|(({_RECORD}) ?)?({_NUMBER})"
        rf"|({_ENTITY})( ?(id|name|code|{_NUMBER}))?"
    ),
    "code": r"(.* )?(zip|zipcode|postal|postcode|plz|sku|version|(?<!of )code)",
    "date": r"(.* )?(date|datum|fecha|dob|born|birthdate)( .*)?",
    "file": r"(.* )?file|.*(file ?name|path|url)",
}


def classify_column(table: Table, column_name: str) -> NameClass | None:
    """Return `classify_name(column_name)`, or None if its values in `table` contradict the name.

    A row number is an integer, so a column such as `NO` or `index` with fractions is a measurement.
    """
    is_measurement = (
        re.fullmatch(_ROW_NUMBER_PATTERN, column_name, re.I)
        and is_scalar_type(table.column_types[column_name])
        and has_match(to_text(table.head[column_name]), _FRACTION_PATTERN)
    )
    return None if is_measurement else classify_name(column_name)


def classify_name(column_name: str) -> NameClass | None:
    """Return the convention that `column_name` follows, in any letter case and word separation."""
    words = re.findall(r"[^\W_]+|#", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", column_name).lower())
    phrase = " ".join(words)
    return next((key for key, pattern in _PATTERNS.items() if re.fullmatch(pattern, phrase)), None)
