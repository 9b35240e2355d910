"""Score matrices that are read a column at a time, from memory or from a file."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from rocwise.core.arrays import Floats, Ints, iter_chunks, take_chunked
from rocwise.core.executors import Executor, create_thread_executor
from rocwise.core.targets import Targets

PROBABILITY_TOLERANCE = 1e-6  # float32 arithmetic can put a probability this far outside [0, 1]


class ScoreSource(ABC):
    """The scores of one model, with shape (row_count, class_count).

    Callers must not modify the arrays that a source returns. Pickling drops `cluster`.
    """

    def __init__(self, row_count: int, class_count: int, cluster: Executor | None = None) -> None:
        self.row_count, self.class_count, self.cluster = row_count, class_count, cluster

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "cluster": None}

    @abstractmethod
    def read_column(self, class_index: int) -> Floats:
        """Return every row's score for the class at `class_index`."""

    def read_columns(self, class_indices: Sequence[int]) -> Floats:
        """Return the scores for `class_indices`, with shape (len(class_indices), row_count)."""
        columns = [self.read_column(index) for index in class_indices]
        return columns[0][None] if len(columns) == 1 else np.array(columns)

    def iter_batches(self, max_row_count: int) -> Iterator[Floats]:
        """Yield the scores in row order, as arrays of up to `max_row_count` rows by all classes."""
        for rows in iter_chunks(self.row_count, max_row_count):
            yield np.array([self.read_column(i)[rows] for i in range(self.class_count)]).T

    def get_executor(self, targets: Targets, column_count: int = 1) -> Executor:
        """Return `cluster`, or else threads for tasks that rank `column_count` columns each."""
        return self.cluster or create_thread_executor(
            column_count * len(targets), column_count * targets.column_memory_bytes
        )

    def select_rows(self, rows: Ints) -> ScoreSource:
        """Return a view of the row indices in `rows`."""
        return _RowView(self, rows)

    def map_classes(self, source_indices: Mapping[int, int], class_count: int) -> ScoreSource:
        """Return a view with `class_count` classes, whose class i is `source_indices[i]` here."""
        return _ClassView(self, source_indices, class_count)

    def normalize_classes(self, class_indices: Sequence[int]) -> ScoreSource:
        """Return a view in which each row's probabilities of `class_indices` sum to 1."""
        return _NormalizedView(self, class_indices)

    def load(self) -> ArrayScores:
        """Read all columns into memory."""
        executor = create_thread_executor(self.row_count)
        return ArrayScores([*executor.map(self.read_column, range(self.class_count))], self.cluster)


class ArrayScores(ScoreSource):
    """Scores in memory: a sequence of columns, or an array of shape (class_count, row_count)."""

    def __init__(self, columns: Sequence[Floats] | Floats, cluster: Executor | None = None) -> None:
        super().__init__(len(columns[0]), len(columns), cluster)
        self._columns = columns

    def read_column(self, class_index: int) -> Floats:
        return self._columns[class_index]


class _RowView(ScoreSource):
    def __init__(self, source: ScoreSource, rows: Ints) -> None:
        super().__init__(len(rows), source.class_count, source.cluster)
        self._source, self._rows = source, rows

    def read_column(self, class_index: int) -> Floats:
        return take_chunked(self._source.read_column(class_index), self._rows)


class _ClassView(ScoreSource):
    def __init__(
        self, source: ScoreSource, source_indices: Mapping[int, int], class_count: int
    ) -> None:
        super().__init__(source.row_count, class_count, source.cluster)
        self._source, self._source_indices = source, source_indices

    def read_column(self, class_index: int) -> Floats:
        return self._source.read_column(self._source_indices[class_index])


class _NormalizedView(ScoreSource):
    def __init__(self, source: ScoreSource, class_indices: Sequence[int]) -> None:
        super().__init__(source.row_count, source.class_count, source.cluster)
        self._source, self._uniform_probability = source, 1 / len(class_indices)
        self._sums = sum(map(source.read_column, class_indices), np.zeros(self.row_count))

    def read_column(self, class_index: int) -> Floats:
        column = np.full(self.row_count, self._uniform_probability)  # for rows whose sum is 0
        return np.divide(
            self._source.read_column(class_index), self._sums, column, where=self._sums > 0
        )


def get_sum_tolerance(class_count: int) -> float:
    """Return how far from 1 `class_count` probabilities may sum if rounded to two decimals."""
    return min(0.005 * class_count, 0.1) + 1e-9
