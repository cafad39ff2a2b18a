"""The parts of the interval: couplings keep their marginal laws, and witnesses stay below."""

from collections import Counter
from itertools import permutations

import numpy as np
import pytest
import truth
from scipy import stats

from coupling_lab.coupling.designs import pooled_orders, stratified_orders
from coupling_lab.coupling.mixture import Mixture
from coupling_lab.coupling.pairs import Pairs
from coupling_lab.coupling.sample_dual import Atoms, sample_dual
from coupling_lab.coupling.witnesses import mean_shift, projections

OTHERS, COMPONENT, LENGTH = np.array([3, 0, 4, 1], dtype=np.int32), 2, 3


def fit_to(draws, possible):
    counts = Counter(map(tuple, draws))
    assert set(counts) <= set(possible)
    return stats.chisquare([counts[order] for order in possible]).pvalue


@pytest.mark.parametrize("free", [None, 1, 2])
@pytest.mark.parametrize(("count", "row"), [(2, 1), (7, 6)])
def test_each_pair_has_exactly_the_two_laws(free, count, row):
    without, within = [], []
    for seed in range(3000):
        if free is None:
            batch = stratified_orders(OTHERS, LENGTH, count, seed)
        else:
            batch = pooled_orders(OTHERS, LENGTH, count, free, seed, (seed % 2, 2))
        without.append(batch.orders[row].copy())
        batch.orders[row, batch.slots[row]] = COMPONENT
        within.append(batch.orders[row])
    prefixes = list(permutations(range(5), LENGTH))
    assert fit_to(without, [order for order in prefixes if COMPONENT not in order]) > 1e-4
    assert fit_to(within, [order for order in prefixes if COMPONENT in order]) > 1e-4


def as_pairs(without, within):
    return Pairs(without, within, *np.zeros((2, len(without)), dtype=int))


@pytest.mark.parametrize("p", [1, 2])
@pytest.mark.parametrize("d", [1, 3])
@pytest.mark.parametrize("seed", range(4))
def test_a_witness_is_a_lower_bound_even_for_laws_that_it_was_not_fitted_to(p, d, seed):
    random, mixture = np.random.default_rng(seed), Mixture(1, 3)
    without = random.normal(size=(24, d))
    fit = as_pairs(without, without * 1.5 + random.normal(size=(24, d)) + 1)
    witnesses = [
        mean_shift(fit.moves.sum(axis=0), mixture.q),
        projections(fit, mixture, p),
        sample_dual(Atoms.of(fit, mixture.q), mixture, p),
    ]
    for noise in (0.0, 0.02, 0.3, 5.0):
        law = as_pairs(
            *(x + noise * random.normal(size=x.shape) for x in (fit.avoiding, fit.using))
        )
        exact = truth.transport(np.vstack([law.avoiding, law.avoiding, law.using]), law.avoiding, p)
        for witness in witnesses:
            assert witness.score(law).mean() <= exact**witness.power * (1 + 1e-9)
            assert noise or witness.score(law).mean() > 0


@pytest.mark.parametrize("p", [1, 2])
def test_the_sample_dual_is_tight_on_a_law_whose_atoms_were_all_seen(p):
    without, within = np.random.default_rng(0).normal(size=(2, 10, 3))
    fit = as_pairs(np.tile(without, (3, 1)), np.tile(within, (3, 1)))
    score = sample_dual(Atoms.of(fit, 0.5), Mixture(1, 2), p).score(fit).mean()
    exact = truth.transport(np.vstack([without, within]), without, p)
    assert score == pytest.approx(exact**p, rel=3e-3)
