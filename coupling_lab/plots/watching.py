"""A watched run: its log, and the curves that explain it."""

import math
from typing import Any, Unpack

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from coupling_lab import checks
from coupling_lab.plots import figures, tables
from coupling_lab.plots.chart import Chart, Options
from coupling_lab.watching.diagnosis.swings import expected_log
from coupling_lab.watching.results import WatchedCurve

_NAMES = {"unused_loss": "rows not yet used", "loss": "all rows, $F$", "bias": "bias"}
_MOST_LOGGED = 200  # points; more are averaged, as their noise would hide the curves
_MOST_LOGGED_IN_GROUPS = 2000  # averaging would hide the groups
_MOST_EPOCHS_MARKED = 30


class _Chart(Chart):
    def _note_settings(self) -> None:
        if self.table["upper"].notna().any():
            super()._note_settings()
        else:
            self.note("the curves are exact for this run, from all rows")


def _curves(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    """A curve gets a band only if it has width somewhere."""
    parts = []
    for name in names:
        lower, upper = table[f"{name}_lower"], table[f"{name}_upper"]
        upper = upper if (lower < upper).any() else math.nan
        parts.append(
            table.assign(size=table[name], lower=lower, upper=upper, quantity=_NAMES[name])
        )
    # The unused rows are others in each epoch, so their curve breaks at its end.
    ends = parts[0][(table["position"] == 0) & (table.index > 0)]
    parts[0] = parts[0].drop(ends.index.intersection(table.index[-1:]))  # an epoch not begun
    parts.append(
        ends.assign(epochs_elapsed=ends["epochs_elapsed"] - 1e-9, size=np.nan, upper=np.nan)
    )
    return pd.concat(parts, ignore_index=True)


def _draw_log(chart: Chart, source: WatchedCurve) -> None:
    log, is_grouped = source.log, "grouping" in source.causes
    if is_grouped:
        log = log.assign(composed=expected_log(source.table, log) + log["composition"])
    span = math.ceil(len(log) / (_MOST_LOGGED_IN_GROUPS if is_grouped else _MOST_LOGGED))
    # An average across an epoch's end would blur the drop.
    log = log.groupby([log["epochs_elapsed"].to_numpy() // 1, np.arange(len(log)) // span]).mean()
    x = log["epochs_elapsed"]
    if log["loss"].notna().any():
        logged = log[log["loss"].notna()]  # a loop may give it only now and then
        grey = "0.35" if is_grouped else "0.6"
        chart.ax.plot(logged["epochs_elapsed"], logged["loss"], c=grey, lw=0.8, label="logged loss")
        if span > 1:
            chart.note(f"the log is averaged over {span} steps")
    if is_grouped:
        color = chart.options.get("color") or figures.next_color(chart.ax)
        chart.ax.plot(
            x, log["composed"], c=color, lw=2.5, alpha=0.45, zorder=1.5, label="composition"
        )
        chart.note(
            "the composition is how much harder a batch's rows were than the unused ones at the "
            "last census, and is drawn added to the unused rows' loss"
        )


def watched(
    source: WatchedCurve,
    ax: Axes | None = None,
    *,
    show: str = "losses",
    **options: Unpack[Options],
) -> Axes:
    """The logged loss, the unused rows' loss that it follows, and F running smoothly beneath them.
    Also the held-out loss, if there is one, and the batches' composition, if they are grouped.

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
    rows = _curves(table, ["bias"] if is_bias else ["unused_loss", "loss"])
    options = {"marker": "", "linewidth": 2.0, **options, "hue": ["quantity"]}
    chart = _Chart(rows, ax, "epochs_elapsed", options, "", log_y=False)
    has_held_out = not is_bias and len(source.held_out) > 0
    # Taken now, so that it is the same with and without a composition.
    color = options.get("color") or (figures.next_color(chart.ax) if has_held_out else None)
    if is_bias:
        chart.level(0.0, "no bias", ":")
    elif len(source.log):
        _draw_log(chart, source)
    chart.draw("size")
    if has_held_out:
        notes = source.held_out
        marker = "o" if len(notes) <= _MOST_EPOCHS_MARKED else ""
        style: dict[str, Any] = {"c": color, "ls": "--", "marker": marker, "markersize": 4}
        chart.ax.plot(notes["epochs_elapsed"], notes["loss"], label="held-out rows", **style)
    ends = table["epochs_elapsed"][1:][table["position"][1:] == 0]
    for end in ends if len(ends) <= _MOST_EPOCHS_MARKED else ():
        chart.ax.axvline(end, color=figures.ink(), alpha=0.15, linewidth=0.8, zorder=0)
    for words in source.unmet:
        chart.note(words)
    losses = "loss" if has_held_out else "training loss"
    return chart.finish("bias" if is_bias else losses, log_x=False)
