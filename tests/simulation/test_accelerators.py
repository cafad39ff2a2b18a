"""Every kernel against the loop that defines a run."""

import copy
import itertools

import numpy as np
import pytest
from scipy import sparse

import coupling_lab as cl
from coupling_lab.optimizers.adam import Adam
from coupling_lab.optimizers.sgd import SGD
from coupling_lab.problems.instances import PiecewiseQuadratic
from coupling_lab.problems.losses.linear import LinearProblem
from coupling_lab.problems.quadratic import QuadraticProblem
from coupling_lab.simulation import accelerators
from coupling_lab.simulation.accelerators import has_kernel, run_kernel
from coupling_lab.simulation.loop import Logbook, Steps, run_steps, take
from coupling_lab.simulation.stored_gradients import StoredGradients

N = 14
RADIUS = 0.15
OPTIMIZERS = [
    cl.sgd(),
    cl.sgd(0.8),
    cl.sgd(0.6, nesterov=True),
    cl.adam(),
    cl.adam(betas=(0.0, 0.7), eps=1e-2, weight_decay=0.3),
]
LOSSES = [cl.logistic, cl.least_squares, cl.huber, cl.hinge, cl.absolute]
FORMS = [np.array, sparse.csr_array]
KERNELS = ["advance_dense", "advance_dense_batches", "advance_sparse", "advance_general"]


def linear(loss=cl.logistic, form=np.array, *, n=N, d=7, l2=0.2, radius=None, **options):
    random = np.random.default_rng(d)
    X = random.normal(size=(n, d)) * (random.random((n, d)) < 0.7) / d**0.5
    X[3] = 0.0
    y = np.resize([1.0, -1.0], n) if loss in (cl.logistic, cl.hinge) else random.normal(size=n)
    options |= {"delta": 0.6} if loss is cl.huber else {}
    return loss(form(X), y, l2=l2, radius=radius, **options)


def weights(n=N):
    return np.resize([0.5, 0.0, 2.0, 1.0, 0.1], n)


def quadratic(d=5, radius=None):
    random = np.random.default_rng(d)
    H = random.normal(size=(N, d, d)) / d + np.eye(d)
    return cl.quadratic(H, random.normal(size=(N, d)), radius=radius)


def start(problem, optimizer, replicas):
    x = np.random.default_rng(1).normal(size=(replicas, problem.d)) / (5 * problem.d**0.5)
    return (x, *optimizer.init(x))


def two_epochs(problem, replicas, batch_size):
    """With replacement, so that batches repeat rows. Each epoch's last batch may be short."""
    random, n = np.random.default_rng(2), problem.n
    firsts = np.arange(0, n, batch_size)
    edges = np.concatenate([firsts, n + firsts, [2 * n]])
    orders = random.integers(n, size=(replicas, 2 * n), dtype=np.int32)
    return Steps(orders, edges, random.uniform(0.05, 0.3, len(edges) - 1))


def part(steps, begin, end):
    return Steps(steps.orders, steps.edges[begin : end + 1], steps.sizes[begin:end])


def new_logbook(state, steps, *, largest=False, sums=False, rows=False):
    replicas, d = state[0].shape
    return Logbook(
        0.0 if largest else None,
        np.full((replicas, d), 1.0) if sums else None,
        np.full((replicas, d), 2.0) if sums else None,
        by_step_size=largest,  # so that both kinds of sum meet every other option
        row_gradients=np.full((*steps.orders.shape, d), 3.0) if rows else None,
    )


def assert_agree(source, optimizer, state, steps, **options):
    """The loop hands its state to a kernel and takes it back, against the loop alone."""
    count = len(steps.sizes)
    expected_logbook, logbook = (new_logbook(state, steps, **options) for _ in range(2))
    expected = run_steps(source, optimizer, copy.deepcopy(state), steps, expected_logbook)
    state = run_steps(source, optimizer, state, part(steps, 0, 1), logbook)
    assert run_kernel(source, optimizer, state, part(steps, 1, count // 2), logbook)
    assert run_kernel(source, optimizer, state, part(steps, count // 2, count - 1), logbook)
    state = run_steps(source, optimizer, state, part(steps, count - 1, count), logbook)
    wanted = (*expected, *vars(expected_logbook).values())
    for ours, theirs in zip((*state, *vars(logbook).values()), wanted, strict=True):
        if theirs is None:
            assert ours is None
        else:
            np.testing.assert_allclose(ours, theirs, rtol=1e-9, atol=1e-11, equal_nan=False)


def assert_agree_under_every_option(problem, optimizer, replicas=5):
    for batch_size, largest, sums, rows in itertools.product([1, 4, N], *[[False, True]] * 3):
        state, steps = (
            start(problem, optimizer, replicas),
            two_epochs(problem, replicas, batch_size),
        )
        if batch_size == N:  # two steps would leave the kernel none
            steps = Steps(np.tile(steps.orders, 3), N * np.arange(7), np.tile(steps.sizes, 3))
        assert_agree(problem, optimizer, state, steps, largest=largest, sums=sums, rows=rows)


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=repr)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("loss", LOSSES)
def test_linear_models_agree_with_the_loop(loss, form, optimizer):
    for radius in (None, RADIUS):
        assert_agree_under_every_option(linear(loss, form, radius=radius), optimizer)


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=repr)
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("loss", "sample_weight", "intercept"),
    [
        (cl.logistic, weights(), False),
        (cl.logistic, None, True),
        *((loss, weights(), True) for loss in LOSSES),
    ],
)
def test_weights_and_intercepts_agree_with_the_loop(
    loss, sample_weight, intercept, form, optimizer
):
    for radius in (None, RADIUS):
        problem = linear(
            loss, form, radius=radius, sample_weight=sample_weight, intercept=intercept
        )
        assert_agree_under_every_option(problem, optimizer)


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=repr)
def test_quadratics_agree_with_the_loop(optimizer):
    for problem in (quadratic(1), quadratic(), quadratic(radius=RADIUS), PiecewiseQuadratic(N)):
        assert_agree_under_every_option(problem, optimizer)


@pytest.mark.parametrize("options", [{}, {"sample_weight": weights(), "intercept": True}])
@pytest.mark.parametrize("batch_size", [1, 4])
def test_softmax_agrees_with_the_loop(options, batch_size):
    problem = cl.softmax(linear().X, np.arange(N) % 3, l2=0.2, **options)
    state, steps = start(problem, cl.sgd(), 5), two_epochs(problem, 5, batch_size)
    for note in ("largest", "sums", "rows"):
        logbook = new_logbook(state, steps, **{note: True})
        assert not run_kernel(problem, cl.sgd(), state, steps, logbook)
    assert_agree(problem, cl.sgd(), state, steps)


def test_the_radius_of_these_tests_binds_on_some_steps_only():
    problem = linear(radius=RADIUS)
    at = [(0, position) for position in range(1, N)]
    norms = np.linalg.norm(cl.record(problem, 0.2, at=at, rng=0).iterates, axis=2)
    assert 0.05 < np.isclose(norms, RADIUS).mean() < 0.95


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(
    ("n", "d", "replicas"),
    [(N, 1, 1), (N, 2, 70), (N, 3, 4), (N, 4, 17), (N, 30, 37), (N, 47, 19), (450, 121, 9)],
)
@pytest.mark.parametrize("both", [False, True], ids=["plain", "weights and intercept"])
def test_every_width_and_number_of_replicas_agrees(n, d, replicas, form, both):
    options = {"sample_weight": weights(n), "intercept": True} if both else {}
    for optimizer, batch_size, l2 in [
        (cl.sgd(), 1, 0.0),
        (cl.sgd(), 1, 0.2),
        (cl.sgd(), 3, 0.2),
        (cl.sgd(), 2, 0.2),
        (OPTIMIZERS[-1], 1, 0.0),
    ]:
        problem = linear(cl.logistic, form, n=n, d=d, l2=l2, radius=1.0, **options)
        state, steps = (
            start(problem, optimizer, replicas),
            two_epochs(problem, replicas, batch_size),
        )
        assert_agree(
            problem, optimizer, state, steps, largest=True, sums=True, rows=batch_size == 2
        )


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=repr)
@pytest.mark.parametrize("refreshes", [False, True], ids=["svrg", "saga"])
def test_stored_gradients_agree_with_the_loop(refreshes, optimizer):
    problems = [linear(), linear(cl.huber, sparse.csr_array, radius=RADIUS), quadratic()]
    problems += [linear(form=form, sample_weight=weights(), intercept=True) for form in FORMS]
    for problem, batch_size in itertools.product(problems, [1, 4]):
        table = np.random.default_rng(3).normal(size=(N, problem.d))
        source = StoredGradients(problem, table.copy(), refreshes)
        state, steps = start(problem, optimizer, 3), two_epochs(problem, 3, batch_size)
        ours, theirs = new_logbook(state, steps, sums=True), new_logbook(state, steps, sums=True)
        assert not run_kernel(source, optimizer, state, steps, new_logbook(state, steps, rows=True))
        assert run_kernel(source, optimizer, state, steps, ours)
        np.testing.assert_array_equal(source.table, table)
        expected = run_steps(source, optimizer, start(problem, optimizer, 3), steps, theirs)
        np.testing.assert_allclose(np.hstack(state), np.hstack(expected), rtol=1e-9, atol=1e-11)
        np.testing.assert_allclose(ours.gradient_sum, theirs.gradient_sum, rtol=1e-9, atol=1e-11)


@pytest.mark.parametrize("optimizer", OPTIMIZERS, ids=repr)
@pytest.mark.parametrize("batch_size", [1, 4])
def test_bits_do_not_depend_on_a_replicas_neighbours(optimizer, batch_size):
    problems = [linear(form=form, d=d, radius=RADIUS) for form in FORMS for d in (2, 9, 50)]
    both = {"sample_weight": weights(), "intercept": True}
    problems += [linear(form=form, radius=RADIUS, **both) for form in FORMS]
    for problem in [*problems, quadratic(radius=RADIUS)]:
        first, steps = start(problem, optimizer, 70), two_epochs(problem, 70, batch_size)

        def outcome(chosen, problem=problem, first=first, steps=steps):
            state, own = take(first, chosen), Steps(steps.orders[chosen], steps.edges, steps.sizes)
            logbook = new_logbook(state, own, sums=True)
            assert run_kernel(problem, optimizer, state, own, logbook)
            return np.hstack([*state, logbook.iterate_sum, logbook.gradient_sum])

        together = outcome(np.arange(70))
        for chosen in (np.array([69]), np.arange(3, 22), np.arange(70)[::-1]):
            np.testing.assert_array_equal(outcome(chosen), together[chosen])


@pytest.mark.parametrize(
    "options", [{"optimizer": cl.adam()}, {"batch_size": 8}, {"ordering": cl.grab()}], ids=str
)
def test_bits_do_not_depend_on_threads_or_chunks(options):
    few, many = (
        cl.record(cl.example(), 0.05, epochs=2, replicas=count, threads=threads, rng=0, **options)
        for count, threads in [(37, 1), (600, 2)]
    )
    np.testing.assert_array_equal(few.iterates, many.iterates[:37])


@pytest.mark.parametrize(
    ("form", "options", "kernel"),
    [
        (np.array, {}, "advance_dense"),
        (np.array, {"batch_size": 2}, "advance_dense_batches"),
        (np.array, {"optimizer": cl.adam()}, "advance_dense_batches"),
        (np.array, {"ordering": cl.grab()}, "advance_dense_batches"),
        (sparse.csr_array, {"ordering": cl.grab()}, "advance_general"),
        (sparse.csr_array, {"batch_size": 2}, "advance_sparse"),
        (sparse.csr_array, {"optimizer": cl.sgd(0.9)}, "advance_general"),
    ],
)
def test_record_reaches_each_kernel(monkeypatch, form, options, kernel):
    used = set()
    for name in KERNELS:
        monkeypatch.setattr(accelerators, name, lambda *_, name=name: used.add(name) or 0.0)
    cl.record(linear(form=form), 0.1, replicas=2, **options)
    assert used == {kernel}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("options", [{"optimizer": cl.sgd(0.9)}, {"batch_size": 2}], ids=str)
def test_a_run_that_overflows_raises(form, options):
    with pytest.raises(cl.DivergenceError):
        cl.record(linear(cl.least_squares, form), 50.0, epochs=100, replicas=3, **options)


def assert_declined(problem, optimizer, state=None):
    state = state or start(problem, optimizer, 3)
    before = copy.deepcopy(state)
    assert not run_kernel(problem, optimizer, state, two_epochs(problem, 3, 1), Logbook())
    np.testing.assert_array_equal(np.hstack(state), np.hstack(before))


@pytest.mark.parametrize("parent", [LinearProblem, QuadraticProblem])
def test_a_subclass_of_a_problem_runs_its_own_gradient(parent):
    class Doubled(parent):
        def batch_gradient(self, x, rows):
            return 2 * super().batch_gradient(x, rows)

    plain = linear() if parent is LinearProblem else quadratic()
    if parent is LinearProblem:
        doubled = Doubled(plain.loss, plain.X, plain.y, plain.l2, None)
    else:
        doubled = Doubled(plain.H, plain.b)
    assert_declined(doubled, cl.sgd())
    assert not has_kernel(StoredGradients(doubled, np.zeros((N, plain.d)), False), cl.sgd())
    ours, expected = (cl.record(*run, replicas=3, rng=0) for run in [(doubled, 0.1), (plain, 0.2)])
    np.testing.assert_allclose(ours.iterates, expected.iterates, rtol=1e-9)


def test_a_subclass_of_a_loss_runs_its_own_slope():
    plain = linear(l2=0.0)

    class Doubled(type(plain.loss)):
        def slope(self, margin, target):
            return 2 * super().slope(margin, target)

    doubled = LinearProblem(Doubled(clip=2.0), plain.X, plain.y, 0.0, None)
    assert_declined(doubled, cl.sgd())
    ours, expected = (cl.record(*run, replicas=3, rng=0) for run in [(doubled, 0.1), (plain, 0.2)])
    np.testing.assert_allclose(ours.iterates, expected.iterates, rtol=1e-9)


@pytest.mark.parametrize("plain", [SGD(), SGD(0.9), Adam((0.9, 0.99), 1e-8, 0.0)], ids=repr)
def test_a_subclass_of_an_optimizer_runs_its_own_step(plain):
    class Doubled(type(plain)):
        def step(self, x, gradient, state, step_size):
            return super().step(x, gradient, state, 2 * step_size)

    doubled = Doubled(**vars(plain))
    assert_declined(linear(), doubled)
    ours, expected = (
        cl.record(linear(), step_size, optimizer=optimizer, replicas=3, rng=0)
        for step_size, optimizer in [(0.1, doubled), (0.2, plain)]
    )
    np.testing.assert_allclose(ours.iterates, expected.iterates, rtol=1e-9)


def test_states_that_a_kernel_would_misread_are_left_to_the_loop():
    x, mean, square, count = start(linear(), cl.adam(), 3)
    assert_declined(linear(), cl.adam(), (np.asfortranarray(x), mean, square, count))
    assert_declined(linear(), cl.adam(), (x, mean, square, np.array([[0.0], [0.0], [5.0]])))
