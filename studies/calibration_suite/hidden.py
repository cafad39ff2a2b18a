"""Rows that matter, and that the longest gradient does not point to."""

from functools import cache

import numpy as np
from scipy import sparse, stats

import coupling_lab as cl

from .checks import Check
from .pairs import ENCLOSES
from .truths import laws, line, moments

_RARE_FEATURES = 10


@cache
def _two_scales(n):
    y = np.random.default_rng(0).normal(size=n)
    y[1], y[2:22] = 10_000.0, 500.0
    return cl.least_squares(np.ones((n, 1)), y), y


@cache
def _two_scales_distances(n, p):
    return line.shift_and_cost(_two_scales(n)[1], 0.5, n // 2, p)


def outliers_of_two_sizes(seed, n=2000):
    """One y of 10,000 has nearly all of the variance, but twenty of 500 move a mean as much."""
    problem, y = _two_scales(n)
    row, (shift, cost) = int(y.argmin()), _two_scales_distances(n, 1)
    cell = cl.coupling_map(problem, 0.5, positions=[n // 2], components=[row], p=1, rng=seed)
    yield Check("map, W_1", cell.lower, cell.upper, cost[row])
    limits = cl.iterate_bias(problem, 0.5, position=n // 2, rng=seed).mean_distance
    yield Check("mean_distance", limits.lower, limits.upper, shift.mean(), cost.mean(), ENCLOSES)
    offset = cl.settled_offset(problem, 0.5, epochs=4, rng=seed)
    yield Check("offset", offset.lower, offset.upper, 0.0)


@cache
def _many_medium(n):
    y = np.random.default_rng(0).normal(size=n) / 10
    y[0], y[1:101] = 10_000.0, 100.0
    return cl.least_squares(np.ones((n, 1)), y), y


def many_medium_outliers(seed, n=50_000):
    """A hundred y of 100 have 1% of the variance, but half of the mean."""
    problem, y = _many_medium(n)
    result = cl.coupling_distance(
        problem, 0.5, position=20, component=int(y.argmin()), p=1, rng=seed
    )
    yield Check("W_1", result.lower, result.upper, (1 - 0.5**20) * (y.mean() - y.min()) / (n - 1))


@cache
def _curved_row(n, step_size, position):
    a, y = np.ones(n), 1 + np.random.default_rng(0).normal(size=n)
    a[0], y[0] = 30.0, 0.0
    rows = line.Line(a, y, 0)
    truth = moments.gradient_bias(rows, moments.follow(rows, step_size, 0.0))[position]
    return cl.least_squares(a[:, None], y), truth


def curved_row(seed, n=10_000):
    """Its gradient stays ordinary, but its curvature makes all of the gradient's bias."""
    problem, truth = _curved_row(n, 1e-7, 100)
    result = cl.iterate_bias(problem, 1e-7, position=100, rng=seed)
    yield Check("gradient", result.gradient_lower, result.gradient_upper, truth)


@cache
def _rare_features(n, rule, step_size, rotated):
    """The last rows each have a feature of their own. The others share one, with y = ±1.

    Each rare coordinate depends only on its row's slot. W_2² is at least the sum over coordinates.
    """
    columns = np.maximum(np.arange(n) - (n - 1 - _RARE_FEATURES), 0)
    X = sparse.csr_matrix((np.ones(n), (np.arange(n), columns)))
    if rotated:  # plain SGD makes the same run, rotated
        X = X @ stats.ortho_group.rvs(X.shape[1], random_state=0)
    own = np.eye(1, n, n - 1)[0]
    one = laws.distance(own[:, None], own, step_size, n // 2, 0, 2, rule=rule)
    return cl.least_squares(X, (-1.0) ** np.arange(n)), one * _RARE_FEATURES**0.5


def rare_features(variant, seed, n=2000):
    """Their gradients are ordinary, but no later step forgets them."""
    adam = variant == "Adam"
    step_size, how = (0.1, {"optimizer": cl.adam()}) if adam else (0.5, {})
    problem, least = _rare_features(
        n, laws.adam if adam else laws.plain, step_size, variant == "rotated"
    )
    cell = cl.coupling_map(problem, step_size, positions=[n // 2], components=[0], rng=seed, **how)
    yield Check("map, W_2", -np.inf, cell.upper, least, basis="above a lower bound")


@cache
def _two_lengths(n):
    a, y = np.resize([1.0, 1.0, 0.2, 0.2], n)[:, None], np.resize([1.0, -1.0], n)
    a[-1], y[-1] = 1.0, 300.0
    where = a, y, 0.9, 6
    truths = laws.value_bias(*where), laws.distance(*where, 2, 2)
    return cl.least_squares(a, y), truths


def outlier_before_the_swap(seed, n=20_000):
    """Rows differ in length, so a swap matters more just after the outlier has thrown x far."""
    problem, (bias, w2) = _two_lengths(n)
    result = cl.iterate_bias(problem, 0.9, position=6, rng=seed)
    yield Check("value bias", result.value_lower, result.value_upper, bias)
    cell = cl.coupling_map(problem, 0.9, positions=[6], components=[2], rng=seed)
    yield Check("map, W_2", cell.lower, cell.upper, w2)


def outlier_and_short_rows(seed, n=4000):
    """The outlier is remembered only while short rows follow it, which few trial runs show."""
    problem, truth = _two_lengths(n)[0], _mean_square(n, 8)
    drift = cl.drift(problem, 0.9, x0=[0.0], positions=[8], rng=seed).to_frame().iloc[0]
    yield Check("drift", drift["lower"], drift["upper"], truth)


@cache
def _mean_square(n, position):
    problem, _ = _two_lengths(n)
    x, chances = laws.law(problem.X, problem.y, 0.9, position)
    return chances @ x.ravel() ** 2


@cache
def _empty_rows(n, period):
    a, y = (np.arange(n) % period < 2).astype(float)[:, None], np.resize([1.0, -1.0], n)
    y *= a[:, 0]
    a[-1], y[-1] = 1.0, 300.0
    return cl.least_squares(a, y), {p: laws.distance(a, y, 1.0, 8, 0, p) for p in (1, 2)}


def outlier_and_empty_rows(period, seed, n=4000):
    """Only two rows in each `period` move x, so an outlier's throw may last until the swap."""
    problem, truths = _empty_rows(n, period)
    results = cl.coupling_distances(problem, 1.0, position=8, component=0, p=[1, 2], rng=seed)
    for p, result in zip((1, 2), results, strict=True):
        yield Check(f"W_{p}", result.lower, result.upper, truths[p])
        yield Check(f"local bound on W_{p}", 0.0, result.local_bound, truths[p])
        cells = cl.coupling_map(problem, 1.0, positions=[8, 60], components=[0], p=p, rng=seed)
        yield Check(f"map, W_{p}", cells.lower[0], cells.upper[0], truths[p])
