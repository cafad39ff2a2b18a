"""Which positions of a map share their runs.

All do, unless they need tilted histories: a row put into a slot serves only the positions that
remember it, so those get runs of their own.
"""

import numpy as np

from coupling_lab import seeds
from coupling_lab.checks import Floats, Integers
from coupling_lab.coupling.forks import Cells, Forks
from coupling_lab.coupling.history import needs_tilt, remembered_slots
from coupling_lab.coupling.pairs import Place
from coupling_lab.simulation.pilot import Pilot

# Even tilted, only about one pair in forty has an outlier whose effect lasts until the swap.
_FEWEST_IN_OWN_RUNS = 512


def run_groups(pilot: Pilot, epoch: int, positions: Integers, p: int, replicas: int) -> Integers:
    """For each of the rising, positive positions: 0 for the shared runs, else its group's first."""
    groups, first = np.zeros(len(positions), dtype=np.int64), 0
    if not len(positions):
        return groups
    spans = remembered_slots(pilot, epoch, positions, p) / (2 * pilot.simulation.batch_size)
    for index in np.flatnonzero(needs_tilt(pilot, epoch, positions, p, replicas)):
        if not first or positions[index] - first >= int(spans[index]):
            first = positions[index]
        groups[index] = first
    return groups


def measure_cells(
    pilot: Pilot,
    epoch: int,
    positions: Integers,
    components: Integers,
    p: int,
    replicas: int,
    tail: float,
    seed: int,
) -> Floats:
    """The fields of `Cells`, stacked."""
    limits = np.zeros((len(Cells._fields), len(positions), len(components)))
    groups, joint_tail = run_groups(pilot, epoch, positions, p, replicas), tail / limits[0].size
    for group in np.unique(groups).tolist():
        members = positions[groups == group]
        last = Place(pilot.simulation, epoch, int(members[-1]))
        pairs = max(replicas, _FEWEST_IN_OWN_RUNS) if group else replicas
        own_seed = seeds.derive(seed, "from", group) if group else seed
        forks = Forks(last, members, pilot, p, pairs)
        limits[:, groups == group] = forks.measure(components, tail, joint_tail, own_seed)
    return limits
