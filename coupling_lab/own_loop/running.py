"""Calling a training function on every run of a plan, with the sweeps' executors and store."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from coupling_lab.own_loop.outputs import in_numpy
from coupling_lab.own_loop.runs import PairedRun
from coupling_lab.storage.atomic import PathLike
from coupling_lab.storage.fingerprint import fingerprint
from coupling_lab.sweeps.evaluation import evaluate
from coupling_lab.sweeps.keys import identify
from coupling_lab.sweeps.tasks import Task

Train = Callable[[PairedRun], Any]


def _output(train: Train, runs: Sequence[PairedRun], index: int) -> Any:
    return in_numpy(train(runs[index]))


def outputs_of(
    train: Train,
    runs: Sequence[PairedRun],
    plan_arguments: tuple[int | None, ...],
    store: PathLike | None,
    executor: Any,
    progress: bool | None,
) -> list[Any]:
    """A task carries only its run's index, so the orders are drawn where they are used."""
    if not callable(train):
        raise TypeError(f"train must be a function of one run, not {train!r}")
    digest = "" if store is None else identify(train).digest
    outcomes = evaluate(
        partial(_output, train, runs),
        [Task(index, fingerprint((digest, plan_arguments, index))) for index in range(len(runs))],
        store=store,
        executor=executor,
        progress=progress,
        title="paired_runs",
        must_match=None if store is None else train,
    )
    if failed := [index for index, each in enumerate(outcomes) if isinstance(each, Exception)]:
        error = outcomes[failed[0]]
        error.add_note(f"{len(failed)} of {len(runs)} runs failed. This is run {failed[0]}.")
        raise error
    return outcomes
