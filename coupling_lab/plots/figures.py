"""Making figures, setting up their axes, and saving them for print."""

import os
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
import seaborn as sns
from matplotlib import ticker
from matplotlib.axes import Axes
from matplotlib.figure import Figure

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
# A legend's spacing, wherever rcParams leave it at matplotlib's roomy default.
_TIGHT_LEGEND: dict[Any, float] = {
    "legend.labelspacing": 0.2,
    "legend.handlelength": 1.6,
    "legend.handletextpad": 0.5,
    "legend.borderpad": 0.3,
}
_MOST_TICKS = 6


def panels(
    columns: int = 1, rows: int = 1, *, size: tuple[float, float] | None = None
) -> tuple[Figure, list[Axes]]:
    """A figure that pyplot does not track, and its axes, row by row, each `size` inches."""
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
        unset = {
            k: v for k, v in _TIGHT_LEGEND.items() if mpl.rcParams[k] == mpl.rcParamsDefault[k]
        }
        with mpl.rc_context(unset):
            ax.legend()
    return ax


def save(figure: Figure | Axes, path: str | os.PathLike[str], *, dpi: float | None = None) -> None:
    """Write `path` if its suffix names a format, and otherwise `path`.pdf and `path`.png.

    Fonts are embedded as TrueType, as publishers ask. `dpi` defaults to `savefig.dpi`, or 200.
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
