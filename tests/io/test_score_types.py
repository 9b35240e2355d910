"""Logits, raw scores and probabilities."""

from decimal import Decimal, localcontext
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import softmax
from scipy.stats import rankdata
from sklearn.metrics import log_loss, roc_auc_score

import rocwise
from rocwise.core import limits
from rocwise.core.schema import ReadOptions
from rocwise.io.arrow import from_numpy
from rocwise.io.loading import convert_arrays, load_predictions, load_stored_predictions
from rocwise.io.score_types import harmonize_score_types
from rocwise.io.storage import PredictionBatch, save_predictions, write_predictions

RNG = np.random.default_rng(0)
LABELS = np.arange(120) % 3
LOGITS = RNG.normal(size=(120, 3)) + np.eye(3)[LABELS] + 3 * RNG.normal(size=(120, 1))


def convert_scores(scores, scale=None, labels=LABELS):
    return convert_arrays(labels, scores, scale=scale)


def read_score_matrix(predictions):
    return predictions.scores.read_columns(range(len(predictions.class_names))).T


def compute_exact_softmax(logits):
    with localcontext(prec=1500):
        powers = [[Decimal(int(logit)) for logit in row] for row in logits]
        e = Decimal(1).exp()
        powers = [[e ** (logit - max(row)) for logit in row] for row in powers]
        return np.array([[power / sum(sorted(row)) for power in row] for row in powers])


@pytest.mark.parametrize("factor", [1, 30, 300])
def test_saturated_softmax_creates_no_ties(factor):
    """Integer logits also have true ties, which must remain."""
    logits = (factor * LOGITS[:, :2]).round()
    actual = read_score_matrix(convert_scores(logits, "logits", LABELS % 2))
    assert actual == approx(softmax(logits, axis=1), abs=1e-13)
    _, expected = np.unique(compute_exact_softmax(logits).ravel(), return_inverse=True)
    assert (rankdata(actual, "dense") - 1 == expected).all()


def test_logits_are_recognized_by_name_or_raise_error():
    with pytest.raises(rocwise.InputError, match="`scale`"):
        convert_scores(LOGITS)
    named = pd.DataFrame(LOGITS).add_prefix("logit_")
    result = rocwise.evaluate(LABELS, named).to_dict()
    assert result["log_loss"] == approx(log_loss(LABELS, softmax(LOGITS, axis=1)))
    assert (read_score_matrix(convert_scores(named, "raw")) == LOGITS).all()
    with pytest.raises(rocwise.InputError, match="Choose from"):
        convert_scores(LOGITS, "softmax")


@pytest.mark.parametrize(
    "transform", [np.log, lambda p: (100 * p).round(), lambda p: p * (1 + 1e-7)]
)
def test_transformed_probabilities_are_ranked_unchanged(transform):
    scores = transform(softmax(9 * LOGITS, axis=1))
    assert (read_score_matrix(convert_scores(scores)) == scores).all()


def test_probabilities_get_no_second_softmax():
    scores = softmax(LOGITS, axis=1)
    assert (read_score_matrix(convert_scores(scores, "logits")) == scores).all()


def test_single_logit_gets_sigmoid():
    actual = read_score_matrix(convert_scores(LOGITS[:, 1], "logits", LABELS == 1))
    assert actual[:, 1] == approx(1 / (1 + np.exp(-LOGITS[:, 1])))


def test_out_of_core_logits_are_stored_like_in_memory_logits(tmp_path, monkeypatch):
    frame = pd.DataFrame(40 * LOGITS).add_prefix("logit_").assign(label=LABELS)
    frame.to_parquet(tmp_path / "a.parquet", row_group_size=50)
    expected = read_score_matrix(load_predictions(tmp_path / "a.parquet", ReadOptions()))
    monkeypatch.setattr(limits, "MAX_IN_MEMORY_BYTES", 0)
    monkeypatch.setattr("rocwise.io.storage.BATCH_VALUE_COUNT", 100)
    save_predictions(
        tmp_path / "b.parquet", load_predictions(tmp_path / "a.parquet", ReadOptions())
    )
    assert (read_score_matrix(load_stored_predictions(tmp_path / "b.parquet")) == expected).all()


def test_baseline_of_unconverted_logits_follows_new_score_type(tmp_path):
    batch = PredictionBatch(from_numpy(np.arange(120)), LABELS, LOGITS)
    write_predictions(tmp_path / "old", [batch], ["0", "1", "2"], origin="baseline")
    base, new = harmonize_score_types(
        load_stored_predictions(tmp_path / "old"), convert_scores(LOGITS, "logits")
    )
    assert (read_score_matrix(base) == read_score_matrix(new)).all()


def test_measurement_in_unit_interval_is_raw_score(run_command, get_reference_path):
    data = pd.read_csv(get_reference_path("aSAH.csv")).query("s100b <= 1")
    data.assign(risk=data.s100b).to_csv(Path("a.csv"))

    def run_evaluate(*flags):
        return run_command(
            "evaluate", "a.csv", "--label=outcome", "--positive=Poor", "--json", *flags
        )

    for flags in ["--score=s100b"], ["--score=risk", "--scale=raw"]:
        document = run_evaluate(*flags).json
        assert (document["accuracy"], document["log_loss"]) == (None, None)
        assert document["ovr"]["macro"]["auc"] == approx(roc_auc_score(data.outcome, data.s100b))
    for flags in ["--score=risk"], ["--score=s100b", "--scale=probability"]:
        assert run_evaluate(*flags).json["log_loss"] == approx(log_loss(data.outcome, data.s100b))


def test_miscalibrated_probability_is_compared_as_probability():
    probabilities = RNG.random(500)
    labels = RNG.random(500) < probabilities
    base, new = (
        convert_scores(pd.Series(p, name="xgb"), scale, labels)
        for p, scale in ((probabilities, "probability"), (probabilities / 3, None))
    )
    assert (base.is_raw_binary_score, new.is_raw_binary_score) == (False, True)
    assert not harmonize_score_types(base, new)[1].is_raw_binary_score
