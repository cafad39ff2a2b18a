"""Exact second moments of plain SGD on any least squares, in any dimension.

With z = (x − x*, 1), a step on row r is z ← S_r z. So M = E zzᵀ becomes the mean of S_r M S_rᵀ with
replacement. Without it, one M is kept for each set of used rows, which limits n to about 14.
"""

import numpy as np


class Runs:
    def __init__(self, X, y, step_size, x0, ordering):
        self.X, self.ordering, self.n = X, ordering, len(X)
        optimum = np.linalg.lstsq(X, y)[0]
        residuals = X @ optimum - y
        residuals *= np.abs(residuals).max() > 1e-12 * np.abs(y).max()  # none, without noise
        self.rows = np.column_stack([X, residuals])  # a row's residual at x is its product with z
        self.pushes = np.column_stack([step_size * X, np.zeros(self.n)])
        self.start = np.append(x0 - optimum, 1.0)
        self._history = [np.outer(self.start, self.start)]

    def _epoch_with_replacement(self, moments):
        for _ in range(self.n):
            along = self.rows @ moments
            cross = self.pushes.T @ along / self.n
            squares = np.sum(along * self.rows, axis=1)
            moments = moments - cross - cross.T + self.pushes.T * squares @ self.pushes / self.n
            moments = (moments + moments.T) / 2  # no step would shrink the rest of its rounding
            yield moments

    def _epoch_without(self, moments):
        sets = np.arange(2**self.n)
        by_set, sizes = np.zeros((len(sets), *moments.shape)), np.bitwise_count(sets)
        by_set[0] = moments
        for used in range(self.n):
            for row in range(self.n):
                before = sets[(sizes == used) & (sets >> row & 1 == 0)]
                step = np.eye(len(moments)) - np.outer(self.pushes[row], self.rows[row])
                by_set[before | 1 << row] += step @ by_set[before] @ step.T / (self.n - used)
            yield by_set[sizes == used + 1].sum(axis=0)

    def moments(self, time):
        replaces = self.ordering == "replacement"
        while len(self._history) <= time:
            epoch = self._epoch_with_replacement if replaces else self._epoch_without
            self._history += epoch(self._history[-1])
        return self._history[time]

    def drift(self, time):
        moments, start = self.moments(time), self.start[:-1]
        return np.trace(moments[:-1, :-1]) - 2 * start @ moments[-1, :-1] + start @ start

    def suboptimality(self, time):
        return np.sum(self.X @ self.moments(time)[:-1, :-1] * self.X) / self.n / 2

    def loss(self, time):
        return np.sum(self.rows @ self.moments(time) * self.rows) / self.n / 2


def mean_product(factors, count):
    """Of so many of the factors, drawn without replacement."""
    means, drawn = np.eye(1, count + 1)[0], np.arange(1, count + 1)
    for size, factor in enumerate(factors, start=1):  # the newest is drawn with chance drawn/size
        means[1:] = (1 - drawn / size) * means[1:] + drawn / size * factor * means[:-1]
    return means[count]
