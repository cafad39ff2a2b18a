"""Lower bounds on W_p, by duality: potentials that are fitted on some families and read on others.

Each bound scores a pair. Its potentials are feasible on all of space, not only on the sample that
they were fitted to, so the score's expectation is at most W_p^power however poor the fit.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from coupling_lab.blocks import blocks, row_norms
from coupling_lab.checks import Floats
from coupling_lab.coupling.pairs import Pairs
from coupling_lab.coupling.upper import MOST_ATOMS, Cloud, sources
from coupling_lab.transport.solver import cost_matrix, distinct_rows, solve

_AXES = 6  # each further axis adds its noise, and less of the distance
_RIDGE = 0.1  # of the mean variance, so that no direction wins by being thin in the sample
_PROBES = 32  # the spacing is only needed roughly
_STEEPEST = 500  # the parabolas then lose 1/500 of the cost on the atoms


@dataclass(frozen=True)
class LowerBound:
    name: str
    power: int
    serves: tuple[int, ...]  # the orders p that it competes for; W_1 is at most W_2
    score: Callable[[Pairs], Floats]


def along_direction(total_move: Floats, q: float) -> LowerBound:
    direction = q * total_move / (np.linalg.norm(total_move) or 1.0)
    return LowerBound("mean shift", 1, (1, 2), lambda pairs: pairs.moves @ direction)


def along_each_rows_direction(q: float) -> LowerBound:
    """For families of two pairs, where the row that the first displaces is the second's component.

    The first's move, reversed, gives the second a direction that depends on its row, and on nothing
    else of it.
    """

    def score(pairs: Pairs) -> Floats:
        first, second = pairs.moves
        along = -np.einsum("kj,kj->k", first, second) / np.maximum(row_norms(first), 1e-300)
        return np.array([0 * along, 2 * q * along])  # it stands for both pairs

    return LowerBound("mean shift of each row", 1, (1, 2), score)


def _antiderivative(knots: Floats, slopes: Floats) -> Callable[[Floats], Floats]:
    """The integral from the first knot of the slopes, interpolated and constant beyond the ends."""
    areas = np.append(0.0, np.cumsum(np.diff(knots) * (slopes[1:] + slopes[:-1]) / 2))

    def integral(x: Floats) -> Floats:
        left = np.maximum(np.searchsorted(knots, x, side="right") - 1, 0)
        return areas[left] + (x - knots[left]) * (slopes[left] + np.interp(x, knots, slopes)) / 2

    return integral


def _on_a_line(bases: Cloud, twins: Cloud, q: float, p: int) -> Callable[[Floats, Floats], Floats]:
    """Potentials of a smoothed monotone map between two laws on a line."""
    points, masses = sources(bases, twins, q, p)
    plan = solve(points[:, None], masses, bases[0][:, None], bases[1], p)
    # About √count / 2 groups, so that both their number and their size grow with the sample.
    groups = np.arange(len(plan.mass)) * max(2, int(np.sqrt(len(bases[0])) / 2)) // len(plan.mass)
    weights = np.bincount(groups, plan.mass)
    x, y = (
        np.maximum.accumulate(np.bincount(groups, plan.mass * ends) / weights)
        for ends in (points[plan.sources], bases[0][plan.targets])
    )
    if p == 1:
        potential = _antiderivative((x + y) / 2, np.sign(x - y))
        return lambda base, twin: q * (potential(twin) - potential(base))
    # These two are a conjugate pair: their sum is (x − y)² along the map, and less off it.
    source, target = _antiderivative(x, 2 * (x - y)), _antiderivative(y, 2 * (y - x))
    start = (x[0] - y[0]) ** 2
    return lambda base, twin: (1 - q) * source(base) + q * source(twin) + target(base) + start


def projections(fit: Pairs, q: float, p: int) -> LowerBound:
    """One-dimensional distances along orthonormal axes, whose squares add up to at most W_p²."""
    (bases, base_masses), (twins, twin_masses) = fit.clouds()
    centre, moves = bases.mean(axis=0), fit.moves.reshape(-1, fit.d)
    principal = np.linalg.eigh(moves.T * twin_masses @ moves)[1][:, ::-1][:, :_AXES]
    # The first axis is the one that best tells the two laws apart.
    scatter = (bases - centre).T * base_masses @ (bases - centre)
    ridge = _RIDGE * (np.trace(scatter) or 1.0) / fit.d * np.eye(fit.d)
    lead = np.linalg.solve(scatter + ridge, fit.total_move())
    axes = np.linalg.qr(np.column_stack([lead, principal]))[0][:, :_AXES].T
    lines = [
        _on_a_line(
            ((bases - centre) @ axis, base_masses), ((twins - centre) @ axis, twin_masses), q, p
        )
        for axis in axes
    ]

    def scores(pairs: Pairs) -> Floats:
        bases, twins = pairs.bases - centre, pairs.twins - centre
        return np.array([line(bases @ a, twins @ a) for line, a in zip(lines, axes, strict=True)])

    weights = np.ones(len(lines))
    if p == 1:
        weights = np.maximum(np.einsum("atk,tk->a", scores(fit), fit.weights), 0.0)
        weights /= max(np.linalg.norm(weights), 1e-300)
    return LowerBound("projections", p, (p,), lambda pairs: np.tensordot(weights, scores(pairs), 1))


def _least(points: Floats, atoms: Floats, p: int, factor: float, heights: Floats | float) -> Floats:
    """For each point: the least of factor·‖point − atom‖^p + height over the atoms."""
    distinct, place_of = distinct_rows(points.reshape(-1, atoms.shape[1]))
    least = np.empty(len(distinct))
    for block in blocks(len(distinct), 8 * len(atoms)):
        least[block] = (factor * cost_matrix(distinct[block], atoms, p) + heights).min(axis=1)
    return least[place_of].reshape(points.shape[:-1])


def relative_spacing(fit: Pairs) -> float:
    """How far a fresh iterate lies from the nearest of the sample, over a pair's typical move."""
    move = np.average(row_norms(fit.moves) ** 2, weights=fit.weights)
    probes, others = np.split(fit.bases[0], [min(len(fit) // 4, _PROBES)])
    return (_least(probes, others, 2, 1.0, 0.0).mean() / move) ** 0.5 if move else np.inf


def _few_atoms(cloud: Cloud) -> tuple[Cloud, float]:
    """Atoms that stand for the cloud, and a fresh point's mean squared distance from them."""
    atoms, atom_of = distinct_rows(cloud[0])
    masses = np.bincount(atom_of, cloud[1])
    if len(atoms) <= MOST_ATOMS:
        # A point seen only once stands for one not yet seen (Good and Turing).
        costs = cost_matrix(atoms[np.bincount(atom_of) == 1], atoms, 2)
        spacings = np.partition(costs, 1, axis=1)[:, 1] if len(atoms) > 1 else costs
        return (atoms, masses), float(spacings.sum() / len(atom_of))
    kept = np.zeros(len(atoms), dtype=bool)
    nearest, spacings = np.zeros(len(atoms), dtype=np.int64), np.full(len(atoms), np.inf)
    newest = 0
    for _ in range(MOST_ATOMS):  # each time, keep the point that is furthest from those kept
        kept[newest] = True
        costs = cost_matrix(atoms[[newest]], atoms, 2)[0]
        nearest[costs < spacings] = newest
        spacings = np.minimum(spacings, costs)
        newest = int(spacings.argmax())
    return (atoms[kept], np.bincount(nearest, masses, len(atoms))[kept]), spacings[~kept].mean()


def sample_dual(fit: Pairs, q: float, p: int) -> LowerBound:
    """For a law that the sample nearly covers: a solve's own potentials, extended to all space."""
    (bases, base_spacing), (twins, twin_spacing) = map(_few_atoms, fit.clouds())
    (points, masses), targets = sources(bases, twins, q, p), bases[0]
    plan = solve(points, masses, *bases, p, dual=True)
    at_sources, at_targets = plan.potentials

    def lipschitz(x: Floats) -> Floats:
        """The mean of the largest and the smallest 1-Lipschitz extension."""
        return (
            _least(x, targets, 1, 1.0, -at_targets) - _least(x, points, 1, 1.0, -at_sources)
        ) / 2

    def first_power(pairs: Pairs) -> Floats:
        return q * (lipschitz(pairs.twins) - lipschitz(pairs.bases))

    # If f is the least of the parabolas c·‖x − atom‖² + height, then min_x f(x) + ‖x − y‖² is the
    # same with c/(1 + c). Steeper is tighter on the atoms, and dearer between them.
    spacing = max((1 - q) * base_spacing + q * twin_spacing, 1e-300)
    steep = float(np.clip(np.sqrt(plan.cost / spacing) - 1, 1, _STEEPEST))
    heights = steep / (1 + steep) * (at_sources.max() - at_sources)

    def second_power(pairs: Pairs) -> Floats:
        at_base, at_twin = (
            _least(x, points, 2, steep, heights) for x in (pairs.bases, pairs.twins)
        )
        conjugate = _least(pairs.bases, points, 2, steep / (1 + steep), heights)
        return conjugate - (1 - q) * at_base - q * at_twin

    if p == 1:
        return LowerBound("sample dual for W_1", 1, (1, 2), first_power)
    return LowerBound("sample dual for W_2", 2, (2,), second_power)
