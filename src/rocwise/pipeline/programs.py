"""Calls to git and DVC."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from typing import Any

lazy from dvc.exceptions import DvcException
lazy from dvc.repo import Repo

from rocwise.core.errors import InputError, quote_value
from rocwise.core.paths import shorten_message_paths

MAX_CAUSE_LENGTH = 600  # characters of a stage's error

_STAGE_FAILURE = re.compile(r"ERROR: failed to reproduce '(.*?)': failed to run: .*, (.*)")


def run_git(*arguments: str, directory: Path = Path()) -> str | None:
    """Run git with `arguments` in `directory`, and return its output, or None if it fails."""
    output = run_git_binary(*arguments, directory=directory)
    return None if output is None else output.decode(errors="replace").rstrip("\n")


def run_git_binary(*arguments: str, directory: Path = Path()) -> bytes | None:
    """Like `run_git` with `arguments` in `directory`, but return the output as bytes."""
    try:
        process = subprocess.run(
            ["git", *arguments], cwd=directory, capture_output=True, check=False
        )
    except FileNotFoundError:
        return None
    return process.stdout if process.returncode == 0 else None


def run_dvc(*arguments: str, capture_output: bool = False) -> str:
    """Run DVC with `arguments`, and return its standard output if `capture_output` is set.

    Any other output goes to standard error.
    """
    stdout = subprocess.PIPE if capture_output else sys.stderr
    with _start_dvc(*arguments, stdout=stdout) as process:
        output, _ = process.communicate()
    if process.returncode:
        raise InputError(f"`dvc {' '.join(arguments)}` failed. Its message is in the log.")
    return output or ""


def reproduce_pipeline() -> None:
    """Run `dvc repro`, with its output on standard error. An InputError quotes why it failed."""
    stage_line = cause = ""
    with _start_dvc("repro", stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as process:
        for line in process.stdout or ():
            sys.stderr.write(line)
            if match := _STAGE_FAILURE.match(line):
                cause = f"The stage {quote_value(match[1])} failed: {stage_line or match[2]}"
            elif line.startswith("ERROR: "):
                cause = f"`dvc repro` failed: {line.removeprefix('ERROR: ')}"
            if line.strip():  # DVC prints "> COMMAND" before the command's own output
                stage_line = "" if line.startswith("> ") else line.removeprefix("error: ")
    if process.returncode:
        cause = cause.strip()[:MAX_CAUSE_LENGTH] or "`dvc repro` failed. Its message is in the log."
        raise InputError(shorten_message_paths(cause))


def _start_dvc(*arguments: str, stdout: Any, stderr: Any = None) -> subprocess.Popen[str]:
    """Start DVC with this environment's Python first on the stages' PATH."""
    environment = os.environ | {
        "PATH": os.pathsep.join([str(Path(sys.executable).parent), os.environ.get("PATH", "")]),
        "DVC_NO_ANALYTICS": "1",
        "PYTHONIOENCODING": "utf-8",
        "PYTHONUNBUFFERED": "1",  # otherwise a stage's output would follow its error
    }
    return subprocess.Popen(
        [sys.executable, "-m", "dvc", *arguments],
        env=environment,
        stdout=stdout,
        stderr=stderr,
        encoding="utf-8",
        errors="replace",
    )


@contextmanager
def open_dvc_repository(commit: str | None = None) -> Iterator[Any]:
    """Yield DVC's `Repo` for the working directory, at `commit` or else in the workspace."""
    try:
        # Repo(rev=commit) would resolve relative paths from the root of the git repository.
        with Repo() as repo, repo.switch(commit) if commit else nullcontext():
            yield repo
    except DvcException as error:
        raise InputError(f"DVC cannot open this project: {error}") from error
