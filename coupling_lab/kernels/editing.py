"""Passes over whole arrays of orders, which in NumPy would cost as much as the steps do."""

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.kernels.compiling import compiled


@compiled
def exchange_rows(orders: Integers, first: Integers, second: Integers) -> None:
    """In orders[epoch, k], let the rows first[k] and second[k] trade places."""
    for epoch in range(len(orders)):
        for k in range(len(first)):
            order, one, other = orders[epoch, k], np.int32(first[k]), np.int32(second[k])
            for slot in range(len(order)):
                row = order[slot]
                order[slot] = other if row == one else (one if row == other else row)


@compiled
def places_of(orders: Integers, rows: Integers) -> Integers:
    """The slot of orders[k] that holds rows[i, k], or a huge number if none does."""
    places = np.empty(rows.shape, np.int64)
    for k in range(len(orders)):
        for i in range(len(rows)):
            order, row, found = orders[k], np.int32(rows[i, k]), np.int32(0)
            for slot in range(len(order)):
                found |= np.int32(slot + 1) * np.int32(order[slot] == row)
            places[i, k] = found - 1 if found else 2**62
    return places


@compiled
def summed_scores(orders: Integers, by_slot: Floats, by_row: Floats) -> Floats:
    """For each order: the sum over its slots of by_slot[slot] × by_row[the row in it]."""
    sums, last = np.zeros(len(orders)), len(orders) - 1
    for k in range(0, len(orders), 4):  # four at a time, since each sum waits for its last term
        four = k, min(k + 1, last), min(k + 2, last), min(k + 3, last)
        a = b = c = d = 0.0
        for slot in range(orders.shape[1]):
            a += by_slot[slot] * by_row[np.uint32(orders[four[0], slot])]
            b += by_slot[slot] * by_row[np.uint32(orders[four[1], slot])]
            c += by_slot[slot] * by_row[np.uint32(orders[four[2], slot])]
            d += by_slot[slot] * by_row[np.uint32(orders[four[3], slot])]
        sums[four[0]], sums[four[1]], sums[four[2]], sums[four[3]] = a, b, c, d
    return sums


@compiled
def pick_slots(
    orders: Integers, first: int, law: Floats, by_row: Floats, levels: Floats
) -> tuple[Integers, Floats]:
    """A slot of each order from `first` on, half by `law` and half by that times `by_row` of the
    row in the slot. `levels` are uniform numbers. Return the slots and their chances."""
    slots, chances = np.empty(len(orders), np.int64), np.empty(len(orders))
    plain, likely = law / law.sum(), np.empty(len(law))
    for k in range(len(orders)):
        order, total = orders[k, first:], 0.0
        for j in range(len(law)):
            likely[j] = plain[j] * by_row[np.uint32(order[j])]
            total += likely[j]
        left, scale = levels[k], 0.5 / total
        for j in range(len(law)):
            if plain[j]:
                slots[k], chances[k] = first + j, 0.5 * plain[j] + scale * likely[j]
                left -= chances[k]
                if left < 0:
                    break
    return slots, chances
