"""Figures and their axes, the ordinary labelled artists drawn on them, and saving for print.

An interval is drawn as part of a *band* where it has a neighbour, and as a *bar* where it stands
alone. *Ink* is the colour of text, for lines that belong to no single curve.
"""

import os
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.typing import ColorType

from coupling_lab.plots.legend import add_legend

# rcParams for one column of a two-column paper.
PAPER: dict[Any, Any] = {
    "figure.figsize": (3.25, 2.4),
    "figure.constrained_layout.use": True,
    "savefig.dpi": 300,
    "font.size": 8,
    "legend.fontsize": 7,
    "lines.linewidth": 1.0,
    "lines.markersize": 3,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.prop_cycle": mpl.rcsetup.cycler(color=sns.color_palette("colorblind")),
}
_MOST_TICKS = 6
BAND_OPACITY = 0.25


def panels(
    columns: int = 1, rows: int = 1, *, size: tuple[float, float] | None = None
) -> tuple[Figure, list[Axes]]:
    """A figure that pyplot does not track, and a list of its axes, row by row.

    columns, rows   how many axes.
    size            the width and height of each, in inches. The default is `figure.figsize`.
    """
    width, height = size or mpl.rcParams["figure.figsize"]
    figure = Figure(figsize=(columns * width, rows * height), layout="constrained")
    return figure, list(figure.subplots(rows, columns, squeeze=False).flat)


def axes_or_new(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    import matplotlib.pyplot as plt

    return plt.figure(layout="constrained").subplots()


def use_log_x(ax: Axes, *, is_count: bool) -> None:
    """Unless the data include 0, or span too little for two labelled ticks."""
    low, high = ax.dataLim.intervalx
    if not 0 < low <= high or low < high < low * (2 if is_count else 10):
        ax.set_xscale("linear")
        return
    ax.set_xscale("log")
    # Below two decades the minor ticks get labels too, and labels like 4×10⁰ would collide.
    if is_count and high < 50 * low:
        ax.xaxis.set_minor_locator(ticker.LogLocator(subs=[2, 5]))
        ax.xaxis.set_major_formatter(ticker.LogFormatter())
        ax.xaxis.set_minor_formatter(ticker.LogFormatter(minor_thresholds=(np.inf, np.inf)))
    elif high < 100 * low:
        ax.xaxis.set_minor_locator(ticker.LogLocator(subs=[3]))


def label_axes(ax: Axes, x_label: str, y_label: str, *, legend: bool) -> Axes:
    """Labels that the axes already have are kept."""
    ax.set(xlabel=ax.get_xlabel() or x_label, ylabel=ax.get_ylabel() or y_label)
    for axis in (ax.xaxis, ax.yaxis):
        if isinstance(formatter := axis.get_major_formatter(), ticker.ScalarFormatter):
            formatter.set_useMathText(True)  # cmr10 has no minus sign of its own
        # Ticks that come and go as the layout resizes the axes can end up clipped.
        if isinstance(locator := axis.get_major_locator(), ticker.AutoLocator):
            locator.set_params(nbins=_MOST_TICKS)
        elif isinstance(locator, ticker.LogLocator):
            locator.set_params(numticks=_MOST_TICKS + 1)
    if legend and ax.get_legend_handles_labels()[0]:
        add_legend(ax)
    return ax


def save(figure: Figure | Axes, path: str | os.PathLike[str], *, dpi: float | None = None) -> None:
    """Write a figure, with its fonts embedded as TrueType, as publishers ask.

    For Computer Modern, set the rcParams `font.family` to "cmr10", `mathtext.fontset` to "cm" and
    `axes.formatter.use_mathtext` to True before you draw.

    figure   a figure, or any of its axes.
    path     the file, if its suffix names a format. Otherwise `path`.pdf and `path`.png.
    dpi      the default is `savefig.dpi` if that is a number, and otherwise 200.
    """
    if not isinstance(figure, Figure | Axes):
        raise TypeError(f"figure must be a Figure or an Axes, not {type(figure).__name__}")
    whole: Figure = figure.figure.figure  # type: ignore[assignment]  # axes may be in a subfigure
    if dpi is None and mpl.rcParams["savefig.dpi"] == "figure":
        dpi = 200
    has_format = Path(path).suffix[1:].lower() in whole.canvas.get_supported_filetypes()
    with mpl.rc_context({"pdf.fonttype": 42, "ps.fonttype": 42}):
        for suffix in [""] if has_format else [".png", ".pdf"]:
            name = os.fspath(path) + suffix
            undated = {"metadata": {"CreationDate": None}} if name.endswith(".pdf") else {}
            whole.savefig(name, dpi=dpi, **undated)  # type: ignore[arg-type]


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
        (entry,) = ax.plot([], [], c=ink())
        entry.update_from(line)
        entry.set(color=ink(), label=label)
