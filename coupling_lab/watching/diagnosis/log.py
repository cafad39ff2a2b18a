"""What the log did, whatever the cause: where it fell suddenly, rose or spiked.

A *move* compares the log's means over two windows of equally many steps. The log's noise is read
from the differences between its neighbouring values, which a trend hardly touches.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from coupling_lab.checks import Floats
from coupling_lab.watching.diagnosis.findings import MATTERS

# In standard errors: for a move that the looks show too, for one at a place that is known
# beforehand, and for the best of all places.
CLEAR_WITH_LOOKS, CLEAR_HERE, _CLEAR_ANYWHERE = 2.0, 4.0, 5.5
_NARROWEST, _SMALLEST_BLOCK, _FEWEST_FOR_NOISE = 4, 8, 24  # values in a window
_CANDIDATES = 4  # places that are tried for each width
_MOST_BLOCKS = 256  # among more, noise alone would make a clear rise
_CUT = 0.75  # a step size below this share of the last one has been cut
_SPIKE = 10  # times as far above the median as the highest 2% of the log begin
_ROUNDING = 1e-6  # of the first loss. What a run does below that is no longer training


@dataclass(frozen=True)
class Move:
    """From the mean `before` over the `first` steps, to the mean `after` over the `second`."""

    first: Floats
    second: Floats
    before: float
    after: float
    noise: float  # the standard error of their difference
    trend: float = 0.0  # the fall into the first window, from the one before it

    @property
    def fall(self) -> float:
        return self.before - self.after

    @property
    def beyond_trend(self) -> float:
        return self.fall - max(self.trend, 0.0)

    def is_sudden(self, errors: float = CLEAR_HERE) -> bool:
        """Ordinary progress slows down, or at least does not double its pace."""
        least = max(errors * self.noise, self.trend, MATTERS * abs(self.before))
        return self.beyond_trend > least

    def overlaps(self, other: "Move") -> bool:
        """Whether either holds the moment at which the other's windows meet."""
        pairs = (self, other), (other, self)
        return any(one.first[0] <= two.second[0] <= one.second[-1] for one, two in pairs)


def _variance(*windows: Floats) -> float:
    squares = np.concatenate([np.diff(each) ** 2 for each in windows])
    return float(squares.mean() / 2) if len(squares) else math.nan


class Log:
    """The steps that have a loss. A *place* is an index among them."""

    def __init__(self, log: pd.DataFrame) -> None:
        self.table = log[np.isfinite(log["loss"])]
        self.steps, self.values = self.table["step"].to_numpy(), self.table["loss"].to_numpy()
        self._floor = _ROUNDING * np.abs(self.values[:1]).sum()

    def move(self, place: int, width: int) -> Move:
        """Across `place`, which has `width` values on each side."""
        values, reach = self.values, max(width, _FEWEST_FOR_NOISE)
        first, second = slice(place - width, place), slice(place, place + width)
        around = _variance(values[max(place - reach, 0) : place], values[place : place + reach])
        variance = np.fmax(around, _variance(values[first], values[second]))
        before, earlier = values[first].mean(), values[max(place - 2 * width, 0) : place - width]
        noise = max(math.sqrt(2 * variance / width), self._floor)
        trend = earlier.mean() - before if len(earlier) else 0.0
        return Move(
            self.steps[first], self.steps[second], before, values[second].mean(), noise, trend
        )

    def _widths(self, most: float) -> list[int]:
        return [2**k for k in range(int(math.log2(max(most, 1))) + 1) if 2**k >= _NARROWEST]

    def falls_from(self, step: float) -> list[Move]:
        """Views of a fall across this step, the largest first."""
        place = int(self.steps.searchsorted(step))
        widths = self._widths(min(place / 2, len(self.values) - place))
        moves = [self.move(place, width) for width in widths]
        falls = (x for x in moves if x.fall > CLEAR_WITH_LOOKS * x.noise and x.beyond_trend > 0)
        return sorted(falls, key=lambda move: move.fall, reverse=True)

    def _candidates(self) -> Iterator[Move]:
        """For each width, the few places where the fall most exceeds the trend and the noise."""
        means, squares = self.values, np.diff(self.values, append=self.values[-1:]) ** 2
        width = 1
        while 6 * width <= len(self.values):  # three windows of twice that width must fit
            # Running sums would lose a small loss to the rounding of a large one before it.
            means, squares = ((x[:-width] + x[width:]) / 2 for x in (means, squares))
            width *= 2
            if width < _NARROWEST:
                continue
            places = np.arange(2 * width, len(means), max(width // 8, 1))
            earlier, before, after = (means[places - k * width] for k in (2, 1, 0))
            noise = np.sqrt((squares[places - width] + squares[places]) / (2 * width)) + self._floor
            scores = np.nan_to_num((before - after - np.abs(earlier - before)) / noise)
            for _ in range(_CANDIDATES):
                best = scores.argmax()
                if scores[best] > CLEAR_HERE:
                    yield self.move(places[best], width)
                scores[np.abs(places - places[best]) < 2 * width] = 0.0

    def _lasts(self, move: Move) -> bool:
        """The log was as high before it, and stays as low after it, unlike within a swing."""
        place, slack = self.steps.searchsorted(move.second[0]), move.fall / 4
        earlier, later = np.median(self.values[:place]), np.median(self.values[place:])
        return bool(earlier > move.before - slack and later < move.after + slack)

    def lasting_falls(self) -> list[Move]:
        """Sudden ones, the clearest first. Several may be views of one fall."""
        sudden = (x for x in self._candidates() if x.is_sudden(_CLEAR_ANYWHERE))
        return sorted(filter(self._lasts, sudden), key=_clarity, reverse=True)

    def rise(self) -> Move | None:
        """The clearest one, from any block of steps to a later one. It is judged on a logarithmic
        scale, where neither a few hard batches nor a run that diverges swamps the noise."""
        if len(self.values) < 2 * _SMALLEST_BLOCK:
            return None
        scale = max(np.median(np.abs(self.values[:_MOST_BLOCKS])), 1e-300)
        scaled, count = np.arcsinh(self.values / scale), len(self.values)
        best, found = _CLEAR_ANYWHERE, None
        for width in self._widths(count / 2):
            if width < max(_SMALLEST_BLOCK, count / _MOST_BLOCKS):
                continue
            steps, values, blocks = (
                x[count % width :].reshape(-1, width) for x in (self.steps, self.values, scaled)
            )
            means, variances = blocks.mean(axis=1), np.mean(np.diff(blocks) ** 2, axis=1) / 2
            for high in range(1, len(means)):
                low = int(means[:high].argmin())
                # Two blocks say little of their own noise, so their neighbours' counts too.
                around = variances[max(low - 2, 0) : high + 3].mean()
                variance = max(variances[[low, high]].mean(), around)
                errors = (means[high] - means[low]) / np.sqrt(2 * variance / width)
                before, after = values[low].mean(), values[high].mean()
                if errors > best and after - before > max(MATTERS * abs(before), self._floor):
                    best = errors
                    found = Move(steps[low], steps[high], before, after, (after - before) / errors)
        return found

    def spike(self) -> Move | None:
        """One step far above nearly all others, once the first tenth of the run is over."""
        start = len(self.values) // 10 + 1
        steps, values = self.steps[start:], self.values[start:]
        if len(values) < _FEWEST_FOR_NOISE:
            return None
        usual, high = np.quantile(values, [0.5, 0.98], method="lower")
        top = int(values.argmax())
        is_rise = (
            values[top] > 2 * self.values[max(start + top - _NARROWEST, 0) : start + top].min()
        )
        if not is_rise or values[top] - usual <= max(
            _SPIKE * (high - usual), self._floor, abs(usual)
        ):
            return None
        return Move(steps, steps[[top]], usual, values[top], high - usual)


def _clarity(move: Move) -> float:
    return move.beyond_trend / (move.noise or 1e-300)


class Cut(NamedTuple):
    step: float  # the first at the new step size
    old: float
    new: float


def cuts(log: pd.DataFrame) -> list[Cut]:
    """Not in the last few steps, where a schedule that ends at zero has some."""
    known = log.dropna(subset="step_size").iloc[:-_SMALLEST_BLOCK]
    steps, sizes = known["step"].to_numpy(), known["step_size"].to_numpy()
    places = np.flatnonzero(sizes[1:] < _CUT * sizes[:-1]) + 1
    return [Cut(steps[place], sizes[place - 1], sizes[place]) for place in places]
