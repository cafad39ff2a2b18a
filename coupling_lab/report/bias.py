"""The second link: the next gradient is nearly unbiased."""

import math
from functools import partial

import numpy as np
import pandas as pd

from coupling_lab import plots
from coupling_lab.measurements.bias import iterate_bias
from coupling_lab.measurements.loss_curve import loss_curve
from coupling_lab.measurements.offset import settled_offset
from coupling_lab.progress import tracked
from coupling_lab.report import prose
from coupling_lab.report.measurer import Measurer, nearest_rows
from coupling_lab.report.prose import at, estimate_in, number
from coupling_lab.report.section import Check, Plot, Section

_RELAXATION_TIMES = 16  # the length of a default run of `settled_offset`
_SAWTOOTH_EPOCHS = 3


def chain(measurer: Measurer) -> Section:
    settings = measurer.settings
    sweep = partial(measurer.sweep, iterate_bias, replicas=settings.replicas, **measurer.run)
    positions = np.unique(np.geomspace(1, settings.steps - 1, settings.points).round().astype(int))
    with tracked("two sweeps", total=2) as stage:
        by_step, step_rows = sweep({"step_size": settings.step_sizes}, position=settings.position)
        stage.advance()
        shown = nearest_rows(step_rows, settings.reference_step).iloc[0]
        step_size = float(shown["step_size"])
        by_position, others = sweep({"step_size": [step_size], "position": positions.tolist()})
    rows = pd.concat([step_rows, others])
    value = estimate_in(shown, "value_bias", "value_")
    norm = estimate_in(shown, "gradient_norm", "gradient_norm_")
    checks = [
        Check.of_row("bias of the next value", at(step_size), value, shown, rows, "value_"),
        Check.of_row("‖bias of the next gradient‖", at(step_size), norm, shown, rows, "gradient_"),
    ]
    sentences = [
        f"The figures against α are at position {settings.position:,}, and those against position "
        f"at {at(step_size)}. Each setting has {settings.replicas:,} replicas."
    ]
    L = measurer.problem.L
    figures = {
        f"{kind}_bias_by_{axis}": Plot(table, partial(plots.bias, table, kind=kind, x=axis, L=L))
        for axis, table in (("step_size", by_step), ("position", by_position))
        for kind in ("value", "gradient")
    }
    return Section(checks, sentences, figures)


def sawtooth(measurer: Measurer) -> Section:
    settings, replicas = measurer.settings, measurer.settings.fewer_replicas(4)
    # Not up to the epoch's last step, where the few rows left make the mean noisy.
    positions = np.unique(np.linspace(0, settings.steps, 2 * settings.points - 1)[:-1].astype(int))
    points = [(epoch, int(i)) for epoch in range(_SAWTOOTH_EPOCHS) for i in positions]
    table, rows = measurer.sweep(
        loss_curve,
        {"step_size": [settings.training_step]},
        epochs=_SAWTOOTH_EPOCHS,
        at=points,
        replicas=replicas,
        **measurer.run,
    )
    last, where = rows.iloc[-1], at(settings.training_step)
    bias, elapsed = estimate_in(last, "bias", "bias_"), number(last["step"] / settings.steps)
    check = Check(f"next batch's loss − F, after {elapsed} epochs", where, bias)
    sentences = [
        f"At {where}, after {elapsed} epochs, F is "
        f"{prose.interval(estimate_in(last, 'loss', 'loss_'))}, and the next batch's loss less F "
        f"is {prose.interval(bias)}. Each point has {replicas:,} replicas."
    ]
    figures = {
        "loss_curve": Plot(table, partial(plots.loss_curve, table)),
        "loss_curve_bias": Plot(table, partial(plots.loss_curve, table, show="bias")),
    }
    return Section([check], sentences, figures)


def offset(measurer: Measurer) -> Section:
    settings, problem = measurer.settings, measurer.problem
    assert problem.mu
    most_epochs = 2 * max(settings.epochs, 8)
    smallest = _RELAXATION_TIMES / (settings.steps * problem.mu * most_epochs)
    count = min(settings.points - 1, 4)
    candidates = (float(f"{smallest * 3**power:.2g}") for power in range(count))
    step_sizes = [size for size in candidates if size <= 2 / settings.curvature]
    if not step_sizes:
        raise ValueError(f"no stable step size is sure to settle within {most_epochs:,} epochs")
    replicas = settings.fewer_replicas(128)
    table, rows = measurer.sweep(settled_offset, {"step_size": step_sizes}, replicas=replicas)
    shown = rows.iloc[0]
    if math.isnan(shown["ratio"]):
        raise ValueError("the predicted offset is zero or undefined, so it has no direction")
    ratio, where = estimate_in(shown, "ratio", "ratio_"), at(shown["step_size"])
    unmet, smallness = prose.hypotheses(shown["unmet"]), ""
    if problem.L:
        smallness = f", which here is {number(shown['step_size'] * problem.L * settings.steps)}"
    check = Check("settled offset / ‖αb‖", where, ratio, predicted=1.0, unmet=unmet)
    sentences = [
        f"At {where}, the epoch ends settle {prose.interval(ratio)} times as far along b as "
        f"predicted. The prediction is for small αL × steps in an epoch{smallness}.",
        f"Each step size has {replicas} runs from x*, of up to {shown['epochs']:,.0f} epochs.",
    ]
    plot = Plot(table, partial(plots.settled_offset, table))
    return Section([check], sentences, {"offset": plot})
