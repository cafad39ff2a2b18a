"""Threads: how many to use, an ordered map over them, and prompt cancellation."""

import functools
import operator
import os
import threading
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from typing import TypeVar

from threadpoolctl import LibController, OpenBLASController, ThreadpoolController

from coupling_lab import checks, progress

T = TypeVar("T")
U = TypeVar("U")

_limit: ContextVar[int | None] = ContextVar("thread_limit", default=None)
_stop_signals: ContextVar[tuple[threading.Event, ...]] = ContextVar("stop_signals", default=())
_blas_lock = threading.Lock()
_blas_threads_found: defaultdict[tuple[str, int | None], list[int]] = defaultdict(list)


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
    with progress.opened("running", operator.length_hint(items) or None) as stage:

        def counted(item: T) -> U:
            with progress.inside(stage):
                result = function(item)
            stage.advance()
            return result

        threads = thread_count()
        yield from map(counted, items) if threads == 1 else _on_threads(counted, items, threads)


def alongside(first: Callable[[], T], second: Callable[[], U]) -> tuple[T, U]:
    """Both results. With threads to spare, `first` gets one of its own while `second` runs."""
    if thread_count() == 1:
        return first(), second()
    stop = threading.Event()
    with ThreadPoolExecutor(1) as pool, ExitStack() as ending:
        ending.callback(stop.set)
        future = pool.submit(copy_context().run, _as_a_worker, stop, first)
        other = second()
        return future.result(), other


def _as_a_worker(stop: threading.Event, function: Callable[..., U], *arguments: object) -> U:
    with thread_limit(1), serial_blas(), stop_on(stop):
        return function(*arguments)


def _on_threads(function: Callable[[T], U], items: Iterable[T], threads: int) -> Iterator[U]:
    stop = threading.Event()
    pending: deque[Future[U]] = deque()
    pool = ThreadPoolExecutor(threads)
    try:
        for item in items:
            pending.append(pool.submit(copy_context().run, _as_a_worker, stop, function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        stop.set()
        pool.shutdown(cancel_futures=True)


@functools.cache
def _blas_libraries() -> list[LibController]:
    import scipy.linalg  # noqa: F401  (SciPy's own BLAS must be loaded to be found)

    return ThreadpoolController().select(user_api="blas").lib_controllers


def _limit_owner(library: LibController) -> tuple[str, int | None]:
    """MKL and OpenMP keep a limit for each thread. Other builds have one for the process."""
    is_per_thread = library.internal_api == "mkl" or (
        library.internal_api == "openblas" and library.threading_layer == "openmp"
    )
    return library.filepath, threading.get_ident() if is_per_thread else None


def _set_blas_threads(library: LibController, threads: int) -> None:
    library.set_num_threads(threads)
    # Else threadpoolctl would ignore the last thread to leave, unless it was the first to come.
    OpenBLASController.clear_controlling_thread()


@contextmanager
def serial_blas() -> Iterator[None]:
    """Keep BLAS on one thread: its own would compete with ours and change the last bits.

    Blocks in several threads may overlap, so the last to leave restores what the first found.
    """
    libraries = {_limit_owner(library): library for library in _blas_libraries()}
    with _blas_lock:
        for owner, library in libraries.items():
            # Each block notes the count from before any of them, and sets the limit again in
            # case the user's code has raised it since.
            found = _blas_threads_found[owner]
            found.append(found[0] if found else library.get_num_threads())
            _set_blas_threads(library, 1)
    try:
        yield
    finally:
        with _blas_lock:
            for owner, library in libraries.items():
                threads = _blas_threads_found[owner].pop()
                if not _blas_threads_found[owner]:
                    del _blas_threads_found[owner]
                    _set_blas_threads(library, threads)
