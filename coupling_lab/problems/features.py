"""What all models on a matrix of features share, whether it is dense or sparse."""

import copy
import math
from functools import cached_property
from typing import Any

import numpy as np
from scipy import sparse

from coupling_lab import checks
from coupling_lab.checks import Floats, Integers
from coupling_lab.data.arrays import as_features
from coupling_lab.problems.base import Problem, optional_radius
from coupling_lab.problems.consistency import read_only
from coupling_lab.problems.penalty import Penalty


class FeatureProblem(Problem):
    """f_r(x) = a convex loss of row r's scores, which are linear in x, plus l2/2 ‖x‖²."""

    convex = True
    constants_source = "proved"

    def __init__(self, X: Any, l2: float, radius: float | None) -> None:
        self.penalty = Penalty(checks.positive("l2", l2, or_zero=True))
        self.radius = optional_radius(radius)
        self._X = features = read_only(as_features(X))
        self.n, self.is_sparse = features.shape[0], sparse.issparse(features)
        with np.errstate(over="ignore"):
            self.squared_rows: Floats = (
                (features * features).sum(axis=1)
                if self.is_sparse
                else np.einsum("rj,rj->r", features, features)
            )
        if not np.isfinite(self.squared_rows).all():
            raise ValueError("X has a row whose squared length overflows float64: rescale X")

    @property
    def X(self) -> Any:
        # A sparse matrix's arrays are read-only, but could be replaced by others.
        return copy.copy(self._X) if self.is_sparse else self._X

    @property
    def l2(self) -> float:
        return self.penalty.l2

    @property
    def least_curvature(self) -> float:
        return self.penalty.least_curvature

    @cached_property
    def _row_width(self) -> int:
        """How many numbers of memory it takes to pick out a row."""
        # A sparse entry comes with its column and its owner.
        return 3 * int(np.diff(self._X.indptr).max()) + 1 if self.is_sparse else self._X.shape[1]

    def _lipschitz_bound(self, clip: float, x0: Floats, largest_step: float) -> float | None:
        """G for a loss whose gradient in the scores is no longer than `clip`."""
        loss_part = clip * math.sqrt(self.squared_rows.max())
        bound = loss_part + self.penalty.largest_gradient(loss_part, x0, largest_step, self.radius)
        return bound if bound < math.inf else None

    def __repr__(self) -> str:
        return f"{super().__repr__()[:-1]}, l2={self.l2:g})"


class Minibatches:
    """Each replica's own rows of X, to multiply by that replica's own weights.

    There are m replicas, b rows in each minibatch, p features, and c scores for each row.
    """

    def __init__(self, X: Any, rows: Integers) -> None:
        (self.m, self.b), self.p = rows.shape, X.shape[1]
        self.is_sparse = sparse.issparse(X)
        if not self.is_sparse:
            self.picked = X.take(rows, axis=0)
            return
        # One block-diagonal matrix: replica k's rows have their columns moved on by k·p.
        picked = X[rows.ravel()]
        shifts = np.repeat(np.arange(self.m) * self.p, np.diff(picked.indptr[:: self.b]))
        layout = picked.data, picked.indices + shifts, picked.indptr
        self.picked = sparse.csr_array(layout, (rows.size, self.m * self.p))

    def scores(self, x: Floats) -> Floats:
        """(m, b, c), from x of shape (m, p·c)."""
        if self.is_sparse:
            return (self.picked @ x.reshape(self.m * self.p, -1)).reshape(self.m, self.b, -1)
        return self.picked @ x.reshape(self.m, self.p, -1)

    def mean(self, slopes: Floats) -> Floats:
        """The mean over each minibatch of row ⊗ slopes: (m, p·c), from (m, b, c)."""
        slopes = slopes / self.b
        if self.is_sparse:
            total = self.picked.T @ slopes.reshape(self.m * self.b, -1)
        elif self.b == 1:
            total = np.einsum("kj,kc->kjc", self.picked[:, 0], slopes[:, 0])
        else:
            total = self.picked.transpose(0, 2, 1) @ slopes
        return total.reshape(self.m, -1)
