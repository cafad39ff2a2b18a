"""Checks of a supposed minimiser. Each refusal rests on a feasible point where F is lower."""

from collections.abc import Iterator
from contextlib import suppress

import numpy as np
from scipy.optimize import nnls

from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats
from coupling_lab.errors import DivergenceError, NoMinimizerError
from coupling_lab.problems.solvers.objective import Objective

CLOSE = 1e-6  # a given minimiser may be off by this share of its length
_LEVEL = 1e-8  # a slope below this share of the components' gradients counts as none
_MOST_PROBES = 300
_LANCZOS_STEPS = 30


def require_minimum(problem: Objective, x: Floats) -> None:
    with np.errstate(all="ignore"):
        if (slope := _falling_slope(problem, x)) is not None:
            raise NoMinimizerError(
                f"the minimizer= that was given is not the minimiser: F still falls from it, with "
                f"slope {slope:.2g}. It must be right to about {CLOSE:g} of its length."
            )
        if is_saddle(problem, x):
            raise NoMinimizerError(
                "the minimizer= that was given is not the minimiser, but a saddle or a maximum of F"
            )


def _falling_slope(problem: Objective, x: Floats) -> float | None:
    """F's slope at a short distance from x along a feasible direction where it falls, if found.

    At a kink or a boundary ∇F(x) need not vanish, nor point uphill. So the next direction to try
    comes from the shortest mean of the gradients met so far, plus the outward normals met so far.
    """
    scale = problem.gradient_scale(x) or 1.0
    distance = CLOSE * (float(np.linalg.norm(x)) or CLOSE)
    columns = [np.append(problem.full_gradient(x) / scale, 1.0)]
    # The last row makes the weights of the gradients, but not of the normals, sum to about 1.
    target = np.append(np.zeros(problem.d), 1.0)
    for _ in range(_MOST_PROBES):
        met = np.column_stack(columns)
        shortest = (met @ nnls(met, target, maxiter=100 * len(columns))[0])[:-1]
        if (length := np.linalg.norm(shortest)) <= _LEVEL:
            break
        aim = x - distance / length * shortest
        point = problem.project(aim[None].copy())[0]
        gradient, move = problem.full_gradient(point), point - x
        if gradient @ move < -_LEVEL * scale * distance:
            return float(gradient @ move / np.linalg.norm(move))
        columns.append(np.append(gradient / scale, 1.0))
        if (outside := np.linalg.norm(aim - point)) > _LEVEL * distance:
            columns.append(np.append((aim - point) / outside, 0.0))
    return None


def is_saddle(problem: Objective, x: Floats) -> bool:
    """Whether F bends down from the stationary point x. A convex F never does."""
    size, scale = max(float(np.linalg.norm(x)), 1.0), problem.gradient_scale(x)
    at_x = problem.full_gradient(x)
    for direction in _suspect_directions(problem, x, at_x, 1e-5 * size):
        # Beyond the shortest distance, for saddles whose Hessian is zero, as in a deep network.
        for distance in size * np.array([1e-4, -1e-4, 0.03, -0.03]):
            with suppress(DivergenceError):  # outside the function's domain
                move = problem.project((x + distance * direction)[None])[0] - x
                gradient = problem.full_gradient(x + move)
                noise = _LEVEL * (scale + np.linalg.norm(gradient)) * abs(distance)
                if (gradient - at_x) @ move < -noise:
                    bend = problem.mean_bregman(x, move[None])[0]
                    if max(bend, bend + at_x @ move) < -noise:
                        return True
    return False


def _suspect_directions(
    problem: Objective, x: Floats, at_x: Floats, distance: float
) -> Iterator[Floats]:
    """Random unit vectors, the one of least curvature by Lanczos's method, and flat ones."""
    random = np.random.default_rng(0)
    yield from (v / np.linalg.norm(v) for v in random.normal(size=(4, problem.d)))
    basis, products = np.zeros((2, min(problem.d, _LANCZOS_STEPS), problem.d))
    vector = np.zeros(problem.d)
    for step in range(len(basis)):
        # A trace of noise starts afresh where the products have run out of new directions.
        vector = vector + 1e-9 * (np.abs(vector).max() or 1.0) * random.normal(size=problem.d)
        for _ in range(2):  # once leaves too much rounding
            vector = vector - basis.T @ (basis @ vector)
        basis[step] = vector / np.linalg.norm(vector)
        with suppress(DivergenceError):
            point = problem.project((x + distance * basis[step])[None])[0]
            products[step] = problem.full_gradient(point) - at_x
        vector = products[step]
    curvatures, axes = np.linalg.eigh(basis @ products.T + products @ basis.T)
    yield axes[:, 0] @ basis
    flat = axes[:, curvatures <= 1e-3 * curvatures[-1]]
    for weights in random.normal(size=(4 if flat.shape[1] > 1 else 0, flat.shape[1])):
        yield flat @ weights @ basis / np.linalg.norm(weights)


def count_jumps(problem: Objective, x: Floats) -> int:
    """The components whose gradient changes as much very near x as it does much further off."""
    jumps = np.zeros(problem.n, dtype=bool)

    def changes(nudge: Floats) -> Floats:
        ends = (problem.project((x + side * nudge)[None])[0] for side in (1, -1))
        pairs = zip(*map(problem.gradients_at, ends), strict=True)
        return np.concatenate([row_norms(above - below) for above, below in pairs])

    # Each coordinate is uncertain in proportion to its size, so an exact zero stays exact.
    noise = _LEVEL * problem.gradient_scale(x)
    for nudge in CLOSE * x * np.random.default_rng(0).normal(size=(3, problem.d)):
        jumps |= changes(nudge) > changes(16 * nudge) / 2 + noise
    return int(jumps.sum())
