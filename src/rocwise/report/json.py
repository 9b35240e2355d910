"""Results as the dictionaries that `--json` prints. docs/commands.md describes their keys."""

import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import groupby
from operator import call
from typing import Any

import msgspec
import numpy as np

from rocwise.core.arrays import Bools, Floats
from rocwise.core.diagnostics import Diagnostic, create_note
from rocwise.core.errors import escape_unprintable, print_message
from rocwise.core.predictions import Predictions
from rocwise.evaluation.abstention import Abstention
from rocwise.evaluation.alignment import Alignment
from rocwise.evaluation.comparison import Differences, diagnose_comparison
from rocwise.evaluation.estimation import (
    Estimates,
    collect_diagnostics,
    diagnose_undefined_aucs,
    format_metric_key,
    get_sample,
    to_auc_fields,
)
from rocwise.evaluation.gate import (
    GateEvidence,
    MetricRegressions,
    RuleOutcome,
    Status,
    get_gate_status,
)
from rocwise.evaluation.row_scores import RowComparison
from rocwise.evaluation.slices import Slice, SliceComparison
from rocwise.evaluation.thresholds import COUNT_NAMES, ThresholdRates, get_score_scale
from rocwise.io.output import encode_json
from rocwise.metrics.registry import AUC_AVERAGE_METRICS, AUC_METRICS, METRICS
from rocwise.metrics.thresholds import RATE_NAMES
from rocwise.report.evaluation_summary import SlicesByColumn, diagnose_untested_slice
from rocwise.report.gate_summary import MAX_WORST_ROW_COUNT, format_reasons, format_subset
from rocwise.report.messages import format_diagnostic
from rocwise.stats.estimates import ArrayRecord, MetricKeys

type Document = dict[str, Any]
"""Each class's pairs are a callable in it, so that a million pairs are never in memory at once."""

type _Fields = Mapping[str, Floats]

MAX_PAIR_COUNT = 90_000  # those of 300 classes, about 40 MB. All slices together get as many


def resolve_document(document: Document) -> Document:
    """Return `document` with each callable replaced by its result."""
    resolved: Document = msgspec.to_builtins(document, enc_hook=call)
    return resolved


def print_document(document: Document) -> None:
    """Print `document` to standard output, and its notes to standard error."""
    for note in document["notes"]:
        print_message(escape_unprintable(note))
    sys.stdout.buffer.write(encode_json(document))


def build_evaluation_document(
    predictions: Predictions,
    estimates: Estimates,
    slices: SlicesByColumn,
    rates: ThresholdRates | None = None,
    abstention: Abstention | None = None,
    *,
    all_pairs: bool = False,
) -> Document:
    """Return the `estimates` of `predictions`, with their `slices`, `rates` and `abstention`.

    Unless `all_pairs` is set, only the MAX_PAIR_COUNT worst pairs are listed.
    """
    class_count, slice_count = len(estimates.class_names), sum(map(len, slices.values()))
    max_pair_count = _get_max_pair_count(predictions, class_count, all_pairs)
    max_slice_pair_count = max_pair_count if all_pairs else max_pair_count // max(slice_count, 1)
    diagnostics = [
        *collect_diagnostics(predictions, estimates),
        *_diagnose_nulls(predictions, estimates),
        *_diagnose_truncation(class_count, max_pair_count),
    ]
    if slice_count:
        diagnostics += _diagnose_truncation(class_count, max_slice_pair_count, in_slices=True)
    if any(result and result.is_in_sample for result in (rates, abstention)):
        diagnostics.append(create_note("in_sample_thresholds"))
    decisions = get_sample(predictions).decisions
    return {
        "rows": predictions.targets.active_row_count,
        "classes": list(estimates.class_names),
        "level": estimates.roc.level,
        "threshold_scale": get_score_scale(predictions).name if predictions.has_scores else None,
        **_build_estimates(estimates, max_pair_count),
        "confusion": decisions and decisions.confusion_matrix.tolist(),
        "invalid_answers": decisions and decisions.extended_matrix[:, -1].tolist(),
        "slices": {
            name: {subset.value: _build_slice(subset, max_slice_pair_count) for subset in subsets}
            for name, subsets in slices.items()
        },
        **({} if rates is None else {"thresholds": _build_rates(rates)}),
        **({} if abstention is None else {"abstention": _build_abstention(abstention)}),
        "notes": _format_notes(diagnostics),
    }


def build_comparison_document(
    alignment: Alignment,
    differences: Differences,
    margin: float,
    slices: Sequence[SliceComparison],
    *,
    all_pairs: bool = False,
) -> Document:
    """Return the `differences` of `alignment`, its `slices` and the sample size for `margin`.

    Unless `all_pairs` is set, only the MAX_PAIR_COUNT worst pairs are listed.
    """
    class_names, (base_row_count, new_row_count) = alignment.class_names, alignment.row_counts
    max_pair_count = _get_max_pair_count(alignment.new.predictions, len(class_names), all_pairs)
    pair_mask = _select_pairs(len(class_names), differences.sort_keys, max_pair_count)
    fields = {name: differences[name].to_dict() for name in AUC_METRICS}
    document = _build_auc_trees(class_names, fields, pair_mask)
    for name, parent, entry in _iter_other_metrics(differences, document):
        parent[name] = entry
    diagnostics = (
        *diagnose_comparison(alignment, differences),
        *_diagnose_truncation(len(class_names), max_pair_count),
    )
    row_count = max(base_row_count, new_row_count)
    return {
        "verdict": differences.get_verdict(differences.headline_family),
        "decision_verdict": differences.get_verdict("decisions"),
        "classes": list(class_names),
        "level": differences.roc.level,
        "base_rows": base_row_count,
        "new_rows": new_row_count,
        "shared_rows": len(alignment.shared_rows),
        "corrected_labels": alignment.corrected_label_count,
        "base_runs": len(alignment.base.predictions.runs),
        "new_runs": len(alignment.new.predictions.runs),
        "overlap": alignment.overlap,
        "reweighted": alignment.original_fractions is not None,
        "detectable_change": to_json_floats(differences.compute_detectable_difference())[0],
        "rows_to_settle": differences.estimate_required_row_count(row_count, margin),
        **document,
        "slices": {
            name: {subset.value: _build_slice_comparison(subset, class_names) for subset in group}
            for name, group in groupby(slices, lambda subset: subset.column)
        },
        "notes": _format_notes(diagnostics),
    }


def build_gate_document(
    evidence: GateEvidence, outcomes: Sequence[RuleOutcome], *, all_pairs: bool = False
) -> Document:
    """Return the `outcomes` on `evidence`, followed by its comparison, with `all_pairs`."""
    alignment, status = evidence.alignment, get_gate_status(outcomes)
    rule_evidence = {outcome.rule: outcome.evidence for outcome in outcomes}
    rows = RowComparison(alignment)

    def list_names(regressions: Iterable[MetricRegressions]) -> list[str]:
        return [
            f"{format_metric_key(key, alignment.class_names)} {format_subset(item.subset)}".strip()
            for item in regressions
            for key in item.keys
        ]

    comparison = build_comparison_document(
        alignment,
        evidence.differences,
        evidence.config.margin,
        evidence.slices,
        all_pairs=all_pairs,
    )
    return {
        "passed": status == Status.PASS,
        "status": int(status),
        "reasons": format_reasons(evidence, outcomes),
        "fallen": list_names(evidence.regressions),
        "within_run_noise": list_names(evidence.within_seed_variance),
        "below_min_auc": rule_evidence["min_auc"]["aucs"],
        "lost_classes": alignment.removed_classes,
        "new_classes": {
            added.name: to_json_floats(added.auc)[0] for added in evidence.added_classes
        },
        "lost_rows": evidence.missing_rows.counts,
        "worst_rows": rows.get_row_names(rows.find_worst_rows(MAX_WORST_ROW_COUNT)),
        **comparison,
    }


def to_json_floats(values: Floats | float) -> list[float | None]:
    """Flatten `values` to floats, with None for NaN and infinity, which JSON cannot hold."""
    array = np.ravel(values)
    numbers: list[float | None] = array.tolist()
    for index in np.flatnonzero(~np.isfinite(array)).tolist():
        numbers[index] = None
    return numbers


def _build_estimates(estimates: Estimates, max_pair_count: int) -> Document:
    """Each metric other than an AUC is a number, and its interval is under "intervals"."""
    pair_mask = _select_pairs(len(estimates.class_names), estimates.sort_pairs, max_pair_count)
    fields = {name: to_auc_fields(estimates[name]) for name in AUC_AVERAGE_METRICS}
    fields["auc"] = estimates.get_auc_fields()
    document = _build_auc_trees(estimates.class_names, fields, pair_mask)
    for name, parent, entry in _iter_other_metrics(estimates, document):
        parent[name] = entry.pop("value")
        parent.setdefault("intervals", {})[name] = entry
    return document


def _build_slice(subset: Slice, max_pair_count: int) -> Document:
    key, untested = subset.summary_key, diagnose_untested_slice(subset)
    diagnostics = [*filter(None, [untested]), *diagnose_undefined_aucs(subset.predictions)]
    return {
        "rows": subset.predictions.targets.active_row_count,
        **_build_estimates(subset.estimates, max_pair_count),
        "tested": untested is None,
        "flagged": subset.is_flagged,
        "score_shift": _build_score_shift(subset),
        "difference": {
            "in": format_metric_key(key, subset.estimates.class_names),
            **_build_entry(subset.differences.get_entry(key)),
        },
        "notes": _format_notes(diagnostics),
    }


def _build_score_shift(subset: Slice) -> Document | None:
    if (shift := subset.score_shift) is None:
        return None
    median, other_median = to_json_floats(np.array([shift.median, shift.other_median]))
    class_name = subset.estimates.class_names[shift.class_index]
    return {"class": class_name, "median": median, "other_median": other_median}


def _build_slice_comparison(subset: SliceComparison, class_names: Sequence[str]) -> Document:
    return {
        "base_rows": subset.row_counts[0],
        "new_rows": subset.row_counts[1],
        "verdict": subset.verdict,
        "decision_verdict": subset.decision_verdict,
        "worst": subset.worst_key and format_metric_key(subset.worst_key, class_names),
        **{name: _build_entry(entry) for name, entry in subset.overall.items()},
    }


def _build_rates(rates: ThresholdRates) -> Document:
    fields = rates.rates.to_dict()
    counts = dict(zip(COUNT_NAMES, rates.counts, strict=True))
    entries = _iter_entries(
        {"threshold": rates.thresholds, "prevalence": rates.prevalences, **counts}
    )
    settings = ({"scale": rates.scale.name, **entry} for entry in entries)
    return {
        name: setting | dict(zip(RATE_NAMES, _iter_entries(fields, np.s_[:, index]), strict=True))
        for index, (name, setting) in enumerate(zip(rates.class_names, settings, strict=True))
    }


def _build_abstention(abstention: Abstention) -> Document:
    return {
        "min_confidence": to_json_floats(abstention.threshold)[0],
        "coverage": _build_entry(abstention.coverage),
        "accuracy": _build_entry(abstention.accuracy),
    }


def _build_auc_trees(
    class_names: Sequence[str], fields: Mapping[str, _Fields], pair_mask: Bools
) -> Document:
    """Return the "ovr" and "ovo" trees of `fields`, by metric, with the pairs in `pair_mask`."""
    trees: Document = {"ovr": {}, "ovo": {}}
    for name in AUC_AVERAGE_METRICS:
        tree_name, average_name = name.split("_")
        trees[tree_name][average_name] = next(_iter_entries(fields[name]))
    class_entries = _iter_entries(fields["auc"], np.diag_indices(len(class_names)))
    trees["ovr"]["classes"] = dict(zip(class_names, class_entries, strict=True))
    trees["ovo"]["pairs"] = {
        name: partial(_build_pairs, class_names, fields["auc"], index, pair_mask[index])
        for index, name in enumerate(class_names)
    }
    return trees


def _build_pairs(
    class_names: Sequence[str], fields: _Fields, positive_index: int, pair_mask: Bools
) -> Document:
    names = [class_names[index] for index in np.flatnonzero(pair_mask).tolist()]
    return dict(zip(names, _iter_entries(fields, (positive_index, pair_mask)), strict=True))


def _iter_other_metrics(
    records: Mapping[str, ArrayRecord], document: Document
) -> Iterator[tuple[str, Document, Document]]:
    """Yield (metric, parent in `document`, entry) for `records`, except AUCs and unused options."""
    parents = {"model": [document], "class": document["ovr"]["classes"].values()}
    for name, record in records.items():
        is_optional = METRICS[name].reads not in ("scores", "classes")
        is_undefined = all(np.isnan(values).all() for values in record.to_dict().values())
        if name not in AUC_METRICS and not (is_optional and is_undefined):
            entries = _iter_entries(record.to_dict())
            for parent, entry in zip(parents[METRICS[name].scope], entries, strict=True):
                yield name, parent, entry


def _build_entry(record: ArrayRecord) -> Document:
    """Return the fields of a scalar `record`."""
    return next(_iter_entries(record.to_dict()))


def _iter_entries(fields: _Fields, selection: Any = ()) -> Iterator[Document]:
    """Yield a dictionary of `fields` for each element at the NumPy index `selection`."""
    columns = [to_json_floats(values[selection]) for values in fields.values()]
    return (dict(zip(fields, row, strict=False)) for row in zip(*columns, strict=True))


def _get_max_pair_count(predictions: Predictions, class_count: int, all_pairs: bool) -> int:
    if predictions.is_multilabel:
        return 0
    return class_count**2 if all_pairs else MAX_PAIR_COUNT


def _select_pairs(class_count: int, sort_keys: Callable[[], MetricKeys], max_count: int) -> Bools:
    """Return a (K, K) mask of all pairs, or of the first `max_count` that `sort_keys` returns."""
    pair_mask = ~np.eye(class_count, dtype=bool)
    if pair_mask.sum() > max_count:
        keys = sort_keys()
        pair_mask[:] = False
        pair_mask[*keys.class_indices[keys.is_pair][:max_count].T] = True
    return pair_mask


def _format_notes(diagnostics: Iterable[Diagnostic]) -> list[str]:
    return [format_diagnostic(diagnostic) for diagnostic in diagnostics]


def _diagnose_truncation(
    class_count: int, max_count: int, *, in_slices: bool = False
) -> Iterator[Diagnostic]:
    if (pair_count := class_count * (class_count - 1)) > max_count > 0:
        yield create_note(
            "truncated_pairs", max_count=max_count, pair_count=pair_count, in_slices=in_slices
        )


def _diagnose_nulls(predictions: Predictions, estimates: Estimates) -> Iterator[Diagnostic]:
    """Yield the reason for each null other than an AUC or its interval."""
    sample, statistics = get_sample(predictions), estimates.curve_statistics
    if "scores" in sample.inputs and sample.probabilities is None:
        yield create_note("undefined_probability_metrics")
    has_decisions = sample.decisions or "predicted_labels" in sample.inputs
    if has_decisions and not sample.predicted_weights.all():
        yield create_note("undefined_precision")
    if statistics:
        is_defined = ~np.isnan(statistics["sensitivity"])
        thresholds = [statistics[name][is_defined] for name in ("threshold", "youden_threshold")]
        if np.isnan(thresholds[0]).any():
            yield create_note("undefined_threshold")
        if np.isinf(np.concatenate(thresholds)).any():
            yield create_note("infinite_threshold")
