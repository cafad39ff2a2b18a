"""A sweep's cells, and their tidy table."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import asdict, dataclass
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from coupling_lab.results import Estimate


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


def as_frame(result: Any) -> pd.DataFrame:
    if isinstance(result, Estimate):
        result = asdict(result)
    elif isinstance(result, Real | np.bool_):
        result = {"value": result}
    if isinstance(result, Mapping | pd.Series):
        columns = dict(result.items())
        return pd.DataFrame(columns, index=None if any(map(np.ndim, columns.values())) else [0])
    if not isinstance(result, pd.DataFrame) and not hasattr(result, "to_frame"):
        raise TypeError(
            "measure must return a result, a number, a dict or a DataFrame, not "
            f"{type(result).__name__}"
        )
    frame = result if isinstance(result, pd.DataFrame) else result.to_frame()
    return frame.reset_index(drop=not any(frame.index.names))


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
