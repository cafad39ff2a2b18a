"""Confidence limits for means, and power laws fitted to estimates."""

from typing import Any

import numpy as np
from scipy.special import ndtri, stdtrit

from coupling_lab.checks import Floats
from coupling_lab.results import Estimate

FEWEST_REPLICAS = 32


def margins(count: Any, deviation: Any, skewness: Any, tail: float) -> tuple[Any, Any]:
    """How far below and above a sample's mean the true mean may lie, each with chance `tail`.

    Student's limits, with the long side widened by the first Cornish–Fisher term: squared
    distances are skewed, and the plain interval would miss on that side.
    """
    error = deviation / np.sqrt(count)
    counts, which = np.unique(count, return_inverse=True)
    student = -stdtrit(counts - 1, tail)[which]
    lean = skewness * (2 * ndtri(tail) ** 2 + 1) / (6 * np.sqrt(count))
    return error * (student + np.maximum(-lean, 0)), error * (student + np.maximum(lean, 0))


def mean_limits(samples: Floats, tail: float) -> tuple[Any, Any, Any]:
    """The mean over the first axis, and limits that each fail with chance `tail`."""
    count, mean = len(samples), samples.mean(axis=0)
    centred = samples - mean
    unit = np.maximum(np.abs(centred).max(axis=0), 1e-300)
    centred /= unit
    second, third = np.mean(centred**2, axis=0), np.mean(centred**3, axis=0)
    deviation = unit * np.sqrt(second * count / (count - 1))
    below, above = margins(count, deviation, third / np.maximum(second, 1e-100) ** 1.5, tail)
    return mean, mean - below, mean + above


def power_sums(samples: Floats) -> Floats:
    squares = samples * samples
    powers = (np.ones_like(samples), samples, squares, squares * samples)
    return np.stack([power.sum(axis=0) for power in powers], axis=-1)


def limits_from_sums(sums: Floats, tail: float) -> tuple[Any, Any, Any]:
    """As `mean_limits`, from the sums of powers 0 to 3 along the last axis."""
    count = np.maximum(sums[..., 0], 2)
    mean, second, third = (sums[..., power] / count for power in (1, 2, 3))
    third = third - 3 * mean * second + 2 * mean**3
    variance = np.maximum(second - mean**2, 0.0)
    # In a nearly constant sample, the third moment is lost to cancellation.
    skewness = np.where(variance > 1e-8 * second, third / np.maximum(variance, 1e-100) ** 1.5, 0.0)
    below, above = margins(count, np.sqrt(variance * count / (count - 1)), skewness, tail)
    unknown = np.where(sums[..., 0] < 2, np.inf, 0.0)
    return mean, mean - below - unknown, mean + above + unknown


def mean_estimate(samples: Floats, confidence: float, rounding: float = 0.0) -> Estimate:
    mean, lower, upper = mean_limits(samples, (1 - confidence) / 2)
    return Estimate(float(mean), float(lower - rounding), float(upper + rounding))


def square_estimate(squares: Floats, confidence: float, rounding: float = 0.0) -> Estimate:
    """The mean of squared norms, each of which rounding may have moved by `rounding`."""
    mean = mean_estimate(squares, confidence)
    lower = max(np.sqrt(max(mean.lower, 0.0)) - rounding, 0.0) ** 2
    upper = (np.sqrt(mean.upper) + rounding) ** 2
    return Estimate(mean.value, float(min(lower, mean.value)), float(max(upper, mean.value)))


def fit_exponent(x: Any, value: Any, lower: Any, upper: Any, confidence: float = 0.95) -> Estimate:
    """The least-squares slope of log(value) against log(x), from independent estimates.

    `lower` and `upper` are the estimates' limits at `confidence`. The interval carries their
    sampling error, or the scatter about the line where that is larger.
    """
    x, value, lower, upper = (np.asarray(column, float) for column in (x, value, lower, upper))
    if len(np.unique(x)) < 2 or not (x > 0).all() or not (value > 0).all():
        raise ValueError("an exponent needs positive values at two or more positive x")
    centred, logs = np.log(x) - np.log(x).mean(), np.log(value)
    weights = centred / (centred @ centred)
    slope = float(weights @ logs)
    half_width = float(np.linalg.norm(weights * (upper - lower) / (2 * value)))
    if (freedom := len(x) - 2) > 0:
        scatter = np.linalg.norm(logs - logs.mean() - slope * centred) / np.sqrt(freedom)
        quantile = stdtrit(freedom, (1 + confidence) / 2)
        half_width = max(half_width, float(quantile * scatter * np.linalg.norm(weights)))
    return Estimate(slope, slope - half_width, slope + half_width)
