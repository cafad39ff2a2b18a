"""Coupled pairs, and the place in a run at which they are compared.

The base run has the component in its next batch. Its twin is the same run, except that the
component has traded places with the row in one other slot: the displaced row. With q the chance
that the component lies in such a slot,

    the iterate's law = (1 − q) × the base's law + q × the twin's law,

and the base's law is the conditional one. A family is the pairs that share one random draw.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from coupling_lab import checks
from coupling_lab.checks import Floats, Integers
from coupling_lab.problems.base import Problem
from coupling_lab.simulation.loop import State, Steps
from coupling_lab.simulation.setup import Simulation
from coupling_lab.theory.bounds import coupling_bound


@dataclass(frozen=True)
class Pairs:
    """Independent families. `twins` is (twins in a family, families, d), and `weights` likewise.

    `bases` has the shape of `twins`, or a first axis of 1 where a family's twins share their base.
    A move may be wrong by `rounding`.
    """

    bases: Floats
    twins: Floats
    weights: Floats
    rounding: float

    def __len__(self) -> int:
        return self.twins.shape[1]

    def __getitem__(self, families: slice) -> "Pairs":
        bases, twins = self.bases[:, families], self.twins[:, families]
        return Pairs(bases, twins, self.weights[:, families], self.rounding)

    @classmethod
    def joined(cls, parts: Sequence["Pairs"]) -> "Pairs":
        if len(parts) == 1:
            return parts[0]
        return cls(
            np.concatenate([part.bases for part in parts], axis=1),
            np.concatenate([part.twins for part in parts], axis=1),
            np.concatenate([part.weights for part in parts], axis=1),
            max(part.rounding for part in parts),
        )

    @property
    def d(self) -> int:
        return self.twins.shape[2]

    @cached_property
    def moves(self) -> Floats:
        return self.twins - self.bases

    @property
    def masses(self) -> Floats:
        """Each family's weight."""
        return self.weights.sum(axis=0)

    def family_means(self, values: Floats) -> Floats:
        """From a value for each pair. Weighted by `masses`, these average to the law's mean."""
        return np.sum(self.weights * values, axis=0) / self.masses

    def total_move(self) -> Floats:
        return np.einsum("tk,tkj->j", self.weights, self.moves)

    def clouds(self) -> tuple[tuple[Floats, Floats], tuple[Floats, Floats]]:
        """The bases and the twins, each as rows of points and their masses."""
        base_masses = self.masses if len(self.bases) == 1 else self.weights.ravel()
        bases, twins = self.bases.reshape(-1, self.d), self.twins.reshape(-1, self.d)
        return (bases, base_masses), (twins, self.weights.ravel())


@dataclass(frozen=True)
class Place:
    """The point of a run at which the next component is conditioned on."""

    simulation: Simulation
    epoch: int
    position: int

    @classmethod
    def checked(
        cls, problem: Problem, step_size: Any, epoch: Any, position: Any, **run: Any
    ) -> "Place":
        epoch = checks.integer("epoch", epoch, 0)
        simulation = Simulation(problem, step_size, epochs=epoch + 1, **run)
        return cls(simulation, epoch, simulation.position(position))

    @property
    def time(self) -> int:
        return self.epoch * self.simulation.steps + self.position

    @property
    def used(self) -> int:
        """The slots that the epoch has used by then."""
        return int(self.simulation.edges[self.position])

    @cached_property
    def first_epoch(self) -> int:
        """The first in which twins differ. Refuses the orderings that pairs do not describe."""
        ordering, n = self.simulation.ordering, self.simulation.problem.n
        first = ordering.first_sharing(self.epoch, n)
        if first is None:
            raise ValueError(
                "the coupling does not cover this ordering: it needs a uniform order, but "
                f"{ordering.why_not_uniform(self.epoch, n)}. Use loss_curve, which takes any "
                "ordering: the size of its dependence, over G, is a lower bound on the mean W_1. "
                'If yours is a plain shuffle, pass ordering="reshuffle".'
            )
        return first

    @property
    def is_fresh(self) -> bool:
        """Whether the epoch's order is its own, so that only its used slots can have mattered."""
        return self.first_epoch == self.epoch

    @property
    def q(self) -> float:
        simulation, n = self.simulation, self.simulation.problem.n
        if self.is_fresh:
            return 0.0 if simulation.ordering.replaces else self.used / n
        return 1 - (int(simulation.edges[self.position + 1]) - self.used) / n

    @cached_property
    def step_sizes(self) -> Floats:
        """Those of the epochs in which twins differ, a row for each."""
        return self.simulation.schedule.sizes(np.arange(self.first_epoch, self.epoch + 1))

    @property
    def step_size(self) -> float:
        """Their largest, which is the α of the bounds."""
        return float(self.step_sizes.max())

    def bound(self, G: float) -> float:
        return coupling_bound(self.simulation, self.step_size, G, self.epoch - self.first_epoch)

    @property
    def steps_apart(self) -> int:
        """The most steps that a twin takes after it forks."""
        return self.time - self.first_epoch * self.simulation.steps

    def require_resolved(self, largest_norm: float) -> None:
        taken = self.step_sizes.ravel()[: self.steps_apart]
        self.simulation.guard.require_resolved(taken.max(), largest_norm, self.steps_apart)

    def advance(
        self,
        state: State,
        orders: Integers,
        begin: int,
        end: int,
        observed: bool = True,
        edit: Callable[[Integers], Integers] = lambda slots: slots,
    ) -> State:
        """Take those of the `steps_apart`. `orders` is (epochs, runs, slots), and `edit` turns the
        slots that the steps use into those of the state's replicas."""
        simulation, steps = self.simulation, self.simulation.steps
        source = None if observed else simulation.problem  # only the default one counts for G
        for index in range(begin // steps, -(-end // steps)):
            first, stop = max(begin - index * steps, 0), min(end - index * steps, steps)
            edges, sizes = simulation.edges[first : stop + 1], self.step_sizes[index, first:stop]
            slots = edit(orders[index, :, edges[0] : edges[-1]])
            state = simulation.advance(state, Steps(slots, edges - edges[0], sizes), source=source)
        return state
