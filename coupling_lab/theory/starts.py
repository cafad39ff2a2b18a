"""What a measurement needs of its start, where it rests on the gradients there."""

from collections.abc import Iterator

import numpy as np

from coupling_lab.checks import Floats
from coupling_lab.simulation.guards import rounding
from coupling_lab.simulation.setup import Simulation

_ROUGH_ERROR = 1e-6  # of a gradient's terms, in an x* that was given
_TRIAL_STEPS = 16


def require_off_kinks(simulation: Simulation) -> None:
    if count := simulation.problem.rows_on_kinks(simulation.x0):
        raise ValueError(
            f"the start lies on the kink of {count} components, as x* does for the hinge and "
            "absolute losses. Rounding would decide their gradients, and with them this result. "
            "Start away from the kinks with x0= where that is an option, or use a smooth loss."
        )


def _steady_path(simulation: Simulation, gradient: Floats, step_sizes: Floats) -> Iterator[Floats]:
    """The iterate after each step, if the optimiser is fed this one gradient in all of them."""
    x = simulation.x0[None].copy()
    state = simulation.optimizer.init(x)
    for step_size in step_sizes:
        x, state = simulation.optimizer.step(x, gradient[None].copy(), state, step_size)
        x = simulation.problem.project(x)
        yield x[0].copy()


def require_rest_at_optimum(simulation: Simulation, advice: str = "Pass") -> None:
    """For measurements that start from x* by default, as the place where a run settles."""
    if simulation.is_plain:
        return
    problem, optimum, step_size = simulation.problem, simulation.x0, simulation.schedule.largest
    gradient = problem.full_gradient(optimum)
    # Only a boundary leaves a gradient at x*. Anything else is the solver's error.
    gradient *= np.linalg.norm(gradient) > _ROUGH_ERROR * problem.gradient_scale(optimum)
    path = _steady_path(simulation, gradient, np.full(_TRIAL_STEPS, step_size))
    move = max(float(np.linalg.norm(x - optimum)) for x in path)
    noise = 16 * rounding(float(np.linalg.norm(optimum)), _TRIAL_STEPS)
    if move > noise + _ROUGH_ERROR * _TRIAL_STEPS**2 * step_size * np.linalg.norm(gradient):
        raise ValueError(
            f"optimizer {simulation.optimizer} leaves x* even under the exact gradient, as weight "
            f"decay or a proximal step does, so its runs settle elsewhere. {advice} x0= with the "
            "point where they do, such as the end of a long run at a small step from cl.record."
        )
