"""A census: every row's loss at one moment. Looks and batches are read against the last one."""

import math
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.results import UNKNOWN, Estimate
from coupling_lab.watching.grouping import ranks_of
from coupling_lab.watching.losses import Measured
from coupling_lab.watching.probe import Means, Probe

Found = tuple[Estimate, Estimate, Estimate]  # F, the unused rows' loss, and the gap between them
_VAGUE = 0.1
_WIDEST = 2  # the most by which one limit of F may exceed the other, as a factor
_MARGIN = 1.3  # so that a wider sample seldom falls short again


def is_too_wide(F: Estimate) -> bool:
    """Never for a run that has diverged, where more rows would not help."""
    return F.lower < F.upper and F.upper - F.lower >= (_WIDEST - 1) * min(
        abs(F.lower), abs(F.upper)
    )


def widening(F: Estimate) -> float:
    """By what factor a sample should grow. Most of such a width is for unseen rows, and falls in
    proportion."""
    allowed = 2 * abs(F.value) * (_WIDEST - 1) / (_WIDEST + 1)
    return _MARGIN * max((F.upper - F.lower) / allowed, 1.0) if allowed else math.inf


def _mean(measured: Measured, is_in: np.ndarray | bool = True) -> float:
    losses, weights = measured
    products = losses * weights if weights.strides[0] else losses  # all 1: spare the memory
    return float(products.sum(where=is_in) / weights.sum(where=is_in))


def exact(measured: Measured, is_unused: np.ndarray) -> Found:
    """From all rows."""
    F = _mean(measured)
    unused = F if is_unused.all() else _mean(measured, is_unused)
    loss, unused_loss, gap = (
        Estimate(x, x, x) if math.isfinite(x + F) else UNKNOWN for x in (F, unused, unused - F)
    )
    return loss, unused_loss, gap


@dataclass
class Census:
    losses: Floats
    weights: Floats
    ranks: np.ndarray
    probe: Probe
    F: float
    left: list[float]  # sums over the unused rows: of 1, weight, weight × loss, rank and rank²

    @classmethod
    def of(
        cls, measured: Measured, is_unused: np.ndarray, size: int, random: np.random.Generator
    ) -> "Census":
        (losses, weights), probe = measured, Probe.drawn(measured, size, random)
        ranks = ranks_of(losses, weights, random)
        count, weight, rank, square = (
            float(x.sum(where=is_unused, dtype=float))
            for x in (is_unused, weights, ranks, ranks**2)
        )
        total = weight * _mean(measured, is_unused)
        return cls(
            losses, weights, ranks, probe, _mean(measured), [count, weight, total, rank, square]
        )

    @property
    def measured(self) -> Measured:
        return self.losses, self.weights

    @property
    def of_probe(self) -> Measured:
        return self.losses[self.probe.rows], self.weights[self.probe.rows]

    def _sums(self, rows: Integers) -> list[float]:
        weights, ranks = self.weights[rows], self.ranks[rows].astype(float)
        sums = weights.sum(), np.vdot(weights, self.losses[rows]), ranks.sum(), ranks @ ranks
        return [len(rows), *map(float, sums)]

    def take(self, rows: Integers, new: Integers) -> tuple[float, float, float]:
        """The composition of the batch `rows`, the gap before it, and its score. Of those rows,
        `new` were unused."""
        count, weight, total, rank, square = self.left
        taken = self._sums(new)
        _, own_weight, own_total, *_ = taken if len(new) == len(rows) else self._sums(rows)
        self.left = [left - part for left, part in zip(self.left, taken, strict=True)]
        unused = total / weight if count and weight > 0 else math.nan
        composition = own_total / own_weight - unused if own_weight else math.nan
        score, size = 0.0, len(new)
        if 0 < size < count and (spread := square / count - (rank / count) ** 2) > 1e-6:
            variance = spread * size * (count - size) / (count - 1)
            score = (taken[3] - size * rank / count) / math.sqrt(variance)
        return composition, unused - self.F, score

    def sampled(self, now: Measured, is_unused: np.ndarray, scale: float, tail: float) -> Found:
        """From the probe's losses `now`. `scale` is the largest loss that the run has had."""
        probe, then = self.probe, self.of_probe
        changes = now[0] - then[0]
        # A row outside the probe may have changed by as much as any in it. If none has, that shows
        # nothing of the others, so a sample still has width.
        furthest = np.abs(changes).max() or scale or math.inf
        usual = np.average(changes, weights=probe.counts)
        unseen, unused = (-furthest - usual, furthest - usual), is_unused[probe.rows]
        wanted: list[Means] = [[(1, True)], [(1, unused)], [(1, unused), (-1, True)]]
        loss, unused_loss, gap = (
            probe.estimate(means, now, then, known.value, unseen, tail)
            for means, known in zip(wanted, exact(self.measured, is_unused), strict=True)
        )
        return loss, unused_loss, gap

    def widened(self, size: float, random: np.random.Generator) -> "Census":
        return replace(self, probe=Probe.drawn(self.measured, int(size), random))

    def is_outdated(self, now: Measured, F: Estimate) -> bool:
        """If the look is too vague, or the rows have come apart since a census that found them all
        alike. Such a one can't show how batches are composed."""
        is_sharp = (F.upper - F.lower) / 2 <= _VAGUE * abs(F.value)
        return not is_sharp or bool(self.of_probe[0].std() < _VAGUE * now[0].std())

    def state(self) -> dict[str, Any]:
        return vars(self) | {"probe": vars(self.probe)}

    @classmethod
    def restored(cls, state: dict[str, Any]) -> "Census":
        fields: dict[str, Any] = state | {"probe": Probe(**state["probe"])}
        return cls(**fields)
