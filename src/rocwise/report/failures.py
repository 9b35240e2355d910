"""The values that fail the gate, as its page labels and draws them."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from rocwise.evaluation.comparison import Differences
from rocwise.evaluation.gate import GateEvidence, MetricRegressions, RuleOutcome, Status
from rocwise.report.comparison_summary import get_entry_verdicts
from rocwise.report.gate_summary import format_subset, sort_regressions
from rocwise.stats.estimates import MetricKeys


class Failure(NamedTuple):
    """The `keys` that fail the gate on one set of rows, worst first."""

    keys: MetricKeys
    qualifier: str = ""  # the rows or the rule, unless it is a regression on all rows
    subset: MetricRegressions | None = None  # with its rows and tests, unless on all rows

    @property
    def verdict(self) -> str:
        return f"fails {self.qualifier}".rstrip()


class VerdictLabels:
    """Labels each difference. A failure of the gate takes precedence over the test on all rows."""

    def __init__(self, differences: Differences, failures: Sequence[Failure] | None = None) -> None:
        """Label `differences`. `failures` is None for a comparison, which has no gate."""
        self._differences, self._is_gated = differences, failures is not None
        self._verdicts = [failure.verdict for failure in failures or ()]
        self._indices = {name: np.full(differences[name].shape, -1.0) for name in differences}
        for failure_index, failure in reversed([*enumerate(failures or ())]):
            for name, indices in self._indices.items():
                if keys := failure.keys[failure.keys.is_metric(name)]:
                    indices[*keys.class_indices.T[: indices.ndim]] = failure_index

    def get_verdicts(self, keys: MetricKeys) -> list[str]:
        """Return the label of each of `keys`."""
        verdicts = get_entry_verdicts(self._differences, keys)
        if self._is_gated:
            verdicts = ["worse, but passes" if text == "worse" else text for text in verdicts]
        return [
            verdict if index < 0 else self._verdicts[int(index)]
            for verdict, index in zip(verdicts, keys.take_values(self._indices), strict=True)
        ]

    def list_failing_pairs(self) -> list[tuple[int, int]]:
        """Return the cells of the AUC matrix that fail on any rows."""
        return [(row, column) for row, column in np.argwhere(self._indices["auc"] >= 0).tolist()]


def list_failures(evidence: GateEvidence, outcomes: Sequence[RuleOutcome]) -> list[Failure]:
    """Return what the `outcomes` on `evidence` fail: on all rows, then the worst subsets."""
    failures = [
        Failure(item.keys, format_subset(item.subset), item if item.subset else None)
        for item in sort_regressions(evidence.regressions)
    ]
    return [*failures, *_iter_limit_failures(evidence.differences, outcomes)]


def _iter_limit_failures(
    differences: Differences, outcomes: Sequence[RuleOutcome]
) -> Iterator[Failure]:
    """Yield the compared values that violate check.min_auc or check.require."""
    for outcome in outcomes:
        if outcome.status != Status.FAIL:
            continue
        if outcome.rule == "min_auc":
            indices = [differences.class_names.index(name) for name in outcome.evidence["aucs"]]
            keys = differences.list_keys(["auc"])
            keys = keys[np.array(indices) * (len(differences.class_names) + 1)]
        elif outcome.rule == "requirement":
            keys = differences.list_keys(["ovr_macro"])
        else:
            continue
        keys = keys[~np.isnan(differences.take_entries(keys).diff)]
        yield Failure(keys, outcome.parameter or "")
