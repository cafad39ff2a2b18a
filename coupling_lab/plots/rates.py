"""Suboptimality against the number of epochs or of components."""

import numpy as np
from matplotlib.axes import Axes

from coupling_lab import checks
from coupling_lab.plots import tables
from coupling_lab.plots.chart import ORDERINGS, Chart, settings_title, with_exponent

_VALUES = ["suboptimality", "lower", "upper", "bound"]
_OUTPUTS = {
    "last": "last iterate",
    "average": "mean of all iterates",
    "tail_average": "mean of the later iterates",
    "tail_epoch_starts": "mean of the later epoch starts",
}


def convergence(
    source: tables.Source, ax: Axes | None = None, *, against: str = "epochs", log_power: float = 0
) -> Axes:
    """`convergence` against "epochs" or "n", with the other held at its largest value.

    Values are divided by log(nK)^`log_power` before they are drawn and fitted.
    """
    other = "n" if checks.one_of("against", against, ("epochs", "n")) == "epochs" else "epochs"
    table = tables.measured_rows(source, ["ordering", "n", "epochs", "steps", *_VALUES])
    table = table[table[other] == table[other].max()]
    table = table.assign(**{v: table[v] / np.log(table["steps"]) ** log_power for v in _VALUES})
    # The upper limit of a zero gap is only the size of rounding.
    table = table.assign(upper=table["upper"].where(table["suboptimality"] > 0))
    chart = Chart(ax)
    for ordering in table["ordering"].unique():
        name, look = ORDERINGS[ordering]
        rows = tables.series(table[table["ordering"] == ordering], against)
        label = with_exponent(name, tables.exponent(rows, against, "suboptimality"))
        chart.estimate(rows, against, "suboptimality", label, look, zero="0 to within rounding")
    bounded = table.sort_values(against)
    chart.reference(bounded[against], bounded["bound"], "SGDo's bound LD²/(4nK) + 3GD/√(nK)")
    if against == "epochs":
        chart.mark("κ²", table["kappa_squared"].max(), table[against])
    y_label = "E F − F*"
    if log_power:
        y_label = f"({y_label}) / log(nK)^{log_power:g}"
    output = _OUTPUTS.get(str(tables.shared(table, "output")))
    title = ", ".join(filter(None, [settings_title(table, other), output]))
    x_label = "epochs K" if against == "epochs" else "components n"
    return chart.finish(x_label, y_label, title, f"bands: {tables.interval_name(table)}")
