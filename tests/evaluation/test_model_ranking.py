"""`rocwise rank` and `rank_models`, against scikit-learn, `compare` and known distributions."""

from pathlib import Path
from unittest.mock import Mock

import numpy as np
import pandas as pd
import pytest
from factories import BASE_FRAME, EQUAL_FRAME, WORSE_FRAME, make_frame, make_predictions
from pytest import approx
from sklearn.metrics import accuracy_score, f1_score, log_loss, roc_auc_score

import rocwise
from rocwise.cli import comparison_commands
from rocwise.core.config import RocConfig
from rocwise.evaluation.model_ranking import estimate_optimism, measure_ranking
from rocwise.metrics.registry import AUC_METRICS
from rocwise.report.ranking_summary import summarize_experiments

CLASS_NAMES = list("abcd")
FRAMES = {"worse": WORSE_FRAME, "base": BASE_FRAME, "equal": EQUAL_FRAME}
REFERENCE_METRICS = {
    "ovr_macro": lambda frame: roc_auc_score(frame.label, frame[CLASS_NAMES], multi_class="ovr"),
    "accuracy": lambda frame: accuracy_score(frame.label, frame[CLASS_NAMES].idxmax(axis=1)),
    "log_loss": lambda frame: log_loss(frame.label, frame[CLASS_NAMES]),
}


def evaluate_frame(frame, **options):
    options = {name: frame[column] for name, column in options.items()}
    return rocwise.evaluate(frame.label, frame[CLASS_NAMES], ids=frame.id, auc_only=True, **options)


def rank_frames(frames, metric=None, **options):
    models = {name: evaluate_frame(frame, **options) for name, frame in frames.items()}
    return rocwise.rank_models(models, metric)


def write_frames(frames):
    for name, frame in frames.items():
        frame.to_csv(f"{name}.csv", index=False)
    return [f"{name}.csv" for name in frames]


def write_wide_file():
    columns = [frame[CLASS_NAMES].add_prefix(f"{name}_") for name, frame in FRAMES.items()]
    pd.concat([BASE_FRAME[["id", "label"]], *columns], axis=1).to_csv("wide.csv", index=False)


@pytest.mark.parametrize("metric", REFERENCE_METRICS)
def test_models_are_ordered_in_the_direction_of_the_metric(metric):
    ranking = rank_frames(FRAMES, metric)
    expected = {name: REFERENCE_METRICS[metric](frame) for name, frame in FRAMES.items()}
    names = sorted(expected, key=expected.get, reverse=metric != "log_loss")
    table = ranking.table
    assert table.model.tolist() == names and ranking.best == names[0]
    assert table.value.tolist() == approx([expected[name] for name in names])
    assert table["diff"].tolist() == approx((table.value - table.value[0]).tolist())
    assert (
        table.tied_with_best.tolist() == [True, True, False] == (table.p_adjusted > 0.05).tolist()
    )
    assert (ranking.corrected_value < table.value[0]) == (metric != "log_loss")


@pytest.mark.parametrize("rows", [slice(None), slice(200, None), slice(600, None)])
@pytest.mark.parametrize(
    "options", [{}, {"weights": "weight", "groups": "group"}, {"folds": "fold"}]
)
def test_two_models_get_the_test_of_compare(rows, options):
    indices = np.arange(900)
    columns = {"weight": 1 + indices % 5, "group": indices // 3, "fold": indices // 12 % 3}
    first = BASE_FRAME.assign(**columns)[: 900 if rows.start is None else 600]
    second = EQUAL_FRAME.assign(**columns)[rows].sample(frac=1, random_state=0)
    models = {
        "first": evaluate_frame(first, **options),
        "second": evaluate_frame(second, **options),
    }
    ranking = rocwise.rank_models(models)
    table = ranking.table
    expected = rocwise.compare(*(models[name] for name in table.model)).averages.loc["ovr_macro"]
    actual = table.loc[1, ["diff", "diff_low", "diff_high", "p_adjusted"]]
    assert actual.tolist() == approx(expected[["diff", "low", "high", "p"]].tolist())
    assert ("do not share all rows" in repr(ranking)) == (rows.start is not None)


def test_rows_that_the_last_model_lacks_stay_paired():
    frames = {"base": BASE_FRAME, "copy": BASE_FRAME[::-1], "part": WORSE_FRAME[:400]}
    ranking = rank_frames(frames)
    assert ranking.table.loc[1, ["diff_low", "diff_high"]].tolist() == approx([0, 0], abs=1e-8)
    assert '400 are in every model, and they have from 400 ("part") to 900' in repr(ranking)


def test_class_that_one_model_lacks_is_excluded_from_all():
    ranking = rank_frames({"all": BASE_FRAME, "three": BASE_FRAME[BASE_FRAME.label != "d"]})
    assert ranking.table["diff"].tolist() == approx([0, 0]) and len(ranking.tied) == 2
    assert 'Not every model has rows of "d"' in repr(ranking)


def test_runs_have_the_interval_of_evaluate_and_widen_the_test(run_command):
    runs = [make_frame(seed=seed, signal=signal) for seed, signal in enumerate((1.2, 1.8, 2.4))]
    write_frames({f"run{index}": frame for index, frame in enumerate(runs)} | {"base": BASE_FRAME})
    pooled = run_command("evaluate", "run*.csv", "--json")
    assert "use `rocwise rank`" in pooled.stderr
    _, recipe = run_command("rank", "run*.csv", "base.csv", "--json").json["models"]
    expected = rocwise.load("run*.csv").averages.loc["ovr_macro"]
    assert [recipe[key] for key in ("value", "se", "low", "high")] == approx(expected.tolist())
    assert recipe["runs"] == 3 and recipe["tied_with_best"]
    assert run_command("rank", "run*.csv", "--json").json["tied"] == ["run2.csv"]


def test_seeds_of_one_recipe_get_no_note(run_command):
    write_frames({f"run{seed}": make_frame(seed=seed) for seed in range(4)})
    assert "rocwise rank" not in run_command("evaluate", "run*.csv").stderr


def test_optimism_equals_the_expected_maximum_of_normal_errors():
    assert estimate_optimism(np.zeros(2), np.eye(2)) == approx(1 / np.sqrt(np.pi), abs=0.03)
    assert estimate_optimism(np.zeros(3), np.ones((3, 3))) == approx(0, abs=1e-6)
    assert estimate_optimism(np.array([10.0, 0]), np.eye(2)) == 0
    assert estimate_optimism(np.array([10.0, 0]), np.diag([1.0, 100])) == 0


def test_true_best_is_tied_and_the_correction_halves_the_bias():
    rng, labels, true_auc = np.random.default_rng(0), np.arange(200) % 2, 0.76025  # Φ(1 / √2)
    results = []
    for _ in range(100):
        scores = labels + np.sqrt(0.5) * (rng.normal(size=200) + rng.normal(size=(6, 200)))
        models = {
            str(index): make_predictions(labels, np.column_stack([-row, row]))
            for index, row in enumerate(scores)
        }
        ranking = measure_ranking(models, RocConfig())
        mean = ranking.estimates.value.mean()  # unbiased, and it removes the shared error
        best = ranking.estimates.value[0]
        coverage = ranking.is_tied.mean()  # every model is a true best
        results.append((coverage, best - mean, ranking.corrected_value - mean, mean))
    coverage, bias, corrected_bias, mean = np.mean(results, axis=0)
    assert mean == approx(true_auc, abs=0.01)
    assert coverage >= 0.95 and abs(corrected_bias) < bias / 2


def test_single_row_classes_are_not_tested():
    models = {"a": rocwise.evaluate([0, 1], [0.2, 0.8]), "b": rocwise.evaluate([0, 1], [0.8, 0.2])}
    ranking = rocwise.rank_models(models)
    assert repr(ranking).startswith("Not tested") and ranking.tied == ["a", "b"]
    assert np.isnan(ranking.corrected_value) and "not tested" in ranking.render_page()


def test_files_model_column_and_prefixes_give_one_ranking(run_command):
    expected = rank_frames(FRAMES).table
    write_wide_file()
    long = pd.concat(frame.assign(model=name) for name, frame in FRAMES.items())
    long.sample(frac=1, random_state=0).to_csv("long.csv", index=False)
    for suffix, arguments in (
        (".csv", write_frames(FRAMES)),
        ("", ["long.csv", "--model-column", "model"]),
        ("_", ["wide.csv", *(f"--prefix={name}_" for name in FRAMES)]),
    ):
        table = pd.DataFrame(run_command("rank", *arguments, "--json").json["models"])
        assert table.model.tolist() == (expected.model + suffix).tolist()
        assert table.p_adjusted.tolist() == approx(expected.p_adjusted.tolist())


def test_compare_and_check_read_two_models_from_one_file(run_command):
    write_wide_file()
    expected = run_command("compare", *write_frames({"base": BASE_FRAME, "worse": WORSE_FRAME}))
    arguments = "wide.csv", "--prefix", "base_", "--prefix", "worse_"
    assert run_command("compare", *arguments).stdout == expected.stdout
    assert run_command("check", *arguments).status == 1
    assert "given 3 times" in run_command("compare", *arguments, "--prefix", "equal_").stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["base.csv"], "only one model"),
        (["base.csv", "base.csv"], "the same source"),
        (["base.csv", "raw.csv", "--metric", "recall"], "not a metric of the whole model"),
        (["base.csv", "raw.csv", "--metric", "log_loss"], 'log_loss is undefined for "raw.csv".'),
        (["base.csv", "raw.csv", *["--id", "id"] * 3], "--id is given 3 times, for 2 models"),
        ([f"{index}.csv" for index in range(201)], "takes at most 200"),
        (["base.csv", "page.html", "--report", "page.html"], "page.html"),
    ],
)
def test_invalid_arguments_are_rejected(run_command, arguments, message):
    raw = BASE_FRAME.assign(**{name: BASE_FRAME[name] / 2 for name in CLASS_NAMES})
    write_frames({"base": BASE_FRAME, "raw": raw})
    Path("page.html").touch()
    result = run_command("rank", *arguments)
    assert result.status == 2 and message in result.stderr and "Traceback" not in result.stderr


def test_experiment_verdict_agrees_with_its_adjusted_p_value():
    """One class improves and another gets worse, so the macro AUC is unchanged."""
    traded = WORSE_FRAME.assign(a=BASE_FRAME.a, b=make_frame(signal=1.0).b)
    base, frames = evaluate_frame(WORSE_FRAME), {"traded": traded, "same": WORSE_FRAME} | FRAMES
    models = {name: evaluate_frame(frame) for name, frame in frames.items()}
    differences = {
        name: rocwise.compare(base, model).measure_differences(AUC_METRICS)
        for name, model in models.items()
    }
    assert differences["traded"]["ovr_macro"].p_adjusted > 0.05
    ranking = measure_ranking({name: m.predictions for name, m in models.items()}, RocConfig())
    parameters = {name: {"train.C": ("1", name)} for name in models}
    summary = summarize_experiments("HEAD", ranking, differences, parameters, [])
    columns = {column.title: column.values for column in summary.tables[0].columns}
    verdicts = dict(zip(columns["experiment"], columns["verdict"], strict=True))
    assert verdicts["traded"] == "mixed" and verdicts["same"] == "cannot tell"
    assert [p < 0.05 for p in columns["adjusted p"]] == [
        v != "cannot tell" for v in verdicts.values()
    ]
    assert columns["parameters"] == [f"train.C={name}" for name in verdicts]
    assert summary.sentences[0].startswith("2 of 5 models are tied")


def test_predicted_classes_without_scores_are_ranked_by_macro_f1(run_command):
    columns = {name: frame[CLASS_NAMES].idxmax(axis=1) for name, frame in FRAMES.items()}
    BASE_FRAME[["id", "label"]].assign(**columns).to_csv("classes.csv", index=False)
    flags = [f"--predicted={name}" for name in FRAMES]
    document = run_command("rank", "classes.csv", *flags, "--json", "--report", "page.html").json
    expected = {name: f1_score(BASE_FRAME.label, columns[name], average="macro") for name in FRAMES}
    assert document["metric"] == "macro_f1"
    assert {model["model"]: model["value"] for model in document["models"]} == approx(expected)
    assert "ROC curves" not in Path("page.html").read_text("utf-8")


@pytest.mark.parametrize("has_scores", [False, True])
def test_experiments_are_tested_against_a_base_without_scores(run_command, monkeypatch, has_scores):
    predicted = WORSE_FRAME[CLASS_NAMES].idxmax(axis=1)
    WORSE_FRAME[["id", "label"]].assign(predicted=predicted).to_csv("base.csv", index=False)
    experiments = []
    for name, frame in {"same": WORSE_FRAME, "strong": make_frame(signal=4.0)}.items():
        scores = frame[CLASS_NAMES]
        output = {"scores": scores} if has_scores else {"predicted": scores.idxmax(axis=1)}
        predictions = rocwise.evaluate(frame.label, ids=frame.id, **output).predictions
        experiments.append(Mock(parameters={}, load_predictions=Mock(return_value=predictions)))
        experiments[-1].name = name
    monkeypatch.setattr(comparison_commands, "list_experiments", lambda revision: experiments)
    monkeypatch.setattr(comparison_commands.Revision, "parameters", {})

    stdout = run_command("compare", "base.csv", "--experiments").stdout
    assert stdout.startswith("Better than base.csv: 1 of 2.")
    assert "macro F1" in stdout and "AUC" not in stdout and "not tested" not in stdout
    document = run_command("compare", "base.csv", "--experiments", "--json").json
    verdicts = [(entry["name"], entry["verdict"]) for entry in document["experiments"]]
    assert verdicts == [("strong", "better"), ("same", "cannot tell")]
