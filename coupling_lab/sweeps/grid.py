"""From a grid to its cells: their problems, settings and seeds, and their keys in a store.

A *grid* lists the values of each setting that varies. A *cell* is one problem with one combination
of those values, and the *measure* is the function that is called for it.
"""

import inspect
from collections.abc import Callable, Hashable, Iterable, Mapping, Set
from dataclasses import asdict
from itertools import product
from numbers import Real
from typing import Any

import numpy as np
import pandas as pd

from coupling_lab.measurements.registry import ESTIMATORS
from coupling_lab.problems.base import Problem, require_problem
from coupling_lab.results import Estimate
from coupling_lab.storage.code import is_ours
from coupling_lab.storage.fingerprint import fingerprint
from coupling_lab.sweeps.keys import Identity, canonical, identify, identify_problem, seed_label
from coupling_lab.sweeps.tasks import Task, private_copy

Grid = Mapping[str, Iterable[Any]]
Problems = Problem | list[Problem]  # a list goes to the measure whole
_SEED_DIGITS = 13  # 52 bits, which survive a trip through float64


def _axes(grid: Grid) -> dict[str, list[Any]]:
    if not isinstance(grid, Mapping):
        raise TypeError(f"grid must be a dict from settings to lists of values, not {grid!r}")
    axes = {}
    for name, values in grid.items():
        if name in ("seed", "failure"):
            raise ValueError(f"grid can't vary {name!r}: the table has its own column of that name")
        if isinstance(values, str | Set | Mapping) or not np.iterable(values):
            raise TypeError(f"grid[{name!r}] must be a list of values, not {values!r}")
        axes[name] = list(values)
        if not axes[name]:
            raise ValueError(f"grid[{name!r}] is empty")
    return axes


def _members(problems: Problems) -> list[Problem]:
    return list(problems) if isinstance(problems, list | tuple) else [problems]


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


class GridCells:
    """Cell k has `labels[k]` for its problem, `settings[k]` and `seeds[k]`.

    The problem varies slowest, and the grid's last name fastest.
    """

    def __init__(
        self,
        measure: Callable[..., Any],
        problem: Problems | Mapping[Any, Problems],
        grid: Grid,
        fixed: dict[str, Any],
        seed: int,
    ) -> None:
        if not callable(measure):
            raise TypeError(f"measure must be a function, such as coupling_distance: {measure!r}")
        self.measure, self.axes = measure, _axes(grid)
        self.columns = ["problem", *self.axes] if isinstance(problem, Mapping) else list(self.axes)
        if self.columns.count("problem") > 1:
            raise ValueError("grid can't vary 'problem': the dict of problems has that column")
        self.problems = dict(problem) if isinstance(problem, Mapping) else {None: problem}
        if not self.problems:
            raise ValueError("problem is an empty dict")
        for problems in self.problems.values():
            for each in _members(problems):
                require_problem(each)
        self.estimator = ESTIMATORS.get(measure) if inspect.isfunction(measure) else None
        self.is_built_in = bool(self.estimator and is_ours(measure))
        self.for_each_p = self.estimator.for_each_p if self.estimator else None
        self._read_signature(fixed)
        points = [dict(zip(self.axes, at, strict=True)) for at in product(*self.axes.values())]
        self.labels = [label for label in self.problems for _ in points]
        self.settings = [{**point, **fixed} for _ in self.problems for point in points]
        self.seeds = self._seeds(seed) if self.takes_rng else [None] * len(self.settings)

    def _read_signature(self, fixed: dict[str, Any]) -> None:
        if twice := self.axes.keys() & fixed.keys():
            raise ValueError(f"{', '.join(sorted(twice))} is both in grid and fixed")
        if "rng" in self.axes:
            raise ValueError("grid can't vary rng: each cell's seed comes from the sweep's rng")
        signature = inspect.signature(self.measure)
        parameters = list(signature.parameters.values())[1:]
        self.takes_rng = any(p.name == "rng" or p.kind is p.VAR_KEYWORD for p in parameters)
        self.defaults = {
            p.name: p.default for p in parameters if p.default is not p.empty and p.name != "rng"
        }
        names = dict.fromkeys([*self.axes, *fixed, *["rng"] * self.takes_rng])
        try:
            signature.bind_partial(None, **names)  # a misspelt name, before the one it leaves out
            signature.bind(None, **names)
        except TypeError as error:
            name = getattr(self.measure, "__name__", "measure")
            raise TypeError(f"the settings don't fit {name}: {error}") from None

    def _described(self, describe: Callable[[str, Any], Any]) -> list[dict[str, Any]]:
        """Each cell's settings and defaults, described. A value that cells share is read once."""
        cells = [{**self.defaults, **settings} for settings in self.settings]
        values = {(name, id(value)): value for cell in cells for name, value in cell.items()}
        described = {key: describe(key[0], value) for key, value in values.items()}
        return [{name: described[name, id(cell[name])] for name in sorted(cell)} for cell in cells]

    def _seeds(self, seed: int) -> list[int | None]:
        # Defaults are left out, so that a new option changes no one's seeds.
        defaults = {name: seed_label(name, value) for name, value in self.defaults.items()}
        shared = "p" if self.for_each_p else None
        chosen = (
            {name: label for name, label in cell.items() if name != shared}.items()
            - defaults.items()
            for cell in self._described(seed_label)
        )
        return [int(fingerprint((seed, pairs))[:_SEED_DIGITS], 16) for pairs in chosen]

    def _identify_setting(self, name: str, value: Any) -> Identity:
        if self.is_built_in:
            value = canonical(value)
        elif isinstance(value, np.float64 | np.int64):
            value = value.item()  # no further: a user's measure may tell 1 from 1.0
        return identify({name: value})

    def _keys(self) -> list[tuple[str, Hashable]]:
        """Each cell's key, and its family."""
        code = self.measure.__name__ if self.is_built_in else (self.measure, self.for_each_p)
        measure = identify({"measure": code, "version": self.estimator and self.estimator.version})
        problems = {
            label: (isinstance(given, Problem), [identify_problem(p) for p in _members(given)])
            for label, given in self.problems.items()
        }
        keys: list[tuple[str, Hashable]] = []
        cells = zip(self.labels, self._described(self._identify_setting), self.seeds, strict=True)
        for label, settings, seed in cells:
            is_single, members = problems[label]
            parts = [measure, *members, *settings.values()]
            key = fingerprint(([part.digest for part in parts], is_single, seed))
            # Each of a user's problems may read files of its own, so each gets its own check.
            family = tuple(member.digest for member in members if member.has_users_code)
            keys.append((key, family if any(part.has_users_code for part in parts) else None))
        return keys

    def tasks(self, *, keyed: bool) -> list[Task]:
        """Cells that differ only in p form a group, where one call can measure them together."""
        keys = self._keys() if keyed else [("", None)] * len(self.settings)
        places = product(
            range(len(self.problems)),
            *(
                [0] * len(values) if name == "p" and self.for_each_p else range(len(values))
                for name, values in self.axes.items()
            ),
        )
        return [Task(cell, *keys[cell], group=place) for cell, place in enumerate(places)]

    def _call(self, function: Callable[..., Any], cell: int, **changes: Any) -> Any:
        settings = {name: private_copy(value) for name, value in self.settings[cell].items()}
        if self.takes_rng:
            settings["rng"] = self.seeds[cell]
        problem = self.problems[self.labels[cell]]
        return function(problem[:] if isinstance(problem, list) else problem, **settings | changes)

    def measure_one(self, cell: int) -> Any:
        result = self._call(self.measure, cell)
        if not hasattr(result, "to_frame"):
            as_frame(result)  # a result that fits no table fails now, and is not stored
        return result

    def measure_each_p(self, cells: list[int]) -> list[Any]:
        assert self.for_each_p
        return list(self._call(self.for_each_p, cells[0], p=[self.settings[k]["p"] for k in cells]))
