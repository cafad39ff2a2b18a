"""The tilt of the rows that twins share, and the memory that aims it."""

import numpy as np
import pytest

import coupling_lab as cl
from coupling_lab.coupling.history import History, weighted_starts
from coupling_lab.coupling.pairs import Place
from coupling_lab.orderings.draws import prefixes
from coupling_lab.simulation.pilot import Pilot
from coupling_lab.simulation.setup import Simulation


def outlier_among(lengths, n):
    a, y = np.resize(lengths, n).astype(float), np.resize([1.0, -1.0], n)
    a[-1], y[-1] = 1.0, 300.0
    return cl.least_squares(a[:, None], y)


def assert_mean(samples, truth):
    assert abs(samples.mean() - truth) < 4 * samples.std() / len(samples) ** 0.5


@pytest.mark.parametrize(("epoch", "batch_size"), [(0, 1), (1, 1), (2, 1), (1, 2)])
def test_weights_give_back_the_uniform_law(epoch, batch_size):
    n, count, step = 8, 100_000, 0.5
    problem = outlier_among([1.0], n)
    simulation = Simulation(problem, step, epochs=epoch + 1, batch_size=batch_size)
    place = Place(simulation, epoch, 4 // batch_size)
    history = History.at(place, Pilot(simulation, place.time, 2 * n, 0), 2)
    orders = prefixes(1, range(count), n - 2, 4) + np.int32(2)
    avoided, swaps = np.tile([0, 1], (count, 1)), np.arange(count) % 4
    (x,), weights = weighted_starts(place, history, orders, swaps, avoided, 2)

    assert (np.diff(np.sort(orders)) > 0).all() and orders.min() == 2
    assert (orders[:, 1] == n - 1).mean() > 1.15 / (n - 2)
    assert_mean(weights, 1.0)
    for slot in range(4):
        assert_mean(weights * (orders[:, slot] == n - 1), 1 / (n - 2))
    # Every slot holds the mean y in expectation, and the steps are linear.
    start = problem.y.mean() * (1 - (1 - step) ** (epoch * n // batch_size))
    assert_mean(weights * x[:, 0] + 1e-9 * np.resize([1, -1], count), start)


def test_the_memory_counts_runs_that_only_short_rows_follow():
    simulation = Simulation(outlier_among([1.0, 1.0, 0.0, 0.0], 1000), 1.0)
    # A long row wipes the swap out, so it survives three steps in one run of eight.
    for seed in range(20):
        gains = Pilot(simulation, 500, 500, seed).gains(np.array([0, 1, 3]))
        assert (gains**2 > [0.99, 0.5 / 2, 0.125 / 2]).all()


def test_a_default_map_shrinks_where_every_position_would_need_runs_of_its_own():
    problem = outlier_among([1.0, 1.0, 0.0, 0.0], 300)
    assert cl.coupling_map(problem, 1.0, replicas=64, rng=0).upper.shape == (16, 32)
    assert cl.coupling_map(problem, 1.0, components=[0], rng=0).upper.shape == (300, 1)
