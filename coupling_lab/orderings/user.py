"""A user's own ordering, with its answers checked, and the reading of the `ordering` argument."""

import re
from dataclasses import fields
from typing import Any

import numpy as np

from coupling_lab import checks
from coupling_lab.checks import Floats, Integers
from coupling_lab.orderings.base import BY_NAME, Ordering
from coupling_lab.orderings.draws import Orders, random_orders


class UserOrdering(Ordering):
    """A function `(rng, epoch, n)`, or an object with `reorder(rng, epoch, rows, gradients)`.

    The object gives its first order too if it can be called; otherwise that order is uniform.
    """

    def __init__(self, inner: Any) -> None:
        self.inner = inner
        self.sees_gradients = hasattr(inner, "reorder")
        self.uniform = getattr(inner, "uniform", False) is True and not self.sees_gradients
        self.assumed = (
            f"ordering: {self} is uniform and independent between epochs, as it declares"
            if self.uniform
            else f"rare events: no order of {self} too rare to have been sampled moves the result",
        )

    def __repr__(self) -> str:
        return checks.label(self.inner)

    def why_not_uniform(self, epoch: int, n: int) -> str | None:
        return None if self.uniform else super().why_not_uniform(epoch, n)

    def _checked(self, answer: Any, n: int) -> Integers:
        rows = np.asarray(answer)
        if rows.shape != (n,) or rows.dtype.kind not in "iu":
            raise ValueError(
                f"ordering {self} must return {n} integers, not {rows.dtype} of shape {rows.shape}"
            )
        if rows.min() < 0 or rows.max() >= n:
            raise ValueError(f"ordering {self} returned a row out of range: each is 0 to {n - 1}")
        if self.uniform and len(np.unique(rows)) < n:
            raise ValueError(f"ordering {self} declares itself uniform, but repeats a row")
        return rows

    def draw(self, seed: int, replicas: range, epochs: Integers, n: int) -> Orders:
        if not callable(self.inner):
            return random_orders(seed, replicas, epochs, n, n)
        orders = np.empty((len(replicas), len(epochs), n), dtype=np.int32)
        for k, replica in enumerate(replicas):
            for column, epoch in enumerate(epochs.tolist()):
                rng = np.random.default_rng([seed, replica, epoch])
                orders[k, column] = self._checked(
                    self.inner(rng, 0 if self.sees_gradients else epoch, n), n
                )
        return orders

    def reorder(
        self, seed: int, replicas: range, epoch: int, last: Orders, gradients: Floats
    ) -> Orders:
        orders = np.empty_like(last)
        for k, replica in enumerate(replicas):
            rng = np.random.default_rng([seed, replica, epoch])
            answer = self.inner.reorder(rng, epoch, last[k].copy(), gradients[k])
            orders[k] = self._checked(answer, last.shape[1])
        return orders


def named_ordering(text: str) -> Ordering | None:
    """The built-in ordering that prints as `text`."""
    match = re.fullmatch(r"(\w+)(?:\(([1-9]\d*)\))?", text)
    kind: Any = match and BY_NAME.get(match[1])
    arguments = [int(match[2])] if match and match[2] else []
    return kind(*arguments) if kind and len(fields(kind)) == len(arguments) else None


def as_ordering(ordering: Any, argument: str = "ordering") -> Ordering:
    if isinstance(ordering, Ordering):
        return ordering
    names = ", ".join(repr(name) for name in BY_NAME if named_ordering(name))
    expected = f"{argument} must be one of {names}, come from buffer_shuffle(), or be your own"
    if isinstance(ordering, str):
        if (named := named_ordering(ordering)) is None:
            raise ValueError(f"{expected}, not {ordering!r}")
        return named
    is_maker = getattr(ordering, "__module__", "").startswith("coupling_lab.")
    if isinstance(ordering, type) or is_maker:
        raise TypeError(f"{argument} got {ordering!r} itself: call it first")
    if not callable(ordering) and not hasattr(ordering, "reorder"):
        raise TypeError(f"{expected}: a function (rng, epoch, n), not {type(ordering).__name__}")
    return UserOrdering(ordering)
