"""`rocwise init` and `rocwise upgrade`. Neither overwrites a user's files or edits."""

import logging
import os
import shutil
from collections.abc import Iterable, Iterator, Mapping
from contextlib import chdir
from pathlib import Path
from typing import Any

from dvc.exceptions import DvcException, NotDvcRepoError
from dvc.repo import Repo

from rocwise import __version__
from rocwise.core import paths, pin
from rocwise.core.config import DataConfig, load_config, parse_config
from rocwise.core.errors import InputError, format_names
from rocwise.io.output import format_json, replace_atomically, write_text
from rocwise.pipeline import template
from rocwise.pipeline.programs import run_git

# These releases separated equal rows that could have been a coincidence.
VERSIONS_WITH_ANOTHER_SPLIT = "0.2.0", "0.3.0"


def create_project(
    directory: Path, settings: Mapping[str, Any], *, has_training: bool
) -> list[str]:
    """Create a project in `directory` with the `data` keys in `settings`, or with the example.

    Without `has_training` it evaluates a predictions file. Returns messages for the user.
    """
    is_example = "path" not in settings
    sources = {} if is_example else parse_config(settings, DataConfig, "--").input_paths
    git_root = _find_git_root(directory)
    for source in sources.values():
        _check_trackable(source, directory)
    input_paths = {
        key: _choose_input_path(key, path, directory, git_root) for key, path in sources.items()
    }
    external_sources = {
        key: path for key, path in sources.items() if _find_path_inside(path, git_root) is None
    }
    settings = {**settings, **{key: path.as_posix() for key, path in input_paths.items()}}
    data = parse_config(settings, DataConfig, "--")

    relative_directory = directory.resolve().relative_to(git_root)
    pipeline_files = template.render_pipeline_files(
        data, has_training=has_training, is_example=is_example
    )
    workflow = {template.WORKFLOW: template.render_workflow(relative_directory)}
    files = pipeline_files | (template.read_examples() if is_example else {})
    files[paths.PARAMS.name] = template.render_params(settings, has_training=has_training)
    files[paths.PIN.name] = _render_pin(pipeline_files | workflow)
    outputs = template.list_outputs(pipeline_files[paths.PIPELINE.name])
    _check_no_conflicts(
        directory, [*files, *outputs, *(str(input_paths[key]) for key in external_sources)]
    )

    directory.mkdir(parents=True, exist_ok=True)
    if not relative_directory.parts and run_git("init", "--quiet", directory=directory) is None:
        raise InputError(f"`git init` failed in {directory}. Check that git is installed.")
    notes = []
    if (directory / template.WORKFLOW).exists():
        notes.append(
            f"Kept your {template.WORKFLOW}. Add a step that runs `rocwise nightly` to it."
        )
    else:
        files |= workflow
    for name, text in files.items():
        write_text(directory / name, text)
    for key, source in external_sources.items():
        with replace_atomically(directory / input_paths[key]) as temporary_path:
            (shutil.copytree if source.is_dir() else shutil.copyfile)(source, temporary_path)
        notes.append(
            f"Copied {source} to {directory / input_paths[key]}. The pipeline reads the copy."
        )
    with chdir(directory):
        _append_missing_lines(template.render_git_settings(data))
        notes += _initialize_dvc(
            input_paths.values(), is_subdirectory=bool(relative_directory.parts)
        )

    if relative_directory.parts:
        notes.append(f"To run nightly, move {template.WORKFLOW} to the root of the git repository.")
    return notes + _check_requirement()


def upgrade_project() -> list[str]:
    """Upgrade the local project to the installed rocwise. Return messages for the user."""
    if (pinned := pin.read_pin()) is None:
        raise InputError(f"{paths.PIN} does not exist. Run this in a project from `rocwise init`.")
    data, has_training = load_config().data, template.LOADER_SCRIPT not in pinned.file_digests
    is_example = has_training and Path("data/examples").is_dir()
    files = template.render_pipeline_files(data, has_training=has_training, is_example=is_example)
    relative_directory = Path.cwd().relative_to(_find_git_root(Path()))
    files[template.WORKFLOW] = template.render_workflow(relative_directory)

    upgrade_paths = {
        name: _choose_upgrade_path(name, text, pinned.file_digests.get(name))
        for name, text in files.items()
    }
    notes = []
    for name, target in upgrade_paths.items():
        if target is not None:
            write_text(target, files[name])
        if target not in (None, Path(name)):
            notes.append(f"Kept {name}, which may hold your edits. Merge {target} into it.")
    if relative_directory.parts and upgrade_paths[template.WORKFLOW] is not None:
        notes.append(
            f"Merge {template.WORKFLOW} into the workflow at the root of the git repository."
        )
    if upgrade_paths[template.REQUIREMENTS] is not None:
        notes += _check_requirement()
    if has_training and pinned.version in VERSIONS_WITH_ANOTHER_SPLIT:
        notes.append(
            "Rows with equal features now stay on one side of the split. If split_labels reports "
            "any, the test rows may change: store a new baseline with `rocwise check --accept "
            "--force`, or set split.duplicates to independent if no row is a copy."
        )
    _append_missing_lines(template.render_git_settings(data))
    write_text(paths.PIN, _render_pin(files))
    return notes


def _check_requirement() -> list[str]:
    """Return a note if CI cannot install rocwise from the generated requirement."""
    requirement = template.get_requirement()
    if template.PLACEHOLDER_URL in requirement:
        return [
            "rocwise was installed by name, so its source is unknown. Before CI runs, replace the "
            f"placeholder URL in {template.REQUIREMENTS} with that of the wheel or git repository."
        ]
    if "file://" in requirement:
        return [
            f"{template.REQUIREMENTS} names a path on this machine. Change it before CI uses it."
        ]
    return []


def _choose_upgrade_path(name: str, text: str, previous_digest: str | None) -> Path | None:
    """Return the path for `text`: `name`, NAME.new if that was edited, or None to skip it."""
    digest = pin.compute_digest(text.encode())
    generated_digests = previous_digest, digest
    path, merge_path = Path(name), Path(f"{name}.new")

    def is_edited(file: Path) -> bool:
        return file.exists() and pin.compute_digest(file.read_bytes()) not in generated_digests

    # The workflow may have been moved to the root of the git repository.
    if digest == previous_digest and (path.exists() or name == template.WORKFLOW):
        return None
    if not is_edited(path):
        return path
    if is_edited(merge_path):
        raise InputError(
            f"{merge_path} has edits that an upgrade would replace. Nothing was changed. Merge it "
            f"into {path}, delete it, and upgrade again."
        )
    return merge_path


def _render_pin(files: template.Files) -> str:
    digests = {name: pin.compute_digest(text.encode()) for name, text in files.items()}
    return format_json(pin.Pin(__version__, pin.compute_source_digest(), digests))


def _append_missing_lines(files: template.Files) -> None:
    """Append the lines of `files` that are not yet in the files on disk."""
    for name, text in files.items():
        Path(name).parent.mkdir(exist_ok=True)
        with Path(name).open("a+b") as file:
            file.seek(0)
            content = file.read()
            lines = text.encode().splitlines()
            if missing_lines := [line for line in lines if line not in content.splitlines()]:
                separator = b"\n" if content and not content.endswith(b"\n") else b""
                file.write(separator + b"\n".join(missing_lines) + b"\n")


def _find_path_inside(path: Path, directory: Path) -> Path | None:
    """Return `path` if it is in `directory`. Links stay unresolved, as their target may change."""
    resolved = path.resolve()
    for candidate in (Path(os.path.normpath(path.absolute())), resolved):
        if directory in candidate.parents and candidate.resolve() == resolved:
            return candidate
    return None


def _find_git_root(directory: Path) -> Path:
    """Return the root of the git repository of `directory`, or `directory` if there is none."""
    directory = directory.resolve()
    existing = next(path for path in (directory, *directory.parents) if path.is_dir())
    git_root = run_git("rev-parse", "--show-toplevel", directory=existing)
    if git_root is None or run_git("check-ignore", "--", f"{directory}/", directory=existing):
        return directory
    return Path(git_root).resolve()


def _choose_input_path(key: str, source: Path, directory: Path, git_root: Path) -> Path:
    """Return `source` relative to `directory`, or a path for its copy if outside `git_root`."""
    if (path := _find_path_inside(source, git_root)) is not None:
        return Path(os.path.relpath(path, directory.resolve()))
    return paths.INPUTS / ("" if key == "path" else key) / source.absolute().name


def _check_trackable(source: Path, directory: Path) -> None:
    if directory.resolve().is_relative_to(source.resolve()):
        raise InputError(
            f"{directory} is part of the data, {source}. Choose a directory outside it."
        )
    if not source.exists():
        raise InputError(
            f"{source} is not one file or directory, so DVC cannot track it. Put several runs in "
            "one file, and name the column that distinguishes them with --run."
        )


def _check_no_conflicts(directory: Path, names: list[str]) -> None:
    if directory.is_file():
        raise InputError(f"{directory} is a file. Name a directory for the project.")
    if conflicts := [name for name in names if os.path.lexists(directory / name)]:
        raise InputError(
            f"{directory} already has {format_names(conflicts, 4)}, which the project would "
            f"replace. Nothing was changed. Use a separate directory, such as {directory / 'roc'}."
        )


def _initialize_dvc(inputs: Iterable[Path], *, is_subdirectory: bool) -> Iterator[str]:
    """Add untracked `inputs` to DVC, as CI and experiments run in copies without such files."""
    # DVC's informational messages have paths that are relative to another working directory.
    logging.getLogger("dvc").setLevel(logging.WARNING)
    try:
        with _open_or_create_repository(is_subdirectory) as repo:
            for path in [path for path in inputs if not _is_tracked(repo, path)]:
                if ".." not in path.parts:
                    repo.add(str(path))
                else:
                    yield (
                        f"The pipeline reads {path}, which neither git nor DVC tracks. "
                        "In a fresh clone, create that file before `rocwise nightly` runs."
                    )
    except DvcException as error:
        yield f"DVC could not track the data ({error}). Experiments need it in DVC or in git."


def _is_tracked(repo: Repo, path: Path) -> bool:
    absolute_path = Path(os.path.normpath(path.absolute()))
    is_in_dvc = any(absolute_path.is_relative_to(out.fs_path) for out in repo.index.outs)
    return is_in_dvc or bool(run_git("--literal-pathspecs", "ls-files", "--", str(path)))


def _open_or_create_repository(is_subdirectory: bool) -> Repo:
    try:
        if is_subdirectory or Path(".dvc").exists():
            return Repo()
    except NotDvcRepoError:
        pass
    repo = Repo.init(subdir=is_subdirectory)
    with repo.config.edit() as config:
        config["core"].update(analytics=False, check_update=False)
        config["cache"]["type"] = "copy"  # the reason is in this repository's own .dvc/config
    return repo
