"""The coupling distance: against a setting, and as a map over positions and components.

The *ladder* is the distance under the bounds that account for it. Its *rungs* are, from the top,
the bound 2αG, the sharp bound, the local bound and the prediction.
"""

import re
from collections.abc import Sequence
from typing import Unpack

import matplotlib as mpl
import numpy as np
import pandas as pd
import seaborn as sns
from matplotlib.axes import Axes
from matplotlib.ticker import ScalarFormatter
from matplotlib.typing import ColorType

from coupling_lab import checks
from coupling_lab.measurements.mapping import CouplingMap
from coupling_lab.plots import figures, tables, words
from coupling_lab.plots.chart import Chart, Options
from coupling_lab.results import schedule_column
from coupling_lab.statistics.exponents import exponent_text, small_step_limit, upper_end_exponent

_RUNGS = {"bound": "-", "sharp_bound": "--", "local_bound": "-.", "prediction": ":"}
_DEVIATION = r"$\Vert\nabla f_r - \nabla F\Vert$"
_MOST_TICKS = 5


def distance(
    source: tables.Source,
    ax: Axes | None = None,
    *,
    x: str = "step_size",
    L: float | None = None,
    fit_below: float | None = None,
    relative: bool = False,
    **options: Unpack[Options],
) -> Axes:
    """The distance's interval, under the bound and the sharp bound.

    source       a result of `coupling_distance`, or a sweep's table of them.
    L            marks the step size 2/L. The default is the table's column.
    fit_below    the largest step size in the caption's exponent. By default α·L·position ≤ 0.1.
    relative     divides by the bound.
    x, options   as for every plot: see `help(coupling_lab.plots)`.
    """
    table = _rows(source, L)
    bound = _bound_name(table)
    unit = (table["bound"], bound) if relative else None
    chart = _draw(table, ax, x, options, unit, ["bound", "sharp_bound"])
    for curve in chart.curves if chart.x in tables.STEP_AXES and not relative else []:
        rows = curve.rows.assign(step_size=tables.numbers(curve.rows, "step_size"))
        largest = (tables.numbers(rows, name).max() for name in ("L", "position"))
        limit = small_step_limit(*largest) if fit_below is None else fit_below
        if fit := upper_end_exponent(rows, limit):
            fitted = rows["step_size"][rows["step_size"] <= limit].max()
            text = f"the upper end has exponent {exponent_text(fit)} for α ≤ {fitted:.3g}"
            chart.note(text, curve)
    return chart.ax


def ladder(
    source: tables.Source,
    ax: Axes | None = None,
    *,
    x: str = "step_size",
    L: float | None = None,
    relative: bool = False,
    show: str | Sequence[str] = tuple(_RUNGS),
    **options: Unpack[Options],
) -> Axes:
    """The distance's interval, with its prediction, local bound, sharp bound and 2αG.

    source       a result of `coupling_distance`, or a sweep's table of them.
    L            marks the step size 2/L. The default is the table's column.
    relative     divides by αG.
    show         one or more of "bound", "sharp_bound", "local_bound" and "prediction".
    x, options   as for every plot: see `help(coupling_lab.plots)`.
    """
    rungs = [checks.one_of("show", s, _RUNGS) for s in ([show] if isinstance(show, str) else show)]
    table = _rows(source, L)
    unit = tables.numbers(table, "step_size") * tables.numbers(table, "G"), r"$\alpha G$"
    return _draw(table, ax, x, options, unit if relative else None, rungs).ax


def intervals(
    source: tables.Source,
    ax: Axes | None = None,
    *,
    x: str = "step_size",
    y: str | None = None,
    **options: Unpack[Options],
) -> Axes:
    """Any intervals, as bands on log axes.

    source       a result or a table with the columns `lower` and `upper`.
    y            a column to draw inside the band.
    x, options   as for every plot: see `help(coupling_lab.plots)`.
    """
    table = tables.measured_rows(source, ["lower", "upper", *filter(None, [y])])
    chart = Chart(table, ax, x, options, words.axis_name(y or "interval"))
    chart.draw(y, zero="0 or less")
    return chart.finish(words.axis_name(y or ""))


def _rows(source: tables.Source, L: float | None) -> pd.DataFrame:
    needed = ["step_size", "p", "position", "G", "estimate", "lower", "upper", "bound"]
    table = tables.measured_rows(source, needed, L=L)
    if "worst" in table:
        # The row that was found is an outcome, and no setting.
        table["component"] = (
            table["component"].astype(object).mask(table["worst"].eq(True), "worst")
        )
    return table


def _bound_name(table: pd.DataFrame) -> str:
    """A table need not state the batch size b."""
    rows = table[table["bound"].notna()]
    unbatched = 2 * tables.numbers(rows, "step_size") * tables.numbers(rows, "G")
    if np.allclose(rows["bound"], unbatched, atol=0):
        return r"$2\alpha G$"
    is_observable = "observe" in rows and (rows["observe"].fillna("iterate") != "iterate").any()
    return "bound" if is_observable else r"$2\alpha G/b$"


def _draw(
    table: pd.DataFrame,
    ax: Axes | None,
    x: str,
    options: Options,
    unit: tuple[pd.Series, str] | None,
    rungs: Sequence[str],
) -> Chart:
    bound = _bound_name(table)
    if unit:
        scaled = ("estimate", "lower", "upper", *_RUNGS)
        table = table.assign(**{name: tables.numbers(table, name) / unit[0] for name in scaled})
    p = tables.shared(table, "p")
    name = "$W_p$" if p is None else words.value_name("p", p)
    chart = Chart(table, ax, x, options, name)
    chart.draw(None, zero="exactly 0")
    words.note(chart.ax, "The true distance may lie anywhere between a band's two ends.")
    if unit and not (unit[0] > 0).all():
        chart.note(f"nothing is drawn where {unit[1]} is 0 or unknown")
    for rung in rungs:
        label = bound if rung == "bound" else words.axis_name(rung)
        values = tables.numbers(table, rung)
        if unit and rung == "bound" and np.allclose(values, values[0]):
            chart.level(values[0], label, _RUNGS[rung])
        else:
            chart.reference(rung, label, _RUNGS[rung])
    if "prediction" in rungs and tables.numbers(table, "prediction").notna().any():
        words.note(chart.ax, "The prediction is the shift of the mean, for small steps.")
    if table["bound"].notna().any():
        chart.mark_step_limit()
        chart.note_observed_G()
    words.note(chart.ax, "With replacement the distance is exactly 0, by independence.")
    # An earlier call's label may name another p.
    chart.ax.set_ylabel(
        re.sub(r"\$W_\d\$", lambda old: name if old[0] == name else "$W_p$", chart.ax.get_ylabel())
    )
    observed = tables.shared(table, "observe")
    y_label = (
        f"distance {name}"
        if observed in (None, "iterate")
        else f"{name} of {words.as_text(str(observed))}"
    )
    chart.finish(f"{y_label} / ({unit[1]})" if unit else y_label)
    return chart


def _distance_name(result: object) -> str:
    if not isinstance(result, CouplingMap):
        raise TypeError(f"result must come from coupling_map, not {type(result).__name__}")
    return words.value_name("p", result.settings["p"])


def _intervals(result: CouplingMap) -> str:
    schedule = schedule_column(result.settings["step_size"]).get("schedule")
    steps = f"the step sizes {schedule}" if schedule else f"α = {result.step_size:.3g}"
    return f"{100 * result.settings['confidence']:g}% interval at {steps}"


def coupling_map(
    result: CouplingMap, ax: Axes | None = None, *, end: str = "upper", cmap: str | None = None
) -> Axes:
    """One end of every cell's interval. Both ends get one colour scale.

    result   of `coupling_map`.
    end      "upper" or "lower".
    cmap     the name of a colour map. The default is `image.cmap`.
    """
    name, end = _distance_name(result), checks.one_of("end", end, ("lower", "upper"))
    rows, columns = np.argsort(result.positions), np.argsort(result.gradient_deviation)
    unit, name = (result.bound, f"{name} / bound") if 0 < result.bound < np.inf else (1.0, name)
    # The columns are not in the order of their numbers, which bare would look like a scale.
    names = [f"row\n{row}" for row in result.components]
    cells = pd.DataFrame(getattr(result, end) / unit, result.positions, names)
    largest = result.upper[np.isfinite(result.upper)].max(initial=0.0) / unit
    ax = figures.axes_or_new(ax)
    sns.heatmap(
        cells.iloc[rows, columns],
        vmin=0,
        vmax=largest or 1.0,
        cmap=cmap or mpl.rcParams["image.cmap"],
        cbar_kws={"label": f"{name}, {end} end", "format": ScalarFormatter(useMathText=True)},
        xticklabels=-(-len(columns) // _MOST_TICKS),
        yticklabels=-(-len(rows) // _MOST_TICKS),
        rasterized=True,
        ax=ax,
    )
    ax.tick_params(rotation=0)
    ax.invert_yaxis()
    words.note(ax, f"The {end} end of each cell's {_intervals(result)}.")
    words.note(ax, "The rows are in rising order of ‖∇fᵣ − ∇F‖ at the start.")
    if result.G_source == "observed" and result.bound > 0:
        words.note(ax, f"{words.OBSERVED_G}.")
    x_label = f"rows, in order of {_DEVIATION}"
    return figures.label_axes(ax, x_label, words.axis_name("position"), legend=False)


def top_rows(
    result: CouplingMap,
    ax: Axes | None = None,
    *,
    count: int = 3,
    label: str | None = None,
    color: ColorType | None = None,
    legend: bool = True,
) -> Axes:
    """How far each component moves the iterate, against ‖∇f_r − ∇F‖.

    result   of `coupling_map`.
    count    how many of the largest are drawn dark, and named in the caption. It may be 0.
    label, color, legend   as for every plot: see `help(coupling_lab.plots)`.
    """
    name, rows = _distance_name(result), result.top_rows(len(result.components))
    top, ax = rows.head(checks.integer("count", count, 0)), figures.axes_or_new(ax)
    label = label and words.legend_entry(words.as_text(label))
    # Beside another call's bars, the top ones must keep their colour to be told apart.
    stands_alone = label is None and color is None and not ax.has_data()
    color = figures.next_color(ax) if color is None else color

    def bars(part: pd.DataFrame, text: str | None, **style: object) -> None:
        figures.bars(ax, part["gradient_deviation"], part["lower"], part["upper"], text, **style)

    bars(rows, label or "each component", color=color, alpha=0.3)
    dark = ""
    if count:
        text, color = (f"top {len(top)}", figures.ink()) if stands_alone else (None, color)
        bars(top, text, color=color)
        numbers = ", ".join(map(str, top["component"]))
        dark = f" The dark bars have the largest shifts of the mean: components {numbers}."
    ax.update_datalim([(0, 0)])
    ax.autoscale_view()
    about = f"{label}: each" if label else "Each"
    words.note(
        ax,
        f"{about} bar joins the ends of a component's {_intervals(result)}, averaged over "
        f"{len(result.positions)} positions.{dark}",
    )
    return figures.label_axes(ax, f"{_DEVIATION} at the start", f"distance {name}", legend=legend)
