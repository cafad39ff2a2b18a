"""GraB: each epoch's order balances the gradients of the last."""

from dataclasses import dataclass

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.orderings.base import Ordering
from coupling_lab.orderings.draws import Orders, random_orders


@dataclass(frozen=True, repr=False)
class Grab(Ordering):
    name = "grab"
    sees_gradients = True

    def draw(self, seed: int, replicas: range, epochs: Integers, n: int) -> Orders:
        return random_orders(seed, replicas, epochs, n, n)

    def can_place(self, epoch: int, n: int) -> bool:
        return epoch == 0

    def reorder(
        self, seed: int, replicas: range, epoch: int, last: Orders, gradients: Floats
    ) -> Orders:
        pairs = last.shape[1] // 2
        balance = np.zeros(gradients[:, 0].shape)
        kept = np.empty((len(last), pairs), dtype=bool)
        for pair in range(pairs):
            difference = gradients[:, 2 * pair] - gradients[:, 2 * pair + 1]
            kept[:, pair] = np.einsum("kj,kj->k", balance, difference) <= 0
            balance += np.where(kept[:, pair, None], difference, -difference)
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
