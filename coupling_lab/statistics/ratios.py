"""Limits for the difference and the ratio of two independent estimates, from their own limits.

The margins that push an end the same way add in squares, as variances do. Unlike standard errors,
they keep each estimate's skewness. The method is Zou and Donner's.
"""

import math

import numpy as np

from coupling_lab.results import UNKNOWN, Estimate


def difference(a: Estimate, b: Estimate) -> Estimate:
    """a − b."""
    value = a.value - b.value
    below = math.hypot(a.value - a.lower, b.upper - b.value)
    above = math.hypot(a.upper - a.value, b.value - b.lower)
    return Estimate(value, value - below, value + above)


def _logarithm(a: Estimate) -> Estimate:
    lower = math.log(a.lower) if a.lower > 0 else -math.inf
    return Estimate(math.log(a.value), lower, math.log(a.upper))


def ratio(a: Estimate, b: Estimate) -> Estimate:
    """a / b, for quantities that can't be negative. It is unknown if one is, or if both are 0."""
    if min(a.value, b.value) < 0 or a.value == b.value == 0:
        return UNKNOWN
    if a.value == 0:  # it has no logarithm, so the ends are divided
        return Estimate(0.0, 0.0, a.upper / b.lower if b.lower > 0 else math.inf)
    if b.value == 0:
        least = a.lower / b.upper if b.upper else math.inf
        return Estimate(math.inf, least if a.lower > 0 else 0.0, math.inf)
    logs = difference(_logarithm(a), _logarithm(b))
    with np.errstate(over="ignore"):
        return Estimate(a.value / b.value, *np.exp([logs.lower, logs.upper]).tolist())
