"""The enumerated distance against stored values, closed forms and a separate enumeration."""

import numpy as np
import pytest
import truth
from distances import REFERENCE

import coupling_lab as cl


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("case", REFERENCE, ids=range(len(REFERENCE)))
def test_stored_values(case, p):
    problem = getattr(cl, case["loss"])(case["X"], case["y"], l2=case["l2"], radius=case["radius"])
    where = {name: case[name] for name in ("position", "component", "epoch", "x0")}
    found = cl.exact_distance(problem, case["step_size"], p=p, **where)
    assert found == pytest.approx(case[f"W{p}"], rel=1e-5 if case is REFERENCE[-1] else 1e-8, abs=0)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("position, batch_size", [(0, 1), (1, 1), (4, 1), (7, 1), (2, 2), (2, 3)])
def test_the_linear_instance_attains_the_sharp_bound(position, batch_size, p):
    where = {"position": position, "component": 0, "batch_size": batch_size}
    sharp = 2 * 0.1 / batch_size * (position * batch_size / 8) ** (1 / p)
    assert cl.exact_distance(cl.example("linear"), 0.1, p=p, **where) == pytest.approx(sharp, 1e-12)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize(
    "loss, n, epoch, position, batch_size",
    [
        ("hinge", 5, 0, 3, 1),
        ("huber", 5, 0, 2, 2),
        ("logistic", 3, 2, 1, 2),
        ("absolute", 3, 1, 2, 1),
    ],
)
def test_batches_schedules_and_later_epochs(loss, n, epoch, position, batch_size, p):
    X, y = truth.data(loss, n, 2)
    options = {"epoch": epoch, "batch_size": batch_size, "x0": [0.1, -0.2]}

    def step_size(k, i):
        return 1 / (1 + k + 0.3 * i)

    model, problem = truth.linear(loss, X, y, 0.1, 0.6), getattr(cl, loss)(X, y, l2=0.1, radius=0.6)
    found = cl.exact_distance(problem, step_size, position=position, component=1, p=p, **options)
    assert found == pytest.approx(truth.distance(model, step_size, position, 1, p, **options), 1e-7)


@pytest.mark.parametrize(
    "n, where",
    [
        (569, {"position": 284}),
        (4, {"position": 1, "epoch": 10**9}),
        (400_000, {"position": 1, "batch_size": 200_000}),
        (400_000, {"position": 1, "batch_size": 399_999}),
    ],
)
def test_too_many_orders_are_refused_at_once(n, where):
    with pytest.raises(cl.TooLargeError, match="coupling_distance"):
        cl.exact_distance(cl.example("linear", n=n), 0.1, component=0, **where)


def test_a_distance_with_few_digits_left_is_refused():
    with pytest.raises(cl.ResolutionError):
        cl.exact_distance(cl.example("linear"), 1e-13, position=3, component=0, x0=[1.0])


def test_the_exact_laws_are_those_of_enumeration():
    X, y = truth.data("least_squares", 5, 2)
    X[1], y[1] = X[0], y[0]
    x, upcoming = truth.iterates_and_next_batch(truth.linear("least_squares", X, y), 0.3, 3)
    laws = cl.exact_laws(cl.least_squares(X, y), 0.3, position=3, component=2)
    for atoms, weights, cloud in ((*laws[:2], x), (*laws[2:], x[upcoming[:, 0] == 2])):
        assert len(atoms) == len(np.unique(cloud.round(12), axis=0))
        np.testing.assert_allclose(weights @ np.exp(atoms), np.exp(cloud).mean(axis=0))
    distance = cl.wasserstein(laws[0], laws[2], x_weights=laws[1], y_weights=laws[3])
    assert distance == pytest.approx(truth.transport(x, x[upcoming[:, 0] == 2], 2))
