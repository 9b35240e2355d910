"""The result of `rocwise rank` and `rocwise.rank_models`."""

from collections.abc import Mapping
from typing import Any

lazy from pandas import DataFrame

from rocwise.api.results import Result
from rocwise.core.arrays import Floats
from rocwise.core.config import RocConfig
from rocwise.core.predictions import Predictions
from rocwise.evaluation.model_ranking import measure_ranking
from rocwise.report.messages import format_diagnostic
from rocwise.report.tables import Summary
lazy from rocwise.report import html, json
lazy from rocwise.report.ranking_summary import summarize_ranking


class Ranking(Result):
    """Models in the order of one metric, best first.

    Attributes:
        metric: The name of the metric.
        best: The name of the model with the best value.
        tied: The models that may truly be the best, starting with `best`.
        corrected_value: The value of `best`, less the optimism of having been selected.
    """

    def __init__(
        self, models: Mapping[str, Predictions], roc: RocConfig, metric: str | None = None
    ) -> None:
        """Rank the named `models` by `metric`, at the level in `roc`."""
        self._ranking = ranking = measure_ranking(models, roc, metric)
        self.metric, self.best = ranking.metric.name, ranking.names[0]
        self.tied, self.corrected_value = ranking.tied_names, ranking.corrected_value

    @property
    def table(self) -> DataFrame:
        """A row for each model: its value, its difference from the best, and `tied_with_best`."""
        names, is_tied = [*self._ranking.names], self._ranking.is_tied
        return DataFrame({"model": names, **self._get_numbers(), "tied_with_best": is_tied})

    def summarize(self) -> Summary:
        return summarize_ranking(self._ranking)

    def build_document(self, *, all_pairs: bool = False) -> json.Document:
        ranking = self._ranking
        columns: dict[str, Any] = {
            "model": ranking.names,
            **{name: json.to_json_floats(values) for name, values in self._get_numbers().items()},
            "tied_with_best": ranking.is_tied.tolist(),
            "rows": [model.targets.active_row_count for model in ranking.models],
            "runs": [len(model.predictions.runs) for model in ranking.models],
            "parameters": ranking.varied_parameters,
        }
        rows = zip(*columns.values(), strict=True)
        return {
            "metric": self.metric,
            "level": ranking.level,
            "best": self.best,
            "tied": self.tied,
            "corrected_value": json.to_json_floats(self.corrected_value)[0],
            "models": [dict(zip(columns, row, strict=True)) for row in rows],
            "notes": [*map(format_diagnostic, ranking.diagnostics)],
        }

    def render_page(self) -> str:
        return html.render_ranking_page(self._ranking)

    def _get_numbers(self) -> dict[str, Floats]:
        estimates, differences = self._ranking.estimates, self._ranking.differences
        return estimates.to_dict() | {
            "diff": differences.diff,
            "diff_low": differences.low,
            "diff_high": differences.high,
            "p_adjusted": differences.p_adjusted,
        }
