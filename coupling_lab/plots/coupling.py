"""The coupling distance: against the step size, and over positions and components."""

import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.artist import Artist
from matplotlib.axes import Axes

from coupling_lab import checks
from coupling_lab.measurements.mapping import CouplingMap
from coupling_lab.plots import tables
from coupling_lab.plots.chart import (
    LOOKS,
    STEP_SIZE,
    Chart,
    label_axes,
    legend_below,
    settings_title,
    with_exponent,
)
from coupling_lab.plots.figures import axes_or_new
from coupling_lab.plots.ticks import distance_name, power_of_ten

_VALUES = ["estimate", "lower", "upper", "bound", "sharp_bound"]
_DEVIATION = "‖∇fᵣ − ∇F‖"


def distance(
    source: tables.Source,
    ax: Axes | None = None,
    *,
    L: float | None = None,
    fit_below: float | None = None,
    relative: bool = False,
) -> Axes:
    """`coupling_distance` against the step size, with a curve for each p.

    With `L`, the limit 2/L is marked and an exponent is fitted where α·L·position ≤ 0.1, or up to
    the step size `fit_below`. `relative` divides by the bound, which shows the bands' widths.
    """
    table = tables.measured_rows(source, ["step_size", "p", "position", "G", *_VALUES])
    if fit_below is None:
        fit_below = tables.small_step_limit(L, table["position"].max())
    # The bound is 2αG/b, and a table need not state b.
    is_batched = not np.allclose(table["bound"], 2 * table["step_size"] * table["G"], atol=0)
    bound_name = "2αG/b" if is_batched else "2αG"
    if relative:
        table = table.assign(**{name: table[name] / table["bound"] for name in _VALUES})
    chart = Chart(ax)
    curves = {p: tables.series(table[table["p"] == p], "step_size") for p in sorted({*table["p"]})}
    for p, rows in curves.items():
        fit = None if relative else tables.distance_exponent(rows, fit_below)
        fitted = rows["step_size"][rows["step_size"] <= fit_below].max()
        label = with_exponent(distance_name(p), fit, f" for α ≤ {fitted:.3g}")
        chart.estimate(rows, "step_size", "estimate", label, LOOKS[int(2 - p)], zero="exactly 0")
    chart.reference(rows["step_size"], rows["bound"], f"bound {bound_name}")
    for p, rows in curves.items():
        style = ":" if p == 1 else "-."
        label = f"sharp bound on {distance_name(p)}"
        chart.reference(rows["step_size"], rows["sharp_bound"], label, style, "0.25")
    chart.note("with replacement: exactly 0, by independence")
    chart.mark_step_limit(L, table["step_size"])
    y_label = f"Wasserstein distance / ({bound_name})" if relative else "Wasserstein distance"
    bands = f"bands: {tables.interval_name(table)} for the true distance; points err high"
    return chart.finish(STEP_SIZE, y_label, settings_title(table, "position", "component"), bands)


def _require_map(result: object) -> None:
    if not isinstance(result, CouplingMap):
        raise TypeError(f"result must come from coupling_map, not {type(result).__name__}")


def coupling_map(result: CouplingMap, ax: Axes | None = None, *, end: str = "upper") -> Axes:
    """One end of every cell's interval, "upper" or "lower". Both ends get one colour scale."""
    _require_map(result)
    end, ax = checks.one_of("end", end, ("lower", "upper")), axes_or_new(ax)
    rows, columns = np.argsort(result.positions), np.argsort(result.gradient_deviation)
    unit = result.bound or 1.0
    cells = pd.DataFrame(getattr(result, end) / unit, result.positions, result.components)
    largest = result.upper[np.isfinite(result.upper)].max(initial=0.0) / unit
    p, level = result.settings["p"], 100 * result.settings["confidence"]
    sns.heatmap(
        cells.iloc[rows, columns],
        vmin=0,
        vmax=largest or 1.0,
        cmap="viridis",
        cbar_kws={"label": f"{end} limit on {distance_name(p)} / bound"},
        xticklabels=-(-len(columns) // 8),
        yticklabels=-(-len(rows) // 8),
        rasterized=True,
        ax=ax,
    )
    ax.tick_params(axis="y", rotation=0)
    ax.invert_yaxis()
    title = f"α = {result.step_size:.3g}: {end} end of each cell's {level:g}% interval"
    label_axes(ax, f"component r, in rising order of {_DEVIATION}", "position i", title)
    return ax


def top_rows(result: CouplingMap, ax: Axes | None = None, *, count: int = 3) -> Axes:
    """How far each component moves the iterate, against ‖∇f_r − ∇F‖, naming the top `count`."""
    _require_map(result)
    ax, rows = axes_or_new(ax), result.top_rows(len(result.components))
    top, x = result.top_rows(count), rows["gradient_deviation"]
    bars = ax.vlines(x, rows["lower"], rows["upper"], color=LOOKS[0].color, alpha=0.3)
    entries: list[tuple[Artist, str]] = [
        (bars, "from the mean lower limit to the mean upper limit")
    ]
    names = ", ".join(map(str, top["component"]))
    for part, look, size, label in (
        (rows, LOOKS[0], 9, "shift of the mean, for each component"),
        (top, LOOKS[1], 30, f"the largest shifts: components {names}"),
    ):
        style = {"color": look.color, "marker": look.marker, "s": size, "linewidth": 0}
        sns.scatterplot(part, x="gradient_deviation", y="mean_shift", ax=ax, zorder=3, **style)
        entries.append((ax.collections[-1], label))
    title = f"α = {result.step_size:.3g}, mean over {len(result.positions)} positions"
    label_axes(ax, f"{_DEVIATION} at the start", distance_name(result.settings["p"]), title)
    ax.update_datalim([(0, 0)])
    ax.autoscale()
    ax.yaxis.set_major_formatter(power_of_ten)
    sns.despine(ax=ax)
    legend_below(
        ax, entries, f"bars: the cells' {100 * result.settings['confidence']:g}% intervals"
    )
    return ax
