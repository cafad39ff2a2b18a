"""Minimisation from gradients alone: near x*, values have lost the digits that gradients keep."""

import functools
from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq
from scipy.sparse import diags_array
from scipy.sparse.linalg import LinearOperator, cg

from coupling_lab.checks import ROUNDOFF, Floats
from coupling_lab.errors import DivergenceError, NoMinimizerError

Field = Callable[[Floats], Floats]


def solve_by_products(
    product: Field, right_side: Floats, tolerance: float = 1e-10, diagonal: Floats | None = None
) -> Floats:
    """Solve a positive semidefinite system by conjugate gradients, sooner given its diagonal."""
    d = len(right_side)
    # A flat direction gives NaN, which a user's function should never be handed.
    operator = LinearOperator(
        (d, d), matvec=lambda v: product(v) if np.isfinite(v).all() else v, dtype=np.float64
    )
    scaling = None if diagonal is None else diags_array(1 / diagonal)
    with np.errstate(all="ignore"):
        return cg(operator, right_side, rtol=tolerance, maxiter=min(10 * d + 20, 2000), M=scaling)[
            0
        ]


def _step_length(gradient: Field, x: Floats, direction: Floats, first_slope: float) -> float:
    @functools.cache
    def slope(length: float) -> float:
        try:
            value = float(gradient(x + length * direction) @ direction)
        except DivergenceError:  # far past the minimum, where a steep gradient overflows
            return 1e300
        # Flat enough counts as zero, which ends the search.
        return 0.0 if abs(value) <= -1e-3 * first_slope else value

    low, high = 0.0, 1.0
    if 0.4 * first_slope <= slope(high) <= 0:
        return 1.0
    while slope(high) < 0:
        if high > 1e30:
            raise NoMinimizerError("F has no minimiser: it keeps falling along a line")
        low, high = high, 4 * high
    return brentq(slope, low, high, xtol=1e-300, rtol=1e-10, maxiter=200, disp=False)


def newton(
    gradient: Field,
    newton_step: Callable[[Floats, Floats], Floats],
    x: Floats,
    tolerance: float,
    units: Floats | float = 1.0,
    stop: Callable[[Floats, float], bool] = lambda x, size: False,
) -> tuple[Floats, bool]:
    """Descend until rounding stalls progress, or `stop(x, size)`, where size = ‖gradient/units‖.

    Also say if the size met `tolerance`.
    """
    best, smallest, stalled = x, np.inf, 0
    for _ in range(500):
        slope = gradient(x)
        size = float(np.abs(slope / units).max())
        if stop(x, size):
            return x, size <= tolerance
        # Newton's steps gain a factor e or more, even on exp(−x) and x⁴, so 0.7 is a stall.
        stalled = 0 if size < 0.7 * smallest else stalled + 1
        if size < smallest:
            best, smallest = x, size
        if size == 0 or (stalled >= 3 and smallest <= tolerance):
            break
        # Scaled, so that products of tiny gradients do not underflow.
        direction = -newton_step(x, slope / size) * size
        if not (np.isfinite(direction).all() and slope @ direction < 0):
            direction = -slope
        if (first_slope := float(slope @ direction)) == 0:
            break
        # In the last digits a line search would only follow the rounding.
        polishing = np.abs(direction).max() <= 1e-13 * np.abs(x).max() and size <= tolerance
        moved = (
            x + (1 if polishing else _step_length(gradient, x, direction, first_slope)) * direction
        )
        crawling = stalled >= 10 and (np.abs(moved - x) <= 1e-9 * np.abs(x)).all()
        if crawling or np.array_equal(moved, x):
            break
        x = moved
    return best, smallest <= tolerance


def projected_descent(gradient: Field, project: Field, x: Floats, tolerance: float) -> Floats:
    """Accelerated projected gradient steps with restarts, for a set known only by projection."""
    step, longest, momentum, ahead = 1.0, 0.0, 1.0, x
    best, smallest, stalled = x, np.inf, 0
    for _ in range(50_000):
        slope = gradient(ahead)
        moved = project(ahead - step * slope)
        move = moved - ahead
        size = float(np.linalg.norm(move)) / step
        if size > tolerance and np.linalg.norm(gradient(moved) - slope) > size:
            step /= 2
            continue
        # At a kink the step shrinks until rounding hides it, which is not convergence.
        size += ROUNDOFF * float(np.linalg.norm(ahead)) / step
        longest = max(longest, step)
        stalled = 0 if size < smallest else stalled + 1
        if size < smallest:
            best, smallest = moved, size
        if step < 1e-12 * longest or stalled > (200 if smallest <= tolerance else 5000):
            break
        if move @ (moved - x) < 0:
            momentum = 1.0
        following = (1 + np.sqrt(1 + 4 * momentum**2)) / 2
        ahead = moved + (momentum - 1) / following * (moved - x)
        x, momentum = moved, following
        step *= 1.05 if size > tolerance else 1.0
    if smallest > tolerance:
        raise NoMinimizerError(
            "no minimiser was found to full precision; F may have none, have kinks or be badly "
            "scaled. Pass minimizer= if you know x*."
        )
    return best


def on_ball(solve: Callable[[float], Floats], radius: float, slope: float, floor: float) -> Floats:
    """Minimise on a ball, given `solve(extra)`, which minimises F + extra/2 ‖x‖².

    `slope` bounds ‖∇F(0)‖. If even `floor` leaves the point inside, that point is returned.
    """

    @functools.cache
    def excess(log_extra: float) -> float:
        # Nearly linear in log_extra. Within rounding it is zero, which ends the search.
        ratio = max(float(np.linalg.norm(solve(np.exp(log_extra)))) / radius, 1e-300)
        return 0.0 if abs(ratio - 1) < 1e-14 else np.log(ratio)

    high = np.log(2 * slope / radius)
    while excess(high - 2) < 0:
        high -= 2
        if high < np.log(floor):
            return solve(floor)
    x = solve(np.exp(brentq(excess, high - 2, high, xtol=1e-14, disp=False)))
    return x * (radius / np.linalg.norm(x))
