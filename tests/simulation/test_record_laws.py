"""The laws of the orders and of the recorded iterates, against enumeration."""

import numpy as np
import pytest
import truth
from scipy import stats
from scipy.spatial import KDTree
from truth import ORDERINGS

import coupling_lab as cl
from coupling_lab.orderings.draws import prefixes

LEVEL = 1e-4


def fit(sample, outcomes):
    """The p-value of the sample's rows under the uniform law on the rows of `outcomes`."""
    support, weights = np.unique(outcomes.reshape(len(outcomes), -1), axis=0, return_counts=True)
    gaps, nearest = KDTree(support).query(sample.reshape(len(sample), -1))
    if gaps.max() > 1e-12:
        return 0.0
    counts = np.bincount(nearest, minlength=len(support))
    return stats.chisquare(counts, weights * len(sample) / weights.sum()).pvalue


def orders(n, replicas, **options):
    problem = cl.example("linear", n=n)
    return cl.record(problem, 0.1, replicas=replicas, **{"rng": 0, **options}).orders()


@pytest.mark.parametrize("epoch, position", [(0, 2), (1, 1)])
def test_conditional_iterates_fit_enumeration_and_not_its_neighbours(epoch, position):
    X, y = truth.data("logistic", 4, 2)
    histories = truth.all_orders(4, epoch + 1)
    path, _ = truth.sgd(truth.linear("logistic", X, y), 0.8, histories)
    # The iterate one step later tells "next" from "later", which the iterate itself does not.
    law = path[histories[:, epoch, position] == 3][:, 4 * epoch + position :][:, :2]

    def recorded(where):
        at = [(epoch, position), (epoch, position + 1)]
        options = {"epochs": epoch + 1, "replicas": 6000, "given": (epoch, where, 3), "at": at}
        return cl.record(cl.logistic(X, y), 0.8, rng=0, **options).iterates

    assert fit(recorded(position), law) > LEVEL
    assert fit(recorded(position - 1), law) < LEVEL
    assert fit(recorded(position + 1), law) < LEVEL


@pytest.mark.parametrize("batch_size", [1, 2])
@pytest.mark.parametrize("given", [None, (0, 0, 1), (1, 0, 2), (1, 1, 0)])
@pytest.mark.parametrize("ordering", [name for name in ORDERINGS if name != "cyclic"])
def test_orders_fit_enumeration(ordering, given, batch_size):
    epochs = 2 if ordering == "replacement" else 3
    histories = truth.all_orders(3, epochs, ordering)
    if given:
        epoch, position, component = given
        batch = histories[:, epoch, position * batch_size : (position + 1) * batch_size]
        histories = histories[(batch == component).any(axis=1)]
    options = {"ordering": ordering, "given": given, "batch_size": batch_size}
    assert fit(orders(3, 12_000, epochs=epochs, **options), histories) > LEVEL


def test_the_cyclic_order_accepts_only_what_it_does():
    assert (orders(5, 3, epochs=2, ordering="cyclic", given=(1, 2, 2)) == np.arange(5)).all()
    with pytest.raises(ValueError, match="impossible"):
        orders(5, 3, ordering="cyclic", given=(0, 2, 3))


def test_streams_are_independent_across_replicas_epochs_and_seeds():
    drawn = orders(3, 3000, epochs=4)
    neighbours = {
        "replicas": (drawn[0::2, 0], drawn[1::2, 0]),
        "epochs": (drawn[:, 1], drawn[:, 2]),
        "diagonal": (drawn[0::2, 1], drawn[1::2, 0]),
        "seeds": (drawn[:, 0], orders(3, 3000, rng=1)[:, 0]),
    }
    for name, pair in neighbours.items():
        assert fit(np.stack(pair, axis=1), truth.all_orders(3, 2)) > LEVEL, name


def test_no_two_streams_coincide():
    drawn = np.concatenate([orders(30, 200, epochs=50, rng=seed) for seed in (0, 1)])
    assert (np.sort(drawn) == np.arange(30)).all()
    assert len(np.unique(drawn.reshape(-1, 30), axis=0)) == 20_000


def test_short_prefixes_are_uniform():
    pairs = np.array([(a, b) for a in range(20) for b in range(20) if a != b])
    assert fit(prefixes(7, range(20_000), 20, 2), pairs) > LEVEL
