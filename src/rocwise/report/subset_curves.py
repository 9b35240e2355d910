"""Both models' curves on each slice, or other subset of the rows, that fails the gate."""

from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from rocwise.evaluation.comparison import Differences
from rocwise.evaluation.estimation import format_metric_key
from rocwise.evaluation.gate import MetricRegressions
from rocwise.report.failures import Failure
from rocwise.report.formatting import shorten_labels
from rocwise.report.pair_details import (
    HIGH_RESOLUTION,
    MAX_PAIR_PANEL_COUNT,
    ComparedPair,
    Pair,
    compute_model_curves,
    get_heatmap_cell,
)
from rocwise.stats.estimates import MetricKeys

MAX_PANEL_COUNT = 48  # for all subsets together, though each gets at least one


class SubsetCurves(NamedTuple):
    title: str
    regressions: MetricRegressions
    pairs: dict[Pair, ComparedPair]  # worst first


def compute_subset_curves(failures: Sequence[Failure]) -> list[SubsetCurves]:
    """Return the worst pairs of each of `failures` that is on a subset."""
    subsets = [(failure.qualifier, failure.subset) for failure in failures if failure.subset]
    max_count = int(np.clip(MAX_PANEL_COUNT // max(len(subsets), 1), 1, MAX_PAIR_PANEL_COUNT))
    return [
        SubsetCurves(title, subset, dict(_iter_pairs(subset, max_count)))
        for title, subset in subsets
    ]


def _iter_pairs(subset: MetricRegressions, max_count: int) -> Iterator[tuple[Pair, ComparedPair]]:
    differences, labels = subset.all_differences, shorten_labels(subset.alignment.class_names)
    key_indices = _select_cells(subset.keys, differences, max_count)
    base, new = compute_model_curves(subset.alignment, dict.fromkeys(key_indices, HIGH_RESOLUTION))
    for pair, index in key_indices.items():
        key, p = subset.keys[index:].first, float(subset.differences.p_adjusted[index])
        verdict = "fails" if key.metric == "auc" else f"fails on {format_metric_key(key, labels)}"
        yield pair, ComparedPair(base[pair], new[pair], differences["auc"][pair], verdict, p)


def _select_cells(keys: MetricKeys, differences: Differences, max_count: int) -> dict[Pair, int]:
    """Return up to `max_count` defined cells, each with the index of the key that it shows."""
    cells: dict[Pair, int] = {}
    failing = ((get_heatmap_cell(key), index) for index, key in enumerate(keys))
    # A metric of the whole model has no cell, so the worst AUC stands for it.
    worst = [(get_heatmap_cell(key), 0) for key in differences.sort_keys()[:1]]
    for cell, index in chain(failing, worst if keys.is_overall.all() else ()):
        if cell and not np.isnan(differences["auc"].diff[cell]):
            cells.setdefault(cell, index)
        # The AUCs of two classes are all the same.
        if len(cells) == (1 if differences.is_binary else max_count):
            break
    return cells
