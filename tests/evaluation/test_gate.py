"""`rocwise check`: each rule, its message, and the storage of baselines."""

import html
import re
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from factories import BASE_FRAME as BASE
from factories import EQUAL_FRAME as EQUAL
from factories import WORSE_FRAME as WORSE
from factories import make_frame
from pytest import approx
from sklearn.metrics import accuracy_score, precision_score, recall_score, roc_auc_score

import rocwise
from rocwise.core.diagnostics import create_warning
from rocwise.core.predictions import Provenance
from rocwise.evaluation.data_changes import AddedClass
from rocwise.evaluation.gate import Status
from rocwise.io.storage import save_predictions
from rocwise.report.gate_summary import format_reasons

CLASS_NAMES = list("abcd")
SITES = np.array(["x", "y", "z"])[np.arange(900) % 3]
WORSE_AT_SITE_Y = make_frame(signal=4.5).mask(pd.Series(SITES == "y"), make_frame(signal=2), axis=0)
DEFAULT_BASELINE = "baseline/predictions.parquet"


@pytest.fixture
def run_check(run_on_frames):
    return lambda base, new, *flags: run_on_frames("check", base, new, *flags)


def evaluate_frame(frame, **options):
    return rocwise.evaluate(frame.label, frame[CLASS_NAMES], ids=frame.id, **options)


def save_frame(path, frame, **fields):
    predictions = replace(evaluate_frame(frame).predictions, source_name=path, **fields)
    save_predictions(Path(path), predictions)


def make_overconfident(frame):
    scores = frame[CLASS_NAMES] ** 20
    return frame.assign(**scores.div(scores.sum(axis=1), axis=0))


def test_only_a_regression_fails(run_check):
    result = run_check(BASE, EQUAL)
    assert result.status == 0 and "excludes a macro AUC decrease" in result.stdout
    assert run_check(WORSE, BASE).status == 0
    assert run_check(BASE, WORSE).status == 1
    assert run_check(BASE, BASE, "--min-auc", "0.999", "--json").json["below_min_auc"]
    result = run_check(BASE, BASE[BASE.label != "c"].drop(columns="c"))
    assert result.status == 1 and 'have no rows of "c"' in result.stdout


def test_params_file_may_have_unrelated_sections(run_check):
    Path("params.yaml").write_text("optimiser: {lr: 1}\ncheck: {margin: 0.5, metrics: {}}\n")
    assert run_check(BASE, WORSE).status == 0
    assert run_check(BASE, WORSE, "--margin", "0").status == 1
    Path("params.yaml").write_text("check: {margn: 0.5}\n")
    assert 'Did you mean "margin"' in run_check(BASE, WORSE).stderr


def test_insufficient_evidence_is_inconclusive(run_check, run_command):
    result = run_command("check")
    assert result.status == 2 and "--accept" in result.stderr
    assert run_command("check", "missing.csv", "missing.csv").status == 2
    assert run_check(BASE[:4], BASE[:4]).status == 2


def test_accept_overwrites_only_a_baseline(run_check, run_command):
    assert run_check(BASE, WORSE, "--accept").status == 2
    assert pd.read_csv("base.csv").a.tolist() == approx(BASE.a.tolist())
    for path in ("new.csv", "base.csv"):
        assert run_command("check", "stored.parquet", path, "--accept").status == 0
    assert run_command("check", "stored.parquet", "base.csv").status == 0
    assert run_command("check", "stored.parquet", "new.csv").status == 1


def test_stored_baseline_accepts_the_flags_that_created_it(run_check, run_command):
    flags = "--label", "truth", "--id", "sample", "--weight", "w", "--group", "plot", "--json"
    columns = {"w": np.arange(900) % 5, "plot": np.arange(900) // 3}
    names = {"label": "truth", "id": "sample"}
    base, new = (frame.assign(**columns).rename(columns=names) for frame in (BASE, WORSE))
    expected = run_check(base, new, *flags).json
    assert run_command("check", "--accept", "base.csv", *flags).status == 0
    assert run_command("check", DEFAULT_BASELINE, "new.csv", *flags).json == expected


def test_accept_rejects_duplicate_ids_and_keeps_the_baseline(run_on_frames, run_command):
    run_on_frames("compare", BASE, BASE.assign(id="same"))
    assert run_command("check", "--accept", "base.csv").status == 0
    assert run_command("check", "--accept", "new.csv").status == 2
    assert run_command("check", DEFAULT_BASELINE, "base.csv").status == 0


def test_class_reduced_to_one_misranked_row_is_inconclusive(run_check):
    new = BASE[(BASE.label != "c") | (BASE.index == 2)].assign(c=0.1)
    result = run_check(BASE, new, "--max-lost", 1)
    assert result.status == 2 and 'too few rows to test "c"' in result.stdout


# The new predictions, the flags, the expected status and the expected text.
RULE_CASES = {
    "pass": (EQUAL, [], 0, "PASS"),
    "within margin": (make_frame(signal=2.45), [], 0, "PASS"),
    "margin": (WORSE, [], 1, "(in total: 4 classes, 12 pairs, 4 averages)"),
    "recall": (BASE.assign(c=BASE.c / 30), [], 1, "recall of c decreased"),
    "log loss": (make_overconfident(BASE), [], 1, "by more than check.metrics.log_loss=10%"),
    "slice": (WORSE_AT_SITE_Y, ["--by", "site"], 1, 'FAIL: where "site" is "y"'),
    "min auc": (BASE, ["--min-auc", "0.999"], 1, "below check.min_auc=0.999"),
    "removed class": (BASE[BASE.label != "c"], [], 1, 'have no rows of "c"'),
    "better": (BASE, ["--require", "better"], 1, "to be above 0,"),
    "non-inferior": (EQUAL[:200], ["--require", "non-inferior"], 1, "to be above -0.005,"),
    "missing rows": (BASE[:700], [], 2, 'lack 200 rows (50 of "a", 50 of "b",'),
    "sample size": (
        make_frame(12, 1, 2).assign(id=range(12)),
        ["--max-lost", "1"],
        2,
        "Insufficient sample size",
    ),
    "hard scores": (BASE.assign(**pd.get_dummies(BASE.label, dtype=float)), [], 2, "is 0 or 1"),
    "wrong ids": (BASE.assign(id=np.roll(BASE.id, 1)), [], 2, "disagree on the label"),
}


@pytest.mark.parametrize(
    ("new", "flags", "status", "message"), RULE_CASES.values(), ids=list(RULE_CASES)
)
def test_page_and_terminal_have_the_same_headline(run_check, new, flags, status, message):
    frames = BASE.assign(site=SITES), new.assign(site=SITES[new.index])
    result = run_check(*frames, *flags, "--report", "page.html")
    assert result.status == status and message in result.stdout + result.stderr
    headline = (result.stdout or result.stderr.splitlines()[-1]).splitlines()[0]
    status_name, reason = headline.split(": ", 1)
    assert status_name.upper() in (["PASS"], ["FAIL"], ["CANNOT JUDGE", "ERROR"])[status]
    body = Path("page.html").read_text(encoding="utf-8").partition("<body")[2]
    text = html.unescape(re.sub("<[^>]*>", "", re.sub("</?code>", "`", body)))
    assert re.search("PASS|FAIL|CANNOT JUDGE|ERROR", text)[0] == status_name.upper()
    assert reason in text


def test_every_rule_has_a_message():
    result = rocwise.check(evaluate_frame(BASE), evaluate_frame(WORSE), min_auc=0.999)
    assert result.evidence.fails_row_test
    assert [outcome.parameter for outcome in result.outcomes if outcome.status] == [
        "check.margin",
        *(f"check.metrics.{name}" for name in ("accuracy", "recall", "log_loss")),
        "check.min_auc",
    ]
    added_classes = [AddedClass("e", 0.5, 0, 0, 0, "a", 0.8, True)]
    gate_evidence = replace(result.evidence, added_classes=added_classes)
    for outcome in result.outcomes:
        evidence = {
            "new_warnings": {"warnings": [create_warning("hard_scores")]},
            "added_classes": {"classes": ["e"]},
        }.get(outcome.rule, {})
        violated = replace(outcome, status=Status.FAIL, evidence={**outcome.evidence, **evidence})
        assert format_reasons(gate_evidence, [violated]), outcome.rule
        assert not format_reasons(gate_evidence, [replace(violated, status=Status.PASS)])


def test_each_gated_metric_has_a_margin(run_check):
    overconfident = make_overconfident(BASE)
    for metrics, status in (("{}", 0), ("{log_loss: 900%}", 0), ("{log_loss: 0.01}", 1)):
        Path("params.yaml").write_text(f"check: {{metrics: {metrics}}}")
        assert run_check(BASE, overconfident).status == status
    Path("params.yaml").write_text("check: {metrics: {recal: 0.1}}")
    assert 'Did you mean "recall"' in run_check(BASE, overconfident).stderr
    Path("params.yaml").unlink()
    assert "Not tested" in run_check(BASE, BASE.assign(a=BASE.a * 0.9)).stdout


def test_new_model_is_reweighted_to_the_base_class_fractions(run_check, run_on_frames):
    frame = make_frame(3600)
    frame = frame.assign(**{name: frame[name] / 8 for name in "bcd"})
    base, new = frame[:1200], frame[1200:]
    new = new[(new.label != "a") | (new.index % 40 == 0)]
    result = run_check(base, new, "--json")
    weights = new.label.map(base.label.value_counts() / new.label.value_counts())
    expected = accuracy_score(new.label, new[CLASS_NAMES].idxmax(axis=1), sample_weight=weights)
    assert result.status == 0 and result.json["accuracy"]["new"] == approx(expected)
    comparison = run_on_frames("compare", base, new, "--json").json
    assert comparison["decision_verdict"] == "cannot tell" and comparison["reweighted"]
    assert "reweighted to the base's fractions" in run_on_frames("compare", base, new).stdout
    document = run_check(base, new, "--min-auc", 0.9999, "--json").json
    table_aucs = {name: entry["new"] for name, entry in document["ovr"]["classes"].items()}
    assert document["below_min_auc"] == table_aucs


def test_regression_on_the_shared_rows_fails(run_check, run_on_frames):
    base, new = make_frame(1500)[:900], make_frame(1500, signal=2.45)[600:]
    assert run_on_frames("compare", base, new, "--json").json["verdict"] == "cannot tell"
    assert run_check(base, new, "--margin", 0.001).stdout.startswith("FAIL: on the shared rows")


def test_missing_rows_are_counted_by_class_and_listed(run_check):
    assert run_check(BASE, BASE[9:]).status == 0
    result = run_check(BASE, BASE[10:])
    assert result.status == 2 and "check.max_lost=0.01" in result.stdout
    assert re.search(r"Missing rows\n.*\n +r0 +a\n", result.stdout)
    document = run_check(BASE, BASE[8:].query("label != 'c'"), "--json").json
    assert document["lost_rows"] == {"c": 225, "a": 2, "b": 2, "d": 2}


def test_moving_test_set_may_shrink_by_chance():
    frame = make_frame(1200)
    base = evaluate_frame(frame[:900])
    assert rocwise.check(base, evaluate_frame(frame[300:1170])).passed
    assert rocwise.check(base, evaluate_frame(frame[300:1100])).status == 2


def test_pass_is_a_few_lines_and_a_failure_names_the_confusion(run_check):
    assert len(run_check(BASE, EQUAL).stdout.splitlines()) <= 5
    new = BASE.assign(b=BASE.d, d=BASE.b).where((BASE.label == "b") & (BASE.index < 400), BASE)
    new_rate, base_rate = (
        (frame[frame.label == "b"][CLASS_NAMES].idxmax(axis=1) == "d").mean()
        for frame in (new, BASE)
    )
    text = run_check(BASE, new).stdout
    assert (
        f'"b" is now mistaken for "d" in {new_rate:.1%} of its rows, up from {base_rate:.1%}'
        in text
    )
    assert "This trained model is worse" in text


def test_pass_with_slices_counts_them_and_prints_no_table(run_check):
    result = run_check(BASE.assign(site=SITES), EQUAL.assign(site=SITES), "--by", "site")
    assert result.status == 0 and len(result.stdout.splitlines()) <= 6
    assert 'passed: 3 values of "site"' in result.stdout


def test_page_of_a_pass_has_the_table_of_slices():
    base, new = (evaluate_frame(frame, by={"site": SITES}) for frame in (BASE, EQUAL))
    result = rocwise.check(base, new)
    assert result.passed and "By site, worst first" in result.render_page()
    assert "By site" not in repr(result)


def test_percentage_margin_of_a_negative_baseline_is_positive():
    labels, rows = np.arange(4000) % 2, np.arange(4000)
    base, new = (
        rocwise.evaluate(labels, predicted=np.where(rows < count, labels, 1 - labels))
        for count in (1000, 920)  # MCCs of -0.5 and -0.54
    )
    statuses = [
        rocwise.check(base, new, margin=0.1, metrics={"mcc": margin}).status
        for margin in ("5%", "10%")
    ]
    assert statuses == [1, 0]


def test_pass_within_the_seed_variance_asks_for_more_runs_which_then_fail():
    def evaluate_runs(*signals):
        return [evaluate_frame(make_frame(signal=signal)) for signal in signals]

    base = evaluate_runs(2.3, 2.4, 2.5, 2.6, 2.7)
    result = rocwise.check(base, evaluate_runs(2.1))
    assert result.passed and "within the variance between runs" in repr(result)
    assert "check more runs" in repr(result)
    assert rocwise.check(base, evaluate_runs(2.0, 2.05, 2.1, 2.15, 2.2)).status == 1


def test_each_family_has_its_share_of_alpha_and_slices_change_no_other_p_value():
    frames = BASE, make_frame(signal=2, seed=1)
    base, new = (evaluate_frame(frame, by={"site": SITES}) for frame in frames)
    sliced, unsliced = (
        rocwise.check(base, new, by=by, metrics={"log_loss": 0}).evidence for by in (["site"], [])
    )
    for name in "auc", "log_loss":
        assert (sliced.differences[name].p_adjusted == unsliced.differences[name].p_adjusted).all()
    # A two-sided p-value spends half of alpha: a quarter is 2, and an eighth over 3 slices is 12.
    for regressions, factor in (sliced.regressions[0], 2), (sliced.regressions[-1], 12):
        log_loss = regressions.all_differences["log_loss"]
        assert log_loss.p_adjusted / log_loss.p == approx(factor)


def test_verdict_tables_and_json_share_one_adjusted_p_value():
    frames = BASE.assign(site=SITES), make_frame(signal=2, seed=1).assign(site=SITES)
    result = rocwise.check(*(evaluate_frame(frame, by={"site": frame.site}) for frame in frames))
    regressions, document = result.evidence.regressions[0], result.to_dict()
    p_values = dict(zip(regressions.keys, regressions.differences.p_adjusted, strict=True))
    assert p_values["accuracy", ()] == document["accuracy"]["p_adjusted"]
    assert p_values["ovr_macro", ()] == document["ovr"]["macro"]["p_adjusted"]
    failed_values = {item.subset.value for item in result.evidence.regressions if item.subset}
    assert failed_values == {
        name for name, entry in document["slices"]["site"].items() if entry["worst"]
    }


def test_pass_states_a_significant_change_within_the_margin():
    frames = BASE, BASE.mask(pd.Series(SITES == "y"), make_frame(signal=2.4), axis=0)
    result = rocwise.check(
        *(evaluate_frame(frame, by={"site": SITES}) for frame in frames), margin=0.05, metrics={}
    )
    assert result.passed and re.search('within the margins: .*where "site" is "y"', repr(result))


def test_new_warning_is_inconclusive_until_accepted(run_command):
    def save_with_warnings(path, column_name, auc_count):
        diagnostics = (
            create_warning("target_leakage", columns=[column_name]),
            create_warning("inverted_scores", auc_count=auc_count, examples="a vs b"),
        )
        save_frame(path, BASE, diagnostics=diagnostics)

    save_frame("clean.parquet", BASE)
    save_with_warnings("leak.parquet", "x1", 2)
    save_with_warnings("other_count.parquet", "x1", 3)
    save_with_warnings("other_column.parquet", "x2", 2)
    assert run_command("check", "stored.parquet", "clean.parquet", "--accept").status == 0
    assert run_command("check", "stored.parquet", "leak.parquet").status == 2
    assert run_command("check", "stored.parquet", "leak.parquet", "--accept").status == 2
    assert run_command("check", "stored.parquet", "leak.parquet", "--accept", "--force").status == 0
    for name, status in {"leak": 0, "other_count": 0, "clean": 0, "other_column": 2}.items():
        assert run_command("check", "stored.parquet", f"{name}.parquet").status == status, name


def test_accept_rejects_a_failing_model_unless_forced(run_on_frames, run_command):
    run_on_frames("compare", BASE, WORSE)
    assert run_command("check", "--accept", "base.csv").status == 0
    baseline_bytes = Path(DEFAULT_BASELINE).read_bytes()
    result = run_command("check", "--accept", "new.csv")
    assert result.status == 1 and result.stdout.startswith("FAIL") and "--force" in result.stderr
    assert Path(DEFAULT_BASELINE).read_bytes() == baseline_bytes
    assert run_command("check", "--accept", "--force", "new.csv").status == 0
    assert run_command("check", DEFAULT_BASELINE, "new.csv").status == 0
    assert run_command("check", "base.csv", "new.csv", "--force").status == 2


def test_summary_lists_changed_parameters_commits_and_worst_rows(run_command):
    save_frame("base.parquet", BASE, provenance=Provenance(parameters={"train.C": 1}, commit="abc"))
    save_frame("new.parquet", WORSE, provenance=Provenance(parameters={"train.C": 2}, commit="def"))
    text = run_command("check", "base.parquet", "new.parquet").stdout
    assert re.search(r"train\.C +1 +2", text) and "commit abc, and the new model from def" in text
    base_probabilities, new_probabilities = (
        frame[CLASS_NAMES].to_numpy()[np.arange(900), np.arange(900) % 4] for frame in (BASE, WORSE)
    )
    expected_ids = BASE.id[np.argsort(new_probabilities - base_probabilities)[:10]].tolist()
    document = run_command("check", "base.parquet", "new.parquet", "--json").json
    assert document["worst_rows"] == expected_ids and expected_ids[0] in text


def test_added_class_is_reported_with_its_auc(run_check):
    new = make_frame(class_names="abcde").assign(id=lambda frame: "n" + frame.id)
    auc = roc_auc_score(new.label == "e", new.e)
    assert run_check(BASE, new, "--json").json["new_classes"] == {"e": approx(auc)}
    is_added, is_predicted = new.label == "e", new[[*"abcde"]].idxmax(axis=1) == "e"
    recall, precision = (score(is_added, is_predicted) for score in (recall_score, precision_score))
    result = run_check(BASE, new)
    assert result.status == 0
    assert f'"e": recall {recall:.4f}, precision {precision:.4f}, AUC {auc:.4f}' in result.stdout


def test_shared_classes_are_renormalised_and_a_weak_added_class_is_inconclusive(run_check):
    def normalize_scores(frame, class_names):
        return frame.assign(**frame[class_names].div(frame[class_names].sum(axis=1), axis=0))

    base = normalize_scores(BASE[BASE.label != "d"].drop(columns="d"), [*"abc"])
    document = run_check(base, BASE, "--json").json
    assert document["status"] == 0 and document["log_loss"]["diff"] == approx(0, abs=1e-9)
    result = run_check(base, normalize_scores(BASE.assign(d=BASE.d / 100), CLASS_NAMES))
    assert result.status == 2 and 'The F1 of the added "d"' in result.stdout
    assert run_check(base, BASE.drop(base.index[:40])).status == 2  # "d" replaces no skipped row


def test_format_1_baseline_passes_against_itself(run_command):
    shutil.copy(Path(__file__).parents[1] / "cases/formats/predictions-1.parquet", "old.parquet")
    assert run_command("check", "stored.parquet", "old.parquet", "--accept").status == 0
    assert run_command("check", "old.parquet", "stored.parquet").status == 0


def test_class_sorted_files_are_not_paired_against_a_candidate_id(run_check, run_command):
    base, new = (
        frame.rename(columns={"id": "file"}).sample(frac=1, random_state=seed).sort_values("label")
        for seed, frame in enumerate((BASE, make_frame(signal=2.3)))
    )
    result = run_check(base, new)
    assert result.status == 2 and '"file"' in result.stderr and "--id" in result.stderr
    assert run_command("check", "stored.parquet", "base.csv", "--accept").status == 0
    assert run_command("check", "stored.parquet", "new.csv").status == 2
    assert run_check(base, new, "--id", "file").status == 1
    # The column is ignored if it agrees with the positions, or if the labels contradict it.
    assert run_check(base, base).status == 0
    assert run_check(base, base.assign(file=np.roll(base.file, 300))).status == 0


def test_slices_default_to_report_by_and_need_the_column_in_one_file(run_check):
    new = WORSE_AT_SITE_Y.assign(site=SITES)
    assert run_check(BASE, new).status == 0
    assert run_check(BASE, WORSE_AT_SITE_Y, "--by", "site").status == 2
    Path("params.yaml").write_text("report: {by: site}")
    assert run_check(BASE, new).stdout.startswith('FAIL: where "site" is "y"')
    assert run_check(BASE, WORSE_AT_SITE_Y).status == 0
    assert 'Not tested, for too few rows: where "site"' in run_check(BASE[:450], new[450:]).stdout


def test_python_check_equals_the_command(run_check, tmp_path):
    frames = BASE.assign(site=SITES), WORSE_AT_SITE_Y.assign(site=SITES)
    base, new = (evaluate_frame(frame, by={"site": frame.site}) for frame in frames)
    result, expected = rocwise.check(base, new), run_check(*frames, "--by", "site", "--json").json
    assert not result and result.reasons == expected["reasons"] and repr(result).startswith("FAIL")
    assert result.to_dict()["accuracy"] == approx(expected["accuracy"])
    result.report(tmp_path / "page.html")
    assert "FAIL" in (tmp_path / "page.html").read_text(encoding="utf-8")
    assert rocwise.check(base, new, by=[]).passed
    assert rocwise.check(base, new, margin=0.5, metrics={}).passed
    for arguments in ({"require": "best"}, {"by": "town"}, {"metrics": {"recall": "a lot"}}):
        with pytest.raises(rocwise.InputError):
            rocwise.check(base, new, **arguments)
    with pytest.raises(rocwise.InputError, match="list of them"):
        rocwise.check([], new)


def test_runs_from_a_glob_a_column_and_a_list_are_equivalent(run_command):
    runs = [make_frame(seed=seed).sample(frac=1, random_state=seed) for seed in range(3)]
    for seed, frame in enumerate(runs):
        frame.to_csv(f"run{seed}.csv", index=False)
    pd.concat(runs, keys=range(3), names=["seed"]).reset_index(0).to_csv("all.csv", index=False)
    WORSE.to_csv("new.csv", index=False)
    assert run_command("check", "stored.parquet", "run*.csv", "--accept").status == 0
    documents = [
        run_command("check", "run*.csv", "new.csv", "--json").json,
        run_command("check", "stored.parquet", "new.csv", "--json").json,
        run_command("check", "all.csv", "new.csv", "--run", "seed", "--run", "", "--json").json,
        rocwise.check([evaluate_frame(frame) for frame in runs], evaluate_frame(WORSE)).to_dict(),
    ]
    aucs = [roc_auc_score(frame.label, frame[CLASS_NAMES], multi_class="ovr") for frame in runs]
    for document in documents:
        assert (document["base_runs"], document["status"]) == (3, 1)
        assert document["ovr"]["macro"]["base"] == approx(np.mean(aucs))
        assert document["ovr"]["macro"] == approx(documents[0]["ovr"]["macro"])


def test_probability_that_becomes_a_raw_score_is_inconclusive(run_check):
    base = pd.DataFrame({"label": 1 * (BASE.label == "a"), "p": BASE.a})
    flags = "--score", "p", "--positive", "1"
    halved = base.assign(p=base.p / 2)
    halved.loc[halved.p.idxmax(), "p"] = 1.0000002  # a probability, after float32 rounding
    assert "recall" in run_check(base, halved, *flags).stdout.partition("Macro")[0]
    assert run_check(base, base.assign(p=base.p - 1), *flags).status == 2
