"""The error of a run's output after its last epoch: one row of `convergence`."""

import math
from collections.abc import Callable

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.errors import NoMinimizerError
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.results import Estimate
from coupling_lab.sampling.rows import TrialRun
from coupling_lab.sampling.runs import Measure, sample_runs
from coupling_lab.sampling.tilt import tilt_towards
from coupling_lab.simulation.guards import rounding
from coupling_lab.simulation.setup import Simulation
from coupling_lab.simulation.walk import Walk
from coupling_lab.statistics.intervals import Limits, median_limits, square_estimate
from coupling_lab.theory import bounds

OUTPUTS = ("last", "average", "tail_average", "tail_epoch_starts")
QUANTITIES = ("suboptimality", "squared_gradient")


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


def _suboptimality(simulation: Simulation) -> tuple[Callable[[Floats], Floats], float, float]:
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


def _squared_gradient(trial: TrialRun) -> tuple[Callable[[Floats], Floats], float, float]:
    problem = trial.simulation.problem
    terms = np.nan_to_num(bounds.smoothness(problem)) * rounding(trial.largest_norm, trial.time)
    noise = terms + rounding(float(trial.gradient_norms[-1].mean()), problem.n)
    return lambda x: np.sum(problem.full_gradient(x) ** 2, axis=1), noise, 0.0


def final_error(
    simulation: Simulation, output: str, quantity: str, options: SampleOptions
) -> tuple[Estimate, Estimate, TrialRun]:
    """The mean and the median over runs."""
    if quantity == "suboptimality":
        simulation.problem.minimizer()  # refuse before any run
    end = simulation.epochs * simulation.steps
    trial = TrialRun(simulation, end, options.seed)
    errors, root_noise, noise = (
        _suboptimality(simulation) if quantity == "suboptimality" else _squared_gradient(trial)
    )
    output_of, times = _output(simulation, output)
    tilt = tilt_towards(simulation, trial.row_law, times)
    effort = options.replicas, options.seed
    sample = sample_runs(lambda walk: errors(output_of(walk)), tilt, trial, *effort)

    def with_rounding(limits: Limits) -> Estimate:
        error = square_estimate(limits, root_noise)
        if error.value <= root_noise**2 + noise:
            return Estimate(0.0, 0.0, error.upper + noise)
        return Estimate(error.value, max(error.lower - noise, 0.0), error.upper + noise)

    median = median_limits(sample.values, sample.weights, options.tail)
    if not (simulation.ordering.is_random or simulation.random_start):  # all runs are the same
        median = sample.limits(options.tail)
    return with_rounding(sample.limits(options.tail)), with_rounding(median), trial
