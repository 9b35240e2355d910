"""Validation of every flag that names a file to write, before its command starts."""

from argparse import Namespace
from collections.abc import Iterator, Sequence
from contextlib import suppress
from glob import escape, glob
from pathlib import Path

from rocwise.core import paths
from rocwise.core.config import GateConfig, read_yaml
from rocwise.core.errors import InputError
from rocwise.io.output import check_output_path
lazy from rocwise.io import output_detection, storage  # `rocwise --help` needs no pyarrow

OUTPUT_FLAGS = ("report", "out", "rows", "summary", "history")
INPUT_FLAGS = ("file", "sources", "table", "base", "new", "truth", "classes", "thresholds", "model")
INPUT_KEYS = (
    *(("data", "path"), ("data", "test"), ("data", "truth")),
    *(("check", "baseline"), ("check", "predictions")),
)
SUMMARY_SUFFIXES = (".md", ".markdown", ".txt", ".log", ".out", "")


def check_destinations(arguments: Namespace) -> None:
    """Reject an output in `arguments` that would overwrite an input, output or project file."""
    flags = {flag: value for flag, value in vars(arguments).items() if value is not None}
    used_paths = [path for flag in INPUT_FLAGS for path in _expand_names(flags.get(flag, ()))]
    for flag in (flag for flag in OUTPUT_FLAGS if flag in flags):
        path, resolved = flags[flag], flags[flag].resolve()
        projects = filter(paths.is_project, (Path(), *resolved.parents))
        check_output_path(path, used_paths + [*_iter_project_files(root) for root in projects])
        if resolved.suffix == ".parquet" and storage.read_origin(resolved) == "baseline":
            raise InputError(f"{path} is a stored baseline. Choose another name for --{flag}.")
        is_replaceable = not resolved.is_file() or _can_write(path, arguments.command, flag)
        if resolved.is_dir() or not is_replaceable:
            raise InputError(
                f"{path} exists, and is not what `{arguments.command} --{flag}` writes. "
                "Choose another name, or delete it first."
            )
        used_paths.append(path)


def _can_write(path: Path, command: str, flag: str) -> bool:
    """Return whether `flag` of `command` may replace or append to the existing file `path`."""
    match command, flag:
        case _, "summary":
            return path.resolve().suffix.lower() in SUMMARY_SUFFIXES
        case _, "history":  # the file is read first, and any other content is rejected
            return True
        case _ if path.stat().st_size == 0:  # as `mktemp` creates it
            return True
        case _, "report":
            return output_detection.is_report_page(path)
        case _, "rows":
            return output_detection.is_row_list(path)
        case "thresholds", "out":
            return output_detection.is_thresholds_file(path)
        case "predict", "out":
            return output_detection.is_scored_table(path)
    return False


def _expand_names(names: str | Path | Sequence[str]) -> Iterator[Path]:
    """Yield the files that a name or a pattern matches. A repeated flag has several names."""
    for name in map(str, [names] if isinstance(names, str | Path) else names):
        yield from map(Path, glob(escape(name)) or glob(name))  # noqa: PTH207 (it may be absolute)


def _iter_project_files(project_directory: Path) -> Iterator[Path]:
    yield from (project_directory / path for path in paths.PROTECTED)
    yield project_directory / GateConfig().baseline
    for section, key in INPUT_KEYS:
        with suppress(OSError, InputError, LookupError, TypeError):  # the key is not set
            name = read_yaml(project_directory / paths.PARAMS)[section][key]
            yield from _expand_names(project_directory / name)
