"""Renders the report's figures in a second process, since matplotlib holds the GIL."""

import multiprocessing
import os
import signal
import sys
from concurrent.futures import Future, ProcessPoolExecutor, ThreadPoolExecutor
from threading import Thread, active_count
from typing import Self

lazy from rocwise.report import plots
lazy from rocwise.report.heatmaps import Heatmap
lazy from rocwise.report.marks import Gallery, Panel

type Drawing = Gallery | Heatmap | Panel


class Renderer:
    """A worker that imports matplotlib at once, while the caller computes what to draw.

    The worker is forked, since a spawned process would run the stage's script again. Where a fork
    is unsafe, as after another stage in the same process, the worker is a thread.
    """

    def __init__(self) -> None:
        self._executor = (
            ProcessPoolExecutor(1, multiprocessing.get_context("fork"), _bind_to_parent)
            if _can_fork()
            else ThreadPoolExecutor(1)
        )
        self._executor.submit(_import_plots)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._executor.shutdown(cancel_futures=True)

    def submit_drawing(self, drawing: Drawing) -> Future[bytes]:
        """Start to render `drawing` as a PNG file."""
        return self._executor.submit(_render_png, drawing)


def _can_fork() -> bool:
    """Return whether this is Linux, and no other thread can hold a lock that a child would inherit.

    Arrow starts native threads, which `active_count` omits.
    """
    return sys.platform == "linux" and active_count() == 1 and "pyarrow" not in sys.modules


def _bind_to_parent() -> None:
    """Leave Ctrl-C to the parent process, and exit if it is killed."""

    def exit_after_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    Thread(target=exit_after_parent, daemon=True).start()


def _import_plots() -> None:
    """Resolve the lazy import, which only the worker may do: the parent needs no matplotlib."""
    _ = plots.render_png


def _render_png(drawing: Drawing) -> bytes:
    return plots.render_png(drawing)
