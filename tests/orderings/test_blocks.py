"""Blocks in a random order, through a buffer."""

import itertools
from collections import Counter

import numpy as np
import pytest
import truth
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import coupling_lab as cl

X, Y = truth.data("least_squares", 5, 2)
SMALL, MODEL = cl.least_squares(X, Y, l2=0.1), truth.linear("least_squares", X, Y, 0.1)


def every_order(size, buffer, n=5):
    """Each as often as its chance asks."""
    blocks = np.split(np.arange(n), range(size, n, size))
    streams = [np.concatenate(each) for each in itertools.permutations(blocks)]
    return np.concatenate([stream[truth.buffer_orders(n, buffer)] for stream in streams])


def fit(orders, possible):
    counts, law = Counter(map(tuple, orders)), Counter(map(tuple, possible))
    assert set(counts) == set(law)
    expected = np.array(list(law.values())) * len(orders) / len(possible)
    return stats.chisquare([counts[order] for order in law], expected).pvalue


@pytest.mark.parametrize("size, buffer", [(2, 1), (2, 2), (3, 3), (1, 1), (9, 2), (2, 9)])
def test_the_law_matches_enumeration(size, buffer):
    ordering = cl.block_shuffle(size, buffer)
    orders = cl.record(SMALL, 0.1, epochs=2, replicas=6000, ordering=ordering, rng=0).orders()
    assert fit(orders.reshape(-1, 5), every_order(size, buffer)) > 1e-4
    firsts = stats.contingency.crosstab(*orders[:, :, 0].T).count
    assert stats.chi2_contingency(firsts).pvalue > 1e-4


@pytest.mark.parametrize("batch_size, position, component", [(1, 3, 0), (2, 1, 4)])
def test_the_conditional_law_matches_enumeration(batch_size, position, component):
    options = {"given": (0, position, component), "batch_size": batch_size, "replicas": 1000}
    orders = cl.record(SMALL, 0.1, ordering=cl.block_shuffle(2, 2), rng=0, **options).orders()
    every, first = every_order(2, 2), position * batch_size
    fitting = every[(every[:, first : first + batch_size] == component).any(axis=1)]
    assert fit(orders[:, 0], fitting) > 1e-4


def test_an_impossible_condition_is_refused():
    with pytest.raises(ValueError, match="impossible"):
        cl.record(SMALL, 0.1, ordering=cl.block_shuffle(2), given=(0, 0, 1))


@pytest.mark.parametrize("given", [None, (1, 2, 4)])
def test_orders_are_the_ones_that_ran_and_survive_saving(given, tmp_path):
    options = {"epochs": 3, "replicas": 70, "given": given, "rng": 0}
    run = cl.record(SMALL, 0.2, ordering=cl.block_shuffle(2, buffer=3), **options)
    assert_allclose(run.iterates[:, 0], truth.sgd(MODEL, 0.2, run.orders())[0][:, -1], atol=1e-13)
    run.save(tmp_path / "run.zip")
    assert_array_equal(cl.load(tmp_path / "run.zip").orders(range(3, 9)), run.orders()[3:9])


def test_a_sweep_of_the_final_error_matches_enumeration():
    grid = {"orderings": [[cl.block_shuffle(2)], [cl.block_shuffle(2, 2)]]}
    options = {"epochs": 1, "step_size": 0.3, "replicas": 4096, "confidence": 0.9999, "rng": 0}
    table = cl.sweep(cl.convergence, SMALL, grid=grid, **options)
    for buffer, row in enumerate(table.itertuples(), 1):
        ends = truth.sgd(MODEL, 0.3, every_order(2, buffer)[:, None])[0][:, -1]
        exact = MODEL.objective(ends).mean() - MODEL.objective(SMALL.minimizer())[0]
        assert 0.8 * exact < row.lower <= exact <= row.upper and not row.unmet


@pytest.mark.parametrize("options", [{"size": 0}, {"size": 2, "buffer": 0}])
def test_a_bad_size_is_named(options):
    with pytest.raises(ValueError, match=list(options)[-1]):
        cl.block_shuffle(**options)
