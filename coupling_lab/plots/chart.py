"""What the line figures share: curves with bands, bounds, marks, and their legend."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.lines import Line2D
from matplotlib.patches import Patch
from matplotlib.transforms import offset_copy

from coupling_lab.plots.figures import axes_or_new
from coupling_lab.plots.tables import exponent_text, shared
from coupling_lab.plots.ticks import label_log_axis
from coupling_lab.results import Estimate


@dataclass(frozen=True)
class Look:
    color: Any
    linestyle: Any
    marker: str


_PALETTE = sns.color_palette("colorblind")
LOOKS = (
    Look(_PALETTE[0], "-", "o"),
    Look(_PALETTE[3], "--", "s"),
    Look(_PALETTE[2], "-.", "^"),
    Look(_PALETTE[4], ":", "v"),
    Look(_PALETTE[1], (0, (5, 1, 1, 1, 1, 1)), "D"),
)
ORDERINGS = {
    "reshuffle": ("reshuffled (SGDo)", LOOKS[0]),
    "replacement": ("with replacement", LOOKS[1]),
    "shuffle_once": ("shuffled once", LOOKS[2]),
    "cyclic": ("cyclic", LOOKS[3]),
    "flip_flop": ("flip-flop", LOOKS[4]),
}
STEP_SIZE = "step size α"
_TITLE_FORMS = {"step_size": "α = {:.3g}", "n": "n = {}", "epochs": "K = {}"}


def with_exponent(label: str, fit: Estimate | None, where: str = "") -> str:
    return label if fit is None else f"{label}: exponent {exponent_text(fit)}{where}"


def settings_title(table: pd.DataFrame, *names: str) -> str:
    """The named settings that all rows share."""
    values = {name: value for name in names if (value := shared(table, name)) is not None}
    return ", ".join(_TITLE_FORMS.get(name, name + " {}").format(v) for name, v in values.items())


class Chart:
    """One panel. What a log axis can't show is said in the legend rather than dropped."""

    def __init__(self, ax: Axes | None, *, log_x: bool = True, log_y: bool = True) -> None:
        self.ax, self.log_x, self.log_y = axes_or_new(ax), log_x, log_y
        self._entries: list[tuple[Any, str]] = []
        self._has_positive = False

    def _visible(self, x: Any, y: Any) -> Any:
        on_axes = ((x > 0) | (not self.log_x)) & ((y > 0) | (not self.log_y))
        self._has_positive |= bool((on_axes & np.isfinite(y)).any())
        return on_axes & np.isfinite(y)

    def estimate(
        self, rows: pd.DataFrame, x: str, y: str, label: str, look: Look, *, zero: str = "0"
    ) -> None:
        """A curve, with a band from `lower` to `upper`. `zero` says what a zero value means."""
        is_shown = self._visible(rows[x], rows[y])
        shown, stretches = rows[is_shown], (~is_shown).cumsum()[is_shown]
        zeros = int((rows[y] == 0).sum()) if self.log_y else 0
        if zeros == len(rows):
            label = f"{label}: {zero}"
        elif zeros:
            label = f"{label} ({zero} at {zeros} of {len(rows)} points)"
        banded = rows[self._visible(rows[x], rows["upper"])]
        if banded.empty and shown.empty:
            self.note(label)
            return
        limits = banded[x], banded["lower"], banded["upper"]
        if len(banded) > 1:
            self.ax.fill_between(*limits, color=look.color, alpha=0.22, linewidth=0)
        else:
            self.ax.vlines(*limits, color=look.color, alpha=0.35, linewidth=8)
        style = {**vars(look), "markersize": 4.5, "markeredgewidth": 0, "linewidth": 1.4}
        if not shown.empty:
            sns.lineplot(
                x=shown[x], y=shown[y], units=stretches, estimator=None, ax=self.ax, **style
            )
        band = Patch(color=look.color, alpha=0.22, linewidth=0)
        self._entries.append(((band, Line2D([], [], **style)), label))

    def reference(
        self, x: Any, y: Any, label: str, linestyle: Any = "-", color: Any = "black"
    ) -> None:
        """A bound or a prediction. Nothing is drawn where there is none."""
        x, y = np.broadcast_arrays(np.asarray(x, float), np.asarray(y, float))
        if (shown := self._visible(x, y)).any():
            style = {"linestyle": linestyle, "color": color, "linewidth": 1.1}
            marker = "_" if shown.sum() == 1 else ""
            (line,) = self.ax.plot(x[shown], y[shown], marker=marker, markersize=16, **style)
            self._entries.append((line, label))

    def mark(self, name: str, value: float, among: Any) -> None:
        """A vertical line if `value` is near the points `among`, and otherwise a note."""
        if not math.isfinite(value):
            return
        label = f"{name} = {value:,.0f}" if 100 <= value < 1e7 else f"{name} = {value:.3g}"
        if min(among) / 2 <= value <= 2 * max(among):
            line = self.ax.axvline(value, color="0.45", linestyle=(0, (1, 2)), linewidth=1.4)
            self._entries.append((line, label))
        else:
            self.note(f"{label}, off the axis to the {'right' if value > max(among) else 'left'}")

    def mark_step_limit(self, L: float | None, step_sizes: Any) -> None:
        if math.inf == L:
            self.note("not smooth: L = ∞, so the theorem covers no step size")
        elif L:
            self.mark("2/L", 2 / L, step_sizes)

    def note(self, text: str) -> None:
        self._entries.append((Line2D([], [], linestyle=""), text))

    def _cut_towering_bands(self) -> None:
        """One very wide interval must not flatten every curve."""
        curves = [line for line in self.ax.lines if line.get_transform() is self.ax.transData]
        ceiling = 100 * max((np.max(line.get_ydata(), initial=0) for line in curves), default=0)
        if self.log_y and 0 < ceiling < self.ax.dataLim.ymax:
            self.ax.set_ylim(self.ax.dataLim.minposy / 2, ceiling)

    def finish(self, x_label: str, y_label: str, title: str, bands: str) -> Axes:
        ax = self.ax
        label_axes(ax, x_label, y_label, title)
        if self._has_positive:
            ax.set_xscale("log" if self.log_x else "linear")
            ax.set_yscale("log" if self.log_y else "linear")
            ax.autoscale()
            self._cut_towering_bands()
            for axis in (ax.xaxis, ax.yaxis):
                if axis.get_scale() == "log":
                    label_log_axis(axis)
            ax.grid(color="0.92")
            ax.set_axisbelow(True)
        else:
            ax.set(xticks=[], yticks=[])
            ax.text(0.5, 0.5, "no value to draw", ha="center", transform=ax.transAxes)
        sns.despine(ax=ax)
        legend_below(ax, self._entries, bands)
        return ax


def label_axes(ax: Axes, x_label: str, y_label: str, title: str) -> None:
    ax.set(xlabel=x_label, ylabel=y_label)
    ax.set_title(title, loc="left", y=1.0, fontsize=10)


def legend_below(ax: Axes, entries: list[tuple[Any, str]], title: str) -> None:
    """Under the axes, where it can hide no data."""
    handles, labels = zip(*entries, strict=True)
    figure: Any = ax.figure
    ax.legend(
        handles,
        labels,
        title=title,
        loc="upper left",
        bbox_to_anchor=(0, 0),
        bbox_transform=offset_copy(ax.transAxes, figure, -28, -34, "points"),
        alignment="left",
        frameon=False,
        fontsize=9,
        title_fontsize=9,
        handlelength=3,
        labelspacing=0.3,
    )
