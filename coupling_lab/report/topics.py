"""What a topic is, and the one driver that runs them all.

A *topic* is one question that the report answers. Its title and fixed text are in outline.toml. Its
declaration, `@topic(...)`, gives its needs and its replicas, and the function below that names what
goes into its *section*: sweeps, *checks* (rows of the report's table), sentences and figures.
"""

import math
import tomllib
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import resources
from typing import Any

import pandas as pd
from matplotlib.axes import Axes

from coupling_lab.plots.tables import measured_rows
from coupling_lab.report import prose
from coupling_lab.report.measurer import CONFIDENCE, Measurer
from coupling_lab.results import Estimate, Result
from coupling_lab.sweeps.grid import Grid
from coupling_lab.sweeps.sweep import tabulate
from coupling_lab.unmet import Unmet, of_cell

_outline = tomllib.loads(
    (resources.files(__package__) / "templates/outline.toml").read_text("utf-8")
)
TERMS, QUESTIONS, CHAPTERS = (_outline[name] for name in ("terms", "questions", "chapters"))
_TEXTS = [text for chapter in CHAPTERS for text in chapter["topics"]]
TITLES: dict[str, str] = {text["key"]: text["title"] for text in _TEXTS}
FIGURES: list[str] = [name for text in _TEXTS for name in text["figures"]]

Fill = Callable[[Measurer, "Section"], None]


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


class Section:
    """What one topic found. Its `answer` and its `remedies` go into the report's opening."""

    def __init__(self, measurer: Measurer, replicas: int) -> None:
        self._measurer, self.replicas = measurer, replicas
        self.checks: list[Check] = []
        self.sentences: list[str] = []
        self.answer: list[str] = []
        self.remedies: list[str] = []
        self.plots: dict[str, Plot] = {}

    def sweep(self, measure: Callable[..., Result], grid: Grid, /, **fixed: object) -> pd.DataFrame:
        """The rows that were measured. `table` keeps the failed ones too, for the files."""
        cells = self._measurer.cells(measure, grid, replicas=self.replicas, **fixed)
        self.results = [cell.result for cell in cells]
        self.table = tabulate(cells, list(grid)).assign(confidence=CONFIDENCE)
        if "failure" in self.table and self.table["failure"].fillna("").ne("").all():
            raise ValueError(self.table["failure"].iloc[0])
        return measured_rows(self.table, [])

    def check(
        self,
        quantity: str,
        row: pd.Series,
        measured: Estimate,
        among: pd.DataFrame | None = None,
        prefix: str = "",
        **fields: Any,
    ) -> None:
        """Quote a row. With `among`, the rows at all settings, quote its bound and verdict too."""
        if among is not None:
            fields["predicted"] = row.get("prediction", math.nan)
            fields["bound"], fields["verdict"] = row[f"{prefix}bound"], row[f"{prefix}verdict"]
            fields["tally"] = prose.tally(among[f"{prefix}verdict"])
            fields["unmet"] = prose.hypotheses(row)
        self.checks.append(Check(quantity, prose.at(row["step_size"]), measured, **fields))

    def say(self, *sentences: str) -> None:
        self.sentences += sentences

    def plot(self, name: str, draw: Callable[..., Axes], **options: object) -> None:
        """Draw the latest sweep's table."""
        self.plots[name] = Plot(self.table, partial(draw, self.table, **options))

    def texts(self, column: str) -> list[str]:
        """The distinct entries of a text column, such as `failure`, in the figures' tables."""
        tables = [plot.table for plot in self.plots.values() if column in plot.table]
        return list(dict.fromkeys(t for table in tables for t in table[column].dropna() if t))

    @property
    def unmet(self) -> list[Unmet]:
        return list(dict.fromkeys(entry for cell in self.texts("unmet") for entry in of_cell(cell)))

    @property
    def assumed(self) -> list[str]:
        return [part for cell in self.texts("assumed") for part in cell.split("; ")]


@dataclass(frozen=True)
class Topic:
    """fill     adds the sweeps, checks, sentences and figures to an empty section.
    share    its rough part of the time, for the progress bar.
    needs    without one of these it is left out.
    divisor  it takes the report's replicas over this.
    each     what has that many replicas, for its last sentence. With "" it words that itself.
    """

    fill: Fill
    share: int
    needs: Sequence[Callable[[Measurer], str | None]] = ()
    divisor: int = 1
    each: str = ""

    def why_left_out(self, measurer: Measurer) -> str | None:
        return next(filter(None, (need(measurer) for need in self.needs)), None)

    def run(self, measurer: Measurer) -> Section:
        section = Section(measurer, measurer.settings.fewer_replicas(self.divisor))
        self.fill(measurer, section)
        if self.each:
            section.say(f"Each {self.each} has {section.replicas:,} replicas.")
        return section


TOPICS: dict[str, Topic] = {}


def topic(key: str, **declared: Any) -> Callable[[Fill], Topic]:
    """Declare the topic that has this key in outline.toml. The keywords are those of `Topic`."""

    def declare(fill: Fill) -> Topic:
        TOPICS[key] = Topic(fill, **declared)
        return TOPICS[key]

    return declare


def nearest_rows(rows: pd.DataFrame, value: float, column: str = "step_size") -> pd.DataFrame:
    """The rows with that value in the column, or with the nearest one that was measured."""
    return rows[rows[column] == rows[column].iloc[(rows[column] - value).abs().argmin()]]
