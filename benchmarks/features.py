"""Simulate the error rates of the report's findings about features.

Each trial trains on a new sample, as the pipeline's stages do. Its findings are checked on new
rows, and its advice is followed: the model is trained again with `data.drop`.

    python benchmarks/features.py [TRIAL_COUNT]
"""

import sys
from contextlib import chdir
from functools import cache
from itertools import permutations, product
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from sklearn.metrics import roc_auc_score
from timing import print_table

from rocwise.core import paths
from rocwise.core.config import Config, DataConfig, TrainConfig
from rocwise.training.fit import train_model
from rocwise.training.importance import inspect_features
from rocwise.training.ingest import create_dataset
from rocwise.training.predict import predict_table
from rocwise.training.split import split_dataset
from rocwise.training.storage import save_model

LETTER_PATH = Path(__file__).parents[2] / "shared/reference/letter_recognition.csv"
TEST_ROW_COUNT = 10_000
MAX_AUC_LOSS = 0.01  # of macro AUC, after the advice is followed
TRAIN_CONFIGS = {
    "logistic": TrainConfig(),
    "forest": TrainConfig("random_forest", "native", options={"n_estimators": 30}),
}


def build_frame(rng, features, class_indices):
    """Return `features`, four noise columns from `rng`, and the labels of `class_indices`."""
    noise = pd.DataFrame(rng.normal(size=(len(class_indices), 4))).add_prefix("noise")
    labels = np.array([*"abc"])[class_indices]
    return pd.DataFrame(features).add_prefix("x").join(noise).assign(label=labels)


def make_strong(rng, row_count):
    class_indices = rng.integers(3, size=row_count)
    return build_frame(rng, rng.normal(2 * np.eye(3)[class_indices]), class_indices)


def make_weak(rng, row_count):
    """Draw `row_count` rows from `rng`: a strong feature, and 12 that add 0.015 of AUC in all."""
    class_indices = rng.integers(2, size=row_count)
    return build_frame(rng, rng.normal(np.outer(class_indices, [1.5] + [0.15] * 12)), class_indices)


def make_xor(rng, row_count):
    """Draw `row_count` rows from `rng`: two features that only interact, and one main effect."""
    features = rng.normal(size=(row_count, 3))
    logits = 2 * np.sign(features[:, 0] * features[:, 1]) + 2 * features[:, 2]
    return build_frame(rng, features, (logits > rng.logistic(size=row_count)).astype(int))


def make_letter(rng, row_count):
    """Draw `row_count` rows of the letter data from `rng`, labeled by half of the alphabet."""
    frame = load_letters().sample(row_count, random_state=rng)
    return build_frame(rng, frame.iloc[:, 1:].to_numpy(), (frame.lettr < "N").to_numpy(int))


@cache
def load_letters():
    return pd.read_csv(LETTER_PATH)


def train_and_predict(train_config, dropped_columns=()):
    """Train on train.parquet with `train_config`, without `dropped_columns`.

    Returns:
        The full configuration, and the scores of test.parquet by class.
    """
    config = Config(DataConfig("train.parquet", drop=dropped_columns), train=train_config)
    create_dataset(paths.DATASET, config.data, None)
    split_dataset(paths.DATASET, paths.LABELS, config.split)
    model = train_model(paths.DATASET, paths.LABELS, config.train, config.split.seed)
    save_model(model, paths.MODEL)
    predict_table(Path("test.parquet"), Path("scores.parquet"), paths.MODEL, config)
    frame = pd.read_parquet("scores.parquet")
    return config, frame[sorted(frame.label.unique())]


def compute_macro_auc(labels, scores):
    return np.mean([roc_auc_score(labels == name, scores[name]) for name in scores])


def is_false_discovery(pair, test_frame, scores):
    """Return whether the feature that `pair` reports to beat `scores` fails to on `test_frame`."""
    name, auc = pair.better_single_feature
    mask = test_frame.label.isin([pair.positive_name, pair.negative_name])
    is_positive = test_frame.label[mask] == pair.positive_name
    feature_auc = roc_auc_score(is_positive, np.sign(auc - 0.5) * test_frame[name][mask])
    return feature_auc <= roc_auc_score(is_positive, scores[pair.positive_name][mask])


def run_trial(make_frame, row_count, train_config, seed):
    """Train with `train_config` on `row_count` rows that `make_frame` draws from `seed`.

    Returns:
        Whether features were droppable, the AUC loss from dropping them, whether a noise column
        was reported as important, and whether a single feature was wrongly reported as better.
    """
    frame = make_frame(np.random.default_rng(seed), row_count + TEST_ROW_COUNT)
    test_frame = frame[row_count:].reset_index(drop=True)
    frame[:row_count].to_parquet("train.parquet")
    test_frame.to_parquet("test.parquet")
    config, scores = train_and_predict(train_config)
    pairs = list(permutations(scores, 2))
    findings, _ = inspect_features(paths.DATASET, paths.LABELS, paths.MODEL, pairs, config)
    auc_loss = 0.0
    if findings.droppable_features:
        _, reduced_scores = train_and_predict(train_config, findings.droppable_features)
        auc, reduced_auc = (
            compute_macro_auc(test_frame.label, s) for s in (scores, reduced_scores)
        )
        auc_loss = auc - reduced_auc
    tested_pairs = [pair for pair in findings.pairs if pair.better_single_feature]
    return (
        bool(findings.droppable_features),
        auc_loss,
        any("noise" in name for pair in findings.pairs for name, _ in pair.important_features),
        any(is_false_discovery(pair, test_frame, scores) for pair in tested_pairs),
    )


def iter_results(trial_count):
    generators = [make_strong, make_weak, make_xor] + [make_letter] * LETTER_PATH.exists()
    for make_frame, model_name, row_count in product(generators, TRAIN_CONFIGS, (300, 3_000)):
        arguments = make_frame, row_count, TRAIN_CONFIGS[model_name]
        trials = [run_trial(*arguments, seed) for seed in range(trial_count)]
        has_advice, auc_losses, *errors = np.array(trials).T
        rates = (f"{mask.mean():.0%}" for mask in (has_advice, auc_losses > MAX_AUC_LOSS, *errors))
        title = make_frame.__name__.removeprefix("make_")
        yield title, model_name, f"{row_count:,}", *rates, f"{auc_losses.max():.4f}"


def main():
    trial_count = int(sys.argv[1]) if sys.argv[1:] else 100
    header = ["Table", "Model", "Rows", "Advice to drop", f"AUC loss over {MAX_AUC_LOSS}"]
    header += ["Noise reported as important", "Feature wrongly better", "Maximum loss"]
    with TemporaryDirectory() as directory, chdir(directory):
        title = f"Findings about features, {trial_count} trials each"
        print_table(title, header, iter_results(trial_count))


if __name__ == "__main__":
    main()
