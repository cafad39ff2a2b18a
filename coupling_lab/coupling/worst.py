"""The search for the row whose conditioning moves the iterate most.

Every row gets an upper limit. The largest of them can be too low only if the truly worst row's own
limit is, so the number of rows costs no confidence. Families then go to the rows whose limits still
pass the leader's cost, in rounds of fewer rows and more families, each drawn afresh.
"""

import math

import numpy as np

from coupling_lab import seeds
from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.coupling.bracket import Jumps, spread
from coupling_lab.coupling.families import Families
from coupling_lab.coupling.pairs import Pairs
from coupling_lab.coupling.upper import pair_costs
from coupling_lab.errors import TooLargeError
from coupling_lab.intervals import FEWEST_REPLICAS, Moments

_NARROWING = 4  # each round has this many times fewer rows, and twice the families for each
_FINALISTS = 4
_TWINS = 4
_CHEAP_WORK = 4e8  # within this, every row that is in doubt gets families of its own
_MOST_STEPS_WITHOUT_BOUND = 2e9


def _costs(
    families: Families, rows: Integers, count: int, p: int, tail: float, jumps: Jumps, seed: int
) -> tuple[Floats, Floats]:
    """The pairs' cost of each row, from `count` families, and its upper limit."""
    q, first = families.place.q, families.trial.points[-1]

    def score(pairs: Pairs, *_: Integers) -> Floats:
        distances = row_norms(pairs.bases[0] - first)
        return np.array(
            [pair_costs(pairs, q, p), pairs.masses, distances, 0 * distances + pairs.rounding]
        )

    scores = np.hstack(list(families.map(score, np.tile(rows, count), _TWINS, seed)))
    costs, masses, distances, rounding = scores.reshape(4, count, len(rows))
    jump = jumps.size(spread(distances, masses, p), costs.any(), count, tail)
    cost, _, upper = Moments.of(costs, masses).limits(tail, (0.0, q * jump**p))
    return cost ** (1 / p), upper ** (1 / p) + q ** (1 / p) * rounding.max() * (upper > 0)


def worst_row(
    families: Families, p: int, bounds: Floats, replicas: int, tail: float, jumps: Jumps, seed: int
) -> tuple[int, Floats]:
    """The row, and every row's upper limit. `bounds` holds their local bounds, or NaN.

    With them, families go to a limited number of rows, so the cost is linear in n. Without, every
    row needs its own.
    """
    place, n, uppers = families.place, len(bounds), np.nan_to_num(bounds, nan=np.inf)
    rows_at_most = max(
        replicas // 32, int(_CHEAP_WORK / FEWEST_REPLICAS / place.simulation.work(place.time))
    )
    if np.isinf(uppers).any():
        rows_at_most = n
        if n * FEWEST_REPLICAS * place.time > _MOST_STEPS_WITHOUT_BOUND:
            raise TooLargeError(
                f'component="worst" would need pairs for each of the {n:,} rows, since only plain '
                "SGD with a known, finite L, in a fresh order, has a local bound to rule rows out. "
                "Name a component, such as one of coupling_map's top_rows(), or use an earlier "
                "position."
            )
    rows_at_most = min(max(rows_at_most, _FINALISTS), n)
    narrowings = max(math.ceil(math.log(rows_at_most / _FINALISTS, _NARROWING)), 0)
    rounds = [(_FINALISTS, FEWEST_REPLICAS)]  # for a first leader, whose cost rules most rows out
    for k in range(narrowings):
        rounds.append((-(-rows_at_most // _NARROWING**k), FEWEST_REPLICAS * 2**k))
    rounds.append((_FINALISTS, max(replicas // 16, FEWEST_REPLICAS)))

    leader, leading = 0, 0.0
    for index, (size, count) in enumerate(rounds):
        ranked = np.argsort(-uppers, kind="stable")[:size]
        rows = np.union1d(ranked[uppers[ranked] >= leading], [leader])
        own_seed = seeds.derive(seed, "worst", p, index)
        costs, limits = _costs(families, rows, count, p, tail / len(rounds), jumps, own_seed)
        uppers[rows] = np.minimum(uppers[rows], limits)
        leader, leading = int(rows[costs.argmax()]), float(costs.max())
    return leader, uppers
