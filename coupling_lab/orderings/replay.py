"""Orders given as an array."""

from typing import Any

import numpy as np

from coupling_lab.checks import Integers
from coupling_lab.orderings.base import Ordering
from coupling_lab.orderings.draws import Orders


class Replay(Ordering):
    def __init__(self, array: Any, n: int) -> None:
        orders = np.asarray(array)
        if orders.dtype.kind not in "iu":
            raise TypeError("ordering to replay must be an array of integers")
        if orders.ndim != 3 or orders.size == 0:
            raise ValueError(
                f"ordering to replay must have shape (replicas, epochs, slots), not {orders.shape}"
            )
        if orders.min() < 0 or orders.max() >= n:
            raise ValueError(f"ordering holds a component out of range: each is from 0 to {n - 1}")
        self.orders = orders.astype(np.int32)

    def __repr__(self) -> str:
        return "replay"

    def slots(self, n: int) -> int:
        return self.orders.shape[2]

    def draw(self, seed: int, replicas: range, epochs: Integers, n: int) -> Orders:
        return self.orders[replicas.start : replicas.stop, epochs]
