"""`rocwise evaluate` and `rocwise thresholds`."""

from argparse import Namespace

from rocwise.api.results import Evaluation
from rocwise.cli.settings import format_flag, get_provided_flags, get_read_options, get_section
from rocwise.core.config import RocConfig
from rocwise.core.dask_executor import connect_cluster
from rocwise.core.errors import InputError, print_message, quote_value
from rocwise.core.executors import Executor
from rocwise.core.predictions import Predictions
from rocwise.evaluation.abstention import (
    find_min_confidence,
    measure_abstention,
    require_confidence_scale,
)
from rocwise.evaluation.row_scores import rank_rows
from rocwise.evaluation.thresholds import (
    compute_fingerprint,
    find_thresholds,
    measure_threshold_rates,
    parse_constraint,
    resolve_stored_scale,
)
from rocwise.io.loading import load_predictions
from rocwise.io.output import write_table, write_text
from rocwise.io.storage import read_thresholds, write_thresholds
from rocwise.report.json import print_document
from rocwise.report.messages import describe_schema
from rocwise.report.text import print_summary
from rocwise.report.threshold_summary import summarize_abstention, summarize_thresholds


def run_evaluate(arguments: Namespace) -> None:
    """Print the results for the file in `arguments`."""
    roc = get_section(arguments, "roc", RocConfig)
    stored = read_thresholds(arguments.thresholds) if arguments.thresholds else None
    prevalence, rates, abstention = _parse_prevalence(arguments), None, None
    if prevalence is not None and stored and stored.is_abstention:
        raise InputError("--prevalence does not apply to a threshold for accuracy. Remove it.")
    with connect_cluster(arguments.scheduler) as cluster:
        evaluation = _load_evaluation(arguments, roc, cluster)
        _check_curve_flags(arguments, evaluation.predictions)
        if stored and stored.is_abstention:
            abstention = measure_abstention(evaluation.predictions, stored, roc.level)
        elif stored:
            scale = resolve_stored_scale(evaluation.predictions, stored)
            rates = measure_threshold_rates(
                evaluation.predictions,
                stored.values,
                roc.level,
                prevalence,
                stored.chosen_on,
                scale,
            )
        if arguments.rows:
            write_table(arguments.rows, rank_rows(evaluation.predictions).to_batches())
        if arguments.report:
            write_text(arguments.report, evaluation.render_page(rates, abstention))
        if arguments.json:
            print_document(
                evaluation.build_document(rates, abstention, all_pairs=arguments.all_pairs)
            )
        else:
            has_specificity = arguments.specificity is not None
            print_summary(
                evaluation.summarize(rates, abstention, include_sensitivity=has_specificity)
            )


def run_thresholds(arguments: Namespace) -> None:
    """Write the thresholds that meet the target in `arguments`, and print their rates."""
    roc = get_section(arguments, "roc", RocConfig)
    constraint = parse_constraint(
        roc.level,
        sensitivity=arguments.sensitivity,
        specificity=arguments.specificity,
        precision=arguments.precision,
        accuracy=arguments.accuracy,
    )
    evaluation = _load_evaluation(arguments, roc)
    predictions, estimates = evaluation.predictions, evaluation.measure_estimates(["auc"])
    if constraint.rate == "accuracy":
        threshold = find_min_confidence(predictions, constraint)
        metadata = {"scale": require_confidence_scale(predictions), **constraint._asdict()}
        write_thresholds(
            arguments.out,
            {},
            compute_fingerprint(predictions),
            min_confidence=threshold,
            **metadata,
        )
        abstention = measure_abstention(predictions, read_thresholds(arguments.out), roc.level)
        print_summary(summarize_abstention(predictions, estimates, constraint, abstention))
        return
    thresholds = find_thresholds(predictions, constraint)
    fingerprint = compute_fingerprint(predictions)
    rates = measure_threshold_rates(predictions, thresholds, roc.level, None, fingerprint)
    direction = {"lower_is_positive": True} if predictions.provenance.is_lower_positive else {}
    metadata = {"scale": rates.scale.name, **direction, **constraint._asdict()}
    write_thresholds(arguments.out, thresholds, fingerprint, **metadata)
    print_summary(summarize_thresholds(predictions, estimates, constraint, rates))


def _load_evaluation(
    arguments: Namespace, roc: RocConfig, cluster: Executor | None = None
) -> Evaluation:
    predictions = load_predictions(arguments.file, get_read_options(arguments), cluster)
    print_message(f"Using {describe_schema(predictions)}.")
    return Evaluation(predictions, roc)


def _check_curve_flags(arguments: Namespace, predictions: Predictions) -> None:
    """Reject the flags in `arguments` that refer to a ROC curve, if `predictions` have none."""
    names = get_provided_flags(arguments, ("specificity", "max_fpr"))
    if names and not predictions.has_scores:
        flag = format_flag(next(iter(names)))
        raise InputError(
            f"{flag} needs scores, and {predictions.source_name} has predicted classes only. "
            "Remove it."
        )


def _parse_prevalence(arguments: Namespace) -> float | dict[str, float] | None:
    """Parse one fraction for every class, or CLASS=X for each of some."""
    if not (values := arguments.prevalence):
        return None
    if not arguments.thresholds:
        raise InputError("--prevalence applies to the rates at thresholds. Add --thresholds FILE.")
    try:
        if len(values) == 1 and "=" not in values[0]:
            return float(values[0])
        return {name: float(text) for name, text in (value.rsplit("=", 1) for value in values)}
    except ValueError:
        raise InputError(
            f"--prevalence is {quote_value(' '.join(values))}. Give one fraction, such as 0.02, "
            "or CLASS=0.02 for each class."
        ) from None
