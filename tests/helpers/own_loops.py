"""Training loops for the tests of paired_runs, with their exact answers. No library code."""

import itertools

import numpy as np
import truth

STARTS = np.array([[-0.2, 0.1], [0.3, 0.3]])


def adam(X, y, orders, x, step_size, batch_size=1):
    """Least squares, for all rows of `orders` at once. `orders` has one array for each epoch."""
    first, second, time = 0.0, 0.0, 0
    for epoch in orders:
        for begin in range(0, epoch.shape[1], batch_size):
            rows, time = epoch[:, begin : begin + batch_size], time + 1
            errors = np.einsum("kbj,kj->kb", X[rows], x) - y[rows]
            gradient = np.mean(errors[..., None] * X[rows], axis=1)
            first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
            scale = np.sqrt(second / (1 - 0.999**time)) + 1e-8
            x = x - step_size * first / (1 - 0.9**time) / scale
    return x


def stacked(plan):
    """The runs' orders by epoch, their seeds and their components."""
    runs = list(plan)
    orders = [np.array(epoch) for epoch in zip(*(run.orders for run in runs), strict=True)]
    return orders, np.array([run.seed for run in runs]), np.array([run.component for run in runs])


def losses(X, y, x, rows):
    return (np.sum(X[rows] * x, axis=1) - y[rows]) ** 2 / 2


class SmallAdam:
    """Adam from one of two starts, on so few rows that every history can be listed."""

    def __init__(self, n, step_size, position, epoch=0, batch_size=1):
        self.X, self.y = truth.data("least_squares", n, 2)
        self.n, self.how = n, (step_size, batch_size)
        self.where = {"position": position, "epoch": epoch, "batch_size": batch_size}
        used = position * batch_size
        parts = [itertools.permutations(range(n)) for _ in range(epoch)]
        histories = list(itertools.product(*parts, itertools.permutations(range(n), used)))
        orders = [np.repeat(each, 2, axis=0) for each in zip(*histories, strict=True)]
        self.x = adam(self.X, self.y, orders, np.tile(STARTS, (len(histories), 1)), *self.how)
        self.unused = [(orders[-1] != row).all(axis=1) for row in range(n)]

    def distance(self, row, p):
        return truth.transport(self.x, self.x[self.unused[row]], p)

    def mean_distance(self, p):
        return np.mean([self.distance(row, p) ** p for row in range(self.n)]) ** (1 / p)

    def bias(self, row):
        values = losses(self.X, self.y, self.x, np.full(len(self.x), row))
        return values[self.unused[row]].mean() - values.mean()

    def train(self, plan):
        """Each run's parameters, and its loss on the next row."""
        orders, seeds, components = stacked(plan)
        x = adam(self.X, self.y, orders, STARTS[seeds % 2], *self.how)
        return x, losses(self.X, self.y, x, components)


class Averaging:
    """Plain SGD on (x − y_r)²/2 from a random start. Every swap for the least y lowers x, so that
    row's W_1 is the shift of the mean."""

    def __init__(self, y, step_size, position):
        self.y, self.n, self.row, self.where = y, len(y), int(y.argmin()), {"position": position}
        self.memory = step_size * (1 - step_size) ** np.arange(position)[::-1]
        self.w1 = self.memory.sum() * (y.mean() - y.min()) / (self.n - 1)
        self.value_bias = self.memory.sum() * y.var() / (self.n - 1)

    def train(self, plan):
        (orders,), seeds, components = stacked(plan)
        x = (1 - self.memory.sum()) * seeds / 2**31 + self.y[orders] @ self.memory
        return x, (x - self.y[components]) ** 2 / 2
