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
    """With t = by_slot[slot] × by_row[the row in it], each order's sums over its slots of t, t²,
    t × by_slot and t × by_row. They are shaped (4, orders)."""
    sums = np.empty((4, len(orders)))
    first = 0
    while first < orders.shape[1] and not by_slot[first]:
        first += 1
    for k in range(len(orders)):
        plain = squares = with_slots = with_rows = 0.0
        for slot in range(np.uint64(first), np.uint64(orders.shape[1])):
            of_slot, of_row = by_slot[slot], by_row[np.uint32(orders[k, slot])]
            t = of_slot * of_row
            plain += t
            squares += t * t
            with_slots += t * of_slot
            with_rows += t * of_row
        sums[0, k], sums[1, k], sums[2, k], sums[3, k] = plain, squares, with_slots, with_rows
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
