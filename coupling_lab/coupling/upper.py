"""The upper end: exact transport within batches of coupled pairs.

Each pair has the right two laws, and transport cost is convex in them. So a batch's cost is at
least W_p^p in expectation, whatever the dependence within the batch.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from itertools import product

import numpy as np

from coupling_lab import seeds
from coupling_lab.checks import Floats
from coupling_lab.coupling.batches import End, batch_limits, unseen_share
from coupling_lab.coupling.lower import LowerEnds
from coupling_lab.coupling.pairs import Pairs
from coupling_lab.coupling.rare import costly_pairs_are_rare, weighted_end
from coupling_lab.coupling.sampler import PairSampler
from coupling_lab.intervals import mean_limits
from coupling_lab.parallel import map_in_order

STRATIFIED = None
_FREE_SLOTS = (1, 2, 4)
_POOLED_BATCH, _STRATIFIED_BATCH, _BATCH_ON_A_LINE = 128, 512, 2**15
_FEWEST_TO_POOL = 1024
_MOST_KEPT, _MOST_ATOMS_IN_ONE = 2**21, 1024


@dataclass(frozen=True)
class _Batch:
    """For each p, the transport cost and the cost summaries. The pairs, if still needed."""

    costs: dict[int, float]
    summaries: dict[int, Floats]
    pairs: Pairs | None


def _batches(sampler: PairSampler, replicas: int, free: int | None) -> tuple[int, range]:
    largest = _STRATIFIED_BATCH if free is STRATIFIED else _POOLED_BATCH
    fewest = 8 if replicas >= _FEWEST_TO_POOL else 16
    return sampler.batches(replicas, _BATCH_ON_A_LINE if sampler.d == 1 else largest, fewest)


def _solve(
    sampler: PairSampler,
    ps: Sequence[int],
    size: int,
    free: int | None,
    keep: bool,
    purpose: str,
    seed: int,
    part: tuple[int, int],
) -> _Batch:
    pairs = sampler.draw(size, seeds.derive(seed, purpose, part[0]), free, part)
    costs = {p: sampler.mixture.transport_cost(pairs, p) for p in ps}
    return _Batch(costs, {p: sampler.cost_summaries(pairs, p) for p in ps}, pairs if keep else None)


def _choose(
    sampler: PairSampler, ps: Sequence[int], replicas: int, covered: bool, seed: int
) -> dict[int, tuple[int | None, float]]:
    """For each p, the design that saves most in a trial, and its transport cost over pair cost."""
    designs: list[int | None] = [free for free in _FREE_SLOTS if free < sampler.mixture.used]
    # A pool frees part of the prefix. If a sample covers a short prefix's law, freeing all is best.
    short = covered and sampler.mixture.used <= 2 * max(_FREE_SLOTS)
    few = replicas < _FEWEST_TO_POOL or _batches(sampler, replicas, 1)[0] < _POOLED_BATCH // 4
    if short or few or sampler.d == 1 or not designs:
        return dict.fromkeys(ps, (STRATIFIED, 0.0))
    trials = list(product(designs, range(2))) + [(STRATIFIED, 0)] * covered

    def attempt(trial: tuple[int | None, int]) -> _Batch:
        free, index = trial
        size = _batches(sampler, replicas, free)[0]
        return _solve(sampler, ps, size, free, False, "trial", seed, (index, 2))

    totals = {p: {free: np.zeros(2) for free, _ in trials} for p in ps}
    for (free, _), batch in zip(trials, map_in_order(attempt, trials), strict=True):
        for p in ps:
            totals[p][free] += batch.costs[p], batch.summaries[p][0, 0]

    def best(p: int) -> tuple[int | None, float]:
        ratios = {
            free: cost / paired if paired else 1.0 for free, (cost, paired) in totals[p].items()
        }
        # Rounded, so that rounding does not decide between designs that gain nothing.
        free = min(ratios, key=lambda free: round(ratios[free], 6))
        return free, 0.0 if free is STRATIFIED else float(ratios[free])

    return {p: best(p) for p in ps}


def _missed_cost(
    sampler: PairSampler, summaries: Floats, cost: float, p: int, tail: float
) -> Floats:
    """What a sample leaves out by missing rare components or slots, and the doubt about that.

    A shortfall in predicted cost within the sample's own limits is chance, and counts in proportion
    to the cost. One beyond them was never measured: it counts in full, and is as much in doubt.
    """
    seen, _, plausible = batch_limits(summaries[:, 1], tail)
    known = sampler.mean_predicted_cost(p)
    if known <= seen * (1 + 1e-9):
        return np.zeros(2)
    return (known - seen) * np.array([1.0, 1.0] if known > plausible else [cost / seen, 0.0])


def _cost_and_margin(
    sampler: PairSampler, p: int, batches: list[_Batch], ratio: float, other: Floats, tail: float
) -> tuple[float, float, float]:
    """The mean cost, what it has missed, and its margin of error."""
    costs = np.array([batch.costs[p] for batch in batches])
    own = np.array([batch.summaries[p] for batch in batches])
    # A pooled batch shares one slot, so its cost varies widely. Its pairs' cost varies with it,
    # and the mean of that is known far better from the stratified pairs in `other`.
    rest, _, rest_limit = mean_limits(costs - ratio * own[:, 0, 0], tail)
    paired, _, paired_limit = batch_limits(other[:, 0], tail)
    cost = max(rest + ratio * paired, 0.0)
    margin = np.hypot(rest_limit - rest, ratio * (paired_limit - paired))
    margin = max(
        margin, unseen_share(own[:, 0], tail) * costs.mean() / (own[:, 0, 0].mean() or 1.0)
    )
    in_own, in_other = (_missed_cost(sampler, sample, cost, p, tail) for sample in (own, other))
    missed, doubt = (1 - ratio) * in_own + ratio * in_other
    return float(cost), float(missed), float(margin + doubt)


def _all_in_one(batches: list[_Batch]) -> Pairs | None:
    """All the pairs, if one solve on them is cheap. It errs less than the batches do, and varies
    about as their mean does."""
    kept = [batch.pairs for batch in batches if batch.pairs is not None]
    if not kept:
        return None
    pairs = Pairs.joined(kept)
    atoms = (len(np.unique(cloud, axis=0)) for cloud in (pairs.avoiding, pairs.using))
    return pairs if pairs.avoiding.shape[1] == 1 or max(atoms) <= _MOST_ATOMS_IN_ONE else None


def upper_ends(
    sampler: PairSampler, lower: LowerEnds, replicas: int, tail: float, seed: int
) -> dict[int, End]:
    covered = lower.sample_covers_the_law
    rare = [p for p in lower.ends if costly_pairs_are_rare(sampler, p, replicas)]
    ends = {p: weighted_end(sampler, p, replicas, tail, seed) for p in rare}
    common = [p for p in lower.ends if p not in rare]
    chosen = _choose(sampler, common, replicas, covered, seed) if common else {}
    for free in dict.fromkeys(free for free, _ in chosen.values()):
        ps = [p for p in chosen if chosen[p][0] == free]
        size, indices = _batches(sampler, replicas, free)
        keep = (
            free is STRATIFIED
            and (covered or sampler.d == 1)
            and replicas * sampler.d <= _MOST_KEPT
        )
        parts = ((index, len(indices)) for index in indices)
        batches = list(
            map_in_order(partial(_solve, sampler, ps, size, free, keep, "transport", seed), parts)
        )
        whole = _all_in_one(batches)
        pooling = "" if free is STRATIFIED else f", pooled in {free} slot{'s' * (free != 1)}"
        for p in ps:
            other = np.array(lower.costs[p])
            cost, missed, margin = _cost_and_margin(sampler, p, batches, chosen[p][1], other, tail)
            method = f"transport in batches of {size}{pooling}"
            if whole is not None:
                cost, method = (
                    sampler.mixture.transport_cost(whole, p),
                    "transport on the whole sample",
                )
            ends[p] = End((cost + missed) ** (1 / p), (cost + missed + margin) ** (1 / p), method)
    return ends
