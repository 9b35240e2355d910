"""Simulate the coverage of the AUCs' confidence intervals.

Scores are normal, shifted up in the true class's column and centered within the row, so columns are
dependent as a softmax's are. Every class, pair and average then has the same known AUC.
"""

import sys
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from typing import NamedTuple

import numpy as np
from inputs import get_design_seed
from scipy.stats import norm
from timing import format_percentages, print_table

from rocwise.core.config import RocConfig
from rocwise.evaluation.estimation import estimate_metrics
from rocwise.io.loading import convert_arrays
from rocwise.metrics.registry import AUC_AVERAGE_METRICS, AUC_METRICS

SEED = 1
GROUP_SIZE = 3
TIE_STEP = 0.75  # in standard deviations: about ten distinct scores


class Scenario(NamedTuple):
    design: str  # iid, ties, skew, one rare, weights or groups
    class_count: int
    class_size: int  # the row count of the smallest class
    auc: float

    @property
    def is_asymptotic(self):
        """Whether coverage must be close to the level, rather than only above a lower bound."""
        return self.class_size >= 100 and self.auc <= 0.97

    def compute_shift(self, auc=None):
        """Return the difference of means that gives `auc`, by default the scenario's."""
        return np.sqrt(2) * norm.ppf(self.auc if auc is None else auc)

    def compute_true_auc(self):
        if self.design != "ties":
            return self.auc
        edges = (np.arange(-20, 21) + 0.5) * TIE_STEP
        negative, positive = (np.diff(norm.cdf(edges - x)) for x in (0, self.compute_shift()))
        return positive @ (negative.cumsum() - negative / 2)

    def create_rng(self):
        return np.random.default_rng(
            [SEED, *get_design_seed(self.design), *self[1:3], round(1000 * self.auc)]
        )

    def draw_targets(self, rng):
        """Draw labels, weights and groups from `rng`. With skew, class sizes differ tenfold."""
        size_factors = np.geomspace(1, 10 if self.design == "skew" else 1, self.class_count)
        class_sizes = np.round(self.class_size * size_factors).astype(int)
        if self.design == "one rare":
            class_sizes[1:] = 200
        labels = np.repeat(np.arange(self.class_count), class_sizes)
        weights = rng.lognormal(sigma=0.7, size=len(labels)) if self.design == "weights" else None
        groups = np.arange(len(labels)) // GROUP_SIZE if self.design == "groups" else None
        return labels, weights, groups

    def draw_errors(self, rng, targets):
        """Draw the scores' errors for `targets` from `rng`, with a correlation of ½ in a group."""
        labels, _, groups = targets
        errors = rng.normal(size=(len(labels), self.class_count))
        if groups is not None:
            errors = (errors + rng.normal(size=errors.shape)[groups]) / np.sqrt(2)
        return (errors - errors.mean(axis=1, keepdims=True)) / np.sqrt(1 - 1 / self.class_count)

    def make_predictions(self, targets, errors, shifts, first_id=0):
        """Add `shifts` to the `errors` of `targets`' true classes. Ids start at `first_id`."""
        labels, weights, groups = targets
        scores = errors + shifts * (labels[:, None] == np.arange(self.class_count))
        if self.design == "ties":
            scores = np.round(scores / TIE_STEP)
        ids = np.arange(len(labels)) + first_id
        groups = None if groups is None else groups + first_id
        return convert_arrays(labels, scores, weights=weights, groups=groups, ids=ids, scale="raw")


def choose_trial_count(scenario):
    return int(np.clip(4e7 / (scenario.class_count**2 * (scenario.class_size + 200)), 1000, 3000))


def simulate_coverage(scenario):
    """Return the coverage in `scenario` of classes, pairs, and the lowest and highest average."""
    rng, true_auc = scenario.create_rng(), scenario.compute_true_auc()
    shift, trial_count = scenario.compute_shift(), choose_trial_count(scenario)
    coverage = dict.fromkeys(AUC_METRICS, 0)
    for _ in range(trial_count):
        targets = scenario.draw_targets(rng)
        predictions = scenario.make_predictions(targets, scenario.draw_errors(rng, targets), shift)
        for name, estimate in estimate_metrics(predictions, RocConfig(), AUC_METRICS).items():
            coverage[name] += (estimate.low <= true_auc) & (true_auc <= estimate.high)
    aucs, is_class = coverage["auc"] / trial_count, np.eye(scenario.class_count, dtype=bool)
    averages = [coverage[name] / trial_count for name in AUC_AVERAGE_METRICS]
    return aucs[is_class].mean(), aucs[~is_class].mean(), min(averages), max(averages)


def iter_scenarios():
    aucs, designs = (0.6, 0.85, 0.97, 0.995), ("ties", "skew", "weights", "groups")
    yield from map(Scenario._make, product(["iid"], [3], (15, 40, 100, 1000), aucs))
    yield from map(Scenario._make, product(["iid"], [20], (15, 100), aucs))
    yield Scenario("iid", 20, 1000, 0.97)
    yield from (Scenario("one rare", 3, class_size, 0.85) for class_size in (3, 15))
    yield from map(Scenario._make, product(designs, [3], (15, 100), (0.6, 0.97, 0.995)))
    yield from map(Scenario._make, product(designs, [8], (15, 100), [0.85]))


def main():
    """Print a row for each design, and with --all also for each scenario."""
    scenarios, title = list(iter_scenarios()), "Coverage of the AUCs, in percent"
    with ProcessPoolExecutor() as executor:
        results = dict(zip(scenarios, executor.map(simulate_coverage, scenarios), strict=True))
    if "--all" in sys.argv:
        rows = [(*scenario, *format_percentages(*results[scenario])) for scenario in scenarios]
        header = ["Data", "Classes", "Rows", "AUC", "Class", "Pair", "Averages, min", "max"]
        print_table(title, header, rows)

    def format_range(design, is_asymptotic):
        values = [
            coverage
            for scenario, coverage in results.items()
            if (scenario.design, scenario.is_asymptotic) == (design, is_asymptotic)
        ]
        return "–".join(format_percentages(np.min(values), np.max(values))) if values else ""

    designs = dict.fromkeys(scenario.design for scenario in scenarios)
    rows = [(design, format_range(design, True), format_range(design, False)) for design in designs]
    header = ["Data", "From 100 rows a class, up to an AUC of 0.97", "Fewer rows, or a higher AUC"]
    print_table(title, header, rows)
    failures = [
        f"failed: coverage of {scenario}"
        for scenario, coverage in results.items()
        if min(coverage) < (0.93 if scenario.is_asymptotic else 0.9)
        or (scenario.is_asymptotic and max(coverage) > 0.97)
    ]
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
