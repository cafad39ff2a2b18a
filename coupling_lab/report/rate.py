"""The last link: the error after many epochs."""

import math

import pandas as pd

from coupling_lab import Convergence, plots
from coupling_lab.measurements.convergence import convergence
from coupling_lab.report import prose
from coupling_lab.report.measurer import (
    Measurer,
    minimizer,
    plain_sgd,
    step_rule,
)
from coupling_lab.report.prose import estimate_in, number
from coupling_lab.report.topics import Section, topic
from coupling_lab.statistics.exponents import curve_exponent, exponent_text
from coupling_lab.theory.rates import default_rule
from coupling_lab.unmet import kinds

_L_CONSTANT = 0.5
_RULE_WORDS = {
    "many_epochs": "The step size is 2 log(nK)/(μnK), and the output is the last iterate.",
    "few_epochs": "The step size is 2 log(nK)/(μnK), capped at 2/L, and the output is the last "
    "iterate. Where the cap binds, it bends the fitted exponents.",
    "convex": "Without μ, the step size is min(2/L, D/(G√(nK))), and the output is the mean of all "
    "iterates.",
}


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
    unmet = ", ".join(kinds(result.unmet))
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
