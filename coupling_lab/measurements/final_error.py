"""The error of a run's output after its last epoch: one row of `convergence` or `compare`."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.errors import DivergenceError, NoMinimizerError
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.parallel import map_in_order
from coupling_lab.results import Estimate
from coupling_lab.sampling.rows import TrialRun
from coupling_lab.sampling.runs import Measure, sample_runs
from coupling_lab.sampling.tilt import tilt_towards
from coupling_lab.simulation.guards import rounding
from coupling_lab.simulation.setup import Simulation
from coupling_lab.simulation.walk import Walk, chunks
from coupling_lab.statistics.intervals import Limits, estimate, median_limits, square_estimate
from coupling_lab.theory import bounds

OUTPUTS = ("last", "average", "tail_average", "tail_epoch_starts")
QUANTITIES = ("suboptimality", "squared_gradient")
Errors = Callable[[Floats], Floats]  # from outputs (runs, d), one number for each run
Quantity = str | Errors
_ROUNDING_PROBES = 4  # directions; one alone may happen to be flat


class FinalError(NamedTuple):
    """The mean and the median over runs. `replicas` counts the runs that were really drawn."""

    mean: Estimate
    median: Estimate
    trial: TrialRun
    replicas: int


def _output(simulation: Simulation, name: str) -> tuple[Measure, Integers]:
    """How to get the output from a walk, and the times whose last slots it remembers."""
    steps, end = simulation.steps, simulation.epochs * simulation.steps
    begin = 0 if name == "average" else simulation.epochs // 2 * steps
    if name == "last":
        return lambda walk: walk.advance_to(end), np.array([end])
    if name == "tail_epoch_starts":
        starts = np.arange(begin, end, steps)
        return lambda walk: sum(map(walk.advance_to, starts), np.zeros(1)) / len(starts), starts

    def average(walk: Walk) -> Floats:
        walk.advance_to(begin)
        iterate_sum, _ = walk.keep_sums()
        walk.advance_to(end)
        return iterate_sum / (end - begin)

    # A row's whole effect falls within the average, unless it comes just before either end.
    return average, np.array([begin, end])


def _suboptimality(simulation: Simulation) -> tuple[Errors, float, float]:
    """F − F*, with the rounding in its square root, and that in itself."""
    problem, optimum = simulation.problem, simulation.problem.minimizer()
    # F rises from x* at about this slope on a boundary or a kink, so rounding counts linearly.
    slope = float(np.linalg.norm(problem.full_gradient(optimum)))
    if math.inf == problem.L:
        slope = float(problem.gradient_distances(optimum).mean())
    size = float(np.linalg.norm(optimum))
    noise = rounding(size, simulation.epochs * simulation.steps)
    curved = math.sqrt(np.nan_to_num(bounds.smoothness(problem))) * noise
    # x* is itself known only to about eight digits on a kink.
    slack = 1e-8 * max(slope, 1e-6 * simulation.guard.typical_gradient) * (size or 1.0)

    def errors(x: Floats) -> Floats:
        above = problem.suboptimality(x)
        if above.min() < -(curved**2 + slope * noise + slack):
            raise NoMinimizerError(
                f"x* is not the minimiser: a run ended {-above.min():.2g} below F(x*). Check the "
                "minimizer= that was given, and that F is convex."
            )
        return np.maximum(above, 0.0)

    return errors, curved, slope * noise


def _rounding_of_the_gradient(trial: TrialRun) -> float:
    problem = trial.simulation.problem
    terms = np.nan_to_num(bounds.smoothness(problem)) * rounding(trial.largest_norm, trial.time)
    return terms + rounding(float(trial.gradient_norms[-1].mean()), problem.n)


def _rounding_of(errors: Errors, trial: TrialRun) -> float:
    """For a function with no formula: how far it moves when the iterate moves by its rounding."""
    end, problem = trial.points[-1], trial.simulation.problem
    moves = np.random.default_rng(0).normal(size=(_ROUNDING_PROBES, problem.d))
    # A weight of exactly zero stays so, or an error rate would jump at a tie.
    moves *= end * rounding(1.0, trial.time)
    at_end, *nearby = errors(np.vstack([end, problem.project(end + moves)]))
    return float(np.abs(nearby - at_end).max() + rounding(abs(at_end), problem.n))


def errors_of(simulation: Simulation, quantity: Quantity) -> Errors:
    def checked(x: Floats) -> Floats:
        with np.errstate(over="ignore", invalid="ignore"):
            if callable(quantity):
                values = quantity(x)
            else:
                values = np.sum(simulation.problem.full_gradient(x) ** 2, axis=1)
        if not np.isfinite(values).all():
            raise DivergenceError("the run diverged: its final error is NaN or infinite")
        return values

    return _suboptimality(simulation)[0] if quantity == "suboptimality" else checked


def _noises(trial: TrialRun, quantity: Quantity) -> tuple[float, float]:
    """The rounding in the error's square root, and that in itself."""
    if callable(quantity):
        return 0.0, _rounding_of(errors_of(trial.simulation, quantity), trial)
    if quantity == "suboptimality":
        return _suboptimality(trial.simulation)[1:]
    return _rounding_of_the_gradient(trial), 0.0


def _with_rounding(limits: Limits, root_noise: float, noise: float, signed: bool) -> Estimate:
    """An error that is no larger than its own rounding is zero."""
    if signed:
        return estimate(limits, noise)
    error = square_estimate(limits, root_noise)
    if error.value <= root_noise**2 + noise:
        return Estimate(0.0, 0.0, error.upper + noise)
    return Estimate(error.value, max(error.lower - noise, 0.0), error.upper + noise)


def rough_errors(
    simulation: Simulation,
    output: str,
    quantity: Quantity,
    count: int,
    seed: int,
    rows: Floats | None = None,
) -> Floats:
    """One number for each of just `count` runs. Their mean can guide a search, but is no result,
    since its tail is not checked.

    The runs are tilted if a law of the `rows` is given.
    """
    errors, (output_of, times) = errors_of(simulation, quantity), _output(simulation, output)
    tilt = None
    if rows is not None:
        tilt = tilt_towards(simulation, rows, times)
        first, second = tilt.placements(count, np.random.default_rng(seed))

    def run(chunk: range) -> tuple[Floats, Floats]:
        if tilt is None:
            return errors(output_of(Walk(simulation, seed, chunk))), np.ones(len(chunk))
        walk, densities = tilt.walk(seed, chunk, first.of(chunk), second.of(chunk))
        return errors(output_of(walk)), tilt.weights(densities)

    values, weights = np.hstack(list(map_in_order(run, chunks(simulation, count))))
    mean = np.average(values, weights=weights)
    return mean + (values - mean) * weights / weights.mean()


def final_error(
    simulation: Simulation, output: str, quantity: Quantity, options: SampleOptions
) -> FinalError:
    errors = errors_of(simulation, quantity)  # without an x*, this refuses before any run
    trial = TrialRun(simulation, simulation.epochs * simulation.steps, options.seed)
    output_of, times = _output(simulation, output)
    tilt = tilt_towards(simulation, trial.row_law, times)
    effort = options.replicas, options.seed
    sample = sample_runs(lambda walk: errors(output_of(walk)), tilt, trial, *effort)

    mean = sample.limits(options.tail)
    median = median_limits(sample.values, sample.weights, options.tail)
    if not simulation.is_random:
        median = mean
    noises, signed = _noises(trial, quantity), bool(sample.values.min() < 0)
    return FinalError(
        _with_rounding(mean, *noises, signed),
        _with_rounding(median, *noises, signed),
        trial,
        len(sample.values),
    )
