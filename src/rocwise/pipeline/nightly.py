"""The nightly build's work in git and DVC: its baseline and rules, its inputs, and its report."""

import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from msgspec import structs
lazy from dvc_data.hashfile.hash_info import HashInfo
lazy from dvc_data.hashfile.tree import Tree

from rocwise.core import paths
from rocwise.core.config import GateConfig, ReportConfig, RocConfig
from rocwise.core.errors import InputError, quote_value
from rocwise.evaluation.comparison import find_changed_parameters
from rocwise.io.output import replace_atomically
from rocwise.io.output_detection import is_report_page
from rocwise.pipeline.programs import open_dvc_repository, reproduce_pipeline, run_dvc, run_git
from rocwise.pipeline.revisions import Revision, find_revision
from rocwise.pipeline.workspace import collect_stages, enter_temporary_workspace

VERDICT_TITLE = "rocwise check"


class GateReference(NamedTuple):
    """A build's baseline and rules. A pull request uses those of its target branch."""

    revision: Revision
    config: GateConfig
    level: float
    baseline_path: Path  # it does not exist if the revision has no baseline

    def describe_changes(self) -> Iterator[str]:
        """Yield a sentence for each way in which the workspace differs from a target branch."""
        if self.revision.commit is None:
            return
        yield f"The baseline and the rules are those of {self.revision.name}."
        workspace = load_gate_reference(None, Path())
        read_file = workspace.revision.read_file
        if read_file(str(workspace.baseline_path)) != read_file(str(self.baseline_path)):
            yield "The request changes the baseline, which takes effect once it is merged."
        for key, (old, new) in find_changed_parameters(self._settings, workspace._settings).items():
            yield f"The request changes {key} from {old} to {new}, which applies once it is merged."

    @property
    def _settings(self) -> dict[str, Any]:
        rules = {f"check.{key}": value for key, value in structs.asdict(self.config).items()}
        del rules["check.predictions"], rules["check.columns"]  # a request's own values apply
        return rules | {"roc.level": self.level}


def load_gate_reference(revision_name: str | None, scratch_directory: Path) -> GateReference:
    """Load the baseline and rules of `revision_name`, or of the workspace if it is None.

    A commit's baseline is extracted into `scratch_directory`.
    """
    if (revision := Revision() if revision_name is None else find_revision(revision_name)) is None:
        raise InputError(
            f"--base {quote_value(revision_name, 200)} is not a git revision here. A shallow clone "
            "lacks other branches: fetch the target branch first."
        )
    config = revision.read_section("check", GateConfig)
    if config.by is None:
        config = structs.replace(config, by=revision.read_section("report", ReportConfig).by)
    path = Path(config.baseline)
    if revision.commit is not None and not path.is_absolute():
        path = scratch_directory / path.name
        if (content := revision.read_file(config.baseline)) is not None:
            path.write_bytes(content)
    return GateReference(revision, config, revision.read_section("roc", RocConfig).level, path)


def remove_previous_verdict() -> None:
    """Delete the previous build's verdict. Raise an InputError if its paths hold other files."""
    heading = f"# {VERDICT_TITLE}".encode()
    for path in filter(Path.exists, verdict_paths := (paths.VERDICT, paths.VERDICT_PAGE)):
        if not (path.read_bytes().startswith(heading) or is_report_page(path)):
            raise InputError(f"{path} exists, and is not a verdict of `nightly`. Move it first.")
    for path in verdict_paths:
        path.unlink(missing_ok=True)


@contextmanager
def reproduce_in_copy() -> Iterator[list[str]]:
    """Run the pipeline in a temporary copy, and yield notes on inputs that were not as recorded.

    The copy is the working directory inside the context. Only the report is copied back.
    """
    project_directory = Path.cwd()
    with enter_temporary_workspace():
        notes = _prepare_inputs(project_directory)
        reproduce_pipeline()
        if paths.is_project(Path()):  # in another pipeline, those paths are the team's own
            _copy_report(project_directory)
        yield notes


def _prepare_inputs(project_directory: Path) -> list[str]:
    """Fetch the copy's missing and stale inputs. Return a note on each stale or modified one."""
    stale_outputs, notes = [], []
    with open_dvc_repository() as repo:
        stages = collect_stages(repo)
        dependencies = [dep for stage in stages for dep in stage.deps]
        # `dvc repro` itself downloads an import that is not frozen.
        sources = [s for s in stages if s.is_data_source and (s.frozen or not s.is_import)]
        for output in (out for stage in sources for out in stage.outs if out.workspace_status()):
            if _is_stale(output, dependencies, project_directory):
                stale_outputs.append(output)
                if output.exists:
                    notes.append(
                        f"{output} is out of date, so the version in {output.stage.relpath} was "
                        "used. Run `dvc pull` to update your copy."
                    )
            else:
                notes.append(f"{output} has local changes, and was used as it is.")
    for output in stale_outputs:
        _pull_output(output)
    # Without these files DVC only hashes the inputs, and does not copy them into its cache.
    for stage in sources:
        Path(stage.path).unlink()
    return notes


def _is_stale(output: Any, dependencies: list[Any], project_directory: Path) -> bool:
    """Return whether `output` is missing, or has content that an ancestor of HEAD recorded.

    In a directory, only the files under `dependencies` count.
    """
    used_dependencies = [
        dep for dep in dependencies if Path(dep.fs_path).is_relative_to(output.fs_path)
    ]
    if not all(entry.exists for entry in used_dependencies or [output]):
        return True
    flags = "--format=", "--patch", "-m", "--follow", "--no-color"
    patches = run_git("log", *flags, "--", output.stage.relpath, directory=project_directory)
    committed_hashes = set(re.findall(r"\b[0-9a-f]{32}(?:\.dir)?", patches or ""))
    if output.get_hash().value in committed_hashes:
        return True
    if not used_dependencies or not output.is_dir_checksum:
        return False
    actual_hashes = [dep.get_hash().value for dep in used_dependencies]
    if actual_hashes == _get_recorded_hashes(output, output.hash_info.value, used_dependencies):
        return False
    return any(
        actual_hashes == _get_recorded_hashes(output, md5, used_dependencies)
        for md5 in committed_hashes
    )


def _get_recorded_hashes(output: Any, md5: str, dependencies: list[Any]) -> list[str | None]:
    """Return the hashes of `dependencies` in version `md5` of a directory, if that is cached."""
    if not md5.endswith(".dir") or not output.cache.exists(md5):
        return []
    tree: Any = Tree.load(output.cache, HashInfo(output.hash_name, md5))
    keys = (Path(dep.fs_path).relative_to(output.fs_path).parts for dep in dependencies)
    entries = (tree.get_obj(output.cache, key) for key in keys)
    return [None if entry is None else entry.hash_info.value for entry in entries]


def _pull_output(output: Any) -> None:
    try:
        # This replaces the symbolic links in the copy, and not their targets.
        run_dvc("pull", "--force", "--", str(output))
    except InputError as error:
        raise InputError(
            f"The data that {output.stage.relpath} records is not here, and `dvc pull` failed: its "
            "message is in the log. Give DVC a remote that this machine can reach (`dvc remote "
            "add`), and `dvc push` from a machine that has the data."
        ) from error


def _copy_report(project_directory: Path) -> None:
    """Copy the pipeline's report into `project_directory`, except for files that git tracks."""
    for path in (paths.PAGE, paths.SUMMARY, paths.FIGURES):
        if path.exists() and not run_git("ls-files", "--", str(path), directory=project_directory):
            with replace_atomically(project_directory / path) as temporary_path:
                if path.is_dir():  # copyfile drops the read-only mode of files in DVC's cache
                    shutil.copytree(path, temporary_path, copy_function=shutil.copyfile)
                else:
                    shutil.copyfile(path, temporary_path)
