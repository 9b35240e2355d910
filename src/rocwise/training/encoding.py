"""From features to a model's columns: imputation, scaling, one-hot encoding and TF-IDF."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, reduce
from typing import NamedTuple

import numpy as np
from numpy.typing import DTypeLike
lazy import scipy.sparse

from rocwise.core.arrays import Array, Bools, Floats, Ints, compute_reciprocal, iter_chunks
from rocwise.training.solver.blocks import SparseArray
from rocwise.training.solver.column_stats import Moments

MAX_DENSE_CATEGORY_COUNT = 64  # a categorical feature with more categories gets sparse columns
HASH_BUCKET_COUNT = 2**20  # for the terms of a text feature
MAX_SPARSE_TERM_COUNT, MAX_DENSE_TERM_COUNT = 2**16, 512  # the columns of one text feature
DATE_PERIOD_SECONDS = 86_400 * np.array([1, 7, 365.2425])  # a day, a week and a year
CHUNK_ELEMENT_COUNT = 2**16  # keeps the temporary arrays of one chunk in the CPU cache

_STORED_ARRAY_NAMES = {  # by field of Encoding; released models fix these names
    "date_indices": "dates",
    "category_counts": "levels",
    "mean": "mean",
    "inverse_scale": "gain",
    "missing_indicator_indices": "gaps",
    "category_columns": "slots",
    "is_sparse": "sparse",
    "minimum": "low",
    "maximum": "high",
    "term_keys": "terms",
    "idf": "idf",
}


@dataclass(frozen=True)
class FeatureRows:
    """Feature values, in arrays of shape (feature_count, row_count). A missing number is NaN.

    `codes` has the categorical features and then the text features. A categorical code is an
    index into the feature's vocabulary, or -1. A text code is a row index into the feature's
    array in `term_counts`.
    """

    numbers: Floats
    codes: Ints
    term_counts: tuple[SparseArray, ...] = ()

    def __len__(self) -> int:
        return int(self.numbers.shape[1])

    def __getitem__(self, rows: slice | Ints) -> FeatureRows:
        if isinstance(rows, slice):
            return FeatureRows(self.numbers[:, rows], self.codes[:, rows], self.term_counts)
        return FeatureRows(self.numbers.take(rows, 1), self.codes.take(rows, 1), self.term_counts)

    @classmethod
    def concatenate(cls, batches: Sequence[FeatureRows]) -> FeatureRows:
        """Return the rows of all `batches`, in order."""
        numbers = np.hstack([batch.numbers for batch in batches])
        codes = np.hstack([batch.codes for batch in batches])
        counts_by_feature = zip(*(batch.get_row_term_counts() for batch in batches), strict=True)
        term_counts = tuple(
            scipy.sparse.vstack(counts, format="csr") for counts in counts_by_feature
        )
        codes[len(codes) - len(term_counts) :] = np.arange(codes.shape[1])
        return cls(numbers, codes, term_counts)

    @property
    def category_codes(self) -> Ints:
        return self.codes[: len(self.codes) - len(self.term_counts)]

    def get_row_term_counts(self) -> list[SparseArray]:
        """Return each text feature's counts, with shape (row_count, HASH_BUCKET_COUNT)."""
        text_codes = self.codes[len(self.category_codes) :]
        return [counts[codes] for counts, codes in zip(self.term_counts, text_codes, strict=True)]

    def filter_rows(self, mask: Bools) -> FeatureRows:
        """Return the rows in `mask`, without a copy if that is all of them."""
        return self if mask.all() else self[np.flatnonzero(mask)]

    def permute_features(self, source_rows: Ints, feature_mask: Bools) -> FeatureRows:
        """Return a copy whose features in `feature_mask` have the values of `source_rows`."""
        result = FeatureRows(self.numbers.copy(), self.codes.copy(), self.term_counts)
        number_mask, code_mask = np.split(feature_mask, [len(self.numbers)])
        result.numbers[number_mask] = self.numbers[number_mask][:, source_rows]
        result.codes[code_mask] = self.codes[code_mask][:, source_rows]
        return result


class FeatureShape(NamedTuple):
    date_indices: Ints  # the numeric features that are timestamps in seconds
    category_counts: Ints  # the vocabulary size of each categorical feature


class FeatureStats(NamedTuple):
    """The sufficient statistics of some training rows for an Encoding. Counts are weighted."""

    total_weight: float
    moments: Moments  # of the non-missing numbers, and of the dates' cyclic features
    minimum: Floats
    maximum: Floats
    has_missing: Bools
    category_weights: Floats  # for the concatenated vocabularies
    document_frequencies: Floats  # shape (text_feature_count, HASH_BUCKET_COUNT)

    @classmethod
    def from_rows(
        cls, rows: FeatureRows, weights: Floats | None, shape: FeatureShape
    ) -> FeatureStats:
        """Summarise `rows`, whose features have `shape`, where `weights` are nonzero."""
        weights = np.ones(len(rows)) if weights is None else weights
        rows, weights = rows.filter_rows(weights > 0), weights[weights > 0]
        category_weights = [
            np.bincount(codes, weights, minlength=count)
            for codes, count in zip(rows.category_codes, shape.category_counts, strict=True)
        ]
        frequencies = [weights @ counts.sign() for counts in rows.get_row_term_counts()]
        minimum = rows.numbers.min(1, initial=np.inf)
        maximum = rows.numbers.max(1, initial=-np.inf)
        has_missing = np.isnan(minimum)
        minimum[has_missing] = np.fmin.reduce(rows.numbers[has_missing], 1, initial=np.inf)
        maximum[has_missing] = np.fmax.reduce(rows.numbers[has_missing], 1, initial=-np.inf)
        numbers = _append_cyclic_features(rows.numbers, shape.date_indices)
        return cls(
            float(weights.sum()),
            Moments.from_values(numbers.T, weights, skip_missing=bool(has_missing.any())),
            minimum,
            maximum,
            has_missing,
            np.hstack([np.zeros(0), *category_weights]),
            np.reshape(frequencies, (-1, HASH_BUCKET_COUNT)),
        )

    def merge(self, other: FeatureStats) -> FeatureStats:
        """Return the statistics of these rows and those of `other` together."""
        return FeatureStats(
            self.total_weight + other.total_weight,
            self.moments.merge(other.moments),
            np.minimum(self.minimum, other.minimum),
            np.maximum(self.maximum, other.maximum),
            self.has_missing | other.has_missing,
            self.category_weights + other.category_weights,
            self.document_frequencies + other.document_frequencies,
        )


@dataclass(frozen=True, eq=False)
class Encoding:
    """A transformation from features to columns, fitted on the training rows.

    The columns are, in order: numbers, the dates' cyclic features, missing-value indicators, dense
    categories, sparse categories and terms.
    """

    date_indices: Ints
    category_counts: Ints
    mean: Floats
    inverse_scale: Floats  # 1 / standard deviation, or 0 for a constant
    missing_indicator_indices: Ints  # the numeric features that have an indicator column
    category_columns: Ints  # for the concatenated vocabularies; -1 if a category has no column
    is_sparse: Bools  # for each categorical and text feature
    minimum: Floats  # of each numeric feature in the training rows
    maximum: Floats
    term_keys: Ints  # for each term's column: text feature index × HASH_BUCKET_COUNT + bucket
    idf: Floats

    @classmethod
    def fit(
        cls, batch_stats: Iterable[FeatureStats], shape: FeatureShape, *, allow_sparse: bool = True
    ) -> Encoding:
        """Fit an encoding to the rows that `batch_stats` summarise, whose features have `shape`.

        Unless `allow_sparse`, only the most frequent categories and terms get columns.
        """
        stats = reduce(FeatureStats.merge, batch_stats)
        inverse_scale = compute_reciprocal(np.sqrt(stats.moments.variance))
        indicator_indices = np.flatnonzero(stats.has_missing & (stats.minimum <= stats.maximum))

        stops = shape.category_counts.cumsum()
        starts = stops - shape.category_counts
        max_category_count = None if allow_sparse else MAX_DENSE_CATEGORY_COUNT
        encoded_codes = [
            _find_most_frequent(weights, max_category_count)
            for weights in np.split(stats.category_weights, stops)[:-1]
        ]
        is_sparse = np.array([len(c) > MAX_DENSE_CATEGORY_COUNT for c in encoded_codes], bool)
        category_columns = np.full(len(stats.category_weights), -1, np.int32)
        next_column = len(inverse_scale) + len(indicator_indices)
        for index in np.argsort(is_sparse, kind="stable"):
            codes = encoded_codes[index]
            category_columns[starts[index] + codes] = next_column + np.arange(len(codes))
            next_column += len(codes)

        max_term_count = MAX_SPARSE_TERM_COUNT if allow_sparse else MAX_DENSE_TERM_COUNT
        has_column = np.zeros(stats.document_frequencies.shape, bool)
        for mask, frequencies in zip(has_column, stats.document_frequencies, strict=True):
            mask[_find_most_frequent(frequencies, max_term_count)] = True
        return cls(
            date_indices=shape.date_indices,
            category_counts=shape.category_counts,
            mean=stats.moments.mean,
            inverse_scale=inverse_scale,
            missing_indicator_indices=indicator_indices,
            category_columns=category_columns,
            is_sparse=np.append(is_sparse, allow_sparse & has_column.any(axis=1)),
            minimum=stats.minimum,
            maximum=stats.maximum,
            term_keys=np.flatnonzero(has_column),
            idf=1 + np.log((1 + stats.total_weight) / (1 + stats.document_frequencies[has_column])),
        )

    @classmethod
    def from_arrays(cls, arrays: Mapping[str, Array]) -> Encoding:
        """Rebuild an encoding from the `arrays` of `to_arrays`. Other keys are ignored."""
        return cls(**{field: arrays[name] for field, name in _STORED_ARRAY_NAMES.items()})

    def to_arrays(self) -> dict[str, Array]:
        """Return the fields, by the names under which they are stored."""
        return {name: getattr(self, field) for field, name in _STORED_ARRAY_NAMES.items()}

    @property
    def numeric_feature_count(self) -> int:
        return len(self.minimum)

    @cached_property
    def feature_indices(self) -> Ints:
        """Each column's feature. Numeric features come first, then categorical, and then text."""
        numeric_count, categorical_count = self.numeric_feature_count, len(self.category_counts)
        category_features = np.repeat(np.arange(categorical_count), self.category_counts)
        encoded_indices = np.flatnonzero(self.category_columns >= 0)
        column_order = encoded_indices[np.argsort(self.category_columns[encoded_indices])]
        return np.concatenate(
            [
                np.arange(numeric_count),
                np.tile(self.date_indices, 2 * len(DATE_PERIOD_SECONDS)),
                self.missing_indicator_indices,
                numeric_count + category_features[column_order],
                numeric_count + categorical_count + self.term_keys // HASH_BUCKET_COUNT,
            ]
        )

    @cached_property
    def dense_column_count(self) -> int:
        sparse_features = self.numeric_feature_count + np.flatnonzero(self.is_sparse)
        return int(np.isin(self.feature_indices, sparse_features, invert=True).sum())

    def get_category_columns(self, category_codes: Ints) -> Ints:
        """Return the column index of each of `category_codes`, or -1 for an unseen category."""
        starts = self.category_counts.cumsum() - self.category_counts
        columns: Ints = self.category_columns.take(category_codes + starts[:, None])
        return np.where(category_codes < 0, -1, columns)

    def count_out_of_range(self, numbers: Floats) -> Ints:
        """Count, for each feature, the `numbers` that exceed its training range by half its width.

        So does a value below a tenth of a positive minimum, such as kilograms in place of grams.
        """
        is_varying = self.inverse_scale[: self.numeric_feature_count] > 0
        low = np.where(is_varying, self.minimum, -np.inf)
        high = np.where(is_varying, self.maximum, np.inf)
        margin = (high - low) / 2
        ratio_bound = np.where(low > margin / 10, low / 10, -np.inf)
        lower_bound = np.maximum(low - margin, ratio_bound)
        is_outside = (numbers < lower_bound[:, None]) | (numbers > (high + margin)[:, None])
        counts: Ints = is_outside.sum(axis=1)
        return counts

    def encode_rows(
        self, rows: FeatureRows, dtype: DTypeLike = np.float64
    ) -> tuple[Floats, SparseArray | None]:
        """Return the dense columns of `rows`, and the sparse columns if any, as `dtype`."""
        scaled_count, indicator_indices = len(self.mean), self.missing_indicator_indices
        dense = np.zeros((len(rows), self.dense_column_count), dtype)
        for chunk in iter_chunks(len(rows), max(64, CHUNK_ELEMENT_COUNT // max(1, scaled_count))):
            dense[chunk, :scaled_count] = self._standardize(rows.numbers[:, chunk]).astype(dtype).T
        indicator_columns = slice(scaled_count, scaled_count + len(indicator_indices))
        dense[:, indicator_columns] = np.isnan(rows.numbers[indicator_indices]).T

        columns = self.get_category_columns(rows.category_codes)
        is_sparse = self.is_sparse[: len(self.category_counts)]
        for feature_columns in columns[~is_sparse]:
            seen_rows = np.flatnonzero(feature_columns >= 0)
            dense[seen_rows, feature_columns[seen_rows]] = 1
        arrays = [self._encode_one_hot(columns[is_sparse].T, dtype)] if is_sparse.any() else []
        for text_index, counts in enumerate(rows.get_row_term_counts()):
            arrays.append(self._encode_tf_idf(text_index, counts, dtype))
        sparse = scipy.sparse.hstack(arrays, format="csr") if arrays else None
        if sparse is None or self.is_sparse.any():
            return dense, sparse
        dense[:, self.dense_column_count - len(self.term_keys) :] = sparse.toarray()
        return dense, None

    def _standardize(self, numbers: Floats) -> Floats:
        values: Floats = _append_cyclic_features(numbers, self.date_indices) - self.mean[:, None]
        values *= self.inverse_scale[:, None]
        if np.isnan(values.min(initial=0)):
            values[np.isnan(values)] = 0
        return values

    def _encode_one_hot(self, columns: Ints, dtype: DTypeLike) -> SparseArray:
        is_seen = columns >= 0
        indices = (columns[is_seen] - self.dense_column_count).astype(np.int32)
        offsets = np.append(0, is_seen.sum(axis=1).cumsum()).astype(np.int32)
        column_count = len(self.feature_indices) - self.dense_column_count - len(self.term_keys)
        return scipy.sparse.csr_array(
            (np.ones(len(indices), dtype), indices, offsets), shape=(len(columns), column_count)
        )

    def _encode_tf_idf(self, text_index: int, counts: SparseArray, dtype: DTypeLike) -> SparseArray:
        """Multiply the `counts` of the encoded terms by their IDF, and L2-normalise each row."""
        term_mask = self.term_keys // HASH_BUCKET_COUNT == text_index
        tf_idf = counts[:, self.term_keys[term_mask] % HASH_BUCKET_COUNT]
        tf_idf.data = tf_idf.data * self.idf[term_mask][tf_idf.indices]
        tf_idf.data /= np.sqrt(tf_idf.power(2).sum(axis=1)).repeat(np.diff(tf_idf.indptr))
        return tf_idf.astype(dtype)


def _find_most_frequent(weights: Floats, max_count: int | None) -> Ints:
    """Return the ascending indices of the `max_count` greatest nonzero `weights`."""
    indices = np.flatnonzero(weights)
    return np.sort(indices[np.argsort(-weights[indices], kind="stable")[:max_count]])


def _append_cyclic_features(numbers: Floats, date_indices: Ints) -> Floats:
    """Append the sine and cosine of each date's phase in the day, the week and the year."""
    if not len(date_indices):
        return numbers
    angles = [
        2 * np.pi / period * (numbers[date_indices] % period) for period in DATE_PERIOD_SECONDS
    ]
    # Rounding makes sin(0) and sin(π) equal, or else standardisation would amplify the difference.
    cyclic = [function(angle).round(12) for angle in angles for function in (np.sin, np.cos)]
    return np.vstack([numbers, *cyclic])
