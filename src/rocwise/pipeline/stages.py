"""The entry point of each stage. The scripts in a project's stages/ call these by name.

tools/stage_sources.py follows the lazy imports that each entry point uses.
"""

import gc
from collections.abc import Callable
from functools import wraps
from pathlib import Path

from rocwise.core import paths, pin
from rocwise.core.config import Config, DataConfig, load_config, read_yaml
from rocwise.core.dask_executor import connect_cluster
from rocwise.core.errors import InputError, exit_on_error, print_message
from rocwise.io.output import configure_standard_streams
from rocwise.report.messages import describe_schema, print_diagnostics
lazy from rocwise.io.loading import load_predictions
lazy from rocwise.io.storage import save_predictions
lazy from rocwise.pipeline.renderer import Renderer
lazy from rocwise.pipeline.report_stage import write_report
lazy from rocwise.pipeline.roc_stages import write_ovo_results, write_ovr_results
lazy from rocwise.training.fit import train_model
lazy from rocwise.training.ingest import create_dataset
lazy from rocwise.training.learners import uses_sklearn
lazy from rocwise.training.predict import predict_held_out
lazy from rocwise.training.split import split_dataset
lazy from rocwise.training.storage import load_model, save_model

GC_THRESHOLD = 50_000  # allocations between collections


def _as_entry_point(stage: Callable[[Config], None]) -> Callable[[], None]:
    """Call `stage` with the validated params.yaml, and exit with a short message on an error."""

    @wraps(stage)
    def run_stage() -> None:
        configure_standard_streams()
        # By default, the garbage collector's scans of the libraries' objects, while they are
        # imported and at exit, take a fifth of a small stage's time.
        gc.set_threshold(GC_THRESHOLD)
        with exit_on_error():
            pin.check_rocwise_pin()
            config = load_config()
            _check_inputs_are_dependencies(config.data)
            stage(config)
        gc.freeze()

    return run_stage


@_as_entry_point
def run_make_data(config: Config) -> None:
    """Read the table of `config`, or generate an example, and select its features."""
    print_diagnostics(create_dataset(paths.DATASET, config.data, config.split.time))


@_as_entry_point
def run_split_labels(config: Config) -> None:
    """Assign each row to a partition or fold under `config`, with its K binary targets."""
    print_diagnostics(split_dataset(paths.DATASET, paths.LABELS, config.split))


@_as_entry_point
def run_train_ova(config: Config) -> None:
    """Fit the model of `config` on the training rows."""
    if uses_sklearn(config.train):
        pin.check_sklearn_pin()
    with connect_cluster(config.scheduler) as cluster:
        model = train_model(paths.DATASET, paths.LABELS, config.train, config.split.seed, cluster)
    print_diagnostics(model.diagnostics)
    save_model(model, paths.MODEL)


@_as_entry_point
def run_predict(config: Config) -> None:
    """Score each held-out row with the model of `config` that was not trained on it."""
    model, load_diagnostics = load_model(paths.MODEL, config.train.model)
    print_diagnostics(load_diagnostics)
    print_diagnostics(
        predict_held_out(
            model, paths.DATASET, paths.LABELS, paths.PREDICTIONS, config.predict, config.report.by
        )
    )


@_as_entry_point
def run_load_predictions(config: Config) -> None:
    """Store the predictions file of `config` in the pipeline's format."""
    options = config.data.to_read_options(config.report.by)
    predictions = load_predictions(Path(config.data.path), options)
    print_message(f"Using {describe_schema(predictions)}.")
    save_predictions(paths.PREDICTIONS, predictions)


@_as_entry_point
def run_roc_ovr(config: Config) -> None:
    """Evaluate each class against the rest under `config`."""
    with connect_cluster(config.scheduler) as cluster:
        print_diagnostics(write_ovr_results(config.roc, cluster))


@_as_entry_point
def run_roc_ovo(config: Config) -> None:
    """Evaluate every ordered pair of classes under `config`."""
    with connect_cluster(config.scheduler) as cluster:
        write_ovo_results(config.roc, cluster)


@_as_entry_point
def run_report(config: Config) -> None:
    """Write the page, the Markdown summary and the figures under `config`."""
    with Renderer() as renderer, connect_cluster(config.scheduler) as cluster:
        write_report(config, cluster, renderer)


def _check_inputs_are_dependencies(config: DataConfig) -> None:
    """Reject an input whose changes DVC would miss. dvc.yaml cannot list a key that may be null."""
    optional_paths = {key: path for key, path in config.input_paths.items() if key != "path"}
    if not optional_paths or not paths.PIPELINE.exists():
        return
    stages = read_yaml(paths.PIPELINE)["stages"].values()
    dependencies = [dependency for stage in stages for dependency in stage.get("deps", ())]
    for key, path in optional_paths.items():
        reference = f"${{data.{key}}}"
        if reference not in dependencies and not any(map(path.is_relative_to, dependencies)):
            raise InputError(
                f"{paths.PIPELINE} does not list data.{key}, so DVC would miss changes to {path}. "
                f"Add the line `- {reference}` below `- ${{data.path}}` there."
            )
