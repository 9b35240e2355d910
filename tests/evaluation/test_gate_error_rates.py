"""The gate's error rates, on small versions of the simulations in benchmarks/."""

import numpy as np
import pytest
import retraining
from gate import has_expected_result, iter_models, run_gate, simulate_slices
from nights import NightGenerator
from recipes import Recipe, generate_dataset
from simulation import Scenario
from sklearn.metrics import roc_auc_score

from rocwise.evaluation.gate import Status

RECIPE = Recipe("6 classes", "network", *generate_dataset(6, 5000), 1500, 20)


@pytest.fixture(scope="module")
def run_scores():
    """The scores of ten runs of one neural network."""
    return np.array([RECIPE.train_run(seed, "same") for seed in range(10)])


def test_status_matches_expected_for_each_scenario(get_reference_path):
    get_reference_path("hpc_cv.csv")
    _, model = next(iter_models())
    results = {night.name: has_expected_result(night) for night in NightGenerator(*model, seed=1)}
    assert len(results) == 24 and all(results.values()), results


def test_require_passes_only_with_significant_evidence():
    design, non_inferior = (
        Scenario("iid", 3, 300, 0.85),
        {"margin": 0.02, "require": "non-inferior"},
    )
    rng, pass_counts = design.create_rng(), np.zeros(3)
    for _ in range(60):
        targets = design.draw_targets(rng)
        errors = design.draw_errors(rng, targets)
        correlated_errors = 0.9 * errors + 0.19**0.5 * design.draw_errors(rng, targets)
        base = design.make_predictions(targets, errors, design.compute_shift())
        equal, worse = (
            design.make_predictions(targets, correlated_errors, design.compute_shift(auc))
            for auc in (0.85, 0.83)
        )
        cases = (equal, non_inferior), (worse, non_inferior), (equal, {"require": "better"})
        pass_counts += [run_gate(base, new, **settings) == Status.PASS for new, settings in cases]
    assert pass_counts[0] >= 54 and max(pass_counts[1:]) <= 4


def test_equal_deterministic_models_rarely_fail_with_ten_slices():
    statuses = list(simulate_slices(Scenario("iid", 3, 300, 0.85), trial_count=20))
    assert statuses.count(Status.PASS) >= 19


def test_another_seed_fails_the_row_test_but_passes_against_five_runs(run_scores):
    pool = retraining.RunPool(retraining.convert_runs(RECIPE, run_scores))
    rotations = [np.roll(np.arange(10), shift) for shift in range(10)]
    for new_count in 1, 5:
        results = [pool.run_gate(order[:5], order[-new_count:]) for order in rotations]
        stops, fails_row_test = np.transpose(results)
        assert not stops.any() and fails_row_test.any()
    expected = [retraining.run_gate([pool.runs[0]], [run]) for run in pool.runs[1:]]
    assert [pool.run_gate([0], [index]) for index in range(1, 10)] == expected
    assert any(stops for stops, _ in expected)


def test_trade_between_classes_has_its_size_and_fails(run_scores):
    labels = RECIPE.test_labels
    sides = retraining.create_trade(labels, run_scores, (0, 1))
    base_aucs, new_aucs = (
        np.mean([roc_auc_score(np.eye(6)[labels], run, average=None) for run in runs], axis=0)
        for runs in sides
    )
    assert (new_aucs - base_aucs)[:2] == pytest.approx([0.03, -0.03], abs=5e-4)
    base, new = (retraining.convert_runs(RECIPE, runs) for runs in sides)
    for run_count in 1, 5:
        assert retraining.run_gate(base[:run_count], new[:run_count]) == (True, True)


def test_corrupted_labels_fail_against_different_and_identical_runs(run_scores):
    scores = [*run_scores[:5], RECIPE.train_run(10, "swap")]
    *base, corrupted = retraining.convert_runs(RECIPE, scores)
    for runs in base[:1], base, base[:1] * 2:
        assert retraining.run_gate(runs, [corrupted]) == (True, True)
