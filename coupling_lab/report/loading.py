"""From the command's options to the problem that it analyses."""

import argparse
import math
from pathlib import Path

from coupling_lab.data.options import PREPARE_KEYWORDS, READ_KEYWORDS
from coupling_lab.data.preparation import load_from_arguments
from coupling_lab.problems.features import FeatureProblem
from coupling_lab.problems.instances import example
from coupling_lab.problems.linear import LinearProblem
from coupling_lab.progress import tracked
from coupling_lab.report.prose import number
from coupling_lab.report.subject import Subject, row_curvatures

_CURVATURE_OVER_L2 = 25  # as in the example, whose runs reach x* in the epochs that a report has
_EXAMPLE_COMPONENT = 3  # the row that the docs quote


def load_subject(args: argparse.Namespace) -> Subject:
    names = ("data", *READ_KEYWORDS, *PREPARE_KEYWORDS, "l2", "radius")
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
    problem = LinearProblem(bundled.loss, bundled.X, bundled.y, l2, _radius(args, bundled.radius))
    name, notices = "the breast-cancer example", (choices["loss"],)
    return Subject(problem, name, choices, notices, flags, component=_EXAMPLE_COMPONENT)


def _from_file(args: argparse.Namespace, flags: dict[str, object]) -> Subject:
    data = load_from_arguments(args.data, args)
    unregularised = data.problem()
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
    problem = data.problem(l2, _radius(args, None))
    return Subject(problem, Path(args.data).name, choices, notices, flags, args.data, data.lines)


def _radius(args: argparse.Namespace, default: float | None) -> float | None:
    if args.radius is None:
        return default
    return None if math.isinf(args.radius) else args.radius
