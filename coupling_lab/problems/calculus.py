"""Numerical calculus for functions known only by their code."""

from collections.abc import Callable
from typing import Protocol

import numpy as np

from coupling_lab.blocks import blocks, row_norms
from coupling_lab.checks import ROUNDOFF, Floats, Integers


class Components(Protocol):
    """What is asked of a problem here. `Problem` describes each member."""

    @property
    def has_losses(self) -> bool: ...

    def gradient(self, x: Floats, components: Integers) -> Floats: ...

    def losses(self, x: Floats, rows: Integers) -> Floats: ...


def hessian_products(
    problem: Components, x: Floats, vectors: Floats, components: Integers
) -> Floats:
    """Central differences of the gradients along the vectors."""
    lengths = np.maximum(row_norms(vectors), 1e-300)[:, None]

    def difference(steps: Floats) -> tuple[Floats, Floats]:
        nudge = steps * (vectors / lengths)
        above, below = (problem.gradient(x + side * nudge, components) for side in (1, -1))
        size = np.maximum(row_norms(above) + row_norms(below), 1e-300)
        return (above - below) * (lengths / (2 * steps)), row_norms(above - below) / size

    # Nothing tells the scale of x, so shorten the steps that change a gradient much.
    steps = np.broadcast_to(1e-5 * np.maximum(row_norms(x), 1.0)[..., None], lengths.shape)
    products, change = difference(steps)
    if change.max() > 1e-3:
        products, _ = difference(steps / np.maximum(1e4 * change[:, None], 1.0))
    return products


def bregman(problem: Components, x: Floats, move: Floats, components: Integers) -> Floats:
    """Subtract values where that leaves digits enough, and elsewhere integrate the slope."""
    gradients = problem.gradient(x, components)
    divergence, unresolved = np.zeros(len(x)), np.arange(len(x))
    if problem.has_losses:
        before, after = (problem.losses(at, components[:, None])[:, 0] for at in (x, x + move))
        divergence = after - before - np.einsum("kj,kj->k", gradients, move)
        terms = np.abs(before) + np.abs(after) + row_norms(gradients) * row_norms(x)
        unresolved = np.flatnonzero(np.abs(divergence) < 1e-6 * terms)

    def rise(rows: Integers, along: Floats) -> Floats:
        at = unresolved[rows]
        moved = problem.gradient(x[at] + along[:, None] * move[at], components[at])
        return np.einsum("kj,kj->k", moved - gradients[at], move[at])

    if len(unresolved):
        noise = 16 * ROUNDOFF * (row_norms(gradients) * row_norms(move))[unresolved]
        divergence[unresolved] = integrate(rise, noise)
    return divergence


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


def _slopes_disagree(
    call: Callable[..., Floats], x: Floats, chord: Floats, components: Integers
) -> tuple[Floats, Floats, Floats]:
    """Compare slopes along the chords. Return where they differ, then the two slopes."""
    lengths = np.maximum(row_norms(chord), 1e-300)
    gradients = call("gradient", x, components)
    claimed = np.einsum("kj,kj->k", gradients, chord) / lengths
    sizes = row_norms(gradients) / np.sqrt(x.shape[1])
    allowed = 1e-5 * sizes + 1e-9 * sizes.mean()
    wrong = lengths > 1e-9 * row_norms(x)
    for share in (1e-3, 1e-8, 1e-5):
        above, below = (call("value", x + s * chord, components) for s in (share, -share))
        measured = (above - below) / (2 * share * lengths)
        terms = np.abs(above) + np.abs(below) + sizes * row_norms(x)
        rounding = 16 * ROUNDOFF * terms / (share * lengths)
        # A step too small to resolve the slope can neither clear nor condemn.
        decisive = (rounding <= allowed) | (share == 1e-3)
        wrong &= ~decisive | (np.abs(measured - claimed) > allowed + rounding)
    return wrong, claimed, measured


def gradient_mismatch(
    call: Callable[..., Floats], project: Callable[[Floats], Floats], n: int, d: int
) -> str | None:
    """Describe a component whose gradient disagrees with its value, if one is found.

    A component must fail at three random points to count, since one may lie on a kink. The points
    lie on chords of the feasible set, outside which the two functions need not agree.
    """
    random = np.random.default_rng(0)
    components = random.permutation(n)[: min(4096, next(blocks(n, d)).stop)]
    failures = np.zeros(len(components), dtype=int)
    example: dict[int, str] = {}
    for scale in (1.0, 1.0, 1.0, 1.0, 0.1, 0.1, 0.1, 3.0):
        first, second = (project(scale * random.normal(size=(len(components), d))) for _ in "ab")
        # An uneven share, since the midpoint of two corners is a likely place for a kink.
        x = first + random.uniform(0.2, 0.8, (len(first), 1)) * (second - first)
        chord = (second - first) / np.sqrt(d)
        wrong, claimed, measured = _slopes_disagree(call, x, chord, components)
        failures += wrong
        for k in np.flatnonzero(wrong):
            example[int(k)] = f"{claimed[k]:.6g}, but the value's is {measured[k]:.6g}"
    worst = int(failures.argmax())
    if failures[worst] < 3:
        return None
    component = components[worst]
    return f"along a random direction, component {component}'s gradient has slope {example[worst]}"
