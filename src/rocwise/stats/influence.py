"""Variances from each row's influence: the derivative of an estimate by the row's weight.

A row's *contribution* is its influence times its weight. Contributions subtract between two models,
average over runs, and sum within a cluster. The sum of their squares is then the variance. For an
AUC this is DeLong's (1988) with independent rows, and Obuchowski's (1997) with groups.
"""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from rocwise.core.arrays import Floats, Ints, repeat_runs
from rocwise.core.sorting import rank_integers
from rocwise.core.targets import Targets


class InfluenceTerm(NamedTuple):
    """The influence of `rows`, in a dense, a sparse or a run-length encoded form.

    If `estimate_indices` is None, `values` has the shape (estimates, rows). Otherwise both have one
    element for each row, which influences only the estimate at that index. With `run_lengths`,
    `values` has the shape (m, rows), and `estimate_indices` (m, runs of consecutive rows).
    """

    values: Floats
    rows: Ints | slice = slice(None)
    estimate_indices: Ints | None = None
    run_lengths: Ints | None = None  # the same for all models


class Influence(NamedTuple):
    """A 1-D array of estimates, and one or two terms. No (row, estimate) is in both terms."""

    values: Floats
    terms: Sequence[InfluenceTerm] = ()  # none are needed without contrasts
    covariance_factor: Floats | float = 1  # scales the covariance of the two terms within a group


def compute_variances(
    influences: Sequence[Influence], model_targets: Sequence[Targets], contrasts: Floats
) -> Floats:
    """Return the variance of each contrast of each estimate, with shape (contrasts, estimates).

    Args:
        influences: One for each model. The values of their terms are overwritten.
        model_targets: One for each model. They share their rows and groups, and each gives zero
            weight to the rows that its model lacks.
        contrasts: The coefficients of linear combinations, with shape (contrasts, models).
    """
    estimate_count, targets = len(influences[0].values), model_targets[0]
    terms = _compute_contributions(influences, model_targets) if len(contrasts) else []
    variances = np.zeros((len(contrasts), estimate_count))
    for variance, contrast in zip(variances, contrasts, strict=True):
        combined = [_apply_contrast(contrast, model_terms) for model_terms in terms]
        for term in combined:
            variance += _compute_inner_products(term, term, estimate_count)
        if targets.group_indices is not None and len(combined) == 2:
            factor = sum(influence.covariance_factor for influence in influences) / len(influences)
            covariance = _compute_inner_products(combined[0], combined[1], estimate_count)
            variance += 2 * factor * covariance
    return np.maximum(variances, 0)


def compute_covariances(
    influences: Sequence[Influence], model_targets: Sequence[Targets]
) -> Floats:
    """Return the covariance matrix of the models' estimates: the Gram matrix of the contributions.

    `influences` and `model_targets` are as in `compute_variances`, with one estimate and one term.
    """
    (terms,) = _compute_contributions(influences, model_targets)
    contributions = np.array([term.values.ravel() for term in terms])
    return np.asarray(contributions @ contributions.T)


def compute_fold_variance_factor(fold_count: int) -> float:
    """Return the factor that corrects a variance for `fold_count` folds, which is 1 for one fold.

    The folds' models share most of their training rows, and each is trained on the others' test
    rows. Nadeau and Bengio (2003) correct that by the ratio of test to training rows.
    """
    return 1 + fold_count / (fold_count - 1) if fold_count > 1 else 1


def _compute_contributions(
    influences: Sequence[Influence], model_targets: Sequence[Targets]
) -> list[Sequence[InfluenceTerm]]:
    """Return each term of every model, weighted and summed by cluster, in a common layout."""
    for influence, targets in zip(influences, model_targets, strict=True):
        if targets.weights is not None:
            for values, rows, *_ in influence.terms:
                values *= targets.weights[rows]
    estimate_count, targets = len(influences[0].values), model_targets[0]
    terms = [*zip(*(influence.terms for influence in influences), strict=True)]
    if targets.group_indices is None:
        return [_align_rows(model_terms, len(targets), estimate_count) for model_terms in terms]
    all_terms = [term for model_terms in terms for term in model_terms]
    group_sums = iter(
        _compute_cluster_sums(all_terms, targets.group_indices, targets.group_count, estimate_count)
    )
    return [[next(group_sums) for _ in model_terms] for model_terms in terms]


def _align_rows(
    terms: Sequence[InfluenceTerm], row_count: int, estimate_count: int
) -> Sequence[InfluenceTerm]:
    """Give several models' `terms` the same layout. Terms on a slice or on runs have it already."""
    if len(terms) == 1 or isinstance(terms[0].rows, slice) or terms[0].run_lengths is not None:
        return terms
    return _compute_cluster_sums(terms, np.arange(row_count), row_count, estimate_count)


def _compute_cluster_sums(
    terms: Sequence[InfluenceTerm], cluster_indices: Ints, cluster_count: int, estimate_count: int
) -> list[InfluenceTerm]:
    """Sum each of `terms` by (estimate, cluster), in one layout for all of them."""

    def compute_keys(term: InfluenceTerm) -> Ints:
        indices = term.estimate_indices
        indices = np.arange(estimate_count)[:, None] if indices is None else indices
        offsets: Ints = np.intp(cluster_count) * indices
        offsets = offsets if term.run_lengths is None else repeat_runs(offsets, term.run_lengths)
        keys: Ints = offsets + cluster_indices[term.rows]
        return keys.ravel()

    keys = [*map(compute_keys, terms)]
    stops = np.cumsum([len(term_keys) for term_keys in keys])
    shape: tuple[int, ...]
    if estimate_count * cluster_count <= 4 * stops[-1] or not stops[-1]:
        shape, estimate_indices = (estimate_count, cluster_count), None
    else:  # a dense array would be mostly zeros, so only the keys that occur are numbered
        all_keys = np.concatenate(keys)
        ranks = rank_integers(all_keys)
        estimate_indices = np.empty(int(ranks.max()) + 1, np.intp)
        estimate_indices[ranks] = all_keys // cluster_count
        shape, keys = estimate_indices.shape, np.split(ranks, stops[:-1])
    term_sums = (
        np.bincount(term_keys, term.values.ravel(), np.prod(shape)).reshape(shape)
        for term_keys, term in zip(keys, terms, strict=True)
    )
    return [
        InfluenceTerm(sums.astype(float, copy=False), estimate_indices=estimate_indices)
        for sums in term_sums
    ]


def _apply_contrast(contrast: Floats, terms: Sequence[InfluenceTerm]) -> InfluenceTerm:
    if len(terms) == 1 and contrast[0] == 1:
        return terms[0]
    products = (
        coefficient * term.values
        for coefficient, term in zip(contrast, terms, strict=True)
        if coefficient
    )
    total = next(products)
    for product in products:
        total += product
    return terms[0]._replace(values=total)


def _compute_inner_products(
    first: InfluenceTerm, second: InfluenceTerm, estimate_count: int
) -> Floats:
    """Return, for each estimate, the inner product of two terms that have the same layout."""
    if first.estimate_indices is None:
        return np.asarray(np.vecdot(first.values, second.values))
    if first.run_lengths is None:
        products = first.values * second.values
    else:
        products = _compute_run_products(first.values, second.values, first.run_lengths)
    sums = np.bincount(first.estimate_indices.ravel(), products.ravel(), estimate_count)
    return sums.astype(float, copy=False)


def _compute_run_products(first: Floats, second: Floats, run_lengths: Ints) -> Floats:
    """Return the inner products of `first` and `second` over each run of their last axis."""
    if len(run_lengths) == 1:
        return np.asarray(np.vecdot(first, second))
    products, has_rows = np.zeros((len(first), len(run_lengths))), run_lengths > 0
    starts = run_lengths.cumsum() - run_lengths
    products[:, has_rows] = np.add.reduceat(first * second, starts[has_rows], axis=1)
    return products
