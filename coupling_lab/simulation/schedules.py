"""Step sizes: a constant, a table, a decay, or any function of (epoch, position)."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from coupling_lab import checks
from coupling_lab.checks import Floats, Integers
from coupling_lab.results import schedule_column


@dataclass(frozen=True)
class Decreasing:
    initial: float
    decay: float
    power: float
    per: str


def decreasing(
    initial: float, *, decay: float = 1.0, power: float = 1.0, per: str = "epoch"
) -> Decreasing:
    """The schedule initial / (1 + decay·t)^power, where t counts epochs or steps from zero."""
    return Decreasing(
        checks.positive("initial", initial),
        checks.positive("decay", decay, or_zero=True),
        checks.positive("power", power, or_zero=True),
        checks.one_of("per", per, ("epoch", "step")),
    )


StepSize = float | Decreasing | Sequence[float] | Floats | Callable[[int, int], float]


# A schedule and a rule of `convergence` are both functions of two counts. Their names tell which.
_OF_A_SCHEDULE = {"epoch", "ep", "e", "k"}, {"position", "pos", "p", "i", "t", "step", "batch"}
_OF_A_RULE = {"n", "N", "steps", "rows"}, {"K", "epochs"}


def _is_named(function: Any, names: tuple[set[str], set[str]]) -> bool:
    given = checks.argument_names(function)
    return any(name in known for name, known in zip(given, names, strict=False))


def is_named_as_a_schedule(function: Any) -> bool:
    return _is_named(function, _OF_A_SCHEDULE)


def is_named_as_a_rule(function: Any) -> bool:
    return _is_named(function, _OF_A_RULE) and not is_named_as_a_schedule(function)


def _require_epoch_then_position(function: Any) -> None:
    names = checks.argument_names(function)
    is_a_rule = is_named_as_a_rule(function)
    if is_a_rule or names[1:2] == ["epoch"]:
        raise TypeError(
            "step_size, as a function, is called with (epoch, position), both counted from 0, but "
            f"its arguments are ({', '.join(names)}). Write lambda epoch, position: …"
            + ", or pass a function of n and K to convergence as rule="
            * is_a_rule
        )


class Schedule:
    """A user's `step_size`, checked, for a run of `epochs` epochs of `steps` steps."""

    def __init__(self, step_size: Any, epochs: int, steps: int) -> None:
        self.steps = steps
        self.rule: float | Decreasing | Floats
        if isinstance(step_size, Decreasing):
            self.rule = step_size
            self.largest = step_size.initial
            return
        if callable(step_size):
            checks.takes("step_size, as a function,", step_size, "epoch", "position")
            _require_epoch_then_position(step_size)
            advice = "Use a number, decreasing() or one step size for each epoch."
            checks.fits_in_memory("the table of step sizes", 48 * epochs * steps, advice)
            step_size = [[step_size(k, i) for i in range(steps)] for k in range(epochs)]
        if np.ndim(step_size) == 0:
            number = step_size.item() if isinstance(step_size, np.ndarray) else step_size
            self.rule = self.largest = checks.positive("step_size", number)
            return
        table = checks.finite_array("step_size", step_size)
        if table.shape not in ((epochs,), (epochs, steps)):
            raise ValueError(
                f"step_size as a table needs shape ({epochs},), one for each epoch, or "
                f"({epochs}, {steps}), one for each step, not {table.shape}"
            )
        checks.positive("step_size", table.min())
        self.rule, self.largest = table.reshape(epochs, -1), float(table.max())

    def sizes(self, epochs: Integers) -> Floats:
        """The step sizes of those epochs, shaped (epochs, steps)."""
        rule: Any = self.rule
        if isinstance(rule, Decreasing):
            time = epochs[:, None]
            if rule.per == "step":
                time = time * self.steps + np.arange(self.steps)
            rule = rule.initial / (1 + rule.decay * time) ** rule.power
        elif isinstance(rule, np.ndarray):
            rule = rule[epochs]
        return np.full((len(epochs), self.steps), rule)

    def of_epoch(self, epoch: int) -> Floats:
        return self.sizes(np.array([epoch]))[0]

    @property
    def setting(self) -> float | str | Floats:
        """The schedule as a result remembers it."""
        if isinstance(self.rule, Decreasing):
            rule = self.rule
            options = f"decay={rule.decay!r}, power={rule.power!r}, per={rule.per!r}"
            return f"decreasing({rule.initial!r}, {options})"
        return self.rule

    @property
    def columns(self) -> dict[str, Any]:
        """As a table shows it."""
        return {"step_size": self.largest, **schedule_column(self.setting)}
