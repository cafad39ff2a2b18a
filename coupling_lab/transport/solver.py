"""Exact transport between weighted clouds.

`solve` and `solve_costs` take any non-negative masses and normalise them. Whole
numbers stay exact, and others are rounded to 2⁻⁵⁰ of the total. `wasserstein` rounds none.
"""

import math
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from coupling_lab import checks
from coupling_lab.checks import Floats, Integers
from coupling_lab.errors import NumericalError
from coupling_lab.progress import tracked
from coupling_lab.transport import simplex
from coupling_lab.transport.clouds import weighted_cloud
from coupling_lab.transport.masses import MASS_BITS, evened, exact_masses, rounded_masses
from coupling_lab.transport.plans import TransportPlan, monotone_plan

_BYTES_FOR_EACH_PAIR = 16  # the costs, and a shifted copy


def cost_matrix(x: Floats, y: Floats, p: int) -> Floats:
    # cdist subtracts before it squares, so close points far from zero keep their digits.
    return cdist(x, y, "sqeuclidean" if p == 2 else "euclidean")


def solve(
    x: Floats, a: Floats, y: Floats, b: Floats, p: int, *, dual: bool = False
) -> TransportPlan:
    """Transport masses `a` at the rows of x to masses `b` at the rows of y."""
    if x.shape[1] == 1:
        supply, demand = rounded_masses(a, b)
        return monotone_plan(x[:, 0], supply, y[:, 0], demand, p)
    what = f"exact transport between {len(x):,} and {len(y):,} points"
    checks.fits_in_memory(what, _BYTES_FOR_EACH_PAIR * len(x) * len(y), "Use fewer points.")
    return solve_costs(cost_matrix(x, y, p), a, b, dual=dual)


def solve_costs(costs: Floats, a: Floats, b: Floats, *, dual: bool = False) -> TransportPlan:
    if not dual and len(a) == len(b) and np.ptp(a) == 0 and np.ptp(b) == 0:
        # Assignment beats the simplex on small clouds, and where most points have a nearest
        # neighbour of their own. It is slow when many compete for one.
        nearest = costs.argmin(axis=1)
        if len(a) <= 256 or len(np.unique(nearest)) > 0.7 * len(a):
            # Shifting columns changes no plan, and halves the search. Huge costs would round it.
            moderate = costs.max() < 1e3 * costs[np.arange(len(a)), nearest].mean()
            shifted = costs - costs.mean(axis=0) if moderate else costs
            sources, targets = linear_sum_assignment(shifted)
            mass = np.full(len(a), 1 / len(a))
            return TransportPlan(float(costs[sources, targets].mean()), sources, targets, mass)
    plan = simplex.certified_plan(costs, *rounded_masses(a, b))
    return replace(plan, source_potential=(costs - plan.potential).min(axis=1)) if dual else plan


def distinct_rows(points: Floats) -> tuple[Floats, Integers]:
    """Those rows in the order in which they first come, and each point's place among them."""
    # Points that already differ in a sum of their coordinates need no sorting by rows.
    if np.diff(np.sort(points.sum(axis=1))).all():
        return points, np.arange(len(points))
    rows = np.ascontiguousarray(points).view(f"V{8 * points.shape[1]}").ravel()
    _, first, groups = np.unique(rows, return_index=True, return_inverse=True)
    in_order = np.argsort(first)
    return points[first[in_order]], np.argsort(in_order)[groups]


def _cost_of_long_masses(x: Floats, supply: Integers, y: Floats, demand: Integers, p: int) -> float:
    """W_p^p for whole masses of any length, a float64's worth of digits at a time.

    Rounding the masses changes no flow by more than all that was rounded off. So each flow, less
    that margin, is settled, and what is left is a smaller problem of the same kind.
    """
    total, settled_cost, excess = int(supply.sum()), 0.0, 0.0
    dearest = np.linalg.norm(np.ptp(np.concatenate([x, y]), axis=0)) ** p
    while True:
        x, supply, y, demand = x[supply > 0], supply[supply > 0], y[demand > 0], demand[demand > 0]
        shift = max(int(supply.sum()).bit_length() - MASS_BITS, 0)
        a, b = evened((supply >> shift).astype(np.int64), (demand >> shift).astype(np.int64))
        plan, unit = solve(x, a, y, b, p), 2**shift / total
        margin = 2 * (len(x) + len(y)) if shift else 0
        cost = settled_cost + plan.cost * a.sum() * unit
        if margin * unit * dearest <= simplex.LEAST_PRECISION * cost:
            if excess > simplex.LEAST_PRECISION * cost:
                raise NumericalError(simplex.UNCERTIFIED)
            return float(cost)
        settled = np.maximum((plan.mass * a.sum()).astype(np.int64) - margin, 0)
        added = unit * settled @ np.linalg.norm(x[plan.sources] - y[plan.targets], axis=1) ** p
        settled_cost += added
        excess += min(plan.excess * a.sum() * unit, added)
        np.subtract.at(supply, plan.sources, settled.astype(object) << shift)
        np.subtract.at(demand, plan.targets, settled.astype(object) << shift)


@tracked("wasserstein")
def wasserstein(
    x: ArrayLike,
    y: ArrayLike,
    *,
    p: int = 2,
    x_weights: ArrayLike | None = None,
    y_weights: ArrayLike | None = None,
) -> float:
    """The exact W_p, not its p-th power, between two clouds of row vectors or of numbers.

    Weights are non-negative and are normalised. By default all points weigh the same.

    Between independent samples this mostly measures sampling noise. For the distance between
    two laws of SGD's iterate, use `coupling_distance`.

    >>> wasserstein([0, 4], [0], p=1, x_weights=[3, 1])
    1.0
    """
    p = checks.one_of("p", p, (1, 2))
    (x, a), (y, b) = weighted_cloud("x", x, x_weights), weighted_cloud("y", y, y_weights)
    if x.shape[1] != y.shape[1]:
        raise ValueError(f"x and y must have one dimension, not {x.shape[1]} and {y.shape[1]}")
    both = np.concatenate([x, y])
    spreads = both.max(axis=0) / 2 - both.min(axis=0) / 2
    if not spreads.any():
        return 0.0
    # A power of two rescales without rounding, and keeps squares within range.
    exponent = math.frexp(spreads.max())[1] - 200
    x, y = (np.ldexp(cloud[:, spreads > 0], -exponent) for cloud in (x, y))
    supply, demand = exact_masses(a, b)
    if x.shape[1] == 1:
        cost = monotone_plan(x[:, 0], supply, y[:, 0], demand, p).cost
    else:
        cost = _cost_of_long_masses(x, supply, y, demand, p)
    return math.ldexp(cost ** (1 / p), exponent)
