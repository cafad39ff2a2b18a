"""The epoch error E‖ḡ − ∇F(x0)‖² of SGDo, of SGD with replacement, and of SVRG and SAGA."""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from coupling_lab import checks, seeds
from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats
from coupling_lab.errors import NoMinimizerError, TooLargeError
from coupling_lab.intervals import square_estimate
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.measurements.registry import measurement
from coupling_lab.problems.base import Problem, require_problem
from coupling_lab.results import Estimate, table_lines
from coupling_lab.simulation.guards import rounding
from coupling_lab.simulation.pilot import Pilot
from coupling_lab.simulation.sampling import Sampler
from coupling_lab.simulation.schedules import StepSize
from coupling_lab.simulation.setup import AT_OPTIMUM, Simulation
from coupling_lab.simulation.stored_gradients import StoredGradients
from coupling_lab.simulation.walk import Walk
from coupling_lab.theory import bounds, predictions
from coupling_lab.theory.premises import (
    BoundedResult,
    GradientBound,
    checked_G,
    premises,
    require_off_kinks,
)

METHODS = ("sgdo", "sgd", "svrg", "saga")
LARGEST_TABLE = 2**24  # n × d
_STARTING_STATE = {
    "sgdo": "none",
    "sgd": "none",
    "svrg": "a snapshot at x0, with its full gradient",
    "saga": "a table of all n gradients at x0",
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class VarianceReduction(BoundedResult):
    """One row for each method and start. Only SGDo has a bound.

    `gradients` counts an epoch's component gradients, the starting state's included, and `memory`
    the numbers that the method stores beside x. An error below float64's rounding is given as 0.

    From x*, `prediction` is the error at small steps, and `reduction_ends` the step size at which
    SGDo's predicted error meets that with replacement.
    """

    table: pd.DataFrame
    left_out: tuple[str, ...]

    @property
    def reduction_ends(self) -> float:
        return float(self.table.get("reduction_ends", pd.Series([math.nan])).max())

    def _columns(self) -> dict[str, Any]:
        return dict(self.table.items())

    def _lines(self) -> list[str]:
        hidden = ["step_size", "starting_state", *self._premise_columns()]
        shown = self.table.drop(columns=hidden).dropna(axis="columns", how="all")
        notes = [f"left out: {words}" for words in self.left_out]
        return [*table_lines(shown), *self._premise_lines(), *notes]


def _chosen_methods(problem: Problem, methods: Any) -> tuple[list[str], tuple[str, ...]]:
    too_large = problem.n * problem.d > LARGEST_TABLE
    reason = "svrg and saga are run from an n × d table of gradients, too large for this problem"
    if methods is None:
        wide = getattr(problem, "is_sparse", False) and problem.d > problem.n
        return (list(METHODS[:2]), (reason,)) if too_large or wide else (list(METHODS), ())
    names = [methods] if isinstance(methods, str) else list(methods)
    if not names:
        raise ValueError(f"methods must name at least one of {METHODS}")
    names = [checks.one_of("methods", name, METHODS) for name in names]
    if too_large and {"svrg", "saga"} & set(names):
        raise TooLargeError(f"{reason}: the limit is {LARGEST_TABLE:,} numbers")
    return names, ()


def _epoch_error(pilot: Pilot, method: str, options: SampleOptions) -> Estimate:
    simulation, problem = pilot.simulation, pilot.simulation.problem
    table, scores, extra = None, pilot.row_scores(), 2 * problem.d
    if method in ("svrg", "saga"):
        # They cancel the gradients at x0, so what is left of a row is its gradient's change.
        table, scores = (
            np.concatenate(list(problem.gradients_at(simulation.x0))),
            pilot.curvature_scores,
        )
        extra += problem.n * problem.d // 32  # these steps cost d each, and NumPy's SAGA a table
    truth = problem.full_gradient(simulation.x0)

    def squared_errors(walk: Walk) -> Floats:
        if table is not None:
            walk.source = StoredGradients(problem, table, refreshes=method == "saga")
        _, gradient_sum = walk.keep_sums()
        walk.advance_to(simulation.steps)
        return row_norms(gradient_sum / problem.n - truth) ** 2

    # The gradients add up to the epoch's whole move, so they remember what its end remembers.
    sampler = Sampler(pilot, options.replicas, row_scores=scores, extra_numbers=extra)
    sample = sampler.sample(squared_errors, [simulation.steps], seeds.derive(options.seed, method))
    terms = np.nan_to_num(bounds.smoothness(problem)) * float(np.linalg.norm(simulation.x0))
    noise = rounding(terms + 2 * simulation.guard.typical_gradient, problem.n)
    error = square_estimate(sample.limits(options.tail), noise)
    return Estimate(0.0, 0.0, error.upper) if error.value <= noise**2 else error


def above_optimum(simulation: Simulation) -> tuple[float, float]:
    """F(x0) − F* and ‖x0 − x*‖, or NaN if there is no minimiser or no single start."""
    problem, x0 = simulation.problem, simulation.x0
    with suppress(NoMinimizerError):
        if not simulation.random_start:
            distance = float(np.linalg.norm(x0 - problem.minimizer()))
            return max(float(problem.suboptimality(x0)), 0.0), distance
    return math.nan, math.nan


@measurement(version=2)
def variance_reduction(
    problem: Problem,
    step_size: StepSize,
    *,
    x0: Any = None,
    replicas: int = 1024,
    methods: Sequence[str] | None = None,
    batch_size: int = 1,
    confidence: float = 0.95,
    G: GradientBound = None,
    rng: seeds.Rng = None,
) -> VarianceReduction:
    """Measure how far the mean of one epoch's n gradient estimates is from ∇F(x0).

    x0 defaults to x*. SVRG and SAGA sample with replacement; by default they are left out where
    their n × d table would be large, and the result says so.

    >>> import coupling_lab as cl
    >>> result = cl.variance_reduction(cl.example(), 1e-4, methods=["sgdo", "sgd"], rng=0)
    >>> [f"{error:.2e}" for error in result.table["prediction"]]
    ['1.33e-11', '6.54e-05']
    """
    require_problem(problem)
    names, left_out = _chosen_methods(problem, methods)
    options = SampleOptions.checked(replicas, confidence, rng)
    if callable(x0):
        raise TypeError("x0 must be one point here, since the error is measured against ∇F(x0)")
    run: dict[str, Any] = {"x0": AT_OPTIMUM if x0 is None else x0, "batch_size": batch_size}
    simulation = Simulation(problem, step_size, **run)
    replacing = Simulation(problem, step_size, ordering="replacement", **run)
    G = checked_G(simulation, G)
    simulation.guard.require_curvature_resolved()
    require_off_kinks(simulation)
    pilot, replaced = (Pilot(s, s.steps, s.steps, options.seed) for s in (simulation, replacing))
    errors = {m: _epoch_error(pilot if m == "sgdo" else replaced, m, options) for m in names}

    given = premises(pilot, simulation.schedule.largest, G)
    suboptimality, distance = above_optimum(simulation)
    *predicted, reduction_ends = predictions.epoch_errors(simulation)
    n, d = problem.n, problem.d
    costs = {"sgdo": (n, n), "sgd": (n, 0), "svrg": (3 * n, 2 * d), "saga": (2 * n, n * d + d)}
    rows = []
    for name, error in errors.items():
        bound = bounds.epoch_error_bound(simulation, given.G, suboptimality)
        bound = bound if name == "sgdo" else math.nan
        rows.append(
            {
                "step_size": simulation.schedule.largest,
                "distance": distance,
                "method": name,
                "error": error.value,
                "lower": error.lower,
                "upper": error.upper,
                "prediction": dict(zip(METHODS, predicted, strict=False)).get(name, math.nan),
                "reduction_ends": reduction_ends,
                "bound": bound,
                "verdict": given.verdict(error.lower, error.upper if error.value else 0.0, bound),
                "gradients": costs[name][0],
                "memory": costs[name][1],
                "starting_state": _STARTING_STATE[name],
                **given.columns(),
            }
        )
    return VarianceReduction(
        settings={**simulation.settings, "methods": tuple(names), **options.settings, "G": G},
        seed=options.seed,
        table=pd.DataFrame(rows),
        left_out=left_out,
        **given.fields(),
    )
