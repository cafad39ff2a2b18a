"""A user's finished runs as a source of weighted pairs."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.coupling.mixture import Mixture
from coupling_lab.coupling.pairs import Pairs
from coupling_lab.coupling.sources import BATCH_ELEMENTS, Draw, T
from coupling_lab.intervals import mean_limits
from coupling_lab.own_loop import unseen
from coupling_lab.own_loop.control import checked_survey
from coupling_lab.own_loop.design import Design
from coupling_lab.own_loop.outputs import Outputs


class FinishedPairs:
    """Each `group` of neighbouring pairs shares a row, so it is never split, and counts as one
    observation. Groups are treated as independent: spreading their rows and slots evenly can only
    lower the variance, to within a factor count / (count − 1)."""

    def __init__(
        self, outputs: Outputs, design: Design, mixture: Mixture, steps: int, power: int
    ) -> None:
        """Upper limits are for the mean of q times a move to that `power`."""
        self.outputs, self.design, self.group = outputs, design, design.pairs_in_a_group
        self.d, self.mixture = outputs.d, mixture
        found = checked_survey(outputs, design, steps)
        self.repeat_noise, self.rounding = found.repeat_noise, found.repeat_noise + found.rounding
        self._unseen_term = mixture.q * unseen.from_outputs(
            found.moves, found.spreads, design.weights, design.slots, power
        )

    def _batch(self, pairs: Integers) -> Pairs:
        design, ends = self.design, np.empty((2, len(pairs), self.d))
        for row, pair in enumerate(pairs):
            ends[:, row] = [self.outputs[index].numbers for index in design.twins(pair)]
        described = design.displaced[pairs], design.slots[pairs], design.weights[pairs]
        return Pairs(ends[0], ends[1], *described)

    def map_batches(self, function: Callable[[Pairs], T], draw: Draw) -> Iterator[T]:
        start, stop, size = (
            -(-count // self.group) * self.group
            for count in (draw.spent, draw.spent + draw.count, max(BATCH_ELEMENTS // self.d, 1))
        )
        pairs = np.arange(self.design.pairs)[start:stop]
        return (function(self._batch(pairs[k : k + size])) for k in range(0, len(pairs), size))

    def summary(self, values: Floats, pairs: Pairs) -> Floats:
        return np.column_stack([values, pairs.weighted(np.ones(len(pairs))), pairs.slots])

    def limits(self, summaries: Sequence[Floats], tail: float) -> tuple[float, float, float]:
        """No gradient warns of rare pairs here. So the limits also allow for a share of the law too
        small to have been seen."""
        values, weights, slots = np.concatenate(summaries).T
        starts = np.arange(0, len(values), self.group)
        sums, totals = (np.add.reduceat(each, starts) for each in (weights * values, weights))
        mean, lower, upper = mean_limits(sums / totals, tail, totals)
        terms = np.maximum(unseen.from_pairs(values, mean, weights, slots), [0, self._unseen_term])
        below, above = np.hypot([mean - lower, upper - mean], terms * -np.log(tail) / len(values))
        return mean, mean - below, mean + above
