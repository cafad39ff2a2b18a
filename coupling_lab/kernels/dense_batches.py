"""Any built-in optimiser on a linear model with dense rows, in batches of any size.

A group of replicas lies end to end in flat arrays, each padded with zeros to the width of a row.
They read their rows in fours, which share an exponential, and one pass updates them all.
"""

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.kernels.arguments import (
    DenseModel,
    LogbookArrays,
    StateArrays,
    StepArrays,
    UpdateRule,
)
from coupling_lab.kernels.compiling import compiled, inlined
from coupling_lab.kernels.flat import add_multiple, dot, set_multiple
from coupling_lab.kernels.rows import WIDE, four, prefetch_rows
from coupling_lab.kernels.scalars import loss_slope, squared_sum
from coupling_lab.kernels.updates import project, update
from coupling_lab.kernels.vectors import Vector, fma, if_less, load, spread, store, transposed

_LANES = 16  # the most replicas in a group
# Rows of the scratch table, which has one column for each replica of a group.
_MARGIN, _TARGET, _A_SQUARED, _SLOPE, _X_SQUARED = range(0, 5 * _LANES, _LANES)


@inlined
def _take_margins(x: Floats, rows: Floats, offsets: Integers, scratch: Floats, k: int) -> None:
    """For four replicas from k on, note their rows' margins, targets and ‖a‖²."""
    width, (r0, r1, r2, r3) = rows.shape[1], four(offsets, k)
    m0 = m1 = m2 = m3 = spread(0.0)
    j = 0
    while j < width:
        m0 = fma(load(x, k * width + j), load(rows, r0 + j), m0)
        m1 = fma(load(x, (k + 1) * width + j), load(rows, r1 + j), m1)
        m2 = fma(load(x, (k + 2) * width + j), load(rows, r2 + j), m2)
        m3 = fma(load(x, (k + 3) * width + j), load(rows, r3 + j), m3)
        # This is 4, hidden from the compiler: unrolling would run it out of registers.
        j += rows.itemsize >> 1
    m0, m1, m2, m3 = transposed(m0, m1, m2, m3)
    j = width - 4
    _, _, target, a_squared = transposed(
        load(rows, r0 + j), load(rows, r1 + j), load(rows, r2 + j), load(rows, r3 + j)
    )
    store(scratch, _MARGIN + k, (m0 + m2) + (m1 + m3))
    store(scratch, _TARGET + k, target)
    store(scratch, _A_SQUARED + k, a_squared)


@inlined
def _add(summed: Floats, at: int, slope: float, entries: Vector) -> None:
    store(summed, at, fma(slope, entries, load(summed, at)))


@inlined
def _add_rows(summed: Floats, rows: Floats, offsets: Integers, scratch: Floats, k: int) -> None:
    """For four replicas from k on, add slope·a to their sums of gradients."""
    width, (r0, r1, r2, r3) = rows.shape[1], four(offsets, k)
    s0, s1, s2, s3 = four(scratch, _SLOPE + k)
    j = 0
    while j < width:
        _add(summed, k * width + j, s0, load(rows, r0 + j))
        _add(summed, (k + 1) * width + j, s1, load(rows, r1 + j))
        _add(summed, (k + 2) * width + j, s2, load(rows, r2 + j))
        _add(summed, (k + 3) * width + j, s3, load(rows, r3 + j))
        j += rows.itemsize >> 1


@inlined
def _keep_gradients(
    gradients: Floats, slot: int, model: DenseModel, orders: Integers, scratch: Floats, x: Floats
) -> None:
    width = model.rows.shape[1]
    for k in range(len(gradients)):
        set_multiple(gradients[k, slot], model.terms.l2, x[k * width :])
        add_multiple(gradients[k, slot], scratch[_SLOPE + k], model.rows[orders[k, slot]])


@inlined
def _note_norms(scratch: Floats, points: Floats) -> None:
    for k in range(len(points)):
        scratch[_X_SQUARED + k] = dot(points[k], points[k])


@inlined
def _project_each(points: Floats, radius: float) -> None:
    for k in range(len(points)):
        project(points[k], radius)


@inlined
def _look_up(offsets: Integers, orders: Integers, slot: int, lanes: int, width: int) -> None:
    """Where each replica's row in that slot starts. Spare lanes repeat the last replica."""
    for k in range(lanes):
        offsets[k] = orders[np.uint64(min(k, len(orders) - 1)), np.uint64(slot)] * width


@inlined
def _copy_in(flat: Floats, source: Floats, base: int, width: int) -> None:
    for k in range(len(flat) // width if source.size else 0):
        replica = min(base + k, len(source) - 1)
        set_multiple(flat[k * width : k * width + source.shape[1]], 1.0, source[replica])


@inlined
def _copy_out(flat: Floats, target: Floats, base: int, width: int) -> None:
    for k in range(min(len(flat) // width, len(target) - base)):
        set_multiple(target[base + k], 1.0, flat[k * width :])


@compiled
def advance_dense_batches(
    model: DenseModel,
    rule: UpdateRule,
    state: StateArrays,
    steps: StepArrays,
    logbook: LogbookArrays,
) -> float:
    (rows, terms), width = model, model.rows.shape[1]
    group = _LANES if width <= WIDE else 8
    offsets, upcoming = np.zeros(_LANES, np.int64), np.zeros(_LANES, np.int64)
    scratch, largest = np.zeros(5 * _LANES), spread(0.0)
    whole = (
        state.x,
        state.first_moment,
        state.second_moment,
        logbook.iterate_sum,
        logbook.gradient_sum,
    )

    for base in range(0, len(state.x), group):
        orders = steps.orders[base : base + group]
        row_gradients = logbook.row_gradients[base : base + group]
        lanes = -(-len(orders) // 4) * 4
        flat = np.zeros((len(whole) + 1, lanes * width))
        for index in range(len(whole)):
            _copy_in(flat[index], whole[index], base, width)
        x, iterate_sum, gradient_sum, summed = flat[0], flat[3], flat[4], flat[5]
        moving, points = StateArrays(x, flat[1], flat[2]), x.reshape(lanes, width)
        _look_up(upcoming, orders, steps.edges[0], lanes, width)

        for step in range(len(steps.sizes)):
            begin, end = steps.edges[step], steps.edges[step + 1]
            set_multiple(summed, (end - begin) * terms.l2, x)
            if logbook.observing:
                _note_norms(scratch, points)

            for slot in range(begin, end):
                for k in range(_LANES):
                    offsets[k] = upcoming[k]
                _look_up(upcoming, orders, min(slot + 1, steps.edges[-1] - 1), lanes, width)
                for k in range(0, lanes, 4):
                    prefetch_rows(rows, upcoming, k)
                    _take_margins(x, rows, offsets, scratch, k)
                for k in range(0, lanes, 4):
                    margin = load(scratch, _MARGIN + k)
                    slope = loss_slope(terms, margin, load(scratch, _TARGET + k))
                    store(scratch, _SLOPE + k, slope)
                    if logbook.observing:
                        a_squared = load(scratch, _A_SQUARED + k)
                        x_squared = load(scratch, _X_SQUARED + k)
                        squared = squared_sum(slope, a_squared, margin, terms.l2, x_squared)
                        largest = if_less(largest, squared, squared, largest)
                for k in range(0, lanes, 4):
                    _add_rows(summed, rows, offsets, scratch, k)
                if len(row_gradients):
                    _keep_gradients(row_gradients, slot, model, orders, scratch, x)

            # The rows' targets and ‖a‖² came along, and must not move the padding of x.
            for k in range(1, lanes + 1):
                summed[np.uint64(k * width - 2)] = summed[np.uint64(k * width - 1)] = 0.0
            if len(logbook.iterate_sum):
                add_multiple(iterate_sum, logbook.weights[step], x)
                add_multiple(gradient_sum, logbook.weights[step] / (end - begin), summed)
            update(rule, moving, summed, end - begin, step, steps.sizes[step])
            if rule.radius < np.inf:
                _project_each(points, rule.radius)

        for index in range(len(whole)):
            _copy_out(flat[index], whole[index], base, width)
    store(scratch, 0, largest)
    return max(four(scratch, 0))
