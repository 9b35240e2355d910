"""The gate on retraining: python benchmarks/retraining.py [false_alarms] [swaps] [trades]."""

import sys
from dataclasses import replace
from itertools import chain, combinations
from unittest.mock import patch

import numpy as np
from recipes import iter_full_size_recipes, iter_recipes
from scipy.optimize import brentq
from scipy.stats import norm
from sklearn.metrics import roc_auc_score
from timing import format_percentages, print_table

from rocwise.core.config import GateConfig, RocConfig
from rocwise.evaluation.estimation import get_sample
from rocwise.evaluation.gate import (
    GATED_AUC_METRICS,
    Status,
    apply_rules,
    get_gate_status,
    measure_evidence,
)
from rocwise.io.loading import convert_arrays
from rocwise.metrics.engine import Measurement, MetricRequest, measure_metrics

RUN_COUNT = 5
MONTH_COUNT, NIGHT_COUNT = 30, 30
POWER_TRIAL_COUNT = 200
DESIGN_NAMES = "1 v 1", "5 v 1", "5 v 5", "Sequential"  # the base's and the new run count
TRADE_SIZE = 0.03

misses = []


def run_gate(base_runs, new_runs):
    """Return whether the default gate stops `new_runs`, and whether they fail the row test."""
    base, new = (
        replace(runs[0], runs=tuple(run.runs[0] for run in runs)) for runs in (base_runs, new_runs)
    )
    evidence = measure_evidence(base, new, GateConfig(), RocConfig())
    return get_gate_status(apply_rules(evidence)) != Status.PASS, evidence.fails_row_test


class RunPool:
    """Runs on the same rows, which are ranked once for thousands of builds.

    The variance of a contrast c between runs is -c'Dc / 2, where D has that of each difference.
    """

    def __init__(self, runs):
        self.runs, identity = runs, np.eye(len(runs))
        first, second = np.array([*combinations(range(len(runs)), 2)]).T
        names = *GATED_AUC_METRICS, *GateConfig().metrics
        request = MetricRequest(names, identity[first] - identity[second])
        measurement = measure_metrics([*map(get_sample, runs)], request)
        self._values, self._variances = measurement.values, {}
        for name, variances in measurement.variances.items():
            matrix = self._variances[name] = np.zeros((*identity.shape, *variances.shape[1:]))
            matrix[first, second] = matrix[second, first] = variances

    def run_gate(self, base_indices, new_indices):
        """Return the result of `run_gate` on the runs at `base_indices` and `new_indices`."""
        indices = [*base_indices, *new_indices]

        def look_up_metrics(samples, request, fold_indices):
            weights = -np.einsum("ci,cj->cij", request.contrasts, request.contrasts) / 2
            variances = {
                name: np.tensordot(weights, matrix[np.ix_(indices, indices)]).clip(0)
                for name, matrix in self._variances.items()
            }
            values = {name: values[indices] for name, values in self._values.items()}
            return Measurement(values, variances, {})

        with patch("rocwise.evaluation.comparison.measure_metrics", look_up_metrics):
            return run_gate(*([self.runs[i] for i in side] for side in (base_indices, new_indices)))

    def simulate_build(self, base_indices, new_indices):
        """Return whether each of DESIGN_NAMES stops a build, and if its one run fails the row test.

        The last of `new_indices` is that run. If it fails, the sequential design decides on the
        RUN_COUNT others.
        """
        stops_single, _ = self.run_gate(base_indices[:1], new_indices[-1:])
        stops_one, fails_row_test = self.run_gate(base_indices, new_indices[-1:])
        stops_five, _ = self.run_gate(base_indices, new_indices[:RUN_COUNT])
        return stops_single, stops_one, stops_five, stops_five and fails_row_test, fails_row_test

    def simulate_month(self, rng):
        """Yield the result of `simulate_build` for each night, against one baseline."""
        base, others = np.split(rng.permutation(len(self.runs)), [RUN_COUNT])
        for _ in range(NIGHT_COUNT):
            yield self.simulate_build(base, rng.permutation(others))[:-1]


def iter_all_recipes():
    return chain(iter_recipes(), iter_full_size_recipes())


def convert_runs(recipe, runs):
    return [convert_arrays(recipe.test_labels, scores) for scores in runs]


def report_false_alarms():
    def measure_recipe(recipe):
        pool = RunPool(convert_runs(recipe, recipe.load_runs("same")))
        rng = np.random.default_rng(0)
        stops = np.array([[*pool.simulate_month(rng)] for _ in range(MONTH_COUNT)])
        rates = *stops.mean(axis=(0, 1)), *stops.any(axis=1).mean(axis=0)[2:]
        if (np.array(rates) > [1, 0.05, 0.01, 0.01, 0.1, 0.1]).any():
            misses.append(f"false alarms: {recipe.name}, {recipe.learner}")
        return recipe.name, recipe.learner, *format_percentages(*rates)

    header = ["Data", "Learner", *DESIGN_NAMES, "Months, 5 v 5", "Months, sequential"]
    title = "Builds of the same recipe that stop, in percent"
    print_table(title, header, map(measure_recipe, iter_all_recipes()))


def compute_class_aucs(labels, runs, class_index):
    return np.array([roc_auc_score(labels == class_index, run[:, class_index]) for run in runs])


def weaken_class(labels, runs, class_index, mean_auc):
    """Scale the probability of `class_index` in its rows, so that `runs` have `mean_auc` for it."""

    def scale_scores(log_factor):
        scores = runs + 1e-6
        scores[:, labels == class_index, class_index] *= np.exp(log_factor)
        return scores / scores.sum(axis=-1, keepdims=True)

    def compute_excess(log_factor):
        return compute_class_aucs(labels, scale_scores(log_factor), class_index).mean() - mean_auc

    return scale_scores(brentq(compute_excess, -20, 1, xtol=0.002))


def create_trade(labels, runs, class_pair):
    """Split `runs` into a base and a new model whose mean AUCs differ by ±TRADE_SIZE.

    The first class of `class_pair` improves, and the second worsens. Weakening one class moves
    the other's AUC too, so the two are solved in turn.
    """
    originals = np.split(runs, 2)
    sides = [*originals]
    for side in (0, 1) * 3:
        other_auc = compute_class_aucs(labels, sides[1 - side], class_pair[side]).mean()
        sides[side] = weaken_class(
            labels, originals[side], class_pair[side], other_auc - TRADE_SIZE
        )
    return sides


def compute_oracle_power(effect_size):
    """Return the power of the best test of one known AUC, at 5 v 1 and 5 v 5.

    That is the one-sided z-test with known variance, at 5% and 1% false alarms. `effect_size` is
    in standard deviations between seeds.
    """
    standard_errors = np.sqrt(1 / RUN_COUNT + 1 / np.array([1, RUN_COUNT]))
    return norm.cdf(effect_size / standard_errors - norm.isf([0.05, 0.01]))


def measure_power(recipe, defect_name, base_scores, new_scores):
    """Return the rates of `simulate_build` on draws from `base_scores` and `new_scores`."""
    pool, rng = RunPool(convert_runs(recipe, [*base_scores, *new_scores])), np.random.default_rng(0)
    base, new = np.split(np.arange(len(pool.runs)), [len(base_scores)])
    draws = (
        (rng.permutation(base)[:RUN_COUNT], rng.permutation(new)) for _ in range(POWER_TRIAL_COUNT)
    )
    rates = np.mean([pool.simulate_build(*draw) for draw in draws], axis=0)
    if rates[:3].min() < 0.9:
        misses.append(f"power: {recipe.name}, {recipe.learner}, {defect_name}")
    return format_percentages(*rates)


def report_swaps():
    def iter_rows():
        for recipe in iter_recipes():
            for name in "swap", "better+swap":
                runs = recipe.load_runs("same")[:20], recipe.load_runs(name)
                yield recipe.name, recipe.learner, name, *measure_power(recipe, name, *runs)[:3]

    header = ["Data", "Learner", "Defect", *DESIGN_NAMES[:3]]
    print_table("Builds with exchanged labels that stop, in percent", header, iter_rows())


def report_trades():
    def measure_recipe(recipe):
        labels, pair = recipe.test_labels, recipe.damaged_pair
        sides = create_trade(labels, recipe.load_runs("same"), pair)
        base_aucs, new_aucs = (compute_class_aucs(labels, runs, pair[1]) for runs in sides)
        decrease = base_aucs.mean() - new_aucs.mean()
        effect_size = decrease / base_aucs.std(ddof=1)
        rates = measure_power(recipe, "trade", *sides)
        oracle_rates = format_percentages(*compute_oracle_power(effect_size))
        return recipe.name, recipe.learner, decrease, effect_size, *rates, *oracle_rates

    header = ["Data", "Learner", "Decrease", "In SD", *DESIGN_NAMES, "5 v 1, rows only"]
    header += ["Oracle, 5 v 1", "Oracle, 5 v 5"]
    recipes = (r for r in iter_all_recipes() if r.labels.max() > 1)  # two classes have one AUC
    print_table("Builds with a trade that stop, in percent", header, map(measure_recipe, recipes))


if __name__ == "__main__":
    reports = {"false_alarms": report_false_alarms, "swaps": report_swaps, "trades": report_trades}
    for name in sys.argv[1:] or reports:
        reports[name]()
    sys.exit("\n".join(misses) or None)
