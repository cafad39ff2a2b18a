"""What measuring one topic gives: rows for the table of checks, sentences and figures."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import pandas as pd
from matplotlib.axes import Axes

from coupling_lab.report import prose
from coupling_lab.results import Estimate


@dataclass(frozen=True)
class Check:
    """A quantity at one setting. A distance has only its limits, so its value is NaN.

    `verdict` and `unmet` are the measurement's own, and `tally` counts all its verdicts.
    """

    quantity: str
    setting: str
    measured: Estimate
    predicted: float = math.nan
    bound: float = math.nan
    verdict: str = ""
    tally: str = ""
    unmet: tuple[str, ...] = ()

    @classmethod
    def of_row(
        cls,
        quantity: str,
        setting: str,
        measured: Estimate,
        row: pd.Series,
        rows: pd.DataFrame,
        prefix: str = "",
    ) -> "Check":
        """From one of a sweep's `rows`, with its bound and verdict in the columns of `prefix`."""
        bound, verdict = row[f"{prefix}bound"], row[f"{prefix}verdict"]
        tally, predicted = prose.tally(rows[f"{prefix}verdict"]), row.get("prediction", math.nan)
        unmet = prose.hypotheses(row["unmet"])
        return cls(quantity, setting, measured, predicted, bound, verdict, tally, unmet)

    @property
    def remarks(self) -> list[str]:
        """What must be read with the verdict."""
        unmet = [f"unmet: {', '.join(self.unmet)}"] if self.unmet else []
        return [*filter(None, [self.tally]), *unmet]


@dataclass(frozen=True, eq=False)
class Plot:
    """A figure, drawn by `draw(ax)`, and the table behind it."""

    table: pd.DataFrame
    draw: Callable[[Axes], Axes]


@dataclass(frozen=True, eq=False)
class Section:
    """`opening` holds the topic's share of the report's first three sentences."""

    checks: list[Check]
    sentences: list[str]
    plots: dict[str, Plot]
    opening: list[str] = field(default_factory=list)
    listing: pd.DataFrame | None = None

    def texts(self, column: str) -> list[str]:
        """The distinct entries of a text column, such as `failure`, in the figures' tables."""
        tables = [plot.table for plot in self.plots.values() if column in plot.table]
        return list(dict.fromkeys(t for table in tables for t in table[column].dropna() if t))

    def caveats(self, column: str) -> list[str]:
        """The same for `unmet` and `assumed`, whose entries are lists."""
        return list(dict.fromkeys(part for t in self.texts(column) for part in t.split("; ")))
