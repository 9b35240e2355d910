"""`rocwise nightly`: with real git, DVC and a directory remote, and then once for each rule."""

import html
import json
import os
import re
import shutil
import signal
import subprocess
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from markdown_it import MarkdownIt
from projects import ROOT, Project, get_nightly_headline, run_stages
from pytest import approx
from ruamel.yaml import YAML
from scipy.special import softmax
from sklearn.metrics import roc_auc_score

from rocwise.cli import nightly_commands
from rocwise.core.diagnostics import create_warning
from rocwise.pipeline import history, stages, template

pytestmark = pytest.mark.xdist_group("nightly")

CLASS_NAMES = ["café", "猫", "<b>owl"]
HEADLINE_PREFIXES = "PASS", "FAIL", ("CANNOT JUDGE", "ERROR")
MOCK_REPORT_COMMAND = (  # the real stage is the slowest one
    "mkdir reports/figures && cat metrics/ovr.json"
    " | tee reports/summary.md reports/figures/roc.svg > reports/index.html"
)


def make_table(strength=2.0, logit_scale=1.0, row_count=900):
    """Return a predictions table. Every table's logits have the same random errors."""
    class_indices = np.arange(row_count) % 3
    logits = np.random.default_rng(0).normal(size=(row_count, 3))
    logits[np.arange(row_count), class_indices] += strength
    table = pd.DataFrame(softmax(logit_scale * logits, axis=1), columns=CLASS_NAMES)
    site = np.where(np.arange(row_count) % 10, "north", "south")
    return table.assign(id=range(row_count), label=np.array(CLASS_NAMES)[class_indices], site=site)


def assert_consistent_headlines(directory, stdout, status):
    """Assert that `stdout`, the Markdown and the page have one headline, which matches `status`."""
    page = (directory / "reports/check.html").read_text(encoding="utf-8")
    markdown = MarkdownIt().render((directory / "reports/check.md").read_text(encoding="utf-8"))
    page, markdown = (re.sub("</?code>", "`", text) for text in (page, markdown))
    headline = get_nightly_headline(stdout)
    assert headline.startswith(HEADLINE_PREFIXES[status]), stdout
    assert html.unescape(re.search("<h1[^>]*>(.*?)</h1>", page, re.S)[1]) == headline
    redacted = re.sub(r'\bid "\d+"', "id (see the log)", headline)  # Markdown omits row ids
    assert html.unescape(re.search("<strong>(.*?)</strong>", markdown, re.S)[1]) == redacted


def run_nightly(project, status, flags=""):
    stdout = project.run(f"rocwise nightly {flags}", status).stdout
    assert_consistent_headlines(project.directory, stdout, status)
    return stdout


@pytest.fixture(scope="module")
def published_repositories(tmp_path_factory):
    """A project whose scores are in a directory that DVC tracks, with a git and a DVC remote."""
    parent = Project(tmp_path_factory.mktemp("nightly"))
    (parent.directory / "project/raw").mkdir(parents=True)
    project = parent.open_subdirectory("project")
    make_table().to_csv(project.directory / "raw/scores.csv", index=False)
    project.run("git init -q -b main && dvc init -q && dvc config core.analytics false")
    project.run("dvc config core.check_update false && dvc remote add -d store ../store")
    project.run("echo notes > raw/about.txt && dvc add -q raw && dvc push -q")
    project.run("rocwise init . --predictions raw/scores.csv")
    pipeline = YAML().load(project.directory / "dvc.yaml")
    pipeline["stages"]["report"]["cmd"] = MOCK_REPORT_COMMAND
    YAML().dump(pipeline, project.directory / "dvc.yaml")
    project.run("dvc repro && rocwise check --accept")
    project.commit()
    parent.run("git clone -q --bare project origin && git -C project remote add origin ../origin")
    return parent


@pytest.fixture
def project(published_repositories, tmp_path):
    return published_repositories.copy(tmp_path / "copy").open_subdirectory("project")


def test_scheduled_build_uses_pushed_data_and_leaves_a_clean_tree(project):
    """The clone has the line ends and the output encoding of Windows."""
    project.run("git clone -q -c core.autocrlf=true ../origin ../cron")
    cron = Project(project.directory.parent / "cron", PYTHONIOENCODING="cp1252")
    assert b"\r" in (cron.directory / "params.yaml").read_bytes()
    assert b"\r" not in (cron.directory / "stages/roc_ovr.py").read_bytes()
    flags = "--history reports/history.jsonl"
    run_nightly(cron, 0, flags)
    assert (cron.directory / "reports/index.html").exists()
    assert not (cron.directory / "raw").exists()
    cron.run("dvc pull -q raw.dvc")
    stale_content = cron.read_text("raw/scores.csv")

    worse = make_table(strength=1.0)
    worse.to_csv(project.directory / "raw/scores.csv", index=False)
    project.run("dvc add -q raw && git commit -qam worse && git push -q origin main")
    cron.run("git pull -q && mv .dvc/cache ../cache")
    assert "`dvc pull` failed" in run_nightly(cron, 2, flags), "the stale copy was checked"
    project.run("dvc push -q raw.dvc && rm -rf ../cron/.dvc/cache && mv ../cache ../cron/.dvc")
    cron.run("touch raw/scores.csv raw/untracked.txt")
    stdout = run_nightly(cron, 1, flags)
    assert "猫" in stdout and "raw is out of date" in stdout
    assert cron.read_text("raw/scores.csv") == stale_content
    assert (cron.directory / "raw/untracked.txt").exists()
    assert cron.run("git status --porcelain").stdout == ""

    records = [json.loads(line) for line in cron.read_text("reports/history.jsonl").splitlines()]
    assert [record["status"] for record in records] == [0, 2, 1]
    assert records[2]["classes"]["猫"][0] == approx(roc_auc_score(worse.label == "猫", worse["猫"]))


def test_pull_request_is_gated_by_the_baseline_and_rules_of_its_target(project):
    project.run("git switch -q -c request")
    make_table(strength=1.0).to_csv(project.directory / "raw/scores.csv", index=False)
    project.set_parameters(check={"margin": 0.5}, data={"id": "id"})
    project.run("dvc repro -q && rocwise check --accept --force")
    project.commit()
    project.run("git switch -q main && git merge -q --no-ff -m merge request")
    project.run(f"git clone -q --depth 2 file://{project.directory} ../ci")
    ci = Project(project.directory.parent / "ci")
    shutil.copytree(project.directory / "raw", ci.directory / "raw")

    stdout = run_nightly(ci, 1, "--base HEAD^1")
    assert "changes the baseline" in stdout and "check.margin from 0.005 to 0.5" in stdout
    assert re.search(r"data\.id +null +id", stdout)
    assert 'Inputs that changed since the baseline: "raw/scores.csv".' in stdout
    assert re.search(r"Metrics since HEAD\^1\n[\s\S]*ovr_macro +\| 0\.9\d+ +\| 0\.8", stdout)
    assert "fetch the target branch" in run_nightly(ci, 2, "--base origin/trunk")


def read_protected_files(project):
    """Return the content and mode of git's index and of each file that a build must not change."""
    paths = [project.directory / ".git/index", project.directory / ".dvc/config"]
    for path in project.directory.rglob("*"):
        if not {".git", ".dvc", "reports", "__pycache__"} & {*path.parts} and path.is_file():
            paths.append(path)
    return {path: (path.read_bytes(), path.stat().st_mode) for path in paths}


def test_new_data_with_an_old_mtime_fails_every_build_and_no_file_changes(project):
    project.run("dvc config core.autostage true")
    make_table(strength=1.0).to_csv(project.directory / "raw/scores.csv", index=False)
    os.utime(project.directory / "raw/scores.csv", (0, 0))
    expected_files, old_page = (
        read_protected_files(project),
        project.read_text("reports/index.html"),
    )
    for _ in range(2):
        assert "raw has local changes" in run_nightly(project, 1)
        assert read_protected_files(project) == expected_files
    assert (
        project.read_text("reports/figures/roc.svg")
        == project.read_text("reports/index.html")
        != old_page
    )
    assert "load_predictions" not in project.reproduce(), "the build's outputs are in DVC's cache"


@pytest.fixture
def start_build(project):
    """Return a function that starts `nightly` in its own process group."""
    processes = []

    def start_process():
        process = subprocess.Popen(
            ["rocwise", "nightly", "--history", "reports/history.jsonl"],
            cwd=project.directory,
            env=project.environment,
            start_new_session=True,
        )
        processes.append(process)
        return process

    yield start_process
    for process in processes:
        if process.poll() is None:
            os.killpg(process.pid, signal.SIGKILL)
            process.wait()


def add_blocking_stage(project):
    """Add a stage that creates the first returned path, then waits until the second exists."""
    started_path, resume_path = (
        project.directory.parent / "started",
        project.directory.parent / "resume",
    )
    pipeline = YAML().load(project.directory / "dvc.yaml")
    pipeline["stages"]["block"] = {
        "cmd": f"touch {started_path}; until test -e {resume_path}; do sleep 0.1; done",
        "deps": ["data/predictions.parquet"],
    }
    YAML().dump(pipeline, project.directory / "dvc.yaml")
    return started_path, resume_path


def wait_for_path(path, process, timeout=120):
    deadline = time.monotonic() + timeout
    while not path.exists():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.05)


def test_a_killed_build_changes_no_file_and_concurrent_builds_lose_nothing(project, start_build):
    started_path, resume_path = add_blocking_stage(project)
    project.run("dvc config core.autostage true")
    make_table(strength=1.0).to_csv(project.directory / "raw/scores.csv", index=False)
    project.commit()
    expected_files = read_protected_files(project)
    killed = start_build()
    wait_for_path(started_path, killed)
    os.killpg(killed.pid, signal.SIGKILL)
    killed.wait()
    assert read_protected_files(project) == expected_files

    started_path.unlink()
    builds = start_build(), start_build()
    wait_for_path(started_path, builds[0])
    project.run("echo '# edited during the build' >> raw.dvc")
    resume_path.touch()
    assert [build.wait(timeout=120) for build in builds] == [1, 1]
    assert len(project.read_text("reports/history.jsonl").splitlines()) == 2
    assert project.read_text("raw.dvc").endswith("# edited during the build\n")
    assert project.run("git status --porcelain").stdout == " M raw.dvc\n"
    assert not list(project.directory.glob(".dvc/tmp/**/dvc.yaml")), "a temporary copy remains"


def test_inputs_are_linked_and_may_be_outside_the_repository(project):
    (project.directory.parent / "extra.txt").write_text("external")
    original_path = project.directory / "raw/scores.csv"
    pipeline = YAML().load(project.directory / "dvc.yaml")
    pipeline["stages"]["inspect"] = {
        "cmd": f"test raw/scores.csv -ef {original_path} && cat ../extra.txt >> log",
        "deps": ["raw", "../extra.txt"],
        "outs": [{"log": {"persist": True}}],
    }
    YAML().dump(pipeline, project.directory / "dvc.yaml")
    (project.directory / "log").write_text("original")
    expected_files = read_protected_files(project)
    run_nightly(project, 0)
    assert read_protected_files(project) == expected_files


def test_absolute_path_to_tracked_data_is_rejected(project):
    project.set_parameters(data={"path": str(project.directory / "raw/scores.csv")})
    assert "Use a relative path" in run_nightly(project, 2)


def test_nightly_writes_nothing_outside_a_project(run_command):
    Project(Path()).run("git init -q && mkdir reports && echo original > reports/check.md")
    result = run_command("nightly", "--history", "reports/history.jsonl")
    assert result.status == 2 and "not a rocwise project" in result.stderr
    assert [path.read_text() for path in Path("reports").iterdir()] == ["original\n"]


def test_concurrent_appends_to_a_shared_history_keep_every_record(tmp_path):
    path = tmp_path / "history.jsonl"
    now = datetime.now(UTC)
    records = [history.BuildRecord(now, None, 0, str(index), None) for index in range(24)]
    with ThreadPoolExecutor(8) as executor:
        list(executor.map(history.append_record, [path] * len(records), records))
    assert sorted(int(record.headline) for record in history.read_history(path)) == [*range(24)]


@pytest.mark.parametrize(
    ("restored_key", "mock_gh", "is_saved"),
    [
        ("rocwise-history-1-1", "exit 1", True),
        ("", "echo 0", True),
        ("", "echo 3", False),
        ("", "exit 1", False),
    ],
    ids=["restored", "first run", "failed download", "API unavailable"],
)
def test_the_workflow_saves_only_a_complete_history(tmp_path, restored_key, mock_gh, is_saved):
    job = YAML().load(template.render_workflow(Path()))["jobs"]["check"]
    steps = {step.get("name"): step for step in job["steps"]}
    step = steps["Verify the history"]
    assert f"steps.{step['id']}.outputs.complete == 'true'" in steps["Keep the history"]["if"]
    (tmp_path / "step.sh").write_text(f"gh() {{ {mock_gh}; }}\n{step['run']}")
    runner = Project(tmp_path, RESTORED_KEY=restored_key, GITHUB_OUTPUT="output")
    stdout = runner.run("touch output && bash -e step.sh").stdout
    assert (runner.read_text("output") == "complete=true\n") == is_saved
    assert ("::warning::" in stdout) != is_saved


@pytest.fixture
def run_build(run_command, monkeypatch):
    """Return a function that runs `nightly` on a table, with in-process stages instead of DVC."""

    @contextmanager
    def reproduce_in_process():
        run_stages("load_predictions")
        yield []

    def run_with_table(table, *flags, **rules):
        table.to_csv("scores.csv", index=False)
        values = {"data": {"path": "scores.csv"}, "report": {"by": "site"}, "check": rules}
        Path("params.yaml").write_text(json.dumps(values))
        return run_command("nightly", *flags)

    monkeypatch.setattr(nightly_commands, "reproduce_in_copy", reproduce_in_process)
    monkeypatch.setattr(nightly_commands, "run_dvc", lambda *_, **__: "")
    Path("stages").mkdir()
    shutil.copy(ROOT / "stages/_source.py", "stages")
    assert "no baseline" in run_with_table(make_table()).stdout
    assert run_command("check", "--accept").status == 0
    return run_with_table


BASE_TABLE, BETTER_TABLE = make_table(), make_table(strength=2.3)
WORSE_SLICE_TABLE = make_table(strength=3.0).where(
    BASE_TABLE.site == "north", make_table(strength=0.0)
)
SCENARIOS = {
    "unchanged": (0, BASE_TABLE, {}),
    "a decrease within the margin": (
        0,
        make_table(strength=1.9),
        {"margin": 0.1, "metrics": {}},
    ),
    "margin": (1, make_table(strength=1.0), {}),
    "min_auc": (1, BASE_TABLE, {"min_auc": 0.999}),
    "recall": (1, BASE_TABLE.assign(猫=BASE_TABLE["猫"] / 1000), {}),
    "log loss": (1, make_table(logit_scale=20), {}),
    "slice": (1, WORSE_SLICE_TABLE, {}),
    "missing class": (1, BASE_TABLE.drop(columns="猫")[BASE_TABLE.label != "猫"], {"max_lost": 1}),
    "better, satisfied": (0, BETTER_TABLE, {"require": "better"}),
    "better, not satisfied": (1, BASE_TABLE, {"require": "better"}),
    "non-inferior": (1, BASE_TABLE.assign(id=BASE_TABLE.id + 900), {"require": "non-inferior"}),
    "missing rows": (2, BASE_TABLE[:450], {}),
    "few rows": (2, make_table(row_count=9).assign(id=range(900, 909)), {"max_lost": 1}),
    "other labels": (2, BASE_TABLE.assign(id=np.roll(BASE_TABLE.id, 1)), {}),
    "broken pipeline": (2, BASE_TABLE.drop(columns="label"), {}),
    "mistyped rule": (2, BASE_TABLE, {"margn": 0.1}),
}


@pytest.mark.parametrize("scenario", SCENARIOS)
def test_headline_of_every_output_matches_the_exit_status(run_build, scenario):
    status, table, rules = SCENARIOS[scenario]
    result = run_build(table, "--summary", "job.md", **rules)
    assert result.status == status, result.stdout
    assert_consistent_headlines(Path(), result.stdout, status)
    assert Path("job.md").read_bytes() == Path("reports/check.md").read_bytes()


def test_new_warning_is_inconclusive_in_every_output(run_build, monkeypatch):
    load_predictions = stages.load_predictions
    diagnostics = (create_warning("target_leakage", columns=["x1"]),)
    monkeypatch.setattr(
        stages,
        "load_predictions",
        lambda *arguments: replace(load_predictions(*arguments), diagnostics=diagnostics),
    )
    result = run_build(BASE_TABLE)
    assert result.status == 2 and '"x1"' in result.stdout
    assert_consistent_headlines(Path(), result.stdout, 2)


def test_the_history_shows_verdicts_intervals_and_accepted_baselines(run_build, run_command):
    flags = "--history", "reports/history.jsonl"
    assert run_command("history").status == 2
    run_build(BASE_TABLE, *flags)
    run_build(BASE_TABLE.drop(columns="label"), *flags)
    run_build(BETTER_TABLE, *flags)
    run_command("check", "--accept")
    run_build(BASE_TABLE, *flags)
    assert 'id="trend"' in Path("reports/check.html").read_text(encoding="utf-8")

    stdout = run_command("history", "--report", "trend.html").stdout
    assert stdout.startswith("4 builds: 2 passed, 1 failed, 1 had no verdict.")
    verdicts = re.findall(r"(new +)?(PASS|FAIL|ERROR)", stdout)
    assert [(bool(new), word) for new, word in verdicts] == [
        (False, "PASS"),
        (False, "ERROR"),
        (False, "PASS"),
        (True, "FAIL"),
    ]
    auc = roc_auc_score(BETTER_TABLE.label == "猫", BETTER_TABLE["猫"])
    low, high = re.search(rf"{auc:.4f} \((\S+) to (\S+)\)", stdout).groups()
    assert float(low) < auc < float(high)
    assert "&lt;b&gt;owl" in Path("trend.html").read_text(encoding="utf-8")


def test_history_is_not_appended_to_an_unrelated_file(run_build):
    Path("other.jsonl").write_text('{"label": "a"}\n')
    result = run_build(BASE_TABLE, "--history", "other.jsonl")
    assert result.status == 2 and "other.jsonl, line 1" in result.stdout
    assert Path("other.jsonl").read_text() == '{"label": "a"}\n'
