"""The bias of the next component, and the offset at which the iterates settle."""

from typing import Unpack

import numpy as np
import pandas as pd
from matplotlib.axes import Axes

from coupling_lab import checks
from coupling_lab.plots import tables
from coupling_lab.plots.chart import Chart, Options, hue_columns

_OF_A_CURVE = {"next_loss": "next batch's loss", "loss": "full loss $F$", "bias": "bias"}
_CAUSES = {"composition": "composition", "dependence": "dependence"}
_TOGETHER = {"losses": ["next_loss", "loss"], "causes": list(_CAUSES)}


def _with_limits(table: pd.DataFrame, name: str) -> pd.DataFrame:
    return table.assign(
        size=table[name], lower=table[f"{name}_lower"], upper=table[f"{name}_upper"]
    )


def bias_sizes(table: pd.DataFrame, kind: str) -> pd.DataFrame:
    """The table with the size of one bias as `size`, between `lower` and `upper`."""
    if kind == "gradient":
        return _with_limits(table, "gradient_norm")
    low, high = table["value_lower"], table["value_upper"]
    lower, upper = np.maximum(np.maximum(low, -high), 0), np.maximum(high, -low)
    return table.assign(size=table["value_bias"].abs(), lower=lower, upper=upper)


def bias(
    source: tables.Source,
    ax: Axes | None = None,
    *,
    x: str = "step_size",
    kind: str = "value",
    L: float | None = None,
    **options: Unpack[Options],
) -> Axes:
    """The size of a bias, under its chain of bounds.

    source       a result of `iterate_bias`, or a sweep's table of them.
    kind         "value" or "gradient".
    L            marks the step size 2/L. The default is the table's column.
    x, options   as for every plot: see `help(coupling_lab.plots)`.
    """
    constant = "G" if checks.one_of("kind", kind, ("value", "gradient")) == "value" else "L"
    table = bias_sizes(tables.measured_rows(source, ["value_bias", "gradient_norm"], L=L), kind)
    # An estimate whose interval holds 0 may be only noise or rounding, so just its band is drawn.
    table["size"] = table["size"].where(table["lower"] > 0, 0.0)
    chart = Chart(table, ax, x, options, f"{kind} bias")
    chart.draw("size", zero="not told apart from 0")
    chart.reference(f"{kind}_chain", rf"${constant}\,\times$ mean $W_1$", "--")
    chart.reference(f"{kind}_bound", rf"${constant}\,\times$ sharp bound", "-")
    if table[f"{kind}_chain"].notna().any():
        chart.note("the mean of W₁ over the components is taken at its upper end")
    if table[f"{kind}_bound"].isna().all():
        chart.note("there is no bound without a finite L, or for optimisers other than plain SGD")
    else:
        chart.mark_step_limit()
        chart.note_observed_G()
    chart.note("with replacement the bias is exactly 0, by independence")
    return chart.finish(f"size of the {kind} bias")


def loss_curve(
    source: tables.Source,
    ax: Axes | None = None,
    *,
    x: str = "epochs_elapsed",
    show: str = "losses",
    **options: Unpack[Options],
) -> Axes:
    """The next batch's loss and F along a run.

    source       a result of `loss_curve`, or a sweep's table of them.
    show         both "losses", or one of "next_loss", "loss" and their difference, "bias"; or the
                 bias's two "causes", or one of them: "composition" or "dependence".
    x, options   as for every plot: see `help(coupling_lab.plots)`.
    """
    show = checks.one_of("show", show, (*_TOGETHER, *_OF_A_CURVE, *_CAUSES))
    table = tables.measured_rows(source, ["step", "steps_per_epoch", *_OF_A_CURVE])
    table["epochs_elapsed"] = table["step"] / table["steps_per_epoch"]
    names, labels = _TOGETHER.get(show, [show]), _OF_A_CURVE | _CAUSES
    if names[0] not in table:
        raise ValueError(
            f"source has no {names[0]}, as it was saved before loss_curve split the bias. Measure "
            'it again, or pass show="bias".'
        )
    parts = (_with_limits(table, name).assign(quantity=labels[name]) for name in names)
    options["hue"] = hue_columns(options) + ["quantity"] * (show in _TOGETHER)
    chart = Chart(
        pd.concat(parts, ignore_index=True), ax, x, options, labels[names[0]], log_y=False
    )
    chart.draw("size")
    is_bias = names[0] not in _TOGETHER["losses"]
    if is_bias:
        chart.level(0.0, "no bias", ":")
    if names[0] in _CAUSES:
        chart.note("the composition and the dependence add up to the next batch's loss less F")
    y_label = "next batch's loss $-$ $F$" if is_bias else "mean loss"
    return chart.finish(y_label, log_x=chart.x not in ("epochs_elapsed", "step", "epoch"))


def settled_offset(
    source: tables.Source,
    ax: Axes | None = None,
    *,
    x: str = "step_size",
    **options: Unpack[Options],
) -> Axes:
    """The offset along its prediction αb, as a multiple of it.

    source       a result of `settled_offset`, or a sweep's table of them.
    x, options   as for every plot: see `help(coupling_lab.plots)`.
    """
    table = _with_limits(tables.measured_rows(source, ["ratio"]), "ratio")
    chart = Chart(table, ax, x, options, "measured", log_y=False)
    chart.draw("size")
    chart.level(1.0, "prediction", ":")
    chart.level(0.0, "no offset", "--")
    chart.note("the offset from x* is taken along b; the prediction, x* + αb, is for small steps")
    if table["ratio"].isna().any():
        chart.note("there is no ratio where the predicted offset is zero or undefined")
    return chart.finish(r"offset / $\Vert\alpha b\Vert$")
