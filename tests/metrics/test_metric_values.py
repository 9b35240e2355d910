"""The values of the metrics other than the AUC, and curves."""

from itertools import combinations
from unittest import mock

import numpy as np
import oracle
import pytest
from chunking import use_small_chunks
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn import metrics

import rocwise
from rocwise.core.targets import Targets
from rocwise.metrics import auc_mu
from rocwise.metrics.curves import iter_downsampled_curves


@given(oracle.generate_cases(), st.booleans())
def test_curve_statistics_match_scikit_learn(case, is_chunked):
    with use_small_chunks(is_chunked):
        result = rocwise.evaluate(
            *case[:2], weights=case.weights, scale="raw", max_fpr=0.3, specificity=0.75
        )
    for a, b in ((0, 0), (1, 0)):
        row = result.ovr.iloc[a] if a == b else result.ovo.loc[str(a), str(b)]
        labels, scores, weights = case.select_pair(a, b)
        options = {"sample_weight": weights}
        assert row.ap == approx(metrics.average_precision_score(labels, scores, **options))
        assert row.pauc == approx(metrics.roc_auc_score(labels, scores, max_fpr=0.3, **options))

        fpr, tpr, thresholds = metrics.roc_curve(labels, scores, drop_intermediate=False, **options)
        best = np.argmax(np.where(fpr <= 0.25 + 1e-12, tpr, -1))
        assert row.sensitivity == approx(tpr[best])
        assert row.threshold == approx(thresholds[best] if best else np.nan, nan_ok=True)
        if (tpr - fpr).max() > 1e-9:
            assert row.youden_sensitivity + row.youden_specificity - 1 == approx((tpr - fpr).max())
            assert tpr[thresholds == row.youden_threshold] == approx(row.youden_sensitivity)

        curve = result.curve(a, None if a == b else b)[["fpr", "tpr", "threshold"]]
        assert approx(np.array([fpr, tpr, thresholds])) == curve.to_numpy().T


@given(oracle.generate_cases(), st.sampled_from([2**15, 8]))
def test_auc_mu_is_the_mean_auc_of_score_differences(case, batch_cell_count):
    aucs = []
    for a, b in combinations(range(case.class_count), 2):
        rows = (case.labels == a) | (case.labels == b)
        margins = case.scores[rows, a] - case.scores[rows, b]
        aucs.append(oracle.compute_auc(case.labels[rows] == a, margins, case.row_weights[rows]))
    with mock.patch.object(auc_mu, "BATCH_CELL_COUNT", batch_cell_count):
        document = rocwise.evaluate(*case[:2], weights=case.weights, scale="raw").to_dict()
    assert document["auc_mu"] == approx(np.mean(aucs), abs=1e-12)


@pytest.mark.parametrize("weights", [None, np.arange(200) % 3])
def test_decision_metrics_match_scikit_learn(weights):
    labels, scores = oracle.generate_softmax_scores(200, 4)
    document = rocwise.evaluate(labels, scores, weights=weights).to_dict()
    predicted, options = scores.argmax(axis=1), {"sample_weight": weights}
    assert document["accuracy"] == approx(metrics.accuracy_score(labels, predicted, **options))
    assert document["confusion"] == metrics.confusion_matrix(labels, predicted, **options).tolist()
    assert document["log_loss"] == approx(metrics.log_loss(labels, scores, **options))
    assert document["brier"] == approx(metrics.brier_score_loss(labels, scores, **options))
    expected = metrics.precision_recall_fscore_support(labels, predicted, average=None, **options)
    for name, values in zip(("precision", "recall", "f1"), expected, strict=False):
        assert [entry[name] for entry in document["ovr"]["classes"].values()] == approx(values)


def test_binary_brier_score_matches_scikit_learn():
    labels, scores = oracle.generate_softmax_scores(50, 2)
    brier = rocwise.evaluate(labels, scores).to_dict()["brier"]
    assert brier == approx(metrics.brier_score_loss(labels, scores[:, 1]))


def test_losses_are_undefined_for_logits_with_a_note():
    labels, scores = oracle.generate_softmax_scores(60, 3)
    document = rocwise.evaluate(labels, np.log(scores)).to_dict()
    assert document["log_loss"] is None and document["brier"] is None
    assert any("need probabilities" in note for note in document["notes"])


@pytest.mark.parametrize("decimals", [2, 15])
@pytest.mark.parametrize("tolerance", [0.002, 0.05])
def test_downsampled_curve_is_within_tolerance(decimals, tolerance):
    labels, scores = oracle.generate_softmax_scores(3000, 3)
    column = scores[:, 0].round(decimals)
    curves = dict(iter_downsampled_curves(column, Targets(labels, 3), 0, [0, 2], tolerance))
    for negative_index, rows in ((0, labels >= 0), (2, labels != 1)):
        exact = np.transpose(metrics.roc_curve(labels[rows] == 0, column[rows])[:2])[:, None]
        points = np.transpose(curves[negative_index][:2])
        starts, steps = points[:-1], np.diff(points, axis=0)
        fractions = (((exact - starts) * steps).sum(-1) / (steps**2).sum(-1)).clip(0, 1)
        distances = np.linalg.norm(starts + fractions[..., None] * steps - exact, axis=-1)
        assert distances.min(axis=1).max() <= tolerance
        assert len(points) <= 2 * np.sqrt(2) / tolerance + 4


def test_constant_weighted_score_is_not_reported_as_below_chance():
    for seed in range(10):
        weights = np.random.default_rng(seed).random(60)
        result = rocwise.evaluate(np.arange(60) % 3, np.full((60, 3), 1 / 3), weights=weights)
        assert not any("below 0.5" in note for note in result.to_dict()["notes"])
