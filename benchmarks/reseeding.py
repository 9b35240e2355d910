"""How often `rocwise check` fails a reseeded model, and a damaged one, in the pipeline.

The stages and the command run in this process, with the default parameters under `check`. With a
given test table a seed changes only the model. Otherwise it also changes the split.

Usage: python benchmarks/reseeding.py [forest] [boosting]
"""

import io
import json
import sys
from contextlib import chdir, redirect_stderr, redirect_stdout
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd
from sklearn.datasets import make_classification

from rocwise.cli.main import main as run_rocwise
from rocwise.core.config import load_config
from rocwise.pipeline import stages

BASELINE_COUNT = 2  # for each number of classes
BUILD_COUNT = 8  # for each baseline
MAX_FALSE_ALARM_RATE = 0.05
LEARNERS = {  # the model, its options and the damaged model's max_depth
    "forest": ("random_forest", {"n_estimators": 20, "n_jobs": 1}, 4),
    "boosting": (
        "sklearn.ensemble.GradientBoostingClassifier",
        {"n_estimators": 20, "subsample": 0.5, "max_features": "sqrt"},
        1,
    ),
}
SPLITS = {"given": {"path": "train.csv", "test": "test.csv"}, "seeded": {"path": "all.csv"}}


def run_build(learner, data, seed, *flags, is_damaged=False):
    """Train `learner` on `data` with `seed`. Return the status, and if it was retrained."""
    model, options, max_depth = LEARNERS[learner]
    parameters = {
        "data": data | {"id": "id"},
        "split": {"seed": seed},
        "train": {
            "model": model,
            "strategy": "native",
            "options": options | ({"max_depth": max_depth} if is_damaged else {}),
        },
    }
    Path("params.yaml").write_text(json.dumps(parameters))
    with redirect_stdout(io.StringIO()) as output, redirect_stderr(io.StringIO()):
        for name in ("make_data", "split_labels", "train_ova", "predict"):
            getattr(stages, f"run_{name}").__wrapped__(load_config())
        status = run_rocwise(["check", *flags])
    return status, "new runs, with seeds" in output.getvalue()


def write_tables(class_count):
    features, labels = make_classification(
        4000, 12, n_informative=8, n_classes=class_count, class_sep=1.5, random_state=class_count
    )
    table = pd.DataFrame(features).add_prefix("x").assign(label=labels, id=range(len(labels)))
    table.to_csv("all.csv", index=False)
    table[:1000].to_csv("train.csv", index=False)
    table[1000:].to_csv("test.csv", index=False)


def report_learner(learner):
    """Print how many builds of `learner` stop, and return whether that misses a limit."""
    builds = []
    for (split, data), class_count in product(SPLITS.items(), (2, 3, 10)):
        with TemporaryDirectory() as directory, chdir(directory):
            write_tables(class_count)
            for base_seed in range(0, 1000 * BASELINE_COUNT, 1000):
                run_build(learner, data, base_seed, "--accept", "--force")
                for seed in range(base_seed + 10, base_seed + 10 * (BUILD_COUNT + 1), 10):
                    builds.append(("reseeded", split, class_count, *run_build(learner, data, seed)))
                builds.append(
                    (
                        "damaged",
                        split,
                        class_count,
                        *run_build(learner, data, base_seed, is_damaged=True),
                    )
                )
    table = pd.DataFrame(builds, columns=["model", "split", "classes", "status", "retrained"])
    table = table.assign(builds=1, stopped=table.status > 0).drop(columns="status")
    print(learner)
    print(table.groupby(["model", "split", "classes"])[["builds", "retrained", "stopped"]].sum())
    rates = table.groupby("model").stopped.mean()
    return rates["reseeded"] > MAX_FALSE_ALARM_RATE or rates["damaged"] < 1


if __name__ == "__main__":
    missed_learners = [name for name in sys.argv[1:] or LEARNERS if report_learner(name)]
    sys.exit("\n".join(missed_learners) or None)
