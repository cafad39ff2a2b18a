"""Plain SGD on a linear model with CSR rows, in batches of any size.

The iterate is held as scale·v, and an intercept as it is. The l2 term and the projection change
only the scale, so a step costs the non-zeros of its rows, whatever the dimension. Replicas advance
in small groups, which hides the wait for each row and shares the exponentials.
"""

import numpy as np

from coupling_lab.checks import Floats
from coupling_lab.kernels.arguments import LogbookArrays, SparseModel, StepArrays
from coupling_lab.kernels.compiling import compiled, inlined
from coupling_lab.kernels.flat import add_multiple, dot, set_multiple
from coupling_lab.kernels.rows import add_sparse_row, prefetch_sparse_rows, sparse_dot, weight_of
from coupling_lab.kernels.scalars import (
    loss_slope,
    projection_factor,
    squared_gradient,
    squared_sum,
)
from coupling_lab.kernels.vectors import load, store

_LANES = 8  # replicas in a group
# Rows of the scratch table, which has a column for each replica of a group. The last two are
# multiples of v that the running sums are still owed.
_INTERCEPT, _SCALE, _V_SQUARED, _OWED_ITERATES, _OWED_GRADIENTS = range(5)


@inlined
def _fold(
    x: Floats, features: int, replica: int, scratch: Floats, k: int, logbook: LogbookArrays
) -> None:
    """Multiply the scale into v, settle the sums, and recompute ‖v‖²."""
    v = x[replica, :features]
    if len(logbook.iterate_sum):
        add_multiple(logbook.iterate_sum[replica, :features], scratch[_OWED_ITERATES, k], v)
        add_multiple(logbook.gradient_sum[replica, :features], scratch[_OWED_GRADIENTS, k], v)
    if scratch[_SCALE, k] != 1.0:
        set_multiple(v, scratch[_SCALE, k], v)
    scratch[_SCALE, k], scratch[_V_SQUARED, k] = 1.0, dot(v, v)
    scratch[_OWED_ITERATES, k] = scratch[_OWED_GRADIENTS, k] = 0.0


@compiled
def advance_sparse(
    model: SparseModel, radius: float, x: Floats, steps: StepArrays, logbook: LogbookArrays
) -> float:
    targets_and_squares, terms = model.targets_and_squares, model.terms
    (orders, edges, step_sizes), l2 = steps, terms.l2
    iterate_sum, gradient_sum = logbook.iterate_sum, logbook.gradient_sum
    summing = len(iterate_sum) > 0
    # The lazy sums lose as many digits as the scale has shrunk.
    smallest_scale = 1e-3 if summing else 1e-30
    longest_batch = 1
    for step in range(len(step_sizes)):
        longest_batch = max(longest_batch, edges[step + 1] - edges[step])
    dots, products, targets, slopes, row_weights = np.zeros((5, longest_batch * _LANES))
    scratch, features = np.zeros((5, _LANES)), x.shape[1] - terms.intercept
    last, largest = edges[-1] - 1, 0.0
    for base in range(0, len(x), _LANES):
        lanes = min(_LANES, len(x) - base)
        for k in range(lanes):
            scratch[_SCALE, k] = 1.0
            scratch[_INTERCEPT, k] = x[base + k, features] if terms.intercept else 0.0
            _fold(x, features, base + k, scratch, k, logbook)

        for step in range(len(step_sizes)):
            begin, count = edges[step], edges[step + 1] - edges[step]
            in_sums = logbook.weights[step] if summing else 0.0
            for member in range(count):
                slot = np.uint64(begin + member)
                near, far = (
                    np.uint64(min(begin + member + 1, last)),
                    np.uint64(min(begin + member + 2, last)),
                )
                for k in range(lanes):
                    replica, at = np.uint64(base + k), np.uint64(member * _LANES + k)
                    prefetch_sparse_rows(model, orders[replica, near], orders[replica, far])
                    row = np.uint64(orders[replica, slot])
                    dots[at] = sparse_dot(model, row, x[replica])
                    products[at] = dots[at] * scratch[_SCALE, k]
                    targets[at] = targets_and_squares[row, 0]
                    row_weights[at] = weight_of(model.sample_weight, row)
            for k in range(0, count * _LANES, 4):
                margin = load(products, k) + load(scratch, _INTERCEPT * _LANES + k % _LANES)
                slope = loss_slope(terms, margin, load(targets, k))
                store(slopes, k, slope * load(row_weights, k))

            for k in range(lanes):
                replica, scale = np.uint64(base + k), scratch[_SCALE, k]
                x_squared = scratch[_V_SQUARED, k] * scale * scale  # without the intercept
                scratch[_OWED_ITERATES, k] += in_sums * scale
                scratch[_OWED_GRADIENTS, k] += in_sums * l2 * scale
                scratch[_SCALE, k] = scale * (1.0 - step_sizes[step] * l2)
                folded = not smallest_scale < abs(scratch[_SCALE, k]) < 1 / smallest_scale
                if folded:
                    _fold(x, features, base + k, scratch, k, logbook)
                rate, slope_sum = -step_sizes[step] / (count * scratch[_SCALE, k]), 0.0
                for member in range(count):
                    row = np.uint64(orders[replica, np.uint64(begin + member)])
                    at, a_squared = np.uint64(member * _LANES + k), targets_and_squares[row, 1]
                    if logbook.observing:
                        squared = squared_gradient(
                            terms, slopes[at], a_squared, products[at], x_squared
                        )
                        largest = max(largest, squared)
                    slope_sum += slopes[at]
                    weight = rate * slopes[at]
                    # v may have changed since the row met it.
                    along = sparse_dot(model, row, x[replica]) if member or folded else dots[at]
                    scratch[_V_SQUARED, k] = squared_sum(
                        weight, a_squared, along, 1.0, scratch[_V_SQUARED, k]
                    )
                    add_sparse_row(x[replica], weight, model, row)
                    if summing:
                        add_sparse_row(
                            iterate_sum[replica], -scratch[_OWED_ITERATES, k] * weight, model, row
                        )
                        owed = scratch[_OWED_GRADIENTS, k] * weight
                        own = in_sums * slopes[at] / count
                        add_sparse_row(gradient_sum[replica], own - owed, model, row)
                if terms.intercept:
                    if summing:
                        iterate_sum[replica, features] += in_sums * scratch[_INTERCEPT, k]
                        gradient_sum[replica, features] += in_sums * slope_sum / count
                    scratch[_INTERCEPT, k] -= step_sizes[step] / count * slope_sum
                if radius < np.inf:
                    x_squared = scratch[_V_SQUARED, k] * scratch[_SCALE, k] ** 2
                    factor = projection_factor(x_squared + scratch[_INTERCEPT, k] ** 2, radius)
                    scratch[_SCALE, k] *= factor
                    scratch[_INTERCEPT, k] *= factor

        for k in range(lanes):
            _fold(x, features, base + k, scratch, k, logbook)
            if terms.intercept:
                x[base + k, features] = scratch[_INTERCEPT, k]
    return largest
