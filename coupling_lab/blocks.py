"""Working on arrays row by row, a few megabytes at a time."""

from collections.abc import Iterator

import numpy as np

from coupling_lab.checks import Floats

_BLOCK_ELEMENTS = 2**19


def row_norms(rows: Floats) -> Floats:
    return np.sqrt(np.einsum("...j,...j->...", rows, rows))


def blocks(count: int, width: int) -> Iterator[slice]:
    """Cut `count` rows of `width` numbers into slices of a few megabytes."""
    size = max(1, _BLOCK_ELEMENTS // max(width, 1))
    return (slice(start, min(start + size, count)) for start in range(0, count, size))
