"""`plan.bias` where rows are far more than pairs, and a few of them carry the bias."""

from functools import cache, partial

import numpy as np
from scipy.special import expit

import coupling_lab as cl

from .checks import Case, Check
from .data import make
from .truths.ones import Ones

_ROWS, _POSITION, _POSITIVES = 5001, 2500, 15


def _checks(seed, train, losses, truth, basis="exact"):
    plan = cl.paired_runs(_ROWS, position=_POSITION, rng=seed)
    runs = list(plan)
    every = losses(train(np.array([run.orders[0] for run in runs])))
    own = every[np.arange(len(runs)), [run.component for run in runs]]
    for name, outputs in (("all rows' losses", every), ("one loss", own)):
        if np.array_equal(outputs[:512:2], outputs[1:512:2]) and outputs is own:
            continue  # no twins differ, which is refused
        result = plan.bias(outputs)
        yield Check(name, result.value_lower, result.value_upper, truth, basis=basis)


def on_ones(kind, step_size, seed):
    y = make(kind, _ROWS).y
    memory = step_size * (1 - step_size) ** np.arange(_POSITION)[::-1]
    truth = _closed_form(kind, step_size)
    return _checks(
        seed, lambda orders: y[orders] @ memory, lambda x: (x[:, None] - y) ** 2 / 2, truth
    )


@cache
def _closed_form(kind, step_size):
    return Ones(make(kind, _ROWS).y, np.full((1, _ROWS), step_size)).value_bias(_POSITION)


def _intercept(is_positive, step_size):
    """Logistic regression on a constant, from its optimum."""
    x = np.full(len(is_positive), np.log(_POSITIVES / (_ROWS - _POSITIVES)))
    for column in is_positive.T:
        x -= step_size * (expit(x) - column)
    return x


@cache
def _rare_class_bias(step_size, runs=100_000):
    """A row's loss is softplus(x) − y·x. Given that a positive comes next, the used rows hold one
    fewer to draw from, so twins that differ in one positive give the bias with little noise."""
    random, share, total = np.random.default_rng(0), _POSITIVES / _ROWS, 0.0
    for _ in range(runs // 10_000):
        slots = np.array(
            [random.choice(_ROWS - 1, _POSITIVES, replace=False) for _ in range(10_000)]
        )
        with_it, without = np.zeros((2, len(slots), _ROWS), dtype=bool)
        np.put_along_axis(without, slots[:, 1:], True, axis=1)
        np.put_along_axis(with_it, slots, True, axis=1)
        x = [_intercept(each[:, :_POSITION], step_size) for each in (with_it, without)]
        total += np.sum(x[0] - x[1])
    # The bias is −Cov(y of the next row, x), and those two are x given a negative and a positive.
    return share * (1 - share) * total / runs


def rare_class(step_size, seed):
    y = np.arange(_ROWS) < _POSITIVES
    return _checks(
        seed,
        lambda orders: _intercept(y[orders], step_size),
        lambda x: np.logaddexp(0, x)[:, None] - np.outer(x, y),
        _rare_class_bias(step_size),
        "simulated to 0.4%",
    )


def cases():
    for kind in ("clean", "lognormal", "one outlier"):
        for step_size in (1e-5, 0.5):
            yield Case("plan.bias", kind, f"step {step_size}", partial(on_ones, kind, step_size))
    for step_size in (0.01, 0.5):
        yield Case("plan.bias", "15 positives", f"step {step_size}", partial(rare_class, step_size))
