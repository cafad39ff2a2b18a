"""The unconditional law as a mixture, and transport from it on a batch of pairs."""

from dataclasses import dataclass

import numpy as np

from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.coupling.pairs import Pairs
from coupling_lab.transport.solver import merge_duplicates, solve

Cloud = tuple[Floats, Integers]  # points and their masses


@dataclass(frozen=True)
class Mixture:
    """The unconditional law gives `using` the weight q = used/n, and `avoiding` the rest."""

    used: int
    n: int

    @property
    def q(self) -> float:
        return self.used / self.n

    def sources(self, avoiding: Cloud, using: Cloud, p: int) -> Cloud:
        """What to transport onto `avoiding`. For p = 1 the shared mass cancels."""
        if p == 1:
            return using
        masses = avoiding[1] * (self.n - self.used), using[1] * self.used
        return np.concatenate([avoiding[0], using[0]]), np.concatenate(masses)

    def pair_costs(self, pairs: Pairs, p: int) -> Floats:
        """W_p^p as each pair would have it, if every run went to its own twin."""
        return self.q * row_norms(pairs.moves) ** p

    def transport_cost(self, pairs: Pairs, p: int) -> float:
        """W_p^p between the batch's two empirical laws."""
        ones = np.ones(len(pairs.avoiding), dtype=np.int64)
        avoiding, using = (
            merge_duplicates(pairs.avoiding, ones),
            merge_duplicates(pairs.using, ones),
        )
        cost = solve(*self.sources(avoiding, using, p), *avoiding, p).cost
        return self.q * cost if p == 1 else cost
