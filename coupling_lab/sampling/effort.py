"""How many runs a sample needs beyond those asked for, and how many it can afford.

There are three reasons for more. A hit is a run that has the rows which matter in slots which
matter, and a sample needs enough hits. A sample whose tail looks heavy is drawn again, larger. And
so is one that lacks the precision that was asked for.
"""

import math
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, TypeVar

import numpy as np

from coupling_lab import seeds
from coupling_lab.checks import Floats
from coupling_lab.simulation.accelerators import has_kernel
from coupling_lab.simulation.setup import Simulation
from coupling_lab.statistics.intervals import CLEARLY_LIGHT, FEWEST_REPLICAS, index_above_half
from coupling_lab.unmet import Unmet

Part = TypeVar("Part", bound=Hashable)
Found = TypeVar("Found")
ENOUGH_HITS = 16  # with 3, the drift on lognormal data covers in 90%
# Tilted runs of which enough are hits. About one placement in eight finds a given row and slot,
# and both of two placements do so once in 128.
RUNS_FOR_ONE_ROW, RUNS_FOR_TWO_ROWS = 256, 8192
WORK_FOR_HITS, WORK_FOR_A_TAIL = 1e9, 2e10  # about a second, and about ten
_SLOWER_WITHOUT_A_KERNEL = 20  # the NumPy loop, against a compiled one
_MOST_RUNS = 2**17  # for short runs, whose cost is mostly not their steps
_SECOND_DRAW, THIRD_DRAW = 4, 32  # times the first, for a tail that looks heavy
_FIRST_SHARE = 0.8  # of the tail, for a precision; each later round gets this share of what is left
_OVERSHOOT = 2  # a round goes this far past the size that looks enough, so that it is the last
HEAVY_TAIL = Unmet(
    "rare runs",
    "a few runs carry this mean, and rarer ones may be larger still. So the sample gives no upper "
    "limit, and its mean may be far too low",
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


class Round(NamedTuple):
    """A sample to draw, and the share of an interval's chance of failing that it may use."""

    size: int
    seed: int
    share: float


@dataclass(frozen=True)
class Effort:
    """`count` runs are asked for. A heavy tail's third draw takes at most `affordable`, and all
    draws together at most `budget`. With `rtol`, they go on until that precision is reached."""

    count: int
    affordable: int
    seed: int
    budget: float = math.inf
    rtol: float | None = None

    def _for_the_tail(self, heavy_rounds: int) -> int:
        if heavy_rounds == 1:
            return _SECOND_DRAW * self.count
        is_worth_it = heavy_rounds == 2 and self.affordable >= 2 * _SECOND_DRAW * self.count
        return min(THIRD_DRAW * self.count, self.affordable) if is_worth_it else 0

    def draw(
        self, one_round: Callable[[list[Part], Round], Mapping[Part, Found]], parts: Sequence[Part]
    ) -> tuple[dict[Part, Found], int]:
        """What was last found for each of `parts`, such as times, and the runs spent in all. It has
        a `tail_index`, and with `rtol` an `error_ratio`. A part is left out once it is good enough.

        Each round is drawn afresh. One that is kept for looking light tends to lack large draws, so
        after a heavy one, only a clearly light one ends the search. One that is kept for looking
        narrow tends to be too narrow, so with `rtol` a trial only sizes the next round, and the
        later ones share the chance of failing.
        """
        is_trial = self.rtol is not None and self.budget >= 2 * FEWEST_REPLICAS
        size = int(min(self.count, self.budget / 2 if is_trial else self.budget))
        found: dict[Part, Any] = {}
        parts, seed, spent, heavy_rounds, share, unused = list(parts), self.seed, 0, 0, 1.0, 1.0
        while True:
            found |= one_round(parts, Round(size, seed, share))
            spent += size
            light = CLEARLY_LIGHT if heavy_rounds else index_above_half(size, 1)
            heavy = {part for part in parts if found[part].tail_index > light}
            heavy_rounds += bool(heavy)
            wanted, left = self._for_the_tail(heavy_rounds) * bool(heavy), self.budget - spent
            if self.rtol is None:
                parts = [part for part in parts if part in heavy]
                if min(wanted, left) <= size:
                    return found, spent
                size = int(min(wanted, left))
            else:
                excess = min(max(found[part].error_ratio for part in parts) / self.rtol, left)
                is_done = not is_trial and excess <= 1 and wanted <= size
                if is_done or left < FEWEST_REPLICAS:
                    return found, spent
                wanted = max(wanted, size, math.ceil(_OVERSHOOT * excess**2 * size))
                size = int(left if 2 * wanted > left else wanted)
                share = unused if size == left else _FIRST_SHARE * unused
                unused, is_trial = unused - share, False
            seed = seeds.derive(self.seed, "again", spent)

    def draw_one(self, one_round: Callable[[Round], Found]) -> Found:
        """For a sample that is drawn again only as a whole."""
        return self.draw(lambda _, draw: {0: one_round(draw)}, [0])[0][0]
