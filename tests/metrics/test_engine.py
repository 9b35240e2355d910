"""Requests, folds, threads and the definition of new metrics."""

import multiprocessing
import threading
import tracemalloc
from dataclasses import replace
from itertools import combinations

import numpy as np
import oracle
import pytest
from chunking import use_small_chunks
from factories import make_predictions, make_scores
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn.metrics import f1_score

import rocwise
from rocwise.core.scores import ArrayScores
from rocwise.core.targets import Targets
from rocwise.metrics import auc_mu, ranking
from rocwise.metrics.confusion_metrics import ACCURACY, compute_f_measure
from rocwise.metrics.engine import MetricRequest, measure_metrics
from rocwise.metrics.ranking import compute_misranking
from rocwise.metrics.registry import ALL_METRICS, METRICS, find_metrics
from rocwise.metrics.sample import ScoredSample


def create_sample(labels, scores, weights=None, groups=None):
    targets = Targets(labels, scores.shape[1], weights, groups)
    sample = ScoredSample.from_scores(ArrayScores(scores.T), targets)
    return replace(sample, top_k=2, class_positions=np.arange(scores.shape[1], dtype=float))


def create_applicable_sample(name, seed):
    """Return a sample with one class in each row, unless the metric `name` needs labels."""
    labels, scores = oracle.generate_softmax_scores(90, 4, seed)[:2]
    sample = create_sample(labels, scores)
    if METRICS[name].is_applicable(sample):
        return sample
    return create_sample(labels[:, None] >= [1, 2, 3, 1], scores)


@pytest.mark.parametrize("fold_indices", [None, np.arange(90) // 30])
@pytest.mark.parametrize("name", ALL_METRICS)
def test_metric_has_its_shape_and_does_not_depend_on_the_others_requested(name, fold_indices):
    samples = [create_applicable_sample(name, seed) for seed in range(2)]
    actual, expected = (
        measure_metrics(samples, MetricRequest(names, np.array([[-1, 1]])), fold_indices)
        for names in ([name], ALL_METRICS)
    )
    shape = METRICS[name].get_shape(4)
    assert [*actual.values] == [*actual.variances] == [name] and not actual.curve_statistics
    assert (actual.values[name].shape, actual.variances[name].shape) == ((2, *shape), (1, *shape))
    assert np.array_equal(actual.values[name], expected.values[name])
    assert np.array_equal(actual.variances[name], expected.variances[name])


@pytest.mark.parametrize("fold_indices", [None, np.arange(90) // 30, np.arange(90) // 6])
@pytest.mark.parametrize("name", ALL_METRICS)
def test_values_do_not_depend_on_whether_variances_are_requested(name, fold_indices):
    first, second = (create_applicable_sample(name, seed) for seed in range(2))
    runs = [first, replace(first, run=second.run)]
    actual, expected = (
        measure_metrics(runs, MetricRequest([name], contrasts), fold_indices).values[name]
        for contrasts in (np.empty((0, 2)), np.full((1, 2), 0.5))
    )
    assert not np.isnan(expected).all()
    np.testing.assert_array_equal(actual, expected)


@pytest.mark.parametrize("seed", range(20))
def test_auc_mu_in_tiles_equals_brute_force_with_infinities_and_absent_classes(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    labels = rng.integers(0, 7, 128)  # the greatest row count whose indices fit in int8
    weights = rng.integers(0, 4, 128) / 3 * (labels != 3)
    scores = rng.normal(seed % 4 * np.eye(7)[labels]).round(1)
    scores += rng.choice([0, np.inf, -np.inf], scores.shape, p=[0.9, 0.05, 0.05])
    aucs = []
    for first, second in combinations(np.unique(labels[weights > 0]), 2):
        rows = (labels == first) | (labels == second)
        with np.errstate(invalid="ignore"):
            margins = np.nan_to_num(scores[rows, first] - scores[rows, second])
        aucs.append(oracle.compute_auc(labels[rows] == first, margins, weights[rows]))
    for name in ("MIN_TILED_SCORE_COUNT", "TILE_SCORE_COUNT"):
        monkeypatch.setattr(auc_mu, name, 0)
    result = measure_metrics([create_sample(labels, scores, weights)], MetricRequest(["auc_mu"]))
    assert result.values["auc_mu"] == approx([np.mean(aucs)], abs=1e-12)


@pytest.mark.parametrize("seed", range(12))
def test_batches_of_columns_give_the_results_of_single_columns(seed, monkeypatch):
    rng = np.random.default_rng(seed)
    labels = rng.choice(9, 200, p=rng.dirichlet(np.full(9, 0.7)))
    weights = rng.integers(0, 4, 200) / 3 if seed % 2 else None
    groups = rng.integers(0, 60, 200) if seed % 3 == 0 else None
    samples = [
        create_sample(labels, rng.normal(2 * np.eye(9)[labels]).round(decimals), weights, groups)
        for decimals in rng.permutation([1, 15])
    ]
    request = MetricRequest(ALL_METRICS, np.array([[-1, 1]]), include_curve_statistics=True)
    actual = measure_metrics(samples, request)
    for module in (ranking, auc_mu):
        monkeypatch.setattr(module, "BATCH_CELL_COUNT", 1)
    expected = measure_metrics(samples, request)
    for actual_arrays, expected_arrays in zip(actual[:3], expected[:3], strict=True):
        for name, values in expected_arrays.items():
            np.testing.assert_allclose(actual_arrays[name], values, 1e-9, 1e-15, err_msg=name)


def test_new_confusion_metric_needs_only_a_gradient(monkeypatch):
    def compute_macro_f1(confusion_matrix):
        return compute_f_measure(confusion_matrix, 0.5).compute_average(np.ones(3))

    metric = replace(ACCURACY, name="mean_f1", compute_gradient=compute_macro_f1)
    monkeypatch.setitem(METRICS, metric.name, metric)
    labels, scores = oracle.generate_softmax_scores(40, 3)
    result = measure_metrics([create_sample(labels, scores)], MetricRequest([metric.name]))
    expected, *steps = (
        f1_score(labels, scores.argmax(axis=1), average="macro", sample_weight=weights)
        for weights in (None, *(1 + 1e-7 * np.eye(40)))
    )
    influences = (np.array(steps) - expected) / 1e-7
    assert result.values[metric.name] == approx([expected])
    assert result.variances[metric.name] == approx([influences @ influences * 40 / 39], rel=1e-5)


def test_per_class_gradients_of_2000_classes_are_sparse():
    labels = np.arange(20_000) % 2000
    scores = ArrayScores([np.arange(20_000.0)] * 2000)
    sample = ScoredSample.from_scores(scores, Targets(labels, 2000))
    assert sample.decisions.confusion_matrix.shape == (2000, 2000)
    tracemalloc.start()
    try:
        result = measure_metrics([sample], MetricRequest(["recall", "precision", "f1"]))
        peak_bytes = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert result.values["recall"][0].tolist() == [1] + [0] * 1999
    assert peak_bytes < sample.decisions.confusion_matrix.nbytes


@given(oracle.generate_cases(), st.booleans())
def test_misranking_is_the_geometric_mean_of_two_discordances(case, is_chunked):
    discordances = np.zeros(case.scores.shape)
    for index, column in enumerate(case.scores.T):
        positives, negatives = case.get_masks(index, index)
        pairs = 1 - oracle.compute_concordance(column[positives], column[negatives])
        discordances[positives, index] = np.average(pairs, 1, case.row_weights[negatives])
        discordances[negatives, index] = np.average(pairs, 0, case.row_weights[positives])
    is_true_class = np.eye(case.class_count, dtype=bool)[case.labels]
    expected = np.sqrt(discordances[is_true_class] * (discordances * ~is_true_class).max(axis=1))
    with use_small_chunks(is_chunked):
        actual = compute_misranking(create_sample(*case))
    assert actual[case.row_weights > 0] == approx(expected[case.row_weights > 0])


def test_folds_are_ranked_separately_and_averaged():
    labels, scores = oracle.generate_softmax_scores(300, 3)
    folds = np.arange(300) // 100
    result = rocwise.evaluate(labels, scores * 10.0 ** -folds[:, None], folds=folds, scale="raw")
    frames = [rocwise.evaluate(labels[folds == i], scores[folds == i]).ovo for i in range(3)]
    for name in ("auc", "ap"):
        expected = np.mean([frame[name] for frame in frames], axis=0)
        assert result.ovo[name].to_numpy() == approx(expected, abs=1e-3)
    expected_se = np.sqrt(sum(frame.se**2 for frame in frames) / 9 * (1 + 3 / 2))
    assert result.ovo.se.to_numpy() == approx(expected_se.to_numpy(), rel=0.01)
    assert result.averages.auc["ovo_macro"] == approx(result.ovo.auc.mean())


def test_fold_that_lacks_a_class_has_no_weight_in_its_aucs():
    labels = np.array([0, 0, 1, 1, 2, 2] * 2 + [0, 0, 0, 1, 1, 1])  # class 3 has no rows at all
    request = MetricRequest(["auc", "ovo_macro"], include_curve_statistics=True)
    result = measure_metrics(
        [create_sample(labels, np.eye(4)[labels])], request, np.arange(18) // 6
    )
    expected = np.pad(np.ones((3, 3)), (0, 1), constant_values=np.nan)
    assert result.values["auc"][0] == approx(expected, nan_ok=True)
    assert result.variances["auc"][0] == approx(0 * expected, nan_ok=True)
    assert result.curve_statistics["ap"] == approx(expected, nan_ok=True)
    assert result.values["ovo_macro"] == approx([1])
    assert result.pooled_auc_count == 0


@pytest.mark.parametrize(
    "design", [{"folds": range(60)}, {"folds": np.arange(60) // 30, "groups": np.arange(60) % 20}]
)
def test_small_or_dependent_folds_are_pooled_with_a_note(design):
    labels, scores = oracle.generate_softmax_scores(60, 3)
    result = rocwise.evaluate(labels, scores, **design)
    assert result.ovr.auc.tolist() == rocwise.evaluate(labels, scores).ovr.auc.tolist()
    assert any("ranked across" in note for note in result.to_dict()["notes"])


def send_accuracy(result, queue):
    queue.put(result.to_dict()["accuracy"])


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_result_holds_no_threads_and_works_in_a_forked_process():
    labels, scores = oracle.generate_softmax_scores(20_000, 3)
    initial_threads = set(threading.enumerate())
    result = rocwise.evaluate(labels, scores)
    assert set(threading.enumerate()) <= initial_threads
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    context.Process(target=send_accuracy, args=(result, queue), daemon=True).start()
    assert queue.get(timeout=60) == approx(np.mean(scores.argmax(axis=1) == labels))


@pytest.mark.parametrize("metric", find_metrics(scope="model"))
@pytest.mark.parametrize("fold_indices", [None, np.arange(240) // 80])
def test_covariance_matrix_gives_the_variance_of_every_contrast(metric, fold_indices):
    rng = np.random.default_rng(0)
    fields = {"weights": rng.random(240), "group_indices": np.arange(240) // 2}
    samples = [
        ScoredSample.from_predictions(make_predictions(*make_scores(240, 3, seed), **fields))
        for seed in range(3)
    ]
    contrasts = rng.normal(size=(6, 3))
    requests = (
        MetricRequest([metric], np.eye(3), covariance_metric=metric),
        MetricRequest([metric], contrasts),
    )
    covariances, expected = (
        measure_metrics(samples, request, fold_indices).variances[metric] for request in requests
    )
    np.testing.assert_allclose(np.diag(contrasts @ covariances @ contrasts.T), expected)
