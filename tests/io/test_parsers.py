"""Conversion of Arrow arrays to NumPy arrays, numbers and id keys."""

import msgspec
import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from rocwise.core.predictions import IntegerIdentifiers
from rocwise.io.arrow import from_text, to_numpy
from rocwise.io.dates import DateFormat
from rocwise.io.ids import TextIdentifiers, compute_id_keys, to_id_array
from rocwise.io.numbers import NumberFormat


@given(st.lists(st.none() | st.booleans()), st.integers(0, 9))
def test_sliced_array_converts_with_its_nulls(flags, start):
    array = pa.array(flags, pa.bool_())[start:]
    assert to_numpy(array).tolist() == [bool(flag) for flag in flags[start:]]
    expected = [-1 if flag is None else flag for flag in flags[start:]]
    assert to_numpy(array.cast(pa.int8()), -1).tolist() == expected


@given(st.lists(st.floats(allow_nan=False), min_size=1), st.sampled_from(".,"))
def test_floats_round_trip_exactly(values, decimal_mark):
    text = from_text(f" {value!r}".replace(".", decimal_mark) for value in values)
    assert NumberFormat(decimal_mark).parse(text).values.tolist() == values


def test_thousands_separators_and_symbols_are_parsed():
    text = from_text(["1.234,5", "1 000", "€ 3,5", "−2", "NA", "1.5"])
    values, is_invalid = NumberFormat(",", has_thousands_mark=True).parse(text)
    assert values[:4].tolist() == [1234.5, 1000, 3.5, -2]
    assert np.isnan(values[4:]).all()
    assert is_invalid.tolist() == [False] * 5 + [True]


@pytest.mark.parametrize(
    ("value_format", "expected"),
    [
        (NumberFormat(",", True), {"mark": ",", "thousands": True}),
        (DateFormat("day-first", 1950), {"order": "day-first", "first_year": 1950}),
    ],
)
def test_stored_field_names_are_the_released_ones(value_format, expected):
    assert msgspec.to_builtins(value_format) == expected


@given(st.lists(st.text("ab01é", min_size=1, max_size=20), min_size=2, unique=True))
def test_id_key_is_independent_of_other_ids(ids):
    keys = compute_id_keys(from_text(ids)).tolist()
    assert keys == [compute_id_keys(from_text([row_id]))[0] for row_id in ids]
    assert len(set(keys)) == len(ids)


def test_id_array_keeps_the_storage_type():
    rows = np.array([2, 0])
    assert to_id_array(IntegerIdentifiers(np.array([7, 8, 9])), rows).to_pylist() == [9, 7]
    identifiers = TextIdentifiers.from_values(["07", "b", "9"], "ids")
    assert to_id_array(identifiers, rows).to_pylist() == ["9", "07"]
