"""A warning that a released baseline accepted is still accepted.

Each directory of warnings.zip has a table, its params.yaml, and the baselines that formats 1 and 2
stored for them. Its name starts with the code of the warning. These fixtures never change.
"""

from pathlib import Path
from zipfile import ZipFile

import pytest
from hypothesis import given
from hypothesis import strategies as st
from projects import run_stages

from rocwise.core.diagnostics import create_note, create_warning
from rocwise.core.errors import format_names
from rocwise.core.schema import ReadOptions
from rocwise.io.loading import load_predictions, load_stored_predictions
from rocwise.io.migrations import migrate_notes
from rocwise.report.messages import format_diagnostic

ARCHIVE_PATH = Path(__file__).parents[1] / "cases/formats/warnings.zip"
with ZipFile(ARCHIVE_PATH) as archive:
    CASE_NAMES = sorted({Path(name).parts[0] for name in archive.namelist()})


def get_warnings(predictions):
    return [diagnostic for diagnostic in predictions.diagnostics if diagnostic.is_warning]


@pytest.mark.parametrize("case_name", CASE_NAMES)
def test_released_warning_has_identity_of_new_warning(tmp_path, monkeypatch, case_name):
    with ZipFile(ARCHIVE_PATH) as archive:
        archive.extractall(tmp_path)
    monkeypatch.chdir(tmp_path / case_name)
    run_stages("make_data", "split_labels", "train_ova", "predict")
    (expected,) = get_warnings(load_predictions(Path("data/predictions.parquet"), ReadOptions()))
    assert expected.code == case_name.partition(".")[0]
    baseline_paths = list(Path().glob("baseline-*.parquet"))
    assert Path("baseline-2.parquet") in baseline_paths
    for path in baseline_paths:
        (migrated,) = get_warnings(load_stored_predictions(path))
        assert migrated.identity == expected.identity
        assert format_diagnostic(migrated) == format_diagnostic(expected)


@given(st.lists(st.text(max_size=90) | st.text('ab", …', max_size=3), min_size=1, max_size=12))
def test_any_list_of_names_keeps_its_identity(class_names):
    sentence = (
        f"Warning: there are no training rows for {format_names(class_names)}, only test rows."
    )
    (migrated,) = migrate_notes([sentence])
    expected = create_warning("no_training_rows", classes=class_names, in_fold=False)
    assert migrated.identity == expected.identity


def test_warning_about_another_column_has_another_identity():
    (migrated,) = migrate_notes(
        [
            'Warning: "x1" alone gives the label away. If it is not known at the time of '
            "predicting, list it in data.drop."
        ]
    )
    assert migrated == create_warning("target_leakage", columns=["x1"])
    for columns in ["x2"], ["x1", "x2"]:
        assert migrated.identity != create_warning("target_leakage", columns=columns).identity


def test_other_sentences_keep_their_text_and_severity():
    diagnostic = create_note("softmax_applied")
    assert migrate_notes(["Left out 2 rows {x}.", "Warning: other.", diagnostic]) == (
        create_note("text", text="Left out 2 rows {x}."),
        create_warning("text", text="other."),
        diagnostic,
    )


def test_released_note_about_raw_score_gets_its_code():
    sentence = (
        '"ki67" is ranked as a marker, since neither its name nor its mean is that of a '
        "probability. Set data.scale to raw to confirm that, or else to probability."
    )
    expected = create_note("assumed_raw_score", column="ki67", option="data.scale")
    assert migrate_notes([sentence]) == (expected,)


def test_released_warning_about_one_fold_keeps_that_parameter():
    sentence = 'Warning: there are no training rows in one of the folds for "a", only test rows.'
    expected = create_warning("no_training_rows", classes=["a"], in_fold=True)
    assert migrate_notes([sentence]) == (expected,)
