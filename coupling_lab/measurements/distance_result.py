"""The result of measuring a distance, on our runs or on a user's own."""

import math
from dataclasses import dataclass
from typing import Any

from coupling_lab.theory.premises import BoundedResult


def repeat_lines(noise: float) -> list[str]:
    if math.isnan(noise):
        return []
    differ = f"differ by up to {noise:.2g}, which the interval allows for"
    return [f"repeated runs {differ if noise else 'agree exactly'}"]


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class CouplingDistance(BoundedResult):
    """`lower` and `upper` hold the true W_p with the stated confidence.

    `estimate` is the transport distance on the coupled sample, which errs on the high side. The
    interval's width is `sampling_error`, which more replicas reduce, plus the `gap` between the two
    bounds as measured, which they may not. `precision_met` is None unless `rtol` was given.

    `local_bound` is the bound without G, and `prediction` the mean's shift at small steps. Each is
    NaN where there is none. `repeat_noise` is the largest difference between the outputs of a
    user's run and of its repeat.
    """

    step_size: float
    estimate: float
    lower: float
    upper: float
    bound: float
    sharp_bound: float
    verdict: str
    lower_method: str
    upper_method: str
    sampling_error: float
    gap: float
    replicas: int
    precision_met: bool | None
    worst_row: int | None = None
    local_bound: float = math.nan
    prediction: float = math.nan
    L: float = math.nan
    repeat_noise: float = math.nan

    @property
    def component(self) -> int | None:
        """The row that was conditioned on: the one asked for, or the worst that was found."""
        return self.settings["component"] if self.worst_row is None else self.worst_row

    def _columns(self) -> dict[str, Any]:
        where = {name: self.settings[name] for name in ("p", "epoch", "position")}
        where |= {"component": self.component, "worst": self.worst_row is not None}
        where |= {"observe": self.settings.get("observe", "iterate")}
        names = ["estimate", "lower", "upper", "prediction", "local_bound", "bound", "sharp_bound"]
        names += ["verdict", "sampling_error", "gap", "lower_method", "upper_method", "replicas"]
        names += ["L"] if self.precision_met is None else ["precision_met", "L"]
        names += [] if math.isnan(self.repeat_noise) else ["repeat_noise"]
        numbers = {name: getattr(self, name) for name in names}
        return {"step_size": self.step_size, **where, **numbers, **self._premise_columns()}

    def _lines(self) -> list[str]:
        level = f"{100 * self.settings['confidence']:g}%"
        ladder = {"predicted shift": self.prediction, "local bound": self.local_bound}
        ladder |= {"sharp bound": self.sharp_bound, "bound": self.bound}
        known = [f"{name} {value:.4g}" for name, value in ladder.items() if not math.isnan(value)]
        spent = ["the budget was spent before rtol was met"] if self.precision_met is False else []
        name = f"W_{self.settings['p']}"
        if self.component is None:
            name = f"the {'mean' if name == 'W_1' else 'root mean square'} over rows of {name}"
        return [
            f"{name} is in [{self.lower:.4g}, {self.upper:.4g}] with {level} "
            f"confidence; transport on the sample gave {self.estimate:.4g}",
            *([] if self.worst_row is None else [f"the worst row found is {self.worst_row}"]),
            f"below: {self.lower_method}; above: {self.upper_method}",
            f"width: sampling error {self.sampling_error:.2g} + gap {self.gap:.2g}, "
            f"from {self.replicas} replicas",
            *spent,
            *repeat_lines(self.repeat_noise),
            "; ".join([*known, f"verdict: {self.verdict}"]),
            *self._premise_lines(),
        ]
