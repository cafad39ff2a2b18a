"""Weights as whole masses with one total on both sides.

Flows are then exact in float64, so no speck of mass ever travels along a huge cost.
"""

import math

import numpy as np

from coupling_lab.checks import Floats, Integers

MASS_BITS = 51  # leaves the simplex room to pad the total to a power of two, in float64


def _in_lowest_terms(a: Integers, b: Integers) -> tuple[Integers, int, Integers, int]:
    """Each side without its common factor, and what to multiply it by to reach a common total."""
    a, b = a // np.gcd.reduce(a), b // np.gcd.reduce(b)
    total = math.lcm(int(a.sum()), int(b.sum()))
    return a, total // int(a.sum()), b, total // int(b.sum())


def evened(supply: Integers, demand: Integers) -> tuple[Integers, Integers]:
    """Add what rounding took from the lighter side to its largest mass, in place."""
    total = max(supply.sum(), demand.sum())
    for masses in (supply, demand):
        masses[masses.argmax()] += total - masses.sum()
    return supply, demand


def rounded_masses(a: Floats, b: Floats) -> tuple[Integers, Integers]:
    """Exact for whole numbers whose common total fits. Other shares are rounded to 2⁻⁵⁰."""
    if all(side.sum() < 2**MASS_BITS and not (side % 1).any() for side in (a, b)):
        a, a_factor, b, b_factor = _in_lowest_terms(a.astype(np.int64), b.astype(np.int64))
        if int(a.sum()) * a_factor < 2**MASS_BITS:
            return a * a_factor, b * b_factor
    a, b = (np.rint(side / side.sum() * 2 ** (MASS_BITS - 1)).astype(np.int64) for side in (a, b))
    return evened(a, b)


def exact_masses(a: Floats, b: Floats) -> tuple[Integers, Integers]:
    """Positive weights with no rounding at all, as Python's integers where they are long."""

    def whole(weights: Floats) -> Integers:
        if np.ptp(weights) == 0:
            return np.ones(len(weights), dtype=np.int64)
        fractions, exponents = np.frexp(weights)
        digits = np.ldexp(fractions, 53).astype(np.int64).astype(object)
        return digits << (exponents - exponents.min()).astype(object)

    a, a_factor, b, b_factor = _in_lowest_terms(whole(a), whole(b))
    kind = np.int64 if int(a.sum()) * a_factor < 2**MASS_BITS else object
    return a.astype(kind) * a_factor, b.astype(kind) * b_factor
