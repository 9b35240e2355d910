"""The bias of a forest's held-out AUC, for each value of split.duplicates.

The true value is the same forest's AUC on new rows. `together` is also compared with its AUC on the
new rows that equal no training row. Run it with `python benchmarks/duplicates.py`.
"""

import numpy as np
from sklearn.ensemble import RandomForestClassifier
from sklearn.metrics import roc_auc_score
from timing import print_table

from rocwise.training.split import (
    TRAIN_FOLD,
    find_original_rows,
    has_too_few_groups,
    split_stratified,
)


def create_integer_generator(*cardinalities):
    """Return a function that draws a uniform integer column for each of `cardinalities`."""
    return lambda rng, count: rng.integers(cardinalities, size=(count, len(cardinalities))) * 1.0


def make_survey(rng, row_count):
    """Draw `row_count` rows of eight correlated answers, from 1 to 5, from `rng`."""
    answers = 3 + rng.normal(size=(row_count, 1)) + rng.normal(0, 0.5, (row_count, 8))
    return answers.round().clip(1, 5)


def make_one_hot(rng, row_count):
    return np.hstack([np.eye(8)[rng.integers(8, size=row_count)] for _ in range(3)])


def make_counts_with_total(rng, row_count):
    counts = rng.integers(30, size=(row_count, 2))
    return np.column_stack([counts, counts.sum(axis=1)]).astype(float)


def make_shops(rng, row_count):
    """Draw `row_count` of 200 shops from `rng`. Each has a unique code, and one of 12 towns."""
    shops = rng.integers(200, size=row_count)
    return np.column_stack([shops * 73 % 200, shops % 12]).astype(float)


def select_rows(labels, duplication):
    """Return the row indices of `labels` under `duplication`: "none", "twice" or "oversampled"."""
    rows = np.arange(len(labels))
    if duplication == "oversampled":  # repeat the minority class until the two are balanced
        extra_count = len(labels) - 2 * labels.sum()
        return np.append(rows, np.random.default_rng(0).choice(np.flatnonzero(labels), extra_count))
    return np.tile(rows, 2 if duplication == "twice" else 1)


def run_trial(make_features, duplication, row_count, signal, seed):
    """Return whether the setting is required, and the AUC's errors in the table's order.

    `make_features` draws `row_count` rows from `seed`, which are repeated under `duplication`.
    `signal` is the standard deviation of the features' effect, relative to the noise.
    """
    rng = np.random.default_rng(seed)
    features = make_features(rng, row_count + 2000)
    effects = features[:, : 1 + features.shape[1] // 6].sum(axis=1)
    latent = signal * (effects - effects.mean()) / effects.std() + rng.normal(size=len(features))
    labels = (latent > np.quantile(latent, 0.8)).astype(int)
    rows = select_rows(labels[:row_count], duplication)
    row_ids, original_rows = np.arange(len(rows)), find_original_rows(features[rows].T, len(rows))

    row_keys = np.unique(features, axis=0, return_inverse=True)[1]

    def compute_errors(group_keys, is_together=True):
        is_train = split_stratified(labels[rows], group_keys, 0.25, seed).fold_indices == TRAIN_FOLD
        train_rows, test_rows = rows[is_train], rows[~is_train]
        forest = RandomForestClassifier(20, random_state=seed)
        scores = forest.fit(features[train_rows], labels[train_rows]).predict_proba(features)[:, 1]
        is_unseen = ~np.isin(row_keys, row_keys[train_rows])
        is_new = np.arange(len(labels)) >= row_count
        test_auc, *true_aucs = (
            roc_auc_score(labels[subset], scores[subset])
            for subset in (test_rows, is_new, is_new & is_unseen if is_together else is_new)
        )
        return test_auc - np.array(true_aucs)

    independent_error = compute_errors(row_ids, is_together=False)[0]
    group_keys = row_ids if original_rows is None else original_rows
    return has_too_few_groups(row_ids, group_keys), *compute_errors(group_keys), independent_error


ALL_DUPLICATIONS, NO_DUPLICATION = ("none", "twice", "oversampled"), ("none",)
CASES = [  # the title, the features, the row count, the signal and the duplications
    ("Age, height and sex", create_integer_generator(70, 50, 2), 300, 0, ALL_DUPLICATIONS),
    ("Age and height", create_integer_generator(70, 50), 300, 0, ALL_DUPLICATIONS),
    ("Six integers", create_integer_generator(60, 50, 80, 4, 2, 5), 3000, 1, ALL_DUPLICATIONS),
    ("Salary and sex", create_integer_generator(90_000, 2), 300, 0, ALL_DUPLICATIONS),
    ("Three grades", create_integer_generator(10, 10, 10), 600, 1, ALL_DUPLICATIONS),
    ("Three grades", create_integer_generator(10, 10, 10), 600, 5, NO_DUPLICATION),
    ("Three grades", create_integer_generator(10, 10, 10), 600, 0, ALL_DUPLICATIONS),
    ("Two grades", create_integer_generator(10, 10), 600, 1, ALL_DUPLICATIONS),
    ("Two short scales", create_integer_generator(5, 5), 600, 1, ALL_DUPLICATIONS),
    ("Survey answers", make_survey, 2000, 1, ALL_DUPLICATIONS),
    ("Survey answers", make_survey, 2000, 5, NO_DUPLICATION),
    ("One-hot columns", make_one_hot, 1000, 5, NO_DUPLICATION),
    ("Counts and their total", make_counts_with_total, 600, 5, NO_DUPLICATION),
    ("One code", create_integer_generator(300), 1000, 5, NO_DUPLICATION),
    ("Shops", make_shops, 1000, 1, NO_DUPLICATION),
    ("Shops", make_shops, 1000, 5, NO_DUPLICATION),
]


def iter_results(trial_count=100):
    for title, make_features, row_count, signal, duplications in CASES:
        for duplication in duplications:
            arguments = make_features, duplication, row_count, signal
            trials = [run_trial(*arguments, seed) for seed in range(trial_count)]
            question_rate, *biases = np.mean(trials, axis=0)
            se = np.std(trials, axis=0)[1] / np.sqrt(trial_count)
            fields = f"{question_rate:.0%}", *(f"{bias:+.3f}" for bias in biases), f"{se:.3f}"
            yield title, f"{row_count:,}", signal, duplication, *fields


if __name__ == "__main__":
    header = (
        "Table",
        "Rows",
        "Signal",
        "Duplicates",
        "Asks",
        "together",
        "unseen",
        "independent",
        "SE",
    )
    print_table("Duplicate rows", header, iter_results())
