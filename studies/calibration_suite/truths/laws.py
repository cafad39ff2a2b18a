"""Whole laws of the iterate on least squares, by enumeration, and the distances between them.

Identical rows count as one kind. So enumeration reaches any position when one row differs from
the rest, the first two positions of any data, and everything when n is small.
"""

import numpy as np
from scipy import sparse
from scipy.optimize import linprog

MOMENTUM, L1 = 0.9, 0.1


def plain(x, gradient, memory, step_size):
    return x - step_size * gradient


def heavy_ball(x, gradient, memory, step_size):
    memory["velocity"] = MOMENTUM * memory.get("velocity", 0.0) + gradient
    return x - step_size * memory["velocity"]


def adam(x, gradient, memory, step_size):
    t = memory["steps"] = memory.get("steps", 0) + 1
    first = memory["first"] = 0.9 * memory.get("first", 0.0) + 0.1 * gradient
    second = memory["second"] = 0.999 * memory.get("second", 0.0) + 0.001 * gradient**2
    return x - step_size * first / (1 - 0.9**t) / (np.sqrt(second / (1 - 0.999**t)) + 1e-8)


def proximal(x, gradient, memory, step_size):
    moved = x - step_size * gradient
    return moved - np.clip(moved, -L1 * step_size, L1 * step_size)


def train(X, y, orders, x, step_size, rule=plain):
    """The iterate after each row of `orders`, from the same row of x."""
    memory = {}
    for rows in orders.T:
        residuals = np.sum(X[rows] * x, axis=1) - y[rows]
        x = rule(x, residuals[:, None] * X[rows], memory, step_size)
    return x


def losses(X, y, x, rows):
    return (np.sum(X[rows] * x, axis=1) - y[rows]) ** 2 / 2


def _arrangements(counts, length):
    """Every sequence of kinds that can be drawn without replacement, and its chance."""
    sequences, chances, left = np.zeros((1, 0), int), np.ones(1), counts[None]
    for step in range(length):
        which, kinds = np.nonzero(left)
        chances = chances[which] * left[which, kinds] / (counts.sum() - step)
        sequences = np.column_stack([sequences[which], kinds])
        if step < length - 1:
            left = left[which] - np.eye(len(counts), dtype=int)[kinds]
    return sequences, chances


def law(X, y, step_size, position, given=None, rule=plain, starts=None):
    """The iterate's values and their chances, if row `given` comes next. `starts` are equally
    likely, and default to zero."""
    kept = np.arange(len(y)) != given
    kinds, counts = np.unique(np.column_stack([X, y])[kept], axis=0, return_counts=True)
    orders, chances = _arrangements(counts, position)
    starts = np.zeros((1, X.shape[1])) if starts is None else starts
    points = [
        train(kinds[:, :-1], kinds[:, -1], orders, np.tile(x0, (len(orders), 1)), step_size, rule)
        for x0 in starts
    ]
    return np.concatenate(points), np.tile(chances, len(starts)) / len(starts)


def _on_a_line(x, x_chances, y, y_chances, p):
    def quantiles(points, chances):
        order = np.argsort(points)
        levels = np.cumsum(chances[order], dtype=np.longdouble)
        return points[order], levels / levels[-1]

    (x, first), (y, second) = quantiles(x, x_chances), quantiles(y, y_chances)
    levels = np.union1d(first, second)
    moves = np.abs(x[np.searchsorted(first, levels)] - y[np.searchsorted(second, levels)])
    return float(np.diff(levels, prepend=0) @ moves**p) ** (1 / p)


def transport(x, x_chances, y, y_chances, p):
    """W_p: by quantiles on a line, and otherwise as a plain linear program."""
    if x.size == len(x):
        return _on_a_line(x.ravel(), x_chances, y.ravel(), y_chances, p)
    costs = np.linalg.norm(x[:, None] - y, axis=2) ** p
    leaving = sparse.kron(sparse.eye(len(x)), np.ones((1, len(y))))
    arriving = sparse.kron(np.ones((1, len(x))), sparse.eye(len(y)))
    masses = np.concatenate([x_chances, y_chances]) * len(x)
    plan = linprog(
        costs.ravel() / costs.max(), A_eq=sparse.vstack([leaving, arriving]), b_eq=masses
    )
    return (plan.fun * costs.max() / len(x)) ** (1 / p)


def distance(X, y, step_size, position, component, p, observe_loss=False, **how):
    laws = [law(X, y, step_size, position, given, **how) for given in (None, component)]
    if observe_loss:
        laws = [(losses(X, y, x, [component]), chances) for x, chances in laws]
    return transport(*laws[0], *laws[1], p)


def value_bias(X, y, step_size, position, **how):
    def mean_loss(row, given):
        x, chances = law(X, y, step_size, position, given, **how)
        return chances @ losses(X, y, x, [row])

    _, rows, counts = np.unique(
        np.column_stack([X, y]), axis=0, return_index=True, return_counts=True
    )
    return np.average([mean_loss(row, row) - mean_loss(row, None) for row in rows], weights=counts)


def lattice_distances(gradients, component, p):
    """W_p at step 1 and every position, for constant whole-number gradients on a line."""
    n = len(gradients)
    ways = np.zeros((n + 1, np.sum(gradients) + 1))  # by a subset's size and sum
    ways[0, 0] = 1.0
    for gradient in [*np.delete(gradients, component), gradients[component]]:
        without = ways.copy()
        ways[1:] += np.roll(ways[:-1], gradient, axis=1)
    sums = np.arange(ways.shape[1], dtype=float)
    return np.array([_on_a_line(sums, ways[i], sums, without[i], p) for i in range(n)])
