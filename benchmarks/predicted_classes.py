"""Predicted classes: the error rates of the confusion metrics' intervals and tests, and speed."""

import sys
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
from sklearn.metrics import classification_report

import rocwise
from rocwise.core.arrays import Array, Floats, Ints
from rocwise.core.config import RocConfig
from rocwise.core.predictions import IntegerIdentifiers, PredictedClasses, Predictions, Run
from rocwise.core.targets import Targets
from rocwise.evaluation.alignment import align_predictions
from rocwise.evaluation.comparison import compare_models
from rocwise.evaluation.estimation import estimate_metrics

METRICS = (
    "balanced_accuracy",
    "macro_f1",
    "weighted_f1",
    "mcc",
    "kappa",
    "quadratic_kappa",
    "mean_absolute_error",
    "top_k_accuracy",
)
PREVALENCES = {
    "3 equal classes": np.full(3, 1 / 3),
    "6 unequal classes": np.array([0.4, 0.25, 0.15, 0.1, 0.06, 0.04]),
    "4 unequal classes": np.array([0.6, 0.27, 0.08, 0.05]),
}
WEIGHT_SIGMAS = {"weights": 0.5, "skewed weights": 1}  # of their logarithms
DESIGNS = ("independent", 100), *((name, 300) for name in ("independent", *WEIGHT_SIGMAS, "groups"))
GROUP_SIZE = 5


def draw_predictions(
    rng: np.random.Generator, prevalences: Floats, row_count: int, design: str, run_count: int = 1
) -> Predictions:
    """Draw `row_count` rows with `prevalences`. In the `design` "groups", errors are correlated.

    The `run_count` runs are equally good, and share each row's difficulty.
    """
    class_count = len(prevalences)
    labels = rng.choice(class_count, row_count, p=prevalences)
    groups = np.arange(row_count) // GROUP_SIZE if design == "groups" else None
    skills = rng.normal(2, 1, row_count)
    logits = rng.normal(size=(run_count, class_count, row_count))
    logits[:, labels, np.arange(row_count)] += skills if groups is None else skills[groups]
    weights = (
        rng.lognormal(0, WEIGHT_SIGMAS[design], row_count) if design in WEIGHT_SIGMAS else None
    )
    names = tuple(map(str, range(class_count)))
    return Predictions(
        source_name="simulation",
        class_names=names,
        targets=Targets(labels, class_count, weights, groups),
        runs=tuple(Run(predicted=PredictedClasses(np.argsort(-x, axis=0)[:2])) for x in logits),
        ids=IntegerIdentifiers(np.arange(row_count)),
        groups=None if groups is None else IntegerIdentifiers(groups),
        top_k=2,
        class_positions={name: float(name) for name in names},
    )


def measure_coverage(prevalences: Floats, row_count: int, design: str, trial_count: int) -> Floats:
    """Return the fraction of `trial_count` samples whose interval covers each of METRICS."""
    rng, roc = np.random.default_rng(0), RocConfig()
    population = draw_predictions(rng, prevalences, 2_000_000, "independent")
    truth = estimate_metrics(population, roc, METRICS)
    hits = np.zeros(len(METRICS))
    for _ in range(trial_count):
        sample = draw_predictions(rng, prevalences, row_count, design)
        estimates = estimate_metrics(sample, roc, METRICS)
        hits += [estimates[m].low <= truth[m].value <= estimates[m].high for m in METRICS]
    return hits / trial_count


def measure_false_alarm_rates(
    prevalences: Floats, row_count: int, design: str, trial_count: int
) -> Floats:
    """Return the fraction of `trial_count` pairs of equal models with p < 0.05, for METRICS."""
    rng, alarm_counts = np.random.default_rng(0), np.zeros(len(METRICS))
    for _ in range(trial_count):
        sample = draw_predictions(rng, prevalences, row_count, design, run_count=2)
        alignment = align_predictions(*(replace(sample, runs=(run,)) for run in sample.runs))
        differences = compare_models(alignment, RocConfig(), METRICS)
        alarm_counts += [differences[name].p < 0.05 for name in METRICS]
    return alarm_counts / trial_count


def measure_cpu_seconds(function: Callable[[], object], repeat_count: int) -> float:
    """Return the least CPU time of `repeat_count` calls of `function`."""
    durations = []
    for _ in range(repeat_count):
        start = time.process_time()
        function()
        durations.append(time.process_time() - start)
    return min(durations)


def evaluate_table(labels: Array, predicted: Array) -> object:
    """Return every metric of `predicted` against `labels`, with its interval."""
    return rocwise.evaluate(labels, predicted=predicted).table


def print_speed() -> None:
    """Time a million rows of ten classes, as integers and as text."""
    rng = np.random.default_rng(0)
    labels: Ints = rng.integers(10, size=10**6)
    predicted = np.where(rng.random(10**6) < 0.8, labels, rng.integers(10, size=10**6))
    names = np.array([f"class {index}" for index in range(10)])
    for title, values in ("integers", np.arange(10)), ("text", names):
        arguments = values[labels], values[predicted]
        own = measure_cpu_seconds(partial(evaluate_table, *arguments), 3)
        other = measure_cpu_seconds(partial(classification_report, *arguments), 2)
        print(f"{title}: {own:.3f} s, classification_report {other:.3f} s, {other / own:.1f}×")


def print_rates(measure: Callable[..., Floats], trial_count: int = 4000) -> None:
    """Print the rates that `measure` returns in percent, over `trial_count` samples."""
    print(*METRICS)
    for title, prevalences in PREVALENCES.items():
        for design, row_count in DESIGNS:
            rates = measure(prevalences, row_count, design, trial_count)
            print(f"{title}, {design}, {row_count} rows:", *(100 * rates).round(1), flush=True)


if __name__ == "__main__":
    benchmarks: dict[str, Callable[[], None]] = {
        "speed": print_speed,
        "coverage": partial(print_rates, measure_coverage),
        "false-alarms": partial(print_rates, measure_false_alarm_rates),
    }
    for name in sys.argv[1:] or benchmarks:
        benchmarks[name]()
