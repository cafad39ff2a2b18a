"""The search for a method's best step size.

A step is 2 to the power of its *level*. A *scan* tries whole levels, each with a few plain runs. A
*refinement* then walks down each dip of that curve in ever finer strides, with more runs, and
tilted ones. All steps get the same seed, so chance hardly enters their differences.

The search can still miss the best step by a little. So it also gives a *slack*: an upper limit for
how much lower the error is there. Without it, enough runs would rank two equal methods by their
luck in tuning.
"""

import math
from contextlib import suppress
from typing import NamedTuple

from coupling_lab.checks import Floats
from coupling_lab.errors import DivergenceError, ResolutionError
from coupling_lab.measurements.final_error import Quantity, errors_of, rough_errors
from coupling_lab.measurements.methods import Method
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.sampling.rows import TrialRun
from coupling_lab.statistics.intervals import mean_estimate

_RUNS_OF_A_SCAN = 16  # enough to tell apart steps a factor of 2 from each other
_REACH = 40  # levels on either side of the first guess: a factor of 10¹²
_NEAREST, _FURTHEST = 2, 8  # levels that a scan goes past its best: at least, and on a plateau
_MOST_DIPS = 4  # on a plateau they are many, and all alike
# The error falls off a cliff as the step grows. Strides of ½ alone end 20% to 30% above the least.
_STRIDES, _FINE_ENOUGH = [2.0**-k for k in range(1, 8)], 1 / 8


class Tried(NamedTuple):
    error: float
    replicas: int


class Tuning:
    """`tried` has each level's latest sample, and `best` is the level chosen so far."""

    def __init__(self, method: Method, quantity: Quantity, options: SampleOptions) -> None:
        self.method, self.quantity, self.options = method, quantity, options
        self.best: float = round(math.log2(method.first_guess))
        self.tried: dict[float, Tried] = {}
        # Only levels strictly between these may win. They close in as steps fail.
        self._too_small: float = self.best - _REACH
        self._too_large: float = self.best + _REACH
        self._rows: Floats | None = None
        run = method.example
        self._count = _RUNS_OF_A_SCAN if run.is_random else 2  # one would have no margin
        self._samples: dict[float, Floats] = {}  # all of that count, so that their runs pair up
        # One run's curve has narrow dips, which a mean over runs smooths away.
        self._spacing = 1.0 if run.is_random else 0.5
        self._at_start = errors_of(run, quantity)(run.x0[None])[0]
        self.training_raises_it = bool(self._at_start < self._error(self.best) < math.inf)
        self._scan()
        if run.ordering.is_random and run.ordering.can_place(run.epochs - 1, run.problem.n):
            with suppress(DivergenceError, ResolutionError):
                run = method.at(2.0**self.best)
                self._rows = TrialRun(run, run.epochs * run.steps, options.seed).row_law

    def lose(self, level: float) -> None:
        """A run diverged there. A larger step would only have been luckier."""
        self.tried[level] = Tried(math.inf, 0)
        self._too_large = min(self._too_large, level)
        self._samples = {each: runs for each, runs in self._samples.items() if each < level}

    def _error(self, level: float) -> float:
        if level not in self._samples and self._too_small < level < self._too_large:
            try:
                run = self.method.at(2.0**level), self.method.output, self.quantity
                runs = rough_errors(*run, self._count, self.options.seed, self._rows)
                self._samples[level] = runs
                self.tried[level] = Tried(float(runs.mean()), self._count)
            except DivergenceError:
                self.lose(level)
            except ResolutionError:
                self._too_small = level
        return self.tried[level].error if level in self._samples else math.inf

    def _lowest(self, *levels: float) -> float:
        """The first, unless another is lower."""
        for level in sorted(levels):  # so that any divergence is known before the choice
            self._error(level)
        return min(levels, key=self._error)

    def _margin(self) -> float:
        """How far chance may have moved the best level's error."""
        error = mean_estimate(self._samples[self.best], self.options.confidence)
        return error.upper - error.value

    def _scan(self) -> None:
        """Go each way until half of the best step's progress is lost. A curve may have several
        dips, so its first rise is no reason to stop."""
        for side in (self._spacing, -self._spacing):
            level = self.best
            while self._too_small < level + side and (side < 0 or level + side < self._too_large):
                level += side
                self.best = self._lowest(self.best, level)
                if self.best in self._samples:
                    least = self._error(self.best)
                    high = max((least + self._at_start) / 2, least + self._margin())
                    enough = _NEAREST if self._error(level) > high else _FURTHEST
                    if abs(level - self.best) >= enough:
                        break

    def _dips(self) -> list[float]:
        """The levels with no lower one nearby, from the lowest error up."""
        levels = sorted(self._samples, key=lambda each: (self._error(each), abs(each - self.best)))
        return [
            level
            for rank, level in enumerate(levels)
            if all(abs(level - lower) > self._spacing for lower in levels[:rank])
        ]

    def _hidden(self, level: float, stride: float) -> float:
        """How much lower the error may be between a dip's neighbours: half of its rise to the
        higher one. That is exact for the point of a V, and ample for a parabola. If one diverges,
        the error may go on falling for the whole stride."""
        rises = [self._error(level + side * stride) - self._error(level) for side in (-1, 1)]
        finite = [rise for rise in rises if rise < math.inf]
        return max(finite) / len(finite) if finite else math.inf

    def _downhill(self, level: float, stride: float) -> float:
        while level > self._too_small:
            lowest = self._lowest(level, level - stride, level + stride)
            if lowest == level and level in self._samples:
                break
            level = level - stride if lowest == level else lowest  # all three may diverge
        return level

    def _descend(self, level: float) -> float:
        """Walk down a dip while it may hold the best step. Return how low its error may get."""
        for stride in _STRIDES:
            level = self._downhill(level, stride)
            if level not in self._samples:
                return math.inf
            self.best, hidden = self._lowest(self.best, level), self._hidden(level, stride)
            if level != self.best and self._error(level) - hidden >= self._error(self.best):
                break
            # Where divergence begins is partly luck, so finer strides would learn nothing there.
            is_settled = hidden <= self._margin() / 2 or level + stride >= self._too_large
            if level == self.best and stride <= _FINE_ENOUGH and is_settled:
                break
        return self._error(level) - hidden

    def refine(self, look: SampleOptions) -> float | None:
        """Choose `best` with samples of that size. Return the slack, or None if all diverge."""
        dips = self._dips()[:_MOST_DIPS] or [self.best]
        if self.method.example.is_random:
            self._count, self._samples = look.replicas, {}
        lowest_possible = min(self._descend(level) for level in dips)
        if self.best not in self._samples:
            return None
        if self.runs_off:
            return math.inf
        least, best = self._error(self.best), self._samples[self.best]
        # A step that is clearly worse may have a huge run, which would only widen the limits.
        rivals = (runs for runs in self._samples.values() if runs.mean() <= least + self._margin())
        by_chance = max(mean_estimate(best - runs, look.confidence).upper for runs in rivals)
        return by_chance + max(least - lowest_possible, 0.0)

    @property
    def runs_off(self) -> bool:
        """Whether the error still falls where the range of steps ends."""
        at_top = self._too_large - self.best <= 1 and self._too_large not in self.tried
        return at_top or self.best - self._too_small <= 1
