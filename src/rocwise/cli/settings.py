"""A command's settings: its flags override params.yaml, which overrides the defaults."""

from argparse import Namespace
from collections.abc import Iterable
from pathlib import Path
from typing import Any, Literal

from msgspec import Struct, structs

from rocwise.cli.parser import RepeatedValues
from rocwise.core import paths
from rocwise.core.config import Config, load_config, parse_config, parse_read_options
from rocwise.core.errors import InputError, format_names
from rocwise.core.schema import ReadOptions
from rocwise.pipeline.parameters import parse_section

type ModelRole = Literal["base", "new"]


def format_flag(name: str) -> str:
    """Return the flag for the attribute `name`, as the user types it."""
    return ReadOptions().format_option(name)


def get_provided_flags(arguments: Namespace, names: Iterable[str]) -> dict[str, Any]:
    """Return those of the flags `names` that `arguments` has. Some may be RepeatedValues."""
    values = {name: getattr(arguments, name, None) for name in names}
    return {name: value for name, value in values.items() if value not in (None, [])}


def get_flag_values(
    arguments: Namespace, names: Iterable[str], role: ModelRole | None = None
) -> dict[str, Any]:
    """Return those of the flags `names` that `arguments` has, with a repeated one's for `role`."""
    values = get_provided_flags(arguments, names)
    for name, value in values.items():
        if isinstance(value, RepeatedValues):
            if role is None or len(value) > 2:
                count = "twice" if len(value) == 2 else f"{len(value)} times"
                raise InputError(
                    f"{format_flag(name)} is given {count}, as {format_names(value)}. "
                    "Give it once for each model: `compare` and `check` take two models, and "
                    "`rank` takes more."
                )
            values[name] = value[role == "new"]
    return values


def get_read_options(arguments: Namespace, role: ModelRole | None = None) -> ReadOptions:
    """Return the column flags in `arguments`, for the model with `role` in a comparison."""
    return parse_read_options(get_flag_values(arguments, ReadOptions._fields, role), "--{}")


def get_section[Section: Struct](
    arguments: Namespace, name: str, section_type: type[Section]
) -> Section:
    """Return the section `name` of params.yaml as a `section_type`, overridden by `arguments`.

    Only that section is read, because the others may belong to another pipeline.
    """
    flags = get_flag_values(arguments, section_type.__struct_fields__)
    try:
        from_flags = parse_config(flags, section_type, "--")
    except InputError as error:
        raise InputError(str(error).replace("_", "-")) from None
    content = paths.PARAMS.read_bytes() if paths.PARAMS.is_file() else None
    from_file = parse_section(content, str(paths.PARAMS), name, section_type)
    return structs.replace(from_file, **{key: getattr(from_flags, key) for key in flags})


def load_config_or_defaults() -> Config:
    """Return all of params.yaml, or the defaults if there is none or it is another tool's."""
    try:
        return load_config() if paths.PARAMS.is_file() else Config()
    except InputError:
        if paths.is_project(Path()):
            raise
        return Config()
