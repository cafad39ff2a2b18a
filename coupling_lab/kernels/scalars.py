"""Formulas shared by the kernels. They take scalars, or vectors of four replicas."""

import math

from coupling_lab.kernels.arguments import LinearTerms
from coupling_lab.kernels.compiling import inlined
from coupling_lab.kernels.vectors import Number, fma, if_less, into_exponent

LOGISTIC, CLIPPED_RESIDUAL, HINGE, ABSOLUTE = range(4)

_LN2_HIGH = 0.693145751953125  # few bits, so that a multiple of it is exact
_LN2_LOW = 1.4286068203094173e-06
_LOG2_E = 1 / math.log(2)
_ROUNDER = 1.5 * 2.0**52 + 1023  # adding it leaves a biased exponent in the lowest bits


@inlined
def _clipped(value: Number, limit: float) -> Number:
    below = if_less(limit, value, limit, value)
    return if_less(below, -limit, -limit, below)


@inlined
def logistic_slope(margin: Number, label: Number) -> Number:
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
def loss_slope(terms: LinearTerms, margin: Number, target: Number) -> Number:
    if terms.loss == LOGISTIC:
        return logistic_slope(margin, target)
    if terms.loss == HINGE:
        return if_less(target * margin, 1.0, -1.0 * target, 0.0)
    residual = margin - target
    if terms.loss == ABSOLUTE:
        return if_less(0.0, residual, 1.0, if_less(residual, 0.0, -1.0, 0.0))
    return _clipped(residual, terms.clip)


@inlined
def squared_sum(
    p: Number, a_squared: Number, product: Number, q: float, v_squared: Number
) -> Number:
    """‖p·a + q·v‖², from ‖a‖², product = a·v and ‖v‖². Gradients and steps both have that form."""
    return fma(p, fma(p, a_squared, 2.0 * q * product), q * q * v_squared)


@inlined
def squared_gradient(
    terms: LinearTerms, slope: Number, a_squared: Number, product: Number, v_squared: Number
) -> Number:
    """A row's ‖slope·a + l2·v‖², plus the slope's square for an intercept."""
    return squared_sum(slope, a_squared + 1.0 * terms.intercept, product, terms.l2, v_squared)


@inlined
def projection_factor(x_squared: float, radius: float) -> float:
    """What to multiply x by, given ‖x‖². An overflow must not shrink x to zero."""
    if x_squared <= radius * radius:
        return 1.0
    return radius / math.sqrt(x_squared) if x_squared < math.inf else math.nan
