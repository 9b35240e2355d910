"""Results on public data, against pROC, yardstick, scikit-learn and published values."""

import numpy as np
import pandas as pd
import pytest
from pytest import approx

import rocwise


def approx_tight(expected):
    return approx(expected, abs=1e-12)


def iter_auc_entries(document):
    yield from document["ovr"]["classes"].items()
    for positive, entries in document["ovo"]["pairs"].items():
        yield from ((f"{positive} vs {negative}", entry) for negative, entry in entries.items())


def assert_aucs_match(document, expected):
    aucs = {name: entry["auc"] for name, entry in iter_auc_entries(document)}
    assert aucs == approx_tight(expected["ovr"] | expected["ovo_ordered"])
    aliases = {"hand_till": "ovo_macro", "mean_of_ovo_ordered": "ovo_macro"}
    average_keys = {*aliases, "ovr_macro", "ovr_weighted", "ovr_micro", "ovo_weighted"}
    for key in expected.keys() & average_keys:
        strategy, average = aliases.get(key, key).split("_")
        assert document[strategy][average]["auc"] == approx_tight(expected[key])


def assert_operating_points_match(entry, proc):
    assert entry["pauc_raw"] == approx_tight(proc["pauc_spec_1_to_0.9_raw"])
    assert entry["pauc"] == approx_tight(proc["pauc_spec_1_to_0.9_mcclish"])
    assert entry["sensitivity"] == approx_tight(proc["sens_at_spec_ge_0.9_attainable"])
    keys = "threshold_observed_score_ge", "sensitivity", "specificity"
    youden = [entry[f"youden_{key}"] for key in ("threshold", "sensitivity", "specificity")]
    assert youden in [approx_tight([optimum[key] for key in keys]) for optimum in proc["youden"]]


@pytest.fixture
def evaluate_file(run_command):
    return lambda *arguments: run_command("evaluate", *arguments, "--json").json


@pytest.mark.parametrize(
    ("name", "label"),
    [("hpc_cv", "obs"), ("species_probs", "Species"), ("pycaret_wine_predictions", "quality")],
)
def test_aucs_match_sklearn_given_only_label_column(
    evaluate_file, get_reference_path, reference_values, name, label
):
    document = evaluate_file(get_reference_path(f"{name}.csv"), "--label", label)
    assert_aucs_match(document, reference_values[name]["sklearn"])


def test_weighted_metrics_match_sklearn(
    evaluate_file, get_reference_path, reference_values, tmp_path
):
    file_lines = (
        get_reference_path(name).read_text().splitlines()
        for name in ("hpc_cv.csv", "hpc_cv_weights.csv")
    )
    path = tmp_path / "weighted.csv"
    path.write_text("\n".join(map(",".join, zip(*file_lines, strict=True))))
    document = evaluate_file(path, "--label", "obs", "--weight", "weight")
    expected = reference_values["hpc_cv"]["sklearn_with_weights"]
    assert_aucs_match(document, expected)
    assert document["log_loss"] == approx_tight(expected["log_loss"])
    for name, entry in document["ovr"]["classes"].items():
        assert entry["ap"] == approx_tight(expected["average_precision"][name])
        assert entry["pauc"] == approx_tight(expected["pauc_max_fpr_0.1_mcclish"][name])


def test_variances_and_other_metrics_match_references(
    evaluate_file, get_reference_path, reference_values
):
    document = evaluate_file(get_reference_path("hpc_cv.csv"), "--label", "obs", "--by", "Resample")
    expected = reference_values["hpc_cv"]
    proc = expected["pROC"]["ovr"] | expected["pROC"]["ovo_ordered"]
    for name, entry in iter_auc_entries(document):
        assert entry["se"] ** 2 == approx(proc[name]["delong_var"], rel=1e-12)
    for name, entry in document["ovr"]["classes"].items():
        assert_operating_points_match(entry, proc[name])
        assert entry["ap"] == approx_tight(expected["sklearn"]["average_precision"][name])
    assert document["auc_mu"] == approx_tight(expected["auc_mu"]["authors_code"]["value"])
    assert document["brier"] == approx_tight(expected["sklearn"]["brier_sum_over_classes"])
    assert document["log_loss"] == approx_tight(expected["sklearn"]["log_loss"])
    slices = document["slices"]["Resample"]
    fold_aucs = {name: entry["ovo"]["macro"]["auc"] for name, entry in slices.items()}
    published_aucs = expected["published"]["hand_till_by_fold"]
    assert [round(auc, 3) for auc in fold_aucs.values()] == published_aucs
    assert fold_aucs == approx_tight(
        {name: expected["yardstick_by_fold"][name]["hand_till"] for name in fold_aucs}
    )


@pytest.mark.parametrize("score_column", ["s100b", "ndka", "wfns"])
def test_raw_binary_score_matches_proc(
    evaluate_file, get_reference_path, reference_values, score_column
):
    flags = "--label", "outcome", "--score", score_column, "--positive", "Poor"
    entry = evaluate_file(get_reference_path("aSAH.csv"), *flags)["ovr"]["classes"]["Poor"]
    proc = reference_values["aSAH"]["pROC"]["markers"][score_column]
    assert [entry["auc"], entry["se"] ** 2] == approx_tight([proc["auc"], proc["delong_var"]])
    assert_operating_points_match(entry, proc)


def test_hanley_mcneil_ratings_match_proc(evaluate_file, get_reference_path, reference_values):
    flags = "--label", "disease", "--score", "rating", "--positive", "1"
    document = evaluate_file(get_reference_path("hanley_mcneil_1982.csv"), *flags)
    entry, proc = document["ovr"]["classes"]["1"], reference_values["hanley_mcneil_1982"]["pROC"]
    assert [entry["auc"], entry["se"] ** 2] == approx_tight([proc["auc"], proc["delong_var"]])


def test_paired_delong_test_matches_proc(get_reference_path, reference_values):
    frame = pd.read_csv(get_reference_path("aSAH.csv"))
    base, new = (rocwise.evaluate(frame.outcome, frame[name]) for name in ("s100b", "wfns"))
    result = rocwise.compare(base, new)
    proc = reference_values["aSAH"]["pROC"]["pairs"]["wfns minus s100b"]["paired"]
    assert result.ovr.loc["Poor", ["p", "low", "high"]].tolist() == approx_tight(
        [proc["p"], *proc["diff_ci95"]]
    )
    assert result.verdict == "better"


def test_clustered_standard_errors_match_obuchowski(run_command, get_reference_path, tmp_path):
    frame = pd.read_csv(get_reference_path("obuchowski_1997_mra.csv"))
    flags = "--label", "disease", "--score", "s", "--positive", "1", "--group", "patient_id"
    paths = [tmp_path / f"reader{number}.csv" for number in (1, 2)]
    for path in paths:
        frame.rename(columns={f"{path.stem}_result": "s"}).to_csv(path, index=False)
    standard_errors = [
        run_command(*command, *flags, "--json").json["ovr"]["classes"]["1"]["se"]
        for command in (["evaluate", paths[0]], ["evaluate", paths[1]], ["compare", *paths])
    ]
    assert standard_errors == approx([0.010836, 0.009686, 0.006577], abs=5e-7)


def test_standard_errors_of_averages_match_bootstrap(get_reference_path):
    frame = pd.read_csv(get_reference_path("hpc_cv.csv"))
    labels, class_names = pd.factorize(frame.obs)
    scores, rng = frame[class_names].to_numpy(), np.random.default_rng(0)
    metrics = ["ovr_macro", "ovr_weighted", "ovr_micro", "ovo_macro"]

    def draw_replicate():
        rows = rng.integers(0, len(labels), len(labels))
        return [
            rocwise.roc_auc_score(labels[rows], scores[rows], multi_class=strategy, average=average)
            for strategy, average in (metric.split("_") for metric in metrics)
        ]

    expected = np.std([draw_replicate() for _ in range(2000)], axis=0, ddof=1)
    actual = rocwise.evaluate(labels, scores).averages.se[metrics].to_numpy()
    assert actual == approx(expected, rel=0.05)
