"""Any measurement over a grid of settings, with a store that makes it safe to interrupt."""

import warnings
from collections.abc import Callable
from typing import Any

import pandas as pd
from tqdm.auto import tqdm

from coupling_lab import seeds
from coupling_lab.problems.base import Problem
from coupling_lab.storage.atomic import PathLike
from coupling_lab.storage.fingerprint import FingerprintError
from coupling_lab.storage.store import Store
from coupling_lab.sweeps.executors import require_executor, run_groups
from coupling_lab.sweeps.plan import Grid, Plan
from coupling_lab.sweeps.table import Cell, tabulate


class FailedCellsWarning(UserWarning):
    """Some of a sweep's cells raised an exception, and have no numbers."""


def _sweep_seed(rng: seeds.Rng, store: PathLike | None) -> int:
    # A fresh seed would never find a store's cells again.
    return seeds.resolve_seed(0 if rng is None and store is not None else rng)


def _keys(plan: Plan) -> list[str]:
    try:
        return plan.keys()
    except FingerprintError as error:
        raise ValueError(
            f"store can't be used, since it could answer for another problem: {error}. "
            "Remove that dependence, or sweep without store."
        ) from error


def _outcomes(plan: Plan, folder: PathLike | None, executor: Any, progress: bool) -> list[Any]:
    """For each cell, its result or its exception."""
    keys, store = ([], None) if folder is None else (_keys(plan), Store(folder))
    outcomes = [store.read(key) for key in keys] if store else [None] * len(plan.settings)
    missing = [cell for cell, outcome in enumerate(outcomes) if outcome is None]
    if store and missing:
        store.require_writable()
    bar = tqdm(
        desc=getattr(plan.measure, "__name__", "sweep"),
        total=len(outcomes),
        initial=len(outcomes) - len(missing),
        unit="cell",
        disable=not progress,
    )

    def finish(cell: int, outcome: Any) -> None:
        if store and not isinstance(outcome, Exception):
            store.write(keys[cell], outcome)
        outcomes[cell] = outcome
        bar.update()

    with bar:
        run_groups(plan, plan.groups(missing), executor, finish, stored=store is not None)
    return outcomes


def _cells(plan: Plan, store: PathLike | None, executor: Any, progress: bool) -> list[Cell]:
    require_executor(executor)
    outcomes = _outcomes(plan, store, executor, progress)
    cells = [
        Cell(settings, seed, failure=f"{type(outcome).__name__}: {outcome}")
        if isinstance(outcome, Exception)
        else Cell(settings, seed, outcome)
        for settings, seed, outcome in zip(plan.settings, plan.seeds, outcomes, strict=True)
    ]
    if failed := [cell for cell in cells if cell.failure]:
        where = ", ".join(f"{name}={failed[0].settings[name]}" for name in plan.axes)
        if len(failed) == len(cells):
            outcomes[0].add_note(f"Every cell of the sweep failed. This is the first: {where}")
            raise outcomes[0]
        message = f"{len(failed)} of {len(cells)} cells failed. At {where}: {failed[0].failure}"
        warnings.warn(message, FailedCellsWarning, stacklevel=3)
    return cells


def sweep_results(
    measure: Callable[..., Any],
    problem: Problem | list[Problem],
    *,
    grid: Grid,
    store: PathLike | None = None,
    executor: Any = None,
    rng: seeds.Rng = None,
    progress: bool = True,
    **fixed: Any,
) -> list[Cell]:
    """Like `sweep`, but return the cells in grid order, with their settings and result objects."""
    plan = Plan(measure, problem, grid, fixed, _sweep_seed(rng, store))
    return _cells(plan, store, executor, progress)


def sweep(
    measure: Callable[..., Any],
    problem: Problem | list[Problem],
    *,
    grid: Grid,
    store: PathLike | None = None,
    executor: Any = None,
    rng: seeds.Rng = None,
    progress: bool = True,
    **fixed: Any,
) -> pd.DataFrame:
    """Tabulate `measure(problem, **settings, **fixed)` at every combination of `grid`'s values.

    A cell's seed comes from `rng` and its settings, not from its place in the grid. The table's
    `attrs["rng"]` repeats the sweep. A failed cell has NaNs, and its cause under `failure`.

    store      a folder that keeps finished cells, so that a rerun computes only what is missing.
               With a store, rng=None means rng=0.
    executor   a Dask client or a concurrent.futures executor. The table is the same with any.
    """
    seed = _sweep_seed(rng, store)
    plan = Plan(measure, problem, grid, fixed, seed)
    table = tabulate(_cells(plan, store, executor, progress), list(plan.axes))
    table.attrs["rng"] = seed
    return table
