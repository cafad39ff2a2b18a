"""Minimisation from gradients alone: near x*, values have lost the digits that gradients keep."""

from collections.abc import Callable

import numpy as np
from scipy.optimize import brentq
from scipy.sparse.linalg import LinearOperator, cg

from coupling_lab.checks import Floats
from coupling_lab.errors import NoMinimizerError

Field = Callable[[Floats], Floats]


def solve_by_products(product: Field, right_side: Floats, tolerance: float = 1e-10) -> Floats:
    """Solve a positive semidefinite system by conjugate gradients."""
    d = len(right_side)
    operator = LinearOperator((d, d), matvec=product, dtype=np.float64)
    with np.errstate(all="ignore"):
        return cg(operator, right_side, rtol=tolerance, maxiter=min(10 * d + 20, 2000))[0]


def _step_length(gradient: Field, x: Floats, direction: Floats, first_slope: float) -> float:
    def slope(length: float) -> float:
        return float(gradient(x + length * direction) @ direction)

    low, high = 0.0, 1.0
    at_high = slope(high)
    if abs(at_high) <= -0.4 * first_slope and at_high <= -1e-3 * first_slope:
        return 1.0
    while at_high < 0:
        if high > 1e30:
            raise NoMinimizerError("F has no minimiser: it keeps falling along a line")
        low, high = high, 4 * high
        at_high = slope(high)
    return brentq(slope, low, high, xtol=1e-300, rtol=1e-10, maxiter=200, disp=False)


def newton(
    gradient: Field,
    newton_step: Callable[[Floats, Floats], Floats],
    x: Floats,
    tolerance: float,
    units: Floats | float = 1.0,
) -> tuple[Floats, bool]:
    """Descend until rounding stalls progress. Also say if ‖gradient/units‖ met `tolerance`."""
    best, smallest, stalled = x, np.inf, 0
    for _ in range(500):
        slope = gradient(x)
        size = float(np.abs(slope / units).max())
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
        moved = x + _step_length(gradient, x, direction, first_slope) * direction
        if np.array_equal(moved, x):
            break
        x = moved
    return best, smallest <= tolerance


def projected_descent(gradient: Field, project: Field, x: Floats, tolerance: float) -> Floats:
    """Accelerated projected gradient steps with restarts, for a set known only by projection."""
    step, momentum, ahead = 1.0, 1.0, x
    best, smallest, stalled = x, np.inf, 0
    for _ in range(50_000):
        slope = gradient(ahead)
        moved = project(ahead - step * slope)
        move = moved - ahead
        size = float(np.linalg.norm(move)) / step
        if size > tolerance and np.linalg.norm(gradient(moved) - slope) > size:
            step /= 2
            continue
        stalled = 0 if size < smallest else stalled + 1
        if size < smallest:
            best, smallest = moved, size
        if size == 0 or (stalled > 200 and smallest <= tolerance):
            break
        if move @ (moved - x) < 0:
            momentum = 1.0
        following = (1 + np.sqrt(1 + 4 * momentum**2)) / 2
        ahead = moved + (momentum - 1) / following * (moved - x)
        x, momentum = moved, following
        step *= 1.05 if size > tolerance else 1.0
    if smallest > tolerance:
        raise NoMinimizerError("no minimiser was found to full precision: pass minimizer=")
    return best


def on_ball(solve: Callable[[float], Floats], radius: float, pull: float, floor: float) -> Floats:
    """Minimise on a ball, given `solve(extra)`, which minimises F + extra/2 ‖x‖².

    `pull` bounds ‖∇F(0)‖. If even `floor` leaves the point inside, that point is returned.
    """

    def excess(log_extra: float) -> float:
        return float(np.linalg.norm(solve(np.exp(log_extra)))) / radius - 1

    high = np.log(2 * pull / radius)
    while excess(high - 2) < 0:
        high -= 2
        if high < np.log(floor):
            return solve(floor)
    x = solve(np.exp(brentq(excess, high - 2, high, xtol=1e-15, disp=False)))
    return x * (radius / np.linalg.norm(x))
