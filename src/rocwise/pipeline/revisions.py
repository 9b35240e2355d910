"""The pipeline's predictions and parameters: in the workspace, at a commit or in an experiment."""

import atexit
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from tempfile import mkdtemp
from typing import Any, NamedTuple
from urllib.parse import urlsplit

from msgspec import Struct, structs
lazy from dvc.api import DVCFileSystem
lazy from dvc.exceptions import DvcException

from rocwise.core import paths
from rocwise.core.config import DataConfig, GateConfig, parse_read_options, parse_yaml
from rocwise.core.errors import InputError, quote_value
from rocwise.core.executors import Executor
from rocwise.core.pin import check_rocwise_pin
from rocwise.core.predictions import Predictions
from rocwise.core.schema import ReadOptions
from rocwise.evaluation.comparison import format_parameter
from rocwise.io.formats import expand_pattern
from rocwise.io.loading import load_predictions, load_stored_predictions
from rocwise.pipeline.parameters import flatten_keys, parse_section
from rocwise.pipeline.programs import open_dvc_repository, run_git, run_git_binary
from rocwise.pipeline.workspace import is_local


class Lineage(NamedTuple):
    input_digests: dict[str, str]  # by path, of the dependencies that no upstream stage computes
    parameter_keys: set[str]  # dotted, of the parameters that the stages depend on or interpolate


def trace_lineage(repo: Any, pattern: Path, revision_name: str, *, is_workspace: bool) -> Lineage:
    """Return the lineage of the files that match `pattern`, in DVC's `repo` at `revision_name`.

    Raises:
        InputError: If a parameter or command changed since the stages ran, as after an edit or a
            failed run. With `is_workspace`, also if a file did.
    """
    outputs = [out for out in repo.index.outs if _overlaps(repo, out, pattern)]
    upstream = {
        stage: None
        for producer in {out.stage: None for out in outputs}
        for stage in repo.stage.collect(producer.addressing, with_deps=True)
    }
    stages = [s for s in upstream if s.cmd and any(out.hash_info for out in s.outs)]
    active_stages = [stage for stage in stages if not stage.frozen]
    changes = [change for stage in active_stages for change in _describe_parameter_changes(stage)]
    if is_workspace and not changes:
        changes = [
            f"{entry} is not what {paths.LOCK} records"
            for entry in _find_changed_files(active_stages, outputs)
        ]
    if changes:
        raise InputError(
            f"The predictions of {revision_name} are out of date: {changes[0]}. Run `dvc repro`"
            f"{'' if is_workspace else ' there'}."
        )

    lineage = Lineage({}, set())
    # A stage that always runs, such as a download, reads something that DVC cannot see.
    computed_paths = [out.fs_path for s in stages if not s.always_changed for out in s.outs]
    for stage in stages:
        lineage.parameter_keys.update(*stage.tracked_vars.values())
        for dep in stage.deps:
            if dep in stage.params:
                lineage.parameter_keys.update(dep.hash_info.value or ())
            elif dep.hash_info and not any(dep.fs.overlaps(dep.fs_path, p) for p in computed_paths):
                name = str(dep) if is_local(dep) else urlsplit(str(dep)).path  # without credentials
                lineage.input_digests[paths.shorten_path(name)] = dep.hash_info.value
    return lineage


def _overlaps(repo: Any, output: Any, pattern: Path) -> bool:
    """Return whether `output` matches `pattern`, or is a directory above or below a match."""
    if not is_local(output):
        return False
    path = Path(repo.fs.relpath(output.fs_path))
    return all(
        part == expected or Path(part).full_match(expected)
        for part, expected in zip(path.parts, pattern.parts, strict=False)
    )


def _describe_parameter_changes(stage: Any) -> list[str]:
    changes = []
    for dep in stage.params:
        current = dict(flatten_keys(dep.read_params()))
        changes += [
            f"they were made with {key} = {format_parameter(value)}, and {dep} says "
            f"{format_parameter(current[key])}"
            for key, value in flatten_keys(dep.hash_info.value)
            if current.get(key, value) != value
        ]
    if stage.cmd_changed:
        changes.append(f"the command of the stage {stage.addressing} changed")
    return changes


def _find_changed_files(stages: list[Any], outputs: list[Any]) -> list[Any]:
    """Return the changed dependencies of `stages`, and the `outputs` that another run wrote."""
    files = (dep for s in stages for dep in s.deps if dep not in s.params and is_local(dep))
    changed = [dep for dep in files if dep.exists and dep.changed_checksum()]
    # An output that is not in DVC's cache was put there deliberately.
    return changed + [
        out
        for out in outputs
        if out.stage in stages
        and out.use_cache
        and out.exists
        and out.changed_checksum()
        and out.cache.exists(out.get_hash().value)
    ]


@dataclass(frozen=True)
class Revision:
    """A commit, or the workspace if `commit` is None."""

    name: str = "the workspace"
    commit: str | None = None

    def load_predictions(
        self, cluster: Executor | None = None, by: Sequence[str] = ()
    ) -> Predictions:
        """Load the predictions for `cluster`, with their parameters, inputs and commit.

        A file of check.predictions is sliced by those of the columns `by` that it has.
        """
        pattern, parameters = self.custom_predictions_path, self.parameters
        if pattern is None and self.commit is None:
            check_rocwise_pin()
        lineage = self._trace_lineage(pattern or paths.PREDICTIONS)
        if pattern is None:
            predictions = load_stored_predictions(self._find_stage_output(), cluster, self.name)
        else:
            predictions = self._load_custom_predictions(pattern, cluster, by)
            # The other keys cannot explain a change, and may be credentials.
            prefixes = tuple(f"{key}." for key in (*lineage.parameter_keys, "check"))
            parameters = {k: parameters[k] for k in parameters if f"{k}.".startswith(prefixes)}
        provenance = structs.replace(
            predictions.provenance,
            parameters=parameters,
            commit=self.commit or run_git("rev-parse", "HEAD"),
            input_digests=lineage.input_digests,
        )
        return replace(predictions, provenance=provenance)

    @cached_property
    def custom_predictions_path(self) -> Path | None:
        """check.predictions, the output of a team's own pipeline. None for the generated stages."""
        if (name := self._settings_revision.read_section("check", GateConfig).predictions) is None:
            return None
        if Path(name).is_absolute():
            raise InputError(
                "check.predictions is an absolute path, but each revision and nightly build has "
                f"its own copy of that file. Make it relative to {paths.PARAMS}."
            )
        return Path(name)

    @cached_property
    def parameters(self) -> dict[str, Any]:
        """params.yaml, and the example recipe that it names, by dotted key."""
        values = dict(flatten_keys(self._read_yaml(paths.PARAMS.name)))
        recipe = str(values.get("data.path"))
        if recipe.endswith((".yaml", ".yml")) and self.custom_predictions_path is None:
            values |= flatten_keys(self._read_yaml(recipe), f"{Path(recipe).name}:")
        return values

    def read_section[Section: Struct](self, name: str, section_type: type[Section]) -> Section:
        """Return the section `name` of params.yaml, validated as a `section_type`."""
        source_name = self.describe_file(paths.PARAMS.name)
        return parse_section(self._params_content, source_name, name, section_type)

    def read_file(self, name: str) -> bytes | None:
        """Return the content of the file `name`, or None if this revision lacks it."""
        if self.commit is None:
            return Path(name).read_bytes() if Path(name).is_file() else None
        return run_git_binary("cat-file", "--filters", f"{self.commit}:./{name}")

    def describe_file(self, name: str) -> str:
        """Return how a message refers to this revision's file `name`."""
        return name if self.commit is None else f"{name} at {self.name}"

    @cached_property
    def _params_content(self) -> bytes | None:
        return self.read_file(paths.PARAMS.name)

    @cached_property
    def _settings_revision(self) -> Revision:
        """This revision, or the workspace for a commit from before check.predictions was added."""
        if self.commit is None or self.read_section("check", GateConfig).predictions:
            return self
        is_generated = any(self.read_file(str(path)) for path in paths.PROJECT_MARKERS)
        return self if is_generated else Revision()

    def _read_yaml(self, name: str) -> Any:
        return parse_yaml(self.read_file(name) or "{}", self.describe_file(name))

    def _trace_lineage(self, pattern: Path) -> Lineage:
        if self.read_file(paths.LOCK.name) is None:
            return Lineage({}, set())
        with open_dvc_repository(self.commit) as repo:
            return trace_lineage(repo, pattern, self.name, is_workspace=self.commit is None)

    def _find_stage_output(self) -> Path:
        """Return the generated stages' predictions, in the workspace or in DVC's cache."""
        name = paths.PREDICTIONS.as_posix()
        if self.commit is None:
            if not paths.PREDICTIONS.exists():
                raise InputError(
                    f"{name} does not exist. Run `dvc repro` in the project directory, name both "
                    "files, or set check.predictions to your own pipeline's output."
                )
            return paths.PREDICTIONS
        stages = (self._read_yaml(paths.LOCK.name) or {}).get("stages", {}).values()
        outputs = (out for stage in stages for out in stage.get("outs", ()))
        if (md5 := next((out["md5"] for out in outputs if out["path"] == name), None)) is None:
            raise InputError(
                f"{self.name} has no {name} in its {paths.LOCK}. Choose a revision that was "
                "committed after `dvc repro`, and run this in the project directory."
            )
        with open_dvc_repository() as repo:
            if not (path := Path(repo.cache.local.oid_to_path(md5))).exists():
                raise self._create_cache_error()
        return path

    def _load_custom_predictions(
        self, pattern: Path, cluster: Executor | None, by: Sequence[str]
    ) -> Predictions:
        path, source_name = self._fetch_files(pattern), self.describe_file(pattern.as_posix())
        section, columns = self._settings_revision._read_columns()
        try:
            options = parse_read_options(columns, f"{section}.{{}}")
            inputs = DataConfig(truth=options.truth, classes=options.classes).input_paths
            if "truth" in inputs:
                options = options._replace(truth=str(self._fetch_files(inputs["truth"])))
            if "classes" in inputs:
                options = options._replace(classes=(str(self._fetch_files(inputs["classes"])),))
            predictions = load_predictions(path, options._replace(by_if_present=(*by,)), cluster)
        except InputError as error:
            if section != "data" or not columns:
                raise
            keys = ", ".join(f"data.{key}" for key in columns)
            raise InputError(
                f"{error} {source_name} was read with {keys}. If your pipeline uses that for "
                "something else, set check.columns, which replaces the keys under data."
            ) from error
        provenance = structs.replace(predictions.provenance, data_path=pattern.as_posix())
        return replace(predictions, source_name=source_name, provenance=provenance)

    def _read_columns(self) -> tuple[str, dict[str, Any]]:
        """Return the section that has the column settings of check.predictions, and those."""
        if (columns := self.read_section("check", GateConfig).columns) is not None:
            return "check.columns", columns
        data = self._read_yaml(paths.PARAMS.name).get("data")
        keys = {*ReadOptions._fields} & {*DataConfig.__struct_fields__}
        return "data", {k: data[k] for k in data if k in keys} if isinstance(data, dict) else {}

    def _fetch_files(self, pattern: Path) -> Path:
        """Return `pattern`, or for a commit a pattern for copies that last until exit."""
        missing_error = InputError(
            f"{self.describe_file(pattern.as_posix())} does not exist. Run `dvc repro`"
            f"{' and commit dvc.lock' if self.commit else ''}, or correct {paths.PARAMS}."
        )
        if self.commit is None:
            if not expand_pattern(pattern):
                raise missing_error
            return pattern
        atexit.register(shutil.rmtree, directory := Path(mkdtemp()), ignore_errors=True)
        with open_dvc_repository(self.commit) as repo:
            filesystem = DVCFileSystem(repo)
            name = filesystem.abspath(pattern.as_posix())
            try:
                matches = [name] if filesystem.exists(name) else filesystem.glob(name)
                # Like a shell, and unlike fsspec, a pattern skips hidden files such as .gitignore.
                if not (matches := [m for m in matches if not Path(m).name.startswith(".")]):
                    raise missing_error
                for match in matches:
                    copy = directory / match.lstrip("/")
                    copy.parent.mkdir(parents=True, exist_ok=True)
                    filesystem.get(match, str(copy), recursive=filesystem.isdir(match))
            except (OSError, DvcException) as error:
                raise self._create_cache_error() from error
        return Path(directory, name.lstrip("/"))

    def _create_cache_error(self) -> InputError:
        return InputError(
            f"The predictions of {self.name} are not in DVC's cache. With a remote, run "
            f"`dvc fetch --all-commits` (for an experiment, `dvc exp pull`). Without one, run "
            f"`git switch --detach {str(self.commit)[:12]} && dvc repro`, then switch back."
        )


def find_revision(name: str) -> Revision | None:
    """Return the git revision or DVC experiment called `name`, if there is one."""
    if name == "workspace":
        return Revision()
    flags = "--verify", "--quiet", "--end-of-options"
    if commit := run_git("rev-parse", *flags, name + "^{commit}"):
        return Revision(name, commit)
    matches = [revision for revision in list_experiments("HEAD") if revision.name == name]
    matches = matches or [revision for revision in _list_refs("refs/exps") if revision.name == name]
    if len(matches) > 1:
        commits = ", ".join(str(revision.commit)[:12] for revision in matches)
        raise InputError(
            f"Several experiments are called {quote_value(name)}. Use a commit: {commits}."
        )
    return matches[0] if matches else None


def list_experiments(revision: str) -> list[Revision]:
    """Return the experiments that were run on top of the git `revision`."""
    commit = run_git("rev-parse", "--verify", "--quiet", revision)
    return _list_refs(f"refs/exps/{commit[:2]}/{commit[2:]}") if commit else []


def _list_refs(prefix: str) -> list[Revision]:
    """DVC stores an experiment at refs/exps/AB/CDEF.../NAME, under its parent commit."""
    listing = run_git("for-each-ref", "--format=%(objectname) %(refname)", prefix) or ""
    refs = [(commit, ref.split("/", 4)) for commit, ref in map(str.split, listing.splitlines())]
    return [Revision(ref[4], commit) for commit, ref in refs if len(ref) == 5 and len(ref[2]) == 2]
