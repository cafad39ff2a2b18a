"""What every result has: its settings and seed, a table, and a readable form."""

import html
import math
from collections.abc import Mapping
from dataclasses import dataclass
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from coupling_lab.storage.saveable import Saveable
from coupling_lab.unmet import Unmet, as_cell

if TYPE_CHECKING:
    import pandas as pd

_ROWS_SHOWN, _COLUMNS_SHOWN = 30, 40  # in a notebook
_STEP_SIZES_SHOWN = 6
_CAVEATS = "unmet", "assumed", "left_out"
_CAVEAT_COLUMNS = "G", "G_source", "unmet", "assumed"


@dataclass(frozen=True)
class Estimate:
    """A number with its confidence interval."""

    value: float
    lower: float
    upper: float

    def __format__(self, spec: str) -> str:
        spec = spec or ".4g"
        return f"{self.value:{spec}} [{self.lower:{spec}}, {self.upper:{spec}}]"

    def __str__(self) -> str:
        return format(self)

    def columns(self, name: str) -> dict[str, float]:
        return {name: self.value, f"{name}_lower": self.lower, f"{name}_upper": self.upper}


UNKNOWN = Estimate(math.nan, math.nan, math.nan)


def caveat_columns(source: object) -> dict[str, Any]:
    """Those of G, its source, `unmet` and `assumed` that `source` has, as a table shows them."""
    known = {name: getattr(source, name) for name in _CAVEAT_COLUMNS if hasattr(source, name)}
    return {name: as_cell(x) if isinstance(x, tuple) else x for name, x in known.items()}


def schedule_column(step_size: Any) -> dict[str, str]:
    """A result's setting `step_size` in words, unless it is one number."""
    if isinstance(step_size, str):
        return {"schedule": step_size}
    if not isinstance(step_size, np.ndarray) or not np.ptp(step_size):
        return {}
    table = step_size.reshape(len(step_size), -1)
    unit, sizes = ("step", table.ravel()) if np.ptp(table, axis=1).any() else ("epoch", table[:, 0])
    if len(sizes) <= _STEP_SIZES_SHOWN:
        return {"schedule": f"[{', '.join(f'{x:.3g}' for x in sizes)}] by {unit}"}
    ends = ", ".join(f"{x:.3g}" for x in sizes[: _STEP_SIZES_SHOWN - 2]) + f", …, {sizes[-1]:.3g}"
    return {"schedule": f"[{ends}] by {unit} (mean {sizes.mean():.3g})"}


def table_lines(table: "pd.DataFrame") -> list[str]:
    return table.to_string(index=False, float_format="{:.4g}".format, na_rep="").splitlines()


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Result(Saveable):
    """Passing `seed` as `rng`, with the same settings, repeats the result bit for bit."""

    settings: Mapping[str, Any]
    seed: int
    _hidden: ClassVar[tuple[str, ...]] = ()

    def to_frame(self) -> "pd.DataFrame":
        """The result as a tidy table."""
        import pandas as pd

        columns = self._columns()
        single_row = not any(np.ndim(column) for column in columns.values())
        return pd.DataFrame(columns, index=[0] if single_row else None)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the result to a file that `load` reads."""
        from coupling_lab.storage.saving import save

        save(self, path)

    def _columns(self) -> dict[str, Any]:
        raise NotImplementedError

    def _lines(self) -> list[str]:
        """By default the table, without its caveats, `_hidden` columns and empty ones."""
        shown = self.to_frame().drop(columns=[*_CAVEAT_COLUMNS, *self._hidden], errors="ignore")
        if schedule_column(self.settings.get("step_size")):  # the heading has it
            shown = shown.drop(columns="schedule", errors="ignore")
        return table_lines(shown.dropna(axis="columns", how="all"))

    def _replicas_drawn(self) -> Any:
        """The sizes of the samples behind its numbers, where it has noted them."""
        return getattr(self, "replicas", None)

    def _caveats(self) -> list[str]:
        """The lines on what a result rests on, for the kinds of result that have any."""
        G = getattr(self, "G", math.nan)
        lines = [] if math.isnan(G) else [f"G = {G:.4g} ({getattr(self, 'G_source', '')})"]
        for name in _CAVEATS:
            lines += [f"{name.replace('_', ' ')}: {words}" for words in getattr(self, name, ())]
        return lines

    def _heading(self) -> list[str]:
        shown = {**self.settings, "seed": self.seed}
        problem = shown.pop("problem", None)
        for words in schedule_column(shown.get("step_size")).values():
            shown["step_size"] = words
        drawn = np.unique(np.asarray(self._replicas_drawn(), dtype=float))
        drawn = drawn[drawn > 0]  # an exact result needs none
        if "replicas" in shown and (drawn != shown["replicas"]).any():
            span = " to ".join(f"{size:.0f}" for size in np.unique(drawn[[0, -1]]))
            shown["replicas"] = f"{shown['replicas']} ({span} drawn)"
        settings = ", ".join(
            f"{name}={value:g}" if isinstance(value, float) else f"{name}={value}"
            for name, value in shown.items()
            if value is not None and not isinstance(value, tuple) and np.ndim(value) == 0
        )
        return [type(self).__name__ + (f" of {problem}" if problem else ""), settings]

    def __repr__(self) -> str:
        return "\n  ".join([*self._heading(), *self._lines(), *self._caveats()])

    def _repr_html_(self) -> str | None:
        """The table for a notebook. A single row stands upright, to be read without scrolling."""
        try:
            table = self.to_frame()
        except NotImplementedError:  # a user's subclass need not have one
            return None
        title, settings = map(html.escape, self._heading())
        is_one_row = len(table) == 1
        body = (table.astype(object).T if is_one_row else table).to_html(
            header=not is_one_row,
            index=is_one_row,
            max_rows=_COLUMNS_SHOWN if is_one_row else _ROWS_SHOWN,
            max_cols=_COLUMNS_SHOWN,
            show_dimensions="truncate",
            float_format="{:.4g}".format,
            na_rep="",
        )
        # The classes keep a notebook from reading dollar signs as mathematics.
        heading = f"<p><strong>{title}</strong><br>{settings}</p>"
        caveats = "" if is_one_row else "<br>".join(map(html.escape, self._caveats()))
        return f'<div class="tex2jax_ignore mathjax_ignore">{heading}{body}{caveats}</div>'


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class TableResult(Result):
    """A result whose numbers are a table. `unmet` lists the hypotheses of its theorem that fail
    here, and `assumed` what could not be checked."""

    table: "pd.DataFrame"
    unmet: tuple[Unmet, ...] = ()
    assumed: tuple[str, ...] = ()

    def _columns(self) -> dict[str, Any]:
        return dict(self.table.items())

    def _replicas_drawn(self) -> Any:
        return self.table.get("replicas")
