"""Running a plan's cells here, on threads, on processes or on Dask."""

import functools
import sys
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import (
    Executor,
    Future,
    ProcessPoolExecutor,
    ThreadPoolExecutor,
    as_completed,
)
from contextlib import AbstractContextManager, contextmanager
from contextvars import copy_context
from pathlib import Path
from typing import Any

from coupling_lab.parallel import raise_if_stopped, serial_blas, thread_count
from coupling_lab.sweeps import tasks
from coupling_lab.sweeps.parcels import Parcel, pack
from coupling_lab.sweeps.plan import Plan

Submit = Callable[[list[int]], Future[Any]]


@contextmanager
def connect(address: str | None, *, timeout: float = 30.0) -> Iterator[Any]:
    """A Dask client for the scheduler at `address`, to pass as `executor`. None gives None."""
    if address is None:
        yield None
        return
    try:
        from distributed import Client
    except ImportError as error:
        raise ImportError("a scheduler needs Dask: pip install distributed") from error
    try:
        client = Client(address, timeout=timeout, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(f"no Dask scheduler answers at address {address!r}: {error}") from error
    with client:
        yield client


def _is_dask(executor: Any) -> bool:
    return isinstance(executor, getattr(sys.modules.get("distributed"), "Client", ()))


def require_executor(executor: Any) -> None:
    if not (executor is None or isinstance(executor, Executor) or _is_dask(executor)):
        raise TypeError(
            f"executor must be a Dask client or a concurrent.futures executor, not {executor!r}"
        )


@contextmanager
def _on_threads(executor: Executor, plan: Plan, threads: int) -> Iterator[Submit]:
    stop = threading.Event()
    try:
        # Held here too: else the first cell to finish would lift the limit for the others.
        with serial_blas():
            yield lambda cells: executor.submit(
                copy_context().run, tasks.measure_limited, plan, cells, threads, stop
            )
    finally:
        stop.set()


class _FileRemoved(threading.Event):
    """A stop signal that reaches a pool's processes, which share nothing else with us."""

    def __init__(self, path: Path) -> None:
        self.path = path

    def is_set(self) -> bool:
        return not self.path.exists()


@functools.lru_cache(maxsize=2)
def _parcel_in(path: Path) -> Parcel:
    return Parcel(path.read_bytes())


def _measure_from_file(path: Path, cells: list[int], threads: int) -> list[Any]:
    return _parcel_in(path).measure(cells, threads, _FileRemoved(path))


@contextmanager
def _on_processes(executor: Executor, packed: bytes, threads: int) -> Iterator[Submit]:
    # A running pool can't broadcast, so each of its processes reads the plan from a file, once.
    with tempfile.TemporaryDirectory(prefix="coupling-lab-") as folder:
        path = Path(folder, "plan")
        path.write_bytes(packed)
        yield lambda cells: executor.submit(_measure_from_file, path, cells, threads)


def _measure_from_bytes(packed: bytes, cells: list[int]) -> list[Any]:
    return Parcel(packed).measure(cells, 1, threading.Event())


@contextmanager
def _on_unknown_workers(executor: Executor, packed: bytes) -> Iterator[Submit]:
    yield lambda cells: executor.submit(_measure_from_bytes, packed, cells)


def _submitter(
    executor: Any, plan: Plan, count: int, stored: bool
) -> AbstractContextManager[Submit]:
    if _is_dask(executor):
        from coupling_lab.sweeps.cluster import on_dask

        return on_dask(executor, pack(plan, stored))
    threads = max(1, thread_count() // min(count, getattr(executor, "_max_workers", count)))
    if isinstance(executor, ThreadPoolExecutor):
        return _on_threads(executor, plan, threads)
    if isinstance(executor, ProcessPoolExecutor):
        return _on_processes(executor, pack(plan, stored), threads)
    return _on_unknown_workers(executor, pack(plan, stored))


def run_groups(
    plan: Plan,
    groups: list[list[int]],
    executor: Any,
    finish: Callable[[int, Any], None],
    *,
    stored: bool,
) -> None:
    """Call `finish(cell, result or exception)` in this thread as each cell ends."""

    def finish_group(cells: list[int], outcomes: list[Any]) -> None:
        for cell, outcome in zip(cells, outcomes, strict=True):
            finish(cell, outcome)

    if executor is None or not groups:
        for cells in groups:
            finish_group(cells, tasks.measure_group(plan, cells))
        return
    pending: dict[Future[Any], list[int]] = {}

    def collect(future: Future[Any]) -> None:
        try:
            outcomes = future.result()
        except Exception as error:  # the worker died, or could not unpack the plan
            outcomes = [error] * len(pending[future])
        finish_group(pending[future], outcomes)
        del pending[future]

    with _submitter(executor, plan, len(groups), stored) as submit:
        try:
            for cells in groups:
                pending[submit(cells)] = cells
            for future in as_completed(list(pending)):
                collect(future)
                raise_if_stopped()
        finally:
            # After Ctrl-C: drop what has not started, and keep what has ended.
            for future in [f for f in reversed(pending) if not f.cancel() and f.done()]:
                if future.exception() is None:
                    collect(future)
