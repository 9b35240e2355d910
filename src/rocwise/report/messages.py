"""The text of every Diagnostic.

A template is a format string over the diagnostic's parameters, with these further format specs:

| Spec | Value | Output |
|---|---|---|
| `quote` | text | `"age"` |
| `names` | a list | `"a", "b" and 3 more` |
| `count row`, `count class/classes` | a number or a list | `1 row`, `2 classes` |
| `plural is/are` | a number or a list | `is` for one, and otherwise `are` |
| `if yes/no` | any | `yes` if it is true, and otherwise `no` |
| `counts` | a count for each column | `12 in "age", 3 in "soil"` |
"""

from collections.abc import Iterable, Mapping
from string import Formatter
from typing import Any

from rocwise.core.diagnostics import Diagnostic, sort_diagnostics
from rocwise.core.errors import (
    escape_unprintable,
    format_count,
    format_names,
    print_message,
    quote_value,
)
from rocwise.core.predictions import Predictions

MAX_LISTED_COLUMN_COUNT = 8

_INPUT_TEMPLATES = {
    "text": "{text}",  # a sentence that a file in format 1 or 2 stored
    "unscored_truth_rows": "{path} also has {row_count:count row} without scores.",
    "unlabeled_predictions": "Excluded {row_count:count row} without a label.",
    "merged_slice_variants": "In {column:quote}, variants such as {variants:names} are one value.",
    "confidence_score": (
        "{column:quote} is read as the confidence in the class that {predicted_column:quote} "
        "names, so {positive_class:quote} has 1 minus that where the other class is predicted."
    ),
    "assumed_raw_score": (
        "{column:quote} is ranked as a raw score, since it is not named as a probability. "
        "Set {option} to raw to confirm that, or else to probability."
    ),
    "softmax_applied": "The scores are read as logits, and a softmax was applied.",
    "sigmoid_applied": "The scores are read as logits, and a sigmoid was applied to each.",
    "raw_label_scores": (
        "The scores are not probabilities, so precision, recall and F1 are undefined. If they are "
        "logits, set {option} to logits."
    ),
    "one_label_per_row": (
        "every row has exactly one label, yet a matrix of labels is multilabel. If it is one-hot, "
        "pass each row's class instead, such as labels.argmax(axis=1)."
    ),
    "constant_labels": (
        "Every row has {labels:names}, so those AUCs are undefined. Their averages cover the "
        "other labels."
    ),
    "saturated_softmax": (
        "Probabilities too close to 1 to distinguish are ranked by their log-odds."
    ),
    "unused_weights": "the file's weights were not used. Add --weight weight to use them.",
}

_DATASET_TEMPLATES = {
    "unlabelled_dataset_rows": "Excluded {row_count:count row} with no label.",
    "excluded_columns": "Not features ({reason}): {columns:names}.",
    "missing_values": (
        "Missing values: {counts:counts}. Numbers are imputed from the training rows."
    ),
    "category_columns": "Read as categories: {columns:names}.",
    "text_columns": "Read as free text: {columns:names}.",
    "date_columns": "Read as dates: {columns:names}.",
    "time_column_excluded": "{column:quote} orders the split, so it is not a feature.",
    "joined_labels": (
        "Labels such as {example:quote} look multilabel. Each combination becomes a class of its "
        "own. To predict each label separately, train on a yes/no column for it."
    ),
    "possible_groups": (
        "Rows with the same {columns:names} tend to have the same label. If new rows will have "
        "other values, as new patients do, set data.group, or the AUC will be too high."
    ),
    "duplicate_rows": (
        "The features of {row_count:count row} equal an earlier row's. Equal rows are never split "
        "between training and testing."
    ),
    "mostly_duplicate_rows": (
        "the features of {row_count:count row} equal an earlier row's. Equal rows are never split "
        "between training and testing, so the AUC holds only for new combinations of values. If "
        "no row is a copy, set split.duplicates to independent."
    ),
    "evaluated_on_training_rows": (
        "split.test_size is 0, so the model is evaluated on its training rows. It will do worse "
        "on new ones."
    ),
    "no_test_rows_singleton": (
        "No test rows, and so no AUC, for {classes:names}: a class's only row is used for training."
    ),
    "no_test_rows_in_table": (
        "No test rows, and so no AUC, for {classes:names}: data.test has none."
    ),
    "no_test_rows_by_time": (
        "No test rows, and so no AUC, for {classes:names}: none is among the latest."
    ),
    "no_test_rows_by_group": (
        "No test rows, and so no AUC, for {classes:names}: all of the groups or duplicates are "
        "used for training."
    ),
    "no_training_rows": (
        "there are no training rows{in_fold:if  in one of the folds/} for {classes:names}, only "
        "test rows."
    ),
    "unused_rows": (
        "Excluded {row_count:count row} from training, for duplicating a test row or being in its "
        "group."
    ),
    "inexact_test_size": (
        "{actual:.0%} of the rows are test rows, not {requested:.0%}: the classes, groups, "
        "duplicates or equal times allow no closer split."
    ),
}

_MODEL_TEMPLATES = {
    "target_leakage": (
        "target leakage: {columns:names} {columns:plural alone/each alone} almost determines the "
        "label. If {columns:plural it is/they are} not known at prediction time, list "
        "{columns:plural it/them} in data.drop."
    ),
    "joint_target_leakage": (
        "target leakage: {columns:names} together almost determine the label. If they are not "
        "known at prediction time, list them in data.drop."
    ),
    "not_converged": (
        "training did not converge for {classes:names}. Raise train.iterations, or change "
        "{setting}. A low train.C and the lbfgs solver converge fastest."
    ),
    "deterministic_runs": (
        "This model does not depend on the seed, so it was trained once, whatever train.runs is."
    ),
    "truncated_categories": (
        "This model uses only the {limit} most frequent values of {columns:names}."
    ),
    "truncated_terms": "This model uses only the {limit} most frequent words of {columns:names}.",
    "sklearn_version_mismatch": (
        "{directory} was trained with scikit-learn {stored_version}, and {installed_version} is "
        "installed. `dvc repro -f train_ova` trains it again."
    ),
    "imputed_new_values": "Missing values, imputed from the training rows: {counts:counts}.",
    "out_of_range_values": (
        "Values far outside the training rows' range: {counts:counts}. Check their units."
    ),
    "unseen_categories": (
        "Rows with a category unseen in training were scored without it: {counts:counts}."
    ),
    "no_threshold": (
        "{path} has no threshold for {classes:names}, which {classes:plural is/are} never "
        "predicted."
    ),
    "importance_sampled_rows": "The features were permuted in a sample of each pair's test rows.",
    "importance_screened_features": (
        "For each pair, only the {limit} features that differ most between its classes were tested."
    ),
    "estimator_not_converged": (
        "training did not converge. Increase the iteration limit in {setting}."
    ),
    "unused_c": (
        "train.C has no effect, as {model} has no parameter C. "
        "Set its own parameters in train.options."
    ),
    "estimator_warning": "During training, {model} warned: {message}",
}

_EVALUATION_TEMPLATES = {
    "absent_classes": (
        "No rows of {classes:names} were evaluated, so those AUCs are undefined. The averages "
        "omit them."
    ),
    "singleton_classes": (
        "Too few rows for an interval: {classes:names} or the rest has only one "
        "{is_grouped:if group/row}. Those AUCs, and averages of them, have no standard error."
    ),
    "no_scores": "There are predicted classes but no scores, so the AUCs and losses are undefined.",
    "invalid_answers": (
        "{answer_count:,} of {total_count:,} answers {answer_count:plural is/are} empty or not "
        "one of the classes, and {answer_count:plural counts/count} as wrong."
    ),
    "raw_binary_score": (
        "The score is one raw value, not a probability. The other class is ranked by its "
        "negation. The micro average is undefined, as is accuracy without predicted classes."
    ),
    "hard_scores": (
        "every score is 0 or 1. These are hard predictions, whose ROC curves have one operating "
        "point and understate the model. Save probabilities or logits instead."
    ),
    "below_chance": "{auc_count:count AUC is/AUCs are} below 0.5, worse than chance ({examples}).",
    "inverted_scores": (
        "{auc_count:count AUC is/AUCs are} below 0.5, worse than chance ({examples}). No score "
        "was negated: check that a higher score means the class."
    ),
    "lower_may_be_positive": (
        "If a lower score means the positive class, add --lower-is-positive, or set "
        "lower_is_positive in params.yaml or Python."
    ),
    "mean_over_runs": (
        "Values are means over {run_count} runs. So are a page's ROC and precision-recall "
        "curves. Thresholds, histograms and lists of rows or errors are those of the first run."
    ),
    "mean_over_folds": (
        "AUCs and other ranking metrics are averages over {fold_count} folds. Curves, thresholds "
        "and decisions pool all rows."
    ),
    "pooled_folds": (
        "{auc_count:count AUC was/AUCs were} ranked across the folds, which share a group or are "
        "too small to hold both classes. Such AUCs are biased downwards."
    ),
    "unshared_classes": (
        "Only the {model} predictions have rows of {classes:names}, which "
        "{classes:plural is/are} excluded. Those differences are undefined."
    ),
    "classes_absent_in_both": (
        "Neither model has rows of {classes:names}, so those differences are undefined."
    ),
    "untested_classes": (
        "Too few rows to test {classes:names}, or the averages that include them: a test needs "
        "two rows, or groups, of each class."
    ),
    "one_model_weighted": "only one model is weighted, so the weights are part of the difference.",
    "disjoint_ids_equal_labels": (
        "no id is in both files, yet the labels agree row for row. If these are the same rows, "
        "give them the same ids: a paired test has far more power."
    ),
    "undefined_micro_average": "The micro average is undefined for a single raw score.",
    "undefined_probability_metrics": (
        "Log loss and Brier score are undefined: they need probabilities that sum to 1."
    ),
    "undefined_precision": "Precision is undefined for a class that is never predicted.",
    "undefined_threshold": (
        "A threshold is null if none has a true positive at the target specificity."
    ),
    "infinite_threshold": "A threshold is null if it is infinite, which JSON cannot hold.",
    "truncated_pairs": (
        "{in_slices:if In each slice, only/Only} the worst {max_count:,} of {pair_count:,} pairs "
        "are listed. --all-pairs lists them all."
    ),
    "in_sample_thresholds": (
        "The thresholds were selected on these same rows, so their rates are optimistic."
    ),
    "unshared_rows": (
        "the models do not share all rows: {shared_count:,} are in every model, and they have from "
        "{min_count:,} ({name:quote}) to {max_count:,}. Each is measured on its own rows, so the "
        "ranking holds only if all are samples of one population."
    ),
    "unpaired_models": (
        "No row of {names:names} pairs with one of {reference:quote}, so those are compared as "
        "independent samples. On the same rows, with ids, the tests have far more power."
    ),
    "corrected_labels": (
        "The models disagree on {label_count:count label}. All are scored on those of the last "
        "model given."
    ),
    "classes_not_in_every_model": (
        "Not every model has rows of {classes:names}, which {classes:plural is/are} excluded."
    ),
    "some_models_weighted": "only some models are weighted, so the weights affect the ranking.",
    "distinct_runs": (
        "The runs' {metric} ranges from {low:.4f} to {high:.4f}, which the rows do not explain. If "
        "they are different models rather than seeds of one recipe, use `rocwise rank`."
    ),
    "experiment_excluded": "{name} is excluded. {reason}",
    "slice_one_class": "Not tested{location}: the slice has fewer than two classes.",
    "slice_one_cluster": "Not tested{location}: the slice is one {is_grouped:if group/row}.",
    "slice_too_few_clusters": (
        "Not tested{location}: the slice has too few {is_grouped:if groups/rows} of a class."
    ),
    "slice_no_comparable_slice": (
        "Not tested{location}: no other slice has enough rows of the same classes."
    ),
}

TEMPLATES = _INPUT_TEMPLATES | _DATASET_TEMPLATES | _MODEL_TEMPLATES | _EVALUATION_TEMPLATES


class _TemplateFormatter(Formatter):
    def format_field(self, value: Any, format_spec: str) -> Any:
        name, _, argument = format_spec.partition(" ")
        first, _, second = argument.partition("/")
        count = len(value) if isinstance(value, list) else value
        match name:
            case "quote":
                return quote_value(value)
            case "names":
                return format_names(value)
            case "count":
                return format_count(count, first, second or None)
            case "plural":
                return first if count == 1 else second
            case "if":
                return first if value else second
            case "counts":
                return _format_column_counts(value)
        return super().format_field(value, format_spec)


def format_diagnostic(diagnostic: Diagnostic, *, with_severity: bool = True) -> str:
    """Return the text of `diagnostic`. `with_severity` prefixes a warning with "Warning: "."""
    text = _TemplateFormatter().format(TEMPLATES[diagnostic.code], **diagnostic.parameters)
    severity = "Warning: " if with_severity and diagnostic.is_warning else ""
    return severity + (f"({diagnostic.context}) " if diagnostic.context else "") + text


def print_diagnostics(diagnostics: Iterable[Diagnostic]) -> None:
    """Print the distinct `diagnostics` to standard error, warnings first."""
    for diagnostic in sort_diagnostics(diagnostics):
        print_message(escape_unprintable(format_diagnostic(diagnostic)))


def describe_schema(predictions: Predictions) -> str:
    """Return the columns that `predictions` were read from, or "" if they have no schema."""
    if (schema := predictions.schema) is None:
        return ""
    phrases = []
    if schema.score_layout != "none" and not schema.is_score_from_confidence:
        has_names = any(schema.score_columns)
        phrases = [
            f"scores {format_names(schema.score_columns)}" if has_names else "a single score"
        ]
    if schema.score_layout == "single" and schema.positive_index is not None:
        direction = " (lower)" * schema.is_lower_positive
        phrases.append(
            f"positive {quote_value(schema.class_names[schema.positive_index])}{direction}"
        )
    if schema.label_set_columns:
        phrases.append(f"multilabel truth {format_names(schema.label_set_columns)}")
    if schema.rank_columns:
        phrases.append(f"ranked classes {format_names([name for name, _ in schema.rank_columns])}")
    outputs = {"predicted": schema.predicted_column, "confidence": schema.confidence_column}
    phrases += [f"{role} {quote_value(name)}" for role, name in outputs.items() if name]
    phrases += [f"{role} {quote_value(name)}" for role, name in schema.role_columns.items()]
    if len(predictions.runs) > 1:
        phrases.append(f"in {len(predictions.runs)} runs")
    return ", ".join(phrases)


def _format_column_counts(counts: Mapping[str, int]) -> str:
    names = sorted((name for name in counts if counts[name]), key=lambda name: -counts[name])
    listed_names, other_names = names[:MAX_LISTED_COLUMN_COUNT], names[MAX_LISTED_COLUMN_COUNT:]
    text = ", ".join(f"{counts[name]:,} in {quote_value(name)}" for name in listed_names)
    return f"{text} and some in {len(other_names):,} more" if other_names else text
