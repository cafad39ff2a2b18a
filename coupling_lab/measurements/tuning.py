"""The search for a method's best step size.

A step is 2 to the power of its *level*. A *scan* tries whole levels, each with a few plain runs. A
*refinement* then walks downhill in ever finer strides, with the full samples of `final_error`. All
steps get the same seed, so chance hardly enters their differences.

The search can still miss the best step by a little. So it also gives a *floor*: a lower limit for
the error at the best step, wherever that is. The chosen step's own lower limit would not do, since
enough runs would then rank two equal methods by their luck in tuning.
"""

import math
from dataclasses import replace
from typing import NamedTuple

from coupling_lab.errors import DivergenceError, ResolutionError
from coupling_lab.measurements.final_error import Quantity, final_error, plain_errors
from coupling_lab.measurements.methods import Method
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.results import Estimate
from coupling_lab.sampling.rows import TrialRun
from coupling_lab.statistics.intervals import FEWEST_REPLICAS, mean_estimate

DIVERGED = Estimate(math.inf, math.inf, math.inf)
_REACH = 40  # levels on either side of the first guess: a factor of 10¹²
_WORSE_LEVELS = 2  # a scan ends after so many clearly worse ones, since one may be a bump
_LONGEST_PLATEAU = 8  # levels
_MOST_RIVALS = 4  # on a plateau they are many, and all alike
# The error falls off a cliff as the step grows. Strides of ½ alone end 20% to 30% above the least.
_STRIDES, _FINE_ENOUGH = [2.0**-k for k in range(1, 8)], 1 / 8


class Tried(NamedTuple):
    error: Estimate
    replicas: int


class Tuning:
    """`tried` has each level's latest sample, and `best` is the level chosen so far."""

    def __init__(self, method: Method, quantity: Quantity, options: SampleOptions) -> None:
        self.method, self.quantity, self.options = method, quantity, options
        self.best: float = round(math.log2(method.first_guess))
        self.tried: dict[float, Tried] = {}
        # Only levels strictly between these may win. They close in as steps fail.
        self._too_small, self._too_large = self.best - _REACH, self.best + _REACH
        self._refined: set[float] = set()
        self._trial: TrialRun | None = None
        self._scan()

    def lose(self, level: float) -> None:
        """A run diverged there. A larger step would only have been luckier."""
        self.tried[level] = Tried(DIVERGED, 0)
        self._too_large = min(self._too_large, level)

    def _error(self, level: float) -> Estimate:
        is_allowed = level in self.tried and self._too_small < level < self._too_large
        return self.tried[level].error if is_allowed else DIVERGED

    def _try(self, level: float, roughly: bool = False) -> None:
        if level in self._refined or not self._too_small < level < self._too_large:
            return
        try:
            run = self.method.at(2.0**level), self.method.output, self.quantity
            if roughly:
                count = FEWEST_REPLICAS if self.method.is_random else 2
                errors = plain_errors(*run, count, self.options.seed)
                self.tried[level] = Tried(mean_estimate(errors, self.options.confidence), count)
            else:
                mean, _, self._trial, count = final_error(*run, self.options, self._trial)
                self.tried[level] = Tried(mean, count)
                self._refined.add(level)
        except DivergenceError:
            self.lose(level)
        except ResolutionError:
            self._too_small = level

    def _choose(self, *levels: float) -> bool:
        """Move to the best of them, if that gains anything. Return whether it did."""
        before = self.best
        self.best = min(before, *levels, key=lambda level: self._error(level).value)
        return self.best != before

    def _rivals(self) -> list[float]:
        """The levels that are not clearly worse than the best, from the lowest error up."""
        errors = {level: self._error(level).value for level in self.tried}
        most = self._error(self.best).upper
        rivals = (level for level, error in errors.items() if error <= most and error < math.inf)
        return sorted(rivals, key=errors.__getitem__)

    def _scan(self) -> None:
        self._try(self.best, roughly=True)
        # Upwards first. If that finds a better step, the way down is known already.
        for side in (1, -1):
            level = self.best
            while self._too_small < level + side and (side < 0 or level + side < self._too_large):
                level += side
                if level not in self.tried:
                    self._try(level, roughly=True)
                self._choose(level)
                if rivals := self._rivals():
                    past_rivals = min(side * (level - rival) for rival in rivals)
                    if past_rivals >= _WORSE_LEVELS or abs(level - self.best) >= _LONGEST_PLATEAU:
                        break

    def refine(self, options: SampleOptions) -> float | None:
        """Choose `best` with samples of that size. Return the floor, or None if all diverge."""
        if options.replicas != self.options.replicas:
            self._refined.clear()
        self.options = replace(options, seed=self.options.seed)
        distant = [level for level in self._rivals() if abs(level - self.best) > _STRIDES[0]]
        self._try(self.best)
        while self._error(self.best) == DIVERGED:
            if self.best <= self._too_small:
                return None
            self.best -= _STRIDES[0]
            self._try(self.best)
        for level in distant[:_MOST_RIVALS]:
            self._try(level)
            self._choose(level)
        for stride in _STRIDES:
            hidden = self._walk_downhill(stride)
            error = self._error(self.best)
            # Where divergence begins is partly luck, so finer strides would learn nothing.
            at_the_brink = self.best + stride >= self._too_large
            is_settled = at_the_brink or hidden <= (error.upper - error.value) / 2
            if stride <= _FINE_ENOUGH and is_settled:
                break
        if self.runs_off:
            return -math.inf
        rivals = self._refined.intersection(self._rivals())
        return min(self._error(level).lower for level in rivals) - hidden

    def _walk_downhill(self, stride: float) -> float:
        """Return how much lower the error may be between the last neighbours: half of its rise to
        the higher one. That is exact for the point of a V, and ample for a parabola. If one
        diverges, the error may go on falling for the whole stride."""
        while True:
            neighbours = self.best - stride, self.best + stride
            for level in neighbours:
                self._try(level)
            if not self._choose(*neighbours):
                break
        rises = [self._error(level).value - self._error(self.best).value for level in neighbours]
        finite = [rise for rise in rises if rise < math.inf]
        return max(finite) / len(finite) if finite else math.inf

    @property
    def runs_off(self) -> bool:
        """Whether the error still falls where the range of steps ends."""
        at_top = self._too_large - self.best <= 1 and self._too_large not in self.tried
        return at_top or self.best - self._too_small <= 1
