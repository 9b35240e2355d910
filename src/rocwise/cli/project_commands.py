"""`rocwise init`, `rocwise upgrade` and `rocwise predict`."""

import shlex
from argparse import Namespace
from pathlib import Path

import numpy as np
from msgspec import structs

from rocwise import __version__
from rocwise.cli.settings import get_flag_values, get_read_options, load_config_or_defaults
from rocwise.core import paths
from rocwise.core.config import DataConfig
from rocwise.core.errors import InputError, print_message, quote_value
from rocwise.core.schema import ReadOptions
from rocwise.io.formats import open_table
from rocwise.report.messages import describe_schema, print_diagnostics
lazy from rocwise.io.loading import load_predictions
lazy from rocwise.pipeline.project import create_project, upgrade_project
lazy from rocwise.pipeline.template import PREDICTIONS_KEYS
lazy from rocwise.training.predict import predict_table
lazy from rocwise.training.roles import compute_column_keys


def run_init(arguments: Namespace) -> None:
    """Create a project for the table or predictions in `arguments`."""
    options = get_read_options(arguments)
    data = get_flag_values(arguments, DataConfig.__struct_fields__)
    allowed_keys = {"classes"} if options.ordinal else set()  # in training, it gives their order
    if arguments.test and not arguments.data:
        raise InputError("--test names the test rows of a table. Add --data FILE.")
    if arguments.predictions:
        predictions = load_predictions(arguments.predictions, options)
        print_message(f"Using {describe_schema(predictions)}.")
        if predictions.schema and predictions.read_options:  # params.yaml always names the label
            role_columns = predictions.schema.role_columns
            data.setdefault("label", role_columns.get("label", predictions.read_options.label))
        data["path"] = str(arguments.predictions)
    elif score_keys := [key for key in PREDICTIONS_KEYS if key in data.keys() - allowed_keys]:
        raise InputError(
            f"{options.format_option(score_keys[0])} describes scores. Add --predictions FILE."
        )
    elif arguments.data:
        table_paths = [Path(name) for name in (arguments.data, arguments.test) if name]
        data |= {"path": str(arguments.data), "id": _select_id_column(table_paths, options)}

    for message in create_project(
        arguments.directory, data, has_training=not arguments.predictions
    ):
        print_message(message)
    print(
        f"Created a project in {arguments.directory}. Next:\n\n"
        f"  cd {shlex.quote(str(arguments.directory))}\n"
        "  dvc repro                 # then open reports/index.html\n"
        "  rocwise check --accept    # the baseline for the nightly build\n"
        '  git add . && git commit -m "Add the ROC pipeline"'
    )


def run_upgrade(arguments: Namespace) -> None:
    """Upgrade the project in the working directory. `arguments` has no flags."""
    for message in upgrade_project():
        print_message(message)
    print(f"The project now uses rocwise {__version__}. Run `dvc repro` to reproduce its results.")


def run_predict(arguments: Namespace) -> None:
    """Score the table in `arguments` with a stored model."""
    config = load_config_or_defaults()
    flags = get_flag_values(arguments, ("encoding", "decimal", "sheet", "dates"))
    missing = (*config.data.missing, *(arguments.missing or ()))
    config = structs.replace(config, data=structs.replace(config.data, **flags, missing=missing))
    model_directory = arguments.model or paths.MODEL
    print_diagnostics(
        predict_table(arguments.table, arguments.out, model_directory, config, arguments.thresholds)
    )


def _select_id_column(table_paths: list[Path], options: ReadOptions) -> str | None:
    """Check that the named columns exist. Return --id, or else a column `id` if it is unique."""
    tables = [open_table(path, options) for path in table_paths]
    role_columns = {
        tables[0].require_column(name, options.format_option(role))
        for role in ("label", "id", "weight", "group")
        if (name := getattr(options, role))
    }
    if options.id is not None:
        return options.id
    name = tables[0].find_column("id")
    if name is None or name in role_columns or not all(table.find_column(name) for table in tables):
        return None
    try:
        keys = np.concatenate([compute_column_keys(table, name, "id") for table in tables])
    except InputError:  # a value is missing
        return None
    if len(np.unique(keys)) < len(keys):
        return None
    print_message(f"Using the column {quote_value(name)} as data.id, which identifies each row.")
    return name
