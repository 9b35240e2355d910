"""What BASE, NEW and FILE name: a file, a git revision, a DVC experiment or the workspace."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from rocwise.cli.parser import RepeatedValues
from rocwise.cli.settings import ModelRole, format_flag, get_provided_flags, get_read_options
from rocwise.core.errors import InputError, print_message, quote_value
from rocwise.core.executors import Executor
from rocwise.core.paths import shorten_path
from rocwise.core.predictions import Predictions
from rocwise.core.schema import ReadOptions
from rocwise.evaluation.model_ranking import check_model_count
from rocwise.io.formats import expand_pattern
from rocwise.io.loading import load_models, load_predictions
from rocwise.pipeline.revisions import Revision, find_revision
from rocwise.report.messages import describe_schema

type Source = Path | Revision

MODEL_FLAGS = ("score", "prefix", "predicted")  # each selects one model's columns in a file


def resolve_source(name: str | None) -> Source:
    """Resolve `name` as a file, else a revision, else a directory. None is the workspace."""
    if name is None:
        return Revision()
    path = Path(name)
    if not path.is_file() and (revision := find_revision(name)):
        return revision
    if not expand_pattern(path):
        raise InputError(
            f"{quote_value(name, 200)} is not a file, a git revision or a DVC experiment. Check "
            "the name. A shallow clone lacks older revisions: `git fetch --unshallow` gets them."
        )
    return path


def load_source(
    source: Source,
    options: ReadOptions,
    cluster: Executor | None = None,
    *,
    as_recorded: bool = False,
) -> Predictions:
    """Load the predictions of `source`, for computation on `cluster` if there is one.

    A file is read with `options`. With `as_recorded`, one that rocwise stored is read as recorded.
    """
    if isinstance(source, Revision):
        return source.load_predictions(cluster, options.by_if_present)
    predictions = load_predictions(source, options, cluster, as_recorded=as_recorded)
    _print_schema(source, predictions)
    return predictions


def load_source_pair(
    base: Source, new: Source, arguments: Namespace, by: Sequence[str], cluster: Executor | None
) -> tuple[Predictions, Predictions]:
    """Load `base` and `new` with the flags in `arguments` and the slices `by`, for `cluster`.

    Beside a revision, a file that rocwise stored is read as the pipeline would read it. If
    `arguments` has only the file `base`, with the columns of two models, both are read from it.
    """
    base_options, new_options = (get_model_options(arguments, by, role) for role in ("base", "new"))
    if isinstance(base, Path) and _has_two_models(arguments):
        first, second = (
            replace(
                load_source(base, options, cluster), source_name=f"{shorten_path(base)}, {name}"
            )
            for options, name in zip(
                (base_options, new_options), _get_column_names(arguments), strict=True
            )
        )
        return first, second
    is_revision = [isinstance(source, Revision) for source in (base, new)]
    if all(is_revision) and (
        flags := get_provided_flags(arguments, {*ReadOptions._fields} - {"by"})
    ):
        print_message(
            f"{format_flag(min(flags))} is ignored: each revision uses the columns of its "
            "params.yaml."
        )
    return (
        load_source(base, base_options, cluster, as_recorded=any(is_revision)),
        load_source(new, new_options, cluster, as_recorded=any(is_revision)),
    )


def get_model_options(arguments: Namespace, by: Sequence[str], role: ModelRole) -> ReadOptions:
    """Return the flags in `arguments` for the model with `role`. It may lack the columns `by`."""
    return get_read_options(arguments, role)._replace(by=(), by_if_present=tuple(by))


def load_named_models(arguments: Namespace, cluster: Executor | None) -> dict[str, Predictions]:
    """Load the models of `rocwise rank` that `arguments` names, for `cluster`."""
    flags = _get_repeated_flags(arguments, ReadOptions._fields)
    names: list[str] = arguments.sources
    if len(names) == 1 and not (flags or arguments.model_column):  # the shell may not expand it
        names = [*map(str, expand_pattern(Path(names[0])))] or names
    count = len(names) if len(names) > 1 else max(map(len, flags.values()), default=1)
    check_model_count(count)
    for flag, values in flags.items():
        if len(values) != count:
            raise InputError(
                f"{format_flag(flag)} is given {len(values)} times, for {count} models. Give it "
                "once, or once for each model."
            )
    sources = [*map(resolve_source, names)]
    has_revision = any(isinstance(source, Revision) for source in sources)
    if len(names) == 1 and count > 1:
        sources, names = sources * count, _get_column_names(arguments)
    else:
        names = [*map(shorten_path, names)] if len({*map(shorten_path, names)}) == count else names
    if len(set(names)) < count:
        raise InputError(
            "Two models have the same source. Give each file, or each --score, --prefix or "
            "--predicted, once."
        )

    models: dict[str, Predictions] = {}
    for index, (name, source) in enumerate(zip(names, sources, strict=True)):
        model_flags = {flag: values[index] for flag, values in flags.items()}
        options = get_read_options(Namespace(**vars(arguments) | model_flags))
        if arguments.model_column and isinstance(source, Path):
            prefix = f"{name}: " if count > 1 else ""
            loaded = load_models(source, options, arguments.model_column)
            _print_schema(source, next(iter(loaded.values())))
            models |= {prefix + value: model for value, model in loaded.items()}
        else:
            models[name] = load_source(source, options, cluster, as_recorded=has_revision)
    return models


def _print_schema(path: Path, predictions: Predictions) -> None:
    print_message(f"{path}: using {describe_schema(predictions)}.")


def _get_repeated_flags(arguments: Namespace, names: Sequence[str]) -> dict[str, RepeatedValues]:
    flags = get_provided_flags(arguments, names)
    return {name: value for name, value in flags.items() if isinstance(value, RepeatedValues)}


def _get_column_names(arguments: Namespace) -> list[str]:
    """Name each model of one file by its value of the first repeated flag in MODEL_FLAGS."""
    return [*next(iter(_get_repeated_flags(arguments, MODEL_FLAGS).values()), ())]


def _has_two_models(arguments: Namespace) -> bool:
    """An empty value omits a flag for one model, which then comes from the workspace."""
    names = _get_column_names(arguments)
    return len(names) == 2 and all(names) and bool(arguments.base) and arguments.new is None
