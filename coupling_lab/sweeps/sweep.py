"""Any measurement over a grid of settings, as a list of cells or as one tidy table.

A *cell* is one call of the measure. A cell that raises has *failed*: it keeps its row in the table,
with the cause in place of its numbers.
"""

import warnings
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from coupling_lab import seeds
from coupling_lab.problems.base import Problem
from coupling_lab.results import Result
from coupling_lab.storage.atomic import PathLike
from coupling_lab.sweeps.evaluation import evaluate
from coupling_lab.sweeps.grid import Grid, GridCells, Problems, as_frame


@dataclass(frozen=True, eq=False)
class Cell:
    """`measure(problem, **settings, rng=seed)` repeats `result`.

    A failed cell has no result, and its cause in `failure`. `seed` is None if the measure takes no
    `rng`. In a sweep over a dict of problems, `problem` is the problem's name in that dict.
    """

    settings: Mapping[str, Any]
    seed: int | None
    result: Any = None
    failure: str | None = None
    problem: Hashable = None


def coordinates(cell: Cell, names: Sequence[str]) -> dict[str, Any]:
    """The cell's values in the columns that tell it from the others."""
    return {name: cell.settings.get(name, cell.problem) for name in names}


def _repeats(column: pd.Series, setting: Any) -> bool:
    return np.isscalar(setting) and bool((column == setting).all())


def tabulate(cells: Sequence[Cell], names: Sequence[str]) -> pd.DataFrame:
    """The settings in `names`, the results' columns, the seed and the failure."""
    frames = [pd.DataFrame() if cell.failure else as_frame(cell.result) for cell in cells]
    places = [coordinates(cell, names) for cell in cells]
    # A result's column may share a setting's name, yet say more: one of a list of epochs, say.
    differing = {
        name
        for place, frame in zip(places, frames, strict=True)
        for name in names
        if name in frame and not _repeats(frame[name], place[name])
    }
    rows = np.repeat(np.arange(len(cells)), [max(1, len(frame)) for frame in frames])
    results = (
        pd.concat([frame if len(frame) else pd.DataFrame(index=[0]) for frame in frames])
        .rename(columns={name: f"result_{name}" for name in (*differing, "seed", "failure")})
        .drop(columns=list(names), errors="ignore")
    )
    settings = {name: pd.Series([place[name] for place in places]) for name in names}
    seeds = [cell.seed for cell in cells]
    notes = {
        "seed": pd.Series(seeds, dtype="Int64" if None in seeds else "int64"),
        "failure": pd.Series([cell.failure for cell in cells], dtype="str"),
    }
    before, after = (pd.DataFrame(part, index=range(len(cells))) for part in (settings, notes))
    parts = before.iloc[rows], results, after.iloc[rows]
    return pd.concat([part.reset_index(drop=True) for part in parts], axis=1)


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

    A result's column that has a grid's name but other values gets the prefix `result_`. If all
    cells fail, the first error is raised. Cells of `coupling_distance` that differ only in `p`
    share their samples. Several sweeps may use one store at once. A store is refused for a function
    that uses a lock, an open file or `eval`. One that ignores `rng` or reports a time is computed
    afresh each time.

    measure    a measurement, or your own f(problem, **settings) that returns a result, a number, an
               Estimate, a dict, a Series or a DataFrame. It gets `rng` if it takes that keyword.
    problem    one problem, or a dict of them, whose names fill the column `problem` and vary
               slowest; their sizes fill `n` and `d`. A list goes to the measure whole.
    grid       each setting's list of values. The last name varies fastest.
    store      a folder that keeps finished cells, so that a rerun computes only what is missing.
    executor   a Dask client or a concurrent.futures executor. The table is the same with any.
    rng        the sweep's seed. None draws a fresh one, but with a store it means 0.
    progress   None shows a bar in a terminal or a notebook, True anywhere, and False nowhere.
    fixed      any other keyword is a setting that all cells share.

    >>> import coupling_lab as cl
    >>> problem, grid = cl.example("linear", n=4), {"step_size": [0.1, 0.2]}
    >>> list(cl.sweep(cl.exact_distance, problem, grid=grid, position=2, component=0))
    ['step_size', 'value', 'seed', 'failure']
    """
    seed = _sweep_seed(rng, store)
    plan = GridCells(measure, problem, grid, fixed, seed)
    cells = _cells(plan, store, executor, progress)
    table = tabulate(cells, plan.columns)
    if isinstance(problem, Mapping) and all(isinstance(x, Problem) for x in problem.values()):
        for size in ("d", "n"):
            if size not in table:
                sizes = [getattr(problem[name], size) for name in table["problem"]]
                table.insert(1, size, sizes)
    table.attrs["rng"] = seed
    # A plot needs the intervals' level to fit an exponent, and no result has a column for it.
    levels = {c.result.settings.get("confidence") for c in cells if isinstance(c.result, Result)}
    if len(levels) == 1 and None not in levels:
        table.attrs["confidence"] = levels.pop()
    return table
