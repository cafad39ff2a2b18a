"""Threads: how many to use, an ordered map over them, and prompt cancellation."""

import functools
import os
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar, copy_context
from typing import Any, TypeVar

from coupling_lab import checks

T = TypeVar("T")
U = TypeVar("U")

_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)
_stop_signals: ContextVar[tuple[threading.Event, ...]] = ContextVar("stop_signals", default=())


@contextmanager
def thread_limit(threads: int | None) -> Iterator[None]:
    """Use `threads` threads for every run and measurement inside the block."""
    token = _limit.set(_limit.get() if threads is None else checks.integer("threads", threads, 1))
    try:
        yield
    finally:
        _limit.reset(token)


def thread_count() -> int:
    if (limit := _limit.get()) is not None:
        return limit
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


@contextmanager
def stop_on(signal: threading.Event) -> Iterator[None]:
    """Make the runs inside the block raise CancelledError soon after `signal` is set."""
    token = _stop_signals.set((*_stop_signals.get(), signal))
    try:
        yield
    finally:
        _stop_signals.reset(token)


def raise_if_stopped() -> None:
    if any(signal.is_set() for signal in _stop_signals.get()):
        raise CancelledError


def map_in_order(function: Callable[[T], U], items: Iterable[T]) -> Iterator[U]:
    """Yield `function(item)` in order, computing only a few items ahead."""
    threads = thread_count()
    if threads == 1:
        yield from map(function, items)
        return
    stop = threading.Event()

    def work(item: T) -> U:
        with thread_limit(1), stop_on(stop):
            return function(item)

    pending: deque[Future[U]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(copy_context().run, work, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


@functools.cache
def _blas() -> Any:
    import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded to be found)
    from threadpoolctl import ThreadpoolController

    return ThreadpoolController().select(user_api="blas")


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS on one thread: its own would compete with ours and change the last bits."""
    with _blas().limit(limits=1):
        yield
