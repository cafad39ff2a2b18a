"""The two ends' bounds stay on their sides of the distance, whatever the weights."""

import numpy as np
import pytest
import truth

from coupling_lab.coupling.bracket import Bounds, Jumps, brackets
from coupling_lab.coupling.lower import along_direction, projections, sample_dual
from coupling_lab.coupling.pairs import Pairs
from coupling_lab.coupling.upper import UpperBound, pair_costs, transport_costs


def as_pairs(bases, twins):
    return Pairs(bases[None], twins[None], np.ones((1, len(bases))), 0.0)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.parametrize("seed", range(4))
def test_a_lower_bound_holds_even_for_laws_that_it_was_not_fitted_to(p, d, seed):
    random, q = np.random.default_rng(seed), 1 / 3
    bases = random.normal(size=(24, d))
    twins = bases * 1.5 + random.normal(size=(24, d)) + 1
    fit = as_pairs(bases, twins)
    bounds = along_direction(fit.total_move(), q), projections(fit, q, p), sample_dual(fit, q, p)
    for noise in (0.0, 0.02, 0.3, 5.0):
        x, y = (each + noise * random.normal(size=each.shape) for each in (bases, twins))
        exact = truth.transport(np.vstack([x, x, y]), x, p)
        for bound in bounds:
            assert bound.score(as_pairs(x, y)).mean() <= exact**bound.power * (1 + 1e-9)
            assert noise or bound.score(as_pairs(x, y)).mean() > 0


@pytest.mark.parametrize("p", [1, 2])
def test_the_sample_dual_is_tight_on_a_law_whose_atoms_were_all_seen(p):
    bases, twins = np.random.default_rng(0).normal(size=(2, 10, 3))
    fit = as_pairs(np.tile(bases, (3, 1)), np.tile(twins, (3, 1)))
    exact = truth.transport(np.vstack([bases, twins]), bases, p)
    assert sample_dual(fit, 0.5, p).score(fit).mean() == pytest.approx(exact**p, rel=3e-3)


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("d", [1, 2])
def test_the_families_parts_add_up_to_the_weighted_transport_cost(p, d):
    random = np.random.default_rng(0)
    bases, twins = random.normal(size=(1, 6, d)), random.normal(size=(2, 6, d))
    weights = random.integers(1, 4, size=(2, 6))
    pairs = Pairs(bases, twins, weights.astype(float), 0.0)
    x, y = bases[0].repeat(weights.sum(axis=0), 0), twins.reshape(12, d).repeat(weights.ravel(), 0)
    solved, paired = (
        np.average(cost(pairs, 0.5, p), weights=pairs.masses)
        for cost in (transport_costs, pair_costs)
    )
    assert solved == pytest.approx(truth.transport(np.vstack([x, y]), x, p) ** p)
    assert solved < paired


BASES, MOVES = np.random.default_rng(0).normal(size=(2, 1, 64, 1)) + 2


def bracket(moves=MOVES, weights=None, rivals=1, tail=0.025, fitted=0, scale=1.0):
    weights = np.ones((1, 64)) if weights is None else weights
    pairs = Pairs(scale * BASES, scale * (BASES + moves), weights, 0.0)
    bounds = Bounds([along_direction(np.ones(1), 0.5)] * rivals, [UpperBound(0.5, 2)], fitted)
    return brackets([pairs], 64, 0.5, [2], tail, Jumps(possible=True), bounds)[2]


def test_rival_lower_bounds_share_the_chance_of_failing():
    assert bracket(rivals=3, tail=0.03).lower == bracket(tail=0.01).lower < bracket(tail=0.03).lower


def test_the_lower_end_is_not_read_on_the_families_that_it_was_fitted_to():
    lucky = MOVES + 5 * (np.arange(64) < 16)[:, None]
    assert bracket(lucky, fitted=16).lower == bracket(fitted=16).lower < bracket(lucky).lower


def test_both_ends_weigh_their_families():
    is_far = np.arange(64)[None] < 32
    found = bracket(1.0 + 9 * is_far[..., None], weights=np.where(is_far, 1e-12, 1.0))
    assert (found.lower, found.estimate) == pytest.approx((0.5, np.sqrt(0.5)))


def test_the_allowance_for_jumps_scales_with_the_units():
    small = 1e-3 * MOVES  # so that the upper end is nearly all allowance
    assert bracket(small, scale=1000).upper == pytest.approx(1000 * bracket(small).upper)


def test_projections_on_many_axes_add_in_squares():
    """Each point moves by 1 away from the centre in each of 4 coordinates, so by 2 in all."""
    bases = np.random.default_rng(0).normal(size=(4000, 4))
    pairs = as_pairs(bases, bases + np.sign(bases))
    assert 1.2 < projections(pairs, 1.0, 1).score(pairs).mean() <= 2
