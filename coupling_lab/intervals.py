"""Confidence limits for means, weighted or not."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from coupling_lab.checks import Floats
from coupling_lab.results import Estimate

FEWEST_REPLICAS = 32
Limits = tuple[Any, Any, Any]  # the mean, and its lower and upper limits: numbers, or arrays


def _combined(first: Any, second: Any) -> Any:
    """The 4-norm of two margins. For a count of rare events it follows Poisson's exact limits to
    about a tenth, where the larger of the two falls short by a fifth."""
    larger = np.maximum(first, second)
    return larger * (1 + (np.minimum(first, second) / np.maximum(larger, 1e-300)) ** 4) ** 0.25


def _limits(
    mean: Any, count: int, second: Any, third: Any, unit: Any, tail: float, extreme: Any
) -> Limits:
    """Limits that each fail with chance `tail`, from central moments in multiples of `unit`.

    They are Student's, with the long side widened by the first Cornish–Fisher term, since squares
    are skewed. That is not enough far out in the tail, where joint limits lie: there a sample may
    lack a share log(1/tail)/count of the law altogether. That share is allowed to lie `extreme`
    away from the mean.
    """
    error = unit * np.sqrt(second / (count - 1))
    skewness = third / np.maximum(second, 1e-100) ** 1.5
    lean = skewness * (2 * ndtri(tail) ** 2 + 1) / (6 * math.sqrt(count))
    student, unseen = -stdtrit(count - 1, tail), extreme * -math.log(tail) / count
    below, above = (error * (student + np.maximum(side * lean, 0)) for side in (-1, 1))
    return mean, mean - _combined(below, unseen), mean + _combined(above, unseen)


def mean_limits(
    samples: Floats, tail: float, weights: Floats | None = None, *, joint: bool = False
) -> Limits:
    """The mean over the first axis, and its limits. Weights run along the leading axes.

    Dividing by the weights' own sum keeps their noise out of a quantity that hardly varies.
    """
    weights = np.ones(len(samples)) if weights is None else weights / weights.mean(axis=0)
    weights = weights.reshape(weights.shape + (1,) * (samples.ndim - weights.ndim))
    mean = np.mean(weights * samples, axis=0)
    centred = weights * (samples - mean)
    extreme = np.abs(centred).max(axis=0)
    centred /= np.maximum(extreme, 1e-300)
    squares = centred * centred
    moments = squares.mean(axis=0), np.mean(squares * centred, axis=0)
    return _limits(mean, len(samples), *moments, extreme, tail, extreme * joint)


@dataclass(frozen=True)
class PowerSums:
    """A sample of vectors too large to keep: for each coordinate, the sums of powers 1 to 3."""

    count: int
    sums: Floats
    extreme: float  # the largest entry in any coordinate

    @classmethod
    def of(cls, samples: Floats) -> "PowerSums":
        squares = samples * samples
        sums = [samples.sum(axis=0), squares.sum(axis=0), (squares * samples).sum(axis=0)]
        return cls(len(samples), np.array(sums), float(np.abs(samples).max()))

    def __add__(self, other: "PowerSums") -> "PowerSums":
        extreme = max(self.extreme, other.extreme)
        return PowerSums(self.count + other.count, self.sums + other.sums, extreme)

    @property
    def variance(self) -> Floats:
        return np.maximum(self.sums[1] / self.count - (self.sums[0] / self.count) ** 2, 0.0)

    def limits(self, tail: float, *, joint: bool = False) -> Limits:
        """Jointly, a coordinate that no replica touched may hold what any other showed."""
        mean, second, third = self.sums / self.count
        # In a nearly constant sample, the third moment is lost to cancellation.
        third = np.where(self.variance > 1e-8 * second, third - 3 * mean * second + 2 * mean**3, 0)
        return _limits(mean, self.count, self.variance, third, 1.0, tail, self.extreme * joint)


def estimate(limits: Limits, rounding: float = 0.0) -> Estimate:
    mean, lower, upper = limits
    return Estimate(float(mean), float(lower - rounding), float(upper + rounding))


def mean_estimate(samples: Floats, confidence: float) -> Estimate:
    return estimate(mean_limits(samples, (1 - confidence) / 2))


def square_estimate(limits: Limits, rounding: float = 0.0) -> Estimate:
    """For a mean of squared norms, each of which rounding may have moved by `rounding`."""
    mean, lower, upper = limits
    lower = max(math.sqrt(max(lower, 0.0)) - rounding, 0.0) ** 2
    upper = (math.sqrt(upper) + rounding) ** 2
    return Estimate(float(mean), float(min(lower, mean)), float(max(upper, mean)))
