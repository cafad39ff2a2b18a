"""The shuffling variance of Mishchenko, Khaled and Richtárik, which needs only x*."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from coupling_lab import checks, seeds
from coupling_lab.checks import Floats, Integers
from coupling_lab.measurements import bounds
from coupling_lab.measurements.intervals import FEWEST_REPLICAS, mean_limits
from coupling_lab.measurements.registry import measurement
from coupling_lab.parallel import map_in_order, raise_if_stopped
from coupling_lab.problems.base import Problem, require_problem
from coupling_lab.results import Result
from coupling_lab.simulation.engine import Simulator
from coupling_lab.simulation.orderings import prefixes

_POSITIONS = 33
_NEXT_COMPONENTS = 16


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class ShufflingVariance(Result):
    """max_i E[B_σ(i)(y_i, x*)]/α over `positions`, against the bound αLnσ*²/4.

    With batches, n counts steps, and `sigma_squared` is the mean squared norm of a random batch's
    gradient at x*. `profile` is the mean at each position.
    """

    estimate: float
    lower: float
    upper: float
    bound: float
    verdict: str
    sigma_squared: float
    positions: Integers
    profile: Floats
    unmet: tuple[str, ...]

    def _columns(self) -> dict[str, Any]:
        names = ("estimate", "lower", "upper", "bound", "verdict", "sigma_squared")
        numbers = {name: getattr(self, name) for name in names}
        return {"step_size": self.settings["step_size"], **numbers, "unmet": "; ".join(self.unmet)}


def _batch_variance(simulator: Simulator) -> float:
    n, sizes = simulator.problem.n, np.diff(simulator.edges)
    spread = np.mean(simulator.gradient_deviations() ** 2)
    mean = simulator.problem.full_gradient(simulator.x0)
    return float(mean @ mean + spread * np.mean((n - sizes) / sizes) / max(n - 1, 1))


@measurement(version=1)
def shuffling_variance(
    problem: Problem,
    step_size: float,
    *,
    replicas: int = 512,
    batch_size: int = 1,
    confidence: float = 0.95,
    rng: seeds.Rng = None,
) -> ShufflingVariance:
    """Measure the shuffling variance on a grid of up to 33 positions.

    The largest of noisy means is too large. So each half of the replicas chooses the position at
    which the other half is measured.
    """
    require_problem(problem)
    step_size = checks.positive("step_size", step_size)
    replicas = checks.integer("replicas", replicas, FEWEST_REPLICAS)
    tail, seed = (1 - checks.confidence_level(confidence)) / 2, seeds.resolve_seed(rng)
    simulator = Simulator(problem, step_size, problem.minimizer(), 1, batch_size)
    optimum, n = simulator.x0, problem.n
    positions = np.unique(np.linspace(0, simulator.steps - 1, _POSITIONS).round().astype(np.int64))
    starts = simulator.edges[positions]

    def divergences(chunk: range) -> Floats:
        orders = prefixes(seeds.derive(seed), chunk, n, n)
        at, moves = simulator.starts(len(chunk)), np.zeros((len(chunk), problem.d))
        sample = np.zeros((len(chunk), len(positions)))
        for index in range(1, len(positions)):
            raise_if_stopped()
            used = orders[:, starts[index - 1] : starts[index]]
            moves -= step_size / batch_size * problem.gradient_totals(optimum, used)
            # Any unused component is as likely to come next, so several are averaged.
            upcoming = orders[:, starts[index] : starts[index] + _NEXT_COMPONENTS]
            parts = [problem.bregman(at, moves, components) for components in upcoming.T]
            sample[:, index] = np.mean(parts, axis=0) / step_size
        return sample

    sample = np.concatenate(list(map_in_order(divergences, simulator.chunks(replicas))))
    profile, _, upper = mean_limits(sample, tail)
    lower = mean_limits(sample, tail / len(positions))[1].max() * (1 - 1e-12)
    first, second = (half.mean(axis=0) for half in np.array_split(sample, 2))
    sigma_squared = _batch_variance(simulator)
    bound = step_size * bounds.smoothness(simulator) * simulator.steps * sigma_squared / 4
    failures = {
        "smoothness: the loss has a kink": math.inf == problem.L,
        "convexity: some component is not convex": problem.convex is False,
        "interior optimum: ∇F(x*) is not zero": math.inf != problem.L
        and not problem.is_stationary(optimum),
    }
    return ShufflingVariance(
        settings={**simulator.settings, "replicas": replicas, "confidence": confidence},
        seed=seed,
        estimate=float(first[second.argmax()] + second[first.argmax()]) / 2,
        lower=float(lower),
        upper=float(upper.max() * (1 + 1e-12)),
        bound=bound,
        verdict=bounds.verdict(lower, upper.max(), bound),
        sigma_squared=sigma_squared,
        positions=positions,
        profile=profile,
        unmet=tuple(words for words, failed in failures.items() if failed),
    )
