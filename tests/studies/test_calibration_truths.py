"""The calibration study's true values, against brute force at small n."""

import itertools

import numpy as np
import pytest
import truth
from calibration_suite.truths import grab, laws, line, matrices, moments, repeated
from calibration_suite.truths.line import Line
from calibration_suite.truths.moments import OUTPUT, X
from calibration_suite.truths.ones import Ones
from scipy import stats

STEP, X0 = 0.2, 0.7
LINES = {
    "long row": Line(np.array([1, 2.5, 1, 1]), np.array([0.3, -1.0, 2.0, 7.0]), 1),
    "long row last": Line(np.array([1, 1, 1, 2.5]), np.array([0.3, -1.0, 2.0, 7.0]), 3),
    "one-hot, ridge": Line(np.eye(4)[2], np.eye(4)[2], 2, l2=0.25, copies=4),
}


def close(value):
    return pytest.approx(np.asarray(value, float), rel=1e-9, abs=1e-13)


@pytest.fixture(params=LINES)
def name(request):
    return request.param


def both(name):
    """A problem as the study's truths see it, and as plain least squares."""
    each = LINES[name]
    rows = (each.a[:, None], each.y) if each.copies == 1 else (np.eye(4), np.ones(4))
    return each, truth.linear("least_squares", *rows, l2=each.l2)


def buffer_orders(n, size):
    orders = []
    for picks in itertools.product(*(range(min(size, n - t)) for t in range(n))):
        waiting = list(range(n))
        orders.append([waiting.pop(pick) for pick in picks])
    return orders


def histories(ordering, epochs):
    if isinstance(ordering, str):
        return truth.all_orders(4, epochs, ordering)
    return np.array(list(itertools.product(buffer_orders(4, ordering), repeat=epochs)))


def combinations(symmetric, by_stored_order):
    """One-hot coordinates are alike only under orderings that treat all rows alike."""
    on_a_line = [name for name, each in LINES.items() if each.copies == 1]
    pairs = [*itertools.product(LINES, symmetric), *itertools.product(on_a_line, by_stored_order)]
    return pytest.mark.parametrize(("name", "ordering"), pairs)


@combinations(["reshuffle", "replacement", "shuffle_once", "flip_flop"], ["cyclic", 2, 3])
def test_suboptimality_of_every_output(name, ordering):
    each, model = both(name)
    epochs = 2 if ordering == "replacement" else 3
    path, _ = truth.sgd(model, STEP, histories(ordering, epochs), X0)
    outputs = {
        "last": path[:, -1],
        "average": path[:, :-1].mean(axis=1),
        "tail_average": path[:, 4:-1].mean(axis=1),
        "tail_epoch_starts": path[:, 4:-1:4].mean(axis=1),
    }
    optimum = np.full(model.d, float(each.optimum))
    assert model.gradients(optimum).mean(axis=0) == close(np.zeros(model.d))
    for output, x in outputs.items():
        weights = line.output_weights(output, 4, epochs)
        if ordering in ("shuffle_once", "flip_flop"):
            found = repeated.output_moments(each, STEP, X0, ordering, weights)
        else:
            run = moments.follow(each, STEP, X0, epochs, ordering, weights=weights)
            found = run.mean(OUTPUT)[-1], run.square(OUTPUT)[-1]
        gaps = model.objective(x) - model.objective(optimum)
        assert each.suboptimality(*found) == close(gaps.mean())


@combinations(["reshuffle", "replacement"], [2])
@pytest.mark.parametrize("momentum", [0.0, 0.9])
def test_drift_losses_and_biases_along_a_run(name, ordering, momentum):
    each, model = both(name)
    run, orders = moments.follow(each, STEP, X0, 2, ordering, momentum), histories(ordering, 2)
    x, velocity = np.full((len(orders), model.d), X0), 0.0
    for time, rows in enumerate(orders.reshape(len(orders), -1).T):
        gradient = model.gradient(x, rows)
        assert model.d * run.square(X, X0)[time] == close(np.sum((x - X0) ** 2, axis=1).mean())
        assert model.d * run.next_loss[time] == close(model.value(x, rows).mean())
        assert model.d * moments.mean_loss(each, run)[time] == close(model.objective(x).mean())
        bias = np.mean(gradient - model.full_gradient(x), axis=0)
        assert np.full(model.d, moments.gradient_bias(each, run)[time]) == close(bias)
        velocity = momentum * velocity + gradient
        x = x - STEP * velocity


@pytest.mark.parametrize("method", ["sgdo", "sgd", "svrg", "saga"])
def test_epoch_error(name, method):
    each, model = both(name)
    x0 = np.array([3.0, -0.4, 0.1, 1.0])[: model.d]
    orders = truth.all_orders(4, 1, "reshuffle" if method == "sgdo" else "replacement")
    _, used = truth.sgd(model, STEP, orders, x0, method="sgd" if method == "sgdo" else method)
    errors = np.sum((used.mean(axis=1) - model.gradients(x0).mean(axis=0)) ** 2, axis=1)
    assert moments.epoch_error(each, STEP, x0, method) == close(errors.mean())


def test_shuffling_variance(name):
    each, model = both(name)
    optimum, orders = np.full((24, model.d), float(each.optimum)), truth.all_orders(4)[:, 0]
    gradients = model.gradients(optimum[0])
    for position, rows in enumerate(orders.T):
        move = -STEP * gradients[orders[:, :position]].sum(axis=1)
        rise = model.value(optimum + move, rows) - model.value(optimum, rows)
        divergence = np.mean(rise - np.sum(gradients[rows] * move, axis=1))
        assert line.shuffling_variance(each, STEP, [position]) == close(divergence / STEP)


def test_the_predicted_offset_is_the_limit_of_small_steps():
    each = LINES["long row"]
    settled = moments.follow(each, 1e-3, each.optimum, 1000).mean(X)[-1] - each.optimum
    assert settled == pytest.approx(line.predicted_offset(each, 1e-3), rel=0.02)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("d", [1, 2])
def test_enumeration_by_kinds_of_row(p, d):
    rows, y = (part[[0, 0, 0, 1, 2]] for part in truth.data("least_squares", 3, d))
    model = truth.linear("least_squares", rows, y)
    for row in (0, 4):
        exact = truth.distance(model, STEP, 3, row, p)
        assert laws.distance(rows, y, STEP, 3, row, p) == pytest.approx(exact, rel=1e-7)
    x, upcoming = truth.iterates_and_next_batch(model, STEP, 3)
    losses = model.value(x, np.full(len(x), 4))[:, None]
    exact = truth.transport(losses, losses[upcoming[:, 0] == 4], p)
    assert laws.distance(rows, y, STEP, 3, 4, p, True) == pytest.approx(exact, rel=1e-7)
    assert laws.value_bias(rows, y, STEP, 3) == close(truth.biases(model, STEP, 3)[0])


@pytest.mark.parametrize("p", [1, 2])
def test_closed_forms_of_the_distance(p):
    y, ones = np.array([0.3, -1.0, 2.0, 7.0, 0.5]), np.ones((5, 1))
    model = truth.linear("least_squares", ones, y)
    x, upcoming = truth.iterates_and_next_batch(model, STEP, 3)
    shift, cost = line.shift_and_cost(y, STEP, 3, p)
    assert shift == close([abs(x[upcoming == row].mean() - x.mean()) for row in range(5)])
    exact = np.array([truth.distance(model, STEP, 3, row, p) for row in range(5)])
    assert (shift <= exact + 1e-9).all() and (exact <= cost + 1e-9).all()
    orders = truth.all_orders(5)[:, :1]
    twins = orders[orders[:, 0, 3] == 0]
    moves = []
    for slot in range(3):
        swapped = twins.copy()
        swapped[:, 0, slot] = 0
        moves.append((truth.sgd(model, STEP, swapped)[0] - truth.sgd(model, STEP, twins)[0])[:, 3])
    assert cost[0] ** p == close(3 / 5 * np.mean(np.abs(moves) ** p))
    if p == 1:
        assert shift[[1, 3]] == close(cost[[1, 3]])

    one_hot = truth.linear("least_squares", np.eye(5), np.ones(5))
    assert line.one_hot_distance(5, STEP, 3, p) == close(truth.distance(one_hot, STEP, 3, 0, p))
    gradients = np.array([0, 1, 1, 2, 9])
    linear = truth.quadratic(np.zeros((5, 1, 1)), -gradients[:, None])
    exact = [truth.distance(linear, 1.0, position, 3, p) for position in range(5)]
    assert laws.lattice_distances(gradients, 3, p) == close(exact)


@pytest.mark.parametrize("rule", ["heavy_ball", "adam"])
def test_the_optimisers_rules_are_pytorchs(rule):
    torch = pytest.importorskip("torch")
    rows, y = truth.data("least_squares", 5, 2)
    x = torch.zeros(2, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.Adam([x], STEP) if rule == "adam" else torch.optim.SGD([x], STEP, 0.9)
    for row, target in zip(torch.tensor(rows), y, strict=True):
        optimizer.zero_grad()
        ((row @ x - target) ** 2 / 2).backward()
        optimizer.step()
    found = laws.train(rows, y, np.arange(5)[None], np.zeros((1, 2)), STEP, getattr(laws, rule))
    assert found[0] == close(x.detach().numpy())


def test_the_simulation_of_grab():
    rows, y = truth.data("least_squares", 5, 2)
    model, ends = truth.linear("least_squares", rows, y), []
    for order in itertools.permutations(range(5)):
        x = np.zeros(2)
        for _ in range(3):
            path, used = truth.sgd(model, STEP, np.array([[order]]), x)
            x, balance, front, back = path[0, -1], np.zeros(2), [], []
            for k in (0, 2):
                difference = used[0, k] - used[0, k + 1]
                sign = 1 if balance @ difference <= 0 else -1
                balance += sign * difference
                first, second = order[k : k + 2][::sign]
                front, back = [*front, first], [second, *back]
            order = [*front, order[4], *back]
        ends.append(x)
    exact = model.objective(ends).mean() - model.objective(np.linalg.lstsq(rows, y)[0])[0]
    gap, error = grab.suboptimality(rows, y, 2, STEP, line.output_weights("last", 5, 3), 50_000)
    assert abs(gap - exact) < 4 * error < 0.02 * exact


@pytest.mark.parametrize("ordering", ["reshuffle", "replacement", "shuffle_once", "flip_flop"])
@pytest.mark.parametrize(("size", "steps"), [(1, 4), (3, 2), (3, 1)], ids=["rows", "short", "drop"])
def test_the_closed_forms_on_ones_match_enumeration(ordering, size, steps):
    y, sizes = (
        np.array([-1.0, 0.5, 2.0, 7.0]),
        np.random.default_rng(0).uniform(0.1, 0.9, (2, steps)),
    )
    exact, orders = Ones(y, sizes, size, 0.5, ordering, 0.3), truth.all_orders(4, 2, ordering)
    model, rule = truth.linear("least_squares", np.ones((4, 1)), y), truth.heavy_ball(0.5)
    path, used = truth.sgd(
        model, lambda k, i: sizes[k, i], orders[..., : size * steps], [0.3], size, rule=rule
    )
    x, coming = path[:, -2], orders[:, 1, size * (steps - 1) : size * steps]
    time = 2 * steps - 1
    assert exact.drift(time) == pytest.approx(np.mean((x - 0.3) ** 2))
    assert exact.loss(time) == pytest.approx(model.objective(x).mean())
    bias = np.mean((x - y[coming]) ** 2) / 2 - model.objective(x).mean()
    assert exact.value_bias(time) == pytest.approx(bias, abs=1e-12)
    batches = np.bincount(np.arange(min(size * steps, 4)) // size)
    mean = used[:, : batches.sum(), 0] @ np.repeat(sizes[0] / batches, batches) / sizes[0].sum()
    assert exact.epoch_error() == pytest.approx(np.mean((mean - 0.3 + y.mean()) ** 2))
    moves = (path[:, -1] - path[:, steps]) / sizes[1].sum()
    assert exact.error_of_the_move() == pytest.approx(np.mean(moves**2))
    if ordering != "replacement":
        given = x[(coming == 0).any(axis=1)]
        shift, cost = exact.shift_and_cost(time, 0, 1)
        assert shift == pytest.approx(abs(x.mean() - given.mean()))
        assert (
            shift * (1 - 1e-9)
            <= stats.wasserstein_distance(x[:, 0], given[:, 0])
            <= cost * (1 + 1e-9)
        )


@pytest.mark.parametrize("ordering", ["reshuffle", "replacement"])
def test_the_moments_in_several_dimensions_match_enumeration(ordering):
    A, y = truth.data("least_squares", 3, 2)
    model, start = truth.linear("least_squares", A, y), np.array([0.3, -1.0])
    path = truth.sgd(model, 0.4, truth.all_orders(3, 2, ordering), start)[0]
    exact, optimum = matrices.Runs(A, y, 0.4, start, ordering), np.linalg.lstsq(A, y)[0]
    for time in (2, 3, 4, 6):
        x = path[:, time]
        assert exact.drift(time) == pytest.approx(np.mean(np.sum((x - start) ** 2, axis=1)))
        assert exact.loss(time) == pytest.approx(model.objective(x).mean())
        above = model.objective(x).mean() - model.objective(optimum[None])[0]
        assert exact.suboptimality(time) == pytest.approx(above)


def test_the_mean_of_a_product_matches_enumeration():
    factors = np.array([0.2, 0.5, 0.9, 1.7, 3.0])
    products = [np.prod(each) for each in itertools.combinations(factors, 3)]
    assert matrices.mean_product(factors, 3) == pytest.approx(np.mean(products))
