"""A case makes one call for each seed, and checks each interval of the result against its truth."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

import numpy as np

import coupling_lab as cl

# An interval may be a single point, so rounding beyond the eighth digit is forgiven.
_RELATIVE_ROUNDING, _ABSOLUTE_ROUNDING = 1e-8, 1e-15


@dataclass(frozen=True)
class Check:
    """The interval holds if `lower` ≤ `truth` ≤ `upper`, in all entries together for arrays.

    Where only bounds on the true value are exact, `lower` is compared with `truth` and `upper`
    with `truth_for_upper`, and `basis` says what they are.
    """

    interval: str
    lower: float | np.ndarray
    upper: float | np.ndarray
    truth: float | np.ndarray
    truth_for_upper: float | np.ndarray | None = None
    basis: str = "exact"
    rounding: float = _ABSOLUTE_ROUNDING
    is_one_sided: bool = False  # if so, its `upper` is infinite by design

    def outcome(self):
        """Whether it holds, whether it lies too high, its half-width ÷ truth, and upper ÷ lower."""
        other = self.truth if self.truth_for_upper is None else self.truth_for_upper
        lower, upper, first, second = (
            np.asarray(end, float) for end in (self.lower, self.upper, self.truth, other)
        )
        slack = _RELATIVE_ROUNDING * np.abs(first) + self.rounding
        holds = np.all(lower <= first + slack) and np.all(upper >= second - slack)
        with np.errstate(divide="ignore", invalid="ignore"):
            widths = np.median((upper - lower) / np.abs(first + second)), np.median(upper / lower)
        return holds, np.any(lower > first + slack), *widths


@dataclass(frozen=True)
class Case:
    measurement: str
    data: str
    setting: str
    checks: Callable[[int], Iterable[Check]]  # from a seed

    @property
    def name(self):
        return f"{self.measurement} | {self.data} | {self.setting}"

    def cells(self, seeds):
        """One row for each interval, with its coverage over those seeds."""
        found = defaultdict(list)
        with cl.thread_limit(1):
            for seed in seeds:
                for check in self.checks(seed):
                    found[check.interval].append(check)
        rows = []
        for interval, checks in found.items():
            holds, too_high, half_widths, ratios = np.transpose([c.outcome() for c in checks])
            rows.append(
                {
                    "interval": interval,
                    "basis": checks[0].basis,
                    "truth": float(np.mean(checks[0].truth)),
                    "seeds": len(checks),
                    "coverage": holds.mean(),
                    "too_high": too_high.mean(),
                    "infinite": np.mean(
                        [np.isinf(c.upper).any() and not c.is_one_sided for c in checks]
                    ),
                    "half_width": np.median(half_widths),
                    "upper_over_lower": np.median(ratios),
                }
            )
        return rows
