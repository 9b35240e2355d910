"""Inputs for the tests of pages and figures, and the lookup of browsers."""

import base64
import os
import re
import shutil
import zlib
from typing import NamedTuple

import factories
import numpy as np
import pytest

from rocwise.core.config import RocConfig
from rocwise.core.predictions import Categorical, Predictions
from rocwise.evaluation.alignment import Alignment, align_predictions
from rocwise.evaluation.comparison import Differences, compare_models
from rocwise.evaluation.estimation import Estimates, estimate_metrics
from rocwise.evaluation.slices import evaluate_slices
from rocwise.report.charts import TrendPoint
from rocwise.report.comparison_summary import summarize_comparison
from rocwise.report.html import render_comparison_page, render_evaluation_page
from rocwise.training.feature_findings import FeatureFindings, FeatureMap, PairFeatures

SPECIAL_NAMES = (
    *("</script><b>", "a|b", "$x_$", "../up", "=1+1", "_hidden", "猫"),
    "long " * 60 + "end",
)

TREND = [
    TrendPoint("2027-01-01", 0, False, {"macro": (0.9, 0.85, 0.95)}, {"a": (0.9, 0.8, 1)}),
    TrendPoint("2027-01-02", 2, False, {}, {}),
    TrendPoint("2027-01-03", 1, False, {"macro": (0.8, 0.7, 0.9)}, {"a": (0.8, 0.7, 0.9)}),
    TrendPoint(
        "2027-01-04",
        0,
        True,
        {"macro": (0.85, np.nan, np.nan)},
        {"a": (1, 1, 1), "<b>": (0.6, 0.5, 0.7), "no rows": (np.nan,) * 3},
    ),
]


class StubIdentifiers(NamedTuple):
    ids: list[str]

    def compute_keys(self):
        return np.arange(len(self.ids))

    def read_text(self, rows):
        return [self.ids[row] for row in rows]


class EvaluatedModel(NamedTuple):
    predictions: Predictions
    estimates: Estimates

    @classmethod
    def from_predictions(cls, predictions):
        estimates = estimate_metrics(predictions, RocConfig(), include_curve_statistics=True)
        return cls(predictions, estimates)

    def render_page(self, **options):
        slices = evaluate_slices(*self)
        return render_evaluation_page(*self, slices, **options)


class ComparedModels(NamedTuple):
    alignment: Alignment
    differences: Differences

    def render_page(self, changed_parameters=None, **options):
        summary = summarize_comparison(*self, changed_parameters)
        return render_comparison_page(*self, summary, **options)


def find_executable(*names):
    """Return the path of the first of `names` on PATH. Otherwise skip the test, or fail in CI."""
    for path in filter(None, map(shutil.which, names)):
        return path
    stop_test = pytest.fail if os.environ.get("CI") == "true" else pytest.skip
    return stop_test(f"needs {names[0]} on PATH")


def make_scores(row_count, class_count, seed=0, signal=2.0):
    """Return class indices, and probabilities on which no two AUCs tie."""
    return factories.make_scores(row_count, class_count, seed, signal, is_graded=True)


def evaluate_scores(*arguments, **fields):
    """Evaluate `factories.make_predictions(*arguments, **fields)`."""
    return EvaluatedModel.from_predictions(factories.make_predictions(*arguments, **fields))


def compare_predictions(base, new):
    alignment = align_predictions(base, new)
    return ComparedModels(alignment, compare_models(alignment, RocConfig()))


def make_edge_cases():
    """Return (class indices, scores, other fields) by the name of each edge case."""
    labels, scores = make_scores(60, 3)
    logits = np.log(scores)
    raw_scores = np.column_stack([-logits[:, 0], logits[:, 0]])
    raw_fields = {"is_raw_binary_score": True, "positive_index": 0}
    slice_columns = {"subset": Categorical(["one class", "mixed"], np.minimum(labels, 1))}
    return {
        "logits": (labels, logits, {}),
        "float32": (labels, scores.astype(np.float32) ** 30, {}),
        "infinite": (labels, np.where(logits > -1, np.inf, np.where(logits < -3, -np.inf, 0)), {}),
        "only infinite": (labels, np.where(logits > -1, np.inf, -np.inf), {}),
        "constant": (labels, np.full_like(scores, 1 / 3), {}),
        "zero": (labels, 0 * scores, {}),
        "tiny": (labels, 1e-20 * scores, {}),
        "subnormal": (labels, 1e-321 * scores, {}),
        "huge": (labels, 1e305 * (2 * scores - 1), {}),
        "raw score": (labels.clip(max=1), raw_scores, raw_fields),
        "raw score near overflow": (
            labels.clip(max=1),
            raw_scores / raw_scores.max() * 1.7e308,
            raw_fields,
        ),
        "one ulp apart": (labels, 1 + np.finfo(float).eps * (scores > 0.4), {}),
        "perfect": (labels, np.eye(3)[labels], {}),
        "inverted": (labels, -np.eye(3)[labels], {}),
        "weighted": (labels, scores, {"weights": np.arange(60) % 4 * 0.3}),
        "class with zero weight": (labels, scores, {"weights": (labels > 0) * 1.0}),
        "class without rows": (labels % 2, scores, {}),
        "one row per class": (labels[:3], scores[:3], {}),
        "single-class slice": (labels, scores, {"slice_columns": slice_columns}),
    }


def evaluate_edge_case(name):
    labels, scores, fields = make_edge_cases()[name]
    return evaluate_scores(labels, scores, **fields)


def make_features(names):
    """Return findings and a two-feature map, with `names` for both classes and features."""
    pair = PairFeatures(names[0], names[1], tuple((name, 0.1) for name in names), (names[0], 0.9))
    findings = FeatureFindings((pair,), tuple(names), f"dvc exp run -S '{names[0]}'", ())
    angles = np.arange(len(names)) * 2 * np.pi / len(names)
    centers = 3 * np.column_stack([np.cos(angles), np.sin(angles)])
    labels = np.arange(300) % len(names)
    points = centers[labels] + np.random.default_rng(0).normal(size=(300, 2)).clip(-2.9, 2.9)
    margins = np.tensordot(centers, np.meshgrid(*[np.linspace(-6, 6, 120)] * 2), 1) - 6
    return findings, FeatureMap(
        axis_labels=(names[2], names[-1]),
        is_projected=False,
        points=points,
        class_indices=labels,
        is_misclassified=(points @ centers.T).argmax(axis=1) != labels,
        total_row_count=300,
        extent=(-6, 6, -6, 6),
        margins=margins,
        predicted_indices=margins.argmax(axis=0),
    )


def decompress_page(html):
    """Return `html` with the explorer's data as plain JSON, so that a text search covers it."""
    return re.sub(
        r'(?<=<script id="data" type="text/plain">)[^<]+',
        lambda match: zlib.decompress(base64.b64decode(match[0])).decode(),
        html,
    )
