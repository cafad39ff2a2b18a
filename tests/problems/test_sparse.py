"""Every measurement gives one answer however the problem is stored, and sparse stays sparse."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
import truth
from scipy import sparse

import coupling_lab as cl

FEW = {"replicas": 32}
MEASUREMENTS = {
    cl.record: FEW,
    cl.coupling_map: {"positions": [3], "components": [1], "replicas": 64},
    cl.iterate_bias: {"position": 3, "epoch": 1, **FEW},
    cl.settled_offset: {"epochs": 4, **FEW},
    cl.variance_reduction: FEW,
    cl.variance_by_distance: {"distances": [0.01], **FEW},
    cl.variance_along_run: {"epochs": [1], **FEW},
    cl.drift: {"positions": [1, 3], **FEW},
    cl.shuffling_variance: FEW,
    cl.convergence: {"epochs": [2], "output": "tail_average", "orderings": "reshuffle", **FEW},
}


def measure(function, problem, **options):
    options = {**MEASUREMENTS[function], "rng": 0, **options}
    if function is cl.convergence:
        return function(problem, rule=lambda n, K: 0.3, **options)
    return function(problem, 0.3, **options)


def three_forms(loss, radius):
    X, y = truth.data(loss, 14, 4, density=0.5)
    model = truth.linear(loss, X, y, 0.1, radius)
    dense, thin = (getattr(cl, loss)(A, y, l2=0.1, radius=radius) for A in (X, sparse.csr_array(X)))
    constants = {"L": dense.L, "mu": dense.mu, "G": dense.G, "convex": True}
    functions = {"value": model.value, "project": model.project if radius else None}
    return dense, thin, cl.custom(model.gradient, n=14, d=4, **constants, **functions)


@pytest.mark.parametrize("loss, radius, batch_size", [("logistic", None, 1), ("huber", 0.3, 3)])
@pytest.mark.parametrize("function", MEASUREMENTS, ids=lambda function: function.__name__)
def test_dense_sparse_and_custom_agree(function, loss, radius, batch_size):
    expected, *others = (
        measure(function, problem, batch_size=batch_size).to_frame().select_dtypes("number")
        for problem in three_forms(loss, radius)
    )
    for table in others:
        pd.testing.assert_frame_equal(table, expected, rtol=1e-7, atol=1e-14)


def test_exact_distances_agree():
    where = {"position": 2, "component": 1}
    dense, *others = (cl.exact_distance(each, 0.3, **where) for each in three_forms("huber", 0.3))
    assert others == pytest.approx([dense, dense], rel=1e-10)


@pytest.mark.parametrize("function", MEASUREMENTS, ids=lambda function: function.__name__)
def test_threads_do_not_change_the_bits(function):
    tables = []
    for threads in (1, 3):
        with cl.thread_limit(threads):
            problem = three_forms("logistic", None)[0]
            tables.append(measure(function, problem, replicas=300).to_frame())
    pd.testing.assert_frame_equal(*tables, check_exact=True)


def wide(loss, **options):
    """As a dense array, X would take 8 GB."""
    random = np.random.default_rng(0)
    X = sparse.random_array((2000, 500_000), density=2e-5, rng=random, format="csr")
    return getattr(cl, loss)(X / 2, random.choice([-1.0, 1.0], 2000), **options)


def peak_megabytes(action):
    tracemalloc.start()
    try:
        with cl.thread_limit(1):
            action()
        return tracemalloc.get_traced_memory()[1] / 1e6
    finally:
        tracemalloc.stop()


@pytest.fixture(scope="module")
def wide_logistic():
    return wide("logistic", l2=0.01)


@pytest.mark.parametrize("function", MEASUREMENTS, ids=lambda function: function.__name__)
def test_measurements_of_a_wide_problem_stay_small(function, wide_logistic):
    assert peak_megabytes(lambda: measure(function, wide_logistic, batch_size=400)) < 600


@pytest.mark.parametrize(
    "loss, options",
    [
        ("least_squares", {}),
        ("logistic", {"radius": 3.0}),
        ("huber", {"l2": 0.01}),
        ("hinge", {"l2": 0.01}),
    ],
)
def test_minimisers_and_constants_of_a_wide_problem_stay_small(loss, options):
    problem = wide(loss, **options)
    assert peak_megabytes(lambda: (problem.minimizer(), problem.L, problem.mu, problem.G)) < 200
    optimum = problem.minimizer()
    assert problem.value(optimum) < problem.value(0.999 * optimum)
