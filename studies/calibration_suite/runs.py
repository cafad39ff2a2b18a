"""Checks of the measurements that average over whole runs."""

from functools import cache

import numpy as np

import coupling_lab as cl

from .checks import Check
from .truths import grab, laws, line, moments, repeated
from .truths.moments import OUTPUT, X

_GRAB_RUNS = 100_000


def _buffer_size(n):
    return n // 4


def _ordering(name, n):
    if name == "buffer":
        return cl.buffer_shuffle(_buffer_size(n))
    return cl.grab() if name == "grab" else name


def _how(data, ordering, momentum):
    optimizer = {"optimizer": cl.sgd(momentum=laws.MOMENTUM)} if momentum else {}
    return {"ordering": _ordering(ordering, data.n), **optimizer}


@cache
def exact_run(data, step_size, x0, epochs=1, ordering="reshuffle", momentum=False, output="last"):
    ordering = _buffer_size(data.n) if ordering == "buffer" else ordering
    weights = line.output_weights(output, data.n, epochs)
    return moments.follow(
        data.line, step_size, x0, epochs, ordering, laws.MOMENTUM * momentum, weights
    )


def drift(
    data, step_size, seed, from_zero=False, ordering="reshuffle", momentum=False, every=False
):
    """The default positions are measured. The first, a middle one and the last are checked."""
    x0, start = (data.zero, 0.0) if from_zero else (None, data.line.optimum)
    result = cl.drift(data.problem, step_size, x0=x0, rng=seed, **_how(data, ordering, momentum))
    truths = exact_run(data, step_size, start, 1, ordering, momentum).square(X, start)
    table = result.to_frame()
    for row in (table if every else table.iloc[[0, len(table) // 2, -1]]).itertuples():
        truth = data.line.copies * truths[row.position]
        yield Check(f"position {row.position}", row.lower, row.upper, truth)


def _epoch_errors(data, step_size, result, x0):
    for row in result.to_frame().itertuples():
        truth = moments.epoch_error(data.line, step_size, x0, row.method)
        yield Check(row.method, row.lower, row.upper, truth)


def variance_reduction(data, step_size, seed, from_zero=False):
    """From x*, SVRG and SAGA never move, so they are checked from zero."""
    x0, methods = (
        (data.zero, ["sgdo", "sgd", "svrg", "saga"]) if from_zero else (None, ["sgdo", "sgd"])
    )
    result = cl.variance_reduction(data.problem, step_size, x0=x0, methods=methods, rng=seed)
    return _epoch_errors(data, step_size, result, 0.0 if from_zero else data.line.optimum)


def variance_by_distance(data, step_size, seed):
    line_to = {"towards": data.zero - 1, "distances": [0.1]}
    result = cl.variance_by_distance(data.problem, step_size, methods=["sgdo"], rng=seed, **line_to)
    return _epoch_errors(data, step_size, result, data.line.optimum - 0.1 / data.line.copies**0.5)


def variance_along_run(data, step_size, seed):
    result = cl.variance_along_run(data.problem, step_size, epochs=[1], methods=["sgdo"], rng=seed)
    # The result does not keep its start, so the run that led there is repeated.
    run = cl.record(data.problem, step_size, epochs=2, replicas=1, at=[(1, 0)], rng=seed)
    x0 = run.iterates[0, 0]
    distance = np.linalg.norm(x0 - float(data.line.optimum))
    np.testing.assert_allclose(result.to_frame()["distance"], distance, rtol=1e-6)
    return _epoch_errors(data, step_size, result, x0)


def settled_offset(data, step_size, seed, epochs=8):
    """The truth is the mean over the same later epochs, whether or not they have settled."""
    result = cl.settled_offset(data.problem, step_size, epochs=epochs, rng=seed)
    epochs, optimum = result.settings["epochs"], data.line.optimum
    first = exact_run(data, step_size, optimum).mean(X)[-1] - optimum
    # In any order, an epoch multiplies the offset that it inherits by the same factor.
    kept = np.prod(1 - step_size * data.line.curvatures)
    offset = first * np.cumsum(kept ** np.arange(epochs))[epochs // 2 :].mean()
    yield Check("offset, jointly", result.lower, result.upper, offset)
    if data.kind in ("long row", "one-hot, ridge"):  # elsewhere the prediction is zero
        ratio = offset / line.predicted_offset(data.line, step_size)
        yield Check("ratio", result.ratio.lower, result.ratio.upper, ratio)


def shuffling_variance(data, step_size, seed):
    result = cl.shuffling_variance(data.problem, step_size, rng=seed)
    truth = line.shuffling_variance(data.line, step_size, result.positions)
    yield Check("largest over positions", result.lower, result.upper, truth)


@cache
def suboptimality(data, step_size, epochs, ordering, output):
    """E F(output) − F* from zero, and what that figure rests on."""
    weights = line.output_weights(output, data.n, epochs)
    if ordering == "grab":
        # One-hot rows are all alike, so every run has the same gap.
        runs = _GRAB_RUNS if data.line.copies == 1 else 1
        gap, error = grab.suboptimality(data.X, data.y, data.line.special, step_size, weights, runs)
        return gap, f"simulated to {error / gap:.2%}"
    if ordering in ("shuffle_once", "flip_flop"):
        mean, square = repeated.output_moments(data.line, step_size, 0.0, ordering, weights)
    else:
        run = exact_run(data, step_size, 0.0, epochs, ordering, False, output)
        mean, square = run.mean(OUTPUT)[-1], run.square(OUTPUT)[-1]
    return float(data.line.suboptimality(mean, square)), "exact"


def convergence(data, step_size, seed, orderings, output="last", epochs=(2, 4)):
    """With no `step_size` the default rule chooses it. With only two numbers of epochs, the
    exponent's interval has no scatter to widen it."""
    chosen = [_ordering(name, data.n) for name in orderings]
    rule = step_size and (lambda steps, epochs: step_size)
    result = cl.convergence(
        data.problem, epochs=epochs, orderings=chosen, rule=rule, output=output, rng=seed
    )
    tables = result.to_frame().groupby("ordering", sort=False)
    for name, (label, table) in zip(orderings, tables, strict=True):
        truths = []
        for row in table.itertuples():
            truth, basis = suboptimality(data, step_size or row.step_size, row.epochs, name, output)
            truths.append(truth)
            yield Check(f"{name}, K = {row.epochs}", row.lower, row.upper, truth, basis=basis)
        if min(truths) < 1e-15:  # a settled cycle averages to x* exactly, and has no exponent
            continue
        if np.isinf(table["upper"]).any():  # nor has a mean without an upper limit
            yield Check(f"{name}, exponent", -np.inf, np.inf, 0.0, basis=basis)
            continue
        fit, slope = result.exponent(label), np.polyfit(np.log(epochs), np.log(truths), 1)[0]
        yield Check(f"{name}, exponent", fit.lower, fit.upper, slope, basis=basis)


def loss_curve(data, step_size, seed, ordering="reshuffle", momentum=False):
    at = [(0, data.n // 2), (0, data.n - 1), (1, 1)]
    how = _how(data, ordering, momentum)
    table = cl.loss_curve(data.problem, step_size, epochs=2, at=at, rng=seed, **how).to_frame()
    run = exact_run(data, step_size, 0.0, 2, ordering, momentum)
    loss = moments.mean_loss(data.line, run)[:-1]
    truths = {"next_loss": run.next_loss, "loss": loss, "bias": run.next_loss - loss}
    for row in table.to_dict("records"):
        epoch, position = row["epoch"], row["position"]
        for name, truth in truths.items():
            limits = row[f"{name}_lower"], row[f"{name}_upper"]
            value = data.line.copies * truth[epoch * data.n + position]
            yield Check(f"{name} at ({epoch}, {position})", *limits, value)


def fit_exponent(errors, seed):
    """Estimates of 1/x² with normal errors, of these sizes relative to the truth."""
    x, errors = 2.0 ** np.arange(len(errors)), np.array(errors)
    value = (1 + errors * np.random.default_rng(seed).normal(size=len(x))) / x**2
    margin = 1.96 * errors / x**2
    fit = cl.fit_exponent(x, value, value - margin, value + margin)
    yield Check("exponent", fit.lower, fit.upper, -2.0)
