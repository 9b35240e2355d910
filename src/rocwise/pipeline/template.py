"""A new project's files, derived from those of this repository.

A wheel carries those files in `rocwise/template`; see pyproject.toml.
"""

import io
import json
import re
import sys
from collections.abc import Mapping
from contextlib import suppress
from importlib import metadata
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML
from ruamel.yaml.comments import CommentedMap

from rocwise import __version__
from rocwise.core import paths
from rocwise.core.config import DataConfig

_PACKAGE = Path(__file__).resolve().parents[1]
TEMPLATE_ROOT = _PACKAGE / "template" if (_PACKAGE / "template").is_dir() else _PACKAGE.parents[1]

WORKFLOW = ".github/workflows/nightly.yml"
REQUIREMENTS = "requirements-rocwise.txt"
CONSTRAINTS = "constraints-rocwise.txt"
PLACEHOLDER_URL = "file:///REPLACE-WITH-THE-LOCATION-OF"
LOADER_SCRIPT = "stages/load_predictions.py"
TRAINING_STAGES = ("make_data", "split_labels", "train_ova", "predict")
TRAINING_SECTIONS = ("split", "train", "predict")
TRAINING_KEYS = ("test", "drop", "keep", "categorical", "case", "dates")
PREDICTIONS_KEYS = (
    "truth",
    "predicted",
    "prefix",
    "score",
    "positive",
    "lower_is_positive",
    "classes",
    "scale",
    "fold",
    "run",
    "multilabel",
)

type Files = dict[str, str]
"""Content by relative path."""


def render_pipeline_files(data: DataConfig, *, has_training: bool, is_example: bool) -> Files:
    """Return the files that an upgrade replaces, for the inputs in `data`.

    Without `has_training` the pipeline loads a predictions file. With `is_example`, DVC tracks the
    example's recipe as parameters.
    """
    pipeline = _load_template(paths.PIPELINE.name)
    if not is_example:
        del pipeline["params"]
    if not has_training:
        _replace_training_stages(pipeline["stages"])
    for stage in pipeline["stages"].values():
        dependencies = [dep for dep in stage["deps"] if not dep.startswith("src/")]
        dependencies = [CONSTRAINTS if dep == "constraints.txt" else dep for dep in dependencies]
        stage["deps"] = [*dependencies, paths.PIN.name]
    first_stage = next(iter(pipeline["stages"].values()))
    first_stage["deps"][:1] = (f"${{data.{key}}}" for key in data.input_paths)
    scripts = [stage["cmd"].split()[-1] for stage in pipeline["stages"].values()]
    return {
        paths.PIPELINE.name: _dump_yaml(pipeline),
        **read_templates("stages/_source.py", "plots/roc.json", *scripts),
        REQUIREMENTS: f"--constraint {CONSTRAINTS}\n{get_requirement()}\n",
        CONSTRAINTS: _list_installed_versions(),
    }


def render_params(data: Mapping[str, Any], *, has_training: bool) -> str:
    """Return params.yaml with the keys `data`, and the training keys only if `has_training`."""
    values = _load_template(paths.PARAMS.name)
    if not has_training:
        for section in TRAINING_SECTIONS:
            del values[section]
        for key in TRAINING_KEYS:
            del values["data"][key]
        values["data"].update({key: getattr(DataConfig(), key) for key in PREDICTIONS_KEYS})
        for key in ("path", "id", "missing", "classes"):  # their comments are about training
            values["data"].ca.items.pop(key, None)
    values["data"].update(data)
    return _dump_yaml(values)


def render_workflow(directory: Path) -> str:
    """Return the nightly workflow, for a project in `directory` of its git repository."""
    workflow = _load_template(WORKFLOW)
    job = workflow["jobs"]["check"]
    job["defaults"]["run"]["working-directory"] = directory.as_posix()
    steps = {step.get("name"): step for step in job["steps"]}
    steps["Set up Python"]["with"]["python-version"] = "{}.{}".format(*sys.version_info)
    install_step = steps["Install"]
    install_step["run"] = install_step["run"].replace("-c constraints.txt .", f"-r {REQUIREMENTS}")
    for step in job["steps"]:  # an action's paths are relative to the repository's root
        if "path" in step.get("with", ()):
            step["with"]["path"] = (directory / step["with"]["path"]).as_posix()
    return _dump_yaml(workflow)


def render_git_settings(data: DataConfig) -> Files:
    """Return the lines of .gitignore and .gitattributes that a project with `data` needs."""
    inputs = [path for path in data.input_paths.values() if not path.is_absolute()]
    escaped = [re.sub(r"[*?[\\]", r"\\\g<0>", p.as_posix()) for p in inputs if ".." not in p.parts]
    patterns = [paths.PIN.name, CONSTRAINTS, "stages/*.py", "metrics/*.json", *escaped]
    lines = [f"{json.dumps(f'/{pattern}', ensure_ascii=False)} -text\n" for pattern in patterns]
    comment = "# DVC hashes these files, so git must not change their line ends.\n"
    ignore_files = (
        f"{directory}/.gitignore" for directory in ("data", "models", "reports", "stages")
    )
    return read_templates(*ignore_files) | {".gitattributes": comment + "".join(lines)}


def read_examples() -> Files:
    """Return the recipes of the example data sets."""
    recipe_paths = sorted(TEMPLATE_ROOT.glob("data/examples/*"))
    return read_templates(*(path.relative_to(TEMPLATE_ROOT).as_posix() for path in recipe_paths))


def read_templates(*names: str) -> Files:
    """Return the template files with `names`."""
    return {name: (TEMPLATE_ROOT / name).read_text(encoding="utf-8") for name in names}


def list_outputs(dvc_yaml: str) -> list[str]:
    """Return the paths in `dvc_yaml` that DVC deletes before it runs their stage."""
    stages = YAML(typ="safe").load(dvc_yaml)["stages"].values()
    entries = [entry for s in stages for entry in (*s.get("outs", ()), *s.get("metrics", ()))]
    return [entry if isinstance(entry, str) else next(iter(entry)) for entry in entries]


def get_requirement() -> str:
    """Return a requirement with the installation's URL. On an index, the name may be taken."""
    record = metadata.distribution("rocwise").read_text("direct_url.json")
    if record is None:  # pip records no origin for a package that it found by name
        return (
            "# Replace this URL with that of the wheel, or with git+https://HOST/PATH@COMMIT.\n"
            f"rocwise @ {PLACEHOLDER_URL}/rocwise-{__version__}-py3-none-any.whl"
        )
    origin = json.loads(record)
    if vcs := origin.get("vcs_info"):  # pip 23 refuses "rocwise @ git+file:///..."
        return f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}"
    return f"rocwise @ {origin['url']}"


def _list_installed_versions() -> str:
    """Return a constraint for each installed transitive dependency of rocwise, extras included."""
    versions: dict[str, str] = {}
    pending = list(metadata.requires("rocwise") or ())
    while pending:
        with suppress(metadata.PackageNotFoundError):
            package = metadata.distribution(re.split(r"[^\w.-]", pending.pop())[0])
            if package.name not in (*versions, "rocwise"):
                versions[package.name] = package.version
                pending += package.requires or ()
    return "".join(f"{name}=={versions[name]}\n" for name in sorted(versions, key=str.lower))


def _replace_training_stages(stages: CommentedMap) -> None:
    """Replace the training stages in `stages` with one that loads a predictions file."""
    training_outputs = {out for name in TRAINING_STAGES for out in stages.pop(name)["outs"]}
    training_outputs.remove(paths.PREDICTIONS.as_posix())
    for stage in stages.values():
        stage["deps"] = [dep for dep in stage["deps"] if dep not in training_outputs]
        stage["params"] = [key for key in stage["params"] if key in ("roc", "report", "data")]
    loader = {
        "cmd": f"python {LOADER_SCRIPT}",
        "deps": ["${data.path}", LOADER_SCRIPT],
        "params": ["data", "report.by"],
        "outs": [paths.PREDICTIONS.as_posix()],
    }
    stages.insert(0, Path(LOADER_SCRIPT).stem, loader)


def _create_yaml() -> YAML:
    yaml = YAML()
    yaml.preserve_quotes, yaml.width = True, 100
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.representer.add_representer(
        type(None), lambda dumper, _: dumper.represent_scalar("tag:yaml.org,2002:null", "null")
    )
    return yaml


def _load_template(name: str) -> Any:
    return _create_yaml().load(TEMPLATE_ROOT / name)


def _dump_yaml(document: Any) -> str:
    text = io.StringIO()
    _create_yaml().dump(document, text)
    return text.getvalue()
