"""Suboptimality against the number of epochs K and of components n, with fitted exponents."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from coupling_lab import checks, seeds
from coupling_lab.checks import Floats
from coupling_lab.errors import NoMinimizerError, ResolutionError
from coupling_lab.intervals import fit_exponent, square_estimate
from coupling_lab.measurements import bounds, rates
from coupling_lab.measurements.registry import measurement
from coupling_lab.measurements.replicas import replica_count
from coupling_lab.parallel import map_in_order
from coupling_lab.problems.base import Problem, require_problem
from coupling_lab.results import Estimate, Result, table_lines
from coupling_lab.simulation.engine import Simulator
from coupling_lab.simulation.orderings import ORDERINGS, Ordering


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Convergence(Result):
    """E F(output) − F*, in one row for each ordering, n and K. Each row has runs of its own.

    Only the convex rule has a known constant, so only it gets a bound and a verdict. For the
    others, compare `exponent()` with `guaranteed_exponent`, which is for reshuffling.
    """

    table: pd.DataFrame
    guaranteed_exponent: float
    unmet: tuple[str, ...]
    assumed: tuple[str, ...]

    def exponent(
        self, ordering: str = "reshuffle", *, against: str = "epochs", log_power: float = 0.0
    ) -> Estimate:
        """The fitted exponent in "epochs" or "n", after dividing by log(nK)^log_power.

        The other of the two is held at its largest value.
        """
        other = "n" if checks.one_of("against", against, ("epochs", "n")) == "epochs" else "epochs"
        ordering = checks.one_of("ordering", ordering, self.settings["orderings"])
        rows = self.table[self.table["ordering"] == ordering]
        rows = rows[rows[other] == rows[other].max()]
        if not (rows["suboptimality"] > 0).all():
            raise ResolutionError("no exponent can be fitted: F − F* is zero to within rounding")
        logs = np.log(rows["steps"]) ** log_power
        columns = (rows[name] / logs for name in ("suboptimality", "lower", "upper"))
        value, lower, upper = columns
        return fit_exponent(rows[against], value, lower, upper, self.settings["confidence"])

    def exponents(self, log_power: float = 0.0) -> pd.DataFrame:
        """Every exponent that the table allows."""
        resolved = self.table.groupby("ordering", sort=False)["suboptimality"].min() > 0
        varied = [name for name in ("epochs", "n") if self.table[name].nunique() > 1]
        rows = []
        for ordering, against in product(resolved.index[resolved], varied):
            fit = self.exponent(ordering, against=against, log_power=log_power)
            rows.append((ordering, against, fit.value, fit.lower, fit.upper))
        return pd.DataFrame(rows, columns=["ordering", "against", "exponent", "lower", "upper"])

    def _columns(self) -> dict[str, Any]:
        return dict(self.table.items())

    def _lines(self) -> list[str]:
        exponents = self.exponents()
        return [
            *table_lines(self.table.drop(columns=["steps", "kappa_squared", "unmet"])),
            *(table_lines(exponents) if len(exponents) else []),
            *(f"unmet: {words}" for words in self.unmet),
            *(f"assumed: {words}" for words in self.assumed),
        ]


def _suboptimality(
    simulator: Simulator, ordering: Ordering, epochs: int, output: str, how: dict[str, Any]
) -> tuple[Estimate, float]:
    problem = simulator.problem
    optimum = problem.minimizer()
    # F rises from x* at about this slope on a boundary or a kink, so rounding counts linearly.
    slope = float(np.linalg.norm(problem.full_gradient(optimum)))
    if math.inf == problem.L:
        slope = float(problem.gradient_distances(optimum).mean())
    size = float(np.linalg.norm(optimum))
    blur = simulator.rounding(size, epochs * simulator.steps)
    curved = math.sqrt(np.nan_to_num(bounds.smoothness(simulator))) * blur
    floor = curved**2 + slope * blur

    def run(chunk: range) -> tuple[Floats, float]:
        x, largest = rates.run_output(simulator, ordering, chunk, epochs, output)
        gaps = problem.suboptimality(x)
        if gaps.min() < -floor - 1e-8 * max(slope, 1e-6 * simulator.typical_gradient) * (
            size or 1.0
        ):
            raise NoMinimizerError(
                f"x* is not the minimiser: a run ended {-gaps.min():.2g} below F(x*). Check the "
                "minimizer= that was given, and that F is convex."
            )
        return np.maximum(gaps, 0.0), largest

    replicas = 2 if ordering.name == "cyclic" else how["replicas"]
    gaps, gradients = zip(*map_in_order(run, simulator.chunks(replicas)), strict=True)
    gap = square_estimate(np.concatenate(gaps), how["confidence"], curved)
    lower, upper = max(gap.lower - slope * blur, 0.0), gap.upper + slope * blur
    if gap.value <= floor:
        return Estimate(0.0, 0.0, upper), max(gradients)
    return Estimate(gap.value, lower, upper), max(gradients)


def _unmet_for_acceleration(problem: Problem, past_kappa_squared: bool) -> tuple[str, ...]:
    unmet = () if past_kappa_squared else ("many epochs: K is below κ²",)
    if math.inf == problem.L or problem.is_stationary(problem.minimizer()):
        return unmet
    return (*unmet, "interior optimum: ∇F(x*) is not zero")


@measurement(version=2)
def convergence(
    problem: Problem | Sequence[Problem],
    *,
    epochs: Any = (8, 16, 32, 64, 128, 256),
    orderings: Sequence[str] = ("reshuffle", "replacement"),
    rule: str | Callable[[int, int], float] | None = None,
    output: str | None = None,
    l: float = 0.5,
    D: float | None = None,
    G: float | None = None,
    x0: Any = None,
    replicas: int = 128,
    batch_size: int = 1,
    confidence: float = 0.95,
    rng: seeds.Rng = None,
) -> Convergence:
    """Measure E F − F* after each number of `epochs`. Pass several problems to vary n.

    rule           step size                     the output that its theorem is about
    "convex"       min(2/L, D/(G√(nK)))          "average", of all iterates
    "few_epochs"   min(2/L, 4l·log(nK)/(μnK))    "tail_average", of the later half's iterates
    "many_epochs"  4l·log(nK)/(μnK)              "tail_epoch_starts", of its epoch starts
    a function     rule(n, K)

    The default rule is "many_epochs" if F is strongly convex, and else "convex". The default
    output is the "last" iterate, but "average" for the convex rule, whose bound needs it. With
    batches, n counts the steps in an epoch.
    """
    problems: list[Any] = list(problem) if isinstance(problem, Sequence) and problem else [problem]
    for each in problems:
        require_problem(each)
    if len({each.n for each in problems}) < len(problems):
        raise ValueError("problem must list problems that differ in n")
    counts = np.unique(checks.integers("epochs", np.atleast_1d(epochs), 1)).tolist()
    names = dict.fromkeys([orderings] if isinstance(orderings, str) else orderings or [""])
    orderings = tuple(checks.one_of("orderings", name, ORDERINGS) for name in names)
    if rule is None:
        rule = "many_epochs" if all(each.mu for each in problems) else "convex"
    named = "own" if callable(rule) else checks.one_of("rule", rule, rates.EXPONENT_OF_RULE)
    own_output = "average" if named == "convex" else "last"
    output = checks.one_of("output", own_output if output is None else output, rates.OUTPUTS)
    D, G = None if D is None else checks.positive("D", D), bounds.optional_G(G)
    step_rule, seed = rates.StepRule(rule, checks.positive("l", l), D, G), seeds.resolve_seed(rng)
    how = {
        "replicas": replica_count(replicas),
        "batch_size": checks.integer("batch_size", batch_size, 1, min(each.n for each in problems)),
        "confidence": checks.confidence_level(confidence),
    }
    rows, unmet, assumed = [], {}, {}
    for name, each, count in product(orderings, problems, counts):
        start, steps = each.start(x0), -(-each.n // batch_size)
        step_size = step_rule.step_size(each, start, steps, count)
        simulator = Simulator(each, step_size, start, count, batch_size)
        ordering = Ordering(name, each.n, seeds.derive(seed, name, each.n, count))
        gap, observed = _suboptimality(simulator, ordering, count, output, how)
        premises = bounds.premises(simulator, np.array([step_size]), observed, G)
        L, bound = bounds.smoothness(simulator), math.nan
        if (named, output, name) == ("convex", "average", "reshuffle"):
            bound = step_rule.convex_bound(each, start, L, steps * count)
        kappa_squared = (L / each.mu) ** 2 if each.mu else math.nan
        failing = premises["unmet"]
        if named == "convex" and D and np.linalg.norm(start - each.minimizer()) > D:
            failing += (f"diameter: x0 is further from x* than the given D = {D:g}",)
        if named == "many_epochs":
            failing += _unmet_for_acceleration(each, not count < kappa_squared)
        unmet.update(dict.fromkeys(failing))
        assumed.update(dict.fromkeys(premises["assumed"]))
        rows.append(
            {
                "ordering": name,
                "n": each.n,
                "epochs": count,
                "steps": steps * count,
                "step_size": step_size,
                "suboptimality": gap.value,
                "lower": gap.lower,
                "upper": gap.upper,
                "bound": bound,
                "verdict": bounds.verdict(gap.lower, gap.upper, bound),
                "kappa_squared": kappa_squared,
                "past_kappa_squared": count >= kappa_squared,
                "unmet": "; ".join(failing),
            }
        )
    what = {
        "problem": ", ".join(map(repr, problems)),
        "epochs": tuple(counts),
        "orderings": orderings,
    }
    rules = {"rule": named, "output": output, "l": l, "D": D, "G": G}
    return Convergence(
        settings={**what, **rules, "x0": None if x0 is None else start, **how},
        seed=seed,
        table=pd.DataFrame(rows),
        guaranteed_exponent=rates.EXPONENT_OF_RULE.get(named, math.nan),
        unmet=tuple(unmet),
        assumed=tuple(assumed),
    )
