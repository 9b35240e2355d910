"""The example recipes, the edge-case tables, and public data sets."""

import shutil

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from sklearn.linear_model import LogisticRegression
from sklearn.multiclass import OneVsRestClassifier

from rocwise.core.diagnostics import create_warning
from rocwise.core.errors import InputError


def test_lesson_example_matches_published_coefficients(project):
    train = {"solver": "gd", "learning_rate": 0.1, "iterations": 1000, "C": None}
    project.run("data/examples/lesson.yaml", train=train, split={"test_size": 0})
    scorer = project.model.final_fit.scorers[0]
    weights = [[1.173508, -0.937542], [0.901997, 3.094926], [-3.550849, -2.540740]]
    assert scorer.coef == approx(np.array(weights), abs=1e-6)
    assert scorer.intercept == approx([-0.902357, -1.520189, -2.427393], abs=1e-6)
    assert np.mean(project.scores.argmax(axis=1) == project.predictions.label.astype(int)) == 0.852
    assert create_warning("evaluated_on_training_rows") in project.diagnostics
    assert "Warning: split.test_size is 0" in project.messages


def test_fruit_example_has_three_gaussian_classes(project):
    clouds = project.run("data/examples/fruit.yaml").dataset.groupby("label")[["x", "y"]]
    assert clouds.size().to_dict() == {"apple": 500, "banana": 500, "orange": 500}
    assert clouds.mean().to_numpy() == approx(np.array([[10, 1], [1, 5], [10, 10]]), abs=0.5)
    assert clouds.std().to_numpy() == approx(3.5, abs=0.35)
    assert project.macro_auc == approx(0.96, abs=0.015)


def test_fruit_example_with_native_forest_matches_published_auc(project):
    train = {"model": "random_forest", "strategy": "native", "options": {"n_estimators": 50}}
    aucs = [
        project.run(
            "data/examples/fruit.yaml", train=train, split={"test_size": 0.2, "seed": seed}
        ).macro_auc
        for seed in range(8)
    ]
    assert 0.93 < np.mean(aucs) < 0.955


@pytest.mark.parametrize(("name", "row_count"), [("digits", 1797), ("wine", 178)])
def test_bundled_example_trains(project, name, row_count):
    assert len(project.run(f"data/examples/{name}.yaml").dataset) == row_count
    assert project.macro_auc > 0.99


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("kind: clouds", "kind: cloud", 'Did you mean "clouds"'),
        ("deviation: 3.5", "deviation: -1", "recipe.yaml: deviation"),
        ("deviation:", "deviaton:", 'Did you mean "deviation"'),
        ("[10, 1, 10]", "[10, 1]", "one number for each"),
    ],
)
def test_invalid_recipe_error_names_the_cause(project, tmp_path, old, new, message):
    recipe = tmp_path / "recipe.yaml"
    shutil.copy(project.root / "data/examples/fruit.yaml", recipe)
    recipe.write_text(recipe.read_text().replace(old, new))
    with pytest.raises(InputError, match=message):
        project.run(recipe)


@pytest.mark.parametrize(
    ("name", "min_auc", "max_auc", "fragments"),
    [
        ("one_row_class", 0.8, 1, ['no AUC, for "rowan"', "only row"]),
        ("constant_column", 0.88, 1, ['(constant): "site", "country"', '(empty): "unused"']),
        ("separable", 1, 1, []),
        ("id_column", 0.3, 0.7, ['"row_id"', '"ticket"']),
        ("unseen_category", 0.8, 1, ["unseen in training", '10 in "soil"']),
        ("missing_values", 0.78, 0.95, ["imputed", 'in "x1"']),
        ("wild_scales", 0.94, 1, []),
        ("duplicate_rows", 0.2, 0.75, ["equal an earlier row"]),
        ("target_leak", 1, 1, ['Warning: target leakage: "billing_code" alone']),
    ],
)
def test_edge_case_table_trains_with_default_settings(project, name, min_auc, max_auc, fragments):
    path = f"tests/cases/training/{name}.csv"  # some have too few test rows for a single seed
    aucs = [project.run(path, split={"seed": seed}).macro_auc for seed in (2, 1, 0)]
    assert min_auc <= np.mean(aucs) <= max_auc
    assert all(fragment in project.messages for fragment in fragments), project.messages
    assert len(project.dataset) == len(pd.read_csv(project.config.data.path))
    assert project.scores.sum(axis=1) == approx(1)


def test_binary_outputs_have_multiclass_shapes(project):
    project.run("tests/cases/training/two_classes.csv")
    assert list(project.labels) == ["id", "label", "part", "birch", "cedar"]
    assert list(project.predictions) == ["id", "label", "birch", "cedar", "line", "key_features"]
    assert project.model.final_fit.scorers[0].coef.shape == (2, 2)
    assert project.scores.sum(axis=1) == approx(1)


@pytest.mark.parametrize(
    ("name", "label"),
    [("letter_recognition.csv", "lettr"), ("hpc_data.csv", "class"), ("penguins.csv", "species")],
)
def test_probabilities_match_scikit_learn(project, get_reference_path, name, label):
    project.run(get_reference_path(name), data={"label": label})
    table = pd.read_csv(get_reference_path(name))
    labels, is_training = table.pop(label), (project.labels.part == "train").to_numpy()
    numbers = table.select_dtypes("number")
    missing_indicators = numbers.isna().loc[:, numbers[is_training].isna().any()]
    numbers = ((numbers - numbers[is_training].mean()) / numbers[is_training].std(ddof=0)).fillna(0)
    dummies = [
        pd.get_dummies(table[column].fillna("NA")) for column in table if column not in numbers
    ]
    columns = np.hstack([numbers, missing_indicators, *dummies]).astype(float)

    reference_model = OneVsRestClassifier(LogisticRegression(solver="newton-cholesky", tol=1e-10))
    reference_model.fit(columns[is_training], labels[is_training])
    expected = reference_model.predict_proba(columns[~is_training])
    assert project.predictions[reference_model.classes_].to_numpy() == approx(expected, abs=2e-3)


def test_decimal_comma_and_decimal_point_give_equal_predictions(project, get_reference_path):
    project.run(get_reference_path("winequality-red.csv"), data={"label": "quality"})
    expected = project.predictions
    assert "The features of 240 rows equal" in project.messages
    project.run(get_reference_path("winequality-red-decimal-comma.csv"), data={"label": "quality"})
    pd.testing.assert_frame_equal(project.predictions, expected, check_exact=True)
