"""What plain SGD does to leading order in the step size. Each is NaN where it does not apply."""

import math

import numpy as np

from coupling_lab.blocks import blocks, row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.problems.base import Problem
from coupling_lab.problems.instances import PiecewiseQuadratic
from coupling_lab.problems.solvers.descent import solve_by_products
from coupling_lab.simulation.setup import Simulation
from coupling_lab.theory.bounds import row_weights, smoothness, variance_of_sum

_LARGEST_CURVATURE_MET = 0.5  # αL times the steps; the neglected terms are of that relative size
_MOST_HESSIAN_PRODUCTS = 1000
_PAIRS_OF_ROWS, _NUMBERS_IN_PAIRS = 2**15, 2**22


def _is_simple(simulation: Simulation) -> bool:
    """Plain SGD, from one start, on a smooth loss."""
    return simulation.is_plain and math.inf != simulation.problem.L and not simulation.random_start


def _small_step(simulation: Simulation, steps: int) -> float:
    """The largest of that many steps, if they meet little curvature and no constraint, or NaN."""
    problem = simulation.problem
    step_size = float(simulation.schedule.of_epoch(0)[: max(steps, 1)].max())
    is_small = step_size * smoothness(problem) * steps <= _LARGEST_CURVATURE_MET
    if not (is_small and _is_simple(simulation)):
        return math.nan
    # Try the mean path, with the longest gradients added as far as noise could add them.
    longest = np.argsort(simulation.guard.gradient_norms)[-8:]
    noise = problem.gradient(np.tile(simulation.x0, (len(longest), 1)), longest) * math.sqrt(steps)
    path = steps * problem.full_gradient(simulation.x0)
    ends = simulation.x0 - step_size * np.vstack([path + noise, path - noise, noise])
    return step_size if np.array_equal(problem.project(ends.copy()), ends) else math.nan


def _effects(simulation: Simulation, position: int) -> Floats:
    """α_t/b_t for each slot that is used by `position`, and 0 for the others."""
    batches = np.diff(simulation.edges[: position + 1])
    effects = np.repeat(simulation.schedule.of_epoch(0)[:position] / batches, batches)
    return np.pad(effects, (0, simulation.problem.n - len(effects)))


def shift_of_the_mean(simulation: Simulation, epoch: int, position: int, deviation: float) -> float:
    """Σα/(n−1) · ‖g_r − ḡ‖ in the first epoch, given that `deviation`. No W_p is below it."""
    if epoch or math.isnan(_small_step(simulation, position)):
        return math.nan
    return float(
        _effects(simulation, position).sum() / max(simulation.problem.n - 1, 1) * deviation
    )


def drift(simulation: Simulation, positions: Integers, variance: float) -> Floats:
    """α² (i²‖ḡ‖² + σ² · i(n−i)/(n−1)) at b = 1, given the `variance` σ² of the gradients at x0."""
    problem, ordering, x0 = simulation.problem, simulation.ordering, simulation.x0
    mean = problem.full_gradient(x0) * (not problem.is_stationary(x0))

    def at(position: int) -> float:
        if ordering.why_not_uniform(0, problem.n) or math.isnan(_small_step(simulation, position)):
            return math.nan
        effects = _effects(simulation, position)
        noise = effects @ effects if ordering.replaces else variance_of_sum(effects)
        return effects.sum() ** 2 * (mean @ mean) + variance * noise

    return np.array([at(position) for position in positions])


def _mean_squared_product(problem: Problem, x: Floats) -> float:
    """The mean over r of ‖H g_r‖², from the rows or, if fewer, their covariance's axes."""
    if problem.d < problem.n:
        variances, axes = np.linalg.eigh(sum(block.T @ block for block in problem.gradients_at(x)))
        vectors = iter([axes.T * np.sqrt(np.maximum(variances, 0.0))[:, None]])
    else:
        vectors = problem.gradients_at(x)
    hessian = problem.hessian(x)
    return sum(float(np.sum(hessian(v) ** 2)) for block in vectors for v in block) / problem.n


def _mean_squared_commutator(problem: Problem, x: Floats) -> float:
    """The mean of ‖H_r g_s − H_s g_r‖². Its relative size is 1/n, so at large n a few s do."""
    n, pairs = problem.n, min(_PAIRS_OF_ROWS, _NUMBERS_IN_PAIRS // problem.d)
    offsets = np.random.default_rng(0).permutation(n - 1)[: max(1, pairs // n)] + 1
    total = 0.0
    for block in blocks(n * len(offsets), problem.d):
        which, r = np.divmod(np.arange(block.start, block.stop), n)
        s, at = (r + offsets[which]) % n, np.tile(x, (len(r), 1))
        forward = problem.hessian_products(x, problem.gradient(at, s), r)
        total += np.sum(
            row_norms(forward - problem.hessian_products(x, problem.gradient(at, r), s)) ** 2
        )
    return total * (n - 1) / (n * n * max(len(offsets), 1))


def epoch_errors(simulation: Simulation) -> tuple[float, float, float]:
    """From x*: SGDo's epoch error, that with replacement, and the step size at which they meet.

    With the rows' weights w, they start at σ*² n/(n−1) Σ(w − 1/n)² and at σ*² Σw². Row by row at a
    constant step, SGDo's then gains

        α² [(n/12) mean‖H g_r‖² + ¼ ‖mean H_r g_r‖² + (1/24) mean‖H_r g_s − H_s g_r‖²].

    Batches and schedules scale that as they scale the spread of a row's effect on later gradients.
    """
    problem, x, n = simulation.problem, simulation.x0, simulation.problem.n
    if not (_is_simple(simulation) and problem.is_stationary(x)):
        return math.nan, math.nan, math.nan
    weights, variance = row_weights(simulation), simulation.guard.typical_gradient**2
    floor, replaced = variance * variance_of_sum(weights), variance * float(weights @ weights)
    constant = math.nan
    if min(n, problem.d) <= _MOST_HESSIAN_PRODUCTS and not isinstance(problem, PiecewiseQuadratic):
        constant = n / 12 * _mean_squared_product(problem, x)
        constant += np.sum(problem.curvature_drift(x) ** 2) / 4
        constant += _mean_squared_commutator(problem, x) / 24
    step_sizes, batches = simulation.schedule.of_epoch(0), np.diff(simulation.edges)
    later = 1 - np.cumsum(step_sizes) / step_sizes.sum()
    reach = np.repeat(step_sizes / step_sizes.max() / batches * later, batches)
    constant *= variance_of_sum(np.pad(reach, (0, simulation.slots - len(reach)))) / ((n + 1) / 12)

    step_size = _small_step(simulation, simulation.steps)
    meeting = math.sqrt((replaced - floor) / constant) if constant else math.nan
    if simulation.ordering.replaces or simulation.ordering.why_not_uniform(0, n):
        floor = meeting = math.nan
    return floor + float(constant * step_size**2), replaced + 0 * step_size, meeting


def settled_offset(simulation: Simulation) -> Floats:
    """αb, with b = −½ (Σ H_r)⁻¹ Σ H_r g_r at x* (Gürbüzbalaban, Ozdaglar and Parrilo)."""
    problem, optimum = simulation.problem, simulation.x0
    if math.inf != problem.L:
        hessian, target = problem.hessian(optimum), problem.curvature_drift(optimum)
        solution = solve_by_products(hessian, target)
        solved = np.isfinite(solution).all()
        if solved and np.linalg.norm(hessian(solution) - target) <= 1e-6 * np.linalg.norm(target):
            share = (simulation.steps - 1) / max(problem.n - 1, 1)
            return -simulation.schedule.largest / 2 * share * solution
    return np.full(problem.d, math.nan)
