"""Whatever the two laws are, the weights give back the uniform law, by enumeration."""

import numpy as np
import pytest
import truth
from scipy import stats

import coupling_lab as cl
from coupling_lab.coupling.bases import draw_bases, tilt_for_bases
from coupling_lab.coupling.families import Families
from coupling_lab.coupling.forks import Reservoir
from coupling_lab.coupling.pairs import Place
from coupling_lab.orderings.draws import prefixes
from coupling_lab.sampling.rows import TrialRun
from coupling_lab.sampling.runs import sample_runs
from coupling_lab.sampling.slots import growing_laws
from coupling_lab.sampling.tilt import Tilt, tilted_next_rows
from coupling_lab.simulation.setup import Simulation

COUNT = 100_000
ROWS = np.array([0.02, 0.08, 0.2, 0.7])
ONES = cl.least_squares(np.ones((4, 1)), [0.0, 1.0, 3.0, 40.0])


def lopsided_tilt(simulation):
    slots = np.random.default_rng(0).random((simulation.epochs, simulation.steps + 1)) ** 4
    slots /= np.sum(slots @ np.diff(simulation.edges, append=4))
    return Tilt(
        simulation, range(simulation.epochs), slots, ROWS, [simulation.epochs * simulation.steps]
    )


def assert_uniform(draws, weights, possible):
    """A history's chance under the tilt is its plain chance over its weight."""
    distinct, first, counts = np.unique(draws, axis=0, return_index=True, return_counts=True)
    assert np.array_equal(distinct, np.unique(possible, axis=0))
    expected = len(draws) / len(distinct) / weights[first]
    assert stats.chisquare(counts, expected).pvalue > 1e-4  # it also checks their sums
    assert weights.min() < 0.9 < 1.1 < weights.max() <= 2


@pytest.mark.parametrize(
    "name", [*truth.ORDERINGS[:3], "flip_flop", "buffer_shuffle(2)", "buffer_shuffle(4)"]
)
def test_weights_undo_any_tilt(name):
    epochs = 1 if name == "replacement" else 2
    simulation = Simulation(ONES, 0.1, epochs=epochs, ordering=name)

    def orders(walk):
        found = []
        for epoch in range(epochs):
            walk.advance_to(4 * epoch)
            found.append(walk.orders())
        return np.hstack(found)

    sample = sample_runs(orders, lopsided_tilt(simulation), TrialRun(simulation, 4, 0), COUNT, 0)
    if "buffer" in name:
        each = truth.buffer_orders(4, int(name[-2]))
        possible = [[*a, *b] for a in each for b in each]
    else:
        possible = truth.all_orders(4, epochs, name).reshape(-1, 4 * epochs)
    assert_uniform(sample.values, sample.weights, possible)


@pytest.mark.parametrize(
    ("ordering", "epoch", "position", "size"),
    [
        ("reshuffle", 0, 2, 1),
        ("shuffle_once", 2, 1, 1),
        ("flip_flop", 1, 1, 2),
        ("flip_flop", 1, 0, 3),
    ],
)
def test_bases_have_the_conditional_law(ordering, epoch, position, size):
    place = Place.checked(ONES, 0.1, epoch, position, ordering=ordering, batch_size=size)
    tilt = tilt_for_bases(place, lopsided_tilt(place.simulation))
    bases = draw_bases(place, tilt, np.full(COUNT, 2), COUNT, 0)
    orders = truth.all_orders(4, epoch + 1, ordering)[:, -1, : bases.orders.shape[2]]
    possible = orders[(orders[:, position * size : (position + 1) * size] == 2).any(axis=1)]
    assert_uniform(bases.orders[-1], bases.weights, possible)


@pytest.mark.parametrize(("ordering", "epoch"), [("reshuffle", 1), ("flip_flop", 1)])
def test_weighted_twins_have_the_rest_of_the_law(ordering, epoch):
    place = Place.checked(ONES, 0.3, epoch, 3, ordering=ordering)
    families = Families(place, TrialRun(place.simulation, place.time, 0))
    pairs = families.draw(np.full(COUNT, 1), families.bands(2), 0).pairs
    orders = truth.all_orders(4, epoch + 1, ordering)
    x = truth.sgd(truth.linear("least_squares", ONES.X, ONES.y), 0.3, orders)[0][:, place.time, 0]
    for found, is_next in ((pairs.bases, True), (pairs.twins, False)):
        for power in (0, 1, 2):
            totals = np.sum(pairs.weights * found[..., 0] ** power, axis=0)
            exact = np.mean(x[(orders[:, -1, 3] == 1) == is_next] ** power)
            assert abs(totals.mean() - exact) < 4 * stats.sem(totals)


def test_a_held_row_never_comes_next():
    orders, random = prefixes(0, range(COUNT), 3, 2), np.random.default_rng(0)
    held = np.full(COUNT, 3)
    (windows,), (weights,) = tilted_next_rows(orders, np.array([1]), 1, ROWS, random, held)
    for row in range(4):
        found = weights * (windows[:, 0] == row)
        assert abs(found.mean() - (row < 3) / 3) <= 4 * stats.sem(found)


@pytest.mark.parametrize(("slot", "width"), [(1, 1), (1, 2), (3, 2)])
def test_the_next_rows_weights_give_back_the_uniform_law(slot, width):
    orders, random = prefixes(0, range(COUNT), 4, 4), np.random.default_rng(0)
    (windows,), (weights,) = tilted_next_rows(orders, np.array([slot]), width, ROWS, random)
    for row in range(4):
        # Given that row 0 came first, each of the other three is as likely as the next.
        found = weights * (orders[:, 0] == 0) * np.mean(windows[:, : 4 - slot] == row, axis=1)
        assert abs(found.mean() - (row > 0) / 12) <= 4 * stats.sem(found)


def test_a_reservoirs_chances_are_those_with_which_it_holds_each_slot():
    simulation, count = Simulation(ONES, 0.7), 20_000
    stretches = list(growing_laws(simulation, 0, np.array([1, 3, 4])))
    reservoir = Reservoir(len(stretches[0].decay), count, np.random.default_rng(0))
    held = np.zeros(count, int)
    for stretch in stretches:
        rows = np.tile(ROWS[stretch.begin : stretch.end], (count, 1))
        moved, slots = reservoir.move_on(stretch, rows)
        held[moved] = stretch.begin + slots
    _, first, counts = np.unique(held, return_index=True, return_counts=True)
    assert stats.chisquare(counts, count * reservoir.chances()[first]).pvalue > 1e-4
