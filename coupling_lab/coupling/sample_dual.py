"""The witness for laws that a sample nearly covers: its own optimal potentials, extended."""

from dataclasses import dataclass

import numpy as np

from coupling_lab.blocks import blocks, row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.coupling.mixture import Cloud, Mixture
from coupling_lab.coupling.pairs import Pairs
from coupling_lab.coupling.witnesses import Witness
from coupling_lab.transport.solver import cost_matrix, merge_duplicates, solve_costs

_MOST_ATOMS = 1024  # a solve of this size takes a fraction of a second
_MOST_PROBES = 32  # the spacing is only needed roughly
_STEEPEST = 500  # the parabolas then lose 1/500 of the cost on the atoms


def _least(points: Floats, atoms: Floats, p: int, *terms: tuple[float, Floats]) -> Floats:
    """For each (factor, heights): the least of factor·‖point − atom‖^p + height over the atoms."""
    least = np.empty((len(terms), len(points)))
    for block in blocks(len(points), 8 * len(atoms)):
        costs = cost_matrix(points[block], atoms, p)
        for row, (factor, heights) in enumerate(terms):
            least[row, block] = (factor * costs + heights).min(axis=1)
    return least


def _squared_spacing(probes: Floats, atoms: Floats) -> float:
    return float(_least(probes, atoms, 2, (1.0, np.zeros(len(atoms)))).mean())


def _summarise(points: Floats, point_masses: Integers) -> tuple[Cloud, float]:
    """Few atoms that stand for the points, and a fresh point's mean squared distance from them."""
    atoms, masses = merge_duplicates(points, point_masses)
    if len(atoms) <= _MOST_ATOMS:
        # A point seen only once stands for one not yet seen (Good and Turing).
        counts = merge_duplicates(points, np.ones_like(point_masses))[1]
        costs = cost_matrix(atoms[counts == 1], atoms, 2)
        spacings = np.partition(costs, 1, axis=1)[:, 1] if len(atoms) > 1 else costs
        return (atoms, masses), float(spacings.sum() / len(points))
    kept = np.zeros(len(atoms), dtype=bool)
    nearest, spacings = np.zeros(len(atoms), dtype=np.int64), np.full(len(atoms), np.inf)
    newest = 0
    for _ in range(_MOST_ATOMS):
        kept[newest] = True
        costs = cost_matrix(atoms[[newest]], atoms, 2)[0]
        nearest[costs < spacings] = newest
        spacings = np.minimum(spacings, costs)
        newest = int(spacings.argmax())
    cloud = atoms[kept], np.bincount(nearest, masses, len(atoms))[kept].astype(np.int64)
    return cloud, float(spacings[~kept].mean())


def relative_spacing(fit: Pairs) -> float:
    """How far a fresh iterate lies from the nearest of the sample, over a pair's typical move."""
    move = float(np.mean(fit.weighted(row_norms(fit.moves) ** 2)))
    probes = min(len(fit) // 4, _MOST_PROBES)
    spacing = _squared_spacing(fit.avoiding[:probes], fit.avoiding[probes:])
    return (spacing / move) ** 0.5 if move else np.inf


@dataclass(frozen=True)
class Atoms:
    avoiding: Cloud
    using: Cloud
    squared_spacing: float

    @classmethod
    def of(cls, fit: Pairs, q: float) -> "Atoms | None":
        """None for a line with many atoms, where the projections do as well for far less."""
        if fit.avoiding.shape[1] == 1 and len(np.unique(fit.avoiding)) > _MOST_ATOMS:
            return None
        (avoiding, spacing), (using, spacing_using) = (
            _summarise(fit.avoiding, fit.masses),
            _summarise(fit.using, fit.masses),
        )
        return cls(avoiding, using, (1 - q) * spacing + q * spacing_using)


def sample_dual(atoms: Atoms, mixture: Mixture, p: int) -> Witness:
    q = mixture.q
    (sources, supply), (targets, demand) = (
        mixture.sources(atoms.avoiding, atoms.using, p),
        atoms.avoiding,
    )
    costs = cost_matrix(sources, targets, p)
    plan = solve_costs(costs, supply, demand, dual=True)
    assert plan.potential is not None
    at_targets, at_sources = plan.potential, (costs - plan.potential).min(axis=1)

    def lipschitz(points: Floats) -> Floats:
        """The mean of the largest and the smallest 1-Lipschitz extension."""
        above = _least(points, targets, 1, (1.0, -at_targets))
        return (above - _least(points, sources, 1, (1.0, -at_sources)))[0] / 2

    def first_power(pairs: Pairs) -> Floats:
        return q * (lipschitz(pairs.using) - lipschitz(pairs.avoiding))

    # If f is the least of the parabolas c·‖x − atom‖² + height, then min_x f(x) + ‖x − y‖² is the
    # same with c/(1 + c). Steeper is tighter on the atoms, and dearer between them.
    curvature = float(
        np.clip(np.sqrt(plan.cost / max(atoms.squared_spacing, 1e-300)) - 1, 1, _STEEPEST)
    )
    conjugate_curvature = curvature / (1 + curvature)
    heights = conjugate_curvature * (at_sources.max() - at_sources)

    def second_power(pairs: Pairs) -> Floats:
        parabolas, conjugates = (curvature, heights), (conjugate_curvature, heights)
        conjugate, at_avoiding = _least(pairs.avoiding, sources, 2, conjugates, parabolas)
        (at_using,) = _least(pairs.using, sources, 2, parabolas)
        return conjugate - (1 - q) * at_avoiding - q * at_using

    if p == 1:
        return Witness("sample dual for W_1", 1, (1, 2), first_power)
    return Witness("sample dual for W_2", 2, (2,), second_power)
