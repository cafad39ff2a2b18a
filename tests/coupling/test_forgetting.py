"""Large steps forget all but the last few slots, which uniform draws would miss."""

import numpy as np
import pytest
import truth

import coupling_lab as cl

N, STEP_SIZE, SEEDS = 3000, 0.5, range(30)
CENTRES = np.vstack([[6.0], np.random.default_rng(0).normal(size=(N - 1, 1))])
PROBLEM = cl.quadratic(np.ones((N, 1, 1)), CENTRES)
# Closed forms. The distance is at least the mean's shift.
SHIFT = abs(CENTRES[0, 0] - CENTRES.mean()) / (N - 1)
VALUE_BIAS = CENTRES.var() / (N - 1)


@pytest.mark.parametrize("replicas", [32, 256])
def test_the_distance_reaches_the_mean_shift(replicas):
    where = {"position": N - 1, "component": 0, "p": 1, "replicas": replicas}
    uppers = np.array(
        [cl.coupling_distance(PROBLEM, STEP_SIZE, rng=s, **where).upper for s in SEEDS]
    )
    truth.assert_covers(uppers >= SHIFT)
    assert np.median(uppers) < 5 * SHIFT


def test_the_map_reaches_the_mean_shift():
    where = {"positions": [2000, N - 1], "components": [0], "p": 1}
    uppers = np.hstack([cl.coupling_map(PROBLEM, STEP_SIZE, rng=s, **where).upper for s in SEEDS])
    for row in uppers:
        truth.assert_covers(row >= SHIFT)
    assert np.median(uppers) < 5 * SHIFT


@pytest.mark.parametrize("replicas", [32, 1024])
def test_the_value_bias_is_covered(replicas):
    where = {"position": N - 1, "replicas": replicas}
    results = [cl.iterate_bias(PROBLEM, STEP_SIZE, rng=seed, **where) for seed in SEEDS]
    truth.assert_covers([r.value_lower <= VALUE_BIAS <= r.value_upper for r in results])


def test_the_distance_counts_rare_features_that_are_never_forgotten():
    n, rare, position = 8000, 4, 4000
    X = np.zeros((n, 1 + rare))
    X[:-rare, 0], X[-rare:, 1:] = 1.0, np.eye(rare)
    problem = cl.least_squares(X, np.resize([1.0, -1.0], n))
    # The pairs' cost: a displaced rare row moves x by α for good, and the rest fade as (1 − α)^lag.
    fading = 2 * STEP_SIZE**2 / (1 - (1 - STEP_SIZE) ** 2) / position
    cost = np.sqrt(position / n * (STEP_SIZE**2 * rare / (n - 1) + fading))
    where = {"position": position, "component": 0, "replicas": 512}
    uppers = np.array(
        [cl.coupling_distance(problem, STEP_SIZE, rng=s, **where).upper for s in SEEDS]
    )
    truth.assert_covers(uppers >= cost)
    assert np.median(uppers) < 1.3 * cost
