"""`rocwise init`, from a wheel installed outside the checkout."""

import json
import re
import shutil
import sys
from importlib.metadata import version
from pathlib import Path
from unittest.mock import Mock

import pandas as pd
import pytest
from projects import ROOT, STAGE_NAMES, Project, get_nightly_headline
from pytest import approx
from ruamel.yaml import YAML

from rocwise.core.config import Config, parse_config
from rocwise.io.ordinal import find_class_positions
from rocwise.pipeline.template import render_params

pytestmark = pytest.mark.xdist_group("wheel")

CASES = ROOT / "tests/cases"


@pytest.fixture(scope="module")
def site_directory(tmp_path_factory):
    """The directory in which the wheel is installed, for PYTHONPATH."""
    directory = tmp_path_factory.mktemp("wheel")
    builder = Project(directory)
    builder.run(f"{sys.executable} -m build --no-isolation --outdir . {ROOT}")
    builder.run(f"{sys.executable} -m pip install --no-index --no-deps --target site *.whl")
    return directory / "site"


@pytest.fixture(scope="module")
def reproduced_project(site_directory, tmp_path_factory):
    """A project for a training table, after `dvc repro`."""
    parent = Project(tmp_path_factory.mktemp("table"), PYTHONPATH=str(site_directory))
    assert str(site_directory) in parent.run("python -c 'import rocwise; print(rocwise)'").stdout
    parent.run(f"rocwise init trees --data {CASES}/training/missing_values.csv")
    project = parent.open_subdirectory("trees")
    assert project.reproduce() == STAGE_NAMES
    return project


@pytest.fixture
def project(reproduced_project, tmp_path):
    return reproduced_project.copy(tmp_path / "copy")


def test_project_for_a_table_trains_predicts_and_passes_its_gate(project):
    assert project.read_metrics()["ovr_macro"] > 0.7
    assert "analytics = False" in project.read_text(".dvc/config")
    assert "check_update = False" in project.read_text(".dvc/config")
    assert project.run("git status --porcelain --untracked-files").stdout.count(".csv\n") == 0
    project.run("rocwise predict data/input/missing_values.csv --out scored.csv")
    project.run("rocwise evaluate scored.csv && rocwise check --accept && rocwise check")


def test_another_rocwise_requires_an_upgrade_that_makes_every_stage_stale(
    project, site_directory, tmp_path
):
    project.run("rocwise check --accept")
    newer_site_directory = shutil.copytree(site_directory, tmp_path / "newer")
    with (newer_site_directory / "rocwise/metrics/ranking.py").open("a") as source:
        source.write("# a later release\n")
    project.environment["PYTHONPATH"] = str(newer_site_directory)
    assert "rocwise upgrade" in project.run("rocwise check", status=2).stderr
    assert "rocwise upgrade" in project.run("python stages/roc_ovr.py", status=2).stderr
    project.append_text("stages/report.py", "# edited\n")
    expected_script = project.read_text("stages/report.py")
    project.run("rocwise upgrade")
    assert project.find_stale_stages() == set(STAGE_NAMES)
    assert project.read_text("stages/report.py") == expected_script


def test_changed_sklearn_pin_makes_only_train_ova_stale(project):
    path, installed_version = project.directory / "constraints-rocwise.txt", version("scikit-learn")
    constraints = path.read_text()
    path.write_text(constraints.replace(f"learn=={installed_version}", "learn==1.9.1"))
    assert project.find_stale_stages() == {"train_ova"}
    project.set_parameters(train={"model": "svm"})
    stderr = project.run("python stages/train_ova.py", status=2).stderr
    assert f"pins scikit-learn 1.9.1, but {installed_version} is installed" in stderr
    path.write_text(constraints)
    project.run("python stages/train_ova.py")


def test_project_for_predictions_works_inside_an_existing_repository(site_directory, tmp_path):
    parent = Project(tmp_path, PYTHONPATH=str(site_directory))
    parent.run("git init --quiet && mkdir roc && echo original > roc/README.md")
    (parent.directory / "out").mkdir()
    shutil.copy(CASES / "predictions/weights_basic.csv", parent.directory / "out/scores.csv")
    parent.run("rocwise init roc --predictions out/scores.csv --weight weight")
    project = parent.open_subdirectory("roc")
    assert project.reproduce() == ["load_predictions", "roc_ovr", "roc_ovo", "report"]
    expected = json.loads((CASES / "predictions/expected.json").read_text(encoding="utf-8"))
    assert project.read_metrics()["cedar vs rest"] == approx(
        expected["weights_basic"]["ovr"]["cedar"]
    )
    assert project.read_text("README.md") == "original\n"
    project.run("rocwise check --accept")
    project.commit()
    assert project.run("rocwise compare HEAD").stdout.startswith("Cannot tell")

    rows = pd.read_csv(parent.directory / "out/scores.csv")
    rows["cedar"] = (rows.label == "cedar").map({True: 0.1, False: 0.6})
    rows.to_csv(parent.directory / "out/scores.csv", index=False)
    project.set_parameters(check={"min_auc": 0.3})
    stdout = project.run("rocwise nightly", status=1).stdout
    assert re.match("FAIL.*cedar", get_nightly_headline(stdout))
    if shutil.which("actionlint"):
        project.run("actionlint .github/workflows/nightly.yml")
    job = YAML().load(project.read_text(".github/workflows/nightly.yml"))["jobs"]["check"]
    assert job["defaults"]["run"]["working-directory"] == "roc"
    install = next(step["run"] for step in job["steps"] if step.get("name") == "Install")
    assert "--only-binary :all:" in install and install.endswith("-r requirements-rocwise.txt\n")


def test_install_by_name_writes_a_placeholder_requirement_that_pip_rejects(
    site_directory, tmp_path
):
    parent = Project(tmp_path, PYTHONPATH=str(tmp_path / "site"))
    pip_install = f"python -m pip install --no-index --no-deps --find-links {site_directory.parent}"
    parent.run(f"{pip_install} --target site rocwise")
    assert "placeholder URL in requirements-rocwise.txt" in parent.run("rocwise init new").stderr
    result = parent.run(f"{pip_install} --target other -r new/requirements-rocwise.txt", status=1)
    assert "REPLACE-WITH" in result.stderr


@pytest.mark.parametrize("name", ["params.yaml", "data/predictions.parquet", "reports/figures"])
def test_init_rejects_a_directory_with_a_conflicting_file(run_command, name):
    Path(name).parent.mkdir(exist_ok=True)
    Path(name).write_text("original")
    result = run_command("init", ".", "--data", CASES / "training/separable.csv")
    assert result.status == 2 and name in result.stderr
    assert [path.read_text() for path in Path().rglob("*") if path.is_file()] == ["original"]


def test_init_validates_columns_before_it_writes(run_command):
    result = run_command(
        "init", "new", "--data", CASES / "training/separable.csv", "--label", "kind"
    )
    assert result.status == 2 and '"kind"' in result.stderr
    assert not Path("new").exists()


@pytest.mark.parametrize(
    ("ids", "expected"), [("7 3 5", "ID"), ("7 3 7", None), ("7  5", None)], ids=str
)
def test_init_selects_an_id_column_only_if_it_is_unique_and_complete(run_command, ids, expected):
    rows = [f"{name},{x},{x % 2}" for x, name in enumerate(ids.split(" "))]
    Path("table.csv").write_text("\n".join(["ID,x,label", *rows]))
    assert run_command("init", "new", "--data", "table.csv").status == 0
    assert YAML().load(Path("new/params.yaml"))["data"]["id"] == expected


def test_init_copies_two_tables_with_one_name_to_separate_paths(run_command):
    for partition, source in (("train", "separable.csv"), ("test", "wild_scales.csv")):
        Path(partition).mkdir()
        shutil.copy(CASES / "training" / source, f"{partition}/rows.csv")
    assert (
        run_command("init", "new", "--data", "train/rows.csv", "--test", "test/rows.csv").status
        == 0
    )
    data = YAML().load(Path("new/params.yaml"))["data"]
    assert Path("new", data["path"]).read_bytes() == Path("train/rows.csv").read_bytes()
    assert Path("new", data["test"]).read_bytes() == Path("test/rows.csv").read_bytes()
    assert Path("new", data["test"] + ".dvc").exists()
    assert "${data.test}" in YAML().load(Path("new/dvc.yaml"))["stages"]["make_data"]["deps"]


def test_init_pins_installed_versions_and_keeps_existing_git_attributes(run_command):
    Path(".gitattributes").write_text("*.png binary")
    assert run_command("init", ".").status == 0
    assert Path(".gitattributes").read_text().startswith("*.png binary\n")
    constraints = Path("constraints-rocwise.txt").read_text().splitlines()
    assert {f"{name}=={version(name)}" for name in ("numpy", "dvc", "dvc-data")} <= set(constraints)
    assert "constraints-rocwise.txt" in Path("requirements-rocwise.txt").read_text()


def test_init_accepts_classes_for_training_only_with_ordinal(run_command, monkeypatch):
    create_project = Mock(return_value=[])
    monkeypatch.setattr("rocwise.cli.project_commands.create_project", create_project)
    assert run_command("init", "new", "--classes", "b,a").status == 2
    assert run_command("init", "new", "--classes", "b,a", "--ordinal", "--top-k", 2).status == 0
    params = render_params(create_project.call_args.args[1], has_training=True)
    data = parse_config(YAML(typ="safe").load(params), Config, "").data
    assert (data.top_k, data.ordinal) == (2, True)
    assert find_class_positions(["a", "b"], data.to_read_options()) == {"b": 0, "a": 1}


@pytest.mark.parametrize("has_training", [False, True])
def test_generated_parameters_parse_as_the_defaults(has_training):
    params = render_params({}, has_training=has_training)
    assert parse_config(YAML(typ="safe").load(params), Config, "") == Config()
