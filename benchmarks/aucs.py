"""AUCs from Python, with and without intervals, against scikit-learn and scors.

scors has no wheel for Python 3.15, so scors_worker.py times it on the same arrays in .venv/scors,
which `make bench` creates if python3.14 is installed.
"""

import json
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
from inputs import make_scores, make_tied_scores
from processes import ROOT, create_temporary_directory, run_command
from sklearn.metrics import classification_report, log_loss, roc_auc_score
from timing import format_ratio, measure_min_time, print_table

import rocwise

SCORS_COMMAND = ROOT / ".venv/scors/bin/python", ROOT / "benchmarks/scors_worker.py"
SCORS_STAMP = ROOT / ".venv/scors/installed"
EVERYDAY_SHAPES = (5000, 10), (3080, 77), (10_000, 100), (50_000, 1000)


def compute_sklearn_aucs(labels, scores):
    return [roc_auc_score(labels, scores, multi_class=strategy) for strategy in ("ovr", "ovo")]


def sort_columns(scores):
    with ThreadPoolExecutor(2) as executor:
        for _ in executor.map(np.sort, scores.T):
            pass


def measure_scors(repeat_count, labels, scores, expected, rocwise_seconds):
    """Return the seconds of scors on `labels` and `scores`, and their ratio to `rocwise_seconds`.

    The time is the minimum of `repeat_count` calls. The AUCs must equal `expected`.
    """
    if not SCORS_STAMP.exists():
        return "not run", "not run"
    with create_temporary_directory() as directory:
        np.savez(directory / "arrays.npz", labels=labels, scores=scores)
        process = run_command([*SCORS_COMMAND, "arrays.npz", str(repeat_count)], directory)
    seconds, aucs = json.loads(process.stdout)
    np.testing.assert_allclose(aucs, expected, rtol=1e-9)
    return seconds, format_ratio(seconds, rocwise_seconds)


def iter_multiclass_cases():
    yield "1,000 × 3", *make_scores(1000, 3)
    yield "1M × 3", *make_scores(10**6, 3)
    yield "800k × 8", *make_scores(800_000, 8)
    yield "800k × 8, a forest's tied votes", *make_tied_scores(800_000, 8)
    yield "1M × 10", *make_scores(10**6, 10)
    yield "100k × 100", *make_scores(10**5, 100)
    yield "1M × 10, 1:1,000 skew", *make_scores(10**6, 10, skew=1000)


def measure_multiclass(title, labels, scores):
    is_small = len(labels) < 10_000
    seconds, aucs = measure_min_time(
        200 if is_small else 9, partial(rocwise.roc_auc_table, labels, scores)
    )
    sklearn_seconds, expected = measure_min_time(
        30 if is_small else 2, partial(compute_sklearn_aucs, labels, scores)
    )
    scors_fields = measure_scors(30 if is_small else 3, labels, scores, aucs, seconds)
    sort_seconds, _ = measure_min_time(9, partial(sort_columns, scores))
    pair_aucs = aucs[~np.eye(len(aucs), dtype=bool)]
    np.testing.assert_allclose([aucs.diagonal().mean(), pair_aucs.mean()], expected, rtol=1e-12)
    ratio = format_ratio(sklearn_seconds, seconds)
    return title, sort_seconds, seconds, sklearn_seconds, ratio, *scors_fields


def measure_binary(row_count):
    labels, scores = make_scores(row_count, 2, skew=2)
    arrays, repeat_count = (labels == 1, scores[:, 1].copy()), 5 + 10**6 // (row_count + 300)
    seconds, auc = measure_min_time(repeat_count, partial(rocwise.roc_auc_score, *arrays))
    sklearn_seconds, expected = measure_min_time(
        min(repeat_count, 20), partial(roc_auc_score, *arrays)
    )
    np.testing.assert_allclose(auc, expected, rtol=1e-9)
    scors_fields = measure_scors(repeat_count, *arrays, auc, seconds)
    ratio = format_ratio(sklearn_seconds, seconds)
    return f"Binary, {row_count:,}", seconds, sklearn_seconds, ratio, *scors_fields


def measure_multilabel(row_count):
    rng = np.random.default_rng(0)
    indicators = (rng.random((row_count, 30)) < np.geomspace(0.4, 0.01, 30)).astype(int)
    scores = rng.normal(indicators)
    seconds, auc = measure_min_time(9, partial(rocwise.roc_auc_score, indicators, scores))
    sklearn_seconds, expected = measure_min_time(2, partial(roc_auc_score, indicators, scores))
    np.testing.assert_allclose(auc, expected, rtol=1e-12)
    ratio = format_ratio(sklearn_seconds, seconds)
    return f"Multilabel, {row_count:,} × 30", seconds, sklearn_seconds, ratio, "", ""


def measure_intervals(row_count):
    labels, scores = make_scores(row_count, 8)
    new_scores = scores * np.random.default_rng(1).uniform(0.8, 1.25, scores.shape)
    base, new = (
        rocwise.evaluate(labels, values / values.sum(axis=1)[:, None])
        for values in (scores, new_scores)
    )
    sklearn_seconds, (macro_auc, _) = measure_min_time(
        2, partial(compute_sklearn_aucs, labels, scores)
    )
    np.testing.assert_allclose(base.averages.auc["ovr_macro"], macro_auc, rtol=1e-12)
    yield "scikit-learn, `ovr` and `ovo` values", sklearn_seconds, ""
    for title, function in {
        "`evaluate(auc_only=True).averages`": lambda: (
            rocwise.evaluate(labels, scores, auc_only=True).averages
        ),
        "`evaluate().ovr`: every class's metrics": lambda: rocwise.evaluate(labels, scores).ovr,
        "`evaluate().table`: every metric": lambda: rocwise.evaluate(labels, scores).table,
        "`compare`": lambda: rocwise.compare(base, new),
        "`check`": lambda: rocwise.check(base, new),
    }.items():
        seconds, _ = measure_min_time(5, function)
        yield title, seconds, format_ratio(sklearn_seconds, seconds)


def compute_sklearn_metrics(labels, scores):
    """Make the three calls that end a typical training script."""
    auc = roc_auc_score(labels, scores, multi_class="ovr")
    report = classification_report(labels, scores.argmax(axis=1), output_dict=True, zero_division=0)
    return {"ovr_macro": auc, "accuracy": report["accuracy"], "log_loss": log_loss(labels, scores)}


def measure_everyday_size(row_count, class_count):
    labels, scores = make_scores(row_count, class_count)
    scores, repeat_count = scores.astype(np.float32), 1 if scores.size > 10**7 else 9
    seconds, metrics = measure_min_time(
        repeat_count, lambda: rocwise.evaluate(labels, scores).metrics()
    )
    sklearn_seconds, expected = measure_min_time(
        repeat_count, partial(compute_sklearn_metrics, labels, scores)
    )
    np.testing.assert_allclose([metrics[name] for name in expected], [*expected.values()], 1e-5)
    ratio = format_ratio(sklearn_seconds, seconds)
    return f"{row_count:,} × {class_count:,}", seconds, sklearn_seconds, ratio


def main():
    header = "rocwise", "scikit-learn", "Ratio", "scors", "Ratio"
    rows = (measure_multiclass(*case) for case in iter_multiclass_cases())
    print_table("All AUCs, in seconds", ("Rows × classes", "Sorting", *header), rows)
    rows = *map(measure_binary, (200, 20_000, 1_500_000)), measure_multilabel(200_000)
    print_table("`roc_auc_score`, in seconds", ("Rows", *header), rows)
    header = "Call", "Seconds", "Ratio"
    print_table("With intervals, at 800k × 8", header, measure_intervals(800_000))
    header = "Rows × classes", "`evaluate().metrics()`", "scikit-learn's three calls", "Ratio"
    print_table("Everyday sizes", header, (measure_everyday_size(*s) for s in EVERYDAY_SHAPES))


if __name__ == "__main__":
    main()
