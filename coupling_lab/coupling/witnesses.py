"""Lower bounds on W_p: dual potentials, fitted on one sample and averaged on another.

Each witness scores a pair. Its potentials are feasible on all of space, not only on the sample
that they were fitted to, so the score's expectation is at most W_p^power however poor the fit.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from coupling_lab.blocks import row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.coupling.mixture import Mixture
from coupling_lab.coupling.pairs import Pairs
from coupling_lab.transport.solver import sorted_plan

_AXES = 6  # each further axis adds its noise, and less of the distance
_RIDGE = 0.1  # of the mean variance, so that no direction wins by being thin in the sample


@dataclass(frozen=True)
class Witness:
    name: str
    power: int
    serves: tuple[int, ...]  # the orders p that it competes for; W_1 is at most W_2
    score: Callable[[Pairs], Floats]


def mean_shift(total_move: Floats, q: float) -> Witness:
    direction = q * total_move / (np.linalg.norm(total_move) or 1.0)
    return Witness("mean shift", 1, (1, 2), lambda pairs: pairs.moves @ direction)


def shift_by_row(q: float) -> Witness:
    """For pairs whose component varies, in couples: the row that the first displaces is the
    second's component. The first's move, reversed, then gives the second a direction that depends
    on its row, and on nothing else of it."""

    def score(pairs: Pairs) -> Floats:
        moves, scores = pairs.moves, np.zeros(len(pairs))
        first, second = moves[:-1:2], moves[1::2]
        along = -np.einsum("kj,kj->k", first, second) / np.maximum(row_norms(first), 1e-300)
        scores[1::2] = 2 * q * along  # it stands for both of the couple
        return scores

    return Witness("mean shift of each row", 1, (1, 2), score)


def _antiderivative(knots: Floats, slopes: Floats) -> Callable[[Floats], Floats]:
    """The integral from the first knot of the slopes, interpolated and constant beyond the ends."""
    areas = np.append(0.0, np.cumsum(np.diff(knots) * (slopes[1:] + slopes[:-1]) / 2))

    def integral(x: Floats) -> Floats:
        left = np.maximum(np.searchsorted(knots, x, side="right") - 1, 0)
        return areas[left] + (x - knots[left]) * (slopes[left] + np.interp(x, knots, slopes)) / 2

    return integral


def _on_a_line(
    avoiding: Floats, using: Floats, masses: Integers, mixture: Mixture, p: int
) -> Callable[[Floats, Floats], Floats]:
    """Potentials of a smoothed monotone map between two laws on a line."""
    sources, supply = mixture.sources((avoiding, masses), (using, masses), p)
    plan = sorted_plan(sources, supply, avoiding, masses, p)
    # About √count / 2 groups, so that both their number and their size grow with the sample.
    groups = np.arange(len(plan.mass)) * max(2, int(np.sqrt(len(avoiding)) / 2)) // len(plan.mass)
    weights = np.bincount(groups, plan.mass)
    x, y = (
        np.maximum.accumulate(np.bincount(groups, plan.mass * ends) / weights)
        for ends in (sources[plan.sources], avoiding[plan.targets])
    )
    q = mixture.q
    if p == 1:
        potential = _antiderivative((x + y) / 2, np.sign(x - y))
        return lambda avoiding, using: q * (potential(using) - potential(avoiding))
    # These two are a conjugate pair: their sum is (x − y)² along the map, and less off it.
    source, target = _antiderivative(x, 2 * (x - y)), _antiderivative(y, 2 * (y - x))
    start = (x[0] - y[0]) ** 2
    return lambda avoiding, using: (
        (1 - q) * source(avoiding) + q * source(using) + target(avoiding) + start
    )


def projections(fit: Pairs, mixture: Mixture, p: int) -> Witness:
    """One-dimensional distances along orthonormal axes, whose squares add up to at most W_p²."""
    centre, moves = fit.avoiding.mean(axis=0), fit.moves
    weighted_moves = fit.weighted(moves)
    principal = np.linalg.eigh(moves.T @ weighted_moves)[1][:, ::-1][:, :_AXES]
    # The first axis is the one that best tells the two laws apart.
    scatter = (fit.avoiding - centre).T @ (fit.avoiding - centre)
    ridge = _RIDGE * (np.trace(scatter) or 1.0) / len(scatter) * np.eye(len(scatter))
    lead = np.linalg.solve(scatter + ridge, weighted_moves.mean(axis=0))
    axes = np.linalg.qr(np.column_stack([lead, principal]))[0][:, :_AXES]

    def coordinates(pairs: Pairs) -> Iterator[tuple[Floats, Floats]]:
        return zip(
            ((pairs.avoiding - centre) @ axes).T, ((pairs.using - centre) @ axes).T, strict=True
        )

    lines = [_on_a_line(*ends, fit.masses, mixture, p) for ends in coordinates(fit)]

    def scores(pairs: Pairs) -> Floats:
        return np.array([line(*ends) for line, ends in zip(lines, coordinates(pairs), strict=True)])

    weights = np.ones(len(lines))
    if p == 1:
        weights = np.maximum(fit.weighted(scores(fit).T).T.mean(axis=1), 0.0)
        weights /= max(np.linalg.norm(weights), 1e-300)
    return Witness("projections", p, (p,), lambda pairs: weights @ scores(pairs))
