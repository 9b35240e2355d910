"""check.predictions, in a DVC repository that has no generated stages."""

import json
import re
import shlex
from pathlib import Path

import pytest
from factories import BASE_FRAME, WORSE_FRAME, make_frame
from projects import ROOT, Project

pytestmark = pytest.mark.xdist_group("own_pipeline")

FILES = {
    "params.yaml": """\
data: {test_frac: 0.2, scale: true}
train:
  depth: 6
report: {title: Trees}
database: {password: swordfish}
""",
    "dvc.yaml": """\
stages:
  train:
    cmd: sh train.sh ${train.depth}
    deps: [train.sh, raw]
    params: [data.test_frac]
    outs: [eval]
""",
    "train.sh": "mkdir eval && cp raw/depth$1.csv eval/scores.csv\n",
    ".gitignore": "/reports\n",
}


@pytest.fixture(scope="module")
def walkthrough(tmp_path_factory):
    """The project after the commands of docs/own-pipeline.md, and their standard output."""
    project = Project(tmp_path_factory.mktemp("own"))
    for name, text in FILES.items():
        (project.directory / name).write_text(text)
    (project.directory / "raw").mkdir()
    for depth, frame in (6, BASE_FRAME), (2, WORSE_FRAME):
        frame = frame.rename(columns={"label": "species", "id": "specimen"})
        frame.to_csv(project.directory / f"raw/depth{depth}.csv", index=False)
    project.run("git init -q -b main && dvc init -q && dvc config core.analytics false")
    project.run("dvc config core.check_update false && dvc repro -q")
    project.commit()
    page = (ROOT / "docs/own-pipeline.md").read_text(encoding="utf-8")
    commands = "\n".join(re.findall(r"^```sh\n(.*?)^```", page, re.M | re.S))
    return project, project.run(f"bash -ec {shlex.quote(commands)}").stdout


@pytest.fixture
def project(walkthrough, run_command, monkeypatch, tmp_path):
    """A copy, which is the working directory of `run_command`."""
    copy = walkthrough[0].copy(tmp_path / "copy")
    monkeypatch.chdir(copy.directory)
    return copy


def test_documented_commands_stop_a_worse_model(walkthrough):
    project, stdout = walkthrough
    patterns = [
        r"^Stored 900 rows",
        r"^Worse",
        r"train\.depth +6 +2",
        r"^FAIL",
        r"^stopped with status 1",
        r"^FAIL",
        r"^The baseline and the rules are those of main\.\nstopped with status 1",
        r"^1 build: 0 passed, 1 failed",
        r"check\.margin.* train\.depth from 6 to 2 +none$",
    ]
    assert re.search(r"[\s\S]*".join(patterns), stdout, re.M), stdout
    assert project.run("git status --porcelain").stdout == ""
    baseline = (project.directory / "baseline/predictions.parquet").read_bytes()
    assert b"test_frac" in baseline and b"swordfish" not in baseline
    assert project.directory.name.encode() not in baseline


def test_commit_from_before_the_gate_is_read_with_the_current_settings(project, run_command):
    result = run_command("compare", "main~1", "main", "--json")
    assert result.json["shared_rows"] == 900 and result.json["accuracy"]["diff"] == 0
    project.run("rm -rf .dvc/cache")
    assert "not in DVC's cache" in run_command("compare", "main").stderr


def test_stale_predictions_are_rejected(project, run_command):
    project.set_parameters(train={"depth": 6})
    assert "the command of the stage train changed" in run_command("check").stderr
    project.set_parameters(train={"depth": 2}, data={"test_frac": 0.3})
    assert "data.test_frac = 0.2" in run_command("check").stderr
    project.set_parameters(data={"test_frac": 0.2})
    project.append_text("train.sh", "# edited\n")
    assert "train.sh is not what dvc.lock records" in run_command("check", "--accept").stderr


def test_nightly_quotes_the_error_of_a_stage(project, run_command):
    Path("train.sh").write_text(
        "echo epoch 1; echo 'error: the id \"r7\" has no label' >&2; exit 3"
    )
    result = run_command("nightly")
    assert result.status == 2
    assert result.stdout.endswith('ERROR: The stage "train" failed: the id "r7" has no label\n')
    markdown = project.read_text("reports/check.md")
    assert "has no label" in markdown and "r7" not in markdown

    Path("reports/check.md").write_text("our notes")
    assert "Move it first" in run_command("nightly").stderr
    assert project.read_text("reports/check.md") == "our notes"


def test_pattern_has_one_run_in_each_file_at_any_commit(project, run_command):
    for seed in range(3):
        make_frame(seed=seed).to_csv(f"raw/seed{seed}.csv", index=False)
    Path("train.sh").write_text("mkdir eval && cp raw/seed*.csv eval")
    project.set_parameters(check={"predictions": "eval/seed*.csv", "columns": {}})
    project.run("dvc repro -q")
    project.commit()
    result = run_command("check", "--json")
    assert sorted(result.json["changed_inputs"]) == ["raw", "train.sh"]
    assert "of 3 runs" in run_command("check", "--accept", "HEAD", "--force").stdout
    assert run_command("check").status == 0


def test_commit_is_read_from_a_subdirectory(run_command, monkeypatch, tmp_path):
    Path("model").mkdir()
    project = Project(tmp_path / "model")
    project.run("git init -q .. && dvc init -q --subdir")
    project.append_text(".dvc/config", "[core]\nanalytics = false\ncheck_update = false\n")
    monkeypatch.chdir("model")
    BASE_FRAME.drop(columns="label").to_csv("raw.csv", index=False)
    BASE_FRAME[["id", "label"]].to_csv("truth.csv", index=False)
    parameters = "depth: 1\ncheck: {predictions: scores.csv, columns: {truth: truth.csv}}"
    Path("params.yaml").write_text(parameters)
    stage = {"cmd": "cp raw.csv scores.csv", "deps": ["raw.csv"], "outs": ["scores.csv"]}
    Path("dvc.yaml").write_text(json.dumps({"stages": {"copy": stage | {"params": ["depth"]}}}))
    project.reproduce()
    project.commit()
    assert run_command("check", "HEAD", "--json").json["changed_inputs"] == []
    Path("params.yaml").write_text(parameters.replace("depth: 1", "depth: 2"))
    project.commit()
    assert "of HEAD are out of date" in run_command("compare", "HEAD~1", "HEAD").stderr


def test_column_settings_default_to_the_data_section(run_command):
    def set_data(**data):
        values = {"data": data, "check": {"predictions": "scores.csv"}}
        Path("params.yaml").write_text(json.dumps(values))

    BASE_FRAME.rename(columns={"label": "species"}).to_csv("scores.csv", index=False)
    set_data(label="species", test_frac=0.2)
    assert run_command("check", "--accept").status == 0
    assert run_command("check", "--history", "history.jsonl").status == 0
    set_data(label="species", scale=True)
    assert "set check.columns" in run_command("check").stderr
