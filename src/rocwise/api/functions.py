"""`evaluate`, `load`, `compare`, `rank_models` and `check`: from arguments to a result."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, Literal

from numpy.typing import ArrayLike

from rocwise.api.ranking import Ranking
from rocwise.api.results import CheckResult, Comparison, Evaluation
from rocwise.core.config import GateConfig, RocConfig, parse_config, parse_read_options
from rocwise.core.errors import InputError, quote_value
from rocwise.core.predictions import Predictions
from rocwise.evaluation.gate import measure_evidence
from rocwise.evaluation.model_ranking import check_model_count
from rocwise.io.labels import to_class_name
from rocwise.io.loading import convert_arrays, detach_from_file, load_predictions, stack_runs

type Runs = Evaluation | Sequence[Evaluation]

_ROC_DEFAULTS, _GATE_DEFAULTS = RocConfig(), GateConfig()


def evaluate(
    labels: ArrayLike,
    scores: ArrayLike | None = None,
    *,
    predicted: ArrayLike | None = None,
    classes: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    groups: ArrayLike | None = None,
    ids: ArrayLike | None = None,
    scale: Literal["logits", "raw", "probability"] | None = None,
    lower_is_positive: bool = False,
    folds: ArrayLike | None = None,
    by: Any = None,
    top_k: int | None = None,
    ordinal: bool = False,
    level: float = _ROC_DEFAULTS.level,
    max_fpr: float = _ROC_DEFAULTS.max_fpr,
    specificity: float = _ROC_DEFAULTS.specificity,
    auc_only: bool = False,
) -> Evaluation:
    """Return the exact AUC of every class, ordered pair and average, with confidence intervals.

    The input is validated and copied now. The result measures each metric on first use.

    Args:
        labels: Each row's true class or, for multilabel data, a 0/1 matrix of rows × labels.
        scores: Rows × classes. A DataFrame's columns are matched to the classes by name. An
            array's columns are `classes` or else the sorted labels, as in scikit-learn. For two
            classes, the second one's scores are enough.
        predicted: The model's own decisions, with or without `scores`: a class for each row, or
            several in rank order. A value that is no class is a wrong answer.
        classes: The class of each column or, without `scores`, every class.
        weights: Sampling weights.
        groups: Equal for rows that are not independent, such as one patient's.
        ids: Identifies the rows, so that `compare` can match them.
        scale: Whether scores outside 0 to 1 are logits, for a softmax, or are ranked as given.
            Multilabel logits get a sigmoid.
        lower_is_positive: For a single raw score, whether a lower one means the second class.
        folds: For out-of-fold predictions, the fold in which each row was held out.
        by: Named columns to slice by: a frame, a mapping or one Series.
        top_k: Also measure how often the true class is among this many best.
        ordinal: Also measure quadratic kappa and mean absolute error, with the classes in the
            order of `classes`, or else in numeric order.
        level: The confidence level of the intervals.
        max_fpr: The false positive rate at which the partial AUC ends.
        specificity: The specificity at which sensitivity is reported.
        auc_only: Limit the frames, `metrics()` and the printed summary to the AUCs.

    Raises:
        InputError: A ValueError that names the invalid argument.

    Example:
        >>> result = evaluate(["cat", "dog", "cat", "dog"], [0.1, 0.4, 0.5, 0.8])
        >>> float(result.ovr.loc["dog", "auc"])
        0.75
    """
    roc = _parse_roc_config(level=level, max_fpr=max_fpr, specificity=specificity)
    predictions = convert_arrays(
        labels,
        scores,
        predicted=predicted,
        classes=classes,
        weights=weights,
        groups=groups,
        ids=ids,
        scale=scale,
        lower_is_positive=lower_is_positive,
        folds=folds,
        by=by,
        top_k=top_k,
        ordinal=ordinal,
    )
    return Evaluation(predictions, roc, auc_only=auc_only)


def load(
    path: str | PathLike[str],
    *,
    level: float = _ROC_DEFAULTS.level,
    max_fpr: float = _ROC_DEFAULTS.max_fpr,
    specificity: float = _ROC_DEFAULTS.specificity,
    auc_only: bool = False,
    **columns: Any,
) -> Evaluation:
    """Read a file as `rocwise evaluate` does. The result measures each metric on first use.

    Args:
        path: A file of predictions, or a pattern with one run in each file.
        level: The confidence level of the intervals.
        max_fpr: The false positive rate at which the partial AUC ends.
        specificity: The specificity at which sensitivity is reported.
        auc_only: Limit the frames, `metrics()` and the printed summary to the AUCs.
        columns: The command's column flags, such as `label="species"` or `by=["site"]`.

    Raises:
        InputError: A ValueError that names the location in the file and the cause.
    """
    roc = _parse_roc_config(level=level, max_fpr=max_fpr, specificity=specificity)
    if isinstance(classes := columns.get("classes"), Mapping):
        columns["classes"] = json.dumps(dict(classes))
    elif classes is not None and not isinstance(classes, str | Path):
        columns["classes"] = [*map(to_class_name, classes)]
    predictions = load_predictions(Path(path), parse_read_options(columns, "`{}`"))
    return Evaluation(detach_from_file(predictions), roc, auc_only=auc_only)


def compare(base: Runs, new: Runs) -> Comparison:
    """Test whether each average, class and pair differs between two models.

    Rows are matched by id, or else by position if the labels agree row for row.

    Args:
        base: An evaluation, or a list of them: the runs of one recipe on the same rows.
        new: Likewise. Its `level` applies to the tests.

    Raises:
        InputError: If the rows or the classes cannot be matched.
    """
    return Comparison(*_combine_models(base, new))


def rank_models(models: Mapping[str, Runs], metric: str | None = None) -> Ranking:
    """Rank models, find those tied with the best, and correct the best value for its selection.

    Rows are matched as in `compare`.

    Args:
        models: By name, an evaluation or a list of them: the runs of one recipe on the same rows.
            The `level` of the last applies to the tests.
        metric: Any metric of the whole model. By default "ovr_macro", or without scores "macro_f1".

    Raises:
        InputError: If `metric` is undefined for a model, or rows or classes cannot be matched.

    Example:
        >>> labels = [0, 1] * 50
        >>> perfect, constant = evaluate(labels, [0.2, 0.9] * 50), evaluate(labels, [0.4] * 100)
        >>> rank_models({"constant": constant, "perfect": perfect}).tied
        ['perfect']
    """
    if not isinstance(models, Mapping) or not models:
        raise InputError('`models` must name each model, as in {"forest": result, ...}.')
    check_model_count(len(models))
    runs = {str(name): _to_run_list(model) for name, model in models.items()}
    predictions = {name: _combine_runs(runs[name], quote_value(name)) for name in runs}
    return Ranking(predictions, [*runs.values()][-1][0].roc, metric)


def check(
    base: Runs,
    new: Runs,
    *,
    margin: float = _GATE_DEFAULTS.margin,
    alpha: float = _GATE_DEFAULTS.alpha,
    min_auc: float | None = None,
    metrics: Mapping[str, float | str] | None = None,
    by: str | Sequence[str] | None = None,
    require: str = _GATE_DEFAULTS.require,
    max_lost: float = _GATE_DEFAULTS.max_lost,
) -> CheckResult:
    """Decide whether `new` may replace `base`, by the rules of `rocwise check`.

    Args:
        base: An evaluation, or a list of them: the runs of one recipe on the same rows.
        new: Likewise.
        margin: A smaller decrease in an AUC never fails.
        alpha: The probability that an equally good model fails.
        min_auc: Fail if a class's AUC is below this.
        metrics: Margins for other metrics, such as `{"recall": 0.05, "log_loss": "10%"}`. By
            default those two and 0.01 of accuracy; `{}` for none.
        by: The slices to test, among those given to `evaluate`. By default all of `new`'s.
        require: "not-worse", or "non-inferior" or "better" to put the burden of proof on `new`.
        max_lost: The fraction by which `new` may have fewer rows than `base`.

    Raises:
        InputError: If a rule is invalid, or the rows or the classes cannot be matched.

    Example:
        >>> labels = [0, 1] * 50
        >>> perfect, constant = evaluate(labels, [0.2, 0.9] * 50), evaluate(labels, [0.4] * 100)
        >>> check(constant, perfect).passed, check(perfect, constant).passed
        (True, False)
    """
    base_predictions, new_predictions, roc = _combine_models(base, new)
    by = [*new_predictions.slice_columns] if by is None else [by] if isinstance(by, str) else by
    values = {
        "margin": float(margin),
        "alpha": float(alpha),
        "min_auc": None if min_auc is None else float(min_auc),
        "metrics": dict(_GATE_DEFAULTS.metrics if metrics is None else metrics),
        "by": list(by),
        "require": require,
        "max_lost": float(max_lost),
    }
    config = parse_config(values, GateConfig, "")
    return CheckResult(measure_evidence(base_predictions, new_predictions, config, roc))


def _parse_roc_config(**values: float) -> RocConfig:
    return parse_config({key: float(value) for key, value in values.items()}, RocConfig, "")


def _combine_models(base: Runs, new: Runs) -> tuple[Predictions, Predictions, RocConfig]:
    """Return each model's runs as one Predictions, and the settings of `new`."""
    base_runs, new_runs = _to_run_list(base), _to_run_list(new)
    return _combine_runs(base_runs, "base"), _combine_runs(new_runs, "new"), new_runs[0].roc


def _to_run_list(model: Runs) -> Sequence[Evaluation]:
    runs = model if isinstance(model, Sequence) else [model]
    if not runs or not all(isinstance(run, Evaluation) for run in runs):
        raise InputError("Each model must be a result of rocwise.evaluate, or a list of them.")
    return runs


def _combine_runs(runs: Sequence[Evaluation], model_name: str) -> Predictions:
    source_name = f"the {model_name} evaluation"
    named_runs = [
        replace(run.predictions, source_name=f"run {number} of {source_name}")
        for number, run in enumerate(runs, 1)
    ]
    return replace(stack_runs(named_runs), source_name=source_name)
