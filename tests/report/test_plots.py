"""The matplotlib figures. Any warning, such as for a missing glyph, is a failure."""

import io

import matplotlib as mpl
import numpy as np
import pytest
from matplotlib.figure import Figure
from matplotlib.image import imread
from report import support
from report.support import evaluate_scores, make_features, make_scores
from sklearn.metrics import roc_auc_score

import rocwise
from rocwise.core.errors import InputError
from rocwise.report import marks
from rocwise.report.charts import create_evaluation_galleries
from rocwise.report.heatmaps import create_auc_heatmap
from rocwise.report.pair_details import compute_evaluation_details
from rocwise.report.plots import (
    _create_gallery_figure,
    create_text_properties,
    plot_pair,
    render_png,
)
from rocwise.report.scatter import create_scatter_panel

pytestmark = pytest.mark.filterwarnings("error")


def create_galleries(model):
    return create_evaluation_galleries(*model, compute_evaluation_details(*model))


def render_class_gallery(model, panel_count=1):
    gallery, _ = create_galleries(model)
    return render_png(gallery._replace(panels=gallery.panels[:panel_count]))


def render_heatmap(model):
    return render_png(create_auc_heatmap(model.estimates))


def decode_png(content):
    return (imread(io.BytesIO(content))[:, :, :3] * 255).round().astype(np.uint8)


def test_png_does_not_depend_on_rc_params():
    model = evaluate_scores(*make_scores(60, 3))
    expected = render_class_gallery(model), render_heatmap(model)
    with mpl.rc_context({"text.usetex": True, "axes.facecolor": "black", "savefig.bbox": "tight"}):
        assert (render_class_gallery(model), render_heatmap(model)) == expected


@pytest.mark.parametrize(
    ("class_count", "panel_counts", "title_suffixes"),
    [(2, [2, 2], []), (3, [3, 6], []), (4, [4, 12], []), (32, [30, 12], ["30 of 32", "12 of 992"])],
)
def test_gallery_is_truncated_and_title_has_the_counts(class_count, panel_counts, title_suffixes):
    galleries = create_galleries(evaluate_scores(*make_scores(10 * class_count, class_count)))
    assert [len(gallery.panels) for gallery in galleries] == panel_counts
    suffixes = [gallery.title.partition("(")[2][:-1] for gallery in galleries]
    assert [*filter(None, suffixes)] == title_suffixes


def test_heatmap_rows_are_positive_classes():
    labels, scores = make_scores(90, 3)
    model, rows = evaluate_scores(labels, scores), labels < 2
    aucs = np.array([roc_auc_score(labels[rows] == index, scores[rows, index]) for index in (0, 1)])
    annotations = create_auc_heatmap(model.estimates).annotations
    assert (0, 1, f"{aucs[0]:.3f}") in [annotation[:3] for annotation in annotations]
    image = decode_png(render_heatmap(model))
    forward_pixels, reverse_pixels = (
        np.argwhere((image == color).all(axis=2)) for color in marks.AUC_COLORMAP.map_values(aucs)
    )
    assert len(forward_pixels) > 10_000
    y_offset, x_offset = np.median(forward_pixels, axis=0) - np.median(reverse_pixels, axis=0)
    assert y_offset < -100
    assert x_offset > 100


def test_luminance_increases_with_auc():
    pixels = marks.AUC_COLORMAP.map_values(np.linspace(0, 1, 51))
    assert (np.diff(pixels**2.2 @ [0.2126, 0.7152, 0.0722]) > 0).all()


def test_scatter_circles_misclassified_rows_and_draws_boundaries_at_zero_margin():
    _, feature_map = make_features("abcd")
    (chart,) = create_scatter_panel(
        evaluate_scores(*make_scores(40, 4)).estimates, feature_map
    ).charts
    (circles,) = (mark for mark in chart.marks if getattr(mark, "is_hollow", False))
    expected = feature_map.points[feature_map.is_misclassified]
    assert np.array_equal(np.column_stack([circles.x, circles.y]), expected)
    right, top, left, bottom = (mark for mark in chart.marks if getattr(mark, "is_dashed", False))
    assert np.concatenate([right.x, top.y, -left.x, -bottom.y]) == pytest.approx(2)


def test_special_characters_in_names_are_drawn_literally():
    names = (*support.SPECIAL_NAMES, "\x1b[31m\n", "\U0010fffd", "\U00030000", "\u0301")
    model = evaluate_scores(*make_scores(120, len(names)), names)
    render_class_gallery(model, len(names))
    render_heatmap(model)
    render_png(create_scatter_panel(model.estimates, make_features(names)[1]))
    for positive, negative in ((6, 7), (8, 10)):
        plot_pair(*model, positive, negative).savefig(io.BytesIO())
    plot_pair(*model, 0, 0, label="\u0301").savefig(io.BytesIO())  # a title of zero width
    figure = plot_pair(*model, 2, 5)
    assert figure._repr_png_().startswith(b"\x89PNG")
    assert [text.get_text() for text in figure.axes[0].get_legend().texts] == ["$x_$", "_hidden"]


def test_character_without_a_font_is_escaped():
    assert create_text_properties("a\U0010fffd")["text"] == r"a\U0010fffd"


@pytest.mark.parametrize("case_name", support.make_edge_cases())
def test_edge_case_is_drawn(case_name):
    image = decode_png(render_class_gallery(support.evaluate_edge_case(case_name)))
    assert (image == marks.to_rgb(marks.BLUE)).all(axis=2).sum() > 100


@pytest.mark.parametrize("negative", [0, 2])
def test_plot_pair_draws_the_curve_and_preserves_rc_params(negative):
    labels, scores = make_scores(90, 3)
    rc_params = dict(dict.items(mpl.rcParams))
    histogram_axes, roc_axes = plot_pair(*evaluate_scores(labels, scores), 0, negative).axes
    rows = labels != 1 if negative else slice(None)
    (curve,) = (line for line in roc_axes.lines if line.get_color() == marks.BLUE)
    fpr, tpr = curve.get_data()
    expected = roc_auc_score(labels[rows] == 0, scores[rows, 0])
    assert np.trapezoid(tpr, fpr) == pytest.approx(expected, abs=2e-4)
    assert len(histogram_axes.patches) == 2
    assert dict(dict.items(mpl.rcParams)) == rc_params


def test_plotting_an_undefined_pair_raises():
    labels, scores = make_scores(30, 3)
    with pytest.raises(InputError, match=r"0 vs 2 is undefined.* no rows"):
        rocwise.evaluate(labels % 2, scores, classes=range(3)).plot(0, 2)


@pytest.mark.parametrize(
    ("low", "high", "expected"),
    [
        (0, 1, "0 0.2 0.4 0.6 0.8 1"),
        (0, 20_000, "0 5000 10000 15000 20000"),
        (0, 5e5, "0 200000 400000"),
    ],
)
def test_long_tick_labels_reduce_the_tick_count(low, high, expected):
    assert [tick.text for tick in marks.create_linear_axis("", low, high).ticks] == expected.split()


def test_two_models_are_plotted_on_the_same_axes_as_vectors():
    figure = Figure()
    axes, aucs = figure.subplots(), {}
    for seed, name in enumerate(("_old $1$", "new")):
        labels, scores = make_scores(90, 3, seed)
        assert plot_pair(*evaluate_scores(labels, scores), 0, 0, axes, name) is figure
        aucs[name] = roc_auc_score(labels == 0, scores[:, 0])
    _, *curves = axes.lines
    entries = [text.get_text().strip().replace(r"\$", "$") for text in axes.get_legend().texts]
    for curve, entry, (name, auc) in zip(curves, entries, aucs.items(), strict=True):
        assert entry.startswith(f"{name}: AUC {auc:.4f}")
        assert np.trapezoid(*curve.get_data()[::-1]) == pytest.approx(auc, abs=2e-4)
    assert curves[0].get_color() != curves[1].get_color()
    with mpl.rc_context({"svg.fonttype": "none"}):
        figure.savefig(svg := io.StringIO(), format="svg")
    assert "_old $1$: AUC" in svg.getvalue()
    assert "<image" not in svg.getvalue()


@pytest.mark.parametrize(("high", "has_ticks"), [(1, False), (2, True)])
def test_gallery_has_score_ticks_only_outside_the_unit_range(high, has_ticks):
    gallery, _ = create_galleries(evaluate_scores(*make_scores(60, 3)))
    panel = gallery.panels[0]
    histogram, roc = panel.charts
    charts = histogram._replace(x=marks.create_linear_axis("probability", 0, high)), roc
    figure = _create_gallery_figure(gallery._replace(panels=[panel._replace(charts=charts)]))
    ((drawn_panel, _),) = figure.artists[0].cells
    assert bool(drawn_panel.charts[0].x.ticks) == has_ticks


def test_panel_does_not_depend_on_the_one_before_it():
    gallery, _ = create_galleries(evaluate_scores(*make_scores(60, 3)))
    first, second, last = gallery.panels
    images = [
        decode_png(render_png(gallery._replace(panels=[panel, last]))) for panel in (first, second)
    ]
    differs = (images[0] != images[1]).any(axis=(0, 2))
    assert differs.any()
    assert not differs[len(differs) * 3 // 5 :].any()
