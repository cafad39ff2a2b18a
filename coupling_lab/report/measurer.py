"""What all the topics of one report share, and what a topic may need of it.

The *measurer* holds the problem, the settings, the store and the cluster. A *need* is a function of
it that gives None if a topic can be measured, and otherwise the reason why not.
"""

import math
import warnings
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from coupling_lab.checks import Floats
from coupling_lab.data.batches import FEWEST_ROWS
from coupling_lab.errors import NumericalError
from coupling_lab.optimizers.sgd import PLAIN_SGD
from coupling_lab.problems.base import Problem
from coupling_lab.problems.losses.linear import LinearProblem
from coupling_lab.problems.losses.softmax import SoftmaxProblem
from coupling_lab.problems.models.base import ModelProblem
from coupling_lab.report import costs
from coupling_lab.report.settings import ReportOptions, ReportSettings, one_start
from coupling_lab.report.subject import Subject
from coupling_lab.results import Result
from coupling_lab.storage.atomic import PathLike
from coupling_lab.sweeps.grid import Grid
from coupling_lab.sweeps.sweep import Cell, FailedCellsWarning, sweep_results
from coupling_lab.theory.rates import rules_out_mu

CONFIDENCE = 0.95


@dataclass(eq=False)
class Measurer:
    """The first topic finds the best step size, and changes `settings` for the others."""

    subject: Subject
    options: ReportOptions
    settings: ReportSettings
    store: PathLike | None = None
    executor: object = None

    @property
    def problem(self) -> Problem:
        return self.subject.problem

    @property
    def is_plain(self) -> bool:
        return self.options.optimizer == PLAIN_SGD

    @property
    def run(self) -> dict[str, object]:
        """The keywords of a measurement that follows the user's own run."""
        return {"optimizer": self.options.optimizer, "x0": self.options.x0}

    @property
    def rows_left_over(self) -> int:
        """In a short last batch, or dropped with it."""
        return self.problem.n % self.settings.batch_size

    @property
    def targets(self) -> np.ndarray | None:
        """In the stored order. Several for each row count as a vector."""
        if not isinstance(self.problem, LinearProblem | SoftmaxProblem | ModelProblem):
            return None
        y = self.problem.y
        return y if y.ndim == 1 else y.reshape(len(y), -1).astype(float)

    @cached_property
    def start(self) -> Floats:
        return one_start(self.problem, self.options.x0)

    @property
    def start_name(self) -> str:
        return "one draw of the start" if callable(self.options.x0) else "the start"

    @cached_property
    def why_no_minimizer(self) -> str | None:
        try:
            self.problem.minimizer()
        except NumericalError as error:
            return str(error)
        return None

    def cells(self, measure: Callable[..., Result], grid: Grid, **fixed: object) -> list[Cell]:
        fixed = {"drop_last": self.options.drop_last, **fixed}
        # The report lists the cells that failed.
        with warnings.catch_warnings(action="ignore", category=FailedCellsWarning):
            return sweep_results(
                measure,
                self.problem,
                grid=grid,
                store=self.store,
                executor=self.executor,
                rng=self.settings.seed,
                progress=False,
                batch_size=self.settings.batch_size,
                confidence=CONFIDENCE,
                **fixed,
            )


def plain_sgd(measurer: Measurer) -> str | None:
    return None if measurer.is_plain else "its theory covers plain SGD only"


def values(measurer: Measurer) -> str | None:
    return None if measurer.problem.has_losses else "the problem has gradients, but no values"


def targets(measurer: Measurer) -> str | None:
    if (y := measurer.targets) is None:
        return "the problem does not show its rows' targets"
    if len(y) < FEWEST_ROWS:
        return f"it takes at least {FEWEST_ROWS} rows to tell"
    return "all rows have the same target" if (y == y[0]).all() else None


def minimizer(measurer: Measurer) -> str | None:
    # The message's advice is among the choices.
    cause = measurer.why_no_minimizer
    return cause and f"it needs x*, but {cause.partition('. ')[0]}"


def minimizer_off_kinks(measurer: Measurer) -> str | None:
    if reason := minimizer(measurer):
        return reason
    if measurer.problem.rows_on_kinks(measurer.problem.minimizer()):
        return "it starts at x*, which lies on kinks, where rounding would decide the gradients"
    return None


def no_kinks(measurer: Measurer) -> str | None:
    has_kinks = math.inf == measurer.problem.L
    return "its prediction needs Hessians, and the loss has a kink" if has_kinks else None


def _source_of_mu(problem: Problem) -> str:
    return "which an intercept rules out" if rules_out_mu(problem) else "as from l2"


def strong_convexity(measurer: Measurer) -> str | None:
    if measurer.problem.mu:
        return None
    return f"without μ > 0, {_source_of_mu(measurer.problem)}, the time to settle is unknown"


def step_rule(measurer: Measurer) -> str | None:
    problem = measurer.problem
    if problem.mu or (problem.radius is not None and problem.G):
        return None
    source = _source_of_mu(problem)
    return f"its step-size rules need μ > 0, {source}, or else a radius and a known G"


def time_for_many_runs(measurer: Measurer) -> str | None:
    if measurer.options.quick and measurer.settings.work > costs.WORK_FOR_A_QUICK_EPOCH:
        return "it would take too long for a quick run on a problem this large"
    return None
