"""The worst row, the local bound, the predictions and observables, against enumeration."""

import numpy as np
import pytest
import truth
from distances import REFERENCE, measure_reference
from numpy.testing import assert_allclose

import coupling_lab as cl

X, Y = truth.data("logistic", 6, 2)
SMALL, MODEL = cl.logistic(X, Y, l2=0.1), truth.linear("logistic", X, Y, 0.1)


@pytest.fixture(scope="module")
def example():
    return cl.example()


@pytest.mark.parametrize("case", REFERENCE)
def test_the_local_bound_is_above_the_reference_values(case):
    for result, name in zip(
        measure_reference(case, replicas=256, rng=0), ("W1", "W2"), strict=True
    ):
        assert result.local_bound >= case[name]


def test_the_local_bound_needs_no_convexity():
    result = cl.coupling_distance(
        cl.example("concave"), 3 / 400, position=399, component=0, p=1, rng=0
    )
    assert result.bound < result.lower <= result.local_bound
    # Every pair's gradients differ by 400/399, and each later step widens the gap by 1 + α.
    assert result.local_bound == pytest.approx(((1 + 3 / 400) ** 399 - 1) / 399)


@pytest.mark.parametrize("p", [1, 2])
def test_the_local_bound_is_its_formula_under_a_schedule_and_batches(p):
    steps, orders = np.array([[0.3, 0.9, 0.5]]), truth.all_orders(6)
    orders = orders[(orders[:, 0, 4:] == 1).any(axis=1)]
    path, _ = truth.sgd(MODEL, lambda k, i: steps[k, i], orders, batch_size=2)
    total = 0.0
    for t, factor in enumerate([0.3 * (1 - 0.9 * 0.1) / 2, 0.9 / 2]):
        own, other = (
            MODEL.gradient(path[:, t], r) for r in (np.ones(len(orders), int), orders[:, 0, 2 * t])
        )
        total += 2 / 6 * np.mean((factor * np.linalg.norm(own - other, axis=1)) ** p)
    where = {"position": 2, "component": 1, "batch_size": 2}
    result = cl.coupling_distance(SMALL, steps, p=p, rng=0, **where)
    assert total ** (1 / p) <= result.local_bound < 1.15 * total ** (1 / p)


@pytest.mark.parametrize("step_size, most", [(1e-3, 1.15), (1.0, 2.2)])
def test_the_local_bound_is_close_on_the_example(example, step_size, most):
    result = cl.coupling_distance(example, step_size, position=284, component=3, p=1, rng=0)
    assert result.upper < result.local_bound <= most * result.upper


@pytest.mark.parametrize("options", [{"p": 1}, {"p": 2, "optimizer": cl.adam()}])
def test_the_worst_row_holds_the_enumerated_maximum(options):
    rule = truth.adam() if "optimizer" in options else None
    exact = [truth.distance(MODEL, 0.5, 3, r, options["p"], rule=rule) for r in range(6)]
    where = {"position": 3, "component": "worst", "replicas": 256, **options}
    results = [cl.coupling_distance(SMALL, 0.5, rng=seed, **where) for seed in range(20)]
    truth.assert_covers([each.lower <= max(exact) <= each.upper for each in results])
    assert np.median([exact[each.component] for each in results]) > 0.9 * max(exact)
    assert rule or all(each.local_bound >= max(exact) for each in results)


def test_choosing_among_tied_rows_does_not_lift_the_lower_end():
    n = 200
    problem = cl.quadratic(np.zeros((n, 1, 1)), np.repeat([[1.0], [-1.0]], n // 2, axis=0))
    # At the last position every row's distance is exactly α.
    where = {"position": n - 1, "component": "worst", "p": 1, "replicas": 128}
    results = [cl.coupling_distance(problem, 0.1, rng=seed, **where) for seed in range(40)]
    truth.assert_covers([each.lower <= 0.1 <= each.upper for each in results])


def test_the_worst_row_may_have_a_short_gradient():
    # Row 0 alone moves the second coordinate, which then never forgets it.
    n = 400
    H, b = np.tile(np.diag([1.0, 0.0]), (n, 1, 1)), np.zeros((n, 2))
    b[1:, 0], b[0, 1] = np.random.default_rng(0).normal(size=n - 1), 0.2
    result = cl.coupling_distance(
        cl.quadratic(H, b), 0.5, position=200, component="worst", p=1, replicas=256, rng=0
    )
    assert result.upper >= 0.5 * 0.2 * 200 / n


@pytest.mark.parametrize("from_optimum, widest", [(False, 1.25), (True, 1.1)])
def test_the_worst_row_is_narrow_on_the_example(example, from_optimum, widest):
    x0 = example.minimizer() if from_optimum else None
    result = cl.coupling_distance(example, 1e-3, position=284, component="worst", p=1, x0=x0, rng=0)
    assert result.upper <= widest * result.lower
    assert result.to_frame()["component"][0] == result.component == result.worst_row


def test_predictions_match_enumeration_at_small_steps():
    step_size, optimum, few = 1e-5, SMALL.minimizer(), {"replicas": 32, "rng": 0}
    x, upcoming = truth.iterates_and_next_batch(MODEL, step_size, 4)
    shift = np.linalg.norm(x[upcoming[:, 0] == 2].mean(axis=0) - x.mean(axis=0))
    result = cl.coupling_distance(SMALL, step_size, position=4, component=2, **few)
    assert result.prediction == pytest.approx(shift, rel=1e-3)
    for ordering in ("reshuffle", "replacement"):
        orders = truth.all_orders(6, 1, ordering)
        for start in (np.zeros(2), optimum):
            path, gradients = truth.sgd(MODEL, step_size, orders, start)
            table = cl.drift(SMALL, step_size, x0=start, ordering=ordering, **few).table
            exact = ((path[:, 1:] - start) ** 2).sum(axis=2).mean(axis=0)
            assert_allclose(table["prediction"], exact, rtol=1e-3, atol=1e-6 * exact.max())
        method = "sgdo" if ordering == "reshuffle" else "sgd"
        table = cl.variance_reduction(SMALL, step_size, methods=method, **few).table
        error = (gradients.mean(axis=1) ** 2).sum(axis=1).mean()
        assert table["prediction"][0] == pytest.approx(error, rel=1e-3)


def test_predictions_follow_batches_and_schedules():
    sizes, few = 1e-5 * np.array([[3.0, 1.0]]), {"batch_size": 4, "replicas": 32, "rng": 0}
    orders, optimum = truth.all_orders(6), SMALL.minimizer()
    x = truth.sgd(MODEL, lambda k, i: sizes[k, i], orders, batch_size=4)[0][:, 1]
    shift = np.linalg.norm(x[(orders[:, 0, 4:] == 2).any(axis=1)].mean(axis=0) - x.mean(axis=0))
    result = cl.coupling_distance(SMALL, sizes, position=1, component=2, **few)
    assert result.prediction == pytest.approx(shift, rel=1e-3)
    path, used = truth.sgd(MODEL, lambda k, i: sizes[k, i], orders, optimum, 4)
    drifts = ((path[:, 1:] - optimum) ** 2).sum(axis=2).mean(axis=0)
    assert_allclose(cl.drift(SMALL, sizes, **few).table["prediction"], drifts, rtol=1e-3)
    error = ((np.repeat([3 / 16, 1 / 8], [4, 2]) @ used) ** 2).sum(axis=1).mean()
    table = cl.variance_reduction(SMALL, sizes, methods="sgdo", **few).table
    assert table["prediction"][0] == pytest.approx(error, rel=1e-3)


def test_the_predicted_epoch_error_of_the_example(example):
    result = cl.variance_reduction(example, 1e-4, replicas=32, rng=0)
    assert result.table["prediction"][0] == pytest.approx(1.330e-3 * 1e-8, rel=5e-4)
    assert result.reduction_ends == pytest.approx(np.sqrt(0.037236 / 569 / 1.330e-3), rel=1e-3)


@pytest.mark.parametrize(
    "problem, step_size, options",
    [
        (SMALL, 1.0, {}),
        (SMALL, 1e-4, {"epoch": 1}),
        (cl.logistic(X, Y, radius=1e-5), 1e-4, {}),
        (cl.hinge(X, Y), 1e-4, {}),
    ],
)
def test_there_is_no_prediction_where_it_does_not_apply(problem, step_size, options):
    where = {"position": 2, "component": 0, "replicas": 32, "rng": 0}
    assert np.isnan(cl.coupling_distance(problem, step_size, **where, **options).prediction)


@pytest.mark.parametrize(
    "observe", ["loss", lambda x: np.column_stack([x[:, 0] ** 2, 1e6 * x[:, 1]])]
)
def test_an_observable_holds_its_enumerated_distance(observe):
    x, upcoming = truth.iterates_and_next_batch(MODEL, 0.5, 3)
    seen = MODEL.value(x, np.full(len(x), 1))[:, None] if observe == "loss" else observe(x)
    results = cl.coupling_distances(
        SMALL, 0.5, position=3, component=1, p=[1, 2], observe=observe, confidence=0.9999, rng=0
    )
    for p, result in zip((1, 2), results, strict=True):
        exact = truth.transport(seen, seen[upcoming[:, 0] == 1], p)
        assert 0.75 * exact < result.lower <= exact <= result.upper < 1.25 * exact
        assert result.verdict == ("holds" if observe == "loss" else "no bound")


@pytest.mark.parametrize("step_size", [1e-3, 1.0])
def test_the_distance_of_the_loss_is_narrow(example, step_size):
    where = {"position": 284, "component": 3, "replicas": 16384}
    result = cl.coupling_distance(example, step_size, observe="loss", rng=0, **where)
    assert result.upper <= 1.1 * result.lower


@pytest.mark.parametrize("observe", ["margin", lambda x: x.sum(), lambda x: x * np.nan])
def test_a_faulty_observable_is_named(observe):
    with pytest.raises(ValueError, match="observe"):
        cl.coupling_distance(SMALL, 0.5, position=3, component=1, observe=observe)
