"""The loop that defines a run. Every kernel must agree with it."""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from coupling_lab.blocks import blocks, row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.optimizers.base import Arrays, Optimizer
from coupling_lab.parallel import raise_if_stopped

State = Arrays  # x, then the optimiser's state; each has one row for each replica


class Gradients(Protocol):
    """What the loop needs of a problem."""

    def batch_gradient(self, x: Floats, rows: Integers) -> Floats: ...

    def project(self, x: Floats) -> Floats: ...


@dataclass(frozen=True)
class Steps:
    """Step t of replica k uses the rows orders[k, edges[t]:edges[t + 1]], and sizes[t]."""

    orders: Integers
    edges: Integers
    sizes: Floats


@dataclass
class Logbook:
    """What to note on the way. Only the fields that are not None are kept up."""

    largest_gradient: float | None = None  # the largest norm of a single row's gradient
    iterate_sum: Floats | None = None  # of x before each step; it comes with gradient_sum
    gradient_sum: Floats | None = None  # over every row used
    row_gradients: Floats | None = None  # (replicas, slots of the orders, d)

    def note(self, problem: Gradients, x: Floats, rows: Integers, mean: Floats, slot: int) -> None:
        if self.iterate_sum is not None and self.gradient_sum is not None:
            self.iterate_sum += x
            self.gradient_sum += rows.shape[1] * mean
        if self.largest_gradient is None and self.row_gradients is None:
            return
        for block in blocks(rows.shape[1], x.size):
            each, width = mean, block.stop - block.start
            if rows.shape[1] > 1:
                each = problem.batch_gradient(x.repeat(width, 0), rows[:, block].reshape(-1, 1))
            if self.largest_gradient is not None:
                self.largest_gradient = max(self.largest_gradient, float(row_norms(each).max()))
            if self.row_gradients is not None:
                slots = slice(slot + block.start, slot + block.stop)
                self.row_gradients[:, slots] = each.reshape(len(x), width, -1)


def run_steps(
    problem: Gradients, optimizer: Optimizer, state: State, steps: Steps, logbook: Logbook
) -> State:
    """The state after the steps. The one passed in may be overwritten."""
    x, optimizer_state = state[0], state[1:]
    with np.errstate(over="ignore", invalid="ignore"):  # the caller checks for divergence
        for t, step_size in enumerate(steps.sizes):
            raise_if_stopped()
            rows = steps.orders[:, steps.edges[t] : steps.edges[t + 1]]
            gradient = problem.batch_gradient(x, rows)
            logbook.note(problem, x, rows, gradient, steps.edges[t])
            x, optimizer_state = optimizer.step(x, gradient, optimizer_state, step_size)
            x = problem.project(x)
    return (x, *optimizer_state)


def take(state: State, replicas: Integers) -> State:
    """A copy of those replicas, which is how a twin is forked."""
    return tuple(part[replicas] for part in state)
