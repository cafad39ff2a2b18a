"""The intervals from a user's own loop hold the truth."""

import numpy as np
import pytest
import truth
from own_loops import Averaging, SmallAdam

import coupling_lab as cl


def holds(result, value):
    if isinstance(result, cl.IterateBias):
        return result.value_lower <= value <= result.value_upper
    return result.lower <= value <= result.upper


@pytest.mark.parametrize("row", [0, None])
@pytest.mark.parametrize("arguments", [(5, 0.05, 3), (5, 1.0, 2), (4, 0.1, 1, 1, 2)])
def test_adam_from_random_starts_against_enumeration(arguments, row):
    loop, hits = SmallAdam(*arguments), []
    exact = [loop.mean_distance(p) if row is None else loop.distance(row, p) for p in (1, 2)]
    exact.append(np.mean([loop.bias(r) for r in range(loop.n) if row in (None, r)]))
    for seed in range(6):
        plan = cl.paired_runs(loop.n, component=row, rng=seed, **loop.where)
        x, losses = loop.train(plan)
        results = plan.distance(x, p=1), plan.distance(x), plan.bias(losses)
        hits += map(holds, results, exact)
        assert results[0].upper < 3 * exact[0]
    truth.assert_covers(hits)


def rows(kind, n):
    y = np.random.default_rng(0).normal(size=n)
    if kind == "one outlier":
        y[7] = 300
    return np.exp(y) if kind == "lognormal" else y


@pytest.mark.parametrize("step_size", [1e-6, 0.5])
@pytest.mark.parametrize(
    ("kind", "n", "position"),
    [("normal", 5001, 5000), ("lognormal", 200, 100), ("one outlier", 200, 100)],
)
def test_short_and_long_memories_against_the_closed_forms(kind, n, position, step_size):
    loop, hits, ends = Averaging(rows(kind, n), step_size, position), [], []
    for seed in range(8):
        of_row, of_all = (
            cl.paired_runs(n, position=position, component=row, rng=seed)
            for row in (loop.row, None)
        )
        x = loop.train(of_row)[0]
        safe, close = (of_row.distance(x, p=1, twins_stay_close=known) for known in (False, True))
        bias = of_all.bias(loop.train(of_all)[1])
        hits += holds(safe, loop.w1), holds(bias, loop.value_bias)
        assert (bias.value_upper == np.inf) == (n > 256) == ("all 5,001 rows" in bias.assumed[0])
        if kind != "one outlier":
            hits.append(holds(close, loop.w1))
            ends.append(
                [safe.lower / loop.w1, bias.value_lower / loop.value_bias, close.upper / loop.w1]
            )
    truth.assert_covers(hits)
    assert not ends or np.all(np.abs(np.log(np.median(ends, axis=0))) < np.log(4))


def test_all_rows_losses_bound_the_bias_beside_an_outlier_that_no_pair_tried():
    loop = Averaging(rows("one outlier", 5001), 1e-5, 2500)
    plan = cl.paired_runs(loop.n, position=2500, rng=0)
    assert 7 not in {run.component for run in plan}
    x, start = loop.train(plan)[0], np.array([run.seed for run in plan]) / 2**31
    changes = (
        (x[:, None] - loop.y) ** 2 - ((1 - loop.memory.sum()) * start[:, None] - loop.y) ** 2
    ) / 2
    result = plan.bias(changes)
    assert 0.5 < result.value_lower / loop.value_bias < 1 < result.value_upper / loop.value_bias < 2


def test_all_rows_losses_serve_a_fixed_component_too():
    loop = Averaging(rows("normal", 40), 0.1, 20)
    plan = cl.paired_runs(40, position=20, component=3, rng=0)
    x, own = loop.train(plan)
    one, every = plan.bias(own), plan.bias((x[:, None] - loop.y) ** 2 / 2)
    assert (every.value_lower, every.value_upper) == pytest.approx(
        (one.value_lower, one.value_upper)
    )


def test_transport_narrows_the_interval_of_a_loop_on_few_rows():
    loop = SmallAdam(7, 0.3, 3)
    plan = cl.paired_runs(7, component=0, replicas=512, rng=0, **loop.where)
    result = plan.distance(loop.train(plan)[0])
    assert result.upper_method.startswith("transport")
    assert result.lower <= loop.distance(0, 2) <= result.upper < 2.5 * result.lower


def test_the_mean_over_many_rows_has_a_useful_lower_end():
    # The output is the first row's point, so W_1 is its mean distance from the next row's, over n.
    points = np.random.default_rng(0).normal(size=(1000, 20))
    exact = np.mean([np.linalg.norm(points - point, axis=1).sum() for point in points]) / 999 / 1000
    plan = cl.paired_runs(1000, position=1, rng=0)
    result = plan.distance([points[run.orders[0][0]] for run in plan], p=1)
    assert 0.3 * exact < result.lower < exact < result.upper < 1.1 * exact


def test_rows_whose_effects_cancel_give_no_lower_end():
    # The first row's parity, flipped by the seed, has one law whichever row comes next.
    hits = []
    for seed in range(20):
        plan = cl.paired_runs(6, position=1, component=(None, 0)[seed % 2], rng=seed)
        hits.append(plan.distance([(run.orders[0][0] + run.seed) % 2 for run in plan]).lower == 0)
    truth.assert_covers(hits)


def test_two_rows_give_the_exact_distance():
    for component in (None, 0):
        plan = cl.paired_runs(2, position=1, component=component, rng=0)
        result = plan.distance([run.orders[0] for run in plan], p=1)
        assert result.lower <= 0.5 <= result.upper == pytest.approx(0.5)
        assert result.lower > 0.45
