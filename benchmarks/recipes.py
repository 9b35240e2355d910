"""Training recipes, and their runs with different seeds and defects.

Set RUN_CACHE to a directory to keep the runs' scores between benchmarks.
"""

import os
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.datasets import load_digits, make_classification
from sklearn.ensemble import GradientBoostingClassifier, RandomForestClassifier
from sklearn.neural_network import MLPClassifier
from sklearn.preprocessing import scale

REFERENCE_DIRECTORY = Path(__file__).parents[2] / "shared/reference"
RUN_COUNTS = {"same": 40, "better": 5, "swap": 5, "better+swap": 5}


class Recipe(NamedTuple):
    """A learner and a data set, whose first `train_row_count` rows train and the others test."""

    name: str
    learner: str
    features: np.ndarray
    labels: np.ndarray
    train_row_count: int
    iteration_count: int
    damaged_pair: tuple[int, int] = (0, 1)

    @property
    def test_labels(self):
        return self.labels[self.train_row_count :]

    def load_runs(self, variant):
        """Return the test scores of each run of `variant`, from RUN_CACHE if it has them."""
        first_seed = 5000 + 100 * [*RUN_COUNTS].index(variant)
        directory = os.environ.get("RUN_CACHE")
        path = directory and Path(directory, f"{self.name} {self.learner} {variant}.npy")
        if path and path.exists():
            return np.load(path)
        seeds = range(first_seed, first_seed + RUN_COUNTS[variant])
        runs = np.array([self.train_run(seed, variant) for seed in seeds], np.float32)
        if path:
            np.save(path, runs)
        return runs

    def train_run(self, seed, variant):
        """Return the test scores of the model trained with `seed`.

        The `variant` "swap" exchanges 40% of the labels of `damaged_pair`, and "better" trains for
        three times `iteration_count`.
        """
        features, labels = scale(self.features), self.labels[: self.train_row_count]
        if variant.endswith("swap"):
            is_swapped = np.random.default_rng(seed).random(len(labels)) < 0.4
            is_swapped &= np.isin(labels, self.damaged_pair)
            labels = np.where(is_swapped, sum(self.damaged_pair) - labels, labels)
        iteration_count = self.iteration_count * (3 if variant.startswith("better") else 1)
        model = create_model(self.learner, iteration_count).set_params(random_state=seed)
        with warnings.catch_warnings(action="ignore"):
            model.fit(features[: self.train_row_count], labels)
        return model.predict_proba(features[self.train_row_count :])


def create_model(learner, iteration_count):
    if learner == "network":
        return MLPClassifier((48,), max_iter=iteration_count, learning_rate_init=3e-3)
    if learner == "forest":
        return RandomForestClassifier(iteration_count)
    return GradientBoostingClassifier(
        n_estimators=iteration_count, learning_rate=0.2, subsample=0.5, max_features="sqrt"
    )


def generate_dataset(class_count, row_count, **options):
    options = {"n_informative": 10, "random_state": class_count, **options}
    return make_classification(row_count, 20, n_classes=class_count, **options)


def iter_letter_recipe():
    """Yield the recipe of the letter data set, if REFERENCE_DIRECTORY has it."""
    if (path := REFERENCE_DIRECTORY / "letter_recognition.csv").exists():
        table = pd.read_csv(path)
        labels = pd.factorize(table.pop("lettr"), sort=True)[0]
        yield Recipe("letter", "network", table.to_numpy(float), labels, 8000, 12, (4, 5))


def iter_recipes():
    yield Recipe("digits", "network", *load_digits(return_X_y=True), 900, 30, (3, 8))
    yield from iter_letter_recipe()
    for count in 4, 10:
        yield Recipe(f"{count} classes", "network", *generate_dataset(count, 26_000), 6000, 12)
    for count in 2, 3, 10:
        dataset = generate_dataset(count, 6000)
        for learner in "forest", "boosting":
            yield Recipe(f"{count} classes", learner, *dataset, 2000, 30)


def iter_full_size_recipes():
    """Yield recipes with 100 iterations. The last three had no part in the choice of the tests."""
    weights = np.geomspace(4, 1, 6)
    datasets = {
        "6 unequal classes": generate_dataset(6, 6000, weights=[*weights / weights.sum()]),
        "10 other classes": generate_dataset(10, 6000, random_state=2027),
        "8 classes": generate_dataset(8, 6000),
    }
    for name, dataset in datasets.items():
        for learner in "network", "forest", "boosting":
            yield Recipe(name, learner, *dataset, 2000, 100)
