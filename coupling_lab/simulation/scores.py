"""Signs that a row may matter far more than most. Only their proportions count."""

import numpy as np

from coupling_lab.checks import Floats
from coupling_lab.problems.base import Problem
from coupling_lab.simulation.setup import Simulation

_MOST_WHITENING_WORK = 2e9  # n·d²: about a fifth of a second
_RIDGE = 1e-6  # of the gradients' mean square: a direction fainter than this is not a rare one


def shares(sizes: Floats) -> Floats:
    """Sizes scaled to a mean of 1, or all 1 if all are 0."""
    scaled = sizes / (sizes.max() or 1.0)
    return scaled / scaled.mean() if scaled.any() else np.ones(len(sizes))


def gradient_deviations(simulation: Simulation, x: Floats) -> Floats:
    """‖∇f_r(x) − ∇F(x)‖ for every r."""
    return simulation.problem.gradient_distances(x, simulation.problem.full_gradient(x))


def gradient_changes(norms: list[Floats]) -> Floats:
    """How much each row's gradient norm varies between points: a sign of its curvature."""
    spread = np.ptp(norms, axis=0)
    return np.where(spread > 1e-12 * np.max(norms, axis=0), spread, 0.0)


def mixed(*scores: Floats) -> Floats:
    """Row scores that serve several purposes equally."""
    return np.mean([shares(each) for each in scores], axis=0)


def oddness(norms: Floats) -> Floats:
    """How far each gradient norm is from the usual one, above or below."""
    return gradient_changes([norms, np.full(len(norms), np.median(norms))]) ** 2


def leverages(problem: Problem, x: Floats) -> Floats:
    """Large for a row that moves x in a direction which few others do, such as a rare feature's.

    Its gradient may be ordinary, but no later row makes the run forget it. Where whitening the
    gradients costs too much, only the coordinates are tried as directions.
    """
    if problem.d >= problem.n or problem.n * problem.d**2 > _MOST_WHITENING_WORK:
        return problem.gradient_leverages(x)
    unit = problem.gradient_distances(x).max() or 1.0
    moments = sum((block / unit).T @ (block / unit) for block in problem.gradients_at(x))
    inverse = np.linalg.inv(moments + _RIDGE * (np.trace(moments) or 1.0) * np.eye(problem.d))
    scaled = (block / unit for block in problem.gradients_at(x))
    return np.concatenate([np.abs(np.sum(block @ inverse * block, axis=1)) for block in scaled])
