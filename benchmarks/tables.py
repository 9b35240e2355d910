"""From a table to its held-out scores: free text against scikit-learn, and the cost of train.runs.

Times are CPU seconds without imports. Run it with `python benchmarks/tables.py`.
"""

import tempfile
import time
from contextlib import chdir
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.multiclass import OneVsRestClassifier
from timing import format_ratio, print_table

from rocwise.core import paths
from rocwise.core.config import DataConfig, PredictConfig, SplitConfig, TrainConfig
from rocwise.training.fit import train_model
from rocwise.training.ingest import create_dataset
from rocwise.training.predict import predict_held_out
from rocwise.training.split import split_dataset
from rocwise.training.storage import load_model, save_model

TABLE_PATH = Path("table.parquet")
CLASS_COUNT = 5


def write_text_table(row_count):
    """Write `row_count` texts of 40 words from a Zipf vocabulary. A tenth depend on the class."""
    rng = np.random.default_rng(0)
    labels, words = rng.integers(CLASS_COUNT, size=row_count), rng.zipf(1.2, (row_count, 40))
    words %= 30_000
    words += np.where(rng.random(words.shape) < 0.1, 50 * (1 + labels[:, None]), 0)
    texts = [" ".join(f"w{word}" for word in row) for row in words.tolist()]
    pd.DataFrame({"text": texts, "label": labels}).to_parquet(TABLE_PATH)


def write_numeric_table(row_count):
    rng = np.random.default_rng(0)
    labels = rng.integers(CLASS_COUNT, size=row_count)
    features = rng.normal(size=(row_count, 10)) + np.eye(CLASS_COUNT, 10)[labels]
    pd.DataFrame(features).add_prefix("x").assign(label=labels).to_parquet(TABLE_PATH)


def run_training_stages(config):
    """Run the four training stages with the train `config`. Return the seconds and macro AUC."""
    start = time.process_time()
    create_dataset(paths.DATASET, DataConfig(str(TABLE_PATH)), None)
    split_dataset(paths.DATASET, paths.LABELS, SplitConfig())
    save_model(train_model(paths.DATASET, paths.LABELS, config, 0), paths.MODEL)
    model, _ = load_model(paths.MODEL, config.model)
    predict_held_out(model, paths.DATASET, paths.LABELS, paths.PREDICTIONS, PredictConfig(), ())
    seconds, frame = time.process_time() - start, pd.read_parquet(paths.PREDICTIONS)
    return seconds, roc_auc_score(frame.label, frame[list(model.class_names)], multi_class="ovr")


def run_sklearn(solver):
    """Return the seconds and macro AUC of scikit-learn with `solver`, on the latest split."""
    is_train, start = (pd.read_parquet(paths.LABELS).part == "train"), time.process_time()
    frame, vectorizer = pd.read_parquet(TABLE_PATH), TfidfVectorizer()
    model = OneVsRestClassifier(LogisticRegression(solver=solver, max_iter=1000))
    model.fit(vectorizer.fit_transform(frame.text[is_train]), frame.label[is_train])
    scores = model.predict_proba(vectorizer.transform(frame.text[~is_train]))
    seconds = time.process_time() - start
    return seconds, roc_auc_score(frame.label[~is_train], scores, multi_class="ovr")


def measure_text(row_count):
    write_text_table(row_count)
    seconds, auc = run_training_stages(TrainConfig())
    sklearn_seconds, expected_auc = min(map(run_sklearn, ("lbfgs", "liblinear")))
    assert abs(auc - expected_auc) < 0.002, (auc, expected_auc)
    return f"{row_count:,}", seconds, sklearn_seconds, format_ratio(sklearn_seconds, seconds)


def measure_runs(row_count):
    write_numeric_table(row_count)
    options = {"n_estimators": 20, "max_depth": 8}
    configs = (TrainConfig("random_forest", "native", runs=n, options=options) for n in (1, 5))
    return f"{row_count:,}", *(run_training_stages(config)[0] for config in configs)


def main():
    with tempfile.TemporaryDirectory() as directory, chdir(directory):
        write_text_table(200)
        run_training_stages(TrainConfig("softmax"))  # imports what the timed runs need
        header = "Rows", "rocwise", "scikit-learn", "Ratio"
        print_table("Free text", header, map(measure_text, (20_000, 200_000)))
        header = "Rows", "One run", "Five runs"
        print_table("A random forest", header, map(measure_runs, (5_000, 50_000)))


if __name__ == "__main__":
    main()
