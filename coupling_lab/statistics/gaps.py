"""The value bias from whole runs, with every row's loss in use.

At a point of a run, the gap is the mean loss of the rows that the epoch has not used, less F. Under
a uniform order its expectation is the value bias. Much of it is luck, since the unused rows may
simply be harder ones. So losses that can't depend on the order are subtracted first: the rows' own
at the epoch's start, or their mean in other runs.
"""

import math
from collections.abc import Callable
from dataclasses import replace

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.statistics.allowance import Allowance
from coupling_lab.statistics.intervals import Limits, Moments

# A few runs that may depend on each other: their rows' losses, and `coefficients` for them. Both
# are (runs, n). A loss that was not measured is NaN.
Group = tuple[Floats, Floats]


def gap(losses: Floats, unused: Integers) -> Floats:
    """For each run: `losses` is (runs, n), and `unused` lists rows."""
    return np.take_along_axis(losses, unused, axis=1).mean(axis=1) - losses.mean(axis=1)


def composition(losses: Floats, batch: Integers, pool: Integers | None = None) -> Floats:
    """How much harder a batch's rows are than those of the pool that it came from, by default all.

    For each run: `losses` is (runs, n), and `batch` and `pool` list rows. The losses must be fixed
    before the order is drawn. Under a uniform order the composition then has mean zero.
    """
    return gap(losses, batch) - (0.0 if pool is None else gap(losses, pool))


def coefficients(is_unused: np.ndarray, weights: Floats | float = 1.0) -> Floats:
    """The gap is the sum of these times the losses. Rows count by their `weights`."""
    every, unused = np.broadcast_to(weights, is_unused.shape), weights * is_unused
    return unused / unused.sum(axis=-1, keepdims=True) - every / every.sum(axis=-1, keepdims=True)


def mean_gap(
    group: Callable[[int], Group],
    count: int,
    tail: float,
    chances: Floats | float = 1.0,
    allowance: Allowance | None = None,
) -> Limits:
    """Over `count` independent groups, each read twice so that they need not be held together.

    If the rows are a sample, each was drawn with its `chances`. By default the `allowance` is read
    from these groups, whose rows must then be all rows.
    """
    totals, seen = np.zeros(1), np.zeros(1)
    for losses, _ in map(group, range(count)):
        totals, seen = totals + _centred(losses).mean(axis=0), seen + ~np.isnan(losses[0])
    gaps, variances, (squares, by_row) = np.zeros(count), np.zeros(count), np.zeros((2, len(seen)))
    for index, (losses, weights) in enumerate(map(group, range(count))):
        others = (totals - _centred(losses).mean(axis=0)) / np.maximum(seen - 1, 1)
        changes = _centred(losses - others)
        terms = np.mean(weights * changes, axis=0)
        # A few gaps say little about their own variance, which is nearly that of a χ² with one
        # degree of freedom. The rows' terms say more; the 2 is for their effect on each other.
        gaps[index], variances[index] = terms.sum(), 2 * terms @ terms
        squares += np.mean(changes**2, axis=0)
        by_row += terms / count
    moments = Moments.of(gaps)
    variance = max(moments.deviation**2, variances.mean() * (count - 1) / count)
    variance += (count - 1) * np.sum((1 - chances) * by_row**2)  # runs may share one sample of rows
    allowance = allowance or Allowance(np.sqrt(squares / count), np.ones(len(seen)), count, tail)
    return allowance.gap_limits(replace(moments, deviation=math.sqrt(variance)))


def spreads(losses: Floats, chances: Floats) -> Floats:
    """Of each row's loss between the runs along the first axis, apart from what all rows share."""
    is_seen = ~np.isnan(losses)
    means = np.average(np.nan_to_num(losses), axis=1, weights=is_seen / chances, keepdims=True)
    centred = np.nan_to_num(losses - means)
    deviations = is_seen * (centred - centred.sum(axis=0) / is_seen.sum(axis=0))
    return np.sqrt(np.sum(deviations**2, axis=0) / np.maximum(is_seen.sum(axis=0) - 1, 1))


def _centred(losses: Floats) -> Floats:
    """About each run's mean, with 0 for what was not measured."""
    return np.nan_to_num(losses - np.nanmean(losses, axis=1, keepdims=True))
