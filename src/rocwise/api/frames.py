"""Shaped arrays as pandas frames. `fields` maps a column's name to its arrays."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
lazy from pandas import DataFrame, MultiIndex

from rocwise.core.arrays import Floats
from rocwise.metrics.registry import AUC_AVERAGE_METRICS
from rocwise.stats.estimates import MetricMapping


def build_metric_frame(results: MetricMapping[Any]) -> DataFrame:
    """Return a row for each value of each metric in `results`."""
    keys, names = results.list_keys(results), np.array([*results.class_names, None], object)
    positives, negatives = keys.class_indices.T
    key_columns = {
        "metric": np.take(keys.metric_names, keys.metric_indices),
        "positive": names[positives],
        "negative": names[np.where(keys.is_pair, negatives, -1)],
    }
    return DataFrame(key_columns | results.take_entries(keys).to_dict())


def build_average_frame(results: MetricMapping[Any]) -> DataFrame:
    """Return a row for each average of the AUCs in `results`."""
    entries = results.take_entries(results.list_keys(AUC_AVERAGE_METRICS))
    return DataFrame(entries.to_dict(), index=list(AUC_AVERAGE_METRICS))


def build_class_frame(class_names: Sequence[str], fields: Mapping[str, Floats]) -> DataFrame:
    """Return a row for each of `class_names`, from the diagonals of the (K, K) `fields`."""
    columns = {name: values.diagonal() for name, values in fields.items()}
    return DataFrame(columns, index=list(class_names)).rename_axis("class")


def build_pair_frame(class_names: Sequence[str], fields: Mapping[str, Floats]) -> DataFrame:
    """Return a row for each ordered pair of `class_names`, from the (K, K) `fields`."""
    is_pair = ~np.eye(len(class_names), dtype=bool)
    codes: Any = np.nonzero(is_pair)
    index = MultiIndex([list(class_names)] * 2, codes, names=["positive", "negative"])
    return DataFrame({name: values[is_pair] for name, values in fields.items()}, index=index)
