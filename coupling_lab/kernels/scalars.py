"""Formulas shared by the kernels. They take scalars, or vectors of four replicas."""

import math
from typing import Any

from coupling_lab.kernels.compiling import inlined
from coupling_lab.kernels.vectors import fma, if_less, into_exponent

LOGISTIC, CLIPPED_RESIDUAL, HINGE, ABSOLUTE = range(4)
LOSS_CODES = {
    "logistic": LOGISTIC,
    "least_squares": CLIPPED_RESIDUAL,
    "huber": CLIPPED_RESIDUAL,
    "hinge": HINGE,
    "absolute": ABSOLUTE,
}

_LN2_HIGH = 0.693145751953125  # few bits, so that a multiple of it is exact
_LN2_LOW = 1.4286068203094173e-06
_LOG2_E = 1 / math.log(2)
_ROUNDER = 1.5 * 2.0**52 + 1023  # adding it leaves a biased exponent in the lowest bits


@inlined
def _clipped(value: Any, limit: float) -> Any:
    below = if_less(limit, value, limit, value)
    return if_less(below, -limit, -limit, below)


@inlined
def logistic_slope(margin: Any, label: Any) -> Any:
    """−label / (1 + exp(label·margin)), to a few units in the last place."""
    z = _clipped(label * margin, 708.0)
    rounded = fma(z, _LOG2_E, _ROUNDER)
    twos = rounded - _ROUNDER
    rest = fma(twos, -_LN2_LOW, fma(twos, -_LN2_HIGH, z))
    # exp(rest) = (even + odd) / (even − odd), Padé's 6/6, shares the sigmoid's one division.
    square = rest * rest
    even = fma(fma(fma(1 / 665280, square, 1 / 792), square, 5 / 44), square, 1.0)
    odd = rest * fma(fma(1 / 15840, square, 1 / 66), square, 0.5)
    below = even - odd
    return -1.0 * label * below / fma(into_exponent(rounded), even + odd, below)


@inlined
def loss_slope(loss: int, clip: float, margin: Any, target: Any) -> Any:
    if loss == LOGISTIC:
        return logistic_slope(margin, target)
    if loss == HINGE:
        return if_less(target * margin, 1.0, -1.0 * target, 0.0)
    residual = margin - target
    if loss == ABSOLUTE:
        return if_less(0.0, residual, 1.0, if_less(residual, 0.0, -1.0, 0.0))
    return _clipped(residual, clip)


@inlined
def squared_gradient(slope: Any, row: Any, margin: Any, l2: float, size: Any) -> Any:
    """‖slope·a + l2·x‖², from row = ‖a‖², margin = a·x and size = ‖x‖²."""
    return fma(slope, fma(slope, row, 2.0 * l2 * margin), l2 * l2 * size)


@inlined
def projection_factor(size: float, radius: float) -> float:
    """What to multiply x by, given size = ‖x‖². An overflow must not shrink x to zero."""
    if size <= radius * radius:
        return 1.0
    return radius / math.sqrt(size) if size < math.inf else math.nan
