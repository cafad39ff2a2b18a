"""Named problems: the bundled data, and the instances that test the theory."""

from collections.abc import Callable

import numpy as np

from coupling_lab import checks
from coupling_lab.checks import Floats, Integers
from coupling_lab.problems.base import Problem
from coupling_lab.problems.losses.logistic import logistic
from coupling_lab.problems.quadratic import QuadraticProblem, quadratic


class PiecewiseQuadratic(QuadraticProblem):
    """c(x)·x²/2 ± x, with c = 4 for x > 0 and 1 otherwise (Rajput, Gupta, Papailiopoulos)."""

    name = "piecewise_quadratic"
    constants_source = "proved"
    extra_curvature = 3.0
    L, mu, least_curvature, convex = 1 + extra_curvature, 1.0, 1.0, True

    def __init__(self, n: int) -> None:
        super().__init__(np.ones((n, 1, 1)), _half_of_each_sign(n)[:, None])

    def _curvature(self, x: Floats) -> Floats:
        return 1 + self.extra_curvature * (x > 0)

    def batch_gradient(self, x: Floats, rows: Integers) -> Floats:
        return super().batch_gradient(x, rows) + self.extra_curvature * np.maximum(x, 0)

    def losses(self, x: Floats, rows: Integers) -> Floats:
        return super().losses(x, rows) + self.extra_curvature * np.maximum(x, 0) ** 2 / 2

    def _full_gradients(self, points: Floats) -> Floats:
        return self._curvature(points) * points

    def hessian_products(self, x: Floats, vectors: Floats, components: Integers) -> Floats:
        return self._curvature(x) * vectors

    def bregman(self, x: Floats, move: Floats, components: Integers) -> Floats:
        return self.mean_bregman(x, move)

    def mean_bregman(self, x: Floats, moves: Floats) -> Floats:
        after = x + moves
        extra = np.where(x > 0, moves**2 - np.minimum(after, 0) ** 2, np.maximum(after, 0) ** 2)
        return (moves**2 + self.extra_curvature * extra)[:, 0] / 2

    def _minimize(self) -> Floats:
        return np.zeros(1)


def _half_of_each_sign(n: int) -> Floats:
    if n % 2:
        raise ValueError(f"n must be even, since half the components are of each kind, not {n}")
    return np.repeat([1.0, -1.0], n // 2)


def _breast_cancer(n: int | None = None) -> Problem:
    from sklearn.datasets import load_breast_cancer

    X, y = load_breast_cancer(return_X_y=True)
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    X /= np.linalg.norm(X, axis=1, keepdims=True)
    rows = np.arange(len(y))
    if n is not None:
        rows = np.linspace(0, len(y) - 1, checks.integer("n", n, 2, len(y))).round().astype(int)
    return logistic(X[rows], 2.0 * y[rows] - 1, l2=0.01, radius=10.0)


def _linear(n: int = 8) -> Problem:
    b = np.ones((n, 1))
    b[0] = -1.0
    return quadratic(np.zeros((n, 1, 1)), b)


def _concave(n: int = 400) -> Problem:
    b = np.full((n, 1), -1 / (n - 1))
    b[0] = 1.0
    return quadratic(-np.ones((n, 1, 1)), b, radius=0.2)


def _safran_shamir(n: int, stiffness: tuple[float, float]) -> Problem:
    signs = _half_of_each_sign(n)
    H = np.zeros((n, 2, 2))
    H[:, 0, 0], H[:, 1, 1] = 1.0, np.where(signs > 0, *stiffness)
    return quadratic(H, np.column_stack([np.zeros(n), -signs / 2]))


_EXAMPLES: dict[str, Callable[..., Problem]] = {
    "breast-cancer": _breast_cancer,
    "linear": _linear,
    "concave": _concave,
    "piecewise-quadratic": lambda n=100: PiecewiseQuadratic(n),
    "safran-shamir-a": lambda n=500: _safran_shamir(n, (200.0, 200.0)),
    "safran-shamir-b": lambda n=500: _safran_shamir(n, (200.0, 0.0)),
}


def example(name: str = "breast-cancer", *, n: int | None = None) -> Problem:
    """A named problem, with `n` components if given.

    "breast-cancer"        scikit-learn's table, standardised, with unit rows; logistic
    "linear"               attains the sharp bound at component 0
    "concave"              breaks the bound at component 0, position n − 1, step 3/n
    "piecewise-quadratic"  attains the rate 1/(nK²)
    "safran-shamir-a", "safran-shamir-b"   badly conditioned; their start is (−1/2, −1/400)
    """
    build = _EXAMPLES[checks.one_of("name", name, _EXAMPLES)]
    return build() if n is None else build(checks.integer("n", n, 2))
