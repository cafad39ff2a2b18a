"""The usual results, from a user's finished runs. No bound applies to a loop that we can't see."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from coupling_lab.checks import Floats
from coupling_lab.coupling.bracket import Bounds, Bracket, Jumps, brackets
from coupling_lab.coupling.lower import along_each_rows_direction
from coupling_lab.coupling.pairs import Pairs
from coupling_lab.coupling.upper import UpperBound
from coupling_lab.measurements.bias import IterateBias
from coupling_lab.measurements.distance import CouplingDistance
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.own_loop.control import checked_survey
from coupling_lab.own_loop.design import Design
from coupling_lab.own_loop.outputs import NUMBERS_AT_ONCE, Outputs
from coupling_lab.own_loop.runs import PairedRun
from coupling_lab.parallel import serial_blas
from coupling_lab.results import UNKNOWN, Estimate
from coupling_lab.statistics import gaps
from coupling_lab.statistics.intervals import Limits, Moments, estimate
from coupling_lab.theory.premises import why_no_limit

_NO_BOUND = "no bound"
_RARE_EVENTS = "rare events: twins that were not seen differ no more than independent runs do"
_DECLARED = "rare events: twins that were not seen differ no more than those that were, as declared"
_UNTRIED = (
    "rare rows: there is no upper limit, since a row that no pair tried may carry most of the "
    "bias. For one, return each run's losses on all {n:,} rows, or use {twice:,} replicas."
)


class FinishedRuns:
    """A plan's outputs as families: single pairs, or couples of pairs that share a row.

    Families are treated as independent. Spreading their rows and slots evenly can only lower the
    variance, to within a factor count / (count − 1).
    """

    def __init__(
        self, outputs: Outputs, design: Design, q: float, steps: int, needs_moves: bool
    ) -> None:
        self.outputs, self.design, self.q = outputs, design, q
        self.size, self.count = design.pairs_in_a_family, design.pairs // design.pairs_in_a_family
        self.repeat_noise, rounding = checked_survey(outputs, design, steps, needs_moves)
        self.rounding = self.repeat_noise + rounding

    def runs_of(self, families: range) -> np.ndarray:
        """Their places in the plan, shaped (base or twin, pairs in a family, families)."""
        pairs = range(families.start * self.size, families.stop * self.size)
        return np.reshape([self.design.twins(pair) for pair in pairs], (-1, self.size, 2)).T

    def read(self, runs: np.ndarray) -> Floats:
        numbers = [self.outputs[index].numbers for index in runs.ravel().tolist()]
        return np.reshape(numbers, (*runs.shape, -1))

    def chunks(self) -> Iterator[Pairs]:
        numbers = 4 * self.size * self.outputs.d  # several chunks are under way at once
        size = min(max(NUMBERS_AT_ONCE // numbers, 1), self.count // 4)
        for start in range(0, self.count, size):
            runs = self.runs_of(range(start, min(start + size, self.count)))
            bases, twins = self.read(runs)
            yield Pairs(bases, twins, self.design.weights[runs[0] // 2], self.rounding)


def _shared_fields(
    finished: FinishedRuns | None, settings: dict[str, Any], options: SampleOptions, assumed: str
) -> dict[str, Any]:
    return {
        "settings": {**settings, **options.settings},
        "seed": options.seed,
        "step_size": math.nan,
        "G": math.nan,
        "G_source": "unknown",
        "unmet": (),
        "assumed": (assumed,) if finished else (),
        "repeat_noise": finished.repeat_noise if finished else math.nan,
    }


@serial_blas()
def distance(
    finished: FinishedRuns | None,
    p: int,
    twins_stay_close: bool,
    settings: dict[str, Any],
    options: SampleOptions,
) -> CouplingDistance:
    """Without finished runs, nothing has been trained on yet."""
    bracket = Bracket.zero()
    if finished:
        q, jumps, bounds = finished.q, Jumps(not twins_stay_close), None
        if settings["component"] is None:  # pairs for different rows must not be matched
            bounds = Bounds([along_each_rows_direction(q)], [UpperBound(q, p)])
        found = brackets(finished.chunks(), finished.count, q, [p], options.tail, jumps, bounds)
        bracket = replace(found[p], replicas=options.replicas)
    settings = {**settings, "observe": "outputs", "p": p}
    assumed = _DECLARED if twins_stay_close else _RARE_EVENTS
    shared = _shared_fields(finished, settings, options, assumed)
    shared["unmet"] = why_no_limit(bracket.upper)
    return CouplingDistance(
        **shared,
        **bracket.fields(),
        bound=math.nan,
        sharp_bound=math.nan,
        verdict=_NO_BOUND,
        precision_met=None,
    )


def _paired_bias(finished: FinishedRuns, tail: float) -> Limits:
    """From each run's loss on its component. A pair that was not seen may differ as runs do."""
    falls: list[float] = []
    masses: list[float] = []
    losses: list[float] = []
    for pairs in finished.chunks():
        runs = finished.runs_of(range(len(masses), len(masses) + len(pairs)))
        rows = finished.design.components[runs[0] // 2, None] * (pairs.d > 1)
        base, twin = (
            np.take_along_axis(x, rows, axis=2)[..., 0] for x in (pairs.bases, pairs.twins)
        )
        falls += list(pairs.family_means(finished.q * (base - twin)))
        masses += list(pairs.masses)
        losses += list(base.ravel())
    jump = finished.q * np.ptp(losses)
    return Moments.of(np.array(falls), np.array(masses)).limits(tail, (0.0, jump))


def _gap_bias(finished: FinishedRuns, run_at: Callable[[int], PairedRun], tail: float) -> Limits:
    """From all rows' losses. Over its random component, every run of the plan is a uniform one."""

    def family(index: int) -> gaps.Group:
        runs = finished.runs_of(range(index, index + 1)).ravel()
        is_unused = np.ones((len(runs), finished.outputs.d), dtype=bool)
        for unused, run in zip(is_unused, runs.tolist(), strict=True):
            unused[run_at(run).orders[-1]] = False
        return finished.read(runs), gaps.coefficients(is_unused)

    return gaps.mean_gap(family, finished.count, tail)


def _value_bias(
    finished: FinishedRuns, n: int, run_at: Callable[[int], PairedRun], tail: float
) -> tuple[Estimate, str]:
    has_all_rows, has_one_component = finished.outputs.d > 1, finished.size == 1
    uses_gap = has_all_rows and not has_one_component
    assumed, (mean, lower, upper) = (
        _RARE_EVENTS,
        _paired_bias(finished, tail / 10 if uses_gap else tail),
    )
    if uses_gap:
        # Where random starts part the runs, the pairs are sharper, but only from below.
        found, least, upper = _gap_bias(finished, run_at, tail * 0.9)
        lower = min(max(lower, least), upper)
        mean = found if found >= lower else min(mean, upper)
    elif not has_one_component and len(np.unique(finished.design.components)) < n:
        upper, assumed = math.inf, _UNTRIED.format(n=n, twice=2 * n)
    rounding = finished.q * finished.rounding / math.sqrt(finished.outputs.d)
    return estimate((mean, lower, upper), rounding), assumed


@serial_blas()
def bias(
    finished: FinishedRuns | None,
    n: int,
    run_at: Callable[[int], PairedRun],
    settings: dict[str, Any],
    options: SampleOptions,
) -> IterateBias:
    value, assumed = Estimate(0.0, 0.0, 0.0), ""
    if finished:
        value, assumed = _value_bias(finished, n, run_at, options.tail)
    return IterateBias(
        **_shared_fields(finished, settings, options, assumed),
        value_bias=value.value,
        value_lower=value.lower,
        value_upper=value.upper,
        value_chain=math.nan,
        value_bound=math.nan,
        value_verdict=_NO_BOUND,
        gradient_bias=np.empty(0),
        gradient_lower=np.empty(0),
        gradient_upper=np.empty(0),
        gradient_norm=UNKNOWN,
        gradient_chain=math.nan,
        gradient_bound=math.nan,
        gradient_verdict=_NO_BOUND,
        mean_distance=UNKNOWN,
    )
