"""Memory, a Parquet file and a Dask cluster give identical results, and failures lose nothing."""

import os
import socket
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from factories import make_scores
from projects import STAGE_NAMES, Project

import rocwise
from rocwise.core import limits
from rocwise.core.config import RocConfig
from rocwise.core.dask_executor import connect_cluster
from rocwise.core.errors import InputError
from rocwise.core.schema import ReadOptions
from rocwise.evaluation.estimation import estimate_metrics
from rocwise.io.loading import load_predictions

pytestmark = pytest.mark.xdist_group("cluster")

LABELS, SCORES = make_scores(12_000, 12)
WEIGHTS, GROUPS = np.arange(12_000) % 7, np.arange(12_000) // 5
FLAGS = "--weight", "w", "--group", "g", "--json"


@pytest.fixture
def paths(tmp_path):
    for name, scores in (("base", SCORES.round(3)), ("new", SCORES)):
        frame = pd.DataFrame(scores).add_prefix("p").assign(label=LABELS, w=WEIGHTS, g=GROUPS)
        frame.to_parquet(tmp_path / f"{name}.parquet", row_group_size=5000)
    return tmp_path / "base.parquet", tmp_path / "new.parquet"


def find_free_address():
    with socket.socket() as listener:
        listener.bind(("127.0.0.1", 0))
        return f"tcp://127.0.0.1:{listener.getsockname()[1]}"


@contextmanager
def start_cluster(directory, worker_count):
    """Start a scheduler and workers on loopback. Yield the address and the workers' processes."""
    from distributed import Client

    address = find_free_address()
    dashboard_flags = "--no-dashboard", "--dashboard-address", "127.0.0.1:0"
    worker_arguments = "worker", address, "--host", "127.0.0.1", "--nthreads", "1", "--no-nanny"
    processes = [
        subprocess.Popen(
            [sys.executable, "-m", "dask", *arguments, *dashboard_flags],
            cwd=directory,
            stderr=subprocess.DEVNULL,
        )
        for arguments in [("scheduler", "--host", address), *[worker_arguments] * worker_count]
    ]
    try:
        with Client(address, timeout=60, set_as_default=False) as client:
            client.wait_for_workers(worker_count, timeout=60)
        yield address, processes[1:]
    finally:
        for process in processes:
            process.kill()
            process.wait()


@pytest.fixture(scope="module")
def address(tmp_path_factory):
    with start_cluster(tmp_path_factory.mktemp("cluster"), 2) as (address, _):
        yield address


def test_results_are_identical_in_memory_on_disk_and_on_cluster(
    run_command, paths, address, monkeypatch
):
    base, new = (
        rocwise.evaluate(LABELS, scores, weights=WEIGHTS, groups=GROUPS)
        for scores in (SCORES.round(3), SCORES)
    )
    expected_comparison = rocwise.compare(base, new).to_dict()
    monkeypatch.setattr(limits, "MAX_IN_MEMORY_BYTES", 0)
    for cluster_flags in ((), ("--scheduler", address)):
        assert run_command("evaluate", paths[1], *FLAGS, *cluster_flags).json == new.to_dict()
        assert run_command("compare", *paths, *FLAGS, *cluster_flags).json == expected_comparison


def test_wide_file_results_are_identical_on_disk_and_on_cluster(run_command, address, monkeypatch):
    labels, scores = make_scores(700, 70)
    pd.DataFrame(scores).add_prefix("p").assign(label=labels).to_parquet("wide.parquet")
    expected = rocwise.evaluate(labels, scores).to_dict()
    monkeypatch.setattr(limits, "MAX_IN_MEMORY_BYTES", 0)
    for cluster_flags in ((), ("--scheduler", address)):
        assert run_command("evaluate", "wide.parquet", "--json", *cluster_flags).json == expected


def test_pipeline_outputs_are_identical_on_cluster(address, tmp_path):
    directory = tmp_path / "checkout"
    project = Project.from_checkout(directory)

    def run_stages():
        project.run(" && ".join(f"python stages/{name}.py" for name in STAGE_NAMES))
        return project.read_metrics(), (directory / "data/predictions.parquet").read_bytes()

    expected = run_stages()
    project.set_parameters(scheduler=address)
    assert run_stages() == expected


def test_evaluation_survives_loss_of_one_worker(paths, tmp_path):
    class WorkerKillingExecutor:
        """Kills a worker after the third result, while further tasks are pending."""

        is_remote = True

        def map(self, function, items):
            for index, result in enumerate(cluster.map(function, items)):
                if index == 2:
                    processes[0].kill()
                yield result

    expected = estimate_metrics(load_predictions(paths[1], ReadOptions()), RocConfig())
    with start_cluster(tmp_path, 2) as (address, processes), connect_cluster(address) as cluster:
        predictions = load_predictions(paths[1], ReadOptions(), cluster)
        predictions.scores.cluster = WorkerKillingExecutor()
        actual = estimate_metrics(predictions, RocConfig())
        assert processes[0].poll() is not None
        assert list(actual) == list(expected)
        for metric, estimate in expected.items():
            np.testing.assert_equal(actual[metric].to_dict(), estimate.to_dict())
        processes[1].kill()
        predictions.scores.cluster = cluster
        with pytest.raises(InputError, match="no workers"):
            estimate_metrics(predictions, RocConfig())


def test_error_names_unreachable_scheduler(run_command, paths):
    result = run_command("evaluate", paths[1], "--scheduler", find_free_address())
    assert result.status == 2 and "No Dask scheduler responds" in result.stderr


@pytest.mark.skipif(sys.platform != "linux", reason="needs /proc")
def test_error_names_file_that_workers_cannot_read(run_command, paths, address):
    result = run_command("evaluate", f"/proc/self/cwd/{paths[1].name}", "--scheduler", address)
    assert result.status == 2 and "cannot read" in result.stderr


def test_invalid_value_on_worker_gives_input_error(run_command, paths, address):
    pd.read_parquet(paths[1]).assign(p3=np.nan).to_parquet(paths[1])
    result = run_command("evaluate", paths[1], "--scheduler", address)
    assert result.status == 2 and 'row 1: the column "p3"' in result.stderr


def test_full_disk_or_truncated_input_leaves_baseline_unchanged(run_command, paths, tmp_path):
    assert run_command("check", "baseline.parquet", paths[0], "--accept").status == 0
    expected_bytes = Path("baseline.parquet").read_bytes()
    project, command = Project(tmp_path), f"rocwise check baseline.parquet {paths[1]} --accept"
    assert "Free some space" in project.run(f"ulimit -f 100 && {command}", status=2).stderr
    os.truncate(paths[1], 500_000)
    assert "truncated" in project.run(command, status=2).stderr
    assert Path("baseline.parquet").read_bytes() == expected_bytes
    assert not list(tmp_path.glob("*.partial"))


def test_memory_error_states_required_size():
    with pytest.raises(InputError, match=r"needs about 1,000,000\.0 GB"):
        limits.check_memory(10**15, "This", "")


def test_gate_with_runs_and_slices_is_identical_on_disk_and_on_cluster(
    run_command, address, monkeypatch
):
    for seed in range(3):
        labels, scores = make_scores(3000, 4, seed)
        frame = pd.DataFrame(scores).add_prefix("p").assign(label=labels, site=np.arange(3000) % 3)
        frame.reset_index(names="id")[300 * (seed == 2) :].to_parquet(f"run{seed}.parquet")
    assert run_command("check", "baseline.parquet", "run[01].parquet", "--accept").status == 0
    arguments = "check", "baseline.parquet", "run2.parquet", "--by", "site", "--json"
    expected = run_command(*arguments).json
    assert (expected["base_runs"], len(expected["slices"]["site"])) == (2, 3)
    monkeypatch.setattr(limits, "MAX_IN_MEMORY_BYTES", 0)
    for cluster_flags in ((), ("--scheduler", address)):
        assert run_command(*arguments, *cluster_flags).json == expected
