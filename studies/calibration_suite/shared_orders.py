"""The distance under shuffle-once and flip-flop, against every order of six rows on a line."""

from functools import cache, partial
from itertools import permutations, product

import numpy as np

import coupling_lab as cl

from .checks import Case, Check

_ROWS = {"six rows": [0, 1, 1.5, 2, 5, 9], "six rows, one outlier": [0, 1, 1.5, 2, 5, 300]}
_STEP_SIZE = 0.3


@cache
def _gaps(kind, ordering, size):
    """Between the two laws' quantiles, one step into the second epoch, given that row 0 is next."""
    first = np.array(list(permutations(range(6))))
    second = first if ordering == "shuffle_once" else first[:, ::-1]
    y, x = np.array(_ROWS[kind]), np.zeros(len(first))
    for batch in np.split(np.hstack([first, second[:, :size]]), 6 // size + 1, axis=1):
        x -= _STEP_SIZE * (x - y[batch].mean(axis=1))
    given = x[(second[:, size : 2 * size] == 0).any(axis=1)]
    return np.abs(np.sort(x) - np.repeat(np.sort(given), 6 // size))


def distance(kind, ordering, size, seed):
    problem = cl.least_squares(np.ones((6, 1)), _ROWS[kind])
    how = {"epoch": 1, "position": 1, "component": 0, "ordering": ordering, "batch_size": size}
    for p, result in enumerate(cl.coupling_distances(problem, _STEP_SIZE, rng=seed, **how), 1):
        truth = np.mean(_gaps(kind, ordering, size) ** p) ** (1 / p)
        yield Check(f"W_{p}", result.lower, result.upper, truth)


def cases():
    for kind, ordering, size in product(_ROWS, ("shuffle_once", "flip_flop"), (1, 2)):
        checks = partial(distance, kind, ordering, size)
        yield Case("coupling_distance, shared orders", kind, f"{ordering}, b = {size}", checks)
