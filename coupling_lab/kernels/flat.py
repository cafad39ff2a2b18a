"""Arithmetic on flat, contiguous arrays. The first array sets the length; others may be longer.

Each takes whole vectors and then the few numbers left. NumPy's expressions would allocate, and
plain loops take longer both to compile and to run on short rows.
"""

import numpy as np

from coupling_lab.checks import Floats
from coupling_lab.kernels.compiling import inlined
from coupling_lab.kernels.vectors import WIDTH, fma, load, spread, store, total


@inlined
def dot(left: Floats, right: Floats) -> float:
    j, sums = 0, spread(0.0)
    while j + WIDTH <= len(left):
        sums = fma(load(left, j), load(right, j), sums)
        j += left.itemsize >> 1  # this is 4, hidden so that the compiler leaves the loop as it is
    result = total(sums)
    for rest in range(len(left) & 3):
        at = np.uint64(j + rest)
        result = fma(left[at], right[at], result)
    return result


@inlined
def set_multiple(target: Floats, factor: float, source: Floats) -> None:
    j = 0
    while j + WIDTH <= len(target):
        store(target, j, factor * load(source, j))
        j += target.itemsize >> 1
    for rest in range(len(target) & 3):
        at = np.uint64(j + rest)
        target[at] = factor * source[at]


@inlined
def add_multiple(target: Floats, factor: float, source: Floats) -> None:
    j = 0
    while j + WIDTH <= len(target):
        store(target, j, fma(factor, load(source, j), load(target, j)))
        j += target.itemsize >> 1
    for rest in range(len(target) & 3):
        at = np.uint64(j + rest)
        target[at] = fma(factor, source[at], target[at])
