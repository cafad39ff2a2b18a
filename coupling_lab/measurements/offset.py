"""Where the epoch-end iterates settle at a constant step, against the predicted x* + αb."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from coupling_lab import checks, seeds
from coupling_lab.checks import Floats
from coupling_lab.errors import TooLargeError
from coupling_lab.measurements.intervals import FEWEST_REPLICAS, mean_estimate, mean_limits
from coupling_lab.measurements.registry import measurement
from coupling_lab.parallel import map_in_order
from coupling_lab.problems.base import Problem, require_problem
from coupling_lab.problems.descent import solve_by_products
from coupling_lab.results import Estimate, Result
from coupling_lab.simulation.engine import Simulator
from coupling_lab.simulation.orderings import ORDERINGS, Ordering

_RELAXATION_TIMES = 8
_MOST_DEFAULT_STEPS = 2e10


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class SettledOffset(Result):
    """The settled mean of x − x*, with limits that hold in all coordinates together.

    `ratio` is its length along `predicted` = αb, over that prediction's length. It tends to 1 as
    αnL shrinks, and is NaN where b is zero.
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
        "interior optimum: ∇F(x*) is not zero": not problem.is_stationary(simulator.x0),
        "equal batches: the last batch is short": problem.n % simulator.batch_size > 0,
        "settling: the runs may be too short to have settled": relaxation_times < _RELAXATION_TIMES,
    }
    return tuple(words for words, failed in failures.items() if failed)


@measurement(version=1)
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
    replicas = checks.integer("replicas", replicas, FEWEST_REPLICAS)
    confidence, seed = checks.confidence_level(confidence), seeds.resolve_seed(rng)
    steps = -(-problem.n // checks.integer("batch_size", batch_size, 1, problem.n))
    rate = step_size * steps * (problem.mu or 0.0)
    if epochs is None:
        if not rate:
            raise ValueError("epochs must be given, since without mu the time to settle is unknown")
        epochs = 2 * max(8, math.ceil(_RELAXATION_TIMES / rate))
        if epochs * problem.n * replicas > _MOST_DEFAULT_STEPS:
            raise TooLargeError(
                f"settling at step_size {step_size:g} takes {epochs:,} epochs. Use a larger "
                "step_size, or pass epochs= to run that long."
            )
    epochs = checks.integer("epochs", epochs, 2)
    checks.fits_in_memory("the offsets", 32 * replicas * problem.d, "Use fewer replicas.")
    optimum = problem.minimizer()
    simulator = Simulator(problem, step_size, optimum, epochs, batch_size)
    source = Ordering(checks.one_of("ordering", ordering, ORDERINGS), problem.n, seeds.derive(seed))
    stops = range((epochs // 2 + 1) * steps, epochs * steps + 1, steps)

    def settle(chunk: range) -> Floats:
        x = simulator.starts(len(chunk))
        total = np.zeros(x.shape)
        for _ in simulator.walk(x, source, chunk, stops):
            total += x - optimum
        return total / len(stops)

    offsets = np.concatenate(list(map_in_order(settle, simulator.chunks(replicas))))
    offset, lower, upper = mean_limits(offsets, (1 - confidence) / 2 / problem.d)
    predicted, ratio = np.full(problem.d, math.nan), Estimate(math.nan, math.nan, math.nan)
    if math.inf != problem.L:
        solution = solve_by_products(problem.hessian(optimum), problem.curvature_drift(optimum))
        predicted = -step_size / 2 * (steps - 1) / max(problem.n - 1, 1) * solution
    if np.linalg.norm(predicted) > 1e-8 * step_size * simulator.typical_gradient / batch_size:
        ratio = mean_estimate(offsets @ predicted / (predicted @ predicted), confidence)
    rounding = simulator.rounding(float(np.linalg.norm(optimum)), epochs * steps)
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
