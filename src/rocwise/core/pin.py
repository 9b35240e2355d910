"""The record of which rocwise and scikit-learn produced a project's results.

DVC cannot hash installed packages. So the stages of a project from `rocwise init` depend on this
record, and refuse to run under any other version.
"""

import hashlib
import re
from pathlib import Path
lazy from importlib import metadata

from msgspec import MsgspecError, Struct, field, json

from rocwise import __version__
from rocwise.core import paths
from rocwise.core.errors import InputError


class Pin(Struct):
    """The contents of rocwise.lock."""

    version: str = field(name="version")
    source_digest: str = field(name="source")  # installs from git can differ within a version
    file_digests: dict[str, str] = field(name="files", default_factory=dict)


def compute_digest(content: bytes) -> str:
    """Return a short hash of `content` that ignores the style of line endings."""
    return hashlib.sha256(content.replace(b"\r\n", b"\n")).hexdigest()[:16]


def compute_source_digest() -> str:
    """Return a hash of the installed package's source."""
    package = Path(__file__).parents[1]
    names = sorted(path.relative_to(package).as_posix() for path in package.rglob("*.*"))
    return compute_digest(
        b"".join(
            (package / name).read_bytes()
            for name in names
            if "__pycache__" not in name and not name.startswith(("template/", "."))
        )
    )


def read_pin(project_directory: Path = Path()) -> Pin | None:
    """Return the pin in `project_directory`, or None if it has none."""
    try:
        return json.decode((project_directory / paths.PIN).read_bytes(), type=Pin)
    except FileNotFoundError:
        return None
    except MsgspecError as error:
        raise InputError(f"{paths.PIN} is corrupt ({error}). Restore it from git.") from error


def check_rocwise_pin() -> None:
    """Raise an InputError if the project pins a rocwise other than the installed one."""
    if (pin := read_pin()) is None:
        return
    digest = compute_source_digest()
    if (pin.version, pin.source_digest) != (__version__, digest):
        raise InputError(
            f"{paths.PIN} pins rocwise {pin.version} ({pin.source_digest}), but {__version__} "
            f"({digest}) is installed. Run `rocwise upgrade` and then `dvc repro` to reproduce "
            "the results with it, or install the pinned one."
        )


def check_sklearn_pin() -> None:
    """Raise an InputError if the constraints file pins another scikit-learn than is installed.

    That file is a dependency of train_ova, so dvc.lock would record the wrong version.
    """
    is_generated = paths.PIN.exists()
    path = Path("constraints-rocwise.txt" if is_generated else "constraints.txt")
    constraints = path.read_text(encoding="utf-8") if path.exists() else ""
    match = re.search(r"^scikit-learn==([\w.+!]+)", constraints, re.MULTILINE)
    if match and match[1] != (installed_version := metadata.version("scikit-learn")):
        remedy = "Run `rocwise upgrade`" if is_generated else "Edit that line"
        raise InputError(
            f"{path} pins scikit-learn {match[1]}, but {installed_version} is installed. {remedy} "
            f"to pin {installed_version}, or install scikit-learn=={match[1]}. "
            "Then run `dvc repro`."
        )
