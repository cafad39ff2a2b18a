"""The limits of a watched run, and the mean over several."""

from pathlib import Path

import numpy as np
import pytest
from calibrated import cells, short_intervals
from calibration_suite.data import make
from calibration_suite.watching import watched_ones
from scipy import stats

import coupling_lab as cl
from coupling_lab.statistics import allowance, gaps

RELEASED = Path(__file__).parents[1] / "reference" / "saved-0.3.0"
Y = np.random.default_rng(0).normal(size=400)


def runs(seeds, y=Y):
    return [watched_ones(y, 1, 0.01, np.random.default_rng(seed), rng=0) for seed in seeds]


def on_many_rows(seed):
    """Two such probes have next to no row in common."""
    watch = cl.watch(50_000, np.sin, probe_rows=128)
    watch.step(np.random.default_rng(seed).permutation(50_000)[:10_000])
    return watch.result()


@pytest.mark.parametrize("kind", ["one outlier", "10 positives", "wrong labels"])
def test_a_probe_s_limits_hold_the_full_pass(kind):
    name = f"watch | {kind} | n = 20000"
    assert not short_intervals(name)
    if kind == "one outlier":  # it is in every probe, and counts once
        assert cells(name, 3)["half_width"].filter(regex="^loss").max() < 0.03


@pytest.mark.parametrize(
    "case", ["one outlier | n = 2000, b = 1, step 0.5", "lognormal | n = 8000, b = 1, step 1.0"]
)
def test_the_mean_holds_the_closed_forms_at_a_large_step(case):
    assert not short_intervals(f"mean_curve | {case}")


def test_the_mean_holds_where_every_run_or_none_has_used_an_outlier():
    """At the first look of ten, and at the last, each happens in 0.9⁸ = 43% of seeds."""
    assert not short_intervals("mean_curve | one outlier | n = 1000, step 0.0001, shifted by 50")


def test_the_mean_agrees_with_pairs_and_resolves_the_bias():
    name = "mean_curve | example | against pairs"
    assert not short_intervals(name) and cells(name, 10)["half_width"].item() < 0.7


def test_the_mean_has_the_runs_columns_and_saves(tmp_path):
    results = runs(range(8))
    mean = cl.mean_curve(results)
    assert list(mean.to_frame()) == list(results[0].to_frame())
    np.testing.assert_allclose(mean.table["loss"], np.mean([r.table["loss"] for r in results], 0))
    mean.save(tmp_path / "mean.zip")
    assert cl.load(tmp_path / "mean.zip").to_frame().equals(mean.to_frame())


@pytest.mark.parametrize(
    ("results", "words"),
    [
        (lambda: runs(range(7)), "at least 8 runs, not 7"),
        (lambda: runs([0, 1] * 4), r"results\[0\] and results\[2\].*same order"),
        (lambda: [on_many_rows(seed) for seed in [*range(7), 3]], "same order"),
        (lambda: runs(range(7)) + runs([7], Y[:200]), "differ in n"),
        (lambda: [run.to_frame() for run in runs(range(8))], r"watch.result\(\)"),
    ],
)
def test_runs_that_are_no_sample_of_orders_are_refused(results, words):
    with pytest.raises((ValueError, TypeError), match=words):
        cl.mean_curve(results())


@pytest.mark.parametrize("step_size", [1e-4, 0.5])
def test_on_clean_data_F_is_at_most_twice_as_wide_as_student_s(step_size):
    results = [watched_ones(Y, 1, step_size, np.random.default_rng(seed)) for seed in range(8)]
    table = cl.mean_curve(results).table[1:]
    errors = stats.sem([run.table["loss"][1:] for run in results])
    ratios = (table["loss_upper"] - table["loss_lower"]) / (2 * stats.t.ppf(0.975, 7) * errors)
    assert 1 < ratios.median() <= 2


def test_the_mean_log_ends_with_the_shortest_run_and_a_fault_is_told_once():
    def run(seed, epochs):
        random, watch = np.random.default_rng(seed), cl.watch(64, np.sqrt, points=2)
        for _ in range(epochs):
            for rows in random.permutation(64).reshape(8, 8)[: 6 + seed % 2]:
                watch.step(rows, seed)
            watch.end_epoch()
        return watch.result()

    results = [run(seed, 1 + (seed == 7)) for seed in range(8)]
    mean = cl.mean_curve(results)
    assert mean.log["step"].tolist() == list(range(6)) and (mean.log["loss"] == 3.5).all()
    (missed,) = (entry for entry in mean.unmet if entry.kind == "rows")
    assert missed.reason.startswith("in results[0], epoch 0 missed 16 of")


def test_runs_on_a_few_rows_may_share_an_order_by_chance():
    assert len(cl.mean_curve(runs(range(30), Y[:4])).table) == 9


def test_a_run_that_0_3_0_saved_goes_into_a_mean():
    old, y = cl.load(RELEASED / "watched_probe.zip"), np.linspace(0, 1, 400)

    def new(seed):
        x = 0.5
        watch = cl.watch(400, lambda rows: (x - y[rows]) ** 2 / 2, points=2, probe_rows=128)
        for rows in np.random.default_rng(seed).permutation(400).reshape(8, -1):
            x -= 0.1 * (x - y[rows].mean())
            watch.step(rows)
        return watch.result()

    results = [old, *map(new, range(2, 9))]
    table = cl.mean_curve(results).table
    assert table["loss"][1] == pytest.approx(np.mean([run.table["loss"][1] for run in results]))
    assert table["bias_lower"][1] < table["bias"][1] < table["bias_upper"][1]
    with pytest.raises(ValueError, match="same order"):
        cl.mean_curve([*results, old])


def test_an_outlier_that_every_run_has_used_still_counts():
    y, random = np.append(300.0, Y[1:]), np.random.default_rng(0)
    drawn = (watched_ones(y, 1, 1e-4, random, rng=0) for _ in range(24))
    agreeing = [run for run in drawn if run.coefficients[3, 0] < 0][:8]
    row = cl.mean_curve(agreeing).table.iloc[3]
    truth = (1 - (1 - 1e-4) ** 300) * y.var() / 399
    assert row["bias"] < truth / 5 and truth < row["bias_upper"]


def test_the_bias_of_a_rare_row_is_missed_without_its_allowance(monkeypatch):
    y, n, count = make("one outlier", 5000).y, 5000, 256
    random = np.random.default_rng(0)

    def upper_limit():
        """A step of 1 leaves x on the last row's y, which is seldom the outlier's."""
        orders = [random.permutation(n)[:2500] for _ in range(count)]

        def run(k):
            is_unused = ~np.isin(np.arange(n), orders[k])
            return (y[orders[k][-1]] - y[None]) ** 2 / 2, gaps.coefficients(is_unused[None])

        return gaps.mean_gap(run, count, 0.2)[2]

    truth = y.var() / (n - 1)
    assert sum(upper_limit() >= truth for _ in range(12)) >= 10
    monkeypatch.setattr(allowance, "_RARE", 1e9)  # no row counts as rare
    assert sum(upper_limit() >= truth for _ in range(12)) <= 7
