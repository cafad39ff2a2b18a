"""A chunk of replicas on its way through the epochs: where the ordering meets the loop."""

from collections.abc import Callable
from functools import partial
from operator import attrgetter

import numpy as np

from coupling_lab import checks, seeds
from coupling_lab.checks import Floats, Integers
from coupling_lab.orderings.base import Ordering
from coupling_lab.orderings.draws import Orders
from coupling_lab.simulation.accelerators import has_kernel
from coupling_lab.simulation.loop import Gradients, Logbook, Steps
from coupling_lab.simulation.setup import Simulation

CHUNK_ELEMENTS = 2**19
_SLOTS_IN_A_BLOCK = 2048  # short epochs are drawn together, to spare calls from Python
_GROUP = 64  # replicas; kernels and JAX pad a chunk that is no multiple of it
_CHUNKS_FOR_THREADS = 8
_ENTRIES_WORTH_A_CHUNK = 9 * 10**6  # a kernel's work for 3 ms; Python adds 0.2 ms to each chunk
_GRADIENTS_IN_A_CHUNK = 2**23  # numbers kept for an ordering that sees them
_SLOTS_IN_WHOLE_RUNS = 2**24  # kept for an ordering that draws all of a run's epochs at once

DrawOrders = Callable[[int, range, Integers, int], Orders]


def chunks(simulation: Simulation, replicas: int, extra: int = 0) -> list[range]:
    """Cut replicas into ranges whose orders, iterates and `extra` numbers each stay small."""
    slots, d = simulation.slots, simulation.problem.d
    each = max(slots, min(slots * simulation.epochs, _SLOTS_IN_A_BLOCK)) + d + extra
    size = max(1, CHUNK_ELEMENTS // each)
    if has_kernel(simulation.problem, simulation.optimizer):
        fewest = max(_GROUP // 2, _ENTRIES_WORTH_A_CHUNK // (simulation.epochs * slots * d))
        size = min(size, max(fewest, replicas // _CHUNKS_FOR_THREADS))
        # Even with long orders, a few replicas side by side hide the wait for memory.
        size = max(size, min(8, 8 * CHUNK_ELEMENTS // each))
    size -= size % _GROUP if size > _GROUP else 0
    if simulation.ordering.sees_gradients:
        advice = f"The ordering {simulation.ordering} needs them all."
        checks.fits_in_memory("one epoch's table of gradients", 16 * slots * d, advice)
        size = max(1, min(size, _GRADIENTS_IN_A_CHUNK // (slots * d)))
    if simulation.ordering.draws_whole_runs:
        checks.fits_in_memory(
            "one run's orders", 16 * slots * simulation.epochs, "Use fewer epochs."
        )
        size = max(1, min(size, _SLOTS_IN_WHOLE_RUNS // (slots * simulation.epochs)))
    return [range(start, min(start + size, replicas)) for start in range(0, replicas, size)]


class Walk:
    """`draw(ordering)` replaces the ordering's own draw. `on_orders(epochs, orders)` sees, and may
    edit, each block of orders before it runs. `source` replaces the problem's gradients."""

    source: Gradients | None = None
    slots_in_a_block = _SLOTS_IN_A_BLOCK
    _orders: Orders
    _whole_runs: Orders | None = None

    def __init__(
        self,
        simulation: Simulation,
        seed: int,
        replicas: range,
        *,
        draw: Callable[[Ordering], DrawOrders] = attrgetter("draw"),
        on_orders: Callable[[Integers, Orders], object] | None = None,
    ) -> None:
        self.simulation, self.replicas, self.on_orders = simulation, replicas, on_orders
        self.state, self.time = simulation.initial_state(seed, replicas), 0
        self.logbook = Logbook()
        self.orders_seed, self._loaded = seeds.derive(seed, "orders"), range(0)
        self._ordering = simulation.ordering.for_new_runs()
        self._draw = partial(draw(self._ordering), self.orders_seed, replicas)
        if simulation.ordering.sees_gradients:
            shape = len(replicas), simulation.slots, simulation.problem.d
            self.logbook.row_gradients = np.empty(shape)

    @property
    def x(self) -> Floats:
        return self.state[0]

    def keep_sums(self, by_step_size: bool = False) -> tuple[Floats, Floats]:
        """From now on, add up the iterates before each step, and the steps' gradients."""
        self.logbook.by_step_size = by_step_size
        self.logbook.iterate_sum, self.logbook.gradient_sum = np.zeros((2, *self.x.shape))
        return self.logbook.iterate_sum, self.logbook.gradient_sum

    def _drawn(self, epochs: Integers) -> Orders:
        simulation, n = self.simulation, self.simulation.problem.n
        if not simulation.ordering.draws_whole_runs or epochs[-1] >= simulation.epochs:
            return self._draw(epochs, n)
        if self._whole_runs is None:
            self._whole_runs = self._draw(np.arange(simulation.epochs), n)
        return self._whole_runs[:, epochs]

    def orders(self) -> Orders:
        """Those of the epoch that the next step belongs to, shaped (replicas, slots)."""
        simulation, slots = self.simulation, self.simulation.slots
        epoch, gradients = self.time // simulation.steps, self.logbook.row_gradients
        if epoch not in self._loaded:
            count = min(self.slots_in_a_block // slots, simulation.epochs - epoch)
            self._loaded = range(epoch, epoch + (max(count, 1) if gradients is None else 1))
            if gradients is not None and epoch:
                for slot in range(simulation.edges[-1], slots):  # dropped rows, which no step met
                    gradients[:, slot] = simulation.problem.gradient(
                        self.x, self._orders[:, 0, slot]
                    )
                last = self.orders_seed, self.replicas, epoch, self._orders[:, 0], gradients
                self._orders = self._ordering.reorder(*last, simulation.problem.n)[:, None]
            else:
                self._orders = np.ascontiguousarray(self._drawn(np.array(self._loaded)))
            if self.on_orders:
                self.on_orders(np.array(self._loaded), self._orders)
        return self._orders[:, epoch - self._loaded.start]

    def skip_to(self, epoch: int) -> None:
        """For a walk whose orders alone are wanted. It takes steps only if they depend on them."""
        if self.simulation.ordering.sees_gradients:
            self.advance_to(epoch * self.simulation.steps)
        self.time = epoch * self.simulation.steps

    def advance_to(self, stop: int) -> Floats:
        """Run until time `stop`, a block of epochs at a time, and return x."""
        simulation, used = self.simulation, self.simulation.edges[-1]
        while self.time < stop:
            self.orders()
            epochs = np.array(self._loaded)
            starts = used * np.arange(len(epochs))[:, None] + simulation.edges[:-1]
            edges = np.append(starts, used * len(epochs))
            sizes = simulation.schedule.sizes(epochs).ravel()
            first = self._loaded.start * simulation.steps
            begin, end = self.time - first, min(stop - first, len(sizes))
            orders = self._orders[:, :, :used].reshape(len(self.replicas), -1)
            steps = Steps(orders, edges[begin : end + 1], sizes[begin:end])
            self.state = simulation.advance(self.state, steps, self.logbook, self.source)
            self.time = first + end
        return self.x
