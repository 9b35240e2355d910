"""Seeded inputs for the benchmarks."""

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

BATCH_ROW_COUNT = 250_000


def make_scores(row_count, class_count, *, seed=0, skew=1):
    """Return labels and softmax scores of shape (`row_count`, `class_count`), drawn from `seed`.

    The largest class is `skew` times the smallest.
    """
    rng = np.random.default_rng(seed)
    prevalences = np.geomspace(skew, 1, class_count)
    labels = rng.choice(class_count, row_count, p=prevalences / prevalences.sum())
    scores = rng.standard_normal((row_count, class_count))
    scores[np.arange(row_count), labels] += np.linspace(1, 2.5, class_count)[labels]
    np.exp(scores, out=scores)
    scores /= scores.sum(axis=1, keepdims=True)
    return labels, scores


def make_tied_scores(row_count, class_count):
    """Like `make_scores` for `row_count` and `class_count`, as fractions of 100 trees' votes."""
    labels, scores = make_scores(row_count, class_count)
    return labels, np.random.default_rng(0).multinomial(100, scores) / 100


def make_prediction_batch(row_count, seed, class_count):
    """Return `make_scores` for `row_count`, `seed` and `class_count` as an Arrow table."""
    labels, scores = make_scores(row_count, class_count, seed=seed)
    names = [f"class_{index:03}" for index in range(class_count)]
    return pa.table(
        {"label": pa.array(names).take(labels), **dict(zip(names, scores.T, strict=True))}
    )


def make_training_batch(row_count, seed, feature_count, class_count):
    """Return an Arrow table of `row_count` labels and `feature_count` correlated features.

    The `class_count` class centers and the correlations are the same for every `seed`.
    """
    fixed_rng, rng = np.random.default_rng(0), np.random.default_rng([1, seed])
    scale = 1 / np.sqrt(feature_count)
    centers = fixed_rng.normal(scale=2 * scale, size=(class_count, feature_count))
    mixing = np.eye(feature_count) + fixed_rng.normal(scale=scale / 2, size=(feature_count,) * 2)
    labels = rng.integers(0, class_count, row_count)
    values = mixing @ (rng.standard_normal((row_count, feature_count)) + centers[labels]).T
    return pa.table({**{f"x{i}": column for i, column in enumerate(values)}, "label": labels})


def write_parquet(path, make_batch, row_count, *shape):
    """Write `row_count` rows to `path`, from calls of `make_batch` with `shape`. Return `path`."""
    with pq.ParquetWriter(path, make_batch(1, 0, *shape).schema) as writer:
        for seed, start in enumerate(range(0, row_count, BATCH_ROW_COUNT)):
            writer.write_table(make_batch(min(BATCH_ROW_COUNT, row_count - start), seed, *shape))
    return path


def get_design_seed(design):
    """Return the seed integers of the sampling `design`. docs/benchmarks.md depends on them."""
    return list(b"plain" if design == "iid" else design.encode())
