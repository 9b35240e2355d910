"""What the gate's tests of differences cannot cover: missing rows, and added classes."""

from dataclasses import dataclass

import numpy as np
from msgspec import structs

from rocwise.core.arrays import Ints
from rocwise.core.config import RocConfig
from rocwise.core.predictions import Predictions
from rocwise.evaluation.alignment import Alignment
from rocwise.evaluation.estimation import estimate_metrics
from rocwise.stats.estimates import Estimate
from rocwise.stats.intervals import compute_critical_value

ADDED_CLASS_METRICS = "auc", "recall", "precision", "f1"


@dataclass(frozen=True, eq=False)
class MissingRows:
    """The base's rows that the new predictions lack.

    If no row is shared, a class's missing rows are the decrease in its row count.
    """

    counts: dict[str, int]  # by class name, largest first
    row_count: int  # of multilabel data, a row is in `counts` once for each of its labels
    base_rows: Ints  # their indices in the base predictions, if any row is shared
    base_row_count: int
    unreplaced_count: int  # the missing rows, less the new rows that replace them
    chance_count: float  # the `unreplaced_count` that a test set of random size reaches

    @classmethod
    def from_alignment(cls, alignment: Alignment, alpha: float) -> MissingRows:
        """Count the missing rows of `alignment`. `chance_count` is exceeded with `alpha`."""
        base, new = alignment.base, alignment.new
        if shared_count := len(alignment.shared_rows):
            is_removed = np.isin(alignment.class_names, alignment.removed_classes)
            is_base_row = base.is_active
            if not alignment.is_multilabel:  # the rows of a removed class have lost their weight
                is_base_row = is_base_row | is_removed[base.targets.class_indices]
            rows = np.flatnonzero(~new.is_active & is_base_row)
            counts, row_count = base.targets.select_rows(rows).row_counts, len(rows)
        else:
            rows, counts = np.arange(0), -new.targets.active_row_counts
            counts[base.class_indices] += base.predictions.targets.active_row_counts
            row_count = int(counts[counts > 0].sum())
            if alignment.is_multilabel:
                row_count = max(alignment.row_counts[0] - alignment.row_counts[1], 0)
        # Rows that enter and leave a moving test set are two Poisson counts with the same mean.
        # Without ids, no row is known to have entered.
        added_count = alignment.row_counts[1] - shared_count
        variance = 0 if alignment.row_match.method == "none" else 2 * added_count
        # The rows of an added class replace none, unless the other classes' rows move too.
        new_row_count = new.predictions.targets.active_row_count if added_count else shared_count
        order = np.argsort(-counts, kind="stable").tolist()
        base_row_count = base.predictions.targets.active_row_count
        return cls(
            {
                alignment.class_names[index]: int(counts[index])
                for index in order
                if counts[index] > 0
            },
            row_count,
            np.sort(base.get_source_rows(rows)),
            base_row_count,
            base_row_count - new_row_count,
            float(compute_critical_value(_to_two_sided_level(alpha)) * np.sqrt(variance)),
        )


@dataclass(frozen=True)
class AddedClass:
    """A class that only the new predictions have rows of, measured on all their rows."""

    name: str
    auc: float
    recall: float
    precision: float
    f1: float
    weakest_name: str  # of the base's class with the lowest F1
    weakest_f1: float
    is_significantly_weaker: bool  # whether `f1` is significantly below `weakest_f1`


def measure_added_classes(alignment: Alignment, roc: RocConfig, alpha: float) -> list[AddedClass]:
    """Return the added classes of `alignment`, lowest F1 first. Their tests share `alpha`.

    The test combines the two F1 scores' intervals as for independent samples (Newcombe 1998).
    """
    if not (names := alignment.added_classes):
        return []
    base, new = alignment.base.predictions, alignment.new.predictions
    roc = structs.replace(roc, level=_to_two_sided_level(alpha / len(names)))
    weakest_name, weakest = _find_weakest_class(base, roc)
    estimates, added_classes = estimate_metrics(new, roc, ADDED_CLASS_METRICS), []
    for name in names:
        index = new.class_names.index(name)
        f1 = estimates["f1"][index]
        error = np.hypot(f1.high - f1.value, weakest.value - weakest.low)
        added_classes.append(
            AddedClass(
                name,
                float(estimates["auc"].value[index, index]),
                float(estimates["recall"].value[index]),
                float(estimates["precision"].value[index]),
                float(f1.value),
                weakest_name,
                float(weakest.value),
                bool(weakest.value - f1.value > error),
            )
        )
    return sorted(added_classes, key=lambda added_class: added_class.f1)


def _find_weakest_class(predictions: Predictions, roc: RocConfig) -> tuple[str, Estimate]:
    """Return the name and F1 of the class with the lowest F1, among those that have rows."""
    f1 = estimate_metrics(predictions, roc, ("f1",))["f1"]
    index = np.where(predictions.targets.is_scorable, f1.value, np.inf).argmin()
    return predictions.class_names[index], f1[index]


def _to_two_sided_level(alpha: float) -> float:
    """Return the level of the interval whose bounds are one-sided tests at `alpha`."""
    return max(1 - 2 * alpha, 0)
