"""The rows behind a figure, and the curves that they make.

A *source* is a result or a sweep's table. Its rows are split into curves by the columns in `hue`,
and by any setting that makes another *kind* of run, such as the problem or the ordering.
"""

from collections.abc import Sequence
from numbers import Real
from typing import TypeAlias

import numpy as np
import pandas as pd

from coupling_lab.results import Result, schedule_column

Source: TypeAlias = Result | pd.DataFrame
STEP_AXES = ("step_size", "step_size_times_L")
# Rows that differ in one of these are never joined, even if no two are at the same x.
KINDS = ("problem", "optimizer", "ordering", "method", "observe", "p")


def measured_rows(
    source: Source, columns: Sequence[str], *, L: float | None = None
) -> pd.DataFrame:
    """A result's or a sweep's table, without its failed cells. It must have these columns."""
    if isinstance(source, Result):
        table = source.to_frame()
        for name, value in source.settings.items():
            if name not in table and (isinstance(value, str | Real) or name in KINDS):
                table[name] = [value] * len(table)
        table = table.assign(**schedule_column(source.settings.get("step_size")))
    elif isinstance(source, pd.DataFrame):
        table = source
        if "confidence" in table.attrs and "confidence" not in table:
            table = table.assign(confidence=table.attrs["confidence"])
    else:
        raise TypeError(f"source must be a result or a DataFrame, not {type(source).__name__}")
    if "failure" in table:
        table = table[table["failure"].fillna("") == ""]
    if table.empty:
        raise ValueError("source has no measured row")
    if missing := [name for name in columns if name not in table]:
        raise ValueError(f"source is not of this measurement: it lacks {', '.join(missing)}")
    return (table if L is None else table.assign(L=L)).reset_index(drop=True)


def numbers(table: pd.DataFrame, name: str) -> pd.Series:
    """NaN if there is no such column. For a swept fraction or schedule, what the result used."""
    column = table.get(f"result_{name}", table.get(name, np.nan))
    return pd.Series(column, table.index, dtype=float)


def keys(column: pd.Series) -> pd.Series:
    """Numbers as they are, and any other setting by its name."""
    column = column.infer_objects()
    if pd.api.types.is_any_real_numeric_dtype(column):
        return column
    return column.astype(object).map(lambda value: getattr(value, "__name__", str(value)))


def shared(table: pd.DataFrame, name: str) -> object:
    """A column's value if every row has the same, and otherwise None."""
    values = keys(table[name]).unique() if name in table else []
    return values[0] if len(values) == 1 and pd.notna(values[0]) else None


def with_x(table: pd.DataFrame, x: str, hue: Sequence[str]) -> pd.DataFrame:
    if x == "step_size_times_L" and x not in table:
        if not np.isfinite(L := numbers(table, "L")).all():
            raise ValueError(f"x={x!r} needs a finite L in every row. Pass L, or add that column")
        table = table.assign(**{x: numbers(table, "step_size") * L})
    if missing := [name for name in (x, *hue) if name not in table]:
        columns = ", ".join(map(str, table))
        raise ValueError(f"x and hue must name columns, and {missing[0]!r} is not among {columns}")
    return table.assign(**{name: keys(table[name]) for name in (x, *hue, *KINDS) if name in table})


def curves(
    table: pd.DataFrame, x: str, hue: Sequence[str]
) -> list[tuple[dict[str, object], pd.DataFrame]]:
    """For each curve, the settings that tell it from the others, and its rows in order."""
    kinds = [name for name in KINDS if name != x and name in table and table[name].nunique() > 1]
    if "problem" in kinds and x not in STEP_AXES:
        is_property = table.groupby("problem")[x].nunique().max() == 1  # such as n
        kinds = kinds[1:] if is_property else kinds
    by = list(dict.fromkeys([*hue, *kinds]))
    found = []
    for values, rows in table.groupby(by, sort=False, dropna=False) if by else [((), table)]:
        if rows[x].duplicated().any():
            raise ValueError(
                f"source has several rows at one {x}, so it varies another setting too. "
                "Name that setting as hue or x, or select the rows of one curve."
            )
        is_ordered = pd.api.types.is_numeric_dtype(rows[x])
        found.append(
            (dict(zip(by, values, strict=True)), rows.sort_values(x) if is_ordered else rows)
        )
    return found
