"""A watched run: its log, and the curves that explain it."""

import math
from typing import Unpack

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from coupling_lab import checks
from coupling_lab.plots import figures, tables
from coupling_lab.plots.chart import Chart, Options
from coupling_lab.watching.watch import WatchedCurve

_OF_A_WATCH = {"unused_loss": "rows not yet used", "loss": "all rows, $F$", "bias": "bias"}
_MOST_LOGGED = 200  # points; more are averaged, as their noise would hide the curves
_MOST_EPOCHS_MARKED = 30


def _curve(table: pd.DataFrame, name: str) -> pd.DataFrame:
    limits = {end: table[f"{name}_{end}"] for end in ("lower", "upper")}
    return table.assign(size=table[name], quantity=_OF_A_WATCH[name], **limits)


def watched(
    source: WatchedCurve,
    ax: Axes | None = None,
    *,
    show: str = "losses",
    **options: Unpack[Options],
) -> Axes:
    """The logged loss, the unused rows' loss that it follows, and F running smoothly beneath them.

    source    `watch.result()`, or a result of `mean_curve`.
    show      the "losses", or the "bias".
    options   as for every plot: see `help(coupling_lab.plots)`.
    """
    if not isinstance(source, WatchedCurve):
        raise TypeError(
            f"source must be watch.result() or a mean_curve, not {type(source).__name__}"
        )
    table = tables.measured_rows(source, []).drop(columns="n")
    is_bias = checks.one_of("show", show, ("losses", "bias")) == "bias"
    if is_bias and table["bias"].isna().all():
        raise ValueError(f"source has no bias to show: {'; '.join(source.unmet)}")
    names = ["bias"] if is_bias else ["unused_loss", "loss"]
    parts = [_curve(table, name) for name in names]
    # The unused rows are others in each epoch, so their curve breaks at its end.
    ends = parts[0][(table["position"] == 0) & (table.index > 0)]
    parts[0] = parts[0].drop(ends.index.intersection(table.index[-1:]))  # an epoch not begun
    parts.append(
        ends.assign(epochs_elapsed=ends["epochs_elapsed"] - 1e-9, size=np.nan, upper=np.nan)
    )
    rows = pd.concat(parts, ignore_index=True)
    options = {"marker": "", "linewidth": 2.0, **options, "hue": ["quantity"]}
    chart = Chart(rows, ax, "epochs_elapsed", options, "", log_y=False)
    if is_bias:
        chart.level(0.0, "no bias", ":")
    elif len(log := source.log):
        # An average across an epoch's end would blur the drop.
        spans = np.arange(len(log)) // math.ceil(len(log) / _MOST_LOGGED)
        log = log.groupby([log["epochs_elapsed"].to_numpy() // 1, spans]).mean()
        chart.ax.plot(log["epochs_elapsed"], log["loss"], c="0.6", lw=0.8, label="logged loss")
    chart.draw("size")
    for end in ends["epochs_elapsed"] if len(ends) <= _MOST_EPOCHS_MARKED else ():
        chart.ax.axvline(end, color=figures.ink(), alpha=0.15, linewidth=0.8, zorder=0)
    for words in source.unmet:
        chart.note(words)
    return chart.finish("bias" if is_bias else "training loss", log_x=False)
