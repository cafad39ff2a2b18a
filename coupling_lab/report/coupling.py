"""The first link: conditioning on the next component barely moves the iterate."""

from functools import partial

import numpy as np
import pandas as pd

from coupling_lab import plots
from coupling_lab.exponents import exponent_text, small_step_limit, upper_end_exponent
from coupling_lab.measurements.distance import coupling_distance
from coupling_lab.measurements.mapping import CouplingMap, coupling_map
from coupling_lab.plots.words import plain, value_name
from coupling_lab.report import prose
from coupling_lab.report.bench import CONFIDENCE, Bench, Exhibit, Panel, nearest_rows
from coupling_lab.report.prose import number


def _bound_name(bench: Bench) -> str:
    return "2αG" if bench.plan.batch_size == 1 else "2αG/b"


def distance(bench: Bench) -> Exhibit:
    plan, bound = bench.plan, _bound_name(bench)
    where = {"position": plan.position, "component": plan.component, "replicas": plan.replicas}
    table, rows = bench.sweep(
        coupling_distance, {"step_size": plan.step_sizes, "p": [1, 2]}, **where
    )
    shown = nearest_rows(rows, plan.reference_step).sort_values("p").iloc[-1]
    _, control = bench.sweep(
        coupling_distance, {"step_size": [shown["step_size"]]}, ordering="replacement", **where
    )
    finding = [
        f"At α = {number(shown['step_size'])}, knowing that component {plan.component} comes next "
        f"at position {plan.position} moves the iterate's law by between {number(shown['lower'])} "
        f"and {number(shown['upper'])} in {plain(value_name('p', shown['p']))}, where {bound} is "
        f"{number(shown['bound'])} (G is {shown['G_source']}).",
        prose.tally("The bound", rows["verdict"], "setting").removesuffix(".")
        + " of step size and p.",
    ]
    details = [
        f"Control: with replacement the distance is {number(control['upper'].iloc[0])}. That needs "
        "no sampling, as the next component is then independent of the iterate.",
        prose.tally("The sharp bound", prose.judged(rows, rows["sharp_bound"]), "setting"),
        f"Each step size has {plan.replicas:,} replicas.",
    ]
    fit_below = small_step_limit(bench.subject.curvature, plan.position)
    if fit := upper_end_exponent(rows[rows["p"] == 2], fit_below):
        finding.append(f"At small steps, W₂'s upper end has exponent {exponent_text(fit)} in α.")
    draw = partial(plots.distance, table, L=bench.subject.problem.L, fit_below=fit_below)
    panels = {
        "step_size": Panel(table, draw),
        "step_size_relative": Panel(table, partial(draw, relative=True)),
    }
    lead = prose.bound_lead(f"The coupling bound {bound}", rows["verdict"])
    return Exhibit(lead, finding, details, panels)


def whole_map(bench: Bench) -> Exhibit:
    plan, n = bench.plan, bench.subject.problem.n
    positions = np.unique(np.linspace(0, plan.steps - 1, 4 * plan.points - 3).round().astype(int))
    replicas = plan.fewer_replicas(16, least=64)
    result: CouplingMap = bench.result(
        coupling_map, plan.reference_step, positions=positions.tolist(), p=1, replicas=replicas
    )
    count = len(result.components)
    which = f"all {n:,} components" if count == n else f"{count} of the {n:,} components"
    ranked = result.top_rows(count).assign(confidence=CONFIDENCE)
    if bench.subject.lines is not None:
        ranked.insert(1, "line", bench.subject.lines[ranked["component"]])
    finding = [
        f"Over {len(positions)} positions and {which}, at α = {number(result.step_size)}, the "
        f"largest upper limit on W₁ is {number(result.upper.max())}, and "
        f"{_bound_name(bench)} is {number(result.bound)} (G is {result.G_source})."
    ]
    details = [
        "The intervals hold cell by cell, not together. The bound counts as violated only if a "
        "lower limit that holds in all cells together passes it.",
        f"Each cell has at least {replicas} pairs on average. The table lists the components with "
        "the largest estimated shift, as means over the positions; near ties may be in any order.",
    ]
    if count < n:
        details.insert(0, "Half the components shown deviate most from ∇F; the rest are random.")
    premises = {"G": result.G, "G_source": result.G_source, "unmet": "; ".join(result.unmet)}
    cells = result.to_frame().assign(step_size=result.step_size, p=1, **premises)
    panels = {
        "map_lower": Panel(cells, partial(plots.coupling_map, result, end="lower")),
        "map_upper": Panel(cells, partial(plots.coupling_map, result, end="upper")),
        "top_rows": Panel(ranked, partial(plots.top_rows, result)),
    }
    lead = prose.bound_lead("Across the map, the bound", [result.verdict])
    return Exhibit(lead, finding, details, panels, _top_listing(ranked.head(5)))


def _top_listing(top: pd.DataFrame) -> pd.DataFrame:
    limits = zip(top["lower"], top["upper"], strict=True)
    columns = {
        "mean shift": top["mean_shift"].map(number),
        "limits on W₁": [f"{number(lower)} to {number(upper)}" for lower, upper in limits],
        "‖∇fᵣ − ∇F‖": top["gradient_deviation"].map(number),
    }
    return top.filter(["component", "line"]).assign(**columns)
