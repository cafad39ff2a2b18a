"""What the search for x* and the checks of it ask of a problem. `Problem` describes each member."""

from collections.abc import Callable, Iterator
from typing import Any, Protocol

from coupling_lab.checks import Floats


class Objective(Protocol):
    n: int
    d: int
    convex: bool | None

    @property
    def is_constrained(self) -> bool: ...

    def project(self, x: Floats) -> Floats: ...

    def full_gradient(self, x: Any) -> Floats: ...

    def gradients_at(self, x: Floats) -> Iterator[Floats]: ...

    def gradient_distances(self, x: Floats, reference: Floats | float = 0.0) -> Floats: ...

    def gradient_scale(self, x: Floats) -> float: ...

    def hessian(self, x: Floats) -> Callable[[Floats], Floats]: ...

    def mean_bregman(self, x: Floats, moves: Floats) -> Floats: ...
