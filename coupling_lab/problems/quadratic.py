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
from coupling_lab.problems.consistency import read_only
from coupling_lab.problems.tiles import each_in_tiles, mean_in_tiles

_FLAT = 1e-13  # eigenvalues below this share of the largest are rounding


class QuadraticProblem(Problem):
    name = "quadratic"
    constants_source = "proved"
    extra_curvature = 0.0  # where x is positive; PiecewiseQuadratic shares this class's kernel

    def __init__(self, H: Any, b: Any, radius: float | None = None) -> None:
        H, self.b = checks.finite_array("H", H), read_only(checks.finite_array("b", b))
        if self.b.ndim != 2 or self.b.size == 0:
            raise ValueError(f"b must have shape (n, d), not {self.b.shape}")
        self.n, self.d = self.b.shape
        if H.shape != (self.n, self.d, self.d):
            raise ValueError(f"H must have shape {(self.n, self.d, self.d)} like b, not {H.shape}")
        self.H = read_only(np.ascontiguousarray((H + H.transpose(0, 2, 1)) / 2))
        self.radius = optional_radius(radius)
        spectra = np.linalg.eigvalsh(self.H)
        self._norms = np.abs(spectra).max(axis=1)
        self._least = np.where(np.abs(spectra[:, 0]) > _FLAT * self._norms, spectra[:, 0], 0.0)
        self._mean_H, self._mean_b = self.H.mean(axis=0), self.b.mean(axis=0)

    @cached_property
    def L(self) -> float:  # type: ignore[override]
        return float(self._norms.max())

    @cached_property
    def mu(self) -> float:  # type: ignore[override]
        smallest = float(np.linalg.eigvalsh(self._mean_H)[0])
        return smallest if smallest > _FLAT * self._norms.max() else 0.0

    @cached_property
    def convex(self) -> bool:  # type: ignore[override]
        return bool(self._least.min() >= 0)

    @property
    def least_curvature(self) -> float:
        return float(self._least.min())

    def gradient_bound(self, x0: Floats, largest_step: float) -> float | None:
        if self.radius is None and self._norms.any():
            return None
        return float((self._norms * (self.radius or 0.0) + row_norms(self.b)).max())

    def batch_gradient(self, x: Floats, rows: Integers) -> Floats:
        def mean(x: Floats, rows: Integers) -> Floats:
            total = np.einsum("krij,kj->ki", self.H[rows], x) - self.b[rows].sum(axis=1)
            return total / rows.shape[1]

        return mean_in_tiles(mean, x, rows, self.d**2)

    def losses(self, x: Floats, rows: Integers) -> Floats:
        def each(x: Floats, rows: Integers) -> Floats:
            halves = np.einsum("krij,kj->kri", self.H[rows], x) / 2
            return np.einsum("kri,ki->kr", halves - self.b[rows], x)

        return each_in_tiles(each, x, rows, self.d**2)

    def all_losses(self, x: Floats) -> Floats:
        values = -x @ self.b.T
        for block in blocks(len(x), self.d**2 + self.n):
            squares = (x[block, :, None] * x[block, None, :]).reshape(-1, self.d**2)
            values[block] += squares @ self.H.reshape(self.n, -1).T / 2
        return values

    def _full_gradients(self, points: Floats) -> Floats:
        return points @ self._mean_H - self._mean_b

    def hessian_products(self, x: Floats, vectors: Floats, components: Integers) -> Floats:
        parts = [
            np.einsum("kij,kj->ki", self.H[components[block]], vectors[block])
            for block in blocks(len(components), self.d**2)
        ]
        return np.concatenate(parts)

    def bregman(self, x: Floats, move: Floats, components: Integers) -> Floats:
        return np.einsum("kj,kj->k", move, self.hessian_products(x, move, components)) / 2

    def mean_bregman(self, x: Floats, moves: Floats) -> Floats:
        return np.einsum("kj,kj->k", moves, moves @ self._mean_H) / 2

    def content(self) -> dict[str, Any]:
        return {"H": self.H, "b": self.b, "radius": self.radius}

    def _minimize(self) -> Floats:
        curvatures, axes = np.linalg.eigh(self._mean_H)
        curvatures[np.abs(curvatures) <= _FLAT * self._norms.max()] = 0.0
        slopes = axes.T @ self._mean_b
        # The multiplier of the ball is at least what makes the problem convex.
        shifted = curvatures - min(curvatures[0], 0.0)
        slopes[(shifted == 0) & (np.abs(slopes) <= _FLAT * np.abs(self.b).max())] = 0.0

        def point(extra: float) -> Floats:
            with np.errstate(divide="ignore"):
                return np.divide(slopes, shifted + extra, out=np.zeros(self.d), where=slopes != 0)

        x, radius = point(0.0), self.radius
        if radius is None:
            if curvatures[0] < 0 or not np.isfinite(x).all():
                raise NoMinimizerError(
                    "this quadratic has no minimiser: it is unbounded below. Set a radius."
                )
        elif np.linalg.norm(x) > radius:
            largest = 2 * np.linalg.norm(slopes) / radius
            x = point(
                brentq(lambda e: radius / np.linalg.norm(point(e)) - 1, 0, largest, xtol=1e-300)
            )
        elif curvatures[0] < 0:
            x[0] = np.sqrt(max(radius**2 - float(x @ x), 0.0))
        return axes @ x


def quadratic(H: Any, b: Any, *, radius: float | None = None) -> QuadraticProblem:
    """½ xᵀH_r x − b_rᵀx.

    H: shape (n, d, d). Only each matrix's symmetric part counts.
    b: shape (n, d).
    radius: if given, each step ends by projecting x onto the ball of this radius.
    """
    return QuadraticProblem(H, b, radius)
