"""One run's output with its targets, and the quantities computed along each row."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from rocwise.core.arrays import Bools, Floats, Ints, iter_chunks, split_indices_by_code
from rocwise.core.executors import Executor, create_thread_executor
from rocwise.core.predictions import INVALID_INDEX, PredictedClasses, Run
from rocwise.core.scores import PROBABILITY_TOLERANCE, ScoreSource, get_sum_tolerance
from rocwise.core.targets import Targets
from rocwise.stats.effective_size import Clusters
lazy from rocwise.core.predictions import Predictions

type MetricInput = Literal["scores", "classes", "top_k", "ordinal", "labels", "predicted_labels"]
"""What a metric reads: scores, or predicted classes alone, with `top_k` or with their positions.
Multilabel data have only the last two: each label's scores, and its decisions."""

LABEL_THRESHOLD = 0.5  # a label is predicted if its probability is above this


class Decisions(NamedTuple):
    """A run's own predicted classes, or else those with the highest score, the first on a tie."""

    predicted_indices: Ints  # INVALID_INDEX for an answer that is no class
    extended_matrix: Floats
    """The total weight by true class and predicted class, with invalid answers in a last column."""

    @property
    def confusion_matrix(self) -> Floats:
        """The square matrix, without the invalid answers."""
        return self.extended_matrix[:, :-1]


class Probabilities(NamedTuple):
    true_class: Floats  # each row's probability for its true class
    sum_of_squares: Floats  # of each row's probabilities


class RowSummary(NamedTuple):
    argmax: Ints  # the class with each row's highest score
    maxima: Floats  # that score
    probabilities: Probabilities | None


@dataclass(frozen=True, eq=False)
class ScoredSample:
    """The input of every metric: one `run` and its `targets`. The run may have no scores."""

    run: Run
    targets: Targets
    clusters: Clusters  # counts of the independent units: groups, or else rows
    scored_class_indices: Sequence[int]  # the classes that have a column, first wins a tie
    is_raw_binary_score: bool  # a score and its negation, which cannot be compared within a row
    top_k: int | None = None
    class_positions: Floats | None = None  # on an ordinal scale
    extended_matrix: Floats | None = None  # of the original rows, if these are their `cells`

    @classmethod
    def from_scores(
        cls, scores: ScoreSource, targets: Targets, is_raw_binary_score: bool = False
    ) -> ScoredSample:
        """Pair `targets` with `scores` for all classes. `is_raw_binary_score` sets that field."""
        clusters = Clusters.from_targets(targets)
        return cls(Run(scores), targets, clusters, range(targets.class_count), is_raw_binary_score)

    @classmethod
    def from_predictions(cls, predictions: Predictions) -> ScoredSample:
        """Return the first run of `predictions`."""
        targets = predictions.targets
        return cls(
            predictions.runs[0],
            targets,
            Clusters.from_targets(targets),
            predictions.tie_order,
            predictions.is_raw_binary_score,
            predictions.top_k,
            predictions.get_class_positions(predictions.class_names),
        )

    @cached_property
    def inputs(self) -> set[MetricInput]:
        """What the sample has. A metric that reads anything else is undefined."""
        if self.targets.is_multilabel:
            return {"labels"} if self.is_raw_binary_score else {"labels", "predicted_labels"}
        optional: dict[MetricInput, object] = {
            "scores": self.run.scores,
            "top_k": self.top_k,
            "ordinal": self.class_positions,
        }
        return {"classes", *(name for name, value in optional.items() if value is not None)}

    @property
    def scores(self) -> ScoreSource:
        if self.run.scores is None:
            raise ValueError('The sample has no scores: check that `inputs` contains "scores".')
        return self.run.scores

    def get_executor(self) -> Executor:
        """Return the executor for tasks that each rank a column."""
        return self.scores.get_executor(self.targets)

    def select_rows(self, rows: Ints) -> ScoredSample:
        """Return the sample of the row indices in `rows`."""
        run, targets = self.run.select_rows(rows), self.targets.select_rows(rows)
        return replace(self, run=run, targets=targets, clusters=Clusters.from_targets(targets))

    def sort_by_class(self) -> ScoredSample:
        """Return the same rows in class order."""
        run = self.run.select_rows(self.targets.class_order)
        return replace(self, run=run, targets=self.targets.sorted_by_class)

    @cached_property
    def decisions(self) -> Decisions | None:
        """None for multilabel data or a raw binary score alone, which predict no one class."""
        if self.targets.is_multilabel or (self.run.predicted is None and self.is_raw_binary_score):
            return None
        indices = self.run.predicted.indices if self.run.predicted else self.row_summary.argmax
        if self.extended_matrix is not None:
            return Decisions(indices, self.extended_matrix)
        return Decisions(indices, self._sum_by_cell(indices, self.targets.weights))

    @cached_property
    def predicted_labels(self) -> Bools:
        """The decisions for multilabel data, with shape (class_count, row_count)."""
        is_predicted = np.zeros((self.targets.class_count, len(self.targets)), bool)
        for index, scores in zip(self.scored_class_indices, self._iter_columns(), strict=True):
            np.greater(scores, LABEL_THRESHOLD, out=is_predicted[index])
        return is_predicted

    @cached_property
    def predicted_weights(self) -> Floats:
        """The total weight that is predicted as each class. Without decisions, the true weight."""
        if "predicted_labels" in self.inputs:
            return replace(self.targets, labels=self.predicted_labels.T).class_weights
        if self.decisions is None:
            return self.targets.class_weights
        return np.asarray(self.decisions.confusion_matrix.sum(axis=0))

    @cached_property
    def cells(self) -> ScoredSample:
        """The rows merged by true and predicted class, for this model's confusion metrics alone.

        The rows of a cell have equal influence. If they are independent, they add as much variance
        as one row whose weight is the root of the sum of their squared weights.
        """
        if self.decisions is None or self.targets.group_indices is not None:
            return self
        (indices, matrix), weights = self.decisions, self.targets.weights
        squares = matrix if weights is None else self._sum_by_cell(indices, weights**2)
        rows, columns = np.nonzero(matrix)
        predicted = np.where(columns == len(matrix), INVALID_INDEX, columns)
        return replace(
            self,
            run=Run(predicted=PredictedClasses(predicted[None])),
            targets=Targets(rows, len(matrix), np.sqrt(squares[rows, columns])),
            extended_matrix=matrix,
        )

    def compute_confidences(self) -> tuple[Bools, Floats]:
        """Return whether each row's predicted class is correct, and the confidence in it.

        That is the run's own confidence, or else the class's score. It is -inf if it is missing.
        """
        if self.decisions is None:
            raise ValueError("The sample predicts no class: check that `decisions` is not None.")
        indices, predicted = self.decisions.predicted_indices, self.run.predicted
        if predicted is None:
            confidences = self.row_summary.maxima.copy()
        elif predicted.confidences is not None:
            confidences = np.fmax(predicted.confidences, -np.inf, dtype=float)
        else:
            confidences = np.full(len(indices), -np.inf)
            class_rows = split_indices_by_code(indices, self.targets.class_count)
            for index, scores in zip(self.scored_class_indices, self._iter_columns(), strict=True):
                confidences[class_rows[index]] = scores[class_rows[index]]
        return indices == self.targets.class_indices, confidences

    def _sum_by_cell(self, predicted_indices: Ints, weights: Floats | None) -> Floats:
        class_count = self.targets.class_count
        flat_indices = np.multiply(self.targets.class_indices, class_count + 1, dtype=np.intp)
        flat_indices += predicted_indices
        flat_indices[predicted_indices == INVALID_INDEX] += class_count + 1
        sums = np.bincount(flat_indices, weights, class_count * (class_count + 1))
        return sums.reshape(class_count, -1).astype(float, copy=False)

    @property
    def probabilities(self) -> Probabilities | None:
        """None unless the scores are in [0, 1] and each row sums to 1."""
        if "scores" not in self.inputs or self.is_raw_binary_score:
            return None
        return self.row_summary.probabilities

    @cached_property
    def row_summary(self) -> RowSummary:
        """The results of one pass over the score columns."""
        targets, minimum = self.targets, np.inf
        maxima, argmax = np.full(len(targets), -np.inf), np.zeros_like(targets.class_indices)
        sums, true_class, squares = (np.zeros(len(targets)) for _ in range(3))
        columns = zip(self.scored_class_indices, self._iter_columns(), strict=True)
        with np.errstate(over="ignore", invalid="ignore"):  # the sums matter only for probabilities
            for column_index, (class_index, scores) in enumerate(columns):
                for rows in iter_chunks(len(targets)):
                    chunk = scores[rows].astype(float, copy=False)
                    # `column_index` increases, so this keeps the last column that raised `maxima`.
                    indices = (chunk > maxima[rows]) * argmax.dtype.type(column_index)
                    np.maximum(argmax[rows], indices, out=argmax[rows])
                    np.maximum(maxima[rows], chunk, out=maxima[rows])
                    minimum = min(minimum, chunk.min())
                    sums[rows] += chunk
                    squares[rows] += chunk * chunk
                class_rows = targets.get_class_rows(class_index)
                true_class[class_rows] = scores[class_rows]
        tolerance = get_sum_tolerance(len(self.scored_class_indices))
        is_in_range = max(-minimum, maxima.max() - 1) <= PROBABILITY_TOLERANCE
        is_normalized = is_in_range and max(sums.max() - 1, 1 - sums.min()) <= tolerance
        return RowSummary(
            np.array(self.scored_class_indices, argmax.dtype)[argmax],
            maxima,
            Probabilities(true_class, squares) if is_normalized else None,
        )

    def _iter_columns(self) -> Iterator[Floats]:
        executor = create_thread_executor(len(self.targets))
        return executor.map(self.scores.read_column, self.scored_class_indices)
