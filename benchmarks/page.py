"""The time and size of the one-model page, from an evaluation that is already computed."""

from functools import partial

from inputs import make_scores
from processes import create_temporary_directory
from timing import measure_min_time, print_table

import rocwise

SHAPES = (10_000, 100), (5_000, 26), (1_000_000, 10)  # rows and classes


def iter_results(path, repeat_count=3):
    for row_count, class_count in SHAPES:
        labels, scores = make_scores(row_count, class_count)
        evaluation = rocwise.evaluate(labels, scores.astype("float32"))
        seconds, _ = measure_min_time(repeat_count, partial(evaluation.report, path))
        yield f"{row_count:,} × {class_count}", seconds, path.stat().st_size / 1e6


if __name__ == "__main__":
    with create_temporary_directory() as directory:
        header = "Rows × classes", "Seconds", "MB"
        print_table("The page", header, iter_results(directory / "index.html"))
