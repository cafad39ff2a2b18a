"""The step-size rules of the three convergence theorems, their outputs, and what they predict."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from coupling_lab import checks
from coupling_lab.checks import Floats
from coupling_lab.problems.base import Problem
from coupling_lab.simulation.engine import Simulator
from coupling_lab.simulation.orderings import Ordering
from coupling_lab.simulation.steppers import Sums

OUTPUTS = ("last", "average", "tail_average", "tail_epoch_starts")
# The exponent in K of each rule's guarantee, without its logarithms.
EXPONENT_OF_RULE = {"convex": -0.5, "few_epochs": -1.0, "many_epochs": -2.0}


@dataclass(frozen=True)
class StepRule:
    """One of the named rules, or the user's own function of (steps in an epoch, epochs)."""

    rule: str | Callable[[int, int], float]
    l: float
    D: float | None
    G: float | None

    def constants(self, problem: Problem, x0: Floats) -> tuple[float, float]:
        """D and G, which the convex rule needs before any run."""
        D = self.D or (None if problem.radius is None else 2 * problem.radius)
        G = self.G or problem.gradient_bound(x0, min(problem.step_limit, 1e300))
        if D is None or not G:
            raise ValueError(
                "the convex rule needs D and G: give the problem a radius, or pass them"
            )
        return D, G

    def step_size(self, problem: Problem, x0: Floats, steps: int, epochs: int) -> float:
        if callable(self.rule):
            return checks.positive("the step size from rule", self.rule(steps, epochs))
        total = steps * epochs
        if self.rule == "convex":
            D, G = self.constants(problem, x0)
            return min(problem.step_limit, D / (G * math.sqrt(total)))
        if not problem.mu:
            raise ValueError(
                f'rule "{self.rule}" needs strong convexity, but mu is {problem.mu}: '
                'set l2 or mu, or use rule="convex"'
            )
        if total == 1:
            raise ValueError(f'epochs must allow two steps: rule "{self.rule}" has log(nK) = 0')
        step_size = 4 * self.l * math.log(total) / (problem.mu * total)
        return min(problem.step_limit, step_size) if self.rule == "few_epochs" else step_size

    def convex_bound(self, problem: Problem, x0: Floats, L: float, total_steps: int) -> float:
        D, G = self.constants(problem, x0)
        return L * D**2 / (4 * total_steps) + 3 * G * D / math.sqrt(total_steps)


def run_output(
    simulator: Simulator, ordering: Ordering, replicas: range, epochs: int, output: str
) -> tuple[Floats, float]:
    """Each replica's output after `epochs` epochs, and the largest gradient norm met."""
    x, steps = simulator.starts(len(replicas)), simulator.steps
    if output == "last":
        return x, next(simulator.walk(x, ordering, replicas, [epochs * steps]))
    first = 0 if output == "average" else epochs // 2
    total, largest = np.zeros(x.shape), 0.0
    if output == "tail_epoch_starts":
        for met in simulator.walk(
            x, ordering, replicas, range(first * steps, epochs * steps, steps)
        ):
            total, largest = total + x, met
        return total / (epochs - first), largest
    sums = Sums(total, np.zeros(x.shape))
    pauses = simulator.walk(x, ordering, replicas, [first * steps, epochs * steps], sums)
    next(pauses)
    total[:] = 0.0
    largest = next(pauses)
    return total / ((epochs - first) * steps), largest
