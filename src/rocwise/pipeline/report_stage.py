"""The outputs of the report stage: a summary on the terminal, the page, Markdown and figures."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path

import msgspec

from rocwise.core import paths
from rocwise.core.config import Config
from rocwise.core.errors import format_names
from rocwise.core.executors import Executor, limit_blas_threads
from rocwise.core.predictions import Predictions
from rocwise.evaluation.estimation import Estimates, get_sample
from rocwise.evaluation.slices import evaluate_slices
from rocwise.io.output import replace_atomically, write_text
from rocwise.io.storage import read_origin
from rocwise.pipeline.renderer import Drawing, Renderer
from rocwise.pipeline.roc_stages import load_stage_results
from rocwise.report.charts import create_evaluation_galleries
from rocwise.report.evaluation_summary import summarize_evaluation
from rocwise.report.heatmaps import create_auc_heatmap, create_confusion_heatmap
from rocwise.report.html import DROP_HINT, DROP_TITLE, render_evaluation_page
from rocwise.report.marks import MAX_PANEL_LABEL_LENGTH
from rocwise.report.pair_details import (
    MAX_PAIR_PANEL_COUNT,
    EvaluationDetails,
    compute_evaluation_details,
)
from rocwise.report.scatter import create_scatter_panel
from rocwise.report.text import escape_markdown, format_code_block, print_summary, render_markdown
from rocwise.training.feature_findings import FeatureFindings, FeatureMap
lazy from rocwise.training.importance import inspect_features

TERMINAL_ROW_COUNT = 5  # of classes, and of pairs


def write_report(config: Config, cluster: Executor | None, renderer: Renderer) -> None:
    """Write the report under `config`, computed on `cluster`, with figures from `renderer`."""
    # A model left over from another pipeline did not make these predictions.
    is_trained = read_origin(paths.PREDICTIONS) == "trained" and paths.MODEL.exists()
    with limit_blas_threads():
        predictions, estimates = load_stage_results(config.roc, cluster)
        details = (
            compute_evaluation_details(predictions, estimates) if predictions.has_scores else None
        )
        drawings = _create_drawings(predictions, estimates, details)
        images = [*map(renderer.submit_drawing, drawings.values())]
        features, feature_map = _inspect_features(estimates, config) if is_trained else (None, None)
        if feature_map:
            drawings["rows.png"] = create_scatter_panel(estimates, feature_map)
            images.append(renderer.submit_drawing(drawings["rows.png"]))
        slices = evaluate_slices(predictions, estimates)
        page = render_evaluation_page(
            predictions,
            estimates,
            slices,
            features=features,
            feature_map=feature_map,
            parameters=dict(_iter_parameters(config, is_trained)),
            details=details,
        )
        summarize = partial(summarize_evaluation, predictions, estimates, slices, features)
        summary = summarize()
        brief = summarize(max_class_count=TERMINAL_ROW_COUNT, max_pair_count=TERMINAL_ROW_COUNT)

    with replace_atomically(paths.FIGURES) as directory:  # so that no earlier figure remains
        directory.mkdir()
        for name, image in zip(drawings, images, strict=True):
            (directory / name).write_bytes(image.result())
    write_text(paths.PAGE, page)
    appendix = _iter_appendix(features, drawings)
    write_text(paths.SUMMARY, render_markdown("ROC report", summary, appendix))
    print_summary(replace(brief, tables=brief.tables[:2]))
    print(f"\nThe full report is in {paths.PAGE}.")


def _inspect_features(estimates: Estimates, config: Config) -> tuple[FeatureFindings, FeatureMap]:
    names, hardest_keys = estimates.class_names, estimates.sort_pairs()[:MAX_PAIR_PANEL_COUNT]
    pairs = [
        (names[positive], names[negative]) for positive, negative in hardest_keys.class_indices
    ]
    return inspect_features(paths.DATASET, paths.LABELS, paths.MODEL, pairs, config)


def _iter_parameters(config: Config, is_trained: bool) -> Iterator[tuple[str, str]]:
    """Yield the parameters that determined the results, except those that are empty."""
    training_sections = ("split", "train", "predict") if is_trained else ()
    for section in ("data", *training_sections, "roc", "report"):
        fields = msgspec.structs.asdict(getattr(config, section))
        values = {f"{section}.{name}": value for name, value in fields.items()}
        for key, value in paths.shorten_parameter_paths(values).items():
            if value not in (None, [], {}) or key == "train.C":
                yield key, value if isinstance(value, str) else msgspec.json.encode(value).decode()


def _create_drawings(
    predictions: Predictions, estimates: Estimates, details: EvaluationDetails | None
) -> dict[str, Drawing]:
    """Return the figures by file name. The names hold none of the user's text."""
    if details is None:  # there are predicted classes, but no scores
        decisions = get_sample(predictions).decisions
        assert decisions is not None
        return {"confusion.png": create_confusion_heatmap(predictions, decisions.confusion_matrix)}
    classes, pairs = create_evaluation_galleries(
        predictions, estimates, details, MAX_PANEL_LABEL_LENGTH
    )
    drawings: dict[str, Drawing] = {"classes.png": classes}
    if not (predictions.is_raw_binary_score or predictions.is_multilabel):
        drawings |= {"pairs.png": pairs, "heatmap.png": create_auc_heatmap(estimates)}
    return drawings


def _iter_appendix(
    features: FeatureFindings | None, drawings: Mapping[str, Drawing]
) -> Iterator[str]:
    if features is not None and features.drop_command:
        yield "## What to try next"
        names = escape_markdown(format_names(features.droppable_features))
        yield f"{DROP_TITLE}: {names}. {DROP_HINT}"
        yield format_code_block(features.drop_command)
    yield "## Figures"
    content = "lists the errors" if "confusion.png" in drawings else "opens any class or pair"
    yield f"[The page]({_to_link(paths.PAGE)}) {content}."
    for name, drawing in drawings.items():
        yield f"![{escape_markdown(drawing.title)}]({_to_link(paths.FIGURES / name)})"


def _to_link(path: Path) -> str:
    return path.relative_to(paths.SUMMARY.parent).as_posix()
