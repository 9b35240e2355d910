"""The commands and their flags."""

from argparse import SUPPRESS, Action, ArgumentParser, Namespace
from functools import partial
from pathlib import Path
from typing import Any

from rocwise import __version__
from rocwise.core.paths import HISTORY

_SOURCE_HELP = "a file, a git revision or a DVC experiment"


class RepeatedValues(tuple[str, ...]):
    """The values of a flag that was given once for each model."""

    __slots__ = ()


class _StoreValues(Action):
    """Stores a flag's value, or all if it is repeated. argparse would keep only the last."""

    def __call__(
        self, parser: ArgumentParser, namespace: Namespace, value: Any, flag: str | None = None
    ) -> None:
        if (previous := getattr(namespace, self.dest)) is not None:
            values = previous if isinstance(previous, RepeatedValues) else (previous,)
            value = RepeatedValues((*values, value))
        setattr(namespace, self.dest, value)


def build_parser() -> ArgumentParser:
    """Return the parser. Its `handler` names each command's function, which is imported later."""
    parser = ArgumentParser(
        prog="rocwise",
        description="Exact one-vs-rest and one-vs-one ROC results, with confidence intervals.",
        epilog="Exit status: 0 success; 1 the model is worse; 2 invalid input or no verdict.",
    )
    parser.add_argument("--version", action="version", version=f"rocwise {__version__}")
    subparsers = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, group, add_flags, text in (
        ("evaluate", "evaluation", _add_evaluate_flags, "Show which classes a model confuses."),
        ("compare", "comparison", _add_compare_flags, "Test whether two models differ, and where."),
        ("rank", "comparison", _add_rank_flags, "Rank models, and find those tied for best."),
        ("check", "gate", _add_check_flags, "Exit 1 if the model is worse than the baseline."),
        ("thresholds", "evaluation", _add_thresholds_flags, "Find thresholds that meet a target."),
        ("init", "project", _add_init_flags, "Create a DVC project for a table or predictions."),
        ("predict", "project", _add_predict_flags, "Score new rows with the stored model."),
        ("nightly", "nightly", _add_nightly_flags, "Reproduce the pipeline, and run the gate."),
        ("history", "nightly", _add_history_flags, "Show the trend that `--history` recorded."),
        ("upgrade", "project", None, "Upgrade a project from `init` to the installed rocwise."),
    ):
        command = subparsers.add_parser(name, help=text, description=text, allow_abbrev=False)
        command.set_defaults(handler=f"rocwise.cli.{group}_commands:run_{name}")
        if add_flags:
            add_flags(command)
    return parser


def _add_evaluate_flags(command: ArgumentParser) -> None:
    command.add_argument("file", type=Path, metavar="FILE", help="labels and scores")
    _add_slice_flag(command, default=[])
    _add_number_flag(command, "--max-fpr", "where the partial AUC ends (0.1)")
    _add_number_flag(command, "--specificity", "at which sensitivity is reported (0.9)")
    _add_file_flag(command, "--thresholds", "measure at these, from `rocwise thresholds`")
    command.add_argument(
        "--prevalence",
        action="append",
        metavar="[CLASS=]X",
        help="at which PPV and NPV are reported; repeatable",
    )
    _add_file_flag(command, "--rows", "write every row here, most misranked first")
    _add_result_flags(command)


def _add_compare_flags(command: ArgumentParser) -> None:
    command.add_argument("base", metavar="BASE", help=_SOURCE_HELP)
    command.add_argument("new", nargs="?", metavar="NEW", help="likewise (the workspace)")
    command.add_argument(
        "--experiments", action="store_true", help="rank a sweep's experiments against BASE"
    )
    _add_slice_flag(command)
    _add_file_flag(command, "--rows", "write the rows that became incorrect or correct here")
    _add_result_flags(command)


def _add_rank_flags(command: ArgumentParser) -> None:
    command.add_argument("sources", nargs="+", metavar="FILE", help=_SOURCE_HELP)
    command.add_argument("--metric", metavar="NAME", help="of the whole model (ovr_macro)")
    command.add_argument("--model-column", metavar="COL", help="names each row's model")
    _add_result_flags(command)


def _add_check_flags(command: ArgumentParser) -> None:
    command.add_argument("base", nargs="?", metavar="BASE", help=f"{_SOURCE_HELP} (check.baseline)")
    command.add_argument("new", nargs="?", metavar="NEW", help="likewise (the workspace)")
    command.add_argument("--accept", action="store_true", help="store NEW as the baseline")
    command.add_argument("--force", action="store_true", help="with --accept: without any check")
    _add_file_flag(command, "--history", "append the verdict's record here")
    _add_slice_flag(command)
    command.add_argument(
        "--require",
        choices=("not-worse", "non-inferior", "better"),
        metavar="RULE",
        help="not-worse, non-inferior or better (not-worse)",
    )
    _add_number_flag(command, "--margin", "a smaller decrease in AUC never fails (0.005)")
    _add_number_flag(command, "--alpha", "the probability of a false alarm (0.01)")
    _add_number_flag(command, "--min-auc", "fail if a class's AUC is below this")
    _add_number_flag(command, "--max-lost", "the fraction of rows that may be missing (0.01)")
    _add_result_flags(command)


def _add_thresholds_flags(command: ArgumentParser) -> None:
    command.add_argument("file", type=Path, metavar="FILE", help="labels and scores")
    target = command.add_mutually_exclusive_group(required=True)
    for rate in ("sensitivity", "specificity", "precision"):
        target.add_argument(f"--{rate}", type=float, metavar="X", help=f"the minimum {rate}")
    target.add_argument(
        "--accuracy", type=float, metavar="X", help="the minimum accuracy, by abstaining"
    )
    command.add_argument("--out", type=Path, required=True, metavar="FILE", help="a JSON file")
    _add_number_flag(command, "--level", "the confidence that the target is met (0.95)")
    _add_column_flags(command)


def _add_init_flags(command: ArgumentParser) -> None:
    command.add_argument("directory", type=Path, metavar="DIR")
    source = command.add_mutually_exclusive_group()
    source.add_argument("--data", type=Path, metavar="FILE", help="a table to train on")
    source.add_argument("--predictions", type=Path, metavar="FILE", help="another model's scores")
    command.add_argument("--test", metavar="FILE", help="with --data: a table of test rows")
    _add_column_flags(command)


def _add_predict_flags(command: ArgumentParser) -> None:
    command.add_argument("table", type=Path, metavar="TABLE")
    command.add_argument("--out", type=Path, required=True, metavar="FILE", help="CSV or Parquet")
    command.add_argument(
        "--dates", choices=("day-first", "month-first", "year-first"), help="if ambiguous"
    )
    command.add_argument(
        "--missing", action="append", metavar="VALUE", help="a missing value's code; repeatable"
    )
    command.add_argument("--model", type=Path, metavar="DIR", help="a stored model (models/ova)")
    _add_file_flag(command, "--thresholds", "predict no class unless one reaches its threshold")
    _add_format_flags(command)


def _add_nightly_flags(command: ArgumentParser) -> None:
    command.add_argument("--base", metavar="REV", help="take the baseline and rules from here")
    _add_file_flag(command, "--summary", "append the verdict here, as Markdown")
    _add_file_flag(command, "--history", "append the build's record here")


def _add_history_flags(command: ArgumentParser) -> None:
    command.add_argument(
        "file", nargs="?", type=Path, metavar="FILE", help=f"the records ({HISTORY})"
    )
    command.add_argument("--report", type=Path, metavar="FILE.html", help="also write the charts")


def _add_result_flags(command: ArgumentParser) -> None:
    _add_number_flag(command, "--level", "the confidence level of the intervals (0.95)")
    command.add_argument("--json", action="store_true", help="print everything as JSON")
    command.add_argument(
        "--all-pairs", action="store_true", help="with --json: every pair, also beyond 300 classes"
    )
    command.add_argument("--report", type=Path, metavar="FILE.html", help="also write the page")
    command.add_argument("--scheduler", metavar="ADDRESS", help="compute on a Dask cluster")
    _add_column_flags(command)


def _add_column_flags(command: ArgumentParser) -> None:
    group = command.add_argument_group("columns")
    add_flag = partial(group.add_argument, action=_StoreValues, metavar="COL")
    add_switch = partial(group.add_argument, action="store_true", default=None)
    add_flag("--label", help="the true class (label, y_true, target, …)")
    add_flag("--predicted", help="the model's own decisions, with or without scores")
    add_flag("--truth", metavar="FILE", help="the labels, in another file, joined by id")
    add_flag("--id", help="identifies each row (id, if there is one)")
    add_flag("--weight", help="sampling weights")
    add_flag("--group", help="equal for rows that are not independent")
    add_flag("--fold", help="the fold of out-of-fold predictions")
    add_flag("--run", help="distinguishes several runs of one recipe on the same rows")
    add_flag("--prefix", metavar="TEXT", help="the score columns' prefix, or as in '*_prob'")
    add_flag("--score", help="lists of scores, the one score of a binary file, or a confidence")
    add_flag("--positive", metavar="CLASS", help="the class of a single --score")
    add_switch("--lower-is-positive", help="for a single raw score")
    add_flag("--classes", metavar="NAMES", help="of positional scores: a,b,c or a JSON list or map")
    add_flag(
        "--scale",
        choices=("logits", "raw", "probability"),
        metavar=None,
        help="the type of the scores, if ambiguous",
    )
    add_flag("--top-k", type=int, metavar="K", help="also measure top-k accuracy")
    add_switch("--ordinal", help="the classes are ordered, as in --classes or else as numbers")
    add_switch(
        "--multilabel", help="a row may have any number of labels, where the file does not show it"
    )
    add_flag(
        "--missing", action="append", metavar="VALUE", help="a missing label's code; repeatable"
    )
    _add_format_flags(command)


def _add_format_flags(command: ArgumentParser) -> None:
    group = command.add_argument_group("file format")
    add_flag = partial(group.add_argument, action=_StoreValues)
    add_flag("--encoding", metavar="NAME", help="of text (utf-8)")
    add_flag("--decimal", choices=(".", ","), metavar="MARK", help='"." or ","')
    add_flag("--sheet", metavar="NAME", help="of a workbook")


def _add_number_flag(command: ArgumentParser, flag: str, text: str) -> None:
    command.add_argument(flag, type=float, metavar="X", help=text)


def _add_file_flag(command: ArgumentParser, flag: str, text: str) -> None:
    command.add_argument(flag, type=Path, metavar="FILE", help=text)


def _add_slice_flag(command: ArgumentParser, default: object = SUPPRESS) -> None:
    command.add_argument(
        "--by", action="append", default=default, metavar="COL", help="slice by this; repeatable"
    )
