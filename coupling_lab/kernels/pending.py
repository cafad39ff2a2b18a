"""The passes of the dense kernel over four replicas, each of which has a step pending.

A step is x ← shrink·x + weight·a. It stays pending until the next step's pass over x, which applies
it and takes the next margin at once.

A padded row is a body of whole vectors, and a last vector: two more coordinates, the target and
‖a‖². `packed` holds the bodies of four iterates, interleaved vector by vector. Then come four
vectors that run across the replicas: their last two coordinates, and those of their pending rows.
`offsets` says where rows start: those of the pending step at `old`, and the next ones at `new`.

An intercept stays in the scratch table, and its step is never pending. In this file x, its norm
and its margin leave the intercept out.
"""

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.kernels.compiling import inlined
from coupling_lab.kernels.rows import four, prefetch_rows
from coupling_lab.kernels.scalars import projection_factor
from coupling_lab.kernels.vectors import Vector, fma, load, spread, store, total, transposed

LANES = 64  # the most replicas in a group
# Rows of the scratch table, which has one column for each replica of a group.
WEIGHT, MARGIN, TARGET, A_SQUARED, SLOPE, X_SQUARED, INTERCEPT = range(0, 7 * LANES, LANES)


@inlined
def place(k: int, j: int, width: int) -> np.uint64:
    """Where `packed` holds coordinate j of replica k."""
    within = 4 * (k & 3) + (j & 3) if j < width - 4 else 4 * (j & 3) + (k & 3)
    return np.uint64((k & ~3) * width + 4 * (j & ~3) + within)


@inlined
def copy_in(packed: Floats, k: int, width: int, point: Floats) -> None:
    whole, at = len(point) & ~3, np.int64(place(k, 0, width))
    for j in range(0, whole, 4):
        store(packed, at + 4 * j, load(point, j))
    for j in range(whole, len(point)):
        packed[place(k, j, width)] = point[np.uint64(j)]


@inlined
def copy_out(
    point: Floats, packed: Floats, k: int, rows: Floats, row: int, shrink: float, weight: float
) -> None:
    """With the pending step taken."""
    whole, width = len(point) & ~3, rows.shape[1]
    at = np.int64(place(k, 0, width))
    for j in range(0, whole, 4):
        store(point, j, fma(shrink, load(packed, at + 4 * j), weight * load(rows, row * width + j)))
    for j in range(whole, len(point)):
        point[np.uint64(j)] = fma(shrink, packed[place(k, j, width)], weight * rows[row, j])


@inlined
def _apply(
    packed: Floats, at: int, rows: Floats, row: int, shrink: float, weight: Vector | float
) -> Vector:
    moved = fma(shrink, load(packed, at), weight * load(rows, row))
    store(packed, at, moved)
    return moved


@inlined
def take_margins(
    packed: Floats,
    rows: Floats,
    offsets: Integers,
    old: int,
    new: int,
    shrink: float,
    scratch: Floats,
    k: int,
) -> None:
    """For four replicas: apply the pending step, and note the next margin, target and ‖a‖²."""
    body, at = rows.shape[1] - 4, k * rows.shape[1]
    o0, o1, o2, o3 = four(offsets, old)
    n0, n1, n2, n3 = four(offsets, new)
    p0, p1, p2, p3 = four(scratch, WEIGHT + k)
    m0 = m1 = m2 = m3 = spread(0.0)
    prefetch_rows(rows, offsets, new + 4)
    j = 0
    while j < body:
        m0 = fma(_apply(packed, at, rows, o0 + j, shrink, p0), load(rows, n0 + j), m0)
        m1 = fma(_apply(packed, at + 4, rows, o1 + j, shrink, p1), load(rows, n1 + j), m1)
        m2 = fma(_apply(packed, at + 8, rows, o2 + j, shrink, p2), load(rows, n2 + j), m2)
        m3 = fma(_apply(packed, at + 12, rows, o3 + j, shrink, p3), load(rows, n3 + j), m3)
        at += 16
        # This is 4, hidden from the compiler: unrolling would run it out of registers.
        j += rows.itemsize >> 1
    a, b, target, a_squared = transposed(
        load(rows, n0 + body), load(rows, n1 + body), load(rows, n2 + body), load(rows, n3 + body)
    )
    weight = load(scratch, WEIGHT + k)
    margin = a * _apply(packed, at, packed, at + 8, shrink, weight)
    margin = fma(b, _apply(packed, at + 4, packed, at + 12, shrink, weight), margin)
    store(packed, at + 8, a)
    store(packed, at + 12, b)
    if body:
        m0, m1, m2, m3 = transposed(m0, m1, m2, m3)
        margin = margin + ((m0 + m2) + (m1 + m3))
    store(scratch, MARGIN + k, margin)
    store(scratch, TARGET + k, target)
    store(scratch, A_SQUARED + k, a_squared)


@inlined
def add_to_sums(
    iterates: Floats,
    gradients: Floats,
    weight: float,
    packed: Floats,
    rows: Floats,
    offsets: Integers,
    new: int,
    scratch: Floats,
    k: int,
) -> None:
    width = rows.shape[1]
    for at in range(k * width, (k + 4) * width, 4):
        _apply(iterates, at, packed, at, 1.0, weight)
    for member in range(4):
        row, slope = offsets[new + member], weight * scratch[SLOPE + k + member]
        for j in range(0, width - 4, 4):
            _apply(gradients, k * width + 4 * (j + member), rows, row + j, 1.0, slope)
    for at in ((k + 4) * width - 16, (k + 4) * width - 12):
        _apply(gradients, at, packed, at + 8, 1.0, load(scratch, SLOPE + k) * weight)


@inlined
def project_pending(
    packed: Floats, rows: Floats, row: int, shrink: float, radius: float, scratch: Floats, k: int
) -> None:
    """Scale replica k and its pending weight, so that the pending step ends within the ball."""
    width, weight, squares = rows.shape[1], scratch[WEIGHT + k], spread(0.0)
    for j in range(0, width - 4, 4):
        moved = fma(shrink, load(packed, place(k, j, width)), weight * load(rows, row + j))
        squares = fma(moved, moved, squares)
    x_squared = total(squares)
    for j in range(width - 4, width - 2):
        x_squared += (
            fma(shrink, packed[place(k, j, width)], weight * packed[place(k, j + 2, width)]) ** 2
        )
    factor = projection_factor(x_squared + scratch[INTERCEPT + k] ** 2, radius)
    scratch[INTERCEPT + k] *= factor
    for j in range(0, width - 4, 4):
        store(packed, place(k, j, width), factor * load(packed, place(k, j, width)))
    for j in range(width - 4, width - 2):
        packed[place(k, j, width)] *= factor
    scratch[WEIGHT + k], scratch[X_SQUARED + k] = weight * factor, x_squared * factor * factor
