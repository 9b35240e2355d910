"""Simulate the claims about thresholds, abstention and ROC bands on out-of-fold scores.

The true values are those of the model that is fitted on all rows, on a large population.
"""

import sys
from collections import defaultdict

import numpy as np
from claims import make_blobs, mark_covered
from sklearn.ensemble import ExtraTreesClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import PredefinedSplit, cross_val_predict
from timing import format_percentages, print_table

import rocwise
from rocwise.evaluation.abstention import measure_abstention
from rocwise.io.storage import ThresholdsFile
from rocwise.metrics.curves import compute_curve
from rocwise.metrics.thresholds import RATE_NAMES

THRESHOLD, MIN_CONFIDENCE, TARGET = 0.35, 0.4, 0.9
GRID = np.linspace(0.01, 0.99, 99)
MODELS = {
    "logistic": LogisticRegression(),
    "trees": ExtraTreesClassifier(10, min_samples_leaf=3, random_state=0),
}


def compute_rates(labels, scores, thresholds):
    """Return RATE_NAMES for each class of `labels`, where its `scores` reach its `thresholds`."""
    is_positive, is_selected = labels[:, None] == np.arange(3), scores >= thresholds
    masks = np.array([is_positive, ~is_positive, is_selected, ~is_selected])
    return (masks & (is_positive == is_selected)).sum(axis=1) / masks.sum(axis=1).clip(1)


def iter_outcomes(result, labels, scores):
    """Yield whether each claim of `result` holds on a population's `labels` and `scores`."""
    rates = result.at(dict.fromkeys(range(3), THRESHOLD))
    covered = mark_covered(rates, compute_rates(labels, scores, THRESHOLD).ravel())
    yield from zip(np.repeat(RATE_NAMES, 3), covered, strict=True)
    stored = ThresholdsFile({}, min_confidence=MIN_CONFIDENCE)
    accuracy = measure_abstention(result.predictions, stored, result.level).accuracy
    if (is_answered := scores.max(axis=1) >= MIN_CONFIDENCE).any():
        is_correct = scores.argmax(axis=1) == labels
        yield "abstention", mark_covered(accuracy, is_correct[is_answered].mean())
    band = result.compute_roc_band(0)
    tpr = np.interp(GRID, *compute_curve(scores[:, 0], labels == 0, None)[:2])
    low, high = (np.interp(GRID, band.fpr, band[name]) for name in ("low", "high"))
    yield "band", ((low <= tpr) & (tpr <= high)).all()
    for index, name in enumerate(RATE_NAMES[:2]):
        thresholds = result.thresholds(**{name: TARGET}).to_numpy()
        is_met = compute_rates(labels, scores, thresholds)[index] >= TARGET
        yield f"{name} target", (is_met | np.isnan(thresholds)).mean()


def simulate_claims(model_name, distance, row_count, feature_count, fold_count, trial_count):
    """Return the fraction of `trial_count` samples in which each claim holds.

    Each sample has `row_count` rows at `distance` with `feature_count` features, and is scored by
    the model `model_name` in `fold_count` folds.
    """
    rng, model, outcomes = np.random.default_rng(1), MODELS[model_name], defaultdict(list)
    test_features, test_labels = make_blobs(rng, 15_000, distance, feature_count=feature_count)
    for _ in range(trial_count):
        features, labels = make_blobs(rng, row_count, distance, feature_count=feature_count)
        folds = np.argsort(np.argsort(labels, kind="stable")) % fold_count
        scores = cross_val_predict(
            model, features, labels, cv=PredefinedSplit(folds), method="predict_proba"
        )
        result = rocwise.evaluate(labels, scores, folds=folds, auc_only=True)
        test_scores = model.fit(features, labels).predict_proba(test_features)
        for name, outcome in iter_outcomes(result, test_labels, test_scores):
            outcomes[name].append(outcome)
    return {name: np.nanmean(values) for name, values in outcomes.items()}


def main():
    cases = [
        ("logistic", 0, 300, 8, 5),
        ("logistic", 0.3, 1500, 8, 5),
        ("logistic", 1, 300, 8, 5),
        ("logistic", 1, 300, 50, 5),
        ("logistic", 1, 300, 50, 10),
        ("trees", 1, 300, 8, 5),
    ]
    results = {case: simulate_claims(*case, trial_count=200) for case in cases}
    names = [*results[cases[-1]]]
    rows = [(*case, *format_percentages(*map(results[case].get, names))) for case in cases]
    header = ["Model", "Distance", "Rows", "Features", "Folds", *names]
    print_table("Claims that hold with folds, in percent", header, rows)
    failures = [f"failed: {case}" for case in cases if not min(results[case].values()) >= 0.93]
    sys.exit("\n".join(failures) or None)


if __name__ == "__main__":
    main()
