"""Running groups of tasks here or on an executor, and collecting them as they end."""

import queue
import sys
import tempfile
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from coupling_lab.parallel import raise_if_stopped
from coupling_lab.sweeps.shipping import Shipment
from coupling_lab.sweeps.tasks import Work

_SECONDS_BETWEEN_STOP_CHECKS = 0.2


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
def _shipped(work: Work, executor: Any) -> Iterator[tuple[Executor, Callable[..., list[Any]]]]:
    """A standard executor, and the function to submit to it for each group."""
    with tempfile.TemporaryDirectory(prefix="coupling-lab-") as folder:
        shipment = Shipment(work, Path(folder), by_file=isinstance(executor, ProcessPoolExecutor))
        if _is_dask(executor):
            from coupling_lab.sweeps.cluster import delivered

            with delivered(executor, shipment) as run:
                yield executor.get_executor(pure=False), run
        else:
            yield executor, shipment.run


def run_groups(
    work: Work, groups: Sequence[list[Any]], executor: Any, finish: Callable[[int, list[Any]], None]
) -> None:
    """Call `finish(k, outcomes)` in this thread as the arguments in `groups[k]` are done."""
    if executor is None or not groups:
        for number, arguments in enumerate(groups):
            finish(number, work.outcomes(arguments))
        return
    pending: dict[Future[Any], int] = {}
    ended: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()

    def collect(future: Future[Any]) -> None:
        try:
            outcomes = future.result()
        except Exception as error:  # the worker died, or could not unpack the work
            outcomes = [error] * len(groups[pending[future]])
        finish(pending[future], outcomes)
        del pending[future]

    with _shipped(work, executor) as (pool, run):
        try:
            for number, arguments in enumerate(groups):
                future = pool.submit(run, arguments)
                pending[future] = number
                future.add_done_callback(ended.put)
            while pending:
                with suppress(queue.Empty):
                    collect(ended.get(timeout=_SECONDS_BETWEEN_STOP_CHECKS))
                raise_if_stopped()
        finally:
            # After Ctrl-C: drop what has not started, and keep what has ended.
            for future in [f for f in reversed(pending) if not f.cancel() and f.done()]:
                if future.exception() is None:
                    collect(future)
