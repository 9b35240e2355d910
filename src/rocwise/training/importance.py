"""Permutation importance on held-out rows, and a map of those rows in a plane.

Importance is the decrease of an AUC when a feature is permuted among the rows. It describes the
trained model: another model may use the same features differently.
"""

import re
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from rocwise.core.arrays import Bools, Floats, Ints, compute_reciprocal, sample_rows_by_class
from rocwise.core.config import Config
from rocwise.core.diagnostics import create_note
from rocwise.metrics.auc_mu import PairedAucs, compute_paired_aucs
from rocwise.stats.intervals import compute_critical_value
from rocwise.training.dataset import Dataset, SplitAssignment, read_split_assignment
from rocwise.training.encoding import FeatureRows
from rocwise.training.feature_findings import (
    MAX_AUC_LOSS,
    FeatureFindings,
    FeatureMap,
    PairFeatures,
)
from rocwise.training.model import FeatureReader, Model
from rocwise.training.storage import load_model

ALPHA = 0.05  # the family-wise error rate of each type of finding, over all pairs and features
MIN_AUC_CHANGE = 0.001  # a smaller change is not reported, even if it is significant
MIN_PAIR_ROW_COUNT = 10  # in each class, to test a pair
MAX_TESTED_FEATURE_COUNT = 32  # for each pair

MAX_SAMPLE_VALUE_COUNT = 2**21  # in a sample's features and scores, and in a grid's margins
MAX_CLASS_SAMPLE_SIZE = 400

MIN_DROP_ROW_COUNT = 30  # in each class: fewer rows may all be insensitive to a useful feature
MAX_DROP_SEARCH_SIZE = 250  # features or classes: the search is about quadratic in either
MAX_SCORE_SHIFT = 0.15  # in standard deviations of a score, when a droppable feature is permuted
SCORE_SHIFT_ROW_COUNT = 200

MAP_POINT_COUNT = 1_500
MAX_GRID_SIZE = 160  # points along each axis
GRID_PADDING_FRACTION = 0.05
MAX_Z_SCORE = 3  # without clipping, a few outliers would determine a principal component


def inspect_features(
    dataset_path: Path,
    labels_path: Path,
    model_directory: Path,
    pairs: Sequence[tuple[str, str]],
    config: Config,
) -> tuple[FeatureFindings, FeatureMap]:
    """Test the importance of each feature, find droppable features, and map the held-out rows.

    Args:
        dataset_path: The output of make_data.
        labels_path: The output of split_labels.
        model_directory: The output of train_ova.
        pairs: The names of the positive and the negative class of each pair to test.
        config: The project's parameters.
    """
    dataset = Dataset(dataset_path)
    assignment = read_split_assignment(labels_path, dataset)
    model, _ = load_model(model_directory, config.train.model)  # predict reports its diagnostics
    class_names, features, normalize = model.class_names, model.features, config.predict.normalize
    rng = np.random.default_rng(config.split.seed)
    sampler, tester = _Sampler(dataset, assignment, model, rng), _Tester(model, normalize, rng)
    index_pairs = [(class_names.index(pair[0]), class_names.index(pair[1])) for pair in pairs]
    can_search = (
        max(len(class_names), len(features)) <= MAX_DROP_SEARCH_SIZE
        and sampler.class_row_counts.min() >= MIN_DROP_ROW_COUNT
    )
    pair_sample, drop_sample, map_sample = sampler.read_samples(
        sampler.draw_by_class(np.unique(np.array(index_pairs, int)), 5 * MIN_PAIR_ROW_COUNT),
        sampler.draw_by_class(np.arange(len(class_names) if can_search else 0), MIN_DROP_ROW_COUNT),
        sampler.draw_proportionally(MAP_POINT_COUNT),
    )

    pair_results = tuple(_iter_pair_results(sampler, tester, pair_sample, index_pairs))
    useful_names = {name for pair in pair_results for name, _ in pair.important_features}
    useful_names |= {best[0] for pair in pair_results if (best := pair.better_single_feature)}
    is_candidate = np.array([feature.name not in useful_names for feature in features])
    droppable_indices = tester.find_droppable(drop_sample, is_candidate) if can_search else ()
    droppable_names = tuple(features[index].name for index in droppable_indices)
    command = None
    if droppable_names:
        command = format_drop_command([*config.data.drop, *droppable_names])

    diagnostics = []
    if len(pair_sample) < sampler.class_row_counts[np.unique(pair_sample.class_indices)].sum():
        diagnostics.append(create_note("importance_sampled_rows"))
    if len(features) > MAX_TESTED_FEATURE_COUNT:
        limit = MAX_TESTED_FEATURE_COUNT
        diagnostics.append(create_note("importance_screened_features", limit=limit))
    return (
        FeatureFindings(pair_results, droppable_names, command, tuple(diagnostics)),
        _create_feature_map(model, map_sample, int(sampler.class_row_counts.sum()), normalize),
    )


def format_drop_command(column_names: Sequence[str]) -> str:
    """Return the shell command that runs an experiment with `column_names` as data.drop."""

    def quote_name(name: str) -> str:
        # DVC parses -S with Hydra's grammar, where a backslash escapes only a quote or `${`.
        name = re.sub(r"(\\*)\$\{", r"\1\1\\${", name)
        name = re.sub(r'(\\*)("|$)', lambda match: 2 * match[1] + ('\\"' if match[2] else ""), name)
        return f'"{name}"'

    override = f"data.drop=[{','.join(map(quote_name, column_names))}]"
    return f"dvc exp run -S {shlex.quote(override)}"


@dataclass(frozen=True, eq=False)
class _Sample:
    """Held-out rows. The weights restore each class's proportion among all held-out rows."""

    rows: FeatureRows
    class_indices: Ints
    weights: Floats
    group_keys: Ints
    fold_indices: Ints

    def __len__(self) -> int:
        return len(self.class_indices)

    def __getitem__(self, indices: Ints) -> _Sample:
        return _Sample(*(values[indices] for values in vars(self).values()))

    def compute_aucs(self, columns: Floats, positive_index: int) -> PairedAucs:
        """Rank the class at `positive_index` against the other rows, by each of `columns`."""
        is_positive = self.class_indices == positive_index
        return compute_paired_aucs(columns, is_positive, self.weights, self.group_keys)


class _Sampler:
    """Draws held-out rows class by class, so that every rare class is represented."""

    def __init__(
        self, dataset: Dataset, assignment: SplitAssignment, model: Model, rng: np.random.Generator
    ) -> None:
        self._dataset, self._assignment, self._model, self._rng = dataset, assignment, model, rng
        self._class_indices, partition = assignment.class_indices, assignment.partition
        weights, class_count = dataset.read_weights(), len(model.class_names)
        self._weights = np.broadcast_to(1.0, dataset.row_count) if weights is None else weights
        self._is_held_out = np.logical_and(partition.evaluation_mask, self._weights > 0)
        self.class_row_counts = np.bincount(
            self._class_indices[self._is_held_out], minlength=class_count
        )
        self.has_grouped_folds = (
            partition.fold_count > 1 and dataset.record.group_column is not None
        )
        column_count = model.final_fit.encoding.dense_column_count + len(model.features)
        self._max_row_count = MAX_SAMPLE_VALUE_COUNT // (column_count + class_count)

    def draw_by_class(self, class_indices: Ints, min_class_size: int) -> Ints:
        """Draw as many rows of each of `class_indices` as fit, and at least `min_class_size`."""
        class_size = min(MAX_CLASS_SAMPLE_SIZE, self._max_row_count // max(1, len(class_indices)))
        mask = self._select_classes(class_indices)
        return sample_rows_by_class(
            self._class_indices, mask, max(min_class_size, class_size), self._rng
        )

    def draw_proportionally(self, row_count: int) -> Ints:
        """Draw about `row_count` rows uniformly, and add a few of every class."""
        rows = np.flatnonzero(self._is_held_out)
        row_count = min(row_count, max(100, self._max_row_count))
        class_size = max(1, row_count // (10 * len(self.class_row_counts)))
        stratified_rows = sample_rows_by_class(
            self._class_indices, self._is_held_out, class_size, self._rng
        )
        uniform_rows = self._rng.choice(rows, min(row_count, len(rows)), replace=False)
        return np.union1d(uniform_rows, stratified_rows)

    def read_samples(self, *index_arrays: Ints) -> list[_Sample]:
        """Read a sample for each of `index_arrays`, in one pass over the data set."""
        dataset, assignment, model = self._dataset, self._assignment, self._model
        mask = np.zeros(dataset.row_count, bool)
        mask[np.concatenate(index_arrays)] = True
        all_indices = np.flatnonzero(mask)
        reader = FeatureReader.from_dataset(dataset, model.features, model.vocabularies)
        rows = reader.read_rows(mask)
        if (group_keys := dataset.compute_group_keys()) is None:
            group_keys = assignment.original_rows

        def select_sample(indices: Ints) -> _Sample:
            class_indices = self._class_indices[indices]
            population_sizes = self.class_row_counts[class_indices]
            sample_sizes = np.bincount(class_indices)[class_indices]
            return _Sample(
                rows[all_indices.searchsorted(indices)],
                class_indices,
                self._weights[indices] * population_sizes / sample_sizes,
                indices if group_keys is None else group_keys[indices],
                assignment.partition.fold_indices[indices],
            )

        return [select_sample(indices) for indices in index_arrays]

    def compute_feature_auc(self, feature_index: int, pair: tuple[int, int]) -> float:
        """Return the AUC of the number at `feature_index`, on all held-out rows of `pair`.

        Rows in which it is missing are excluded.
        """
        mask = self._select_classes(np.array(pair))
        features = [self._model.features[feature_index]]
        (values,) = FeatureReader.from_dataset(self._dataset, features, ()).read_rows(mask).numbers
        is_present = ~np.isnan(values)
        rows = np.flatnonzero(mask)[is_present]
        is_positive = self._class_indices[rows] == pair[0]
        aucs = compute_paired_aucs(values[None, is_present], is_positive, self._weights[rows])
        return float(aucs.auc[0])

    def _select_classes(self, class_indices: Ints) -> Bools:
        return self._is_held_out & np.isin(self._class_indices, class_indices)


@dataclass(frozen=True)
class _Tester:
    """Tests how permuting features changes the AUCs of the model's first run."""

    model: Model
    normalize: bool
    rng: np.random.Generator

    def test_pair(
        self, sample: _Sample, positive_index: int, pair_count: int
    ) -> tuple[dict[int, float], int | None]:
        """Test the features on a `sample` of two classes, of which `positive_index` is positive.

        Returns the significant AUC decreases by feature index, largest first, and the index of the
        best number that alone has a significantly higher AUC than the model, if there is one.
        Bonferroni's correction covers all features of `pair_count` pairs.
        """
        feature_indices = self._select_features_to_test(sample, positive_index)
        test_count = pair_count * len(self.model.features)
        all_scores = self._iter_single_permutations(sample, feature_indices)
        columns = np.array([scores[:, positive_index] for scores in all_scores])
        aucs = sample.compute_aucs(columns, positive_index)
        decreases = {
            int(feature_indices[index]): decrease
            for index, decrease in _find_significant_changes(aucs, -1, test_count).items()
        }

        number_indices = [
            index
            for index in feature_indices.tolist()
            if self.model.features[index].kind == "number"
            and not np.isnan(sample.rows.numbers[index]).any()
        ]
        values = sample.rows.numbers[number_indices]
        aucs = sample.compute_aucs(np.vstack([columns[0], values, -values]), positive_index)
        increases = _find_significant_changes(aucs, 1, 2 * test_count)
        best_index = next((number_indices[index % len(values)] for index in increases), None)
        return decreases, best_index

    def find_droppable(self, sample: _Sample, is_candidate: Bools) -> Ints:
        """Return features in `is_candidate` whose joint permutation harms no class of `sample`.

        The set is those that barely shift the scores. It is selected without the labels, so the
        same rows can test it. Every class must pass, so no multiplicity correction is needed.
        """
        feature_indices = np.arange(len(self.model.features))
        subsample = sample[self.rng.permutation(len(sample))[:SCORE_SHIFT_ROW_COUNT]]
        all_scores = self._iter_single_permutations(subsample, feature_indices)
        base_scores = next(all_scores)
        max_shifts = MAX_SCORE_SHIFT * base_scores.std(axis=0)
        is_negligible = is_candidate & np.array(
            [((scores - base_scores).std(axis=0) <= max_shifts).all() for scores in all_scores]
        )
        if is_negligible.all() or not is_negligible.any():
            return feature_indices[:0]

        masks = np.array([np.zeros_like(is_negligible), is_negligible])
        scores = np.array(list(self._iter_permuted_scores(sample, masks)))
        for class_index, columns in enumerate(scores.transpose(2, 0, 1)):
            aucs = sample.compute_aucs(columns, class_index)
            half_width = compute_critical_value(1 - ALPHA, aucs.df) * aucs.difference_se[1]
            if not half_width - aucs.difference[1] < MAX_AUC_LOSS:  # NaN fails too
                return feature_indices[:0]
        return np.flatnonzero(is_negligible)

    def _select_features_to_test(self, sample: _Sample, positive_index: int) -> Ints:
        """Return the features with sparse columns, then those whose class means differ most."""
        encoding = self.model.final_fit.encoding
        is_positive = sample.class_indices == positive_index
        dense, _ = encoding.encode_rows(sample.rows)
        differences = np.abs(dense[is_positive].mean(axis=0) - dense[~is_positive].mean(axis=0))
        column_effects = np.full(len(encoding.feature_indices), np.inf)
        column_effects[: len(differences)] = differences * compute_reciprocal(dense.std(axis=0))
        feature_effects = np.zeros(len(self.model.features))
        np.maximum.at(feature_effects, encoding.feature_indices, column_effects)
        return np.argsort(-feature_effects, kind="stable")[:MAX_TESTED_FEATURE_COUNT]

    def _iter_single_permutations(self, sample: _Sample, feature_indices: Ints) -> Iterator[Floats]:
        """Yield the unpermuted scores, then those with each of `feature_indices` permuted alone."""
        masks = np.append(-1, feature_indices)[:, None] == np.arange(len(self.model.features))
        return self._iter_permuted_scores(sample, masks)

    def _iter_permuted_scores(self, sample: _Sample, masks: Bools) -> Iterator[Floats]:
        """Yield the scores for each row of `masks`, which flags the features to permute."""
        source_rows = self.rng.permutation(len(sample))
        # An estimator has a high cost per call, so one call scores many permutations.
        value_count = len(sample) * (masks.shape[1] + len(self.model.class_names))
        batch_size = max(1, MAX_SAMPLE_VALUE_COUNT // value_count)
        for batch in np.split(masks, range(batch_size, len(masks), batch_size)):
            rows = FeatureRows.concatenate(
                [sample.rows.permute_features(source_rows, mask) for mask in batch]
            )
            fold_indices = np.tile(sample.fold_indices, len(batch))
            (scores,) = self.model.compute_run_scores(rows, fold_indices, self.normalize)
            yield from np.split(scores, len(batch))


def _iter_pair_results(
    sampler: _Sampler, tester: _Tester, sample: _Sample, pairs: Sequence[tuple[int, int]]
) -> Iterator[PairFeatures]:
    class_names, features = tester.model.class_names, tester.model.features
    for pair in pairs:
        names = class_names[pair[0]], class_names[pair[1]]
        if sampler.class_row_counts[list(pair)].min() < MIN_PAIR_ROW_COUNT:
            yield PairFeatures(*names, has_too_few_rows=True)
            continue
        pair_sample = sample[np.flatnonzero(np.isin(sample.class_indices, pair))]
        decreases, best_index = tester.test_pair(pair_sample, pair[0], len(pairs))
        important = tuple((features[index].name, decrease) for index, decrease in decreases.items())
        best = None
        # Folds of entire groups differ in prevalence, so pooled scores understate the model's AUC.
        if best_index is not None and not sampler.has_grouped_folds:
            best = features[best_index].name, sampler.compute_feature_auc(best_index, pair)
        yield PairFeatures(*names, important, best)


def _find_significant_changes(aucs: PairedAucs, sign: int, test_count: int) -> dict[int, float]:
    """Return the significant changes from the first AUC in the direction `sign`, largest first.

    The keys index `aucs.auc[1:]`. Each test has the level ALPHA / `test_count`.
    """
    changes = sign * aucs.difference[1:]
    half_widths = compute_critical_value(1 - ALPHA / test_count, aucs.df) * aucs.difference_se[1:]
    is_significant = changes > np.maximum(half_widths, MIN_AUC_CHANGE)
    order = np.argsort(-changes, kind="stable")
    return {int(index): float(changes[index]) for index in order if is_significant[index]}


def _create_feature_map(
    model: Model, sample: _Sample, total_row_count: int, normalize: bool
) -> FeatureMap:
    (scores,) = model.compute_run_scores(sample.rows, sample.fold_indices, normalize)
    encoding = model.final_fit.encoding
    is_projected = [feature.kind for feature in model.features] != ["number", "number"]
    if not is_projected:
        labels = model.features[0].name, model.features[1].name
        points = np.where(np.isnan(sample.rows.numbers.T), encoding.mean, sample.rows.numbers.T)
    elif (dense := encoding.encode_rows(sample.rows)[0]).shape[1] < 2:
        labels = "the feature, standardised", "the highest score"
        points = np.column_stack([dense.sum(axis=1), scores.max(axis=1)])
    else:
        labels = "first principal component", "second principal component"
        points = compute_principal_projection(dense.clip(-MAX_Z_SCORE, MAX_Z_SCORE))
    is_misclassified = scores.argmax(axis=1) != sample.class_indices
    feature_map = FeatureMap(
        labels, is_projected, points, sample.class_indices, is_misclassified, total_row_count
    )
    return feature_map if is_projected else _add_decision_grid(feature_map, model)


def _add_decision_grid(feature_map: FeatureMap, model: Model) -> FeatureMap:
    """Add the final fit's margins and predictions over the bounding box of the points."""
    points, fit = feature_map.points, model.final_fit
    ranges = np.ptp(points, axis=0)
    padding = np.where(ranges > 0, GRID_PADDING_FRACTION * ranges, 1)
    (left, bottom), (right, top) = points.min(axis=0) - padding, points.max(axis=0) + padding
    size = min(MAX_GRID_SIZE, int((MAX_SAMPLE_VALUE_COUNT / len(model.class_names)) ** 0.5))
    xs, ys = np.meshgrid(np.linspace(left, right, size), np.linspace(bottom, top, size))
    grid = FeatureRows(np.array([xs.ravel(), ys.ravel()]), np.zeros((0, xs.size), int))
    margins = fit.scorers[0].compute_margins(*fit.encoding.encode_rows(grid))
    margins = margins.T.reshape(-1, size, size)
    return replace(
        feature_map,
        extent=(float(left), float(right), float(bottom), float(top)),
        margins=margins,
        predicted_indices=margins.argmax(axis=0),
    )


def compute_principal_projection(matrix: Floats) -> Floats:
    """Project the rows of `matrix` onto its first two principal components.

    Subspace iteration finds only the leading components. On wide tables it is 4 to 25 times as
    fast as `np.linalg.svd`.
    """
    centered, column_count = matrix - matrix.mean(axis=0), matrix.shape[1]
    basis = np.random.default_rng(0).normal(size=(column_count, min(10, column_count)))
    for _ in range(6):
        basis = np.linalg.qr(centered.T @ (centered @ basis)).Q
    reduced = centered @ basis
    points: Floats = reduced @ np.linalg.eigh(reduced.T @ reduced).eigenvectors[:, :-3:-1]
    return points
