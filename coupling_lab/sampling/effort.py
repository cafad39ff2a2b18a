"""How many runs a sample needs beyond those asked for, and how many it can afford.

There are two reasons for more. A hit is a run that has the rows which matter in slots which matter,
and a sample needs enough hits. And a sample whose tail looks heavy is drawn again, larger.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from coupling_lab import seeds
from coupling_lab.checks import Floats
from coupling_lab.simulation.accelerators import has_kernel
from coupling_lab.simulation.setup import Simulation
from coupling_lab.statistics.intervals import CLEARLY_LIGHT, index_above_half

ENOUGH_HITS = 16  # with 3, the drift on lognormal data covers in 90%
# Tilted runs of which enough are hits. About one placement in eight finds a given row and slot,
# and both of two placements do so once in 128.
RUNS_FOR_ONE_ROW, RUNS_FOR_TWO_ROWS = 256, 8192
WORK_FOR_HITS, WORK_FOR_A_TAIL = 1e9, 2e10  # about a second, and about ten
_SLOWER_WITHOUT_A_KERNEL = 20
_MOST_RUNS = 2**17
HEAVY_TAIL = (
    "rare runs: a few runs carry this mean, and rarer ones may be larger still. So the sample "
    "gives no upper limit, and its mean may be far too low"
)


def runs_for_enough_hits(rows: Floats, slots: Floats | float, two_rows: bool) -> Floats:
    """Without a tilt, where that many slots matter.

    One hit takes the squared skewness of a row's chance over the slots: n/slots beside one outlier.
    A sample's mean then has the skewness 1/√hits, whatever the tail's shape.
    """
    for_one = len(rows) * (np.sum(rows**3) ** 2 / np.sum(rows**2) ** 3) / np.asarray(slots)
    return ENOUGH_HITS * (np.maximum(for_one, for_one**2) if two_rows else for_one)


def affordable_runs(simulation: Simulation, time: int, work: float) -> int:
    if not has_kernel(simulation.problem, simulation.optimizer):
        work /= _SLOWER_WITHOUT_A_KERNEL
    return int(min(work / simulation.work(max(time, 1)), _MOST_RUNS))


class Attempt(NamedTuple):
    """A sample to draw. It is the last if its tail index is at most `light`."""

    size: int
    seed: int
    light: float


def attempts(count: int, affordable: int, seed: int) -> Iterator[Attempt]:
    """The size asked for, then 4 times that, then up to 32 times if that is affordable.

    Each is drawn afresh. One that is kept for looking light tends to lack large draws, so after a
    first heavy one, only a clearly light one ends the search.
    """
    yield Attempt(count, seed, index_above_half(count, 1))
    yield Attempt(4 * count, seeds.derive(seed, "again"), CLEARLY_LIGHT)
    if affordable >= 8 * count:
        yield Attempt(min(32 * count, affordable), seeds.derive(seed, "last"), CLEARLY_LIGHT)
