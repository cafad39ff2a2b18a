"""Variance reduction: the epoch error, the drift, and the shuffling variance."""

from matplotlib.axes import Axes

from coupling_lab import checks
from coupling_lab.plots import tables
from coupling_lab.plots.chart import (
    LOOKS,
    ORDERINGS,
    STEP_SIZE,
    Chart,
    settings_title,
    with_exponent,
)

METHODS = {
    "sgdo": ORDERINGS["reshuffle"],
    "sgd": ORDERINGS["replacement"],
    "svrg": ("SVRG", LOOKS[2]),
    "saga": ("SAGA", LOOKS[3]),
}
_X_LABELS = {"step_size": STEP_SIZE, "distance": "distance of the start from x*", "epoch": "epoch"}


def epoch_error(
    source: tables.Source,
    ax: Axes | None = None,
    *,
    against: str = "step_size",
    L: float | None = None,
    fit_below: float = 0.0,
) -> Axes:
    """Each method's epoch error against "step_size", "distance" from x*, or "epoch".

    SGDo's exponent in α is fitted on the step sizes up to `fit_below`.
    """
    against = checks.one_of("against", against, _X_LABELS)
    table = tables.measured_rows(source, [against, "method", "error", "lower", "upper", "bound"])
    # The upper limit of a zero error is only the size of rounding.
    table = table.assign(upper=table["upper"].where(table["error"] > 0))
    chart = Chart(ax, log_x=against != "epoch" and bool((table[against] > 0).all()))
    for method in table["method"].unique():
        label, look = METHODS[method]
        rows = tables.series(table[table["method"] == method], against)
        if method == "sgdo" and against == "step_size":
            small = rows[rows[against] <= fit_below]
            fit = tables.exponent(small, against, "error")
            label = with_exponent(label, fit, f" for α ≤ {small[against].max():.3g}")
        chart.estimate(rows, against, "error", label, look, zero="0 to within rounding")
    bounded = table[table["method"] == "sgdo"].sort_values(against)
    chart.reference(bounded[against], bounded["bound"], "SGDo's bound: L² × mean drift bound")
    if against == "step_size":
        chart.mark_step_limit(L, table[against])
    title = "from x*" if tables.shared(table, "distance") == 0 else ""
    title = ", ".join(filter(None, [title, settings_title(table, "step_size")]))
    y_label = "epoch error E‖ḡ − ∇F(x₀)‖²"
    return chart.finish(_X_LABELS[against], y_label, title, f"bands: {tables.interval_name(table)}")


def drift(source: tables.Source, ax: Axes | None = None) -> Axes:
    """`drift` along the epoch, with a curve for each ordering, under its bound."""
    table = tables.measured_rows(source, ["position", "drift", "lower", "upper", "bound"])
    orderings = table["ordering"] if "ordering" in table else [""] * len(table)
    chart, curves = Chart(ax, log_x=False), {}
    for ordering, part in table.assign(ordering=orderings).groupby("ordering", sort=False):
        curves[ordering] = rows = tables.series(part, "position")
        chart.estimate(rows, "position", "drift", *ORDERINGS.get(ordering, ("drift", LOOKS[0])))
    rows = curves.get("reshuffle", rows)
    chart.reference(rows["position"], rows["bound"], "bound 5iα²G² + 2iα(F(x₀) − F*)")
    y_label = "drift E‖xᵢ − x₀‖²"
    title = settings_title(table, "step_size")
    return chart.finish("position i", y_label, title, f"bands: {tables.interval_name(table)}")


def shuffling_variance(
    source: tables.Source, ax: Axes | None = None, *, L: float | None = None
) -> Axes:
    """`shuffling_variance` against the step size, beside the variance σ*² of plain SGD."""
    table = tables.measured_rows(source, ["step_size", "estimate", "bound", "sigma_squared"])
    rows, chart = tables.series(table, "step_size"), Chart(ax)
    steps = rows["step_size"]
    chart.estimate(rows, "step_size", "estimate", "shuffling variance", LOOKS[0])
    label = "σ*², the variance with replacement"
    chart.reference(steps, rows["sigma_squared"], label, "--", LOOKS[1].color)
    chart.reference(steps, rows["bound"], "bound αLnσ*²/4")
    chart.mark_step_limit(L, steps)
    return chart.finish(STEP_SIZE, "variance at x*", "", f"band: {tables.interval_name(rows)}")
