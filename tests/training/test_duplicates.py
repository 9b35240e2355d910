"""Rows with equal features are never split, unless split.duplicates says so."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from rocwise.core.errors import InputError
from rocwise.training.split import find_original_rows

FOREST = {"model": "random_forest", "strategy": "native", "options": {"n_estimators": 10}}


def make_integer_table(cardinalities, row_count):
    """Draw a column for each of `cardinalities`, and independent labels of which 20% are true."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(cardinalities, size=(row_count, len(cardinalities))))
    return table.add_prefix("x").assign(label=rng.random(row_count) < 0.2)


@given(st.lists(st.tuples(*[st.sampled_from([0.0, -0.0, 1.5, np.nan])] * 3), min_size=1))
def test_original_rows_equal_brute_force_first_occurrences(rows):
    keys = [str(np.add(row, 0.0)) for row in rows]
    original_rows = find_original_rows(np.array(rows).T, len(rows))
    if len(set(keys)) == len(keys):
        assert original_rows is None
    else:
        assert list(original_rows) == [keys.index(key) for key in keys]


def test_oversampled_coarse_rows_do_not_inflate_auc(project):
    table = make_integer_table((15, 15), 600)
    table = pd.concat([table, table[table.label].sample(360, replace=True, random_state=0)])
    project.run(table, split={"folds": 4}, train=FOREST)
    assert project.macro_auc == approx(0.5, abs=0.08)
    assert "Warning: the features of" in project.messages
    project.run(table, split={"folds": 4, "duplicates": "independent"}, train=FOREST)
    assert project.macro_auc > 0.7


def test_table_with_few_distinct_rows_requires_split_duplicates(project):
    table = make_integer_table((4, 5), 400)
    with pytest.raises(InputError, match=r"380 of 400 rows .* split\.duplicates"):
        project.run(table)
    for value, expected_count in {"together": 1, "independent": 2}.items():
        labels = project.run(table, "split_labels", split={"duplicates": value}).labels
        assert labels.part.groupby([table.x0, table.x1]).nunique().max() == expected_count
        assert "Warning" not in project.messages


def test_one_dominant_row_requires_split_duplicates(project, make_table):
    table = make_table()
    table.loc[:100, ["x1", "x2"]] = 0
    with pytest.raises(InputError, match=r"split\.duplicates"):
        project.run(table)


def test_duplicates_that_displace_most_training_rows_require_split_duplicates(project):
    table = make_integer_table((10, 10), 1000).assign(day=range(1000))
    with pytest.raises(InputError, match=r"split\.duplicates"):
        project.run(table, split={"time": "day"})


@pytest.mark.parametrize(("case", "expected_count"), [("merge", 100), ("keep", 0)])
def test_duplicates_follow_data_case(project, case, expected_count):
    table = make_integer_table((10**6,), 100).assign(tree=["oak", "elm"] * 50)
    table = pd.concat([table, table.assign(tree=table.tree.str.title())])
    labels = project.run(table, "split_labels", data={"case": case}).labels
    assert (
        np.count_nonzero(labels.get("first_copy", np.arange(200)) != np.arange(200))
        == expected_count
    )
