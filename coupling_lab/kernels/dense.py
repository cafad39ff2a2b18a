"""Single-component steps of a linear model with dense rows: the fastest path.

Replicas advance in groups, so that one vectorised exponential serves several of them. A step is
x ← keep·x + push·a. It stays pending until the next step's pass over x, which applies it and takes
the next margin at once.
"""

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.kernels.compiling import compiled, inlined
from coupling_lab.kernels.scalars import (
    LOGISTIC,
    logistic_slope,
    loss_slope,
    projection_factor,
    squared_gradient,
)
from coupling_lab.kernels.vectors import (
    WIDTH,
    add,
    fma,
    load,
    prefetch,
    spread,
    store,
    times,
    total,
)

_CACHE_LINE = 8
_ROWS_THAT_STAY_IN_CACHE = 40_000  # elements
# Rows of the scratch table, which has one column for each lane.
_LANES = 32
_KEEP, _PUSH, _MARGIN, _TARGET, _ROW, _SLOPE, _SIZE, _LARGEST = range(0, 8 * _LANES, _LANES)


def padded_rows(X: Floats) -> Floats:
    """Copy X with its rows padded to whole vectors, starting on a cache line."""
    n, d = X.shape
    width = -(-d // WIDTH) * WIDTH
    memory = np.zeros(n * width + _CACHE_LINE)
    skip = -memory.ctypes.data % (8 * _CACHE_LINE) // 8
    rows = memory[skip : skip + n * width].reshape(n, width)
    rows[:, :d] = X
    return rows


@inlined
def _apply(state: Floats, at: int, rows: Floats, row: int, keep: Floats, push: Floats) -> Floats:
    moved = fma(keep, load(state, at), times(push, load(rows, row)))
    store(state, at, moved)
    return moved


@inlined
def _settle(state: Floats, at: int, rows: Floats, row: int, keep: float, push: float) -> float:
    """Apply a pending step, and return ‖x‖²."""
    size = spread(0.0)
    for j in range(0, rows.shape[1], WIDTH):
        moved = _apply(state, at + j, rows, row + j, spread(keep), spread(push))
        size = fma(moved, moved, size)
    return total(size)


@compiled
def advance_dense(
    rows: Floats,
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
    replicas, d = x.shape
    width = rows.shape[1]
    paired = width - width % (2 * WIDTH)
    first, steps = edges[0], len(step_sizes)
    summing = len(iterate_sum) > 0
    fetch_ahead = rows.size > _ROWS_THAT_STAY_IN_CACHE
    group = _LANES if width <= 16 else (16 if width <= 48 else 8)
    # ‖x‖² follows a recurrence that drifts a little. It only decides when to look exactly.
    near_boundary = radius * radius * (1 - 1e-6)
    state = np.zeros((group, width))
    iterates = np.zeros((group, width))
    pushes = np.zeros((group, width))
    lane = np.zeros(8 * _LANES)
    pending = np.zeros(_LANES, np.int64)

    for base in range(0, replicas, group):
        lanes = min(group, replicas - base)
        for k in range(lanes):
            for j in range(d):
                state[k, j] = x[base + k, j]
            lane[_KEEP + k], lane[_PUSH + k] = 1.0, 0.0
            lane[_SIZE + k] = _settle(state, k * width, rows, 0, 1.0, 0.0)
        if summing:
            iterates[:] = 0.0
            pushes[:] = 0.0

        for step in range(steps):
            column = np.uint64(first + step)
            upcoming = np.uint64(first + min(step + 1, steps - 1))
            for k in range(lanes):
                component = np.uint64(orders[np.uint64(base + k), column])
                at, old, new = k * width, pending[k], np.int64(component) * width
                keep, push = spread(lane[_KEEP + k]), spread(lane[_PUSH + k])
                even = odd = spread(0.0)
                ahead = orders[np.uint64(base + k), upcoming] * width if fetch_ahead else new
                for j in range(0, paired, 2 * WIDTH):
                    prefetch(rows, ahead + j)
                    moved = _apply(state, at + j, rows, old + j, keep, push)
                    even = fma(moved, load(rows, new + j), even)
                    moved = _apply(state, at + j + WIDTH, rows, old + j + WIDTH, keep, push)
                    odd = fma(moved, load(rows, new + j + WIDTH), odd)
                if paired < width:
                    moved = _apply(state, at + paired, rows, old + paired, keep, push)
                    even = fma(moved, load(rows, new + paired), even)
                lane[_MARGIN + k] = total(add(even, odd))
                lane[_TARGET + k], lane[_ROW + k] = row_facts[component, 0], row_facts[component, 1]
                pending[k] = new

            if loss == LOGISTIC:
                for k in range(lanes):
                    lane[_SLOPE + k] = logistic_slope(lane[_MARGIN + k], lane[_TARGET + k])
            else:
                for k in range(lanes):
                    lane[_SLOPE + k] = loss_slope(loss, clip, lane[_MARGIN + k], lane[_TARGET + k])

            step_size = step_sizes[step]
            shrink = 1.0 - step_size * l2
            outside = 0
            for k in range(lanes):
                slope, margin = lane[_SLOPE + k], lane[_MARGIN + k]
                row, size = lane[_ROW + k], lane[_SIZE + k]
                norm = squared_gradient(slope, row, margin, l2, size)
                lane[_LARGEST + k] = norm if norm > lane[_LARGEST + k] else lane[_LARGEST + k]
                size = squared_gradient(-step_size * slope, row, margin, shrink, size)
                lane[_KEEP + k], lane[_PUSH + k], lane[_SIZE + k] = shrink, -step_size * slope, size
                outside += not size <= near_boundary

            if summing:
                for k in range(lanes):
                    one, push = spread(1.0), spread(lane[_SLOPE + k])
                    for j in range(0, width, WIDTH):
                        _apply(iterates, k * width + j, state, k * width + j, one, one)
                        _apply(pushes, k * width + j, rows, pending[k] + j, one, push)

            if outside:
                for k in range(lanes):
                    if not lane[_SIZE + k] <= near_boundary:
                        size = _settle(state, k * width, rows, pending[k], shrink, lane[_PUSH + k])
                        factor = projection_factor(size, radius)
                        lane[_KEEP + k], lane[_PUSH + k] = factor, 0.0
                        lane[_SIZE + k] = size * factor * factor

        for k in range(lanes):
            _settle(state, k * width, rows, pending[k], lane[_KEEP + k], lane[_PUSH + k])
            for j in range(d):
                x[base + k, j] = state[k, j]
            if summing:
                for j in range(d):
                    iterate_sum[base + k, j] += iterates[k, j]
                    gradient_sum[base + k, j] += pushes[k, j] + l2 * iterates[k, j]
    return lane[_LARGEST:].max()
