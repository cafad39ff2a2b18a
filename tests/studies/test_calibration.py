"""A small seeded part of the calibration study: the cases in which uniform samples fail."""

import calibration
import numpy as np
import pytest
from calibrated import CASES, cells, short_intervals
from calibration_suite import rare_runs, schedules
from calibration_suite.checks import Case, Check

OUTLIER = "one outlier | hard: n = 5000, step 0.5"


@pytest.mark.parametrize(
    ("name", "interval", "truth"),
    [
        (f"variance_reduction | {OUTLIER}", "sgdo", 1.01e-6),
        ("loss_curve | one outlier | 1/(2L)", "bias at (1, 1)", 0.181),
        (f"settled_offset | {OUTLIER}", "offset, jointly", 0.0),
        ("convergence | lognormal | hard: n = 5000, step 0.5", "reshuffle, K = 2", 7.02),
        (
            "coupling_map | long row | hard: n = 600, step 0.01",
            "position 300, ordinary row",
            8.3e-4,
        ),
        ("rare runs, drift | an outlier and a long row | reshuffle, at 1000", "drift", 39.8),
        ("coupling_map | five long gradients | hard: p = 1", "cell (50, 99)", 9.12),
    ],
)
def test_intervals_hold_where_rare_rows_matter(name, interval, truth):
    assert cells(name, 1)["truth"][interval] == pytest.approx(truth, rel=0.005, abs=1e-15)
    assert not short_intervals(name)


def test_a_random_search_of_settings_finds_no_miss():
    # At this confidence, three misses among some 400 intervals come by chance once in 10,000.
    cases = (schedules.random_case(number, 0.9998) for number in range(1000, 1245))
    missed = [case.name for case in cases if not all(c["coverage"] for c in case.cells([0]))]
    assert len(missed) < 3, missed


def test_a_random_search_of_rare_runs_finds_no_miss():
    cases = (rare_runs.random_case(number, 0.999) for number in range(1000, 1030))
    missed = [case.name for case in cases if not all(c["coverage"] for c in case.cells([0]))]
    assert len(missed) < 2, missed


@pytest.mark.parametrize(
    "words",
    [
        "schedules, conv",
        "schedules, epoch_error | clean",
        "schedules, epoch_error | one outlier | n = 2001; b = 16",
        "schedules, epoch_error | one outlier | n = 1000",
        "0.3 from 3000",
        "double well | own",
        "accuracy",
    ],
)
def test_the_named_hard_settings_hold(words):
    short = {name: short_intervals(name) for name in CASES if words in name}
    assert short and not any(short.values()), short


def test_a_heavy_tail_gets_runs_of_its_own_where_few_slots_matter():
    setting = schedules.Setting("lognormal", 966, ((0, 0.25), (240, 0.61)), position=1)
    found = Case("", "", "", lambda seed: schedules.drift(setting, seed)).cells(range(5))
    assert max(cell["half_width"] for cell in found) < 0.3  # untilted it is 0.8, and covers in 90%


def test_widths_at_a_large_step_beside_an_outlier():
    (name,) = (name for name in CASES if "distance | one outlier | n = 2000" in name)
    assert cells(name, 3)["upper_over_lower"]["W_1"] <= 1.15


def test_the_bias_is_sharp_under_shuffle_once():
    (name,) = (
        x for x in CASES if "bias | clean | n = 500; b = 1; α = 0.002 from 0; shuffle_o" in x
    )
    assert cells(name, 3)["half_width"]["value"] <= 0.25


def test_coverage_is_not_bought_with_width():
    assert cells(f"drift | {OUTLIER}", 3)["half_width"].max() <= 0.4


def test_a_check_fails_on_either_side_and_in_any_entry():
    def coverage(*arguments):
        case = Case("", "", "", lambda seed: [Check("", *arguments)])
        return case.cells([0])[0]["coverage"]

    assert [coverage(1.0, 2.0, truth) for truth in (0.99, 1.5, 2.01, np.nan)] == [0, 1, 0, 0]
    assert coverage(np.zeros(3), np.ones(3), np.array([0.5, 0.5, 1.5])) == 0
    assert [coverage(1.0, 2.0, 1.2, other) for other in (1.8, 2.2)] == [1, 0]


@pytest.mark.parametrize(("hits_in_twenty", "short"), [(19, []), (14, ["x"])])
def test_the_sequential_check_tells_95_percent_from_70(hits_in_twenty, short, monkeypatch):
    def checks(seed):
        return [Check("x", 0.0, float(7 * seed % 20 < hits_in_twenty), 0.5)]

    monkeypatch.setitem(CASES, "made up", Case("", "", "", checks))
    assert short_intervals("made up") == short


def test_a_case_that_falls_short_is_rerun_with_fresh_seeds(monkeypatch):
    case = Case("", "", "", lambda seed: [Check("", 0.0, float(seed >= 5), 0.5)])
    monkeypatch.setattr(calibration, "cases", lambda: {"early misses": case})
    first = calibration.calibrate("early misses", 10)
    (cell,) = calibration.with_fresh_seeds("early misses", first, 10)
    assert (cell["coverage"], cell["fresh_coverage"]) == (0.5, 1.0)
    assert calibration.needs_fresh_seeds(first) and not calibration.needs_fresh_seeds([cell])
    assert not calibration.needs_fresh_seeds(calibration.calibrate("early misses", 200))
