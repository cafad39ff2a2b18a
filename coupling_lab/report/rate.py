"""The last link: the error after many epochs, and how much shuffling it takes."""

import math

import numpy as np
import pandas as pd

from coupling_lab import Convergence, plots
from coupling_lab.measurements.convergence import convergence
from coupling_lab.orderings.buffer import buffer_shuffle
from coupling_lab.orderings.grab import grab
from coupling_lab.report import costs, prose
from coupling_lab.report.measurer import (
    Measurer,
    minimizer,
    plain_sgd,
    step_rule,
)
from coupling_lab.report.prose import at, estimate_in, number
from coupling_lab.report.settings import whole_numbers
from coupling_lab.report.topics import Section, topic
from coupling_lab.sampling.effort import HEAVY_TAIL
from coupling_lab.statistics.exponents import curve_exponent, exponent_text
from coupling_lab.theory.rates import StepRule, default_rule

_L_CONSTANT = 0.5
_RULE_WORDS = {
    "many_epochs": "The step size is 2 log(nK)/(μnK), and the output is the last iterate.",
    "few_epochs": "The step size is 2 log(nK)/(μnK), capped at 2/L, and the output is the last "
    "iterate. Where the cap binds, it bends the fitted exponents.",
    "convex": "Without μ, the step size is min(2/L, D/(G√(nK))), and the output is the mean of all "
    "iterates.",
}
_ERROR_NAMES = {"suboptimality": "F − F*", "squared_gradient": "‖∇F‖²"}
_MOST_BUFFER_EPOCHS = 16


@topic("rate", share=8, needs=[plain_sgd, minimizer, step_rule], divisor=16)
def rate(measurer: Measurer, section: Section) -> None:
    settings = measurer.settings
    epochs = [2**power for power in range(settings.epochs.bit_length())]
    epochs = [count for count in epochs if count >= min(8, settings.epochs // 8)]
    rule = default_rule(
        [measurer.problem], settings.batch_size, epochs, _L_CONSTANT, measurer.options.drop_last
    )
    fixed = {"epochs": epochs, "l": _L_CONSTANT, "x0": measurer.options.x0}
    rows = section.sweep(convergence, {"rule": [rule]}, **fixed)
    section.table["output"] = "average" if rule == "convex" else "last"
    reshuffled, replaced = (rows[rows["ordering"] == name] for name in ("reshuffle", "replacement"))
    final, control = (estimate_in(c.iloc[-1], "suboptimality") for c in (reshuffled, replaced))
    last, quantity = reshuffled.iloc[-1], f"F − F* after {epochs[-1]:,} epochs"
    section.check(quantity, last, final, reshuffled if rule == "convex" else None)
    section.check(f"{quantity}, with replacement", last, control)
    section.say(f"After {epochs[-1]:,} epochs, F − F* is {prose.compared(final, control)}.")
    if math.isinf(max(final.upper, control.upper)):
        typical = [estimate_in(c.iloc[-1], "median", "median_") for c in (reshuffled, replaced)]
        section.say(f"Its median over runs is {prose.compared(typical[0], typical[1])}.")
    slope, other = (curve_exponent(c, "epochs", "suboptimality") for c in (reshuffled, replaced))
    if slope and other:
        is_faster = prose.order(slope, other) == prose.order(final, control) == "smaller"
        finding = "in these runs the rate is faster" if is_faster else "no faster rate is resolved"
        section.say(
            f"From K = {epochs[0]} to {epochs[-1]:,}, its fitted exponent in K is "
            f"{exponent_text(slope)}, against {exponent_text(other)}: {finding}."
        )
    section.say(_RULE_WORDS[rule])
    if rule != "convex":
        section.say(_guarantee(section.results[0], reshuffled))
    section.say(f"Each ordering and K has {section.replicas} runs of its own.")
    section.plot("convergence", plots.convergence)


def _guarantee(result: Convergence, rows: pd.DataFrame) -> str:
    """Whether a theorem applies, and what it promises, is the measurement's own finding."""
    unmet = ", ".join(prose.hypotheses("; ".join(result.unmet)))
    caveat = f" (unmet: {unmet})" if unmet else ""
    if math.isnan(result.guaranteed_exponent):
        words = f"The theory guarantees no exponent for these runs{caveat}."
    else:
        words = (
            "The theory's guarantee for this step size has exponent "
            f"{number(result.guaranteed_exponent)}, up to logarithms, for a tail average{caveat}. "
            "Its constant is not known, so there is no verdict on it."
        )
    if math.isnan(kappa_squared := rows["kappa_squared"].max()):
        return f"{words} Without a finite L, it promises no acceleration at any K."
    return (
        f"{words} Its acceleration needs K past about κ² = {number(kappa_squared)}, which "
        f"{rows['past_kappa_squared'].sum()} of the {len(rows)} run lengths reached."
    )


def _tuned_step(measurer: Measurer, epochs: int) -> float:
    """The rate's rule where there is one, kept well inside the stable range."""
    settings, problem = measurer.settings, measurer.problem
    if not (measurer.is_plain and problem.mu):
        return settings.training_step
    rule = StepRule("many_epochs", _L_CONSTANT, None, None)
    step_size = rule.step_size(problem, measurer.start, settings.steps, epochs)
    return float(f"{min(step_size, 1 / settings.curvature):.2g}")


@topic("buffers", share=6, divisor=8)
def buffers(measurer: Measurer, section: Section) -> None:
    settings, problem = measurer.settings, measurer.problem
    epochs = 2 if settings.is_costly else min(settings.epochs // 2, _MOST_BUFFER_EPOCHS)
    sizes = whole_numbers(np.geomspace(1, problem.n // 2, settings.points))
    has_grab = problem.n * problem.d <= costs.LARGEST_TABLE_FOR_GRAB
    orderings = [*map(buffer_shuffle, sizes), "reshuffle", *[grab()] * has_grab]
    quantity = "squared_gradient" if measurer.why_no_minimizer else "suboptimality"
    fixed = {"epochs": [epochs], "orderings": orderings, "quantity": quantity}
    grid = {"rule": [_tuned_step(measurer, epochs)]}
    rows = section.sweep(convergence, grid, **fixed, **measurer.run)

    errors = {row["ordering"]: estimate_in(row, quantity) for _, row in rows.iterrows()}
    full, stored = errors["reshuffle"], errors[repr(buffer_shuffle(1))]
    worse = [s for s in sizes if prose.order(errors[repr(buffer_shuffle(s))], full) == "larger"]
    where, name = at(rows["step_size"].iloc[0]), _ERROR_NAMES[quantity]
    section.say(
        f"After {epochs} epochs at {where}, {name} in the stored order is "
        f"{prose.compared(stored, full, 'with reshuffling')}.",
        f"Of these buffers, the largest resolved as worse than reshuffling has size {worse[-1]:,}."
        if worse
        else "None of these buffers is resolved as worse than reshuffling.",
        f"With GraB it is {prose.compared(errors['grab'], full, 'with reshuffling')}."
        if has_grab
        else f"GraB is left out, as it would keep n × d = {problem.n * problem.d:,} numbers for "
        "each run.",
        f"Each random ordering has at least {section.replicas} runs.",
    )
    section.check(f"{name} after {epochs} epochs, in the stored order", rows.iloc[0], stored)
    section.check(f"{name} after {epochs} epochs, reshuffled", rows.iloc[0], full)
    # The theorems behind `unmet` are about reshuffling alone, and none is checked here.
    unchecked = ["bound", "verdict", "kappa_squared", "past_kappa_squared"]
    is_heavy = section.table["unmet"].str.contains(HEAVY_TAIL, regex=False, na=False)
    section.table = section.table.drop(columns=unchecked)
    section.table["unmet"] = np.where(is_heavy, HEAVY_TAIL, "")
    section.plot("buffer_sizes", plots.buffer_sizes)
