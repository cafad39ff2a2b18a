"""Weighted samples of anything that whole runs give.

A hit is a run that has a row which matters in a slot which matters. How many an untilted sample
would get follows from the two laws, and says which times need runs of their own.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from coupling_lab import seeds
from coupling_lab.checks import Floats, Integers
from coupling_lab.intervals import Limits, Moments
from coupling_lab.orderings.draws import Orders
from coupling_lab.parallel import map_in_order
from coupling_lab.sampling.slots import fewest_slots_that_matter
from coupling_lab.sampling.tilt import ReadAhead, Tilt, tilt_towards_each
from coupling_lab.simulation.accelerators import has_kernel
from coupling_lab.simulation.setup import Simulation
from coupling_lab.simulation.walk import Walk, chunks

Measure = Callable[[Walk], Floats]  # runs the walk, and returns one row for each replica
ENOUGH_HITS = 16  # with 3, the drift on lognormal data covers in 90%
RUNS_FOR_A_TIME = 256  # tilted runs of which enough are hits
_FORCED_RUNS = 64
_MOST_EXTRA_WORK = 1e9  # about a second


def runs_for_a_hit(rows: Floats, slots: float) -> float:
    """Without a tilt, where that many slots matter.

    It is the squared skewness of a row's chance: n beside one outlier, and 1 for equal rows. A
    sample's mean then has the skewness 1/√hits, whatever the tail's shape.
    """
    return len(rows) * float(np.sum(rows**3) ** 2 / np.sum(rows**2) ** 3) / slots


def share_runs(
    simulation: Simulation,
    rows: Floats,
    times: Integers,
    count: int,
    read_ahead: ReadAhead | None = None,
    used_only: bool = False,
) -> list[Integers]:
    """Group the rising `times` so that `count` runs for each group give every time enough hits.

    The first group, which may be empty, holds those that would have enough without any tilt.
    """
    enough_slots = ENOUGH_HITS * runs_for_a_hit(rows, count)
    if enough_slots <= 1:
        return [times]
    slots = np.array([fewest_slots_that_matter(simulation, time, used_only) for time in times])
    if read_ahead:
        slots = np.minimum(slots, [read_ahead(time) for time in times])
    rare, size = times[slots < enough_slots], max(count // RUNS_FOR_A_TIME, 1)
    return [times[slots >= enough_slots], *(rare[k : k + size] for k in range(0, len(rare), size))]


@dataclass(frozen=True)
class Sample:
    """One row of `values` for each replica. `forced` shows what a missed run might give."""

    values: Floats
    weights: Floats
    forced: Floats

    def transformed(self, function: Callable[[Floats], Floats]) -> "Sample":
        return Sample(function(self.values), self.weights, function(self.forced))

    def __getitem__(self, columns: int | slice) -> "Sample":
        return self.transformed(lambda values: values[:, columns])

    def limits(self, tail: float) -> Limits:
        unseen = self.forced.min(axis=0, initial=math.inf), self.forced.max(0, initial=-math.inf)
        return Moments.of(self.values, self.weights).limits(tail, unseen)


def sample_runs(measure: Measure, tilt: Tilt, count: int, seed: int, extra: int = 0) -> Sample:
    """`measure` must run as far as the tilt reaches. It holds `extra` numbers for each replica."""
    simulation, ordering = tilt.simulation, tilt.simulation.ordering
    if not ordering.is_random or not ordering.can_place(tilt.epochs[-1], simulation.problem.n):
        return _without_a_tilt(measure, tilt, count, seed, extra)
    placements = tilt.placements(count, np.random.default_rng(seeds.derive(seed, "tilt")))

    def run(chunk: range) -> tuple[Floats, Floats]:
        walk, densities = tilt.walk(seed, chunk, placements.of(chunk))
        values = measure(walk)
        if walk.time <= tilt.epochs[-1] * simulation.steps:  # its last order is not drawn yet
            walk.orders()
        return values, tilt.weights(densities)

    parts = map_in_order(run, chunks(simulation, count, extra))
    values, weights = map(np.concatenate, zip(*parts, strict=True))
    return Sample(values, weights, values[:0])


def _without_a_tilt(measure: Measure, tilt: Tilt, count: int, seed: int, extra: int) -> Sample:
    """Where the ordering's law is not known, no weight is exact. GraB then gets as many more runs
    as the hits call for and time allows. A few more, with rows forced into place, stand for the
    runs that were missed."""
    simulation, ordering, forced = tilt.simulation, tilt.simulation.ordering, 0
    if not ordering.is_random and not simulation.random_start:
        count = 2
    elif ordering.is_random and not ordering.assumed:
        time, forced = tilt.epochs.stop * simulation.steps, _FORCED_RUNS
        if has_kernel(simulation.problem, simulation.optimizer):
            wanted = ENOUGH_HITS * runs_for_a_hit(
                tilt.rows, fewest_slots_that_matter(simulation, time)
            )
            count = max(count, int(min(wanted, _MOST_EXTRA_WORK / simulation.work(time))))
    random = np.random.default_rng(seeds.derive(seed, "tilt"))
    placements = tilt.placements(count + forced, random, share=1.0)
    placements.epochs[forced:] = -1

    def run(chunk: range) -> Floats:
        def force(epochs: Integers, orders: Orders) -> None:
            placements.of(chunk).swap(orders, epochs)

        return measure(Walk(simulation, seed, chunk, on_orders=force))

    values = np.concatenate(list(map_in_order(run, chunks(simulation, count + forced, extra))))
    return Sample(values[forced:], np.ones(count), values[:forced])


def sample_each_time(
    measure_at: Callable[[Integers], Measure],
    simulation: Simulation,
    rows: Floats,
    times: Integers,
    count: int,
    seed: int,
    extra: int = 0,
    read_ahead: ReadAhead | None = None,
) -> list[Sample]:
    """A sample for each of the rising `times`. `measure_at` gives a column for each one asked."""
    ordering = simulation.ordering
    common, *groups = [times]
    if ordering.is_random and ordering.can_place(simulation.epochs - 1, len(rows)):
        common, *groups = share_runs(simulation, rows, times, count, read_ahead)
    samples: dict[int, Sample] = {}
    for index, group in enumerate(groups or [common[-1:]]):
        # The common times need no tilt of their own, so they ride along with the last group.
        served = np.union1d(group, common) if index >= len(groups) - 1 else group
        tilt = tilt_towards_each(simulation, rows, group, read_ahead)
        sample = sample_runs(measure_at(served), tilt, count, seeds.derive(seed, index), extra)
        samples |= {time: sample[column] for column, time in enumerate(served)}
    return [samples[time] for time in times]
