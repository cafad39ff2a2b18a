"""The step-size rules of the three convergence theorems, and what they guarantee."""

import math
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np

from coupling_lab import checks
from coupling_lab.checks import Floats
from coupling_lab.problems.base import Problem
from coupling_lab.problems.losses.features import FeatureProblem
from coupling_lab.problems.losses.linear import LinearProblem
from coupling_lab.simulation.schedules import (
    Decreasing,
    StepSize,
    is_named_as_a_rule,
    is_named_as_a_schedule,
)
from coupling_lab.simulation.setup import OrderingLike, Simulation, steps_in_an_epoch
from coupling_lab.theory import hypotheses
from coupling_lab.theory.bounds import smoothness

Rule = str | float | Decreasing | Sequence[float] | Floats | Callable[[int, int], StepSize]
# The exponent in K of each rule's guarantee, without its logarithms.
EXPONENT_OF_RULE = {"convex": -0.5, "few_epochs": -1.0, "many_epochs": -2.0}
_LATER = 1000  # an epoch and a position by which a schedule has changed


def rules_out_mu(problem: Problem) -> bool:
    """Whether an intercept keeps μ at 0 whatever l2 is, as for every loss but the squared one."""
    is_squared = isinstance(problem, LinearProblem) and problem.loss.least_curvature
    return isinstance(problem, FeatureProblem) and problem.intercept and not is_squared


def _could_be_a_schedule(function: Callable[[int, int], Any]) -> bool:
    """Whether it gives a step at (0, 0), where no run's n and K lie, and another one later."""
    with suppress(Exception), np.errstate(all="ignore"):  # a rule may fail there in any way
        first = float(function(0, 0))
        return 0 < first < math.inf and float(function(_LATER, _LATER)) != first
    return False


def require_rule(function: Callable[[int, int], Any]) -> None:
    checks.takes("rule, as a function,", function, "n", "epochs")
    if is_named_as_a_rule(function):
        return
    if is_named_as_a_schedule(function) or _could_be_a_schedule(function):
        raise TypeError(
            "rule is called once for each run, with its steps in an epoch and its epochs, (n, K). "
            f"This function's arguments, ({', '.join(checks.argument_names(function))}), look like "
            "a schedule's. Call convergence(problem, step_size=lambda epoch, position: …), or name "
            "them (n, K) if it is a rule."
        )


def for_every_length(step_size: Any, longest: int, name: str) -> Callable[[int, int], Any]:
    """As a rule. A shorter run takes the first epochs of a table."""

    def rule(steps: int, epochs: int) -> Any:
        if not np.ndim(step_size):
            is_schedule = callable(step_size) or isinstance(step_size, Decreasing)
            return step_size if is_schedule else checks.positive(name, np.asarray(step_size).item())
        table = checks.finite_array(name, step_size)
        # A longer list may well have been meant step by step.
        may_be_longer = name == "rule" and (steps == 1 or table.ndim > 1 or len(table) % steps)
        if len(table) < longest or (len(table) > longest and not may_be_longer):
            raise ValueError(
                f"{name} as a table needs shape ({longest},), one for each epoch of the longest "
                f"run, or ({longest}, {steps}), one for each of its steps, not {table.shape}"
            )
        return table[:epochs]

    return rule


@dataclass(frozen=True)
class StepRule:
    """A named rule, or a function of (steps in an epoch, epochs) that gives a `step_size`."""

    rule: Any
    l: float
    D: float | None
    G: float | None

    @property
    def name(self) -> str:
        is_named = isinstance(self.rule, str)
        return checks.one_of("rule", self.rule, EXPONENT_OF_RULE) if is_named else "own"

    def is_void(self, simulation: Simulation) -> bool:
        """Whether its theorem fails however many epochs there are."""
        theorem = hypotheses.ACCELERATION if self.name == "many_epochs" else hypotheses.COUPLING
        return bool(hypotheses.unmet(theorem, simulation, 0.0))

    def constants(self, problem: Problem, x0: Floats) -> tuple[float, float]:
        """D and G, which the convex rule needs before any run."""
        is_a_ball = type(problem).project is Problem.project
        D = self.D or (2 * problem.radius if is_a_ball and problem.radius else None)
        G = self.G or problem.gradient_bound(x0, min(problem.step_limit, 1e300))
        if D is None or not G:
            raise ValueError(
                "the convex rule needs D and G: give the problem a radius, or pass them, or pass "
                "step_size="
            )
        return D, G

    def step_size(self, problem: Problem, x0: Floats, steps: int, epochs: int) -> Any:
        if self.name == "own":
            own = self.rule(steps, epochs)
            is_schedule = np.ndim(own) or callable(own) or isinstance(own, Decreasing)
            return own if is_schedule else checks.positive("the step size from rule", own)
        total = steps * epochs
        if self.name == "convex":
            D, G = self.constants(problem, x0)
            return min(problem.step_limit, D / (G * math.sqrt(total)))
        if not problem.mu:
            remedy = "set l2 or mu"
            if rules_out_mu(problem):
                remedy = "the intercept is not penalised. Pass step_size="
            raise ValueError(
                f'rule "{self.rule}" needs strong convexity, but mu is {problem.mu}: '
                f'{remedy}, or use rule="convex"'
            )
        if total == 1:
            raise ValueError(f'epochs must allow two steps: rule "{self.rule}" has log(nK) = 0')
        step_size = 4 * self.l * math.log(total) / (problem.mu * total)
        return min(problem.step_limit, step_size) if self.name == "few_epochs" else step_size

    def convex_bound(self, problem: Problem, x0: Floats, total_steps: int) -> float:
        D, G = self.constants(problem, x0)
        return smoothness(problem) * D**2 / (4 * total_steps) + 3 * G * D / math.sqrt(total_steps)


def default_rule(
    problems: Sequence[Problem],
    batch_size: int,
    epochs: list[int],
    l: float,
    drop_last: bool = False,
    orderings: Iterable[OrderingLike] = ("reshuffle",),
) -> str:
    """The sharpest theorem whose steps are all stable."""
    if not all(problem.mu for problem in problems):
        return "convex"
    uncapped = StepRule("many_epochs", l, None, None)
    for problem, ordering in product(problems, orderings):
        steps = steps_in_an_epoch(ordering, problem.n, batch_size, drop_last)
        if (
            max(uncapped.step_size(problem, np.zeros(0), steps, K) for K in epochs)
            > problem.step_limit
        ):
            return "few_epochs"
    return "many_epochs"
