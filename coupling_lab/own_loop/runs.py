"""One run of a plan, and a lazy sequence of them."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import overload

import numpy as np

from coupling_lab.checks import Integers
from coupling_lab.orderings.draws import prefixes_avoiding, random_orders, swap_into


@dataclass(frozen=True)
class OrderRecipe:
    """All that a run's orders are drawn from. Twins differ only in `row_in_slot`."""

    n: int
    epoch: int
    used: int
    used_in_a_whole_epoch: int
    stream: int
    pair: int
    slot: int
    displaced: int
    row_in_slot: int

    def orders(self, component: int) -> list[Integers]:
        replica = range(self.pair, self.pair + 1)
        # The cut epoch takes the stream's first epoch, so the whole ones take those after it.
        whole = random_orders(self.stream, replica, 1 + np.arange(self.epoch), self.n, self.n)[0]
        last = prefixes_avoiding(component, self.stream, replica, self.n, self.used)
        swap_into(last, np.array([self.slot]), self.displaced)
        last[0, self.slot] = self.row_in_slot
        return [
            rows.astype(np.int64) for rows in (*whole[:, : self.used_in_a_whole_epoch], last[0])
        ]


@dataclass(frozen=True)
class PairedRun:
    """What one call of a training function needs.

    index       its place in the plan
    seed        for the start, dropout and all else that is random; twins share it
    component   the row that comes next
    orders      an array of rows for each epoch, the last cut off at the position
    """

    index: int
    seed: int
    component: int
    _recipe: OrderRecipe = field(repr=False)

    @cached_property
    def orders(self) -> list[Integers]:
        return self._recipe.orders(self.component)


@dataclass(frozen=True)
class Runs(Sequence[PairedRun]):
    """A slice of a plan. It keeps no run, so a run's orders are freed with the run."""

    _run: Callable[[int], PairedRun] = field(repr=False)
    indices: range

    def __len__(self) -> int:
        return len(self.indices)

    @overload
    def __getitem__(self, index: int) -> PairedRun: ...
    @overload
    def __getitem__(self, index: slice) -> "Runs": ...
    def __getitem__(self, index: int | slice) -> "PairedRun | Runs":
        if isinstance(index, slice):
            return Runs(self._run, self.indices[index])
        if not -len(self) <= index < len(self):
            raise IndexError(f"run {index} is out of range: there are {len(self)} runs")
        return self._run(self.indices[index])
