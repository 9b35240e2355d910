"""Conversion of what formats 1 and 2 stored to the current format."""

import re
from collections.abc import Iterable

from msgspec import structs

from rocwise.core.diagnostics import Diagnostic
from rocwise.io.arrow import is_numeric_type
from rocwise.io.labels import encode_slice_column
from rocwise.io.storage import PredictionsRecord
from rocwise.io.table import Table

_WARNING_PREFIX = "Warning: "
_OMITTED_NAME = "…"

# The released sentences that a later run must recognize: every warning that could be stored, since
# a baseline accepts its warnings, and the one note that a comparison may retract. A group is the
# diagnostic's parameter of the same name.
_SENTENCE_PATTERNS = {
    "target_leakage": r'(?P<columns>".*?) (each )?alone gives the label away\. If it is not .*',
    "joint_target_leakage": r'(?P<columns>".*) together give the label away\. If they are not .*',
    "not_converged": (
        r'training did not converge for (?P<classes>".*)\. Raise train\.iterations, or '
        r"\w+ (?P<setting>train\.\w+).*"
    ),
    "estimator_not_converged": (
        r"training did not converge\. Raise (its limit in )?(?P<setting>train\.\w+)\."
    ),
    "evaluated_on_training_rows": r"split\.test_size is 0, so the model is evaluated on its .*",
    "no_training_rows": (
        r'there are no training rows(?P<in_fold> in one of the folds)? for (?P<classes>".*), '
        r"only test rows\."
    ),
    "unused_c": r"train\.C has no effect, as (?P<model>.*) has no parameter C\. Set its .*",
    "unused_weights": r"the file's weights were not used\. Add --weight weight to use them\.",
    "assumed_raw_score": (
        r'"(?P<column>.*)" is ranked as a marker, since .* Set (?P<option>\S+) to raw to .*'
    ),
}


def migrate_notes(notes: Iterable[str | Diagnostic]) -> tuple[Diagnostic, ...]:
    """Return the stored `notes` as diagnostics. Formats 1 and 2 stored sentences."""
    return tuple(_parse_sentence(note) if isinstance(note, str) else note for note in notes)


def migrate_record(record: PredictionsRecord, table: Table) -> PredictionsRecord:
    """Add the fields that format 1 lacked to `record`, the metadata of `table`.

    Its notes are left to `migrate_notes`.
    """
    if record.format > 1:
        return record
    return structs.replace(
        record,
        positive_index=0 if record.is_raw_binary_score else None,
        fold_column=_find_format_1_fold_column(record, table),
    )


def _parse_sentence(sentence: str) -> Diagnostic:
    text = sentence.removeprefix(_WARNING_PREFIX)
    diagnostic = Diagnostic("text", "note" if text == sentence else "warning", {"text": text})
    for code, pattern in _SENTENCE_PATTERNS.items():
        if match := re.fullmatch(pattern, text, re.DOTALL):
            groups = match.groupdict("")
            parameters = {name: _parse_parameter(name, groups[name]) for name in groups}
            return structs.replace(diagnostic, code=code, parameters=parameters)
    return diagnostic


def _parse_parameter(name: str, text: str) -> object:
    if name in ("columns", "classes"):
        return _parse_names(text)
    return bool(text) if name == "in_fold" else text


def _parse_names(text: str) -> list[str]:
    """Invert `format_names`, with a placeholder for each name that `text` only counts.

    `Diagnostic.identity` compares lists as `format_names` shows them, so it needs no more.
    """
    quoted_names, _, remainder = text.rpartition('"')
    omitted_count = int(re.sub(r"\D", "", remainder) or 0)
    return [*quoted_names[1:].split('", "'), *[_OMITTED_NAME] * min(omitted_count, 10**6)]


def _find_format_1_fold_column(record: PredictionsRecord, table: Table) -> str | None:
    """Format 1 stored the pipeline's folds only as its last slice column: integers named "fold"."""
    if record.origin == "loaded" or not record.slice_columns:
        return None
    name, column_name = [*record.slice_columns.items()][-1]
    if not re.fullmatch("(split_)*fold", name) or column_name not in table.column_types:
        return None
    if record.origin == "trained":  # the predict stage stored the user's slice columns as text
        return column_name if is_numeric_type(table.column_types[column_name]) else None
    categories = encode_slice_column(table.read_column(column_name), table.source_name).categories
    return column_name if categories == [str(i + 1) for i in range(len(categories))] else None
