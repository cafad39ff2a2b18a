"""GraB has no closed form, so its truth is a large simulation, with its standard error.

The runs are stratified by the special row's slot in the first order, which decides whether that
row comes late in the next ones.
"""

import numpy as np

_PILOT_IN_A_STRATUM, _RUNS_AT_ONCE = 32, 8192


def outputs(X, y, step_size, orders, weights):
    """Σ weights[t] x_t for GraB from zero, given each run's first order."""
    runs, n = orders.shape
    orders, x = np.ascontiguousarray(orders.T), np.zeros((runs, X.shape[1]))
    total = np.zeros_like(x)
    for epoch_weights in np.asarray(weights[1:], float).reshape(-1, n):
        balance, following, pair = np.zeros_like(x), orders.copy(), []
        for slot, rows in enumerate(orders):
            features = X[rows]
            pair.append((np.sum(features * x, axis=1) - y[rows])[:, None] * features)
            x = x - step_size * pair[-1]
            total += epoch_weights[slot] * x
            if slot % 2:
                difference, pair = pair[0] - pair[1], []
                keep = np.sum(balance * difference, axis=1) <= 0
                balance += np.where(keep[:, None], difference, -difference)
                following[slot // 2] = np.where(keep, orders[slot - 1], rows)
                following[n - 1 - slot // 2] = np.where(keep, rows, orders[slot - 1])
        if n % 2:
            following[n // 2] = orders[-1]
        orders = following
    return total


def suboptimality(X, y, special, step_size, weights, runs):
    """E F(output) − F* and its standard error, from about that many runs."""
    n, random = len(y), np.random.default_rng(0)
    optimum, hessian = np.linalg.lstsq(X, y)[0], X.T @ X / n

    def gaps(slots):
        orders = random.permuted(np.tile(np.arange(n), (len(slots), 1)), axis=1)
        each = np.arange(len(slots))
        orders[each, np.argmax(orders == special, axis=1)] = orders[each, slots]
        orders[each, slots] = special
        errors = outputs(X, y, step_size, orders, weights) - optimum
        return np.sum(errors @ hessian * errors, axis=1) / 2

    def strata(counts):
        slots = np.repeat(np.arange(n), counts)
        parts = np.split(slots, range(_RUNS_AT_ONCE, len(slots), _RUNS_AT_ONCE))
        return np.split(np.concatenate([gaps(part) for part in parts]), np.cumsum(counts)[:-1])

    # Half of the runs are spread evenly, and half go where a pilot found the most variation.
    spreads = np.array([stratum.std() for stratum in strata([_PILOT_IN_A_STRATUM] * n)]) + 1e-300
    sample = strata(np.ceil(runs / 2 * (1 / n + spreads / spreads.sum())).astype(int) + 1)
    variance = sum(stratum.var(ddof=1) / len(stratum) for stratum in sample)
    return np.mean([stratum.mean() for stratum in sample]), np.sqrt(variance) / n
