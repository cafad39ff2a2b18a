"""Plain SGD on a linear model with dense rows, one row a step: the fastest path.

Replicas advance in fours, so that one vectorised exponential serves all four. `pending` has the
passes over x, and describes its layout.
"""

import numpy as np

from coupling_lab.checks import Floats
from coupling_lab.kernels.arguments import DenseModel, LinearTerms, LogbookArrays, StepArrays
from coupling_lab.kernels.compiling import compiled, inlined
from coupling_lab.kernels.flat import dot
from coupling_lab.kernels.pending import (
    A_SQUARED,
    INTERCEPT,
    LANES,
    MARGIN,
    SLOPE,
    TARGET,
    WEIGHT,
    X_SQUARED,
    add_to_sums,
    copy_in,
    copy_out,
    place,
    project_pending,
    take_margins,
)
from coupling_lab.kernels.rows import WIDE
from coupling_lab.kernels.scalars import loss_slope, squared_gradient, squared_sum
from coupling_lab.kernels.vectors import Vector, fma, if_less, load, spread, store, total

_TILE = 128  # steps whose rows are looked up together


@inlined
def _slopes(terms: LinearTerms, scratch: Floats, k: int) -> Vector:
    margin = load(scratch, MARGIN + k)
    if terms.intercept:
        margin = margin + load(scratch, INTERCEPT + k)
    return loss_slope(terms, margin, load(scratch, TARGET + k))


@inlined
def _add_intercepts(sums: Floats, weight: float, scratch: Floats, k: int) -> None:
    """For four replicas, add to the sums of their intercepts and of those intercepts' gradients."""
    store(sums, k, fma(weight, load(scratch, INTERCEPT + k), load(sums, k)))
    store(sums, LANES + k, fma(weight, load(scratch, SLOPE + k), load(sums, LANES + k)))


@compiled
def advance_dense(
    model: DenseModel, radius: float, x: Floats, steps: StepArrays, logbook: LogbookArrays
) -> float:
    (rows, sample_weight, terms), (orders, edges, step_sizes) = model, steps
    l2, (observing, weights, iterate_sum, gradient_sum, _) = terms.l2, logbook
    replicas, d = len(x), x.shape[1] - terms.intercept
    width, first, count = rows.shape[1], edges[0], len(step_sizes)
    summing = len(iterate_sum) > 0
    group = LANES if width <= 16 else (16 if width <= WIDE else 8)
    # ‖x‖² follows a recurrence that drifts a little. It only decides when to look exactly.
    near_boundary = radius * radius * (1 - 1e-6)
    packed, scratch = np.zeros(group * width), np.zeros(7 * LANES)
    iterates, gradients = np.zeros(group * width * summing), np.zeros(group * width * summing)
    offsets = np.zeros((_TILE + 3) * group, np.int64)  # of rows: the pending step's, then a tile's
    row_weights = np.zeros(len(offsets) + 4 if len(sample_weight) else 0)  # laid out as `offsets`
    intercept_sums, largest = np.zeros(2 * LANES), spread(0.0)

    for base in range(0, replicas, group):
        # Spare lanes repeat the last replica.
        lanes = min(group, -(-(replicas - base) // 4) * 4)
        for k in range(lanes):
            point = x[min(base + k, replicas - 1)]
            copy_in(packed, k, width, point[:d])
            scratch[WEIGHT + k], scratch[X_SQUARED + k] = 0.0, dot(point[:d], point)
            scratch[INTERCEPT + k] = point[d] if terms.intercept else 0.0
            intercept_sums[k] = intercept_sums[LANES + k] = 0.0
        for j in range(len(iterates)):
            iterates[j] = gradients[j] = 0.0
        shrink, new = 1.0, 0

        for step in range(count):
            if step % _TILE == 0:
                for k in range(lanes):
                    offsets[k] = offsets[new + k]
                for k in range(0, lanes, 4):
                    for t in range(min(_TILE + 1, count - step)):
                        for member in range(4):
                            replica = np.uint64(min(base + k + member, replicas - 1))
                            component = orders[replica, np.uint64(first + step + t)]
                            at = np.uint64((t + 1) * lanes + k + member)
                            offsets[at] = component * width
                            if len(sample_weight):
                                row_weights[at] = sample_weight[np.uint64(component)]
                new = 0
            new += lanes
            for k in range(0, lanes, 4):
                take_margins(packed, rows, offsets, new - lanes + k, new + k, shrink, scratch, k)

            step_size = step_sizes[step]
            shrink = 1.0 - step_size * l2
            for pair in range(0, lanes, 8):
                # Two at a time, since each is one long chain of dependent operations.
                low, high = _slopes(terms, scratch, pair), _slopes(terms, scratch, pair + 4)
                if len(sample_weight):
                    low = low * load(row_weights, new + pair)
                    high = high * load(row_weights, new + pair + 4)
                store(scratch, SLOPE + pair, low)
                store(scratch, SLOPE + pair + 4, high)
                store(scratch, WEIGHT + pair, low * -step_size)
                store(scratch, WEIGHT + pair + 4, high * -step_size)

            for k in range(0, lanes if summing else 0, 4):
                add_to_sums(
                    iterates, gradients, weights[step], packed, rows, offsets, new + k, scratch, k
                )
                _add_intercepts(intercept_sums, weights[step], scratch, k)
            for k in range(0, lanes if terms.intercept else 0, 4):
                store(
                    scratch, INTERCEPT + k, load(scratch, INTERCEPT + k) + load(scratch, WEIGHT + k)
                )
            if not observing and radius == np.inf:
                continue
            outside = spread(0.0)
            for k in range(0, lanes, 4):
                margin, a_squared, x_squared = (
                    load(scratch, MARGIN + k),
                    load(scratch, A_SQUARED + k),
                    load(scratch, X_SQUARED + k),
                )
                squared = squared_gradient(
                    terms, load(scratch, SLOPE + k), a_squared, margin, x_squared
                )
                largest = if_less(largest, squared, squared, largest)
                x_squared = squared_sum(
                    load(scratch, WEIGHT + k), a_squared, margin, shrink, x_squared
                )
                store(scratch, X_SQUARED + k, x_squared)
                intercept = load(scratch, INTERCEPT + k)
                outside = if_less(fma(intercept, intercept, x_squared), near_boundary, outside, 1.0)
            if radius < np.inf and total(outside):
                for k in range(lanes):
                    if not scratch[X_SQUARED + k] + scratch[INTERCEPT + k] ** 2 < near_boundary:
                        project_pending(packed, rows, offsets[new + k], shrink, radius, scratch, k)

        for k in range(min(lanes, replicas - base)):
            row = orders[base + k, first + count - 1]
            copy_out(x[base + k, :d], packed, k, rows, row, shrink, scratch[WEIGHT + k])
            for j in range(d if summing else 0):
                at = place(k, j, width)
                iterate_sum[base + k, j] += iterates[at]
                gradient_sum[base + k, j] += gradients[at] + l2 * iterates[at]
            if terms.intercept:
                x[base + k, d] = scratch[INTERCEPT + k]
                if summing:
                    iterate_sum[base + k, d] += intercept_sums[k]
                    gradient_sum[base + k, d] += intercept_sums[LANES + k]
    store(scratch, 0, largest)
    return max(scratch[0], scratch[1], scratch[2], scratch[3])
