"""The epoch error and the drift, against enumeration and closed forms."""

import numpy as np
import pandas as pd
import pytest
import truth
from numpy.testing import assert_allclose

import coupling_lab as cl

SURE = {"confidence": 0.9999, "rng": 0}
X, Y = truth.data("least_squares", 5, 2)
SMALL = cl.least_squares(X, Y, l2=0.1, radius=3.0)
MODEL = truth.linear("least_squares", X, Y, 0.1, 3.0)
START = np.array([0.4, -0.3])


@pytest.fixture(scope="module")
def example():
    return cl.example("breast-cancer")


def by_method(result):
    return result.to_frame().set_index("method")


def holds(table, exact):
    return ((table["lower"] <= exact) & (exact <= table["upper"])).to_numpy()


def exact_errors(batch_size, centred=False):
    errors = []
    for name in ("sgdo", "sgd", "svrg", "saga"):
        orders = truth.all_orders(5, 1, "reshuffle" if name == "sgdo" else "replacement")
        _, used = truth.sgd(MODEL, 0.3, orders, START, batch_size, name.replace("sgdo", "sgd"))
        batches = np.bincount(np.arange(5) // batch_size)
        means = np.repeat(1 / batches / len(batches), batches) @ used
        misses = means - (means if centred else MODEL.gradients(START)).mean(axis=0)
        errors.append(np.mean((misses**2).sum(axis=1)))
    return np.array(errors)


def variances(table):
    return table[["variance_lower", "variance_upper"]].set_axis(["lower", "upper"], axis=1)


@pytest.mark.parametrize("batch_size", [1, 2])
def test_all_four_methods_match_enumeration(batch_size):
    options = {"x0": START, "batch_size": batch_size, "replicas": 30_000}
    table = by_method(cl.variance_reduction(SMALL, 0.3, **options, **SURE))
    assert list(table.index) == ["sgdo", "sgd", "svrg", "saga"]
    assert holds(table, exact_errors(batch_size)).all()
    assert holds(variances(table), exact_errors(batch_size, centred=True)).all()
    assert (table["upper"] < 1.15 * table["lower"]).all()
    assert (table["variance_upper"] < 1.15 * table["variance_lower"]).all()
    assert list(table["verdict"]) == ["holds", "no bound", "no bound", "no bound"]


def test_epoch_error_intervals_with_the_fewest_replicas():
    exact, options = exact_errors(1), {"x0": START, "replicas": 32}
    tables = [cl.variance_reduction(SMALL, 0.3, rng=s, **options).table for s in range(150)]
    for hits in np.transpose([holds(table, exact) for table in tables]):
        truth.assert_covers(hits)
    exact = exact_errors(1, centred=True)
    for hits in np.transpose([holds(variances(table), exact) for table in tables]):
        truth.assert_covers(hits)


def test_at_the_optimum_sgd_keeps_its_variance_and_sgdo_loses_it(example):
    step_sizes = np.array([1e-9, 1e-7, 1e-5, 1e-4])
    options = {"replicas": 512, "confidence": 0.9999}
    tables = [
        by_method(cl.variance_reduction(example, step_size, rng=seed, **options))
        for seed, step_size in enumerate(step_sizes)
    ]
    for table in tables:
        assert holds(table.loc[["sgd"]], 0.037236 / 569).all()
        assert not table.loc[["svrg", "saga"], "error"].any()
    errors = [table.loc["sgdo", "error"] for table in tables]
    assert np.polyfit(np.log(step_sizes), np.log(errors), 1)[0] == pytest.approx(2, abs=0.1)


def test_the_small_step_constant_of_sgdo():
    n, step_size = 40, 1e-7
    centres = np.random.default_rng(0).normal(size=(n, 3))
    problem = cl.quadratic(np.tile(np.eye(3), (n, 1, 1)), centres)
    table = cl.variance_reduction(problem, step_size, methods="sgdo", replicas=8192, **SURE).table
    assert holds(table, step_size**2 * centres.var(axis=0).sum() * (n + 1) / 12).all()


def test_the_bounds_are_the_stated_formulas():
    gap = (MODEL.objective(START) - MODEL.objective(SMALL.minimizer()))[0]
    positions = np.arange(6)
    formula = 5 * positions * 0.1**2 * SMALL.G**2 + 2 * positions * 0.1 * gap
    assert_allclose(cl.drift(SMALL, 0.1, x0=START, positions=positions).table["bound"], formula)
    bound = by_method(cl.variance_reduction(SMALL, 0.1, x0=START)).loc["sgdo", "bound"]
    assert bound == pytest.approx(SMALL.L**2 * formula[:-1].mean())


def test_without_a_minimiser_the_error_is_measured_but_not_bounded():
    separable = cl.logistic(X, np.sign(X[:, 0]))
    row = by_method(cl.variance_reduction(separable, 0.1, x0=START, rng=0)).loc["sgdo"]
    assert row["error"] > 0
    assert row["verdict"] == "no bound"
    with pytest.raises(cl.NoMinimizerError):
        cl.variance_reduction(separable, 0.1)


def test_the_error_grows_with_the_square_of_the_distance():
    problem = cl.quadratic(np.ones((10, 1, 1)), np.ones((10, 1)))
    distances = np.array([1e-3, 0.1, 2.0])
    table = cl.variance_by_distance(problem, 0.1, distances=distances, methods="sgdo").table
    assert_allclose(table["distance"], distances)
    assert_allclose(table["error"], (distances * (1 - np.mean(0.9 ** np.arange(10)))) ** 2)


def test_errors_along_a_run_start_from_its_epoch_starts():
    problem = cl.quadratic(np.ones((10, 1, 1)), np.ones((10, 1)))
    table = cl.variance_along_run(problem, 0.1, epochs=[0, 3], methods=["sgdo", "saga"]).table
    assert list(table["epoch"]) == [0, 0, 3, 3]
    assert_allclose(table["distance"], 0.9 ** (10 * table["epoch"]))


def exact_drift(ordering, batch_size):
    path, _ = truth.sgd(MODEL, 0.3, truth.all_orders(5, 1, ordering), START, batch_size)
    return ((path[:, 1:] - START) ** 2).sum(axis=2).mean(axis=0)


@pytest.mark.parametrize("ordering, batch_size", [("reshuffle", 1), ("replacement", 2)])
def test_drift_matches_enumeration(ordering, batch_size):
    exact = exact_drift(ordering, batch_size)
    options = {"x0": START, "ordering": ordering, "batch_size": batch_size}
    table = cl.drift(SMALL, 0.3, replicas=30_000, **options, **SURE).table
    assert holds(table, exact).all()
    assert (table["upper"] < 1.1 * table["lower"]).all()
    tables = [cl.drift(SMALL, 0.3, replicas=32, rng=seed, **options).table for seed in range(200)]
    for hits in np.transpose([holds(table, exact) for table in tables]):
        truth.assert_covers(hits)


def test_drift_on_the_example_is_a_bridge_under_its_bound(example):
    table = cl.drift(example, 1e-8, positions=[1, 100, 284, 568], **SURE).table
    i = table["position"]
    assert holds(table, 1e-16 * 0.037236 * i * (569 - i) / 568).all()
    for step_size in (1e-3, example.step_limit):
        result = cl.drift(example, step_size, x0=np.zeros(30), replicas=64, rng=0)
        assert set(result.table["verdict"]) == {"holds"}


def test_drift_near_the_ends_of_an_epoch_allows_for_outliers_that_it_missed():
    n, i = 300, np.array([1, 150, 299])
    centres = np.random.default_rng(0).normal(size=(n, 1))
    centres[0] = 50.0
    problem = cl.quadratic(np.ones((n, 1, 1)), centres)
    exact = 1e-16 * centres.var() * i * (n - i) / (n - 1)
    tables = [cl.drift(problem, 1e-8, positions=i, replicas=32, rng=s).table for s in range(100)]
    for hits in np.transpose([holds(table, exact) for table in tables]):
        truth.assert_covers(hits)


@pytest.mark.parametrize(("n", "reduction"), [(560, 1.3e7), (561, 3.7), (569, 112)])
def test_a_short_last_batch_destroys_the_reduction(n, reduction):
    whole = cl.example()
    problem = cl.logistic(whole.X[:n], whole.y[:n], l2=0.01)
    options = {"batch_size": 16, "methods": ["sgdo", "sgd"], "replicas": 8192, **SURE}
    table = by_method(cl.variance_reduction(problem, 1e-3, **options))
    assert table["lower"]["sgd"] / table["upper"]["sgdo"] < reduction
    assert table["upper"]["sgd"] / table["lower"]["sgdo"] > reduction
    assert holds(table, table["prediction"]).all()
    assert table["upper"]["sgdo"] < table["bound"]["sgdo"]


def test_a_shortened_last_step_restores_the_reduction():
    steps = np.append(np.full(35, 1e-3), 1e-3 * 9 / 16)[None]
    options = {"batch_size": 16, "methods": ["sgdo", "sgd"], **SURE}
    table = by_method(cl.variance_reduction(cl.example(), steps, **options))
    assert table["lower"]["sgd"] > 1e6 * table["upper"]["sgdo"]
    assert holds(table, table["prediction"]).all()


def test_the_bound_holds_where_only_the_floor_is_left():
    table = by_method(cl.variance_reduction(SMALL, 1e-8, batch_size=2, drop_last=True, **SURE))
    assert holds(table.loc[["sgdo"]], table["bound"]["sgdo"]).all()
    assert table["bound"]["sgdo"] == pytest.approx(table["prediction"]["sgdo"], rel=1e-3)


def test_the_optimiser_and_the_ordering_reach_the_epoch_error():
    rule, options = truth.heavy_ball(0.8), {"optimizer": cl.sgd(0.8), "x0": START, **SURE}
    path = truth.sgd(MODEL, 0.3, truth.all_orders(5, 2, "cyclic"), START, rule=rule)[0][0]
    exact = np.sum((path[10] - path[5]) ** 2) / 1.5**2
    result = cl.variance_reduction(SMALL, 0.3, ordering="cyclic", **options)
    table = by_method(result)
    assert table["error"]["sgdo"] == pytest.approx(exact)
    assert holds(table.loc[["svrg", "saga"]], exact_errors(1)[2:]).all()
    assert set(table["verdict"]) == {"no bound"}
    along = cl.variance_along_run(SMALL, 0.3, epochs=[1], ordering="cyclic", **options)
    start = truth.sgd(MODEL, 0.3, truth.all_orders(5, 1, "cyclic"), START, rule=rule)[0][0, -1]
    assert along.table["distance"][0] == pytest.approx(np.linalg.norm(start - SMALL.minimizer()))


class Clipped:
    def init(self, x):
        return ()

    def step(self, x, gradient, state, step_size):
        lengths = np.linalg.norm(gradient, axis=1, keepdims=True)
        return x - step_size * gradient / np.maximum(lengths, 1.0), state


class Proximal(Clipped):
    def step(self, x, gradient, state, step_size):
        x = x - step_size * gradient
        return np.sign(x) * np.maximum(np.abs(x) - 0.01 * step_size, 0), state


def test_clipping_gains_what_its_run_gains():
    """At x* the clipped gradients don't cancel, so every epoch moves along their mean."""
    X, y = truth.data("least_squares", 200, 3)
    problem = cl.least_squares(X, y)
    gradients = truth.linear("least_squares", X, y).gradients(problem.minimizer())
    clipped = gradients / np.maximum(np.linalg.norm(gradients, axis=1, keepdims=True), 1.0)
    drift = np.sum(clipped.mean(axis=0) ** 2)
    how = {"optimizer": Clipped(), "methods": ["sgdo", "sgd"], **SURE}
    table = cl.variance_reduction(problem, 1e-7, **how).table
    assert table["error"][0] == pytest.approx(drift, rel=1e-3)
    assert holds(table[1:], drift + clipped.var(axis=0).sum() / 200).all()


@pytest.mark.parametrize("optimizer", [Proximal(), cl.adam(weight_decay=1e-4)])
def test_an_optimiser_that_leaves_the_optimum_needs_a_start(example, optimizer):
    few = {"optimizer": optimizer, "replicas": 32, "rng": 0}
    for measure in (cl.variance_reduction, cl.drift, cl.variance_by_distance):
        with pytest.raises(ValueError, match=r"leaves x\*.*x0="):
            measure(example, 0.01, **few)
    assert cl.drift(example, 0.01, x0=example.minimizer(), **few).table["drift"].min() > 0


@pytest.mark.parametrize("optimizer", [Clipped(), cl.sgd(0.9), cl.adam(eps=1e-30)])
def test_an_optimiser_that_rests_at_the_optimum_starts_there(example, optimizer):
    how = {"optimizer": optimizer, "methods": ["sgdo", "sgd"], "replicas": 64, "rng": 0}
    sgdo, sgd = cl.variance_reduction(example, 1e-4, **how).table["error"]
    assert 0 < sgdo < sgd


def test_momentum_rests_on_a_boundary_but_adam_does_not():
    problem = cl.least_squares(X, Y + X @ [5.0, 1.0], radius=0.5)
    assert len(cl.drift(problem, 0.01, optimizer=cl.sgd(0.9), replicas=32, rng=0).table)
    with pytest.raises(ValueError, match="x0="):
        cl.drift(problem, 0.01, optimizer=cl.adam(), replicas=32, rng=0)


def second_moves(problem, x0, orders, weight_decay):
    """Of Adam at 1e-3 with batches of 16, on the logistic loss with l2 = 0.01."""
    x, first, second, signs = (
        np.tile(x0, (len(orders), 1)),
        0.0,
        0.0,
        np.where(problem.y > 0, 1, -1),
    )
    for t, rows in enumerate(orders.reshape(len(orders), 70, 16).swapaxes(0, 1), start=1):
        if t == 36:
            start = x
        signed = problem.X[rows] * signs[rows][..., None]
        slopes = 1 / (1 + np.exp(np.einsum("kbj,kj->kb", signed, x)))
        gradient = 0.01 * x - np.einsum("kb,kbj->kj", slopes, signed) / 16
        first, second = 0.9 * first + 0.1 * gradient, 0.999 * second + 0.001 * gradient**2
        step = first / (1 - 0.9**t) / (np.sqrt(second / (1 - 0.999**t)) + 1e-8)
        x = (1 - 1e-3 * weight_decay) * x - 1e-3 * step
    return (x - start) / 35e-3


@pytest.mark.parametrize("decimals, weight_decay", [(6, 0.0), (3, 0.0), (16, 0.01)])
def test_adam_keeps_its_reduction_from_a_rounded_optimum(example, decimals, weight_decay):
    problem = cl.logistic(example.X[:560], example.y[:560], l2=0.01)
    x0, random = problem.minimizer().round(decimals), np.random.default_rng(0)
    how = {"optimizer": cl.adam(weight_decay=weight_decay), "x0": x0, "batch_size": 16, **SURE}
    result = cl.variance_reduction(problem, 1e-3, methods=["sgdo", "sgd"], **how)
    orders = random.random((2000, 2, 560)).argsort(), random.integers(560, size=(2000, 2, 560))
    moves = np.array([second_moves(problem, x0, each, weight_decay) for each in orders])
    errors, spreads = np.sum(moves**2, axis=2).mean(axis=1), moves.var(axis=1).sum(axis=1)
    assert holds(result.table, errors).all() and holds(variances(result.table), spreads).all()
    assert 3.5 < result.reduction.lower < 4.9 < result.reduction.upper < 7.5
    assert "heading elsewhere" not in repr(result)


def test_a_run_that_is_heading_elsewhere_is_judged_by_its_variance(example):
    how = {"optimizer": cl.sgd(0.5), "x0": np.zeros(30), "methods": ["sgdo", "sgd"], "rng": 0}
    result = cl.variance_reduction(example, 1e-5, replicas=128, **how)
    assert result.table["error"][1] < 1.1 * result.table["error"][0] and result.reduction.lower > 20
    assert "error of sgdo, sgd is the mean move" in repr(result)
    assert f"with replacement is {result.reduction:.3g} times" in repr(result)


def test_adams_first_step_has_a_limit_though_it_hardly_varies(example):
    batches = np.random.default_rng(0).random((20_000, 569)).argsort()[:, :32]
    model = truth.linear("logistic", example.X, np.where(example.y > 0, 1, -1), 0.01)
    sizes = np.abs(model.gradients(example.minimizer())[batches].mean(axis=1))
    exact = 1e-6 * np.sum((sizes / (sizes + 1e-8)) ** 2, axis=1).mean()
    how = {"optimizer": cl.adam(), "batch_size": 32, "positions": [1]}
    table = pd.concat(cl.drift(example, 1e-3, rng=seed, **how).table for seed in range(40))
    truth.assert_covers(holds(table, exact))
    assert (table["upper"] < 1.01 * 30e-6).all() and (table["replicas"] == 1024).all()


def test_the_drifts_table_is_its_frame(example):
    result = cl.drift(example, cl.decreasing(0.1, per="step"), replicas=32, rng=0)
    pd.testing.assert_frame_equal(result.table, result.to_frame())
