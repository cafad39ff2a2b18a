"""Confidence limits for a mean. `Moments.limits` is the one function that gives them.

A tail is the chance with which one limit may fail. The limits are Student's, widened for skew, and
for the part of the law that a sample of this size may have missed altogether. Where the largest
draws show no sign of an end, that part may lie anywhere, and the limit is infinite.
"""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from coupling_lab.checks import Floats
from coupling_lab.results import Estimate

FEWEST_REPLICAS = 32
Limits = tuple[Any, Any, Any]  # the mean, and its lower and upper limits: numbers, or arrays
Span = tuple[Any, Any]  # the least and the most that something can be
NOTHING_KNOWN: Span = (math.inf, -math.inf)
# Of `tail_index`. Above ½ the variance that Student's limits rest on is gone.
CLEARLY_LIGHT, NO_VARIANCE = 0.45, 0.5
# The largest draws whose own index caps the result, times a factor that their noise seldom reaches.
_TOP_FEW, _CROWDED = 8, 2.5
_MOST_INDEX_FOR_A_REACH = 0.9  # at 1, a power law's mean beyond a point has no end


def unseen_share(count: int, tail: float) -> float:
    """An event with this chance is absent from `count` draws with the chance `tail`."""
    return -math.log(tail) / count


def skew_term(skewness: Any, count: int, tail: float) -> Any:
    """What skew adds to the long side's quantile: the first term of Cornish and Fisher."""
    return skewness * (2 * ndtri(tail) ** 2 + 1) / (6 * math.sqrt(count))


def tail_index(samples: Floats, weights: Floats) -> Any:
    """Hill's index along the first axis: the mean logarithm of how far the √m largest weighted
    draws lie beyond the next. It is 1/a where the chance of passing z falls as z^−a.

    A rare event of a fixed size gives a large index too. But its few largest draws crowd together,
    which shows that the sample has reached the end, and their own index then caps the result.
    """
    count, k = len(samples), math.isqrt(len(samples))
    top = np.partition(np.abs(samples) * weights, count - k - 1, axis=0)[-k - 1 :]
    top = np.sort(top, axis=0)[::-1]
    least = np.min(top, axis=0, where=top > 0, initial=1e300)  # zeros say nothing of the tail
    logs, few = np.log(np.maximum(top, least)), min(_TOP_FEW, k)
    of_all, of_few = logs[:k].mean(axis=0) - logs[k], logs[:few].mean(axis=0) - logs[few]
    return np.minimum(of_all, _CROWDED * of_few)


def index_above_half(count: int, errors: float) -> float:
    """The `tail_index` that lies so many of its standard errors above ½, in `count` draws."""
    return NO_VARIANCE * (1 + errors / math.sqrt(math.isqrt(count)))


def is_heavy(index: Any, count: int) -> Any:
    return index > index_above_half(count, 2)


def _combined(first: Any, second: Any) -> Any:
    """The 4-norm of two margins. For a count of rare events it follows Poisson's exact limits to
    about a tenth, where the larger of the two falls short by a fifth."""
    larger = np.maximum(first, second)
    return larger * (1 + (np.minimum(first, second) / np.maximum(larger, 1e-300)) ** 4) ** 0.25


@dataclass(frozen=True)
class Moments:
    """Of `count` independent draws. `extreme` is the furthest that one lies from the mean.

    With a heavy `tail_index` the mean has no upper limit, and no lower one if draws are `signed`.
    """

    count: int
    mean: Any
    deviation: Any
    skewness: Any
    extreme: Any
    tail_index: Any = 0.0
    signed: Any = True

    @classmethod
    def of(cls, samples: Floats, weights: Floats | None = None, tail_index: Any = 0.0) -> "Moments":
        """Along the first axis. Weights run along the leading axes.

        Dividing by the weights' own sum keeps their noise out of a quantity that hardly varies.
        """
        count = len(samples)
        weights = np.ones(count) if weights is None else weights / weights.mean(axis=0)
        weights = weights.reshape(weights.shape + (1,) * (samples.ndim - weights.ndim))
        mean = np.einsum("k...,k...->...", weights, samples) / count
        centred = samples - mean
        centred *= weights
        extreme = np.maximum(centred.max(axis=0), -centred.min(axis=0))
        centred /= np.maximum(extreme, 1e-300)  # so that no power underflows
        second = np.einsum("k...,k...->...", centred, centred) / count
        third = np.einsum("k...,k...,k...->...", centred, centred, centred) / count
        skewness = third / np.maximum(second, 1e-100) ** 1.5
        signed = not np.any(tail_index) or (samples < 0).any(axis=0)
        return cls(count, mean, extreme * np.sqrt(second), skewness, extreme, tail_index, signed)

    def scaled(self, factor: float) -> "Moments":
        sizes = {name: factor * getattr(self, name) for name in ("mean", "deviation", "extreme")}
        return replace(self, **sizes)

    def limits(self, tail: float, unseen: Span = NOTHING_KNOWN) -> Limits:
        """A draw that was not seen may lie as far out as any that was, on either side, or anywhere
        within `unseen`. In a tail that is not clearly light it lies further, by the factor by which
        a power law's mean beyond a point exceeds that point."""
        error = self.deviation / math.sqrt(self.count - 1)
        student, skew = -stdtrit(self.count - 1, tail), skew_term(self.skewness, self.count, tail)
        share = unseen_share(self.count, tail)
        index = np.minimum(self.tail_index, _MOST_INDEX_FOR_A_REACH)
        beyond = self.extreme / np.where(index > CLEARLY_LIGHT, 1 - index, 1.0)

        def margin(side: int, furthest: Any) -> Any:
            own = np.where(self.signed | (side > 0), beyond, self.extreme)
            reach = np.maximum(own, side * (furthest - self.mean))
            return _combined(error * (student + np.maximum(side * skew, 0)), share * reach)

        heavy = is_heavy(self.tail_index, self.count)
        below = np.where(heavy & self.signed, math.inf, margin(-1, unseen[0]))
        above = np.where(heavy, math.inf, margin(1, unseen[1]))
        return self.mean, self.mean - below, self.mean + above


@dataclass(frozen=True)
class PowerSums:
    """A sample of vectors too large to keep: each coordinate's sums of powers 1 to 3, and range."""

    count: int
    sums: Floats
    least: Floats
    most: Floats

    @classmethod
    def of(cls, samples: Floats) -> "PowerSums":
        squares = samples * samples
        sums = [samples.sum(axis=0), squares.sum(axis=0), (squares * samples).sum(axis=0)]
        return cls(len(samples), np.array(sums), samples.min(axis=0), samples.max(axis=0))

    def __add__(self, other: "PowerSums") -> "PowerSums":
        span = np.minimum(self.least, other.least), np.maximum(self.most, other.most)
        return PowerSums(self.count + other.count, self.sums + other.sums, *span)

    def moments(self) -> Moments:
        mean, second, third = self.sums / self.count
        variance = np.maximum(second - mean**2, 0.0)
        # In a nearly constant sample, the third moment is lost to cancellation.
        third = np.where(variance > 1e-8 * second, third - 3 * mean * second + 2 * mean**3, 0.0)
        skewness = third / np.maximum(variance, 1e-100) ** 1.5
        extreme = np.maximum(self.most - mean, mean - self.least)
        return Moments(self.count, mean, np.sqrt(variance), skewness, extreme)


class RunningMean:
    """Of weighted vectors that come a few at a time (Welford's method)."""

    def __init__(self) -> None:
        self.mass = 0.0
        self.mean: Any = None

    def squared_deviations(self, vectors: Floats, weights: Floats) -> Floats:
        """Each one's squared distance from the mean of those before it, less what that mean's own
        error adds. Their weighted sum is exactly that of the squares about the final mean."""
        self.mean = vectors[0] if self.mean is None else self.mean
        centred, masses = vectors - self.mean, self.mass + np.cumsum(weights)
        means = np.cumsum(weights[:, None] * centred, axis=0) / masses[:, None]
        self.mass, self.mean = masses[-1], self.mean + means[-1]
        centred[1:] -= means[:-1]
        return np.einsum("kj,kj->k", centred, centred) * (1 - weights / masses)


def median_limits(samples: Floats, weights: Floats, tail: float) -> Limits:
    """The weighted median, between the quantiles that its rank's error reaches (Woodruff).

    Only ranks count, so it has limits however heavy the tail is.
    """
    order, weights = np.argsort(samples), weights / weights.sum()
    reach = -stdtrit(len(samples) - 1, tail) * np.linalg.norm(weights) / 2
    values = np.concatenate([[-math.inf], samples[order], [math.inf]])
    ranks = np.append(0.0, np.cumsum(weights[order]))
    middle, low, high = np.searchsorted(ranks, [0.5, 0.5 - reach, 0.5 + reach])
    # One draw further out, since the ranks move in steps.
    return values[middle], values[max(low - 1, 0)], values[min(high + 1, len(values) - 1)]


def estimate(limits: Limits, rounding: float = 0.0) -> Estimate:
    mean, lower, upper = limits
    return Estimate(float(mean), float(lower - rounding), float(upper + rounding))


def mean_estimate(samples: Floats, confidence: float) -> Estimate:
    return estimate(Moments.of(samples).limits((1 - confidence) / 2))


def square_estimate(limits: Limits, rounding: float = 0.0) -> Estimate:
    """For a mean of squared norms, each of which rounding may have moved by `rounding`."""
    mean, lower, upper = limits
    lower = max(math.sqrt(max(lower, 0.0)) - rounding, 0.0) ** 2
    upper = (math.sqrt(upper) + rounding) ** 2
    return Estimate(float(mean), float(min(lower, mean)), float(max(upper, mean)))
