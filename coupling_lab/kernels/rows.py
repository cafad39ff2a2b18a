"""Laying out and reading the rows of a linear model."""

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.kernels.arguments import SparseModel
from coupling_lab.kernels.compiling import inlined
from coupling_lab.kernels.vectors import fma, prefetch

WIDE = 48  # longer rows crowd the fastest cache
_CACHE_LINE = 8  # floats
_CACHED = 50_000  # entries; the rows of a larger problem are fetched ahead


def padded_rows(X: Floats, targets_and_squares: Floats) -> Floats:
    """Each row as whole vectors, which end in its target and ‖a‖²."""
    n, d = X.shape
    width = -(-(d + 2) // 4) * 4
    memory = np.full(n * width + _CACHE_LINE, 0.0)
    skip = -memory.ctypes.data % (8 * _CACHE_LINE) // 8
    rows = memory[skip : skip + n * width].reshape(n, width)
    rows[:, :d], rows[:, -2:] = X, targets_and_squares
    return rows


@inlined
def weight_of(sample_weight: Floats, row: int | np.uint64) -> float:
    return sample_weight[np.uint64(row)] if len(sample_weight) else 1.0


@inlined
def four(table: Floats, at: int) -> tuple[float, float, float, float]:
    """Unsigned indices spare the check for negative ones."""
    one, first = np.uint64(1), np.uint64(at)
    return (
        table[first],
        table[first + one],
        table[first + one + one],
        table[first + one + one + one],
    )


@inlined
def prefetch_rows(rows: Floats, offsets: Integers, at: int) -> None:
    """Ask for four padded rows. The processor fetches the rest, once it has seen the start."""
    if rows.size > _CACHED:
        a0, a1, a2, a3 = four(offsets, at)
        for j in range(0, min(rows.shape[1], 3 * _CACHE_LINE), _CACHE_LINE):
            prefetch(rows, a0 + j)
            prefetch(rows, a1 + j)
            prefetch(rows, a2 + j)
            prefetch(rows, a3 + j)


@inlined
def prefetch_sparse_rows(model: SparseModel, near: int, far: int) -> None:
    """Ask for the entries of a row needed soon, and for where a later one starts."""
    prefetch(model.starts, far)
    prefetch(model.targets_and_squares, 2 * far)
    if len(model.sample_weight):
        prefetch(model.sample_weight, far)
    start = model.starts[np.uint64(near)]
    prefetch(model.columns, start)
    prefetch(model.columns, start + 2 * _CACHE_LINE - 1)
    for line in range(3):
        prefetch(model.values, start + line * _CACHE_LINE)


# These two loops step by 1, hidden from the compiler: unrolling short rows of unequal length only
# adds branches to mispredict.
@inlined
def sparse_dot(model: SparseModel, row: np.uint64, x: Floats) -> float:
    starts, columns, values, _, _, _ = model
    entry, stop, total = np.uint64(starts[row]), starts[row + np.uint64(1)], 0.0
    while entry < stop:
        total = fma(values[entry], x[columns[entry]], total)
        entry += np.uint64(values.itemsize >> 3)
    return total


@inlined
def add_sparse_row(target: Floats, factor: float, model: SparseModel, row: np.uint64) -> None:
    starts, columns, values, _, _, _ = model
    entry, stop = np.uint64(starts[row]), starts[row + np.uint64(1)]
    while entry < stop:
        target[columns[entry]] = fma(factor, values[entry], target[columns[entry]])
        entry += np.uint64(values.itemsize >> 3)
