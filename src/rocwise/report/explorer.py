"""The input of the page's pair explorer: empty charts, and each pair's data as JSON.

Arrays are base64: heights as bytes, and points as 16-bit multiples of 1 / GRID_SIZE, each less the
point before it. The JSON is compressed with zlib. A field is encoded for all pairs at once, since
there may be 10,000.
"""

import base64
import math
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from itertools import accumulate, pairwise, starmap
from typing import Any, NamedTuple

import msgspec
import numpy as np

from rocwise.core.arrays import Floats
from rocwise.core.predictions import Predictions
from rocwise.evaluation.comparison import Differences
from rocwise.evaluation.estimation import Estimates, get_sample
from rocwise.evaluation.thresholds import get_score_scale
from rocwise.report import charts, formatting, marks, svg
from rocwise.report.pair_details import (
    BIN_COUNT,
    GRID_SIZE,
    MAX_HIGH_RESOLUTION_PAIR_COUNT,
    TOP_PAIR_COUNT,
    BinRange,
    ComparedPair,
    ComparisonCurves,
    DisplayCurve,
    EvaluationDetails,
    Pair,
    PairDetail,
    PairSelection,
    ScoredRows,
)
from rocwise.report.subset_curves import SubsetCurves

type JsonObject = dict[str, Any]
type Fields = dict[str, Any]  # each has a value for every pair. "stats" is itself Fields

UNDEFINED_VALUE = -(2**15)  # encodes NaN as a 16-bit integer
MAX_LIST_LENGTH = 5  # of a class's lowest pairs, and of its misclassifications
MAX_NAME_LENGTH = 2_000
MAX_ID_LENGTH = 200
MAX_ID_BYTES = 600_000  # for all ids together
MAX_ID_BYTES_WITH_MANY_PAIRS = 1_400_000  # above MAX_HIGH_RESOLUTION_PAIR_COUNT

_EMPTY = np.empty(0)
_EMPTY_LINES = (
    marks.Line(_EMPTY, _EMPTY, marks.VERMILION, is_dashed=True, slot="secondary"),
    marks.Line(_EMPTY, _EMPTY, marks.BLUE, slot="primary"),
)


class Explorer(NamedTuple):
    data: str  # JSON, compressed and in base64
    charts: Mapping[str, marks.Chart]
    omission_note: str  # empty if every defined pair has its curves
    has_single_pair: bool = False


def build_evaluation_explorer(
    predictions: Predictions, estimates: Estimates, details: EvaluationDetails
) -> Explorer:
    """Return the explorer for the `details` and `estimates` of `predictions`."""
    selection, aucs = details.selection, estimates["auc"].value
    row_ids, scale = _RowIdTable(predictions, details), get_score_scale(predictions)
    rule_scale = next((points.scale for points in details.operating_points.values()), scale)
    columns: dict[int, JsonObject] = {}
    for (positive, _), detail in details.pairs.items():
        if positive not in columns:
            columns[positive] = _encode_column(detail, scale.labels[positive])
            columns[positive]["condition"] = formatting.shorten_text(
                rule_scale.format_condition(positive)
            )
        if len(detail.misranked_positives.rows) > len(columns[positive]["lowest"]):
            (columns[positive]["lowest"],) = row_ids.encode_rows([detail.misranked_positives])
    fields = _encode_pairs(estimates, details, row_ids)
    positive_index, is_raw = predictions.positive_index or 0, predictions.is_raw_binary_score
    data = _encode_matrix(predictions.class_names, selection, details.pairs, fields, aucs) | {
        "columns": columns,
        "ids": row_ids.format_ids(),
        "idClasses": row_ids.get_class_indices(),
        "hasSinglePair": is_raw,
        "initialPair": selection.ovo_panel_pairs[0] if len(aucs) > 2 else (positive_index,) * 2,
        "rankedNegatives": _rank_negative_classes(aucs),
    }
    if (decisions := get_sample(predictions).decisions) is not None:
        data["misclassifications"] = _encode_misclassifications(decisions.extended_matrix)
    histogram, point = np.zeros(BIN_COUNT), charts.create_operating_point(_EMPTY, _EMPTY)
    roc_chart = charts.create_roc_chart(_EMPTY_LINES, point, 0.1)
    precision_titles = "recall", "precision"
    if len(aucs) == 2:  # the terms of diagnostic tests
        roc_chart = roc_chart._replace(
            x=marks.create_rate_axis("1 − specificity"), y=marks.create_rate_axis("sensitivity")
        )
        precision_titles = "sensitivity (recall)", "PPV (precision)"
    recall_axis, precision_axis = map(marks.create_rate_axis, precision_titles)
    empty_charts = {
        "histogram": charts.create_histogram_chart(BinRange(0, 1), histogram, histogram, _EMPTY),
        "roc": roc_chart,
        "precision": marks.Chart(recall_axis, precision_axis, _EMPTY_LINES),
    }
    return Explorer(_compress_json(data), empty_charts, _describe_omission(selection), is_raw)


def build_comparison_explorer(
    differences: Differences,
    curves: ComparisonCurves,
    subsets: Sequence[SubsetCurves],
    initial_pair: Pair,
    initial_subset: int | None,
) -> Explorer:
    """Return the explorer for two models.

    Args:
        differences: On all rows.
        curves: On all rows.
        subsets: The curves on each subset of the rows that fails the gate.
        initial_pair: The pair to show first.
        initial_subset: The index in `subsets` of the rows to show first, or None for all rows.
    """
    aucs, selection = differences["auc"], curves.selection
    fields = _encode_compared_pairs(curves.pairs.values())
    significant_diffs = np.where(differences.significant_signs["auc"], aucs.diff, np.nan)
    data = _encode_matrix(differences.class_names, selection, curves.pairs, fields, aucs.diff) | {
        "isSigned": True,
        "initialPair": initial_pair,
        "initialSubset": initial_subset,
        "rankedNegatives": _argsort_rows(significant_diffs),
        "subsets": [
            {
                "title": formatting.shorten_text(title, MAX_NAME_LENGTH),
                "indices": _flatten_pairs(items, len(differences.class_names)),
                "fields": _encode_compared_pairs(items.values()),
            }
            for title, _, items in subsets
        ],
    }
    empty_charts = {"roc": charts.create_roc_chart(_EMPTY_LINES, None, 0.1)}
    return Explorer(_compress_json(data), empty_charts, _describe_omission(selection))


class _RowIdTable:
    """The ids of the misranked rows. Each is stored once, and referenced by its index."""

    def __init__(self, predictions: Predictions, details: EvaluationDetails) -> None:
        row_lists = [
            misranked.rows
            for detail in details.pairs.values()
            for misranked in (detail.misranked_positives, detail.misranked_negatives)
        ]
        self._predictions = predictions
        self._rows = np.unique(np.concatenate(row_lists)).astype(np.intp)
        has_many_pairs = len(details.pairs) > MAX_HIGH_RESOLUTION_PAIR_COUNT
        self._max_bytes = MAX_ID_BYTES_WITH_MANY_PAIRS if has_many_pairs else MAX_ID_BYTES

    def encode_rows(self, row_lists: Sequence[ScoredRows]) -> list[Sequence[tuple[int, str]]]:
        """Return (id index, score) for each row of each of `row_lists`."""
        rows, scores = map(np.concatenate, zip(*row_lists, strict=True))
        texts = map(formatting.format_score, scores.tolist())
        entries = list(zip(self._rows.searchsorted(rows).tolist(), texts, strict=True))
        return [entries[span] for span in _iter_spans(len(item.rows) for item in row_lists)]

    def get_class_indices(self) -> list[int]:
        """Return the class of the row of each id."""
        class_indices: list[int] = self._predictions.targets.class_indices[self._rows].tolist()
        return class_indices

    def format_ids(self) -> list[str]:
        """Return the ids, shortened until their JSON fits the size limit."""
        ids, max_length = self._predictions.get_row_names(self._rows), MAX_ID_LENGTH
        while True:
            texts = [formatting.shorten_text(row_id, max_length) for row_id in ids]
            if max_length == 1 or len(msgspec.json.encode(texts)) <= self._max_bytes:
                return texts
            max_length = max(min(max_length, max(map(len, texts))) * 3 // 4, 1)


def _encode_matrix(
    class_names: Sequence[str],
    selection: PairSelection,
    pairs: Iterable[Pair],
    fields: Fields,
    values: Floats,
) -> JsonObject:
    """Return the data of both pages."""
    data = {
        "labels": formatting.shorten_labels(class_names),
        "names": formatting.shorten_labels(class_names, MAX_NAME_LENGTH),
        "indices": _flatten_pairs(pairs, len(class_names)),
        "fields": fields,
        "insetTicks": {f"{size:g}": _format_inset_ticks(size) for size in charts.ZOOM_SIZES},
    }
    if not selection.is_complete:  # only an exact 1 is quantized to GRID_SIZE
        rounded = np.minimum(np.rint(values * GRID_SIZE), GRID_SIZE - 1)
        quantized = np.where(values < 1, rounded, GRID_SIZE)
        quantized[np.isnan(values)] = UNDEFINED_VALUE
        data["values"] = _to_base64(quantized.astype("<i2").tobytes())
    return data


def _flatten_pairs(pairs: Iterable[Pair], class_count: int) -> list[int]:
    """Return the row-major index of each of `pairs`."""
    return [positive * class_count + negative for positive, negative in pairs]


def _encode_compared_pairs(pairs: Collection[ComparedPair]) -> Fields:
    base_curves, aucs = [pair.base for pair in pairs], [pair.auc for pair in pairs]
    return _encode_curves([pair.new for pair in pairs], base_curves) | {
        "base": _encode_points(base_curves),
        "stats": {
            "base": [formatting.format_number(auc.base) for auc in aucs],
            "new": [formatting.format_number(auc.new) for auc in aucs],
            "value": [formatting.format_difference(auc.diff) for auc in aucs],
            "interval": [
                formatting.format_interval(auc.low, auc.high, is_signed=True) for auc in aucs
            ],
            "p_adjusted": [formatting.format_p_value(pair.p_adjusted) for pair in pairs],
            "verdict": [pair.verdict for pair in pairs],
        },
    }


def _rank_negative_classes(aucs: Floats) -> list[list[int]]:
    """Return each class's hardest negative classes, by the lower AUC of the two directions.

    An index is complemented (~) if the lower direction has that class as its positive class.
    """
    return [
        [~index if aucs[index, row] < aucs[row, index] else index for index in order]
        for row, order in enumerate(_argsort_rows(np.minimum(aucs, aucs.T), MAX_LIST_LENGTH))
    ]


def _argsort_rows(matrix: Floats, max_count: int | None = None) -> list[list[int]]:
    """Return each row's off-diagonal columns that are not NaN, in ascending order of value."""
    matrix = np.where(np.eye(len(matrix), dtype=bool), np.nan, matrix)
    orders = (row.argsort(kind="stable")[: np.count_nonzero(~np.isnan(row))] for row in matrix)
    return [order[:max_count].tolist() for order in orders]


def _encode_misclassifications(extended_matrix: Floats) -> list[list[tuple[int, str]]]:
    """Return each class's most frequent wrong predictions, with their percentage of its rows."""
    confusion_matrix = extended_matrix[:, :-1]
    orders = _argsort_rows(np.where(confusion_matrix, -confusion_matrix, np.nan), MAX_LIST_LENGTH)
    return [
        [(index, formatting.format_proportion(row[index] / row.sum())) for index in order]
        for row, order in zip(extended_matrix, orders, strict=True)
    ]


def _format_inset_ticks(zoom_size: float) -> list[list[tuple[str, str]]]:
    x, y = charts.create_inset_axes(zoom_size)
    return [svg.format_ticks(x), svg.format_ticks(y, is_vertical=True)]


def _encode_column(detail: PairDetail, score_name: str) -> JsonObject:
    """Return what all pairs with the positive class of `detail` have in common."""
    axis = charts.create_score_axis(detail.bin_range, score_name)
    (heights,) = _encode_heights([charts.compute_bar_heights(detail.positive_histogram)])
    return {
        "title": axis.title,
        "ticks": svg.format_ticks(axis),
        "positives": heights,
        "lowest": [],
    }


def _encode_pairs(estimates: Estimates, details: EvaluationDetails, row_ids: _RowIdTable) -> Fields:
    items = details.pairs.values()
    curves = [item.curve for item in items]
    reverse_curves = [details.pairs[pair[::-1]].curve for pair in details.pairs]
    histograms = np.array([item.negative_histogram for item in items])
    return _encode_curves(curves, reverse_curves) | {
        "precision": _encode_heights([curve.precision for curve in curves]),
        "negatives": _encode_heights(list(charts.compute_bar_heights(histograms))),
        "lowestCount": [len(item.misranked_positives.rows) for item in items],  # of "lowest"
        "highest": row_ids.encode_rows([item.misranked_negatives for item in items]),
        "point": _encode_operating_points(details),
        "stats": _format_stats(estimates, details),
    }


def _format_stats(estimates: Estimates, details: EvaluationDetails) -> Fields:
    aucs, (rows, columns) = estimates["auc"], np.array(list(details.pairs)).T

    def format_entries(format_entry: Callable[..., str], *matrices: Floats) -> list[str]:
        arguments = (matrix[rows, columns].tolist() for matrix in matrices)
        return list(map(format_entry, *arguments, strict=True))

    stats = {
        "value": format_entries(formatting.format_number, aucs.value),
        "interval": format_entries(formatting.format_interval, aucs.low, aucs.high),
    }
    for name in ("ap", "pauc") if estimates.curve_statistics else ():
        stats[name] = format_entries(formatting.format_rate, estimates.curve_statistics[name])
    for name, points in details.operating_points.items():
        stats |= {
            f"{name}_threshold": format_entries(_format_threshold, points.thresholds),
            f"{name}_sensitivity": format_entries(formatting.format_rate, points.sensitivity),
            f"{name}_specificity": format_entries(formatting.format_rate, points.specificity),
        }
    return stats


def _format_threshold(threshold: float) -> str:
    return "" if math.isnan(threshold) else formatting.format_threshold(threshold)


def _encode_operating_points(details: EvaluationDetails) -> list[list[int] | None]:
    """Return the FPR, TPR and histogram position of each pair's marked point, or None."""
    points = next(iter(details.operating_points.values()), None)
    if points is None:
        return [None] * len(details.pairs)
    bin_ranges = {positive: item.bin_range for (positive, _), item in details.pairs.items()}
    positions = np.full_like(points.input_thresholds, np.nan)
    for positive, bin_range in bin_ranges.items():
        positions[positive] = bin_range.normalize_scores(points.input_thresholds[positive])
    index = tuple(np.array(list(details.pairs)).T)
    fractions = np.column_stack(
        [1 - points.specificity[index], points.sensitivity[index], positions[index]]
    )
    is_undefined = np.isnan(fractions).any(axis=1).tolist()
    coordinates = np.rint(np.nan_to_num(fractions) * GRID_SIZE).astype(int).tolist()
    return [None if is_nan else row for row, is_nan in zip(coordinates, is_undefined, strict=True)]


def _encode_curves(
    primaries: Sequence[DisplayCurve], secondaries: Sequence[DisplayCurve]
) -> Fields:
    """Return the points of `primaries`, with the error and zoom of each chart of two curves."""
    curve_pairs = list(zip(primaries, secondaries, strict=True))
    return {
        "roc": _encode_points(primaries),
        "error": [max(first.max_error, second.max_error) for first, second in curve_pairs],
        "zoom": [charts.choose_zoom_size(curves) for curves in curve_pairs],
    }


def _describe_omission(selection: PairSelection) -> str:
    if selection.is_complete:
        return ""
    return (
        "To limit its size, this page has curves only for each class and for the "
        f"{TOP_PAIR_COUNT} worst pairs, in both directions."
    )


def _encode_points(curves: Sequence[DisplayCurve]) -> list[str]:
    """Encode each of `curves` without its first point, which is (0, 0)."""
    fpr = np.concatenate([_EMPTY, *(curve.fpr for curve in curves)])
    tpr = np.concatenate([_EMPTY, *(curve.tpr for curve in curves)])
    deltas = np.diff(np.rint(np.column_stack([fpr, tpr]) * GRID_SIZE).astype("<i2"), axis=0)
    spans = _iter_spans(len(curve.fpr) for curve in curves)
    return [_to_base64(deltas[span.start : span.stop - 1].tobytes()) for span in spans]


def _encode_heights(arrays: Sequence[Floats]) -> list[str]:
    heights = np.rint(np.concatenate(arrays) * 255).astype("u1").tobytes()
    return [_to_base64(heights[span]) for span in _iter_spans(map(len, arrays))]


def _iter_spans(lengths: Iterable[int]) -> Iterator[slice]:
    """Yield the slices of consecutive segments that have `lengths`."""
    return starmap(slice, pairwise(accumulate(lengths, initial=0)))


def _to_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _compress_json(data: JsonObject) -> str:
    return _to_base64(zlib.compress(msgspec.json.encode(data), level=1))
