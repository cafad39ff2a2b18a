"""A problem given by the user's own batched gradient."""

from collections.abc import Callable
from typing import Any

import numpy as np

from coupling_lab import checks
from coupling_lab.blocks import blocks, row_norms
from coupling_lab.checks import ROUNDOFF, Floats, Integers
from coupling_lab.errors import DivergenceError, NoMinimizerError
from coupling_lab.problems.base import Problem
from coupling_lab.problems.calculus import gradient_mismatch, integrate
from coupling_lab.problems.descent import newton, projected_descent, solve_by_products

Batched = Callable[[Floats, Integers], Any]


class CustomProblem(Problem):
    name = "custom"
    constants_source = "given"
    _state = b""

    def __init__(
        self,
        n: int,
        d: int,
        functions: dict[str, Any],
        constants: dict[str, float | None],
        minimizer: Any,
    ) -> None:
        self.n, self.d = n, d
        self.functions, self.constants = functions, constants
        self.given_minimizer = None if minimizer is None else self.start(minimizer, "minimizer")

    @property
    def L(self) -> float | None:
        return self.constants["L"]

    @property
    def mu(self) -> float | None:
        return self.constants["mu"]

    def gradient_bound(self, x0: Floats, largest_step: float) -> float | None:
        return self.constants["G"]

    def call(self, role: str, x: Floats, *components: Integers) -> Floats:
        """Call one of the user's functions on copies, which it may overwrite or keep."""
        arguments = (np.array(c, dtype=np.int64) for c in components)
        answer = np.asarray(self.functions[role](np.array(x, dtype=np.float64), *arguments))
        expected = x.shape[:1] if role == "value" else x.shape
        if answer.shape != expected:
            raise ValueError(
                f"{role} must return shape {expected} for x of shape {x.shape}, not {answer.shape}"
            )
        if answer.dtype != np.float64 and answer.dtype.kind not in "iu":
            raise TypeError(
                f"{role} must return float64, not {answer.dtype}: the distances measured here "
                "are far below single precision"
            )
        return answer.astype(np.float64)

    def _finite(self, role: str, x: Floats, *components: Integers) -> Floats:
        answer = self.call(role, x, *components)
        if not np.isfinite(answer).all():
            raise DivergenceError(
                f"{role} returned NaN or infinity, with coordinates of x up to "
                f"{np.abs(x).max():.3g}: the run diverged, or left the function's domain"
            )
        return answer

    def gradient(self, x: Floats, components: Integers) -> Floats:
        return self._finite("gradient", x, components)

    def project(self, x: Floats) -> Floats:
        return x if self.functions["project"] is None else self._finite("project", x)

    def losses(self, x: Floats, rows: Integers) -> Floats:
        if self.functions["value"] is None:
            raise ValueError("this custom problem was made without value=")
        return np.column_stack([self._finite("value", x, column) for column in rows.T])

    def value(self, x: Floats) -> float:
        if self.functions["value"] is None:
            raise ValueError("this custom problem was made without value=")
        parts = [np.arange(block.start, block.stop) for block in blocks(self.n, self.d)]
        totals = [self._finite("value", np.tile(x, (len(c), 1)), c).sum() for c in parts]
        return float(np.sum(totals)) / self.n

    def bregman(self, x: Floats, move: Floats, components: Integers) -> Floats:
        gradients = self.gradient(x, components)
        linear = np.einsum("kj,kj->k", gradients, move)
        divergence, unresolved = np.zeros(len(x)), np.arange(len(x))
        if self.functions["value"] is not None:
            before, after = (self._finite("value", at, components) for at in (x, x + move))
            divergence = after - before - linear
            terms = np.abs(before) + np.abs(after) + row_norms(gradients) * row_norms(x)
            unresolved = np.flatnonzero(np.abs(divergence) < 1e-6 * terms)

        def rise(rows: Integers, along: Floats) -> Floats:
            at = unresolved[rows]
            moved = self.gradient(x[at] + along[:, None] * move[at], components[at])
            return np.einsum("kj,kj->k", moved - gradients[at], move[at])

        if len(unresolved):
            noise = 16 * ROUNDOFF * (row_norms(gradients) * row_norms(move))[unresolved]
            divergence[unresolved] = integrate(rise, noise)
        return divergence

    def content(self) -> dict[str, Any]:
        sizes = {"n": self.n, "d": self.d, "minimizer": self.given_minimizer}
        return {**sizes, **self.functions, **self.constants}

    def minimizer(self) -> Floats:
        # The data behind the user's functions may have changed in place since x* was found.
        probe = self.project(np.sin(np.arange(1.0, self.d + 1))[None] / self.d)[0]
        with np.errstate(all="ignore"):
            rows = [np.arange(block.start, block.stop) for block in blocks(self.n, self.d)]
            sums = [self.call("gradient", np.tile(probe, (len(r), 1)), r).sum(axis=0) for r in rows]
        if (state := np.sum(sums, axis=0).tobytes()) != self._state:
            self._minimizer, self._state = None, state
        return super().minimizer()

    def _minimize(self) -> Floats:
        if self.given_minimizer is not None:
            return self.given_minimizer
        with np.errstate(all="ignore"):
            return self._descend()

    def _descend(self) -> Floats:
        x = self.project(np.zeros((1, self.d)))[0]
        tolerance = 1e-11 * float(self.gradient_distances(x).mean())
        if tolerance == 0:
            return x
        if self.functions["project"] is not None:
            return projected_descent(
                self.full_gradient, lambda point: self.project(point[None])[0], x, tolerance
            )

        def newton_step(point: Floats, slope: Floats) -> Floats:
            return solve_by_products(self.hessian(point), slope, 1e-6)

        visited: list[Floats] = []

        def gradient(point: Floats) -> Floats:
            slope = self.full_gradient(point)
            if not visited and np.abs(slope).max() <= 1e3 * tolerance:
                visited.append(point)
            return slope

        x, converged = newton(gradient, newton_step, x, tolerance)
        if not converged or self._only_flattens(visited[0], x, tolerance):
            raise NoMinimizerError(
                "no isolated minimiser was found to full precision; F may have none, or have "
                "kinks. Add a regulariser or project=, or pass minimizer= if you know x*."
            )
        return x

    def _only_flattens(self, earlier: Floats, x: Floats, tolerance: float) -> bool:
        """Whether the descent's last stretch can go on for ever, as on separable data."""
        stretch = x - earlier
        if np.abs(stretch).max() <= 1e-5 * max(np.abs(x).max(), 1.0):
            return False
        return bool(self.full_gradient(x + 4 * stretch) @ stretch <= tolerance * abs(stretch).sum())


def custom(
    gradient: Batched,
    *,
    n: int,
    d: int,
    value: Batched | None = None,
    L: float | None = None,
    G: float | None = None,
    mu: float | None = None,
    project: Callable[[Floats], Any] | None = None,
    minimizer: Any = None,
) -> CustomProblem:
    """A problem from your own functions, each batched over m rows, in float64.

    gradient(x (m, d), components (m,)) -> (m, d); value(x, components) -> (m,);
    project(x) -> (m, d). The gradient is checked against `value` by finite differences.
    Convexity and the constants can't be verified, so results list them as assumed.
    """
    functions = {"gradient": gradient, "value": value, "project": project}
    for role, function in functions.items():
        if not callable(function) and (function is not None or role == "gradient"):
            raise TypeError(f"{role} must be a function, not {function!r}")
    constants = {
        name: None if given is None else checks.positive(name, given, or_zero=True)
        for name, given in {"L": L, "G": G, "mu": mu}.items()
    }
    if L is not None and mu is not None and mu > L:
        raise ValueError(f"mu can't exceed L, but mu is {mu} and L is {L}")
    n, d = checks.integer("n", n, 1), checks.integer("d", d, 1)
    problem = CustomProblem(n, d, functions, constants, minimizer)
    # Not square, so that a function that mixes the two axes fails here.
    probe = problem.project(np.zeros((3 if d == 2 else 2, d)))
    with np.errstate(all="ignore"):
        problem.call("gradient", probe, np.zeros(len(probe), dtype=np.int64))
        if value is not None and (
            mismatch := gradient_mismatch(problem.call, problem.project, n, d)
        ):
            raise ValueError(f"gradient does not match value by finite differences: {mismatch}")
    return problem
