"""The epoch error E‖ḡ − ∇F(x0)‖² of SGDo, of SGD with replacement, and of SVRG and SAGA."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from coupling_lab import checks, seeds
from coupling_lab.blocks import row_norms
from coupling_lab.checks import ROUNDOFF, Floats
from coupling_lab.errors import NoMinimizerError, TooLargeError
from coupling_lab.intervals import square_estimate
from coupling_lab.measurements import bounds
from coupling_lab.measurements.registry import measurement
from coupling_lab.measurements.replicas import replica_count
from coupling_lab.parallel import map_in_order
from coupling_lab.problems.base import Problem, require_problem
from coupling_lab.results import Estimate, table_lines
from coupling_lab.simulation.engine import Simulator
from coupling_lab.simulation.orderings import Ordering
from coupling_lab.simulation.schedules import Schedule, StepSize
from coupling_lab.simulation.steppers import PLAIN, Method, Sums

METHODS = ("sgdo", "sgd", "svrg", "saga")
LARGEST_TABLE = 2**24  # n × d
_STARTING_STATE = {
    "sgdo": "none",
    "sgd": "none",
    "svrg": "a snapshot at x0, with its full gradient",
    "saga": "a table of all n gradients at x0",
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class VarianceReduction(bounds.BoundedResult):
    """One row for each method and start. Only SGDo has a bound.

    `gradients` counts an epoch's component gradients, the starting state's included, and `memory`
    the numbers that the method stores beside x. An error below float64's rounding is given as 0.
    """

    table: pd.DataFrame
    left_out: tuple[str, ...]

    def _columns(self) -> dict[str, Any]:
        return dict(self.table.items())

    def _lines(self) -> list[str]:
        hidden = ["step_size", "starting_state", *self._premise_columns()]
        notes = [f"left out: {words}" for words in self.left_out]
        return [*table_lines(self.table.drop(columns=hidden)), *self._premise_lines(), *notes]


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


def _epoch_error(
    simulator: Simulator, name: str, replicas: int, confidence: float, seed: int
) -> tuple[Estimate, float]:
    problem, x0 = simulator.problem, simulator.x0
    method, extra = PLAIN, 2 * problem.d
    if name in ("svrg", "saga"):
        method = Method(name, np.concatenate(list(problem.gradients_at(x0))))
        extra += problem.n * problem.d // 32  # these steps cost d each, and NumPy's SAGA a table
    kind = "reshuffle" if name == "sgdo" else "replacement"
    ordering = Ordering(kind, problem.n, seeds.derive(seed, name))
    truth = problem.full_gradient(x0)

    def run(chunk: range) -> tuple[Floats, float]:
        x = simulator.starts(len(chunk))
        sums = Sums.like(x)
        largest = next(simulator.walk(x, ordering, chunk, [simulator.steps], sums, method))
        return row_norms(sums.gradients / problem.n - truth) ** 2, largest

    errors, gradients = zip(*map_in_order(run, simulator.chunks(replicas, extra)), strict=True)
    blur = np.nan_to_num(bounds.smoothness(simulator)) * float(np.linalg.norm(x0))
    rounding = ROUNDOFF * math.sqrt(problem.n) * (blur + 2 * simulator.typical_gradient)
    error = square_estimate(np.concatenate(errors), confidence, rounding)
    if error.value <= rounding**2:
        error = Estimate(0.0, 0.0, error.upper)
    return error, max(gradients)


def one_epoch_from(problem: Problem, step_size: Any, x0: Any, batch_size: int) -> Simulator:
    """x0 defaults to x*, which may take long to find, so the other arguments are checked first."""
    require_problem(problem)
    if x0 is None:
        Schedule(
            step_size, 1, -(-problem.n // checks.integer("batch_size", batch_size, 1, problem.n))
        )
        x0 = problem.minimizer()
    return Simulator(problem, step_size, x0, 1, batch_size)


def gap_and_distance(simulator: Simulator) -> tuple[float, float]:
    """F(x0) − F* and ‖x0 − x*‖, or NaN if there is no minimiser."""
    try:
        distance = float(np.linalg.norm(simulator.x0 - simulator.problem.minimizer()))
    except NoMinimizerError:
        return math.nan, math.nan
    return max(float(simulator.problem.suboptimality(simulator.x0)), 0.0), distance


@measurement(version=1)
def variance_reduction(
    problem: Problem,
    step_size: StepSize,
    *,
    x0: Any = None,
    replicas: int = 1024,
    methods: Sequence[str] | None = None,
    batch_size: int = 1,
    confidence: float = 0.95,
    G: float | None = None,
    rng: seeds.Rng = None,
) -> VarianceReduction:
    """Measure how far the mean of one epoch's n gradient estimates is from ∇F(x0).

    x0 defaults to x*. SVRG and SAGA sample with replacement; by default they are left out where
    their n × d table would be large, and the result says so.
    """
    require_problem(problem)
    names, left_out = _chosen_methods(problem, methods)
    replicas = replica_count(replicas)
    confidence, seed = checks.confidence_level(confidence), seeds.resolve_seed(rng)
    G = bounds.optional_G(G)
    simulator = one_epoch_from(problem, step_size, x0, batch_size)
    simulator.require_curvature_resolved()
    measured = {name: _epoch_error(simulator, name, replicas, confidence, seed) for name in names}
    step_sizes, (n, d) = simulator.schedule.of_epoch(0), (problem.n, problem.d)
    observed = measured["sgdo"][1] if "sgdo" in measured else 0.0
    premises = bounds.premises(simulator, step_sizes, observed, G)
    gap, distance = gap_and_distance(simulator)
    position = np.average(np.arange(simulator.steps), weights=np.diff(simulator.edges))
    drift = bounds.drift_bound(step_sizes[0], premises["G"], gap, position)
    costs = {"sgdo": (n, n), "sgd": (n, 0), "svrg": (3 * n, 2 * d), "saga": (2 * n, n * d + d)}
    rows = []
    for name, (error, _) in measured.items():
        bound = bounds.smoothness(simulator) ** 2 * drift if name == "sgdo" else math.nan
        rows.append(
            {
                "step_size": step_sizes[0],
                "distance": distance,
                "method": name,
                "error": error.value,
                "lower": error.lower,
                "upper": error.upper,
                "bound": bound,
                "verdict": bounds.verdict(error.lower, error.upper if error.value else 0.0, bound),
                "gradients": costs[name][0],
                "memory": costs[name][1],
                "starting_state": _STARTING_STATE[name],
                **bounds.premise_columns(**premises),
            }
        )
    how = {"methods": tuple(names), "replicas": replicas, "confidence": confidence, "G": G}
    return VarianceReduction(
        settings={**simulator.settings, **how},
        seed=seed,
        table=pd.DataFrame(rows),
        left_out=left_out,
        **premises,
    )
