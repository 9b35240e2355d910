"""Time and memory of subprocesses, with bytecode caching enabled for all of them."""

import os
import shutil
import subprocess
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from ruamel.yaml import YAML

ROOT = Path(__file__).resolve().parents[1]

ENVIRONMENT = {
    **{name: value for name, value in os.environ.items() if name != "PYTHONDONTWRITEBYTECODE"},
    "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
    "DVC_NO_ANALYTICS": "1",
}

# A child inherits its parent's peak RSS, so a small intermediate process starts the command.
PEAK_RSS_SCRIPT = (
    "import resource, subprocess, sys; status = subprocess.call(sys.argv[1], shell=True);"
    "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss); sys.exit(status)"
)


class ProcessResult(NamedTuple):
    seconds: float
    stdout: str


def run_command(command, directory=None):
    """Run and time `command`, a shell string or a list of arguments, in `directory`."""
    start = time.perf_counter()
    process = subprocess.run(
        command,
        shell=isinstance(command, str),
        cwd=directory,
        env=ENVIRONMENT,
        capture_output=True,
        text=True,
    )
    assert process.returncode == 0, f"{command}\n{process.stderr}"
    return ProcessResult(time.perf_counter() - start, process.stdout)


def run_interleaved(repeat_count, *commands):
    """Run `commands`, each (command, directory), `repeat_count` times. Return each's fastest."""
    rounds = [[run_command(*command) for command in commands] for _ in range(repeat_count)]
    return [min(results) for results in zip(*rounds, strict=True)]


def measure_peak_memory(command, directory=None):
    """Run `command` in `directory`. Return the seconds and any one process's peak RSS in GB."""
    seconds, stdout = run_command([sys.executable, "-c", PEAK_RSS_SCRIPT, command], directory)
    unit_bytes = 1 if sys.platform == "darwin" else 1024
    return seconds, int(stdout.split()[-1]) * unit_bytes / 1e9


@contextmanager
def create_temporary_directory():
    with tempfile.TemporaryDirectory() as directory:
        yield Path(directory)


def copy_pipeline(source, directory, table_path, **parameters):
    """Copy the pipeline at `source` into a new DVC repository in `directory`, and return that.

    It reads `table_path`. `parameters` updates sections of its params.yaml.
    """
    ignore = shutil.ignore_patterns(".*", "tests", "docs", "dvc.lock", "*.parquet", "ova")
    shutil.copytree(source, directory, ignore=ignore, copy_function=shutil.copyfile)
    run_command("chmod -R u+w . && mkdir -p data && git init -q && dvc init -q", directory)
    for name in (".dvcignore", ".dvc/config"):
        if (source / name).exists():
            shutil.copyfile(source / name, directory / name)
    run_command("dvc config core.analytics false && dvc config core.check_update false", directory)
    (directory / "data" / table_path.name).hardlink_to(table_path)
    values = YAML().load(directory / "params.yaml")
    values["data"].update(path=f"data/{table_path.name}", label="label")
    for section, settings in parameters.items():
        values[section].update(settings)
    YAML().dump(values, directory / "params.yaml")
    return directory
