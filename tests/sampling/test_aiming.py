"""Where the runs are aimed, how many are taken, and what they share."""

import numpy as np
import pytest
import truth

import coupling_lab as cl
from coupling_lab.sampling.effort import ENOUGH_HITS, runs_for_enough_hits
from coupling_lab.sampling.runs import _SharedEpochs
from coupling_lab.sampling.slots import Memory
from coupling_lab.simulation.setup import Simulation
from coupling_lab.simulation.walk import Walk

ONES = cl.least_squares(np.ones((7, 1)), np.arange(7.0))


@pytest.mark.parametrize("momentum", [0.0, 0.8])
def test_a_steps_effect_is_what_one_of_its_rows_adds_to_the_iterate(momentum):
    """With a gradient of its own for each row, the iterate's coordinates are those effects."""
    sizes, model = np.array([[0.1, 0.4, 0.2]]), truth.quadratic(np.zeros((7, 7, 7)), np.eye(7))
    how = {"batch_size": 3, "rule": truth.heavy_ball(momentum)}
    path, _ = truth.sgd(model, lambda k, i: sizes[k, i], np.arange(7)[None, None], **how)
    exact = path[0, -1, [0, 3, 6]]
    simulation = Simulation(ONES, sizes, batch_size=3, optimizer=cl.sgd(momentum))
    (found,) = Memory(simulation, range(1), [3]).effects(0.0)
    assert found / found.sum() == pytest.approx(exact / exact.sum())


@pytest.mark.parametrize(("two_rows", "chance"), [(False, 5 / 1000), (True, (5 / 1000) ** 2)])
def test_enough_runs_expect_enough_hits(two_rows, chance):
    runs = runs_for_enough_hits(np.eye(1, 1000)[0], 5.0, two_rows)
    assert runs * chance == pytest.approx(ENOUGH_HITS)


def test_shared_epochs_change_no_run_in_whatever_order_they_are_asked_for():
    simulation = Simulation(ONES, 0.1, epochs=4)
    shared = _SharedEpochs(simulation)
    for epoch in (1, 3, 2):
        resumed, fresh = (Walk(simulation, 0, range(4)) for _ in range(2))
        shared.resume(resumed, 0, epoch)
        assert resumed.time == 7 * epoch
        assert np.array_equal(resumed.advance_to(28), fresh.advance_to(28))
