"""Twins that rarely jump apart, so that most samples hold no pair which does."""

import math
from functools import cache

import numpy as np

import coupling_lab as cl

from .checks import Case, Check

_ROWS, _STEP_SIZE = 2000, 0.02
_TILTS = np.resize([0.1, -0.1], _ROWS)
FIRST_ORDER, SIMULATED = "first order in 1/n", "the size from a far longer simulation"


def _wells_gradient(x, rows):
    return x**3 - x + _TILTS[rows, None]


def _wells_distance():
    """The well is chosen by the sign of x0 − Σ c_j tilt_j, where the c_j add up to 1. Knowing the
    next row shifts that by 0.1/(n − 1), which moves a little mass to the other well, 2 away."""
    return 2 * math.sqrt(0.1 / (_ROWS - 1) / math.sqrt(2 * math.pi))


def double_well(seed):
    problem = cl.custom(_wells_gradient, n=_ROWS, d=1)
    where = {"x0": lambda rng: rng.normal(size=1), "rng": seed}
    result = cl.coupling_distance(problem, _STEP_SIZE, position=0.5, component=0, **where)
    yield Check("W_2", result.lower, result.upper, _wells_distance(), basis=FIRST_ORDER)
    cell = cl.coupling_map(problem, _STEP_SIZE, positions=[0.5], components=[0], **where)
    yield Check("map, W_2", cell.lower, cell.upper, _wells_distance(), basis=FIRST_ORDER)


def double_well_in_own_loop(seed):
    plan = cl.paired_runs(_ROWS, position=0.5, component=0, rng=seed)
    runs = list(plan)
    x = np.array([np.random.default_rng(run.seed).normal(size=1) for run in runs])
    for rows in np.transpose([run.orders[0] for run in runs]):
        x -= _STEP_SIZE * _wells_gradient(x, rows)
    result = plan.distance(x)
    yield Check("W_2", result.lower, result.upper, _wells_distance(), basis=FIRST_ORDER)


@cache
def _example():
    problem = cl.example()
    return problem, cl.hinge(problem.X, problem.y, l2=0.01)


def accuracy(seed):
    """A refusal is no wrong number, and counts as an interval without ends."""
    problem = _example()[0]

    def share_right(x):
        return np.mean(np.sign(x @ problem.X.T) == problem.y, axis=1)

    where = {"position": 284, "component": 3, "x0": problem.minimizer(), "p": 1, "rng": seed}
    try:
        upper = cl.coupling_distance(problem, 0.003, observe=share_right, **where).upper
    except cl.ResolutionError:
        upper = math.inf
    yield Check("W_1", -math.inf, upper, 1e-7, basis=SIMULATED)


def hinge(seed):
    norm = cl.iterate_bias(_example()[1], 0.0064, position=284, rng=seed).gradient_norm
    yield Check("gradient_norm", norm.lower, norm.upper, 2.1e-5, basis=SIMULATED)


def cases():
    yield Case("jumps", "double well", "random starts", double_well)
    yield Case("jumps", "double well", "own loop", double_well_in_own_loop)
    yield Case("jumps", "the example", "accuracy", accuracy)
    yield Case("jumps", "the example", "hinge", hinge)
