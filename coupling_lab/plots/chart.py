"""What the figures with curves share.

A *curve* is the rows of a table that differ only in x. It has one colour and one legend entry, and
its intervals make a *band*. A *reference* is a bound or a prediction drawn along a curve, a *level*
is a horizontal line, and a *mark* a vertical one. A *note* is a sentence of the caption.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import Any, TypedDict

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.typing import ColorType

from coupling_lab.plots import figures, tables, words

_LONE_POINTS = {"-": "*", "--": "1", "-.": "+", ":": "x"}  # in place of each style of line
_MOST_MARKERS = 20  # on one curve; more would hide its band
_SETTINGS_STATED = (
    *("p", "step_size", "epoch", "position", "component", "batch_size", "distance"),
    *("n", "epochs", "output", "optimizer", "ordering"),
)


class Options(TypedDict, total=False):
    """The keywords of every plot with curves. `help(coupling_lab.plots)` explains them."""

    hue: str | Sequence[str] | None
    label: str | None
    color: ColorType | None
    palette: str | Sequence[ColorType] | None
    legend: bool
    linestyle: str
    linewidth: float
    marker: str


def hue_columns(options: Options) -> list[str]:
    hue = options.get("hue") or []
    return [hue] if isinstance(hue, str) else list(hue)


def styles(ax: Axes, options: Options, count: int) -> list[dict[str, Any]]:
    """Curves that must share one `color` differ in their dashes instead."""
    color, palette = options.get("color"), options.get("palette")
    if color is not None:
        colors, dashes = [color] * count, ["-", "--", "-.", ":"]
    else:
        colors = (
            sns.color_palette(palette, count)
            if palette
            else [figures.next_color(ax) for _ in range(count)]
        )
        dashes = [mpl.rcParams["lines.linestyle"]]
    given = {k: v for k, v in options.items() if k in ("linestyle", "linewidth", "marker")}
    return [
        {"color": each, "linestyle": dash, "marker": marker, **given}
        for each, dash, marker in zip(colors, cycle(dashes), cycle("os^vDP"))
    ]


@dataclass(frozen=True, eq=False)
class Curve:
    rows: pd.DataFrame
    label: str
    style: dict[str, Any]


class Chart:
    """One call's drawing on one axes. What a log axis can't show is said in the caption."""

    def __init__(
        self,
        table: pd.DataFrame,
        ax: Axes | None,
        x: str,
        options: Options,
        name: str,
        *,
        log_y: bool = True,
    ) -> None:
        """`name` labels a lone curve."""
        if unknown := options.keys() - Options.__optional_keys__:
            raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
        self.x, self.options, self.log_y = x, options, log_y
        self.table = tables.with_x(table, self.x, hue_columns(options))
        parts = tables.curves(self.table, self.x, hue_columns(options))
        self.ax, self.label = figures.axes_or_new(ax), words.as_text(options.get("label") or "")
        self.is_numeric = pd.api.types.is_numeric_dtype(self.table[self.x])
        self._is_alone = len(parts) == 1 and not self.label and not self.ax.has_data()
        self._ceiling = self.ax.dataLim.y1
        self.curves = []
        for (settings, rows), style in zip(
            parts, styles(self.ax, options, len(parts)), strict=True
        ):
            if not self.is_numeric:
                rows = rows.assign(**{self.x: rows[self.x].map(words.as_text)})
            label = ", ".join(filter(None, [self.label, words.legend_name(settings)])) or name
            self.curves.append(Curve(rows, words.legend_entry(label), style))
        self._note_settings()

    def _note_settings(self) -> None:
        level = tables.shared(self.table, "confidence")
        percent = f"{100 * level:g}% " if isinstance(level, float) else ""
        shared = {name: tables.shared(self.table, name) for name in _SETTINGS_STATED}
        schedule = tables.shared(self.table, "schedule")
        if has_schedule := "schedule" in self.table and self.table["schedule"].notna().any():
            shared["step_size"] = None  # it is only the largest
        settings = [
            words.value_name(k, v, in_full=True) for k, v in shared.items() if v is not None
        ]
        if has_schedule:
            settings.append(f"step sizes {schedule}" if schedule else "several step size schedules")
        listed = f" ({', '.join(settings)})" if settings else ""
        self.note(f"bands and bars are {percent}confidence intervals{listed}")
        if has_schedule and self.x in tables.STEP_AXES:
            self.note("the axis shows a schedule's largest step")

    def note(self, text: str, curve: Curve | None = None) -> None:
        about = curve.label if curve else self.label
        words.note(self.ax, f"{about}: {text}." if about else f"{text[0].upper()}{text[1:]}.")

    def note_observed_G(self) -> None:
        curves = [
            curve for curve in self.curves if "observed" in set(curve.rows.get("G_source", []))
        ]
        for curve in curves:
            self.note(words.OBSERVED_G, curve if len(curves) < len(self.curves) else None)

    def _drawable(self, values: pd.Series) -> pd.Series:
        return values.where(np.isfinite(values) & ((values > 0) | (not self.log_y)))

    def _raise_ceiling(self, values: pd.Series) -> None:
        """One very wide interval must not flatten every curve, so bands alone count only so far."""
        self._ceiling = np.fmax(self._ceiling, 100 * values.max())

    def _mark_open_ends(self, curve: Curve, label: str | None) -> None:
        """Without an upper limit the estimate means little, so only the lower limit is shown."""
        rows = curve.rows[np.isinf(curve.rows["upper"])]
        if rows.empty:
            return
        lower = self._drawable(rows["lower"])
        self.ax.plot(
            rows[self.x], lower, "^", c=curve.style["color"], fillstyle="none", label=label
        )
        self._raise_ceiling(lower)
        shown = ", and a hollow triangle marks the lower end" if lower.notna().any() else ""
        where = f"{len(rows)} of {len(curve.rows)} points"
        self.note(f"the upper end is infinite at {where}, so no band is drawn there{shown}", curve)

    def _band(self, curve: Curve, label: str | None) -> None:
        upper = self._drawable(curve.rows["upper"])
        lower = curve.rows["lower"].where(upper.notna())
        figures.band(self.ax, curve.rows[self.x], lower, upper, curve.style, label)
        self._mark_open_ends(curve, label if upper.isna().all() else None)
        self._raise_ceiling(tables.numbers(curve.rows, "estimate").fillna(lower))
        if self.log_y and (lower <= 0).any():
            words.note(self.ax, "A band that reaches the bottom of the axes includes 0.")

    def draw(self, y: str | None, *, zero: str = "0") -> None:
        """Each curve's band, around the column `y` if there is one. `zero` says what 0 means."""
        for curve in self.curves:
            rows, x, style = curve.rows, curve.rows[self.x], curve.style
            values = self._drawable(rows[y or "upper"]).mask(np.isinf(rows["upper"]))
            if y is None or values.isna().all():
                self._band(curve, curve.label)
            elif x.isna().all():  # x has no meaning for this curve
                self.ax.axhline(values.item(), label=curve.label, **{**style, "marker": ""})
                ends = rows["lower"].item(), rows["upper"].item()
                self.ax.axhspan(*ends, fc=style["color"], alpha=figures.BAND_OPACITY, lw=0)
            else:
                style = style if self.is_numeric else style | {"linestyle": ""}
                every = math.ceil(len(rows) / _MOST_MARKERS)
                self.ax.plot(x, values, label=curve.label, markevery=every, **style)
                self._band(curve, None)
            if y:
                self._raise_ceiling(values)
            if self.log_y and (zeros := (rows[y or "upper"] <= 0).sum()):
                where = "every point" if zeros == len(rows) else f"{zeros} of {len(rows)} points"
                self.note(f"{zero} at {where}", curve)

    def reference(self, column: str, label: str, linestyle: str) -> None:
        """Each curve's bound or prediction, drawn only where it has one."""
        for curve in self.curves:
            x, y = curve.rows[self.x], self._drawable(tables.numbers(curve.rows, column))
            if y.isna().all():
                continue
            joined = figures.is_joined(x, y)
            alone = y.notna() & ~joined
            (line,) = self.ax.plot(
                x,
                y,
                # A prediction lies on its curve, where that curve's colour would hide it.
                color=figures.ink()
                if self._is_alone or column == "prediction"
                else curve.style["color"],
                linestyle=linestyle if joined.any() else "",
                marker=_LONE_POINTS[linestyle] if alone.any() else "",
                markevery=alone.tolist(),
                markersize=6,
            )
            figures.share_entry(self.ax, line, label)
            self._raise_ceiling(y)

    def level(self, y: float, label: str, linestyle: str) -> None:
        line = self.ax.axhline(y, color=figures.ink(), linestyle=linestyle)
        figures.share_entry(self.ax, line, label)
        self._raise_ceiling(pd.Series([y]))

    def mark(
        self, values: pd.Series, label: str, linestyle: Any = (0, (1, 3)), *, on: str | None = None
    ) -> None:
        """A note of each curve's value, and a vertical line if that is near the data.

        With `on`, the curve's column, it is only a tick on that curve, and crosses no other.
        """
        low, high = self.table[self.x].min(), self.table[self.x].max()
        for curve in self.curves:
            own = values[curve.rows.index]
            value = float(own.iloc[0])  # each row computes it anew, so they differ by rounding
            if not (0 < value < math.inf and np.allclose(own, value, rtol=1e-9, atol=0)):
                continue
            text = f"{label} at {words.value_name(self.x, value)}"
            color = figures.ink() if self._is_alone else curve.style["color"]
            if not low / 2 <= value <= 2 * high:
                text += f", off the axis to the {'right' if value > high else 'left'}"
            elif on is None:
                figures.share_entry(self.ax, self.ax.axvline(value, c=color, ls=linestyle), label)
            elif len(points := np.log(curve.rows.loc[curve.rows[on] > 0, [self.x, on]].to_numpy())):
                y = np.exp(np.interp(np.log(value), points[:, 0], points[:, 1]))
                (tick,) = self.ax.plot(value, y, "|", c=color, markersize=9, markeredgewidth=1.5)
                figures.share_entry(self.ax, tick, label)
            self.note(text, None if np.allclose(values, value, atol=0) else curve)

    def mark_step_limit(self) -> None:
        L = tables.numbers(self.table, "L")
        if self.x in tables.STEP_AXES and self.is_numeric:
            self.mark(2 / L if self.x == "step_size" else 2 * L / L, "$2/L$")
        if np.isinf(L).any():
            self.note("where the loss is not smooth, L = ∞, and the theorem covers no step size")

    def finish(self, y_label: str, *, log_x: bool = True) -> Axes:
        ax, limits = self.ax, self.ax.dataLim
        if log_x and self.is_numeric and ax.has_data():
            figures.use_log_x(ax, is_count=bool((self.table[self.x].dropna() % 1 == 0).all()))
        elif not self.is_numeric:
            ax.set_xmargin(0.2)
        if self.log_y and limits.y1 > 0:
            if 0 < self._ceiling < limits.y1:
                limits.y1 = self._ceiling
                self.note("a band runs off the top of the axes")
            ax.set_yscale("log")
        ax.autoscale_view()
        legend = self.options.get("legend", True)
        return figures.label_axes(ax, words.axis_name(self.x), y_label, legend=legend)
