"""`rocwise check`, with and without `--accept`."""

from argparse import Namespace
from contextlib import ExitStack
from pathlib import Path

from rocwise.cli.comparison_commands import print_result
from rocwise.cli.settings import get_section
from rocwise.cli.sources import get_model_options, load_source, load_source_pair, resolve_source
from rocwise.core import paths
from rocwise.core.config import GateConfig, ReportConfig, RocConfig
from rocwise.core.dask_executor import connect_cluster
from rocwise.core.errors import InputError, format_count, print_message
from rocwise.core.predictions import Predictions
from rocwise.evaluation.gate import Status
from rocwise.evaluation.row_matching import check_unique_ids
from rocwise.io.formats import expand_pattern
from rocwise.io.output import check_output_path, write_text
from rocwise.metrics.registry import ALL_METRICS
from rocwise.pipeline import baselines
from rocwise.pipeline.builds import (
    BuildResult,
    NotReproducibleError,
    check_build,
    extend_runs,
    needs_more_runs,
    resolve_slices,
    summarize_error,
)
from rocwise.pipeline.programs import run_git
from rocwise.report.json import print_document
lazy from rocwise.pipeline.history import BuildRecorder
lazy from rocwise.report.html import render_summary_page


def run_check(arguments: Namespace) -> int:
    """Run the gate on the models in `arguments`, and return its status."""
    if arguments.accept:
        return _accept_baseline(arguments)
    if arguments.force:
        raise InputError("--force requires --accept. It stores a model that fails the check.")
    recorder = None
    with ExitStack() as stack:
        try:
            recorder = arguments.history and BuildRecorder(arguments.history)
            result = _check_sources(arguments, recorder, stack)
        except (InputError, OSError) as error:
            summary = summarize_error(error)
            if recorder:
                recorder.record_build(summary.headline)
            if arguments.report:  # otherwise the previous page would be mistaken for this result
                write_text(arguments.report, render_summary_page("rocwise check", summary))
            raise
        print_result(result, arguments)  # an error here, such as a closed pipe, keeps the verdict
    return result.status


def _check_sources(
    arguments: Namespace, recorder: BuildRecorder | None, stack: ExitStack
) -> BuildResult:
    """Run the gate and record its verdict. Any cluster stays connected until `stack` exits."""
    config = get_section(arguments, "check", GateConfig)
    roc = get_section(arguments, "roc", RocConfig)
    if arguments.base is None:
        baselines.check_baseline_exists(Path(config.baseline), config.baseline)
    base_source = (
        Path(config.baseline) if arguments.base is None else resolve_source(arguments.base)
    )
    source = resolve_source(arguments.new)
    extra_metrics = ALL_METRICS if arguments.json or arguments.report else ()
    cluster = stack.enter_context(connect_cluster(arguments.scheduler))
    by = _get_slice_columns(config)
    base, new = load_source_pair(base_source, source, arguments, by, cluster)
    config = resolve_slices(config, by, base, new)
    result = check_build(base, new, source, config, roc, extra_metrics)
    if recorder:
        recorder.set_baseline(base_source)
        recorder.set_predictions(new, roc)
        recorder.record_build(result.summarize().headline, result)
    return result


def _get_slice_columns(config: GateConfig) -> tuple[str, ...]:
    return get_section(Namespace(), "report", ReportConfig).by if config.by is None else config.by


def _accept_baseline(arguments: Namespace) -> int:
    """Store NEW at BASE, or else at check.baseline. A single file that is no baseline is NEW."""
    for flag in ("report", "history"):
        if getattr(arguments, flag):
            raise InputError(f"--accept has no --{flag}. Run `rocwise check --{flag}` first.")
    config = get_section(arguments, "check", GateConfig)
    path, new_name = Path(arguments.base or config.baseline), arguments.new
    if new_name is None and not (
        path == Path(config.baseline) or baselines.can_store_baseline(path)
    ):
        path, new_name = Path(config.baseline), arguments.base
    source, best_path = resolve_source(new_name), baselines.get_best_path(path)
    pattern = source if isinstance(source, Path) else Path(config.predictions or paths.PREDICTIONS)
    check_output_path(path, expand_pattern(pattern))
    for output_path in (path, best_path):
        if not baselines.can_store_baseline(output_path):
            raise InputError(
                f"--accept would overwrite {output_path}, which is not a stored baseline. "
                "Name a new .parquet file for it: rocwise check baseline.parquet NEW --accept."
            )
    by = _get_slice_columns(config)
    new = load_source(source, get_model_options(arguments, by, "new"))
    check_unique_ids(new)
    if needs_more_runs(source, new, config.runs):
        try:
            new = extend_runs(new, config.runs)
        except NotReproducibleError as error:
            print_message(f"Warning: {error}")

    roc = get_section(arguments, "roc", RocConfig)
    if arguments.force or not path.exists():
        baselines.store_baseline(path, new)
    elif rejection := baselines.replace_baseline(path, new, config, roc, by):
        print_message(rejection.reason)
        print_result(rejection.result, arguments)
        return rejection.result.status
    _print_acceptance(path, new, arguments)
    return Status.PASS


def _print_acceptance(path: Path, new: Predictions, arguments: Namespace) -> None:
    best_path, notes = baselines.get_best_path(path), []
    if best_path.exists():
        notes.append(f"{best_path} holds a better, earlier baseline. Commit that file too.")
    for stored_path in filter(Path.exists, (path, best_path)):
        if run_git("check-ignore", "--", str(stored_path)):
            print_message(f"Warning: git ignores {stored_path}. Add it with `git add --force`.")
    row_count, run_count = new.targets.active_row_count, len(new.runs)
    if arguments.json:
        print_document({"accepted": str(path), "rows": row_count, "notes": notes})
    else:
        size = format_count(row_count, "row") + f" of {run_count} runs" * (run_count > 1)
        print(f"Stored {size} as {path}. Commit that file.", *notes, sep="\n")
