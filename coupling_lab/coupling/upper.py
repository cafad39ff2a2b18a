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
from coupling_lab.coupling.batches import FEWEST_BATCHES, End, batch_limits, unseen_share
from coupling_lab.coupling.lower import LowerEnds
from coupling_lab.coupling.pairs import Pairs
from coupling_lab.coupling.rare import TiltedPairs, weighted_end
from coupling_lab.coupling.sampler import PairSampler
from coupling_lab.coupling.sources import BATCH_ELEMENTS
from coupling_lab.intervals import mean_limits
from coupling_lab.parallel import map_in_order

STRATIFIED = None
_FREE_SLOTS = (1, 2, 4)  # with more, a batch's cloud is too wide for transport to gain
# A solve's time for each pair grows with the batch, except on a line, where it is a sort.
_POOLED_BATCH, _STRATIFIED_BATCH, _BATCH_ON_A_LINE = 128, 512, 2**15
_FEWEST_POOLED_BATCHES = 8  # larger batches gain more than Student's quantile then loses
_FEWEST_TO_POOL = _FEWEST_POOLED_BATCHES * _POOLED_BATCH
_MOST_ATOMS_IN_ONE = 1024  # a solve of this size takes a fraction of a second
_SAME_UP_TO_ROUNDING = 1 + 1e-9


@dataclass(frozen=True)
class _Batch:
    """For each p, the transport cost and the cost summaries. The pairs, if still needed."""

    costs: dict[int, float]
    summaries: dict[int, Floats]
    pairs: Pairs | None


def _batches(sampler: PairSampler, replicas: int, free_slots: int | None) -> tuple[int, range]:
    largest = _STRATIFIED_BATCH if free_slots is STRATIFIED else _POOLED_BATCH
    fewest = _FEWEST_POOLED_BATCHES if replicas >= _FEWEST_TO_POOL else FEWEST_BATCHES
    return sampler.batches(replicas, _BATCH_ON_A_LINE if sampler.d == 1 else largest, fewest)


def _solve(
    sampler: PairSampler,
    ps: Sequence[int],
    size: int,
    free_slots: int | None,
    keep: bool,
    purpose: str,
    seed: int,
    part: tuple[int, int],
) -> _Batch:
    pairs = sampler.draw(size, seeds.derive(seed, purpose, part[0]), free_slots, part)
    costs = {p: sampler.mixture.transport_cost(pairs, p) for p in ps}
    return _Batch(costs, {p: sampler.cost_summaries(pairs, p) for p in ps}, pairs if keep else None)


def _choose(
    sampler: PairSampler, ps: Sequence[int], replicas: int, is_dense: bool, seed: int
) -> dict[int, tuple[int | None, float]]:
    """For each p, the design that saves most in a trial, and its transport cost over pair cost."""
    designs: list[int | None] = [
        free_slots for free_slots in _FREE_SLOTS if free_slots < sampler.mixture.used
    ]
    # A pool frees part of the prefix. If a sample covers a short prefix's law, freeing all is best.
    short = is_dense and sampler.mixture.used <= 2 * max(_FREE_SLOTS)
    few = replicas < _FEWEST_TO_POOL or _batches(sampler, replicas, 1)[0] < _POOLED_BATCH // 4
    if short or few or sampler.d == 1 or not designs:
        return dict.fromkeys(ps, (STRATIFIED, 0.0))
    trials = list(product(designs, range(2))) + [(STRATIFIED, 0)] * is_dense

    def attempt(trial: tuple[int | None, int]) -> _Batch:
        free_slots, index = trial
        size = _batches(sampler, replicas, free_slots)[0]
        return _solve(sampler, ps, size, free_slots, False, "trial", seed, (index, 2))

    totals = {p: {free_slots: np.zeros(2) for free_slots, _ in trials} for p in ps}
    for (free_slots, _), batch in zip(trials, map_in_order(attempt, trials), strict=True):
        for p in ps:
            totals[p][free_slots] += batch.costs[p], batch.summaries[p][0, 0]

    def best(p: int) -> tuple[int | None, float]:
        ratios = {
            free_slots: cost / paired if paired else 1.0
            for free_slots, (cost, paired) in totals[p].items()
        }
        # Rounded, so that rounding does not decide between designs that gain nothing.
        free_slots = min(ratios, key=lambda free_slots: round(ratios[free_slots], 6))
        return free_slots, 0.0 if free_slots is STRATIFIED else float(ratios[free_slots])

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
    if known <= seen * _SAME_UP_TO_ROUNDING:
        return np.zeros(2)
    return (known - seen) * np.array([1.0, 1.0] if known > plausible else [cost / seen, 0.0])


def _cost_and_margin(
    sampler: PairSampler,
    p: int,
    batches: list[_Batch],
    ratio: float,
    stratified: Floats,
    tail: float,
) -> tuple[float, float, float]:
    """The mean cost, what it has missed, and its margin of error."""
    costs = np.array([batch.costs[p] for batch in batches])
    own = np.array([batch.summaries[p] for batch in batches])
    # A pooled batch shares one slot, so its cost varies widely. Its pairs' cost varies with it,
    # and the mean of that is known far better from the lower end's `stratified` pairs.
    residual, _, residual_limit = mean_limits(costs - ratio * own[:, 0, 0], tail)
    paired, _, paired_limit = batch_limits(stratified[:, 0], tail)
    cost = max(residual + ratio * paired, 0.0)
    margin = np.hypot(residual_limit - residual, ratio * (paired_limit - paired))
    margin = max(
        margin, unseen_share(own[:, 0], tail) * costs.mean() / (own[:, 0, 0].mean() or 1.0)
    )
    in_own, in_stratified = (
        _missed_cost(sampler, sample, cost, p, tail) for sample in (own, stratified)
    )
    missed, doubt = (1 - ratio) * in_own + ratio * in_stratified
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
    is_dense = lower.sample_is_dense
    tilted = {p: TiltedPairs(sampler, p, replicas) for p in lower.ends}
    rare = [p for p in tilted if tilted[p].are_needed()]
    ends = {p: weighted_end(tilted[p], p, replicas, tail, seed) for p in rare}
    common = [p for p in lower.ends if p not in rare]
    chosen = _choose(sampler, common, replicas, is_dense, seed) if common else {}
    for free_slots in dict.fromkeys(free_slots for free_slots, _ in chosen.values()):
        ps = [p for p in chosen if chosen[p][0] == free_slots]
        size, indices = _batches(sampler, replicas, free_slots)
        keep = (
            free_slots is STRATIFIED
            and (is_dense or sampler.d == 1)
            and replicas * sampler.d <= BATCH_ELEMENTS
        )
        parts = ((index, len(indices)) for index in indices)
        batches = list(
            map_in_order(
                partial(_solve, sampler, ps, size, free_slots, keep, "transport", seed), parts
            )
        )
        whole = _all_in_one(batches)
        pooling = (
            ""
            if free_slots is STRATIFIED
            else f", pooled in {free_slots} slot{'s' * (free_slots != 1)}"
        )
        for p in ps:
            stratified = np.array([batch[p] for batch in lower.noted])
            cost, missed, margin = _cost_and_margin(
                sampler, p, batches, chosen[p][1], stratified, tail
            )
            method = f"transport in batches of {size}{pooling}"
            if whole is not None:
                cost, method = (
                    sampler.mixture.transport_cost(whole, p),
                    "transport on the whole sample",
                )
            ends[p] = End((cost + missed) ** (1 / p), (cost + missed + margin) ** (1 / p), method)
    return ends
