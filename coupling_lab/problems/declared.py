"""Problems whose constants are the user's word, since no formula gives them."""

from functools import cached_property
from typing import Any

import numpy as np

from coupling_lab import checks
from coupling_lab.checks import Floats
from coupling_lab.problems.base import Problem


def declared_constants(L: Any, G: Any, mu: Any, convex: Any) -> dict[str, Any]:
    numbers = {
        name: None if given is None else checks.positive(name, given, or_zero=True)
        for name, given in {"L": L, "G": G, "mu": mu}.items()
    }
    if L is not None and mu is not None and mu > L:
        raise ValueError(f"mu can't exceed L, but mu is {mu} and L is {L}")
    if convex is not None and not isinstance(convex, bool | np.bool_):
        raise TypeError(f"convex must be True, False or None, not {convex!r}")
    return {**numbers, "convex": None if convex is None else bool(convex)}


class DeclaredProblem(Problem):
    def __init__(self, n: int, d: int, constants: dict[str, Any], minimizer: Any) -> None:
        self.n, self.d, self.constants = n, d, constants
        self.given_minimizer = None if minimizer is None else self.start(minimizer, "minimizer")

    @cached_property
    def L(self) -> float | None:  # type: ignore[override]
        return self.constants["L"]

    @cached_property
    def mu(self) -> float | None:  # type: ignore[override]
        return self.constants["mu"]

    @cached_property
    def convex(self) -> bool | None:  # type: ignore[override]
        return self.constants["convex"]

    def gradient_bound(self, x0: Floats, largest_step: float) -> float | None:
        return self.constants["G"]

    def content(self) -> dict[str, Any]:
        return {"n": self.n, "d": self.d, "minimizer": self.given_minimizer, **self.constants}
