"""Files that a release stored open in every later one. These fixtures never change."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pytest import approx

from rocwise.core.config import RocConfig, load_config
from rocwise.core.predictions import Provenance
from rocwise.evaluation.estimation import estimate_metrics
from rocwise.io.loading import load_stored_predictions
from rocwise.io.storage import PredictionBatch, save_predictions, write_predictions

CASE_DIRECTORY = Path(__file__).parents[1] / "cases"
PREDICTIONS_PATH = CASE_DIRECTORY / "formats/predictions-1.parquet"


def test_format_1_predictions_give_expected_results():
    predictions = load_stored_predictions(PREDICTIONS_PATH)
    estimates = estimate_metrics(predictions, RocConfig())
    expected = json.loads(
        (CASE_DIRECTORY / "predictions/expected.json").read_text(encoding="utf-8")
    )
    aucs = dict(zip(estimates.class_names, estimates["auc"].value.diagonal(), strict=True))
    assert aucs == approx(expected["weights_basic"]["ovr"])
    assert predictions.targets.group_indices[:4].tolist() == [0, 0, 1, 1]
    assert predictions.slice_columns["site"].categories == ["north", "south"]
    assert predictions.get_row_names(predictions.targets.get_class_rows(0)[:1]) == ["r0"]


def test_format_1_parameters_are_loaded():
    assert load_config(CASE_DIRECTORY / "formats/params-1.yaml").check.margin == 0.005


def test_newer_format_is_rejected(run_command):
    table = pq.read_table(PREDICTIONS_PATH).replace_schema_metadata({"rocwise": '{"format": 99}'})
    pq.write_table(table, "future.parquet")
    assert "newer rocwise" in run_command("evaluate", "future.parquet").stderr


def test_runs_folds_lines_and_provenance_round_trip(tmp_path):
    first, second = np.random.default_rng(0).random((2, 12, 3))
    provenance = Provenance(
        data_path="a.csv", score_type="raw", is_deterministic=True, parameters={"train.C": 1.0}
    )
    batch = PredictionBatch(
        pa.array(range(12)),
        np.arange(12) % 3,
        first,
        slice_columns={"fold": pa.array(["x"] * 12)},
        additional_runs=[second],
        fold_indices=np.arange(12) // 6,
        line_numbers=np.arange(2, 14),
    )
    write_predictions(tmp_path / "a", [batch], ["a", "run2_a", "line"], provenance=provenance)
    save_predictions(tmp_path / "b", load_stored_predictions(tmp_path / "a"), origin="baseline")
    stored = load_stored_predictions(tmp_path / "b")
    scores = [[run.scores.read_column(index) for index in range(3)] for run in stored.runs]
    assert np.array_equal(scores, [first.T, second.T])
    assert stored.fold_indices.tolist() == [0] * 6 + [1] * 6
    assert (stored.row_name_type, stored.get_row_names(np.array([3]))) == ("line", ["5"])
    assert stored.provenance == provenance


@pytest.mark.parametrize(
    ("origin", "values", "has_folds"),
    [
        ("trained", [1, 1, 2, 2], True),
        ("baseline", [*"1122"], True),
        ("trained", [*"1122"], False),
        ("loaded", [*"1122"], False),
    ],
)
def test_format_1_folds_are_recovered_from_slice_column(tmp_path, origin, values, has_folds):
    record = {"format": 1, "classes": [*"ab"], "prefix": "", "slices": {"fold": "fold"}}
    columns = {"id": [0, 1, 2, 3], "label": [*"abab"], "a": [0.5] * 4, "b": [0.5] * 4}
    metadata = {"rocwise": json.dumps(record | {"origin": origin})}
    pq.write_table(pa.table(columns | {"fold": values}, metadata=metadata), tmp_path / "old")
    folds = load_stored_predictions(tmp_path / "old").fold_indices
    assert folds.tolist() == [0, 0, 1, 1] if has_folds else folds is None
