"""What an ordering is. Only `name` and `draw` are required; the rest says what else it can do."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from coupling_lab import seeds
from coupling_lab.checks import Floats, Integers
from coupling_lab.orderings.draws import Orders, prefixes, swap_into

BY_NAME: dict[str, type["Ordering"]] = {}


@dataclass(frozen=True)
class Placements:
    """Replica k has component rows[k] in slots[k] of epochs[k]. An epoch of −1 leaves it alone."""

    epochs: Integers
    slots: Integers
    rows: Integers

    def of(self, replicas: range) -> "Placements":
        part = slice(replicas.start, replicas.stop)
        return Placements(self.epochs[part], self.slots[part], self.rows[part])

    def swap(self, orders: Orders, epochs: Integers) -> Orders:
        """Edit the orders of those epochs, shaped (replicas, epochs, n), by swaps."""
        replicas, columns = np.nonzero(self.epochs[:, None] == epochs)
        edited = orders[replicas, columns]
        swap_into(edited, self.slots[replicas], self.rows[replicas])
        orders[replicas, columns] = edited
        return orders


@dataclass(frozen=True)
class Condition:
    """One of the slots from `first` up to `stop` of an epoch's order holds `component`."""

    epoch: int
    first: int
    stop: int
    component: int

    def holds(self, order: Integers) -> bool:
        return self.component in order[self.first : self.stop]


class Ordering(ABC):
    name: ClassVar[str]
    replaces = False  # whether every slot is an independent draw
    sees_gradients = False  # if so, `reorder` gives every epoch but the first
    draws_whole_runs = False  # if so, to draw an epoch it must draw all those before it
    work_of_a_slot = 0  # what drawing one costs, in the units of `Simulation.work`

    def __init_subclass__(cls) -> None:
        if "name" in vars(cls) and cls.__module__.startswith("coupling_lab."):
            BY_NAME[cls.name] = cls

    def __repr__(self) -> str:
        return self.name

    @property
    def is_random(self) -> bool:
        return True

    @property
    def assumed(self) -> tuple[str, ...]:
        """What its results take on trust."""
        return ()

    def fitted(self, n: int, batch_size: int) -> Self:
        """Ready for runs on n rows. A user's ordering is tried here, to learn its `slots`."""
        return self

    def for_new_runs(self) -> Self:
        """The one that draws and reorders for some runs, and may keep a state for each of them."""
        return self

    def slots(self, n: int) -> int:
        """An epoch's length."""
        return n

    @abstractmethod
    def draw(self, seed: int, replicas: range, epochs: Integers, n: int) -> Orders:
        """Those replicas' orders in those epochs, shaped (replicas, epochs, slots)."""

    def reorder(
        self, seed: int, replicas: range, epoch: int, last: Orders, gradients: Floats, n: int
    ) -> Orders:
        """The orders (replicas, slots) of `epoch`, from the last epoch's and its gradients."""
        raise NotImplementedError

    def why_not_uniform(self, epoch: int, n: int) -> str | None:
        """None if that epoch's order is uniform, and independent of the epochs before."""
        return f"{self} is not known to be uniform"

    def first_sharing(self, epoch: int, n: int) -> int | None:
        """The first epoch that is read from the same uniform permutation as `epoch`, if any is.

        This is how a twin is made: two rows trade places in all epochs from that one on.
        """
        return None if self.why_not_uniform(epoch, n) else epoch

    def drawn_in(self, epoch: int, n: int) -> int:
        """The latest epoch whose start is known to be independent of `epoch`'s order."""
        return self.first_sharing(epoch, n) or 0

    def reshuffles(self, n: int) -> bool:
        return not (self.replaces or self.why_not_uniform(1, n))

    # Conditioning, which `record(given=...)` and the tilt need. The defaults serve uniform orders.

    def can_place(self, epoch: int, n: int) -> bool:
        return self.why_not_uniform(epoch, n) is None

    def draw_placed(
        self, seed: int, replicas: range, epochs: Integers, n: int, placements: Placements
    ) -> Orders:
        """As `draw`, but conditioned exactly on each replica's placement."""
        return placements.swap(self.draw(seed, replicas, epochs, n), epochs)

    def require_conditioning(self, given: Condition, replicas: int, n: int) -> None:
        """Refuse, before any run, what `draw_given` can't do."""
        if not self.can_place(given.epoch, n):
            raise ValueError(
                f"given can't condition the ordering {self} in epoch {given.epoch}, as its orders "
                "can't be drawn again on their own. Run without given, and pick the replicas "
                "whose orders() have the component there."
            )

    def draw_given(
        self, seed: int, replicas: range, epochs: Integers, n: int, given: Condition
    ) -> Orders:
        """As `draw`, but conditioned exactly on `given`."""
        offsets = prefixes(seeds.derive(seed, "slot"), replicas, given.stop - given.first, 1)[:, 0]
        same = np.ones(len(replicas), dtype=np.int64)
        placements = Placements(given.epoch * same, given.first + offsets, given.component * same)
        return self.draw_placed(seed, replicas, epochs, n, placements)

    def slot_means(self, scores: Floats) -> Floats:
        """For each slot, the mean score of the row that lands in it."""
        return np.full(len(scores), scores.mean())

    def row_chances(self, slots: slice, n: int) -> Floats:
        """For each row, its chance of being the one in a uniform slot among `slots`."""
        return np.full(n, 1 / n)

    def draw_rows(self, scores: Floats, slots: Integers, random: np.random.Generator) -> Integers:
        """A row for each slot, in proportion to its score times its chance of landing there."""
        return random.choice(len(scores), len(slots), p=scores / scores.sum())
