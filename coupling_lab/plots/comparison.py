"""Each method's error against its step size."""

from typing import Unpack

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from coupling_lab.measurements.comparison import Comparison
from coupling_lab.plots import figures, words
from coupling_lab.plots.chart import Options, styles

_NEAR = 4  # a factor in the step size; the axes reach the lower of a curve's two sides that far out


def _top(curve: pd.DataFrame, step_size: float) -> float:
    """Far from its best step a curve is so high that it would flatten all that matters."""
    near = curve[curve["step_size"].between(step_size / _NEAR, step_size * _NEAR)]
    return near.groupby(near["step_size"] < step_size)["value"].max().min()


def _zoom(ax: Axes, points: pd.DataFrame, low: float, high: float) -> None:
    step_sizes = points.loc[points["value"] <= high, "step_size"].astype(float)
    ax.set_xlim(step_sizes.min() / 2, 2 * step_sizes.max())
    if 0 < 10 * low < high:
        ax.set(yscale="log", ylim=(low / 2, 2 * high))
    elif low < high:
        ax.set_ylim(low - (high - low) / 10, high + (high - low) / 10)


def comparison(source: Comparison, ax: Axes | None = None, **options: Unpack[Options]) -> Axes:
    """A curve through the steps that were tried, and a star at the one chosen, for each method.

    source    a result of `compare`.
    options   as for every plot, but for `x` and `hue`: see `help(coupling_lab.plots)`.
    """
    if not isinstance(source, Comparison):
        raise TypeError(f"source must be a result of compare, not {type(source).__name__}")
    if unknown := options.keys() - (Options.__optional_keys__ - {"hue"}):
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    ax, table, ends = figures.axes_or_new(ax), source.table, []
    tried = source.tuning[np.isfinite(source.tuning["value"].astype(float))]
    for (_, row), style in zip(table.iterrows(), styles(ax, options, len(table)), strict=True):
        name = words.as_text(", ".join(filter(None, [options.get("label"), row["method"]])))
        if np.isinf(row["value"]):
            words.note(ax, f"{name}: it diverges.")
            continue
        curve, color = tried[tried["method"] == row["method"]], style["color"]
        line = {**style, "marker": options.get("marker", "."), "label": words.legend_entry(name)}
        ax.plot(curve["step_size"], curve["value"], **line)
        ax.plot(row["step_size"], row["value"], "*", c=color, ms=12, mec=figures.ink(), mew=0.5)
        if np.isinf(row["upper"]):
            words.note(ax, f"{name}: the upper end is infinite, so no bar is drawn.")
        else:
            ax.vlines(row["step_size"], row["lower"], row["upper"], color=color)
        ends += [row["value"], row["upper"], curve["value"].min(), _top(curve, row["step_size"])]
    words.note(
        ax,
        f"Curves join the step sizes tried, for {source.settings['epochs']} epochs. A star marks "
        "each method's own step size, measured on fresh runs, and its bar is a "
        f"{100 * source.settings['confidence']:g}% confidence interval.",
    )
    ax.set_xscale("log")
    if shown := [end for end in ends if np.isfinite(end)]:
        _zoom(ax, pd.concat([tried, table]), min(shown), max(shown))
    labels = words.axis_name("step_size"), words.as_text(source.settings["metric"])
    return figures.label_axes(ax, *labels, legend=options.get("legend", True))
