"""JAX's trace of the loop, against the loop."""

import copy

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import coupling_lab as cl
from coupling_lab.optimizers.sgd import SGD
from coupling_lab.problems.models.jax_model import JaxProblem
from coupling_lab.simulation import tracing
from coupling_lab.simulation.accelerators import run_kernel
from coupling_lab.simulation.loop import Logbook, Steps, run_steps

jnp = pytest.importorskip("jax.numpy")

X, Y = np.random.default_rng(0).normal(size=(11, 3)), np.random.default_rng(1).normal(size=11)


def loss(params, X, y):
    return ((jnp.tanh(X @ params["first"]) @ params["second"] - y) ** 2).mean()


@pytest.fixture(scope="module")
def problem():
    return cl.from_jax(loss, {"first": X[:3, :2], "second": Y[:2]}, X, Y)


def some_run(problem, optimizer, batches, replicas=3):
    random, edges = np.random.default_rng(2), 2 + np.cumsum([0, *batches])
    x = random.normal(size=(replicas, problem.d))
    orders = random.integers(problem.n, size=(replicas, edges[-1] + 1), dtype=np.int32)
    return (x, *optimizer.init(x)), Steps(orders, edges, random.uniform(0, 0.05, len(batches)))


@pytest.mark.parametrize(
    "optimizer, batches, notes",
    [
        (cl.sgd(), [1] * 70, True),
        (cl.sgd(0.8, nesterov=True), [4] * 3, False),
        (cl.adam(weight_decay=0.3), [4, 4, 3, 4, 4, 3, 4], False),
    ],
    ids=["sgd", "nesterov", "adam"],
)
def test_traced_steps_agree_with_the_loop(problem, optimizer, batches, notes, monkeypatch):
    monkeypatch.setattr(JaxProblem, "tiles", lambda *_: [slice(0, 4), slice(4, 7)])
    state, steps = some_run(problem, optimizer, batches, replicas=7)
    ours = Logbook(0.0, *np.ones((2, *state[0].shape)), by_step_size=True) if notes else Logbook()
    theirs = copy.deepcopy(ours)
    expected = run_steps(problem, optimizer, copy.deepcopy(state), steps, theirs)
    assert run_kernel(problem, optimizer, state, steps, ours)
    assert_allclose(np.hstack(state), np.hstack(expected), rtol=1e-10, atol=1e-13)
    for name in ("largest_gradient", "iterate_sum", "gradient_sum") * notes:
        assert_allclose(getattr(ours, name), getattr(theirs, name), rtol=1e-10, atol=1e-13)


def test_what_a_trace_can_not_hold_is_left_to_the_loop(problem, monkeypatch):
    state, steps = some_run(problem, cl.sgd(), [4, 4])
    for logbook in (Logbook(0.0), Logbook(row_gradients=np.zeros((3, 11, problem.d)))):
        assert not run_kernel(problem, cl.sgd(), state, steps, logbook)
    monkeypatch.setattr(JaxProblem, "_block_elements", 8)
    assert not run_kernel(problem, cl.sgd(), state, steps, Logbook())


def test_a_users_optimiser_runs_through_the_loop_with_the_same_numbers(problem, monkeypatch):
    class ByHand(SGD):
        def step(self, x, gradient, state, step_size):
            for row, own in zip(x, gradient, strict=True):
                np.subtract(row, float(step_size) * own, out=row)
            return x, state

    def last(optimizer):
        return cl.record(problem, 0.05, optimizer=optimizer, replicas=4, rng=0).iterates

    traced = last(cl.sgd())
    monkeypatch.setattr(tracing, "_advance_tile", None)
    by_hand = last(ByHand())
    assert_allclose(by_hand, traced, rtol=1e-12)
    monkeypatch.setattr("coupling_lab.simulation.accelerators.run_traced", lambda *_: False)
    assert_array_equal(by_hand, last(cl.sgd()))


def test_a_traced_run_that_overflows_raises(problem):
    with pytest.raises(cl.DivergenceError):
        cl.record(problem, 1e3, epochs=30, replicas=4, rng=0)
