"""The `methods` and the `metric` of `compare`, checked before any run."""

from collections.abc import Callable, Mapping
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from coupling_lab import checks
from coupling_lab.checks import Floats
from coupling_lab.measurements.final_error import OUTPUTS, QUANTITIES, Errors, Quantity
from coupling_lab.orderings.user import as_ordering
from coupling_lab.problems.base import Problem
from coupling_lab.simulation.setup import Simulation, Start, run_options

Metric = str | Problem | Errors
Shape = str | Callable[[float], float]
# Of the share of the steps already taken. That stays below 1, so no step is zero.
_SHAPES = {
    "constant": None,
    "cosine": lambda shares: np.cos(np.pi * shares / 2) ** 2,
    "linear": lambda shares: 1 - shares,
}
_IN_PLACE_OF_ZERO = 1e-9  # of the largest step: a warm-up starts at zero, which a run refuses
_USUAL_STEP = 2.0**-5  # where L gives no hint
_METRIC_FORM = (
    "metric, as a function, gets the iterates of many runs, shaped (runs, d), and must return one "
    "finite number for each. For a function f of one point, pass lambda xs: [f(x) for x in xs]"
)


def _factors(schedule: Shape, epochs: int, steps: int) -> Floats | float:
    """What the schedule multiplies each step by."""
    if not callable(schedule) and not _SHAPES[checks.one_of("schedule", schedule, _SHAPES)]:
        return 1.0
    checks.fits_in_memory("the table of step sizes", 48 * epochs * steps, "Use fewer epochs.")
    shares = np.arange(epochs * steps) / (epochs * steps)
    if not callable(schedule):
        return _SHAPES[schedule](shares).reshape(epochs, steps)  # type: ignore[misc]
    checks.takes("schedule, as a function,", schedule, "share")
    factors = checks.finite_array("schedule", [schedule(share) for share in shares.tolist()])
    if factors.shape != shares.shape or factors.min() < 0 or not factors.any():
        raise ValueError("schedule must return one number, never negative and not always zero")
    return np.maximum(factors, _IN_PLACE_OF_ZERO * factors.max()).reshape(epochs, steps)


def _setting(part: Any) -> Any:
    """As a result remembers it."""
    return part if part is None or isinstance(part, str | Real) else checks.label(part)


class Method:
    """A run's parts. `step_size` is None where it is to be tuned."""

    def __init__(self, problem: Problem, epochs: int, x0: Start, parts: Mapping[str, Any]) -> None:
        run = run_options(parts)
        self._simulation = lambda size: Simulation(problem, size, epochs=epochs, x0=x0, **run)
        self.output = checks.one_of("output", parts["output"], OUTPUTS)
        self.step_size = given = parts["step_size"]
        # Where a search begins: small enough to be stable, and near enough to be quick.
        guess = problem.step_limit / np.sqrt(epochs * problem.n)
        self.first_guess = float(guess) if np.isfinite(guess) else _USUAL_STEP
        self.example = self._simulation(self.first_guess if given is None else given)
        self.settings = {name: _setting(part) for name, part in parts.items()}
        if given is not None:  # a table, in a few words
            self.settings["step_size"] = [*self.example.schedule.columns.values()][-1]
        self._factors = _factors(parts["schedule"], epochs, self.example.steps)
        if np.ndim(self._factors) and not (given is None or isinstance(given, Real)):
            raise ValueError("step_size must be a number to go with a schedule")

    def at(self, step_size: Any) -> Simulation:
        return self._simulation(step_size * self._factors if np.ndim(self._factors) else step_size)


def _name(method: Any) -> str:
    if not isinstance(method, Mapping):
        return repr(as_ordering(method, "methods"))
    return ", ".join(f"{name}={_setting(part)}" for name, part in method.items()) or "default"


def named_methods(
    methods: Any, problem: Problem, epochs: int, x0: Start, shared: Mapping[str, Any]
) -> dict[str, Method]:
    """`shared` has every part that a method may set, with the value for those that don't."""
    if isinstance(methods, Mapping):
        pairs = [(str(name), method) for name, method in methods.items()]
    elif isinstance(methods, list | tuple):
        pairs = [(_name(method), method) for method in methods]
    else:
        raise TypeError(f"methods must be a list, or a dict with names, not {methods!r}")
    if not pairs:
        raise ValueError("methods must hold at least one method")
    found = {}
    for name, method in pairs:
        if name in found:
            raise ValueError(f"methods has two called {name}: pass a dict with different names")
        try:
            own = method if isinstance(method, Mapping) else {"ordering": method}
            for key in own:
                checks.one_of("each key of a method", key, shared)
            found[name] = Method(problem, epochs, x0, {**shared, **own})
        except (TypeError, ValueError) as error:
            error.add_note(f"This is about {name!r} in methods.")
            raise
    return found


def _one_for_each_run(function: Errors, x: Floats) -> Floats:
    values = np.asarray(function(x.copy()), dtype=float)
    if values.shape != (len(x),):
        raise ValueError(f"{_METRIC_FORM}. It gave the shape {values.shape} for {len(x)} runs.")
    return values


def as_quantity(metric: Metric, problem: Problem, start: Floats) -> tuple[str, Quantity]:
    """What a sentence calls the metric, and what `final_error` takes for it."""
    if isinstance(metric, Problem):
        if metric.d != problem.d:
            raise ValueError(f"metric has {metric.d} parameters, but problem has {problem.d}")
        name, problem = "held-out loss", metric
    elif callable(metric):
        checks.takes("metric, as a function,", metric, "iterates")
        errors = partial(_one_for_each_run, metric)
        # With d runs, a function of one point could fit by accident.
        try:
            values = errors(np.tile(start, (3 if problem.d == 2 else 2, 1)))
        except (TypeError, ValueError, IndexError) as error:
            if _METRIC_FORM in str(error):
                raise
            raise ValueError(f"{_METRIC_FORM}. It raised {error!r}.") from error
        if not np.isfinite(values).all():
            raise ValueError(f"{_METRIC_FORM}. It gave {values[0]} at the start.")
        return checks.label(metric).replace("<lambda>", "metric"), errors
    elif (name := checks.one_of("metric", metric, ("loss", *QUANTITIES))) != "loss":
        return name.replace("_", " "), name
    if not problem.has_losses:
        raise ValueError(f'metric needs the loss, which {problem} lacks. Try "squared_gradient".')
    return name, problem.value
