"""Rewrite each stage's source dependencies in dvc.yaml from its imports: `make deps`.

Most are whole packages. DVC rewrites its lock file after every stage, so each dependency adds
about 10 ms to a run, and a list of single files would double the time of a small one.
"""

import ast
import re
from functools import cache
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
PACKAGE = ROOT / "src/rocwise"
ENTRY_POINTS = PACKAGE / "pipeline/stages.py"

_STAGE_PATTERN = re.compile(r"(    cmd: python (\S+)\n    deps:\n)((?:      - .*\n)+)")


@cache
def parse_module(path):
    """Return the syntax tree of the file at `path`, which most stages share."""
    return ast.parse(path.read_bytes())


def iter_imported_names(path, entry_point):
    """Yield the modules and names that the file at `path` imports.

    The lazy imports of ENTRY_POINTS count only if the function `entry_point` uses them, and those
    of the top-level package, which no stage uses, never count.
    """
    module = parse_module(path)
    functions = [node for node in module.body if getattr(node, "name", None) == entry_point]
    used_names = {getattr(node, "id", None) for root in functions for node in ast.walk(root)}
    for node in ast.walk(module):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            is_optional = node.is_lazy and path in (ENTRY_POINTS, PACKAGE / "__init__.py")
            for alias in node.names:
                if not is_optional or alias.name in used_names:
                    yield prefix + alias.name


def iter_module_paths(name):
    """Yield the package's files that importing `name` executes."""
    path = PACKAGE.parent
    for component in name.split("."):
        path /= component
        yield from filter(Path.is_file, (path.with_suffix(".py"), path / "__init__.py"))


def has_code(path):
    """Return whether the file at `path` has more than a docstring."""
    module = parse_module(path)
    return len(module.body) > (ast.get_docstring(module) is not None)


def find_source_dependencies(script):
    """Return `script` and the packages that it runs. A package's only used file stands alone."""
    visited, pending = set(), [ROOT / script]
    while pending:
        names = iter_imported_names(pending.pop(), f"run_{Path(script).stem}")
        new_paths = {*iter_module_paths(name) for name in names} - visited
        visited |= new_paths
        pending += new_paths
    by_package = {}
    for path in filter(has_code, visited):
        relative_path = path.relative_to(PACKAGE)
        package = relative_path.parts[0]
        by_package.setdefault(relative_path if package == "pipeline" else package, []).append(path)
    dependencies = (
        paths[0] if len(paths) == 1 else PACKAGE / package for package, paths in by_package.items()
    )
    return [script, *sorted(path.relative_to(ROOT).as_posix() for path in dependencies)]


def update_dependencies(dvc_yaml):
    """Return the text `dvc_yaml` with every stage's source dependencies rewritten."""

    def update_stage(match):
        lines = [line for line in match[3].splitlines() if not re.search("- (src|stages)/", line)]
        lines += [f"      - {dependency}" for dependency in find_source_dependencies(match[2])]
        return match[1] + "\n".join(lines) + "\n"

    return _STAGE_PATTERN.sub(update_stage, dvc_yaml)


if __name__ == "__main__":
    pipeline_path = ROOT / "dvc.yaml"
    text = update_dependencies(pipeline_path.read_text(encoding="utf-8"))
    pipeline_path.write_text(text, encoding="utf-8")
