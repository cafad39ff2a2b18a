"""The slot law: which slots of a run the iterate remembers. It needs only the schedule.

Along a direction of curvature c, a row of step t reaches a later iterate with the effect

    e_t(c) = (α_t / b_t) · exp(−c × the sum of the step sizes in between).

The curvature is unknown, so the law serves a ladder of them, for means (e) and for mean squares
(e²) alike. That finds short memories, drops and restarts of the step, and short batches.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise, product
from typing import NamedTuple

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.simulation.setup import Simulation

Times = Sequence[int] | Integers
_RUNG = 4  # the ratio of neighbouring curvatures
_POWERS = 1, 2  # of the effect: for means, and for mean squares
_FORGOTTEN = 30  # exp(−30) of an effect is left
_MOST_STEPS = 2**24  # earlier ones get no chance, which keeps the law's tables within a gigabyte
_USUAL_MOMENTUM = 0.9  # for an optimiser that does not state its own


def epochs_until(simulation: Simulation, time: int) -> range:
    """Those that a slot law covers, up to the one in which the step before `time` lies."""
    stop = max(-(-time // simulation.steps), 1)
    return range(max(stop - max(_MOST_STEPS // simulation.steps, 2), 0), stop)


def _curvatures(simulation: Simulation, sizes: Floats) -> list[float]:
    """From the slowest to the fastest that a run with these step sizes can forget."""
    problem, total, slowest, fastest = simulation.problem, sizes.sum(), 0.0, math.inf
    if not total:
        return [0.0]
    if simulation.is_plain and problem.L is not None:
        fastest = problem.L
        if problem.is_constrained:  # a projection forgets too: a ball, by its own curvature
            fastest += (
                simulation.guard.typical_gradient / problem.radius if problem.radius else math.inf
            )
        if problem.L * total > _RUNG and sizes.max() < problem.step_limit:
            slowest = (problem.mu or 0.0) * (1 - sizes.max() / problem.step_limit)
    fastest = min(fastest, 1 / sizes[sizes > 0].min())
    ladder = [slowest if slowest * total > _RUNG else 0.0]
    while (rung := max(ladder[-1], 1 / total)) < fastest:
        ladder.append(min(_RUNG * rung, fastest))
    return ladder


def _with_momentum(sizes: Floats, momentum: float) -> Floats:
    """A gradient goes on acting in the steps after its own."""
    if not momentum:
        return sizes
    from scipy.signal import lfilter

    return lfilter([1.0], [1.0, -momentum], sizes[::-1])[::-1]


class Memory:
    """The steps of `epochs` until the last of the rising `times`. Tables are (epochs, steps).

    Each step's effect is the one on the next of the `times`, up to a common factor.
    """

    def __init__(self, simulation: Simulation, epochs: range, times: Times) -> None:
        ends = np.asarray(times) - epochs.start * simulation.steps
        table = simulation.schedule.sizes(np.minimum(epochs, simulation.epochs - 1))
        sizes = table.reshape(-1)
        sizes[max(ends[-1], 0) :] = 0.0
        sizes[:] = _with_momentum(sizes, getattr(simulation.optimizer, "momentum", _USUAL_MOMENTUM))
        to_go = np.append(np.cumsum(sizes[::-1])[::-1], 0.0)
        self.step_sizes, self.later = table, to_go[1:].reshape(table.shape)
        if len(ends) > 1:
            following = np.searchsorted(ends[:-1], np.arange(len(sizes)), side="right")
            self.later = self.later - to_go[ends[following].clip(0)].reshape(table.shape)
        self._at_once = table / (sizes.max() or 1.0) / np.diff(simulation.edges)
        self.curvatures = _curvatures(simulation, sizes)

    def effects(self, curvature: float) -> Floats:
        """For the latest epochs only: those that are forgotten are left out."""
        first = np.argmax(curvature * self.later[:, -1] < _FORGOTTEN)
        return self._at_once[first:] * np.exp(-curvature * self.later[first:].clip(0))


def slots_in_each_column(simulation: Simulation) -> Integers:
    """A slot law has a column for each step, and one more for the rows that an epoch drops."""
    return np.diff(simulation.edges, append=simulation.slots)


def _contrast(effects: Floats) -> Floats:
    """Every row lands in some slot of an epoch, so a slot matters as far as it differs from the
    epoch's usual one. An unused slot among many used ones thus counts too."""
    some = effects[:, : -1 : 1 + effects.shape[1] // 64]
    return np.abs(effects - np.median(some, axis=1, keepdims=True))


def _laws(simulation: Simulation, epochs: range, times: Times) -> Iterator[Floats]:
    memory, widths = Memory(simulation, epochs, times), slots_in_each_column(simulation)
    for curvature in memory.curvatures:
        contrast = _contrast(np.pad(memory.effects(curvature), [(0, 0), (0, 1)])) * (widths > 0)
        for sizes in (contrast**power for power in _POWERS):
            if total := np.sum(sizes @ widths):
                yield sizes / total


def slot_law(simulation: Simulation, epochs: range, times: Times) -> Floats:
    """Each slot's chance, for a sum of the iterates at `times`. All zero if no slot stands out."""
    total, count = np.zeros((len(epochs), simulation.steps + 1)), 0
    for law in _laws(simulation, epochs, times):
        total[-len(law) :] += law
        count += 1
    return total / max(count, 1)


def fewest_slots_that_matter(simulation: Simulation, time: int, used_only: bool = False) -> float:
    """Their effective number, under the most concentrated of the laws."""
    widths, squares = slots_in_each_column(simulation), 0.0
    for law in _laws(simulation, epochs_until(simulation, time), [time]):
        if used_only:
            law[-1, (time - 1) % simulation.steps + 1 :] = 0.0
        squares = max(squares, np.sum(law**2 @ widths))
    return 1 / float(squares) if squares else math.inf


class Stretch(NamedTuple):
    """The steps between two positions. Each law has weights for the new slots, and a decay by
    which the weights of all earlier slots shrink."""

    begin: int
    end: int
    weights: Floats
    decay: Floats


def growing_laws(simulation: Simulation, epoch: int, positions: Integers) -> Iterator[Stretch]:
    """The ladder's laws over an epoch's used slots, and the uniform one, as they grow from each of
    the rising `positions` to the next. A table for each position would cost their product."""
    memory = Memory(simulation, range(epoch, epoch + 1), [epoch * simulation.steps + positions[-1]])
    curvatures, powers = np.transpose([(0.0, 0), *product(memory.curvatures, _POWERS)])[..., None]
    at_once, later = memory.effects(0.0)[0], memory.later[0]
    for begin, end in pairwise([0, *positions.tolist()]):
        effects = at_once[begin:end] * np.exp(-curvatures * (later[begin:end] - later[end - 1]))
        weights = np.repeat(np.maximum(effects**powers, 1e-200), simulation.batch_size, axis=1)
        decay = np.exp(-curvatures * powers * memory.step_sizes[0, begin:end].sum())
        yield Stretch(begin, end, weights, decay)
