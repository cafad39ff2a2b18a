"""Weighted samples of anything that whole runs give."""

import math
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import NamedTuple

import numpy as np

from coupling_lab import seeds
from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.orderings.draws import Orders
from coupling_lab.parallel import map_in_order
from coupling_lab.sampling import effort
from coupling_lab.sampling.effort import Effort, Round
from coupling_lab.sampling.rows import TrialRun
from coupling_lab.sampling.slots import fewest_slots_that_matter
from coupling_lab.sampling.tilt import ReadAhead, Tilt, tilt_towards_each
from coupling_lab.simulation.loop import State
from coupling_lab.simulation.setup import Simulation
from coupling_lab.simulation.walk import Walk, chunks
from coupling_lab.statistics.intervals import NO_VARIANCE, Limits, Moments, RunningMean, tail_index

Measure = Callable[[Walk], Floats]  # runs the walk, and returns one row for each replica
Size = Callable[[Floats], Floats]  # from those rows: the one number each whose tail is checked
Condense = Callable[[Floats, Floats], Floats]  # from a chunk's rows and weights: what is kept
_MOST_RUNS_FOR_HITS = 2**13  # a user's ordering costs a call for each
_MOST_NUMBERS_KEPT = 2**24  # of the iterates that runs share


@dataclass(frozen=True)
class Sample:
    """One row of `values` for each replica. `forced` shows what a missed run might give."""

    values: Floats
    weights: Floats
    forced: Floats
    tail_index: float = 0.0

    def transformed(self, function: Callable[[Floats], Floats]) -> "Sample":
        return replace(self, values=function(self.values), forced=function(self.forced))

    def __getitem__(self, columns: int | slice) -> "Sample":
        return self.transformed(lambda values: values[:, columns])

    def with_its_tail(self, size: Size | None) -> "Sample":
        """It is measured from the median, so that a constant such as F* can't hide it. Forced runs
        count too: they can show that a rare event has an end.

        Only the upper tail can be endless. Where the lower one looks heavy, as it does for a value
        that is nearly constant, it is taken for a power law of index 1 that ends at zero.
        """
        values = np.concatenate([self.values, self.forced])
        sizes = size(values) if size else values if values.ndim == 1 else row_norms(values)
        median = np.median(sizes)
        deviations = sizes - median
        deviations *= np.abs(deviations) > 1e-12 * np.abs(sizes)  # not their rounding
        weights = np.append(self.weights, np.ones(len(self.forced)))
        index, forced = float(tail_index(deviations, weights)), self.forced
        # One side has only half of the draws, so its noisier index only says which side is heavy.
        above, below = (float(tail_index((side * deviations).clip(0), weights)) for side in (1, -1))
        if sizes.min() >= 0 and above < index and min(below, index) > NO_VARIANCE:
            index = above
            usual, lowest = values[np.abs(deviations).argmin()], values[sizes.argmin()]
            reach = 1 + np.log(median / -deviations.min())  # that law's mean beyond the lowest
            forced = np.concatenate([forced, [usual + reach * (lowest - usual)]])
        return replace(self, forced=forced, tail_index=max(self.tail_index, index))

    def limits(self, tail: float) -> Limits:
        unseen = self.forced.min(axis=0, initial=math.inf), self.forced.max(0, initial=-math.inf)
        return Moments.of(self.values, self.weights, self.tail_index).limits(tail, unseen)


def _runs_needed(
    trial: TrialRun,
    simulation: Simulation,
    rows: Floats,
    times: Integers,
    count: int,
    read_ahead: ReadAhead | None = None,
    used_only: bool = False,
) -> Floats:
    """For each time: the untilted runs that would give enough hits, if that is above `count`."""
    slots, two_rows = np.ones(len(times)), trial.some_step_expands
    if effort.runs_for_enough_hits(rows, 1.0, two_rows) > count:
        slots = np.array([fewest_slots_that_matter(simulation, time, used_only) for time in times])
        if read_ahead:
            slots = np.minimum(slots, [read_ahead(time) for time in times])
    return np.maximum(effort.runs_for_enough_hits(rows, slots, two_rows), count)


def _runs_for_a_time(trial: TrialRun) -> int:
    return effort.RUNS_FOR_TWO_ROWS if trial.some_step_expands else effort.RUNS_FOR_ONE_ROW


def share_runs(
    trial: TrialRun,
    rows: Floats,
    times: Integers,
    count: int,
    read_ahead: ReadAhead | None = None,
    used_only: bool = False,
) -> list[Integers]:
    """Group the rising `times` so that `count` runs for each group give every time enough hits.

    The first group, which may be empty, holds those that would have enough without any tilt.
    """
    needed = _runs_needed(trial, trial.simulation, rows, times, count, read_ahead, used_only)
    rare, size = times[needed > count], max(count // _runs_for_a_time(trial), 1)
    return [times[needed <= count], *(rare[k : k + size] for k in range(0, len(rare), size))]


class _SharedEpochs:
    """Runs with one seed are the same until their first placement. Keeping their states at the
    latest such epoch makes the cost of many late times linear in the epochs."""

    def __init__(self, simulation: Simulation) -> None:
        self.simulation = simulation
        self._kept: dict[tuple[int, range], tuple[int, State]] = {}

    def resume(self, walk: Walk, seed: int, epoch: int) -> None:
        """Move a walk that has not started to the start of `epoch`."""
        key, time = (seed, walk.replicas), epoch * self.simulation.steps
        if not time or walk.replicas.stop * self.simulation.problem.d > _MOST_NUMBERS_KEPT:
            return
        if key in self._kept and self._kept[key][0] <= time:
            walk.time, walk.state = self._kept[key]
        walk.advance_to(time)
        self._kept[key] = time, tuple(part.copy() for part in walk.state)


def _whole(values: Floats, weights: Floats) -> Floats:
    return values


class _Draws:
    """The runs for one tilt: as many as its times need, weighted wherever a weight is exact."""

    def __init__(
        self,
        tilt: Tilt,
        trial: TrialRun,
        count: int,
        extra: int,
        read_ahead: ReadAhead | None = None,
        shared: _SharedEpochs | None = None,
    ) -> None:
        simulation, ordering, times = tilt.simulation, tilt.simulation.ordering, tilt.times
        self.simulation, self.extra, self.shared = simulation, extra, shared
        self.tilt = tilt.sharpened() if trial.some_step_expands else tilt
        self.is_weighted = _can_weigh(simulation, tilt.epochs[-1])
        self.asked, self.count, self.forced = count, count, 0
        self.is_hopeless = ordering.is_random and trial.expansions_compound(ordering.replaces)
        if not ordering.is_random:
            self.count = count if simulation.random_start else 2
        elif trial.some_step_expands or not self.is_weighted:
            needed = _runs_needed(
                trial, simulation, tilt.rows, np.asarray(times), count, read_ahead
            )
            each = _runs_for_a_time(trial)
            wanted = each * len(times) if self.is_weighted else _MOST_RUNS_FOR_HITS
            affordable = effort.affordable_runs(simulation, times[-1], effort.WORK_FOR_HITS)
            self.count = int(max(count, min(needed.max(), wanted, affordable)))
            if not (self.is_weighted and tilt.places_two):
                # All of these get a placement, where only half of the tilted runs do.
                wanted = each // 2 * int(np.count_nonzero(needed > self.count))
                self.forced = int(min(wanted, max(count, affordable)))

    def effort(self, seed: int) -> Effort:
        time = self.tilt.epochs.stop * self.simulation.steps
        affordable = effort.affordable_runs(self.simulation, time, effort.WORK_FOR_A_TAIL)
        # A sample that was raised for its hits is large already.
        affordable = min(affordable, effort.THIRD_DRAW * self.asked)
        if not self.is_weighted:
            affordable = min(affordable, 4 * _MOST_RUNS_FOR_HITS)
        return Effort(self.count, affordable, seed, self.count if self.is_hopeless else math.inf)

    def sample(self, measure: Measure, draw: Round, condense: Condense = _whole) -> Sample:
        run = (self._tilted if self.is_weighted else self._plain)(measure, draw.size, draw.seed)
        parts = map_in_order(run, chunks(self.simulation, draw.size, self.extra))
        kept = ((condense(values, weights), weights) for values, weights in parts)
        values, weights = map(np.concatenate, zip(*kept, strict=True))
        forced = [condense(rows, np.zeros(len(rows))) for rows in self._forced(measure, draw.seed)]
        index = math.inf if self.is_hopeless else 0.0
        return Sample(values, weights, np.concatenate([values[:0], *forced]), index)

    def _plain(
        self, measure: Measure, count: int, seed: int
    ) -> Callable[[range], tuple[Floats, Floats]]:
        return lambda chunk: (measure(Walk(self.simulation, seed, chunk)), np.ones(len(chunk)))

    def _tilted(
        self, measure: Measure, count: int, seed: int
    ) -> Callable[[range], tuple[Floats, Floats]]:
        tilt, random = self.tilt, np.random.default_rng(seeds.derive(seed, "tilt"))
        first, second = tilt.placements(count, random)

        def run(chunk: range) -> tuple[Floats, Floats]:
            walk, densities = tilt.walk(seed, chunk, first.of(chunk), second.of(chunk))
            if self.shared:
                self.shared.resume(walk, seed, tilt.first_epoch)
            return measure(walk), tilt.weights(densities)

        return run

    def _forced(self, measure: Measure, seed: int) -> Iterable[Floats]:
        """Where the ordering's law is not known, no weight is exact. Runs with rows forced into
        place then stand for those that the sample missed."""
        if not self.forced:
            return []
        seed = seeds.derive(seed, "forced")
        both = self.tilt.placements(self.forced, np.random.default_rng(seed), share=1.0)

        def run(chunk: range) -> Floats:
            def force(epochs: Integers, orders: Orders) -> None:
                for placements in both:
                    placements.of(chunk).swap(orders, epochs)

            return measure(Walk(self.simulation, seed, chunk, on_orders=force))

        return map_in_order(run, chunks(self.simulation, self.forced, self.extra))


def _can_weigh(simulation: Simulation, last_epoch: int) -> bool:
    ordering = simulation.ordering
    return ordering.is_random and ordering.can_place(last_epoch, simulation.problem.n)


def sample_runs(
    measure: Measure, tilt: Tilt, trial: TrialRun, count: int, seed: int, extra: int = 0
) -> Sample:
    """`measure` must run as far as the tilt reaches. It holds `extra` numbers for each replica."""
    draws = _Draws(tilt, trial, count, extra)
    return draws.effort(seed).draw_one(lambda draw: draws.sample(measure, draw).with_its_tail(None))


class Squares(NamedTuple):
    """Of a vector that each run gives: its squared length, and its squared distance from the
    mean."""

    lengths: Sample
    deviations: Sample

    @property
    def tail_index(self) -> float:
        return max(self.lengths.tail_index, self.deviations.tail_index)


def sample_squares(
    measure: Measure, tilt: Tilt, trial: TrialRun, count: int, seed: int, noise: float, extra: int
) -> Squares:
    """As `sample_runs`, for vectors. They are not kept, since they may be very long. A length
    below `noise` is rounding, whose tail means nothing, and counts as zero."""
    draws = _Draws(tilt, trial, count, extra)

    def one_round(draw: Round) -> Squares:
        mean = RunningMean()

        def condense(vectors: Floats, weights: Floats) -> Floats:
            squares = np.c_[row_norms(vectors) ** 2, mean.squared_deviations(vectors, weights)]
            return squares * (squares > noise**2)

        sample = draws.sample(measure, draw, condense)
        # The first run has no mean to deviate from. Where there are only two, they are the same.
        later = slice(int(draw.size > 2), None)
        rest = replace(sample, values=sample.values[later], weights=sample.weights[later])
        return Squares(sample[0].with_its_tail(None), rest[1].with_its_tail(None))

    return draws.effort(seed).draw_one(one_round)


def sample_each_time(
    measure_at: Callable[[Integers], Measure],
    trial: TrialRun,
    rows: Floats,
    times: Integers,
    count: int,
    seed: int,
    extra: int = 0,
    read_ahead: ReadAhead | None = None,
    size: Size | None = None,
) -> list[Sample]:
    """A sample for each of the rising `times`. `measure_at` gives a column for each one asked.

    Its walk may already stand at the start of an epoch before them.
    """
    simulation, samples = trial.simulation, dict[int, Sample]()

    def groups() -> Iterator[tuple[Integers, _Draws]]:
        aim = partial(tilt_towards_each, simulation, rows, read_ahead=read_ahead)
        draws = partial(_Draws, trial=trial, count=count, extra=extra, read_ahead=read_ahead)
        if simulation.ordering.is_random and not _can_weigh(simulation, simulation.epochs - 1):
            yield times, draws(aim(times))
            return
        common, *rare = [times]
        if simulation.ordering.is_random:
            common, *rare = share_runs(trial, rows, times, count, read_ahead)
        if len(common):
            yield common, draws(aim(common[-1:]))
        shared = _SharedEpochs(simulation)
        for group in rare:
            yield group, draws(aim(group).from_a_late_epoch(), shared=shared)

    def one_round(draws: _Draws, served: list[int], draw: Round) -> dict[int, Sample]:
        sample = draws.sample(measure_at(np.array(served)), draw)
        return {time: sample[k].with_its_tail(size) for k, time in enumerate(served)}

    for served, draws in groups():
        samples |= draws.effort(seed).draw(partial(one_round, draws), served.tolist())[0]
    return [samples[time] for time in times]
