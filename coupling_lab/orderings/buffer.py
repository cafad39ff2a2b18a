"""A shuffle buffer over the stored order."""

from dataclasses import dataclass

import numpy as np

from coupling_lab import checks, seeds
from coupling_lab.checks import Floats, Integers
from coupling_lab.kernels.shuffling import draw_buffered
from coupling_lab.orderings.base import Condition, Ordering, Placements
from coupling_lab.orderings.draws import FIRST_EPOCH, Orders, random_orders

_RESOLUTION = 2**30  # of a uniform number made from a random integer


@dataclass(frozen=True, repr=False)
class BufferShuffle(Ordering):
    """At each slot, a row in the buffer leaves with a chance that depends on the slot alone. That
    makes its chance of landing in a slot, and the law given that it does, exact and simple."""

    size: int
    name = "buffer_shuffle"

    def __repr__(self) -> str:
        return f"{self.name}({self.size})"

    @property
    def is_random(self) -> bool:
        return self.size > 1

    def draw(self, seed: int, replicas: range, epochs: Integers, n: int) -> Orders:
        nowhere = np.full(len(replicas), -1)
        return self.draw_placed(seed, replicas, epochs, n, Placements(nowhere, nowhere, nowhere))

    def why_not_uniform(self, epoch: int, n: int) -> str | None:
        return None if self.size >= n else f"{self} holds fewer than all {n} rows"

    def drawn_in(self, epoch: int, n: int) -> int:
        return epoch

    def can_place(self, epoch: int, n: int) -> bool:
        return True

    def draw_placed(
        self, seed: int, replicas: range, epochs: Integers, n: int, placements: Placements
    ) -> Orders:
        orders = np.empty((len(replicas), len(epochs), n), dtype=np.int32)
        placed = np.column_stack([placements.epochs, placements.slots, placements.rows])
        stream = np.uint64(seed), replicas.start, epochs.astype(np.int64)
        draw_buffered(*stream, min(self.size, n), placed.astype(np.int64), orders)
        return orders

    def _log_chances(self, n: int) -> tuple[Floats, Floats]:
        """log P(row r lands in slot j) is by_row[r] + by_slot[j], if r < j + size."""
        held = np.minimum(min(self.size, n), n - np.arange(n))
        # A buffer of one keeps nothing. A tiny chance in place of zero keeps the logarithms finite.
        log_stay = np.append(0.0, np.cumsum(np.log(np.maximum(1 - 1 / held[:-1], 1e-300))))
        entry = np.maximum(np.arange(n) - held[0] + 1, 0)
        return -log_stay[entry], log_stay - np.log(held)

    def slot_means(self, scores: Floats) -> Floats:
        n = len(scores)
        by_row, by_slot = self._log_chances(n)
        totals = np.logaddexp.accumulate(np.log(np.maximum(scores, 1e-300)) + by_row)
        return np.exp(totals[np.minimum(np.arange(n) + min(self.size, n) - 1, n - 1)] + by_slot)

    def row_chances(self, slots: slice, n: int) -> Floats:
        by_row, by_slot = self._log_chances(n)
        from_each = np.append(np.logaddexp.accumulate(by_slot[slots][::-1])[::-1], -np.inf)
        earliest = np.arange(n) - min(self.size, n) + 1 - slots.start
        return np.exp(by_row + from_each[earliest.clip(0, len(from_each) - 1)]) / (
            len(from_each) - 1
        )

    def draw_rows(self, scores: Floats, slots: Integers, random: np.random.Generator) -> Integers:
        n = len(scores)
        logs = np.log(np.maximum(scores, 1e-300)) + self._log_chances(n)[0]
        totals = np.logaddexp.accumulate(logs)
        newest = np.minimum(slots + min(self.size, n) - 1, n - 1)
        return np.searchsorted(totals, totals[newest] - random.exponential(size=len(slots)))

    def draw_given(
        self, seed: int, replicas: range, epochs: Integers, n: int, given: Condition
    ) -> Orders:
        slots = np.arange(max(given.first, given.component - self.size + 1), given.stop)
        if len(slots) == 0 or (self.size == 1 and slots[0] != given.component):
            raise ValueError(
                f"given is impossible: {self} never has component {given.component} there"
            )
        logs = self._log_chances(n)[1][slots]
        chances = np.cumsum(np.exp(logs - logs.max()))
        stream = seeds.derive(seed, "slot")
        uniform = random_orders(stream, replicas, FIRST_EPOCH, 2**15, 2, replace=True)[:, 0]
        levels = (uniform @ [2**15, 1] + 0.5) / _RESOLUTION * chances[-1]
        same = np.ones(len(replicas), dtype=np.int64)
        chosen = slots[np.searchsorted(chances, levels)]
        placements = Placements(given.epoch * same, chosen, given.component * same)
        return self.draw_placed(seed, replicas, epochs, n, placements)


def buffer_shuffle(size: int) -> BufferShuffle:
    """Fill a buffer with the first `size` rows. Emit a uniform one, put the next row in its place,
    and so on, as tf.data does. Size 1 is the stored order, and n or more is reshuffling.

    >>> buffer_shuffle(128)
    buffer_shuffle(128)
    """
    return BufferShuffle(checks.integer("size", size, 1))
