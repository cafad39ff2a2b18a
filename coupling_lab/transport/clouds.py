"""Checking a user's points and weights."""

import numpy as np
from numpy.typing import ArrayLike
from scipy import sparse

from coupling_lab import checks
from coupling_lab.checks import Floats


def _points(name: str, points: ArrayLike) -> Floats:
    if hasattr(points, "iterates"):
        raise TypeError(
            f"{name} must be an array of points, not a run. Pass its iterates at one recorded "
            f"point, such as {name}.iterates[:, -1]."
        )
    if sparse.issparse(points):
        raise TypeError(f"{name} must be a dense array of points. Pass {name}.toarray().")
    cloud = checks.finite_array(name, points, advice="If these are iterates, the run diverged.")
    if cloud.ndim == 3:
        raise ValueError(
            f"{name} must be an array of row vectors, not of shape {cloud.shape}. If these are a "
            f"run's iterates, choose one recorded point, such as {name}[:, -1]."
        )
    if cloud.ndim not in (1, 2) or cloud.size == 0:
        raise ValueError(f"{name} must be a non-empty array of row vectors, not {cloud.shape}")
    return cloud.reshape(len(cloud), -1)


def weighted_cloud(
    name: str, points: ArrayLike, weights: ArrayLike | None
) -> tuple[Floats, Floats]:
    """The points of positive weight, as rows, and their weights."""
    cloud = _points(name, points)
    if weights is None:
        return cloud, np.ones(len(cloud))
    masses = checks.finite_array(f"{name}_weights", weights)
    if masses.shape != (len(cloud),):
        raise ValueError(
            f"{name}_weights must have one entry for each of the {len(cloud):,} points of {name}, "
            f"not shape {masses.shape}"
        )
    if masses.min() < 0 or masses.max() == 0:
        raise ValueError(f"{name}_weights must be non-negative, and not all zero")
    return cloud[masses > 0], masses[masses > 0]
