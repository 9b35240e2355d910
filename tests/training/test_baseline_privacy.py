"""A committed baseline reveals no feature and no absolute path, and still pairs rows."""

import shutil
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from projects import run_stages

from rocwise.core import paths
from rocwise.core.schema import ReadOptions
from rocwise.io.ids import compute_row_hashes
from rocwise.io.loading import load_predictions
from rocwise.io.redaction import MIN_DISTINCT_ROW_COUNT, redact_features

BASELINE = Path("baseline/predictions.parquet")
FORMATS = Path(__file__).parents[1] / "cases/formats"
INDEPENDENT = {"duplicates": "independent"}  # the split then does not depend on the features
LABELS = np.array(["detractor", "passive", "promoter"])


def make_survey(row_count=600, question_count=6, seed=0):
    """Return answers from 1 to 5, with a label that depends on them."""
    rng = np.random.default_rng(seed)
    answers = rng.integers(1, 6, (row_count, question_count))
    satisfaction = answers[:, :2].mean(axis=1) + rng.normal(0, 0.7, row_count)
    survey = pd.DataFrame(answers).add_prefix("q")
    return survey.assign(label=LABELS[np.digitize(satisfaction, [2.5, 3.5])])


def count_recovered_rows(path, question_count=6):
    """Enumerate all answers and labels, and count the rows that hold one of their hashes."""
    candidates = pd.DataFrame(product(*[range(1, 6)] * question_count, LABELS))
    columns = [pa.array(candidates[name].tolist()) for name in candidates]
    hashes = [compute_row_hashes(subset, len(candidates)) for subset in (columns, columns[:-1])]
    stored = pd.read_parquet(path).select_dtypes("int64").to_numpy()
    return np.isin(stored, hashes).any(axis=1).sum()


@pytest.fixture
def accept_table(project, run_command):
    def store_baseline(table, **settings):
        project.run(table, **settings)
        result = run_command("check", BASELINE, paths.PREDICTIONS, "--accept")
        assert result.status == 0, result.stderr
        return table.iloc[project.predictions.id]

    return store_baseline


@pytest.fixture
def compare_table(project, run_command):
    def run_comparison(table, **settings):
        project.run(table, **settings)
        return run_command("compare", BASELINE, paths.PREDICTIONS).stdout

    return run_comparison


def test_enumeration_recovers_no_row_of_a_baseline(project, accept_table):
    test_rows = accept_table(make_survey())
    assert count_recovered_rows(paths.PREDICTIONS) == len(test_rows)  # the positive control
    assert count_recovered_rows(BASELINE) == 0
    hash_keys = project.provenance["hash_keys"].values()
    assert hash_keys and not any(key.encode() in BASELINE.read_bytes() for key in hash_keys)


def test_every_stored_hash_depends_on_other_rows(accept_table):
    survey, hashes = make_survey(), []
    for answer in (1, 2):
        survey.loc[[0, len(survey) - 1], "q5"] = answer  # every key digests one of these rows
        BASELINE.unlink(missing_ok=True)
        accept_table(survey)
        hashes.append(pd.read_parquet(BASELINE).filter(like="key_").to_numpy())
    assert hashes[0].size and not np.isin(*hashes).any()


def test_few_distinct_rows_store_no_hash_and_pair_by_position(accept_table, compare_table):
    survey = make_survey(question_count=2)
    test_rows = accept_table(survey, split=INDEPENDENT)
    assert pd.read_parquet(BASELINE).filter(like="key_").empty
    output = compare_table(survey, split=INDEPENDENT)
    assert f"All {len(test_rows)} rows are shared, matched by id" in output


EDITS = {
    "unchanged": lambda table: table,
    "appended": lambda table: pd.concat([table, make_survey(100, 12, seed=1)]),
    "shuffled": lambda table: table.sample(frac=1, random_state=0),
    "shuffled_within_class": lambda table: table.groupby("label").sample(frac=1, random_state=0),
    "first_rows_deleted": lambda table: table[10:],
    "row_deleted": lambda table: table.drop(table.index[2 * MIN_DISTINCT_ROW_COUNT]),
}


@pytest.mark.parametrize("sort_by_class", [False, True])
@pytest.mark.parametrize("edit", EDITS)
def test_exactly_the_common_test_rows_are_paired(
    project, run_command, accept_table, edit, sort_by_class
):
    survey = make_survey(question_count=12)  # enough for all rows to be distinct
    survey = survey.sort_values("label") if sort_by_class else survey
    base_rows = accept_table(survey)
    edited = EDITS[edit](survey)
    new_rows = edited.iloc[project.run(edited).predictions.id]
    result = run_command("compare", BASELINE, paths.PREDICTIONS, "--json").json
    assert result["shared_rows"] == len(base_rows.merge(new_rows)) > 0


def test_rows_that_moved_within_their_class_are_unpaired_without_a_key(accept_table, compare_table):
    survey = make_survey().sort_values("label")
    accept_table(survey)
    edited = EDITS["shuffled_within_class"](survey)
    edited.iloc[0, 0] = 6
    assert "compared as independent samples" in compare_table(edited)


def test_dropping_a_feature_keeps_rows_paired(accept_table, compare_table):
    survey = make_survey().sort_values("label")
    test_rows = accept_table(survey, split=INDEPENDENT)
    output = compare_table(survey, data={"drop": ["q5"]}, split=INDEPENDENT)
    assert f"All {len(test_rows)} rows are shared" in output


def test_released_baseline_with_unkeyed_hashes_still_pairs(compare_table):
    BASELINE.parent.mkdir()
    shutil.copy(FORMATS / "baseline-2-survey.parquet", BASELINE)
    survey = pd.read_csv(FORMATS / "baseline-2-survey.csv")
    assert "rows are shared, matched by id" in compare_table(survey, split=INDEPENDENT)
    assert "rows are overlapping" in compare_table(survey)
    assert "matched by features" in compare_table(survey.iloc[:0:-1])


def test_unique_feature_of_a_predictions_file_is_keyed(run_command):
    rng = np.random.default_rng(0)
    salaries = rng.choice(100_000, 300, replace=False) + 20_000
    table = pd.DataFrame({"salary": salaries, "label": rng.choice([*"ab"], 300)})
    table = table.assign(a=(scores := rng.random(300)), b=1 - scores)
    table.to_csv("base.csv", index=False)
    table[::-1].to_csv("new.csv", index=False)
    assert run_command("check", BASELINE, "base.csv", "--accept").status == 0
    assert not np.isin(pd.read_parquet(BASELINE).select_dtypes("int64"), salaries).any()
    assert (
        "All 300 rows are shared, matched by salary"
        in run_command("check", BASELINE, "new.csv").stdout
    )


@pytest.mark.parametrize(("name", "is_keyed"), [("customer_name", True), ("image_id", False)])
def test_only_surrogate_ids_stay_unkeyed(tmp_path, name, is_keyed):
    table = pd.DataFrame(
        {name: np.arange(100), "label": [0, 1] * 50, "prob": np.linspace(0, 1, 100)}
    )
    table.to_csv(tmp_path / "a.csv", index=False)
    predictions = redact_features(load_predictions(tmp_path / "a.csv", ReadOptions()))
    assert (name not in predictions.candidate_ids) == is_keyed


def test_stored_predictions_and_baselines_hold_relative_paths(project, accept_table, tmp_path):
    accept_table(make_survey())
    assert Path(project.config.data.path).is_absolute()
    assert project.provenance["data"] == "table.csv"
    for path in (paths.PREDICTIONS, BASELINE):
        assert tmp_path.name.encode() not in pq.read_metadata(path).metadata[b"rocwise"]


def test_parameters_in_a_baseline_and_on_the_page_hold_relative_paths(
    project, run_command, tmp_path
):
    project.run(make_survey())
    paths.PARAMS.write_text(f"data:\n  path: {project.config.data.path}\n", encoding="utf-8")
    assert run_command("check", "--accept").status == 0
    run_stages("roc_ovr", "roc_ovo", "report")
    assert b'"data.path":"table.csv"' in BASELINE.read_bytes()
    for path in (BASELINE, paths.PAGE, paths.SUMMARY):
        assert tmp_path.name.encode() not in path.read_bytes()
