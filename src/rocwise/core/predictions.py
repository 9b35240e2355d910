"""`Predictions`, the input of every evaluation, and the records of where they came from."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, NamedTuple, Protocol

import msgspec
import numpy as np

from rocwise.core.arrays import Floats, Ints
from rocwise.core.diagnostics import Diagnostic
from rocwise.core.errors import InputError, format_names
from rocwise.core.paths import shorten_parameter_paths, shorten_path
from rocwise.core.schema import InputSchema, ReadOptions, ScoreType
from rocwise.core.scores import ScoreSource
from rocwise.core.targets import Targets

INVALID_INDEX = -1
"""The index of an answer that is no class, such as free text or an empty value. It is wrong."""


class PredictedClasses(NamedTuple):
    """A model's own decisions."""

    ranked_indices: Ints
    """Signed class indices with shape (rank_count, row_count). The first rank is the decision."""
    confidences: Floats | None = None  # in each row's decision

    @property
    def indices(self) -> Ints:
        """Each row's predicted class."""
        return np.asarray(self.ranked_indices[0])

    def select_rows(self, rows: Ints | slice) -> PredictedClasses:
        """Return the decisions for the row indices in `rows`."""
        confidences = None if self.confidences is None else self.confidences[rows]
        return PredictedClasses(self.ranked_indices[:, rows], confidences)

    def map_classes(self, new_indices: Sequence[int]) -> PredictedClasses:
        """Return the decisions with each class index i replaced by `new_indices[i]`."""
        return self._replace(ranked_indices=create_index_map(new_indices)[self.ranked_indices])


class Run(NamedTuple):
    """At least one field is set. If both are, `predicted` determines the decision metrics."""

    scores: ScoreSource | None = None
    predicted: PredictedClasses | None = None

    def select_rows(self, rows: Ints) -> Run:
        """Return the output for the row indices in `rows`."""
        scores, predicted = self
        return Run(scores and scores.select_rows(rows), predicted and predicted.select_rows(rows))

    def map_classes(self, new_indices: Sequence[int], class_count: int) -> Run:
        """Return the output among `class_count` classes, of which class i is `new_indices[i]`."""
        scores, predicted = self
        source_indices = {new: source for source, new in enumerate(new_indices)}
        return Run(
            scores and scores.map_classes(source_indices, class_count),
            predicted and predicted.map_classes(new_indices),
        )

    def normalize_classes(self, class_indices: Sequence[int]) -> Run:
        """Return the output with each row's probabilities of `class_indices` scaled to sum to 1."""
        return self._replace(scores=self.scores and self.scores.normalize_classes(class_indices))


def create_index_map(class_indices: Sequence[int]) -> Ints:
    """Return `class_indices` as a compact lookup table that also maps -1 to INVALID_INDEX."""
    dtype = np.min_scalar_type(-1 - max(class_indices, default=0) or -1)
    return np.array([*class_indices, INVALID_INDEX], dtype)


class Identifiers(Protocol):
    """A column of row ids or group ids. It is read on demand."""

    def compute_keys(self) -> Ints:
        """Return a 64-bit key for each row. Equal ids have equal keys in every file."""

    def read_text(self, rows: Ints) -> list[str]:
        """Return the ids of the row indices in `rows`."""


class IntegerIdentifiers(NamedTuple):
    values: Ints

    def compute_keys(self) -> Ints:
        return self.values.astype(np.int64, copy=False)

    def read_text(self, rows: Ints) -> list[str]:
        return [str(value) for value in self.values[rows]]


class Categorical(NamedTuple):
    """A dictionary-encoded column. The code -1 is a missing value."""

    categories: list[str]
    codes: Ints


class Provenance(msgspec.Struct, frozen=True, kw_only=True):
    """The origin of predictions, in the user's names. It is part of the stored format."""

    data_path: str = msgspec.field(name="data", default="")
    role_columns: dict[str, str] = msgspec.field(name="columns", default_factory=dict)
    """The column of each role: label, id, weight, group, fold, run and score."""
    score_type: ScoreType | None = msgspec.field(name="scale", default=None)
    """As the user stated it, or "logits" if a softmax was applied."""
    is_lower_positive: bool = msgspec.field(name="lower_is_positive", default=False)
    """Whether the positive class's scores are the negation of the user's single score."""
    is_deterministic: bool = msgspec.field(name="deterministic", default=False)
    """Whether training on the same rows again gives the same model."""
    parameters: dict[str, Any] = msgspec.field(name="parameters", default_factory=dict)
    """By dotted key, such as train.C."""
    commit: str | None = msgspec.field(name="commit", default=None)
    input_digests: dict[str, str] = msgspec.field(name="inputs", default_factory=dict)
    """The hash in dvc.lock of each file that the pipeline read, by path."""
    best_digest: str | None = msgspec.field(name="best", default=None)
    """In a baseline, the hash of the file with a better one that was accepted earlier."""
    schema_digest: str = msgspec.field(name="schema_digest", default="")
    """A hash of the feature names, if the pipeline's table has no data.id."""
    hash_keys: dict[str, str] = msgspec.field(name="hash_keys", default_factory=dict)
    """Secret keys for `io.redaction`. A baseline never holds them."""

    def shorten_paths(self) -> Provenance:
        """Return a copy without absolute paths."""
        data_path = shorten_path(self.data_path)
        parameters = shorten_parameter_paths(self.parameters)
        return msgspec.structs.replace(self, data_path=data_path, parameters=parameters)


UNKNOWN_PROVENANCE = Provenance()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Predictions:
    """Labelled rows, and the output of one or more runs of a training recipe for them."""

    source_name: str  # for messages
    class_names: tuple[str, ...]
    targets: Targets
    runs: tuple[Run, ...]  # either all have scores, or none has
    ids: Identifiers | None = None
    groups: Identifiers | None = None
    slice_columns: Mapping[str, Categorical] = field(default_factory=dict)
    fold_indices: Ints | None = None
    """For out-of-fold predictions, the zero-based fold in which each row was held out."""
    positive_index: int | None = None
    """If the input had one score for two classes, the class that it scores."""
    is_raw_binary_score: bool = False
    """Whether the columns predict no class: one raw score and its negation, or one per label."""
    binary_logits: Floats | None = None
    """If the input had one logit for two classes, the first run's, before the softmax."""
    top_k: int | None = None
    """The number of classes among which top-k accuracy looks for the true one."""
    class_positions: Mapping[str, float] | None = None
    """If the classes are ordinal, each one's position on their scale, by name."""
    read_line_numbers: Callable[[], Ints] | None = None
    """For a table without ids, each row's line as a spreadsheet numbers it."""
    candidate_ids: Mapping[str, Identifiers] = field(default_factory=dict)
    """For a table without ids, other columns that may identify rows, such as file names."""
    schema: InputSchema | None = None
    read_options: ReadOptions | None = None  # with which the file `source_name` was read
    provenance: Provenance = UNKNOWN_PROVENANCE
    diagnostics: tuple[Diagnostic, ...] = ()

    @property
    def has_scores(self) -> bool:
        return self.runs[0].scores is not None

    @property
    def fold_count(self) -> int:
        return 1 if self.fold_indices is None else len(np.unique(self.fold_indices))

    @property
    def is_multilabel(self) -> bool:
        return self.targets.is_multilabel

    @property
    def scores(self) -> ScoreSource:
        """The first run's scores, from which curves and thresholds are computed."""
        return self.require_scores()

    def require_scores(self) -> ScoreSource:
        """Return `scores`, or raise an InputError if there are none."""
        if (scores := self.runs[0].scores) is None:
            raise InputError(
                f"{self.source_name} has predicted classes only. AUCs, curves and thresholds need "
                "a score for each class."
            )
        return scores

    @property
    def tie_order(self) -> list[int]:
        """The class indices in the order that wins a tie. A single score of 0.5 is negative."""
        return sorted(range(len(self.class_names)), key=lambda index: index == self.positive_index)

    @property
    def score_signs(self) -> Floats:
        """For each class, the factor from its scores and thresholds to the user's units.

        It is -1 if a lower score means the class, which is then predicted at or below a threshold.
        """
        is_positive = np.arange(len(self.class_names)) == self.positive_index
        return np.where(is_positive & self.provenance.is_lower_positive, -1.0, 1.0)

    @property
    def threshold_operator(self) -> Literal["≥", "≤"]:
        """How a score that predicts its class compares with a threshold, in the user's units."""
        return "≤" if self.provenance.is_lower_positive else "≥"

    @property
    def scorable_class_names(self) -> list[str]:
        """The classes that have an AUC."""
        return [self.class_names[index] for index in np.flatnonzero(self.targets.is_scorable)]

    @property
    def row_name_type(self) -> Literal["line", "id", "position"]:
        """What `get_row_names` returns. A position is zero-based."""
        return "line" if self.read_line_numbers else "position" if self.ids is None else "id"

    def get_class_positions(self, class_names: Sequence[str]) -> Floats | None:
        """Return the ordinal position of each of `class_names`, or NaN for an unknown class."""
        if self.class_positions is None:
            return None
        return np.array([self.class_positions.get(name, np.nan) for name in class_names])

    def format_label(self, row: int) -> str:
        """Return the name of the true class at the index `row`, or its labels joined by "|"."""
        label = self.targets.labels[row]
        indices = np.flatnonzero(label) if self.is_multilabel else [label]
        return "|".join(self.class_names[index] for index in indices)

    def get_row_identifiers(self) -> Identifiers:
        """Return the line numbers, ids or positions by which the user can find a row."""
        if self.read_line_numbers:
            return IntegerIdentifiers(self.read_line_numbers())
        return IntegerIdentifiers(np.arange(len(self.targets))) if self.ids is None else self.ids

    def get_row_names(self, rows: Ints) -> list[str]:
        """Return `get_row_identifiers` as text, for the row indices in `rows`."""
        return self.get_row_identifiers().read_text(rows)

    def select_rows(self, rows: Ints) -> Predictions:
        """Return the row indices in `rows` for their metrics alone. The indices become the ids."""
        targets = self.targets.select_rows(rows)
        group_indices = targets.group_indices
        return Predictions(
            source_name=self.source_name,
            class_names=self.class_names,
            targets=targets,
            runs=tuple(run.select_rows(rows) for run in self.runs),
            ids=IntegerIdentifiers(rows),
            groups=None if group_indices is None else IntegerIdentifiers(group_indices),
            fold_indices=None if self.fold_indices is None else self.fold_indices[rows],
            positive_index=self.positive_index,
            is_raw_binary_score=self.is_raw_binary_score,
            binary_logits=None if self.binary_logits is None else self.binary_logits[rows],
            top_k=self.top_k,
            class_positions=self.class_positions,
            provenance=self.provenance,
        )

    def check_scorable(self) -> None:
        """Raise an InputError unless at least two classes have weight."""
        if self.targets.is_scorable.any():
            return
        if self.is_multilabel:
            raise InputError(f"{self.source_name}: no label has both positive and negative rows.")
        names = [self.class_names[index] for index in np.flatnonzero(self.targets.class_weights)]
        cause = f"every row with weight is {format_names(names)}" if names else "no row has weight"
        raise InputError(f"{self.source_name}: {cause}. An AUC needs rows of at least two classes.")
