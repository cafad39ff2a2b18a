"""The loop that defines a run. Every kernel must agree with it.

A replica is one run among many that advance together. A slot is a place in an order, and a step
uses the rows in a few consecutive slots.
"""

from dataclasses import dataclass
from typing import Protocol

import numpy as np

from coupling_lab.blocks import blocks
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
    gradient_sum: Floats | None = None  # of each step's gradient
    by_step_size: bool = False  # whether a step counts in the sums by its size, or once
    row_gradients: Floats | None = None  # (replicas, slots of the orders, d)

    def weights(self, steps: Steps) -> Floats:
        return steps.sizes if self.by_step_size else np.ones(len(steps.sizes))

    def note(
        self, problem: Gradients, x: Floats, rows: Integers, mean: Floats, slot: int, weight: float
    ) -> None:
        if self.iterate_sum is not None and self.gradient_sum is not None:
            self.iterate_sum += weight * x
            self.gradient_sum += weight * mean
        if self.largest_gradient is None and self.row_gradients is None:
            return
        for block in blocks(rows.shape[1], x.size):
            each, width = mean, block.stop - block.start
            if rows.shape[1] > 1:
                each = problem.batch_gradient(x.repeat(width, 0), rows[:, block].reshape(-1, 1))
            if self.largest_gradient is not None:
                xp = x.__array_namespace__()
                longest = xp.sqrt(xp.einsum("kj,kj->k", each, each).max())
                self.largest_gradient = xp.fmax(self.largest_gradient, longest)
            if self.row_gradients is not None:
                slots = slice(slot + block.start, slot + block.stop)
                self.row_gradients[:, slots] = each.reshape(len(x), width, -1)


def take_step(
    problem: Gradients,
    optimizer: Optimizer,
    state: State,
    rows: Integers,
    step_size: float,
    logbook: Logbook,
    slot: int,
    weight: float,
) -> State:
    """`slot` and `weight` are for the logbook. JAX traces this too, so it uses no NumPy by name."""
    x = state[0]
    gradient = problem.batch_gradient(x, rows)
    logbook.note(problem, x, rows, gradient, slot, weight)
    x, optimizer_state = optimizer.step(x, gradient, state[1:], step_size)
    return (problem.project(x), *optimizer_state)


def run_steps(
    problem: Gradients, optimizer: Optimizer, state: State, steps: Steps, logbook: Logbook
) -> State:
    """The state after the steps. The one passed in may be overwritten."""
    weights = logbook.weights(steps)
    with np.errstate(over="ignore", invalid="ignore"):  # the caller checks for divergence
        for t, step_size in enumerate(steps.sizes):
            raise_if_stopped()
            slot = steps.edges[t]
            rows = steps.orders[:, slot : steps.edges[t + 1]]
            state = take_step(problem, optimizer, state, rows, step_size, logbook, slot, weights[t])
    if logbook.largest_gradient is not None:
        logbook.largest_gradient = float(logbook.largest_gradient)
    return state


def take(state: State, replicas: Integers) -> State:
    """A copy of those replicas, which is how a twin is forked."""
    return tuple(part[replicas] for part in state)
