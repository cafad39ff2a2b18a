"""Where the epoch-end iterates settle at a constant step, against the predicted x* + αb."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from coupling_lab import checks, seeds
from coupling_lab.blocks import blocks
from coupling_lab.checks import Floats
from coupling_lab.errors import TooLargeError
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.measurements.registry import measurement
from coupling_lab.problems.base import Problem, require_problem
from coupling_lab.results import UNKNOWN, Estimate, Result, caveat_columns
from coupling_lab.sampling.rows import TrialRun
from coupling_lab.sampling.runs import sample_runs
from coupling_lab.sampling.slots import slot_law
from coupling_lab.sampling.tilt import Tilt
from coupling_lab.simulation.guards import rounding
from coupling_lab.simulation.setup import (
    AT_OPTIMUM,
    OrderingLike,
    Simulation,
    run_options,
    steps_in_an_epoch,
)
from coupling_lab.simulation.walk import Walk
from coupling_lab.statistics.intervals import estimate
from coupling_lab.theory import hypotheses, predictions
from coupling_lab.theory.premises import sampling_assumptions, why_no_limit
from coupling_lab.unmet import Unmet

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
    unmet: tuple[Unmet, ...]
    assumed: tuple[str, ...] = ()
    replicas: int | None = None  # as drawn

    def _columns(self) -> dict[str, Any]:
        return {
            "step_size": self.settings["step_size"],
            "predicted_norm": float(np.linalg.norm(self.predicted)),
            **self.ratio.columns("ratio"),
            "epochs": self.settings["epochs"],
            **caveat_columns(self),
        }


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


@measurement(version=6)
def settled_offset(
    problem: Problem,
    step_size: float,
    *,
    epochs: int | None = None,
    replicas: int = 64,
    ordering: OrderingLike = "reshuffle",
    batch_size: int = 1,
    drop_last: bool = False,
    confidence: float = 0.95,
    rng: seeds.Rng = None,
) -> SettledOffset:
    """Run from x* at a constant step, and average the epoch ends of the run's later half.

    Gürbüzbalaban, Ozdaglar and Parrilo (arXiv 1510.08560) show that they settle around x* + αb,
    with b = −½ (Σ∇²f_r)⁻¹ Σ∇²f_r∇f_r at x*. That needs plain SGD and equal batches.

    Args:
        step_size: a number
        epochs: by default each half lasts eight relaxation times, of 1/(αnμ) epochs each
        <shared arguments>

    >>> import coupling_lab as cl
    >>> ratio = cl.settled_offset(cl.example(), 0.01, rng=0).ratio
    >>> 0.5 < ratio.lower < ratio.upper < 1.5
    True
    """
    require_problem(problem)
    step_size = checks.positive("step_size", step_size)
    options = SampleOptions.checked(replicas, confidence, rng, problem.d // 2 + 1)
    steps = steps_in_an_epoch(ordering, problem.n, batch_size, drop_last)
    rate = step_size * steps * (problem.mu or 0.0)
    if epochs is None:
        epochs = _default_epochs(problem, step_size, rate, options.replicas)
    epochs = checks.integer("epochs", epochs, 2)
    run = run_options(locals())
    simulation = Simulation(problem, step_size, epochs=epochs, x0=AT_OPTIMUM, **run)
    ends = range((epochs // 2 + 1) * steps, epochs * steps + 1, steps)

    def mean_offsets(walk: Walk) -> Floats:
        return sum((walk.advance_to(t) - simulation.x0 for t in ends), np.zeros(1)) / len(ends)

    # The runs start where they will stay, and every epoch is like the first.
    trial, later = TrialRun(simulation, 2 * steps, options.seed), range(epochs // 2, epochs)
    slots = np.broadcast_to(
        slot_law(simulation, range(1), [steps]) / len(later), (len(later), steps + 1)
    )
    tilt = Tilt(simulation, later, slots, trial.row_law, [epochs * steps])
    sample = sample_runs(mean_offsets, tilt, trial, options.replicas, options.seed)
    coordinates = (sample[block] for block in blocks(problem.d, len(sample.values)))
    joint = [part.limits(options.tail / problem.d) for part in coordinates]
    offset, lower, upper = np.concatenate(joint, axis=1)
    noise = rounding(float(np.linalg.norm(simulation.x0)), epochs * steps)

    predicted = predictions.settled_offset(simulation)
    ratio, length = UNKNOWN, float(np.linalg.norm(predicted))
    if length > 1e-8 * step_size * simulation.guard.typical_gradient / simulation.batch_size:
        along = sample.transformed(lambda offsets: offsets @ (predicted / length) / length)
        ratio = estimate(along.limits(options.tail), noise / length)
    unmet = hypotheses.unmet(hypotheses.OFFSET, simulation, step_size)
    if rate * (epochs // 2) < _RELAXATION_TIMES:
        unmet += (Unmet("settling", "the runs may be too short to have settled"),)
    return SettledOffset(
        settings={**simulation.settings, "epochs": epochs, **options.settings},
        seed=options.seed,
        offset=offset,
        lower=lower - noise,
        upper=upper + noise,
        predicted=predicted,
        ratio=ratio,
        unmet=unmet + simulation.ordering_unmet + why_no_limit(upper),
        assumed=sampling_assumptions(simulation),
        replicas=len(sample.values),
    )
