"""Scalar formulas shared by the kernels, written without calls so that loops vectorise."""

import math

from coupling_lab.kernels.compiling import inlined
from coupling_lab.kernels.vectors import fma, into_exponent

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
def logistic_slope(margin: float, label: float) -> float:
    """−label / (1 + exp(label·margin)), to a few units in the last place."""
    z = label * margin
    z = 708.0 if z > 708.0 else z
    z = -708.0 if z < -708.0 else z
    rounded = fma(z, _LOG2_E, _ROUNDER)
    twos = rounded - _ROUNDER
    rest = fma(twos, -_LN2_LOW, fma(twos, -_LN2_HIGH, z))
    # exp(rest) = (even + odd) / (even − odd), Padé's 6/6, shares the sigmoid's one division.
    square = rest * rest
    even = fma(fma(fma(1 / 665280, square, 1 / 792), square, 5 / 44), square, 1.0)
    odd = rest * fma(fma(1 / 15840, square, 1 / 66), square, 0.5)
    below = even - odd
    return -label * below / fma(into_exponent(rounded), even + odd, below)


@inlined
def loss_slope(loss: int, clip: float, margin: float, target: float) -> float:
    if loss == LOGISTIC:
        return logistic_slope(margin, target)
    if loss == HINGE:
        return -target if target * margin < 1.0 else 0.0
    residual = margin - target
    if loss == ABSOLUTE:
        return 1.0 if residual > 0.0 else (-1.0 if residual < 0.0 else 0.0)
    return clip if residual > clip else (-clip if residual < -clip else residual)


@inlined
def squared_gradient(slope: float, row: float, margin: float, l2: float, size: float) -> float:
    """‖slope·a + l2·x‖², from row = ‖a‖², margin = a·x and size = ‖x‖²."""
    return fma(slope, fma(slope, row, 2.0 * l2 * margin), l2 * l2 * size)


@inlined
def projection_factor(size: float, radius: float) -> float:
    """What to multiply x by, given size = ‖x‖². An overflow must not shrink x to zero."""
    if size <= radius * radius:
        return 1.0
    return radius / math.sqrt(size) if size < math.inf else math.nan
