"""The final error, against the number of epochs, of components, or the size of a buffer."""

from typing import Unpack

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from coupling_lab.plots import tables, words
from coupling_lab.plots.chart import Chart, Options, hue_columns
from coupling_lab.statistics.exponents import curve_exponent, exponent_text

_ERRORS = {
    "suboptimality": r"$\mathrm{E}\,F - F^*$",
    "squared_gradient": r"$\mathrm{E}\,\Vert\nabla F\Vert^2$",
}


def _errors(source: tables.Source, x: str, options: Options) -> tuple[pd.DataFrame, str]:
    """The rows at each problem's largest n and K, unless the figure varies them, and y's name."""
    table = tables.measured_rows(source, ["ordering", "n", "epochs", "steps", "lower", "upper"])
    names = [name for name in _ERRORS if tables.numbers(table, name).notna().any()]
    if len(names) != 1:
        raise ValueError(f"source must hold exactly one of {' and '.join(_ERRORS)}")
    for held in sorted({"n", "epochs"} - {x, *hue_columns(options)})[::-1]:
        problems = tables.keys(table.get("problem", pd.Series(0, table.index)))
        table = table[table[held] == table[held].groupby(problems).transform("max")]
    # The upper limit of a zero error is only the size of rounding.
    error = table[names[0]]
    return table.assign(error=error, upper=table["upper"].where(error > 0)), _ERRORS[names[0]]


def convergence(
    source: tables.Source,
    ax: Axes | None = None,
    *,
    x: str = "epochs",
    log_power: float = 0,
    **options: Unpack[Options],
) -> Axes:
    """The error, with a curve for each ordering. n and K are at their largest, unless varied.

    source       a result of `convergence`, or a sweep's table of them.
    log_power    values are divided by this power of log(nK) before they are drawn and fitted.
    x, options   as for every plot: see `help(coupling_lab.plots)`.
    """
    table, y_label = _errors(source, x, options)
    for name in ("error", "lower", "upper", "median", "bound"):
        table[name] = tables.numbers(table, name) / np.log(table["steps"]) ** log_power
    chart = Chart(table, ax, x, options, words.value_name("ordering", table["ordering"].iloc[0]))
    chart.draw("error", zero="0 to within rounding")
    for curve in chart.curves if chart.is_numeric else []:
        if fit := curve_exponent(curve.rows, chart.x, "error"):
            chart.note(f"the estimates have exponent {exponent_text(fit)}", curve)
    if np.isinf(table["upper"]).any():  # a typical run can still be shown
        chart.reference("median", "median", ":")
    chart.reference("bound", "bound", "--")
    if table["bound"].notna().any():
        chart.note("the bound is reshuffling's, LD²/(4nK) + 3GD/√(nK)")
    if chart.x == "epochs":
        chart.mark(tables.numbers(table, "kappa_squared"), r"$\kappa^2$")
    if log_power:
        y_label = rf"({y_label}) / $\log^{{{log_power:g}}}(nK)$"
    return chart.finish(y_label)


def buffer_sizes(source: tables.Source, ax: Axes | None = None, **options: Unpack[Options]) -> Axes:
    """The error at the largest K against the buffer size, and other orderings as levels.

    source    a result of `convergence` with `buffer_shuffle` orderings, or a sweep's table of them.
    options   as for every plot, but for `x`: see `help(coupling_lab.plots)`.
    """
    table, y_label = _errors(source, "buffer_size", options)
    is_buffered = tables.numbers(table, "buffer_size").notna()
    if not is_buffered.any():
        raise ValueError("source has no buffer_size: give convergence buffer_shuffle orderings")
    table["ordering"] = tables.keys(table["ordering"]).astype(object).mask(is_buffered, "buffer")
    chart = Chart(
        table.sort_values("buffer_size", kind="stable"), ax, "buffer_size", options, "buffer"
    )
    chart.draw("error", zero="0 to within rounding")
    return chart.finish(y_label)
