"""Visiting orders as integer arrays, and conditioning as an edit of them."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from coupling_lab import seeds
from coupling_lab.checks import Integers
from coupling_lab.kernels.shuffling import draw_orders

ORDERINGS = ("reshuffle", "replacement", "shuffle_once", "cyclic", "flip_flop")
Orders = NDArray[np.int32]


def random_orders(
    seed: int, replicas: range, epochs: Integers, n: int, length: int, *, replace: bool = False
) -> Orders:
    """The first `length` components of independent orders, shaped (replicas, epochs, length)."""
    orders = np.empty((len(replicas), len(epochs), length), dtype=np.int32)
    draw_orders(np.uint64(seed), replicas.start, epochs.astype(np.int64), n, replace, orders)
    return orders


def prefixes(seed: int, replicas: range, n: int, length: int) -> Orders:
    """Uniform arrangements of `length` of the n components, shaped (replicas, length)."""
    return random_orders(seed, replicas, np.zeros(1, dtype=np.int64), n, length)[:, 0]


def swap_into(orders: Orders, slots: Integers, components: Integers | int) -> None:
    """Put a component into a slot of each row. If the row had it elsewhere, the two trade places.

    On uniform arrangements this gives exactly the law conditioned on that slot.
    """
    rows, places = np.nonzero(orders == np.reshape(components, (-1, 1)))
    orders[rows, places] = orders[rows, slots[rows]]
    orders[np.arange(len(orders)), slots] = components


@dataclass(frozen=True)
class Condition:
    """One of the slots from `first` up to `stop` of an epoch's order holds `component`."""

    epoch: int
    first: int
    stop: int
    component: int


@dataclass(frozen=True)
class Ordering:
    name: str
    n: int
    seed: int
    condition: Condition | None = None

    def __post_init__(self) -> None:
        given = self.condition
        if given and self.name == "cyclic" and not given.first <= given.component < given.stop:
            raise ValueError(
                f"given is impossible: the cyclic order never has component {given.component} there"
            )

    def _source(self, epochs: Any) -> Any:
        """The epoch whose random draw each epoch uses."""
        if self.name == "shuffle_once":
            return 0 * epochs
        return epochs - epochs % 2 if self.name == "flip_flop" else epochs

    def _redraw_batch(self, orders: Orders, replicas: range, given: Condition) -> None:
        """Condition independent draws. The component's first slot is geometric, cut off at the
        batch's end, and the slots before it avoid the component."""
        size, miss = given.stop - given.first, 1 - 1 / self.n
        batch, once = orders[:, given.first : given.stop], np.zeros(1, dtype=np.int64)
        first = np.zeros(len(orders), dtype=np.int64)
        if size > 1:
            slot_seed, other_seed = (seeds.derive(self.seed, name) for name in ("slot", "others"))
            digits = random_orders(slot_seed, replicas, once, 256, 6, replace=True)[:, 0]
            uniform = digits @ 256.0 ** -np.arange(1, 7)
            chances = np.cumsum(miss ** np.arange(size))
            first = np.searchsorted(chances, uniform * chances[-1])
            others = random_orders(other_seed, replicas, once, self.n - 1, size, replace=True)[:, 0]
            others += others >= given.component
            np.copyto(batch, others, where=np.arange(size) < first[:, None])
        batch[np.arange(len(orders)), first] = given.component

    def draw(self, replicas: range, epochs: Integers) -> Orders:
        """The orders of those replicas and epochs, shaped (replicas, epochs, n)."""
        n, replace = self.n, self.name == "replacement"
        if self.name == "cyclic":
            return np.tile(np.arange(n, dtype=np.int32), (len(replicas), len(epochs), 1))
        sources = self._source(epochs)
        orders = random_orders(self.seed, replicas, sources, n, n, replace=replace)
        given = self.condition
        if given and (edited := np.flatnonzero(sources == self._source(given.epoch))).size:
            if replace:
                self._redraw_batch(orders[:, edited[0]], replicas, given)
                return orders
            slot_seed = seeds.derive(self.seed, "slot")
            slots = given.first + prefixes(slot_seed, replicas, given.stop - given.first, 1)[:, 0]
            if self.name == "flip_flop" and given.epoch % 2:
                slots = n - 1 - slots
            for index in edited:
                swap_into(orders[:, index], slots, given.component)
        if self.name == "flip_flop":
            odd = epochs % 2 == 1
            orders[:, odd] = orders[:, odd, ::-1]
        return orders


@dataclass(frozen=True)
class Replay:
    orders: Orders

    @classmethod
    def checked(cls, ordering: Any, n: int) -> "Replay":
        orders = np.asarray(ordering)
        if orders.dtype.kind not in "iu":
            raise TypeError(f"ordering must be one of {ORDERINGS} or an array of integers")
        if orders.ndim != 3 or orders.shape[2] != n or orders.size == 0:
            raise ValueError(
                f"ordering to replay must have shape (replicas, epochs, {n}), not {orders.shape}"
            )
        if orders.min() < 0 or orders.max() >= n:
            raise ValueError(f"ordering holds a component out of range: each is from 0 to {n - 1}")
        return cls(orders.astype(np.int32))

    def draw(self, replicas: range, epochs: Integers) -> Orders:
        return self.orders[replicas.start : replicas.stop, epochs]
