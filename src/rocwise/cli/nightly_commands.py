"""`rocwise nightly`, the scheduled build for any CI or for cron, and `rocwise history`."""

from argparse import Namespace
from contextlib import ExitStack, chdir
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec import structs

from rocwise.core import paths
from rocwise.core.config import RocConfig
from rocwise.core.errors import InputError
from rocwise.core.schema import ReadOptions
from rocwise.io.loading import load_predictions
from rocwise.io.output import write_text
from rocwise.metrics.registry import ALL_METRICS
from rocwise.pipeline.baselines import check_baseline_exists
from rocwise.pipeline.builds import BuildResult, check_build, summarize_error
from rocwise.pipeline.history import BuildRecorder, read_history, to_trend_points
from rocwise.pipeline.nightly import (
    VERDICT_TITLE,
    load_gate_reference,
    remove_previous_verdict,
    reproduce_in_copy,
)
from rocwise.pipeline.programs import run_dvc
from rocwise.pipeline.revisions import Revision
from rocwise.report.history_summary import summarize_history
from rocwise.report.html import render_history_page, render_summary_page
from rocwise.report.tables import Summary
from rocwise.report.text import escape_markdown, format_code_block, print_summary, render_markdown


@dataclass
class _BuildState:
    """What the build has determined so far. It is published even if a later step fails."""

    recorder: BuildRecorder | None = None
    sentences: list[str] = field(default_factory=list)
    metrics_diff: tuple[str, str] | None = None  # a title, and DVC's table
    result: BuildResult | None = None


def run_nightly(arguments: Namespace) -> int:
    """Reproduce the pipeline, run the gate, and publish the verdict as `arguments` request."""
    if not paths.is_project(Path()) and Revision().custom_predictions_path is None:
        raise InputError(
            f"The working directory is not a rocwise project: it has no {paths.PIN}. Change to "
            "the project's directory, create a project with `rocwise init`, or set "
            f"check.predictions in {paths.PARAMS} to your own pipeline's output."
        )
    remove_previous_verdict()
    state, project_directory = _BuildState(), Path.cwd()
    # The page reads the predictions files, so the temporary directories are removed last.
    with ExitStack() as stack:
        try:
            state.result = _run_build(arguments, stack, state)
        except Exception as error:
            with chdir(project_directory):
                _publish_verdict(summarize_error(error), state, arguments)
            raise
        with chdir(project_directory):
            _publish_verdict(state.result.summarize(), state, arguments)
    return state.result.status


def run_history(arguments: Namespace) -> None:
    """Print the trend in the history file of `arguments`."""
    path = arguments.file or paths.HISTORY
    if not (records := read_history(path)):
        raise InputError(
            f"No builds are recorded in {path}. Run `rocwise nightly` or `rocwise check` with "
            "--history FILE."
        )
    trend = to_trend_points(records)
    if arguments.report:
        write_text(
            arguments.report, render_history_page(summarize_history(trend, is_complete=True), trend)
        )
    print_summary(summarize_history(trend))


def _run_build(arguments: Namespace, stack: ExitStack, state: _BuildState) -> BuildResult:
    """Run the pipeline and the gate in a copy, the working directory until `stack` exits."""
    recorder = state.recorder = arguments.history and BuildRecorder(arguments.history)
    scratch_directory = Path(stack.enter_context(TemporaryDirectory()))
    reference, workspace = load_gate_reference(arguments.base, scratch_directory), Revision()
    revision, config = reference.revision, reference.config
    roc = workspace.read_section("roc", RocConfig)
    baseline_path = reference.baseline_path.absolute()
    state.sentences += reference.describe_changes()
    if recorder:
        recorder.set_baseline(baseline_path)

    state.sentences += stack.enter_context(reproduce_in_copy())
    new = workspace.load_predictions(by=config.by or ())
    if recorder:
        recorder.set_predictions(new, roc)
    commits = [revision.commit] if revision.commit else []
    table = run_dvc("metrics", "diff", "--md", *commits, capture_output=True).strip()
    title = f"Metrics since {revision.name if commits else 'the last commit'}"
    state.metrics_diff = title, table or "No metric changed."

    baseline_name = paths.shorten_path(revision.describe_file(config.baseline))
    check_baseline_exists(baseline_path, baseline_name)
    options = ReadOptions(by_if_present=config.by or ())
    base = load_predictions(baseline_path, options, as_recorded=True)
    base = replace(base, source_name=baseline_name)
    roc = structs.replace(roc, level=reference.level)
    return check_build(base, new, workspace, config, roc, ALL_METRICS)


def _publish_verdict(summary: Summary, state: _BuildState, arguments: Namespace) -> None:
    """Write `summary` to the history, the page, the Markdown and, last, the terminal."""
    summary = replace(summary, sentences=[*summary.sentences, *state.sentences])
    result = state.result
    trend = state.recorder.record_build(summary.headline, result) if state.recorder else []
    if result is None:
        write_text(paths.VERDICT_PAGE, render_summary_page(VERDICT_TITLE, summary, trend=trend))
    else:
        write_text(paths.VERDICT_PAGE, result.render_page(summary, trend))

    # DVC does not escape class names, so its table goes in a code block.
    title, table = state.metrics_diff or ("", "")
    appendix = [f"## {escape_markdown(title)}", format_code_block(table)] if title else []
    markdown = render_markdown(VERDICT_TITLE, summary, appendix)
    write_text(paths.VERDICT, markdown)
    if arguments.summary is not None:
        arguments.summary.parent.resolve().mkdir(parents=True, exist_ok=True)
        with arguments.summary.open("a", encoding="utf-8") as file:
            file.write(markdown)
    if title:  # flushed, so that a log with both streams has the diagnostics after it
        print(f"{title}\n{format_code_block(table)}\n", flush=True)
    print_summary(summary, tables_first=True)
