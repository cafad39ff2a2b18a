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
from coupling_lab.problems.losses.penalty import Penalty
from coupling_lab.problems.losses.sample_weight import as_sample_weight


class FeatureProblem(Problem):
    """f_r(x) = w_r × a convex loss of row r's scores, which are linear in x, plus the penalty.

    w is `sample_weight`, or 1 if that is None. The *design* is X, and then a column of ones if
    there is an intercept. Its rows are the a_r of every formula.
    """

    convex = True
    constants_source = "proved"
    penalty: Penalty  # a subclass sets it, since it knows how many scores a row has

    def __init__(
        self, X: Any, y: Any, radius: float | None, sample_weight: Any, intercept: bool
    ) -> None:
        self.radius, self.intercept = optional_radius(radius), checks.flag("intercept", intercept)
        features = as_features(X)
        self.n, self.is_sparse = features.shape[0], sparse.issparse(features)
        self._design = read_only(_with_ones(features) if self.intercept else features)
        self.sample_weight: Floats | None = None
        if sample_weight is not None:
            self.sample_weight = as_sample_weight(sample_weight, X, y, self.n)
        with np.errstate(over="ignore"):
            self.squared_rows = squared_lengths(self._design)
            if not np.isfinite(self.squared_rows).all():
                raise ValueError("X has a row whose squared length overflows float64: rescale X")
            if not np.isfinite(self.weighted(self.weighted(self.squared_rows))).all():
                raise ValueError("sample_weight is so large that gradients overflow: rescale it")

    @property
    def X(self) -> Any:
        """The features, without the intercept's column."""
        if self.intercept:
            return read_only(self._design[:, :-1])
        # A sparse matrix's arrays are read-only, but could be replaced by others.
        return copy.copy(self._design) if self.is_sparse else self._design

    def weighted(self, values: Floats, rows: Integers | None = None) -> Floats:
        """`values` times the weights of those rows. By default its last axis runs over all rows."""
        if self.sample_weight is None:
            return values
        return values * (self.sample_weight if rows is None else self.sample_weight[rows])

    def _given_options(self) -> dict[str, Any]:
        """For `content`. A problem that has neither keeps the key that stores know it by."""
        weights = {} if self.sample_weight is None else {"sample_weight": self.sample_weight}
        return {**weights, "intercept": True} if self.intercept else weights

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
        return (
            3 * int(np.diff(self._design.indptr).max()) + 1
            if self.is_sparse
            else self._design.shape[1]
        )

    def _lipschitz_bound(self, clip: float, x0: Floats, largest_step: float) -> float | None:
        """G for a loss whose gradient in the scores is no longer than `clip`."""
        loss_part = clip * float(self.weighted(np.sqrt(self.squared_rows)).max())
        bound = loss_part + self.penalty.largest_gradient(loss_part, x0, largest_step, self.radius)
        return bound if bound < math.inf else None

    def __repr__(self) -> str:
        options = ", weighted" * (self.sample_weight is not None) + ", intercept" * self.intercept
        return f"{super().__repr__()[:-1]}, l2={self.l2:g}{options})"


def squared_lengths(X: Any) -> Floats:
    """‖a‖² for each row a."""
    return (X * X).sum(axis=1) if sparse.issparse(X) else np.einsum("rj,rj->r", X, X)


def _with_ones(X: Any) -> Any:
    ones = np.ones((X.shape[0], 1))
    if sparse.issparse(X):
        return sparse.hstack([X, sparse.csr_array(ones)], format="csr")
    return np.hstack([X, ones])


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
