"""The loss curve's composition and dependence under shards, grouping, weights and a plain shuffle.

The rows' losses are ½(x − y_r)². With B and Q the next batch's means of y and of y²,

    composition = ½ (E Q − mean y²) − E x · (E B − mean y),    dependence = −Cov(x, B).

x is a weighted sum of the y in the slots so far, so both follow from the slots' first two moments.
"""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np

import coupling_lab as cl
from coupling_lab.orderings.user import UserOrdering

from .checks import Case, Check
from .data import make

_SHARDS, _GROUPS, _BUFFER = 16, 4, 100
_BRUTE_FORCE_ORDERS, _ORDERS_AT_ONCE = 400_000, 10_000


# Each gives `count` orders of the rows, whose targets are y.


def shuffle(rng, y, count):
    return rng.random((count, len(y))).argsort(axis=1)


def shards(rng, y, count):
    stored = np.arange(len(y)).reshape(_SHARDS, -1)
    return stored[shuffle(rng, stored, count)].reshape(count, -1)


def grouping(rng, y, count):
    blocks = shuffle(rng, y, count).reshape(count, _GROUPS, -1)
    return np.take_along_axis(blocks, y[blocks].argsort(axis=2), axis=2).reshape(count, -1)


def _tickets(y):
    return np.where(y > 1, 5, 1)


def _chances(y):
    return _tickets(y) / _tickets(y).sum()


def weights(rng, y, count):
    """With replacement, and half as many again as there are rows."""
    return rng.choice(np.repeat(np.arange(len(y)), _tickets(y)), (count, 3 * len(y) // 2))


def weights_once(rng, y, count):
    """Without replacement, and only three quarters of the rows."""
    return (rng.exponential(size=(count, len(y))) / _chances(y)).argsort()[:, : 3 * len(y) // 4]


def buffer(rng, y, count):
    orders, each = np.tile(np.arange(len(y)), (count, 1)), np.arange(count)
    for slot in range(len(y)):
        drawn = rng.integers(slot, min(slot + _BUFFER, len(y)), size=count)
        orders[each, slot], orders[each, drawn] = orders[each, drawn], orders[each, slot]
    return orders


class _AllAtOnce(UserOrdering):
    """A user's function, whose orders are drawn for many runs in one call. That is only faster."""

    def __init__(self, one, many):
        super().__init__(one)
        self.many = many

    def draw(self, seed, replicas, epochs, n):
        rng = np.random.default_rng([seed, replicas.start, epochs[0]])
        orders = self.many(rng, count=len(replicas) * len(epochs))
        return orders.reshape(len(replicas), len(epochs), -1).astype(np.int32)


class _Kept:
    """Each run repeats its first order."""

    def __init__(self, draw):
        self.draw = draw

    def __call__(self, rng, epoch, n):
        if not epoch:
            self.order = self.draw(rng)[0]
        return self.order


@dataclass(frozen=True)
class Setting:
    draw: object
    kind: str
    n: int
    step_size: float
    batch_size: int
    is_kept: bool = False  # whether the second epoch has the first one's order

    @property
    def y(self):
        y = make(self.kind, self.n).y
        return np.sort(y) if self.draw in (shards, buffer) else y

    @property
    def slots(self):
        return self.draw(np.random.default_rng(0), self.y, 1).shape[1]

    @property
    def points(self):
        steps = self.slots // self.batch_size
        return [(int(self.is_kept), position) for position in (1, steps // 2 + 1, steps - 1)]

    @property
    def ordering(self):
        y = self.y
        if self.draw is buffer:
            return cl.buffer_shuffle(_BUFFER)
        if self.is_kept:
            return _Kept(partial(self.draw, y=y, count=1))
        return _AllAtOnce(lambda rng, epoch, n: self.draw(rng, y, 1)[0], partial(self.draw, y=y))

    def shares(self):
        """For each slot and point: the share of its y in x, from x = 0, and in B."""
        size, slots = self.batch_size, self.slots
        in_x, in_next = np.zeros((2, slots, len(self.points)))
        for k, (epoch, position) in enumerate(self.points):
            for first in range(0, epoch * slots + position * size, size):
                in_x[:, k] *= 1 - self.step_size
                in_x[first % slots :][:size, k] += self.step_size / size
            in_next[position * size :][:size, k] = 1 / size
        return in_x, in_next


def _by_shards(y, count, in_x, in_next):
    """Two places in one shard's stretch share their shard. In two stretches they never do."""
    stored = y.reshape(count, -1)
    x, B = (stored @ shares.reshape(count, stored.shape[1], -1) for shares in (in_x, in_next))
    Q = np.tile(np.mean(stored**2, axis=0), count) @ in_next
    dx, dB = x - x.mean(axis=1, keepdims=True), B - B.mean(axis=1, keepdims=True)
    same, every = np.sum(dx * dB, axis=0).mean(axis=0), np.mean(dx.sum(0) * dB.sum(0), axis=0)
    return (
        x.mean(axis=1).sum(axis=0),
        B.mean(axis=1).sum(axis=0),
        Q,
        same - (every - same) / (count - 1),
    )


def _by_brute_force(setting, in_x, in_next):
    rng, y, parts = np.random.default_rng(0), setting.y, []
    for _ in range(_BRUTE_FORCE_ORDERS // _ORDERS_AT_ONCE):
        values = y[setting.draw(rng, y, _ORDERS_AT_ONCE)]
        parts.append([values @ in_x, values @ in_next, values**2 @ in_next])
    x, B, Q = np.concatenate(parts, axis=1)
    return x.mean(0), B.mean(0), Q.mean(0), np.mean((x - x.mean(0)) * (B - B.mean(0)), axis=0)


def _buffer_means(values):
    """Each slot gets a uniform row of the buffer, and the next stored row takes its place."""
    means = [values[:_BUFFER].mean()]
    for value in values[_BUFFER:]:
        means.append(means[-1] + (value - means[-1]) / _BUFFER)
    return np.pad(means, (0, _BUFFER - 1), "edge")


@cache
def truths(setting):
    """The composition and the dependence at each point, and what they rest on."""
    y, shares, basis = setting.y, setting.shares(), "exact"
    if setting.draw is weights:
        mean, square = _chances(y) @ y, _chances(y) @ y**2
        x, B, Q, covariance = mean * shares[0].sum(axis=0), mean, square, np.zeros(3)
    elif setting.draw in (shards, shuffle):
        x, B, Q, covariance = _by_shards(y, _SHARDS if setting.draw is shards else len(y), *shares)
    else:
        (x, B, Q, covariance), basis = _by_brute_force(setting, *shares), "400,000 orders"
    if setting.draw is buffer:  # its law is known, so its limits are sharper than brute force
        means, squares = _buffer_means(y), _buffer_means(y**2)
        x, B, Q = means @ shares[0], means @ shares[1], squares @ shares[1]
    return (Q - np.mean(y**2)) / 2 - x * (B - y.mean()), -covariance, basis


def causes(setting, seed):
    problem = cl.least_squares(np.ones((setting.n, 1)), setting.y)
    how = {"ordering": setting.ordering, "batch_size": setting.batch_size, "at": setting.points}
    table = cl.loss_curve(
        problem, setting.step_size, epochs=1 + setting.is_kept, rng=seed, **how
    ).table
    composition, dependence, basis = truths(setting)
    exact = {"composition": composition, "dependence": dependence, "bias": composition + dependence}
    for name, values in exact.items():
        limits = table[f"{name}_lower"], table[f"{name}_upper"]
        for point, *numbers in zip(setting.points, *limits, values, strict=True):
            yield Check(f"{name} at {point}", *numbers, basis=basis)


def _settings():
    for draw, n in ((shards, 320), (grouping, 320), (weights, 160), (weights_once, 160)):
        yield Setting(draw, "clean", n, 0.1, 4)
        yield Setting(draw, "one outlier", n, 0.5, 1)
        yield Setting(draw, "one outlier", n, 0.001, 4)
    yield Setting(shuffle, "one outlier", 320, 0.5, 1)
    yield Setting(shuffle, "lognormal", 160, 0.001, 1)
    yield Setting(shards, "lognormal", 128, 0.02, 4, is_kept=True)
    yield Setting(buffer, "clean", 320, 0.1, 4)
    yield Setting(buffer, "one outlier", 320, 0.5, 1)


def cases():
    for setting in _settings():
        name = f"loss_curve, causes, {setting.draw.__name__}" + ", kept" * setting.is_kept
        words = f"n = {setting.n}, step {setting.step_size}, b = {setting.batch_size}"
        yield Case(name, setting.kind, words, partial(causes, setting))
