"""The two biases and the settled offset, against enumeration and closed forms."""

import numpy as np
import pytest
import truth
from numpy.testing import assert_allclose

import coupling_lab as cl


def holds_value(result, value):
    return result.value_lower <= value <= result.value_upper


def holds_gradient(result, gradient):
    return ((result.gradient_lower <= gradient) & (gradient <= result.gradient_upper)).all()


@pytest.mark.parametrize(
    "loss, n, step_size, options",
    [
        ("logistic", 6, 0.5, {"position": 3}),
        ("logistic", 6, 1e-6, {"position": 3}),
        ("least_squares", 6, 0.5, {"position": 5}),
        ("least_squares", 6, 1e-6, {"position": 1}),
        ("huber", 5, 0.5, {"position": 2, "batch_size": 2}),
        ("logistic", 4, 0.5, {"position": 2, "epoch": 1}),
    ],
)
def test_intervals_hold_the_enumerated_biases(loss, n, step_size, options):
    X, y = truth.data(loss, n, 2)
    options = {**options, "x0": [0.3, -0.2]}
    problem = getattr(cl, loss)(X, y, l2=0.1, radius=0.8)
    value, gradient = truth.biases(truth.linear(loss, X, y, 0.1, 0.8), step_size, **options)
    sure = cl.iterate_bias(problem, step_size, replicas=20_000, confidence=0.9999, rng=0, **options)
    assert holds_value(sure, value)
    assert holds_gradient(sure, gradient)
    assert sure.value_upper - sure.value_lower < 0.1 * abs(value)
    assert abs(value) <= sure.value_chain <= sure.value_bound
    assert np.linalg.norm(gradient) <= sure.gradient_chain <= sure.gradient_bound
    assert (sure.value_verdict, sure.gradient_verdict) == ("holds", "holds")

    few = [cl.iterate_bias(problem, step_size, replicas=32, rng=s, **options) for s in range(150)]
    truth.assert_covers([holds_value(each, value) for each in few])
    truth.assert_covers([holds_gradient(each, gradient) for each in few])
    norms = [each.gradient_norm for each in few]
    truth.assert_covers([each.lower <= np.linalg.norm(gradient) <= each.upper for each in norms])


def test_the_mean_distance_holds_the_enumerated_one():
    X, y = truth.data("logistic", 5, 2)
    model = truth.linear("logistic", X, y)
    exact = np.mean([truth.distance(model, 0.5, 3, r, 1) for r in range(5)])
    result = cl.iterate_bias(cl.logistic(X, y), 0.5, position=3, confidence=0.9999, rng=0)
    assert 0.5 * exact < result.mean_distance.lower <= exact <= result.mean_distance.upper


@pytest.mark.parametrize("step_size", [0.5, 1e-6])
def test_closed_forms_for_equal_hessians(step_size):
    centres = np.random.default_rng(0).normal(size=(50, 4)) + 3
    problem = cl.quadratic(np.tile(np.eye(4), (50, 1, 1)), centres)
    result = cl.iterate_bias(problem, step_size, position=20, confidence=0.9999, rng=0)
    assert holds_value(result, (1 - (1 - step_size) ** 20) * centres.var(axis=0).sum() / 49)
    assert holds_gradient(result, 0.0)
    assert result.gradient_norm.upper < 1e-8 * step_size


def test_the_gradient_bias_to_first_order():
    H, b = truth.random_quadratic(50, 3)
    pushes = np.einsum("rij,rj->i", H, b.mean(axis=0) - b) / 50
    options = {"position": 30, "replicas": 12_000, "confidence": 0.9999}
    result = cl.iterate_bias(cl.quadratic(H, b), 1e-6, rng=0, **options)
    assert holds_gradient(result, 1e-6 * 30 / 49 * pushes)
    assert result.gradient_norm.lower > 0.5 * result.gradient_norm.upper


def test_one_outlier_among_many_rows_is_counted_in_full():
    problem = cl.example("linear", n=5000)
    value = 1e-3 * 100 / 4999 * problem.b.var()
    results = [cl.iterate_bias(problem, 1e-3, position=100, replicas=64, rng=s) for s in range(60)]
    truth.assert_covers([holds_value(each, value) for each in results])


@pytest.mark.parametrize("options", [{"position": 0}, {"position": 9, "ordering": "replacement"}])
def test_no_bias_at_the_start_or_with_replacement(options):
    result = cl.iterate_bias(cl.example(n=20), 0.5, rng=0, **options)
    assert result.value_lower == result.value_bias == result.value_upper == 0
    assert not result.gradient_bias.any()
    assert result.gradient_norm.upper == result.mean_distance.upper == 0


@pytest.mark.parametrize("ordering", ["cyclic", "grab"])
def test_orderings_outside_the_coupling_are_refused(ordering):
    with pytest.raises(ValueError, match="does not cover"):
        cl.iterate_bias(cl.example(n=20), 0.5, position=3, epoch=1, ordering=ordering)


def settled_mean(model, step_size, batch_size, ordering="reshuffle"):
    """On quadratics an epoch's mean is an affine map. This is its fixed point."""
    orders = truth.all_orders(model.n, 1, ordering)
    starts = np.vstack([np.zeros(model.d), np.eye(model.d)])
    ends = np.array([truth.sgd(model, step_size, orders, x, batch_size)[0][:, -1] for x in starts])
    shift, images = ends[0].mean(axis=0), ends[1:].mean(axis=1)
    return np.linalg.solve(np.eye(model.d) - (images - shift).T, shift)


@pytest.mark.parametrize("batch_size", [1, 2])
def test_the_offset_and_its_prediction_match_the_exact_fixed_point(batch_size):
    H, b = truth.random_quadratic(6, 2)
    problem, model = cl.quadratic(H, b), truth.quadratic(H, b)
    optimum = np.linalg.solve(H.mean(axis=0), b.mean(axis=0))
    options = {"batch_size": batch_size, "replicas": 2048, "confidence": 0.9999}
    result = cl.settled_offset(problem, 0.1, rng=0, **options)
    exact = settled_mean(model, 0.1, batch_size) - optimum
    assert ((result.lower <= exact) & (exact <= result.upper)).all()
    along = exact @ result.predicted / (result.predicted @ result.predicted)
    assert 0.7 * along < result.ratio.lower <= along <= result.ratio.upper
    assert result.unmet == ()
    slope = (settled_mean(model, 1e-5, batch_size) - optimum) / 1e-5
    assert_allclose(result.predicted / 0.1, slope, atol=1e-3 * np.linalg.norm(slope))


@pytest.mark.parametrize("ordering", ["reshuffle", "replacement"])
def test_offset_intervals_with_the_fewest_replicas(ordering):
    H, b = truth.random_quadratic(4, 2)
    problem = cl.quadratic(H, b)
    exact = settled_mean(truth.quadratic(H, b), 0.4, 1, ordering) - problem.minimizer()
    options = {"replicas": 32, "ordering": ordering}
    results = [cl.settled_offset(problem, 0.4, rng=seed, **options) for seed in range(150)]
    truth.assert_covers([((r.lower <= exact) & (exact <= r.upper)).all() for r in results])


@pytest.mark.parametrize(
    "problem, options, words",
    [
        (cl.example("piecewise-quadratic"), {}, "Hessian"),
        (cl.least_squares(*truth.data("huber", 9, 2), radius=0.01), {}, "interior optimum"),
        (cl.hinge(*truth.data("hinge", 9, 2), l2=1.0), {}, "kink"),
        (cl.huber(*truth.data("huber", 9, 2), l2=1.0), {"batch_size": 2}, "last batch"),
        (cl.huber(*truth.data("huber", 9, 2), l2=1.0), {"epochs": 2}, "settling"),
    ],
)
def test_the_offset_names_what_its_prediction_lacks(problem, options, words):
    (unmet,) = cl.settled_offset(problem, 0.1, rng=0, **options).unmet
    assert words in unmet
