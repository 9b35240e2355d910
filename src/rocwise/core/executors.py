"""Parallel execution. Every heavy loop maps a pure function over items, in order."""

import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from operator import length_hint
from pathlib import Path
from threading import RLock
from typing import Any, Protocol

import numpy as np
lazy from rich.console import Console
lazy from rich.progress import Progress
lazy from threadpoolctl import ThreadpoolController

from rocwise.core.arrays import Array, iter_chunks

CPU_COUNT = os.process_cpu_count() or 1
THREAD_MEMORY_BYTES = 2**30  # for all threads of one executor together
MIN_THREADED_ROW_COUNT = 2**15  # shorter NumPy calls lose more to the GIL than they gain
PROGRESS_DELAY_SECONDS = 1.0


class Executor(Protocol):
    """Local threads or a Dask cluster. Results keep their order, so both give the same numbers."""

    @property
    def is_remote(self) -> bool:
        """Whether functions and items are pickled and sent to other processes."""

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        """Yield `function(item)` for each of `items`, buffering only a few results."""

    def check_readable(self, path: Path) -> None:
        """Raise an InputError unless every worker can read `path`."""


class ThreadExecutor:
    """Threads that exist during one `map`. NumPy's sorts and matrix products release the GIL."""

    is_remote = False

    def __init__(
        self, max_pending_count: int = CPU_COUNT + 1, max_thread_count: int = CPU_COUNT
    ) -> None:
        """Use up to `max_thread_count` threads, with `max_pending_count` uncollected results."""
        self.thread_count = max(1, min(max_pending_count, max_thread_count))
        self._buffer_size = min(max_pending_count - 1, self.thread_count)

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        with limit_blas_threads():
            if self.thread_count == 1 or length_hint(items) == 1:
                yield from map(function, items)
                return
            with ThreadPoolExecutor(self.thread_count) as pool:
                yield from pool.map(function, items, buffersize=self._buffer_size)

    def check_readable(self, path: Path) -> None:
        """Threads can read whatever the process can."""


def create_thread_executor(
    row_count: int, task_bytes: int | None = None, task_count: int = 0
) -> ThreadExecutor:
    """Return as many threads as are useful for tasks on `row_count` rows.

    Args:
        row_count: Of one task, summed over its columns.
        task_bytes: The memory of one task. The threads must fit in THREAD_MEMORY_BYTES, though
            two may exceed it up to 16 million rows.
        task_count: Slightly more tasks than CPUs all start at once, so that no CPU is idle.
    """
    # Once glibc has freed a block this large, it retains smaller ones for reuse. Otherwise each
    # column's arrays are unmapped and page-faulted again, which takes a sixth of the total time.
    if 10_000 <= row_count < 4_000_000:
        np.empty(31 * 2**20, np.uint8)
    min_pending_count = 2 if row_count < 2**24 else 1
    pending_count = 1
    if row_count >= MIN_THREADED_ROW_COUNT:
        pending_count = max(
            min_pending_count, THREAD_MEMORY_BYTES // (task_bytes or 24 * row_count)
        )
    thread_count = task_count if CPU_COUNT < task_count < 2 * CPU_COUNT else CPU_COUNT
    return ThreadExecutor(pending_count, thread_count)


def transpose_array(array: Array) -> Array:
    """Return a C-contiguous copy of `array.T`. Copying in blocks is twice as fast as NumPy."""
    result = np.empty(array.shape[::-1], array.dtype)

    def copy_rows(rows: slice) -> None:
        for block in iter_chunks(len(array[rows]), max(256, 2**15 // array.shape[1])):
            result[:, rows][:, block] = array[rows][block].T

    list(create_thread_executor(len(array)).map(copy_rows, iter_chunks(len(array), 2**16)))
    return result


class _SharedBlasLimit:
    """A reference-counted limit on the BLAS libraries whose thread count is process-wide."""

    def __init__(self) -> None:
        self.lock = RLock()  # garbage collection may close a `ThreadExecutor.map` while it is held
        self._holder_count = 0
        self._limiter: Any = None

    def acquire(self, libraries: Any) -> None:
        if not self._holder_count:
            self._limiter = libraries.limit(limits=1)
        self._holder_count += 1

    def release(self) -> None:
        self._holder_count -= 1
        if not self._holder_count:
            self._limiter.restore_original_limits()


_SHARED_BLAS_LIMIT = _SharedBlasLimit()


@contextmanager
def limit_blas_threads() -> Iterator[None]:
    """Use one BLAS thread, so that sums do not depend on the CPU count and no thread spins.

    When calls from several threads overlap, the last to exit restores the original thread count.
    """
    thread_local_libraries, process_wide_libraries = _find_blas_libraries()
    stack = ExitStack()
    try:
        with _SHARED_BLAS_LIMIT.lock:
            # threadpoolctl ignores other threads until the one that set a limit exits a `limit`
            # context, so this context encloses the shared limit and exits under the lock.
            stack.enter_context(thread_local_libraries.limit(limits=1))
            _SHARED_BLAS_LIMIT.acquire(process_wide_libraries)
            stack.callback(_SHARED_BLAS_LIMIT.release)
        yield
    finally:
        with _SHARED_BLAS_LIMIT.lock:
            stack.close()


@cache
def _find_blas_libraries() -> tuple[Any, Any]:
    """Return controllers of the BLAS libraries with thread-local and with process-wide limits."""
    blas = ThreadpoolController().select(user_api="blas")
    thread_local = blas.select(internal_api="mkl", threading_layer="openmp")  # either matches
    other_paths = [info["filepath"] for info in blas.info() if info not in thread_local.info()]
    return thread_local, blas.select(filepath=other_paths)


def track_progress[Item](
    items: Iterable[Item], description: str, total_count: int | None = None
) -> Iterator[Item]:
    """Yield `items`. On a terminal, slow work gets a bar with `description` and `total_count`."""
    iterator, start_time, completed_count = iter(items), time.monotonic(), 0
    for item in iterator:
        yield item
        del item  # it may be large, and the next one is being computed
        completed_count += 1  # noqa: SIM113 - enumerate would keep a reference to the item
        if time.monotonic() - start_time > PROGRESS_DELAY_SECONDS and sys.stderr.isatty():
            yield from _iter_with_bar(iterator, description, completed_count, total_count)


def _iter_with_bar[Item](
    items: Iterator[Item], description: str, completed_count: int, total_count: int | None
) -> Iterator[Item]:
    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(description, total=total_count, completed=completed_count)
        for item in items:
            yield item
            del item
            bar.advance(task)
