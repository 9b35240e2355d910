"""Column inference: each table is parsed correctly, or rejected as ambiguous."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from rocwise.core import paths
from rocwise.core.errors import InputError
from rocwise.training.selection import is_order_predictive

LDA = "sklearn.discriminant_analysis.LinearDiscriminantAnalysis"
FOREST = {"train": {"model": "random_forest", "options": {"n_estimators": 30}}}
INTEGERS = np.random.default_rng(0).permutation(240) % 50


def get_case_path(name):
    return f"tests/cases/training/{name}.csv"


@pytest.mark.parametrize(
    ("name", "settings", "min_auc", "max_auc", "message"),
    [
        ("oversampled", FOREST, 0.3, 0.7, "The features of 180 rows equal"),
        ("pasted_twice", FOREST, 0.3, 0.7, "equal an earlier row"),
        ("missing_label_from_r", {"data": {"label": "kind"}}, 0.92, 1, "46 rows with no label"),
        ("two_digit_years", {}, 0.9, 1, 'dates: "born"'),
        ("leading_zeros", {}, 0.75, 1, 'categories: "zip"'),
        ("one_hot_leak", {}, 1, 1, 'Warning: target leakage: "is_a", "is_b", "is_c" together'),
        ("free_text", {"data": {"label": "queue"}}, 0.95, 1, 'free text: "body"'),
    ],
)
def test_unambiguous_table_trains_with_default_settings(
    project, name, settings, min_auc, max_auc, message
):
    assert min_auc <= project.run(get_case_path(name), **settings).macro_auc <= max_auc
    assert message in project.messages


@pytest.mark.parametrize(
    ("name", "min_auc", "expected_kinds"),
    [
        ("time_of_day", 0.93, {"time": "time", "x": "number"}),
        ("number_with_unit", 0.86, {"mass": "number", "x": "number"}),
    ],
)
def test_times_and_quantities_are_numeric_features(project, name, min_auc, expected_kinds):
    assert project.run(get_case_path(name)).macro_auc >= min_auc
    assert project.feature_kinds == expected_kinds
    assert project.diagnostics == ()


@pytest.mark.parametrize(
    ("name", "pattern", "data_settings", "min_auc"),
    [
        ("missing_code", r'"girth" has -999.*data\.missing', {"missing": -999}, 0.88),
        ("thousands_point", r'line 4.*"1\.858".*data\.decimal', {"decimal": ","}, 0.78),
        ("year_once_each", r'"year".*data\.drop.*data\.keep', {"keep": "year"}, 0.88),
    ],
)
def test_ambiguous_table_requires_a_setting(project, name, pattern, data_settings, min_auc):
    with pytest.raises(InputError, match=pattern):
        project.run(get_case_path(name))
    assert not paths.DATASET.exists()
    assert project.run(get_case_path(name), data=data_settings).macro_auc >= min_auc


def test_text_model_matches_scikit_learn_tf_idf(project):
    table = pd.read_csv(project.root / get_case_path("free_text"))[["body", "queue"]][:500]
    table.loc[::50, "body"] = ""
    table.loc[1::7, "body"] += ", URGENT!\tRe:café"
    project.run(table, data={"label": "queue"})
    is_training = (project.labels.part == "train").to_numpy()
    tf_idf = TfidfVectorizer().fit(table.body[is_training]).transform(table.body)
    reference_model = OneVsRestClassifier(LogisticRegression(tol=1e-8)).fit(
        tf_idf[is_training], table.queue[is_training]
    )
    assert project.scores == approx(reference_model.predict_proba(tf_idf[~is_training]), abs=1e-3)
    scored = project.score_table(table)[list(reference_model.classes_)].to_numpy()
    assert scored[~is_training] == approx(project.scores, abs=1e-12)
    assert {path.suffix for path in paths.MODEL.iterdir()} == {".json", ".npz"}
    findings, _ = project.inspect_features([("billing", "bug")])
    assert findings.pairs[0].important_features[0][0] == "body"


@pytest.mark.parametrize(
    ("model", "options"), [("svm", {}), (LDA, {"solver": "lsqr", "shrinkage": 0.1})]
)
def test_sparse_and_dense_models_accept_texts_and_high_cardinality_category(
    project, model, options
):
    table = pd.read_csv(project.root / get_case_path("free_text"))[:400]
    table.insert(0, "note", table.body.to_numpy()[::-1])
    table["shop"] = [f"s{n % 90}" for n in range(400)]
    train = {"model": model, "strategy": "native", "options": options}
    project.run(table, data={"label": "queue"}, split={"folds": 2}, train=train)
    assert project.macro_auc > 0.9
    assert ("most frequent words" in project.messages) == (model != "svm")


def test_text_without_spaces_is_tokenized_by_character(project, make_table):
    rng, table = np.random.default_rng(0), make_table()
    characters = table.label.map({"birch": "樺", "cedar": "杉", "maple": "楓"})
    suffixes = ["".join(rng.choice(list("山川森林空雨風花"), 8)) for _ in characters]
    assert project.run(table[["label"]].assign(note=characters + suffixes)).macro_auc > 0.99


@pytest.mark.parametrize(
    ("values", "kind"),
    [
        ([f"{n} years" if n != 1 else "1 year" for n in INTEGERS], "number"),
        ([f"USD {n}.50" for n in INTEGERS], "number"),
        ([f"({n}.50)" if n % 2 else f"{n}.25" for n in INTEGERS], "number"),
        ([f"{n % 12 + 1}:{n:02} {'AP'[n % 2]}M" for n in INTEGERS], "time"),
        ([20240101 + n % 28 for n in INTEGERS], "date"),
        ([f"{n**3 + index:06}" for index, n in enumerate(INTEGERS)], "number"),
        ([f"{n}{'ABCDEF'[n % 6]}" for n in INTEGERS], "category"),
        ([f"ward {n}" for n in INTEGERS], "category"),
        (["1st", "2nd", "3rd"] * 80, "category"),
        (["married, spouse absent", "never married"] * 120, "category"),
        (INTEGERS + 50, "number"),
    ],
)
def test_inferred_kind_matches_expected(project, make_table, values, kind):
    assert project.run(make_table(c=values), "make_data").feature_kinds["c"] == kind


@pytest.mark.parametrize(
    ("values", "pattern", "data_settings"),
    [
        ([f"{n}.5 {'lb' if n > 30 else 'kg'}" for n in INTEGERS], 'unit is "kg"', {"drop": "c"}),
        ([f"{n}.5k" if n > 9 else "900" for n in INTEGERS], "not a number", {"categorical": "c"}),
        (np.where(INTEGERS, 20 + INTEGERS, 999), "has 999", {"keep": "c"}),
        (np.where(INTEGERS, 99 * INTEGERS, -99), "has -99", {"missing": "-99"}),
        (45_300 + INTEGERS, "a spreadsheet's dates", {"keep": "c"}),
        ([f"24-01-{1 + n % 28:02}" for n in INTEGERS], "year-first", {"dates": "year-first"}),
        ([f"31/01/{n % 100:02}" for n in range(240)], "four digits", {"drop": "c"}),
        (
            [
                f"59:{n:02}" if n % 2 else f"1:02:{n:02}"
                for n in INTEGERS % 9 // 2 * 2 + (INTEGERS > 45)
            ],
            "not a time",
            {"drop": "c"},
        ),
        (["SAND", "sand", "clay"] * 80, r"letter case.*data\.case", {"case": "merge"}),
    ],
)
def test_ambiguous_column_error_is_resolved_by_setting(
    project, make_table, values, pattern, data_settings
):
    with pytest.raises(InputError, match=pattern):
        project.run(make_table(c=values), "make_data")
    project.run(make_table(c=values), "make_data", data=data_settings)
    assert ("c" in project.feature_kinds) != ("drop" in data_settings)


def test_serial_numbers_with_date_name_are_dates(project, make_table):
    project.run(make_table(order_date=45_292 + INTEGERS), "make_data")
    assert list(project.dataset.order_date) == list(
        pd.to_datetime(INTEGERS, unit="D", origin="2024")
    )


def test_category_variants_are_merged(project, make_table):
    clean = make_table(soil=["high", "big rock", "1", "sand"] * 60)
    expected = project.run(clean).scores
    variants = clean.soil.replace(
        {"high": "high.", "big rock": "big_rock", "1": "1.0", "sand": "sa\u200bnd"}
    )
    project.run(clean.assign(soil=variants.where(INTEGERS < 20, clean.soil)))
    assert project.scores == approx(expected, abs=1e-5)
    assert len(project.model.vocabularies[0]) == 5


def test_missing_markers_equal_empty_values_for_every_kind(project, make_table):
    table = make_table(soil=["clay", "sand"] * 120, wet=["yes", "no", "no"] * 80, day="2024-01-31")
    table.loc[::2, "day"] = "2024-03-05"
    missing_mask = np.random.default_rng(0).random(table.shape) < 0.1
    expected = project.run(table.mask(missing_mask)).predictions
    coded = table.astype(object).mask(missing_mask, "unknown")
    coded["x2"] = table.x2.mask(missing_mask[:, 1], -999)
    project.run(coded, data={"missing": ["unknown", -999]})
    pd.testing.assert_frame_equal(project.predictions, expected)
    project.config = type(project.config)()  # the model stores data.missing
    scored = project.score_table(coded).loc[expected.id]
    assert scored.birch.to_numpy() == approx(expected.birch.to_numpy(), abs=1e-12)


def test_na_label_is_rejected_unless_labels_are_region_codes(project, make_table):
    with pytest.raises(InputError, match=r'line 4: the label "NA".*data\.missing.*data\.keep'):
        project.run(make_table().assign(label=["ash", "elm", "NA"] * 80))
    assert "NA" in project.run(make_table().assign(label=["EU", "AS", "NA"] * 80)).model.class_names


@pytest.mark.parametrize("values", [np.arange(240), [f"cat_{n:03}.jpg" for n in range(240)]])
def test_predictive_ids_are_rejected_unless_named_as_ids(project, make_table, values):
    table = make_table().sort_values("label")
    with pytest.raises(InputError, match=r'"sample" looks like .* predicts the label'):
        project.run(table.assign(sample=values))
    for name in ("sample_id", "Sample No.", "filename"):
        assert name not in project.run(table.assign(**{name: values}), "make_data").feature_kinds
    assert "sample" not in project.run(make_table(sample=values), "make_data").feature_kinds


def test_sequential_split_time_column_is_accepted(project, make_table):
    table = make_table(day=range(240))
    table.loc[100:150, "label"] = "birch"
    with pytest.raises(InputError, match="predicts the label"):
        project.run(table)
    assert list(project.run(table, split={"time": "day"}).predictions.id) == list(range(180, 240))


@pytest.mark.parametrize(("row_count", "class_count"), [(30, 2), (200, 3), (200, 26), (5000, 2)])
def test_is_order_predictive_has_low_false_positive_rate_and_detects_sorted_labels(
    row_count, class_count
):
    rng = np.random.default_rng(0)
    draws = rng.integers(class_count, size=(300, row_count))
    assert np.mean([is_order_predictive(codes) for codes in draws]) <= 0.01
    assert all(is_order_predictive(np.sort(codes)) for codes in draws[:20])


def test_leakage_warning_needs_indicators_for_all_but_one_class(project, make_table):
    table = make_table()
    table["a"] = (table.label == "birch").astype(int)
    assert "Warning" not in project.run(table).messages
    table["b"] = table.label == "cedar"
    assert 'Warning: target leakage: "a", "b" together' in project.run(table).messages


def test_predictions_record_source_table_columns_and_lines(project, make_table):
    text = make_table(w=2).rename(columns={"label": "Kind"}).to_csv(index=False).split("\n")
    project.run(
        "\n".join(["Survey", *text[:100], "", *text[100:]]), data={"label": "kind", "weight": "w"}
    )
    predictions = project.predictions
    assert list(predictions.line) == list(predictions.id + 3 + (predictions.id >= 99))
    assert Path(project.provenance["data"]).name == "table.csv"
    assert project.provenance["columns"] == {"label": "Kind", "weight": "w"}


def test_labels_keep_joiners_and_merge_invisible_variants(project, make_table):
    table = make_table().replace({"birch": "👩\u200d🎨"})
    table.loc[(table.label == "cedar").idxmax(), "label"] = "cedar\u200b"
    for case in (None, "keep"):
        class_names = project.run(table, data={"case": case}).model.class_names
        assert len(class_names) == 3 and {"👩\u200d🎨", "cedar"} < {*class_names}


def test_repeated_phrases_are_a_category(project, make_table):
    wards = [f"{kind} {letter}" for kind in ("Ward", "Unit") for letter in "ABCDEFGHIJKLMNOPQRST"]
    assert project.run(make_table(ward=wards * 6), "make_data").feature_kinds["ward"] == "category"


def test_durations_and_square_feet_are_numeric(project, make_table):
    waits = pd.to_timedelta(1001 * INTEGERS**2, "s")
    project.run(make_table(wait=waits, area=[f"{n} sq ft" for n in INTEGERS]), "make_data")
    kinds = project.feature_kinds
    assert (kinds["wait"], kinds["area"]) == ("time", "number")


@pytest.mark.parametrize("values", [("$66.68", "¥7584"), ("41.2%", "39.0")])
def test_mixed_symbols_in_a_column_are_rejected(project, make_table, values):
    with pytest.raises(InputError, match="may be in different units"):
        project.run(make_table(price=list(values) * 120))


def test_predictive_dose_number_is_rejected(project, make_table):
    with pytest.raises(InputError, match="predicts the label"):
        project.run(make_table().sort_values("label").assign(dose_no=range(240)))
