"""`roc_auc_score` and `roc_auc_table`, against brute force and scikit-learn."""

import numpy as np
import oracle
import pandas as pd
import pytest
from factories import make_scores
from hypothesis import given
from pytest import approx
from sklearn import metrics
from sklearn.exceptions import UndefinedMetricWarning

from rocwise import InputError, roc_auc_score, roc_auc_table

LABELS, SCORES = make_scores(203, 4)
WEIGHTS = np.random.default_rng(1).uniform(0, 3, len(LABELS))
ONE_HOT = np.eye(4, dtype=int)[LABELS]
CLASS_NAMES = ["d", "b", "a", "c"]
TEXT_LABELS = np.array(CLASS_NAMES)[LABELS]


@given(oracle.generate_cases())
def test_every_auc_equals_brute_force_concordance(case):
    options = {"sample_weight": case.weights, "average": None}
    table = roc_auc_score(case.labels, case.scores, multi_class="ovo", **options)
    assert np.isnan(table.diagonal()).all()
    np.fill_diagonal(table, roc_auc_score(case.labels, case.scores, multi_class="ovr", **options))
    assert (table == roc_auc_table(case.labels, case.scores, sample_weight=case.weights)).all()
    for pair in case.list_pairs():
        assert table[pair] == approx(oracle.compute_auc(*case.select_pair(*pair)), abs=1e-13)


@given(oracle.generate_cases())
def test_multiclass_partial_auc_equals_binary_partial_auc_of_pair(case):
    options = {"max_fpr": 0.3, "average": None, "multi_class": "ovo"}
    table = roc_auc_score(case.labels, case.scores, sample_weight=case.weights, **options)
    is_positive, scores, weights = case.select_pair(1, 0)
    expected = metrics.roc_auc_score(is_positive, scores, sample_weight=weights, max_fpr=0.3)
    assert table[1, 0] == approx(expected, abs=1e-12)


@pytest.mark.parametrize(
    ("y_true", "y_score", "options"),
    [
        *[(LABELS, SCORES, {"multi_class": "ovo", "average": a}) for a in ("macro", "weighted")],
        *[
            (y_true, SCORES, {"multi_class": "ovr", "average": average, "sample_weight": weights})
            for y_true in (LABELS, ONE_HOT)
            for average in ("macro", "weighted", "micro", None)
            for weights in (None, WEIGHTS)
        ],
        (ONE_HOT, SCORES, {"average": "samples", "sample_weight": WEIGHTS}),
        (TEXT_LABELS, SCORES, {"multi_class": "ovr"}),
        (list(TEXT_LABELS), SCORES.astype(np.float32), {"multi_class": "ovo"}),
        (pd.Series(TEXT_LABELS, dtype="category"), SCORES, {"multi_class": "ovo"}),
        (LABELS * 7 - 9, np.asfortranarray(SCORES), {"multi_class": "ovr", "average": None}),
        (LABELS % 3, SCORES, {"multi_class": "ovo", "labels": [0, 1, 2, 3]}),
        (LABELS == 2, SCORES[:, 2], {}),
        (LABELS == 2, SCORES[:, 2], {"sample_weight": WEIGHTS[:, None]}),
        (LABELS == 2, 2**62 + (100 * SCORES[:, 2]).astype(int), {}),
        (2 * ONE_HOT - 1, SCORES, {}),
        (pd.Series(LABELS == 2, index=range(100, 303)), pd.Series(SCORES[:, 2]), {}),
        (np.where(LABELS == 2, "yes", "no"), SCORES[:, 2].round(1), {"max_fpr": 0.25}),
        (np.where(LABELS == 2, 1.0, -1.0), SCORES[:, 2:3], {"sample_weight": WEIGHTS}),
    ],
)
def test_roc_auc_score_matches_sklearn(y_true, y_score, options):
    expected = metrics.roc_auc_score(y_true, y_score, **options)
    assert roc_auc_score(y_true, y_score, **options) == approx(expected, abs=1e-12)


def test_columns_are_matched_by_labels_or_by_frame_column_names():
    expected = roc_auc_score(LABELS, SCORES, multi_class="ovo")
    frame = pd.DataFrame(SCORES, columns=CLASS_NAMES)
    assert roc_auc_score(TEXT_LABELS, SCORES, multi_class="ovo", labels=CLASS_NAMES) == expected
    assert roc_auc_score(TEXT_LABELS, frame, multi_class="ovo") == expected
    options = {"multi_class": "ovr", "average": None}
    class_aucs = roc_auc_score(LABELS, SCORES, **options)[np.argsort(CLASS_NAMES)]
    sorted_names = sorted(CLASS_NAMES)
    assert (roc_auc_score(TEXT_LABELS, frame, labels=sorted_names, **options) == class_aucs).all()
    assert (roc_auc_score(pd.get_dummies(TEXT_LABELS), frame, average=None) == class_aucs).all()


def test_single_class_returns_nan_with_warning():
    with pytest.warns(UndefinedMetricWarning, match="not defined"):
        assert np.isnan(roc_auc_score([1, 1], [0.2, 0.4]))


@pytest.mark.parametrize(
    ("arguments", "options", "pattern"),
    [
        ((LABELS, SCORES), {}, "multi_class"),
        ((LABELS, SCORES[:, :3]), {"multi_class": "ovr"}, "3 columns"),
        ((LABELS, SCORES[:, 0]), {}, "4 classes"),
        ((LABELS, SCORES[1:]), {"multi_class": "ovr"}, "203 labels"),
        ((LABELS, SCORES), {"multi_class": "ovo", "average": "micro"}, "average"),
        (([0, 1], [0.1, np.nan]), {}, "NaN in row 1"),
        ((["a", None], [0.1, 0.2]), {}, r"y_true\[1\] is missing"),
        (([0, 1], [0.1, 0.2]), {"sample_weight": [1, -1]}, "negative"),
        (([0, 1], np.ma.array([0.1, 0.2], mask=[0, 1])), {}, "row 1, or masked"),
        ((np.ma.array([0, 1], mask=[0, 1]), [0.1, 0.2]), {}, r"y_true\[1\] is masked"),
        ((pd.Series([0, 1], [1, 0]), pd.Series([0.1, 0.2])), {}, r"y_score.loc\[y_true.index\]"),
        (([0, 1], [0.1, 0.2]), {"max_fpr": 0}, "max_fpr"),
    ],
)
def test_error_names_invalid_argument(arguments, options, pattern):
    with pytest.raises(InputError, match=pattern):
        roc_auc_score(*arguments, **options)


@pytest.mark.parametrize("average", ["macro", "micro"])
def test_roc_auc_score_ignores_nan_at_zero_sample_weight(average):
    labels, scores = make_scores(30, 3)
    weights, options = np.arange(30.0), {"multi_class": "ovr", "average": average}
    expected = metrics.roc_auc_score(labels, scores, sample_weight=weights, **options)
    scores[0, 1] = np.nan
    assert roc_auc_score(labels, scores, sample_weight=weights, **options) == approx(expected)


@pytest.mark.parametrize("row_count", [30, 5000, 120_000])
@pytest.mark.parametrize("decimals", [1, 15])
@pytest.mark.parametrize("prevalence", [0.2, 0.8])
def test_ranking_and_binary_search_kernels_match_sklearn(row_count, decimals, prevalence):
    """Weights select the ranking kernel, and ties or two classes the binary search kernel."""
    rng = np.random.default_rng(row_count)
    labels = rng.choice(3, row_count, p=[(1 - prevalence) / 2, prevalence, (1 - prevalence) / 2])
    scores = (rng.normal(size=(row_count, 3)) + np.eye(3)[labels]).round(decimals)
    table = roc_auc_table(labels, scores)
    assert table == approx(roc_auc_table(labels, scores, sample_weight=np.ones(row_count)))
    expected = approx(metrics.roc_auc_score(labels == 1, scores[:, 1]), abs=1e-12)
    assert table[1, 1] == roc_auc_score(labels == 1, scores[:, 1]) == expected
    scores[row_count // 2, 1] = np.nan
    for arguments, function in (
        ((labels, scores), roc_auc_table),
        ((labels == 1, scores[:, 1]), roc_auc_score),
    ):
        with pytest.raises(InputError, match=f"NaN in row {row_count // 2}"):
            function(*arguments)
