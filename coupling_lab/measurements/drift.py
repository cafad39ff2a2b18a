"""How far the iterate drifts within an epoch, against the bound that the coupling gives."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from coupling_lab import seeds
from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.measurements.registry import measurement
from coupling_lab.measurements.variance import above_optimum
from coupling_lab.optimizers.base import Optimizer
from coupling_lab.optimizers.sgd import PLAIN_SGD
from coupling_lab.problems.base import Problem
from coupling_lab.results import TableResult, caveat_columns
from coupling_lab.sampling.rows import TrialRun
from coupling_lab.sampling.runs import Measure, sample_each_time
from coupling_lab.simulation.guards import rounding
from coupling_lab.simulation.schedules import StepSize
from coupling_lab.simulation.setup import AT_OPTIMUM, OrderingLike, Simulation, Start, run_options
from coupling_lab.simulation.walk import Walk
from coupling_lab.statistics.intervals import square_estimate
from coupling_lab.theory import bounds, hypotheses, predictions
from coupling_lab.theory.premises import BoundedResult, GradientBound, checked_G, premises
from coupling_lab.theory.starts import require_off_kinks, require_rest_at_optimum

_POSITIONS = 16


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Drift(TableResult, BoundedResult):
    """E‖x_i − x_0‖² at each position, against 5iα²G² + 2iα(F(x_0) − F*)."""

    def __post_init__(self) -> None:
        # Here, so that a table which was saved without these columns gets them too.
        object.__setattr__(self, "table", self.table.assign(**caveat_columns(self)))


@measurement(version=6)
def drift(
    problem: Problem,
    step_size: StepSize,
    *,
    positions: Any = None,
    x0: Start = None,
    replicas: int = 1024,
    optimizer: Optimizer = PLAIN_SGD,
    ordering: OrderingLike = "reshuffle",
    batch_size: int = 1,
    drop_last: bool = False,
    confidence: float = 0.95,
    G: GradientBound = None,
    rng: seeds.Rng = None,
) -> Drift:
    """Measure E‖x_i − x_0‖² in one epoch from x0.

    The bound is 5iα²G² + 2iα(F(x_0) − F*). With one row a step, the `prediction` for small steps is
    α²(i²‖∇F‖² + σ²·i(n − i)/(n − 1)), where σ² is the variance of the rows' gradients at x0. A
    start on a kink is refused, since rounding would decide the gradients there.

    Args:
        positions: a list of them, up to the epoch's end; by default 16, evenly spaced
        x0: the start, or a function of a generator that draws one; by default x*
        <shared arguments>

    >>> import coupling_lab as cl
    >>> row = cl.drift(cl.example(), 1e-4, positions=[284], rng=0).table.iloc[0]
    >>> print(f"{row.prediction:.1e}", row.verdict)
    5.3e-08 holds
    """
    options = SampleOptions.checked(replicas, confidence, rng, _POSITIONS)
    run: dict[str, Any] = run_options(locals()) | {"x0": AT_OPTIMUM if x0 is None else x0}
    simulation = Simulation(problem, step_size, **run)
    if positions is None:
        positions = np.linspace(1, simulation.steps, _POSITIONS).round().astype(int)
    stops, G = np.unique(simulation.positions(positions, or_end=True)), checked_G(simulation, G)
    require_off_kinks(simulation)
    if x0 is None:
        require_rest_at_optimum(simulation)

    def measure_at(times: Integers) -> Measure:
        def squared_drifts(walk: Walk) -> Floats:
            start = walk.x.copy()
            return np.column_stack([row_norms(walk.advance_to(t) - start) ** 2 for t in times])

        return squared_drifts

    trial = TrialRun(simulation, stops[-1], options.seed)
    samples = sample_each_time(
        measure_at, trial, trial.row_law, stops, options.replicas, options.seed
    )
    largest_step = simulation.schedule.largest
    given = premises(trial, largest_step, G, hypotheses.DRIFT)
    suboptimality = above_optimum(simulation)[0] if simulation.is_plain else math.nan
    predicted = predictions.drift(simulation, stops, float(np.mean(trial.deviations[0] ** 2)))
    rows, size = [], float(np.linalg.norm(simulation.x0))
    means = [
        square_estimate(sample.limits(options.tail), rounding(size, position))
        for position, sample in zip(stops, samples, strict=True)
    ]
    for position, mean, prediction in zip(stops, means, predicted, strict=True):
        bound = bounds.drift_bound(largest_step, given.G_for_bounds, suboptimality, position)
        upper = given.upper_limit(mean.upper, bound)
        numbers = {"drift": mean.value, "lower": mean.lower, "upper": upper}
        theory = {"bound": bound, "verdict": given.verdict(mean.lower, mean.upper, bound)}
        where = {**simulation.schedule.columns, "position": position}
        rows.append({**where, **numbers, "prediction": prediction, **theory})
    return Drift(
        settings={**simulation.settings, "positions": stops, **options.settings, "G": G},
        seed=options.seed,
        table=pd.DataFrame(rows).assign(replicas=[len(sample.values) for sample in samples]),
        **given.noting(*(mean.upper for mean in means)).fields(),
    )
