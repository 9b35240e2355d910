"""The layouts that training scripts save are read correctly, or raise an error with the remedy."""

import gzip
import json
from dataclasses import replace
from pathlib import Path

import numpy as np
import oracle
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from pytest import approx
from sklearn.metrics import roc_auc_score

import rocwise
from rocwise.core.schema import ReadOptions
from rocwise.io.loading import (
    convert_arrays,
    detach_from_file,
    load_models,
    load_predictions,
    load_stored_predictions,
)
from rocwise.io.storage import save_predictions

CASE_DIRECTORY = Path(__file__).parents[1] / "cases" / "layouts"
EXPECTED = json.loads((CASE_DIRECTORY / "expected.json").read_text())

CLASSES = ["walnut", "ash", "oak"]
CLASS_INDICES, SCORES = oracle.generate_softmax_scores(90, 3)
FRAME = pd.DataFrame(SCORES, columns=CLASSES).assign(
    label=np.take(CLASSES, CLASS_INDICES), id=range(90)
)
AUCS = {
    name: roc_auc_score(code == CLASS_INDICES, SCORES[:, code]) for code, name in enumerate(CLASSES)
}
RANDOM_VALUES = np.random.default_rng(0).random((90, 3))


def get_aucs(result):
    return {name: entry["auc"] for name, entry in result.json["ovr"]["classes"].items()}


@pytest.fixture
def evaluate_frame(run_command):
    def run_evaluate(frame, *arguments):
        frame.to_csv("scores.csv", index=False)
        return run_command("evaluate", "scores.csv", "--json", *arguments)

    return run_evaluate


ERROR_CASES = {name: case for name, case in EXPECTED.items() if "error_words" in case}
RESULT_CASES = {name: case for name, case in EXPECTED.items() if name not in ERROR_CASES}


@pytest.mark.parametrize("case", RESULT_CASES.values(), ids=RESULT_CASES)
def test_layout_has_expected_metric_and_classes(run_command, monkeypatch, case):
    monkeypatch.chdir(CASE_DIRECTORY)
    document = run_command("evaluate", case["file"], *case.get("args", ()), "--json").json
    actual = {"macro": document["ovr"]["macro"]["auc"], "accuracy": document["accuracy"]}
    (key,) = case.keys() & actual.keys()
    assert case[key][0] <= actual[key] <= case[key][1]
    assert document["classes"] == case["classes"]


@pytest.mark.parametrize("case", ERROR_CASES.values(), ids=ERROR_CASES)
def test_ambiguous_layout_raises_error_with_remedy(run_command, monkeypatch, case):
    monkeypatch.chdir(CASE_DIRECTORY)
    result = run_command("evaluate", case["file"], *case.get("args", ()), "--json")
    assert (result.status, result.stdout) == (2, "")
    assert [word for word in case["error_words"] if word not in result.stderr] == []


@pytest.mark.parametrize(
    ("name", "flags"),
    [
        ("features_like_scores", ["--prefix", "prob_", "--classes", "ash,elm,oak"]),
        ("one_hot_truth", ["--prefix", "*_prob"]),
        ("prediction_called_label", ["--label", "species"]),
    ],
)
def test_suggested_flags_give_expected_auc(run_command, name, flags):
    document = run_command("evaluate", CASE_DIRECTORY / f"{name}.csv", *flags, "--json").json
    assert document["ovr"]["macro"]["auc"] == approx(0.8917, abs=1e-4)


@pytest.mark.parametrize(
    "classes",
    [
        CLASSES,
        dict(enumerate(CLASSES)),
        {"oak": 2, "walnut": 0, "ash": 1},
        {"id2label": dict(enumerate(CLASSES)), "hidden_size": 8},
    ],
)
@pytest.mark.parametrize(
    "labels", [CLASS_INDICES, FRAME.label.to_numpy(str)], ids=["numbers", "names"]
)
def test_vector_scores_take_class_names_from_json(run_command, classes, labels):
    Path("classes.json").write_text(json.dumps(classes))
    np.savez("a.npz", label=labels[:, None], probs=SCORES, names=CLASSES, paths=np.array([{}]))
    assert get_aucs(
        run_command("evaluate", "a.npz", "--classes", "classes.json", "--json")
    ) == approx(AUCS)


def test_vector_scores_with_text_labels_require_classes(run_command):
    np.savez("a.npz", label=FRAME.label.to_numpy(str), probs=SCORES)
    assert "--classes" in run_command("evaluate", "a.npz").stderr
    assert "names 4" in run_command("evaluate", "a.npz", "--classes", "oak,ash,walnut,elm").stderr
    np.savez("a.npz", label=FRAME.label.to_numpy(object), probs=SCORES)
    assert "pickled" in run_command("evaluate", "a.npz").stderr


def test_classes_option_accepts_numbers_that_are_not_positions(evaluate_frame):
    frame = pd.DataFrame({"label": CLASS_INDICES + 1, "probs": SCORES.tolist()})
    assert "--classes" in evaluate_frame(frame).stderr
    for classes in "1,2,3", "[1, 2, 3]":
        assert get_aucs(evaluate_frame(frame, "--classes", classes))["2"] == approx(AUCS["ash"])


def test_class_without_rows_counts_in_softmax(evaluate_frame):
    logits = np.log(FRAME[CLASSES]).add(RANDOM_VALUES[:, 0], axis=0)[CLASS_INDICES < 2]
    expected = roc_auc_score(CLASS_INDICES[CLASS_INDICES < 2], SCORES[CLASS_INDICES < 2, 1])
    prefixed = logits.add_prefix("logit_").assign(label=FRAME.label)
    unprefixed = logits.assign(label=FRAME.label)
    assert '"logit_oak" could be a class without rows' in evaluate_frame(prefixed).stderr
    assert get_aucs(evaluate_frame(prefixed, "--classes", "walnut,ash,oak"))["ash"] == approx(
        expected
    )
    assert "oak" in get_aucs(evaluate_frame(prefixed.assign(logit_oak=prefixed.logit_oak - 9)))
    assert '"oak" could hold' in evaluate_frame(unprefixed, "--scale", "logits").stderr
    result = evaluate_frame(unprefixed, "--scale", "logits", "--classes", "walnut,ash,oak")
    assert get_aucs(result)["ash"] == approx(expected)


def test_numbered_columns_take_names_from_classes_option(evaluate_frame):
    frame = pd.DataFrame(SCORES).add_prefix("p").assign(label=FRAME.label)
    assert get_aucs(evaluate_frame(frame, "--classes", "walnut,ash,oak")) == approx(AUCS)


def test_json_lines_accepts_object_of_scores(run_command):
    rows = [{"label": row.pop("label"), "scores": row} for row in FRAME.to_dict("records")]
    text = "\n".join(json.dumps(row) for row in rows).replace(', "id"', '}, "x": {"id"')
    Path("a.jsonl.gz").write_bytes(gzip.compress(text.encode()))
    assert get_aucs(run_command("evaluate", "a.jsonl.gz", "--json")) == approx(AUCS)
    Path("a.json").write_text(json.dumps(rows))
    assert get_aucs(run_command("evaluate", "a.json", "--json")) == approx(AUCS)
    Path("a.json").write_text('{"label": "a"}\n\n{"label": NaN}\n')
    assert "a.json, line 3" in run_command("evaluate", "a.json").stderr


def test_parquet_directory_accepts_partition_key_inside_files(run_command):
    frame = FRAME.assign(site=np.arange(90) % 2)
    for site, partition in frame.groupby("site"):
        Path(f"parts/site={site}").mkdir(parents=True)
        pq.write_table(pa.Table.from_pandas(partition), f"parts/site={site}/0.parquet")
    assert get_aucs(run_command("evaluate", "parts", "--by", "site", "--json")) == approx(AUCS)
    Path("parts/_delta_log").mkdir()
    assert "a Delta table" in run_command("evaluate", "parts").stderr


@pytest.mark.parametrize(
    ("name", "words"),
    [("a.arff", "ARFF"), ("a.tar.gz", "archive"), ("a.csv.zip", "archive"), ("a.pkl", "pickle")],
)
def test_unsupported_format_is_named_in_error(run_command, name, words):
    Path(name).write_text("anything")
    assert words in run_command("evaluate", name).stderr


def test_error_names_url_and_escapes_control_characters(run_command):
    assert "s3://bucket/a.csv is a URL" in run_command("evaluate", "s3://bucket/a.csv").stderr
    assert "\\x1b[2J" in run_command("evaluate", "\x1b[2J.csv").stderr


def test_truth_table_supplies_columns_and_must_cover_every_id(evaluate_frame):
    truth = FRAME[["id", "label"]].assign(w=RANDOM_VALUES[:, 0])[::-1]
    truth.to_parquet("truth.parquet")
    scores = FRAME[10:].assign(label="ash")  # the predicted class
    result = evaluate_frame(scores, "--truth", "truth.parquet", "--weight", "w")
    expected = roc_auc_score(
        CLASS_INDICES[10:] == 1, SCORES[10:, 1], sample_weight=RANDOM_VALUES[10:, 0]
    )
    assert get_aucs(result)["ash"] == approx(expected)
    assert "truth.parquet also has 10 rows without scores." in result.json["notes"]
    truth[1:].to_parquet("truth.parquet")
    assert (
        'line 81: the id "89" is not in'
        in evaluate_frame(scores, "--truth", "truth.parquet").stderr
    )
    pd.concat([truth, truth]).to_parquet("truth.parquet")
    assert "also on another row" in evaluate_frame(scores, "--truth", "truth.parquet").stderr


def test_missing_option_excludes_unlabeled_rows(evaluate_frame):
    frame = pd.concat([FRAME[:2].assign(label=["?", None], ash=np.nan, id=[-1, -2]), FRAME])
    assert "--missing" in evaluate_frame(frame[frame.label.notna()]).stderr
    result = evaluate_frame(frame, "--missing", "?", "--missing", "")
    assert get_aucs(result) == approx(AUCS)
    assert "Excluded 2 rows without a label." in result.json["notes"]


def test_unquoted_na_is_missing_in_quoted_csv(run_command):
    Path("r.csv").write_text('"label","NA","\'+ve"\n"NA",0.9,0.1\n"\'+ve",0.2,0.8\nNA,0.5,0.5\n')
    assert 'line 4: the label column "label" is empty' in run_command("evaluate", "r.csv").stderr
    assert get_aucs(run_command("evaluate", "r.csv", "--missing", "", "--json")) == {
        "NA": 1,
        "+ve": 1,
    }


def test_runs_are_matched_by_id_and_class_in_any_order(run_command):
    second = FRAME.assign(**dict(zip(CLASSES, RANDOM_VALUES.T, strict=True))).iloc[::-1, ::-1]
    FRAME.to_csv("run2.csv", index=False)
    second.to_csv("run10.csv", index=False)
    pd.concat([FRAME.assign(seed=1), second.assign(seed=2)]).to_csv("both.csv", index=False)
    for name, options in ("run*.csv", ReadOptions()), ("both.csv", ReadOptions(run="seed")):
        runs = load_predictions(Path(name), options).runs
        scores = [[run.scores.read_column(index) for index in range(3)] for run in runs]
        assert np.array_equal(scores, [SCORES.T, RANDOM_VALUES.T])
    second.assign(id=second.id + 1).to_csv("run10.csv", index=False)
    assert "differ in their ids" in run_command("evaluate", "run*.csv").stderr
    second.drop(columns="id").to_csv("run10.csv", index=False)
    assert "differ in their rows' labels" in run_command("evaluate", "run*.csv").stderr


def test_duplicate_ids_raise_error_unless_rare(evaluate_frame):
    duplicated = pd.concat([FRAME, FRAME])
    assert "--group" in evaluate_frame(duplicated).stderr
    errors = [
        evaluate_frame(frame, "--group", "id").json["ovr"]["macro"]["se"]
        for frame in (FRAME, duplicated)
    ]
    assert errors[1] == approx(errors[0], rel=0.01)
    assert evaluate_frame(duplicated.assign(id=[0, *range(179)])).status == 0
    with pytest.raises(rocwise.InputError, match="`groups`"):
        rocwise.evaluate(duplicated.label, duplicated[CLASSES], ids=duplicated.id.astype(str))


def test_folds_line_numbers_and_candidate_ids_are_stored(run_command):
    frame = FRAME.drop(columns="id").assign(
        file=[f"{n}.png" for n in range(90)], k=np.arange(90) % 3
    )
    header, body = frame.assign(note="two\nlines").to_csv(index=False).split("\n", 1)
    Path("a.csv").write_text(f"A title\n{header}\n\n{body}")
    original = load_predictions(Path("a.csv"), ReadOptions(fold="k"))
    save_predictions(Path("b.parquet"), original)
    for predictions in original, load_stored_predictions(Path("b.parquet")):
        assert (predictions.row_name_type, predictions.get_row_names(np.array([0, 89]))) == (
            "line",
            ["4", "93"],
        )
        assert predictions.fold_indices.tolist() == frame.k.tolist()
        assert np.array_equal(
            predictions.candidate_ids["file"].compute_keys(),
            original.candidate_ids["file"].compute_keys(),
        )
        assert [*predictions.candidate_ids] == ["file"]


@pytest.mark.parametrize("start", [2**63 - 90, 2**64 - 90, -(2**63)])
def test_large_integer_ids_have_equal_keys_in_every_format(run_command, start):
    frame = FRAME.assign(id=[start + n for n in range(90)])
    frame.to_parquet("a.parquet")
    frame.to_csv("a.csv", index=False)
    loaded = [load_predictions(Path(name), ReadOptions()) for name in ("a.parquet", "a.csv")]
    save_predictions(Path("b.parquet"), loaded[0])
    loaded.append(load_stored_predictions(Path("b.parquet")))
    keys = [predictions.ids.compute_keys().tolist() for predictions in loaded]
    assert keys[0] == keys[1] == keys[2] and len(set(keys[0])) == 90


def test_numbered_features_are_not_mistaken_for_scores(evaluate_frame):
    frame = pd.DataFrame(
        {"label": CLASS_INDICES % 2, "x0": RANDOM_VALUES[:, 0], "x1": RANDOM_VALUES[:, 1]}
    )
    assert evaluate_frame(frame).status == 0  # nothing else could be the scores
    frame["risk"] = SCORES[:, 1]
    assert get_aucs(evaluate_frame(frame))["1"] == approx(AUCS["ash"])
    one_hot = frame.assign(x0=1 - frame.label, x1=frame.label)
    assert get_aucs(evaluate_frame(one_hot))["1"] == approx(AUCS["ash"])
    assert evaluate_frame(frame, "--prefix", "x").status == 0
    spark = frame.assign(probability=[[1 - p, p] for p in SCORES[:, 1].tolist()])
    assert get_aucs(evaluate_frame(spark))["1"] == approx(AUCS["ash"])


def test_extra_column_with_highest_scores_requires_classes(evaluate_frame):
    frame = (
        (FRAME[CLASSES] * 0.9)
        .add_prefix("s_")
        .assign(label=FRAME.label, s_novelty=RANDOM_VALUES[:, 0])
    )
    assert "--classes" in evaluate_frame(frame).stderr
    assert get_aucs(evaluate_frame(frame, "--classes", "walnut,ash,oak")) == approx(AUCS)


def test_perfect_default_label_raises_error_only_beside_another_class_column(evaluate_frame):
    frame = FRAME.assign(label=np.take(CLASSES, SCORES.argmax(axis=1)))
    assert evaluate_frame(frame).status == 0
    assert '"gold"' in evaluate_frame(frame.assign(gold=FRAME.label)).stderr
    assert evaluate_frame(frame.assign(gold=FRAME.label), "--label", "label").status == 0


def test_repeated_flag_is_error_outside_comparison(evaluate_frame):
    assert (
        "--label is given twice" in evaluate_frame(FRAME, "--label", "a", "--label", "label").stderr
    )


@pytest.mark.parametrize("text", ["roc: true", "roc: {plot: roc.png}", "model: !!python/name:x"])
def test_unrelated_params_file_is_ignored(evaluate_frame, text):
    Path("params.yaml").write_text(text)
    assert get_aucs(evaluate_frame(FRAME)) == approx(AUCS)


def test_slice_value_variants_are_merged(evaluate_frame):
    soil = np.take(["sand", "sand", "SAND", "clay", "clay", "clay\u200b"], np.arange(90) % 6)
    assert [*evaluate_frame(FRAME.assign(soil=soil), "--by", "soil").json["slices"]["soil"]] == [
        "clay",
        "sand",
    ]


def test_inputs_that_would_exhaust_memory_are_rejected(run_command):
    assert "Z1048576" in run_command("evaluate", CASE_DIRECTORY / "stray_cell.xlsx").stderr
    for name, head in ("a.csv.gz", b"label,a,b\na,0.1,0.9\n"), ("a.jsonl.gz", b'{"a": 1}\n{"a": "'):
        Path(name).write_bytes(gzip.compress(head) + 100 * gzip.compress(b"x" * 2**20))
        assert "longer than the limit" in run_command("evaluate", name).stderr


def test_score_and_truth_columns_may_have_equal_names(evaluate_frame):
    truth, scores = FRAME[["id"]].assign(target=1 * (CLASS_INDICES == 1)), FRAME[["id"]]
    truth[::-1].to_csv("truth.csv", index=False)
    flags = "--label", "target", "--score", "target", "--positive", "1"
    result = evaluate_frame(scores.assign(target=FRAME.ash), "--truth", "truth.csv", *flags)
    assert get_aucs(result)["1"] == approx(AUCS["ash"])
    assert "both the label and the score" in evaluate_frame(truth, *flags).stderr


def test_empty_label_is_located_in_truth_file(evaluate_frame):
    FRAME[["id", "label"]].assign(label=FRAME.label.mask(FRAME.id == 89))[::-1].to_csv("truth.csv")
    result = evaluate_frame(FRAME.drop(columns="label"), "--truth", "truth.csv")
    assert "truth.csv, line 2: the label" in result.stderr


def test_stacked_runs_are_detected_under_any_id_like_name(evaluate_frame):
    frame = FRAME.rename(columns={"id": "image_id"})
    assert "--run" in evaluate_frame(pd.concat([frame] * 3)).stderr
    assert get_aucs(evaluate_frame(frame.assign(image_id=frame.image_id // 2))) == approx(AUCS)


def test_detached_predictions_keep_ids_after_file_is_overwritten(tmp_path):
    path = tmp_path / "a.parquet"
    FRAME.assign(site=FRAME.id // 30).to_parquet(path)
    predictions = detach_from_file(load_predictions(path, ReadOptions(group="site")))
    path.write_text("overwritten")
    assert predictions.get_row_names(np.array([0, 89])) == ["0", "89"]
    assert predictions.groups.read_text(np.array([0, 89])) == ["0", "2"]


def test_file_and_arrays_give_equal_schema_and_scores(tmp_path):
    logits = np.log(FRAME[CLASSES]).add(RANDOM_VALUES[:, 0], axis=0).add_prefix("logit_")
    logits.assign(label=FRAME.label).to_parquet(tmp_path / "a.parquet")
    from_file = load_predictions(tmp_path / "a.parquet", ReadOptions())
    from_arrays = convert_arrays(FRAME.label, logits)
    assert from_arrays.schema == replace(from_file.schema, role_columns={})
    for predictions in from_file, from_arrays:
        assert approx(SCORES) == predictions.scores.read_columns(range(3)).T
        assert predictions.targets.class_indices.tolist() == CLASS_INDICES.tolist()


def test_load_models_splits_rows_by_model_and_run(tmp_path):
    second = FRAME.assign(**dict(zip(CLASSES, RANDOM_VALUES.T, strict=True)))
    runs = [FRAME.assign(m="z", seed=1), second.assign(m="a", seed=1), second.assign(m="z", seed=2)]
    pd.concat(runs).to_csv(tmp_path / "a.csv", index=False)
    models = load_models(tmp_path / "a.csv", ReadOptions(run="seed"), "m")
    assert [(name, len(model.runs)) for name, model in models.items()] == [("z", 2), ("a", 1)]
    assert np.array_equal(models["z"].scores.read_columns(range(3)), SCORES.T)
    assert np.array_equal(models["a"].scores.read_columns(range(3)), RANDOM_VALUES.T)
