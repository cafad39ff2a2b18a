"""The rows behind a figure, and the power laws fitted to them."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import pandas as pd

from coupling_lab.intervals import fit_exponent
from coupling_lab.results import Estimate, Result

Source: TypeAlias = Result | pd.DataFrame
SMALL_STEP = 0.1  # of α·L·steps: below it, the steps barely contract a difference
_SETTINGS_SHOWN = ("confidence", "ordering", "output")


def measured_rows(source: Source, columns: Sequence[str]) -> pd.DataFrame:
    """A result's or a sweep's table, without its failed cells. It must have these columns."""
    if isinstance(source, Result):
        table = source.to_frame()
        known = (name for name in _SETTINGS_SHOWN if name in source.settings and name not in table)
        table = table.assign(**{name: source.settings[name] for name in known})
    elif isinstance(source, pd.DataFrame):
        table = source
    else:
        raise TypeError(f"source must be a result or a DataFrame, not {type(source).__name__}")
    if "failure" in table:
        table = table[table["failure"].fillna("") == ""]
    if table.empty:
        raise ValueError("source has no measured row")
    if missing := [name for name in columns if name not in table]:
        raise ValueError(f"source is not of this measurement: it lacks {', '.join(missing)}")
    return table


def series(table: pd.DataFrame, against: str) -> pd.DataFrame:
    """The rows of one curve, in order."""
    if table[against].duplicated().any():
        raise ValueError(
            f"source has several rows at one {against}, so it varies another setting too. "
            "Select the rows of one curve."
        )
    return table.sort_values(against)


def shared(table: pd.DataFrame, name: str) -> object:
    """A column's value if every row has the same, and otherwise None."""
    return table[name].iloc[0] if name in table and table[name].nunique() == 1 else None


def interval_name(table: pd.DataFrame) -> str:
    level = shared(table, "confidence")
    return f"{100 * level:g}% interval" if isinstance(level, float) else "confidence interval"


def small_step_limit(L: float | None, steps: float) -> float:
    """The largest step size that counts as small, or 0 where L gives no scale."""
    return SMALL_STEP / (L * max(steps, 1)) if L and math.isfinite(L) else 0.0


def exponent(rows: pd.DataFrame, against: str, value: str) -> Estimate | None:
    """The fitted exponent, or None unless there are three or more values, all positive."""
    if len(rows) < 3 or not (rows[value] > 0).all():
        return None
    level = shared(rows, "confidence")
    limits = rows["lower"], rows["upper"], level if isinstance(level, float) else 0.95
    return fit_exponent(rows[against], rows[value], *limits)


def distance_exponent(rows: pd.DataFrame, fit_below: float) -> Estimate | None:
    """The estimate's exponent in α. `lower` comes from another statistic, so it is not used."""
    small = rows[rows["step_size"] <= fit_below]
    mirrored = small.assign(lower=2 * small["estimate"] - small["upper"])
    return exponent(mirrored, "step_size", "estimate")


def exponent_text(fit: Estimate) -> str:
    """With enough decimals to show the interval's width."""
    width = max(fit.upper - fit.lower, 1e-4)
    decimals = max(2, math.ceil(-math.log10(width / 2)))
    return f"{fit:.{min(decimals, 4)}f}".replace("-", "−")
