"""The map's cells against enumeration and closed forms."""

import numpy as np
import pytest
import truth
from numpy.testing import assert_allclose, assert_array_equal

import coupling_lab as cl


def small_case(kind):
    loss = "least_squares" if kind == "heavy-tailed" else "logistic"
    X, y = truth.data(loss, 5, 2)
    if kind == "heavy-tailed":
        X[0], y[0] = 1.5 * X[0] / np.linalg.norm(X[0]), 60.0
    if kind == "duplicates":
        X[1:4], y[1:4] = X[1], y[1]
    return getattr(cl, loss)(X, y, l2=0.05), truth.linear(loss, X, y, 0.05)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize(
    "kind, batch_size", [("plain", 1), ("plain", 2), ("heavy-tailed", 1), ("duplicates", 1)]
)
def test_cells_hold_the_enumerated_truth_with_the_fewest_replicas(kind, batch_size, p):
    problem, model = small_case(kind)
    options = {"batch_size": batch_size, "x0": [0.2, -0.1]}
    exact = np.array(
        [
            [truth.distance(model, 0.5, position, r, p, **options) for r in range(5)]
            for position in range(-(-5 // batch_size))
        ]
    )
    maps = [cl.coupling_map(problem, 0.5, p=p, replicas=64, rng=s, **options) for s in range(100)]
    hits = np.array([(each.lower <= exact) & (exact <= each.upper) for each in maps])
    for cell in hits.reshape(100, -1).T:
        truth.assert_covers(cell)
    truth.assert_covers([(each.joint_lower <= exact).all() for each in maps])
    assert not maps[0].upper[0].any()
    assert np.median([each.upper[1:] / exact[1:] for each in maps]) < 3
    assert np.median([each.lower[1:] / exact[1:] for each in maps]) > 0.1


@pytest.mark.parametrize("p", [1, 2])
def test_cells_that_never_met_the_one_outlier_still_hold(p):
    n, positions = 400, np.array([1, 200, 399])
    problem, components = cl.example("linear", n=n), [0, 1, 2]
    exact = 2e-3 * (positions[:, None] / n / np.array([1, n - 1, n - 1])) ** (1 / p)
    hits = []
    for seed in range(12):
        where = {"positions": positions, "components": components, "replicas": 64}
        result = cl.coupling_map(problem, 1e-3, p=p, rng=seed, **where)
        hits += [*((result.lower <= exact) & (exact <= result.upper))[:, 1]]
        assert_allclose(result.pair_cost[:, 0], exact[:, 0])
        assert_allclose(result.sharp_bound, exact[:, 0])
    truth.assert_covers(hits)


@pytest.mark.parametrize("step_size", [0.05, 1e-8])
def test_the_mean_shift_has_its_closed_form(step_size):
    n, positions = 60, np.array([45, 2, 30, 30])
    centres = np.random.default_rng(0).normal(size=(n, 3)) + 1
    centres[7] = 8.0
    problem = cl.quadratic(np.tile(np.eye(3), (n, 1, 1)), centres)
    result = cl.coupling_map(problem, step_size, positions=positions, replicas=2000, rng=0)
    deviations = np.linalg.norm(centres - centres.mean(axis=0), axis=1)
    shift = np.outer(1 - (1 - step_size) ** positions, deviations) / (n - 1)
    # Each cell averages 1000 pairs, whose moves spread by at most their root mean square.
    error = np.sqrt(positions / n)[:, None] * result.pair_cost / np.sqrt(1000)
    assert (np.abs(result.mean_shift - shift) < 5 * error).all()
    assert_allclose(result.gradient_deviation, deviations)
    assert result.top_rows(3)["component"][0] == 7
    assert result.verdict == "holds"
    assert_array_equal(result.to_frame()["upper"], result.upper.ravel())


def test_the_concave_instance_is_violated_and_says_why():
    where = {"positions": [399], "components": [0], "p": 1, "replicas": 512}
    result = cl.coupling_map(cl.example("concave"), 3 / 400, rng=0, **where)
    assert result.verdict == "violated"
    assert "convexity" in result.unmet[0]


def test_noise_in_many_cells_at_the_bound_gives_no_violation():
    n = 40
    problem = cl.quadratic(np.zeros((n, 1, 1)), np.repeat([[1.0], [-1.0]], n // 2, axis=0))
    # At the last position every cell's distance is exactly α.
    where = {"positions": [n - 1], "p": 1, "G": 0.5}
    maps = [cl.coupling_map(problem, 0.1, rng=seed, **where) for seed in range(60)]
    violations = np.array([each.verdict == "violated" for each in maps])
    assert violations.sum() < sum(each.lower.max() > each.bound for each in maps)
    truth.assert_covers(~violations, 0.975)


def test_the_mean_shift_is_not_read_on_the_pairs_that_chose_its_direction():
    """In 300 dimensions a pair's move lies nearly across the shift, and along only itself."""
    b = np.random.default_rng(0).normal(size=(400, 300))
    b[:40] = b[40:].mean(axis=0)  # so these rows shift the mean by nothing
    problem = cl.custom(lambda x, r: 0 * x + b[r], n=400, d=300, L=1e-9, convex=True)
    where = {"positions": [1], "components": range(40), "replicas": 64}
    truth.assert_covers(cl.coupling_map(problem, 0.1, rng=0, **where).lower[0] == 0, 0.975)
