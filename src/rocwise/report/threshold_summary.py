"""Sentences and tables on thresholds: given ones, selected ones, abstention and Youden's."""

import shlex
from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from rocwise.core.diagnostics import create_note
from rocwise.core.errors import format_count, format_names
from rocwise.core.paths import shorten_path
from rocwise.core.predictions import Predictions
from rocwise.evaluation.abstention import Abstention
from rocwise.evaluation.estimation import Estimates, collect_diagnostics, get_sample
from rocwise.evaluation.thresholds import COUNT_NAMES, ThresholdRates, correct_constraint
from rocwise.metrics.thresholds import ThresholdConstraint
from rocwise.report.formatting import (
    format_percent,
    format_proportion,
    format_threshold,
    get_class_noun,
    shorten_labels,
    shorten_text,
)
from rocwise.report.messages import format_diagnostic
from rocwise.report.operating_points import find_operating_points
from rocwise.report.tables import Column, ReportTable, Summary
from rocwise.stats.estimates import Estimate

MAX_RULE_COUNT = 3  # with more given thresholds, only the table has them all
RATE_TITLES = "sensitivity", "specificity", "PPV", "NPV"  # of RATE_NAMES
RATES_CAPTION = (
    "TP and FN are the positive rows that the rule finds and misses. FP and TN are the negative "
    "rows that it flags and clears. Sensitivity is TP / (TP + FN), and specificity TN / (TN + FP). "
    "PPV is the chance that a flagged row is positive, and NPV that a cleared row is negative: "
    "both depend on the prevalence."
)


def summarize_thresholds(
    predictions: Predictions,
    estimates: Estimates,
    constraint: ThresholdConstraint,
    rates: ThresholdRates,
) -> Summary:
    """Summarise the thresholds that meet `constraint`, and their `rates` on `predictions`.

    The diagnostics of `estimates` qualify them.
    """
    target = f"a {constraint.rate} of {format_percent(constraint.target)}"
    class_count = len(rates.class_names)
    unmet_names = [rates.class_names[index] for index in np.flatnonzero(np.isnan(rates.thresholds))]
    headline = (
        f"Thresholds for {class_count - len(unmet_names):,} of "
        f"{format_count(class_count, *get_class_noun(predictions))}. Each has "
        f"at least {target} on new rows, with {format_percent(constraint.level)} confidence."
    )
    counts = get_sample(predictions).clusters.effective_counts
    sizes, population = counts.per_class, "positive"
    if constraint.rate == "specificity":
        sizes, population = counts.rest, "negative"
    sample_sizes = dict(zip(predictions.class_names, sizes, strict=True))
    min_row_count = correct_constraint(predictions, constraint).min_row_count
    small_names = [name for name in unmet_names if sample_sizes[name] < min_row_count]
    sentences = []
    if small_names:
        sentences.append(
            f"Too few rows to show {target} for {format_names(small_names)}: that needs at least "
            f"{min_row_count:,} independent {population} rows. Add rows, or lower the target."
        )
    if other_names := [name for name in unmet_names if name not in small_names]:
        sentences.append(
            f"No threshold for {format_names(other_names)} significantly exceeds {target}. Lower "
            "the target, or improve the model. More rows help only if it is close to the target."
        )
    table = create_rates_table(predictions, rates, estimates.roc.level)
    return Summary(headline, sentences, [table], collect_diagnostics(predictions, estimates))


def summarize_abstention(
    predictions: Predictions,
    estimates: Estimates,
    constraint: ThresholdConstraint,
    abstention: Abstention,
) -> Summary:
    """Summarise the `abstention` on `predictions` whose threshold meets `constraint`.

    The diagnostics of `estimates` qualify it.
    """
    target, sentences = f"an accuracy of {format_percent(constraint.target)}", []
    if np.isnan(abstention.threshold):
        headline = f"No threshold on the confidence significantly exceeds {target}."
        sentences.append("Lower the target, add rows or improve the model.")
    else:
        headline = (
            f"Abstain below a confidence of {format_threshold(abstention.short_threshold)}. On "
            f"new rows, the answers then have at least {target}, with "
            f"{format_percent(constraint.level)} confidence."
        )
        sentences += describe_abstention(abstention, constraint.level)
    return Summary(headline, sentences, [], collect_diagnostics(predictions, estimates))


def describe_abstention(abstention: Abstention, level: float) -> Iterator[str]:
    """Yield the coverage and accuracy of `abstention`, whose intervals are at `level`."""
    if not abstention.coverage.value:
        yield "No row reaches the given confidence, so the model abstains on all of them."
        return

    def format_estimate(rate: Estimate) -> str:
        value, low, high = map(format_proportion, (rate.value, rate.low, rate.high))
        interval = f" ({format_percent(level)} interval {low} to {high})"
        return value + interval if np.isfinite(rate.low) else value

    yield (
        f"At a confidence ≥ {format_threshold(abstention.short_threshold)}, accuracy is "
        f"{format_estimate(abstention.accuracy)} and coverage "
        f"{format_estimate(abstention.coverage)}."
    )
    if abstention.is_in_sample:
        yield format_diagnostic(create_note("in_sample_thresholds"))


def create_rates_table(
    predictions: Predictions, rates: ThresholdRates, level: float
) -> ReportTable:
    """Tabulate each rule's counts and `rates` on `predictions`, whose intervals are at `level`."""
    conditions = [shorten_text(rates.scale.format_condition(i)) for i in rates.class_indices]
    columns = [
        Column(get_class_noun(predictions).singular, "text", rates.class_names),
        Column(
            "threshold",
            "threshold",
            rates.short_thresholds,
            undefined_text="none",
            prefixes=conditions,
        ),
    ]
    for name, counts in zip(COUNT_NAMES, rates.counts, strict=True):
        columns.append(
            Column(f"{name.upper()} weight", "general", counts)
            if rates.is_weighted
            else Column(name.upper(), "count", counts)
        )
    for index, title in enumerate(RATE_TITLES):
        columns.append(replace(Column.from_estimate(title, rates.rates[index]), type="rate"))
    if not np.isnan(rates.prevalences).all():
        columns.append(
            Column("prevalence", "general", rates.prevalences, undefined_text="observed")
        )
    title = f"Rates at the thresholds, with {format_percent(level)} intervals"
    title += ", on the rows that selected them" * rates.is_in_sample
    return ReportTable(title, columns, caption=RATES_CAPTION)


def describe_given_thresholds(rates: ThresholdRates) -> Iterator[str]:
    """Yield a sentence on each of the least sensitive rules in `rates`."""
    sensitivity, specificity = rates.rates.value[:2]
    rows = np.argsort(sensitivity, kind="stable")[: np.count_nonzero(~np.isnan(sensitivity))]
    prefix = "At the given threshold"
    if len(rows) > MAX_RULE_COUNT:
        prefix, rows = f"At the least sensitive of {format_count(len(rows), 'threshold')}", rows[:1]
    labels = shorten_labels(rates.class_names)
    for row in rows.tolist():
        condition = rates.scale.format_condition(rates.class_indices[row])
        threshold = format_threshold(rates.short_thresholds[row])
        counts = ", ".join(
            f"{name.upper()} {count:{'.6g' if rates.is_weighted else ',.0f'}}"
            for name, count in zip(COUNT_NAMES, rates.counts[:, row], strict=True)
        )
        yield (
            f"{prefix} ({labels[row]} if {condition} {threshold}), sensitivity is "
            f"{format_proportion(sensitivity[row])} and specificity "
            f"{format_proportion(specificity[row])} ({counts}{', by weight' * rates.is_weighted})."
        )


def describe_youden_threshold(predictions: Predictions, estimates: Estimates) -> Iterator[str]:
    """Yield the best rule in `estimates` for the single score of `predictions`, if it has one."""
    if (index := predictions.positive_index) is None or not estimates.curve_statistics:
        return
    pair, class_name = (index, index), shorten_labels(estimates.class_names)[index]
    points = find_operating_points(predictions, estimates, [pair])["youden"]
    if np.isnan(points.thresholds[pair]):
        yield "No rule is given, since the AUC is below 0.5."
        return
    yield (
        f"Youden's threshold predicts {class_name} if {points.scale.format_condition(index)} "
        f"{format_threshold(points.thresholds[pair])}, with a sensitivity of "
        f"{format_proportion(points.sensitivity[pair])} and a specificity of "
        f"{format_proportion(points.specificity[pair])}. It was selected on these rows, so expect "
        "lower rates on new ones. " + format_thresholds_hint(predictions, estimates.roc.specificity)
    )


def format_thresholds_hint(predictions: Predictions, specificity: float) -> str:
    """Return a sentence on how to find thresholds for `specificity` on `predictions`."""
    arguments = "--specificity", f"{specificity:g}", "--out", "thresholds.json"
    command = format_command(predictions, "thresholds", *arguments)
    action = f"run `{command}`" if command else f"call .thresholds(specificity={specificity:g})"
    return f"For a threshold that meets a target on new rows, {action}."


def format_command(predictions: Predictions, command: str, *arguments: str) -> str:
    """Return `command` with `arguments` on the file of `predictions`, or "" if they have none."""
    if (options := predictions.read_options) is None:
        return ""
    options = options._replace(truth=options.truth and shorten_path(options.truth))
    path = predictions.source_name
    return shlex.join(["rocwise", command, path, *options.to_flags(), *arguments])
