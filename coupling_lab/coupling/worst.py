"""The search for the row whose conditioning moves the iterate most.

Every row gets an upper limit. The largest of them can be too low only if the truly worst row's own
limit is, so the number of rows costs no confidence, and the rows may share their runs. A row is in
doubt while its limit passes the leader's cost. Those rows get families, in rounds of fewer rows and
more families, each drawn afresh.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from coupling_lab import seeds
from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.coupling.bracket import Jumps, spread
from coupling_lab.coupling.families import USUAL_PAIRS, Drawn, Families
from coupling_lab.coupling.upper import pair_costs
from coupling_lab.errors import TooLargeError
from coupling_lab.sampling.effort import Round
from coupling_lab.simulation.accelerators import has_kernel
from coupling_lab.statistics.intervals import FEWEST_REPLICAS, Moments

_FEWER_ROWS, _MORE_FAMILIES = 8, 4  # from one round to the next
_FINALISTS, _TWINS = 4, 3
# Times the leader's cautious cost: a row with a higher limit widens the interval visibly. A row's
# first families are dear, since so many rows may need them.
_FAR, _FAR_ONCE_TRIED = 1.5, 1.25
_NEGLIGIBLE = 0.1  # of the leader's cost: the most that stopping twins early adds to a row's
_CHEAP_WORK = 4e8  # within this, every row that is in doubt gets families
_MOST_WORK, _MOST_WORK_WITHOUT_A_KERNEL = 3e11, 2e10  # for the rows far above the leader
_MOST_STEPS_WITHOUT_BOUND = 6e9
_TRIAL_ROWS, _TRIAL_FAMILIES = 16, 2  # that show how soon twins rejoin
# The search's effort follows the leader's pairs. For so many of them it tries one more row, however
# dear, and gives its finalists one more family.
_PAIRS_FOR_A_ROW, _PAIRS_FOR_A_FAMILY = 64, 16
_FEWEST_IN_THE_LAST_ROUND = 256  # families; fewer leave a rival's limit above the leader's
_LEAST_GAIN = 2  # the factor by which trying a part of the far rows must lower the upper end
_LATER_ROUNDS = 4  # about; they share the cheap work
_MOST_CAUTION = 16  # a cost's margin lowers it by at most this factor, so that one row still leads


@dataclass(frozen=True)
class WorstRow:
    """The leader, and the limits on the pairs' cost of the other row whose upper one is highest."""

    row: int
    rival_lower: float
    rival_upper: float


class _Cost(NamedTuple):
    value: float
    lower: float
    upper: float
    tail_index: float


class Search:
    """`bounds` holds the rows' local bounds, or NaN where they have none."""

    def __init__(self, families: Families, p: int, bounds: Floats, jumps: Jumps) -> None:
        self.families, self.p, self.jumps = families, p, jumps
        self.place, self.bounds = families.place, np.nan_to_num(bounds, nan=np.inf)

    def _negligible(self, leading: float) -> float:
        """Where no step widens a gap, a twin's present gap bounds its last one."""
        can_widen = self.jumps.possible or not self.place.simulation.is_plain
        return 0.0 if can_widen else _NEGLIGIBLE * leading / self.place.q ** (1 / self.p)

    def _costs(
        self, tail: float, leading: float, asked: list[int], draw: Round
    ) -> dict[int, _Cost]:
        """The pairs' cost of each of the rising rows."""
        q, p, ordinary = self.place.q, self.p, self.families.trial.points[-1]
        rows = np.array(asked)

        def score(drawn: Drawn) -> tuple[Integers, Floats, Floats, Floats, float]:
            pairs, columns = drawn.pairs, np.searchsorted(rows, drawn.components)
            distances = row_norms(pairs.bases[0] - ordinary)
            return columns, pair_costs(pairs, q, p), pairs.masses, distances, pairs.rounding

        how = rows, draw.size, _TWINS, draw.seed, self._negligible(leading)
        *scores, rounding = zip(*self.families.map_rows(score, *how), strict=True)
        columns, costs, masses, distances = map(np.concatenate, scores)
        jump = self.jumps.size(spread(distances, masses, p), bool(costs.any()), draw.size, tail)
        # Shared runs give the rows unequal numbers of families, so rows of each number go together.
        counts, by_row = (
            np.bincount(columns, minlength=len(rows)),
            np.argsort(columns, kind="stable"),
        )
        starts, limits = np.cumsum(counts) - counts, np.zeros((3, len(rows)))
        limits[2], indices = np.inf, np.zeros(len(rows))
        for number in np.unique(counts[counts >= 2]):
            same = counts == number
            own = by_row[starts[same] + np.arange(number)[:, None]]
            indices[same] = self.jumps.tail_index(costs[own], distances[own] ** p, masses[own])
            moments = Moments.of(costs[own], masses[own], indices[same])
            limits[:, same] = moments.limits(tail, (0.0, q * jump**p))
        cost, lower, upper = np.maximum(limits, 0.0) ** (1 / p)
        upper += q ** (1 / p) * max(rounding) * (upper > 0)
        return dict(zip(asked, map(_Cost, cost, lower, upper, indices), strict=True))

    def _steps_of_a_row(self, ranked: Integers, leading: float, seed: int) -> float:
        """In the first round. A few families show how long the twins of these rows last."""
        families, place = self.families, self.place
        some = np.sort(ranked[: math.ceil(_TRIAL_ROWS / (1 - place.q)) if place.is_fresh else 1])
        how = some, _TRIAL_FAMILIES, _TWINS, seed, self._negligible(leading)
        found = families.map_rows(lambda drawn: (drawn.steps, len(drawn.pairs)), *how)
        steps, count = np.sum(list(found), axis=0)
        return FEWEST_REPLICAS * (steps / count + place.time / families.rows_served(len(ranked)))

    def _cheap_rows(self, pairs: int) -> int:
        work = FEWEST_REPLICAS * self.place.simulation.work(self.place.time)
        return max(int(_CHEAP_WORK / work), pairs // _PAIRS_FOR_A_ROW)

    def _rows_to_try(self, uppers: Floats, leading: float, pairs: int, seed: int) -> int:
        """All that are cheap, and all that lie far above the leader, if those can be afforded."""
        simulation, ranked = self.place.simulation, np.argsort(-uppers, kind="stable")
        cheap, far = self._cheap_rows(pairs), int(np.sum(uppers > _FAR * leading))
        if far <= cheap:
            return cheap
        steps = self._steps_of_a_row(ranked[:far], leading, seed)
        if np.isinf(uppers[ranked[0]]):
            if far * steps > _MOST_STEPS_WITHOUT_BOUND:
                raise TooLargeError(
                    f'component="worst" would take {far * steps:.1g} steps. Each of the '
                    f"{len(uppers):,} rows needs pairs, since only plain SGD with a known, finite "
                    "L, in a fresh order, has a local bound to rule rows out. Name a component, "
                    "such as one of coupling_map's top_rows(), or use an earlier position."
                )
            return far
        is_fast = has_kernel(simulation.problem, simulation.optimizer)
        work = (_MOST_WORK if is_fast else _MOST_WORK_WITHOUT_A_KERNEL) * _effort(pairs)
        affordable = max(int(work / steps / simulation.work(1)), cheap)
        if affordable >= far:
            return far
        # The first row that is left out sets the upper end, so a part may gain nothing.
        gains = _LEAST_GAIN * uppers[ranked[affordable]] < uppers[ranked[cheap]]
        return affordable if gains else cheap

    def worst_row(self, pairs: int, tail: float, seed: int) -> WorstRow:
        """Its effort grows with the `pairs` that the leader will be measured with."""
        n, uppers, lowers = len(self.bounds), self.bounds.copy(), np.zeros(len(self.bounds))
        leader, leading, size = int(self.families.tilt.rows.argmax()), 0.0, _FINALISTS
        is_tried = np.zeros(n, dtype=bool)
        # The first round only finds a leader, whose cost rules most rows out.
        counts = [FEWEST_REPLICAS, FEWEST_REPLICAS]
        while counts[-1] < (most := max(pairs // _PAIRS_FOR_A_FAMILY, _FEWEST_IN_THE_LAST_ROUND)):
            counts.append(min(_MORE_FAMILIES * counts[-1], most))
        for index, count in enumerate(counts):
            ranked = np.lexsort((-self.families.tilt.rows, -uppers))[: max(size, _FINALISTS)]
            if index > 1:  # rows near the leader get only what is cheap
                far = is_tried[ranked] & (uppers[ranked] > _FAR_ONCE_TRIED * leading)
                near = self._cheap_rows(pairs) * FEWEST_REPLICAS // (_LATER_ROUNDS * count)
                ranked = ranked[far | (np.arange(len(ranked)) < near)]
            rows = np.union1d(ranked[uppers[ranked] >= leading], [leader])
            if index and len(rows) == 1:
                break
            own_seed = seeds.derive(seed, "worst", self.p, index)
            effort = self.families.effort(count, own_seed, len(rows))
            if index < len(counts) - 1:  # a row with a heavy tail stays in doubt, and comes again
                effort = replace(effort, budget=count)
            found, _ = effort.draw(partial(self._costs, tail / len(counts), leading), rows.tolist())
            costs, lower, upper, _ = np.transpose([found[row] for row in rows.tolist()])
            lowers[rows], uppers[rows] = lower, np.minimum(uppers[rows], upper)
            is_tried[rows] = True
            # The largest of many costs is mostly luck, so the lead goes by a cautious figure.
            cautious = np.maximum(costs - (upper - costs) / 2, costs / _MOST_CAUTION)
            cautious = cautious.clip(max=uppers[rows])
            leader, leading = int(rows[cautious.argmax()]), float(cautious.max())
            if index == 0:
                size = all_tried = min(self._rows_to_try(uppers, leading, pairs, seed), n)
            else:
                size = min(all_tried * _effort(pairs) // _FEWER_ROWS**index, all_tried)
        uppers[leader] = 0.0
        rival = uppers.argmax()
        return WorstRow(leader, float(min(lowers[rival], uppers[rival])), float(uppers[rival]))


def _effort(pairs: int) -> int:
    return max(pairs // USUAL_PAIRS, 1)
