"""A Dask cluster as an Executor. Workers run the same functions as threads, on shared files."""

import concurrent.futures
import logging
import pickle
import warnings
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from typing import Any

lazy import dask.config
lazy from distributed import Client, KilledWorker
lazy from distributed.client import FutureCancelledError

from rocwise.core.errors import InputError, quote_value
from rocwise.core.executors import Executor, limit_blas_threads
from rocwise.core.pin import compute_source_digest

CONNECT_TIMEOUT_SECONDS = 5


@contextmanager
def connect_cluster(scheduler: str | None) -> Iterator[Executor | None]:
    """Yield the cluster at the address `scheduler`, or None to use local threads."""
    if scheduler is None:
        yield None
        return
    if find_spec("distributed") is None:
        raise InputError("A scheduler needs Dask. Install rocwise with its extra, `rocwise[dask]`.")
    create_client: Any = Client  # the import configures Dask's logging, so it comes first
    logging.getLogger("distributed").setLevel(logging.CRITICAL)
    warnings.filterwarnings("ignore", "Sending large graph")
    try:
        client = create_client(scheduler, timeout=CONNECT_TIMEOUT_SECONDS, set_as_default=False)
    except (OSError, ValueError, TypeError) as error:
        raise InputError(
            f"No Dask scheduler responds at {quote_value(scheduler)}. Check the address, such as "
            "tcp://127.0.0.1:8786, or leave the scheduler unset to work on this machine."
        ) from error
    with dask.config.set({"distributed.comm.timeouts.connect": CONNECT_TIMEOUT_SECONDS}), client:
        yield DaskExecutor(client, scheduler)


class DaskExecutor:
    is_remote = True

    def __init__(self, client: Any, address: str) -> None:
        self._client, self._address = client, address
        self._wait_for_worker()
        expected_digest = compute_source_digest()
        for worker, digest in client.run(compute_source_digest, on_error="return").items():
            if digest != expected_digest:
                raise InputError(
                    f"The Dask worker {worker} does not have this rocwise. "
                    "Install the same one there."
                )

    def map[Item, Result](
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterator[Result]:
        # As a task, unlike scattered data, the function is recomputed if its workers die.
        shared_function = self._client.submit(
            pickle.loads, pickle.dumps(function, protocol=5), pure=False
        )
        submitter = _Submitter(self._client, self._wait_for_worker)
        buffer_size = sum(self._client.nthreads().values()) or 1
        try:
            yield from submitter.map(shared_function, items, buffersize=buffer_size)
        except KilledWorker as error:
            raise InputError(
                f"Workers at {self._address} repeatedly die on one task. Give them more memory."
            ) from error

    def check_readable(self, path: Path) -> None:
        path = path.absolute()
        for worker, size in self._client.run(_get_file_size, path).items():
            if size != _get_file_size(path):
                raise InputError(
                    f"The Dask worker {worker} cannot read {path}. Put it on storage that every "
                    "worker mounts at the same path, or leave the scheduler unset."
                )

    def _wait_for_worker(self) -> None:
        try:
            self._client.wait_for_workers(1, timeout=CONNECT_TIMEOUT_SECONDS)
        except (OSError, RuntimeError) as error:
            raise InputError(
                f"The Dask scheduler at {self._address} has no workers, or has stopped. "
                f"Start one with `dask worker {self._address}`."
            ) from error


class _Submitter(concurrent.futures.Executor):
    """Adapts a client to the standard library's `map`, which bounds the pending tasks."""

    def __init__(self, client: Any, wait_for_worker: Callable[[], None]) -> None:
        self._client, self._wait_for_worker = client, wait_for_worker

    def submit(self, function: Any, /, *arguments: Any, **_: Any) -> Any:
        future = self._client.submit(_run_task, function, pickle.dumps(arguments), pure=False)
        return _MonitoredFuture(future, self._wait_for_worker)


class _MonitoredFuture:
    """A future that raises, instead of blocking, once the cluster has no workers."""

    def __init__(self, future: Any, wait_for_worker: Callable[[], None]) -> None:
        self._future, self._wait_for_worker, self.cancel = future, wait_for_worker, future.cancel

    def result(self, timeout: None = None) -> Any:
        while True:
            try:
                return pickle.loads(self._future.result(timeout=CONNECT_TIMEOUT_SECONDS))
            except TimeoutError:
                self._wait_for_worker()
            except FutureCancelledError as error:
                raise InputError(f"Dask cancelled a task: {error}") from error


def _run_task(function: Callable[..., Any], pickled_arguments: bytes) -> bytes:
    """Return the pickled result of `function`. Dask would turn a NamedTuple key into a tuple."""
    with limit_blas_threads():
        return pickle.dumps(function(*pickle.loads(pickled_arguments)), protocol=5)


def _get_file_size(path: Path) -> int | None:
    """Return the size of the file at `path`, 0 for a directory, or None if it does not exist."""
    return path.stat().st_size if path.is_file() else 0 if path.is_dir() else None
