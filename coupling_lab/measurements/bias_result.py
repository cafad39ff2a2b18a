"""The result of measuring the bias, on our runs or on a user's own."""

import math
from dataclasses import dataclass
from typing import Any

from coupling_lab.checks import Floats
from coupling_lab.measurements.distance_result import repeat_lines
from coupling_lab.results import Estimate
from coupling_lab.theory.premises import BoundedResult


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class IterateBias(BoundedResult):
    """E f_σ(i)(x_i) − E F(x_i), the same for gradients, and the chain that bounds them:

        |value bias| ≤ value_chain = G × mean distance ≤ value_bound
        ‖gradient bias‖ ≤ gradient_chain = L × mean distance ≤ gradient_bound

    `gradient_lower` and `gradient_upper` hold in all coordinates together. `mean_distance` is the
    mean over components of W_1: its value is the pairs' cost, which errs on the high side, and the
    chains use its upper end.

    A user's own loop gives only the value bias, and the `repeat_noise` of its repeated runs.
    """

    step_size: float
    value_bias: float
    value_lower: float
    value_upper: float
    value_chain: float
    value_bound: float
    value_verdict: str
    gradient_bias: Floats
    gradient_lower: Floats
    gradient_upper: Floats
    gradient_norm: Estimate
    gradient_chain: float
    gradient_bound: float
    gradient_verdict: str
    mean_distance: Estimate
    repeat_noise: float = math.nan

    def _columns(self) -> dict[str, Any]:
        value = ("bias", "lower", "upper", "chain", "bound", "verdict")
        return {
            "step_size": self.step_size,
            "epoch": self.settings["epoch"],
            "position": self.settings["position"],
            **{f"value_{name}": getattr(self, f"value_{name}") for name in value},
            **self.gradient_norm.columns("gradient_norm"),
            **{f"gradient_{name}": getattr(self, f"gradient_{name}") for name in value[3:]},
            **self.mean_distance.columns("mean_distance"),
            **({} if math.isnan(self.repeat_noise) else {"repeat_noise": self.repeat_noise}),
            **self._premise_columns(),
        }

    def _lines(self) -> list[str]:
        value = Estimate(self.value_bias, self.value_lower, self.value_upper)
        if not self.gradient_bias.size:
            row, level = self.settings["component"], 100 * self.settings["confidence"]
            name = "value bias" if row is None else f"value bias of row {row} alone"
            found = f"{name} {value} with {level:g}% confidence; verdict: {self.value_verdict}"
            return [found, *repeat_lines(self.repeat_noise), *self._premise_lines()]
        return [
            f"mean W_1 {self.mean_distance}",
            f"value bias {value}; G × distance {self.value_chain:.4g}; "
            f"bound {self.value_bound:.4g}: {self.value_verdict}",
            f"‖gradient bias‖ {self.gradient_norm}; L × distance {self.gradient_chain:.4g}; "
            f"bound {self.gradient_bound:.4g}: {self.gradient_verdict}",
            *self._premise_lines(),
        ]
