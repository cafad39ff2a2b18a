"""Bregman divergences: differences of values that keep their digits when the move is small."""

from collections.abc import Callable

import numpy as np

from coupling_lab.blocks import blocks, row_norms
from coupling_lab.checks import ROUNDOFF, Floats, Integers
from coupling_lab.problems.calculus import integrate
from coupling_lab.problems.hessians import Hessians


class Divergences(Hessians):
    def bregman(self, x: Floats, move: Floats, components: Integers) -> Floats:
        """f_r(x + move) − f_r(x) − ∇f_r(x)·move for each row, without cancellation."""
        parts = blocks(len(x), self.d)
        return np.concatenate([self._from_slopes(x[p], move[p], components[p]) for p in parts])

    def batch_bregman(self, x: Floats) -> Callable[[Floats, Integers], Floats]:
        """The map from moves away from x, each with a row of components, to each row's mean
        Bregman divergence."""

        def divergence(moves: Floats, rows: Integers) -> Floats:
            totals = np.zeros(len(moves))
            for block in blocks(rows.size, self.d):
                owners, slots = np.divmod(np.arange(block.start, block.stop), rows.shape[1])
                at = np.tile(x, (len(owners), 1))
                parts = self.bregman(at, moves[owners], rows[owners, slots])
                totals += np.bincount(owners, parts, len(moves))
            return totals / rows.shape[1]

        return divergence

    def mean_bregman(self, x: Floats, moves: Floats) -> Floats:
        """F's own Bregman divergence from one point x, for each row of `moves`."""
        return self.batch_bregman(x)(moves, self._all_rows(len(moves)))

    def _from_slopes(self, x: Floats, move: Floats, components: Integers) -> Floats:
        """Subtract values where that leaves digits enough, and elsewhere integrate the slope."""
        gradients = self.gradient(x, components)
        divergence, unresolved = np.zeros(len(x)), np.arange(len(x))
        if self.has_losses:
            before, after = (self.losses(at, components[:, None])[:, 0] for at in (x, x + move))
            divergence = after - before - np.einsum("kj,kj->k", gradients, move)
            terms = np.abs(before) + np.abs(after) + row_norms(gradients) * row_norms(x)
            unresolved = np.flatnonzero(np.abs(divergence) < 1e-6 * terms)

        def rise(rows: Integers, along: Floats) -> Floats:
            at = unresolved[rows]
            moved = self.gradient(x[at] + along[:, None] * move[at], components[at])
            return np.einsum("kj,kj->k", moved - gradients[at], move[at])

        if len(unresolved):
            noise = 16 * ROUNDOFF * (row_norms(gradients) * row_norms(move))[unresolved]
            divergence[unresolved] = integrate(rise, noise)
        return divergence
