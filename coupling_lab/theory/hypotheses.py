"""Each theorem's hypotheses. Every result that quotes a theorem takes its `unmet` from here.

A hypothesis is a function of the runs and of their largest step. It says why it fails, if it does.
"""

import math
from collections.abc import Callable, Sequence

import numpy as np

from coupling_lab.optimizers.adam import Adam
from coupling_lab.optimizers.sgd import SGD
from coupling_lab.problems.instances import PiecewiseQuadratic
from coupling_lab.simulation.setup import Simulation
from coupling_lab.unmet import Unmet

Hypothesis = Callable[[Simulation, float], Unmet | None]


def convex(simulation: Simulation, step_size: float) -> Unmet | None:
    if simulation.problem.convex is not False:
        return None
    if simulation.problem.constants_source == "given":
        return Unmet("convexity", "the problem is not declared convex")
    return Unmet("convexity", "some component is not convex")


def smooth(simulation: Simulation, step_size: float) -> Unmet | None:
    has_kinks = math.inf == simulation.problem.L
    reason = "the loss has a kink, so it is not smooth for any L"
    return Unmet("smoothness", reason) if has_kinks else None


def stable_step(simulation: Simulation, step_size: float) -> Unmet | None:
    limit = simulation.problem.step_limit
    is_stable = step_size <= limit * (1 + 1e-12)
    return None if is_stable else Unmet("step size", f"{step_size:.6g} is above 2/L = {limit:.6g}")


def uniform_order(simulation: Simulation, step_size: float) -> Unmet | None:
    cause = simulation.ordering.why_not_uniform(0, simulation.problem.n)
    return Unmet("ordering", cause) if cause else None


def without_replacement(simulation: Simulation, step_size: float) -> Unmet | None:
    if not simulation.ordering.replaces:
        return None
    return Unmet("ordering", "the bound is for sampling without replacement")


def reshuffling(simulation: Simulation, step_size: float) -> Unmet | None:
    is_met = simulation.ordering.reshuffles(simulation.problem.n)
    return None if is_met else Unmet("ordering", "the prediction is for reshuffling")


def equal_batches(simulation: Simulation, step_size: float) -> Unmet | None:
    """The gradients at x* cancel over an epoch only if every row weighs the same."""
    if simulation.slots % simulation.batch_size == 0:
        return None
    fault = "dropped" if simulation.drop_last else "short"
    return Unmet("equal batches", f"the last batch is {fault}")


def interior_optimum(simulation: Simulation, step_size: float) -> Unmet | None:
    problem = simulation.problem
    is_met = math.inf == problem.L or problem.is_stationary(problem.minimizer())
    return None if is_met else Unmet("interior optimum", "∇F(x*) is not zero")


def smooth_hessian(simulation: Simulation, step_size: float) -> Unmet | None:
    jumps = isinstance(simulation.problem, PiecewiseQuadratic)
    return Unmet("smoothness", "the Hessian jumps at x*") if jumps else None


COUPLING = convex, smooth, stable_step  # the distance, the bias, and the convex and 1/K rates
DRIFT = *COUPLING, uniform_order
EPOCH_ERROR = *DRIFT, without_replacement
ACCELERATION = convex, smooth, interior_optimum, equal_batches  # the 1/K² rate, for large K
SHUFFLING_VARIANCE = convex, smooth, interior_optimum, equal_batches
OFFSET = smooth, interior_optimum, reshuffling, smooth_hessian, equal_batches


def unmet(
    theorem: Sequence[Hypothesis], simulation: Simulation, step_size: float
) -> tuple[Unmet, ...]:
    if not simulation.is_plain:
        reason = f"the bounds are proved for plain SGD, not for {simulation.optimizer}"
        return (Unmet("optimiser", reason),)
    return tuple(filter(None, (hypothesis(simulation, step_size) for hypothesis in theorem)))


def is_about(theorem: Sequence[Hypothesis], simulation: Simulation) -> bool:
    """Whether the run has the theorem's optimiser and ordering. If not, there is no bound to check.

    A loss or a step outside its hypotheses is another matter: that is how a bound is stressed.
    """
    on_orders = [each for each in theorem if each in (uniform_order, without_replacement)]
    return not unmet(on_orders, simulation, 0.0)


def twins_stay_close(simulation: Simulation, step_size: float) -> bool:
    """Whether the loss is known to be convex and smooth, under one of our optimisers at a stable
    step. Twins then have no wells, kinks or thresholds to fall on two sides of. That they stay
    close is proved for plain SGD, and assumed for momentum and Adam."""
    is_known = simulation.problem.convex is True and simulation.problem.L is not None
    needed = {SGD: COUPLING, Adam: (smooth,)}.get(type(simulation.optimizer))
    return is_known and needed is not None and not any(f(simulation, step_size) for f in needed)


def assumed_of_twins(simulation: Simulation, step_size: float) -> tuple[str, ...]:
    if simulation.is_plain or not twins_stay_close(simulation, step_size):
        return ()
    return (f"no jumps: on this convex, smooth loss, {simulation.optimizer} keeps twins close",)


def a_step_parts(simulation: Simulation, x: np.ndarray, y: np.ndarray, step_size: float) -> bool:
    """Whether a step on some row drives x and y apart, which convex, stable steps can't."""
    gap, problem = float(np.linalg.norm(x - y)), simulation.problem
    noise = 1e-12 * (np.linalg.norm(x) + step_size * simulation.guard.gradient_norms.max())
    for at_x, at_y in zip(problem.gradients_at(x), problem.gradients_at(y), strict=True):
        if np.linalg.norm(x - y - step_size * (at_x - at_y), axis=1).max() > gap + noise:
            return True
    return False
