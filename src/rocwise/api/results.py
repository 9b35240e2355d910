"""The result classes, which the Python functions return and the command prints.

Each measures a metric when it is first needed. What it shows never depends on earlier calls.
"""

import math
import re
import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple, overload

import numpy as np
lazy from matplotlib.axes import Axes
lazy from matplotlib.figure import Figure
lazy from pandas import DataFrame, Series, concat

from rocwise.api import frames
from rocwise.core.arrays import Bools, Floats
from rocwise.core.config import GateConfig, RocConfig
from rocwise.core.diagnostics import create_note
from rocwise.core.errors import InputError
from rocwise.core.predictions import Predictions
from rocwise.evaluation.abstention import Abstention, compute_risk_coverage, find_min_confidence
from rocwise.evaluation.alignment import Alignment, align_predictions
from rocwise.evaluation.comparison import (
    Differences,
    Verdict,
    compare_models,
    extend_differences,
    find_changed_parameters,
)
from rocwise.evaluation.estimation import (
    Estimates,
    estimate_metrics,
    extend_estimates,
    find_class_index,
    format_metric_key,
    get_sample,
    measure_values,
)
from rocwise.evaluation.gate import GateEvidence, Status, apply_rules, get_gate_status
from rocwise.evaluation.row_scores import rank_rows
from rocwise.evaluation.score_scale import to_input_thresholds
from rocwise.evaluation.slices import Slice, SliceComparison, compare_slices, evaluate_slices
from rocwise.evaluation.thresholds import (
    COUNT_NAMES,
    ThresholdRates,
    compute_fingerprint,
    correct_level,
    find_thresholds,
    get_score_scale,
    measure_threshold_rates,
    parse_constraint,
)
from rocwise.io.output import validate_report_path, write_text
from rocwise.metrics.curves import compute_curve, compute_roc_band, select_curve_rows
from rocwise.metrics.registry import (
    ALL_METRICS,
    AUC_METRICS,
    CURVE_METRICS,
    METRICS,
    VERDICT_METRICS,
    find_applicable_metrics,
    find_metrics,
)
from rocwise.metrics.thresholds import RATE_NAMES
from rocwise.report.formatting import shorten_labels
from rocwise.report.gate_summary import format_reasons, summarize_gate
from rocwise.report.messages import format_diagnostic
from rocwise.report.tables import Summary
from rocwise.stats.estimates import MetricKey
lazy from rocwise.report import html, json, text
lazy from rocwise.report.charts import TrendPoint
lazy from rocwise.report.comparison_summary import create_slice_tables, summarize_comparison
lazy from rocwise.report.evaluation_summary import summarize_evaluation
lazy from rocwise.report.failures import list_failures
lazy from rocwise.report.plots import plot_pair

MAX_METRIC_NAME_LENGTH = 100


class Result(ABC):
    """A result that prints, and displays in a notebook, as the command prints it."""

    @abstractmethod
    def summarize(self) -> Summary:
        """Return the findings, as sentences and small tables."""

    @abstractmethod
    def build_document(self, *, all_pairs: bool = False) -> json.Document:
        """Return the JSON document. Without `all_pairs`, the number of pairs is limited."""

    @abstractmethod
    def render_page(self) -> str:
        """Return the HTML page."""

    def to_dict(self) -> dict[str, Any]:
        """Return what the command prints with `--json --all-pairs`."""
        return json.resolve_document(self.build_document(all_pairs=True))

    def report(self, path: str | PathLike[str]) -> None:
        """Write the HTML page to `path`."""
        write_text(validate_report_path(Path(path)), self.render_page())

    def __repr__(self) -> str:
        summary = self.summarize()
        sentences = [*summary.sentences, *map(format_diagnostic, summary.diagnostics)]
        return text.render_text(replace(summary, sentences=sentences))

    def _repr_markdown_(self) -> str:
        return text.render_markdown(type(self).__name__, self.summarize())


type MetricSeries = Series[float]  # an alias is evaluated lazily, so pandas is not imported


class AppliedMetric(NamedTuple):
    """A metric's value for each class and each ordered pair, indexed like the frames."""

    ovr: MetricSeries
    ovo: MetricSeries


class Evaluation(Result):
    """One model's results, each measured on first use.

    Classes are named by their text: the label 3 is the class "3".
    """

    def __init__(self, predictions: Predictions, roc: RocConfig, *, auc_only: bool = False) -> None:
        """Store `predictions` and `roc`. With `auc_only`, the frames hold only AUCs."""
        if auc_only and not predictions.has_scores:
            raise InputError("`auc_only` needs scores, but there are only predicted classes.")
        self.predictions, self.roc, self._auc_only = predictions, roc, auc_only
        self._estimates = Estimates(records={}, class_names=predictions.class_names, roc=roc)
        self._values: dict[str, Floats] = {}  # also of metrics that have no intervals yet
        self._slices: dict[bool, dict[str, list[Slice]]] = {}

    @property
    def classes(self) -> list[str]:
        return list(self.predictions.class_names)

    @property
    def level(self) -> float:
        return self.roc.level

    @property
    def table(self) -> DataFrame:
        """Every estimate: metric, positive, negative, value, se, low and high."""
        self._rank_columns()
        return frames.build_metric_frame(self.measure_estimates(self._metrics))

    @property
    def ovr(self) -> DataFrame:
        """A row for each class against the rest."""
        frame = frames.build_class_frame(self.classes, self._rank_columns().get_auc_fields())
        metrics = [name for name in find_metrics(scope="class") if name in self._metrics]
        values = self._measure_values(metrics)
        return frame.assign(**{name: values[name].copy() for name in metrics})

    @property
    def ovo(self) -> DataFrame:
        """A row for each ordered pair, indexed by (positive, negative)."""
        return frames.build_pair_frame(self.classes, self._rank_columns().get_auc_fields())

    @property
    def averages(self) -> DataFrame:
        """A row for each average of the AUCs."""
        frame = frames.build_average_frame(self._rank_columns())
        return frame.rename(columns={"value": "auc"})

    @property
    def slices(self) -> DataFrame:
        """`table` for each column and slice of `by`, with its difference from the other slices."""
        if not self.predictions.slice_columns:
            raise InputError("There are no slices. Give `by` the columns to slice by.")
        tables, estimates = {}, self.measure_estimates(AUC_METRICS)
        for column, slices in evaluate_slices(self.predictions, estimates, self._metrics).items():
            for subset in slices:
                selected = subset.estimates.select_metrics(self._metrics)
                entries = subset.differences.take_entries(selected.list_keys(selected))
                tables[column, subset.value] = frames.build_metric_frame(selected).assign(
                    diff=entries.diff,
                    diff_se=entries.se,
                    diff_low=entries.low,
                    diff_high=entries.high,
                    p=entries.p,
                    flagged=subset.is_flagged,
                )
        return concat(tables, names=["column", "slice"]).droplevel(2).reset_index()

    def metrics(self) -> dict[str, float]:
        """Return the defined values, except the pairs', with names that suit MLflow and DVCLive.

        It computes no intervals, so it is faster than `table`.
        """
        safe_names = [re.sub(r"[^\w-]", "_", name) for name in self.classes]
        labels = shorten_labels(safe_names, MAX_METRIC_NAME_LENGTH)
        labels = [label.replace("…", "_").replace(" #", " ") for label in labels]
        values: dict[str, float] = {}
        for metric, value in self._measure_values(self._metrics).items():
            if (scope := METRICS[metric].scope) == "model":
                values[metric] = float(value)
                continue
            by_class = value.diagonal() if scope == "pair" else value
            values |= zip((f"{metric}/{label}" for label in labels), by_class.tolist(), strict=True)
        return {name: value for name, value in values.items() if not math.isnan(value)}

    def rows(self) -> DataFrame:
        """Return every row, most misranked first: id, label, predicted, and `misranked`."""
        frame: DataFrame = rank_rows(self.predictions).to_pandas()
        return frame

    @overload
    def thresholds(self, *, accuracy: float) -> float: ...

    @overload
    def thresholds(
        self,
        *,
        sensitivity: float | None = None,
        specificity: float | None = None,
        precision: float | None = None,
    ) -> Series[float]: ...

    def thresholds(
        self,
        *,
        sensitivity: float | None = None,
        specificity: float | None = None,
        precision: float | None = None,
        accuracy: float | None = None,
    ) -> Series[float] | float:
        """Find each class's threshold that meets one target on new rows, with confidence `level`.

        Args:
            sensitivity: The minimum fraction of the class's rows to find.
            specificity: The minimum fraction of the other rows to reject.
            precision: The minimum fraction of the flagged rows that belong to the class.
            accuracy: The minimum accuracy of the rows whose confidence reaches one threshold.

        Returns:
            The thresholds by class, or for `accuracy` the confidence below which to abstain. One is
            NaN if the rows cannot guarantee the target.
        """
        constraint = parse_constraint(
            self.level,
            sensitivity=sensitivity,
            specificity=specificity,
            precision=precision,
            accuracy=accuracy,
        )
        if accuracy is not None:
            return find_min_confidence(self.predictions, constraint)
        values = find_thresholds(self.predictions, constraint)
        series: Series[float] = Series(values, name="threshold").rename_axis("class")
        series.attrs["scale"] = get_score_scale(self.predictions).name
        series.attrs["chosen_on"] = compute_fingerprint(self.predictions)
        return series

    def at(
        self,
        thresholds: Mapping[Any, float] | Series[float],
        prevalence: float | Mapping[Any, float] | Series[float] | None = None,
    ) -> DataFrame:
        """Estimate each class's sensitivity, specificity, ppv and npv, in the layout of `table`.

        The columns tp, fp, fn and tn have the class's counts, or sums of weights.

        Args:
            thresholds: By class, on the scale of `thresholds`: a single score's own units, or
                else the scores after any softmax. A row is positive if its score reaches one.
            prevalence: For ppv and npv: one fraction for every class, or one for each of some.
        """
        if not hasattr(thresholds, "keys"):
            raise InputError('thresholds must name their classes, as in {"cat": 0.4}.')
        stated: Any = prevalence
        result = measure_threshold_rates(
            self.predictions,
            dict(thresholds),
            self.level,
            dict(stated) if hasattr(stated, "keys") else stated,
            getattr(thresholds, "attrs", {}).get("chosen_on", ""),
        )
        if result.is_in_sample:
            warnings.warn(format_diagnostic(create_note("in_sample_thresholds")), stacklevel=2)
        key_columns = {
            "metric": np.repeat(RATE_NAMES, len(result.class_names)),
            "positive": result.class_names * len(RATE_NAMES),
            "negative": None,
        }
        fields = {name: values.flatten() for name, values in result.rates.to_dict().items()}
        counts = dict(zip(COUNT_NAMES, np.tile(result.counts, len(RATE_NAMES)), strict=True))
        return DataFrame(key_columns | fields | counts)

    def curve(self, positive: object, negative: object = None) -> DataFrame:
        """Return the exact curve of the class `positive`, with a row for each distinct score.

        It is against the class `negative`, or by default against the rest.
        """
        pair = self._find_pair(positive, negative)
        is_positive, scores, weights = self._select_binary_rows(*pair)
        curve = compute_curve(scores, is_positive, weights)
        thresholds = to_input_thresholds(self.predictions, pair[0], curve.threshold)
        return DataFrame(curve._replace(threshold=thresholds)._asdict(), copy=False)

    def compute_roc_band(self, positive: object, negative: object = None) -> DataFrame:
        """Return the `curve` of `positive` against `negative`: fpr, tpr, low and high.

        The whole true curve is between low and high, with confidence `level`.
        """
        pair, frame = self._find_pair(positive, negative), self.curve(positive, negative)
        scores = self.predictions.scores.read_column(pair[0])
        level = correct_level(self.predictions, self.level)
        band = compute_roc_band(scores, self.predictions.targets, *pair, level)
        fpr, tpr = frame["fpr"].to_numpy(), frame["tpr"].to_numpy()
        low, high = band.compute_bounds(fpr, tpr, fpr)
        return DataFrame({"fpr": fpr, "tpr": tpr, "low": np.minimum(low, tpr), "high": high})

    def compute_risk_coverage(self) -> DataFrame:
        """Return a row for each distinct confidence: threshold, coverage, accuracy, low and high.

        Coverage is the fraction of rows whose confidence reaches the threshold. The accuracy and
        its interval are of those rows.
        """
        curve = compute_risk_coverage(self.predictions)
        accuracy = curve.estimate_accuracy(correct_level(self.predictions, self.level))
        frame = DataFrame(curve._asdict()).drop(columns="effective_counts")
        return frame.assign(low=accuracy.low, high=accuracy.high)

    def plot(
        self,
        positive: object,
        negative: object = None,
        ax: Axes | None = None,
        label: str | None = None,
    ) -> Figure:
        """Plot the two score histograms above their ROC curve and its confidence band.

        Args:
            positive: The class whose scores are used.
            negative: The other class. By default, the rest.
            ax: Existing axes, on which only the curve is drawn.
            label: The curve's entry in the legend of `ax`.
        """
        pair = self._find_pair(positive, negative)
        return plot_pair(self.predictions, self._rank_columns(), *pair, ax, label)

    def apply(self, metric: Callable[..., float]) -> AppliedMetric:
        """Compute `metric(y_true, y_score)` for each class and pair, with y_true as 0 and 1.

        With weights, `metric` also gets `sample_weight`, as scikit-learn's metrics expect.
        """
        self.predictions.require_scores()
        aucs = self.measure_estimates(["auc"])["auc"].value
        values = np.full(aucs.shape, np.nan)
        for positive, negative in np.argwhere(~np.isnan(aucs)).tolist():
            is_positive, scores, weights = self._select_binary_rows(positive, negative)
            options = {} if weights is None else {"sample_weight": weights}
            values[positive, negative] = metric(is_positive.astype(int), scores, **options)
        name = getattr(metric, "__name__", "metric")
        return AppliedMetric(
            frames.build_class_frame(self.classes, {name: values})[name],
            frames.build_pair_frame(self.classes, {name: values})[name],
        )

    def measure_estimates(
        self, metrics: Collection[str], include_curve_statistics: bool = False
    ) -> Estimates:
        """Return exactly `metrics`, measuring those that are not cached.

        `include_curve_statistics` adds the areas and operating points of every curve.
        """
        cached = self._estimates
        if include_curve_statistics and not cached.curve_statistics:
            names = {"auc", *(name for name in metrics if name not in cached)}
            added = estimate_metrics(
                self.predictions, self.roc, names, include_curve_statistics=True
            )
            cached = cached.merge(added)
        self._estimates = extend_estimates(self.predictions, cached, metrics)
        statistics = self._estimates.curve_statistics if include_curve_statistics else {}
        return replace(self._estimates.select_metrics(metrics), curve_statistics=statistics)

    def summarize(
        self,
        rates: ThresholdRates | None = None,
        abstention: Abstention | None = None,
        *,
        include_sensitivity: bool = False,
    ) -> Summary:
        """Return the findings, with any `rates` or `abstention` at fixed thresholds.

        `include_sensitivity` adds each class's sensitivity at the specificity of `roc`.
        """
        metrics = [*AUC_METRICS]
        metrics += [] if self._auc_only else [*VERDICT_METRICS, "macro_ap", "calibration_error"]
        metrics += ["sensitivity"] * include_sensitivity
        has_rule = self.predictions.positive_index is not None and not self._auc_only
        estimates = self.measure_estimates(metrics, has_rule)
        if estimates.is_miscalibrated:
            estimates = self.measure_estimates([*metrics, "calibration_slope"], has_rule)
        slices = self._slices.get(True) or self._evaluate_slices(estimates)
        return summarize_evaluation(
            self.predictions,
            estimates,
            slices,
            rates=rates,
            abstention=abstention,
            include_sensitivity=include_sensitivity,
        )

    def build_document(
        self,
        rates: ThresholdRates | None = None,
        abstention: Abstention | None = None,
        *,
        all_pairs: bool = False,
    ) -> json.Document:
        """Return the JSON document, with any `rates` or `abstention`.

        `all_pairs` lifts the limit on pairs.
        """
        estimates = self.measure_estimates(ALL_METRICS, not self._auc_only)
        slices = self._evaluate_slices(estimates)
        return json.build_evaluation_document(
            self.predictions, estimates, slices, rates, abstention, all_pairs=all_pairs
        )

    def render_page(
        self, rates: ThresholdRates | None = None, abstention: Abstention | None = None
    ) -> str:
        """Return the HTML page, with any `rates` or `abstention` at fixed thresholds."""
        estimates = self.measure_estimates(ALL_METRICS, include_curve_statistics=True)
        slices = self._evaluate_slices(estimates)
        return html.render_evaluation_page(
            self.predictions, estimates, slices, rates=rates, abstention=abstention
        )

    @cached_property
    def _metrics(self) -> Sequence[str]:
        """The metrics of the frames."""
        sample = get_sample(self.predictions)
        return AUC_METRICS if self._auc_only else find_applicable_metrics(sample)

    def _rank_columns(self) -> Estimates:
        """Measure all that one ranking of each column gives, so that the frames share it."""
        metrics = AUC_METRICS if self._auc_only else (*AUC_METRICS, *CURVE_METRICS)
        return self.measure_estimates(metrics, not self._auc_only)

    def _measure_values(self, metrics: Collection[str]) -> dict[str, Floats]:
        """Return the values of `metrics`, without the cost of their intervals."""
        self._values |= self._estimates.get_field("value")
        if names := [name for name in metrics if name not in self._values]:
            self._values |= measure_values(self.predictions, self.roc, names)
        return {name: self._values[name] for name in metrics}

    def _evaluate_slices(self, estimates: Estimates) -> dict[str, list[Slice]]:
        has_statistics = bool(estimates.curve_statistics)
        if has_statistics not in self._slices:
            self._slices[has_statistics] = evaluate_slices(self.predictions, estimates)
        return self._slices[has_statistics]

    def _find_pair(self, positive: object, negative: object) -> tuple[int, int]:
        """Return the class indices of a defined curve. For the rest, the two are equal."""
        self.predictions.require_scores()
        pair = (
            find_class_index(self.predictions, positive),
            find_class_index(self.predictions, positive if negative is None else negative),
        )
        if negative is not None and pair[0] == pair[1]:
            raise InputError("A class has no curve against itself. Omit `negative` for the rest.")
        if negative is not None and self.predictions.is_multilabel:
            raise InputError("Multilabel data have no pairs. Omit `negative` for a label's curve.")
        if not self.predictions.targets.is_scorable[list(pair)].all():
            name = format_metric_key(MetricKey("auc", pair), self.classes)
            raise InputError(f"{name} is undefined: one of the classes has no rows.")
        return pair

    def _select_binary_rows(
        self, positive: int, negative: int
    ) -> tuple[Bools, Floats, Floats | None]:
        """Return whether each row of one curve is positive, its score and its weight."""
        targets = self.predictions.targets.to_multiclass(positive)
        rows = select_curve_rows(targets, positive, negative)
        scores = self.predictions.scores.read_column(positive)[rows]
        return targets.class_indices[rows] == positive, scores, targets.get_weights(rows)


class Comparison(Result):
    """How a new model differs from a base. `diff` is new minus base."""

    def __init__(
        self,
        base: Predictions,
        new: Predictions,
        roc: RocConfig,
        *,
        metrics: Collection[str] = AUC_METRICS,
        margin: float = GateConfig().margin,
        by: Sequence[str] = (),
        comparison_count: int = 1,
    ) -> None:
        """Align two sets of predictions, and test them.

        Args:
            base: The predictions of the reference model.
            new: Those of the model to compare with it.
            roc: The level of the tests, and the limit of the partial AUC.
            metrics: Those to test now. Any other is tested when it is needed.
            margin: The macro AUC difference for which the required row count is given.
            by: The columns whose slices are compared too.
            comparison_count: How many such comparisons the correction must cover.
        """
        self.alignment = align_predictions(base, new).reweight_to_base()
        self._margin, self._by = margin, by
        self._differences = compare_models(
            self.alignment, roc, metrics, comparison_count=comparison_count
        )

    @property
    def classes(self) -> list[str]:
        return list(self.alignment.class_names)

    @property
    def shared_rows(self) -> int:
        """The number of rows that both models scored."""
        return len(self.alignment.shared_rows)

    @property
    def verdict(self) -> Verdict:
        """The verdict on the AUCs or, without scores, `decision_verdict`."""
        if not self.alignment.has_scores:
            return self.decision_verdict
        return self.measure_differences(AUC_METRICS).get_verdict("ranking")

    @property
    def decision_verdict(self) -> Verdict:
        """The verdict on accuracy, the losses, and each class's recall, precision and F1."""
        return self.measure_differences(VERDICT_METRICS).get_verdict("decisions")

    @property
    def table(self) -> DataFrame:
        """Every difference: metric, positive, negative, base, new, diff, its interval and test."""
        samples = self.alignment.base.samples[0], self.alignment.new.samples[0]
        return frames.build_metric_frame(
            self.measure_differences(find_applicable_metrics(*samples))
        )

    @property
    def ovr(self) -> DataFrame:
        """The AUC of each class against the rest."""
        return frames.build_class_frame(self.classes, self._differences["auc"].to_dict())

    @property
    def ovo(self) -> DataFrame:
        """The AUC of each ordered pair, indexed by (positive, negative)."""
        return frames.build_pair_frame(self.classes, self._differences["auc"].to_dict())

    @property
    def averages(self) -> DataFrame:
        """A row for each average of the AUCs."""
        return frames.build_average_frame(self._differences)

    @property
    def changed_parameters(self) -> dict[str, tuple[str, str]]:
        """The parameters that differ, if both models recorded theirs."""
        return _find_changed_parameters(self.alignment)

    def measure_differences(self, metrics: Collection[str]) -> Differences:
        """Return exactly `metrics`, testing those that are not cached. Give whole families."""
        self._differences = extend_differences(self.alignment, self._differences, metrics)
        return self._differences.select_metrics(metrics)

    def summarize(self) -> Summary:
        differences, parameters = self.measure_differences(VERDICT_METRICS), self.changed_parameters
        return summarize_comparison(
            self.alignment, differences, parameters, self._margin, self._slices
        )

    def build_document(self, *, all_pairs: bool = False) -> json.Document:
        differences = self.measure_differences(ALL_METRICS)
        document = json.build_comparison_document(
            self.alignment, differences, self._margin, self._slices, all_pairs=all_pairs
        )
        return document | {"parameters": self.changed_parameters}

    def render_page(self) -> str:
        differences = self.measure_differences(ALL_METRICS)
        return html.render_comparison_page(self.alignment, differences, self.summarize())

    @cached_property
    def _slices(self) -> list[SliceComparison]:
        slices = compare_slices(self.alignment, self._by, self._differences.roc, VERDICT_METRICS)
        return [summary for summary, _, _ in slices]


class CheckResult(Result):
    """The gate's verdict. It is true only if the new model passed.

    Attributes:
        passed: Whether the new model may replace the baseline.
        status: That of `rocwise check`: 0 for a pass, 1 for a failure, 2 if it is inconclusive.
        reasons: A sentence for each rule that prevented a pass.
    """

    def __init__(self, evidence: GateEvidence) -> None:
        """Apply the gate's rules to `evidence`."""
        self.evidence, self.outcomes = evidence, apply_rules(evidence)
        self.status = int(get_gate_status(self.outcomes))
        self.passed = self.status == Status.PASS
        self.reasons = format_reasons(evidence, self.outcomes)

    def __bool__(self) -> bool:
        return self.passed

    @property
    def changed_parameters(self) -> dict[str, tuple[str, str]]:
        """The parameters that differ, if both models recorded theirs."""
        return _find_changed_parameters(self.evidence.alignment)

    def summarize(self) -> Summary:
        return summarize_gate(self.evidence, self.outcomes, self.changed_parameters)

    def build_document(self, *, all_pairs: bool = False) -> json.Document:
        evidence = replace(self.evidence, differences=self._all_differences)
        document = json.build_gate_document(evidence, self.outcomes, all_pairs=all_pairs)
        return document | {"parameters": self.changed_parameters}

    def render_page(self, summary: Summary | None = None, trend: Sequence[TrendPoint] = ()) -> str:
        """Return the HTML page. It opens with `summary`, by default the gate's, and any `trend`."""
        summary, alignment = summary or self.summarize(), self.evidence.alignment
        if self.passed:  # the terminal omits these, to keep a pass short
            slice_tables = create_slice_tables(self.evidence.slices, alignment.class_names)
            summary = replace(summary, tables=[*slice_tables, *summary.tables])
        return html.render_comparison_page(
            alignment,
            self._all_differences,
            summary,
            failures=list_failures(self.evidence, self.outcomes),
            trend=trend,
        )

    @cached_property
    def _all_differences(self) -> Differences:
        return extend_differences(self.evidence.alignment, self.evidence.differences, ALL_METRICS)


def _find_changed_parameters(alignment: Alignment) -> dict[str, tuple[str, str]]:
    base, new = (m.predictions.provenance.parameters for m in (alignment.base, alignment.new))
    return find_changed_parameters(base, new) if base and new else {}
