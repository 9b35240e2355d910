"""The seeds that `check` trains for a stochastic learner, with in-process stages."""

import json
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from projects import TRAINING_STAGE_NAMES, run_stages
from sklearn.datasets import make_classification

from rocwise.cli import nightly_commands
from rocwise.core import paths
from rocwise.pipeline import builds

BASELINE = Path("baseline/predictions.parquet")
FOREST = {"model": "random_forest", "strategy": "native", "options": {"n_estimators": 3}}
SHALLOW_FOREST = FOREST | {"options": {"n_estimators": 3, "max_depth": 1}}


def train_pipeline(train=FOREST, seed=0):
    """Run the training stages. The test rows are given, so `seed` changes only the model."""
    data = {"path": "train.csv", "test": "test.csv", "id": "id"}
    paths.PARAMS.write_text(json.dumps({"data": data, "split": {"seed": seed}, "train": train}))
    run_stages(*TRAINING_STAGE_NAMES)


@pytest.fixture(autouse=True)
def write_tables(run_command):
    features, labels = make_classification(2400, 8, n_informative=5, n_classes=3, random_state=0)
    table = pd.DataFrame(features).add_prefix("x").assign(label=labels, id=range(len(labels)))
    table[:400].to_csv("train.csv", index=False)
    table[400:].to_csv("test.csv", index=False)


@pytest.fixture
def trained_seeds(monkeypatch):
    """The seeds that are trained outside the stages."""
    seeds, train_model = [], builds.train_model

    def record_seeds(dataset_path, labels_path, config, seed):
        seeds.extend(range(seed, seed + config.runs))
        return train_model(dataset_path, labels_path, config, seed)

    monkeypatch.setattr(builds, "train_model", record_seeds)
    return seeds


def read_project_files():
    return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}


def test_baseline_has_the_runs_that_train_runs_would_give(run_command):
    train_pipeline()
    expected_files = read_project_files()
    assert "of 5 runs" in run_command("check", "--accept").stdout
    assert read_project_files() == expected_files | {BASELINE: BASELINE.read_bytes()}
    train_pipeline(FOREST | {"runs": 5})
    pd.testing.assert_frame_equal(pd.read_parquet(BASELINE), pd.read_parquet(paths.PREDICTIONS))


def test_reseeded_forest_passes_on_unused_seeds(run_command, trained_seeds):
    train_pipeline()
    run_command("check", "--accept")
    for seed in range(10, 20):
        train_pipeline(seed=seed)
        expected_files = read_project_files()
        trained_seeds.clear()
        result = run_command("check")
        assert result.status == 0, result.stdout
        assert read_project_files() == expected_files
        if trained_seeds:
            break
    assert trained_seeds == [*range(seed, seed + 6)], "the first only verifies the recipe"
    assert f"5 new runs, with seeds {seed + 1} to {seed + 5}" in result.stdout


def test_damaged_forest_fails_check_and_nightly(run_command, monkeypatch):
    @contextmanager
    def skip_reproduction():
        yield []

    train_pipeline()
    run_command("check", "--accept")
    train_pipeline(SHALLOW_FOREST)
    result = run_command("check", "--json")
    assert result.status == 1 and "seeds 5 to 9" in result.json["notes"][-1]
    assert run_command("check", "--accept").status == 1

    monkeypatch.setattr(nightly_commands, "reproduce_in_copy", skip_reproduction)
    monkeypatch.setattr(nightly_commands, "run_dvc", lambda *_, **__: "")
    Path("stages").mkdir()
    Path("stages/_source.py").touch()
    result = run_command("nightly")
    assert result.status == 1 and "seeds 5 to 9" in result.stdout


def test_deterministic_learner_is_not_retrained(run_command, trained_seeds):
    train_pipeline({})
    assert "runs" not in run_command("check", "--accept").stdout
    train_pipeline({"C": 1e-5})
    assert run_command("check").status == 1 and not trained_seeds


def test_damage_by_an_edited_stage_is_not_replaced_with_new_runs(run_command):
    train_pipeline()
    run_command("check", "--accept")
    table = pq.read_table(paths.PREDICTIONS)
    metadata, order = pq.read_metadata(paths.PREDICTIONS).metadata, np.arange(len(table))[::-1]
    columns = {name: table[name] for name in table.column_names}
    columns |= {name: table[name].take(order) for name in "012"}
    pq.write_table(pa.table(columns, metadata=metadata), paths.PREDICTIONS)
    result = run_command("check")
    assert result.status == 1 and "did not reproduce" in result.stdout
