"""Variance reduction: the epoch error, the drift, and the shuffling variance."""

from typing import Unpack

from matplotlib.axes import Axes

from coupling_lab.plots import tables, words
from coupling_lab.plots.chart import Chart, Options
from coupling_lab.statistics.exponents import curve_exponent, exponent_text

_ROUNDING = 1e-12


def epoch_error(
    source: tables.Source,
    ax: Axes | None = None,
    *,
    x: str = "step_size",
    L: float | None = None,
    fit_below: float = 0.0,
    **options: Unpack[Options],
) -> Axes:
    """Each method's epoch error, with its prediction and SGDo's bound.

    A mark shows where the two predictions for small steps meet. The reduction fades near there,
    but has not ended.

    source       a result of `variance_reduction`, or a sweep's table of them. For its profiles,
                 pass x="distance" or x="epoch".
    L            marks the step size 2/L. The default is the table's column.
    fit_below    the largest step size in the caption's exponent for SGDo. 0 fits none.
    x, options   as for every plot: see `help(coupling_lab.plots)`.
    """
    table = tables.measured_rows(source, ["method", "error", "lower", "upper", "bound"], L=L)
    # The upper limit of a zero error is only the size of rounding.
    table["upper"] = table["upper"].where(table["error"] > 0)
    table["bound"] = table["bound"].where(table["method"] == "sgdo")
    chart = Chart(table, ax, x, options, words.value_name("method", table["method"][0]))
    chart.draw("error", zero="0 to within rounding")
    chart.reference("prediction", "prediction", ":")
    chart.reference("bound", "bound", "--")
    if chart.x in tables.STEP_AXES and chart.is_numeric:
        for curve in chart.curves:
            small = curve.rows.query("method == 'sgdo' and step_size <= @fit_below")
            if fit := curve_exponent(small, "step_size", "error"):
                where = f"for α ≤ {small['step_size'].max():.3g}"
                chart.note(f"the estimates have exponent {exponent_text(fit)} {where}", curve)
        scale = 1.0 if chart.x == "step_size" else tables.numbers(table, "L")
        ends = tables.numbers(table, "reduction_ends") * scale
        if len(chart.curves) == table["method"].nunique() and not chart.label:
            chart.mark(ends, "predictions meet", "-.")
        else:  # a line across the axes would seem to hold for the other settings' curves too
            chart.mark(ends.where(table["method"] == "sgdo"), "predictions meet", on="error")
    chart.mark_step_limit()
    if table["bound"].notna().any():
        chart.note("the bound is SGDo's: L² times the mean of the drift's bound")
        chart.note_observed_G()
    return chart.finish("epoch error", log_x=chart.x != "epoch")


def drift(
    source: tables.Source,
    ax: Axes | None = None,
    *,
    x: str = "position",
    **options: Unpack[Options],
) -> Axes:
    """The drift along the epoch, with a curve for each ordering, its prediction and its bound.

    source       a result of `drift`, or a sweep's table of them.
    x, options   as for every plot: see `help(coupling_lab.plots)`.
    """
    table = tables.measured_rows(source, ["position", "drift", "lower", "upper", "bound"])
    if "ordering" in table and (is_reshuffled := table["ordering"] == "reshuffle").any():
        table["bound"] = table["bound"].where(is_reshuffled)
    # A prediction of 0, as at the epoch's end, arrives as rounding that would stretch the axis.
    prediction = tables.numbers(table, "prediction")
    table["prediction"] = prediction.where(prediction > _ROUNDING * table["drift"])
    chart = Chart(table, ax, x, options, "drift")
    chart.draw("drift")
    chart.reference("prediction", "prediction", ":")
    chart.reference("bound", "bound", "--")
    if table["bound"].notna().any():
        chart.note("the bound is 5iα²G² + 2iα(F(x₀) − F*)")
        chart.note_observed_G()
    return chart.finish(r"drift $\mathrm{E}\,\Vert x_i - x_0\Vert^2$", log_x=chart.x != "position")


def shuffling_variance(
    source: tables.Source,
    ax: Axes | None = None,
    *,
    x: str = "step_size",
    L: float | None = None,
    **options: Unpack[Options],
) -> Axes:
    """The shuffling variance and its bound, beside the variance σ*² of plain SGD.

    source       a result of `shuffling_variance`, or a sweep's table of them.
    L            marks the step size 2/L. The default is the table's column.
    x, options   as for every plot: see `help(coupling_lab.plots)`.
    """
    table = tables.measured_rows(source, ["estimate", "bound", "sigma_squared"], L=L)
    chart = Chart(table, ax, x, options, "shuffling")
    chart.draw("estimate")
    chart.reference("sigma_squared", r"$\sigma_*^2$", "-.")
    chart.reference("bound", "bound", "--")
    chart.note("the variance with replacement is σ*², and the bound is αLnσ*²/4")
    chart.mark_step_limit()
    return chart.finish("variance at $x^*$")
