"""Checked float64 copies of the features and targets that a caller passes in."""

import sys
from typing import Any

import numpy as np
from scipy import sparse

from coupling_lab.data.cells import parse_numbers
from coupling_lab.data.limits import check_size
from coupling_lab.data.table import Matrix
from coupling_lab.data.wording import listing


def as_features(X: Any) -> Matrix:
    """A private copy of `X`: a C-contiguous 2-D array, or canonical CSR if `X` is sparse."""
    if _is_pandas(X) and X.ndim == 2:
        from coupling_lab.data.one_hot import frame_column, one_hot

        _check_shape(X.shape, X.size)
        return one_hot([frame_column(name, series) for name, series in X.items()], "X")
    if sparse.issparse(X):
        return _sparse_features(X)
    array = _as_array(X, "X")
    _check_shape(array.shape, array.size)
    dense = _as_reals(array, "X")
    finite = np.isfinite(dense)
    if not finite.all():
        row, column = np.unravel_index(np.argmin(finite), dense.shape)
        raise _not_finite(dense[row, column], row, column)
    return dense


def aligned(X: Any, y: Any) -> Any:
    """`y` in the order of X's rows. Where both are pandas objects, their indexes pair them."""
    if not (_is_pandas(X) and _is_pandas(y)) or X.index.equals(y.index):
        return y
    if not (X.index.is_unique and y.index.is_unique):
        cause = "labels repeat"
    elif len(unmatched := X.index.symmetric_difference(y.index, sort=False)):
        cause = f"only one of them has the label {unmatched.tolist()[0]!r}"
    else:
        return y.loc[X.index]
    raise ValueError(
        f"X and y have different indexes, and {cause}, so their rows can't be paired. "
        "To pair them by position, pass y.to_numpy()."
    )


def as_classes(y: Any, n: int) -> tuple[np.ndarray, list[Any]]:
    """Each label's place among the sorted classes, and those classes.

    Text that spells numbers sorts as numbers.

    >>> as_classes(["+1", "-1", "+1"], 3)
    (array([1, 0, 1]), ['-1', '+1'])
    """
    labels = _as_vector(y, n)
    if labels.dtype.kind == "c":
        raise TypeError("y holds complex numbers, which can't be class labels.")
    missing = _missing_labels(labels)
    if missing.any():
        row = int(np.argmax(missing))
        raise ValueError(f"y has a missing or infinite label in row {row}: {labels[row]}.")
    try:
        classes, codes = np.unique(labels, return_inverse=True)
    except TypeError:
        raise TypeError("y mixes labels of different types, such as numbers and words.") from None
    numbers = _spelled_numbers(classes)
    if not np.isfinite(numbers).all():
        return codes, classes.tolist()
    order = np.argsort(numbers, kind="stable")
    if (ties := np.flatnonzero(np.diff(numbers[order]) == 0)).size:
        first, second = classes[order[ties[0] : ties[0] + 2]].tolist()
        raise ValueError(f"y spells one number as both {first!r} and {second!r}. Spell them alike.")
    return np.argsort(order)[codes], classes[order].tolist()


def as_signs(y: Any, n: int) -> tuple[np.ndarray, dict[Any, int]]:
    """Two-class labels as ±1, and each label's sign. The later label in sort order is +1."""
    codes, classes = as_classes(y, n)
    if len(classes) == 2:
        return 2.0 * codes - 1.0, {classes[0]: -1, classes[1]: 1}
    if len(classes) > 2:
        shown = listing(map(repr, classes), 5)
        raise ValueError(
            f"y has {len(classes):,} classes ({shown}), but this loss needs two. "
            "Use softmax or, for one class against the rest, pass y == label."
        )
    (only,) = classes
    if isinstance(only, bool) or only not in (-1, 1):
        raise ValueError(f"y has a single class, {only!r}, but this loss needs two.")
    return np.full(n, float(only)), {only: int(only)}


def as_targets(y: Any, n: int) -> np.ndarray:
    """A private copy of `n` finite regression targets."""
    targets = _as_reals(_as_vector(y, n), "y")
    if not np.isfinite(targets).all():
        row = int(np.argmin(np.isfinite(targets)))
        raise ValueError(f"y is {targets[row]} in row {row}; every target must be finite.")
    return targets


def _spelled_numbers(labels: np.ndarray) -> np.ndarray:
    """The number that each label spells, or NaN for one that is a word or isn't text."""
    texts = [label.decode("latin-1") if isinstance(label, bytes) else label for label in labels]
    return parse_numbers([text.strip() if isinstance(text, str) else "" for text in texts])


def _is_pandas(values: Any) -> bool:
    # Whoever holds a frame or a series has imported pandas; nobody else should wait for it.
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(values, pandas.DataFrame | pandas.Series)


def _sparse_features(X: Any) -> sparse.csr_array:
    _check_shape(X.shape, X.nnz)
    if X.dtype.kind not in "biuf":
        raise TypeError(f"X must hold real numbers, not {X.dtype}.")
    # Cast before converting: duplicates summed as small integers would overflow.
    matrix = sparse.csr_array(X.astype(np.float64, copy=True))
    try:
        # The compiled loops trust these indices.
        matrix.check_format(full_check=True)
    except ValueError as error:
        raise ValueError(f"X is not a valid sparse matrix: {error}.") from None
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    finite = np.isfinite(matrix.data)
    if not finite.all():
        entry = np.argmin(finite)
        row = np.searchsorted(matrix.indptr, entry, side="right") - 1
        raise _not_finite(matrix.data[entry], row, matrix.indices[entry])
    return matrix


def _check_shape(shape: tuple[int, ...], values: int) -> None:
    if len(shape) != 2:
        raise ValueError(f"X must be 2-D, with one row for each sample, but has shape {shape}.")
    if 0 in shape:
        raise ValueError(f"X is empty: its shape is {shape}.")
    check_size("X", rows=shape[0], features=shape[1], values=values)


def _not_finite(value: float, row: Any, column: Any) -> ValueError:
    return ValueError(f"X is {value} in row {row}, column {column}; every value must be finite.")


def _as_array(values: Any, name: str) -> np.ndarray:
    if np.ma.is_masked(values):
        raise ValueError(f"{name} has masked (missing) entries. Fill or drop them first.")
    try:
        return np.asarray(values)
    except ValueError:
        raise ValueError(f"{name} has rows of different lengths.") from None


def _as_reals(array: np.ndarray, name: str) -> np.ndarray:
    if array.dtype.kind not in "biufO":
        kind = "text" if array.dtype.kind in "UST" else array.dtype.name
        advice = " Text features need a data frame." if (name, kind) == ("X", "text") else ""
        raise TypeError(f"{name} must hold real numbers, not {kind}.{advice}")
    try:
        return np.array(array, dtype=np.float64, order="C")
    except (TypeError, ValueError, OverflowError) as error:
        raise TypeError(f"{name} must hold real numbers: {error}.") from None


def _as_vector(y: Any, n: int) -> np.ndarray:
    vector = _as_array(y, "y")
    if vector.dtype.kind == "U" and isinstance(y, list | tuple):
        # NumPy would turn a NaN among words into the word "nan".
        vector = np.array(y, dtype=object)
    if vector.shape not in ((n,), (n, 1)):
        raise ValueError(
            f"y must have one value for each of the {n} rows of X, but has shape {vector.shape}."
        )
    return vector.reshape(n)


def _missing_labels(labels: np.ndarray) -> np.ndarray:
    if labels.dtype.kind in "biuf":
        return ~np.isfinite(labels)
    import pandas as pd

    return pd.isna(labels) | pd.Series(labels).isin(["", np.inf, -np.inf]).to_numpy()
