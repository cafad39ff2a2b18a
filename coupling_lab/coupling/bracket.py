"""From pairs to an interval that holds W_p, whether we drew them or a user ran them.

The first families choose the bounds. Then every bound scores every family, and each end is a limit
of a weighted mean of those scores. A lower bound is read only on families it was not fitted to.
"""

import math
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass
from itertools import chain
from typing import Any

import numpy as np

from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats
from coupling_lab.coupling import lower
from coupling_lab.coupling.lower import LowerBound
from coupling_lab.coupling.observables import ITERATE, LOSS
from coupling_lab.coupling.pairs import Pairs, Place
from coupling_lab.coupling.upper import MOST_ATOMS, UpperBound
from coupling_lab.errors import ResolutionError
from coupling_lab.parallel import map_in_order
from coupling_lab.sampling.rows import TrialRun
from coupling_lab.statistics.intervals import Moments, tail_index, unseen_share
from coupling_lab.theory.hypotheses import twins_stay_close
from coupling_lab.theory.premises import longest_gradient
from coupling_lab.transport.solver import distinct_rows

# Beyond these, only the mean shift and the pairs' cost are used: the others need enough families to
# show a law's shape, and d × d matrices. Each spacing is relative to a pair's move.
_FEWEST_TO_FIT, _MOST_DIMENSIONS, _WIDEST_SPACING = 32, 512, 3.0
_DENSE_SPACING = 0.3  # below this the sample nearly covers the law
_MOST_TO_FIT = 2**12  # families, all held at once
_ROUNDED_UP = 1 + 1e-9  # for the rounding of sums, and of a solve's masses


def spread(distances: Floats, weights: Floats, p: int) -> float:
    """How far apart independent runs lie. One that only the tilt brought up counts for less."""
    return float(np.max(distances * np.minimum(weights, 1.0) ** (1 / p)))


@dataclass(frozen=True)
class Jumps:
    """How far apart twins that were not seen may lie.

    If they are `possible`, as far as independent runs do. If no twins differ and no runs either,
    only `largest_move` gives a scale. It is NaN where nothing bounds a move.
    """

    possible: bool
    largest_move: float = math.nan

    @classmethod
    def at(cls, place: Place, trial: TrialRun, observed: str = ITERATE) -> "Jumps":
        is_lipschitz, G = observed in (ITERATE, LOSS), longest_gradient(trial)
        if is_lipschitz and twins_stay_close(place.simulation, place.step_size):
            move = place.bound(G if place.simulation.is_plain else math.nan)
            move *= G if observed == LOSS else 1.0
            return cls(False, 0.0 if trial.rows_are_alike else move)
        return cls(True, 0.0 if trial.rows_are_alike else math.nan)

    def size(self, apart: float, moved: bool, count: int, tail: float) -> float:
        """From the `spread` of `count` families, and whether any of their twins moved."""
        size = apart if self.possible or not moved else 0.0
        if size or moved:
            return size
        if math.isnan(self.largest_move):
            raise ResolutionError(
                "no twins differ, and no independent runs either, so the sample gives no scale for "
                f"the distance. A swap changes what is observed in fewer than about 1 run in "
                f"{1 / unseen_share(count, tail):,.0f}. Use more replicas, a larger step, or "
                "observe something finer, such as a loss rather than an accuracy."
            )
        return self.largest_move

    def tail_index(self, sizes: Floats, apart: Floats, weights: Floats) -> Any:
        """Of the pairs' `sizes`. Where jumps are allowed for, no pair lies further apart than
        independent runs do, so a tail counts only if it shows in how far `apart` those lie too."""
        index = tail_index(sizes, weights)
        return (
            np.minimum(index, tail_index(apart, np.ones(apart.shape))) if self.possible else index
        )


@dataclass(frozen=True)
class Bracket:
    lower: float
    estimate: float
    upper: float
    gap: float
    lower_method: str
    upper_method: str
    replicas: int = 0
    tail_index: float = 0.0

    @classmethod
    def zero(cls) -> "Bracket":
        reason = "exact, as no earlier step depends on what comes next"
        return cls(0.0, 0.0, 0.0, 0.0, reason, reason)

    @property
    def sampling_error(self) -> float:
        return self.upper - self.lower - self.gap

    def fields(self) -> dict[str, Any]:
        """Those that it gives a CouplingDistance."""
        own = {name: value for name, value in asdict(self).items() if name != "tail_index"}
        return {**own, "sampling_error": self.sampling_error}

    @property
    def error_ratio(self) -> float:
        return self.sampling_error / self.estimate if self.estimate else self.upper and math.inf


@dataclass(frozen=True)
class Scores:
    """Of some families: a row for each bound, and their masses. `paired` has the pairs' own cost
    for each upper bound. `distances` are those of the bases from one ordinary run, or from their
    twins if that is more."""

    below: Floats
    above: Floats
    paired: Floats
    masses: Floats
    distances: Floats
    moved: bool
    rounding: float


@dataclass(frozen=True)
class Bounds:
    below: Sequence[LowerBound]
    above: Sequence[UpperBound]
    fitted: int = 0  # the first so many families, which `below` must not be read on

    def scores(self, pairs: Pairs, ordinary: Floats) -> Scores:
        lengths = row_norms(pairs.moves)
        return Scores(
            np.array([pairs.family_means(bound.score(pairs)) for bound in self.below]),
            np.array([bound.score(pairs) for bound in self.above]),
            np.array([pairs.family_means(lengths**bound.p) for bound in self.above]),
            pairs.masses,
            np.maximum(row_norms(pairs.bases - ordinary), lengths).max(axis=0),
            bool(lengths.any()),
            pairs.rounding,
        )


def _next_few(chunks: Iterator[Pairs], families: int) -> Iterator[Pairs]:
    while families > 0 and (pairs := next(chunks, None)) is not None:
        families -= len(pairs)
        yield pairs


def _groups(chunks: Iterator[Pairs], families: int) -> Iterator[Pairs]:
    while parts := list(_next_few(chunks, families)):
        yield Pairs.joined(parts)


def _fitted(
    chunks: Iterator[Pairs], count: int, q: float, ps: Sequence[int]
) -> tuple[Bounds, Pairs]:
    quarter = min(count // 4, _MOST_TO_FIT)
    fit = next(_groups(chunks, quarter))
    spacing = lower.relative_spacing(fit)
    if spacing < _DENSE_SPACING:
        fit = Pairs.joined([fit, *_next_few(chunks, quarter)])
    below = [lower.along_direction(fit.total_move(), q)]
    if spacing > _WIDEST_SPACING:
        return Bounds(below, [UpperBound(q, p) for p in ps], len(fit)), fit
    below += [lower.projections(fit, q, p) for p in ps]
    # On a line with many atoms, the projections do as well for far less.
    if spacing < _DENSE_SPACING and (
        fit.d > 1 or len(distinct_rows(fit.bases[0])[0]) <= MOST_ATOMS
    ):
        below += map_in_order(lambda p: lower.sample_dual(fit, q, p), range(1, max(ps) + 1))
    return Bounds(below, [UpperBound.tried_on(fit, q, p) for p in ps], len(fit)), fit


def brackets(
    sample: Iterable[Pairs],
    count: int,
    q: float,
    ps: Sequence[int],
    tail: float,
    jumps: Jumps,
    bounds: Bounds | None = None,
) -> dict[int, Bracket]:
    """For each p, from `count` families in chunks of at most a quarter. Each end has its `tail`."""
    chunks, scores = iter(sample), []
    first = next(chunks)
    chunks, ordinary = chain([first], chunks), first.bases[0, first.masses.argmax()]
    if bounds is None and count >= 4 * _FEWEST_TO_FIT and first.d <= _MOST_DIMENSIONS:
        bounds, fit = _fitted(chunks, count, q, ps)
        chunks = chain([fit], chunks)
    elif bounds is None:  # the same, for pairs that may be too large to hold
        total_move, above = np.zeros(first.d), [UpperBound(q, p) for p in ps]
        unfitted = Bounds([lower.along_direction(total_move, q)], above)
        for pairs in _next_few(chunks, count // 4):
            total_move += pairs.total_move()
            scores.append(unfitted.scores(pairs, ordinary))
        fitted = sum(len(each.masses) for each in scores)
        bounds = Bounds([lower.along_direction(total_move, q)], above, fitted)
    groups = _groups(chunks, max(1, *(bound.group for bound in bounds.above)))
    scores += map_in_order(lambda pairs: bounds.scores(pairs, ordinary), groups)
    return {p: _bracket(scores, bounds, q, p, tail, jumps) for p in ps}


def _bracket(
    scores: list[Scores], bounds: Bounds, q: float, p: int, tail: float, jumps: Jumps
) -> Bracket:
    masses, fresh = np.concatenate([each.masses for each in scores]), slice(bounds.fitted, None)
    below = zip(bounds.below, np.hstack([each.below for each in scores]), strict=True)
    rivals = [(bound, row) for bound, row in below if p in bound.serves]
    lows = []
    for bound, row in rivals:  # choosing the best of several costs confidence, so they share it
        mean, limit, _ = Moments.of(row[fresh], masses[fresh]).limits(tail / len(rivals))
        root = 1 / bound.power
        lows.append((max(limit, 0.0) ** root, max(mean, 0.0) ** root, bound.name))
    least, shown, lower_method = max(lows, key=lambda end: end[0])

    index = [bound.p for bound in bounds.above].index(p)
    costs = np.concatenate([each.above[index] for each in scores])
    distances = np.concatenate([each.distances for each in scores])
    jump = jumps.size(spread(distances, masses, p), any(x.moved for x in scores), len(masses), tail)
    paired = np.concatenate([each.paired[index] for each in scores])
    heaviness = jumps.tail_index(paired, distances**p, masses)
    limits = Moments.of(costs, masses, heaviness).limits(tail, (0.0, q * jump**p))
    cost, _, most = np.maximum(limits, 0.0) ** (1 / p)
    upper_method = bounds.above[index].name + (", and jumps not seen" if jump else "")
    if math.isinf(most):
        upper_method = "none, as a few rare runs carry the cost"

    rounding = q ** (1 / p) * max(each.rounding for each in scores) if most else 0.0
    # Where both bounds are tight, noise can make the ends cross.
    low, high = (
        max(min(least, cost) / _ROUNDED_UP - rounding, 0.0),
        max(most, least) * _ROUNDED_UP + rounding,
    )
    gap, lower_method = float(max(cost - shown, 0.0)), lower_method if low else "none"
    ends = float(low), float(cost), float(high)
    return Bracket(*ends, gap, lower_method, upper_method, tail_index=float(heaviness))
