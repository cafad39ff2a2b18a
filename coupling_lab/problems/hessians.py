"""Second derivatives, by differences of gradients."""

from collections.abc import Callable

import numpy as np

from coupling_lab.blocks import blocks, row_norms
from coupling_lab.checks import Floats, Integers
from coupling_lab.problems.totals import Totals


class Hessians(Totals):
    def hessian_products(self, x: Floats, vectors: Floats, components: Integers) -> Floats:
        """Row k is ∇²f_r·vectors[k] for r = components[k], at x (d,) or at x[k]."""
        lengths = np.maximum(row_norms(vectors), 1e-300)[:, None]

        def difference(steps: Floats) -> tuple[Floats, Floats]:
            nudge = steps * (vectors / lengths)
            above, below = (self.gradient(x + side * nudge, components) for side in (1, -1))
            size = np.maximum(row_norms(above) + row_norms(below), 1e-300)
            return (above - below) * (lengths / (2 * steps)), row_norms(above - below) / size

        # Nothing tells the scale of x, so shorten the steps that change a gradient much.
        steps = np.broadcast_to(1e-5 * np.maximum(row_norms(x), 1.0)[..., None], lengths.shape)
        products, change = difference(steps)
        if change.max() > 1e-3:
            products, _ = difference(steps / np.maximum(1e4 * change[:, None], 1.0))
        return products

    def hessian(self, x: Floats) -> Callable[[Floats], Floats]:
        """The map v ↦ ∇²F(x)·v."""

        def product(vector: Floats) -> Floats:
            total = np.zeros(self.d)
            for block in blocks(self.n, self.d):
                components = np.arange(block.start, block.stop)
                vectors = np.tile(vector, (len(components), 1))
                total += self.hessian_products(x, vectors, components).sum(axis=0)
            return total / self.n

        return product

    def curvature_drift(self, x: Floats) -> Floats:
        """The mean over r of ∇²f_r(x)·∇f_r(x)."""
        total = np.zeros(self.d)
        for block, gradients in zip(blocks(self.n, self.d), self.gradients_at(x), strict=True):
            components = np.arange(block.start, block.stop)
            total += self.hessian_products(x, gradients, components).sum(axis=0)
        return total / self.n
