"""From a table's rows to scores: a trained `Model`, and the `FeatureReader` of its input."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
lazy from scipy.sparse import csr_array
lazy from sklearn.feature_extraction.text import HashingVectorizer

from rocwise.core.arrays import Array, Bools, Floats, Ints, iter_chunks
from rocwise.core.diagnostics import Diagnostic
from rocwise.io.arrow import ArrowArray, from_numpy, from_text, to_numpy
from rocwise.io.labels import match_labels, to_visible_text
from rocwise.io.table import BATCH_VALUE_COUNT, Table, iter_with_slices
from rocwise.training.dataset import Dataset
from rocwise.training.encoding import HASH_BUCKET_COUNT, Encoding, FeatureRows, FeatureShape
from rocwise.training.schema import (
    ColumnParser,
    Feature,
    factorize_feature,
    nullify_missing,
    parse_numeric_feature,
)
from rocwise.training.solver.blocks import SparseArray
from rocwise.training.solver.logistic import compute_log_odds, compute_probabilities

CHUNK_ELEMENT_COUNT = 2**18  # keeps a linear model's temporary arrays in the CPU cache
TEXT_VALUE_COUNT = 100  # the size of one text, in numbers, for estimates of memory

# Chinese and Japanese have no spaces between words, so each of their characters is a token.
_TOKEN_PATTERN = r"[\u3040-\u9fff]|[^\W\u3040-\u9fff]+"

type Vocabulary = tuple[str, ...]
"""The values of a categorical feature. "" is a missing value."""


class Scorer(Protocol):
    """Maps encoded rows to a float64 array of shape (row_count, class_count)."""

    def compute_scores(self, dense: Floats, sparse: SparseArray | None, normalize: bool) -> Floats:
        """Return probabilities, or else margins, for the `dense` and `sparse` columns.

        If `normalize`, one-vs-all probabilities are scaled to sum to 1 in each row.
        """

    def compute_margins(self, dense: Floats, sparse: SparseArray | None) -> Floats:
        """Return scores for `dense` and `sparse` that are 0 on each class's decision boundary."""


@dataclass(frozen=True, eq=False)
class LinearScorer:
    """The built-in learner's logistic models, one for each class."""

    coef: Floats
    intercept: Floats

    def compute_scores(self, dense: Floats, sparse: SparseArray | None, normalize: bool) -> Floats:
        """Return probabilities for `dense` and `sparse`. If `normalize`, each row sums to 1."""
        # Column-major order gives NumPy long inner loops.
        log_odds = np.asfortranarray(self.compute_margins(dense, sparse))
        return compute_probabilities(log_odds, normalize=normalize)

    def compute_margins(self, dense: Floats, sparse: SparseArray | None) -> Floats:
        """Return the log-odds for the `dense` and `sparse` columns."""
        return compute_log_odds(dense, sparse, self.coef, self.intercept)


class Fit(NamedTuple):
    """What was learned from one set of training rows: an encoding, and a scorer for each run."""

    encoding: Encoding
    scorers: tuple[Scorer, ...]

    def compute_run_scores(self, rows: FeatureRows, normalize: bool, run_count: int) -> Floats:
        """Score `rows` by the first `run_count` scorers, which receive `normalize`.

        Returns shape (run_count, row_count, class_count).
        """
        encoding, scorers = self.encoding, self.scorers[:run_count]
        is_cache_bound = isinstance(scorers[0], LinearScorer) and not encoding.is_sparse.any()
        element_count = CHUNK_ELEMENT_COUNT * (1 if is_cache_bound else 32)
        chunk_length = max(256, element_count // (encoding.dense_column_count + 16))
        chunks = (encoding.encode_rows(rows[span]) for span in iter_chunks(len(rows), chunk_length))
        return np.hstack(
            [[scorer.compute_scores(*chunk, normalize) for scorer in scorers] for chunk in chunks]
        )


@dataclass(frozen=True, eq=False, kw_only=True)
class Model:
    """Everything that is needed to score held-out rows and new rows."""

    name: str  # train.model
    class_names: tuple[str, ...]
    features: tuple[Feature, ...]  # numeric, then categorical, then text
    vocabularies: tuple[Vocabulary, ...]  # one for each categorical feature
    label_column: str
    id_column: str | None
    final_fit: Fit
    fold_fits: tuple[Fit, ...] = ()
    diagnostics: tuple[Diagnostic, ...] = ()
    is_deterministic: bool = False  # whether every seed gives the same model

    @property
    def run_count(self) -> int:
        return len(self.final_fit.scorers)

    def assign_fits(self, fold_indices: Ints | None) -> list[tuple[Fit, Ints | slice]]:
        """Pair each fit with the rows that it must score, given their `fold_indices`.

        A held-out row gets the fit that excluded it. New rows have no folds, and get the final fit.
        """
        if fold_indices is None or not self.fold_fits:
            return [(self.final_fit, slice(None))]
        return [
            (self.fold_fits[fold_index], np.flatnonzero(fold_indices == fold_index))
            for fold_index in np.unique(fold_indices)
        ]

    def compute_run_scores(
        self, rows: FeatureRows, fold_indices: Ints | None, normalize: bool, run_count: int = 1
    ) -> Floats:
        """Return the scores of `rows`, with shape (`run_count`, row_count, class_count).

        `fold_indices` is as for `assign_fits`, and `normalize` is predict.normalize.
        """
        scores = np.empty((run_count, len(rows), len(self.class_names)))
        for fit, indices in self.assign_fits(fold_indices):
            scores[:, indices] = fit.compute_run_scores(rows[indices], normalize, run_count)
        return scores


class FeatureReader:
    """Reads the features of a table as arrays, a batch at a time."""

    def __init__(
        self,
        table: Table,
        features: Sequence[Feature],
        column_names: Sequence[str],
        vocabularies: Sequence[Vocabulary],
        date_order: str | None = None,
    ) -> None:
        """Read `features` from the `column_names` of `table`.

        `vocabularies` encodes the categorical features, and `date_order` is data.dates.
        """
        self.table, self.features, self.column_names = table, features, column_names
        columns = list(zip(column_names, features, strict=True))
        self._is_validated = isinstance(table, Dataset)  # by make_data
        self._parsers = [
            ColumnParser(table, name, feature)
            if self._is_validated
            else ColumnParser.from_trained_feature(table, name, feature, date_order)
            for name, feature in columns
            if feature.is_numeric
        ]
        self._coded_columns = columns[len(self._parsers) :]
        self._vocabularies = [from_text(vocabulary) for vocabulary in vocabularies]
        self.shape = FeatureShape(
            np.flatnonzero([feature.kind in ("date", "time") for feature in features]),
            np.array([len(vocabulary) for vocabulary in vocabularies], int),
        )
        text_feature_count = len(self._coded_columns) - len(vocabularies)
        self.row_value_count = len(features) + TEXT_VALUE_COUNT * text_feature_count

    @classmethod
    def from_dataset(
        cls, dataset: Dataset, features: Sequence[Feature], vocabularies: Sequence[Vocabulary]
    ) -> FeatureReader:
        """Return the reader of `features`, with their `vocabularies`, from `dataset`."""
        column_names = [dataset.get_stored_name(feature.name) for feature in features]
        return cls(dataset, features, column_names, vocabularies)

    def iter_batches(
        self, extra_columns: Sequence[str] = (), output_column_count: int = 0
    ) -> Iterator[tuple[slice, pa.RecordBatch]]:
        """Yield batches of the features and `extra_columns`, each with its slice of the table.

        A batch fits in memory even if each row is expanded to `output_column_count` values.
        """
        column_names = list(dict.fromkeys([*self.column_names, *extra_columns]))
        value_count = max(self.row_value_count + len(extra_columns), output_column_count)
        max_row_count = min(2**18, BATCH_VALUE_COUNT // value_count)
        return iter_with_slices(self.table.iter_batches(column_names, max_row_count))

    def parse_batch(self, span: slice, batch: pa.RecordBatch, rows: Ints) -> FeatureRows:
        """Return the features at the indices `rows` of `batch`, which is `span` of the table."""
        numbers = np.empty((len(self._parsers), len(rows)))
        for output, parser in zip(numbers, self._parsers, strict=True):
            array = batch[parser.column_name]
            if self._is_validated:
                values = parse_numeric_feature(array, parser.feature).values
            else:
                values = parser.parse(array, span.start, "Correct it, or empty the cell.")
            values.astype(float, copy=False).take(rows, out=output, mode="clip")
        codes, term_counts = np.empty((len(self._coded_columns), len(rows)), np.int32), []
        for index, (name, feature) in enumerate(self._coded_columns):
            array = nullify_missing(batch[name].take(from_numpy(rows)), self.table.options.missing)
            distinct_values, value_indices = factorize_feature(array, feature)
            if feature.kind == "text":
                codes[index] = value_indices % (len(distinct_values) + 1)
                term_counts.append(_count_terms(distinct_values))
            else:
                value_codes = _encode_categories(distinct_values, self._vocabularies[index])
                codes[index] = np.append(value_codes, np.int32(0)).take(value_indices)
        return FeatureRows(numbers, codes, tuple(term_counts))

    def read_rows(self, mask: Bools) -> FeatureRows:
        """Return the features of the table's rows where `mask` is true."""
        return FeatureRows.concatenate(
            [
                self.parse_batch(span, batch, np.flatnonzero(mask[span]))
                for span, batch in self.iter_batches()
                if mask[span].any()
            ]
        )


def _encode_categories(values: ArrowArray, vocabulary: ArrowArray) -> Array:
    """Return the index in `vocabulary` of each value's exact or only normalised match, or -1."""
    codes = to_numpy(pc.index_in(values, vocabulary), fill_value=-1).copy()
    if (is_unmatched := codes < 0).any():
        unmatched = map(to_visible_text, values.filter(from_numpy(is_unmatched)).to_pylist())
        matches = from_text(match_labels(unmatched, vocabulary.to_pylist()))
        codes[is_unmatched] = to_numpy(pc.index_in(matches, vocabulary), fill_value=-1)
    return codes


def _count_terms(texts: ArrowArray) -> SparseArray:
    """Return hashed term counts, with a row for each of `texts` and a last, empty row.

    Hashing needs no stored vocabulary. No token spans whitespace, so the vectoriser processes each
    distinct whitespace-separated word once.
    """
    words_by_text = pc.utf8_split_whitespace(pa.concat_arrays([texts, from_text([""])]))
    words = pc.dictionary_encode(words_by_text.flatten())
    vectorizer = HashingVectorizer(
        token_pattern=_TOKEN_PATTERN,
        n_features=HASH_BUCKET_COUNT,
        norm=None,
        alternate_sign=False,
        dtype=np.float32,
    )
    terms_by_word = csr_array(vectorizer.transform(words.dictionary.to_pylist()))
    occurrences = csr_array(
        (np.ones(len(words), np.float32), to_numpy(words.indices), to_numpy(words_by_text.offsets)),
        shape=(len(words_by_text), terms_by_word.shape[0]),
    )
    return occurrences @ terms_by_word
