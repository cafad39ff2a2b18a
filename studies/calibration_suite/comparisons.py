"""`compare` on f_r = ½ (x − y_r)², against the exact recursion for the error at any step size."""

from functools import cache, partial

import numpy as np

import coupling_lab as cl

from .checks import Case, Check
from .data import ONES, make

EPOCHS = 6
_STEP_SIZES = np.geomspace(1e-4, 1, 20001)  # the least error among these is within 10⁻⁵ of the true
_SHIFT = 0.77  # of every step: the same method, on another grid of step sizes


@cache
def targets(kind, n):
    """The start x = 0 lies one standard deviation from the minimum."""
    y = make(kind, n).y
    return (y - y.mean()) / y.std() + 1


def exact_error(y, ordering, step_size, batch_size=1):
    """E F − F* after the last epoch. An epoch keeps a share of x − x*, and adds independent noise
    that is linear in its slots' targets."""
    n, steps = len(y), -(-len(y) // batch_size)
    sizes = np.minimum(batch_size, n - batch_size * np.arange(steps))
    step_size = np.asarray(step_size)[..., None]
    by_step = step_size * (1 - step_size) ** np.arange(steps)[::-1]
    noise = np.sum(by_step**2 / sizes, axis=-1)
    if ordering == "reshuffle":
        noise = (noise - by_step.sum(axis=-1) ** 2 / n) * n / (n - 1)
    square = y.mean() ** 2
    for _ in range(EPOCHS):
        square = (1 - step_size[..., 0]) ** (2 * steps) * square + y.var() * noise
    return square / 2


@cache
def _least(kind, n, ordering, batch_size):
    return exact_error(targets(kind, n), ordering, _STEP_SIZES, batch_size).min()


def _compare(y, methods, seed, **options):
    problem = cl.least_squares(np.ones((len(y), 1)), y)
    how = {"epochs": EPOCHS, "metric": "suboptimality", "rng": seed}
    return cl.compare(problem, methods, **how | options).table.itertuples()


def two_orderings(kind, seed, n=100, batch_size=1, **options):
    y = targets(kind, n)
    rows = list(_compare(y, ["reshuffle", "replacement"], seed, batch_size=batch_size, **options))
    constant = y.var() / 2 if options.get("metric") == "loss" else 0.0
    chosen = [exact_error(y, row.method, row.step_size, batch_size) for row in rows]
    least = [_least(kind, n, row.method, batch_size) for row in rows]
    for row, error, best in zip(rows, chosen, least, strict=True):
        yield Check(row.method, row.lower, row.upper, error + constant)
        # No interval: its upper ÷ lower is what the tuning lost.
        yield Check(f"{row.method}, chosen ÷ least", best, error, best, rounding=1e-5 * best)
    for name, (base, own) in {"ratio": chosen, "ratio at the best steps": least}.items():
        truth = (own + constant) / (base + constant)
        yield Check(name, rows[1].ratio_lower, rows[1].ratio_upper, truth)


def equal_methods(kind, ordering, seed, **options):
    """They are ranked only if the limits miss 1. The stored order changes with the seed."""
    y = np.random.default_rng(seed).permutation(targets(kind, 100))
    methods = {"one": {}, "other": {"schedule": lambda share: _SHIFT}}
    _, other = _compare(y, methods, seed, ordering=ordering, **options)
    yield Check("ratio", other.ratio_lower, other.ratio_upper, 1.0)


def cases():
    def case(kind, setting, function, *arguments, **options):
        return Case("compare", kind, setting, partial(function, kind, *arguments, **options))

    for kind in ONES:
        yield case(kind, "two orderings", two_orderings)
        yield case(kind, "two orderings, 32 replicas", two_orderings, replicas=32)
        yield case(kind, "equal methods", equal_methods, "reshuffle")
        yield case(kind, "equal methods, cyclic", equal_methods, "cyclic")
    yield case("clean", "two orderings, loss", two_orderings, metric="loss", replicas=128)
    short_batch = {"n": 1025, "batch_size": 16, "replicas": 128}
    yield case("one outlier", "two orderings, last batch of 1", two_orderings, **short_batch)
    yield case("clean", "equal methods, 32 replicas", equal_methods, "reshuffle", replicas=32)
    looks = {"within": 0.01, "replicas": 32}
    yield case("clean", "equal methods, four looks", equal_methods, "reshuffle", **looks)
