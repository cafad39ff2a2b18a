"""The squared norm of the sum of `span` consecutive centred values, averaged over every start."""

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.kernels.compiling import compiled


@compiled
def squared_sum_of_labels(labels: Integers, counts: Integers, span: int) -> float:
    """A label stands for its indicator, so a slide by one row changes two coordinates of the sum.

    The sum is kept times n. It is then whole, and a class that is nearly all rows loses no digits.
    """
    n, sums = len(labels), -span * counts
    for label in labels[:span]:
        sums[label] += n
    total = square = np.sum((sums / n) ** 2) * n / 2
    coming = labels[span:]
    for row in range(n - span):
        old, new = np.uint64(labels[row]), np.uint64(coming[row])
        of_old, of_new, change = sums[old], sums[new], n * (old != new)
        sums[old], sums[new] = of_old - change, of_new + change
        square += of_new - of_old + change
        total += square
    return 2 * total / n / (n - span + 1)


@compiled
def squared_sum_of_rows(rows: Floats, mean: Floats, span: int) -> float:
    n, width = rows.shape
    sums = np.zeros(width)
    for row in range(span):
        for j in range(width):
            sums[j] += rows[row, j] - mean[j]
    totals = sums * sums
    for row in range(n - span):
        for j in range(width):
            sums[j] += np.float64(rows[row + span, j]) - np.float64(rows[row, j])
            totals[j] += sums[j] * sums[j]
    return totals.sum() / (n - span + 1)
