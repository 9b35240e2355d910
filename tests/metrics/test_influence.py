"""Every metric's value and standard error, against scikit-learn and its numerical derivatives."""

import multiprocessing
import threading
from itertools import combinations

import numpy as np
import oracle
import pytest
from pieces import in_pieces
from pytest import approx
from sklearn import metrics

import rocwise

ROWS, MAX_FPR = 45, 0.31
LABELS, SMOOTH = oracle.softmax_scores(ROWS, 3, signal=1)
TIED = (SMOOTH * 8).round() + 1
TIED /= TIED.sum(axis=1, keepdims=True)
WEIGHTS = np.random.default_rng(1).uniform(0.5, 2, ROWS)
GROUPS = np.random.default_rng(2).permutation(ROWS) // 3


def answers(scores, weights):
    """In the order of `.table`, for every metric that is not an AUC."""
    options, predicted = {"sample_weight": weights}, scores.argmax(axis=1)
    pairs = [(a, b, np.isin(LABELS, (a, b))) for a, b in combinations(range(3), 2)]
    mu = [oracle.auc(LABELS[r] == a, scores[r, a] - scores[r, b], weights[r]) for a, b, r in pairs]
    precision, recall, f1, _ = metrics.precision_recall_fscore_support(
        LABELS, predicted, average=None, **options
    )
    truth = np.eye(3)[LABELS]
    return {
        "auc_mu": [np.mean(mu)],
        "ap": metrics.average_precision_score(truth, scores, average=None, **options),
        "pauc": metrics.roc_auc_score(truth, scores, average=None, max_fpr=MAX_FPR, **options),
        "accuracy": [metrics.accuracy_score(LABELS, predicted, **options)],
        "balanced_accuracy": [metrics.balanced_accuracy_score(LABELS, predicted, **options)],
        "log_loss": [metrics.log_loss(LABELS, scores, **options)],
        "brier": [metrics.brier_score_loss(LABELS, scores, **options)],
        "recall": recall,
        "precision": precision,
        "f1": f1,
    }


@pytest.fixture(scope="module")
def slopes():
    """For each model and metric, rows × values: how it moves with the log of each row's weight."""
    found = []
    for scores in (SMOOTH, TIED):
        moved = [answers(scores, WEIGHTS * (1 + 1e-7 * row)) for row in np.eye(ROWS)]
        base = answers(scores, WEIGHTS)
        found.append({m: (np.array([each[m] for each in moved]) - base[m]) / 1e-7 for m in base})
    return found


def error(metric, contributions, groups):
    """With the factor m / (m - 1) of the side that each row is on."""
    groups = np.arange(ROWS) if groups is None else groups

    def factor(side):
        count = len(set(groups[side]))
        return np.sqrt(count / (count - 1))

    errors = []
    for code, rows in enumerate(contributions.T):
        sides = [np.ones(ROWS, bool)]
        if metric in ("ap", "pauc"):
            sides = [code == LABELS, code != LABELS]
        elif metric in ("recall", "balanced_accuracy", "auc_mu"):
            sides = [each == LABELS for each in range(3)]
        errors.append(oracle.error(sum(rows * side * factor(side) for side in sides), groups))
    return errors


def evaluated(scores, groups):
    return rocwise.evaluate(LABELS, scores, weights=WEIGHTS, groups=groups, max_fpr=MAX_FPR)


@pytest.mark.parametrize("groups", [None, GROUPS])
@pytest.mark.parametrize("tiny", [False, True])
def test_values_errors_and_paired_errors(slopes, groups, tiny):
    with in_pieces(tiny):
        results = [evaluated(scores, groups) for scores in (SMOOTH, TIED)]
        tables = [result.table for result in results]
        changes = rocwise.compare(*results).table
    for table, scores, slope in zip(tables, (SMOOTH, TIED), slopes, strict=True):
        for metric, values in answers(scores, WEIGHTS).items():
            rows = table[table.metric == metric]
            assert rows.value.tolist() == approx(values, abs=1e-12), metric
            assert rows.se.tolist() == approx(error(metric, slope[metric], groups), rel=1e-4), (
                metric
            )
            assert ((rows.low < rows.value) & (rows.value < rows.high)).all()
    for metric in slopes[0]:
        expected = error(metric, slopes[1][metric] - slopes[0][metric], groups)
        assert changes.se[changes.metric == metric].tolist() == approx(expected, rel=1e-4, abs=1e-7)


def test_many_groups_of_one_row_are_plain_rows():
    labels, scores = oracle.softmax_scores(400, 40)
    plain, grouped = (rocwise.evaluate(labels, scores, groups=g).table for g in (None, range(400)))
    assert grouped.se.to_numpy() == approx(plain.se.to_numpy(), nan_ok=True)


def test_the_brier_score_of_two_classes_is_scikit_learns():
    labels, scores = oracle.softmax_scores(50, 2)
    brier = rocwise.evaluate(labels, scores).to_dict()["brier"]
    assert brier == approx(metrics.brier_score_loss(labels, scores[:, 1]))


def test_a_flawless_share_gets_wilsons_interval_on_its_own_rows():
    labels = np.repeat([0, 1], [4, 36])
    scores = np.where(np.arange(40) < 2, 0.2, 0.9)
    table = rocwise.evaluate(labels, scores).table.query("metric in ['precision', 'recall']")
    table = table.set_index(["metric", "positive"])
    assert table.low["precision", "0"] == approx(0.3424, abs=1e-4)  # 2 of 2
    assert table.low["recall", "1"] == approx(0.9036, abs=1e-4)  # 36 of 36


def test_folds_are_ranked_apart_and_averaged():
    labels, scores = oracle.softmax_scores(300, 3)
    folds = np.arange(300) // 100
    shifted = scores * 10.0 ** -folds[:, None]
    result = rocwise.evaluate(labels, shifted, folds=folds, scale="raw")
    parts = [rocwise.evaluate(labels[folds == f], scores[folds == f]).ovo for f in range(3)]
    for name in ("auc", "ap"):
        assert result.ovo[name].to_numpy() == approx(np.mean([p[name] for p in parts], 0), abs=1e-3)
    widened = np.sqrt(sum(part.se**2 for part in parts) / 9 * (1 + 3 / 2))
    assert result.ovo.se.to_numpy() == approx(widened.to_numpy(), rel=0.01)
    assert result.averages.auc["ovo_macro"] == approx(result.ovo.auc.mean())


@pytest.mark.parametrize(
    "design", [{"folds": range(60)}, {"folds": np.arange(60) // 30, "groups": np.arange(60) % 20}]
)
def test_folds_that_cannot_be_ranked_apart_are_pooled_and_say_so(design):
    labels, scores = oracle.softmax_scores(60, 3)
    result = rocwise.evaluate(labels, scores, **design)
    assert result.ovr.auc.tolist() == rocwise.evaluate(labels, scores).ovr.auc.tolist()
    assert any("ranked across the folds" in note for note in result.to_dict()["notes"])


def accuracy_of(result, queue):
    queue.put(result.to_dict()["accuracy"])


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_result_holds_no_threads_and_works_in_a_forked_child():
    labels, scores = oracle.softmax_scores(20_000, 3)
    before = set(threading.enumerate())
    result = rocwise.evaluate(labels, scores)
    assert set(threading.enumerate()) <= before
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    context.Process(target=accuracy_of, args=(result, queue), daemon=True).start()
    assert queue.get(timeout=60) == approx(np.mean(scores.argmax(axis=1) == labels))


def test_a_metric_in_the_catalogue_shows_through_every_door(tmp_path):
    base, new = (evaluated(scores, None) for scores in (SMOOTH, TIED))
    for result in (base, rocwise.compare(base, new)):
        result.report(tmp_path / "page.html")
        page = (tmp_path / "page.html").read_text(encoding="utf-8").lower()
        assert "balanced accuracy" in page and "balanced accuracy" in repr(result)
        assert result.to_dict()["balanced_accuracy"] and "balanced_accuracy" in {
            *result.table.metric
        }
