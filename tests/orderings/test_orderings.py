"""Shuffle buffers, GraB and users' orderings."""

from collections import Counter

import numpy as np
import pytest
import truth
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import coupling_lab as cl

X, Y = truth.data("least_squares", 5, 2)
SMALL, MODEL = cl.least_squares(X, Y, l2=0.1), truth.linear("least_squares", X, Y, 0.1)


def fit(orders, possible):
    counts = Counter(map(tuple, orders))
    assert set(counts) <= set(map(tuple, possible))
    return stats.chisquare([counts[tuple(order)] for order in possible]).pvalue


def blocks(rng, epoch, n):
    return np.concatenate([rng.permutation(block) for block in np.array_split(np.arange(n), 2)])


def declared_uniform(rng, epoch, n):
    return rng.permutation(n)


declared_uniform.uniform = True  # nobody can check that, so it counts for nothing


class LongestFirst:
    def reorder(self, rng, epoch, rows, gradients):
        return rows[np.argsort(-np.linalg.norm(gradients, axis=1))]


@pytest.mark.parametrize("size", [2, 3, 5, 9])
def test_the_buffer_has_its_law(size):
    orders = cl.record(
        SMALL, 0.1, epochs=2, replicas=6000, ordering=cl.buffer_shuffle(size), rng=0
    ).orders()
    assert fit(orders.reshape(-1, 5), truth.buffer_orders(5, size)) > 1e-4
    assert (
        stats.chi2_contingency(stats.contingency.crosstab(*orders[:, :, 0].T).count).pvalue > 1e-4
    )


@pytest.mark.parametrize(
    "batch_size, position, component", [(1, 3, 0), (1, 2, 4), (2, 1, 1), (2, 0, 3)]
)
def test_the_buffer_has_its_conditional_law(batch_size, position, component):
    options = {"given": (0, position, component), "batch_size": batch_size, "replicas": 8000}
    orders = cl.record(SMALL, 0.1, ordering=cl.buffer_shuffle(3), rng=0, **options).orders()
    every, first = truth.buffer_orders(5, 3), position * batch_size
    assert (
        fit(orders[:, 0], every[(every[:, first : first + batch_size] == component).any(axis=1)])
        > 1e-4
    )


def padded_blocks(rng, epoch, n):
    return np.resize(blocks(rng, epoch, n), n + 1)


class KeptBlocks:
    def __init__(self, seed):
        self.order = padded_blocks(np.random.default_rng(seed), 0, 5)

    def __iter__(self):
        return iter(self.order)


@pytest.mark.parametrize("batch_size, position, component", [(1, 1, 2), (2, 1, 3), (4, 1, 0)])
@pytest.mark.parametrize("is_kept", [False, True])
def test_any_ordering_has_its_conditional_law(is_kept, batch_size, position, component):
    """A sampler that keeps its order is conditioned in all epochs, and a function in one."""
    kept = cl.from_sampler(KeptBlocks)
    how = {"ordering": kept if is_kept else padded_blocks, "batch_size": batch_size}
    how |= {"epochs": 2, "replicas": 400, "rng": 0}
    run = cl.record(SMALL, 0.1, given=(1, position, component), **how)
    orders, free = run.orders(), cl.record(SMALL, 0.1, **how).orders()
    every = truth.all_orders(5)[:, 0]
    every = every[every[:, :3].max(axis=1) < 3][:, [0, 1, 2, 3, 4, 0]]
    batch = slice(position * batch_size, (position + 1) * batch_size)
    fitting = every[(every[:, batch] == component).any(axis=1)]
    assert fit(orders[:, 1], fitting) > 1e-4
    assert_array_equal(orders[:, 0], orders[:, 1] if is_kept else free[:, 0])
    fits_at_once = (free[:, 1, batch] == component).any(axis=1)
    assert fits_at_once.any() and (orders == free)[fits_at_once].all()
    replayed = cl.record(SMALL, 0.1, ordering=orders, batch_size=batch_size)
    assert_array_equal(run.iterates, replayed.iterates)


def test_conditioning_states_its_limits():
    with pytest.raises(ValueError, match=r"impossible or too rare: 0 of 2,000"):
        cl.record(SMALL, 0.1, ordering=blocks, given=(0, 0, 4))
    many = cl.least_squares(np.ones((20_000, 1)), np.ones(20_000))
    with pytest.raises(cl.TooLargeError, match="at most 25 replicas"):
        cl.record(many, 0.1, ordering=blocks, given=(0, 0, 4))
    with pytest.raises(ValueError, match="can't condition"):
        cl.record(SMALL, 0.1, epochs=2, ordering=LongestFirst(), given=(1, 0, 4))
    first = cl.record(SMALL, 0.1, epochs=2, ordering=LongestFirst(), given=(0, 2, 4), replicas=20)
    assert (first.orders()[:, 0, 2] == 4).all()


def test_a_buffer_of_one_is_the_stored_order():
    assert (cl.record(SMALL, 0.1, ordering=cl.buffer_shuffle(1)).orders() == np.arange(5)).all()
    for size, given in ((1, (0, 2, 1)), (2, (0, 0, 2))):
        with pytest.raises(ValueError, match="impossible"):
            cl.record(SMALL, 0.1, ordering=cl.buffer_shuffle(size), given=given)


def balanced(order, gradients):
    front, back, total = [], [], 0.0
    for k in range(0, len(order) - 1, 2):
        difference = gradients[k] - gradients[k + 1]
        sign = 1 if np.sum(total * difference) <= 0 else -1
        total = total + sign * difference
        first, second = order[k : k + 2][::sign]
        front, back = [*front, first], [second, *back]
    return [*front, *order[2 * len(front) :], *back]


@pytest.mark.parametrize("n, batch_size", [(12, 1), (13, 1), (13, 3)])
@pytest.mark.parametrize("optimizer, rule", [(cl.sgd(), None), (cl.adam(), truth.adam())])
def test_grab_matches_an_independent_implementation(n, batch_size, optimizer, rule):
    rows, targets = truth.data("least_squares", n, 3)
    options = {"epochs": 5, "replicas": 6, "batch_size": batch_size, "optimizer": optimizer}
    run = cl.record(cl.least_squares(rows, targets), 0.1, ordering=cl.grab(), rng=0, **options)
    orders, model = run.orders()[:, :1], truth.linear("least_squares", rows, targets)
    for _ in range(4):
        _, gradients = truth.sgd(model, 0.1, orders, batch_size=batch_size, rule=rule)
        following = [balanced(*each) for each in zip(orders[:, -1], gradients[:, -n:], strict=True)]
        orders = np.concatenate([orders, np.array(following)[:, None]], axis=1)
    assert_array_equal(run.orders(), orders)


@pytest.mark.parametrize("ordering", [cl.buffer_shuffle(3), cl.grab(), blocks, LongestFirst()])
def test_orders_are_the_ones_that_ran_and_survive_saving(ordering, tmp_path):
    run = cl.record(SMALL, 0.2, epochs=4, replicas=70, ordering=ordering, at=[(1, 2)], rng=0)
    assert (np.sort(run.orders(), axis=2) == np.arange(5)).all()
    assert_allclose(run.iterates[:, 0], truth.sgd(MODEL, 0.2, run.orders())[0][:, 7], atol=1e-13)
    run.save(tmp_path / "run.zip")
    assert_array_equal(cl.load(tmp_path / "run.zip").orders(range(3, 9)), run.orders()[3:9])


def test_a_users_object_sees_the_last_epochs_gradients():
    orders = cl.record(SMALL, 0.2, epochs=2, replicas=9, ordering=LongestFirst(), rng=0).orders()
    norms = np.linalg.norm(truth.sgd(MODEL, 0.2, orders[:, :1])[1], axis=2)
    assert_array_equal(orders[:, 1], np.take_along_axis(orders[:, 0], np.argsort(-norms), axis=1))


def test_errors_under_labelled_orderings_match_enumeration():
    every = truth.all_orders(5)
    laws = {
        "buffer": truth.buffer_orders(5, 2)[:, None],
        "own": every[every[:, 0, :3].max(axis=1) < 3],
    }
    options = {"epochs": 1, "rule": 0.3, "replicas": 4096, "confidence": 0.9999, "rng": 0}
    result = cl.convergence(
        SMALL, orderings={"buffer": cl.buffer_shuffle(2), "own": blocks}, **options
    )
    for row in result.table.itertuples():
        ends = truth.sgd(MODEL, 0.3, laws[row.ordering])[0][:, -1]
        exact = MODEL.objective(ends).mean() - MODEL.objective(SMALL.minimizer())[0]
        assert 0.8 * exact < row.lower <= exact <= row.upper
    assert [words.split(":")[0] for words in result.assumed] == ["rare events"]


@pytest.mark.parametrize(
    "ordering", [cl.buffer_shuffle(4), cl.grab(), blocks, declared_uniform, LongestFirst()]
)
def test_the_pairs_refuse_an_ordering_that_is_not_known_to_be_uniform(ordering):
    with pytest.raises(ValueError, match="does not cover"):
        cl.coupling_distance(SMALL, 0.1, position=2, component=0, ordering=ordering)
    with pytest.raises(ValueError, match="does not cover"):
        cl.iterate_bias(SMALL, 0.1, position=2, ordering=ordering)


@pytest.mark.parametrize(
    "answer, words",
    [
        ([], "one or more integers"),
        ([[0, 1], [2, 3]], "one or more integers"),
        ([0, 1, 2, 3, 5], "out of range"),
        ([0, 1, 2, 3, np.nan], "integers"),
    ],
)
def test_a_faulty_ordering_is_named(answer, words):
    def mine(rng, epoch, n):
        return answer

    with pytest.raises(ValueError, match=f"ordering mine.*{words}"):
        cl.record(SMALL, 0.1, ordering=mine)
