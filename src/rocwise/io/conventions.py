"""The conventional names of columns and classes. docs/files.md has the same tables.

A convention is a sequence of tiers, each with shell-style patterns over `normalize_name`. The first
tier that a column matches hides the later ones.
"""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from fnmatch import translate
from functools import lru_cache
from itertools import chain, product
from string import ascii_uppercase

from rocwise.io.labels import normalize_label

type Convention = Sequence[re.Pattern[str]]

_SYNONYMS = {
    **dict.fromkeys(("predict", "predicted", "prediction", "predictions", "preds"), "pred"),
    **dict.fromkeys(("probability", "probabilities", "proba", "probas", "probs"), "prob"),
    **dict.fromkeys(("conf", "confidences"), "confidence"),
    **{f"{word}s": word for word in ("label", "target", "score", "logit", "logprob", "output")},
    "references": "reference",
    "ids": "id",
    "classes": "class",
    "groundtruth": "truth",
    "yhat": "y_hat",
    "ypred": "y_pred",
    "ytrue": "y_true",
    "ytest": "y_test",
}
_SCORE_WORDS = {
    "prob",
    "p",
    "score",
    "logit",
    "logprob",
    "confidence",
    "risk",
    "margin",
    "softmax",
    "sigmoid",
}
_OUTPUT_WORDS = {"pred", "hat", "decision", "output"}  # of a score or of a predicted class
_TRUTH_WORDS = {"label", "y", "true", "truth", "gt", "gold", "actual", "target"}
_TRUTH_WORD = f"(?:{'|'.join(sorted(_TRUTH_WORDS))})s?"
_TRUTH_NAME_PATTERN = re.compile(
    rf"((?:{_TRUTH_WORD}[\W_]+){{0,2}})(.+?)((?:[\W_]{_TRUTH_WORD})?)", re.IGNORECASE
)
_STEM_PATTERNS = (
    re.compile(r"(?P<affix>\D*)(?P<stem>\d+)"),  # p0
    re.compile(r"(?P<affix>\W?[^\W_]+[\W_])(?P<stem>.*\D.*)"),  # prob_cat
    re.compile(r"(?P<stem>.+)(?P<affix>[\W_][^\W_]+)"),  # cat_prob
)
_MODELS = "{llm,gpt*,claude*,gemini*,llama*,mistral*,qwen*,*bert,*berta,ai,judge,model}"
_SUBJECTS = "{label,class,category,intent,sentiment,emotion,topic,stance,answer,decision,verdict}"
_LIST_WORDS = {"label", "class", "result", "results", "top", "topk"}
_NEGATION_WORDS = {"no", "not", "non", "neg", "negative", "false"}
_BOOLEAN_PAIRS = (
    ("0", "1"),
    ("false", "true"),
    ("no", "yes"),
    ("negative", "positive"),
    ("neg", "pos"),
)


def _compile(*tiers: str) -> tuple[re.Pattern[str], ...]:
    """Compile `tiers` of patterns. Braces list alternatives, as in a shell."""

    def expand_braces(pattern: str) -> Iterator[str]:
        return map("".join, product(*(part.split(",") for part in re.split("[{}]", pattern))))

    patterns = (chain.from_iterable(map(expand_braces, tier.split())) for tier in tiers)
    return tuple(re.compile("|".join(map(translate, tier))) for tier in patterns)


TRUTH = _compile(
    "y_true true gt {true,gold,gt}_{label,class} {,ground_}truth {actual,expected}_label",
    "label label_{id,idx,name,text} y_{test,val,valid} {true,ground_truth,gt,gold,actual}_* actual "
    "*_{true,truth,actual} expected expected_* target{,_label,_class} obs observed reference "
    "correct_{label,class,answer} all_{label,target} {test,val,human}_label gold",
    f"{{human,manual,annotator,real,reference,correct,original}}_{_SUBJECTS} human ideal",
)
"""The first tier is never a prediction, so it takes precedence even over "label"."""
GENERIC_TRUTH = _compile("y class outcome answer", "class_{id,idx,name}")
"""These rank below a column that another is named as the prediction of."""
PREDICTED = _compile(
    "pred pred_* *_pred *_pred_* y_hat parsed parsed_* extracted_* llm_label model_label",
    f"{_MODELS}_{_SUBJECTS}",
    f"label decision {{,*_}}{{output,answer,response,completion}} generated_text generation llm "
    f"{{*output*,*response*,*completion*,result*,top,best}}_{_SUBJECTS} *message_content{{,_text}}",
)
NAMED_PREDICTED = PREDICTED[:2]
"""The tiers that also apply beside scores."""
SCORE = _compile(
    "prob prob_* *_prob *_prob_* p y_score *pred_score p_hat softmax sigmoid",
    f"score {_MODELS}_score {{risk,anomaly,output,result,top}}_score risk decision_* "
    "*confidence* logit logit_* *_logit logprob *_logprob margin",
    "pred pred_* *_pred y_hat output model_output decision",
)
CONFIDENCE = _compile("*confidence* max_* *_max top_* top1_* pred_score *logprob")
LABEL_SCORE = _compile(
    "{,*_}{true,gt,gold,actual,correct}_{class,label}{,_*}",
    "{,*_}{true,gt,gold,actual,correct}{,_*}",
)
"""A score of each row's true class, which ranks no class. The second tier may name a class."""
RANKED = _compile("{,pred_}{top,rank}*", "{pred,label,class,index,idx}*")
"""Numbered columns of classes in rank order. Those of the second tier need sorted scores."""
MODEL = _compile(
    "model model_name model_id model_type model_version classifier estimator algorithm learner "
    "checkpoint seed run run_id epoch"
)

PIPELINE_COLUMNS = ("label", "score")
"""The predicted class and its confidence, in the order of a Hugging Face pipeline's output."""

HEADER_NAMES = ("y_true", "true_label", "true_class", "ground_truth")
"""With "label", the names that identify a header. Others, such as "gold", could be values."""


@lru_cache(2**15)
def normalize_name(name: str) -> str:
    """Return the words of `name` with synonyms replaced: "predictedLabels" is "pred_label"."""
    words = re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).casefold())
    return "_".join(_SYNONYMS.get(word, word) for word in words)


def match_names(convention: Convention, names: Collection[str]) -> list[str]:
    """Return those of `names` in the first tier of `convention` with any. Raw ones count last."""
    tiers = ([name for name in names if tier.match(normalize_name(name))] for tier in convention)
    matches = next(filter(None, tiers), [])
    return [name for name in matches if "raw" not in normalize_name(name).split("_")] or matches


def match_any_tier(convention: Convention, names: Collection[str]) -> list[str]:
    """Return those of `names` that are in any tier of `convention`, by tier."""
    return [name for tier in convention for name in names if tier.match(normalize_name(name))]


def has_score_word(name: str) -> bool:
    """Return whether a whole word of `name` denotes a score, as in "p_cat" but not "p53"."""
    return not _SCORE_WORDS.isdisjoint(normalize_name(name).split("_"))


def is_output_name(name: str, class_name: str = "") -> bool:
    """Return whether a word of `name` denotes a model's output. It may adjoin `class_name`."""
    name = re.sub(rf"(?<!\d){re.escape(class_name)}$", "", name, flags=re.I) if class_name else name
    return has_score_word(name) or not _OUTPUT_WORDS.isdisjoint(normalize_name(name).split("_"))


def has_logit_names(score_names: Sequence[str], label_name: str | None) -> bool:
    """Return whether `score_names` say logits, or with `label_name` are a Trainer's output."""
    is_trainer_output = (*score_names, label_name) == ("predictions", "label_ids")
    return is_trainer_output or all("logit" in name.lower() for name in score_names)


def is_class_name(name: str) -> bool:
    """Return whether `name` could hold a predicted class, unlike "pred_prob" or "pred_correct"."""
    return not has_score_word(name) and "correct" not in normalize_name(name).split("_")


def is_subject_name(name: str) -> bool:
    """Return whether `name` is a word for what a classifier predicts, such as "category"."""
    return normalize_name(name) in _SUBJECTS.strip("{}").split(",")


def is_outcome_name(name: str) -> bool:
    """Return whether `name` says how a prediction turned out, like "is_correct"."""
    pattern = r"(.+_)?(correct|misclassified)|(is_)?(true|false)_(positive|negative)"
    return re.fullmatch(pattern, normalize_name(name)) is not None


def has_list_name(name: str) -> bool:
    """Return whether `name` could hold a list of a model's scores, classes or both."""
    words = re.sub(r"\d", "", normalize_name(name)).split("_")
    return is_output_name(name) or not _LIST_WORDS.isdisjoint(words)


def is_index_name(name: str) -> bool:
    """Return whether `name` is that of an index that pandas wrote without a name."""
    return re.fullmatch(r"Unnamed: [\d.]+|__index_level_\d+__", name) is not None


def get_subject(name: str) -> str:
    """Return what the label column `name` is about: "x" for "x", "is_x" or "x_flag"."""
    return re.sub(r"^(?:is|has)_|_(?:flag|label)$", "", normalize_name(name))


def get_predicted_subject(name: str) -> str:
    """Return the `get_subject` of what the column `name` predicts: "x" for "predicted_x"."""
    key = normalize_name(name)
    if PREDICTED[1].match(key):
        return key.rpartition("_")[2]
    match = re.fullmatch(r"pred_(.+)|(.+)_pred", key)
    return get_subject(match[1] or match[2]) if match else ""


def get_scored_subject(name: str) -> str:
    """Return the `get_subject` of what the column `name` scores: "x" for "x_score" or "prob_x"."""
    match = re.fullmatch(r"(?:prob|p)_(.+)|(.+)_(?:prob|score|risk)", normalize_name(name))
    return get_subject(match[1] or match[2]) if match else ""


def group_numbered_names(names: Iterable[str]) -> list[list[str]]:
    """Return each sequence of `names` that differ only in a number, which counts from 0 or 1."""
    groups: dict[tuple[str, str], dict[int, str]] = defaultdict(dict)
    for name in names:
        if match := re.fullmatch(r"(\D+)(\d{1,4})(\D*)", name):
            groups[match[1], match[3]][int(match[2])] = name
    return [
        [group[number] for number in sorted(group)]
        for group in groups.values()
        if min(group) <= 1 and max(group) - min(group) == len(group) - 1
    ]


def find_class_stems(names: Sequence[str], class_count: int) -> dict[str, str]:
    """Return the `class_count` of `names` that share a score word, each with its other part."""
    groups: dict[str, dict[str, str]] = defaultdict(dict)
    for name in names:
        for pattern in _STEM_PATTERNS:
            if match := pattern.fullmatch(name):
                groups[match["affix"]][name] = match["stem"]
    matches = (
        stems
        for affix, stems in groups.items()
        if len(stems) == class_count and (is_output_name(affix) or not affix)
    )
    return next(matches, {})


def find_indicator_names(names: Collection[str]) -> list[str]:
    """Return those of `names` such as "true_x" that are beside a score such as "prob_x"."""
    words = {name: {*normalize_name(name).split("_")} for name in names}
    stems = {
        frozenset(words[name] - _SCORE_WORDS - _OUTPUT_WORDS)
        for name in names
        if is_output_name(name)
    }
    return [
        name
        for name in names
        if words[name] & _TRUTH_WORDS
        and not is_output_name(name)
        and (stem := words[name] - _TRUTH_WORDS) - {"id", "idx", "name", "class"}
        and stem in stems
    ]


def split_truth_name(name: str) -> tuple[str, str]:
    """Return the affix and the label in a column's `name`: "true_*" and "cat" for "true_cat"."""
    match = _TRUTH_NAME_PATTERN.fullmatch(name)
    return (f"{match[1]}*{match[3]}", match[2]) if match else ("*", name)


def has_generic_classes(class_names: Iterable[str]) -> bool:
    """Return whether `class_names` are numbers or booleans, which many a feature also has."""
    pattern = re.compile(r"-?\d+|true|false|yes|no|y|n")
    return all(pattern.fullmatch(normalize_label(name)) for name in class_names)


def list_boolean_spellings(class_names: Sequence[str]) -> list[list[str]]:
    """Return `class_names` as 0 and 1, false and true, and so on, if they are one such pair."""
    keys = [*map(normalize_label, class_names)]
    matches = (pair for pair in _BOOLEAN_PAIRS if len(keys) == 2 and {*pair} == {*keys})
    return [
        [other[pair.index(key)] for key in keys] for pair in matches for other in _BOOLEAN_PAIRS
    ]


def list_class_aliases(
    class_names: Sequence[str], name_by_number: Mapping[str, str]
) -> dict[str, int]:
    """Return the index in `class_names` of each other way in which a model may write a class.

    Those are its number in `name_by_number`, Hugging Face's LABEL_0, fastText's __label__cat, the
    `list_boolean_spellings`, and the letters of multiple choices that are numbered from 0.
    """
    indices = {normalize_label(name): index for index, name in enumerate(class_names)}
    aliases: dict[str, int] = {}
    for spellings in list_boolean_spellings(class_names):
        aliases |= zip(spellings, range(2), strict=True)
    if indices.keys().isdisjoint(name_by_number):
        aliases |= {number: class_names.index(name) for number, name in name_by_number.items()}
    if 2 < len(indices) <= len(ascii_uppercase) and indices.keys() == {
        *map(str, range(len(indices)))
    }:
        aliases |= {ascii_uppercase[int(number)]: index for number, index in indices.items()}
    for name, index in [*aliases.items(), *((name, i) for i, name in enumerate(class_names))]:
        aliases |= {f"LABEL_{name}": index, f"__label__{name}": index}
    return {
        alias: index for alias, index in aliases.items() if normalize_label(alias) not in indices
    }


def find_named_class(column_name: str, class_names: Iterable[str]) -> str | None:
    """Return the one of `class_names` that `column_name` has, alone or beside a score word."""
    name = normalize_name(re.sub(r"(?<=[^\W\d_])(?=\d)", "_", column_name))
    matches = [
        class_name
        for class_name in class_names
        if (key := normalize_name(class_name))
        and ("-" + key in column_name) == class_name.startswith("-")
        and f"_{key}_" in f"_{name}_"
        and (key == name or is_output_name(f"_{name}_".replace(f"_{key}_", "_")))
    ]
    return max(matches, key=len, default=None)


def find_positive_class(column_name: str, class_names: Collection[str]) -> str | None:
    """Return the one of two `class_names` that the single score `column_name` is for, or None."""
    named_class = find_named_class(column_name, class_names)
    words = {*normalize_name(column_name).split("_")} - {
        *normalize_name(named_class or "").split("_")
    }
    if words & _NEGATION_WORDS:
        return None
    name_by_key = {normalize_label(name): name for name in class_names}
    pairs = *_BOOLEAN_PAIRS, ("-1", "1")
    positive_keys = (pair[1] for pair in pairs if {*pair} == name_by_key.keys())
    return named_class or name_by_key.get(next(positive_keys, ""))
