"""The problem that a report is about, and where it came from."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.problems.base import Problem
from coupling_lab.problems.features import FeatureProblem
from coupling_lab.problems.linear import LinearProblem
from coupling_lab.problems.losses.softmax import SoftmaxProblem


@dataclass(frozen=True, eq=False)
class Subject:
    """A problem, with what the command knows of its origin.

    choices    a sentence for each decision made in building the problem.
    notices    those of them that the summary must show.
    flags      the command's options for the data and the problem.
    lines      each row's line in the file at `path`.
    component  the row to condition on, unless one is asked for.
    """

    problem: Problem
    name: str
    choices: Mapping[str, str] = field(default_factory=dict)
    notices: tuple[str, ...] = ()
    flags: Mapping[str, object] = field(default_factory=dict)
    path: str | None = None
    lines: Integers | None = field(default=None, repr=False)
    component: int | None = None

    def row_name(self, row: int) -> str:
        return f"row {row}" + ("" if self.lines is None else f" (line {self.lines[row]})")


def row_curvatures(problem: FeatureProblem) -> Floats:
    """The most that each row's loss can curve, without the ridge."""
    if not isinstance(problem, LinearProblem):
        return problem.squared_rows / 2
    # A kink has no curvature of its own, so its slope is spread over the size of the targets.
    smoothness = problem.loss.smoothness
    if math.isinf(smoothness):
        smoothness = 1 / (math.sqrt(np.mean(problem.y**2)) or 1.0)
    return smoothness * problem.squared_rows


def without_empty_columns(subject: Subject) -> Subject:
    """For runs from zero, whose iterates stay zero in a sparse matrix's empty columns.

    Every replica would still hold and scan them. Fewer than half cost less than a factor of two,
    so they stay, and the report's numbers can then be repeated on the problem as it was built.
    """
    problem = subject.problem
    if not isinstance(problem, FeatureProblem) or not problem.is_sparse:
        return subject
    used, width = np.unique(problem.X.indices), problem.X.shape[1]
    if not 0 < len(used) <= width // 2:
        return subject
    X = problem.X[:, used]
    if type(problem) is LinearProblem:
        problem = LinearProblem(problem.loss, X, problem.y, problem.l2, problem.radius)
    elif type(problem) is SoftmaxProblem:
        problem = SoftmaxProblem(X, problem.y, problem.l2, problem.radius)
    else:  # a user's subclass may do anything with them
        return subject
    notice = (
        f"{width - len(used):,} of the {width:,} columns are empty, and were left out: no run from "
        "zero moves in them."
    )
    choices = {**subject.choices, "empty columns": notice}
    return replace(subject, problem=problem, choices=choices, notices=(*subject.notices, notice))
