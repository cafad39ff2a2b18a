"""Independent references for the tests: plain NumPy that imports nothing from the library."""

import itertools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from scipy import sparse, stats
from scipy.optimize import linprog

SMOOTH_LOSSES = ("logistic", "least_squares", "huber")
LOSSES = (*SMOOTH_LOSSES, "hinge", "absolute")
ORDERINGS = ("reshuffle", "replacement", "shuffle_once", "cyclic", "flip_flop")

_VALUES = {
    "logistic": lambda m, y: np.logaddexp(0, -y * m),
    "least_squares": lambda m, y: (m - y) ** 2 / 2,
    "huber": lambda m, y: np.where(abs(m - y) < 1, (m - y) ** 2 / 2, abs(m - y) - 0.5),
    "hinge": lambda m, y: np.maximum(0, 1 - y * m),
    "absolute": lambda m, y: abs(m - y),
}
_SLOPES = {
    "logistic": lambda m, y: -y * np.exp(-np.logaddexp(0, y * m)),
    "least_squares": lambda m, y: m - y,
    "huber": lambda m, y: np.clip(m - y, -1, 1),
    "hinge": lambda m, y: -y * (y * m < 1),
    "absolute": lambda m, y: np.sign(m - y),
}


@dataclass(frozen=True)
class Model:
    """A finite sum. `value` and `gradient` take rows of points and one component for each."""

    n: int
    d: int
    value: Callable
    gradient: Callable
    radius: float | None = None

    def project(self, x):
        if self.radius is None:
            return x
        norms = np.linalg.norm(x, axis=-1, keepdims=True)
        return x * self.radius / np.maximum(norms, self.radius)

    def gradients(self, point):
        return self.gradient(np.tile(point, (self.n, 1)), np.arange(self.n))

    def objective(self, x):
        x = np.atleast_2d(x)
        return np.mean([self.value(x, np.full(len(x), r)) for r in range(self.n)], axis=0)

    def full_gradient(self, x):
        return np.mean([self.gradient(x, np.full(len(x), r)) for r in range(self.n)], axis=0)


def linear(loss, X, y, l2=0.0, radius=None):
    X, y = np.asarray(X, float), np.asarray(y, float)

    def value(x, r):
        return _VALUES[loss]((X[r] * x).sum(axis=1), y[r]) + l2 / 2 * (x * x).sum(axis=1)

    def gradient(x, r):
        return _SLOPES[loss]((X[r] * x).sum(axis=1), y[r])[:, None] * X[r] + l2 * x

    return Model(*X.shape, value, gradient, radius)


def quadratic(H, b, radius=None):
    def gradient(x, r):
        return (H[r] @ x[:, :, None])[:, :, 0] - b[r]

    return Model(*b.shape, lambda x, r: ((gradient(x, r) - b[r]) * x).sum(1) / 2, gradient, radius)


def piecewise(n):
    signs = np.repeat([1.0, -1.0], n // 2)[:, None]
    return Model(
        n,
        1,
        lambda x, r: (np.where(x > 0, 4, 1) * x**2 / 2 - signs[r] * x)[:, 0],
        lambda x, r: np.where(x > 0, 4, 1) * x - signs[r],
    )


def data(loss, n, d, seed=0, density=1.0):
    """Rows of length about 1, with noisy targets that suit the loss."""
    random = np.random.default_rng(seed)
    X = random.normal(size=(n, d)) * (random.random((n, d)) < density) / np.sqrt(d * density)
    y = X @ random.normal(size=d) + 1.5 * random.normal(size=n)
    if loss in ("logistic", "hinge"):
        y = np.where(y > np.median(y), 1.0, -1.0)
    return X, y


def random_quadratic(n, d, seed=0):
    random = np.random.default_rng(seed)
    roots = random.normal(size=(n, d, d)) / np.sqrt(2 * d)
    return roots @ roots.transpose(0, 2, 1), random.normal(size=(n, d))


def heavy_ball(beta, nesterov=False):
    """An update rule, from the whole history of gradients rather than from a state."""

    def rule(x, gradients, size):
        velocity = sum(beta**age * g for age, g in enumerate(reversed(gradients)))
        return x - size * (gradients[-1] + beta * velocity if nesterov else velocity)

    return rule


def adam(first=0.9, second=0.999):
    def rule(x, gradients, size):
        ages = np.arange(len(gradients))[::-1]
        mean = np.average(gradients, axis=0, weights=first**ages)
        square = np.average(np.square(gradients), axis=0, weights=second**ages)
        return x - size * mean / (np.sqrt(square) + 1e-8)

    return rule


def sgd(model, step_size, orders, x0=None, batch_size=1, method="sgd", rule=None):
    """Follow orders shaped (replicas, epochs, slots), with step sizes by (epoch, position).

    Return the iterates (replicas, steps + 1, d) and the gradient estimate of every slot.
    """
    replicas, epochs, slots = orders.shape
    x = np.zeros((replicas, model.d)) + (0 if x0 is None else x0)
    rows, table = np.arange(replicas), np.tile(model.gradients(x[0]), (replicas, 1, 1))
    path, estimates, history = [x], [], []
    for epoch in range(epochs):
        for position, first in enumerate(range(0, slots, batch_size)):
            batch = orders[:, epoch, first : first + batch_size].T
            fresh = used = [model.gradient(x, r) for r in batch]
            if method != "sgd":
                mean = table.mean(axis=1)
                used = [g - table[rows, r] + mean for g, r in zip(fresh, batch, strict=True)]
            if method == "saga":
                for g, r in zip(fresh, batch, strict=True):
                    table[rows, r] = g
            size = step_size(epoch, position) if callable(step_size) else step_size
            history.append(np.mean(used, axis=0))
            x = model.project(rule(x, history, size) if rule else x - size * history[-1])
            path.append(x)
            estimates += used
    return np.stack(path, axis=1), np.stack(estimates, axis=1)


def all_orders(n, epochs=1, ordering="reshuffle"):
    """Every history of the ordering, each as likely as the next: (histories, epochs, n)."""
    singles = list(itertools.permutations(range(n)))
    if ordering == "replacement":
        singles = list(itertools.product(range(n), repeat=n))
    if ordering == "cyclic":
        return np.array([[range(n)] * epochs])
    if ordering == "shuffle_once":
        return np.array([[order] * epochs for order in singles])
    if ordering == "flip_flop":
        draws = itertools.product(singles, repeat=(epochs + 1) // 2)
        return np.array([[d[k // 2][:: (-1) ** k] for k in range(epochs)] for d in draws])
    return np.array(list(itertools.product(singles, repeat=epochs)))


def buffer_orders(n, size):
    """Every order that a shuffle buffer can emit. Each is as likely as the next."""
    return np.array(
        [o for o in itertools.permutations(range(n)) if max(np.subtract(o, range(n))) < size]
    )


def transport(x, y, p):
    """W_p between equally weighted clouds, as a plain linear program."""
    (x, a), (y, b) = (np.unique(cloud, axis=0, return_counts=True) for cloud in (x, y))
    costs = np.linalg.norm(x[:, None] - y, axis=2) ** p
    if not costs.any():
        return 0.0
    sums = sparse.vstack(
        [
            sparse.kron(sparse.eye(len(x)), np.ones((1, len(y)))),
            sparse.kron(np.ones((1, len(x))), sparse.eye(len(y))),
        ]
    )
    masses = np.concatenate([a * b.sum(), b * a.sum()])
    answer = linprog(costs.ravel() / costs.max(), A_eq=sums, b_eq=masses)
    return (max(answer.fun, 0) * costs.max() / (a.sum() * b.sum())) ** (1 / p)


def iterates_and_next_batch(model, step_size, position, epoch=0, x0=None, batch_size=1, rule=None):
    """The iterate at (epoch, position) under every history, and the batch that comes next."""
    orders = all_orders(model.n, epoch + 1)
    path, _ = sgd(model, step_size, orders, x0, batch_size, rule=rule)
    steps, first = -(-model.n // batch_size), position * batch_size
    return path[:, epoch * steps + position], orders[:, epoch, first : first + batch_size]


def distance(model, step_size, position, component, p, **options):
    x, upcoming = iterates_and_next_batch(model, step_size, position, **options)
    return transport(x, x[(upcoming == component).any(axis=1)], p)


def biases(model, step_size, position, **options):
    """The value bias and the gradient bias, straight from their definitions."""
    x, upcoming = iterates_and_next_batch(model, step_size, position, **options)
    value = np.mean([model.value(x, r) for r in upcoming.T], axis=0) - model.objective(x)
    gradient = np.mean([model.gradient(x, r) for r in upcoming.T], axis=0) - model.full_gradient(x)
    return value.mean(), gradient.mean(axis=0)


def assert_covers(hits, confidence=0.95):
    """Fail if so few of these independent intervals held that chance can't explain it.

    That takes enough intervals: of fewer than 12, over a quarter could miss unnoticed.
    """
    assert len(hits) >= 12
    assert np.sum(hits) >= stats.binom.ppf(5e-3, len(hits), confidence), np.mean(hits)
