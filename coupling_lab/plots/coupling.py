"""The coupling distance, under the bounds that account for it."""

import re
from collections.abc import Sequence
from typing import Unpack

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from coupling_lab import checks
from coupling_lab.exponents import exponent_text, small_step_limit, upper_end_exponent
from coupling_lab.plots import tables, words
from coupling_lab.plots.chart import Chart
from coupling_lab.plots.options import Options

_RUNGS = {"bound": "-", "sharp_bound": "--", "local_bound": "-.", "prediction": ":"}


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
    """`coupling_distance`'s interval, under the bound and the sharp bound.

    `relative` divides by the bound. `L` defaults to the table's. The limit 2/L is marked, and an
    exponent is fitted where α·L·position ≤ 0.1, or up to the step size `fit_below`.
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
    """`coupling_distance`'s interval, with its prediction, local bound, sharp bound and 2αG.

    `relative` divides by αG. `show` names the columns to draw beside the interval.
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
    """Any table's `lower` and `upper` as bands on log axes, around the column `y` if given."""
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
    words.note(chart.ax, "With replacement the distance is exactly 0, by independence.")
    # An earlier call's label may name another p.
    chart.ax.set_ylabel(
        re.sub(r"\$W_\d\$", lambda old: name if old[0] == name else "$W_p$", chart.ax.get_ylabel())
    )
    observed = tables.shared(table, "observe")
    y_label = f"distance {name}" if observed in (None, "iterate") else f"{name} of {observed}"
    chart.finish(f"{y_label} / ({unit[1]})" if unit else y_label)
    return chart
