"""The theorem's side of each comparison: G, the hypotheses, and the verdict."""

import math
from dataclasses import dataclass
from typing import Any

import numpy as np

from coupling_lab import checks
from coupling_lab.checks import Floats
from coupling_lab.results import Result
from coupling_lab.simulation.engine import Simulator


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class BoundedResult(Result):
    """A result that is compared with a bound.

    `G_source` is "proved", "observed" or "given". `unmet` lists the theorem's hypotheses that
    fail here, and `assumed` those that could not be checked.
    """

    G: float
    G_source: str
    unmet: tuple[str, ...]
    assumed: tuple[str, ...]

    def _premise_columns(self) -> dict[str, Any]:
        return premise_columns(self.G, self.G_source, self.unmet, self.assumed)

    def _premise_lines(self) -> list[str]:
        return [
            f"G = {self.G:.4g} ({self.G_source})",
            *(f"unmet: {words}" for words in self.unmet),
            *(f"assumed: {words}" for words in self.assumed),
        ]


def premise_columns(
    G: float, G_source: str, unmet: tuple[str, ...], assumed: tuple[str, ...]
) -> dict[str, Any]:
    return {"G": G, "G_source": G_source, "unmet": "; ".join(unmet), "assumed": "; ".join(assumed)}


def optional_G(G: Any) -> float | None:
    return None if G is None else checks.positive("G", G, or_zero=True)


def premises(
    simulator: Simulator, step_sizes: Floats, observed: float, G: float | None = None
) -> dict[str, Any]:
    """The fields of a BoundedResult, for runs whose largest gradient norm was `observed`."""
    problem = simulator.problem
    source = "given"
    if G is None:
        G = problem.gradient_bound(simulator.x0, simulator.schedule.largest)
        source = problem.constants_source
    if G is None:
        G, source = observed or simulator.gradient_at_start, "observed"
    unmet, assumed = [], []
    if problem.convex is None:
        assumed.append("convexity: every component is convex")
    elif not problem.convex:
        unmet.append("convexity: some component is not convex")
    if problem.L is None:
        assumed.append("smoothness: every component is L-smooth, with the step size at most 2/L")
    elif math.inf == problem.L:
        unmet.append("smoothness: the loss has a kink, so it is not smooth for any L")
    elif step_sizes.max() > problem.step_limit * (1 + 1e-12):
        unmet.append(f"step size: {step_sizes.max():.6g} is above 2/L = {problem.step_limit:.6g}")
    if problem.L is not None and problem.constants_source == "given":
        assumed.append(f"smoothness: every component is L-smooth with the given L = {problem.L:g}")
    if (np.diff(step_sizes) > 0).any():
        unmet.append("step size: it increases within the epoch")
    if observed > G * (1 + 1e-9):
        unmet.append(f"gradient bound: the runs met a norm of {observed:.6g}, above G = {G:.6g}")
    elif source == "given":
        assumed.append(f"gradient bound: no gradient is longer than the given G = {G:g}")
    return {"G": G, "G_source": source, "unmet": tuple(unmet), "assumed": tuple(assumed)}


def smoothness(simulator: Simulator) -> float:
    """L, for a bound that needs it: NaN where it is unknown or infinite, so no bound is given."""
    L = simulator.problem.L
    return L if L is not None and math.inf > L else math.nan


def verdict(lower: float, upper: float, bound: float) -> str:
    if math.isnan(bound):
        return "no bound"
    if upper <= bound:
        return "holds"
    return "violated" if lower > bound else "inconclusive"


def coupling_bounds(
    simulator: Simulator, step_size: float, G: float, position: Any, p: int
) -> tuple[float, Any]:
    """2αG/b, and the sharp bound, which is that times (ib/n)^(1/p)."""
    bound = 2 * step_size * G / simulator.batch_size
    return bound, bound * (simulator.edges[position] / simulator.problem.n) ** (1 / p)


def drift_bound(step_size: float, G: float, gap: float, position: Any) -> Any:
    """The bound on E‖x_i − x_0‖², where `gap` is F(x_0) − F*."""
    return 5 * position * step_size**2 * G**2 + 2 * position * step_size * gap
