"""A params.yaml that rocwise may share with a team's own pipeline, or that is another tool's."""

import re
from collections.abc import Iterator
from difflib import get_close_matches
from typing import Any

from msgspec import Struct

from rocwise.core import paths
from rocwise.core.config import parse_config, parse_yaml
from rocwise.core.errors import InputError


def parse_section[Section: Struct](
    content: bytes | None, source_name: str, name: str, section_type: type[Section]
) -> Section:
    """Return the section `name` of the params.yaml with `content`, as a `section_type`.

    Outside a generated project, a key counts only if it resembles a field of `section_type`, so
    that a typo is still reported. `source_name` locates an error.
    """
    is_shared = not paths.is_project(paths.PARAMS.parent)
    try:
        document = parse_yaml(content or "", source_name)
    except InputError:
        if not is_shared or re.search(rf"^{name}:".encode(), content or b"", re.MULTILINE):
            raise
        document = None
    values = document.get(name) if isinstance(document, dict) else None
    if is_shared:
        keys = values if isinstance(values, dict) else {}
        valid_keys = section_type.__struct_fields__
        similar = {k: keys[k] for k in keys if get_close_matches(str(k), valid_keys, cutoff=0.75)}
        # A rule that is ignored could pass a bad model, so `check` belongs to one tool only.
        values = values if similar and name == "check" else similar
    return parse_config(values, section_type, f"{source_name}: {name}.")


def flatten_keys(values: Any, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield each leaf of the nested mapping `values`, with its dotted key after `prefix`."""
    for key, value in values.items() if isinstance(values, dict) else ():
        if isinstance(value, dict):
            yield from flatten_keys(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
