"""`rocwise upgrade`, on projects from earlier releases, each with its model and its baseline.

project-1.zip is from rocwise 0.2.0 and project-2.zip from 0.3.0. They never change. Two rows of
their table have equal features, and both releases put those on different sides of the split.
"""

import shutil
from pathlib import Path

import pandas as pd
import pytest
from projects import ROOT, STAGE_NAMES, TRAINING_STAGE_NAMES, Project, run_stages


@pytest.fixture
def project(request, tmp_path):
    """The project in the format that the test's parameter gives, by default format 1."""
    format_version = getattr(request, "param", 1)
    shutil.unpack_archive(ROOT / f"tests/cases/formats/project-{format_version}.zip", tmp_path)
    project = Project(tmp_path)
    project.run("git init --quiet")
    project.commit()
    return project


@pytest.mark.parametrize(
    ("project", "expected_merge_files"), [(1, ["nightly.yml.new"]), (2, [])], indirect=["project"]
)
def test_upgraded_project_predicts_reproduces_and_passes_its_gate(
    project, run_command, expected_merge_files
):
    baseline = Path("baseline/predictions.parquet").read_bytes()
    assert run_command("upgrade").status == 0
    assert [path.name for path in Path().rglob("*.new")] == expected_merge_files
    result = run_command("predict", "data/input/missing_values.csv", "--out", "actual.csv")
    assert result.status == 0, result.stderr
    expected, actual = pd.read_csv("scored.csv"), pd.read_csv("actual.csv")
    pd.testing.assert_frame_equal(actual[expected.columns], expected)
    project.set_parameters(split={"duplicates": "independent"})
    assert project.reproduce() == STAGE_NAMES
    result = run_command("check")
    assert result.status == 0 and result.stdout.startswith("PASS")
    assert Path("baseline/predictions.parquet").read_bytes() == baseline


@pytest.mark.parametrize("project", [1, 2], indirect=True)
def test_table_without_equal_rows_keeps_its_released_split(project, run_command):
    expected = pd.read_parquet("data/labels.parquet", columns=["id", "part"])
    path = Path("data/input/missing_values.csv")
    path.write_text(path.read_text().replace("\n,NA,,", "\n0.5,NA,,", 1))
    run_command("upgrade")
    run_stages("make_data", "split_labels")
    actual = pd.read_parquet("data/labels.parquet", columns=["id", "part"])
    pd.testing.assert_frame_equal(actual, expected)


def test_table_with_equal_rows_gets_an_upgrade_step_that_works(project, run_command, capfd):
    assert "`rocwise check --accept --force`" in run_command("upgrade").stderr
    Path("dvc.lock").unlink()  # the stages run without DVC
    run_stages(*TRAINING_STAGE_NAMES)
    assert "features of 1 row equal an earlier row's" in capfd.readouterr().err
    result = run_command("check")
    assert result.status == 2 and "check.max_lost" in result.stdout
    assert run_command("check", "--accept", "--force").status == 0
    assert run_command("check").status == 0
    assert "split.duplicates" not in run_command("upgrade").stderr


@pytest.mark.parametrize("project", [2], indirect=True)
def test_stage_scripts_from_0_3_0_exit_with_the_upgrade_step(project):
    for name in STAGE_NAMES:
        stderr = project.run(f"python stages/{name}.py", status=1).stderr
        assert stderr.startswith(f"error: stages/{name}.py was written for another rocwise")
        assert "Run `rocwise upgrade`" in stderr
    assert project.run("git status --porcelain").stdout == ""


@pytest.mark.parametrize("project", [1, 2], indirect=True)
def test_edited_script_is_preserved_and_exits_with_the_merge_step(project, run_command):
    project.append_text("stages/roc_ovr.py", "# edited\n")
    assert "Merge stages/roc_ovr.py.new" in run_command("upgrade").stderr
    assert project.read_text("stages/roc_ovr.py").endswith("# edited\n")
    assert "merge stages/roc_ovr.py.new" in project.run("python stages/roc_ovr.py", status=1).stderr


def test_edited_merge_file_stops_the_upgrade_before_any_change(project, run_command):
    project.append_text("dvc.yaml", "# edited\n")
    Path("dvc.yaml.new").write_text("# partly merged\n")
    project.commit()
    result = run_command("upgrade")
    assert result.status == 2 and "dvc.yaml.new has edits" in result.stderr
    assert project.run("git status --porcelain").stdout == ""


def test_data_test_must_be_a_dependency_and_upgrade_adds_it(project, run_command):
    shutil.copy("data/input/missing_values.csv", "test.csv")
    run_command("upgrade")
    project.set_parameters(data={"test": "test.csv"})
    assert "`- ${data.test}`" in project.run("python stages/make_data.py", status=2).stderr
    run_command("upgrade")
    assert "- ${data.test}" in project.read_text("dvc.yaml")
