"""One value for each row, from an array, a table, or what a loader yields.

A column becomes *labels*, a vector of integers from 0, or *numbers*, a matrix of floats.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.special import chdtri

from coupling_lab.blocks import blocks
from coupling_lab.errors import TooLargeError

MOST_ROWS, MOST_NUMBERS = 10**8, 5 * 10**8  # of a column; each is some seconds and a few gigabytes
FEWEST_ROWS = 64
_ITEMS_AT_ONCE = 2**12
_FALSE_REFUSALS = 1e-9  # of shuffled batches, as rows
_MOST_EPOCHS = 16  # row numbers that recur this often are taken for classes
_EACH_ROW = "Each row must be one label, one real number, or a vector of one length."


def read_columns(values: Any) -> dict[str, np.ndarray]:
    """By name. A lone column has the name ""."""
    if isinstance(values, str | bytes | set | frozenset) or not np.iterable(values):
        raise TypeError(
            f"values must hold a label or number for each row, in order, not {values!r:.60}"
        )
    if sparse.issparse(values):
        raise TypeError("values is a sparse matrix. Pass its .toarray(), or the labels.")
    if hasattr(values, "__array__") and hasattr(values, "to_pandas"):  # Arrow's and Polars'
        values = values.to_pandas()
    if isinstance(values, Mapping | pd.DataFrame):
        given = [(str(name), column) for name, column in values.items()]
    elif hasattr(values, "__array__"):
        given = [("", values)]
    elif isinstance(values, tuple) and len(values) == 2:
        raise TypeError("values is a pair. Pass the labels alone, or a dict of columns.")
    else:
        given = _by_name(iter(values))
    columns = {name: _coded(column, called(name)) for name, column in given}
    if len(columns) < len(given) or len({len(column) for column in columns.values()}) != 1:
        raise ValueError("values needs columns that differ in their names, and are equally long")
    return columns


def called(name: str) -> str:
    return f"the column {name!r} of values" if name else "values"


def _require_within_limits(name: str, rows: int, numbers: int) -> None:
    if rows > MOST_ROWS or numbers > MOST_NUMBERS:
        raise TooLargeError(
            f"{name} is past the limit of {MOST_ROWS:,} rows and {MOST_NUMBERS:,} numbers. End an "
            "endless stream after one epoch. Or pass fewer shards, or fewer numbers of each row."
        )


def _by_name(items: Iterator[Any]) -> list[tuple[str, Iterable[Any]]]:
    first = list(islice(items, 1))
    if not first or not isinstance(first[0], Mapping | pd.DataFrame):
        return [("", chain(first, items))]
    columns, rows, numbers = defaultdict[str, list[Any]](list), Counter[str](), Counter[str]()
    for item in chain(first, items):
        for name, part in item.items():
            batch = _batch(part, called(name))
            columns[str(name)].append(batch if batch.ndim else batch.item())
            rows[name] += len(batch) if batch.ndim else 1
            numbers[name] += batch.size
            _require_within_limits(called(name), rows[name], numbers[name])
    return list(columns.items())


def _array(part: Any) -> np.ndarray:
    if hasattr(part, "detach"):  # PyTorch's, perhaps on a GPU or in a type that NumPy lacks
        part = part.detach().cpu()
        part = part.float() if part.is_floating_point() and part.element_size() < 4 else part
    if isinstance(getattr(part, "dtype", None), pd.CategoricalDtype):
        part = pd.Categorical(part).rename_categories(str)  # labels, even if they are floats
    if np.ma.is_masked(part):
        return np.where(part.mask, np.nan, 0.0)  # to be refused as missing
    array = np.asarray(part)
    # Among words, a NaN would become a word.
    return np.array(part, object) if isinstance(part, list) and array.dtype.kind == "U" else array


def _batch(item: Any, name: str) -> np.ndarray:
    """A copy, since a loader may fill the same memory again."""
    # A DataLoader yields a list with a tensor for each part of a row, and words as tuples.
    if isinstance(item, tuple) and all(isinstance(each, str) for each in item):
        item = list(item)
    has_parts = isinstance(item, list) and any(getattr(part, "ndim", 0) for part in item[:1])
    if has_parts or isinstance(item, tuple):
        if len(item) != 1:
            raise TypeError(
                f"{name} yields items of {len(item)} parts, such as (x, y). Pass the labels alone, "
                "as in (y for x, y in loader)."
            )
        item = item[0]
    if (batch := _array(item)).ndim > 2:
        raise ValueError(f"{name} has a batch of shape {batch.shape}. {_EACH_ROW}")
    return batch.copy()


def _in_arrays(items: Iterator[Any]) -> Iterator[np.ndarray]:
    while some := list(islice(items, _ITEMS_AT_ONCE)):
        yield _array(some)


def _joined(items: Iterator[Any], name: str) -> np.ndarray:
    """The items are single values, or batches of them."""
    first = list(islice(items, 1))
    are_single = not first or _batch(first[0], name).ndim == 0
    items = chain(first, items)
    parts, rows, numbers = [], 0, 0
    for item in _in_arrays(items) if are_single else items:
        parts.append(part := _batch(item, name))
        if not part.ndim or part.shape[1:] != parts[0].shape[1:]:
            raise ValueError(f"{name} has batches of unlike shapes. {_EACH_ROW}")
        rows, numbers = rows + len(part), numbers + part.size
        _require_within_limits(name, rows, numbers)
    joined = np.concatenate(parts) if parts else np.empty(0)
    if not are_single and joined.ndim == 1 and _may_be_rows(parts, joined):
        raise ValueError(
            f"{name} has {len(parts):,} items of {len(parts[0]):,} values each, which could be "
            "batches of labels, or rows such as embeddings or one-hot labels. Pass "
            "np.concatenate(items) if they are batches, or np.stack(items) if they are rows."
        )
    return joined


def _may_be_rows(parts: list[np.ndarray], joined: np.ndarray) -> bool:
    """Words and whole numbers are batches, unless one-hot or tied to their place in an item."""
    if len(parts) < 2 or len(parts[0]) < 2 or len({len(part) for part in parts}) > 1:
        return False
    if joined.dtype.kind == "f" and (joined > np.floor(joined)).any():
        return True
    numbers = joined if joined.dtype.kind in "biuf" else pd.factorize(joined)[0]
    grid = numbers.reshape(len(parts), -1)
    by_chance = chdtri(grid.shape[1] - 1, _FALSE_REFUSALS) * grid.var(axis=1, ddof=1).mean()
    is_one_hot = (np.count_nonzero(grid, axis=1) == 1).all()
    return is_one_hot or grid.size * grid.mean(axis=0).var() > by_chance


def _coded(column: Any, name: str) -> np.ndarray:
    array = _array(column) if hasattr(column, "__array__") else _joined(iter(column), name)
    if array.dtype == object and array.ndim == 1 and len(array):
        is_nested = np.ndim(array[0]) > 0
        array = np.stack(list(array)) if is_nested else np.asarray(pd.Series(array).infer_objects())
    array = array[:, 0] if array.shape[1:] == (1,) else array
    if array.ndim not in (1, 2) or array.dtype.kind == "c":
        raise ValueError(f"{name} is {array.dtype} of shape {array.shape}. {_EACH_ROW}")
    _require_within_limits(name, len(array), array.size)
    if len(array) < FEWEST_ROWS:
        raise ValueError(f"{name} has {len(array)} rows, and needs at least {FEWEST_ROWS}")
    if array.dtype.kind == "f":
        return _numbers(array.reshape(len(array), -1), name)
    if array.ndim == 1:
        return _labels(array, name)
    if array.dtype.kind in "biu" and array.min() == 0 and (array.sum(axis=1) == 1).all():
        return _labels(array.argmax(axis=1), name)
    raise ValueError(
        f"{name} is a matrix of {array.dtype}, but not one-hot. Pass its .ravel() if it holds "
        "batches of labels, its .astype(float) if vectors, or a data frame if columns of labels."
    )


def _missing(name: str, row: Any) -> ValueError:
    return ValueError(
        f"{name} has a missing or infinite value in row {row}. Fill it in, or leave such rows out."
    )


def _numbers(rows: np.ndarray, name: str) -> np.ndarray:
    for block in blocks(*rows.shape):
        if not (is_finite := np.isfinite(rows[block])).all():
            raise _missing(name, block.start + is_finite.all(axis=1).argmin())
    return np.ascontiguousarray(rows, np.float32 if rows.itemsize <= 4 else np.float64)


def _labels(array: np.ndarray, name: str) -> np.ndarray:
    n = len(array)
    if array.dtype.kind in "biu" and array.min() >= 0 and array.max() < n // _MOST_EPOCHS:
        return np.ascontiguousarray(array, np.int64)
    labels, classes = pd.factorize(array)
    if labels.min() < 0:
        raise _missing(name, labels.argmin())
    count = len(classes)
    are_epochs = count > max(n / _MOST_EPOCHS, FEWEST_ROWS) and labels[count - 1] == count - 1
    if count > n / 2 or are_epochs:
        raise ValueError(
            f"{name} has {count:,} different values in {n:,} rows, as row numbers or texts do, so "
            "any order would look mixed. Pass each row's label or source, such as labels[rows]. "
            "Pass a quantity, such as a length, as floats."
        )
    return labels
