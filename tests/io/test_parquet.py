"""Parquet files and directories are read in order and without loss, or are rejected."""

import json
import os
import pickle
import platform
from pathlib import Path

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import roc_auc_score

import rocwise
from rocwise.core import limits
from rocwise.core.errors import InputError
from rocwise.core.schema import ReadOptions
from rocwise.io.formats import open_table
from rocwise.io.parquet import FORMAT, ParquetTable, read_record, write_parquet

SCORE_FLAGS = "--score", "risk", "--positive", "1", "--json"


@pytest.fixture
def predictions():
    """Scores whose order float32 cannot represent, and whose bytes occur once in a file."""
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=600)
    return pa.table({"label": labels, "risk": 1 - 1e-9 * rng.random(600) / (1 + 2 * labels)})


def write_directory(tables, name_template="part.{}.parquet", **options):
    for index, table in enumerate(tables):
        path = Path("parts", name_template.format(index))
        path.parent.mkdir(parents=True, exist_ok=True)
        pq.write_table(table, path, **options)


def flip_bit(path, value):
    content = bytearray(path.read_bytes())
    content[content.index(np.float64(value).tobytes()) + 5] ^= 1
    path.write_bytes(content)


def assert_auc_matches(result, *tables):
    labels, scores = (np.concatenate([t[name] for t in tables]) for name in ("label", "risk"))
    actual = result.json["ovr"]["classes"]["1"]["auc"]
    assert actual == pytest.approx(roc_auc_score(labels, scores), abs=1e-12)


@pytest.mark.parametrize("name_template", ["part.{}.parquet", "day={}/part.0.parquet"])
def test_directory_is_read_in_natural_order(run_command, predictions, name_template):
    write_directory([predictions.slice(start, 50) for start in range(0, 600, 50)], name_template)
    table = open_table(Path("parts"), ReadOptions())
    assert table.read_column("risk").to_pylist() == predictions["risk"].to_pylist()
    if "day" in name_template:
        assert table.read_column("day").to_pylist() == [str(row // 50) for row in range(600)]


def test_float32_first_file_does_not_round_later_files(run_command, predictions):
    first = predictions[:10].cast(pa.schema({"label": pa.int8(), "risk": pa.float32()}))
    write_directory([first, predictions[10:]])
    assert_auc_matches(run_command("evaluate", "parts", *SCORE_FLAGS), first, predictions[10:])


@pytest.mark.parametrize("empty_type", [pa.null(), pa.float32(), pa.int64(), pa.string(), None])
def test_empty_first_file_does_not_determine_the_schema(run_command, predictions, empty_type):
    schema = pa.schema(dict.fromkeys(predictions.column_names, empty_type) if empty_type else {})
    write_directory([schema.empty_table(), predictions])
    assert_auc_matches(run_command("evaluate", "parts", *SCORE_FLAGS), predictions)


def test_labels_may_be_integers_text_or_categories_in_different_files(run_command, predictions):
    text = predictions["label"].cast(pa.string())
    variants = [predictions["label"], text, text.dictionary_encode()]
    tables = [predictions.set_column(0, "label", labels) for labels in variants]
    write_directory([table.slice(200 * index, 200) for index, table in enumerate(tables)])
    assert_auc_matches(run_command("evaluate", "parts", *SCORE_FLAGS), predictions)


def test_incompatible_column_types_are_rejected(run_command, predictions):
    write_directory([predictions, pa.table({"label": [1], "risk": [[0.2, 0.8]]})])
    result = run_command("evaluate", "parts", *SCORE_FLAGS)
    assert result.status == 2
    assert all(text in result.stderr for text in ("risk", "part.0.parquet", "part.1.parquet"))


@pytest.mark.parametrize("source", ["parts", "parts/part.0.parquet"])
def test_page_checksum_mismatch_is_rejected(run_command, predictions, source):
    options = {"compression": "none", "use_dictionary": False, "write_statistics": False}
    write_directory([predictions], write_page_checksum=True, **options)
    assert_auc_matches(run_command("evaluate", source, *SCORE_FLAGS), predictions)
    flip_bit(Path("parts/part.0.parquet"), predictions["risk"][7].as_py())
    result = run_command("evaluate", source, *SCORE_FLAGS)
    assert result.status == 2 and "checksum" in result.stderr
    with pytest.raises(InputError, match="checksum"):  # as a Dask worker receives it
        pickle.loads(pickle.dumps(open_table(Path(source), ReadOptions()))).read_column("risk")


@pytest.fixture
def baseline_path(run_command, predictions):
    pq.write_table(predictions.append_column("patient", [np.arange(600) // 4]), "scores.parquet")
    flags = *SCORE_FLAGS[:-1], "--group", "patient", "--accept"
    assert run_command("check", "baseline.parquet", "scores.parquet", *flags).status == 0
    return Path("baseline.parquet")


def test_stored_baseline_has_page_checksums(run_command, predictions, baseline_path):
    flip_bit(baseline_path, predictions["risk"][7].as_py())
    result = run_command("evaluate", baseline_path)
    assert result.status == 2 and "checksum" in result.stderr


@pytest.mark.parametrize(
    ("field", "value"),
    [("grouped", "yes"), ("notes", 3), ("origin", "other"), ("format", "2"), ("prefix", ...)],
)
def test_record_with_invalid_field_is_rejected(run_command, baseline_path, field, value):
    record = json.loads(pq.read_metadata(baseline_path).metadata[b"rocwise"]) | {field: value}
    record = {name: value for name, value in record.items() if value is not ...}
    table = pq.read_table(baseline_path).replace_schema_metadata({"rocwise": json.dumps(record)})
    pq.write_table(table, baseline_path)
    result = run_command("evaluate", baseline_path)
    assert result.status == 2 and "Traceback" not in result.stderr
    assert "baseline.parquet has invalid" in result.stderr and field in result.stderr


@pytest.mark.parametrize("record", ['{"classes": ["0", ', "[]"])
def test_record_that_is_not_a_json_object_is_rejected(tmp_path, predictions, record):
    pq.write_table(predictions.replace_schema_metadata({"rocwise": record}), tmp_path / "a.parquet")
    with pytest.raises(InputError, match="has invalid"):
        rocwise.load(tmp_path / "a.parquet", score="risk", positive="1")


def test_file_of_another_stage_is_read_as_an_ordinary_table(run_command, predictions):
    record = json.dumps({"format": 2, "folds": 1, "time": None, "notes": []})
    pq.write_table(predictions.replace_schema_metadata({"rocwise": record}), "split.parquet")
    assert_auc_matches(run_command("evaluate", "split.parquet", *SCORE_FLAGS), predictions)


class RenamedRecord(msgspec.Struct):
    """Its attribute names differ from its stored names."""

    class_names: list[str] = msgspec.field(name="classes")
    is_grouped: bool = msgspec.field(name="grouped")


def test_record_round_trips_in_format_3(tmp_path, predictions):
    path, record = tmp_path / "a.parquet", RenamedRecord(["0", "1"], True)
    write_parquet(path, predictions.to_batches(), record)
    stored = json.loads(pq.read_metadata(path).metadata[b"rocwise"])
    assert stored == {"format": 3, "classes": ["0", "1"], "grouped": True}
    assert read_record(ParquetTable(path), RenamedRecord) == record


@pytest.mark.parametrize(
    ("record", "message"),
    [
        ({"classes": ["0", "1"], "grouped": "yes"}, "has invalid"),
        ({"classes": ["0", "1"], "grouped": True, "format": FORMAT + 1}, "newer rocwise"),
    ],
)
def test_corrupt_or_newer_record_is_rejected(tmp_path, predictions, record, message):
    write_parquet(tmp_path / "a.parquet", predictions.to_batches(), record)
    with pytest.raises(InputError, match=message):
        read_record(ParquetTable(tmp_path / "a.parquet"), RenamedRecord)


@pytest.mark.parametrize("name", ["parts", "parts/0.parquet"])
@pytest.mark.parametrize("is_deleted", [False, True])
def test_file_changed_after_load_is_rejected(tmp_path, monkeypatch, name, is_deleted):
    monkeypatch.setattr(limits, "MAX_IN_MEMORY_BYTES", 0)
    path, scores = tmp_path / "parts/0.parquet", np.linspace(0, 1, 40)
    path.parent.mkdir()
    columns = {"label": np.arange(40) // 20, "p0": 1 - scores, "p1": scores}
    pq.write_table(pa.table(columns), path)
    os.utime(path, (0, 0))  # the clock may not advance between two writes
    evaluation = rocwise.load(tmp_path / name)
    pq.write_table(pa.table(columns | {"p0": scores, "p1": 1 - scores}), path)
    if is_deleted:
        path.unlink()
    with pytest.raises(InputError, match="changed after it was opened"):
        evaluation.to_dict()


def test_worker_on_another_host_reads_copy_with_other_time(tmp_path, monkeypatch, predictions):
    pq.write_table(predictions, path := tmp_path / "a.parquet")
    table = pickle.loads(pickle.dumps(ParquetTable(path)))
    os.utime(path, (0, 0))
    monkeypatch.setattr(platform, "node", lambda: "worker")
    assert table.read_column("risk") == predictions["risk"]
