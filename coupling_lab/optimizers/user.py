"""A user's own optimiser, with its answers checked.

The problem's projection follows each step. `step` may overwrite its arguments, and may be called
from several threads.
"""

from typing import Any

import numpy as np

from coupling_lab import checks
from coupling_lab.checks import Floats
from coupling_lab.errors import DivergenceError
from coupling_lab.optimizers.base import Arrays, Optimizer
from coupling_lab.optimizers.sgd import PLAIN_SGD


class UserOptimizer:
    def __init__(self, inner: Any) -> None:
        self.inner, self.name = inner, checks.label(inner)

    def __repr__(self) -> str:
        return self.name

    def _state(self, state: Any, x: Floats, method: str) -> Arrays:
        if not isinstance(state, tuple | list) or any(np.shape(a)[:1] != (len(x),) for a in state):
            raise ValueError(
                f"optimizer {self.name}: the state from {method} must be a tuple of arrays, each "
                f"with one row for each of the {len(x)} replicas"
            )
        return tuple(np.array(part) for part in state)

    def init(self, x: Floats) -> Arrays:
        return self._state(self.inner.init(x.copy()), x, "init")

    def step(
        self, x: Floats, gradient: Floats, state: Arrays, step_size: float
    ) -> tuple[Floats, Arrays]:
        had_diverged = not np.isfinite(gradient).all()
        answer = self.inner.step(x, gradient, state, step_size)
        if not isinstance(answer, tuple) or len(answer) != 2:
            raise ValueError(f"optimizer {self.name}: step must return (x, state)")
        moved = np.array(answer[0])
        if moved.shape != x.shape or moved.dtype != np.float64:
            raise ValueError(
                f"optimizer {self.name}: step must return x as float64 of shape {x.shape}, not "
                f"{moved.dtype} of shape {moved.shape}"
            )
        state = self._state(answer[1], x, "step")
        if not had_diverged and not all(np.isfinite(part).all() for part in (moved, *state)):
            raise DivergenceError(
                f"optimizer {self.name}: step returned NaN or infinity from a finite gradient. It "
                f"has a mistake, or the run diverged at step_size {step_size:g}."
            )
        return moved, state

    def require_separate_replicas(self, x0: Floats, step_size: float) -> None:
        """A replica's steps must depend on its own arguments alone, or twins would not be twins."""
        # Small and large gradients, so that a clip by the norm of the whole array shows.
        gradients = np.sin(np.arange(1.0, len(x0) + 1)) * np.array([[1e-3], [1.0], [1e3]])

        def final(rows: slice, is_disturbed: bool = False) -> Floats:
            x = np.tile(x0, (3, 1))[rows]
            state = self.init(x)
            for sign in (1.0, -0.5, 0.7):
                x, state = self.step(x, sign * gradients[rows], state, step_size)
                if is_disturbed:  # by another run, which shows a state on self that init resets
                    self.step(x.copy(), -gradients[rows], self.init(x), step_size)
            return x - x0

        with np.errstate(all="ignore"):
            together, alone = final(slice(3))[1:2], final(slice(1, 2), is_disturbed=True)
        if np.abs(together - alone).max() > 1e-9 * np.abs(alone).max() + 1e-14 * np.abs(x0).max():
            raise ValueError(
                f"optimizer {self.name} moves a replica differently alone than beside others. It "
                "must treat the rows of x separately, keep what changes in its state rather than "
                "on self, and draw no random numbers. For anything else, use paired_runs."
            )


def as_optimizer(optimizer: Any, x0: Floats, step_size: float) -> Optimizer:
    if optimizer is None:
        return PLAIN_SGD
    if checks.is_built_in(optimizer) and hasattr(optimizer, "step"):
        return optimizer
    has_methods = all(callable(getattr(optimizer, name, None)) for name in ("init", "step"))
    if not has_methods or isinstance(optimizer, type):
        raise TypeError(
            "optimizer must come from sgd() or adam(), or be an object with init(x) and "
            f"step(x, gradient, state, step_size), not {optimizer!r}. For an optimiser of PyTorch "
            "or optax, use paired_runs."
        )
    checks.takes("optimizer's init", optimizer.init, "x")
    checks.takes("optimizer's step", optimizer.step, "x", "gradient", "state", "step_size")
    checked = UserOptimizer(optimizer)
    checked.require_separate_replicas(x0, step_size)
    return checked
