"""`rocwise compare` and `rocwise rank`."""

from argparse import Namespace
from pathlib import Path

from rocwise.api.ranking import Ranking
from rocwise.api.results import Comparison, Result
from rocwise.cli.settings import get_provided_flags, get_read_options, get_section
from rocwise.cli.sources import (
    Source,
    load_named_models,
    load_source,
    load_source_pair,
    resolve_source,
)
from rocwise.core.config import GateConfig, RocConfig
from rocwise.core.dask_executor import connect_cluster
from rocwise.core.diagnostics import create_note
from rocwise.core.errors import InputError, format_count, print_message
from rocwise.core.executors import Executor
from rocwise.evaluation.comparison import find_changed_parameters
from rocwise.evaluation.estimation import get_default_metric
from rocwise.evaluation.model_ranking import check_model_count, measure_ranking, validate_metric
from rocwise.evaluation.row_scores import RowComparison
from rocwise.io.output import write_table, write_text
from rocwise.metrics.registry import ALL_METRICS, VERDICT_METRICS
from rocwise.pipeline.revisions import Revision, list_experiments
from rocwise.report.json import print_document
from rocwise.report.messages import format_diagnostic
from rocwise.report.ranking_summary import summarize_experiments
from rocwise.report.text import print_summary


def run_compare(arguments: Namespace) -> None:
    """Print the differences between the two models in `arguments`."""
    roc, by = get_section(arguments, "roc", RocConfig), getattr(arguments, "by", ())
    base, new = resolve_source(arguments.base), resolve_source(arguments.new)
    margin = get_section(arguments, "check", GateConfig).margin
    with connect_cluster(arguments.scheduler) as cluster:
        if arguments.experiments:
            _rank_experiments(base, roc, margin, arguments, cluster)
            return
        models = load_source_pair(base, new, arguments, by, cluster)
        metrics = ALL_METRICS if arguments.json or arguments.report else VERDICT_METRICS
        comparison = Comparison(*models, roc, metrics=metrics, margin=margin, by=by)
        if arguments.rows:
            _write_changed_rows(comparison, arguments.rows)
        print_result(comparison, arguments)


def run_rank(arguments: Namespace) -> None:
    """Print the ranking of the models in `arguments`."""
    roc = get_section(arguments, "roc", RocConfig)
    validate_metric(arguments.metric)
    with connect_cluster(arguments.scheduler) as cluster:
        models = load_named_models(arguments, cluster)
        if len(models) < 2:
            raise InputError(
                "There is only one model to rank. Give several files, --model-column, or one "
                "--score, --prefix or --predicted for each model."
            )
        print_result(Ranking(models, roc, arguments.metric), arguments)


def print_result(result: Result, arguments: Namespace) -> None:
    """Print `result`, and write its page, as the output flags in `arguments` request."""
    if arguments.report:
        write_text(arguments.report, result.render_page())
    if arguments.json:
        print_document(result.build_document(all_pairs=arguments.all_pairs))
    else:
        print_summary(result.summarize())


def _write_changed_rows(comparison: Comparison, path: Path) -> None:
    if not comparison.shared_rows:
        raise InputError("--rows lists rows that both models have, and they have no id in common.")
    rows, incorrect_count, correct_count = RowComparison(comparison.alignment).list_changed_rows()
    write_table(path, [rows])
    print_message(
        f"{format_count(incorrect_count, 'row')} became incorrect and {correct_count:,} became "
        f"correct: see {path}."
    )


def _rank_experiments(
    base: Source, roc: RocConfig, margin: float, arguments: Namespace, cluster: Executor | None
) -> None:
    if get_provided_flags(arguments, ("new", "report", "rows", "by")):
        raise InputError(
            "--experiments takes no NEW, --report, --rows or --by. Compare one by its name."
        )
    commit = base.commit if isinstance(base, Revision) else None
    experiments = list_experiments(commit or "HEAD") or list_experiments("HEAD")
    experiments = [experiment for experiment in experiments if experiment.commit != commit]
    check_model_count(len(experiments))
    baseline = load_source(base, get_read_options(arguments), cluster, as_recorded=True)
    origin = base if isinstance(base, Revision) else Revision("HEAD", "HEAD")
    metrics = ALL_METRICS if arguments.json else VERDICT_METRICS

    models, comparisons, parameters, diagnostics = {}, {}, {}, []
    for experiment in experiments:
        name, count = experiment.name, len(experiments)
        try:
            new = experiment.load_predictions(cluster)
            comparisons[name] = Comparison(
                baseline, new, roc, metrics=metrics, margin=margin, comparison_count=count
            )
        except InputError as error:
            diagnostics.append(create_note("experiment_excluded", name=name, reason=str(error)))
        else:
            models[name] = new
            parameters[name] = find_changed_parameters(origin.parameters, experiment.parameters)
    if not models:
        hints = [*map(format_diagnostic, diagnostics)] or [
            "Run some with `dvc exp run -S train.C=0.1`."
        ]
        raise InputError(" ".join(["There are no experiments to compare.", *hints]))
    ranking = measure_ranking(models, roc, get_default_metric(baseline, *models.values()))
    diagnostics += ranking.diagnostics

    if arguments.json:
        documents = [
            {"name": name}
            | comparisons[name].build_document(all_pairs=arguments.all_pairs)
            | {"parameters": parameters[name]}  # from params.yaml, whatever the files recorded
            for name in ranking.names
        ]
        print_document(
            {
                "base": arguments.base,
                "experiments": documents,
                "tied": ranking.tied_names[1:],
                "corrected_value": ranking.corrected_value,
                "notes": [*map(format_diagnostic, diagnostics)],
            }
        )
    else:
        differences = {name: c.measure_differences(metrics) for name, c in comparisons.items()}
        print_summary(
            summarize_experiments(arguments.base, ranking, differences, parameters, diagnostics)
        )
