"""POT's network simplex, with a certificate that its plan is optimal."""

from dataclasses import replace
from typing import Any

import numpy as np
from scipy import sparse

from coupling_lab.blocks import blocks
from coupling_lab.checks import ROUNDOFF, Floats, Integers
from coupling_lab.errors import NumericalError
from coupling_lab.parallel import raise_if_stopped
from coupling_lab.transport.plans import TransportPlan, match_in_order

MOST_DENSE_PAIRS = 2**24  # given every pair, POT takes about 50 bytes for each
WANTED_PRECISION, LEAST_PRECISION = 1e-9, 1e-6  # of the cost
UNCERTIFIED = "the transport solver could not certify its plan: costs vary too widely"
_NEW_ARCS = 8  # for each source and round: more makes each round slower, and fewer takes more

Flows = tuple[Integers, Integers, Floats, Floats]  # sources, targets, flows, targets' potentials


def _emd(padded_costs: Any, supply: Integers, demand: Integers) -> Flows:
    """The last source and target are padding, which brings the total to a power of two.

    POT multiplies the demand by the total and divides it again, which rounds for any other total.
    """
    import ot

    raise_if_stopped()
    total = int(supply.sum())
    padding = float(2 ** total.bit_length() - total)
    masses = np.append(supply, padding), np.append(demand, padding)
    flows, log = ot.emd(*masses, padded_costs, numItermax=2**62, log=True)
    if log["result_code"] != 1:
        raise NumericalError(f"the transport solver failed: {log['warning']}")
    sources, targets, amounts = sparse.find(flows)
    real, potential = sources < len(supply), log["v"][:-1]
    centred = potential - np.average(potential, weights=demand)
    return sources[real], targets[real], amounts[real], centred


def _on_all_arcs(costs: Floats, cap: float, supply: Integers, demand: Integers) -> Flows:
    padded = np.pad(costs, (0, 1), constant_values=cap)
    np.minimum(padded, cap, out=padded)
    padded /= cap
    padded[-1, -1] = 0.0
    return _emd(padded, supply, demand)


def _on_few_arcs(costs: Floats, cap: float, supply: Integers, demand: Integers) -> Flows:
    """Solve on a few arcs, add those that would lower the cost most, and repeat until none does."""
    m, n = costs.shape
    arcs = np.ravel_multi_index(match_in_order(supply, demand)[:2], (m, n))
    potential, paid, found = np.zeros(n), np.full(m, np.inf), None
    count = min(_NEW_ARCS, n)
    while True:
        cheaper = []
        for block in blocks(m, n):
            prices = np.minimum(costs[block], cap) / cap - potential
            best = np.argpartition(prices, count - 1, axis=1)[:, :count]
            saves = np.take_along_axis(prices, best, axis=1) < paid[block, None]
            cheaper.append((n * np.arange(block.start, block.stop)[:, None] + best)[saves])
        known, arcs = len(arcs), np.union1d(arcs, np.concatenate(cheaper))
        if found and len(arcs) == known:
            return found
        rows, columns = np.divmod(arcs, n)
        capped = np.minimum(costs[rows, columns], cap) / cap
        places = np.append(rows, m), np.append(columns, n)
        found = _emd(sparse.coo_matrix((np.append(capped, 0.0), places)), supply, demand)
        potential, paid = found[3], np.full(m, np.inf)
        # POT leaves arbitrary potentials where there is no mass. These make no arc look cheap.
        potential[demand == 0] = potential[demand > 0].min() - 1
        np.minimum.at(paid, rows, capped - potential[columns])


def _capped_plan(costs: Floats, cap: float, supply: Integers, demand: Integers) -> TransportPlan:
    """Capping costs can only lower the optimum, so the capped problem's dual value bounds it."""
    solver = _on_all_arcs if costs.size <= MOST_DENSE_PAIRS else _on_few_arcs
    sources, targets, flows, potential = solver(costs, cap, supply, demand)
    potential *= cap
    mass, used = flows / supply.sum(), costs[sources, targets]
    slack = used - potential[targets] - _least_prices(costs, cap, potential)[sources]
    # A slack below the potentials' own rounding proves nothing.
    excess = mass @ slack + ROUNDOFF * (cap + np.abs(potential).max())
    cost = float(mass @ used)
    return TransportPlan(cost, sources, targets, mass, potential, min(float(excess), cost))


def _least_prices(costs: Floats, cap: float, potential: Floats) -> Floats:
    """The sources' potentials that go with the targets'."""
    prices = (np.minimum(costs[block], cap) - potential for block in blocks(*costs.shape))
    return np.concatenate([block.min(axis=1) for block in prices])


def _best_capped_plan(costs: Floats, supply: Integers, demand: Integers) -> TransportPlan:
    """The simplex resolves costs only relative to the largest, so far points blind it."""
    cap, was_too_low, plans = max(float(costs.max()), 1e-300), False, []
    while True:
        plans.append(plan := _capped_plan(costs, cap, supply, demand))
        dearest = float(costs[plan.sources, plan.targets].max())
        is_tightest = dearest <= cap and (was_too_low or dearest > cap / 4)
        if is_tightest or plan.excess <= WANTED_PRECISION * plan.cost:
            return min(plans, key=lambda each: each.excess)
        was_too_low = dearest > cap
        cap = cap * 16 if was_too_low else 2 * dearest


def certified_plan(costs: Floats, supply: Integers, demand: Integers) -> TransportPlan:
    """For whole masses with one total. Raises NumericalError rather than return a doubtful plan."""
    rough = _best_capped_plan(costs, supply, demand)
    if rough.excess <= LEAST_PRECISION * rough.cost:
        return rough
    # A little mass must go far, so no cap helps. Taking the potentials off the costs changes no
    # plan, and leaves only small costs in use. Adding the two first keeps the small costs' digits.
    assert rough.potential is not None
    reduced = np.add.outer(_least_prices(costs, np.inf, rough.potential), rough.potential)
    np.subtract(costs, reduced, out=reduced)
    reduced -= reduced.min()
    plan = _best_capped_plan(reduced, supply, demand)
    cost = float(plan.mass @ costs[plan.sources, plan.targets])
    if plan.excess > LEAST_PRECISION * cost:
        raise NumericalError(UNCERTIFIED)
    return replace(plan, cost=cost, potential=rough.potential + plan.potential)
