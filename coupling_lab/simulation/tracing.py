"""The loop's own step, compiled by JAX together with a model's gradient.

JAX *traces* a function: it calls it once on stand-ins for the arrays, and compiles what was done to
them. So `take_step` and the optimiser here are the loop's own, and many steps run without Python.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.optimizers.base import Optimizer
from coupling_lab.parallel import raise_if_stopped
from coupling_lab.problems.models.jax_model import JaxProblem, padded
from coupling_lab.simulation.loop import Logbook, State, Steps, take_step

_STEPS_IN_A_CALL = 64  # between two chances to stop
_compiled: WeakKeyDictionary[JaxProblem, dict[Optimizer, Any]] = WeakKeyDictionary()


@dataclass(frozen=True)
class _Traced:
    """A model as the loop sees it. It has no feasible set."""

    gradients: Callable[..., Floats]
    data: tuple[Any, Any]

    def batch_gradient(self, x: Floats, rows: Integers) -> Floats:
        return self.gradients(x, rows, *self.data)

    def project(self, x: Floats) -> Floats:
        return x


def _compile(gradients: Callable[..., Floats], optimizer: Optimizer) -> Any:
    import jax

    def run(moving: Any, data: Any, rows: Any, sizes: Any, weights: Any, count: Any) -> Any:
        def step(t: Any, moving: Any) -> Any:
            model, logbook = _Traced(gradients, data), Logbook(**moving[1])
            state = take_step(
                model, optimizer, moving[0], rows[t], sizes[t], logbook, 0, weights[t]
            )
            return state, {name: getattr(logbook, name) for name in moving[1]}

        # The count is an argument, so that stretches of every length share one compilation.
        return jax.lax.fori_loop(0, count, step, moving)

    return jax.jit(run)


def _calls(steps: Steps) -> list[slice]:
    """Stretches of a few steps, in each of which all batches have one length."""
    changes = np.flatnonzero(np.diff(steps.edges, 2)) + 1
    return [
        slice(first, min(first + _STEPS_IN_A_CALL, end))
        for begin, end in zip([0, *changes], [*changes, len(steps.sizes)], strict=True)
        for first in range(begin, end, _STEPS_IN_A_CALL)
    ]


def _filled(by_step: np.ndarray) -> np.ndarray:
    """With zeros for the steps of a call that are not taken."""
    whole = np.zeros((_STEPS_IN_A_CALL, *by_step.shape[1:]), by_step.dtype)
    whole[: len(by_step)] = by_step
    return whole


def run_traced(
    problem: JaxProblem, optimizer: Optimizer, state: State, steps: Steps, logbook: Logbook
) -> bool:
    """Do in place what `run_steps` does, unless that needs too much memory. Return whether done."""
    import jax

    longest = int(np.diff(steps.edges).max(initial=1))
    looks_at_rows = logbook.largest_gradient is not None and longest > 1
    if looks_at_rows or logbook.row_gradients is not None or not problem.fits_one_call(longest):
        return False
    with jax.enable_x64(True):  # for this thread alone
        for tile in problem.tiles(len(state[0]), longest):
            own = replace(steps, orders=steps.orders[tile])
            _advance_tile(problem, optimizer, state, tile, own, logbook)
    return True


def _advance_tile(
    problem: JaxProblem,
    optimizer: Optimizer,
    state: State,
    tile: slice,
    steps: Steps,
    logbook: Logbook,
) -> None:
    gradients, data = problem.for_tracing()
    runs = _compiled.setdefault(problem, {})
    if optimizer not in runs:
        runs[optimizer] = _compile(gradients, optimizer)
    sums = {name: getattr(logbook, name) for name in ("iterate_sum", "gradient_sum")}
    sums = {name: whole[tile] for name, whole in sums.items() if whole is not None}
    notes = {name: padded(part) for name, part in sums.items()}
    if logbook.largest_gradient is not None:
        notes["largest_gradient"] = np.array(logbook.largest_gradient)
    moving, weights = (tuple(padded(part[tile]) for part in state), notes), logbook.weights(steps)

    for call in _calls(steps):
        raise_if_stopped()
        count = call.stop - call.start
        used = padded(steps.orders[:, steps.edges[call.start] : steps.edges[call.stop]])
        rows = problem.checked_rows(used.reshape(len(used), count, -1).swapaxes(0, 1))
        by_step = map(_filled, (rows, steps.sizes[call], weights[call]))
        moving = runs[optimizer](moving, data, *by_step, count)
        moving[0][0].block_until_ready()  # or calls would queue up, past a request to stop

    (moved, notes), replicas = moving, len(steps.orders)
    for part, new in zip(state, moved, strict=True):
        part[tile] = np.asarray(new)[:replicas]
    for name, part in sums.items():
        part[:] = np.asarray(notes[name])[:replicas]
    if logbook.largest_gradient is not None:
        logbook.largest_gradient = float(notes["largest_gradient"])
