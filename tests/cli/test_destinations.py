"""No flag that names an output can damage an input, a baseline or a project's own files."""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from projects import ROOT

from rocwise.common.errors import InputError
from rocwise.io.files import write_text

SCORES = ROOT / "tests/cases/predictions/baseline.csv"
WRITERS = [
    "evaluate old.csv --report",
    "evaluate old.csv --rows",
    "compare new.csv old.csv --report",
    "compare old.csv new.csv --rows",
    "check old.csv new.csv --report",
    "thresholds old.csv --specificity 0.9 --out",
    "predict old.csv --out",
]
NIGHTLY = ["nightly --summary", "nightly --history"]


def contents():
    return {path: path.is_file() and path.read_bytes() for path in Path().rglob("*")}


@pytest.fixture
def refused(command):
    """Lay out a project, and return a check that a command stops and changes nothing."""
    for name in ("old.csv", "new.csv", "raw/table.csv", "raw/test.csv", "data/input/more.csv"):
        Path(name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(SCORES, name)
    for name in ("baseline/predictions.parquet", "kept.parquet"):
        assert command("check", name, "old.csv", "--accept").status == 0
    for name in ("stages/_source.py", "metrics/ovr.json", "dvc.yaml", ".dvc/config"):
        write_text(Path(name), "mine")
    write_text(Path("params.yaml"), "data: {path: raw/table.csv}")

    def check(line, output):
        before = contents()
        outcome = command(*line.split(), output)
        assert outcome.status == 2 and str(output) in outcome.err, outcome.err
        assert contents() == before

    return check


@pytest.mark.parametrize("line", WRITERS)
def test_no_other_name_for_an_input_is_written(refused, line):
    suffix = ".html" if line.endswith("report") else ".csv"
    Path(f"soft{suffix}").symlink_to("old.csv")
    Path(f"hard{suffix}").hardlink_to("old.csv")
    Path("here").symlink_to(".")
    for name in ("old.csv", "nodir/../old.csv", "here/old.csv", f"soft{suffix}", f"hard{suffix}"):
        refused(line, name)


@pytest.mark.parametrize("line", WRITERS + NIGHTLY)
def test_a_project_keeps_its_files(refused, line):
    for name in (
        "raw/table.csv",
        "nodir/../raw/table.csv",
        "data/input/more.csv",
        "data/predictions.parquet",
        "baseline/predictions.parquet",
        "kept.parquet",
        "metrics/ovr.json",
        "params.yaml",
        ".dvc/config",
        "raw",
    ):
        refused(line, name)


def test_a_project_is_known_from_outside_it(refused, monkeypatch, tmp_path):
    write_text(Path("params.yaml"), "data: {test: raw/test.csv}")
    monkeypatch.chdir("data")
    refused("predict ../old.csv --out", "../raw/test.csv")
    assert (tmp_path / "raw/test.csv").read_bytes() == SCORES.read_bytes()


def test_outputs_spare_each_other_and_the_files_of_a_pattern(refused):
    refused("evaluate old.csv --report both --rows", "both")
    refused("evaluate *.csv --rows", "new.csv")
    refused("nightly --summary", "new.csv")
    refused("compare a.csv b.csv --truth old.csv --truth new.csv --rows", "new.csv")


def test_accept_replaces_no_table_by_a_path_through_a_missing_folder(refused, command):
    shutil.copy(ROOT / "tests/cases/predictions/labels_int_parquet.parquet", "table.parquet")
    before = contents()
    assert command("check", "nodir/../table.parquet", "old.csv", "--accept").status == 2
    assert contents() == before
    with pytest.raises(InputError, match="could not be written"):
        write_text(Path("nodir/../old.csv"), "")


def test_an_earlier_output_is_replaced_beside_another_tools_parameters(command):
    write_text(Path("params.yaml"), "data: {path: out}")
    write_text(Path("out/page.html"), '<p class="eyebrow"><b>rocwise</b> earlier</p>')
    assert command("evaluate", SCORES, "--report", "out/page.html").status == 0
    assert "cedar" in Path("out/page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("line", WRITERS)
def test_unrelated_file_with_the_output_suffix_is_not_replaced(refused, line):
    table = pd.DataFrame({"id": [1], "label": ["a"], "predicted": ["b"], "a": [0.4], "b": [0.6]})
    table.to_csv("test.csv", index=False)
    table.to_csv("test.tsv", index=False, sep="\t")
    table.to_parquet("test.parquet")
    Path("truncated.parquet").write_bytes(b"PAR1")
    Path("binary.csv").write_bytes(bytes(range(255, 0, -1)))
    Path("quoted.csv").write_text('"id","label","predicted","age","city"\n1,"a","b",30,"Oslo"\n')
    Path("config.json").write_text('{"thresholds": {"cpu": 0.9}, "port": 80}')
    Path("index.html").write_text("<!doctype html><p>Notes on rocwise</p>")
    for name in (
        "test.csv",
        "test.tsv",
        "test.parquet",
        "truncated.parquet",
        "binary.csv",
        "quoted.csv",
        "config.json",
        "index.html",
    ):
        refused(line, name)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
@pytest.mark.parametrize("line", [line for line in WRITERS if not line.startswith("predict")])
def test_command_replaces_an_empty_file_and_its_own_output(command, line, suffix):
    for name in ("old.csv", "new.csv"):
        shutil.copy(SCORES, name)
    output_path = Path(f"output{suffix}")
    output_path.touch()
    for _ in range(2):
        previous_inode = output_path.stat().st_ino
        assert command(*line.split(), output_path).status == 0
        assert output_path.stat().st_ino != previous_inode


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".parquet"])
def test_predict_replaces_its_own_output_and_other_commands_do_not(command, suffix):
    shutil.unpack_archive(ROOT / "tests/cases/formats/project-1.zip")
    # The archive's scored.csv is an output of release 0.2.0.
    output_path = Path(f"scored{suffix}")
    for _ in range(2):
        outcome = command("predict", "data/input/missing_values.csv", "--out", output_path)
        assert outcome.status == 0, outcome.err
    expected = output_path.read_bytes()
    assert command("evaluate", SCORES, "--rows", output_path).status == 2
    assert output_path.read_bytes() == expected
