"""Whether an order groups rows of like loss, as sorting by length or by shard does.

Each row's *rank* is the place of its loss among the others', from 0 to 1. A batch's *score* is its
mean rank less that of the unused rows, in standard deviations. Under a uniform order the scores are
white noise, with tails no heavier than the normal's, whatever the losses are.
"""

import math

import numpy as np

from coupling_lab.checks import Floats
from coupling_lab.unmet import Unmet

GROUPED = Unmet("grouping", "rows of like loss come together")
_ODDS = 100  # a uniform order reaches these in at most one run of so many, however long
_SPANS = 1, 4, 16, 64  # in steps: groups may be far larger than a batch
_VARIANCES = 1.1, 1.5, 3.0, 10.0  # that a grouped order's scores may have
_GOES_WITH = 0.1  # a correlation, which must also be two standard errors
_LANDMARKS = 1024
_ROWS_AT_ONCE = 2**16


def ranks_of(losses: Floats, weights: Floats, random: np.random.Generator) -> np.ndarray:
    """Where loss goes with weight, as with a text's length, both count equally. A row's own noise
    would otherwise hide a grouping by length in a short run."""
    ranks = _ranks(losses, random)
    if weights.min() < weights.max():
        of_weights = _ranks(weights, random)
        correlation = np.corrcoef(ranks, of_weights)[0, 1]
        if abs(correlation) > max(_GOES_WITH, 2 / math.sqrt(len(ranks))):
            return _ranks(ranks + np.sign(correlation) * of_weights, random)
    return ranks


def _ranks(losses: Floats, random: np.random.Generator) -> np.ndarray:
    """Among a sample of the losses, which is precise enough. Ties are broken at random."""
    n = len(losses)
    landmarks = np.sort(losses if n <= _LANDMARKS else random.choice(losses, _LANDMARKS))
    ranks = np.empty(n, dtype=np.float32)
    for start in range(0, n, _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        below, up_to = (
            landmarks.searchsorted(losses[part]),
            landmarks.searchsorted(losses[part], "right"),
        )
        places = below + (up_to - below + 1) * random.random(len(below))
        ranks[part] = places / (len(landmarks) + 1)
    return ranks


def is_grouped(scores: Floats) -> bool:
    """Bet, from each step on, that the scores' variance is above 1. Under a uniform order the bets
    are fair at best, so by Ville's inequality a stake seldom grows by the odds."""
    for span in _SPANS:
        sums = scores[: len(scores) // span * span].reshape(-1, span).sum(axis=1)
        squares = sums[sums != 0] ** 2 / span  # a batch that takes all the rows left has no score
        starts = np.arange(1.0, len(squares) + 1)
        stakes = -np.log(starts * (starts + 1) * len(_SPANS) * len(_VARIANCES))  # they sum to 1
        for variance in _VARIANCES:
            gains = (squares * (1 - 1 / variance) - math.log(variance)) / 2
            totals = np.cumsum(gains)
            wealth = totals + np.logaddexp.accumulate(stakes - (totals - gains))
            if (wealth > math.log(_ODDS)).any():
                return True
    return False
