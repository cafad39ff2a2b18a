"""`Problem`: what a subclass supplies, and all that is derived from that.

A problem is a finite sum F(x) = mean of n *components* f_r(x), one for each row of the data, with x
in d dimensions. A *replica* is one of the m runs that are simulated at once: in arrays of shape
(m, d) and (m, b), row k holds replica k's point and its *minibatch* of b components. x* is the
minimiser of F, L bounds the components' curvature, and G the length of their gradients.
"""

import math
from abc import abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from coupling_lab import checks
from coupling_lab.blocks import blocks, row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.errors import NoMinimizerError
from coupling_lab.parallel import serial_blas
from coupling_lab.problems import calculus, consistency
from coupling_lab.problems.solvers import optimality
from coupling_lab.problems.solvers.search import find_minimizer
from coupling_lab.problems.tiles import mean_in_tiles
from coupling_lab.progress import tracked


class Problem(metaclass=consistency.FreezesAfterInit):
    """F(x) = mean of n components f_r(x), for x in d dimensions. It is immutable.

    A subclass sets `n` and `d`, and writes `content` and `batch_gradient` (or `gradient`: each is
    made from the other). The rest of the first section is optional. The later sections work for
    any problem: replace a method there only with a formula that is faster or more exact.

    A subclass of a built-in problem runs without the compiled kernels, and loses each formula that
    it makes false. If it overrides `project`, G is observed and x* is searched for in the new set.
    If it overrides a gradient, L, μ, G and convexity are unknown, and values need a new `losses`.

    `mu` is a lower bound on F's curvature. `G` is None where only runs can observe it.
    """

    # What a subclass supplies.

    name = "problem"
    n: int
    d: int
    radius: float | None = None
    given_minimizer: Floats | None = None

    # None means unknown.
    L: float | None = None  # bounds each component's smoothness; infinite if it has kinks
    mu: float | None = None  # F's strong convexity
    convex: bool | None = None  # whether every component is convex
    constants_source = "given"  # or "proved"

    @abstractmethod
    def content(self) -> dict[str, Any]:
        """Everything that defines the problem. A sweep's store is keyed by it."""

    @abstractmethod
    def batch_gradient(self, x: Floats, rows: Integers) -> Floats:
        """Row k is the mean gradient of the components rows[k] at x[k]."""

    def gradient(self, x: Floats, components: Integers) -> Floats:
        """Row k is the gradient of the one component components[k] at x[k]."""
        return self.batch_gradient(x, components[:, None])

    def losses(self, x: Floats, rows: Integers) -> Floats:
        """Entry (k, j) is the value of component rows[k, j] at x[k]."""
        raise ValueError(
            f"{type(self).__name__} defines its gradient but not its values: give it a method "
            "losses(x, rows)"
        )

    def project(self, x: Floats) -> Floats:
        """Project each row onto the feasible set."""
        if self.radius is None:
            return x
        norms = np.maximum(row_norms(x), self.radius)[..., None]
        # An overflow must not shrink x to zero.
        return x * np.where(norms < np.inf, self.radius / norms, np.nan)

    def gradient_bound(self, x0: Floats, largest_step: float) -> float | None:
        """Bound ‖∇f_r‖ on every point that plain SGD from x0 can visit, where a formula does."""
        return None

    # Constants, and the starting point.

    @property
    def least_curvature(self) -> float | None:
        """A lower bound on every component's curvature, or None if there is none."""
        return 0.0 if self.convex else self.L and -self.L

    @property
    def has_losses(self) -> bool:
        """Whether the components' values are known, besides their gradients."""
        return type(self).losses is not Problem.losses

    @property
    def is_constrained(self) -> bool:
        """Whether `project` may move a point."""
        return self.radius is not None or type(self).project is not Problem.project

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

    # Values and gradients over all the components.

    def value(self, x: Any) -> Any:
        """F(x): a float for one point (d,), and an array (...) for iterates (..., d)."""
        points = self._points(x)
        values = np.empty(len(points))
        for block in blocks(len(points), self.n):
            values[block] = self.all_losses(points[block]).mean(axis=1)
        return values.reshape(np.shape(x)[:-1]) if np.ndim(x) > 1 else float(values[0])

    def full_gradient(self, x: Any) -> Floats:
        """∇F(x), for one point (d,) or for iterates (..., d)."""
        return self._full_gradients(self._points(x)).reshape(np.shape(x))

    def all_losses(self, x: Floats) -> Floats:
        """Entry (k, r) is the value of component r at x[k]."""
        return self.losses(x, self._all_rows(len(x)))

    def gradients_at(self, x: Floats) -> Iterator[Floats]:
        """The components' gradients at one point, a block of rows at a time."""
        for block in blocks(self.n, self.d):
            components = np.arange(block.start, block.stop)
            yield self.gradient(np.tile(x, (len(components), 1)), components)

    def gradient_totals(self, x: Floats) -> Callable[[Integers], Floats]:
        """The map from rows of components to the sum of each row's gradients at x."""
        return lambda rows: rows.shape[1] * self._long_batches(np.tile(x, (len(rows), 1)), rows)

    def gradient_distances(self, x: Floats, reference: Floats | float = 0.0) -> Floats:
        """‖∇f_r(x) − reference‖ for every r."""
        return np.concatenate([row_norms(block - reference) for block in self.gradients_at(x)])

    def gradients_along(self, x: Floats, direction: Floats) -> Floats:
        """∇f_r(x)·direction for every r."""
        return np.concatenate([block @ direction for block in self.gradients_at(x)])

    def gradient_leverages(self, x: Floats) -> Floats:
        """‖∇f_r(x)‖² for every r, once each coordinate is scaled to a mean square of 1.

        It is large for a row that moves a coordinate which few others move.
        """
        squares = np.sum([(block**2).sum(axis=0) for block in self.gradients_at(x)], axis=0)
        scales = inverse_squares(squares / self.n)
        return np.concatenate([block**2 @ scales for block in self.gradients_at(x)])

    def gradient_scale(self, x: Floats) -> float:
        """The size of the terms of ∇F(x), beside which it is small or large."""
        # Where every component is least at x, only the gradients elsewhere give a scale.
        points = x, self.project(np.zeros((1, self.d)))[0]
        return float(sum(self.gradient_distances(point).mean() for point in points))

    def is_stationary(self, x: Floats) -> bool:
        """Whether ∇F(x) is negligible beside its terms."""
        return bool(np.linalg.norm(self.full_gradient(x)) <= 1e-10 * self.gradient_scale(x))

    def _full_gradients(self, points: Floats) -> Floats:
        return self._long_batches(points, self._all_rows(len(points)))

    def _long_batches(self, x: Floats, rows: Integers) -> Floats:
        """`batch_gradient`, asked for no more rows at once than fit in memory."""
        return mean_in_tiles(self.batch_gradient, x, rows, self.d)

    def _all_rows(self, replicas: int) -> Integers:
        return np.broadcast_to(np.arange(self.n), (replicas, self.n))

    def _points(self, x: Any) -> Floats:
        """A user's point or iterates, as (m, d)."""
        if np.ma.is_masked(x):
            raise ValueError("x has masked (missing) entries. Fill them first.")
        if np.iscomplexobj(x):
            raise TypeError("x must be real, not complex")
        points = np.asarray(x, dtype=np.float64)
        if points.shape[-1:] != (self.d,):
            advice = ". Flatten it with x.ravel()" if points.size == self.d else ""
            raise ValueError(
                f"x must have shape ({self.d},), or (..., {self.d}) for several points, "
                f"not {points.shape}{advice}"
            )
        return points.reshape(-1, self.d)

    # Second derivatives, by differences of gradients.

    def hessian_products(self, x: Floats, vectors: Floats, components: Integers) -> Floats:
        """Row k is ∇²f_r·vectors[k] for r = components[k], at x (d,) or at x[k]."""
        return calculus.hessian_products(self, x, vectors, components)

    def hessian(self, x: Floats) -> Callable[[Floats], Floats]:
        """The map v ↦ ∇²F(x)·v."""

        def product(vector: Floats) -> Floats:
            total = np.zeros(self.d)
            for block in blocks(self.n, self.d):
                components = np.arange(block.start, block.stop)
                vectors = np.tile(vector, (len(components), 1))
                total += self.hessian_products(x, vectors, components).sum(axis=0)
            return total / self.n

        return product

    def curvature_drift(self, x: Floats) -> Floats:
        """The mean over r of ∇²f_r(x)·∇f_r(x)."""
        total = np.zeros(self.d)
        for block, gradients in zip(blocks(self.n, self.d), self.gradients_at(x), strict=True):
            components = np.arange(block.start, block.stop)
            total += self.hessian_products(x, gradients, components).sum(axis=0)
        return total / self.n

    # Bregman divergences: differences of values that keep their digits when the move is small.

    def bregman(self, x: Floats, move: Floats, components: Integers) -> Floats:
        """f_r(x + move) − f_r(x) − ∇f_r(x)·move for each row, without cancellation."""
        divergences = np.empty(len(x))
        for block in blocks(len(x), self.d):
            divergences[block] = calculus.bregman(self, x[block], move[block], components[block])
        return divergences

    def batch_bregman(self, x: Floats) -> Callable[[Floats, Integers], Floats]:
        """The map from moves away from x, each with a row of components, to each row's mean
        Bregman divergence."""

        def divergence(moves: Floats, rows: Integers) -> Floats:
            totals = np.zeros(len(moves))
            for block in blocks(rows.size, self.d):
                owners, slots = np.divmod(np.arange(block.start, block.stop), rows.shape[1])
                at = np.tile(x, (len(owners), 1))
                parts = self.bregman(at, moves[owners], rows[owners, slots])
                totals += np.bincount(owners, parts, len(moves))
            return totals / rows.shape[1]

        return divergence

    def mean_bregman(self, x: Floats, moves: Floats) -> Floats:
        """F's own Bregman divergence from one point x, for each row of `moves`."""
        return self.batch_bregman(x)(moves, self._all_rows(len(moves)))

    # The minimiser.

    _minimizer: Floats | NoMinimizerError | None = None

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

    # Immutability, and subclasses.

    _is_frozen = False

    def __setstate__(self, state: dict[str, Any]) -> None:
        locked = {name: consistency.frozen(value) for name, value in state.items()}
        vars(self).update(locked, _is_frozen=True)

    def __setattr__(self, name: str, value: Any) -> None:
        if self._is_frozen:
            consistency.refuse_change("set", name)
        super().__setattr__(name, value)

    def __delattr__(self, name: str) -> None:
        if self._is_frozen:
            consistency.refuse_change("delete", name)
        super().__delattr__(name)

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        consistency.reconcile(cls, Problem)

    def __repr__(self) -> str:
        radius = "" if self.radius is None else f", radius={self.radius:g}"
        return f"{self.name}(n={self.n}, d={self.d}{radius})"


def require_problem(problem: Any) -> None:
    if not isinstance(problem, Problem):
        raise TypeError(
            f"problem must come from logistic, custom or the like, not {type(problem).__name__}"
        )


def optional_radius(radius: Any) -> float | None:
    return None if radius is None else checks.positive("radius", radius)


def inverse_squares(squares: Floats) -> Floats:
    """1/squares, but 0 for a coordinate that holds only rounding."""
    is_moved = squares > max(1e-12 * squares.max(), 1e-290)
    return np.divide(1.0, squares, out=np.zeros(len(squares)), where=is_moved)
