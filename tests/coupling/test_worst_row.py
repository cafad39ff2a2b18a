"""Many rows' families from shared runs, and the search that rests on them."""

import numpy as np
import pytest
import truth
from calibration_suite.truths.ones import Ones
from scipy import stats

import coupling_lab as cl
from coupling_lab.coupling import families as families_module
from coupling_lab.coupling.bracket import Jumps
from coupling_lab.coupling.families import Families
from coupling_lab.coupling.pairs import Place
from coupling_lab.coupling.upper import pair_costs
from coupling_lab.coupling.worst import Search
from coupling_lab.sampling.effort import Round
from coupling_lab.sampling.rows import TrialRun
from coupling_lab.statistics.intervals import Moments

Y = np.random.default_rng(0).normal(size=1000)
ONES = cl.least_squares(np.ones((len(Y), 1)), Y)


def families_at(position, step_size=0.3, epoch=0, **run):
    place = Place.checked(ONES, step_size, epoch, position, **run)
    return Families(place, TrialRun(place.simulation, place.time, 0))


@pytest.mark.parametrize(("momentum", "size", "epoch"), [(0.0, 1, 0), (0.5, 4, 1)])
def test_shared_runs_give_each_row_its_own_cost(momentum, size, epoch):
    position, rows = 600 // size, np.arange(0, 1000, 25)
    families = families_at(position, 0.3, epoch, optimizer=cl.sgd(momentum), batch_size=size)
    q = families.place.q

    def totals(drawn):
        return drawn.components, pair_costs(drawn.pairs, q, 2), drawn.pairs.masses

    found = zip(*families.map_rows(totals, rows, 2000, 3, 0), strict=True)
    components, costs, masses = map(np.concatenate, found)
    exact = Ones(Y, np.full((epoch + 1, 1000 // size), 0.3), size, momentum)
    for row in rows[:6]:
        own, cost = components == row, exact.shift_and_cost(families.place.time, row, 2)[1] ** 2
        errors = masses[own] * (costs[own] - cost)
        assert abs(own.sum() - 2000) < 200
        assert abs(errors.mean()) < 4 * stats.sem(errors) < 0.25 * cost


@pytest.mark.parametrize("optimizer", [cl.sgd(), cl.sgd(0.8)])
def test_stopping_changes_no_twin_and_spares_most_steps(optimizer, monkeypatch):
    monkeypatch.setattr(families_module, "_WORK_WORTH_A_CALL", 0)  # as for a large problem
    families = families_at(900, 0.5, optimizer=optimizer)

    def drawn():
        found = list(families.map_rows(lambda drawn: drawn, np.arange(1000), 2, 3, 0))
        return np.hstack([each.pairs.twins for each in found]), sum(each.steps for each in found)

    stopped, few = drawn()
    monkeypatch.setattr(families_module, "_FIRST_STRETCH", 1000)
    whole, many = drawn()
    np.testing.assert_allclose(stopped, whole, rtol=0, atol=1e-12)
    assert few < (0.8 if optimizer.momentum else 0.4) * many


def test_a_twin_whose_state_still_differs_does_not_stop(monkeypatch):
    class Delayed:
        """It saves up its gradients, and moves only at the last step that is measured."""

        def init(self, x):
            return np.zeros(x.shape), np.zeros((len(x), 1), dtype=int)

        def step(self, x, gradient, state, step_size):
            total, count = state[0] + gradient, state[1] + 1
            return x - step_size * total * (count == 400), (total, count)

    monkeypatch.setattr(families_module, "_FAMILIES_WORTH_A_CALL", 0)
    families = families_at(400, 0.1, optimizer=Delayed())
    for drawn in families.map_rows(lambda drawn: drawn, np.arange(40), 1, 3, 0):
        moves = 0.1 * (Y[drawn.components] - Y[drawn.displaced])
        np.testing.assert_allclose(drawn.pairs.moves[..., 0], moves, atol=1e-10)


def worst_distance(step_size, position):
    exact = Ones(Y, np.full((1, 1000), step_size))
    return max(exact.shift_and_cost(position, row, 1)[0] for row in (Y.argmin(), Y.argmax()))


def test_there_is_no_wedge_where_the_local_bound_is_useless(monkeypatch):
    monkeypatch.setattr("coupling_lab.coupling.worst._CHEAP_WORK", 0)  # as for a large problem
    where = {"position": 900, "component": "worst", "p": 1, "replicas": 256, "confidence": 0.999}
    result = cl.coupling_distance(ONES, 0.3, rng=0, **where)
    assert result.lower <= worst_distance(0.3, 900) <= result.upper < 2 * result.lower
    assert result.local_bound > 100 * result.upper


@pytest.mark.parametrize("budget", [True, False])
def test_another_rows_limit_counts_as_sampling_error(budget, monkeypatch):
    if not budget:  # so that most rows keep their local bound
        monkeypatch.setattr("coupling_lab.coupling.worst._CHEAP_WORK", 0)
        monkeypatch.setattr("coupling_lab.coupling.worst._MOST_WORK", 0)
    where = {"position": 900, "component": "worst", "p": 1, "replicas": 128, "max_replicas": 4096}
    result = cl.coupling_distance(ONES, 0.3, rtol=0.4, rng=0, **where)
    assert result.precision_met is budget
    assert (result.upper < 1.5 * result.lower) is budget
    assert result.gap < 0.2 * result.lower  # on a line, the two bounds meet


def test_the_last_position_has_no_runs_to_share():
    problem = cl.least_squares(np.ones((60, 1)), Y[:60])
    exact = Ones(Y[:60], np.full((1, 60), 0.3))
    worst = max(exact.shift_and_cost(59, row, 1)[0] for row in range(60))
    where = {"position": 59, "component": "worst", "p": 1, "replicas": 64}
    results = [cl.coupling_distance(problem, 0.3, rng=seed, **where) for seed in range(20)]
    truth.assert_covers([each.lower <= worst <= each.upper for each in results])


def test_the_search_weighs_its_families():
    """The tilt puts the outlier into late slots far more often than chance does."""
    y = np.append(300.0, Y[1:200])
    place = Place.checked(cl.least_squares(np.ones((200, 1)), y), 0.5, 0, 100)
    trial, exact = TrialRun(place.simulation, 100, 0), Ones(y, np.full((1, 200), 0.5))
    search = Search(Families(place, trial), 2, np.full(200, np.nan), Jumps.at(place, trial))
    for row, cost in search._costs(1e-4, 0.0, [1, 2], Round(8192, 0, 1.0)).items():
        assert cost.lower < exact.shift_and_cost(100, row, 2)[1] < cost.upper < 1.5 * cost.lower


def test_the_worst_rows_limits_share_one_chance_of_failing(monkeypatch):
    tails, limits = [], Moments.limits

    def noted(self, tail, unseen=None):
        if unseen is not None:  # an upper limit on the pairs' cost
            tails.append(tail)
        return limits(self, tail) if unseen is None else limits(self, tail, unseen)

    monkeypatch.setattr(Moments, "limits", noted)
    where = {"position": 59, "component": "worst", "p": 1, "replicas": 64, "rng": 0}
    cl.coupling_distance(cl.least_squares(np.ones((60, 1)), Y[:60]), 0.3, **where)
    assert len(tails) > 2 and sum(tails) <= 0.025
