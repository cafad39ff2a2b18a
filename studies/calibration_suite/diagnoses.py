"""Watched runs that are built to have a cause, or to lack it, on three problems."""

import dataclasses
from functools import cache
from pydoc_data.topics import topics

import numpy as np
from scipy.special import log_softmax
from sklearn.datasets import load_digits

import coupling_lab as cl

EPOCHS, NOTES_AN_EPOCH, FRESH_ROWS = 7, 4, 128
SCENARIOS = "plain", "scored apart", "sorted", "cut", "sham cut", "idle cut", "few noisy rows"


class Regression:
    """200 features, and plain SGD."""

    rows, few_rows, batch = 2000, 400, 50
    step_size, large_step, small_step = 0.3, 0.3, 0.01

    def __init__(self, random):
        self.X = random.normal(size=(3000, 200))
        self.y = self.X @ random.normal(size=200) / 4 + random.normal(size=3000)
        self.x = np.zeros(200)

    def add_noise(self, rows, random):
        self.y[rows] += 3 * random.normal(size=len(rows))

    def losses(self, rows):
        return (self.X[rows] @ self.x - self.y[rows]) ** 2 / 2

    def step(self, rows, step_size):
        self.x -= step_size * (self.X[rows] @ self.x - self.y[rows]) @ self.X[rows] / len(rows)


class Network:
    """One hidden layer, trained by Adam. X is (rows, labels of a row, features)."""

    def __init__(self, X, y, random, hidden=64):
        order = random.permutation(len(y))
        self.X, self.y, self.classes = X[order].astype(np.float32), y[order], y.max() + 1
        shapes = (X.shape[-1], hidden), (hidden, self.classes)
        self.weights = [(random.normal(size=x) / np.sqrt(x[0])).astype(np.float32) for x in shapes]
        self.moments, self.time = [np.zeros((2, *x), np.float32) for x in shapes], 0

    def add_noise(self, rows, random):
        self.y[rows[::3]] = random.integers(self.classes, size=self.y[rows[::3]].shape)

    def _forward(self, rows):
        inputs = self.X[rows].reshape(-1, self.X.shape[-1])
        hidden = np.maximum(inputs @ self.weights[0], 0)
        labels = np.arange(len(inputs)), self.y[rows].ravel()
        return inputs, hidden, log_softmax(hidden @ self.weights[1], axis=1), labels

    def losses(self, rows):
        *_, logs, labels = self._forward(rows)
        return -logs[labels].reshape(len(rows), -1).mean(axis=1)

    def step(self, rows, step_size):
        inputs, hidden, logs, labels = self._forward(rows)
        errors, self.time = np.exp(logs), self.time + 1
        errors[labels] -= 1
        gradients = inputs.T @ (errors @ self.weights[1].T * (hidden > 0)), hidden.T @ errors
        for weights, (first, second), g in zip(self.weights, self.moments, gradients, strict=True):
            first += 0.1 * (g - first)
            second += 0.001 * (g * g - second)
            scale = np.sqrt(second / (1 - 0.999**self.time)) + 1e-8
            weights -= step_size / (1 - 0.9**self.time) * first / scale


_digits = cache(load_digits)


class Digits(Network):
    rows, few_rows, batch = 1280, 160, 32
    step_size, large_step, small_step = 0.01, 0.1, 0.003

    def __init__(self, random):
        super().__init__(_digits().data[:, None] / 16, _digits().target[:, None], random)


@cache
def _letters():
    """Rows of four letters from Python's help texts, each with the three letters before it."""
    words = dict.fromkeys(" ".join(topics.values()).lower().split())
    text = " ".join(word for word in words if word.isascii() and word.isalpha())
    codes = np.maximum(np.frombuffer(text.encode(), np.uint8).astype(int) - 96, 0)
    windows = np.lib.stride_tricks.sliding_window_view(codes, 4)[: 4 * 1200]
    return np.eye(27)[windows[:, :3]].reshape(-1, 4, 81), windows[:, 3].reshape(-1, 4)


class Language(Network):
    rows, few_rows, batch = 640, 160, 16
    step_size, large_step, small_step = 0.02, 0.3, 0.003

    def __init__(self, random):
        super().__init__(*_letters(), random)


PROBLEMS = {"regression": Regression, "digits": Digits, "language model": Language}


def run(problem, scenario, seed):
    """The result, with the loss of all held-out rows. Also that of a few fresh ones each time.

    "scored apart": the model trains on another shuffle than the log scores, so there is no reuse.
    "cut": a large step size falls tenfold, at an epoch's end or within one.
    "sham cut": the watch is told so, but it does not.
    "idle cut": a step size that is small already falls, which only slows the run.
    """
    random = np.random.default_rng(seed)
    model = PROBLEMS[problem](random)
    n, held_out, fresh = model.rows, np.arange(model.rows, len(model.y)), []
    if scenario == "few noisy rows":
        n = model.few_rows
        model.add_noise(np.arange(len(model.y)), random)
    watch, steps = cl.watch(n, model.losses, rng=seed), model.rows // model.batch
    cut_at = steps * random.choice([3, 4, 4.5, 5]) if "cut" in scenario else np.inf
    step_size = {
        "cut": model.large_step,
        "sham cut": model.large_step,
        "idle cut": model.small_step,
        "few noisy rows": 0.01,
    }.get(scenario, model.step_size)
    for epoch in range(EPOCHS):
        order = random.permutation(n)
        if scenario == "sorted":
            blocks = order.reshape(4, -1)
            order = np.concatenate([rows[np.argsort(model.losses(rows))] for rows in blocks])
        trained = random.permutation(n) if scenario == "scored apart" else order
        for position, (rows, own) in enumerate(
            zip(*np.reshape([order, trained], (2, steps, -1)), strict=True)
        ):
            stated = step_size / (10 if epoch * steps + position >= cut_at else 1)
            loss = model.losses(rows).mean()
            model.step(own, step_size if scenario == "sham cut" else stated)
            watch.step(rows, loss, step_size=stated)
            if (position + 1) * NOTES_AN_EPOCH % steps < NOTES_AN_EPOCH:
                watch.held_out((losses := model.losses(held_out)).mean())
                fresh.append(random.choice(losses, FRESH_ROWS, replace=False).mean())
        watch.end_epoch()
    return watch.result(), np.array(fresh)


def verdicts(scenario, result, fresh):
    """For each cause whose truth is known: what was tried, whether it is there, and is named."""
    causes, notes = result.causes, result.held_out
    if scenario in ("plain", "scored apart"):
        yield "reuse", scenario == "plain", "reuse" in causes
    if scenario == "few noisy rows":
        yield "reuse, few rows", True, "reuse" in causes
    if "cut" in scenario:
        yield "step size", scenario == "cut", "step size" in causes
    yield "grouping", scenario == "sorted", "grouping" in causes
    # Overfitting is absent if the full held-out loss ends within 1% of its lowest, and
    # present if it ends 5% above in a run that was built for that.
    for count, every in [(EPOCHS, NOTES_AN_EPOCH), (len(notes), 1)]:
        kept = slice(every - 1, None, every)
        rise = notes["loss"].iloc[-1] / notes["loss"][kept].min() - 1
        if rise < 0.01 or (rise > 0.05 and scenario == "few noisy rows"):
            noisy = dataclasses.replace(result, held_out=notes.assign(loss=fresh)[kept])
            yield f"overfitting, {count} fresh samples", rise > 0.05, "overfitting" in noisy.causes
        if rise > 0.05 and scenario == "few noisy rows":
            full = dataclasses.replace(result, held_out=notes[kept])
            yield f"overfitting, {count} full passes", True, "overfitting" in full.causes
