"""The error against the number of epochs K and of components n."""

import math
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from coupling_lab import checks, seeds
from coupling_lab.errors import ResolutionError
from coupling_lab.measurements.final_error import OUTPUTS, QUANTITIES, final_error
from coupling_lab.measurements.options import SampleOptions
from coupling_lab.measurements.registry import measurement
from coupling_lab.optimizers.base import Optimizer
from coupling_lab.optimizers.sgd import PLAIN_SGD
from coupling_lab.orderings.base import Ordering
from coupling_lab.orderings.buffer import BufferShuffle
from coupling_lab.orderings.user import as_ordering
from coupling_lab.problems.base import Problem, require_problem
from coupling_lab.results import Estimate, TableResult, table_lines
from coupling_lab.sampling.effort import HEAVY_TAIL
from coupling_lab.simulation.schedules import StepSize
from coupling_lab.simulation.setup import (
    OrderingLike,
    Simulation,
    Start,
    run_options,
    steps_in_an_epoch,
)
from coupling_lab.statistics.exponents import fit_exponent
from coupling_lab.theory import bounds, hypotheses, rates
from coupling_lab.theory.premises import GradientBound, Premises, checked_G, premises
from coupling_lab.unmet import OTHER_OBJECTIVE, Unmet, as_cell, kinds_in

_ROWS_IN_THE_LONGEST_RUN = 2**19  # the default call then takes about ten seconds of one core


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Convergence(TableResult):
    """E F(output) − F*, or E‖∇F(output)‖², in one row for each ordering, n and K.

    Each row has runs of its own. Only the convex rule has a known constant, so only it gets a bound
    and a verdict. For the others, compare `exponent()` with reshuffling's `guaranteed_exponent`,
    which is NaN where the problem or its batches void the theorem.

    `median` is the error of a typical run. Where a few rare runs carry the mean, as on data without
    noise, the mean has no upper limit and no exponent, but the median has both.

    F − F* is computed as a Bregman divergence from x*, which keeps its digits when it is tiny.
    """

    guaranteed_exponent: float
    _hidden = "steps", "kappa_squared", "median_lower", "median_upper"

    @property
    def quantity(self) -> str:
        """The name of the table's measured column."""
        return self.settings.get("quantity", "suboptimality")

    def exponent(
        self,
        ordering: OrderingLike = "reshuffle",
        *,
        against: str = "epochs",
        log_power: float = 0.0,
        of: str = "mean",
    ) -> Estimate:
        """The fitted exponent in "epochs" or "n", after dividing by log(nK)^log_power.

        The other of the two is held at its largest value. `of` is "mean" or "median".
        """
        other = "n" if checks.one_of("against", against, ("epochs", "n")) == "epochs" else "epochs"
        ordering = ordering if isinstance(ordering, str) else repr(as_ordering(ordering))
        ordering = checks.one_of("ordering", ordering, self.settings["orderings"])
        names = [self.quantity, "lower", "upper"]
        if checks.one_of("of", of, ("mean", "median")[: 1 + ("median" in self.table)]) == "median":
            names = ["median", "median_lower", "median_upper"]
        rows = self.table[self.table["ordering"] == ordering]
        rows = rows[rows[other] == rows[other].max()]
        if not (rows[names[0]] > 0).all():
            raise ResolutionError("no exponent can be fitted: the error is zero to within rounding")
        if OTHER_OBJECTIVE in (unmet := kinds_in(rows)):
            raise ResolutionError(
                f"no exponent can be fitted: {ordering} favours some rows, so the run minimises "
                "another objective, and its error has a floor."
            )
        if of == "mean" and HEAVY_TAIL.kind in unmet:
            raise ResolutionError(
                "no exponent can be fitted: a few rare runs carry the mean error, so it has no "
                'upper limit. Pass of="median" for the exponent of a typical run.'
            )
        value, lower, upper = (rows[name] / np.log(rows["steps"]) ** log_power for name in names)
        return fit_exponent(rows[against], value, lower, upper, self.settings["confidence"])

    def exponents(self, log_power: float = 0.0, of: str = "mean") -> pd.DataFrame:
        """Every exponent that the table allows."""
        varied = [name for name in ("epochs", "n") if self.table[name].nunique() > 1]
        rows = []
        for ordering, against in product(self.table["ordering"].unique(), varied):
            with suppress(ResolutionError):
                fit = self.exponent(ordering, against=against, log_power=log_power, of=of)
                rows.append((ordering, against, fit.value, fit.lower, fit.upper))
        return pd.DataFrame(rows, columns=["ordering", "against", "exponent", "lower", "upper"])

    def _lines(self) -> list[str]:
        exponents = self.exponents()
        return super()._lines() + (table_lines(exponents) if len(exponents) else [])


def _default_epochs(n: int) -> list[int]:
    longest = min(max(_ROWS_IN_THE_LONGEST_RUN // n, 16), 256)
    return [2**k for k in range(1, 9) if 2**k <= longest][-6:]


def _labelled(orderings: Any) -> dict[str, Ordering]:
    if isinstance(orderings, Mapping):
        found = {str(label): as_ordering(each, "orderings") for label, each in orderings.items()}
    else:
        listed = (
            orderings if np.iterable(orderings) and not isinstance(orderings, str) else [orderings]
        )
        found = {}
        for ordering in (as_ordering(each, "orderings") for each in listed):
            if found.setdefault(repr(ordering), ordering) != ordering:
                raise ValueError(f"orderings has two called {ordering}: pass a dict with labels")
    if not found:
        raise ValueError("orderings must hold at least one ordering")
    return found


def _row(
    simulation: Simulation,
    rule: rates.StepRule,
    output: str,
    quantity: str,
    G: Any,
    options: SampleOptions,
) -> tuple[dict[str, Any], Premises]:
    problem, ordering, epochs = simulation.problem, simulation.ordering, simulation.epochs
    G, step_size = checked_G(simulation, G), simulation.schedule.largest
    error, median, trial, replicas = final_error(simulation, output, quantity, options)
    given, bound = premises(trial, step_size, G), math.nan
    kappa_squared = (bounds.smoothness(problem) / problem.mu) ** 2 if problem.mu else math.nan
    has_theorem = quantity == "suboptimality" and simulation.is_plain
    if has_theorem and rule.name == "convex":
        if output == "average" and ordering.reshuffles(problem.n):
            bound = rule.convex_bound(problem, simulation.x0, simulation.steps * epochs)
        if rule.D and np.linalg.norm(simulation.x0 - problem.minimizer()) > rule.D:
            reason = f"x0 is further from x* than the given D = {rule.D:g}"
            given = given.failing(Unmet("diameter", reason))
    if has_theorem and rule.name == "many_epochs":
        if epochs < kappa_squared:
            given = given.failing(Unmet("many epochs", "K is below κ²"))
        given = given.failing(*hypotheses.unmet(hypotheses.ACCELERATION, simulation, step_size))
    verdict = given.verdict(error.lower, error.upper, bound)
    upper, given = given.upper_limit(error.upper, bound), given.noting(error.upper)
    return {
        "n": problem.n,
        "epochs": epochs,
        "steps": simulation.steps * epochs,
        **simulation.schedule.columns,
        quantity: error.value,
        "lower": error.lower,
        "upper": upper,
        **median.columns("median"),
        "bound": bound,
        "verdict": verdict,
        "kappa_squared": kappa_squared,
        "past_kappa_squared": epochs >= kappa_squared,
        "buffer_size": ordering.size if isinstance(ordering, BufferShuffle) else math.nan,
        "replicas": replicas,
        "unmet": as_cell(given.unmet),
    }, given


@measurement(version=6)
def convergence(
    problem: Problem | Sequence[Problem],
    *,
    epochs: Any = None,
    orderings: Sequence[OrderingLike] | Mapping[str, OrderingLike] = ("reshuffle", "replacement"),
    step_size: StepSize | None = None,
    rule: rates.Rule | None = None,
    output: str | None = None,
    quantity: str = "suboptimality",
    l: float = 0.5,
    D: float | None = None,
    G: GradientBound = None,
    x0: Start = None,
    optimizer: Optimizer = PLAIN_SGD,
    replicas: int = 128,
    batch_size: int = 1,
    drop_last: bool = False,
    confidence: float = 0.95,
    rng: seeds.Rng = None,
) -> Convergence:
    """Measure E F − F* after each number of `epochs`. Pass several problems to vary n.

    Pass a `step_size`, which runs of every length share, or a `rule`, which suits it to n and K:

    rule           step size                     the output that its theorem is about
    "convex"       min(2/L, D/(G√(nK)))          "average", of all iterates
    "few_epochs"   min(2/L, 4l·log(nK)/(μnK))    "tail_average", of the later half's iterates
    "many_epochs"  4l·log(nK)/(μnK)              "tail_epoch_starts", of its epoch starts
    a function: rule(n, K), which returns a step_size

    With batches, n counts the steps in an epoch.

    Args:
        problem: one, or a list of problems that differ in n
        epochs: the numbers K of epochs; each gets runs of its own. By default 8, 16 … 256, and
            fewer above 2,048 rows: 2 … 64 at 8,000, and 2 … 16 from 17,000 on.
        orderings: a list of them, or a dict with labels
        step_size: a number, decreasing(), a function of (epoch, position), or a table by epoch or
            step for the longest run, of which shorter runs take the first epochs
        rule: without a step_size, by default "many_epochs", or "few_epochs" if that would pass 2/L,
            or "convex" if F is not strongly convex. A number, decreasing() or a table is taken as
            the step_size.
        output: by default the "last" iterate, but "average" under the convex rule
        quantity: "suboptimality", or "squared_gradient" for E‖∇F‖², which needs no x*
        l: the rules' free constant
        D: the feasible set's diameter, for the convex rule
        <shared arguments>

    >>> import coupling_lab as cl
    >>> orderings = {"small buffer": cl.buffer_shuffle(8), "all": "reshuffle"}
    >>> result = cl.convergence(cl.example(), epochs=4, orderings=orderings, step_size=0.1, rng=0)
    >>> list(result.table["ordering"])
    ['small buffer', 'all']
    """
    parts = run_options(locals())
    problems: list[Any] = list(problem) if isinstance(problem, Sequence) and problem else [problem]
    for each in problems:
        require_problem(each)
    if len({each.n for each in problems}) < len(problems):
        raise ValueError("problem must list problems that differ in n")
    epochs = _default_epochs(max(each.n for each in problems)) if epochs is None else epochs
    counts = np.unique(checks.integers("epochs", np.atleast_1d(epochs), 1)).tolist()
    labelled, options = _labelled(orderings), SampleOptions.checked(replicas, confidence, rng)
    steps = {
        (label, each.n): steps_in_an_epoch(ordering, each.n, batch_size, drop_last)
        for (label, ordering), each in product(labelled.items(), problems)
    }
    quantity, l = checks.one_of("quantity", quantity, QUANTITIES), checks.positive("l", l)
    D = None if D is None else checks.positive("D", D)
    G_for_rule = None if G is None or isinstance(G, str) else checks.positive("G", G, or_zero=True)
    if rule is not None and step_size is not None:
        raise TypeError("step_size and rule each set the step size, so pass only one of them")
    is_shared = step_size is not None or not (
        rule is None or isinstance(rule, str) or callable(rule)
    )
    if is_shared:
        name, shared = ("step_size", step_size) if rule is None else ("rule", rule)
        rule = rates.for_every_length(shared, counts[-1], name)
    elif callable(rule):
        rates.require_rule(rule)
    elif rule is None:
        rule = rates.default_rule(problems, batch_size, counts, l, drop_last, labelled.values())
    step_rule = rates.StepRule(rule, l, D, G_for_rule)
    own_output = "average" if step_rule.name == "convex" else "last"
    output = checks.one_of("output", own_output if output is None else output, OUTPUTS)

    rows, schedules, unmet, assumed = [], [], {}, {}
    exponent = rates.EXPONENT_OF_RULE.get(step_rule.name, math.nan)
    for (label, ordering), each, count in product(labelled.items(), problems, counts):
        start = each.start(None if callable(x0) else x0)
        sizes = step_rule.step_size(each, start, steps[label, each.n], count)
        simulation = Simulation(each, sizes, epochs=count, ordering=ordering, **parts)
        own = replace(options, seed=seeds.derive(options.seed, label, each.n, count))
        row, given = _row(simulation, step_rule, output, quantity, G, own)
        rows.append({"ordering": label, **row})
        schedules.append(simulation.schedule.setting)
        unmet.update(dict.fromkeys(given.unmet))
        assumed.update(dict.fromkeys(given.assumed))
        if quantity != "suboptimality" or step_rule.is_void(simulation):
            exponent = math.nan

    run = simulation.settings
    settings: dict[str, Any] = {"problem": ", ".join(map(repr, problems)), "epochs": tuple(counts)}
    # The last row has the longest run. A rule gives each row a schedule of its own.
    settings |= {"step_size": schedules[-1]} if is_shared else {"step_sizes": tuple(schedules)}
    settings |= {"orderings": tuple(labelled), "rule": step_rule.name, "output": output}
    settings |= {
        "quantity": quantity,
        "l": l,
        "D": D,
        "G": G,
        "x0": None if x0 is None else run["x0"],
    }
    settings |= {
        name: run[name] for name in ("optimizer", "batch_size", "drop_last") if name in run
    }
    settings |= options.settings
    return Convergence(
        settings=settings,
        seed=options.seed,
        table=pd.DataFrame(rows),
        guaranteed_exponent=exponent,
        unmet=tuple(unmet),
        assumed=tuple(assumed),
    )
