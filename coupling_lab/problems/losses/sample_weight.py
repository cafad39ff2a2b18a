"""Checking the weights that a caller gives to the rows' losses."""

from typing import Any

import numpy as np

from coupling_lab import checks
from coupling_lab.checks import Floats
from coupling_lab.data.arrays import aligned


def as_sample_weight(sample_weight: Any, X: Any, y: Any, n: int) -> Floats:
    """A private copy, in the order of X's rows. A pandas object is paired with them by its index,
    or with y's if X has none."""
    if isinstance(sample_weight, str | dict):
        raise TypeError(
            "sample_weight must hold a number for each row. To weight classes, make those with "
            "sklearn.utils.compute_sample_weight, which takes 'balanced' or a dict, and y."
        )
    try:
        paired = aligned(X if hasattr(X, "loc") else y, sample_weight)
    except ValueError:
        raise ValueError(
            "sample_weight's index is not that of the rows, so they can't be paired. To pair them "
            "by position, pass sample_weight.to_numpy()."
        ) from None
    weights = checks.finite_array("sample_weight", paired)
    if weights.shape not in ((n,), (n, 1)):
        raise ValueError(
            f"sample_weight must have one value for each of the {n} rows of X, but has shape "
            f"{weights.shape}."
        )
    weights = weights.reshape(n)
    if weights.min() < 0:
        row = int(np.argmax(weights < 0))
        raise ValueError(f"sample_weight is {weights[row]:g} in row {row}; none may be negative.")
    if not weights.any():
        raise ValueError("sample_weight is zero in every row, so there is nothing to fit.")
    return weights
