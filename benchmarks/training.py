"""Time training against scikit-learn, and scikit-learn-intelex where that is installed.

The reference gets its fastest solver, precision and threading, and the loosest tolerance that
brings its objective within MAX_OBJECTIVE_GAP of rocwise's. rocwise is timed through the estimator,
at its defaults.

    python benchmarks/training.py [SUBSTRING ...]

runs the cases whose titles contain any of the substrings, or else all of them.
"""

import argparse
import os
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from itertools import product
from pathlib import Path

import numpy as np
import pandas as pd
import scipy.sparse
from sklearn import linear_model
from sklearn.datasets import make_classification
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.preprocessing import scale
from threadpoolctl import threadpool_limits
from timing import format_ratio, measure_min_time, print_table

import rocwise

LETTER_PATH = Path(__file__).parents[2] / "shared/reference/letter_recognition.csv"
CPU_COUNT = os.process_cpu_count()
MAX_OBJECTIVE_GAP = 1e-4  # relative
TOLERANCES = [digit * 10.0**-power for power in range(1, 11) for digit in (3, 1)]
SOLVERS = ["lbfgs", "newton-cholesky", "newton-cg", "liblinear"]
LIBRARIES = {"scikit-learn": (linear_model.LogisticRegression, SOLVERS)}
try:
    import sklearnex.linear_model

    LIBRARIES["intelex"] = (sklearnex.linear_model.LogisticRegression, ["lbfgs", "newton-cg"])
except ImportError:
    pass


@dataclass(frozen=True)
class Problem:
    X: object
    y: np.ndarray
    C: float = 1.0
    weights: np.ndarray | None = None

    def compute_objectives(self, classes, coef, intercept):
        """Return the objective of each of `classes` at `coef` and `intercept`, in NumPy alone."""
        margins = np.asarray(self.X @ coef.T.astype(float)) + intercept
        losses = np.logaddexp(0, np.where(self.y[:, None] == classes, -margins, margins))
        weights = np.ones(len(self.y)) if self.weights is None else self.weights
        return weights @ losses + (coef.astype(float) ** 2).sum(axis=1) / (2 * self.C)


@dataclass(frozen=True)
class ReferenceSolver:
    library: str
    solver: str
    dtype: str
    is_parallel_over_classes: bool  # otherwise all cores work on one class at a time

    def __str__(self):
        suffix = ", threads" if self.is_parallel_over_classes else ""
        return f"{self.library} {self.solver}, {self.dtype}{suffix}"

    def measure_fit(self, problem, classes, tolerance, repeat_count=1):
        """Fit `classes` of `problem` to `tolerance`, `repeat_count` times.

        Returns:
            The minimum seconds, excluding the dtype conversion, and the total objective.
        """
        X = problem.X.astype(self.dtype)
        estimator_class, _ = LIBRARIES[self.library]

        def fit_class(label):
            model = estimator_class(solver=self.solver, max_iter=500, C=problem.C, tol=tolerance)
            return model.fit(X, problem.y == label, problem.weights)

        worker_count, blas_limit = (CPU_COUNT, 1) if self.is_parallel_over_classes else (1, None)
        with threadpool_limits(blas_limit), ThreadPoolExecutor(worker_count) as executor:
            seconds, models = measure_min_time(
                repeat_count, lambda: list(executor.map(fit_class, classes))
            )
        coef = np.vstack([model.coef_ for model in models])
        intercept = np.hstack([model.intercept_ for model in models])
        return seconds, problem.compute_objectives(classes, coef, intercept).sum()

    def find_tolerance(self, problem, classes, target, tolerances, timeout=np.inf):
        """Find the first of `tolerances` at which `classes` of `problem` reach the `target`.

        It stops after a fit that takes longer than `timeout` seconds.

        Returns:
            The seconds, the tolerance and the objective. The seconds are infinite on failure.
        """
        for tolerance in tolerances:
            seconds, objective = self.measure_fit(problem, classes, tolerance)
            if objective <= target * (1 + MAX_OBJECTIVE_GAP):
                return seconds, tolerance, objective
            if seconds > timeout:
                break
        return np.inf, None, None


def measure_fastest_reference(problem, classes, objectives, references):
    """Select the fastest of `references` on a few `classes` of `problem`, and time it on all.

    `objectives` are those of rocwise, for each class.
    """
    subset, min_seconds, fastest, fastest_tolerance = slice(max(2, CPU_COUNT)), np.inf, None, None
    for reference in references:
        seconds, tolerance, _ = reference.find_tolerance(
            problem, classes[subset], objectives[subset].sum(), TOLERANCES, min_seconds
        )
        if seconds < min_seconds:
            min_seconds, fastest, fastest_tolerance = seconds, reference, tolerance
    assert fastest, "no reference solver reached the objective"
    tolerances = TOLERANCES[max(0, TOLERANCES.index(fastest_tolerance) - 1) :]
    seconds, tolerance, objective = fastest.find_tolerance(
        problem, classes, objectives.sum(), tolerances
    )
    if repeat_count := min(4, int(3 / seconds)):
        seconds = min(seconds, fastest.measure_fit(problem, classes, tolerance, repeat_count)[0])
    return seconds, objective, f"{fastest}, tol {tolerance:g}"


def compare_solvers(title, make_problem, references):
    """Return the row `title`: rocwise and the fastest of `references`, on `make_problem()`."""
    problem = make_problem()
    estimator = rocwise.LogisticRegression(C=problem.C)
    fit_model = partial(estimator.fit, problem.X, problem.y, problem.weights)
    seconds, model = measure_min_time(1, fit_model)
    if repeat_count := min(9, int(2 / seconds)):
        seconds = min(seconds, measure_min_time(repeat_count, fit_model)[0])
    assert model.converged_.all(), title
    classes = model.classes_[-len(model.coef_) :]
    objectives = problem.compute_objectives(classes, model.coef_, model.intercept_)
    with warnings.catch_warnings(action="ignore"):
        reference_seconds, reference_objective, description = measure_fastest_reference(
            problem, classes, objectives, references
        )
    gap = reference_objective / objectives.sum() - 1
    assert -1e-7 <= gap <= MAX_OBJECTIVE_GAP, (title, gap)
    ratio = format_ratio(reference_seconds, seconds)
    return title, seconds, reference_seconds, ratio, description, f"{gap:+.0e}"


def make_dense_problem(row_count, feature_count, class_count, separation=3.0, prevalences=None):
    """Return `row_count` rows of `feature_count` standardized, correlated features.

    The `class_count` classes have `prevalences`, and two clusters each, at a distance that scales
    with `separation`. The correlations' eigenvalues follow a power law, as in real tables.
    """
    rng = np.random.default_rng(row_count + feature_count + class_count)
    y = rng.choice(class_count, row_count, p=prevalences)
    class_centers = rng.normal(size=(class_count, 1, feature_count))
    centers = class_centers + rng.normal(size=(class_count, 2, feature_count))
    factors = rng.normal(size=(row_count, feature_count))
    factors += centers[y, rng.integers(2, size=row_count)] * separation / np.sqrt(2 * feature_count)
    loadings = rng.normal(size=(feature_count, feature_count))
    loadings /= np.arange(1, feature_count + 1)[:, None] ** 0.5
    return Problem(scale(factors @ loadings), y)


def load_letter_problem():
    frame = pd.read_csv(LETTER_PATH)
    labels = pd.factorize(frame.pop("lettr"), sort=True)[0]
    return Problem(np.ascontiguousarray(scale(frame)), labels)


def make_redundant_problem(row_count, feature_count, class_count):
    """Return `row_count` rows in `class_count` classes with Zipf-distributed sizes.

    A quarter of the `feature_count` features are linear combinations of the informative ones.
    """
    frequencies = 1 / np.arange(1, class_count + 1)
    X, y = make_classification(
        row_count,
        feature_count,
        n_informative=feature_count * 3 // 8,
        n_redundant=feature_count // 4,
        n_classes=class_count,
        weights=list(frequencies / frequencies.sum()),
        random_state=0,
    )
    return Problem(scale(X), y)


def make_text_problem(row_count, vocabulary_size, class_count):
    """Return `row_count` TF-IDF rows of 60 Zipf-distributed words, of `vocabulary_size`.

    A tenth of the words come from the topic of one of `class_count` classes.
    """
    rng = np.random.default_rng(0)
    y = rng.integers(class_count, size=row_count)
    frequencies = 1 / np.arange(1, vocabulary_size + 1)
    words = rng.choice(vocabulary_size, (row_count, 60), p=frequencies / frequencies.sum())
    topics = rng.integers(100, vocabulary_size // 5, (class_count, 200))
    words = np.where(rng.random(words.shape) < 0.1, topics[y[:, None], words % 200], words)
    return Problem(TfidfTransformer().fit_transform(count_indices(words, vocabulary_size)), y)


def make_categorical_problem(row_count, cardinality, class_count):
    """Return `row_count` rows of five numeric features and one category of `cardinality` values.

    In 30% of the rows, the value depends on which of `class_count` classes the row has.
    """
    rng, dense = np.random.default_rng(0), make_dense_problem(row_count, 5, class_count)
    codes = rng.zipf(1.1, row_count) * (1 + dense.y * (rng.random(row_count) < 0.3)) % cardinality
    blocks = [scipy.sparse.csr_array(dense.X), count_indices(codes[:, None], cardinality)]
    return Problem(scipy.sparse.hstack(blocks, format="csr"), dense.y)


def count_indices(column_indices, column_count):
    """Count each row's `column_indices`, in a sparse array with `column_count` columns."""
    row_count, index_count = column_indices.shape
    rows = np.arange(row_count, dtype=np.int32).repeat(index_count)
    coordinates = rows, column_indices.ravel().astype(np.int32)
    return scipy.sparse.csr_array((np.ones(len(rows)), coordinates), (row_count, column_count))


def make_variant(transform=np.asarray, **fields):
    """Return the 50k × 30 × 6 problem, with `transform` applied to X and other `fields` set."""
    problem = make_dense_problem(50_000, 30, 6)
    return replace(problem, X=transform(problem.X), **fields)


def list_references(*solvers, parallel_options=(True,)):
    return [
        ReferenceSolver(library, solver, dtype, is_parallel)
        for is_parallel, dtype in product(parallel_options, ["float32", "float64"])
        for library, (_, supported_solvers) in LIBRARIES.items()
        for solver in supported_solvers
        if solver in solvers
    ]


DENSE = list_references("lbfgs", "newton-cholesky", "newton-cg", parallel_options=(True, False))
NARROW, NEWTON = list_references("lbfgs", "newton-cholesky"), list_references("newton-cholesky")
WIDE = list_references("lbfgs", "newton-cg", "liblinear")
MAIN_CASES = {
    **({"letter: 20k × 16 × 26": (load_letter_problem, DENSE)} if LETTER_PATH.exists() else {}),
    "300k × 50 × 10": (partial(make_dense_problem, 300_000, 50, 10), DENSE),
    "40k × 300 × 40": (partial(make_dense_problem, 40_000, 300, 40), DENSE),
    "150k × 80 × 14, skewed and redundant": (
        partial(make_redundant_problem, 150_000, 80, 14),
        DENSE,
    ),
    "2k × 5,000 × 4": (partial(make_dense_problem, 2_000, 5_000, 4), WIDE),
    "text: 50k × 30,000 words × 10": (partial(make_text_problem, 50_000, 30_000, 10), WIDE),
}
EDGE_CASES = {
    "50k × 30 × 6": (make_variant, NARROW),
    "in Fortran order": (partial(make_variant, np.asfortranarray), NARROW),
    "as a DataFrame": (partial(make_variant, pd.DataFrame), NARROW),
    "with weights": (
        lambda: make_variant(weights=np.random.default_rng(0).lognormal(size=50_000)),
        NARROW,
    ),
    "uncorrelated": (partial(make_variant, lambda X: scale(np.linalg.qr(X).Q).copy()), NARROW),
    "ill-conditioned": (
        partial(make_variant, lambda X: (X + 5) * np.geomspace(0.1, 100, 30)),
        NEWTON,
    ),
    "separable, C = 1e6": (lambda: replace(make_dense_problem(50_000, 30, 6, 12), C=1e6), NEWTON),
    "1:1,000 skew, 200k × 30 × 2": (
        partial(make_dense_problem, 200_000, 30, 2, prevalences=[0.999, 0.001]),
        DENSE,
    ),
    "10k × 10 × 1,000": (partial(make_dense_problem, 10_000, 10, 1_000), NARROW),
    "category: 20k × 100k values × 2": (
        partial(make_categorical_problem, 20_000, 100_000, 2),
        WIDE,
    ),
    "category: 400k × 200k values × 50": (
        partial(make_categorical_problem, 400_000, 200_000, 50),
        WIDE,
    ),
}


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("substrings", nargs="*", default=[""], help="of the cases' titles")
    substrings = parser.parse_args().substrings
    header = ["Rows × features × classes", "rocwise, s", "Reference, s", "Ratio"]
    header += ["Fastest reference", "Objective gap"]
    for table_title, cases in ("Training", MAIN_CASES), ("Training: edge cases", EDGE_CASES):
        if titles := [title for title in cases if any(text in title for text in substrings)]:
            rows = (compare_solvers(title, *cases[title]) for title in titles)
            print_table(table_title, header, rows)


if __name__ == "__main__":
    main()
