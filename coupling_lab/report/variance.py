"""The third link: an epoch near x* has almost no variance."""

import math
from functools import partial

import numpy as np
import pandas as pd

from coupling_lab import plots
from coupling_lab.exponents import curve_exponent, exponent_text, small_step_limit
from coupling_lab.measurements.drift import drift
from coupling_lab.measurements.shuffling_variance import shuffling_variance
from coupling_lab.measurements.variance import variance_reduction
from coupling_lab.measurements.variance_profiles import variance_along_run, variance_by_distance
from coupling_lab.report import prose
from coupling_lab.report.bench import Bench, Exhibit, Panel, nearest_rows
from coupling_lab.report.prose import number
from coupling_lab.results import Estimate

_RELAXATION_TIMES = 3  # of 1/(αμ) steps each, so that the run nears x* without idling there


def _errors(rows: pd.DataFrame) -> dict[str, Estimate]:
    """Each method's epoch error, from the rows of one setting."""
    return {row["method"]: prose.estimate_in(row, "error") for _, row in rows.iterrows()}


def _compared(rows: pd.DataFrame) -> str:
    errors = _errors(rows)
    return prose.against_replacement(errors["sgdo"], errors["sgd"])


def _lead(where: str, rows: pd.DataFrame) -> str:
    errors = _errors(rows)
    return {
        "smaller": f"{where}, reshuffling reduces the epoch error.",
        "larger": f"{where}, reshuffling raises the epoch error.",
        "unresolved": f"{where}, no reduction of the epoch error is resolved.",
    }[prose.order(errors["sgdo"], errors["sgd"])]


def _bound_tally(rows: pd.DataFrame, unit: str) -> str:
    return prose.tally("SGDo's bound", rows["verdict"][rows["method"] == "sgdo"], unit)


def _stored_gradients(rows: pd.DataFrame) -> list[str]:
    stored = rows[rows["method"].isin(["svrg", "saga"])]
    if stored.empty:
        return ["SVRG and SAGA are left out, as their n × d table of gradients is large here."]
    return [
        f"{row['method'].upper()}'s epoch error at α = {number(row['step_size'])} is "
        f"{prose.size(prose.estimate_in(row, 'error'))}. It starts with {row['starting_state']}, "
        f"evaluates {row['gradients']:,.0f} gradients and stores {row['memory']:,.0f} numbers."
        for _, row in stored.iterrows()
    ]


def at_optimum(bench: Bench) -> Exhibit:
    bench.require_minimizer()
    plan, replicas = bench.plan, bench.plan.fewer_replicas(8)
    table, rows = bench.sweep(
        variance_reduction, {"step_size": plan.step_sizes}, replicas=replicas, methods=plan.methods
    )
    shown, largest = (nearest_rows(rows, s) for s in (plan.reference_step, plan.step_sizes[-1]))
    step_size, largest_step = (number(part["step_size"].iloc[0]) for part in (shown, largest))
    finding = [f"SGDo's error there is {_compared(shown)}."]
    if largest_step != step_size:
        finding.append(f"At α = {largest_step} it is {_compared(largest)}.")
    details = [_bound_tally(rows, "step size"), *_stored_gradients(shown)]
    fit_below = small_step_limit(bench.subject.curvature, plan.steps)
    small = rows[(rows["method"] == "sgdo") & (rows["step_size"] <= fit_below)]
    if fit := curve_exponent(small, "step_size", "error"):
        details.insert(
            0,
            f"At small steps, SGDo's epoch error has exponent {exponent_text(fit)} in α. "
            "The theory gives 2 for a smooth loss.",
        )
    if math.isinf(bench.subject.problem.L):
        details.append(
            "At a kink, ∇F(x*) is one subgradient of many, and the smallest step can change it. So "
            "no method's error need vanish with α."
        )
    details.append(f"Each step size and method has {replicas:,} replicas.")
    draw = partial(plots.epoch_error, table, L=bench.subject.problem.L, fit_below=fit_below)
    lead = _lead(f"At x* and α = {step_size}", shown)
    return Exhibit(lead, finding, details, {"epoch_error_by_step_size": Panel(table, draw)})


def by_distance(bench: Bench) -> Exhibit:
    bench.require_minimizer()
    plan, replicas = bench.plan, bench.plan.fewer_replicas(16)
    length = float(np.linalg.norm(bench.subject.problem.minimizer()))
    table, rows = bench.sweep(
        variance_by_distance,
        {"step_size": [plan.reference_step]},
        distances=(length * np.logspace(-4, 0, plan.points)).tolist(),
        replicas=replicas,
        methods=plan.methods,
    )
    farthest = rows[rows["distance"] == rows["distance"].max()]
    finding = [
        f"From x = 0, which is {number(length)} from x*, SGDo's epoch error at "
        f"α = {number(plan.reference_step)} is {_compared(farthest)}."
    ]
    details = [_bound_tally(rows, "start"), f"Each start and method has {replicas:,} replicas."]
    panel = Panel(table, partial(plots.epoch_error, table, x="distance"))
    return Exhibit(
        _lead("At x = 0", farthest), finding, details, {"epoch_error_by_distance": panel}
    )


def along_run(bench: Bench) -> Exhibit:
    plan, replicas = bench.plan, bench.plan.fewer_replicas(16)
    curvature, mu = bench.subject.curvature, bench.subject.problem.mu
    last = min(plan.epochs, 256)
    wanted = _RELAXATION_TIMES / (mu * last) if mu else 1 / curvature
    step_size = float(f"{min(wanted / plan.steps, 1 / curvature):.2g}")
    table, rows = bench.sweep(
        variance_along_run,
        {"step_size": [step_size]},
        epochs=np.linspace(0, last, plan.points).round().astype(int).tolist(),
        replicas=replicas,
        methods=plan.methods,
    )
    final = rows[rows["epoch"] == last]
    finding = [
        f"From where one run at α = {number(step_size)} stands after {last} epochs, SGDo's epoch "
        f"error is {_compared(final)}."
    ]
    details = [_bound_tally(rows, "start"), f"Each start and method has {replicas:,} replicas."]
    panel = Panel(table, partial(plots.epoch_error, table, x="epoch"))
    lead = _lead(f"After {last} epochs", final)
    return Exhibit(lead, finding, details, {"epoch_error_by_epoch": panel})


def within_epoch(bench: Bench) -> Exhibit:
    bench.require_minimizer()
    plan, replicas = bench.plan, bench.plan.fewer_replicas(4)
    orderings = ["reshuffle", "replacement"]
    grid = {"step_size": [plan.reference_step], "ordering": orderings}
    table, rows = bench.sweep(drift, grid, replicas=replicas)
    ends = rows[rows["position"] == plan.steps].set_index("ordering")
    compared = (prose.estimate_in(ends.loc[name], "drift") for name in orderings)
    verdicts = rows["verdict"][rows["ordering"] == "reshuffle"]
    finding = [
        f"An epoch from x* at α = {number(plan.reference_step)} ends at a mean squared distance "
        f"of {prose.against_replacement(*compared)}."
    ]
    details = [
        prose.tally("SGDo's drift bound", verdicts, "position"),
        f"Each ordering has {replicas:,} replicas.",
    ]
    panels = {"drift": Panel(table, partial(plots.drift, table))}
    return Exhibit(prose.bound_lead("The drift bound", verdicts), finding, details, panels)


def shuffling(bench: Bench) -> Exhibit:
    bench.require_minimizer()
    plan, replicas = bench.plan, bench.plan.fewer_replicas(32)
    table, rows = bench.sweep(shuffling_variance, {"step_size": plan.step_sizes}, replicas=replicas)
    shown = nearest_rows(rows, plan.reference_step).iloc[0]
    finding = [
        f"At α = {number(shown['step_size'])} the shuffling variance is "
        f"{prose.interval(prose.estimate_in(shown, 'estimate'))}. Its counterpart with "
        f"replacement, σ*², is {number(shown['sigma_squared'])}."
    ]
    details = [
        prose.tally("The bound", rows["verdict"], "step size"),
        f"Each step size has {replicas:,} replicas.",
    ]
    draw = partial(plots.shuffling_variance, table, L=bench.subject.problem.L)
    lead = prose.bound_lead("The bound on the shuffling variance", rows["verdict"])
    return Exhibit(lead, finding, details, {"shuffling_variance": Panel(table, draw)})
