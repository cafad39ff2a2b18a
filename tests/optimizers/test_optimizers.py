"""Momentum, Adam and users' optimisers, against PyTorch, enumeration and closed forms."""

import numpy as np
import pytest
import truth
from numpy.testing import assert_allclose

import coupling_lab as cl

SURE = {"confidence": 0.9999, "rng": 0}
X, Y = truth.data("logistic", 5, 2)
SMALL, MODEL = cl.logistic(X, Y, l2=0.1), truth.linear("logistic", X, Y, 0.1)


class Shrinking:
    def init(self, x):
        return ()

    def step(self, x, gradient, state, step_size):
        x -= step_size * gradient
        return np.sign(x) * np.maximum(np.abs(x) - 0.05 * step_size, 0), state


def shrinking_rule(x, gradients, size):
    moved = x - size * gradients[-1]
    return moved - np.clip(moved, -0.05 * size, 0.05 * size)


each_optimizer = pytest.mark.parametrize(
    "optimizer, rule",
    [
        (cl.sgd(0.8), truth.heavy_ball(0.8)),
        (cl.sgd(0.8, nesterov=True), truth.heavy_ball(0.8, nesterov=True)),
        (cl.adam(), truth.adam()),
        (Shrinking(), shrinking_rule),
    ],
    ids=["momentum", "nesterov", "adam", "own"],
)


@pytest.mark.parametrize("batch_size", [1, 4])
@pytest.mark.parametrize(
    "optimizer, name, options",
    [
        (cl.sgd(0.9), "SGD", {"momentum": 0.9}),
        (cl.sgd(0.9, True), "SGD", {"momentum": 0.9, "nesterov": True}),
        (cl.adam(), "AdamW", {"weight_decay": 0}),
        (
            cl.adam((0.8, 0.9), 1e-3, 0.2),
            "AdamW",
            {"betas": (0.8, 0.9), "eps": 1e-3, "weight_decay": 0.2},
        ),
    ],
)
def test_replays_agree_with_pytorch(optimizer, name, options, batch_size):
    torch = pytest.importorskip("torch")
    rows, labels = truth.data("logistic", 23, 4)
    where = {"epochs": 3, "replicas": 1, "batch_size": batch_size, "rng": 0}
    run = cl.record(cl.logistic(rows, labels, l2=0.1), 0.05, optimizer=optimizer, **where)
    x = torch.zeros(4, dtype=torch.float64, requires_grad=True)
    theirs = getattr(torch.optim, name)([x], lr=0.05, **options)
    signed = torch.from_numpy(rows * labels[:, None])
    for order in torch.from_numpy(run.orders()[0]).long():
        for batch in order.split(batch_size):
            theirs.zero_grad()
            (torch.log1p(torch.exp(-signed[batch] @ x)).mean() + 0.05 * x @ x).backward()
            theirs.step()
    assert_allclose(run.iterates[0, 0], x.detach().numpy(), rtol=0, atol=1e-9)


@each_optimizer
def test_exact_distances_match_enumeration(optimizer, rule):
    for options in ({"position": 3}, {"position": 1, "batch_size": 2}):
        exact = truth.distance(MODEL, 0.3, component=1, p=2, rule=rule, **options)
        found = cl.exact_distance(SMALL, 0.3, component=1, optimizer=optimizer, **options)
        assert found == pytest.approx(exact, rel=1e-7)


@each_optimizer
def test_twins_share_the_state_of_earlier_epochs(optimizer, rule):
    problem, model = cl.logistic(X[:4], Y[:4], l2=0.1), truth.linear("logistic", X[:4], Y[:4], 0.1)
    exact = [truth.distance(model, 0.3, i, 1, 1, epoch=1, rule=rule) for i in (1, 2, 3)]
    where = {"epoch": 1, "optimizer": optimizer, **SURE}
    result = cl.coupling_distance(
        problem, 0.3, position=2, component=1, p=1, replicas=2048, **where
    )
    assert exact[0] < result.lower <= exact[1] <= result.upper < exact[2]
    cells = cl.coupling_map(problem, 0.3, components=[1], p=1, replicas=2048, **where)
    assert ((cells.lower[1:, 0] <= exact) & (exact <= cells.upper[1:, 0])).all()
    value, gradient = truth.biases(model, 0.3, 2, epoch=1, rule=rule)
    bias = cl.iterate_bias(problem, 0.3, position=2, **where)
    assert 0.8 * value < bias.value_lower <= value <= bias.value_upper
    assert ((bias.gradient_lower <= gradient) & (gradient <= bias.gradient_upper)).all()
    for each in (result, cells, bias):
        assert [words.split(":")[0] for words in each.unmet] == ["optimiser"]
    assert {result.verdict, cells.verdict, bias.value_verdict, bias.gradient_verdict} == {
        "no bound"
    }
    assert np.isnan([result.bound, result.local_bound, result.prediction]).all()


@each_optimizer
def test_drift_and_convergence_match_enumeration(optimizer, rule):
    path, _ = truth.sgd(MODEL, 0.3, truth.all_orders(5), rule=rule)
    options = {"x0": [0, 0], "optimizer": optimizer, "replicas": 4096, **SURE}
    table, exact = (
        cl.drift(SMALL, 0.3, **options).table,
        (path[:, 1:] ** 2).sum(axis=2).mean(axis=0),
    )
    assert ((table["lower"] <= exact) & (exact <= table["upper"])).all()
    assert set(table["verdict"]) == {"no bound"}
    result = cl.convergence(SMALL, epochs=1, rule=0.3, orderings="reshuffle", **options)
    error = MODEL.objective(path[:, -1]).mean() - MODEL.objective(SMALL.minimizer())[0]
    assert 0.8 * error < result.table["lower"][0] <= error <= result.table["upper"][0]


@pytest.mark.parametrize("nesterov", [False, True])
def test_momentum_has_its_closed_forms(nesterov):
    n, i, step_size = 400, 250, 2e-4
    centres = np.random.default_rng(0).normal(size=n)
    centres -= centres.mean()
    x, velocity, response = 0.0, 0.0, []
    for step in range(i):
        gradient = x - (step == 0)
        velocity = 0.9 * velocity + gradient
        x -= step_size * (gradient + 0.9 * velocity if nesterov else velocity)
        response.append(x)
    c, s = np.sum(response), np.sum(np.square(response))
    problem = cl.least_squares(np.ones((n, 1)), centres)
    options = {"optimizer": cl.sgd(0.9, nesterov), "replicas": 8192, **SURE}

    row = int(centres.argmax())
    distance = cl.coupling_distance(problem, step_size, position=i, component=row, p=1, **options)
    shift = c * centres[row] / (n - 1)
    assert 0.97 * shift < distance.lower <= shift <= distance.upper < 1.04 * shift
    bias = cl.iterate_bias(problem, step_size, position=i, **options)
    value = c * centres.var() / (n - 1)
    assert 0.9 * value < bias.value_lower <= value <= bias.value_upper
    drift = cl.drift(problem, step_size, positions=[i], x0=[0], **options).table.iloc[0]
    variance = centres.var() * (s - (c * c - s) / (n - 1))
    assert 0.85 * variance < drift["lower"] <= variance <= drift["upper"]


def test_twins_share_a_random_start():
    starts = np.array([[-3.0, 1.0], [2.0, 0.5]])
    parts = [truth.iterates_and_next_batch(MODEL, 0.3, 2, x0=start) for start in starts]
    x, upcoming = (np.concatenate(each) for each in zip(*parts, strict=True))
    exact = truth.transport(x, x[upcoming[:, 0] == 1], 1)
    where = {"position": 2, "component": 1, "x0": lambda rng: starts[rng.integers(2)]}
    result = cl.coupling_distance(SMALL, 0.3, p=1, **where, **SURE)
    assert 0.7 * exact < result.lower <= exact <= result.upper < 1.2 * exact
    with pytest.raises(ValueError, match="random start"):
        cl.exact_distance(SMALL, 0.3, **where)
    with pytest.raises(ValueError, match="x0"):
        cl.record(SMALL, 0.3, x0=lambda rng: rng.normal(size=3))


def own(step, init=lambda x: ()):
    return type("Mine", (), {"init": staticmethod(init), "step": staticmethod(step)})()


@pytest.mark.parametrize(
    "optimizer, words",
    [
        (own(lambda x, g, s, a: x - a * g), r"return \(x, state\)"),
        (own(lambda x, g, s, a: (x[:, :1], s)), "shape"),
        (own(lambda x, g, s, a: (x.astype(np.float32), s)), "float64"),
        (own(lambda x, g, s, a: (x * np.nan, s)), "NaN"),
        (own(lambda x, g, s, a: (x, s), init=lambda x: (0,)), "one row for each"),
        (own(lambda x, g, s, a: (x - a * g / np.linalg.norm(g), s)), "separately"),
        (own(lambda x, g, s, a, seen=[]: (x - a * g / len(seen.append(1) or seen), s)), "on self"),
    ],
)
def test_a_faulty_optimiser_is_named(optimizer, words):
    with pytest.raises(ValueError, match=f"optimizer Mine.*{words}"):
        cl.record(SMALL, 0.1, optimizer=optimizer, replicas=4)


@pytest.mark.parametrize(
    "call, words",
    [
        (lambda: cl.sgd(1.0), "momentum"),
        (lambda: cl.sgd(nesterov=True), "nesterov"),
        (lambda: cl.adam(0.9), "betas"),
        (lambda: cl.adam(eps=0), "eps"),
        (lambda: cl.record(SMALL, 0.1, optimizer=cl.adam), "optimizer"),
        (lambda: cl.record(SMALL, 0.1, optimizer="adam"), "optimizer"),
    ],
)
def test_bad_arguments_are_named(call, words):
    with pytest.raises((ValueError, TypeError), match=words):
        call()


def test_a_count_on_self_is_refused_though_init_resets_it():
    class Counts:
        def init(self, x):
            self.steps = 0
            return ()

        def step(self, x, gradient, state, step_size):
            self.steps += 1
            return x - step_size * gradient / self.steps, state

    with pytest.raises(ValueError, match="rather than on self"):
        cl.record(SMALL, 0.1, optimizer=Counts())
