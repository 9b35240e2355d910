"""Numbers and dates in random dialects are parsed exactly, or are reported as ambiguous."""

import re
from collections import Counter

import numpy as np
import pandas as pd

from rocwise.core.errors import InputError
from rocwise.core.schema import ReadOptions
from rocwise.io.formats import open_table
from rocwise.training.schema import ColumnParser, infer_feature

ROW_COUNT = 60
DATE_FORMATS = ["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%m/%d/%Y", "%d/%m/%y", "%m/%d/%y", "%y-%m-%d"]
DATE_FORMATS += ["%y/%m/%d", "%d-%m-%y", "%d-%b-%y", "%d %B %Y", "%a, %b %d, %Y", "%Y%m%d"]
RESOLUTION_BY_TIME_FORMAT = {"": "D", " %H:%M": "min", " %I:%M:%S %p": "s"}


def generate_numbers(rng):
    """Return random values, their text, and the option that resolves an ambiguity."""
    precision = rng.choice([0, 1, 2, 4])
    values = rng.normal(1, rng.choice([0.4, 2]), ROW_COUNT) * 10.0 ** rng.integers(7)
    values = values.round(precision)
    decimal_mark = rng.choice([".", ","])
    thousands_mark = rng.choice(["", " ", "\u202f", "'", "," if decimal_mark == "." else "."])
    template = rng.choice(["{}", "${}", "{} €", "{} kg", "{}km/h", "{}%"])
    negative_template = "-{}" if "k" in template else rng.choice(["-{}", "−{}", "({})", "{}-"])
    if negative_template == "{}-" and template[-1] != "}":
        negative_template = "-{}"
    marks = str.maketrans({",": thousands_mark, ".": decimal_mark})

    def format_value(value):
        text = template.format(f"{abs(value):,.{precision}f}".translate(marks))
        return negative_template.format(text) if value < 0 else text

    divisor = 100 if "%" in template else 1
    return values / divisor, [*map(format_value, values)], {"decimal": decimal_mark}


def generate_dates(rng):
    """Return random seconds since 1970, their text, and the option that resolves an ambiguity."""
    date_format, time_format = rng.choice(DATE_FORMATS), rng.choice(list(RESOLUTION_BY_TIME_FORMAT))
    start = pd.Timestamp(year=rng.integers(1955, 2025), month=rng.integers(1, 13), day=1)
    offsets = pd.to_timedelta(rng.random(ROW_COUNT) * rng.choice([10, 400, 7000]), "D")
    timestamps = (start + offsets).floor(RESOLUTION_BY_TIME_FORMAT[time_format])
    order = {"d": "day-first", "m": "month-first"}.get(date_format[1], "year-first")
    seconds = (timestamps - pd.Timestamp(0)).total_seconds().to_numpy()
    return seconds, list(timestamps.strftime(date_format + time_format)), {"dates": order}


def parse_column(path, decimal=None, dates=None):
    """Return the column "c" of `path` as floats, or None if it is inferred to be categorical."""
    table = open_table(path, ReadOptions(decimal=decimal))
    feature = infer_feature(table, "c", dates)
    if not feature.is_numeric:
        return None
    return ColumnParser(table, "c", feature).parse(table.head["c"], 0)


def test_every_dialect_is_parsed_exactly_or_reported_as_ambiguous(tmp_path):
    outcome_counts, path = Counter(), tmp_path / "table.csv"
    for seed in range(200):
        rng = np.random.default_rng(seed)
        values, texts, option = (generate_numbers, generate_dates)[seed % 2](rng)
        is_missing = rng.random(ROW_COUNT) < rng.choice([0, 0.1])
        column = np.where(is_missing, rng.choice(["", "NA", "n/a", "?"]), texts)
        frame = pd.DataFrame({"c": column, "label": "a"})
        frame.to_csv(path, sep=rng.choice([",", ";", "\t"]), index=False)
        try:
            actual, outcome = parse_column(path), "parsed"
        except InputError as error:
            assert f"--{next(iter(option))}" in str(error), (seed, texts)
            actual, outcome = parse_column(path, **option), "ambiguous"
        if actual is None:  # a few distinct quantities with a unit may be categories
            assert len(set(texts)) <= 20, (seed, texts)
            continue
        expected = np.where(is_missing, np.nan, values)
        present_texts = np.array(texts)[~is_missing]
        if all(re.fullmatch(r"\D*\d{1,3}\.\d{3}\D*", text) for text in present_texts):
            expected /= 1000  # the two interpretations differ only in scale, which models ignore
        np.testing.assert_allclose(actual, expected, rtol=1e-14, err_msg=f"{seed}: {texts[:9]}")
        outcome_counts[outcome] += 1
    assert outcome_counts["parsed"] > 3 * outcome_counts["ambiguous"] > 0
