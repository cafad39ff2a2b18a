"""Upper bounds on W_p^p: what it costs to move the iterate's law onto the base's.

Sending every twin to its own base costs q‖move‖^p. Exact transport within a group of families may
find cheaper partners. Its cost is convex and homogeneous in the two weighted clouds, each of which
is unbiased, so it too is at least W_p^p in expectation.
"""

from dataclasses import dataclass

import numpy as np

from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.coupling.pairs import Pairs
from coupling_lab.transport.solver import distinct_rows, solve

Cloud = tuple[Floats, Floats]  # points and their masses
MOST_ATOMS = 1024  # a solve of this size takes a fraction of a second
_LARGEST_GROUP = 2**16  # pairs, all held at once
_LEAST_SAVING = 0.02  # of W_p


def sources(bases: Cloud, twins: Cloud, q: float, p: int) -> Cloud:
    """What to transport onto the bases. For p = 1 the mass that both laws share cancels."""
    if p == 1:
        return twins
    return np.concatenate([bases[0], twins[0]]), np.concatenate([(1 - q) * bases[1], q * twins[1]])


def pair_costs(pairs: Pairs, q: float, p: int) -> Floats:
    return pairs.family_means(q * row_norms(pairs.moves) ** p)


def _merged(cloud: Cloud) -> tuple[Cloud, Integers]:
    atoms, atom_of = distinct_rows(cloud[0])
    return (atoms, np.bincount(atom_of, cloud[1])), atom_of


def transport_costs(pairs: Pairs, q: float, p: int) -> Floats:
    """Each family's part in the cost of one solve, as the solve's own potentials price it.

    Their mean is that cost, and their scatter is its sampling error.
    """
    (bases, base_of), (twins, twin_of) = map(_merged, pairs.clouds())
    at_sources, at_targets = solve(*sources(bases, twins, q, p), *bases, p, dual=True).potentials
    base_of, twin_of = base_of.reshape(-1, len(pairs)), twin_of.reshape(-1, len(pairs))
    if p == 1:
        return pairs.family_means(q * (at_sources[twin_of] + at_targets[base_of]))
    leaving = (1 - q) * at_sources[base_of] + q * at_sources[len(bases[0]) + twin_of]
    return pairs.family_means(leaving + at_targets[base_of])


@dataclass(frozen=True)
class UpperBound:
    """`group` families are solved at once. With 0, every twin goes to its own base."""

    q: float
    p: int
    group: int = 0

    @classmethod
    def tried_on(cls, first: Pairs, q: float, p: int) -> "UpperBound":
        """Solve only if that saves something on the first group."""
        twins = len(first.twins)
        atoms = max(len(distinct_rows(points)[0]) for points, _ in first.clouds())
        if first.d == 1 or 2 * atoms <= min(MOST_ATOMS, first.weights.size):
            return cls(q, p, _LARGEST_GROUP // twins)  # a sort, or a law with few atoms
        group = MOST_ATOMS // (twins + 1)
        trial = first[:group]
        solved, paired = (
            trial.masses @ cost(trial, q, p) for cost in (transport_costs, pair_costs)
        )
        return cls(q, p, group if solved < (1 - _LEAST_SAVING) ** p * paired else 0)

    @property
    def name(self) -> str:
        return "transport" if self.group else "the pairs' cost"

    def score(self, pairs: Pairs) -> Floats:
        if not self.group:
            return pair_costs(pairs, self.q, self.p)
        size = -(-len(pairs) // max(round(len(pairs) / self.group), 1))
        groups = (pairs[start : start + size] for start in range(0, len(pairs), size))
        return np.concatenate([transport_costs(group, self.q, self.p) for group in groups])
