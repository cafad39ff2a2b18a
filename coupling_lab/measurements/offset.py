"""Where the epoch-end iterates settle at a constant step, against the predicted x* + αb."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from coupling_lab import checks, seeds
from coupling_lab.blocks import blocks
from coupling_lab.checks import Floats
from coupling_lab.errors import TooLargeError
from coupling_lab.intervals import estimate
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.measurements.registry import measurement
from coupling_lab.problems.base import Problem, require_problem
from coupling_lab.problems.instances import PiecewiseQuadratic
from coupling_lab.results import Estimate, Result
from coupling_lab.simulation.guards import rounding
from coupling_lab.simulation.pilot import Pilot
from coupling_lab.simulation.sampling import Sampler
from coupling_lab.simulation.setup import AT_OPTIMUM, OrderingLike, Simulation
from coupling_lab.simulation.walk import Walk
from coupling_lab.theory import predictions
from coupling_lab.theory.premises import (
    optimum_hypotheses,
    sampling_assumptions,
)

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
    assumed: tuple[str, ...] = ()

    def _columns(self) -> dict[str, Any]:
        return {
            "step_size": self.settings["step_size"],
            "predicted_norm": float(np.linalg.norm(self.predicted)),
            **self.ratio.columns("ratio"),
            "epochs": self.settings["epochs"],
            "unmet": "; ".join(self.unmet),
            "assumed": "; ".join(self.assumed),
        }


def _unmet(simulation: Simulation, relaxation_times: float) -> tuple[str, ...]:
    problem, ordering = simulation.problem, simulation.ordering
    reshuffles = not (ordering.replaces or ordering.why_not_uniform(1, problem.n))
    failures = {
        "ordering: the prediction is for reshuffling": not reshuffles,
        "smoothness: the Hessian jumps at x*": isinstance(problem, PiecewiseQuadratic),
        "equal batches: the last batch is short": problem.n % simulation.batch_size > 0,
        "settling: the runs may be too short to have settled": relaxation_times < _RELAXATION_TIMES,
    }
    return *optimum_hypotheses(simulation), *(words for words, fails in failures.items() if fails)


def _default_epochs(problem: Problem, step_size: float, rate: float, replicas: int) -> int:
    if not rate:
        raise ValueError("epochs must be given, since without mu the time to settle is unknown")
    epochs = 2 * max(8, math.ceil(min(_RELAXATION_TIMES / rate, 1e18)))
    if epochs * problem.n * replicas > _MOST_DEFAULT_STEPS:
        raise TooLargeError(
            f"settling at step_size {step_size:g} takes {epochs:,} epochs. Use a larger "
            "step_size, or pass epochs= to run that long."
        )
    return epochs


@measurement(version=3)
def settled_offset(
    problem: Problem,
    step_size: float,
    *,
    epochs: int | None = None,
    replicas: int = 64,
    ordering: OrderingLike = "reshuffle",
    batch_size: int = 1,
    confidence: float = 0.95,
    rng: seeds.Rng = None,
) -> SettledOffset:
    """Run from x* at a constant step, and average the epoch ends of the run's later half.

    By default each half lasts eight relaxation times, of 1/(αnμ) epochs each.

    >>> import coupling_lab as cl
    >>> ratio = cl.settled_offset(cl.example(), 0.01, rng=0).ratio
    >>> 0.5 < ratio.lower < ratio.upper < 1.5
    True
    """
    require_problem(problem)
    step_size = checks.positive("step_size", step_size)
    options = SampleOptions.checked(replicas, confidence, rng, problem.d // 2 + 1)
    steps = -(-problem.n // checks.integer("batch_size", batch_size, 1, problem.n))
    rate = step_size * steps * (problem.mu or 0.0)
    if epochs is None:
        epochs = _default_epochs(problem, step_size, rate, options.replicas)
    epochs = checks.integer("epochs", epochs, 2)
    simulation = Simulation(
        problem, step_size, epochs=epochs, x0=AT_OPTIMUM, ordering=ordering, batch_size=batch_size
    )
    ends = range((epochs // 2 + 1) * steps, epochs * steps + 1, steps)

    def mean_offsets(walk: Walk) -> Floats:
        return sum((walk.advance_to(t) - simulation.x0 for t in ends), np.zeros(1)) / len(ends)

    # The runs start where they will stay, so two epochs show the pilot enough.
    pilot = Pilot(simulation, 2 * steps, 2 * steps, options.seed)
    sample = Sampler(pilot, options.replicas, row_scores=pilot.row_scores(1)).sample(
        mean_offsets, ends, options.seed
    )
    coordinates = (sample[block] for block in blocks(problem.d, options.replicas))
    joint = [part.limits(options.tail / problem.d, joint=True) for part in coordinates]
    offset, lower, upper = np.concatenate(joint, axis=1)
    noise = rounding(float(np.linalg.norm(simulation.x0)), epochs * steps)

    predicted = predictions.settled_offset(simulation)
    ratio, length = Estimate(math.nan, math.nan, math.nan), float(np.linalg.norm(predicted))
    if length > 1e-8 * step_size * simulation.guard.typical_gradient / simulation.batch_size:
        along = sample.transformed(lambda offsets: offsets @ (predicted / length) / length)
        ratio = estimate(along.limits(options.tail), noise / length)
    return SettledOffset(
        settings={**simulation.settings, "epochs": epochs, **options.settings},
        seed=options.seed,
        offset=offset,
        lower=lower - noise,
        upper=upper + noise,
        predicted=predicted,
        ratio=ratio,
        unmet=_unmet(simulation, rate * (epochs // 2)),
        assumed=sampling_assumptions(simulation),
    )
