"""Coupled pairs of runs: one avoids the component, and its twin uses it once."""

from collections.abc import Sequence
from dataclasses import dataclass, fields
from typing import Any

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.simulation.loop import State, take
from coupling_lab.simulation.setup import Simulation
from coupling_lab.simulation.walk import Walk

_MASS_OF_UNIT_WEIGHT = 16  # a witness is valid however it was fitted, so coarse masses will do


@dataclass(frozen=True)
class Pairs:
    """Row k of `using` had the component in `slots[k]`, where `avoiding` had `displaced[k]`.

    `weights` undo a draw that favoured some pairs. Uniform draws have none.
    """

    avoiding: Floats
    using: Floats
    displaced: Integers
    slots: Integers
    weights: Floats | None = None

    def __len__(self) -> int:
        return len(self.avoiding)

    @property
    def moves(self) -> Floats:
        return self.using - self.avoiding

    @property
    def masses(self) -> Integers:
        """The weights as whole numbers, for fitting witnesses by transport."""
        if self.weights is None:
            return np.ones(len(self), dtype=np.int64)
        return np.ceil(_MASS_OF_UNIT_WEIGHT * self.weights).astype(np.int64)

    def weighted(self, values: Floats) -> Floats:
        """Each pair's value, or row of values, times its weight."""
        return values if self.weights is None else (values.T * self.weights).T

    def total_move(self) -> Floats:
        return self.weighted(self.moves).sum(axis=0)

    @classmethod
    def joined(cls, parts: Sequence["Pairs"]) -> "Pairs":
        names = [field.name for field in fields(cls) if getattr(parts[0], field.name) is not None]
        return cls(*(np.concatenate([getattr(part, name) for part in parts]) for name in names))


@dataclass(frozen=True)
class Place:
    """The point of a run at which the next component is conditioned on."""

    simulation: Simulation
    epoch: int
    position: int

    @property
    def time(self) -> int:
        return self.epoch * self.simulation.steps + self.position

    @property
    def used(self) -> int:
        """The slots that the epoch has used by then."""
        return int(self.simulation.edges[self.position])

    @property
    def step_size(self) -> float:
        """The epoch's largest, which is the α of the bounds."""
        return float(self.simulation.schedule.of_epoch(self.epoch).max())

    def share_already_used(self) -> float:
        """q, the chance that a given component came earlier in the epoch and so marks the iterate.

        Refuses the orderings whose conditional law the pairs do not describe.
        """
        ordering, n = self.simulation.ordering, self.simulation.problem.n
        if cause := ordering.why_not_uniform(self.epoch, n):
            raise ValueError(
                "the coupling does not cover this ordering: it needs a uniform order, independent "
                f"of the epoch's start, but {cause}. record(given=...) samples the conditional law "
                "itself, and loss_curve measures the bias."
            )
        return 0.0 if ordering.replaces else self.used / n

    def require_resolved(self, largest_norm: float) -> None:
        step_sizes = self.simulation.schedule.of_epoch(self.epoch)[: self.position]
        self.simulation.guard.require_resolved(step_sizes.max(), largest_norm, self.position)

    def epoch_starts(self, seed: int, replicas: range, **edits: Any) -> State:
        """Independent states at the start of the epoch. `edits` go to their Walk."""
        walk = Walk(self.simulation, seed, replicas, **edits)
        walk.advance_to(self.epoch * self.simulation.steps)
        return walk.state

    def advance(self, state: State, orders: Integers, begin: int, end: int) -> State:
        steps = self.simulation.part_of_epoch(orders[: len(state[0])], self.epoch, begin, end)
        return self.simulation.advance(state, steps)

    def run_pairs(
        self,
        state: State,
        orders: Integers,
        slots: Integers,
        components: Integers | int,
        shared_slots: int = 0,
    ) -> Pairs:
        """Run `orders` from the epoch's start, and again with `slots` overwritten by `components`.
        Twins share the optimiser's state up to the swap. The state is used up, and the orders
        become the twins'.

        If the state has one row, all orders start there, and agree in their first `shared_slots`.
        """
        rows, size = np.arange(len(orders)), self.simulation.batch_size
        shared, fork = shared_slots // size, int(slots.min()) // size
        state = self.advance(state, orders, 0, shared)
        state = self.advance(take(state, rows % len(state[0])), orders, shared, fork)
        avoiding = self.advance(take(state, rows), orders, fork, self.position)[0]
        displaced = orders[rows, slots]
        orders[rows, slots] = components
        return Pairs(
            avoiding, self.advance(state, orders, fork, self.position)[0], displaced, slots
        )
