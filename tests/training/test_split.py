"""The split_labels stage. No information about a test row reaches the model that scores it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from rocwise.core.errors import InputError

FOREST = {"model": "random_forest", "strategy": "native", "options": {"n_estimators": 10}}
SPLITS = {"test rows": {}, "folds": {"folds": 3}, "time": {"time": "day"}}


@pytest.mark.parametrize("split", SPLITS)
@pytest.mark.parametrize("dependence", ["duplicates", "groups"])
def test_random_labels_give_chance_auc(project, split, dependence):
    """Each row occurs three times with one label, which a forest can memorise."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(800, 3)), columns=["a", "b", "c"])
    table = table.assign(label=rng.integers(3, size=800)).loc[np.repeat(range(800), 3)]
    if dependence == "groups":
        table[["a", "b", "c"]] += rng.normal(0, 1e-3, (2400, 3))
    table = table.assign(person=table.index, day=rng.integers(100, size=2400))
    table = table.sort_values("label").assign(number=range(2400))
    data = {"drop": ["day", "person"], "group": "person" if dependence == "groups" else None}
    project.run(table, data=data, split=SPLITS[split], train=FOREST)
    assert project.macro_auc == approx(0.5, abs=0.06)
    people = table.person.to_numpy()[project.predictions.id]
    assert (pd.factorize(project.predictions.group)[0] == pd.factorize(people)[0]).all()


@pytest.mark.parametrize("split", SPLITS)
def test_held_out_row_does_not_affect_other_scores_in_its_fold(project, make_table, split):
    table = make_table(soil=["clay", "sand", "loam", "peat"] * 60, day=range(240))
    before = project.run(table, split=SPLITS[split]).predictions.set_index("id")
    row = before.index[0]
    same_fold_ids = (
        before.index[before.fold == before.fold[row]] if "fold" in before else before.index
    )
    table.loc[row, ["x1", "x2", "soil"]] = 1e6, np.nan, "chalk"
    after = project.run(table, split=SPLITS[split]).predictions.set_index("id")
    pd.testing.assert_frame_equal(
        after.loc[same_fold_ids[1:]], before.loc[same_fold_ids[1:]], atol=1e-12
    )


def test_cross_validation_predicts_every_row_and_saves_model_of_all_rows(project, make_table):
    table = make_table()
    assert list(project.run(table, split={"folds": 4}).predictions.id) == list(range(240))
    assert pd.crosstab(project.predictions.fold, project.predictions.label).eq(20).all().all()
    assert len(project.model.fold_fits) == 4
    coefficients = project.model.final_fit.scorers[0].coef
    project.run(table, split={"test_size": 0})
    assert coefficients == approx(project.model.final_fit.scorers[0].coef)


@pytest.mark.parametrize("drop", [[], ["day"]])
def test_time_split_holds_out_latest_rows(project, make_table, drop):
    days = pd.Timestamp("2024-01-01") + pd.to_timedelta(np.arange(240) * 7 % 40, "D")
    table = make_table(day=days.strftime("%d/%m/%Y"))
    project.run(table, data={"drop": drop}, split={"time": "Day"})
    assert list(project.predictions.id) == list(np.flatnonzero(days >= "2024-01-31"))
    assert [feature.name for feature in project.model.features] == ["x1", "x2"]
    assert drop or '"day" orders the split' in project.messages


def test_classes_without_training_or_test_rows_are_reported(project, make_table):
    table = make_table(day=range(240))
    table.loc[:2, "label"], table.loc[237:, "label"] = "early", "late"
    for train in ({}, FOREST, {"model": "svm"}):
        project.run(table, split={"time": "day"}, train=train)
        assert project.messages.startswith('Warning: there are no training rows for "late"')
        assert '"early": none is among the latest' in project.messages
        assert np.ptp(project.predictions.late) < 1e-9


def test_split_depends_on_ids_not_row_order(project, make_table):
    table = make_table(key=[f"tree {n}" for n in range(240)])
    before = set(project.run(table, data={"id": "key"}).predictions.id)
    changed = table.sample(frac=1, random_state=0).assign(extra=np.sin(np.arange(240)))
    assert set(project.run(changed, data={"id": "key"}).predictions.id) == before


def test_duplicates_merge_their_groups(project, make_table):
    table = make_table(plot=np.arange(240) // 4)
    table.loc[120:, ["x1", "x2", "label"]] = table.loc[:119, ["x1", "x2", "label"]].to_numpy()
    folds = project.run(table, data={"group": "plot"}, split={"folds": 5}).labels.fold
    assert list(folds[:120]) == list(folds[120:])
    assert folds.groupby(table["plot"]).nunique().eq(1).all()


def test_inexact_test_size_is_reported(project, make_table):
    project.run(make_table(hand=["l", "r"] * 120), data={"group": "hand"})
    assert "50% of the rows are test rows, not 25%" in project.messages


@pytest.mark.parametrize(
    ("data", "split", "message"),
    [
        ({}, {"time": "x1", "folds": 3}, "contradict"),
        ({}, {"time": "x1", "test_size": 0}, "test_size is 0"),
        ({}, {"time": "x3"}, 'no column "x3" for split.time'),
        ({}, {"time": "hand"}, "neither dates nor numbers"),
        ({}, {"time": "gap"}, 'id "1": the column "gap" for split.time is empty'),
        ({"group": "hand"}, {"folds": 3}, "too few rows or groups to fill 3 folds"),
        ({"group": "one"}, {}, "no test rows"),
        ({"group": "hand"}, {"time": "x1"}, "no training rows"),
    ],
)
def test_impossible_split_error_names_the_cause(project, make_table, data, split, message):
    with pytest.raises(InputError, match=message):
        project.run(
            make_table(hand=["l", "r"] * 120, one=1, gap=[1, None] * 120), data=data, split=split
        )


def test_test_table_is_scored_by_model_of_training_table(project, make_table):
    training, test = (
        make_table(soil=["clay", "sand"] * 120, note="x"),
        make_table(60, seed=1, soil="clay"),
    )
    test.iloc[:, ::-1].rename(columns=str.upper).to_parquet("test.parquet")
    project.run(training, data={"drop": "note"}, split={"test_size": 0})
    expected = project.score_table(test)
    data = {"test": "test.parquet", "drop": "note"}
    predictions = project.run(training, data=data).predictions
    assert list(predictions.id) == list(range(60))
    assert list(predictions.label) == list(test.label)
    assert project.scores == approx(expected[["birch", "cedar", "maple"]].to_numpy(), abs=1e-6)
    assert project.provenance["data"] == "test.parquet"
    assert list(project.run(training[:200], data=data).predictions.id) == list(range(60))


def test_training_rows_that_duplicate_test_rows_are_unused(project, make_table):
    training = make_table()
    pd.concat([make_table(60, seed=1), training[:7]]).to_csv("test.csv", index=False)
    project.run(training, data={"test": "test.csv"})
    assert project.labels.part.value_counts().to_dict() == {"train": 233, "test": 67, "neither": 7}
    assert list(project.predictions.line) == list(range(2, 69))
    assert "Excluded 7 rows from training" in project.messages


def test_out_of_range_test_table_is_reported(project, make_table):
    make_table(60, seed=1).eval("x2 = 1000 * (x2 + 9)").to_csv("test.csv", index=False)
    assert 'range: 60 in "x2"' in project.run(make_table(), data={"test": "test.csv"}).messages


@pytest.mark.parametrize(
    ("text", "split", "message"),
    [
        ("x1,label\n1,birch\n", {}, r'test\.csv, which is data\.test, lacks "x2"'),
        ("x1,x2\n1,2\n", {}, r'lacks "label".*rocwise predict'),
        ("x1,x2,label\n1,2,birch\n3,four,cedar\n", {}, r'line 3 of test\.csv: the column "x2"'),
        ("x1,x2,label\n1,2,birch\n", {}, r'only "birch" among the test rows. Check data\.test'),
        ("x1,x2,label\n1,2,birch\n", {"folds": 3}, "both choose the test rows"),
    ],
)
def test_invalid_test_table_error_names_the_cause(project, make_table, text, split, message):
    Path("test.csv").write_text(text)
    with pytest.raises(InputError, match=message):
        project.run(make_table(), data={"test": "test.csv"}, split=split)


def test_class_with_training_rows_in_only_some_folds_is_reported(project, make_table):
    table = make_table(plot=np.arange(240) // 4)
    table.loc[:1, "label"] = "rowan"
    project.run(table, "split_labels", data={"group": "plot"}, split={"folds": 3})
    assert project.messages == (
        'Warning: there are no training rows in one of the folds for "rowan", only test rows.'
    )


def test_class_in_a_single_group_is_reported_as_untested(project, make_table):
    table = make_table(plot=np.arange(240) // 4)
    table.loc[:3, "label"] = "rowan"
    project.run(table, "split_labels", data={"group": "plot"})
    assert project.messages.startswith(
        'No test rows, and so no AUC, for "rowan": all of the groups'
    )
    assert set(project.labels.part[:4]) == {"train"}
