"""A watched run's limits against a full pass, and `mean_curve` against closed forms and pairs."""

from functools import cache, partial

import numpy as np
from scipy.special import expit

import coupling_lab as cl

from .checks import Case, Check
from .data import make
from .truths.ones import Ones

_ROWS, _BATCH = 20_000, 250
_POSITIVES = {"rare class": 60, "10 positives": 10}


def _squares(kind):
    y = make(kind, _ROWS).y
    return lambda x: (x - y) ** 2 / 2, lambda x, rows: x - y[rows].mean(), 0.05


def _logistic(a, y, step_size):
    """On one feature and from zero, where all rows have one loss, so nothing warns of rare ones."""

    def gradient(x, rows):
        return np.mean(a[rows] * (expit(x * a[rows]) - y[rows]))

    return lambda x: np.logaddexp(0, x * a) - y * x * a, gradient, step_size


@cache
def _model(kind):
    """Every row's loss, a batch's gradient, and the step size."""
    rows = np.arange(_ROWS)
    if kind in _POSITIVES:
        return _logistic(
            np.ones(_ROWS), rows < _POSITIVES[kind], 2.0 if kind == "rare class" else 8.0
        )
    if kind == "wrong labels":
        a = np.random.default_rng(0).uniform(1, 3, _ROWS) * (-1) ** rows
        return _logistic(a, (a > 0) ^ (rows < 10), 2.0)
    return _squares(kind)


def probe(kind, seed):
    (losses, gradient, step_size), x = _model(kind), 0.0
    now, random, truths = losses(x), np.random.default_rng(seed), {}
    watch = cl.watch(_ROWS, lambda rows: now[rows], rng=seed)
    for epoch in range(2):
        order, at_start = random.permutation(_ROWS), now
        for position, rows in enumerate(order.reshape(-1, _BATCH), 1):
            x -= step_size * gradient(x, rows)
            if position % 10 == 0:  # a look is due
                now, unused = losses(x), order[position * _BATCH :]
                if len(unused):
                    change = now - at_start
                    bias = change[unused].mean() - change.mean()
                    truths[epoch, position] = now.mean(), now[unused].mean(), bias
            watch.step(rows)
        watch.end_epoch()
    yield from _checks(watch.result(), truths)


def _checks(result, truths):
    table = result.to_frame().set_index(["epoch", "position"])
    for place, values in truths.items():
        for name, truth in zip(("loss", "unused_loss", "bias"), values, strict=True):
            yield Check(
                f"{name} at {place}", *table.loc[place, [f"{name}_lower", f"{name}_upper"]], truth
            )


@cache
def _closed_forms(kind, n, size, step_size, shift, points):
    """At three looks, each given by its epoch and its number within it."""
    exact = Ones(make(kind, n).y + shift, np.full((2, n // size), step_size), size)
    looks = (0, points // 2), (1, 1), (1, points - 1)
    steps = ((k * points + i) * n // size // points for k, i in looks)
    pairs = ((exact.loss(step), exact.value_bias(step)) for step in steps)
    return {look: (F, F + bias, bias) for look, (F, bias) in zip(looks, pairs, strict=True)}


def watched_ones(y, size, step_size, random, points=4, **options):
    x, steps = 0.0, len(y) // size // points
    watch = cl.watch(len(y), lambda rows: (x - y[rows]) ** 2 / 2, points=points, **options)
    memory = step_size / size * np.repeat((1 - step_size) ** np.arange(steps)[::-1], size)
    for _ in range(2):
        for rows in random.permutation(len(y)).reshape(points, -1):  # up to the next look at once
            x = (1 - memory.sum()) * x + memory @ y[rows]
            watch.step(rows)
        watch.end_epoch()
    return watch.result()


def mean_curve(kind, n, size, step_size, seed, runs=8, one_probe=False, shift=0, points=4):
    """A `shift` of the targets puts the minimum far from the start."""
    y, random = make(kind, n).y + shift, np.random.default_rng(seed)
    seeds = [seed if one_probe else random for _ in range(runs)]
    results = [watched_ones(y, size, step_size, random, points, rng=rng) for rng in seeds]
    truths = _closed_forms(kind, n, size, step_size, shift, points)
    yield from _checks(cl.mean_curve(results), truths)


def network():
    """64-16-10 with tanh on the digits, and how it is trained."""
    import torch
    from sklearn.datasets import load_digits
    from torch import nn

    X, y = load_digits(return_X_y=True)
    with torch.random.fork_rng():
        torch.manual_seed(0)
        model = nn.Sequential(nn.Linear(64, 16), nn.Tanh(), nn.Linear(16, 10))
    problem = cl.from_torch(model, nn.CrossEntropyLoss(), X / 16, y)
    return problem, {"step_size": 1e-3, "optimizer": cl.adam(), "batch_size": 32}


@cache
def _by_pairs(name):
    """The bias half-way through the second epoch. Pairs know it to a few percent."""
    problem, how = network() if name == "network" else (cl.example(), {"step_size": 0.1})
    position = -(-problem.n // (2 * how.get("batch_size", 1)))
    bias = cl.iterate_bias(problem, epoch=1, position=position, rng=0, **how)
    return problem, how, position, bias.value_bias


def against_pairs(name, seed):
    problem, how, position, truth = _by_pairs(name)
    at, cut = [(0, 0), (0, position), (1, 0), (1, position)], position * how.get("batch_size", 1)
    run = cl.record(problem, epochs=2, at=at, replicas=8, rng=seed, **how)

    def watched(iterates, orders):
        losses, look = problem.all_losses(iterates), 0
        watch = cl.watch(problem.n, lambda rows: losses[look, rows], points=2)
        for rows in (orders[0, :cut], orders[0, cut:], orders[1, :cut]):
            look += 1
            watch.step(rows)
            if look == 2:
                watch.end_epoch()
        return watch.result()

    last = cl.mean_curve(map(watched, run.iterates, run.orders())).to_frame().iloc[-1]
    yield Check("bias", last["bias_lower"], last["bias_upper"], truth, basis="iterate_bias")


def shuffled(kind, n, size, epochs, seed):
    """A plain shuffle must not be called grouped: the interval of alarms, [0, 0], holds."""
    y, random, x = make(kind, n).y, np.random.default_rng(seed), 0.0
    watch = cl.watch(n, lambda rows: (x - y[rows]) ** 2 / 2, points=2, rng=seed)
    for _ in range(epochs):
        for rows in random.permutation(n).reshape(-1, size):
            x -= 0.1 * (x - y[rows].mean())
            watch.step(rows)
        watch.end_epoch()
    yield Check("no alarm of grouping", 0.0, 0.0, float("grouping" in watch.result().causes))


def cases():
    for kind in ("clean", "lognormal", "one outlier", "two values"):
        for n, size, epochs in [(24, 4, 10), (200, 1, 2), (3200, 32, 2)]:
            setting = f"shuffled, n = {n}, b = {size}"
            yield Case("causes", kind, setting, partial(shuffled, kind, n, size, epochs))
    for name in ("example", "network"):
        yield Case("mean_curve", name, "against pairs", partial(against_pairs, name))
    for kind in ("clean", "lognormal", "one outlier", *_POSITIVES, "wrong labels"):
        yield Case("watch", kind, f"n = {_ROWS}", partial(probe, kind))
    for kind in ("clean", "lognormal", "one outlier"):
        for n, size, step_size in [
            (2000, 1, 1e-4),
            (2000, 1, 0.5),
            (2000, 20, 0.05),
            (8000, 1, 1.0),
        ]:
            setting = f"n = {n}, b = {size}, step {step_size}"
            yield Case("mean_curve", kind, setting, partial(mean_curve, kind, n, size, step_size))
        checks = partial(mean_curve, kind, 8000, 1, 1e-4, one_probe=True)
        yield Case("mean_curve", kind, "n = 8000, step 0.0001, one probe", checks)
        for shift in (50, -50):  # an outlier then speeds the run, or holds it back
            checks = partial(mean_curve, kind, 1000, 1, 1e-4, shift=shift, points=10)
            yield Case("mean_curve", kind, f"n = 1000, step 0.0001, shifted by {shift}", checks)
    checks = partial(mean_curve, "one outlier", 2000, 1, 0.5, runs=128)
    yield Case("mean_curve", "one outlier", "n = 2000, step 0.5, 128 runs", checks)
