"""What the bounds rest on: G, the hypotheses, and the verdict that they allow."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

from coupling_lab import checks
from coupling_lab.results import Result
from coupling_lab.simulation.pilot import Pilot
from coupling_lab.simulation.setup import Simulation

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

    def _premise_columns(self) -> dict[str, Any]:
        return Premises(self.G, self.G_source, self.unmet, self.assumed).columns()

    def _premise_lines(self) -> list[str]:
        known = [] if math.isnan(self.G) else [f"G = {self.G:.4g} ({self.G_source})"]
        return [*known, *caveat_lines(self.unmet, self.assumed)]


def caveat_lines(unmet: tuple[str, ...], assumed: tuple[str, ...]) -> list[str]:
    return [*(f"unmet: {words}" for words in unmet), *(f"assumed: {words}" for words in assumed)]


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
        return replace(self, unmet=self.unmet + unmet)

    def verdict(self, lower: float, upper: float, bound: float) -> str:
        """An observed G grows with an unstable run, so outside the theorem it confirms nothing."""
        found = verdict(lower, upper, bound)
        is_circular = self.G_source == "observed" and self.unmet
        return "inconclusive" if found == "holds" and is_circular else found

    def fields(self) -> dict[str, Any]:
        """Those of a BoundedResult."""
        return {name: getattr(self, name) for name in ("G", "G_source", "unmet", "assumed")}

    def columns(self) -> dict[str, Any]:
        return {**self.fields(), "unmet": "; ".join(self.unmet), "assumed": "; ".join(self.assumed)}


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


def sampling_assumptions(simulation: Simulation) -> tuple[str, ...]:
    """The rare events that no sample can rule out."""
    problem, unseen = simulation.problem, simulation.ordering.assumed
    if problem.constants_source == "given" and simulation.known_G is None:
        unseen += ("rare events: no gradient is far longer than those at the points inspected",)
    return unseen


def curvature_hypotheses(simulation: Simulation, step_size: float) -> tuple[list[str], list[str]]:
    """Those unmet and those assumed, of what keeps a step from parting two iterates."""
    problem, unmet, assumed = simulation.problem, [], []
    is_given = problem.constants_source == "given"
    if problem.convex is False:
        cause = "the problem is not declared convex" if is_given else "some component is not convex"
        unmet.append(f"convexity: {cause}")
    elif problem.convex is None or is_given:
        assumed.append("convexity: every component is convex")
    if problem.L is None:
        assumed.append("smoothness: every component is L-smooth, with the step size at most 2/L")
    elif math.isinf(problem.L):
        unmet.append("smoothness: the loss has a kink, so it is not smooth for any L")
    elif step_size > problem.step_limit * (1 + 1e-12):
        unmet.append(f"step size: {step_size:.6g} is above 2/L = {problem.step_limit:.6g}")
    if problem.L is not None and is_given:
        assumed.append(f"smoothness: every component is L-smooth with the given L = {problem.L:g}")
    return unmet, assumed


def premises(pilot: Pilot, step_size: float, G: GradientBound) -> Premises:
    """For the runs so far, whose epoch's largest step is `step_size`."""
    simulation = pilot.simulation
    source, value = simulation.problem.constants_source, simulation.known_G
    if G is not None:
        source, value = "given", None if isinstance(G, str) else G
    observed = 0.0
    if source == "given" or value is None:
        # Of any component, used or not, at x0 and at some visited points; or met in any run.
        observed = max(simulation.largest_gradient, *(n.max() for n in pilot.gradient_norms))
    if value is None:
        source, value = "observed", float(observed)

    unmet, assumed = curvature_hypotheses(simulation, step_size)
    if not simulation.is_plain:
        unmet = [f"optimiser: the bounds are proved for plain SGD, not for {simulation.optimizer}"]
        assumed = []
    elif assumed and not unmet and pilot.twins_parted:
        unmet.append("stability: steps drove twins apart, so the loss is not convex or α > 2/L")
    if not simulation.guard.typical_gradient and not simulation.random_start:
        unmet.append("start: x0 is stationary for every component, so no gradient ever moves a run")
    if observed > value * (1 + 1e-9):
        unmet.append(f"gradient bound: a gradient has norm {observed:.6g}, above G = {value:.6g}")
    elif source == "given":
        assumed.append(f"gradient bound: no gradient is longer than the given G = {value:g}")
    assumed += sampling_assumptions(simulation)
    return Premises(value, source, tuple(unmet), tuple(assumed), simulation.is_plain)


def optimum_hypotheses(simulation: Simulation) -> tuple[str, ...]:
    """Those unmet, of the results that expand F about x*."""
    problem = simulation.problem
    if math.inf == problem.L:
        return ("smoothness: the loss has a kink",)
    is_interior = problem.is_stationary(problem.minimizer())
    return () if is_interior else ("interior optimum: ∇F(x*) is not zero",)


def require_off_kinks(simulation: Simulation) -> None:
    """For measurements that rest on the gradients at the start."""
    if count := simulation.problem.rows_on_kinks(simulation.x0):
        raise ValueError(
            f"the start lies on the kink of {count} components, as x* does for the hinge and "
            "absolute losses. Rounding would decide their gradients, and with them this result. "
            "Start away from the kinks with x0= where that is an option, or use a smooth loss."
        )
