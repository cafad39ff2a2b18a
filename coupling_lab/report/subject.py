"""The problem that a report is about, and where it came from.

The *subject* is that problem. The command builds it from a data file or from the bundled example,
and notes each decision on the way as a *choice*, a sentence that the report prints.
"""

import argparse
import math
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np

from coupling_lab.checks import Floats, Integers
from coupling_lab.data.options import PREPARE_KEYWORDS, READ_KEYWORDS
from coupling_lab.data.preparation import Prepared, load_from_arguments
from coupling_lab.problems.base import Problem
from coupling_lab.problems.instances import example
from coupling_lab.problems.losses.features import FeatureProblem
from coupling_lab.problems.losses.linear import LinearProblem
from coupling_lab.problems.losses.softmax import SoftmaxProblem
from coupling_lab.progress import tracked
from coupling_lab.report.prose import number

_CURVATURE_OVER_L2 = 25  # as in the example, whose runs reach x* in the epochs that a report has
_EXAMPLE_COMPONENT = 3  # the row that the docs quote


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
    """The most that each row's loss can curve, with its weight but without the penalty."""
    if not isinstance(problem, LinearProblem):
        return problem.weighted(problem.squared_rows) / 2
    # A kink has no curvature of its own, so its slope is spread over the size of the targets.
    smoothness = problem.loss.smoothness
    if math.isinf(smoothness):
        smoothness = 1 / (math.sqrt(np.mean(problem.y**2)) or 1.0)
    return smoothness * problem.weighted(problem.squared_rows)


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
    rest = problem.l2, problem.radius, problem.sample_weight, problem.intercept
    if type(problem) is LinearProblem:
        problem = LinearProblem(problem.loss, X, problem.y, *rest)
    elif type(problem) is SoftmaxProblem:
        problem = SoftmaxProblem(X, problem.y, *rest)
    else:  # a user's subclass may do anything with them
        return subject
    notice = (
        f"{width - len(used):,} of the {width:,} columns are empty, and were left out: no run from "
        "zero moves in them."
    )
    choices = {**subject.choices, "empty columns": notice}
    return replace(subject, problem=problem, choices=choices, notices=(*subject.notices, notice))


def load_subject(args: argparse.Namespace) -> Subject:
    names = ("data", *READ_KEYWORDS, *PREPARE_KEYWORDS, "l2", "radius", "intercept", "balanced")
    flags = {name: getattr(args, name) for name in names}
    with tracked("Reading the data"):
        return _bundled(args, flags) if args.data is None else _from_file(args, flags)


def _bundled(args: argparse.Namespace, flags: dict[str, object]) -> Subject:
    bundled = example("breast-cancer")
    assert isinstance(bundled, LinearProblem)
    l2 = bundled.l2 if args.l2 is None else args.l2
    choices = {
        "data": "scikit-learn's copy of the Wisconsin breast-cancer table.",
        "loss": "The loss is logistic.",
        "labels": "Class 1 (benign) became +1, and class 0 (malignant) became −1.",
        "scaling": "Columns were standardised, then each row was scaled to length 1.",
        "l2": f"{number(l2)}, {'as in the example' if args.l2 is None else 'as asked'}.",
    }
    name = "the breast-cancer example"
    data = Prepared(bundled.X, bundled.y, bundled.name, choices, name, np.arange(bundled.n))
    data = data.balanced() if args.balanced else data
    problem = data.problem(l2, _radius(args, bundled.radius), intercept=args.intercept)
    choices, notices = data.choices, (choices["loss"],)
    return Subject(problem, name, choices, notices, flags, component=_EXAMPLE_COMPONENT)


def _from_file(args: argparse.Namespace, flags: dict[str, object]) -> Subject:
    data = load_from_arguments(args.data, args)
    data = data.balanced() if args.balanced else data
    unregularised = data.problem(intercept=args.intercept)
    assert isinstance(unregularised, FeatureProblem)
    typical = float(row_curvatures(unregularised).mean())
    if typical == 0:
        raise ValueError(f"{data.source}: no feature varies, so there is nothing to measure.")
    l2, reason = args.l2, "as asked"
    if l2 is None:
        l2 = float(f"{typical / _CURVATURE_OVER_L2:.0e}")
        reason = (
            f"about 1/{_CURVATURE_OVER_L2} of the rows' mean curvature, {number(typical)}, so that "
            "a minimiser exists and runs reach it. Change it with --l2"
        )
    choices = {**data.choices, "l2": f"{number(l2)}, {reason}."}
    notices = tuple(
        choices[topic] for topic in ["loss", *["dropped rows"] * (data.rows_dropped > 0)]
    )
    problem = data.problem(l2, _radius(args, None), intercept=args.intercept)
    return Subject(problem, Path(args.data).name, choices, notices, flags, args.data, data.lines)


def _radius(args: argparse.Namespace, default: float | None) -> float | None:
    if args.radius is None:
        return default
    return None if math.isinf(args.radius) else args.radius
