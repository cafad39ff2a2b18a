"""Instrumented runs."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from coupling_lab import checks, seeds
from coupling_lab.checks import Floats, Integers
from coupling_lab.parallel import map_in_order, serial_blas, thread_limit
from coupling_lab.problems.base import Problem, require_problem
from coupling_lab.results import Result
from coupling_lab.simulation.engine import Simulator
from coupling_lab.simulation.orderings import ORDERINGS, Condition, Ordering, Orders, Replay
from coupling_lab.simulation.schedules import StepSize

_DEFAULT_REPLICAS = 1024


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Run(Result):
    """`iterates[replica, k]` is the iterate at the (epoch, position) in `at[k]`."""

    iterates: Floats
    at: tuple[tuple[int, int], ...]
    largest_gradient: float | None  # the observed G, if it was observed
    replayed: Orders | None

    def orders(self, replicas: range | None = None) -> Orders:
        """The orders of all replicas, or of a range of them: (replicas, epochs, n).

        They are drawn again from the seed, so a run need not keep them.
        """
        count, epochs, n = len(self.iterates), self.settings["epochs"], self.settings["n"]
        chosen = range(count) if replicas is None else replicas
        if not isinstance(chosen, range) or chosen.step != 1 or not 0 <= chosen.start <= count:
            raise ValueError(f"replicas must be a range within range({count}), not {replicas!r}")
        checks.integer("the end of replicas", chosen.stop, chosen.start, count)
        advice = "Ask for a range of replicas."
        checks.fits_in_memory("the array of orders", 4 * len(chosen) * epochs * n, advice)
        source = (
            _ordering(self.settings, self.seed) if self.replayed is None else Replay(self.replayed)
        )
        return source.draw(chosen, np.arange(epochs))

    def _columns(self) -> dict[str, Any]:
        replicas, points, d = self.iterates.shape
        epoch, position = np.tile(np.array(self.at), (replicas, 1)).T
        coordinates = {f"x{j}": x for j, x in enumerate(self.iterates.reshape(-1, d).T)}
        replica = np.repeat(np.arange(replicas), points)
        return {"replica": replica, "epoch": epoch, "position": position, **coordinates}

    def _lines(self) -> list[str]:
        return [f"iterates of shape {self.iterates.shape}: (replicas, recorded points, d)"]


def _ordering(settings: Any, seed: int) -> Ordering:
    condition, n, size = None, settings["n"], settings["batch_size"]
    if settings["given"] is not None:
        epoch, position, component = settings["given"]
        condition = Condition(epoch, position * size, min((position + 1) * size, n), component)
    return Ordering(settings["ordering"], n, seeds.derive(seed, "orders"), condition)


def _indices(name: str, values: Any, limits: dict[str, int]) -> Any:
    if np.ndim(values) != 1 or len(values) != len(limits):
        raise ValueError(f"{name} must be ({', '.join(limits)}), not {values!r}")
    return tuple(
        checks.integer(f"the {part} in {name}", value, 0, highest)
        for value, (part, highest) in zip(values, limits.items(), strict=True)
    )


@serial_blas()
def record(
    problem: Problem,
    step_size: StepSize,
    *,
    epochs: int | None = None,
    replicas: int | None = None,
    x0: Any = None,
    ordering: str | Integers = "reshuffle",
    given: tuple[int, int, int] | None = None,
    at: Iterable[tuple[int, int]] | None = None,
    batch_size: int = 1,
    observe_G: bool = False,
    threads: int | None = None,
    rng: seeds.Rng = None,
) -> Run:
    """Run many replicas of SGD and keep the iterates at the (epoch, position) pairs in `at`.

    `given=(epoch, position, component)` conditions on that component being used next there.
    `ordering` is a name, or an integer array (replicas, epochs, n) to replay. By default one
    epoch of 1024 replicas runs, or all of a replayed array, and only the end is kept.
    The largest gradient norm met is kept where no formula bounds it, or with `observe_G`.
    """
    require_problem(problem)
    replay = None
    if not isinstance(ordering, str):
        replay = Replay.checked(ordering, problem.n)
        if given is not None:
            raise ValueError("given can't condition a replayed ordering: edit the array instead")
        shape = replay.orders.shape[:2]
        if replicas not in (None, shape[0]) or epochs not in (None, shape[1]):
            raise ValueError(f"ordering holds (replicas, epochs) = {shape}, not {replicas, epochs}")
        replicas, epochs = shape
    epochs = checks.integer("epochs", 1 if epochs is None else epochs, 1)
    replicas = checks.integer("replicas", _DEFAULT_REPLICAS if replicas is None else replicas, 1)
    simulator = Simulator(problem, step_size, x0, epochs, batch_size)
    known_G = problem.gradient_bound(simulator.x0, simulator.schedule.largest)
    simulator.observing = bool(observe_G) or known_G is None
    steps, seed = simulator.steps, seeds.resolve_seed(rng)
    if given is not None:
        limits = {"epoch": epochs - 1, "position": steps - 1, "component": problem.n - 1}
        given = _indices("given", given, limits)
    points = tuple(
        _indices("each entry of at", point, {"epoch": epochs - 1, "position": steps})
        for point in ([(epochs - 1, steps)] if at is None else at)
    )
    if not points:
        raise ValueError("at must list at least one (epoch, position)")
    advice = "Use fewer replicas, or fewer entries in at."
    checks.fits_in_memory("the recording", 8 * replicas * len(points) * problem.d, advice)
    settings = {
        **simulator.settings,
        "n": problem.n,
        "epochs": epochs,
        "replicas": replicas,
        "ordering": "replay" if replay else checks.one_of("ordering", ordering, ORDERINGS),
        "given": given,
    }
    source = replay or _ordering(settings, seed)
    times = np.array([epoch * steps + position for epoch, position in points])
    by_time = np.argsort(times)
    iterates = np.empty((replicas, len(points), problem.d))

    def run(chunk: range) -> float:
        x = simulator.starts(len(chunk))
        pauses, largest = simulator.walk(x, source, chunk, times[by_time]), 0.0
        for index in by_time:
            largest = next(pauses)
            iterates[chunk.start : chunk.stop, index] = x
        return largest

    with thread_limit(threads):
        largest = max(map_in_order(run, simulator.chunks(replicas)))
    return Run(
        settings=settings,
        seed=seed,
        iterates=iterates,
        at=points,
        largest_gradient=largest if simulator.observing else None,
        replayed=replay.orders if replay else None,
    )
