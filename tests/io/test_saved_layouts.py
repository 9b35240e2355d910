"""Files as scikit-learn, PyTorch, Hugging Face and LLM scripts save them give their metrics."""

import csv
import json
import shlex

import numpy as np
import pandas as pd
import pytest
from pytest import approx
from scipy.special import expit, softmax
from sklearn.datasets import load_breast_cancer, load_digits, make_classification
from sklearn.ensemble import RandomForestClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import accuracy_score, f1_score, roc_auc_score
from sklearn.model_selection import StratifiedKFold, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import LinearSVC

ROW_COUNT = 300
WRITERS = {}
# Files with two plausible readings, and the flags that their error must suggest.
SUGGESTED_FLAGS = {
    "cifar_outputs.npz": ["--scale", "logits"],
    "sentiment_pipeline.csv": ["--label", "sentiment"],
}


def register_writer(filename):
    def register(writer):
        WRITERS[filename] = writer
        return writer

    return register


def compute_metrics(y_true, y_pred, scores=None):
    """Return accuracy, macro F1 and macro AUC; `scores` has a column per sorted class."""
    auc = None
    if scores is not None:
        y_true, scores = np.asarray(y_true), np.asarray(scores, dtype=float)
        classes = np.unique(y_true)
        if scores.ndim == 1:
            auc = roc_auc_score(y_true == classes[1], scores)
        else:
            auc = np.mean([roc_auc_score(y_true == c, scores[:, i]) for i, c in enumerate(classes)])
    macro_f1 = f1_score(y_true, y_pred, labels=np.unique(y_true), average="macro")
    return accuracy_score(y_true, y_pred), macro_f1, auc


def generate_logits(rng, class_count):
    labels = rng.integers(class_count, size=ROW_COUNT)
    logits = rng.normal(size=(ROW_COUNT, class_count)) * 1.3
    logits[np.arange(ROW_COUNT), labels] += 2.2
    return labels, logits.astype(np.float32)


def generate_texts(rng):
    words = [
        "the",
        "service",
        "was",
        "great",
        "slow",
        "my",
        "order",
        "never",
        "arrived,",
        "please",
        "help",
        "I",
        "love",
        "it",
        "refund",
        "why",
    ]
    return [
        " ".join(rng.choice(words, rng.integers(5, 18))).capitalize() + "."
        for _ in range(ROW_COUNT)
    ]


def write_json_lines(path, records):
    path.write_text("".join(json.dumps(record) + "\n" for record in records))


def split_dataset(class_count, seed):
    features, labels = make_classification(
        1000, 6, n_informative=4, n_redundant=0, n_classes=class_count, random_state=seed
    )
    return train_test_split(pd.DataFrame(features), labels, test_size=ROW_COUNT, random_state=seed)


# scikit-learn and pandas


@register_writer("churn_predictions.csv")
def write_churn(path, rng):
    x_train, x_test, y_train, y_test = split_dataset(2, 1)
    model = RandomForestClassifier(50, random_state=0).fit(x_train, y_train)
    results = pd.DataFrame(index=x_test.index)
    results["customerID"] = [f"{i:04d}-ABCD" for i in x_test.index]
    results["SeniorCitizen"] = rng.integers(2, size=ROW_COUNT)
    results["tenure"] = rng.integers(1, 72, ROW_COUNT)
    results["MonthlyCharges"] = rng.uniform(20, 120, ROW_COUNT).round(2)
    results["Contract"] = rng.choice(["Month-to-month", "One year", "Two year"], ROW_COUNT)
    results["Churn"] = y_test
    results["Churn_Prediction"] = model.predict(x_test)
    results["Churn_Probability"] = model.predict_proba(x_test)[:, 1]
    results.to_csv(path)
    return compute_metrics(y_test, results.Churn_Prediction, results.Churn_Probability)


@register_writer("species_results.csv")
def write_species(path, rng):
    x_train, x_test, y_train, y_test = split_dataset(3, 2)
    names = np.array(["Adelie", "Chinstrap", "Gentoo"])
    model = LogisticRegression().fit(x_train, names[y_train])
    results = pd.DataFrame(model.predict_proba(x_test), columns=model.classes_)
    results["Actual"] = names[y_test]
    results["Predicted"] = model.predict(x_test)
    results["Correct"] = results.Actual == results.Predicted
    results.to_csv(path)
    return compute_metrics(results.Actual, results.Predicted, model.predict_proba(x_test))


@register_writer("oof_predictions.parquet")
def write_out_of_fold(path, rng):
    features, labels = make_classification(
        ROW_COUNT, 8, n_informative=5, n_classes=4, random_state=3
    )
    scores, folds = np.zeros((ROW_COUNT, 4)), np.zeros(ROW_COUNT, int)
    for fold, (train, valid) in enumerate(StratifiedKFold(5).split(features, labels)):
        scores[valid] = (
            LogisticRegression().fit(features[train], labels[train]).predict_proba(features[valid])
        )
        folds[valid] = fold
    results = pd.DataFrame({"id": np.arange(ROW_COUNT), "kfold": folds, "target": labels})
    results[[f"oof_{i}" for i in range(4)]] = scores
    results.to_parquet(path)
    return compute_metrics(labels, scores.argmax(1), scores)


@register_writer("svm_output.tsv")
def write_svm(path, rng):
    features, labels = load_breast_cancer(return_X_y=True, as_frame=True)
    labels = labels.map({0: "malignant", 1: "benign"})
    x_train, x_test, y_train, y_test = train_test_split(
        features.iloc[:, :4], labels, test_size=ROW_COUNT, random_state=4
    )
    model = make_pipeline(StandardScaler(), LinearSVC(random_state=0)).fit(x_train, y_train)
    results = pd.DataFrame(
        {
            "y_test": y_test,
            "y_pred": model.predict(x_test),
            "decision_score": model.decision_function(x_test),
        }
    )
    results.to_csv(path, sep="\t", index_label="sample", float_format="%.4f")
    return compute_metrics(y_test, results.y_pred, results.decision_score.round(4))


@register_writer("digits_results.json")
def write_digits(path, rng):
    x_train, x_test, y_train, y_test = train_test_split(
        *load_digits(return_X_y=True), test_size=ROW_COUNT, random_state=5
    )
    model = RandomForestClassifier(20, max_depth=4, random_state=0).fit(x_train, y_train)
    y_pred, y_proba = model.predict(x_test), model.predict_proba(x_test)
    results = {
        "model": "RandomForestClassifier",
        "params": {"n_estimators": 20, "max_depth": 4},
        "accuracy": accuracy_score(y_test, y_pred),
        "classes": model.classes_.tolist(),
        "y_test": y_test.tolist(),
        "y_pred": y_pred.tolist(),
        "y_proba": y_proba.tolist(),
    }
    path.write_text(json.dumps(results, indent=2))
    return compute_metrics(y_test, y_pred, y_proba)


# PyTorch


@register_writer("cifar_outputs.npz")
def write_cifar(path, rng):
    labels, logits = generate_logits(rng, 10)
    names = [
        "airplane",
        "automobile",
        "bird",
        "cat",
        "deer",
        "dog",
        "frog",
        "horse",
        "ship",
        "truck",
    ]
    np.savez(
        path,
        outputs=logits,
        targets=labels,
        features=rng.normal(size=(ROW_COUNT, 64)).astype("f4"),
        class_names=names,
    )
    return compute_metrics(labels, logits.argmax(1), softmax(logits, axis=1))


@register_writer("imagefolder_predictions.csv")
def write_image_predictions(path, rng):
    labels, logits = generate_logits(rng, 5)
    names = ["daisy", "dandelion", "rose", "sunflower", "tulip"]
    scores = softmax(logits, axis=1)
    with path.open("w", newline="") as stream:
        writer = csv.writer(stream)
        writer.writerow(
            ["image_path", "true_idx", "true_class", "pred_idx", "pred_class", "confidence"]
        )
        for i in np.argsort(labels, kind="stable"):
            label, predicted = labels[i], scores[i].argmax()
            writer.writerow(
                [
                    f"data/val/{names[label]}/{i}.jpg",
                    label,
                    names[label],
                    predicted,
                    names[predicted],
                    f"{scores[i].max():.4f}",
                ]
            )
    return compute_metrics(labels, scores.argmax(1))


@register_writer("val_preds_epoch10.csv")
def write_batch_lists(path, rng):
    labels, logits = generate_logits(rng, 4)
    scores = softmax(logits, axis=1)
    pd.DataFrame(
        {
            "filename": [f"img_{i:05d}.png" for i in range(ROW_COUNT)],
            "label": labels,
            "pred": scores.argmax(1),
            "probs": list(scores),
            "loss": -np.log(scores[np.arange(ROW_COUNT), labels]),
        }
    ).to_csv(path, index=False)
    return compute_metrics(labels, scores.argmax(1), scores)


@register_writer("xray_test.json")
def write_sigmoid_head(path, rng):
    labels, logits = generate_logits(rng, 2)
    scores = expit(logits[:, 1:] - logits[:, :1])
    results = {
        "epoch": 12,
        "test_loss": 0.31,
        "all_labels": labels[:, None].astype(float).tolist(),
        "all_probs": scores.tolist(),
        "all_preds": (scores > 0.5).astype(float).tolist(),
    }
    path.write_text(json.dumps(results))
    return compute_metrics(labels, scores[:, 0] > 0.5, scores[:, 0])


@register_writer("lightning_test.csv")
def write_class_columns(path, rng):
    labels, logits = generate_logits(rng, 3)
    scores = softmax(logits, axis=1)
    results = pd.DataFrame(
        {
            "slide_id": [f"S{i // 3:03d}" for i in range(ROW_COUNT)],
            "gt": labels,
            "y_hat": scores.argmax(1),
        }
    )
    for i, name in enumerate(["normal", "benign", "tumor"]):
        results[f"prob_{name}"] = scores[:, i]
    results.to_csv(path, index=False)
    return compute_metrics(labels, scores.argmax(1), scores)


# Hugging Face


@register_writer("trainer_predict.npz")
def write_trainer_output(path, rng):
    labels, logits = generate_logits(rng, 3)
    np.savez(
        path, predictions=logits, label_ids=labels, metrics={"test_loss": 0.52, "test_runtime": 3.1}
    )
    return compute_metrics(labels, logits.argmax(1), softmax(logits, axis=1))


@register_writer("dataset_with_logits.parquet")
def write_tokenized_dataset(path, rng):
    labels, logits = generate_logits(rng, 6)
    names = np.array(["sadness", "joy", "love", "anger", "fear", "surprise"])
    pd.DataFrame(
        {
            "text": generate_texts(rng),
            "label": labels,
            "input_ids": list(rng.integers(100, 30000, (ROW_COUNT, 16))),
            "attention_mask": [[1] * n + [0] * (16 - n) for n in rng.integers(5, 17, ROW_COUNT)],
            "logits": list(logits),
            "predicted_label": names[logits.argmax(1)],
        }
    ).to_parquet(path)
    return compute_metrics(labels, logits.argmax(1), softmax(logits, axis=1))


@register_writer("sentiment_pipeline.csv")
def write_pipeline_top_class(path, rng):
    labels, logits = generate_logits(rng, 2)
    scores = softmax(logits, axis=1)
    reviews = pd.DataFrame(
        {"review": generate_texts(rng), "sentiment": np.array(["negative", "positive"])[labels]}
    )
    outputs = pd.DataFrame(
        [
            {"label": ["NEGATIVE", "POSITIVE"][row.argmax()], "score": float(row.max())}
            for row in scores
        ]
    )
    pd.concat([reviews, outputs], axis=1).to_csv(path, index=False)
    return compute_metrics(labels, scores.argmax(1), scores[:, 1])


@register_writer("pipeline_all_scores.jsonl")
def write_pipeline_all_scores(path, rng):
    labels, logits = generate_logits(rng, 4)
    scores = softmax(logits, axis=1)
    write_json_lines(
        path,
        (
            {
                "text": text,
                "label": int(label),
                "prediction": [
                    {"label": f"LABEL_{i}", "score": float(row[i])} for i in np.argsort(-row)
                ],
            }
            for text, label, row in zip(generate_texts(rng), labels, scores, strict=True)
        ),
    )
    return compute_metrics(labels, scores.argmax(1), scores)


@register_writer("zero_shot.json")
def write_zero_shot(path, rng):
    labels, logits = generate_logits(rng, 4)
    names = ["business", "politics", "sports", "technology"]
    scores = softmax(logits, axis=1)
    records = [
        {
            "sequence": text,
            "labels": [names[i] for i in np.argsort(-row)],
            "scores": np.sort(row)[::-1].tolist(),
            "true_label": names[label],
        }
        for text, label, row in zip(generate_texts(rng), labels, scores, strict=True)
    ]
    path.write_text(json.dumps(records, indent=2))
    return compute_metrics(labels, scores.argmax(1), scores)


# LLM APIs


@register_writer("gpt_ticket_labels.csv")
def write_free_text_answers(path, rng):
    labels, logits = generate_logits(rng, 4)
    names = np.array(["billing", "technical", "account", "shipping"])
    templates = rng.choice(["{}", "{}.", "{}\n"], ROW_COUNT, p=[0.85, 0.1, 0.05])
    answers = [
        t.format(n.title() if rng.random() < 0.3 else n)
        for t, n in zip(templates, names[logits.argmax(1)], strict=True)
    ]
    pd.DataFrame(
        {
            "ticket_id": np.arange(ROW_COUNT) + 1000,
            "text": generate_texts(rng),
            "category": names[labels],
            "gpt_category": answers,
        }
    ).to_csv(path, index=False)
    return compute_metrics(labels, logits.argmax(1))


@register_writer("claude_results.jsonl")
def write_structured_output(path, rng):
    labels, logits = generate_logits(rng, 3)
    names = ["negative", "neutral", "positive"]
    predicted = logits.argmax(1)
    write_json_lines(
        path,
        (
            {
                "id": i,
                "input": text,
                "expected": names[labels[i]],
                "output": {
                    "label": names[predicted[i]],
                    "confidence": float(rng.choice([0.7, 0.8, 0.85, 0.9, 0.95])),
                    "reasoning": f"The tone of message {i} is {names[predicted[i]]}.",
                },
                "model": "claude-sonnet",
                "usage": {
                    "input_tokens": int(rng.integers(80, 200)),
                    "output_tokens": int(rng.integers(20, 60)),
                },
                "latency_s": round(rng.uniform(0.4, 2.5), 2),
            }
            for i, text in enumerate(generate_texts(rng))
        ),
    )
    return compute_metrics(labels, predicted)


@register_writer("eval_run.json")
def write_run_with_errors(path, rng):
    labels, logits = generate_logits(rng, 5)
    names = ["cancel_order", "track_order", "refund", "complaint", "other"]
    predicted = np.where(rng.random(ROW_COUNT) < 0.02, -1, logits.argmax(1))
    results = [
        {
            "query": text,
            "ground_truth": names[label],
            "predicted_intent": names[answer] if answer >= 0 else None,
            "raw_response": json.dumps({"intent": names[answer]}) if answer >= 0 else None,
            "correct": bool(label == answer),
            "error": None if answer >= 0 else "RateLimitError",
        }
        for text, label, answer in zip(generate_texts(rng), labels, predicted, strict=True)
    ]
    path.write_text(
        json.dumps(
            {
                "model": "gpt-4o-mini",
                "temperature": 0,
                "accuracy": accuracy_score(labels, predicted),
                "results": results,
            },
            indent=2,
        )
    )
    return compute_metrics(labels, predicted)


@register_writer("mmlu_logprobs.jsonl")
def write_token_logprobs(path, rng):
    labels, logits = generate_logits(rng, 4)
    scores = softmax(logits.astype(float), axis=1)
    write_json_lines(
        path,
        (
            {
                "question": text,
                "subject": str(rng.choice(["anatomy", "law", "physics"])),
                "answer": "ABCD"[label],
                "model_answer": "ABCD"[row.argmax()],
                "top_logprobs": [
                    {"token": "ABCD"[i], "logprob": float(np.log(row[i])), "bytes": [65 + int(i)]}
                    for i in np.argsort(-row)
                ],
            }
            for text, label, row in zip(generate_texts(rng), labels, scores, strict=True)
        ),
    )
    return compute_metrics(labels, scores.argmax(1), scores)


@register_writer("toxicity_judge.csv")
def write_judge_labels(path, rng):
    labels, logits = generate_logits(rng, 2)
    predicted, confidences = logits.argmax(1), rng.choice([60, 70, 80, 90, 95, 100], ROW_COUNT)
    pd.DataFrame(
        {
            "comment": generate_texts(rng),
            "human_label": labels,
            "llm_label": np.array(["No", "Yes"])[predicted],
            "llm_confidence": confidences,
            "explanation": generate_texts(rng),
            "total_tokens": rng.integers(100, 400, ROW_COUNT),
            "cost_usd": rng.uniform(0.0001, 0.002, ROW_COUNT).round(6),
        }
    ).to_csv(path)
    return compute_metrics(labels, predicted, np.where(predicted, confidences, -confidences))


@pytest.mark.parametrize(("seed", "filename"), [*enumerate(WRITERS)])
def test_saved_file_gives_scikit_learn_metrics(run_command, tmp_path, seed, filename):
    expected = WRITERS[filename](tmp_path / filename, np.random.default_rng(seed))
    arguments = ["evaluate", filename, "--json"]
    if flags := SUGGESTED_FLAGS.get(filename):
        error = run_command(*arguments).stderr
        arguments += flags
        assert shlex.split(error.splitlines()[-1]) == ["rocwise", *arguments]
    result = run_command(*arguments).json
    actual = result["accuracy"], result["macro_f1"], result["ovr"]["macro"]["auc"]
    assert actual == approx(expected)


def test_multiclass_pipeline_label_is_not_suggested_as_truth(run_command):
    labels, logits = generate_logits(np.random.default_rng(0), 3)
    scores = softmax(logits, axis=1)
    columns = {"emotion": labels, "label": scores.argmax(1), "score": scores.max(1)}
    pd.DataFrame(columns).to_csv("a.csv")
    assert run_command("evaluate", "a.csv").stderr.endswith("a.csv --label emotion\n")


def test_predicted_classes_order_named_columns(run_command):
    labels, logits = generate_logits(np.random.default_rng(0), 3)
    scores = pd.DataFrame(softmax(logits, axis=1), columns=["p_elm", "p_ash", "p_oak"])
    scores.iloc[:, [1, 2, 0]].assign(label=labels, pred=logits.argmax(1)).to_csv("a.csv")
    result = run_command("evaluate", "a.csv", "--json").json
    assert list(result["classes"]) == ["elm", "ash", "oak"]
    assert result["ovr"]["macro"]["auc"] == approx(roc_auc_score(labels, scores, multi_class="ovr"))


def test_json_array_may_have_json_lines_suffix(run_command, tmp_path):
    accuracy, *_ = write_zero_shot(tmp_path / "a.jsonl", np.random.default_rng(0))
    assert run_command("evaluate", "a.jsonl", "--json").json["accuracy"] == approx(accuracy)
