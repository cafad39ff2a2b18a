"""The one draw of pairs. A twin costs only the steps after its swap, so each base gets several.

The slots are cut into bands of equal mass under the slot law. In each band one slot is picked, half
by that law and half by it times the row law of the row that the slot holds. The twin's share is
1 / (slots × the chance of that pick), and its weight is that times the base's. The base is tilted
like any run, which brings outliers both into the picked slots and just before them.

One run is a base for every row that it has not used. Many rows can thus share their runs, and each
pays only for its twins. A twin stops once it has rejoined its base.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from itertools import pairwise
from typing import TypeVar

import numpy as np

from coupling_lab import seeds
from coupling_lab.blocks import row_norms
from coupling_lab.checks import ROUNDOFF, Floats, Integers
from coupling_lab.coupling.bases import Bases, draw_bases, tilt_for_bases
from coupling_lab.coupling.pairs import Pairs, Place
from coupling_lab.kernels.editing import exchange_rows, pick_slots
from coupling_lab.parallel import map_in_order
from coupling_lab.sampling.effort import WORK_FOR_A_TAIL, Effort, affordable_runs
from coupling_lab.sampling.rows import TrialRun
from coupling_lab.sampling.tilt import Tilt, tilt_towards
from coupling_lab.simulation.accelerators import has_kernel
from coupling_lab.simulation.guards import rounding
from coupling_lab.simulation.loop import State, take
from coupling_lab.simulation.walk import CHUNK_ELEMENTS

T = TypeVar("T")
MOST_TWINS = 8
_STEPS_FOR_A_TWIN = 4  # after fewer, a twin costs nearly as much as a new base, which tells more
USUAL_PAIRS = 8192
_FIRST_STRETCH = 48  # steps until twins are first compared with their bases; then twice as many
_REJOINED = 64 * ROUNDOFF  # of the base's size: rounding alone keeps two runs about so far apart
_FEWEST_TO_SHARE = 8  # rows that a run serves
# Runs that are drawn together fork at the earliest of their picks, so they should be few. But they
# must have enough families to outweigh the calls from Python: this much work, or without a kernel
# this many.
_WORK_WORTH_A_CALL, _FAMILIES_WORTH_A_CALL = 2e7, 128


@dataclass(frozen=True)
class Drawn:
    """A family for each of `components`, the row that each twin displaces, and the twins' steps."""

    pairs: Pairs
    components: Integers
    displaced: Integers
    steps: int


@dataclass(frozen=True)
class Band:
    """The picking law of some slots in a row, from `start` on."""

    start: int
    law: Floats


@dataclass(frozen=True)
class _Fork:
    """One band's pick in each run, and the runs' state before the step at which twins start."""

    step: int
    state: State
    slots: Integers
    shares: Floats


def twins_in_a_family(place: Place) -> int:
    return min(max(place.steps_apart // _STEPS_FOR_A_TWIN, 1), MOST_TWINS)


def usual_families(place: Place) -> int:
    """The default of `replicas`: more where each family has fewer twins."""
    return USUAL_PAIRS // twins_in_a_family(place) if place.q else USUAL_PAIRS


def picking_law(place: Place, tilt: Tilt, twins: int) -> Floats:
    """The tilt's slot law, on the slots that the component may move to.

    What that law gives to other slots belongs to long memories, for which all slots are alike, and
    is spread evenly. So is at least one band's mass, which keeps the shares of early slots even.
    """
    is_open = np.arange(len(tilt.rows)) < (place.used if place.is_fresh else np.inf)
    is_open[place.used : place.simulation.edges[place.position + 1]] = False
    law = tilt.slot_chances(place.first_epoch)[tilt.slots_in_first(place.epoch)] * is_open
    law += max(1 - law.sum(), 1 / max(twins - 1, 1)) * is_open / is_open.sum()
    return law / law.sum()


class Families:
    """Draws pairs at one place. They hold `observe(x)` in place of x."""

    def __init__(
        self,
        place: Place,
        trial: TrialRun,
        observe: Callable[[Floats], Floats] | None = None,
    ) -> None:
        place.require_resolved(trial.largest_norm)
        self.place, self.trial, self.observe = place, trial, observe
        self.twins = twins_in_a_family(place)
        tilt = tilt_towards(place.simulation, trial.row_law, [place.time])
        self.tilt = tilt_for_bases(place, tilt.sharpened() if trial.some_step_expands else tilt)
        move = place.step_size * float(np.max(trial.gradient_norms))
        # Two twins, each with the rounding of its gradients and of its steps.
        self._noise = 4 * rounding(trial.largest_norm + move, place.steps_apart)

    def effort(self, replicas: int, seed: int, rows: int = 1) -> Effort:
        simulation, time = self.place.simulation, self.place.time
        runs = affordable_runs(simulation, time, WORK_FOR_A_TAIL / rows)
        return Effort(replicas, 2 * runs // (self.twins + 1), seed)  # a twin is half a run

    def bands(self, twins: int) -> list[Band]:
        size, law = self.place.simulation.batch_size, picking_law(self.place, self.tilt, twins)
        cuts = np.searchsorted(np.cumsum(law), np.arange(1, twins) / twins - 1e-9) // size * size
        cuts = np.unique([0, *cuts, np.flatnonzero(law)[-1] + 1]).tolist()
        return [
            Band(start, law[start:stop]) for start, stop in pairwise(cuts) if law[start:stop].any()
        ]

    def _run_bases(self, bases: Bases, bands: list[Band], seed: int) -> tuple[list[_Fork], Floats]:
        """The forks on the bases' way, and their last iterates."""
        place, random, forks = self.place, np.random.default_rng(seed), []
        state, now = bases.state, 0
        for band in bands:
            laws, levels = (band.law, self.tilt.rows), random.random(len(bases.weights))
            slots, chances = pick_slots(bases.orders[-1], band.start, *laws, levels)
            step = int(slots.min()) // place.simulation.batch_size if place.is_fresh else 0
            state, now = place.advance(state, bases.orders, now, step), step
            shares = 1 / (place.q * len(self.tilt.rows) * chances)
            forks.append(_Fork(step, tuple(part.copy() for part in state), slots, shares))
        return forks, place.advance(state, bases.orders, now, place.steps_apart)[0]

    def _run_twins(
        self,
        bases: Bases,
        ends: Floats,
        fork: _Fork,
        runs: Integers,
        components: Integers,
        negligible: float,
    ) -> tuple[Floats, int]:
        """The last iterates of twins of those `runs`, and the steps that they took.

        Where runs are shared, they go along once more, for their twins to be compared with. A twin
        that has rejoined its base stops, and keeps its gap to the end.
        """
        place, last, begin, steps = self.place, self.place.steps_apart, fork.step, 0
        displaced = bases.orders[-1, runs, fork.slots[runs]].astype(np.int64)
        beside = np.arange(len(ends) if len(runs) >= 2 * len(ends) else 0)
        swapped = int(fork.slots.max()) // place.simulation.batch_size + 1
        found, live = np.empty((len(runs), ends.shape[1])), np.arange(len(runs))
        state, stretch = take(fork.state, np.append(runs, beside)), _FIRST_STRETCH

        def edit(slots: Integers) -> Integers:
            own = slots[np.append(runs[live], beside)]
            if begin < swapped:
                exchange_rows(own[None], components[live], displaced[live])
            return own

        while len(live):
            end = max(begin, swapped) + stretch if len(beside) else last
            end = last if end + stretch > last else end
            state = place.advance(state, bases.orders, begin, end, edit=edit)
            steps += len(live) * (end - begin)
            if end == last:
                found[live] = state[0][: len(live)]
                break
            gaps, has_rejoined = _compared(state, len(live) + runs[live], negligible)
            if has_rejoined.any():
                stopped, live = live[has_rejoined], live[~has_rejoined]
                found[stopped] = ends[runs[stopped]] + gaps[has_rejoined]
                state = take(state, np.flatnonzero(np.append(~has_rejoined, beside >= 0)))
            begin, stretch = end, 2 * stretch
        return found, steps

    def _families(
        self,
        bases: Bases,
        bands: list[Band],
        runs: Integers,
        components: Integers,
        seed: int,
        negligible: float = 0.0,
    ) -> Iterator[Drawn]:
        """Family k has the base `runs[k]` and the row `components[k]`. They come in blocks."""
        forks, ends = self._run_bases(bases, bands, seed)
        size = max(self._families_in_a_chunk(len(bands)), len(ends), CHUNK_ELEMENTS // ends.size)
        for block in (slice(start, start + size) for start in range(0, len(runs), size)):
            own, rows = runs[block], components[block]
            ran = [self._run_twins(bases, ends, fork, own, rows, negligible) for fork in forks]
            weights = bases.weights[own] * np.array([fork.shares[own] for fork in forks])
            pairs = self._observed(ends[own][None], np.array([x for x, _ in ran]), weights)
            displaced = np.array([bases.orders[-1, own, fork.slots[own]] for fork in forks])
            yield Drawn(pairs, rows, displaced.astype(np.int64), sum(steps for _, steps in ran))

    def _observed(self, bases: Floats, twins: Floats, weights: Floats) -> Pairs:
        pairs = Pairs(bases, twins, weights, self._noise)
        if self.observe is None:
            return pairs
        bases, twins = (np.array([self.observe(x) for x in runs]) for runs in (bases, twins))
        stretch = row_norms(twins - bases).max() / (row_norms(pairs.moves).max() or 1.0)
        noise = self._noise * stretch + 4 * ROUNDOFF * row_norms(bases).max()
        return Pairs(bases, twins, weights, noise)

    def _families_in_a_chunk(self, twins: int) -> int:
        place, problem = self.place, self.place.simulation.problem
        slots = place.used if place.time == place.position else problem.n * len(place.step_sizes)
        size = max(CHUNK_ELEMENTS // ((twins + 1) * problem.d + slots // 4), 1)
        return 1 << (size.bit_length() - 1)

    def draw(self, components: Integers, bands: list[Band], seed: int) -> Drawn:
        """A family with a base of its own for each of `components`."""
        bases = draw_bases(self.place, self.tilt, components, len(components), seed)
        return next(self._families(bases, bands, np.arange(len(components)), components, seed))

    def map(
        self, function: Callable[[Drawn], T], components: Integers, twins: int, seed: int
    ) -> Iterator[T]:
        """`function` of a few independent families at a time, in the order of `components`."""
        bands = self.bands(twins)
        # A quarter at most: that is what the lower end is fitted to, and threads need work.
        size = min(self._families_in_a_chunk(len(bands)), -(-len(components) // 4))

        def chunk(start: int) -> T:
            own_seed = seeds.derive(seed, "families", start)
            return function(self.draw(components[start : start + size], bands, own_seed))

        return map_in_order(chunk, range(0, len(components), size))

    def rows_served(self, rows: int) -> float:
        """By one run, of so many that are asked for."""
        served = rows * (1 - self.place.q)
        return served if self.place.is_fresh and served >= _FEWEST_TO_SHARE else 1.0

    def map_rows(
        self,
        function: Callable[[Drawn], T],
        rows: Integers,
        count: int,
        twins: int,
        seed: int,
        negligible: float = 0.0,
    ) -> Iterator[T]:
        """`function` of about `count` families for each of `rows`, a few at a time.

        One row's families are independent, but different rows share runs. A twin may stop once its
        gap is `negligible`, which is only for steps that can't widen it again.
        """
        place, simulation, served = self.place, self.place.simulation, self.rows_served(len(rows))
        if served == 1:
            yield from self.map(function, np.tile(rows, count), twins, seed)
            return
        bands, total = self.bands(twins), int(np.ceil(count / (1 - place.q)))
        families = _WORK_WORTH_A_CALL / simulation.work(place.position)
        if not has_kernel(simulation.problem, simulation.optimizer):
            families = _FAMILIES_WORTH_A_CALL
        size = max(int(min(families, self._families_in_a_chunk(len(bands))) / served), 1)

        def chunk(start: int) -> list[T]:
            own_seed = seeds.derive(seed, "families", start)
            bases = draw_bases(place, self.tilt, None, min(size, total - start), own_seed)
            is_unused = np.ones((len(bases.weights), simulation.problem.n), dtype=bool)
            np.put_along_axis(is_unused, bases.orders[0, :, : place.used], False, axis=1)
            runs, index = np.nonzero(is_unused[:, rows])
            drawn = self._families(bases, bands, runs, rows[index], own_seed, negligible)
            return list(map(function, drawn))

        for found in map_in_order(chunk, range(0, total, size)):
            yield from found


def _compared(state: State, bases: Integers, negligible: float) -> tuple[Floats, np.ndarray]:
    """The first replicas' gaps in x from the replicas `bases`, and which of them have rejoined."""
    count, bases = len(bases), bases[:1] if bases[0] == bases[-1] else bases
    gaps = state[0][:count] - state[0][bases]
    has_rejoined = row_norms(gaps) <= np.maximum(_REJOINED * row_norms(state[0][bases]), negligible)
    for part in state[1:]:  # a user's optimiser may keep arrays of any shape and type
        flat = np.asarray(part, dtype=float).reshape(len(part), -1)
        has_rejoined &= row_norms(flat[:count] - flat[bases]) <= _REJOINED * row_norms(flat[bases])
    return gaps, has_rejoined
