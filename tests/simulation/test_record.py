"""Every kernel path against plain NumPy, and the guarantees on bits and memory."""

import tracemalloc

import numpy as np
import pytest
import truth
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from truth import ORDERINGS

import coupling_lab as cl
from coupling_lab.orderings.replay import Replay
from coupling_lab.simulation.setup import Simulation
from coupling_lab.simulation.stored_gradients import StoredGradients
from coupling_lab.simulation.walk import Walk

FORMS = ("dense", "sparse", "custom")


def build(loss, form, n=11, d=5, l2=0.1, radius=None):
    """A library problem and its independent twin."""
    if loss == "piecewise":
        return cl.example("piecewise-quadratic", n=n + 1), truth.piecewise(n + 1)
    if loss == "quadratic":
        H, b = truth.random_quadratic(n, d)
        return cl.quadratic(H, b, radius=radius), truth.quadratic(H, b, radius)
    X, y = truth.data(loss, n, d, density=0.6)
    X[2] = 0.0
    model = truth.linear(loss, X, y, l2, radius)
    if form == "custom":
        return cl.custom(model.gradient, n=n, d=d, project=model.project), model
    rows = sparse.csr_array(X) if form == "sparse" else X
    return getattr(cl, loss)(rows, y, l2=l2, radius=radius), model


EVERY_PATH = [(loss, form) for loss in truth.LOSSES for form in FORMS]
EVERY_PATH += [("quadratic", "dense"), ("piecewise", "dense")]


def whole_path(problem, step_size, epochs=3, batch_size=1, **options):
    steps = -(-problem.n // batch_size)
    at = [(0, 0), *((k, i + 1) for k in range(epochs) for i in range(steps))]
    options = {"replicas": 37, "rng": 0, **options}
    return cl.record(problem, step_size, epochs=epochs, at=at, batch_size=batch_size, **options)


@pytest.mark.parametrize("batch_size", [1, 5])
@pytest.mark.parametrize("l2, radius", [(0.0, None), (0.1, 0.4)])
@pytest.mark.parametrize("loss, form", EVERY_PATH)
def test_iterates_match_plain_sgd(loss, form, l2, radius, batch_size):
    problem, model = build(loss, form, l2=l2, radius=radius)
    x0 = np.linspace(-0.1, 0.2, problem.d)
    run = whole_path(problem, 0.4, x0=x0, batch_size=batch_size, observe_G=True)
    path, gradients = truth.sgd(model, 0.4, run.orders(), x0, batch_size)
    assert_allclose(run.iterates, path, rtol=0, atol=1e-13)
    assert run.largest_gradient == pytest.approx(np.linalg.norm(gradients, axis=2).max())
    unpaused = cl.record(problem, 0.4, x0=x0, batch_size=batch_size, ordering=run.orders())
    assert_allclose(unpaused.iterates[:, 0], path[:, -1], rtol=0, atol=1e-13)


@pytest.mark.parametrize("d", [1, 4, 8, 9, 17, 49, 130])
def test_every_row_width(d):
    problem, model = build("logistic", "dense", n=400, d=d, radius=1.0)
    run = cl.record(problem, 0.5, replicas=35, rng=1)
    assert_allclose(run.iterates[:, 0], truth.sgd(model, 0.5, run.orders())[0][:, -1], atol=1e-13)


@pytest.mark.parametrize("method", ["sgd", "svrg", "saga"])
@pytest.mark.parametrize("batch_size", [1, 4])
@pytest.mark.parametrize("loss, form", EVERY_PATH)
def test_running_sums_and_variance_reduced_methods(loss, form, batch_size, method):
    problem, model = build(loss, form, radius=0.7)
    x0 = np.full(problem.d, 0.1)
    orders = np.random.default_rng(0).integers(problem.n, size=(9, 2, problem.n), dtype=np.int32)
    options = {"x0": x0, "ordering": Replay(orders, problem.n), "batch_size": batch_size}
    simulation = Simulation(problem, 0.3, epochs=2, **options)
    walk = Walk(simulation, 0, range(9))
    if method != "sgd":
        walk.source = StoredGradients(problem, model.gradients(x0), refreshes=method == "saga")
    iterate_sum, gradient_sum = walk.keep_sums()
    x = walk.advance_to(2 * simulation.steps)
    path, estimates = truth.sgd(model, 0.3, orders, x0, batch_size, method)
    assert_allclose(x, path[:, -1], atol=1e-13)
    assert_allclose(iterate_sum, path[:, :-1].sum(axis=1), atol=1e-12)
    batches = np.bincount(np.arange(problem.n) // batch_size)
    assert_allclose(
        gradient_sum, np.tile(np.repeat(1 / batches, batches), 2) @ estimates, atol=1e-12
    )


@pytest.mark.parametrize("form", ["dense", "sparse"])
@pytest.mark.parametrize("step_times_l2", [0.5, 1.0, 1.5])
def test_long_runs_with_strong_shrinkage(form, step_times_l2):
    problem, model = build("logistic", form, l2=step_times_l2, radius=0.3)
    run = cl.record(problem, 1.0, epochs=200, replicas=3, rng=0)
    assert_allclose(run.iterates[:, 0], truth.sgd(model, 1.0, run.orders())[0][:, -1], atol=1e-13)


@pytest.mark.parametrize(
    "schedule, formula",
    [
        (cl.decreasing(0.5), lambda k, i: 0.5 / (1 + k)),
        (
            cl.decreasing(0.5, decay=0.1, power=0.5, per="step"),
            lambda k, i: 0.5 / np.sqrt(1 + 0.1 * (11 * k + i)),
        ),
        ([0.3, 0.2, 0.1], lambda k, i: 0.3 - 0.1 * k),
        (np.linspace(0.33, 0.01, 33).reshape(3, 11), lambda k, i: 0.33 - 0.11 * k - 0.01 * i),
        (lambda k, i: 1 / (2 + k + i), lambda k, i: 1 / (2 + k + i)),
    ],
)
@pytest.mark.parametrize("form", FORMS)
def test_schedules(form, schedule, formula):
    problem, model = build("huber", form)
    run = whole_path(problem, schedule)
    assert_allclose(run.iterates, truth.sgd(model, formula, run.orders())[0], atol=1e-13)


@pytest.mark.parametrize("ordering", ORDERINGS)
def test_orders_are_the_ones_that_ran_across_blocks_of_epochs(ordering):
    problem, model = build("least_squares", "dense", n=300)
    at = [(14, 300), (7, 5), (0, 0), (7, 5), (6, 0)]
    run = cl.record(problem, 0.05, epochs=15, replicas=3, ordering=ordering, given=(7, 5, 5), at=at)
    path, _ = truth.sgd(model, 0.05, run.orders())
    assert_allclose(run.iterates, path[:, [300 * k + i for k, i in at]], atol=1e-13)
    assert_array_equal(run.orders(range(1, 3)), run.orders()[1:])
    assert (run.orders()[:, 7, 5] == 5).all()


@pytest.mark.parametrize(
    "loss, form", [*(("logistic", form) for form in FORMS), ("quadratic", "dense")]
)
@pytest.mark.parametrize("batch_size", [1, 4])
def test_bits_depend_on_the_seed_alone(loss, form, batch_size, monkeypatch):
    problem, _ = build(loss, form, radius=0.5)

    def iterates(replicas=300, rng=5, **options):
        where = {"epochs": 3, "given": (1, 2, 3), "batch_size": batch_size}
        return cl.record(problem, 0.3, replicas=replicas, rng=rng, **where, **options).iterates

    expected = iterates(threads=1)
    assert_array_equal(iterates(threads=3), expected)
    assert_array_equal(iterates(replicas=7), expected[:7])
    assert not np.array_equal(iterates(rng=6), expected)
    monkeypatch.setattr("coupling_lab.simulation.walk.CHUNK_ELEMENTS", 7000)
    assert_array_equal(iterates(threads=2), expected)


def test_a_run_remembers_a_seed_that_repeats_it():
    problem, _ = build("logistic", "dense")
    run = cl.record(problem, 0.1, replicas=4, rng=np.random.default_rng(0))
    assert_array_equal(cl.record(problem, 0.1, replicas=4, rng=run.seed).iterates, run.iterates)
    assert_array_equal(run.to_frame().filter(like="x").to_numpy(), run.iterates[:, 0])


def test_memory_does_not_grow_with_the_steps():
    problem = cl.example("breast-cancer")

    def peak(epochs):
        tracemalloc.start()
        cl.record(problem, cl.decreasing(0.1), epochs=epochs, replicas=8, threads=1, rng=0)
        size = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        return size

    peak(1)
    assert peak(1000) < 1.2 * peak(10)


@settings(max_examples=150, derandomize=True, deadline=None, database=None)
@given(
    loss=st.sampled_from(truth.SMOOTH_LOSSES),
    form=st.sampled_from(["dense", "sparse"]),
    n=st.integers(4, 12),
    d=st.integers(1, 6),
    l2=st.sampled_from([0.0, 0.01, 3.0]),
    radius=st.sampled_from([0.05, 2.0, None]),
    share_of_limit=st.floats(1e-6, 1.0),
    batch_size=st.integers(1, 3),
    seed=st.integers(0, 1000),
)
def test_coupled_runs_stay_within_two_alpha_G(
    loss, form, n, d, l2, radius, share_of_limit, batch_size, seed
):
    problem, _ = build(loss, form, n, d, l2, radius)
    step_size, random = share_of_limit * 2 / max(problem.L, 0.1), np.random.default_rng(seed)
    orders = random.permuted(np.tile(np.arange(n), (16, 2, 1)), axis=2)
    twins = orders.copy()
    twins[np.arange(16), 0, random.integers(n - n % batch_size, size=16)] = random.integers(n)
    first, second = (
        whole_path(problem, step_size, 2, batch_size, ordering=each, replicas=16, observe_G=True)
        for each in (orders, twins)
    )
    observed = max(first.largest_gradient, second.largest_gradient)
    G = problem.gradient_bound(np.zeros(d), step_size) or observed
    assert observed <= G * (1 + 1e-12)
    separation = np.linalg.norm(first.iterates - second.iterates, axis=2).max()
    assert separation <= 2 * step_size * G / batch_size * (1 + 1e-9)


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_drop_last_replays_a_data_loader_on_the_kernels(form, monkeypatch):
    torch = pytest.importorskip("torch")
    monkeypatch.setattr("coupling_lab.simulation.setup.run_steps", None)
    X, y = truth.data("least_squares", 23, 3)
    options = {"epochs": 3, "batch_size": 5, "drop_last": True, "optimizer": cl.sgd(0.9)}
    run = cl.record(cl.least_squares(form(X), y), 0.1, replicas=2, rng=0, **options)
    data = torch.utils.data.TensorDataset(torch.tensor(X), torch.tensor(y))
    for orders, expected in zip(run.orders(), run.iterates[:, 0], strict=True):
        x = torch.zeros(3, dtype=torch.float64, requires_grad=True)
        optimizer = torch.optim.SGD([x], lr=0.1, momentum=0.9)
        for rows in orders.tolist():
            for inputs, targets in torch.utils.data.DataLoader(
                data, 5, sampler=rows, drop_last=True
            ):
                optimizer.zero_grad()
                ((inputs @ x - targets) ** 2 / 2).mean().backward()
                optimizer.step()
        assert_allclose(x.detach(), expected, rtol=1e-9)


def test_grab_balances_the_dropped_rows_too():
    options = {"epochs": 3, "batch_size": 4, "drop_last": True, "ordering": cl.grab(), "rng": 0}
    orders = cl.record(cl.example(n=11), 0.1, replicas=4, **options).orders()
    assert (np.sort(orders) == np.arange(11)).all()
    assert (cl.record(cl.example(n=11), 0.1, replicas=4, **options).orders() == orders).all()


@pytest.mark.parametrize("ordering", ["reshuffle", "shuffle_once", "flip_flop"])
def test_runs_with_and_without_a_condition_are_coupled(ordering):
    options = {"epochs": 2, "replicas": 50, "ordering": ordering, "rng": 0, "at": [(0, 0)]}
    options["x0"] = lambda rng: rng.normal(size=30) / 10
    free, given = (cl.record(cl.example(n=20), 0.1, given=g, **options) for g in (None, (1, 7, 3)))
    assert np.array_equal(free.iterates, given.iterates)
    for plain, conditioned in zip(free.orders(), given.orders(), strict=True):
        other = plain[1, 7]
        swapped = np.where(plain == 3, other, np.where(plain == other, 3, plain))
        first = int(ordering == "reshuffle")
        assert np.array_equal(conditioned, np.vstack([plain[:first], swapped[first:]]))


def test_a_function_with_the_wrong_arguments_is_shown_the_right_ones():
    class Short:
        def init(self, x):
            return ()

        def step(self, x, gradient):
            return x, ()

    problem = cl.example("linear", n=4)
    with pytest.raises(TypeError, match=r"step_size.*\(epoch, position\), but it takes \(t\)"):
        cl.record(problem, lambda t: 0.1)
    with pytest.raises(TypeError, match=r"step must take .*\(x, gradient, state, step_size\)"):
        cl.record(problem, 0.1, optimizer=Short())
    with pytest.raises(TypeError, match=r"rule.*\(n, epochs\)"):
        cl.convergence(problem, rule=lambda t: 0.1)


@pytest.mark.parametrize(
    ("options", "right"),
    [
        ({"step_size": lambda t: 0.1}, "epoch, position"),
        ({"ordering": lambda n: range(n)}, "rng, epoch, n"),
        ({"x0": lambda: np.zeros(30)}, "rng"),
    ],
)
def test_a_schedule_ordering_or_start_is_shown_its_right_arguments(options, right):
    with pytest.raises(TypeError, match=rf"must take the arguments \({right}\)"):
        cl.record(cl.example(), **{"step_size": 0.1} | options)
