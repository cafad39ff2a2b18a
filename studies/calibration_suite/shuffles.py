"""Blocks in a random order through a buffer: the final error, and the quality of the shuffle.

Both are quadratic in an epoch's values, so both follow from E[y_i y_j] over its slots i and j.
"""

from functools import cache, partial

import numpy as np

import coupling_lab as cl

from .checks import Case, Check
from .data import make


def slot_products(y, size, buffer):
    """E[y_i y_j], where `size` divides the number of values."""
    n, stored = len(y), y.reshape(-1, size)
    count, sums = len(stored), stored.sum(axis=0)
    same = stored.T @ stored / count
    other = (np.outer(sums, sums) - count * same) / max(count * (count - 1), 1)
    products = np.kron(np.eye(count), same) + np.kron(1 - np.eye(count), other)
    # To draw a row from the buffer is to shuffle the buffer, and take its first.
    for slot in range(n - 1 if buffer > 1 else 0):
        held = slice(slot, slot + buffer)
        inner = products[held, held].copy()
        products[held] = products[held].mean(axis=0)
        products[:, held] = products[slot, :, None].copy()
        pairs = (inner.sum() - inner.trace()) / (inner.size - len(inner))
        products[held, held] = pairs + (inner.trace() / len(inner) - pairs) * np.eye(len(inner))
    return products


@cache
def _exact_error(kind, n, size, buffer, step_size):
    """½ E (x − x*)² after one epoch from x*, on rows of ones."""
    y = make(kind, n).y
    shares = step_size * (1 - step_size) ** np.arange(n)[::-1]
    return shares @ slot_products(y - y.mean(), size, buffer) @ shares / 2


def final_error(kind, n, size, buffer, step_size, seed):
    data, how = make(kind, n), {"orderings": [cl.block_shuffle(size, buffer)], "rng": seed}
    result = cl.convergence(data.problem, epochs=1, step_size=step_size, x0=[data.y.mean()], **how)
    row, truth = result.table.iloc[0], _exact_error(kind, n, size, buffer, step_size)
    yield Check("suboptimality", row["lower"], row["upper"], truth)


@cache
def _stored(kind, n):
    if kind.endswith("classes"):
        return np.arange(n) * 5 // n if kind == "five classes" else np.arange(n) // (n - 3)
    if kind == "two outliers":
        return make("one outlier", n).y + np.roll(make("one outlier", n).y, n // 2)
    return np.sort(make(kind, n).y)


@cache
def _exact_ratios(kind, n, size, buffer, spans):
    values = _stored(kind, n)
    columns = [values] if values.dtype == float else [values == each for each in set(values)]
    products = sum(slot_products(y - y.mean(), size, buffer) for y in columns)
    sums = [
        np.mean([products[t : t + k, t : t + k].sum() for t in range(n - k + 1)]) for k in spans
    ]
    return np.divide(sums, [products.trace() / n * k * (n - k) / (n - 1) for k in spans])


def quality(kind, n, size, buffer, seed):
    how = {"ordering": cl.block_shuffle(size, buffer), "replicas": 64, "rng": seed}
    table = cl.shuffle_quality(_stored(kind, n), **how).table
    truths = _exact_ratios(kind, n, size, buffer, tuple(table["span"]))
    for row, truth in zip(table.itertuples(), truths, strict=True):
        yield Check(f"span {row.span}", row.lower, row.upper, truth)


def cases():
    for kind in ("five classes", "rare classes", "lognormal", "two outliers"):
        for size, buffer in [(1, 1), (40, 1), (40, 200), (1200, 300)]:
            words = f"n = 1200, blocks of {size}, buffer of {buffer}"
            yield Case("shuffle_quality", kind, words, partial(quality, kind, 1200, size, buffer))
    for kind in ("clean", "lognormal", "one outlier"):
        for size, buffer, step_size in [(20, 1, 0.5), (20, 40, 0.5), (4, 8, 0.9), (10, 20, 0.01)]:
            words = f"n = 400, blocks of {size}, buffer of {buffer}, step {step_size}"
            check = partial(final_error, kind, 400, size, buffer, step_size)
            yield Case("convergence, block shuffle", kind, words, check)
