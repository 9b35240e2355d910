"""The slices of one model, each tested against the others."""

import numpy as np
import pandas as pd
import pytest
from factories import make_frame, make_scores
from pytest import approx
from sklearn.metrics import roc_auc_score

import rocwise


def test_only_the_outlier_slice_is_flagged(run_command):
    sites = [make_frame(400, seed).assign(site=f"site {seed}") for seed in range(12)]
    single_class = make_frame(8)[::4].assign(site=None)
    outlier = make_frame(120, signal=0.3).assign(site="outlier")
    pd.concat([*sites, single_class, outlier]).drop(columns="id").to_csv("all.csv")
    slices = run_command("evaluate", "all.csv", "--by", "site", "--json").json["slices"]["site"]
    assert [value for value, entry in slices.items() if entry["flagged"]] == ["outlier"]
    assert slices["(empty)"]["ovr"]["macro"]["auc"] is None
    expected = rocwise.evaluate(sites[3].label, sites[3][list("abcd")]).to_dict()
    assert slices["site 3"]["ovo"]["macro"] == approx(expected["ovo"]["macro"])


def test_corrupted_slice_is_flagged_with_its_pair(run_command, get_reference_path):
    frame, rng = pd.read_csv(get_reference_path("hpc_cv.csv")), np.random.default_rng(0)
    frame["site"] = rng.choice(["Graz", "Leeds", "Porto", "Turku"], len(frame))
    is_swapped = (frame.site == "Porto") & frame.obs.isin(["VF", "F"])
    is_swapped &= rng.random(len(frame)) < 1 / 3
    frame.loc[is_swapped, ["VF", "F"]] = frame.loc[is_swapped, ["F", "VF"]].to_numpy()
    frame.to_csv("sites.csv", index=False)
    arguments = "evaluate", "sites.csv", "--label", "obs", "--by", "site"
    slices = run_command(*arguments, "--json").json["slices"]["site"]
    assert [value for value, entry in slices.items() if entry["flagged"]] == ["Porto"]
    pair_name = slices["Porto"]["difference"]["in"]
    assert pair_name in ("VF vs F", "F vs VF")
    for entry in slices.values():
        assert entry["difference"]["low"] < entry["difference"]["high"]
    assert f"Where site is Porto, {pair_name} is" in run_command(*arguments).stdout


def test_slice_of_one_group_is_not_tested(run_command):
    labels, scores = make_scores(900, 3, signal=3)
    sites = np.arange(900) // 300
    scores[sites == 2] = make_scores(300, 3, signal=0)[1]
    pd.DataFrame(scores).assign(label=labels, site=sites).to_csv("sites.csv", index=False)
    arguments = "evaluate", "sites.csv", "--group", "site", "--by", "site"
    text = run_command(*arguments).stdout
    assert 'Not tested where site is "0", "1", "2": the slice is one group.' in text
    assert "No value" not in text
    worst = run_command(*arguments, "--json").json["slices"]["site"]["2"]
    assert not worst["tested"] and worst["difference"]["diff"] < -0.4


def test_slice_difference_is_against_the_weighted_mean_of_the_others():
    labels, scores = make_scores(900, 3)
    sites = np.repeat(["a", "b", "c"], [150, 300, 450])
    table = rocwise.evaluate(labels, scores, by={"site": sites}).slices
    table = table[table.slice == "a"].set_index("metric")
    auc_a, auc_b, auc_c = (
        roc_auc_score(labels[sites == site], scores[sites == site], multi_class="ovo")
        for site in "abc"
    )
    assert table.value["ovo_macro"] == approx(auc_a)
    assert table["diff"]["ovo_macro"] == approx(auc_a - 0.4 * auc_b - 0.6 * auc_c)
    is_correct = scores.argmax(axis=1) == labels
    assert table["diff"]["accuracy"] == approx(is_correct[:150].mean() - is_correct[150:].mean())
    errors = [subset.std(ddof=1) / np.sqrt(len(subset)) for subset in np.split(is_correct, [150])]
    assert table.diff_se["accuracy"] == approx(np.hypot(*errors), rel=0.01)


@pytest.mark.parametrize("fractions", [[0.85, 0.05, 0.05, 0.05], [0, 0.3, 0.35, 0.35]])
def test_different_class_fractions_do_not_flag_a_slice(fractions):
    rng, sites = np.random.default_rng(0), np.repeat(["a", "b", "c"], 3000)
    labels = np.append(rng.choice(4, 3000, p=fractions), rng.integers(0, 4, 6000))
    scores = (
        rng.normal(size=(9000, 4))
        + np.diag([4, 1, 1, 1])[labels]
        - 3 * np.outer(labels == 0, [0, 1, 1, 1])
    )
    table = rocwise.evaluate(labels, scores, scale="raw", by={"site": sites}, auc_only=True).slices
    assert len(table) and not table.flagged.any()


def test_second_outlier_is_compared_with_the_unflagged_slices():
    rng, sites = np.random.default_rng(0), np.arange(8000) % 4
    labels = rng.integers(2, size=len(sites))
    scores = rng.normal(labels * np.array([0.4, 2.2, 3.3, 3.3])[sites])
    table = rocwise.evaluate(labels, scores, by={"site": sites}).slices
    macro = table[table.metric == "ovo_macro"].set_index("slice")
    assert macro.flagged.tolist() == [True, True, False, False]
    assert macro["diff"]["1"] == approx(macro.value["1"] - macro.value[2:].mean(), abs=1e-3)
    assert macro["diff"][2:].abs().max() < 0.01
