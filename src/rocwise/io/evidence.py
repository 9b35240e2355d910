"""Measurements of a table's values, mostly of its first rows, on which `inference` decides."""

import math
import operator
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from rocwise.core.arrays import Floats, Ints
from rocwise.core.executors import create_thread_executor
from rocwise.core.scores import ArrayScores, ScoreSource
from rocwise.core.targets import Targets
from rocwise.io.arrow import factorize_text, is_scalar_type
from rocwise.io.labels import normalize_label
from rocwise.io.score_types import SoftmaxScores
from rocwise.io.sources import parse_head
from rocwise.io.table import Table
from rocwise.io.vectors import get_entry_type, is_vector_column
lazy from rocwise.metrics.auc_values import compute_auc_table

MIN_EVIDENCE_ROW_COUNT = 20  # with fewer rows, a pattern could be chance
MIN_ASSOCIATION = 10  # chance exceeds it at most once in a thousand


def read_numeric_head(table: Table, column_name: str) -> Floats | None:
    """Return the first rows of `column_name` in `table`, unless most are not numbers."""
    if not is_scalar_type(table.column_types[column_name]):
        return None
    head = parse_head(table, column_name)
    return head if np.isnan(head).mean() < 0.5 else None


def has_categories(table: Table, name: str) -> bool:
    """Return whether the column `name` of `table` could hold one class in each row."""
    if not is_scalar_type(table.column_types[name]):
        return False
    if is_vector_column(table, name) or get_entry_type(table, name):
        return False
    head = read_numeric_head(table, name)
    return head is None or not (head > np.floor(head)).any()


def read_head_labels(table: Table, name: str) -> list[str]:
    """Return the first rows of the column `name` in `table`, under `normalize_label`."""
    values, codes = factorize_text(table.head[name])
    keys = [*map(normalize_label, values.to_pylist()), ""]
    return [keys[code] for code in codes.tolist()]


def are_equivalent(left: Sequence[Hashable], right: Sequence[Hashable]) -> bool:
    """Return whether each value of `left` is always beside the same value of `right`, and back."""
    return len({*zip(left, right, strict=True)}) == len({*left}) == len({*right})


def compute_agreement(left: Sequence[str], right: Sequence[str]) -> float:
    """Return the fraction of rows in which `left` and `right` are equal."""
    return sum(map(operator.eq, left, right, strict=True)) / len(left)


def compute_association(left: Sequence[Hashable], right: Sequence[Hashable]) -> float:
    """Return Pearson's χ² of `left` and `right` as (χ² - df) / √df, comparable for any df."""
    left_counts, right_counts = Counter(left), Counter(right)
    pair_counts = Counter(zip(left, right, strict=True))
    total = sum(n**2 / (left_counts[a] * right_counts[b]) for (a, b), n in pair_counts.items())
    df = (len(left_counts) - 1) * (len(right_counts) - 1)
    return (len(left) * (total - 1) - df) / math.sqrt(df or 1)


def is_permuted(label_indices: Ints, indices: Ints) -> bool:
    """Return whether `indices` predict `label_indices`, but for most classes by another index.

    A class is predicted by the valid index that most exceeds its expected count under independence.
    """
    if compute_association(label_indices.tolist(), indices.tolist()) <= MIN_ASSOCIATION:
        return False
    classes, rows = np.unique(label_indices, return_inverse=True)
    answers, columns = np.unique(indices, return_inverse=True)
    counts = np.zeros((len(classes), len(answers)))
    np.add.at(counts, (rows, columns), 1)
    residuals = counts - np.outer(counts.sum(axis=1), counts.sum(axis=0)) / len(indices)
    residuals[:, answers < 0] = -np.inf
    return bool((answers[residuals.argmax(axis=1)] == classes).mean() <= 0.5)


def bin_scores(scores: Floats) -> list[int]:
    """Return the highest of the columns `scores` in each row or, for one, the half it is in."""
    bins = scores.argmax(axis=0) if len(scores) > 1 else scores[0] > np.nanmedian(scores)
    return [*map(int, bins)]


def is_decision(labels: Sequence[str], scores: Floats) -> bool:
    """Return whether `labels` follow from the columns `scores`: by the highest, or a threshold."""
    if len(scores) != 1:
        return bool(len(scores)) and are_equivalent(labels, bin_scores(scores))
    codes = np.unique(labels, return_inverse=True)[1]
    return codes.max() == 1 and find_thresholded_class(scores[0], codes) is not None


def find_thresholded_class(scores: Floats, predicted_indices: Ints) -> int | None:
    """Return the one of two `predicted_indices` that is exactly where `scores` are high, if any."""
    first, second = (scores[predicted_indices == index] for index in range(2))
    if not (len(first) and len(second)) or np.nanmin(scores) == np.nanmax(scores):
        return None
    return 0 if first.min() >= second.max() else 1 if second.min() >= first.max() else None


def pair_by_agreement(left_codes: Ints, right_codes: Ints, count: int) -> list[int]:
    """Return a distinct one of `right_codes` for each of `count` `left_codes`, by frequency."""
    is_valid = (right_codes >= 0) & (left_codes < count)
    pairs = Counter(zip(left_codes[is_valid].tolist(), right_codes[is_valid].tolist(), strict=True))
    partners: dict[int, int] = {}
    for (left, right), _ in pairs.most_common():
        if left not in partners and right not in partners.values():
            partners[left] = right
    unpaired = iter(sorted({*range(count)} - {*partners.values()}))
    return [partners[left] if left in partners else next(unpaired) for left in range(count)]


def estimate_softmax_effect(scores: ScoreSource, targets: Targets) -> float:
    """Return the most change that a softmax of `scores` causes in a sample's AUC on `targets`."""
    sample_size = min(len(targets), 2**20 // targets.class_count + 2000)
    rows = np.sort(np.random.default_rng(0).choice(len(targets), sample_size, replace=False))
    logits = ArrayScores(scores.select_rows(rows).read_columns(range(targets.class_count)))
    targets, executor = targets.select_rows(rows), create_thread_executor(sample_size)
    raw_aucs = compute_auc_table(logits, targets, executor)
    softmax_aucs = compute_auc_table(SoftmaxScores(logits), targets, executor)
    return float(np.nan_to_num(np.abs(softmax_aucs - raw_aucs)).max())
