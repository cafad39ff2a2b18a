"""The shuffling variance against enumeration, its small-step limit and the published figure."""

from pathlib import Path

import numpy as np
import pytest
import truth
from scipy import sparse
from scipy.special import expit

import coupling_lab as cl
from coupling_lab.measurements.shuffling_variance import plug_in_shuffling_variance

W8A = Path(__file__).parents[3] / "shared" / "data" / "w8a"


def enumerated(model, optimum, step_size, batch_size):
    """The mean divergence at each position, and a batch gradient's mean squared norm."""
    orders, table = truth.all_orders(model.n)[:, 0], model.gradients(optimum)
    at = np.tile(optimum, (len(orders), 1))
    y, profile, squares = at.copy(), [], []
    for first in range(0, model.n, batch_size):
        batch = orders[:, first : first + batch_size].T
        gradient = table[batch].mean(axis=0)
        rise = np.mean([model.value(y, r) - model.value(at, r) for r in batch], axis=0)
        profile.append(np.mean(rise - (gradient * (y - at)).sum(axis=1)) / step_size)
        squares.append(np.mean((gradient**2).sum(axis=1)))
        y = y - step_size * gradient
    return np.array(profile), np.mean(squares)


def small_step_limit(problem, step_size, batch_size):
    """For the logistic loss: half the next row's Hessian, against a sum of the other gradients."""
    X, y, l2, n = sparse.csr_array(problem.X), problem.y, problem.l2, problem.n
    x = problem.minimizer()
    margins = X @ x
    slopes, weights = -y * expit(-y * margins), expit(margins) * expit(-margins)
    hessian = ((X.T * weights) @ X).toarray() / n + l2 * np.eye(len(x))
    covariance = ((X.T * slopes**2) @ X).toarray() / n - l2**2 * np.outer(x, x)
    rows = (X * X).sum(axis=1)
    own = np.mean(weights * (slopes * rows + l2 * margins) ** 2) + l2 * np.trace(covariance)
    used, others = np.arange(0.0, n, batch_size), n - 1
    spread = n / others * (np.sum(hessian * covariance) - own / others)
    profile = used * (others - used) / (others - 1) * spread + (used / others) ** 2 * own
    return step_size / 2 / batch_size**2 * profile.max()


@pytest.mark.parametrize("loss, batch_size", [("logistic", 1), ("huber", 2), ("least_squares", 3)])
def test_enumeration(loss, batch_size):
    X, y = truth.data(loss, 7, 2)
    problem, options = getattr(cl, loss)(X, y, l2=0.1), {"batch_size": batch_size}
    model = truth.linear(loss, X, y, 0.1)
    profile, sigma_squared = enumerated(model, problem.minimizer(), 0.7, batch_size)
    result = cl.shuffling_variance(
        problem, 0.7, replicas=10_000, confidence=0.9999, rng=0, **options
    )
    assert result.lower <= profile.max() <= result.upper < 1.15 * result.lower
    for found in (
        result.estimate,
        plug_in_shuffling_variance(problem, 0.7, permutations=10_000, rng=0, **options),
    ):
        assert abs(found - profile.max()) < result.upper - result.lower
    assert result.sigma_squared == pytest.approx(sigma_squared)
    assert result.bound == pytest.approx(0.7 * problem.L * len(profile) * sigma_squared / 4)
    assert result.verdict == "holds"
    assert result.unmet == (("equal batches: the last batch is short",) if batch_size > 1 else ())
    few = [cl.shuffling_variance(problem, 0.7, replicas=32, rng=s, **options) for s in range(150)]
    truth.assert_covers([each.lower <= profile.max() <= each.upper for each in few])


@pytest.mark.parametrize("step_size, batch_size", [(1e-4, 1), (1e-9, 1), (1e-6, 16)])
def test_the_small_step_limit(step_size, batch_size):
    problem = cl.example("breast-cancer")
    options = {"batch_size": batch_size, "replicas": 2048, "confidence": 0.9999}
    result = cl.shuffling_variance(problem, step_size, rng=0, **options)
    limit = small_step_limit(problem, step_size, batch_size)
    assert result.lower <= limit <= result.upper < 1.25 * result.lower


@pytest.mark.skipif(not W8A.exists(), reason="the public data files are absent")
def test_w8a_where_the_published_figure_is_a_maximum_of_noisy_means():
    problem = cl.logistic(*cl.read_data(W8A), l2=0.00296442)
    assert pytest.approx(28.503, abs=1e-3) == problem.L
    step_size = 1e-4 / problem.L
    limit = small_step_limit(problem, step_size, 64)
    assert np.log(limit) == pytest.approx(-18.63, abs=0.01)
    options = {"batch_size": 64, "replicas": 128, "confidence": 0.999}
    result = cl.shuffling_variance(problem, step_size, rng=0, **options)
    assert result.lower <= limit <= result.upper
    assert np.log(result.sigma_squared) == pytest.approx(-5.763, abs=0.02)
    # One repeat has a standard deviation of 0.26 in the logarithm, so four have 0.13.
    repeats = [
        plug_in_shuffling_variance(problem, step_size, batch_size=64, rng=seed) for seed in range(4)
    ]
    assert np.log(repeats).mean() == pytest.approx(-17.97, abs=0.5)
