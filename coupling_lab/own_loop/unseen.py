"""How large a pair that the sample missed might be, judged without gradients.

Both measures are terms of a weighted sum. Slots are taken in stretches, since a swap's effect and
its weight both depend on where it is made.
"""

import math

import numpy as np

from coupling_lab.checks import Floats, Integers

_NORMAL_EXTREME = 5  # the largest of a few hundred normal deviations, over their median
_MUCH = 1 / 3


def _stretches(slots: Integers) -> list[Integers]:
    return np.array_split(np.argsort(slots), math.isqrt(len(slots)))


def from_pairs(values: Floats, mean: float, weights: Floats, slots: Integers) -> Floats:
    """The most that one of these pairs could take away, and could add, from another slot.

    An outlying row may have drawn a late slot, whose weight is small. In another stretch it would
    take that one's weight, and shrink as much as a typical value does.
    """
    stretches = _stretches(slots)
    typical = np.array([np.median(np.abs(values[each])) for each in stretches]) + 1e-300
    weight = np.array([weights[each].mean() for each in stretches])
    shrinking = np.minimum(typical, typical[:, None]) / typical[:, None]
    extremes = [(mean - values[each].min(), values[each].max() - mean) for each in stretches]
    return np.max(np.transpose(extremes) * np.max(shrinking * weight, axis=1), axis=1)


def from_outputs(
    moves: Floats, spreads: Floats, weights: Floats, slots: Integers, power: int
) -> float:
    """The largest move, to that power, that the `spreads` between independent runs point to.

    A pair tries one row in one slot, but a run tries a row in every slot. So an outlier in a
    remembered slot shows as a far output long before a pair meets it. A move may then stand out as
    much as that output does, though not by more than the outputs ever differ. Where one pair
    makes much of the sum, its one slot and start say little, and it may move as far as that.
    """
    terms = weights * (moves / moves.max()) ** power
    lone = weights[terms.argmax()] * spreads.max() ** power * (terms.max() > _MUCH * terms.sum())
    excess = max(spreads.max() / (_NORMAL_EXTREME * np.median(spreads) or np.inf) - 1, 0.0)
    standing_out = (
        weights[each].mean() * min(excess * np.median(moves[each]), spreads.max()) ** power
        for each in _stretches(slots)
    )
    return max(lone, *standing_out)
