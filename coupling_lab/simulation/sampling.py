"""Weighted samples of anything that whole runs give, with the tilt aimed by a pilot."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from coupling_lab import seeds
from coupling_lab.checks import Floats, Integers
from coupling_lab.intervals import mean_limits
from coupling_lab.orderings.draws import Orders
from coupling_lab.parallel import map_in_order
from coupling_lab.simulation.accelerators import has_kernel
from coupling_lab.simulation.pilot import Pilot
from coupling_lab.simulation.tilting import TILTED, Tilt, weights_from
from coupling_lab.simulation.walk import Walk, chunks

Measure = Callable[[Walk], Floats]  # runs the walk, and returns one row for each replica
_ENOUGH_HITS = 48  # of the orders that matter, for a Student interval on their mean
_SCALE_FREE = 0.1  # the tilt's share that trusts no pilot, and spreads evenly over log(lag)
_MOST_AIMS = 16  # times aimed at, where none needs it
_FORCED_RUNS = 16
_MOST_EXTRA_WORK, _COST_OF_A_STEP = 1e9, 20  # in coordinates: about a second


@dataclass(frozen=True)
class Sample:
    """`forced` holds runs with outliers forced into remembered slots, where no tilt is exact."""

    values: Floats
    weights: Floats
    forced: Floats | None = None

    def transformed(self, function: Callable[[Floats], Floats]) -> "Sample":
        forced = None if self.forced is None else function(self.forced)
        return Sample(function(self.values), self.weights, forced)

    def __getitem__(self, columns: int | slice) -> "Sample":
        return self.transformed(lambda values: values[:, columns])

    def limits(self, tail: float, *, joint: bool = False) -> tuple[Floats, Floats, Floats]:
        mean, lower, upper = mean_limits(self.values, tail, self.weights, joint=joint)
        if self.forced is None:
            return mean, lower, upper
        # An event that no replica met may still have this chance.
        chance = -math.log(tail) / len(self.values)
        below = np.maximum(self.values.min(axis=0) - self.forced.min(axis=0), 0.0)
        above = np.maximum(self.forced.max(axis=0) - self.values.max(axis=0), 0.0)
        return mean, lower - chance * below, upper + chance * above


class Sampler:
    """`read_ahead(time)` counts the slots after `time` whose rows a measure looks at."""

    def __init__(
        self,
        pilot: Pilot,
        replicas: int,
        *,
        row_scores: Floats | None = None,
        read_ahead: Callable[[int], int] | None = None,
        extra_numbers: int = 0,
    ) -> None:
        self.pilot, self.simulation, self.replicas = pilot, pilot.simulation, replicas
        self.row_scores = pilot.row_scores() if row_scores is None else row_scores
        self.read_ahead, self.extra_numbers = read_ahead, extra_numbers
        self._gains = pilot.gains(np.arange(2 * self.simulation.steps))
        self._gains /= self._gains.max()
        self._slot_means = self.simulation.ordering.slot_means(self.row_scores)
        self._squared_means = self.simulation.ordering.slot_means(self.row_scores**2)

    def _contrast(self, effects: Floats) -> Floats:
        """In a permutation every row lands somewhere, so only differences between slots matter."""
        centre = 0 if self.simulation.ordering.replaces else effects.mean(axis=-1, keepdims=True)
        return np.round(effects - centre, 6) ** 2

    def _aim(self, time: int) -> tuple[int, Floats]:
        """The epoch before that of `time`, and the slot scores in both. No more is needed: where a
        run remembers a whole epoch, every row has its effect, and none is rare."""
        simulation, n = self.simulation, self.simulation.problem.n
        epoch, position = divmod(time, simulation.steps)
        lags = np.add.outer(
            [simulation.steps, 0], position - 1 - np.arange(n) // simulation.batch_size
        )
        past = (lags >= 0) & [[epoch > 0], [True]]
        parts = [
            (1 - _SCALE_FREE, self._contrast(self._gains[lags] * past)),
            (_SCALE_FREE, past / (np.abs(lags) + 1)),
        ]
        if self.read_ahead:
            ahead = np.arange(n) - simulation.edges[position]
            is_read = (ahead >= 0) & (ahead < self.read_ahead(time))
            parts.append((1.0, self._contrast(is_read * np.array([[0.0], [1.0]]))))
        totals = [(share, part, np.sum(part @ self._slot_means)) for share, part in parts]
        scores = sum((s * part / total for s, part, total in totals if total), np.zeros((2, n)))
        return epoch - 1, scores / (np.sum(scores @ self._slot_means) or 1.0)

    def _tilt(self, times: Sequence[int] | Integers) -> Tilt | None:
        simulation, ordering = self.simulation, self.simulation.ordering
        # Times at one position of later epochs share their scores.
        epochs, positions = np.divmod(times, simulation.steps)
        alike = np.where(epochs > 0, simulation.steps, 0) + positions
        by_epoch, by_slot = np.zeros(epochs.max() + 2), np.zeros(simulation.problem.n)
        for kind in np.unique(alike):
            members = epochs[alike == kind]
            scores = self._aim(members[0] * simulation.steps + kind % simulation.steps)[1]
            by_slot += len(members) * scores.sum(axis=0)
            for offset, mass in enumerate(scores @ self._slot_means):
                np.add.at(by_epoch, members + offset, mass)
        if not ordering.is_random or not by_slot.any():
            return None
        by_slot /= by_slot @ self._slot_means
        return Tilt(ordering, by_epoch[1:] / by_epoch.sum(), by_slot, self.row_scores)

    def _run(
        self, measure: Measure, count: int, seed: int, walk_of: Callable[[int, range], Walk]
    ) -> Floats:
        parts = chunks(self.simulation, count, self.extra_numbers)
        return np.concatenate(list(map_in_order(lambda part: measure(walk_of(seed, part)), parts)))

    def sample(self, measure: Measure, times: Sequence[int] | Integers, seed: int) -> Sample:
        """`measure` must run at least to the last of `times`, the iterates that it depends on."""
        simulation, count, tilt = self.simulation, self.replicas, self._tilt(times)
        ordering, n = simulation.ordering, simulation.problem.n
        if tilt and all(
            ordering.can_place(k, n) for k in np.flatnonzero(tilt.epoch_scores).tolist()
        ):
            placements = tilt.placements(count, seeds.derive(seed, "tilt"))
            densities = np.zeros(count)

            def tilted(seed: int, chunk: range) -> Walk:
                def weigh(epochs: Integers, orders: Orders) -> None:
                    densities[chunk.start : chunk.stop] += tilt.density(epochs, orders)

                draw = partial(ordering.draw_placed, placements=placements.of(chunk))
                return Walk(simulation, seed, chunk, draw=draw, on_orders=weigh)

            return Sample(self._run(measure, count, seed, tilted), weights_from(densities))
        if tilt and not ordering.assumed:
            return self._sample_and_force(measure, tilt, max(times), seed)
        count = count if ordering.is_random or simulation.random_start else 2
        return Sample(self._run(measure, count, seed, partial(Walk, simulation)), np.ones(count))

    def _sample_and_force(self, measure: Measure, tilt: Tilt, time: int, seed: int) -> Sample:
        """For a built-in ordering whose law is not known: as many more replicas as rare rows call
        for and time allows, and a few runs that show how large the rest of those events may be."""
        simulation, placements = self.simulation, tilt.placements(_FORCED_RUNS, seed, tilted=1.0)
        work = simulation.epochs * simulation.problem.n * (simulation.problem.d + _COST_OF_A_STEP)
        affordable = _MOST_EXTRA_WORK / work * has_kernel(simulation.problem, simulation.optimizer)
        count = max(self.replicas, int(min(_ENOUGH_HITS * self._rarity(time), affordable)))

        def forced(seed: int, chunk: range) -> Walk:
            def force(epochs: Integers, orders: Orders) -> None:
                placements.of(chunk).swap(orders, epochs)

            return Walk(simulation, seed, chunk, on_orders=force)

        values = self._run(measure, count, seed, partial(Walk, simulation))
        extremes = self._run(measure, _FORCED_RUNS, seeds.derive(seed, "forced"), forced)
        return Sample(values, np.ones(count), extremes)

    def _rarity(self, time: int) -> float:
        """About one in this many untilted replicas has an order that matters at that time."""
        return float(np.sum(self._aim(time)[1] ** 2 @ self._squared_means))

    def sample_each(
        self, measure_at: Callable[[Integers], Measure], times: Integers, seed: int
    ) -> list[Sample]:
        """A sample for each of the rising `times`; `measure_at` gives a column for each one asked.

        One tilt can serve only so many times, so those that need it may get runs of their own.
        """
        ordering = self.simulation.ordering
        is_tilted = ordering.is_random and ordering.can_place(1, self.simulation.problem.n)
        rarest = self.replicas / _ENOUGH_HITS  # that untilted replicas can serve
        needy = np.array([time for time in times if is_tilted and self._rarity(time) > rarest], int)
        capacity = max(1, int(self.replicas * TILTED / _ENOUGH_HITS))
        groups = np.array_split(needy, max(1, math.ceil(len(needy) / capacity)))
        samples: dict[int, Sample] = {}
        for index, aims in enumerate(groups):
            served = np.setdiff1d(times, list(samples)) if index == len(groups) - 1 else aims
            aims = aims if len(aims) else served[:: -max(1, len(served) // _MOST_AIMS)]
            sample = self.sample(measure_at(served), aims, seeds.derive(seed, index))
            samples |= {time: sample[column] for column, time in enumerate(served)}
        return [samples[time] for time in times]
