"""The curve, histograms and most misranked rows of class pairs, from one read of each column.

A pair (A, B) is "A vs B", and (A, A) is "A vs rest". The number of pairs and the size of each are
bounded, so the size of a report does not depend on the row count. With several runs, a curve is
their mean, and everything else is the first run's.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import cache, partial
from typing import NamedTuple

import numpy as np

from rocwise.core.arrays import Floats, Ints, iter_chunks
from rocwise.core.executors import ThreadExecutor
from rocwise.core.predictions import Predictions
from rocwise.core.scores import ArrayScores, ScoreSource
from rocwise.core.targets import Targets
from rocwise.evaluation.alignment import AlignedModel, Alignment
from rocwise.evaluation.comparison import Differences
from rocwise.evaluation.estimation import Estimates
from rocwise.evaluation.score_scale import read_input_scores
from rocwise.evaluation.thresholds import ThresholdRates, correct_level, get_thresholded_classes
from rocwise.metrics.curves import (
    Curve,
    RocBand,
    compute_roc_band,
    iter_downsampled_curves,
    mark_retained_points,
)
from rocwise.report.failures import VerdictLabels
from rocwise.report.operating_points import OperatingPoints, find_operating_points
from rocwise.stats.estimates import Difference, MetricKey, MetricKeys

type Pair = tuple[int, int]
type _ColumnTask = tuple[int, Mapping[int, Resolution]]  # the positive class, and its negatives

MAX_CLASS_PANEL_COUNT = 30
MAX_PAIR_PANEL_COUNT = 12
MAX_HIGH_RESOLUTION_PAIR_COUNT = 1_000  # with more, only pairs with a panel have HIGH_RESOLUTION
MAX_PAIR_COUNT = 10_000  # with more, only the top pairs are included, in both directions
TOP_PAIR_COUNT = 500
MAX_BAND_COUNT = 3  # of the classes' panels
MAX_BAND_ROW_COUNT = 100_000  # with more, a page has no bands
MIN_THREADED_SCORE_COUNT = 5_000  # per pair. With fewer, the work holds the GIL most of the time

GRID_SIZE = 10_000  # a displayed curve's coordinates are multiples of 1 / GRID_SIZE
QUANTIZATION_ERROR = math.hypot(0.5, 0.5) / GRID_SIZE
DOWNSAMPLING_TOLERANCE = 0.0009
MAX_RECALL_COUNT = 100

BIN_COUNT = 40
TAIL_FRACTION = 0.005  # of scores that an end bin may absorb as outliers
MAX_QUANTILE_SAMPLE_SIZE = 20_000
MAX_SCORE_MAGNITUDE = 1e300  # the difference of two larger scores could overflow


class Resolution(NamedTuple):
    max_point_count: int  # on a curve
    max_row_count: int  # of misranked positives, and of misranked negatives


HIGH_RESOLUTION = Resolution(250, 5)
LOW_RESOLUTION = Resolution(52, 3)


class PairSelection(NamedTuple):
    """The pairs that a report displays."""

    ovr_panel_pairs: list[Pair]
    ovo_panel_pairs: list[Pair]
    resolutions: dict[Pair, Resolution]  # of every included pair
    is_complete: bool  # whether every defined pair is included


class DisplayCurve(NamedTuple):
    """A polyline that is within `max_error` of every point of the exact ROC curve."""

    fpr: Floats
    tpr: Floats
    max_error: float
    precision: Floats  # at the recalls 1/n, 2/n, … 1
    equal_error_rate: float  # where the false positive rate equals the false negative rate


class BinRange(NamedTuple):
    """The range of a histogram. If `is_log`, `low` and `high` are base-10 exponents."""

    low: float
    high: float
    is_log: bool = False
    is_clipped: bool = False  # whether the end bins also hold scores outside the range

    def normalize_scores(self, scores: Floats) -> Floats:
        """Return the position of each of `scores` in the range, clipped to [0, 1]."""
        values = np.asarray(scores, float)
        if self.is_log:
            values = np.log10(np.maximum(values, np.finfo(float).smallest_subnormal))
        fractions: Floats = (values.clip(self.low, self.high) - self.low) / (self.high - self.low)
        return fractions


class ScoredRows(NamedTuple):
    """Row indices with their scores, the most misranked first."""

    rows: Ints
    scores: Floats


class PairDetail(NamedTuple):
    curve: DisplayCurve
    bin_range: BinRange
    positive_histogram: Floats  # the weight in each bin
    negative_histogram: Floats
    misranked_positives: ScoredRows
    misranked_negatives: ScoredRows
    band: RocBand | None = None


class EvaluationDetails(NamedTuple):
    selection: PairSelection
    pairs: dict[Pair, PairDetail]
    operating_points: dict[str, OperatingPoints]


class ComparedPair(NamedTuple):
    base: DisplayCurve
    new: DisplayCurve
    auc: Difference
    verdict: str
    p_adjusted: float  # of the test that gave `verdict`


class ComparisonCurves(NamedTuple):
    selection: PairSelection
    pairs: dict[Pair, ComparedPair]


def compute_evaluation_details(
    predictions: Predictions, estimates: Estimates, rates: ThresholdRates | None = None
) -> EvaluationDetails:
    """Return the details that a report on `predictions` displays, lowest of `estimates` first.

    The thresholds of `rates` replace those that are selected on the rows.
    """
    ovr_keys, ovo_keys = estimates.sort_classes(), estimates.sort_pairs()
    if predictions.is_raw_binary_score:  # the other class's score is only its negation
        is_displayed = np.isin(ovr_keys.class_indices[:, 0], get_thresholded_classes(predictions))
        ovr_keys, ovo_keys = ovr_keys[is_displayed], ovo_keys[:0]
    selection = _select_pairs(ovr_keys, ovo_keys)
    pairs = compute_pair_details(predictions, selection.resolutions)
    if predictions.targets.active_row_count <= MAX_BAND_ROW_COUNT:
        for pair in selection.ovr_panel_pairs[:MAX_BAND_COUNT]:
            pairs[pair] = add_band(predictions, pair, pairs[pair], estimates.roc.level)
    points = find_operating_points(predictions, estimates, pairs, rates)
    return EvaluationDetails(selection, pairs, points)


def add_band(predictions: Predictions, pair: Pair, detail: PairDetail, level: float) -> PairDetail:
    """Return the `detail` of `pair` in `predictions` with its confidence band at `level`.

    The mean curve of several runs has none.
    """
    if len(predictions.runs) > 1:
        return detail
    scores, level = predictions.scores.read_column(pair[0]), correct_level(predictions, level)
    return detail._replace(band=compute_roc_band(scores, predictions.targets, *pair, level))


def compute_pair_details(
    predictions: Predictions, resolutions: Mapping[Pair, Resolution]
) -> dict[Pair, PairDetail]:
    """Return the detail in `predictions` of each pair in `resolutions`, which must be defined."""
    runs = [run.scores for run in predictions.runs if run.scores]
    if predictions.binary_logits is not None:  # which rank like their probabilities
        runs[0] = ArrayScores([read_input_scores(predictions, index) for index in range(2)])
    compute_details = partial(_compute_details, predictions.score_signs)
    return _map_columns(compute_details, runs, predictions.targets, resolutions)


def compute_comparison_curves(
    alignment: Alignment, differences: Differences, labels: VerdictLabels
) -> ComparisonCurves:
    """Return the curves on `alignment` with their `labels`, worst of `differences` first."""
    keys = differences.sort_keys()
    selection = _select_pairs(keys[keys.is_metric("auc") & ~keys.is_pair], keys[keys.is_pair])
    base, new = compute_model_curves(alignment, selection.resolutions)
    aucs, verdicts = differences["auc"], labels.get_verdicts(to_auc_keys(list(new)))
    pairs = {
        pair: ComparedPair(base[pair], new[pair], aucs[pair], verdict, aucs.p_adjusted[pair])
        for pair, verdict in zip(new, verdicts, strict=True)
    }
    return ComparisonCurves(selection, pairs)


def compute_model_curves(
    alignment: Alignment, resolutions: Mapping[Pair, Resolution]
) -> tuple[dict[Pair, DisplayCurve], dict[Pair, DisplayCurve]]:
    """Return the base and the new curves of `alignment`, for the pairs in `resolutions`."""
    base = _compute_mean_curves(alignment.base, resolutions)
    return base, _compute_mean_curves(alignment.new, resolutions)


def get_heatmap_cell(key: MetricKey) -> Pair | None:
    """Return the heatmap's cell for `key`. A class's metrics have the class against the rest."""
    return (key.class_indices[0], key.class_indices[-1]) if key.class_indices else None


def compute_class_curves(model: AlignedModel, class_indices: Sequence[int]) -> list[DisplayCurve]:
    """Return the one-vs-rest curve over the runs of `model`, for each of `class_indices`."""
    resolutions = {(index, index): HIGH_RESOLUTION for index in class_indices}
    curves = _compute_mean_curves(model, resolutions)
    return [curves[pair] for pair in resolutions]


def to_pairs(pair_indices: Ints) -> list[Pair]:
    """Return each row of `pair_indices`, with shape (n, 2), as a tuple."""
    return [(positive, negative) for positive, negative in pair_indices.tolist()]


def to_auc_keys(pairs: Sequence[Pair] | Ints) -> MetricKeys:
    """Return the key of the AUC of each of `pairs`."""
    return MetricKeys(("auc",), np.zeros(len(pairs), np.int8), np.array(pairs, int).reshape(-1, 2))


def _compute_mean_curves(
    model: AlignedModel, resolutions: Mapping[Pair, Resolution]
) -> dict[Pair, DisplayCurve]:
    runs = [sample.scores for sample in model.samples]
    return _map_columns(_compute_curves, runs, model.targets, resolutions)


def _select_pairs(ovr_keys: MetricKeys, ovo_keys: MetricKeys) -> PairSelection:
    """Select from the defined `ovr_keys` and `ovo_keys`, which are in order of priority."""
    is_complete = len(ovr_keys) + len(ovo_keys) <= MAX_PAIR_COUNT
    ovr_pairs = to_pairs(ovr_keys.class_indices)
    ovo_pairs = to_pairs(ovo_keys.class_indices[: None if is_complete else TOP_PAIR_COUNT])
    pairs = {*ovr_pairs, *ovo_pairs, *((negative, positive) for positive, negative in ovo_pairs)}
    default = HIGH_RESOLUTION if len(pairs) <= MAX_HIGH_RESOLUTION_PAIR_COUNT else LOW_RESOLUTION
    ovr_pairs, ovo_pairs = ovr_pairs[:MAX_CLASS_PANEL_COUNT], ovo_pairs[:MAX_PAIR_PANEL_COUNT]
    resolutions = dict.fromkeys(pairs, default)
    resolutions |= dict.fromkeys(ovr_pairs + ovo_pairs, HIGH_RESOLUTION)
    return PairSelection(ovr_pairs, ovo_pairs, resolutions, is_complete)


def _map_columns[Result](
    function: Callable[[Sequence[Floats], Targets, _ColumnTask], dict[int, Result]],
    runs: Sequence[ScoreSource],
    targets: Targets,
    resolutions: Mapping[Pair, Resolution],
) -> dict[Pair, Result]:
    """Call `function` on each score column of `runs` that the pairs in `resolutions` need."""
    scores = runs[0]
    tasks: dict[int, dict[int, Resolution]] = defaultdict(dict)
    for (positive, negative), resolution in sorted(resolutions.items()):
        tasks[positive][negative] = resolution
    is_small = len(targets) * targets.class_count < MIN_THREADED_SCORE_COUNT * len(resolutions)
    executor = (
        ThreadExecutor(1) if is_small and not scores.cluster else scores.get_executor(targets)
    )
    columns = executor.map(partial(_run_task, function, runs, targets), list(tasks.items()))
    return {
        (positive, negative): result
        for positive, results in zip(tasks, columns, strict=True)
        for negative, result in results.items()
    }


def _run_task[Result](
    function: Callable[[Sequence[Floats], Targets, _ColumnTask], Result],
    runs: Sequence[ScoreSource],
    targets: Targets,
    task: _ColumnTask,
) -> Result:
    return function(
        [run.read_column(task[0]) for run in runs], targets.to_multiclass(task[0]), task
    )


def _compute_details(
    signs: Floats, runs: Sequence[Floats], targets: Targets, task: _ColumnTask
) -> dict[int, PairDetail]:
    """Rank by `runs`, and display the first multiplied by its class's entry in `signs`."""
    (positive, resolutions), scores = task, runs[0]
    displayed_scores = scores if signs[positive] > 0 else -scores
    curves = _compute_curves(runs, targets, task)
    bin_range, positive_histogram, histograms = _compute_histograms(
        displayed_scores, targets, positive
    )
    max_row_count = max(resolution.max_row_count for resolution in resolutions.values())
    positives = _find_top_rows(scores, targets, targets.get_class_rows(positive), max_row_count, -1)
    positive_scores = scores[positives]
    details = {}
    for negative, (_, row_count) in resolutions.items():
        negative_rows = (
            np.flatnonzero(targets.class_indices != positive)
            if negative == positive
            else targets.get_class_rows(negative)
        )
        negatives = _find_top_rows(scores, targets, negative_rows, row_count, 1)
        # A misranked row is tied or discordant with at least one row of the other class.
        negative_scores = scores[negatives]
        is_misranked = positive_scores <= negative_scores.item(0)
        lowest = positives[is_misranked][:row_count]
        highest = negatives[negative_scores >= positive_scores.item(0)]
        details[negative] = PairDetail(
            curves[negative],
            bin_range,
            positive_histogram,
            histograms[negative].copy(),
            ScoredRows(lowest, displayed_scores[lowest]),
            ScoredRows(highest, displayed_scores[highest]),
        )
    return details


def _compute_curves(
    runs: Sequence[Floats], targets: Targets, task: _ColumnTask
) -> dict[int, DisplayCurve]:
    positive, resolutions = task
    odds = targets.compute_negative_weights(positive) / targets.class_weights[positive]
    curves: dict[int, list[Curve]] = defaultdict(list)
    for scores in runs:
        for negative, curve in iter_downsampled_curves(
            scores, targets, positive, list(resolutions), DOWNSAMPLING_TOLERANCE
        ):
            curves[negative].append(curve)
    return {
        negative: _to_display_curve(curves[negative], odds[negative], max_point_count)
        for negative, (max_point_count, _) in resolutions.items()
    }


def _average_curves(curves: Sequence[Curve]) -> Curve:
    """Average `curves` at equal fpr + tpr, so that the area is the mean of their areas.

    Along that direction, a distance from a monotone curve is at most √2 times the shortest one.
    """
    sums = [curve.fpr + curve.tpr for curve in curves]
    knots = np.unique(np.concatenate(sums))
    fpr, tpr = np.mean(
        [
            [np.interp(knots, positions, rate) for rate in (curve.fpr, curve.tpr)]
            for positions, curve in zip(sums, curves, strict=True)
        ],
        axis=0,
    ).clip(0, 1)
    return Curve(fpr, tpr, *np.full((2, len(knots)), np.nan))


def _to_display_curve(
    run_curves: Sequence[Curve], negative_odds: float, max_point_count: int
) -> DisplayCurve:
    curve, error = run_curves[0], DOWNSAMPLING_TOLERANCE
    if len(run_curves) > 1:
        curve, error = _average_curves(run_curves), math.sqrt(2) * error
    fpr, tpr, error = curve.fpr, curve.tpr, error + QUANTIZATION_ERROR
    if len(fpr) > max_point_count:
        # The measured error is far below this tolerance, which only bounds the point count.
        tolerance = math.sqrt(8) / (max_point_count - 4)
        indices = np.flatnonzero(mark_retained_points(fpr, tpr, tolerance))
        fpr, tpr, error = fpr[indices], tpr[indices], error + _measure_max_error(curve, indices)
    precision = _interpolate_precision(curve, negative_odds, min(max_point_count, MAX_RECALL_COUNT))
    fpr, tpr = np.rint(fpr * GRID_SIZE) / GRID_SIZE, np.rint(tpr * GRID_SIZE) / GRID_SIZE
    equal_error_rate = float(np.interp(1, fpr + tpr, fpr))
    return DisplayCurve(fpr, tpr, math.ceil(error * 1000) / 1000, precision, equal_error_rate)


def _measure_max_error(curve: Curve, retained_indices: Ints) -> float:
    """Return the maximum distance from a dropped point of `curve` to its replacing chord."""
    points = curve.fpr + 1j * curve.tpr
    vertices, counts = points[retained_indices], retained_indices[1:] - retained_indices[:-1]
    directions = np.sign(vertices[1:] - vertices[:-1])
    # As a complex number, each point is rotated until its chord is horizontal.
    rotated = (points[:-1] - vertices[:-1].repeat(counts)) * directions.conj().repeat(counts)
    return float(np.abs(rotated.imag).max())


def _interpolate_precision(curve: Curve, negative_odds: float, recall_count: int) -> Floats:
    """Interpolate in ROC space, since linear interpolation of precision is optimistic."""
    recall = _create_recall_grid(recall_count)
    fpr = np.interp(recall - 1e-12, curve.tpr, curve.fpr)  # the left end of a horizontal segment
    precision: Floats = recall / (recall + fpr * negative_odds)
    return precision


@cache
def _create_recall_grid(recall_count: int) -> Floats:
    return np.arange(1, recall_count + 1) / recall_count


def _compute_histograms(
    scores: Floats, targets: Targets, positive_index: int
) -> tuple[BinRange, Floats, Floats]:
    """Return the range, the positives' histogram, and a histogram for each negative class.

    The last has shape (class_count, BIN_COUNT), with all negatives at `positive_index`.
    """
    active = slice(None) if targets.weights is None else targets.weights > 0
    active_scores = scores[active]
    is_positive = targets.class_indices[active] == positive_index
    bin_range = _choose_bin_range(active_scores, active_scores[is_positive])
    histograms = np.zeros((targets.class_count, BIN_COUNT))
    for rows in iter_chunks(len(targets)):
        bins = (bin_range.normalize_scores(scores[rows]) * BIN_COUNT).astype(np.intp)
        bins = np.minimum(bins, BIN_COUNT - 1)
        bins += np.multiply(targets.class_indices[rows], BIN_COUNT, dtype=np.intp)
        weights = np.bincount(bins, targets.get_weights(rows), histograms.size)
        histograms += weights.reshape(histograms.shape)
    positive_histogram = histograms[positive_index].copy()
    histograms[positive_index] = 0
    histograms[positive_index] = histograms.sum(axis=0)
    return bin_range, positive_histogram, histograms


def _choose_bin_range(scores: Floats, positive_scores: Floats) -> BinRange:
    """Use a log scale if over 25% of `positive_scores` would be in the first two linear bins."""
    minimum, maximum = float(scores.min()), float(scores.max())
    low, high = _compute_robust_range(scores, positive_scores)
    sample = _subsample_scores(positive_scores)
    if minimum >= 0 and np.mean((sample > 0) & (sample < np.float64(2 * high / BIN_COUNT))) > 0.25:
        logs = (np.log10(values[values > 0], dtype=float) for values in (scores, positive_scores))
        low, high = _compute_robust_range(*logs)
        low, high = math.floor(low), math.ceil(min(high, math.log10(MAX_SCORE_MAGNITUDE)))
        return BinRange(low, high, True, minimum < 10.0**low or maximum > 10.0**high)
    if minimum >= 0 and maximum <= 1 and high - low > 0.5:
        return BinRange(0, 1)
    return BinRange(low, high, is_clipped=minimum < low or maximum > high)


def _compute_robust_range(scores: Floats, positive_scores: Floats) -> tuple[float, float]:
    """Return the range of the finite `scores`, without its tails if they span over 75% of it."""
    limit = np.float64(MAX_SCORE_MAGNITUDE)
    groups = [values[np.abs(values) < limit] for values in (scores, positive_scores)]
    if not len(groups[0]):
        return -1, 1
    low, high = float(groups[0].min()), float(groups[0].max())
    if low == high:
        return low - (abs(low) or 1), high + (abs(high) or 1)
    quantiles = [
        np.quantile(_subsample_scores(group), [TAIL_FRACTION, 1 - TAIL_FRACTION], method="nearest")
        for group in groups
        if len(group)
    ]
    inner_low, inner_high = float(np.min(quantiles)), float(np.max(quantiles))
    return (inner_low, inner_high) if 0 < inner_high - inner_low < (high - low) / 4 else (low, high)


def _subsample_scores(scores: Floats) -> Floats:
    return scores[:: len(scores) // MAX_QUANTILE_SAMPLE_SIZE + 1]


def _find_top_rows(scores: Floats, targets: Targets, rows: Ints, count: int, sign: int) -> Ints:
    """Return the `count` of `rows` with the largest `sign` * `scores`, in descending order.

    Rows with zero weight are excluded, and ties keep the order of `rows`.
    """
    if targets.weights is not None:
        rows = rows[targets.weights[rows] > 0]
    values = scores[rows] if sign > 0 else -scores[rows]
    pivot = max(len(values) - count, 0)
    (candidates,) = (values >= np.partition(values, pivot)[pivot]).nonzero()
    top_rows: Ints = rows[candidates[(-values[candidates]).argsort(kind="stable")[:count]]]
    return top_rows
