"""Where the epoch-end iterates settle at a constant step, against the predicted x* + αb."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from coupling_lab import checks, seeds
from coupling_lab.checks import Floats
from coupling_lab.errors import TooLargeError
from coupling_lab.intervals import (
    limits_from_sums,
    mean_estimate,
    power_sums,
)
from coupling_lab.measurements.registry import measurement
from coupling_lab.measurements.replicas import replica_count
from coupling_lab.parallel import map_in_order
from coupling_lab.problems.base import Problem, require_problem
from coupling_lab.problems.descent import solve_by_products
from coupling_lab.problems.instances import PiecewiseQuadratic
from coupling_lab.results import Estimate, Result
from coupling_lab.simulation.engine import Simulator
from coupling_lab.simulation.orderings import ORDERINGS, Ordering

_RELAXATION_TIMES = 8
_MOST_DEFAULT_STEPS = 2e10


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SettledOffset(Result):
    """The settled mean of x − x*, with limits that hold in all coordinates together.

    `ratio` is its length along `predicted` = αb, over that prediction's length. It tends to 1 as
    αnL shrinks, and is NaN where b is zero. `predicted` is NaN where the loss has a kink, or
    the Hessian is too badly conditioned to solve with.
    """

    offset: Floats
    lower: Floats
    upper: Floats
    predicted: Floats
    ratio: Estimate
    unmet: tuple[str, ...]

    def _columns(self) -> dict[str, Any]:
        return {
            "step_size": self.settings["step_size"],
            "predicted_norm": float(np.linalg.norm(self.predicted)),
            **self.ratio.columns("ratio"),
            "epochs": self.settings["epochs"],
            "unmet": "; ".join(self.unmet),
        }


def _unmet(simulator: Simulator, ordering: str, relaxation_times: float) -> tuple[str, ...]:
    problem = simulator.problem
    failures = {
        "ordering: the prediction is for reshuffling": ordering != "reshuffle",
        "smoothness: the loss has a kink": math.inf == problem.L,
        "smoothness: the Hessian jumps at x*": isinstance(problem, PiecewiseQuadratic),
        "interior optimum: ∇F(x*) is not zero": math.inf != problem.L
        and not problem.is_stationary(simulator.x0),
        "equal batches: the last batch is short": problem.n % simulator.batch_size > 0,
        "settling: the runs may be too short to have settled": relaxation_times < _RELAXATION_TIMES,
    }
    return tuple(words for words, failed in failures.items() if failed)


def _predicted_offset(simulator: Simulator) -> Floats:
    problem, optimum = simulator.problem, simulator.x0
    if math.inf != problem.L:
        hessian, pull = problem.hessian(optimum), problem.curvature_drift(optimum)
        solution = solve_by_products(hessian, pull)
        solved = np.isfinite(solution).all()
        if solved and np.linalg.norm(hessian(solution) - pull) <= 1e-6 * np.linalg.norm(pull):
            share = (simulator.steps - 1) / max(problem.n - 1, 1)
            return -simulator.schedule.largest / 2 * share * solution
    return np.full(problem.d, math.nan)


@measurement(version=2)
def settled_offset(
    problem: Problem,
    step_size: float,
    *,
    epochs: int | None = None,
    replicas: int = 64,
    ordering: str = "reshuffle",
    batch_size: int = 1,
    confidence: float = 0.95,
    rng: seeds.Rng = None,
) -> SettledOffset:
    """Run from x* at a constant step, and average the epoch ends of the run's later half.

    By default each half lasts eight relaxation times, of 1/(αnμ) epochs each.
    """
    require_problem(problem)
    step_size = checks.positive("step_size", step_size)
    replicas = replica_count(replicas)
    confidence, seed = checks.confidence_level(confidence), seeds.resolve_seed(rng)
    steps = -(-problem.n // checks.integer("batch_size", batch_size, 1, problem.n))
    rate = step_size * steps * (problem.mu or 0.0)
    if epochs is None:
        if not rate:
            raise ValueError("epochs must be given, since without mu the time to settle is unknown")
        epochs = 2 * max(8, math.ceil(min(_RELAXATION_TIMES / rate, 1e18)))
        if epochs * problem.n * replicas > _MOST_DEFAULT_STEPS:
            raise TooLargeError(
                f"settling at step_size {step_size:g} takes {epochs:,} epochs. Use a larger "
                "step_size, or pass epochs= to run that long."
            )
    epochs = checks.integer("epochs", epochs, 2)
    source = Ordering(checks.one_of("ordering", ordering, ORDERINGS), problem.n, seeds.derive(seed))
    optimum = problem.minimizer()
    simulator = Simulator(problem, step_size, optimum, epochs, batch_size)
    stops = range((epochs // 2 + 1) * steps, epochs * steps + 1, steps)
    unit = step_size * (simulator.typical_gradient or 1.0) / batch_size
    predicted = _predicted_offset(simulator)

    def settle(chunk: range) -> tuple[Floats, Floats]:
        x = simulator.starts(len(chunk))
        offsets = np.zeros(x.shape)
        for _ in simulator.walk(x, source, chunk, stops):
            offsets += x - optimum
        offsets /= unit * len(stops)
        return power_sums(offsets), offsets @ (predicted / unit)

    sums, overlaps = np.zeros((problem.d, 4)), []
    for part, overlap in map_in_order(settle, simulator.chunks(replicas)):
        sums += part
        overlaps.append(overlap)
    limits = limits_from_sums(sums, (1 - confidence) / 2 / problem.d)
    offset, lower, upper = (unit * limit for limit in limits)
    rounding = simulator.rounding(float(np.linalg.norm(optimum)), epochs * steps)
    ratio, length = Estimate(math.nan, math.nan, math.nan), float(np.linalg.norm(predicted / unit))
    if length > 1e-8:
        ratios = np.concatenate(overlaps) / length**2
        ratio = mean_estimate(ratios, confidence, rounding / (unit * length))
    how = {"epochs": epochs, "ordering": ordering, "replicas": replicas, "confidence": confidence}
    return SettledOffset(
        settings={**simulator.settings, **how},
        seed=seed,
        offset=offset,
        lower=lower - rounding,
        upper=upper + rounding,
        predicted=predicted,
        ratio=ratio,
        unmet=_unmet(simulator, ordering, rate * (epochs // 2)),
    )
