import numpy as np
import pytest

from rocwise.core.predictions import Categorical
from rocwise.io.labels import match_labels, merge_labels, normalize_label


@pytest.mark.parametrize(
    "variants",
    ["SAND|sand|\uff53and", "high.|high", "a\u200b|a", "1.0|1", "big cat|Big_cat", "a\u00a0b|a  b"],
)
def test_variants_have_one_normalized_label(variants):
    assert len({*map(normalize_label, variants.split("|"))}) == 1


@pytest.mark.parametrize("labels", ["A-|A|A+", "01|1|-1|1.", "1.5|1-5|1,5|15", "C|C#|C++", "<5|>5"])
def test_signs_and_digits_distinguish_labels(labels):
    assert len({*map(normalize_label, labels.split("|"))}) == len(labels.split("|"))


def test_merge_labels_keeps_the_most_frequent_variant_and_reports_visible_differences():
    column = Categorical(["SAND", "clay", "clay\u200b", "sand"], np.array([0, 3, 3, 1, 1, 2, -1]))
    merged, variant_groups = merge_labels(column)
    assert merged.categories == ["clay", "sand"]
    assert merged.codes.tolist() == [1, 1, 1, 0, 0, 0, -1]
    assert variant_groups == [["sand", "SAND"]]


def test_match_labels_replaces_only_a_unique_match():
    assert match_labels(["TRUE", "a", "A.", "x"], ["True", "a", "A"]) == ["True", "a", "A.", "x"]
