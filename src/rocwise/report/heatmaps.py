"""K × K matrices as colors: AUCs, their differences, and the confusion matrix."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from rocwise.core.arrays import Array, Floats
from rocwise.core.predictions import Predictions
from rocwise.evaluation.comparison import Differences
from rocwise.evaluation.estimation import Estimates
from rocwise.report import marks
from rocwise.report.formatting import UNDEFINED_TEXT, shorten_labels
from rocwise.report.pair_details import MAX_PAIR_PANEL_COUNT, Pair, to_pairs

MAX_ANNOTATED_CLASS_COUNT = 30  # with more, cells do not display their values
MAX_FULL_PRECISION_CLASS_COUNT = 12  # with more, they display fewer digits
MAX_LABEL_LENGTH = 18
MAX_BORDER_COUNT = 10_000

_AUC_AXIS_TITLES = "positive class, whose score is used", "negative class"
_DIAGONAL_CAPTION = "The diagonal is each class against the rest."


class Annotation(NamedTuple):
    row: int
    column: int
    text: str
    color: str


class Heatmap(NamedTuple):
    title: str
    caption: str
    axis_titles: tuple[str, str]  # of the rows and of the columns
    class_names: Sequence[str]
    colormap: marks.Colormap
    pixels: Array
    annotations: Sequence[Annotation]
    highlighted_pairs: Sequence[Pair] = ()

    def select_labels(self, max_count: int) -> list[tuple[int, str]]:
        """Return the index and label of up to `max_count` evenly spaced classes."""
        step = -(-len(self.class_names) // max_count)
        return list(enumerate(shorten_labels(self.class_names, MAX_LABEL_LENGTH)))[::step]


def create_auc_heatmap(estimates: Estimates) -> Heatmap:
    """Return the AUC of every pair in `estimates`, with a row for each positive class."""
    aucs, colormap = estimates["auc"].value, marks.AUC_COLORMAP
    is_compact = len(aucs) > MAX_FULL_PRECISION_CLASS_COUNT
    caption, highlighted_pairs = f"Darker is a lower AUC. {_DIAGONAL_CAPTION}", []
    if len(aucs) > MAX_ANNOTATED_CLASS_COUNT:
        highlighted_pairs = to_pairs(estimates.sort_pairs().class_indices[:MAX_PAIR_PANEL_COUNT])
        caption += f" The {len(highlighted_pairs)} pairs with the lowest AUC have a border."
    elif is_compact:
        caption += " No value is rounded up to 1."
    pixels = colormap.map_values(aucs)
    return Heatmap(
        "AUC of every ordered pair",
        caption,
        _AUC_AXIS_TITLES,
        estimates.class_names,
        colormap,
        pixels,
        _create_annotations(aucs, pixels, lambda auc: _format_auc(auc, is_compact)),
        highlighted_pairs,
    )


def create_difference_heatmap(
    differences: Differences, failing_pairs: Sequence[Pair] = ()
) -> Heatmap:
    """Return the AUC `differences` of every pair, with a border around `failing_pairs`.

    Only significant ones have a color, since the least precise tend to be the largest.
    """
    diffs, is_significant = differences["auc"].diff, differences.significant_signs["auc"] != 0
    is_compact = len(diffs) > MAX_FULL_PRECISION_CLASS_COUNT
    significant_diffs = diffs * is_significant
    limit = marks.round_up_to_step(max(float(np.nanmax(np.abs(significant_diffs))), 0.01))
    colormap = marks.create_diverging_colormap(limit)
    pixels = colormap.map_values(significant_diffs)
    annotations = _create_annotations(diffs, pixels, lambda diff: _format_diff(diff, is_compact))
    caption = "On all rows together, no change is statistically significant."
    if is_significant.any():
        caption = "Only statistically significant changes are coloured, with Holm's correction."
    if failing_pairs:
        caption += " A cell with a border fails the gate."
    if annotations and is_compact:
        caption += " Numbers are in hundredths."
    return Heatmap(
        "Change in AUC, new minus base",
        f"{caption} {_DIAGONAL_CAPTION}",
        _AUC_AXIS_TITLES,
        differences.class_names,
        colormap,
        pixels,
        annotations,
        failing_pairs[:MAX_BORDER_COUNT],
    )


def create_confusion_heatmap(predictions: Predictions, confusion_matrix: Floats) -> Heatmap:
    """Return the `confusion_matrix` of `predictions`, colored by the fraction of the true class."""
    totals = predictions.targets.class_weights[:, None]
    fractions = confusion_matrix / np.where(totals > 0, totals, np.nan)
    pixels = marks.FRACTION_COLORMAP.map_values(fractions)
    max_digit_count = 6 if len(confusion_matrix) <= MAX_FULL_PRECISION_CLASS_COUNT else 3
    if predictions.targets.weights is None and confusion_matrix.max() < 10**max_digit_count:
        annotations = _create_annotations(confusion_matrix, pixels, _format_row_count)
        units = "Colours are fractions of the true class"
        units += ", and numbers are row counts" if annotations else ""
    else:
        annotations = _create_annotations(fractions, pixels, _format_percentage)
        units = "Cells are percentages of the true class"
    rule = "Each row is assigned the class with its highest score"
    if predictions.runs[0].predicted:
        rule = "These are the model's own decisions. An answer that is no class has no column"
    return Heatmap(
        "Confusion matrix",
        f"{rule}. {units}.",
        ("true class", "predicted class"),
        predictions.class_names,
        marks.FRACTION_COLORMAP,
        pixels,
        annotations,
    )


def _create_annotations(
    matrix: Floats, pixels: Array, format_value: Callable[[float], str]
) -> list[Annotation]:
    if len(matrix) > MAX_ANNOTATED_CLASS_COUNT:
        return []
    is_dark = marks.is_dark(pixels)
    return [
        Annotation(row, column, text, marks.WHITE if is_dark[row, column] else marks.BLACK)
        for (row, column), value in np.ndenumerate(matrix)
        if (text := UNDEFINED_TEXT if np.isnan(value) else format_value(float(value)))
    ]


def _format_auc(auc: float, is_compact: bool) -> str:
    """Format `auc` so that only a perfect ranking reads as 1."""
    if auc == 1:
        return "1"
    return f"{min(auc, 0.99):.2f}".lstrip("0") if is_compact else f"{min(auc, 0.999):.3f}"


def _format_diff(diff: float, is_compact: bool) -> str:
    text = f"{100 * diff:+.0f}" if is_compact else f"{diff:+.3f}"
    return text.replace("-", "−") if float(text) else "" if is_compact else "0"


def _format_row_count(count: float) -> str:
    return f"{count:.0f}" if count else ""


def _format_percentage(fraction: float) -> str:
    return "" if not fraction else "<1" if fraction < 0.005 else f"{100 * fraction:.0f}"
