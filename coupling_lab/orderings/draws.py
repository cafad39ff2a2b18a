"""Uniform draws of rows, and conditioning as an edit of them."""

import numpy as np
from numpy.typing import NDArray

from coupling_lab.checks import Integers
from coupling_lab.kernels.shuffling import draw_orders

Orders = NDArray[np.int32]
FIRST_EPOCH = np.zeros(1, dtype=np.int64)


def random_orders(
    seed: int, replicas: range, epochs: Integers, n: int, length: int, *, replace: bool = False
) -> Orders:
    """The first `length` components of independent orders, shaped (replicas, epochs, length)."""
    orders = np.empty((len(replicas), len(epochs), length), dtype=np.int32)
    draw_orders(np.uint64(seed), replicas.start, epochs.astype(np.int64), n, replace, orders)
    return orders


def prefixes(seed: int, replicas: range, n: int, length: int) -> Orders:
    """Uniform arrangements of `length` of the n components, shaped (replicas, length)."""
    return random_orders(seed, replicas, FIRST_EPOCH, n, length)[:, 0]


def prefixes_avoiding(
    components: Integers | int, seed: int, replicas: range, n: int, length: int
) -> Orders:
    """The same, but each without its one of `components`."""
    orders = prefixes(seed, replicas, n - 1, length)
    orders += orders >= np.reshape(components, (-1, 1))
    return orders


def taking_turns(seed: int, count: int, choices: int, length: int) -> Orders:
    """Uniform draws from `choices`, none of which repeats within a stretch of `length`."""
    length = min(length, count)
    return prefixes(seed, range(-(-count // length)), choices, length).ravel()[:count]


def swap_into(orders: Orders, slots: Integers, components: Integers | int) -> None:
    """Put a component into a slot of each row. If the row had it elsewhere, the two trade places.

    On uniform arrangements this gives exactly the law conditioned on that slot.
    """
    rows, places = np.nonzero(orders == np.reshape(components, (-1, 1)))
    orders[rows, places] = orders[rows, slots[rows]]
    orders[np.arange(len(orders)), slots] = components
