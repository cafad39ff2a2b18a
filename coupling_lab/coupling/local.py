"""The local bound: the coupling's bound with sampled gradient differences in place of 2G.

    W_p^p ≤ (b/n) Σ_t factor_t^p · E‖∇f_r(x_t) − ∇f_s(x_t)‖^p,

where r displaces s in step t. It needs no twins: x_t is a family's base, stopped on its way.
"""

from collections.abc import Callable
from itertools import pairwise

import numpy as np

from coupling_lab import seeds
from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.coupling.bases import draw_bases, tilt_for_bases
from coupling_lab.coupling.pairs import Place
from coupling_lab.parallel import map_in_order
from coupling_lab.sampling.rows import TrialRun
from coupling_lab.sampling.tilt import tilt_towards, tilted_next_rows
from coupling_lab.simulation.walk import CHUNK_ELEMENTS
from coupling_lab.statistics.intervals import Moments
from coupling_lab.theory.bounds import smoothness, swap_factors

_STEPS_SAMPLED = 32
_MOST_RUNS_FOR_A_ROW, _RUNS_FOR_ALL_ROWS = 256, 16
_TAIL_OVER_USUAL = 0.04  # it is read as a ceiling, and where it is tight, 1 miss in 40 would show
_PAIRS_FOR_A_RUN = 32  # so that the bound costs little beside the distance
_ROUNDING = 1e-9

# From the sampled steps, the iterates before them (steps, runs, d), the runs' orders, and the rows
# that are displaced (steps, runs): the differences, shaped (steps, runs, rows).
Differences = Callable[[list[int], Floats, Integers, Integers], Floats]


class LocalBound:
    def __init__(self, place: Place, trial: TrialRun, p: int, tail: float, seed: int) -> None:
        self.place, self.trial, self.p, self.tail = place, trial, p, _TAIL_OVER_USUAL * tail
        self.problem, self.seed = place.simulation.problem, seeds.derive(seed, "local", p)
        self.factors = None
        if place.is_fresh:
            self.factors = swap_factors(place.simulation, place.epoch, place.position)

    def _limit(self, component: int | None, runs: int, differences: Differences) -> Floats:
        """Every run is looked at in the same few steps, drawn in proportion to factor^p."""
        assert self.factors is not None
        place, simulation, rows = self.place, self.place.simulation, self.trial.row_law
        scale, unit = self.factors.max(), simulation.guard.typical_gradient or 1.0
        ends = np.cumsum((self.factors / scale) ** self.p)
        levels = np.arange(_STEPS_SAMPLED) + np.random.default_rng(self.seed).random(_STEPS_SAMPLED)
        steps = np.searchsorted(ends, levels / _STEPS_SAMPLED * ends[-1]).tolist()
        times = np.unique(steps) + place.epoch * simulation.steps
        tilt = tilt_for_bases(place, tilt_towards(simulation, rows, times))
        numbers = _STEPS_SAMPLED * (self.problem.d + (self.problem.n if component is None else 0))
        size = max(1, CHUNK_ELEMENTS // (numbers + (self.problem.n if place.epoch else place.used)))

        def look(start: int) -> tuple[Floats, Floats, Floats]:
            """The weighted sums by run and by step, and the weights, shaped (runs, steps)."""
            count, seed = min(size, runs - start), seeds.derive(self.seed, start)
            held = None if component is None else np.full(count, component)
            bases, random = draw_bases(place, tilt, held, count, seed), np.random.default_rng(seed)
            state, points = bases.state, []
            for before, step in pairwise([0, *steps]):
                state = place.advance(state, bases.orders, before, step, observed=False)
                points.append(state[0].copy())
            slots, orders = simulation.edges[steps], bases.orders[0, :, : place.used]
            displaced, weights = tilted_next_rows(orders, slots, 1, rows, random, held)
            found = differences(steps, np.array(points), orders, displaced[..., 0])
            weights *= bases.weights
            terms = weights[..., None] * (found / unit) ** self.p
            return terms.sum(axis=0), terms.sum(axis=1), weights.T

        by_run, by_step, weights = zip(*map_in_order(look, range(0, runs, size)), strict=True)
        margins, masses = [], np.concatenate(weights)
        for sums, mass in ((np.concatenate(by_run), masses.sum(1)), (sum(by_step), masses.sum(0))):
            mean, _, upper = Moments.of(sums / mass[:, None], mass).limits(self.tail)
            margins.append(upper - mean)
        # The runs and the steps were drawn independently, so their errors add in squares.
        total = simulation.batch_size / self.problem.n * ends[-1] * (mean + np.hypot(*margins))
        return scale * unit * total ** (1 / self.p) * (1 + _ROUNDING)

    def of_row(self, component: int, pairs: int) -> float:
        if self.factors is None:
            return np.nan

        def differences(steps: list[int], x: Floats, _: Integers, displaced: Integers) -> Floats:
            x = x.reshape(displaced.size, -1)
            own = self.problem.gradient(x, np.full(len(x), component))
            found = row_norms(own - self.problem.gradient(x, displaced.ravel()))
            return found.reshape(*displaced.shape, 1)

        runs = min(max(pairs // _PAIRS_FOR_A_RUN, _STEPS_SAMPLED), _MOST_RUNS_FOR_A_ROW)
        return float(self._limit(component, runs, differences)[0])

    def of_all_rows(self) -> Floats:
        """Each run serves every r, at the price of one pass over the rows.

        For an r that the run has used, the run without r lies one swap away, and a difference of
        two gradients changes by at most L − m times that distance.
        """
        problem, simulation, n = self.problem, self.place.simulation, self.problem.n
        if self.factors is None:
            return np.full(n, np.nan)
        curvature_range = smoothness(problem) - (problem.least_curvature or 0.0)
        norms = np.max(self.trial.gradient_norms, axis=0)
        longest_swap = norms + max(norms.max(), simulation.largest_gradient)

        def differences(
            steps: list[int], x: Floats, orders: Integers, displaced: Integers
        ) -> Floats:
            x = x.reshape(displaced.size, -1)
            distances = map(problem.gradient_distances, x, problem.gradient(x, displaced.ravel()))
            found, runs = np.reshape(list(distances), (*displaced.shape, n)), np.arange(len(orders))
            for step, at_step in zip(steps, found, strict=True):
                used = orders[:, : simulation.edges[step]]
                factors = swap_factors(simulation, self.place.epoch, step) if step else None
                by_slot = np.repeat(np.inf if factors is None else factors, simulation.batch_size)
                at_step[runs[:, None], used] += (
                    curvature_range * by_slot[: used.shape[1]] * longest_swap[used]
                )
            return found * (n / (n - 1)) ** (1 / self.p)  # one run in n has s = r

        return self._limit(None, _RUNS_FOR_ALL_ROWS, differences)
