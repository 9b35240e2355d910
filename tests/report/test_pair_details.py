"""The curves, histograms and misranked rows of a pair, against scikit-learn and NumPy."""

import pickle
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pytest
from factories import make_predictions
from hypothesis import given
from hypothesis import strategies as st
from report.support import StubIdentifiers, compare_predictions, evaluate_scores, make_scores
from sklearn.metrics import precision_recall_curve, roc_curve

from rocwise.core.predictions import Run
from rocwise.core.scores import ArrayScores
from rocwise.report import pair_details
from rocwise.report.failures import VerdictLabels
from rocwise.report.pair_details import (
    BIN_COUNT,
    HIGH_RESOLUTION,
    LOW_RESOLUTION,
    Resolution,
    compute_comparison_curves,
    compute_evaluation_details,
    compute_pair_details,
)


class Dataset(NamedTuple):
    labels: np.ndarray
    scores: np.ndarray
    weights: np.ndarray | None = None

    def compute_detail(self, negative, resolution=HIGH_RESOLUTION):
        """Return the detail of class 0 against class `negative`."""
        predictions = make_predictions(self.labels, self.scores, weights=self.weights)
        return compute_pair_details(predictions, {(0, negative): resolution})[0, negative]

    def select_pair(self, negative):
        """Return that pair's row indices, binary labels, scores and weights, without rocwise."""
        weights = np.ones(len(self.labels)) if self.weights is None else self.weights
        is_in_pair = np.isin(self.labels, [0, negative]) | (negative == 0)
        rows = np.flatnonzero(is_in_pair & (weights > 0))
        return rows, self.labels[rows] == 0, self.scores[rows, 0], weights[rows]


@st.composite
def draw_dataset(draw):
    """Draw three classes with varying amounts of ties, imbalance and zero weights."""
    rng = np.random.default_rng(draw(st.integers(0, 2**16)))
    row_count = draw(st.sampled_from([6, 40, 1500]))
    labels = np.append([0, 1, 2], rng.choice(3, row_count, p=rng.dirichlet([1, 1, 1])))
    scores = rng.normal(size=(len(labels), 3)) + draw(st.floats(-2, 5)) * np.eye(3)[labels]
    weights = rng.choice([0, 0.1, 1, 30], len(labels))
    weights[:3] = 1
    scores = scores.round(draw(st.sampled_from([0, 1, 9])))
    return Dataset(labels, scores, weights if draw(st.booleans()) else None)


def compute_max_distance(points, polyline):
    """Return the greatest distance from one of `points` to the nearest segment of `polyline`."""
    starts, steps = polyline[:-1], np.diff(polyline, axis=0)
    offsets = points[:, None] - starts
    fractions = (offsets * steps).sum(axis=2) / np.maximum((steps**2).sum(axis=1), 1e-30)
    distances = np.linalg.norm(offsets - fractions.clip(0, 1)[..., None] * steps, axis=2)
    return distances.min(axis=1).max()


@given(
    draw_dataset(),
    st.integers(0, 2),
    st.sampled_from([6, LOW_RESOLUTION.max_point_count, HIGH_RESOLUTION.max_point_count]),
)
def test_curve_respects_point_count_and_error_bound(dataset, negative, max_point_count):
    curve = dataset.compute_detail(negative, Resolution(max_point_count, 3)).curve
    _, is_positive, scores, weights = dataset.select_pair(negative)
    exact = np.column_stack(roc_curve(is_positive, scores, sample_weight=weights)[:2])
    exact = np.vstack([exact, (exact[1:] + exact[:-1]) / 2])
    actual = np.column_stack([curve.fpr, curve.tpr])
    assert len(actual) <= max_point_count
    assert actual[[0, -1]].tolist() == [[0, 0], [1, 1]]
    assert compute_max_distance(exact, actual) <= curve.max_error


def test_precision_matches_sklearn_at_each_recall():
    dataset = Dataset(*make_scores(300, 3))
    _, is_positive, scores, _ = dataset.select_pair(0)
    precision, recall, _ = precision_recall_curve(is_positive, scores)
    expected = [precision[np.isclose(recall, step / 100)].max() for step in range(1, 101)]
    assert dataset.compute_detail(0).curve.precision == pytest.approx(expected)


def test_precision_of_constant_scores_equals_prevalence():
    detail = Dataset(np.arange(40) % 4, np.ones((40, 4))).compute_detail(0)
    assert detail.curve.precision == pytest.approx(0.25)


@given(draw_dataset(), st.integers(0, 2))
def test_histograms_match_numpy(dataset, negative):
    jitter = np.random.default_rng(0).random(dataset.scores.shape)  # avoids the bin edges
    dataset = dataset._replace(scores=dataset.scores + jitter)
    detail = dataset.compute_detail(negative)
    _, is_positive, scores, weights = dataset.select_pair(negative)
    low, high, is_log, _ = detail.bin_range
    scores = (np.log10(scores) if is_log else scores).clip(low, high)
    for mask, actual in (
        (is_positive, detail.positive_histogram),
        (~is_positive, detail.negative_histogram),
    ):
        expected, _ = np.histogram(scores[mask], BIN_COUNT, (low, high), weights=weights[mask])
        assert actual == pytest.approx(expected)


@pytest.mark.parametrize(
    "transform",
    [
        lambda scores: np.exp(20 * scores - 100),
        lambda scores: np.where(np.arange(len(scores))[:, None] == 7, 1e200, scores),
        lambda scores: np.where(np.abs(scores) > 3, scores * np.inf, scores),
        lambda scores: 1 + 1e-12 * scores,
    ],
    ids=["many magnitudes", "outlier", "infinities", "narrow range"],
)
def test_extreme_scores_spread_over_several_bins(transform):
    labels = np.arange(3000) % 3
    scores = np.random.default_rng(0).normal(size=(3000, 3)) + np.eye(3)[labels]
    detail = Dataset(labels, transform(scores)).compute_detail(1)
    assert detail.positive_histogram.sum() == detail.negative_histogram.sum() == 1000
    assert detail.positive_histogram.max() < 250


@given(draw_dataset(), st.integers(0, 2))
def test_misranked_rows_are_the_most_extreme_discordant_rows(dataset, negative):
    detail = dataset.compute_detail(negative)
    rows, is_positive, scores, _ = dataset.select_pair(negative)
    positives = sorted(zip(scores[is_positive], rows[is_positive], strict=True))
    negatives = sorted(zip(-scores[~is_positive], rows[~is_positive], strict=True))
    lowest = [row for score, row in positives if score <= scores[~is_positive].max()]
    highest = [row for score, row in negatives if -score >= scores[is_positive].min()]
    assert detail.misranked_positives.rows.tolist() == lowest[:5]
    assert detail.misranked_negatives.rows.tolist() == highest[:5]


def test_lowest_pairs_are_kept_in_both_directions_above_the_limit(monkeypatch):
    monkeypatch.setattr(pair_details, "MAX_PAIR_COUNT", 100)
    monkeypatch.setattr(pair_details, "TOP_PAIR_COUNT", 12)
    predictions, estimates = evaluate_scores(*make_scores(600, 12))
    details, aucs = compute_evaluation_details(predictions, estimates), estimates["auc"].value
    lowest = sorted((aucs[a, b], a, b) for a, b in np.ndindex(12, 12) if a != b)[:12]
    expected = {pair for _, a, b in lowest for pair in ((a, b), (b, a))}
    assert set(details.pairs) == expected | {(a, a) for a in range(12)}
    assert not details.selection.is_complete


def test_comparison_curves_match_classes_by_name_and_omit_unshared_classes():
    labels, scores = make_scores(200, 4)
    ids = StubIdentifiers([str(row) for row in range(200)])
    base = make_predictions(labels, scores, "abcd", ids=ids)
    new_scores = make_scores(200, 4, seed=1)[1][:, ::-1]
    new = make_predictions(3 - labels, new_scores, "dcba", (labels < 3) * 1.0, ids=ids)
    alignment, differences = compare_predictions(base, new)
    curves, aucs = (
        compute_comparison_curves(alignment, differences, VerdictLabels(differences)),
        differences["auc"],
    )
    assert len(curves.pairs) == 9
    for pair, item in curves.pairs.items():
        for curve, expected in (item.base, aucs.base), (item.new, aucs.new):
            assert np.trapezoid(curve.tpr, curve.fpr) == pytest.approx(expected[pair], abs=2e-4)


class PicklingExecutor:
    is_remote = True
    task_count = 0

    def map(self, function, items):
        for item in items:
            self.task_count += 1
            copied_function, copied_item = pickle.loads(pickle.dumps((function, item)))
            yield copied_function(copied_item)


def test_details_are_equal_on_a_cluster():
    labels, scores = make_scores(90, 3)
    (predictions, estimates), cluster = evaluate_scores(labels, scores), PicklingExecutor()
    remote_predictions = replace(predictions, runs=(Run(ArrayScores(scores.T, cluster)),))
    np.testing.assert_equal(
        compute_evaluation_details(remote_predictions, estimates).pairs,
        compute_evaluation_details(predictions, estimates).pairs,
    )
    assert cluster.task_count == 3
