"""The last link: reshuffling converges faster than sampling with replacement."""

import math
from functools import partial

import pandas as pd

from coupling_lab import plots
from coupling_lab.exponents import curve_exponent, exponent_text
from coupling_lab.measurements.convergence import convergence
from coupling_lab.report import prose
from coupling_lab.report.bench import Bench, Exhibit, Panel, Unmeasurable
from coupling_lab.report.prose import number
from coupling_lab.theory.rates import EXPONENT_OF_RULE, StepRule

_ORDERINGS = ("reshuffle", "replacement")
_L_CONSTANT = 0.5
_RULE_WORDS = {
    "many_epochs": "The step size is 2 log(nK)/(μnK), and the output is the last iterate.",
    "few_epochs": "The step size is 2 log(nK)/(μnK), capped at 2/L, and the output is the last "
    "iterate. The cap binds in the shorter runs, which bends the fitted exponents.",
    "convex": "As μ = 0, the step size is min(2/L, D/(G√(nK))), and the output is the mean of all "
    "iterates.",
}


def _rule(bench: Bench, fewest_epochs: int) -> str:
    problem = bench.subject.problem
    if not problem.mu:
        if problem.radius is None:
            raise Unmeasurable("With μ = 0 the step-size rule needs a radius. Set --radius or --l2")
        return "convex"
    rule = StepRule("many_epochs", _L_CONSTANT, None, None)
    largest = rule.step_size(problem, problem.start(None), bench.plan.steps, fewest_epochs)
    return "many_epochs" if largest <= problem.step_limit else "few_epochs"


def rate(bench: Bench) -> Exhibit:
    bench.require_minimizer()
    plan, replicas = bench.plan, bench.plan.fewer_replicas(64)
    epochs = [2**power for power in range(plan.epochs.bit_length())]
    epochs = [count for count in epochs if count >= min(8, plan.epochs // 8)]
    rule = _rule(bench, epochs[0])
    table, rows = bench.sweep(
        convergence, {"rule": [rule]}, epochs=epochs, l=_L_CONSTANT, replicas=replicas
    )
    table = table.assign(output="average" if rule == "convex" else "last")
    curves = [rows[rows["ordering"] == name].sort_values("epochs") for name in _ORDERINGS]
    gaps = [prose.estimate_in(curve.iloc[-1], "suboptimality") for curve in curves]
    finding = [f"After {plan.epochs:,} epochs, F − F* is {prose.against_replacement(*gaps)}."]
    reshuffled, replaced = (curve_exponent(curve, "epochs", "suboptimality") for curve in curves)
    is_steeper = False
    if reshuffled and replaced:
        is_steeper = prose.order(reshuffled, replaced) == "smaller"
        finding.append(
            f"From K = {epochs[0]} to {plan.epochs:,}, its fitted exponent in K is "
            f"{exponent_text(reshuffled)}, against {exponent_text(replaced)}."
        )
    details = [
        _RULE_WORDS[rule],
        _guarantee(rule, curves[0]),
        f"Each ordering and K has {replicas} runs of its own.",
    ]
    panels = {"convergence": Panel(table, partial(plots.convergence, table))}
    return Exhibit(_lead(prose.order(*gaps), is_steeper), finding, details, panels)


def _lead(final_gap: str, is_steeper: bool) -> str:
    if final_gap == "larger":
        return "Reshuffling ends with a larger F − F* than sampling with replacement."
    if final_gap == "unresolved":
        return "No gain from reshuffling is resolved in the longest runs."
    if is_steeper:
        return "In these runs, reshuffling converges at a faster rate than with replacement."
    return "Reshuffling ends with a smaller F − F*, but a faster rate is not resolved."


def _guarantee(rule: str, rows: pd.DataFrame) -> str:
    if rule == "convex":
        return prose.tally("The convex bound", rows["verdict"], "run length")
    kappa_squared = rows["kappa_squared"].max()
    if math.isnan(kappa_squared):
        return "The talk guarantees no acceleration without smoothness."
    return (
        f"The talk's guarantee has exponent {number(EXPONENT_OF_RULE['many_epochs'])}, up to "
        f"logarithms, for a tail average once K passes about κ² = {number(kappa_squared)}. "
        f"Of the {len(rows)} run lengths, {rows['past_kappa_squared'].sum()} reached κ². The "
        "guarantee's constant is not known, so there is no verdict on it."
    )
