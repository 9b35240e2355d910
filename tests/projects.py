"""Real git and DVC projects in temporary directories."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

from ruamel.yaml import YAML

lazy from rocwise.core.config import load_config
lazy from rocwise.pipeline import stages

ROOT = Path(__file__).parents[1]
TRAINING_STAGE_NAMES = ["make_data", "split_labels", "train_ova", "predict"]
EVALUATION_STAGE_NAMES = ["roc_ovr", "roc_ovo", "report"]
STAGE_NAMES = TRAINING_STAGE_NAMES + EVALUATION_STAGE_NAMES


class Project:
    """A directory in which commands run with this Python first on PATH."""

    def __init__(self, directory, **environment):
        self.directory = Path(directory)
        git_identity = {
            f"GIT_{role}_{field}": "test"
            for role in ("AUTHOR", "COMMITTER")
            for field in ("NAME", "EMAIL")
        }
        path = os.pathsep.join([str(Path(sys.executable).parent), os.environ["PATH"]])
        self.environment = os.environ | git_identity | {"PATH": path} | environment
        # Without cached bytecode, every stage's process would compile the source again.
        self.environment.pop("PYTHONDONTWRITEBYTECODE", None)

    @classmethod
    def from_checkout(cls, directory):
        """Create a repository in `directory` with the current files of this checkout."""
        listing = cls(ROOT).run("git ls-files --cached --others --exclude-standard -z").stdout
        for name in listing.split("\0"):
            if (ROOT / name).is_file() and not name.startswith(("tests/", "docs/")):
                (directory / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, directory / name)
        project = cls(directory)
        project.run("git init --quiet --initial-branch main")
        project.commit()
        return project

    def copy(self, directory):
        """Copy the project to `directory`, and return the copy."""
        shutil.copytree(self.directory, directory, symlinks=True)
        return Project(directory, **self.environment)

    def open_subdirectory(self, name):
        """Return the project in the subdirectory `name`, with the same environment."""
        return Project(self.directory / name, **self.environment)

    def run(self, command, status=0):
        """Run the shell `command`, and assert that it exits with `status` and no traceback."""
        process = subprocess.run(
            command,
            shell=True,
            cwd=self.directory,
            env=self.environment,
            capture_output=True,
            encoding="utf-8",
        )
        assert process.returncode == status, f"{command}\n{process.stdout}\n{process.stderr}"
        assert "Traceback" not in process.stderr, process.stderr
        return process

    def commit(self):
        self.run("git add --all && git commit --quiet --allow-empty --message work")

    def reproduce(self, arguments=""):
        """Run `dvc repro` with `arguments`, and return the names of the stages that ran."""
        return parse_started_stages(self.run(f"dvc repro {arguments}").stdout)

    def find_stale_stages(self):
        """Return the names of the stages whose direct dependencies have changed."""
        return set(json.loads(self.run("dvc status --json").stdout))

    def set_parameters(self, **sections):
        """Merge `sections` into params.yaml."""
        path = self.directory / "params.yaml"
        values = YAML().load(path)
        for name, section in sections.items():
            values[name] = {**values[name], **section} if isinstance(section, dict) else section
        YAML().dump(values, path)

    def read_text(self, name):
        return (self.directory / name).read_text(encoding="utf-8")

    def append_text(self, name, text):
        """Append `text` to the file `name`, which must exist."""
        (self.directory / name).write_text(self.read_text(name) + text, encoding="utf-8")

    def read_metrics(self):
        """Return the content of the three files in metrics/ as one dict."""
        files = (self.read_text(f"metrics/{name}.json") for name in ("ovr", "ovo", "pairs"))
        return {key: value for text in files for key, value in json.loads(text).items()}


def parse_started_stages(dvc_output):
    """Return the names of the stages that `dvc_output`, from `dvc repro`, shows as started."""
    lines = dvc_output.splitlines()
    return [line.split("'")[1] for line in lines if line.startswith("Running stage")]


def get_nightly_headline(stdout):
    """Return the first line of the verdict, which is the last paragraph of nightly's `stdout`."""
    return stdout.split("\n\n")[-1].splitlines()[0]


def run_stages(*stage_names):
    """Run `stage_names` in this process, without DVC, on the working directory's params.yaml."""
    for name in stage_names:
        getattr(stages, f"run_{name}").__wrapped__(load_config())
