"""The lower end: fit witnesses on some of the pairs, and measure them on the rest."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np

from coupling_lab.checks import Floats
from coupling_lab.coupling.batches import FEWEST_BATCHES, End
from coupling_lab.coupling.pairs import Pairs
from coupling_lab.coupling.sample_dual import Atoms, relative_spacing, sample_dual
from coupling_lab.coupling.sources import Draw, PairSource
from coupling_lab.coupling.witnesses import Witness, mean_shift, projections
from coupling_lab.parallel import map_in_order

_MOST_FITTING_PAIRS = 2**15  # they are all held in memory at once
# The other witnesses need enough pairs to show a law's shape, and d × d matrices. Outside these
# limits only the mean shift is fitted.
_FEWEST_PAIRS, _MOST_DIMENSIONS = 32, 512
# In a sample with wider spacing these witnesses gain nothing, yet each would cost confidence.
_SPACING_FOR_SAMPLE_DUAL, _SPACING_FOR_PROJECTIONS = 0.3, 3.0


@dataclass(frozen=True)
class LowerEnds:
    """The end for each p, and what the upper end asked to have noted of each measured batch."""

    ends: dict[int, End]
    noted: list[dict[int, Floats]]
    sample_is_dense: bool


def _fit(
    source: PairSource, ps: Sequence[int], replicas: int, seed: int
) -> tuple[list[Witness], int, bool]:
    """The witnesses, the number of pairs spent, and whether they lie densely in the law."""
    mixture, quarter = source.mixture, min(replicas // 4, _MOST_FITTING_PAIRS // 2)

    def draw(purpose: str, spent: int) -> list[Pairs]:
        return list(source.map_batches(lambda pairs: pairs, Draw(purpose, seed, quarter, spent)))

    if quarter < _FEWEST_PAIRS or source.d > _MOST_DIMENSIONS:
        moves = source.map_batches(Pairs.total_move, Draw("fit", seed, 2 * quarter))
        return [mean_shift(sum(moves, np.zeros(source.d)), mixture.q)], 2 * quarter, False
    fit = Pairs.joined(draw("fit", 0))
    spacing = relative_spacing(fit)
    if is_dense := spacing < _SPACING_FOR_SAMPLE_DUAL:
        fit = Pairs.joined([fit, *draw("more", len(fit))])
    witnesses = [mean_shift(fit.total_move(), mixture.q)]
    witnesses += [projections(fit, mixture, p) for p in ps if spacing < _SPACING_FOR_PROJECTIONS]
    if is_dense and (atoms := Atoms.of(fit, mixture.q)) is not None:
        witnesses += map_in_order(partial(sample_dual, atoms, mixture), range(1, max(ps) + 1))
    return witnesses, len(fit), is_dense


def _best(source: PairSource, scores: dict[Witness, Sequence[Floats]], tail: float) -> End:
    """Choosing the best of several costs confidence, so they share the tail."""
    ends = []
    for witness, summaries in scores.items():
        mean, lower, _ = source.limits(summaries, tail / len(scores))
        value, limit = (max(bound, 0.0) ** (1 / witness.power) for bound in (mean, lower))
        ends.append(End(value, limit, witness.name))
    return max(ends, key=lambda end: end.limit)


def lower_ends(
    source: PairSource,
    ps: Sequence[int],
    replicas: int,
    tail: float,
    seed: int,
    *,
    note: Callable[[Pairs, int], Floats] | None = None,
    more_witnesses: Sequence[Witness] = (),
) -> LowerEnds:
    """`more_witnesses` need no fit. `note(pairs, p)` is kept of each measured batch."""
    witnesses, spent, is_dense = _fit(source, ps, replicas, seed)
    witnesses += more_witnesses

    def measure(pairs: Pairs) -> tuple[list[Floats], dict[int, Floats]]:
        scores = [source.summary(witness.score(pairs), pairs) for witness in witnesses]
        return scores, {p: note(pairs, p) for p in ps} if note else {}

    draw = Draw("measure", seed, replicas - spent, spent, FEWEST_BATCHES)
    scores, noted = zip(*source.map_batches(measure, draw), strict=True)
    by_witness = list(zip(witnesses, zip(*scores, strict=True), strict=True))
    ends = {
        p: _best(source, {each: rows for each, rows in by_witness if p in each.serves}, tail)
        for p in ps
    }
    return LowerEnds(ends, list(noted), is_dense)
