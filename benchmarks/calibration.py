"""Simulate the error rates of calibration, sensitivity, ROC bands and abstention.

    python benchmarks/calibration.py [TRIAL_COUNT]

The true value is the same model's result on a population whose sampling error is negligible.
"""

import sys
from collections import defaultdict

import numpy as np
from claims import estimate_arrays, make_blobs, mark_covered
from scipy.special import softmax
from sklearn.ensemble import RandomForestClassifier

from rocwise.core.config import RocConfig
from rocwise.evaluation.abstention import compute_risk_coverage, find_min_confidence
from rocwise.evaluation.alignment import align_predictions
from rocwise.evaluation.comparison import compare_models
from rocwise.evaluation.estimation import estimate_metrics
from rocwise.io.loading import convert_arrays
from rocwise.metrics.curves import compute_curve, compute_roc_band
from rocwise.metrics.thresholds import ThresholdConstraint

METRIC_NAMES = "calibration_error", "calibration_slope", "sensitivity"
DISTANCE = 1.5
CONSTRAINT = ThresholdConstraint("accuracy", 0.85, 0.95)
GRID = np.linspace(0, 1, 1001)
SCENARIOS = [
    ("calibrated", 300, "iid"),
    ("overconfident", 300, "iid"),
    ("overconfident", 3000, "iid"),
    ("overconfident", 900, "weights"),
    ("overconfident", 900, "groups"),
    ("forest", 300, "iid"),
    ("forest", 3000, "iid"),
]


def make_population(model_name, row_count=200_000):
    """Return `row_count` labels, and their probabilities under the model `model_name`."""
    rng = np.random.default_rng(0)
    features, labels = make_blobs(rng, row_count, DISTANCE)
    if model_name == "forest":
        forest = RandomForestClassifier(50, min_samples_leaf=10, random_state=0)
        return labels, forest.fit(*make_blobs(rng, 600, DISTANCE)).predict_proba(features)
    factor = {"calibrated": 1, "overconfident": 2}[model_name]
    return labels, softmax(factor * DISTANCE * features[:, :3], axis=1)


def draw_predictions(rng, population, row_count, design):
    """Draw `row_count` rows of `population` with `rng`.

    `design` is "iid", "weights" for log-normal weights, or "groups" for groups of three rows,
    of which two are equal.
    """
    labels, scores = population
    rows, options = rng.integers(len(labels), size=row_count), {}
    if design == "weights":
        options["weights"] = rng.lognormal(0, 0.7, row_count)
    elif design == "groups":
        rows[1::3], options["groups"] = rows[::3], np.arange(row_count) // 3
    return convert_arrays(labels[rows], scores[rows], **options)


def simulate_coverage(population, row_count, design, trial_count, band_step=4):
    """Return the fraction of `trial_count` samples of `population` in which each claim holds.

    The samples have `row_count` rows and `design`. One in `band_step` gets a band.
    """
    labels, scores = population
    truth = estimate_arrays(labels, scores, METRIC_NAMES)
    true_tpr = np.interp(GRID, *compute_curve(scores[:, 0], labels == 0, None)[:2])
    true_curve = compute_risk_coverage(convert_arrays(labels, scores))
    rng, outcomes = np.random.default_rng([1, row_count]), defaultdict(list)

    def get_true_accuracy(threshold):
        return true_curve.accuracy[np.count_nonzero(true_curve.threshold >= threshold) - 1]

    for trial in range(trial_count):
        predictions = draw_predictions(rng, population, row_count, design)
        estimates = estimate_metrics(predictions, RocConfig(), METRIC_NAMES)
        for name in METRIC_NAMES:
            outcomes[name].append(mark_covered(estimates[name], truth[name].value))
        threshold = find_min_confidence(predictions, CONSTRAINT)
        is_found = not np.isnan(threshold)
        outcomes["found"].append(is_found)
        outcomes["threshold"].append(
            not is_found or get_true_accuracy(threshold) >= CONSTRAINT.target
        )
        curve = compute_risk_coverage(predictions)
        point = curve.select_points([curve.coverage.searchsorted(0.5)])
        accuracy = get_true_accuracy(point.threshold[0])
        outcomes["accuracy"].append(mark_covered(point.estimate_accuracy(0.95), accuracy))
        if trial % band_step == 0:
            column, targets = predictions.scores.read_column(0), predictions.targets
            roc = compute_curve(column, targets.class_indices == 0, targets.weights)
            band = compute_roc_band(column, targets, 0, 0, 0.95)
            low, high = band.compute_bounds(roc.fpr, roc.tpr, GRID)
            outcomes["band"].append(((low <= true_tpr) & (true_tpr <= high)).all())
    return {name: float(np.nanmean(values)) for name, values in outcomes.items()}


def simulate_false_alarms(factor, row_count, trial_count):
    """Return each metric's rejection rate at 5% in `trial_count` pairs of equally good models.

    They see correlated features of `row_count` rows, and multiply calibrated logits by `factor`.
    """
    rng, rejections = np.random.default_rng(2), defaultdict(list)
    for _ in range(trial_count):
        labels = rng.integers(3, size=row_count)
        shared, *own = rng.normal(size=(3, row_count, 3))
        features = DISTANCE * np.eye(3)[labels] + 0.9 * shared + np.sqrt(0.19) * np.array(own)
        models = [convert_arrays(labels, softmax(factor * DISTANCE * x, axis=1)) for x in features]
        differences = compare_models(align_predictions(*models), RocConfig(), METRIC_NAMES)
        for name in METRIC_NAMES:
            rejections[name].append(differences[name].p < 0.05)
    return {name: float(np.mean(values)) for name, values in rejections.items()}


def print_rates(title, rates):
    """Print `rates`, by name, on one line after `title`."""
    print(f"{title}:", ", ".join(f"{name} {rate:.1%}" for name, rate in rates.items()), flush=True)


def main(trial_count=400):
    """Print the result of `trial_count` trials of each of SCENARIOS."""
    populations = {name: make_population(name) for name in {name for name, *_ in SCENARIOS}}
    for name, row_count, design in SCENARIOS:
        rates = simulate_coverage(populations[name], row_count, design, trial_count)
        print_rates(f"{name}, {row_count:,} rows, {design}", rates)
    for factor in (1, 2):
        rates = simulate_false_alarms(factor, 1000, trial_count)
        print_rates(f"False alarms of paired tests, logits × {factor}", rates)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
