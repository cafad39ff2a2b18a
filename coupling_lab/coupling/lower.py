"""The lower end: fit witnesses on some of the pairs, and measure them on the rest."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from coupling_lab import seeds
from coupling_lab.checks import Floats
from coupling_lab.coupling.batches import End, batch_limits, summary
from coupling_lab.coupling.pairs import Pairs
from coupling_lab.coupling.sample_dual import Atoms, relative_spacing, sample_dual
from coupling_lab.coupling.sampler import PairSampler
from coupling_lab.coupling.witnesses import Witness, mean_shift, projections
from coupling_lab.parallel import map_in_order

_MOST_FITTING_PAIRS = 2**15
_LARGEST_BATCH = 2048
# Outside these limits only the mean shift is fitted.
_FEWEST_PAIRS, _MOST_DIMENSIONS = 32, 512
# In a sample with wider spacing these witnesses gain nothing, yet each would cost confidence.
_SPACING_FOR_SAMPLE_DUAL, _SPACING_FOR_PROJECTIONS = 0.3, 3.0


@dataclass(frozen=True)
class LowerEnds:
    """For each p: the end, and what the upper end reuses of the measured pairs."""

    ends: dict[int, End]
    costs: dict[int, list[Floats]]
    sample_covers_the_law: bool


def _fit(
    sampler: PairSampler, ps: Sequence[int], replicas: int, seed: int
) -> tuple[list[Witness], int, bool]:
    """The witnesses, the number of pairs spent, and whether they lie densely in the law."""
    mixture, quarter = sampler.mixture, min(replicas // 4, _MOST_FITTING_PAIRS // 2)

    def draw(purpose: str, pairs: int) -> Iterator[Pairs]:
        size, indices = sampler.batches(pairs, _LARGEST_BATCH, 1)
        return map_in_order(lambda k: sampler.draw(size, seeds.derive(seed, purpose, k)), indices)

    if quarter < _FEWEST_PAIRS or sampler.d > _MOST_DIMENSIONS:
        moves = (batch.moves.sum(axis=0) for batch in draw("fit", 2 * quarter))
        return [mean_shift(sum(moves, np.zeros(sampler.d)), mixture.q)], 2 * quarter, False
    fit = Pairs.joined(list(draw("fit", quarter)))
    spacing = relative_spacing(fit)
    if covered := spacing < _SPACING_FOR_SAMPLE_DUAL:
        fit = Pairs.joined([fit, *draw("more", quarter)])
    witnesses = [mean_shift(fit.moves.sum(axis=0), mixture.q)]
    witnesses += [projections(fit, mixture, p) for p in ps if spacing < _SPACING_FOR_PROJECTIONS]
    if covered and (atoms := Atoms.of(fit, mixture.q)) is not None:
        witnesses += map_in_order(partial(sample_dual, atoms, mixture), range(1, max(ps) + 1))
    return witnesses, len(fit.avoiding), covered


def _best(scores: dict[Witness, list[Floats]], tail: float) -> End:
    """Choosing the best of several costs confidence, so they share the tail."""
    ends = []
    for witness, summaries in scores.items():
        mean, lower, _ = batch_limits(summaries, tail / len(scores))
        value, limit = (max(bound, 0.0) ** (1 / witness.power) for bound in (mean, lower))
        ends.append(End(value, limit, witness.name))
    return max(ends, key=lambda end: end.limit)


def lower_ends(
    sampler: PairSampler, ps: Sequence[int], replicas: int, tail: float, seed: int
) -> LowerEnds:
    witnesses, fitting, covered = _fit(sampler, ps, replicas, seed)
    size, indices = sampler.batches(replicas - fitting, _LARGEST_BATCH, 16)

    def measure(index: int) -> tuple[list[Floats], dict[int, Floats]]:
        pairs = sampler.draw(size, seeds.derive(seed, "measure", index))
        scores = [summary(witness.score(pairs)) for witness in witnesses]
        return scores, {p: sampler.cost_summaries(pairs, p) for p in ps}

    scores, costs = zip(*map_in_order(measure, indices), strict=True)
    by_witness = dict(zip(witnesses, zip(*scores, strict=True), strict=True))
    ends = {
        p: _best({each: list(rows) for each, rows in by_witness.items() if p in each.serves}, tail)
        for p in ps
    }
    return LowerEnds(ends, {p: [batch[p] for batch in costs] for p in ps}, covered)
