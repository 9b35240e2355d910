"""The outputs of roc_ovr and roc_ovo: flat metrics for DVC, and tables and curves as Parquet."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from msgspec import Struct, field

from rocwise.core import paths
from rocwise.core.arrays import Floats, Ints
from rocwise.core.config import RocConfig
from rocwise.core.diagnostics import Diagnostic
from rocwise.core.errors import InputError
from rocwise.core.executors import Executor
from rocwise.core.predictions import Predictions
from rocwise.evaluation.estimation import (
    Estimates,
    compute_downsampled_curves,
    diagnose_undefined_aucs,
    estimate_metrics,
    format_pair_name,
)
from rocwise.io.arrow import from_codes, from_numpy, from_text, to_numpy
from rocwise.io.loading import load_stored_predictions
from rocwise.io.output import write_json
from rocwise.io.parquet import ParquetTable, read_record, write_parquet
from rocwise.metrics.auc import CLASS_AVERAGE_METRICS
from rocwise.metrics.curve_metrics import CURVE_STATISTICS
from rocwise.metrics.curves import Curve, mark_retained_points
from rocwise.metrics.registry import METRICS, find_metrics
from rocwise.stats.estimates import Estimate, MetricKey

CURVE_TOLERANCE = 0.005
MAX_PAIR_COUNT = 10_000  # the hardest pairs, which get a curve and a line in metrics/pairs.json
MAX_PLOT_POINT_COUNT = 17_000  # DVC embeds every point of every revision in its page


def write_ovr_results(roc: RocConfig, cluster: Executor | None) -> list[Diagnostic]:
    """Write the results under `roc`, computed on `cluster`, and return why any is undefined."""
    predictions = load_stored_predictions(paths.PREDICTIONS, cluster)
    estimates = estimate_metrics(predictions, roc, include_curve_statistics=True)
    write_class_table(paths.OVR_TABLE, estimates)
    curves = compute_downsampled_curves(predictions, estimates.sort_classes(), CURVE_TOLERANCE)
    write_curve_table(paths.OVR_CURVES, predictions.class_names, curves)
    write_json(paths.OVR_PLOT, build_plot_points(predictions.class_names, curves), 0)

    aucs = estimates["auc"].value.diagonal()
    metrics = {
        **_get_values(estimates, "ovr_macro", "ovr_weighted", "ovr_micro"),
        "ovr_worst": float(np.fmin.reduce(aucs)),
        **_get_values(estimates, "accuracy", "macro_f1"),
        "undefined_classes": int((~predictions.targets.is_scorable).sum()),
        **dict(zip(map(format_pair_name, predictions.class_names), aucs.tolist(), strict=True)),
    }
    write_json(paths.OVR_METRICS, metrics)
    return list(diagnose_undefined_aucs(predictions))


def write_ovo_results(roc: RocConfig, cluster: Executor | None) -> None:
    """Write the results under `roc`, computed on `cluster`."""
    predictions = load_stored_predictions(paths.PREDICTIONS, cluster)
    names, metrics = predictions.class_names, ("auc", *CLASS_AVERAGE_METRICS)
    estimates = estimate_metrics(predictions, roc, metrics, include_curve_statistics=True)
    write_pair_table(paths.OVO_TABLE, estimates)
    hardest_keys = estimates.sort_pairs()[:MAX_PAIR_COUNT]
    curves = compute_downsampled_curves(predictions, hardest_keys, CURVE_TOLERANCE)
    write_curve_table(paths.OVO_CURVES, names, curves)

    aucs, pairs = estimates["auc"].value, hardest_keys.class_indices
    if len(names) * (len(names) - 1) <= MAX_PAIR_COUNT:  # then undefined pairs are listed too
        pairs = np.argwhere(~np.eye(len(names), dtype=bool))
    pair_aucs = {
        format_pair_name(names[i], names[j]): aucs.item(i, j) for i, j in sorted(pairs.tolist())
    }
    write_json(paths.PAIR_METRICS, pair_aucs)
    worst = {"ovo_worst": float(np.fmin.reduce(aucs[*pairs.T], initial=np.nan))}
    write_json(paths.OVO_METRICS, _get_values(estimates, "ovo_macro", "ovo_weighted") | worst)


def load_stage_results(
    roc: RocConfig, cluster: Executor | None = None
) -> tuple[Predictions, Estimates]:
    """Load the predictions for `cluster`, and the estimates that the stages wrote under `roc`."""
    predictions = load_stored_predictions(paths.PREDICTIONS, cluster)
    tables = paths.OVR_TABLE, paths.OVO_TABLE
    return predictions, read_estimates(*tables, predictions.class_names, roc)


def build_plot_points(
    class_names: Sequence[str], curves: Mapping[MetricKey, Curve]
) -> list[dict[str, object]]:
    """Return the points of `curves` for `dvc plots`, labelled with `class_names`.

    Every class is included, so that revisions are comparable. More classes get fewer points each.
    """
    tolerance, points = 8**0.5 * len(curves) / MAX_PLOT_POINT_COUNT, []
    for key in sorted(curves):
        # DVC inserts names into a script unescaped, so "<" becomes its full-width form.
        name, curve = class_names[key.class_indices[0]].replace("<", "\uff1c"), curves[key]
        is_retained = mark_retained_points(curve.fpr, curve.tpr, tolerance)
        rates = np.column_stack([curve.fpr, curve.tpr])[is_retained].round(5).tolist()
        points += [{"class": name, "fpr": fpr, "tpr": tpr} for fpr, tpr in rates]
    return points


def _get_values(estimates: Estimates, *metrics: str) -> dict[str, float]:
    return {name: float(estimates[name].value) for name in metrics}


class _EstimatesRecord(Struct):
    """The metadata of the class table: every estimate other than the (K, K) AUCs."""

    class_names: Sequence[str] = field(name="classes")
    estimates: dict[str, list[list[float | None]]] = field(name="estimates")  # fields × values
    pooled_auc_count: int = field(name="pooled")


def write_class_table(path: Path, estimates: Estimates) -> None:
    """Write a row for each class of `estimates` to `path`."""
    indices = np.arange(len(estimates.class_names))
    columns = {name: values.diagonal() for name, values in estimates.get_auc_fields().items()}
    columns |= {name: estimates[name].value for name in find_metrics(scope="class")}
    stored: dict[str, Any] = {
        name: [np.ravel(values).tolist() for values in estimate.to_dict().values()]
        for name, estimate in estimates.items()
        if name != "auc"
    }
    record = _EstimatesRecord(estimates.class_names, stored, estimates.pooled_auc_count)
    _write_table(path, estimates.class_names, indices, indices, columns, record)


def write_pair_table(path: Path, estimates: Estimates) -> None:
    """Write a row for each ordered pair of `estimates` to `path`."""
    is_pair = ~np.eye(len(estimates.class_names), dtype=bool)
    columns = {name: values[is_pair] for name, values in estimates.get_auc_fields().items()}
    positives, negatives = np.nonzero(is_pair)
    _write_table(path, estimates.class_names, positives, negatives, columns)


def write_curve_table(
    path: Path, class_names: Sequence[str], curves: Mapping[MetricKey, Curve]
) -> None:
    """Write a row for each point of `curves` to `path`, with the classes as `class_names`."""
    point_counts = [len(curve.fpr) for curve in curves.values()]
    pairs = np.array([key.class_indices for key in curves], int).reshape(-1, 2)
    positives, negatives = pairs.repeat(point_counts, axis=0).T
    named_columns = {
        name: np.concatenate([getattr(curve, name) for curve in curves.values()] or [np.empty(0)])
        for name in Curve._fields
    }
    _write_table(path, class_names, positives, negatives, named_columns)


def read_estimates(
    class_path: Path, pair_path: Path, class_names: tuple[str, ...], roc: RocConfig
) -> Estimates:
    """Read the tables at `class_path` and `pair_path`, written for `class_names` under `roc`."""
    class_table, pair_table = ParquetTable(class_path), ParquetTable(pair_path)
    record = read_record(class_table, _EstimatesRecord)
    is_pair = ~np.eye(len(class_names), dtype=bool)
    if (
        record is None
        or tuple(record.class_names) != class_names
        or pair_table.row_count != is_pair.sum()
    ):
        raise InputError(f"{class_path} and {pair_path} are out of date. Run `dvc repro`.")

    def read_field(name: str) -> Floats:
        values = np.empty(is_pair.shape)
        for table, mask in (class_table, ~is_pair), (pair_table, is_pair):
            column = table.read_column(name)
            values[mask] = np.where(to_numpy(column.is_null()), np.nan, to_numpy(column))
        return values

    records = {"auc": Estimate(*map(read_field, ("auc", "se", "low", "high")))}
    for name, fields in record.estimates.items():
        shape = METRICS[name].get_shape(len(class_names))
        records[name] = Estimate(*np.array(fields, float).reshape(len(fields), *shape))
    return Estimates(
        records={name: records[name] for name in METRICS if name in records},
        class_names=class_names,
        roc=roc,
        curve_statistics={name: read_field(name) for name in CURVE_STATISTICS},
        pooled_auc_count=record.pooled_auc_count,
    )


def _write_table(
    path: Path,
    class_names: Sequence[str],
    positives: Ints,
    negatives: Ints,
    columns: Mapping[str, Floats],
    record: object = None,
) -> None:
    """The column `negative` is null for a class against the rest, as is every undefined value."""
    names = from_text(class_names)
    arrays = {
        "positive": from_codes(names, positives),
        "negative": from_codes(names, np.where(positives == negatives, -1, negatives)),
        **{name: from_numpy(values, np.isnan(values)) for name, values in columns.items()},
    }
    write_parquet(path, [pa.record_batch(list(arrays.values()), list(arrays))], record)
