"""The make_data stage: column types, labels, ids and errors."""

from datetime import UTC, datetime
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx

from rocwise.core import limits, paths
from rocwise.core.diagnostics import create_note, create_warning
from rocwise.core.errors import InputError
from rocwise.io.dates import DateFormat
from rocwise.training.dataset import Dataset, read_split_assignment
from rocwise.training.predict import predict_table
from rocwise.training.selection import is_sequential

DAYS = pd.date_range("2023-12-20", periods=60)


def replace_value(frame, column, row, value):
    frame = frame.astype({column: object})
    frame.loc[row, column] = value
    return frame


def test_every_feature_kind_is_inferred(project, make_table):
    table = make_table(
        60,
        soil=["None", "clay", "sand"] * 20,
        wet=["TRUE", "false", ""] * 20,
        planted=DAYS.strftime("%d/%m/%Y"),
        price=["$1,200.50", "$3.25", "NA"] * 20,
        code=[1, 2, 3] * 20,
        late=[""] * 58 + ["1.5", "2.5"],
    )
    project.run(table, data={"categorical": ["code"]})
    assert project.feature_kinds == {
        **dict.fromkeys(["x1", "x2", "price", "late"], "number"),
        "soil": "category",
        "code": "category",
        "wet": "flag",
        "planted": "date",
    }
    assert list(project.dataset.planted) == list(DAYS)
    assert project.dataset.price[0] == 1200.5
    assert project.model.vocabularies[0] == ("", "None", "clay", "sand")


def test_parquet_and_csv_give_equal_predictions(project, make_table):
    table = make_table(
        60,
        soil=pd.Categorical(["a", "b", None] * 20),
        wet=[True, False] * 30,
        planted=DAYS.tz_localize("Europe/Paris"),
        count=pd.array([1, 5, None, 2] * 15, "Int16"),
    )
    expected = project.run(table).predictions.drop(columns="line")
    table.assign(pixels=[[1, 2]] * 60).set_axis(np.arange(60)[::-1] ** 2).to_parquet("t.parquet")
    pd.testing.assert_frame_equal(project.run(Path("t.parquet").absolute()).predictions, expected)
    assert '(lists or bytes): "pixels"' in project.messages
    assert '(a saved index): "__index_level_0__"' in project.messages


def test_every_parquet_type_scores_as_in_training(project, make_table):
    integers = np.arange(60) * 7 % 11
    data_types = [
        pa.uint64(),
        pa.float16(),
        pa.duration("ms"),
        pa.timestamp("s", "UTC"),
        pa.bool_(),
        pa.large_string(),
        pa.time64("us"),
    ]
    table = pa.Table.from_pandas(make_table(60))
    columns = [pa.array(integers).cast(data_type) for data_type in data_types]
    columns += [
        pa.array(integers, pa.int32()).cast(data_type)
        for data_type in (pa.date32(), pa.decimal128(12))
    ]
    for index, values in enumerate(
        [*columns, pa.array(integers).dictionary_encode(), pa.nulls(60)]
    ):
        table = table.append_column(f"c{index}", values)
    pq.write_table(table, path := Path("types.parquet").absolute(), row_group_size=7)
    project.run(path)
    assert len(project.feature_kinds) == 2 + len(columns) + 1
    predict_table(path, Path("out.parquet"), paths.MODEL, project.config)
    scored = pd.read_parquet("out.parquet").loc[project.predictions.id]
    assert scored[["birch", "cedar", "maple"]].to_numpy() == approx(project.scores, abs=1e-12)


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("x1", "12 kg", 'line 19: the column "x1" has "12 kg", which is not a number'),
        ("x1", "inf", 'line 19: the column "x1" has "inf"'),
        ("day", "2024-02-30", 'line 19: the column "day" has "2024-02-30", which is not a date'),
        ("w", "-1", "line 19: the weight"),
        ("key", "k3", 'line 19: the id "k3" is a duplicate of that in line 5'),
        ("key", "", r"line 19: the id .* is empty"),
        ("plot", "", r"line 19: the group .* is empty"),
        ("label", "Birch", "line 19: .* letter case .* data.case"),
    ],
)
def test_invalid_value_error_includes_its_line(project, make_table, column, value, message):
    table = make_table(
        60, day=DAYS.astype(str), w=1, key=[f"k{n}" for n in range(60)], plot=range(60)
    )
    table = replace_value(replace_value(table, "label", 1, ""), column, 17, value)
    with pytest.raises(InputError, match=message):
        project.run(table, data={"weight": "w", "id": "key", "group": "plot"})
    assert not list(Path("data").glob("*"))


def test_ambiguous_numbers_require_data_decimal(project, make_table):
    table = make_table(60, n=[f"1,{n:03}" for n in range(30)] * 2)
    with pytest.raises(InputError, match=r"ambiguous.*data\.decimal"):
        project.run(table)
    assert project.run(table, "make_data", data={"decimal": "."}).dataset.n[1] == 1001


def test_ambiguous_dates_require_data_dates(project, make_table):
    table = make_table(60, day=["01/02/2024", "03/04/2024"] * 30)
    with pytest.raises(InputError, match=r'line 2: .*"01/02/2024".*data\.dates'):
        project.run(table)
    for order, day in {"day-first": "2024-02-01", "month-first": "2024-01-02"}.items():
        project.run(table, "make_data", data={"dates": order})
        assert project.dataset.day[0] == pd.Timestamp(day)


@given(
    st.datetimes(datetime(1970, 1, 1), datetime(2068, 1, 1)),
    st.sampled_from(["%Y-%m-%d", "%Y/%m/%d", "%d.%m.%Y", "%d/%m/%y", "%d-%b-%y", "%A, %B %d, %Y"]),
    st.sampled_from(["", " %H:%M", " %I:%M:%S %p", " %H:%M:%S.%f", " %H:%M:%S+05:30"]),
)
def test_date_format_matches_strptime(timestamp, date_format, time_format):
    text = timestamp.strftime(date_format + time_format)
    parsed = datetime.strptime(text, date_format + time_format.replace("+05:30", "%z"))
    expected = parsed.replace(tzinfo=parsed.tzinfo or UTC).timestamp()
    assert DateFormat("day-first").parse(pa.array([text])).values == approx(
        [expected], abs=1e-5, rel=0
    )


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["oak"] * 60, 'only the class "oak"'),
        ([""] * 60, "is empty"),
        (np.arange(60) % 30 / 7, "looks continuous"),
        (np.arange(60) * 37, "looks continuous"),
    ],
)
def test_constant_empty_or_continuous_labels_are_rejected(project, make_table, labels, message):
    with pytest.raises(InputError, match=message):
        project.run(make_table(60).assign(label=labels))


def test_labels_are_text_and_follow_data_case(project, make_table):
    table = make_table(60).assign(label=["NA", "01", "1", "oak", "oak", "Oak"] * 10)
    project.run(table, data={"case": "keep", "keep": "label"})
    assert set(project.model.class_names) == set(table.label)
    project.run(table, data={"case": "merge", "missing": "NA"})
    assert set(project.model.class_names) == {"01", "1", "oak"}


def test_generated_ids_count_unlabelled_rows(project, make_table):
    table = replace_value(replace_value(make_table(60), "label", [0, 5], ""), "x1", 5, "junk")
    assert list(project.run(table).dataset.id) == [n for n in range(60) if n not in (0, 5)]
    assert "2 rows with no label" in project.messages


def test_dropped_column_is_unparsed_and_usable_as_slice(project, make_table):
    project.run(
        make_table(60, size=["1", "2", "3+"] * 20), data={"drop": "SIZE"}, report={"by": "size"}
    )
    assert list(project.feature_kinds) == ["x1", "x2"]
    assert set(project.predictions["size"]) == {"1", "2", "3+"}


def test_reserved_names_are_valid_column_and_class_names(project, make_table):
    names = ["id", "label", "weight", "group", "fold", "part"]
    rng = np.random.default_rng(1)
    table = make_table().rename(columns={"label": "kind"}).assign(kind=names * 40, w=1.5)
    table = table.assign(**{name: rng.integers(3, size=240) for name in names})
    settings = {"data": {"label": "kind", "weight": "w"}, "split": {"folds": 3}}
    project.run(table, report={"by": names}, **settings)
    assert set(project.feature_kinds) == {"x1", "x2", *names}
    predictions = project.predictions
    assert list(predictions.id) == list(range(240))
    assert list(predictions.label) == list(table.kind)
    assert list(predictions.slice_id.astype(int)) == list(table.id)
    assert set(predictions.split_fold) == {1, 2, 3}
    assert list(project.labels.is_fold) == list(table.kind == "fold")
    assert {"id", "label", "predicted", "score_id"} < set(project.score_table(table))


def test_category_count_above_limit_is_rejected(project, make_table, monkeypatch):
    monkeypatch.setattr(limits, "MAX_CATEGORY_COUNT", 50)
    with pytest.raises(InputError, match='"word" has the most'):
        project.run(make_table(word=[f"w{n % 80}" for n in range(240)]))


def test_table_without_features_is_rejected(project, make_table):
    with pytest.raises(InputError, match=r'no feature column.*"x2"'):
        project.run(make_table(x2=7), data={"drop": ["x1"]})


def test_create_dataset_never_overwrites_its_input(project, make_table):
    Path("data").mkdir()
    make_table().to_parquet("data/dataset.parquet")
    with pytest.raises(InputError, match="would overwrite"):
        project.run(Path("data/dataset.parquet").absolute())


@pytest.mark.parametrize("row_count", [60, 300, 20_000])
def test_is_sequential_distinguishes_sequence_numbers_from_measurements(row_count):
    for seed in range(20):
        rng = np.random.default_rng(seed)
        serial = 1000.0 + np.arange(row_count)
        thinned = 1.0 * rng.choice(int(1.4 * row_count), row_count, replace=False)
        repeated = np.tile(serial[: row_count // 2], 2)
        for sequence in (serial, 10 * serial[::-1], rng.permutation(serial), thinned, repeated):
            assert is_sequential(sequence)
        for spread in (3, row_count / 4, row_count, 10 * row_count, 1e9):
            for measured in (rng.normal(0, spread, row_count), rng.uniform(0, spread, row_count)):
                assert not is_sequential(measured.round())
                assert not is_sequential(np.sort(measured.round()))


def test_stages_return_their_stored_diagnostics_and_print_nothing(project, make_table, capfd):
    table = make_table(soil=["clay", "sand", None] * 80, site="north")
    project.run(replace_value(table, "label", 0, ""), "split_labels", split={"test_size": 0})
    assert project.diagnostics == (
        create_note("unlabelled_dataset_rows", row_count=1),
        create_note("excluded_columns", reason="constant", columns=["site"]),
        create_note("missing_values", counts={"soil": 80}),
        create_note("category_columns", columns=["soil"]),
        create_warning("evaluated_on_training_rows"),
    )
    dataset = Dataset(paths.DATASET)
    assignment = read_split_assignment(paths.LABELS, dataset)
    assert dataset.diagnostics + assignment.diagnostics == project.diagnostics
    assert capfd.readouterr() == ("", "")
