"""Exact transport between weighted clouds, with a certificate of optimality.

Masses are whole numbers. Flows are then exact in float64, so no speck of mass ever travels
along a huge cost.
"""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.spatial.distance import cdist

from coupling_lab import checks
from coupling_lab.checks import Floats, Integers
from coupling_lab.errors import NumericalError

_BYTES_FOR_EACH_PAIR = 56


@dataclass(frozen=True)
class Plan:
    """An optimal plan: `mass[k]` goes from point `sources[k]` to point `targets[k]`.

    `cost` is W_p^p. `potential` is an optimal dual value at each target, where it was asked for.
    """

    cost: float
    sources: Integers
    targets: Integers
    mass: Floats
    potential: Floats | None = None


def cost_matrix(x: Floats, y: Floats, p: int) -> Floats:
    # cdist subtracts before it squares, so close points far from zero keep their digits.
    return cdist(x, y, "sqeuclidean" if p == 2 else "euclidean")


def _balanced(a: Integers, b: Integers) -> tuple[Floats, Floats]:
    a, b = a // np.gcd.reduce(a), b // np.gcd.reduce(b)
    common = math.gcd(int(a.sum()), int(b.sum()))
    return a * float(b.sum() // common), b * float(a.sum() // common)


def sorted_plan(x: Floats, a: Integers, y: Floats, b: Integers, p: int) -> Plan:
    """On a line, the monotone plan is optimal."""
    supply, demand = _balanced(a, b)
    x_order, y_order = np.argsort(x), np.argsort(y)
    x_ends, y_ends = np.cumsum(supply[x_order]), np.cumsum(demand[y_order])
    ends = np.union1d(x_ends, y_ends)
    sources = x_order[np.searchsorted(x_ends, ends)]
    targets = y_order[np.searchsorted(y_ends, ends)]
    mass = np.diff(ends, prepend=0.0) / ends[-1]
    return Plan(float(mass @ np.abs(x[sources] - y[targets]) ** p), sources, targets, mass)


def solve(x: Floats, a: Integers, y: Floats, b: Integers, p: int, *, dual: bool = False) -> Plan:
    """Transport masses `a` at the rows of x to masses `b` at the rows of y, both normalised."""
    if x.shape[1] == 1 and not dual:
        return sorted_plan(x[:, 0], a, y[:, 0], b, p)
    what = f"exact transport between {len(x):,} and {len(y):,} points"
    checks.fits_in_memory(what, _BYTES_FOR_EACH_PAIR * len(x) * len(y), "Use fewer points.")
    return solve_costs(cost_matrix(x, y, p), a, b, dual=dual)


def solve_costs(costs: Floats, a: Integers, b: Integers, *, dual: bool = False) -> Plan:
    if not dual and len(a) == len(b) and np.ptp(a) == 0 and np.ptp(b) == 0:
        # Assignment is fast when few points compete for a neighbour, and slow otherwise.
        nearest = costs.argmin(axis=1)
        if len(a) <= 256 or len(np.unique(nearest)) > 0.7 * len(a):
            # Shifting columns changes no plan, and halves the search. Huge costs would blur it.
            moderate = costs.max() < 1e3 * costs[np.arange(len(a)), nearest].mean()
            shifted = costs - costs.mean(axis=0) if moderate else costs
            sources, targets = linear_sum_assignment(shifted)
            mass = np.full(len(a), 1 / len(a))
            return Plan(float(costs[sources, targets].mean()), sources, targets, mass)
    return _certified_simplex(costs, *_balanced(a, b))


def _certified_simplex(costs: Floats, supply: Floats, demand: Floats) -> Plan:
    """The simplex resolves costs only relative to the largest, so far points blind it.

    Capping costs can only lower the optimum. A plan whose true cost meets the capped problem's
    dual value is therefore optimal.
    """
    import ot

    total = supply.sum()
    cap = max(float(costs.max()), 1e-300)
    for _ in range(40):
        capped = np.minimum(costs, cap)
        capped /= cap
        flows, log = ot.emd(supply, demand, capped, numItermax=2**62, log=True)
        if log["result_code"] != 1:
            raise NumericalError(f"the transport solver failed: {log['warning']}")
        sources, targets = np.nonzero(flows)
        mass = flows[sources, targets] / total
        used = costs[sources, targets]
        cost = float(mass @ used)
        capped -= log["v"]
        slack = capped[sources, targets] - capped.min(axis=1)[sources]
        beyond_cap = float(mass @ np.maximum(used - cap, 0.0))
        gap = cap * float(mass @ slack) + beyond_cap
        # A gap below the potentials' own rounding proves nothing.
        blur = cap * checks.ROUNDOFF * (1 + np.abs(log["v"]).max())
        if cost == 0 or gap + blur <= 1e-9 * cost:
            return Plan(cost, sources, targets, mass, cap * log["v"])
        tighter = cap * 16 if beyond_cap else 2 * float(used.max())
        if not beyond_cap and tighter > cap / 2:
            if gap <= 1e-6 * cost:
                return Plan(cost, sources, targets, mass, cap * log["v"])
            break
        cap = tighter
    raise NumericalError("the transport solver could not certify its plan: costs vary too widely")


def _cloud(name: str, points: Any) -> Floats:
    try:
        cloud = checks.finite_array(name, points)
    except ValueError as error:
        raise ValueError(f"{error}. If these are iterates, the run diverged.") from None
    if cloud.ndim not in (1, 2) or cloud.size == 0:
        raise ValueError(f"{name} must be a non-empty array of row vectors, not {cloud.shape}")
    return cloud.reshape(len(cloud), -1)


def merge_duplicates(points: Floats, masses: Integers) -> tuple[Floats, Integers]:
    # Points that already differ in a sum of their coordinates need no sorting by rows.
    if np.diff(np.sort(points.sum(axis=1))).all():
        return points, masses
    rows = np.ascontiguousarray(points).view(f"V{8 * points.shape[1]}").ravel()
    _, first, groups = np.unique(rows, return_index=True, return_inverse=True)
    in_order = np.argsort(first)
    return points[first[in_order]], np.bincount(groups, masses).astype(np.int64)[in_order]


def wasserstein(x: Any, y: Any, *, p: int = 2) -> float:
    """The exact W_p, not its p-th power, between two clouds of equally weighted row vectors.

    Between independent samples this mostly measures sampling noise. For the distance between
    two laws of SGD's iterate, use `coupling_distance`.
    """
    p = checks.one_of("p", p, (1, 2))
    x, y = _cloud("x", x), _cloud("y", y)
    if x.shape[1] != y.shape[1]:
        raise ValueError(f"x and y must have one dimension, not {x.shape[1]} and {y.shape[1]}")
    both = np.concatenate([x, y])
    spreads = both.max(axis=0) / 2 - both.min(axis=0) / 2
    if not spreads.any():
        return 0.0
    # A power of two rescales without rounding, and keeps squares within range.
    exponent = math.frexp(spreads.max())[1] - 200
    x, y = (np.ldexp(cloud[:, spreads > 0], -exponent) for cloud in (x, y))
    plan = solve(x, np.ones(len(x), dtype=np.int64), y, np.ones(len(y), dtype=np.int64), p)
    return math.ldexp(plan.cost ** (1 / p), exponent)
