"""Simulate the error rates of the intervals, flags and thresholds, with trained models.

    python benchmarks/claims.py [NAME ...]

The true value is the same model's result on a population whose sampling error is negligible.
tests/test_claims.py runs a small subset of each simulation. Each `report_` function prints tables,
and yields a description of each check that fails.
"""

import sys
from collections import defaultdict
from functools import cache
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
from inputs import get_design_seed
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from timing import format_percentages, print_table

import rocwise
from rocwise.core.config import RocConfig
from rocwise.evaluation.estimation import estimate_metrics
from rocwise.evaluation.score_shift import find_score_shifts
from rocwise.evaluation.slices import SHIFT_ALPHA_FRACTION, evaluate_slices
from rocwise.evaluation.thresholds import find_thresholds, measure_threshold_rates
from rocwise.io.loading import convert_arrays
from rocwise.metrics.registry import AUC_METRICS, METRICS
from rocwise.metrics.thresholds import ThresholdConstraint
from rocwise.stats.estimates import Estimate

REFERENCE_DIRECTORY = Path(__file__).parents[2] / "shared/reference"
POPULATION_SIZE = 200_000
NON_AUC_METRICS = [
    name
    for name, metric in METRICS.items()
    if name not in AUC_METRICS
    and metric.reads in ("scores", "classes")
    and name not in ("calibration_error", "calibration_slope", "sensitivity")  # in calibration.py
]
ROC = RocConfig()


def make_blobs(rng, row_count, distance, class_count=3, feature_count=8):
    """Draw `row_count` labels and `feature_count` normal features from `rng`.

    Each of the `class_count` classes is shifted by `distance` along its own axis.
    """
    labels = rng.integers(0, class_count, row_count)
    centers = distance * np.eye(class_count, feature_count)
    return rng.normal(size=(row_count, feature_count)) + centers[labels], labels


def estimate_arrays(labels, scores, metrics, **options):
    """Measure only `metrics` on `labels` and `scores`, with the `options` of rocwise.evaluate."""
    return estimate_metrics(convert_arrays(labels, scores, **options), ROC, metrics)


def mark_covered(estimate, true_value):
    """Return 1 where the interval of `estimate` contains `true_value`, else 0, or NaN if none."""
    is_covered = (estimate.low <= true_value) & (true_value <= estimate.high)
    return np.where(np.isnan(estimate.se), np.nan, is_covered)


def simulate_metric_coverage(
    model, distance, class_size, design, trial_count, population_size=POPULATION_SIZE
):
    """Return the coverage of each of NON_AUC_METRICS.

    Args:
        model: The estimator to fit.
        distance: The shift of each class.
        class_size: The expected row count of each class in a sample.
        design: "iid", "weights" for log-normal weights, or "groups" for groups of three rows of one
            class with an intraclass correlation of ½.
        trial_count: The number of samples.
        population_size: The row count of the population.
    """
    rng = np.random.default_rng([class_size, round(10 * distance), *get_design_seed(design)])
    model.fit(*make_blobs(rng, 600, distance))
    features, labels = make_blobs(rng, population_size, distance)
    groups, row_count = None, 3 * class_size
    if design == "groups":
        labels, centers = labels[: population_size // 3].repeat(3), distance * np.eye(3, 8)
        effects = rng.normal(size=(population_size // 3, 8)).repeat(3, axis=0)
        features = centers[labels] + (effects + rng.normal(size=effects.shape)) / np.sqrt(2)
        groups = np.arange(row_count) // 3
    scores = model.predict_proba(features)
    population, covered = estimate_arrays(labels, scores, NON_AUC_METRICS), defaultdict(list)
    for _ in range(trial_count):
        rows = rng.integers(0, len(labels), row_count)
        if groups is not None:
            rows = 3 * (rows[:class_size] // 3).repeat(3) + np.arange(row_count) % 3
        weights = rng.lognormal(sigma=0.7, size=row_count) if design == "weights" else None
        estimates = estimate_arrays(
            labels[rows], scores[rows], NON_AUC_METRICS, weights=weights, groups=groups
        )
        for name, estimate in estimates.items():
            covered[name].append(mark_covered(estimate, population[name].value))
    return {name: np.nanmean(covered[name]) for name in NON_AUC_METRICS}


def predict_out_of_fold(features, labels, folds):
    scores = np.empty((len(labels), labels.max() + 1))
    for fold in np.unique(folds):
        model = rocwise.LogisticRegression().fit(features[folds != fold], labels[folds != fold])
        scores[folds == fold] = model.predict_proba(features[folds == fold])
    return scores


def simulate_fold_coverage(distance, row_count, fold_count, trial_count):
    """Return the coverage of out-of-fold intervals for the macro, class and pair AUCs.

    Each of `trial_count` samples has `row_count` rows at `distance`, in `fold_count` folds. The
    true values are those of the model that is fitted on all its rows.
    """
    rng = np.random.default_rng([row_count, round(10 * distance), fold_count])
    test_features, test_labels = make_blobs(rng, 30_000, distance)
    is_class, coverage = np.eye(3, dtype=bool), []
    for _ in range(trial_count):
        features, labels = make_blobs(rng, row_count, distance)
        folds = np.argsort(np.argsort(labels, kind="stable")) % fold_count
        scores = predict_out_of_fold(features, labels, folds)
        estimates = estimate_arrays(labels, scores, AUC_METRICS, folds=folds)
        model = rocwise.LogisticRegression().fit(features, labels)
        true_aucs = rocwise.roc_auc_table(test_labels, model.predict_proba(test_features))
        macro = mark_covered(estimates["ovr_macro"], true_aucs.trace() / 3)
        covered = mark_covered(estimates["auc"], true_aucs)
        coverage.append((macro, covered[is_class].mean(), covered[~is_class].mean()))
    return np.mean(coverage, axis=0)


def simulate_fold_bias(trial_count):
    """Return an uninformative model's AUC within folds and pooled, over `trial_count` samples.

    The folds are five sites with different prevalences.
    """
    rng, sites, aucs = np.random.default_rng(0), np.arange(5).repeat(200), []
    for _ in range(trial_count):
        labels = (rng.random(len(sites)) < np.linspace(0.1, 0.5, 5)[sites]).astype(int)
        scores = predict_out_of_fold(rng.normal(size=(len(sites), 2)), labels, sites)
        results = (estimate_arrays(labels, scores, AUC_METRICS, folds=f) for f in (sites, None))
        aucs.append([estimates["ovr_macro"].value for estimates in results])
    return np.mean(aucs, axis=0)


def simulate_label_noise_coverage(distance, trial_count):
    """Return the true AUC at `distance`, and the coverage and mean width of its intervals.

    Each of `trial_count` samples has 1,000 negatives and 60 positives, 3% of them mislabeled.
    """
    rng = np.random.default_rng(round(10 * distance))
    model = LogisticRegression().fit(*make_blobs(rng, 2000, distance, class_count=2))

    def draw_sample(positive_count, negative_count):
        labels = np.repeat([1, 0], [positive_count, negative_count])
        true_labels = labels * (rng.random(len(labels)) > 0.03)
        features = rng.normal(size=(len(labels), 8)) + distance * np.eye(2, 8)[true_labels]
        return labels, model.predict_proba(features)

    true_auc = rocwise.roc_auc_table(*draw_sample(POPULATION_SIZE, POPULATION_SIZE))[1, 1]
    estimate = Estimate.stack_records(
        estimate_arrays(*draw_sample(60, 1000), AUC_METRICS)["ovr_macro"]
        for _ in range(trial_count)
    )
    return true_auc, mark_covered(estimate, true_auc).mean(), np.mean(estimate.high - estimate.low)


@cache
def predict_letters(train_count=6000):
    """Fit a forest on `train_count` rows of the letter data. Return the others' predictions."""
    frame = pd.read_csv(REFERENCE_DIRECTORY / "letter_recognition.csv")
    labels, features = pd.factorize(frame.pop("lettr"), sort=True)[0], frame.to_numpy()
    forest = RandomForestClassifier(random_state=0)
    forest.fit(features[:train_count], labels[:train_count])
    return labels[train_count:], forest.predict_proba(features[train_count:])


def simulate_lowest_pair(labels, scores, row_count, trial_count):
    """Draw `trial_count` samples of `row_count` rows from the population `labels` and `scores`.

    Returns:
        How often the pair with the lowest AUC is the population's, has no statistical tie, and has
        no tie but is wrong, and how often the population's is the lowest or tied with it.
    """
    rng, outcomes = np.random.default_rng(0), []
    true_pair = {*estimate_arrays(labels, scores, ["auc"]).sort_pairs().first.class_indices}
    for _ in range(trial_count):
        rows = rng.integers(0, len(labels), row_count)
        predictions = convert_arrays(labels[rows], scores[rows])
        estimates = estimate_metrics(predictions, ROC, ["auc"])
        keys = estimates.sort_unordered_pairs()
        tied_keys = estimates.find_tied_with_lowest(predictions, keys)
        tied_pairs = [{*key.class_indices} for key in tied_keys]
        is_correct, is_unique = {*keys.first.class_indices} == true_pair, not tied_pairs
        is_reported = is_correct or true_pair in tied_pairs
        outcomes.append((is_correct, is_unique, is_unique and not is_correct, is_reported))
    return np.mean(outcomes, axis=0)


def simulate_lowest_class(labels, scores, row_count, trial_count):
    """Draw `trial_count` samples of `row_count` rows from the population `labels` and `scores`.

    Returns:
        How often a wrong class is named alone, how often the population's weakest class is neither
        the lowest nor tied with it, and the mean number of tied classes.
    """
    rng, outcomes = np.random.default_rng(0), []
    true_key = estimate_arrays(labels, scores, ["auc"]).sort_classes().first
    for _ in range(trial_count):
        rows = rng.integers(0, len(labels), row_count)
        predictions = convert_arrays(labels[rows], scores[rows])
        estimates = estimate_metrics(predictions, ROC, ["auc"])
        keys = estimates.sort_classes()
        tied_keys = [*estimates.find_tied_with_lowest(predictions, keys)]
        is_missed = true_key not in (keys.first, *tied_keys)
        outcomes.append((is_missed and not tied_keys, is_missed, len(tied_keys)))
    return np.mean(outcomes, axis=0)


def simulate_score_shifts(class_count, design, shift, trial_count, site_count=5, site_size=200):
    """Return how often only the first site is flagged as shifted or, if `shift` is 0, any site.

    Each of `trial_count` samples has `site_count` sites of `site_size` rows, scored by a trained
    model of `class_count` classes. `shift` is added to the first site's first logit. `design` is
    "iid", "mix" for very different class fractions, or that with "weights", "groups" or "ties".
    """
    rng = np.random.default_rng([class_count, *design.encode()])
    model = LogisticRegression().fit(*make_blobs(rng, 600, 2, class_count))
    sites, outcomes = np.arange(site_count).repeat(site_size), []
    groups = np.arange(len(sites)) // 4 if design == "groups" else np.arange(len(sites))
    for _ in range(trial_count):
        mixes = rng.dirichlet([1e6 if design == "iid" else 1] * class_count, site_count)
        labels = np.concatenate([rng.choice(class_count, site_size, p=mix) for mix in mixes])
        labels = labels[groups.searchsorted(groups)]
        noise = rng.normal(size=(2, len(sites), 8))
        features = (noise[0] + noise[1, groups]) / np.sqrt(2) + 2 * np.eye(class_count, 8)[labels]
        scores = model.predict_proba(features)
        scores[sites == 0, 0] *= np.exp(shift)
        scores /= scores.sum(axis=1, keepdims=True)
        predictions = convert_arrays(
            labels,
            scores.round(1) if design == "ties" else scores,
            classes=range(class_count),
            weights=rng.lognormal(sigma=0.7, size=len(sites)) if design == "weights" else None,
            groups=groups if design == "groups" else None,
        )
        rows = np.arange(len(sites)).reshape(site_count, -1)
        alpha = SHIFT_ALPHA_FRACTION * (1 - ROC.level)
        flagged = [*find_score_shifts(predictions, rows, range(site_count), alpha)]
        outcomes.append(flagged == [0] if shift else bool(flagged))
    return np.mean(outcomes)


def compute_bootstrap_ratios(labels, scores, design, replicate_count):
    """Divide the standard errors of NON_AUC_METRICS by those of `replicate_count` replicates.

    `design` may add synthetic "weights" or "groups" to `labels` and `scores`.
    """
    rng = np.random.default_rng(0)
    weights = rng.lognormal(sigma=0.5, size=len(labels)) if design == "weights" else None
    ranks = np.argsort(np.argsort(scores[:, 0] + rng.normal(0, 0.2, len(labels))))
    groups = ranks // 5 if design == "groups" else None
    estimates = estimate_arrays(labels, scores, NON_AUC_METRICS, weights=weights, groups=groups)
    clusters = np.arange(len(labels)) if groups is None else groups

    def draw_replicate():
        count = clusters.max() + 1
        multiplicities = np.bincount(rng.integers(0, count, count), minlength=count)[clusters]
        replicate_weights = multiplicities * (1.0 if weights is None else weights)
        return estimate_arrays(labels, scores, NON_AUC_METRICS, weights=replicate_weights)

    replicates = [draw_replicate() for _ in range(replicate_count)]
    return {
        name: estimate.se / np.std([replicate[name].value for replicate in replicates], axis=0)
        for name, estimate in estimates.items()
    }


def simulate_slice_flags(site_count, site_size, is_degraded, trial_count):
    """Return how often only the degraded site is flagged or, unless `is_degraded`, any site.

    Each of `trial_count` samples has `site_count` sites of `site_size` rows, each with its own
    prevalences. At the degraded one, two classes' scores are swapped in a third of their rows.
    """
    rng = np.random.default_rng([site_count, site_size, is_degraded])
    model = LogisticRegression().fit(*make_blobs(rng, 600, 2, 4))
    sites, outcomes = np.arange(site_count).repeat(site_size), []
    for _ in range(trial_count):
        labels = np.concatenate(
            [rng.choice(4, site_size, p=rng.dirichlet([8] * 4)) for _ in range(site_count)]
        )
        scores = model.predict_proba(rng.normal(size=(len(sites), 8)) + 2 * np.eye(4, 8)[labels])
        is_swapped = is_degraded & (sites == 0) & (labels < 2) & (rng.random(len(sites)) < 1 / 3)
        scores[is_swapped, :2] = scores[is_swapped, 1::-1]
        predictions = convert_arrays(labels, scores, by={"site": sites})
        slices = evaluate_slices(predictions, estimate_metrics(predictions, ROC, ["auc"]))["site"]
        flagged_sites = [subset.value for subset in slices if subset.is_flagged]
        outcomes.append(flagged_sites == ["0"] if is_degraded else bool(flagged_sites))
    return np.mean(outcomes)


def simulate_thresholds(
    rate, class_size, trial_count, target=0.85, population_size=POPULATION_SIZE
):
    """Select thresholds for `target` of `rate`, in `trial_count` samples of `class_size` a class.

    Returns:
        How often a threshold exists, how often it meets `target` on the `population_size` rows of
        the population, and the median rate there.
    """
    rng = np.random.default_rng([class_size, *rate.encode()])
    model = LogisticRegression().fit(*make_blobs(rng, 600, 2))
    features, labels = make_blobs(rng, population_size, 2)
    scores, true_rates = model.predict_proba(features), []
    constraint = ThresholdConstraint(rate, target, ROC.level)
    for _ in range(trial_count):
        rows = rng.integers(0, len(labels), 3 * class_size)
        thresholds = find_thresholds(convert_arrays(labels[rows], scores[rows]), constraint)
        for index, threshold in enumerate(thresholds.values()):
            actual, predicted = labels == index, scores[:, index] >= threshold
            mask = {"sensitivity": actual, "specificity": ~actual, "precision": predicted}[rate]
            if not np.isnan(threshold):
                true_rates.append(np.mean((actual == predicted)[mask]))
    success_rate = np.mean(np.array(true_rates) >= target)
    return len(true_rates) / (3 * trial_count), success_rate, np.median(true_rates)


def simulate_rate_coverage(class_size, prevalence, trial_count):
    """Return the coverage of the four rates at a fixed threshold, adjusted to any `prevalence`.

    Each of `trial_count` samples has about `class_size` rows in each class.
    """
    rng = np.random.default_rng(class_size)
    model = LogisticRegression().fit(*make_blobs(rng, 600, 2))
    features, labels = make_blobs(rng, POPULATION_SIZE, 2)
    scores = model.predict_proba(features)

    def measure_rates(rows):
        predictions = convert_arrays(labels[rows], scores[rows])
        return measure_threshold_rates(predictions, {"0": 0.6}, ROC.level, prevalence).rates

    true_rates = measure_rates(slice(None)).value
    rates = Estimate.stack_records(
        measure_rates(rng.integers(0, len(labels), 3 * class_size)) for _ in range(trial_count)
    )
    return np.mean((rates.low <= true_rates) & (true_rates <= rates.high), axis=0).ravel()


def simulate_mislabeled_rows(trial_count):
    """Mislabel 80 of 5,000 letters, `trial_count` times. Count those among the first 80 `rows`."""
    (labels, scores), rng, counts = predict_letters(15_000), np.random.default_rng(0), []
    for _ in range(trial_count):
        rows, noisy_labels = rng.choice(len(labels), 80, replace=False), labels.copy()
        noisy_labels[rows] = (labels[rows] + rng.integers(1, 26, 80)) % 26
        first_ids = rocwise.evaluate(noisy_labels, scores, auc_only=True).rows().id[:80]
        counts.append(first_ids.isin(rows).sum())
    return counts


def report_metrics(trial_count=1500):
    models = {"logistic": LogisticRegression(), "forest": RandomForestClassifier(random_state=0)}
    cases = [
        *product(["logistic"], (0.5, 1.5, 3), (100, 1000), ["iid"]),
        *product(["forest"], [1.5], (100, 1000), ["iid"]),
        *product(["logistic"], [1.5], [100], ("weights", "groups")),
    ]
    rows = []
    for model_name, *case in cases:
        coverage = simulate_metric_coverage(models[model_name], *case, trial_count)
        rows.append((model_name, *case, *format_percentages(*coverage.values())))
        yield from (f"{name}, {case}" for name in coverage if not 0.92 <= coverage[name] <= 0.98)
    header = ["Model", "Distance", "Rows", "Data", *NON_AUC_METRICS]
    print_table("Coverage of the other metrics", header, rows)


def report_folds(trial_count=400):
    cases = [(0, 300, 5), (0, 1500, 5), (0, 300, 10), (0.3, 300, 5), (1, 300, 5), (1, 1500, 5)]
    results = {case: simulate_fold_coverage(*case, trial_count) for case in cases}
    rows = [(*case, *format_percentages(*coverage)) for case, coverage in results.items()]
    header = ["Distance", "Rows", "Folds", "Macro", "Class", "Pair"]
    print_table("Coverage with folds", header, rows)
    yield from (f"coverage with folds, {case}" for case in cases if not min(results[case]) >= 0.92)
    within_fold_auc, pooled_auc = simulate_fold_bias(trial_count)
    rows = [(f"{within_fold_auc:.3f}", f"{pooled_auc:.3f}")]
    print_table("An uninformative model on five sites", ["Within folds", "Pooled"], rows)
    if abs(within_fold_auc - 0.5) > 0.01:
        yield "bias with sites as folds"


def report_mislabeled(trial_count=2000):
    rows = []
    for distance in (2, 2.3, 2.6, 3.2):
        auc, coverage, width = simulate_label_noise_coverage(distance, trial_count)
        rows.append((f"{auc:.3f}", *format_percentages(coverage), f"{width:.4f}"))
        if not coverage >= 0.9:
            yield f"coverage with mislabeled rows, distance {distance}"
    print_table("Mislabeled positives", ["AUC", "Coverage", "Width"], rows)


def report_pairs(trial_count=300):
    rows = []
    for row_count in (2600, 50_000):
        rates = simulate_lowest_pair(*predict_letters(), row_count, trial_count)
        rows.append((row_count, *format_percentages(*rates)))
        if rates[2] > 0.05:
            yield f"the lowest pair, {row_count} rows"
    header = ["Rows", "Lowest is correct", "No tie", "No tie and wrong", "True pair reported"]
    print_table("The pair with the lowest AUC", header, rows)


def report_classes(trial_count=200):
    rows = []
    for row_count in (1300, 4000):
        *rates, tied_count = simulate_lowest_class(*predict_letters(), row_count, trial_count)
        rows.append((row_count, *format_percentages(*rates), f"{tied_count:.1f}"))
        if rates[0] > 0.05:
            yield f"the lowest class, {row_count} rows"
    header = ["Rows", "No tie and wrong", "True class not reported", "Tied classes"]
    print_table("The class with the lowest AUC", header, rows)


def report_shifts(trial_count=300):
    rows = []
    for case in product((2, 6), ("iid", "mix", "weights", "groups", "ties")):
        false_positive_rate = simulate_score_shifts(*case, 0, trial_count)
        power = simulate_score_shifts(*case, 3, trial_count // 5)
        rows.append((*case, *format_percentages(false_positive_rate, power)))
        if false_positive_rate > 0.025:
            yield f"shifted scores, {case}"
    header = ["Classes", "Data", "Any site, with none shifted", "Only the site with a logit + 3"]
    print_table("Slices flagged for shifted scores", header, rows)


def report_bootstrap(replicate_count=4000):
    frame = pd.read_csv(REFERENCE_DIRECTORY / "hpc_cv.csv")
    labels, class_names = pd.factorize(frame.obs)
    scores, rows = frame[class_names].to_numpy(), []
    for design in ("iid", "weights", "groups"):
        ratios = compute_bootstrap_ratios(labels, scores, design, replicate_count)
        rows.append((design, *(f"{r.min():.2f}–{r.max():.2f}" for r in ratios.values())))
        yield from (f"{name}, {design}" for name in ratios if abs(ratios[name] - 1).max() > 0.05)
    title = "Standard errors relative to a bootstrap's, on hpc_cv.csv"
    print_table(title, ["Data", *NON_AUC_METRICS], rows)


def report_slices(trial_count=300):
    rows = []
    for case in product((3, 5, 10), (300, 1000)):
        power, false_positive_rate = (
            simulate_slice_flags(*case, is_degraded, trial_count) for is_degraded in (True, False)
        )
        rows.append((*case, *format_percentages(power, false_positive_rate)))
        if power < 0.9 or false_positive_rate > 0.05:
            yield f"slices, {case}"
    header = ["Sites", "Rows each", "Only the degraded site", "Any site, with none degraded"]
    print_table("Flagged slices", header, rows)


def report_thresholds(trial_count=500):
    rows = []
    for rate, class_size in product(("sensitivity", "specificity", "precision"), (50, 500)):
        existence_rate, success_rate, median = simulate_thresholds(rate, class_size, trial_count)
        percentages = format_percentages(existence_rate, success_rate)
        rows.append((rate, class_size, *percentages, f"{median:.3f}"))
        if success_rate < 0.93 or (class_size == 500 and median >= 0.9):
            yield f"{rate}, {class_size}"
    header = ["Rate", "Rows", "Threshold exists", "Target met", "Median"]
    print_table("Thresholds for a target of 0.85", header, rows)
    rows = [
        (*case, *format_percentages(*simulate_rate_coverage(*case, 4 * trial_count)))
        for case in product((40, 300), (None, 0.02))
    ]
    header = ["Rows", "Prevalence", "Sensitivity", "Specificity", "PPV", "NPV"]
    print_table("Coverage at a threshold", header, rows)


def report_rows(trial_count=30):
    counts = simulate_mislabeled_rows(trial_count)
    rows = [(min(counts), np.median(counts))]
    print_table("Mislabeled rows among the first 80", ["Minimum", "Median"], rows)
    if min(counts) < 70:
        yield "ranking of mislabeled rows"


REPORTS = {
    name.removeprefix("report_"): function
    for name, function in globals().items()
    if name.startswith("report_")
}

if __name__ == "__main__":
    failures = [failure for name in sys.argv[1:] or REPORTS for failure in REPORTS[name]()]
    sys.exit("\n".join(f"failed: {failure}" for failure in failures) or None)
