"""Which rows an epoch has used, and whether its order can be a fresh uniform one."""

import math
import zlib
from typing import Any

import numpy as np

from coupling_lab.checks import Integers
from coupling_lab.unmet import Unmet
from coupling_lab.watching import order_faults

_BY_CHANCE = math.log(1e6)  # a uniform order shows a pattern less than once in a million
NO_COINCIDENCE = math.log(1e9)  # among so many ways, no two of a few hundred runs take the same
_DEVIATIONS = 5.5  # about as rare, over the looks of a long run

_SAME_OPENING = math.log(1e15)  # among so many ways, no two of 10,000 epochs begin alike
_STORED, _LAST = "stored", "last"  # the orders that an epoch's is compared with


def log_ways(size: int, left: int) -> float:
    """Of choosing a batch from the rows left."""
    return math.lgamma(left + 1) - math.lgamma(size + 1) - math.lgamma(left - size + 1)


class _Pattern:
    """Compares an epoch's order with a ranking of the rows, from 0 to n − 1."""

    def __init__(self, n: int) -> None:
        self.n, self.used, self.total, self.surprise = n, 0, 0.0, 0.0

    def is_shown_by(self, ranks: list[int]) -> bool:
        """Given the next batch's ranks: whether the order follows them, exactly or on the whole."""
        n, size = self.n, len(ranks)
        ways = log_ways(size, n - self.used)
        self.used, self.total = self.used + size, self.total + sum(ranks)
        self.surprise += ways if max(ranks) < self.used else -math.inf
        variance = self.used * (n - self.used) * (n + 1) / 12
        excess = abs(self.total - self.used * (n - 1) / 2)
        return self.surprise > _BY_CHANCE or excess > _DEVIATIONS * math.sqrt(variance) + 0.5


class Epochs:
    """Each step costs its batch, whatever n is. A small batch is quicker as a list."""

    def __init__(self, n: int) -> None:
        self.n, self.epoch, self.position, self.used = n, 0, 0, 0
        self.is_used = np.zeros(n, dtype=bool)
        self.saw_start = True  # of this epoch, which a resumed run may not have
        self.told: list[str] = []  # why the order is not fresh, where its rows can't show that
        self.used_before: np.ndarray | None = None  # in this epoch, before the run was resumed
        self._replayed, self._follows_stored = 0, False
        # By epoch: its repeated draws; its missed rows, if more than a dropped batch; whether it
        # has the last one's very order, or only depends on it; an earlier one that began alike.
        self._repeated: dict[int, int] = {}
        self.missed: dict[int, int] = {}
        self._follows_last: dict[int, bool] = {}
        self._began_as: dict[int, int] = {}
        self._opening, self._opening_ways = 0, 0.0  # a hash of this epoch's first batches
        self._openings: dict[int, int] = {}
        self._checksum, self._ways = 0, 0.0
        self._last_slots = np.zeros(n, dtype=np.int32)
        self._patterns = {_STORED: _Pattern(n)}

    @property
    def digest(self) -> int:
        """Of all batches so far. It is 0 while two runs could well have had the same by chance."""
        return self._checksum if self._ways > NO_COINCIDENCE else 0

    def step(self, rows: Integers) -> Integers:
        """Returns the rows that were unused."""
        new = rows[~self.is_used[rows]]
        if len(distinct := list(dict.fromkeys(new.tolist()))) < len(new):
            new = np.array(distinct)
        # A batch may be padded with rows that came before, but only once the rows have run out.
        if len(new) < len(rows) and (self.used + len(new) < self.n or not len(new)):
            self._repeated[self.epoch] = self._repeated.get(self.epoch, 0) + len(rows) - len(new)
        if self.used_before is not None:
            self._replayed += int(self.used_before[new].sum())
        if distinct:
            self._compare(new, distinct)
        self.is_used[new], self._last_slots[new] = True, np.arange(self.used, self.used + len(new))
        self._checksum = zlib.crc32(np.sort(rows).data, self._checksum)
        self._ways += log_ways(len(new), self.n - self.used)
        self.position, self.used = self.position + 1, self.used + len(new)
        return new

    def _compare(self, new: Integers, listed: list[int]) -> None:
        self._follows_stored |= self._patterns[_STORED].is_shown_by(listed)
        if last := self._patterns.get(_LAST):
            is_shown = last.is_shown_by(self._last_slots[new].tolist())
            if is_shown or self.epoch in self._follows_last:
                self._follows_last[self.epoch] = last.surprise > -math.inf
        if self._opening_ways <= _SAME_OPENING:
            self._opening = hash((self._opening, *sorted(listed)))
            self._opening_ways += log_ways(len(new), self.n - self.used)
            if self._opening_ways > _SAME_OPENING:
                first = self._openings.setdefault(self._opening, self.epoch)
                if first != self.epoch:
                    self._began_as[self.epoch] = first

    def end(self) -> None:
        dropped = np.flatnonzero(~self.is_used)
        is_dropped_batch = len(dropped) * self.position < self.used
        if len(dropped) and (self.epoch in self._repeated or not is_dropped_batch):
            self.missed[self.epoch] = len(dropped)
        # In no particular order, so that their ranks say nothing of the stored one.
        np.random.default_rng(0).shuffle(dropped)
        self._last_slots[dropped] = np.arange(self.used, self.n, dtype=np.int32)
        self.is_used[:] = False
        self.epoch, self.position, self.used, self.saw_start = self.epoch + 1, 0, 0, True
        self._patterns = {name: _Pattern(self.n) for name in (_STORED, _LAST)}
        self._opening, self._opening_ways, self.used_before = 0, 0.0, None

    def faults(self) -> list[Unmet]:
        # Copies, since the training may go on in another thread.
        repeated, missed = dict(self._repeated), dict(self.missed)
        found = [Unmet("order", words) for words in self.told]
        if self._replayed:
            found.append(order_faults.replayed(self._replayed))
        if repeated:
            found.append(order_faults.repeated(repeated, missed, self.n))
        if self._follows_stored:
            found.append(order_faults.STORED)
        elif self._follows_last:
            found.append(order_faults.follows_last(dict(self._follows_last)))
        elif self._began_as:
            found.append(order_faults.began_alike(dict(self._began_as)))
        if missed and not repeated:
            found.append(order_faults.missed(missed, self.n))
        return found

    def state(self) -> dict[str, Any]:
        """As numbers and arrays, which a file can hold."""
        return vars(self) | {"_patterns": {name: vars(x) for name, x in self._patterns.items()}}

    def restore(self, state: dict[str, Any]) -> None:
        """The patterns go by their places, since older checkpoints have other names for them."""
        vars(self).update(state, _patterns={})
        for name, fields in zip((_STORED, _LAST), state["_patterns"].values(), strict=False):
            self._patterns[name] = _Pattern(self.n)
            vars(self._patterns[name]).update(fields)
