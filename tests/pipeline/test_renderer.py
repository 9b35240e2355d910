"""The process that renders the report's figures."""

import pickle
import signal
import subprocess
import sys

import pytest

from rocwise.report.marks import Chart, Panel, create_linear_axis
from rocwise.report.plots import render_png

SCRIPT = """
import os, pickle, sys
from rocwise.pipeline.renderer import Renderer
with Renderer() as renderer:
    sys.stdout.buffer.write(renderer.submit_drawing(pickle.load(sys.stdin.buffer)).result())
    sys.stdout.flush()
    {last_statement}
"""


@pytest.mark.parametrize(
    ("last_statement", "expected_status"),
    [("pass", 0), (f"os.kill(os.getpid(), {signal.SIGKILL:d})", -signal.SIGKILL)],
)
def test_worker_renders_the_same_bytes_and_exits_with_its_parent(last_statement, expected_status):
    axis = create_linear_axis("x", 0, 1)
    panel = Panel("title", "subtitle", [], [Chart(axis, axis, [])])
    command = [sys.executable, "-W", "error", "-c", SCRIPT.format(last_statement=last_statement)]
    # The pipes close only when the worker has exited too.
    process = subprocess.run(command, input=pickle.dumps(panel), capture_output=True, timeout=120)
    assert (process.returncode, process.stderr) == (expected_status, b"")
    assert process.stdout == render_png(panel)


@pytest.mark.skipif(sys.platform != "linux", reason="other platforms never fork")
@pytest.mark.parametrize(
    ("first_statement", "expected_child_count"),
    [
        ("pass", 1),
        ("import pyarrow", 0),
        ("threading.Thread(target=threading.Event().wait, daemon=True).start()", 0),
    ],
)
def test_stage_forks_only_without_other_threads(first_statement, expected_child_count):
    script = (
        f"import multiprocessing, threading; from rocwise.pipeline import stages; {first_statement}"
        "\nwith stages.Renderer(): print(len(multiprocessing.active_children()))"
    )
    output = subprocess.check_output([sys.executable, "-W", "error", "-c", script], timeout=120)
    assert int(output) == expected_child_count
