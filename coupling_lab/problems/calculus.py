"""Numerical calculus for functions known only by their code."""

from collections.abc import Callable

import numpy as np

from coupling_lab.checks import ROUNDOFF, Floats, Integers
from coupling_lab.problems.base import blocks, row_norms


def integrate(function: Callable[[Integers, Floats], Floats], noise: Floats) -> Floats:
    """Integrate function(row, t) over t in [0, 1] for every row, by adaptive Simpson's rule.

    The function is zero at t = 0. `noise` is each row's rounding error, below which nothing
    is refined.
    """
    rows = np.arange(len(noise))
    left, width = np.zeros(len(rows)), 1.0
    low, middle, high = left, function(rows, left + 0.5), function(rows, left + 1.0)
    tolerance = 1e-10 * (np.abs(middle) + np.abs(high)) + noise
    totals = np.zeros(len(rows))
    while len(rows):
        first, third = function(rows, left + width / 4), function(rows, left + 3 * width / 4)
        coarse = width / 6 * (low + 4 * middle + high)
        fine = width / 12 * (low + 4 * first + 2 * middle + 4 * third + high)
        done = np.abs(fine - coarse) <= tolerance[rows]
        totals += np.bincount(rows[done], (fine + (fine - coarse) / 15)[done], len(totals))
        width /= 2
        halves = [(rows, rows), (left, left + width), (low, middle), (first, third), (middle, high)]
        rows, left, low, middle, high = (np.concatenate([a[~done], b[~done]]) for a, b in halves)
    return totals


def gradient_mismatch(
    call: Callable[..., Floats], project: Callable[[Floats], Floats], n: int, d: int
) -> str | None:
    """Describe a component whose gradient disagrees with its value, if one is found.

    A component must fail at three random points to count, since one may lie on a kink.
    """
    random = np.random.default_rng(0)
    failures = np.zeros(n, dtype=int)
    example: dict[int, str] = {}
    components = random.permutation(n)[: min(4096, next(blocks(n, d)).stop)]
    for scale in (1.0, 1.0, 1.0, 1.0, 0.1, 0.1, 0.1, 3.0):
        x = project(scale * random.normal(size=(len(components), d)))
        direction = random.normal(size=x.shape)
        direction /= row_norms(direction)[:, None]
        gradients = call("gradient", x, components)
        claimed = np.einsum("kj,kj->k", gradients, direction)
        wrong = np.ones(len(x), dtype=bool)
        for step in (1e-3, 1e-7, 1e-5):
            above, below = (call("value", x + s * direction, components) for s in (step, -step))
            measured = (above - below) / (2 * step)
            rounding = 16 * ROUNDOFF * (np.abs(above) + np.abs(below)) / step
            allowed = 1e-5 * row_norms(gradients) / np.sqrt(d) + 1e-9
            # A step too small to resolve the slope can neither clear nor condemn.
            decisive = (rounding <= allowed) | (step == 1e-3)
            wrong &= ~decisive | (np.abs(measured - claimed) > allowed + rounding)
        failures[components[wrong]] += 1
        for k in np.flatnonzero(wrong):
            example[components[k]] = f"{claimed[k]:.6g}, but the value's is {measured[k]:.6g}"
    worst = int(failures.argmax())
    if failures[worst] < 3:
        return None
    return f"along a random direction, component {worst}'s gradient has slope {example[worst]}"
