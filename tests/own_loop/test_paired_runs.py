"""A plan's runs have the right laws, and are the same wherever it is built."""

import dataclasses
import pickle
import tracemalloc
from collections import Counter
from itertools import permutations

import numpy as np
import pytest
from scipy import stats

import coupling_lab as cl


def described(runs):
    return [(run.seed, run.component, [rows.tolist() for rows in run.orders]) for run in runs]


def twins(plan):
    """Each pair as (the run that avoids the component, the run that uses it)."""
    pairs = (plan[2 * k : 2 * k + 2] for k in range(plan.replicas))
    return [sorted(pair, key=lambda run: run.component in run.orders[-1]) for pair in pairs]


@pytest.mark.parametrize("component", [None, 4])
@pytest.mark.parametrize(("n", "batch_size", "position"), [(11, 1, 10), (11, 3, 3), (5, 4, 1)])
def test_twins_differ_in_one_slot_of_the_last_epoch(n, batch_size, position, component):
    where = {"position": position, "batch_size": batch_size, "component": component}
    plan = cl.paired_runs(n, epoch=2, replicas=33, rng=0, **where)
    for avoiding, using in twins(plan):
        assert (avoiding.seed, avoiding.component) == (using.seed, using.component)
        assert type(using.seed) is type(using.component) is int
        assert 0 <= using.seed < 2**31
        assert [sorted(rows) for rows in using.orders[:2]] == [list(range(n))] * 2
        np.testing.assert_array_equal(avoiding.orders[:2], using.orders[:2])
        last, twin = avoiding.orders[2], using.orders[2]
        assert len(last) == len(set(last) - {using.component}) == position * batch_size
        assert twin[last != twin].tolist() == [using.component]
    assert len({run.seed for run in plan}) == 33
    assert all(run in described(plan[:66]) for run in described(plan[66:]))


@pytest.mark.parametrize("component", [None, 2])
def test_the_orders_are_uniform_and_independent_of_the_swap(component):
    counts, firsts = Counter(), Counter()
    for seed in range(1500):
        plan = cl.paired_runs(3, position=2, component=component, epoch=1, replicas=32, rng=seed)
        run = next(run for run in plan[10:12] if run.component not in run.orders[1])
        counts[run.component, *run.orders[1], *run.orders[0]] += 1
        firsts[run.index] += 1
    rows = [order for order in permutations(range(3)) if component in (None, order[0])]
    cells = [counts[*last, *first] for last in rows for first in permutations(range(3))]
    assert sum(cells) == 1500
    assert stats.chisquare(cells).pvalue > 1e-4
    assert stats.chisquare([firsts[10], firsts[11]]).pvalue > 1e-4


def test_the_pairs_try_every_row_and_favour_the_last_slots():
    plan = cl.paired_runs(257, position=200, component=0, rng=0)
    orders = np.array([[run.orders[0] for run in pair] for pair in twins(plan)])
    pairs, slots = np.nonzero(orders[:, 0] != orders[:, 1])
    assert sorted(orders[pairs, 0, slots]) == list(range(1, 257))
    assert np.sum(slots >= 198) > 50
    assert np.bincount(slots // 25).min() >= 15


def test_a_plan_is_a_sequence():
    plan = cl.paired_runs(10, position=0.5, rng=0)
    runs = list(plan)
    assert (len(plan), plan.position) == (520, 5)
    assert [run.index for run in runs] == list(range(520))
    assert (plan[-1], plan[np.int64(3)]) == (runs[-1], runs[3])
    assert list(plan[3::7][2:]) == runs[3::7][2:]
    with pytest.raises(IndexError, match="520 runs"):
        plan[520]


def test_a_plan_is_the_same_when_rebuilt_pickled_or_loaded(tmp_path):
    where = {"position": 2, "epoch": 1, "batch_size": 2, "replicas": 32}
    plan = cl.paired_runs(9, **where)
    plan.save(tmp_path / "a")
    cl.save(plan, tmp_path / "b")
    copies = [cl.load(tmp_path / name) for name in "ab"]
    copies += [cl.paired_runs(9, rng=plan.seed, **where), pickle.loads(pickle.dumps(plan))]
    assert all(copy == plan and described(copy) == described(plan) for copy in copies)
    assert described(pickle.loads(pickle.dumps(plan[4:9]))) == described(plan)[4:9]
    assert described([pickle.loads(pickle.dumps(plan[4]))]) == described([plan[4]])
    assert described(cl.paired_runs(9, **where)) != described(plan)


def test_saved_plans_keep_their_runs():
    """If this fails, DESIGN_VERSION must rise."""
    plan = cl.paired_runs(6, position=2, epoch=1, batch_size=2, rng=1)
    assert described(plan[2:4]) == [
        (1325640938, 5, [[4, 3, 1, 2, 5, 0], [0, 4, 1, 5]]),
        (1325640938, 5, [[4, 3, 1, 2, 5, 0], [0, 4, 1, 3]]),
    ]


def test_a_plan_of_another_version_is_refused(tmp_path):
    plan = dataclasses.replace(cl.paired_runs(6, position=2))
    vars(plan)["version"] = 2
    plan.save(tmp_path / "plan")
    with pytest.raises(cl.FileFormatError, match="version 2"):
        cl.load(tmp_path / "plan")


def test_orders_are_drawn_only_when_read():
    cl.paired_runs(10, position=5)[0].orders  # noqa: B018  (loads the kernel)
    tracemalloc.start()
    runs = list(cl.paired_runs(5_000_000, position=1000, epoch=3, rng=0))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6  # one run's orders take 120 MB
    assert [len(rows) for rows in runs[0].orders] == [5_000_000] * 3 + [1000]


@pytest.mark.parametrize(
    "bad",
    [
        {"n": 1},
        {"n": 2**31},
        {"n": 10.0},
        {"position": 10},
        {"position": 5, "batch_size": 2},
        {"component": 10},
        {"component": "worst"},
        {"epoch": -1},
        {"batch_size": 11},
        {"replicas": 31},
        {"rng": "a"},
    ],
)
def test_a_bad_argument_is_named(bad):
    with pytest.raises((ValueError, TypeError), match=f"^{next(iter(bad))} "):
        cl.paired_runs(**{"n": 10, "position": 1, **bad})


def test_a_plan_drops_the_short_batch_of_its_earlier_epochs():
    kept, dropped = (
        cl.paired_runs(23, position=2, epoch=1, batch_size=5, drop_last=drop, rng=0)[0].orders
        for drop in (False, True)
    )
    assert [rows.tolist() for rows in dropped] == [kept[0][:20].tolist(), kept[1].tolist()]
    with pytest.raises(ValueError, match="position"):
        cl.paired_runs(23, position=4, batch_size=5, drop_last=True)
