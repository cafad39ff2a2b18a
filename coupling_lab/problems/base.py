"""What every problem offers, with defaults that need only a batched gradient."""

import math
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from coupling_lab import checks
from coupling_lab.blocks import blocks, row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.errors import NoMinimizerError
from coupling_lab.parallel import serial_blas


class Problem(ABC):
    """F(x) = mean of n components f_r(x), for x in d dimensions.

    `L` bounds each component's smoothness (infinite if it has kinks), `mu` is F's strong
    convexity, and `convex` says whether every component is convex. Each is None if unknown.
    """

    name: str
    n: int
    d: int
    radius: float | None = None
    convex: bool | None = None
    constants_source = "proved"
    _minimizer: Floats | NoMinimizerError | None = None

    @property
    @abstractmethod
    def L(self) -> float | None: ...

    @property
    @abstractmethod
    def mu(self) -> float | None: ...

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

    @abstractmethod
    def gradient_bound(self, x0: Floats, largest_step: float) -> float | None:
        """Bound ‖∇f_r‖ on every point that a run from x0 can reach, where a formula does."""

    @abstractmethod
    def gradient(self, x: Floats, components: Integers) -> Floats:
        """Row k is the gradient of component components[k] at x[k]."""

    def batch_gradient(self, x: Floats, rows: Integers) -> Floats:
        """Row k is the mean gradient of the components rows[k] at x[k]."""
        return sum((self.gradient(x, column) for column in rows.T), np.zeros(1)) / rows.shape[1]

    @abstractmethod
    def losses(self, x: Floats, rows: Integers) -> Floats:
        """Entry (k, j) is the value of component rows[k, j] at x[k]."""

    def all_losses(self, x: Floats) -> Floats:
        """Entry (k, r) is the value of component r at x[k]."""
        return self.losses(x, np.tile(np.arange(self.n), (len(x), 1)))

    @property
    def least_curvature(self) -> float | None:
        """A lower bound on every component's curvature, or None if there is none."""
        return 0.0 if self.convex else self.L and -self.L

    def rows_on_kinks(self, x: Floats) -> int:
        """How many components have a kink so near x that rounding decides their gradient."""
        return 0

    @abstractmethod
    def value(self, x: Floats) -> float:
        """F(x)."""

    @abstractmethod
    def bregman(self, x: Floats, move: Floats, components: Integers) -> Floats:
        """f_r(x + move) − f_r(x) − ∇f_r(x)·move for each row, without cancellation."""

    @abstractmethod
    def content(self) -> dict[str, Any]:
        """Everything that defines the problem."""

    @abstractmethod
    def _minimize(self) -> Floats: ...

    def minimizer(self) -> Floats:
        """x*, to near machine precision. Raises NoMinimizerError if there is none."""
        if self._minimizer is None:
            try:
                with serial_blas():
                    self._minimizer = self._minimize()
            except NoMinimizerError as error:  # a failed search is the slowest kind
                self._minimizer = NoMinimizerError(*error.args)
        if isinstance(self._minimizer, NoMinimizerError):
            raise NoMinimizerError(*self._minimizer.args)
        return self._minimizer.copy()

    def project(self, x: Floats) -> Floats:
        """Project each row onto the feasible set."""
        if self.radius is None:
            return x
        norms = np.maximum(row_norms(x), self.radius)[..., None]
        # An overflow must not shrink x to zero.
        return x * np.where(norms < np.inf, self.radius / norms, np.nan)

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

    def gradients_at(self, x: Floats) -> Iterator[Floats]:
        """The components' gradients at one point, a block of rows at a time."""
        for block in blocks(self.n, self.d):
            components = np.arange(block.start, block.stop)
            yield self.gradient(np.tile(x, (len(components), 1)), components)

    def full_gradient(self, x: Floats) -> Floats:
        """∇F(x)."""
        return np.sum([block.sum(axis=0) for block in self.gradients_at(x)], axis=0) / self.n

    def gradient_totals(self, x: Floats) -> Callable[[Integers], Floats]:
        """The map from rows of components to the sum of each row's gradients at x."""

        def totals(components: Integers) -> Floats:
            sums, picked = np.zeros((len(components), self.d)), components.ravel()
            for block in blocks(len(picked), self.d):
                rows = np.arange(block.start, block.stop) // components.shape[1]
                np.add.at(sums, rows, self.gradient(np.tile(x, (len(rows), 1)), picked[block]))
            return sums

        return totals

    def batch_bregman(self, x: Floats) -> Callable[[Floats, Integers], Floats]:
        """The map from moves away from x, each with a row of components, to each row's mean
        Bregman divergence."""

        def divergence(moves: Floats, components: Integers) -> Floats:
            at = np.tile(x, (len(moves), 1))
            return np.mean([self.bregman(at, moves, column) for column in components.T], axis=0)

        return divergence

    def gradient_distances(self, x: Floats, reference: Floats | float = 0.0) -> Floats:
        """‖∇f_r(x) − reference‖ for every r."""
        return np.concatenate([row_norms(block - reference) for block in self.gradients_at(x)])

    def gradients_along(self, x: Floats, direction: Floats) -> Floats:
        """∇f_r(x)·direction for every r."""
        return np.concatenate([block @ direction for block in self.gradients_at(x)])

    def mean_bregman(self, x: Floats, moves: Floats) -> Floats:
        """F's own Bregman divergence from one point x, for each row of `moves`."""
        totals = np.zeros(len(moves))
        for block in blocks(len(moves) * self.n, self.d):
            rows, components = np.divmod(np.arange(block.start, block.stop), self.n)
            parts = self.bregman(np.tile(x, (len(rows), 1)), moves[rows], components)
            totals += np.bincount(rows, parts, len(moves))
        return totals / self.n

    def suboptimality(self, x: Floats) -> Floats:
        """F(x) − F* for each row of x. It keeps its digits near x*."""
        optimum = self.minimizer()
        moves = np.atleast_2d(x) - optimum
        gaps = self.mean_bregman(optimum, moves) + moves @ self.full_gradient(optimum)
        return gaps.reshape(np.shape(x)[:-1])

    def is_stationary(self, x: Floats) -> bool:
        """Whether ∇F(x) is negligible beside its terms."""
        # Where every component is least at x, only the gradients elsewhere give a scale.
        points = x, self.project(np.zeros((1, self.d)))[0]
        terms = sum(self.gradient_distances(point).mean() for point in points)
        return bool(np.linalg.norm(self.full_gradient(x)) <= 1e-10 * terms)

    def hessian_products(self, x: Floats, vectors: Floats, components: Integers) -> Floats:
        """Row k is ∇²f_r(x)·vectors[k] for r = components[k], by central differences."""
        lengths = np.maximum(row_norms(vectors), 1e-300)[:, None]

        def difference(steps: Floats) -> tuple[Floats, Floats]:
            nudge = steps * (vectors / lengths)
            above, below = (self.gradient(x + side * nudge, components) for side in (1, -1))
            size = np.maximum(row_norms(above) + row_norms(below), 1e-300)
            return (above - below) * (lengths / (2 * steps)), row_norms(above - below) / size

        # Nothing tells the scale of x, so shorten the steps that change a gradient much.
        steps = np.full(lengths.shape, 1e-5 * max(float(np.linalg.norm(x)), 1.0))
        products, change = difference(steps)
        if change.max() > 1e-3:
            products, _ = difference(steps / np.maximum(1e4 * change[:, None], 1.0))
        return products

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
