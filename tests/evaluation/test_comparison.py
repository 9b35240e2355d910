"""`rocwise compare`: verdicts, row matching, slices and changed rows."""

from pathlib import Path
from uuid import UUID

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from factories import BASE_FRAME as BASE
from factories import EQUAL_FRAME as EQUAL
from factories import WORSE_FRAME as WORSE
from factories import make_frame
from hypothesis import given
from hypothesis import strategies as st
from pytest import approx
from sklearn.metrics import roc_auc_score

import rocwise
from rocwise.stats.hypothesis_tests import adjust_holm

CLASS_NAMES = list("abcd")


@pytest.fixture
def compare_to_json(run_on_frames):
    return lambda base, new, *flags: run_on_frames("compare", base, new, *flags, "--json").json


def test_identical_models_have_zero_difference(compare_to_json):
    document = compare_to_json(BASE, BASE)
    entry = document["ovo"]["pairs"]["a"]["b"]
    assert [entry[key] for key in ("diff", "se", "p", "p_adjusted")] == [0, 0, 1, 1]
    assert (document["verdict"], document["shared_rows"]) == ("cannot tell", 900)


def test_headline_starts_with_the_verdict(run_on_frames):
    mixed = BASE.assign(a=WORSE.a, b=make_frame(signal=5).b)
    for new, verdict in ((WORSE, "Worse"), (make_frame(signal=4), "Better"), (mixed, "Mixed")):
        assert run_on_frames("compare", BASE, new).stdout.startswith(verdict)
    text = run_on_frames("compare", BASE, EQUAL).stdout
    assert text.startswith("Cannot tell")
    assert "excludes a macro AUC decrease of more than" in text and "difference of 0.005" in text


def test_result_is_invariant_to_row_and_column_order(compare_to_json):
    base = BASE.sample(frac=1, random_state=0).iloc[:, ::-1]
    new = WORSE.sample(frac=1, random_state=1)
    assert compare_to_json(base, new) == compare_to_json(BASE, WORSE)


@pytest.mark.parametrize(
    ("start_row", "shared_count", "overlap"), [(300, 300, "overlapping"), (600, 0, "disjoint")]
)
def test_partial_overlap_is_reported(
    run_on_frames, compare_to_json, start_row, shared_count, overlap
):
    assert compare_to_json(BASE[:600], EQUAL[start_row:])["shared_rows"] == shared_count
    assert overlap in run_on_frames("compare", BASE[:600], EQUAL[start_row:]).stdout


def test_variances_of_disjoint_samples_add(compare_to_json, run_command):
    comparison = compare_to_json(BASE[:500], EQUAL[500:])
    evaluations = [run_command("evaluate", name, "--json").json for name in ("base.csv", "new.csv")]
    for tree, average in (("ovr", "micro"), ("ovr", "weighted"), ("ovo", "macro")):
        expected = np.hypot(*(evaluation[tree][average]["se"] for evaluation in evaluations))
        assert comparison[tree][average]["se"] == approx(expected)


def test_inconsistent_or_duplicate_ids_are_rejected(run_on_frames):
    assert "matched by position" in run_on_frames("compare", BASE.drop(columns="id"), WORSE).stdout
    for ids, message in (
        (BASE.id[::-1].to_numpy(), "disagree on the label"),
        (BASE.id.replace("r4", "r0"), '"r0" is on 2 rows'),
    ):
        result = run_on_frames("check", BASE, BASE.assign(id=ids))
        assert result.status == 2 and message in result.stderr


def test_zero_variance_difference_is_tested_by_sample_size():
    def compare_with_constant(row_count):
        labels = np.arange(row_count) % 2
        perfect = rocwise.evaluate(labels, labels * 2)
        constant = rocwise.evaluate(labels, labels * 0 + 2)
        return rocwise.compare(perfect, constant).ovr.iloc[1]

    small, large = compare_with_constant(4), compare_with_constant(200)
    assert small.p > 0.05 > 1e-6 > large.p
    assert large.low < -0.5 < large.high


@given(st.lists(st.floats(0, 1), min_size=1, max_size=12), st.floats(0.01, 0.99))
def test_holm_adjustment_equals_the_step_down_procedure(p_values, alpha):
    rejected = []
    for rank, p in enumerate(sorted(p_values)):
        if p * (len(p_values) - rank) >= alpha:
            break
        rejected.append(p)
    assert sorted(np.array(p_values)[adjust_holm(np.array(p_values)) < alpha]) == rejected


def test_pairs_of_a_class_share_the_weight_of_one_test():
    base, new = (rocwise.evaluate(frame.label, frame[CLASS_NAMES]) for frame in (BASE, WORSE))
    differences = rocwise.check(base, new).evidence.differences
    averages = "ovr_macro", "ovr_weighted", "ovo_macro", "ovo_weighted"
    aucs, is_class = differences["auc"], np.eye(4, dtype=bool)
    p = np.array([*(differences[name].p for name in averages), *aucs.p.ravel()])
    weights = np.append(np.ones(4), np.where(is_class, 1, 1 / 3))
    assert aucs.p_adjusted.ravel() == approx(adjust_holm(p, weights)[4:], rel=1e-9, abs=0)
    assert (differences.auc_test_count, differences.macro_auc_factor) == (20, approx(4 + 4 + 4))


def test_report_never_overwrites_an_input(run_on_frames):
    assert run_on_frames("compare", BASE, WORSE, "--report", "./new.csv").status == 2
    assert len(pd.read_csv("new.csv")) == 900
    assert run_on_frames("compare", BASE, WORSE, "--report", "out/page.html").status == 0
    assert "Worse" in Path("out/page.html").read_text(encoding="utf-8")


def test_ids_and_classes_match_across_representations(run_on_frames, compare_to_json):
    base, new = (frame.assign(id=10**10 + np.arange(900)) for frame in (BASE, WORSE))
    expected = compare_to_json(base, new)
    assert compare_to_json(base, new.astype({"id": float})) == expected
    assert compare_to_json(base.assign(label=base.label.str.upper()), new) == expected
    assert "give them the same ids" in run_on_frames("compare", base, WORSE).stderr


@pytest.mark.parametrize("id_type", ["uuid", "float", "index"])
def test_parquet_ids_match_their_text(run_command, id_type):
    ids = [UUID(int=row) if id_type == "uuid" else 10**10 + row for row in range(900)]
    frame = BASE.drop(columns="id")
    if id_type == "index":
        table = pa.Table.from_pandas(frame.set_index(pd.RangeIndex(ids[0], ids[-1] + 1, name="id")))
    elif id_type == "uuid":
        column = pa.array([uuid.bytes for uuid in ids], pa.uuid())
        table = pa.Table.from_pandas(frame).append_column("id", column)
    else:
        table = pa.Table.from_pandas(frame).append_column("id", pa.array(np.array(ids, float)))
    pq.write_table(table, "base.parquet")
    WORSE.assign(id=ids)[::-1].to_csv("new.csv", index=False)
    assert run_command("check", "stored.parquet", "base.parquet", "--accept").status == 0
    assert run_command("compare", "stored.parquet", "new.csv", "--json").json["shared_rows"] == 900


def test_false_positive_rate_is_at_most_alpha_with_a_tiny_class():
    rng, labels = np.random.default_rng(0), np.repeat([0, 1, 2], [60, 60, 2])

    def evaluate_random_model():
        scores = rng.normal(size=(122, 3)) + 1.5 * np.eye(3)[labels]
        return rocwise.evaluate(labels, scores, scale="raw")

    verdicts = [
        rocwise.compare(evaluate_random_model(), evaluate_random_model()).verdict
        for _ in range(150)
    ]
    assert verdicts.count("cannot tell") >= 0.95 * 150


def test_decision_metrics_have_a_separate_verdict(run_on_frames, compare_to_json):
    rescaled = BASE.assign(a=BASE.a / 20)
    document = compare_to_json(BASE, rescaled)
    assert (document["verdict"], document["decision_verdict"]) == ("cannot tell", "mixed")
    text = run_on_frames("compare", BASE, rescaled).stdout
    assert "On the decisions, mixed: recall of a decreased" in text


def test_micro_average_does_not_affect_the_verdict():
    rng = np.random.default_rng(0)
    labels = rng.random(4000) < 0.15
    logits = rng.normal(size=4000) + 1.5 * labels
    base, new = (rocwise.evaluate(labels, 1 / (1 + np.exp(bias - logits))) for bias in (2, -1))
    comparison = rocwise.compare(base, new)
    assert comparison.averages.loc["ovr_micro", "p_adjusted"] < 1e-6
    assert comparison.verdict == "cannot tell"


def test_required_row_count_makes_the_margin_detectable(compare_to_json):
    small = compare_to_json(BASE, EQUAL)
    row_count = small["rows_to_settle"]
    assert small["detectable_change"] * np.sqrt(900 / row_count) == approx(0.005, rel=0.03)
    large = compare_to_json(make_frame(9000), make_frame(9000, seed=1))
    assert large["rows_to_settle"] == approx(row_count, rel=0.25)


def test_runs_that_differ_get_no_row_count():
    def evaluate_runs(*signals):
        frames = (make_frame(signal=signal) for signal in signals)
        return [rocwise.evaluate(frame.label, frame[CLASS_NAMES]) for frame in frames]

    comparison = rocwise.compare(evaluate_runs(2.3, 2.5, 2.7), evaluate_runs(2.2, 2.4, 2.6))
    assert comparison.verdict == "cannot tell" and "would need more runs" in repr(comparison)
    assert comparison.to_dict()["rows_to_settle"] is None


@pytest.mark.parametrize("dropped_columns", [[], ["id"]])
def test_corrected_labels_apply_to_both_models(compare_to_json, dropped_columns):
    base = BASE.drop(columns=dropped_columns)
    mislabelled = base.assign(label=base.label.mask(base.index < 8, base.label.shift(-1)))
    document = compare_to_json(mislabelled, WORSE)
    assert document["corrected_labels"] == 8
    assert document["ovr"] == compare_to_json(base, WORSE)["ovr"]


def test_rows_shifted_by_a_deletion_are_not_corrections(run_on_frames):
    base, shifted = BASE.assign(id=range(900)), BASE.drop(870).assign(id=range(899))
    assert "corrections do not explain" in run_on_frames("compare", base, shifted).stderr
    padded = pd.concat([shifted, EQUAL[:1]]).drop(columns="id")
    assert "No id pairs the" in run_on_frames("compare", base.drop(columns="id"), padded).stdout


def test_shuffled_rows_pair_by_a_candidate_id_or_not_at_all(run_on_frames, compare_to_json):
    shuffled = WORSE.drop(5).sample(frac=1, random_state=0)
    expected_macro = compare_to_json(BASE, shuffled)["ovr"]["macro"]
    renamed = [frame.rename(columns={"id": "file"}) for frame in (BASE, shuffled)]
    assert compare_to_json(*renamed)["ovr"]["macro"] == approx(expected_macro)
    assert "matched by file" in run_on_frames("compare", *renamed).stdout

    disjoint = compare_to_json(BASE, shuffled.assign(id="new " + shuffled.id))
    assert compare_to_json(*(frame.drop(columns="file") for frame in renamed)) == disjoint


def test_by_option_names_the_regressed_slice(run_on_frames, compare_to_json):
    sites = np.array(["x", "y", "z"])[np.arange(900) % 3]
    new = BASE.mask(pd.Series(sites == "y"), make_frame(signal=0.5), axis=0).assign(site=sites)
    is_removed = BASE.index < 4
    base = BASE.assign(
        site=np.where(is_removed, "removed", sites), id=BASE.id.mask(is_removed, "_" + BASE.id)
    )
    slices = compare_to_json(base, new, "--by", "site")["slices"]["site"]
    assert {value: entry["verdict"] for value, entry in slices.items()} == {
        "removed": "not tested",
        "x": "cannot tell",
        "y": "worse",
        "z": "cannot tell",
    }
    subset = base[base.site == "y"]
    expected_auc = roc_auc_score(subset.label, subset[CLASS_NAMES], multi_class="ovr")
    assert slices["y"]["ovr_macro"]["base"] == approx(expected_auc)
    text = run_on_frames("compare", base, new, "--by", "site").stdout
    assert 'A metric is significantly worse where "site" is "y".' in text


def test_rows_option_lists_rows_whose_correctness_changed(run_on_frames):
    assert run_on_frames("compare", BASE, EQUAL[::-1], "--rows", "rows.csv").status == 0
    rows = pd.read_csv("rows.csv")
    was_correct, is_correct = (
        frame[CLASS_NAMES].idxmax(axis=1) == frame.label for frame in (BASE, EQUAL)
    )
    regressed, improved = (rows[rows.change == change] for change in ("broke", "mended"))
    assert set(regressed.id) == set(BASE.id[was_correct & ~is_correct])
    assert set(improved.id) == set(BASE.id[~was_correct & is_correct])
    assert (regressed.new_probability - regressed.base_probability).is_monotonic_increasing
    first_row = EQUAL.set_index("id").loc[rows.id[0]]
    assert rows.new_predicted[0] == first_row[CLASS_NAMES].astype(float).idxmax()
    assert rows.new_probability[0] == approx(first_row[first_row.label])
    assert run_on_frames("compare", BASE[:400], EQUAL[400:], "--rows", "rows.csv").status == 2


def test_rows_option_uses_placements_for_a_raw_score(run_on_frames):
    base = pd.DataFrame({"label": [0, 1] * 10, "level": np.arange(20) % 2 * 50 + np.arange(20)})
    new = base.assign(level=base.level.mask(base.index == 3, -5))
    flags = "--score", "level", "--positive", "1", "--rows", "rows.parquet"
    assert run_on_frames("compare", base, new, *flags).status == 0
    (row,) = pd.read_parquet("rows.parquet").itertuples()
    assert (row.change, row.base_placement, row.new_placement) == ("broke", 1, 0)
    assert run_on_frames("compare", base, base, *flags).status == 0
    assert pd.read_parquet("rows.parquet").empty


def test_binary_comparison_lists_its_auc_once():
    rng, labels = np.random.default_rng(0), np.arange(400) % 2
    models = (rocwise.evaluate(labels, rng.normal(signal * labels)) for signal in (2, 1))
    text = repr(rocwise.compare(*models))
    assert text.startswith("Worse") and text.count(" worse") == text.count("one-vs-") == 1
