"""Checks of the measurements that compare twins: the distance, its map and the bias."""

from functools import cache

import numpy as np

import coupling_lab as cl

from .checks import Check
from .data import ONES
from .runs import exact_run
from .truths import laws, line, moments

# Where W_p is unknown, it lies between the exact shift of the mean and the pairs' exact cost.
# Limits of those two must enclose both, which implies that they hold W_p. The ends of
# `coupling_distance` may be tighter than either, so it can only be asked to reach between them.
ENCLOSES, OVERLAPS = "encloses the shift and the cost", "meets [shift, cost]"


@cache
def _bounds(data, step_size, position, p):
    """Exact lower and upper bounds on W_p for every row, equal where it is known."""
    if data.kind == "one-hot":
        return (np.full(data.n, line.one_hot_distance(data.n, step_size, position, p)),) * 2
    if data.kind == "long row":
        usual, own = (
            laws.distance(data.X, data.y, step_size, position, row, p)
            for row in (0, data.line.special)
        )
        return (np.where(data.line.ordinary, usual, own),) * 2
    return line.shift_and_cost(data.y, step_size, position, p)


@cache
def _enumerated(data, step_size, position, row, p, observe_loss=False):
    return laws.distance(data.X, data.y, step_size, position, row, p, observe_loss)


def _ordinary_row(data):
    """On a column of ones, the least y: its W_1 is known at every position."""
    return int(data.y.argmin()) if data.kind in ONES else 0


def basis_of(least, most, otherwise):
    return "exact" if np.allclose(least, most, rtol=1e-9, atol=0) else otherwise


def distance(data, step_size, seed, position):
    row = _ordinary_row(data)
    where = {"position": position, "component": row, "p": [1, 2], "rng": seed}
    results = cl.coupling_distances(data.problem, step_size, **where)
    for p, result in zip((1, 2), results, strict=True):
        least, most = (bound[row] for bound in _bounds(data, step_size, position, p))
        if position <= 2:
            least = most = _enumerated(data, step_size, position, row, p)
        basis = basis_of(least, most, OVERLAPS)
        yield Check(f"W_{p}", result.lower, result.upper, most, least, basis)


def worst_row(data, step_size, seed):
    """On a column of ones, the pairs' cost for p = 1 is convex in y_r. So it is largest for the
    least or greatest y, where it equals W_1."""
    where = {"position": data.n // 2, "component": "worst", "p": 1, "rng": seed}
    result = cl.coupling_distance(data.problem, step_size, **where)
    truth = _bounds(data, step_size, data.n // 2, 1)[1].max()
    yield Check("W_1", result.lower, result.upper, truth)


def observed_loss(data, step_size, seed):
    row, position = _ordinary_row(data), 2 if data.kind in ONES else data.n // 2
    where = {"position": position, "component": row, "p": [1, 2], "rng": seed}
    results = cl.coupling_distances(data.problem, step_size, observe="loss", **where)
    for p, result in zip((1, 2), results, strict=True):
        if data.kind == "one-hot":  # the row's loss has dropped if it was used, and not otherwise
            truth = (position / data.n) ** (1 / p) * (1 - (1 - step_size) ** 2) / 2
        else:
            truth = _enumerated(data, step_size, position, row, p, True)
        yield Check(f"W_{p}", result.lower, result.upper, truth)


def coupling_map(data, step_size, seed, p):
    positions, rows = [data.n // 2, data.n - 1], [1, data.line.special]
    cells = {"positions": positions, "components": rows}
    result = cl.coupling_map(data.problem, step_size, p=p, rng=seed, **cells)
    bounds = np.array([_bounds(data, step_size, position, p) for position in positions])
    least, most = bounds[:, 0, rows], bounds[:, 1, rows]
    for cell in np.ndindex(least.shape):
        name = f"position {positions[cell[0]]}, {('ordinary', 'special')[cell[1]]} row"
        basis = basis_of(least[cell], most[cell], ENCLOSES)
        yield Check(name, result.lower[cell], result.upper[cell], least[cell], most[cell], basis)
    basis = basis_of(least, most, "below the shift")
    yield Check("joint_lower", result.joint_lower, np.inf, least, basis=basis, is_one_sided=True)


@cache
def _rare_gradients(p):
    gradients = np.array([*np.arange(95) % 3, *[20] * 5])
    rows = {
        g: laws.lattice_distances(gradients, np.argmax(gradients == g), p) for g in (0, 1, 2, 20)
    }
    problem = cl.quadratic(np.zeros((100, 1, 1)), -gradients[:, None].astype(float))
    return problem, np.transpose([rows[g] for g in gradients])


def whole_map(p, seed):
    """All 10,000 cells of 100 linear components: 95 with gradient 0, 1 or 2, and five with 20."""
    problem, truths = _rare_gradients(p)
    result = cl.coupling_map(problem, 1.0, p=p, rng=seed)
    yield Check("joint_lower", result.joint_lower, np.inf, truths, is_one_sided=True)
    for cell in [(1, 0), (50, 1), (99, 2), (50, 99)]:
        yield Check(f"cell {cell}", result.lower[cell], result.upper[cell], truths[cell])


def iterate_bias(data, step_size, seed, position, epoch=0, momentum=False):
    how = {"optimizer": cl.sgd(momentum=laws.MOMENTUM)} if momentum else {}
    result = cl.iterate_bias(
        data.problem, step_size, position=position, epoch=epoch, rng=seed, **how
    )
    run = exact_run(data, step_size, 0.0, epoch + 1, "reshuffle", momentum)
    time, d = epoch * data.n + position, data.line.copies
    value = d * (run.next_loss[time] - moments.mean_loss(data.line, run)[time])
    gradient, norm = moments.gradient_bias(data.line, run)[time], result.gradient_norm
    yield Check("value", result.value_lower, result.value_upper, value)
    yield Check("gradient, jointly", result.gradient_lower, result.gradient_upper, gradient)
    yield Check("gradient_norm", norm.lower, norm.upper, abs(gradient) * d**0.5)
    if epoch == 0 and not momentum:
        least, most = (bound.mean() for bound in _bounds(data, step_size, position, 1))
        limits = result.mean_distance.lower, result.mean_distance.upper
        yield Check("mean_distance", *limits, least, most, basis_of(least, most, ENCLOSES))
