"""`check --accept` cannot lower the baseline without `--force`."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from factories import make_frame
from projects import Project

BASELINE, BEST = Path("baseline/predictions.parquet"), Path("baseline/predictions.best.parquet")
CLASS_NAMES = list("abc")


def make_table(signal=2.5, seed=0):
    return make_frame(1500, seed, signal, CLASS_NAMES)


def compute_accuracy(table):
    return (table[CLASS_NAMES].idxmax(axis=1) == table.label).mean()


@pytest.fixture
def accept_table(run_command):
    def run_accept(table, *flags):
        table.to_csv("new.csv", index=False)
        return run_command("check", "--accept", "new.csv", *flags)

    return run_accept


@pytest.mark.parametrize(
    "table",
    [make_table()[:1125], make_table().assign(id=lambda table: np.roll(table.id, 1))],
    ids=["a quarter of the rows missing", "misaligned ids"],
)
def test_inconclusive_check_needs_force(accept_table, table):
    assert accept_table(make_table()).status == 0
    expected_content = BASELINE.read_bytes()
    result = accept_table(table)
    assert result.status == 2 and "--force" in result.stderr
    assert BASELINE.read_bytes() == expected_content
    assert accept_table(table, "--force").status == 0
    assert BASELINE.read_bytes() != expected_content


def test_fewer_runs_need_force(accept_table):
    runs = pd.concat(make_table(seed=seed).assign(seed=seed) for seed in range(3))
    assert "1,500 rows of 3 runs" in accept_table(runs, "--run", "seed").stdout
    result = accept_table(make_table(3.0))
    assert result.status == 2 and "has 3 runs" in result.stderr and "--force" in result.stderr
    assert accept_table(make_table(3.0), "--force").status == 0


def test_thirty_small_declines_stop_near_the_best_baseline(accept_table, run_command):
    tables = [make_table(signal) for signal in np.linspace(2.5, 1.9, 31)]
    assert compute_accuracy(tables[0]) - compute_accuracy(tables[-1]) > 0.05
    assert accept_table(make_table(2.0)).status == 0, "the best need not be the first"
    results = [accept_table(table) for table in tables]
    first_rejected = [result.status for result in results].index(1)
    assert first_rejected > 1 and all(result.status == 1 for result in results[first_rejected:])
    assert f"{BEST}, the best baseline" in results[first_rejected].stderr
    assert compute_accuracy(tables[0]) - compute_accuracy(pd.read_parquet(BASELINE)) < 0.02
    assert compute_accuracy(pd.read_parquet(BEST)) == compute_accuracy(tables[0])

    tables[first_rejected].to_csv("new.csv", index=False)
    assert run_command("check", "new.csv", "--accept").status == 1
    assert run_command("check", BASELINE, "new.csv").status == 0, "it passes the current baseline"
    assert accept_table(tables[-2], "--force").status == 0 and not BEST.exists()
    assert accept_table(tables[-1]).status == 0


def test_decline_in_accuracy_alone_is_stopped(accept_table):
    """A shift of a binary threshold changes no AUC."""
    table = make_frame(3000, class_names="ab")
    statuses = [
        accept_table(table.assign(a=(a := table.a / (table.a + odds * table.b)), b=1 - a)).status
        for odds in np.geomspace(1, 4, 15)
    ]
    assert statuses[:2] == [0, 0] and statuses[-1] == 1


def test_slice_is_tested_if_only_the_baseline_has_its_column(accept_table, run_command):
    Path("params.yaml").write_text("report: {by: [site]}")
    base = make_table(2.0).assign(site=np.where(np.arange(1500) % 10, "north", "south"))
    assert accept_table(base).status == 0
    result = accept_table(make_table(3.0).where(base.site == "north", make_table(0.0)))
    assert result.status == 1 and 'where "site" is "south"' in result.stdout
    assert run_command("check", BASELINE, "new.csv").status == 1


def test_best_baseline_is_required_in_a_shallow_clone(accept_table, monkeypatch, tmp_path):
    accept_table(make_table(2.5))
    assert "Commit that file too" in accept_table(make_table(2.44)).stdout
    project = Project(tmp_path)
    project.run("git init -q && git add baseline && git commit -qm baseline")
    project.run(f"git clone -q --depth 1 file://{tmp_path} clone")
    monkeypatch.chdir("clone")
    assert f"{BEST}, the best baseline" in accept_table(make_table(2.37)).stderr
    BEST.rename("moved.parquet")
    result = accept_table(make_table(2.6))
    assert result.status == 2 and "is missing" in result.stderr
    Path("moved.parquet").rename(BEST)
    assert accept_table(make_table(2.6)).status == 0 and not BEST.exists()


def test_unrelated_file_at_the_best_path_is_preserved(accept_table):
    BEST.parent.mkdir()
    make_table().to_parquet(BEST)
    assert accept_table(make_table(), "--force").status == 2 and BEST.exists()


def test_released_baseline_is_redacted_when_it_becomes_the_best(run_command):
    BASELINE.parent.mkdir()
    shutil.copy(Path(__file__).parents[1] / "cases/formats/baseline-2-survey.parquet", BASELINE)
    released = pd.read_parquet(BASELINE)
    scores = released.select_dtypes("float") ** 0.99
    slightly_worse = scores.div(scores.sum(axis=1), axis=0).join(released[["id", "label"]])
    slightly_worse.to_csv("new.csv", index=False)
    result = run_command("check", "--accept", "new.csv")
    assert result.status == 0, result.stderr
    best = pd.read_parquet(BEST)
    assert best[scores.columns].equals(released[scores.columns])
    assert not np.isin(best.select_dtypes("int64"), released.key_features).any()
