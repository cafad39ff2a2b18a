"""The search for the row whose conditioning moves the iterate most.

Every row gets an upper limit. The largest of them can be too low only if the truly worst row's own
limit is, so the number of rows costs no confidence. Sampling then goes to the rows whose limits
are highest, in rounds of fewer rows and more pairs, each drawn afresh.
"""

import math
from dataclasses import dataclass

import numpy as np

from coupling_lab import seeds
from coupling_lab.checks import Floats
from coupling_lab.coupling.forks import Forks
from coupling_lab.coupling.pairs import Place
from coupling_lab.errors import TooLargeError
from coupling_lab.intervals import FEWEST_REPLICAS
from coupling_lab.simulation.pilot import Pilot

_NARROWING = 4  # each round has this many times fewer rows, and more pairs
_FINALISTS = 4
_MOST_STEPS_WITHOUT_BOUND = 2e9


@dataclass(frozen=True)
class Search:
    component: int
    uppers: Floats  # for every row


def worst_row(
    place: Place, pilot: Pilot, p: int, bounds: Floats, replicas: int, tail: float, seed: int
) -> Search:
    """`bounds` holds every row's local bound, or NaN.

    With them, pairs go to a fixed number of rows, so the cost is linear in n. Without, every row
    needs pairs of its own.
    """
    n, uppers = len(bounds), np.nan_to_num(bounds, nan=np.inf)
    count = max(2 * _FINALISTS, replicas // 8)
    # At large steps the local bound is loose, so a row left to it would set the upper end.
    count = n if n <= 2 * count or np.isinf(uppers).any() else count
    if count * FEWEST_REPLICAS * place.time > _MOST_STEPS_WITHOUT_BOUND and np.isinf(uppers).any():
        raise TooLargeError(
            f'component="worst" would need pairs for each of the {n:,} rows, since only plain SGD '
            "with a known, finite L has a local bound to rule rows out. Name a component, such as "
            "one of coupling_map's top_rows(), or use an earlier position."
        )
    rounds = 1 + max(0, math.ceil(math.log(count / _FINALISTS, _NARROWING)))
    tail /= rounds
    for index in range(rounds):
        size = max(count // _NARROWING**index, _FINALISTS)
        pairs = max(FEWEST_REPLICAS, replicas // _NARROWING ** (rounds - 1 - index) // 2)
        rows = np.sort(np.argsort(-uppers, kind="stable")[:size])
        forks = Forks(place, np.array([place.position]), pilot, p, pairs)
        cells = forks.measure(rows, tail, tail / size, seeds.derive(seed, "worst", p, index))
        uppers[rows] = np.minimum(uppers[rows], cells.upper[0])
    return Search(int(rows[cells.mean_shift[0].argmax()]), uppers)
