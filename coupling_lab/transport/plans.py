"""A transport plan, and the one that is optimal on a line."""

from dataclasses import dataclass

import numpy as np

from coupling_lab.checks import Floats, Integers


@dataclass(frozen=True)
class TransportPlan:
    """An optimal plan: `mass[k]` goes from point `sources[k]` to point `targets[k]`.

    `cost` is W_p^p, and exceeds the optimum by at most `excess`. `potential` is an optimal dual
    value at each target, where it was asked for.
    """

    cost: float
    sources: Integers
    targets: Integers
    mass: Floats
    potential: Floats | None = None
    excess: float = 0.0
    source_potential: Floats | None = None

    @property
    def potentials(self) -> tuple[Floats, Floats]:
        """At the sources and at the targets. Their sum never exceeds the cost between the two."""
        assert self.source_potential is not None and self.potential is not None
        return self.source_potential, self.potential


def match_in_order(supply: Integers, demand: Integers) -> tuple[Integers, Integers, Floats]:
    """Sources, targets and shares when each unit of supply goes to the first demand still open."""
    supply_ends, demand_ends = np.cumsum(supply), np.cumsum(demand)
    ends = np.sort(np.concatenate([supply_ends, demand_ends]), kind="stable")
    flows = np.diff(ends, prepend=0)
    ends, shares = ends[flows > 0], (flows[flows > 0] / ends[-1]).astype(np.float64)
    return np.searchsorted(supply_ends, ends), np.searchsorted(demand_ends, ends), shares


def monotone_plan(
    x: Floats, supply: Integers, y: Floats, demand: Integers, p: int
) -> TransportPlan:
    """The optimal plan on a line, for whole masses of any size with one total."""
    x_order, y_order = np.argsort(x), np.argsort(y)
    sources, targets, mass = match_in_order(supply[x_order], demand[y_order])
    sources, targets = x_order[sources], y_order[targets]
    costs = np.abs(x[sources] - y[targets]) ** p
    # Along the plan, a source's potential rises by what the last target would pay more for it.
    rises = np.abs(x[sources[1:]] - y[targets[:-1]]) ** p - costs[:-1]
    at_sources, at_targets = np.zeros(len(x)), np.zeros(len(y))
    at_sources[sources] = np.append(0.0, np.cumsum(rises))
    at_targets[targets] = costs - at_sources[sources]
    return TransportPlan(float(mass @ costs), sources, targets, mass, at_targets, 0.0, at_sources)
