"""Matching of classes to score columns by name."""

import numpy as np
import pytest

from rocwise import InputError
from rocwise.io.column_matching import CandidateColumns, ErrorHints, match_columns


def format_match(labels, columns, prefix=None, text_columns=(), values=None):
    def read_head(name):
        return None if name in text_columns else np.array((values or {}).get(name, [7.0, 8.0]))

    if not values:  # a class without rows seldom has the highest score
        values = {".pred_c": [1.0, 1.0]}
    candidates = CandidateColumns(columns.split(), read_head, np.array([0, 1]))
    match = match_columns(labels.split(), candidates, prefix, ErrorHints("--prefix", "--classes"))
    return " ".join(f"{name}={column}" for name, column in zip(*match[:2], strict=True))


@pytest.mark.parametrize(
    ("labels", "columns", "expected"),
    [
        ("a b", "b x a", "b=b a=a"),
        ("a b", ".pred_class .pred_a .pred_b .pred_c", "a=.pred_a b=.pred_b c=.pred_c"),
        ("0 1", "predict p0 p1 p2", "0=p0 1=p1 2=p2"),
        ("0 1", "p0 p1 p10 p11", "0=p0 1=p1 10=p10 11=p11"),
        ("1 2", "prob_1.0 prob_2.0", "1=prob_1.0 2=prob_2.0"),
        ("01 1", "1 01", "1=1 01=01"),
        ("True False", "P_TRUE p_false", "True=P_TRUE False=p_false"),
        ("cat bobcat", "s_bobcat s_cat", "bobcat=s_bobcat cat=s_cat"),
        ("a-1 b-1", "a.1 b.1", "a-1=a.1 b-1=b.1"),
        ("a b", "b_prob a_prob", "b=b_prob a=a_prob"),
        ("a b", "P(a) P(b)", "a=P(a) b=P(b)"),
        ("a b", "p_a_std p_b_std p_a p_b", "a=p_a b=p_b"),
        ("-1 1", "p_-1 p_1", "-1=p_-1 1=p_1"),
    ],
)
def test_naming_conventions_match_expected_columns(labels, columns, expected):
    assert format_match(labels, columns, text_columns=[".pred_class"]) == expected


def test_unprefixed_column_is_class_only_if_it_completes_sum():
    values = {"a": [0.5, 0.2], "b": [0.3, 0.7], "c": [0.2, 0.1], "confidence": [0.5, 0.7]}
    assert format_match("a b", "a b confidence c", values=values) == "a=a b=b c=c"
    assert format_match("a b", "a b confidence", values=values) == "a=a b=b"


def test_two_sets_of_columns_require_prefix():
    with pytest.raises(InputError, match="--prefix"):
        format_match("a b", "score_a score_b p_a p_b")
    assert format_match("a b", "score_a score_b p_a p_b", prefix="p_") == "a=p_a b=p_b"


def test_columns_are_never_matched_by_position():
    with pytest.raises(InputError, match='"3" has no score column'):
        format_match("1 2 3", "p0 p1 p2")


def test_summary_column_with_prefix_is_not_class():
    values = {"p_a": [0.6, 0.2], "p_b": [0.4, 0.8], "p_max": [0.6, 0.8], "p_a_std": [0.1, 0.1]}
    values |= {"p_c": [0.0, 0.0], "p_spread": [0.2, 0.6]}
    assert (
        format_match("a b", "p_max p_a p_a_std p_b p_c p_spread", values=values)
        == "a=p_a b=p_b c=p_c"
    )
