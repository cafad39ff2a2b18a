"""The problem that a report is about, and every choice made in building it."""

import argparse
import math
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

import coupling_lab
from coupling_lab.checks import Integers
from coupling_lab.data.preparation import load_from_arguments
from coupling_lab.errors import NumericalError
from coupling_lab.problems.instances import example
from coupling_lab.problems.linear import LinearProblem
from coupling_lab.report.prose import number

_CURVATURE_OVER_L2 = 25


@dataclass(frozen=True, eq=False)
class Subject:
    """`lines` holds each component's line in the file, and is None for the bundled example."""

    name: str
    problem: LinearProblem
    choices: dict[str, str]
    lines: Integers | None = field(default=None, repr=False)

    @property
    def curvature(self) -> float:
        """L, or a stand-in of the same scale for a loss with a kink."""
        return float(_row_curvatures(self.problem).max()) + self.problem.l2


def _row_curvatures(problem: LinearProblem) -> np.ndarray:
    # A kink has no curvature of its own, so its slope is spread over the size of the targets.
    smoothness = problem.loss.smoothness
    if math.isinf(smoothness):
        smoothness = 1 / math.sqrt(np.mean(problem.y**2))
    return smoothness * problem.squared_rows


def load_subject(args: argparse.Namespace) -> Subject:
    return _bundled(args) if args.data is None else _from_file(args)


def _bundled(args: argparse.Namespace) -> Subject:
    bundled = example("breast-cancer")
    assert isinstance(bundled, LinearProblem)
    l2 = bundled.l2 if args.l2 is None else args.l2
    radius = _radius(args, bundled.radius)
    choices = {
        "data": "scikit-learn's copy of the Wisconsin breast-cancer table.",
        "loss": "The loss is logistic.",
        "labels": "Class 1 (benign) became +1, and class 0 (malignant) became −1.",
        "scaling": "Columns were standardised, then each row was scaled to length 1.",
        "l2": f"{number(l2)}, {'as in the example' if args.l2 is None else 'as asked'}.",
    }
    problem = coupling_lab.logistic(bundled.X, bundled.y, l2=l2, radius=radius)
    return Subject("the breast-cancer example", problem, choices)


def _from_file(args: argparse.Namespace) -> Subject:
    data = load_from_arguments(args.data, args)
    build = getattr(coupling_lab, data.loss)
    typical = float(_row_curvatures(build(data.X, data.y)).mean())
    if typical == 0:
        raise ValueError(f"{data.source}: no feature varies, so there is nothing to measure.")
    l2, reason = args.l2, "as asked"
    if l2 is None:
        l2 = float(f"{typical / _CURVATURE_OVER_L2:.0e}")
        reason = (
            f"about 1/{_CURVATURE_OVER_L2} of the rows' mean curvature, {number(typical)}, so that "
            "a minimiser exists and runs reach it. Change it with --l2"
        )
    problem = build(data.X, data.y, l2=l2, radius=_radius(args, None))
    choices = {**data.choices, "l2": f"{number(l2)}, {reason}."}
    return Subject(Path(args.data).name, problem, choices, data.lines)


def _radius(args: argparse.Namespace, default: float | None) -> float | None:
    if args.radius is None:
        return default
    return None if math.isinf(args.radius) else args.radius


def why_no_minimizer(problem: LinearProblem) -> str | None:
    try:
        problem.minimizer()
    except NumericalError as error:
        return str(error)
    return None


def describe_constants(subject: Subject, no_minimizer: str | None) -> dict[str, str]:
    problem = subject.problem
    smoothness = f"{number(problem.L)}, so 2/L = {number(problem.step_limit)}."
    if math.isinf(problem.L):
        smoothness = (
            f"Infinite, as the loss has a kink. {number(subject.curvature)} stands in for it in "
            "choosing step sizes, and in no bound."
        )
    convexity = f"{number(problem.mu)}."
    if problem.mu and math.isfinite(problem.L):
        convexity = f"{number(problem.mu)}, so κ = L/μ = {number(problem.L / problem.mu)}."
    gradients = "Observed: the largest gradient norm met in each measurement's own runs."
    if problem.G is not None:
        gradients = f"{number(problem.G)}, proved for runs from 0 at small steps."
    return {
        "size": f"n = {problem.n:,} components in d = {problem.d:,} dimensions, with no intercept.",
        "radius": "None: the iterates are not projected."
        if problem.radius is None
        else f"The iterates are projected onto the ball of radius {number(problem.radius)}.",
        "L": smoothness,
        "μ": convexity,
        "G": f"{gradients} The CSV files give the G behind each bound, and its source.",
        "x*": f"None: {no_minimizer}" if no_minimizer else _describe_minimizer(problem),
    }


def _describe_minimizer(problem: LinearProblem) -> str:
    optimum = problem.minimizer()
    norm = float(np.linalg.norm(optimum))
    on_boundary = problem.radius is not None and norm >= problem.radius * (1 - 1e-9)
    place = " It lies on the boundary." if on_boundary else ""
    return f"‖x*‖ = {number(norm)} and F* = {problem.value(optimum):.6g}.{place}"
