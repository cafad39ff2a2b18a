"""The shuffling variance of Mishchenko, Khaled and Richtárik, which needs only x*."""

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from coupling_lab import checks, seeds
from coupling_lab.checks import ROUNDOFF, Floats, Integers
from coupling_lab.errors import DivergenceError
from coupling_lab.intervals import mean_limits
from coupling_lab.measurements import bounds
from coupling_lab.measurements.registry import measurement
from coupling_lab.measurements.replicas import replica_count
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


def _at_optimum(problem: Problem, step_size: float, batch_size: int) -> Simulator:
    require_problem(problem)
    checks.positive("step_size", step_size)
    checks.integer("batch_size", batch_size, 1, problem.n)
    simulator = Simulator(problem, step_size, problem.minimizer(), 1, batch_size)
    simulator.require_curvature_resolved()
    return simulator


def _divergences(
    simulator: Simulator, positions: Integers, upcoming: int, replicas: int, seed: int
) -> Floats:
    """B(y_i, x*)/α for each replica and position, averaged over the `upcoming` components."""
    problem, step_size = simulator.problem, simulator.schedule.largest
    totals, bregman = problem.gradient_totals(simulator.x0), problem.batch_bregman(simulator.x0)
    starts = simulator.edges[positions]

    def follow(chunk: range) -> Floats:
        orders = prefixes(seeds.derive(seed), chunk, problem.n, problem.n)
        moves, sample = np.zeros((len(chunk), problem.d)), np.zeros((len(chunk), len(starts)))
        with np.errstate(over="ignore", invalid="ignore"):
            for index, (previous, start) in enumerate(pairwise(starts), start=1):
                raise_if_stopped()
                moves -= step_size / simulator.batch_size * totals(orders[:, previous:start])
                sample[:, index] = bregman(moves, orders[:, start : start + upcoming]) / step_size
        return sample

    sample = np.concatenate(list(map_in_order(follow, simulator.chunks(replicas))))
    if not np.isfinite(sample).all():
        raise DivergenceError(f"the divergences overflow: step_size {step_size:g} is too large")
    return sample


@measurement(version=1)
def plug_in_shuffling_variance(
    problem: Problem,
    step_size: float,
    *,
    permutations: int = 10,
    batch_size: int = 1,
    rng: seeds.Rng = None,
) -> float:
    """The largest, over all positions, of the mean over a few permutations.

    This reproduces published figures. It is too large on average, by a factor of about two on w8a
    with 10 permutations, so use `shuffling_variance` for the quantity itself.
    """
    permutations, seed = checks.integer("permutations", permutations, 1), seeds.resolve_seed(rng)
    simulator = _at_optimum(problem, step_size, batch_size)
    checks.fits_in_memory(
        "the sample", 16 * permutations * simulator.steps, "Use fewer permutations."
    )
    sample = _divergences(simulator, np.arange(simulator.steps), batch_size, permutations, seed)
    return float(sample.mean(axis=0).max())


@measurement(version=2)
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
    replicas = replica_count(replicas, _POSITIONS)
    tail, seed = (1 - checks.confidence_level(confidence)) / 2, seeds.resolve_seed(rng)
    simulator = _at_optimum(problem, step_size, batch_size)
    positions = np.unique(np.linspace(0, simulator.steps - 1, _POSITIONS).round().astype(np.int64))
    # Any unused component is as likely to come next, so several are averaged.
    upcoming = max(_NEXT_COMPONENTS, problem.n // 256)
    sample = _divergences(simulator, positions, upcoming, replicas, seed)
    profile, _, uppers = mean_limits(sample, tail)
    # A divergence known only from gradients carries their rounding, times the move.
    blur = 16 * ROUNDOFF * simulator.typical_gradient**2 * math.sqrt(simulator.steps) / batch_size
    lower = max(mean_limits(sample, tail / len(positions))[1].max() * (1 - 1e-12) - blur, 0.0)
    upper = uppers.max() * (1 + 1e-12)
    first, second = (half.mean(axis=0) for half in np.array_split(sample, 2))
    sigma_squared = _batch_variance(simulator)
    bound = step_size * bounds.smoothness(simulator) * simulator.steps * sigma_squared / 4
    failures = {
        "smoothness: the loss has a kink": math.inf == problem.L,
        "convexity: some component is not convex": problem.convex is False,
        "interior optimum: ∇F(x*) is not zero": math.inf != problem.L
        and not problem.is_stationary(simulator.x0),
    }
    return ShufflingVariance(
        settings={**simulator.settings, "replicas": replicas, "confidence": confidence},
        seed=seed,
        estimate=float(first[second.argmax()] + second[first.argmax()]) / 2,
        lower=float(lower),
        upper=float(upper + blur),
        bound=bound,
        verdict=bounds.verdict(lower, upper, bound),
        sigma_squared=sigma_squared,
        positions=positions,
        profile=profile,
        unmet=tuple(words for words, failed in failures.items() if failed),
    )
