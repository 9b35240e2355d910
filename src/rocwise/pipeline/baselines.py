"""`check --accept`: replacing the baseline without letting it decline over many small steps.

While an earlier baseline is better than the current one, it is kept in a second file. The current
one records that file's hash, so a clone that lacks it cannot skip the check against it.
"""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from msgspec import structs

from rocwise.core.config import GateConfig, RocConfig
from rocwise.core.errors import InputError, format_count
from rocwise.core.pin import compute_digest
from rocwise.core.predictions import Predictions
from rocwise.evaluation.gate import measure_evidence, validate_gate_metrics
from rocwise.io.loading import load_stored_predictions
from rocwise.io.storage import read_origin, save_predictions
from rocwise.metrics.registry import find_metrics
from rocwise.pipeline.builds import BuildResult, resolve_slices

FORCE_HINT = "To accept it anyway, add --force."


class Rejection(NamedTuple):
    reason: str
    result: BuildResult


def check_baseline_exists(path: Path, display_name: str) -> None:
    """Raise an InputError about `display_name` if there is no baseline at `path`."""
    if not path.exists():
        raise InputError(
            f"There is no baseline at {display_name}. Store the current predictions with `rocwise "
            "check --accept` and commit that file, or run this in the project directory."
        )


def get_best_path(path: Path) -> Path:
    """Return the file for the best earlier version of the baseline at `path`."""
    return path.with_suffix(".best.parquet")


def can_store_baseline(path: Path) -> bool:
    """Return whether `path` is an unused Parquet name, or an earlier baseline."""
    return path.suffix == ".parquet" and (not path.exists() or read_origin(path) == "baseline")


def store_baseline(path: Path, new: Predictions, *, is_best: bool = True) -> None:
    """Store `new` at `path`, without a check. If it `is_best`, delete any earlier best baseline."""
    best_path = get_best_path(path)
    best_digest = None if is_best else compute_digest(best_path.read_bytes())
    provenance = structs.replace(new.provenance, best_digest=best_digest)
    save_predictions(path, replace(new, provenance=provenance), origin="baseline")
    if is_best:
        best_path.unlink(missing_ok=True)


def replace_baseline(
    path: Path, new: Predictions, config: GateConfig, roc: RocConfig, report_columns: Sequence[str]
) -> Rejection | None:
    """Store `new` at `path` if it passes against both the current baseline and the best one.

    `config` and `roc` are as in `measure_evidence`, and `report_columns` as in `resolve_slices`.

    Raises:
        InputError: If `new` has fewer runs, or cannot be compared with those baselines.
    """

    def check_against(base: Predictions, rules: GateConfig) -> BuildResult:
        rules = resolve_slices(rules, report_columns, base, new)
        return BuildResult(measure_evidence(base, new, rules, roc), new)

    validate_gate_metrics(config.metrics)
    best_path, description = get_best_path(path), "it"
    try:
        current = load_stored_predictions(path)
        result = check_against(current, config)
        if result.passed and len(new.runs) < len(current.runs):
            raise InputError(
                f"It has {len(current.runs)} runs and the new predictions have "
                f"{format_count(len(new.runs), 'run')}, so later checks would be less reliable."
            )
        if result.passed and (best_digest := current.provenance.best_digest):
            best = _load_best(best_path, best_digest)
            description = f"{best_path}, the best baseline since the last --force"
            result = check_against(best, structs.replace(config, require="not-worse"))
    except InputError as error:
        raise InputError(f"{path} is unchanged. {error} {FORCE_HINT}") from error
    if not result.passed:
        reason = f"{path} is unchanged, as the new model does not pass against {description}."
        return Rejection(f"{reason} {FORCE_HINT}", result)
    is_best = _is_new_best(result)
    if not (is_best or current.provenance.best_digest):
        save_predictions(best_path, current, origin="baseline")  # a copy could be unredacted
    store_baseline(path, new, is_best=is_best)
    return None


def _load_best(path: Path, expected_digest: str) -> Predictions:
    if not path.is_file() or compute_digest(path.read_bytes()) != expected_digest:
        raise InputError(
            f"{path}, the best baseline since the last --force, is missing or is another version. "
            "Commit it together with the baseline."
        )
    return load_stored_predictions(path)


def _is_new_best(result: BuildResult) -> bool:
    """Return whether no gated overall metric worsened, or the headline rose by over its margin."""
    config, differences = result.evidence.config, result.evidence.differences
    improvements, headline = differences.improvements, differences.headline_metric
    names = {headline, *config.metrics}.intersection(find_metrics(scope="model"), improvements)
    is_worse = any(improvements[name] < 0 for name in names)
    return not is_worse or bool(improvements[headline] > config.margin)
