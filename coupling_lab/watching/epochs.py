"""Which rows an epoch has used, and whether its order can be a fresh uniform one."""

import math
import zlib
from typing import Any

import numpy as np

from coupling_lab.checks import Integers

_BY_CHANCE = math.log(1e6)  # a uniform order shows a pattern less than once in a million
NO_COINCIDENCE = math.log(1e9)  # among so many ways, no two of a few hundred runs take the same
_DEVIATIONS = 5.5  # about as rare, over the looks of a long run

_REPLACED = (
    "order: rows came again before their epoch had used them all, as when they are drawn with "
    "replacement, or end_epoch is not called"
)
_STORED = "order: the epochs follow the stored order, or nearly, as with a small shuffle buffer"
_REPEATED = (
    "order: the epochs repeat one order, or depend on the last one. The usual cause is a sampler "
    "whose set_epoch is never called"
)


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
        self.is_used, self.why_not_fresh = np.zeros(n, dtype=bool), ""
        self.saw_start = True  # of this epoch, which a resumed run may not have
        self.left_out_rows = False  # more than a dropped batch, in any epoch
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
            self.why_not_fresh = _REPLACED
        for words, pattern in self._patterns.items() if distinct else ():
            ranks = distinct if words == _STORED else self._last_slots[new].tolist()
            if pattern.is_shown_by(ranks):
                self.why_not_fresh = self.why_not_fresh or words
        self.is_used[new], self._last_slots[new] = True, np.arange(self.used, self.used + len(new))
        self._checksum = zlib.crc32(np.sort(rows).data, self._checksum)
        self._ways += log_ways(len(new), self.n - self.used)
        self.position, self.used = self.position + 1, self.used + len(new)
        return new

    def end(self) -> None:
        dropped = np.flatnonzero(~self.is_used)
        self.left_out_rows |= len(dropped) * self.position >= self.used
        # In no particular order, so that their ranks say nothing of the stored one.
        np.random.default_rng(0).shuffle(dropped)
        self._last_slots[dropped] = np.arange(self.used, self.n, dtype=np.int32)
        self.is_used[:] = False
        self.epoch, self.position, self.used, self.saw_start = self.epoch + 1, 0, 0, True
        self._patterns = {words: _Pattern(self.n) for words in (_STORED, _REPEATED)}

    def state(self) -> dict[str, Any]:
        """As numbers and arrays, which a file can hold."""
        return vars(self) | {"_patterns": {words: vars(x) for words, x in self._patterns.items()}}

    def restore(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _patterns={})
        for words, fields in state["_patterns"].items():
            self._patterns[words] = _Pattern(self.n)
            vars(self._patterns[words]).update(fields)
