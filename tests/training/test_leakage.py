"""Target leakage detection, on arrays."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from rocwise.training.fit import detect_target_leakage


@given(st.integers(0, 2**32 - 1))
def test_leaking_features_are_distinguished_from_predictive_features(seed):
    rng = np.random.default_rng(seed)
    labels = rng.integers(3, size=300)
    errors = rng.normal(size=300)
    subclasses = rng.permutation(30)[labels * 10 + rng.integers(10, size=300)]
    leaking = np.array([labels, labels + errors / 20, subclasses])
    valid = np.array([errors, labels + errors / 2, labels == 0, np.zeros(300), np.arange(300) // 2])
    assert detect_target_leakage(leaking, labels, is_ordinal=True).all()
    assert not detect_target_leakage(valid, labels, is_ordinal=True).any()
    categories = np.array([subclasses, np.arange(300)])
    assert list(detect_target_leakage(categories, labels, is_ordinal=False)) == [True, False]
