"""The probe: a fixed sample of rows that stands for all of them, as in a survey.

One pass at the start shows which rows have unusual losses. Those are kept for certain, and the
others are drawn with known chances. A row then counts for 1/chance rows.
"""

from dataclasses import dataclass

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.intervals import Moments, estimate
from coupling_lab.results import UNKNOWN, Estimate
from coupling_lab.sampling.tilt import TILTED


def _chances(losses: Floats, size: int) -> Floats:
    """Half of the sample is uniform, and the rest goes by squared deviation. Uses `losses` up."""
    scores = losses
    scores -= np.mean(scores)
    scores /= max(scores.max(), -scores.min()) or 1.0
    np.square(scores, out=scores)
    scores += (scores.mean() or 1.0) * (1 - TILTED) / TILTED
    certain = 0
    while True:  # the share that a certain row can't use goes to the others
        scores *= (size - certain) / scores.sum(where=scores < np.inf)
        if scores.max(where=scores < np.inf, initial=0.0) < 1:
            return np.minimum(scores, 1.0, out=scores)
        scores[scores >= 1] = np.inf
        certain = int(np.isinf(scores).sum())


def counts_for(chances: Floats, n: int) -> Floats:
    """For how many of the n rows each one stands. The drawn ones share out what the certain ones
    leave, so an outlier counts once whatever size the sample came to."""
    inverses = (chances < 1) / chances
    return (chances == 1) + inverses * (n - np.sum(chances == 1)) / (inverses.sum() or 1.0)


@dataclass(frozen=True)
class Probe:
    n: int
    rows: Integers
    chances: Floats

    @classmethod
    def drawn(cls, start_losses: Floats, size: int, random: np.random.Generator) -> "Probe":
        """Each row is in it with its own chance, independently, so it has about `size` rows."""
        n = len(start_losses)
        if n <= size:
            return cls(n, np.arange(n), np.ones(n))
        chances = _chances(start_losses, size)
        rows = np.flatnonzero(random.random(n, dtype=np.float32) < chances)
        return cls(n, rows, chances[rows])

    @property
    def counts(self) -> Floats:
        return counts_for(self.chances, self.n)

    def mean(
        self, values: Floats, weights: Floats, tail: float, less: Floats | None = None
    ) -> Estimate:
        """The mean of all rows' `values` under their `weights`, less that under the weights `less`.

        The limits are for the error of the sample, and are exact where it holds every row.
        """
        counts, value = self.counts, 0.0
        shares, effects = np.zeros((2, len(values)))  # of one row: in the mean, and on it
        for sign, own in [(1, weights), *([] if less is None else [(-1, less)])]:
            if not (total := counts @ own) or not np.isfinite(values).all():
                return UNKNOWN
            mean = counts @ (own * values) / total
            value += sign * mean
            shares += sign * own / total
            effects += sign * own * (values - mean) / total
        is_drawn = self.chances < 1
        if (size := int(is_drawn.sum())) < 2:
            return Estimate(float(value), float(value), float(value))

        counts, values, shares, effects = (x[is_drawn] for x in (counts, values, shares, effects))
        doubts = size * counts * np.sqrt(1 - self.chances[is_drawn])
        errors = doubts * (effects - np.average(effects, weights=counts))
        # The probe's few rows of a rare class may all be used, or all unused. The class's others
        # need not be, so any value may go with any share.
        extremes = np.array([values.min(), values.max()]) - np.average(values, weights=counts)
        reach = np.median(doubts) * np.outer([shares.min(), shares.max()], extremes)
        centre, lower, upper = Moments.of(errors).limits(tail, (reach.min(), reach.max()))
        return estimate((value, value + lower - centre, value + upper - centre))
