"""What a bound rests on: G, the hypotheses, and the verdict that they allow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from coupling_lab import checks
from coupling_lab.results import Result
from coupling_lab.sampling.rows import TrialRun
from coupling_lab.simulation.setup import Simulation
from coupling_lab.theory import hypotheses

GradientBound = float | Literal["observed"] | None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BoundedResult(Result):
    """A result that is compared with a bound.

    `G_source` is "proved", "observed" or "given". `unmet` lists the theorem's hypotheses that
    fail here, and `assumed` what could not be checked.
    """

    G: float
    G_source: str
    unmet: tuple[str, ...]
    assumed: tuple[str, ...]


def verdict(lower: float, upper: float, bound: float) -> str:
    if math.isnan(bound):
        return "no bound"
    if upper <= bound:
        return "holds"
    return "violated" if lower > bound else "inconclusive"


@dataclass(frozen=True)
class Premises:
    G: float
    G_source: str
    unmet: tuple[str, ...]
    assumed: tuple[str, ...]
    is_plain: bool = True

    @property
    def G_for_bounds(self) -> float:
        """NaN for another optimiser, which makes every bound NaN."""
        return self.G if self.is_plain else math.nan

    def failing(self, *unmet: str) -> "Premises":
        return replace(self, unmet=tuple(dict.fromkeys(self.unmet + unmet)))

    def verdict(self, lower: float, upper: float, bound: float) -> str:
        """An observed G grows with an unstable run, so outside the theorem it confirms nothing."""
        found = verdict(lower, upper, bound)
        is_circular = self.G_source == "observed" and self.unmet
        return "inconclusive" if found == "holds" and is_circular else found

    def fields(self) -> dict[str, Any]:
        """Those of a BoundedResult."""
        return {name: getattr(self, name) for name in ("G", "G_source", "unmet", "assumed")}


def checked_G(simulation: Simulation, G: Any) -> GradientBound:
    """Check the argument G, and have the runs observe gradients unless a proof makes that idle."""
    if isinstance(G, str):
        G = checks.one_of("G", G, ("observed",))
    elif G is not None:
        G = checks.positive("G", G, or_zero=True)
    is_proved = simulation.known_G is not None and simulation.problem.constants_source == "proved"
    if G is not None or not is_proved:
        simulation.observe_gradients()
    return G


def longest_gradient(trial: TrialRun) -> float:
    """A G for sizing what a sample missed: the known one, or the longest at the trial's points."""
    return max(trial.simulation.known_G or 0.0, float(np.max(trial.gradient_norms)))


def sampling_assumptions(simulation: Simulation) -> tuple[str, ...]:
    """The rare events that no sample can rule out."""
    problem, unseen = simulation.problem, simulation.ordering.assumed
    if problem.constants_source == "given" and simulation.known_G is None:
        unseen += ("rare events: no gradient is far longer than those at the points inspected",)
    return unseen


def _assumed_curvature(simulation: Simulation) -> list[str]:
    problem, assumed = simulation.problem, []
    is_given = problem.constants_source == "given"
    if problem.convex is None or (problem.convex and is_given):
        assumed.append("convexity: every component is convex")
    if problem.L is None:
        assumed.append("smoothness: every component is L-smooth, with the step size at most 2/L")
    elif is_given:
        assumed.append(f"smoothness: every component is L-smooth with the given L = {problem.L:g}")
    return assumed if simulation.is_plain else []


def premises(
    trial: TrialRun,
    step_size: float,
    G: GradientBound,
    theorem: Sequence[hypotheses.Hypothesis] = hypotheses.COUPLING,
) -> Premises:
    """For the runs so far, where the theorem's α is `step_size`."""
    simulation = trial.simulation
    source, value = simulation.problem.constants_source, simulation.known_G
    if G is not None:
        source, value = "given", None if isinstance(G, str) else G
    observed = 0.0
    if source == "given" or value is None:
        # Of any component, used or not, at the trial's points; or met in any run.
        observed = max(simulation.largest_gradient, float(np.max(trial.gradient_norms)))
    if value is None:
        source, value = "observed", observed

    unmet, assumed = (
        [*hypotheses.unmet(theorem, simulation, step_size)],
        _assumed_curvature(simulation),
    )
    parted = (
        hypotheses.a_step_parts(simulation, *two, step_size) for two in pairwise(trial.points)
    )
    if assumed and not unmet and any(parted):
        unmet.append(
            "stability: a step drives iterates apart, so the loss is not convex or α > 2/L"
        )
    if not simulation.guard.typical_gradient and not simulation.random_start:
        unmet.append("start: x0 is stationary for every component, so no gradient ever moves a run")
    if observed > value * (1 + 1e-9):
        unmet.append(f"gradient bound: a gradient has norm {observed:.6g}, above G = {value:.6g}")
    elif source == "given":
        assumed.append(f"gradient bound: no gradient is longer than the given G = {value:g}")
    assumed += sampling_assumptions(simulation)
    return Premises(value, source, tuple(unmet), tuple(assumed), simulation.is_plain)


def require_off_kinks(simulation: Simulation) -> None:
    """For measurements that rest on the gradients at the start."""
    if count := simulation.problem.rows_on_kinks(simulation.x0):
        raise ValueError(
            f"the start lies on the kink of {count} components, as x* does for the hinge and "
            "absolute losses. Rounding would decide their gradients, and with them this result. "
            "Start away from the kinks with x0= where that is an option, or use a smooth loss."
        )
