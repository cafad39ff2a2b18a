"""A fresh uniform order for each epoch."""

from dataclasses import dataclass

from coupling_lab.checks import Integers
from coupling_lab.orderings.base import Ordering
from coupling_lab.orderings.draws import Orders, random_orders


@dataclass(frozen=True, repr=False)
class Reshuffle(Ordering):
    name = "reshuffle"

    def draw(self, seed: int, replicas: range, epochs: Integers, n: int) -> Orders:
        return random_orders(seed, replicas, epochs, n, n)

    def why_not_uniform(self, epoch: int, n: int) -> None:
        return None
