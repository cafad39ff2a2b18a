"""Run a case of the calibration study, and judge its coverage."""

import math
from itertools import count

import pandas as pd
from calibration_suite import catalogue

CASES = catalogue.cases()
CLAIMED, POOR = 0.95, 0.7
# An interval of the claimed coverage fails, and one of the poor coverage passes, at most so often.
_FALSE_ALARM, _OVERSIGHT = 1e-4, 0.02


def cells(name, seeds):
    return pd.DataFrame(CASES[name].cells(range(seeds))).set_index("interval")


def short_intervals(name):
    """Wald's sequential test: seeds are added until each interval has shown one coverage or the
    other. It passes with 13 hits of 13, 19 of 20, 25 of 27, and so on. A failure ends the test."""
    for_hit, for_miss = math.log(CLAIMED / POOR), math.log((1 - CLAIMED) / (1 - POOR))
    evidence, passed = {}, set()
    for seed in count():
        for cell in CASES[name].cells([seed]):
            if (interval := cell["interval"]) not in passed:
                step = for_hit if cell["coverage"] == 1 else for_miss
                evidence[interval] = evidence.get(interval, 0.0) + step
        assert evidence and seed < 1000, "the case gives too few intervals"
        passed = {each for each, total in evidence.items() if total > -math.log(_OVERSIGHT)}
        short = [each for each, total in evidence.items() if total < math.log(_FALSE_ALARM)]
        if short or passed == set(evidence):
            return short
