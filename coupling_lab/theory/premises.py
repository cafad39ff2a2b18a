"""What a bound rests on: G, the hypotheses, and the verdict that they allow."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any, Literal

import numpy as np

from coupling_lab import checks
from coupling_lab.results import Result
from coupling_lab.sampling.effort import HEAVY_TAIL
from coupling_lab.sampling.rows import TrialRun
from coupling_lab.simulation.setup import Simulation
from coupling_lab.theory import hypotheses
from coupling_lab.unmet import Unmet

GradientBound = float | Literal["observed"] | None


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BoundedResult(Result):
    """A result that is compared with a bound.

    `G_source` is "proved", "observed" or "given". `unmet` lists the theorem's hypotheses that
    fail here, and `assumed` what could not be checked.
    """

    G: float
    G_source: str
    unmet: tuple[Unmet, ...]
    assumed: tuple[str, ...]


def verdict(lower: float, upper: float, bound: float) -> str:
    if math.isnan(bound):
        return "no bound"
    if upper <= bound:
        return "holds"
    return "violated" if lower > bound else "inconclusive"


def why_no_limit(*uppers: Any) -> tuple[Unmet, ...]:
    return (HEAVY_TAIL,) if any(np.isinf(upper).any() for upper in uppers) else ()


@dataclass(frozen=True)
class Premises:
    G: float
    G_source: str
    unmet: tuple[Unmet, ...]
    assumed: tuple[str, ...]
    has_bound: bool = True

    @property
    def G_for_bounds(self) -> float:
        """NaN where the theorem is about another optimiser or ordering. Every bound is then NaN."""
        return self.G if self.has_bound else math.nan

    def failing(self, *unmet: Unmet) -> "Premises":
        return replace(self, unmet=tuple(dict.fromkeys(self.unmet + unmet)))

    def verdict(self, lower: float, upper: float, bound: float) -> str:
        """An observed G grows with an unstable run, so outside the theorem it confirms nothing."""
        found = verdict(lower, upper, bound)
        is_circular = self.G_source == "observed" and self.unmet
        return "inconclusive" if found == "holds" and is_circular else found

    def upper_limit(self, upper: Any, bound: Any) -> Any:
        """Where a sample gives none, the bound stands in for it if the theorem applies. A verdict
        must come from the sample's own."""
        is_proved = not self.unmet and self.G_source != "observed"
        return np.where(np.isinf(upper) & ~np.isnan(bound) & is_proved, bound, upper)[()]

    def noting(self, *uppers: Any) -> "Premises":
        """With the reason, if any of the samples' own upper limits is infinite."""
        return self.failing(*why_no_limit(*uppers))

    def assuming(self, *assumed: str) -> "Premises":
        return replace(self, assumed=self.assumed + assumed)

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
        reason = "a step drives iterates apart, so the loss is not convex or α > 2/L"
        unmet.append(Unmet("stability", reason))
    if not simulation.guard.typical_gradient and not simulation.random_start:
        reason = "x0 is stationary for every component, so no gradient ever moves a run"
        unmet.append(Unmet("start", reason))
    if observed > value * (1 + 1e-9):
        reason = f"a gradient has norm {observed:.6g}, above G = {value:.6g}"
        unmet.append(Unmet("gradient bound", reason))
    elif source == "given":
        assumed.append(f"gradient bound: no gradient is longer than the given G = {value:g}")
    unmet += simulation.ordering_unmet
    assumed += sampling_assumptions(simulation)
    has_bound = hypotheses.is_about(theorem, simulation)
    return Premises(value, source, tuple(unmet), tuple(assumed), has_bound)
