"""`from_sampler` on plain iterables, and epochs that are longer or shorter than n."""

# ruff: noqa: NPY002 (samplers that use the global generator are the point)

import itertools
import random

import numpy as np
import pandas as pd
import pytest
import truth
from numpy.testing import assert_allclose, assert_array_equal

import coupling_lab as cl

X, Y = truth.data("least_squares", 4, 2)
SMALL, MODEL = cl.least_squares(X, Y, l2=0.1), truth.linear("least_squares", X, Y, 0.1)
EFFORT = {"replicas": 1024, "confidence": 0.9999, "rng": 0}


class Each:
    """A sampler whose every epoch is `order()`."""

    def __init__(self, order):
        self.order = order

    def __iter__(self):
        return iter(self.order())


def orders_of(make, **options):
    options = {"epochs": 3, "replicas": 5, "rng": 0, **options}
    return cl.record(cl.example(), 0.01, ordering=cl.from_sampler(make), **options).orders()


@pytest.mark.parametrize(
    "order", [lambda: np.random.permutation(569), lambda: random.sample(range(569), 569)]
)
def test_a_global_generator_is_seeded_for_each_replica_and_put_back(order):
    orders_of(lambda seed: range(9))  # some packages draw a number when they are first imported
    np.random.seed(1), random.seed(1)
    expected = np.random.normal(size=2).tolist(), random.random()
    np.random.seed(1), random.seed(1)
    first = np.random.normal()  # which leaves a second one waiting in the state
    orders = orders_of(lambda seed: Each(order), replicas=200, threads=4)
    assert ([first, np.random.normal()], random.random()) == expected
    assert_array_equal(orders, orders_of(lambda seed: Each(order), replicas=200, threads=1))
    assert len(np.unique(orders.reshape(600, -1), axis=0)) == 600
    assert (orders[:5] != orders_of(lambda seed: Each(order), rng=1)).any(axis=2).all()


def test_a_sampler_is_read_as_a_loop_reads_it_however_long_the_run():
    seeds = []

    def make(seed):
        seeds.append(seed)
        generator = np.random.default_rng(seed)
        return Each(lambda: generator.permutation(569))

    orders = orders_of(make, epochs=40, replicas=1)[0]
    sampler = make(seeds[-1])
    assert_array_equal(orders, [list(sampler) for _ in range(40)])


def two_workers(order):
    return [order[:284], order[284:-1]]


@pytest.mark.parametrize("kind", [list, tuple, np.array, pd.Series, iter, two_workers])
def test_plain_rows_are_one_epoch_and_are_made_again(kind):
    orders = orders_of(
        lambda seed: kind(np.random.default_rng(seed).permutation(569)), batch_size=2
    )
    assert all(len(set(order)) == len(order) for order in orders.reshape(15, -1))
    assert len(np.unique(orders.reshape(15, -1), axis=0)) == 15


def test_a_returned_permutation_has_the_error_of_reshuffling():
    """Read as shuffle-once, it would give 2.2e-5."""
    returned = cl.from_sampler(lambda seed: np.random.default_rng(seed).permutation(569))
    how = {"epochs": 32, "step_size": 0.03, "confidence": 0.9999, "rng": 0}
    result = cl.convergence(cl.example(), orderings=[returned], **how)
    assert 2e-6 < result.table["lower"][0] < 4.7e-6 < result.table["upper"][0] < 1e-5
    assert result.unmet == ()


@pytest.mark.parametrize(
    "made, batch_size, order",
    [
        ([[0, 1, 2], [3, 4, 5]], 4, [0, 3, 1, 4, 2, 5]),
        ([[[0, 1], [2]], [[3, 4], [5]]], 4, [0, 3, 1, 4, 2, 5]),
        ([[0, 1], [2, 3], [4]], 2, [0, 1, 2, 3, 4]),
        (np.arange(4).reshape(2, 2), 2, [0, 1, 2, 3]),
    ],
)
def test_workers_are_interleaved_and_batches_joined(made, batch_size, order):
    assert (orders_of(lambda seed: made, batch_size=batch_size) == order).all()


@pytest.mark.parametrize(
    "make, batch_size, words",
    [
        (lambda seed: Each(lambda: [[0, 1], [2, 3]]), 1, "Pass batch_size=2"),
        (lambda seed: Each(lambda: [[0, 1], [2, 3]]), 4, "Pass batch_size=2"),
        (lambda seed: [Each(lambda: [[0, 1], [2, 3]])] * 2, 2, "Pass batch_size=4"),
        (lambda seed: Each(lambda: [[0, 1], [2], [3, 4]]), 2, "Only an epoch's last"),
        (lambda seed: [[0, 1], [2, 3], [4, 5]], 1, "pass batch_size=2"),
        (lambda seed: [[0, 1], [2, 3]], 2, "batches or workers"),
        (lambda seed: [range(4), range(4), range(4)], 4, "whole step's"),
        (lambda seed: [range(4), range(3)], 2, "with 3 and with 4 rows"),
        (lambda seed: Each(lambda: range(random.randrange(1, 500))), 1, "changes its length"),
        (lambda seed: np.random.default_rng().permutation(569), 1, "two orders for one seed"),
        (lambda seed: itertools.count(), 1, "does not end"),
        (lambda seed: range(570), 1, "out of range"),
        (lambda seed: [0.0, 1.0], 1, "integers"),
        (lambda seed: [], 1, "one or more"),
        (lambda seed: range(3), 4, "batch_size is out of range"),
    ],
)
def test_what_no_loop_would_run_is_refused(make, batch_size, words):
    with pytest.raises(ValueError, match=words):
        orders_of(make, batch_size=batch_size)


def test_a_sampler_itself_is_sent_to_from_sampler():
    with pytest.raises(TypeError, match="lambda seed"):
        cl.from_sampler(Each(list))
    with pytest.raises(TypeError, match="from_sampler"):
        cl.record(SMALL, 0.1, ordering=Each(list))
    with pytest.raises(TypeError, match="must return a sampler"):
        orders_of(lambda seed: None)


def test_a_function_may_not_change_its_length_either():
    with pytest.raises(ValueError, match="changes its length"):
        cl.record(SMALL, 0.1, epochs=3, ordering=lambda rng, epoch, n: np.arange(n - epoch // 2))


def cut_or_padded(slots, is_sampler):
    """An ordering whose epochs are a permutation's first `slots` rows, and all its orders."""

    def order(rng, epoch=0, n=4):
        return np.resize(rng.permutation(n), slots)

    def make(seed):
        generator = np.random.default_rng(seed)
        return Each(lambda: order(generator))

    one = [np.resize(each, slots) for each in itertools.permutations(range(4))]
    every = np.array(list(itertools.product(one, repeat=2)))
    return cl.from_sampler(make) if is_sampler else order, every


def path(orders, x0, step_size=0.2):
    """The iterates after each batch of two rows, and those batches' gradients."""
    iterates, gradients = [np.tile(x0, (len(orders), 1))], []
    for epoch, first in itertools.product(range(orders.shape[1]), range(0, orders.shape[2], 2)):
        batch = orders[:, epoch, first : first + 2]
        gradients.append(np.mean([MODEL.gradient(iterates[-1], rows) for rows in batch.T], axis=0))
        iterates.append(iterates[-1] - step_size * gradients[-1])
    return np.array(iterates), np.array(gradients)


@pytest.mark.parametrize("slots, is_sampler", [(2, True), (3, False), (6, False), (7, True)])
class TestEpochsOfAnotherLength:
    def test_record_and_its_replay(self, slots, is_sampler):
        ordering, _ = cut_or_padded(slots, is_sampler)
        run = cl.record(SMALL, 0.2, epochs=2, ordering=ordering, batch_size=2, replicas=9, rng=0)
        assert run.orders().shape == (9, 2, slots)
        assert_allclose(run.iterates[:, 0], path(run.orders(), [0, 0])[0][-1], atol=1e-14)
        again = cl.record(SMALL, 0.2, ordering=run.orders(), batch_size=2)
        assert_array_equal(again.iterates, run.iterates)
        dropped = cl.record(SMALL, 0.2, ordering=run.orders(), batch_size=2, drop_last=True)
        expected = path(run.orders()[:, :, : slots // 2 * 2], [0, 0])[0][-1]
        assert_allclose(dropped.iterates[:, 0], expected, atol=1e-14)

    def test_drift(self, slots, is_sampler):
        ordering, every = cut_or_padded(slots, is_sampler)
        table = cl.drift(SMALL, 0.2, ordering=ordering, batch_size=2, **EFFORT).table
        moves = path(every[:, :1], SMALL.minimizer())[0][1:] - SMALL.minimizer()
        exact = np.sum(moves**2, axis=2).mean(axis=1)
        assert ((0.6 * exact < table.lower) & (table.lower < exact) & (exact < table.upper)).all()

    def test_variance_reduction_compares_equally_long_epochs(self, slots, is_sampler):
        ordering, every = cut_or_padded(slots, is_sampler)
        how = {"ordering": ordering, "batch_size": 2, **EFFORT}
        table = cl.variance_reduction(SMALL, 0.2, **how).table.set_index("method")
        draws = np.array(list(itertools.product(range(4), repeat=slots)))[:, None]
        for method, orders in (("sgdo", every[:, :1]), ("sgd", draws)):
            errors = path(orders, SMALL.minimizer())[1].mean(axis=0)
            row, exact = table.loc[method], np.sum(errors**2, axis=1).mean()
            assert 0.6 * exact < row.lower < exact < row.upper and row.gradients == slots

    def test_convergence_gives_its_rule_the_true_steps(self, slots, is_sampler):
        ordering, every = cut_or_padded(slots, is_sampler)
        how = {"epochs": [2], "rule": lambda steps, epochs: 0.3 / steps, "batch_size": 2}
        row = next(cl.convergence(SMALL, orderings=[ordering], **how, **EFFORT).table.itertuples())
        steps = -(-slots // 2)
        ends = path(every, [0, 0], 0.3 / steps)[0][-1]
        exact = MODEL.objective(ends).mean() - MODEL.objective(SMALL.minimizer())[0]
        assert row.steps == 2 * steps and 0.6 * exact < row.lower < exact < row.upper

    def test_settled_offset(self, slots, is_sampler):
        ordering, every = cut_or_padded(slots, is_sampler)
        found = cl.settled_offset(SMALL, 0.2, epochs=2, ordering=ordering, batch_size=2, **EFFORT)
        exact = path(every, SMALL.minimizer())[0][-1].mean(axis=0) - SMALL.minimizer()
        assert (found.lower < exact).all() and (exact < found.upper).all()

    def test_the_profiles_follow(self, slots, is_sampler):
        how = {"ordering": cut_or_padded(slots, is_sampler)[0], "replicas": 32, "rng": 0}
        along = cl.variance_along_run(SMALL, 0.2, epochs=2, methods=["sgdo"], **how)
        away = cl.variance_by_distance(SMALL, 0.2, distances=[0.1], methods=["sgd"], **how)
        assert {*along.table["gradients"], *away.table["gradients"]} == {slots}

    def test_the_pairs_refuse_and_point_to_the_loss_curve(self, slots, is_sampler):
        where = {"position": 1, "ordering": cut_or_padded(slots, is_sampler)[0]}
        for measure in cl.coupling_distance, cl.exact_distance, cl.exact_laws:
            with pytest.raises(ValueError, match=r"does not cover.*loss_curve"):
                measure(SMALL, 0.2, component=0, **where)
        with pytest.raises(ValueError, match=r"does not cover.*loss_curve"):
            cl.iterate_bias(SMALL, 0.2, **where)


def test_an_ordering_that_sees_gradients_may_use_some_of_the_rows():
    class LongestFirst:
        def __call__(self, rng, epoch, n):
            return rng.permutation(n)[:3]

        def reorder(self, rng, epoch, rows, gradients):
            return rows[np.argsort(-np.linalg.norm(gradients, axis=1))]

    orders = cl.record(SMALL, 0.0001, epochs=2, ordering=LongestFirst(), rng=0, replicas=9).orders()
    norms = np.abs(Y) * np.linalg.norm(X, axis=1)  # at zero, from which the run hardly moves
    assert_array_equal(np.sort(orders[:, 0]), np.sort(orders[:, 1]))
    assert (np.diff(norms[orders[:, 1]]) < 0).all()
