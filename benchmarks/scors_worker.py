"""Time scors for aucs.py, in its own environment: python scors_worker.py ARRAYS.npz REPEAT_COUNT.

It prints the minimum seconds and the result as JSON. Startup and loading are not timed.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import scors
from timing import measure_min_time


def compute_auc_table(labels, scores):
    """Call scors for each class and pair of `labels` and `scores`, on two threads.

    The rows are grouped by class once.
    """
    class_rows = [np.flatnonzero(labels == index) for index in range(scores.shape[1])]

    def compute_row(positive_index):
        column = np.ascontiguousarray(scores[:, positive_index])
        class_scores = [column[rows] for rows in class_rows]
        positives = class_scores[positive_index]
        return [
            scors.roc_auc(labels == positive_index, column)
            if negatives is positives
            else scors.roc_auc(
                np.arange(len(positives) + len(negatives)) < len(positives),
                np.append(positives, negatives),
            )
            for negatives in class_scores
        ]

    with ThreadPoolExecutor(2) as executor:
        return list(executor.map(compute_row, range(len(class_rows))))


if __name__ == "__main__":
    with np.load(sys.argv[1]) as arrays:
        labels, scores = arrays["labels"], arrays["scores"]
    function = scors.roc_auc if scores.ndim == 1 else compute_auc_table
    print(json.dumps(measure_min_time(int(sys.argv[2]), partial(function, labels, scores))))
