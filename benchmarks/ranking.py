"""Measure the error rates, time and memory of `rocwise.rank_models`.

Each scenario is a population: every model's scores for many rows, which give the true values. A
trial ranks the models on a sample of those rows. With runs, it also draws each model's seeds.
"""

import sys
import time
import tracemalloc
from typing import NamedTuple

import numpy as np
from scipy.special import softmax
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.tree import DecisionTreeClassifier
from timing import format_percentages, format_ratio, print_table

import rocwise
from rocwise.core.config import RocConfig
from rocwise.evaluation.estimation import estimate_metrics
from rocwise.evaluation.model_ranking import measure_ranking
from rocwise.io.loading import convert_arrays, stack_runs

POPULATION_SIZE = 50_000
TRIAL_COUNT = 300
SEED_COUNT = 12  # in the population of a model with several runs


class Scenario(NamedTuple):
    design: str  # equal, close, clear, trained or seeds
    model_count: int
    row_count: int = 300
    metric: str = "ovr_macro"
    run_count: int = 1


SCENARIOS = (
    *(Scenario("equal", model_count) for model_count in (2, 3, 10, 30)),
    Scenario("close", 10),
    Scenario("clear", 10),
    *(Scenario("trained", model_count) for model_count in (2, 10, 30)),
    Scenario("trained", 10, metric="accuracy"),
    Scenario("trained", 10, metric="log_loss"),
    Scenario("equal", 5, row_count=60),
    *(Scenario("seeds", 4, run_count=run_count) for run_count in (2, 3)),
)


def simulate_scores(rng, signals, row_count, class_count):
    """Return labels, and probabilities for each of `signals`. Half of the noise is shared."""
    labels = rng.integers(class_count, size=row_count)
    shared_noise, indicators = (
        rng.normal(size=(row_count, class_count)),
        np.eye(class_count)[labels],
    )
    return labels, [
        softmax(
            signal * indicators + (shared_noise + rng.normal(size=indicators.shape)) / 2**0.5, 1
        )
        for signal in signals
    ]


def train_models(rng, model_count):
    """Return labels, and the probabilities of a sweep over linear models and trees."""
    features, labels = make_classification(
        POPULATION_SIZE + 600, 30, n_informative=8, n_classes=3, flip_y=0.05, random_state=0
    )
    scores = []
    for index in range(model_count):
        rows = rng.choice(600, 450, replace=False)
        if index % 5 == 4:
            model = DecisionTreeClassifier(min_samples_leaf=30, random_state=index)
        else:
            model = LogisticRegression(alpha=10 ** -rng.uniform(-2.5, 0), max_iter=500)
        scores.append(model.fit(features[rows], labels[rows]).predict_proba(features[600:]))
    return labels[600:], scores


def create_population(rng, scenario):
    """Return labels, and scores with shape (models, seeds, rows, classes)."""
    count = scenario.model_count
    if scenario.design == "trained":
        labels, scores = train_models(rng, count)
    else:
        signals = {
            "equal": np.ones(count),
            "close": np.linspace(1, 0.9, count),
            "clear": np.append(1.5, np.ones(count - 1)),
            "seeds": np.tile(1 + 0.2 * rng.normal(size=SEED_COUNT), count),
        }[scenario.design]
        labels, scores = simulate_scores(rng, signals, POPULATION_SIZE, 3)
    return labels, np.reshape(scores, (count, -1, POPULATION_SIZE, 3))


def simulate_scenario(scenario):
    """Return how often the true best is tied, the tied count, and the winner's two biases."""
    rng, roc, metric = np.random.default_rng(1), RocConfig(), scenario.metric
    labels, scores = create_population(rng, scenario)
    true_values = np.array(
        [
            [
                estimate_metrics(convert_arrays(labels, run), roc, [metric])[metric].value
                for run in runs
            ]
            for runs in scores
        ]
    ).mean(axis=1)
    true_best = str(true_values.argmin() if metric == "log_loss" else true_values.argmax())
    trials = []
    for _ in range(TRIAL_COUNT):
        rows = rng.integers(POPULATION_SIZE, size=scenario.row_count)
        models = {
            str(index): stack_runs(
                [
                    convert_arrays(labels[rows], runs[seed, rows])
                    for seed in rng.integers(len(runs), size=scenario.run_count)
                ]
            )
            for index, runs in enumerate(scores)
        }
        ranking = measure_ranking(models, roc, metric)
        indices, values = [*map(int, ranking.names)], ranking.estimates.value
        # The mean error of all models has expectation zero, and subtracting it reduces the noise.
        reference = true_values[indices[0]] + np.mean(values - true_values[indices])
        tied_names, corrected = ranking.tied_names, ranking.corrected_value
        trials.append(
            (true_best in tied_names, len(tied_names), values[0] - reference, corrected - reference)
        )
    return np.mean(trials, axis=0)


def iter_error_rates(failures):
    """Yield a table row for each scenario, and append those that miss a target to `failures`."""
    for scenario in SCENARIOS:
        coverage, tied_count, bias, corrected_bias = simulate_scenario(scenario)
        if scenario.design in ("equal", "seeds"):  # every model is a true best
            coverage = tied_count / scenario.model_count
        if scenario.design == "clear":
            is_corrected = abs(bias - corrected_bias) < 0.005
        else:
            is_corrected = abs(corrected_bias) <= abs(bias) / 2
        if coverage < 0.95 or not is_corrected:
            failures.append(scenario)
        biases = f"{bias:+.4f}", f"{corrected_bias:+.4f}"
        yield *scenario, *format_percentages(coverage), tied_count, *biases


def iter_costs(failures):
    """Yield the CPU time and the peak memory of ranking models of 100,000 rows and 10 classes."""
    labels, scores = simulate_scores(np.random.default_rng(1), np.ones(40), 100_000, 10)
    for count in (10, 20, 40):
        start = time.process_time()
        models = {str(index): rocwise.evaluate(labels, scores[index]) for index in range(count)}
        for model in models.values():
            _ = model.averages
        middle = time.process_time()
        rocwise.rank_models(models)
        evaluate_seconds, rank_seconds = middle - start, time.process_time() - middle
        tracemalloc.start()
        rocwise.rank_models(models)
        megabytes = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        if rank_seconds > 2 * evaluate_seconds:
            failures.append(f"the time for {count} models")
        ratio = format_ratio(rank_seconds, evaluate_seconds)
        yield count, evaluate_seconds, rank_seconds, ratio, megabytes


def main():
    failures = []
    header = *Scenario._fields, "true best tied, %", "tied models", "bias", "corrected bias"
    print_table(f"Ranking, in {TRIAL_COUNT} trials", header, iter_error_rates(failures))
    header = "models", "evaluate each, CPU s", "rank, CPU s", "ratio", "peak MB"
    print_table("Ranking models of 100,000 × 10", header, iter_costs(failures))
    if failures:
        sys.exit(f"Targets missed: {failures}")


if __name__ == "__main__":
    main()
