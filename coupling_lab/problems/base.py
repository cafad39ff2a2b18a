"""A finite sum together with all that is derived from it: its start, its G and its x*."""

import math
from typing import Any

import numpy as np

from coupling_lab import checks
from coupling_lab.checks import Floats
from coupling_lab.errors import NoMinimizerError
from coupling_lab.parallel import serial_blas
from coupling_lab.problems import optimality
from coupling_lab.problems.divergences import Divergences
from coupling_lab.problems.hessians import Hessians
from coupling_lab.problems.overriding import reconcile
from coupling_lab.problems.search import find_minimizer
from coupling_lab.problems.totals import Totals
from coupling_lab.progress import tracked


class Problem(Divergences):
    """F(x) = mean of n components f_r(x), for x in d dimensions. It is immutable.

    `FiniteSum` lists what a subclass supplies. The other methods work for any problem, and a
    subclass replaces one only where it has a formula that is faster or more exact.
    """

    given_minimizer: Floats | None = None
    _minimizer: Floats | NoMinimizerError | None = None

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        reconcile(cls, Problem, _FOLLOW_THE_LOSS)

    @property
    def G(self) -> float | None:
        """The gradient bound for small steps from zero, or None if runs must observe it."""
        return self.gradient_bound(np.zeros(self.d), 0.0)

    @property
    def G_source(self) -> str:
        return "observed" if self.G is None else self.constants_source

    @property
    def step_limit(self) -> float:
        """2/L, the largest step that the coupling covers. Infinite where L sets no scale."""
        return 2 / self.L if self.L and math.isfinite(self.L) else math.inf

    def start(self, x0: Any, name: str = "x0") -> Floats:
        """Check that a user's point is feasible. The default is zero."""
        point = np.zeros(self.d) if x0 is None else np.atleast_1d(checks.finite_array(name, x0))
        if point.shape != (self.d,):
            raise ValueError(f"{name} must have shape ({self.d},), not {point.shape}")
        if np.abs(point).max() > 1e150:
            raise ValueError(f"{name} is too large: its squared length overflows float64")
        if np.linalg.norm(self.project(point[None].copy()) - point) > 1e-9 * np.linalg.norm(point):
            raise ValueError(f"{name} lies outside the feasible set: keep within the radius or set")
        return point

    def minimizer(self) -> Floats:
        """x*, to near machine precision. Raises NoMinimizerError if there is none."""
        found = self._minimizer
        if found is None:
            try:
                with tracked("minimizer"), serial_blas():
                    found = self._minimize()
            except NoMinimizerError as error:  # a failed search is the slowest kind
                found = NoMinimizerError(*error.args)
            vars(self)["_minimizer"] = found
        if isinstance(found, NoMinimizerError):
            raise NoMinimizerError(*found.args)
        return found.copy()

    def suboptimality(self, x: Any) -> Floats:
        """F(x) − F*, for one point (d,) or for iterates (..., d). It keeps its digits near x*."""
        points = self._points(x)
        optimum = self.minimizer()
        moves = points - optimum
        excess = self.mean_bregman(optimum, moves) + moves @ self.full_gradient(optimum)
        return excess.reshape(np.shape(x)[:-1])

    def rows_on_kinks(self, x: Floats) -> int:
        """How many components have a kink so near x that rounding decides their gradient.

        Without a formula, only a given minimiser is examined: other points miss the kinks.
        """
        given = self.given_minimizer
        if given is None or np.linalg.norm(x - given) > optimality.CLOSE * np.linalg.norm(given):
            return 0
        return optimality.count_jumps(self, x)

    def _minimize(self) -> Floats:
        if self.given_minimizer is None:
            return find_minimizer(self)
        optimality.require_minimum(self, self.given_minimizer)
        return self.given_minimizer

    def __repr__(self) -> str:
        radius = "" if self.radius is None else f", radius={self.radius:g}"
        return f"{self.name}(n={self.n}, d={self.d}{radius})"


# What a subclass with another gradient must not inherit.
_FOLLOW_THE_LOSS = {
    *("L", "mu", "convex", "constants_source", "least_curvature", "gradient_bound"),
    *("losses", "has_losses", "rows_on_kinks", "_minimize"),
    *(
        name
        for derived in (Totals, Hessians, Divergences)
        for name, member in vars(derived).items()
        if callable(member) and not name.startswith("__")
    ),
}


def require_problem(problem: Any) -> None:
    if not isinstance(problem, Problem):
        raise TypeError(
            f"problem must come from logistic, custom or the like, not {type(problem).__name__}"
        )


def optional_radius(radius: Any) -> float | None:
    return None if radius is None else checks.positive("radius", radius)
