"""Runs the measurements of one report, with its settings, through its store and its cluster."""

import warnings
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import TypeVar

import pandas as pd

from coupling_lab.checks import Floats
from coupling_lab.errors import NumericalError
from coupling_lab.optimizers.sgd import PLAIN_SGD
from coupling_lab.plots.tables import measured_rows
from coupling_lab.problems.base import Problem
from coupling_lab.report.settings import ReportOptions, ReportSettings, one_start
from coupling_lab.report.subject import Subject
from coupling_lab.results import Result
from coupling_lab.storage.atomic import PathLike
from coupling_lab.sweeps.sweep import Cell, FailedCellsWarning, sweep_results, tabulate

CONFIDENCE = 0.95
Measured = TypeVar("Measured", bound=Result)
Grid = Mapping[str, Iterable[object]]


@dataclass(frozen=True, eq=False)
class Measurer:
    subject: Subject
    options: ReportOptions
    settings: ReportSettings
    store: PathLike | None = None
    executor: object = None

    @property
    def problem(self) -> Problem:
        return self.subject.problem

    @property
    def is_plain(self) -> bool:
        return self.options.optimizer == PLAIN_SGD

    @property
    def run(self) -> dict[str, object]:
        """The keywords of a measurement that follows the user's own run."""
        return {"optimizer": self.options.optimizer, "x0": self.options.x0}

    @cached_property
    def start(self) -> Floats:
        return one_start(self.problem, self.options.x0)

    @property
    def start_name(self) -> str:
        return "one draw of the start" if callable(self.options.x0) else "the start"

    @cached_property
    def why_no_minimizer(self) -> str | None:
        try:
            self.problem.minimizer()
        except NumericalError as error:
            return str(error)
        return None

    def _cells(self, measure: Callable[..., Result], grid: Grid, **fixed: object) -> list[Cell]:
        # The report lists the cells that failed.
        with warnings.catch_warnings(action="ignore", category=FailedCellsWarning):
            return sweep_results(
                measure,
                self.problem,
                grid=grid,
                store=self.store,
                executor=self.executor,
                rng=self.settings.seed,
                progress=False,
                batch_size=self.settings.batch_size,
                confidence=CONFIDENCE,
                **fixed,
            )

    def sweep(
        self, measure: Callable[..., Result], grid: Grid, /, **fixed: object
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The whole table, for the files, and the rows that were measured, for the sentences."""
        table = tabulate(self._cells(measure, grid, **fixed), list(grid))
        table = table.assign(confidence=CONFIDENCE)
        return table, measured_rows(table, [])

    def result(
        self, measure: Callable[..., Measured], step_size: float, **fixed: object
    ) -> Measured:
        """One result, as an object."""
        return self._cells(measure, {"step_size": [step_size]}, **fixed)[0].result


def nearest_rows(rows: pd.DataFrame, value: float, column: str = "step_size") -> pd.DataFrame:
    """The rows with that value in the column, or with the nearest one that was measured."""
    return rows[rows[column] == rows[column].iloc[(rows[column] - value).abs().argmin()]]
