"""Both ends together: from one round of sampling, or from as many as a precision needs."""

import math
from collections.abc import Sequence
from dataclasses import asdict, dataclass, replace
from typing import Any

from coupling_lab import seeds
from coupling_lab.coupling.batches import End
from coupling_lab.coupling.lower import lower_ends
from coupling_lab.coupling.rare import weighted_end
from coupling_lab.coupling.sampler import PairSampler
from coupling_lab.coupling.sources import PairSource
from coupling_lab.coupling.upper import upper_ends
from coupling_lab.coupling.witnesses import Witness
from coupling_lab.intervals import FEWEST_REPLICAS

_FIRST_SHARE = 0.8  # of the tail; each later round gets this share of what is left
_OVERSHOOT = 2  # a round aims this far past the size that looks enough, so that it is the last


@dataclass(frozen=True)
class Bracket:
    lower: float
    estimate: float
    upper: float
    gap: float
    lower_method: str
    upper_method: str
    replicas: int

    @classmethod
    def zero(cls) -> "Bracket":
        reason = "exact, as no earlier step depends on what comes next"
        return cls(0.0, 0.0, 0.0, 0.0, reason, reason, 0)

    @property
    def sampling_error(self) -> float:
        return self.upper - self.lower - self.gap

    def fields(self) -> dict[str, Any]:
        """Those that it gives a CouplingDistance."""
        return {**asdict(self), "sampling_error": self.sampling_error}

    @property
    def error_ratio(self) -> float:
        return self.sampling_error / self.estimate if self.estimate else self.upper and math.inf


def _joined(source: PairSource, p: int, below: End, above: End, replicas: int) -> Bracket:
    rounding = source.mixture.q ** (1 / p) * source.rounding if above.limit else 0.0
    # Where both bounds are tight, noise can make the ends cross.
    lower = max(min(below.limit, above.value) - rounding, 0.0)
    upper = max(above.limit, below.limit) + rounding
    gap = float(max(above.value - below.value, 0.0))
    methods = below.method if lower else "none", above.method
    return Bracket(float(lower), float(above.value), float(upper), gap, *methods, replicas)


def brackets(
    sampler: PairSampler, ps: Sequence[int], replicas: int, tail: float, seed: int
) -> dict[int, Bracket]:
    below = lower_ends(sampler, ps, replicas, tail, seed, note=sampler.cost_summaries)
    with sampler.place.simulation.unobserved():  # so that G is the same whichever p are asked for
        above = upper_ends(sampler, below, replicas, tail, seed)
    return {p: _joined(sampler, p, below.ends[p], above[p], replicas) for p in ps}


def weighted_bracket(
    source: PairSource,
    p: int,
    replicas: int,
    tail: float,
    seed: int,
    more_witnesses: Sequence[Witness] = (),
) -> Bracket:
    """For a source that can't draw the batches that transport needs. Each end has its own share of
    the error rate, so the two may use the same pairs."""
    below = lower_ends(source, [p], replicas, tail, seed, more_witnesses=more_witnesses).ends[p]
    return _joined(source, p, below, weighted_end(source, p, replicas, tail, seed), replicas)


def bracket_to_precision(
    sampler: PairSampler, p: int, pilot: int, rtol: float, budget: int, tail: float, seed: int
) -> Bracket:
    """Stopping when an interval looks narrow favours intervals that are too narrow. So the pilot
    only sizes the first round, each round draws afresh, and all rounds share one tail."""
    size = min(pilot, budget // 2)
    if size < FEWEST_REPLICAS:
        return brackets(sampler, [p], budget, tail, seed)[p]
    bracket = brackets(sampler, [p], size, tail, seeds.derive(seed, "pilot"))[p]
    spent = size
    while True:
        wanted = size * max(1.0, _OVERSHOOT * min(bracket.error_ratio / rtol, budget) ** 2)
        left = budget - spent
        size = left if 2 * wanted > left else math.ceil(wanted)
        share = tail if size == left else _FIRST_SHARE * tail
        bracket = brackets(sampler, [p], size, share, seeds.derive(seed, "round", spent))[p]
        spent, tail = spent + size, tail - share
        if bracket.error_ratio <= rtol or spent == budget:
            return replace(bracket, replicas=spent)
