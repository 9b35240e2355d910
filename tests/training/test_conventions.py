"""Identifiers, codes and labels: each follows a documented convention, or is reported."""

import json
from pathlib import Path

import numpy as np
import pytest

from rocwise.core.errors import InputError
from rocwise.io.names import classify_name
from rocwise.training.roles import find_joined_label
from rocwise.training.selection import is_associated

CASE_DIRECTORY = Path(__file__).parents[1] / "cases/tables"
CASES = json.loads((CASE_DIRECTORY / "expected.json").read_text())
INTEGERS = np.random.default_rng(0).permutation(240) % 50


@pytest.mark.parametrize("case", CASES.values(), ids=list(CASES))
def test_case_matches_expected_result(project, case):
    path = CASE_DIRECTORY / case["file"]
    if "error_contains" in case:
        with pytest.raises(InputError, match=".*".join(case["error_contains"])):
            project.run(path)
        return
    min_auc, max_auc = case["macro_auc"]
    assert min_auc <= project.run(path).macro_auc <= max_auc
    assert all(text in project.messages for text in case.get("output_contains", ()))


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["id", "patient_id", "customerID", "id_store", "userUID", "sample_idx"], "id"),
        (["PatientNo", "Ticket #", "patient", "customer_name", "isbn"], "entity"),
        (["zip", "Postal Code", "app_version", "errorCode"], "code"),
        (["order_date", "DateOfBirth", "dob"], "date"),
        (["price_idx", "product_name", "paid", "dose_no", "lines_of_code", "update"], None),
        (["file", "imageFile", "filename", "img_path"], "file"),
        (["profile", "PROFILE", "fluid", "liquid"], None),
    ],
)
def test_classify_name_follows_conventions(names, expected):
    assert {classify_name(name) for name in names} == {expected}


def test_identifier_that_predicts_label_requires_a_role(project):
    path = CASE_DIRECTORY / "repeated_subjects.csv"
    assert 0.35 < project.run(path, data={"group": "patient_id"}).macro_auc < 0.65
    assert "data.group" not in project.messages
    values, subsets = project.dataset.x, project.labels.part
    assert not set(values[subsets == "train"]) & set(values[subsets == "test"])
    assert project.run(path, data={"categorical": "patient_id"}).macro_auc > 0.8
    assert "data.group" not in project.messages
    assert '"patient_id" tend to' in project.run(path, data={"drop": "patient_id"}).messages


def test_possible_group_with_unconventional_name_is_reported(project):
    text = (CASE_DIRECTORY / "repeated_subjects.csv").read_text().replace("patient_id", "mouse")
    assert 'same "mouse" tend to have the same label' in project.run(text, "make_data").messages


def test_unique_integer_identifier_is_excluded(project, make_table):
    table = make_table().sort_values("label").assign(order_id=np.arange(240) ** 2)
    assert list(project.run(table, "make_data").feature_kinds) == ["x1", "x2"]


@pytest.mark.parametrize("name", ["NO", "index", "ID"])
def test_fractions_under_a_row_number_name_are_a_feature(project, make_table, name):
    table = make_table().rename(columns={"x1": name})
    assert project.run(table, "make_data").feature_kinds == {name: "number", "x2": "number"}
    table = make_table(**{name: np.arange(240.0) ** 2, "patient_id": np.arange(240) / 100})
    assert list(project.run(table, "make_data").feature_kinds) == ["x1", "x2"]


@pytest.mark.parametrize("group_size", [2, 8])
@pytest.mark.parametrize("priors", [[0.5, 0.5], [0.98, 0.02], [0.1] * 10])
def test_is_associated_has_low_false_positive_rate_and_detects_groups(group_size, priors):
    rng, codes = np.random.default_rng(0), np.arange(1200) // group_size
    draws = rng.choice(len(priors), size=(200, 1200), p=priors)
    assert np.mean([is_associated(codes, labels) for labels in draws]) <= 0.02
    assert all(is_associated(codes, labels[codes]) for labels in draws if labels[codes].any())


@pytest.mark.parametrize("template", ["CHF {}", "R${}", "US$ {}", "{} CHF", "₹{}", "{} zł"])
def test_currency_amounts_are_numbers(project, make_table, template):
    table = make_table(price=[template.format(400 + n) for n in INTEGERS])
    assert list(project.run(table, "make_data").dataset.price) == list(400 + INTEGERS)


@pytest.mark.parametrize(
    ("values", "pattern"),
    [
        ([f"1.{n % 12}" for n in INTEGERS], r'"1\.1", "1\.10".*versions'),
        (["1", "1,3", "2", "2,4"] * 60, '"1,3", which may be a number or a list'),
    ],
)
def test_ambiguous_numbers_require_a_kind(project, make_table, values, pattern):
    table = make_table(c=values)
    with pytest.raises(InputError, match=pattern):
        project.run(table, "make_data")
    for key, kind in {"keep": "number", "categorical": "category"}.items():
        assert project.run(table, "make_data", data={key: "c"}).feature_kinds["c"] == kind


@pytest.mark.parametrize("template", ["unknown", "{} kg", "about {}.5"])
def test_measurements_with_many_invalid_values_are_not_codes(project, make_table, template):
    suffix = ".5" * ("." in template)
    values = [f"{n}{suffix}" if n % 4 else template.format(n) for n in INTEGERS]
    with pytest.raises(InputError, match="not a number"):
        project.run(make_table(c=values), "make_data")


def test_label_name_that_equals_a_value_is_not_a_header(project):
    rows = np.random.default_rng(0).integers(9, size=(60, 5))
    text = "\n".join(",".join(map(str, row)) for row in [[7, 4, 2, 5, 1], *rows])
    with pytest.raises(InputError, match="no header"):
        project.run(text, "make_data", data={"label": "4"})
    project.run(f"0,1,2,3,4\n{text}", "make_data", data={"label": "4"})
    assert list(project.feature_kinds) == ["0", "1", "2", "3"]


def test_repeated_header_is_rejected(project):
    text = "soil,label\n" + "clay,ash\nsand,elm\n" * 20
    with pytest.raises(InputError, match="line 42: this row repeats the header"):
        project.run(2 * text, "make_data")
    project.run(text + "clay,label\n", "make_data")


@pytest.mark.parametrize("typo", ["brich", "birh", "birchh", "burch"])
def test_misspelled_label_is_rejected_unless_kept(project, make_table, typo):
    table = make_table()
    table.loc[7, "label"] = typo
    with pytest.raises(InputError, match=f'line 9: .*"{typo}" .* of "birch".*data.keep'):
        project.run(table, "make_data")
    assert typo in set(project.run(table, "make_data", data={"keep": "label"}).dataset.label)


@pytest.mark.parametrize("names", [("type A", "type B"), ("class_1", "class_11"), ("A", "A-")])
def test_rare_class_with_similar_code_is_accepted(project, make_table, names):
    table = make_table().assign(label=[names[0]] * 238 + [names[1]] * 2)
    assert set(project.run(table, "make_data").dataset.label) == set(names)


def test_find_joined_label_requires_tokens_that_are_classes():
    assert find_joined_label(["['a']", "['b']", "['a', 'b']"]) == "['a', 'b']"
    assert find_joined_label(["Portland, OR", "Portland, ME", "Salem, OR", "C", "C++"]) is None
