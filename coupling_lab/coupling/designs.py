"""The orders of a batch of coupled pairs.

In every design, each pair taken alone has exactly the two laws: an order without the component,
and the same order with one uniform slot overwritten by it. The designs differ only in how the
pairs of a batch depend on each other. Batches are independent.
"""

import math
from dataclasses import dataclass

import numpy as np

from coupling_lab.checks import Integers
from coupling_lab.orderings.draws import prefixes, swap_into

_GOLDEN_SECTION = 0.618  # the stride that keeps a lattice's points furthest apart


@dataclass(frozen=True)
class BatchOrders:
    """Prefixes without the component, and the slot in each that the twin overwrites."""

    orders: Integers
    slots: Integers
    shared_slots: int | None = None  # if set, the batch shares these and all earlier epochs


def _lattice(random: np.random.Generator, count: int, *choices: int) -> list[Integers]:
    """Two coordinates of a randomly shifted golden lattice, in random order. Each point is exactly
    uniform over the choices, and together they spread as evenly as possible."""
    stride = round(_GOLDEN_SECTION * count)
    while math.gcd(stride, count) > 1:
        stride += 1
    points = random.permutation(count)
    return [
        (random.integers(size * count) + size * (points * step % count)) // count % size
        for size, step in zip(choices, (1, stride), strict=True)
    ]


def orders_with(
    ranked: Integers, length: int, slots: Integers, displaced: Integers, seed: int
) -> BatchOrders:
    """Independent orders, each with the component of rank `displaced[k]` in `slots[k]`."""
    ranks = prefixes(seed, range(len(slots)), len(ranked), length)
    swap_into(ranks, slots, displaced)
    return BatchOrders(ranked.take(ranks), slots)


def stratified_orders(ranked: Integers, length: int, count: int, seed: int) -> BatchOrders:
    """Independent orders, but with the slots and the displaced components spread evenly."""
    slots, displaced = _lattice(np.random.default_rng(seed), count, length, len(ranked))
    return orders_with(ranked, length, slots, displaced, seed)


def pooled_orders(
    ranked: Integers,
    length: int,
    count: int,
    free_slots: int,
    seed: int,
    part: tuple[int, int] = (0, 1),
) -> BatchOrders:
    """One order for the whole batch, except in `free_slots` neighbouring slots.

    The batch's cloud is then only a few steps wide, so transport can find partners that are
    closer than a run's own twin. The slots start in one `part`, (index, count), of the prefix:
    over all the parts they are uniform.
    """
    random = np.random.default_rng(seed)
    ranks = random.permutation(len(ranked))
    slots = (
        (part[0] * length + random.integers(length)) // part[1] + np.arange(free_slots)
    ) % length
    pool = ranked[np.concatenate([ranks[slots], ranks[length:]])]
    # Each pair takes a window on a shuffled ring, so neighbours differ in only one component.
    ring = min(count, len(pool))
    rings = prefixes(seed, range(-(-count // ring)), len(pool), ring)
    windows = (np.arange(ring)[:, None] + np.arange(free_slots)) % ring
    picks = rings[:, windows].reshape(-1, free_slots)[:count]
    orders = np.tile(ranked[ranks[:length]], (count, 1))
    orders[:, slots] = pool[picks]
    return BatchOrders(orders, np.full(count, slots[0]), int(slots.min()))
