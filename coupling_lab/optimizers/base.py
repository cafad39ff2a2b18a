"""What an optimiser is."""

from typing import Protocol

from coupling_lab.checks import Floats

Arrays = tuple[Floats, ...]


class Optimizer(Protocol):
    """Every array has one row for each replica, and rows never mix: x and gradient are (m, d)."""

    def init(self, x: Floats) -> Arrays:
        """The state before the first step."""

    def step(
        self, x: Floats, gradient: Floats, state: Arrays, step_size: float
    ) -> tuple[Floats, Arrays]:
        """The next x and state. It may overwrite its arguments. The projection follows."""
