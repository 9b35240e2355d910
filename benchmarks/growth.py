"""How the time of every function and command scales with ten times the rows, and with classes."""

from functools import partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from aucs import compute_sklearn_aucs, sort_columns
from inputs import (
    make_prediction_batch,
    make_scores,
    make_tied_scores,
    make_training_batch,
    write_parquet,
)
from processes import ROOT, copy_pipeline, create_temporary_directory, run_command, run_interleaved
from sklearn.metrics import roc_auc_score
from timing import format_ratio, measure_min_time, print_table
from training import make_categorical_problem

import rocwise

ROW_COUNT = 100_000


def rank_columns(*arguments, **options):
    """Return an evaluation whose AUCs and curve metrics are measured, with their intervals."""
    evaluation = rocwise.evaluate(*arguments, **options)
    _ = evaluation.averages
    return evaluation


def create_python_calls(row_count, directory):
    rng, (labels, scores) = np.random.default_rng(0), make_scores(row_count, 10)
    names = pd.Series([f"class {index}" for index in range(10)])
    text_labels, ids = names[labels], pd.Series(rng.permutation(row_count)).map("row-{:x}".format)
    weights, groups = rng.lognormal(size=row_count), rng.integers(0, row_count // 4, row_count)
    evaluate, order = rocwise.evaluate, rng.permutation(row_count)
    base = evaluate(labels, scores, ids=ids)
    shuffled = evaluate(labels[order], scores[order] ** 1.1, ids=ids[order])
    runs = [evaluate(labels, scores**power, auc_only=True) for power in (1, 1.1, 1.2)]
    folds, thresholds = rng.integers(5, size=row_count), dict.fromkeys(range(10), 0.3)
    sliced, frame = (
        evaluate(labels, scores, by={"site": folds}),
        pd.DataFrame(scores, columns=names),
    )
    return {
        "Sorting the columns, for comparison": partial(sort_columns, scores),
        "`roc_auc_table`": partial(rocwise.roc_auc_table, labels, scores),
        "`roc_auc_table`, text labels": partial(rocwise.roc_auc_table, text_labels, scores),
        "`roc_auc_score`, micro": partial(
            rocwise.roc_auc_score, labels, scores, multi_class="ovr", average="micro"
        ),
        "`evaluate`": partial(rank_columns, labels, scores),
        "`evaluate`, heavy ties": partial(rank_columns, *make_tied_scores(row_count, 10)),
        "`evaluate`, 1:1,000 skew": partial(rank_columns, *make_scores(row_count, 10, skew=1000)),
        "`evaluate`, DataFrame, text": partial(rank_columns, text_labels, frame),
        "`evaluate`, weights": partial(rank_columns, labels, scores, weights=weights),
        "`evaluate`, groups": partial(rank_columns, labels, scores, groups=groups),
        "`evaluate().to_dict()`": lambda: evaluate(labels, scores).to_dict(),
        "`evaluate().report()`": lambda: evaluate(labels, scores).report(directory / "page.html"),
        "`compare`, shuffled text ids": partial(rocwise.compare, base, shuffled),
        "`evaluate`, 5 folds": partial(rank_columns, labels, scores, folds=folds),
        "`check`, 3 runs against 1": partial(rocwise.check, runs, runs[0]),
        "`check`, 5 slices": partial(rocwise.check, sliced, sliced),
        "`.slices`": lambda: sliced.slices,
        "`.thresholds()`": partial(base.thresholds, specificity=0.9),
        "`.at()`": partial(base.at, thresholds),
        "`.rows()`": base.rows,
        "`.curve()`": partial(base.curve, 0),
    }


def iter_commands(row_count, parent_directory):
    directory, rows = parent_directory / str(row_count), np.arange(row_count)
    directory.mkdir()
    for seed, name in enumerate(("base", "new")):
        labels, scores = make_scores(row_count, 10, seed=seed)
        frame = pd.DataFrame(scores).add_prefix("p_").assign(label=labels, site=rows % 10)
        frame.assign(id=rows + seed * row_count).to_parquet(directory / f"{name}.parquet")
    compression = {"method": "gzip", "compresslevel": 1}
    frame.round(6).to_csv(directory / "new.csv.gz", sep=";", decimal=",", compression=compression)
    frame.to_json(directory / "new.jsonl", orient="records", lines=True)
    np.savez(directory / "new.npz", label=labels, scores=scores)
    for title, command in {
        "gzip, decimal commas": "evaluate new.csv.gz",
        "10 slices": "evaluate new.parquet --by site",
        "JSON Lines": "evaluate new.jsonl",
        ".npz": "evaluate new.npz",
        "`--rows`": "evaluate new.parquet --rows rows.csv",
        "precision": "thresholds new.parquet --precision 0.8 --out thresholds.json",
        "10 shared slices": "check base.parquet base.parquet --by site",
        "disjoint rows": "check base.parquet new.parquet",
    }.items():
        yield f"`rocwise {command.split()[0]}`, {title}", (f"rocwise {command}", directory)

    frame, path = make_training_batch(row_count, 0, 20, 10).to_pandas(), directory / "t.parquet"
    frame.assign(shop=(frame.x0 * 1e6 % 5000).astype(int).map("shop {}".format)).to_parquet(path)
    project = copy_pipeline(ROOT, directory / "holdout", path, data={"drop": ["shop"]})
    yield "`dvc repro -f`, 20 features", ("dvc repro -f", project)
    yield "`rocwise predict`", ("rocwise predict data/t.parquet --out scored.parquet", project)
    project = copy_pipeline(ROOT, directory / "folds", path, split={"folds": 5})
    yield "`dvc repro -f`, 5 folds, 5,000 categories", ("dvc repro -f", project)


def measure_python_scaling(directory):
    durations = {}
    for row_count, repeat_count in ((ROW_COUNT, 7), (10 * ROW_COUNT, 3)):
        for title, function in create_python_calls(row_count, directory).items():
            durations.setdefault(title, []).append(measure_min_time(repeat_count, function)[0])
    for title, (small_seconds, large_seconds) in durations.items():
        yield title, small_seconds, large_seconds, format_ratio(large_seconds, small_seconds)


def measure_command_scaling(directory):
    commands = (iter_commands(row_count, directory) for row_count in (ROW_COUNT, 10 * ROW_COUNT))
    for (title, small_command), (_, large_command) in zip(*commands, strict=True):
        small, large = run_interleaved(2, small_command, large_command)
        yield title, small.seconds, large.seconds, format_ratio(large.seconds, small.seconds)


def measure_many_classes(directory):
    def measure_command(arguments):
        return run_command(f"rocwise {arguments} > stdout.txt", directory).seconds

    labels, scores = make_scores(ROW_COUNT, 100)
    seconds, _ = measure_min_time(1, partial(compute_sklearn_aucs, labels, scores))
    yield "scikit-learn, `ovr` and `ovo` values", "100k × 100", seconds
    write_report = partial(rocwise.evaluate(labels, scores).report, directory / "page.html")
    yield "`.report()`", "100k × 100", measure_min_time(2, write_report)[0]

    labels, scores = make_scores(ROW_COUNT, 1000)
    seconds, result = measure_min_time(2, partial(rank_columns, labels, scores))
    np.testing.assert_allclose(result.ovr.auc["7"], roc_auc_score(labels == 7, scores[:, 7]))
    yield "`rocwise.evaluate`, with intervals", "100k × 1,000", seconds
    write_parquet(directory / "wide.parquet", make_prediction_batch, ROW_COUNT, 1000)
    for flags in ("", " --json", " --report page.html"):
        seconds = measure_command(f"evaluate wide.parquet{flags}")
        yield f"`rocwise evaluate{flags}`", "100k × 1,000", seconds
    write_parquet(directory / "wide.parquet", make_prediction_batch, 20_000, 2000)
    yield "`rocwise check`", "20k × 2,000", measure_command("check wide.parquet wide.parquet")

    for slice_count in (20, 200):
        sites = pa.array(np.random.default_rng(0).integers(slice_count, size=50_000))
        table = make_prediction_batch(50_000, 0, 100).append_column("site", sites)
        pq.write_table(table, directory / "sliced.parquet")
        for command in ("evaluate", "check sliced.parquet"):
            seconds = measure_command(f"{command} sliced.parquet --by site")
            yield f"`rocwise {command.split()[0]}`, {slice_count} slices", "50k × 100", seconds
    problem = make_categorical_problem(400_000, 200_000, 500)
    seconds, _ = measure_min_time(
        1, partial(rocwise.LogisticRegression().fit, problem.X, problem.y)
    )
    yield "Training, with a category of 200k values", "400k × 500", seconds


def main():
    with create_temporary_directory() as directory:
        header = "100k", "1M", "Ratio"
        rows = measure_python_scaling(directory)
        print_table("Ten times the rows, from Python", ("Call", *header), rows)
        rows = measure_command_scaling(directory)
        print_table("Ten times the rows, including process startup", ("Command", *header), rows)
        header = "Call", "Rows × classes", "Seconds"
        print_table("Many classes", header, measure_many_classes(directory))


if __name__ == "__main__":
    main()
