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
from coupling_lab.intervals import Limits, Moments, unseen_share

# A few runs that may depend on each other: their rows' losses, and `coefficients` for them. Both
# are (runs, n). A loss that was not measured is NaN.
Group = tuple[Floats, Floats]


def gap(losses: Floats, unused: Integers) -> Floats:
    """For each run: `losses` is (runs, n), and `unused` lists rows."""
    return np.take_along_axis(losses, unused, axis=1).mean(axis=1) - losses.mean(axis=1)


def coefficients(is_unused: np.ndarray, weights: Floats | float = 1.0) -> Floats:
    """The gap is the sum of these times the losses. Rows count by their `weights`."""
    every, unused = np.broadcast_to(weights, is_unused.shape), weights * is_unused
    return unused / unused.sum(axis=-1, keepdims=True) - every / every.sum(axis=-1, keepdims=True)


def mean_of_others(values: Floats) -> Floats:
    """For each run along the first axis. A lone run gets zeros."""
    return (values.sum(axis=0) - values) / max(len(values) - 1, 1)


def mean_gap(group: Callable[[int], Group], count: int, tail: float) -> Limits:
    """Over `count` independent groups, each read twice so that they need not be held together."""
    totals, seen = np.zeros(1), np.zeros(1)
    for losses, _ in map(group, range(count)):
        totals, seen = totals + _centred(losses).mean(axis=0), seen + ~np.isnan(losses[0])
    gaps, variances, squares = np.zeros(count), np.zeros(count), np.zeros(len(totals))
    for index, (losses, weights) in enumerate(map(group, range(count))):
        own, is_seen = _centred(losses), ~np.isnan(losses[0])
        others = (totals - own.mean(axis=0)) / np.maximum(seen - is_seen, 1)
        changes = _centred(losses - others)
        terms = np.mean(weights * changes, axis=0)
        # A few gaps say little about their own variance, which is nearly that of a χ² with one
        # degree of freedom. The rows' terms say more; the 2 is for their effect on each other.
        gaps[index], variances[index] = terms.sum(), 2 * terms @ terms
        squares += np.mean(changes**2, axis=0)
    moments = Moments.of(gaps)
    moments = replace(moments, deviation=max(moments.deviation, math.sqrt(variances.mean())))
    size = _size_of_a_rare_gap(
        np.sqrt(squares / np.maximum(seen, 1))[seen > 0], len(seen), count, tail
    )
    return moments.limits(tail, (0.0, moments.mean + size))


def _centred(losses: Floats) -> Floats:
    """About each run's mean, with 0 for what was not measured."""
    return np.nan_to_num(losses - np.nanmean(losses, axis=1, keepdims=True))


def _size_of_a_rare_gap(spreads: Floats, n: int, count: int, tail: float) -> float:
    """At a large step, an outlier may carry the bias through runs that are too rare to be seen.

    It shows all the same, as a row whose loss has a far larger spread s between runs. If a run
    remembers M slots, such a row in one of them lowers its own loss by about s² / (mean s · √M).
    The gap rises by 1/n of that. No run may have shown this if M/n is below the unseen share.
    """
    if not spreads.any():
        return 0.0
    own_effects = spreads * (spreads / spreads.mean())
    return float(np.linalg.norm(own_effects)) / math.sqrt(n * unseen_share(count, tail)) / n
