"""A user's own functions: the gradient check, the minimiser and the derived quantities."""

import time

import numpy as np
import pytest
import truth
from numpy.testing import assert_allclose

import coupling_lab as cl


def custom(model, **options):
    return cl.custom(model.gradient, n=model.n, d=model.d, **options)


def pair(loss, scale=1.0, l2=0.05, radius=None):
    X, y = truth.data(loss, 40, 3)
    X[:, 0] *= scale
    return getattr(cl, loss)(X, y, l2=l2, radius=radius), truth.linear(loss, X, y, l2, radius)


@pytest.mark.parametrize("units, offset", [(1.0, 0.0), (1e-12, 0.0), (1e9, 0.0), (1.0, 1e6)])
@pytest.mark.parametrize("scale", [1.0, 1e5])
@pytest.mark.parametrize("loss", truth.LOSSES)
def test_the_gradient_check_tells_right_from_wrong(loss, scale, units, offset):
    _, model = pair(loss, scale)

    def make(distort):
        return cl.custom(
            lambda x, r: units * distort(model.gradient(x, r), r),
            n=40,
            d=3,
            value=lambda x, r: units * model.value(x, r) + offset,
        )

    assert make(lambda g, r: g).n == 40
    mistakes = [lambda g, r: -g, lambda g, r: 1.01 * g, lambda g, r: g * (r != 7)[:, None]]
    for distort in mistakes:
        with pytest.raises(ValueError, match="finite differences"):
            make(distort)


def test_a_forgotten_regulariser_is_caught():
    with pytest.raises(ValueError, match="finite differences"):
        custom(pair("logistic", l2=0.0)[1], value=pair("logistic", l2=1e-4)[1].value)


@pytest.mark.parametrize("size", [1e-4, 1.0, np.inf])
def test_the_gradient_check_stays_within_the_feasible_set(size):
    options = {
        "n": 3,
        "d": 4,
        "value": lambda x, r: (x**2 / 2 + np.abs(x)).sum(axis=1),
        "project": lambda x: np.clip(x, 0, size),
    }
    assert cl.custom(lambda x, r: x + 1, **options).d == 4
    with pytest.raises(ValueError, match="finite differences"):
        cl.custom(lambda x, r: x + 1.1, **options)


@pytest.mark.parametrize("radius", [None, 0.3, 100.0])
@pytest.mark.parametrize("loss", truth.SMOOTH_LOSSES)
def test_the_minimiser_matches_the_built_in_one(loss, radius):
    problem, model = pair(loss, radius=radius)
    found = custom(model, project=model.project if radius else None).minimizer()
    assert_allclose(found, problem.minimizer(), atol=1e-13)


@pytest.mark.parametrize(
    "gradient, project, expected",
    [
        (lambda x, r: np.exp(x) - 1e4, None, np.log(1e4)),
        (lambda x, r: (x - 1) ** 3, None, 1.0),
        (lambda x, r: x - [-3.0, 1.5], lambda x: np.clip(x, 1, 2), [1.0, 1.5]),
        (lambda x, r: 1e-12 * (x - [-3.0, 1.5]), lambda x: np.clip(x, 1, 2), [1.0, 1.5]),
        (lambda x, r: x - 1, lambda x: np.clip(x, 1, 2), 1.0),
    ],
)
def test_known_minimisers(gradient, project, expected):
    assert_allclose(cl.custom(gradient, n=2, d=2, project=project).minimizer(), expected)


def test_no_point_is_passed_off_as_a_minimiser():
    X, y = truth.data("logistic", 40, 3)
    kinked = pair("absolute", radius=5.0)[1]
    hopeless = [
        custom(truth.linear("logistic", np.column_stack([X, y]), y)),
        custom(truth.linear("logistic", np.column_stack([X, np.arange(40) == 0]), y)),
        cl.custom(lambda x, r: np.ones_like(x), n=2, d=2),
        custom(kinked),
        custom(kinked, project=kinked.project),
    ]
    for problem in hopeless:
        with pytest.raises(cl.NoMinimizerError):
            problem.minimizer()


@pytest.mark.parametrize("with_value", [False, True])
@pytest.mark.parametrize("length", [1e-7, 1e-3, 3.0])
@pytest.mark.parametrize("loss", truth.LOSSES)
def test_divergences_match_the_built_in_ones(loss, length, with_value):
    problem, model = pair(loss)
    x, move = np.random.default_rng(0).normal(size=(2, 40, 3))
    arguments = x, length * move, np.arange(40)
    found = custom(model, value=model.value if with_value else None).bregman(*arguments)
    assert_allclose(found, problem.bregman(*arguments), rtol=1e-5)


def test_the_predicted_offset_on_unscaled_data_and_at_a_minimiser_of_zero():
    H, b = truth.random_quadratic(6, 2)
    b += 1e-16 - b.mean(axis=0)
    for problem, model in (pair("logistic", 1e5), (cl.quadratic(H, b), truth.quadratic(H, b))):
        expected, found = (
            cl.settled_offset(each, 0.1 / problem.L, epochs=2, rng=0).predicted
            for each in (problem, custom(model))
        )
        assert np.isfinite(expected).all()
        assert_allclose(found, expected, rtol=1e-4)


def test_functions_may_overwrite_their_arguments():
    _, model = pair("logistic")

    def careless(x, components):
        x[:], components[:] = model.gradient(x, components), 0
        return x

    run = cl.record(cl.custom(careless, n=40, d=3), 0.3, replicas=4, rng=0)
    assert_allclose(run.iterates[:, 0], truth.sgd(model, 0.3, run.orders())[0][:, -1])


def test_what_cannot_be_verified_is_listed_as_assumed():
    _, model = pair("logistic")
    result = cl.drift(custom(model, L=2.0, G=9.0), 0.1, replicas=32, rng=0)
    assert result.G_source == "given"
    kinds = {words.split(":")[0] for words in result.assumed}
    assert kinds == {"convexity", "smoothness", "gradient bound"}
    assert "gradient bound" in cl.drift(custom(model, G=0.01), 0.1, replicas=32, rng=0).unmet[0]


@pytest.mark.parametrize(
    "options, error, words",
    [
        ({"gradient": lambda x, r: x.T}, ValueError, "gradient must return shape"),
        ({"gradient": lambda x, r: x.astype(np.float32)}, TypeError, "float64"),
        ({"value": lambda x, r: x}, ValueError, "value must return shape"),
        ({"gradient": None}, TypeError, "gradient or batch_gradient"),
        ({"batch_gradient": lambda x, r: x * r.shape[1]}, ValueError, "mean, not the sum"),
        ({"batch_gradient": lambda x, r: x[0]}, ValueError, "batch_gradient must return shape"),
        ({"convex": "no"}, TypeError, "convex"),
        ({"project": 3}, TypeError, "project"),
        ({"L": 1.0, "mu": 2.0}, ValueError, "mu"),
        ({"minimizer": [0.0]}, ValueError, "minimizer"),
        ({"minimizer": [2.0, 2.0], "project": np.tanh}, ValueError, "minimizer lies outside"),
    ],
)
def test_bad_arguments_are_named(options, error, words):
    with pytest.raises(error, match=words):
        cl.custom(**{"gradient": lambda x, r: x, "n": 3, "d": 2, **options})


def test_the_minimizer_follows_data_that_changes_in_place():
    centres = np.arange(8.0).reshape(4, 2)
    problem = cl.custom(lambda x, r: x - centres[r], n=4, d=2)
    np.testing.assert_allclose(problem.minimizer(), [3, 4])
    centres[0] += 4
    np.testing.assert_allclose(problem.minimizer(), [4, 5])


@pytest.mark.parametrize("batch_size", [1, 7])
def test_a_minibatch_gradient_alone_suffices(batch_size):
    built_in, model = pair("logistic")

    def batch_gradient(x, rows):
        return np.mean([model.gradient(x, column) for column in rows.T], axis=0)

    problem = cl.custom(batch_gradient=batch_gradient, n=40, d=3, value=model.value)
    run = cl.record(problem, 0.3, batch_size=batch_size, replicas=4, rng=0)
    path, _ = truth.sgd(model, 0.3, run.orders(), batch_size=batch_size)
    assert_allclose(run.iterates[:, 0], path[:, -1])
    assert_allclose(problem.minimizer(), built_in.minimizer(), atol=1e-13)
    assert problem.has_losses
    assert not custom(model).has_losses


def test_functions_that_share_a_model_take_turns():
    model = {}

    def gradient(x, rows):
        model["x"] = x
        time.sleep(1e-4)  # which lets another thread in
        return model["x"] - rows[:, None]

    problem, how = cl.custom(gradient, n=8, d=4096), {"replicas": 256, "rng": 0}
    alone, together = (cl.record(problem, 0.1, threads=k, **how).iterates for k in (1, 4))
    assert np.array_equal(alone, together)
