"""What users' orderings share: their law is unknown, so all is learnt by drawing from them."""

import copy
from abc import abstractmethod
from typing import Any, Self

import numpy as np

from coupling_lab import seeds
from coupling_lab.checks import Integers
from coupling_lab.errors import TooLargeError
from coupling_lab.orderings.base import Condition, Ordering
from coupling_lab.orderings.draws import FIRST_EPOCH, Orders
from coupling_lab.parallel import raise_if_stopped

# Conditioning keeps the orders that fit. Under a shuffle, one draw in n/b does.
_PATIENCE, _FEWEST_DRAWS_ALLOWED = 30, 2000  # times n/b draws for each replica, but at least those
_MOST_ROWS_DRAWN = 10**10  # several minutes


class BlackBox(Ordering):
    length: int | None = None  # of every epoch, once `fitted` has seen one
    seeding_advice: str  # for one whose seed does not decide its orders

    @property
    def assumed(self) -> tuple[str, ...]:
        return (f"rare events: no order of {self} too rare to have been sampled moves the result",)

    @abstractmethod
    def orders_of(self, seed: int, replica: int, epochs: Integers, n: int) -> list[Integers]:
        """One replica's orders in those epochs, each of them `checked`."""

    def fitted(self, n: int, batch_size: int) -> Self:
        fitted = copy.copy(self)
        fitted.length = None
        fitted.length = len(fitted.orders_of(0, 0, FIRST_EPOCH, n)[0])
        return fitted

    def slots(self, n: int) -> int:
        return self.length or n

    def checked(self, answer: Any, n: int) -> Integers:
        rows = np.asarray(answer)
        if self.length and rows.ndim == 1 and len(rows) != self.length:
            raise ValueError(
                f"ordering {self} changes its length: one epoch has {self.length} rows, and "
                f"another {len(rows)}. Every epoch of every replica must be as long as the others, "
                "so pad or cut them to one length."
            )
        if rows.ndim != 1 or not rows.size or rows.dtype.kind not in "iu":
            raise ValueError(
                f"ordering {self} must give an epoch's rows as one or more integers, not "
                f"{rows.dtype} of shape {rows.shape}"
            )
        if rows.min() < 0 or rows.max() >= n:
            raise ValueError(f"ordering {self} gave a row out of range: each is 0 to {n - 1}")
        return rows

    def draw(self, seed: int, replicas: range, epochs: Integers, n: int) -> Orders:
        orders = np.empty((len(replicas), len(epochs), self.slots(n)), dtype=np.int32)
        for k, replica in enumerate(replicas):
            raise_if_stopped()
            orders[k] = self.orders_of(seed, replica, epochs, n)
        return orders

    def require_conditioning(self, given: Condition, replicas: int, n: int) -> None:
        if self.sees_gradients and given.epoch:
            super().require_conditioning(given, replicas, n)
        draws = n / (given.stop - given.first)
        rows = draws * self.slots(n) * (given.epoch + 1 if self.draws_whole_runs else 1)
        if replicas * rows > _MOST_ROWS_DRAWN:
            most = int(_MOST_ROWS_DRAWN / rows)
            fewer = f"at most {most:,} replicas, or " if most else ""
            raise TooLargeError(
                f"given keeps the orders of {self} that fit, about one in {draws:,.0f}. For "
                f"{replicas:,} replicas that means drawing {replicas * rows:.1e} rows, and the "
                f"limit is {_MOST_ROWS_DRAWN:.0e}. Use {fewer}larger batches."
            )

    def draw_given(
        self, seed: int, replicas: range, epochs: Integers, n: int, given: Condition
    ) -> Orders:
        """Draw each replica again until it fits. One that fits at once keeps its orders."""
        orders = self.draw(seed, replicas, epochs, n)
        # The other epochs are drawn again too, unless they are independent of the given one.
        is_redrawn = (epochs == given.epoch) | self.draws_whole_runs
        if not is_redrawn.any():
            return orders
        allowed = max(_PATIENCE * n // (given.stop - given.first), _FEWEST_DRAWS_ALLOWED)
        draws = 0
        for k, replica in enumerate(replicas):
            stream, attempt = seed, 0
            while not given.holds(self.orders_of(stream, replica, np.array([given.epoch]), n)[0]):
                raise_if_stopped()
                attempt, draws = attempt + 1, draws + 1
                stream = seeds.derive(seed, "attempt", attempt)
                if draws >= allowed * (k + 1):
                    raise ValueError(
                        f"given is impossible or too rare: {k} of {draws + k:,} orders of {self} "
                        f"had component {given.component} there, and the limit is {allowed:,} "
                        "draws for each replica. The orders() of a run without given show which "
                        "components do come there."
                    )
            orders[k, is_redrawn] = self.orders_of(stream, replica, epochs[is_redrawn], n)
        return orders
