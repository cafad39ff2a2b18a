"""The unconditional law as a mixture, and transport from it on a batch of pairs."""

from dataclasses import dataclass

import numpy as np

from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.measurements.pairs import Pairs
from coupling_lab.transport.solver import merge_duplicates, solve

Cloud = tuple[Floats, Integers]  # points and their masses


@dataclass(frozen=True)
class Mixture:
    """The unconditional law gives `within` the weight q = used/n, and `without` the rest."""

    used: int
    n: int

    @property
    def q(self) -> float:
        return self.used / self.n

    def sources(self, without: Cloud, within: Cloud, p: int) -> Cloud:
        """What to transport onto `without`. For p = 1 the shared mass cancels."""
        if p == 1:
            return within
        masses = without[1] * (self.n - self.used), within[1] * self.used
        return np.concatenate([without[0], within[0]]), np.concatenate(masses)

    def pair_costs(self, pairs: Pairs, p: int) -> Floats:
        """W_p^p as each pair would have it, if every run went to its own twin."""
        return self.q * row_norms(pairs.within - pairs.without) ** p

    def transport_cost(self, pairs: Pairs, p: int) -> float:
        """W_p^p between the batch's two empirical laws."""
        ones = np.ones(len(pairs.without), dtype=np.int64)
        without, within = (
            merge_duplicates(pairs.without, ones),
            merge_duplicates(pairs.within, ones),
        )
        cost = solve(*self.sources(without, within, p), *without, p).cost
        return self.q * cost if p == 1 else cost
