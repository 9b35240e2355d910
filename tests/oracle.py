"""Brute-force reference implementations, and random inputs for them. It does not import rocwise."""

from itertools import product
from typing import NamedTuple

import numpy as np
from hypothesis import strategies as st


class Case(NamedTuple):
    labels: np.ndarray
    scores: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray | None

    @property
    def class_count(self):
        return self.scores.shape[1]

    @property
    def row_weights(self):
        return np.ones(len(self.labels)) if self.weights is None else self.weights

    @property
    def cluster_indices(self):
        return np.arange(len(self.labels)) if self.groups is None else self.groups

    def list_pairs(self):
        """Return every (positive, negative) class. A class against itself means one-vs-rest."""
        return list(product(range(self.class_count), repeat=2))

    def get_masks(self, positive, negative):
        """Return the masks of the positive and the negative rows of `positive` vs `negative`."""
        is_positive = self.labels == positive
        return is_positive, ~is_positive if positive == negative else self.labels == negative

    def select_pair(self, positive, negative):
        """Return the binary labels, scores and weights of `positive` vs `negative`."""
        is_positive, is_negative = self.get_masks(positive, negative)
        rows = (is_positive | is_negative) & (self.row_weights > 0)
        return is_positive[rows], self.scores[rows, positive], self.row_weights[rows]

    def select_rows(self, rows):
        """Return the case with only `rows`."""
        return Case(*(None if array is None else array[rows] for array in self))


@st.composite
def generate_cases(draw, is_weighted=None, allow_groups=False):
    """Draw few rows with many ties. Every class has at least two rows with weight, in two groups.

    `is_weighted` is drawn if it is None. With `allow_groups`, half of the cases have groups.
    """
    rng = np.random.default_rng(draw(st.integers(0, 2**32 - 1)))
    class_count, extra_count = draw(st.integers(2, 5)), draw(st.integers(0, 40))
    labels = np.append(np.tile(range(class_count), 2), rng.integers(0, class_count, extra_count))
    scores = rng.normal(size=(len(labels), class_count)) + np.eye(class_count)[labels]
    scores = np.round(scores * draw(st.sampled_from([0.5, 2, 1e9])))
    weights = groups = None
    if draw(st.booleans()) if is_weighted is None else is_weighted:
        weights = np.append(
            rng.uniform(0.1, 3, 2 * class_count), rng.choice([0, 0.3, 1, 2.5], extra_count)
        )
    if allow_groups and draw(st.booleans()):
        groups = np.append(np.repeat([0, 1], class_count), rng.integers(0, 8, extra_count))
    return Case(labels, scores, weights, groups).select_rows(rng.permutation(len(labels)))


def generate_softmax_scores(row_count, class_count, seed=0, signal=1.5):
    """Return balanced labels and probabilities, of shape (`row_count`, `class_count`).

    The logits are standard normal from `seed`, plus `signal` for the true class.
    """
    rng = np.random.default_rng(seed)
    labels = np.resize(np.arange(class_count), row_count)
    logits = rng.normal(size=(row_count, class_count)) + signal * np.eye(class_count)[labels]
    scores = np.exp(logits)
    return labels, scores / scores.sum(axis=1, keepdims=True)


def compute_concordance(positives, negatives):
    """Return 1, 0.5 or 0 for each pair of the scores `positives` and `negatives`."""
    return (positives[:, None] > negatives) + (positives[:, None] == negatives) / 2


def compute_auc(is_positive, scores, weights=None):
    """Return the AUC of `scores` for `is_positive`, over all pairs with their `weights`."""
    weights = np.ones(len(is_positive)) if weights is None else weights
    pair_weights = np.outer(weights[is_positive], weights[~is_positive])
    concordance = compute_concordance(scores[is_positive], scores[~is_positive])
    return (concordance * pair_weights).sum() / pair_weights.sum()


def compute_contributions(case, positive, negative):
    """Return each row's contribution to the AUC of `positive` vs `negative` in `case`."""
    masks, weights = case.get_masks(positive, negative), case.row_weights
    concordance = compute_concordance(*(case.scores[mask, positive] for mask in masks))
    fractions = [weights[mask] / weights[mask].sum() for mask in masks]
    auc, contributions = fractions[0] @ concordance @ fractions[1], np.zeros(len(weights))
    placements = concordance @ fractions[1], fractions[0] @ concordance
    for mask, fraction, placement in zip(masks, fractions, placements, strict=True):
        count = len(set(case.cluster_indices[mask & (weights > 0)]))
        contributions[mask] = (placement - auc) * fraction * np.sqrt(count / (count - 1))
    return contributions


def compute_obuchowski_se(case, positive, negative, base=None):
    """Return the SE of `positive` vs `negative` in `case`, or of its difference from `base`.

    This is the formula of Obuchowski (1997). The contributions have the m / (m - 1) of their own
    class, whereas the covariance of the two classes needs that of all groups in the pair.
    """
    groups, masks = case.cluster_indices, case.get_masks(positive, negative)
    contributions = compute_contributions(case, positive, negative)
    if base is not None:
        contributions -= compute_contributions(base, positive, negative)
    first, second = (np.bincount(groups, contributions * mask) for mask in masks)

    def compute_correction(model):
        i10, i01, i = (
            len(set(groups[mask & (model.row_weights > 0)]))
            for mask in (*masks, masks[0] | masks[1])
        )
        return i / (i - 1) / np.sqrt(i10 / (i10 - 1) * i01 / (i01 - 1))

    correction = (compute_correction(case) + compute_correction(base or case)) / 2
    return np.sqrt(max(first @ first + second @ second + 2 * correction * first @ second, 0))


def compute_se(contributions, groups=None):
    """Return the norm of `contributions`, after summing them within `groups`."""
    sums = contributions if groups is None else np.bincount(groups, contributions)
    return np.sqrt((sums**2).sum())
