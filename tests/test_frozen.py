"""The results of release 0.2.0. A value may change only with a line in CHANGELOG.md.

Each `p_adjusted` is the weighted Holm adjustment of those p-values, as since 0.5.0.
"""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import rocwise
from rocwise.core.config import GateConfig
from rocwise.evaluation.alignment import align_predictions
from rocwise.evaluation.comparison import compare_models
from rocwise.report.json import build_comparison_document, resolve_document

FROZEN_DIRECTORY = Path(__file__).parent / "cases/frozen"
FROZEN_VALUES = json.loads((FROZEN_DIRECTORY / "answers.json").read_text())
CLASS_NAMES = ["a", "b", "c"]

# The keys of these two mappings form the keys of FROZEN_VALUES.
SAMPLE_OPTIONS = {
    "plain": {},
    "ties": {"has_ties": True},
    "weights": {"weights": "weight"},
    "groups": {"groups": "group"},
    "ties, weights and groups": {"has_ties": True, "weights": "weight", "groups": "group"},
}
# The small disjoint sample exercises the correction for a variance that is underestimated.
OVERLAP_ROWS = {
    "shared": (slice(None), slice(None)),
    "overlapping": (slice(200), slice(60, None)),
    "disjoint": (slice(190), slice(190, None)),
}


def evaluate_model(model_name, rows=slice(None), has_ties=False, **column_names):
    frame = pd.read_csv(FROZEN_DIRECTORY / "rows.csv").iloc[rows]
    scores = frame[[f"{model_name}_{name}" for name in CLASS_NAMES]].to_numpy()
    options = {option: frame[name] for option, name in column_names.items()}
    scores = scores.round(1) if has_ties else scores
    return rocwise.evaluate(frame["label"], scores, ids=frame["id"], **options)


def compute_document(case_name):
    sample_name, _, overlap = case_name.partition("; ")
    options = SAMPLE_OPTIONS[sample_name]
    if not overlap:
        return evaluate_model("base", **options).to_dict()
    base_rows, new_rows = OVERLAP_ROWS[overlap]
    base, new = (
        evaluate_model("base", base_rows, **options),
        evaluate_model("new", new_rows, **options),
    )
    if overlap == "shared":
        return rocwise.compare(base, new).to_dict()
    # `compare` reweights to the base's class fractions. The frozen values are those without that.
    alignment = align_predictions(base.predictions, new.predictions)
    differences = compare_models(alignment, new.roc)
    return resolve_document(
        build_comparison_document(alignment, differences, GateConfig().margin, [])
    )


def iter_floats(document, prefix=""):
    for key, value in document.items():
        if isinstance(value, dict):
            yield from iter_floats(value, f"{prefix}{key}.")
        elif isinstance(value, float):
            yield prefix + key, value


@pytest.mark.parametrize("case_name", FROZEN_VALUES)
def test_results_match_frozen_values(case_name):
    actual, expected = dict(iter_floats(compute_document(case_name))), FROZEN_VALUES[case_name]
    np.testing.assert_allclose(
        [actual[key] for key in expected], list(expected.values()), rtol=1e-9, atol=1e-12
    )
