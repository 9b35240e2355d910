"""Results for single rows: which one model ranks worst, and which a new model changed."""

import numpy as np
import pyarrow as pa

from rocwise.core.arrays import Bools, Floats, Ints
from rocwise.core.predictions import Predictions
from rocwise.evaluation.alignment import AlignedModel, Alignment
from rocwise.evaluation.estimation import get_sample
from rocwise.io.arrow import from_codes, from_numpy, from_text
from rocwise.io.ids import to_id_array
from rocwise.metrics.ranking import compute_misranking
from rocwise.metrics.sample import ScoredSample

SCORE_TOLERANCE = 1e-9  # a smaller change is the rounding of a text file


def rank_rows(predictions: Predictions) -> pa.Table:
    """Return the rows of `predictions` that have weight, with the most misranked first.

    The columns are id (or line), label, predicted and misranked. Without scores, that is 1 for a
    wrong answer and otherwise 0, and the more confident of two errors comes first.
    """
    sample, targets = get_sample(predictions), predictions.targets
    if (answers := sample.run.predicted) and not predictions.has_scores:
        misranking: Floats = (answers.indices != targets.class_indices).astype(float)
        confidences = 0 if answers.confidences is None else np.nan_to_num(answers.confidences)
        rows = np.lexsort((-misranking * confidences, -misranking))
    else:
        misranking = compute_misranking(sample)
        rows = np.argsort(-misranking, kind="stable")
    rows = rows if targets.weights is None else rows[targets.weights[rows] > 0]
    class_names, decisions = from_text(predictions.class_names), sample.decisions
    predicted = np.full(len(rows), -1) if decisions is None else decisions.predicted_indices[rows]
    id_name = "line" if predictions.read_line_numbers else "id"
    columns = {
        id_name: to_id_array(predictions.get_row_identifiers(), rows),
        "label": from_codes(class_names, targets.class_indices[rows]),
        "predicted": from_codes(class_names, predicted),
        "misranked": from_numpy(misranking[rows]),
    }
    return pa.Table.from_arrays(list(columns.values()), list(columns))


class RowComparison:
    """Both models' score for each shared row. With several runs, it is their mean.

    The score is the probability of the true class. Unless both models give probabilities, it is
    the row's placement: the fraction of other classes' rows below it in its class's column. Of
    multilabel data, it is the mean placement of the row's labels.
    Unless both give scores, it is 1 for a correct answer and otherwise 0.
    A row index here is an index into `alignment.shared_rows`.
    """

    def __init__(self, alignment: Alignment) -> None:
        """Score the shared rows of `alignment`."""
        self._alignment, models = alignment, (alignment.base, alignment.new)
        self._has_probabilities = all(
            sample.probabilities for model in models for sample in model.samples
        )
        self.score_name = "probability" if self._has_probabilities else "placement"
        if not alignment.has_scores:
            self.score_name = "accuracy"
        self.base_scores, self.new_scores = (
            np.mean([*map(self._score_rows, model.samples)], axis=0) for model in models
        )

    def find_worst_rows(self, max_count: int) -> Ints:
        """Return up to `max_count` rows whose score decreased, with the largest decrease first."""
        changes: Floats = self.new_scores - self.base_scores
        rows = np.flatnonzero(changes < -SCORE_TOLERANCE)
        if len(rows) > max_count:
            rows = rows[changes[rows] <= np.partition(changes[rows], max_count)[max_count]]
        return np.asarray(rows[np.argsort(changes[rows], kind="stable")][:max_count])

    def get_row_names(self, rows: Ints) -> list[str]:
        """Return the id, line or position of `rows` in the new predictions."""
        return self._alignment.new.predictions.get_row_names(self._get_source_rows(rows))

    def format_labels(self, rows: Ints) -> list[str]:
        """Return the true class or labels of `rows`, as text."""
        new = self._alignment.new.predictions
        return [*map(new.format_label, self._get_source_rows(rows).tolist())]

    def get_class_indices(self, rows: Ints) -> Ints:
        """Return the true class of `rows`."""
        return self._alignment.new.targets.class_indices[self._alignment.shared_rows[rows]]

    def list_changed_rows(self) -> tuple[pa.RecordBatch, int, int]:
        """Return the rows that became incorrect and then those that became correct.

        Also returns the number of each.
        """
        was_correct, base_predicted = self._get_decisions(self._alignment.base, self.base_scores)
        is_correct, new_predicted = self._get_decisions(self._alignment.new, self.new_scores)
        rows = np.flatnonzero(was_correct != is_correct)
        rows = rows[np.lexsort(((self.new_scores - self.base_scores)[rows], is_correct[rows]))]
        class_names, new = from_text(self._alignment.class_names), self._alignment.new.predictions
        columns = {
            new.row_name_type: to_id_array(new.get_row_identifiers(), self._get_source_rows(rows)),
            "label": from_codes(class_names, self.get_class_indices(rows)),
            "change": from_codes(from_text(["broke", "mended"]), is_correct[rows].astype(np.int8)),
            "base_predicted": from_codes(class_names, base_predicted[rows]),
            "new_predicted": from_codes(class_names, new_predicted[rows]),
            f"base_{self.score_name}": from_numpy(self.base_scores[rows]),
            f"new_{self.score_name}": from_numpy(self.new_scores[rows]),
        }
        batch = pa.record_batch(list(columns.values()), list(columns))
        return batch, int(was_correct[rows].sum()), int(is_correct[rows].sum())

    def _get_source_rows(self, rows: Ints) -> Ints:
        return self._alignment.new.get_source_rows(self._alignment.shared_rows[rows])

    def _score_rows(self, sample: ScoredSample) -> Floats:
        rows = self._alignment.shared_rows
        if self._has_probabilities and sample.probabilities:
            return sample.probabilities.true_class[rows]
        if not self._alignment.has_scores and sample.decisions:
            is_correct = sample.decisions.predicted_indices == sample.targets.class_indices
            return np.asarray(is_correct[rows], float)
        targets = sample.targets.select_rows(rows)
        placements, label_counts = np.zeros((2, len(rows)))
        for class_index in filter(targets.row_counts.item, sample.scored_class_indices):
            scores = sample.scores.read_column(class_index)[rows]
            is_positive = targets.to_multiclass(class_index).class_indices == class_index
            positives, negatives = scores[is_positive], np.sort(scores[~is_positive])
            doubled = negatives.searchsorted(positives) + negatives.searchsorted(positives, "right")
            placements[is_positive] += doubled / (2 * max(len(negatives), 1))
            label_counts += is_positive
        return placements / np.maximum(label_counts, 1)

    def _get_decisions(self, model: AlignedModel, scores: Floats) -> tuple[Bools, Ints]:
        """Return whether most runs of `model` classify each row correctly, and a predicted class.

        A raw binary score predicts no class, so a row is correct if `scores` is above one half.
        """
        rows = self._alignment.shared_rows
        if not (decisions := [*filter(None, (sample.decisions for sample in model.samples))]):
            return scores > 0.5, np.full(len(rows), -1)
        class_indices = model.targets.class_indices[rows]
        predicted = np.array([run.predicted_indices[rows] for run in decisions])
        is_run_correct = predicted == class_indices
        is_correct = is_run_correct.mean(axis=0) > 0.5
        first_errors = predicted[is_run_correct.argmin(axis=0), np.arange(len(rows))]
        return is_correct, np.where(is_correct, class_indices, first_errors)
