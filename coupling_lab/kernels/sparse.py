"""Steps of a linear model with CSR rows, in batches of any size.

The iterate is held as scale·v. The l2 term and the projection change only the scale, so a step
costs the non-zeros of its rows, whatever the dimension. Replicas advance in small groups, which
hides the wait for each row and shares the exponentials.
"""

from typing import Any

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.kernels.compiling import compiled, inlined
from coupling_lab.kernels.scalars import loss_slope, projection_factor, squared_gradient
from coupling_lab.kernels.vectors import fma, load, prefetch, store

_LANES = 8
# Rows of the scratch table. The last two are multiples of v that the running sums are still owed.
_SCALE, _SIZE, _OWED_ITERATES, _OWED_GRADIENTS = range(4)


# These two loops step by 1, hidden from the compiler: unrolling short rows of unequal length only
# adds branches to mispredict.
@inlined
def _dot(rows: Any, row: Any, x: Floats, replica: Any) -> float:
    starts, columns, values = rows
    entry, stop, total = np.uint64(starts[row]), starts[row + np.uint64(1)], 0.0
    while entry < stop:
        total = fma(values[entry], x[replica, columns[entry]], total)
        entry += np.uint64(values.itemsize >> 3)
    return total


@inlined
def _add_row(rows: Any, row: Any, factor: float, x: Floats, replica: Any) -> None:
    starts, columns, values = rows
    entry, stop = np.uint64(starts[row]), starts[row + np.uint64(1)]
    while entry < stop:
        x[replica, columns[entry]] = fma(factor, values[entry], x[replica, columns[entry]])
        entry += np.uint64(values.itemsize >> 3)


@inlined
def _fold(
    x: Floats, replica: int, lane: Floats, k: int, iterate_sum: Floats, gradient_sum: Floats
) -> None:
    """Multiply the scale into v, settle the sums, and recompute ‖v‖²."""
    size = 0.0
    for j in range(x.shape[1]):
        if len(iterate_sum):
            iterate_sum[replica, j] += lane[_OWED_ITERATES, k] * x[replica, j]
            gradient_sum[replica, j] += lane[_OWED_GRADIENTS, k] * x[replica, j]
        x[replica, j] *= lane[_SCALE, k]
        size = fma(x[replica, j], x[replica, j], size)
    lane[_SCALE, k], lane[_SIZE, k] = 1.0, size
    lane[_OWED_ITERATES, k] = lane[_OWED_GRADIENTS, k] = 0.0


@compiled
def advance_sparse(
    starts: Integers,
    columns: Integers,
    values: Floats,
    row_facts: Floats,
    loss: int,
    clip: float,
    l2: float,
    radius: float,
    x: Floats,
    orders: Integers,
    edges: Integers,
    step_sizes: Floats,
    iterate_sum: Floats,
    gradient_sum: Floats,
) -> float:
    """Advance x in place. Return the largest squared gradient norm met."""
    summing = len(iterate_sum) > 0
    # The lazy sums lose as many digits as the scale has shrunk.
    smallest_scale = 1e-3 if summing else 1e-30
    most = 1
    for step in range(len(step_sizes)):
        most = max(most, edges[step + 1] - edges[step])
    dots, margins, targets, slopes = np.zeros((4, most * _LANES))
    lane = np.zeros((4, _LANES))
    rows, last, largest = (starts, columns, values), edges[-1] - 1, 0.0
    for base in range(0, len(x), _LANES):
        lanes = min(_LANES, len(x) - base)
        for k in range(lanes):
            lane[_SCALE, k] = 1.0
            _fold(x, base + k, lane, k, iterate_sum, gradient_sum)

        for step in range(len(step_sizes)):
            begin, count = edges[step], edges[step + 1] - edges[step]
            for member in range(count):
                slot = np.uint64(begin + member)
                near, far = (
                    np.uint64(min(begin + member + 1, last)),
                    np.uint64(min(begin + member + 2, last)),
                )
                for k in range(lanes):
                    replica, at = np.uint64(base + k), np.uint64(member * _LANES + k)
                    prefetch(starts, orders[replica, far])
                    prefetch(row_facts, 2 * orders[replica, far])
                    upcoming = starts[np.uint64(orders[replica, near])]
                    prefetch(columns, upcoming)
                    prefetch(columns, upcoming + 15)
                    prefetch(values, upcoming)
                    prefetch(values, upcoming + 8)
                    prefetch(values, upcoming + 16)
                    row = np.uint64(orders[replica, slot])
                    dots[at] = _dot(rows, row, x, replica)
                    margins[at], targets[at] = dots[at] * lane[_SCALE, k], row_facts[row, 0]
            for k in range(0, count * _LANES, 4):
                store(slopes, k, loss_slope(loss, clip, load(margins, k), load(targets, k)))

            for k in range(lanes):
                replica, scale = np.uint64(base + k), lane[_SCALE, k]
                size = lane[_SIZE, k] * scale * scale
                lane[_OWED_ITERATES, k] += scale
                lane[_OWED_GRADIENTS, k] += l2 * count * scale
                lane[_SCALE, k] = scale * (1.0 - step_sizes[step] * l2)
                folded = not smallest_scale < abs(lane[_SCALE, k]) < 1 / smallest_scale
                if folded:
                    _fold(x, base + k, lane, k, iterate_sum, gradient_sum)
                rate = -step_sizes[step] / (count * lane[_SCALE, k])
                for member in range(count):
                    row = np.uint64(orders[replica, np.uint64(begin + member)])
                    at, length = np.uint64(member * _LANES + k), row_facts[row, 1]
                    largest = max(
                        largest, squared_gradient(slopes[at], length, margins[at], l2, size)
                    )
                    push = rate * slopes[at]
                    # v may have changed since the row met it.
                    dot = _dot(rows, row, x, replica) if member or folded else dots[at]
                    lane[_SIZE, k] = squared_gradient(push, length, dot, 1.0, lane[_SIZE, k])
                    _add_row(rows, row, push, x, replica)
                    if summing:
                        _add_row(rows, row, -lane[_OWED_ITERATES, k] * push, iterate_sum, replica)
                        owed = lane[_OWED_GRADIENTS, k] * push
                        _add_row(rows, row, slopes[at] - owed, gradient_sum, replica)
                if radius < np.inf:
                    lane[_SCALE, k] *= projection_factor(
                        lane[_SIZE, k] * lane[_SCALE, k] ** 2, radius
                    )

        for k in range(lanes):
            _fold(x, base + k, lane, k, iterate_sum, gradient_sum)
    return largest
