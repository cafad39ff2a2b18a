"""Each device of the estimator earns its place: a case holds with it, and fails without it."""

import numpy as np
import pytest
from calibrated import CASES, cells, short_intervals
from calibration_suite.data import make
from calibration_suite.runs import suboptimality

import coupling_lab as cl
from coupling_lab.coupling import bases, bracket, families, lower, upper
from coupling_lab.measurements import bias, mapping
from coupling_lab.sampling import effort, rows, runs, slots
from coupling_lab.statistics import intervals


def without_scores(*names):
    scores = rows.TrialRun.scores

    def others(trial):
        kept = {name: each for name, each in scores(trial).items() if name not in names}
        return kept or {"uniform": np.ones(trial.simulation.problem.n)}

    return rows.TrialRun, "scores", others


def plain_picks(orders, first, law, by_row, levels, pick=families.pick_slots):
    return pick(orders, first, law, np.ones(len(by_row)), levels)


def uniform_swaps(*how, law=families.picking_law):
    return (law(*how) > 0) / np.count_nonzero(law(*how))


def one_group(trial, rows, times, *_, **__):
    return [times]


def case(words):
    (name,) = (name for name in CASES if words in name)
    return name


NO_CHECK_OF_THE_TAIL = runs, "tail_index", lambda *_: 0.0
# For each device: how to switch it off, and the words that pick out its case.
FOR_COVERAGE = {
    "the row law": (
        without_scores("length", "square", "leverage", "curvature"),
        "convergence | one outlier | hard",
    ),
    "leverages": (without_scores("leverage"), "rare features | rotated"),
    "curvatures": (without_scores("curvature"), "a curved row"),
    "the ladder": (
        (slots, "_curvatures", lambda *_: [0.0]),
        "drift | one outlier | n = 5000; b = 1; α = 0.5",
    ),
    "the contrast": (
        (slots, "_contrast", lambda effects: effects),
        "epoch_error | one outlier | n = 2001; b = 2;",
    ),
    "the map's own runs": ((mapping, "share_runs", one_group), "2 rows in 16"),
    "jumps": ((bracket, "twins_stay_close", lambda *_: True), "double well | random starts"),
    "the check of the tail": (NO_CHECK_OF_THE_TAIL, "a product | position 40"),
    "kinks": ((bias, "longest_gradient", lambda _: 0.0), "the example | hinge"),
}
FOR_WIDTH = {
    "lengths": (without_scores("length"), "many medium outliers"),
    "picks by the slot law": (
        (families, "picking_law", uniform_swaps),
        "distance | one outlier | n = 2000",
    ),
    "picks by the row law": (
        (families, "pick_slots", plain_picks),
        "coupling_distance | one outlier | small",
    ),
    "a time's own runs": ((runs, "share_runs", one_group), "drift | one outlier | hard"),
    "more runs for GraB": ((effort, "WORK_FOR_HITS", 0), "grab | one outlier | 1/"),
    "transport": (
        (upper, "_LARGEST_GROUP", 0),
        "weak effect | n = 200, d = 1, position 100, default",
    ),
    "projections": (
        (lower, "projections", lambda fit, q, _: lower.along_direction(fit.total_move(), q)),
        "heavy tails | n = 300, d = 1, position 2, default",
    ),
}


@pytest.mark.parametrize("device", FOR_COVERAGE)
def test_coverage_fails_without(device, monkeypatch):
    switch, words = FOR_COVERAGE[device]
    monkeypatch.setattr(effort, "WORK_FOR_A_TAIL", 0)  # the largest redraw only takes time here
    assert not short_intervals(case(words))
    monkeypatch.setattr(*switch)
    monkeypatch.setattr(*NO_CHECK_OF_THE_TAIL)  # or many more runs might make up for it
    assert short_intervals(case(words))


@pytest.mark.parametrize("device", FOR_WIDTH)
def test_an_interval_is_wider_without(device, monkeypatch):
    switch, words = FOR_WIDTH[device]
    # A second placed row does part of the lengths' work, and their small gain takes more seeds.
    gain, seeds = (1.1, 7) if device == "lengths" else (1.4, 3)
    narrow = cells(case(words), seeds)["half_width"]
    monkeypatch.setattr(*switch)
    assert (cells(case(words), seeds)["half_width"] > gain * narrow).any()


@pytest.mark.parametrize(
    "switch",
    [
        (bracket, "_DENSE_SPACING", 0),
        (
            bases,
            "taking_turns",
            lambda seed, count, n, _: np.random.default_rng(seed).integers(n, size=count),
        ),
    ],
    ids=["the sample dual", "taking turns"],
)
def test_w2_at_position_1_is_far_wider_without(switch, monkeypatch):
    def widest():
        where = {"position": 1, "component": 3, "replicas": 6144}
        results = (cl.coupling_distance(cl.example(), 1e-3, rng=s, **where) for s in range(3))
        return max(result.upper / result.lower for result in results)

    assert widest() < 1.1
    monkeypatch.setattr(*switch)
    assert widest() > 3


def test_a_square_is_covered_too_seldom_without_the_skew(monkeypatch):
    squares = np.random.default_rng(0).normal(size=(32, 40_000)) ** 2

    def coverage():
        _, low, high = intervals.Moments.of(squares).limits(0.025)
        return np.mean((low < 1) & (high > 1))

    assert coverage() > 0.95
    monkeypatch.setattr(intervals, "skew_term", lambda *_: 0.0)
    assert coverage() < 0.945


def test_grab_misses_an_outlier_without_forced_runs(monkeypatch):
    monkeypatch.setattr(effort, "WORK_FOR_HITS", 0)  # as for a problem that is costly to run
    data = make("one outlier", 1000)
    truth = suboptimality(data, 0.5, 2, "grab", "last")[0]

    def covered():
        how = {"epochs": [2], "orderings": [cl.grab()], "rule": 0.5}
        tables = (cl.convergence(data.problem, rng=seed, **how).table for seed in range(20))
        return sum(table["upper"][0] >= truth for table in tables)

    assert covered() >= 18
    monkeypatch.setattr(effort, "RUNS_FOR_ONE_ROW", 1)
    monkeypatch.setattr(*NO_CHECK_OF_THE_TAIL)
    assert covered() < 15
