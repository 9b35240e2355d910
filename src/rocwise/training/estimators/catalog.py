"""From train.model and train.options to a seeded scikit-learn estimator."""

import inspect
import sys
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier, RandomForestClassifier
from sklearn.linear_model import LogisticRegression, LogisticRegressionCV
from sklearn.svm import SVC, LinearSVC

from rocwise.core.config import NestedEstimatorConfig, TrainConfig, parse_config
from rocwise.core.errors import (
    InputError,
    format_cause,
    quote_value,
    suggest_name,
)
from rocwise.training.estimators.sklearn_api import has_score_method

type EstimatorFactory = Callable[..., Any]

MULTINOMIAL_MODELS = ("softmax", "logistic")  # "logistic" only with the native strategy
NAMED_MODELS: dict[str, EstimatorFactory] = {
    **dict.fromkeys(MULTINOMIAL_MODELS, LogisticRegression),
    "svm": LinearSVC,
    "random_forest": RandomForestClassifier,
    "gradient_boosting": HistGradientBoostingClassifier,
}
_PENALTY_HINTS: dict[EstimatorFactory, str] = {
    LogisticRegression: (
        "Replace it with `l1_ratio: 1` for l1, `l1_ratio: 0` for l2, an l1_ratio between them for "
        "elasticnet, or `alpha: 0` for no penalty."
    ),
    LogisticRegressionCV: (
        "Replace it with `l1_ratios: [1]` for l1, `l1_ratios: [0]` for l2, or l1_ratios between "
        "them for elasticnet."
    ),
}


def is_native(config: TrainConfig) -> bool:
    """Return whether `config` fits one multiclass estimator, instead of one for each class."""
    return config.strategy == "native" or config.model in MULTINOMIAL_MODELS


def create_estimator(config: TrainConfig, seed: int) -> Any:
    """Create the estimator for `config`, with `seed`. train.options overrides every default."""
    estimator = _build_estimator(config.model, config.options, "train")
    if not has_score_method(estimator):
        raise InputError(
            f"train.model: {config.model} has neither predict_proba nor decision_function, so it "
            "gives no scores to rank. Choose a classifier that has one."
        )
    return estimator.set_params(**_choose_defaults(estimator, config, seed))


def uses_seed(config: TrainConfig) -> bool:
    """Return whether the model for `config` depends on the seed. A convex loss does not."""
    first, second = (create_estimator(config, seed) for seed in (0, 1))
    if isinstance(first, LogisticRegression | LinearSVC | SVC):
        return False
    first_params, second_params = first.get_params(), second.get_params()
    seed_keys = [key for key in first_params if key.endswith("random_state")]
    return any(first_params[key] != second_params[key] for key in seed_keys)


def import_factory(model_name: str, key: str = "train.model") -> EstimatorFactory:
    """Look up `model_name` in NAMED_MODELS, or else import it as `package.module.Name`.

    The module may be in the project directory. `key` names the setting in errors.
    """
    if model_name in NAMED_MODELS:
        return NAMED_MODELS[model_name]
    module_name, _, attribute = model_name.replace(":", ".").rpartition(".")
    if not module_name or module_name.startswith("."):
        raise InputError(
            f"{key} is {quote_value(model_name)}, which is neither a model's name nor an import "
            f"path such as sklearn.naive_bayes.GaussianNB. {suggest_name(model_name, NAMED_MODELS)}"
        )
    if str(Path.cwd()) not in sys.path:
        sys.path.append(str(Path.cwd()))
    try:
        factory: EstimatorFactory = getattr(import_module(module_name), attribute)
    except (ImportError, AttributeError) as error:
        raise InputError(
            f"{key}: {quote_value(model_name)} cannot be imported "
            f"({format_cause(error)}). Install its package, or correct the path."
        ) from error
    if not callable(factory):
        raise InputError(
            f"{key}: {quote_value(model_name)} is not a class. Name an estimator's class."
        )
    return factory


def get_penalty_parameter(estimator: Any) -> str | None:
    """Return the parameter of `estimator` that train.C sets, if any. `alpha` is 1 / C."""
    names = ("alpha", "C") if isinstance(estimator, LogisticRegression) else ("C",)
    return next((name for name in names if name in estimator.get_params()), None)


def _build_estimator(model_name: str, options: dict[str, Any], key: str) -> Any:
    """Construct `model_name` with `options`. `key` is their parent in params.yaml, for errors."""
    is_kernel_svm = model_name == "svm" and "kernel" in options
    factory = SVC if is_kernel_svm else import_factory(model_name, f"{key}.model")
    _check_option_names(factory, model_name, options, f"{key}.options")
    arguments = {
        name: _build_option(value, f"{key}.options.{name}") for name, value in options.items()
    }
    try:
        estimator = factory(**arguments)
        estimator.get_params()
    except (TypeError, ValueError, AttributeError) as error:
        raise InputError(
            f"{key}.model: {model_name} does not make a scikit-learn estimator from "
            f"{key}.options ({format_cause(error)}). Correct one of them."
        ) from error
    return estimator


def _build_option(value: Any, key: str) -> Any:
    """Replace each mapping `{model: ..., options: ...}` in `value` with an estimator."""
    if isinstance(value, list):
        return [_build_option(item, f"{key}[{index}]") for index, item in enumerate(value)]
    if not (isinstance(value, dict) and isinstance(value.get("model"), str)):
        return value
    nested = parse_config(value, NestedEstimatorConfig, f"{key}.")
    if isinstance(nested.options.get("class_weight"), dict):
        raise InputError(
            f"{key}.options.class_weight names classes, but a nested estimator sees only class "
            "indices. Use `balanced`, or data.weight."
        )
    return _build_estimator(nested.model, nested.options, key)


def _check_option_names(
    factory: EstimatorFactory, model_name: str, options: dict[str, Any], key: str
) -> None:
    try:
        parameters = inspect.signature(factory).parameters
    except ValueError:  # compiled code need not declare its parameters
        return
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return
    for name in options.keys() - parameters.keys():
        hint = suggest_name(name, parameters) if parameters else "It takes none."
        if name == "penalty" and factory in _PENALTY_HINTS:
            hint = f"scikit-learn 1.10 removed it. {_PENALTY_HINTS[factory]}"
        raise InputError(f"{key}: {model_name} has no option {quote_value(name)}. {hint}")


def _choose_defaults(estimator: Any, config: TrainConfig, seed: int) -> dict[str, Any]:
    """Return `seed` for every unseeded component, and the settings of `config` that apply."""
    params, defaults = estimator.get_params(), _convert_penalty(estimator, config)
    if config.model in (*MULTINOMIAL_MODELS, "svm") and not isinstance(estimator, SVC):
        defaults["max_iter"] = config.iterations
    # One-vs-all is already parallel over the classes, and LogisticRegression warns of n_jobs.
    if is_native(config) and not isinstance(estimator, LogisticRegression):
        defaults["n_jobs"] = -1
    for key, value in params.items():
        if key.rpartition("__")[2] == "random_state" and value is None:
            defaults[key] = seed
    return {key: defaults[key] for key in defaults if key in params and key not in config.options}


def _convert_penalty(estimator: Any, config: TrainConfig) -> dict[str, Any]:
    name = get_penalty_parameter(estimator)
    if name is None or {name, "C"} & config.options.keys():
        return {}
    if config.C is None and not isinstance(estimator, LogisticRegression):
        raise InputError(f"train.C is null, but {config.model} needs a penalty. Give a number.")
    C = config.C or np.inf
    return {name: 1 / C if name == "alpha" else C}
