"""The local bound where its expectation is known, so that only its margins are in question."""

import numpy as np
import pytest
import truth

import coupling_lab as cl
from coupling_lab.coupling.local import LocalBound
from coupling_lab.coupling.pairs import Place
from coupling_lab.sampling.rows import TrialRun


def local_bound(problem, step_size, position, tail=0.025, seed=0):
    place = Place.checked(problem, step_size, 0, position)
    return LocalBound(place, TrialRun(place.simulation, position, 0), 1, tail, seed)


def test_its_limit_allows_for_the_steps_that_were_not_looked_at():
    """Every run has the same differences: 1 in a random half of the steps, and 0 in the rest."""
    problem = cl.quadratic(np.zeros((1001, 1, 1)), np.resize([1.0, -1.0], (1001, 1)))
    sizes = np.random.default_rng(0).permutation(1000) % 2

    def differences(steps, x, orders, displaced):
        return np.broadcast_to(sizes[steps, None, None], (*displaced.shape, 1))

    bounds = (local_bound(problem, 0.1, 1000, seed=seed) for seed in range(20))
    limits = np.array([bound._limit(0, 64, differences)[0] for bound in bounds])
    truth.assert_covers(limits >= 0.1 * 500 / 1001, 0.999)


def test_the_bound_for_all_rows_discounts_the_runs_in_which_a_row_displaces_itself(monkeypatch):
    """On two rows that is every other run, and the other swaps move the iterate by 0.1 × 3."""
    monkeypatch.setattr("coupling_lab.coupling.local._RUNS_FOR_ALL_ROWS", 128)
    problem = cl.quadratic(np.zeros((2, 1, 1)), [[2.0], [-1.0]])
    found = local_bound(problem, 0.1, 1).of_all_rows()
    assert (found >= 0.3 / 2).all() and found == pytest.approx(0.3 / 2, rel=0.25)
