"""A temporary copy of a DVC project, in which `dvc repro` cannot change the original's files."""

import os
import shutil
from collections.abc import Iterator
from contextlib import chdir, contextmanager
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from filelock import FileLock
lazy from dvc.config import Config, merge

from rocwise.core import paths
from rocwise.core.errors import InputError
from rocwise.pipeline.programs import open_dvc_repository, run_git, run_git_binary

MAX_COPIED_BYTES = 16 * 2**20  # a larger file gets a symbolic link


def collect_stages(repo: Any) -> list[Any]:
    """Return the stages of the local dvc.yaml in `repo`, and all stages upstream of them."""
    return list(repo.stage.collect(paths.PIPELINE.name, with_deps=True))


@contextmanager
def enter_temporary_workspace() -> Iterator[None]:
    """Copy the repository, with its uncommitted changes, and change into the project's copy.

    The copy has its own git index and refs, and shares DVC's cache and remotes. It is under
    .dvc/tmp, which git ignores and which is normally on the cache's file system. A second caller
    blocks until the first has exited.
    """
    with open_dvc_repository() as repo:
        parent_directory = Path(repo.tmp_dir, "rocwise-nightly")
    with FileLock(parent_directory.with_suffix(".lock")):
        shutil.rmtree(parent_directory, ignore_errors=True)  # the copy of a killed process
        parent_directory.mkdir(exist_ok=True)
        with (
            TemporaryDirectory(dir=parent_directory) as directory,
            chdir(_copy_project(Path(directory))),
        ):
            yield


@dataclass(frozen=True)
class _TreeCopier:
    """Copies the tree at `root`, with symbolic links in place of data. All paths are absolute."""

    root: Path
    root_copy: Path
    dvc_directory: Path
    ignored_paths: set[Path]
    dependencies: set[Path]
    outputs: set[Path]
    mutable_paths: set[Path]  # DVC modifies these in place, so they are never linked
    parent_directories: set[Path]  # of all the above, so these are never linked either

    def get_target(self, path: Path) -> Path:
        """Return the copy of `path`."""
        return Path(os.path.normpath(self.root_copy / os.path.relpath(path, self.root)))

    def copy_directory(self, directory: Path) -> None:
        """Copy `directory` recursively."""
        self.get_target(directory).mkdir(parents=True, exist_ok=True)
        for path in directory.iterdir():
            if path.name != ".git" and path != self.dvc_directory:
                self._copy_entry(path)

    def _copy_entry(self, path: Path) -> None:
        target, ancestors = self.get_target(path), {path, *path.parents}
        is_ignored = bool(ancestors & self.ignored_paths)
        is_declared = bool(ancestors & self.dependencies or ancestors & self.outputs)
        if path in self.mutable_paths:
            (shutil.copytree if path.is_dir() else shutil.copy2)(path, target)
        elif path in self.parent_directories or (path in self.outputs and path.is_dir()):
            self.copy_directory(path)
        elif path.is_symlink():
            resolved = path.resolve()
            is_copied = self.root in resolved.parents and self.dvc_directory not in resolved.parents
            target.symlink_to(self.get_target(resolved) if is_copied else resolved)
        elif path.is_dir() and (is_declared or not is_ignored):  # DVC skips linked directories
            self.copy_directory(path)
        elif (is_ignored and is_declared) or not _is_small_readable_file(path):
            target.symlink_to(path)
        else:
            shutil.copy2(path, target)


def _is_small_readable_file(path: Path) -> bool:
    return path.is_file() and os.access(path, os.R_OK) and path.stat().st_size <= MAX_COPIED_BYTES


def _copy_project(directory: Path) -> Path:
    """Copy the repository into `directory`, and return the copy of the working directory."""
    git_root = run_git("rev-parse", "--show-toplevel")
    with open_dvc_repository() as repo:
        root, stages = Path(git_root or repo.root_dir), collect_stages(repo)
        outputs = _get_local_paths(out for stage in stages for out in stage.outs)
        dependencies = _get_local_paths(dep for stage in stages for dep in stage.deps)
        mutable_paths = _get_mutable_paths(stages)
        declared_paths = {Path.cwd() / paths.PIPELINE, *dependencies, *outputs, *mutable_paths}

        # A dependency such as ../scores.csv may be outside `root`, and must keep its relative path.
        common_directory = os.path.commonpath([root, *declared_paths])
        copier = _TreeCopier(
            root=root,
            root_copy=directory / "tree" / root.relative_to(common_directory),
            dvc_directory=Path(repo.dvc_dir),
            ignored_paths=_list_ignored_paths(root),
            dependencies=dependencies,
            outputs=outputs,
            mutable_paths=mutable_paths,
            parent_directories={parent for path in declared_paths for parent in path.parents},
        )
        if git_root:
            _clone_repository(root, copier.root_copy)
        copier.copy_directory(root)
        for path in sorted(dependencies - outputs):
            if not path.is_relative_to(root) and not (target := copier.get_target(path)).exists():
                target.parent.mkdir(parents=True, exist_ok=True)
                target.symlink_to(path)
        _write_dvc_config(repo, copier.get_target(copier.dvc_directory), directory / "state")
    project_copy = copier.get_target(Path.cwd())
    with chdir(project_copy), open_dvc_repository() as repo:
        _check_isolation(collect_stages(repo), outputs)
    return project_copy


def _get_local_paths(entries: Iterator[Any]) -> set[Path]:
    return {Path(entry.fs_path) for entry in entries if is_local(entry) and _is_relative(entry)}


def is_local(entry: Any) -> bool:
    """Return whether `entry`, a dependency or output of a stage, is not remote."""
    return entry.fs is not None and entry.protocol in ("local", "git")  # git: at a commit


def _is_relative(entry: Any) -> bool:
    return not Path(entry.def_path).is_absolute()


def _get_mutable_paths(stages: list[Any]) -> set[Path]:
    """Return the files that DVC rewrites, and the outputs that it does not delete before a run."""
    dvc_files = {Path(stage.path) for stage in stages}
    outputs = (out for stage in stages if stage.cmd for out in stage.outs)
    persistent_outputs = _get_local_paths(out for out in outputs if out.persist or out.stage.frozen)
    return dvc_files | {path.with_suffix(".lock") for path in dvc_files} | persistent_outputs


def _check_isolation(copied_stages: list[Any], original_outputs: set[Path]) -> None:
    """Raise if one of `copied_stages` reaches `original_outputs` through an absolute path."""
    for stage in copied_stages:
        for entry in filter(is_local, (*stage.deps, *stage.outs)):
            if any(map(Path(entry.fs_path).is_relative_to, original_outputs)):
                raise InputError(
                    f"Stage {stage.addressing} names {Path(entry.fs_path).name} by an absolute "
                    "path, but the nightly build runs in a copy of the project. Use a relative "
                    f"path in {paths.PARAMS} or {paths.PIPELINE}."
                )


def _list_ignored_paths(root: Path) -> set[Path]:
    flags = "--others", "--ignored", "--exclude-standard", "--directory", "-z"
    listing = run_git_binary("ls-files", *flags, directory=root) or b""
    return {root / os.fsdecode(name) for name in listing.split(b"\0") if name}


def _clone_repository(root: Path, target: Path) -> None:
    """Make a repository without a checkout at `target`, which can read every object of `root`."""
    flags = "--quiet", "--shared", "--no-checkout"
    if run_git("clone", *flags, "--", str(root), str(target)) is None:
        raise InputError("`git clone` of this repository failed. Check it with `git fsck`.")
    # git ignores --shared for a shallow repository, and then omits its remote-tracking branches.
    objects_directory = Path(run_git("rev-parse", "--git-path", "objects") or "").resolve()
    (target / ".git/objects/info/alternates").write_bytes(bytes(objects_directory) + b"\n")
    run_git("read-tree", f"--index-output={target / '.git/index'}", "HEAD", directory=target)


def _write_dvc_config(repo: Any, dvc_directory: Path, state_directory: Path) -> None:
    """Give `dvc_directory` the configuration of `repo`, with the same cache and remotes."""
    dvc_directory.mkdir()
    with Config(str(dvc_directory)).edit("local") as config:
        for level in ("repo", "local"):
            merge(config, repo.config.load_one(level))
        config["cache"].update(dir=repo.cache.local_cache_dir, type="hardlink,copy")
        config["core"].update(analytics=False, check_update=False, autostage=False)
        # DVC caches hashes by mtime there. An empty directory makes it hash every file's content.
        config["core"]["site_cache_dir"] = str(state_directory)
