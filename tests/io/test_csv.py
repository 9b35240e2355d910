"""A CSV file in any dialect gives the clean file's result, or an error that names the cause."""

import csv
import gzip
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow.csv
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

import rocwise
from rocwise.core import limits
from rocwise.core.schema import ReadOptions
from rocwise.io.loading import load_predictions

CLEAN_PATH = Path(__file__).parents[1] / "cases/predictions/baseline.csv"
CLEAN = CLEAN_PATH.read_text()
HEADER, BODY = CLEAN.split("\n", 1)
LINES = CLEAN.splitlines()
ROWS = [line.split(",") for line in LINES]


@pytest.fixture
def evaluate_content(run_command):
    def evaluate_file(content, *arguments, name="scores.csv"):
        Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
        return run_command("evaluate", name, "--json", *arguments)

    return evaluate_file


@pytest.fixture
def expected(evaluate_content):
    return evaluate_content(CLEAN, name="clean.csv").json


VARIANTS = {
    "tabs": CLEAN.replace(",", "\t"),
    "semicolons and decimal commas": CLEAN.replace(",", ";").replace(".", ","),
    "quoted decimal commas": "\n".join(
        ",".join(f'"{cell.replace(".", ",")}"' for cell in row) for row in ROWS
    ),
    "CR line endings": CLEAN.replace("\n", "\r"),
    "title": 'Test run, "label" check\n\nExported 2024-03-01,,,\n' + CLEAN,
    "title with a byte-order mark": "\ufeffsep=,\r\n" + CLEAN.replace("\n", "\r\n"),
    "empty rows": f"\n{HEADER}\n,,,\n  \n{BODY}\n\n, ,,\n",
    "spaces": CLEAN.replace(",", " , ").replace("\n", " \n"),
    "upper-case header": f"{HEADER.upper()}\n{BODY}",
    "empty columns": CLEAN.replace("\n", ",,\n"),
    "percentages": "\n".join(
        [HEADER, *(",".join([r[0], *(f"{100 * float(c):.0f}%" for c in r[1:])]) for r in ROWS[1:])]
    ),
    "multiline cell": CLEAN.replace("\n", ',"a\nb"\n'),
}


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_variant_matches_canonical_file(evaluate_content, expected, text):
    assert evaluate_content(text).json == expected


def test_gzip_and_utf16_give_the_clean_result(evaluate_content, expected):
    assert evaluate_content(gzip.compress(CLEAN.encode()), name="SCORES.CSV.GZ").json == expected
    assert "--encoding" in evaluate_content(CLEAN.encode("utf-16")).stderr
    assert evaluate_content(CLEAN.encode("utf-16"), "--encoding", "utf-16").json == expected


def test_invalid_byte_near_the_end_names_the_encoding_option(evaluate_content):
    content = (CLEAN + BODY * 20_000 + "bouleau é,0.1,0.2,0.7\n").encode("cp1252")
    assert "--encoding" in evaluate_content(content).stderr


def test_streamed_file_matches_canonical_file(evaluate_content, expected, monkeypatch):
    monkeypatch.setattr(limits, "MAX_IN_MEMORY_BYTES", 0)
    assert evaluate_content(CLEAN).json == expected
    assert "line 4" in evaluate_content(CLEAN.replace("0.75", "oops", 1)).stderr


@pytest.mark.parametrize(
    ("content", "fragments"),
    [
        (CLEAN.replace("0.70", '"1,234"'), ["line 2", '"1,234"', "ambiguous", "--decimal"]),
        (CLEAN + "Total,4.1,4.2,4.7\n", ["line 15", "totals row"]),
        (CLEAN + "Source: the lab\n", ["line 15", "1 cell where the header has 4"]),
        ("Title\n\n" + CLEAN.replace("0.60", "", 1), ["line 5", '"cedar" is empty']),
        (CLEAN.replace("\nmaple", "\nMaple", 1), ['"Maple"', "letter case"]),
        (CLEAN.replace("label", "tree"), ["true class", '"tree"', "--label tree"]),
        (CLEAN.replace("cedar", "birch", 1), ['more than one column called "birch"']),
        (CLEAN.replace("\nbirch", '\n"birch', 1), ["line 2"]),
        (
            CLEAN.replace("\n", ",\n").replace("0.25,\n", '0.25,"tall\n', 1),
            ["line 3", "never closes"],
        ),
        (CLEAN.replace("\n", ",\n").replace("0.25,\n", '0.25,"tall\n', 2), ["line 3", "a quote"]),
        ("", ["is empty"]),
        (bytes(range(256)), ["--encoding"]),
    ],
    ids=lambda value: value[-1] if isinstance(value, list) else "csv",
)
def test_error_names_the_location_and_the_cause(evaluate_content, content, fragments):
    result = evaluate_content(content)
    assert result.status == 2
    assert [text for text in ("scores.csv", *fragments) if text not in result.stderr] == []


def test_too_many_classes_or_columns_are_rejected(evaluate_content):
    rows = "".join(f"{label},1\n" for label in range(2001))
    assert "limit is 2,000" in evaluate_content("label,a\n" + rows).stderr
    header = "label," + ",".join(map(str, range(20_000)))
    assert "limit is 20,000" in evaluate_content(f"{header}\n{header}\n").stderr


CLASS_NAMES = ["cat", "Big dog", "été", "猫", "NA", "a-1", "1", "10", "-1", "True", "A+"]


@settings(max_examples=120)
@given(
    class_names=st.lists(st.sampled_from(CLASS_NAMES), min_size=2, max_size=4, unique=True),
    affix=st.sampled_from(["{}", "p_{}", ".pred_{}", "{}_prob", "P({})", "Score {}", "m2.{}"]),
    rename=st.sampled_from([str, str.upper, " {} ".format, lambda name: name.replace(" ", "_")]),
    extra_names=st.lists(st.sampled_from(["entropy", "max", "novelty", "x0", "x1"]), unique=True),
    title=st.sampled_from(["", "Run 7\n\n", "\ufeff", "# label, scores\n"]),
    dialect=st.sampled_from([(",", "."), (";", ","), ("\t", "."), ("|", ",")]),
    quoting=st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    seed=st.integers(0, 99),
)
def test_predictions_round_trip_in_any_dialect(
    tmp_path_factory, class_names, affix, rename, extra_names, title, dialect, quoting, seed
):
    rng, labels = np.random.default_rng(seed), np.resize(class_names, 24)
    scores = dict(zip(class_names, rng.dirichlet(np.ones(len(class_names)), 24).T, strict=True))
    columns = {affix.format(name): values for name, values in scores.items()}
    for name in extra_names:
        columns[name if name[0] == "x" else affix.format(name)] = rng.random(24)
    frame = pd.DataFrame(columns | {"label": labels}).rename(columns=rename)
    text = frame.sample(frac=1, axis=1, random_state=seed).to_csv(
        index=False, sep=dialect[0], decimal=dialect[1], quoting=quoting
    )
    path = tmp_path_factory.getbasetemp() / "dialect.csv"
    path.write_text(title + text, encoding="utf-8")
    predictions = load_predictions(path, ReadOptions())
    actual_labels = np.take(predictions.class_names, predictions.targets.class_indices)
    assert actual_labels.tolist() == labels.tolist()
    actual_scores = {
        name: predictions.scores.read_column(index).tolist()
        for index, name in enumerate(predictions.class_names)
    }
    assert actual_scores == {name: values.tolist() for name, values in scores.items()}


@pytest.fixture
def arrow_options(monkeypatch):
    """Record the options of every call to Arrow's CSV readers."""
    calls = []
    for name in ("read_csv", "open_csv"):
        original = getattr(pyarrow.csv, name)

        def record_call(stream, *options, original=original):
            calls.append(options)
            return original(stream, *options)

        monkeypatch.setattr(pyarrow.csv, name, record_call)
    return calls


@pytest.mark.parametrize("memory_limit", [limits.MAX_IN_MEMORY_BYTES, 1])
@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_empty_rows_are_skipped_without_python_callbacks(
    evaluate_content, expected, monkeypatch, arrow_options, encoding, memory_limit
):
    monkeypatch.setattr(limits, "MAX_IN_MEMORY_BYTES", memory_limit)
    lines = ["Title", *LINES[:5], " ", ",", *LINES[5:], "," * 20, '""']
    result = evaluate_content("\n".join(lines).encode(encoding), "--encoding", encoding)
    assert result.json["ovr"] == expected["ovr"]
    assert arrow_options
    for read_options, parse_options, _ in arrow_options:
        assert parse_options.invalid_row_handler is None
        assert read_options.encoding == "utf8"  # Arrow decodes any other with a Python codec


def test_short_row_is_rejected_with_its_line_and_leaves_no_temporary_file(
    evaluate_content, monkeypatch
):
    Path("temporary").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", "temporary")
    result = evaluate_content("\n".join([*LINES[:5], " ", "cedar,0.5", *LINES[5:]]))
    assert result.status == 2 and "line 7" in result.stderr and "2 cells" in result.stderr
    assert not list(Path("temporary").iterdir())


def test_load_reads_long_fields_without_changing_the_field_size_limit(tmp_path):
    path = tmp_path / "scores.csv"
    path.write_text(f"label,a,b,text\na,0.9,0.1,{'x' * 200_000}\nb,0.2,0.8,y\n")
    original_limit = csv.field_size_limit(1000)
    try:
        rocwise.load(path)
        assert csv.field_size_limit() == 1000
    finally:
        csv.field_size_limit(original_limit)


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_commas_in_a_list_of_scores_are_not_the_delimiter(delimiter, tmp_path):
    rng = np.random.default_rng(0)
    labels, scores = np.arange(60) % 6, rng.dirichlet(np.ones(6), 60)
    frame = pd.DataFrame({"labels": labels, "probabilities": scores.tolist()})
    frame.to_csv(tmp_path / "a.csv", sep=delimiter)
    expected = roc_auc_score(labels, scores, multi_class="ovr")
    assert rocwise.load(tmp_path / "a.csv").metrics()["ovr_macro"] == pytest.approx(expected)
