"""Exact moments on a `Line` under orderings that use one draw for several epochs.

Given the special row's slot, the state (1, x, output) after those epochs is linear in the state
before them and in the other rows' pulls, which are exchangeable.
"""

import numpy as np

from .line import Real


def _after_one_draw(line, step_size, moments, slots, weights):
    """`slots` is the place in the drawn order that each step reads, and `weights` the output's
    weight on the iterate after it."""
    n, others = line.n, line.pulls[line.ordinary]
    # By the special row's slot: how the final (x, output) respond to the present x, to each
    # slot's pull about the mean, and to the known part of the pulls.
    to_x = np.tile(np.array([1, 0], Real), (n, 1))
    to_pulls, constant = np.zeros((n, n, 2), Real), np.zeros((n, 2), Real)
    for slot, weight in zip(slots[::-1], weights[::-1], strict=True):
        is_special = (np.arange(n) == slot)[:, None]
        to_x[:, 1] += weight
        to_pulls[:, slot] += step_size * to_x * ~is_special
        constant += step_size * to_x * np.where(is_special, line.pulls[line.special], others.mean())
        to_x *= (
            1 - step_size * line.curvatures[np.where(is_special, line.special, line.special - 1)]
        )
    maps = np.tile(np.eye(3, dtype=Real), (n, 1, 1))
    maps[:, 1:, 0], maps[:, 1:, 1] = constant, to_x
    moments = np.mean(maps @ moments @ maps.transpose(0, 2, 1), axis=0)
    own, totals = np.einsum("sti,stj->ij", to_pulls, to_pulls), to_pulls.sum(axis=1)
    moments[1:, 1:] += others.var() * (own - (totals.T @ totals - own) / (n - 2)) / n
    return moments


def output_moments(line, step_size, x0, ordering, weights):
    """The mean and mean square of Σ weights[t] x_t, under "shuffle_once" or "flip_flop"."""
    forward, steps = np.arange(line.n), len(weights) - 1
    pattern = (
        np.resize(forward, steps) if ordering == "shuffle_once" else [*forward, *forward[::-1]]
    )
    start = np.array([1, x0, weights[0] * x0], Real)
    moments = np.outer(start, start)
    for first in range(0, steps, len(pattern)):
        part = weights[first + 1 : first + 1 + len(pattern)]
        moments = _after_one_draw(line, step_size, moments, pattern[: len(part)], part)
    return moments[0, 2], moments[2, 2]
