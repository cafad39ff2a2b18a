"""The allowance for a few runs: they understate how far an iterate can stray.

F and the gap rise with the square of that distance, so what the runs miss raises their mean. The
distance shows in each row's *spread*, the standard deviation of its loss between runs.

1. Spreads from a few runs may be short by chance. The χ² law says by how much, and they are raised
   by that factor.
2. A row with a long gradient may have sat in no run's last steps. It shows all the same, since its
   loss is as sensitive to the iterate as the iterate is to it. If its spread is s and the mean one
   is s̄, a step on it moves the iterate s/s̄ times as far as the runs differ, which changes its own
   loss by s²/s̄. That is its *effect*. If a run remembers M rows, each has 1/√M of its effect, and
   is among them in M runs of n.
3. Away from the minimum, F also has a slope, so such a row can move F either way. It does so by
   s/s̄/√M of F's own deviation between runs.
"""

import math
from dataclasses import replace

import numpy as np
from scipy.special import chdtri

from coupling_lab.checks import Floats
from coupling_lab.statistics.intervals import Limits, Moments, unseen_share

_RARE = 6  # times the mean. Of a million normal rows, two lie so far out
_LONGEST = 2  # a stable step, in units of 1/L


class Allowance:
    """From the rows' `spreads` over some runs. Each row stands for `counts` rows."""

    def __init__(self, spreads: Floats, counts: Floats, runs: int, tail: float) -> None:
        self._counts = counts if counts.any() else np.ones(len(counts))
        self._tail, self._share = tail, unseen_share(runs, tail)
        self._factor = math.sqrt((runs - 1) / chdtri(runs - 1, 1 - tail))
        spreads = self._factor * spreads
        self._usual = self._mean(spreads)
        # Usual rows are like those that the runs did end on, so only the excess counts.
        excess = np.maximum(spreads**2 - (_RARE * self._usual) ** 2, 0.0)
        self._effects = excess / (self._usual or 1.0)

    def _mean(self, values: Floats) -> float:
        return float(np.average(values, weights=self._counts))

    def _limits(self, moments: Moments, below: float, above: float) -> Limits:
        """What the runs missed may move the mean by this much, down and up."""
        unseen = moments.mean - below / self._share, moments.mean + above / self._share
        return moments.limits(self._tail, unseen)

    def gap_limits(self, gaps: Moments) -> Limits:
        """A remembered row's effect enters the gap divided by n. That matters most at the largest
        M with which every run could have missed the row: the unseen share of n."""
        n = self._counts.sum()
        return self._limits(gaps, 0.0, math.sqrt(self._share * self._mean(self._effects**2)) / n)

    def loss_limits(self, means: Floats, losses: Floats) -> Limits:
        """From each run's F, and each row's mean loss.

        A step of up to 1/L raises F by no more than it lowers its own row's loss, which is the case
        M = 1. Otherwise √M is about how far the usual rows' losses differ, over s̄.
        """
        median = np.quantile(losses, 0.5, weights=self._counts, method="inverted_cdf")
        sizes = np.abs(losses - median)
        is_usual = (self._effects == 0) & (sizes <= _RARE * self._mean(sizes))
        differ = self._counts @ (sizes * is_usual) / (self._counts @ is_usual or 1.0)
        if differ > self._usual:
            rare = self._mean(self._effects) * self._usual / differ
        else:  # without noise the runs may not differ at all, and only its loss shows a rare row
            rare = self._mean(np.maximum(self._effects, sizes - _RARE**2 * differ))
        deviation = means.std(ddof=1)
        # The most skewed square is χ² with one degree of freedom. Its mean is its deviation ÷ √2.
        by_chance = (self._factor**2 - 1) * deviation / math.sqrt(2)
        # Like the gap's, the slope's part is largest where M is the unseen share of n.
        excess = self._mean(self._effects) / (self._usual or 1.0)  # the rare rows' (s/s̄)², over n
        by_slope = self._factor * deviation * math.sqrt(self._share * excess)
        # This takes the place of an unseen run as far out as the furthest seen.
        moments = replace(Moments.of(means), extreme=0.0)
        return self._limits(moments, by_slope, by_slope + by_chance + _LONGEST * rare)
