"""`rocwise predict`: scoring new rows with the stored model."""

import csv
import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx

from rocwise.core import paths
from rocwise.core.errors import InputError
from rocwise.report.messages import format_diagnostic
from rocwise.training.predict import predict_table

CLASSES = ["birch", "cedar", "maple"]


def collect_messages(project, text, thresholds_path=None):
    """Score the CSV `text`, and return the formatted diagnostics."""
    Path("new.csv").write_text(text)
    diagnostics = predict_table(
        Path("new.csv"), Path("scored.csv"), paths.MODEL, project.config, thresholds_path
    )
    return "\n".join(map(format_diagnostic, diagnostics))


@pytest.mark.parametrize("output_name", ["out.csv", "out.tsv", "out.parquet"])
def test_columns_are_matched_by_name_and_output_can_be_evaluated(
    project, make_table, run_command, output_name
):
    table = make_table(soil=["clay", "sand", ""] * 80, key=[f"{n:04}" for n in range(240)])
    held_out = project.run(table, data={"id": "key"}).predictions
    new = table.set_index("key", drop=False).loc[held_out.id, ::-1].rename(columns=str.upper)
    scored = project.score_table(new.assign(other="?"), output_name)
    assert list(scored) == ["id", "label", "predicted", *CLASSES]
    assert scored[CLASSES].to_numpy() == approx(project.scores, abs=1e-14)
    assert list(scored.predicted) == list(scored[CLASSES].idxmax(axis=1))
    assert run_command("evaluate", output_name, "--json").json["ovr"]["macro"]["auc"] == approx(
        project.macro_auc
    )


def test_unlabeled_row_is_scored_and_irregular_values_are_counted(project, make_table):
    project.run(make_table(soil=["clay", "sand"] * 120, wet=["yes", "no", "no"] * 80))
    messages = collect_messages(project, "x1,x2,soil,wet\n9,,peat,TRUE\n")
    scored = pd.read_csv("scored.csv")
    assert list(scored) == ["id", "predicted", *CLASSES]
    assert list(scored.predicted) == ["cedar"]
    assert 'imputed from the training rows: 1 in "x2".' in messages
    assert 'scored without it: 1 in "soil".' in messages


def test_category_codes_match_when_saved_as_floats(project, make_table):
    table = make_table(site=[1, 2, 3, 4] * 60)
    project.run(table, data={"categorical": ["site"]})
    assert project.score_table(table.astype({"site": float})).equals(project.score_table(table))


@pytest.mark.parametrize(
    ("text", "output_name", "message"),
    [
        ("x1,x_2\n1,2\n", "out.csv", 'needs: "x2". Add it, or rename one of "x_2"'),
        ("x1,x2\n1,2\n3,four\n", "out.csv", 'line 3: the column "x2" has "four"'),
        ("x1,x2\n1,2\n", "new.csv", "would overwrite"),
        ("x1,x2\n1,2\n", "table.csv", "would overwrite"),
        ("x1,x2\n1,2\n", "models/ova/out.csv", "would overwrite"),
        ("x1,x2\n1,2\n", "out.xlsx", "Name a .csv, .tsv or .parquet file"),
    ],
)
def test_input_error_leaves_every_file_unchanged(project, make_table, text, output_name, message):
    project.run(make_table())
    Path("out.csv").write_text("earlier scores")
    Path("new.csv").write_text(text)
    before = {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}
    with pytest.raises(InputError, match=message):
        project.score_table(text, output_name)
    assert {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()} == before


def test_csv_output_escapes_spreadsheet_formulas(project, make_table, run_command):
    table = make_table(id=[f"@{n}" for n in range(240)])
    table["label"] = table.label.map({"birch": "=1+1", "cedar": "-1", "maple": "+A1"})
    project.run(table).score_table(table)
    with Path("scored.csv").open() as file:
        values = np.ravel(list(csv.reader(file)))
    assert {value for value in values if value[0] in "=+-@"} == {"-1"}
    assert len(run_command("evaluate", "scored.csv", "--json").json["classes"]) == 3
    assert "=1+1" in project.score_table(table, "scored.parquet")


def test_category_matches_case_insensitively_unless_ambiguous(project, make_table):
    project.run(make_table(soil=["clay", "Peat", "peat", "sand"] * 60), data={"case": "keep"})
    soils = ["clay", "CLAY", "PEAT", "chalk"]
    scores = project.score_table("x1,x2,soil\n" + "".join(f"1,1,{soil}\n" for soil in soils)).birch
    assert scores[0] == scores[1] != scores[2] == scores[3]


def test_invalid_value_hint_does_not_suggest_dropping_the_column(project, make_table):
    with pytest.raises(InputError, match=r"line 2.*Correct it, or empty the cell\.$"):
        project.run(make_table()).score_table("x1,x2\nabout 1,2\n")


def make_income_table(make_table, format_income):
    table = make_table(income=np.random.default_rng(0).integers(300, 9000, 240))
    return table.assign(income=table.income.map(format_income))


def test_number_format_follows_training_regardless_of_other_rows(project, make_table):
    project.run(make_income_table(make_table, lambda n: f"{n:,},00".replace(",", ".", n > 999)))

    def score_first_row(incomes):
        text = "x1;x2;income\n" + "".join(f"1;1;{income}\n" for income in incomes)
        return project.score_table(text).birch[0]

    # The files are equally long, since the last digit of a matrix product depends on its shape.
    expected, ambiguous_only, with_comma, with_point = map(
        score_first_row, (["2500"] * 3, ["2.500"] * 3, ["2.500", "727", "1.234,5"], ["2500.0"] * 3)
    )
    assert expected == ambiguous_only == with_comma == with_point
    with pytest.raises(InputError, match=r'line 2.*"2\.500", which is ambiguous.*--decimal'):
        project.score_table("x1;x2;income\n1;1;2.500\n1;1;0.5\n")


def test_decimal_point_from_training_is_retained(project, make_table):
    project.run(make_income_table(make_table, lambda n: n / 1000))
    expected = project.score_table("x1;x2;income\n1;1;2.5\n").birch[0]
    assert project.score_table("x1;x2;income\n1;1;2.500\n1;1;7\n").birch[0] == expected
    assert project.score_table("x1;x2;income\n1;1;2,5\n").birch[0] == expected
    with pytest.raises(InputError, match="ambiguous"):
        project.score_table("x1;x2;income\n1;1;2.500\n1;1;1.234.567\n")


def test_date_format_follows_training(project, make_table):
    project.run(make_table(born=pd.date_range("1930", "1990", 240).strftime("%m/%d/%y")))
    date_texts = ("1945-01-02", "01/02/45", "01/02/1945", "16439", "2 Jan 45")
    assert (
        len({project.score_table(f"x1,x2,born\n1,1,{value}\n").birch[0] for value in date_texts})
        == 1
    )
    with pytest.raises(InputError, match=r'line 2.*"01/02/45", which is ambiguous.*--dates'):
        project.score_table("x1,x2,born\n1,1,01/02/45\n1,1,31/01/45\n")


def test_different_unit_is_rejected_and_different_scale_is_reported(project, make_table):
    project.run(make_income_table(make_table, lambda n: f"{2 + n / 2000:.1f} kg"))
    assert collect_messages(project, "x1,x2,income\n1,1,3.5\n1,1,3.5KG\n1,1,7\n") == ""
    assert pd.read_csv("scored.csv").birch[:2].nunique() == 1
    messages = collect_messages(project, "x1,x2,income\n1,1,3500\n1,1,0.0035\n1,1,3\n")
    assert 'far outside the training rows\' range: 2 in "income"' in messages
    with pytest.raises(InputError, match=r'"3500 g".*unit is "kg"'):
        project.score_table("x1,x2,income\n1,1,3500 g\n")


def test_class_names_with_signs_round_trip(project, make_table, run_command):
    table = make_table().replace({"birch": "+ve", "cedar": "-ve"})
    project.run(table).score_table(table)
    assert set(run_command("evaluate", "scored.csv", "--json").json["classes"]) == set(table.label)


def test_thresholds_select_best_eligible_class_or_none(project, make_table, run_command):
    scores = project.run(make_table()).score_table(make_table())[CLASSES]
    thresholds = {"birch": scores.birch.median(), "cedar": scores.cedar[5], "maple": None}
    Path("thresholds.json").write_text(json.dumps({"thresholds": thresholds, "level": 0.95}))
    run_command(
        "predict", "new.csv", "--out", "thresholded.parquet", "--thresholds", "thresholds.json"
    )
    thresholded = pd.read_parquet("thresholded.parquet")
    eligible = (
        thresholded[CLASSES]
        .where(thresholded[CLASSES] >= pd.Series(thresholds, dtype=float))
        .dropna(how="all")
    )
    assert thresholded.predicted.dropna().to_dict() == eligible.idxmax(axis=1).to_dict()
    assert 0 < len(eligible) < len(thresholded)
    assert (thresholded.predicted.dropna() != scores.idxmax(axis=1)[eligible.index]).any()

    Path("thresholds.json").write_text('{"thresholds": {"oak": 0.5}}')
    result = run_command(
        "predict", "new.csv", "--out", "thresholded.csv", "--thresholds", "thresholds.json"
    )
    assert 'thresholds for "oak"' in result.stderr


@pytest.mark.parametrize("output_name", ["nodir/../new.csv", "baseline/predictions.parquet"])
def test_command_overwrites_neither_input_nor_baseline(
    project, make_table, run_command, output_name
):
    project.run(make_table()).score_table(make_table())
    assert "Stored" in (accepted := run_command("check", "--accept")).stdout, accepted.stderr
    before = Path(output_name).resolve().read_bytes()
    assert "Choose another name" in run_command("predict", "new.csv", "--out", output_name).stderr
    assert Path(output_name).resolve().read_bytes() == before


def test_command_ignores_params_file_of_another_tool(project, make_table, run_command):
    project.run(make_table()).score_table(make_table())
    Path("params.yaml").write_text("train: {lr: 0.1, epochs: 3}")
    assert run_command("predict", "new.csv", "--out", "out.csv").status == 0


@pytest.mark.parametrize("by_class", [False, True])
def test_moved_rows_without_ids_are_matched_by_features(project, make_table, run_command, by_class):
    def find_held_out_rows(table):
        table = table.sort_values("label", kind="stable") if by_class else table
        return set(table.index[project.run(table).predictions.id])

    before = find_held_out_rows(make_table(1200))
    assert run_command("check", "--accept").status == 0
    for changed in (make_table(1200)[1:], make_table(1200).sample(frac=1, random_state=0)):
        after, verdict = find_held_out_rows(changed), run_command("check", "--json").json
        assert verdict["shared_rows"] == len(before & after) and verdict["status"] == 0


def test_class_without_threshold_is_reported_and_never_predicted(project, make_table):
    (path := Path("thresholds.json")).write_text('{"thresholds": {"birch": 0, "cedar": 0}}')
    messages = collect_messages(project.run(make_table()), make_table().to_csv(index=False), path)
    assert messages == 'thresholds.json has no threshold for "maple", which is never predicted.'
    assert set(pd.read_csv("scored.csv").predicted) == {"birch", "cedar"}
