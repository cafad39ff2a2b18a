"""A few trial runs, which show which rows and which slots a measurement will depend on.

They only guide the sampling and its checks: an estimate stays unbiased whatever they show.
"""

from collections.abc import Callable
from contextlib import suppress
from functools import cached_property

import numpy as np

from coupling_lab import seeds
from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.errors import DivergenceError
from coupling_lab.simulation.guards import rounding
from coupling_lab.simulation.loop import Steps, take
from coupling_lab.simulation.memory import LONGEST_LAG, ShortRuns, gain_ratios
from coupling_lab.simulation.scores import (
    gradient_changes,
    gradient_deviations,
    leverages,
    mixed,
    oddness,
    shares,
)
from coupling_lab.simulation.setup import Simulation
from coupling_lab.simulation.walk import CHUNK_ELEMENTS, Walk

_RUNS = 4
_CLEARLY_MORE = 1.25  # below this the pilot's own runs win, since they follow the real orders


def _root_mean_squares(ratios: Floats) -> Floats:
    """Of each lag's known ratios; 0 if it has none."""
    return np.sqrt(np.nansum(ratios**2, axis=1) / np.maximum(np.isfinite(ratios).sum(axis=1), 1))


class Pilot:
    """Runs until `time`. In the last `horizon` steps, twins fork off ever closer to the end, each
    by using an outlying row (or `row`, in half of the runs) once."""

    def __init__(
        self, simulation: Simulation, time: int, horizon: int, seed: int, row: int | None = None
    ) -> None:
        self.simulation, self.time, self._seed = simulation, time, seed
        problem, horizon = simulation.problem, int(min(horizon, time))
        self.start_deviations = gradient_deviations(simulation, simulation.x0)
        runs = int(np.clip(CHUNK_ELEMENTS // problem.d, 1, _RUNS))
        # Rounded, here and below, so that the last bits of a kernel do not steer the sample.
        swapped = np.full(runs, np.round(shares(self.start_deviations), 6).argmax())
        swapped[1::2] = swapped[0] if row is None else row
        self.lags = np.unique(np.minimum(2 ** np.arange(horizon.bit_length() + 1), horizon)) - 1
        self.lags = self.lags[self.lags >= 0][::-1]  # steps between a swap and the end

        walk = Walk(simulation, seeds.derive(seed, "pilot"), range(runs))
        walk.logbook.row_gradients = None  # an ordering that sees gradients keeps to its first law
        forks = time - 1 - self.lags
        differences: list[Floats] = []
        self.points = [simulation.x0]
        state = walk.state
        for stop in np.unique([*forks, time // 2, time]):
            for steps in walk.steps_until(stop):
                first = steps.edges[0]
                orders = np.tile(
                    steps.orders[:, first : steps.edges[-1]], (len(differences) + 1, 1)
                )
                if walk.time - len(steps.sizes) in forks:
                    orders[-runs:, 0] = swapped
                state = simulation.advance(state, Steps(orders, steps.edges - first, steps.sizes))
            x = state[0][:runs]
            if stop == time // 2:
                self.points.append(x[0].copy())
            if stop in forks:
                displaced = walk.orders()[:, simulation.edges[stop % simulation.steps]]
                gradients = (problem.gradient(x, rows) for rows in (swapped, displaced))
                differences.append(row_norms(np.subtract(*gradients)))
                state = tuple(np.concatenate([part, part[:runs]]) for part in state)
        self.ends, self._twins = state[0][:runs], state[0][runs:]
        self._end_state, self._swapped = take(state, np.arange(runs)), swapped
        self.points += list(self.ends[:2])
        self._differences = np.reshape(differences, (len(forks), runs))
        self.largest_norm = max(float(np.linalg.norm(point)) for point in self.points)

    def _moves(self, observe: Callable[[Floats], Floats] = np.asarray) -> Floats:
        twins = np.split(self._twins, len(self.lags)) if len(self.lags) else []
        ends = observe(self.ends)
        return np.reshape([row_norms(observe(x) - ends) for x in twins], self._differences.shape)

    def gains(self, lags: Integers, observe: Callable[[Floats], Floats] = np.asarray) -> Floats:
        """How far a swap that many steps ago moves what is observed, for each unit of difference
        between the two rows' gradients."""
        ratios = gain_ratios(self._moves(observe), self._differences)[::-1]
        largest = np.nanmax(ratios, initial=0.0)
        if not largest:
            return np.full(len(lags), self.simulation.schedule.largest / self.simulation.batch_size)
        means, known = _root_mean_squares(ratios / largest), np.isfinite(ratios).any(axis=1)
        short = means[: len(self._short_lags)]
        if np.any(_CLEARLY_MORE * short < 1) and self._short_runs:  # only a forgetting run can err
            second = _root_mean_squares(self._short_runs.ratios(observe) / largest)
            short[:] = np.where(second > _CLEARLY_MORE * short, second, short)
        logs = np.log(np.maximum(np.round(means[known], 4), 1e-8))
        return largest * np.exp(np.interp(lags, self.lags[::-1][known], logs))

    @property
    def _short_lags(self) -> Integers:
        whole_batches = self.simulation.problem.n // self.simulation.batch_size
        return self.lags[self.lags <= min(LONGEST_LAG, whole_batches - 1)][::-1]

    @cached_property
    def _short_runs(self) -> ShortRuns | None:
        simulation, seed = self.simulation, seeds.derive(self._seed, "short runs")
        epoch, position = divmod(self.time - 1, simulation.steps)
        how = simulation.schedule.of_epoch(epoch)[position], self._short_lags, seed
        with suppress(DivergenceError):  # they go past the end of the real run
            return ShortRuns(simulation, self._end_state, self._swapped, *how)
        return None

    def slot_gains(self, position: int, observe: Callable[[Floats], Floats] = np.asarray) -> Floats:
        """The gain of each slot that an epoch has used by `position`."""
        slots = np.arange(self.simulation.edges[position])
        return self.gains(position - 1 - slots // self.simulation.batch_size, observe)

    @property
    def twins_parted(self) -> bool:
        """Whether later steps widened a swap's gap, which convex, stable steps can't."""
        swaps = self.simulation.schedule.largest * self._differences
        smallest_batch = self.simulation.edges[-1] - self.simulation.edges[-2]
        noise = 100 * rounding(self.largest_norm, self.time)
        return bool((self._moves() > 1.01 * swaps / smallest_batch + noise).any())

    @cached_property
    def gradient_norms(self) -> list[Floats]:
        """Of every row, at each of `points`."""
        later = map(self.simulation.problem.gradient_distances, self.points[1:])
        return [self.simulation.guard.gradient_norms, *later]

    @cached_property
    def leverages(self) -> Floats:
        return mixed(
            *(leverages(self.simulation.problem, x) for x in (self.points[0], self.ends[0]))
        )

    @cached_property
    def _deviations(self) -> Floats:
        later = (gradient_deviations(self.simulation, point) for point in self.points[1:])
        deviations = np.array([self.start_deviations, *later])
        return np.sqrt(np.mean((deviations / (deviations.max() or 1.0)) ** 2, axis=0))

    def row_scores(self, power: int = 2) -> Floats:
        """Each row's part in a mean of moves to that power, 1 or 2. The scores have a mean of 1.

        The other power keeps outliers of every size in play.
        """
        own, other = (shares(self._deviations**k) for k in (power, 3 - power))
        odd = shares(oddness(self.simulation.guard.gradient_norms))
        return 0.55 * own + 0.1 * other + 0.25 * self.leverages + 0.1 * odd

    @cached_property
    def curvature_scores(self) -> Floats:
        """The same for a mean square of the gradients' changes from point to point."""
        return shares(shares(gradient_changes(self.gradient_norms)) ** 2)
