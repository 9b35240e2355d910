"""A small seeded subset of the simulations in benchmarks/."""

import calibration
import claims
import numpy as np
import predicted_classes
import pytest
from sklearn.linear_model import LogisticRegression


def test_intervals_of_non_auc_metrics_have_nominal_coverage():
    coverage = claims.simulate_metric_coverage(LogisticRegression(), 1.5, 100, "iid", 300, 60_000)
    assert all(0.92 <= fraction <= 0.98 for fraction in coverage.values()), coverage


def test_confusion_metrics_have_nominal_coverage_and_false_alarm_rate():
    """The bounds are three binomial standard errors from the nominal 5%, for 500 trials."""
    arguments = predicted_classes.PREVALENCES["6 unequal classes"], 300, "independent", 500
    indices = [predicted_classes.METRICS.index(name) for name in ("macro_f1", "mcc", "kappa")]
    coverage = predicted_classes.measure_coverage(*arguments)[indices]
    false_alarm_rates = predicted_classes.measure_false_alarm_rates(*arguments)[indices]
    assert coverage == pytest.approx(0.95, abs=0.03)
    assert false_alarm_rates == pytest.approx(0.05, abs=0.03)


def test_out_of_fold_intervals_have_nominal_coverage_without_signal():
    assert min(claims.simulate_fold_coverage(0, 200, 5, trial_count=200)) >= 0.92


def test_unequal_fold_prevalence_does_not_bias_uninformative_model():
    within_fold_auc, pooled_auc = claims.simulate_fold_bias(50)
    assert abs(within_fold_auc - 0.5) < 0.01 and pooled_auc < 0.4


def test_intervals_keep_coverage_with_mislabeled_positives():
    _, coverage, _ = claims.simulate_label_noise_coverage(2.3, 300)
    assert coverage >= 0.9


def test_wrong_pair_is_rarely_reported_as_unique_minimum():
    features, labels = claims.make_blobs(np.random.default_rng(0), 60_000, 2, class_count=6)
    features[labels == 0, 0] -= 0.1
    scores = LogisticRegression().fit(features, labels).predict_proba(features)
    correct_rate, _, unique_and_wrong_rate, _ = claims.simulate_lowest_pair(
        labels, scores, 600, 100
    )
    assert correct_rate < 0.5 and unique_and_wrong_rate <= 0.05


def test_class_mix_alone_rarely_flags_shifted_scores():
    assert claims.simulate_score_shifts(3, "mix", shift=0, trial_count=100) <= 0.03
    assert claims.simulate_score_shifts(3, "iid", shift=3, trial_count=20) >= 0.9


def test_only_degraded_slice_is_flagged():
    assert claims.simulate_slice_flags(3, 600, is_degraded=True, trial_count=40) >= 0.9
    assert claims.simulate_slice_flags(3, 600, is_degraded=False, trial_count=60) <= 0.05


@pytest.mark.parametrize("rate", ["sensitivity", "specificity", "precision"])
def test_thresholds_meet_target_on_population(rate):
    _, success_rate, median = claims.simulate_thresholds(rate, 500, 100, population_size=60_000)
    assert success_rate >= 0.93 and median < 0.9


def test_mislabeled_rows_are_ranked_first(get_reference_path):
    get_reference_path("letter_recognition.csv")
    assert min(claims.simulate_mislabeled_rows(2)) >= 70


def test_calibration_bands_and_abstention_keep_their_levels():
    population = calibration.make_population("overconfident", 60_000)
    rates = calibration.simulate_coverage(population, 300, "iid", 120, band_step=6)
    assert rates.pop("found") >= 0.5
    assert min(rates.values()) >= 0.92 and rates["threshold"] >= 0.95, rates
