"""Working through many replicas' minibatches a few megabytes at a time.

A *tile* is some of the replicas, and part of each one's minibatch.
"""

from collections.abc import Callable, Iterator

import numpy as np

from coupling_lab.blocks import blocks
from coupling_lab.checks import Floats, Integers

Batched = Callable[[Floats, Integers], Floats]
Cut = Callable[[int, int], Iterator[slice]]


def check_minibatches(x: Floats, rows: Integers) -> None:
    if getattr(x, "ndim", 0) != 2 or getattr(rows, "ndim", 0) != 2 or len(x) != len(rows):
        raise ValueError(
            "x (m, d) and rows (m, b) must be arrays that hold a point and a minibatch for each "
            f"replica, but their shapes are {np.shape(x)} and {np.shape(rows)}. For one row in "
            "each replica, pass rows[:, None]."
        )


def mean_in_tiles(
    mean: Batched, x: Floats, rows: Integers, width: int, cut: Cut = blocks
) -> Floats:
    """`mean(x, rows)`, of shape (m, d), where each of the rows takes `width` numbers of memory."""
    check_minibatches(x, rows)
    count, length = rows.shape
    parts = list(cut(length, width))
    groups = list(cut(count, length * width + x.shape[1]))
    if len(parts) == len(groups) == 1:
        return mean(x, rows)
    result = np.empty(x.shape)
    for group in groups:
        if len(parts) == 1:
            result[group] = mean(x[group], rows[group])
        else:
            shares = (mean(x[group], rows[group, p]) * (p.stop - p.start) for p in parts)
            result[group] = sum(shares) / length
    return result


def each_in_tiles(
    each: Batched, x: Floats, rows: Integers, width: int, cut: Cut = blocks
) -> Floats:
    """`each(x, rows)`, of shape (m, b), where each of the rows takes `width` numbers of memory."""
    check_minibatches(x, rows)
    count, length = rows.shape
    result = np.empty(rows.shape)
    for group in cut(count, length * width + x.shape[1]):
        for part in cut(length, width):
            result[group, part] = each(x[group], rows[group, part])
    return result


def row_by_row(single: Batched, x: Floats, rows: Integers) -> Floats:
    """Entry (k, j) is the answer for x[k] and rows[k, j], from one call of `single`."""
    answers = single(np.repeat(x, rows.shape[1], axis=0), rows.ravel())
    return answers.reshape(*rows.shape, *answers.shape[1:])


def mean_of_rows(single: Batched, x: Floats, rows: Integers) -> Floats:
    """A minibatch's gradient from a function that takes one component for each point."""
    check_minibatches(x, rows)
    if rows.shape[1] == 1:
        return single(x, rows[:, 0])
    return mean_in_tiles(lambda *tile: row_by_row(single, *tile).mean(axis=1), x, rows, x.shape[1])
