"""The second link: the next gradient is nearly unbiased."""

import math

import numpy as np
import pandas as pd

from coupling_lab import plots
from coupling_lab.measurements.bias import iterate_bias
from coupling_lab.measurements.loss_curve import loss_curve
from coupling_lab.measurements.offset import settled_offset
from coupling_lab.report import prose
from coupling_lab.report.measurer import (
    Measurer,
    minimizer,
    no_kinks,
    plain_sgd,
    strong_convexity,
    time_for_many_runs,
    values,
)
from coupling_lab.report.prose import at, estimate_in, number
from coupling_lab.report.settings import whole_numbers
from coupling_lab.report.topics import Section, nearest_rows, topic
from coupling_lab.sweeps.grid import Grid

_RELAXATION_TIMES = 16  # the length of a default run of `settled_offset`
_SAWTOOTH_EPOCHS = 3


@topic("bias", share=6, each="setting")
def chain(measurer: Measurer, section: Section) -> None:
    settings = measurer.settings

    def sweep(axis: str, grid: Grid, **fixed: object) -> pd.DataFrame:
        rows = section.sweep(iterate_bias, grid, **fixed, **measurer.run)
        for kind in ("value", "gradient"):
            name = f"{kind}_bias_by_{axis}"
            section.plot(name, plots.bias, kind=kind, x=axis, L=measurer.problem.L)
        return rows

    by_step = sweep("step_size", {"step_size": settings.step_sizes}, position=settings.position)
    shown = nearest_rows(by_step, settings.reference_step).iloc[0]
    positions = whole_numbers(np.geomspace(1, settings.steps - 1, settings.points))
    grid: Grid = {"step_size": [float(shown["step_size"])], "position": positions}
    rows = pd.concat([by_step, sweep("position", grid)])
    value = estimate_in(shown, "value_bias", "value_")
    norm = estimate_in(shown, "gradient_norm", "gradient_norm_")
    section.check("bias of the next value", shown, value, rows, "value_")
    section.check("‖bias of the next gradient‖", shown, norm, rows, "gradient_")
    section.say(
        f"The figures against α are at position {settings.position:,}, and those against position "
        f"at {at(shown['step_size'])}."
    )


@topic("sawtooth", share=4, needs=[values], each="point")
def sawtooth(measurer: Measurer, section: Section) -> None:
    settings = measurer.settings
    # Not up to the epoch's last step, where the few rows left make the mean noisy.
    positions = np.unique(np.linspace(0, settings.steps, 2 * settings.points - 1)[:-1].astype(int))
    points = [(epoch, int(i)) for epoch in range(_SAWTOOTH_EPOCHS) for i in positions]
    grid = {"step_size": [settings.training_step]}
    rows = section.sweep(loss_curve, grid, epochs=_SAWTOOTH_EPOCHS, at=points, **measurer.run)
    last = rows.iloc[-1]
    bias, elapsed = estimate_in(last, "bias", "bias_"), number(last["step"] / settings.steps)
    section.check(f"next batch's loss − F, after {elapsed} epochs", last, bias)
    section.say(
        f"At {at(settings.training_step)}, after {elapsed} epochs, F is "
        f"{prose.interval(estimate_in(last, 'loss', 'loss_'))}, and the next batch's loss less F "
        f"is {prose.interval(bias)}."
    )
    section.plot("loss_curve", plots.loss_curve)
    section.plot("loss_curve_bias", plots.loss_curve, show="bias")


@topic(
    "offset",
    share=4,
    needs=[plain_sgd, minimizer, no_kinks, strong_convexity, time_for_many_runs],
    divisor=32,
)
def offset(measurer: Measurer, section: Section) -> None:
    settings, problem = measurer.settings, measurer.problem
    assert problem.mu
    most_epochs = 2 * max(settings.epochs, 8)
    smallest = _RELAXATION_TIMES / (settings.steps * problem.mu * most_epochs)
    count = min(settings.points - 1, 4)
    candidates = (float(f"{smallest * 3**power:.2g}") for power in range(count))
    step_sizes = [size for size in candidates if size <= 2 / settings.curvature]
    if not step_sizes:
        raise ValueError(f"no stable step size is sure to settle within {most_epochs:,} epochs")
    shown = section.sweep(settled_offset, {"step_size": step_sizes}).iloc[0]
    if math.isnan(shown["ratio"]):
        raise ValueError("the predicted offset is zero or undefined, so it has no direction")
    ratio, where = estimate_in(shown, "ratio", "ratio_"), at(shown["step_size"])
    unmet, smallness = prose.hypotheses(shown), ""
    if problem.L:
        smallness = f", which here is {number(shown['step_size'] * problem.L * settings.steps)}"
    section.check("settled offset / ‖αb‖", shown, ratio, predicted=1.0, unmet=unmet)
    section.say(
        f"At {where}, the epoch ends settle {prose.interval(ratio)} times as far along b as "
        f"predicted. The prediction is for small αL × steps in an epoch{smallness}. Each step size "
        f"has {section.replicas} runs from x*, of up to {shown['epochs']:,.0f} epochs."
    )
    section.plot("offset", plots.settled_offset)
