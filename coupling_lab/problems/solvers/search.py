"""x* for a problem that is known only by its gradient and its projection."""

import numpy as np

from coupling_lab.checks import Floats
from coupling_lab.errors import NoMinimizerError
from coupling_lab.problems.solvers.descent import newton, projected_descent, solve_by_products
from coupling_lab.problems.solvers.objective import Objective
from coupling_lab.problems.solvers.optimality import is_saddle

_INSTEAD = (
    "Start from a point of your own with x0=, follow the loss with loss_curve, or use "
    'convergence(quantity="squared_gradient"). If you know x*, build the problem with minimizer=.'
)


def find_minimizer(problem: Objective) -> Floats:
    if problem.convex is False:
        raise NoMinimizerError(
            f"this problem is not convex, so no search can find its minimiser x*. {_INSTEAD}"
        )
    with np.errstate(all="ignore"):
        x = _descend(problem)
        if is_saddle(problem, x):
            raise NoMinimizerError(
                "the search for a minimiser ended at a saddle or a maximum, so F is not convex. "
                f"Declare that with convex=False. {_INSTEAD}"
            )
    return x


def _descend(problem: Objective) -> Floats:
    x = problem.project(np.zeros((1, problem.d)))[0]
    tolerance = 1e-11 * float(problem.gradient_distances(x).mean())
    if tolerance == 0:
        return x
    if problem.is_constrained:
        return projected_descent(
            problem.full_gradient, lambda point: problem.project(point[None])[0], x, tolerance
        )

    def newton_step(point: Floats, slope: Floats) -> Floats:
        return solve_by_products(problem.hessian(point), slope, 1e-6)

    nearly_flat: list[Floats] = []

    def gradient(point: Floats) -> Floats:
        slope = problem.full_gradient(point)
        if not nearly_flat and np.abs(slope).max() <= 1e3 * tolerance:
            nearly_flat.append(point)
        return slope

    x, converged = newton(gradient, newton_step, x, tolerance)
    if not converged or _only_flattens(problem, nearly_flat[0], x, tolerance):
        raise NoMinimizerError(
            "no isolated minimiser was found to full precision; F may have none, or have "
            "kinks. Add a regulariser or project=, or pass minimizer= if you know x*."
        )
    return x


def _only_flattens(problem: Objective, earlier: Floats, x: Floats, tolerance: float) -> bool:
    """Whether the descent's last stretch can go on for ever, as on separable data."""
    stretch = x - earlier
    if np.abs(stretch).max() <= 1e-5 * max(np.abs(x).max(), 1.0):
        return False
    return bool(problem.full_gradient(x + 4 * stretch) @ stretch <= tolerance * abs(stretch).sum())
