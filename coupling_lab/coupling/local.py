"""The local bound: the coupling's bound with sampled gradient differences in place of 2G.

    W_p^p ≤ (b/n) Σ_t factor_t^p · E‖∇f_r(x_t) − ∇f_s(x_t)‖^p,

where r displaces s in step t, and x_t follows an order without r.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from coupling_lab import seeds
from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.coupling.history import History, weighted_starts
from coupling_lab.coupling.pairs import Place
from coupling_lab.intervals import mean_limits
from coupling_lab.orderings.draws import prefixes, swap_into
from coupling_lab.parallel import map_in_order
from coupling_lab.simulation.pilot import Pilot
from coupling_lab.simulation.tilting import boosts, draw_boosted
from coupling_lab.simulation.walk import CHUNK_ELEMENTS
from coupling_lab.theory.bounds import smoothness, swap_factors

_STEPS_SAMPLED = 32
_MOST_RUNS_FOR_A_ROW, _MOST_RUNS_FOR_ALL = 64, 16  # at each of those steps
_TAIL_OVER_USUAL = 0.04  # it is read as a ceiling, and where it is tight, 1 miss in 40 would show
_ROUNDING = 1e-9


@dataclass(frozen=True)
class _Runs:
    """Iterates before step `time`, the rows that they used, and the row s that comes next."""

    time: int
    x: Floats
    used: Integers
    displaced: Integers
    weights: Floats  # of their histories


class LocalBound:
    def __init__(self, place: Place, pilot: Pilot, p: int, tail: float, seed: int) -> None:
        self.place, self.pilot, self.p, self.tail = place, pilot, p, _TAIL_OVER_USUAL * tail
        self.problem, self.seed = place.simulation.problem, seeds.derive(seed, "local", p)
        self.factors = swap_factors(place.simulation, place.epoch, place.position)
        self.unit = place.simulation.guard.typical_gradient or 1.0

    def _runs(
        self,
        times: Integers,
        rows: Integers,
        displaced: Integers,
        history: History | None,
        seed: int,
    ) -> Iterator[_Runs]:
        """One run for each of the falling `times`, over `rows`, with that one of them next."""
        slots = self.place.simulation.edges[times]
        ranks = prefixes(seed, range(len(times)), len(rows), slots[0] + 1)
        swap_into(ranks, slots, displaced)
        absent = np.delete(np.arange(self.problem.n), rows)
        orders, next_rows = rows[ranks], rows[displaced]
        avoided = np.column_stack([next_rows, np.tile(absent, (len(times), 1))])
        state, weights = weighted_starts(self.place, history, orders, slots, avoided, seed)
        begin = 0
        for time in np.unique(times):
            state = self.place.advance(state, orders, begin, time)
            done = slice(np.count_nonzero(times > time), len(state[0]))
            used = orders[done, : slots[done][0]]
            yield _Runs(time, state[0][done], used, next_rows[done], weights[done])
            state, begin = tuple(part[: done.start] for part in state), time

    def _limit(self, rows: Integers, runs: int, differences: Callable[[_Runs], Floats]) -> Floats:
        """`differences` gives a row of gradient differences for each run."""
        assert self.factors is not None
        random, scale = np.random.default_rng(self.seed), self.factors.max()
        ends = np.cumsum((self.factors / scale) ** self.p)
        levels = (np.arange(_STEPS_SAMPLED)[::-1] + random.random(_STEPS_SAMPLED)) / _STEPS_SAMPLED
        times = np.searchsorted(ends, levels * ends[-1]).repeat(runs)
        displaced, weights = draw_boosted(
            boosts(self.pilot.row_scores(self.p)[rows]), len(times), random
        )
        history = History.if_needed(self.place, self.pilot, self.p, len(times))
        size = max(1, 2 * CHUNK_ELEMENTS // (self.problem.d + self.place.used))

        def totals(start: int) -> dict[int, Floats]:
            """The weighted sum for each sampled step: runs that share one are not independent."""
            part = slice(start, start + size)
            sums: dict[int, Floats] = {}
            stop = start + len(times[part])
            for group in self._runs(
                times[part], rows, displaced[part], history, seeds.derive(self.seed, start)
            ):
                members = range(stop - len(group.x), stop)
                weights[members] *= group.weights
                for k, row in zip(members, differences(group) / self.unit, strict=True):
                    sums[k // runs] = sums.get(k // runs, 0.0) + weights[k] * row**self.p
                stop -= len(members)
            return sums

        by_step: list[Floats] = [np.zeros(1)] * _STEPS_SAMPLED
        for sums in map_in_order(totals, range(0, len(times), size)):
            by_step = [total + sums.get(step, 0.0) for step, total in enumerate(by_step)]
        masses = weights.reshape(-1, runs).sum(axis=1)
        upper = mean_limits(np.array(by_step) / masses[:, None], self.tail, masses)[2]
        share = self.place.simulation.batch_size / self.problem.n
        return scale * self.unit * (share * ends[-1] * upper) ** (1 / self.p) * (1 + _ROUNDING)

    def of_row(self, component: int, replicas: int) -> float:
        if self.factors is None:
            return np.nan

        def differences(runs: _Runs) -> Floats:
            own = self.problem.gradient(runs.x, np.full(len(runs.x), component))
            return row_norms(own - self.problem.gradient(runs.x, runs.displaced))[:, None]

        rows = np.delete(np.arange(self.problem.n, dtype=np.int32), component)
        runs = int(np.clip(replicas // (2 * _STEPS_SAMPLED), 4, _MOST_RUNS_FOR_A_ROW))
        return float(self._limit(rows, runs, differences)[0])

    def of_all_rows(self, replicas: int) -> Floats:
        """Each run serves every r, at the price of one pass over the rows.

        For an r that the run has used, the run without r lies one swap away, and a difference of
        two gradients changes by at most L − m times that distance.
        """
        problem, simulation, n = self.problem, self.place.simulation, self.problem.n
        if self.factors is None:
            return np.full(n, np.nan)
        curvature_range = smoothness(problem) - (problem.least_curvature or 0.0)
        norms = np.max(self.pilot.gradient_norms, axis=0)
        longest_swap = norms + max(norms.max(), simulation.largest_gradient)

        def differences(runs: _Runs) -> Floats:
            gradients = problem.gradient(runs.x, runs.displaced)
            found = np.array(list(map(problem.gradient_distances, runs.x, gradients)))
            if runs.time:
                factors = swap_factors(simulation, self.place.epoch, runs.time)
                by_slot = np.repeat(np.inf if factors is None else factors, simulation.batch_size)
                for row, used in zip(found, runs.used, strict=True):
                    row[used] += curvature_range * by_slot * longest_swap[used]
            return found * (n / (n - 1)) ** (1 / self.p)  # one run in n has s = r

        runs = int(np.clip(replicas // (8 * _STEPS_SAMPLED), 2, _MOST_RUNS_FOR_ALL))
        return self._limit(np.arange(n, dtype=np.int32), runs, differences)
