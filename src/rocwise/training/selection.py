"""Which columns become features. A heuristic alone never excludes one that predicts the label."""

import re
from collections import Counter, defaultdict
from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from msgspec import structs

from rocwise.core import limits
from rocwise.core.arrays import Floats, Ints
from rocwise.core.config import DataConfig
from rocwise.core.diagnostics import Diagnostic, create_note
from rocwise.core.errors import InputError, format_names, quote_value
from rocwise.io.arrow import (
    ArrowArray,
    factorize_text,
    from_numpy,
    from_text,
    is_numeric_type,
    is_scalar_type,
    to_numpy,
    to_text,
)
from rocwise.io.dates import to_timestamps
from rocwise.io.labels import normalize_label
from rocwise.io.names import IDENTIFIER_CLASSES, classify_column, classify_name
from rocwise.io.table import Table, iter_with_slices
from rocwise.training.roles import ColumnRoles
from rocwise.training.schema import (
    MAX_LOW_CARDINALITY,
    ColumnParser,
    Feature,
    factorize_feature,
    has_low_cardinality,
    infer_feature,
    nullify_missing,
    parse_numeric_feature,
)

PROFILED_VALUE_COUNT = 2**22  # retained by the profiles of all columns together
MAX_TESTED_ROW_COUNT = 50_000  # in the test of whether a column predicts the label
MIN_DISTINCT_COUNT = 8  # with fewer distinct values, any pattern could be chance

_SAVED_INDEX_PATTERN = re.compile(r"Unnamed: 0(\.\d+)?|__index_level_\d+__|__null_dask_index__")
_SENTINELS = frozenset(
    [sign * (10.0**digit_count - 1) for digit_count in range(2, 10) for sign in (-1, 1)]
    + [-9, -99.9, -999.9, -9999.9, 999.9, 9999.9]
)
_INVALID_VALUE_HINT = (
    "Correct it, add it to data.missing, or list the column in data.categorical or data.drop."
)
_DIAGNOSTIC_CODE_BY_KIND = {
    "category": "category_columns",
    "text": "text_columns",
    "date": "date_columns",
}


class ExclusionReason(StrEnum):
    """Why a column is not a feature. The values appear in messages."""

    NON_SCALAR = "lists or bytes"
    SAVED_INDEX = "a saved index"
    IDENTIFIER = "identifiers"
    EMPTY = "empty"
    CONSTANT = "constant"
    SEQUENTIAL = "sequence numbers or ids"
    UNIQUE_TEXT = "text that is unique to each row"


_ID_LIKE_REASONS = ExclusionReason.SEQUENTIAL, ExclusionReason.UNIQUE_TEXT


@dataclass
class NumericProfile:
    """Streaming statistics of a numeric feature."""

    feature: Feature
    remaining_capacity: int  # for `integer_chunks`
    row_count: int = 0
    missing_count: int = 0
    minimum: float = np.inf  # the range excludes the keys of `sentinel_counts`
    maximum: float = -np.inf
    sentinel_counts: Counter[float] = field(default_factory=Counter)  # extremes such as -999
    integer_chunks: list[Floats] = field(default_factory=list)  # the first values, if integers

    def update(self, values: Floats) -> None:
        """Add the next batch of `values`."""
        self.row_count += len(values)
        if np.isnan(values.min()):
            self.missing_count += int(np.isnan(values).sum())
            values = values[~np.isnan(values)]
        if self.feature.kind == "number" and self.remaining_capacity:
            chunk = values[: self.remaining_capacity]
            if _are_integers(chunk[:100]):
                self.integer_chunks.append(chunk.astype(float))
                self.remaining_capacity -= len(chunk)
            else:
                self.integer_chunks, self.remaining_capacity = [], 0
        while len(values):
            minimum, maximum = float(values.min()), float(values.max())
            if not (sentinels := _SENTINELS & {minimum, maximum}):
                self.minimum, self.maximum = min(self.minimum, minimum), max(self.maximum, maximum)
                break
            self.sentinel_counts.update(
                {value: int((values == value).sum()) for value in sentinels}
            )
            values = values[~np.isin(values, list(sentinels))]

    def find_exclusion_reason(self) -> ExclusionReason | None:
        """Return why the column is not a usable feature, or None."""
        extremes = {*self.sentinel_counts}
        if self.minimum <= self.maximum:
            extremes |= {self.minimum, self.maximum}
        if len(extremes) + bool(self.missing_count) <= 1:
            return ExclusionReason.CONSTANT if extremes else ExclusionReason.EMPTY
        if self.integer_chunks and is_sequential(np.concatenate(self.integer_chunks)):
            return ExclusionReason.SEQUENTIAL
        return None

    def find_sentinel(self) -> float | None:
        """Return a value such as -999 that is an outlier or the only negative value, or None."""
        margin = 1.5 * (self.maximum - self.minimum)
        for value in sorted(self.sentinel_counts) if margin > 0 else ():
            if abs(value) < 100 and self.sentinel_counts[value] <= self.row_count / 200:
                continue  # too small and too rare to affect the model
            is_outlier = not self.minimum - margin <= value <= self.maximum + margin
            if is_outlier or value < 0 <= self.minimum:
                return value
        return None

    def is_serial_date(self) -> bool:
        """Return whether the values are integers within ten years of serial dates after 2000."""
        return (
            36_526 <= self.minimum < self.maximum <= min(50_000, self.minimum + 3_653)
            and bool(self.integer_chunks)
            and len(np.unique(np.hstack(self.integer_chunks))) >= MIN_DISTINCT_COUNT
        )


@dataclass
class CategoryProfile:
    """Streaming statistics of a category, or of a text until it is known to vary."""

    feature: Feature
    distinct_values: ArrowArray = field(default_factory=lambda: from_text([]))
    non_null_count: int = 0
    missing_count: int = 0
    may_be_group: bool = False  # whether it may name entities whose rows share a label

    def update(self, array: ArrowArray, class_indices: Ints) -> None:
        """Add the next batch of values, `array`, whose labels are `class_indices`."""
        values, codes = factorize_feature(array, self.feature)
        is_identifier = classify_name(self.feature.name) in IDENTIFIER_CLASSES
        if is_identifier or len(values) > MAX_LOW_CARDINALITY:
            rows = slice(MAX_TESTED_ROW_COUNT)
            self.may_be_group = self.may_be_group or is_associated(codes[rows], class_indices[rows])
        self.missing_count += int(np.count_nonzero(codes < 0))
        max_count = 1 if self.feature.kind == "text" else limits.MAX_CATEGORY_COUNT
        if len(self.distinct_values) <= max_count:
            self.distinct_values = pc.unique(pa.concat_arrays([self.distinct_values, values]))
            self.non_null_count += int(np.count_nonzero(codes >= 0))

    def find_exclusion_reason(self) -> ExclusionReason | None:
        """Return why the column is not a usable feature, or None."""
        distinct_count = len(self.distinct_values)
        if distinct_count + bool(self.missing_count) <= 1:
            return ExclusionReason.CONSTANT if self.non_null_count else ExclusionReason.EMPTY
        if self.feature.kind == "category" and distinct_count > max(1, 0.95 * self.non_null_count):
            return ExclusionReason.UNIQUE_TEXT
        return None

    def find_case_variants(self) -> list[str]:
        """Return two variants of a value that differ in letter case, which may be significant."""
        first_by_key: dict[str, str] = {}
        for value in self.distinct_values.to_pylist():
            first = first_by_key.setdefault(normalize_label(value), value)
            if first != value and [*filter(str.isalpha, first)] != [*filter(str.isalpha, value)]:
                return [first, value]
        return []


type Profile = NumericProfile | CategoryProfile


class FeatureSelector:
    """Profiles the candidate columns of a table as its batches are converted, and then selects."""

    def __init__(
        self, table: Table, roles: ColumnRoles, class_indices: Ints, config: DataConfig
    ) -> None:
        """Infer the kind of each candidate in `table`, given its `roles` and `config`.

        `class_indices` are the labels of the rows.
        """
        self._table, self._roles, self._config = table, roles, config
        self._class_indices = class_indices
        self._excluded_names: dict[ExclusionReason, list[str]] = defaultdict(list)
        self._profiles: dict[str, Profile] = {}
        capacity = min(2**18, max(2000, PROFILED_VALUE_COUNT // len(table.column_names)))
        for name in roles.list_candidate_features(table):
            is_inferred = name not in roles.categorical and name not in roles.keep
            if not is_scalar_type(table.column_types[name]):
                self._excluded_names[ExclusionReason.NON_SCALAR].append(name)
            elif is_inferred and _SAVED_INDEX_PATTERN.fullmatch(name):
                self._excluded_names[ExclusionReason.SAVED_INDEX].append(name)
            elif is_inferred and self._check_identifier(name):
                self._excluded_names[ExclusionReason.IDENTIFIER].append(name)
            elif (feature := self._create_feature(name)).is_numeric:
                self._profiles[name] = NumericProfile(feature, capacity)
            else:
                self._profiles[name] = CategoryProfile(feature)

    def convert_batch(
        self, columns: dict[str, ArrowArray], start_row: int
    ) -> dict[str, ArrowArray]:
        """Validate and profile `columns`, which begin at the row index `start_row`.

        Returns:
            The converted arrays of the columns that are stored in another type.
        """
        converted = {}
        for name, profile in self._profiles.items():
            array, feature = columns[name], profile.feature
            if isinstance(profile, CategoryProfile):
                converted[name] = nullify_missing(to_text(array), feature.missing_markers)
                profile.update(converted[name], self._class_indices[start_row:][: len(array)])
                continue
            parser = ColumnParser(self._table, name, feature)
            profile.update(values := parser.parse(array, start_row, _INVALID_VALUE_HINT))
            if feature.kind == "date":
                converted[name] = to_timestamps(values)
            elif feature.kind == "number" and (
                feature.missing_markers or not is_numeric_type(array.type)
            ):
                converted[name] = from_numpy(values)
        return converted

    def select_features(self) -> tuple[tuple[Feature, ...], list[Diagnostic]]:
        """Return the features (numeric, then categories, then texts) and notes on the selection."""
        profiles = [profile for profile in self._profiles.values() if self._accept_column(profile)]
        if not profiles:
            exclusions = "".join(
                f" Not features ({reason}): {format_names(names)}."
                for reason, names in self._excluded_names.items()
            )
            raise InputError(
                f"{self._table.source_name} has no feature column.{exclusions} Add one, or remove "
                "one from data.drop."
            )
        self._check_category_count(profiles)
        features = sorted(
            (profile.feature for profile in profiles),
            key=lambda feature: (feature.kind == "text", not feature.is_numeric),
        )

        diagnostics = [
            create_note("excluded_columns", reason=reason, columns=names)
            for reason, names in self._excluded_names.items()
        ]
        missing_counts = {
            profile.feature.name: profile.missing_count
            for profile in profiles
            if profile.missing_count
        }
        if missing_counts:
            diagnostics.append(create_note("missing_values", counts=missing_counts))
        inferred = [feature for feature in features if feature.name not in self._roles.categorical]
        for kind, code in _DIAGNOSTIC_CODE_BY_KIND.items():
            if names := [feature.name for feature in inferred if feature.kind == kind]:
                diagnostics.append(create_note(code, columns=names))
        if self._roles.group is None and (names := self._find_possible_groups(profiles)):
            diagnostics.append(create_note("possible_groups", columns=names))
        return tuple(features), diagnostics

    def _read_identifier_codes(self, name: str) -> Ints | None:
        """Return each row's code if `name` is named as an identifier and has many values."""
        is_scalar = is_scalar_type(self._table.column_types[name])
        if not is_scalar or classify_column(self._table, name) not in IDENTIFIER_CLASSES:
            return None
        column = nullify_missing(self._table.read_column(name), self._config.missing)
        codes = factorize_text(column)[1]
        return None if has_low_cardinality(np.bincount(codes + 1)[1:]) else codes

    def _check_identifier(self, name: str) -> bool:
        """Return whether `name` is an identifier. One that predicts the label raises InputError."""
        codes = self._read_identifier_codes(name)
        if codes is None:
            return False
        if name == self._roles.time or not is_associated(codes, self._class_indices):
            return True
        remedy = "List it in data.drop" if self._roles.group else "Set data.group to it"
        raise InputError(
            f"{self._table.source_name}: rows with the same {quote_value(name)} tend to have the "
            f"same label, which a model can memorise. {remedy} if new rows will have other values, "
            "or list it in data.categorical if they will have these, or in data.keep if it is a "
            "measurement."
        )

    def _find_possible_groups(self, profiles: list[Profile]) -> list[str]:
        """Return the columns, in `profiles` or data.drop, that may be meant for data.group."""
        names = [
            profile.feature.name
            for profile in profiles
            if isinstance(profile, CategoryProfile) and profile.may_be_group
        ]
        for name in sorted(self._roles.drop):  # the other features may still identify the entity
            codes = self._read_identifier_codes(name)
            if codes is not None and is_associated(codes, self._class_indices):
                names.append(name)
        return [name for name in names if name not in self._roles.categorical]

    def _create_feature(self, name: str) -> Feature:
        is_forced = name in self._roles.keep
        feature = Feature(name, "category", missing_markers=self._config.missing)
        if name not in self._roles.categorical:
            feature = infer_feature(self._table, name, self._config.dates, prefer_number=is_forced)
        is_case_insensitive = (
            feature.kind == "category" and self._config.case != "keep" and not is_forced
        )
        return structs.replace(feature, is_case_insensitive=is_case_insensitive)

    def _accept_column(self, profile: Profile) -> bool:
        """Return whether the column is a feature, and otherwise record why not.

        An ambiguous column raises InputError, unless data.keep lists it.
        """
        name, reason = profile.feature.name, profile.find_exclusion_reason()
        if name in self._roles.keep and reason in (None, *_ID_LIKE_REASONS):
            if reason is ExclusionReason.UNIQUE_TEXT:  # every test row's category would be unseen
                profile.feature = structs.replace(profile.feature, kind="text")
            return True
        if name != self._roles.time and (ambiguity := self._describe_ambiguity(profile, reason)):
            raise InputError(
                f"{self._table.source_name}: the column {quote_value(name)} {ambiguity}"
            )
        if reason:
            self._excluded_names[reason].append(name)
        return reason is None

    def _describe_ambiguity(self, profile: Profile, reason: ExclusionReason | None) -> str | None:
        feature = profile.feature
        if reason in _ID_LIKE_REASONS:
            is_named = classify_name(feature.name) in (*IDENTIFIER_CLASSES, "file")
            if not is_named and is_order_predictive(self._sort_labels_by_feature(feature)):
                return (
                    f"looks like {reason}, yet its order predicts the label. List it in data.drop "
                    "if it only identifies the rows, or in data.keep if it is a feature."
                )
        elif isinstance(profile, CategoryProfile):
            is_case_unset = feature.is_case_insensitive and self._config.case is None
            if is_case_unset and (variants := profile.find_case_variants()):
                return (
                    f"has {format_names(variants)}, which differ only in letter case. Set "
                    "data.case to merge if they are one value, or to keep if they are not."
                )
        elif feature.kind == "number" and (sentinel := profile.find_sentinel()) is not None:
            return (
                f"has {sentinel:.10g}, far from its other values. Add that to data.missing if it "
                "denotes a missing value, or list the column in data.keep if it is a measurement."
            )
        elif feature.kind == "number" and profile.is_serial_date():
            return (
                f"ranges from {profile.minimum:.0f} to {profile.maximum:.0f}, like a spreadsheet's "
                "dates. Save it as dates if it holds them, or list it in data.keep or "
                "data.categorical."
            )
        return None

    def _sort_labels_by_feature(self, feature: Feature) -> Ints:
        """Read a sample of the column again, and return its class indices in the column's order."""
        step = 1 + self._table.row_count // MAX_TESTED_ROW_COUNT
        chunks = [
            batch[0].take(from_numpy(np.arange(-rows.start % step, len(batch), step)))
            for rows, batch in iter_with_slices(self._table.iter_batches([feature.name]))
        ]
        sample = pa.concat_arrays(chunks)
        if feature.is_numeric:
            values = parse_numeric_feature(sample, feature).values
            sample = from_numpy(values, np.isnan(values))
        else:
            sample = to_text(sample)
        order = to_numpy(pc.sort_indices(sample))[: len(sample) - sample.null_count]
        return self._class_indices[::step][order]

    def _check_category_count(self, profiles: list[Profile]) -> None:
        counts = {
            profile.feature.name: len(profile.distinct_values)
            for profile in profiles
            if isinstance(profile, CategoryProfile) and profile.feature.kind == "category"
        }
        if sum(counts.values()) > limits.MAX_CATEGORY_COUNT:
            raise InputError(
                f"{self._table.source_name}: the categorical columns exceed the limit of "
                f"{limits.MAX_CATEGORY_COUNT:,} distinct values. "
                f"{quote_value(max(counts, key=counts.__getitem__))} has the most: list it in "
                "data.drop, or make it coarser."
            )


def is_sequential(values: Floats) -> bool:
    """Return whether `values` are sequence numbers, in any order, as opposed to measurements."""
    spacings = np.diff(np.sort(values))
    distinct_count = 1 + np.count_nonzero(spacings)
    if distinct_count < max(MIN_DISTINCT_COUNT, len(values) / 4) or not _are_integers(values):
        return False
    increment = np.gcd.reduce(spacings.astype(np.int64))
    steps = np.diff(values) / increment
    # A sorted measurement has more zero steps than a counter does.
    is_counter = max(np.mean(steps == 1), np.mean(steps == -1)) > 0.9
    return bool(is_counter or _has_too_few_collisions(values / increment))


def is_order_predictive(class_indices: Ints) -> bool:
    """Return whether `class_indices` depend on their position, by a chi-squared test of deciles."""
    row_count = len(class_indices)
    bin_indices = np.arange(row_count) * min(10, max(2, row_count // 10)) // row_count
    return is_associated(bin_indices, class_indices)


def is_associated(codes: Ints, class_indices: Ints) -> bool:
    """Return whether `class_indices` depend on `codes`, by Pearson's chi-squared test.

    Missing codes (-1) and codes that occur once carry no evidence, and are ignored.
    """
    mask = (codes >= 0) & (np.bincount(codes + 1)[codes + 1] > 1)
    codes, class_indices = codes[mask].astype(np.int64), class_indices[mask]
    if not len(codes):
        return False
    code_counts, class_counts = np.bincount(codes), np.bincount(class_indices)
    cell_keys, observed = np.unique(codes * len(class_counts) + class_indices, return_counts=True)
    cell_codes, cell_classes = np.divmod(cell_keys, len(class_counts))
    expected = code_counts[cell_codes] * class_counts[cell_classes] / len(codes)
    statistic = (observed**2 / expected).sum() - len(codes)
    df = (np.count_nonzero(code_counts) - 1) * (np.count_nonzero(class_counts) - 1)
    # The first two terms bound the null distribution. The last ignores a negligible effect.
    return bool(statistic > df + 5 * np.sqrt(2 * df) + 0.01 * len(codes))


def _are_integers(values: Floats) -> bool:
    return bool((np.abs(values) < 2.0**62).all() and (values == np.rint(values)).all())


def _has_too_few_collisions(values: Floats) -> bool:
    """Return whether `values` repeat far less than even uniform draws from their range would."""
    trim_count = len(values) // 20
    trimmed = np.sort(values)[trim_count : len(values) - trim_count]
    value_count, range_size = len(trimmed), trimmed[-1] - trimmed[0] + 1
    collision_count = np.count_nonzero(np.diff(trimmed) == 0)
    if not collision_count:
        return bool(np.log1p(-np.arange(value_count) / range_size).sum() < np.log(1e-5))
    expected_count = value_count + range_size * np.expm1(-value_count / range_size)
    return bool(expected_count > 25 and collision_count < expected_count / 5)
