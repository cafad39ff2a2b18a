"""The stored order, in every epoch."""

from dataclasses import dataclass

import numpy as np

from coupling_lab.checks import Integers
from coupling_lab.orderings.base import Condition, Ordering
from coupling_lab.orderings.draws import Orders


@dataclass(frozen=True, repr=False)
class Cyclic(Ordering):
    name = "cyclic"

    @property
    def is_random(self) -> bool:
        return False

    def draw(self, seed: int, replicas: range, epochs: Integers, n: int) -> Orders:
        return np.tile(np.arange(n, dtype=np.int32), (len(replicas), len(epochs), 1))

    def why_not_uniform(self, epoch: int, n: int) -> str:
        return "the cyclic order is not random"

    def can_place(self, epoch: int, n: int) -> bool:
        return True

    def draw_given(
        self, seed: int, replicas: range, epochs: Integers, n: int, given: Condition
    ) -> Orders:
        if not given.first <= given.component < given.stop:
            raise ValueError(
                f"given is impossible: the cyclic order never has component {given.component} there"
            )
        return self.draw(seed, replicas, epochs, n)
