"""Files as common scripts save them need no flags, or one error that ends with a valid command."""

import json
import re
import shlex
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
from rocwise.cli.parser import build_parser
from rocwise.cli.settings import get_read_options
from rocwise.core.schema import ReadOptions
from rocwise.io.evidence import is_permuted
from rocwise.io.loading import load_predictions
from rocwise.io.storage import save_predictions

NAMES = np.array(["walnut", "ash", "oak"])
Y, P = oracle.generate_softmax_scores(120, 3)
ORDER = np.argsort(-P, axis=1)
PREDICTED, SORTED_P, CONFIDENCE = ORDER[:, 0], -np.sort(-P), P.max(axis=1)
BINARY_Y, BINARY_P = 1 * (Y == 1), P[:, 1]
BINARY_PREDICTED, BINARY_CONFIDENCE = 1 * (BINARY_P > 0.5), np.maximum(BINARY_P, 1 - BINARY_P)
POLARITIES = np.array(["NEGATIVE", "POSITIVE"])
NOISE = np.random.default_rng(0).random((120, 3))
IS_INVALID = np.arange(120) % 10 == 0
DUMMIES = np.eye(2, dtype=int)[1 * (NOISE[:, 0] > 0.5)]
BINARY_FEATURE = np.where(IS_INVALID, 1 - BINARY_PREDICTED, BINARY_PREDICTED)
RECORDS = [
    [{"label": str(NAMES[index]), "score": float(scores[index])} for index in indices]
    for indices, scores in zip(ORDER, P, strict=True)
]
MAPPINGS = [dict(zip(NAMES.tolist(), row, strict=True)) for row in P.tolist()]

# The macro AUC and the accuracy that each kind of file must give.
SCORED = roc_auc_score(Y, P, multi_class="ovr"), np.mean(Y == PREDICTED)
UNSCORED = None, SCORED[1]
BINARY = roc_auc_score(BINARY_Y, BINARY_P), np.mean(BINARY_Y == BINARY_PREDICTED)
WITH_INVALID = None, np.mean((Y == PREDICTED) & ~IS_INVALID)


def name_columns(template, matrix, names=range(3)):
    return {template.format(name): column for name, column in zip(names, matrix.T, strict=False)}


def format_values(template, values):
    return [template.format(value) for value in values]


LAYOUTS = {
    "numbered": (SCORED, {"y_true": Y, "y_pred": PREDICTED, **name_columns("prob_{}", P)}),
    "bare_numbers": (SCORED, {"target": Y, **name_columns("{}", P)}),
    "features": (SCORED, {**name_columns("x{}", NOISE), "actual": Y, **name_columns("p{}", P)}),
    "logits_and_probabilities": (
        SCORED,
        {"target": Y, **name_columns("logit_{}", np.log(P) + 2), **name_columns("prob_{}", P)},
    ),
    "two_lists": (SCORED, {"labels": Y, "logits": (np.log(P) + 2).tolist(), "probs": P.tolist()}),
    "order_proven_by_predicted": (
        SCORED,
        {"true": NAMES[Y], "pred": NAMES[PREDICTED], **name_columns("prob_class_{}", P)},
    ),
    "list_order_proven_by_predicted": (
        SCORED,
        {"gold": NAMES[Y], "prediction": NAMES[PREDICTED], "probabilities": [*P]},
    ),
    "numbers_and_names": (
        SCORED,
        {"true_idx": Y, "true_label": NAMES[Y], "pred_idx": PREDICTED}
        | {"pred_label": NAMES[PREDICTED], **name_columns("prob_{}", P, NAMES)},
    ),
    "spark": (
        SCORED,
        {"features": NOISE.tolist(), "label": 1.0 * Y, "rawPrediction": np.log(P).tolist()}
        | {"probability": P.tolist(), "prediction": 1.0 * PREDICTED},
    ),
    "records": (SCORED, {"label": NAMES[Y], "predictions": RECORDS}),
    "mapping": (SCORED, {"expected": NAMES[Y], "scores": MAPPINGS}),
    "sorted_lists": (
        SCORED,
        {"true_label": NAMES[Y], "labels": NAMES[ORDER].tolist(), "scores": SORTED_P.tolist()},
    ),
    "sorted_number_lists": (
        SCORED,
        {"label": Y, "indices": ORDER.tolist(), "scores": SORTED_P.tolist()},
    ),
    "all_ranks": (
        SCORED,
        {"label": Y}
        | name_columns("top{}_class", ORDER, [1, 2, 3])
        | name_columns("prob_{}", SORTED_P, [1, 2, 3]),
    ),
    "top_ranks": (
        UNSCORED,
        {"label": Y}
        | name_columns("pred_{}", ORDER, [1, 2])
        | name_columns("prob_{}", SORTED_P, [1, 2]),
    ),
    "top_records": (UNSCORED, {"label": NAMES[Y], "output": [row[:2] for row in RECORDS]}),
    "one_record": (UNSCORED, {"label": NAMES[Y], "prediction": [row[0] for row in RECORDS]}),
    "classes": (UNSCORED, {"Actual": NAMES[Y], "Predicted": NAMES[PREDICTED]}),
    "classes_and_features": (
        UNSCORED,
        {**name_columns("x{}", NOISE), "credit_score": NOISE[:, 0], "y": Y, "y_hat": PREDICTED},
    ),
    "subject": (UNSCORED, {"species": NAMES[Y], "predicted_species": NAMES[PREDICTED]}),
    "confidence": (
        UNSCORED,
        {"label": Y, "pred": PREDICTED, "confidence": CONFIDENCE, "pred_correct": Y == PREDICTED},
    ),
    "hugging_face_ids": (
        UNSCORED,
        {"label": Y, "prediction": np.char.add("LABEL_", PREDICTED.astype(str))}
        | {"score": CONFIDENCE},
    ),
    "fasttext": (
        UNSCORED,
        {"label": NAMES[Y], "prediction": [[f"__label__{name}"] for name in NAMES[PREDICTED]]}
        | {"probability": SORTED_P[:, :1].tolist()},
    ),
    "llm": (
        WITH_INVALID,
        {"model": "one", "ground_truth": NAMES[Y], "latency": NOISE[:, 0]}
        | {
            "response": np.where(
                IS_INVALID, "Unsure", np.char.add(np.char.title(NAMES[PREDICTED]), ".")
            )
        },
    ),
    "llm_parsed": (
        WITH_INVALID,
        {"answer": NAMES[Y], "raw_response": NAMES[PREDICTED]}
        | {"prediction": np.where(IS_INVALID, None, NAMES[PREDICTED])}
        | {"confidence": np.where(IS_INVALID, np.nan, CONFIDENCE)},
    ),
    "binary": (
        BINARY,
        {**name_columns("x{}", NOISE), "y_true": BINARY_Y, "y_pred": BINARY_P > 0.5}
        | {"y_prob": BINARY_P},
    ),
    "binary_probability_named_prediction": (BINARY, {"y_test": BINARY_Y, "y_pred": BINARY_P}),
    "binary_list": (BINARY, {"label": BINARY_Y == 1, "probs": BINARY_P[:, None].tolist()}),
    "binary_named_class": (
        BINARY,
        {"label": np.take(["spam", "ham"], BINARY_Y), "prob_spam": 1 - BINARY_P},
    ),
    "binary_class_from_predicted": (
        BINARY,
        {"label": NAMES[BINARY_Y], "pred": NAMES[BINARY_PREDICTED], "score": BINARY_P},
    ),
    "binary_confidence": (
        BINARY,
        {"target": NAMES[BINARY_Y], "prediction_label": NAMES[BINARY_PREDICTED]}
        | {"prediction_score": BINARY_CONFIDENCE},
    ),
    "binary_percent_confidence": (
        BINARY,
        {"actual": BINARY_Y, "pred": BINARY_PREDICTED, "Confidence (%)": 100 * BINARY_CONFIDENCE},
    ),
    "binary_logprob": (
        BINARY,
        {"label": BINARY_Y, "answer": BINARY_PREDICTED, "logprob": np.log(BINARY_CONFIDENCE)},
    ),
    "binary_true_class_score": (
        BINARY,
        {"label": BINARY_Y, "pred": BINARY_PREDICTED, "confidence": BINARY_CONFIDENCE}
        | {"prob_true_class": np.where(BINARY_Y, BINARY_P, 1 - BINARY_P)},
    ),
    "binary_reversed_score": (
        BINARY,
        {"label": BINARY_Y, "pred": BINARY_PREDICTED, "score": -BINARY_P},
    ),
    "binary_thresholded_column": (
        BINARY,
        {"label": BINARY_Y, "age": NOISE[:, 0], "error": BINARY_P, "pred": BINARY_PREDICTED},
    ),
    "binary_subject": (
        BINARY,
        {"is_fraud": BINARY_Y, "is_new": IS_INVALID, "fraud_score": BINARY_P},
    ),
    "binary_other_spelling": (
        BINARY,
        {"label": BINARY_Y, "prob_yes": BINARY_P, "prob_no": 1 - BINARY_P},
    ),
    "pipeline_beside_truth": (
        BINARY,
        {"true_label": BINARY_Y, "label": POLARITIES[BINARY_PREDICTED], "score": BINARY_CONFIDENCE},
    ),
    "tensors": (
        BINARY,
        {"target": format_values(" [{}.]", BINARY_Y), "prob": format_values("tensor({})", BINARY_P)}
        | {"pred": format_values("tensor([{}], device='cuda:0')", BINARY_PREDICTED)},
    ),
    "savetxt": (SCORED, {"label": format_values("{:.18e}", Y), "probs": P.tolist()}),
    "savetxt_columns": (SCORED, {"label": format_values("{:.18e}", Y), **name_columns("p{}", P)}),
    "dummy_features": (
        BINARY,
        {"label": BINARY_Y, "prob": BINARY_P} | name_columns("smoker_{}", DUMMIES, ["no", "yes"]),
    ),
    "numbered_dummy_features": (
        BINARY,
        {"label": BINARY_Y, "prob": BINARY_P} | name_columns("sex_{}", DUMMIES),
    ),
    "boolean_label_and_features": (
        BINARY,
        {"label": BINARY_Y == 1, "prob": BINARY_P} | name_columns("x{}", NOISE),
    ),
    "boolean_true_class_score": (
        BINARY,
        {"label": BINARY_Y == 1, "pred": BINARY_PREDICTED, "confidence": BINARY_CONFIDENCE}
        | {"prob_true_class": np.where(BINARY_Y, BINARY_P, 1 - BINARY_P)},
    ),
    "positive_class_is_first": (
        BINARY,
        {"label": POLARITIES[BINARY_Y], "pred": POLARITIES[BINARY_PREDICTED]}
        | {"prob_0": BINARY_P, "prob_1": 1 - BINARY_P},
    ),
    "sparse_feature": (
        (None, BINARY[1]),
        {"label": BINARY_Y, "gain": BINARY_PREDICTED * NOISE[:, 0] * (NOISE[:, 1] < 0.5)}
        | {"pred": BINARY_PREDICTED},
    ),
    "json_error_first": (
        (None, np.mean((Y == PREDICTED)[1:]) * 119 / 120),
        {"label": NAMES[Y]}
        | {
            "output": [
                '{"error": "429"}',
                *format_values('{{"label": "{}"}}', NAMES[PREDICTED[1:]]),
            ]
        },
    ),
    "one_hot_lists": (SCORED, {"y_true": np.eye(3)[Y].tolist(), "y_pred": P.tolist()}),
    "one_hot_columns": (
        SCORED,
        name_columns("true_{}", np.eye(3)[Y], NAMES) | name_columns("prob_{}", P, NAMES),
    ),
    "unnamed_truth": (
        UNSCORED,
        {"tree": NAMES[Y], "age": np.arange(120), "pred": NAMES[PREDICTED]},
    ),
    "unnamed_predictions": (UNSCORED, {"gold": NAMES[Y], "zero shot": NAMES[PREDICTED]}),
    "letters": (UNSCORED, {"answer": Y, "pred": np.take([*"ABC"], PREDICTED)}),
    "emphasis": (
        UNSCORED,
        {"human_verdict": NAMES[Y], "llm": format_values("**{}**", NAMES[PREDICTED])},
    ),
    "json_response": (
        WITH_INVALID,
        {
            "label": NAMES[Y],
            "response": np.where(
                IS_INVALID,
                "Sorry",
                format_values('```json\n{{"why": "", "topic": "{}"}}\n```', NAMES[PREDICTED]),
            ),
        },
    ),
}

QUESTIONS = {
    "every_role": (
        BINARY,
        {"age": np.arange(120), "kind": NAMES[BINARY_Y], "xgb_score": BINARY_P},
    ),
    "predicted": (
        UNSCORED,
        {"gold": Y, "it's the model": PREDICTED, "size": (3 * NOISE[:, 0]).astype(int)},
    ),
    "label_is_prediction": (
        UNSCORED,
        {"actual": NAMES[Y], "label": NAMES[PREDICTED], "score": CONFIDENCE},
    ),
    "label_among_features": (
        BINARY,
        {"survived": BINARY_Y, "alone": 1 * IS_INVALID, "prob": BINARY_P},
    ),
    "score_among_features": (
        BINARY,
        {"label": BINARY_Y, "alone": 1 * IS_INVALID, "age": NOISE[:, 0], "xgb_score": BINARY_P},
    ),
    "subject_is_decision": (
        BINARY,
        {"chargeback": BINARY_Y, "fraud": BINARY_PREDICTED, "fraud_prob": BINARY_P},
    ),
    "subject_is_pipeline_output": (
        BINARY,
        {"rating": BINARY_Y, "tone_label": BINARY_PREDICTED, "tone_score": BINARY_CONFIDENCE},
    ),
    "zero_means_yes": (
        (None, BINARY[1]),
        {"label": BINARY_Y, "answer": np.take(["yes", "no"], BINARY_PREDICTED)},
    ),
    "grades": (UNSCORED, {"label": Y, "pred": np.take([*"CBA"], PREDICTED)}),
    "factor_codes": (
        (None, BINARY[1]),
        {"label": np.take(["no", "yes"], BINARY_Y), "pred": BINARY_PREDICTED + 1},
    ),
    "first_class_is_yes": (
        (None, BINARY[1]),
        {"label": np.take(["yes", "no"], BINARY_Y), "pred": BINARY_PREDICTED},
    ),
    "numbered_features": (
        BINARY,
        {"label": BINARY_Y, "xgb_score": BINARY_P} | name_columns("x{}", NOISE, range(2)),
    ),
    "feature_and_its_score": (
        BINARY,
        {"defaulted": BINARY_Y, "has_loan": 1 * IS_INVALID, "loan_risk": NOISE[:, 0]}
        | {"prob": BINARY_P},
    ),
    "unnamed_pair": (UNSCORED, {"tree": NAMES[Y], "guess": NAMES[PREDICTED]}),
    "list_order": (SCORED, {"label": NAMES[Y], "probs": P.tolist()}),
    "numbered_labels": (SCORED, {"label": Y, **name_columns("prob_{}", P, NAMES)}),
    "named_predictions": (
        BINARY,
        {"label": BINARY_Y, "pred": NAMES[BINARY_PREDICTED], "score": BINARY_CONFIDENCE},
    ),
    "label_and_scale": (
        SCORED,
        {"tree kind": Y, **name_columns("out{}", np.log(P) + 9 * NOISE[:, :1])},
    ),
}


def measure_file(path, options):
    predictions = load_predictions(Path(path), options)
    (run,), labels = predictions.runs, predictions.targets.class_indices
    if not predictions.has_scores:
        return None, np.mean(run.predicted.indices == labels)
    scores = run.scores.read_columns(range(len(predictions.class_names)))
    aucs = [roc_auc_score(labels == index, column) for index, column in enumerate(scores)]
    indices = run.predicted.indices if run.predicted else scores.argmax(axis=0)
    return np.mean(aucs), np.mean(indices == labels)


@pytest.mark.parametrize("suffix", ["csv", "jsonl", "parquet"])
@pytest.mark.parametrize(("expected", "columns"), LAYOUTS.values(), ids=LAYOUTS)
def test_conventional_layout_needs_no_options(tmp_path, suffix, expected, columns):
    frame, path = pd.DataFrame(columns), tmp_path / f"a.{suffix}"
    if suffix == "jsonl":
        frame.to_json(path, orient="records", lines=True)
    else:
        getattr(frame, f"to_{suffix}")(path)  # with pandas' unnamed index
    assert measure_file(path, ReadOptions()) == approx(expected)


@pytest.mark.parametrize(("expected", "columns"), QUESTIONS.values(), ids=QUESTIONS)
def test_error_ends_with_command_that_reads_file(run_command, expected, columns):
    pd.DataFrame(columns).to_csv("my file.csv")
    result = run_command("evaluate", "my file.csv")
    assert (result.status, result.stdout) == (2, "")
    program, *arguments = shlex.split(result.stderr.splitlines()[-1])
    assert (program, *arguments[:2]) == ("rocwise", "evaluate", "my file.csv")
    options = get_read_options(build_parser().parse_args(arguments))
    assert measure_file("my file.csv", options) == approx(expected)


AMBIGUOUS_LAYOUTS = {
    "no_truth": ("--label", {"is_overdue": BINARY_FEATURE, "pred": BINARY_PREDICTED}),
    "two_truths": ("--label", {"y": BINARY_Y, "original_class": Y, "pred": BINARY_PREDICTED}),
    "two_scores": (
        "--score",
        {"is_fraud": BINARY_Y, "pred_fraud": BINARY_FEATURE}
        | {"fraud_score": BINARY_P, "risk": NOISE[:, 0]},
    ),
    "feature_with_classes_and_score": (
        "--score",
        {"label": NAMES[BINARY_Y], "previous": NAMES[BINARY_FEATURE], "xgb": BINARY_P},
    ),
    "feature_with_classes_and_numbers": (
        "--classes",
        {"label": NAMES[Y], "previous": NAMES[np.where(IS_INVALID, 0, Y)], "pred": PREDICTED},
    ),
    "gold_feature": ("--label", {"label": BINARY_Y, "gold": 1 * IS_INVALID, "prob": BINARY_P}),
    "neutral_class": ("--score", {"label": POLARITIES[BINARY_Y], **name_columns("prob_{}", P)}),
}


@pytest.mark.parametrize(("flag", "columns"), AMBIGUOUS_LAYOUTS.values(), ids=AMBIGUOUS_LAYOUTS)
def test_ambiguous_layout_is_rejected(run_command, flag, columns):
    pd.DataFrame(columns).to_csv("a.csv")
    result = run_command("evaluate", "a.csv")
    assert result.status == 2 and flag in result.stderr


def test_class_numbers_take_precedence_over_boolean_spellings(run_command):
    Path("a.csv").write_text("label,pred\nyes,0\nyes,0\nno,1\nno,0\n")
    assert run_command("evaluate", "a.csv", "--classes=yes,no", "--json").json["accuracy"] == 0.75


@pytest.mark.parametrize("class_count", [2, 4, 10])
def test_weak_model_is_rarely_taken_as_permuted(class_count):
    rng = np.random.default_rng(0)
    labels, guesses = rng.integers(class_count, size=(2, 200, 300))
    answers = np.where(rng.random((200, 300)) < np.linspace(0, 0.3, 200)[:, None], labels, guesses)
    assert sum(map(is_permuted, labels, answers, strict=True)) <= 1


def test_python_error_ends_with_keywords(tmp_path):
    pd.DataFrame(QUESTIONS["every_role"][1]).to_csv(tmp_path / "a.csv")
    with pytest.raises(
        rocwise.InputError, match=r"label='kind', score='xgb_score', positive='ash'$"
    ):
        rocwise.load(tmp_path / "a.csv")


@pytest.mark.parametrize("orient", ["records", "columns", "split", "index"])
def test_json_document_is_read_in_each_pandas_orientation(tmp_path, orient):
    pd.DataFrame(LAYOUTS["numbered"][1]).to_json(tmp_path / "a.json.gz", orient=orient, indent=1)
    assert measure_file(tmp_path / "a.json.gz", ReadOptions()) == approx(SCORED)


def test_json_rows_may_be_beside_metadata(tmp_path):
    rows = pd.DataFrame(LAYOUTS["classes"][1]).to_dict("records")
    (tmp_path / "a.json").write_text(json.dumps({"classes": [*NAMES], "seed": 1, "results": rows}))
    assert measure_file(tmp_path / "a.json", ReadOptions()) == approx(UNSCORED)


def test_answer_is_read_from_chat_completion(tmp_path):
    responses = [
        None
        if is_invalid
        else {"choices": [{"index": 0, "message": {"content": name}, "logprobs": None}]}
        for name, is_invalid in zip(NAMES[PREDICTED], IS_INVALID, strict=True)
    ]
    frame = pd.DataFrame({"response": responses, "label": NAMES[Y]})
    frame.to_json(tmp_path / "a.jsonl", orient="records", lines=True)
    assert measure_file(tmp_path / "a.jsonl", ReadOptions()) == approx(WITH_INVALID)


def test_thousands_separator_is_not_a_zero_fraction(run_command):
    Path("a.csv").write_text('label,pred\n1,1\n"1,000",1\n1.0,"1,0"\n"1,000","1,000"\n')
    assert run_command("evaluate", "a.csv", "--json").json["accuracy"] == 0.75


def test_parquet_map_is_read_as_scores(tmp_path):
    scores = pa.array(MAPPINGS, pa.map_(pa.string(), pa.float64()))
    pq.write_table(pa.table({"label": NAMES[Y], "scores": scores}), tmp_path / "a.parquet")
    assert measure_file(tmp_path / "a.parquet", ReadOptions()) == approx(SCORED)


def test_top_ranks_keep_order_and_confidence(tmp_path):
    pd.DataFrame(LAYOUTS["top_ranks"][1]).to_csv(tmp_path / "a.csv")
    (run,) = load_predictions(tmp_path / "a.csv", ReadOptions()).runs
    assert np.array_equal(run.predicted.ranked_indices, ORDER[:, :2].T)
    assert np.array_equal(run.predicted.confidences, CONFIDENCE)


def test_own_decisions_are_used_unless_disabled(tmp_path):
    decisions = 1 * (BINARY_P > 0.1)
    pd.DataFrame({"label": BINARY_Y, "prob": BINARY_P, "pred": decisions}).to_csv(
        tmp_path / "a.csv"
    )
    assert measure_file(tmp_path / "a.csv", ReadOptions())[1] == np.mean(decisions == BINARY_Y)
    assert measure_file(tmp_path / "a.csv", ReadOptions(predicted="")) == approx(BINARY)


@pytest.mark.parametrize(("name", "row_count"), [("model", 100), ("variant", 120)])
def test_stacked_models_raise_error_with_rank_command(run_command, name, row_count):
    frame = pd.DataFrame(LAYOUTS["numbered"][1]).sample(frac=1, random_state=0)
    frame = pd.concat([frame.assign(**{name: "a"}), frame[:row_count].assign(**{name: "b"})])
    frame.to_csv("a.csv", index=False)
    assert run_command("evaluate", "a.csv").stderr.endswith(
        f"  rocwise rank a.csv --model-column {name}\n"
    )
    assert run_command("evaluate", "a.csv", "--by", name).status == 0


def test_sorted_folds_are_not_mistaken_for_appended_file(run_command):
    labels = np.tile(np.arange(3).repeat(10), 4)
    frame = pd.DataFrame({"label": labels, "fold": np.arange(120) // 30, **name_columns("p{}", P)})
    frame.to_csv("a.csv", index=False)
    assert run_command("evaluate", "a.csv").status == 0
    pd.concat([frame, frame]).to_csv("a.csv", index=False)
    assert "line 122" in run_command("evaluate", "a.csv").stderr


@pytest.mark.parametrize(
    ("name", "is_probability"),
    [("p53", False), ("prednisone", False), ("ki67", False), ("p1", True), ("meanProb", True)],
)
def test_only_its_name_makes_single_score_probability(name, is_probability):
    predictions = rocwise.evaluate(BINARY_Y, pd.Series(BINARY_P, name=name)).predictions
    assert predictions.is_raw_binary_score != is_probability


def test_tiny_probabilities_stay_distinct_in_their_complement():
    scores = np.where(BINARY_P < 0.4, BINARY_P * 1e-19, BINARY_P)
    result = rocwise.evaluate(BINARY_Y, scores, scale="probability")
    assert result.ovr.auc.tolist() == approx([BINARY[0]] * 2, abs=1e-12)
    assert result.to_dict()["accuracy"] == approx(BINARY[1])


def test_lower_is_positive_keeps_thresholds_in_column_units(run_command):
    levels = 40 - 30 * BINARY_P
    pd.DataFrame({"label": BINARY_Y, "level": levels, "negated": -levels}).to_csv("a.csv")
    assert "--lower-is-positive" in run_command("evaluate", "a.csv", "--score=level").stderr
    lower = rocwise.load("a.csv", score="level", lower_is_positive=True)
    higher = rocwise.load("a.csv", score="negated")
    assert lower.ovr.auc["1"] == approx(BINARY[0])
    assert lower.ovr.youden_threshold["1"] == -higher.ovr.youden_threshold["1"]
    assert lower.curve(1).threshold.tolist() == (-higher.curve(1).threshold).tolist()
    assert rocwise.evaluate(BINARY_Y, levels, lower_is_positive=True).ovr.auc["1"] == approx(
        BINARY[0]
    )

    flags = "a.csv", "--score=level", "--lower-is-positive"
    output = run_command("thresholds", *flags, "--sensitivity=0.8", "--out=t.json").stdout
    threshold = json.loads(Path("t.json").read_text())["thresholds"]["1"]
    printed_threshold = float(re.search(r"≤ ([\d.]*\d)", output)[1])
    assert ((levels <= printed_threshold) == (levels <= threshold)).all()
    sensitivity = np.mean(levels[BINARY_Y == 1] <= threshold)
    assert 0.8 < sensitivity < 1
    output = run_command("evaluate", *flags, "--thresholds=t.json", "--report=a.html").stdout
    assert "if level ≤" in output and f"{sensitivity:.3f}" in output
    assert f"level ≤ {printed_threshold:g}</td>" in Path("a.html").read_text()

    save_predictions(Path("b.parquet"), lower.predictions)
    assert rocwise.load("b.parquet").ovr.youden_threshold["1"] == lower.ovr.youden_threshold["1"]


@pytest.mark.parametrize(
    ("line", "expected"),
    [("label,pred,confidence", "header is repeated"), ("oak,oak,high", "not a number")],
)
def test_invalid_row_among_predicted_classes_is_located(run_command, line, expected):
    Path("a.csv").write_text(
        f"label,pred,confidence\nash,ash,0.9\nelm,oak,0.4\n{line}\noak,,\nelm,elm,0.7"
    )
    error = run_command("evaluate", "a.csv").stderr
    assert "line 4" in error and expected in error


def test_single_probability_of_one_half_predicts_negative_class(run_command):
    Path("a.csv").write_text("label,prob\n0,0.5\n0,0.5\n1,0.9\n1,0.7\n")
    assert run_command("evaluate", "a.csv", "--json").json["accuracy"] == 1
