"""Any built-in optimiser on a linear model with dense rows, in batches of any size.

A group of replicas lies end to end in flat arrays, each padded with zeros to the width of a row.
Their intercepts, if any, follow the last of them. They read their rows in fours, which share an
exponential, and one pass updates them all.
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
from coupling_lab.kernels.scalars import loss_slope, projection_factor, squared_gradient
from coupling_lab.kernels.updates import update
from coupling_lab.kernels.vectors import Vector, fma, if_less, load, spread, store, transposed

_LANES = 16  # the most replicas in a group
# Rows of the scratch table, which has one column for each replica of a group.
_PRODUCT, _TARGET, _A_SQUARED, _ROW_WEIGHT, _SLOPE, _X_SQUARED = range(0, 6 * _LANES, _LANES)


@inlined
def _take_products(x: Floats, rows: Floats, offsets: Integers, scratch: Floats, k: int) -> None:
    """For four replicas from k on, note their rows' products, targets and ‖a‖²."""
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
    store(scratch, _PRODUCT + k, (m0 + m2) + (m1 + m3))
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
    width, features = model.rows.shape[1], gradients.shape[2] - model.terms.intercept
    for k in range(len(gradients)):
        own = gradients[k, slot, :features]
        set_multiple(own, model.terms.l2, x[k * width :])
        add_multiple(own, scratch[_SLOPE + k], model.rows[orders[k, slot]])
        if model.terms.intercept:
            gradients[k, slot, features] = scratch[_SLOPE + k]


@inlined
def _note_norms(scratch: Floats, points: Floats) -> None:
    for k in range(len(points)):
        scratch[_X_SQUARED + k] = dot(points[k], points[k])


@inlined
def _project_each(points: Floats, intercepts: Floats, radius: float) -> None:
    for k in range(len(points)):
        squared = dot(points[k], points[k]) + (intercepts[k] ** 2 if len(intercepts) else 0.0)
        factor = projection_factor(squared, radius)
        if factor != 1.0:
            set_multiple(points[k], factor, points[k])
            if len(intercepts):
                intercepts[k] *= factor


@inlined
def _look_up(offsets: Integers, orders: Integers, slot: int, lanes: int, width: int) -> None:
    """Where each replica's row in that slot starts. Spare lanes repeat the last replica."""
    for k in range(lanes):
        offsets[k] = orders[np.uint64(min(k, len(orders) - 1)), np.uint64(slot)] * width


@inlined
def _look_up_weights(
    scratch: Floats, sample_weight: Floats, orders: Integers, slot: int, lanes: int
) -> None:
    for k in range(lanes):
        row = orders[np.uint64(min(k, len(orders) - 1)), np.uint64(slot)]
        scratch[_ROW_WEIGHT + k] = sample_weight[np.uint64(row)]


@inlined
def _copy_in(flat: Floats, source: Floats, base: int, lanes: int, model: DenseModel) -> None:
    width, features = model.rows.shape[1], source.shape[1] - model.terms.intercept
    for k in range(lanes if source.size else 0):
        point = source[min(base + k, len(source) - 1)]
        set_multiple(flat[k * width : k * width + features], 1.0, point)
        if model.terms.intercept:
            flat[lanes * width + k] = point[features]


@inlined
def _copy_out(flat: Floats, target: Floats, base: int, lanes: int, model: DenseModel) -> None:
    width, features = model.rows.shape[1], target.shape[1] - model.terms.intercept
    for k in range(min(lanes, len(target) - base) if target.size else 0):
        set_multiple(target[base + k, :features], 1.0, flat[k * width :])
        if model.terms.intercept:
            target[base + k, features] = flat[lanes * width + k]


@compiled
def advance_dense_batches(
    model: DenseModel,
    rule: UpdateRule,
    state: StateArrays,
    steps: StepArrays,
    logbook: LogbookArrays,
) -> float:
    (rows, sample_weight, terms), width = model, model.rows.shape[1]
    group = _LANES if width <= WIDE else 8
    offsets, upcoming = np.zeros(_LANES, np.int64), np.zeros(_LANES, np.int64)
    scratch, largest = np.zeros(6 * _LANES), spread(0.0)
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
        tail = lanes * width  # where the intercepts start
        flat = np.zeros((len(whole) + 1, tail + lanes * terms.intercept))
        for index in range(len(whole)):
            _copy_in(flat[index], whole[index], base, lanes, model)
        x, iterate_sum, gradient_sum, summed = flat[0], flat[3], flat[4], flat[5]
        moving, points = StateArrays(x, flat[1], flat[2]), x[:tail].reshape(lanes, width)
        _look_up(upcoming, orders, steps.edges[0], lanes, width)

        for step in range(len(steps.sizes)):
            begin, end = steps.edges[step], steps.edges[step + 1]
            set_multiple(summed, (end - begin) * terms.l2, x)
            for at in range(tail, len(summed), 4):
                store(summed, at, spread(0.0))
            if logbook.observing:
                _note_norms(scratch, points)

            for slot in range(begin, end):
                for k in range(_LANES):
                    offsets[k] = upcoming[k]
                _look_up(upcoming, orders, min(slot + 1, steps.edges[-1] - 1), lanes, width)
                if len(sample_weight):
                    _look_up_weights(scratch, sample_weight, orders, slot, lanes)
                for k in range(0, lanes, 4):
                    prefetch_rows(rows, upcoming, k)
                    _take_products(x, rows, offsets, scratch, k)
                for k in range(0, lanes, 4):
                    margin = product = load(scratch, _PRODUCT + k)
                    if terms.intercept:
                        margin = product + load(x, tail + k)
                    slope = loss_slope(terms, margin, load(scratch, _TARGET + k))
                    if len(sample_weight):
                        slope = slope * load(scratch, _ROW_WEIGHT + k)
                    if terms.intercept:
                        store(summed, tail + k, load(summed, tail + k) + slope)
                    store(scratch, _SLOPE + k, slope)
                    if logbook.observing:
                        a_squared = load(scratch, _A_SQUARED + k)
                        x_squared = load(scratch, _X_SQUARED + k)
                        squared = squared_gradient(terms, slope, a_squared, product, x_squared)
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
                _project_each(points, x[tail:], rule.radius)

        for index in range(len(whole)):
            _copy_out(flat[index], whole[index], base, lanes, model)
    store(scratch, 0, largest)
    return max(four(scratch, 0))
