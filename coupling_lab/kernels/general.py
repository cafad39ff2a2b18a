"""Steps that form each gradient in full: quadratics, and SVRG and SAGA on any built-in problem."""

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.kernels.compiling import compiled
from coupling_lab.kernels.scalars import loss_slope, projection_factor

PLAIN, SVRG, SAGA = range(3)
METHOD_CODES = {"sgd": PLAIN, "svrg": SVRG, "saga": SAGA}


@compiled
def advance_general(
    H: Floats,
    b: Floats,
    stiffening: float,
    starts: Integers,
    columns: Integers,
    values: Floats,
    row_facts: Floats,
    loss: int,
    clip: float,
    l2: float,
    radius: float,
    method: int,
    stored: Floats,
    x: Floats,
    orders: Integers,
    edges: Integers,
    step_sizes: Floats,
    iterate_sum: Floats,
    gradient_sum: Floats,
) -> float:
    """Advance x in place. Return the largest squared gradient norm met.

    The problem is quadratic if H has rows, and else a linear model in CSR form. `stored` holds the
    n gradients that SVRG and SAGA start with.
    """
    replicas, d = x.shape
    summing = len(iterate_sum) > 0
    gradient, estimate, change = np.empty(d), np.empty(d), np.zeros(d)
    table = stored.copy() if method == SAGA else stored
    first_mean = stored.sum(axis=0) / max(len(stored), 1)
    mean = first_mean.copy()
    largest = 0.0
    for replica in range(replicas):
        point = x[replica]
        if method == SAGA:
            for row in range(len(stored)):
                for j in range(d):
                    table[row, j] = stored[row, j]
            for j in range(d):
                mean[j] = first_mean[j]

        for step in range(len(step_sizes)):
            begin, end = edges[step], edges[step + 1]
            for j in range(d):
                estimate[j] = 0.0
            # SAGA's table changes only after the whole batch has read it, in a second pass.
            for writing in range(2 if method == SAGA else 1):
                for slot in range(begin, end):
                    row = orders[replica, slot]
                    if writing and end - begin == 1:
                        pass  # the gradient is still at hand
                    elif len(H):
                        for j in range(d):
                            entry = stiffening * max(point[j], 0.0) - b[row, j]
                            for k in range(d):
                                entry += H[row, j, k] * point[k]
                            gradient[j] = entry
                    else:
                        margin = 0.0
                        for at in range(starts[row], starts[row + 1]):
                            margin += values[at] * point[columns[at]]
                        slope = loss_slope(loss, clip, margin, row_facts[row, 0])
                        for j in range(d):
                            gradient[j] = l2 * point[j]
                        for at in range(starts[row], starts[row + 1]):
                            gradient[columns[at]] += slope * values[at]
                    if writing:
                        for j in range(d):
                            change[j] += gradient[j] - table[row, j]
                            table[row, j] = gradient[j]
                    elif method == PLAIN:
                        norm = 0.0
                        for j in range(d):
                            estimate[j] += gradient[j]
                            norm += gradient[j] * gradient[j]
                        largest = max(largest, norm)
                    else:
                        for j in range(d):
                            estimate[j] += gradient[j] - table[row, j] + mean[j]

            if method == SAGA:
                for j in range(d):
                    mean[j] += change[j] / len(stored)
                    change[j] = 0.0
            if summing:
                for j in range(d):
                    iterate_sum[replica, j] += point[j]
                    gradient_sum[replica, j] += estimate[j]
            rate = step_sizes[step] / (end - begin)
            for j in range(d):
                point[j] -= rate * estimate[j]
            if radius < np.inf:
                size = 0.0
                for j in range(d):
                    size += point[j] * point[j]
                factor = projection_factor(size, radius)
                for j in range(d):
                    point[j] *= factor
    return largest
