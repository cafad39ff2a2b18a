"""The distance between the iterate's law and its conditional law, as an interval."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from coupling_lab import checks, seeds
from coupling_lab.measurements import bounds
from coupling_lab.measurements.intervals import FEWEST_REPLICAS, mean_limits
from coupling_lab.measurements.pairs import draw_pairs, share_already_used
from coupling_lab.measurements.registry import measurement
from coupling_lab.parallel import map_in_order
from coupling_lab.problems.base import Problem
from coupling_lab.simulation.engine import Simulator
from coupling_lab.simulation.schedules import StepSize
from coupling_lab.transport.solver import solve


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CouplingDistance(bounds.BoundedResult):
    """`lower` and `upper` hold the true W_p with the stated confidence.

    `estimate` is the transport distance on the coupled sample, which errs on the high side.
    """

    step_size: float
    estimate: float
    lower: float
    upper: float
    bound: float
    sharp_bound: float
    verdict: str

    def _columns(self) -> dict[str, Any]:
        where = {name: self.settings[name] for name in ("p", "epoch", "position", "component")}
        names = ("estimate", "lower", "upper", "bound", "sharp_bound", "verdict")
        numbers = {name: getattr(self, name) for name in names}
        return {"step_size": self.step_size, **where, **numbers, **self._premise_columns()}


def coupling_distances(
    problem: Problem, step_size: StepSize, *, p: Any, rng: seeds.Rng = None, **options: Any
) -> list[CouplingDistance]:
    seed = seeds.resolve_seed(rng)
    return [coupling_distance(problem, step_size, p=each, rng=seed, **options) for each in p]


@measurement(version=1, for_each_p=coupling_distances)
def coupling_distance(
    problem: Problem,
    step_size: StepSize,
    *,
    position: int,
    component: int,
    epoch: int = 0,
    p: int = 2,
    replicas: int = 4096,
    x0: Any = None,
    ordering: str = "reshuffle",
    batch_size: int = 1,
    confidence: float = 0.95,
    G: float | None = None,
    rng: seeds.Rng = None,
) -> CouplingDistance:
    """Bracket W_p(law(x), law(x | `component` comes next)) at a position of an epoch."""
    p, epoch = checks.one_of("p", p, (1, 2)), checks.integer("epoch", epoch, 0)
    simulator = Simulator(problem, step_size, x0, epoch + 1, batch_size)
    position = checks.integer("position", position, 0, simulator.steps - 1)
    component = checks.integer("component", component, 0, problem.n - 1)
    replicas = checks.integer("replicas", replicas, FEWEST_REPLICAS)
    tail, seed = (1 - checks.confidence_level(confidence)) / 2, seeds.resolve_seed(rng)
    q, G = share_already_used(simulator, ordering, epoch, position), bounds.optional_G(G)
    size, used = min(512, replicas // 8), int(simulator.edges[position])
    ones = np.ones(size, dtype=np.int64)

    def batch(start: int) -> tuple[float, Any, float]:
        chunk = range(start, start + size)
        pairs = draw_pairs(simulator, epoch, position, component, ordering, seed, chunk)
        if p == 1:
            cost = q * solve(pairs.within, ones, pairs.without, ones, 1).cost
        else:
            masses = np.concatenate([ones * (problem.n - used), ones * used])
            cost = solve(
                np.vstack([pairs.without, pairs.within]), masses, pairs.without, ones, 2
            ).cost
        return cost, pairs.within - pairs.without, pairs.largest_gradient

    estimate = lower = upper = observed = 0.0
    if q:
        starts = range(0, replicas - size + 1, size)
        costs, moves, gradients = zip(*map_in_order(batch, starts), strict=True)
        fitting, measuring = np.array_split(np.concatenate(moves), 2)
        direction = fitting.mean(axis=0) / max(np.linalg.norm(fitting.mean(axis=0)), 1e-300)
        lower = max(q * mean_limits(measuring @ direction, tail)[1], 0.0)
        estimate, _, upper = np.abs(mean_limits(np.array(costs), tail)) ** (1 / p)
        observed = max(gradients)
    step_sizes = simulator.schedule.of_epoch(epoch)
    premises = bounds.premises(simulator, step_sizes, observed, G)
    bound, sharp = bounds.coupling_bounds(simulator, step_sizes[0], premises["G"], position, p)
    where = {"epoch": epoch, "position": position, "component": component, "p": p}
    how = {"ordering": ordering, "replicas": replicas, "confidence": confidence, "G": G}
    return CouplingDistance(
        settings={**simulator.settings, **where, **how},
        seed=seed,
        step_size=float(step_sizes[0]),
        estimate=float(estimate),
        lower=float(lower),
        upper=float(upper),
        bound=float(bound),
        sharp_bound=float(sharp),
        verdict=bounds.verdict(lower, upper, bound),
        **premises,
    )
