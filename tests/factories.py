"""Synthetic predictions: as arrays, as a DataFrame, and as `Predictions`."""

import numpy as np
import pandas as pd

from rocwise.core.predictions import Predictions, Run
from rocwise.core.scores import ArrayScores
from rocwise.core.targets import Targets, compress_indices


def make_scores(row_count, class_count, seed=0, signal=1.5, *, is_graded=False):
    """Return cyclic class indices, and softmax probabilities of shape (row_count, class_count).

    The logits are standard normal, plus `signal` for the true class. With `is_graded`, the signal
    grows with the class index, and the preceding class gets half of it, so that no two AUCs tie.
    """
    rows = np.arange(row_count)
    class_indices = rows % class_count
    logits = np.random.default_rng(seed).normal(size=(row_count, class_count))
    if is_graded:
        signal = signal * np.linspace(0.6, 1.6, class_count)[class_indices]
        logits[rows, class_indices - 1] += signal / 2
    logits[rows, class_indices] += signal
    scores = np.exp(logits)
    return class_indices, scores / scores.sum(axis=1, keepdims=True)


def make_frame(row_count=900, seed=0, signal=2.5, class_names="abcd"):
    """Return `make_scores` as a table with a column for each of `class_names`, label and id."""
    class_indices, scores = make_scores(row_count, len(class_names), seed, signal)
    return pd.DataFrame(scores, columns=list(class_names)).assign(
        label=np.array(list(class_names))[class_indices],
        id=[f"r{row}" for row in range(row_count)],
    )


def make_predictions(
    class_indices, scores, class_names=None, weights=None, group_indices=None, **fields
):
    """Return `Predictions` for `scores` of shape (row_count, class_count), with other `fields`."""
    class_names = tuple(class_names or (f"class {index}" for index in range(scores.shape[1])))
    class_indices = compress_indices(np.asarray(class_indices), len(class_names))
    return Predictions(
        source_name=fields.pop("source_name", "synthetic.csv"),
        class_names=class_names,
        targets=Targets(class_indices, len(class_names), weights, group_indices),
        runs=(Run(ArrayScores(scores.T.copy())),),
        **fields,
    )


# Three models on the same rows: a baseline, a worse one, and an equal one with another seed.
BASE_FRAME, WORSE_FRAME, EQUAL_FRAME = make_frame(), make_frame(signal=1.5), make_frame(seed=1)
