"""`rocwise evaluate` against a pandas and scikit-learn script, including process startup."""

import json

import numpy as np
import pyarrow.csv
import pyarrow.parquet as pq
from inputs import make_prediction_batch
from processes import create_temporary_directory, run_interleaved
from timing import format_ratio, print_table

REFERENCE_SCRIPT = """
import sys
import pandas as pd
from sklearn.metrics import roc_auc_score

frame = (pd.read_csv if sys.argv[1].endswith(".csv") else pd.read_parquet)(sys.argv[1])
labels = frame.pop("label").astype("category").cat.codes
print([float(roc_auc_score(labels, frame, multi_class=name)) for name in ("ovr", "ovo")])
"""
CASES = (  # the title, the file and the reference command
    ("1M × 10, Parquet", "large.parquet", "python reference.py large.parquet"),
    ("1M × 10, CSV", "large.csv", "python reference.py large.csv"),
    ("1,000 × 3, CSV; the script only imports", "small.csv", "python -c 'import sklearn.metrics'"),
)


def iter_results(directory, row_count=10**6, repeat_count=3):
    large_table = make_prediction_batch(row_count, 0, 10)
    pq.write_table(large_table, directory / "large.parquet")
    pyarrow.csv.write_csv(large_table, directory / "large.csv")
    pyarrow.csv.write_csv(make_prediction_batch(1000, 0, 3), directory / "small.csv")
    (directory / "reference.py").write_text(REFERENCE_SCRIPT)
    for title, name, reference_command in CASES:
        commands = f"rocwise evaluate {name}", f"rocwise evaluate {name} --json", reference_command
        text_run, json_run, reference = run_interleaved(
            repeat_count, *((command, directory) for command in commands)
        )
        if reference.stdout:
            document = json.loads(json_run.stdout)
            aucs = [document[strategy]["macro"]["auc"] for strategy in ("ovr", "ovo")]
            np.testing.assert_allclose(aucs, json.loads(reference.stdout), rtol=1e-9)
        ratios = [format_ratio(reference.seconds, run.seconds) for run in (text_run, json_run)]
        yield title, reference.seconds, text_run.seconds, ratios[0], json_run.seconds, ratios[1]


if __name__ == "__main__":
    with create_temporary_directory() as directory:
        header = "File", "Script", "rocwise", "Ratio", "With `--json`", "Ratio"
        print_table("The command line, in seconds", header, iter_results(directory))
