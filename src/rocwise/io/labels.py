"""Labels, categories and slice values, and the rules for when two strings are the same value.

Strings that are equal under `to_visible_text` are always one value. Strings that are equal only
under `normalize_label` are variants, which a caller matches, or merges and reports. "NA", "None"
and "01" are ordinary values.
"""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Collection, Iterable

import numpy as np

from rocwise.core.arrays import Ints
from rocwise.core.errors import InputError, format_count, quote_value
from rocwise.core.limits import MAX_CLASS_COUNT, MAX_SLICE_COUNT
from rocwise.core.predictions import Categorical
lazy from rocwise.io.arrow import ArrowArray, factorize_text
lazy from rocwise.io.table import Table, clean_name

# Zero-width spaces and joiners, direction marks, the soft hyphen and the byte-order mark.
_INVISIBLE_PATTERN = re.compile("[\u00ad\u200b-\u200f\u202a-\u202e\u2060\ufeff]")
# East Asian keyboards type the full-width forms of ASCII.
_FULL_WIDTH_TO_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)}


def to_visible_text(label: str) -> str:
    """Return `label` without invisible characters, in normal form C, with whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFC", _INVISIBLE_PATTERN.sub("", label)).split())


def normalize_label(label: str) -> str:
    """Return the key that all variants of `label` have in common.

    It ignores letter case and width, a full stop after a word, the separator between words and a
    zero fraction. Signs and leading zeros are significant: "A-" is not "A", and "01" is not "1".
    """
    key = strip_zero_fraction(to_visible_text(label).translate(_FULL_WIDTH_TO_ASCII).casefold())
    key = re.sub(r"(?<=[^\W\d])\.$", "", key)
    return re.sub(r"(?<=[^\W\d])[-_.](?=[^\W\d])", " ", key)


def strip_zero_fraction(label: str) -> str:
    """Return "1" for the `label` "1.0", "1,0" or NumPy's "1.00e+00".

    Any other text is unchanged, such as "01", or "1,000", whose comma may separate thousands.
    """
    if re.fullmatch(r"-?\d(\.\d+)?[eE]\+0\d", label) and float(label).is_integer():
        return str(int(float(label)))
    return re.sub(r"^(-?\d+)(?!,000$)[.,]0+$", r"\1", label)


def to_class_name(label: object) -> str:
    """Convert a Python `label` to text. The float 1.0 names the same class as the integer 1."""
    text = str(label).strip()
    return text.removesuffix(".0") if isinstance(label, float | np.floating) else text


def match_labels(labels: Iterable[str], vocabulary: Collection[str]) -> list[str]:
    """Replace each of `labels` that is not in `vocabulary` with its variant there, if unique."""
    exact_names, variants_by_key = set(vocabulary), defaultdict(list)
    for name in vocabulary:
        variants_by_key[normalize_label(name)].append(name)

    def match_label(label: str) -> str:
        variants = () if label in exact_names else variants_by_key[normalize_label(label)]
        return variants[0] if len(variants) == 1 else label

    return [match_label(label) for label in labels]


def merge_labels(
    column: Categorical, normalize: Callable[[str], str] = normalize_label
) -> tuple[Categorical, list[list[str]]]:
    """Merge the categories of `column` that are equal under `normalize` into the most frequent.

    Returns:
        The merged column, and each group of merged categories that differ visibly, with the most
        frequent first.
    """
    categories, codes = column
    row_counts = np.bincount(codes + 1, minlength=len(categories) + 1)[1:]
    codes_by_key = defaultdict(list)
    for code in np.argsort(-row_counts, kind="stable").tolist():
        codes_by_key[normalize(categories[code])].append(code)
    if len(codes_by_key) == len(categories):
        return column, []
    code_groups = sorted(codes_by_key.values())
    code_map = np.full(len(categories) + 1, -1, np.int32)
    for new_code, code_group in enumerate(code_groups):
        code_map[code_group] = new_code
    variant_groups = [[categories[code] for code in code_group] for code_group in code_groups]
    merged = Categorical([variants[0] for variants in variant_groups], code_map.take(codes))
    return merged, [group for group in variant_groups if len({*map(to_visible_text, group)}) > 1]


def to_categorical(values: ArrowArray, codes: Ints) -> Categorical:
    """Convert the `values` and `codes` of `factorize_text`, with categories in natural order."""
    names = [clean_name(value) for value in values.to_pylist()]
    categories = sorted(set(names), key=compute_natural_sort_key)
    code_by_name = {name: code for code, name in enumerate(categories)}
    code_map = np.array([*(code_by_name[name] for name in names), -1], np.int32)
    return Categorical(categories, code_map.take(codes))


def encode_slice_column(array: ArrowArray, location: str) -> Categorical:
    """Encode `array` as a column to slice by. `location` names it if it has too many values."""
    values, codes = factorize_text(array)
    if len(values) > MAX_SLICE_COUNT:
        raise InputError(
            f"{location} has {format_count(len(values), 'value')}, and the limit for slices is "
            f"{MAX_SLICE_COUNT}. Slice by a coarser column."
        )
    return to_categorical(values, codes)


def compute_natural_sort_key(name: str) -> tuple[float, list[str], str]:
    """Return a key that sorts a numeric `name` by value and first, and "run2" before "run10"."""
    value = float(name) if re.fullmatch(r"[-+]?\d+(\.\d*)?", name) else np.inf
    tokens = [token.zfill(20) if token.isdecimal() else token for token in re.split(r"(\d+)", name)]
    return value, tokens, name


def check_no_missing(table: Table, column_name: str, codes: Ints, role: str) -> None:
    """Raise an InputError if `codes`, of the `role` column `column_name` in `table`, has a -1."""
    if codes.min() < 0:
        raise InputError(
            f"{table.format_location(int(codes.argmin()))}: the {role} column "
            f"{quote_value(column_name)} is empty here. Fill it in, or remove the row."
        )


def check_class_count(class_count: int, location: str) -> None:
    """Raise an InputError about the labels at `location` if `class_count` exceeds the limit."""
    if class_count > MAX_CLASS_COUNT:
        raise InputError(
            f"{location} has {format_count(class_count, 'distinct value')}, and the limit is "
            f"{MAX_CLASS_COUNT:,} classes. Check that it holds classes, not ids or measurements."
        )
