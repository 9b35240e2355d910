"""A result's output does not depend on its caches, and pickling preserves it."""

import inspect
import pickle
import subprocess
import sys
from functools import partial

import numpy as np
import pandas as pd
import pytest
from factories import make_scores

import rocwise

ROW_COUNT = 360


def evaluate_model(class_count=3, signal=1.5, seed=0, rows=slice(None), **options):
    """Evaluate synthetic scores with ids and two slices. Two classes get a single score column."""
    labels, scores = make_scores(ROW_COUNT, class_count, seed, signal)
    ids = np.arange(ROW_COUNT)
    scores = scores[:, 1] if class_count == 2 else scores
    sites = np.where(ids % 5 < 2, "north", "south")
    return rocwise.evaluate(
        labels[rows], scores[rows], ids=ids[rows], by={"site": sites[rows]}, **options
    )


def create_model_pair(class_count=3, new_rows=slice(None), base_run_count=1):
    base_runs = [evaluate_model(class_count, seed=seed) for seed in range(base_run_count)]
    return base_runs, evaluate_model(class_count, signal=0.7, rows=new_rows)


MODEL_PAIR_OPTIONS = {
    "multiclass": {},
    "binary": {"class_count": 2},
    "overlapping": {"new_rows": slice(20, None)},
    "runs": {"base_run_count": 3},
}


def apply_to_model_pair(function, options):
    return function(*create_model_pair(**options))


RESULT_FACTORIES = {
    "evaluate-multiclass": evaluate_model,
    "evaluate-binary": partial(evaluate_model, 2),
    "evaluate-auc_only": partial(evaluate_model, auc_only=True),
    "evaluate-binary-auc_only": partial(evaluate_model, 2, auc_only=True),
    **{
        f"{function.__name__}-{name}": partial(apply_to_model_pair, function, options)
        for function in (rocwise.compare, rocwise.check)
        for name, options in MODEL_PAIR_OPTIONS.items()
    },
}


@pytest.fixture(params=RESULT_FACTORIES)
def create_result(request):
    return RESULT_FACTORIES[request.param]


def list_property_names(result):
    members = inspect.getmembers(type(result), lambda member: isinstance(member, property))
    return [name for name, _ in members]


def populate_caches(result):
    for name in list_property_names(result):
        getattr(result, name)
    result.to_dict()
    result.render_page()


def test_repr_is_unchanged_by_attribute_access(create_result):
    result, accessed_first = create_result(), create_result()
    expected = repr(result), result._repr_markdown_()
    for instance in (result, accessed_first):
        populate_caches(instance)
        assert (repr(instance), instance._repr_markdown_()) == expected


def test_properties_and_to_dict_are_independent_of_access_order(create_result):
    cached = create_result()
    populate_caches(cached)
    assert cached.to_dict() == create_result().to_dict()
    for name in list_property_names(cached):
        actual, expected = getattr(cached, name), getattr(create_result(), name)
        if isinstance(expected, pd.DataFrame):
            pd.testing.assert_frame_equal(actual, expected, check_exact=True, obj=name)
        else:
            assert actual == expected, name


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"class_count": 2},
        {"folds": np.arange(ROW_COUNT) % 3},
        {"weights": np.sqrt(np.arange(ROW_COUNT) % 7), "groups": np.arange(ROW_COUNT) // 3},
    ],
)
def test_metrics_and_table_are_independent_of_access_order(options):
    metrics_first, table_first = evaluate_model(**options), evaluate_model(**options)
    metrics, table = metrics_first.metrics(), table_first.table
    pd.testing.assert_frame_equal(metrics_first.table, table, check_exact=True)
    for result in (metrics_first, table_first):
        assert list(result.metrics().items()) == list(metrics.items())


@pytest.mark.parametrize("name", ["ovr", "ovo", "averages", "table"])
def test_frames_share_one_ranking(name, monkeypatch):
    result = evaluate_model()
    getattr(result, name)
    monkeypatch.delattr("rocwise.metrics.engine._measure_batch")
    frames = result.ovr, result.ovo, result.averages
    assert [len(frame) for frame in frames] == [3, 6, 5]
    assert result.table.set_index("metric").loc["auc_mu", "value"] == result.metrics()["auc_mu"]


def test_metrics_are_measured_once(monkeypatch):
    result = evaluate_model()
    metrics = result.metrics()
    monkeypatch.delattr("rocwise.evaluation.estimation.measure_metrics")
    assert result.metrics() == metrics


@pytest.mark.parametrize("order", ["C", "F"])
@pytest.mark.parametrize("dtype", [np.uint8, np.int64])
def test_result_is_unchanged_by_later_changes_to_the_arguments(dtype, order):
    labels, scores = make_scores(ROW_COUNT, 3, 0, 1.5)
    indices = np.arange(ROW_COUNT)
    arguments = {
        "labels": labels.astype(dtype),
        "scores": scores.copy(order),
        "predicted": scores.argmax(axis=1).astype(dtype),
        "weights": 1.0 + indices % 3,
        "groups": (indices // 4).astype(dtype),
        "folds": (indices // 120).astype(dtype),
    }
    expected, result = rocwise.evaluate(**arguments).table, rocwise.evaluate(**arguments)
    for values in arguments.values():
        values[:] = np.roll(values, 7, axis=0)
    pd.testing.assert_frame_equal(result.table, expected, check_exact=True)


@pytest.mark.parametrize("is_cached", [False, True])
def test_result_is_equal_after_pickling(create_result, is_cached):
    result = create_result()
    if is_cached:
        populate_caches(result)
    copy = pickle.loads(pickle.dumps(result))
    assert (repr(copy), copy.to_dict(), bool(copy)) == (
        repr(result),
        result.to_dict(),
        bool(result),
    )


def test_evaluate_command_imports_no_slow_library(tmp_path):
    (tmp_path / "scores.csv").write_text("label,a,b\n" + "a,0.8,0.2\nb,0.4,0.6\n" * 50)
    script = (
        "import sys; from rocwise.cli.main import main; main(['evaluate', 'scores.csv']);"
        "print('imported:', *{'matplotlib', 'pandas', 'scipy', 'sklearn'} & set(sys.modules))"
    )
    output = subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True)
    assert output.splitlines()[-1] == "imported:"
