"""The gate as `check` and `nightly` run it: with more seeds if one run fails, and with causes."""

import re
from collections.abc import Collection, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from msgspec import structs

from rocwise.api.results import CheckResult
from rocwise.core import paths
from rocwise.core.config import Config, GateConfig, RocConfig, load_config
from rocwise.core.errors import InputError, RowIdError, format_count, format_names, print_message
from rocwise.core.paths import shorten_message_paths
from rocwise.core.predictions import Predictions
from rocwise.evaluation.gate import GateEvidence, Status, measure_evidence
from rocwise.io.loading import load_stored_predictions, stack_runs
from rocwise.io.storage import read_origin
from rocwise.pipeline.revisions import Revision
from rocwise.report.json import Document
from rocwise.report.tables import Summary
lazy from rocwise.training.fit import train_model
lazy from rocwise.training.predict import predict_held_out

SCORE_TOLERANCE = 1e-6  # threads and BLAS kernels change only the last digits


class NotReproducibleError(InputError):
    """More runs would describe another recipe than the one that gave the predictions."""


def needs_more_runs(source: Path | Revision, predictions: Predictions, run_count: int) -> bool:
    """Return whether `predictions` have under `run_count` runs, and `source` can train others."""
    return (
        len(predictions.runs) < run_count
        and not predictions.provenance.is_deterministic
        and isinstance(source, Revision)
        and source.commit is None
        and predictions.source_name == source.name  # not the second model of one file
        and source.custom_predictions_path is None
        and read_origin(paths.PREDICTIONS) == "trained"
    )


def extend_runs(predictions: Predictions, run_count: int) -> Predictions:
    """Return the workspace's `predictions` as if train.runs were `run_count`."""
    config = load_config()
    seeds = range(config.split.seed + len(predictions.runs), config.split.seed + run_count)
    return _append_runs(predictions, seeds, config)


def train_unused_seeds(
    base: Predictions, new: Predictions, run_count: int
) -> tuple[Predictions, range]:
    """Return `run_count` runs in place of the workspace's `new`, and their seeds.

    The seeds follow those of `base` and `new`. A run that was selected for having failed would
    bias the test, and runs that share the baseline's seeds would not be independent of it.
    """
    config = load_config()
    base_seed = base.provenance.parameters.get("split.seed", config.split.seed)
    first_seed = max(base_seed + len(base.runs), config.split.seed + len(new.runs))
    seeds = range(first_seed, first_seed + run_count)
    return replace(new, runs=_append_runs(new, seeds, config).runs[-run_count:]), seeds


def _append_runs(predictions: Predictions, seeds: range, config: Config) -> Predictions:
    """Train `seeds`, after verifying that `config` is the recipe that gave `predictions`."""
    for path in (paths.DATASET, paths.LABELS):
        if not path.exists():
            raise InputError(
                f"{path} does not exist, so no more seeds can be trained. Run `dvc repro`."
            )
    print_message(f"Training seeds {seeds[0]} to {seeds[-1]}, for check.runs.")
    with TemporaryDirectory() as directory:
        first_seed = range(config.split.seed, config.split.seed + 1)
        repeated = _train_runs(first_seed, config, Path(directory, "repeated.parquet"))
        if not _have_equal_scores(predictions, repeated):
            raise NotReproducibleError(
                f"Training with split.seed={config.split.seed} did not reproduce "
                f"{paths.PREDICTIONS}, as when a stage was edited, so no more seeds were trained. "
                "Set train.runs to have the stages train them."
            )
        additional = _train_runs(seeds, config, Path(directory, "additional.parquet"))
        return replace(predictions, runs=stack_runs([predictions, additional]).runs)  # in memory


def _train_runs(seeds: range, config: Config, path: Path) -> Predictions:
    train_config = structs.replace(config.train, runs=len(seeds))
    model = train_model(paths.DATASET, paths.LABELS, train_config, seeds.start)
    predict_held_out(model, paths.DATASET, paths.LABELS, path, config.predict, ())
    return load_stored_predictions(path)


def _have_equal_scores(first: Predictions, second: Predictions) -> bool:
    if (first.class_names, len(first.targets)) != (second.class_names, len(second.targets)):
        return False
    return all(
        np.allclose(
            first.scores.read_column(index), second.scores.read_column(index), atol=SCORE_TOLERANCE
        )
        for index in range(len(first.class_names))
    )


class BuildResult(CheckResult):
    """The gate's verdict on `predictions`, with what only a pipeline knows about them."""

    def __init__(
        self, evidence: GateEvidence, predictions: Predictions, sentences: Sequence[str] = ()
    ) -> None:
        """Apply the rules to `evidence` on the new `predictions`. `sentences` give its seeds."""
        super().__init__(evidence)
        self.predictions, self._sentences = predictions, sentences

    @property
    def changed_inputs(self) -> list[str] | None:
        """The pipeline's files that differ from the baseline's, or None if that is not recorded."""
        base = self.evidence.alignment.base.predictions.provenance.input_digests
        new = self.predictions.provenance.input_digests
        return [name for name in new if new[name] != base.get(name)] if base and new else None

    @property
    def violated_rules(self) -> list[str]:
        """The parameter, or else the name, of each rule that prevented a pass."""
        return [o.parameter or o.rule for o in self.outcomes if o.status != Status.PASS]

    @property
    def failed_classes(self) -> list[str]:
        """The classes that regressed, largest regression first, or that another rule names."""
        names = [
            self.evidence.alignment.class_names[index]
            for regressions in self.evidence.regressions
            for index in dict.fromkeys(regressions.keys.class_indices[:, 0].tolist())
            if index >= 0
        ]
        for outcome in self.outcomes:
            if outcome.status != Status.PASS:
                names += [*outcome.evidence.get("classes", ()), *outcome.evidence.get("aucs", ())]
        return [*dict.fromkeys(names)]

    def summarize(self) -> Summary:
        summary, sentences = super().summarize(), [*self._sentences]
        if names := self.changed_inputs:
            sentences.append(f"Inputs that changed since the baseline: {format_names(names)}.")
        return replace(summary, sentences=[*summary.sentences, *sentences])

    def build_document(self, *, all_pairs: bool = False) -> Document:
        document = super().build_document(all_pairs=all_pairs)
        notes = [*document["notes"], *self._sentences]
        return document | {"changed_inputs": self.changed_inputs, "notes": notes}


def resolve_slices(
    config: GateConfig, report_columns: Sequence[str], base: Predictions, new: Predictions
) -> GateConfig:
    """Default check.by in `config` to those of `report_columns` that `base` or `new` has."""
    if config.by is not None:
        return config
    available = {*base.slice_columns, *new.slice_columns}
    return structs.replace(config, by=tuple(name for name in report_columns if name in available))


def check_build(
    base: Predictions,
    new: Predictions,
    source: Path | Revision,
    config: GateConfig,
    roc: RocConfig,
    extra_metrics: Collection[str] = (),
) -> BuildResult:
    """Run the gate of `config` on `base` and `new`, which was loaded from `source`.

    If the workspace fails the test over rows with fewer than check.runs runs, unused seeds decide.
    `roc` and `extra_metrics` are as in `measure_evidence`.
    """
    evidence = measure_evidence(base, new, config, roc, extra_metrics)
    if not (evidence.fails_row_test and needs_more_runs(source, new, config.runs)):
        return BuildResult(evidence, new)
    try:
        retrained, seeds = train_unused_seeds(base, new, config.runs)
    except NotReproducibleError as error:
        return BuildResult(evidence, new, [str(error)])
    sentence = (
        f"The workspace's {format_count(len(new.runs), 'run')} failed the test over rows, so this "
        f"verdict is on {len(seeds)} new runs, with seeds {seeds[0]} to {seeds[-1]}."
    )
    evidence = measure_evidence(base, retrained, config, roc, extra_metrics)
    return BuildResult(evidence, retrained, [sentence])


def summarize_error(error: Exception) -> Summary:
    """Return `error` as a verdict without absolute paths, and for Markdown without row ids."""
    redacted = error.redacted_message if isinstance(error, RowIdError) else str(error)
    redacted = re.sub(r'\bid ".*"', "id (see the log)", redacted)  # a stage's error is only text
    headline, redacted_headline = (shorten_message_paths(f"ERROR: {t}") for t in (error, redacted))
    return Summary(headline, redacted_headline=redacted_headline)
