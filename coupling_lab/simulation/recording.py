"""Instrumented runs."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from coupling_lab import checks, seeds
from coupling_lab.arguments import lists_arguments
from coupling_lab.checks import Floats, Integers
from coupling_lab.optimizers.base import Optimizer
from coupling_lab.optimizers.sgd import PLAIN_SGD
from coupling_lab.orderings.base import Condition, Ordering
from coupling_lab.orderings.draws import Orders
from coupling_lab.orderings.replay import Replay
from coupling_lab.orderings.user import as_ordering, named_ordering
from coupling_lab.parallel import map_in_order, serial_blas, thread_limit
from coupling_lab.problems.base import Problem, require_problem
from coupling_lab.progress import tracked
from coupling_lab.results import Result
from coupling_lab.simulation.schedules import StepSize
from coupling_lab.simulation.setup import OrderingLike, Simulation, Start, run_options
from coupling_lab.simulation.walk import DrawOrders, Walk, chunks
from coupling_lab.unmet import Unmet

_DEFAULT_REPLICAS = 1024


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Run(Result):
    """`iterates[replica, k]` is the iterate at the (epoch, position) in `at[k]`."""

    iterates: Floats
    at: tuple[tuple[int, int], ...]
    largest_gradient: float | None  # the observed G, if it was observed
    replayed: Orders | None  # the orders, where the seed alone can't give them again
    unmet: tuple[Unmet, ...] = ()

    def orders(self, replicas: range | None = None) -> Orders:
        """The orders of all replicas, or of a range of them: (replicas, epochs, slots).

        Where they can be, they are drawn again from the seed, so that a run need not keep them.
        """
        count, epochs, n = len(self.iterates), self.settings["epochs"], self.settings["n"]
        chosen = range(count) if replicas is None else replicas
        if not isinstance(chosen, range) or chosen.step != 1 or not 0 <= chosen.start <= count:
            raise ValueError(f"replicas must be a range within range({count}), not {replicas!r}")
        checks.integer("the end of replicas", chosen.stop, chosen.start, count)
        advice = "Ask for a range of replicas."
        checks.fits_in_memory("the array of orders", 4 * len(chosen) * epochs * n, advice)
        if self.replayed is not None:
            return self.replayed[chosen.start : chosen.stop].copy()
        draw = _draw(as_ordering(self.settings["ordering"]), self.settings)
        return draw(seeds.derive(self.seed, "orders"), chosen, np.arange(epochs), n)

    def _columns(self) -> dict[str, Any]:
        replicas, points, d = self.iterates.shape
        epoch, position = np.tile(np.array(self.at), (replicas, 1)).T
        coordinates = {f"x{j}": x for j, x in enumerate(self.iterates.reshape(-1, d).T)}
        replica = np.repeat(np.arange(replicas), points)
        return {"replica": replica, "epoch": epoch, "position": position, **coordinates}

    def _lines(self) -> list[str]:
        return [f"iterates of shape {self.iterates.shape}: (replicas, recorded points, d)"]


def _condition(given: tuple[int, int, int], batch_size: int, slots: int) -> Condition:
    epoch, position, component = given
    first = position * batch_size
    return Condition(epoch, first, min(first + batch_size, slots), component)


def _draw(ordering: Ordering, settings: Mapping[str, Any]) -> DrawOrders:
    if settings["given"] is None:
        return ordering.draw
    given = _condition(settings["given"], settings["batch_size"], ordering.slots(settings["n"]))
    return partial(ordering.draw_given, given=given)


def _checked_condition(simulation: Simulation, given: Any, replicas: int) -> tuple[int, int, int]:
    if np.shape(given) != (3,):
        raise ValueError(f"given must be (epoch, position, component), not {given!r}")
    n = simulation.problem.n
    checked = (
        checks.integer("the epoch in given", given[0], 0, simulation.epochs - 1),
        simulation.position(given[1], "the position in given"),
        checks.integer("the component in given", given[2], 0, n - 1),
    )
    condition = _condition(checked, simulation.batch_size, simulation.slots)
    simulation.ordering.require_conditioning(condition, replicas, n)
    return checked


@tracked("record")
@serial_blas()
@lists_arguments
def record(
    problem: Problem,
    step_size: StepSize,
    *,
    epochs: int | None = None,
    replicas: int | None = None,
    x0: Start = None,
    optimizer: Optimizer = PLAIN_SGD,
    ordering: OrderingLike = "reshuffle",
    given: tuple[int, int, int] | None = None,
    at: Iterable[tuple[int, int]] | None = None,
    batch_size: int = 1,
    drop_last: bool = False,
    observe_G: bool = False,
    threads: int | None = None,
    rng: seeds.Rng = None,
) -> Run:
    """Run many replicas and keep the iterates at the (epoch, position) pairs in `at`.

    Two calls with one `rng`, of which one has `given`, are coupled: replica k has the same start in
    both. Under reshuffling, shuffle-once and flip-flop, its orders differ only by the swap that
    brings the component into place.

    Under a sampler or a function of your own, `given` draws each replica's orders again until they
    fit. That takes about n / batch_size draws for each. It gives up at 30 times as many, or at
    2,000 if that is more.

    Args:
        epochs: by default one, or all of a replayed array
        replicas: by default 1024, or all of a replayed array
        ordering: any ordering, or an integer array (replicas, epochs, slots) to replay
        given: (epoch, position, component), to condition on that component coming next there
        at: by default only the end; a position runs from 0 to the steps in an epoch
        observe_G: keep the largest gradient norm met, even where a formula bounds it
        threads: by default one for each core
        <shared arguments>

    >>> import coupling_lab as cl
    >>> run = cl.record(cl.example(), 0.1, optimizer=cl.adam(), replicas=8, at=[(0, 9)], rng=0)
    >>> run.iterates.shape, run.orders().shape
    ((8, 1, 30), (8, 1, 569))
    """
    require_problem(problem)
    if isinstance(ordering, list | tuple) or hasattr(ordering, "__array__"):
        ordering = replay = Replay(ordering, problem.n)
        shape = replay.orders.shape[:2]
        if replicas not in (None, shape[0]) or epochs not in (None, shape[1]):
            raise ValueError(f"ordering holds (replicas, epochs) = {shape}, not {replicas, epochs}")
        replicas, epochs = shape
    replicas = checks.integer("replicas", _DEFAULT_REPLICAS if replicas is None else replicas, 1)
    epochs = 1 if epochs is None else epochs
    simulation = Simulation(problem, step_size, epochs=epochs, **run_options(locals()))
    if simulation.known_G is None:
        simulation.observe_gradients()
    simulation.observing |= bool(observe_G)
    epochs, steps, seed = simulation.epochs, simulation.steps, seeds.resolve_seed(rng)
    points = simulation.points([(epochs - 1, steps)] if at is None else at)
    given = None if given is None else _checked_condition(simulation, given, replicas)
    sizes = {"n": problem.n, "epochs": epochs, "replicas": replicas}
    settings = {**simulation.settings, **sizes, "given": given}

    source = simulation.ordering
    keeps_orders = source.sees_gradients or named_ordering(repr(source)) != source
    numbers = 2 * len(points) * problem.d + keeps_orders * epochs * simulation.slots
    advice = "Use fewer replicas, or fewer entries in at."
    checks.fits_in_memory("the recording", 4 * replicas * numbers, advice)
    iterates = np.empty((replicas, len(points), problem.d))
    kept = np.empty((replicas, epochs * keeps_orders, simulation.slots), dtype=np.int32)
    times = np.array([epoch * steps + position for epoch, position in points])

    def run(chunk: range) -> None:
        def keep(loaded: Integers, orders: Orders) -> None:
            kept[chunk.start : chunk.stop, loaded] = orders

        draw, on_orders = partial(_draw, settings=settings), keep if keeps_orders else None
        walk = Walk(simulation, seed, chunk, draw=draw, on_orders=on_orders)
        for index in np.argsort(times):
            iterates[chunk.start : chunk.stop, index] = walk.advance_to(times[index])
        if keeps_orders and walk.time <= (epochs - 1) * steps:
            walk.advance_to((epochs - 1) * steps)
            walk.orders()

    with thread_limit(threads):
        unmet = simulation.ordering_unmet
        list(map_in_order(run, chunks(simulation, replicas)))
    return Run(
        settings=settings,
        seed=seed,
        iterates=iterates,
        at=points,
        largest_gradient=simulation.largest_gradient if simulation.observing else None,
        replayed=kept if keeps_orders else None,
        unmet=unmet,
    )
