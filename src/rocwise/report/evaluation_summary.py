"""The Summary of one model: its AUCs, other metrics, slices, thresholds and features."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from rocwise.core.arrays import Ints
from rocwise.core.diagnostics import Diagnostic, create_note
from rocwise.core.errors import format_count, format_names, quote_value
from rocwise.core.predictions import Predictions
from rocwise.evaluation.abstention import Abstention
from rocwise.evaluation.estimation import (
    Estimates,
    collect_diagnostics,
    format_metric_key,
    format_pair_name,
    has_hard_scores,
)
from rocwise.evaluation.score_shift import get_score_index
from rocwise.evaluation.slices import Slice, get_slice_metrics
from rocwise.evaluation.thresholds import ThresholdRates, get_score_scale, get_thresholded_classes
from rocwise.metrics.registry import AUC_AVERAGE_METRICS, AUC_METRICS, METRICS, find_metrics
from rocwise.metrics.sample import LABEL_THRESHOLD
from rocwise.report.formatting import (
    format_interval,
    format_number,
    format_percent,
    format_proportion,
    format_score,
    format_truncation,
    get_class_noun,
    shorten_labels,
    shorten_text,
)
from rocwise.report.messages import format_diagnostic
from rocwise.report.tables import Column, ReportTable, Summary
from rocwise.report.threshold_summary import (
    create_rates_table,
    describe_abstention,
    describe_given_thresholds,
    describe_youden_threshold,
)
from rocwise.stats.estimates import Difference, Estimate, MetricKey, MetricKeys
from rocwise.training.feature_findings import MAX_AUC_LOSS, FeatureFindings, PairFeatures

type SlicesByColumn = Mapping[str, Sequence[Slice]]

MAX_EXAMPLE_COUNT = 3  # of tied classes, flagged slices or important features


def summarize_evaluation(
    predictions: Predictions,
    estimates: Estimates,
    slices: SlicesByColumn,
    features: FeatureFindings | None = None,
    *,
    rates: ThresholdRates | None = None,
    abstention: Abstention | None = None,
    include_sensitivity: bool = False,
    max_class_count: int = 30,
    max_pair_count: int = 12,
) -> Summary:
    """Summarise the `estimates` of `predictions`, with their `slices`, `features` and `rates`.

    The tables have the `max_class_count` classes and `max_pair_count` pairs with the lowest AUCs.
    The summary leads with any `abstention`. `include_sensitivity` adds it at the set specificity.
    """
    class_count = len(estimates.class_names)
    row_count = format_count(predictions.targets.active_row_count, "row")
    class_indices = np.argsort(estimates["auc"].value.diagonal(), kind="stable")[:max_class_count]
    sentences: list[str] = []
    tables: list[ReportTable] = []
    if not predictions.has_scores:
        macro_f1 = _format_estimate(estimates, MetricKey("macro_f1"))
        headline = f"Macro F1 {macro_f1} on {row_count} of {class_count:,} classes."
    elif predictions.is_multilabel:
        macro_auc = _format_estimate(estimates, MetricKey("ovr_macro"))
        headline = f"Macro AUC {macro_auc} on {row_count} with {class_count:,} labels."
        sentences = [*_describe_labels(predictions, estimates)]
        tables = [
            create_class_auc_table(predictions, estimates, class_indices.tolist(), class_count),
            create_average_table(estimates, estimates.get_defined_metrics(AUC_AVERAGE_METRICS)),
            *_create_metric_tables(predictions, estimates, max_class_count),
        ]
    elif (positive_index := predictions.positive_index) is not None:  # one score has one AUC
        key = MetricKey("auc", (positive_index, 1 - positive_index))
        name = format_metric_key(key, shorten_labels(estimates.class_names))
        headline = f"AUC {_format_estimate(estimates, key)} for {name}, on {row_count}."
        sentences.append(_describe_single_score(predictions, estimates, positive_index))
        sentences += describe_youden_threshold(predictions, estimates) if rates is None else ()
    else:
        macro_auc = _format_estimate(estimates, MetricKey("ovr_macro"))
        headline = f"Macro AUC {macro_auc} on {row_count} of {class_count:,} classes."
        sentences = [*_describe_lowest_aucs(predictions, estimates)]
        tables = [
            create_class_auc_table(predictions, estimates, class_indices.tolist(), class_count),
            create_pair_auc_table(
                estimates, estimates.sort_pairs()[:max_pair_count], class_count * (class_count - 1)
            ),
            create_average_table(estimates),
        ]
    if estimates.get_defined_metrics(["accuracy"]):
        sentences += _describe_decisions(predictions, estimates)
        tables += _create_metric_tables(predictions, estimates, max_class_count)
    indices = class_indices[np.isin(class_indices, get_thresholded_classes(predictions))]
    if estimates.is_miscalibrated and not has_hard_scores(predictions):
        sentences.append(
            "The probabilities are miscalibrated: the top class's probability differs from its "
            f"accuracy by {_format_estimate(estimates, MetricKey('calibration_error'))}, as a root "
            "mean square. scikit-learn's CalibratedClassifierCV recalibrates a model."
        )
        title = "Calibration slopes: overconfident below 1, underconfident above"
        tables.append(
            _create_class_table(title, predictions, estimates, "calibration_slope", indices)
        )
    if include_sensitivity:
        title = f"Sensitivity at {format_percent(estimates.roc.specificity)} specificity"
        tables.append(_create_class_table(title, predictions, estimates, "sensitivity", indices))
    if abstention is not None:
        sentences = [*describe_abstention(abstention, estimates.roc.level), headline, *sentences]
        headline = sentences.pop(0)
    if rates is not None:
        sentences = [*describe_given_thresholds(rates), headline, *sentences]
        headline = sentences.pop(0)
        tables.insert(0, create_rates_table(predictions, rates, estimates.roc.level))
    for column_name, column_slices in slices.items():
        sentences += _describe_score_shifts(predictions, column_name, column_slices)
        sentences += _describe_slices(column_name, column_slices)
        tables.append(create_slice_table(column_name, column_slices))
    diagnostics = collect_diagnostics(predictions, estimates)
    if features is not None:
        sentences += _describe_features(features)
        tables += [create_feature_table(features)] if features.pairs else []
        diagnostics += features.diagnostics
    return Summary(headline, sentences, tables, diagnostics)


def create_class_auc_table(
    predictions: Predictions, estimates: Estimates, class_indices: Sequence[int], total_count: int
) -> ReportTable:
    """Tabulate `class_indices`, of `total_count`: rows in `predictions`, AUCs in `estimates`."""
    columns = [
        create_class_column(predictions, estimates, class_indices),
        Column("rows", "count", predictions.targets.active_row_counts[[*class_indices]]),
        _create_auc_column(estimates, estimates["auc"][class_indices, class_indices]),
    ]
    title = f"{get_class_noun(predictions).heading}, lowest AUC first"
    return ReportTable(title + format_truncation(len(class_indices), total_count), columns)


def create_pair_auc_table(estimates: Estimates, keys: MetricKeys, total_count: int) -> ReportTable:
    """Tabulate the `estimates` of the pairs at `keys`, which are the lowest of `total_count`."""
    title = "Pairs, lowest AUC first" + format_truncation(len(keys), total_count)
    auc_column = _create_auc_column(estimates, estimates.take_entries(keys))
    return ReportTable(title, [_create_key_column("pair", keys, estimates.class_names), auc_column])


def create_average_table(
    estimates: Estimates, metrics: Sequence[str] = AUC_AVERAGE_METRICS
) -> ReportTable:
    """Tabulate the AUC averages `metrics` in `estimates`."""
    keys = estimates.list_keys(metrics)
    auc_column = _create_auc_column(estimates, estimates.take_entries(keys))
    return ReportTable("Averages", [_create_key_column("average", keys, ()), auc_column])


def create_class_column(
    predictions: Predictions, estimates: Estimates, class_indices: Sequence[int] | Ints
) -> Column:
    """Return the column that names `class_indices` of `predictions` as `estimates` do."""
    names = [estimates.class_names[index] for index in class_indices]
    return Column(get_class_noun(predictions).singular, "text", names)


def _create_key_column(title: str, keys: MetricKeys, class_names: Sequence[str]) -> Column:
    """Return the column `title`, which names each of `keys` with `class_names`."""
    return Column(title, "text", [format_metric_key(key, class_names) for key in keys])


def create_slice_table(column_name: str, slices: Sequence[Slice]) -> ReportTable:
    """Tabulate the averages of the `slices` of `column_name`, and how each one differs."""
    predictions = slices[0].predictions
    tested_name = get_slice_metrics(predictions).average
    title, titles = "Macro AUC", {"ovr_macro": "one-vs-rest", "ovo_macro": "one-vs-one"}
    if not predictions.has_scores:
        title = "Decisions"
        titles = {name: METRICS[name].title for name in ("macro_f1", tested_name)}
    elif predictions.is_multilabel or len(predictions.class_names) == 2:  # they have one average
        titles = {tested_name: "AUC"}
    averages = {
        name: Estimate.stack_records(subset.estimates[name] for subset in slices) for name in titles
    }
    differences = Difference.stack_records(subset.differences[tested_name] for subset in slices)
    row_counts = [subset.predictions.targets.active_row_count for subset in slices]
    columns = [
        Column(column_name, "text", [subset.value for subset in slices]),
        Column("rows", "count", row_counts),
        *(Column.from_estimate(titles[name], averages[name], "interval") for name in titles),
        Column("the others", "number", differences.base),
        Column.from_difference("minus the others", differences, "interval"),
        *_iter_accuracy_columns(slices),
        Column("verdict", "verdict", [*map(_format_slice_verdict, slices)]),
    ]
    return ReportTable(f"{title} by {column_name}", columns)


def create_feature_table(features: FeatureFindings) -> ReportTable:
    """Tabulate the important features of each pair in `features`."""
    formatters = {
        "pair": _format_feature_pair,
        "important features (AUC decrease when permuted)": _format_important_features,
        "better single feature": _format_better_feature,
    }
    columns = [
        Column(title, "text", [*map(formatter, features.pairs)])
        for title, formatter in formatters.items()
    ]
    return ReportTable("Features by pair", columns)


def diagnose_untested_slice(subset: Slice, location: str = "") -> Diagnostic | None:
    """Return why `subset` was not tested, if it was not. `location` follows "Not tested"."""
    if subset.untested_reason is None:
        return None
    is_grouped = subset.predictions.targets.group_indices is not None
    return create_note(f"slice_{subset.untested_reason}", location=location, is_grouped=is_grouped)


def _create_auc_column(estimates: Estimates, aucs: Estimate) -> Column:
    return replace(_create_estimate_column("AUC", estimates, aucs), undefined_text="undefined")


def _create_estimate_column(title: str, estimates: Estimates, entries: Estimate) -> Column:
    return Column.from_estimate(title, entries, f"{format_percent(estimates.roc.level)} interval")


def create_decision_table(
    predictions: Predictions, estimates: Estimates, max_class_count: int | None = None
) -> ReportTable:
    """Tabulate the `estimates` of the `max_class_count` worst recalled classes of `predictions`."""
    indices = np.argsort(estimates["recall"].value, kind="stable")[:max_class_count]
    columns = [create_class_column(predictions, estimates, indices)]
    if not predictions.has_scores:  # otherwise the table of AUCs has it
        columns.append(Column("rows", "count", predictions.targets.active_row_counts[indices]))
    columns += [
        Column.from_estimate(METRICS[name].title, estimates[name][indices], "interval")
        for name in estimates.get_defined_metrics(find_metrics(scope="class", family="decisions"))
    ]
    title = "Predicted classes" if predictions.runs[0].predicted else "Predicting the highest score"
    if predictions.is_multilabel:
        title = f"Predicting probabilities above {LABEL_THRESHOLD}"
    truncation = format_truncation(len(indices), len(estimates.class_names))
    return ReportTable(f"{title}, lowest recall first{truncation}", columns)


def _create_class_table(
    title: str, predictions: Predictions, estimates: Estimates, metric: str, class_indices: Ints
) -> ReportTable:
    columns = [
        create_class_column(predictions, estimates, class_indices),
        _create_estimate_column("value", estimates, estimates[metric][class_indices]),
    ]
    total_count = len(get_thresholded_classes(predictions))
    return ReportTable(title + format_truncation(len(class_indices), total_count), columns)


def _create_metric_tables(
    predictions: Predictions, estimates: Estimates, max_class_count: int
) -> Iterator[ReportTable]:
    """Yield the defined metrics other than the AUCs: overall, and then by class."""
    overall_metrics = [name for name in find_metrics(scope="model") if name not in AUC_METRICS]
    if keys := estimates.list_keys(estimates.get_defined_metrics(overall_metrics)):
        values = _create_estimate_column("value", estimates, estimates.take_entries(keys))
        title = "Other metrics" if predictions.has_scores else "Overall"
        yield ReportTable(title, [_create_key_column("metric", keys, ()), values])
    if estimates.get_defined_metrics(["recall"]):
        yield create_decision_table(predictions, estimates, max_class_count)


def _describe_labels(predictions: Predictions, estimates: Estimates) -> Iterator[str]:
    if len(keys := estimates.sort_classes()) > 1 and estimates.get_entry(keys.first).value < 1:
        yield _describe_lowest_auc(predictions, estimates, keys, "label", "labels")
    if estimates.get_defined_metrics(["macro_f1"]):
        macro, micro = (format_number(estimates[name].value) for name in ("macro_f1", "micro_f1"))
        yield f"At a probability of {LABEL_THRESHOLD}, macro F1 is {macro} and micro F1 {micro}."


def _describe_decisions(predictions: Predictions, estimates: Estimates) -> Iterator[str]:
    subject = "predicted class" if predictions.runs[0].predicted else "class with the highest score"
    accuracy = format_proportion(estimates["accuracy"].value)
    macro_f1 = format_number(estimates["macro_f1"].value)
    yield (
        f"The {subject} is correct for {accuracy} of {_describe_total(predictions)}."
        + f" Macro F1 is {macro_f1}." * predictions.has_scores
    )
    if estimates.get_entry(key := estimates.sort_recalls().first).value < 1:
        name = shorten_labels(estimates.class_names)[key.class_indices[0]]
        yield f"The class with the lowest recall is {name}: {_format_estimate(estimates, key)}."


def _format_estimate(estimates: Estimates, key: MetricKey) -> str:
    estimate = estimates.get_entry(key)
    if np.isnan(estimate.low):
        return f"{format_number(estimate.value)} (too few rows for an interval)"
    level = format_percent(estimates.roc.level)
    interval = format_interval(estimate.low, estimate.high)
    return f"{format_number(estimate.value)} ({level} interval {interval})"


def _describe_lowest_aucs(predictions: Predictions, estimates: Estimates) -> Iterator[str]:
    class_keys, pair_keys = estimates.sort_classes(), estimates.sort_unordered_pairs()
    if estimates.get_entry(pair_keys.first).value == 1:
        yield "Every class and every pair is ranked perfectly on these rows."
    elif len(class_keys) > 2:
        yield _describe_lowest_auc(predictions, estimates, class_keys, "class", "classes")
        yield _describe_lowest_auc(predictions, estimates, pair_keys, "pair", "pairs")


def _describe_lowest_auc(
    predictions: Predictions, estimates: Estimates, keys: MetricKeys, noun: str, plural: str
) -> str:
    """Name the first of the sorted `keys`, and any that are not significantly higher."""
    labels = shorten_labels(estimates.class_names)

    def format_name(key: MetricKey) -> str:
        return labels[key.class_indices[0]] if noun != "pair" else format_metric_key(key, labels)

    auc = _format_estimate(estimates, keys.first) + " against the rest" * (noun == "class")
    sentence = f"The {noun} with the lowest AUC is {format_name(keys.first)}: {auc}."
    if not (tied_keys := estimates.find_tied_with_lowest(predictions, keys)):
        return sentence
    count = format_count(len(tied_keys), f"other {noun} is", f"other {plural} are")
    examples = ", ".join(map(format_name, tied_keys[:MAX_EXAMPLE_COUNT]))
    examples += ", …" * (len(tied_keys) > MAX_EXAMPLE_COUNT)
    return f"{sentence} {count} not significantly higher ({examples})."


def _describe_single_score(predictions: Predictions, estimates: Estimates, index: int) -> str:
    """Explain the AUC of the one score of `predictions`, which is for the class `index`."""
    names, targets = shorten_labels(estimates.class_names), predictions.targets
    scale = get_score_scale(predictions)
    prevalence = format_proportion(targets.class_weights[index] / targets.class_weights.sum())
    auc = format_proportion(estimates["auc"].value[index, index])
    return (
        f"{names[index]} is {prevalence} of {_describe_total(predictions)}. A random case of "
        f"{names[index]} has a {'higher' if scale.operator == '≥' else 'lower'} "
        f"{scale.labels[index]} than a random case of {names[1 - index]} in "
        f"{auc} of pairs, with ties as half; chance is 50%."
    )


def _describe_total(predictions: Predictions) -> str:
    return "rows" if predictions.targets.weights is None else "the total weight"


def _iter_accuracy_columns(slices: Sequence[Slice]) -> Iterator[Column]:
    accuracies = Difference.stack_records(subset.differences["accuracy"] for subset in slices)
    if not np.isnan(accuracies.new).all():
        yield Column("accuracy", "percent", accuracies.new)
        yield Column("the others' accuracy", "percent", accuracies.base)


def _describe_score_shifts(
    predictions: Predictions, column_name: str, slices: Sequence[Slice]
) -> Iterator[str]:
    shifts = [(subset, subset.score_shift) for subset in slices if subset.score_shift]
    for subset, (index, median, other_median) in shifts[:MAX_EXAMPLE_COUNT]:
        class_name = shorten_labels(predictions.class_names)[index]
        score_name = get_score_scale(predictions).labels[get_score_index(predictions, index)]
        accuracy = subset.differences["accuracy"]
        yield (
            f"Where {column_name} is {subset.value}, the scores are significantly shifted or "
            f"rescaled: the median {score_name} of {class_name} is "
            f"{format_score(median)}, against {format_score(other_median)} for the other values."
        ) + (
            f" Accuracy is {format_proportion(accuracy.new)}, against "
            f"{format_proportion(accuracy.base)}."
            if not np.isnan(accuracy.diff)
            else " One threshold may not suit all values."
        )


def _describe_slices(column_name: str, slices: Sequence[Slice]) -> Iterator[str]:
    flagged = [
        (subset, subset.differences.get_entry(subset.flagged_key))
        for subset in slices
        if subset.flagged_key
    ]
    flagged.sort(key=lambda item: float(item[1].diff))
    for subset, difference in flagged[:MAX_EXAMPLE_COUNT]:
        name = format_metric_key(subset.summary_key, subset.estimates.class_names)
        yield (
            f"Where {column_name} is {subset.value}, {name} is {format_number(difference.new)}, "
            f"against {format_number(difference.base)} for the other values: a significant "
            "difference."
        )
    if (flagged_count := sum(subset.is_flagged for subset in slices)) > MAX_EXAMPLE_COUNT:
        yield f"In total, {flagged_count} values of {column_name} differ significantly."
    slices_by_reason: dict[str | None, list[Slice]] = {}
    for subset in slices:
        slices_by_reason.setdefault(subset.untested_reason, []).append(subset)
    if slices_by_reason.pop(None, None) and not flagged_count:
        noun = "tested value" if slices_by_reason else "value"
        yield f"No {noun} of {column_name} differs significantly from the others."
    for untested in slices_by_reason.values():
        location = f" where {column_name} is {format_names([subset.value for subset in untested])}"
        if diagnostic := diagnose_untested_slice(untested[0], location):
            yield format_diagnostic(diagnostic)


def _format_slice_verdict(subset: Slice) -> str:
    verdicts = ["shifted scores"] if subset.score_shift else []
    if (key := subset.flagged_key) is not None:
        direction = "lower" if subset.differences.get_entry(key).diff < 0 else "higher"
        verdicts.insert(0, f"{direction}: {format_metric_key(key, subset.estimates.class_names)}")
    return "; ".join(verdicts) or ("not tested" if subset.untested_reason else "not significant")


def _describe_features(features: FeatureFindings) -> Iterator[str]:
    if features.pairs and (pair := features.pairs[0]).important_features:
        name = quote_value(pair.important_features[0][0])
        yield f"For {_format_feature_pair(pair)}, the model's most important feature is {name}."
    for pair in [pair for pair in features.pairs if pair.better_single_feature][:1]:
        yield (
            f"A single feature ranks {_format_feature_pair(pair)} better than the model: "
            f"{_format_better_feature(pair)}. Try another train.model."
        )
    if names := features.droppable_features:
        yield (
            f"For this model, data.drop could list {format_names(names)}: permuting "
            f"{'them all' if names[1:] else 'it'} lowers each class's AUC by less than "
            f"{MAX_AUC_LOSS}."
        )


def _format_feature_pair(pair: PairFeatures) -> str:
    return format_pair_name(shorten_text(pair.positive_name), shorten_text(pair.negative_name))


def _format_important_features(pair: PairFeatures) -> str:
    if pair.has_too_few_rows:
        return "not tested: too few rows"
    features = pair.important_features[:MAX_EXAMPLE_COUNT]
    return ", ".join(f"{name} ({loss:.3f})" for name, loss in features) or "none is significant"


def _format_better_feature(pair: PairFeatures) -> str:
    if pair.better_single_feature is None:
        return ""
    name, auc = pair.better_single_feature
    direction, class_name = "high" if auc > 0.5 else "low", shorten_text(pair.positive_name)
    return f"{name} (AUC {max(auc, 1 - auc):.3f}, with {direction} values for {class_name})"
