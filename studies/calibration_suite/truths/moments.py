"""Exact first and second moments of a run on a `Line`, step by step.

The run's state z is a few numbers, and each step is linear in z and in the drawn row's pull. That
pull is drawn from a pool, so its mean given the past is the pool's sum over its size, and the
pool's sum is a part of z. Hence E zzᵀ follows a closed recursion, once the runs that have used the
special row are kept apart from those that have not.
"""

from dataclasses import dataclass
from functools import cache

import numpy as np

from .line import Real

ONE, X, VELOCITY, DRAWN, POOL, OUTPUT, GRADIENTS, STORED = range(8)
E = np.eye(8, dtype=Real)


def _draw(moments, squares, size):
    """Put a uniform member of the pool into DRAWN. `squares` is the sum of their squares."""
    moments = moments.copy()
    moments[DRAWN] = moments[:, DRAWN] = moments[POOL] / size
    moments[DRAWN, DRAWN] = squares / size
    return moments


def _assign(moments, changes):
    """The moments after each listed part of z is replaced by a linear function of z."""
    matrix = E.copy()
    for part, function in changes.items():
        matrix[part] = function
    return matrix @ moments @ matrix.T


@dataclass(frozen=True)
class Moments:
    """For one coordinate: E zzᵀ after each number of steps, and the mean of the next row's loss
    and gradient before each step."""

    of_state: np.ndarray
    next_loss: np.ndarray
    next_gradient: np.ndarray

    def mean(self, part):
        return self.of_state[:, ONE, part]

    def square(self, part, about=0.0):
        return self.of_state[:, part, part] - 2 * about * self.mean(part) + about**2


def follow(line, step_size, x0, epochs=1, ordering="reshuffle", momentum=0.0, weights=None):
    """`ordering` is "reshuffle", "replacement", "cyclic" or a shuffle buffer's size. OUTPUT sums
    the iterates with `weights`."""
    n, special, replace = line.n, line.special, ordering == "replacement"
    buffer = {"reshuffle": n, "replacement": n, "cyclic": 1}.get(ordering, ordering)
    weights = np.zeros(n * epochs + 1) if weights is None else weights
    pulls, curvatures = line.pulls * line.ordinary, line.curvatures
    special_pull, special_target = line.pulls[special] * E[ONE], Real(line.y[special]) * E[ONE]
    rows = {
        "ordinary": (curvatures[special - 1], E[DRAWN], E[DRAWN]),
        "special": (curvatures[special], special_pull, special_target),
    }
    start = E[ONE] + Real(x0) * (E[X] + weights[0] * E[OUTPUT])
    history, losses, gradients = [np.outer(start, start)], [], []
    for time in range(n * epochs):
        if time % n == 0:
            filled = _assign(history[-1], {POOL: pulls[:buffer].sum() * E[ONE]})
            groups = {False: (filled, np.sum(pulls[:buffer] ** 2))}  # by "special row used"
        gone = 0 if replace else time % n
        arrived = min(buffer + gone, n)
        size, incoming = arrived - gone, pulls[arrived] if arrived < n else 0
        after, loss, mean_gradient = {}, 0, 0
        for used, (moments, squares) in groups.items():
            ordinary = size - (special < arrived and not used)
            for kind, count in (("ordinary", ordinary), ("special", size - ordinary)):
                if count == 0:
                    continue
                part, left = moments * count / size, squares * count / size
                pool = E[POOL] + incoming * E[ONE]
                if kind == "ordinary":
                    part = _draw(part, left, count)
                    if not replace:
                        pool, left = pool - E[DRAWN], left - part[DRAWN, DRAWN]
                curvature, pull, target = rows[kind]
                gradient = curvature * E[X] - pull
                loss += (curvature * part[X, X] + target @ part @ target) / 2 - pull @ part[X]
                mean_gradient += gradient @ part[ONE]
                velocity = momentum * E[VELOCITY] + gradient
                x = E[X] - step_size * velocity
                sums = {
                    OUTPUT: E[OUTPUT] + weights[time + 1] * x,
                    GRADIENTS: E[GRADIENTS] + gradient,
                }
                part = _assign(part, {X: x, VELOCITY: velocity, POOL: pool, **sums})
                group = used or (kind == "special" and not replace)
                so_far = after.get(group, (0, 0))
                after[group] = so_far[0] + part, so_far[1] + left + incoming**2 * part[ONE, ONE]
        groups = after
        history.append(sum(moments for moments, _ in groups.values()))
        losses.append(loss)
        gradients.append(mean_gradient)
    return Moments(np.array(history), np.array(losses), np.array(gradients))


def _stored_gradient_error(line, step_size, x0, method):
    """X is x − x0. SAGA's table holds the x − x0 at which each row was last seen: STORED for the
    special row, and the pool for the others. SVRG's stays at zero."""
    n, usual, own = line.n, line.curvatures[line.special - 1], line.curvatures[line.special]
    at_start = line.gradients(x0).mean() * E[ONE]
    table_mean = (usual * E[POOL] + own * E[STORED]) / n
    moments, squares = np.outer(E[ONE], E[ONE]), 0
    for _ in range(n):
        drawn = _draw(moments, squares, n - 1)
        branches = [
            (drawn * (n - 1) / n, usual * (E[X] - E[DRAWN]), {POOL: E[POOL] - E[DRAWN] + E[X]}),
            (moments / n, own * (E[X] - E[STORED]), {STORED: E[X]}),
        ]
        if method == "saga":
            squares += (moments[X, X] - drawn[DRAWN, DRAWN]) * (n - 1) / n
        moments = 0
        for part, correction, storing in branches:
            error = correction + table_mean
            step = {X: E[X] - step_size * (error + at_start), GRADIENTS: E[GRADIENTS] + error}
            moments += _assign(part, step | (storing if method == "saga" else {}))
    return moments[GRADIENTS, GRADIENTS] / n**2


@cache
def _error_near_optimum(line, step_size, method):
    errors = []
    for x0 in line.optimum + np.array([-1, 0, 1]):
        if method in ("svrg", "saga"):
            errors.append(_stored_gradient_error(line, step_size, x0, method))
        else:
            run = follow(line, step_size, x0, 1, "reshuffle" if method == "sgdo" else "replacement")
            errors.append(run.square(GRADIENTS, line.gradients(x0).sum())[-1] / line.n**2)
    return errors


def epoch_error(line, step_size, x0, method):
    """E‖ḡ − ∇F(x0)‖². It is quadratic in each coordinate of x0, so three starts give them all."""
    below, at, above = _error_near_optimum(line, step_size, method)
    u = np.broadcast_to(x0, line.copies) - line.optimum
    return np.sum(at + u * (above - below) / 2 + u**2 * ((above + below) / 2 - at))


def mean_loss(line, run):
    """E F after each number of steps, for one coordinate."""
    quadratic = line.curvatures.mean() * run.square(X) + np.mean(line.y.astype(Real) ** 2)
    return quadratic / 2 - line.pulls.mean() * run.mean(X)


def gradient_bias(line, run):
    return run.next_gradient - (line.curvatures.mean() * run.mean(X) - line.pulls.mean())[:-1]
