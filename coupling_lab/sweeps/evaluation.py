"""A function over a list of tasks, with a store, an executor and a progress bar.

Tasks run here or on the executor, and only this process touches the store. A user's code may depend
on what no key shows. So its stored results are used only if the files that they read are unchanged,
and after a *recheck*: one of them is computed again, and must agree.
"""

import queue
import secrets
import sys
import tempfile
import warnings
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ProcessPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from coupling_lab.parallel import raise_if_stopped
from coupling_lab.progress import Stage, tracked
from coupling_lab.results import Result
from coupling_lab.storage import inputs
from coupling_lab.storage.atomic import PathLike
from coupling_lab.storage.fingerprint import fingerprint
from coupling_lab.storage.inputs import Files
from coupling_lab.storage.saving import tree_of
from coupling_lab.storage.store import Record, Store, Stored
from coupling_lab.sweeps.tasks import Done, Shipment, Task, Work

_SECONDS_BETWEEN_STOP_CHECKS = 0.2


@contextmanager
def connect(address: str | None, *, timeout: float = 30.0) -> Iterator[Any]:
    """A Dask client, to pass as `executor`. It is closed at the end of the `with` block.

    address   that of a running scheduler. None gives None.
    timeout   the seconds to wait for its answer.
    """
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
def _shipped(work: Work, executor: Any) -> Iterator[tuple[Executor, Callable[..., Done]]]:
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
    work: Work, groups: Sequence[list[Any]], executor: Any, finish: Callable[[int, Done], None]
) -> None:
    """Call `finish(k, done)` in this thread as the arguments in `groups[k]` are done."""
    if executor is None or not groups:
        for number, arguments in enumerate(groups):
            finish(number, work.run(arguments))
        return
    pending: dict[Future[Any], int] = {}
    ended: queue.SimpleQueue[Future[Any]] = queue.SimpleQueue()

    def collect(future: Future[Any]) -> None:
        try:
            done = future.result()
        except Exception as error:  # the worker died, or could not unpack the work
            done = [error] * len(groups[pending[future]]), {}
        finish(pending[future], done)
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


class StaleStoreWarning(UserWarning):
    """Stored results are not used: a file that they read has changed, or one of them differs."""


def _digest(result: Any) -> str:
    """Of a result as a store holds it. Its settings may describe an object by its address."""
    bare = replace(result, settings={}) if isinstance(result, Result) else result
    return fingerprint(tree_of(bare))


class _Evaluation:
    """Tasks go by their place in the list. `outcomes` holds those that are settled."""

    def __init__(
        self, work: Work, tasks: Sequence[Task], store: Store | None, executor: Any, stage: Stage
    ) -> None:
        self.work, self.tasks, self.store = work, tasks, store
        self.executor, self.stage = executor, stage
        self.outcomes: dict[int, Any] = {}
        # New results join the generation of their family that passed its check, or start one.
        self.generations: dict[Hashable, str] = {}
        self.new_generation = secrets.token_hex(8)
        self.records: defaultdict[Hashable, Record] = defaultdict(Record)

    def compute(self, places: Iterable[int], finish: Callable[[int, Any, Files], None]) -> None:
        by_group = defaultdict(list)
        for place in places:
            group = self.tasks[place].group
            by_group[group, place if group is None else None].append(place)
        groups = list(by_group.values())

        def finish_group(number: int, done: Done) -> None:
            outcomes, files = done
            for place, outcome in zip(groups[number], outcomes, strict=True):
                finish(place, outcome, files)
                self.stage.advance()

        arguments = [[self.tasks[place].argument for place in group] for group in groups]
        run_groups(self.work, arguments, self.executor, finish_group)

    def keep(self, place: int, outcome: Any, files: Files) -> None:
        task = self.tasks[place]
        record = self.records[task.family]
        if task.family is not None:
            inputs.merge(record.files, files)
        if self.store and not isinstance(outcome, Exception):
            generation = self.generations.get(task.family, self.new_generation)
            self.store.write(task.key, Stored(outcome, generation, record.save(self.store)))
        self.outcomes[place] = outcome

    def why_stale(self, result: Any, known: Files, outcome: Any, files: Files) -> str | None:
        """`result` was stored with the `known` files. Its recheck gave `outcome` from `files`."""
        if isinstance(outcome, Exception):
            return f"one of them now fails ({outcome})"
        answers: list[Any] = []
        if known:  # asked where the tasks run, since workers may have disks of their own
            ask = Work(inputs.first_changed)
            run_groups(ask, [[known]], self.executor, lambda _, done: answers.extend(done[0]))
        if changed := next(iter(answers), None):
            return f"a file that they read has changed: {changed}"
        if unknown := inputs.first_unknown(known, files):
            return f"they have no record of a file that the function reads: {unknown}"
        if _digest(outcome) != _digest(result):
            return "one of them now differs, so the function is random or has a hidden input"
        return None

    def resume(self, store: Store) -> None:
        """Take the stored results, but those of a user's code only if they are not stale.

        Generations are checked apart: an input may have changed between them.
        """
        cells = {place: cell for place, t in enumerate(self.tasks) if (cell := store.read(t.key))}
        records = {name: store.read_record(name) for name in {c.record for c in cells.values()}}
        cells = {place: cell for place, cell in cells.items() if records[cell.record] is not None}
        if len(cells) < len(self.tasks):
            store.require_writable()
        unchecked: dict[tuple[Hashable, str], list[int]] = defaultdict(list)
        for place, cell in cells.items():
            if (family := self.tasks[place].family) is None:
                self.outcomes[place] = cell.result
            else:
                unchecked[family, cell.generation].append(place)
        # The ends of a grid tend to be trivial or dear, so take the middle.
        rechecks = {places[len(places) // 2]: places for places in unchecked.values()}
        self.stage.total = len(rechecks) + len(self.tasks) - len(cells)
        again: dict[int, Any] = {}
        self.compute(rechecks, lambda place, *found: again.update({place: found}))
        for place, places in rechecks.items():
            family = self.tasks[place].family
            known: Files = {}
            for name in {cells[each].record for each in places}:
                inputs.merge(known, records[name] or {})
            if cause := self.why_stale(cells[place].result, known, *again[place]):
                count = f"Of the results in the store {store.folder}, {len(places):,}"
                message = f"{count} are computed again, as {cause}"
                warnings.warn(message, StaleStoreWarning, stacklevel=5)
                store.require_writable()
                self.stage.total += len(places) - 1
                self.keep(place, *again[place])
            else:
                self.outcomes.update({each: cells[each].result for each in places})
                self.generations.setdefault(family, cells[place].generation)
                inputs.merge(self.records[family].files, known)


def evaluate(
    function: Callable[[Any], Any],
    tasks: Sequence[Task],
    *,
    store: PathLike | None = None,
    executor: Any = None,
    progress: bool | None = None,
    title: str = "running",
    together: Callable[[list[Any]], list[Any]] | None = None,
    must_match: Any = None,
) -> list[Any]:
    """For each task, `function(task.argument)`, or the exception that it raised.

    The function reaches each worker once, and may be a closure. Arguments must pickle. Results are
    stored as they end, and failures never.

    together     takes the arguments of a group, and returns what `function` would for each.
    must_match   what must mean the same on every worker. With a store, the default is `function`.
    """
    require_executor(executor)
    if must_match is None and store is not None:
        must_match = function
    folder = None if store is None else Store(store)
    is_watched = folder is not None and any(task.family is not None for task in tasks)
    work = Work(function, together, must_match, is_watched)
    with tracked(title, len(tasks), progress) as stage:
        evaluation = _Evaluation(work, tasks, folder, executor, stage)
        if folder:
            evaluation.resume(folder)
        missing = [place for place in range(len(tasks)) if place not in evaluation.outcomes]
        evaluation.compute(missing, evaluation.keep)
    return [evaluation.outcomes[place] for place in range(len(tasks))]
