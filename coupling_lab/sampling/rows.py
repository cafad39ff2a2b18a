"""The row law: which rows a measurement may depend on far more than on most.

It is read from every row's gradient at three points: the start, and the middle and the end of one
trial run. It only guides the sampling. An estimate stays unbiased whatever the law is.
"""

import math
from functools import cached_property
from typing import Any

import numpy as np

from coupling_lab import seeds
from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats
from coupling_lab.optimizers.sgd import SGD
from coupling_lab.problems.base import Problem
from coupling_lab.simulation.setup import Simulation
from coupling_lab.simulation.walk import Walk

_MOST_WHITENING_WORK = 2e9  # n·d²: about a fifth of a second
_RIDGE = 1e-6  # of the gradients' mean square: a direction fainter than this is not a rare one
_ROUNDING = 1e-12  # of a gradient's norm
_LONG_ROWS = 8
_COMPOUNDING = 0.3  # of a mean square, added by each further row of a chain
_FEWEST_FOR_RARE_CHAINS = 32  # among fewer rows, any sample has chains of three


def law_of(*scores: Floats) -> Floats:
    """The law that serves each of these scores equally. No row's chance is quite zero."""
    laws = [each / each.sum() for each in scores if each.any()]
    law = np.sum(laws, axis=0) + np.full(len(scores[0]), 1e-6 / len(scores[0]))
    return law / law.sum()


def squared(sizes: Floats) -> Floats:
    """In proportion to the squares, which themselves might overflow."""
    return (sizes / (sizes.max() or 1.0)) ** 2


def changes(norms: list[Floats]) -> Floats:
    """How much each row's gradient norm varies between points: a sign of its curvature."""
    spread = np.ptp(norms, axis=0)
    return np.where(spread > _ROUNDING * np.max(norms, axis=0), spread, 0.0)


def leverages(problem: Problem, x: Floats) -> Floats:
    """Large for a row that moves x in a direction which few others do, such as a rare feature's.

    Its gradient may be ordinary, but no later row makes the run forget it. Where whitening the
    gradients costs too much, only the coordinates are tried as directions.
    """
    if problem.d >= problem.n or problem.n * problem.d**2 > _MOST_WHITENING_WORK:
        return problem.gradient_leverages(x)
    unit = problem.gradient_distances(x).max() or 1.0
    blocks = [block / unit for block in problem.gradients_at(x)]
    moments = sum(block.T @ block for block in blocks)
    inverse = np.linalg.inv(moments + _RIDGE * (np.trace(moments) or 1.0) * np.eye(problem.d))
    return np.concatenate([np.abs(np.einsum("kj,kj->k", rows @ inverse, rows)) for rows in blocks])


class TrialRun:
    """One run until `time`, and what the rows' gradients look like along it."""

    def __init__(self, simulation: Simulation, time: int, seed: int) -> None:
        self.simulation, self.time = simulation, time
        walk = Walk(simulation, seeds.derive(seed, "trial"), range(1))
        self.points = [simulation.x0, *(walk.advance_to(t)[0].copy() for t in (time // 2, time))]
        self.largest_norm = max(float(np.linalg.norm(point)) for point in self.points)

    @cached_property
    def gradient_norms(self) -> list[Floats]:
        """‖∇f_r‖ for every row, at each point."""
        later = map(self.simulation.problem.gradient_distances, self.points[1:])
        return [self.simulation.guard.gradient_norms, *later]

    @cached_property
    def deviations(self) -> list[Floats]:
        """‖∇f_r − ∇F‖ for every row, at each point."""
        problem = self.simulation.problem
        return [problem.gradient_distances(x, problem.full_gradient(x)) for x in self.points]

    @property
    def rows_are_alike(self) -> bool:
        # For sparse rows a deviation comes from a difference of squares, which halves its digits.
        return bool(np.max(self.deviations) <= 1e-7 * np.max(self.gradient_norms))

    @cached_property
    def _longest_rows(self) -> tuple[Floats, Floats]:
        """For the few rows whose gradients change most: the direction of that change, and the
        row's curvature along it."""
        problem, start = self.simulation.problem, self.points[0]
        rows = np.argsort(-changes(self.gradient_norms))[:_LONG_ROWS]
        before, *after = (problem.gradient(np.tile(x, (len(rows), 1)), rows) for x in self.points)
        directions = max((each - before for each in after), key=np.linalg.norm)
        directions /= np.maximum(row_norms(directions), 1e-300)[:, None]
        return directions, row_norms(problem.hessian_products(start, directions, rows))

    def _growth(self, curvature: Any) -> Any:
        """The factor by which a step on a row of that curvature can widen a difference."""
        simulation = self.simulation
        return simulation.schedule.largest / np.diff(simulation.edges).min() * curvature - 1

    @property
    def some_step_expands(self) -> bool:
        """Such a row can magnify an outlier just before it, so two rare rows matter together."""
        problem = self.simulation.problem
        curvature = problem.L
        if curvature is None:  # a network's Hessians cost much, and say little
            curvature = 0.0 if problem.convex is False else self._longest_rows[1].max()
        return bool(math.isfinite(curvature) and self._growth(curvature) > 1 + 1e-9)

    def expansions_compound(self, rows_repeat: bool) -> bool:
        """Whether one more expanding row gains about as much in a mean square as it loses in
        chance. Ever longer chains of them then carry the mean, and no tilt can aim at those."""
        simulation, problem = self.simulation, self.simulation.problem
        # A projection, a bounded gradient, a well or Adam's scaling would end a chain.
        is_bounded = problem.is_constrained or problem.G is not None or problem.convex is False
        is_bounded |= not isinstance(simulation.optimizer, SGD)
        if is_bounded or problem.n < _FEWEST_FOR_RARE_CHAINS or not self.some_step_expands:
            return False
        (directions, curvatures), hessian = self._longest_rows, problem.hessian(self.points[0])
        # The row must come again before the other rows have undone its work.
        undoing = np.array([each @ hessian(each) for each in directions]) - curvatures / problem.n
        steps = 1 / np.maximum(2 * simulation.schedule.largest * undoing, 1 / max(self.time, 1))
        chances = np.maximum(steps, 1) * simulation.batch_size / problem.n
        gains = (np.maximum(self._growth(curvatures), 1.0) ** 2 - 1) * chances
        return bool(gains.sum() - (not rows_repeat) * gains.max() > _COMPOUNDING)

    def scores(self) -> dict[str, Floats]:
        problem, (start, _, end) = self.simulation.problem, self.points
        return {
            "length": law_of(*self.deviations),  # for a mean, where outliers are of two sizes
            "square": law_of(*map(squared, self.deviations)),  # for a mean square
            "leverage": law_of(leverages(problem, start), leverages(problem, end)),
            "curvature": squared(changes(self.gradient_norms)),  # a long row may be quiet at x*
        }

    @cached_property
    def row_law(self) -> Floats:
        return law_of(*self.scores().values())
