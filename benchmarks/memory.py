"""Peak memory on files that are several times as large. Needs 20 GB of temporary disk space."""

from inputs import make_prediction_batch, make_training_batch, write_parquet
from processes import ROOT, copy_pipeline, create_temporary_directory, measure_peak_memory
from timing import print_table

COLUMN_COUNT = 50


def measure_evaluation(row_count):
    with create_temporary_directory() as directory:
        write_parquet(directory / "scores.parquet", make_prediction_batch, row_count, COLUMN_COUNT)
        for flags in ("", " --json"):
            usage = measure_peak_memory(f"rocwise evaluate scores.parquet{flags}", directory)
            yield f"`rocwise evaluate{flags}`", *describe_input(row_count), *usage


def measure_pipeline(row_count):
    with create_temporary_directory() as directory:
        path = directory / "table.parquet"
        write_parquet(path, make_training_batch, row_count, COLUMN_COUNT, 10)
        usage = measure_peak_memory("dvc repro", copy_pipeline(ROOT, directory / "project", path))
        yield "`dvc repro`", *describe_input(row_count, " × 10"), *usage


def describe_input(row_count, suffix=""):
    """Return the shape of `row_count` rows as text that ends in `suffix`, and their size in GB."""
    return f"{row_count / 1e6:g}M × {COLUMN_COUNT}{suffix}", 8 * COLUMN_COUNT * row_count / 1e9


def iter_results():
    for row_count in (2 * 10**6, 20 * 10**6):
        yield from measure_evaluation(row_count)
    for row_count in (10**6, 10 * 10**6):
        yield from measure_pipeline(row_count)


if __name__ == "__main__":
    header = "Command", "Input", "GB as float64", "Seconds", "Peak GB"
    print_table("Out-of-core inputs", header, iter_results())
