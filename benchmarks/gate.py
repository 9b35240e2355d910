"""The gate on scenarios and on fixed models: python benchmarks/gate.py [nights] [fixed].

The public data sets are read from ../shared/reference, and left out where it lacks them.
"""

import io
import sys
import tempfile
from collections import defaultdict
from contextlib import redirect_stderr, redirect_stdout
from pathlib import Path
from string import ascii_uppercase

import numpy as np
import pandas as pd
from nights import NightGenerator
from recipes import REFERENCE_DIRECTORY, iter_letter_recipe
from scipy.special import softmax
from simulation import Scenario
from timing import format_percentages, print_table

from rocwise.cli.main import main
from rocwise.core.config import GateConfig, RocConfig
from rocwise.evaluation.gate import Status, apply_rules, get_gate_status, measure_evidence
from rocwise.io.loading import convert_arrays

NIGHT_SEEDS = range(1, 4)
TRIAL_COUNT = 200
SLICED_TRIAL_COUNT = 50
MAX_FALSE_ALARM_RATE = 0.025  # check.alpha, plus two standard errors of TRIAL_COUNT trials

# Their power is neither zero nor complete, so that a change in it shows.
SCENARIOS = (
    Scenario("iid", 3, 40, 0.85),
    Scenario("iid", 3, 100, 0.995),
    Scenario("iid", 3, 1000, 0.6),
    Scenario("iid", 3, 1000, 0.85),
    Scenario("ties", 3, 100, 0.995),
    Scenario("weights", 3, 100, 0.6),
    Scenario("groups", 3, 100, 0.6),
    Scenario("skew", 3, 100, 0.97),
    Scenario("one rare", 3, 15, 0.85),
    Scenario("iid", 20, 100, 0.995),
)

misses = []


def run_gate(base, new, **settings):
    """Return the exit status for the predictions `base` and `new`, under the gate's `settings`."""
    evidence = measure_evidence(base, new, GateConfig(**settings), RocConfig())
    return get_gate_status(apply_rules(evidence))


def iter_models():
    """Yield each public data set's name, with a model's labels, logits and class names."""
    if (path := REFERENCE_DIRECTORY / "hpc_cv.csv").exists():
        table, class_names = pd.read_csv(path), ["VF", "F", "M", "L"]
        labels = table["obs"].map(class_names.index).to_numpy()
        yield "hpc", (labels, np.log(table[class_names].to_numpy() + 1e-9), class_names)
    for recipe in iter_letter_recipe():
        logits = np.log(recipe.load_runs("better")[0].astype(float) + 1e-9)
        yield recipe.name, (recipe.test_labels, logits, [*ascii_uppercase])


def has_expected_result(night):
    """Return whether `rocwise check` gives the status and words that `night` expects."""
    with (
        tempfile.TemporaryDirectory() as directory,
        redirect_stdout(io.StringIO()) as output,
        redirect_stderr(output),
    ):
        try:
            status = main(["check", *night.write_files(Path(directory))])
        except SystemExit as error:
            status = error.code
    has_words = all(word in output.getvalue() for word in night.expected_words)
    return status in night.expected_statuses and has_words


def report_nights():
    results = defaultdict(lambda: defaultdict(int))
    for model_name, model in iter_models():
        for seed in NIGHT_SEEDS:
            for night in NightGenerator(*model, seed):
                results[night.name][model_name] += (is_expected := has_expected_result(night))
                if not is_expected:
                    misses.append(f"{night.name} on {model_name} with seed {seed}")
    header = ["Night", *next(iter(results.values()), ())]
    rows = ((name, *counts.values()) for name, counts in results.items())
    print_table(f"Expected results, of {len(NIGHT_SEEDS)} seeds", header, rows)


def simulate_fixed_models(scenario):
    """Yield the statuses of an equal model on the same, new and more rows, and two worse ones."""
    rng, shifts = scenario.create_rng(), np.full(scenario.class_count, scenario.compute_shift())
    lower_shifts = [
        np.append(scenario.compute_shift(scenario.auc - decrease), shifts[1:])
        for decrease in (0.02, 0.1)
    ]
    larger = scenario._replace(class_size=min(5 * scenario.class_size, 1500))
    for _ in range(TRIAL_COUNT):
        targets, *other_targets = (case.draw_targets(rng) for case in (scenario, scenario, larger))
        errors = scenario.draw_errors(rng, targets)
        correlated_errors = 0.8 * errors + 0.6 * scenario.draw_errors(rng, targets)
        base = scenario.make_predictions(targets, errors, shifts)
        new_models = [
            scenario.make_predictions(targets, correlated_errors, shifts),
            *(
                scenario.make_predictions(other, scenario.draw_errors(rng, other), shifts, 10**9)
                for other in other_targets
            ),
            *(
                scenario.make_predictions(targets, correlated_errors, lower)
                for lower in lower_shifts
            ),
        ]
        yield [run_gate(base, new) for new in new_models]


def simulate_slices(scenario, trial_count):
    """Yield the status of an equal model with probabilities and ten slices.

    In half of the trials, a fifth of the rows are replaced.
    """
    rng = scenario.create_rng()
    for _ in range(trial_count):
        labels, weights, groups = targets = scenario.draw_targets(rng)
        errors, row_count = scenario.draw_errors(rng, targets), len(labels)
        signal = scenario.compute_shift() * np.eye(scenario.class_count)[labels]
        logits = signal + errors, signal + 0.8 * errors + 0.6 * scenario.draw_errors(rng, targets)
        sites, order = rng.integers(10, size=row_count), rng.permutation(row_count)
        replaced_count = row_count // 5 * rng.integers(2)
        subsets = order[replaced_count:], order[: row_count - replaced_count]
        models = [
            convert_arrays(
                labels[rows],
                softmax(model_logits[rows], axis=1),
                weights=None if weights is None else weights[rows],
                groups=None if groups is None else groups[rows],
                ids=rows,
                by={"site": sites[rows]},
            )
            for model_logits, rows in zip(logits, subsets, strict=True)
        ]
        yield run_gate(*models, by=("site",))


def report_fixed_models():
    def measure_scenario(scenario):
        statuses = np.array([*simulate_fixed_models(scenario)])
        *false_alarm_rates, small_power, large_power = (statuses == Status.FAIL).mean(axis=0)
        sliced_statuses = np.array([*simulate_slices(scenario, SLICED_TRIAL_COUNT)])
        false_alarm_rates.append((sliced_statuses == Status.FAIL).mean())
        if max(false_alarm_rates) > MAX_FALSE_ALARM_RATE:
            misses.append(f"false alarms of {scenario}")
        inconclusive_rate = (statuses[:, :3] == Status.INCONCLUSIVE).mean()
        rates = *false_alarm_rates, inconclusive_rate, small_power, large_power
        return *scenario, *format_percentages(*rates)

    header = ["Data", "Classes", "Rows", "AUC", "Equal", "New rows", "More rows", "Ten slices"]
    header += ["Too few rows", "Fell 0.02", "Fell 0.1"]
    print_table("Fixed models that fail, in percent", header, map(measure_scenario, SCENARIOS))


if __name__ == "__main__":
    reports = {"nights": report_nights, "fixed": report_fixed_models}
    for name in sys.argv[1:] or reports:
        reports[name]()
    sys.exit("\n".join(misses) or None)
