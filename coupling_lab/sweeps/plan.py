"""From a grid to its cells: their settings, their seeds, and their keys in a store."""

import inspect
from collections.abc import Callable, Iterable, Mapping, Set
from contextlib import suppress
from dataclasses import astuple
from itertools import product
from numbers import Integral, Real
from typing import Any

import numpy as np
import pandas as pd

from coupling_lab.measurements.registry import ESTIMATORS
from coupling_lab.problems.base import Problem, require_problem
from coupling_lab.simulation.schedules import Decreasing
from coupling_lab.storage.code import library_of
from coupling_lab.storage.fingerprint import FingerprintError, fingerprint
from coupling_lab.sweeps import probes

Grid = Mapping[str, Iterable[Any]]
_SEED_DIGITS = 13  # 52 bits, which survive a trip through float64


def _canonical(value: Any) -> Any:
    """One form for all the ways to write a setting: 1 and 1.0, a list and an array."""
    if isinstance(value, np.ndarray | np.generic) and value.ndim == 0:
        value = value.item()
    if isinstance(value, Real) and not isinstance(value, bool):
        whole = isinstance(value, Integral) or float(value).is_integer()
        return int(value) if whole else float(value)  # type: ignore[call-overload]
    if isinstance(value, Decreasing):
        return {"decreasing": _canonical(astuple(value))}
    if not isinstance(value, list | tuple | range | np.ndarray | pd.Series):
        return value
    with suppress(ValueError):  # ragged
        array = np.asarray(value)
        if array.dtype.kind in "iuf" and (np.abs(array.astype(np.float64)) < 2**53).all():
            return array.astype(np.float64) + 0.0
    return [_canonical(item) for item in value]


def _seed_label(name: str, value: Any) -> str:
    if outputs := probes.step_outputs(name, value):
        # Unlike its bytecode, a function's rounded outputs are the same in every Python.
        return fingerprint([f"{x:.9e}" for x in outputs if np.ndim(x) == 0 and type(x) is not str])
    try:
        return fingerprint(_canonical(value))
    except FingerprintError:
        return getattr(value, "__qualname__", type(value).__qualname__)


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


class Plan:
    """`settings[k]` and `seeds[k]` are those of cell k. The grid's last name varies fastest."""

    def __init__(
        self,
        measure: Callable[..., Any],
        problem: Problem | list[Problem],
        grid: Grid,
        fixed: dict[str, Any],
        seed: int,
    ) -> None:
        if not callable(measure):
            raise TypeError(f"measure must be a function, such as coupling_distance: {measure!r}")
        self.measure, self.problem = measure, problem
        self.problems = list(problem) if isinstance(problem, list | tuple) else [problem]
        for each in self.problems:
            require_problem(each)
        self.estimator = ESTIMATORS.get(measure) if inspect.isfunction(measure) else None
        self.is_built_in = bool(self.estimator and library_of(measure.__module__))
        self.for_each_p = self.estimator.for_each_p if self.estimator else None
        self.axes = _axes(grid)
        self._read_signature(fixed)
        self.places = list(product(*(range(len(values)) for values in self.axes.values())))
        self.settings = [
            {**dict(zip(self.axes, values, strict=True)), **fixed}
            for values in product(*self.axes.values())
        ]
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

    def _labelled(self, label: Callable[[str, Any], str]) -> list[dict[str, str]]:
        """Each cell's settings and defaults, as labels. A value that cells share is read once."""
        cells = [{**self.defaults, **settings} for settings in self.settings]
        values = {(name, id(value)): value for cell in cells for name, value in cell.items()}
        labels = {key: label(key[0], value) for key, value in values.items()}
        return [{name: labels[name, id(cell[name])] for name in sorted(cell)} for cell in cells]

    def _seeds(self, seed: int) -> list[int | None]:
        # Defaults are left out, so that a new option changes no one's seeds.
        defaults = {name: _seed_label(name, value) for name, value in self.defaults.items()}
        shared = "p" if self.for_each_p else None
        chosen = (
            {name: label for name, label in cell.items() if name != shared}.items()
            - defaults.items()
            for cell in self._labelled(_seed_label)
        )
        return [int(fingerprint((seed, pairs))[:_SEED_DIGITS], 16) for pairs in chosen]

    def identity(self) -> dict[str, Any]:
        """What all the cells' numbers depend on."""
        version = self.estimator.version if self.estimator else None
        measure = self.measure.__name__ if self.is_built_in else (self.measure, self.for_each_p)
        return {"problem": self.problem, "measure": measure, "version": version}

    def keys(self) -> list[str]:
        def label(name: str, value: Any) -> str:
            if self.is_built_in:
                value = _canonical(value)
            elif isinstance(value, np.float64 | np.int64):
                value = value.item()  # no further: a user's measure may tell 1 from 1.0
            return fingerprint({name: value}) + fingerprint(probes.step_outputs(name, value))

        identity = fingerprint(self.identity())
        outputs = fingerprint([probes.problem_outputs(problem) for problem in self.problems])
        cells = zip(self._labelled(label), self.seeds, strict=True)
        return [fingerprint((identity, outputs, labels, seed)) for labels, seed in cells]

    def groups(self, cells: Iterable[int]) -> list[list[int]]:
        """Gather the cells that differ only in p, where one call can measure them together."""
        groups: dict[tuple[int, ...], list[int]] = {}
        for cell in cells:
            places = zip(self.axes, self.places[cell], strict=True)
            rest = tuple(place for name, place in places if name != "p" or not self.for_each_p)
            groups.setdefault(rest, []).append(cell)
        return list(groups.values())
