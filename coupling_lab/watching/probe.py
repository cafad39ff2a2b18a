"""The probe: a sample of rows that stands for all of them, as in a survey.

A census shows which rows have unusual losses. Those are kept for certain, and the others are drawn
with known chances. A row then counts for 1/chance rows.
"""

from dataclasses import dataclass

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.results import UNKNOWN, Estimate
from coupling_lab.sampling.tilt import TILTED
from coupling_lab.statistics.intervals import FEWEST_REPLICAS, Moments, Span, estimate
from coupling_lab.watching.losses import Measured

# A sum of means: for each, its sign and which of the probe's rows it is over.
Means = list[tuple[int, np.ndarray | bool]]


def _chances(losses: Floats, weights: Floats, size: int) -> np.ndarray:
    """Half of the sample is uniform, and the rest goes by squared deviation."""
    scores = np.zeros(len(losses), dtype=np.float32)  # there may be many millions
    if 0 < (largest := max(losses.max(), -losses.min())) < np.inf:
        np.divide(losses, largest, out=scores, casting="same_kind")
        scores -= scores.mean()
        scores *= weights
        scores /= max(scores.max(), -scores.min()) or 1.0
    np.square(scores, out=scores)
    scores += (scores.mean() or 1.0) * (1 - TILTED) / TILTED
    certain = 0
    while certain < size:  # the share that a certain row can't use goes to the others
        scores *= (size - certain) / scores.sum(where=scores < np.inf, dtype=float)
        if scores.max(where=scores < np.inf, initial=0.0) < 1:
            break
        scores[scores >= 1] = np.inf
        certain = int(np.isinf(scores).sum())
    return np.minimum(scores, 1.0, out=scores)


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
    def drawn(cls, census: Measured, size: int, random: np.random.Generator) -> "Probe":
        """Each row is in it with its own chance, independently, so it has about `size` rows."""
        n = len(census[0])
        if n > size:
            chances = _chances(*census, size)
            rows = np.flatnonzero(random.random(n, dtype=np.float32) < chances)
            if np.sum(chances[rows] < 1) >= FEWEST_REPLICAS:  # or else n is barely above the size
                return cls(n, rows, chances[rows].astype(float))
        return cls(n, np.arange(n), np.ones(n))

    @property
    def counts(self) -> Floats:
        return counts_for(self.chances, self.n)

    def _linearised(self, measured: Measured, means: Means) -> tuple[float, Floats, Floats]:
        """The sample's value for the sum of means, and each row's share in it and effect on it."""
        (values, weights), counts, value = measured, self.counts, 0.0
        shares, effects = np.zeros((2, len(values)))
        for sign, is_in in means:
            own = weights * is_in / (counts @ (weights * is_in))
            mean = counts @ (own * values)
            value += sign * mean
            shares += sign * own
            effects += sign * own * (values - mean)
        return value, shares, effects

    def estimate(
        self, means: Means, now: Measured, then: Measured, known: float, unseen: Span, tail: float
    ) -> Estimate:
        """A sum of means over all rows, with limits for the error of the sample.

        `now` and `then` are the probe's losses, now and at the census. There the answer is `known`,
        so the sample's error is too, and as much of it as persists is taken off. A row outside the
        probe may have changed by anything within `unseen`, beyond the mean change.
        """
        value, shares, effects = self._linearised(now, means)
        sampled, _, earlier_effects = self._linearised(then, means)
        is_drawn = self.chances < 1
        counts, shares = self.counts[is_drawn], shares[is_drawn]
        doubts = len(counts) * counts * np.sqrt(1 - self.chances[is_drawn])

        def centred(values: Floats) -> Floats:
            return values[is_drawn] - np.average(values[is_drawn], weights=counts)

        earlier = doubts * centred(then[0])
        persists = np.clip(earlier @ (doubts * centred(now[0])) / (earlier @ earlier or 1.0), 0, 1)
        value -= persists * (sampled - known)
        errors = doubts * centred(effects - persists * earlier_effects)
        # The probe's few rows of a rare class may all be used, or all unused. The class's others
        # need not be, so any value may go with any share.
        rest = centred(now[0] - persists * then[0])
        extremes = min(rest.min(), unseen[0]), max(rest.max(), unseen[1])
        reach = np.median(doubts) * np.outer([shares.min(), shares.max()], extremes)
        if not np.isfinite(value):
            return UNKNOWN
        span = np.nanmin(reach, initial=0.0), np.nanmax(reach, initial=0.0)
        centre, lower, upper = Moments.of(errors).limits(tail, span)
        return estimate((value, value + lower - centre, value + upper - centre))
