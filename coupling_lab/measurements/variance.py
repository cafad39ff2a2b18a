"""The epoch error E‖ḡ − ∇F(x0)‖² of SGDo, of SGD with replacement, and of SVRG and SAGA.

ḡ = Σ α_t g_t / Σ α_t is the mean gradient that one epoch steps along. The gradients at x* cancel in
it only if all rows weigh the same, which a short batch, a dropped one or a changing step prevents.

Other optimisers don't step along ḡ: Adam and clipping weigh rows unequally, and momentum carries a
gradient into the next epoch. Their error is that of the move itself, in a second epoch, when their
state is warm: E‖Δx‖² / (Σα)². An ideal epoch from a settled point does not move. No run on the
exact gradient is subtracted, since Adam would scale a tiny ∇F(x0) up to full speed.

Every epoch error is a variance plus a squared mean. The variance is what shuffling reduces.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from coupling_lab import checks, seeds
from coupling_lab.checks import Floats
from coupling_lab.errors import NoMinimizerError, TooLargeError
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.measurements.registry import measurement
from coupling_lab.optimizers.base import Optimizer
from coupling_lab.optimizers.sgd import PLAIN_SGD
from coupling_lab.orderings.replacement import ReplacementOfLength
from coupling_lab.problems.base import Problem, require_problem
from coupling_lab.results import UNKNOWN, Estimate, TableResult, caveat_columns
from coupling_lab.sampling.rows import TrialRun
from coupling_lab.sampling.runs import Sample, Squares, sample_squares
from coupling_lab.sampling.tilt import tilt_towards
from coupling_lab.simulation.guards import rounding
from coupling_lab.simulation.schedules import StepSize
from coupling_lab.simulation.setup import AT_OPTIMUM, OrderingLike, Simulation, run_options
from coupling_lab.simulation.stored_gradients import StoredGradients
from coupling_lab.simulation.walk import Walk
from coupling_lab.statistics.intervals import square_estimate
from coupling_lab.statistics.ratios import ratio
from coupling_lab.theory import bounds, hypotheses, predictions
from coupling_lab.theory.premises import BoundedResult, GradientBound, checked_G, premises
from coupling_lab.theory.starts import require_off_kinks, require_rest_at_optimum

METHODS = ("sgdo", "sgd", "svrg", "saga")
LARGEST_TABLE = 2**24  # n × d
_CHEAP_TABLE, _FEWEST_WITH_A_TABLE = 2**18, 128  # fewer replicas would miss outliers
_STARTING_STATE = {
    "sgdo": "none",
    "sgd": "none",
    "svrg": "a snapshot at x0, with its full gradient",
    "saga": "a table of all n gradients at x0",
}


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class VarianceReduction(TableResult, BoundedResult):
    """One row for each method and start. Only SGDo has a bound.

    The `error` is the `variance` plus the square of a mean, which shows a run that is heading
    elsewhere. So `reduction` compares the variances.

    `gradients` counts an epoch's component gradients, the starting state's included, and `memory`
    the numbers that the method stores beside x. An error below float64's rounding is given as 0.

    From x*, `prediction` is the error at small steps, and `reduction_ends` the step size at which
    SGDo's predicted error meets that with replacement.

    With w_j the weight of slot j in ḡ, the prediction with replacement is σ*² Σ w_j². SGDo's is the
    floor σ*² n/(n−1) Σ (w_j − 1/n)², plus a term in α². For single rows at a constant step, with
    g_r and H_r a row's gradient and Hessian, and H the mean Hessian, that term is α² times

        (n/12) mean_r ‖H g_r‖² + ¼ ‖mean_r H_r g_r‖² + (1/24) mean_{r,s} ‖H_r g_s − H_s g_r‖².

    It is NaN if both n and d exceed 1000. SGDo's bound is (√floor + L√D)², where D is the weighted
    mean of the drift's bound over the epoch. SVRG starts with a snapshot at x0, and SAGA with all n
    gradients there, so from x* they never move.
    """

    left_out: tuple[str, ...]
    _hidden = "step_size", "starting_state", "replicas"

    @property
    def reduction_ends(self) -> float:
        return float(self.table.get("reduction_ends", pd.Series([math.nan])).max())

    @property
    def reduction(self) -> Estimate:
        """The variance with replacement over SGDo's. It is NaN unless there is one row of each."""
        rows = [self.table[self.table["method"] == name] for name in ("sgd", "sgdo")]
        if "variance" not in self.table or any(len(each) != 1 for each in rows):
            return UNKNOWN
        columns = ["variance", "variance_lower", "variance_upper"]
        return ratio(*(Estimate(*each[columns].to_numpy()[0].tolist()) for each in rows))

    def _lines(self) -> list[str]:
        lines, table, reduction = super()._lines(), self.table, self.reduction
        if "variance" not in table:  # saved before it was measured
            return lines
        is_heading_off = 2 * table["variance_upper"] < table["lower"]
        if names := table["method"][is_heading_off].unique().tolist():
            where = "" if table["method"].is_unique else " from some starts"
            lines.append(
                f"Most of the error of {', '.join(names)}{where} is the mean move, which is no "
                "noise: the run is heading elsewhere. So compare the variances, and not the errors."
            )
        if 0 < reduction.value < math.inf:
            lines.append(f"The variance with replacement is {reduction:.3g} times that of sgdo.")
        return lines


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


class _Found(NamedTuple):
    error: Estimate
    variance: Estimate
    replicas: int


def _without_rounding(squares: Squares, noise: float, options: SampleOptions) -> _Found:
    def mean(sample: Sample) -> Estimate:
        found = square_estimate(sample.limits(options.tail), noise)
        return Estimate(0.0, 0.0, found.upper) if found.value <= noise**2 else found

    error, variance = map(mean, squares)
    # The variance is a part of the error, whose tail may be light where its own is not.
    value = min(variance.value, error.value)
    upper = error.upper if math.isinf(variance.upper) else variance.upper
    variance = Estimate(value, min(variance.lower, value), upper)
    return _Found(error, variance, len(squares.lengths.values))


def _error_of_gradients(
    simulation: Simulation, method: str, trial: TrialRun, options: SampleOptions
) -> _Found:
    problem, table, extra = simulation.problem, None, 2 * simulation.problem.d
    count = options.replicas
    if method in ("svrg", "saga"):
        share = max(_CHEAP_TABLE / (problem.n * problem.d), 1 / 8)
        count = min(count, max(int(share * count), _FEWEST_WITH_A_TABLE))
        table = np.concatenate(list(problem.gradients_at(simulation.x0)))
        extra += problem.n * problem.d // 32  # these steps cost d each, and NumPy's SAGA a table
    truth, total = problem.full_gradient(simulation.x0), simulation.schedule.of_epoch(0).sum()

    def errors(walk: Walk) -> Floats:
        if table is not None:
            walk.source = StoredGradients(problem, table, refreshes=method == "saga")
        _, gradient_sum = walk.keep_sums(by_step_size=True)
        walk.advance_to(simulation.steps)
        return gradient_sum / total - truth

    # The gradients add up to the epoch's whole move, so they remember what its end remembers.
    tilt = tilt_towards(simulation, trial.row_law, [simulation.steps])
    seed = seeds.derive(options.seed, method)
    terms = np.nan_to_num(bounds.smoothness(problem)) * float(np.linalg.norm(simulation.x0))
    noise = rounding(terms + 2 * simulation.guard.typical_gradient, problem.n)
    squares = sample_squares(errors, tilt, trial, count, seed, noise, extra)
    return _without_rounding(squares, noise, options)


def _error_of_the_move(
    simulation: Simulation, method: str, trial: TrialRun, options: SampleOptions
) -> _Found:
    """`simulation` has two epochs with the same step sizes."""
    steps, step_sizes = simulation.steps, simulation.schedule.of_epoch(0)

    def moves(walk: Walk) -> Floats:
        start = walk.advance_to(steps).copy()
        return (walk.advance_to(2 * steps) - start) / step_sizes.sum()

    tilt = tilt_towards(simulation, trial.row_law, [steps, 2 * steps])
    seed, extra = seeds.derive(options.seed, method), simulation.problem.d
    # The trial ran only the first epoch, so the iterate may be twice as long.
    noise = 2 * rounding(2 * trial.largest_norm, steps) / step_sizes.sum()
    squares = sample_squares(moves, tilt, trial, options.replicas, seed, noise, extra)
    return _without_rounding(squares, noise, options)


def above_optimum(simulation: Simulation) -> tuple[float, float]:
    """F(x0) − F* and ‖x0 − x*‖, or NaN if there is no minimiser or no single start."""
    problem, x0 = simulation.problem, simulation.x0
    with suppress(NoMinimizerError):
        if not simulation.random_start:
            distance = float(np.linalg.norm(x0 - problem.minimizer()))
            return max(float(problem.suboptimality(x0)), 0.0), distance
    return math.nan, math.nan


@measurement(version=5)
def variance_reduction(
    problem: Problem,
    step_size: StepSize,
    *,
    x0: Any = None,
    replicas: int = 1024,
    methods: Sequence[str] | None = None,
    optimizer: Optimizer = PLAIN_SGD,
    ordering: OrderingLike = "reshuffle",
    batch_size: int = 1,
    drop_last: bool = False,
    confidence: float = 0.95,
    G: GradientBound = None,
    rng: seeds.Rng = None,
) -> VarianceReduction:
    """Measure E‖ḡ − ∇F(x0)‖², where ḡ = Σ α_t g_t / Σ α_t over the steps of one epoch.

    For another optimiser than plain SGD it is the move of a second epoch with the same step sizes:
    E‖Δx‖² / (Σα)².

    Args:
        x0: one point; by default x*, which is refused for an optimiser that leaves it
        methods: of "sgdo", "sgd" (with replacement), "svrg" and "saga". By default all, but the
            last two are left out where their n × d table would be large.
        replicas: for each method. Where n × d is over 2¹⁸, SVRG and SAGA get fewer: at least an
            eighth of them, and at least 128.
        optimizer: for "sgdo" and "sgd"; SVRG and SAGA always take plain steps
        ordering: for "sgdo"; the others draw as many rows with replacement
        <shared arguments>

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
    run = run_options(locals()) | {"x0": AT_OPTIMUM if x0 is None else x0}
    simulation = Simulation(problem, step_size, **run)
    G = checked_G(simulation, G)
    simulation.guard.require_curvature_resolved()
    require_off_kinks(simulation)
    if x0 is None:
        require_rest_at_optimum(simulation)
    trial = TrialRun(simulation, simulation.steps, options.seed)
    replacement = ReplacementOfLength(simulation.slots)

    def error_of(method: str) -> _Found:
        own = {**run, "ordering": ordering if method == "sgdo" else replacement}
        if method in ("sgdo", "sgd") and not simulation.is_plain:
            twice = np.tile(simulation.schedule.of_epoch(0), (2, 1))
            warmed = Simulation(problem, twice, epochs=2, **own)
            return _error_of_the_move(warmed, method, trial, options)
        own["optimizer"] = PLAIN_SGD
        plain = simulation if method == "sgdo" else Simulation(problem, step_size, **own)
        return _error_of_gradients(plain, method, trial, options)

    found = {name: error_of(name) for name in names}
    given = premises(trial, simulation.schedule.largest, G, hypotheses.EPOCH_ERROR)
    suboptimality, distance = above_optimum(simulation)
    variance = float(np.mean(trial.deviations[0] ** 2))
    own_bound = bounds.epoch_error_bound(simulation, given.G_for_bounds, suboptimality, variance)
    *predicted, reduction_ends = predictions.epoch_errors(simulation)
    n, d, used = problem.n, problem.d, int(simulation.edges[-1])
    costs = {
        "sgdo": (used, n),
        "sgd": (used, 0),
        "svrg": (n + 2 * used, 2 * d),
        "saga": (n + used, n * d + d),
    }
    rows = []
    for name, (error, own_variance, drawn) in found.items():
        bound = own_bound if name == "sgdo" else math.nan
        rows.append(
            {
                **simulation.schedule.columns,
                "distance": distance,
                "method": name,
                "error": error.value,
                "lower": error.lower,
                "upper": given.upper_limit(error.upper, bound),
                **own_variance.columns("variance"),
                "prediction": dict(zip(METHODS, predicted, strict=False)).get(name, math.nan),
                "reduction_ends": reduction_ends,
                "bound": bound,
                "verdict": given.verdict(error.lower, error.upper if error.value else 0.0, bound),
                "gradients": costs[name][0],
                "memory": costs[name][1],
                "starting_state": _STARTING_STATE[name],
                "replicas": drawn,
                **caveat_columns(given.noting(error.upper)),
            }
        )
    return VarianceReduction(
        settings={**simulation.settings, "methods": tuple(names), **options.settings, "G": G},
        seed=options.seed,
        table=pd.DataFrame(rows),
        left_out=left_out,
        **given.noting(*(each.error.upper for each in found.values())).fields(),
    )
