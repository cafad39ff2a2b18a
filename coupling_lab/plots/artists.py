"""Bands and reference lines, as ordinary labelled artists."""

from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType

BAND_OPACITY = 0.25


def ink() -> ColorType:
    return mpl.rcParams["text.color"]


def next_color(ax: Axes) -> ColorType:
    """Only drawing a line advances the axes' colour cycle."""
    (line,) = ax.plot([], [])
    line.remove()
    return line.get_color()


def is_joined(x: pd.Series, y: pd.Series) -> pd.Series:
    """Which points have a neighbour that a line can reach."""
    has_neighbour = y.shift(1).notna() | y.shift(-1).notna()
    return y.notna() & has_neighbour & pd.api.types.is_numeric_dtype(x)


def bars(
    ax: Axes, x: pd.Series, lower: pd.Series, upper: pd.Series, label: str | None, **style: Any
) -> None:
    ax.vlines(x, lower, upper, label=label or "", **style)
    ax.plot(x, lower, x, upper, linestyle="", marker="_", markersize=6, **style)


def band(
    ax: Axes,
    x: pd.Series,
    lower: pd.Series,
    upper: pd.Series,
    style: dict[str, Any],
    label: str | None,
) -> None:
    """A bar where a point stands alone. With a label it is the curve itself, and gets edges."""
    color, joined = style["color"], is_joined(x, upper)
    if joined.any():
        edge = {"ec": color, "ls": style["linestyle"], "lw": 0.5 if label else 0}
        ax.fill_between(x, lower, upper, fc=to_rgba(color, BAND_OPACITY), label=label, **edge)
        if label:
            ax.plot(x, lower, x, upper, **{**style, "marker": ""})
    if (alone := upper.notna() & ~joined).any():
        bars(ax, x[alone], lower[alone], upper[alone], None if joined.any() else label, color=color)


def share_entry(ax: Axes, line: Line2D, label: str) -> None:
    """Give lines of one kind one legend entry. A line that two curves share loses its colour."""
    earlier = [other for other in ax.lines if other.get_label() in (label, f"_{label}")]
    for other in earlier:
        ours, theirs = np.asarray(line.get_xydata()), np.asarray(other.get_xydata())
        if ours.shape == theirs.shape and np.allclose(ours, theirs, atol=0, equal_nan=True):
            other.set_color(ink())
            line.remove()
            return
    line.set_label(f"_{label}" if earlier else label)
    if len(earlier) == 1:
        earlier[0].set_label(f"_{label}")
        ax.plot([], [], ls=line.get_linestyle(), marker=line.get_marker(), c=ink(), label=label)
