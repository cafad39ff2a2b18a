"""Quadratic components, ½ xᵀH_r x − b_rᵀx, which may be flat or indefinite."""

from functools import cached_property
from typing import Any

import numpy as np
from scipy.optimize import brentq

from coupling_lab import checks
from coupling_lab.blocks import blocks, row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.errors import NoMinimizerError
from coupling_lab.problems.base import Problem, optional_radius

_FLAT = 1e-13


class QuadraticProblem(Problem):
    name = "quadratic"
    stiffening = 0.0  # extra curvature along each coordinate where it is positive

    def __init__(self, H: Any, b: Any, radius: float | None = None) -> None:
        H, self.b = checks.finite_array("H", H), checks.finite_array("b", b)
        if self.b.ndim != 2 or self.b.size == 0:
            raise ValueError(f"b must have shape (n, d), not {self.b.shape}")
        self.n, self.d = self.b.shape
        if H.shape != (self.n, self.d, self.d):
            raise ValueError(f"H must have shape {(self.n, self.d, self.d)} like b, not {H.shape}")
        self.H = np.ascontiguousarray((H + H.transpose(0, 2, 1)) / 2)
        self.H.flags.writeable = self.b.flags.writeable = False
        self.radius = optional_radius(radius)
        spectra = np.linalg.eigvalsh(self.H)
        self._norms = np.abs(spectra).max(axis=1)
        self.convex = bool((spectra[:, 0] >= -_FLAT * self._norms).all())

    @property
    def L(self) -> float:
        return float(self._norms.max()) + self.stiffening

    @cached_property
    def mu(self) -> float:
        smallest = float(np.linalg.eigvalsh(self.H.mean(axis=0))[0])
        return smallest if smallest > _FLAT * self.L else 0.0

    def gradient_bound(self, x0: Floats, largest_step: float) -> float | None:
        if self.radius is None and self.L > 0:
            return None
        reach = (self._norms + self.stiffening) * (self.radius or 0.0)
        return float((reach + row_norms(self.b)).max())

    def hessian_products(self, x: Floats, vectors: Floats, components: Integers) -> Floats:
        parts = [
            np.einsum("kij,kj->ki", self.H[components[block]], vectors[block])
            for block in blocks(len(components), self.d**2)
        ]
        return np.concatenate(parts)

    def gradient(self, x: Floats, components: Integers) -> Floats:
        return self.hessian_products(x, x, components) - self.b[components]

    def losses(self, x: Floats, rows: Integers) -> Floats:
        halves = [(self.gradient(x, column) - self.b[column]) / 2 for column in rows.T]
        return np.einsum("jki,ki->kj", halves, x)

    def value(self, x: Floats) -> float:
        return float(x @ self.H.mean(axis=0) @ x / 2 - self.b.mean(axis=0) @ x)

    def bregman(self, x: Floats, move: Floats, components: Integers) -> Floats:
        return np.einsum("kj,kj->k", move, self.hessian_products(x, move, components)) / 2

    def mean_bregman(self, x: Floats, moves: Floats) -> Floats:
        return np.einsum("kj,kj->k", moves, moves @ self.H.mean(axis=0)) / 2

    def content(self) -> dict[str, Any]:
        return {"H": self.H, "b": self.b, "stiffening": self.stiffening, "radius": self.radius}

    def _minimize(self) -> Floats:
        curvatures, axes = np.linalg.eigh(self.H.mean(axis=0))
        curvatures[np.abs(curvatures) <= _FLAT * self.L] = 0.0
        pulls = axes.T @ self.b.mean(axis=0)
        # The multiplier of the ball is at least what makes the problem convex.
        shifted = curvatures - min(curvatures[0], 0.0)
        pulls[(shifted == 0) & (np.abs(pulls) <= _FLAT * np.abs(self.b).max())] = 0.0

        def point(extra: float) -> Floats:
            with np.errstate(divide="ignore"):
                return np.divide(pulls, shifted + extra, out=np.zeros(self.d), where=pulls != 0)

        x, radius = point(0.0), self.radius
        if radius is None:
            if curvatures[0] < 0 or not np.isfinite(x).all():
                raise NoMinimizerError(
                    "this quadratic has no minimiser: it is unbounded below. Set a radius."
                )
        elif np.linalg.norm(x) > radius:
            largest = 2 * np.linalg.norm(pulls) / radius
            x = point(
                brentq(lambda e: radius / np.linalg.norm(point(e)) - 1, 0, largest, xtol=1e-300)
            )
        elif curvatures[0] < 0:
            x[0] = np.sqrt(max(radius**2 - float(x @ x), 0.0))
        return axes @ x


def quadratic(H: Any, b: Any, *, radius: float | None = None) -> QuadraticProblem:
    """½ xᵀH_r x − b_rᵀx, with H of shape (n, d, d) and b of shape (n, d)."""
    return QuadraticProblem(H, b, radius)
