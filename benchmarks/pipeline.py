"""`dvc repro -f` against the same seven stages on scikit-learn, in benchmarks/plain."""

import json

from inputs import make_training_batch, write_parquet
from processes import ROOT, copy_pipeline, create_temporary_directory, run_interleaved
from sklearn.datasets import load_digits
from timing import format_ratio, print_table

REFERENCE_PIPELINE = ROOT / "benchmarks/plain"


def compare_pipelines(title, table_path, repeat_count, tolerance):
    """Return the row `title`, from `repeat_count` runs of both pipelines on `table_path`.

    They split differently, so their AUCs agree only within the sampling error, `tolerance`.
    """
    directories = [
        copy_pipeline(
            source,
            table_path.with_name(f"{table_path.stem}-{name}"),
            table_path,
            split={"test_size": 0.25},
        )
        for name, source in (("rocwise", ROOT), ("reference", REFERENCE_PIPELINE))
    ]
    run, reference = run_interleaved(repeat_count, *(("dvc repro -f", d) for d in directories))
    metrics = [json.loads((path / "metrics/ovr.json").read_text()) for path in directories]
    assert abs(metrics[0]["ovr_macro"] - metrics[1]["macro"]) < tolerance, metrics
    return title, run.seconds, reference.seconds, format_ratio(reference.seconds, run.seconds)


def iter_results(directory):
    digits = load_digits(as_frame=True).frame.rename(columns={"target": "label"})
    digits.to_csv(directory / "digits.csv", index=False)
    yield compare_pipelines("digits, CSV", directory / "digits.csv", 4, 0.005)
    path = write_parquet(directory / "large.parquet", make_training_batch, 10**6, 50, 10)
    yield compare_pipelines("1M × 50 × 10, Parquet", path, 3, 0.002)


if __name__ == "__main__":
    with create_temporary_directory() as directory:
        header = "Table", "rocwise", "scikit-learn", "Ratio"
        print_table("`dvc repro -f`, in seconds", header, iter_results(directory))
