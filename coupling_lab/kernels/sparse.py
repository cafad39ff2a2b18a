"""Steps of a linear model with CSR rows, in batches of any size.

The iterate is held as scale·v. The l2 term and the projection change only the scale, so a step
costs the non-zeros of its rows, whatever the dimension.
"""

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.kernels.compiling import compiled
from coupling_lab.kernels.scalars import loss_slope, projection_factor, squared_gradient
from coupling_lab.kernels.vectors import fma, prefetch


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
    replicas, d = x.shape
    summing = len(iterate_sum) > 0
    # The lazy sums lose as many digits as the scale has shrunk.
    smallest_scale = 1e-3 if summing else 1e-30
    slopes = np.empty((edges[1:] - edges[:-1]).max())
    last = edges[-1] - 1
    largest = 0.0
    for replica in range(replicas):
        v, order = x[replica], orders[replica]
        scale, size = 1.0, 0.0
        for j in range(d):
            size = fma(v[j], v[j], size)
        # Multiples of v that the two sums are still owed.
        owed_iterates = owed_gradients = 0.0

        for step in range(len(step_sizes)):
            begin, count = edges[step], edges[step + 1] - edges[step]
            for member in range(count):
                far = order[min(begin + member + 8, last)]
                prefetch(starts, far)
                prefetch(row_facts, 2 * far)
                near = starts[np.uint64(order[min(begin + member + 4, last)])]
                prefetch(columns, near)
                prefetch(values, near)
                prefetch(values, near + 8)
                row = np.uint64(order[begin + member])
                margin = 0.0
                for entry in range(starts[row], starts[row + np.uint64(1)]):
                    margin = fma(values[entry], v[columns[entry]], margin)
                margin *= scale
                slope = slopes[member] = loss_slope(loss, clip, margin, row_facts[row, 0])
                norm = squared_gradient(slope, row_facts[row, 1], margin, l2, size * scale * scale)
                largest = max(largest, norm)

            owed_iterates += scale
            owed_gradients += l2 * count * scale
            scale *= 1.0 - step_sizes[step] * l2
            if not smallest_scale < abs(scale) < 1 / smallest_scale:
                size = 0.0
                for j in range(d):
                    if summing:
                        iterate_sum[replica, j] += owed_iterates * v[j]
                        gradient_sum[replica, j] += owed_gradients * v[j]
                    v[j] *= scale
                    size = fma(v[j], v[j], size)
                scale, owed_iterates, owed_gradients = 1.0, 0.0, 0.0

            rate = -step_sizes[step] / (count * scale)
            for member in range(count):
                row = np.uint64(order[begin + member])
                push = rate * slopes[member]
                overlap = 0.0
                for entry in range(starts[row], starts[row + np.uint64(1)]):
                    old = v[columns[entry]]
                    overlap = fma(values[entry], old, overlap)
                    v[columns[entry]] = fma(push, values[entry], old)
                size = squared_gradient(push, row_facts[row, 1], overlap, 1.0, size)
                if summing:
                    gradient_push = slopes[member] - owed_gradients * push
                    for entry in range(starts[row], starts[row + np.uint64(1)]):
                        iterate_sum[replica, columns[entry]] -= owed_iterates * push * values[entry]
                        gradient_sum[replica, columns[entry]] += gradient_push * values[entry]
            if radius < np.inf:
                scale *= projection_factor(size * scale * scale, radius)

        for j in range(d):
            if summing:
                iterate_sum[replica, j] += owed_iterates * v[j]
                gradient_sum[replica, j] += owed_gradients * v[j]
            v[j] *= scale
    return largest
