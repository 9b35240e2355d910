"""Calibration, sensitivity at a specificity, ROC bands and abstention."""

import json

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit, logit, softmax
from scipy.stats import binomtest
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_curve

import rocwise
from rocwise.cli.main import main
from rocwise.core.errors import InputError
from rocwise.training.predict import _load_thresholds, _predict_classes


def make_scores(row_count=2000, factor=1.0, seed=0):
    """Return labels and probabilities whose logits are `factor` times the calibrated ones."""
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=row_count)
    features = rng.normal(size=(row_count, 3)) + 1.5 * np.eye(3)[labels]
    return labels, softmax(1.5 * factor * features, axis=1)


def get_estimates(result, metric):
    return result.measure_estimates([metric])[metric]


def write_scores(path, **options):
    labels, scores = make_scores(**options)
    frame = pd.DataFrame(scores, columns=["a", "b", "c"])
    frame.assign(label=frame.columns[labels]).to_csv(path, index=False)
    return str(path)


@pytest.mark.parametrize("factor", [0.001, 0.3, 1, 4, 20, -1])
@pytest.mark.parametrize("is_weighted", [False, True])
def test_slopes_and_errors_equal_a_logistic_regression_with_sandwich_variance(factor, is_weighted):
    labels, scores = make_scores(600, factor)
    weights = np.random.default_rng(1).lognormal(size=600) if is_weighted else np.ones(600)
    result = rocwise.evaluate(labels, scores, weights=weights if is_weighted else None)
    slopes, epsilon = get_estimates(result, "calibration_slope"), np.finfo(float).eps
    for index, column in enumerate(scores.T):
        rows = (column > epsilon) & (column < 1 - epsilon)
        x, y, w = logit(column[rows])[:, None], labels[rows] == index, weights[rows]
        x -= x.mean()
        model = LogisticRegression(alpha=0, solver="newton-cholesky", tol=1e-12).fit(x, y, w)
        assert slopes.value[index] == approx(model.coef_.item(), rel=1e-5)
        design, fitted = np.column_stack([x, np.ones(len(x))]), model.predict_proba(x)[:, 1]
        bread = np.linalg.inv(design.T * (w * fitted * (1 - fitted)) @ design)
        expected = np.linalg.norm(design @ bread[0] * w * (y - fitted))
        assert slopes.se[index] == approx(expected, rel=0.01)


@pytest.mark.parametrize("column", [[0.1, 0.2, 0.8, 0.9], [0.5] * 4, [0, 1, 0, 1]])
def test_slope_is_undefined_without_overlapping_log_odds(column):
    result = rocwise.evaluate([0, 0, 1, 1], np.column_stack([1 - np.array(column), column]))
    assert np.isnan(get_estimates(result, "calibration_slope").value).all()


def test_calibration_error_is_the_mean_product_of_distinct_groups_residuals():
    labels, scores = make_scores(400, 3)
    rng = np.random.default_rng(2)
    weights, groups = rng.lognormal(size=400), rng.integers(100, size=400)
    confidences = scores.max(axis=1)
    residuals, square = (scores.argmax(axis=1) == labels) - confidences, 0
    for rows in (
        pd.Series(confidences).groupby(np.minimum(confidences * 10 // 1, 9)).indices.values()
    ):
        pair_weights = np.outer(weights[rows], weights[rows]) * (groups[rows, None] != groups[rows])
        if pair_weights.any():
            products = np.outer(residuals[rows], residuals[rows])
            square += weights[rows].sum() * np.average(products, weights=pair_weights)
    result = rocwise.evaluate(labels, scores, weights=weights, groups=groups)
    assert result.metrics()["calibration_error"] == approx(np.sqrt(square / weights.sum()))


def test_calibration_error_approaches_that_of_the_calibration_curve():
    labels, scores = make_scores(50_000, 3)
    confidences = scores.max(axis=1)
    observed, predicted = calibration_curve(
        scores.argmax(axis=1) == labels, confidences, n_bins=10, strategy="uniform"
    )
    counts = np.histogram(confidences, 10, (0, 1))[0]
    expected = np.sqrt(np.average((observed - predicted) ** 2, weights=counts[counts > 0]))
    actual = get_estimates(rocwise.evaluate(labels, scores), "calibration_error").value
    assert actual == approx(expected, abs=5e-4)


@pytest.mark.parametrize(("factor", "is_reported"), [(1, False), (3, True)])
def test_only_a_large_calibration_error_is_a_finding(factor, is_reported):
    text = repr(rocwise.evaluate(*make_scores(factor=factor)))
    assert ("CalibratedClassifierCV" in text) == ("Calibration slopes" in text) == is_reported


@pytest.mark.parametrize("metric", ["calibration_error", "calibration_slope"])
@pytest.mark.parametrize("factor", [0.4, 2.5])
def test_gate_fails_only_a_move_away_from_calibration(metric, factor):
    calibrated, other = (rocwise.evaluate(*make_scores(factor=value)) for value in (1, factor))
    options = {"margin": 1, "metrics": {metric: 0.02}}
    assert not rocwise.check(calibrated, other, **options)
    assert rocwise.check(other, calibrated, **options)


def test_sensitivity_equals_the_best_point_of_the_roc_curve():
    labels, scores = make_scores()
    scores = scores.round(2)
    estimates = get_estimates(rocwise.evaluate(labels, scores, specificity=0.8), "sensitivity")
    for index in range(3):
        fpr, tpr, _ = roc_curve(labels == index, scores[:, index], drop_intermediate=False)
        assert estimates.value[index] == approx(tpr[fpr <= 0.2].max())


def test_sensitivity_has_the_binormal_standard_error():
    rng, labels = np.random.default_rng(0), np.arange(40_000) % 2
    result = rocwise.evaluate(labels, expit(rng.normal(size=40_000) + labels))
    slope, sensitivity = np.exp(1.2816 - 0.5), 0.3891
    expected = np.sqrt((sensitivity * (1 - sensitivity) + slope**2 * 0.09) / 20_000)
    assert get_estimates(result, "sensitivity").se[1] == approx(expected, rel=0.1)


def test_band_is_seeded_and_counts_groups_once():
    labels, scores = make_scores(300)

    def compute_width(repeat_count, **options):
        result = rocwise.evaluate(
            labels.repeat(repeat_count), scores.repeat(repeat_count, 0), **options
        )
        band = result.compute_roc_band(0, 1)
        assert band.equals(result.compute_roc_band(0, 1))
        assert ((band.low <= band.tpr) & (band.tpr <= band.high)).all()
        return (band.high - band.low).mean()

    width = compute_width(1)
    assert compute_width(9, groups=np.arange(300).repeat(9)) == approx(width, rel=0.1)
    assert compute_width(9, weights=np.tile([1.0] + [1e-9] * 8, 300)) == approx(width, rel=0.1)
    assert compute_width(9) < 0.7 * width


def test_band_of_a_perfect_ranking_has_width():
    band = rocwise.evaluate(np.arange(40) >= 20, np.arange(40.0)).compute_roc_band(True)
    assert band.low.max() == approx(1 + np.log(0.05) / 20, abs=0.01)


def test_risk_coverage_equals_brute_force():
    labels, scores = make_scores(200)
    scores = scores.round(2)
    curve = rocwise.evaluate(labels, scores).compute_risk_coverage()
    assert curve.threshold.tolist() == sorted({*scores.max(axis=1)}, reverse=True)
    for threshold, *actual in curve.to_numpy():
        is_correct = (scores.argmax(axis=1) == labels)[scores.max(axis=1) >= threshold]
        bounds = binomtest(is_correct.sum(), len(is_correct)).proportion_ci(method="wilson")
        assert actual == approx([len(is_correct) / 200, is_correct.mean(), *bounds])


def test_copies_within_groups_change_no_threshold():
    labels, scores = make_scores(500)
    original = rocwise.evaluate(labels, scores)
    copies = rocwise.evaluate(
        np.tile(labels, 3), np.tile(scores, (3, 1)), groups=np.arange(1500) % 500
    )
    pd.testing.assert_frame_equal(copies.compute_risk_coverage(), original.compute_risk_coverage())
    assert copies.thresholds(accuracy=0.85) == original.thresholds(accuracy=0.85)


def test_a_label_has_the_band_and_sensitivity_of_its_binary_problem():
    rng = np.random.default_rng(0)
    labels = rng.random((300, 3)) < 0.4
    scores = expit(rng.normal(size=labels.shape) + labels)
    multilabel, binary = (
        rocwise.evaluate(labels, scores),
        rocwise.evaluate(labels[:, 0], scores[:, 0]),
    )
    pd.testing.assert_frame_equal(multilabel.compute_roc_band(0), binary.compute_roc_band(True))
    actual, expected = (get_estimates(result, "sensitivity") for result in (multilabel, binary))
    assert actual[0].to_dict() == approx(expected[1].to_dict())
    with pytest.raises(InputError, match="one class for each row"):
        multilabel.compute_risk_coverage()


def test_abstention_needs_a_confidence():
    with pytest.raises(InputError, match="no confidence"):
        rocwise.evaluate([0, 1, 2], predicted=[0, 1, 1]).thresholds(accuracy=0.9)


@pytest.mark.parametrize("has_scores", [True, False])
def test_commands_apply_the_threshold_for_accuracy(tmp_path, capfd, has_scores):
    path, output_path = write_scores(tmp_path / "scores.csv"), tmp_path / "thresholds.json"
    labels, scores = make_scores()
    confidences, names = scores.max(axis=1), np.array(["a", "b", "c"])
    if not has_scores:
        columns = {"label": names[labels], "predicted": names[scores.argmax(axis=1)]}
        pd.DataFrame(columns | {"confidence": confidences}).to_csv(path, index=False)
    assert not main(["thresholds", path, "--accuracy", "0.9", "--out", str(output_path)])
    assert "Abstain below" in capfd.readouterr().out
    threshold = json.loads(output_path.read_text())["min_confidence"]
    assert threshold == rocwise.evaluate(labels, scores).thresholds(accuracy=0.9)

    page_path, is_answered = tmp_path / "page.html", confidences >= threshold
    main(["evaluate", path, "--thresholds", str(output_path), "--json", "--report", str(page_path)])
    result = json.loads(capfd.readouterr().out)["abstention"]
    assert result["coverage"]["value"] == approx(is_answered.mean())
    assert result["accuracy"]["value"] == approx(np.mean((scores.argmax(1) == labels)[is_answered]))
    assert "Accuracy by coverage" in page_path.read_text()
    if has_scores:
        predicted = _predict_classes(scores, _load_thresholds(output_path, names.tolist())[0])
        assert (predicted == np.where(is_answered, scores.argmax(axis=1), -1)).all()
    else:
        with pytest.raises(InputError, match="confidence score"):
            _load_thresholds(output_path, names.tolist())


def test_unattainable_accuracy_answers_no_row(tmp_path, capfd):
    path, output_path = write_scores(tmp_path / "scores.csv", row_count=50), tmp_path / "out.json"
    main(["thresholds", path, "--accuracy", "0.99", "--out", str(output_path)])
    assert json.loads(output_path.read_text())["min_confidence"] is None
    main(["evaluate", path, "--thresholds", str(output_path)])
    assert "abstains on all" in capfd.readouterr().out


def test_specificity_flag_prints_the_sensitivities(tmp_path, capfd):
    main(["evaluate", write_scores(tmp_path / "scores.csv"), "--specificity", "0.95"])
    assert "Sensitivity at 95% specificity" in capfd.readouterr().out
