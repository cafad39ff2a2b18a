"""Any measurement over a grid of settings, with a store that makes it safe to interrupt."""

import warnings
from collections.abc import Callable, Mapping
from typing import Any

import pandas as pd

from coupling_lab import seeds
from coupling_lab.storage.atomic import PathLike
from coupling_lab.sweeps.evaluation import evaluate
from coupling_lab.sweeps.grid import Grid, GridCells, Problems
from coupling_lab.sweeps.table import Cell, coordinates, tabulate


class FailedCellsWarning(UserWarning):
    """Some of a sweep's cells raised an exception, and have no numbers."""


def _sweep_seed(rng: seeds.Rng, store: PathLike | None) -> int:
    # A fresh seed would never find a store's cells again.
    return seeds.resolve_seed(0 if rng is None and store is not None else rng)


def _cells(
    grid: GridCells, store: PathLike | None, executor: Any, progress: bool | None
) -> list[Cell]:
    outcomes = evaluate(
        grid.measure_one,
        grid.tasks(keyed=store is not None),
        store=store,
        executor=executor,
        progress=progress,
        title=getattr(grid.measure, "__name__", "sweep"),
        together=grid.measure_each_p,
        # Without a store, a user's measure may keep state of its own in each process.
        must_match=(grid.problems, grid.settings, None if store is None else grid.measure),
    )
    described = zip(grid.labels, grid.settings, grid.seeds, outcomes, strict=True)
    cells = [
        Cell(settings, seed, failure=f"{type(outcome).__name__}: {outcome}", problem=label)
        if isinstance(outcome, Exception)
        else Cell(settings, seed, outcome, problem=label)
        for label, settings, seed, outcome in described
    ]
    if failed := [cell for cell in cells if cell.failure]:
        place = coordinates(failed[0], grid.columns)
        where = ", ".join(f"{name}={value}" for name, value in place.items())
        if len(failed) == len(cells):
            outcomes[0].add_note(f"Every cell of the sweep failed. This is the first: {where}")
            raise outcomes[0]
        message = f"{len(failed)} of {len(cells)} cells failed. At {where}: {failed[0].failure}"
        warnings.warn(message, FailedCellsWarning, stacklevel=3)
    return cells


def sweep_results(
    measure: Callable[..., Any],
    problem: Problems | Mapping[Any, Problems],
    *,
    grid: Grid,
    store: PathLike | None = None,
    executor: Any = None,
    rng: seeds.Rng = None,
    progress: bool | None = None,
    **fixed: Any,
) -> list[Cell]:
    """Like `sweep`, but return the cells in grid order, with their settings and result objects."""
    cells = GridCells(measure, problem, grid, fixed, _sweep_seed(rng, store))
    return _cells(cells, store, executor, progress)


def sweep(
    measure: Callable[..., Any],
    problem: Problems | Mapping[Any, Problems],
    *,
    grid: Grid,
    store: PathLike | None = None,
    executor: Any = None,
    rng: seeds.Rng = None,
    progress: bool | None = None,
    **fixed: Any,
) -> pd.DataFrame:
    """Tabulate `measure(problem, **settings, **fixed)` at every combination of `grid`'s values.

    A cell's seed comes from `rng` and its settings, not from its place in the grid. The table's
    `attrs["rng"]` repeats the sweep. A failed cell has NaNs, and its cause under `failure`.

    problem    one problem, or a dict of them, whose names fill the column `problem`.
    store      a folder that keeps finished cells, so that a rerun computes only what is missing.
               With a store, rng=None means rng=0.
    executor   a Dask client or a concurrent.futures executor. The table is the same with any.
    progress   None shows a bar in a terminal or a notebook, True anywhere, and False nowhere.
    """
    seed = _sweep_seed(rng, store)
    cells = GridCells(measure, problem, grid, fixed, seed)
    table = tabulate(_cells(cells, store, executor, progress), cells.columns)
    table.attrs["rng"] = seed
    return table
