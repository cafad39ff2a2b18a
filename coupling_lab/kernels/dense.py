"""Single-component steps of a linear model with dense rows: the fastest path.

Replicas advance in fours, so that one vectorised exponential serves all four. A step is
x ← keep·x + push·a. It stays pending until the next step's pass over x, which applies it and takes
the next margin at once.

A row is a body of whole vectors, and a last vector: two more coordinates, the target and ‖a‖². The
state of four replicas holds their bodies, interleaved vector by vector. Then come four vectors that
run across the replicas: their last two coordinates, and those of their pending rows.
"""

from typing import Any

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.kernels.compiling import compiled, inlined
from coupling_lab.kernels.scalars import loss_slope, projection_factor, squared_gradient
from coupling_lab.kernels.vectors import (
    fma,
    if_less,
    load,
    prefetch,
    spread,
    store,
    total,
    transposed,
)

_CACHE_LINE = 8
_WIDE = 48  # longer rows crowd the fastest cache
_CACHED = 50_000  # entries; the rows of a larger problem are fetched ahead
_TILE = 128  # steps whose rows are looked up together
# Rows of the scratch table, which has one column for each replica of a group.
_LANES = 64
_PUSH, _MARGIN, _TARGET, _ROW, _SLOPE, _SIZE = range(0, 6 * _LANES, _LANES)


def padded_rows(X: Floats, row_facts: Floats) -> Floats:
    n, d = X.shape
    width = -(-(d + 2) // 4) * 4
    memory = np.full(n * width + _CACHE_LINE, 0.0)
    skip = -memory.ctypes.data % (8 * _CACHE_LINE) // 8
    rows = memory[skip : skip + n * width].reshape(n, width)
    rows[:, :d], rows[:, -2:] = X, row_facts
    return rows


@inlined
def _place(k: int, j: int, width: int) -> Any:
    """Where the state holds coordinate j of replica k."""
    within = 4 * (k & 3) + (j & 3) if j < width - 4 else 4 * (j & 3) + (k & 3)
    return np.uint64((k & ~3) * width + 4 * (j & ~3) + within)


@inlined
def _four(table: Any, at: int) -> Any:
    one, first = np.uint64(1), np.uint64(at)
    return (
        table[first],
        table[first + one],
        table[first + one + one],
        table[first + one + one + one],
    )


@inlined
def _apply(state: Floats, at: int, rows: Floats, row: int, keep: float, push: Any) -> Any:
    moved = fma(keep, load(state, at), push * load(rows, row))
    store(state, at, moved)
    return moved


@inlined
def _take_margins(
    state: Floats,
    rows: Floats,
    places: Integers,
    old: int,
    new: int,
    keep: float,
    lane: Floats,
    k: int,
) -> None:
    """For four replicas: apply the pending step, and note the next row's margin and facts."""
    body, at = rows.shape[1] - 4, k * rows.shape[1]
    o0, o1, o2, o3 = _four(places, old)
    n0, n1, n2, n3 = _four(places, new)
    p0, p1, p2, p3 = _four(lane, _PUSH + k)
    m0 = m1 = m2 = m3 = spread(0.0)
    if rows.size > _CACHED:
        # The processor fetches the rest of a row by itself, once it has seen the start.
        a0, a1, a2, a3 = _four(places, new + 4)
        for j in range(0, min(body + 4, 3 * _CACHE_LINE), _CACHE_LINE):
            prefetch(rows, a0 + j)
            prefetch(rows, a1 + j)
            prefetch(rows, a2 + j)
            prefetch(rows, a3 + j)
    j = 0
    while j < body:
        m0 = fma(_apply(state, at, rows, o0 + j, keep, p0), load(rows, n0 + j), m0)
        m1 = fma(_apply(state, at + 4, rows, o1 + j, keep, p1), load(rows, n1 + j), m1)
        m2 = fma(_apply(state, at + 8, rows, o2 + j, keep, p2), load(rows, n2 + j), m2)
        m3 = fma(_apply(state, at + 12, rows, o3 + j, keep, p3), load(rows, n3 + j), m3)
        at += 16
        # This is 4, hidden from the compiler: unrolling would run it out of registers.
        j += rows.itemsize >> 1
    a, b, target, row = transposed(
        load(rows, n0 + body), load(rows, n1 + body), load(rows, n2 + body), load(rows, n3 + body)
    )
    push = load(lane, _PUSH + k)
    margin = a * _apply(state, at, state, at + 8, keep, push)
    margin = fma(b, _apply(state, at + 4, state, at + 12, keep, push), margin)
    store(state, at + 8, a)
    store(state, at + 12, b)
    if body:
        m0, m1, m2, m3 = transposed(m0, m1, m2, m3)
        margin = margin + ((m0 + m2) + (m1 + m3))
    store(lane, _MARGIN + k, margin)
    store(lane, _TARGET + k, target)
    store(lane, _ROW + k, row)


@inlined
def _add_to_sums(
    iterates: Floats,
    pushes: Floats,
    state: Floats,
    rows: Floats,
    places: Integers,
    new: int,
    lane: Floats,
    k: int,
) -> None:
    width = rows.shape[1]
    for at in range(k * width, (k + 4) * width, 4):
        _apply(iterates, at, state, at, 1.0, 1.0)
    for member in range(4):
        row, slope = places[new + member], lane[_SLOPE + k + member]
        for j in range(0, width - 4, 4):
            _apply(pushes, k * width + 4 * (j + member), rows, row + j, 1.0, slope)
    for at in ((k + 4) * width - 16, (k + 4) * width - 12):
        _apply(pushes, at, state, at + 8, 1.0, load(lane, _SLOPE + k))


@inlined
def _project(
    state: Floats, rows: Floats, row: int, keep: float, radius: float, lane: Floats, k: int
) -> None:
    """Scale replica k and its pending push, so that the pending step ends within the ball."""
    width, push, squares = rows.shape[1], lane[_PUSH + k], spread(0.0)
    for j in range(0, width - 4, 4):
        moved = fma(keep, load(state, _place(k, j, width)), push * load(rows, row + j))
        squares = fma(moved, moved, squares)
    size = total(squares)
    for j in range(width - 4, width - 2):
        size += fma(keep, state[_place(k, j, width)], push * state[_place(k, j + 2, width)]) ** 2
    factor = projection_factor(size, radius)
    for j in range(0, width - 4, 4):
        store(state, _place(k, j, width), factor * load(state, _place(k, j, width)))
    for j in range(width - 4, width - 2):
        state[_place(k, j, width)] *= factor
    lane[_PUSH + k], lane[_SIZE + k] = push * factor, size * factor * factor


@compiled
def advance_dense(
    rows: Floats,
    loss: int,
    clip: float,
    l2: float,
    radius: float,
    observing: bool,
    x: Floats,
    orders: Integers,
    edges: Integers,
    step_sizes: Floats,
    iterate_sum: Floats,
    gradient_sum: Floats,
) -> float:
    """Advance x in place. If `observing`, return the largest squared gradient norm met."""
    replicas, d = x.shape
    width, first, steps = rows.shape[1], edges[0], len(step_sizes)
    summing = len(iterate_sum) > 0
    group = _LANES if width <= 16 else (16 if width <= _WIDE else 8)
    # ‖x‖² follows a recurrence that drifts a little. It only decides when to look exactly.
    near_boundary = radius * radius * (1 - 1e-6)
    state, lane = np.zeros(group * width), np.zeros(6 * _LANES)
    iterates, pushes = np.zeros(group * width * summing), np.zeros(group * width * summing)
    places = np.zeros((_TILE + 3) * group, np.int64)  # of rows: the pending step's, then a tile's
    largest = spread(0.0)

    for base in range(0, replicas, group):
        # Spare lanes repeat the last replica.
        lanes = min(group, -(-(replicas - base) // 4) * 4)
        for k in range(lanes):
            size = 0.0
            for j in range(d):
                value = state[_place(k, j, width)] = x[min(base + k, replicas - 1), j]
                size = fma(value, value, size)
            lane[_PUSH + k], lane[_SIZE + k] = 0.0, size
        for at in range(len(iterates)):
            iterates[at] = pushes[at] = 0.0
        keep, new = 1.0, 0

        for step in range(steps):
            if step % _TILE == 0:
                for k in range(lanes):
                    places[k] = places[new + k]
                for k in range(0, lanes, 4):
                    for t in range(min(_TILE + 1, steps - step)):
                        for member in range(4):
                            replica = np.uint64(min(base + k + member, replicas - 1))
                            component = orders[replica, np.uint64(first + step + t)]
                            places[np.uint64((t + 1) * lanes + k + member)] = component * width
                new = 0
            new += lanes
            for k in range(0, lanes, 4):
                _take_margins(state, rows, places, new - lanes + k, new + k, keep, lane, k)

            step_size = step_sizes[step]
            keep = 1.0 - step_size * l2
            for pair in range(0, lanes, 8):
                # Two at a time, since each is one long chain of dependent operations.
                low = loss_slope(loss, clip, load(lane, _MARGIN + pair), load(lane, _TARGET + pair))
                high = loss_slope(
                    loss, clip, load(lane, _MARGIN + pair + 4), load(lane, _TARGET + pair + 4)
                )
                store(lane, _SLOPE + pair, low)
                store(lane, _SLOPE + pair + 4, high)
                store(lane, _PUSH + pair, low * -step_size)
                store(lane, _PUSH + pair + 4, high * -step_size)

            for k in range(0, lanes if summing else 0, 4):
                _add_to_sums(iterates, pushes, state, rows, places, new + k, lane, k)
            if not observing and radius == np.inf:
                continue
            outside = spread(0.0)
            for k in range(0, lanes, 4):
                margin, row, size = (
                    load(lane, _MARGIN + k),
                    load(lane, _ROW + k),
                    load(lane, _SIZE + k),
                )
                norm = squared_gradient(load(lane, _SLOPE + k), row, margin, l2, size)
                largest = if_less(largest, norm, norm, largest)
                size = squared_gradient(load(lane, _PUSH + k), row, margin, keep, size)
                store(lane, _SIZE + k, size)
                outside = if_less(size, near_boundary, outside, 1.0)
            if radius < np.inf and total(outside):
                for k in range(lanes):
                    if not lane[_SIZE + k] < near_boundary:
                        _project(state, rows, places[new + k], keep, radius, lane, k)

        for k in range(min(lanes, replicas - base)):
            component, push = orders[base + k, first + steps - 1], lane[_PUSH + k]
            for j in range(d):
                at = _place(k, j, width)
                x[base + k, j] = fma(keep, state[at], push * rows[component, j])
                if summing:
                    iterate_sum[base + k, j] += iterates[at]
                    gradient_sum[base + k, j] += pushes[at] + l2 * iterates[at]
    store(lane, 0, largest)
    return max(lane[0], lane[1], lane[2], lane[3])
