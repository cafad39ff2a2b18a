"""A problem given by the user's own batched functions.

No formula gives its constants, so they are *declared*: taken on the user's word. The adapters for
PyTorch and JAX declare theirs in the same way.
"""

import threading
from collections.abc import Callable
from contextlib import nullcontext
from functools import cached_property
from typing import Any

import numpy as np

from coupling_lab import checks
from coupling_lab.blocks import blocks
from coupling_lab.checks import Floats, Integers
from coupling_lab.errors import DivergenceError
from coupling_lab.problems.base import Problem
from coupling_lab.problems.calculus import gradient_mismatch
from coupling_lab.problems.tiles import check_minibatches, each_in_tiles, mean_of_rows, row_by_row

Function = Callable[..., Any]
# A function that keeps a model or a buffer would mix up the runs of two threads, with no error.
_one_at_a_time = threading.RLock()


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


class CustomProblem(DeclaredProblem):
    name = "custom"
    _state = b""

    def __init__(
        self,
        n: int,
        d: int,
        functions: dict[str, Any],
        constants: dict[str, Any],
        minimizer: Any,
        thread_safe: bool,
    ) -> None:
        self.functions, self.thread_safe = functions, thread_safe
        super().__init__(n, d, constants, minimizer)

    def call(self, role: str, x: Floats, *components: Integers) -> Floats:
        """Call one of the user's functions on copies, which it may overwrite or keep."""
        if role == "gradient" and self.functions[role] is None:
            return self.call("batch_gradient", x, components[0][:, None])
        arguments = (np.array(c, dtype=np.int64, order="C") for c in components)
        with nullcontext() if self.thread_safe else _one_at_a_time:
            answer = np.array(self.functions[role](np.array(x, dtype=np.float64), *arguments))
        expected = x.shape[:1] if role == "value" else x.shape
        if answer.shape != expected:
            raise ValueError(
                f"{role} must return shape {expected} for x of shape {x.shape}, not {answer.shape}"
            )
        if answer.dtype != np.float64 and answer.dtype.kind not in "iu":
            raise TypeError(
                f"{role} must return float64, not {answer.dtype}: the distances measured here "
                "are far below single precision"
            )
        return answer.astype(np.float64, copy=False)

    def _finite(self, role: str, x: Floats, *components: Integers) -> Floats:
        answer = self.call(role, x, *components)
        if not np.isfinite(answer).all():
            raise DivergenceError(
                f"{role} returned NaN or infinity, with coordinates of x up to "
                f"{np.abs(x).max():.3g}: the run diverged, or left the function's domain"
            )
        return answer

    def batch_gradient(self, x: Floats, rows: Integers) -> Floats:
        if self.functions["batch_gradient"] is not None:
            check_minibatches(x, rows)
            return self._finite("batch_gradient", x, rows)
        return mean_of_rows(lambda *tile: self._finite("gradient", *tile), x, rows)

    def losses(self, x: Floats, rows: Integers) -> Floats:
        if self.functions["value"] is None:
            raise ValueError("this custom problem was made without value=")

        def values(*tile: Any) -> Floats:
            return row_by_row(lambda *flat: self._finite("value", *flat), *tile)

        return each_in_tiles(values, x, rows, self.d)

    def project(self, x: Floats) -> Floats:
        return x if self.functions["project"] is None else self._finite("project", x)

    @property
    def has_losses(self) -> bool:
        return self.functions["value"] is not None

    @property
    def is_constrained(self) -> bool:
        return self.functions["project"] is not None

    def content(self) -> dict[str, Any]:
        return {**super().content(), **self.functions}

    def minimizer(self) -> Floats:
        # The data behind the user's functions may have changed in place since x* was found.
        probe = self.project(np.sin(np.arange(1.0, self.d + 1))[None] / self.d)[0]
        with np.errstate(all="ignore"):
            rows = [np.arange(block.start, block.stop) for block in blocks(self.n, self.d)]
            sums = [self.call("gradient", np.tile(probe, (len(r), 1)), r).sum(axis=0) for r in rows]
        if (state := np.sum(sums, axis=0).tobytes()) != self._state:
            vars(self).update(_minimizer=None, _state=state)
        return super().minimizer()


def _check_batches(problem: CustomProblem) -> None:
    """A minibatch's gradient must be the mean of its components' gradients."""
    random = np.random.default_rng(0)
    x = problem.project(0.1 * random.normal(size=(5, problem.d)))
    rows = np.array([random.choice(problem.n, min(problem.n, 3), replace=False) for _ in x])
    singles = row_by_row(lambda *flat: problem.call("gradient", *flat), x, rows)
    errors = np.abs(problem.call("batch_gradient", x, rows) - singles.mean(axis=1))
    if (errors > 1e-9 * np.abs(singles).max(axis=(1, 2))[:, None]).any():
        raise ValueError(
            "batch_gradient must return the mean, not the sum, of the gradients of rows[k] at "
            "x[k], but it differs from the mean of the same components taken one at a time"
        )


def custom(
    gradient: Function | None = None,
    *,
    n: int,
    d: int,
    batch_gradient: Function | None = None,
    value: Function | None = None,
    L: float | None = None,
    G: float | None = None,
    mu: float | None = None,
    convex: bool | None = None,
    project: Function | None = None,
    minimizer: Any = None,
    thread_safe: bool = False,
) -> CustomProblem:
    """A problem from your own functions, each batched over m replicas, in float64.

    x* comes from Newton's method or projected descent, and is refused if F bends down along any
    direction tried. That can't tell a local minimum from the global one. A given `minimizer` is
    also refused if F still falls along any of up to 300 feasible directions.

    gradient: (x (m, d), components (m,)) -> (m, d).
    n, d: the number of components, and of coordinates.
    batch_gradient: (x, rows (m, b)) -> (m, d), the mean over each minibatch. It may replace
        `gradient`, which is otherwise called on m·b rows.
    value: (x, components) -> (m,). `loss_curve` needs it, and the gradient is checked against it.
        Without it, differences of values come from integrating the gradient.
    L: bounds each component's smoothness. Without it, α ≤ 2/L is not checked, and the verdicts
        that need L are "no bound".
    G: bounds the gradients' length, and is checked against the runs. Without it, G is observed.
    mu: F's strong convexity, for the step-size rules. Without it, pass `step_size` to
        `convergence`, and `epochs` to `settled_offset`.
    convex: whether every component is; assumed unless given. If False, x* is not searched for.
    project: x -> (m, d), onto the feasible set, after each step.
    minimizer: x*, which is checked. Without it, x* is found from gradients, which fails at kinks.
    thread_safe: whether several threads may call the functions at once, which is faster for large
        arrays. It is right if they write to nothing that outlives a call.

    >>> centres = np.array([[1.0], [2.0], [6.0]])
    >>> custom(batch_gradient=lambda x, rows: x - centres[rows].mean(axis=1), n=3, d=1).minimizer()
    array([3.])
    """
    functions = {"gradient": gradient, "batch_gradient": batch_gradient}
    if gradient is None and batch_gradient is None:
        raise TypeError("gradient or batch_gradient must be a function, but neither was given")
    functions |= {"value": value, "project": project}
    for role, function in functions.items():
        if function is not None and not callable(function):
            raise TypeError(f"{role} must be a function, not {function!r}")
    n, d = checks.integer("n", n, 1), checks.integer("d", d, 1)
    constants = declared_constants(L, G, mu, convex)
    thread_safe = checks.flag("thread_safe", thread_safe)
    problem = CustomProblem(n, d, functions, constants, minimizer, thread_safe)
    # Not square, so that a function that mixes the two axes fails here.
    probe = problem.project(np.zeros((3 if d == 2 else 2, d)))
    with np.errstate(all="ignore"):
        problem.call("gradient", probe, np.zeros(len(probe), dtype=np.int64))
        if batch_gradient is not None:
            _check_batches(problem)
        if value is not None and (
            mismatch := gradient_mismatch(problem.call, problem.project, n, d)
        ):
            raise ValueError(f"gradient does not match value by finite differences: {mismatch}")
    return problem
