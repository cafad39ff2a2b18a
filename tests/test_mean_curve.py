"""The limits of a watched run, and the mean over several."""

import numpy as np
import pytest
from calibration_suite.data import make
from calibration_suite.watching import watched_ones
from test_calibration import CASES, cells, falls_short

import coupling_lab as cl
from coupling_lab import gaps

Y = np.random.default_rng(0).normal(size=400)


def runs(seeds, y=Y):
    return [watched_ones(y, 1, 0.01, np.random.default_rng(seed), rng=0) for seed in seeds]


@pytest.mark.parametrize("kind", ["one outlier", "rare class"])
def test_a_probe_s_limits_hold_the_full_pass(kind):
    table = cells(f"watch | {kind} | n = 20000", 40)
    assert not falls_short(table).any(), table["coverage"]
    if kind == "one outlier":  # it is in every probe, and counts once
        assert table["half_width"].filter(regex="^loss").max() < 0.03


@pytest.mark.parametrize(
    "case", ["one outlier | n = 2000, b = 1, step 0.5", "lognormal | n = 8000, b = 1, step 1.0"]
)
def test_the_mean_holds_the_closed_forms_at_a_large_step(case):
    table = cells(f"mean_curve | {case}", 20)
    assert not falls_short(table).any(), table["coverage"]


def test_the_mean_agrees_with_pairs_and_resolves_the_bias():
    (cell,) = CASES["mean_curve | example | against pairs"].cells(range(10))
    assert cell["coverage"] >= 0.8
    assert cell["half_width"] < 0.7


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
        (lambda: runs([0] * 8), "same order"),
        (lambda: runs(range(7)) + runs([7], Y[:200]), "differ in n"),
        (lambda: [run.to_frame() for run in runs(range(8))], r"watch.result\(\)"),
    ],
)
def test_runs_that_are_no_sample_of_orders_are_refused(results, words):
    with pytest.raises((ValueError, TypeError), match=words):
        cl.mean_curve(results())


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
    monkeypatch.setattr(gaps, "_size_of_a_rare_gap", lambda *_: 0.0)
    assert sum(upper_limit() >= truth for _ in range(12)) <= 7
