"""The second link: the next gradient is nearly unbiased."""

import math
from functools import partial

import numpy as np
import pandas as pd

from coupling_lab import plots
from coupling_lab.measurements.bias import iterate_bias
from coupling_lab.measurements.offset import settled_offset
from coupling_lab.plots.biases import bias_sizes
from coupling_lab.report import prose
from coupling_lab.report.bench import Bench, Exhibit, Panel, Unmeasurable, nearest_rows
from coupling_lab.report.prose import interval, number
from coupling_lab.results import Estimate

_KINDS = ("value", "gradient")
_RELAXATION_TIMES = 16  # the length of a default run of `settled_offset`


def chain(bench: Bench) -> Exhibit:
    plan = bench.plan
    by_step, step_rows = bench.sweep(
        iterate_bias, {"step_size": plan.step_sizes}, position=plan.position, replicas=plan.replicas
    )
    shown = nearest_rows(step_rows, plan.reference_step).iloc[0]
    step_size = float(shown["step_size"])
    positions = np.unique(np.geomspace(1, plan.steps - 1, plan.points).round().astype(int))
    grid = {"step_size": [step_size], "position": positions.tolist()}
    by_position, position_rows = bench.sweep(iterate_bias, grid, replicas=plan.replicas)
    _, control = bench.sweep(
        iterate_bias, {"step_size": [step_size]}, position=plan.position, ordering="replacement"
    )
    rows = pd.concat([step_rows, position_rows]).drop_duplicates(["step_size", "position"])
    value = Estimate(*shown[["value_bias", "value_lower", "value_upper"]])
    norm = Estimate(*shown[["gradient_norm", "gradient_norm_lower", "gradient_norm_upper"]])
    length = interval(norm) if norm.lower > 0 else f"at most {number(norm.upper)}"
    finding = [
        f"At α = {number(step_size)} and position {plan.position}, the next component's value is "
        f"biased by {interval(value)}, and the bias of its gradient has length {length}.",
        *(prose.tally(f"The {kind} bound", rows[f"{kind}_verdict"], "setting") for kind in _KINDS),
    ]
    details = [
        *(_middle_link(rows, kind) for kind in _KINDS if rows[f"{kind}_chain"].notna().all()),
        f"Control: with replacement the biases are {number(control['value_bias'].iloc[0])} and "
        f"{number(control['gradient_norm'].iloc[0])}, again by independence and without sampling.",
        f"Each setting has {plan.replicas:,} replicas.",
    ]
    L = bench.subject.problem.L
    panels = {
        f"{kind}_bias_by_{axis}": Panel(t, partial(plots.bias, t, kind=kind, x=axis, L=L))
        for axis, t in (("step_size", by_step), ("position", by_position))
        for kind in _KINDS
    }
    bounded = "The bound on the value bias" if math.isinf(L) else "The bound on the biases"
    lead = prose.bound_lead(bounded, [*rows["value_verdict"], *rows["gradient_verdict"]])
    return Exhibit(lead, finding, details, panels)


def _middle_link(rows: pd.DataFrame, kind: str) -> str:
    sizes, constant = bias_sizes(rows, kind), "G" if kind == "value" else "L"
    middle = rows[f"{kind}_chain"]
    name = f"The {kind} bias's tighter limit, {constant} × the mean distance's upper end,"
    return prose.tally(name, prose.judged(sizes, middle), "setting")


def offset(bench: Bench) -> Exhibit:
    bench.require_minimizer()
    plan, problem = bench.plan, bench.subject.problem
    if math.isinf(problem.L):
        raise Unmeasurable("The prediction needs the components' Hessians, and the loss has a kink")
    if not problem.mu:
        raise Unmeasurable("With μ = 0 the time to settle is unknown. Set --l2 above 0")
    most_epochs = 2 * plan.epochs
    smallest = _RELAXATION_TIMES / (plan.steps * problem.mu * most_epochs)
    candidates = (float(f"{smallest * 3**power:.2g}") for power in range(4))
    step_sizes = [size for size in candidates if size <= problem.step_limit]
    if not step_sizes:
        raise Unmeasurable(
            f"No step size up to 2/L settles within {most_epochs:,} epochs. Raise --l2"
        )
    replicas = plan.fewer_replicas(128)
    table, rows = bench.sweep(settled_offset, {"step_size": step_sizes}, replicas=replicas)
    shown = rows.sort_values("step_size").iloc[0]
    if math.isnan(shown["ratio"]):
        raise Unmeasurable("The predicted offset is zero, so there is no direction to compare")
    ratio = Estimate(*shown[["ratio", "ratio_lower", "ratio_upper"]])
    finding = [
        f"At a constant α = {number(shown['step_size'])}, the epoch ends settle {interval(ratio)} "
        "times as far along b as the predicted x* + αb.",
        "The prediction is for small αL × steps in an epoch, which here is "
        f"{number(shown['step_size'] * problem.L * plan.steps)}.",
    ]
    details = [
        f"Each step size has {replicas} runs from x*, of up to {shown['epochs']:,.0f} epochs."
    ]
    panels = {"offset": Panel(table, partial(plots.settled_offset, table))}
    return Exhibit(_offset_lead(ratio), finding, details, panels)


def _offset_lead(ratio: Estimate) -> str:
    if ratio.lower >= 0.9 and ratio.upper <= 1.1:
        return "The settled offset is within 10% of its prediction."
    if not ratio.lower <= 1 <= ratio.upper:
        side = "below" if ratio.upper < 1 else "above"
        return f"The settled offset measures {side} its small-step prediction."
    if ratio.lower <= 0:
        return "The settled offset is too small to resolve."
    return "The settled offset is consistent with its prediction."
