"""Multilabel predictions: the coverage of the averages' intervals, and speed."""

import sys
from functools import partial

import numpy as np
from predicted_classes import measure_cpu_seconds
from sklearn.metrics import roc_auc_score

import rocwise
from rocwise.core.arrays import Array, Floats
from rocwise.core.config import RocConfig
from rocwise.evaluation.estimation import Estimates, estimate_metrics
from rocwise.io.loading import convert_arrays
from rocwise.metrics.registry import METRICS

AVERAGES = [
    name for name, metric in METRICS.items() if metric.label_form and metric.scope == "model"
]
DESIGNS = (  # of the rows, their number, the number of labels and the labels' correlation
    ("independent", 150, 4, 0.5),
    ("independent", 500, 10, 0.5),
    ("independent", 500, 10, 0.9),
    ("weights", 500, 4, 0.5),
    ("groups", 500, 4, 0.5),
)
GROUP_SIZE = 5


def draw_labels(
    rng: np.random.Generator,
    row_count: int,
    label_count: int,
    correlation: float,
    group_size: int = 1,
) -> tuple[Array, Floats]:
    """Draw `row_count` × `label_count` labels, with prevalences from 50% to 10%, and probabilities.

    Latent labels and errors have `correlation`, through a factor that `group_size` rows share.
    """
    shared = rng.normal(size=(2, row_count // group_size, 1)).repeat(group_size, axis=1)
    individual = rng.normal(size=(2, row_count, label_count))
    latent, errors = np.sqrt(correlation) * shared + np.sqrt(1 - correlation) * individual
    labels = latent > np.linspace(0, 1.28, label_count)
    return labels.astype(int), 1 / (1 + np.exp(1 - 1.5 * labels - errors))


def measure_coverage(
    design: str, row_count: int, label_count: int, correlation: float, trial_count: int
) -> Floats:
    """Return the fraction of `trial_count` samples whose interval covers each of AVERAGES."""
    rng = np.random.default_rng(0)

    def draw_estimates(design: str, row_count: int) -> Estimates:
        group_size = GROUP_SIZE if design == "groups" else 1
        predictions = convert_arrays(
            *draw_labels(rng, row_count, label_count, correlation, group_size),
            weights=rng.lognormal(0, 0.5, row_count) if design == "weights" else None,
            groups=np.arange(row_count) // group_size if design == "groups" else None,
        )
        return estimate_metrics(predictions, RocConfig(), AVERAGES)

    truth, covered_counts = draw_estimates("independent", 300_000), np.zeros(len(AVERAGES))
    for _ in range(trial_count):
        estimates = draw_estimates(design, row_count)
        covered_counts += [
            estimates[m].low <= truth[m].value <= estimates[m].high for m in AVERAGES
        ]
    return covered_counts / trial_count


def print_speed() -> None:
    """Time 200,000 rows of 30 labels, against scikit-learn's macro AUC without an interval."""
    arguments = draw_labels(np.random.default_rng(0), 200_000, 30, 0.5)
    other = measure_cpu_seconds(partial(roc_auc_score, *arguments), 2)
    for title, function in (
        (
            "evaluate(auc_only=True).averages",
            lambda: rocwise.evaluate(*arguments, auc_only=True).averages,
        ),
        ("evaluate().averages", lambda: rocwise.evaluate(*arguments).averages),
        ("evaluate().table", lambda: rocwise.evaluate(*arguments).table),
    ):
        seconds = measure_cpu_seconds(function, 3)
        print(f"{title}: {seconds:.3f} s, roc_auc_score {other:.3f} s, {other / seconds:.1f}×")


def print_coverage(trial_count: int = 4000) -> None:
    """Print the coverage of 95% intervals in percent, over `trial_count` samples."""
    print(*AVERAGES)
    for design in DESIGNS:
        print(*design, *(100 * measure_coverage(*design, trial_count)).round(1), flush=True)


if __name__ == "__main__":
    for part in sys.argv[1:] or ("speed", "coverage"):
        {"speed": print_speed, "coverage": print_coverage}[part]()
