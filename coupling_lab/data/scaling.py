"""The standard scaling, which brings any file to rows of length at most 1."""

import numpy as np
from scipy import sparse

from coupling_lab.data.table import Matrix
from coupling_lab.data.wording import counted

# A standardised row this short is the mean row plus rounding error, and has no direction.
_NEGLIGIBLE_LENGTH = 1e-9


def scale_features(X: Matrix, *, row_by_row: bool) -> tuple[Matrix, str]:
    """A scaled copy of `X`, and the sentences that say how it was scaled.

    Giving each row its own factor keeps the side of a hyperplane that it lies on, so it suits two
    classes. It would bend a linear relation, so regression takes one factor for all rows.
    """
    scaled: Matrix
    if isinstance(X, np.ndarray):
        scaled = standardised(X)
        lengths = np.sqrt(np.einsum("ij,ij->i", scaled, scaled))
        lengths[lengths < _NEGLIGIBLE_LENGTH] = 0.0
        story = "Each column was centred and divided by its standard deviation."
        if constant := int((~scaled.any(axis=0)).sum()):
            story += f" This left {counted(constant, 'constant column')} at zero."
    else:
        scaled = _within_one(X)
        lengths = np.sqrt(scaled.power(2).sum(axis=1))
        story = (
            "Each column was divided by its largest absolute value, and not centred, so that "
            "the data stay sparse."
        )
    if not lengths.any():
        raise ValueError("Every feature is constant, so there is nothing to fit.")

    if row_by_row:
        divisors = np.where(lengths > 0, lengths, np.inf)
        story += " Then each row was scaled to length 1"
        empty = int((lengths == 0).sum())
        story += f", apart from {counted(empty, 'row')} of zeros." if empty else "."
    else:
        divisors = np.full_like(lengths, lengths.max())
        story += f" Then all rows were divided by {lengths.max():.6g}, so the longest has length 1."
    if isinstance(scaled, np.ndarray):
        scaled /= divisors[:, None]
    else:
        scaled.data /= np.repeat(divisors, np.diff(scaled.indptr))
    return scaled, story


def scale_target(y: np.ndarray) -> tuple[np.ndarray, str]:
    size = np.abs(y).max()
    mean, deviation = (y / size).mean() * size, (y / size).std() * size
    return standardised(y[:, None])[:, 0], (
        f"The models have no intercept, so the target's mean, {mean:.6g}, was subtracted. "
        f"It was then divided by its standard deviation, {deviation:.6g}."
    )


def standardised(X: np.ndarray) -> np.ndarray:
    from sklearn.preprocessing import StandardScaler  # which takes a second to load

    # Dividing by a power of two is exact, and keeps the squares from overflowing or vanishing.
    columns = np.ldexp(X, -np.frexp(np.abs(X).max(axis=0))[1])
    # Subtracting a row first makes a constant column exactly zero, which its mean may not.
    return StandardScaler(copy=False).fit_transform(columns - columns[0])


def _within_one(X: sparse.csr_array) -> sparse.csr_array:
    # scikit-learn's MaxAbsScaler leaves a column below 2e-15 unscaled.
    largest = np.zeros(X.shape[1])
    np.maximum.at(largest, X.indices, np.abs(X.data))
    scaled = X.copy()
    scaled.data /= np.where(largest > 0, largest, 1.0)[X.indices]
    return scaled
