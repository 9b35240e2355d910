"""The history of builds: a JSON Lines file with a record for each build."""

import math
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from pathlib import Path

import msgspec
from filelock import FileLock
from msgspec import field, structs

from rocwise.core.config import RocConfig
from rocwise.core.errors import InputError
from rocwise.core.pin import compute_digest
from rocwise.core.predictions import Predictions
from rocwise.evaluation.estimation import estimate_metrics
from rocwise.evaluation.gate import Status
from rocwise.io.output import write_text
from rocwise.metrics.registry import METRICS, find_metrics
from rocwise.pipeline.builds import BuildResult
from rocwise.pipeline.programs import run_git
from rocwise.pipeline.revisions import Revision
from rocwise.report.charts import TrendPoint
from rocwise.stats.estimates import Estimate

MAX_RECORDED_CLASS_COUNT = 100  # the weakest, which keeps a year's file to a few megabytes

type Intervals = dict[str, tuple[float | None, float | None, float | None]]
"""A value and the bounds of its interval, by name. JSON has null for NaN."""


class BuildRecord(msgspec.Struct, frozen=True):
    time: datetime = field(name="time")
    commit: str | None = field(name="commit")
    status: int = field(name="status")
    headline: str = field(name="headline")
    baseline_digest: str | None = field(name="baseline")  # shows when another was accepted
    overall_metrics: Intervals = field(name="averages", default_factory=dict)
    class_aucs: Intervals = field(name="classes", default_factory=dict)
    rules: list[str] = field(name="rules", default_factory=list)
    failed_classes: list[str] = field(name="failed_classes", default_factory=list)
    changed_parameters: dict[str, tuple[str, str]] = field(name="parameters", default_factory=dict)
    changed_inputs: list[str] | None = field(name="changed_inputs", default=None)


class BuildRecorder:
    """Collects what is known about a build, which is recorded even if a later step fails."""

    def __init__(self, path: Path) -> None:
        """Validate the history at `path`, before the build takes any time."""
        read_history(path)
        self._path = path
        self._baseline_digest: str | None = None
        self._predictions: tuple[Predictions, RocConfig] | None = None

    def set_baseline(self, source: Path | Revision) -> None:
        """Identify the baseline by its `source`, so that the trend shows when it changes."""
        if isinstance(source, Revision):
            self._baseline_digest = source.commit
        elif source.is_file():
            self._baseline_digest = compute_digest(source.read_bytes())

    def set_predictions(self, predictions: Predictions, roc: RocConfig) -> None:
        """Record the metrics of `predictions`, with intervals at the level in `roc`."""
        self._predictions = predictions, roc

    def record_build(self, headline: str, result: BuildResult | None = None) -> list[TrendPoint]:
        """Append `headline` and `result`, which is None after an error. Return the whole trend."""
        time, commit = datetime.now(UTC).replace(microsecond=0), run_git("rev-parse", "HEAD")
        record = BuildRecord(time, commit, Status.INCONCLUSIVE, headline, self._baseline_digest)
        if result is not None:
            record = structs.replace(
                record,
                status=result.status,
                rules=result.violated_rules,
                failed_classes=result.failed_classes[:MAX_RECORDED_CLASS_COUNT],
                changed_parameters=result.changed_parameters,
                changed_inputs=result.changed_inputs,
            )
        if self._predictions is not None:
            predictions, roc = self._predictions
            predictions = predictions if result is None else result.predictions
            record = _add_metrics(record, predictions, roc)
        return to_trend_points(append_record(self._path, record))


def _add_metrics(record: BuildRecord, predictions: Predictions, roc: RocConfig) -> BuildRecord:
    overall_names = find_metrics(scope="model")
    estimates = estimate_metrics(predictions, roc, ("auc", *overall_names))
    keys = {estimates.class_names[key.class_indices[0]]: key for key in estimates.sort_classes()}
    names = [*keys][:MAX_RECORDED_CLASS_COUNT]
    names += [name for name in record.failed_classes if name in keys]
    return structs.replace(
        record,
        overall_metrics=_to_intervals(estimates.select_metrics(overall_names).items()),
        class_aucs=_to_intervals((name, estimates.get_entry(keys[name])) for name in names),
    )


def read_history(path: Path) -> list[BuildRecord]:
    """Return the records at `path`, oldest first. A missing file has none."""
    records = []
    for line_number, line in enumerate(path.read_bytes().splitlines() if path.exists() else (), 1):
        try:
            records += [msgspec.json.decode(line, type=BuildRecord)] if line.strip() else []
        except (msgspec.DecodeError, UnicodeError) as error:
            raise InputError(
                f"{path}, line {line_number:,}: this is not a build's record. Remove the line, or "
                "give the history a separate file."
            ) from error
    return records


def append_record(path: Path, record: BuildRecord) -> list[BuildRecord]:
    """Append `record` to the history at `path`, and return all of its records.

    The lock serialises concurrent builds. The file is replaced atomically, so a build that is
    killed cannot leave half a line.
    """
    resolved_path = path.resolve()
    with FileLock(resolved_path.with_name(f".{resolved_path.name}.lock")):
        records = [*read_history(path), record]
        lines = resolved_path.read_bytes().splitlines() if resolved_path.exists() else []
        write_text(resolved_path, b"\n".join([*lines, msgspec.json.encode(record), b""]).decode())
    return records


def to_trend_points(records: Sequence[BuildRecord]) -> list[TrendPoint]:
    """Return a point of the trend charts for each of `records`."""
    points, previous_digest = [], None
    for record in records:
        digest, metrics = record.baseline_digest, record.overall_metrics
        is_new_baseline = None not in (previous_digest, digest) and digest != previous_digest
        previous_digest = digest or previous_digest
        by_title = {METRICS[name].title: metrics[name] for name in metrics if name in METRICS}
        point = TrendPoint(
            date=record.time.date().isoformat(),
            status=record.status,
            is_new_baseline=is_new_baseline,
            overall_metrics=_fill_nan(by_title),
            class_aucs=_fill_nan(record.class_aucs),
            commit=record.commit or "",
            headline=record.headline,
            rules=record.rules,
            failed_classes=record.failed_classes,
            changed_parameters=record.changed_parameters,
            changed_inputs=record.changed_inputs,
        )
        points.append(point)
    return points


def _to_intervals(estimates: Iterable[tuple[str, Estimate]]) -> Intervals:
    return {
        name: (float(estimate.value), float(estimate.low), float(estimate.high))
        for name, estimate in estimates
        if not math.isnan(estimate.value)
    }


def _fill_nan(intervals: Intervals) -> dict[str, tuple[float, float, float]]:
    def to_float(value: float | None) -> float:
        return math.nan if value is None else value

    return {
        name: (to_float(value), to_float(low), to_float(high))
        for name, (value, low, high) in intervals.items()
    }
