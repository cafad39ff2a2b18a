"""Checks beyond plain SGD from a fixed start: other optimisers, and a user's own training loop."""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np

import coupling_lab as cl

from .checks import Check
from .data import make
from .runs import exact_run
from .truths import laws, line, moments

RULES = {
    "plain": laws.plain,
    "momentum": laws.heavy_ball,
    "Adam": laws.adam,
    "proximal": laws.proximal,
}


class SoftThreshold:
    """A user's optimiser: the proximal step for an L1 penalty."""

    def init(self, x):
        return ()

    def step(self, x, gradient, state, step_size):
        x = x - step_size * gradient
        return np.sign(x) * np.maximum(np.abs(x) - laws.L1 * step_size, 0.0), state


@dataclass(frozen=True, eq=False)
class Training:
    """A run whose law can be enumerated. A random start is one of two points."""

    kind: str
    step_size: float
    rule: str
    random_start: bool = False

    @cached_property
    def rows(self):
        if self.kind == "six rows":
            random = np.random.default_rng(0)
            return random.normal(size=(6, 2)) / 2, random.standard_t(2, size=6)
        data = make(self.kind, 200)
        return data.X, data.y

    @cached_property
    def problem(self):
        return cl.least_squares(*self.rows)

    @property
    def position(self):
        return {"six rows": 3, "long row": 20}.get(self.kind, 2)

    @cached_property
    def starts(self):
        return np.outer([-0.2, 0.3] if self.random_start else [0.0], np.ones(self.rows[0].shape[1]))

    def start(self, rng):
        return self.starts[rng.integers(len(self.starts))]

    @property
    def options(self):
        if self.rule == "momentum":
            optimizer = cl.sgd(momentum=laws.MOMENTUM)
        else:
            optimizer = {"plain": cl.sgd, "Adam": cl.adam, "proximal": SoftThreshold}[self.rule]()
        return {"optimizer": optimizer, "x0": self.start if self.random_start else None}


@cache
def _exact(function, training, *arguments):
    how = {"rule": RULES[training.rule], "starts": training.starts}
    return function(*training.rows, training.step_size, training.position, *arguments, **how)


def distance(training, seed):
    where = {"position": training.position, "component": 0, "p": [1, 2], "rng": seed}
    results = cl.coupling_distances(
        training.problem, training.step_size, **where, **training.options
    )
    for p, result in zip((1, 2), results, strict=True):
        yield Check(f"W_{p}", result.lower, result.upper, _exact(laws.distance, training, 0, p))


def worst_row(training, seed):
    where = {"position": training.position, "component": "worst", "rng": seed}
    result = cl.coupling_distance(training.problem, training.step_size, **where)
    truth = max(_exact(laws.distance, training, row, 2) for row in range(training.problem.n))
    yield Check("W_2", result.lower, result.upper, truth)


def iterate_bias(training, seed):
    where = {"position": training.position, "rng": seed}
    result = cl.iterate_bias(training.problem, training.step_size, **where, **training.options)
    yield Check("value", result.value_lower, result.value_upper, _exact(laws.value_bias, training))


def _own_loop(training, plan):
    """Each run's parameters, and its loss on the row that comes next."""
    runs = list(plan)
    orders = np.array([np.concatenate(run.orders) for run in runs])
    x = np.array([training.start(np.random.default_rng(run.seed)) for run in runs])
    x = laws.train(*training.rows, orders, x, training.step_size, RULES[training.rule])
    return x, laws.losses(*training.rows, x, [run.component for run in runs])


def _paired_runs(training, seed, position, row, distances, bias):
    n = len(training.rows[1])
    plan = cl.paired_runs(n, position=position, component=row, rng=seed)
    x = _own_loop(training, plan)[0]
    for p, truth in distances.items():
        result = plan.distance(list(x), p=p)
        yield Check(f"W_{p}", result.lower, result.upper, truth)
    plan = cl.paired_runs(n, position=position, rng=seed)
    result = plan.bias(list(_own_loop(training, plan)[1]))
    yield Check("value bias", result.value_lower, result.value_upper, bias)


def paired_runs(training, seed):
    distances = {p: _exact(laws.distance, training, 0, p) for p in (1, 2)}
    bias = _exact(laws.value_bias, training)
    return _paired_runs(training, seed, training.position, 0, distances, bias)


def paired_runs_mid_epoch(training, seed):
    """Plain SGD on a column of ones, against the closed forms. A random start adds the same to
    both twins, so it changes neither W_1 of the least y nor the bias."""
    data, position = make(training.kind, 200), 100
    row, run = int(data.y.argmin()), exact_run(data, training.step_size, 0.0)
    w1 = line.shift_and_cost(data.y, training.step_size, position, 1)[0][row]
    bias = run.next_loss[position] - moments.mean_loss(data.line, run)[position]
    return _paired_runs(training, seed, position, row, {1: w1}, bias)
