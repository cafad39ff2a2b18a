"""The simulator: a problem, a start and a schedule, run in chunks and guarded against nonsense."""

import math
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from coupling_lab import checks
from coupling_lab.blocks import row_norms
from coupling_lab.checks import ROUNDOFF, Floats, Integers
from coupling_lab.errors import DivergenceError, ResolutionError
from coupling_lab.problems.base import Problem, require_problem
from coupling_lab.simulation import steppers
from coupling_lab.simulation.orderings import Ordering, Replay
from coupling_lab.simulation.schedules import Schedule
from coupling_lab.simulation.steppers import PLAIN, Method, Sums

CHUNK_ELEMENTS = 2**19
_SLOTS_IN_A_BLOCK = 2048  # short epochs are drawn together, to spare calls from Python
_RUNAWAY = 1e6
_SMALLEST_MOVE = 1e-130  # squares, and their variances in units of the move, must not underflow


class Simulator:
    """Position i of an epoch is the iterate after i steps. A short last batch takes the mean of
    the components that it has."""

    observing = True  # whether runs must report the largest gradient norm that they meet

    def __init__(
        self, problem: Problem, step_size: Any, x0: Any, epochs: int, batch_size: int
    ) -> None:
        require_problem(problem)
        self.problem, self.epochs = problem, epochs
        self.batch_size = checks.integer("batch_size", batch_size, 1, problem.n)
        self.edges = np.append(np.arange(0, problem.n, self.batch_size), problem.n)
        self.steps = len(self.edges) - 1
        self.schedule = Schedule(step_size, epochs, self.steps)
        self.x0 = problem.start(x0)
        with np.errstate(over="ignore"):
            norms = problem.gradient_distances(self.x0)
            self.typical_gradient = float(np.sqrt(np.mean(norms**2)))
        self.gradient_at_start = float(norms.max())
        # Stable steps on convex components can't take x further from x0 than `reach`.
        size = float(np.linalg.norm(self.x0))
        reach = epochs * self.steps * self.schedule.largest * self.gradient_at_start
        self._runaway = min(_RUNAWAY * (1 + size + reach), 1e150)
        self.require_resolved(self.schedule.largest, size, epochs * self.steps)

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "problem": repr(self.problem),
            "step_size": self.schedule.setting,
            "x0": self.x0,
            "batch_size": self.batch_size,
        }

    def gradient_deviations(self) -> Floats:
        """‖∇f_r − ∇F‖ at x0, for every r."""
        return self.problem.gradient_distances(self.x0, self.problem.full_gradient(self.x0))

    def rounding(self, size: float, steps: int) -> float:
        """About how far rounding moves an iterate of norm `size` in that many steps."""
        return ROUNDOFF * size * math.sqrt(steps)

    def require_resolved(self, step_size: float, size: float, steps: int) -> None:
        move = step_size * self.typical_gradient / self.batch_size
        if self.typical_gradient and move < max(100 * self.rounding(size, steps), _SMALLEST_MOVE):
            raise ResolutionError(
                f"step_size {step_size:g} is too small for float64 to resolve: with gradients of "
                f"{self.typical_gradient:.2g}, a step moves an iterate of norm {size:.2g} by "
                f"{move:.2g}, which rounding would swamp. Use a larger step_size."
            )

    def require_curvature_resolved(self) -> None:
        """For measurements of how gradients change along the way, which is of order αL."""
        limit, step_size = self.problem.step_limit, self.schedule.largest
        if limit < math.inf and step_size / self.batch_size < 1e-13 * limit:
            raise ResolutionError(
                f"step_size {step_size:g} is too small for float64 to resolve the change that a "
                f"step makes to a gradient. Use at least {1e-13 * limit * self.batch_size:.2g}."
            )

    def chunks(self, replicas: int, extra: int = 0) -> Iterator[range]:
        """Cut replicas into ranges whose orders, iterates and `extra` numbers each stay small."""
        n = self.problem.n
        each = max(n, min(n * self.epochs, _SLOTS_IN_A_BLOCK)) + self.problem.d + extra
        size = max(1, CHUNK_ELEMENTS // each)
        if self.problem.name != "custom":
            # Whole groups for the kernel, and enough chunks for the threads.
            size = min(size, max(32, replicas // 8))
            size -= size % 64 if size > 64 else 0
            size = max(size, min(8, 2**22 // each))
        return (range(start, min(start + size, replicas)) for start in range(0, replicas, size))

    def starts(self, count: int) -> Floats:
        return np.tile(self.x0, (count, 1))

    def advance(
        self,
        x: Floats,
        orders: Integers,
        edges: Integers,
        step_sizes: Floats,
        sums: Sums | None = None,
        method: Method = PLAIN,
    ) -> float:
        """Advance x in place, and return the largest gradient norm met."""
        largest = steppers.advance(
            self.problem, x, orders, edges, step_sizes, sums, method, self.observing
        )
        self.require_stable(x, largest)
        return largest

    def require_stable(self, x: Floats, largest_gradient: float = 0.0) -> None:
        bounded = len(x) == 0 or max(x.max(), -x.min()) <= self._runaway
        if not (bounded and math.isfinite(largest_gradient)):
            step_size, limit = self.schedule.largest, self.problem.step_limit
            cause = f", which is above 2/L = {limit:.3g}" if step_size > limit else ""
            raise DivergenceError(
                f"the run diverged at step_size {step_size:g}{cause}: the iterates overflowed or "
                "grew without bound. Use a smaller step_size, or a radius."
            )

    def within_epoch(self, x: Floats, orders: Integers, epoch: int, position: int) -> float:
        """Advance x from the start of an epoch to `position`. `orders` may be just the prefix."""
        step_sizes = self.schedule.of_epoch(epoch)[:position]
        return self.advance(x, orders, self.edges[: position + 1], step_sizes)

    def walk(
        self,
        x: Floats,
        ordering: Ordering | Replay,
        replicas: range,
        stops: Sequence[int] | Integers,
        sums: Sums | None = None,
        method: Method = PLAIN,
    ) -> Iterator[float]:
        """Advance x from x0, pausing at each of the rising step counts in `stops`.

        Each pause yields the largest gradient norm met so far.
        """
        n, steps = self.problem.n, self.steps
        block = max(1, _SLOTS_IN_A_BLOCK // n)
        last_epoch = -(-stops[-1] // steps)
        time = loaded_from = loaded_to = 0
        largest = 0.0
        for stop in stops:
            while time < stop:
                if time == loaded_to:
                    epochs = np.arange(time // steps, min(time // steps + block, last_epoch))
                    orders = ordering.draw(replicas, epochs).reshape(len(replicas), -1)
                    orders = np.ascontiguousarray(orders)
                    starts = n * np.arange(len(epochs))[:, None] + self.edges[:-1]
                    edges = np.append(starts, n * len(epochs))
                    step_sizes = self.schedule.sizes(epochs).ravel()
                    loaded_from, loaded_to = time, time + len(step_sizes)
                begin, end = time - loaded_from, min(stop, loaded_to) - loaded_from
                part = edges[begin : end + 1], step_sizes[begin:end]
                largest = max(largest, self.advance(x, orders, *part, sums, method))
                time = loaded_from + end
            yield largest

    def largest_norm(self, x: Floats) -> float:
        return max(float(row_norms(x).max()), float(np.linalg.norm(self.x0)))
