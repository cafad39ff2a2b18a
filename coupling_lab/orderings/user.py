"""A user's own ordering, with its answers checked, and the reading of the `ordering` argument."""

import re
from dataclasses import fields
from typing import Any

import numpy as np

from coupling_lab import checks
from coupling_lab.checks import Floats, Integers
from coupling_lab.orderings.base import BY_NAME, Ordering
from coupling_lab.orderings.black_box import BlackBox
from coupling_lab.orderings.draws import Orders, random_orders


class UserOrdering(BlackBox):
    """A function `(rng, epoch, n)`, or an object with `reorder(rng, epoch, rows, gradients)`.

    The object gives its first order too if it can be called; otherwise that order is uniform.
    """

    work_of_a_slot = 50

    def __init__(self, inner: Any) -> None:
        self.inner = inner
        self.sees_gradients = hasattr(inner, "reorder")

    def __repr__(self) -> str:
        return checks.label(self.inner)

    def drawn_in(self, epoch: int, n: int) -> int:
        return 0 if self.sees_gradients else epoch

    def orders_of(self, seed: int, replica: int, epochs: Integers, n: int) -> list[Integers]:
        if not callable(self.inner):
            return list(random_orders(seed, range(replica, replica + 1), epochs, n, n)[0])
        orders = []
        for epoch in epochs.tolist():
            rng = np.random.default_rng([seed, replica, epoch])
            answer = self.inner(rng, 0 if self.sees_gradients else epoch, n)
            orders.append(self.checked(answer, n).copy())  # it may return one array every time
        return orders

    def reorder(
        self, seed: int, replicas: range, epoch: int, last: Orders, gradients: Floats, n: int
    ) -> Orders:
        orders = np.empty_like(last)
        for k, replica in enumerate(replicas):
            rng = np.random.default_rng([seed, replica, epoch])
            answer = self.inner.reorder(rng, epoch, last[k].copy(), gradients[k])
            orders[k] = self.checked(answer, n)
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
    expected = (
        f"{argument} must be one of {names}, come from from_sampler() or the like, or be your own"
    )
    if isinstance(ordering, str):
        if (named := named_ordering(ordering)) is None:
            raise ValueError(f"{expected}, not {ordering!r}")
        return named
    is_maker = getattr(ordering, "__module__", "").startswith("coupling_lab.")
    if isinstance(ordering, type) or is_maker:
        raise TypeError(f"{argument} got {ordering!r} itself: call it first")
    if not callable(ordering) and not hasattr(ordering, "reorder"):
        if np.iterable(ordering) and not isinstance(ordering, np.ndarray):
            raise TypeError(
                f"{argument} got a {type(ordering).__name__}. If that is a sampler, pass "
                "from_sampler(make), where make(seed) builds it."
            )
        raise TypeError(f"{expected}: a function (rng, epoch, n), not {type(ordering).__name__}")
    if callable(ordering):
        checks.takes(f"{argument}, as a function,", ordering, "rng", "epoch", "n")
    return UserOrdering(ordering)
