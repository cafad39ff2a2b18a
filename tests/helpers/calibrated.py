"""Run a case of the calibration study, and judge its coverage."""

import pandas as pd
from calibration_suite import catalogue
from scipy import stats

CASES = catalogue.cases()
FEWEST_SEEDS = 10  # with these, a coverage of a half is caught more often than not


def cells(name, seeds):
    return pd.DataFrame(CASES[name].cells(range(seeds))).set_index("interval")


def falls_short(table):
    """Which cells held so seldom that chance can't explain it, at 95% coverage."""
    assert table["seeds"].min() >= FEWEST_SEEDS, "too few seeds for this check to fail"
    fewest = stats.binom.ppf(1e-3 / len(table), table["seeds"], 0.95)
    return (table["coverage"] * table["seeds"]).round() < fewest
