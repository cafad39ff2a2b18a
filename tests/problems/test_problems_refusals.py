"""Bad input gets an error that names the cause, from every problem and measurement."""

import numpy as np
import pytest
import truth
from scipy import sparse

import coupling_lab as cl

X, Y = truth.data("least_squares", 6, 2)
PROBLEM = cl.least_squares(X, Y)
WHERE = {
    cl.record: {},
    cl.exact_distance: {"position": 4, "component": 1},
    cl.coupling_map: {},
    cl.iterate_bias: {"position": 4},
    cl.settled_offset: {"epochs": 4},
    cl.variance_reduction: {},
    cl.variance_by_distance: {},
    cl.variance_along_run: {},
    cl.drift: {},
    cl.shuffling_variance: {},
    cl.convergence: {"epochs": [2]},
}
START_AT_THE_OPTIMUM = (cl.settled_offset, cl.variance_by_distance, cl.shuffling_variance)


def each_measurement(but=()):
    chosen = [function for function in WHERE if function not in but]
    return pytest.mark.parametrize("function", chosen, ids=lambda function: function.__name__)


def measure(function, problem=PROBLEM, step_size=0.1, **options):
    options = {**WHERE[function], **options}
    if function is cl.convergence:
        return function(problem, rule=lambda n, K: step_size, **options)
    return function(problem, step_size, **options)


@pytest.mark.parametrize("loss", truth.LOSSES)
def test_bad_data(loss):
    make, y, holed = getattr(cl, loss), np.sign(Y), np.where(X > 0.3, np.nan, X)
    for arguments, options, words in [
        ((holed, y), {}, "(?i)X.*NaN"),
        ((sparse.csr_array(holed), y), {}, "(?i)X.*NaN"),
        ((X, np.r_[np.nan, y[1:]]), {}, "(?i)y.*(NaN|missing)"),
        ((X, y[1:]), {}, "y"),
        ((1e200 * X, y), {}, "overflows"),
        ((X, y), {"l2": -1.0}, "l2"),
        ((X, y), {"radius": 0.0}, "radius"),
    ]:
        with pytest.raises(ValueError, match=words):
            make(*arguments, **options)


def test_bad_quadratics_and_examples():
    with pytest.raises(ValueError, match="H must be finite"):
        cl.quadratic([[[np.nan]]], [[1.0]])
    with pytest.raises(ValueError, match="H must have shape"):
        cl.quadratic(np.zeros((2, 2, 2)), np.zeros((3, 2)))
    with pytest.raises(ValueError, match="even"):
        cl.example("safran-shamir-a", n=7)


@each_measurement()
def test_bad_steps_are_refused_before_the_search_for_a_minimiser(function):
    separable = cl.logistic(X, np.sign(X[:, 0]))
    for step_size in (0.0, -0.1, np.nan, np.inf, "0.1"):
        with pytest.raises((ValueError, TypeError), match=r"step.size"):
            measure(function, separable, step_size)


@each_measurement()
def test_bad_shared_arguments(function):
    with pytest.raises(TypeError, match="problem"):
        measure(function, X)
    bad = [("batch_size", 0), ("batch_size", 7)]
    if function is not cl.exact_distance:
        bad += [("replicas", 0), ("rng", -1)]
    if function not in (cl.exact_distance, cl.record):
        bad += [("replicas", 31), ("confidence", 95)]
    if function not in START_AT_THE_OPTIMUM:
        bad += [("x0", [1.0]), ("x0", [np.nan, 0.0]), ("x0", [1e200, 0.0])]
    for name, value in bad:
        with pytest.raises(ValueError, match=name):
            measure(function, **{name: value})


@pytest.mark.parametrize(
    "function, options",
    [
        (cl.record, {"given": (0, 6, 0)}),
        (cl.record, {"given": (0, 0, 6)}),
        (cl.record, {"given": (1, 0, 0)}),
        (cl.record, {"at": [(0, 7)]}),
        (cl.record, {"at": [(-1, 0)]}),
        (cl.record, {"ordering": np.full((1, 1, 6), 6)}),
        (cl.exact_distance, {"position": 6}),
        (cl.exact_distance, {"component": -1}),
        (cl.coupling_map, {"positions": [6]}),
        (cl.coupling_map, {"components": [6]}),
        (cl.iterate_bias, {"position": 6}),
        (cl.drift, {"positions": [7]}),
    ],
)
def test_indices_out_of_range(function, options):
    with pytest.raises(ValueError, match=f"{next(iter(options))}.*out of range"):
        measure(function, **options)


@pytest.mark.parametrize("step_size", [1e5, 1e200])
@each_measurement(but=[cl.shuffling_variance])
def test_a_diverging_run(function, step_size):
    with pytest.raises(cl.DivergenceError, match="above 2/L"):
        measure(function, step_size=step_size)


def test_a_shuffling_variance_that_overflows():
    with pytest.raises(cl.DivergenceError, match="step_size"):
        cl.shuffling_variance(PROBLEM, 1e200)


@each_measurement()
def test_a_step_too_small_to_resolve(function):
    start = {} if function in START_AT_THE_OPTIMUM else {"x0": [1.0, 1.0]}
    with pytest.raises(cl.ResolutionError, match="too small for float64"):
        measure(function, step_size=1e-17, **start)


@each_measurement(but=[cl.exact_distance, cl.coupling_map])
def test_a_sample_too_large_for_memory(function):
    with pytest.raises(cl.TooLargeError, match="fewer replicas"):
        measure(function, replicas=10**13)


@pytest.mark.parametrize("method", ["losses", "batch_gradient"])
@pytest.mark.parametrize(
    "problem",
    [
        PROBLEM,
        cl.softmax(X, np.sign(Y)),
        cl.example("piecewise-quadratic"),
        cl.custom(lambda x, r: x, n=6, d=2, value=lambda x, r: np.sum(x**2, axis=1) / 2),
        cl.custom(batch_gradient=lambda x, r: x, n=6, d=1, value=lambda x, r: x[:, 0] ** 2 / 2),
    ],
    ids=repr,
)
def test_rows_that_are_no_minibatch_for_each_replica(problem, method):
    x, rows = np.ones((3, problem.d)), np.arange(3)
    for arguments in [(x, rows), (x[0], rows[None]), (x, rows[None]), (x, [[0], [1], [2]])]:
        with pytest.raises(ValueError, match=r"rows \(m, b\).*rows\[:, None\]"):
            getattr(problem, method)(*arguments)


def test_prepare_says_that_it_takes_a_table():
    with pytest.raises(TypeError, match="read_table in place of read_data"):
        cl.prepare((X, Y))


def test_points_outside_the_ball():
    confined = cl.least_squares(X, Y, radius=1.0)
    with pytest.raises(ValueError, match="x0 lies outside"):
        cl.record(confined, 0.1, x0=[1.0, 1.0])
    with pytest.raises(ValueError, match="distances"):
        cl.variance_by_distance(confined, 0.1, distances=[5.0])


@pytest.mark.parametrize("method", ["value", "full_gradient", "suboptimality"])
def test_points_of_the_wrong_shape(method):
    for x in (np.ones((2, 1)), np.ones(3), np.ones((2, 4)), 1.0):
        with pytest.raises(ValueError, match=r"x must have shape \(2,\)"):
            getattr(PROBLEM, method)(x)
    with pytest.raises(ValueError, match="masked"):
        getattr(PROBLEM, method)(np.ma.array([1.0, 2.0], mask=[0, 1]))
