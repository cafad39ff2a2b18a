"""The shuffling variance of Mishchenko, Khaled and Richtárik, which needs only x*."""

from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np

from coupling_lab import checks, seeds
from coupling_lab.blocks import blocks
from coupling_lab.checks import Floats, Integers
from coupling_lab.errors import DivergenceError
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.measurements.registry import measurement
from coupling_lab.orderings.draws import prefixes
from coupling_lab.parallel import map_in_order, raise_if_stopped
from coupling_lab.problems.base import Problem
from coupling_lab.results import Result, caveat_columns
from coupling_lab.sampling.rows import changes, law_of
from coupling_lab.sampling.tilt import tilted_next_rows
from coupling_lab.simulation.guards import rounding
from coupling_lab.simulation.setup import AT_OPTIMUM, Simulation
from coupling_lab.statistics.intervals import Moments
from coupling_lab.theory import bounds, hypotheses
from coupling_lab.theory.premises import sampling_assumptions, verdict
from coupling_lab.theory.starts import require_off_kinks
from coupling_lab.unmet import Unmet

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
    unmet: tuple[Unmet, ...]
    assumed: tuple[str, ...] = ()

    def _columns(self) -> dict[str, Any]:
        names = ("estimate", "lower", "upper", "bound", "verdict", "sigma_squared")
        numbers = {name: getattr(self, name) for name in names}
        return {"step_size": self.settings["step_size"], **numbers, **caveat_columns(self)}


def _batch_variance(simulation: Simulation) -> float:
    n, sizes = simulation.problem.n, np.diff(simulation.edges)
    mean = simulation.problem.full_gradient(simulation.x0)
    spread = np.mean(simulation.problem.gradient_distances(simulation.x0, mean) ** 2)
    return float(mean @ mean + spread * np.mean((n - sizes) / sizes) / max(n - 1, 1))


def _at_optimum(problem: Problem, step_size: float, batch_size: int, drop_last: bool) -> Simulation:
    checks.positive("step_size", step_size)
    simulation = Simulation(
        problem, step_size, x0=AT_OPTIMUM, batch_size=batch_size, drop_last=drop_last
    )
    simulation.guard.require_curvature_resolved()
    require_off_kinks(simulation)
    return simulation


def _row_law(simulation: Simulation) -> Floats:
    """A divergence is all curvature, which shows along a few moves of the kind that y_i makes."""
    problem, optimum = simulation.problem, simulation.x0
    halves = prefixes(0, range(3), problem.n, max(problem.n // 2, 1))
    totals = problem.gradient_totals(optimum)(halves)
    points = optimum - simulation.schedule.largest / simulation.batch_size * totals
    with np.errstate(over="ignore", invalid="ignore"):
        norms = [simulation.guard.gradient_norms, *map(problem.gradient_distances, points)]
        return law_of(np.nan_to_num(changes(norms), posinf=0.0))


def _divergences(
    simulation: Simulation, positions: Integers, width: int, replicas: int, seed: int, tilt: bool
) -> Floats:
    """For each replica and position: B(y_i, x*)/α over the next `width` rows, and its weight."""
    problem, step_size = simulation.problem, simulation.schedule.largest
    totals, bregman = problem.gradient_totals(simulation.x0), problem.batch_bregman(simulation.x0)
    starts, rows = simulation.edges[positions], _row_law(simulation) if tilt else None

    def follow(chunk: range) -> Floats:
        orders = prefixes(seeds.derive(seed), chunk, problem.n, problem.n)
        moves, sample = np.zeros((len(chunk), problem.d)), np.zeros((len(starts), len(chunk)))
        windows: Any = [orders[:, start : start + width] for start in starts]
        weights = np.ones(sample.shape)
        if rows is not None:
            random = np.random.default_rng(seeds.derive(seed, chunk.start))
            windows, weights = tilted_next_rows(orders, starts, width, rows, random)
        with np.errstate(over="ignore", invalid="ignore"):
            for index, (previous, start) in enumerate(pairwise(starts), start=1):
                raise_if_stopped()
                moves -= step_size / simulation.batch_size * totals(orders[:, previous:start])
                sample[index] = bregman(moves, windows[index][:, : problem.n - start]) / step_size
        return np.array([sample.T, weights.T])

    # Chunks of their own, so that the tilt's draws do not depend on how the problem is stored.
    parts = [range(part.start, part.stop) for part in blocks(replicas, problem.n + problem.d)]
    sample = np.concatenate(list(map_in_order(follow, parts)), axis=1)
    if not np.isfinite(sample).all():
        raise DivergenceError(f"the divergences overflow: step_size {step_size:g} is too large")
    return sample


@measurement(version=2)
def plug_in_shuffling_variance(
    problem: Problem,
    step_size: float,
    *,
    permutations: int = 10,
    batch_size: int = 1,
    drop_last: bool = False,
    rng: seeds.Rng = None,
) -> float:
    """The largest, over all positions, of the mean over a few permutations.

    This reproduces published figures. It is too large on average, by a factor of about two on w8a
    with 10 permutations, so use `shuffling_variance` for the quantity itself.

    Args:
        step_size: a number
        permutations: how many to average over
        <shared arguments>
    """
    permutations, seed = checks.integer("permutations", permutations, 1), seeds.resolve_seed(rng)
    simulation = _at_optimum(problem, step_size, batch_size, drop_last)
    checks.fits_in_memory(
        "the sample", 16 * permutations * simulation.steps, "Use fewer permutations."
    )
    every = np.arange(simulation.steps)
    sample, _ = _divergences(simulation, every, simulation.batch_size, permutations, seed, False)
    return float(sample.mean(axis=0).max())


@measurement(version=4)
def shuffling_variance(
    problem: Problem,
    step_size: float,
    *,
    replicas: int = 512,
    batch_size: int = 1,
    drop_last: bool = False,
    confidence: float = 0.95,
    rng: seeds.Rng = None,
) -> ShufflingVariance:
    """Measure the shuffling variance on a grid of up to 33 positions.

    The largest of noisy means is too large. So each half of the replicas chooses the position at
    which the other half is measured.

    Let y_i be x* less α times the gradients at x* of an order's first i rows. Let B be how far the
    next row's loss at y_i lies above its tangent at x*. The shuffling variance is the largest over
    i of E[B]/α (Mishchenko, Khaled and Richtárik, arXiv 2006.05988). With equal batches it is at
    most αLnσ*²/4, where σ*² is the mean of ‖∇f_r(x*)‖².

    Args:
        step_size: a number
        <shared arguments>

    >>> import coupling_lab as cl
    >>> cl.shuffling_variance(cl.example(), 0.01, rng=0).verdict
    'holds'
    """
    options = SampleOptions.checked(replicas, confidence, rng, 2 * _POSITIONS)
    simulation = _at_optimum(problem, step_size, batch_size, drop_last)
    positions = np.unique(np.linspace(0, simulation.steps - 1, _POSITIONS).round().astype(np.int64))
    # Any unused component is as likely to come next, so several are averaged.
    width = max(_NEXT_COMPONENTS, problem.n // 256)
    sample, weights = _divergences(
        simulation, positions, width, options.replicas, options.seed, True
    )
    moments = Moments.of(sample, weights)
    profile, _, uppers = moments.limits(options.tail)
    joint_lowers = moments.limits(options.tail / len(positions))[1]
    # A divergence known only from gradients carries their rounding, times the move.
    noise = (
        16
        * rounding(simulation.guard.typical_gradient**2, simulation.steps)
        / simulation.batch_size
    )
    lower, upper = max(joint_lowers.max() * (1 - 1e-12) - noise, 0.0), uppers.max() * (1 + 1e-12)
    first, second = (
        np.average(sample[half::2], axis=0, weights=weights[half::2]) for half in (0, 1)
    )
    sigma_squared = _batch_variance(simulation)
    bound = bounds.shuffling_variance_bound(simulation, sigma_squared)
    return ShufflingVariance(
        settings={**simulation.settings, **options.settings},
        seed=options.seed,
        estimate=float(first[second.argmax()] + second[first.argmax()]) / 2,
        lower=float(lower),
        upper=float(upper + noise),
        bound=bound,
        verdict=verdict(lower, upper, bound),
        sigma_squared=sigma_squared,
        positions=positions,
        profile=profile,
        unmet=hypotheses.unmet(hypotheses.SHUFFLING_VARIANCE, simulation, step_size),
        assumed=sampling_assumptions(simulation),
    )
