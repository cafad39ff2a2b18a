"""The set-up that every run and measurement shares: its arguments, checked once."""

import threading
from collections.abc import Callable, Iterable, Mapping
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from coupling_lab import checks, seeds
from coupling_lab.checks import Floats, Integers
from coupling_lab.optimizers.base import Optimizer
from coupling_lab.optimizers.sgd import PLAIN_SGD
from coupling_lab.optimizers.user import as_optimizer
from coupling_lab.orderings.base import Ordering
from coupling_lab.orderings.reshuffle import Reshuffle
from coupling_lab.orderings.user import as_ordering
from coupling_lab.parallel import raise_if_stopped
from coupling_lab.problems.base import Problem, require_problem
from coupling_lab.simulation.accelerators import run_kernel
from coupling_lab.simulation.guards import Guard
from coupling_lab.simulation.loop import Gradients, Logbook, State, Steps, run_steps
from coupling_lab.simulation.schedules import Schedule, StepSize
from coupling_lab.unmet import Unmet

Start = ArrayLike | Callable[[np.random.Generator], ArrayLike] | None
OrderingLike = str | Ordering | Callable[[np.random.Generator, int, int], ArrayLike] | object
_WORK_OF_AN_EMPTY_ROW = 20
AT_OPTIMUM: Any = object()  # as x0: x*, which is sought only once the other arguments are checked


def run_options(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Those of a measurement's arguments that say how its runs go, as keywords for Simulation."""
    names = "x0", "optimizer", "ordering", "batch_size", "drop_last"
    return {name: arguments[name] for name in names if name in arguments}


def steps_in_an_epoch(ordering: OrderingLike, n: int, batch_size: Any, drop_last: Any) -> int:
    """For a measurement that chooses its step size or its epochs from them."""
    fitted = as_ordering(ordering).fitted(n, checks.integer("batch_size", batch_size, 1))
    return checks.steps_in_an_epoch(fitted.slots(n), batch_size, drop_last)


class Simulation:
    """Position i of an epoch is the iterate after i steps, and a time counts steps from the start.
    An epoch has `slots` rows: n, unless a user's ordering pads, repeats or leaves out some. Its
    step t uses the slots from `edges[t]` up to `edges[t + 1]`. A short last batch takes the mean of
    the rows that it has, unless `drop_last` skips it.

    With a random start, `x0` is one draw of it, which only sets scales.
    """

    def __init__(
        self,
        problem: Problem,
        step_size: StepSize,
        *,
        epochs: int = 1,
        x0: Start = None,
        optimizer: Optimizer = PLAIN_SGD,
        ordering: OrderingLike = Reshuffle.name,
        batch_size: int = 1,
        drop_last: bool = False,
    ) -> None:
        require_problem(problem)
        self.problem, self.epochs = problem, checks.integer("epochs", epochs, 1)
        self.batch_size = checks.integer("batch_size", batch_size, 1)
        self.ordering = as_ordering(ordering).fitted(problem.n, self.batch_size)
        self.slots = self.ordering.slots(problem.n)
        self.drop_last = checks.flag("drop_last", drop_last)
        self.steps = checks.steps_in_an_epoch(self.slots, self.batch_size, self.drop_last)
        self.edges = np.minimum(self.batch_size * np.arange(self.steps + 1), self.slots)
        self.schedule = Schedule(step_size, self.epochs, self.steps)
        self.random_start = x0 if callable(x0) else None
        if callable(x0):
            checks.takes("x0, as a function,", x0, "rng")
            self.x0 = self.starts(0, range(1))[0]
        else:
            self.x0 = problem.start(problem.minimizer() if x0 is AT_OPTIMUM else x0)
        largest_step, total_steps = self.schedule.largest, self.epochs * self.steps
        self.optimizer = as_optimizer(optimizer, self.x0, largest_step)
        self.is_plain = self.optimizer == PLAIN_SGD
        self.guard = Guard(problem, self.x0, largest_step, total_steps, self.batch_size)

        # A formula for G follows plain steps from one start. A G that the user gave claims more.
        is_given = problem.constants_source == "given"
        applies = is_given or (self.is_plain and not self.random_start)
        self.known_G = problem.gradient_bound(self.x0, largest_step) if applies else None
        self.observing = False
        self.largest_gradient, self._lock = 0.0, threading.Lock()

    def observe_gradients(self) -> None:
        """Note the largest norm of a row's gradient in every run, where a bound could rest on it.

        A network's bounds don't hold anyway, and its rows' gradients cost far more than a batch's.
        """
        is_network = self.problem.convex is False and self.problem.constants_source == "given"
        self.observing = self.is_plain and not (is_network and self.batch_size > 1)

    @property
    def settings(self) -> dict[str, Any]:
        """As a result remembers them."""
        return {
            "problem": repr(self.problem),
            "step_size": self.schedule.setting,
            "x0": f"random: {checks.label(self.random_start)}" if self.random_start else self.x0,
            "batch_size": self.batch_size,
            **({"drop_last": True} if self.drop_last else {}),
            "optimizer": repr(self.optimizer),
            "ordering": repr(self.ordering),
            **({"slots": self.slots} if self.slots != self.problem.n else {}),
        }

    @property
    def is_random(self) -> bool:
        """Whether two runs can differ."""
        return self.ordering.is_random or self.random_start is not None

    @cached_property
    def ordering_unmet(self) -> tuple[Unmet, ...]:
        """What the orders of a user's ordering show. It takes runs, which build on this class."""
        from coupling_lab.simulation.inspection import inspect_orders

        return inspect_orders(self)

    def work(self, time: int) -> float:
        """Roughly the numbers that one replica handles until then. A billion take half a second."""
        each = self.problem.d + _WORK_OF_AN_EMPTY_ROW + self.ordering.work_of_a_slot
        return time * self.batch_size * each

    def position(self, value: Any, name: str = "position", *, or_end: bool = False) -> int:
        return checks.position(name, value, self.steps, self.steps - (not or_end))

    def positions(self, values: Any, *, or_end: bool = False) -> Integers:
        if np.ndim(values) != 1 or len(values) == 0:
            raise ValueError(f"positions must be a non-empty list, not {values!r}")
        return np.array([self.position(each, "positions", or_end=or_end) for each in values])

    def points(self, at: Iterable[Any]) -> tuple[tuple[int, int], ...]:
        """Check the (epoch, position) pairs of `at`."""
        points = []
        for point in at:
            if np.shape(point) != (2,):
                raise ValueError(f"each entry of at must be (epoch, position), not {point!r}")
            epoch = checks.integer("the epoch in each entry of at", point[0], 0, self.epochs - 1)
            name = "the position in each entry of at"
            points.append((epoch, self.position(point[1], name, or_end=True)))
        if not points:
            raise ValueError("at must list at least one (epoch, position)")
        return tuple(points)

    def starts(self, seed: int, replicas: range) -> Floats:
        if self.random_start is None:
            return np.tile(self.x0, (len(replicas), 1))
        seed, name = seeds.derive(seed, "start"), "x0, as its function returned it,"
        draws = [self.random_start(np.random.default_rng([seed, replica])) for replica in replicas]
        # None would stand for the default start.
        return np.array([self.problem.start(np.nan if x is None else x, name) for x in draws])

    def initial_state(self, seed: int, replicas: range) -> State:
        x = self.starts(seed, replicas)
        return (x, *self.optimizer.init(x))

    def advance(
        self,
        state: State,
        steps: Steps,
        logbook: Logbook | None = None,
        source: Gradients | None = None,
    ) -> State:
        """The state after the steps, by a kernel or the loop. The one passed in is used up."""
        raise_if_stopped()
        if len(steps.sizes) == 0 or len(state[0]) == 0:
            return state
        logbook = logbook or Logbook()
        logbook.largest_gradient = 0.0 if self.observing and source is None else None
        run = source or self.problem, self.optimizer, state, steps, logbook
        state = state if run_kernel(*run) else run_steps(*run)
        self.guard.require_stable(state[0], logbook.largest_gradient or 0.0)
        with self._lock:
            self.largest_gradient = max(self.largest_gradient, logbook.largest_gradient or 0.0)
        return state
