"""The bias chain, and the offset at which the iterates settle."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from coupling_lab import checks
from coupling_lab.plots import tables
from coupling_lab.plots.chart import LOOKS, STEP_SIZE, Chart, settings_title


def bias_sizes(table: pd.DataFrame, kind: str) -> pd.DataFrame:
    """The table with the size of one bias as `size`, between `lower` and `upper`."""
    if kind == "gradient":
        size, lower, upper = (table[f"gradient_norm{end}"] for end in ("", "_lower", "_upper"))
        return table.assign(size=size, lower=lower, upper=upper)
    low, high = table["value_lower"], table["value_upper"]
    lower, upper = np.maximum(np.maximum(low, -high), 0), np.maximum(high, -low)
    return table.assign(size=table["value_bias"].abs(), lower=lower, upper=upper)


def bias(
    source: tables.Source,
    ax: Axes | None = None,
    *,
    kind: str = "value",
    against: str = "step_size",
    L: float | None = None,
) -> Axes:
    """The "value" or "gradient" chain of `iterate_bias`, against "step_size" or "position"."""
    kind = checks.one_of("kind", kind, ("value", "gradient"))
    against = checks.one_of("against", against, ("step_size", "position"))
    table = tables.measured_rows(source, [against, "value_bias", "gradient_norm"])
    rows, chart = tables.series(bias_sizes(table, kind), against), Chart(ax)
    name, constant = ("|value bias|", "G") if kind == "value" else ("‖gradient bias‖", "L")
    # An estimate whose interval holds 0 may be only noise or rounding, so just its band is drawn.
    rows = rows.assign(size=rows["size"].where(rows["lower"] > 0, 0.0))
    chart.estimate(rows, against, "size", name, LOOKS[0], zero="not told apart from 0")
    label = f"{constant} × mean W₁, at its upper limit"
    chart.reference(rows[against], rows[f"{kind}_chain"], label, "--", LOOKS[2].color)
    chart.reference(rows[against], rows[f"{kind}_bound"], f"{constant} × sharp bound")
    chart.note("with replacement: exactly 0, by independence")
    if rows[f"{kind}_bound"].isna().all():
        chart.note("no bound without a finite L")
    elif against == "step_size":
        chart.mark_step_limit(L, rows[against])
    x_label = STEP_SIZE if against == "step_size" else "position i"
    title = settings_title(rows, "step_size", "position")
    return chart.finish(x_label, name, title, f"band: {tables.interval_name(rows)}")


def settled_offset(source: tables.Source, ax: Axes | None = None) -> Axes:
    """`settled_offset` along its prediction αb, as a multiple of it, against the step size."""
    table = tables.measured_rows(source, ["step_size", "ratio"])
    rows = tables.series(table, "step_size")
    rows = rows.assign(lower=rows["ratio_lower"], upper=rows["ratio_upper"])
    chart = Chart(ax, log_y=False)
    if rows["ratio"].isna().all():
        chart.note("no ratio: the predicted offset is zero or undefined")
    else:
        chart.estimate(rows, "step_size", "ratio", "measured", LOOKS[0])
        chart.reference(rows["step_size"], 1.0, "prediction x* + αb, for small steps")
        chart.reference(rows["step_size"], 0.0, "no offset", ":", "0.25")
    y_label = "offset from x* along b / ‖αb‖"
    return chart.finish(STEP_SIZE, y_label, "", f"band: {tables.interval_name(rows)}")
