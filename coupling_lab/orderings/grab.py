"""GraB: each epoch's order balances the gradients of the last."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from coupling_lab.checks import Floats, Integers
from coupling_lab.kernels.compiling import compiled, inlined
from coupling_lab.kernels.flat import add_multiple, dot, set_multiple
from coupling_lab.orderings.base import Ordering
from coupling_lab.orderings.draws import Orders, random_orders

Flags = NDArray[np.bool_]


@inlined
def _balance_pairs(gradients: Floats, balance: Floats, difference: Floats, kept: Flags) -> None:
    """A pair keeps its order if adding its difference to the balance beats subtracting it."""
    for pair in range(len(kept)):
        set_multiple(difference, 1.0, gradients[2 * pair])
        add_multiple(difference, -1.0, gradients[2 * pair + 1])
        kept[pair] = dot(balance, difference) <= 0
        add_multiple(balance, 1.0 if kept[pair] else -1.0, difference)


@compiled
def _pairs_kept(gradients: Floats) -> Flags:
    replicas, n, d = gradients.shape
    kept = np.empty((replicas, n // 2), np.bool_)
    for k in range(replicas):
        _balance_pairs(gradients[k], np.zeros(d), np.empty(d), kept[k])
    return kept


@dataclass(frozen=True, repr=False)
class Grab(Ordering):
    name = "grab"
    sees_gradients = True

    def draw(self, seed: int, replicas: range, epochs: Integers, n: int) -> Orders:
        return random_orders(seed, replicas, epochs, n, n)

    def can_place(self, epoch: int, n: int) -> bool:
        return epoch == 0

    def reorder(
        self, seed: int, replicas: range, epoch: int, last: Orders, gradients: Floats, n: int
    ) -> Orders:
        pairs = n // 2
        kept = _pairs_kept(np.ascontiguousarray(gradients))
        firsts, seconds, odd = last[:, : 2 * pairs : 2], last[:, 1::2], last[:, 2 * pairs :]
        front, back = np.where(kept, firsts, seconds), np.where(kept, seconds, firsts)
        return np.hstack([front, odd, back[:, ::-1]])


def grab() -> Grab:
    """Gradient balancing in pairs (Lu, Guo and De Sa; Cooper and colleagues), from a uniform order.

    Of each two consecutive rows, one goes to the front of the next order and one to the back,
    whichever way shortens the running sum of their gradients' differences.

    >>> grab()
    grab
    """
    return Grab()
