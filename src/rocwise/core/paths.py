"""The pipeline's files, relative to the project directory, and paths that are safe to share."""

import os
import re
from collections.abc import Mapping
from pathlib import Path
from typing import Any

PARAMS = Path("params.yaml")
PIPELINE = Path("dvc.yaml")
LOCK = Path("dvc.lock")
PIN = Path("rocwise.lock")
PROJECT_MARKERS = PIN, Path("stages/_source.py")  # only a generated pipeline has one of these

INPUTS = Path("data/input")
DATASET = Path("data/dataset.parquet")
LABELS = Path("data/labels.parquet")
MODEL = Path("models/ova")
PREDICTIONS = Path("data/predictions.parquet")
SCRATCH = Path("data/.scratch")

OVR_METRICS = Path("metrics/ovr.json")
OVR_TABLE = Path("data/ovr.parquet")
OVR_CURVES = Path("data/ovr_curves.parquet")
OVR_PLOT = Path("data/ovr_plot.json")

OVO_METRICS = Path("metrics/ovo.json")
PAIR_METRICS = Path("metrics/pairs.json")
OVO_TABLE = Path("data/ovo.parquet")
OVO_CURVES = Path("data/ovo_curves.parquet")

PAGE = Path("reports/index.html")
SUMMARY = Path("reports/summary.md")
FIGURES = Path("reports/figures")

VERDICT = Path("reports/check.md")
VERDICT_PAGE = Path("reports/check.html")
HISTORY = Path("reports/history.jsonl")

# No command's output may replace one of these, or lie inside one.
PROTECTED = (
    *(PARAMS, PIPELINE, LOCK, PIN, INPUTS, DATASET, LABELS, MODEL, PREDICTIONS),
    *(PAGE, SUMMARY, FIGURES),
    *(OVR_METRICS, OVR_TABLE, OVR_CURVES, OVR_PLOT),
    *(OVO_METRICS, PAIR_METRICS, OVO_TABLE, OVO_CURVES),
    *map(Path, (".git", ".gitignore", ".gitattributes", ".dvc", ".dvcignore", "stages")),
    *map(Path, ("plots/roc.json", "requirements-rocwise.txt", "constraints-rocwise.txt")),
)

_PATH_PARAMETERS = {"data.path", "data.test", "data.truth", "check.baseline", "check.predictions"}
_ABSOLUTE_DIRECTORY = re.compile(r"""(?<![^\s"'`(=])(?:[A-Z]:)?[/\\](?:[^/\\\n"'`]+[/\\])+""")


def is_project(directory: Path) -> bool:
    """Whether the params.yaml in `directory` belongs to rocwise, and not to another tool."""
    return any((directory / path).is_file() for path in PROJECT_MARKERS)


def shorten_path(path: str | Path) -> str:
    """Make an absolute `path` relative to the working directory, or else return its base name."""
    if not Path(path).is_absolute():
        return str(path)
    normalized, working_directory = Path(os.path.normpath(path)), Path.cwd()
    if normalized.is_relative_to(working_directory) and working_directory.name:
        return normalized.relative_to(working_directory).as_posix()
    return normalized.name


def shorten_parameter_paths(parameters: Mapping[str, Any]) -> dict[str, Any]:
    """Shorten the paths among `parameters`: those of path keys, and any value that exists."""

    def shorten_value(key: str, value: Any) -> Any:
        if isinstance(value, list | tuple):
            return [shorten_value(key, item) for item in value]
        if isinstance(value, dict):
            return {name: shorten_value(key, item) for name, item in value.items()}
        if isinstance(value, str) and (key in _PATH_PARAMETERS or Path(value).exists()):
            return shorten_path(value) or value
        return value

    return {key: shorten_value(key, value) for key, value in parameters.items()}


def shorten_message_paths(message: str) -> str:
    """Remove from an error `message` the longest existing directory of each absolute path."""
    position = 0
    while match := _ABSOLUTE_DIRECTORY.search(message, position):
        candidates = [Path(match[0]), *Path(match[0]).parents][:-1]
        length = next((len(str(path)) + 1 for path in candidates if path.is_dir()), 0)
        message = message[: match.start()] + message[match.start() + length :]
        position = match.start() + 1
    return message
