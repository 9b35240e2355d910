"""The standard errors of AUCs, against contributions computed from the full matrix of pairs."""

import numpy as np
import oracle
import pytest
from chunking import use_small_chunks
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

import rocwise

CASES = oracle.generate_cases(allow_groups=True)


def evaluate_case(case, ids=None):
    return rocwise.evaluate(
        case.labels, case.scores, weights=case.weights, groups=case.groups, ids=ids, scale="raw"
    )


def get_entry(result, positive, negative):
    if positive == negative:
        return result.ovr.iloc[positive]
    return result.ovo.loc[str(positive), str(negative)]


def compute_macro_contributions(case, is_one_vs_one):
    pairs = [(a, b) for a, b in case.list_pairs() if (a != b) == is_one_vs_one]
    return np.mean([oracle.compute_contributions(case, *pair) for pair in pairs], axis=0)


@given(CASES, st.booleans())
def test_se_is_the_norm_of_the_contributions(case, is_chunked):
    with use_small_chunks(is_chunked):
        result = evaluate_case(case)
    for pair in case.list_pairs():
        entry = get_entry(result, *pair)
        assert entry.se**2 == approx(oracle.compute_obuchowski_se(case, *pair) ** 2, abs=1e-14)
        assert entry.auc == approx(oracle.compute_auc(*case.select_pair(*pair)), abs=1e-13)
    for name, is_one_vs_one in (("ovr_macro", False), ("ovo_macro", True)):
        expected = oracle.compute_se(compute_macro_contributions(case, is_one_vs_one), case.groups)
        assert result.averages.se[name] == approx(expected, abs=1e-12)


@given(CASES, st.integers(0, 99), st.booleans())
def test_difference_subtracts_contributions_by_id(case, seed, is_chunked):
    rng = np.random.default_rng(seed)
    models = case, case._replace(scores=case.scores + rng.integers(-1, 2, case.scores.shape))
    is_required = np.zeros(len(case.labels), bool)  # two rows of each class, in different groups
    for class_index in range(case.class_count):
        rows = np.flatnonzero((case.labels == class_index) & (case.row_weights > 0))
        is_required[rows[np.unique(case.cluster_indices[rows], return_index=True)[1][:2]]] = True
    masks = [is_required | (rng.random(len(is_required)) < 0.7) for _ in models]

    evaluations = []
    for model, mask in zip(models, masks, strict=True):
        rows = rng.permutation(np.flatnonzero(mask))
        evaluations.append(evaluate_case(model.select_rows(rows), rows))
    with use_small_chunks(is_chunked):
        result = rocwise.compare(*evaluations)

    base, new = (
        model._replace(weights=model.row_weights * mask)
        for model, mask in zip(models, masks, strict=True)
    )
    assert result.shared_rows == np.count_nonzero(base.weights * new.weights)
    base_totals, new_totals = (np.bincount(case.labels, model.weights) for model in (base, new))
    new = new._replace(weights=new.weights * (base_totals / new_totals)[case.labels])
    for pair in case.list_pairs():
        base_auc, new_auc = (oracle.compute_auc(*model.select_pair(*pair)) for model in (base, new))
        assert get_entry(result, *pair)["diff"] == approx(new_auc - base_auc, abs=1e-12)
        if (expected := oracle.compute_obuchowski_se(new, *pair, base)) > 1e-6:
            assert get_entry(result, *pair).se == approx(expected, abs=1e-9)
    difference = compute_macro_contributions(new, True) - compute_macro_contributions(base, True)
    if (expected := oracle.compute_se(difference, case.groups)) > 1e-6:
        assert result.averages.se["ovo_macro"] == approx(expected, abs=1e-9)


@pytest.mark.parametrize("is_weighted", [False, True])
def test_se_of_every_average_matches_the_jackknife(is_weighted):
    labels, scores = oracle.generate_softmax_scores(300, 4, signal=2)
    labels[:90] = 0  # classes of unequal size and unequal AUC
    weights = np.random.default_rng(0).uniform(0.5, 2, 300) if is_weighted else np.ones(300)
    scores = scores.round(2)
    result = rocwise.evaluate(labels, scores, weights=weights).averages

    def compute_averages(rows):
        arguments = labels[rows], scores[rows]
        return [
            rocwise.roc_auc_score(*arguments, multi_class=m, average=a, sample_weight=weights[rows])
            for m, a in (name.split("_") for name in result.index)
        ]

    assert result.auc.tolist() == approx(compute_averages(slice(None)), abs=1e-13)
    replicates = np.array([compute_averages(np.arange(300) != row) for row in range(300)])
    assert result.se.to_numpy() == approx(np.sqrt(299 * replicates.var(axis=0)), rel=0.02)


@given(oracle.generate_cases(is_weighted=True, allow_groups=True))
def test_results_ignore_the_scale_of_weights_and_rows_with_zero_weight(case):
    subset = case.select_rows(case.weights > 0)
    results = evaluate_case(case), evaluate_case(subset._replace(weights=subset.weights * 1000))
    for name in ("ovr", "ovo", "averages"):
        first, second = (getattr(result, name)[["auc", "se", "low", "high"]] for result in results)
        assert first.to_numpy() == approx(second.to_numpy(), abs=1e-7)


@given(CASES)
def test_intervals_contain_the_auc_and_have_nonzero_width(case):
    result = evaluate_case(case)
    for frame in (result.ovr, result.ovo, result.averages):
        assert (frame.low >= 0).all() and (frame.high <= 1).all()
        assert (frame.low <= frame.auc).all() and (frame.auc <= frame.high).all()
        assert (frame.high - frame.low > 1e-4).all()


def test_perfect_auc_has_newcombes_interval():
    entry = rocwise.evaluate(np.repeat([0, 1], 20), np.arange(40)).ovr.iloc[1]
    assert (entry.auc, entry.se, entry.high) == (1, 0, 1)
    assert entry.low == approx(0.899, abs=5e-4)


def test_duplicate_rows_within_a_group_do_not_reduce_the_se():
    labels, scores = oracle.generate_softmax_scores(90, 3)
    rows = np.repeat(np.arange(90), 4)
    actual = rocwise.evaluate(labels[rows], scores[rows], groups=rows).averages.se
    assert actual.tolist() == approx(rocwise.evaluate(labels, scores).averages.se.tolist())


@given(CASES, st.booleans())
def test_micro_average_pools_every_pair_of_scores(case, is_chunked):
    is_true_class, row_count = case.labels[:, None] == np.arange(case.class_count), len(case.labels)
    concordance = oracle.compute_concordance(
        case.scores[is_true_class], case.scores[~is_true_class]
    )
    concordance = concordance.reshape(row_count, row_count, -1).mean(axis=2)
    fractions = case.row_weights / case.row_weights.sum()
    auc = fractions @ concordance @ fractions
    count = len(set(case.cluster_indices[case.row_weights > 0]))
    contributions = (concordance @ fractions + fractions @ concordance - 2 * auc) * fractions
    with use_small_chunks(is_chunked):
        micro = evaluate_case(case).averages.loc["ovr_micro"]
    assert micro.auc == approx(auc, abs=1e-13)
    expected = oracle.compute_se(contributions, case.groups) * np.sqrt(count / (count - 1))
    assert micro.se == approx(expected, abs=1e-12)


@given(CASES, st.booleans())
def test_disjoint_rows_are_independent_unless_they_share_a_group(case, has_same_groups):
    rows = np.arange(len(case.labels))
    other = case._replace(scores=case.scores + np.sin(rows)[:, None])
    if case.groups is not None and not has_same_groups:
        other = other._replace(groups=case.groups + 100)
    result = rocwise.compare(evaluate_case(case, rows), evaluate_case(other, rows + 1000))
    groups = None if case.groups is None else np.append(case.groups, other.groups)
    labels, scores = (np.concatenate(arrays) for arrays in zip(case[:2], other[:2], strict=True))
    base, new = (
        oracle.Case(labels, scores, np.kron(indicator, case.row_weights), groups)
        for indicator in ([1, 0], [0, 1])
    )
    for pair in case.list_pairs():
        if (expected := oracle.compute_obuchowski_se(new, *pair, base)) > 1e-6:
            assert get_entry(result, *pair).se == approx(expected, abs=1e-9)
