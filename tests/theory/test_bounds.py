"""Bounds whose terms no measured case tells apart, each where it is attained."""

import numpy as np
import pytest

import coupling_lab as cl
from coupling_lab.simulation.setup import Simulation
from coupling_lab.theory.bounds import epoch_error_bound, swap_factors
from coupling_lab.theory.predictions import epoch_errors
from coupling_lab.theory.premises import Premises, verdict
from coupling_lab.unmet import Unmet

CURVATURES = np.array([1.0, 4.0])
PROBLEM = cl.quadratic(np.tile(np.diag(CURVATURES), (5, 1, 1)), np.zeros((5, 2)))


@pytest.mark.parametrize("step_size", [0.1, 0.45, 0.7])
def test_a_swap_grows_as_the_direction_does_that_steps_shrink_least(step_size):
    later = [np.linalg.matrix_power(np.diag(1 - step_size * CURVATURES), k) for k in (3, 2, 1, 0)]
    exact = step_size * np.linalg.norm(later, 2, axis=(1, 2))
    assert swap_factors(Simulation(PROBLEM, step_size), 0, 4) == pytest.approx(exact)


def test_the_floor_and_the_change_of_the_epoch_error_may_point_the_same_way():
    simulation = Simulation(PROBLEM, 0.1, batch_size=2)
    floor, change, both = (
        epoch_error_bound(simulation, G, 0.0, variance) for G, variance in [(0, 9), (1, 0), (1, 9)]
    )
    assert floor > 0 < change and np.sqrt(both) == pytest.approx(np.sqrt(floor) + np.sqrt(change))


def test_the_predicted_epoch_error_where_the_rows_order_matters_most():
    """On two rows an epoch's mean gradient is −α H₂g₁/2 or −α H₁g₂/2."""
    H, b = np.array([np.diag([1.0, 0.0]), np.diag([9.0, 2.0])]), np.array([[1.0, 1], [-1, -1]])
    exact = np.mean([np.sum((1e-4 * H[1 - r] @ b[r] / 2) ** 2) for r in range(2)])
    assert epoch_errors(Simulation(cl.quadratic(H, b), 1e-4))[0] == pytest.approx(exact)


def test_a_verdict_needs_the_whole_interval_on_one_side():
    found = [verdict(1.0, 2.0, bound) for bound in (0.9, 1.0, 1.9, 2.0, np.nan)]
    assert found == ["violated", "inconclusive", "inconclusive", "holds", "no bound"]


@pytest.mark.parametrize(
    ("source", "unmet", "upper"),
    [("proved", (), 3.0), ("observed", (), np.inf), ("proved", (Unmet("convexity", ""),), np.inf)],
)
def test_only_a_theorem_that_applies_stands_in_for_an_upper_limit(source, unmet, upper):
    assert Premises(1.0, source, unmet, ()).upper_limit(np.inf, 3.0) == upper
