"""This repository's own pipeline, run by DVC."""

import json
import os
import shutil
import signal
import subprocess

import pandas as pd
import pytest
import stage_sources
from projects import (
    EVALUATION_STAGE_NAMES,
    ROOT,
    STAGE_NAMES,
    TRAINING_STAGE_NAMES,
    Project,
    get_nightly_headline,
    parse_started_stages,
)
from pytest import approx
from ruamel.yaml import YAML
from sklearn.metrics import roc_auc_score

from rocwise.pipeline.template import list_outputs

pytestmark = pytest.mark.xdist_group("repository")


@pytest.fixture(scope="module")
def reproduced_project(tmp_path_factory):
    project = Project.from_checkout(tmp_path_factory.mktemp("checkout"))
    assert project.reproduce() == STAGE_NAMES
    assert "??" not in project.run("git status --porcelain").stdout
    project.commit()
    return project


@pytest.fixture
def project(reproduced_project, tmp_path):
    return reproduced_project.copy(tmp_path / "copy")


def test_stage_dependencies_match_their_imports():
    text = (ROOT / "dvc.yaml").read_text(encoding="utf-8")
    assert stage_sources.update_dependencies(text) == text, "run `make deps`"
    assert "constraints.txt" in YAML().load(text)["stages"]["train_ova"]["deps"]


def test_example_metrics_match_sklearn(reproduced_project):
    metrics = reproduced_project.read_metrics()
    rows = pd.read_parquet(reproduced_project.directory / "data/predictions.parquet")
    scores = rows[["apple", "banana", "orange"]]
    assert metrics["ovr_macro"] == approx(0.96, abs=0.015)
    assert metrics["ovr_macro"] == approx(roc_auc_score(rows.label, scores, multi_class="ovr"))
    assert metrics["ovo_macro"] == approx(roc_auc_score(rows.label, scores, multi_class="ovo"))
    pair = rows[rows.label != "banana"]
    assert metrics["orange vs apple"] == approx(roc_auc_score(pair.label == "orange", pair.orange))
    table = pd.read_parquet(reproduced_project.directory / "data/ovo.parquet")
    assert (
        table.set_index(["positive", "negative"]).auc["orange", "apple"]
        == metrics["orange vs apple"]
    )
    assert reproduced_project.reproduce() == []


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("report/assets/page.css", {"report"}),
        ("metrics/ranking.py", {*EVALUATION_STAGE_NAMES}),
        ("training/solver/lbfgs.py", {*TRAINING_STAGE_NAMES, "report"}),
        ("cli/gate_commands.py", set()),
    ],
)
def test_changed_source_makes_only_dependent_stages_stale(project, name, expected):
    project.append_text(f"src/rocwise/{name}", "# changed\n")
    assert project.find_stale_stages() == expected


def test_changed_parameters_make_only_dependent_stages_stale(project):
    project.set_parameters(scheduler="tcp://127.0.0.1:8786", check={"margin": 0.1})
    assert project.find_stale_stages() == set()
    project.set_parameters(scheduler=None, roc={"level": 0.9})
    assert project.reproduce() == EVALUATION_STAGE_NAMES
    project.set_parameters(train={"C": 0.001})
    assert "out of date" in project.run("rocwise check", status=2).stderr
    project.set_parameters(train={"c": 0.001})
    assert "train.c is not a setting" in project.run("dvc repro", status=255).stderr


def test_gate_rejects_stale_predictions(project):
    project.append_text("data/examples/fruit.yaml", "# edited\n")
    assert "fruit.yaml is not what" in project.run("rocwise check", status=2).stderr
    project.run("dvc exp run --quiet -S train.C=0.001 predict && git checkout .")
    assert "out of date" in project.run("rocwise check --accept", status=2).stderr


def test_experiments_are_compared_and_ranked(project):
    project.run("dvc exp run --temp --name blind -S 'data.drop=[x]' roc_ovr roc_ovo")
    project.append_text("src/rocwise/pipeline/roc_stages.py", 'print("source:", __file__)\n')
    process = project.run("dvc exp run --temp -n noisy -S data/examples/fruit.yaml:seed=5 roc_ovr")
    assert ".dvc/tmp/exps" in process.stdout.partition("source:")[2].splitlines()[0]

    stdout = project.run("rocwise compare HEAD blind").stdout
    assert "banana vs apple decreased" in stdout.splitlines()[0] and "data.drop" in stdout
    ranking = json.loads(project.run("rocwise compare HEAD --experiments --json").stdout)
    assert [entry["name"] for entry in ranking["experiments"]] == ["noisy", "blind"]
    assert ranking["experiments"][0]["parameters"].keys() == {"fruit.yaml:seed"}
    assert "ovr_macro" in project.run("dvc metrics diff HEAD blind").stdout
    plots = json.loads(project.run("dvc plots diff HEAD blind --json").stdout)
    points = plots["data"]["roc"][0]["content"]["data"]["values"]
    assert len({(point["class"], point["rev"]) for point in points}) == 6

    shutil.rmtree(project.directory / ".dvc/cache")
    assert "dvc fetch" in project.run("rocwise compare blind", status=2).stderr


def test_nightly_runs_in_a_shallow_clone_without_a_cache(reproduced_project, tmp_path):
    reproduced_project.run(f"git clone --quiet --depth 1 file://$PWD {tmp_path}/clone")
    clone = Project(tmp_path / "clone")
    assert not (clone.directory / ".dvc/cache").exists()
    command = "rocwise nightly --summary ../job.md"
    assert get_nightly_headline(clone.run(command).stdout).startswith("PASS")
    clone.set_parameters(data={"drop": ["y"]})
    assert get_nightly_headline(clone.run(command, status=1).stdout).startswith("FAIL")
    assert (clone.directory / "reports/index.html").exists()
    summary = clone.read_text("../job.md")
    assert all(word in summary for word in ("PASS", "FAIL", "ovr_macro"))


def test_pipeline_recovers_after_each_stage_is_killed_while_writing(project):
    expected = project.read_metrics()
    shutil.rmtree(project.directory / ".dvc/cache")
    for name in list_outputs(project.read_text("dvc.yaml")):
        path = project.directory / name
        (shutil.rmtree if path.is_dir() else os.remove)(path)
    # A stage ends by renaming a complete file. The first time, this kills it and DVC just before.
    hook = project.directory.parent / "sitecustomize.py"
    hook.write_text(
        "import os, pathlib, signal, sys\n"
        "def kill(event, arguments):\n"
        "    if event == 'os.rename' and str(arguments[0]).endswith('.partial'):\n"
        "        flag = pathlib.Path('..', pathlib.Path(sys.argv[0]).stem + '.killed')\n"
        "        if not flag.exists():\n"
        "            flag.touch()\n"
        "            os.killpg(0, signal.SIGKILL)\n"
        "sys.addaudithook(kill)\n"
    )
    environment = project.environment | {"PYTHONPATH": str(hook.parent)}
    for index in range(len(STAGE_NAMES)):  # each run repeats the killed stage, then starts the next
        process = subprocess.run(
            ["dvc", "repro"],
            cwd=project.directory,
            env=environment,
            start_new_session=True,
            capture_output=True,
            encoding="utf-8",
        )
        assert process.returncode == -signal.SIGKILL
        assert parse_started_stages(process.stdout) == STAGE_NAMES[: index + 1][-2:]
    assert project.reproduce() == ["report"]
    assert project.read_metrics() == expected
    assert not list(project.directory.rglob("*.partial"))


def test_actionlint_accepts_the_workflow(reproduced_project):
    if not shutil.which("actionlint") and os.environ.get("CI") != "true":
        pytest.skip("needs actionlint on PATH")
    assert reproduced_project.run("actionlint .github/workflows/nightly.yml").stdout == ""
