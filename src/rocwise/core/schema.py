"""`ReadOptions`, what the user states about a table, and `InputSchema`, what is inferred."""

import json
import shlex
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

from rocwise.core.diagnostics import Diagnostic

type ScoreType = Literal["logits", "raw", "probability"]
type ScoreLayout = Literal["columns", "vectors", "ranked", "single", "none"]
"""A named column for each class; for each row, a vector in class order, or scores beside their
classes; one binary score; or no scores."""


class ReadOptions(NamedTuple):
    """The column flags, and the keys under `data` in params.yaml. Fields have the flags' names."""

    label: str = "label"
    id: str | None = None
    weight: str | None = None
    group: str | None = None
    by: tuple[str, ...] = ()
    prefix: str | None = None
    score: str | None = None
    positive: str | None = None
    lower_is_positive: bool = False
    predicted: str | None = None  # "" for none, whatever the columns' names
    truth: str | None = None
    classes: tuple[str, ...] = ()
    scale: ScoreType | None = None
    missing: tuple[str, ...] = ()
    fold: str | None = None
    run: str | None = None
    encoding: str = "utf-8"
    decimal: str | None = None
    sheet: str | None = None
    top_k: int | None = None
    ordinal: bool = False
    multilabel: bool = False

    by_if_present: tuple[str, ...] = ()
    option_template: str = "--{}"  # how this interface writes an option's name
    is_label_explicit: bool = False
    is_predictions_table: bool = False  # so all but `text_columns` are numeric or unused

    @property
    def text_columns(self) -> list[str]:
        """The columns that must be read as text, because "01" and "1" differ there."""
        role_columns = self.label, self.predicted, self.id or "id", self.group, self.fold, self.run
        return [name for name in (*role_columns, *self.by, *self.by_if_present) if name]

    def format_option(self, field_name: str) -> str:
        """Return the option for `field_name` as the user writes it, such as --id or data.id."""
        option = self.option_template.format(field_name).replace("data.by", "report.by")
        return option.replace("_", "-") if option.startswith("--") else option

    def format_settings(self, values: Mapping[str, str]) -> str:
        """Return the options in `values` as the user writes them, such as label="species"."""
        if self.option_template.startswith("--"):
            return shlex.join(format_flags(values))
        template = "data.{}: {!r}" if self.option_template.startswith("data") else "{}={!r}"
        return ", ".join(template.format(*item) for item in values.items())

    def to_flags(self) -> list[str]:
        """Return the command-line arguments for the column options that are not defaults."""
        names = self._fields[: self._fields.index("by_if_present")]
        values = {name: getattr(self, name) for name in names if name != "by"}
        if len(self.classes) > 1:
            values["classes"] = json.dumps(self.classes)
        return format_flags(
            {name: value for name, value in values.items() if value != self._field_defaults[name]}
        )


def format_flags(values: Mapping[str, str | int | tuple[str, ...]]) -> list[str]:
    """Return the command-line arguments that set the options in `values`."""
    arguments = []
    for name, value in values.items():
        flag = "--" + name.replace("_", "-")
        for item in value if isinstance(value, tuple) else [value]:
            if isinstance(item, bool):
                arguments.append(flag)
            else:
                arguments += [f"{flag}={item}"] if str(item).startswith("-") else [flag, str(item)]
    return arguments


@dataclass(frozen=True, kw_only=True)
class InputSchema:
    """How to read a table or arrays as Predictions. All inference about the input ends here."""

    class_names: tuple[str, ...]
    class_index_by_label: Mapping[str, int]
    """The index in `class_names` of each distinct label, as the input writes it."""

    score_layout: ScoreLayout = "columns"
    score_columns: tuple[str, ...]
    """For the layout "columns", the column of each class. An unnamed single score is ""."""
    additional_run_columns: tuple[tuple[str, ...], ...] = ()
    positive_index: int | None = None
    """The class of a single score."""
    is_lower_positive: bool = False
    """Whether the single score is negated, since a lower one means the positive class."""

    predicted_column: str | None = None
    confidence_column: str | None = None
    rank_columns: tuple[tuple[str, str], ...] = ()
    """The class column and score column ("" if none) of each rank, or one such pair of lists."""
    class_index_by_alias: Mapping[str, int] = field(default_factory=dict, compare=False)
    """Other ways to write a predicted class, such as LABEL_0."""
    is_score_from_confidence: bool = False
    """Whether the single score is the confidence, or its complement for the other class."""

    score_type: ScoreType | None = None
    """As the user stated it, or "logits" if the names of the score columns do."""
    needs_softmax: bool = False  # for multilabel data, a sigmoid
    is_raw_binary_score: bool = False
    """Whether the other class is ranked by the score's negation, rather than its complement."""

    role_columns: Mapping[str, str] = field(default_factory=dict)
    """By role: label, id, weight, group, fold and run. Arrays are given by role, and have none."""
    id_range: range | None = None
    """The ids, if the table's metadata holds them in place of a column."""
    line_column: str | None = None
    label_set_columns: tuple[str, ...] = ()
    """For multilabel data, the label column, or the 0/1 column of each label."""
    candidate_id_columns: Mapping[str, str] = field(default_factory=dict)
    slice_columns: Mapping[str, str] = field(default_factory=dict)
    """By the name that the user requested."""

    is_stored: bool = False
    """Whether rocwise wrote the table. Variants of its slice values have been merged already."""
    diagnostics: tuple[Diagnostic, ...] = ()

    @property
    def output_columns(self) -> list[str]:
        """The columns with scores, predicted classes and confidences."""
        ranks = (name for pair in self.rank_columns for name in pair)
        names = *self.score_columns, self.predicted_column, self.confidence_column, *ranks
        return [*dict.fromkeys(filter(None, names))]
