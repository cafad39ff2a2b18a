"""What each topic of the report measures with, and what it hands back."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from coupling_lab.plots.tables import measured_rows
from coupling_lab.report.plan import Plan
from coupling_lab.report.prose import joined
from coupling_lab.report.subject import Subject
from coupling_lab.sweeps.sweep import sweep, sweep_results

CONFIDENCE = 0.95


class Unmeasurable(ValueError):
    """A topic can't be measured on this problem. The message says why."""


@dataclass(frozen=True, eq=False)
class Panel:
    """A figure, drawn by `draw(ax)`, and the table behind it."""

    table: pd.DataFrame
    draw: Callable[[Axes], Axes]


@dataclass(frozen=True, eq=False)
class Exhibit:
    """`lead` and `finding` open the report; `details` stand beside the figures.

    The hypotheses that fail, and the cells that did, are read from the panels' tables.
    """

    lead: str
    finding: list[str]
    details: list[str] = field(default_factory=list)
    panels: dict[str, Panel] = field(default_factory=dict)
    listing: pd.DataFrame | None = None

    def _texts(self, column: str) -> list[str]:
        tables = [panel.table for panel in self.panels.values() if column in panel.table]
        return [text for table in tables for text in table[column].dropna().unique() if text]

    @property
    def unmet(self) -> list[str]:
        return list(dict.fromkeys(w for text in self._texts("unmet") for w in text.split("; ")))

    @property
    def failures(self) -> list[str]:
        return list(dict.fromkeys(self._texts("failure")))

    @property
    def caveat(self) -> str:
        """What a reader of the finding alone must still be told."""
        causes = dict(words.partition(": ")[::2] for words in self.unmet)
        listed = [f"{hypothesis} ({cause})" for hypothesis, cause in causes.items()]
        parts = [f"Unmet at one or more settings: {joined(listed)}."] if listed else []
        return " ".join(parts + ["Some settings could not be measured."] * bool(self.failures))


@dataclass(frozen=True, eq=False)
class Bench:
    subject: Subject
    plan: Plan
    no_minimizer: str | None
    store: str | None = None
    executor: Any = None

    def require_minimizer(self) -> None:
        if self.no_minimizer:
            raise Unmeasurable(f"It needs x*, but {self.no_minimizer}")

    def _shared(self) -> dict[str, Any]:
        where = {"store": self.store, "executor": self.executor, "progress": False}
        how = {"batch_size": self.plan.batch_size, "confidence": CONFIDENCE}
        return {**where, **how, "rng": self.plan.seed}

    def sweep(
        self, measure: Callable[..., Any], grid: dict[str, Any], **fixed: Any
    ) -> tuple[pd.DataFrame, pd.DataFrame]:
        """The whole table, for the files, and the rows that were measured, for the sentences."""
        table = sweep(measure, self.subject.problem, grid=grid, **self._shared(), **fixed)
        table = table.assign(confidence=CONFIDENCE)
        return table, measured_rows(table, [])

    def result(self, measure: Callable[..., Any], step_size: float, **fixed: Any) -> Any:
        """One result as an object, through the store and the cluster like the rest."""
        problem, grid = self.subject.problem, {"step_size": [step_size]}
        return sweep_results(measure, problem, grid=grid, **self._shared(), **fixed)[0].result


def nearest_rows(rows: pd.DataFrame, step_size: float) -> pd.DataFrame:
    """The rows at that step size, or at the nearest one that was measured."""
    gaps = (rows["step_size"] / step_size - 1).abs()
    return rows[gaps == gaps.min()]
