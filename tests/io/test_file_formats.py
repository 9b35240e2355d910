"""Every file format gives the result of the equivalent CSV file."""

import gzip
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from rocwise.core.errors import InputError
from rocwise.core.schema import ReadOptions
from rocwise.io.formats import expand_pattern, open_table

CLEAN_PATH = Path(__file__).parents[1] / "cases/predictions/baseline.csv"


@pytest.fixture
def evaluate_file(run_command):
    return lambda path, *arguments: run_command("evaluate", path, "--json", *arguments)


@pytest.fixture
def expected(evaluate_file):
    return evaluate_file(CLEAN_PATH).json


@pytest.fixture
def frame():
    return pd.read_csv(CLEAN_PATH)


def get_class_aucs(document):
    return {name: entry["auc"] for name, entry in document["ovr"]["classes"].items()}


def test_parquet_file_and_directory(evaluate_file, expected, frame):
    frame.astype({"label": "category"}).to_parquet("one.parquet")
    assert evaluate_file("one.parquet").json == expected
    prefixed = frame.add_prefix(".pred_").assign(label=frame.label)
    prefixed.to_parquet("partitioned", partition_cols=["label"])
    Path("partitioned/_SUCCESS").touch()
    assert get_class_aucs(evaluate_file("partitioned").json) == get_class_aucs(expected)


def test_last_format_suffix_selects_the_reader(evaluate_file, expected, frame):
    Path("scores.parquet.csv").write_bytes(CLEAN_PATH.read_bytes())
    frame.to_parquet("scores.parquet.gzip", compression="gzip")
    for name in ("scores.parquet.csv", "scores.parquet.gzip"):
        assert evaluate_file(name).json == expected


def test_workbook_with_a_cover_sheet_and_a_title(evaluate_file, expected, frame):
    workbook = openpyxl.Workbook()
    workbook.active.append(["About this file"])
    sheet = workbook.create_sheet("Scores")
    for row in (["Run 7"], [], list(frame), *frame.to_numpy().tolist()):
        sheet.append([None, *row])
    workbook.save("book.xlsx")
    assert evaluate_file("book.xlsx").json == expected
    workbook.copy_worksheet(sheet)
    workbook.save("book.xlsx")
    assert "--sheet" in evaluate_file("book.xlsx").stderr
    assert evaluate_file("book.xlsx", "--sheet", "Scores").json == expected


@pytest.mark.parametrize("storage_type", ["struct", "list", "text"])
def test_spark_vector_column(evaluate_file, expected, frame, storage_type):
    vectors = frame.drop(columns="label").to_numpy().tolist()
    column = {
        "struct": [{"type": 1, "values": vector} for vector in vectors],
        "list": vectors,
        "text": [*map(str, vectors)],
    }[storage_type]
    labels = pd.factorize(frame.label)[0].astype(float)
    predictions = np.argmax(vectors, axis=1).astype(float)
    table = pa.table({"label": labels, "probability": column, "prediction": predictions})
    pq.write_table(table, "spark.parquet")
    document = evaluate_file("spark.parquet").json
    assert document["classes"] == ["0", "1", "2"]
    assert document["ovr"]["classes"]["1"] == expected["ovr"]["classes"]["cedar"]


def test_damaged_or_missing_file_is_rejected(evaluate_file, frame):
    Path("a.parquet").write_bytes(frame.to_parquet()[:-20])
    Path("a.csv.gz").write_bytes(gzip.compress(CLEAN_PATH.read_bytes())[:-20])
    Path("a.xlsx").write_bytes(CLEAN_PATH.read_bytes())
    assert "truncated" in evaluate_file("a.parquet").stderr
    assert "truncated" in evaluate_file("a.csv.gz").stderr
    assert "damaged" in evaluate_file("a.xlsx").stderr
    assert "nowhere.csv does not exist" in evaluate_file("nowhere.csv").stderr


def test_json_lines_flattens_objects_and_locates_an_invalid_line(tmp_path):
    path, line = tmp_path / "a.jsonl", '{"label": "cat", "scores": {"cat": 0.75}}\n'
    path.write_text(line * 2)
    assert open_table(path, ReadOptions()).read_column("scores.cat").to_pylist() == [0.75] * 2
    path.write_text(line * 2 + '{"label": \n' + line)
    with pytest.raises(InputError, match="line 3"):
        open_table(path, ReadOptions())


def test_npz_columns_are_the_arrays_as_long_as_the_labels(tmp_path):
    path, scores = tmp_path / "a.npz", np.arange(6.0).reshape(3, 2)
    np.savez(path, label=["a", "b", "a"], scores=scores, classes=["a", "b"])
    table = open_table(path, ReadOptions())
    assert table.column_names == ["label", "scores"]
    assert table.read_column("scores").to_pylist() == scores.tolist()
    np.savez(path, label=["a", "b", "a"], scores=scores.T)
    with pytest.raises(InputError, match=r"shape \(2, 3\)"):
        open_table(path, ReadOptions())


def test_pattern_expands_in_natural_order(tmp_path):
    paths = [tmp_path / f"run{number}.csv" for number in (1, 2, 10)]
    for path in paths:
        path.touch()
    assert expand_pattern(tmp_path / "run*.csv") == paths
