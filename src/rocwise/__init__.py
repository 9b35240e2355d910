"""Exact one-vs-rest and one-vs-one ROC analysis, with confidence intervals and paired tests.

The public names are imported lazily, so that a pipeline stage loads only what it uses.
"""

lazy from rocwise.api.auc_score import roc_auc_score, roc_auc_table
lazy from rocwise.api.functions import check, compare, evaluate, load, rank_models
lazy from rocwise.api.ranking import Ranking
lazy from rocwise.api.results import CheckResult, Comparison, Evaluation
lazy from rocwise.core.errors import InputError
lazy from rocwise.training.estimators.sklearn_api import LogisticRegression, OneVsAll

__version__ = "0.5.0"

__all__ = [
    "CheckResult",
    "Comparison",
    "Evaluation",
    "InputError",
    "LogisticRegression",
    "OneVsAll",
    "Ranking",
    "check",
    "compare",
    "evaluate",
    "load",
    "rank_models",
    "roc_auc_score",
    "roc_auc_table",
]
