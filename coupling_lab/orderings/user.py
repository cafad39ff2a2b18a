"""A user's own ordering, with its answers checked, and the reading of the `ordering` argument."""

import copy
import re
from types import FunctionType
from typing import Any, Self

import numpy as np

from coupling_lab import checks
from coupling_lab.checks import Floats, Integers
from coupling_lab.orderings.base import BY_NAME, Ordering
from coupling_lab.orderings.black_box import BlackBox
from coupling_lab.orderings.draws import Orders, random_orders


def _own_copy(inner: Any) -> Any:
    """A function stays shared, as does what can't be copied. A leak of state is refused later."""
    try:
        return copy.deepcopy(inner)
    except Exception:  # a user's object may refuse in any way
        return inner


class UserOrdering(BlackBox):
    """A function `(rng, epoch, n)`, or an object with `reorder(rng, epoch, rows, gradients)`.

    The object gives its first order too if it can be called; otherwise that order is uniform.
    Each run has its own copy of an object, which may thus remember that run's earlier epochs.
    """

    work_of_a_slot = 50
    seeding_advice = (
        "Draw only from its argument rng. To remember something, make it an object that keeps it "
        "on self: each run gets a copy of that."
    )
    _copies: dict[int, Any] | None = None  # by replica, until they are asked to reorder

    def __init__(self, inner: Any) -> None:
        self.inner = inner
        self.sees_gradients = hasattr(inner, "reorder")
        self.draws_whole_runs = not (self.sees_gradients or isinstance(inner, FunctionType))

    def __repr__(self) -> str:
        return checks.label(self.inner)

    def drawn_in(self, epoch: int, n: int) -> int:
        return 0 if self.sees_gradients or self.draws_whole_runs else epoch

    def for_new_runs(self) -> Self:
        fresh = copy.copy(self)
        fresh._copies = {} if self.sees_gradients else None
        return fresh

    def orders_of(self, seed: int, replica: int, epochs: Integers, n: int) -> list[Integers]:
        own, orders = _own_copy(self.inner), {}
        if self._copies is not None:
            self._copies[replica] = own
        if not callable(own):
            return list(random_orders(seed, range(replica, replica + 1), epochs, n, n)[0])
        for epoch in range(epochs.max() + 1) if self.draws_whole_runs else epochs.tolist():
            rng = np.random.default_rng([seed, replica, epoch])
            answer = own(rng, 0 if self.sees_gradients else epoch, n)
            orders[epoch] = self.checked(answer, n).copy()  # it may return one array every time
        return [orders[epoch] for epoch in epochs.tolist()]

    def reorder(
        self, seed: int, replicas: range, epoch: int, last: Orders, gradients: Floats, n: int
    ) -> Orders:
        assert self._copies is not None
        orders = np.empty_like(last)
        for k, replica in enumerate(replicas):
            rng = np.random.default_rng([seed, replica, epoch])
            # Copies, since it may keep them, and the next epoch overwrites ours.
            answer = self._copies[replica].reorder(rng, epoch, last[k].copy(), gradients[k].copy())
            orders[k] = self.checked(answer, n)
        return orders


def named_ordering(text: str) -> Ordering | None:
    """The built-in ordering that prints as `text`."""
    name, _, arguments = text.partition("(")
    kind: Any = BY_NAME.get(name)
    numbers = [int(digits) for digits in re.findall(r"[1-9]\d*", arguments)]
    try:
        ordering = kind and kind(*numbers)
    except TypeError:  # too few numbers, or too many
        return None
    return ordering if repr(ordering) == text else None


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
