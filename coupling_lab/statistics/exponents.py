"""Power laws fitted to estimates."""

import math
from typing import TYPE_CHECKING

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import stdtrit

from coupling_lab import checks
from coupling_lab.checks import Floats
from coupling_lab.results import Estimate
from coupling_lab.unmet import OTHER_OBJECTIVE, kinds_in

if TYPE_CHECKING:
    import pandas as pd

SMALL_STEP = 0.1  # of α·L·steps: below it, the steps barely contract a difference


def fit_exponent(
    x: ArrayLike, value: ArrayLike, lower: ArrayLike, upper: ArrayLike, confidence: float = 0.95
) -> Estimate:
    """The least-squares slope of log(value) against log(x), from independent estimates.

    `lower` and `upper` are the estimates' limits at `confidence`. The interval carries their
    sampling error, or the scatter about the line where that is larger.

    >>> print(f"{fit_exponent([1, 10], [1, 100], [0.9, 90], [1.1, 110]):.2f}")
    2.00 [1.94, 2.06]
    """
    confidence = checks.confidence_level(confidence)
    x, value, lower, upper = _columns(x=x, value=value, lower=lower, upper=upper)
    if len(np.unique(x)) < 2 or not (x > 0).all() or not (value > 0).all():
        raise ValueError("an exponent needs positive values at two or more positive x")
    if (crossed := lower > upper).any():
        raise ValueError(f"lower must not exceed upper, but does at x = {x[crossed][0]:g}")
    centred, logs = np.log(x) - np.log(x).mean(), np.log(value)
    weights = centred / (centred @ centred)
    slope = float(weights @ logs)
    half_width = float(np.linalg.norm(weights * (upper - lower) / (2 * value)))
    if (freedom := len(x) - 2) > 0:
        scatter = np.linalg.norm(logs - logs.mean() - slope * centred) / np.sqrt(freedom)
        quantile = stdtrit(freedom, (1 + confidence) / 2)
        half_width = max(half_width, float(quantile * scatter * np.linalg.norm(weights)))
    return Estimate(slope, slope - half_width, slope + half_width)


def _columns(**named: ArrayLike) -> list[Floats]:
    columns: list[Floats] = []
    for name, values in named.items():
        if np.ma.is_masked(values):
            raise ValueError(f"{name} has masked entries. Leave those points out of every argument")
        columns.append(column := checks.finite_array(name, values))
        if column.shape != (count := columns[0].size,):
            raise ValueError(
                f"{name} must hold one number for each of the {count} points, but has shape "
                f"{column.shape}"
            )
    return columns


def small_step_limit(L: float | None, steps: float) -> float:
    """The largest step size that counts as small, or 0 where L gives no scale."""
    return SMALL_STEP / (L * max(steps, 1)) if L and math.isfinite(L) else 0.0


def curve_exponent(rows: "pd.DataFrame", against: str, value: str) -> Estimate | None:
    """The exponent of a table's column, or None without three or more points on log axes.

    A run that minimises another objective has none either.
    """
    if OTHER_OBJECTIVE in kinds_in(rows):
        return None
    points = rows[[against, value, "lower", "upper"]].to_numpy(float)
    if len(points) < 3 or not np.isfinite(points).all() or not (points[:, :2] > 0).all():
        return None
    x, values, lower, upper = points.T
    is_stated = "confidence" in rows and rows["confidence"].notna().any()
    return fit_exponent(x, values, lower, upper, rows["confidence"].max() if is_stated else 0.95)


def upper_end_exponent(distances: "pd.DataFrame", fit_below: float) -> Estimate | None:
    """The exponent in α of the upper end of a distance's interval, up to the step `fit_below`.

    That end's sampling error is its margin over `estimate`. The interval's width says nothing
    about it, as `lower` comes from another statistic.
    """
    rows = distances[distances["step_size"] <= fit_below]
    end, margin = rows["upper"], (rows["upper"] - rows["estimate"]).abs()
    limits = rows.assign(end=end, lower=end - margin, upper=end + margin)
    return curve_exponent(limits, "step_size", "end")


def exponent_text(fit: Estimate) -> str:
    """With enough decimals to show the interval's width."""
    width = max(fit.upper - fit.lower, 1e-4)
    decimals = max(2, math.ceil(-math.log10(width / 2)))
    return f"{fit:.{min(decimals, 4)}f}".replace("-", "−")
