"""What a distance is taken of: the iterate, the next row's loss, or a user's function of x."""

from collections.abc import Callable
from typing import Any

import numpy as np

from coupling_lab import checks
from coupling_lab.checks import Floats
from coupling_lab.problems.base import Problem

Observe = str | Callable[[Floats], Any] | None
ITERATE, LOSS = "iterate", "loss"


def observable_name(observe: Observe) -> str:
    if callable(observe):
        name = checks.label(observe)
        return f"{name}(x)" if name in (ITERATE, LOSS) else name
    return checks.one_of("observe", ITERATE if observe is None else observe, (ITERATE, LOSS))


def observable(
    observe: Observe, problem: Problem, component: int
) -> Callable[[Floats], Floats] | None:
    """The map from iterates (m, d) to what is observed, (m, k). None for x itself."""
    if not callable(observe):
        if observable_name(observe) == ITERATE:
            return None
        return lambda x: problem.losses(x, np.full((len(x), 1), component))

    def checked(x: Floats) -> Floats:
        answer = np.asarray(observe(x.copy()))
        if answer.ndim not in (1, 2) or len(answer) != len(x) or answer.size == 0:
            raise ValueError(
                f"observe must return shape ({len(x)},) or ({len(x)}, k) for x of shape {x.shape}, "
                f"not {answer.shape}"
            )
        if answer.dtype.kind == "f" and answer.dtype != np.float64:
            raise TypeError(f"observe must return float64, not {answer.dtype}")
        return checks.finite_array("what observe returns", answer).reshape(len(x), -1)

    return checked
